"""The commonest helpers of the trtutils package, with its names and results. See docs/from-tensorrt.md."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from .. import tensorrt as trt
from . import inspect
from .inspect import _LOGGER, _parse, inspect_engine

__all__ = ["build_engine", "inspect", "inspect_engine", "set_log_level"]


def set_log_level(level: str) -> None:
    """Takes a level's name, such as "ERROR"."""
    logging.getLogger("braze").setLevel(level.upper())


def build_engine(
    onnx: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    workspace: float = 4.0,
    shapes: Sequence[tuple[str, Sequence[int]]] | None = None,
    optimization_level: int = 3,
    fp16: bool | None = None,
    fp8: bool | None = None,
    int8: bool | None = None,
    timing_cache: Any = None,
    verbose: bool | None = None,
) -> None:
    """`workspace` is in GiB. braze keeps timings in its own cache, and logs through `logging`."""
    builder, network = _parse(onnx)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.builder_optimization_level = optimization_level
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace * 2**30)
    for flag, wanted in (trt.BuilderFlag.FP16, fp16), (trt.BuilderFlag.FP8, fp8), (trt.BuilderFlag.INT8, int8):
        if wanted:
            config.set_flag(flag)
    for name, shape in shapes or ():
        profile.set_shape(name, shape, shape, shape)
    config.add_optimization_profile(profile)
    _LOGGER.expect(builder.build_engine_with_config(network, config))._engine.save(output)
