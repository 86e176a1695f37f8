"""Models that strain the GPU back end: sizes that only the run defines, and results that are hard to check."""

import numpy as np
import onnx
import pytest
from library import Engine
from models import noise, parse, runtime_answers


def test_top_k_of_a_length_read_from_data(device):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (int64 n) => (int64[3] values, int64[3] positions)
        <int64 zero = {0}, int64 one = {1}, int64 period = {9973}, int64[1] k = {3}> {
            all = Range(zero, n, one)
            x = Mod(all, period)
            values, positions = TopK(x, k)
        }"""
    )
    with Engine(model, device) as engine:
        for n in (5, 300, 70001):
            x = np.arange(n) % 9973
            order = np.argsort(-x, kind="stable")[:3]
            values, positions = engine.run([np.array(n)])
            np.testing.assert_array_equal(positions, order)
            np.testing.assert_array_equal(values, x[order])


@pytest.mark.parametrize("tail", ["g = Greater(c, zero)\n y = Cast<to = 1>(g)", "y = Reciprocal(c)", "y = Sqrt(c)"])
def test_tuning_survives_a_step_or_a_pole(braze, device, tail, tmp_path):
    """Such an epilogue magnifies the rounding by which right tactics differ from the plain one."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[256, 64] x) => (float[256, 64] y) <float zero = {{0}}> {{ c = MatMul(x, w)\n {tail} }}"""
    )
    w = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    options = ("--device", device, "--precision", "fp16", "--effort", 1)
    assert "passing over" not in braze("build", tmp_path / "model.onnx", "-o", tmp_path / "engine", *options).stderr


def test_padding_that_outgrows_a_tensor_map(braze, gpu):
    """The width is padded to a multiple of 256. It is tuned with none of that, and a map's corner may be 127 out."""
    graph = """(float[1, 64, 3, w] x) => (float y) {
        size = Shape<start = 3>(x) less = Neg(size) missing = Mod(less, multiple) pads = Concat<axis = 0>(none, missing)
        c = Conv(x, point) r = Relu(c) whole = Pad(r, pads) y = Conv<strides = [2, 2]>(whole, filters) }"""
    weights = {"point": noise(64, 64, 1, 1), "filters": noise(16, 64, 3, 3)}
    model = parse(graph, multiple=np.int64([256]), none=np.zeros(7, np.int64), **weights)
    model.graph.output[0].ClearField("type")
    engine = braze.build(model, *gpu, "--precision", "fp16", "--shape", "x=1x64x3x8:1x64x3x256:1x64x3x512")
    for x in noise(1, 64, 3, 250), noise(1, 64, 3, 260):
        (got,), (expected,) = braze.run(engine, {"x": x}), runtime_answers(model)(x)
        assert np.linalg.norm(got - expected) <= 1e-2 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin", "ReduceSum", "Softmax"])
def test_a_long_row_of_any_length_is_reduced_in_parts(braze, gpu, kind):
    model = parse(
        f"(float[2, n] x) => (float[] y) {{ y = {kind}(x{'' if kind == 'Softmax' else ', last'}) }}", last=np.int64([1])
    )
    model.opset_import[0].version = 18
    engine = braze.build(model, *gpu, "--shape", "x=2x1:2x40000:2x50000")
    assert len(braze.json("inspect", engine)["steps"]) > 1
    for x in noise(2, 1) - 9, noise(2, 201) + 9, noise(2, 40009) - 9:
        np.testing.assert_allclose(braze.run(engine, {"x": x})[0], runtime_answers(model)(x)[0], rtol=1e-4)


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -np.inf])
def test_left_padding_under_a_causal_mask(braze, untuned, fill):
    """The first queries see no key at all."""
    graph = """(float[2, 2, 400, 16] x, bool[2, 1, 1, 400] real) => (float[] y) {
        seen = And(causal, real) bias = Where(seen, zero, fill) keys = Transpose<perm = [0, 1, 3, 2]>(x)
        products = MatMul(x, keys) scores = Add(products, bias) p = Softmax(scores) y = MatMul(p, x) }"""
    model = parse(graph, causal=np.tri(400, dtype=bool), zero=np.float32(0), fill=np.float32(fill))
    x, real = noise(2, 2, 400, 16) / 2 + np.float32(0.25), np.arange(400) >= np.reshape([0, 150], (2, 1, 1, 1))
    (got,) = braze.run(model, {"x": x, "real": real}, *untuned, "--precision", "fp16")
    np.testing.assert_allclose(got, runtime_answers(model)(x, real)[0], atol=3e-3)
