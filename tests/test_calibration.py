"""Calibration, pins and the error budget, through the program."""

import re
import struct

import numpy as np
import pytest
from models import noise, parse, runtime_answers
from PIL import Image

CPU = ["--device", "cpu", "--effort", "0"]
SHAPE = (2, 16, 8, 8)


def filters(count, depth, side=1, seed=0):
    weights = np.random.default_rng([count, depth, side, seed]).standard_normal((count, depth, side, side), np.float32)
    return weights * np.float32(np.sqrt(2 / (depth * side * side)))


def residual():
    """A projection shortcut, a plain one, a leaky activation, siblings, a pool and a concat."""
    graph = """(float[2, 16, 8, 8] x) => (float[] y) {
        c0 = Conv<pads = [1, 1, 1, 1]>(x, w0) a = Relu(c0)
        c1 = Conv(a, w1, b) r1 = Relu(c1) c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2) short = Conv(a, w3)
        s1 = Add(c2, short) o1 = Relu(s1)
        c4 = Conv(o1, w4, b) s2 = Add(c4, o1) o2 = LeakyRelu<alpha = 0.1>(s2)
        c5 = Conv(o2, w5) l = Relu(c5) c6 = Conv(o2, w6, b) r = Relu(c6)
        joined = Concat<axis = 1>(l, r) pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(joined)
        y = Conv(pooled, w7) }"""
    weights = {f"w{i}": filters(32, 32, 3 if i == 2 else 1, i) for i in range(1, 7)}
    return parse(graph, w0=filters(32, 16, 3), w7=filters(16, 64), b=noise(32) / 4, **weights)


def encoder():
    graph = """(float[n, 40, 32] x) => (float[] y) {
        h = LayerNormalization(x, gain, b) q = MatMul(h, wq) k = MatMul(h, wk) v = MatMul(h, wv)
        kt = Transpose<perm = [0, 2, 1]>(k) scores = MatMul(q, kt) p = Softmax(scores) mixed = MatMul(p, v)
        o = MatMul(mixed, wo) y = Add(o, x) }"""
    weights = {name: filters(32, 32, 1, i)[:, :, 0, 0] / 2 for i, name in enumerate(["wq", "wk", "wv", "wo"])}
    return parse(graph, gain=noise(32) / 4 + 1, b=noise(32) / 4, **weights)


def samples(shape, count=8, seed=1):
    return np.random.default_rng(seed).standard_normal((count, *shape), np.float32)


def folder_of(braze, arrays):
    (folder := braze.folder / "samples").mkdir(exist_ok=True)
    for number, array in enumerate(arrays):
        np.save(folder / f"{number}.npy", array)
    return folder


def error_of(braze, engine, model, x, *options):
    (got,), (expected,) = braze.run(engine, {"x": x}, *options), runtime_answers(model)(x)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def read_cache(path):
    lines = (line.rsplit(": ", 1) for line in path.read_text().splitlines()[1:])
    return {name: 127 * struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in lines}


@pytest.mark.parametrize(("precision", "least", "most"), [("int8", 3e-3, 5e-2), ("fp8", 2e-2, 1.5e-1)])
@pytest.mark.parametrize(("make", "shape", "products"), [(residual, SHAPE, 8), (encoder, (2, 40, 32), 4)])
def test_error_is_that_of_eight_bits(braze, device, make, shape, products, precision, least, most):
    options = ["--shape", f"x={'x'.join(map(str, shape))}", "--max-error", "none", "--device", device, "--effort", "0"]
    engine = braze.build(make(), "--precision", precision, "--calibrate", folder_of(braze, samples(shape)), *options)
    assert f"{products} products are {precision}" in braze.log
    assert least < error_of(braze, engine, make(), samples(shape, 1, 2)[0]) < most


