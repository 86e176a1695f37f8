"""Seeded layers of awkward sizes against ONNX Runtime. While tuning, each tactic is also held against the plain one."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper


class Net:
    """Builds a model from one input, with seeded weights."""

    def __init__(self, *shape):
        self.random = np.random.default_rng(sum(shape))
        self.input = self.random.standard_normal(shape).astype(np.float32)
        self.nodes, self.weights = [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape, depth=1):
        return self.constant((self.random.standard_normal(shape) / np.sqrt(depth)).astype(np.float32))

    def add(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, filters, size=1, stride=1, group=1, dilation=1):
        w = self.weight(filters, channels // group, size, size, depth=size * size * channels // group)
        geometry = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [size // 2 * dilation] * 4}
        return self.add("Conv", x, w, self.weight(filters), group=group, **geometry)

    def linear(self, x, depth, width):
        return self.add("Add", self.add("MatMul", x, self.weight(depth, width, depth=depth)), self.weight(width))

    def layer_norm(self, x, width):
        return self.add("LayerNormalization", x, self.weight(width), self.weight(width))

    def model(self, output):
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input.shape)
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "test", [source], [result], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def convolution(batch, channels, height, width, filters, **geometry):
    n = Net(batch, channels, height, width)
    return n, n.add("Relu", n.conv("x", channels, filters, **geometry))


def volume(shape, filters, size, strides=(1, 1, 1), dilations=(1, 1, 1)):
    n = Net(*shape)
    w, pads = n.weight(filters, shape[1], *size, depth=shape[1] * np.prod(size)), [k // 2 for k in size] * 2
    return n, n.add("Relu", n.add("Conv", "x", w, n.weight(filters), strides=strides, dilations=dilations, pads=pads))


def long_filter(size):
    n = Net(2, 96, 150)
    return n, n.add("Conv", "x", n.weight(96, 48, size, depth=48 * size), pads=[size // 2] * 2, group=2)


def bottleneck(batch, channels, size):
    n = Net(batch, channels, size, size)
    x = n.add("Relu", n.conv("x", channels, 4 * channels))
    for _ in range(2):
        y = n.add("Relu", n.conv(x, 4 * channels, channels))
        y = n.add("Relu", n.conv(y, channels, channels, 3))
        x = n.add("Relu", n.add("Add", n.conv(y, channels, 4 * channels), x))
    return n, n.add("GlobalAveragePool", x)


def stem(size, filters, window):
    n = Net(2, 3, size, size + 3)
    x = n.add("Relu", n.conv("x", 3, filters, window, 2))
    return n, n.conv(n.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), filters, 24)


def inverted_residual(batch, channels, size, window, stride):
    n = Net(batch, channels, size, size + 1)
    x, wide = n.conv("x", channels, channels), 6 * channels
    limits = n.constant(np.float32(0)), n.constant(np.float32(6))
    y = n.add("Clip", n.conv(x, channels, wide), *limits)
    y = n.conv(n.add("Clip", n.conv(y, wide, wide, window, stride, wide), *limits), wide, channels)
    return n, n.conv(n.add("Add", x, y) if stride == 1 else y, channels, 8)


def inception(channels, size):
    n = Net(2, channels, size, size)
    x = n.add("Relu", n.conv("x", channels, channels))
    parts = [n.add("Relu", n.conv(x, channels, width)) for width in (24, 16, 8)]
    parts[1:] = [n.add("Relu", n.conv(parts[1], 16, 40, 3)), n.add("Relu", n.conv(parts[2], 8, 19, 5))]
    parts.append(n.conv(n.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), channels, 13))
    return n, n.conv(n.add("Concat", *parts, axis=1), 96, 10)


def gated(rows, width, inner):
    n = Net(2, rows, width)
    x = n.linear("x", width, width)
    y = n.layer_norm(x, width)
    gate = n.linear(y, width, inner)
    y = n.add("Mul", n.add("Mul", gate, n.add("Sigmoid", gate)), n.linear(y, width, inner))
    return n, n.add("Add", x, n.linear(y, inner, width))


def wide_stream(rows, width):
    """A norm's input that is far past FP16's range, and grows along the row."""
    n = Net(rows, width)
    x = n.add("Mul", "x", n.constant(np.geomspace(1, 1e7, width, dtype=np.float32)))
    return n, n.add("Add", n.linear(n.layer_norm(x, width), width, 40), n.add("ReduceMean", n.add("Sign", x)))


def preactivated(channels, size):
    n = Net(2, channels, size, size)
    x = n.conv("x", channels, channels)
    for _ in range(2):
        x = n.add("Add", x, n.conv(n.add("Relu", n.add("Mul", x, n.weight(channels, 1, 1))), channels, channels, 3))
    return n, x


def recurrent(kind, batch, hidden, **attributes):
    n = Net(4, batch, 24)
    shape = 1 + (attributes.get("direction") == "bidirectional"), {"GRU": 3, "LSTM": 4}[kind] * hidden
    weights = n.weight(*shape, 24, depth=24), n.weight(*shape, hidden, depth=hidden), n.weight(shape[0], 2 * shape[1])
    return n, n.add(kind, "x", *weights, hidden_size=hidden, **attributes)


def perceptron(rows, width, norm_first):
    n = Net(2, rows, width)
    x = n.linear("x", width, width)
    for _ in range(2):
        y = n.layer_norm(x, width)
        x = n.add("Add", x if norm_first else y, n.linear(n.add("Gelu", n.linear(y, width, 200)), 200, width))
    return n, n.add("Softmax", x)


def attention(tokens, heads, size, masked):
    n, width = Net(2, tokens, heads * size), heads * size
    q, k, v = (n.add("Reshape", n.linear("x", width, width), n.constant([2, tokens, heads, size])) for _ in range(3))
    scores = n.add("MatMul", n.add("Transpose", q, perm=[0, 2, 1, 3]), n.add("Transpose", k, perm=[0, 2, 3, 1]))
    scores = n.add("Mul", scores, n.constant(np.float32(size**-0.5)))
    if masked:
        scores = n.add("Add", scores, n.weight(2, 1, 1, tokens))
    mixed = n.add("MatMul", n.add("Softmax", scores), n.add("Transpose", v, perm=[0, 2, 1, 3]))
    merged = n.add("Reshape", n.add("Transpose", mixed, perm=[0, 2, 1, 3]), n.constant([2, tokens, width]))
    return n, n.linear(merged, width, 24)


def dense_block(size):
    n = Net(1, 16, size, size)
    features = [n.conv("x", 16, 16)]
    for count in range(1, 4):
        features.append(n.conv(n.add("Relu", n.add("Concat", *features, axis=1)), 16 * count, 16, 3))
    return n, n.add("GlobalAveragePool", n.add("Concat", *features, axis=1))


def unfolded(batch, channels, size):
    """Patches become tokens by reshapes and transposes, whose indices pass 32 bits on the way to small offsets."""
    n, half = Net(batch, channels, size, size), size // 2
    x = n.add("Reshape", n.conv("x", channels, channels), n.constant([batch * channels * half, 2, half, 2]))
    x = n.add("Reshape", n.add("Transpose", x, perm=[0, 2, 1, 3]), n.constant([batch, channels, half * half, 4]))
    x = n.add("Reshape", n.add("Transpose", x, perm=[0, 3, 2, 1]), n.constant([batch * 4, half * half, channels]))
    return n, n.linear(n.layer_norm(x, channels), channels, 8)


def norm_beside_product(rows, width):
    """The product's own epilogue reads the norm too, and so does a later one."""
    n = Net(rows, width)
    y = n.layer_norm(n.linear("x", width, width), width)
    x = n.layer_norm(n.add("Add", y, n.linear(y, width, width)), width)
    return n, n.add("Mul", x, n.add("Softmax", n.linear(x, width, width)))


