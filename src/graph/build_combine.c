/* Builders of the operators that combine elements. */
#include "graph/node.h"

#include <inttypes.h>
#include <math.h>

static bool check_axes(bz_graph *g, bz_value x, int64_t axes) {
    if (!g->status && axes >> x->shape.rank)
        bz_fail(g, BZ_INVALID_MODEL, "an axis is out of range for rank %d", x->shape.rank);
    return !g->status;
}

static bool check_float(bz_graph *g, bz_value x, const char *what) {
    if (!g->status && !bz_type_is_float(x->type))
        bz_fail(g, BZ_INVALID_MODEL, "%s does not take %s", what, bz_type_of(x->type)->name);
    return !g->status;
}

static bool check_rank_is(bz_graph *g, bz_value x, int64_t rank, const char *what) {
    if (!g->status && x->shape.rank != rank)
        bz_fail(g, BZ_INVALID_MODEL, "%s must have rank %" PRId64 ", not %d", what, rank, x->shape.rank);
    return !g->status;
}

/* Makes an axis of *a and one of *b the same size. */
static void match_axes(bz_graph *g, bz_value *a, int a_axis, bz_value *b, int b_axis, const char *what) {
    if (g->status) return;
    bz_shape x = (*a)->shape, y = (*b)->shape;
    if (x.dims[a_axis] == y.dims[b_axis]) return;
    const bz_dim size = bz_require_equal(g, x.dims[a_axis], y.dims[b_axis], "the %s of %s and %s differ", what,
                                         bz_shape_text(g->dims, &x), bz_shape_text(g->dims, &y));
    x.dims[a_axis] = y.dims[b_axis] = size;
    *a = bz_conform(g, *a, &x);
    *b = bz_conform(g, *b, &y);
}

/* The draft, or what `fn` makes of no elements if an operand has none. */
static bz_value combine(bz_graph *g, bz_fn fn, const bz_node *draft) {
    for (int i = 0; i < draft->in_count && !g->status; i++) {
        if (!bz_shape_is_empty(&draft->in[i]->shape)) continue;
        _Alignas(8) char identity[8];
        bz_fn_identity(fn, draft->type, identity);
        return bz_broadcast(g, bz_constant(g, &(bz_array){draft->type, .data = identity}), &draft->shape);
    }
    return bz_node_make(g, draft);
}

bz_value bz_reduce(bz_graph *g, bz_fn fn, bz_value x, int64_t axes) {
    if (!check_axes(g, x, axes)) return bz_poison(g);
    bz_node draft = {BZ_OP_REDUCE, 0, x->type, x->shape, BZ_OPERANDS(x), {fn, .axes = axes}};
    for (int i = 0; i < x->shape.rank; i++)
        if (axes >> i & 1) draft.shape.dims[i] = 1;
    return bz_shape_equal(&draft.shape, &x->shape) ? x : combine(g, fn, &draft);
}

bz_value bz_cumulative(bz_graph *g, bz_fn fn, bz_value x, int64_t axis) {
    if (g->status) return bz_poison(g);
    return bz_node_make(
        g, &(bz_node){BZ_OP_CUMULATIVE, 0, x->type, x->shape, BZ_OPERANDS(x), {fn, bz_axis(g, axis, x->shape.rank)}});
}

bz_value bz_sort(bz_graph *g, bz_value x, int64_t axis, bz_dim count, bool descending) {
    if (g->status) return bz_poison(g);
    const int along = bz_axis(g, axis, x->shape.rank);
    bz_node draft = {BZ_OP_SORT, 0, BZ_I64, x->shape, BZ_OPERANDS(x), {.axis = along}};
    draft.is.descending = descending;
    draft.shape.dims[along] = count;
    bz_require_at_most(g, count, x->shape.dims[along], "cannot take %s of the %s elements on axis %d",
                       bz_dim_text(g->dims, count, NULL, NULL), bz_dim_text(g->dims, x->shape.dims[along], NULL, NULL),
                       along);
    return combine(g, BZ_FN_ADD, &draft);
}

