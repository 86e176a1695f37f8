"""The C API, as include/braze/ declares it. Calls that return a status raise Error instead."""

import ctypes as c
import enum
import json
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

HOME = Path(__file__).resolve().parent
MAX_RANK = 12
HOST, DEVICE = 0, 1  # bz_memory
DEVICES = ("default", "cpu", "cuda", "none")  # bz_device_kind


class Status(enum.IntEnum):
    INVALID_ARGUMENT = 1
    INVALID_MODEL = 2
    INVALID_ENGINE = 3
    UNSUPPORTED = 4
    OUT_OF_MEMORY = 5
    IO_ERROR = 6
    DEVICE_ERROR = 7
    RUN_ERROR = 8
    CANCELLED = 9
    INTERNAL_ERROR = 10


class Error(RuntimeError):
    """A failure in the library, with its message."""

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


Int, Long, Size, Bool, Text, Pointer = c.c_int, c.c_int64, c.c_size_t, c.c_bool, c.c_char_p, c.c_void_p


def struct(struct_name: str, /, **members: Any) -> Any:
    return type(struct_name, (c.Structure,), {"_fields_": list(members.items())})


Shape = struct("bz_shape", rank=Int, dims=Long * MAX_RANK)
Array = struct("bz_array", type=Int, shape=Shape, data=Pointer)
Tensor = struct("bz_tensor", name=Text, array=Array)
TensorInfo = struct("bz_tensor_info", name=Text, type=Int, shape=Shape)
ShapeRange = struct("bz_shape_range", input=Text, min=Shape, opt=Shape, max=Shape)
Log = c.CFUNCTYPE(None, Pointer, Int, Text)
Progress = c.CFUNCTYPE(Bool, Pointer, Text, Long, Long)
Poll = c.CFUNCTYPE(Bool, Pointer)
Profiler = c.CFUNCTYPE(None, Pointer, Text, c.c_double)
Monitor = struct("bz_monitor", log=Log, progress=Progress, user=Pointer)
Allocator = struct("bz_allocator", allocate=Pointer, release=Pointer, user=Pointer)
Pin = struct("bz_pin", layers=Text, precision=Int, reason=Text)
TensorRange = struct("bz_tensor_range", tensor=Text, limit=c.c_float)
NextSample = c.CFUNCTYPE(Int, Pointer, c.POINTER(Array), c.POINTER(Bool))
Calibration = struct(
    "bz_calibration",
    size=Size,
    samples=Pointer,
    sample_count=Int,
    next_sample=NextSample,
    user=Pointer,
    method=Int,
    percentile=c.c_double,
    max_error=c.c_double,
    ranges=c.POINTER(TensorRange),
    range_count=Int,
    cache=Text,
    cache_size=Size,
    timing_only=Bool,
)
Options = struct(
    "bz_options",
    size=Size,
    device=Int,
    device_index=Int,
    arch=Text,
    threads=Int,
    monitor=Monitor,
    precision=Int,
    effort=Int,
    workspace=Long,
    shapes=c.POINTER(ShapeRange),
    shape_count=Int,
    outputs=c.POINTER(Text),
    output_count=Int,
    max_batch=Long,
    allocator=Allocator,
    pins=c.POINTER(Pin),
    pin_count=Int,
    calibration=c.POINTER(Calibration),
)
ParseOptions = struct(
    "bz_parse_options",
    size=Size,
    weights_path=Text,
    weights=Pointer,
    weights_size=Size,
    random_weights=Bool,
    shapes=c.POINTER(ShapeRange),
    shape_count=Int,
    start_driver=Bool,
)
Field = struct("bz_field", name=Text, kind=Int, values=Pointer, count=Int)
LayerInfo = struct(
    "bz_layer_info",
    type=Text,
    name=Text,
    inputs=c.POINTER(Text),
    input_count=Int,
    outputs=c.POINTER(Text),
    output_count=Int,
    domain=Text,
)

