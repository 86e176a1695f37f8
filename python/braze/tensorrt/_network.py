"""The network definition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import Error, Network
from . import _enums as e
from ._basics import Dims, ILogger, Scoped, Weights, reporting, unsupported
from ._layers import ILayer, IPluginV2Layer, ITensor
from ._plugins import IPluginV2


def _adder(kind: str, inputs: str, *, outputs: int = 1, **settings: str) -> Any:
    """An add_...() method. `inputs` lists its parameters, with * before a tensor, and ? before weights, which may be
    left out. Any other goes to the layer's attribute of its name, or of the name that `settings` gives it."""
    parameters = {word.lstrip("*?"): word[0] for word in inputs.split()}

    def add(self: "INetworkDefinition", *arguments: Any, **keywords: Any) -> ILayer:
        optional = {name: None for name, role in parameters.items() if role == "?"}
        given = optional | dict(zip(parameters, arguments)) | keywords
        if given.keys() != parameters.keys() or len(arguments) > len(parameters):
            raise TypeError(f"a {kind} layer takes ({', '.join(parameters)})")
        layer = self._add(kind, [given.pop(name) for name, role in parameters.items() if role in "*?"], outputs)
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
        self._network = Network()
        self._tensors: dict[str, ITensor] = {}
        self._layers: dict[int, ILayer] = {}
        self._weights: dict[int, list[str]] = {}  # their names, by their address

    def _adopt(self, parsed: Network) -> None:
        if self.num_inputs or self.num_layers:
            raise Error("a model can be parsed only into an empty network")
        self._network = parsed

    def _with_batch(self, shape: Any) -> list[int]:
        return [-1] * self._hidden + list(Dims(shape))

    def _tensor(self, names: Sequence[str], index: int = 0) -> Any:
        name = names[index] if 0 <= index < len(names) else ""
        return self._tensors.setdefault(name, ITensor(self, name)) if name else None

    def _operand(self, x: Any) -> Any:
        if isinstance(x, ITensor):
            if x._owner is not self:
                raise Error(f"tensor '{x.name}' belongs to another network")
            return x.name
        weights = Weights(x)
        return weights._array if weights.size else None

    def _add(self, kind: str, inputs: Sequence[Any], outputs: int = 1) -> Any:
        index, operands = self.num_layers, [self._operand(x) for x in inputs]
        name = f"(Unnamed Layer* {index}) [{kind}]"
        names = [f"{name}_output" + f"_{i + 1}" * (outputs > 1) for i in range(outputs)]
        attributes = {"implicit_batch": self._hidden}
        added = self._network.add_layer(kind, operands, names, attributes, name=name, domain="tensorrt")
        for operand, weight in zip(operands, added.inputs):
            if isinstance(operand, np.ndarray):
                self._weights.setdefault(operand.ctypes.data, []).append(weight)
        layer = self._layers[index] = ILayer._classes[kind](self, index)
        return layer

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
        return self._layers.setdefault(index, ILayer(self, index)) if 0 <= index < self.num_layers else None

    @reporting(None)
    def add_input(self, name: str, dtype: Any, shape: Any) -> Any:
        return self._tensor([self._network.add_input(name, e.TYPE_NAMES[dtype], self._with_batch(shape))])

    @reporting(None)
    def mark_output(self, tensor: ITensor) -> None:
        if not tensor.is_network_output:
            self._network.mark_output(self._operand(tensor))

    @reporting(None)
    def unmark_output(self, tensor: ITensor) -> None:
        self._network.unmark_output(self._operand(tensor))

    @reporting(False)
    def set_weights_name(self, weights: Any, name: str) -> bool:
        uses = self._weights.get(Weights(weights).numpy().ctypes.data, [])
        if len(uses) != 1:
            raise Error(f"the weights must be those of one layer, but {len(uses)} have them")
        self._network.rename_tensor(uses[0], name)
        uses[0] = name
        return True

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
    add_topk = _adder("TopK", "*input op k axes", outputs=2)
    add_unary = _adder("Unary", "*input op")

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

    def add_quantize(self, *_: object, **__: object) -> None:
        raise unsupported("INT8 or FP8 layers that are added by hand")

    add_dequantize = add_quantize

    @reporting(None)
    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: IPluginV2) -> Any:
        index, names = self.num_layers, [self._operand(x) for x in inputs]
        attributes = plugin._fields | {k: getattr(plugin, k) for k in ("plugin_version", "plugin_namespace")}
        self._network.add_layer(plugin.plugin_type, names, plugin.num_outputs, attributes, domain="braze.plugin")
        return self._layers.setdefault(index, IPluginV2Layer(self, index))

    def add_plugin_v3(self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: IPluginV2) -> Any:
        if shape_inputs:
            raise unsupported("a plugin's shape inputs")
        return self.add_plugin_v2(inputs, plugin)