bz_value bz_nms(bz_graph *g, bz_value boxes, bz_value order, bz_value iou_limit, bz_value most) {
    if (!check_rank_is(g, boxes, 3, "boxes") || !check_rank_is(g, order, 3, "scores") ||
        !check_float(g, boxes, "suppression"))
        return bz_poison(g);
    match_axes(g, &boxes, 0, &order, 0, "batches");
    match_axes(g, &boxes, 1, &order, 2, "numbers of boxes");
    bz_require_equal(g, boxes->shape.dims[2], 4, "a box must have 4 coordinates");
    boxes = bz_conform(g, boxes, BZ_SHAPE(boxes->shape.dims[0], boxes->shape.dims[1], 4));
    order = bz_cast(g, order, BZ_I64);
    iou_limit = bz_reshape(g, bz_cast(g, iou_limit, BZ_F32), &(bz_shape){0});
    most = bz_reshape(g, bz_cast(g, most, BZ_I64), &(bz_shape){0});
    return bz_node_make(g, &(bz_node){BZ_OP_NMS, 0, BZ_BOOL, order->shape, BZ_OPERANDS(boxes, order, iou_limit, most)});
}

bz_value bz_softmax(bz_graph *g, bz_value x, int64_t axes) {
    if (!check_axes(g, x, axes) || !check_float(g, x, "softmax")) return bz_poison(g);
    if (!bz_axes_are_adjacent(axes)) return bz_fail(g, BZ_INVALID_MODEL, "softmax needs adjacent axes");
    return bz_node_make(g, &(bz_node){BZ_OP_SOFTMAX, 0, x->type, x->shape, BZ_OPERANDS(x), {.axes = axes}});
}

bz_value bz_norm(bz_graph *g, bz_value x, int64_t axes, double epsilon, bool centred) {
    if (!check_axes(g, x, axes) || !check_float(g, x, "normalisation")) return bz_poison(g);
    bz_node draft = {BZ_OP_NORM, 0, x->type, x->shape, BZ_OPERANDS(x), {.axes = axes}};
    draft.is.norm.epsilon = epsilon;
    draft.is.norm.centred = centred;
    return bz_node_make(g, &draft);
}

static bz_value broadcast_batch(bz_graph *g, bz_value x, bz_shape batch) {
    batch.dims[batch.rank++] = x->shape.dims[x->shape.rank - 2];
    batch.dims[batch.rank++] = x->shape.dims[x->shape.rank - 1];
    return bz_broadcast(g, x, &batch);
}

bz_value bz_matmul(bz_graph *g, bz_value a, bz_value b) {
    if (!bz_check_same_type(g, a, b)) return bz_poison(g);
    if (!a->shape.rank || !b->shape.rank) return bz_fail(g, BZ_INVALID_MODEL, "a matrix product does not take scalars");
    if (b->shape.rank == 1) return bz_squeeze(g, bz_matmul(g, a, bz_unsqueeze(g, b, 1)), -1);
    if (a->shape.rank == 1) return bz_squeeze(g, bz_matmul(g, bz_unsqueeze(g, a, 0), b), -2);
    match_axes(g, &a, a->shape.rank - 1, &b, b->shape.rank - 2, "inner sizes");
    if (g->status) return bz_poison(g);
    bz_shape a_batch = a->shape, b_batch = b->shape;
    a_batch.rank -= 2;
    b_batch.rank -= 2;
    const bz_shape batch = bz_common_shape(g, &a_batch, &b_batch);
    const bz_dim k = b->shape.dims[b_batch.rank], n = b->shape.dims[b_batch.rank + 1];
    const bool shared = bz_dim_product(g->dims, b_batch.dims, b_batch.rank) == 1 &&
                        (b->constant || !b_batch.rank || bz_dim_product(g->dims, batch.dims, batch.rank) != 1);
    a = broadcast_batch(g, a, batch);
    b = shared ? bz_reshape(g, b, BZ_SHAPE(k, n)) : broadcast_batch(g, b, batch);
    bz_node draft = {BZ_OP_MATMUL, 0, a->type, a->shape, BZ_OPERANDS(a, b)};
    draft.shape.dims[batch.rank + 1] = n;
    return combine(g, BZ_FN_ADD, &draft);
}

static bz_dim window_extent(bz_dims *p, const bz_window *w, int i) {
    return bz_dim_add(p, bz_dim_mul(p, bz_dim_sub(p, w->size[i], 1), w->dilation[i]), 1);
}

static bool check_window(bz_graph *g, bz_value x, const bz_window *window) {
    if (window->rank < 0 || window->rank > BZ_MAX_SPATIAL)
        bz_fail(g, BZ_UNSUPPORTED, "windows have at most %d axes, not %" PRId64, BZ_MAX_SPATIAL, window->rank);
    return check_rank_is(g, x, window->rank + 2, "the input");
}

