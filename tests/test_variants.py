"""One engine for many shapes: profiles, guards, and inputs whose values decide shapes."""

import numpy as np
import pytest
from models import assert_dense, dense, noise, parse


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
