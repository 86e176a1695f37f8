/* Edits of a network's main body, which keep an index of its tensors. Call under bz_protect(). */
#ifndef BZ_NETWORK_EDIT_H
#define BZ_NETWORK_EDIT_H

#include "base/hash.h"
#include "network/network.h"

/* A tensor of the main body. */
typedef struct {
    const char *name;
    enum { BZ_FROM_INPUT, BZ_FROM_WEIGHT, BZ_FROM_LAYER, BZ_FROM_OUTSIDE } source;
    int index; /* in the body's inputs, weights or layers */
    bool read; /* perhaps, by a layer */
} bz_named;

typedef struct bz_editor {
    bz_table tensors;     /* of bz_named */
    bz_table inner_names; /* the tensors that subgraphs define, which the main body's may not shadow */
    bool borrows;
    /* What lower/sketch.c has inferred, in an arena that an edit releases if it could change any of that. */
    bz_arena sketch_arena;
    struct bz_sketch *sketch;
    bz_table sketched; /* by the address of the bz_named */
} bz_editor;

/* Gives the network its editor, which the other functions need. */
bz_status bz_editor_open(bz_network *network);
/* NULL if there is no such tensor. */
bz_named *bz_named_find(bz_network *network, const char *name);
bz_status bz_named_need(bz_network *network, const char *name, bz_named **out);
/* Fails unless a new tensor may have the name. */
bz_status bz_check_new_name(bz_network *network, const char *name);
/* A name that no tensor has: `stem`, or that with a number. */
const char *bz_fresh_name(bz_network *network, const char *stem);
/* Indexes a new tensor, whose name lives in the network. */
void bz_named_add(bz_network *network, bz_named tensor);
void bz_named_rename(bz_network *network, bz_named *tensor, const char *name);

/* Calls `visit` for each name that the layer or its subgraphs read. */
void bz_each_use(bz_layer *layer, void (*visit)(const char **name, void *context), void *context);
/* Call after a layer is added or changed. */
void bz_layer_edited(bz_network *network, bz_layer *layer);
void bz_forget_sketch(bz_editor *editor);

#endif
