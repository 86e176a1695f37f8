#include "lower/schemas.h"

#include "lower/formula.h"

#include <string.h>

typedef struct {
    const char *types, *attributes;
} schema;

static const schema onnx_schemas[] = {
    {"Abs Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos Cosh Det "
     "DynamicQuantizeLinear Erf Exp Expand Floor GlobalAveragePool GlobalMaxPool GreaterOrEqual HardSwish Identity "
     "IsNaN LessOrEqual Log MatMul MatMulInteger Max Mean Min Mish Neg NonZero Not OptionalGetElement "
     "OptionalHasElement PRelu QLinearMatMul Reciprocal Relu Round SequenceAt SequenceConstruct "
     "SequenceErase SequenceInsert SequenceLength Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt StringConcat "
     "Sum Tan Tanh Tile Where",
     ""},
    {"Add And Div Equal Greater Less Mul Or Pow Sub Xor", "axis broadcast"},
    {"AffineGrid", "align_corners"},
    {"ArgMax ArgMin", "axis keepdims select_last_index"},
    {"Attention", "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
                  "softcap softmax_precision"},
    {"AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"BatchNormalization", "epsilon is_test momentum spatial training_mode"},
    {"Bernoulli", "dtype seed"},
    {"BitCast", "to"},
    {"BitShift", "direction"},
    {"BlackmanWindow HammingWindow HannWindow", "output_datatype periodic"},
    {"Cast", "round_mode saturate to"},
    {"CastLike", "round_mode saturate"},
    {"CausalConvWithState", "activation"},
    {"Celu Elu LeakyRelu SwiGLU Swish ThresholdedRelu", "alpha"},
    {"CenterCropPad MeanVarianceNormalization Squeeze Unsqueeze", "axes"},
    {"Clip", "max min"},
    {"Col2Im", "dilations pads strides"},
    {"Compress Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Scatter Softmax", "axis"},
    {"ConcatFromSequence", "axis new_axis"},
    {"Constant", "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", "value"},
    {"Conv ConvInteger QLinearConv", "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumProd CumSum", "exclusive reverse"},
    {"DFT", "axis inverse onesided"},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace SpaceToDepth", "blocksize mode"},
    {"DequantizeLinear", "axis block_size output_dtype"},
    {"Dropout", "is_test ratio seed"},
    {"Einsum", "equation"},
    {"EyeLike", "dtype k"},
    {"GRU", "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset "
            "output_sequence"},
    {"GatherND", "batch_dims"},
    {"Gelu", "approximate"},
    {"Gemm", "alpha beta broadcast transA transB"},
    {"GlobalLpPool", "p"},
    {"GridSample", "align_corners mode padding_mode"},
    {"GroupNormalization", "epsilon num_groups stash_type"},
    {"HardSigmoid", "alpha beta"},
    {"If", "else_branch then_branch"},
    {"InstanceNormalization", "epsilon"},
    {"IsInf", "detect_negative detect_positive"},
    {"LRN", "alpha beta bias size"},
    {"LSTM",
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout output_sequence"},
    {"LayerNormalization RMSNormalization", "axis epsilon stash_type"},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"Loop SequenceMap", "body"},
    {"LpNormalization", "axis p"},
    {"LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxRoiPool", "pooled_shape spatial_scale"},
    {"MaxUnpool", "kernel_shape pads strides"},
    {"MelWeightMatrix", "output_datatype"},
    {"Mod", "fmod"},
    {"Multinomial", "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "ignore_index reduction"},
    {"NonMaxSuppression", "center_point_box"},
    {"Optional", "type"},
    {"Pad", "mode paddings pads value"},
    {"QuantizeLinear", "axis block_size output_dtype precision saturate"},
    {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"},
    {"RandomNormal", "dtype mean scale seed shape"},
    {"RandomNormalLike", "dtype mean scale seed"},
    {"RandomUniform", "dtype high low seed shape"},
    {"RandomUniformLike", "dtype high low seed"},
    {"Range", "stash_type"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare",
     "axes keepdims noop_with_empty_axes"},
    {"Reshape", "allowzero shape"},
    {"Resize", "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
               "keep_aspect_ratio_policy mode nearest_mode"},
    {"ReverseSequence", "batch_axis time_axis"},
    {"RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
    {"STFT", "onesided"},
    {"Scan", "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
             "scan_output_directions"},
    {"ScatterElements", "axis reduction"},
    {"ScatterND", "reduction"},
    {"Selu", "alpha gamma"},
    {"SequenceEmpty", "dtype"},
    {"Shape", "end start"},
    {"Shrink", "bias lambd"},
    {"Slice", "axes ends starts"},
    {"Split", "axis num_outputs split"},
    {"SplitToSequence", "axis keepdims"},
    {"TensorScatter", "axis mode"},
    {"TfIdfVectorizer",
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings "
     "weights"},
    {"TopK", "axis k largest sorted"},
    {"Transpose", "perm"},
    {"Trilu", "upper"},
    {"Unique", "axis sorted"},
    {"Upsample", "height_scale mode scales width_scale"},
    {0},
};

static const schema microsoft_schemas[] = {
    {"BiasGelu DynamicQuantizeMatMul FastGelu Gelu MatMulIntegerToFloat QLinearAdd QLinearMul QLinearSigmoid "
     "QLinearWhere",
     ""},
    {"Attention", "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
                  "rotary_embedding_dim scale unidirectional"},
    {"DequantizeLinear QLinearConcat QuantizeLinear", "axis"},
    {"DynamicQuantizeLSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"EmbedLayerNormalization", "epsilon mask_index_type"},
    {"FusedConv", "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"FusedGemm", "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"FusedMatMul", "alpha transA transB transBatchA transBatchB"},
    {"GatherBlockQuantized", "bits block_size gather_axis quantize_axis"},
    {"MatMulNBits", "K N accuracy_level bits block_size weight_prepacked"},
    {"MultiHeadAttention", "mask_filter_value num_heads scale unidirectional"},
    {"QAttention", "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"QEmbedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization", "epsilon"},
    {"QGemm", "alpha transA transB"},
    {"QLinearAveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"QLinearGlobalAveragePool", "channels_last"},
    {"QLinearLeakyRelu QuickGelu", "alpha"},
    {"QLinearSoftmax", "axis opset"},
    {0},
};

bool bz_has_schemas(const char *domain) { return !*domain || !strcmp(domain, BZ_MICROSOFT); }

const char *bz_schema_attributes(const bz_layer *layer) {
    if (!bz_has_schemas(layer->domain)) return NULL;
    for (const schema *s = *layer->domain ? microsoft_schemas : onnx_schemas; s->types; s++)
        if (bz_is_among(layer->type, s->types)) return s->attributes;
    return NULL;
}

bz_status bz_schema_check(const bz_layer *layer, const char *names) {
    for (const bz_attribute *a = layer->attributes.at; a && a < layer->attributes.at + layer->attributes.count; a++) {
        /* Notes: those of other tools, the first opset's about memory, and that of the TensorRT fronts. */
        if (*a->name == '_' || bz_is_among(a->name, "consumed_inputs implicit_batch")) continue;
        if (!bz_is_among(a->name, names))
            return bz_error(BZ_INVALID_MODEL, "attribute '%s' is unknown; the operator has: %s", a->name,
                            *names ? names : "none");
        if (bz_attribute_named(&layer->attributes, a->name) != a)
            return bz_error(BZ_INVALID_MODEL, "attribute '%s' is given twice", a->name);
    }
    return BZ_OK;
}

bool bz_schema_takes(const char *type, bz_type first) {
    static const char counting[] =
        "Conv ConvTranspose CumProd CumSum Div Einsum Gemm MatMul Mod Neg PRelu Pow Range ReduceL1 ReduceL2 "
        "ReduceLogSum ReduceLogSumExp ReduceMean ReduceSum ReduceSumSquare Shrink Sub";
    return !bz_is_among(type, first == BZ_BOOL ? counting : "And Not Or Xor");
}
