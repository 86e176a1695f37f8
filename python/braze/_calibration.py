"""The options about calibration, as a bz_calibration."""

import ctypes as c
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from . import _c
from ._arrays import host_array, is_torch
from ._c import encode, lib
from ._context import in_order
from ._monitor import guarded

METHODS = [name.decode() for number in range(16) if (name := lib.calibration_method_name(number))]
Names = Callable[[], Sequence[str]]  # of the model's inputs


class CalibrationOptions(TypedDict, total=False):
    calibrate: Iterable[Any]
    calibration_method: str
    percentile: float
    max_error: float
    ranges: Mapping[str, float] | str | os.PathLike[str] | bytes
    timing_only: bool


def tensor_ranges(limits: Mapping[str, float]) -> Any:
    return _c.listed(_c.TensorRange, [(encode(name), limit) for name, limit in limits.items()])


def _source(samples: Iterable[Any], names: Sequence[str]) -> Any:
    """A sample is a tensor, or a list or mapping with one for each input."""
    if isinstance(samples, str | os.PathLike | Mapping):
        raise TypeError(f"`calibrate` takes an iterable of samples, such as a list, not a {type(samples).__name__}")
    remaining = iter(samples)
    held: list[Any] = []  # until the library has copied them

    def fill(inputs: Any, found: Any) -> bool:
        for sample in remaining:
            tensors = in_order(sample if isinstance(sample, list | tuple | Mapping) else [sample], names, "inputs")
            held[:] = [host_array(x.cpu().contiguous() if is_torch(x) else x, name) for x, name in zip(tensors, names)]
            for i, array in enumerate(held):
                inputs[i] = array
            found[0] = True
            break
        return True

    return _c.NextSample(lambda _, *rest: 0 if guarded(fill, *rest) else _c.Status.CANCELLED)


def calibration(given: Mapping[str, Any], names: Names) -> Any:
    """None if no option asks for one."""
    if not given.keys() & CalibrationOptions.__annotations__.keys():
        return None
    method, ranges = given.get("calibration_method", METHODS[0]), given.get("ranges", {})
    if method not in METHODS:
        raise ValueError(f"the calibration method {method!r} is not one of {METHODS}")
    if "max_error" in given and "calibrate" not in given:
        raise ValueError("max_error needs the samples of `calibrate`")
    result = _c.Calibration(
        size=c.sizeof(_c.Calibration),
        method=METHODS.index(method),
        percentile=given.get("percentile", 99.999),
        max_error=given.get("max_error", -1),
        timing_only=given.get("timing_only", False),
    )
    if isinstance(ranges, Mapping):
        result.ranges, result.range_count = tensor_ranges(ranges), len(ranges)
    else:
        result.cache = cache = ranges if isinstance(ranges, bytes) else Path(ranges).read_bytes()
        result.cache_size = len(cache)
    if "calibrate" in given:
        result.next_sample = _source(given["calibrate"], names())
    return c.pointer(result)
