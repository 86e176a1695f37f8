/* Normalisation layers. */
#include "lower/formula.h"

enum { CENTRED, ROOT_MEAN_SQUARE };

/* x * scale + bias; either may be NULL. */
static bz_value affine(bz_graph *g, bz_value x, bz_value scale, bz_value bias) {
    if (scale) x = bz_mul(g, x, bz_cast(g, scale, x->type));
    return bias ? bz_add(g, x, bz_cast(g, bias, x->type)) : x;
}

/* A parameter whose first axis is x's channel axis, ready to broadcast against x. */
static bz_value per_channel(bz_graph *g, bz_value parameter, bz_value x) {
    if (!bz_expect_rank(g, parameter, 1, BZ_MAX(x->shape.rank - 1, 1), "a parameter") || x->shape.rank < 2)
        return bz_cast(g, parameter, x->type);
    bz_require_equal(g, parameter->shape.dims[0], x->shape.dims[1], "a parameter must have one entry for each channel");
    while (parameter->shape.rank < x->shape.rank - 1 && !g->status) parameter = bz_unsqueeze(g, parameter, -1);
    return bz_cast(g, parameter, x->type);
}

static bz_value mean_square(bz_graph *g, bz_value x, int64_t axes) { return bz_mean(g, bz_mul(g, x, x), axes); }

static bz_value deviation(bz_graph *g, bz_value variance, double epsilon) {
    return bz_unary(g, BZ_FN_SQRT, bz_plus(g, variance, epsilon));
}

static bz_value running_average(bz_graph *g, const bz_lowering *n, bz_value old, bz_value current) {
    float momentum = bz_attribute_float(g, n, "momentum", 0.9f);
    bz_value kept = bz_times(g, bz_cast(g, old, current->type), momentum);
    return bz_cast(g, bz_add(g, kept, bz_times(g, bz_flatten(g, current), 1 - momentum)), old->type);
}

static void batch_normalization(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]), mean = per_channel(g, n->in[3], x), variance = per_channel(g, n->in[4], x);
    if (bz_attribute_int(g, n, "training_mode", 0)) {
        int64_t axes = bz_axes_between(0, x->shape.rank) & ~2;
        mean = bz_mean(g, x, axes);
        variance = mean_square(g, bz_sub(g, x, mean), axes);
        n->out[1] = running_average(g, n, n->in[3], mean);
        n->out[2] = running_average(g, n, n->in[4], variance);
    }
    bz_value spread = deviation(g, variance, bz_attribute_float(g, n, "epsilon", 1e-5f));
    bz_value scale = bz_div(g, per_channel(g, n->in[1], x), spread);
    n->out[0] = bz_narrow(g, n, affine(g, x, scale, bz_sub(g, per_channel(g, n->in[2], x), bz_mul(g, mean, scale))));
}

/* PyTorch writes a group norm as an instance norm of [batch, groups, all else]. With the channels and positions apart
 * again, the tensor can stay channels-last. */
static bz_value unflattened(bz_graph *g, bz_value x) {
    if (x->op != BZ_OP_RESHAPE || x->shape.rank != 3 || x->in[0]->shape.rank < 3 || x->in[0]->shape.rank > 5) return x;
    const bz_dim *from = x->in[0]->shape.dims, groups = x->shape.dims[1];
    if (from[0] != x->shape.dims[0] || !bz_dim_is_fixed(groups) || !bz_dim_divisible(g->dims, from[1], groups))
        return x;
    return bz_split_axis(g, x->in[0], 1, groups, bz_dim_div(g->dims, from[1], groups));
}

static void instance_normalization(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, unflattened(g, n->in[0]));
    bz_expect_rank(g, x, 3, BZ_MAX_RANK, "the input");
    x = bz_norm(g, x, bz_axes_between(2, x->shape.rank), bz_attribute_float(g, n, "epsilon", 1e-5f), true);
    x = bz_narrow(g, n, affine(g, x, per_channel(g, n->in[1], x), per_channel(g, n->in[2], x)));
    n->out[0] = bz_reshape(g, x, &n->in[0]->shape);
}

