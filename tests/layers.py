"""Models of one layer, described by their operands, and the operands that several tests share."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from library import Engine, assert_close
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"
SIZES = ({"n": 2, "h": 7, "w": 6}, {"n": 1, "h": 4, "w": 9}, {"n": 3, "h": 5, "w": 5})
LAST, FIRST = 2**63 - 1, -(2**63)


@dataclass
class Fed:
    """A run-time input of uniform numbers. A letter in its shape is a symbolic size."""

    shape: tuple
    dtype: type
    low: float
    high: float

    def sample(self, rng, sizes):
        x = rng.uniform(self.low, self.high, [sizes.get(size, size) for size in self.shape])
        return np.asarray(x if np.issubdtype(self.dtype, np.floating) else np.floor(x)).astype(self.dtype)


def real(*shape, low=-2, high=2, dtype=np.float32):
    return Fed(shape, dtype, low, high)


def whole(*shape, low=0, high=4, dtype=np.int64):
    return Fed(shape, dtype, low, high)


def levels(*shape, dtype=np.uint8):
    return Fed(shape, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def f32(values):
    return np.array(values, np.float32)


def weights(fed):
    return fed.sample(np.random.default_rng(1), {})


class Layer:
    """A model of one layer. An operand is a Fed, a constant, or None where it is left out."""

    def __init__(self, operator, opset, *operands, outputs=1, **attributes):
        self.operator = operator
        self.fed = [x for x in operands if isinstance(x, Fed)]
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        results = [f"y{i}" for i in range(outputs)]
        domain, version = (MICROSOFT, 17) if opset == MICROSOFT else ("", opset)
        node = helper.make_node(operator, names, results, "subject", domain=domain, **attributes)
        graph = helper.make_graph([node], "test", [], [helper.make_empty_tensor_value_info(y) for y in results])
        for name, x in zip(names, operands, strict=True):
            if isinstance(x, Fed):
                element = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
                graph.input.append(helper.make_tensor_value_info(name, element, x.shape))
            elif x is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        opsets = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def samples(self):
        rng = np.random.default_rng(0)
        return [[x.sample(rng, sizes) for x in self.fed] for sizes in SIZES]

    def onnx_runtime(self, *inputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return session.run(None, {port.name: x for port, x in zip(self.model.graph.input, inputs, strict=True)})

    def compare(self, device, reference):
        with Engine(self.model, device) as engine:
            for inputs in self.samples():
                for got, expected in zip(engine.run(inputs), reference(*inputs), strict=True):
                    assert_close(got, expected, rtol=1e-4, atol=1e-5 * np.abs(expected.astype(float)).max(initial=1))

    def run(self, device):
        with Engine(self.model, device) as engine:
            return engine.run(self.samples()[0])


def named(value):
    return value.operator if isinstance(value, Layer) else ""


IMAGE = real("n", 4, "h", "w")
TOKENS = real("n", "h", 8)
PER_CHANNEL = weights(real(4, low=0.5))
PER_FEATURE = weights(real(8))
REGIONS = f32([[0.5, 1, 4, 3.5], [-3, -2, 12, 9], [2, 2, 2, 2]])


def qlinear(x, w, w_scale, y_scale):
    return x, f32(0.02), np.uint8(120), w, w_scale, np.zeros(w_scale.shape, w.dtype), f32(y_scale), np.uint8(100)


PROJECTION, PROJECTION_BIAS = weights(real(8, 24, low=-0.5, high=0.5)), weights(real(24))
