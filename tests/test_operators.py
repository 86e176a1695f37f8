"""What ONNX's node cases leave out: old opsets, com.microsoft, symbolic sizes, odd operands and invalid layers."""

import itertools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from comparing import agree, one_node
from library import INVALID_MODEL, RUN_ERROR, UNSUPPORTED, BrazeError, Engine, assert_close
from onnx import TensorProto, helper, numpy_helper, parser

MICROSOFT = "com.microsoft"
SIZES = ({"n": 2, "h": 7, "w": 6}, {"n": 1, "h": 4, "w": 9}, {"n": 3, "h": 5, "w": 5})
LAST, FIRST = 2**63 - 1, -(2**63)


@dataclass
class Fed:
    """A run-time input of uniform numbers. A letter in its shape is a symbolic size."""

    shape: tuple
    dtype: type
    low: float
    high: float

    def sample(self, rng, sizes):
        x = rng.uniform(self.low, self.high, [sizes.get(size, size) for size in self.shape])
        return np.asarray(x if np.issubdtype(self.dtype, np.floating) else np.floor(x)).astype(self.dtype)


def real(*shape, low=-2, high=2, dtype=np.float32):
    return Fed(shape, dtype, low, high)


def whole(*shape, low=0, high=4, dtype=np.int64):
    return Fed(shape, dtype, low, high)


