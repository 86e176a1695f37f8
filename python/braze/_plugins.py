"""The registry of plugins, and plugins that are written in Python."""

import ctypes as c
import functools
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from . import _c
from ._arrays import TYPE_NAMES, host_array, numpy_type, to_numpy, type_number
from ._c import Int, Long, Pointer, Text, lib
from ._network import Path

_INTERFACE, _TEXT = 1, 8  # BZ_PLUGIN_INTERFACE, BZ_PLUGIN_TEXT
_Field = _c.struct("bz_plugin_field", name=Text, type=Int, size=Long, data=Pointer)
_OPERANDS = {"input_count": Int, "output_count": Int, "inputs": c.POINTER(_c.Array), "outputs": c.POINTER(_c.Array)}
_Shapes = _c.struct(
    "bz_plugin_shapes",
    **_OPERANDS,
    compute=c.CFUNCTYPE(Long, Pointer, Int, Long, Long),
    is_number=c.CFUNCTYPE(_c.Bool, Long),
)
_Call = _c.struct("bz_plugin_call", **_OPERANDS, workspace=Pointer, stream=Pointer)
_Create = c.CFUNCTYPE(Pointer, Pointer, c.POINTER(_Field), c.POINTER(Pointer))
_Destroy = c.CFUNCTYPE(None, Pointer)
_Infer = c.CFUNCTYPE(Pointer, Pointer, c.POINTER(_Shapes))
_Run = c.CFUNCTYPE(Pointer, Pointer, c.POINTER(_Call))
_Creator = _c.struct(
    "bz_plugin_creator",
    interface=Int,
    name=Text,
    version=Text,
    name_space=Text,
    fields=c.POINTER(_Field),
    field_count=Int,
    user=Pointer,
    create=_Create,
    destroy=_Destroy,
    infer=_Infer,
    workspace_size=Pointer,
    run_cpu=_Run,
    run_cuda=_Run,
    takes_any_values=_c.Bool,
)


class PluginField(NamedTuple):
    name: str
    dtype: str  # "str" for text
    size: int  # in elements; 0 for any number
    default: np.ndarray | str | None


class PluginInfo(NamedTuple):
    name: str
    version: str
    namespace: str
    fields: tuple[PluginField, ...]


def _field_value(field: Any) -> np.ndarray | str | None:
    if not field.data:
        return None
    if field.type == _TEXT:
        return _c.decode(c.string_at(field.data))
    return to_numpy(_c.Array(field.type, _c.shape([field.size]), field.data)).copy()


def plugins() -> list[PluginInfo]:
    """The registered plugins, then the standard ones."""
    found = []
    for address in itertools.takewhile(bool, map(lib.plugin_at, itertools.count())):
        creator = _Creator.from_address(address)
        fields = tuple(
            PluginField(_c.decode(f.name), TYPE_NAMES.get(f.type, "str"), f.size, _field_value(f))
            for f in creator.fields[: creator.field_count]
        )
        name, version, namespace = map(_c.decode, (creator.name, creator.version, creator.name_space))
        found.append(PluginInfo(name, version, namespace, fields))
    return found


def load_plugins(library: Path) -> None:
    """Registers the plugins of a shared library."""
    lib.plugin_load(_c.path(library))


class Size:
    """In Plugin.infer(), a size that varies from run to run. It takes +, -, * and //."""

    def __init__(self, shapes: Any, code: int) -> None:
        self._shapes, self._code = shapes, code

    def _compute(self, operation: int, swapped: bool, other: "Size | int") -> "Size":
        if not self._shapes:
            raise ValueError("a Size lasts only until infer() returns")
        a, b = (_code_of(other), self._code) if swapped else (self._code, _code_of(other))
        return Size(self._shapes, self._shapes[0].compute(c.addressof(self._shapes[0]), operation, a, b))

    def __eq__(self, other: object) -> bool:
        """Whether the two are known to be equal in every run."""
        return self._code == _code_of(other) if isinstance(other, Size | int) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._code)

    __add__ = __radd__ = functools.partialmethod(_compute, 0, False)
    __sub__, __rsub__ = functools.partialmethod(_compute, 1, False), functools.partialmethod(_compute, 1, True)
    __mul__ = __rmul__ = functools.partialmethod(_compute, 2, False)
    __floordiv__ = functools.partialmethod(_compute, 3, False)


def _code_of(size: Size | int) -> int:
    return size._code if isinstance(size, Size) else size


class Operand(NamedTuple):
    dtype: Any
    shape: Sequence[Any]  # of numbers and Sizes


