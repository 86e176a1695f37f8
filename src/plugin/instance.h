/* Instances of plugins. A recipe is what makes one: an identity and fields, as bytes. Call under bz_protect(). */
#ifndef BZ_PLUGIN_INSTANCE_H
#define BZ_PLUGIN_INSTANCE_H

#include "base/hash.h"
#include "plugin/registry.h"

typedef struct {
    const bz_plugin_creator *creator;
    void *state;
} bz_instance;

/* The fields may have other types than the creator declares. */
bz_bytes bz_recipe_pack(bz_arena *arena, bz_plugin_id id, const bz_plugin_field *fields, int count);
/* Fails with the plugin's name if it is not registered. */
bz_status bz_recipe_creator(bz_arena *arena, bz_bytes recipe, const bz_plugin_creator **out);
/* It lasts until the arena is released. */
bz_status bz_instance_create(bz_arena *arena, bz_bytes recipe, const bz_instance **out);
/* The status for what one of the creator's functions returned. */
bz_status bz_plugin_outcome(const bz_plugin_creator *creator, bz_status failure, const char *cause);

#endif
