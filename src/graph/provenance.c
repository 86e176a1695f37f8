#include "graph/provenance.h"

#include "graph/node.h"

void bz_trim_origins(bz_graph *g) {
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    bz_table computing = {0};
    for (const bz_value *v = order.at; v < order.at + order.count; v++)
        for (int i = 0; i < (*v)->origin.count && !(*v)->constant && !bz_only_moves(*v); i++)
            bz_table_put(g->arena, &computing, &(*v)->origin.layers[i], sizeof(int), *v);
    for (const bz_value *v = order.at; v < order.at + order.count; v++) {
        bz_ints kept = {0};
        if (!bz_only_moves(*v)) continue;
        for (const int *layer = (*v)->origin.layers; layer < (*v)->origin.layers + (*v)->origin.count; layer++)
            if (!bz_table_find(&computing, layer, sizeof *layer)) BZ_PUSH(g->arena, kept, *layer);
        bz_record_of(*v)->node.origin = (bz_origin){kept.count, kept.at};
    }
}

void bz_note_replacement(bz_value old, bz_value by) {
    bz_record_of(old)->replacement = by;
    bz_record_of(by)->replacement = NULL;
}

bz_value bz_replacement_of(bz_value v) { return bz_record_of(v)->replacement; }

/* The multiply-adds behind each element of the result. */
static bz_dim depth_of(bz_dims *dims, bz_value v) {
    const bz_shape *second = v->in_count > 1 ? &v->in[1]->shape : NULL;
    if (second && v->op == BZ_OP_CONV) return bz_dim_product(dims, second->dims + 1, second->rank - 1);
    if (second && v->op == BZ_OP_MATMUL) return second->dims[second->rank - 2];
    return second && v->op == BZ_OP_ATTENTION ? bz_dim_mul(dims, second->dims[2], 2) : 0;
}

static bz_dim other_operations(bz_graph *g, bz_value v) {
    enum { PER_NORMALISED_ELEMENT = 5 };
    const bz_dim count = bz_element_count(g, v);
    switch (v->op) {
    case BZ_OP_MAP:
    case BZ_OP_CUMULATIVE: return count;
    case BZ_OP_REDUCE: return bz_element_count(g, v->in[0]);
    case BZ_OP_POOL:
        return bz_dim_mul(g->dims, count, bz_dim_product(g->dims, v->is.window.size, (int)v->is.window.rank));
    case BZ_OP_SOFTMAX:
    case BZ_OP_NORM: return bz_dim_mul(g->dims, count, PER_NORMALISED_ELEMENT);
    default: return 0;
    }
}

void bz_work_add(bz_graph *g, bz_work *work, bz_value v) {
    bz_dims *dims = g->dims;
    const bz_dim per_element = bz_dim_mul(dims, depth_of(dims, v), 2);
    work->products = bz_dim_add(dims, work->products, bz_dim_mul(dims, bz_element_count(g, v), per_element));
    work->others = bz_dim_add(dims, work->others, other_operations(g, v));
}
