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
_BOOL = np.dtype(bool)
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
_DLVersioned = _c.struct(
    "DLManagedTensorVersioned",
    major=c.c_uint32,
    minor=c.c_uint32,
    manager=Pointer,
    deleter=Pointer,
    flags=c.c_uint64,
    tensor=_DLTensor,
)
_DL_VERSION = (1, 1)
_DL_CPU, _DL_CUDA, _DL_PINNED, _DL_MANAGED = 1, 2, 3, 13
_DL_READ_ONLY, _DL_COPIED, _DL_PADDED = 1, 2, 4
_DL_TYPES = {  # by code and bits
    **{(code, bits): f"{kind}{bits}" for code, kind in enumerate(("int", "uint")) for bits in (2, 4, 8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    **{
        (code, 8): f"float8_{kind}"
        for code, kind in enumerate(("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"), 10)
    },
    (4, 16): "bfloat16",
    (6, 8): "bool",
    (17, 4): "float4_e2m1fn",
}
_capsule_name = c.PYFUNCTYPE(_c.Text, c.py_object)(("PyCapsule_GetName", c.pythonapi))
_capsule_pointer = c.PYFUNCTYPE(Pointer, c.py_object, _c.Text)(("PyCapsule_GetPointer", c.pythonapi))


class _Borrowed(NamedTuple):
    """The capsule keeps its name, so its own destructor calls the tensor's deleter."""

    capsule: object
    flags: int


# The type's number, the shape, the address, the GPU's index or ON_HOST, and what keeps the memory alive.
View = tuple[int, tuple[int, ...], int, int, object]


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size != 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def _borrow(x: Any, name: str, stream: int | None) -> tuple[Any, _Borrowed]:
    """The DLTensor, and what keeps it alive."""
    try:
        capsule = x.__dlpack__(stream=stream, max_version=_DL_VERSION)
    except TypeError:  # it is from before DLPack 1.0
        capsule = x.__dlpack__() if stream is None else x.__dlpack__(stream=stream)
    if _capsule_name(capsule) == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), _Borrowed(capsule, 0)
    managed = _DLVersioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _DL_VERSION[0]:
        raise BufferError(f"'{name}' follows DLPack {managed.major}.{managed.minor}, and braze knows only version 1")
    return managed.tensor, _Borrowed(capsule, managed.flags)


def _from_dlpack(x: Any, name: str, stream: int, home: int) -> View | None:
    kind, index = x.__dlpack_device__()
    gpu = {_DL_CPU: ON_HOST, _DL_PINNED: ON_HOST, _DL_CUDA: index, _DL_MANAGED: max(home, 0)}.get(kind)
    if gpu is None:
        raise BufferError(f"'{name}' is on neither the CPU nor a CUDA GPU, but on DLPack's device {kind}")
    t, owner = _borrow(x, name, None if gpu == ON_HOST else stream or 1)  # its 1 is CUDA's 0
    if (t.code, t.bits) not in _DL_TYPES or t.lanes != 1:
        raise TypeError(f"braze has no element type with DLPack's code {t.code} and {t.lanes}x{t.bits} bits")
    if t.bits < 8 and not owner.flags & _DL_PADDED:
        raise TypeError(f"'{name}' has packed elements of {t.bits} bits, but braze takes a byte for each")
    shape, address = tuple(t.shape[: t.ndim]), (t.data or 0) + t.byte_offset
    if address % max(t.bits // 8, 1) or (t.strides and not _is_dense(shape, t.strides[: t.ndim])):
        return None
    return TYPE_NUMBERS[_DL_TYPES[t.code, t.bits]], shape, address, gpu, owner


def is_writable(x: Any, owner: object) -> bool:
    """Whether writing to the view with this owner changes the tensor."""
    if isinstance(owner, _Borrowed):
        return not owner.flags & (_DL_READ_ONLY | _DL_COPIED)
    return x is owner and not (isinstance(x, np.ndarray) and not x.flags.writeable)


def address_of(x: Any) -> int:
    """Of a NumPy array."""
    try:
        return c.addressof(c.c_char.from_buffer(x))  # several times as quick as the other way
    except (TypeError, ValueError):  # it is read-only, empty, or of a type that buffers lack
        return int(x.ctypes.data)


def is_torch(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def view(x: Any, name: str, stream: int = 0, home: int = ON_HOST, written: bool = False) -> View:
    """Work that a DLPack tensor waits for is ordered before `stream`. Managed memory counts as on the GPU `home`."""
    if isinstance(x, np.ndarray):
        flags = x.flags
        if x.dtype is _BOOL and not written and x.view(np.uint8).max(initial=0) > 1:  # as in Pillow's masks
            x = np.asarray(x.view(np.uint8) != 0)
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
    elif found := _from_dlpack(x, name, stream, home):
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
