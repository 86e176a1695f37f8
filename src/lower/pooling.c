/* Poolings over windows and over whole images. */
#include "lower/formula.h"
#include "lower/window.h"

enum { MAXIMUM, AVERAGE, LP_NORM };

static bz_value widened(bz_graph *g, bz_value x) { return bz_cast(g, x, bz_type_of(x->type)->compute); }

static double norm_order(bz_graph *g, const bz_lowering *n) {
    const double p = n->opset < 2 ? bz_attribute_float(g, n, "p", 2) : (double)bz_attribute_int(g, n, "p", 2);
    if (!(p > 0)) bz_fail(g, BZ_INVALID_MODEL, "attribute 'p' must be positive");
    return p;
}

static bz_value power(bz_graph *g, bz_value x, double p) {
    if (p == 2) return bz_mul(g, x, x);
    if (p == 0.5) return bz_unary(g, BZ_FN_SQRT, x);
    return p == 1 ? x : bz_binary(g, BZ_FN_POW, x, bz_scalar_like(g, x, p));
}

/* What is summed or compared, and what becomes of the sum. */
static bz_value terms(bz_graph *g, const bz_lowering *n, bz_value x) {
    if (n->type->variant == LP_NORM) return power(g, bz_unary(g, BZ_FN_ABS, widened(g, x)), norm_order(g, n));
    return n->type->variant == AVERAGE ? widened(g, x) : x;
}

static bz_value from_total(bz_graph *g, const bz_lowering *n, bz_value total, bz_value count) {
    if (n->type->variant == LP_NORM) total = power(g, total, 1 / norm_order(g, n));
    if (n->type->variant == AVERAGE)
        total = bz_mul(g, total, bz_div(g, bz_scalar_like(g, total, 1), bz_cast(g, count, total->type)));
    return bz_cast(g, total, n->in[0]->type);
}

/* The padding behind each axis that yields the layer's windows. ceil_mode adds a last window that sticks out, unless
 * it would start in the padding. So does an input smaller than the window, as in ONNX Runtime and Paddle. */
static void pooling_reach(bz_graph *g, const bz_lowering *n, const bz_layer_window *w, bz_dim *reach) {
    const bool same = w->auto_pad >= BZ_PAD_SAME_UPPER, ceil_mode = bz_attribute_int(g, n, "ceil_mode", 0);
    for (int i = 0; i < w->at.rank; i++) {
        const bz_dim span = bz_window_span(g, &w->at, i), most = BZ_MAX(w->after[i], span - 1);
        const bool ceil =
            !same && (ceil_mode || (w->at.stride[i] > 1 && bz_decide_less(g, n->in[0]->shape.dims[2 + i],
                                                                          span - w->at.before[i] - w->after[i])));
        reach[i] = ceil ? BZ_MIN(w->after[i] + w->at.stride[i] - 1, most) : w->after[i];
    }
}

/* How many elements each window of `y` averages over: a product of counts along each axis. */
static bz_value window_counts(bz_graph *g, const bz_lowering *n, const bz_layer_window *w, bz_value y) {
    bz_dims *p = g->dims;
    const bool with_padding = bz_attribute_int(g, n, "count_include_pad", 0);
    bz_value count = bz_integer(g, BZ_I64, 1);
    for (int i = 0; i < w->at.rank; i++) {
        const bz_dim size = n->in[0]->shape.dims[2 + i], before = w->at.before[i];
        const bz_dim low = with_padding ? 0 : before;
        const bz_dim high = bz_dim_add(p, bz_dim_add(p, before, size), with_padding ? w->after[i] : 0);
        const bz_dim last = bz_dim_mul(p, bz_dim_sub(p, y->shape.dims[1 + i], 1), w->at.stride[i]);
        const bz_dim spare = bz_dim_sub(p, high, bz_dim_add(p, last, bz_window_span(g, &w->at, i)));
        bz_value taps = bz_integer(g, BZ_I64, w->at.size[i]);
        if (low != 0 || bz_dim_low(p, spare) < 0) {
            const bz_value start = bz_mul(g, bz_coordinate(g, &y->shape, 1 + i), bz_dim_scalar(g, w->at.stride[i]));
            const bz_value step = bz_dim_scalar(g, w->at.dilation[i]);
            bz_value below[2]; /* how many taps lie below `low`, and below `high` */
            for (int k = 0; k < 2; k++) {
                const bz_dim bound = bz_dim_add(p, k ? high : low, w->at.dilation[i] - 1);
                below[k] =
                    bz_clamp(g, bz_div(g, bz_sub(g, bz_dim_scalar(g, bound), start), step), 0, (double)w->at.size[i]);
            }
            taps = bz_sub(g, below[1], below[0]);
        }
        count = bz_mul(g, count, taps);
    }
    return count;
}

