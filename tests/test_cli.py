"""The command line, as docs/command-line.md has it."""

import contextlib
import os
import pty
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from models import DIGITS, SEVEN, WEIGHTS, assert_dense, dense, noise, parse
from onnx import numpy_helper
from PIL import Image

DIFFERENCE = "(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"


def save_tensor(path, array, name=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(np.asarray(array), name), path)
    return path


def test_help_and_version(braze):
    assert braze("--version").stdout.startswith("braze 0.")
    for command in ("build", "run", "bench", "profile", "inspect", "check"):
        assert f"braze {command}" in braze("--help").stdout
        assert "--json" in braze(command, "--help").stdout
    assert braze("help", "run").stdout == braze("run", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fly"], "unknown command"),
        (["run"], "usage"),
        (["run", DIGITS, DIGITS], "usage"),
        (["build", DIGITS], "-o ENGINE"),
        (["build", DIGITS, "--output", "digits.engine"], "names a tensor"),
        (["run", DIGITS, "--fast"], "--fast"),
        (["run", DIGITS, "-xyz"], "unknown option -x"),
        (["run", DIGITS, "--bgr=1"], "may not have a value"),
        (["run", DIGITS, "--std", "0"], "--std"),
        (["run", DIGITS, "--input", SEVEN, "--mean", "1,2,3"], "one for each channel"),
        (["run", DIGITS, "--iterations", "3"], "does not take"),
        (["run", DIGITS, "--precision", "fp7"], "fp7"),
        (["run", DIGITS, "--device", "cuda:x"], "cuda:x"),
        (["run", DIGITS, "--effort", "4"], "0..3"),
        (["run", DIGITS, "--workspace", "1 parsec"], "parsec"),
        (["run", DIGITS, "--shape", "image=1x"], "image=1x"),
        (["run", DIGITS, "--shape", "image=1:2"], "image=1:2"),
        (["bench", DIGITS, "--iterations", "0"], "--iterations"),
    ],
)
def test_wrong_usage_exits_with_2(braze, arguments, cause):
    assert cause in braze.json(*arguments, status=2)["error"]


def test_build_options_on_an_engine_are_wrong_usage(braze):
    assert "--precision" in braze("run", braze.build(dense()), "--precision", "fp16", status=2).stderr
    assert "--weights" in braze("inspect", braze.build(dense()), "--weights", "file", status=2).stderr


def test_an_engine_is_not_replaced_unless_its_ranges_are_saved(braze):
    engine = braze.build(dense(), "--device", "cpu")
    earlier = engine.read_bytes()
    braze("build", DIGITS, "-o", engine, "--device", "cpu", "--save-ranges", braze.folder / "ranges", status=1)
    assert engine.read_bytes() == earlier


@pytest.mark.parametrize(
    "words", ["build -o", "convert -o", "build -o /dev/null --save-ranges", "inspect --html", "profile --trace"]
)
def test_nothing_is_written_over_the_source(braze, words):
    model, weights = braze.folder / "model.onnx", braze.folder / "weights"
    onnx.save(dense(), model, save_as_external_data=True, location=weights.name, size_threshold=0)
    for file, status in (model, 2), (weights, 1):
        earlier = file.read_bytes()
        assert "its own model" in braze(*words.split(), file, model, status=status).stderr
        assert file.read_bytes() == earlier


def test_an_absent_gpu_is_an_error(braze):
    done = braze("run", DIGITS, "--device", "cuda:99", status=1)
    assert "CUDA" in done.stderr or "GPU" in done.stderr
    assert not done.stdout


def test_the_demo_agrees_with_onnx_runtime(braze, device):
    result = braze.json("run", DIGITS, "--input", SEVEN, "--save", braze.folder / "a/b", "--device", device)
    image = np.asarray(Image.open(SEVEN), np.float32)[None, None] / 255
    (expected,) = onnxruntime.InferenceSession(DIGITS).run(None, {"image": image})
    file = f"{braze.folder}/a/b/output_0.npy"
    assert result["outputs"] == [{"name": "scores", "dtype": "float32", "shape": [1, 10], "file": file}]
    np.testing.assert_allclose(np.load(file), expected, atol=1e-4)
    assert [entry["class"] for entry in result["top"]] == list(np.argsort(-expected[0])[:5])
    assert result["top"][0]["class"] == 7
    assert result["top"][0]["probability"] == pytest.approx(np.exp(expected[0, 7]) / np.exp(expected).sum(), rel=1e-4)


