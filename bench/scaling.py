"""What Ray costs and what batching gains. The sides take turns, so that other load on the machine hits both.

    scripts/loopback-only python bench/scaling.py job MODEL [--rows N]
    scripts/loopback-only python bench/scaling.py service MODEL... [--clients N] [--requests N] [--threads N]

A model has one input of reals; its first size is made the batch. This needs braze[ray], tritonclient[http] and psutil.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import os
import pathlib
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil

import braze
import braze.ray

BATCH = 32
CORES = len(os.sched_getaffinity(0))
PROGRAM = pathlib.Path(__file__).parents[1] / "build/braze"


def build(model: str, **options: Any) -> tuple[braze.Engine, np.ndarray]:
    """The engine, and a batch for it."""
    (port,) = braze.parse(model).inputs
    row = (port.shape or ())[1:]
    engine = braze.build(model, shapes={port.name: [(1, *row), (BATCH // 4, *row), (BATCH, *row)]}, **options)
    return engine, np.random.default_rng(0).random((BATCH, *row), np.float32)


def cost(work: Callable[[], object], root: psutil.Process | None = None) -> np.ndarray:
    """Seconds by the clock, and of CPU: this process's, or those of `root` and all its descendants."""
    used: dict[int, float] = {}
    done = threading.Event()

    def sample() -> float:
        for process in [root, *root.children(recursive=True)] if root else [psutil.Process()]:
            with contextlib.suppress(psutil.Error):
                used[process.pid] = sum(process.cpu_times()[:2])
        return sum(used.values())

    def keep_sampling() -> None:  # for processes that end
        while not done.wait(1):
            sample()

    before, start = sample(), time.perf_counter()
    threading.Thread(target=keep_sampling, daemon=True).start()
    work()
    done.set()
    return np.array([time.perf_counter() - start, sample() - before])


def in_threads(count: int, work: Callable[[Any], object], items: range) -> list[Any]:
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, items))


def job(arguments: argparse.Namespace) -> None:
    """Each side has an engine context of one thread for each core. Half of the direct run comes before the job."""
    import ray.data

    half = arguments.rows // BATCH // 2
    engine, x = build(arguments.models[0], device="cpu", threads=1)
    braze.ray.init()
    ray.data.DataContext.get_current().enable_progress_bars = False
    shipment, columns = braze.ray.ship(engine), {engine.inputs[0].name: "data"}
    (block,) = ray.data.from_numpy(x).to_arrow_refs()

    def on_ray(batches: int) -> None:
        dataset = ray.data.from_arrow_refs([block] * batches)
        results = braze.ray.predict(dataset, shipment, columns=columns, batch_size=BATCH, device="cpu", threads=1)
        assert sum(len(batch[engine.outputs[0].name]) for batch in results.iter_batches()) == batches * BATCH

    def directly() -> np.ndarray:
        return cost(lambda: in_threads(CORES, lambda _: engine(x), range(half)))

    on_ray(1)  # Ray Data starts some actors once for a cluster
    for _ in range(arguments.rounds):
        before, whole, after = directly(), cost(lambda: on_ray(2 * half), psutil.Process()), directly()
        for side, (seconds, cpu) in {"direct": before + after, "job": whole}.items():
            print(f"{side}: {2 * half * BATCH} rows in {seconds:.1f} s, with {cpu:.1f} s of CPU")
        by_clock, by_cpu = (before + after) / whole
        print(f"with its workers' start, the job reaches {by_clock:.0%} by the clock and {by_cpu:.0%} by CPU time")


@contextlib.contextmanager
def service(port: int, *arguments: object) -> Iterator[psutil.Process]:
    command = map(str, [PROGRAM, "serve", "--port", port, *arguments])
    environment = os.environ | {"BRAZE_PYTHON": sys.executable}
    with subprocess.Popen(list(command), stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stderr and any("serving on" in line for line in process.stderr), "the service did not start"
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()


def caller(port: int, name: str, input_name: str, x: np.ndarray) -> Callable[..., object]:
    """Each thread gets a client of Triton's."""
    import tritonclient.http as triton

    tensor = triton.InferInput(input_name, x.shape, "FP32").set_data_from_numpy(x)
    local = threading.local()

    def call(*_: object) -> object:
        if not hasattr(local, "client"):
            local.client = triton.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=600)
        return local.client.infer(name, [tensor])

    return call


def measure(name: str, engine: braze.Engine, x: np.ndarray, servers: list[psutil.Process], arguments: Any) -> None:
    calls = {side: caller(8000 + i, name, engine.inputs[0].name, x) for i, side in enumerate(["batched", "apart"])}
    times: dict[str, list[float]] = {side: [] for side in ["direct", *calls]}
    for _ in range(arguments.requests // 4):
        for side, call in (calls | {"direct": lambda: engine(x)}).items():
            start = time.perf_counter()
            call()
            times[side].append((time.perf_counter() - start) * 1e3)
    for side, ms in times.items():
        print(f"{name}, one client, {side}: median {statistics.median(ms):.2f} ms, least {min(ms):.2f} ms")
    totals = {side: np.zeros(2) for side in calls}
    for _ in range(arguments.rounds):
        for (side, call), server in zip(calls.items(), servers):
            totals[side] += cost(
                functools.partial(in_threads, arguments.clients, call, range(arguments.requests)), server
            )
    for side, total in totals.items():
        seconds, cpu = total / (arguments.rounds * arguments.requests)
        print(
            f"{name}, {arguments.clients} clients, {side}: {1 / seconds:.0f} requests/s, {cpu * 1e3:.2f} ms of CPU each"
        )


def services(arguments: argparse.Namespace) -> None:
    """Two run side by side, one with batching and one without."""
    built = {pathlib.Path(model).stem: build(model, threads=arguments.threads) for model in arguments.models}
    with tempfile.TemporaryDirectory() as folder:
        for name, (engine, _) in built.items():
            engine.save(f"{folder}/{name}")
        options = [f"{folder}/{name}" for name in built] + ["--replicas", 1, "--threads", arguments.threads or CORES]
        with service(8000, *options) as batched, service(8001, *options, "--max-batch", 1) as apart:
            for name, (engine, x) in built.items():
                measure(name, engine, x[:1], [batched, apart], arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["job", "service"])
    parser.add_argument("models", nargs="+")
    for name, default in {"rows": 2048, "threads": 0, "rounds": 1, "clients": 32, "requests": 512}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("run this through scripts/loopback-only")
    (job if arguments.what == "job" else services)(arguments)


if __name__ == "__main__":
    main()
