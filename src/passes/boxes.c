/* Gathers and scatters whose indices are an evenly spaced box, as exporters write x[a:b] = y. Both rules are exact, and
 * leave no such node. */
#include "passes/rules.h"

enum { MOST_INDICES = 1 << 20 }; /* that are looked at one by one */

typedef struct {
    bz_dim start[BZ_MAX_RANK];
    int64_t step[BZ_MAX_RANK];
    bz_shape shape;
} box;

/* How one coordinate moves with an axis of the indices, or with none if that is -1. */
typedef struct {
    int64_t axis, step;
    bz_dim start;
} progression;

static bool read_progression(bz_graph *g, bz_value indices, bz_dim size, progression *p) {
    const int64_t count = bz_shape_count(&indices->shape), least = bz_dim_low(g->dims, size);
    const bz_array *array = count > 0 && count <= MOST_INDICES ? bz_fold(g, indices) : NULL;
    if (!array) return false;
    const int64_t *at = array->data;
    int64_t stride = 1, length = 1;
    for (int64_t i = 0; i < count; i++)
        if (at[i] < -least || at[i] >= least || (at[i] < 0) != (at[0] < 0)) return false;
    for (int axis = indices->shape.rank - 1; axis >= 0 && p->axis < 0; axis--) {
        stride *= length, length = indices->shape.dims[axis];
        if (length > 1 && at[stride] != at[0]) p->axis = axis, p->step = at[stride] - at[0];
    }
    for (int64_t i = 0; i < count; i++)
        if (at[i] != at[0] + (p->axis < 0 ? 0 : i / stride % length * p->step)) return false;
    p->start = bz_dim_add(g->dims, at[0], at[0] < 0 ? size : 0);
    return true;
}

static bool trace_progression(bz_graph *g, bz_value indices, bz_dim size, progression *p) {
    bz_dims *dims = g->dims;
    for (int axis = 0; axis < indices->shape.rank; axis++)
        if (indices->shape.dims[axis] != 1) p->axis = axis;
    if (p->axis < 0 || !bz_is_coordinate(g, indices, (int)p->axis, &p->start, &p->step) || p->step < 1) return false;
    const bz_value range = indices->op == BZ_OP_RESHAPE ? indices->in[0] : indices;
    if (range->op == BZ_OP_SLICE && range->in[0]->shape.dims[0] == size) {
        p->start = bz_dim_min(dims, bz_dim_max(dims, p->start, 0), size); /* an empty slice may start anywhere */
        return true;
    }
    const bz_dim span = bz_dim_mul(dims, bz_dim_sub(dims, indices->shape.dims[p->axis], 1), p->step);
    return bz_dim_low(dims, p->start) >= 0 &&
           bz_dim_low(dims, bz_dim_sub(dims, size, bz_dim_add(dims, p->start, span))) > 0;
}

/* Whether the indices lie evenly spaced within an axis of this size. */
static bool is_progression(bz_rewriter *r, bz_value indices, bz_dim size, progression *p) {
    indices = bz_unbroadcast(indices);
    const bz_value column = indices->op == BZ_OP_RESHAPE ? indices->in[0] : indices;
    const bz_value part = column->op == BZ_OP_SLICE ? bz_slice_of_part(r, column) : NULL; /* rules skip constants */
    if (part) indices = bz_unbroadcast(bz_reshape(r->g, part, &indices->shape));
    return indices->constant ? read_progression(r->g, indices, size, p) : trace_progression(r->g, indices, size, p);
}

/* Whether the node reaches each element of a box once, in order, from a tensor of this shape. */
static bool find_box(bz_rewriter *r, bz_value v, const bz_value *indices, const bz_shape *shape, box *b) {
    int64_t previous = -1;
    b->shape = v->in[0]->shape;
    for (int i = 0; i < b->shape.rank; i++) {
        const int64_t from = v->is.indexing.from[i];
        progression p = {BZ_MAX(from, -1), 1, 0};
        if (from < 0 && !is_progression(r, indices[-1 - from], b->shape.dims[i], &p)) return false;
        if (p.axis >= 0 && p.axis <= previous) return false;
        previous = BZ_MAX(previous, p.axis);
        b->start[i] = p.start, b->step[i] = p.step, b->shape.dims[i] = p.axis < 0 ? 1 : shape->dims[p.axis];
    }
    return bz_dim_product(r->g->dims, b->shape.dims, b->shape.rank) ==
           bz_dim_product(r->g->dims, shape->dims, shape->rank);
}

bz_value bz_gather_as_slice(bz_rewriter *r, bz_value v) {
    box b;
    if (!find_box(r, v, v->in + 1, &v->shape, &b)) return NULL;
    return bz_reshape(r->g, bz_slice_within(r->g, v->in[0], b.start, b.step, &b.shape), &v->shape);
}

/* What lies in the box's rows on the axes before `axis`, and from `start` on that one. */
static bz_value beside_box(bz_graph *g, bz_value x, box b, int axis, bz_dim start, bz_dim count) {
    for (int i = axis; i < b.shape.rank; i++)
        b.start[i] = i == axis ? start : 0, b.step[i] = 1, b.shape.dims[i] = i == axis ? count : x->shape.dims[i];
    return bz_slice_within(g, x, b.start, b.step, &b.shape);
}

/* Grows `part`, which has the box's size on `axis` and before, to x's size on that axis. */
static bz_value widen(bz_graph *g, bz_value x, const box *b, int axis, bz_value part) {
    bz_dims *dims = g->dims;
    const bz_dim size = x->shape.dims[axis], count = b->shape.dims[axis], start = b->start[axis];
    const int64_t step = b->step[axis];
    if (step == 1) {
        const bz_dim end = bz_dim_add(dims, start, count);
        const bz_value parts[] = {beside_box(g, x, *b, axis, 0, start), part,
                                  beside_box(g, x, *b, axis, end, bz_dim_sub(dims, size, end))};
        return bz_concat(g, parts, BZ_COUNT(parts), axis);
    }
    const bz_value offsets = bz_sub(g, bz_iota(g, size), bz_dim_scalar(g, start)), apart = bz_integer(g, BZ_I64, step);
    bz_value sources = bz_binary(g, BZ_FN_MAXIMUM, bz_div(g, offsets, apart), bz_integer(g, BZ_I64, 0));
    sources = bz_binary(g, BZ_FN_MINIMUM, sources, bz_integer(g, BZ_I64, count - 1));
    bz_value hit = bz_binary(g, BZ_FN_EQUAL, bz_mul(g, sources, apart), offsets);
    for (int i = axis + 1; i < x->shape.rank; i++) hit = bz_unsqueeze(g, hit, -1);
    return bz_where(g, hit, bz_take(g, part, sources, axis), beside_box(g, x, *b, axis, 0, size));
}

bz_value bz_scatter_as_concat(bz_rewriter *r, bz_value v) {
    box b;
    if (v->is.fn != BZ_FN_CAST || !find_box(r, v, v->in + 2, &v->in[1]->shape, &b)) return NULL;
    for (int i = 0; i < b.shape.rank; i++)
        if (b.step[i] != 1 && !(bz_dim_is_fixed(b.shape.dims[i]) && b.shape.dims[i] > 0)) return NULL;
    bz_value part = bz_reshape(r->g, v->in[1], &b.shape);
    for (int axis = b.shape.rank - 1; axis >= 0; axis--) part = widen(r->g, v->in[0], &b, axis, part);
    return bz_shape_equal(&part->shape, &v->shape) ? part : NULL;
}
