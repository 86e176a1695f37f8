"""The page of --html, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from models import blocks, noise, parse

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")

TOOLS = """
const all = selector => [...document.querySelectorAll(selector)];
const texts = selector => all(selector).map(element => element.textContent);
const click = element => element.dispatchEvent(new MouseEvent("click", {bubbles: true}));
const overlaps = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
"""


def ask(page, script):
    """What the function body returns, when it runs after the page's own script, which may not fail."""
    probe = page.with_name("probe.html")
    probe.write_text(f"""{page.read_text()}<script>{{ {TOOLS}
        const answer = document.createElement("output");
        answer.textContent = JSON.stringify((() => {{ {script} }})());
        document.body.replaceChildren(answer);
    }}</script>""")
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--enable-logging=stderr",
    ]
    command = [
        CHROMIUM,
        *flags,
        f"--user-data-dir={page.parent}/browser",
        "--window-size=1600,900",
        "--dump-dom",
        probe,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert "CONSOLE" not in done.stderr
    return json.loads(html.unescape(re.search("<output>(.*)</output>", done.stdout)[1]))


@pytest.fixture
def page(braze):
    return braze.folder / "page.html"


@pytest.mark.parametrize("graphviz", [{}, {"BRAZE_GRAPHVIZ": "absent"}], ids=["graphviz", "column"])
def test_a_profile_can_be_explored(braze, page, graphviz):
    options = ["--device", "cpu", "--iterations", 3, "--html", page]
    report = braze.json("profile", braze.save(blocks()), *options, env=os.environ | graphviz)
    steps = report["steps"]
    seen = ask(page, """
        const boxes = all("#graph rect"), frames = boxes.map(box => box.getBBox());
        const layers = boxes.map(box => (click(box), texts("#details div div:first-of-type p")));
        click(all("th").find(heading => heading.textContent === "Time"));
        const parts = ["#graph path", "#timeline rect", "#roofline circle", ".roof", "#memory rect"];
        return {layers, sorted: texts("tbody td:first-child"), tops: frames.map(frame => frame.y),
                crowded: frames.some((a, i) => frames.slice(0, i).some(b => overlaps(a, b))),
                counts: parts.map(s => all(s).length),
                fetched: performance.getEntriesByType("resource").length};""")  # fmt: skip
    assert [[line.split()[1] for line in lines] for lines in seen["layers"]] == [step["layers"] for step in steps]
    assert [steps[int(number)]["us"] for number in seen["sorted"]] == sorted((s["us"] for s in steps), reverse=True)
    edges = [(source, number) for number, step in enumerate(steps) for source in step["sources"]]
    assert all(seen["tops"][source] < seen["tops"][number] for source, number in edges) and not seen["crowded"]
    assert seen["counts"] == [len(edges), len(steps), sum(s["flops"] > 0 for s in steps), 1, len(report["buffers"])]
    assert seen["fetched"] == 0


@pytest.mark.parametrize("built", [False, True])
def test_names_stay_text(braze, page, built):
    name = '</script><!--<b id="bold">"&amp;\\'
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    braze("inspect", braze.build(model, "--device", "cpu") if built else braze.save(model), "--html", page)
    assert ask(page, 'return [texts("h3, td:nth-child(2)"), all("#bold").length]') == [[name, name], 0]


def test_two_thousand_layers(braze, page):
    nodes = " ".join(f"p{i} = MatMul(t{i}, w) t{i + 1} = Add(p{i}, t{i})" for i in range(1000))
    model = parse(f"(float[1, 4] t0) => (float[1, 4] t1000) {{ {nodes} }}", w=noise(4, 4))
    braze("inspect", braze.save(model), "--html", page)
    assert ask(page, 'return ["#graph rect", "tbody tr"].map(s => all(s).length)') == [2000, 2000]
