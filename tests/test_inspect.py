"""inspect, profile and bench."""

import json
import os
import subprocess
from collections import Counter

import numpy as np
import onnx
import pytest
from models import blocks, dense, noise, parse


def test_each_layer_is_accounted_for(braze, untuned):
    model = blocks()
    engine = braze.build(model, "--precision", "fp16", *untuned)
    report = braze.json("inspect", engine, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert [layer["name"] for layer in report["layers"]] == [node.name for node in model.graph.node]
    listed = Counter(name for step in report["steps"] for name in step["layers"])
    for layer in report["layers"]:
        assert len(layer["steps"]) == listed[layer["name"]] and (layer["fate"] == "step") == bool(layer["steps"])
        if layer["type"] in ("Conv", "Sigmoid", "Mul", "Relu", "MaxPool"):
            assert len(layer["steps"]) == 1, layer
    fates = {layer["type"]: layer["fate"] for layer in report["layers"]}
    assert (fates["Constant"], fates["Identity"]) == ("constant", "removed")
    (first,) = (step for step in report["steps"] if "Conv0" in step["layers"])
    assert {"Sigmoid1", "Mul2"} <= set(first["layers"])
    stored = {"name": "a", "shape": [1, 16, 8, 8], "format": "channels_last"}
    assert stored | {"dtype": "float16" if "cuda" in untuned else "float32"} in first["outputs"]
    for number, step in enumerate(report["steps"]):
        assert all(source < number for source in step["sources"]) and bool(step["sources"]) == (number > 0)
    assert "channels_last" in braze("inspect", engine).stdout


def test_a_convolution_that_becomes_a_sum_has_one_step(braze, untuned):
    model = parse(
        "(float[1, 16, 4, 8] x) => (float[1, 1, 4, 8] y) { p = Softmax<axis = 1>(x) y = Conv(p, w) }",
        w=noise(1, 16, 1, 1),
    )
    assert len(braze.json("inspect", braze.build(model, *untuned))["layers"][1]["steps"]) == 1


def test_buffers_that_are_alive_together_lie_apart(braze):
    report = braze.json("inspect", braze.build(blocks(), "--device", "cpu"))
    buffers = report["buffers"]
    assert 0 <= report["device_memory_bytes"] - max(b["offset"] + b["bytes"] for b in buffers) < 256
    for number, a in enumerate(buffers):
        for b in buffers[:number]:
            if a["first_step"] <= b["last_step"] and b["first_step"] <= a["last_step"]:
                assert a["offset"] >= b["offset"] + b["bytes"] or b["offset"] >= a["offset"] + a["bytes"]


def test_gaps_between_large_buffers_do_not_swell_the_arena(braze, untuned):
    """Placed largest first, the two in the middle would lie one above the other, and above both of the others."""
    widths = [8, 160, 80, 80, 144, 8]
    layers = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Relu(p{i})" for i in range(5))
    weights = {f"w{i}": noise(*widths[i : i + 2]) for i in range(5)}
    model = parse(f"(float[2048, 8] x0) => (float[2048, 8] x5) {{ {layers} }}", **weights)
    assert braze.json("inspect", braze.build(model, *untuned))["device_memory_bytes"] <= 1.25 * 2048 * (160 + 80) * 4


def test_a_call_is_in_the_steps_of_its_body(braze):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "own" : 1]>
        model (float[4] x) => (float[4] y) { y = own.Twice(x) }
        <domain: "own", opset_import: ["" : 17]> Twice (a) => (b) { b = Add(a, a) }""")
    layers = braze.json("inspect", braze.build(model, "--device", "cpu"))["layers"]
    assert {layer["type"]: layer["steps"] for layer in layers} == {"Twice": [0], "Add": [0]}


def test_a_step_counts_the_operands_of_its_epilogue(braze, untuned):
    graph = "(float[4, 16] x, float[4, 32] r) => (float[4, 32] y) { p = MatMul(x, w) q = Add(p, b) y = Mul(q, r) }"
    (step,) = braze.json("inspect", braze.build(parse(graph, w=noise(16, 32), b=noise(32)), *untuned))["steps"]
    assert (step["flops"], step["bytes"]) == (2 * 4 * 16 * 32, 4 * (4 * 16 + 16 * 32 + 32 + 2 * 4 * 32))


def test_a_tensor_that_is_read_twice_counts_once(braze, untuned):
    model = parse("(float[64] x) => (float[64] y) { s = Sigmoid(x) y = Mul(x, s) }")
    (step,) = braze.json("inspect", braze.build(model, *untuned))["steps"]
    assert (step["flops"], step["bytes"]) == (2 * 64, 2 * 4 * 64)


def test_a_models_shapes_and_work(braze):
    model = blocks()
    report = braze.json("inspect", braze.save(model))
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in [*inferred.value_info, *inferred.output]
    }
    for layer in report["layers"]:
        assert layer["supported"] and [t["shape"] for t in layer["outputs"]] == [
            shapes[t["name"]] for t in layer["outputs"]
        ]
        assert layer["output_bytes"] == sum(
            np.prod(t["shape"]) * np.dtype(t["dtype"]).itemsize for t in layer["outputs"]
        )
    assert [layer["flops"] for layer in report["layers"][:2]] == [2 * 16 * 8 * 8 * 3 * 3 * 3, 16 * 8 * 8]
    assert report["totals"]["flops"] == sum(layer["flops"] for layer in report["layers"])


def test_shapes_that_vary_can_be_given(braze):
    model = braze.save(dense())
    free, fixed = (braze.json("inspect", model, *shape)["layers"][0] for shape in ([], ["--shape", "x=5x16"]))
    assert (free["outputs"][0]["shape"], free["output_bytes"], free["flops"]) == ([-1, 32], -1, -1)
    assert "static" in free["dla_rule"]
    assert (fixed["output_bytes"], fixed["flops"], fixed["dla_compatible"]) == (5 * 32 * 4, 2 * 5 * 16 * 32, True)


def test_a_refused_layer_hides_only_what_follows_it(braze):
    graph = """(float[1, 2, 4, 4] x) => (float y, float z) {
        t = Juggle(x) y = Relu(t) u = Resize<mode = "psychic">(x, , s) z = Tanh(x) }"""
    layers = braze.json("inspect", braze.save(parse(graph, s=np.float32([1, 1, 2, 2]))))["layers"]
    assert [(layer["supported"], layer["output_bytes"]) for layer in layers] == [
        (False, -1),
        (True, -1),
        (False, -1),
        (True, 128),
    ]
    assert "psychic" in layers[2]["refusal"]


def test_a_guessed_size_is_no_reason_to_refuse_a_layer(braze):
    """Only 512 samples take the branch whose result has the rank that the last layer needs."""
    graph = """(float[1, n] x) => (float y) {
        sizes = Shape<start = 1>(x) fits = Equal(sizes, length)
        picked = If(fits) <then_branch = a () => (float p) { p = Unsqueeze(x, zero) },
                           else_branch = b () => (float q) { q = Identity(x) }>
        y = Transpose<perm = [2, 1, 0]>(picked) }"""
    model = braze.save(parse(graph, length=np.int64([512]), zero=np.int64([0])))
    assert all(layer["supported"] for layer in braze.json("inspect", model)["layers"])


WEIGHTS = {
    "w3": noise(4, 4, 3, 3), "w33": noise(4, 4, 33, 1), "matrix": noise(40, 8), "channel": noise(4, 1, 1),
    "row": noise(40), "double": np.float32([1, 1, 2, 2]), "odd": np.float32([1, 1, 1.5, 2]), "zero": np.float32(0),
    "six": np.float32(6), "one": np.int64([1]), "two": np.int64([2]), "nine": np.int64([9]),
    "folded": np.int64([2, 16, 10, 40]), "merged": np.int64([1, 8, 40, 40]),
}  # fmt: skip
DLA_CASES = {
    "Conv<pads = [2, 2, 2, 2], strides = [8, 8]>(x, w3)": None,
    'Conv<auto_pad = "SAME_UPPER", dilations = [4, 4]>(x, w3)': "padding",
    "Conv<pads = [0, 0, 3, 0]>(x, w3)": "padding",
    "Conv<strides = [1, 9]>(x, w3)": "stride",
    "Conv(x, w33)": "kernel",
    "ConvTranspose<strides = [2, 2]>(x, w3)": None,
    "ConvTranspose<pads = [1, 1, 1, 1]>(x, w3)": "padding",
    "MatMul(x, matrix)": None,
    "MatMul(x, x)": "constant",
    "MaxPool<kernel_shape = [8, 8], strides = [16, 16]>(x)": None,
    "AveragePool<kernel_shape = [9, 2]>(x)": "window",
    "GlobalMaxPool(x)": None,
    "GlobalAveragePool(x)": "no such layer",
    "Erf(x)": "no such layer",
    "Clip(x, zero, six)": None,
    "Clip(x, six)": "clipped",
    "Mul(x, channel)": None,
    "Add(x, row)": "broadcast",
    "Less(x, x)": "INT8",
    "LRN<size = 5>(x)": None,
    "LRN<size = 11>(x)": "window",
    "Concat<axis = -3>(x, x)": None,
    "Concat<axis = 2>(x, x)": "channel",
    'Resize<mode = "linear">(x, , double)': None,
    'Resize<mode = "cubic">(x, , double)': "nearest",
    "Resize(x, , odd)": "integers",
    "Slice(x, one, nine, two)": None,
    "Slice(x, one, nine, two, two)": "strides",
    "Softmax<axis = 1>(x)": None,
    "Softmax<axis = 0>(x)": "batch",
    "Reshape(x, folded)": None,
    "Reshape(x, merged)": "batch",
    "Flatten(x)": "4-D",
    "Relu(wide)": "8192",
    "Relu(many)": "4096",
    "Abs(counts)": "FP16 or INT8",
}


def test_dla_rules(braze):
    inputs = "float[2, 4, 40, 40] x, float[1, 1, 1, 8193] wide, float[17, 241, 1, 1, 1] many, int32[1, 1, 1, 1] counts"
    nodes = " ".join(f"y{number} = {node}" for number, node in enumerate(DLA_CASES))
    model = braze.save(parse(f"({inputs}) => (float y0) {{ {nodes} }}", **WEIGHTS))
    for layer, (node, rule) in zip(braze.json("inspect", model)["layers"], DLA_CASES.items(), strict=True):
        assert layer["supported"] and layer["dla_compatible"] == (rule is None), (node, layer)
        assert (rule or "") in layer.get("dla_rule", ""), node


def test_dla_runs_pass_over_constants(braze):
    graph = """(float[1, 2, 4, 4] x) => (float y) {
        a = Relu(x) k = Constant<value = float {2}>() b = Mul(a, k) c = Erf(b) y = Tanh(c) }"""
    model = braze.save(parse(graph))
    assert braze.json("inspect", model)["dla_runs"] == [{"first": 0, "last": 2}, {"first": 4, "last": 4}]
    assert "DLA run 1: layers 4 to 4" in braze("inspect", model).stdout
    assert "runs nothing on a DLA" in braze("run", model, "--device", "dla:0", status=1).stderr


def test_a_name_cannot_start_a_line_or_move_the_cursor(braze):
    model = dense()
    model.graph.node[1].name = "a\nb\x1b[2J"
    for command in ("inspect", "profile", "compare"):
        assert "a?b?[2J" in braze(command, braze.save(model), "--device", "cpu").stdout
    assert braze.json("inspect", braze.save(model))["layers"][1]["name"] == "a\nb\x1b[2J"


def test_a_profile_and_its_trace(braze, untuned):
    trace = braze.folder / "trace.json"
    report = braze.json("profile", braze.save(blocks()), "--iterations", 3, "--trace", trace, *untuned)
    steps = report["steps"]
    assert report["iterations"] == 3 and all(step["us"] > 0 for step in steps)
    assert sum(step["us"] for step in steps) == pytest.approx(report["total_us"])
    for step in steps:
        assert step["share"] == pytest.approx(step["us"] / report["total_us"])
        assert step["gb_per_s"] == pytest.approx(step["bytes"] / step["us"] / 1e3)
        assert step["of_peak_flops"] == pytest.approx(step["gflop_per_s"] / report["peak_gflop_per_s"])
        assert step["of_peak_bandwidth"] == pytest.approx(step["gb_per_s"] / report["peak_gb_per_s"])
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert [(event["name"], event["dur"]) for event in events] == [(step["name"], step["us"]) for step in steps]
    assert [event["ts"] for event in events[1:]] == pytest.approx([event["ts"] + event["dur"] for event in events[:-1]])


def test_steps_that_run_side_by_side_each_get_a_share(braze, untuned):
    graph = """(float[32, 32] x) => (float[32, 32] y) {
        a = MatMul(x, x) left = Softmax(a) right = MatMul(a, a) joined = MatMul(left, right) y = MatMul(joined, x) }"""
    steps = braze.json("profile", braze.save(parse(graph)), "--iterations", 5, *untuned)["steps"]
    assert [sorted(step["sources"]) for step in steps] == [[], [0], [0], [1, 2], [3]]
    assert all(step["us"] > 0 for step in steps)


def test_launches_carry_nvtx_names(braze, gpu):
    """A stand-in for NVTX's library prints the names."""
    source = """#include <stdio.h>
        int nvtxRangePushA(const char *name) { return fprintf(stderr, "<%s", name); }
        int nvtxRangePop(void) { return fputs(">", stderr); }"""
    library = braze.folder / "libnvtx3interop.so.1"
    try:
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    except FileNotFoundError:
        pytest.skip("there is no C compiler")
    engine = braze.build(dense(), "--shape", "x=4x16", *gpu)
    environment = os.environ | {"LD_LIBRARY_PATH": f"{braze.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    environment.pop("NVTX_INJECTION64_PATH", None)  # which compute-sanitizer sets
    assert "<MatMul0" not in braze("run", engine, env=environment).stderr
    assert "<MatMul0 +1>" in braze("run", engine, env=environment | {"NVTX_INJECTION64_PATH": str(library)}).stderr


@pytest.mark.parametrize("copies", [False, True])
def test_bench_with_several_contexts(braze, untuned, copies):
    options = ["--shape", "x=6x16", "--iterations", 7, "--contexts", 3, "--warm-up", 0] + ["--copies"] * copies
    report = braze.json("bench", braze.save(dense()), *options, *untuned)
    assert (report["iterations"], report["contexts"], report["copies"], report["batch"]) == (21, 3, copies, 6)
    figures = [report[f"{name}_us"] for name in ("min", "median", "p90", "p95", "p99", "max")]
    assert figures == sorted(figures) and figures[0] <= report["mean_us"] <= figures[-1]
    assert report["runs_per_s"] == pytest.approx(21 / report["seconds"])


def test_bench_runs_for_a_duration(braze):
    model = braze.save(dense())
    assert braze.json("bench", model, "--device", "cpu", "--duration", 0.05, "--iterations", 1)["seconds"] >= 0.05
    braze("bench", model, "--duration", -1, status=2)
