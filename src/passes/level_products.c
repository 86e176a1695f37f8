/* A product of dequantised operands becomes a product of their levels, whose sum is exact, with the scales and zero
 * points after it. */
#include "passes/rules.h"

#include <math.h>

enum { LONGEST_CHAIN = 16 }; /* of maps and views looked through */

static bool is_invariant(bz_value v, int64_t axes) {
    for (int i = 0; v && i < v->shape.rank; i++)
        if (axes >> i & 1 && bz_unbroadcast(v)->shape.dims[i] != 1) return false;
    return true;
}

static bool extremes(bz_graph *g, bz_value v, double *low, double *high) {
    v = bz_unbroadcast(v);
    const int64_t all = (INT64_C(1) << v->shape.rank) - 1;
    return v->constant && bz_fold_uniform(g, bz_reduce(g, BZ_FN_MINIMUM, v, all), low) &&
           bz_fold_uniform(g, bz_reduce(g, BZ_FN_MAXIMUM, v, all), high);
}

static bool is_whole(bz_graph *g, bz_value v) {
    double low, high;
    return extremes(g, bz_sub(g, v, bz_unary(g, BZ_FN_ROUND, v)), &low, &high) && !low && !high;
}

static bool is_level(bz_type type, double number) { return number == rint(number) && bz_within_levels(type, number); }

/* Drops a shift of zero, and takes any other into the levels if they still fit 8 bits, or 16 if they `may_widen`. */
static void absorb_shift(bz_graph *g, bz_quantised *x, bool may_widen) {
    double low, high;
    if (!x->shift || !extremes(g, x->shift, &low, &high)) return;
    if (!low && !high) x->shift = NULL;
    if (!x->shift || !x->levels->constant || !bz_is_byte(x->levels->levels) || !is_whole(g, x->shift)) return;
    const bz_value centred = bz_add(g, x->levels, x->shift);
    if (!extremes(g, centred, &low, &high)) return;
    if (low >= INT8_MIN && high <= INT8_MAX) *x = (bz_quantised){bz_to_levels(g, centred, BZ_I8), NULL, x->scale};
    else if (may_widen && low >= INT16_MIN && high <= INT16_MAX)
        *x = (bz_quantised){bz_cast(g, bz_cast(g, centred, BZ_I16), BZ_F32), NULL, x->scale};
}

/* Whether *v is the same all along the axes. A constant that is so only by its numbers becomes a broadcast. */
static bool make_invariant(bz_graph *g, bz_value *v, int64_t axes) {
    double low, high;
    if (is_invariant(*v, axes)) return true;
    const bz_value most = bz_reduce(g, BZ_FN_MAXIMUM, *v, axes);
    if (!extremes(g, bz_sub(g, most, bz_reduce(g, BZ_FN_MINIMUM, *v, axes)), &low, &high) || high != 0) return false;
    *v = bz_broadcast(g, most, &(*v)->shape);
    return true;
}

static bool match_operand(bz_graph *g, bz_value v, bz_quantised *out, int depth);

/* The weights of merged siblings. */
static bool match_concat(bz_graph *g, bz_value v, bz_quantised *out) {
    bz_value *levels = BZ_NEW(g->arena, bz_value, 3 * v->in_count), *shifts = levels + v->in_count,
             *scales = shifts + v->in_count;
    for (int k = 0; k < v->in_count; k++) {
        bz_quantised part;
        if (!match_operand(g, v->in[k], &part, 2) || !part.scale) return false;
        levels[k] = part.levels, scales[k] = bz_broadcast(g, part.scale, &part.levels->shape);
        shifts[k] = bz_broadcast(g, part.shift ? part.shift : bz_real(g, BZ_F32, 0), &part.levels->shape);
    }
    *out = (bz_quantised){bz_rebuild_as(g, v, levels), bz_rebuild_as(g, v, shifts), bz_rebuild_as(g, v, scales)};
    return out->levels->levels;
}