/* Before opset 21 the scale and bias have an entry for each group, not for each channel. */
static void group_normalization(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    int64_t groups = bz_attribute_positive(g, n, "num_groups", 0);
    if (!bz_expect_rank(g, x, 2, BZ_MAX_RANK, "the input")) return;
    bz_value y = bz_split_axis(g, x, 1, groups, bz_share_of(g, x->shape.dims[1], groups, "the number of channels"));
    y = bz_norm(g, y, bz_axes_between(2, y->shape.rank), bz_attribute_float(g, n, "epsilon", 1e-5f), true);
    if (n->opset >= 21) y = bz_reshape(g, y, &x->shape);
    y = affine(g, y, per_channel(g, n->in[1], y), per_channel(g, n->in[2], y));
    n->out[0] = bz_narrow(g, n, bz_reshape(g, y, &x->shape));
}

/* Sets the normalised output, and the optional mean and inverse deviation after it. */
static void normalize(bz_graph *g, bz_lowering *n, bz_value x, int64_t axes, bz_value scale, bz_value bias,
                      float epsilon) {
    bool centred = n->type->variant == CENTRED;
    n->out[0] = bz_cast(g, affine(g, bz_norm(g, x, axes, epsilon, centred), scale, bias), scale->type);
    bz_require_equal(g, bz_element_count(g, n->out[0]), bz_element_count(g, x),
                     "the scale and bias must broadcast to the input's shape");
    if (n->out_count < 2) return;
    bz_value mean = centred ? bz_mean(g, x, axes) : bz_scalar_like(g, x, 0);
    bz_value spread = deviation(g, mean_square(g, bz_sub(g, x, mean), axes), epsilon);
    bz_type type = bz_attribute_type(g, n, "stash_type", BZ_F32);
    n->out[1] = n->out[2] = bz_cast(g, bz_div(g, bz_scalar_like(g, x, 1), spread), type);
    if (centred) n->out[1] = bz_cast(g, mean, type);
}

static void layer_normalization(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    int64_t axes = bz_axes_between(bz_axis(g, bz_attribute_int(g, n, "axis", -1), x->shape.rank), x->shape.rank);
    normalize(g, n, x, axes, n->in[1], n->in[2], bz_attribute_float(g, n, "epsilon", 1e-5f));
}

static int64_t last_axis(bz_graph *g, bz_value x) { return 1 << bz_axis(g, -1, x->shape.rank); }

static void skip_layer_normalization(bz_graph *g, bz_lowering *n) {
    bool centred = n->type->variant == CENTRED;
    bz_value x = affine(g, bz_widen(g, n->in[0]), NULL, n->in[centred ? 4 : 3]);
    x = bz_add(g, x, bz_widen(g, n->in[1]));
    bz_expect_shape(g, x, &n->in[0]->shape, "the sum with 'skip'");
    normalize(g, n, x, last_axis(g, x), n->in[2], centred ? n->in[3] : NULL,
              bz_attribute_float(g, n, "epsilon", 1e-12f));
    n->out[3] = bz_narrow(g, n, x);
}

static bz_value look_up(bz_graph *g, bz_value table, bz_value ids) {
    return bz_take(g, table, bz_from_front(g, ids, table->shape.dims[0]), 0);
}

