/* Builders of views and other moves. Views of a broadcast go beneath it, so that its source stays small. */
#include "graph/node.h"

static const char *text(bz_graph *g, const bz_shape *shape) { return bz_shape_text(g->dims, shape); }

/* Whether `size` is 1 and grows to `other`. Where the two could as well be equal, that is preferred. */
static bool grows(bz_graph *g, bz_dim size, bz_dim other) {
    if (size == other || size == 1) return size != other;
    if (bz_dim_low(g->dims, size) > 1 || bz_dim_high(g->dims, size) < 1) return false;
    const bool alike = bz_dim_hint(g->dims, size) == bz_dim_hint(g->dims, other);
    return !(alike && bz_decide_equal(g, size, other)) && bz_decide_equal(g, size, 1);
}

static bz_shape with_rank(const bz_shape *shape, int rank) {
    bz_shape result = {rank};
    for (int i = 0, from = shape->rank - rank; i < rank; i++, from++) result.dims[i] = from < 0 ? 1 : shape->dims[from];
    return result;
}

bz_shape bz_common_shape(bz_graph *g, const bz_shape *a, const bz_shape *b) {
    bz_shape common = with_rank(a, BZ_MAX(a->rank, b->rank));
    const bz_shape other = with_rank(b, common.rank);
    for (int i = 0; i < common.rank && !g->status; i++) {
        const bz_dim x = common.dims[i], y = other.dims[i];
        if (x == y || y == 1) continue;
        /* Asking first about the size that is likely to be 1 leaves the other free to be anything. */
        if (bz_dim_hint(g->dims, y) == 1 && bz_dim_hint(g->dims, x) != 1 && grows(g, y, x)) continue;
        if (grows(g, x, y)) common.dims[i] = y;
        else if (!grows(g, y, x))
            common.dims[i] = bz_require_equal(g, x, y, "shapes %s and %s do not broadcast", text(g, a), text(g, b));
    }
    return common;
}

bz_value bz_conform(bz_graph *g, bz_value x, const bz_shape *shape) {
    if (!bz_check_rank(g, shape->rank)) return bz_poison(g);
    if (x->op == BZ_OP_RESHAPE) x = x->in[0];
    if (bz_shape_equal(&x->shape, shape)) return x;
    if (x->op == BZ_OP_BROADCAST && bz_element_count(g, x->in[0]) == 1)
        return bz_broadcast(g, bz_conform(g, x->in[0], &(bz_shape){0}), shape);
    return bz_node_make(g, &(bz_node){BZ_OP_RESHAPE, 0, x->type, *shape, BZ_OPERANDS(x)});
}

/* The shape that a broadcast's source needs for the broadcast to come out reshaped to `shape`. There is one if each
 * axis of `shape` is made only of grown axes or only of others. */
static bool reshaped_source(bz_graph *g, bz_value broadcast, const bz_shape *shape, bz_shape *out) {
    const bz_shape *source = &broadcast->in[0]->shape, *whole = &broadcast->shape;
    *out = *shape;
    bz_dim left = 1; /* of the run of like axes under way */
    bool grown = false;
    for (int i = 0, next = 0; i < shape->rank; i++) {
        if (shape->dims[i] == 1) continue;
        for (; next < whole->rank; next++) {
            if (whole->dims[next] == 1) continue;
            if (left != 1 && grown != (source->dims[next] == 1)) break;
            grown = source->dims[next] == 1;
            left = bz_dim_mul(g->dims, left, whole->dims[next]);
        }
        if (shape->dims[i] <= 0 || !bz_dim_divisible(g->dims, left, shape->dims[i])) return false;
        left = bz_dim_div(g->dims, left, shape->dims[i]);
        if (grown) out->dims[i] = 1;
    }
    return bz_dim_product(g->dims, out->dims, out->rank) == bz_element_count(g, broadcast->in[0]);
}