def test_classes_have_labels(braze):
    def run(content, status=0):
        (braze.folder / "labels").write_bytes(content)
        return braze("run", DIGITS, "--input", SEVEN, "--labels", braze.folder / "labels", status=status)

    labels = [b"x" * 5000, b"", *(b"digit %d" % i for i in range(2, 10))]
    for end in b"\n", b"\r\n", b"\r":
        assert "class 7  digit 7\n" in run(end.join(labels)).stdout and "labels for" not in braze.log
    assert braze.json("run", DIGITS, "--labels", braze.folder / "labels")["top"][0]["label"] is not None  # no image
    assert "11 labels for 10 classes" in run(b"\n".join([b"background", *labels, b"", b""])).stderr
    assert "not UTF-8" in run("zero\n".encode("utf-16"), status=1).stderr


@pytest.mark.parametrize(
    ("port", "options", "expected"),
    [
        ("float[1, 3, 4, 4]", [], lambda p: ((p / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])[:, 2:6]),
        ("float[1, 3, h, w]", ["--normalise", "unit", "--bgr"], lambda p: p[..., ::-1] / 255),
        ("float[1, 3, 2, 2]", ["--normalise", "raw", "--resize", "crop:0.5"], lambda p: p[1:3, 3:5]),
        ("float[2, 4, 8, 3]", ["--normalise", "raw", "--mean", "1,2,3", "--std", "2"], lambda p: (p - [1, 2, 3]) / 2),
        ("uint8[4, 8, 3]", ["--resize", "stretch"], lambda p: p),
    ],
)
def test_images_are_fitted_and_normalised(braze, port, options, expected):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)
    Image.fromarray(pixels).save(braze.folder / "image.png")
    model = parse(f"({port} x) => ({port} y) {{ y = Identity(x) }}")
    (y,) = braze.run(model, {}, "--input", braze.folder / "image.png", *options)
    y = y if y.shape[-1] == 3 else y.transpose(0, 2, 3, 1)
    np.testing.assert_allclose(y, np.broadcast_to(expected(pixels.astype(float)), y.shape), atol=1e-5)


def test_files_are_matched_by_name_and_then_in_order(braze):
    one, ten = np.float32([1, 1]), np.float32([10, 10])
    named = save_tensor(braze.folder / "named.pb", one, "b")
    bare = save_tensor(braze.folder / "bare.pb", ten)
    for files, difference in ([named, bare], 9), ([bare, named], 9), ([bare, f"a={named}"], -9):
        (y,) = braze.run(parse(DIFFERENCE), {}, *[f"--input={file}" for file in files])
        assert y.tolist() == [difference] * 2
    assert "'a', 'b'" in braze("run", braze.folder / "model.onnx", "--input", bare, status=1).stderr


def test_the_longest_name_wins(braze):
    model = parse(DIFFERENCE)
    model.graph.input[1].name = model.graph.node[0].input[1] = "a=b"
    (y,) = braze.run(model, {"a=b": np.float32([1, 2]), "a": np.float32([5, 5])})
    assert y.tolist() == [4, 3]


def test_names_may_hold_any_bytes(braze):
    model = parse("(float[2] x) => (float[2] zzzzz) { zzzzz = Relu(x) }").SerializeToString()
    (braze.folder / "odd.onnx").write_bytes(model.replace(b"zzzzz", b'\xff"\x1b\xc3\xa9'))
    assert braze.json("run", braze.folder / "odd.onnx")["outputs"][0]["name"] == '?"\x1bé'
    assert braze.json("inspect", braze.folder / "odd.onnx")["outputs"][0]["name"] == '?"\x1bé'
    assert braze("run", braze.folder / "odd.onnx").stdout.startswith('?"?é: ')


