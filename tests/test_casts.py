"""How Cast rounds to narrow floats."""

from fractions import Fraction

import numpy as np
import pytest
from layers import Layer, f32, real
from library import Engine, assert_close
from onnx import TensorProto, helper


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"])
def test_every_half_rounds_to_small_floats(name, device):
    element = getattr(TensorProto, name)
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)]
    model = Layer("Cast", 23, real("n", dtype=np.float16), to=element, saturate=0).model
    model.graph.output[0].type.tensor_type.elem_type = element
    with Engine(model, device) as engine:
        assert_close(engine.run([x])[0], f32(x).astype(helper.tensor_dtype_to_np_dtype(element)), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mode", "saturate", "codes"),
    [
        ("up", 1, [0, 0, 0, 1, 1, 128, 128, 254, 254, 254, 255]),
        ("down", 1, [0, 0, 0, 0, 0, 127, 127, 254, 254, 254, 255]),
        ("nearest", 0, [255, 255, 0, 0, 1, 127, 128, 254, 255, 255, 255]),
    ],
)
def test_powers_of_two_follow_the_table_of_cast(mode, saturate, codes, device):
    x = f32([0, 2.0**-128, *np.multiply([1, 1.25, 1.5], 2.0**-127), 1.25, 1.5, 2.0**127, 3e38, np.inf, np.nan])
    layer = Layer("Cast", 24, real("n"), to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    with Engine(layer.model, device) as engine:
        assert engine.run([x])[0].view(np.uint8).tolist() == codes


def around(points, dtype):
    """The points that the type holds, in both signs, and their neighbours in it."""
    points = [sign * point for point in points for sign in (1, -1)]
    if dtype == np.float64:
        x = np.array(points, dtype)
        return np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)])
    limits = np.iinfo(dtype)
    near = [int(point) + step for point in points for step in (-1, 0, 1)]
    return np.array([x for x in [*near, limits.min, limits.max] if x and limits.min <= x <= limits.max], dtype)


def binade(x):
    x = abs(Fraction(x))  # its denominator is a power of two
    return Fraction(2) ** (x.numerator.bit_length() - x.denominator.bit_length())


def casts_of(x, device, to, **attributes):
    """What Cast gives for an input, and for a constant."""
    for operand, inputs in ((real("n", dtype=x.dtype), [x]), (x, [])):
        model = Layer("Cast", 24, operand, to=to, **attributes).model
        model.graph.output[0].type.tensor_type.elem_type = to
        with Engine(model, device) as engine:
            yield engine.run(inputs)[0].astype(float).tolist()


FLOAT_FORMATS = {  # the bits of the mantissa, and the exponents to try
    "FLOAT": (23, range(64)),
    "BFLOAT16": (7, range(64)),
    "FLOAT16": (10, range(-14, 16)),
    "FLOAT8E4M3FN": (3, range(-6, 8)),
    "FLOAT8E4M3FNUZ": (3, range(-7, 7)),
    "FLOAT8E5M2": (2, range(-14, 15)),
    "FLOAT8E5M2FNUZ": (2, range(-15, 15)),
    "FLOAT4E2M1": (1, range(2)),
}
WIDER_THAN_F32 = [np.int32, np.uint32, np.int64, np.uint64, np.float64]


@pytest.mark.parametrize("dtype", WIDER_THAN_F32)
@pytest.mark.parametrize("name", FLOAT_FORMATS)
def test_a_cast_rounds_once(name, dtype, device):
    mantissa, exponents = FLOAT_FORMATS[name]
    ties = [Fraction(2) ** e * (1 + Fraction(odd, 2 << mantissa)) for e in exponents for odd in (1, 3)]
    x = around(ties, dtype)
    x = x[np.abs(x.astype(float)) < 2.0**exponents.stop]
    spacings = [max(binade(value), Fraction(2) ** exponents.start) / 2**mantissa for value in x.tolist()]
    expected = [round(Fraction(value) / step) * step for value, step in zip(x.tolist(), spacings, strict=True)]
    for got in casts_of(x, device, to=getattr(TensorProto, name)):
        assert got == expected


@pytest.mark.parametrize("dtype", WIDER_THAN_F32)
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_a_cast_to_a_power_of_two_rounds_once(mode, dtype, device):
    x = np.array([v for v in around([k << e for e in range(64) for k in (2, 3)], dtype).tolist() if v > 0], dtype)
    doubles = {"up": lambda share: share > 1, "down": lambda _: False, "nearest": lambda share: 2 * share >= 3}[mode]
    expected = [binade(value) * (1 + doubles(Fraction(value) / binade(value))) for value in x.tolist()]
    for got in casts_of(x, device, to=TensorProto.FLOAT8E8M0, round_mode=mode):
        assert got == expected
