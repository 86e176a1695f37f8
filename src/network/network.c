#include "network/network.h"

#include "base/file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bz_arena first; /* until the network has taken it over */
    bz_network *network;
    bz_status (*fill)(bz_network *, void *);
    void *argument;
} making;

static bz_status make(void *argument) {
    making *m = argument;
    m->network = BZ_NEW(&m->first, bz_network, 1);
    m->network->arena = m->first;
    return m->fill ? m->fill(m->network, m->argument) : BZ_OK;
}

bz_status bz_network_make(bz_status (*fill)(bz_network *, void *), void *argument, bz_network **out) {
    making m = {.fill = fill, .argument = argument};
    const bz_status status = bz_protect(make, &m);
    if (status && m.network) bz_arena_release(&m.network->arena);
    *out = status ? NULL : m.network;
    return status;
}

void bz_network_release(bz_network *network) {
    if (network && network->sharers-- == 0) bz_arena_release(&network->arena);
}

bz_layer *bz_body_add_layer(bz_network *network, bz_body *body, const char *name, const char *type,
                            const char *domain) {
    bz_layer *layer = BZ_NEW(&network->arena, bz_layer, 1);
    *layer = (bz_layer){name, type, domain, .index = network->layers.count};
    BZ_PUSH(&network->arena, network->layers, layer);
    BZ_PUSH(&network->arena, body->layers, layer);
    return layer;
}

const bz_attribute *bz_attribute_named(const bz_attribute_list *attributes, const char *name) {
    for (int i = 0; i < attributes->count; i++)
        if (!strcmp(attributes->at[i].name, name)) return &attributes->at[i];
    return NULL;
}

int64_t bz_opset_version(const bz_opsets *opsets, const char *domain) {
    for (int i = 0; i < opsets->count; i++)
        if (!strcmp(opsets->at[i].domain, domain)) return opsets->at[i].version;
    return 0;
}

void bz_network_note_file(bz_network *network, bz_names *files, const char *path) {
    char file[PATH_MAX];
    if (realpath(path, file)) BZ_PUSH(&network->arena, *files, bz_format(&network->arena, "%s", file));
}

bz_status bz_spare_files(const bz_names *files, const char *path) {
    for (int i = 0; i < files->count; i++)
        if (bz_same_file(files->at[i], path))
            return bz_error(BZ_INVALID_ARGUMENT, "'%s' would replace a file of its own model", path);
    return BZ_OK;
}

bz_status bz_spare_source(const bz_network *network, const char *path) {
    BZ_TRY(bz_spare_files(&network->model_files, path));
    return bz_spare_files(&network->weight_files, path);
}