def test_types_are_converted_only_where_nothing_is_lost(braze):
    model = parse("(uint8[2] x) => (uint8[2] y) { y = Identity(x) }")
    assert braze.run(model, {"x": np.float32([3, 255])})[0].tolist() == [3, 255]
    for wrong in np.float32([0.5, 1]), np.int64([256, 0]), np.int8([-1, 0]):
        error = braze.json("run", braze.save(model), *braze.input_options({"x": wrong}), status=1)["error"]
        assert "'x'" in error and f"type {wrong.dtype}" in error and "uint8" in error
    x = np.random.default_rng(0).standard_normal((2, 16))
    assert_dense(braze.run(dense(), {"x": x})[0], x)


@pytest.mark.parametrize("built", [False, True])
def test_a_wrong_shape_names_the_tensor(braze, built):
    source = braze.build(dense()) if built else braze.save(dense())
    error = braze.json("run", source, *braze.input_options({"x": noise(2, 15)}), status=1)["error"]
    assert "'x'" in error and "2x15" in error and "?x16" in error


def test_values_are_generated_without_inputs(braze):
    model = parse("(int64[n] x) => (int64[n] y) { y = Identity(x) }")
    assert "generated" in braze("run", braze.save(model)).stderr
    assert set(braze.run(model, {}, "--shape", "x=100")[0]) == {0, 1}


def test_generated_values_have_sizes_that_the_model_takes(braze):
    model = parse("(float[n, c, t] x) => (float[] y) { y = Conv(x, w) }", w=noise(2, 5, 200))
    for source in braze.save(model), braze.build(model):
        assert braze.json("run", source)["outputs"][0]["shape"][:2] == [1, 2]


def test_outputs_can_be_replaced(braze, device):
    x = noise(3, 16)
    y, product = braze.run(braze.build(dense(), "--output", "y", "--output", "product", "--device", device), {"x": x})
    assert_dense(y, x)
    np.testing.assert_allclose(product, x @ WEIGHTS, atol=1e-5)
    assert "nowhere" in braze("run", braze.folder / "model.onnx", "--output", "nowhere", status=1).stderr


@pytest.mark.parametrize("index", [32, -33, -(2**63)])
def test_each_gathered_element_is_checked(braze, index):
    model = braze.save(parse("(int64[2, 9] i) => (float[2, 9] y) { y = GatherElements<axis = 1>(w, i) }", w=WEIGHTS))
    indices = np.int64([[31] * 9, [-32] * 8 + [index]])
    done = braze("run", model, *braze.input_options({"i": indices}), "--device", "cpu", status=1)
    assert "out of range" in done.stderr


def test_bad_data_names_the_layer(braze, device):
    model = braze.save(parse("(int64[2] i) => (float[2, 32] y) { y = Gather(w, i) }", w=WEIGHTS))
    done = braze("run", model, *braze.input_options({"i": np.int64([0, 16])}), "--device", device, status=1)
    assert "'Gather0'" in done.stderr and "out of range" in done.stderr


def test_bench_and_profile(braze, device):
    engine = braze.build(dense(), "--shape", "x=1x16:4x16:8x16", "--device", device)
    bench = braze.json("bench", engine, "--iterations", 20)
    assert (bench["device"], bench["iterations"]) == (device, 20)
    assert 0 <= bench["min_us"] <= bench["median_us"] <= bench["p99_us"]
    steps = braze.json("profile", engine, "--iterations", 5, "--shape", "x=6x16")["steps"]
    (product,) = (step for step in steps if step["flops"] == 2 * 6 * 16 * 32)
    assert "MatMul0" in product["layers"] and product["precision"] == "fp32"
    assert product["gflop_per_s"] * product["us"] == pytest.approx(product["flops"] / 1e3 * (product["us"] > 0), 1e-4)
    assert product["tactic"] in braze("profile", engine, "--iterations", 5).stdout


