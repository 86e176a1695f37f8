/* Takes scales and zero points off the way from one quantised layer to the next, so that moves work on levels. Each
 * rule moves a dequantisation towards the outputs, or a quantisation towards the inputs. All exact, but that scales in
 * a row are multiplied first. */
#include "passes/rules.h"

#include <math.h>

enum { LONGEST_CHAIN = 16 }; /* of maps and moves looked through */

bz_value bz_to_levels(bz_graph *g, bz_value x, bz_type type) {
    return bz_unary(g, type == BZ_I8 ? BZ_FN_TO_I8 : type == BZ_U8 ? BZ_FN_TO_U8 : BZ_FN_TO_E4M3, x);
}

bz_value bz_rebuild_as(bz_graph *g, bz_value v, const bz_value *in) {
    bz_node draft = *v;
    draft.type = in[0]->type, draft.in = in;
    return bz_build(g, &draft);
}

static bz_value with(bz_graph *g, bz_fn fn, bz_value x, double number) {
    return number == (fn == BZ_FN_MUL) ? x : bz_binary(g, fn, x, bz_scalar_like(g, x, number));
}

static bz_value real_value(bz_graph *g, bz_scaled_levels x) {
    return with(g, BZ_FN_MUL, with(g, BZ_FN_ADD, x.levels, x.shift), x.scale);
}

static bool match_levels(bz_graph *g, bz_value v, bz_scaled_levels *out, int depth) {
    *out = (bz_scaled_levels){v, 0, 1};
    if (v->levels) return true;
    if (depth == LONGEST_CHAIN || (v->op != BZ_OP_MAP && !bz_op_is_view(v->op))) return false;
    double number = 0;
    if (v->in_count > 2 || (v->in_count == 2 && !(bz_fold_uniform(g, v->in[1], &number) && isnormal(number))))
        return false;
    if (v->type != BZ_F32 || !match_levels(g, v->in[0], out, depth + 1)) return false;
    if (v->op != BZ_OP_MAP) return (out->levels = bz_rebuild_as(g, v, &out->levels));
    const bool whole = out->scale == 1 && bz_is_byte(out->levels->levels);
    switch (v->is.fn) {
    case BZ_FN_MUL: out->scale *= number; return isnormal((float)out->scale);
    case BZ_FN_DIV: out->scale /= number; return isnormal((float)out->scale);
    case BZ_FN_ADD: out->shift += number; return whole && number == rint(number) && fabs(out->shift) < 0x1p16;
    case BZ_FN_ROUND: return whole;
    default: return false;
    }
}

bool bz_match_levels(bz_graph *g, bz_value v, bz_scaled_levels *out) { return match_levels(g, v, out, 0); }

/* Whether `type` holds each value of `x` exactly. */
static bool holds(bz_type type, bz_scaled_levels x) {
    if (x.scale != 1) return false;
    if (!bz_is_byte(type) || !bz_is_byte(x.levels->levels)) return type == x.levels->levels && !x.shift;
    return bz_lowest_level(x.levels->levels) + x.shift == bz_lowest_level(type);
}

/* ((q + a) s) / t and the like -> (q + shift) scale */
static bz_value gather_scalars(bz_rewriter *r, bz_value v) {
    bz_scaled_levels x;
    if (v->levels || v->in[0]->levels || bz_op_is_view(v->in[0]->op)) return NULL;
    return bz_match_levels(r->g, v, &x) ? real_value(r->g, x) : NULL;
}

static bz_value requantise(bz_rewriter *r, bz_value v) {
    bz_scaled_levels x;
    return bz_quantises(v) && bz_match_levels(r->g, v->in[0], &x) && !x.shift && holds(v->levels, x) ? x.levels : NULL;
}

/* How many of its first operands the node only picks elements from. */
static int picked_operands(bz_value v) {
    if (v->op == BZ_OP_CONCAT) return v->in_count;
    return bz_op_is_view(v->op) || v->op == BZ_OP_GATHER || bz_is_max_pool(v);
}

/* The f32 value that a tensor of bytes was made from, with the moves since; else NULL. */
static bz_value unstored(bz_graph *g, bz_value v, bool e4m3, int depth) {
    bz_scaled_levels x;
    if (bz_is_map(v, BZ_FN_CAST) && e4m3)
        return bz_is_map(v->in[0], BZ_FN_E4M3_BITS) ? bz_to_levels(g, v->in[0]->in[0], BZ_F8E4M3FN) : NULL;
    if (bz_is_map(v, BZ_FN_CAST)) return bz_match_levels(g, v->in[0], &x) && holds(v->type, x) ? v->in[0] : NULL;
    const int count = picked_operands(v);
    if (!count || depth >= LONGEST_CHAIN || (e4m3 && v->op == BZ_OP_POOL)) return NULL;
    bz_value *in = bz_arena_copy(g->arena, v->in, (size_t)v->in_count * sizeof(bz_value));
    for (int k = 0; k < count; k++)
        if (!(in[k] = unstored(g, in[k], e4m3, depth + (count > 1 ? LONGEST_CHAIN / 3 : 1)))) return NULL;
    return bz_rebuild_as(g, v, in);
}

