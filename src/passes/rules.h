/* The rules of bz_optimise(), and the questions that they share. */
#ifndef BZ_PASSES_RULES_H
#define BZ_PASSES_RULES_H

#include "graph/fold.h"
#include "graph/rewrite.h"
#include "passes/passes.h"

/* Each list ends with a row of zeros. */
extern const bz_rule bz_identity_rules[], bz_move_rules[], bz_formula_rules[], bz_attention_rules[], bz_sinking_rules[],
    bz_weight_rules[], bz_norm_rules[], bz_level_rules[], bz_level_product_rules[], bz_epilogue_rules[],
    bz_settling_rules[];

/* The context of bz_weight_rules and bz_norm_rules: the weights, by id, whose products are rounded to whole numbers, so
 * that a tie must stay one. */
const bz_table *bz_find_rounded_weights(bz_graph *g);
/* A score that is added to this, or anything below it, is lost in rounding; so adding such a number is replacing. */
#define BZ_MASKED (-1e30)
/* Single rules. */
bz_value bz_find_causal_mask(bz_rewriter *r, bz_value attention);
bz_value bz_slice_of_part(bz_rewriter *r, bz_value slice);
bz_value bz_move_rows_before_norm(bz_rewriter *r, bz_value matmul);
bz_value bz_gather_as_slice(bz_rewriter *r, bz_value gather);
bz_value bz_scatter_as_concat(bz_rewriter *r, bz_value scatter);
bz_status bz_crop_to_slices(bz_graph *g);
bz_status bz_merge_siblings(bz_graph *g);
/* Restores the form that the planner expects, after a late rewrite has put views between a product and its maps. */
bz_status bz_sink_views(bz_graph *g);
/* Gives products 8-bit operands. Their scales are left for bz_level_rules and bz_epilogue_rules to gather. */
bz_status bz_quantise(bz_graph *g, bz_quantisation *q);

/* A value that is (levels + shift) * scale, with a whole number as the shift. */
typedef struct {
    bz_value levels;
    double shift, scale;
} bz_scaled_levels;
/* Looks through views, and leaves them on the levels. */
bool bz_match_levels(bz_graph *g, bz_value v, bz_scaled_levels *out);
/* The same for scales and shifts that differ by position or are computed at run time. They have the levels' shape, or
 * are NULL. */
typedef struct {
    bz_value levels, shift, scale;
} bz_quantised;
bool bz_match_quantised(bz_graph *g, bz_value v, bz_quantised *out);
/* Whether `product` multiplies floats with a dequantised matrix that is large enough to be kept packed. */
bool bz_has_quantised_matrix(bz_graph *g, bz_value product, bz_quantised *w);
/* The levels of this type that are nearest to `x`. */
bz_value bz_to_levels(bz_graph *g, bz_value x, bz_type type);
/* A constant for each channel of a product's result, from one of the weights' rank that has size 1 along the sums. */
bz_value bz_by_channel(bz_graph *g, bz_value product, bz_value beside_weights);
/* The axes of a product's second operand that it sums over. */
int64_t bz_summed_axes(bz_value product);
/* The convolution or product whose epilogue `v` can be part of, or NULL. */
bz_value bz_product_before(bz_value v);
/* Like bz_rebuild(), for operands of another type, which the node takes too. */
bz_value bz_rebuild_as(bz_graph *g, bz_value v, const bz_value *in);
static inline bool bz_quantises(bz_value v) {
    return bz_is_map(v, BZ_FN_TO_I8) || bz_is_map(v, BZ_FN_TO_U8) || bz_is_map(v, BZ_FN_TO_E4M3);
}
static inline bool bz_is_byte(bz_type type) { return type == BZ_I8 || type == BZ_U8; }
static inline double bz_lowest_level(bz_type type) { return type == BZ_I8 ? INT8_MIN : 0; }
static inline bool bz_within_levels(bz_type type, double number) {
    return number >= bz_lowest_level(type) && number <= bz_lowest_level(type) + UINT8_MAX;
}
static inline bool bz_is_max_pool(bz_value v) { return v->op == BZ_OP_POOL && v->is.fn == BZ_FN_MAXIMUM; }
bool bz_any_node(bz_graph *g, bool (*holds)(bz_value));

static inline bz_value bz_unbroadcast(bz_value v) { return v->op == BZ_OP_BROADCAST ? v->in[0] : v; }
static inline bz_dim bz_last_size(bz_value v) { return v->shape.dims[v->shape.rank - 1]; }
/* Whether `v` is a constant, perhaps broadcast to a symbolic shape. */
static inline bool bz_is_known(bz_value v) { return bz_unbroadcast(v)->constant; }
bool bz_is_number(bz_graph *g, bz_value v, double number);
/* Whether `v` is *start + *step times each element's position on `axis`, by the way that it is computed. */
bool bz_is_coordinate(bz_graph *g, bz_value v, int axis, bz_dim *start, int64_t *step);
/* If `v` is a constant that varies at most along its last axis, that constant before it is broadcast; else NULL. */
bz_value bz_channel_constant(bz_value v);
/* Whether `v` is a convolution with constant weights or a product with a constant matrix. */
bool bz_has_weights(bz_value v);
/* `v` without the float scalars that it is multiplied or divided by, even beneath views. They multiply *scale. */
bz_value bz_unscaled(bz_graph *g, bz_value v, double *scale);

/* How a reshape's axes correspond: the run of axes from[i] up to from[i + 1] holds the same elements as to[i] up to
 * to[i + 1]. The runs are as short as can be. An axis of size 1 goes with the run after it, if there is one. */
typedef struct {
    int count, from[BZ_MAX_RANK + 1], to[BZ_MAX_RANK + 1];
} bz_axis_runs;
bool bz_match_axes(bz_graph *g, const bz_shape *from, const bz_shape *to, bz_axis_runs *out);

#endif
