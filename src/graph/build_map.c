/* Builders of sources and maps. */
#include "graph/node.h"

#include <inttypes.h>
#include <string.h>

int bz_axis(bz_graph *g, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    bz_fail(g, BZ_INVALID_MODEL, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return 0;
}

bool bz_check_rank(bz_graph *g, int rank) {
    if (rank < 0 || rank > BZ_MAX_RANK)
        bz_fail(g, BZ_UNSUPPORTED, "rank %d is over the limit of %d", rank, BZ_MAX_RANK);
    return !g->status;
}

bool bz_check_same_type(bz_graph *g, bz_value a, bz_value b) {
    if (!g->status && a->type != b->type)
        bz_fail(g, BZ_INVALID_MODEL, "the operands' types differ: %s and %s", bz_type_of(a->type)->name,
                bz_type_of(b->type)->name);
    return !g->status;
}

static bool check_type(bz_graph *g, bz_type type) {
    const bz_type_info *info = bz_type_of(type);
    if (!info) bz_fail(g, BZ_UNSUPPORTED, "element type %d is not supported", type);
    else if (!info->compute) bz_fail(g, BZ_UNSUPPORTED, "%s is only a storage type", info->name);
    return !g->status;
}

bz_value bz_build(bz_graph *g, const bz_node *draft) {
    if (g->status) return bz_poison(g);
    const bz_value *in = draft->in;
    switch (draft->op) {
    case BZ_OP_MAP: return bz_map(g, (bz_fn)draft->is.fn, draft->type, in);
    case BZ_OP_RESHAPE:
        return in[0]->op == BZ_OP_BROADCAST ? bz_reshape(g, in[0], &draft->shape) : bz_conform(g, in[0], &draft->shape);
    case BZ_OP_PERMUTE: return bz_permute(g, in[0], draft->is.permute);
    case BZ_OP_BROADCAST: return bz_broadcast(g, in[0], &draft->shape);
    case BZ_OP_SLICE: return bz_slice_within(g, in[0], draft->is.slice.start, draft->is.slice.step, &draft->shape);
    default: return bz_node_make(g, draft);
    }
}

bz_value bz_rebuild(bz_graph *g, bz_value node, const bz_value *in) {
    if (g->status) return bz_poison(g);
    if (!node->in_count || !memcmp(in, node->in, (size_t)node->in_count * sizeof(bz_value))) return node;
    bz_node draft = *node;
    draft.in = in;
    return bz_build(g, &draft);
}

bz_value bz_input(bz_graph *g, bz_type type, const bz_shape *shape) {
    bz_node draft = {BZ_OP_INPUT, 0, type, *shape};
    draft.is.index = g->inputs.count;
    const bz_value input = check_type(g, type) ? bz_node_make(g, &draft) : bz_poison(g);
    BZ_PUSH(g->arena, g->inputs, input);
    return input;
}

bz_value bz_constant(bz_graph *g, const bz_array *array) {
    if (!check_type(g, array->type)) return bz_poison(g);
    bz_node draft = {BZ_OP_CONSTANT, 0, array->type, array->shape};
    draft.is.data = array->data;
    return bz_node_make(g, &draft);
}

static bz_value scalar(bz_graph *g, bz_type type, bz_type given_type, const void *given) {
    if (!check_type(g, type)) return bz_poison(g);
    _Alignas(8) char data[8];
    bz_convert(given_type, given, type, data, 1);
    return bz_constant(g, &(bz_array){type, .data = data});
}

bz_value bz_real(bz_graph *g, bz_type type, double value) { return scalar(g, type, BZ_F64, &value); }
bz_value bz_integer(bz_graph *g, bz_type type, int64_t value) { return scalar(g, type, BZ_I64, &value); }
bz_value bz_scalar_like(bz_graph *g, bz_value x, double value) {
    return g->status ? bz_poison(g) : bz_real(g, x->type, value);
}

bz_value bz_filled(bz_graph *g, bz_type type, const bz_shape *shape, double value) {
    return bz_broadcast(g, bz_real(g, type, value), shape);
}

bz_value bz_dim_scalar(bz_graph *g, bz_dim dim) {
    bz_node draft = {BZ_OP_DIM, 0, BZ_I64};
    draft.is.dim = dim;
    return bz_dim_is_fixed(dim) ? bz_integer(g, BZ_I64, dim) : bz_node_make(g, &draft);
}

bz_value bz_dim_vector(bz_graph *g, const bz_dim *dims, int count) {
    if (g->status) return bz_poison(g);
    bool fixed = true;
    for (int i = 0; i < count; i++) fixed &= bz_dim_is_fixed(dims[i]);
    if (fixed)
        return bz_constant(
            g, &(bz_array){BZ_I64, {1, {count}}, bz_arena_copy(g->arena, dims, (size_t)count * sizeof *dims)});
    bz_value *parts = BZ_NEW(g->arena, bz_value, count);
    for (int i = 0; i < count; i++) parts[i] = bz_unsqueeze(g, bz_dim_scalar(g, dims[i]), 0);
    return bz_concat(g, parts, count, 0);
}

bz_value bz_iota(bz_graph *g, bz_dim count) { return bz_node_make(g, &(bz_node){BZ_OP_IOTA, 0, BZ_I64, {1, {count}}}); }

bz_value bz_coordinate(bz_graph *g, const bz_shape *shape, int64_t axis) {
    const int along = bz_axis(g, axis, shape->rank);
    bz_shape line = *shape;
    for (int i = 0; i < line.rank; i++)
        if (i != along) line.dims[i] = 1;
    return bz_reshape(g, bz_iota(g, line.dims[along]), &line);
}

/* The result is a map of the operands before their broadcasts, broadcast in turn, so nothing is computed twice. */
bz_value bz_map(bz_graph *g, bz_fn fn, bz_type type, const bz_value *in) {
    if (g->status) return bz_poison(g);
    const int count = bz_fns[fn].operands;
    bz_shape shape = in[0]->shape;
    for (int i = 1; i < count; i++) shape = bz_common_shape(g, &shape, &in[i]->shape);
    bz_value sources[3], operands[3];
    bz_shape needed = shape;
    for (int axis = 0; axis < shape.rank; axis++) needed.dims[axis] = 1;
    for (int i = 0; i < count; i++) {
        const bz_value whole = bz_broadcast(g, in[i], &shape);
        sources[i] = whole->op == BZ_OP_BROADCAST ? whole->in[0] : whole;
        for (int axis = 0; axis < sources[i]->shape.rank; axis++)
            if (sources[i]->shape.dims[axis] != 1) needed.dims[axis] = shape.dims[axis];
    }
    for (int i = 0; i < count; i++) operands[i] = bz_broadcast(g, sources[i], &needed);
    return bz_broadcast(g, bz_node_make(g, &(bz_node){BZ_OP_MAP, 0, type, needed, count, operands, {fn}}), &shape);
}

static bz_value checked_map(bz_graph *g, bz_fn fn, int count, const bz_value *in) {
    if (!bz_check_same_type(g, in[0], in[count - 1])) return bz_poison(g);
    const bz_fn_info *info = &bz_fns[fn];
    const bz_type type = in[0]->type;
    if (info->operands != count || info->result == BZ_RESULT_GIVEN)
        return bz_fail(g, BZ_INTERNAL_ERROR, "%s is no function of %d operands", info->name, count);
    if (!strcmp(bz_type_is_float(type) ? info->real : info->integer, "0"))
        return bz_fail(g, BZ_INVALID_MODEL, "%s does not take %s", info->name, bz_type_of(type)->name);
    return bz_map(g, fn, info->result == BZ_RESULT_BOOL ? BZ_BOOL : type, in);
}

bz_value bz_unary(bz_graph *g, bz_fn fn, bz_value a) { return checked_map(g, fn, 1, &a); }
bz_value bz_binary(bz_graph *g, bz_fn fn, bz_value a, bz_value b) { return checked_map(g, fn, 2, (bz_value[]){a, b}); }

bz_value bz_where(bz_graph *g, bz_value condition, bz_value a, bz_value b) {
    if (!bz_check_same_type(g, a, b)) return bz_poison(g);
    if (condition->type != BZ_BOOL)
        return bz_fail(g, BZ_INVALID_MODEL, "the condition is %s, not bool", bz_type_of(condition->type)->name);
    return bz_map(g, BZ_FN_WHERE, a->type, (bz_value[]){condition, a, b});
}

bz_value bz_cast(bz_graph *g, bz_value x, bz_type type) {
    if (!check_type(g, type)) return bz_poison(g);
    return x->type == type ? x : bz_map(g, BZ_FN_CAST, type, &x);
}

bz_value bz_bitcast(bz_graph *g, bz_value x, bz_type type) {
    if (!check_type(g, type)) return bz_poison(g);
    if (bz_type_size(x->type) != bz_type_size(type))
        return bz_fail(g, BZ_INVALID_MODEL, "%s and %s differ in width", bz_type_of(x->type)->name,
                       bz_type_of(type)->name);
    return x->type == type ? x : bz_map(g, type == BZ_BOOL ? BZ_FN_CAST : BZ_FN_BITCAST, type, &x);
}

bz_value bz_stored_as(bz_graph *g, bz_value x, bz_type type) {
    return type == BZ_F8E4M3FN ? bz_cast(g, bz_unary(g, BZ_FN_E4M3_BITS, x), BZ_U8) : bz_cast(g, x, type);
}

bz_value bz_not(bz_graph *g, bz_value x) {
    return g->status ? bz_poison(g) : bz_binary(g, BZ_FN_XOR, x, bz_integer(g, x->type, -1));
}

/* A bound for `x`, brought within the range of an integer type; NULL if every value of the type keeps to it. */
static bz_value clamp_bound(bz_graph *g, bz_value x, double bound, bool upper) {
    const bz_type_info *info = bz_type_of(x->type);
    const double span = info->kind == BZ_KIND_BOOL ? 2 : 2 * (double)(UINT64_C(1) << (info->bits - 1));
    double least = info->kind == BZ_KIND_SIGNED ? -span / 2 : 0, most = least + span - 1;
    if (info->kind == BZ_KIND_FLOAT) least = -(most = __builtin_inf());
    if (upper ? bound >= most : bound <= least) return NULL;
    return bz_scalar_like(g, x, bound < least ? least : bound > most ? most : bound);
}

bz_value bz_clamp(bz_graph *g, bz_value x, double low, double high) {
    if (g->status) return bz_poison(g);
    const bz_value least = clamp_bound(g, x, low, false), most = clamp_bound(g, x, high, true);
    if (least) x = bz_binary(g, BZ_FN_MAXIMUM, x, least);
    return most ? bz_binary(g, BZ_FN_MINIMUM, x, most) : x;
}
