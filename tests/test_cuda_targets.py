"""The kernels for each kind of GPU: NVRTC compiles them, and the emulator runs them within that GPU's limits."""

import os

import numpy as np
import pytest
from conftest import emulate_gpu
from models import noise, parse, runtime_answers

TARGETS = [80, 86, 87, 89, 90, 100, 103, 110, 120, 121]
X = noise(1, 3, 40, 40)


def network():
    """A stem, a depthwise and an INT8 convolution, attention with wide heads, a norm, and two kinds of product."""
    graph = """(float[1, 3, 40, 40] x) => (float[] y) {
        a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem) b = Conv<group = 32, pads = [1, 1, 1, 1]>(a, each)
        q = QuantizeLinear(b, step, zero) c = DequantizeLinear(q, step, zero) w = DequantizeLinear(levels, fine, zero)
        d = Conv(c, w) e = Reshape(d, heads) f = Transpose<perm = [0, 1, 3, 2]>(e)
        scores = MatMul(f, e) shares = Softmax(scores) g = MatMul(shares, f)
        h = LayerNormalization(g, scale) i = MatMul(h, wide) j = ReduceMean<axes = [2]>(i) y = MatMul(j, last) }"""
    floats = {"stem": (32, 3, 3, 3), "each": (32, 1, 3, 3), "scale": (256,), "wide": (256, 256), "last": (256, 64)}
    weights = {name: noise(*shape) / 4 for name, shape in floats.items()}
    weights |= {"step": np.float32(2**-5), "fine": np.float32(2**-9), "zero": np.int8(0)}
    levels = np.clip(noise(256, 32, 1, 1) * 40, -127, 127).astype(np.int8)
    return parse(graph, levels=levels, heads=np.int64([1, 1, 256, 400]), **weights)


@pytest.mark.parametrize("sm", TARGETS)
def test_kernels_compile(braze, sm):
    engine, absent = braze.folder / "engine", os.environ | {"BRAZE_CUDA_DRIVER": str(braze.folder / "absent.so")}
    options = ["-o", engine, "--arch", f"sm_{sm}", "--precision", "fp16"]
    done = braze("build", braze.save(network()), *options, status=None, env=absent)
    if done.returncode and ("cannot load NVRTC" in done.stderr or "--gpu-architecture" in done.stderr):
        pytest.skip(f"there is no NVRTC for sm_{sm}")
    assert not done.returncode, done.stderr
    report = braze.json("inspect", engine)
    assert report["target"] == f"sm_{sm}"
    assert any(step["tactic"].startswith("attention") for step in report["steps"])
    assert any(step["precision"] == "int8" for step in report["steps"])


@pytest.mark.parametrize("sm", [80, 86, 100, 120])
def test_every_way_fits_shared_memory(braze, monkeypatch, sm):
    emulate_gpu(monkeypatch)
    monkeypatch.setenv("BRAZE_EMULATOR_SM", str(sm))
    (got,) = braze.run(network(), {"x": X}, "--device", "cuda", "--precision", "fp16")
    assert "passing over" not in braze.log
    (expected,) = runtime_answers(network())(X)
    assert np.linalg.norm(got - expected) <= 1e-2 * np.linalg.norm(expected)
