/* Computes only those rows of a value that a slice goes on to read, such as a classifier's one token. Exact.
 *
 * What is wanted of each node is found from the outputs backwards. A node is cropped if all its readers want the same
 * part, and it combines elements or follows a cropped node: maps alone stay in the epilogue that they are in. */
#include "graph/provenance.h"
#include "passes/rules.h"

#include <string.h>

/* The positions i on an axis for which i / inner % extent is one of the `count` from `start`. */
typedef struct {
    int64_t axis;
    bz_dim inner, extent, start, count;
} part;

typedef struct {
    enum { UNREAD, PART, WHOLE } wanted;
    part part;
    bool cropped;
    bz_value now;
} demand;

/* A slice that leaves out half of some axis or more. */
static bool find_part(bz_dims *dims, bz_value slice, part *out) {
    double least = 1;
    for (int i = 0; i < slice->shape.rank; i++) {
        const part p = {i, 1, slice->in[0]->shape.dims[i], slice->is.slice.start[i], slice->shape.dims[i]};
        const double share = (double)bz_dim_hint(dims, p.count) / (double)BZ_MAX(bz_dim_hint(dims, p.extent), 1);
        if (slice->is.slice.step[i] == 1 && p.count != p.extent && share < least) least = share, *out = p;
    }
    return least <= 0.5;
}

static bz_dim stride_of(bz_dims *dims, const bz_shape *shape, int axis) {
    return bz_dim_product(dims, shape->dims + axis + 1, shape->rank - axis - 1);
}

static bool through_reshape(bz_dims *dims, bz_value v, part *p) {
    const bz_shape *from = &v->in[0]->shape;
    const bz_dim inner = bz_dim_mul(dims, p->inner, stride_of(dims, &v->shape, (int)p->axis));
    for (int i = 0; i < from->rank; i++) {
        const bz_dim stride = stride_of(dims, from, i);
        if (bz_dim_low(dims, stride) < 1 || !bz_dim_divisible(dims, inner, stride)) continue;
        p->axis = i, p->inner = bz_dim_div(dims, inner, stride);
        if (from->dims[i] == p->extent && p->inner == 1) return true;
        const bz_dim span = bz_dim_mul(dims, p->inner, p->extent);
        if (from->rank + 2 <= BZ_MAX_RANK && bz_dim_low(dims, span) > 0 && bz_dim_divisible(dims, from->dims[i], span))
            return true;
    }
    return false;
}

/* Turns a part of `v` into the part of an operand that it needs, unless it needs all. */
static bool through(bz_dims *dims, bz_value v, int operand, part *p) {
    const int rank = v->shape.rank;
    switch (v->op) {
    case BZ_OP_MAP: return true;
    case BZ_OP_RESHAPE: return through_reshape(dims, v, p);
    case BZ_OP_PERMUTE: p->axis = v->is.permute[p->axis]; return true;
    case BZ_OP_REDUCE:
    case BZ_OP_SOFTMAX:
    case BZ_OP_NORM: return !(v->is.axes >> p->axis & 1);
    case BZ_OP_MATMUL: return !operand && (p->axis == rank - 2 || (p->axis < rank - 2 && v->in[1]->shape.rank == 2));
    case BZ_OP_ATTENTION: return operand % 3 == 0 && p->axis == 2 && p->extent == v->shape.dims[2];
    default: return false;
    }
}

/* The same for what is wanted of `v`, or what a slice takes. */
static bool passes_on(bz_dims *dims, bz_value v, const demand *own, int operand, part *p) {
    *p = own->part;
    return v->op == BZ_OP_SLICE ? find_part(dims, v, p) : own->wanted == PART && through(dims, v, operand, p);
}

static bz_shape cropped_shape(bz_dims *dims, bz_shape shape, const part *p) {
    const bz_dim size = shape.dims[p->axis];
    shape.dims[p->axis] = bz_dim_mul(dims, size == p->extent ? 1 : bz_dim_div(dims, size, p->extent), p->count);
    return shape;
}

