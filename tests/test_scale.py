"""Long models, many runs, and memory that runs out. BRAZE_TEST_LARGE=1 adds what needs the machine to itself."""

import ctypes as c
import os
import subprocess

import numpy as np
import onnx
import pytest
from comparing import agree
from conftest import BUILD, gpu_absence, hold_gpu
from library import BrazeError, Engine
from memory import DeviceTensor
from models import assert_dense, dense, noise, parse

import braze as package

LARGE = bool(os.environ.get("BRAZE_TEST_LARGE"))
large = pytest.mark.skipif(not LARGE, reason="BRAZE_TEST_LARGE is not set")


def repeated(block, count, **weights):
    """In `block`, x# is the previous result and y the next."""
    body = " ".join(block.replace("#", str(i)).replace("y =", f"x{i + 1} =") for i in range(count))
    return parse(f"(float[4, 6] x0) => (float x{count}) {{ {body} }}", **weights)


def test_many_rearrangements_in_one_kernel(device):
    agree(repeated("t# = Transpose(x#) y = Reshape(t#, shape)", 40, shape=np.int64([4, 6])), device, [noise(4, 6)])


def test_too_many_views_in_a_row_are_refused():
    with pytest.raises(BrazeError, match="over 256 reshapes"):
        Engine(repeated("t# = Transpose(x#) y = Reshape(t#, shape)", 200, shape=np.int64([4, 6])), "cpu")


def test_too_many_layers_are_refused(braze):
    model = parse("(float[2] x) => (float y) { y = Neg(x) }")
    model.graph.MergeFromString(onnx.GraphProto(node=[{"op_type": "Neg"}]).SerializeToString() * 2**19)
    assert "524289 layers" in braze("run", braze.save(model), "--device", "cpu", status=1).stderr


def test_a_huge_constant_is_not_folded(braze):
    graph = "(int64[2] at) => (float y) { all = Range(zero, end, one) f = Cast<to = 1>(all) y = Gather(f, at) }"
    model = parse(graph, zero=np.int64(0), one=np.int64(1), end=np.int64(2**25))
    engine = braze.build(model, "--device", "cpu")
    assert engine.stat().st_size < 100_000
    np.testing.assert_array_equal(braze.run(engine, {"at": np.int64([5, 2**24 + 2])})[0], [5, 2**24 + 2])


def test_a_long_plan_keeps_its_living_tensors_apart():
    """Tensors of several sizes, some of which live briefly and some to the end."""
    down = (f"a{i} = Tile(d{i}, r{i % 3}) b{i} = Softmax(a{i}) d{i + 1} = MatMul(b{i}, w{i % 3})" for i in range(800))
    up = (f"s{i} = Add(u{i + 1}, d{i}) u{i} = MatMul(s{i}, turn)" for i in reversed(range(800)))
    weights = {f"r{k}": np.int64([1, 4**k]) for k in range(3)} | {f"w{k}": noise(6 * 4**k, 6) for k in range(3)}
    body = f"{' '.join(down)} u800 = Neg(d800) {' '.join(up)}"
    model = parse(f"(float[n, 6] d0) => (float u0) {{ {body} }}", turn=np.float32(np.eye(6)[::-1] * 0.99), **weights)
    agree(model, "cpu", [noise(2, 6)], [noise(30, 6)])
    report = package.build(model, device="cpu", progress=False).inspect()
    assert len(report["steps"]) > 2048


