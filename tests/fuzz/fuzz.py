"""Builds and runs the libFuzzer targets: fuzz.py [TARGET...] [--minutes N]. See docs/testing.md.

The seeds are the files that the tests write, and ONNX's node cases. They, what the fuzzer adds to them, its logs and
its findings stay in build-fuzz/TARGET/.
"""

import argparse
import hashlib
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))
from foreign import message  # noqa: E402

BUILD = ROOT / "build-fuzz"
TARGETS = ["onnx", "prototxt", "caffemodel", "paddle", "tensor", "engine", "cache"]
WRITERS = "caffe paddle formats inputs engine_file variants operators casts invalid_layers control_flow windows"
MOST_BYTES = 16384


def node_case(folder):
    """Integers become weights, since few generated values are valid as shapes, axes or indices."""
    model = onnx.load(folder / "model.onnx")
    for number, port in reversed(list(enumerate(model.graph.input))):
        if port.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            model.graph.initializer.append(onnx.load_tensor(folder / f"test_data_set_0/input_{number}.pb"))
            model.graph.initializer[-1].name = model.graph.input.pop(number).name
    return model.SerializeToString()


def seeds(written):
    for folder in (Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"):
        yield "onnx", node_case(folder)
    kinds = {".onnx": "onnx", ".prototxt": "prototxt", ".npy": "tensor", ".pb": "tensor", ".engine": "engine"}
    pairs = [("caffemodel", ".prototxt", ".caffemodel"), *(("paddle", s, ".pdiparams") for s in (".pdmodel", ".json"))]
    for path in filter(Path.is_file, written.rglob("*")):
        if path.suffix in kinds:
            yield kinds[path.suffix], path.read_bytes()
        for target, model, weights in pairs:
            if path.suffix == model and path.with_suffix(weights).is_file():
                yield target, message((1, path.read_bytes()), (2, path.with_suffix(weights).read_bytes()))
    yield "cache", message((1, b"a kernel"), (2, b"\0\1\0\0damage"))


def write_seeds():
    with tempfile.TemporaryDirectory() as folder:
        tests = [f"tests/test_{name}.py" for name in WRITERS.split()]
        command = [sys.executable, "-m", "pytest", "-q", "-k", "not cuda", f"--basetemp={folder}/tests", *tests]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"BRAZE_KEEP_MODELS": folder}, check=True)
        for target, data in seeds(Path(folder)):
            (BUILD / target / "corpus").mkdir(parents=True, exist_ok=True)
            if len(data) <= MOST_BYTES:
                (BUILD / target / "corpus" / hashlib.sha1(data).hexdigest()).write_bytes(data)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fuzz(target, minutes):
    """Returns whether nothing was found. libFuzzer goes by the clock, so it is resumed until it has had its time."""
    folder, start, status = BUILD / target, cpu_seconds(), 0
    environment = os.environ | {"BRAZE_CACHE_DIR": "cache", "OMP_THREAD_LIMIT": "1"}
    with (folder / "log").open("w") as log:
        while not status and (left := math.ceil(start + minutes * 60 - cpu_seconds())) > 0:
            flags = f"-max_total_time={left} -max_len={MOST_BYTES} -timeout=0 -print_final_stats=1"
            command = [BUILD / "fuzz", f"--target={target}", *flags.split(), "corpus"]
            status = subprocess.run(command, cwd=folder, env=environment, stderr=log, check=False).returncode
    runs = sum(map(int, re.findall(r"executed_units: (\d+)", (folder / "log").read_text(errors="replace"))))
    outcome = f"FAILED: see {folder / 'log'}" if status else "nothing found"
    print(f"{target}: {runs} runs in {cpu_seconds() - start:.0f} CPU seconds; {outcome}", flush=True)
    return not status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--minutes", type=int, default=20, help="of CPU time, for each target")
    options = parser.parse_args()
    flags = ["-DCMAKE_C_COMPILER=clang", "-DBRAZE_SANITIZE=address,undefined,fuzzer-no-link"]
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, *flags], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--target", "fuzz", "--parallel", str(os.cpu_count())], check=True)
    if not (BUILD / "cache/corpus").exists():
        write_seeds()
    sys.exit(not all([fuzz(target, options.minutes) for target in options.targets]))


if __name__ == "__main__":
    main()
