/* Tactics for gathers and padding. */
#include "cpu/emit.h"
#include "graph/fold.h"

enum { SHORTEST_LOOKED_UP = 16, MOST_LOOKED_UP = 1 << 16 };

/* Whether they are min(max(..., 0), size - 1), or constants that need no such clamp. */
static bool lie_inside(bz_graph *g, bz_value indices, bz_dim size) {
    const int64_t least = bz_dim_low(g->dims, size);
    if (indices->constant) {
        const int64_t count = bz_shape_count(&indices->shape);
        const bz_array *data = count <= MOST_LOOKED_UP ? bz_fold(g, indices) : NULL;
        for (int64_t i = 0; data && i < count; i++)
            if (((const uint64_t *)data->data)[i] >= (uint64_t)least) return false;
        return data;
    }
    const bz_value top = bz_view_source(indices);
    if (least < 1 || !bz_is_map(top, BZ_FN_MINIMUM)) return false;
    const bz_value raised = bz_view_source(top->in[0]), limit = bz_view_source(top->in[1]);
    double low, high;
    if (!bz_is_map(raised, BZ_FN_MAXIMUM) || !bz_fold_uniform(g, raised->in[1], &low) || low != 0) return false;
    if (limit->op == BZ_OP_DIM) return limit->is.dim == bz_dim_sub(g->dims, size, 1);
    return bz_fold_uniform(g, limit, &high) && high >= 0 && high < (double)least;
}

bool bz_cpu_looks_up_rows(bz_graph *g, bz_value v) {
    if (v->op != BZ_OP_GATHER || v->type != BZ_F32 || v->in_count != 2 || v->shape.rank < 2) return false;
    const bz_value x = v->in[0], indices = v->in[1]->op == BZ_OP_BROADCAST ? v->in[1]->in[0] : v->in[1];
    const int last = v->shape.rank - 1;
    if (v->levels || x->levels || indices->shape.dims[last] != 1 || v->is.indexing.from[x->shape.rank - 1] != last ||
        bz_dim_hint(g->dims, v->shape.dims[last]) < SHORTEST_LOOKED_UP)
        return false;
    int along = 0, indexed = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (v->is.indexing.from[axis] < 0) along = axis, indexed++;
    return indexed == 1 && lie_inside(g, indices, x->shape.dims[along]);
}

bz_place bz_cpu_gathered_place(bz_dims *dims, bz_value gather, const bz_place *x) {
    bz_place place = {x->buffer, x->type, gather->shape, x->offset};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t from = gather->is.indexing.from[axis];
        if (from >= 0) place.strides[from] = bz_dim_add(dims, place.strides[from], x->strides[axis]);
    }
    return place;
}

void bz_cpu_emit_gather(bz_cpu_emitter *e) {
    bz_place x = bz_cpu_operand_place(e, 0), to = bz_cpu_anchor_place(e, x.type, true);
    bz_cpu_gather a = {bz_cpu_shape_of(&to.shape), bz_cpu_fault_of(e), .tensor_count = 1 + e->anchor->in_count};
    bz_cpu_tensor tensors[2] = {bz_cpu_tensor_at(bz_cpu_writes(e, &to), &to)};
    const bz_place along = bz_cpu_gathered_place(e->dims, e->anchor, &x);
    tensors[1] = bz_cpu_tensor_at(bz_cpu_reads(e, &x), &along);
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int64_t from = e->anchor->is.indexing.from[axis];
        if (from < 0) a.indices[a.index_count++] = (bz_cpu_index){x.shape.dims[axis], x.strides[axis], 1 - from};
    }
    bz_cpu_launch(e, "gather", &a, sizeof a);
    bz_cpu_append(e, tensors, sizeof tensors);
    for (int i = 1; i < e->anchor->in_count; i++) {
        bz_place indices = bz_cpu_operand_place(e, i);
        bz_cpu_tensor tensor = bz_cpu_tensor_at(bz_cpu_reads(e, &indices), &indices);
        bz_cpu_append(e, &tensor, sizeof tensor);
    }
    bz_cpu_launch_map(e, e->anchor, &to);
}

static bz_place part_of(bz_dims *dims, bz_place place, int axis, bz_dim start, bz_dim count) {
    place.offset = bz_dim_add(dims, place.offset, bz_dim_mul(dims, start, place.strides[axis]));
    place.shape.dims[axis] = count;
    return place;
}

/* Fills the two borders of one axis after another, and copies x into what is left. */
void bz_cpu_emit_pad(bz_cpu_emitter *e) {
    bz_place x = bz_cpu_operand_place(e, 0), scalar = bz_cpu_operand_place(e, 1);
    bz_place to = bz_cpu_anchor_place(e, e->group->result == e->anchor ? e->group->to.type : e->anchor->type, true),
             inside = to;
    bz_place filler = {scalar.buffer, scalar.type, inside.shape, scalar.offset};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        bz_dim before = e->anchor->is.before[axis], end = bz_dim_add(e->dims, before, x.shape.dims[axis]);
        bz_place borders[] = {part_of(e->dims, inside, axis, 0, before),
                              part_of(e->dims, inside, axis, end, bz_dim_sub(e->dims, inside.shape.dims[axis], end))};
        for (int i = 0; i < BZ_COUNT(borders); i++)
            if (borders[i].shape.dims[axis] != 0) bz_cpu_launch_copy(e, &borders[i], &filler);
        inside = part_of(e->dims, inside, axis, before, x.shape.dims[axis]);
    }
    bz_cpu_launch_copy(e, &inside, &x);
    bz_cpu_launch_map(e, e->anchor, &to);
}