def contested_norm(rows, width):
    """Both the sigmoid, which runs right after the norm, and the product could take the norm into their kernels."""
    n = Net(rows, width)
    x = n.linear("x", width, width)
    side = n.add("Sigmoid", x)
    y = n.add("Add", n.linear(n.layer_norm(x, width), width, width), side)
    return n, n.add("Add", n.linear(y, width, width), side)


def group_norm(batch, channels, size, groups):
    """As PyTorch exports it, in a residual block."""
    n = Net(batch, 8, size, size + 1)
    x = n.conv("x", 8, channels)
    y = n.add("Reshape", x, n.constant([0, groups, -1]))
    y = n.add("Reshape", n.add("InstanceNormalization", y, n.weight(groups), n.weight(groups)), n.add("Shape", x))
    y = n.add("Relu", n.add("Add", n.add("Mul", y, n.weight(channels, 1, 1)), n.weight(channels, 1, 1)))
    return n, n.conv(n.add("Add", x, n.conv(y, channels, channels)), channels, 8)


def token_mixing(tokens, width):
    n = Net(2, tokens, width)
    x = n.linear("x", width, width)
    y = n.linear(n.add("Transpose", n.layer_norm(x, width), perm=[0, 2, 1]), tokens, tokens)
    return n, n.linear(n.layer_norm(n.add("Add", x, n.add("Transpose", y, perm=[0, 2, 1])), width), width, 8)


def long_softmax(*shape):
    n = Net(*shape)
    return n, n.add("Softmax", "x")


def long_sum(*shape):
    n = Net(*shape)
    return n, n.add("ReduceL2", "x", n.constant([1]))


