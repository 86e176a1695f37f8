"""Fixtures for all tests: the program, the devices to test on, and the shared cases beside the checkout."""

import ctypes
import functools
import json
import os
import signal
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BRAZE_BUILD", ROOT / "build")).resolve()
PROGRAM = BUILD / "braze"
EMULATOR = BUILD / "libcuda_emulator.so"
SHARED = Path(os.environ.get("BRAZE_SHARED", ROOT.parent / "shared"))
os.environ["BRAZE_LIBRARY"] = str(BUILD / "libbraze.so")  # for the Python package
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and some tests wait for it


class Braze:
    """Runs the program. Arguments may be paths or numbers; keywords go to subprocess.run()."""

    path = PROGRAM

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = ""  # of the latest run

    def __call__(self, *arguments: object, status: int | None = 0, **keywords: Any) -> subprocess.CompletedProcess[str]:
        """Asserts the exit status, unless that is None."""
        command = [str(word) for word in (self.path, *arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
        self.log = done.stderr
        assert status in (None, done.returncode), f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def json(self, *arguments: object, **keywords: Any) -> Any:
        return json.loads(self(*arguments, "--json", **keywords).stdout)

    def input_options(self, inputs: dict[str, np.ndarray]) -> list[str]:
        options = []
        for number, (name, array) in enumerate(inputs.items()):
            np.save(self.folder / f"input_{number}.npy", array)
            options += ["--input", f"{name}={self.folder}/input_{number}.npy"]
        return options

    def save(self, model: onnx.ModelProto) -> Path:
        onnx.save(model, self.folder / "model.onnx")
        return self.folder / "model.onnx"

    def build(self, model: onnx.ModelProto, *options: object) -> Path:
        self("build", self.save(model), "-o", self.folder / "model.engine", *options)
        return self.folder / "model.engine"

    def run(self, source: Path | onnx.ModelProto, inputs: dict[str, np.ndarray], *options: object) -> list[np.ndarray]:
        """The outputs of an engine or a model."""
        if isinstance(source, onnx.ModelProto):
            source = self.save(source)
        result = self.json("run", source, *self.input_options(inputs), "--save", self.folder / "outputs", *options)
        return [np.load(output["file"]) for output in result["outputs"]]


@functools.cache
def gpu_absence() -> str | None:
    """Why there is no GPU, or None if there is one."""
    command = [PROGRAM, "build", ROOT / "examples/digits/digits.onnx", "-o", os.devnull, "--effort", "0"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if "device: cuda" in done.stderr else "there is no GPU"


@functools.cache
def hold_gpu() -> None:
    """Keeps the GPU's context alive, which each engine in this process would otherwise set up anew."""
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0


@pytest.fixture(scope="session", autouse=True)
def private_cache() -> Iterator[None]:
    """Keeps tests out of the user's cache, but lets them share compiled kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRAZE_CACHE_DIR", os.environ.get("BRAZE_CACHE_DIR", str(BUILD / "cache")))
        yield


@pytest.fixture
def braze(tmp_path: Path) -> Braze:
    return Braze(tmp_path)


def emulate_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    """It has few multiprocessors, so that small tensors get the tactics of large ones."""
    if not EMULATOR.exists():
        pytest.skip("there is neither a GPU nor its emulator")
    for name in ("BRAZE_CUDA_DRIVER", "BRAZE_NVRTC"):
        monkeypatch.setenv(name, str(EMULATOR))
    monkeypatch.setenv("BRAZE_EMULATOR_MULTIPROCESSORS", "6")


def is_emulated(test: Any) -> bool:
    """Of tests with parameters besides the device, one in $BRAZE_EMULATE is; whole models only if that is 1."""
    share = int(os.environ.get("BRAZE_EMULATE", "32"))
    if share == 1 or len(test.callspec.params) == 1:
        return True
    return "models/" not in test.name and zlib.crc32(test.name.encode()) % share == 0


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    """A value for --device."""
    if request.param == "cuda" and (reason := gpu_absence()):
        if not is_emulated(request.node):
            pytest.skip(f"{reason}, and the test is not in the emulated sample")
        emulate_gpu(monkeypatch)
    elif request.param == "cuda":
        hold_gpu()
    return str(request.param)


@pytest.fixture
def gpu(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """Options for the GPU. Without one it is emulated, with few multiprocessors, and tactics are not timed."""
    if not gpu_absence():
        return ["--device", "cuda"]
    emulate_gpu(monkeypatch)
    return ["--device", "cuda", "--effort", "0"]


@pytest.fixture
def real_gpu() -> None:
    """For tests that the emulator cannot stand in for."""
    if reason := gpu_absence():
        pytest.skip(reason)


@pytest.fixture(params=["cpu", "cuda"])
def untuned(request: pytest.FixtureRequest) -> list[str]:
    """Options for each device in turn, emulated if need be, with the cost model's tactics."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return ["--device", request.param, "--effort", "0"]


@pytest.fixture
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


def pytest_itemcollected(item: Any) -> None:
    """Lets `-k cuda` select every test that uses the GPU."""
    if {"gpu", "real_gpu"} & set(item.fixturenames):
        item.extra_keyword_matches.add("cuda")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Counts the tests inside the C programs, each of which is one test to pytest."""
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    counts = [dict(report.user_properties) for report in reports]
    passed, skipped = (sum(count.get(key, 0) for count in counts) for key in ("c_passed", "c_skipped"))
    if passed or skipped:
        terminalreporter.write_line(f"in the C programs: {passed} passed, {skipped} skipped")
