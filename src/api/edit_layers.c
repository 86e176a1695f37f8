/* Adding and editing layers of any type. */
#include "api/edit.h"

#include "network/copy.h"

#include <string.h>

static bz_status check_field(const bz_network *network, const bz_field *f) {
    BZ_REQUIRE(f->name && (unsigned)f->kind <= BZ_FIELD_GRAPH && f->count >= 0);
    const bool is_list = f->kind == BZ_FIELD_INTS || f->kind == BZ_FIELD_FLOATS || f->kind == BZ_FIELD_STRINGS;
    BZ_REQUIRE(f->values || (is_list && !f->count));
    for (int i = 0; f->kind == BZ_FIELD_STRINGS && i < f->count; i++) BZ_REQUIRE(((const char *const *)f->values)[i]);
    if (f->kind == BZ_FIELD_GRAPH && (f->values == network || bz_network_opset(f->values) != bz_network_opset(network)))
        return bz_error(BZ_INVALID_ARGUMENT, "subgraph '%s' must be another network of the same opset", f->name);
    return f->kind == BZ_FIELD_ARRAY ? bz_check_weight(f->name, f->values) : BZ_OK;
}

/* Adds the field to the list, in place of one of its name. */
static bz_status put_field(bz_network *network, const bz_field *f, bz_attribute_list *list) {
    static const bz_attribute kinds[] = {[BZ_FIELD_INT] = {.kind = BZ_ATTRIBUTE_INTS, true},
                                         [BZ_FIELD_INTS] = {.kind = BZ_ATTRIBUTE_INTS},
                                         [BZ_FIELD_FLOAT] = {.kind = BZ_ATTRIBUTE_FLOATS, true},
                                         [BZ_FIELD_FLOATS] = {.kind = BZ_ATTRIBUTE_FLOATS},
                                         [BZ_FIELD_STRING] = {.kind = BZ_ATTRIBUTE_STRINGS, true},
                                         [BZ_FIELD_STRINGS] = {.kind = BZ_ATTRIBUTE_STRINGS},
                                         [BZ_FIELD_ARRAY] = {.kind = BZ_ATTRIBUTE_ARRAYS, true},
                                         [BZ_FIELD_GRAPH] = {.kind = BZ_ATTRIBUTE_BODIES, true}};
    BZ_TRY(check_field(network, f));
    const char *text = f->values;
    bz_attribute given = kinds[f->kind], kept;
    given.name = f->name;
    given.count = given.single ? 1 : f->count;
    given.ints = f->values;
    if (f->kind == BZ_FIELD_STRING) given.strings = &text;
    if (f->kind == BZ_FIELD_GRAPH) given.bodies = &((const bz_network *)f->values)->main;
    BZ_TRY(bz_attribute_copy(network, &given, &kept));
    bz_attribute *earlier = (bz_attribute *)bz_attribute_named(list, f->name);
    if (earlier) *earlier = kept;
    else BZ_PUSH(&network->arena, *list, kept);
    return BZ_OK;
}

/* The network's own copy of an input's name. */
static bz_status input_name(bz_network *network, const char *name, const char **out) {
    bz_named *tensor = NULL;
    BZ_REQUIRE(name != NULL);
    if (*name) BZ_TRY(bz_named_need(network, name, &tensor));
    *out = tensor ? tensor->name : "";
    return BZ_OK;
}

static bz_status name_outputs(bz_network *network, const bz_layer_info *info, bz_names *out) {
    bz_arena *arena = &network->arena;
    for (int i = 0; i < info->output_count; i++) {
        BZ_REQUIRE(!info->outputs || info->outputs[i]);
        const char *name =
            info->outputs
                ? bz_format(arena, "%s", info->outputs[i])
                : bz_fresh_name(network, bz_format(arena, "%s_%d:%d", info->type, network->main.layers.count, i));
        if (*name) BZ_TRY(bz_check_new_name(network, name));
        for (int k = 0; *name && k < i; k++)
            if (!strcmp(name, out->at[k])) return bz_error(BZ_INVALID_ARGUMENT, "two outputs are named '%s'", name);
        BZ_PUSH(arena, *out, name);
    }
    return BZ_OK;
}

typedef struct {
    const bz_layer_info *info;
    const bz_field *fields;
    int field_count;
} new_layer;

