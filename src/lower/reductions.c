/* Layers that combine elements along axes: reductions, running sums, softmax and losses. */
#include "lower/formula.h"

#include <math.h>

typedef enum { PLAIN, MEAN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } reduction;
enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };
enum { FROM_LOG_PROBABILITIES, FROM_SCORES };

static bz_value sum(bz_graph *g, bz_value x, int64_t axes) { return bz_reduce(g, BZ_FN_ADD, x, axes); }

/* The greatest element where it is finite, else 0: what to subtract so that exp() cannot overflow. */
static bz_value exponent_shift(bz_graph *g, bz_value x, int64_t axes) {
    bz_value top = bz_reduce(g, BZ_FN_MAXIMUM, x, axes);
    return bz_keep(g, bz_with(g, BZ_FN_LESS, bz_unary(g, BZ_FN_ABS, top), INFINITY), top, 0);
}

static bz_value log_of_summed_exp(bz_graph *g, bz_value x, int64_t axes) {
    return bz_unary(g, BZ_FN_LOG, sum(g, bz_unary(g, BZ_FN_EXP, x), axes));
}

static bz_value reduced(bz_graph *g, const bz_layer_type *type, bz_value x, int64_t axes) {
    reduction kind = type->variant;
    if (kind == PLAIN) return bz_reduce(g, type->fn, x, axes);
    bool needs_floats = kind == L2 || kind == LOG_SUM || kind == LOG_SUM_EXP;
    x = needs_floats && !bz_type_is_float(x->type) ? bz_cast(g, x, BZ_F64) : bz_widen(g, x);
    switch (kind) {
    case MEAN: return bz_mean(g, x, axes);
    case L1: return sum(g, bz_unary(g, BZ_FN_ABS, x), axes);
    case L2: return bz_unary(g, BZ_FN_SQRT, sum(g, bz_mul(g, x, x), axes));
    case SUM_SQUARE: return sum(g, bz_mul(g, x, x), axes);
    case LOG_SUM: return bz_unary(g, BZ_FN_LOG, sum(g, x, axes));
    default: break;
    }
    bz_value shift = exponent_shift(g, x, axes);
    return bz_add(g, log_of_summed_exp(g, bz_sub(g, x, shift), axes), shift);
}

static bz_value apply_keepdims(bz_graph *g, const bz_lowering *n, bz_value y, int64_t axes) {
    return bz_attribute_int(g, n, "keepdims", 1) ? y : bz_drop_axes(g, y, axes);
}

static void reduce(bz_graph *g, bz_lowering *n) {
    int rank = n->in[0]->shape.rank;
    bz_numbers given = bz_given_ints(g, n, 1, "axes");
    int64_t axes = given.count || bz_attribute_int(g, n, "noop_with_empty_axes", 0) ? 0 : bz_axes_between(0, rank);
    for (int i = 0; i < given.count; i++) axes |= 1 << bz_axis(g, given.at[i], rank);
    n->out[0] = apply_keepdims(g, n, bz_narrow(g, n, reduced(g, n->type, n->in[0], axes)), axes);
}

/* Where on `axis` the first or last extreme lies. A NaN is the extreme. */
static bz_value position_of(bz_graph *g, bz_fn extreme, bz_value x, int axis, bool last) {
    bz_value found = bz_either(g, bz_equal(g, x, bz_reduce(g, extreme, x, 1 << axis)), bz_is_nan(g, x));
    bz_value others = bz_dim_scalar(g, last ? 0 : x->shape.dims[axis]);
    bz_value positions = bz_where(g, found, bz_coordinate(g, &x->shape, axis), others);
    return bz_reduce(g, last ? BZ_FN_MAXIMUM : BZ_FN_MINIMUM, positions, 1 << axis);
}

static void arg_extreme(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), x->shape.rank);
    bz_expect(g, x->shape.dims[axis] != 0, "the axis is empty");
    bz_value y = position_of(g, n->type->fn, x, axis, bz_attribute_int(g, n, "select_last_index", 0));
    n->out[0] = apply_keepdims(g, n, y, 1 << axis);
}

static void cumulative(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    int axis = bz_axis(g, bz_need_int(g, n, n->in[1]), x->shape.rank);
    bool reverse = bz_attribute_int(g, n, "reverse", 0);
    if (reverse) x = bz_reverse(g, x, axis);
    if (bz_attribute_int(g, n, "exclusive", 0)) {
        bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
        before[axis] = 1;
        bz_value shifted = bz_pad(g, x, before, after, bz_scalar_like(g, x, n->type->fn == BZ_FN_MUL));
        x = bz_slice_axis(g, shifted, axis, 0, x->shape.dims[axis], 1);
    }
    x = bz_cumulative(g, n->type->fn, x, axis);
    n->out[0] = reverse ? bz_reverse(g, x, axis) : x;
}

static bz_value log_softmax(bz_graph *g, bz_value x, int axis) {
    x = bz_widen(g, x);
    x = bz_sub(g, x, bz_reduce(g, BZ_FN_MAXIMUM, x, 1 << axis));
    return bz_sub(g, x, log_of_summed_exp(g, x, 1 << axis));
}

