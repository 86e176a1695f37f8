#include "passes/rules.h"

#include <math.h>

enum { DEEPEST_SCALE = 12 }; /* maps and views looked through */

bool bz_is_number(bz_graph *g, bz_value v, double number) {
    double value;
    return bz_fold_uniform(g, v, &value) && value == number;
}

bool bz_is_coordinate(bz_graph *g, bz_value v, int axis, bz_dim *start, int64_t *step) {
    enum { MOST_STEPS = 8 };
    const bz_dim extent = v->shape.dims[axis];
    v = bz_unbroadcast(v);
    if (v->shape.dims[axis] != extent || bz_element_count(g, v) != extent) return false;
    *start = 0, *step = 1;
    for (int i = 0; i < MOST_STEPS && v->op != BZ_OP_IOTA; i++) {
        const int k = bz_is_map(v, BZ_FN_ADD) && v->in[0]->op == BZ_OP_BROADCAST;
        if (bz_is_map(v, BZ_FN_ADD)) {
            const bz_value term = bz_view_source(v->in[1 - k]);
            const bz_dim *number = bz_element_count(g, term) == 1 ? bz_fold_dims_unguarded(g, term) : NULL;
            if (!number) return false;
            *start = bz_dim_add(g->dims, *start, *number);
        } else if (v->op == BZ_OP_SLICE && v->in[0]->op == BZ_OP_IOTA) {
            *start = bz_dim_add(g->dims, *start, v->is.slice.start[0]), *step = v->is.slice.step[0];
        } else if (v->op != BZ_OP_RESHAPE) return false;
        v = v->in[k];
    }
    return v->op == BZ_OP_IOTA;
}

bz_value bz_channel_constant(bz_value v) {
    v = bz_unbroadcast(v);
    return v->constant && v->shape.rank && bz_shape_count(&v->shape) == bz_last_size(v) ? v : NULL;
}

bool bz_has_weights(bz_value v) {
    return (v->op == BZ_OP_CONV || (v->op == BZ_OP_MATMUL && v->in[1]->shape.rank == 2)) && v->in[1]->constant;
}

static bz_value unscaled(bz_graph *g, bz_value v, double *scale, int depth) {
    if (v->constant || depth == DEEPEST_SCALE || !bz_type_is_float(v->type)) return v;
    if (bz_op_is_view(v->op)) {
        const bz_value source = unscaled(g, v->in[0], scale, depth + 1);
        return bz_rebuild(g, v, &source);
    }
    double factor;
    const bool divides = bz_is_map(v, BZ_FN_DIV);
    if (!(divides || bz_is_map(v, BZ_FN_MUL)) || !bz_fold_uniform(g, v->in[1], &factor) || !isnormal(factor)) return v;
    *scale = divides ? *scale / factor : *scale * factor;
    return unscaled(g, v->in[0], scale, depth + 1);
}

bz_value bz_unscaled(bz_graph *g, bz_value v, double *scale) { return unscaled(g, v, scale, 0); }

bz_value bz_product_before(bz_value v) {
    enum { MOST_MAPS = 24 };
    for (int i = 0; i < MOST_MAPS && v->op == BZ_OP_MAP; i++) {
        bz_value deepest = v->in[0];
        for (int k = 1; k < v->in_count; k++)
            if (v->in[k]->depth > deepest->depth) deepest = v->in[k];
        v = deepest;
    }
    return v->op == BZ_OP_CONV || v->op == BZ_OP_MATMUL ? v : NULL;
}

int64_t bz_summed_axes(bz_value product) {
    const int rank = product->in[1]->shape.rank;
    return product->op == BZ_OP_CONV ? (INT64_C(1) << rank) - 2 : INT64_C(1) << (rank - 2);
}

bz_value bz_by_channel(bz_graph *g, bz_value product, bz_value beside_weights) {
    if (product->op == BZ_OP_CONV) return bz_move_axis(g, beside_weights, 0, -1);
    return beside_weights->shape.rank == 2 ? bz_squeeze(g, beside_weights, 0) : beside_weights;
}

bool bz_any_node(bz_graph *g, bool (*holds)(bz_value)) {
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    for (int i = 0; i < order.count; i++)
        if (!order.at[i]->constant && holds(order.at[i])) return true;
    return false;
}

static bool only_ones(const bz_shape *shape, int first) {
    while (first < shape->rank && shape->dims[first] == 1) first++;
    return first == shape->rank;
}

bool bz_match_axes(bz_graph *g, const bz_shape *from, const bz_shape *to, bz_axis_runs *out) {
    bz_dims *p = g->dims;
    *out = (bz_axis_runs){0};
    int i = 0, j = 0;
    while (!only_ones(from, i) || !only_ones(to, j)) {
        bz_dim a = 1, b = 1;
        while (a == 1 || b == 1 || !bz_known_equal(g, a, b)) {
            const bool behind =
                bz_dim_divisible(p, b, a) || (!bz_dim_divisible(p, a, b) && bz_dim_hint(p, a) < bz_dim_hint(p, b));
            if (behind ? i == from->rank : j == to->rank) return false;
            if (behind) a = bz_dim_mul(p, a, from->dims[i++]);
            else b = bz_dim_mul(p, b, to->dims[j++]);
        }
        out->count++;
        out->from[out->count] = i;
        out->to[out->count] = j;
    }
    out->count = BZ_MAX(out->count, 1);
    out->from[out->count] = from->rank;
    out->to[out->count] = to->rank;
    return true;
}
