"""ONNX's own node cases, with every input given at run time.

They come from the onnx package, or from the folder that BRAZE_NODE_CASES names. The cases are independent: `pytest -n`
runs them side by side.
"""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from library import BrazeError, Engine, assert_close
from models import runtime_answers
from onnx import helper, numpy_helper

FOLDER = Path(os.environ.get("BRAZE_NODE_CASES", Path(onnx.__file__).parent / "backend/test/data/node"))
CASES = sorted(path.name for path in FOLDER.glob("test_*"))
REFUSED = dict(
    line.split(maxsplit=1) for line in Path(__file__).with_name("refused_nodes.txt").read_text().splitlines()
)

# Their expected values come from NumPy's generator. test_operators.py checks the distributions.
RANDOM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")
# Their expected values wrap where the specification saturates.
WRAPPING = re.compile(r"test_qlinearmatmul_.D_int8_.*")
# Their expected values come from an FFT in f32, which leaves 2e-7 where the answer is 0.
NOISY = re.compile(r"test_dft_inverse(_opset19)?")
# onnx 1.23 corrected their expected values: the cap comes before the mask. ONNX Runtime agrees, and gives them here.
CORRECTED = re.compile(r"test_attention_.*_qk_matmul_(softcap|bias(_.d_mask(_causal)?)?)")


def read_value(path, port):
    """A tensor, a list of tensors, or None for an empty optional."""
    kind, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[port.type.WhichOneof("value")]
    return convert(kind.FromString(path.read_bytes()))


def port_for(name, tensor):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)


def wrap_input(port, value):
    """(layers, [(port, tensor)]) that build a sequence or an optional from tensors."""
    if port.type.HasField("tensor_type"):
        return [], [(port, value)]
    optional = port.type.HasField("optional_type")
    if value is None:
        return [helper.make_node("Optional", [], [port.name], type=port.type.optional_type.elem_type)], []
    inner = f"{port.name}/inner" if optional else port.name
    layers = [helper.make_node("Optional", [inner], [port.name])] if optional else []
    if not isinstance(value, list):
        return layers, [(port_for(inner, value), value)]
    parts = [(port_for(f"{port.name}/{i}", tensor), tensor) for i, tensor in enumerate(value)]
    if not parts:
        return [helper.make_node("SequenceEmpty", [], [inner]), *layers], []
    return [helper.make_node("SequenceConstruct", [part.name for part, _ in parts], [inner]), *layers], parts


def wrap_output(port, value):
    """(layers, [(port, tensor)]) that take a sequence or an optional apart."""
    if port.type.HasField("tensor_type"):
        return [], [(port, value)]
    name, layers = port.name, []
    if port.type.HasField("optional_type"):
        name = f"{port.name}/element"
        layers.append(helper.make_node("OptionalGetElement", [port.name], [name]))
    if not isinstance(value, list):
        return layers, [(port_for(name, value), value)]
    layers.append(helper.make_node("SequenceLength", [name], [f"{name}/length"]))
    parts = {f"{name}/length": np.array(len(value))}
    for i, tensor in enumerate(value):
        layers.append(helper.make_node("Constant", [], [f"{name}/at{i}"], value=numpy_helper.from_array(np.array(i))))
        layers.append(helper.make_node("SequenceAt", [name, f"{name}/at{i}"], [f"{name}/part{i}"]))
        parts[f"{name}/part{i}"] = tensor
    return layers, [(port_for(part, tensor), tensor) for part, tensor in parts.items()]


def wrap_ports(ports, stem, wrap):
    """Replaces `ports` by tensors only. Returns the layers that this takes, and the tensors' values."""
    wrapped = [wrap(port, read_value(Path(f"{stem}_{i}.pb"), port)) for i, port in enumerate(ports)]
    pairs = [pair for _, parts in wrapped for pair in parts]
    del ports[:]
    ports.extend(port for port, _ in pairs)
    return [layer for layers, _ in wrapped for layer in layers], [tensor for _, tensor in pairs]


def run_case(name, device):
    model = onnx.load(FOLDER / name / "model.onnx")
    graph, data = model.graph, FOLDER / name / "test_data_set_0"
    before, inputs = wrap_ports(graph.input, data / "input", wrap_input)
    after, expected = wrap_ports(graph.output, data / "output", wrap_output)
    layers = [*before, *graph.node, *after]
    del graph.node[:]
    graph.node.extend(layers)
    with Engine(model, device) as engine:
        return inputs, engine.run(inputs), expected


def saturated_product(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    sums = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    y = np.rint(sums * (a_scale.astype(float) * b_scale / y_scale)) + y_zero
    return y.clip(-128, 127).astype(np.int8)


@pytest.mark.parametrize("name", CASES)
def test_node(name, device):
    if name in REFUSED:
        with pytest.raises(BrazeError, match=re.escape(REFUSED[name])):
            run_case(name, device)
        return
    inputs, outputs, expected = run_case(name, device)
    if WRAPPING.fullmatch(name):
        expected = [saturated_product(*inputs)]
    if CORRECTED.fullmatch(name):
        expected = runtime_answers(onnx.load(FOLDER / name / "model.onnx"))(*inputs)
    if NOISY.fullmatch(name):
        exact = np.fft.ifft(inputs[0].astype(float).view(complex), axis=1)
        expected = [exact.view(float).astype(np.float32)]
    assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in expected]
    if not RANDOM.fullmatch(name):
        for got, wanted in zip(outputs, expected, strict=True):
            assert_close(got, wanted, rtol=2**-6 if wanted.dtype.name == "bfloat16" else 1e-3, atol=1e-7)


def test_enough_cases_pass():
    set_aside = [name for name in CASES if any(kind.fullmatch(name) for kind in (RANDOM, WRAPPING, NOISY, CORRECTED))]
    assert len(CASES) == 1678, "the cases of onnx 1.21 are needed"
    assert set(REFUSED) <= set(CASES)
    assert len(CASES) - len(REFUSED) - len(set_aside) >= 1570
