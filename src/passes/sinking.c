/* Permutes and reshapes move towards the outputs until they meet and cancel. All exact, but for the order of sums.
 *
 * A node follows the layout of one operand, its leader, and the others are given the inverse view. Moving views does
 * not change which operand leads, and each step shortens the leader's chain of views, so the rules terminate. */
#include "passes/rules.h"

#include <string.h>

enum { LONGEST_CHAIN = 16 }; /* of views looked through */

/* The value under permutes and reshapes. */
static bz_value rearranged(bz_value v) {
    for (int i = 0; i < LONGEST_CHAIN && (v->op == BZ_OP_PERMUTE || v->op == BZ_OP_RESHAPE); i++) v = v->in[0];
    return v;
}

/* The deepest operand, as the node can be fused into its producer; a slice or the like only for want of others. */
static bz_value leader_of(bz_value v) {
    bz_value leader = NULL;
    int64_t best = -1;
    for (int i = 0; i < (v->op == BZ_OP_MAP || v->op == BZ_OP_CONCAT ? v->in_count : 1); i++) {
        const bz_value x = v->in[i];
        const int64_t rank = x->depth + (bz_op_is_view(rearranged(x)->op) ? 0 : (int64_t)INT32_MAX);
        if (!x->constant && x->op != BZ_OP_BROADCAST && rank > best) leader = x, best = rank;
    }
    return leader;
}

static void invert(const int64_t *axes, int rank, int64_t *inverse) {
    for (int i = 0; i < rank; i++) inverse[axes[i]] = i;
}

/* Moves each axis's entry to where that axis is before the permutation. */
static void unpermute(const int64_t *axes, int rank, int64_t *entries) {
    int64_t old[BZ_MAX_RANK];
    memcpy(old, entries, sizeof old);
    for (int i = 0; i < rank; i++) entries[axes[i]] = old[i];
}

/* Whether only axes of size 1 change places. */
static bool keeps_order(bz_value permute) {
    int64_t last = -1;
    for (int i = 0; i < permute->shape.rank; i++) {
        if (permute->shape.dims[i] == 1) continue;
        if (permute->is.permute[i] < last) return false;
        last = permute->is.permute[i];
    }
    return true;
}

/* Restates the draft's attributes for operands that are not yet permuted by `axes`, if that can be done. */
static bool unpermute_attributes(bz_node *draft, const int64_t *axes, int rank) {
    bz_attributes *is = &draft->is;
    int64_t mask = 0;
    for (int i = 0; i < rank; i++) mask |= (is->axes >> i & 1) << axes[i];
    is->axes = mask;
    switch (draft->op) {
    case BZ_OP_CONCAT:
    case BZ_OP_CUMULATIVE:
    case BZ_OP_SORT: is->axis = axes[is->axis]; return true;
    case BZ_OP_SLICE:
        unpermute(axes, rank, is->slice.start);
        unpermute(axes, rank, is->slice.step);
        return true;
    case BZ_OP_PAD: unpermute(axes, rank, is->before); return true;
    case BZ_OP_GATHER:
        for (int i = 0; i < rank; i++) {
            if (is->indexing.from[i] >= 0 && is->indexing.from[i] != i) return false;
            if (is->indexing.from[i] == i) is->indexing.from[i] = axes[i];
        }
        unpermute(axes, rank, is->indexing.from);
        return true;
    case BZ_OP_SOFTMAX: return bz_axes_are_adjacent(mask);
    case BZ_OP_MATMUL: return draft->in[1]->shape.rank == 2 && axes[rank - 1] == rank - 1;
    case BZ_OP_CONV: return bz_is_pointwise(draft) && axes[rank - 1] == rank - 1;
    default: return true;
    }
}

/* op(permute(x), y) -> permute(op(x, inverse(y))) */
static bz_value sink_permute(bz_rewriter *r, bz_value v) {
    const bz_value leader = leader_of(v);
    const int rank = v->shape.rank;
    if (!leader || leader->op != BZ_OP_PERMUTE || leader->shape.rank != rank) return NULL;
    const int64_t *axes = leader->is.permute;
    bz_node draft = *v;
    if (!unpermute_attributes(&draft, axes, rank)) return NULL;
    unpermute(axes, rank, draft.shape.dims);
    int64_t inverse[BZ_MAX_RANK];
    invert(axes, rank, inverse);
    const bool all = v->op == BZ_OP_MAP || v->op == BZ_OP_CONCAT || v->op == BZ_OP_GATHER;
    bz_value *in = BZ_NEW(r->g->arena, bz_value, v->in_count);
    for (int i = 0; i < v->in_count; i++) in[i] = all || !i ? bz_permute(r->g, v->in[i], inverse) : v->in[i];
    draft.in = in;
    return bz_permute(r->g, bz_build(r->g, &draft), axes);
}

