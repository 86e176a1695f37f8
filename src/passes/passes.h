/* Rewrites that hold for every target. */
#ifndef BZ_PASSES_PASSES_H
#define BZ_PASSES_PASSES_H

#include "graph/graph.h"

/* Brings a lowered graph to the form that the planner expects:
 * - scales are folded into weights, and a bias is one ADD of a broadcast constant;
 * - PERMUTE and RESHAPE have sunk below maps and cancelled, so that a convolution or product is followed directly by
 *   its maps, and tensors stay channels-last from one convolution to the next;
 * - softmax, norms, GELU and attention are recognised;
 * - siblings on one input are merged, with their shared maps ahead of the slices that part them. */
bz_status bz_optimise(bz_graph *g);

#endif