static void embed_layer_normalization(bz_graph *g, bz_lowering *n) {
    enum { TOKENS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
    bz_value *in = n->in;
    bz_expect(g, in[WORD_TABLE] && in[POSITION_TABLE] && in[SCALE], "an embedding table or the scale is missing");
    bz_expect(g, !in[SEGMENTS] == !in[SEGMENT_TABLE], "segments and their table go together");
    if (!bz_expect_rank(g, in[TOKENS], 2, 2, "'input_ids'")) return;
    bz_value positions = in[POSITIONS] ? in[POSITIONS] : bz_coordinate(g, &in[TOKENS]->shape, 1);
    bz_value x = bz_widen(g, look_up(g, in[WORD_TABLE], in[TOKENS]));
    x = affine(g, x, NULL, look_up(g, in[POSITION_TABLE], positions));
    if (in[SEGMENTS]) x = affine(g, x, NULL, look_up(g, in[SEGMENT_TABLE], in[SEGMENTS]));
    bz_value y = bz_norm(g, x, last_axis(g, x), bz_attribute_float(g, n, "epsilon", 1e-12f), true);
    n->out[0] = bz_cast(g, affine(g, y, in[SCALE], in[BIAS]), in[WORD_TABLE]->type);
    bz_value mask = in[MASK] ? in[MASK] : bz_broadcast(g, bz_integer(g, BZ_I32, 0), &in[TOKENS]->shape);
    n->out[1] = bz_flatten(g, bz_reduce(g, BZ_FN_ADD, mask, last_axis(g, mask)));
    n->out[2] = bz_cast(g, x, in[WORD_TABLE]->type);
}

static void mean_variance_normalization(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    bz_numbers given = bz_attribute_ints(g, n, "axes");
    int64_t axes = bz_axes_mask(bz_axes_from(g, given.at ? given : (bz_numbers){3, BZ_AXES(0, 2, 3)}, x->shape.rank));
    x = bz_sub(g, x, bz_mean(g, x, axes));
    n->out[0] = bz_narrow(g, n, bz_div(g, x, bz_plus(g, deviation(g, mean_square(g, x, axes), 0), 1e-9)));
}

static void lp_normalization(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    int64_t p = bz_attribute_int(g, n, "p", 2);
    bz_expect(g, p == 1 || p == 2, "'p' must be 1 or 2");
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", -1), x->shape.rank);
    bz_value length = bz_reduce(g, BZ_FN_ADD, p == 1 ? bz_unary(g, BZ_FN_ABS, x) : bz_mul(g, x, x), 1 << axis);
    if (p == 2) length = bz_unary(g, BZ_FN_SQRT, length);
    n->out[0] = bz_narrow(g, n, bz_div(g, x, bz_keep(g, bz_cast(g, length, BZ_BOOL), length, 1)));
}

/* The window's sum is one of shifted views, which fuses in any layout. */
static void local_response_normalization(bz_graph *g, bz_lowering *n) {
    enum { LARGEST_WINDOW = 1024 };
    bz_value x = bz_widen(g, n->in[0]);
    int64_t size = bz_attribute_int(g, n, "size", 0);
    bz_expect(g, size > 0 && size <= LARGEST_WINDOW, "'size' must be from 1 to %d", LARGEST_WINDOW);
    if (!bz_expect_rank(g, x, 3, BZ_MAX_RANK, "the input")) return;
    bz_value padded = bz_pad_axis(g, x, 1, (size - 1) / 2, size / 2), sum = NULL;
    for (int i = 0; i < size; i++) {
        bz_value part = bz_slice_axis(g, padded, 1, i, x->shape.dims[1], 1);
        sum = affine(g, part, part, sum);
    }
    sum = bz_times(g, sum, bz_attribute_float(g, n, "alpha", 1e-4f) / (double)size);
    sum = bz_plus(g, sum, bz_attribute_float(g, n, "bias", 1));
    n->out[0] = bz_narrow(g, n, bz_mul(g, x, bz_with(g, BZ_FN_POW, sum, -bz_attribute_float(g, n, "beta", 0.75f))));
}

const bz_layer_type bz_norm_layers[] = {
    {"BatchNormalization", 1, {5, 5}, batch_normalization, .floats = true},
    {"GroupNormalization", 18, {3, 3}, group_normalization},
    {"InstanceNormalization", 1, {3, 3}, instance_normalization},
    {"LRN", 1, {1, 1}, local_response_normalization, .floats = true},
    /* ONNX Runtime's optimiser writes these two into ONNX's domain at any opset. */
    {"LayerNormalization", 1, {2, 3}, layer_normalization},
    {"SimplifiedLayerNormalization", 1, {2, 2}, layer_normalization, .variant = ROOT_MEAN_SQUARE},
    {"LpNormalization", 1, {1, 1}, lp_normalization, .floats = true},
    {"MeanVarianceNormalization", 9, {1, 1}, mean_variance_normalization, .floats = true},
    {"RMSNormalization", 23, {2, 2}, layer_normalization, .variant = ROOT_MEAN_SQUARE},
    {"EmbedLayerNormalization", 1, {1, 9}, embed_layer_normalization, .domain = BZ_MICROSOFT},
    {"SkipLayerNormalization", 1, {3, 5}, skip_layer_normalization, .domain = BZ_MICROSOFT},
    {"SkipSimplifiedLayerNormalization",
     1,
     {3, 4},
     skip_layer_normalization,
     .variant = ROOT_MEAN_SQUARE,
     .domain = BZ_MICROSOFT},
    {0},
};
