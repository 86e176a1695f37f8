/* What can be known of a value while building. */
#ifndef BZ_GRAPH_FOLD_H
#define BZ_GRAPH_FOLD_H

#include "graph/graph.h"

/* Evaluates a constant node into `out`, dense. Intermediates are freed before it returns, and the graph is only read,
 * so threads may fold side by side. Needs no bz_protect(). */
bz_status bz_fold_into(const bz_graph *g, bz_value v, void *out);
/* The data of a constant node, kept in the graph; NULL if `v` is not constant or the graph failed. For small values. */
const bz_array *bz_fold(bz_graph *g, bz_value v);
/* Whether `v` is a constant scalar, however viewed or broadcast; then *value is that number. */
bool bz_fold_uniform(bz_graph *g, bz_value v, double *value);
/* The elements of a small integer or bool value as dims, if only constants and shapes reach it; else NULL. */
const bz_dim *bz_fold_dims(bz_graph *g, bz_value v);
/* bz_fold_dims() adds guards that sizes fit the narrow or float types that they pass through. This gives up there. */
const bz_dim *bz_fold_dims_unguarded(bz_graph *g, bz_value v);

#endif
