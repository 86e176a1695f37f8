"""Runs the cmocka programs of unit/, so that one report covers the whole suite."""

import os
import re
import subprocess

import pytest
from conftest import BUILD, ROOT

PROGRAMS = {source.stem for source in (ROOT / "tests/unit").glob("test_*.c")}
FAMILIES = re.findall(r'"([a-z ]+)", run_family', (ROOT / "tests/unit/test_cuda_kernels.c").read_text())


@pytest.mark.parametrize("name", sorted(PROGRAMS - {"test_cuda_kernels"}))
def test_program(name, record_property, tmp_path, arguments=()):
    if not (BUILD / name).exists() and not (BUILD / "CMakeCache.txt").exists():
        pytest.skip(f"{name} is not in the pack")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [BUILD / name, *arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, errors="replace")
    record_property("c_passed", len(re.findall(r"^\[ +OK \]", done.stdout, re.MULTILINE)))
    record_property("c_skipped", len(re.findall(r"^\[ +SKIPPED \]", done.stdout, re.MULTILINE)))
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-8000:]


@pytest.mark.parametrize("family", FAMILIES)
def test_cuda_kernels(family, record_property, tmp_path):
    """Apart, so that they run side by side."""
    test_program("test_cuda_kernels", record_property, tmp_path, [family])


@pytest.mark.parametrize("name", ["test_networks", "test_plugins", "test_runtime"])
def test_program_on_the_gpu(name, gpu, monkeypatch, record_property, tmp_path):
    monkeypatch.setenv("BRAZE_TEST_DEVICE", gpu[1])
    test_program(name, record_property, tmp_path)
