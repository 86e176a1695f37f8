/* Layers that read or write at positions given by a tensor. */
#include "lower/formula.h"

/* One index that is known while building makes a view. */
static void gather(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], indices = bz_indices_from(g, n->in[1]);
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), x->shape.rank);
    const bz_dim *known =
        indices->shape.rank <= 1 && bz_element_count(g, indices) == 1 ? bz_fold_dims(g, indices) : NULL;
    if (!known || !bz_dim_is_fixed(*known)) {
        n->out[0] = bz_take(g, x, indices, axis);
        return;
    }
    bz_dim size = x->shape.dims[axis], at = *known < 0 ? bz_dim_add(g->dims, size, *known) : *known;
    bz_require_at_most(g, *known < 0 ? bz_dim_sub(g->dims, 0, *known) : bz_dim_add(g->dims, *known, 1), size,
                       "index %lld is out of range on axis %d", (long long)*known, axis);
    n->out[0] = indices->shape.rank ? bz_slice_axis(g, x, axis, at, 1, 1) : bz_pick(g, x, axis, at);
}

static void gather_elements(bz_graph *g, bz_lowering *n) {
    n->out[0] = bz_take_along(g, n->in[0], bz_indices_from(g, n->in[1]), bz_attribute_int(g, n, "axis", 0));
}

/* What GatherND reads and ScatterND writes: the indices' last axis holds coordinates on the axes after `batch`. */
typedef struct {
    bz_indexing indexing;
    bz_value indices[BZ_MAX_RANK];
    bz_shape shape;
} selection;

static bool select_tuples(bz_graph *g, bz_lowering *n, int64_t batch, selection *s) {
    const bz_shape *data = &n->in[0]->shape;
    bz_value tuples = bz_indices_from(g, n->in[1]);
    if (!bz_expect_rank(g, tuples, 1, BZ_MAX_RANK, "the indices")) return false;
    int outer = tuples->shape.rank - 1;
    if (!bz_expect(g, batch >= 0 && batch <= BZ_MIN(outer, data->rank), "'batch_dims' is out of range")) return false;
    int64_t length = 0, most = data->rank - (n->in[2] ? BZ_MAX(n->in[2]->shape.rank - outer, 0) : batch);
    while (length < most && bz_decide_less(g, length, tuples->shape.dims[outer])) length++;
    bz_require_at_most(g, tuples->shape.dims[outer], length, "the indices have too many coordinates");
    if (!bz_rank_fits(g, outer + data->rank - batch - length)) return false;
    s->shape = tuples->shape;
    s->shape.rank = outer;
    for (int i = 0; i < data->rank; i++) {
        s->indexing.from[i] = i < batch ? i : i < batch + length ? -1 - (i - batch) : s->shape.rank;
        if (i < batch) bz_require_equal(g, data->dims[i], s->shape.dims[i], "batch axis %d differs in size", i);
        if (i >= batch + length) s->shape.dims[s->shape.rank++] = data->dims[i];
    }
    for (int i = 0; i < length; i++) {
        s->indices[i] = bz_pick(g, tuples, -1, i);
        for (int rank = outer; rank < s->shape.rank; rank++) s->indices[i] = bz_unsqueeze(g, s->indices[i], -1);
    }
    return !g->status;
}

static void gather_nd(bz_graph *g, bz_lowering *n) {
    selection s = {0};
    if (select_tuples(g, n, bz_attribute_int(g, n, "batch_dims", 0), &s))
        n->out[0] = bz_gather(g, n->in[0], &s.indexing, s.indices, &s.shape);
}

static bz_fn scatter_function(bz_graph *g, const bz_lowering *n) {
    static const bz_fn functions[] = {BZ_FN_CAST, BZ_FN_ADD, BZ_FN_MUL, BZ_FN_MAXIMUM, BZ_FN_MINIMUM};
    return functions[bz_attribute_choice(g, n, "reduction", BZ_CHOICES("none", "add", "mul", "max", "min"))];
}

static void scatter_nd(bz_graph *g, bz_lowering *n) {
    selection s = {0};
    if (select_tuples(g, n, 0, &s) && bz_expect_shape(g, n->in[2], &s.shape, "the updates"))
        n->out[0] = bz_scatter(g, scatter_function(g, n), n->in[0], n->in[2], &s.indexing, s.indices);
}

