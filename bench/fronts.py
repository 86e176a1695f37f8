"""What Python adds to a call, and a model's time through each front against that of `braze bench`.

PYTHONPATH=python python bench/fronts.py MODEL.onnx [PRECISION]. The model has fixed shapes; a GPU needs PyTorch.
"""

import json
import re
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

PROGRAM = Path(__file__).parents[1] / "build/braze"
ROUNDS, CALLS = 10, 100


def best_us(call: Callable[[], Any], wait: bool) -> float:
    """For each of many calls in a row. Without `wait`, only the host's time counts."""
    finish = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    times = []
    for _ in range(ROUNDS):
        finish()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        if wait:
            finish()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return min(times)


def time_fronts(engine: braze.Engine, wait: bool) -> dict[str, float]:
    inputs = [torch.rand(i.shape or ()).to(engine.device, getattr(torch, i.dtype)) for i in engine.inputs]
    outputs = engine.run(inputs)
    context = (
        trt.Runtime(trt.Logger(trt.Logger.ERROR)).deserialize_cuda_engine(bytes(engine)).create_execution_context()
    )
    for name, tensor in zip(context.engine, inputs + outputs):
        context.set_tensor_address(name, tensor.data_ptr())
    return {
        "braze": best_us(lambda: engine(*inputs), wait),
        "braze.tensorrt": best_us(lambda: context.execute_async_v3(0), wait),
    }


def time_commands(engine: braze.Engine) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        engine.save(path := f"{folder}/engine")
        bench = subprocess.check_output([PROGRAM, "bench", path, "--json"], text=True)
        flags = [f"--loadEngine={path}", "--noDataTransfers", "--duration=1"]
        log = subprocess.check_output([PROGRAM, "trtexec", *flags], text=True)
    (median,) = re.findall(r"GPU Compute Time: min.* median = (\S+) ms", log)
    return {"braze bench": json.loads(bench)["median_us"], "braze trtexec": float(median) * 1e3}


def main(model: str, precision: str = "fp16") -> None:
    tiny = braze.Network()
    tiny.mark_output(tiny.add("Relu", tiny.add_input("x", "float32", [16])))
    for front, us in time_fronts(braze.build(tiny, threads=1), wait=False).items():
        print(f"a whole call through {front}: {us:.1f} us")
    engine = braze.build(model, precision=precision)
    times = time_commands(engine) | time_fronts(engine, wait=True)
    for front, us in times.items():
        print(f"{front}: {us:.1f} us, {us / times['braze bench'] - 1:+.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
