"""Sizes, weights, loggers, and how failures are reported."""

import ctypes as c
import functools
import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from .. import _c
from .._arrays import numpy_type, type_number
from .._monitor import LEVELS
from ._enums import TYPE_NAMES, DataType, Severity
from ._library import lib

_Self = TypeVar("_Self")
_DATA_TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}


class Scoped:
    """Works in a `with` statement, whose end frees nothing."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class Flagged:
    flags = 0

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> flag & 1)


def alias(name: str) -> Any:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"braze does not support {what}")


def only(name: str, value: Any, what: str) -> Any:
    """A property that refuses any other value."""

    def refuse(_: object, given: Any) -> None:
        if given != value:
            raise unsupported(f"{what}, so {name} must be {value}")

    return property(lambda _: value, refuse)


def reporting(failure: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a method log the library's errors to `self.logger` and return `failure`, as TensorRT's do."""

    def decorate(method: Callable[..., Any]) -> Any:
        @functools.wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            try:
                return method(self, *arguments, **keywords)
            except _c.Error as error:
                self.logger.log(Severity.ERROR, f"{method.__name__}: {error}")
                return failure

        return call

    return decorate


class Dims:
    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        self._sizes = [operator.index(size) for size in shape]
        if len(self._sizes) > self.MAX_DIMS:
            raise RuntimeError(f"{len(self._sizes)} dimensions are more than {self.MAX_DIMS}")

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self._sizes)[index]

    def __setitem__(self, index: Any, size: Any) -> None:
        self._sizes[index] = size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dims | tuple | list) and self._sizes == list(other)

    def __repr__(self) -> str:
        return repr(tuple(self._sizes))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._sizes, dtype or np.int64)


class _FixedDims(Dims):
    _rank = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._rank)
        if len(self) != self._rank:
            raise TypeError(f"{type(self).__name__} takes {self._rank} sizes")


class Dims2(_FixedDims):
    _rank = 2


class Dims3(_FixedDims):
    _rank = 3


class Dims4(_FixedDims):
    _rank = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    pass


def volume(sizes: Iterable[int]) -> int:
    return math.prod(sizes)


def nptype(dtype: Any) -> Any:
    if dtype > DataType.UINT8 and dtype != DataType.INT64:
        raise TypeError(f"NumPy has no type for {dtype}")
    return np.dtype(TYPE_NAMES[dtype]).type


def data_type(name: str) -> Any:
    if name not in _DATA_TYPES:
        raise unsupported(f"{name} through TensorRT's API, which has no such type")
    return _DATA_TYPES[name]


class Weights:
    """Weights(array), Weights(type, ptr, count), or Weights(type) for none."""

    def __init__(self, a: Any = None, ptr: int = 0, count: int = 0, type: Any = None) -> None:
        if a is None or isinstance(a, DataType):
            dtype = numpy_type(type_number(TYPE_NAMES[a or type or DataType.FLOAT]))
            memory: Any = (c.c_char * (count * dtype.itemsize)).from_address(ptr) if count else None
            a = np.ndarray(count, dtype, memory)
        self._array: np.ndarray = (
            a._array if isinstance(a, Weights) else np.asarray(a) if isinstance(a, np.generic) else a
        )
        if not isinstance(self._array, np.ndarray) or not self._array.flags.c_contiguous:
            raise TypeError("weights must be a contiguous NumPy array")
        self.dtype, self.size, self.nbytes = data_type(self._array.dtype.name), self._array.size, self._array.nbytes

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> np.ndarray:
        return self._array.reshape(-1)


class IHostMemory(Scoped, bytes):
    dtype = DataType.INT8
    nbytes = property(len)


class ILogger(Scoped):
    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    def __init__(self, min_severity: Any = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}", flush=True)


def load_options(logger: ILogger) -> dict[str, Any]:
    """For braze.load() and braze.build()."""
    options = _c.Options()
    lib.tensorrt_choose_device(c.byref(options))
    return {
        "device": f"{_c.DEVICES[options.device]}:{options.device_index}",
        "log": lambda level, text: logger.log(Severity(LEVELS.index(level) + 1), text),
        "progress": False,
    }
