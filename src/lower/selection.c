/* Layers that sort, or keep as many elements as the data decides. */
#include "lower/formula.h"

static void top_k(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", -1), x->shape.rank);
    bz_dim k = n->in[1] ? bz_need_dim(g, n, n->in[1]) : bz_attribute_positive(g, n, "k", 0);
    bz_require_at_most(g, 0, k, "k is negative");
    bz_require_at_most(g, k, x->shape.dims[axis], "k is greater than the size of axis %d", axis);
    n->out[1] = bz_sort(g, x, axis, k, bz_attribute_int(g, n, "largest", 1));
    n->out[0] = bz_take_along(g, x, n->out[1], axis);
}

/* For each element of a bool vector, the number of true ones up to it, less one. */
static bz_value rank_among_true(bz_graph *g, bz_value mask) {
    return bz_plus(g, bz_cumulative(g, BZ_FN_ADD, bz_cast(g, mask, BZ_I64), 0), -1);
}

/* The row-major positions of the true elements. The others are sent to a spare place at the end. */
static bz_value true_positions(bz_graph *g, bz_value mask) {
    mask = bz_flatten(g, mask);
    bz_dim size = bz_element_count(g, mask);
    bz_dim count = bz_size_from_data(g, bz_scalar(g, bz_reduce(g, BZ_FN_ADD, bz_cast(g, mask, BZ_I64), 1)), size);
    bz_value places = bz_where(g, mask, rank_among_true(g, mask), bz_dim_scalar(g, size));
    bz_value room = bz_broadcast(g, bz_integer(g, BZ_I64, 0), BZ_SHAPE(bz_dim_add(g->dims, size, 1)));
    return bz_slice_axis(g, bz_put_along(g, BZ_FN_CAST, room, bz_iota(g, size), places, 0), 0, 0, count, 1);
}

static void non_zero(bz_graph *g, bz_lowering *n) {
    const bz_shape *shape = &n->in[0]->shape;
    bz_value at = bz_unsqueeze(g, true_positions(g, bz_cast(g, n->in[0], BZ_BOOL)), 0), rows[BZ_MAX_RANK];
    for (int i = 0; i < shape->rank; i++) rows[i] = bz_unravel(g, at, shape->dims, shape->rank, i);
    n->out[0] = shape->rank ? bz_concat(g, rows, shape->rank, 0) : bz_slice_axis(g, at, 0, 0, 0, 1);
}

/* Without an axis, these layers work on the flattened input. */
static bz_value input_and_axis(bz_graph *g, const bz_lowering *n, int *axis) {
    bz_value x = bz_attribute_find(n, "axis") ? n->in[0] : bz_flatten(g, n->in[0]);
    *axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), x->shape.rank);
    return x;
}

static void compress(bz_graph *g, bz_lowering *n) {
    int axis;
    bz_value x = input_and_axis(g, n, &axis), mask = bz_cast(g, n->in[1], BZ_BOOL);
    if (!bz_expect_rank(g, mask, 1, 1, "the condition")) return;
    mask = bz_slice_axis(g, mask, 0, 0, bz_dim_min(g->dims, mask->shape.dims[0], x->shape.dims[axis]), 1);
    n->out[0] = bz_take(g, x, true_positions(g, mask), axis);
}

static bz_value ascending(bz_graph *g, bz_value vector) {
    return bz_sort(g, vector, 0, bz_element_count(g, vector), false);
}

/* The order of a matrix's rows as in a dictionary: stable sorts, from the last column to the first. */
static bz_value row_order(bz_graph *g, bz_lowering *n, bz_value rows) {
    enum { WIDEST = 1024 };
    int64_t width = bz_need_size(g, n, rows->shape.dims[1]);
    if (width > WIDEST) return bz_fail(g, BZ_UNSUPPORTED, "slices may have at most %d elements", WIDEST);
    bz_value order = bz_iota(g, rows->shape.dims[0]);
    while (width-- > 0) order = bz_take(g, order, ascending(g, bz_take(g, bz_pick(g, rows, 1, width), order, 0)), 0);
    return order;
}

/* Whether each row differs from the one before it, or is the first. */
static bz_value starts_a_run(bz_graph *g, bz_value rows) {
    bz_value step = bz_iota(g, rows->shape.dims[0]);
    bz_value previous = bz_take(g, rows, bz_with(g, BZ_FN_MAXIMUM, bz_plus(g, step, -1), 0), 0);
    bz_value same = bz_flatten(g, bz_reduce(g, BZ_FN_MINIMUM, bz_equal(g, rows, previous), 2));
    return bz_not(g, bz_both(g, same, bz_above(g, step, 0)));
}