def test_a_tensor_inside_a_fused_block_gets_a_range(braze):
    """In FP32 the CPU runs the depthwise convolution and the next one as one step."""
    graph = """(float[1, 32, 112, 112] x) => (float y) {
        d = Conv<group = 32, pads = [1, 1, 1, 1]>(x, depthwise) r = Relu(d) y = Conv(r, w) }"""
    model = parse(graph, depthwise=filters(32, 1, 3), w=filters(16, 32))
    assert any(" + " in step["tactic"] for step in braze.json("inspect", braze.build(model, *CPU))["steps"])
    braze.build(model, *CPU, "--precision", "int8", "--calibrate", folder_of(braze, samples((1, 32, 112, 112), 1)))
    assert "1 products are int8" in braze.log and "no range" not in braze.log


def test_a_tensor_that_is_stored_only_rearranged_gets_a_range(braze, untuned):
    graph = "(float[2, 32, 6, 6] x) => (float y) { t = Tanh(x) c = Conv(t, w) y = Add(c, t) }"
    (folder := braze.folder / "samples").mkdir()
    np.save(folder / "x.npy", noise(2, 32, 6, 6))
    braze.build(parse(graph, w=noise(32, 32, 1, 1)), *untuned, "--precision", "int8", "--calibrate", folder)
    assert "1 products are int8" in braze.log


def test_products_of_the_one_token_that_is_read_get_ranges(braze, untuned):
    graph = """(float[40, 6, 32] x) => (float[] y) {
        a = MatMul(x, w) b = Relu(a) c = MatMul(b, v)
        first = Constant<value = int64 {0}>() y = Gather<axis = 1>(c, first) }"""
    model, x = parse(graph, w=noise(32, 32) / 6, v=noise(32, 32, seed=1) / 6), samples((40, 6, 32), 2)
    engine = braze.build(model, *untuned, "--precision", "int8", "--calibrate", folder_of(braze, x))
    assert "2 products are int8" in braze.log
    assert 3e-3 < error_of(braze, engine, model, x[0]) < 5e-2


def test_an_engine_without_eight_bits_says_why(braze):
    braze.build(encoder(), *CPU, "--precision", "int8", "--timing-only", "--shape", "x=1x8x32")
    assert "no product is int8: those that are not pinned are too small" in braze.log


