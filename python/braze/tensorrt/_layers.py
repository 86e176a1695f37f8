"""Tensors and layers. What a layer computes is defined in the library, by src/lower/tensorrt.c."""

from typing import TYPE_CHECKING, Any, ClassVar

from .._arrays import type_number
from . import _enums as e
from ._basics import Dims, Permutation, alias, data_type, only, reporting, unsupported

if TYPE_CHECKING:
    from ._network import INetworkDefinition

# The kinds that parsed layers are shown as. Any other is shown as a plugin.
_PARSED = {
    "ACTIVATION": "Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid HardSwish Gelu Mish",
    "CONCATENATION": "Concat",
    "CONVOLUTION": "Conv",
    "DECONVOLUTION": "ConvTranspose",
    "DEQUANTIZE": "DequantizeLinear",
    "ELEMENTWISE": "Add Sub Mul Div Pow Max Min Sum And Or Xor Equal Greater Less",
    "MATRIX_MULTIPLY": "MatMul Gemm",
    "NORMALIZATION": "LayerNormalization InstanceNormalization GroupNormalization",
    "PARAMETRIC_RELU": "PRelu ParametricReLU",
    "POOLING": "MaxPool AveragePool GlobalAveragePool GlobalMaxPool",
    "QUANTIZE": "QuantizeLinear",
    "REDUCE": "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd",
    "SCALE": "BatchNormalization",
    "SELECT": "Where",
    "SHUFFLE": "Reshape Transpose Flatten Squeeze Unsqueeze",
    "SLICE": "Split Pad Expand Tile",
    "UNARY": "Exp Log Sqrt Reciprocal Abs Neg Sin Cos Ceil Floor Erf Not Sign Round",
}
_KINDS = {name.replace("_", ""): kind for name, kind in e.LayerType.__members__.items()}
_KINDS |= {name.upper(): e.LayerType[kind] for kind, names in _PARSED.items() for name in names.split()}


class ITensor:
    location = only("location", e.TensorLocation.DEVICE, "tensors on the host")
    allowed_formats = only("allowed_formats", 1 << e.TensorFormat.LINEAR, "other formats than LINEAR")
    dynamic_range = only("dynamic_range", None, "INT8")
    is_shape_tensor, is_execution_tensor = False, True

    def __init__(self, network: "INetworkDefinition", name: str) -> None:
        self._owner, self._name, self.logger = network, name, network.logger

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._owner._network.rename_tensor(self._name, name)
        self._owner._tensors[name] = self._owner._tensors.pop(self._name)
        self._name = name

    @reporting(None)
    def _info(self) -> Any:
        return self._owner._network.tensor(self._name)

    @property
    def shape(self) -> Dims:
        info = self._info()
        return Dims((info and info.shape or ())[self._owner._hidden :])

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._owner._network.set_input(self._name, self._info().dtype, self._owner._with_batch(shape))

    @property
    def dtype(self) -> Any:
        info = self._info()
        return data_type(info.dtype if info else "float32")

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        if dtype != self.dtype:
            raise unsupported(f"changing the type of tensor '{self._name}'; use add_cast()")

    @property
    def is_network_input(self) -> bool:
        return any(info.name == self._name for info in self._owner._network.inputs)

    @property
    def is_network_output(self) -> bool:
        return self._name in self._owner._network.output_names

    def set_dynamic_range(self, min: float, max: float) -> bool:
        raise unsupported("INT8")

    def get_dimension_name(self, index: int) -> str:
        return ""


class _Setting:
    """An attribute that goes to the library's layer when it is set. `default` may be a function of the layer."""

    def __init__(self, kind: Any, default: Any = None, clears: str = "") -> None:
        self.kind, self.default, self.clears = kind, default, clears

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, owner: type) -> Any:
        value = self if layer is None else vars(layer).get(self.name, self.default)
        if value is self or value is None:
            return value
        return self.kind(value(layer) if callable(value) else value)

    def __set__(self, layer: Any, value: Any) -> None:
        value = vars(layer)[self.name] = self.kind(value)
        layer._set(self.name, list(value) if isinstance(value, Dims) else value)
        if self.clears:
            layer._set(self.clears, [])


class ILayer:
    _classes: ClassVar[dict[str, type["ILayer"]]] = {}
    metadata = ""
    _precision = None

    def __init_subclass__(cls) -> None:
        ILayer._classes[cls.__name__.removeprefix("I").removesuffix("Layer")] = cls

    def __init__(self, network: "INetworkDefinition", index: int) -> None:
        self._owner, self._index = network, index

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"braze's {type(self).__name__} has no attribute '{name}'")
        super().__setattr__(name, value)

    @property
    def _info(self) -> Any:
        return self._owner._network.layer(self._index)

    def _set(self, name: str, value: Any) -> None:
        if self._info.domain != "tensorrt":
            raise unsupported("changing the attributes of a parsed layer")
        self._owner._network.set_attribute(self._index, name, value)

    def _channel_axis(self) -> int:
        return max(len(self.get_input(0).shape) - 3, 0)

    name = property(lambda self: self._info.name, lambda self, to: self._owner._network.rename_layer(self._index, to))
    type: Any = property(lambda self: _KINDS.get(self._info.type.upper(), e.LayerType.PLUGIN_V2))
    num_inputs = property(lambda self: len(self._info.inputs))
    num_outputs = property(lambda self: len(self._info.outputs))
    precision = property(lambda self: self._precision or e.DataType.FLOAT, alias("_precision").fset)
    precision_is_set = property(lambda self: self._precision is not None)

    def reset_precision(self) -> None:
        self._precision = None

    def get_input(self, index: int) -> Any:
        return self._owner._tensor(self._info.inputs, index)

    def get_output(self, index: int) -> Any:
        return self._owner._tensor(self._info.outputs, index)

    def set_input(self, index: int, tensor: ITensor) -> None:
        for position in range(self.num_inputs, index):
            self._owner._network.set_layer_input(self._index, position, None)
        self._owner._network.set_layer_input(self._index, index, self._owner._operand(tensor))

    def get_output_type(self, index: int) -> Any:
        return self.get_output(index).dtype

    def set_output_type(self, index: int, dtype: Any) -> None:
        self.get_output(index).dtype = dtype


