"""A NaN reaches the results that it is a term of, and no others, whatever zeros a tactic pads its weights with."""

import numpy as np
import pytest
from models import noise, parse, runtime_answers


def check(braze, options, model, x, precision="fp32"):
    """Returns the engine's tactics."""
    engine = braze.build(model, *options, "--precision", precision)
    (got,), (expected,) = braze.run(engine, {"x": x}), runtime_answers(model)(x)
    assert 0 < np.isnan(expected).mean() < 0.9
    np.testing.assert_allclose(got, expected, atol=1e-4 if precision == "fp32" else 3e-2)
    return " ".join(step["tactic"] for step in braze.json("inspect", engine)["steps"])


def spoiled(*shape):
    """Noise with a NaN in each corner, and in a few other places."""
    x, rng = noise(*shape), np.random.default_rng(0)
    x[(0, 0, *[0] * (x.ndim - 2))] = x[(-1,) * x.ndim] = np.nan
    x.flat[rng.integers(x.size, size=7)] = np.nan
    return x


@pytest.mark.parametrize(("precision", "spoilers"), [("fp32", [np.nan, np.inf]), ("fp16", [np.nan, np.nan])])
@pytest.mark.parametrize(("channels", "depth", "size"), [(64, 4, 3), (18, 3, 1), (32, 2, 5), (120, 40, 3)])
def test_groups(braze, untuned, precision, spoilers, channels, depth, size):
    graph = f"""(float[2, {channels}, 11, 9] x) => (float[] y) {{
        c = Conv<group = {channels // depth}, auto_pad = "SAME_UPPER">(x, w) y = Add(c, x) }}"""
    model, x = parse(graph, w=noise(channels, depth, size, size) / size / depth), noise(2, channels, 11, 9)
    x[0, 5, 3, 3], x[1, -depth, 10, 0] = spoilers
    check(braze, untuned, model, x, precision)


AFTER_A_STEM = {
    "alone": "y = Identity(c)",
    "depthwise": "d = Conv<group = 32, pads = [1, 1, 1, 1]>(c, each) y = Conv(d, point)",
    "gate": "a, b = Split<axis = 1>(c) s = Sigmoid(b) m = Mul(a, s) y = Conv(m, half)",
    "norm": "t = Transpose<perm = [0, 2, 3, 1]>(c) n = LayerNormalization(t, scale) y = MatMul(n, matrix)",
}


@pytest.mark.parametrize("after", AFTER_A_STEM)
@pytest.mark.parametrize(
    ("precision", "channels", "size", "stride", "pad"),
    [("fp16", 3, 7, 2, 3), ("fp16", 1, 3, 2, 0), ("fp16", 3, 7, 4, 3), ("fp16", 1, 5, 3, 1), ("fp32", 4, 3, 2, 1)],
)
def test_stems(braze, gpu, precision, channels, size, stride, pad, after):
    graph = f"""(float[2, {channels}, 45, 52] x) => (float[] y) {{
        c = Conv<strides = [{stride}, {stride}], pads = [{pad}, {pad}, {pad}, 0]>(x, w) {AFTER_A_STEM[after]} }}"""
    shapes = {"each": (32, 1, 3, 3), "point": (16, 32, 1, 1), "half": (8, 16, 1, 1), "scale": (32,), "matrix": (32, 64)}
    weights = {name: noise(*shape) / 4 for name, shape in shapes.items() if name in AFTER_A_STEM[after]}
    model = parse(graph, w=noise(32, channels, size, size) / size, **weights)
    check(braze, gpu, model, spoiled(2, channels, 45, 52), precision)


@pytest.mark.parametrize(
    ("window", "strides", "dilations", "groups"),
    [
        ([3, 3], [2, 2], [1, 1], 1),
        ([5, 2], [3, 4], [1, 1], 2),
        ([3, 2], [2, 3], [2, 3], 1),
        ([3, 4], [2, 3], [1, 1], 8),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_transposed_convolutions(braze, untuned, precision, window, strides, dilations, groups):
    attributes = f"strides = {strides}, dilations = {dilations}, group = {groups}, pads = [1, 0, 0, 1]"
    graph = f"(float[2, 8, 13, 10] x) => (float[] y) {{ y = ConvTranspose<{attributes}>(x, w) }}"
    model = parse(graph, w=noise(8, 8 // groups, *window) / 4)
    tactics = check(braze, untuned, model, spoiled(2, 8, 13, 10), precision if "cuda" in untuned else "fp32")
    if "cuda" in untuned and window[0] == 3 and dilations == [1, 1]:
        assert tactics.count("mma") + tactics.count("ffma") == 1


@pytest.mark.parametrize("window", [[3, 3], [5, 5], [1, 7], [2, 2], [3], [3, 3, 3]], ids=str)
@pytest.mark.parametrize("after", ["y = Add(c, x)", "y = Tanh(c)"])
def test_winograds_tiles(braze, window, after):
    shape = [2, 70, *{1: [500], 2: [37, 41], 3: [5, 22, 19]}[len(window)]]
    graph = f'(float{shape} x) => (float[] y) {{ c = Conv<auto_pad = "SAME_UPPER">(x, w) {after} }}'
    model = parse(graph, w=noise(70, 70, *window) / 40)
    assert "winograd" in check(braze, ["--device", "cpu", "--effort", 0], model, spoiled(*shape))


OUTSIDE = {
    "GridSample": ("y = GridSample(x, far)", np.full((1, 2, 3, 2), [[3], [-3], [9]])),
    "nearest": ('y = GridSample<mode = "nearest">(x, far)', np.full((1, 2, 3, 2), [[3], [-3], [9]])),
    "DeformConv": ("y = DeformConv(x, w, far)", np.full((1, 2, 4, 4), 7)),
    "RoiAlign": ("y = RoiAlign(x, far, first)", np.array([[6, 6, 8, 8], [-9, -9, -5, -5]])),
}


@pytest.mark.parametrize("name", OUTSIDE)
def test_a_sample_outside_the_image_is_zero_whatever_its_edge_holds(braze, untuned, name):
    layer, far = OUTSIDE[name]
    constants = {"far": np.float32(far), "w": noise(2, 2, 1, 1), "first": np.int64([0, 0])}
    model = parse(f"(float[1, 2, 4, 4] x) => (float[] y) {{ {layer} }}", **constants)
    model.opset_import[0].version = 19
    x = np.full((1, 2, 4, 4), [[[np.nan]], [[np.inf]]], np.float32)
    (got,) = braze.run(model, {"x": x}, *untuned)
    assert got.size and not got.any()
