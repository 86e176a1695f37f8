"""One engine for many shapes: profiles, guards, and inputs whose values decide shapes."""

import numpy as np
import pytest
from models import assert_dense, dense, noise, parse, runtime_answers


def run_log(braze, engine, inputs, status=0):
    return braze("run", engine, *braze.input_options(inputs), status=status).stderr


def test_nothing_declared(braze, device):
    engine = braze.build(dense(), "--device", device)
    assert braze.json("inspect", engine)["max_batch"] == -1
    for rows in 0, 1, 7, 300:
        x = noise(rows, 16)
        assert_dense(braze.run(engine, {"x": x})[0], x)


def test_several_profiles(braze, device):
    engine = braze.build(dense(), "--shape", "x=1x16", "--shape", "x=4x16:8x16:32x16", "--device", device)
    report = braze.json("inspect", engine)
    assert report["max_batch"] == 32 and {variant["profile"] for variant in report["variants"]} == {0, 1}
    for rows in 1, 4, 32:
        x = noise(rows, 16)
        assert_dense(braze.run(engine, {"x": x})[0], x)
        assert "building" not in run_log(braze, engine, {"x": x})
    for rows in 2, 33:
        log = run_log(braze, engine, {"x": noise(rows, 16)}, status=1)
        assert f"'x' has the shape {rows}x16" in log and "takes 1x16" in log and "4x16 to 32x16" in log


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ("z=1x16", "inputs are: 'x'"),
        ("x=4x16:2x16:8x16", "min <= opt"),
        ("x=1:1x16:1x16", "rank"),
        ("x=1x17", "MatMul0"),
    ],
)
def test_impossible_profiles_are_refused(braze, shape, cause):
    assert cause in braze("build", braze.save(dense()), "-o", braze.folder / "e", "--shape", shape, status=1).stderr
    assert not (braze.folder / "e").exists()


def test_both_sides_of_a_guard_are_planned_ahead(braze, device):
    model = parse("(float[n] a, float[5] b) => (float[5] y) { y = Add(a, b) }")
    engine = braze.build(model, "--shape", "a=1:5:5", "--device", device)
    for size in 1, 5:
        inputs = {"a": noise(size), "b": noise(5)}
        np.testing.assert_array_equal(braze.run(engine, inputs)[0], inputs["a"] + inputs["b"])
        assert "building" not in run_log(braze, engine, inputs)
    assert "Add0" in run_log(braze, engine, {"a": noise(3), "b": noise(5)}, status=1)


def test_sizes_of_one_name_may_differ(braze):
    engine = braze.build(parse("(float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }"))
    a, b = noise(2), noise(3)
    np.testing.assert_array_equal(braze.run(engine, {"a": a, "b": b})[0], np.concatenate([a, b]))


def test_values_that_decide_shapes(braze, device):
    model = parse("(float[2, 3, 4] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum<keepdims=0>(x, axes) }")
    engine = braze.build(model, "--device", device)
    x = noise(2, 3, 4)
    for axis in 0, 2:
        np.testing.assert_allclose(braze.run(engine, {"x": x, "axes": np.int64([axis])})[0], x.sum(axis), atol=1e-6)
    assert "building a variant" in run_log(braze, engine, {"x": x, "axes": np.int64([1])})
    assert "ReduceSum0" in run_log(braze, engine, {"x": x, "axes": np.int64([3])}, status=1)


def test_a_rank_that_is_not_declared(braze):
    engine = braze.build(parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    for x in np.array(2, np.float32), noise(2, 3):
        np.testing.assert_array_equal(braze.run(engine, {"x": x})[0], -x, strict=True)


UNUSUAL = {
    "long filter": ("(float[n, 1, t] x) => (float[] y) { y = Conv(x, w) }", (1, 1, 405), {"w": noise(2, 1, 400)}),
    "many channels": ("(float[n, c] x) => (float[] y) { y = MatMul(x, w) }", (2, 700), {"w": noise(700, 3)}),
    "fixed area": (
        "(float[n, 1, a, b] x) => (float[] y) { f = Flatten(x) y = MatMul(f, w) }",
        (1, 1, 300, 301),
        {"w": noise(300 * 301, 1) / 300},
    ),
    "squeezed": ("(float[n, 1, t] x) => (float[] y) { s = Squeeze(x) y = Transpose<perm=[1, 0]>(s) }", (3, 1, 4), {}),
    "one step": (
        "(float[t, n, 5] x) => (float[] y) { y = RNN<hidden_size=4>(x, w, r) }",
        (3, 2, 5),
        {"w": noise(1, 4, 5), "r": noise(1, 4, 4)},
    ),
    "branch on size": (
        """(float[n] x) => (float[] y) {
            size = Size(x)
            right = Equal(size, six)
            z = If(right) <then_branch = a () => (float[] p) { p = Reshape(x, shape) },
                           else_branch = b () => (float[] q) { q = Neg(x) }>
            y = Transpose<perm=[1, 0]>(z)
        }""",
        (6,),
        {"six": np.array(6), "shape": np.int64([2, 3])},
    ),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_models_that_do_not_take_the_usual_sizes(braze, device, name):
    text, shape, weights = UNUSUAL[name]
    model, x = parse(text, **weights), noise(*shape)
    engine = braze.build(model, "--device", device, "--effort", 1)
    np.testing.assert_allclose(braze.run(engine, {"x": x})[0], runtime_answers(model)(x)[0], atol=1e-4)


def test_a_model_that_no_size_suits_is_refused(braze):
    model = parse("(float[n, t] x) => (float[] y) { s = Squeeze(x) y = Transpose<perm=[2, 1, 0]>(s) }")
    assert "Transpose1" in braze("build", braze.save(model), "-o", braze.folder / "e", status=1).stderr
