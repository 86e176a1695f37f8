"""Builds, checks and times networks on the GPU, beside PyTorch's fastest paths.

    python bench/gpu.py OUT_DIR [NAME:BATCH[:PRECISION] ...]

Each case is exported, built, checked against FP32 PyTorch and timed alone on the GPU. zoo.make() says what a NAME may
be. The precision is FP16 unless given. The peer of `int8` and `fp8` is our own FP16 engine, which must be a case too.
The zoo's FP16 cases are built one at a time, each with an empty cache, and those builds are timed.
Without cases, all of docs/performance.md's are run. OUT_DIR gets `results.json` and the logs.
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
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
import zoo

HERE = Path(__file__).resolve().parent
DEVICE = "cuda"
ERROR_LIMITS = {"fp32": 0.01, "tf32": 0.3, "fp16": 0.3, "int8": 0.15, "fp8": 0.15}
EIGHT_BITS = ("int8", "fp8")
PUBLISHED = [
    *(f"{name}:{batch}" for name, batch in zoo.CASES),
    *("regnet_x_3_2gf:17", "mnasnet1_3@256:3", "dla34@320:3", "efficientformer_l1:17", "deit3_small_patch16_224:17"),
    *("text-mistral@600:3", "text-distilbert@384:17", "text-electra@200:17"),
    *(f"{name}:{batch}:{kind}" for kind in ("fp32", "tf32") for name in ("resnet50", "bert_base") for batch in (1, 32)),
    *("resnet50:32:int8", "openpose:4:int8", "bert_base:32:fp8", "vit_b_16:32:fp8"),
]


@dataclass
class Case:
    name: str
    batch: int
    precision: str
    folder: Path  # of the model, which its precisions share
    build_s: float = math.nan
    untuned_s: float = math.nan  # of a build with --effort 0
    memory: float = math.nan  # a context's, over the most that is alive at once
    error: float = math.nan
    us: float = math.nan
    peer_us: float = math.nan
    failure: str = ""

    def __str__(self) -> str:
        return f"{self.name}:{self.batch}:{self.precision}"

    @property
    def engine(self) -> Path:
        return self.folder / f"{self.precision}.engine"


def parse_case(text: str, work: Path) -> Case:
    name, batch, precision, *_ = *text.split(":"), "fp16"
    return Case(name, int(batch), precision, work / f"{name}:{batch}")


def export(case: Case) -> None:
    """Writes the model and its inputs, and PyTorch's FP32 answers to those and to other inputs."""
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    network, inputs = zoo.make(case.name, case.batch)
    (case.folder / "samples/0").mkdir(parents=True)
    for k, x in enumerate(inputs):
        np.save(case.folder / f"samples/0/input_{k}.npy", x.numpy())
    network, inputs = network.to(DEVICE), tuple(x.to(DEVICE) for x in inputs)
    other = (inputs[0].flatten().flip(0).view_as(inputs[0]), *inputs[1:])
    with torch.no_grad():
        torch.save((network(*inputs).cpu(), network(*other).cpu()), case.folder / "answers.pt")
    torch.onnx.export(network, inputs, str(case.folder / "model.onnx"), opset_version=17, dynamo=False)


def export_all(cases: list[Case]) -> None:
    """A process each, so that a network that cannot be exported fails alone."""
    missing = {case.folder: case for case in cases if not case.folder.exists()}
    workers = [multiprocessing.get_context("fork").Process(target=export, args=(case,)) for case in missing.values()]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    for case in cases:
        case.failure = "" if (case.folder / "model.onnx").exists() else "PyTorch cannot export it"


def braze(options: argparse.Namespace, case: Case, *arguments: object, **variables: str) -> str:
    """Runs the program unless the case has failed, and keeps its log."""
    if case.failure:
        return ""
    command = [options.braze, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | variables)
    with open(options.out / "log.txt", "a") as log:
        log.write(f"== {case} {arguments[0]}\n{done.stderr}")
    if done.returncode:
        case.failure = done.stderr.strip().rsplit("\n", 1)[-1] or f"exit status {done.returncode}"
    return done.stdout


def build(options: argparse.Namespace, case: Case, effort: int, **variables: str) -> None:
    flags = ["--device", DEVICE, "--precision", case.precision, "--effort", effort, "--verbose"]
    if case.precision in EIGHT_BITS:
        flags += ["--calibrate", case.folder / "samples", "--max-error", "none"]
    braze(options, case, "build", case.folder / "model.onnx", "-o", case.engine, *flags, **variables)


