/* What the calls that edit a network share. */
#ifndef BZ_API_EDIT_H
#define BZ_API_EDIT_H

#include "api/api.h"
#include "braze/network.h"
#include "network/edit.h"

typedef struct bz_edit {
    bz_network *network;
    bz_status (*apply)(bz_network *network, const struct bz_edit *edit); /* or NULL, only to open the editor */
    /* For `apply`. */
    const char *name;
    const void *detail;
    bz_layer *layer;
} bz_edit;

/* Applies it under bz_protect(), with the network's editor open. */
bz_status bz_apply_edit(bz_edit edit);
bz_status bz_check_weight(const char *name, const bz_array *array);

#endif
