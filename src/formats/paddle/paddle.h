/* A Paddle program of either generation, and the translation of its operators. */
#ifndef BZ_FORMATS_PADDLE_PADDLE_H
#define BZ_FORMATS_PADDLE_PADDLE_H

#include "formats/boxes.h"
#include "formats/read.h"

/* Its rank is relied on, and nearly always its type. Its sizes are not, as the inputs' may be overridden. */
typedef struct {
    const char *name;
    bz_type type;
    bz_shape shape;
    bool is_array; /* a list of tensors, of any rank */
} bz_paddle_variable;
typedef BZ_LIST(const bz_paddle_variable *) bz_paddle_variables;

typedef struct {
    const char *name; /* NULL in a .json, where position counts */
    bz_paddle_variables variables;
} bz_paddle_slot;
typedef BZ_LIST(bz_paddle_slot) bz_paddle_slots;

typedef struct {
    const char *name;
    bz_terms value;
} bz_paddle_attribute;

typedef struct bz_paddle_op bz_paddle_op;
typedef BZ_LIST(bz_paddle_op *) bz_paddle_block;

/* Control flow works on variables, as in a .pdmodel: a block's results are the variables that it writes. */
struct bz_paddle_op {
    const char *name, *type;
    bool from_json;
    bz_paddle_slots inputs, outputs;
    BZ_LIST(bz_paddle_attribute) attributes;
    bz_paddle_block blocks[2];
    const struct bz_paddle_type *row;
    bz_paddle_variables results; /* the outputs in the row's order, with NULL for an empty slot */
};

/* Reads the parameters, and translates the main block. */
void bz_paddle_translate(bz_composer *c, const bz_source *source, bz_paddle_variables parameters, bz_paddle_block main,
                         bz_terms *outputs);
void bz_paddle_read_parameters(bz_composer *c, const bz_source *source, bz_paddle_variables parameters);
void bz_paddle_translate_block(bz_composer *c, bz_paddle_block block);
bz_term *bz_paddle_write(bz_composer *c, const bz_paddle_variable *v, bz_term *value);
/* Leaves out those that are only bookkeeping. */
void bz_paddle_add_attribute(bz_composer *c, bz_paddle_op *op, const char *name, bz_terms value);
/* By VarType's number, or by the name in a .json; BZ_NO_TYPE if there is none. */
bz_type bz_paddle_element_type(int number, const char *name);

/* An operator's recipe finds all attributes under their names, and leaves the results in `y`. */
typedef struct bz_paddle_type {
    /* With spaces between them. One that starts with '-' means this only in a .pdmodel. */
    const char *names;
    /* What to bind: the operands in a .json's order, and after a '/' other attributes. Each is
     * NAME[|ALIAS]...[=DEFAULT], and is looked for among a .pdmodel's slots, whatever their case, and then among the
     * attributes. */
    const char *operands;
    const char *recipe;
    void (*translate)(bz_composer *c, const bz_paddle_op *op); /* may use `recipe` in its own way */
    const char *outputs;                                       /* a .pdmodel's slots; NULL for "Out" */
    bool makes;      /* the working type is the result's, not the first operand's */
    bool spatial;    /* the recipe wants `x` with channels first, whatever `data_format` says */
    bool has_blocks; /* it needs no result, as its blocks write variables */
    bool reduces;    /* it may give a scalar, for which old programs declare a vector of one */
} bz_paddle_type;

/* The second parameter of a translation that needs only the bound names. */
#define BZ_ANY_OP __attribute__((unused)) const bz_paddle_op *op

/* Rounds `y`, with halves away from zero. Adding a half to every number would carry the one just below it. */
#define BZ_ROUND_AWAY "even_ = Round(y); Where(Equal(Abs(y - even_), 0.5), y + Sign(y) * 0.5, even_)"

/* Each ends with a row of zeros. */
extern const bz_paddle_type bz_paddle_arithmetic[], bz_paddle_tensors[], bz_paddle_layers[], bz_paddle_detection[],
    bz_paddle_control[];

/* These ask about a bound name. Numbers must be constant; a list that is unbound is empty. */
bool bz_paddle_has(const bz_composer *c, const char *name); /* it is bound, and not to an empty list */
bz_term *bz_paddle_term(bz_composer *c, const char *name);
int bz_paddle_rank(bz_composer *c, const char *name);
bz_reals bz_paddle_reals(bz_composer *c, const char *name);
double bz_paddle_real(bz_composer *c, const char *name);
int bz_paddle_int(bz_composer *c, const char *name);
/* As an axis of `x`, from 0. */
int bz_paddle_axis(bz_composer *c, const char *name);
bool bz_paddle_is(const bz_composer *c, const char *name, const char *text);
/* Fails if it is bound to anything but one of `choices`, which have spaces between them. */
void bz_paddle_check_choice(bz_composer *c, const char *name, const char *choices);
bool bz_paddle_has_channels_last(const bz_composer *c);
/* The numbers from `first` to before `end`, as a constant. */
bz_term *bz_paddle_count(bz_composer *c, int first, int end);

#endif
