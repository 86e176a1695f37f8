"""Values that f16 cannot hold: the result is right, or the error names the layer."""

import numpy as np
import pytest
from models import noise, parse, runtime_answers

X, W = noise(16, 32), noise(32, 32) / 6
PRODUCT = "(float[16, 32] x) => (float[] y) { y = MatMul(x, w) }"
OFFSET = "(float[16, 32] x) => (float[] y) { product = MatMul(x, w) moved = Add(product, offset) %s }"
CASES = {
    "huge weights": (PRODUCT, X, {"w": W * 1e6}),
    "tiny weights": (PRODUCT, X, {"w": W * 1e-7}),
    "huge weights on the left": ("(float[32, 8] x) => (float[] y) { y = MatMul(w, x) }", noise(32, 8), {"w": W * 1e6}),
    "a scale folded into filters": (
        "(float[1, 16, 5, 5] x) => (float[] y) { c = Conv(x, w) y = Mul(c, scale) }",
        noise(1, 16, 5, 5),
        {"w": noise(8, 16, 3, 3), "scale": np.geomspace(1, 1e7, 8, dtype=np.float32).reshape(8, 1, 1)},
    ),
    "a difference of coordinates": (
        OFFSET % "left, right = Split<axis=1>(moved) y = Sub(left, right)",
        X,
        {"w": W, "offset": noise(32) + 900},
    ),
    "a mask over whole rows": (OFFSET % "y = Softmax(moved)", X, {"w": W, "offset": np.full_like(X, -1e4)}),
    "a bias before a norm": (
        OFFSET % "normal = LayerNormalization(moved, scale) y = MatMul(normal, w)",
        X,
        {"w": W, "offset": noise(32) + 3000, "scale": noise(32)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_right(braze, gpu, name):
    text, x, weights = CASES[name]
    model = parse(text, **weights)
    (got,), (expected,) = braze.run(model, {"x": x}, *gpu, "--precision", "fp16"), runtime_answers(model)(x)
    assert np.linalg.norm(got - expected) <= 2e-3 * np.linalg.norm(expected)


def test_an_input_that_overflows_names_its_reader(braze, gpu):
    inputs = braze.input_options({"x": X * 1e5})
    log = braze("run", braze.save(parse(PRODUCT, w=W)), *inputs, *gpu, "--precision", "fp16", status=1).stderr
    assert "'MatMul0': a value overflows" in log
