/* The driver that applies rewrite rules. */
#ifndef BZ_GRAPH_REWRITE_H
#define BZ_GRAPH_REWRITE_H

#include "graph/build.h"

typedef struct {
    bz_graph *g;
    void *context; /* as given to bz_rewrite() */
    struct bz_rewrite_private *private_state;
    bz_table memo; /* for what a rule would find out again and again; in the graph's arena */
} bz_rewriter;

typedef struct {
    const char *name;
    bz_op op;
    /* A value of the same type and shape to stand for `node`, or NULL. Not called for constant nodes. */
    bz_value (*apply)(bz_rewriter *r, bz_value node);
} bz_rule;

/* Applies the rules, operands first, until nothing changes. Replacements inherit the origins of what they replace. */
bz_status bz_rewrite(bz_graph *g, const bz_rule *rules, int count, void *context);
/* How many live operand slots and graph outputs read `v`. */
int bz_use_count(const bz_rewriter *r, bz_value v);

#endif
