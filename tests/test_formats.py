"""Reading models and tensors, and refusing broken ones with their cause."""

import collections
import gzip
import pickle
import random
import re

import numpy as np
import onnx
import pytest
from comparing import agree, one_node
from library import BrazeError, Engine
from models import noise, parse_text
from onnx import TensorProto, helper, numpy_helper

SOUND = one_node("Conv", [(1, 2, 5)], [noise(3, 2, 2)])


def refusal(braze, content):
    path = braze.folder / "given.onnx"
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return braze("run", path, "--device", "cpu", status=1, timeout=60).stderr


def run_from_source(braze, model, inputs):
    """For a model that cannot be planned before its first run, and so is written and read again."""
    onnx.save(model, braze.folder / "model.onnx")
    built = braze("build", braze.folder / "model.onnx", "-o", braze.folder / "engine", "--device", "cpu")
    assert "first run" in built.stderr
    return braze.run(braze.folder / "engine", inputs)


def test_shared_broken_files(braze, shared):
    rows = [line.split("\t") for line in (shared / "broken/expected.tsv").read_text().splitlines()]
    assert rows
    for name, cause in rows:
        path = shared / "broken" / name
        message = braze("run", path, "--device", "cpu", status=1).stderr.replace(str(path), "")
        assert re.search(cause, message, re.IGNORECASE), name


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>", "HTML"),
        (b'{"error": "gated"}', "JSON"),
        (b"Entry not found", "text file"),
        (gzip.compress(SOUND.SerializeToString(), mtime=0), "gzip"),
        (pickle.dumps({}), "pickle"),
        (b'```json\n{"base_code": {}}\n```', "Markdown"),
        (b'Result: {"base_code": {}}', "text file"),
        (b'\x08\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        ("layer {}".encode("utf-16"), "UTF-16"),
        (bytes(500), "zeros"),
        (SOUND.SerializeToString()[:-70] + bytes(70), "zeros"),
        (SOUND.SerializeToString().replace(b"\n", b"\r\n"), "took it for text"),
        (SOUND.SerializeToString().decode(errors="replace").encode(), "took it for text"),
        (SOUND.graph.SerializeToString(), "protobuf message of another kind"),
        (str(SOUND).encode(), "ONNX model as text"),
        (onnx.printer.to_text(SOUND).encode(), "ONNX model as text"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "Git LFS"),
        (b"import torch\nlayers = [1]\n", "begins 'import torch'"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "7-Zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file(braze, content, cause):
    assert cause in refusal(braze, content)


def test_every_cut_of_a_model_is_called_incomplete(braze):
    whole = SOUND.SerializeToString()
    for size in [*range(1, len(whole), 7), *range(len(whole) - 8, len(whole))]:
        assert re.search("truncated|incomplete", refusal(braze, whole[:size])), size


def test_damaged_models_are_refused_or_built(tmp_path):
    rng, whole, refused = random.Random(1), SOUND.SerializeToString(), 0
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 7, 127, rng.randrange(256)])
        (tmp_path / "damaged.onnx").write_bytes(damaged)
        try:
            with Engine(tmp_path / "damaged.onnx", "cpu"):
                pass
        except BrazeError as error:
            assert str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("g (float x) => (float y) { y = Neg(x) y = Abs(x) }", "'y' is defined twice"),
        ("g (float x) => (float y) { z = Neg(x) }", "output 'y'"),
        ("g (float x) => (float y) { y = Neg(y) }", "cycle"),
        ("g (float x) => (float y) { y = Neg(x, x) }", "expected 1 input, got 2"),
        ("g (string x) => (string y) { y = Identity(x) }", "'x': strings"),
        ('g (float[2] x) => (float y) { y = Softmax<axis="last">(x) }', "'axis' must be an integer"),
        ("g (float[1,1,4] x) => (float y) { y = MaxPool<kernel_shape=[2], strides=[0]>(x) }", "'strides'"),
        ("g (float[1,1,4] x) => (float y) { y = MaxPool<kernel_shape=[2], stride=[2]>(x) }", "'stride' is unknown"),
        ("g (float[2,2] x) => (float y) { y = Softmax<axis=0, axis=1>(x) }", "'axis' is given twice"),
        ("g (float[2] x) => (int64[2] y) { y = Relu(x) }", "declared as int64 but computed as float32"),
        ("g (float[3,1] x, float[4] s) => (float y) { y = LayerNormalization(x, s) }", "broadcast to the input"),
        ("g (float[4,5] x, int64[3] t) => (float y) { y = NegativeLogLikelihoodLoss(x, t) }", "target does not fit"),
        ("g (float x) => (float y) <float zero = {0}, float one = {1}> { y = Range(zero, one, zero) }", "step is zero"),
        (
            "g (float x) => (float y) { a = Odd(x) b = Odd(a) y = local.Rare(b) }",
            r"Odd \(2 layers, such as 'a'\); local.Rare \(1 layer, 'y'\)",
        ),
        (
            """g (bool c) => (float y) { y = If(c) <then_branch = a () => (float o) { o = Neg(y) },
                                                    else_branch = b () => (float o) { o = Neg(y) }> }""",
            "cycle",
        ),
        (
            """g (float x) => (float y) { y = local.F(x) }
            <domain: "local", opset_import: ["" : 18, "local" : 1]> F (x) => (y) { y = local.F(x) }""",
            "recursive",
        ),
    ],
)
def test_malformed_graphs(braze, text, cause):
    assert re.search(cause, refusal(braze, parse_text(text)))