def levels(*shape, dtype=np.uint8):
    return Fed(shape, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def f32(values):
    return np.array(values, np.float32)


def weights(fed):
    return fed.sample(np.random.default_rng(1), {})


class Layer:
    """A model of one layer. An operand is a Fed, a constant, or None where it is left out."""

    def __init__(self, operator, opset, *operands, outputs=1, **attributes):
        self.operator = operator
        self.fed = [x for x in operands if isinstance(x, Fed)]
        names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
        results = [f"y{i}" for i in range(outputs)]
        domain, version = (MICROSOFT, 17) if opset == MICROSOFT else ("", opset)
        node = helper.make_node(operator, names, results, "subject", domain=domain, **attributes)
        graph = helper.make_graph([node], "test", [], [helper.make_empty_tensor_value_info(y) for y in results])
        for name, x in zip(names, operands, strict=True):
            if isinstance(x, Fed):
                element = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
                graph.input.append(helper.make_tensor_value_info(name, element, x.shape))
            elif x is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        opsets = [helper.make_opsetid("", version), helper.make_opsetid(MICROSOFT, 1)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def samples(self):
        rng = np.random.default_rng(0)
        return [[x.sample(rng, sizes) for x in self.fed] for sizes in SIZES]

    def onnx_runtime(self, *inputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return session.run(None, {port.name: x for port, x in zip(self.model.graph.input, inputs, strict=True)})

    def compare(self, device, reference):
        with Engine(self.model, device) as engine:
            for inputs in self.samples():
                for got, expected in zip(engine.run(inputs), reference(*inputs), strict=True):
                    assert_close(got, expected, rtol=1e-4, atol=1e-5 * np.abs(expected.astype(float)).max(initial=1))

    def run(self, device):
        with Engine(self.model, device) as engine:
            return engine.run(self.samples()[0])


def named(value):
    return value.operator if isinstance(value, Layer) else ""


IMAGE = real("n", 4, "h", "w")
TOKENS = real("n", "h", 8)
PER_CHANNEL = weights(real(4, low=0.5))
PER_FEATURE = weights(real(8))
REGIONS = f32([[0.5, 1, 4, 3.5], [-3, -2, 12, 9], [2, 2, 2, 2]])

SHAPES = [
    Layer("Reshape", 13, IMAGE, [0, -1, 2]),
    Layer("Flatten", 13, IMAGE, axis=-1),
    Layer("Squeeze", 11, real("n", 1, "h")),
    Layer("Unsqueeze", 11, IMAGE, axes=[-1, 0]),
    Layer("Expand", 13, real("n", 1, "w"), [2, 1, 3, 1]),
    Layer("Tile", 13, IMAGE, [2, 1, 3, 2]),
    Layer("DepthToSpace", 13, IMAGE, blocksize=2, mode="CRD"),
    Layer("SpaceToDepth", 13, real("n", "h", 4, 6), blocksize=2),
    Layer("Trilu", 14, IMAGE, whole(low=-2), upper=0),
    Layer("EyeLike", 9, real("h", "w"), k=-1),
    Layer("Concat", 11, IMAGE, real("n", 4, "w", "w"), axis=2),
    Layer("Split", 11, IMAGE, outputs=2, axis=1, split=[1, 3]),
    Layer("Split", 18, IMAGE, outputs=2, axis=2, num_outputs=2),
    Layer("Slice", 9, IMAGE, starts=[1, -3], ends=[5, 1000], axes=[2, 3]),
    Layer("Slice", 13, IMAGE, [-1, 5], [FIRST, 0], [2, 3], [-1, -2]),
    Layer("Slice", 13, IMAGE, [5, FIRST], [LAST, -6], [2, 3], [LAST, 2]),
    Layer("Pad", 10, IMAGE, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5),
    *(Layer("Pad", 19, IMAGE, [0, 0, 2, 3, 0, 0, 1, 0], mode=mode) for mode in ("reflect", "edge", "wrap")),
    Layer("Pad", 13, IMAGE, [0, 0, -1, 2, 0, 0, 2, -2], real()),
    Layer("CenterCropPad", 18, IMAGE, [6, 6], axes=[2, 3]),
    Layer("Gather", 13, IMAGE, -1, axis=2),
    Layer("Gather", 13, IMAGE, whole("w", 2, low=-4, dtype=np.int32), axis=2),
    Layer("GatherElements", 13, IMAGE, whole("n", 2, 3, "w", low=-4), axis=2),
    Layer("GatherND", 13, IMAGE, whole("n", "w", 2, low=-4), batch_dims=1),
    Layer("ScatterElements", 18, IMAGE, whole("n", 4, 9, "w"), real("n", 4, 9, "w"), axis=2, reduction="add"),
    Layer("ScatterND", 18, real("h", "w", 2), whole(9, 2, low=-4), real(9, 2), reduction="max"),
    Layer("OneHot", 11, whole("n", "h", low=-5, high=6), 4, f32([-1, 3]), axis=1),
    Layer("ReverseSequence", 10, TOKENS, whole("n", low=1), batch_axis=0, time_axis=1),
]

ARITHMETIC = [
    Layer("Clip", 10, IMAGE, min=-1.0),
    Layer("PRelu", 9, IMAGE, PER_CHANNEL.reshape(4, 1, 1)),
    Layer("Softplus", 13, real("h", low=-200, high=200)),
    Layer("Mod", 13, whole("h", "w", low=-9, high=9), whole("w", low=-5, high=0)),
    Layer("Pow", 15, whole("h", low=-9, high=9), whole("h", high=12)),
    Layer("Sign", 13, whole("h", dtype=np.uint8)),
    Layer("Mean", 13, IMAGE, IMAGE, IMAGE),
    *(Layer(name, 11, IMAGE, axis=2) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    *(Layer(f"Reduce{kind}", 11, IMAGE, axes=[0, -1], keepdims=0) for kind in ("Mean", "L2", "LogSumExp", "Prod")),
    Layer("ArgMax", 13, whole("h", "w", dtype=np.int32), axis=1, select_last_index=1),
    Layer("CumSum", 14, IMAGE, 2, exclusive=1, reverse=1),
    Layer("BatchNormalization", 9, IMAGE, *[PER_CHANNEL] * 4),
    Layer("InstanceNormalization", 9, IMAGE, PER_CHANNEL, PER_CHANNEL),
    Layer("GroupNormalization", 18, IMAGE, f32([2, 3]), f32([0, 1]), num_groups=2),
    Layer("GroupNormalization", 21, IMAGE, PER_CHANNEL, PER_CHANNEL, num_groups=2),
    Layer("LayerNormalization", 17, TOKENS, PER_FEATURE, outputs=3),
    Layer("LRN", 13, IMAGE, size=3, alpha=0.5),
    Layer("Gemm", 9, real("w", "h"), real("n", "w"), real("n"), transA=1, transB=1, alpha=0.5, beta=2.0),
    Layer("Det", 11, real("n", 5, 5)),
    Layer("Einsum", 12, IMAGE, real("n", "w", 3), equation="bchw,bwk->kbhc"),
    Layer("Einsum", 12, real("h", "w"), real("w", "n"), real("n", "h"), equation="ij,jk,ki"),
    Layer("Einsum", 12, real("n", "h", "h"), real(1, "w"), equation="...ii,...J->...Ji"),
    Layer("Einsum", 12, real("h", "w", 3), real(3, "w", "n"), equation="ijk,kjl->li"),
]

TRANSFORMS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
IMAGES = [
    Layer("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 3.0]),
    Layer("Upsample", 9, IMAGE, f32([1, 1, 2, 1.5]), mode="linear"),
    Layer("Resize", 10, IMAGE, f32([1, 1, 1.7, 2])),
    Layer("Resize", 10, IMAGE, f32([1, 1, 0.6, 0.75])),
    Layer("Resize", 13, levels("n", 3, "h", "w"), None, f32([1, 1, 2, 2]), mode="linear"),
    *(
        Layer("Resize", 13, IMAGE, None, f32([1, 1, 0.6, 2]), mode=mode, coordinate_transformation_mode=transform)
        for mode, transform in itertools.product(("nearest", "linear", "cubic"), TRANSFORMS)
    ),
    *(Layer("Resize", 18, IMAGE, None, None, [3, 11], axes=[2, 3], mode=m, antialias=1) for m in ("linear", "cubic")),
    *(
        Layer("GridSample", 20, IMAGE, real("n", "w", 3, 2), mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners in itertools.product(("linear", "nearest", "cubic"), ("zeros", "reflection"), (0, 1))
    ),
    Layer("GridSample", 16, IMAGE, real("n", "w", 3, 2), padding_mode="border"),
    *(
        Layer("RoiAlign", opset, IMAGE, REGIONS, [0, 0, 0], output_height=2, output_width=3, sampling_ratio=ratio)
        for opset, ratio in itertools.product((10, 16), (0, 2))
    ),
    Layer(
        "DeformConv",
        19,
        real("n", 4, 5, 7),
        weights(real(6, 2, 2, 3)),
        real("n", 24, 3, 3),
        real(6),
        real("n", 12, 3, 3),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 0],
    ),
    Layer("MaxRoiPool", 13, IMAGE, np.pad(REGIONS, ((0, 0), (1, 0))), pooled_shape=[2, 3]),
    Layer("Col2Im", 18, real("n", 12, 9), [5, 7], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 0]),
]

SELECTIONS = [
    Layer("TopK", 9, IMAGE, k=3, outputs=2),
    Layer("TopK", 11, whole("h", "w"), [2], outputs=2, axis=0, largest=0),
    Layer("NonZero", 13, whole("n", "h", "w", high=2)),
    Layer("NonZero", 13, whole("h", high=1)),
    Layer("Compress", 11, IMAGE, whole("h", high=2, dtype=np.bool_), axis=2),
    Layer("Unique", 11, whole("h", "w"), outputs=4, sorted=0),
    Layer("Unique", 11, whole(2, "h", high=2), outputs=4, axis=1),
    Layer("NonMaxSuppression", 11, real("n", "h", 4), real("n", 2, "h"), [3], f32([0.1]), f32([-1])),
]


def qlinear(x, w, w_scale, y_scale):
    return x, f32(0.02), np.uint8(120), w, w_scale, np.zeros(w_scale.shape, w.dtype), f32(y_scale), np.uint8(100)


QUANTISED = [
    Layer("QuantizeLinear", 13, IMAGE, PER_CHANNEL / 100, np.int8([-3, 0, 5, 100])),
    Layer("DequantizeLinear", 13, whole("h", low=-(2**20), high=2**20, dtype=np.int32), f32(0.5)),
    Layer("DynamicQuantizeLinear", 11, IMAGE, outputs=3),
]

QUANTISED_PRODUCTS = [
    Layer("MatMulInteger", 10, levels("h", 2000), weights(levels(2000, 3)), np.uint8(0), np.uint8([0, 1, 255])),
    Layer("ConvInteger", 10, levels("n", 4, "h", "w"), weights(levels(2, 4, 3, 3)), np.uint8(9), pads=[1] * 4),
    *(Layer("QLinearMatMul", 10, *qlinear(levels("h", k), weights(levels(k, 4)), PER_CHANNEL, k)) for k in (9, 2000)),
    Layer(
        "QLinearConv",
        10,
        *qlinear(levels("n", 4, "h", "w"), weights(levels(4, 2, 3, 3)), PER_CHANNEL, 17),
        np.int32([900, -900, 0, 5]),
        group=2,
        pads=[1] * 4,
    ),
]

PROJECTION, PROJECTION_BIAS = weights(real(8, 24, low=-0.5, high=0.5)), weights(real(24))
CACHE, MEMORY = real("n", 2, "w", 4), real("n", "w", 8)
TRANSFORMERS = [
    Layer("Attention", 23, real("n", 4, "h", 4), CACHE, CACHE, real("h", "w")),
    Layer(
        "Attention",
        23,
        TOKENS,
        TOKENS,
        TOKENS,
        None,
        CACHE,
        CACHE,
        outputs=3,
        q_num_heads=2,
        kv_num_heads=2,
        is_causal=1,
    ),
    Layer("Attention", 23, TOKENS, TOKENS, TOKENS, q_num_heads=2, kv_num_heads=2, is_causal=1, softcap=2.0),
    Layer("RotaryEmbedding", 23, TOKENS, real(9, 1), real(9, 1), whole("n", "h"), num_heads=2, rotary_embedding_dim=2),
    *(Layer(name, MICROSOFT, TOKENS) for name in ("Gelu", "FastGelu", "QuickGelu")),
    *(Layer(name, MICROSOFT, TOKENS, PER_FEATURE) for name in ("BiasGelu", "FastGelu")),
    Layer("FusedMatMul", MICROSOFT, TOKENS, MEMORY, transB=1, alpha=0.25),
    Layer(
        "FusedMatMul", MICROSOFT, real(8, "n", "h"), real("w", "n", 8), transA=1, transB=1, transBatchA=1, transBatchB=1
    ),
    Layer("SimplifiedLayerNormalization", 14, TOKENS, PER_FEATURE),
    Layer("SkipLayerNormalization", MICROSOFT, TOKENS, TOKENS, PER_FEATURE, PER_FEATURE + 1, PER_FEATURE * 2),
    Layer("SkipSimplifiedLayerNormalization", MICROSOFT, TOKENS, TOKENS, PER_FEATURE, PER_FEATURE * 2),
    Layer(
        "EmbedLayerNormalization",
        MICROSOFT,
        *[whole("n", "h", dtype=np.int32)] * 2,
        *(weights(real(rows, 8)) for rows in (5, 9, 4)),
        PER_FEATURE,
        PER_FEATURE + 1,
        whole("n", "h", low=1, high=2, dtype=np.int32),
        outputs=3,
    ),
    *(
        Layer(
            "Attention",
            MICROSOFT,
            TOKENS,
            PROJECTION,
            PROJECTION_BIAS,
            whole(*shape, low=low, dtype=np.int32),
            num_heads=2,
        )
        for shape, low in ((["n"], 1), (["n", "h"], 0), (["n", "h", "h"], 0))
    ),
    Layer("Attention", MICROSOFT, real(2, "h", 8), PROJECTION, PROJECTION_BIAS, np.int32([4, 3, 0, 1]), num_heads=2),
    Layer("Attention", MICROSOFT, TOKENS, PROJECTION, PROJECTION_BIAS, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    Layer(
        "Attention",
        MICROSOFT,
        TOKENS,
        PROJECTION,
        PROJECTION_BIAS,
        None,
        real(2, *CACHE.shape),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    Layer(
        "MultiHeadAttention",
        MICROSOFT,
        TOKENS,
        MEMORY,
        MEMORY,
        PROJECTION_BIAS,
        whole("n", "w", dtype=np.int32),
        real(1, 2, "h", "w"),
        num_heads=2,
    ),
    Layer("MultiHeadAttention", MICROSOFT, TOKENS, CACHE, CACHE, num_heads=2, scale=0.3),
    Layer(
        "MultiHeadAttention",
        MICROSOFT,
        *[TOKENS] * 3,
        None,
        None,
        None,
        CACHE,
        CACHE,
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
]


@pytest.mark.parametrize(
    "layer", SHAPES + ARITHMETIC + IMAGES + SELECTIONS + QUANTISED + QUANTISED_PRODUCTS + TRANSFORMERS, ids=named
)
def test_matches_onnx_runtime(layer, device):
    layer.compare(device, layer.onnx_runtime)


@pytest.mark.parametrize("layer", QUANTISED_PRODUCTS, ids=named)
def test_quantised_products_stay_exact_in_fp16(layer, braze, device):
    [x] = layer.samples()[0]
    outputs = braze.run(layer.model, {"x0": x}, "--device", device, "--precision", "fp16")
    np.testing.assert_array_equal(outputs, layer.onnx_runtime(x))


@pytest.mark.parametrize("operands", [[real("n", "h", 2, 3, 4)], [TOKENS, real("n", "w", 2, 2, 4)]], ids=["qkv", "kv"])
def test_packed_attention_equals_unpacked(operands, device):
    def unpacked(*inputs):
        *query, packed = inputs
        parts = [part.reshape(*packed.shape[:2], 8) for part in np.moveaxis(packed, 3, 0)]
        return Layer("MultiHeadAttention", MICROSOFT, TOKENS, MEMORY, MEMORY, num_heads=2).onnx_runtime(*query, *parts)

    Layer("MultiHeadAttention", MICROSOFT, *operands, num_heads=2).compare(device, unpacked)


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def spectrum(x):
    return x[..., 0].astype(float) + 1j * x[..., 1]


def short_time_spectra(x, window):
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], len(window), 1)[:, ::30]
    return pairs(np.fft.rfft(frames * window.astype(float)))


FORMULAS = [
    (Layer("Add", 6, IMAGE, real(4), broadcast=1, axis=1), lambda x, b: x + b[:, None, None]),
    (Layer("PRelu", 6, IMAGE, real(4)), lambda x, slope: np.where(x < 0, x * slope[:, None, None], x)),
    (
        Layer(
            "MatMulInteger",
            10,
            whole("h", 999, low=253, high=256, dtype=np.uint8),
            whole(999, 2, low=253, high=256, dtype=np.uint8),
        ),
        lambda a, b: a.astype(np.int32) @ b,
    ),
    (Layer("Upsample", 6, IMAGE, height_scale=2.0, width_scale=1.0), lambda x: x.repeat(2, 2)),
    (Layer("Pow", 15, whole("h", low=3, high=4), 39), lambda x: x**39),
    (Layer("Einsum", 12, real("h"), real("w", 3), equation="b,Ac"), lambda a, b: np.einsum("b,Ac", a, b)),
    (Layer("ReduceMean", 13, real(9000, low=32, high=32, dtype=np.float16)), lambda x: x[:1]),
    (Layer("DFT", 17, real("n", "h", 2), inverse=1), lambda x: pairs(np.fft.ifft(spectrum(x)))),
    (Layer("DFT", 20, real("h", "w", 2), 6, 0), lambda x: pairs(np.fft.fft(spectrum(x), 6, 0))),
    (Layer("DFT", 20, real("n", 16000, 1), onesided=1), lambda x: pairs(np.fft.rfft(x[..., 0].astype(float)))),
    (Layer("DFT", 20, real("n", 2062, 2), inverse=1), lambda x: pairs(np.fft.ifft(spectrum(x)))),
    (Layer("DFT", 20, real("n", 1025, 2), inverse=1, onesided=1), lambda x: f32(np.fft.irfft(spectrum(x)))[..., None]),
    (Layer("STFT", 17, real("n", 400, 1), 30, real(100)), short_time_spectra),
    (Layer("SwiGLU", 28, TOKENS, TOKENS, alpha=0.5), lambda a, b: a / (1 + np.exp(-a / 2)) * b),
    (
        Layer("SpaceToDepth", 28, real("n", 3, 2, 2), blocksize=2, mode="CRD"),
        lambda x: x.reshape(-1, 12, 1, 1),
    ),
    (
        Layer(
            "BitShift", 28, levels("h", 40, dtype=np.int8), whole(40, low=-3, high=11, dtype=np.int8), direction="RIGHT"
        ),
        np.right_shift,
    ),
    (Layer("Range", 27, *np.float16([-2048, 3, 1])), lambda: np.float16(np.arange(-2048, 3))),
]


@pytest.mark.parametrize(("layer", "formula"), FORMULAS, ids=named)
def test_matches_numpy(layer, formula, device):
    layer.compare(device, lambda *inputs: [formula(*inputs)])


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


def attention_by_formula(q, k, v, mask=None, lengths=None, *, is_causal=0, softcap=0, **windows):
    """Attention as onnx 1.23 defines it."""
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype(float) @ k.swapaxes(2, 3) / q.shape[3] ** 0.5
    scores = np.tanh(scores / softcap) * softcap if softcap else scores
    keys, queries = np.arange(k.shape[2]), np.arange(q.shape[2])[:, None]
    ends = len(keys) if lengths is None else lengths.reshape(-1, 1, 1, 1)
    queries = queries if lengths is None else queries + ends - len(queries)
    left, right = windows.get("left_window_size", np.inf), 0 if is_causal else windows.get("right_window_size", np.inf)
    shares = np.exp(scores) * ((keys < ends) & (queries - left <= keys) & (keys <= queries + right))
    if mask is not None:
        shares *= mask if mask.dtype == bool else np.exp(mask)
    return f32(shares / shares.sum(3, keepdims=True).clip(1e-300) @ v)


@pytest.mark.parametrize(
    ("mask", "padded", "attributes"),
    [
        (None, True, {}),
        (None, True, {"is_causal": 1}),
        (real(4, "h", "w"), True, {"is_causal": 1, "left_window_size": 1}),
        (None, False, {"left_window_size": 0, "right_window_size": 2}),
        (None, False, {"is_causal": 1, "left_window_size": 2}),
        (whole("n", 1, "h", "w", high=2, dtype=np.bool_), False, {"is_causal": 1}),
        (real("h", "w"), True, {"softcap": 1.5, "right_window_size": 1}),
    ],
)
def test_attention_sees_the_keys_that_its_masks_leave(mask, padded, attributes, device):
    lengths = whole("n", high=6) if padded else None
    layer = Layer("Attention", 25, real("n", 4, "h", 4), CACHE, CACHE, mask, None, None, lengths, **attributes)

    def formula(q, k, v, *rest):
        return [attention_by_formula(q, k, v, mask and rest[0], lengths and rest[-1], **attributes)]

    layer.compare(device, formula)


def causal_convolution(x, w, bias, state=None):
    x = np.concatenate([np.zeros((*x.shape[:2], 2), x.dtype) if state is None else state, x], 2)
    y = (np.lib.stride_tricks.sliding_window_view(x, 3, 2) * w).sum(3) + bias[:, None]
    return [y / (1 + np.exp(-y)), x[..., -2:]]


@pytest.mark.parametrize("state", [None, real("n", 4, 2)])
def test_a_causal_convolution_continues_from_its_state(state, device):
    operands = real("n", 4, "h"), real(4, 1, 3), real(4), state
    Layer("CausalConvWithState", 27, *operands, outputs=2, activation="silu").compare(device, causal_convolution)


@pytest.mark.parametrize(
    ("rule", "length", "decays", "rates"),
    [("gated_delta", "h", 6, 2), ("gated", 3, 2, 0), ("delta", 1, 0, 1), ("linear", "h", 0, 0)],
)
def test_linear_attention_follows_its_recurrence(rule, length, decays, rates, device):
    def formula(q, k, v, state, *gates):
        q, k, v = (x.reshape(*x.shape[:2], 2, -1, size) for x, size in ((q, 3), (k, 3), (v, 5)))
        rows = []
        for t in range(q.shape[1]):
            if decays:
                state = state * np.exp(gates[0][:, t]).reshape(len(q), 2, -1, 1)
            news = gates[-1][:, t, :, None, None] * (v[:, t] - k[:, t] @ state) if rates else v[:, t]
            state = state + k[:, t].swapaxes(2, 3) @ news
            rows.append((q[:, t] @ state).reshape(len(q), 20) / 3**0.5)
        return [np.stack(rows, 1), state]

    q, k, v, decay, rate = (real("n", length, x, low=-1, high=0.5) if x else None for x in (12, 6, 10, decays, rates))
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    Layer("LinearAttention", 27, q, k, v, real("n", 2, 3, 5), decay, rate, outputs=2, **attributes).compare(
        device, formula
    )


def test_a_floored_remainder_has_the_sign_of_the_divisor(device):
    a, b = np.meshgrid(*[f32([0, -0.0, 3, -3, 4.5, -4.5, np.inf, -np.inf, np.nan])] * 2)
    with Engine(Layer("Mod", 28, real(9, 9), real(9, 9)).model, device) as engine, np.errstate(invalid="ignore"):
        got, expected = engine.run([a, b])[0], np.mod(a, b)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


DRAWS = 40_000
DISTRIBUTIONS = [
    (Layer("RandomUniform", 13, shape=[DRAWS], low=1.0, high=3.0), 2, 3**-0.5),
    (Layer("RandomNormalLike", 13, real(DRAWS), mean=1.0, scale=2.0, seed=7.0), 1, 2),
    (Layer("Bernoulli", 15, real(DRAWS, low=0.2, high=0.2)), 0.2, 0.4),
    (Layer("Multinomial", 13, np.log(f32([[1, 2, 1]])), sample_size=DRAWS), 1, 0.5**0.5),
    (Layer("Dropout", 13, real(DRAWS, low=1, high=1), f32(0.2), True), 1, 0.5),
]


@pytest.mark.parametrize(("layer", "mean", "deviation"), DISTRIBUTIONS, ids=named)
def test_random_numbers_follow_their_distribution(layer, mean, deviation, device):
    y = layer.run(device)[0].ravel()
    error = 4 / DRAWS**0.5
    assert y.mean() == pytest.approx(mean, abs=error * deviation)
    assert y.std() == pytest.approx(deviation, rel=error)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < error


def test_each_run_draws_new_numbers_of_one_series(device):
    model = Layer("RandomNormal", 13, shape=[DRAWS], seed=3.0).model
    with Engine(model, device) as engine, Engine(model, device) as twin:
        runs = [engine.run([])[0] for _ in range(3)]
        np.testing.assert_array_equal([twin.run([])[0] for _ in runs], runs)
    np.testing.assert_allclose(np.corrcoef(runs), np.eye(3), atol=4 / DRAWS**0.5)


BLOCK = real(2, 4, 6, 6)
COPY = parser.parse_graph("copy (float[4, 6, 6] x) => (float[4, 6, 6] y) { y = Identity(x) }")
NGRAMS = {"mode": "TFIDF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
NGRAMS |= {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [1, 2]}
EMBEDDING = real(4, 8), real(4, 8), None, PER_FEATURE, PER_FEATURE
INVALID = [
    (Layer("Reshape", 13, BLOCK, [-1, -1]), "more than one -1"),
    (Layer("Reshape", 13, BLOCK, [1] * 12 + [-1]), "rank 13"),
    (Layer("Transpose", 13, BLOCK, perm=[0, 1, 1, 2]), "named twice"),
    (Layer("Squeeze", 13, BLOCK, [1]), "size 1"),
    (Layer("ReduceMax", 13, BLOCK, keepdims=2), "0 or 1"),
    (Layer("ArgMax", 13, real(0, 3)), "is empty"),
    (Layer("Split", 13, BLOCK, [1, 2], outputs=2, axis=1), "add up"),
    (Layer("Slice", 13, BLOCK, [0], [1], [0], [0]), "step is zero"),
    (Layer("Pad", 13, BLOCK, [1, 1]), "8 entries"),
    (Layer("Gather", 13, BLOCK, 2), "out of range"),
    (Layer("Softmax", 13, BLOCK, axis=4), "axis"),
    (Layer("DepthToSpace", 13, BLOCK, blocksize=0), "blocksize"),
    (Layer("Resize", 13, BLOCK, None, f32([1, 1, -2, 2])), "scale -2"),
    (Layer("Resize", 13, BLOCK, None, f32([1, 1, 2, 2]), mode="area"), "area"),
    (Layer("Resize", 13, BLOCK, None, f32([1, 1, 2, 2]), [2, 4, 9, 9]), "both scales and sizes"),
    (Layer("Pad", 13, BLOCK, [[0, 0], [0, 0], [1, 1], [1, 1]]), "rank at most 1"),
    (Layer("Add", 13, BLOCK, real(6), axis=2), "ended with opset 6"),
    (Layer("ReduceSum", 13, BLOCK, [1], axes=[2]), "both an attribute and an input"),
    (Layer("PRelu", 13, real(4), real(2, 4)), "broadcast to the input"),
    (Layer("Reshape", 13, BLOCK, [5, -1]), "288, is not divisible by 5"),
    (Layer("SpaceToDepth", 13, BLOCK, blocksize=4), "height, 6, is not divisible by 4"),
    (Layer("GroupNormalization", 21, BLOCK, PER_CHANNEL, PER_CHANNEL, num_groups=3), "channels, 4, is not divisible"),
    (Layer("Conv", 13, BLOCK, real(1, 4, 3, 3), auto_pad="VALID", pads=[1] * 4), "contradicts"),
    (Layer("ConvTranspose", 13, BLOCK, real(4, 1, 3, 3), output_padding=[1, 1]), "less than the stride"),
    (Layer("MaxPool", 13, BLOCK, kernel_shape=[2, 2], pads=[0, 0, 0, 2]), "nothing but padding"),
    (Layer("LeakyRelu", 13, whole(3)), "floats, not int64"),
    (Layer("Range", 13, 0, f32(2.5), 1), "differ in type"),
    (Layer("STFT", 17, real(1, 20, 1), 2, real(8), 6), "window must have the shape 6, not 8"),
    (Layer("ReverseSequence", 13, BLOCK, [1]), "shape 4, not 1"),
    (Layer("TensorScatter", 24, BLOCK, real(2, 4, 1, 6), [1]), "shape 2, not 1"),
    (Layer("NegativeLogLikelihoodLoss", 13, real(2, 3), [0, 1], PER_CHANNEL), "shape 3, not 4"),
    (Layer("DeformConv", 19, BLOCK, real(1, 4, 1, 1), real(2, 6, 6, 2)), "offsets must have the shape 2x2x6x6"),
    (Layer("QuantizeLinear", 21, BLOCK, PER_CHANNEL.reshape(2, 2)), "rank at most 1"),
    (Layer("QuantizeLinear", 21, BLOCK, PER_CHANNEL, np.int8(0)), "differ in shape"),
    (Layer("QuantizeLinear", 21, BLOCK, f32(1), f32(0)), "float32 is no quantised type"),
    (Layer("QuantizeLinear", 21, BLOCK, f32(1), np.int8(0), output_dtype=TensorProto.UINT8), "output_dtype"),
    (Layer("QuantizeLinear", 21, real(1, 4), real(3, 2), block_size=2), "shape 1x2, not 3x2"),
    (Layer("DequantizeLinear", 21, levels(4), f32(1), np.int8(0)), "its operand's type, uint8"),
    (Layer("DequantizeLinear", 21, BLOCK, f32(1)), "float32 is no quantised type"),
    (Layer("DequantizeLinear", 21, levels(4), np.int32(1)), "scale must hold floats"),
    (Layer("QLinearMatMul", 10, *qlinear(levels(2, 4), weights(levels(4, 1)), PER_CHANNEL, 1)), "shape 1, not 4"),
    (Layer("QLinearMatMul", 10, *qlinear(levels(2, 2), weights(levels(2, 2)), f32(np.eye(2)), 1)), "each column"),
    (Layer("QLinearConv", 10, *qlinear(levels(1, 4, 3), weights(levels(4, 4, 1)), f32(1), PER_CHANNEL)), "single"),
    (Layer("RotaryEmbedding", 23, BLOCK, real(2, 6, 4), real(2, 6, 4)), "shape 2x6x3, not 2x6x4"),
    (Layer("RotaryEmbedding", 23, BLOCK, real(2, 1, 3), real(2, 1, 3)), "shape 2x6x3, not 2x1x3"),
    (Layer("RotaryEmbedding", 23, BLOCK, real(9, 3), real(8, 3), whole(2, 6)), "sines must have the shape 9x3"),
    (Layer("RotaryEmbedding", 23, BLOCK, real(2, 6, 1), real(2, 6, 1), rotary_embedding_dim=3), "odd"),
    (Layer("Einsum", 12, BLOCK, equation="abc->a"), "rank 4"),
    (Layer("Einsum", 12, BLOCK, equation="abcd->e"), "no input"),
    (Layer("TopK", 11, BLOCK, [7], outputs=2), "greater than"),
    (Layer("Cast", 13, BLOCK, to=TensorProto.STRING), "string"),
    (Layer("Cast", 28, BLOCK, to=27), "6-bit floats"),
    (Layer("Attention", 25, BLOCK, BLOCK, BLOCK, left_window_size=-2), "-1 or more"),
    (Layer("Attention", 24, BLOCK, BLOCK, BLOCK, None, BLOCK, BLOCK, whole(2)), "exclude each other"),
    (Layer("CausalConvWithState", 27, real(1, 4, 5), real(4, 1, 3), None, real(1, 4, 3)), "one shorter"),
    (Layer("LinearAttention", 27, *[real(1, 3, 8)] * 3, q_num_heads=2, kv_num_heads=2), "'decay' goes with"),
    (Layer("Neg", 13, whole(2, dtype=helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E5M2))), "float8_e5m2"),
    (Layer("BatchNormalization", 13, BLOCK, *[PER_FEATURE] * 4), "each channel"),
    (
        Layer("ConvTranspose", 13, BLOCK, real(4, 1, 3, 3), strides=[2, 2], output_shape=[15, 13]),
        "'output_shape' is larger",
    ),
    (Layer("Dropout", 13, BLOCK, f32(1), True), "less than 1"),
    (Layer("NonMaxSuppression", 11, real(1, 3, 4), real(1, 1, 3), [2], f32([2])), "from 0 to 1"),
    (Layer("NonMaxSuppression", 11, real(1, 3, 4), real(1, 1, 3), [2, 2]), "single number, not the shape 2"),
    (Layer("Transpose", 13, BLOCK, perm=[0, 1, -1, 2]), "no negative entry"),
    (Layer("RNN", 14, real(2, 1, 3), real(1, 2, 3), real(1, 2, 2), clip=-1.0), "'clip' must be positive"),
    (Layer("RNN", 14, real(0, 1, 3), real(1, 2, 3), real(1, 2, 2)), "sequence is empty"),
    (Layer("AffineGrid", 20, real(2, 3, 2), [2, 1, 4, 4]), "shape 2x2x3, not 2x3x2"),
    (Layer("DeformConv", 19, BLOCK, real(1, 4, 1, 1), real(2, 2, 6, 6), kernel_shape=[3, 3]), "kernel_shape differs"),
    (Layer("RoiAlign", 16, BLOCK, REGIONS, [0]), "shape 3, not 1"),
    (Layer("MaxUnpool", 11, real(1, 1, 2, 3), whole(1, 1, 3, 2), kernel_shape=[2, 2]), "indices must have the shape"),
    (Layer("MaxUnpool", 11, real(1, 1, 2), whole(1, 1, 2), [1, 2, 3], kernel_shape=[2]), "other channels"),
    (Layer("Einsum", 12, real(3, 1), equation="ii->i"), "diagonal"),
    (Layer("Unique", 11, BLOCK, sorted=2), "0 or 1"),
    (Layer("QuantizeLinear", 23, BLOCK, f32(1), precision=TensorProto.UINT8), "'precision'"),
    (Layer("HannWindow", 17, -1), "size is negative"),
    (Layer("MelWeightMatrix", 17, 8, -1, 8192, f32(0), f32(4096)), "'dft_length' is negative"),
    (Layer("TfIdfVectorizer", 9, whole(4), **NGRAMS | {"min_gram_length": 2}), "is over"),
    (Layer("TfIdfVectorizer", 9, whole(4), **NGRAMS, weights=[2.0]), "each n-gram"),
    (Layer("Scan", 9, BLOCK, body=COPY, num_scan_inputs=1, scan_input_directions=[2]), "0 or 1"),
    (Layer("Scan", 9, BLOCK, body=COPY, num_scan_inputs=1, scan_output_axes=[0, 1]), "1 entries, not 2"),
    (Layer("Not", 13, whole(3)), "does not take int64"),
    (Layer("CumSum", 14, whole(3, dtype=bool), 0), "does not take bool"),
    (Layer("Gather", 13, BLOCK, [True, False]), "integers, not bool"),
    (Layer("SoftmaxCrossEntropyLoss", 13, real(2, 3), real(2)), "integers, not float32"),
    (Layer("Resize", 10, BLOCK, f32([1, 1, 2, 2]), mode="cubic"), "opset 11"),
    (Layer("QuickGelu", MICROSOFT, BLOCK, beta=2.0), "'beta' is unknown"),
    (Layer("MultiHeadAttention", MICROSOFT, *[real(1, 2, 8)] * 3, num_heads=2, unidirectional=2), "0 or 1"),
    (Layer("SkipLayerNormalization", MICROSOFT, real(1, 3, 8), real(2, 3, 8), PER_FEATURE), "shape 1x3x8, not 2x3x8"),
    (Layer("EmbedLayerNormalization", MICROSOFT, *[whole(1, 2)] * 2, *EMBEDDING), "go together"),
    (
        Layer(
            "MatMulNBits",
            MICROSOFT,
            real(1, 16),
            levels(1, 1, 8),
            f32([1]),
            K=16,
            N=1,
            block_size=16,
            weight_prepacked=1,
        ),
        "weight_prepacked",
    ),
    (Layer("Attention", MICROSOFT, real(1, 2, 8), PROJECTION, num_heads=2, do_rotary=1), "do_rotary"),
]


@pytest.mark.parametrize(("layer", "cause"), INVALID, ids=named)
def test_invalid_layers_are_named_with_the_cause(layer, cause, device):
    with pytest.raises(BrazeError, match=f"subject.*{cause}") as failure:
        layer.run(device)
    assert failure.value.status in (INVALID_MODEL, UNSUPPORTED)


def minus_ones(*shape):
    return whole(*shape, low=-1, high=0)


OUT_OF_RANGE = [
    Layer("Gather", 13, BLOCK, whole(3, low=2)),
    Layer("NegativeLogLikelihoodLoss", 13, real(2, 3), minus_ones(2)),
    Layer("RotaryEmbedding", 23, BLOCK, real(9, 3), real(9, 3), minus_ones(2, 6)),
    Layer("TensorScatter", 24, BLOCK, real(2, 4, 2, 6), minus_ones(2)),
    Layer("RoiAlign", 16, BLOCK, REGIONS, minus_ones(3), sampling_ratio=1),
    Layer("MaxRoiPool", 13, BLOCK, real(1, 5, low=-2, high=-1), pooled_shape=[1, 1]),
    Layer("EmbedLayerNormalization", MICROSOFT, minus_ones(1, 2), None, *EMBEDDING),
    Layer("MaxUnpool", 11, real(1, 1, 1), minus_ones(1, 1, 1), kernel_shape=[2]),
]


@pytest.mark.parametrize("layer", OUT_OF_RANGE, ids=named)
def test_an_index_out_of_range_fails_the_run(layer, device):
    with pytest.raises(BrazeError, match="subject.*out of range") as failure:
        layer.run(device)
    assert failure.value.status == RUN_ERROR


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("height", [2, "h"])
def test_a_window_may_stick_out_of_a_small_input(device, kind, height):
    """PP-OCR's direction classifier does this at the size that it declares."""
    model = one_node(kind, [(1, 2, height, 5)], [], kernel_shape=[3, 2], strides=[2, 2])
    agree(model, device, *([weights(real(1, 2, rows, 5))] for rows in ((2,) if height == 2 else (7, 2, 3))))
    with pytest.raises(BrazeError, match="the window spans 3"):
        Engine(one_node(kind, [(1, 2, 1, 5)], [], kernel_shape=[3, 2], strides=[2, 2]), device)