/* Before opset 13, all axes from `axis` on count as one. */
static void softmax(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], y;
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", n->opset < 13 ? 1 : -1), x->shape.rank);
    while (n->opset < 13 && x->shape.rank > axis + 1 && !g->status) x = bz_merge_axes(g, x, axis);
    if (n->type->variant == SOFTMAX) y = bz_softmax(g, x, 1 << axis);
    else if (n->type->variant == LOG_SOFTMAX) y = log_softmax(g, x, axis);
    else y = bz_equal(g, bz_coordinate(g, &x->shape, axis), position_of(g, BZ_FN_MAXIMUM, x, axis, false));
    n->out[0] = bz_reshape(g, bz_narrow(g, n, y), &n->in[0]->shape);
}

static void loss(bz_graph *g, bz_lowering *n) {
    enum { AVERAGED, SUMMED, SEPARATE };
    bz_value x = bz_widen(g, n->in[0]), label = bz_indices_from(g, n->in[1]), counts = bz_integer(g, BZ_BOOL, 1);
    if (!bz_expect_rank(g, x, 2, BZ_MAX_RANK, "the input")) return;
    if (!bz_expect_rank(g, label, x->shape.rank - 1, x->shape.rank - 1, "the target")) return;
    for (int i = 0; i < label->shape.rank; i++)
        bz_require_equal(g, label->shape.dims[i], x->shape.dims[i + (i > 0)], "the target does not fit the input");
    if (n->in[2]) bz_expect_shape(g, n->in[2], BZ_SHAPE(x->shape.dims[1]), "the classes' weights");
    if (n->type->variant == FROM_SCORES) {
        x = log_softmax(g, x, 1);
        n->out[1] = bz_narrow(g, n, x);
    }
    if (bz_attribute_find(n, "ignore_index"))
        counts = bz_not(g, bz_equal(g, label, bz_integer(g, BZ_I64, bz_attribute_int(g, n, "ignore_index", 0))));
    label = bz_from_front(g, bz_keep(g, counts, label, 0), x->shape.dims[1]);
    bz_value weight = n->in[2] ? bz_take(g, bz_widen(g, n->in[2]), label, 0) : bz_scalar_like(g, x, 1);
    bz_value chosen = bz_squeeze(g, bz_take_along(g, x, bz_unsqueeze(g, label, 1), 1), 1);
    bz_value y = bz_keep(g, counts, bz_mul(g, bz_unary(g, BZ_FN_NEG, chosen), weight), 0);
    int mode = bz_attribute_choice(g, n, "reduction", BZ_CHOICES("mean", "sum", "none"));
    int64_t all = bz_axes_between(0, y->shape.rank);
    bz_value total_weight = sum(g, bz_broadcast(g, bz_keep(g, counts, weight, 0), &y->shape), all);
    if (mode != SEPARATE) y = bz_scalar(g, mode == SUMMED ? sum(g, y, all) : bz_div(g, sum(g, y, all), total_weight));
    n->out[0] = bz_narrow(g, n, y);
}

const bz_layer_type bz_reduction_layers[] = {
    {"ArgMax", 1, {1, 1}, arg_extreme, BZ_FN_MAXIMUM},
    {"ArgMin", 1, {1, 1}, arg_extreme, BZ_FN_MINIMUM},
    {"CumProd", 26, {2, 2}, cumulative, BZ_FN_MUL},
    {"CumSum", 11, {2, 2}, cumulative, BZ_FN_ADD},
    {"Hardmax", 1, {1, 1}, softmax, .variant = HARDMAX},
    {"LogSoftmax", 1, {1, 1}, softmax, .variant = LOG_SOFTMAX, .floats = true},
    {"NegativeLogLikelihoodLoss", 12, {2, 3}, loss, .variant = FROM_LOG_PROBABILITIES, .floats = true},
    {"ReduceL1", 1, {1, 2}, reduce, .variant = L1},
    {"ReduceL2", 1, {1, 2}, reduce, .variant = L2},
    {"ReduceLogSum", 1, {1, 2}, reduce, .variant = LOG_SUM},
    {"ReduceLogSumExp", 1, {1, 2}, reduce, .variant = LOG_SUM_EXP},
    {"ReduceMax", 1, {1, 2}, reduce, BZ_FN_MAXIMUM},
    {"ReduceMean", 1, {1, 2}, reduce, .variant = MEAN},
    {"ReduceMin", 1, {1, 2}, reduce, BZ_FN_MINIMUM},
    {"ReduceProd", 1, {1, 2}, reduce, BZ_FN_MUL},
    {"ReduceSum", 1, {1, 2}, reduce, BZ_FN_ADD},
    {"ReduceSumSquare", 1, {1, 2}, reduce, .variant = SUM_SQUARE},
    {"Softmax", 1, {1, 1}, softmax, .variant = SOFTMAX},
    {"SoftmaxCrossEntropyLoss", 12, {2, 3}, loss, .variant = FROM_SCORES, .floats = true},
    {0},
};
