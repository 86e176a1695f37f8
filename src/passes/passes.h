/* Rewrites that hold for every target. */
#ifndef BZ_PASSES_PASSES_H
#define BZ_PASSES_PASSES_H

#include "graph/graph.h"

typedef BZ_LIST(bz_origin) bz_origins;

/* An operand that the Network has no name for is named after its reader, this, and a number. */
#define BZ_OPERAND_INFIX ":input"

typedef enum { BZ_BITS_FREE, BZ_BITS_8, BZ_BITS_16, BZ_BITS_32 } bz_layer_bits;

/* Which float products become 8-bit ones, and with what scales. */
typedef struct {
    bz_type type;     /* BZ_I8 for integers, BZ_F8E4M3FN, or BZ_NO_TYPE for none */
    bz_table ranges;  /* floats, by the names of tensors */
    bool keeps_gains; /* of norms out of the weights, as there are ranges only for the model's own tensors */
    bool guesses;     /* the ranges that are missing */
    bool names;       /* the graph keeps labels for those operands of products that the Network has no name for */
    const char *const *titles; /* by layer */
    const bz_layer_bits *pins; /* likewise */

    /* Results. */
    bool has_own;        /* the model brings 8-bit products of its own, so nothing was added */
    bz_origins products; /* those that became 8-bit */
    bz_origins lacking;  /* those that would have, with a range */
} bz_quantisation;

/* Brings a lowered graph to the form that the planner expects:
 * - scales are folded into weights, and a bias is one ADD of a broadcast constant;
 * - PERMUTE and RESHAPE have sunk below maps and cancelled, so that a convolution or product is followed directly by
 *   its maps, and tensors stay channels-last from one convolution to the next;
 * - softmax, norms, GELU and attention are recognised;
 * - products of quantised operands work on levels, with one scale and one bias after them;
 * - siblings on one input are merged, with their shared maps ahead of the slices that part them. */
bz_status bz_optimise(bz_graph *g);
bz_status bz_optimise_as(bz_graph *g, bz_quantisation *q);

#endif
