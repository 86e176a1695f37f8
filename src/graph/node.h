/* What the files of this folder share about nodes. */
#ifndef BZ_GRAPH_NODE_H
#define BZ_GRAPH_NODE_H

#include "graph/build.h"

/* Every bz_value points to one of these. */
typedef struct {
    bz_node node;
    const bz_array *folded;                 /* by bz_fold() */
    const struct bz_fractions *interpreted; /* by bz_fold_dims() */
    bz_value replacement;                   /* see graph/provenance.h */
    const char *place;                      /* the graph's when the node was made */
} bz_node_record;
static inline bz_node_record *bz_record_of(bz_value v) { return (bz_node_record *)v; }

struct bz_graph_private {
    bz_table nodes, guards;
    bz_origin last_origin; /* the arena's copy of g->origin */
    bz_node_record poison;
};
static inline bz_value bz_poison(const bz_graph *g) { return &g->private_state->poison.node; }

/* The node with the draft's operator, type, shape, operands and attributes. Checks only the shape. */
bz_value bz_node_make(bz_graph *g, const bz_node *draft);
#define BZ_OPERANDS(...) \
    .in_count = sizeof((bz_value[]){__VA_ARGS__}) / sizeof(bz_value), .in = (bz_value[]) { __VA_ARGS__ }

bool bz_shape_is_empty(const bz_shape *shape);
/* `value` in every element. */
bz_value bz_filled(bz_graph *g, bz_type type, const bz_shape *shape, double value);
/* `x` with a shape that guards have made equal to its own. */
bz_value bz_conform(bz_graph *g, bz_value x, const bz_shape *shape);
/* These fail the graph unless they hold, and are false once it has failed. */
bool bz_check_rank(bz_graph *g, int rank);
bool bz_check_same_type(bz_graph *g, bz_value a, bz_value b);

/* Its line of bz_graph_text(), without the newline. */
void bz_append_node(bz_graph *g, bz_text *text, bz_value v);

/* Nodes with their operands first. */
typedef struct {
    bz_values nodes;
    bz_table positions;
} bz_ordering;
/* Lists `roots`, and the operands of each listed node that `enters`, which may be NULL for all. */
bz_ordering bz_order_nodes(bz_arena *arena, const bz_value *roots, int count, bool (*enters)(bz_value));
int bz_position_of(const bz_ordering *order, bz_value v);

#endif