bz_value bz_reshape(bz_graph *g, bz_value x, const bz_shape *shape) {
    if (!bz_check_rank(g, shape->rank)) return bz_poison(g);
    const bz_dim count = bz_element_count(g, x), wanted = bz_dim_product(g->dims, shape->dims, shape->rank);
    if (count != wanted)
        bz_require_equal(g, count, wanted, "cannot reshape %s to %s", text(g, &x->shape), text(g, shape));
    bz_shape source;
    if (count == wanted && x->op == BZ_OP_BROADCAST && reshaped_source(g, x, shape, &source))
        return bz_broadcast(g, bz_conform(g, x->in[0], &source), shape);
    return bz_conform(g, x, shape);
}

bz_value bz_unsqueeze(bz_graph *g, bz_value x, int64_t axis) {
    if (g->status || !bz_check_rank(g, x->shape.rank + 1)) return bz_poison(g);
    bz_shape shape = {x->shape.rank + 1};
    const int at = bz_axis(g, axis, shape.rank);
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == at ? 1 : x->shape.dims[i - (i > at)];
    return bz_reshape(g, x, &shape);
}

bz_value bz_squeeze(bz_graph *g, bz_value x, int64_t axis) {
    const int at = g->status ? 0 : bz_axis(g, axis, x->shape.rank);
    if (g->status) return bz_poison(g);
    bz_shape shape = {x->shape.rank - 1};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = x->shape.dims[i + (i >= at)];
    if (x->shape.dims[at] == 1) return bz_reshape(g, x, &shape);
    bz_require_equal(g, x->shape.dims[at], 1, "cannot squeeze axis %d of %s", at, text(g, &x->shape));
    return bz_conform(g, x, &shape);
}

bz_value bz_permute(bz_graph *g, bz_value x, const int64_t *axes) {
    if (g->status) return bz_poison(g);
    bz_node draft = {BZ_OP_PERMUTE, 0, x->type, {x->shape.rank}, 1, x->op == BZ_OP_PERMUTE ? x->in : &x};
    bool moves = false;
    for (int i = 0, seen = 0; i < x->shape.rank; i++) {
        const int axis = bz_axis(g, axes[i], x->shape.rank);
        if (g->status || seen >> axis & 1) return bz_fail(g, BZ_INVALID_MODEL, "the permutation repeats axis %d", axis);
        seen |= 1 << axis;
        draft.shape.dims[i] = x->shape.dims[axis];
        draft.is.permute[i] = x->op == BZ_OP_PERMUTE ? x->is.permute[axis] : axis;
        moves |= draft.is.permute[i] != i;
    }
    if (!moves) return draft.in[0];
    if (bz_element_count(g, x) == 1) return x;
    if (x->op == BZ_OP_BROADCAST) return bz_broadcast(g, bz_permute(g, x->in[0], axes), &draft.shape);
    return bz_node_make(g, &draft);
}

bz_value bz_move_axis(bz_graph *g, bz_value x, int64_t from, int64_t to) {
    if (g->status) return bz_poison(g);
    const int source = bz_axis(g, from, x->shape.rank), target = bz_axis(g, to, x->shape.rank);
    int64_t axes[BZ_MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        const int other = i - (i > target);
        axes[i] = i == target ? source : other + (other >= source);
    }
    return bz_permute(g, x, axes);
}

bz_value bz_broadcast(bz_graph *g, bz_value x, const bz_shape *shape) {
    if (!bz_check_rank(g, shape->rank)) return bz_poison(g);
    if (x->shape.rank > shape->rank)
        return bz_fail(g, BZ_INVALID_MODEL, "cannot broadcast %s to %s", text(g, &x->shape), text(g, shape));
    bz_shape source = with_rank(&x->shape, shape->rank);
    const bz_shape inner = x->op == BZ_OP_BROADCAST ? with_rank(&x->in[0]->shape, shape->rank) : source;
    for (int i = 0; i < shape->rank; i++) {
        const bz_dim from = source.dims[i], to = shape->dims[i];
        const bool grown = grows(g, from, to);
        if (!grown && from != to)
            bz_require_equal(g, from, to, "cannot broadcast %s to %s", text(g, &x->shape), text(g, shape));
        source.dims[i] = grown || inner.dims[i] == 1 ? 1 : to;
    }
    x = bz_conform(g, x->op == BZ_OP_BROADCAST ? x->in[0] : x, &source);
    if (g->status || bz_shape_equal(&source, shape)) return x;
    if (x->op == BZ_OP_BROADCAST) x = x->in[0];
    return bz_node_make(g, &(bz_node){BZ_OP_BROADCAST, 0, x->type, *shape, BZ_OPERANDS(x)});
}

