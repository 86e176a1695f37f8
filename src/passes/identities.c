/* Maps that do nothing or have a plainer spelling. Each rule is exact, up to the sign of zero, unless it says so. */
#include "passes/rules.h"

#include <string.h>

/* The other rules look for a constant only on the right, and for no subtraction of one. */
static bz_value constant_last(bz_rewriter *r, bz_value v) {
    if ((v->is.fn == BZ_FN_ADD || v->is.fn == BZ_FN_MUL) && bz_is_known(v->in[0]) && !bz_is_known(v->in[1]))
        return bz_binary(r->g, (bz_fn)v->is.fn, v->in[1], v->in[0]);
    if (v->is.fn == BZ_FN_SUB && bz_type_is_float(v->type) && bz_is_known(v->in[1]))
        return bz_add(r->g, v->in[0], bz_unary(r->g, BZ_FN_NEG, v->in[1]));
    return NULL;
}

static bz_value neutral_operand(bz_rewriter *r, bz_value v) {
    const bool adds = v->is.fn == BZ_FN_ADD || v->is.fn == BZ_FN_SUB;
    const bool scales = v->is.fn == BZ_FN_MUL || v->is.fn == BZ_FN_DIV || v->is.fn == BZ_FN_POW;
    return (adds || scales) && bz_is_number(r->g, v->in[1], scales) ? v->in[0] : NULL;
}

/* A cube is rounded twice. */
static bz_value small_power(bz_rewriter *r, bz_value v) {
    double exponent;
    if (v->is.fn != BZ_FN_POW || !bz_fold_uniform(r->g, v->in[1], &exponent) || (exponent != 2 && exponent != 3))
        return NULL;
    const bz_value square = bz_mul(r->g, v->in[0], v->in[0]);
    return exponent == 2 ? square : bz_mul(r->g, square, v->in[0]);
}

static bz_value known_choice(bz_rewriter *r, bz_value v) {
    double condition;
    if (v->is.fn != BZ_FN_WHERE) return NULL;
    if (v->in[1] == v->in[2]) return v->in[1];
    return bz_fold_uniform(r->g, v->in[0], &condition) ? v->in[condition != 0 ? 1 : 2] : NULL;
}

static bool is_all_true(bz_graph *g, bz_value v, int depth) {
    enum { MOST_DEPTH = 4, MOST_ELEMENTS = 1 << 16 };
    double bound;
    v = bz_view_source(v);
    if (v->constant) {
        const int64_t count = bz_shape_count(&v->shape);
        const bz_array *array = count <= MOST_ELEMENTS ? bz_fold(g, v) : NULL;
        return array && !memchr(array->data, false, (size_t)count);
    }
    if (bz_is_map(v, BZ_FN_AND) && depth < MOST_DEPTH)
        return is_all_true(g, v->in[0], depth + 1) && is_all_true(g, v->in[1], depth + 1);
    return bz_is_map(v, BZ_FN_LESS_EQUAL) && bz_view_source(v->in[1])->op == BZ_OP_IOTA &&
           bz_fold_uniform(g, v->in[0], &bound) && bound <= 0;
}

/* An encoder's padding mask is joined with "query >= 0". Without that it no longer varies by query. */
static bz_value true_operand(bz_rewriter *r, bz_value v) {
    if (v->is.fn != BZ_FN_AND || v->type != BZ_BOOL) return NULL;
    return is_all_true(r->g, v->in[0], 0) ? v->in[1] : is_all_true(r->g, v->in[1], 0) ? v->in[0] : NULL;
}

/* Whether `to` holds every value of `from`, and converts onwards in the same way. */
static bool widens(bz_type from, bz_type to) {
    const bz_type_info *a = bz_type_of(from), *b = bz_type_of(to);
    const bool kin = a->kind == b->kind || (a->kind == BZ_KIND_UNSIGNED && b->kind == BZ_KIND_SIGNED);
    return from == BZ_BOOL || (kin && a->size < b->size);
}

static bz_value double_cast(bz_rewriter *r, bz_value v) {
    const bz_value inner = v->in[0];
    if (v->is.fn != BZ_FN_CAST || !bz_is_map(inner, BZ_FN_CAST) || !widens(inner->in[0]->type, inner->type))
        return NULL;
    return bz_cast(r->g, inner->in[0], v->type);
}

/* One number that follows from shapes is computed when the shapes are set, not on the device. */
static bz_value shape_arithmetic(bz_rewriter *r, bz_value v) {
    if (v->type != BZ_I64 || bz_element_count(r->g, v) != 1) return NULL;
    const bz_dim *dims = bz_fold_dims_unguarded(r->g, v);
    return dims ? bz_reshape(r->g, bz_dim_scalar(r->g, dims[0]), &v->shape) : NULL;
}

const bz_rule bz_identity_rules[] = {
    {"shape-map", BZ_OP_MAP, shape_arithmetic},
    {"shape-slice", BZ_OP_SLICE, shape_arithmetic},
    {"shape-gather", BZ_OP_GATHER, shape_arithmetic},
    {"shape-reduce", BZ_OP_REDUCE, shape_arithmetic},
    {"constant-last", BZ_OP_MAP, constant_last},
    {"neutral-operand", BZ_OP_MAP, neutral_operand},
    {"small-power", BZ_OP_MAP, small_power},
    {"known-choice", BZ_OP_MAP, known_choice},
    {"double-cast", BZ_OP_MAP, double_cast},
    {"true-operand", BZ_OP_MAP, true_operand},
    {0},
};