/* map(reshape(x), y) -> reshape(map(x, reshape(y))), unless a broadcast would have to be written out for it. */
static bz_value sink_reshape(bz_rewriter *r, bz_value v) {
    const bz_value leader = leader_of(v);
    if (!leader || leader->op != BZ_OP_RESHAPE || bz_op_is_view(rearranged(leader)->op)) return NULL;
    bz_value in[3];
    for (int i = 0; i < v->in_count; i++) {
        in[i] = bz_reshape(r->g, v->in[i], &leader->in[0]->shape);
        if (v->in[i]->op == BZ_OP_BROADCAST && in[i]->op != BZ_OP_BROADCAST) return NULL;
    }
    return bz_reshape(r->g, bz_map(r->g, (bz_fn)v->is.fn, v->type, in), &v->shape);
}

/* The reshape of `x`, done with its runs of axes in the given order. `back` gets the permutation that restores it. */
static bz_value reshape_in_order(bz_graph *g, bz_value x, const bz_shape *shape, const bz_axis_runs *runs,
                                 const int *order, int64_t *back) {
    int64_t forth[BZ_MAX_RANK], moved[BZ_MAX_RANK];
    bz_shape reordered = {0};
    int lead = 0, count = 0; /* a batch of 1 stays in front */
    for (; lead < shape->rank && shape->dims[lead] == 1; lead++)
        moved[lead] = lead, reordered.dims[reordered.rank++] = 1;
    for (const int *run = order; run < order + runs->count; run++) {
        for (int i = runs->from[*run]; i < runs->from[*run + 1]; i++) forth[count++] = i;
        for (int i = BZ_MAX(runs->to[*run], lead); i < runs->to[*run + 1]; i++) {
            moved[reordered.rank] = i;
            reordered.dims[reordered.rank++] = shape->dims[i];
        }
    }
    invert(moved, shape->rank, back);
    x = bz_permute(g, x, forth);
    return bz_reshape(g, x->op == BZ_OP_PERMUTE && keeps_order(x) ? x->in[0] : x, &reordered);
}

/* Sorts the runs by the greatest `position` among those of their axes, bounded by `ends`, that have a size above 1.
 * Returns whether that changes their order. */
static bool sort_runs(int count, const int *ends, const bz_shape *shape, const int64_t *position, int *order) {
    int64_t keys[BZ_MAX_RANK] = {0};
    bool changed = false;
    for (int run = 0; run < count; run++) {
        for (int i = ends[run]; i < ends[run + 1]; i++)
            if (shape->dims[i] != 1) keys[run] = BZ_MAX(keys[run], position[i]);
        int at = run;
        for (; at && keys[order[at - 1]] > keys[run]; at--) order[at] = order[at - 1];
        order[at] = run;
        changed |= at != run;
    }
    return changed;
}

/* reshape(permute(x)) -> permute(reshape(x)). Where merged axes lie apart in x, as in a channel shuffle, a lesser
 * permute stays beneath, whose runs are in order. */
static bz_value permute_past_reshape(bz_rewriter *r, bz_value v) {
    const bz_value x = v->in[0], permute = bz_unbroadcast(x);
    if (permute->op != BZ_OP_PERMUTE) return NULL;
    if (x == permute && keeps_order(x)) return bz_reshape(r->g, x->in[0], &v->shape);
    bz_axis_runs runs;
    int order[BZ_MAX_RANK];
    int64_t back[BZ_MAX_RANK];
    if (!bz_match_axes(r->g, &x->shape, &v->shape, &runs) ||
        !sort_runs(runs.count, runs.from, &x->shape, permute->is.permute, order))
        return NULL;
    const bz_value reshaped = reshape_in_order(r->g, x, &v->shape, &runs, order, back);
    return bz_permute(r->g, reshaped, back);
}

/* A product of heads that are joined along with their rows, as [s, b, h, d] into [s b, h d], keeps the rows' axes
 * apart. The permute can then pass it, and no residual has to be reordered. */
