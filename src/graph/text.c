/* The graph as text. Constant nodes are numbered with #, the others with %. */
#include "graph/node.h"

#include <inttypes.h>

static void append_dims(bz_graph *g, bz_text *text, const char *name, const bz_dim *dims, int64_t count) {
    bz_append(text, " %s=", name);
    for (int i = 0; i < count; i++) {
        if (bz_dim_is_fixed(dims[i])) bz_append(text, "%s%" PRId64, i ? "," : "", dims[i]);
        else bz_append(text, "%s%s", i ? "," : "", bz_dim_text(g->dims, dims[i], NULL, NULL));
    }
}

static void append_attributes(bz_graph *g, bz_text *text, bz_value v) {
    const bz_attributes *is = &v->is;
    const int rank = v->shape.rank;
    if (is->axes) bz_append(text, " axes=%#" PRIx64, is->axes);
    switch (v->op) {
    case BZ_OP_INPUT: append_dims(g, text, "index", &is->index, 1); break;
    case BZ_OP_CONSTANT:
        if (bz_shape_count(&v->shape) == 1)
            bz_append(text, " %g", bz_array_real(&(bz_array){v->type, .data = (void *)is->data}, 0));
        break;
    case BZ_OP_DIM: append_dims(g, text, "value", &is->dim, 1); break;
    case BZ_OP_PERMUTE: append_dims(g, text, "axes", is->permute, rank); break;
    case BZ_OP_SLICE:
        append_dims(g, text, "start", is->slice.start, rank);
        append_dims(g, text, "step", is->slice.step, rank);
        break;
    case BZ_OP_PAD: append_dims(g, text, "before", is->before, rank); break;
    case BZ_OP_CONCAT:
    case BZ_OP_CUMULATIVE:
    case BZ_OP_SORT:
        append_dims(g, text, v->op == BZ_OP_SORT && is->descending ? "descending axis" : "axis", &is->axis, 1);
        break;
    case BZ_OP_GATHER:
    case BZ_OP_SCATTER: append_dims(g, text, "from", is->indexing.from, v->in[0]->shape.rank); break;
    case BZ_OP_POOL:
    case BZ_OP_CONV:
        append_dims(g, text, "size", is->window.size, is->window.rank);
        append_dims(g, text, "stride", is->window.stride, is->window.rank);
        append_dims(g, text, "dilation", is->window.dilation, is->window.rank);
        append_dims(g, text, "before", is->window.before, is->window.rank);
        if (is->groups > 1) append_dims(g, text, "groups", &is->groups, 1);
        if (is->padding.all_zeros) bz_append(text, " padded");
        if (is->padding.size[0]) append_dims(g, text, "folded from", is->padding.size, 2);
        break;
    case BZ_OP_NORM: bz_append(text, " epsilon=%g%s", is->norm.epsilon, is->norm.centred ? " centred" : ""); break;
    case BZ_OP_ATTENTION:
        bz_append(text, " scale=%g", is->attention.scale);
        if (is->attention.causal) append_dims(g, text, "causal shift", &is->attention.shift, 1);
        break;
    default: break;
    }
}

void bz_append_node(bz_graph *g, bz_text *text, bz_value v) {
    const bool has_fn = v->op == BZ_OP_MAP || (v->op >= BZ_OP_SCATTER && v->op <= BZ_OP_POOL);
    bz_append(text, "%c%d = %s%s%s(", v->constant ? '#' : '%', v->id, bz_op_name(v->op), has_fn ? "." : "",
              has_fn ? bz_fns[v->is.fn].name : "");
    for (int i = 0; i < v->in_count; i++)
        bz_append(text, "%s%c%d", i ? ", " : "", v->in[i]->constant ? '#' : '%', v->in[i]->id);
    bz_append(text, ")");
    append_attributes(g, text, v);
    bz_append(text, " : %s %s", bz_type_of(v->type)->name, bz_shape_text(g->dims, &v->shape));
}

const char *bz_graph_text(bz_graph *g) {
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, true);
    bz_text text = {.arena = g->arena};
    for (int i = 0; i < order.count; i++) {
        bz_append_node(g, &text, order.at[i]);
        bz_append(&text, "\n");
    }
    bz_append(&text, "outputs");
    for (int i = 0; i < g->outputs.count; i++)
        bz_append(&text, " %c%d", g->outputs.at[i]->constant ? '#' : '%', g->outputs.at[i]->id);
    bz_append(&text, "\n");
    return text.chars;
}