/* Gives a draft that has the shape of its input the window, and the positions that this takes. */
static void slide_window(bz_graph *g, bz_node *draft, const bz_window *window, const bz_dim *sizes,
                         const bz_dim *after) {
    bz_dims *p = g->dims;
    bz_window *w = &draft->is.window;
    w->rank = window->rank;
    for (int i = 0; i < w->rank; i++) {
        w->size[i] = sizes[i];
        w->stride[i] = window->stride[i];
        w->dilation[i] = window->dilation[i];
        w->before[i] = window->before[i];
        bz_require_at_most(g, 1, w->size[i], "a window's size must be positive");
        bz_require_at_most(g, 1, bz_dim_min(p, w->stride[i], w->dilation[i]), "strides and dilations must be positive");
        if (w->size[i] == 1) w->dilation[i] = 1;
        bz_dim *size = &draft->shape.dims[1 + i];
        const bz_dim padded = bz_dim_add(p, *size, bz_dim_add(p, w->before[i], after[i])),
                     extent = window_extent(p, w, i);
        if (bz_dim_is_fixed(padded) && padded > INT64_C(1) << 56)
            bz_fail(g, BZ_INVALID_MODEL, "the padding is too large");
        const bz_dim room = bz_dim_sub(p, padded, extent);
        if (bz_dim_low(p, room) < 0 && *size != 0)
            bz_require_at_most(g, 0, room, "the window spans %s on spatial axis %d, more than the padded input's %s",
                               bz_dim_text(p, extent, NULL, NULL), i, bz_dim_text(p, padded, NULL, NULL));
        *size = room < 0 ? 0 : bz_dim_add(p, bz_dim_div(p, room, w->stride[i]), 1);
    }
}

bz_value bz_pool(bz_graph *g, bz_fn fn, bz_value x, const bz_window *window, const bz_dim *after) {
    if (!check_window(g, x, window)) return bz_poison(g);
    bz_node draft = {BZ_OP_POOL, 0, x->type, x->shape, BZ_OPERANDS(x), {fn}};
    slide_window(g, &draft, window, window->size, after);
    return combine(g, fn, &draft);
}

bz_value bz_conv(bz_graph *g, bz_value x, bz_value w, const bz_window *window, const bz_dim *after, int64_t groups) {
    if (!check_window(g, x, window) || !check_rank_is(g, w, window->rank + 2, "the weights") ||
        !bz_check_same_type(g, x, w))
        return bz_poison(g);
    if (groups < 1 || groups > INT32_MAX)
        return bz_fail(g, BZ_INVALID_MODEL, "there cannot be %" PRId64 " groups", groups);
    bz_shape shape = x->shape;
    const int last = shape.rank - 1;
    const bz_dim filters = w->shape.dims[0], channels = bz_dim_mul(g->dims, w->shape.dims[last], groups);
    bz_require_equal(g, bz_dim_mod(g->dims, filters, groups), 0, "%s filters do not make %" PRId64 " groups",
                     bz_dim_text(g->dims, filters, NULL, NULL), groups);
    bz_require_equal(g, shape.dims[last], channels, "the input has %s channels, but the weights take %s",
                     bz_dim_text(g->dims, shape.dims[last], NULL, NULL), bz_dim_text(g->dims, channels, NULL, NULL));
    shape.dims[last] = channels;
    x = bz_conform(g, x, &shape);
    shape.dims[last] = filters;
    bz_node draft = {BZ_OP_CONV, 0, w->type, shape, BZ_OPERANDS(x, w)};
    draft.is.groups = groups;
    slide_window(g, &draft, window, w->shape.dims + 1, after);
    return combine(g, BZ_FN_ADD, &draft);
}

void bz_window_after(bz_graph *g, bz_value node, bz_dim *after) {
    bz_dims *p = g->dims;
    const bz_window *w = &node->is.window;
    for (int i = 0; i < w->rank; i++) {
        const bz_dim last_start = bz_dim_mul(p, bz_dim_sub(p, node->shape.dims[1 + i], 1), w->stride[i]);
        const bz_dim covered = bz_dim_add(p, node->in[0]->shape.dims[1 + i], w->before[i]);
        after[i] = bz_dim_sub(p, bz_dim_add(p, last_start, window_extent(p, w, i)), covered);
        if (after[i] < 0 && bz_dim_is_fixed(w->stride[i]) && -after[i] < w->stride[i]) after[i] = 0;
    }
}

