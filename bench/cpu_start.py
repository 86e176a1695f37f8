"""Measures a new process's first answer on the CPU, with braze's engine and with ONNX Runtime's model.

    PYTHONPATH=python python bench/cpu_start.py MODEL.onnx...

The time is from opening the file, which the system has cached, to the outputs. Memory is how far the resident set grows
meanwhile, mapped files included. Both leave out Python and the imports. The engine is built first, with no cache.
"""

import argparse
import functools
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from cpu import Feeds, make_feeds, ort_session

import braze


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def with_braze(engine: Path, threads: int, feeds: Feeds) -> None:
    braze.load(engine, threads=threads).run(feeds)


def with_onnx_runtime(model: Path, threads: int, feeds: Feeds) -> None:
    ort_session(model, threads).run(None, feeds)


def cost(answer: Callable[[], None]) -> tuple[float, float]:
    before, start = resident_mib("VmRSS"), time.perf_counter()
    answer()
    return time.perf_counter() - start, resident_mib("VmHWM") - before


def cost_in_new_process(answer: Callable[[], None]) -> tuple[float, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(cost, (answer,))


def measure(model: Path, engine: Path, threads: int, rounds: int) -> None:
    feeds = make_feeds(model, ort_session(model, threads))
    start = time.perf_counter()
    braze.build(model, device="cpu", threads=threads, progress=False).save(engine)
    built = time.perf_counter() - start
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(cost_in_new_process(functools.partial(with_braze, engine, threads, feeds)))
        theirs.append(cost_in_new_process(functools.partial(with_onnx_runtime, model, threads, feeds)))
    (seconds, mib), (peer_seconds, peer_mib) = min(ours), min(theirs)
    times = f"{seconds * 1e3:.0f} | {peer_seconds * 1e3:.0f} | {peer_seconds / seconds:.1f}"
    print(f"| {model.stem} | {built:.1f} | {times} | {mib:.0f} | {peer_mib:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="processes that each runtime gets")
    arguments = parser.parse_args()
    os.environ["BRAZE_CACHE_MIB"] = "0"
    print("| model | build s | braze ms | ONNX Runtime ms | ratio | braze MiB | ONNX Runtime MiB |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            measure(model, Path(folder, "engine"), arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