static bz_status add_layer(bz_network *network, const bz_edit *e) {
    const new_layer *given = e->detail;
    const bz_layer_info *info = given->info;
    bz_arena *arena = &network->arena;
    bz_layer draft = {.inputs = {BZ_NEW(arena, const char *, info->input_count), info->input_count, info->input_count}};
    for (int i = 0; i < info->input_count; i++) BZ_TRY(input_name(network, info->inputs[i], &draft.inputs.at[i]));
    BZ_TRY(name_outputs(network, info, &draft.outputs));
    for (int i = 0; i < given->field_count; i++) BZ_TRY(put_field(network, &given->fields[i], &draft.attributes));

    const char *domain = info->domain && strcmp(info->domain, "ai.onnx") ? bz_format(arena, "%s", info->domain) : "";
    const char *name = info->name ? bz_format(arena, "%s", info->name) : draft.outputs.at[0];
    if (*domain && !bz_opset_version(&network->opsets, domain)) BZ_PUSH(arena, network->opsets, (bz_opset){domain, 1});
    bz_layer *layer = bz_body_add_layer(network, &network->main, name, bz_format(arena, "%s", info->type), domain);
    layer->inputs = draft.inputs, layer->outputs = draft.outputs, layer->attributes = draft.attributes;
    for (int i = 0; i < info->output_count; i++)
        bz_named_add(network, (bz_named){layer->outputs.at[i], BZ_FROM_LAYER, network->main.layers.count - 1});
    bz_layer_edited(network, layer);
    return BZ_OK;
}

bz_status bz_network_add_layer(bz_network *network, const bz_layer_info *layer, const bz_field *attributes,
                               int attribute_count) {
    BZ_REQUIRE(network && layer && layer->type && layer->output_count > 0);
    BZ_REQUIRE(layer->input_count == 0 || (layer->input_count > 0 && layer->inputs));
    BZ_REQUIRE(attribute_count == 0 || (attribute_count > 0 && attributes));
    const new_layer given = {layer, attributes, attribute_count};
    BZ_TRY_IN(bz_apply_edit((bz_edit){network, add_layer, .detail = &given}), "adding a %s layer", layer->type);
    return BZ_OK;
}

int bz_network_layer_count(const bz_network *network) { return network ? network->main.layers.count : 0; }

bz_status bz_network_layer(const bz_network *network, int index, bz_layer_info *out) {
    BZ_REQUIRE(network && out);
    BZ_TRY(bz_check_index("layer", index, network->main.layers.count));
    const bz_layer *l = network->main.layers.at[index];
    *out = (bz_layer_info){l->type, l->name, l->inputs.at, l->inputs.count, l->outputs.at, l->outputs.count, l->domain};
    return BZ_OK;
}

int bz_network_find_layer(const bz_network *network, const char *name) {
    for (int i = 0; name && i < bz_network_layer_count(network); i++)
        if (!strcmp(network->main.layers.at[i]->name, name)) return i;
    return -1;
}

static bz_status edit_layer(int index, bz_edit edit) {
    BZ_TRY(bz_check_index("layer", index, edit.network->main.layers.count));
    edit.layer = edit.network->main.layers.at[index];
    return bz_apply_edit(edit);
}

static bz_status rename_layer(bz_network *network, const bz_edit *e) {
    e->layer->name = bz_format(&network->arena, "%s", e->name);
    return BZ_OK;
}

bz_status bz_network_rename_layer(bz_network *network, int layer, const char *name) {
    BZ_REQUIRE(network && name);
    return edit_layer(layer, (bz_edit){network, rename_layer, name});
}

static bz_status set_attribute(bz_network *network, const bz_edit *e) {
    BZ_TRY(put_field(network, e->detail, &e->layer->attributes));
    bz_layer_edited(network, e->layer);
    return BZ_OK;
}

bz_status bz_network_set_attribute(bz_network *network, int layer, const bz_field *attribute) {
    BZ_REQUIRE(network && attribute);
    return edit_layer(layer, (bz_edit){network, set_attribute, .detail = attribute});
}

static bz_status set_layer_input(bz_network *network, const bz_edit *e) {
    const int index = *(const int *)e->detail;
    bz_names *inputs = &e->layer->inputs;
    const char *name = NULL;
    BZ_TRY(input_name(network, e->name, &name));
    if (index == inputs->count) BZ_PUSH(&network->arena, *inputs, name);
    BZ_TRY_IN(bz_check_index("input", index, inputs->count), "layer '%s'", e->layer->name);
    inputs->at[index] = name;
    bz_layer_edited(network, e->layer);
    return BZ_OK;
}

bz_status bz_network_set_layer_input(bz_network *network, int layer, int index, const char *tensor) {
    BZ_REQUIRE(network && tensor);
    return edit_layer(layer, (bz_edit){network, set_layer_input, tensor, &index});
}
