"""Models that bring their own quantisation, against ONNX Runtime without its optimisations."""

import re

import numpy as np
import onnx
import pytest
from models import noise, runtime_answers
from onnx import helper, numpy_helper
from onnxruntime import quantization
from test_calibration import SHAPE, encoder, residual, samples

F32, U8, I8 = np.float32, np.uint8, np.int8
PRODUCTS = re.compile("conv|depthwise|matmul|mma|thin")  # tactics


def levels(kind, *shape):
    limits = np.iinfo(kind)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, kind, endpoint=True)


def model_of(nodes, inputs, weights, opset=21):
    ports = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in inputs.items()
    ]
    tensors = [
        w if isinstance(w, onnx.TensorProto) else numpy_helper.from_array(np.asarray(w), k) for k, w in weights.items()
    ]
    graph = helper.make_graph(nodes, "model", ports, [helper.make_empty_tensor_value_info("y")], tensors)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def one_node(kind, operands, inputs=(0,), outputs=("y",), **attributes):
    """The operands whose numbers are in `inputs` come at run time."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    domain = "" if onnx.defs.has(kind) else "com.microsoft"
    given = {names[i]: np.asarray(operands[i]) for i in inputs}
    weights = {name: x for name, x in zip(names, operands, strict=True) if name and name not in given}
    return model_of([helper.make_node(kind, names, outputs, domain=domain, **attributes)], given, weights), given


def both(braze, options, model, inputs):
    (got,), (expected,) = braze.run(model, inputs, *options), runtime_answers(model)(*inputs.values())
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    return got.astype(float), expected.astype(float)


def steps_of(braze, options, model):
    return braze.json("inspect", braze.build(model, *options))["steps"]


def product_precisions(braze, options, model):
    return {step["precision"] for step in steps_of(braze, options, model) if PRODUCTS.search(step["tactic"])}


X, Y, SCALE, ZERO = levels(U8, 2, 16, 5, 6), levels(U8, 16, 1, 6), F32(0.031), U8(121)
A, B, COLUMNS = levels(U8, 5, 48), levels(I8, 48, 24) // 2, np.abs(noise(24)) / 100 + F32(0.003)
TOKENS = levels(U8, 2, 7).astype(np.int32)
OPERATORS = {
    "QLinearAdd": ([X, SCALE, ZERO, Y, F32(0.017), U8(3), F32(0.043), U8(90)], {}),
    "QLinearMul": ([X, SCALE, ZERO, Y, F32(0.017), U8(128), F32(0.043), U8(90)], {}),
    "QLinearSigmoid": ([X, SCALE, ZERO, F32(1 / 255), U8(0)], {}),
    "QLinearLeakyRelu": ([X.view(I8), SCALE, I8(5), F32(0.021), I8(-70)], {"alpha": 0.2}),
    "QLinearAveragePool": ([X, SCALE, ZERO, F32(0.0173), U8(128)], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    "QLinearGlobalAveragePool": ([X, SCALE, ZERO, F32(0.0113), U8(100)], {"channels_last": 1}),
    "QLinearSoftmax": ([X, SCALE, ZERO, F32(1 / 256), U8(0)], {"axis": 1, "opset": 13}),
    "QLinearConcat": ([F32(0.04), U8(99), X, SCALE, ZERO, X[:, :3], F32(0.04), U8(99)], {"axis": 1, "inputs": [2]}),
    "QLinearWhere": ([X > 99, X, SCALE, ZERO, X[::-1], F32(0.02), U8(9), F32(0.04), U8(99)], {"inputs": [1]}),
    "QGemm": (
        [A, SCALE, ZERO, B.T, COLUMNS, np.zeros(24, I8), levels(I8, 24).astype(np.int32) * 9, F32(0.13), U8(131)],
        {"transB": 1, "alpha": 0.5},
    ),
    "QLinearMatMul": ([A, SCALE, ZERO, B, COLUMNS, np.zeros(24, I8), F32(0.13), U8(131)], {}),
    "QLinearConv": (
        [
            X,
            SCALE,
            ZERO,
            levels(U8, 8, 16, 3, 3),
            F32(0.002),
            U8(140),
            F32(0.07),
            U8(131),
            np.arange(8, dtype=np.int32),
        ],
        {"pads": [1, 0, 2, 1], "strides": [2, 1]},
    ),
    "DynamicQuantizeMatMul": ([noise(2, 5, 48), B, COLUMNS, None, noise(24)], {}),
    "MatMulIntegerToFloat": (
        [A, levels(U8, 48, 24), SCALE, COLUMNS, ZERO, levels(U8, 24), noise(24)],
        {"inputs": [0, 2, 4]},
    ),
    "QAttention": (
        [levels(U8, 2, 5, 48), B, noise(24), F32(0.004), COLUMNS, np.array([3, 5], np.int32), ZERO, np.zeros(24, I8)],
        {"num_heads": 2, "inputs": [0, 3, 5, 6]},
    ),
    "QEmbedLayerNormalization": (
        [
            *(TOKENS, TOKENS % 2, levels(U8, 256, 24), levels(U8, 9, 24), levels(U8, 2, 24), levels(U8, 24), A[0, :24]),
            *(TOKENS * 0 + 1, *COLUMNS[:5], *A[1, :5]),
        ],
        {"inputs": [0, 1], "outputs": ["y", "lengths"]},
    ),
    "GatherBlockQuantized": (
        [levels(U8, 256, 24), TOKENS, noise(256, 3), levels(U8, 256, 2)],
        {"block_size": 16, "inputs": [1]},
    ),
}


@pytest.mark.parametrize("kind", OPERATORS)
def test_operators(braze, device, kind):
    operands, attributes = OPERATORS[kind]
    got, expected = both(braze, ["--device", device], *one_node(kind, operands, **attributes))
    if kind.startswith(("QLinear", "QGemm")):
        assert np.abs(got - expected).max() <= 1
        assert np.mean(got != expected) < 0.01
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_quantised_tables_stay_in_bytes(braze, device):
    operands, attributes = OPERATORS["QEmbedLayerNormalization"]
    engine = braze.build(one_node("QEmbedLayerNormalization", operands, **attributes)[0], "--device", device)
    assert braze.json("inspect", engine)["weight_bytes"] < 2 * operands[2].size


@pytest.mark.parametrize(("steps", "per_channel"), [(3, False), (300, True)])
def test_a_dynamically_quantised_lstm(braze, untuned, steps, per_channel):
    """Short ones are unrolled. Once a state rounds the other way, later ones differ by their rounding."""
    x, sizes = noise(steps, 2, 40), {"hidden_size": 32, "direction": "bidirectional"}
    weights = {"w": noise(2, 128, 40) / 6, "r": noise(2, 128, 32) / 6, "b": noise(2, 256), "h": noise(2, 2, 32) / 3}
    model = model_of([helper.make_node("LSTM", ["x", "w", "r", "b", "", "h"], ["y"], **sizes)], {"x": x}, weights)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [steps, 2, 2, 32]))
    quantization.quantize_dynamic(model, braze.folder / "dynamic.onnx", per_channel=per_channel, reduce_range=True)
    model = onnx.load(braze.folder / "dynamic.onnx")
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    got, expected = both(braze, untuned, model, {"x": x})
    errors = np.abs(got - expected)
    assert np.median([errors[:3, 0], errors[-3:, 1]]) < 1e-5
    assert errors.max() < 1e-2
    assert product_precisions(braze, untuned, model) == {"int8"}


@pytest.mark.parametrize("inputs", [[0], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize(("kind", "zero"), [(U8, 7), (U8, 128), (I8, 0), (I8, -100)])
@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_long_integer_sums_are_exact(braze, device, operator, kind, zero, inputs):
    """The sums pass 2^24. A convolution's padding stands for the zero point."""
    x = levels(U8, 1, 200, 3, 3) | 0xC0
    w = (levels(U8, 16, 200, 3, 3) | 0xC0).view(kind) ^ kind(-128 if kind is I8 else 0)
    padded = np.pad(x.astype(int) - 5, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("ncyxij,kcij->nkyx", windows, w.astype(int) - zero)
    if operator == "MatMulInteger":
        model, given = one_node(operator, [x.reshape(1, -1), w.reshape(16, -1).T.copy(), U8(5), kind(zero)], inputs)
        expected = expected[:, :, 1, 1]
    else:
        model, given = one_node(operator, [x, w, U8(5), kind(zero)], inputs, pads=[1, 1, 1, 1])
    np.testing.assert_array_equal(braze.run(model, given, "--device", device)[0], expected)


@pytest.mark.parametrize(("groups", "filters"), [(16, 16), (16, 32), (4, 24), (1, 8)])
def test_unsigned_filters_with_zero_points_keep_bytes(braze, untuned, groups, filters):
    """Less their zero points they need 9 bits. Powers of two as scales leave no room for another rounding."""
    nodes, weights = [], {"scale": F32(1), "w_scale": F32(2**-9), "zero": ZERO}
    for i, (count, depth, group) in enumerate([(16, 16, 1), (filters, 16 // groups, groups), (8, filters, 1)]):
        weights |= {f"w{i}": levels(U8, count, depth, 3, 3), f"z{i}": U8(110 + 9 * i)}
        operands = [f"t{i}", "scale", "zero", f"w{i}", "w_scale", f"z{i}", "scale", "zero"]
        result = f"t{i + 1}" if i < 2 else "y"
        nodes.append(helper.make_node("QLinearConv", operands, [result], f"conv{i}", pads=[1, 0, 2, 1], group=group))
    model = model_of(nodes, {"t0": X}, weights)
    options = [*untuned, "--precision", "fp16"]
    np.testing.assert_array_equal(*both(braze, options, model, {"t0": X}))
    steps = [step for step in steps_of(braze, options, model) if PRODUCTS.search(step["tactic"])]
    assert {(step["precision"], step["inputs"][0]["dtype"]) for step in steps} == {("int8", "uint8")}
    assert [step["outputs"][0]["dtype"] for step in steps if {"conv1", "conv2"} <= {*step["layers"]}] == ["uint8"]


@pytest.mark.parametrize("groups", [4, 16])
def test_grouped_integer_convolutions_run_on_levels(braze, untuned, groups):
    operands = [X, levels(U8, 16, 16 // groups, 3, 3), ZERO, U8(140)]
    model, inputs = one_node("ConvInteger", operands, [0, 2], group=groups, pads=[1] * 4)
    options = [*untuned, "--precision", "fp16"]
    np.testing.assert_array_equal(*both(braze, options, model, inputs))
    assert product_precisions(braze, options, model) == {"int8"}


@pytest.mark.parametrize(
    ("side", "zero", "dilation"), [(2, U8(140), 1), (3, I8(0), 1), (3, U8(140), 1), (3, U8(128), 2), (4, I8(0), 1)]
)
def test_transposed_convolutions_run_on_levels(braze, untuned, side, zero, dilation):
    sizes = {"strides": [2, 2], "pads": [1, 0, 0, 1], "dilations": [dilation, 1]}
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "columns", "zeros"], ["b"], axis=1),
        helper.make_node("ConvTranspose", ["a", "b"], ["y"], **sizes),
    ]
    weights = {"w": levels(zero.dtype, 16, 24, side, side), "zeros": np.full(24, zero), "columns": COLUMNS}
    model = model_of(nodes, {"x": X}, weights | {"scale": SCALE, "zero": ZERO})
    np.testing.assert_allclose(*both(braze, untuned, model, {"x": X}), atol=1e-4)
    assert product_precisions(braze, untuned, model) == {"int8"}


def quantised(folder, model, shape, **options):
    class Reader:
        feeds = iter({"x": x} for x in samples(shape))

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(model, folder / "quantised.onnx", Reader(), per_channel=True, **options)
    return onnx.load(folder / "quantised.onnx")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_network_runs_on_levels(braze, device, form, activations, precision):
    kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    model = quantised(braze.folder, residual(), SHAPE, reduce_range=True, **kinds)
    options = ["--device", device, "--effort", "0", "--precision", precision]
    got, expected = both(braze, options, model, {"x": noise(*SHAPE)})
    assert np.linalg.norm(got - expected) < 3e-3 * np.linalg.norm(expected)
    convolutions = [step for step in steps_of(braze, options, model) if any("Conv" in name for name in step["layers"])]
    assert {step["precision"] for step in convolutions} == {"int8"}


@pytest.mark.parametrize(
    "case", ["cases/qdq_per_channel", "models/onnx_qtdnn", "models/onnx_yunet_qdq", "models/onnx_yunet_s_qlinear"]
)
def test_published_quantised_models_run_on_levels(braze, shared, device, case):
    braze("build", shared / case / "model.onnx", "-o", braze.folder / "engine", "--device", device, "--effort", "0")
    steps = [
        step for step in braze.json("inspect", braze.folder / "engine")["steps"] if PRODUCTS.search(step["tactic"])
    ]
    assert {step["precision"] for step in steps} == {"int8"}
    assert {step["inputs"][0]["dtype"] for step in steps} <= {"int8", "uint8"}


def test_a_dynamically_quantised_network_runs_on_levels(braze, untuned):
    quantization.quantize_dynamic(braze.save(encoder()), braze.folder / "dynamic.onnx", reduce_range=True)
    model, options = onnx.load(braze.folder / "dynamic.onnx"), [*untuned, "--shape", "x=2x40x32"]
    got, expected = both(braze, options, model, {"x": noise(2, 40, 32)})
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected)
    products = [step for step in steps_of(braze, options, model) if PRODUCTS.search(step["tactic"])]
    assert {step["precision"] for step in products if "MatMul8_quant" in step["layers"]} == {"int8"}


def test_fp8_pairs_run_on_levels(braze, gpu):
    fp8 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    x, w, scale = noise(64, 64), (noise(64, 32) * 50).astype(fp8), F32(0.0123)
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "columns"], ["b"], axis=1),
        helper.make_node("MatMul", ["a", "b"], ["y"], name="product"),
    ]
    columns = np.abs(noise(32)) / 100
    model = model_of(nodes, {"x": x}, {"w": w, "scale": scale, "zero": np.zeros((), fp8), "columns": columns})
    expected = (x / scale).astype(fp8).astype(float) * scale @ (w.astype(float) * columns)
    assert np.linalg.norm(braze.run(model, {"x": x}, *gpu)[0] - expected) < 1e-3 * np.linalg.norm(expected)
    assert [step["precision"] for step in steps_of(braze, gpu, model) if "product" in step["layers"]] == ["fp8"]


