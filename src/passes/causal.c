/* Finds the part of attention's bias that hides the keys after some diagonal, which kernels can then skip. */
#include "passes/rules.h"

#include <math.h>

enum { QUERIES = 2, KEYS = 3, MOST_MASK_ELEMENTS = 1 << 24, MOST_DEPTH = 4 };
enum { MANY_QUERIES = 384 }; /* for which skipping keys pays for a mean of the values */

/* How many keys the first query sees, if each later one sees one more and the rest are hidden; else 0. */
static int64_t first_row_length(const bz_array *mask) {
    const int64_t count = bz_shape_count(&mask->shape), queries = mask->shape.dims[QUERIES],
                  keys = mask->shape.dims[KEYS];
    int64_t zeros = 0;
    while (zeros < count && bz_array_real(mask, zeros) == 0) zeros++;
    for (int64_t i = zeros; zeros && i < count; i++) {
        const double value = bz_array_real(mask, i);
        if (i % keys < i / keys % queries + zeros ? value != 0 : !(value <= BZ_MASKED)) return 0;
    }
    return zeros;
}

/* Whether a constant bias does only that, and leaves every query a key. If it hides nothing, *shift is the last key. */
static bool is_triangular(bz_rewriter *r, bz_value bias, bz_dim *shift) {
    bz_graph *g = r->g;
    const bz_value source = bz_unbroadcast(bias);
    const int64_t keys = bias->shape.dims[KEYS], count = bz_shape_count(&source->shape);
    const bz_array *mask = count <= MOST_MASK_ELEMENTS ? bz_fold(g, source) : NULL;
    if (!mask) return false;
    const int64_t *seen = bz_table_find(&r->memo, &source->id, sizeof source->id); /* layers share their mask */
    if (!seen) {
        seen = bz_arena_copy(g->arena, &(int64_t){first_row_length(mask)}, sizeof *seen);
        bz_table_put(g->arena, &r->memo, &source->id, sizeof source->id, seen);
    }
    *shift = *seen < count ? *seen - 1 : bz_dim_sub(g->dims, keys, 1);
    return *seen == count ||
           (*seen && source->shape.dims[QUERIES] == bias->shape.dims[QUERIES] && source->shape.dims[KEYS] == keys);
}

/* Whether `v` is each element's position on `axis`, plus *offset. */
static bool is_coordinate(bz_graph *g, bz_value v, int axis, bz_dim *offset) {
    int64_t step;
    return bz_is_coordinate(g, v, axis, offset, &step) && step == 1;
}

/* Whether a condition is "key <= query + *shift". */
static bool is_causal(bz_rewriter *r, bz_value seen, bz_dim *shift) {
    bz_graph *g = r->g;
    const bz_value source = bz_unbroadcast(seen);
    if (source->shape.dims[QUERIES] != seen->shape.dims[QUERIES] || source->shape.dims[KEYS] != seen->shape.dims[KEYS])
        return false;
    if (source->constant)
        return is_triangular(r, bz_where(g, source, bz_real(g, BZ_F32, 0), bz_real(g, BZ_F32, -INFINITY)), shift);
    bz_dim key, query;
    if (!bz_is_map(source, BZ_FN_LESS_EQUAL) || !is_coordinate(g, source->in[0], KEYS, &key) ||
        !is_coordinate(g, source->in[1], QUERIES, &query))
        return false;
    *shift = bz_dim_sub(g->dims, query, key);
    return bz_dim_low(g->dims, *shift) >= 0;
}

/* The other terms of a conjunction that has a causal one, or NULL. */
static bz_value beside_causal(bz_rewriter *r, bz_value seen, int depth, bz_dim *shift) {
    bz_graph *g = r->g;
    const bz_value both = bz_unbroadcast(seen);
    for (int k = 0; k < 2 && depth < MOST_DEPTH && bz_is_map(both, BZ_FN_AND); k++) {
        const bz_value term = bz_broadcast(g, both->in[k], &seen->shape);
        if (is_causal(r, term, shift)) return both->in[1 - k];
        const bz_value rest = beside_causal(r, term, depth + 1, shift);
        if (rest) return bz_binary(g, BZ_FN_AND, rest, both->in[1 - k]);
    }
    return NULL;
}

/* The attention with this bias, which may be NULL, and diagonal. */
static bz_value masked(bz_graph *g, bz_value v, bz_value bias, bz_dim shift) {
    const bool hides = bz_dim_low(g->dims, bz_dim_sub(g->dims, shift, v->in[1]->shape.dims[2])) < -1;
    return bz_attention(g, v->in[0], v->in[1], v->in[2], bias, v->is.attention.scale, hides, hides ? shift : 0);
}

static bz_value sees_any(bz_graph *g, bz_value seen) {
    return bz_cast(g, bz_reduce(g, BZ_FN_MAXIMUM, bz_cast(g, seen, BZ_F32), 1 << KEYS), BZ_BOOL);
}

/* What a query gets if a finite fill hides all its keys, as left padding does. */
static bz_value mean_of_values(bz_graph *g, bz_value v) {
    const bz_dim *n = v->in[2]->shape.dims, heads = v->shape.dims[1];
    const bz_type type = bz_type_of(v->type)->compute;
    const bz_value sum = bz_reduce(g, BZ_FN_ADD, bz_cast(g, v->in[2], type), 1 << 2);
    const bz_value mean = bz_cast(g, bz_div(g, sum, bz_dim_as(g, n[2], type)), v->type);
    return bz_repeat(g, mean, 1, bz_dim_div(g->dims, heads, n[1]));
}

bz_value bz_find_causal_mask(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    bz_dim shift;
    double fill;
    if (v->in_count < 4 || v->is.attention.causal) return NULL;
    const bz_value bias = v->in[3], choice = bz_unbroadcast(bias);
    if (bz_is_known(bias)) return is_triangular(r, bias, &shift) ? masked(g, v, NULL, shift) : NULL;
    if (!bz_is_map(choice, BZ_FN_WHERE) || !bz_fold_uniform(g, choice->in[2], &fill) || !(fill <= BZ_MASKED))
        return NULL;
    const bz_value seen = bz_broadcast(g, choice->in[0], &bias->shape);
    if (bz_is_number(g, choice->in[1], 0) && is_causal(r, seen, &shift)) return masked(g, v, NULL, shift);
    const bool infinite = fill == -INFINITY;
    if (!infinite && bz_dim_hint(g->dims, bias->shape.dims[QUERIES]) < MANY_QUERIES) return NULL;
    const bz_value rest = beside_causal(r, seen, 0, &shift);
    if (!rest) return NULL;
    const bz_value y = masked(g, v, bz_where(g, rest, choice->in[1], bz_scalar_like(g, bias, -INFINITY)), shift);
    return infinite ? y : bz_where(g, sees_any(g, choice->in[0]), y, mean_of_values(g, v));
}
