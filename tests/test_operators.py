"""What ONNX's node cases leave out: old opsets, com.microsoft, symbolic sizes and odd operands."""

import itertools

import numpy as np
import pytest
from comparing import agree, one_node
from layers import (
    FIRST,
    IMAGE,
    LAST,
    MICROSOFT,
    PER_CHANNEL,
    PER_FEATURE,
    PROJECTION,
    PROJECTION_BIAS,
    REGIONS,
    TOKENS,
    Layer,
    f32,
    levels,
    named,
    qlinear,
    real,
    weights,
    whole,
)
from library import BrazeError, Engine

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
    Layer(
        "FusedConv",
        MICROSOFT,
        IMAGE,
        weights(real(4, 2, 3, 3)),
        PER_CHANNEL,
        IMAGE,
        activation="Relu",
        group=2,
        pads=[1] * 4,
    ),
    *(
        Layer("FusedConv", MICROSOFT, IMAGE, weights(real(3, 4, 1, 1)), activation=name, activation_params=parameters)
        for name, parameters in [("Clip", [-0.5, 0.25]), ("HardSigmoid", [0.4, 0.3]), ("LeakyRelu", [0.2])]
    ),
    Layer(
        "FusedGemm", MICROSOFT, real("n", 8), weights(real(8, 8)), PER_FEATURE, activation="Tanh", alpha=0.5, beta=2.0
    ),
    Layer("FusedGemm", MICROSOFT, real("n", 8), weights(real(3, 8)), activation="Elu", activation_alpha=0.3, transB=1),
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
    (Layer("Dropout", 13, IMAGE, f32(1), False), lambda x: x),  # outside training, ONNX ignores the ratio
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


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("height", [2, "h"])
def test_a_window_may_stick_out_of_a_small_input(device, kind, height):
    """PP-OCR's direction classifier does this at the size that it declares."""
    model = one_node(kind, [(1, 2, height, 5)], [], kernel_shape=[3, 2], strides=[2, 2])
    agree(model, device, *([weights(real(1, 2, rows, 5))] for rows in ((2,) if height == 2 else (7, 2, 3))))
    with pytest.raises(BrazeError, match="the window spans 3"):
        Engine(one_node(kind, [(1, 2, 1, 5)], [], kernel_shape=[3, 2], strides=[2, 2]), device)