static void unique(bz_graph *g, bz_lowering *n) {
    int axis;
    bz_value x = input_and_axis(g, n, &axis), rows = bz_move_axis(g, x, axis, 0);
    if (g->status) return;
    bz_dim size = x->shape.dims[axis], width = bz_dim_product(g->dims, rows->shape.dims + 1, x->shape.rank - 1);
    rows = bz_reshape(g, rows, BZ_SHAPE(size, width));
    bz_value order = row_order(g, n, rows), is_start = starts_a_run(g, bz_take(g, rows, order, 0));
    bz_value starts = true_positions(g, is_start), first = bz_take(g, order, starts, 0);
    bz_value bounds = bz_concat(g, (bz_value[]){starts, bz_dim_vector(g, &size, 1)}, 2, 0);
    bz_value counts = bz_sub(g, bz_slice_axis(g, bounds, 0, 1, bz_element_count(g, starts), 1), starts);
    bz_value inverse = bz_put_along(g, BZ_FN_CAST, order, rank_among_true(g, is_start), order, 0);
    if (!bz_attribute_int(g, n, "sorted", 1)) {
        bz_value as_met = ascending(g, first);
        first = bz_take(g, first, as_met, 0);
        counts = bz_take(g, counts, as_met, 0);
        inverse = bz_take(g, ascending(g, as_met), inverse, 0);
    }
    n->out[0] = bz_take(g, x, first, axis);
    n->out[1] = first;
    n->out[2] = inverse;
    n->out[3] = counts;
}

static bz_value box_corners(bz_graph *g, const bz_lowering *n, bz_value boxes) {
    bz_value a = bz_slice_axis(g, boxes, 2, 0, 2, 1), b = bz_slice_axis(g, boxes, 2, 2, 2, 1),
             half = bz_times(g, b, 0.5);
    bool centred = bz_attribute_int(g, n, "center_point_box", 0);
    bz_value low = centred ? bz_sub(g, a, half) : bz_binary(g, BZ_FN_MINIMUM, a, b);
    bz_value high = centred ? bz_add(g, a, half) : bz_binary(g, BZ_FN_MAXIMUM, a, b);
    return bz_concat(g, (bz_value[]){low, high}, 2, 2);
}

static bz_value scalar_or_zero(bz_graph *g, bz_value v, bz_type type) {
    return v ? bz_cast(g, bz_scalar(g, v), type) : bz_integer(g, type, 0);
}

static void non_max_suppression(bz_graph *g, bz_lowering *n) {
    bz_value boxes = bz_cast(g, n->in[0], BZ_F32), scores = bz_cast(g, n->in[1], BZ_F32);
    if (!bz_expect_rank(g, boxes, 3, 3, "the boxes") || !bz_expect_rank(g, scores, 3, 3, "the scores")) return;
    const bz_dim *sizes = scores->shape.dims;
    bz_require_equal(g, boxes->shape.dims[2], 4, "a box must have 4 coordinates");
    bz_expect(g, !bz_is_known_outside(g, n->in[3], 0, 1), "'iou_threshold' must be from 0 to 1");
    bz_value order = bz_sort(g, scores, 2, sizes[2], true);
    if (n->in[4]) {
        bz_value sorted = bz_take_along(g, scores, order, 2);
        order = bz_keep(g, bz_less(g, scalar_or_zero(g, n->in[4], BZ_F32), sorted), order, -1);
    }
    bz_value kept = bz_nms(g, box_corners(g, n, boxes), order, scalar_or_zero(g, n->in[3], BZ_F32),
                           scalar_or_zero(g, n->in[2], BZ_I64));
    bz_value at = bz_unsqueeze(g, true_positions(g, kept), 1);
    bz_value columns[] = {bz_unravel(g, at, sizes, 3, 0), bz_unravel(g, at, sizes, 3, 1),
                          bz_take(g, bz_flatten(g, order), at, 0)};
    n->out[0] = bz_concat(g, columns, 3, 1);
}

const bz_layer_type bz_selection_layers[] = {
    {"Compress", 9, {2, 2}, compress},
    {"NonMaxSuppression", 10, {2, 5}, non_max_suppression},
    {"NonZero", 9, {1, 1}, non_zero},
    {"TopK", 1, {1, 2}, top_k},
    {"Unique", 11, {1, 1}, unique, .limits = "an axis whose slices have over 1,024 elements"},
    {0},
};
