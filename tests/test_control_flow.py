"""If, Loop, Scan, sequences, functions, and sizes that the data decides."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnx
import pytest
from comparing import agree
from library import RUN_ERROR, BrazeError, Engine
from models import noise, parse_text

TRUE, FALSE = np.bool_(True), np.bool_(False)
LONG = np.int64(50)  # more iterations than are unrolled

MODELS = {
    "branches of different sizes share work with what follows": (
        """g (float[N,4] x, bool c) => (float y, float z) {
            t = Tanh(x)
            y0 = If(c) <then_branch = a () => (float o) { e = Exp(t) o = Concat<axis=0>(e, t) },
                        else_branch = b () => (float o) { e = Exp(t) o = Neg(e) }>
            y = Softmax<axis=0>(y0)
            z = Exp(t) }""",
        [(noise(n, 4), c) for n in (3, 1, 0) for c in (TRUE, FALSE)],
    ),
    "a value that grows from one row broadcasts with a slice of one": (
        """g (float[N,4] x) => (float y) <int64[1] zero = {0}, int64[1] one = {1}, bool go = {1}> {
            rows = Shape<end=1>(x) trips = Squeeze(rows) first = Slice(x, zero, one)
            y = Loop(trips, go, first) <body = b (int64 i, bool c, float[M,4] s) => (bool more, float[K,4] next) {
                more = Identity(c) start = Unsqueeze(i, zero) end = Add(start, one) row = Slice(x, start, end)
                scaled = Mul(s, row) mean = ReduceMean(scaled, zero) next = Concat<axis=0>(s, mean) }> }""",
        [(noise(n, 4),) for n in (5, 1, 2)],
    ),
    "each branch checks its own shapes": (
        """g (float[N] x, bool c) => (float y) <int64[2] six = {2, 3}, int64[2] column = {-1, 1}> {
            y = If(c) <then_branch = a () => (float o) { o = Reshape(x, six) },
                       else_branch = b () => (float o) { o = Reshape(x, column) }> }""",
        [(noise(5), FALSE), (noise(6), TRUE), (noise(7), FALSE)],
    ),
    "an input chooses the rank": (
        """g (float[2,1] x, bool c) => (float y) {
            y = If(c) <then_branch = a () => (float o) { o = Squeeze(x) },
                       else_branch = b () => (float o) { o = Neg(x) }> }""",
        [(noise(2, 1), c) for c in (TRUE, FALSE, TRUE)],
    ),
    "the data chooses the rank": (
        """g (float[3,1] x) => (float y) <float zero = {0}> {
            s = ReduceSum<keepdims=0>(x) c = Less(s, zero)
            y0 = If(c) <then_branch = a () => (float o) { o = Squeeze(x) },
                        else_branch = b () => (float o) { o = Neg(x) }>
            y = Exp(y0) }""",
        [(sign * abs(noise(3, 1)),) for sign in (1, -1, -1, 1)],
    ),
    "a count from the data broadcasts and reshapes": (
        """g (float[N] x, float[M] w) => (float y, float z) <float zero = {0}, int64[1] one = {1}> {
            c = Less(zero, x) kept = Compress(x, c) y = Add(kept, w)
            n = Shape(kept) shape = Concat<axis=0>(n, one) z = Reshape(kept, shape) }""",
        [(np.float32(x), noise(m)) for x, m in [([1, -1, 2], 2), ([-1, 3, -2], 2), ([-1, -1, -1], 1), ([1, 2, 3], 1)]],
    ),
    "slice bounds of either sign come from inputs": (
        """g (float[9] x, int64[1] a, int64[1] b) => (float y) { s = Slice(x, a, b) y = Exp(s) }""",
        [(noise(9), np.int64([a]), np.int64([b])) for a, b in [(1, 4), (-3, 2**63 - 1), (2, -1), (5, 2), (-20, -2)]],
    ),
    "a shape is computed from the data": (
        """g (float[N,2] x) => (float y) <int64[1] two = {2}, int64[1] first = {0}> {
            a = Abs(x) m = ReduceMax<keepdims=0>(a) n = Cast<to=7>(m) v = Unsqueeze(n, first)
            shape = Concat<axis=0>(v, two) y = Expand(m, shape) }""",
        [(noise(3, 2) * scale,) for scale in (10, 0.01, 3)],
    ),
    "carried values trade places": (
        """g (int64 n, float[3] p, float[3] q) => (float a, float b, float rows) {
            a, b, rows = Loop(n, "", p, q) <body = b (int64 i, bool c, float u, float v) =>
                (bool c2, float u2, float v2, float row) {
                c2 = Identity(c) u2 = Identity(v) t = Tanh(v) v2 = Mean(u, t) row = Identity(u) }> }""",
        [(np.int64(n), noise(3), noise(3, seed=1)) for n in (1, 2, 200, 7)],
    ),
    "a carried value grows": (
        """g (int64 n, float[K,2] x) => (float y) <int64[1] first = {0}, int64 one = {1}, int64 zero = {0}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float past) => (bool c2, float all) {
                c2 = Identity(c) m = ReduceMean(past, first) s = Cos(m) all = Concat<axis=0>(past, s) }> }""",
        [(np.int64(n), noise(k, 2)) for n, k in [(5, 1), (0, 3), (70, 2), (-1, 1)]],
    ),
    "a while loop holds a branch and a loop": (
        """g (float[4] x, float limit) => (float y, float trace) <bool yes = {1}, float zero = {0}, float h = {0.5}> {
            gain = Abs(x)
            y, trace = Loop("", yes, gain) <body = b (int64 i, bool c, float s) => (bool c2, float s2, float top) {
                t = Loop(i, "", s) <body = inner (int64 j, bool d, float u) => (bool d2, float u2) {
                    d2 = Identity(d) u2 = Add(u, h) }>
                top = ReduceMax<keepdims=0>(t) wave = Sin(top) odd = Less(wave, zero)
                s2 = If(odd) <then_branch = p () => (float o) { o = Add(t, gain) },
                              else_branch = q () => (float o) { o = Identity(t) }>
                c2 = Less(top, limit) }> }""",
        [(noise(4), np.float32(limit)) for limit in (30, 0, 100)],
    ),
    "a short loop stops on the data": (
        """g (float[4] x) => (float y) <int64 n = {6}, bool yes = {1}, float most = {9}> {
            y = Loop(n, yes, x) <body = b (int64 i, bool c, float s) => (bool c2, float s2) {
                s2 = Add(s, s) top = ReduceMax<keepdims=0>(s2) c2 = Less(top, most) }> }""",
        [(noise(4) * scale,) for scale in (1, 0.001, 50)],
    ),
    "a loop changes the rank": (
        """g (int64 n, float[2] x) => (float y) <int64[1] first = {0}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float s) => (bool c2, float s2) {
                c2 = Identity(c) s2 = Unsqueeze(s, first) }> }""",
        [(np.int64(n), noise(2)) for n in (2, 0, 3)],
    ),
    "a loop appends pieces of different lengths": (
        """g (float[N,5] x) => (float y, int64 count) <int64 zero = {0}, float none = {0}> {
            shape = Shape(x) n = Gather(shape, zero) empty = SequenceEmpty()
            list = Loop(n, "", empty) <body = b (int64 i, bool c, seq(float[]) old) => (bool c2, seq(float[]) new) {
                c2 = Identity(c) row = Gather(x, i) up = Less(none, row) kept = Compress(row, up)
                new = SequenceInsert(old, kept) }>
            y = ConcatFromSequence<axis=0>(list) count = SequenceLength(list) }""",
        [(noise(n, 5),) for n in (3, 60, 1)],
    ),
    "a loop appends rows to a list": (
        """g (int64 n, float[2,3] x) => (float stacked, float joined, float last) <int64 back = {-1}> {
            first = SequenceConstruct(x)
            list = Loop(n, "", first) <body = b (int64 i, bool c, seq(float[]) old) => (bool c2, seq(float[]) new) {
                c2 = Identity(c) f = Cast<to=1>(i) row = Mul(x, f) new = SequenceInsert(old, row) }>
            stacked = ConcatFromSequence<axis=1, new_axis=1>(list) joined = ConcatFromSequence<axis=-1>(list)
            last = SequenceAt(list, back) }""",
        [(n, noise(2, 3)) for n in (LONG, np.int64(0), np.int64(1))],
    ),
    "a loop reads the list that it builds": (
        """g (int64 n, float[2] x) => (float y) <int64 back = {-1}> {
            first = SequenceConstruct(x)
            list = Loop(n, "", first) <body = b (int64 i, bool c, seq(float[]) old) => (bool c2, seq(float[]) new) {
                c2 = Identity(c) last = SequenceAt(old, back) next = Cos(last) new = SequenceInsert(old, next) }>
            y = ConcatFromSequence<axis=0>(list) }""",
        [(np.int64(n), noise(2)) for n in (3, 40)],
    ),
    "a split of unknown length is indexed and edited": (
        """g (float[2,N] x, int64 at) => (float picked, float rest) {
            list = SplitToSequence<axis=1, keepdims=0>(x) picked = SequenceAt(list, at)
            other = SplitToSequence<axis=1>(x) fewer = SequenceErase(other)
            rest = ConcatFromSequence<axis=0>(fewer) }""",
        [(noise(2, n), np.int64(at)) for n, at in [(3, 1), (5, -2)]],
    ),
    "unbinding drops the axis": (
        """g (float[N,2] x) => (float y) <int64 one = {1}> {
            list = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(list, one) }""",
        [(noise(n, 2),) for n in (2, 5)],
    ),
    "a scan runs both ways along other axes": (
        """g (float[2] s, float[2,T] x, float[T,2] y) => (float last, float p, float q) {
            last, p, q = Scan(s, x, y) <num_scan_inputs=2, scan_input_axes=[1,0], scan_input_directions=[0,1],
                scan_output_axes=[-1,0], scan_output_directions=[1,0],
                body = b (float a, float u, float v) => (float a2, float r, float w) {
                    w = Mul(u, v) t = Add(a, w) a2 = Tanh(t) r = Neg(a2) }> }""",
        [(noise(2), noise(2, t), noise(t, 2)) for t in (1, 5, 90)],
    ),
    "functions pass attributes into their subgraphs": (
        """g (float[3] x, bool c) => (float y) { a = local.Gate<slope=0.5>(x, c) y = local.Gate<slope=3.0>(a, c) }
        <domain: "local", opset_import: ["" : 18]>
        Gate <slope> (x, c) => (y) {
            y = If(c) <then_branch = a () => (float o) { o = LeakyRelu<alpha: float = @slope>(x) },
                       else_branch = b () => (float o) { o = Neg(x) }> }""",
        [(-abs(noise(3)), c) for c in (TRUE, FALSE)],
    ),
}


def model_of(text):
    model = parse_text(text)
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    forget_shapes(model.graph.node)
    for function in model.functions:
        forget_shapes(function.node)
    return model


def forget_shapes(nodes):
    """The text's `float o` declares a scalar, but is meant to declare nothing."""
    for body in (a.g for node in nodes for a in node.attribute if a.type == onnx.AttributeProto.GRAPH):
        for port in (*body.input, *body.output):
            if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                port.type.tensor_type.ClearField("shape")
        forget_shapes(body.node)


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name, device):
    text, runs = MODELS[name]
    agree(model_of(text), device, *runs)


