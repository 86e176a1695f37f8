"""The libraries as other programs get them."""

import os
import re
import subprocess

import pytest
from conftest import BUILD, ROOT
from models import DIGITS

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