/* Padding with zeros, as a transposed convolution's operands have, takes the level that stands for zero. */
static bool match_pad(bz_graph *g, bz_value v, bz_quantised *out, int depth) {
    int64_t padded = 0;
    for (int i = 0; i < v->shape.rank; i++) padded |= (int64_t)(v->shape.dims[i] != v->in[0]->shape.dims[i]) << i;
    if (!bz_is_number(g, v->in[1], 0) || !match_operand(g, v->in[0], out, depth + 1)) return false;
    absorb_shift(g, out, false);
    double shift = 0, most = 0;
    if (out->shift && !(extremes(g, out->shift, &shift, &most) && shift == most)) return false;
    if (shift && !(bz_is_byte(out->levels->levels) && is_level(out->levels->levels, -shift))) return false;
    if (!out->scale || !make_invariant(g, &out->scale, padded)) return false;
    const bz_value zero =
        shift ? bz_to_levels(g, bz_real(g, BZ_F32, -shift), out->levels->levels) : bz_real(g, BZ_F32, 0);
    out->levels = bz_rebuild_as(g, v, (bz_value[]){out->levels, zero});
    if (out->shift) out->shift = bz_broadcast(g, bz_real(g, BZ_F32, shift), &v->shape);
    out->scale = bz_broadcast(g, bz_unbroadcast(out->scale), &v->shape);
    return true;
}

/* A model in 16 bits is spared the rounding of its dequantised operands. */
static bool match_operand(bz_graph *g, bz_value v, bz_quantised *out, int depth) {
    *out = (bz_quantised){v};
    if (v->levels) return true;
    if (v->op == BZ_OP_CONCAT && v->constant && depth <= 1) return match_concat(g, v, out);
    if (v->op == BZ_OP_PAD && depth < LONGEST_CHAIN) return match_pad(g, v, out, depth);
    if (depth == LONGEST_CHAIN || (v->op != BZ_OP_MAP && !bz_op_is_view(v->op))) return false;
    if (bz_type_of(v->type)->compute != BZ_F32 || !match_operand(g, v->in[0], out, depth + 1)) return false;
    if (v->op != BZ_OP_MAP) {
        *out = (bz_quantised){bz_rebuild_as(g, v, &out->levels), out->shift ? bz_rebuild_as(g, v, &out->shift) : NULL,
                              out->scale ? bz_rebuild_as(g, v, &out->scale) : NULL};
        return true;
    }
    if (v->in_count != 2) return v->is.fn == BZ_FN_CAST;
    bz_value other = bz_cast(g, v->in[1], BZ_F32);
    if (v->is.fn == BZ_FN_MUL || v->is.fn == BZ_FN_DIV) {
        out->scale = bz_binary(g, (bz_fn)v->is.fn, out->scale ? out->scale : bz_real(g, BZ_F32, 1), other);
        return true;
    }
    if (out->scale || (v->is.fn != BZ_FN_ADD && v->is.fn != BZ_FN_SUB)) return false;
    if (v->is.fn == BZ_FN_SUB) other = bz_unary(g, BZ_FN_NEG, other);
    out->shift = out->shift ? bz_add(g, out->shift, other) : other;
    return true;
}

bool bz_match_quantised(bz_graph *g, bz_value v, bz_quantised *out) { return match_operand(g, v, out, 0); }

/* The convolution of `x`, whose padding has become part of it and holds the level that stands for zero. */
static bool pad_with_zero_point(bz_graph *g, bz_node *conv, bz_quantised *x) {
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    bool padded = false;
    bz_window_after(g, conv, after + 1);
    for (int i = 0; i < conv->is.window.rank; i++) {
        before[i + 1] = conv->is.window.before[i];
        after[i + 1] = bz_dim_max(g->dims, after[i + 1], 0);
        if (bz_dim_low(g->dims, before[i + 1]) < 0) return false;
        padded |= before[i + 1] || after[i + 1];
        conv->is.window.before[i] = 0;
    }
    if (!padded) return true;
    const bz_type type = x->levels->levels;
    const bz_value zero = bz_unary(g, BZ_FN_NEG, bz_reshape(g, bz_unbroadcast(x->shift), &(bz_shape){0}));
    bz_value source = x->shift;
    while (source->op == BZ_OP_BROADCAST || source->op == BZ_OP_RESHAPE || bz_is_map(source, BZ_FN_NEG))
        source = source->in[0];
    double number;
    const bool fits = bz_fold_uniform(g, zero, &number)
                          ? is_level(type, number)
                          : source->levels == type && bz_is_map(bz_view_source(x->shift), BZ_FN_NEG);
    x->levels = bz_pad(g, x->levels, before, after, bz_to_levels(g, zero, type));
    return fits;
}

