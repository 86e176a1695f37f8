/* The driver's state, for the layers that hold bodies or containers. */
#ifndef BZ_LOWER_SCOPE_H
#define BZ_LOWER_SCOPE_H

#include "lower/catalogue.h"
#include "lower/lower.h"
#include "lower/script.h"

/* What a name stands for. An optional that holds something is that thing. */
typedef struct bz_item {
    enum {
        BZ_ITEM_TENSOR,   /* `value` */
        BZ_ITEM_NOTHING,  /* an empty optional */
        BZ_ITEM_SEQUENCE, /* of `elements` */
        BZ_ITEM_JOINED,   /* a sequence of symbolic `length`, joined on `axis` as `value` by layer number `maker` */
        BZ_ITEM_GROWING,  /* in a run-time loop, its state number `axis`: a list, to which `elements` are appended */
    } kind;
    bz_type type; /* as the Network has it */
    bz_value value;
    bz_values elements;
    int axis;
    bz_dim length;
    int maker;
} bz_item;
enum { BZ_STACKED = -1 }; /* as an item's axis: a new first one */

typedef struct {
    bz_dim symbol, value; /* what the layers see in its place */
} bz_input_symbol;

typedef struct {
    bz_catalogue catalogue;
    bz_input_request *requests;
    bz_dim_list observed;
    bool runs_once; /* so random layers need no count of the runs */
    bz_dims *dims;
    bz_shape *shapes;      /* of the inputs */
    const char **refusals; /* NULL, except for bz_lower_survey() */

    int guess;           /* which guess gives the sizes that nobody gave */
    bz_dim_list settled; /* overrides it, by symbol */
    bool guessed;        /* there is such a size */
    bool steered;        /* sizes have chosen a branch */

    /* What earlier attempts have taught. */
    BZ_LIST(bz_input_symbol) symbols;
    BZ_LIST(bz_guard) guards; /* under which the symbols have their values */
    bool *is_static;          /* by layer index: see bz_make_static() */

    /* The current attempt. */
    bz_graph *g;
    bool again;     /* it has taught something, and is given up */
    int64_t budget; /* how many more layers calls and unrolled loops may lower */
    bz_dim turn;    /* tells apart the calls and iterations that lower one layer; 0 outside them */
} bz_session;

typedef struct bz_scope {
    bz_session *session;
    const struct bz_scope *outer; /* whose names are visible too */
    bz_table items;
    const bz_function *function; /* that the body belongs to, or NULL */
    const bz_layer *call;        /* of that function */
    int depth;
} bz_scope;

/* Gives the session a new graph, and returns its inputs. */
const bz_item **bz_begin_attempt(bz_session *s);

const bz_item *bz_tensor_item(bz_graph *g, bz_value value, bz_type type);
/* The type of the values that hold elements of `type`. */
bz_type bz_held_type(bz_type type);
const bz_item *bz_array_item(bz_graph *g, const bz_array *array);
/* NULL if the name is unknown, or stands for something left out. */
const bz_item *bz_scope_find(const bz_scope *scope, const char *name);
/* Sets the session's turn to that of one call or iteration, and returns the turn to go back to. */
bz_dim bz_take_turn(bz_session *session, bz_dim number);
/* Lowers the body's scheduled layers in `scope`. `inputs` has an entry, perhaps NULL, for each of the body's. */
void bz_lower_layers(bz_scope *scope, const bz_body *body, const bz_item *const *inputs);
/* Lowers a body of the layer, and returns its outputs; NULL if the graph failed. */
const bz_item **bz_lower_body(bz_graph *g, const bz_lowering *n, const bz_body *body, const bz_item *const *inputs);
/* Lowers a layer that is no part of the network, with the newest meaning of its type, to its first output. */
bz_value bz_lower_inner(bz_graph *g, const bz_lowering *n, const bz_layer *layer, const bz_value *in, int count);
/* Sets all the layer's outputs as another operator would, with its attributes and these inputs, which must suit it. */
void bz_lower_as(bz_graph *g, const bz_lowering *n, const char *domain, const char *type, const bz_value *in,
                 int count);

/* Appends the values that an item holds. */
void bz_item_values(bz_graph *g, const bz_item *item, bz_values *out);
/* What a body of the layer reads of the bodies around it. */
bz_values bz_captured_values(bz_graph *g, const bz_lowering *n, const bz_body *body);
/* The parts, each with a new axis, joined on it. */
bz_value bz_stack(bz_graph *g, bz_values parts, int64_t axis);

/* Undoes the graph's failure, and the script since `mark`, to try another way. False if no other way can help. */
bool bz_retreat(bz_graph *g, const bz_lowering *n, bz_mark mark);
/* Starts lowering again, with that layer told to fix its trip count or length while building. */
void bz_make_static(bz_graph *g, const bz_lowering *n, int layer);
static inline bool bz_is_static(const bz_lowering *n) { return n->scope->session->is_static[n->layer->index]; }

#endif
