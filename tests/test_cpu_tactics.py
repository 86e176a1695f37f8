"""How the CPU's tactics are chosen. tests/unit/test_cpu.c checks their kernels."""

import numpy as np
import pytest
from models import noise, parse, runtime_answers

GRAPH = """(float[1, 48, 60, 60] x) => (float[1, 24, 60, 60] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, dense) b = Relu(a) c = Conv(b, widen) d = Relu(c)
    e = Conv<group = 96, pads = [1, 1, 1, 1]>(d, each) f = Relu(e) y = Conv(f, narrow) }"""
SHAPES = {"dense": (32, 48, 3, 3), "widen": (96, 32, 1, 1), "each": (96, 1, 3, 3), "narrow": (24, 96, 1, 1)}
MODEL = parse(GRAPH, **{name: noise(*shape) / 8 for name, shape in SHAPES.items()})


@pytest.fixture(autouse=True)
def empty_cache(braze, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(braze.folder / "cache"))


def verdicts(braze):
    return {path: path.read_bytes() for path in (braze.folder / "cache").rglob("*") if path.is_file()}


def test_without_effort_the_cost_model_decides(braze):
    engine = braze.build(MODEL, "--device", "cpu", "--effort", 0)
    tactics = [step["tactic"] for step in braze.json("inspect", engine)["steps"]]
    assert any(tactic.startswith("conv/winograd") for tactic in tactics)
    assert "conv/tiles + conv/depthwise + conv/tiles" in tactics
    assert not verdicts(braze)


def test_timed_tactics_are_right_and_the_cache_repeats_them(braze):
    first = braze.build(MODEL, "--device", "cpu", "--effort", 3).read_bytes()
    timed = verdicts(braze)
    engine = braze.build(MODEL, "--device", "cpu", "--effort", 3)
    assert timed and verdicts(braze) == timed
    assert engine.read_bytes() == first
    x = noise(1, 48, 60, 60)
    (y,), (expected,) = braze.run(engine, {"x": x}), runtime_answers(MODEL)(x)
    np.testing.assert_allclose(y, expected, atol=1e-5 * np.abs(expected).max())


def test_quantised_layers_show_as_int8(braze):
    graph = """(float[1, 16, 12, 12] x) => (float[1, 16, 6, 6] y) {
        a = QuantizeLinear(x, scale, zero) b = QLinearConv(a, scale, zero, w, fine, none, scale, zero)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = QLinearConv(c, scale, zero, w, fine, none, scale, zero) y = DequantizeLinear(d, scale, zero) }"""
    scales = {"scale": np.array(2**-5, np.float32), "fine": np.array(2**-8, np.float32)}
    weights = np.clip(noise(16, 16, 1, 1) * 90, -128, 127).astype(np.int8)
    model = parse(graph, w=weights, zero=np.array(0, np.uint8), none=np.array(0, np.int8), **scales)
    steps = braze.json("inspect", braze.build(model, "--device", "cpu"))["steps"]
    assert [step["precision"] for step in steps if step["tactic"].startswith(("conv", "pool"))] == ["int8"] * 3


@pytest.mark.parametrize(
    ("body", "tensors"),
    [
        ("b = Conv(a, down) t = Conv(b, up) c = Add(t, a) d = Conv(c, down) u = Conv(d, up) e = Add(u, c)", 1),
        ("b = Conv(a, down) t = Conv<pads = [1, 1, 1, 1]>(b, wide) e = Add(t, a)", 1),
        ("t = Conv(a, mix) e = Add(t, a)", 2),
        ("b = Conv(a, down) t = Conv(b, up) c = Add(t, a) r = Relu(c) e = Mul(r, a)", 2),
        ("b = Conv(a, down) t = Conv(b, up) c = Add(t, a) u = Conv(c, mix) e = Add(u, a)", 2),
    ],
)
def test_a_residual_sum_overwrites_its_term_only_if_nothing_else_needs_it(braze, body, tensors):
    shapes = {"first": (70, 5, 1, 1), "down": (9, 70, 1, 1), "up": (70, 9, 1, 1), "wide": (70, 9, 3, 3)}
    shapes |= {"mix": (70, 70, 1, 1), "last": (3, 70, 1, 1)}
    graph = f"""(float[3, 5, 41, 37] x) => (float[3, 3, 41, 37] y) {{
        s = Conv(x, first) a = Tanh(s) {body} y = Conv(e, last) }}"""
    model = parse(graph, **{name: noise(*shape) / 4 for name, shape in shapes.items()})
    engine, x = braze.build(model, "--device", "cpu"), noise(3, 5, 41, 37)
    (y,), (expected,) = braze.run(engine, {"x": x}), runtime_answers(model)(x)
    np.testing.assert_allclose(y, expected, atol=1e-5 * np.abs(expected).max())
    assert braze.json("inspect", engine)["device_memory_bytes"] // (3 * 70 * 41 * 37 * 4) == tensors


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("sizes", ["2, 19, 7, 10", "n, 19, h, w"])
def test_resizing_channels_needs_no_gather_of_its_own(braze, mode, sizes):
    graph = f"""(float[{sizes}] x) => (float[?, 3, ?, ?] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first) b = Resize<mode = "{mode}">(a, , scales)
        c = Relu(b) y = Conv(c, last) }}"""
    model = parse(graph, first=noise(21, 19, 3, 3), scales=np.float32([1, 1, 2.5, 3]), last=noise(3, 21, 1, 1))
    profile = ["--shape", "x=1x19x1x1:2x19x7x10:3x19x50x50"] if "n" in sizes else []
    engine = braze.build(model, "--device", "cpu", *profile)
    assert not any(step["tactic"].startswith("gather") for step in braze.json("inspect", engine)["steps"])
    for x in [noise(2, 19, 7, 10), noise(1, 19, 3, 3), noise(3, 19, 24, 41)][: 3 if "n" in sizes else 1]:
        (y,), (expected,) = braze.run(engine, {"x": x}), runtime_answers(model)(x)
        np.testing.assert_allclose(y, expected, atol=1e-5 * np.abs(expected).max())
