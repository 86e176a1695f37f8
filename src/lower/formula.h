/* The checks and short forms that let a lowering read like its formula. */
#ifndef BZ_LOWER_FORMULA_H
#define BZ_LOWER_FORMULA_H

#include "lower/layer.h"

#define BZ_MICROSOFT "com.microsoft"
#define BZ_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Checks fail the graph with BZ_INVALID_MODEL, and return whether it is still sound. */
bool bz_expect(bz_graph *g, bool holds, const char *format, ...) BZ_PRINTF(3);
bool bz_expect_rank(bz_graph *g, bz_value x, int least, int most, const char *what);
bool bz_expect_shape(bz_graph *g, bz_value x, const bz_shape *shape, const char *what);
bool bz_expect_float(bz_graph *g, bz_value x, const char *what);
/* `size` over `parts`, which must divide it. */
bz_dim bz_share_of(bz_graph *g, bz_dim size, bz_dim parts, const char *what);
bool bz_expect_count(bz_graph *g, bz_numbers list, int count, const char *what);
/* Whether x is known when building, and is a number outside [least, most]. */
bool bz_is_known_outside(bz_graph *g, bz_value x, double least, double most);
/* Refuses other types than integers, and gives i64. */
bz_value bz_indices_from(bz_graph *g, bz_value x);
/* Whether tensors of this rank can exist. */
bool bz_rank_fits(bz_graph *g, int64_t rank);

/* A list that older opsets give as an attribute and newer ones as an input: plain numbers, or dims. */
bz_numbers bz_given_ints(bz_graph *g, bz_lowering *n, int input, const char *attribute);
bz_numbers bz_given_dims(bz_graph *g, bz_lowering *n, int input, const char *attribute);
/* The one element of `v` as a plain number, or as a dim. */
int64_t bz_need_int(bz_graph *g, bz_lowering *n, bz_value v);
bz_dim bz_need_dim(bz_graph *g, bz_lowering *n, bz_value v);
/* A size as a plain number; the graph is specialised to it. */
int64_t bz_need_size(bz_graph *g, bz_lowering *n, bz_dim size);
/* An integer attribute from 1 to INT32_MAX; it is required if `otherwise` is 0. Gives 1 on failure. */
int64_t bz_attribute_positive(bz_graph *g, const bz_lowering *n, const char *name, int64_t otherwise);
/* A list of sizes, none negative. */
bz_shape bz_shape_from(bz_graph *g, bz_numbers sizes);
/* Distinct axes from 0 to rank - 1, in the order given; all of them if the list is absent. */
bz_numbers bz_axes_from(bz_graph *g, bz_numbers axes, int rank);
int64_t bz_axes_mask(bz_numbers axes);
static inline int64_t bz_axes_between(int first, int end) { return first < end ? (1 << end) - (1 << first) : 0; }
/* An attribute that names an element type. */
bz_type bz_attribute_type(bz_graph *g, const bz_lowering *n, const char *name, bz_type otherwise);

/* x in its compute type. A formula of several steps widens its operands and ends in bz_narrow(), rounding once. */
bz_value bz_widen(bz_graph *g, bz_value x);
static inline bz_value bz_narrow(bz_graph *g, const bz_lowering *n, bz_value y) {
    return bz_cast(g, y, n->in[0]->type);
}

/* fn(x, number). */
static inline bz_value bz_with(bz_graph *g, bz_fn fn, bz_value x, double number) {
    return bz_binary(g, fn, x, bz_scalar_like(g, x, number));
}
static inline bz_value bz_plus(bz_graph *g, bz_value x, double y) { return y == 0 ? x : bz_with(g, BZ_FN_ADD, x, y); }
static inline bz_value bz_times(bz_graph *g, bz_value x, double y) { return y == 1 ? x : bz_with(g, BZ_FN_MUL, x, y); }
static inline bz_value bz_less(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_LESS, a, b); }
static inline bz_value bz_equal(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_EQUAL, a, b); }
static inline bz_value bz_both(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_AND, a, b); }
static inline bz_value bz_either(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_OR, a, b); }
static inline bz_value bz_above(bz_graph *g, bz_value x, double y) { return bz_less(g, bz_scalar_like(g, x, y), x); }
static inline bz_value bz_is_nan(bz_graph *g, bz_value x) { return bz_not(g, bz_equal(g, x, x)); }
/* x where the condition holds, else the number. */
static inline bz_value bz_keep(bz_graph *g, bz_value condition, bz_value x, double otherwise) {
    return bz_where(g, condition, x, bz_scalar_like(g, x, otherwise));
}
/* Whether 0 <= position <= size - 1; and the nearest position for which that holds. */
bz_value bz_is_inside(bz_graph *g, bz_value position, bz_dim size);
bz_value bz_clamp_inside(bz_graph *g, bz_value position, bz_dim size);
/* Indices on an axis of this size that do not count from its end: a negative one is out of range. */
bz_value bz_from_front(bz_graph *g, bz_value indices, bz_dim size);
/* Positions outside [0, size) mirrored into it: about the end elements, or about the edges if these repeat. */
bz_value bz_reflect(bz_graph *g, bz_value position, bz_dim size, bool repeat_ends);
/* The coordinate on one axis of row-major positions among `rank` sizes. */
bz_value bz_unravel(bz_graph *g, bz_value position, const bz_dim *sizes, int rank, int axis);
/* Floats clamped to the range of an integer type. */
bz_value bz_saturate(bz_graph *g, bz_value x, bz_type type);
/* The remainder with the divisor's sign. */
bz_value bz_modulo(bz_graph *g, bz_value a, bz_value b);
/* The cubic convolution kernel with parameter `a`, at distances >= 0. */
bz_value bz_cubic_weight(bz_graph *g, bz_value distance, double a);

/* A tensor of one element as a scalar. */
bz_value bz_scalar(bz_graph *g, bz_value x);
bz_value bz_flatten(bz_graph *g, bz_value x);
/* The elements of x on one axis of a shape of this rank, whose other sizes are 1. */
bz_value bz_along(bz_graph *g, bz_value x, int rank, int axis);
/* x without these axes, which have size 1. */
bz_value bz_drop_axes(bz_graph *g, bz_value x, int64_t axes);
/* The elements at one position of an axis, without that axis. */
bz_value bz_pick(bz_graph *g, bz_value x, int64_t axis, bz_dim position);
bz_value bz_reverse(bz_graph *g, bz_value x, int axis);
/* x with an axis cut into two, the first of size `outer`; and with an axis and the next made one. */
bz_value bz_split_axis(bz_graph *g, bz_value x, int axis, bz_dim outer, bz_dim inner);
bz_value bz_merge_axes(bz_graph *g, bz_value x, int axis);

/* The scatter that mirrors bz_take_along(). */
bz_value bz_put_along(bz_graph *g, bz_fn fn, bz_value x, bz_value updates, bz_value indices, int axis);

#endif