static bz_value slice_of_broadcast(bz_graph *g, bz_value source, const bz_node *slice) {
    bz_node part = *slice;
    for (int i = 0; i < source->shape.rank; i++)
        if (source->shape.dims[i] == 1) part.is.slice.start[i] = 0, part.shape.dims[i] = 1;
    return bz_broadcast(g, bz_slice_within(g, source, part.is.slice.start, part.is.slice.step, &part.shape),
                        &slice->shape);
}

bz_value bz_slice_within(bz_graph *g, bz_value x, const bz_dim *start, const int64_t *step, const bz_shape *shape) {
    if (g->status) return bz_poison(g);
    const bool nested = x->op == BZ_OP_SLICE;
    bz_node draft = {BZ_OP_SLICE, 0, x->type, *shape, 1, nested ? x->in : &x};
    bool whole = bz_shape_equal(shape, &draft.in[0]->shape);
    for (int i = 0; i < shape->rank; i++) {
        const int64_t inner = nested ? x->is.slice.step[i] : 1;
        draft.is.slice.start[i] =
            bz_dim_add(g->dims, nested ? x->is.slice.start[i] : 0, bz_dim_mul(g->dims, start[i], inner));
        draft.is.slice.step[i] = bz_dim_high(g->dims, shape->dims[i]) <= 1 ? 1 : step[i] * inner;
        whole &= draft.is.slice.start[i] == 0 && draft.is.slice.step[i] == 1;
    }
    if (whole) return draft.in[0];
    return x->op == BZ_OP_BROADCAST ? slice_of_broadcast(g, x->in[0], &draft) : bz_node_make(g, &draft);
}

bz_value bz_slice(bz_graph *g, bz_value x, const bz_dim *start, const int64_t *step, const bz_shape *shape) {
    if (g->status) return bz_poison(g);
    if (shape->rank != x->shape.rank)
        return bz_fail(g, BZ_INVALID_MODEL, "a slice of %s cannot have rank %d", text(g, &x->shape), shape->rank);
    bz_dims *p = g->dims;
    for (int i = 0; i < shape->rank; i++) {
        if (step[i] == 0) return bz_fail(g, BZ_INVALID_MODEL, "the step on axis %d is zero", i);
        const bz_dim count = shape->dims[i];
        const bz_dim last = bz_dim_add(p, start[i], bz_dim_mul(p, bz_dim_sub(p, count, 1), bz_dim_number(step[i])));
        const bz_dim under = bz_dim_sub(p, 0, step[i] > 0 ? start[i] : last);
        const bz_dim over = bz_dim_sub(p, step[i] > 0 ? last : start[i], bz_dim_sub(p, x->shape.dims[i], 1));
        const bz_dim stray = bz_dim_min(p, count, bz_dim_max(p, under, over));
        if (bz_dim_high(p, stray) > 0)
            bz_require_at_most(g, stray, 0, "the slice reaches outside axis %d of %s", i, text(g, &x->shape));
    }
    return bz_slice_within(g, x, start, step, shape);
}

bz_value bz_slice_axis(bz_graph *g, bz_value x, int64_t axis, bz_dim start, bz_dim count, int64_t step) {
    if (g->status) return bz_poison(g);
    const int along = bz_axis(g, axis, x->shape.rank);
    bz_dim starts[BZ_MAX_RANK] = {0};
    int64_t steps[BZ_MAX_RANK];
    for (int i = 0; i < BZ_MAX_RANK; i++) steps[i] = i == along ? step : 1;
    bz_shape shape = x->shape;
    starts[along] = start;
    shape.dims[along] = count;
    return bz_slice(g, x, starts, steps, &shape);
}

