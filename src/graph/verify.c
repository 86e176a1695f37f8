/* The operators' names and contracts, and the graph as text. */
#include "graph/node.h"

#include <inttypes.h>
#include <limits.h>

static bool like(bz_value a, bz_value b) { return a->type == b->type && bz_shape_equal(&a->shape, &b->shape); }

/* Whether the ranks agree, and the sizes on all axes but those in the mask. */
static bool agree_except(const bz_shape *a, const bz_shape *b, int64_t axes) {
    bool agree = a->rank == b->rank;
    for (int i = 0; agree && i < a->rank; i++) agree = axes >> i & 1 || a->dims[i] == b->dims[i];
    return agree;
}

/* Guards may make up for what the bounds don't show, so only what cannot hold counts as a breach. */
static bool may_be_at_most(bz_graph *g, bz_dim a, bz_dim b) {
    return bz_dim_low(g->dims, bz_dim_sub(g->dims, a, b)) <= 0;
}

static bool check_map(bz_graph *g, bz_value v) {
    (void)g;
    if (v->is.fn < 0 || v->is.fn >= BZ_FN_COUNT || v->in_count != bz_fns[v->is.fn].operands) return false;
    const bz_type type = v->in[v->in_count - 1]->type;
    for (int i = 0; i < v->in_count; i++)
        if (!bz_shape_equal(&v->in[i]->shape, &v->shape) || v->in[i]->type != (v->in_count == 3 && !i ? BZ_BOOL : type))
            return false;
    const bz_fn_result result = bz_fns[v->is.fn].result;
    return result == BZ_RESULT_GIVEN || v->type == (result == BZ_RESULT_BOOL ? BZ_BOOL : type);
}

static bool check_reshape(bz_graph *g, bz_value v) {
    const bz_dim a = bz_element_count(g, v), b = bz_element_count(g, v->in[0]);
    return may_be_at_most(g, a, b) && may_be_at_most(g, b, a);
}

static bool check_axis_wise(bz_graph *g, bz_value v) {
    const bz_shape *x = &v->in[0]->shape;
    bool holds = x->rank == v->shape.rank;
    for (int i = 0; holds && i < x->rank; i++) {
        const bz_dim size = v->shape.dims[i];
        switch (v->op) {
        case BZ_OP_PERMUTE:
            holds = (uint64_t)v->is.permute[i] < (uint64_t)x->rank && size == x->dims[v->is.permute[i]];
            break;
        case BZ_OP_BROADCAST: holds = x->dims[i] == 1 || x->dims[i] == size; break;
        case BZ_OP_SLICE: holds = v->is.slice.step[i] && may_be_at_most(g, size, x->dims[i]); break;
        case BZ_OP_PAD: holds = may_be_at_most(g, bz_dim_add(g->dims, x->dims[i], v->is.before[i]), size); break;
        case BZ_OP_REDUCE: holds = size == (v->is.axes >> i & 1 ? 1 : x->dims[i]); break;
        case BZ_OP_SORT: holds = i == v->is.axis ? may_be_at_most(g, size, x->dims[i]) : size == x->dims[i]; break;
        default: holds = size == x->dims[i];
        }
    }
    return holds && !(v->is.axes >> x->rank) && v->is.axis < BZ_MAX(x->rank, 1);
}

static bool check_concat(bz_graph *g, bz_value v) {
    bz_dim total = 0;
    for (int i = 0; i < v->in_count; i++) {
        if (v->in[i]->type != v->type || !agree_except(&v->in[i]->shape, &v->shape, 1 << v->is.axis)) return false;
        total = bz_dim_add(g->dims, total, v->in[i]->shape.dims[v->is.axis]);
    }
    return may_be_at_most(g, total, v->shape.dims[v->is.axis]) && may_be_at_most(g, v->shape.dims[v->is.axis], total);
}

static bool check_indexed(bz_graph *g, bz_value v) {
    (void)g;
    const int first = v->op == BZ_OP_SCATTER ? 2 : 1;
    const bz_value list = first == 2 ? v->in[1] : v;
    bool holds = list->type == v->type && (first == 1 || like(v, v->in[0]));
    for (int i = first; i < v->in_count; i++)
        holds &= v->in[i]->type == BZ_I64 && bz_shape_equal(&v->in[i]->shape, &list->shape);
    for (int i = 0; i < v->in[0]->shape.rank; i++)
        holds &= v->is.indexing.from[i] < list->shape.rank && v->is.indexing.from[i] >= first - v->in_count;
    return holds;
}

static bool check_window(bz_graph *g, bz_value v) {
    const int last = (int)v->is.window.rank + 1;
    const bz_shape *x = &v->in[0]->shape, *w = &v->in[v->in_count - 1]->shape;
    if (x->rank != last + 1 || !agree_except(x, &v->shape, ~1) || w->rank != x->rank) return false;
    if (v->op == BZ_OP_POOL) return x->dims[last] == v->shape.dims[last];
    for (int i = 1; i < last; i++)
        if (w->dims[i] != v->is.window.size[i - 1]) return false;
    return v->in[1]->type == v->type && w->dims[0] == v->shape.dims[last] &&
           x->dims[last] == bz_dim_mul(g->dims, w->dims[last], v->is.groups);
}