def test_one_product_is_the_textbook_formula(braze, untuned):
    x, w = noise(64, 32), noise(32, 48)
    model = parse("(float[64, 32] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    options = ["--calibrate", folder_of(braze, [x]), "--method", "minmax"]
    (got,) = braze.run(model, {"x": x}, *untuned, "--precision", "int8", *options)
    s, t = np.abs(x).max() / 127, np.abs(w).max(0) / 127
    np.testing.assert_allclose(got, np.rint(x / s) @ np.rint(w / t) * s * t, atol=1e-4)


def test_methods_give_their_ranges(braze):
    x = samples((64, 32), 40)
    x[20, 0, 0] = 40
    model = parse("(float[64, 32] x) => (float[] y) { y = MatMul(x, w) }", w=noise(32, 48))
    cache, limits = braze.folder / "cache", {}
    for method in ("minmax", "percentile:99", "entropy"):
        options = [
            "--calibrate",
            folder_of(braze, x),
            "--method",
            method,
            "--max-error",
            "none",
            "--save-ranges",
            cache,
        ]
        braze.build(model, *CPU, "--precision", "int8", *options)
        limits[method] = read_cache(cache)["x"]
    assert limits["minmax"] == pytest.approx(40)
    assert limits["percentile:99"] == pytest.approx(np.percentile(np.abs(x), 99), rel=0.01)
    assert 3 < limits["entropy"] < 8


def image_model(shape):
    graph = f"(float[{shape}] x) => (float[] y) {{ a = Conv(x, copies) y = Conv(a, w) }}"
    return parse(graph, copies=np.eye(32, 3, dtype=np.float32)[..., None, None], w=filters(32, 32))


def photographs(braze, *sizes):
    (folder := braze.folder / "photographs").mkdir()
    for number, size in enumerate(sizes):
        Image.new("RGB", size, (200, 100, 50)).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize(
    ("options", "greatest"),
    [
        ("", (200 / 255 - 0.485) / 0.229),
        ("--normalise unit --resize stretch", 200 / 255),
        ("--normalise raw --mean 190,100,10 --std 2 --bgr", 20),
    ],
)
def test_a_build_prepares_images_as_a_run_does(braze, options, greatest):
    folder, cache = photographs(braze, (64, 43), (33, 50)), braze.folder / "cache"
    calibration = ["--precision", "int8", "--calibrate", folder, "--method", "minmax", "--save-ranges", cache]
    braze.build(image_model("1, 3, 16, 24"), *CPU, *calibration, *options.split())
    assert read_cache(cache)["a"] == pytest.approx(greatest, rel=1e-5)


def test_images_of_mixed_sizes_calibrate_a_run_of_one_size(braze):
    folder, model = photographs(braze, (64, 43), (33, 50)), image_model("n, 3, h, w")
    x = np.broadcast_to(np.float32([200, 100, 50])[:, None, None], (1, 3, 20, 30))
    assert (
        error_of(braze, model, model, x, *CPU, "--precision", "int8", "--calibrate", folder, "--normalise", "raw")
        < 0.05
    )


def test_a_cache_and_a_saved_engine_need_no_samples(braze, gpu):
    x, cache = samples(SHAPE, 1, 2)[0], braze.folder / "cache"
    options = [*CPU, "--precision", "int8"]
    engine = braze.build(residual(), *options, "--calibrate", folder_of(braze, samples(SHAPE)), "--save-ranges", cache)
    (first,) = braze.run(engine, {"x": x})
    assert 3e-3 < error_of(braze, engine, residual(), x, *gpu[:2]) < 5e-2
    assert re.fullmatch(r"TRT-\d+-EntropyCalibration2\n(.+: [0-9a-f]{8}\n)+", cache.read_text())
    np.testing.assert_array_equal(braze.run(residual(), {"x": x}, *options, "--ranges", cache)[0], first)


def test_a_cache_of_the_models_own_tensors_is_enough(braze):
    """As TensorRT writes it, with nothing for a norm's result before its gain."""
    cache, x = braze.folder / "cache", samples((2, 40, 32), 1)[0]
    bits = struct.pack(">f", 6 / 127).hex()
    cache.write_bytes(f"TRT-100300-MinMaxCalibration\rh: {bits}\r\n \nmixed: {bits}\r\nunknown: 1: {bits}\r\n".encode())
    engine = braze.build(encoder(), *CPU, "--precision", "int8", "--ranges", cache, "--shape", "x=2x40x32")
    assert "4 products are int8" in braze.log
    assert error_of(braze, engine, encoder(), x) < 5e-2


@pytest.mark.parametrize("arrange", [lambda x: x, lambda x: x[:, None], lambda x: [x], lambda x: [x[:3], x[3:]]])
def test_samples_are_cut_and_joined_to_batches(braze, arrange):
    x, cache = samples(SHAPE[1:], 7), braze.folder / "cache"
    x[6, 0, 0, 0] = 9
    options = ["--calibrate", folder_of(braze, arrange(x)), "--method", "minmax", "--save-ranges", cache]
    braze.build(residual(), *CPU, "--precision", "int8", *options)
    assert read_cache(cache)["x"] == pytest.approx(9)


def chain_with_outlier():
    """One channel ahead of MatMul2 is 300 times the others, and its weights undo that."""
    w = [filters(32, 32, 1, i)[:, :, 0, 0] for i in range(5)]
    w[1][:, 0] *= 300
    w[2][0] /= 300
    steps = " ".join(f"{'y' if i == 4 else f't{i}'} = MatMul({f't{i - 1}' if i else 'x'}, w{i})" for i in range(5))
    return parse(f"(float[64, 32] x) => (float[] y) {{ {steps} }}", **{f"w{i}": w[i] for i in range(5)})


def test_the_budget_raises_the_layer_that_hurts(braze):
    options = [*CPU, "--precision", "int8", "--calibrate", folder_of(braze, samples((64, 32)))]
    x = samples((64, 32), 1, 2)[0]
    assert (
        error_of(braze, braze.build(chain_with_outlier(), *options, "--max-error", "none"), chain_with_outlier(), x)
        > 0.3
    )
    engine = braze.build(chain_with_outlier(), *options)
    assert "'MatMul2' stays in fp16: in int8, it accounts for an error of" in braze.log
    report = braze.json("inspect", engine)
    assert [(pin["layers"], pin["precision"]) for pin in report["pins"]] == [("MatMul2", "fp16")]
    assert error_of(braze, engine, chain_with_outlier(), x) == pytest.approx(report["calibration"]["error"], rel=0.3)
    assert report["calibration"]["error"] < 0.04


def test_a_budget_that_cannot_be_met_fails(braze):
    options = ["--precision", "int8", "--calibrate", folder_of(braze, samples((64, 32))), "--pin", "MatMul2=int8"]
    braze("build", braze.save(chain_with_outlier()), "-o", braze.folder / "e", *CPU, *options, status=1)
    assert "cannot be brought within" in braze.log
    assert not (braze.folder / "e").exists()


def test_the_last_pin_counts(braze):
    pins = ["--pin", "Conv*=fp16", "--pin", "Conv[24]=int8", "--pin", "Conv4=fp32"]
    braze.build(residual(), *CPU, "--precision", "int8", "--timing-only", *pins)
    assert "1 products are int8" in braze.log


def test_a_timing_engine_says_so(braze):
    engine = braze.build(residual(), *CPU, "--precision", "int8", "--timing-only")
    assert braze.json("bench", engine, "--iterations", "1")["timing_only"]
    assert "only for timing" in braze.log


def test_a_norm_that_is_spelled_out_keeps_its_products(braze):
    graph = """(float[64, 32] x) => (float[] y) { square = Mul(x, x) mean = ReduceMean<axes = [1]>(square)
        spread = Add(mean, tiny) root = Sqrt(spread) unit = Div(x, root) h = Mul(unit, gain) y = MatMul(h, w) }"""
    model = parse(graph, tiny=np.float32(1e-5), gain=noise(32), w=noise(32, 32))
    braze.build(model, *CPU, "--precision", "int8", "--calibrate", folder_of(braze, samples((64, 32))))
    assert "1 products are int8" in braze.log


def test_the_slower_of_the_two_engines_is_not_kept(braze):
    """Whichever that is: the times that the builder reports agree with its choice."""
    options = ["--device", "cpu", "--precision", "fp8", "--calibrate", folder_of(braze, samples((64, 32)))]
    model = parse("(float[64, 32] x) => (float[] y) { y = MatMul(x, w) }", w=noise(32, 32))
    engine = braze.build(model, *options)
    with_8_bits, without = map(float, re.search(r"takes (\S+) us with fp8 and (\S+) us without", braze.log).groups())
    dropped = error_of(braze, engine, model, noise(64, 32)) < 1e-5
    assert with_8_bits >= without if dropped else with_8_bits <= without


def test_a_model_in_fp16_is_quantised(braze):
    x, w = noise(64, 32).astype(np.float16), noise(32, 48).astype(np.float16)
    model = parse("(float16[64, 32] x) => (float16[] y) { y = MatMul(x, w) }", w=w)
    (got,) = braze.run(model, {"x": x}, *CPU, "--precision", "int8", "--calibrate", folder_of(braze, [x]))
    expected = x.astype(float) @ w
    assert 3e-3 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 2e-2


def test_products_around_control_flow_are_calibrated(braze):
    graph = """(float[64, 32] x) => (float[] y) { h = MatMul(x, w)
        top = ReduceMax<keepdims = 0>(h) c = Greater(top, zero)
        picked = If(c) <then_branch = a () => (float[] t) { t = Relu(h) },
                        else_branch = b () => (float[] e) { e = MatMul(h, w) }>
        y = MatMul(picked, w) }"""
    model = parse(graph, w=noise(32, 32) / 6, zero=np.float32(0))
    engine = braze.build(model, *CPU, "--precision", "int8", "--calibrate", folder_of(braze, samples((64, 32))))
    assert 3e-3 < error_of(braze, engine, model, noise(64, 32)) < 4e-2


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--precision int8", 1, "int8 needs samples"),
        ("--precision fp8 --ranges {other}", 1, "no range is given for what any product reads"),
        ("--precision int8 --ranges {damaged}", 1, "line 2 of the calibration cache"),
        ("--precision int8 --ranges {model}", 1, "does not start with 'TRT-'"),
        ("--precision int8 --calibrate {empty}", 1, "has no samples"),
        ("--precision int8 --calibrate {misshapen}", 1, "input 'x' has the shape 2x5x8x8"),
        ("--precision int8 --timing-only --pin Gemm*=fp32", 1, "matches no layer"),
        ("--precision fp16 --pin Conv0=int8", 1, "which an engine of precision fp16 does not use"),
        ("--precision fp16 --max-error 0.1", 2, "needs the samples"),
        ("--normalise unit", 2, "no engine holds them"),
        ("--precision int8 --method median", 2, "--method takes"),
    ],
)
def test_bad_requests_are_explained(braze, options, status, message):
    files = {name: braze.folder / name for name in ("other", "damaged", "empty")}
    files["other"].write_text("TRT-8601-EntropyCalibration2\nelsewhere: 3c010204\n")
    files["damaged"].write_text("TRT-8601-EntropyCalibration2\nx: 7fc00000\n")
    files["empty"].mkdir()
    files |= {"model": braze.save(residual()), "misshapen": folder_of(braze, samples((5, 8, 8)))}
    braze("build", files["model"], "-o", braze.folder / "e", *CPU, *options.format(**files).split(), status=status)
    assert message in braze.log