bz_value bz_pad(bz_graph *g, bz_value x, const bz_dim *before, const bz_dim *after, bz_value scalar) {
    if (!bz_check_same_type(g, x, scalar)) return bz_poison(g);
    scalar = bz_reshape(g, scalar, &(bz_shape){0});
    bz_node draft = {BZ_OP_PAD, 0, x->type, x->shape, BZ_OPERANDS(x, scalar)};
    for (int i = 0; i < x->shape.rank; i++) {
        bz_require_at_most(g, 0, bz_dim_min(g->dims, before[i], after[i]), "the padding of axis %d is negative", i);
        draft.is.before[i] = before[i];
        draft.shape.dims[i] = bz_dim_add(g->dims, x->shape.dims[i], bz_dim_add(g->dims, before[i], after[i]));
    }
    if (g->status) return bz_poison(g);
    if (bz_shape_equal(&draft.shape, &x->shape)) return x;
    return bz_shape_is_empty(&x->shape) ? bz_broadcast(g, scalar, &draft.shape) : bz_node_make(g, &draft);
}

bz_value bz_repeat(bz_graph *g, bz_value x, int axis, bz_dim times) {
    if (times == 1) return x;
    const bz_value apart = bz_unsqueeze(g, x, axis + 1);
    if (g->status) return apart;
    bz_shape repeated = apart->shape, merged = x->shape;
    repeated.dims[axis + 1] = times;
    merged.dims[axis] = bz_dim_mul(g->dims, merged.dims[axis], times);
    return bz_reshape(g, bz_broadcast(g, apart, &repeated), &merged);
}

bz_value bz_pad_axis(bz_graph *g, bz_value x, int64_t axis, bz_dim before, bz_dim after) {
    if (g->status) return bz_poison(g);
    const int along = bz_axis(g, axis, x->shape.rank);
    bz_dim ahead[BZ_MAX_RANK] = {0}, behind[BZ_MAX_RANK] = {0};
    ahead[along] = before;
    behind[along] = after;
    return bz_pad(g, x, ahead, behind, bz_scalar_like(g, x, 0));
}

static bz_shape concat_shape(bz_graph *g, const bz_value *parts, int count, int axis) {
    bz_shape shape = parts[0]->shape;
    for (int k = 1; k < count && bz_check_same_type(g, parts[0], parts[k]); k++) {
        const bz_shape *part = &parts[k]->shape;
        if (part->rank != shape.rank)
            bz_fail(g, BZ_INVALID_MODEL, "cannot concatenate ranks %d and %d", shape.rank, part->rank);
        for (int i = 0; i < shape.rank && !g->status; i++) {
            if (i == axis) shape.dims[i] = bz_dim_add(g->dims, shape.dims[i], part->dims[i]);
            else if (shape.dims[i] != part->dims[i])
                shape.dims[i] =
                    bz_require_equal(g, shape.dims[i], part->dims[i], "cannot concatenate %s and %s on axis %d",
                                     text(g, &parts[0]->shape), text(g, part), axis);
        }
    }
    return shape;
}

bz_value bz_concat(bz_graph *g, const bz_value *parts, int count, int64_t axis) {
    if (g->status || count < 1) return bz_fail(g, BZ_INVALID_MODEL, "there is nothing to concatenate");
    const int along = bz_axis(g, axis, parts[0]->shape.rank);
    bz_value *kept = BZ_NEW(g->arena, bz_value, count);
    bz_node draft = {BZ_OP_CONCAT, 0, parts[0]->type, concat_shape(g, parts, count, along), 0, kept, {.axis = along}};
    for (int k = 0; k < count && !g->status; k++) {
        bz_shape part = draft.shape;
        part.dims[along] = parts[k]->shape.dims[along];
        if (part.dims[along] != 0) kept[draft.in_count++] = bz_conform(g, parts[k], &part);
    }
    return draft.in_count == 1 && !g->status ? kept[0] : bz_node_make(g, &draft);
}

