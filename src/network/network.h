/* The Network: named tensors and layers as the user gave them, in ONNX's vocabulary. */
#ifndef BZ_NETWORK_NETWORK_H
#define BZ_NETWORK_NETWORK_H

#include "graph/type.h"

typedef struct bz_body bz_body;
typedef BZ_LIST(const char *) bz_names;

typedef enum {
    BZ_ATTRIBUTE_INTS, /* a single number, string, array or body is a list of one, with `single` set */
    BZ_ATTRIBUTE_FLOATS,
    BZ_ATTRIBUTE_STRINGS,
    BZ_ATTRIBUTE_ARRAYS,
    BZ_ATTRIBUTE_BODIES,
} bz_attribute_kind;

typedef struct {
    const char *name;
    const char *refers_to; /* in a function: the caller's attribute that gives the value */
    bz_attribute_kind kind;
    bool single;
    int count;
    union {
        const int64_t *ints;
        const float *floats;
        const char *const *strings;
        const bz_array *arrays;
        const bz_body *bodies;
    };
} bz_attribute;

typedef struct {
    const char *name, *type, *domain; /* never NULL; "" is ONNX's own domain */
    int index;                        /* position in bz_network.layers */
    bz_names inputs, outputs;         /* "" where an optional one is left out */
    BZ_LIST(bz_attribute) attributes;
} bz_layer;

/* A declared input or output. A rank or size that is not declared is -1; such a size may have a name. */
typedef struct {
    const char *name;
    bz_type type;
    bz_shape shape;
    const char *dim_names[BZ_MAX_RANK];
} bz_port;

typedef struct {
    const char *name;
    bz_array array;
} bz_weight;

/* The main graph, or the body of a function, If, Loop or Scan. Inputs exclude weights. */
struct bz_body {
    BZ_LIST(bz_port) inputs, outputs;
    BZ_LIST(bz_weight) weights;
    BZ_LIST(bz_layer *) layers;
};

typedef struct {
    const char *domain;
    int64_t version;
} bz_opset;

typedef struct bz_network {
    bz_arena arena; /* holds the network itself, its weights and its mappings */
    bz_body main;
    BZ_LIST(bz_opset) opsets;
    BZ_LIST(bz_layer *) layers; /* those of all bodies */
} bz_network;

#endif
