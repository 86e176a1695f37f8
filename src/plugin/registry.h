/* The creators that the process has. Thread-safe; none of these needs bz_protect(). */
#ifndef BZ_PLUGIN_REGISTRY_H
#define BZ_PLUGIN_REGISTRY_H

#include "base/arena.h"
#include "braze/plugin.h"

#include <string.h>

typedef struct {
    const char *name, *version, *name_space;
} bz_plugin_id;

static inline bz_plugin_id bz_id_of(const bz_plugin_creator *c) {
    return (bz_plugin_id){c->name, c->version, c->name_space};
}
static inline bool bz_has_id(const bz_plugin_creator *c, bz_plugin_id id) {
    return !strcmp(c->name, id.name) && !strcmp(c->version, id.version) && !strcmp(c->name_space, id.name_space);
}

typedef struct {
    char chars[320];
} bz_plugin_title;
/* "'Swish' version 1", with the namespace if there is one. */
bz_plugin_title bz_title_of(bz_plugin_id id);

bz_status bz_registry_add(const bz_plugin_creator *creator);
bool bz_registry_remove(const bz_plugin_creator *creator);
bz_status bz_registry_load(const char *path);
/* These first take in the libraries that others have loaded. */
const bz_plugin_creator *bz_registry_find(bz_plugin_id id);
/* NULL past the last; *index is then what is left of it. */
const bz_plugin_creator *bz_registry_at(int *index);

#endif
