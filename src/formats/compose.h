/* Writes another format's layers in ONNX's vocabulary, from recipes such as
 *
 *     mean = ReduceMean(x, [2, 3], keepdims=1); (x - mean) * 0.5
 *
 * A statement gives names to a list of terms; one without names gives `y`. A name stands for its whole list, and `_`
 * for an input that is left out. If it is unbound, `name?` is `_` and `name!` is an empty list. 1 is an int64, and 1.0
 * (or printf's %a) has the working type. A capitalised call is an ONNX operator. The others are worked out at once
 * where their operands are constant:
 *
 *     [a, b]       the elements of all, as one int64 vector     floats(a, b)   the same as float32
 *     int(a)       one element as an int64 scalar               real(a)        the same in the working type
 *     size(x, i)   the size of an axis, as a vector of one
 *
 * The first failure is kept, and all that follows does nothing. Call these under bz_protect(). */
#ifndef BZ_FORMATS_COMPOSE_H
#define BZ_FORMATS_COMPOSE_H

#include "base/hash.h"
#include "network/network.h"

/* A tensor, or an attribute's value. Tensors get their final names in bz_compose_finish(). */
typedef struct {
    bz_type type; /* type and shape hold what the reader knows: BZ_NO_TYPE and -1 otherwise */
    bz_shape shape;
    const void *data;      /* of a constant, in the network's arena */
    const char *text;      /* of a string */
    bz_body *body;         /* of a subgraph */
    bool sequence;         /* of such tensors */
    const void *length_of; /* the sequence whose length this is */
    bool adapts;           /* a constant that takes the working type */

    const char *name;
    bool is_variable, is_input, keeps_name, is_used;
    struct bz_layer_draft *producer;
} bz_term;
typedef BZ_LIST(bz_term *) bz_terms;

typedef struct {
    bz_network *network;
    bz_arena *scratch;
    bz_status status;
    bz_body *body;      /* where layers go */
    const char *source; /* the name of the layer that is being translated */
    bz_type type;       /* the working type */
    bz_table bound;     /* the recipes' names, to bz_terms */
    bz_table variables; /* the model's names, to the latest bz_term of each */
    bz_terms terms;
    BZ_LIST(struct bz_layer_draft *) drafts;
} bz_composer;

bz_composer bz_compose_start(bz_network *network, bz_arena *scratch);
/* Starts on a layer of the source, with no names bound. */
void bz_compose_layer(bz_composer *c, const char *name, bz_type type);
/* Runs a recipe, and returns the first term of its last statement. Never NULL. */
bz_term *bz_compose(bz_composer *c, const char *format, ...) BZ_PRINTF(2);
/* Fails unless the condition holds, and returns whether all is still well. */
bool bz_compose_check(bz_composer *c, bool holds, bz_status status, const char *format, ...) BZ_PRINTF(4);
/* Names the tensors and layers, and adds the weights that are used. */
bz_status bz_compose_finish(bz_composer *c, bz_terms outputs);

bz_term *bz_term_create(bz_composer *c, bz_type type, bz_shape shape);
/* A constant of zeros, to be filled in. After any failure it is a scalar, whatever the shape. */
bz_term *bz_term_zeros(bz_composer *c, bz_type type, bz_shape shape);
/* A vector, or with `count` -1 a scalar. Reals adapt to the working type. */
bz_term *bz_term_ints(bz_composer *c, const int64_t *values, int count);
bz_term *bz_term_reals(bz_composer *c, const double *values, int count);
bz_term *bz_term_text(bz_composer *c, const char *text);
/* A constant with other sizes or converted elements; any other term gets a layer for it. */
bz_term *bz_term_reshape(bz_composer *c, bz_term *t, bz_shape shape);
bz_term *bz_term_cast(bz_composer *c, bz_term *t, bz_type type);
static inline bz_array bz_term_array(const bz_term *t) { return (bz_array){t->type, t->shape, (void *)t->data}; }

void bz_bind_list(bz_composer *c, const char *name, bz_terms terms);
bz_term *bz_bind(bz_composer *c, const char *name, bz_term *term);
/* Empty if the name is unbound. */
bz_terms bz_named(const bz_composer *c, const char *name);

/* Adds a layer and returns its output. An input may be NULL. */
bz_term *bz_term_layer(bz_composer *c, const char *domain, const char *type, bz_terms inputs);
/* These change the layer that gives `output`. An attribute is a constant, a subgraph or strings. */
void bz_term_attribute(bz_composer *c, const bz_term *output, const char *name, bz_terms value);
bz_terms bz_term_outputs(bz_composer *c, const bz_term *output, int count);
/* Declares a subgraph's inputs and outputs. */
void bz_compose_ports(bz_composer *c, bz_body *body, bz_terms inputs, bz_terms outputs);

/* Writes a variable of the model, and returns the term that stands for it. Of several writes the last keeps the name,
 * unless the first was as an input. */
bz_term *bz_variable_set(bz_composer *c, const char *name, bz_term *value);
bz_term *bz_variable_input(bz_composer *c, const char *name, bz_type type, bz_shape shape);
/* Goes back to an earlier value, or to none. */
void bz_variable_restore(bz_composer *c, const char *name, bz_term *value);
/* NULL if it has not been written. */
bz_term *bz_variable_get(const bz_composer *c, const char *name);

#endif
