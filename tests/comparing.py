"""Small models, of one node, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
from library import Engine, assert_close
from models import runtime_answers


def one_node(kind, shapes, weights, outputs=("y",), opset=18, **attributes):
    """`shapes` gives the leading inputs, which hold floats. `weights` gives the rest, with None for one left out."""
    inputs = [onnx.helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, s) for i, s in enumerate(shapes)]
    names = [port.name for port in inputs] + ["" if w is None else f"w{i}" for i, w in enumerate(weights)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, names, outputs, **attributes)],
        kind,
        inputs,
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights) if w is not None],
    )
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", opset)])


def agree(model, device, *runs, answers=None):
    """Runs each list of inputs through one engine."""
    answers = answers or runtime_answers(model)
    with Engine(model, device) as engine:
        for inputs in runs:
            for got, expected in zip(engine.run(inputs), answers(*inputs), strict=True):
                assert_close(got, np.asarray(expected), rtol=1e-4, atol=1e-5)