class _Window(ILayer):
    def _filled(self: Any, value: int) -> list[int]:
        return [value] * len(vars(self).get("window_size_nd") or self.kernel_size_nd)

    def _pad(self, padding: Any) -> None:
        self.pre_padding = self.post_padding = padding

    stride_nd = _Setting(Dims, lambda layer: layer._filled(1))
    pre_padding = _Setting(Dims, lambda layer: layer._filled(0))
    post_padding = _Setting(Dims, lambda layer: layer._filled(0))
    padding_mode = _Setting(e.PaddingMode, 0)
    padding = padding_nd = property(lambda self: self.pre_padding, _pad)
    stride = alias("stride_nd")


class _Filter(_Window):
    num_output_maps, num_groups = _Setting(int), _Setting(int, 1)
    kernel_size_nd, dilation_nd = _Setting(Dims), _Setting(Dims, lambda layer: layer._filled(1))
    kernel_size, dilation = alias("kernel_size_nd"), alias("dilation_nd")


class IConvolutionLayer(_Filter):
    pass


class IDeconvolutionLayer(_Filter):
    pass


class IPoolingLayer(_Window):
    type, window_size_nd, window_size = _Setting(e.PoolingType), _Setting(Dims), alias("window_size_nd")
    average_count_excludes_padding, blend_factor = _Setting(bool, True), _Setting(float, 0)


class IFullyConnectedLayer(ILayer):
    num_output_channels = _Setting(int)


class IActivationLayer(ILayer):
    type, alpha, beta = _Setting(e.ActivationType), _Setting(float, 0), _Setting(float, 0)


class IElementWiseLayer(ILayer):
    op = _Setting(e.ElementWiseOperation)


class IUnaryLayer(ILayer):
    op = _Setting(e.UnaryOperation)


class IScaleLayer(ILayer):
    mode, channel_axis = _Setting(e.ScaleMode), _Setting(int, ILayer._channel_axis)


class IIdentityLayer(ILayer):
    def set_output_type(self, index: int, dtype: Any) -> None:
        self._set("to", type_number(e.TYPE_NAMES[dtype]))


class ICastLayer(IIdentityLayer):
    to_type = property(lambda self: self.get_output_type(0), lambda self, dtype: self.set_output_type(0, dtype))


class IShapeLayer(IIdentityLayer):
    pass


class IConstantLayer(ILayer):
    shape = property(lambda self: self.get_output(0).shape)


class ISelectLayer(ILayer):
    pass


class IParametricReLULayer(ILayer):
    pass


class ISoftmaxLayer(ILayer):
    axes = _Setting(int, lambda layer: 1 << layer._channel_axis())


class IReduceLayer(ILayer):
    op, axes, keep_dims = _Setting(e.ReduceOperation), _Setting(int), _Setting(bool)


class ITopKLayer(ILayer):
    op, k, axes = _Setting(e.TopKOperation), _Setting(int), _Setting(int)


class INormalizationLayer(ILayer):
    axes, epsilon, num_groups = _Setting(int), _Setting(float, 1e-5), _Setting(int, 1)
    compute_precision = e.DataType.FLOAT  # statistics are always in FP32


class ILRNLayer(ILayer):
    window_size, alpha, beta, k = _Setting(int), _Setting(float), _Setting(float), _Setting(float)


class IMatrixMultiplyLayer(ILayer):
    op0, op1 = _Setting(e.MatrixOperation), _Setting(e.MatrixOperation)


class IConcatenationLayer(ILayer):
    axis = _Setting(int, ILayer._channel_axis)


class IShuffleLayer(ILayer):
    first_transpose, second_transpose = _Setting(Permutation, range(8)), _Setting(Permutation, range(8))
    reshape_dims, zero_is_placeholder = _Setting(Dims, ()), _Setting(bool, True)


class ISliceLayer(ILayer):
    start, shape, stride, mode = _Setting(Dims), _Setting(Dims), _Setting(Dims), _Setting(e.SampleMode, 0)


class IPaddingLayer(ILayer):
    pre_padding_nd, post_padding_nd = _Setting(Dims), _Setting(Dims)
    pre_padding, post_padding = alias("pre_padding_nd"), alias("post_padding_nd")


class IResizeLayer(ILayer):
    shape = _Setting(Dims, (), clears="scales")
    scales = _Setting(lambda factors: [float(factor) for factor in factors], (), clears="shape")
    resize_mode, nearest_rounding = _Setting(e.InterpolationMode, 0), _Setting(e.ResizeRoundMode, 2)
    coordinate_transformation = _Setting(e.ResizeCoordinateTransformation, 1)
    cubic_coeff, exclude_outside = _Setting(float, -0.75), _Setting(bool, False)


class IGatherLayer(ILayer):
    axis, mode = _Setting(int, 0), _Setting(e.GatherMode, 0)


class IPluginV2Layer(ILayer):
    pass


ISoftMaxLayer, IPluginV3Layer = ISoftmaxLayer, IPluginV2Layer