static bool check_matmul(bz_graph *g, bz_value v) {
    (void)g;
    const bz_shape *a = &v->in[0]->shape, *b = &v->in[1]->shape;
    return a->rank >= 1 && b->rank >= 2 && v->in[1]->type == v->type &&
           agree_except(a, &v->shape, 1 << (a->rank - 1)) && (b->rank == 2 || agree_except(a, b, 3 << (b->rank - 2))) &&
           a->dims[a->rank - 1] == b->dims[b->rank - 2] && v->shape.dims[a->rank - 1] == b->dims[b->rank - 1];
}

static bool check_attention(bz_graph *g, bz_value v) {
    (void)g;
    const bz_shape *q = &v->in[0]->shape, *k = &v->in[1]->shape, *values = &v->in[2]->shape;
    return q->rank == 4 && agree_except(q, k, 6) && agree_except(k, values, 8) && agree_except(q, &v->shape, 8) &&
           v->shape.dims[3] == values->dims[3] &&
           (v->in_count == 3 ||
            bz_shape_equal(&v->in[3]->shape, BZ_SHAPE(q->dims[0], q->dims[1], q->dims[2], k->dims[2])));
}

static const struct {
    const char *name;
    int least, most;                        /* operands */
    bool (*check)(bz_graph *g, bz_value v); /* or NULL */
    bool changes_type;                      /* else it has that of its first operand */
} ops[BZ_OP_COUNT] = {
    [BZ_OP_POISON] = {"poison", 1, 0},
    [BZ_OP_INPUT] = {"input"},
    [BZ_OP_CONSTANT] = {"constant"},
    [BZ_OP_DIM] = {"dim"},
    [BZ_OP_IOTA] = {"iota"},
    [BZ_OP_MAP] = {"map", 1, 3, check_map, true},
    [BZ_OP_RESHAPE] = {"reshape", 1, 1, check_reshape},
    [BZ_OP_PERMUTE] = {"permute", 1, 1, check_axis_wise},
    [BZ_OP_BROADCAST] = {"broadcast", 1, 1, check_axis_wise},
    [BZ_OP_SLICE] = {"slice", 1, 1, check_axis_wise},
    [BZ_OP_PAD] = {"pad", 2, 2, check_axis_wise},
    [BZ_OP_CONCAT] = {"concat", 2, INT_MAX, check_concat},
    [BZ_OP_GATHER] = {"gather", 1, 1 + BZ_MAX_RANK, check_indexed},
    [BZ_OP_SCATTER] = {"scatter", 2, 2 + BZ_MAX_RANK, check_indexed},
    [BZ_OP_REDUCE] = {"reduce", 1, 1, check_axis_wise},
    [BZ_OP_CUMULATIVE] = {"cumulative", 1, 1, check_axis_wise},
    [BZ_OP_POOL] = {"pool", 1, 1, check_window},
    [BZ_OP_SORT] = {"sort", 1, 1, check_axis_wise, true},
    [BZ_OP_NMS] = {"nms", 4, 4, NULL, true},
    [BZ_OP_SOFTMAX] = {"softmax", 1, 1, check_axis_wise},
    [BZ_OP_NORM] = {"norm", 1, 1, check_axis_wise},
    [BZ_OP_MATMUL] = {"matmul", 2, 2, check_matmul},
    [BZ_OP_CONV] = {"conv", 2, 2, check_window},
    [BZ_OP_ATTENTION] = {"attention", 3, 4, check_attention},
};

const char *bz_op_name(bz_op op) { return (unsigned)op < BZ_OP_COUNT ? ops[op].name : "unknown"; }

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
        break;
    case BZ_OP_NORM: bz_append(text, " epsilon=%g%s", is->norm.epsilon, is->norm.centred ? " centred" : ""); break;
    case BZ_OP_ATTENTION:
        bz_append(text, " scale=%g", is->attention.scale);
        if (is->attention.causal) append_dims(g, text, "causal shift", &is->attention.shift, 1);
        break;
    default: break;
    }
}

static void append_node(bz_graph *g, bz_text *text, bz_value v) {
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
        append_node(g, &text, order.at[i]);
        bz_append(&text, "\n");
    }
    bz_append(&text, "outputs");
    for (int i = 0; i < g->outputs.count; i++)
        bz_append(&text, " %c%d", g->outputs.at[i]->constant ? '#' : '%', g->outputs.at[i]->id);
    bz_append(&text, "\n");
    return text.chars;
}

bz_status bz_graph_verify(bz_graph *g) {
    BZ_TRY(g->status);
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, true);
    for (int i = 0; i < order.count; i++) {
        const bz_value v = order.at[i];
        if (v->in_count >= ops[v->op].least && v->in_count <= ops[v->op].most &&
            (!v->in_count || ops[v->op].changes_type || v->type == v->in[0]->type) &&
            (!ops[v->op].check || ops[v->op].check(g, v)))
            continue;
        bz_text text = {.arena = g->arena};
        append_node(g, &text, v);
        return bz_error(BZ_INTERNAL_ERROR, "a node breaks its operator's contract: %s", text.chars);
    }
    return BZ_OK;
}
