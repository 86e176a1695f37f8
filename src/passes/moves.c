/* Concats and slices that need not move anything. All exact; each removes a node or reads from further up. */
#include "passes/rules.h"

enum { MOST_PARTS = 64 }; /* which keeps the work linear */

static bz_value nested_concat(bz_rewriter *r, bz_value v) {
    if (v->in_count > MOST_PARTS) return NULL;
    bz_value parts[MOST_PARTS];
    bz_node draft = *v;
    draft.in = parts, draft.in_count = 0;
    for (int i = 0; i < v->in_count; i++) {
        const bz_value part = v->in[i];
        const bool opens = part->op == BZ_OP_CONCAT && !part->constant && part->is.axis == v->is.axis &&
                           bz_use_count(r, part) == 1 &&
                           draft.in_count + part->in_count + v->in_count - i <= MOST_PARTS;
        for (int k = 0; k < (opens ? part->in_count : 1); k++) parts[draft.in_count++] = opens ? part->in[k] : part;
    }
    return draft.in_count > v->in_count ? bz_build(r->g, &draft) : NULL;
}

/* The one slice that is `a` followed by `b` along `axis`, or NULL. */
static bz_value joined_slices(bz_graph *g, bz_value a, bz_value b, int64_t axis) {
    if (a->op != BZ_OP_SLICE || b->op != BZ_OP_SLICE || a->in[0] != b->in[0] || a->is.slice.step[axis] != 1)
        return NULL;
    for (int i = 0; i < a->shape.rank; i++) {
        const bz_dim next = bz_dim_add(g->dims, a->is.slice.start[i], i == axis ? a->shape.dims[i] : 0);
        if (b->is.slice.start[i] != next || b->is.slice.step[i] != a->is.slice.step[i]) return NULL;
    }
    bz_node draft = *a;
    draft.shape.dims[axis] = bz_dim_add(g->dims, a->shape.dims[axis], b->shape.dims[axis]);
    return bz_build(g, &draft);
}

static bz_value adjacent_slices(bz_rewriter *r, bz_value v) {
    bz_value *parts = BZ_NEW(r->g->arena, bz_value, v->in_count);
    bz_node draft = *v;
    draft.in = parts, draft.in_count = 0;
    for (int i = 0; i < v->in_count; i++) {
        const bz_value both = i ? joined_slices(r->g, parts[draft.in_count - 1], v->in[i], v->is.axis) : NULL;
        if (both) parts[draft.in_count - 1] = both;
        else parts[draft.in_count++] = v->in[i];
    }
    if (draft.in_count == v->in_count) return NULL;
    return draft.in_count == 1 ? bz_reshape(r->g, parts[0], &v->shape) : bz_build(r->g, &draft);
}

bz_value bz_slice_of_part(bz_rewriter *r, bz_value v) {
    const bz_value concat = v->in[0];
    if (concat->op != BZ_OP_CONCAT || concat->in_count > MOST_PARTS || v->is.slice.step[concat->is.axis] != 1)
        return NULL;
    bz_dims *p = r->g->dims;
    const int64_t axis = concat->is.axis;
    bz_node draft = *v;
    bz_dim *start = &draft.is.slice.start[axis];
    for (int i = 0; i < concat->in_count && bz_dim_low(p, *start) >= 0; i++) {
        const bz_dim beyond = bz_dim_sub(p, *start, concat->in[i]->shape.dims[axis]);
        draft.in = &concat->in[i];
        if (bz_dim_high(p, bz_dim_add(p, beyond, v->shape.dims[axis])) <= 0) return bz_build(r->g, &draft);
        *start = beyond;
    }
    return NULL;
}

/* A slice across two joined slices is joined slices too, so that rolling along two axes reads the source once. */
static bz_value slice_across_parts(bz_rewriter *r, bz_value v) {
    const bz_value concat = v->in[0];
    if (!bz_joins_two_slices(concat)) return NULL;
    const int64_t axis = concat->is.axis;
    if (v->shape.dims[axis] != concat->shape.dims[axis] || v->is.slice.step[axis] != 1) return NULL;
    bz_value parts[2];
    for (int i = 0; i < BZ_COUNT(parts); i++) {
        bz_shape shape = v->shape;
        shape.dims[axis] = concat->in[i]->shape.dims[axis];
        parts[i] = bz_slice_within(r->g, concat->in[i], v->is.slice.start, v->is.slice.step, &shape);
    }
    return bz_concat(r->g, parts, BZ_COUNT(parts), axis);
}

const bz_rule bz_move_rules[] = {
    {"nested-concat", BZ_OP_CONCAT, nested_concat},
    {"adjacent-slices", BZ_OP_CONCAT, adjacent_slices},
    {"slice-of-part", BZ_OP_SLICE, bz_slice_of_part},
    {"slice-across-parts", BZ_OP_SLICE, slice_across_parts},
    {"gather-as-slice", BZ_OP_GATHER, bz_gather_as_slice},
    {"scatter-as-concat", BZ_OP_SCATTER, bz_scatter_as_concat},
    {0},
};
