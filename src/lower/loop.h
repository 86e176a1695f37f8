/* Repetition, for Loop, Scan and the recurrent layers: unrolled if it is short, else left to run time. */
#ifndef BZ_LOWER_LOOP_H
#define BZ_LOWER_LOOP_H

#include "lower/scope.h"

typedef struct {
    bz_dim index;
    bz_value go;           /* starts as true; a step may replace it with a bool scalar, which says whether to go on */
    const bz_item **state; /* a step replaces the entries */
    bz_value *rows;        /* a step sets them */
} bz_iteration;

typedef struct bz_loop {
    bz_lowering *n;
    bz_dim trips;  /* the most iterations; INT64_MAX if there is no limit */
    bz_value go;   /* whether to start; NULL is true */
    int step_size; /* about how many layers a step has */
    int state_count, row_count;
    const bz_item **state; /* the first values, which become the last */
    void (*step)(bz_graph *g, const struct bz_loop *loop, bz_iteration *it);
    const void *context;  /* for `step` */
    const bz_body *body;  /* likewise */
    bz_values invariants; /* what the steps read that is computed once, before them */
} bz_loop;

/* Returns each of the rows of all iterations, stacked on a new first axis; NULL if the graph failed. */
bz_value *bz_lower_loop(bz_graph *g, bz_loop *loop);

#endif
