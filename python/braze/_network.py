"""Networks: parsed, made by hand, or both."""

import ctypes as c
import numbers
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _c
from ._arrays import TensorInfo, host_array, info_of, type_number
from ._c import encode, lib

Path = str | os.PathLike[str]
Bytes = bytes | bytearray | memoryview
_INT, _INTS, _FLOAT, _FLOATS, _STRING, _STRINGS, _ARRAY, _GRAPH = range(8)  # bz_field_kind


class Layer(NamedTuple):
    """Tensors go by name, and one that is left out is ""."""

    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    domain: str


def _field(name: str, value: Any) -> Any:
    """A bz_field, whose kind follows from the value's type."""
    items = value if isinstance(value, list | tuple) else [value]
    values: Any
    if isinstance(value, Network):
        kind, values = _GRAPH, value._handle
    elif isinstance(value, str):
        kind, values = _STRING, c.create_string_buffer(encode(value))
    elif all(isinstance(item, numbers.Integral) for item in items):
        kind, values = _INTS if items is value else _INT, (_c.Long * len(items))(*items)
    elif all(isinstance(item, numbers.Real) for item in items):
        kind, values = _FLOATS if items is value else _FLOAT, (c.c_float * len(items))(*items)
    elif items is value:
        kind, values = _STRINGS, _c.texts(items)
    else:
        kind, values = _ARRAY, c.pointer(host_array(value, name))
    field = _c.Field(encode(name), kind, c.cast(values, _c.Pointer), len(items))
    field.owner = values, value
    return field


