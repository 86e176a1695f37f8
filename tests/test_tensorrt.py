"""braze.tensorrt. A layer's expected values are NumPy's, or those of ONNX Runtime on the equivalent operators."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ROOT
from memory import DeviceTensor
from models import WEIGHTS, assert_dense, dense, noise, parse

import braze.tensorrt as trt
from braze import trtutils

X = noise(2, 4, 7, 6)
KERNEL, BIAS, GAIN = noise(6, 2, 3, 2), noise(6), noise(4)
A, E = trt.ActivationType, trt.ElementWiseOperation


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.errors = []

    def log(self, severity, msg):
        self.errors += [msg] * (severity <= trt.ILogger.ERROR)


@pytest.fixture
def builder(device, monkeypatch):
    monkeypatch.setenv("BRAZE_TENSORRT_DEVICE", device)
    return trt.Builder(Log())


def configure(builder):
    config = builder.create_builder_config()
    config.builder_optimization_level = 0
    config.clear_flag(trt.BuilderFlag.TF32)
    return config


def parsed(builder, model):
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    assert trt.OnnxParser(network, builder.logger).parse(model.SerializeToString())
    return network


def build(builder, network, config=None):
    plan = builder.build_serialized_network(network, config or configure(builder))
    assert not builder.logger.errors
    with trt.Runtime(builder.logger) as runtime:
        return runtime.deserialize_cuda_engine(plan)


def run(context, device, x):
    engine = context.engine
    assert context.set_input_shape(engine[0], x.shape)
    arrays = [np.zeros(context.get_tensor_shape(n), trt.nptype(engine.get_tensor_dtype(n))) for n in engine]
    tensors = [DeviceTensor(array, device) for array in [x, *arrays[1:]]]
    assert all(context.set_tensor_address(name, tensor.address) for name, tensor in zip(engine, tensors))
    assert context.execute_async_v3(0), engine.logger.errors
    return [tensor.numpy() for tensor in tensors[1:]]


def onnx_says(nodes, **weights):
    model = parse(f"(float[n, c, h, w] x) => (float[a, b, d, e] y) {{ {nodes} }}", **weights)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def constant(network, values):
    return network.add_constant(values.shape, values).get_output(0)


def reading(network, layer, index, values):
    layer.set_input(index, constant(network, values))
    return layer


def retyped(layer, dtype, reset=False):
    layer.set_output_type(0, dtype)
    if reset:
        layer.reset_output_type(0)
    return layer


def emptied(layer):
    layer.bias = trt.Weights()
    return layer


def quantized(network, x, scale, zero):
    return reading(network, network.add_quantize(x, constant(network, scale)), 2, zero)


# How the layer is added, its settings, and the result.
LAYERS = {
    "convolution": (
        lambda n, x: n.add_convolution_nd(
            x, num_output_maps=6, kernel_shape=(3, 2), kernel=KERNEL, bias=trt.Weights(BIAS)
        ),
        {
            "num_groups": 2,
            "stride_nd": (2, 1),
            "dilation_nd": trt.DimsHW(1, 2),
            "pre_padding": (1, 0),
            "post_padding": (2, 1),
        },
        lambda: onnx_says(
            "y = Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,0,2,1]>(x, k, bias)", k=KERNEL, bias=BIAS
        ),
    ),
    "deconvolution": (
        lambda n, x: n.add_deconvolution_nd(x, 6, (3, 2), noise(4, 3, 3, 2), trt.Weights()),
        {"num_groups": 2, "stride_nd": (2, 2), "padding_nd": (1, 0)},
        lambda: onnx_says("y = ConvTranspose<group=2, strides=[2,2], pads=[1,0,1,0]>(x, k)", k=noise(4, 3, 3, 2)),
    ),
    "average": (
        lambda n, x: n.add_pooling_nd(x, trt.PoolingType.AVERAGE, (3, 3)),
        {"padding_nd": (1, 1)},
        lambda: onnx_says("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    ),
    "maximum": (
        lambda n, x: n.add_pooling_nd(x, trt.PoolingType.MAX, (2, 2)),
        {"stride_nd": (2, 2), "padding_mode": trt.PaddingMode.EXPLICIT_ROUND_UP},
        lambda: onnx_says("y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)"),
    ),
    "fully connected": (
        lambda n, x: n.add_fully_connected(x, 6, noise(6, 168), BIAS),
        {},
        lambda: (X.reshape(2, -1) @ noise(6, 168).T + BIAS)[..., None, None],
    ),
    "lrn": (
        lambda n, x: n.add_lrn(x, 3, 0.5, 0.75, 2),
        {},
        lambda: onnx_says("y = LRN<size=3, alpha=0.5, bias=2.0>(x)"),
    ),
    "leaky": (lambda n, x: n.add_activation(x, A.LEAKY_RELU), {"alpha": 0.1}, lambda: np.maximum(X, X / 10)),
    "clip": (lambda n, x: n.add_activation(x, A.CLIP), {"alpha": -1, "beta": 0.5}, lambda: X.clip(-1, 0.5)),
    "scaled tanh": (
        lambda n, x: n.add_activation(x, A.SCALED_TANH),
        {"alpha": 2, "beta": 3},
        lambda: 2 * np.tanh(3 * X),
    ),
    "floor": (
        lambda n, x: n.add_elementwise(x, constant(n, noise(1, 4, 1, 1)), E.FLOOR_DIV),
        {},
        lambda: np.floor(X / noise(1, 4, 1, 1)),
    ),
    "unary": (lambda n, x: n.add_unary(x, trt.UnaryOperation.ATAN), {}, lambda: np.arctan(X)),
    "scale": (
        lambda n, x: n.add_scale(x, trt.ScaleMode.CHANNEL, BIAS[:4], GAIN, np.float32([1, 2, 1, 2])),
        {},
        lambda: (X * GAIN[:, None, None] + BIAS[:4, None, None]) ** np.float32([1, 2, 1, 2])[:, None, None],
    ),
    "softmax": (lambda n, x: n.add_softmax(x), {}, lambda: np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    "reduce": (lambda n, x: n.add_reduce(x, trt.ReduceOperation.AVG, 0b1010, False), {}, lambda: X.mean((1, 3))),
    "top": (
        lambda n, x: n.add_topk(x, trt.TopKOperation.MIN, 2, 1 << 2),
        {},
        lambda: X.argsort(2)[:, :, :2].astype(np.int32),
    ),
    "normalization": (
        lambda n, x: n.add_normalization(x, *[constant(n, BIAS.reshape(1, 1, 1, 6))] * 2, 1 << 3),
        {},
        lambda: onnx_says("y = LayerNormalization(x, k, k)", k=BIAS),
    ),
    "product": (
        lambda n, x: n.add_matrix_multiply(
            x, trt.MatrixOperation.TRANSPOSE, constant(n, noise(1, 1, 7)), trt.MatrixOperation.VECTOR
        ),
        {},
        lambda: X.swapaxes(2, 3) @ noise(1, 1, 7).ravel(),
    ),
    "concatenation": (lambda n, x: n.add_concatenation([x, x]), {}, lambda: np.concatenate([X, X], 1)),
    "shuffle": (
        lambda n, x: n.add_shuffle(x),
        {"first_transpose": (0, 2, 3, 1), "reshape_dims": (0, -1, 8), "second_transpose": trt.Permutation([2, 0, 1])},
        lambda: X.transpose(0, 2, 3, 1).reshape(2, -1, 8).transpose(2, 0, 1),
    ),
    "slice": (lambda n, x: n.add_slice(x, (0, 3, 1, 0), (2, 2, 3, 6), (1, -2, 2, 1)), {}, lambda: X[:, 3::-2, 1::2]),
    **{
        f"slice, {name}": (
            lambda n, x: n.add_slice(x, (0, 0, -2, -1), (2, 4, 10, 9), (1, 1, 1, 1)),
            {"mode": mode},
            lambda name=name: np.pad(X, [(0, 0), (0, 0), (2, 1), (1, 2)], name),
        )
        for name, mode in zip(("wrap", "edge", "constant", "reflect"), list(trt.SampleMode)[1:])
    },
    "padding": (
        lambda n, x: n.add_padding_nd(x, (1, -1), (0, 2)),
        {},
        lambda: np.pad(X[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)]),
    ),
    "resize": (
        lambda n, x: n.add_resize(x),
        {"shape": (1, 1, 1, 1), "scales": [1, 1, 2, 3]},
        lambda: X.repeat(2, 2).repeat(3, 3),
    ),
    "gather": (lambda n, x: n.add_gather(x, constant(n, np.int32([3, 0])), 2), {}, lambda: X[:, :, [3, 0]]),
    "shape": (lambda n, x: n.add_shape(x), {}, lambda: np.int64(X.shape)),
    "group normalization": (
        lambda n, x: n.add_normalization(x, *[constant(n, GAIN[:2].reshape(1, 2, 1, 1))] * 2, 0b1100),
        {"num_groups": 2},
        lambda: onnx_says(
            "g = Reshape(x, s) i = InstanceNormalization(g, k, k) o = Shape(x) y = Reshape(i, o)",
            s=np.int64([2, 2, -1]),
            k=GAIN[:2],
        ),
    ),
    "slice of some axes": (lambda n, x: n.add_slice(x, (1,), (2,), (3,)), {"axes": (2,)}, lambda: X[:, :, 1:5:3]),
    "gather in each item": (
        lambda n, x: n.add_gather(x, constant(n, np.int32([[3], [1]])), 1),
        {"num_elementwise_dims": 1},
        lambda: np.stack([X[0, [3]], X[1, [1]]]),
    ),
    "scatter": (
        lambda n, x: n.add_scatter(x, constant(n, np.int32([[1]])), constant(n, X[:1]), trt.ScatterMode.ND),
        {},
        lambda: X[[0, 0]],
    ),
    "one hot": (
        lambda n, x: n.add_one_hot(*[constant(n, a) for a in (np.int32([2, 0]), BIAS[:2], np.array(3, "i"))], 0),
        {},
        lambda: BIAS[np.int32([[0, 1], [0, 0], [1, 0]])],
    ),
    "cumulative": (
        lambda n, x: n.add_cumulative(x, constant(n, np.array(2, "i")), trt.CumulativeOperation.SUM, True, False),
        {},
        lambda: X.cumsum(2) - X,
    ),
    "einsum": (lambda n, x: n.add_einsum([x, x], "abcd,abed->ace"), {}, lambda: np.einsum("abcd,abed->ace", X, X)),
    "fill": (
        lambda n, x: n.add_fill((5,), trt.FillOperation.LINSPACE, trt.int32),
        {"alpha": 3, "beta": -2},
        lambda: np.int32([3, 1, -1, -3, -5]),
    ),
    "grid sample": (
        lambda n, x: n.add_grid_sample(x, constant(n, noise(2, 3, 3, 2))),
        {"sample_mode": trt.SampleMode.CLAMP, "align_corners": True},
        lambda: onnx_says('y = GridSample<padding_mode="border", align_corners=1>(x, g)', g=noise(2, 3, 3, 2)),
    ),
    "reverse sequence": (
        lambda n, x: n.add_reverse_sequence(x, constant(n, np.int32([4, 2]))),
        {"batch_axis": 0, "sequence_axis": 1},
        lambda: np.stack([X[0, ::-1], X[1, [1, 0, 2, 3]]]),
    ),
    "reverse sequence, with time first": (
        lambda n, x: n.add_reverse_sequence(x, constant(n, np.int32([2, 1, 1, 2]))),
        {},
        lambda: onnx_says("y = ReverseSequence(x, k)", k=np.int64([2, 1, 1, 2])),
    ),
    "an empty constant": (lambda n, x: n.add_concatenation([x, constant(n, X[:, :0].copy())]), {}, lambda: X),
    "scalars as weights": (
        lambda n, x: n.add_scale(x, trt.ScaleMode.UNIFORM, np.float32(5), np.float32(3), np.float32(2)),
        {},
        lambda: (3 * X + 5) ** 2,
    ),
    "unsqueeze": (lambda n, x: n.add_unsqueeze(x, constant(n, np.int32([1]))), {}, lambda: X[:, None]),
    "quantize": (
        lambda n, x: n.add_dequantize(
            n.add_quantize(x, scale := constant(n, np.float32([1 / 64]))).get_output(0), scale
        ),
        {},
        lambda: (X * 64).round().clip(-128, 127) / 64,
    ),
    "quantize, with real zeros": (
        lambda n, x: quantized(n, x, 2 ** np.float32([-2, -3, -4, -5]), np.zeros(4, "f")),
        {"axis": 1},
        lambda: (X * np.float32([4, 8, 16, 32])[:, None, None]).round().clip(-128, 127).astype(np.int8),
    ),
    "quantize to FP8": (
        lambda n, x: n.add_dequantize(
            n.add_quantize(
                constant(n, np.float32([1.1, 999])), one := constant(n, np.float32([1])), trt.fp8
            ).get_output(0),
            one,
        ),
        {},
        lambda: np.float32([1.125, 448]),
    ),
    "fill, past the integers of FP32": (
        lambda n, x: reading(n, n.add_fill((), trt.FillOperation.LINSPACE, trt.int32), 0, np.int32([2])),
        {"alpha": 2**24 + 1},
        lambda: np.int32([2**24 + 1, 2**24 + 2]),
    ),
    "shuffle, set after an input": (
        lambda n, x: reading(n, n.add_shuffle(x), 1, np.int32([-1])),
        {"reshape_dims": (8, -1)},
        lambda: X.reshape(8, -1),
    ),
    "slice, set after an input": (
        lambda n, x: reading(n, n.add_slice(x, (0,) * 4, (1, 4, 7, 6), (1,) * 4), 1, np.int32([0] * 4)),
        {"start": (1, 0, 0, 0)},
        lambda: X[1:],
    ),
    "top, set after an input": (
        lambda n, x: reading(n, n.add_topk(x, trt.TopKOperation.MIN, 1, 1 << 3), 1, np.array(3, "i")),
        {"k": 2},
        lambda: X.argsort(3)[..., :2].astype(np.int32),
    ),
    "an empty bias beside a tensor": (
        lambda n, x: emptied(reading(n, n.add_convolution_nd(x, 6, (1, 1), np.zeros(24, "f")), 2, BIAS)),
        {},
        lambda: np.broadcast_to(BIAS[:, None, None], (2, 6, 7, 6)),
    ),
    "identity in INT8": (lambda n, x: retyped(n.add_identity(x), trt.int8), {}, lambda: X),
    "identity, reset": (lambda n, x: retyped(n.add_identity(x), trt.int32, reset=True), {}, lambda: X),
    "cast": (lambda n, x: n.add_cast(x, trt.int32), {}, lambda: X.astype(np.int32)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(builder, device, name):
    add, settings, expected = LAYERS[name]
    network = builder.create_network()
    layer = add(network, network.add_input("x", trt.float32, X.shape))
    for key, value in settings.items():
        setattr(layer, key, value)
        assert getattr(layer, key) == value
    y = layer.get_output(layer.num_outputs - 1)
    y.name = "y"
    network.mark_output(y)
    (got,) = run(build(builder, network).create_execution_context(), device, X)
    assert y.shape == got.shape and y is network.get_output(0)
    np.testing.assert_allclose(got, expected(), rtol=1e-4, atol=1e-5, strict=True)


REFUSED = {
    "constant of zeros": (lambda n, x: quantized(n, x, np.float32([1]), np.int8([-100])), {}),
    "need an 'axis'": (lambda n, x: n.add_quantize(x, constant(n, GAIN)), {}),
    "may not be negative": (lambda n, x: n.add_concatenation([x, x]), {"axis": -1}),
    "after the channels": (LAYERS["group normalization"][0], {"num_groups": 2, "axes": 0b1000}),
    "nothing but padding": (LAYERS["maximum"][0], LAYERS["maximum"][1] | {"padding_nd": (1, 1)}),
}


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("cause", REFUSED)
def test_a_setting_that_would_be_ignored_is_refused(builder, device, cause):
    (add, settings), network = REFUSED[cause], builder.create_network()
    layer = add(network, network.add_input("x", trt.float32, X.shape))
    for key, value in settings.items():
        setattr(layer, key, value)
    network.mark_output(layer.get_output(0))
    assert builder.build_serialized_network(network, configure(builder)) is None
    assert cause in builder.logger.errors[-1]


def test_a_parsed_model_with_a_profile_is_run_inspected_profiled_and_refitted(builder, device):
    network, config, profile = parsed(builder, dense()), configure(builder), builder.create_optimization_profile()
    assert [str(layer.type) for layer in network] == ["LayerType.MATRIX_MULTIPLY", "LayerType.ACTIVATION"]
    profile.set_shape("x", min=(1, 16), opt=(2, 16), max=(5, 16))
    config.add_optimization_profile(profile)
    engine = build(builder, network, config)
    assert engine.get_tensor_shape("y") == (-1, 32) and engine.get_tensor_profile_shape("x", 0)[2] == (5, 16)
    assert [engine.get_tensor_mode(name) for name in engine] == [trt.TensorIOMode.INPUT, trt.TensorIOMode.OUTPUT]
    assert not hasattr(engine, "num_bindings") and not hasattr(engine, "max_batch_size")

    context, names = engine.create_execution_context(), []
    assert context.infer_shapes() == ["x"] and not context.set_input_shape("x", (6, 16))
    context.profiler = trt.IProfiler()
    context.profiler.report_layer_time = lambda name, ms: names.append(name)
    assert_dense(*run(context, device, noise(3, 16)), noise(3, 16))
    report = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    assert [layer["Name"] for layer in report["Layers"]] == names and report["Bindings"] == ["x", "y"]
    last = functools.partial(engine.create_engine_inspector().get_layer_information, engine.num_layers - 1)
    assert "MatMul0 + Relu1" in names and json.loads(last(trt.LayerInformationFormat.JSON)) == report["Layers"][-1]
    assert last(trt.LayerInformationFormat.ONELINE).startswith(f"Name: {names[-1]}, ")

    refitter = trt.Refitter(engine, builder.logger)
    assert refitter.set_named_weights("w", -WEIGHTS) and refitter.refit_cuda_engine()
    assert_dense(*run(context, device, noise(5, 16)), noise(5, 16), -WEIGHTS)


class Allocator(trt.IOutputAllocator):
    def __init__(self, device, dtype):
        self.device, self.dtype = device, np.dtype(dtype)

    def reallocate_output(self, name, memory, size, alignment):
        self.tensor = DeviceTensor(np.zeros(size // self.dtype.itemsize, self.dtype), self.device)
        return self.tensor.address


@pytest.mark.parametrize(("node", "function"), [("NonZero", np.flatnonzero), ("Shape", np.shape)])
def test_an_allocator_gets_an_outputs_size(builder, device, node, function):
    network = parsed(builder, parse(f"(float[4] x) => (int64[] y) {{ y = {node}(x) }}"))
    context, x = build(builder, network).create_execution_context(), DeviceTensor(np.float32([0, 1, 0, 1]), device)
    assert not context.execute_v2([x.address, 0]) and "neither an address" in builder.logger.errors[0]
    assert context.set_output_allocator("y", allocator := Allocator(device, np.int64))
    assert context.execute_v2([x.address, 0]) and list(allocator.tensor.numpy()) == list(function(x.host))
    allocator.reallocate_output = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        context.execute_v2([x.address, 0])


def test_suppression_lists_boxes_by_image_and_score(builder, device):
    network = builder.create_network()
    boxes = constant(network, np.float32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]] * 2))
    scores = DeviceTensor(np.float32([[[0.5, 0], [0.6, 0], [0, 0.7]], [[0.9, 0.8], [0, 0], [0, 0]]]), device)
    layer = network.add_nms(boxes, network.add_input("x", trt.float32, (2, 3, 2)), constant(network, np.array(5, "i")))
    layer.set_input(3, constant(network, np.array(0.5, "f")))
    for index in range(2):
        network.mark_output(layer.get_output(index))
    context, count = build(builder, network).create_execution_context(), DeviceTensor(np.zeros(1, "i"), device)
    assert context.set_output_allocator(context.engine[1], rows := Allocator(device, np.int32))
    assert context.execute_v2([scores.address, 0, count.address]) and count.numpy() == 4
    assert rows.tensor.numpy().reshape(-1, 3).tolist() == [[0, 1, 2], [0, 0, 1], [1, 0, 0], [1, 1, 0]]


def test_types_are_changed_at_the_boundary_and_a_debug_tensor_is_shown(builder, device):
    network, seen = parsed(builder, dense()), []
    network.get_input(0).dtype = network.get_output(0).dtype = trt.float16
    inner = network.get_layer(0).get_output(0)
    assert network.mark_debug(inner)
    context, x = build(builder, network).create_execution_context(), noise(3, 16).astype(np.float16)
    assert list(context.engine) == ["x", "y"] and network.num_outputs == 1
    listener = trt.IDebugListener()
    listener.process_debug_tensor = lambda address, _, *rest: seen.append((address != 0, *rest))
    assert context.set_debug_listener(listener) and context.set_tensor_debug_state(inner.name, True)
    (y,) = run(context, device, x)
    expected = onnxruntime.InferenceSession(dense().SerializeToString()).run(None, {"x": x.astype(np.float32)})[0]
    np.testing.assert_allclose(y, expected.astype(np.float16), rtol=2e-3, strict=True)
    assert seen == [(True, trt.float32, (3, 32), inner.name, 0)]


def test_weights_are_refitted_by_role_and_from_a_model(builder, device):
    network = builder.create_network()
    layer = network.add_fully_connected(network.add_input("x", trt.float32, X.shape), 6, noise(6, 168), BIAS * 0)
    layer.name, layer.bias = "dense", BIAS
    network.mark_output(layer.get_output(0))
    engine = build(builder, network)
    refitter = trt.Refitter(engine, builder.logger)
    assert refitter.get_all() == (["dense"] * 2, [trt.WeightsRole.KERNEL, trt.WeightsRole.BIAS])
    assert refitter.set_weights("dense", trt.WeightsRole.KERNEL, noise(6, 168) * 0) and refitter.refit_cuda_engine()
    np.testing.assert_array_equal(run(engine.create_execution_context(), device, X)[0][1].ravel(), BIAS)

    engine, other = build(builder, parsed(builder, dense())), dense()
    other.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(-WEIGHTS, "w"))
    refitter = trt.OnnxParserRefitter(trt.Refitter(engine, builder.logger), builder.logger)
    assert refitter.refit_from_bytes(other.SerializeToString())
    assert_dense(*run(engine.create_execution_context(), device, noise(5, 16)), noise(5, 16), -WEIGHTS)


@pytest.mark.parametrize("device", ["cpu"])
def test_a_standard_plugin_is_added_with_its_fields(builder, device):
    assert trt.init_libnvinfer_plugins(builder.logger, "")
    (creator,) = (c for c in trt.get_plugin_registry().plugin_creator_list if c.name == "GroupNormalizationPlugin")
    assert ("num_groups", trt.PluginFieldType.INT32, 1) in [(f.name, f.type, f.size) for f in creator.field_names]
    fields = trt.PluginFieldCollection([trt.PluginField("num_groups", np.int32([2]), trt.PluginFieldType.INT32)])
    network = builder.create_network()
    inputs = [network.add_input("x", trt.float32, X.shape), constant(network, GAIN), constant(network, GAIN * 0)]
    network.mark_output(network.add_plugin_v2(inputs, creator.create_plugin("norm", fields)).get_output(0))
    groups = X.reshape(2, 2, -1)
    expected = ((groups - groups.mean(2, keepdims=True)) / groups.std(2, keepdims=True)).reshape(X.shape)
    (got,) = run(build(builder, network).create_execution_context(), device, X)
    np.testing.assert_allclose(got, expected * GAIN[:, None, None], atol=1e-4)


@pytest.mark.parametrize("device", ["cpu"])
def test_failures_are_logged_and_what_is_missing_is_refused(builder, device):
    errors, network, config = builder.logger.errors, parsed(builder, dense()), configure(builder)
    for flag, cause in {
        "INT8": "needs samples",
        "FP8": "needs samples",
        "INT4": "INT4",
        "STRIP_PLAN": "weights",
    }.items():
        config.flags = 1 << int(trt.BuilderFlag[flag])
        assert builder.build_serialized_network(network, config) is None and cause in errors.pop()
    with pytest.raises(NotImplementedError, match="DLA"):
        config.default_device_type = trt.DeviceType.DLA
    with pytest.raises(NotImplementedError, match="implicit batch"):
        network.get_input(0).broadcast_across_batch = True
    for name in "plugin_factory", "plugin_factory_ext", "plugin_factory_v2":
        with pytest.raises(NotImplementedError, match="factories of plugins"):
            setattr(trt.CaffeParser(), name, object())
    assert trt.Runtime(builder.logger).deserialize_cuda_engine(b"ftrt" + bytes(400)) is None
    assert "TensorRT" in errors.pop()

    parser = trt.OnnxParser(builder.create_network(), builder.logger)
    assert not parser.parse(parse("(float x) => (float y) { y = Unheard(x) }").SerializeToString())
    assert parser.num_errors == 1 and "Unheard" in parser.get_error(0).desc()
    assert parser.supports_operator("Conv") and not parser.supports_operator("Unheard")

    config = configure(builder)
    config.progress_monitor = trt.IProgressMonitor()
    config.progress_monitor.step_complete = lambda *_: False
    assert builder.build_serialized_network(network, config) is None and "cancel" in errors.pop()


@pytest.mark.parametrize("device", ["cpu"])
def test_trtutils_builds_and_inspects(builder, device, tmp_path):
    model, engine = tmp_path / "model.onnx", tmp_path / "engine"
    with pytest.raises(FileNotFoundError):
        trtutils.build_engine(model, engine)
    model.write_bytes(dense().SerializeToString())
    with pytest.raises(RuntimeError, match="needs samples"):
        trtutils.build_engine(model, engine, int8=True)
    trtutils.build_engine(model, engine, fp16=True, shapes=[("x", (3, 16))])
    _, batch, inputs, _ = trtutils.inspect_engine(engine)
    assert (batch, inputs) == (3, [("x", (3, 16), trt.float32, trt.TensorFormat.LINEAR)])
    assert trtutils.inspect.get_engine_names(engine) == (["x"], ["y"])
    first, _ = trtutils.inspect.inspect_onnx_layers(model)
    assert not first.dla_compatible  # its batch may vary
    assert (first.layer_type, first.input_tensor_size, first.output_tensor_size) == ("MATRIX_MULTIPLY", 64 + 2048, 128)


def test_trtutils_downloads_from_the_hubs_cache_and_fails_cleanly_offline(tmp_path):
    pytest.importorskip("huggingface_hub")
    repository, commit = tmp_path / "models--owner--dense", "0" * 40
    (repository / "snapshots" / commit / "onnx").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    onnx.save(dense(), repository / "snapshots" / commit / "onnx/model.onnx")
    (tmp_path / "program.py").write_text(f"""if 1:
        import os, braze.trtutils
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE="{tmp_path}")
        braze.trtutils.download.download("owner/dense", "{tmp_path}/got.onnx", imgsz=640, make_static=True)
        try:
            braze.trtutils.download.download("owner/other", "{tmp_path}/got.onnx")
        except RuntimeError as error:
            print(error)""")
    assert launch(tmp_path / "program.py").startswith("cannot download 'owner/other'")
    session = onnxruntime.InferenceSession(tmp_path / "got.onnx")
    assert session.get_inputs()[0].shape == [1, 16]
    assert_dense(*session.run(None, {"x": noise(1, 16)}), noise(1, 16))


def launch(*arguments):
    environment = {"PYTHONPATH": str(ROOT / "python"), "BRAZE_TENSORRT_API": "8", "BRAZE_TENSORRT_DEVICE": "cpu"}
    command = [sys.executable, "-m", "braze.tensorrt", *arguments]
    environment = os.environ | environment | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


IMPLICIT_BATCH = """
import numpy as np, tensorrt as trt
builder = trt.Builder(trt.Logger())
builder.max_batch_size = 4
network = builder.create_network()
shuffle = network.add_shuffle(network.add_input("x", trt.float32, (2, 3, 4)))
shuffle.first_transpose, shuffle.reshape_dims = (2, 0, 1), (4, -1)
part = network.add_slice(shuffle.get_output(0), (1, 0), (3, 6), (1, 1)).get_output(0)
ones = network.add_constant((1, 6), np.ones(6, "f")).get_output(0)
more = network.add_elementwise(part, ones, trt.ElementWiseOperation.SUM).get_output(0)
network.mark_output(network.add_reduce(more, trt.ReduceOperation.SUM, 1 << 0, False).get_output(0))
engine = builder.build_engine(network, builder.create_builder_config())
x, y = np.arange(72, dtype="f").reshape(3, 2, 3, 4), np.zeros((3, 6), "f")
assert engine.create_execution_context().execute(3, [x.ctypes.data, y.ctypes.data])
np.testing.assert_array_equal(y, (x[..., 1:] + 1).sum(3).reshape(3, 6))
print(trt.__version__, engine.num_bindings, engine.max_batch_size, engine.get_binding_shape(1))
"""


def test_a_program_for_release_8_runs_with_an_implicit_batch(tmp_path):
    (tmp_path / "program.py").write_text(IMPLICIT_BATCH)
    output = launch(tmp_path / "program.py")
    assert "on the CPU" in output and output.endswith("8.6.1 2 4 (6,)\n")


BINDINGS = """
import sys, numpy as np, tensorrt as trt
builder = trt.Builder(trt.Logger())
network, config = builder.create_network(1), builder.create_builder_config()
assert trt.OnnxParser(network, builder.logger).parse_from_file(sys.argv[1])
for size in 2, 3:
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *[(size,)] * 3)
    config.add_optimization_profile(profile)