def test_changing_shapes_hold_memory_flat(braze, device):
    if device == "cuda" and gpu_absence():
        pytest.skip("the emulator is too slow")
    model = parse("(float[n, m, 4] x) => (float y) { p = MatMul(x, w) y = Softmax<axis = 1>(p) }", w=noise(4, 4))
    command = [BUILD / "soak", braze.save(model), device, str(1_000_000 if LARGE else 20_000)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    print(report)
    _, host, gpu = np.loadtxt(report.splitlines()[1:], unpack=True)
    assert host[-1] < host[0] * 1.05
    assert gpu[-1] <= gpu[0] or not LARGE  # otherwise other tests use the GPU too


@large
def test_a_full_gpu_is_an_error_that_passes(real_gpu):
    hold_gpu()
    gpu, taken, x = DeviceTensor(np.uint8([0]), "cuda"), [], noise(1 << 18, 16)
    engine = package.build(dense(), device="cuda", progress=False)
    assert_dense(engine(x[:3]), x[:3])
    assert gpu.driver.cuCtxPushCurrent_v2(gpu.context) == 0
    try:
        for size in (1 << power for power in range(36, 8, -1)):
            while gpu.driver.cuMemAlloc_v2(c.byref(address := c.c_void_p()), c.c_size_t(size)) == 0:
                taken.append(address)
        for attempt in lambda: engine(x), lambda: package.build(dense(noise(16, 32)), device="cuda")(x):
            with pytest.raises(BrazeError) as failure:
                attempt()
            assert failure.value.status == package.Status.OUT_OF_MEMORY, failure.value
    finally:
        assert not any(map(gpu.driver.cuMemFree_v2, taken))
        assert gpu.driver.cuCtxPopCurrent_v2(c.byref(c.c_void_p())) == 0
    assert_dense(engine(x), x)
    assert_dense(package.build(dense(), device="cuda", progress=False)(x), x)


@large
def test_a_product_outwaits_a_slow_kernel(real_gpu):
    """It starts while the scatter, whose one thread takes seconds, still runs."""
    graph = """(float[n] updates, int64[n] at) => (float[256, 256] y) {
        counts = ScatterElements<reduction = "max">(one, at, updates) x = Mul(counts, rows) y = MatMul(x, w) }"""
    model = parse(graph, one=np.float32([1]), rows=noise(256, 16384), w=noise(16384, 256))
    model.opset_import[0].version = 18
    engine = package.build(model, device="cuda", precision="fp16", effort=0, progress=False)
    y = engine(np.full(1 << 25, 2, np.float32), np.zeros(1 << 25, np.int64))
    expected = 2 * noise(256, 16384) @ noise(16384, 256)
    assert np.linalg.norm(y - expected) <= 1e-2 * np.linalg.norm(expected)


ROWS, COLUMNS = 32_832, 65_536  # the last 64 rows lie past 2^31
TAIL = np.random.default_rng(0).integers(1, 200, (128, COLUMNS), np.uint8)
AS_FLOAT = "f = Cast<to = 1>(x)"
CHANNELS = f"{AS_FLOAT} image = Reshape(f, nhwc) planes = Transpose<perm = [0, 3, 1, 2]>(image)"
AS_ROWS = "pixels = Transpose<perm = [0, 2, 3, 1]>(r) flat = Reshape(pixels, rows) y = Cast<to = 2>(flat)"
# Each has the tail's result as the last of its own, and zeros before that.
PAST_2_31 = {
    "map": ("y = Add(x, x)", TAIL + TAIL),
    "transpose": ("t = Transpose(x) y = Add(t, t)", TAIL + TAIL),
    "concat": ("a, b = Split<axis = 1>(x) y = Concat<axis = 1>(b, a)", np.roll(TAIL, COLUMNS // 2, 1)),
    "gather": ("flat = Reshape(x, all) y = Gather(flat, far)", TAIL[-1, -2:]),
    "scatter": ("y = ScatterND(x, last, seven)", np.append(TAIL.ravel()[:-1], np.uint8(7)).reshape(TAIL.shape)),
    "reduce": ("y = ReduceMax<axes = [1]>(x)", TAIL.max(1, keepdims=True)),
    "argmax": ("flat = Reshape(x, all) y = ArgMax<select_last_index = 1>(flat)", None),
    "matmul": (f"{AS_FLOAT} m = Reshape(f, by8) p = MatMul(m, eye) r = Reshape(p, rows) y = Cast<to = 2>(r)", TAIL),
    "stack": (f"{CHANNELS} d = Conv<group = 8, pads = [1, 1, 1, 1]>(planes, each) r = Conv(d, point) {AS_ROWS}", TAIL),
    "conv": (f"{CHANNELS} r = Conv<pads = [1, 1, 1, 1]>(planes, kernel) {AS_ROWS}", TAIL),
}


@large
@pytest.mark.parametrize("name", PAST_2_31)
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_tensors_past_2_31_elements(name, where):
    if where == "cuda" and (reason := gpu_absence()):
        pytest.skip(reason)
    if (where, name) == ("cpu", "argmax"):
        pytest.skip("the CPU keeps each element's position, which takes over 17 GB")
    body, expected = PAST_2_31[name]
    kernel = np.pad(np.eye(8, dtype=np.float32)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
    lists = {"all": [-1], "by8": [-1, 8], "rows": [ROWS, -1], "nhwc": [1, ROWS, -1, 8], "last": [[ROWS - 1, -1]]}
    weights = {key: np.int64(value) for key, value in (lists | {"far": [ROWS * COLUMNS - 2, -1]}).items()}
    weights |= {"seven": np.uint8([7]), "eye": np.eye(8, dtype=np.float32), "kernel": kernel}
    weights |= {"each": kernel.sum(1, keepdims=True), "point": kernel[..., 1:2, 1:2]}
    model = parse(f"(uint8[{ROWS}, {COLUMNS}] x) => (uint8 y) {{ {body} }}", **weights)
    model.graph.output[0].ClearField("type")
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    x[-len(TAIL) :] = TAIL
    precision = "fp16" if name == "stack" else "fp32"  # which holds these values exactly
    y = package.build(model, device=where, precision=precision, effort=0, progress=False)(x)
    if name == "argmax":
        assert y == x.size - 1 - TAIL.ravel()[::-1].argmax()
        return
    y = y.T if name == "transpose" else y
    np.testing.assert_array_equal(y[-len(expected) :], expected)
    assert not y[: -len(expected)].any()