def test_inspect_an_engine(braze, device):
    engine = braze.build(dense(), "--shape", "x=1x16:4x16:8x16", "--workspace", "1.5MiB", "--device", device)
    report = braze.json("inspect", engine, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [-1, 16], "format": "linear"}]
    assert report["outputs"] == [{"name": "y", "dtype": "float32", "shape": [-1, 32], "format": "linear"}]
    assert (report["device"], report["max_batch"], report["workspace_bytes"]) == (device, 8, 3 << 19)
    assert report["device_memory_bytes"] >= 0
    assert {layer for step in report["steps"] for layer in step["layers"]} == {"MatMul0", "Relu1"}
    assert "x=1x16:4x16:8x16" in braze("inspect", engine).stdout


def test_inspect_a_model_with_an_unknown_layer(braze):
    model = braze.save(parse("(float[2] x) => (float[2] y) { t = Relu(x) y = Juggle(t) }"))
    layers = braze.json("inspect", model)["layers"]
    assert [(layer["type"], layer["supported"]) for layer in layers] == [("Relu", True), ("Juggle", False)]
    assert "Juggle" in braze("build", model, "-o", braze.folder / "engine", status=1).stderr


def test_the_progress_bar_is_only_for_terminals(braze):
    command = ["build", DIGITS, "-o", braze.folder / "engine"]
    assert "%" not in braze(*command).stderr
    terminal, follower = pty.openpty()
    process = subprocess.Popen([braze.path, *command], stderr=follower, stdout=subprocess.DEVNULL)
    os.close(follower)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that the other side has gone
        while chunk := os.read(terminal, 4096):
            shown += chunk
    os.close(terminal)
    assert process.wait() == 0 and b"% planning" in shown


@pytest.mark.parametrize(
    ("rules", "x", "expected", "status"),
    [
        (None, np.float32([1, np.nan, np.inf]), np.float32([1.0005, np.nan, np.inf]), "passed"),
        (None, np.float32([1, 1000, 0]), np.float32([1.01, 1000, 0]), "failed"),
        (None, np.float32([1, np.nan, 0]), np.float32([1, 1, 0]), "failed"),
        (None, np.float32([1, 2, 3]), np.float32([[1, 2, 3]]), "failed"),
        (None, np.float32([1, 2, 3]), np.float64([1, 2, 3]), "failed"),
        (None, np.int64([2**60, 0, 0]), np.int64([2**60 + 1, 0, 0]), "failed"),
        ('{"tolerance": 1e-4}', np.float32([1, 1000, 0]), np.float32([1.01, 1000, 0]), "passed"),
        ('{"tolerance": 1e-6}', np.float32([1, 1000, 0]), np.float32([1.01, 1000, 0]), "failed"),
        ('{"tolerance": 1e-4}', np.float32([1, np.nan, 0]), np.float32([1, 1, 0]), "failed"),
        ('{"tolerance": 1e-4}', np.float32([1e-9, 0, 0]), np.float32([0, 0, 0]), "failed"),
        ('{"weights": false}', np.float32([1, 2, 3]), np.float32([0, 0, 0]), "skipped"),
        ("{", np.float32([1, 2, 3]), np.float32([1, 2, 3]), "refused"),
    ],
)
def test_check_judges(braze, rules, x, expected, status):
    port = "float[3]" if x.dtype == np.float32 else "int64[3]"
    braze.save(parse(f"({port} x) => ({port} y) {{ y = Identity(x) }}"))
    save_tensor(braze.folder / "test_data_set_0/input_0.pb", x)
    save_tensor(braze.folder / "test_data_set_0/output_0.pb", expected)
    if rules:
        (braze.folder / "case.json").write_text(rules)
    result = braze.json("check", braze.folder, braze.folder, status=int(status in ("failed", "refused")))
    assert [case["status"] for case in result["cases"]] == [status] * 2 and result[status] == 2


def test_check_matches_tensors_by_name(braze):
    braze.save(parse("(float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Sub(a, b) z = Add(a, b) }"))
    for file, name, value in ("input_0", "b", 1), ("input_1", "a", 5), ("output_0", "z", 6), ("output_1", "y", 4):
        save_tensor(braze.folder / f"test_data_set_0/{file}.pb", np.float32([value] * 2), name)
    assert "1 passed" in braze("check", braze.folder).stdout