/* Where each maximum of y[batch, channels, spatial...] first occurs in its window, as an index into all of x. */
static bz_value positions_of_maxima(bz_graph *g, const bz_lowering *n, const bz_window *w, bz_value y) {
    const bz_value x = n->in[0];
    const int rank = (int)w->rank;
    const bz_dim area = bz_dim_product(g->dims, x->shape.dims + 2, rank);
    bz_shape taps = {2 * rank};
    for (int i = 0; i < rank; i++) taps.dims[i] = y->shape.dims[2 + i], taps.dims[rank + i] = w->size[i];
    bz_value zero = bz_integer(g, BZ_I64, 0), at = zero, inside = bz_integer(g, BZ_BOOL, 1), peak = y;
    for (int i = 0; i < rank; i++) {
        const bz_value size = bz_dim_scalar(g, x->shape.dims[2 + i]);
        const bz_value start = bz_mul(g, bz_coordinate(g, &taps, i), bz_dim_scalar(g, w->stride[i]));
        const bz_value tap = bz_mul(g, bz_coordinate(g, &taps, rank + i), bz_dim_scalar(g, w->dilation[i]));
        const bz_value c = bz_sub(g, bz_add(g, start, tap), bz_dim_scalar(g, w->before[i]));
        inside = bz_binary(g, BZ_FN_AND, inside, bz_binary(g, BZ_FN_LESS_EQUAL, zero, c));
        inside = bz_binary(g, BZ_FN_AND, inside, bz_binary(g, BZ_FN_LESS, c, size));
        at = bz_add(g, bz_mul(g, at, size), c);
        peak = bz_unsqueeze(g, peak, 2 + rank);
    }
    const bz_shape planes = {3, {x->shape.dims[0], x->shape.dims[1], area}};
    const bz_value seen = bz_take(g, bz_reshape(g, x, &planes), bz_where(g, inside, at, zero), 2);
    const bz_value is_nan = bz_not(g, bz_binary(g, BZ_FN_EQUAL, seen, seen));
    const bz_value hit = bz_binary(g, BZ_FN_OR, bz_binary(g, BZ_FN_EQUAL, seen, peak), is_nan);
    at = bz_where(g, bz_binary(g, BZ_FN_AND, hit, inside), at, bz_dim_scalar(g, area));
    at = bz_reshape(g, bz_reduce(g, BZ_FN_MINIMUM, at, ((1 << rank) - 1) << (2 + rank)), &y->shape);
    if (bz_attribute_int(g, n, "storage_order", 0)) {
        bz_value rest = at;
        at = zero;
        for (int i = rank - 1; i >= 0; i--) {
            const bz_value size = bz_dim_scalar(g, x->shape.dims[2 + i]);
            at = bz_add(g, bz_mul(g, at, size), bz_binary(g, BZ_FN_REM, rest, size));
            rest = bz_div(g, rest, size);
        }
    }
    const bz_value first = bz_mul(g, bz_coordinate(g, &y->shape, 0), bz_dim_scalar(g, x->shape.dims[1]));
    return bz_add(g, bz_mul(g, bz_add(g, first, bz_coordinate(g, &y->shape, 1)), bz_dim_scalar(g, area)), at);
}

static void window_pool(bz_graph *g, bz_lowering *n) {
    const bz_value x = n->in[0];
    bz_layer_window w;
    if (!bz_read_window(g, n, x, NULL, &w)) return;
    for (int i = 0; i < w.at.rank && n->type->variant == MAXIMUM; i++)
        if (BZ_MAX(w.at.before[i], w.after[i] - w.at.stride[i] + 1) >= bz_window_span(g, &w.at, i))
            bz_fail(g, BZ_INVALID_MODEL, "attribute 'pads' leaves a window with nothing but padding");
    bz_pad_to_same(g, &w, x);
    bz_dim reach[BZ_MAX_SPATIAL] = {0};
    pooling_reach(g, n, &w, reach);
    const bz_value total = bz_pool(g, n->type->fn, terms(g, n, bz_move_axis(g, x, 1, -1)), &w.at, reach);
    if (g->status) return;
    const bz_value count = n->type->variant == AVERAGE ? window_counts(g, n, &w, total) : NULL;
    n->out[0] = bz_move_axis(g, from_total(g, n, total, count), -1, 1);
    if (n->type->variant == MAXIMUM && n->out_count > 1 && !g->status)
        n->out[1] = positions_of_maxima(g, n, &w.at, n->out[0]);
}

