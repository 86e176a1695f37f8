/* The plain evaluator: any core operator, on dense host arrays. It folds constants, is the oracle for tactics and is
 * the CPU's tactic of last resort. */
#ifndef BZ_GRAPH_EVALUATE_H
#define BZ_GRAPH_EVALUATE_H

#include "graph/graph.h"

/* Fills out->data; out's type and shape are given, and `is` holds no symbols. Needs no bz_protect(). */
bz_status bz_evaluate(bz_op op, const bz_attributes *is, const bz_array *in, int in_count, const bz_array *out);
/* Runs the whole graph, node by node. The inputs' shapes give the symbols their values. Results live in `arena`. */
bz_status bz_graph_evaluate(bz_graph *g, const bz_array *inputs, bz_arena *arena, bz_array *outputs);

#endif
