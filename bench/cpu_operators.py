"""Writes one small ONNX model for each operator family, at a small and a large size, for bench/cpu.py to time.

python bench/cpu_operators.py FOLDER && python bench/cpu.py FOLDER/*.onnx
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# An operand is the shape of a float input, a constant, or None where it is left out.
Operand = tuple[int, ...] | np.ndarray | None
Family = tuple[str, str, list[Operand], dict[str, Any]]

SIZES = {"small": (16, 14), "large": (96, 80)}  # channels, and the side of an image
OUTPUT_COUNTS = {"TopK": 2, "Split": 2}


def families(channels: int, side: int) -> Iterator[Family]:
    random = np.random.default_rng(0)

    def weights(*shape: int) -> np.ndarray:
        return (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    c, width, tokens = channels, 4 * channels, 4 * side
    image, rows, same = (1, c, side, side), (1, tokens, width), {"pads": [1] * 4}
    doubled = np.array([1, 1, 2, 2], np.float32)
    for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Gelu", "HardSwish", "LeakyRelu", "Elu", "Softplus", "Sin"):
        yield op.lower(), op, [image], {}
    yield "add", "Add", [image, image], {}
    yield "scale", "Mul", [image, (1, c, 1, 1)], {}
    yield "cube", "Pow", [image, np.array(3, np.float32)], {}
    yield "compare", "Less", [image, image], {}
    yield "to_half", "Cast", [image], {"to": onnx.TensorProto.FLOAT16}
    yield "to_integer", "Cast", [image], {"to": onnx.TensorProto.INT32}
    yield "quantize", "QuantizeLinear", [image, np.array(0.05, np.float32), np.array(128, np.uint8)], {}
    yield "conv1x1", "Conv", [image, weights(c, c, 1, 1)], {}
    yield "conv3x3", "Conv", [image, weights(c, c, 3, 3)], same
    yield "conv_strided", "Conv", [image, weights(c, c, 3, 3)], {"strides": [2, 2], **same}
    yield "conv_dilated", "Conv", [image, weights(c, c, 3, 3)], {"dilations": [2, 2], **same}
    yield "conv_grouped", "Conv", [image, weights(c, 4, 3, 3)], {"group": c // 4, **same}
    yield "conv_depthwise", "Conv", [image, weights(c, 1, 3, 3)], {"group": c, **same}
    yield "conv1d", "Conv", [(1, c, side * side), weights(c, c, 5)], {}
    yield "conv3d", "Conv", [(1, c // 4, 8, side, side), weights(c // 4, c // 4, 3, 3, 3)], {}
    yield "conv_transposed", "ConvTranspose", [image, weights(c, c // 2, 4, 4)], {"strides": [2, 2], **same}
    yield "matmul", "MatMul", [rows, weights(width, width)], {}
    yield "matmul_vector", "MatMul", [(1, width), weights(width, 4 * width)], {}
    yield "matmul_batched", "MatMul", [(8, tokens, c), (8, c, tokens)], {}
    yield "attention", "Attention", [(1, 4, tokens, 64)] * 3, {}
    yield "attention_step", "Attention", [(1, 8, 1, 64), (1, 8, tokens, 64), (1, 8, tokens, 64)], {}
    yield "lstm", "LSTM", [(side, 1, c), weights(1, 4 * c, c), weights(1, 4 * c, c)], {"hidden_size": c}
    yield "max_pool", "MaxPool", [image], {"kernel_shape": [3, 3], "strides": [2, 2], **same}
    yield "average_pool", "AveragePool", [image], {"kernel_shape": [3, 3], **same}
    yield "global_pool", "GlobalAveragePool", [image], {}
    yield "sum_channels", "ReduceSum", [image, np.array([1])], {}
    yield "max_rows", "ReduceMax", [rows, np.array([2])], {}
    yield "argmax", "ArgMax", [image], {"axis": 1}
    yield "top_k", "TopK", [rows, np.array([5])], {}
    yield "cumsum", "CumSum", [rows, np.array(1)], {}
    yield "softmax", "Softmax", [rows], {}
    yield "softmax_channels", "Softmax", [image], {"axis": 1}
    yield "layer_norm", "LayerNormalization", [rows, weights(width), weights(width)], {}
    yield "instance_norm", "InstanceNormalization", [image, weights(c), weights(c)], {}
    yield "lrn", "LRN", [image], {"size": 5}
    yield "transpose", "Transpose", [image], {"perm": [0, 2, 3, 1]}
    yield "depth_to_space", "DepthToSpace", [image], {"blocksize": 2, "mode": "CRD"}
    yield "concat", "Concat", [image, image], {"axis": 1}
    yield "split", "Split", [rows], {"axis": 2, "num_outputs": 2}
    yield "pad", "Pad", [image, np.array([0, 0, 1, 1] * 2)], {}
    yield "pad_reflect", "Pad", [image, np.array([0, 0, 1, 1] * 2)], {"mode": "reflect"}
    yield "gather", "Gather", [rows, random.integers(0, tokens, tokens)], {"axis": 1}
    yield "gather_elements", "GatherElements", [rows, random.integers(0, width, rows)], {"axis": 2}
    yield "scatter", "ScatterND", [rows, np.array([[0, 1], [0, 5]]), (2, width)], {}
    yield "resize_nearest", "Resize", [image, None, doubled], {}
    yield "resize_linear", "Resize", [image, None, doubled], {"mode": "linear"}
    yield "grid_sample", "GridSample", [image, (1, side, side, 2)], {}


def make_model(op: str, operands: list[Operand], attributes: dict[str, Any]) -> onnx.ModelProto:
    named = [("" if operand is None else f"x{i}", operand) for i, operand in enumerate(operands)]
    outputs = [f"y{i}" for i in range(OUTPUT_COUNTS.get(op, 1))]
    graph = helper.make_graph(
        [helper.make_node(op, [name for name, _ in named], outputs, **attributes)],
        op,
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x) for name, x in named if isinstance(x, tuple)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in named if isinstance(x, np.ndarray)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    return onnx.shape_inference.infer_shapes(model)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for size, (channels, side) in SIZES.items():
        for name, op, operands, attributes in families(channels, side):
            onnx.save(make_model(op, operands, attributes), folder / f"{name}_{size}.onnx")


if __name__ == "__main__":
    main()
