/* Writes the host's part of a graph (graph/flow.h) while layers are lowered. */
#ifndef BZ_LOWER_SCRIPT_H
#define BZ_LOWER_SCRIPT_H

#include "graph/flow.h"

typedef struct {
    bz_value value;
    bz_dim symbol;
} bz_reading;

/* The flow of a graph that is being lowered. */
typedef struct {
    bz_flow flow;
    bz_dim_list observed; /* hints for the symbols */
    bz_values stored;     /* the value of each store */
    int stores_made;      /* by the blocks so far; the rest wait for the next statement */

    bz_value run_number; /* see bz_run_number(); NULL until it is needed */
    int run_variable;

    int depth;                    /* of regions */
    BZ_LIST(bz_reading) readings; /* those that are sure to have been made */
} bz_writer;

static inline bz_writer *bz_writer_of(const bz_graph *g) { return (bz_writer *)g->flow; }

/* Call these after the graph's inputs are made, and after its outputs are. A graph that needed no statement is left
 * without a flow. */
void bz_script_begin(bz_graph *g, bz_dim_list observed);
void bz_script_end(bz_graph *g);

/* Appends a statement, after checks for the new guards and a block for the new stores, and returns its number. */
int bz_say(bz_graph *g, bz_statement statement);
void bz_say_set(bz_graph *g, bz_dim symbol, bz_dim value);
/* A jump that is taken if `unless` is 0, to the place where bz_land() is called for it. */
int bz_say_jump(bz_graph *g, bz_dim unless);
void bz_land(bz_graph *g, int jump);
void bz_say_failure(bz_graph *g, const char *text);

int bz_new_variable(bz_graph *g);
/* A symbol that statements set. */
bz_dim bz_new_symbol(bz_graph *g, const char *name, int64_t low, int64_t hint, int64_t high);
/* Has the next block compute `v` into the variable. */
void bz_store(bz_graph *g, bz_value v, int variable);
/* Has the next block compute the values, so that the regions after it do not. */
void bz_hold(bz_graph *g, bz_values values);
/* The elements of an integer or bool value of fixed size. Those that shapes do not give are read from the device at
 * run time, into symbols in [low, high] that are tuned for `hint`. */
const bz_dim *bz_read_dims(bz_graph *g, bz_value v, int64_t low, int64_t hint, int64_t high);
/* A u64 scalar that is 0 in an engine's first run, and different in each later one. */
bz_value bz_run_number(bz_graph *g);

/* A region is a stretch of statements that may be skipped or repeated. */
typedef struct {
    int statements, checks, symbols, stores, readings, depth, calls;
} bz_mark;
bz_mark bz_region_open(bz_graph *g);
void bz_region_close(bz_graph *g, bz_mark start);
/* Where the script stands now; and forgetting what was written since. */
bz_mark bz_script_mark(bz_graph *g);
void bz_script_rewind(bz_graph *g, bz_mark mark);

#endif