/* Appends to the draft's operands the indices that reach `x` from a tensor of `shape`, and sets its indexing. */
static void add_indices(bz_graph *g, bz_node *draft, bz_value *in, const bz_indexing *indexing, const bz_value *indices,
                        const bz_shape *shape) {
    const bz_shape *x = &in[0]->shape;
    int64_t count = 0;
    for (int i = 0; i < x->rank && !g->status; i++) {
        const int64_t from = draft->is.indexing.from[i] = indexing->from[i];
        count = BZ_MAX(count, -from);
        if (from >= shape->rank || from < -BZ_MAX_RANK) bz_fail(g, BZ_INTERNAL_ERROR, "axis %d has no coordinate", i);
        else if (from >= 0 && shape->dims[from] != x->dims[i])
            bz_require_at_most(g, shape->dims[from], x->dims[i], "indices of shape %s reach outside axis %d of %s",
                               text(g, shape), i, text(g, x));
    }
    for (int i = 0; i < count && !g->status; i++) {
        if (bz_type_is_float(indices[i]->type))
            bz_fail(g, BZ_INVALID_MODEL, "indices are %s, not integers", bz_type_of(indices[i]->type)->name);
        in[draft->in_count++] = bz_broadcast(g, bz_cast(g, indices[i], BZ_I64), shape);
    }
    if (bz_shape_is_empty(x) && !g->status)
        bz_require_equal(g, bz_dim_product(g->dims, shape->dims, shape->rank), 0,
                         "an index is out of range: the tensor is empty");
}

bz_value bz_gather(bz_graph *g, bz_value x, const bz_indexing *indexing, const bz_value *indices,
                   const bz_shape *shape) {
    if (!bz_check_rank(g, shape->rank)) return bz_poison(g);
    bz_value in[1 + BZ_MAX_RANK] = {x};
    bz_node draft = {BZ_OP_GATHER, 0, x->type, *shape, 1, in};
    add_indices(g, &draft, in, indexing, indices, shape);
    return bz_shape_is_empty(&x->shape) ? bz_filled(g, x->type, shape, 0) : bz_node_make(g, &draft);
}

bz_value bz_scatter(bz_graph *g, bz_fn fn, bz_value x, bz_value updates, const bz_indexing *indexing,
                    const bz_value *indices) {
    if (!bz_check_same_type(g, x, updates)) return bz_poison(g);
    bz_value in[2 + BZ_MAX_RANK] = {x, updates};
    bz_node draft = {BZ_OP_SCATTER, 0, x->type, x->shape, 2, in, {fn}};
    add_indices(g, &draft, in, indexing, indices, &updates->shape);
    return bz_shape_is_empty(&updates->shape) && !g->status ? x : bz_node_make(g, &draft);
}

bz_value bz_take(bz_graph *g, bz_value x, bz_value indices, int64_t axis) {
    const int along = g->status ? 0 : bz_axis(g, axis, x->shape.rank);
    if (g->status || !bz_check_rank(g, x->shape.rank - 1 + indices->shape.rank)) return bz_poison(g);
    const int added = indices->shape.rank - 1;
    bz_shape shape = {x->shape.rank + added}, spread = shape;
    bz_indexing indexing = {0};
    for (int i = 0; i < x->shape.rank; i++) indexing.from[i] = i < along ? i : i == along ? -1 : i + added;
    for (int i = 0; i < shape.rank; i++) {
        const bool indexed = i >= along && i <= along + added;
        spread.dims[i] = indexed ? indices->shape.dims[i - along] : 1;
        shape.dims[i] = indexed ? spread.dims[i] : x->shape.dims[i < along ? i : i - added];
    }
    indices = bz_reshape(g, indices, &spread);
    return bz_gather(g, x, &indexing, &indices, &shape);
}

bz_value bz_take_along(bz_graph *g, bz_value x, bz_value indices, int64_t axis) {
    if (g->status) return bz_poison(g);
    if (indices->shape.rank != x->shape.rank)
        return bz_fail(g, BZ_INVALID_MODEL, "indices have rank %d, and the data rank %d", indices->shape.rank,
                       x->shape.rank);
    const int along = bz_axis(g, axis, x->shape.rank);
    bz_indexing indexing = {0};
    for (int i = 0; i < x->shape.rank; i++) indexing.from[i] = i == along ? -1 : i;
    return bz_gather(g, x, &indexing, &indices, &indices->shape);
}
