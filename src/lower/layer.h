/* What a layer's lowering works with. A family of layers is a file with one table. */
#ifndef BZ_LOWER_LAYER_H
#define BZ_LOWER_LAYER_H

#include "graph/build.h"
#include "graph/fold.h"
#include "network/network.h"

typedef struct bz_layer_type bz_layer_type;

typedef struct {
    const bz_layer *layer;
    const bz_layer_type *type;
    int64_t opset;
    int in_count, out_count;
    /* NULL where left out. Both arrays are padded with NULL to 18 entries. An output that is set but not asked for is
     * dropped; one that is asked for and not set is reported as unsupported. */
    bz_value *in, *out;
    /* The types as the Network has them, which differ from the values' where a Graph holds bits as u8. An output's
     * starts as BZ_NO_TYPE, which means the value's own, or the first input's if that is held as bits. */
    bz_type *in_type, *out_type;
    struct bz_scope *scope;
    const struct bz_item **in_items, **out_items; /* for rows with `containers`: see lower/scope.h */
} bz_lowering;

struct bz_layer_type {
    const char *name;
    int since;     /* the row holds from this opset until the next row of that name */
    int inputs[2]; /* at least, at most (-1: any number); the first `at least` are never NULL */
    void (*lower)(bz_graph *g, bz_lowering *n);
    bz_fn fn;           /* for lowerings that several rows share */
    int variant;        /* likewise */
    const char *domain; /* NULL is ONNX's own */
    const char *limits; /* for docs/operators.md: what is refused */
    bool containers;    /* it takes sequences and optionals too */
    bool bits;          /* it takes the types that are held as bits too */
    bool floats;        /* its first input must hold floats, where no builder would say so */
};

/* The families' tables, each ending with a row of zeros; this list ends with NULL. */
extern const bz_layer_type *const bz_layer_families[];

/* An attribute of the wrong kind fails the graph. */
const bz_attribute *bz_attribute_find(const bz_lowering *n, const char *name);
int64_t bz_attribute_int(bz_graph *g, const bz_lowering *n, const char *name, int64_t otherwise);
float bz_attribute_float(bz_graph *g, const bz_lowering *n, const char *name, float otherwise);
const char *bz_attribute_string(bz_graph *g, const bz_lowering *n, const char *name, const char *otherwise);
/* The position of the attribute's string among `choices`, which end with NULL; 0 if it is absent. */
int bz_attribute_choice(bz_graph *g, const bz_lowering *n, const char *name, const char *const *choices);
/* NULL, with the graph failed, if it is absent. */
const bz_body *bz_attribute_body(bz_graph *g, const bz_lowering *n, const char *name);

/* A model's number as a dim. One so large that it would pass for an expression becomes the largest. */
static inline bz_dim bz_number_dim(int64_t number) { return bz_dim_is_fixed(number) ? number : INT64_MAX; }
/* A list of integers; `at` is NULL if it was not given or the graph failed. */
typedef struct {
    int count;
    const bz_dim *at;
} bz_numbers;
bz_numbers bz_attribute_ints(bz_graph *g, const bz_lowering *n, const char *name);

/* The elements of an integer value that decides sizes, such as Reshape's shape. They may be symbolic: shape arithmetic,
 * or sizes read from the data at run time. `v` may be NULL. */
bz_numbers bz_need_dims(bz_graph *g, bz_lowering *n, bz_value v);
/* The same for one that must be plain numbers, such as axes. The graph is specialised to them under guards. */
bz_numbers bz_need_ints(bz_graph *g, bz_lowering *n, bz_value v);
/* The elements of a value of any type that must be known now; NULL if `v` is NULL or the graph failed. */
const bz_array *bz_need_data(bz_graph *g, bz_lowering *n, bz_value v);
/* A size that the integer scalar `count` gives at run time, from 0 to `most` (INT64_MAX if unbounded). */
bz_dim bz_size_from_data(bz_graph *g, bz_value count, bz_dim most);

#endif
