"""Tensors and layers. What a layer computes is defined in the library, by src/lower/tensorrt.c."""

import ctypes as c
from typing import TYPE_CHECKING, Any, ClassVar

from .._arrays import type_number
from .._c import encode
from .._network import _field
from . import _enums as e
from ._basics import Dims, Permutation, Weights, alias, data_type, only, reporting, unsupported
from ._library import lib

if TYPE_CHECKING:
    from ._network import INetworkDefinition


class ITensor:
    location = only("location", e.TensorLocation.DEVICE, "tensors on the host")
    broadcast_across_batch = only("broadcast_across_batch", False, "inputs without the implicit batch")
    is_shape_tensor, is_execution_tensor = False, True

    def __init__(self, network: "INetworkDefinition", name: str) -> None:
        self._owner, self._name, self.logger = network, name, network.logger
        self._limit: float | None = None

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
        self._owner._network._call(lib.tensorrt_set_type, encode(self._name), type_number(e.TYPE_NAMES[dtype]))

    @property
    def allowed_formats(self) -> int:
        return int(1 << e.TensorFormat.LINEAR)

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        if not formats & self.allowed_formats:
            raise unsupported("other formats than LINEAR")

    @property
    def is_network_input(self) -> bool:
        return any(info.name == self._name for info in self._owner._network.inputs)

    @property
    def is_network_output(self) -> bool:
        return self._name in self._owner._network.output_names

    def set_dynamic_range(self, min: float, max: float) -> bool:
        if min <= max:
            self._limit = float(-min if -min > max else max)
        return min <= max

    def reset_dynamic_range(self) -> None:
        self._limit = None

    dynamic_range = property(
        lambda self: None if self._limit is None else (-self._limit, self._limit),
        lambda self, bounds: self.set_dynamic_range(*bounds),
    )

    def get_dimension_name(self, index: int) -> str:
        return ""

    def set_dimension_name(self, index: int, name: str) -> None:
        """The builder finds the sizes that must be equal by itself."""


class _Setting:
    """An attribute that goes to the library's layer when it is set. `default` may be a function of the layer."""

    def __init__(self, kind: Any, default: Any = None, clears: str = "") -> None:
        self.kind, self.default, self.clears = kind, default, clears

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, owner: type) -> Any:
        if layer is None:
            return self
        settings = layer._owner._settings.get(layer._index)
        if settings is None:  # the layer was parsed
            return layer._kind if self.name == "type" else None
        value = settings.get(self.name, self.default)
        return self.kind(value(layer) if callable(value) else value)

    def __set__(self, layer: Any, value: Any) -> None:
        value = layer._settings[self.name] = self.kind(value)
        layer._set(self.name, list(value) if isinstance(value, Dims) else value)
        if self.clears:
            layer._set(self.clears, [])


def _weights(index: int) -> Any:
    """An attribute that is one of the library's layer's inputs."""

    def get(layer: "ILayer") -> Any:
        return Weights(layer._owner._settings.get(layer._index, {}).get(index)).numpy()

    return property(get, lambda layer, weights: layer._owner._set_operand(layer._index, index, weights))


def _kept(name: str, default: Any) -> Any:
    """An attribute of any layer, which the library does not see."""
    return property(
        lambda layer: layer._owner._notes[layer._index].get(name, default),
        lambda layer, value: layer._owner._notes[layer._index].update({name: value}),
    )


class ILayer:
    """A view of one of the network's layers. As in TensorRT, assigning to `__class__` gives that of its kind."""

    _classes: ClassVar[dict[str, type["ILayer"]]] = {}
    metadata, _precision = _kept("metadata", ""), _kept("precision", None)
    _output_precision = _kept("output_precision", None)

    def __init_subclass__(cls) -> None:
        ILayer._classes[cls.__name__.removeprefix("I").removesuffix("Layer")] = cls

    def __init__(self, network: "INetworkDefinition", index: int) -> None:
        self._owner, self._index = network, index

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"braze's {type(self).__name__} has no attribute '{name}'")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ILayer) and (self._owner, self._index) == (other._owner, other._index)

    def __hash__(self) -> int:
        return self._index

    @property
    def _info(self) -> Any:
        return self._owner._network.layer(self._index)

    @property
    def _settings(self) -> dict[Any, Any]:
        if self._index not in self._owner._settings:
            raise unsupported("changing the attributes of a parsed layer")
        return self._owner._settings[self._index]

    def _set(self, name: str, value: Any) -> None:
        self._owner._network._call(lib.tensorrt_set_attribute, self._index, c.byref(_field(name, value)))

    def _channel_axis(self) -> int:
        return max(len(self.get_input(0).shape) - 3, 0)

    @property
    def _kind(self) -> Any:
        return e.LayerType(lib.tensorrt_layer_type(encode(self._info.type)))

    name = property(lambda self: self._info.name, lambda self, to: self._owner._network.rename_layer(self._index, to))
    type: Any = property(lambda self: self._kind)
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
        self._owner._set_operand(self._index, index, tensor)

    def get_output_type(self, index: int) -> Any:
        return self.get_output(index).dtype

    def set_output_type(self, index: int, dtype: Any) -> None:
        """Between real types it stands for the precision, and converts nothing."""
        attribute = _TYPE_ATTRIBUTES.get(self._kind)
        is_precision = self._kind == e.LayerType.IDENTITY and dtype == e.DataType.INT8
        if attribute and not is_precision and self._index in self._owner._settings:
            self._set(attribute, type_number(e.TYPE_NAMES[dtype]))
        elif self.get_output_type(index) in _REAL and dtype in (*_REAL, e.DataType.INT8):
            self._output_precision = dtype
        else:
            self.get_output(index).dtype = dtype

    def output_type_is_set(self, index: int) -> bool:
        return self._output_precision is not None

    def reset_output_type(self, index: int) -> None:
        self._output_precision = None
        if self._kind == e.LayerType.IDENTITY and self._index in self._owner._settings:
            self._set("to", 0)


