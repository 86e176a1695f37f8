/* Brings the maps after an 8-bit product to the shortest form: quantise(product S + B + residual R). Constants are
 * rounded in another order. Each rule leaves fewer maps, or a multiplication for a division. */
#include "passes/rules.h"

#include <math.h>

enum { MOST_TERMS = 8, DEEPEST = 8 };

/* A constant to multiply by. */
typedef struct {
    bz_value value;
    bool positive;
    bool into_weights; /* float weights may take it */
} factor;

static bool follows_levels(bz_value v) {
    const bz_value product = bz_product_before(v);
    return product && bz_product_levels(product);
}

/* x, if `v` is where(x < 0, x slope, x) and alone reads x; else NULL. */
static bz_value leaky_operand(const bz_rewriter *r, bz_value v) {
    if (!bz_is_map(v, BZ_FN_WHERE) || !bz_is_map(v->in[0], BZ_FN_LESS) || !bz_is_map(v->in[1], BZ_FN_MUL)) return NULL;
    const bz_value x = v->in[2], test = v->in[0], sloped = v->in[1];
    const bool fits =
        test->in[0] == x && bz_is_number(r->g, test->in[1], 0) && sloped->in[0] == x && bz_is_known(sloped->in[1]);
    return fits && bz_use_count(r, x) == 3 ? x : NULL;
}

static bz_value scaled(bz_rewriter *r, bz_value v, factor f, int uses, int depth);

static bz_value scaled_leaky(bz_rewriter *r, bz_value v, factor f, int depth) {
    bz_graph *g = r->g;
    bz_value x = leaky_operand(r, v);
    if (!x || !f.positive || !(x = scaled(r, x, f, 3, depth + 1))) return NULL;
    return bz_where(g, bz_binary(g, BZ_FN_LESS, x, v->in[0]->in[1]), bz_mul(g, x, v->in[1]->in[1]), x);
}

static bz_value scaled_weights(bz_graph *g, bz_value product, factor f) {
    double number;
    if (!f.into_weights || bz_product_levels(product) || !bz_fold_uniform(g, f.value, &number)) return NULL;
    return bz_rebuild(g, product, (bz_value[]){product->in[0], bz_mul(g, product->in[1], bz_real(g, BZ_F32, number))});
}

/* v times the factor, if that takes no further multiplication; else NULL. The caller has `uses` of v. */
static bz_value scaled(bz_rewriter *r, bz_value v, factor f, int uses, int depth) {
    bz_graph *g = r->g;
    bz_scaled_levels x;
    if (bz_is_known(v)) return bz_mul(g, v, f.value);
    /* Each reader dequantises for itself. */
    if (bz_is_map(v, BZ_FN_MUL) && bz_match_levels(g, v, &x) && bz_match_levels(g, v->in[0], &x) && x.scale == 1) {
        const bz_value scale = bz_mul(g, v->in[1], f.value), term = bz_mul(g, x.levels, scale);
        return x.shift ? bz_add(g, term, bz_mul(g, scale, bz_real(g, BZ_F32, x.shift))) : term;
    }
    if (depth == DEEPEST || bz_use_count(r, v) > uses) return NULL;
    if (bz_has_weights(v)) return scaled_weights(g, v, f);
    if (v->op != BZ_OP_MAP) return NULL;
    const bz_fn fn = (bz_fn)v->is.fn;
    if (fn == BZ_FN_WHERE) return scaled_leaky(r, v, f, depth);
    if (fn == BZ_FN_MUL && bz_is_known(v->in[1])) return bz_mul(g, v->in[0], bz_mul(g, v->in[1], f.value));
    for (int k = 1; fn == BZ_FN_MUL && k >= 0; k--) { /* a gate, as in the hard swish */
        const bz_value gate = scaled(r, v->in[k], f, 1, depth + 1);
        if (gate) return bz_mul(g, v->in[1 - k], gate);
    }
    if (fn != BZ_FN_ADD && !(f.positive && (fn == BZ_FN_MAXIMUM || fn == BZ_FN_MINIMUM))) return NULL;
    const bz_value a = scaled(r, v->in[0], f, 1, depth + 1), b = a ? scaled(r, v->in[1], f, 1, depth + 1) : NULL;
    return b ? bz_binary(g, fn, a, b) : NULL;
}

/* Whether `v` is computed from levels alone, by a few maps. */
static bool is_of_levels(bz_value v, int depth) {
    if (v->levels || bz_is_known(v)) return true;
    for (int k = 0; k < v->in_count; k++)
        if (v->op != BZ_OP_MAP || v->in_count > 2 || depth == DEEPEST / 2 + 1 || !is_of_levels(v->in[k], depth + 1))
            return false;
    return v->in_count;
}