static void global_pool(bz_graph *g, bz_lowering *n) {
    const bz_value x = n->in[0];
    const int rank = x->shape.rank - 2;
    if (rank < 0) {
        bz_fail(g, BZ_INVALID_MODEL, "the input needs a batch and a channel axis");
        return;
    }
    const bz_value total = bz_reduce(g, n->type->fn, terms(g, n, bz_move_axis(g, x, 1, -1)), ((1 << rank) - 1) << 1);
    const bz_value count = bz_dim_scalar(g, bz_dim_product(g->dims, x->shape.dims + 2, rank));
    n->out[0] = bz_move_axis(g, from_total(g, n, total, count), -1, 1);
}

/* The indices count within the shape that the window implies; a larger output_shape adds zeros behind it. */
static void max_unpool(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    const bz_value x = n->in[0], zero = bz_scalar_like(g, x, 0);
    bz_layer_window w;
    if (!bz_read_window(g, n, x, NULL, &w)) return;
    bz_shape shape = x->shape;
    for (int i = 0; i < w.at.rank; i++)
        shape.dims[2 + i] = bz_dim_add(p, bz_dim_mul(p, shape.dims[2 + i], w.at.stride[i]),
                                       w.at.size[i] - w.at.stride[i] - w.at.before[i] - w.after[i]);
    const bz_shape flat = {1, {bz_element_count(g, x)}};
    bz_expect_shape(g, n->in[1], &x->shape, "the indices");
    bz_value y = bz_broadcast(g, zero, BZ_SHAPE(bz_dim_product(p, shape.dims, shape.rank)));
    const bz_value indices = bz_from_front(g, bz_reshape(g, n->in[1], &flat), y->shape.dims[0]);
    y = bz_reshape(g, bz_scatter(g, BZ_FN_CAST, y, bz_reshape(g, x, &flat), &(bz_indexing){{-1}}, &indices), &shape);
    const bz_numbers asked = bz_need_dims(g, n, n->in[2]);
    if (asked.at && asked.count != shape.rank)
        bz_fail(g, BZ_INVALID_MODEL, "output_shape has %d entries instead of %d", asked.count, shape.rank);
    for (int i = 0; i < asked.count && !g->status; i++) {
        if (i < 2) bz_require_equal(g, shape.dims[i], asked.at[i], "output_shape has another batch or other channels");
        bz_require_at_most(g, shape.dims[i], asked.at[i], "output_shape is smaller than the windows imply");
        y = bz_pad_axis(g, y, i, 0, bz_dim_sub(p, asked.at[i], shape.dims[i]));
    }
    n->out[0] = y;
}

const bz_layer_type bz_pooling_layers[] = {
    {"MaxPool", 1, {1, 1}, window_pool, BZ_FN_MAXIMUM, MAXIMUM, .limits = "more than 3 spatial axes"},
    {"AveragePool", 1, {1, 1}, window_pool, BZ_FN_ADD, AVERAGE, .limits = "more than 3 spatial axes", .floats = true},
    {"LpPool", 1, {1, 1}, window_pool, BZ_FN_ADD, LP_NORM, .limits = "more than 3 spatial axes", .floats = true},
    {"GlobalMaxPool", 1, {1, 1}, global_pool, BZ_FN_MAXIMUM, MAXIMUM},
    {"GlobalAveragePool", 1, {1, 1}, global_pool, BZ_FN_ADD, AVERAGE, .floats = true},
    {"GlobalLpPool", 1, {1, 1}, global_pool, BZ_FN_ADD, LP_NORM, .floats = true},
    {"MaxUnpool", 9, {2, 3}, max_unpool, .limits = "more than 3 spatial axes"},
    {0},
};
