/* Nodes, their origins and their order. */
#include "graph/node.h"

#include <string.h>

enum { COPIED_BYTES = 256, FULL_ORIGIN = 512 };

bz_graph *bz_graph_create(bz_arena *arena) {
    bz_graph *g = BZ_NEW(arena, bz_graph, 1);
    *g = (bz_graph){arena, bz_dims_create(arena), .node_count = 1,
                    .private_state = BZ_NEW(arena, struct bz_graph_private, 1)};
    g->private_state->poison.node.type = BZ_F32;
    return g;
}

bz_value bz_fail(bz_graph *g, bz_status status, const char *format, ...) {
    if (g->status) return bz_poison(g);
    va_list arguments;
    va_start(arguments, format);
    g->status = bz_error(status, "%s", bz_vformat(g->arena, format, arguments));
    va_end(arguments);
    return bz_poison(g);
}

bz_dim bz_element_count(bz_graph *g, bz_value v) { return bz_dim_product(g->dims, v->shape.dims, v->shape.rank); }

bz_dim bz_extent(bz_dims *dims, const bz_shape *shape, int64_t axes) {
    bz_dim extent = 1;
    for (int i = 0; i < shape->rank; i++)
        if (axes >> i & 1) extent = bz_dim_mul(dims, extent, shape->dims[i]);
    return extent;
}

bz_value bz_view_source(bz_value v) {
    while (bz_op_is_view(v->op)) v = v->in[0];
    return v;
}

bool bz_shape_equal(const bz_shape *a, const bz_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims);
}

bool bz_shape_is_fixed(const bz_shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (!bz_dim_is_fixed(shape->dims[i])) return false;
    return true;
}

bool bz_shape_is_empty(const bz_shape *shape) {
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] == 0) return true;
    return false;
}

int bz_attribute_dims(bz_op op, bz_attributes *is, bz_dim **dims) {
    int count = 0;
    if (op == BZ_OP_DIM) dims[count++] = &is->dim;
    if (op == BZ_OP_ATTENTION) dims[count++] = &is->attention.shift;
    for (int i = 0; (op == BZ_OP_SLICE || op == BZ_OP_PAD) && i < BZ_MAX_RANK; i++)
        dims[count++] = op == BZ_OP_PAD ? &is->before[i] : &is->slice.start[i];
    for (int i = 0; (op == BZ_OP_POOL || op == BZ_OP_CONV) && i < is->window.rank; i++) {
        dims[count++] = &is->window.size[i];
        dims[count++] = &is->window.stride[i];
        dims[count++] = &is->window.dilation[i];
        dims[count++] = &is->window.before[i];
    }
    return count;
}

/* Writes the union to `out` unless that is NULL, and returns its size. */
static int merge_layers(bz_origin a, bz_origin b, int *out) {
    int count = 0;
    for (int i = 0, j = 0; i < a.count || j < b.count; count++) {
        const int next = j == b.count || (i < a.count && a.layers[i] < b.layers[j]) ? a.layers[i] : b.layers[j];
        i += i < a.count && a.layers[i] == next;
        j += j < b.count && b.layers[j] == next;
        if (out) out[count] = next;
    }
    return count;
}

bz_origin bz_origin_union(bz_arena *arena, bz_origin a, bz_origin b) {
    const bz_origin larger = a.count >= b.count ? a : b;
    const int count = larger.count >= FULL_ORIGIN ? larger.count : merge_layers(a, b, NULL);
    if (count == larger.count) return larger;
    int *layers = BZ_NEW(arena, int, count);
    return (bz_origin){merge_layers(a, b, layers), layers};
}

static bz_origin current_origin(bz_graph *g) {
    bz_origin *last = &g->private_state->last_origin;
    const size_t size = (size_t)g->origin.count * sizeof(int);
    if (!size) return (bz_origin){0};
    if (last->count != g->origin.count || memcmp(last->layers, g->origin.layers, size) != 0)
        *last = (bz_origin){g->origin.count, bz_arena_copy(g->arena, g->origin.layers, size)};
    return *last;
}

/* The size of a constant that is copied and known by its contents; else 0. */
static size_t copied_bytes(const bz_node *n) {
    const int64_t bytes = n->op == BZ_OP_CONSTANT ? bz_shape_count(&n->shape) * bz_type_size(n->type) : 0;
    return bytes <= COPIED_BYTES ? (size_t)bytes : 0;
}