def _python_numbers(values: Any) -> np.ndarray:
    """As ONNX's constants usually are: int64, or float32."""
    array = np.array(values)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def byte_array(data: Bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


class Network(_c.Owner):
    """Layers in the vocabulary of an ONNX opset. Tensors go by name, and layers by index."""

    def __init__(self, opset: int = 21, *, _handle: Any = None) -> None:
        super().__init__(_handle or _c.result(_c.Pointer, lib.network_create, opset), lib.network_destroy)
        self._lock = threading.RLock()  # an edit needs the network to itself

    def _call(self, function: Any, *arguments: object) -> Any:
        with self._lock:
            return function(self._handle, *arguments)

    def _get(self, kind: Any, function: Any, *arguments: object) -> Any:
        return _c.result(kind, self._call, function, *arguments)

    def __repr__(self) -> str:
        return f"<braze.Network of {self.layer_count} layers: {self.inputs} -> {self.output_names}>"

    @property
    def opset(self) -> int:
        return int(self._call(lib.network_opset))

    @property
    def inputs(self) -> list[TensorInfo]:
        count = self._call(lib.network_input_count)
        return [info_of(self._get(_c.TensorInfo, lib.network_input, i)) for i in range(count)]

    @property
    def output_names(self) -> list[str]:
        return [_c.decode(self._call(lib.network_output_name, i)) for i in range(self._call(lib.network_output_count))]

    @property
    def layer_count(self) -> int:
        return int(self._call(lib.network_layer_count))

    def layer(self, index: int) -> Layer:
        with self._lock:
            info = self._get(_c.LayerInfo, lib.network_layer, index)
            inputs = tuple(map(_c.decode, info.inputs[: info.input_count]))
            outputs = tuple(map(_c.decode, info.outputs[: info.output_count]))
        return Layer(_c.decode(info.name), _c.decode(info.type), inputs, outputs, _c.decode(info.domain))

    def __contains__(self, tensor: str) -> bool:
        return bool(self._call(lib.network_has_tensor, encode(tensor)))

    def tensor(self, name: str) -> TensorInfo:
        """Infers the tensor's type and shape, which is where a mistake in a layer before it shows."""
        return info_of(self._get(_c.TensorInfo, lib.network_tensor, encode(name)))

    def inspect(self) -> dict[str, Any]:
        """The JSON of `braze inspect`."""
        return _c.report(self._call, lib.network_inspect, None)

    def save(self, path: Path) -> None:
        """Writes an ONNX model."""
        self._call(lib.network_write, _c.path(path))

    def add_input(self, name: str, dtype: Any, shape: Sequence[int] | None) -> str:
        self._call(lib.network_add_input, encode(name), type_number(dtype), c.byref(_c.shape(shape)))
        return name

    def set_input(self, name: str, dtype: Any, shape: Sequence[int] | None) -> None:
        """Declares an existing input anew."""
        self._call(lib.network_set_input, encode(name), type_number(dtype), c.byref(_c.shape(shape)))

    def add_weight(self, name: str, values: Any) -> str:
        """The values are copied."""
        self._call(lib.network_add_weight, encode(name), c.byref(host_array(values, name)))
        return name

    def add_capture(self, name: str) -> str:
        """In the body of an If, Loop or Scan: declares a tensor of the network around it."""
        self._call(lib.network_add_capture, encode(name))
        return name

    def add_layer(
        self,
        type: str,
        inputs: Sequence[Any],
        outputs: Sequence[str] | int = 1,
        attributes: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        domain: str = "",
    ) -> Layer:
        """An input is a tensor's name, None, or numbers, which become a weight. `outputs` are names or a count."""
        fields = [_field(key, value) for key, value in (attributes or {}).items()]
        with self._lock:
            names = [self._operand(x, f"{name or type}.{i}") for i, x in enumerate(inputs)]
            given = (None, outputs) if isinstance(outputs, int) else (_c.texts(outputs), len(outputs))
            label = encode(name) if name else None
            info = _c.LayerInfo(encode(type), label, _c.texts(names), len(names), *given, encode(domain))
            self._call(lib.network_add_layer, c.byref(info), (_c.Field * len(fields))(*fields), len(fields))
            return self.layer(self.layer_count - 1)

    def add(self, type: str, /, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Adds a layer with one output, and returns the output's name, which is also the layer's."""
        return self.add_layer(type, inputs, [name] if name else 1, attributes, name=name).outputs[0]

    def _operand(self, x: Any, name: str) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        while name in self:
            name += f".{self.layer_count}"
        return self.add_weight(name, _python_numbers(x) if type(x) in (bool, int, float, list, tuple) else x)

    def mark_output(self, name: str) -> None:
        self._call(lib.network_mark_output, encode(name))

    def unmark_output(self, name: str) -> None:
        self._call(lib.network_unmark_output, encode(name))

    def rename_tensor(self, name: str, new_name: str) -> None:
        self._call(lib.network_rename_tensor, encode(name), encode(new_name))

    def rename_layer(self, index: int, name: str) -> None:
        self._call(lib.network_rename_layer, index, encode(name))

    def set_attribute(self, index: int, name: str, value: Any) -> None:
        self._call(lib.network_set_attribute, index, c.byref(_field(name, value)))

    def set_layer_input(self, index: int, position: int, tensor: Any) -> None:
        operand = self._operand(tensor, f"{self.layer(index).name}.{position}")
        self._call(lib.network_set_layer_input, index, position, encode(operand))


def parse(model: Any, weights: Path | Bytes | None = None, *, random_weights: bool = False) -> Network:
    """Reads a model: a path, its bytes, or an onnx.ModelProto. A Network is returned as it is.

    A Caffe or Paddle model's weights are a path or bytes, if they are not in the file beside it.
    """
    if isinstance(model, Network):
        if weights is not None or random_weights:
            raise ValueError("a Network has its weights already")
        return model
    if hasattr(model, "forward"):
        raise TypeError(f"a {type(model).__name__} is no model file; braze.compile() takes PyTorch's modules")
    options = _c.ParseOptions(c.sizeof(_c.ParseOptions), random_weights=random_weights)
    if isinstance(weights, str | os.PathLike):
        options.weights_path = _c.path(weights)
    elif weights is not None:
        stored = byte_array(weights)
        options.weights, options.weights_size = stored.ctypes.data, stored.size
    if isinstance(model, str | os.PathLike):
        return Network(_handle=_c.result(_c.Pointer, lib.network_parse_file_with, _c.path(model), c.byref(options)))
    data = byte_array(model.SerializeToString() if hasattr(model, "SerializeToString") else model)
    return Network(_handle=_c.result(_c.Pointer, lib.network_parse_with, data.ctypes.data, data.size, c.byref(options)))
