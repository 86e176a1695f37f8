/* GELU, norms and softmax that a model spells out. The result differs only by rounding. */
#include "passes/rules.h"

#include <math.h>

/* Whether a product of constants is `exact`, as nearly as a model of this type can write it. */
static bool is_about(bz_type type, double value, double exact) {
    const double step = type == BZ_F64 ? 0x1p-50 : type == BZ_F32 ? 0x1p-22 : type == BZ_F16 ? 0x1p-10 : 0x1p-7;
    return fabs(value - exact) <= step * fabs(exact);
}

/* x (1 + erf(x / sqrt 2)) / 2, with its factors in any order. */
static bz_value gelu(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    double outer = 1;
    if (v->is.fn != BZ_FN_MUL && v->is.fn != BZ_FN_DIV) return NULL;
    const bz_value product = bz_unscaled(g, v, &outer);
    for (int side = 0; side < 2 && bz_is_map(product, BZ_FN_MUL); side++) {
        double scale = outer, inner = M_SQRT2;
        const bz_value gate = bz_unscaled(g, product->in[side], &scale);
        if (!bz_is_map(gate, BZ_FN_ADD) || !bz_is_map(gate->in[0], BZ_FN_ERF) || !bz_is_number(g, gate->in[1], 1))
            continue;
        const bz_value x = bz_unscaled(g, product->in[1 - side], &scale);
        if (bz_unscaled(g, gate->in[0]->in[0], &inner) == x && is_about(v->type, inner, 2 * scale))
            return bz_unary(g, BZ_FN_GELU, scale == 0.5 ? x : bz_mul(g, x, bz_scalar_like(g, x, 2 * scale)));
    }
    return NULL;
}

static bool is_reduction(bz_value v, bz_fn fn) { return v->op == BZ_OP_REDUCE && v->is.fn == fn; }

/* The sum that `v` is the mean of, or NULL. */
static bz_value averaged_sum(bz_graph *g, bz_value v) {
    double scale = 1, count = 1;
    const bz_value sum = bz_unbroadcast(bz_unscaled(g, v, &scale));
    if (!is_reduction(sum, BZ_FN_ADD)) return NULL;
    for (int i = 0; i < sum->shape.rank; i++) {
        if (!(sum->is.axes >> i & 1)) continue;
        if (!bz_dim_is_fixed(sum->in[0]->shape.dims[i])) return NULL;
        count *= (double)sum->in[0]->shape.dims[i];
    }
    return is_about(v->type, scale * count, 1) ? sum : NULL;
}

/* y, if `v` is y to the power of a half, or of minus a half if `inverse`; else NULL. */
static bz_value radicand(bz_graph *g, bz_value v, bool inverse) {
    v = bz_unbroadcast(v);
    if (inverse && bz_is_map(v, BZ_FN_DIV) && bz_is_number(g, v->in[0], 1)) return radicand(g, v->in[1], false);
    if (bz_is_map(v, BZ_FN_POW) && bz_is_number(g, v->in[1], inverse ? -0.5 : 0.5)) return v->in[0];
    return !inverse && bz_is_map(v, BZ_FN_SQRT) ? v->in[0] : NULL;
}

/* x over the root of `spread`, as a norm if that is the mean of x's squares plus a number. */
static bz_value norm_of(bz_graph *g, bz_value x, bz_value spread) {
    double epsilon;
    if (!spread || !bz_is_map(spread, BZ_FN_ADD) || !bz_fold_uniform(g, spread->in[1], &epsilon)) return NULL;
    const bz_value squares = averaged_sum(g, spread->in[0]);
    if (!squares || !bz_is_map(squares->in[0], BZ_FN_MUL) || squares->in[0]->in[0] != x || squares->in[0]->in[1] != x)
        return NULL;
    const bz_value sum = bz_is_map(x, BZ_FN_SUB) ? averaged_sum(g, x->in[1]) : NULL;
    const bool centred = sum && sum->in[0] == x->in[0] && sum->is.axes == squares->is.axes;
    return bz_norm(g, centred ? x->in[0] : x, squares->is.axes, epsilon, centred);
}

static bz_value norm(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    if (v->is.fn == BZ_FN_DIV) return norm_of(g, v->in[0], radicand(g, v->in[1], false));
    if (v->is.fn != BZ_FN_MUL) return NULL;
    const bz_value found = norm_of(g, v->in[0], radicand(g, v->in[1], true));
    return found ? found : norm_of(g, v->in[1], radicand(g, v->in[0], true));
}

/* Without the subtraction of the maximum it overflows where a softmax would not, and is left as it is. */
static bz_value softmax(bz_rewriter *r, bz_value v) {
    if (v->is.fn != BZ_FN_DIV || !bz_is_map(v->in[0], BZ_FN_EXP) || !bz_is_map(v->in[0]->in[0], BZ_FN_SUB)) return NULL;
    const bz_value shifted = v->in[0]->in[0], top = bz_unbroadcast(shifted->in[1]), sum = bz_unbroadcast(v->in[1]);
    const int64_t axes = sum->is.axes;
    if (!is_reduction(sum, BZ_FN_ADD) || sum->in[0] != v->in[0] || !is_reduction(top, BZ_FN_MAXIMUM) ||
        top->in[0] != shifted->in[0] || top->is.axes != axes || !bz_axes_are_adjacent(axes))
        return NULL;
    return bz_softmax(r->g, shifted->in[0], axes);
}

const bz_rule bz_formula_rules[] = {
    {"gelu", BZ_OP_MAP, gelu},
    {"norm", BZ_OP_MAP, norm},
    {"softmax", BZ_OP_MAP, softmax},
    {0},
};
