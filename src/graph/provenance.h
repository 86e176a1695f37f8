/* What ties a graph to the Network that it came from, through all rewrites. */
#ifndef BZ_GRAPH_PROVENANCE_H
#define BZ_GRAPH_PROVENANCE_H

#include "graph/graph.h"

/* Whether the node only puts elements in other places. */
static inline bool bz_only_moves(bz_value v) { return v->op >= BZ_OP_RESHAPE && v->op <= BZ_OP_CONCAT; }
/* Takes the layers that compute something out of the origins of moves. Moves drift through the graph, and would carry
 * those layers into steps that merely read their results. */
void bz_trim_origins(bz_graph *g);

/* Notes that `by`, which is in use, takes the place of `old`, whose elements it has. */
void bz_note_replacement(bz_value old, bz_value by);
/* NULL if the node is in use, or was dropped with nothing in its place. */
bz_value bz_replacement_of(bz_value v);

/* The arithmetic of some nodes. Where there are multiply-adds, the rest does not count. */
typedef struct {
    bz_dim products, others;
} bz_work;
void bz_work_add(bz_graph *g, bz_work *work, bz_value v);
static inline bz_dim bz_work_flops(bz_work work) { return work.products ? work.products : work.others; }

#endif
