"""Resize against its specification, in exact fractions, as each of its other implementations departs from it."""

import math
from fractions import Fraction

import numpy as np
import pytest
from comparing import one_node
from library import Engine, assert_close
from models import noise

HALF = Fraction(1, 2)
POSITIONS = {
    "half_pixel": lambda i, size, out, scale: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda i, size, out, scale: (
        size * HALF * (1 - out / (size * scale)) + (i + HALF) / scale - HALF
    ),
    "pytorch_half_pixel": lambda i, size, out, scale: (i + HALF) / scale - HALF if out > 1 else 0,
    "align_corners": lambda i, size, out, scale: Fraction(i * (size - 1), max(out - 1, 1)),
    "asymmetric": lambda i, size, out, scale: i / scale,
}
NEAREST = {"round_prefer_floor": lambda at: math.ceil(at - HALF), "round_prefer_ceil": lambda at: math.floor(at + HALF)}


def kernel(mode, distance, a=-0.75):
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    inner, outer = (a + 2) * distance**3 - (a + 3) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
    return np.select([distance <= 1, distance < 2], [inner, outer])


def matrix(size, out, scale, attributes):
    """How much each input adds to each output, along one axis."""
    rows, taps = np.zeros((out, size)), np.arange(-99, size + 99)
    for i, row in enumerate(rows):
        at = POSITIONS[attributes["coordinate_transformation_mode"]](i, size, out, scale)
        if attributes["mode"] == "nearest":
            weights = 1.0 * (taps == NEAREST[attributes["nearest_mode"]](at))
        else:
            weights = kernel(
                attributes["mode"], abs(taps - float(at)) * float(min(scale, 1) if attributes["antialias"] else 1)
            )
            weights *= (taps >= 0) & (taps < size) if attributes["exclude_outside"] else 1
        np.add.at(row, taps.clip(0, size - 1), weights / weights.sum())
    return rows


def check(device, shape, sizes, policy, **attributes):
    scales = [Fraction(out, size) for out, size in zip(sizes, shape, strict=True)]
    if policy != "stretch":
        scales = [(min if policy == "not_larger" else max)(scales)] * 2
    left, right = (matrix(n, math.floor(n * s + HALF), s, attributes) for n, s in zip(shape, scales, strict=True))
    model = one_node(
        "Resize", [shape], [None, None, np.int64(sizes)], opset=19, keep_aspect_ratio_policy=policy, **attributes
    )
    with Engine(model, device) as engine:
        assert_close(engine.run([x := noise(*shape)])[0], np.float32(left @ x @ right.T), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("seed", range(150))
def test_random_sizes_and_attributes(seed, device):
    rng = np.random.default_rng(seed)
    shape, sizes = rng.integers(1, 20, (2, 2)).tolist()
    choices = {
        "policy": ["stretch", "not_larger", "not_smaller"],
        "mode": ["nearest", "linear", "cubic"],
        "coordinate_transformation_mode": list(POSITIONS),
        "nearest_mode": list(NEAREST),
        "antialias": [0, 1],
        "exclude_outside": [0, 1],
    }
    check(device, shape, sizes, **{name: rng.choice(values).item() for name, values in choices.items()})


@pytest.mark.parametrize("rounding", NEAREST)
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric"])
def test_positions_halfway_between_neighbours(transform, rounding):
    for size in range(2, 30, 2):
        for out in range(1, 48, 2):
            check(
                "cpu",
                [size, size + 1],
                [out, out + 1],
                "stretch",
                mode="nearest",
                nearest_mode=rounding,
                coordinate_transformation_mode=transform,
            )


@pytest.mark.parametrize(("shape", "sizes"), [([10, 9], [3, 3]), ([1, 8], [8, 1])], ids=["rounded up", "to nothing"])
def test_antialiasing_a_length_that_follows_the_other(shape, sizes, device):
    attributes = {"antialias": 1, "exclude_outside": 0, "coordinate_transformation_mode": "asymmetric"}
    check(device, shape, sizes, "not_larger", mode="cubic", **attributes)