static bz_value ones(bz_graph *g, const bz_shape *shape) {
    return bz_to_levels(g, bz_broadcast(g, bz_real(g, BZ_F32, 1), shape), BZ_I8);
}

/* The sum of the levels that each element of the product reads: a product with ones, which reads them as bytes too.
 * Where pixels are deep, each is summed once, and then the windows. */
static bz_value sums_read(bz_graph *g, bz_value product) {
    enum { DEEP_PIXEL = 8 };
    const bz_value x = product->in[0];
    if (product->op == BZ_OP_MATMUL) return bz_matmul(g, x, ones(g, BZ_SHAPE(bz_last_size(x), 1)));
    const bz_window *window = &product->is.window, point = {window->rank, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    const int64_t groups = product->is.groups;
    const bool pooled =
        bz_last_size(product->in[1]) >= DEEP_PIXEL && bz_dim_product(g->dims, window->size, (int)window->rank) != 1;
    bz_shape filters = product->in[1]->shape;
    bz_dim after[BZ_MAX_SPATIAL], none[BZ_MAX_SPATIAL] = {0};
    bz_window_after(g, product, after);
    filters.dims[0] = groups;
    for (int i = 0; pooled && i < window->rank; i++) filters.dims[1 + i] = 1;
    bz_value sums = bz_conv(g, x, ones(g, &filters), pooled ? &point : window, pooled ? none : after, groups);
    if (pooled) sums = bz_pool(g, BZ_FN_ADD, sums, window, after);
    return groups == 1 ? sums
                       : bz_repeat(g, sums, filters.rank - 1, bz_dim_div(g->dims, bz_last_size(product), groups));
}

/* ((x + a) s) ((w + b) t) -> (x w + a sum(w + b) + b sum(x)) s t */
static bz_value multiply_levels(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    const bool conv = v->op == BZ_OP_CONV;
    const int64_t summed = bz_summed_axes(v), across = conv ? -1 : INT64_C(1) << (v->in[0]->shape.rank - 1);
    bz_quantised x, w;
    if (bz_product_levels(v) || !match_operand(g, v->in[1], &w, 0) || !match_operand(g, v->in[0], &x, 0)) return NULL;
    if (!is_invariant(x.scale, across) || !is_invariant(x.shift, across) || !make_invariant(g, &w.scale, summed))
        return NULL;
    const bool integers = bz_is_byte(x.levels->levels);
    if (integers != bz_is_byte(w.levels->levels)) return NULL;
    absorb_shift(g, &x, false);
    absorb_shift(g, &w, bz_is_depthwise(v));
    if ((!integers && (x.shift || w.shift)) || !make_invariant(g, &w.shift, summed)) return NULL;
    if (w.shift && w.levels->levels == BZ_U8 && w.levels->constant) { /* kernels like signed weights */
        w.levels = bz_to_levels(g, bz_add(g, w.levels, bz_real(g, BZ_F32, INT8_MIN)), BZ_I8);
        w.shift = bz_sub(g, w.shift, bz_real(g, BZ_F32, INT8_MIN));
    }
    bz_node draft = *v;
    if (conv && x.shift && !pad_with_zero_point(g, &draft, &x)) return NULL;
    const bz_value product = bz_rebuild_as(g, &draft, (bz_value[]){x.levels, w.levels});
    bz_value y = product;
    if (w.shift) y = bz_add(g, y, bz_mul(g, sums_read(g, product), bz_by_channel(g, v, bz_unbroadcast(w.shift))));
    if (x.shift) {
        const bz_value sums = bz_reduce(g, BZ_FN_ADD, w.shift ? bz_add(g, w.levels, w.shift) : w.levels, summed);
        y = bz_add(g, y, bz_mul(g, bz_by_channel(g, v, sums), bz_unbroadcast(x.shift)));
    }
    bz_value scale = w.scale ? bz_by_channel(g, v, bz_unbroadcast(w.scale)) : NULL;
    if (x.scale) scale = scale ? bz_mul(g, scale, bz_unbroadcast(x.scale)) : bz_unbroadcast(x.scale);
    return bz_cast(g, scale ? bz_mul(g, y, scale) : y, v->type);
}

const bz_rule bz_level_product_rules[] = {
    {"convolve-levels", BZ_OP_CONV, multiply_levels},
    {"multiply-levels", BZ_OP_MATMUL, multiply_levels},
    {0},
};