static bz_value part_rows(bz_rewriter *r, bz_value v) {
    const bz_value a = v->in[0];
    if (v->in[1]->shape.rank != 2 || a->op != BZ_OP_RESHAPE || a->in[0]->op != BZ_OP_PERMUTE) return NULL;
    bz_shape shape = a->in[0]->shape;
    if (shape.rank != 4 || a->shape.rank != 2 ||
        bz_dim_mul(r->g->dims, shape.dims[2], shape.dims[3]) != bz_last_size(a))
        return NULL;
    shape.dims[--shape.rank - 1] = bz_last_size(a);
    return bz_reshape(r->g, bz_matmul(r->g, bz_reshape(r->g, a, &shape), v->in[1]), &v->shape);
}

static bz_value permute_as_reshape(bz_rewriter *r, bz_value v) {
    return keeps_order(v) ? bz_reshape(r->g, v->in[0], &v->shape) : NULL;
}

/* On its own such a permute stays, as it tells a concat or slice where the channels are. */
static bz_value permute_into_reshape(bz_rewriter *r, bz_value v) {
    return v->in[0]->op == BZ_OP_RESHAPE ? permute_as_reshape(r, v) : NULL;
}

/* permute(reshape(permute(x))) -> reshape(permute(x)), if the outer permute moves whole runs of axes. */
static bz_value join_permutes(bz_rewriter *r, bz_value v) {
    const bz_value reshape = v->in[0];
    if (reshape->op != BZ_OP_RESHAPE || reshape->in[0]->op != BZ_OP_PERMUTE) return NULL;
    bz_axis_runs runs;
    if (!bz_match_axes(r->g, &reshape->in[0]->shape, &reshape->shape, &runs)) return NULL;
    int order[BZ_MAX_RANK];
    int64_t position[BZ_MAX_RANK], back[BZ_MAX_RANK];
    invert(v->is.permute, v->shape.rank, position);
    sort_runs(runs.count, runs.to, &reshape->shape, position, order);
    const bz_value joined = reshape_in_order(r->g, reshape->in[0], &reshape->shape, &runs, order, back);
    bz_node rest = *v;
    for (int i = 0; i < v->shape.rank; i++) rest.is.permute[i] = back[v->is.permute[i]];
    return keeps_order(&rest) ? bz_reshape(r->g, joined, &v->shape) : NULL;
}

const bz_rule bz_sinking_rules[] = {
    {"permute-past-map", BZ_OP_MAP, sink_permute},
    {"permute-past-slice", BZ_OP_SLICE, sink_permute},
    {"permute-past-pad", BZ_OP_PAD, sink_permute},
    {"permute-past-concat", BZ_OP_CONCAT, sink_permute},
    {"permute-past-gather", BZ_OP_GATHER, sink_permute},
    {"permute-past-reduce", BZ_OP_REDUCE, sink_permute},
    {"permute-past-cumulative", BZ_OP_CUMULATIVE, sink_permute},
    {"permute-past-sort", BZ_OP_SORT, sink_permute},
    {"permute-past-softmax", BZ_OP_SOFTMAX, sink_permute},
    {"permute-past-norm", BZ_OP_NORM, sink_permute},
    {"permute-past-matmul", BZ_OP_MATMUL, sink_permute},
    {"part-rows", BZ_OP_MATMUL, part_rows},
    {"permute-past-conv", BZ_OP_CONV, sink_permute},
    {"permute-past-reshape", BZ_OP_RESHAPE, permute_past_reshape},
    {"permute-into-reshape", BZ_OP_PERMUTE, permute_into_reshape},
    {"reshape-past-map", BZ_OP_MAP, sink_reshape},
    {0},
};

/* For the views that are left when nothing sinks any further. */
/* concat(a, b, c) -> concat(concat(a, b), c) where the inner one is there anyway, so that a growing stack of features
 * lies in one buffer. Exact; the concat has fewer parts. */
static bz_value extend_concat(bz_rewriter *r, bz_value v) {
    bz_value *parts = bz_arena_copy(r->g->arena, v->in, (size_t)v->in_count * sizeof(bz_value));
    int first = 0;
    for (; first + 2 < v->in_count; first++) {
        const bz_value joined = bz_concat(r->g, parts + first, 2, v->is.axis);
        if (!bz_use_count(r, joined)) break;
        parts[first + 1] = joined;
    }
    return first ? bz_concat(r->g, parts + first, v->in_count - first, v->is.axis) : NULL;
}

const bz_rule bz_settling_rules[] = {
    {"extend-concat", BZ_OP_CONCAT, extend_concat},
    {"permute-as-reshape", BZ_OP_PERMUTE, permute_as_reshape},
    {"join-permutes", BZ_OP_PERMUTE, join_permutes},
    {0},
};