@pytest.mark.parametrize("name", ["a carried value grows", "a while loop holds a branch and a loop"])
def test_a_saved_engine_runs_every_course_without_building(name, braze, device, tmp_path):
    text, runs = MODELS[name]
    model = model_of(text)
    onnx.save(model, tmp_path / "model.onnx")
    braze("build", tmp_path / "model.onnx", "-o", tmp_path / "engine", "--device", device)
    for inputs in runs:
        options = braze.input_options({port.name: x for port, x in zip(model.graph.input, inputs, strict=True)})
        assert "building" not in braze("run", tmp_path / "engine", *options).stderr
    assert braze.json("profile", tmp_path / "engine", *options, "--iterations", 2)["steps"]


def test_a_branch_that_cannot_be_lowered_fails_only_if_taken(device):
    model = model_of("""g (float[5] x, bool c) => (float y) <int64[2] six = {2, 3}> {
        y = If(c) <then_branch = a () => (float o) { wrong = Reshape(x, six) o = Neg(wrong) },
                   else_branch = b () => (float o) { o = Neg(x) }> }""")
    with Engine(model, device) as engine:
        with pytest.raises(BrazeError, match=r"'wrong' \(Reshape\).*cannot reshape") as error:
            engine.run([noise(5), TRUE])
        assert error.value.status == RUN_ERROR
        np.testing.assert_array_equal(engine.run([noise(5), FALSE])[0], -noise(5))


