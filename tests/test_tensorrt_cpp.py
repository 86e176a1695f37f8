"""include/tensorrt/, through programs that are compiled against it. For a GPU that takes nvcc."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import BUILD, ROOT, gpu_absence
from models import assert_dense, dense, parse

PROGRAMS = ROOT / "tests/programs"


def output(*command, **keywords):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **keywords).stdout


def wave(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def repeated(x, times=2):
    return np.concatenate([x * (k + 1) for k in range(times)], -1)


class Compiler:
    """Builds against an installation, with TensorRT's names for the libraries. A pack for a GPU has no installation."""

    def __init__(self, folder, device, release):
        self.folder, self.environment = folder, os.environ | {"BRAZE_TENSORRT_DEVICE": device}
        if (BUILD / "CMakeCache.txt").exists():
            output("cmake", "--install", BUILD, "--prefix", folder)
            (links,), headers = folder.glob("**/braze-tensorrt"), folder / "include/tensorrt"
        else:
            links, headers = folder, ROOT / "include/tensorrt"
            for name in "libnvinfer.so", "libnvonnxparser.so", "libbraze.so.0":
                (folder / name).symlink_to(BUILD / "libbraze.so")
        cpu = f"c++ -std=c++{11 if release == 8 else 17} -fPIC -Wall -Wextra -Wshadow -Werror".split()
        self.command = cpu if device == "cpu" else ["nvcc", "-x", "cu", "-arch=native", "-Xcompiler", "-fPIC"]
        self.command += [f"-DNV_TENSORRT_MAJOR={release}", f"-I{headers}"]
        self.linking = f"-L{links} -L{folder} -lnvinfer -lnvonnxparser -Xlinker -rpath={links}:{folder}".split()
        self.plugins = self("tensorrt_plugins.cpp", "libplugins.so", "-shared")

    def __call__(self, source, target, *options):
        output(*self.command, PROGRAMS / source, *options, *self.linking, "-o", self.folder / target)
        return self.folder / target


@pytest.fixture(scope="module", params=[("cpu", 8), ("cpu", 10), ("cuda", 10)], ids=str)
def compiler(request, tmp_path_factory):
    device, release = request.param
    if not shutil.which("c++") or device == "cuda" and (gpu_absence() or not shutil.which("nvcc")):
        pytest.skip("it needs a compiler, and for the GPU a real one and nvcc")
    return Compiler(tmp_path_factory.mktemp("tensorrt"), device, release)


def test_a_program_builds_and_runs(compiler, tmp_path):
    program = compiler("tensorrt_user.cpp", "user", "-Xlinker", "--no-as-needed", "-lplugins")
    model = dense()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(wave(16, 32), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    text = output(program, tmp_path / "model.onnx", env=compiler.environment)
    parsed, refitted, int8, by_hand, plugged = (np.float32(line.split()).reshape(3, -1) for line in text.splitlines())
    assert_dense(parsed, wave(3, 16), wave(16, 32))
    assert_dense(refitted, wave(3, 16), -wave(16, 32))
    assert 1e-3 < np.abs(int8 - parsed).max() < 16 * 2 / 254  # each factor is within half a level

    same = """(float[3, 2, 4, 4] x) => (float[3, 5] y) {
        a = Conv<pads=[1,1,1,1]>(x, kernel, shift) b = LeakyRelu<alpha=0.25>(a)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b) d = Concat<axis=1>(c, c) e = Flatten(d)
        f = Gemm<transB=1>(e, matrix, bias) y = Softmax(f) }"""
    model = parse(same, kernel=wave(3, 2, 3, 3), shift=wave(3), matrix=wave(5, 24), bias=wave(5))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": wave(3, 2, 4, 4)})
    np.testing.assert_allclose(by_hand, expected, rtol=1e-4, atol=1e-6)

    x = repeated(repeated(repeated(wave(3, 2, 3))))
    expected = (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True) * [[1], [2]] + [[0], [1]]
    np.testing.assert_allclose(plugged, expected.reshape(3, -1), atol=1e-4)


LISTING = """
import ctypes, sys, tensorrt as trt
ctypes.CDLL(sys.argv[1])
creator = next(c for c in trt.get_plugin_registry().plugin_creator_list if c.name == "RepeatDynamic")
print(creator.plugin_version, [(f.name, f.data, f.type.name, f.size) for f in creator.field_names])
"""


def test_a_library_of_plugins_serves_models_and_is_listed(compiler, braze, tmp_path):
    nodes = "a = RepeatDynamic<times=3>(x) b = RepeatBatched<times=2>(a) y = RepeatThird<times=2>(b)"
    model, x = parse(f"(float[n, 5] x) => (float[n, 60] y) {{ {nodes} }}"), wave(4, 5)
    options = "--plugin", compiler.plugins, "--device", compiler.environment["BRAZE_TENSORRT_DEVICE"]
    np.testing.assert_array_equal(*braze.run(model, {"x": x}, *options), repeated(repeated(repeated(x, 3))))
    model = parse("(int32[2, 5] x) => (int32[2, 15] y) { y = RepeatDynamic<times=3>(x) }")
    assert "does not take the types" in braze("run", braze.save(model), *options, status=1).stderr

    (tmp_path / "listing.py").write_text(LISTING)
    command = sys.executable, "-m", "braze.tensorrt", tmp_path / "listing.py", compiler.plugins
    listed = output(*command, env=os.environ | {"PYTHONPATH": str(ROOT / "python")})
    assert listed == "1 [('times', None, 'INT32', 1)]\n"