static void scatter_elements(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], indices = bz_indices_from(g, n->in[1]);
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), x->shape.rank);
    if (bz_expect_rank(g, indices, x->shape.rank, x->shape.rank, "the indices") &&
        bz_expect_shape(g, n->in[2], &indices->shape, "the updates"))
        n->out[0] = bz_put_along(g, scatter_function(g, n), x, n->in[2], indices, axis);
}

static void tensor_scatter(bz_graph *g, bz_lowering *n) {
    bz_value cache = n->in[0], update = n->in[1];
    int rank = cache->shape.rank, axis = bz_axis(g, bz_attribute_int(g, n, "axis", -2), rank);
    bz_expect(g, axis > 0, "the sequence axis may not be the batch axis");
    if (!bz_expect_rank(g, update, rank, rank, "the update")) return;
    for (int i = 0; i < rank; i++)
        if (i != axis)
            bz_require_equal(g, update->shape.dims[i], cache->shape.dims[i], "the update does not fit axis %d", i);
    bz_value at = bz_coordinate(g, &update->shape, axis);
    const bz_dim size = cache->shape.dims[axis];
    const bool circular = bz_attribute_choice(g, n, "mode", BZ_CHOICES("linear", "circular"));
    if (n->in[2] && bz_expect_shape(g, n->in[2], BZ_SHAPE(cache->shape.dims[0]), "'write_indices'")) {
        bz_value start = circular ? bz_indices_from(g, n->in[2]) : bz_from_front(g, n->in[2], size);
        at = bz_add(g, at, bz_along(g, start, rank, 0));
    }
    if (circular) at = bz_modulo(g, at, bz_dim_scalar(g, size));
    n->out[0] = bz_put_along(g, BZ_FN_CAST, cache, update, at, axis);
}

static void one_hot(bz_graph *g, bz_lowering *n) {
    bz_dim depth = bz_need_dim(g, n, bz_cast(g, n->in[1], BZ_I64));
    bz_require_at_most(g, 1, depth, "the depth must be positive");
    int64_t given = bz_attribute_int(g, n, "axis", -1);
    bz_value at = bz_unsqueeze(g, bz_cast(g, n->in[0], BZ_I64), given), values = bz_reshape(g, n->in[2], BZ_SHAPE(2));
    at = bz_where(g, bz_with(g, BZ_FN_LESS, at, 0), bz_add(g, at, bz_dim_scalar(g, depth)), at);
    bz_value classes = bz_along(g, bz_iota(g, depth), at->shape.rank, bz_axis(g, given, at->shape.rank));
    n->out[0] = bz_where(g, bz_equal(g, at, classes), bz_pick(g, values, 0, 1), bz_pick(g, values, 0, 0));
}

static void reverse_sequence(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    int rank = x->shape.rank, batch = bz_axis(g, bz_attribute_int(g, n, "batch_axis", 1), rank);
    int time = bz_axis(g, bz_attribute_int(g, n, "time_axis", 0), rank);
    bz_expect(g, batch != time, "the batch and time axes are the same");
    bz_expect_shape(g, n->in[1], BZ_SHAPE(x->shape.dims[batch]), "'sequence_lens'");
    bz_value lengths = bz_along(g, bz_indices_from(g, n->in[1]), rank, batch), step = bz_coordinate(g, &x->shape, time);
    bz_value at = bz_where(g, bz_less(g, step, lengths), bz_plus(g, bz_sub(g, lengths, step), -1), step);
    at = bz_where(g, bz_with(g, BZ_FN_LESS, lengths, 0), bz_dim_scalar(g, x->shape.dims[time]), at); /* out of range */
    n->out[0] = bz_take_along(g, x, bz_broadcast(g, at, &x->shape), time);
}

const bz_layer_type bz_indexing_layers[] = {
    {"Gather", 1, {2, 2}, gather, .bits = true},
    {"GatherElements", 11, {2, 2}, gather_elements},
    {"GatherND", 11, {2, 2}, gather_nd},
    {"OneHot", 9, {3, 3}, one_hot},
    {"ReverseSequence", 10, {2, 2}, reverse_sequence},
    {"Scatter", 9, {3, 3}, scatter_elements},
    {"ScatterElements", 11, {3, 3}, scatter_elements},
    {"ScatterND", 11, {3, 3}, scatter_nd},
    {"TensorScatter", 24, {2, 3}, tensor_scatter, .bits = true},
    {0},
};