def test_an_input_without_an_element_type(braze):
    model = one_node("Relu", [(2,)], [])
    model.graph.input[0].type.tensor_type.elem_type = 0
    assert "no element type" in refusal(braze, model)


def test_every_attribute_of_onnx_is_known_and_no_other():
    since_onnx_1_21 = {
        "Attention": {"left_window_size", "right_window_size"},
        "Range": {"stash_type"},
        "SpaceToDepth": {"mode"},
    }
    defined = collections.defaultdict(set, since_onnx_1_21)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            defined[schema.name] |= set(schema.attributes) - {"consumed_inputs"}
    for kind, names in defined.items():
        with pytest.raises(BrazeError) as failure:
            Engine(one_node(kind, [(2,)], [], opset=28, odd=1), "cpu")
        if "unsupported operator" not in str(failure.value):
            assert set(str(failure.value).split("the operator has: ")[1].split()) == (names or {"none"}), kind


def test_functions_that_double_forty_times(braze):
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    levels = "".join(f"{head} F{i} (x) => (y) {{ t = local.F{i + 1}(x) y = local.F{i + 1}(t) }}\n" for i in range(40))
    text = f"g (float x) => (float y) {{ y = local.F0(x) }}\n{levels}{head} F40 (x) => (y) {{ y = Identity(x) }}"
    assert "too many layers" in refusal(braze, parse_text(text))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"location": "/weights.bin"}, "outside"),
        ({"location": "a/../../weights.bin"}, "outside"),
        ({"location": "absent.bin"}, "absent.bin"),
        ({"location": "pointer.bin"}, "Git LFS"),
        ({"location": "engine.bin"}, "a braze engine"),
        ({"location": "weights.bin", "offset": "8"}, "past the end"),
        ({"location": "weights.bin", "offset": "-1"}, "bad offset"),
        ({"location": "weights.bin", "length": "4"}, "need 48"),
    ],
)
def test_bad_external_data(braze, tmp_path, fields, cause):
    (tmp_path / "weights.bin").write_bytes(bytes(48))
    (tmp_path / "engine.bin").write_bytes(b"\x89BRAZE\r\n" + bytes(99))
    (tmp_path / "pointer.bin").write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 48\n"
    )
    model = one_node("Conv", [(1, 2, 5)], [noise(3, 2, 2)])
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.extend(onnx.StringStringEntryProto(key=key, value=value) for key, value in fields.items())
    assert cause in refusal(braze, model)


def test_a_long_chain_in_reverse_order():
    count = 20_000
    model = parse_text(f"g (float[2] t0) => (float[2] t{count}) {{}}")
    model.graph.node.extend(helper.make_node("Identity", [f"t{i}"], [f"t{i + 1}"]) for i in reversed(range(count)))
    agree(model, "cpu", [noise(2)], answers=lambda x: [x])


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "kind",
    ["BOOL", "INT8", "UINT16", "UINT32", "INT64", "FLOAT16", "BFLOAT16", "DOUBLE", "FLOAT8E5M2", "INT4", "UINT2"],
)
def test_weights_of_every_encoding(braze, kind, raw):
    number = getattr(TensorProto, kind)
    values = np.tile([3, 0, 1, 2, 1], 1001).astype(helper.tensor_dtype_to_np_dtype(number))
    model = parse_text("g (int64[2] shape) => (float y) { f = Cast<to=1>(w) y = Reshape(f, shape) }", opset=25)
    weight = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", number, values.shape, values)
    model.graph.initializer.append(weight)
    [y] = run_from_source(braze, model, {"shape": np.int64([5, -1])})
    np.testing.assert_array_equal(y, values.astype(np.float32).reshape(5, -1))


def test_functions_and_subgraphs_survive_an_engine_file(braze):
    model = parse_text("""g (float[] x) => (float[] y) { a = local.Twice(x) y = local.Twice<slope=3.0>(a) }
        <domain: "local", opset_import: ["" : 18]>
        Twice <slope: float = 0.5> (x) => (y) {
            n = Constant<value_int=2>()
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[] s) => (bool c2, float[] s2) {
                c2 = Identity(c) s2 = LeakyRelu<alpha: float = @slope>(s) }> }""")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    np.testing.assert_array_equal(run_from_source(braze, model, {"x": np.float32([-4, 1])})[0], [-9, 1])


def test_sparse_weights():
    model = parse_text("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values, indices = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.int64([[0, 2], [1, 0]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    agree(model, "cpu", [noise(2, 3)], answers=lambda x: [x + np.float32([[0, 0, 5], [7, 0, 0]])])


@pytest.mark.parametrize(
    ("version", "dtype", "order"), [((1, 0), "<f4", "F"), ((2, 0), ">f4", "C"), ((3, 0), ">f4", "F")]
)
def test_npy_layouts(braze, tmp_path, version, dtype, order):
    onnx.save(parse_text("g (float[2,3,4] x) => (float[2,3,4] y) { y = Identity(x) }"), tmp_path / "model.onnx")
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, np.array(noise(2, 3, 4), dtype, order=order), version)
    braze("run", tmp_path / "model.onnx", "--input", tmp_path / "x.npy", "--save", tmp_path, "--device", "cpu")
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), noise(2, 3, 4))
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    assert "truncated" in braze("run", tmp_path / "model.onnx", "--input", tmp_path / "x.npy", status=1).stderr
