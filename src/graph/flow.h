/* Control flow, and sizes read from data. See docs/control-flow.md.
 *
 * The nodes stay one acyclic graph. Beside it stands a short program for the host, which runs blocks of nodes, sets
 * symbols and jumps. Blocks pass tensors to each other in numbered variables: to the graph, a load of a variable is
 * one more input and a store is one more output, so passes need not know of any of this. */
#ifndef BZ_GRAPH_FLOW_H
#define BZ_GRAPH_FLOW_H

#include "graph/graph.h"

typedef enum {
    BZ_DO_BLOCK,   /* In a Graph: make `b` stores from number `a`; what they compute lasts until statement `x`.
                    * In a Plan: run `b` steps from number `a`, which use `y` entries of arena_order from `x`. */
    BZ_DO_RESERVE, /* variable `a` gets room for `x` bytes, and may lose its contents */
    BZ_DO_APPEND,  /* copy `y` bytes of variable `b` to offset `x` of variable `a`, which grows */
    BZ_DO_SWAP,    /* variables `a` and `b` trade memory */
    BZ_DO_READ,    /* symbol `x` becomes the i64 in variable `a`, within the symbol's bounds */
    BZ_DO_SET,     /* symbol `x` becomes `y` */
    BZ_DO_CHECK,   /* check number `a` must hold */
    BZ_DO_JUMP,    /* go to statement `a` if `x` is 0 */
    BZ_DO_CALL,    /* make call number `a` */
    BZ_DO_DRAW,    /* variable `a` becomes a u64 that counts the engine's runs */
} bz_action;

typedef struct {
    int64_t action; /* a bz_action */
    int64_t a, b;
    bz_dim x, y;
} bz_statement;

typedef struct {
    int variable;
    bz_type type; /* BZ_NO_TYPE for an input that is left out */
    bz_shape shape;
} bz_call_operand;

/* A plugin reads some variables and fills others. */
typedef struct {
    bz_bytes recipe; /* see plugin/instance.h */
    int layer, input_count;
    BZ_LIST(bz_call_operand) operands; /* the inputs, then the outputs */
    const char *name;                  /* in a Graph: the plugin's */
    int step;                          /* in a Plan: one without launches, which stands for the call in reports */
} bz_call;

typedef struct {
    BZ_LIST(bz_statement) statements; /* the last is the block that computes the outputs */
    BZ_LIST(bz_guard) checks;
    bz_dim_list symbols; /* those that statements define */
    int variable_count;
    BZ_LIST(bz_call) calls;
} bz_script;

enum { BZ_NO_VARIABLE = -1 };
#define BZ_UNSET INT64_MIN /* the value of a symbol that no statement has set yet */

typedef struct bz_flow {
    bz_script script;
    int input_count, output_count; /* the Network's; the graph's other inputs and outputs are loads and stores */
    int guard_count;               /* how many of the graph's guards stay there; later ones may yet become checks */
    bz_ints loads;                 /* the variable of each */
    bz_ints stores;                /* likewise; BZ_NO_VARIABLE for a value that only has to be computed there */
} bz_flow;

/* A value that reads the variable. */
bz_value bz_flow_load(bz_graph *g, bz_flow *flow, int variable, bz_type type, const bz_shape *shape);
/* Whether `d` depends on any of the script's symbols from number `first` on. */
bool bz_script_defines(bz_graph *g, const bz_script *script, int first, bz_dim d);
bz_dim bz_value_bytes(bz_graph *g, bz_value v);

typedef struct {
    bz_values values;
    bz_ints variables; /* where each goes; none for the last block, whose values are the outputs */
} bz_block_results;

/* Parts the graph into blocks, an entry for each statement. A block gets what an earlier one is sure to have computed
 * through a new variable, and computes the rest itself. */
bz_block_results *bz_flow_split(bz_graph *g);

#endif
