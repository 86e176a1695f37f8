"""Convolutions, poolings and recurrent layers with random attributes, at fixed and at symbolic sizes."""

import random

import numpy as np
import pytest
from comparing import agree, one_node
from models import noise

SEEDS = range(24)


def window(rng, rank):
    kernel = [rng.randint(1, 4) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [rng.randint(1, 3) for _ in range(rank)]}
    if rng.random() < 0.3:
        attributes["strides"] = [min(pair) for pair in zip(kernel, attributes["strides"], strict=True)]
        return attributes | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attributes | {
        "pads": [rng.randrange(k) for k in kernel * 2],
        "dilations": [rng.randint(1, 2) for _ in kernel],
    }


def slide(rng, device, kind, channels, weights, attributes, outputs=("y",)):
    rank = len(attributes["kernel_shape"])
    runs = [(noise(batch, channels, *(rng.randint(7, 12) for _ in range(rank))),) for batch in (2, 1, 3)]
    symbolic = rng.random() < 0.5
    shape = ["n", channels, *"dhw"[:rank]] if symbolic else runs[0][0].shape
    agree(one_node(kind, [shape], weights, outputs, opset=19, **attributes), device, *runs[: 3 if symbolic else 1])


def convolve(rng, device, kind, groups, ins, outs, rank):
    attributes = window(rng, rank) | {"group": groups}
    channels = (groups * outs, ins) if kind == "Conv" else (groups * ins, outs)
    if kind == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(s) for s in attributes["strides"]]
    weights = [noise(*channels, *attributes["kernel_shape"]) / 4, noise(groups * outs)]
    slide(rng, device, kind, groups * ins, weights[: rng.randint(1, 2)], attributes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_convolutions(kind, seed, device):
    rng = random.Random(f"{kind}{seed}")
    convolve(rng, device, kind, *(rng.randint(1, 3) for _ in range(4)))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("ins", "outs"), [(1, 1), (1, 3), (2, 2), (4, 4)])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_many_narrow_groups_on_the_cpu(kind, ins, outs, seed):
    rng = random.Random(f"{kind}{ins}{outs}{seed}")
    convolve(rng, "cpu", kind, rng.choice([11, 32]), ins, outs, rng.randint(1, 3))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
def test_poolings(kind, seed, device):
    rng = random.Random(f"{kind}{seed}")
    attributes = window(rng, rng.randint(1, 3))
    attributes["ceil_mode"] = rng.randint(0, 1) * ("pads" in attributes)
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[kind]
    attributes[own] = rng.randint(1, 3) if kind == "LpPool" else rng.randint(0, 1)
    slide(rng, device, kind, 3, [], attributes, ("y", "indices") if kind == "MaxPool" else ("y",))


def recurrent_model(rng, kind, shape, lengths):
    hidden, gates = 5, {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    ways = 2 if direction == "bidirectional" else 1
    attributes = {"hidden_size": hidden, "direction": direction}
    if rng.random() < 0.3:
        attributes["clip"] = 0.8
    if kind == "GRU":
        attributes["linear_before_reset"] = rng.randint(0, 1)
    if kind == "LSTM" and rng.random() < 0.3:
        attributes |= {
            "activations": ["HardSigmoid", "ScaledTanh", "Softsign"] * ways,
            "input_forget": rng.randint(0, 1),
        }
        attributes |= {"activation_alpha": [0.3, 0.9] * ways, "activation_beta": [0.4, 0.7] * ways}
    optional = [noise(ways, 2 * gates * hidden), lengths, noise(ways, 2, hidden)]
    if kind == "LSTM":
        optional += [noise(ways, 2, hidden, seed=1), noise(ways, 3 * hidden) / 2]
    weights = [noise(ways, gates * hidden, 3), noise(ways, gates * hidden, hidden) / 4]
    weights += [w if rng.random() < 0.6 else None for w in optional]
    outputs = [rng.choice(["y", "y", ""]), "h", "c"][: 3 if kind == "LSTM" else 2]
    return one_node(kind, [shape], weights, outputs, **attributes)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("steps", [4, "t"])
def test_recurrent_layers(kind, steps, seed, device):
    model = recurrent_model(random.Random(f"{kind}{steps}{seed}"), kind, [steps, 2, 3], np.int32([4, 2]))
    agree(model, device, *[(noise(t, 2, 3),) for t in ([4, 45] if steps == "t" else [4])])
