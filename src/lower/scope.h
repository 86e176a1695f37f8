/* The driver's state, for the layers that hold bodies or containers. */
#ifndef BZ_LOWER_SCOPE_H
#define BZ_LOWER_SCOPE_H

#include "lower/catalogue.h"
#include "lower/lower.h"

/* What a name stands for. An optional that holds something is that thing. */
typedef struct bz_item {
    enum { BZ_ITEM_TENSOR, BZ_ITEM_SEQUENCE, BZ_ITEM_NOTHING } kind;
    bz_type type;       /* as the Network has it */
    bz_value value;     /* a tensor's */
    bz_values elements; /* a sequence's */
} bz_item;

/* What earlier attempts at lowering have shown that an input needs. */
typedef struct {
    bool fixed[BZ_MAX_RANK]; /* the graph is specialised to this size */
} bz_input_lesson;

typedef struct {
    bz_catalogue catalogue;
    bz_input_request *requests;
    bz_input_lesson *lessons;
    bz_graph *g;
    bool again;     /* this attempt has taught something, and is given up */
    int64_t budget; /* how many more layers calls and unrolled loops may lower */
} bz_session;

typedef struct bz_scope {
    bz_session *session;
    const struct bz_scope *outer; /* whose names are visible too */
    bz_table items;
    const bz_function *function; /* that the body belongs to, or NULL */
    const bz_layer *call;        /* of that function */
    int depth;
} bz_scope;

const bz_item *bz_tensor_item(bz_graph *g, bz_value value, bz_type type);
/* The type of the values that hold elements of `type`. */
bz_type bz_held_type(bz_type type);
const bz_item *bz_array_item(bz_graph *g, const bz_array *array);
/* NULL if the name is unknown, or stands for something left out. */
const bz_item *bz_scope_find(const bz_scope *scope, const char *name);
/* Lowers the body's scheduled layers in `scope`. `inputs` has an entry, perhaps NULL, for each of the body's. */
void bz_lower_layers(bz_scope *scope, const bz_body *body, const bz_item *const *inputs);
/* Lowers a body of the layer, and returns its outputs; NULL if the graph failed. */
const bz_item **bz_lower_body(bz_graph *g, const bz_lowering *n, const bz_body *body, const bz_item *const *inputs);

#endif
