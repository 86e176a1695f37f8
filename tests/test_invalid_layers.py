"""Invalid layers, and indices out of range, are refused with the layer and the cause."""

import numpy as np
import pytest
from layers import (
    MICROSOFT,
    PER_CHANNEL,
    PER_FEATURE,
    PROJECTION,
    REGIONS,
    Layer,
    f32,
    levels,
    named,
    qlinear,
    real,
    weights,
    whole,
)
from library import INVALID_MODEL, RUN_ERROR, UNSUPPORTED, BrazeError, Engine
from onnx import TensorProto, helper, parser

BLOCK = real(2, 4, 6, 6)
COPY = parser.parse_graph("copy (float[4, 6, 6] x) => (float[4, 6, 6] y) { y = Identity(x) }")
NGRAMS = {"mode": "TFIDF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
NGRAMS |= {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [1, 2]}
EMBEDDING = real(4, 8), real(4, 8), None, PER_FEATURE, PER_FEATURE
INVALID = [
    (Layer("FusedConv", MICROSOFT, BLOCK, weights(real(3, 4, 1, 1)), activation="Clip"), "2 floats"),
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


@pytest.mark.parametrize(
    "layers",
    [
        "[subject] y = Gather(c, pair)",
        "[subject] t = GatherElements(c, single) y = Mul(t, x)",
        "[subject] t = ScatterElements(c, pair, c) y = Mul(t, x)",
        "[subject] t = Gather(w, pair) y = MatMul(x, t)",
        "s = Shape(x) [subject] t = Gather(s, pair) y = Reshape(x, t)",
    ],
)
def test_a_constant_index_out_of_range_names_its_layer_whenever_it_is_folded(layers, device):
    constants = "int64[2] pair = {0, 5}, int64[1] single = {5}, float[2] c = {1, 2}, float[2, 2] w = {1, 2, 3, 4}"
    graph = parser.parse_graph(f"test (float[2] x) => (y) <{constants}> {{ {layers} }}")
    with pytest.raises(BrazeError, match="subject.*index 5 is out of range") as failure:
        Engine(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), device)
    assert failure.value.status == INVALID_MODEL