engine = builder.build_engine(network, config)
context, x, y = engine.create_execution_context(), np.int32([1, 2, 3]), np.zeros(3, np.int32)
context.active_optimization_profile = 1
assert context.set_binding_shape(engine["x [profile 1]"], (3,))
assert context.execute_v2([0, 0, x.ctypes.data, y.ctypes.data])
print(engine.num_bindings, engine.get_binding_dtype(3), y)
"""


def test_release_8_repeats_bindings_for_each_profile_and_narrows_integers(tmp_path):
    (tmp_path / "program.py").write_text(BINDINGS)
    onnx.save(parse("(int64[n] x) => (int64[n] y) { y = Mul(x, x) }"), tmp_path / "model.onnx")
    assert launch(tmp_path / "program.py", tmp_path / "model.onnx").endswith("4 DataType.INT32 [1 4 9]\n")


def test_processes_that_a_program_starts_get_the_module_too(tmp_path):
    (tmp_path / "program.py").write_text("""if 1:
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "from tensorrt.tensorrt import Logger; print(Logger.__module__)"])""")
    assert launch(tmp_path / "program.py").startswith("braze.tensorrt")


def test_the_example_profiles_a_caffe_network(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError")  # which is quicker than importing it
    (tmp_path / "example.py").write_text((ROOT / "examples/profile_caffe.py").read_text())
    (tmp_path / "net.prototxt").write_text("""input: "data" input_shape { dim: 10 dim: 3 dim: 8 dim: 8 }
        layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
                convolution_param { num_output: 4 kernel_size: 3 } }
        layer { name: "prob" type: "Softmax" bottom: "conv" top: "prob" }""")
    rows = [
        line.split() for line in launch(tmp_path / "example.py", tmp_path / "net.prototxt", "prob").splitlines()[1:]
    ]
    assert "conv" in [row[0] for row in rows] and rows[-1][0] == "total" and float(rows[-1][1]) > 0
