"""compare: the first layer that departs from a reference."""

import numpy as np
import onnx
import onnxruntime
import pytest
from models import BLOCK_WEIGHTS, blocks, noise, parse
from onnx import numpy_helper
from test_engine_file import CONSTANTS, resealed, sections

X = {"x": noise(1, 3, 16, 16)}


def save_every_tensor(model, inputs, folder):
    """As ONNX Runtime computes them."""
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in model.graph.node[:-1])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    folder.mkdir()
    for number, (output, array) in enumerate(zip(session.get_outputs(), session.run(None, inputs), strict=True)):
        onnx.save_tensor(numpy_helper.from_array(array, output.name), folder / f"tensor_{number}.pb")
    return folder


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_sound_engine_agrees_with_each_reference(braze, untuned, precision):
    engine = braze.build(blocks(), "--precision", precision, *untuned)
    steps = braze.json("inspect", engine)["steps"]
    for against in ("plain", "cpu", save_every_tensor(blocks(), X, braze.folder / "saved")):
        report = braze.json("compare", engine, *braze.input_options(X), "--against", against)
        assert report["agrees"] and report["first_departure"] is None
        tensors = {tensor["name"]: tensor for tensor in report["tensors"]}
        assert {"a", "lr", "rr", "e", "joined", "y"} <= set(tensors)
        assert not {"c", "s", "l", "d"} & set(tensors), "these exist only inside a fused step"
        assert all(tensor["tactic"] == steps[tensor["step"]]["tactic"] for tensor in tensors.values())


def test_fp16_departs_from_fp32_at_a_tight_tolerance(braze, gpu):
    command = ["compare", braze.save(blocks()), *gpu, "--precision", "fp16", "--against", "fp32"]
    assert braze.json(*command)["reference"] == "cuda,fp32"
    assert "Conv0" in braze.json(*command, "--tolerance", 1e-5, status=1)["first_departure"]["suspects"]


@pytest.mark.parametrize("value", [40, np.nan])
def test_a_fault_planted_in_a_fused_step_is_found(braze, untuned, value):
    """One element of a bias is changed in the plan, while the engine's source stays right."""
    engine = braze.build(blocks(), *untuned)
    file = bytearray(engine.read_bytes())
    at = file.index(BLOCK_WEIGHTS["bias"][:4].tobytes(), sections(file)[CONSTANTS].start)
    file[at : at + 4] = np.float32(value).tobytes()
    engine.write_bytes(resealed(file))
    report = braze.json("compare", engine, status=1)
    first = report["first_departure"]
    assert (first["name"], first["layer"], first["suspects"]) == ("e", "Add8", ["Add8", "Conv7"])
    assert (
        first["unlike_nonfinite"] == 64
        if np.isnan(value)
        else first["max_error"] == pytest.approx(value - BLOCK_WEIGHTS["bias"][0], 1e-4)
    )
    assert not report["agrees"] and "Conv7" in report["error"]
    assert "DEPARTS" in braze("compare", engine, status=1).stdout


@pytest.mark.parametrize(
    ("weight", "layer"), [("stem", "Conv0"), ("left", "Conv3"), ("right", "Conv5"), ("head", "MatMul15")]
)
def test_a_fault_in_one_layer_is_found_even_among_merged_siblings(braze, weight, layer):
    saved = save_every_tensor(blocks(), X, braze.folder / "saved")
    model = braze.save(blocks(**{weight: BLOCK_WEIGHTS[weight] * np.float32(1.01)}))
    report = braze.json("compare", model, *braze.input_options(X), "--device", "cpu", "--against", saved, status=1)
    assert [name for name in report["first_departure"]["suspects"] if name.startswith(("Conv", "MatMul"))] == [layer]


def test_against_the_outputs_of_an_earlier_run(braze):
    engine = braze.build(blocks(), "--device", "cpu")
    (y,) = braze.run(engine, X)
    command = ["compare", engine, *braze.input_options(X), "--against"]
    (tensor,) = braze.json(*command, braze.folder / "outputs")["tensors"]
    assert (tensor["name"], tensor["relative_error"]) == ("y", 0)
    np.save(braze.folder / "outputs/output_0.npy", y * 2)
    first = braze.json(*command, braze.folder / "outputs", status=1)["first_departure"]
    assert [first[key] for key in ("relative_error", "cosine", "max_error")] == pytest.approx([0.5, 1, np.abs(y).max()])
    np.save(braze.folder / "outputs/output_0.npy", y[0])
    assert braze.json(*command, braze.folder / "outputs", status=1)["first_departure"]["expected_shape"] == [16, 10]
    assert "none of the tensors" in braze(*command, braze.folder, status=1).stderr
    braze(*command, "fp33", status=2)


def test_shapes_that_vary_and_sizes_from_data(braze, untuned):
    graph = """(float[n, 16] x) => (float y, int64 found) {
        p = MatMul(x, w) a = Relu(p) found = NonZero(a) q = MatMul(a, w) back = Slice(q, last, first, axis, last)
        y = Softmax(back) }"""
    indices = {"last": np.int64([-1]), "first": np.int64([-99]), "axis": np.int64([0])}
    model = parse(graph, w=noise(16, 16), **indices)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    engine = braze.build(model, "--shape", "x=1x16:4x16:8x16", *untuned)
    report = braze.json("compare", engine, *braze.input_options({"x": noise(3, 16)}))
    assert report["agrees"] and {"a", "found", "y"} <= {tensor["name"] for tensor in report["tensors"]}


def test_a_models_own_quantisation_counts_as_eight_bits(braze):
    graph = """(float[40, 64] x) => (float y) {
        levels = QuantizeLinear(x, scale) a = DequantizeLinear(levels, scale) b = DequantizeLinear(w, scale)
        y = MatMul(a, b) }"""
    model = braze.save(parse(graph, scale=np.float32(0.01), w=(noise(64, 32) * 20).astype(np.int8)))
    assert braze.json("compare", model, "--device", "cpu")["tolerance"] == 0.3