def test_bytes_that_are_only_cast_keep_their_division(braze, device):
    nodes = [
        helper.make_node("Cast", ["x"], ["real"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", ["real", "two"], ["twice"]),
        helper.make_node("Div", ["twice", "divisor"], ["y"]),
    ]
    x = np.arange(256, dtype=U8)
    model = model_of(nodes, {"x": x}, {"two": F32(2), "divisor": F32(49)})
    np.testing.assert_array_equal(braze.run(model, {"x": x}, "--device", device)[0], x.astype(F32) * 2 / F32(49))


DEPTH, WIDTH = 256, 200


def nbits(rows, bits, block, zeros, kind=F32):
    blocks = -(-DEPTH // block)
    packed_zeros = levels(U8, WIDTH, -(-blocks * bits // 8)) if zeros else None
    weights, scales = levels(U8, WIDTH, blocks, block * bits // 8), (noise(WIDTH, blocks) / 50).astype(kind)
    operands = [noise(1, rows, DEPTH).astype(kind), weights, scales, packed_zeros, None, noise(WIDTH).astype(kind)]
    return one_node("MatMulNBits", operands, K=DEPTH, N=WIDTH, bits=bits, block_size=block)


def blocked(rows, bits, block):
    """Two siblings behind a norm, which the passes would fold into floats."""
    x, nodes = noise(rows, DEPTH), [helper.make_node("LayerNormalization", ["x", "gain"], ["h"])]
    weights = {"gain": noise(DEPTH)}
    for name, width in (("a", WIDTH // 5), ("b", WIDTH * 4 // 5)):
        codes = levels(I8, DEPTH, width) >> (8 - bits)
        kind = onnx.TensorProto.INT4 if bits == 4 else onnx.TensorProto.INT8
        weights[f"{name}_levels"] = helper.make_tensor(f"{name}_levels", kind, codes.shape, codes.flatten().tolist())
        weights[f"{name}_scales"] = noise(DEPTH // block, width) if block else noise(width)
        layout = {"axis": 0, "block_size": block} if block else {"axis": 1}
        nodes.append(
            helper.make_node("DequantizeLinear", [f"{name}_levels", f"{name}_scales"], [f"{name}_w"], **layout)
        )
        nodes.append(helper.make_node("MatMul", ["h", f"{name}_w"], [name]))
    return model_of([*nodes, helper.make_node("Concat", ["a", "b"], ["y"], axis=1)], {"x": x}, weights), {"x": x}


WEIGHT_ONLY = {
    "4 bits": (4, lambda rows: nbits(rows, 4, 32, False)),
    "4 bits with zero points": (4, lambda rows: nbits(rows, 4, 128, True)),
    "8 bits": (8, lambda rows: nbits(rows, 8, 64, True)),
    "4 bits in fp16": (4, lambda rows: nbits(rows, 4, 32, True, np.float16)),
    "blocks of int4": (4, lambda rows: blocked(rows, 4, 64)),
    "channels of int8": (8, lambda rows: blocked(rows, 8, 0)),
}


@pytest.mark.parametrize("rows", [1, 3, 7, 250])
@pytest.mark.parametrize("name", WEIGHT_ONLY)
def test_weights_stay_packed(braze, device, name, rows):
    bits, make = WEIGHT_ONLY[name]
    model, inputs = make(rows)
    engine = braze.build(model, "--device", device, "--effort", "0")
    assert braze.json("inspect", engine)["weight_bytes"] < DEPTH * WIDTH * (bits + 3.5) / 8
    (got,), (expected,) = braze.run(engine, inputs), runtime_answers(model)(*inputs.values())
    error = np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected.astype(float))
    assert error < (2e-3 if got.dtype == np.float16 else 1e-5)


@pytest.mark.parametrize(("rows", "precision"), [(5, "fp16"), (300, "bf16")])
def test_unpacked_matrices_are_multiplied_in_16_bits(braze, gpu, rows, precision):
    options = [*gpu, "--precision", precision]
    model, inputs = nbits(rows, 4, 32, True)
    got, expected = both(braze, options, model, inputs)
    assert np.abs(got - expected).max() < {"fp16": 2e-3, "bf16": 2e-2}[precision] * np.abs(expected).max()
    assert {step["precision"] for step in steps_of(braze, options, model)} == {precision}


def test_unpacked_matrices_share_their_memory(braze, gpu):
    nodes, weights, attributes = [], {"s": noise(512, 16) / 50}, {"K": 512, "N": 512, "block_size": 32}
    for i in range(8):
        weights[f"w{i}"] = np.roll(levels(U8, 512, 16, 16), i)
        names = [f"t{i}", f"w{i}", "s"], [f"t{i + 1}" if i < 7 else "y"]
        nodes.append(helper.make_node("MatMulNBits", *names, domain="com.microsoft", **attributes))
    engine = braze.build(model_of(nodes, {"t0": noise(16, 512)}, weights), *gpu, "--precision", "fp16")
    assert braze.json("inspect", engine)["device_memory_bytes"] < 8 * 512 * 512 * 2 / 2