LAYERS = {
    "attention": lambda: attention(197, 2, 64, False),
    "attention masked": lambda: attention(90, 3, 32, True),
    "dense block": lambda: dense_block(41),
    "unfolded": lambda: unfolded(3, 144, 32),
    "group norm": lambda: group_norm(3, 40, 9, 4),
    "group norm, long": lambda: group_norm(1, 20, 48, 2),
    "token mixing": lambda: token_mixing(52, 72),
    "long softmax": lambda: long_softmax(2, 50257),
    "long row": lambda: long_sum(2, 40000),
    "long columns, a prime number": lambda: long_sum(1, 3001, 12),
    "long filter": lambda: long_filter(128),
    "long columns": lambda: long_sum(1, 3000, 12),
    "odd depthwise": lambda: inverted_residual(1, 9, 12, 3, 1),
    "1x1 deep": lambda: convolution(1, 520, 7, 7, 72),
    "1x1 large": lambda: convolution(3, 1600, 16, 16, 384),
    "1x1 strided": lambda: convolution(3, 64, 15, 13, 136, stride=2),
    "3x3 narrow": lambda: convolution(2, 16, 37, 41, 16, size=3),
    "3x3 strided": lambda: convolution(2, 40, 23, 30, 64, size=3, stride=2),
    "3x3 dilated": lambda: convolution(1, 32, 24, 24, 33, size=3, dilation=2),
    "7x7 odd": lambda: convolution(1, 121, 14, 18, 38, size=7),
    "volume": lambda: volume((2, 72, 5, 16, 15), 40, (3, 3, 3), (2, 1, 1), (2, 1, 1)),
    "volume strided": lambda: volume((2, 24, 7, 9, 12), 64, (3, 3, 3), (2, 2, 2)),
    "volume along time": lambda: volume((3, 45, 6, 7, 7), 32, (3, 1, 1)),
    "volume stem": lambda: volume((2, 3, 4, 31, 28), 64, (3, 7, 7), (1, 2, 2)),
    "grouped": lambda: convolution(2, 128, 16, 12, 128, size=3, group=32),
    "depthwise": lambda: convolution(3, 24, 29, 31, 24, size=5, stride=2, group=24),
    "bottleneck": lambda: bottleneck(3, 32, 20),
    "stem 7x7": lambda: stem(61, 64, 7),
    "stem 3x3": lambda: stem(48, 16, 3),
    "inverted residual": lambda: inverted_residual(2, 24, 21, 3, 1),
    "inverted residual strided": lambda: inverted_residual(3, 16, 30, 5, 2),
    "inception": lambda: inception(48, 14),
    "norm first": lambda: perceptron(70, 192, True),
    "norm last": lambda: perceptron(33, 88, False),
    "norm last, bridged": lambda: perceptron(75, 160, False),
    "norm beside product": lambda: norm_beside_product(90, 96),
    "contested norm": lambda: contested_norm(100, 72),
    "gated": lambda: gated(37, 64, 172),
    "gated, few rows": lambda: gated(1, 1400, 172),
    "norm first, few rows": lambda: perceptron(6, 200, True),
    "norm last, few rows": lambda: perceptron(3, 64, False),
    "1x1 deep, few rows": lambda: convolution(3, 9000, 1, 1, 21),
    "wide stream, few rows": lambda: wide_stream(11, 3000),
    "preactivated": lambda: preactivated(40, 13),
    "lstm": lambda: recurrent("LSTM", 5, 86, direction="bidirectional"),
    "gru": lambda: recurrent("GRU", 70, 64, linear_before_reset=1),
    "gru, few rows": lambda: recurrent("GRU", 2, 40, linear_before_reset=1),
    "lstm, few rows": lambda: recurrent("LSTM", 9, 48),
    "gru odd": lambda: recurrent("GRU", 1, 37),
}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_match_onnx_runtime(braze, gpu, name, precision, tolerance):
    net, output = LAYERS[name]()
    model = net.model(output)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": net.input})
    (got,) = braze.run(model, {"x": net.input}, *gpu, "--precision", precision)
    assert "passing over" not in braze.log
    assert np.linalg.norm(got - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(("name", "most"), [("gated", 5), ("preactivated", 4), ("lstm, few rows", 9), ("gru", 7)])
def test_cells_and_gates_take_no_launch_of_their_own(braze, gpu, name, most, precision):
    net, output = LAYERS[name]()
    engine = braze.build(net.model(output), *gpu[:2], "--effort", "0", "--precision", precision)
    assert sum(not step["tactic"].startswith("norm/") for step in braze.json("inspect", engine)["steps"]) <= most


def test_a_norm_between_products_takes_no_launch_on_hopper(braze, gpu, monkeypatch):
    monkeypatch.delenv("BRAZE_CUDA_PORTABLE", raising=False)
    net, output = LAYERS["gated"]()
    engine = braze.build(net.model(output), *gpu[:2], "--arch", "sm_90", "--effort", "0", "--precision", "fp16")
    assert len(braze.json("inspect", engine)["steps"]) == 5


@pytest.mark.parametrize("portable", [False, True])
def test_tf32_rounds_without_bias(braze, gpu, monkeypatch, portable):
    """Operands that were cut down instead would shrink each sum by 7e-4, and deep networks by percents."""
    if portable:
        monkeypatch.setenv("BRAZE_CUDA_PORTABLE", "1")
    n = Net(100, 256)
    x, w = np.abs(n.input), n.random.uniform(0.1, 1, (256, 64)).astype(np.float32)
    (got,) = braze.run(n.model(n.add("MatMul", "x", n.constant(w))), {"x": x}, *gpu, "--precision", "tf32")
    assert abs(np.mean(got / (x.astype(float) @ w)) - 1) < 5e-5