static bz_hash hash_node(const bz_node *n) {
    const size_t bytes = copied_bytes(n);
    const bz_hash kind = {n->op, n->type};
    bz_hash hash = bytes ? bz_hash_bytes(kind, n->is.data, bytes) : bz_hash_bytes(kind, &n->is, sizeof n->is);
    hash = bz_hash_bytes(hash, n->shape.dims, (size_t)n->shape.rank * sizeof(bz_dim));
    return n->in_count ? bz_hash_bytes(hash, n->in, (size_t)n->in_count * sizeof(bz_value)) : hash;
}

static bool same_node(const bz_node *a, const bz_node *b) {
    if (a->op != b->op || a->type != b->type || a->in_count != b->in_count || !bz_shape_equal(&a->shape, &b->shape))
        return false;
    for (int i = 0; i < a->in_count; i++)
        if (a->in[i] != b->in[i]) return false;
    const size_t bytes = copied_bytes(a);
    return bytes ? !memcmp(a->is.data, b->is.data, bytes)
                 : !memcmp((const char *)&a->is, (const char *)&b->is, sizeof a->is);
}

/* Whether it makes so many elements out of so few that a run had better compute them. Those that no run could
 * finish are left for folding to refuse. */
static bool swells(const bz_node *n) {
    int64_t made = n->op == BZ_OP_CONSTANT ? 0 : bz_shape_count(&n->shape);
    if (made <= (n->op == BZ_OP_IOTA ? 1 << 24 : 1 << 30) || made > INT64_C(1) << 36) return false;
    for (int i = 0; i < n->in_count && made > 0; i++) made -= 2 * bz_shape_count(&n->in[i]->shape);
    return made > 0;
}

static bool is_constant(bz_node *n) {
    bool constant = n->op != BZ_OP_INPUT && !bz_is_map(n, BZ_FN_KEEP) && bz_shape_is_fixed(&n->shape);
    bz_dim *dims[BZ_MAX_RANK];
    for (int i = bz_attribute_dims(n->op, &n->is, dims); i--;) constant &= bz_dim_is_fixed(*dims[i]);
    for (int i = 0; i < n->in_count; i++) constant &= n->in[i]->constant;
    return constant && !swells(n);
}

static bz_type map_levels(const bz_node *n) {
    switch (n->is.fn) {
    case BZ_FN_TO_I8: return BZ_I8;
    case BZ_FN_TO_U8: return BZ_U8;
    case BZ_FN_TO_E4M3:
    case BZ_FN_FROM_E4M3: return BZ_F8E4M3FN;
    case BZ_FN_CAST: return n->in[0]->type == BZ_I8 || n->in[0]->type == BZ_U8 ? n->in[0]->type : BZ_NO_TYPE;
    default: return BZ_NO_TYPE;
    }
}

static bz_type levels_of(const bz_node *n) {
    if (n->type != BZ_F32 || !n->in_count) return BZ_NO_TYPE;
    if (n->op == BZ_OP_MAP) return map_levels(n);
    if (n->op > BZ_OP_GATHER && !(n->op == BZ_OP_POOL && n->is.fn == BZ_FN_MAXIMUM)) return BZ_NO_TYPE;
    for (int i = 1; i < n->in_count && n->op != BZ_OP_GATHER; i++) {
        const bool zero =
            n->op == BZ_OP_PAD && n->in[i]->op == BZ_OP_CONSTANT && *(const float *)n->in[i]->is.data == 0;
        if (!zero && n->in[i]->levels != n->in[0]->levels) return BZ_NO_TYPE;
    }
    return n->in[0]->levels;
}

bool bz_is_channelwise(bz_value v) {
    return v->op == BZ_OP_CONV && v->in[1]->shape.dims[0] == v->is.groups &&
           v->in[1]->shape.dims[v->shape.rank - 1] == 1;
}

bool bz_is_pointwise(bz_value conv) {
    const bz_window *w = &conv->is.window;
    for (int i = 0; i < w->rank; i++)
        if (w->size[i] != 1 || w->stride[i] != 1 || w->before[i] != 0 ||
            conv->shape.dims[i + 1] != conv->in[0]->shape.dims[i + 1])
            return false;
    return true;
}

