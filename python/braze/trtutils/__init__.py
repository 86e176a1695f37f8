"""The commonest helpers of the trtutils package, with its names and results. See docs/from-tensorrt.md."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import tensorrt as trt
from . import download, inspect
from .inspect import _LOGGER, _parse, inspect_engine

__all__ = ["build_engine", "download", "inspect", "inspect_engine", "set_log_level"]

_Formats = Sequence[tuple[str, Any, Any]]  # a tensor's name, DataType and TensorFormat


def set_log_level(level: str) -> None:
    """Takes a level's name, such as "ERROR"."""
    logging.getLogger("braze").setLevel(level.upper())


class _Calibrator(trt.IInt8EntropyCalibrator2):  # type: ignore[misc, name-defined]
    _on_host = True

    def __init__(self, tensor: Any, shapes: Mapping[str, Any], cache: Path | None, batcher: Any) -> None:
        self.cache, self.batcher, self.dtype = cache, batcher, trt.nptype(tensor.dtype)
        self.shape = list(shapes.get(tensor.name, tensor.shape))
        if self.shape[:1] == [-1]:
            self.shape[0] = self.get_batch_size()

    def get_batch_size(self) -> int:
        return int(self.batcher.batch_size) if self.batcher else 1

    def get_batch(self, names: list[str]) -> list[int] | None:
        batch = self.batcher.get_next_batch() if self.batcher else None
        if batch is None:
            return None
        self.batch = np.ascontiguousarray(batch, self.dtype)
        if list(self.batch.shape) != self.shape:
            raise ValueError(f"a batch has the shape {self.batch.shape}, but the input {tuple(self.shape)}")
        return [self.batch.ctypes.data]

    def read_calibration_cache(self) -> bytes | None:
        return self.cache.read_bytes() if self.cache and self.cache.exists() else None

    def write_calibration_cache(self, cache: Any) -> None:
        if self.cache:
            self.cache.write_bytes(cache)


def _set_formats(formats: _Formats | None, get: Callable[[int], Any], count: int) -> None:
    tensors = {tensor.name: tensor for tensor in map(get, range(count))}
    for name, dtype, layout in formats or ():
        if name not in tensors:
            raise ValueError(f"'{name}' is not among {list(tensors)}")
        tensors[name].dtype, tensors[name].allowed_formats = dtype, 1 << layout


def build_engine(
    onnx: str | os.PathLike[str],
    output: str | os.PathLike[str],
    default_device: Any = "gpu",
    workspace: float = 4.0,
    dla_core: int | None = None,
    calibration_cache: str | os.PathLike[str] | None = None,
    data_batcher: Any = None,
    layer_precision: Sequence[tuple[int, Any]] | None = None,
    layer_device: Sequence[tuple[int, Any]] | None = None,
    shapes: Sequence[tuple[str, Sequence[int]]] | None = None,
    input_tensor_formats: _Formats | None = None,
    output_tensor_formats: _Formats | None = None,
    hooks: Sequence[Callable[[Any], Any]] | None = None,
    optimization_level: int = 3,
    profiling_verbosity: Any = None,
    *,
    fp16: bool | None = None,
    fp8: bool | None = None,
    int8: bool | None = None,
    **hints: Any,
) -> None:
    """`workspace` is in GiB. The hints cannot change results: braze has its own cache, and logs through `logging`."""
    known = "timing_cache ignore_timing_mismatch cache gpu_fallback direct_io prefer_precision_constraints verbose"
    if unknown := hints.keys() - {
        *known.split(),
        "reject_empty_algorithms",
        "tiling_optimization_level",
        "tiling_l2_cache_limit",
    }:
        raise TypeError(f"build_engine() does not take {sorted(unknown)}")
    devices = [default_device, *(device for _, device in layer_device or () if device is not None)]
    if any(device not in ("gpu", "GPU", trt.DeviceType.GPU) for device in devices):
        raise ValueError("braze builds for no other device than 'gpu'")
    if optimization_level not in range(6):
        raise ValueError("the optimisation level must be from 0 to 5")
    builder, network = _parse(onnx)
    for hook in hooks or ():
        network = hook(network)
    _set_formats(input_tensor_formats, network.get_input, network.num_inputs)
    _set_formats(output_tensor_formats, network.get_output, network.num_outputs)
    for index, precision in layer_precision or ():
        network[index].precision = precision

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.builder_optimization_level = optimization_level
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace * 2**30)
    for flag, wanted in ("FP16", fp16 or fp8 or int8), ("FP8", fp8), ("INT8", int8):
        if wanted:
            config.set_flag(trt.BuilderFlag[flag])
    for name, shape in shapes or ():
        profile.set_shape(name, shape, shape, shape)
    config.add_optimization_profile(profile)
    if int8 or fp8:
        cache = Path(calibration_cache) if calibration_cache else None
        config.int8_calibrator = _Calibrator(network.get_input(0), dict(shapes or ()), cache, data_batcher)
    _LOGGER.expect(builder.build_engine_with_config(network, config))._engine.save(output)