static bz_value fold_factor(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    const bool divides = v->is.fn == BZ_FN_DIV;
    bz_scaled_levels x;
    double number;
    if ((!divides && v->is.fn != BZ_FN_MUL) || v->type != BZ_F32 || !bz_is_known(v->in[1])) return NULL;
    if ((!follows_levels(v) && !is_of_levels(v->in[0], 0)) || bz_match_levels(g, v, &x)) return NULL;
    const bool uniform = bz_fold_uniform(g, v->in[1], &number);
    if (uniform ? !isnormal((float)number) || !isnormal((float)(1 / number))
                : divides || !bz_channel_constant(v->in[1]))
        return NULL;
    const factor f = {divides ? bz_real(g, BZ_F32, 1 / number) : v->in[1], uniform && number > 0};
    const bz_value y = v->in[0], folded = scaled(r, y, f, 1, 0);
    if (folded) return folded;
    /* (product + b) s -> product s + b s, which takes further constants and is one instruction. */
    if (bz_is_map(y, BZ_FN_ADD) && bz_product_levels(y->in[0]) && bz_is_known(y->in[1]) && bz_use_count(r, y) == 1)
        return bz_add(g, bz_mul(g, y->in[0], f.value), bz_mul(g, y->in[1], f.value));
    return divides && follows_levels(v) ? bz_mul(g, y, f.value) : NULL;
}

/* A float product whose result only gets quantised takes the scale into its weights. A model's own scale is a division,
 * and stays one. */
static bz_value scale_before_levels(bz_rewriter *r, bz_value v) {
    const bz_value product = v->in[0];
    double number;
    if (!v->levels || !bz_is_map(product, BZ_FN_MUL) || bz_use_count(r, product) != 1 ||
        !bz_fold_uniform(r->g, product->in[1], &number) || !(number > 0x1p-8 && number < 0x1p8))
        return NULL;
    const bz_value folded = scaled(r, product->in[0], (factor){product->in[1], true, true}, 1, 0);
    return folded ? bz_rebuild(r->g, v, &folded) : NULL;
}

typedef struct {
    int count, constants;
    bz_value terms[MOST_TERMS], constant;
} sum;

static void add_terms(bz_rewriter *r, bz_value v, sum *s, int depth) {
    if (bz_is_known(v) && bz_channel_constant(v)) {
        s->constant = s->constants++ ? bz_add(r->g, s->constant, v) : v;
    } else if (!depth || (bz_is_map(v, BZ_FN_ADD) && bz_use_count(r, v) == 1 && 1 << depth < MOST_TERMS)) {
        add_terms(r, v->in[0], s, depth + 1);
        add_terms(r, v->in[1], s, depth + 1);
    } else {
        int at = s->count++;
        for (; at && s->terms[at - 1]->depth < v->depth; at--) s->terms[at] = s->terms[at - 1];
        s->terms[at] = v;
    }
}

/* A sum's constants become one, next to its deepest term. Whole numbers that are not scaled yet must stay exact. */
static bz_value merge_constants(bz_rewriter *r, bz_value v) {
    sum s = {0};
    if (v->is.fn != BZ_FN_ADD || v->type != BZ_F32 || (!follows_levels(v) && !is_of_levels(v, 0))) return NULL;
    add_terms(r, v, &s, 0);
    if (s.constants < 2 || !s.count) return NULL;
    bz_value total = bz_add(r->g, s.terms[0], s.constant);
    for (int i = 1; i < s.count; i++) total = bz_add(r->g, total, s.terms[i]);
    return total;
}

/* Saturation does the work of a bound at or beyond the type's own. */
static bz_value drop_bound(bz_rewriter *r, bz_value v) {
    if (v->is.fn != BZ_FN_TO_I8 && v->is.fn != BZ_FN_TO_U8) return NULL;
    const double low = bz_lowest_level(v->levels);
    const bz_value x = v->in[0];
    double bound;
    if (x->op != BZ_OP_MAP || x->in_count != 2 || !bz_fold_uniform(r->g, x->in[1], &bound)) return NULL;
    if (x->is.fn == BZ_FN_MAXIMUM ? bound < low + 0.5 : x->is.fn == BZ_FN_MINIMUM && bound > low + UINT8_MAX - 0.5)
        return bz_rebuild(r->g, v, x->in);
    const bz_value inner = x->in[0];
    double floor;
    if (x->is.fn != BZ_FN_MINIMUM || !bz_is_map(inner, BZ_FN_MAXIMUM) || !bz_fold_uniform(r->g, inner->in[1], &floor) ||
        floor > low)
        return NULL;
    return bz_to_levels(r->g, bz_binary(r->g, BZ_FN_MINIMUM, inner->in[0], x->in[1]), v->levels);
}

/* quantise(round(x) + z) -> quantise(x + z). An odd zero point would turn ties the other way. */
static bz_value drop_rounding(bz_rewriter *r, bz_value v) {
    if (v->is.fn != BZ_FN_TO_I8 && v->is.fn != BZ_FN_TO_U8) return NULL;
    const bz_value x = v->in[0];
    double zero;
    if (!bz_is_map(x, BZ_FN_ADD) || !bz_is_map(x->in[0], BZ_FN_ROUND) || !follows_levels(x) ||
        !bz_fold_uniform(r->g, x->in[1], &zero) || fmod(zero, 2) != 0)
        return NULL;
    return bz_to_levels(r->g, bz_add(r->g, x->in[0]->in[0], x->in[1]), v->levels);
}

const bz_rule bz_epilogue_rules[] = {
    {"fold-factor", BZ_OP_MAP, fold_factor},         {"scale-before-levels", BZ_OP_MAP, scale_before_levels},
    {"merge-constants", BZ_OP_MAP, merge_constants}, {"drop-bound", BZ_OP_MAP, drop_bound},
    {"drop-rounding", BZ_OP_MAP, drop_rounding},     {0},
};