# Names without bz_: the result, then the parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version last_error": (Text,),
    "free network_destroy engine_destroy context_destroy context_cancel": (None, Pointer),
    "precision_name type_name calibration_method_name": (Text, Int),
    "array_bytes engine_memory_size": (Long, Pointer),
    "network_create": (Status, Int, Pointer),
    "network_opset network_input_count network_output_count network_layer_count": (Int, Pointer),
    "network_input network_layer engine_input engine_output engine_tuned_shape": (Status, Pointer, Int, Pointer),
    "network_output_name": (Text, Pointer, Int),
    "engine_inspect engine_calibration_cache engine_refit_from context_create": (Status, Pointer, Pointer),
    "network_write network_add_capture network_mark_output network_unmark_output engine_save": (Status, Pointer, Text),
    "network_add_input network_set_input": (Status, Pointer, Text, Int, Pointer),
    "network_add_weight network_tensor": (Status, Pointer, Text, Pointer),
    "network_has_tensor": (Bool, Pointer, Text),
    "network_rename_tensor": (Status, Pointer, Text, Text),
    "network_add_layer": (Status, Pointer, Pointer, Pointer, Int),
    "network_add_plugin": (Status, Pointer, Pointer, Pointer, Pointer, Int),
    "network_rename_layer": (Status, Pointer, Int, Text),
    "network_set_layer_input": (Status, Pointer, Int, Int, Text),
    "network_set_attribute context_bind_input context_output": (Status, Pointer, Int, Pointer),
    "network_inspect engine_build engine_serialise engine_weights": (Status, Pointer, Pointer, Pointer),
    "network_parse_file_with engine_load_file": (Status, Text, Pointer, Pointer),
    "network_parse_with engine_load": (Status, Pointer, Size, Pointer, Pointer),
    "engine_load_or_build_network": (Status, Pointer, Text, Pointer, Pointer),
    "engine_load_or_build": (Status, Text, Text, Pointer, Pointer),
    "engine_options": (c.POINTER(Options), Pointer),
    "engine_device_name": (Text, Pointer),
    "is_engine_file": (Bool, Text),
    "engine_input_count engine_output_count": (Int, Pointer),
    "engine_refit": (Status, Pointer, Pointer, Int),
    "context_create_in": (Status, Pointer, Pointer, Size, Pointer),
    "context_set_memory": (Status, Pointer, Pointer, Size),
    "context_set_poll": (None, Pointer, Poll, Pointer),
    "context_stream": (Pointer, Pointer),
    "context_bind_output": (Status, Pointer, Int, Pointer, Size),
    "context_write_input": (Status, Pointer, Int, Pointer, Int, Pointer),
    "context_read_output": (Status, Pointer, Int, Pointer, Size, Int, Pointer),
    "context_knows_shapes context_set_stream context_enqueue context_wait": (Status, Pointer, Pointer),
    "context_try_enqueue": (Status, Pointer, Pointer, Pointer, Pointer),
    "context_time context_profile": (Status, Pointer, Int, Pointer),
    "plugin_load": (Status, Text),
    "plugin_register": (Status, Pointer),
    "plugin_at": (Pointer, Int),
}


class _Pending(threading.local):
    """What this thread's callbacks and signal handlers have raised during a call of the library."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []

    def throw(self) -> None:
        if self.errors:
            error, self.errors = self.errors[0], []
            raise error from None


pending = _Pending()


def _check(status: int, *_: object) -> None:
    if status:
        pending.throw()
        raise Error(lib.last_error().decode(errors="replace"), Status(status))


class _Library:
    def __init__(self) -> None:
        nearby = (HOME / "lib/libbraze.so.0", HOME.parents[1] / "build/libbraze.so")  # of a wheel, of a checkout
        path = os.environ.get("BRAZE_LIBRARY") or next((str(p) for p in nearby if p.exists()), "libbraze.so.0")
        try:
            self._library = c.CDLL(path)
        except OSError as error:
            raise ImportError(f"{error}; run `make`, or set BRAZE_LIBRARY to the library's path") from None
        self.declare(PROTOTYPES)

    def declare(self, prototypes: dict[str, tuple[Any, ...]]) -> None:
        for names, (result, *parameters) in prototypes.items():
            for name in names.split():
                function: Any = self._library["bz_" + name]
                function.argtypes, function.restype = parameters, Int if result is Status else result
                if result is Status:
                    function.errcheck = _check
                setattr(self, name, function)


lib: Any = _Library()


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a name, got {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL")
    return text.encode(errors="surrogateescape")


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="surrogateescape")


def path(name: str | os.PathLike[str]) -> bytes:
    return encode(os.fsdecode(name))


def texts(names: Sequence[str]) -> Any:
    return (Text * len(names))(*map(encode, names))


def listed(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def shape(sizes: Sequence[int] | None) -> Any:
    if sizes is not None and len(sizes) > MAX_RANK:
        raise ValueError(f"the rank {len(sizes)} is over {MAX_RANK}")
    return Shape(-1) if sizes is None else Shape(len(sizes), tuple(sizes))


def sizes(of: Any) -> tuple[int, ...]:
    return tuple(of.dims[: max(of.rank, 0)])


def result(kind: Any, function: Callable[..., None], *arguments: object) -> Any:
    """What the function leaves in its last parameter."""
    out = kind()
    function(*arguments, c.byref(out))
    return out


def owned_text(function: Callable[..., None], *arguments: object) -> str:
    text = result(Pointer, function, *arguments)
    try:
        return decode(c.string_at(text))
    finally:
        lib.free(text)


def report(function: Callable[..., None], *arguments: object) -> dict[str, Any]:
    return dict(json.loads(owned_text(function, *arguments)))


class Owner:
    """Destroys a handle once nothing refers to this object. The library counts references, so any order does."""

    def __init__(self, handle: c.c_void_p, destroy: Callable[..., None], needed: object = None) -> None:
        self._handle = handle
        # Not at exit, when other threads may still be running and CUDA may be gone.
        weakref.finalize(self, lambda _: destroy(handle), needed).atexit = False

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; save it instead")