@pytest.mark.parametrize("value", [0, np.nan])
def test_blank_samples_are_refused(braze, value):
    calibration = ["--precision", "int8", "--calibrate", folder_of(braze, np.full((2, *SHAPE), value, np.float32))]
    braze("build", braze.save(residual()), "-o", braze.folder / "e", *CPU, *calibration, status=1)
    assert "nothing but zeros" in braze.log


@pytest.mark.parametrize("shape", ["n, 32", ""], ids=["open size", "open rank"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--precision int8", "int8 needs samples"),
        ("--precision fp8", "fp8 needs samples"),
        ("--pin Gemm=fp32", "matches no layer"),
    ],
)
def test_bad_requests_do_not_wait_for_the_first_run(braze, shape, options, message):
    model = parse(f"(float[{shape}] x) => (float[] y) {{ y = MatMul(x, w) }}", w=noise(32, 32))
    braze("build", braze.save(model), "-o", braze.folder / "e", *CPU, *options.split(), status=1)
    assert message in braze.log and "planning waits" not in braze.log


def test_a_quantised_model_of_open_rank_needs_no_samples(braze):
    graph = """(float[] x) => (float[] y) {
        q = QuantizeLinear(x, scale) d = DequantizeLinear(q, scale)
        w = DequantizeLinear(levels, scale) y = MatMul(d, w) }"""
    model = parse(graph, scale=np.float32(0.125), levels=(noise(32, 32) * 20).astype(np.int8))
    engine = braze.build(model, *CPU, "--precision", "int8")
    assert "planning waits" in braze.log
    assert error_of(braze, engine, model, noise(4, 32)) < 1e-6