def time_cold_build(options: argparse.Namespace, case: Case, effort: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        start = time.time()
        build(options, case, effort, BRAZE_CACHE_DIR=cache)
        return time.time() - start


def build_all(options: argparse.Namespace, cases: list[Case]) -> None:
    timed = [case for case in cases if (case.name, case.batch) in zoo.CASES and case.precision == "fp16"]
    for case in timed:
        case.untuned_s = time_cold_build(options, case, 0)
        case.build_s = time_cold_build(options, case, options.effort)
        print(f"built {case} in {case.build_s:.1f} s", file=sys.stderr)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda c: build(options, c, options.effort), [c for c in cases if c not in timed]))


def input_flags(case: Case) -> list[str]:
    return [f"--input={path}" for path in sorted(case.folder.glob("samples/0/input_*.npy"))]


def check(options: argparse.Namespace, case: Case) -> None:
    braze(options, case, "run", case.engine, *input_flags(case), "--save", case.folder / case.precision)
    if case.failure:
        return
    plan = json.loads(braze(options, case, "inspect", case.engine, "--json"))
    alive = np.zeros(len(plan["steps"]))
    for buffer in plan["buffers"]:
        alive[buffer["first_step"] : buffer["last_step"] + 1] += buffer["bytes"]
    case.memory = plan["device_memory_bytes"] / alive.max()
    got = torch.from_numpy(np.load(case.folder / case.precision / "output_0.npy"))
    expected, other = torch.load(case.folder / "answers.pt")
    # Random weights magnify 8-bit rounding, so that is judged against the answer's size. See precision.py.
    case.error = zoo.error(case.name, got, expected, 0 * other if case.precision in EIGHT_BITS else other)


def measure(options: argparse.Namespace, case: Case) -> None:
    source = [case.engine, *input_flags(case)]
    report = braze(options, case, "bench", *source, "--iterations", 100, "--json")
    if not case.failure:
        case.us = json.loads(report)["median_us"]
    print(f"{case}: {case.us:.1f} us, error {case.error:.1e}", file=sys.stderr)
    if options.profile:
        with open(options.out / "steps.txt", "a") as steps:
            steps.write(f"== {case}\n{braze(options, case, 'profile', *source, '--iterations', 7)}")


def time_peers(options: argparse.Namespace, cases: list[Case]) -> None:
    rows = options.out / "peers.jsonl"
    rows.write_text("")
    named = {str(case): case for case in cases if case.precision not in EIGHT_BITS and not case.failure}
    subprocess.run(
        [sys.executable, HERE / "peers.py", rows, *named], env=os.environ | {"PEERS": options.peers}, check=False
    )
    for row in map(json.loads, rows.read_text().splitlines()):
        named[row["case"]].peer_us = float(np.fmin(named[row["case"]].peer_us, row["us"]))


def report(options: argparse.Namespace, cases: list[Case]) -> bool:
    """Prints the table, and returns whether every answer was right."""
    print(torch.cuda.get_device_name())
    print(f"{'case':36}  braze us   peer us  ratio    error  build s  untuned   memory")
    for c in cases:
        times = f"{c.us:9.1f} {c.peer_us:9.1f} {c.peer_us / c.us:6.2f}"
        print(f"{c!s:36} {times} {c.error:8.1e} {c.build_s:8.1f} {c.untuned_s:8.1f} {c.memory:8.2f} {c.failure}")
    families = defaultdict(list)
    for c in cases:
        families[c.precision, "zoo" if (c.name, c.batch) in zoo.CASES else "others"].append(c.peer_us / c.us)
    for (precision, family), ratios in families.items():
        print(f"geometric mean of the {family} in {precision}: {np.exp(np.log(ratios).mean()):.2f}")
    (options.out / "results.json").write_text(json.dumps([asdict(c) | {"folder": None} for c in cases], indent=1))
    return all(c.error < ERROR_LIMITS[c.precision] for c in cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*", default=PUBLISHED)
    parser.add_argument("--braze", default=HERE.parent / "build" / "braze")
    parser.add_argument("--peers", default="eager,compile", help="see peers.py; empty for none")
    parser.add_argument("--effort", type=int, default=2)
    parser.add_argument("--profile", action="store_true", help="write steps.txt")
    parser.add_argument("--work", type=Path, help="keep the models here, and use those that are there")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(exist_ok=True)
        cases = [parse_case(text, work) for text in options.cases]
        export_all(cases)
        build_all(options, cases)
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda c: check(options, c), cases))
        for case in cases:
            measure(options, case)
    halves = {case.folder: case.us for case in cases if case.precision == "fp16"}
    for case in cases:
        case.peer_us = halves.get(case.folder, math.nan) if case.precision in EIGHT_BITS else math.nan
    if options.peers:
        time_peers(options, cases)
    return 0 if report(options, cases) else 1


if __name__ == "__main__":
    sys.exit(main())