_REAL = (e.DataType.FLOAT, e.DataType.HALF, e.DataType.BF16, e.DataType.FP8)
_TYPE_ATTRIBUTES = {e.LayerType[kind]: "to" for kind in ("IDENTITY", "CAST", "FILL", "SHAPE", "NON_ZERO")}
_TYPE_ATTRIBUTES |= {e.LayerType.QUANTIZE: "output_dtype", e.LayerType.DEQUANTIZE: "output_dtype"}


class _Window(ILayer):
    def _filled(self: Any, value: int) -> list[int]:
        return [value] * len(getattr(self, "window_size_nd", None) or self.kernel_size_nd)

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
    kernel, bias = _weights(1), _weights(2)


class IConvolutionLayer(_Filter):
    pass


class IDeconvolutionLayer(_Filter):
    pass


class IPoolingLayer(_Window):
    type, window_size_nd, window_size = _Setting(e.PoolingType), _Setting(Dims), alias("window_size_nd")
    average_count_excludes_padding, blend_factor = _Setting(bool, True), _Setting(float, 0)


class IFullyConnectedLayer(ILayer):
    num_output_channels, kernel, bias = _Setting(int), _weights(1), _weights(2)


class IActivationLayer(ILayer):
    type, alpha, beta = _Setting(e.ActivationType), _Setting(float, 0), _Setting(float, 0)


class IElementWiseLayer(ILayer):
    op = _Setting(e.ElementWiseOperation)


class IUnaryLayer(ILayer):
    op = _Setting(e.UnaryOperation)


class IScaleLayer(ILayer):
    mode, channel_axis = _Setting(e.ScaleMode), _Setting(int, ILayer._channel_axis)
    shift, scale, power = _weights(1), _weights(2), _weights(3)


class IIdentityLayer(ILayer):
    pass


class _Typed(ILayer):
    to_type = property(lambda self: self.get_output_type(0), lambda self, dtype: self.set_output_type(0, dtype))


class ICastLayer(_Typed):
    pass


class IQuantizeLayer(_Typed):
    axis = _Setting(int, -1)


class IDequantizeLayer(_Typed):
    axis = _Setting(int, -1)


def _exact(number: Any) -> Any:
    """A whole number as an integer, since the library holds reals in 32 bits."""
    return int(number) if abs(number) < 2**63 and number == int(number) else float(number)


class IFillLayer(_Typed):
    shape, operation = _Setting(Dims), _Setting(e.FillOperation)
    alpha, beta = _Setting(_exact, 0), _Setting(_exact, 1)


class IShapeLayer(ILayer):
    pass


class IConstantLayer(ILayer):
    shape = property(lambda self: self.get_output(0).shape)
    weights = property(
        _weights(0).fget,
        lambda self, to: self._owner._set_operand(self._index, 0, Weights(to).numpy().reshape(tuple(self.shape))),
    )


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
    axes = _Setting(Dims, ())


class IPaddingLayer(ILayer):
    pre_padding_nd, post_padding_nd = _Setting(Dims), _Setting(Dims)
    pre_padding, post_padding = alias("pre_padding_nd"), alias("post_padding_nd")


class IResizeLayer(ILayer):
    shape = _Setting(Dims, (), clears="scales")
    scales = _Setting(lambda factors: [float(factor) for factor in factors], (), clears="shape")
    resize_mode, nearest_rounding = _Setting(e.InterpolationMode, 0), _Setting(e.ResizeRoundMode, 2)
    coordinate_transformation = _Setting(e.ResizeCoordinateTransformation, 1)
    cubic_coeff, exclude_outside = _Setting(float, -0.75), _Setting(bool, False)
    selector_for_single_pixel = _Setting(e.ResizeSelector, 0)
    align_corners = property(
        lambda self: self.coordinate_transformation == e.ResizeCoordinateTransformation.ALIGN_CORNERS,
        lambda self, align: setattr(self, "coordinate_transformation", int(not align)),
    )


class IGatherLayer(ILayer):
    axis, mode, num_elementwise_dims = _Setting(int, 0), _Setting(e.GatherMode, 0), _Setting(int, 0)


class IScatterLayer(ILayer):
    axis, mode = _Setting(int, 0), _Setting(e.ScatterMode)


class IOneHotLayer(ILayer):
    axis = _Setting(int)


class ICumulativeLayer(ILayer):
    op, exclusive, reverse = _Setting(e.CumulativeOperation), _Setting(bool), _Setting(bool)


class IEinsumLayer(ILayer):
    equation = _Setting(str)


class IGridSampleLayer(ILayer):
    interpolation_mode, sample_mode = _Setting(e.InterpolationMode, 1), _Setting(e.SampleMode, 3)
    align_corners = _Setting(bool, False)


class INMSLayer(ILayer):
    bounding_box_format = _Setting(e.BoundingBoxFormat, 0)


class IReverseSequenceLayer(ILayer):
    batch_axis, sequence_axis = _Setting(int, 1), _Setting(int, 0)


class INonZeroLayer(ILayer):
    pass


class ISqueezeLayer(ILayer):
    pass


class IUnsqueezeLayer(ILayer):
    pass


class IPluginV2Layer(ILayer):
    pass


ISoftMaxLayer, IPluginV3Layer = ISoftmaxLayer, IPluginV2Layer