static bz_value cut(bz_graph *g, bz_value x, const part *p) {
    const bz_shape result = cropped_shape(g->dims, x->shape, p);
    int64_t axis = p->axis, step[BZ_MAX_RANK];
    bz_dim start[BZ_MAX_RANK] = {0};
    bz_shape shape = x->shape;
    if (shape.dims[axis] != p->extent) {
        memmove(shape.dims + axis + 2, shape.dims + axis, (size_t)(shape.rank - axis) * sizeof(bz_dim));
        shape.dims[axis] = bz_dim_div(g->dims, shape.dims[axis], bz_dim_mul(g->dims, p->inner, p->extent));
        shape.dims[++axis] = p->extent, shape.dims[axis + 1] = p->inner, shape.rank += 2;
    }
    x = bz_reshape(g, x, &shape);
    for (int i = 0; i < BZ_MAX_RANK; i++) step[i] = i < shape.rank;
    start[axis] = p->start, shape.dims[axis] = p->count;
    return bz_reshape(g, bz_slice_within(g, x, start, step, &shape), &result);
}

static bz_value rebuild(bz_arena *scratch, bz_graph *g, bz_value v, demand *demands) {
    demand *own = &demands[v->id];
    bz_value *in = BZ_NEW(scratch, bz_value, v->in_count);
    bool pays = v->op >= BZ_OP_REDUCE;
    part p;
    for (int k = 0; k < v->in_count; k++) in[k] = demands[v->in[k]->id].now, pays |= demands[v->in[k]->id].cropped;
    if (!pays || !passes_on(g->dims, v, own, 0, &p)) return bz_rebuild(g, v, in);

    bz_node draft = *v;
    draft.in = in;
    if (v->op == BZ_OP_SLICE) {
        draft.is.slice.start[p.axis] = 0;
        return bz_build(g, &draft);
    }
    for (int k = 0; k < v->in_count; k++) {
        g->origin = (bz_origin){0};
        if (!demands[v->in[k]->id].cropped && passes_on(g->dims, v, own, k, &p)) in[k] = cut(g, in[k], &p);
    }
    if (v->op == BZ_OP_ATTENTION && v->is.attention.causal)
        draft.is.attention.shift = bz_dim_add(g->dims, v->is.attention.shift, own->part.start);
    draft.shape = cropped_shape(g->dims, v->shape, &own->part);
    own->cropped = true, g->origin = v->origin;
    return bz_build(g, &draft);
}

static bz_status crop(bz_arena *scratch, void *graph) {
    bz_graph *g = graph;
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    demand *demands = BZ_NEW(scratch, demand, g->node_count);
    for (int i = 0; i < g->outputs.count; i++) demands[g->outputs.at[i]->id].wanted = WHOLE;
    for (int i = order.count - 1; i >= 0; i--) {
        bz_value v = order.at[i];
        for (int k = 0; k < v->in_count && !v->constant; k++) {
            demand *d = &demands[v->in[k]->id];
            part p;
            const bool partly = passes_on(g->dims, v, &demands[v->id], k, &p);
            if (partly && d->wanted == UNREAD) d->wanted = PART, d->part = p;
            else if (!partly || memcmp(&p, &d->part, sizeof p) != 0) d->wanted = WHOLE;
        }
    }
    for (int i = 0; i < order.count; i++) {
        bz_value v = order.at[i];
        demand *own = &demands[v->id];
        g->origin = v->origin;
        own->now = v->constant ? v : rebuild(scratch, g, v, demands);
        BZ_TRY(g->status);
        if (own->now != v && !own->cropped) bz_note_replacement(v, own->now);
    }
    g->origin = (bz_origin){0};
    for (int i = 0; i < g->outputs.count; i++) g->outputs.at[i] = demands[g->outputs.at[i]->id].now;
    return BZ_OK;
}

bz_status bz_crop_to_slices(bz_graph *g) { return bz_with_arena(crop, g); }
