/* The registry of plugins, and plugins as layers. */
#include "api/edit.h"
#include "lower/plugins.h"

bz_status bz_plugin_load(const char *path) {
    BZ_REQUIRE(path && *path);
    return bz_registry_load(path);
}

bz_status bz_plugin_register(const bz_plugin_creator *creator) {
    BZ_REQUIRE(creator != NULL);
    return bz_registry_add(creator);
}

bz_status bz_plugin_unregister(const bz_plugin_creator *creator) {
    return bz_registry_remove(creator) ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "the plugin is not registered");
}

const bz_plugin_creator *bz_plugin_at(int index) {
    if (index < 0) return NULL;
    const bz_plugin_creator *creator = bz_registry_at(&index);
    for (const bz_standard_plugin *plugin = bz_standard_plugins; !creator && plugin->creator.name; plugin++)
        if (!bz_registry_find(bz_id_of(&plugin->creator)) && !index--) creator = &plugin->creator;
    return creator;
}

const bz_plugin_creator *bz_plugin_find(const char *name, const char *version, const char *name_space) {
    if (!name) return NULL;
    const bz_plugin_id id = {name, version ? version : "1", name_space ? name_space : ""};
    const bz_plugin_creator *creator = bz_registry_find(id);
    const bz_standard_plugin *standard = bz_find_standard_plugin(id);
    return creator ? creator : standard ? &standard->creator : NULL;
}

typedef struct {
    bz_network *network;
    const bz_plugin_creator *creator;
    bz_layer_info layer;
    const bz_field *fields;
    int field_count;
} plugin_layer;

static bz_status add_plugin_layer(bz_arena *scratch, void *argument) {
    plugin_layer *p = argument;
    BZ_LIST(bz_field) fields = {0};
    for (int i = 0; i < p->field_count; i++) BZ_PUSH(scratch, fields, p->fields[i]);
    BZ_PUSH(scratch, fields, (bz_field){"plugin_version", BZ_FIELD_STRING, p->creator->version});
    BZ_PUSH(scratch, fields, (bz_field){"plugin_namespace", BZ_FIELD_STRING, p->creator->name_space});
    p->layer.type = p->creator->name;
    p->layer.domain = BZ_PLUGIN_DOMAIN;
    return bz_network_add_layer(p->network, &p->layer, fields.at, fields.count);
}

bz_status bz_network_add_plugin(bz_network *network, const bz_plugin_creator *creator, const bz_layer_info *layer,
                                const bz_field *fields, int field_count) {
    BZ_REQUIRE(network && creator && layer && (field_count == 0 || (field_count > 0 && fields)));
    if (creator->interface != BZ_PLUGIN_INTERFACE ||
        creator != bz_plugin_find(creator->name, creator->version, creator->name_space))
        BZ_TRY(bz_registry_add(creator));
    return bz_with_arena(add_plugin_layer, &(plugin_layer){network, creator, *layer, fields, field_count});
}
