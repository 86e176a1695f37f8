"""Times a build whose kernels and tactics are all cached, against reading the model, and shows where the time goes.

    PYTHONPATH=python python bench/build_time.py MODEL.onnx... [--device cuda] [--precision fp16]

The first columns are whole runs of the program. The phases are those of a build in a new Python process, which does
one after the other what the program overlaps. The last column is the disk's own time: for a plain write of as many
bytes as the engine has, and its fsync().
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import braze

PHASES = ("reading", "opening the device", "lowering", "optimising", "planning", "saving")


def run_program(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def time_phases(model: Path, engine: Path, options: dict[str, Any]) -> list[float]:
    starts: dict[str, float] = {}

    def begin(phase: str, *_: int) -> float:
        return starts.setdefault(phase, time.perf_counter())

    begin("reading")
    network = braze.parse(model)
    begin("opening the device")
    built = braze.build(network, progress=begin, **options)
    begin("saving")
    built.save(engine)
    times = [starts[phase] for phase in PHASES] + [time.perf_counter()]
    return [end - start for start, end in itertools.pairwise(times)]


def time_disk(engine: Path) -> float:
    data = engine.read_bytes()
    with tempfile.TemporaryFile(dir=engine.parent, buffering=0) as file:
        start = time.perf_counter()
        file.write(data)
        os.fsync(file.fileno())
        return time.perf_counter() - start


def measure(model: Path, engine: Path, arguments: argparse.Namespace) -> None:
    options = {name: value for name in ("device", "arch", "precision") if (value := getattr(arguments, name))}
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    build = (arguments.braze, "build", model, *flags, "-o")
    run_program(*build, engine)
    for _ in range(arguments.rounds):
        engine.unlink()
        times = [run_program(arguments.braze, "inspect", model)]
        times += [run_program(*build, target) for target in (engine, engine, os.devnull)]
        engine.unlink()
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            times += pool.apply(time_phases, (model, engine, options))
        print(
            f"| {model.parent.name}/{model.stem} |",
            *(f"{seconds:.2f} |" for seconds in (*times, time_disk(engine))),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--braze", default="build/braze", help="the program")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--arch")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    columns = ("model", "inspect, s", "build", "over an old engine", "to /dev/null", *PHASES, "disk")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            measure(model, Path(folder, "engine"), arguments)


if __name__ == "__main__":
    main()