bool bz_product_levels(bz_value v) {
    if ((v->op != BZ_OP_CONV && v->op != BZ_OP_MATMUL) || !v->in[0]->levels) return false;
    const bz_value w = v->in[1];
    const bool centred = bz_is_depthwise(v) && bz_is_map(w, BZ_FN_CAST) && w->in[0]->type == BZ_I16;
    return (w->levels || centred) && (v->in[0]->levels == BZ_F8E4M3FN) == (w->levels == BZ_F8E4M3FN);
}

static bool check_shape(bz_graph *g, const bz_shape *shape) {
    if (!bz_check_rank(g, shape->rank)) return false;
    bz_shape least = *shape;
    for (int i = 0; i < shape->rank; i++) {
        least.dims[i] = BZ_MAX(bz_dim_low(g->dims, shape->dims[i]), 1);
        if (bz_dim_low(g->dims, shape->dims[i]) < 0)
            bz_require_at_most(g, 0, shape->dims[i], "shape %s has a negative size", bz_shape_text(g->dims, shape));
    }
    if (bz_shape_count(&least) < 0)
        bz_fail(g, BZ_INVALID_MODEL, "a tensor of shape %s is too large", bz_shape_text(g->dims, shape));
    return !g->status;
}

bz_value bz_node_make(bz_graph *g, const bz_node *draft) {
    if (!check_shape(g, &draft->shape)) return bz_poison(g);
    const bool filled = draft->op == BZ_OP_BROADCAST && draft->in[0]->constant;
    if (bz_shape_is_empty(&draft->shape) && draft->op != BZ_OP_INPUT && !filled)
        return bz_filled(g, draft->type, &draft->shape, 0);
    const bz_hash key = hash_node(draft);
    bz_node *n = bz_table_find(&g->private_state->nodes, &key, sizeof key);
    if (n && same_node(n, draft)) {
        /* Constants are shared too widely to say where they came from. */
        if (!n->constant) n->origin = bz_origin_union(g->arena, n->origin, current_origin(g));
        return n;
    }
    n = &BZ_NEW(g->arena, bz_node_record, 1)->node;
    *n = (bz_node){draft->op, g->node_count++, draft->type, {draft->shape.rank}, draft->in_count, .is = draft->is};
    memcpy(n->shape.dims, draft->shape.dims, (size_t)n->shape.rank * sizeof(bz_dim));
    n->in = bz_arena_copy(g->arena, draft->in, (size_t)n->in_count * sizeof(bz_value));
    if (copied_bytes(n)) n->is.data = bz_arena_copy(g->arena, n->is.data, copied_bytes(n));
    n->constant = is_constant(n);
    n->levels = levels_of(n);
    n->origin = current_origin(g);
    bz_record_of(n)->place = g->place;
    for (int i = 0; i < n->in_count; i++) n->depth = BZ_MAX(n->depth, n->in[i]->depth + (n->op >= BZ_OP_MATMUL));
    bz_table_put(g->arena, &g->private_state->nodes, &key, sizeof key, n);
    return n;
}

typedef struct {
    bz_value node;
    int next; /* operand to look at */
} order_frame;

bz_ordering bz_order_nodes(bz_arena *arena, const bz_value *roots, int count, bool (*enters)(bz_value)) {
    bz_ordering order = {0};
    BZ_LIST(order_frame) stack = {0};
    const bz_node top = {.in_count = count, .in = roots};
    BZ_PUSH(arena, stack, (order_frame){&top, 0});
    for (;;) {
        order_frame *frame = &stack.at[stack.count - 1];
        bz_value v = frame->node;
        if (frame->next < v->in_count) {
            v = v->in[frame->next++];
            if (!bz_table_find(&order.positions, &v->id, sizeof v->id))
                BZ_PUSH(arena, stack, (order_frame){v, !enters || enters(v) ? 0 : v->in_count});
        } else if (--stack.count) {
            bz_table_put(arena, &order.positions, &v->id, sizeof v->id,
                         bz_arena_copy(arena, &order.nodes.count, sizeof(int)));
            BZ_PUSH(arena, order.nodes, v);
        } else return order;
    }
}

int bz_position_of(const bz_ordering *order, bz_value v) {
    return *(const int *)bz_table_find(&order->positions, &v->id, sizeof v->id);
}

static bool varies(bz_value v) { return !v->constant; }

bz_values bz_graph_order(bz_graph *g, const bz_value *roots, int count, bool into_constants) {
    return bz_order_nodes(g->arena, roots, count, into_constants ? NULL : varies).nodes;
}
