/* Rewrites that bring operators within reach of the CPU's kernels. */
#include "cpu/emit.h"

enum { SHORT_ROW = 4 };

bz_value bz_cpu_with_operands(bz_graph *g, bz_value v, const bz_value *in) {
    bz_dim after[BZ_MAX_SPATIAL];

    if (v->op == BZ_OP_POOL || v->op == BZ_OP_CONV) bz_window_after(g, v, after);
    const bz_attributes *is = &v->is;
    switch (v->op) {
    case BZ_OP_REDUCE: return bz_reduce(g, (bz_fn)is->fn, in[0], is->axes);
    case BZ_OP_SOFTMAX: return bz_softmax(g, in[0], is->axes);
    case BZ_OP_NORM: return bz_norm(g, in[0], is->axes, is->norm.epsilon, is->norm.centred);
    case BZ_OP_POOL: return bz_pool(g, (bz_fn)is->fn, in[0], &is->window, after);
    case BZ_OP_CONV: return bz_conv(g, in[0], in[1], &is->window, after, is->groups);
    case BZ_OP_MATMUL: return bz_matmul(g, in[0], in[1]);
    default:
        return bz_attention(g, in[0], in[1], in[2], v->in_count > 3 ? in[3] : NULL, is->attention.scale,
                            is->attention.causal, is->attention.shift);
    }
}

/* These operators combine 16-bit floats in f32 anyway, so rounding stays as it is. */
static bz_value widen(bz_rewriter *r, bz_value v) {
    if (!bz_type_is_half(v->type)) return NULL;
    bz_value in[4] = {0};
    for (int i = 0; i < v->in_count; i++) in[i] = bz_cast(r->g, v->in[i], BZ_F32);
    return bz_cast(r->g, bz_cpu_with_operands(r->g, v, in), v->type);
}

/* So do maps, and only f32 has vector loops for them. */
static bz_value widen_map(bz_rewriter *r, bz_value v) {
    const bz_fn fn = (bz_fn)v->is.fn;
    if (!bz_type_is_half(v->in[v->in_count - 1]->type) || bz_fns[fn].result == BZ_RESULT_GIVEN) return NULL;
    bz_value in[3];
    for (int i = 0; i < v->in_count; i++)
        in[i] = bz_type_is_half(v->in[i]->type) ? bz_cast(r->g, v->in[i], BZ_F32) : v->in[i];
    return bz_cast(r->g, bz_map(r->g, fn, bz_type_is_half(v->type) ? BZ_F32 : v->type, in), v->type);
}

int64_t bz_cpu_first_axes(bz_value node) {
    const bz_shape *shape = &node->in[0]->shape;
    bool started = false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] == 1) continue;
        if (node->is.axes >> i & 1) started = true;
        else if (started) return node->is.axes & ((INT64_C(1) << i) - 1);
    }
    return node->is.axes;
}

/* Axes that lie apart are reduced one run at a time. Changes the order of a sum; each new node has fewer runs. */
static bz_value split_axes(bz_rewriter *r, bz_value v) {
    int64_t first = bz_cpu_first_axes(v);
    if (v->type != BZ_F32 || first == v->is.axes) return NULL;
    if (v->op == BZ_OP_NORM) return bz_expand(r->g, v);
    return bz_reduce(r->g, (bz_fn)v->is.fn, bz_reduce(r->g, (bz_fn)v->is.fn, v->in[0], first), v->is.axes & ~first);
}

/* A few adjacent elements fill too little of a vector, so they are combined by maps of slices, in the same order. */
static bz_value unroll_short_rows(bz_rewriter *r, bz_value v) {
    const bz_shape *shape = &v->in[0]->shape;
    int axis = shape->rank - 1;
    while (axis > 0 && shape->dims[axis] == 1) axis--;
    if (v->type != BZ_F32 || axis < 1 || v->is.axes != 1 << axis || shape->dims[axis] > SHORT_ROW) return NULL;
    bz_value total = bz_slice_axis(r->g, v->in[0], axis, 0, 1, 1);
    for (int i = 1; i < shape->dims[axis]; i++)
        total = bz_binary(r->g, (bz_fn)v->is.fn, total, bz_slice_axis(r->g, v->in[0], axis, i, 1, 1));
    return total;
}

bz_status bz_cpu_prepare(bz_planner *p) {
    static const bz_rule rules[] = {
        {"widen", BZ_OP_MAP, widen_map},
        {"widen", BZ_OP_REDUCE, widen},
        {"widen", BZ_OP_SOFTMAX, widen},
        {"widen", BZ_OP_NORM, widen},
        {"widen", BZ_OP_POOL, widen},
        {"widen", BZ_OP_CONV, widen},
        {"widen", BZ_OP_MATMUL, widen},
        {"widen", BZ_OP_ATTENTION, widen},
        {"split-axes", BZ_OP_REDUCE, split_axes},
        {"split-axes", BZ_OP_NORM, split_axes},
        {"unroll-short-rows", BZ_OP_REDUCE, unroll_short_rows},
        {"integers-as-floats", BZ_OP_REDUCE, bz_cpu_integers_as_floats},
        {"integers-as-floats", BZ_OP_CONV, bz_cpu_integers_as_floats},
        {"integers-as-floats", BZ_OP_MATMUL, bz_cpu_integers_as_floats},
    };
    p->narrow = BZ_NO_TYPE;
    BZ_TRY(bz_cpu_prepare_groups(p->g));
    return bz_rewrite(p->g, rules, BZ_COUNT(rules), NULL);
}
