"""Builds and runs models through libbraze.so, which is far quicker than a process for each of many small models."""

import ctypes
import functools
from pathlib import Path

import numpy as np
import onnx
from conftest import BUILD

MAX_RANK = 12
DEVICES = {"cpu": 1, "cuda": 2}
INVALID_MODEL, UNSUPPORTED, RUN_ERROR = 2, 4, 8


class BrazeError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int), ("dims", ctypes.c_int64 * MAX_RANK))


class Array(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("shape", Shape), ("data", ctypes.c_void_p))


class Options(ctypes.Structure):
    """The start of bz_options; the fields beyond `size` keep their defaults."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("device", ctypes.c_int),
        ("device_index", ctypes.c_int),
        ("arch", ctypes.c_char_p),
        ("threads", ctypes.c_int),
        ("monitor", ctypes.c_void_p * 3),
    )


@functools.cache
def library():
    loaded = ctypes.CDLL(str(BUILD / "libbraze.so"))
    loaded.bz_last_error.restype = ctypes.c_char_p
    return loaded


def check(status):
    if status:
        raise BrazeError(status, library().bz_last_error().decode(errors="replace"))


def from_numpy(x):
    return Array(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), Shape(x.ndim, x.shape), x.ctypes.data)


def to_numpy(array):
    result = np.empty(array.shape.dims[: array.shape.rank], onnx.helper.tensor_dtype_to_np_dtype(array.type))
    ctypes.memmove(result.ctypes.data, array.data, result.nbytes)
    return result


class Engine:
    """An engine and one context, for a `with` block. The model is a ModelProto or a path."""

    def __init__(self, model, device):
        lib = library()
        network, self.engine, self.context = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        if isinstance(model, Path):
            check(lib.bz_network_parse_file(bytes(model), ctypes.byref(network)))
        else:
            data = model.SerializeToString()
            check(lib.bz_network_parse(data, ctypes.c_size_t(len(data)), ctypes.byref(network)))
        try:
            options = Options(ctypes.sizeof(Options), DEVICES[device])
            check(lib.bz_engine_build(network, ctypes.byref(options), ctypes.byref(self.engine)))
            check(lib.bz_context_create(self.engine, ctypes.byref(self.context)))
        finally:
            lib.bz_network_destroy(network)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        library().bz_context_destroy(self.context)
        library().bz_engine_destroy(self.engine)

    def run(self, inputs):
        dense = [np.asarray(x, order="C") for x in inputs]
        assert len(dense) == library().bz_engine_input_count(self.engine)
        outputs = (Array * library().bz_engine_output_count(self.engine))()
        check(library().bz_context_run(self.context, (Array * len(dense))(*map(from_numpy, dense)), outputs))
        return [to_numpy(array) for array in outputs]


def assert_close(got, expected, rtol, atol):
    """The same type and shape; equal integers; close floats, with NaN and infinity in the same places."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:
        np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)
