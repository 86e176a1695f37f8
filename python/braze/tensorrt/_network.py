"""The network definition."""

import collections
import contextlib
import ctypes as c
from collections.abc import Iterator, Sequence
from typing import Any

from .. import Error, Network, _c
from .._arrays import host_array
from . import _enums as e
from ._basics import Dims, ILogger, Scoped, Weights, reporting, unsupported
from ._layers import ILayer, ITensor
from ._library import lib
from ._plugins import IPluginV2

DEBUG = " [debug]"  # ends the name of an output that stands for a debug tensor


def _adder(kind: str, inputs: str, defaults: dict[str, Any] | None = None, **settings: str) -> Any:
    """An add_...() method. `inputs` lists its parameters, with * before a tensor, and ? before weights, which may be
    left out. Any other goes to the layer's attribute of its name, or of the name that `settings` gives it."""
    parameters = {word.lstrip("*?"): word[0] for word in inputs.split()}
    optional = {name: None for name, role in parameters.items() if role == "?"} | (defaults or {})

    def add(self: "INetworkDefinition", *arguments: Any, **keywords: Any) -> ILayer:
        given = optional | dict(zip(parameters, arguments)) | keywords
        if given.keys() != parameters.keys() or len(arguments) > len(parameters):
            raise TypeError(f"a {kind} layer takes ({', '.join(parameters)})")
        if wrong := [name for name, role in parameters.items() if role == "*" and not isinstance(given[name], ITensor)]:
            raise TypeError(f"a {kind} layer's {wrong[0]} must be a tensor")
        layer = self._add(kind, [given.pop(name) for name, role in parameters.items() if role in "*?"])
        for name, value in given.items():
            setattr(layer, settings.get(name, name), value)
        return layer

    add.__name__ = f"adding a {kind} layer"
    return reporting(None)(add)