bz_value bz_attention(bz_graph *g, bz_value q, bz_value k, bz_value v, bz_value bias, double scale, bool causal,
                      bz_dim shift) {
    if (!check_rank_is(g, q, 4, "queries") || !check_rank_is(g, k, 4, "keys") || !check_rank_is(g, v, 4, "values") ||
        !check_float(g, q, "attention") || !bz_check_same_type(g, q, k) || !bz_check_same_type(g, q, v))
        return bz_poison(g);
    match_axes(g, &q, 0, &k, 0, "batches");
    match_axes(g, &k, 0, &v, 0, "batches");
    match_axes(g, &q, 0, &k, 0, "batches"); /* k's may have become v's */
    match_axes(g, &q, 3, &k, 3, "head sizes");
    match_axes(g, &k, 1, &v, 1, "numbers of heads");
    match_axes(g, &k, 2, &v, 2, "lengths");
    const bz_dim *size = q->shape.dims;
    bz_require_equal(g, bz_dim_mod(g->dims, size[1], k->shape.dims[1]), 0,
                     "the key heads do not divide the query heads");
    if (bias && check_float(g, bias, "an attention bias"))
        bias = bz_broadcast(g, bias, BZ_SHAPE(size[0], size[1], size[2], k->shape.dims[2]));
    bz_node draft = {BZ_OP_ATTENTION, 0, q->type, q->shape, bias ? 4 : 3, (bz_value[]){q, k, v, bias}};
    draft.shape.dims[3] = v->shape.dims[3];
    draft.is.attention.scale = scale;
    draft.is.attention.causal = causal;
    draft.is.attention.shift = causal ? shift : 0;
    return combine(g, BZ_FN_ADD, &draft);
}

bz_value bz_mean(bz_graph *g, bz_value x, int64_t axes) {
    const bz_dim count = bz_extent(g->dims, &x->shape, axes);
    return bz_div(g, bz_reduce(g, BZ_FN_ADD, x, axes), bz_dim_as(g, count, x->type));
}

static bz_value expand_attention(bz_graph *g, bz_value node, bz_value q) {
    const bz_value k = bz_cast(g, node->in[1], q->type), v = bz_cast(g, node->in[2], q->type);
    const bz_dim *size = node->in[0]->shape.dims, groups = k->shape.dims[1], keys = k->shape.dims[2];
    /* The heads that share keys count as more queries. */
    const bz_dim rows = bz_dim_mul(g->dims, bz_dim_div(g->dims, size[1], groups), size[2]);
    const bz_shape *all = BZ_SHAPE(size[0], size[1], size[2], keys);
    bz_value scores =
        bz_matmul(g, bz_conform(g, q, BZ_SHAPE(size[0], groups, rows, size[3])), bz_move_axis(g, k, 3, 2));
    scores = bz_mul(g, bz_conform(g, scores, all), bz_scalar_like(g, q, node->is.attention.scale));
    if (node->in_count > 3) scores = bz_add(g, scores, bz_cast(g, node->in[3], q->type));
    if (node->is.attention.causal) {
        const bz_value last = bz_add(g, bz_coordinate(g, all, 2), bz_dim_scalar(g, node->is.attention.shift));
        const bz_value seen = bz_binary(g, BZ_FN_LESS_EQUAL, bz_coordinate(g, all, 3), last);
        scores = bz_where(g, seen, scores, bz_scalar_like(g, q, -INFINITY));
    }
    const bz_value weights = bz_conform(g, bz_softmax(g, scores, 1 << 3), BZ_SHAPE(size[0], groups, rows, keys));
    return bz_conform(g, bz_matmul(g, weights, v), &node->shape);
}

bz_value bz_expand(bz_graph *g, bz_value node) {
    if (g->status) return bz_poison(g);
    const int64_t axes = node->is.axes;
    bz_value x = bz_cast(g, node->in[0], bz_type_of(node->type)->compute);
    if (node->op == BZ_OP_SOFTMAX) {
        x = bz_unary(g, BZ_FN_EXP, bz_sub(g, x, bz_reduce(g, BZ_FN_MAXIMUM, x, axes)));
        x = bz_div(g, x, bz_reduce(g, BZ_FN_ADD, x, axes));
    } else if (node->op == BZ_OP_NORM) {
        /* The two differences are distinct nodes, so that neither has to be stored. */
        const bz_value centre = node->is.norm.centred ? bz_mean(g, x, axes) : NULL,
                       off = centre ? bz_sub(g, centre, x) : x;
        const bz_value variance = bz_mean(g, bz_mul(g, off, off), axes);
        if (centre) x = bz_sub(g, x, centre);
        x = bz_div(g, x, bz_unary(g, BZ_FN_SQRT, bz_add(g, variance, bz_scalar_like(g, x, node->is.norm.epsilon))));
    } else x = expand_attention(g, node, x);
    return bz_cast(g, x, node->type);
}
