/* Tactics for gathers and padding. */
#include "cpu/emit.h"

void bz_cpu_emit_gather(bz_cpu_emitter *e) {
    bz_place x = bz_cpu_operand_place(e, 0), to = bz_cpu_anchor_place(e, x.type, true);
    bz_cpu_gather a = {bz_cpu_shape_of(&to.shape), bz_cpu_fault_of(e), .tensor_count = 1 + e->anchor->in_count};
    bz_cpu_tensor tensors[2] = {bz_cpu_tensor_at(bz_cpu_writes(e, &to), &to)};
    tensors[1] = (bz_cpu_tensor){bz_cpu_reads(e, &x), tensors[0].size};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        int64_t from = e->anchor->is.indexing.from[axis];
        if (from >= 0) tensors[1].strides[from] = bz_dim_add(e->dims, tensors[1].strides[from], x.strides[axis]);
        else a.indices[a.index_count++] = (bz_cpu_index){x.shape.dims[axis], x.strides[axis], 1 - from};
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
