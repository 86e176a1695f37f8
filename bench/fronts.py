"""What Python adds to a call, and a model's time through each front against that of `braze bench`.

PYTHONPATH=python python bench/fronts.py MODEL.onnx [PRECISION]. The model has fixed shapes. It needs PyTorch and c++.
"""

import ctypes
import functools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import braze
import braze.tensorrt as trt

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build/braze"
ROUNDS, MOST_CALLS, ROUND_SECONDS = 9, 200, 0.2


def compile_front(folder: Path) -> Any:
    (folder / "libbraze.so.0").symlink_to(ROOT / "build/libbraze.so")
    flags = f"-shared -fPIC -O1 -I{ROOT}/include/tensorrt -Wl,-rpath,{folder}".split()
    subprocess.run(
        ["c++", *flags, ROOT / "bench/fronts.cpp", "libbraze.so.0", "-o", "front.so"], cwd=folder, check=True
    )
    library = ctypes.CDLL(str(folder / "front.so"))
    library.open_context.restype = ctypes.c_void_p
    return library


def round_us(call: Callable[[], Any], wait: bool) -> float:
    """For each of many calls in a row. Without `wait`, only the host's time counts."""
    finish = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    finish()
    start, count = time.perf_counter(), 0
    while count < MOST_CALLS and time.perf_counter() < start + ROUND_SECONDS:
        if call() is False:
            raise RuntimeError("a run failed")
        count += 1
    if wait:
        finish()
    return (time.perf_counter() - start) / count * 1e6


def time_fronts(engine: braze.Engine, cpp: Any, wait: bool) -> dict[str, float]:
    """The fronts take turns, and each gets the median of its rounds."""
    inputs = [torch.rand(i.shape or ()).to(engine.device, getattr(torch, i.dtype)) for i in engine.inputs]
    tensors, plan = inputs + engine.run(inputs), bytes(engine)
    addresses = (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
    context = trt.Runtime(trt.Logger(trt.Logger.ERROR)).deserialize_cuda_engine(plan).create_execution_context()
    for name, address in zip(context.engine, addresses):
        context.set_tensor_address(name, address)
    opened = ctypes.c_void_p(cpp.open_context(plan, ctypes.c_size_t(len(plan)), addresses))
    calls: dict[str, Callable[[], Any]] = {
        "braze": functools.partial(engine, *inputs),
        "braze.tensorrt": functools.partial(context.execute_async_v3, 0),
        "NvInfer.h": lambda: bool(cpp.enqueue(opened)),
    }
    rounds = [{front: round_us(call, wait) for front, call in calls.items()} for _ in range(ROUNDS)]
    return {front: statistics.median(times[front] for times in rounds) for front in calls}


def time_commands(engine: braze.Engine, folder: Path) -> dict[str, float]:
    engine.save(path := folder / "engine")
    bench = subprocess.check_output([PROGRAM, "bench", path, "--json"], text=True)
    flags = [f"--loadEngine={path}", "--noDataTransfers", "--duration=1"]
    log = subprocess.check_output([PROGRAM, "trtexec", *flags], text=True)
    (median,) = re.findall(r"GPU Compute Time: min.* median = (\S+) ms", log)
    return {"braze bench": json.loads(bench)["median_us"], "braze trtexec": float(median) * 1e3}


def main(model: str, precision: str = "fp16") -> None:
    tiny = braze.Network()
    tiny.mark_output(tiny.add("Relu", tiny.add_input("x", "float32", [16])))
    with tempfile.TemporaryDirectory() as folder:
        cpp = compile_front(Path(folder))
        for front, us in time_fronts(braze.build(tiny, threads=1), cpp, wait=False).items():
            print(f"a whole call through {front}: {us:.1f} us")
        engine = braze.build(model, precision=precision)
        times = time_commands(engine, Path(folder)) | time_fronts(engine, cpp, wait=True)
    for front, us in times.items():
        print(f"{front}: {us:.1f} us, {us / times['braze bench'] - 1:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
