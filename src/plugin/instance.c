#include "plugin/instance.h"

#include "base/message.h"
#include "graph/type.h"
#include "plugin.pb-c.h"

#include <inttypes.h>

static int element_size(bz_type type) { return type == BZ_PLUGIN_TEXT ? 1 : bz_type_size(type); }
static const char *type_name(bz_type type) { return type == BZ_PLUGIN_TEXT ? "text" : bz_type_of(type)->name; }

bz_bytes bz_recipe_pack(bz_arena *arena, bz_plugin_id id, const bz_plugin_field *fields, int count) {
    Bz__Plugin__Recipe *m = bz_message_create(arena, &bz__plugin__recipe__descriptor);
    m->name = (char *)id.name, m->version = (char *)id.version, m->name_space = (char *)id.name_space;
    m->fields = BZ_NEW(arena, Bz__Plugin__Field *, m->n_fields = (size_t)count);
    for (int i = 0; i < count; i++) {
        Bz__Plugin__Field *field = m->fields[i] = bz_message_create(arena, &bz__plugin__field__descriptor);
        field->name = (char *)fields[i].name;
        field->type = (int32_t)fields[i].type;
        field->data =
            (ProtobufCBinaryData){(size_t)(fields[i].size * element_size(fields[i].type)), (uint8_t *)fields[i].data};
    }
    return bz_message_pack(arena, &m->base);
}

static bz_status unpack(bz_arena *arena, bz_bytes recipe, const Bz__Plugin__Recipe **m,
                        const bz_plugin_creator **creator) {
    *m = bz_message_unpack(arena, &bz__plugin__recipe__descriptor, recipe);
    if (!*m) return bz_error(BZ_INVALID_ENGINE, "a plugin's fields are malformed");
    const bz_plugin_id id = {(*m)->name, (*m)->version, (*m)->name_space};
    if ((*creator = bz_registry_find(id))) return BZ_OK;
    return bz_error(BZ_UNSUPPORTED, "plugin %s is not loaded", bz_title_of(id).chars);
}

bz_status bz_recipe_creator(bz_arena *arena, bz_bytes recipe, const bz_plugin_creator **out) {
    return unpack(arena, recipe, &(const Bz__Plugin__Recipe *){NULL}, out);
}

static bool converts(bz_type from, bz_type to) {
    if (from == BZ_PLUGIN_TEXT || to == BZ_PLUGIN_TEXT) return from == to;
    return bz_type_of(from)->compute && (bz_type_is_float(to) || !bz_type_is_float(from));
}

/* Gives a declared field the value. */
static bz_status fill(bz_arena *arena, const Bz__Plugin__Field *value, bool as_given, bz_plugin_field *field) {
    const bz_type type = (bz_type)value->type;
    if (as_given) field->type = type, field->size = 0;
    const int64_t size = (int64_t)value->data.len / element_size(type);
    if (!converts(type, field->type))
        return bz_error(BZ_INVALID_MODEL, "it takes %s, not %s", type_name(field->type), type_name(type));
    if (field->size && field->size != size && type != BZ_PLUGIN_TEXT)
        return bz_error(BZ_INVALID_MODEL, "it takes %" PRId64 " values, not %" PRId64, field->size, size);
    void *data = bz_arena_alloc(arena, (size_t)size + 1, (size_t)element_size(field->type));
    *field = (bz_plugin_field){field->name, field->type, size, data};
    if (size && type == field->type) memcpy(data, value->data.data, value->data.len);
    else if (size) bz_convert(type, value->data.data, field->type, data, size);
    const bz_array given = {type, .data = value->data.data}, kept = {field->type, .data = data};
    for (int64_t i = 0; type != field->type && !bz_type_is_float(field->type) && i < size; i++)
        if (bz_array_integer(&given, i) != bz_array_integer(&kept, i))
            return bz_error(BZ_INVALID_MODEL, "%" PRId64 " does not fit in %s", bz_array_integer(&given, i),
                            type_name(field->type));
    return BZ_OK;
}

static void destroy(void *object) {
    const bz_instance *instance = object;
    if (instance->creator->create && instance->creator->destroy) instance->creator->destroy(instance->state);
}

bz_status bz_instance_create(bz_arena *arena, bz_bytes recipe, const bz_instance **out) {
    const Bz__Plugin__Recipe *m;
    const bz_plugin_creator *creator = NULL;
    BZ_TRY(unpack(arena, recipe, &m, &creator));
    bz_plugin_field *fields = bz_arena_copy(arena, creator->fields, (size_t)creator->field_count * sizeof *fields);
    for (bz_plugin_field *field = fields; field < fields + creator->field_count; field++) {
        for (size_t i = 0; i < m->n_fields; i++)
            if (!strcmp(m->fields[i]->name, field->name))
                BZ_TRY_IN(fill(arena, m->fields[i], creator->takes_any_values, field), "field '%s'", field->name);
        if (!field->data) field->size = 0;
        else if (field->type == BZ_PLUGIN_TEXT) field->size = (int64_t)strlen(field->data);
    }
    bz_instance *instance = BZ_NEW(arena, bz_instance, 1);
    *instance = (bz_instance){creator, creator->create ? NULL : fields};
    if (creator->create)
        BZ_TRY(bz_plugin_outcome(creator, BZ_INVALID_MODEL, creator->create(creator->user, fields, &instance->state)));
    bz_arena_defer(arena, destroy, instance);
    *out = instance;
    return BZ_OK;
}

bz_status bz_plugin_outcome(const bz_plugin_creator *creator, bz_status failure, const char *cause) {
    return cause ? bz_error(failure, "plugin %s: %s", bz_title_of(bz_id_of(creator)).chars, cause) : BZ_OK;
}