class DeviceArray:
    """A tensor in a GPU's memory, which torch.as_tensor() and cupy.asarray() take without a copy."""

    def __init__(self, array: Any) -> None:
        self.address: int = array.data or 0
        self.dtype, self.shape = TYPE_NAMES[array.type], _c.sizes(array.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        typestr = numpy_type(type_number(self.dtype)).str
        return {"version": 2, "shape": self.shape, "typestr": typestr, "data": (self.address, False)}


class Plugin:
    """A layer with kernels of your own. Define infer(), and one or both of

        run_cpu(self, inputs: list[numpy.ndarray], outputs: list[numpy.ndarray])
        run_cuda(self, inputs: list[DeviceArray], outputs: list[DeviceArray], stream: int)

    which fill in the outputs, and must not keep their arguments. An input that is left out is None.
    """

    name: ClassVar[str]  # the layer's type; by default the class's name
    version: ClassVar[str] = "1"
    namespace: ClassVar[str] = ""
    fields: ClassVar[Mapping[str, Any]] = {}  # the attributes' defaults: numbers, strings, or arrays of any length

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def infer(self, inputs: list[Operand]) -> Sequence[tuple[Any, Sequence[Any]]]:
        """Each output's type and shape."""
        raise NotImplementedError


instances: dict[int, Any] = {}
_keys = itertools.count(1)
_creators: list[object] = []  # for good, since contexts may use them
_thread = threading.local()


def _guarded(function: Callable[..., None]) -> Callable[..., int | None]:
    """Returns an exception as the message that the library expects."""

    def call(*arguments: object) -> int | None:
        try:
            function(*arguments)
        except BaseException as error:
            _thread.message = c.create_string_buffer(f"{type(error).__name__}: {error}".encode(errors="replace"))
            return c.addressof(_thread.message)
        return None

    return call


def _infer(key: int, pointer: Any) -> None:
    shapes = pointer.contents
    lease = [shapes]

    def operand(array: Any) -> Operand:
        sizes = [size if shapes.is_number(size) else Size(lease, size) for size in _c.sizes(array.shape)]
        return Operand(TYPE_NAMES[array.type], tuple(sizes))

    try:
        outputs = instances[key].infer(_operands(shapes.inputs[: shapes.input_count], operand))
    finally:
        lease.clear()
    if len(outputs) != shapes.output_count:
        raise ValueError(f"the layer has {shapes.output_count} outputs, but infer() gave {len(outputs)}")
    for index, (dtype, shape) in enumerate(outputs):
        shapes.outputs[index] = _c.Array(type_number(dtype), _c.shape([_code_of(size) for size in shape]))


def _operands(arrays: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
    return [convert(array) if array.type else None for array in arrays]


def _run(on_gpu: bool, key: int, pointer: Any) -> None:
    call, convert = pointer.contents, DeviceArray if on_gpu else to_numpy
    inputs = _operands(call.inputs[: call.input_count], convert)
    outputs = _operands(call.outputs[: call.output_count], convert)
    if on_gpu:
        instances[key].run_cuda(inputs, outputs, call.stream or 0)
        return
    result = instances[key].run_cpu(inputs, given := outputs.copy())
    for y in *given, *(result if isinstance(result, list | tuple) else [result]):
        if isinstance(y, np.ndarray) and y.size and not any(np.may_share_memory(y, own) for own in outputs):
            raise TypeError("run_cpu() must fill in the outputs, as by outputs[0][...] = y, not replace or return them")


def _declare(name: str, default: Any) -> Any:
    if isinstance(default, str):
        return _Field(_c.encode(name), _TEXT)
    dtype = np.float32 if isinstance(default, float) else host_array(np.asarray(default), name).owner.dtype
    return _Field(_c.encode(name), type_number(dtype), int(np.ndim(default) == 0))


_P = TypeVar("_P", bound=type[Plugin])


def register_plugin(plugin: _P) -> _P:
    """Makes layers of the plugin's name run it. May be used as a decorator."""
    defaults = dict(plugin.fields)

    def create(_: int, fields: Any, out: Any) -> None:
        values = dict(defaults)
        for name, field in zip(defaults, fields[: len(defaults)]):
            value: Any = _field_value(field)
            if value is not None:
                values[name] = value if isinstance(value, str) or np.ndim(defaults[name]) else value.item()
        out[0] = key = next(_keys)
        instances[key] = plugin(**values)

    def runner(method: str) -> Any:
        return _Run(_guarded(functools.partial(_run, method == "run_cuda"))) if hasattr(plugin, method) else _Run()

    identity = map(_c.encode, (getattr(plugin, "name", plugin.__name__), plugin.version, plugin.namespace))
    fields = (_Field * len(defaults))(*itertools.starmap(_declare, defaults.items()))
    creator = _Creator(_INTERFACE, *identity, fields, len(defaults), None, _Create(_guarded(create)))
    creator.destroy, creator.infer = _Destroy(lambda key: instances.pop(key, None)), _Infer(_guarded(_infer))
    creator.run_cpu, creator.run_cuda = runner("run_cpu"), runner("run_cuda")
    lib.plugin_register(c.byref(creator))
    _creators.append(creator)
    return plugin
