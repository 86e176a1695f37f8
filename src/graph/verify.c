/* The operators' names and contracts. */
#include "graph/node.h"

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
        bz_append_node(g, &text, v);
        return bz_error(BZ_INTERNAL_ERROR, "a node breaks its operator's contract: %s", text.chars);
    }
    return BZ_OK;
}
