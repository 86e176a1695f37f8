"""Small models for the tests of engines and of the command line."""

import numpy as np
import onnx
import onnxruntime
from conftest import ROOT
from onnx import numpy_helper

DIGITS = ROOT / "examples/digits/digits.onnx"
SEVEN = ROOT / "examples/digits/sample.png"
WEIGHTS = np.sin(np.arange(16 * 32, dtype=np.float32)).reshape(16, 32)


def parse_text(text: str, opset: int = 18) -> onnx.ModelProto:
    """A model from a named graph, and any local functions, in ONNX's text form."""
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def parse(graph: str, **weights: np.ndarray) -> onnx.ModelProto:
    """The same for one graph, with weights. Its layers are named after their types and positions: Relu1."""
    model = parse_text(f"model {graph}", 17)
    model.ir_version = 8
    model.opset_import.pop()
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{position}"
    return model


def dense(weights: np.ndarray = WEIGHTS) -> onnx.ModelProto:
    return parse("(float[n, 16] x) => (float[n, 32] y) { product = MatMul(x, w) y = Relu(product) }", w=weights)


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([*shape, seed] if seed else shape).standard_normal(shape, dtype=np.float32)


def assert_dense(y: np.ndarray, x: np.ndarray, weights: np.ndarray = WEIGHTS) -> None:
    np.testing.assert_allclose(y, np.maximum(x @ weights, 0), rtol=1e-5, atol=1e-5)


BLOCK_WEIGHTS = {
    "stem": noise(16, 3, 3, 3) / 4,
    "left": noise(8, 16, 1, 1) / 4,
    "right": noise(24, 16, 1, 1) / 4,
    "deep": noise(24, 24, 3, 3) / 16,
    "bias": noise(24),
    "head": noise(32, 10) / 4,
}


def blocks(**changed: np.ndarray) -> onnx.ModelProto:
    """What the optimiser rearranges most: a stem, epilogues, siblings, a residual, a concat and views."""
    graph = """(float[1, 3, 16, 16] x) => (float[1, 16, 10] y) {
        c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, stem) s = Sigmoid(c) a = Mul(c, s)
        l = Conv(a, left) lr = Relu(l) r = Conv(a, right) rr = Relu(r)
        d = Conv<pads = [1, 1, 1, 1]>(rr, deep, bias) e = Add(d, rr) same = Identity(e)
        joined = Concat<axis = 1>(lr, same) pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(joined)
        shape = Constant<value = int64[3] {1, 32, 16}>() flat = Reshape(pooled, shape)
        rows = Transpose<perm = [0, 2, 1]>(flat) y = MatMul(rows, head) }"""
    return parse(graph, **(BLOCK_WEIGHTS | changed))


def runtime_answers(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda *inputs: session.run(
        None, {p.name: np.asarray(x) for p, x in zip(model.graph.input, inputs, strict=True)}
    )
