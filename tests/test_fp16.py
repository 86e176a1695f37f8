"""Values that f16 cannot hold: the result is right, or the error names the layer."""

import numpy as np
import onnx
import pytest
from models import noise, parse, runtime_answers

X, W = noise(16, 32), noise(32, 32) / 6
PRODUCT = "(float[16, 32] x) => (float[] y) { y = MatMul(x, w) }"
OFFSET = "(float[16, 32] x) => (float[] y) { product = MatMul(x, w) moved = Add(product, offset) %s }"
CASES = {
    "huge weights": (PRODUCT, X, {"w": W * 1e6}),
    "tiny weights": (PRODUCT, X, {"w": W * 1e-7}),
    "huge weights on the left": ("(float[32, 8] x) => (float[] y) { y = MatMul(w, x) }", noise(32, 8), {"w": W * 1e6}),
    "a scale folded into filters": (
        "(float[1, 16, 5, 5] x) => (float[] y) { c = Conv(x, w) y = Mul(c, scale) }",
        noise(1, 16, 5, 5),
        {"w": noise(8, 16, 3, 3), "scale": np.geomspace(1, 1e7, 8, dtype=np.float32).reshape(8, 1, 1)},
    ),
    "a difference of coordinates": (
        OFFSET % "left, right = Split<axis=1>(moved) y = Sub(left, right)",
        X,
        {"w": W, "offset": noise(32) + 900},
    ),
    "a mask over whole rows": (OFFSET % "y = Softmax(moved)", X, {"w": W, "offset": np.full_like(X, -1e4)}),
    "a bias before a norm": (
        OFFSET % "normal = LayerNormalization(moved, scale) y = MatMul(normal, w)",
        X,
        {"w": W, "offset": noise(32) + 3000, "scale": noise(32)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_right(braze, gpu, name):
    text, x, weights = CASES[name]
    model = parse(text, **weights)
    (got,), (expected,) = braze.run(model, {"x": x}, *gpu, "--precision", "fp16"), runtime_answers(model)(x)
    assert np.linalg.norm(got - expected) <= 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("factor", [1e5, np.inf])
def test_an_input_that_overflows_names_its_reader(braze, gpu, factor):
    inputs = braze.input_options({"x": X * factor})
    log = braze("run", braze.save(parse(PRODUCT, w=W)), *inputs, *gpu, "--precision", "fp16", status=1).stderr
    assert "'MatMul0': a value overflows the reduced precision, or came in infinite" in log


@pytest.mark.parametrize(("low", "high", "status"), [(0, 6, 0), (0, 1e6, 1), (-1e6, 6, 1)])
def test_only_a_clip_within_the_range_prevents_an_overflow(braze, gpu, low, high, status):
    text = "(float[16, 32] x) => (float[] y) { a = MatMul(x, up) b = Clip(a, low, high) y = MatMul(b, w) }"
    model = braze.save(parse(text, up=W * 5e4, w=W, low=np.float32(low), high=np.float32(high)))
    log = braze("run", model, *braze.input_options({"x": X}), *gpu, "--precision", "fp16", status=status).stderr
    assert ("a value overflows" in log) == bool(status)


def test_a_divisor_may_pass_the_range(braze, gpu):
    """As in linear attention, where a product's last column scales the others."""
    text = """(float[16, 32] x, float[32, 9] v) => (float[] y) {
        p = MatMul(x, v) sums, total = Split<axis = 1>(p, parts) safe = Add(total, tiny) y = Div(sums, safe) }"""
    x, v = np.abs(X) * 300, np.abs(noise(32, 9)) * 300
    model = parse(text, parts=np.int64([8, 1]), tiny=np.float32(1e-5))
    (got,) = braze.run(model, {"x": x, "v": v}, *gpu, "--precision", "fp16")
    np.testing.assert_allclose(got, (x @ v)[:, :8] / (x @ v)[:, 8:], rtol=2e-3)


def errors_with_pins(braze, gpu, precision, *pins):
    text = """(float[2, 16, 6, 6] x) => (float[] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, filters) a = Relu(c) p = MatMul(a, w) y = Tanh(p) }"""
    model, x = parse(text, filters=noise(16, 16, 3, 3) / 12, w=noise(6, 8) / 3), noise(2, 16, 6, 6)
    (got,) = braze.run(model, {"x": x}, *gpu, "--precision", precision, *(f"--pin={pin}" for pin in pins))
    (expected,) = runtime_answers(model)(x)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_pinned_layers_are_fp32(braze, gpu, precision):
    assert errors_with_pins(braze, gpu, precision, "Conv0=fp32") > 5e-5
    assert errors_with_pins(braze, gpu, precision, "Conv0=fp32", "MatMul*=fp32") < 2e-6


def test_a_pinned_function_is_exact_beside_a_narrow_result(braze, gpu):
    """The norm's kernel also writes the product's f16 operand, for which a rough GELU would do."""
    text = """(float[16, 32] x) => (float[] z, float[] y) {
        normal = LayerNormalization(x, scale) y = Gelu(normal) z = MatMul(y, w) }"""
    model, pins = parse(text, scale=noise(32), w=W), ["--pin=LayerNorm*=fp32", "--pin=Gelu*=fp32"]
    model.opset_import[0].version = 20
    (_, got), (_, expected) = braze.run(model, {"x": X}, *gpu, "--precision", "fp16", *pins), runtime_answers(model)(X)
    assert np.linalg.norm(got - expected) <= 2e-6 * np.linalg.norm(expected)


def calibrated(braze, gpu, model, x):
    np.save(braze.folder / "sample.npy", x)
    engine = braze.build(model, *gpu, "--precision", "fp16", "--calibrate", braze.folder)
    log, report = braze.log, braze.json("inspect", engine)
    (got,), (expected,) = braze.run(engine, {"x": x}), runtime_answers(model)(x)
    assert np.linalg.norm(got - expected) <= 2e-3 * np.linalg.norm(expected)
    return log, {pin["layers"] for pin in report["pins"]}


CHAIN = "(float[16, 32] x) => (float[] y) { a = MatMul(x, w) b = MatMul(a, up) c = MatMul(b, down) y = MatMul(c, w) }"


def test_calibration_widens_what_overflows(braze, gpu):
    log, pinned = calibrated(braze, gpu, parse(CHAIN, w=W, up=W * 5e4, down=W / 5e4), X)
    assert pinned == {"MatMul1", "MatMul2"}
    assert "'MatMul1' stays in fp32: 'b' reaches" in log


def test_calibration_widens_what_underflows(braze, gpu):
    _, pinned = calibrated(braze, gpu, parse(CHAIN, w=W, up=W / 3e6, down=W * 3e6), X)
    assert "MatMul2" in pinned
    assert not pinned & {"MatMul0", "MatMul3"}


def tones(number, length=43844, rate=22050):
    """Three notes with overtones that start at different times and decay, over faint noise."""
    rng, time = np.random.default_rng(number), np.arange(length) / rate
    sound = rng.standard_normal(length) * 10 ** rng.uniform(-4, -2)
    for pitch, start in zip(rng.uniform(36, 90, 3), rng.uniform(0, 1.2, 3), strict=True):
        hertz, envelope = 440 * 2 ** ((pitch - 69) / 12), (time >= start) * np.exp(start - time)
        sound += sum(np.sin(2 * np.pi * hertz * k * time) / k**2 for k in range(1, 5)) * envelope / 5
    return sound.astype(np.float32).reshape(1, length, 1)


def test_basic_pitch_calibrated_on_tones(braze, shared, real_gpu):
    case = shared / "models/onnx_basic_pitch"
    for number in range(4):
        np.save(braze.folder / f"{number}.npy", tones(number))
    options = ["--device", "cuda", "--effort", "0", "--precision", "fp16", "--calibrate", braze.folder]
    braze("build", case / "model.onnx", "-o", braze.folder / "engine", *options)
    print(braze.log)
    assert "fp16" in {step["precision"] for step in braze.json("inspect", braze.folder / "engine")["steps"]}
    answers = runtime_answers(onnx.load(case / "model.onnx"))
    for path in sorted(case.glob("test_data_set_*/input_0.pb")):
        x = onnx.numpy_helper.to_array(onnx.load_tensor(path))
        name = onnx.load(case / "model.onnx").graph.input[0].name
        for got, expected in zip(braze.run(braze.folder / "engine", {name: x}), answers(x), strict=True):
            assert np.linalg.norm(got - expected) <= 1e-2 * np.linalg.norm(expected)