/* Levels that a model stores as bytes and reads again. */
static bz_value skip_bytes(bz_rewriter *r, bz_value v) {
    const bool e4m3 = v->is.fn == BZ_FN_FROM_E4M3;
    const bz_value cast = e4m3 ? v->in[0] : v;
    if (!bz_is_map(cast, BZ_FN_CAST) || cast->type != BZ_F32 || !bz_is_byte(cast->in[0]->type)) return NULL;
    return unstored(r->g, cast->in[0], e4m3, 0);
}

/* move((q + shift) scale) -> (move(q) + shift) scale */
static bz_value move_levels(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    const int count = v->op == BZ_OP_PAD ? bz_is_number(g, v->in[1], 0) : picked_operands(v);
    bz_scaled_levels first, other;
    if (!count || v->levels || v->in[0]->constant || !bz_match_levels(g, v->in[0], &first) || first.scale < 0)
        return NULL;
    const bz_type type = first.levels->levels;
    bz_value *in = bz_arena_copy(g->arena, v->in, (size_t)v->in_count * sizeof(bz_value));
    for (int k = 0; k < count; k++) {
        if (!bz_match_levels(g, in[k], &other) || other.levels->levels != type || other.shift != first.shift ||
            other.scale != first.scale)
            return NULL;
        in[k] = other.levels;
    }
    if (v->op == BZ_OP_PAD && first.shift) {
        if (!bz_within_levels(type, -first.shift)) return NULL;
        in[1] = bz_to_levels(g, bz_real(g, BZ_F32, -first.shift), type);
    }
    first.levels = bz_rebuild_as(g, v, in);
    return real_value(g, first);
}

/* Whether the map is one function of a number for all elements, which never decreases. */
static bool is_monotone(bz_graph *g, bz_value v) {
    double number;
    if (v->op != BZ_OP_MAP || v->type != BZ_F32) return false;
    if (v->in_count == 1) return v->is.fn == BZ_FN_ROUND;
    if (v->in_count != 2 || !bz_fold_uniform(g, v->in[1], &number) || !isfinite(number)) return false;
    if (v->is.fn == BZ_FN_MUL || v->is.fn == BZ_FN_DIV) return number > 0;
    return v->is.fn == BZ_FN_ADD || v->is.fn == BZ_FN_MINIMUM || v->is.fn == BZ_FN_MAXIMUM;
}

/* The maps from `source` to `v`, applied to `x`. */
static bz_value reapplied(bz_graph *g, bz_value v, bz_value source, bz_value x) {
    double number = 0;
    if (v == source) return x;
    x = reapplied(g, v->in[0], source, x);
    if (v->in_count == 1) return bz_unary(g, (bz_fn)v->is.fn, x);
    bz_fold_uniform(g, v->in[1], &number);
    return bz_binary(g, (bz_fn)v->is.fn, x, bz_scalar_like(g, x, number));
}

/* quantise(concat(a, b)) -> concat(quantise(a), quantise(b)), and likewise for a max pool, to reach 8-bit epilogues. */
static bz_value quantise_earlier(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    if (!bz_quantises(v)) return NULL;
    bz_value move = v->in[0];
    for (int i = 0; i < LONGEST_CHAIN && bz_use_count(r, move) == 1 && is_monotone(g, move); i++) move = move->in[0];
    if ((move->op != BZ_OP_CONCAT && !bz_is_max_pool(move)) || bz_use_count(r, move) != 1 || move->levels) return NULL;
    bool reaches = false;
    for (int k = 0; k < move->in_count; k++) {
        const bz_value product = bz_product_before(move->in[k]);
        reaches |= product && bz_product_levels(product);
    }
    if (!reaches) return NULL;
    bz_value *in = BZ_NEW(g->arena, bz_value, move->in_count);
    for (int k = 0; k < move->in_count; k++) in[k] = reapplied(g, v, move, move->in[k]);
    return bz_rebuild_as(g, move, in);
}

const bz_rule bz_level_rules[] = {
    {"skip-bytes", BZ_OP_MAP, skip_bytes},        {"gather-scalars", BZ_OP_MAP, gather_scalars},
    {"requantise", BZ_OP_MAP, requantise},        {"quantise-earlier", BZ_OP_MAP, quantise_earlier},
    {"pool-levels", BZ_OP_POOL, move_levels},     {"concat-levels", BZ_OP_CONCAT, move_levels},
    {"gather-levels", BZ_OP_GATHER, move_levels}, {"pad-levels", BZ_OP_PAD, move_levels},
    {"slice-levels", BZ_OP_SLICE, move_levels},   {0},
};
