"""braze among other code in one process: DLPack's producers, other people's streams and captures, and its limits."""

import ctypes as c
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT
from memory import Described, DeviceTensor
from models import DIGITS, assert_dense, dense, noise, parse

import braze


def widening(dtype):
    network = braze.Network()
    network.mark_output(network.add("Cast", network.add_input("x", dtype, [-1]), to=1))
    return braze.build(network, device="cpu")


@pytest.mark.parametrize(
    ("dtype", "code", "bits"),
    [
        ("bool", 6, 8),
        ("int4", 0, 4),
        ("uint2", 1, 2),
        ("bfloat16", 4, 16),
        ("float8_e4m3fn", 10, 8),
        ("float8_e4m3fnuz", 11, 8),
        ("float8_e5m2", 12, 8),
        ("float8_e5m2fnuz", 13, 8),
        ("float8_e8m0fnu", 14, 8),
        ("float4_e2m1fn", 17, 4),
    ],
)
def test_dlpacks_types(dtype, code, bits):
    x, engine = np.float32([1, 2, 1, 2]).astype(getattr(ml_dtypes, dtype, dtype)), widening(dtype)
    raw = x.view(f"u{x.itemsize}")
    np.testing.assert_array_equal(engine(Described(raw, code=code, bits=bits, flags=4)), x.astype(np.float32))
    if bits < 8:
        with pytest.raises(TypeError, match=f"packed elements of {bits} bits"):
            engine(Described(raw, code=code, bits=bits))


def test_dlpacks_descriptions_of_memory():
    engine, x = widening("float32"), noise(6)
    references = sys.getrefcount(x)
    for kind, fields in (1, {"flags": 1}), (3, {"strides": 0}), (1, {"data": x.ctypes.data - 256, "byte_offset": 256}):
        np.testing.assert_array_equal(engine(Described(x, kind, **fields)), x)
    assert engine(Described(x[:0], data=0)).shape == (0,)
    assert sys.getrefcount(x) <= references + 1  # every deleter but the latest has been called
    scalar = braze.build(parse("(float x) => (float y) { y = Neg(x) }"), device="cpu")
    assert scalar(Described(np.array(2, np.float32), shape=0, strides=0)) == -2


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"major": 2}, BufferError, "DLPack 2"),
        ({"kind": 10}, BufferError, "device 10"),
        ({"lanes": 4}, TypeError, "4x32 bits"),
        ({"code": 6}, TypeError, "code 6 and 1x32 bits"),
        ({"byte_offset": 2}, ValueError, "aligned"),
    ],
)
def test_a_dlpack_tensor_that_cannot_be_read(fields, error, message):
    with pytest.raises(error, match=message):
        widening("float32")(Described(noise(6), **fields))


@pytest.mark.parametrize("flags", [1, 2], ids=["read-only", "copied"])
def test_a_dlpack_tensor_that_cannot_be_written(flags):
    engine, y = widening("float32"), np.zeros(6, np.float32)
    with pytest.raises(ValueError, match="writable"):
        engine.run([noise(6)], out=[Described(y, flags=flags)])
    assert not y.any()
    engine.run([noise(6)], out=[Described(y)])
    np.testing.assert_array_equal(y, noise(6))


def new_stream(tensor):
    stream = c.c_void_p()
    tensor.call("cuStreamCreate", c.addressof(stream), 1)
    return stream.value


@pytest.mark.skipif(
    "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ,
    reason="under compute-sanitizer, cuModuleUnload spoils any capture",
)
def test_a_capture_survives_whole_lives_of_engines(device):
    if device == "cpu":
        pytest.skip("the CPU has no streams")

    def live():
        engine = braze.build(dense(), device=device, effort=1)
        for x in noise(2, 16), noise(900, 16), noise(900, 16):
            assert_dense(engine(x), x)

    tensor = DeviceTensor(noise(1), device)
    driver, stream, graph = tensor.driver, c.c_void_p(new_stream(tensor)), c.c_void_p()
    assert driver.cuCtxPushCurrent_v2(tensor.context) == driver.cuStreamBeginCapture_v2(stream, 0) == 0
    try:
        live()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(live).result()
    finally:
        ended, mode = driver.cuStreamEndCapture(stream, c.byref(graph)), c.c_int(0)
        assert driver.cuThreadExchangeStreamCaptureMode(c.byref(mode)) == driver.cuCtxPopCurrent_v2(c.byref(graph)) == 0
    assert (ended, mode.value) == (0, 0)


def test_a_context_may_outlive_the_stream_of_its_last_run(device):
    if device == "cpu":
        pytest.skip("the CPU has no streams")
    context = braze.Context(braze.build(dense(), device=device, effort=0))
    x, y = DeviceTensor(noise(3000, 16), device), DeviceTensor(noise(3000, 32), device)
    context.run([x], out=[y], stream=(stream := new_stream(x)))
    x.call("cuStreamDestroy_v2", stream)
    del context
    assert_dense(y.numpy(), x.host)


def test_pytorchs_stream_is_followed_wherever_its_tensor_stands(real_gpu):
    torch = pytest.importorskip("torch")
    engine = braze.build(parse("(float[4] a, float[4] b) => (float[4] y) { y = Add(a, b) }"), device="cuda", effort=0)
    b = torch.zeros(4, device="cuda")
    for value in 1, 2, 3:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            b.fill_(value)
            np.testing.assert_array_equal(engine(noise(4), b), noise(4) + np.float32(value))


def test_compiling_leaves_the_stacks_limit_alone(monkeypatch):
    """NVRTC would lift it while it works, and the program's children would inherit that."""
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if soft == hard:
        pytest.skip("the limit cannot be lifted")
    monkeypatch.setenv("BRAZE_CACHE_MIB", "0")
    program = f"import braze; braze.build({str(DIGITS)!r}, device='cuda', arch='sm_86', effort=0)"
    child, limits = (
        subprocess.Popen([sys.executable, "-c", program], cwd=ROOT / "python", stderr=subprocess.PIPE),
        set(),
    )
    while child.poll() is None:
        limits.add(resource.prlimit(child.pid, resource.RLIMIT_STACK))
    if b"cannot load NVRTC" in child.communicate()[1]:
        pytest.skip("there is no NVRTC")
    assert child.returncode == 0 and limits == {(soft, hard)}