class INetworkDefinition(Scoped):
    def __init__(self, builder: Any, flags: int) -> None:
        self.builder, self.flags, self.name = builder, flags, "Unnamed Network 0"
        self.logger: ILogger = builder.logger
        self.has_implicit_batch_dimension = e.IS_8 and not self.get_flag(e.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)
        self._hidden = int(self.has_implicit_batch_dimension)  # leading axes that the program does not see
        self._network = Network(23)
        self._tensors: dict[str, ITensor] = {}
        self._settings: dict[int, dict[Any, Any]] = {}  # of added layers: attributes by name, and weights by position
        self._notes: dict[int, dict[str, Any]] = collections.defaultdict(dict)
        self._debugged: list[ITensor] = []
        self._layer_reports: list[dict[str, Any]] = []

    def _adopt(self, parsed: Network) -> None:
        if self.num_inputs or self.num_layers:
            raise Error("a model can be parsed only into an empty network")
        self._network = parsed

    def _with_batch(self, shape: Any) -> list[int]:
        return [-1] * self._hidden + list(Dims(shape))

    def _tensor(self, names: Sequence[str], index: int = 0) -> Any:
        name = names[index] if 0 <= index < len(names) else ""
        return self._tensors.setdefault(name, ITensor(self, name)) if name else None

    def _name(self, tensor: ITensor) -> str:
        if tensor._owner is not self:
            raise Error(f"tensor '{tensor.name}' belongs to another network")
        return tensor.name

    def _operand(self, x: Any) -> Any:
        if isinstance(x, ITensor):
            return _c.Tensor(_c.encode(self._name(x)))
        array = host_array(Weights(x)._array, "the weights")
        tensor = _c.Tensor(None, array)
        tensor.owner = array  # a scalar's or a mask's memory is a copy, which nothing else holds
        return tensor

    def _set_operand(self, layer: int, index: int, x: Any) -> None:
        self._network._call(lib.tensorrt_set_operand, layer, index, c.byref(self._operand(x)))
        if layer in self._settings:
            self._settings[layer][index] = None if isinstance(x, ITensor) else x

    def _add(self, kind: str, inputs: Sequence[Any], plugin_outputs: int = 0) -> Any:
        index, owners = self.num_layers, [self._operand(x) for x in inputs]
        operands = _c.listed(_c.Tensor, owners)
        self._network._call(lib.tensorrt_add_layer, _c.encode(kind), operands, len(inputs), plugin_outputs)
        self._settings[index] = {i: x for i, x in enumerate(inputs) if not isinstance(x, ITensor)}
        if self._hidden:
            self._network.set_attribute(index, "implicit_batch", 1)
        return ILayer._classes["PluginV2" if plugin_outputs else kind](self, index)

    def _suits_dla(self, layer: int) -> bool:
        if len(self._layer_reports) != self.num_layers:  # once for a walk over the layers
            self._layer_reports = self._network.inspect()["layers"]
        return bool(self._layer_reports[layer]["dla_compatible"])

    @contextlib.contextmanager
    def _with_debug_outputs(self) -> Iterator[None]:
        network, names = self._network, [tensor.name + DEBUG for tensor in self._debugged]
        for name in names:
            if name not in network:
                network.add("Identity", name.removesuffix(DEBUG), name=name)
            network.mark_output(name)
        try:
            yield
        finally:
            for name in names:
                network.unmark_output(name)

    num_inputs = property(lambda self: len(self._network.inputs))
    num_outputs = property(lambda self: len(self._network.output_names))
    num_layers = property(lambda self: self._network.layer_count)

    def __len__(self) -> int:
        return int(self.num_layers)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Any:
        return self.get_layer(range(self.num_layers)[index])

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> flag & 1)

    def get_input(self, index: int) -> Any:
        return self._tensor([info.name for info in self._network.inputs], index)

    def get_output(self, index: int) -> Any:
        return self._tensor(self._network.output_names, index)

    def get_layer(self, index: int) -> Any:
        return ILayer(self, index) if 0 <= index < self.num_layers else None

    @reporting(None)
    def add_input(self, name: str, dtype: Any, shape: Any) -> Any:
        return self._tensor([self._network.add_input(name, e.TYPE_NAMES[dtype], self._with_batch(shape))])

    @reporting(None)
    def mark_output(self, tensor: ITensor) -> None:
        if not tensor.is_network_output:
            self._network.mark_output(self._name(tensor))

    @reporting(None)
    def unmark_output(self, tensor: ITensor) -> None:
        self._network.unmark_output(self._name(tensor))

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return tensor in self._debugged

    def mark_debug(self, tensor: ITensor) -> bool:
        self._debugged += [tensor] * (tensor not in self._debugged)
        return True

    def unmark_debug(self, tensor: ITensor) -> bool:
        self._debugged = [other for other in self._debugged if other is not tensor]
        return True

    @reporting(False)
    def set_weights_name(self, weights: Any, name: str) -> bool:
        address = Weights(weights).numpy().ctypes.data
        uses = [
            self._network.layer(layer).inputs[key]
            for layer, settings in self._settings.items()
            for key, value in settings.items()
            if isinstance(key, int) and Weights(value).size and Weights(value).numpy().ctypes.data == address
        ]
        if len(uses) != 1:
            raise Error(f"the weights must be those of one layer, but {len(uses)} have them")
        self._network.rename_tensor(uses[0], name)
        return True

    def mark_weights_refittable(self, name: str) -> bool:
        """All are."""
        return name in self._network

    _FILTER = "*input num_output_maps kernel_shape ?kernel ?bias"
    add_convolution = add_convolution_nd = _adder("Convolution", _FILTER, kernel_shape="kernel_size_nd")
    add_deconvolution = add_deconvolution_nd = _adder("Deconvolution", _FILTER, kernel_shape="kernel_size_nd")
    add_pooling = add_pooling_nd = _adder("Pooling", "*input type window_size")
    add_padding = add_padding_nd = _adder("Padding", "*input pre_padding post_padding")
    add_activation = _adder("Activation", "*input type")
    add_cast = _adder("Cast", "*input to_type")
    add_elementwise = _adder("ElementWise", "*input1 *input2 op")
    add_fully_connected = _adder(
        "FullyConnected", "*input num_outputs ?kernel ?bias", num_outputs="num_output_channels"
    )
    add_gather = _adder("Gather", "*input *indices axis")
    add_gather_v2 = _adder("Gather", "*input *indices mode")
    add_identity = _adder("Identity", "*input")
    add_lrn = _adder("LRN", "*input window alpha beta k", window="window_size")
    add_matrix_multiply = _adder("MatrixMultiply", "*input0 op0 *input1 op1")
    add_normalization = _adder("Normalization", "*input *scale *bias axesMask", axesMask="axes")
    add_parametric_relu = _adder("ParametricReLU", "*input *slopes")
    add_reduce = _adder("Reduce", "*input op axes keep_dims")
    add_resize = _adder("Resize", "*input")
    add_scale = _adder("Scale", "*input mode ?shift ?scale ?power")
    add_scale_nd = _adder("Scale", "*input mode ?shift ?scale ?power channel_axis")
    add_select = _adder("Select", "*condition *then_input *else_input")
    add_shuffle = _adder("Shuffle", "*input")
    add_slice = _adder("Slice", "*input start shape stride")
    add_softmax = _adder("Softmax", "*input")
    add_topk = _adder("TopK", "*input op k axes")
    add_unary = _adder("Unary", "*input op")
    add_cumulative = _adder("Cumulative", "*input *axis op exclusive reverse")
    add_fill = _adder(
        "Fill", "shape op output_type", {"output_type": e.DataType.FLOAT}, op="operation", output_type="to_type"
    )
    add_grid_sample = _adder("GridSample", "*input *grid")
    add_nms = _adder("NMS", "*boxes *scores *max_output_boxes_per_class")
    add_non_zero = _adder("NonZero", "*input")
    add_one_hot = _adder("OneHot", "*indices *values *depth axis")
    add_reverse_sequence = _adder("ReverseSequence", "*input *sequence_lens")
    add_scatter = _adder("Scatter", "*data *indices *updates mode")
    add_squeeze = _adder("Squeeze", "*input *axes")
    add_unsqueeze = _adder("Unsqueeze", "*input *axes")
    _SCALED = "*input *scale output_type"
    add_quantize = _adder("Quantize", _SCALED, {"output_type": e.DataType.INT8}, output_type="to_type")
    add_dequantize = _adder("Dequantize", _SCALED, {"output_type": e.DataType.FLOAT}, output_type="to_type")

    @reporting(None)
    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> Any:
        layer = self._add("Einsum", inputs)
        layer.equation = equation
        return layer

    @reporting(None)
    def add_concatenation(self, inputs: Sequence[ITensor]) -> Any:
        return self._add("Concatenation", inputs)

    @reporting(None)
    def add_constant(self, shape: Any, weights: Any) -> Any:
        return self._add("Constant", [Weights(weights).numpy().reshape(tuple(shape))])

    @reporting(None)
    def add_shape(self, input: ITensor) -> Any:
        layer = self._add("Shape", [input])
        layer.set_output_type(0, e.DataType.INT32 if e.IS_8 else e.DataType.INT64)
        return layer

    @reporting(None)
    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: IPluginV2) -> Any:
        layer = self._add(plugin.plugin_type, inputs, plugin.num_outputs)
        identity = {"plugin_version": plugin.plugin_version, "plugin_namespace": plugin.plugin_namespace}
        for name, value in (plugin._fields | identity).items():
            layer._set(name, value)
        return layer

    def add_plugin_v3(self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: IPluginV2) -> Any:
        if shape_inputs:
            raise unsupported("a plugin's shape inputs")
        return self.add_plugin_v2(inputs, plugin)