@pytest.mark.parametrize(
    ("ports", "declared"), [(", bool c) => (float y)", "float"), (") => (float y) <bool c = {1}>", "int32")]
)
def test_branches_of_different_types_are_an_error(ports, declared):
    model = model_of(f"""g (float[5] x{ports} {{
        y = If(c) <then_branch = a () => (float o) {{ o = Neg(x) }},
                   else_branch = b () => ({declared} o) {{ o = Cast<to = 6>(x) }}> }}""")
    with pytest.raises(BrazeError, match="output 0 is float32 in one branch and int32 in the other"):
        Engine(model, "cpu")


def test_rows_of_different_shapes_are_an_error(device):
    model = model_of("""g (int64 n) => (int64 rows) <int64 zero = {0}, int64 one = {1}> {
        rows = Loop(n, "") <body = b (int64 i, bool c) => (bool c2, int64 row) {
            c2 = Identity(c) row = Range(zero, i, one) }> }""")
    with Engine(model, device) as engine, pytest.raises(BrazeError, match="differ in shape"):
        engine.run([LONG])


def test_an_index_out_of_range_ends_a_loop(device):
    model = model_of("""g (float[4] x) => (float rows) <bool yes = {1}, float big = {1e9}> {
        rows = Loop("", yes) <body = b (int64 i, bool c) => (bool c2, float row) {
            row = Gather(x, i) c2 = Less(row, big) }> }""")
    with Engine(model, device) as engine, pytest.raises(BrazeError, match="'row'"):
        engine.run([noise(4)])


