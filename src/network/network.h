/* The Network: named tensors and layers as the user gave them, in ONNX's vocabulary. */
#ifndef BZ_NETWORK_NETWORK_H
#define BZ_NETWORK_NETWORK_H

#include "graph/type.h"

enum { BZ_MAX_NESTING = 32 }; /* of bodies inside bodies, and of calls inside functions */

typedef struct bz_body bz_body;
typedef struct bz_port bz_port;
typedef BZ_LIST(const char *) bz_names;

typedef enum {
    BZ_ATTRIBUTE_INTS, /* a single number, string, array or body is a list of one, with `single` set */
    BZ_ATTRIBUTE_FLOATS,
    BZ_ATTRIBUTE_STRINGS,
    BZ_ATTRIBUTE_ARRAYS,
    BZ_ATTRIBUTE_BODIES,
    BZ_ATTRIBUTE_TYPES,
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
        const bz_port *types;
    };
} bz_attribute;
typedef BZ_LIST(bz_attribute) bz_attribute_list;

typedef struct {
    const char *name, *type, *domain; /* never NULL; "" is ONNX's own domain */
    int index;                        /* position in bz_network.layers */
    bz_names inputs, outputs;         /* "" where an optional one is left out */
    bz_attribute_list attributes;
} bz_layer;

/* A declared input or output. A rank or size that is not declared is -1; such a size may have a name. */
struct bz_port {
    const char *name;
    bz_type type; /* BZ_NO_TYPE if not declared */
    bz_shape shape;
    const char *dim_names[BZ_MAX_RANK];
    bool sequence, optional; /* a sequence of such tensors; one that may be absent */
};
typedef BZ_LIST(bz_port) bz_ports;

typedef struct {
    const char *name;
    bz_array array;
    bool borrowed; /* the elements are the caller's */
} bz_weight;

/* The main graph, or the body of a function, If, Loop or Scan. Inputs exclude weights. */
struct bz_body {
    bz_ports inputs, outputs;
    BZ_LIST(bz_weight) weights;
    BZ_LIST(bz_layer *) layers;
};

typedef struct {
    const char *domain;
    int64_t version;
} bz_opset;
typedef BZ_LIST(bz_opset) bz_opsets;

/* An operator that the model defines by other operators. */
typedef struct {
    const char *name, *domain;
    bz_body body;
    bz_names parameters;        /* its attributes without a default */
    bz_attribute_list defaults; /* the others */
    bz_opsets opsets;
} bz_function;

typedef struct {
    const char *key, *value;
} bz_property;

typedef struct bz_network {
    bz_arena arena;      /* holds the network itself, its weights and its mappings */
    _Atomic int sharers; /* holders beyond the first: the engines built from it */
    bz_model_format format;
    bz_body main;
    bz_opsets opsets;
    BZ_LIST(bz_layer *) layers; /* those of all bodies */
    BZ_LIST(bz_function) functions;
    BZ_LIST(bz_property) metadata;
    bz_names model_files, weight_files; /* that it was read from, with links resolved */
    struct bz_editor *editor;           /* NULL until it is edited: see network/edit.h */
} bz_network;

/* Makes an empty network and calls `fill`, if not NULL, under bz_protect(). On failure *out is NULL. */
bz_status bz_network_make(bz_status (*fill)(bz_network *network, void *argument), void *argument, bz_network **out);
void bz_network_release(bz_network *network);
/* Adds to one of the network's lists of files. Call under bz_protect(). */
void bz_network_note_file(bz_network *network, bz_names *files, const char *path);
/* Fails if writing `path` would destroy one of such a list. */
bz_status bz_spare_files(const bz_names *files, const char *path);
bz_status bz_spare_source(const bz_network *network, const char *path); /* both of its lists */
/* Appends a layer without inputs, outputs or attributes. The strings are borrowed. Call under bz_protect(). */
bz_layer *bz_body_add_layer(bz_network *network, bz_body *body, const char *name, const char *type, const char *domain);
/* NULL if there is none of that name. */
const bz_attribute *bz_attribute_named(const bz_attribute_list *attributes, const char *name);
/* 0 if the domain is not imported. */
int64_t bz_opset_version(const bz_opsets *opsets, const char *domain);

#endif
