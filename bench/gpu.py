"""Builds, checks and times the zoo's networks on the GPU, beside PyTorch's fastest paths.

    python bench/gpu.py OUT_DIR [NAME:BATCH ...]

Each case is exported, built, checked against FP32 PyTorch and timed alone on the GPU. A NAME outside the zoo is looked
up in torchvision and then in timm, and may give a resolution: `convnext_tiny@200:3`. OUT_DIR gets `results.json` and
the logs.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
import zoo

HERE = Path(__file__).resolve().parent
DEVICE = "cuda"
ERROR_LIMITS = {"fp32": 0.01, "tf32": 0.3, "fp16": 0.3}


@dataclass
class Case:
    name: str
    batch: int
    folder: Path
    build_s: float = math.nan
    error: float = math.nan
    us: float = math.nan
    peer_us: float = math.nan
    failure: str = ""

    def __str__(self) -> str:
        return f"{self.name}:{self.batch}"


def export(case: Case) -> None:
    """Writes the model and its inputs, and PyTorch's FP32 answers to those and to other inputs."""
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    network, inputs = zoo.make(case.name, case.batch)
    case.folder.mkdir()
    for k, x in enumerate(inputs):
        np.save(case.folder / f"input_{k}.npy", x.numpy())
    network, inputs = network.to(DEVICE), tuple(x.to(DEVICE) for x in inputs)
    other = (inputs[0].flatten().flip(0).view_as(inputs[0]), *inputs[1:])
    with torch.no_grad():
        torch.save((network(*inputs).cpu(), network(*other).cpu()), case.folder / "answers.pt")
    torch.onnx.export(network, inputs, str(case.folder / "model.onnx"), opset_version=17, dynamo=False)


def export_all(cases: list[Case]) -> None:
    """A process each, so that a network that cannot be exported fails alone."""
    workers = [multiprocessing.get_context("fork").Process(target=export, args=(case,)) for case in cases]
    for worker in workers:
        worker.start()
    for worker, case in zip(workers, cases, strict=True):
        worker.join()
        case.failure = "PyTorch cannot export it" if worker.exitcode else ""


def braze(options: argparse.Namespace, case: Case, *arguments: object) -> str:
    """Runs the program unless the case has failed, and keeps its log."""
    if case.failure:
        return ""
    done = subprocess.run([options.braze, *map(str, arguments)], capture_output=True, text=True, check=False)
    with open(options.out / "log.txt", "a") as log:
        log.write(f"== {case} {arguments[0]}\n{done.stderr}")
    if done.returncode:
        case.failure = done.stderr.strip().rsplit("\n", 1)[-1] or f"exit status {done.returncode}"
    return done.stdout


def build(options: argparse.Namespace, case: Case) -> None:
    start = time.time()
    flags = ["--device", "cuda", "--precision", options.precision, "--effort", options.effort, "--verbose"]
    braze(options, case, "build", case.folder / "model.onnx", "-o", case.folder / "engine", *flags)
    case.build_s = time.time() - start
    print(f"built {case} in {case.build_s:.1f} s", file=sys.stderr)


def input_flags(case: Case) -> list[str]:
    return [f"--input={path}" for path in sorted(case.folder.glob("input_*.npy"))]


def check(options: argparse.Namespace, case: Case) -> None:
    braze(options, case, "run", case.folder / "engine", *input_flags(case), "--save", case.folder)
    if not case.failure:
        got = torch.from_numpy(np.load(case.folder / "output_0.npy"))
        case.error = zoo.error(case.name, got, *torch.load(case.folder / "answers.pt"))


def measure(options: argparse.Namespace, case: Case) -> None:
    source = [case.folder / "engine", *input_flags(case)]
    report = braze(options, case, "bench", *source, "--iterations", 100, "--json")
    if not case.failure:
        case.us = json.loads(report)["median_us"]
    print(f"{case}: {case.us:.1f} us, error {case.error:.1e}", file=sys.stderr)
    if options.profile:
        with open(options.out / "steps.txt", "a") as steps:
            steps.write(f"== {case}\n{braze(options, case, 'profile', *source, '--iterations', 7)}")


def time_peers(options: argparse.Namespace, cases: list[Case]) -> None:
    rows = options.out / "peers.jsonl"
    rows.unlink(missing_ok=True)
    environment = os.environ | {"PEERS": options.peers, "PRECISION": options.precision}
    subprocess.run([sys.executable, HERE / "peers.py", rows, *map(str, cases)], env=environment, check=True)
    for row in map(json.loads, rows.read_text().splitlines()):
        case = next(c for c in cases if (c.name, c.batch) == (row["model"], row["batch"]))
        case.peer_us = float(np.fmin(case.peer_us, row["us"]))


def report(options: argparse.Namespace, cases: list[Case]) -> bool:
    """Prints the table, and returns whether every answer was right."""
    print(f"{torch.cuda.get_device_name()}, {options.precision}")
    print(f"{'case':28} {'braze us':>9} {'peer us':>9} {'ratio':>6} {'error':>8} {'build s':>8}")
    for c in cases:
        print(
            f"{c!s:28} {c.us:9.1f} {c.peer_us:9.1f} {c.peer_us / c.us:6.2f} {c.error:8.1e} {c.build_s:8.1f} {c.failure}"
        )
    print(f"geometric mean {math.exp(np.mean([math.log(c.peer_us / c.us) for c in cases])):.2f}")
    (options.out / "results.json").write_text(json.dumps([asdict(c) | {"folder": None} for c in cases], indent=1))
    return all(c.error < ERROR_LIMITS[options.precision] for c in cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*", default=[f"{name}:{batch}" for name, batch in zoo.CASES])
    parser.add_argument("--braze", default=HERE.parent / "build" / "braze")
    parser.add_argument("--precision", choices=ERROR_LIMITS, default="fp16")
    parser.add_argument("--peers", default="eager,cudnn,compile", help="see peers.py; empty for none")
    parser.add_argument("--effort", type=int, default=2)
    parser.add_argument("--builds", type=int, default=1, help="how many engines to build at once")
    parser.add_argument("--profile", action="store_true", help="write steps.txt")
    parser.add_argument("--work", type=Path, help="keep the models here, and use those that are there")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(exist_ok=True)
        cases = [Case(c.rsplit(":", 1)[0], int(c.rsplit(":", 1)[1]), work / c) for c in options.cases]
        export_all([c for c in cases if not c.folder.exists()])
        with ThreadPoolExecutor(options.builds) as threads:
            list(threads.map(lambda c: build(options, c), cases))
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda c: check(options, c), cases))
        for case in cases:
            measure(options, case)
    if options.peers:
        time_peers(options, cases)
    return 0 if report(options, cases) else 1


if __name__ == "__main__":
    sys.exit(main())
