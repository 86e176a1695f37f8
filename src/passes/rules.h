/* The rules of bz_optimise(), and the questions that they share. */
#ifndef BZ_PASSES_RULES_H
#define BZ_PASSES_RULES_H

#include "graph/fold.h"
#include "graph/rewrite.h"

/* Each list ends with a row of zeros. */
extern const bz_rule bz_identity_rules[], bz_move_rules[], bz_formula_rules[], bz_attention_rules[], bz_sinking_rules[],
    bz_weight_rules[], bz_settling_rules[];

/* The context of bz_weight_rules: the weights, by id, whose products are rounded to whole numbers, so that a tie must
 * stay one. */
const bz_table *bz_find_rounded_weights(bz_graph *g);
bz_status bz_merge_siblings(bz_graph *g);

static inline bz_value bz_unbroadcast(bz_value v) { return v->op == BZ_OP_BROADCAST ? v->in[0] : v; }
static inline bz_dim bz_last_size(bz_value v) { return v->shape.dims[v->shape.rank - 1]; }
/* Whether `v` is a constant, perhaps broadcast to a symbolic shape. */
static inline bool bz_is_known(bz_value v) { return bz_unbroadcast(v)->constant; }
bool bz_is_number(bz_graph *g, bz_value v, double number);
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
