"""Seeded networks of everything that scales and zero points are moved through, against ONNX Runtime."""

import os

import numpy as np
import pytest
from models import runtime_answers
from onnx import helper
from test_quantised import model_of

F32 = np.float32
SEEDS = range(int(os.environ.get("BRAZE_RANDOM_NETWORKS", "16")))


class Network:
    """With `pairs`, most tensors and all weights go through QuantizeLinear and DequantizeLinear."""

    def __init__(self, seed, pairs):
        self.rng, self.pairs = np.random.default_rng(seed), pairs
        self.nodes, self.weights = [], {}
        self.formats = [self.format() for _ in range(3)]
        self.x = self.rng.standard_normal((2, 32, 6, 6), F32)
        self.tensors = [self.quantised("x")]
        for _ in range(7):
            layer = self.pick([self.convolve] * 3 + [self.add, self.join, self.pool, self.move, self.transposed])
            result = layer(self.pick(self.tensors[-2:]))
            for _ in range(self.rng.integers(3)):
                result = self.activate(result)
            self.tensors.append(self.quantised(result) if self.rng.random() < 0.85 else result)
        self.nodes.append(helper.make_node("Add", [self.tensors[-1], self.convolve(self.tensors[-2])], ["y"]))
        self.model = model_of(self.nodes, {"x": self.x}, self.weights)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def node(self, kind, *operands, **attributes):
        names = [x if isinstance(x, str) else f"w{len(self.weights)}_{i}" for i, x in enumerate(operands)]
        self.weights |= {name: x for name, x in zip(names, operands, strict=True) if not isinstance(x, str)}
        self.nodes.append(helper.make_node(kind, names, [name := f"t{len(self.nodes)}"], **attributes))
        return name

    def format(self):
        zero = self.pick([np.uint8(0), np.uint8(128), np.uint8(101), np.int8(0), np.int8(-128), np.int8(-30)])
        return F32(self.rng.uniform(0.02, 0.05)), zero

    def quantised(self, x):
        form = self.pick(self.formats)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *form), *form) if self.pairs else x

    def filters(self, *shape):
        w = self.rng.standard_normal(shape, F32) / F32(np.sqrt(np.prod(shape[1:])))
        if not self.pairs:
            return w
        size = self.pick([(), shape[:1]])
        scale = (np.abs(w).max() / self.rng.uniform(90, 130, size)).astype(F32)
        zero = self.pick(
            [np.zeros(size, np.int8), np.full(size, 128, np.uint8), self.rng.integers(99, 150, size, np.uint8)]
        )
        return self.node("DequantizeLinear", self.node("QuantizeLinear", w, scale, zero, axis=0), scale, zero, axis=0)

    def channels(self):
        return self.rng.standard_normal((32, 1, 1), F32)

    def convolve(self, x, depth=32):
        side, groups, dilation = self.pick([1, 3]), self.pick([1, 1, 1, 2, 32]), self.pick([1, 2])
        before = int(self.rng.integers(span := (side - 1) * dilation, endpoint=True)) if side > 1 else 0
        pads = [before] * 2 + [span - before if side > 1 else 0] * 2
        operands = [x, self.filters(32, depth // groups, side, side), *self.pick([[], [self.channels().ravel() / 4]])]
        return self.node("Conv", *operands, pads=pads, group=groups, dilations=[dilation] * 2)

    def transposed(self, x):
        doubled = self.node("ConvTranspose", x, self.filters(32, 32, 2, 2), strides=[2, 2])
        return self.node("MaxPool", doubled, kernel_shape=[2, 2], strides=[2, 2])

    def add(self, x):
        return self.node("Add", self.convolve(x), self.pick(self.tensors))

    def join(self, x):
        return self.convolve(self.quantised(self.node("Concat", self.convolve(x), self.pick(self.tensors), axis=1)), 64)

    def pool(self, x):
        """The mean of an even number of levels would often be a tie, which may fall either way."""
        kind, attributes = self.pick([("MaxPool", {}), ("AveragePool", {"count_include_pad": 1})])
        return self.node(kind, x, kernel_shape=[3, 3], pads=[1] * 4, **attributes)

    def move(self, x):
        x = self.node("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 2]), F32(self.pick([0, 0, 0.5])))
        x = self.node("Gather", self.node("Transpose", x, perm=[0, 1, 3, 2]), np.array([7, 0, 1, 3, 2, 2]), axis=2)
        return self.node("Slice", x, *np.array([[0], [6], [3]]))

    def activate(self, x):
        kind, *operands = self.pick(
            [
                ["Relu"],
                ["LeakyRelu"],
                ["HardSwish"],
                ["PRelu", self.channels()],
                ["Clip", F32(self.pick([0, -1])), F32(self.pick([2, 6]))],
                ["Mul", self.pick([self.channels(), F32(-0.73), F32(1.37)])],
                ["Add", self.pick([self.channels() / 2, F32(1)])],
            ]
        )
        return self.node(kind, x, *operands)


def differences(braze, network, *options):
    (got,) = braze.run(network.model, {"x": network.x}, "--effort", "0", *options)
    (expected,) = runtime_answers(network.model)(network.x)
    return np.abs(got - expected) / np.sqrt(np.mean(expected**2))


@pytest.mark.parametrize("seed", SEEDS)
def test_pairs_are_honoured(braze, device, seed):
    """A sum that rounds the other way changes a level, and through that some after it."""
    errors = differences(braze, Network(seed, True), "--device", device)
    assert np.median(errors) < 1e-5
    assert np.sqrt(np.mean(errors**2)) < 1e-2


@pytest.mark.parametrize("seed", SEEDS)
def test_calibration_errs_by_rounding_alone(braze, device, seed):
    network = Network(seed, False)
    (folder := braze.folder / "samples").mkdir()
    np.save(folder / "x.npy", network.x)
    options = ["--precision", "int8", "--calibrate", folder, "--max-error", "none"]
    assert np.sqrt(np.mean(differences(braze, network, "--device", device, *options) ** 2)) < 0.08
    assert "have no range" not in braze.log
