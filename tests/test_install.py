"""The libraries as other programs get them."""

import os
import re
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import BUILD, ROOT
from models import DIGITS, assert_dense, dense, parse

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="braze was built elsewhere")


def output(*command, **keywords):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **keywords).stdout


def symbols(*arguments):
    return set(re.findall(r"^\w+ \w (\S+)$", output("nm", "--defined-only", *arguments), re.MULTILINE))


def test_the_shared_library_exports_the_header_and_nothing_else():
    headers = "".join(path.read_text() for path in (ROOT / "include/braze").glob("*.h"))
    declared = re.findall(r"^BZ_API .*?(\w+)\(", headers, re.MULTILINE)
    assert symbols("--dynamic", BUILD / "libbraze.so") == set(declared)


def test_the_static_library_keeps_to_its_prefix():
    names = symbols("--extern-only", BUILD / "libbraze.a")
    assert {name for name in names if not name.startswith(("bz_", ".gomp_critical_user_bz_"))} == set()


def test_the_example_builds_against_an_installation(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path)
    (package,) = tmp_path.glob("**/pkgconfig/braze.pc")
    flags = output("pkg-config", "--cflags", "--libs", package).split()
    output("cc", ROOT / "examples/load_or_build.c", *flags, "-o", tmp_path / "example")
    environment = os.environ | {"LD_LIBRARY_PATH": str(package.parents[1])}
    assert "scores: 1x10" in output(tmp_path / "example", DIGITS, tmp_path / "engine", env=environment)
    header = "".join(f"#include <braze/{path.name}>\n" for path in (ROOT / "include/braze").glob("*.h"))
    header += "bz_options options = BZ_OPTIONS_INIT;\nbz_plugin_creator creator;\nBZ_PLUGIN_LIBRARY(&creator)"
    output("c++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{tmp_path}/include", "-xc++", "-", input=header)


def test_the_plugin_example_builds_against_an_installation(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path)
    output("cmake", "-S", ROOT / "examples/plugin", "-B", tmp_path / "gate", f"-DCMAKE_PREFIX_PATH={tmp_path}")
    output("cmake", "--build", tmp_path / "gate")
    assert output(tmp_path / "bin/braze", "plugins", tmp_path / "gate/libgate.so").startswith("Gate, version 1 (cpu")


def test_cmake_finds_an_installation(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(braze REQUIRED)
        add_executable(example {ROOT}/examples/load_or_build.c)
        target_link_libraries(example braze::braze)""")
    output("cmake", "-S", tmp_path, "-B", tmp_path / "user", f"-DCMAKE_PREFIX_PATH={tmp_path}")
    output("cmake", "--build", tmp_path / "user")
    assert "scores: 1x10" in output(tmp_path / "user/example", DIGITS, tmp_path / "engine")


def wave(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


@pytest.mark.parametrize(("release", "standard"), [(8, "c++11"), (10, "c++17")])
def test_a_program_for_tensorrt_builds_against_an_installation(tmp_path, release, standard):
    output("cmake", "--install", BUILD, "--prefix", tmp_path)
    (links,) = tmp_path.glob("**/braze-tensorrt")
    flags = (
        f"-std={standard} -DNV_TENSORRT_MAJOR={release} -Wall -Wextra -Wshadow -Werror -I{tmp_path}/include/tensorrt"
    )
    libraries = f"-L{links} -lnvinfer -lnvonnxparser -Wl,-rpath,{links.parent}"
    output(
        "c++", *flags.split(), ROOT / "tests/programs/tensorrt_user.cpp", *libraries.split(), "-o", tmp_path / "user"
    )
    onnx.save(dense(), tmp_path / "model.onnx")
    text = output(tmp_path / "user", tmp_path / "model.onnx", env=os.environ | {"BRAZE_TENSORRT_DEVICE": "cpu"})
    parsed, by_hand = (np.float32(line.split()).reshape(3, -1) for line in text.splitlines())
    assert_dense(parsed, wave(3, 16))
    same = """(float[3, 2, 4, 4] x) => (float[3, 5] y) {
        a = Conv<pads=[1,1,1,1]>(x, kernel, shift) b = LeakyRelu<alpha=0.25>(a)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b) d = Concat<axis=1>(c, c) e = Flatten(d)
        f = Gemm<transB=1>(e, matrix, bias) y = Softmax(f) }"""
    model = parse(same, kernel=wave(3, 2, 3, 3), shift=wave(3), matrix=wave(5, 24), bias=wave(5))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": wave(3, 2, 4, 4)})
    np.testing.assert_allclose(by_hand, expected, rtol=1e-4, atol=1e-6)
