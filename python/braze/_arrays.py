"""Other libraries' tensors as bz_arrays, without copies."""

import ctypes as c
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _c
from ._c import Int, Long, Pointer, lib

ON_HOST = -1  # in place of a GPU's index
TYPE_NAMES = {number: name.decode() for number in range(64) if (name := lib.type_name(number))}
TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}


class TensorInfo(NamedTuple):
    """A size that may vary is -1, and a shape of unknown rank is None."""

    name: str
    dtype: str
    shape: tuple[int, ...] | None


def info_of(info: Any) -> TensorInfo:
    shape = _c.sizes(info.shape) if info.shape.rank >= 0 else None
    return TensorInfo(_c.decode(info.name), TYPE_NAMES.get(info.type, ""), shape)


@functools.cache
def type_number(dtype: Any) -> int:
    """Of a type's name, or a type of NumPy's or PyTorch's."""
    name = str(dtype).removeprefix("torch.")
    if name not in TYPE_NUMBERS:
        name = str(np.dtype(dtype))
    if name not in TYPE_NUMBERS:
        raise TypeError(f"braze has no element type {name}")
    return TYPE_NUMBERS[name]


@functools.cache
def numpy_type(number: int) -> np.dtype[Any]:
    name = TYPE_NAMES[number]
    if name not in np.sctypeDict:
        try:
            import ml_dtypes  # noqa: F401  (it registers its types with NumPy)
        except ImportError:
            raise TypeError(f"NumPy has no {name} without the package ml_dtypes") from None
    return np.dtype(name)


def to_numpy(array: Any) -> np.ndarray:
    """A view of a host array."""
    size = lib.array_bytes(c.byref(array))
    memory = (c.c_char * size).from_address(array.data) if size else None
    return np.ndarray(_c.sizes(array.shape), numpy_type(array.type), memory)


# DLPack's DLTensor, with which a DLManagedTensor starts.
_DLTensor = _c.struct(
    "DLTensor",
    data=Pointer,
    device_type=Int,
    device_id=Int,
    ndim=Int,
    code=c.c_uint8,
    bits=c.c_uint8,
    lanes=c.c_uint16,
    shape=c.POINTER(Long),
    strides=c.POINTER(Long),
    byte_offset=c.c_uint64,
)
_DL_HOST, _DL_CUDA = (1, 3), (2, 13)  # plain or pinned; plain or managed
_DL_TYPES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_capsule_pointer = c.PYFUNCTYPE(Pointer, c.py_object, _c.Text)(("PyCapsule_GetPointer", c.pythonapi))

# The type's number, the shape, the address, the GPU's index or ON_HOST, and what keeps the memory alive.
View = tuple[int, tuple[int, ...], int, int, object]


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size != 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def _from_dlpack(x: Any, stream: int) -> View | None:
    kind = x.__dlpack_device__()[0]
    if kind not in _DL_HOST + _DL_CUDA:
        raise ValueError(f"the tensor is on neither the CPU nor a CUDA GPU, but on DLPack's device {kind}")
    capsule = x.__dlpack__(stream=stream or 1) if kind in _DL_CUDA else x.__dlpack__()  # its 1 is CUDA's 0
    t = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    name = _DL_TYPES.get(t.code, "").format(t.bits)
    if name not in TYPE_NUMBERS or t.lanes != 1:
        raise TypeError(f"braze has no element type with DLPack's code {t.code} and {t.lanes}x{t.bits} bits")
    shape = tuple(t.shape[: t.ndim])
    if t.strides and not _is_dense(shape, t.strides[: t.ndim]):
        return None
    gpu = t.device_id if kind in _DL_CUDA else ON_HOST
    return TYPE_NUMBERS[name], shape, (t.data or 0) + t.byte_offset, gpu, capsule


def address_of(x: Any) -> int:
    """Of a NumPy array."""
    try:
        return c.addressof(c.c_char.from_buffer(x))  # several times as quick as the other way
    except (TypeError, ValueError):  # it is read-only, empty, or of a type that buffers lack
        return int(x.ctypes.data)


def is_torch(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def view(x: Any, name: str, stream: int = 0) -> View:
    """Work that a DLPack tensor waits for is ordered before `stream`."""
    if isinstance(x, np.ndarray):
        flags = x.flags
        if flags.c_contiguous and flags.aligned:
            return type_number(x.dtype), x.shape, address_of(x), ON_HOST, x
    elif is_torch(x):
        if not (x.is_cuda or x.is_cpu):
            raise ValueError(f"'{name}' is on the device {x.device}, which is neither the CPU nor a CUDA GPU")
        if x.is_neg():
            raise ValueError(f"'{name}' is a negated view, whose memory has the other sign; use resolve_neg()")
        if x.is_contiguous():
            return type_number(x.dtype), x.shape, x.data_ptr(), x.get_device(), x
    elif isinstance(x, np.generic):
        return view(np.asarray(x), name)
    elif not hasattr(x, "__dlpack__"):
        raise TypeError(f"'{name}' is a {type(x).__name__}, not a NumPy, PyTorch or DLPack tensor")
    elif found := _from_dlpack(x, stream):
        return found
    raise ValueError(f"'{name}' is not contiguous, row-major and aligned")


def host_array(x: Any, name: str) -> Any:
    """A bz_array for weights, which keeps them alive."""
    number, shape, address, gpu, owner = view(np.asarray(x, order="C") if isinstance(x, np.ndarray) else x, name)
    if gpu != ON_HOST:
        raise ValueError(f"'{name}' is on a GPU, but weights are given in host memory")
    array = _c.Array(number, _c.shape(shape), address)
    array.owner = owner
    return array