@pytest.mark.parametrize("trips", ["n", "three"])
def test_each_iteration_draws_new_random_numbers(trips, device):
    model = model_of(f"""g (int64 n) => (float rows) <int64 three = {{3}}> {{
        rows = Loop({trips}, "") <body = b (int64 i, bool c) => (bool c2, float row) {{
            c2 = Identity(c) row = RandomUniform<shape=[8], seed=1.0>() }}> }}""")
    with Engine(model, device) as engine:
        assert len(np.unique(engine.run([np.int64(3)])[0])) == 3 * 8


def test_sizes_that_the_model_equates_are_merged(braze, tmp_path):
    text = "g (float[A,2] a, float[4,2] b) => (float y, float z) { y = Concat<axis=1>(a, b) z = Concat<axis=0>(a, b) }"
    onnx.save(model_of(text), tmp_path / "model.onnx")
    braze("build", tmp_path / "model.onnx", "-o", tmp_path / "engine", "--device", "cpu")
    assert [output["shape"] for output in braze.json("inspect", tmp_path / "engine")["outputs"]] == [[4, 4], [8, 2]]


def test_merged_sizes_are_still_checked():
    model = model_of("""g (float[P,2] past, float[S,2] new, float[T,3] mask) => (float y) {
        all = Concat<axis=0>(past, new) y = Concat<axis=1>(all, mask) }""")
    agree(model, "cpu", *[(noise(p, 2), noise(s, 2), noise(p + s, 3)) for p, s in [(0, 3), (4, 1)]])
    with Engine(model, "cpu") as engine, pytest.raises(BrazeError, match=r"'y' \(Concat\)"):
        engine.run([noise(1, 2), noise(1, 2), noise(3, 3)])


HALVING = """g (float x) => (float y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float v) => (bool more, float half) {
        two = Constant<value_float = 2.0>() half = Div(v, two) more = Greater(half, two) }> }"""


def test_an_endless_loop_can_be_cancelled(device):
    with Engine(parse_text(HALVING), device) as engine, ThreadPoolExecutor(1) as pool:
        context = engine.engine.context
        endless = pool.submit(context.run, [np.array(np.inf, np.float32)])
        while not wait([endless], timeout=0.01).done:
            context.cancel()
        assert "cancelled" in str(endless.exception())
        context.cancel()
        assert context.run([np.array(48, np.float32)]) == [1.5]


@pytest.mark.filterwarnings("error")  # an exception that ctypes swallows is one
def test_ctrl_c_ends_an_endless_loop(device):
    with Engine(parse_text(HALVING), device) as engine:
        for _ in range(2):  # the first run, and a later one
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                engine.run([np.array(np.inf, np.float32)])
            assert engine.run([np.array(48, np.float32)]) == [1.5]
