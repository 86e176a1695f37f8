/* Tactics that combine the elements of a window or along axes, each channel by itself. */
#include "cpu/emit.h"

bz_cpu_windows bz_cpu_windows_of(bz_cpu_emitter *e, const bz_place *x) {
    const bz_window *w = &e->anchor->is.window;
    const bz_dim *in = x->shape.dims + 1, *out = e->anchor->shape.dims + 1, *steps = x->strides + 1;
    bz_cpu_windows windows = {bz_cpu_reads(e, x), x->shape.dims[0], x->strides[0], in[w->rank]};
    for (int64_t axis = 0, i = w->rank - BZ_MAX_SPATIAL; axis < BZ_MAX_SPATIAL; axis++, i++)
        windows.axes[axis] =
            i < 0 ? BZ_CPU_POINT_AXIS
                  : (bz_cpu_axis){in[i], out[i], steps[i], w->size[i], w->stride[i], w->dilation[i], w->before[i]};
    return windows;
}

void bz_cpu_launch_chain(bz_cpu_emitter *e, bz_fn fn, const float *weights, int64_t width) {
    const bz_cpu_producer kernel = {"chain", sizeof(bz_cpu_chain), .scales = fn == BZ_FN_MUL};
    const bz_place x = bz_cpu_operand_place(e, 0), local = bz_cpu_local_place(e->dims, &x.shape);
    const bool usable = x.type == BZ_F32 && bz_place_has_rows(e->dims, &x, x.shape.rank - 1, 1);
    bz_cpu_launch_with_output(e, &kernel,
                              &(bz_cpu_chain){bz_cpu_windows_of(e, usable ? &x : &local), weights, fn, width});
    if (usable) return;
    bz_cpu_point_at_end(&e->step.launches.at[e->step.launches.count - 1], offsetof(bz_cpu_chain, copy));
    bz_cpu_append_copy(e, &local, &x);
}

void bz_cpu_emit_pool(bz_cpu_emitter *e) { bz_cpu_launch_chain(e, (bz_fn)e->anchor->is.fn, NULL, 1); }

void bz_cpu_emit_sort(bz_cpu_emitter *e) {
    bz_place x = bz_cpu_operand_place(e, 0);
    int axis = (int)e->anchor->is.axis;
    const bz_dim *dims = x.shape.dims;
    bz_cpu_sort a = {bz_cpu_reads(e, &x),
                     bz_cpu_writes(e, &e->group->to),
                     e->anchor->is.descending,
                     bz_dim_product(e->dims, dims, axis),
                     dims[axis],
                     bz_dim_product(e->dims, dims + axis + 1, x.shape.rank - axis - 1),
                     e->anchor->shape.dims[axis]};
    bz_cpu_launch(e, "sort", &a, sizeof a);
}

void bz_cpu_emit_lines(bz_cpu_emitter *e) {
    bz_value v = e->anchor;
    bz_place x = bz_cpu_operand_place(e, 0),
             to = bz_cpu_anchor_place(e, BZ_F32, bz_place_is_dense(e->dims, &e->group->to));
    bz_cpu_lines a = {bz_cpu_reads(e, &x), bz_cpu_writes(e, &to), v->op, v->is.fn, .outer = 1, .count = 1, .inner = 1};
    if (v->op == BZ_OP_NORM) a.centred = v->is.norm.centred, a.epsilon = v->is.norm.epsilon;
    int64_t axes = v->op == BZ_OP_CUMULATIVE ? 1 << v->is.axis : v->is.axes;
    for (int i = 0; i < x.shape.rank; i++) {
        bz_dim *size = axes >> i & 1 ? &a.count : a.count == 1 ? &a.outer : &a.inner;
        *size = bz_dim_mul(e->dims, *size, x.shape.dims[i]);
    }
    bool fused = v->op != BZ_OP_REDUCE && x.shape.rank && axes >> (x.shape.rank - 1) & 1 && a.inner == 1;
    bz_cpu_launch(e, "lines", &a, fused ? offsetof(bz_cpu_lines, rest) : sizeof a);
    (fused ? bz_cpu_append_map : bz_cpu_launch_map)(e, v, &to);
}
