"""Times each layer of a Caffe network, as a program for TensorRT 8 would.

    BRAZE_TENSORRT_API=8 python -m braze.tensorrt examples/profile_caffe.py DEPLOY.prototxt OUTPUT [WEIGHTS.caffemodel]

Its buffers are PyTorch's if that has a GPU. Otherwise they are NumPy's, which suits only an engine on the CPU.
"""

import collections
import sys
from typing import Any

import numpy as np
import tensorrt as trt

BATCH, ITERATIONS = 4, 1000


class Profiler(trt.IProfiler):
    def __init__(self) -> None:
        super().__init__()
        self.times: dict[str, float] = collections.defaultdict(float)

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        self.times[layer_name] += ms


def allocate(count: int) -> tuple[Any, int]:
    """A buffer of floats, and its address."""
    try:
        import torch

        buffer = torch.zeros(count, device="cuda")
        return buffer, buffer.data_ptr()
    except (ImportError, AssertionError, RuntimeError):
        array = np.zeros(count, np.float32)
        return array, array.ctypes.data


def main(deploy: str, output: str, weights: str | None = None) -> None:
    builder = trt.Builder(trt.Logger())
    builder.max_batch_size = BATCH
    network = builder.create_network()
    blobs = trt.CaffeParser().parse(deploy, weights, network, trt.float32)
    if not blobs or not blobs.find(output):
        sys.exit(f"cannot read '{output}' from {deploy}")
    network.mark_output(blobs.find(output))
    engine = builder.build_engine(network, builder.create_builder_config()) or sys.exit("the build failed")

    buffers = [allocate(BATCH * trt.volume(engine.get_binding_shape(name))) for name in engine]
    context = engine.create_execution_context()
    context.profiler = profiler = Profiler()
    for _ in range(ITERATIONS):
        if not context.execute(BATCH, [address for _, address in buffers]):
            sys.exit("a run failed")
    for name, ms in [*profiler.times.items(), ("total", sum(profiler.times.values()))]:
        print(f"{name:50.50} {ms / ITERATIONS:9.4f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
