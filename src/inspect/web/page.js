// Draws the page from a report. A model's names only ever become text nodes.
"use strict";
const {title, report, layout} = JSON.parse(document.getElementById("data").textContent);
const built = "steps" in report, timed = "total_us" in report;
const items = built ? report.steps : report.layers; // what can be selected
const $ = selector => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
function appendAll(parent, children) {
  for (const child of children) parent.append(child);
  return parent;
}

function scaled(value, unit, base = 1000, prefixes = ["", "k", "M", "G", "T", "P", "E"]) {
  if (!(value >= 0)) return "?";
  const power = value < 1 ? 0 : Math.floor(Math.log(value) / Math.log(base) + 1e-9);
  return `${+(value / base ** power).toPrecision(3)} ${prefixes[power]}${unit}`;
}
const bytes = value => scaled(value, "B", 1024, ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
const flops = value => scaled(value, "FLOP");
const time = us => us < 1000 ? `${+us.toFixed(1)} µs` : `${+(us / 1000).toPrecision(4)} ms`;
const percent = share => `${(100 * share).toFixed(1)}%`;
const shape = sizes => sizes ? sizes.map(size => size < 0 ? "?" : size).join("×") || "scalar" : "?";
const largest = values => values.reduce((a, b) => Math.max(a, b), 0);
const clipped = (text, length) => text.length > length ? "…" + text.slice(1 - length) : text;

const layersOf = items.map(item => built ? [] : [item]);
if (built) for (const layer of report.layers) for (const step of layer.steps) layersOf[step].push(layer);

const weight = item => Math.max(timed ? item.us : item.flops, 0), heaviest = largest(items.map(weight)) || 1;
function colour(item) {
  const heat = Math.sqrt(weight(item) / heaviest);
  return `hsl(${50 - 42 * heat} 95% ${94 - 32 * heat}%)`;
}
const mark = (tag, index, attributes, label = items[index].name) =>
  svg(tag, {"data-item": index, fill: colour(items[index]), ...attributes}, svg("title", {}, label));
const caption = (section, text) => $(`${section} h2`).append(html("small", {}, text));
const note = (section, text) => $(section).append(html("p", {class: "note"}, text));

function drawSummary() {
  const facts = !built ? {
    "Layers": items.length, "Supported": report.totals.supported, "Fit for a DLA": report.totals.dla_compatible,
    "Arithmetic": flops(report.totals.flops), "Weights": bytes(report.totals.weight_bytes),
  } : {"Device": report.device_name, "Precision": report.precision, "Layers": report.layers.length, "Steps": items.length};
  if (timed) Object.assign(facts, {
    "Batch": report.batch, "Sum of steps": time(report.total_us), "End to end": time(report.median_us),
    "Runs": report.iterations,
  });
  else if (built) Object.assign(facts, {
    "Device memory": bytes(report.device_memory_bytes), "Weights": bytes(report.weight_bytes),
  });
  $("#title").textContent = document.title = title;
  for (const name in facts) $("#summary").append(html("div", {}, html("dt", {}, name), html("dd", {}, facts[name])));
}

const BOX_WIDTH = 198, BOX_HEIGHT = 58, MARGIN = 8;

// Reads Graphviz's "plain" format, which is in inches with y upwards. Edges are cubic Bézier splines.
function graphvizLayout() {
  const lines = layout.split("\n").map(line => line.split(" ")), centres = new Map(), edges = [];
  const [width, height] = lines[0].slice(2).map(inches => inches * 72);
  const point = (x, y) => [x * 72, height - y * 72];
  for (const [kind, name, ...words] of lines) {
    if (kind === "node") centres.set(+name, point(words[0], words[1]));
    if (kind !== "edge") continue;
    const points = Array.from({length: words[1]}, (_, i) => point(words[2 + 2 * i], words[3 + 2 * i]));
    edges.push(`M${points[0]}C${points.slice(1).join(" ")}`);
  }
  return {width, height, centres, edges};
}

// Without Graphviz: one column in running order, with arcs at the side.
function columnLayout() {
  const pitch = BOX_HEIGHT + 16, side = 120, centres = new Map(), edges = [];
  items.forEach((item, index) => item.constant || centres.set(index, [BOX_WIDTH / 2, centres.size * pitch + BOX_HEIGHT / 2]));
  for (const [index, [x, y]] of centres)
    for (const [, from] of items[index].sources.filter(source => centres.has(source)).map(source => centres.get(source))) {
      const out = BOX_WIDTH + Math.min(side, 2 * Math.sqrt(Math.abs(y - from)));
      edges.push(y - from === pitch ? `M${x},${from}V${y}` : `M${BOX_WIDTH},${from}C${out},${from} ${out},${y} ${BOX_WIDTH},${y}`);
    }
  return {width: BOX_WIDTH + side, height: centres.size * pitch, centres, edges};
}

function typesOf(index) {
  const counts = new Map();
  for (const {type} of layersOf[index]) counts.set(type, (counts.get(type) ?? 0) + 1);
  const text = [...counts].map(([type, count]) => count > 1 ? `${count} ${type}` : type).join(" + ") || "reformat";
  return text.length > 27 ? text.slice(0, 26) + "…" : text;
}

function labels(index, {x, y}) {
  const item = items[index];
  const figures = `${timed ? time(item.us) : flops(item.flops)} · ${built ? item.tactic : shape(item.outputs[0]?.shape)}`;
  return [typesOf(index), clipped(item.name, 29), figures.slice(0, 30)].map((text, line) =>
    svg("text", {x: x + 7, y: y + 17 + 16 * line, class: line ? "" : "types"}, text));
}

let labelNearBoxes;

function drawGraph() {
  const {width, height, centres, edges} = layout ? graphvizLayout() : columnLayout();
  const full = [width + 2 * MARGIN, height + 2 * MARGIN], pane = $("#graph .scroll");
  const picture = svg("svg", {viewBox: `${-MARGIN} ${-MARGIN} ${full.join(" ")}`});
  appendAll(picture, edges.map(d => svg("path", {d})));
  const corner = ([middle, level]) => ({x: middle - BOX_WIDTH / 2, y: level - BOX_HEIGHT / 2});
  for (const [index, centre] of centres)
    picture.append(mark("rect", index, {...corner(centre), width: BOX_WIDTH, height: BOX_HEIGHT, rx: 6}));
  const zoom = html("input", {type: "range", min: 0.1, max: 1.2, step: 0.01, "aria-label": "zoom", style: "float: right"});
  zoom.value = Math.min(1, Math.max(0.7, (pane.clientWidth - 20) / full[0]));
  // Text is slow to lay out, so a box gets its own when it comes near.
  const blank = new Map(centres);
  labelNearBoxes = pane.onscroll = () => {
    for (const [index, centre] of blank)
      if (Math.abs(centre[1] * zoom.value - pane.scrollTop) < 2 * innerHeight && blank.delete(index))
        picture.append(...labels(index, corner(centre)));
  };
  zoom.oninput = () => {
    fill(picture, {width: full[0] * zoom.value, height: full[1] * zoom.value}, []);
    labelNearBoxes();
  };
  zoom.oninput();
  pane.append(picture);
  caption("#graph", `${built ? "a box is a step, " : ""}coloured by ${timed ? "time" : "FLOPs"}`);
  $("#graph h2").append(zoom);
}

// A plot whose axes have {low, high, ticks, label} and perhaps `log`. x() and y() map values into it.
function plot(section, [width, height], across, up) {
  const left = up ? 62 : 12, right = width - 24, top = 8, bottom = height - 20;
  const scale = (axis, from, to) => {
    const f = axis.log ? Math.log : value => value;
    return value => from + (to - from) * (f(value) - f(axis.low)) / (f(axis.high) - f(axis.low) || 1);
  };
  const picture = svg("svg", {viewBox: `0 0 ${width} ${height}`});
  const x = scale(across, left, right), y = up && scale(up, bottom, top);
  for (const tick of across.ticks)
    picture.append(svg("path", {class: "grid", d: `M${x(tick)},${top}V${bottom}`}),
                   svg("text", {class: "axis", x: x(tick), y: height - 5, "text-anchor": "middle"}, across.label(tick)));
  for (const tick of up?.ticks ?? [])
    picture.append(svg("path", {class: "grid", d: `M${left},${y(tick)}H${right}`}),
                   svg("text", {class: "axis", x: left - 5, y: y(tick) + 4, "text-anchor": "end"}, up.label(tick)));
  $(section).append(picture);
  return {picture, x, y};
}

function linearAxis(high, label, base = 10) {
  const unit = base ** Math.floor(Math.log(high / 2 || 1) / Math.log(base));
  const step = Math.max(unit * [1, 2, 5, 10].find(factor => high / (unit * factor) <= 6), base === 2 ? 1 : 0);
  return {low: 0, high, label, ticks: Array.from({length: high / step + 1}, (_, i) => i * step)};
}

function logAxis(values, label) {
  const powers = values.map(Math.log10), first = Math.floor(powers.reduce((a, b) => Math.min(a, b)));
  const count = Math.ceil(largest(powers.map(p => p - first))) || 1;
  return {low: 10 ** first, high: 10 ** (first + count), log: true, label,
          ticks: Array.from({length: count + 1}, (_, i) => 10 ** (first + i))};
}

const PLOT = [300, 250], UNTIMED = "braze profile --html measures this.";

function drawTimeline() {
  if (!timed) return note("#timeline", UNTIMED);
  const {picture, x} = plot("#timeline", [1000, 62], linearAxis(report.total_us, time));
  let start = 0;
  appendAll(picture, items.map((step, index) =>
    mark("rect", index, {x: x(start), y: 10, width: -x(start) + x(start += step.us), height: 30})));
  caption("#timeline", "the steps' shares of a run, end to end");
}

function drawRoofline() {
  const points = items.map((step, index) => [step.flops / step.bytes, step.gflop_per_s, index])
                      .filter(([intensity, rate]) => intensity > 0 && rate > 0 && isFinite(intensity));
  if (!points.length) return note("#roofline", timed ? "No step does arithmetic." : UNTIMED);
  const peak = report.peak_gflop_per_s, bandwidth = report.peak_gb_per_s, roofed = peak > 0 && bandwidth > 0;
  const corners = roofed ? [...points, [peak / bandwidth, peak]] : points;
  const across = logAxis(corners.map(point => point[0]), String);
  const up = logAxis(corners.map(point => point[1]), rate => scaled(rate * 1e9, ""));
  const {picture, x, y} = plot("#roofline", PLOT, across, up);
  const foot = Math.max(across.low, up.low / bandwidth);
  if (roofed) picture.append(svg("path", {
    class: "roof", d: `M${x(foot)},${y(foot * bandwidth)}L${x(peak / bandwidth)},${y(peak)}H${x(across.high)}`,
  }));
  appendAll(picture, points.map(([intensity, rate, index]) => mark("circle", index, {cx: x(intensity), cy: y(rate), r: 4})));
  caption("#roofline", "FLOP/s by FLOP a byte");
}

function drawMemory() {
  const top = largest(report.buffers.map(buffer => buffer.offset + buffer.bytes));
  if (!top) return note("#memory", "There is no working memory, or its size depends on the inputs.");
  const {picture, x, y} = plot("#memory", PLOT, linearAxis(items.length, step => step % 1 ? "" : step), linearAxis(top, bytes, 2));
  appendAll(picture, report.buffers.map(({name, offset, bytes: size, first_step: first, last_step: last}) =>
    mark("rect", first, {x: x(first), y: y(offset + size), width: x(last + 1) - x(first), height: y(0) - y(Math.max(size, 0))},
         `${name || "scratch"}: ${bytes(size)}, steps ${first} to ${last}`)));
  caption("#memory", `${bytes(top)}, by step`);
}

// Each has a heading, an item's value, and for numbers how to show it.
const of = key => item => item[key], verdict = (key, reason) => item => item[key] ? "yes" : `no: ${item[reason]}`;
const columns = [
  ["#", (_, index) => index, String], ["Name", of("name")],
  ...timed ? [
    ["Time", of("us"), time], ["Share", of("share"), percent], ["TFLOP/s", of("gflop_per_s"), rate => (rate / 1000).toFixed(3)],
    ["of peak", of("of_peak_flops"), percent], ["GB/s", of("gb_per_s"), rate => rate.toFixed(1)],
    ["of peak", of("of_peak_bandwidth"), percent],
  ] : [["Arithmetic", of("flops"), flops], built ? ["Traffic", of("bytes"), bytes] : ["Output", of("output_bytes"), bytes]],
  ...built ? [["Tactic", of("tactic")], ["Precision", of("precision"), String]] : [
    ["Type", of("type")], ["Supported", verdict("supported", "refusal")], ["DLA", verdict("dla_compatible", "dla_rule")],
  ],
];

function drawTable() {
  const kind = show => show ? {class: "number"} : {};
  const rows = items.map((item, index) => html("tr", {"data-item": index}, ...columns.map(([, value, show]) =>
    show ? html("td", kind(show), show(value(item, index))) : html("td", {title: value(item)}, value(item)))));
  const body = appendAll(html("tbody", {}), rows);
  const headings = columns.map(([heading, value, show]) => {
    const cell = html("th", kind(show), heading);
    cell.onclick = () => {
      const falling = cell.hasAttribute("aria-sort") ? cell.getAttribute("aria-sort") === "ascending" : !!show;
      const keys = items.map(value), order = (a, b) => (keys[a] > keys[b]) - (keys[a] < keys[b]);
      for (const other of headings) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", falling ? "descending" : "ascending");
      appendAll(body, [...items.keys()].sort((a, b) => falling ? order(b, a) : order(a, b)).map(index => rows[index]));
    };
    return cell;
  });
  const widths = columns.map(([, , show], i) => !i ? "52px" : show ? "minmax(88px, 0.35fr)" : "minmax(90px, 1fr)").join(" ");
  $("#table .scroll").append(html("table", {style: `--columns: ${widths}`}, html("thead", {}, html("tr", {}, ...headings)), body));
}

function reveal(pane, element) {
  if (!element) return;
  const box = element.getBoundingClientRect(), frame = pane.getBoundingClientRect();
  if (box.top < frame.top + 30 || box.bottom > frame.bottom) pane.scrollTop += box.top - frame.top - frame.height / 2;
  if (box.width < frame.width && (box.left < frame.left || box.right > frame.right))
    pane.scrollLeft += box.left - frame.left - (frame.width - box.width) / 2;
}

function select(index) {
  const item = items[index], marks = `[data-item="${index}"]`;
  for (const old of document.querySelectorAll(".selected")) old.classList.remove("selected");
  for (const element of document.querySelectorAll(marks)) element.classList.add("selected");
  for (const pane of ["#graph", "#table"]) reveal($(`${pane} .scroll`), $(`${pane} ${marks}`));
  labelNearBoxes();
  const list = (heading, lines) => appendAll(html("div", {}, html("b", {}, heading)), lines.map(line => html("p", {}, line)));
  const tensor = t => [t.name, t.dtype, shape(t.shape), t.format].filter(Boolean).join(" · ");
  $("#details .scroll").replaceChildren(
    html("h3", {}, item.name),
    html("p", {class: "note"}, [timed && time(item.us), item.tactic, item.precision, flops(item.flops)].filter(Boolean).join(" · ")),
    list("Layers", layersOf[index].map(layer => `${layer.type} ${layer.name}`)),
    list("Inputs", item.inputs.map(tensor)), list("Outputs", item.outputs.map(tensor)));
}

drawSummary();
if (!built) {
  $("main").className = "model";
  for (const section of ["#timeline", "#roofline", "#memory"]) $(section).remove();
} else for (const draw of [drawTimeline, drawRoofline, drawMemory]) draw();
drawGraph();
drawTable();
if (items.length) select(Math.max(items.findIndex(item => weight(item) === heaviest), 0));
document.addEventListener("click", event => {
  const index = event.target.closest("[data-item]")?.dataset.item;
  if (index) select(+index);
});
