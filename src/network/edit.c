#include "network/edit.h"

#include <string.h>

static void each_body(const bz_layer *layer, void (*visit)(bz_body *, void *), void *context) {
    for (int i = 0; i < layer->attributes.count; i++) {
        const bz_attribute *a = &layer->attributes.at[i];
        for (int k = 0; a->kind == BZ_ATTRIBUTE_BODIES && k < a->count; k++) visit((bz_body *)&a->bodies[k], context);
    }
}

typedef struct {
    void (*visit)(const char **name, void *context);
    void *context;
} visitor;

static void visit_uses(bz_body *body, void *argument) {
    const visitor *v = argument;
    for (int i = 0; i < body->layers.count; i++) bz_each_use(body->layers.at[i], v->visit, v->context);
    for (int i = 0; i < body->outputs.count; i++) v->visit(&body->outputs.at[i].name, v->context);
}

void bz_each_use(bz_layer *layer, void (*visit)(const char **, void *), void *context) {
    for (int i = 0; i < layer->inputs.count; i++) visit(&layer->inputs.at[i], context);
    each_body(layer, visit_uses, &(visitor){visit, context});
}

/* Visits the names that the body defines, and those of its subgraphs. */
static void visit_definitions(bz_body *body, void *argument) {
    const visitor *v = argument;
    for (int i = 0; i < body->inputs.count; i++) v->visit(&body->inputs.at[i].name, v->context);
    for (int i = 0; i < body->weights.count; i++) v->visit(&body->weights.at[i].name, v->context);
    for (int i = 0; i < body->layers.count; i++) {
        bz_layer *layer = body->layers.at[i];
        for (int k = 0; k < layer->outputs.count; k++) v->visit(&layer->outputs.at[k], v->context);
        each_body(layer, visit_definitions, argument);
    }
}

static void note_inner_name(const char **name, void *argument) {
    bz_network *network = argument;
    bz_table_put(&network->arena, &network->editor->inner_names, *name, strlen(*name), *name);
}

static void note_use(const char **name, void *network) {
    bz_named *tensor = bz_named_find(network, *name);
    if (tensor) tensor->read = true;
}

void bz_forget_sketch(bz_editor *editor) {
    bz_arena_release(&editor->sketch_arena);
    editor->sketch = NULL;
    editor->sketched = (bz_table){0};
}

void bz_layer_edited(bz_network *network, bz_layer *layer) {
    bz_editor *editor = network->editor;
    bz_each_use(layer, note_use, network);
    each_body(layer, visit_definitions, &(visitor){note_inner_name, network});
    for (int i = 0; i < layer->outputs.count; i++) {
        const bz_named *output = bz_named_find(network, layer->outputs.at[i]);
        if (bz_table_find(&editor->sketched, &output, sizeof(void *))) bz_forget_sketch(editor);
    }
}

void bz_named_add(bz_network *network, bz_named tensor) {
    bz_arena *arena = &network->arena;
    if (!*tensor.name) return;
    const bz_named *kept = bz_arena_copy(arena, &tensor, sizeof tensor);
    bz_table_put(arena, &network->editor->tensors, tensor.name, strlen(tensor.name), kept);
}

static void release_sketch(void *editor) { bz_forget_sketch(editor); }

static bz_status index_tensors(void *argument) {
    bz_network *network = argument;
    const bz_body *main = &network->main;
    for (int i = 0; i < main->inputs.count; i++)
        bz_named_add(network, (bz_named){main->inputs.at[i].name, BZ_FROM_INPUT, i});
    for (int i = 0; i < main->weights.count; i++)
        bz_named_add(network, (bz_named){main->weights.at[i].name, BZ_FROM_WEIGHT, i});
    for (int i = 0; i < main->layers.count; i++)
        for (int k = 0; k < main->layers.at[i]->outputs.count; k++)
            bz_named_add(network, (bz_named){main->layers.at[i]->outputs.at[k], BZ_FROM_LAYER, i});
    for (int i = 0; i < main->layers.count; i++) bz_layer_edited(network, main->layers.at[i]);
    return BZ_OK;
}

bz_status bz_editor_open(bz_network *network) {
    if (network->editor) return BZ_OK;
    bz_editor *editor = BZ_NEW(&network->arena, bz_editor, 1);
    bz_arena_defer(&network->arena, release_sketch, editor);
    network->editor = editor;
    const bz_status status = bz_protect(index_tensors, network);
    if (status) network->editor = NULL;
    return status;
}

bz_named *bz_named_find(bz_network *network, const char *name) {
    return bz_table_find(&network->editor->tensors, name, strlen(name));
}

bz_status bz_named_need(bz_network *network, const char *name, bz_named **out) {
    *out = bz_named_find(network, name);
    return *out ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "the network has no tensor '%s'", name);
}

static bool is_taken(bz_network *network, const char *name) {
    return bz_named_find(network, name) || bz_table_find(&network->editor->inner_names, name, strlen(name));
}

bz_status bz_check_new_name(bz_network *network, const char *name) {
    if (!*name) return bz_error(BZ_INVALID_ARGUMENT, "a tensor's name may not be empty");
    if (is_taken(network, name)) return bz_error(BZ_INVALID_ARGUMENT, "the network has a tensor '%s' already", name);
    return BZ_OK;
}

const char *bz_fresh_name(bz_network *network, const char *stem) {
    const char *name = stem;
    for (int i = 1; is_taken(network, name); i++) name = bz_format(&network->arena, "%s.%d", stem, i);
    return name;
}

static void replace_name(const char **name, void *argument) {
    const char *const *change = argument;
    if (!strcmp(*name, change[0])) *name = change[1];
}

void bz_named_rename(bz_network *network, bz_named *tensor, const char *name) {
    bz_body *main = &network->main;
    bz_table *tensors = &network->editor->tensors;
    const char *change[] = {tensor->name, bz_format(&network->arena, "%s", name)};
    bz_table_put(&network->arena, tensors, change[1], strlen(change[1]), tensor);
    bz_table_put(&network->arena, tensors, change[0], strlen(change[0]), NULL);
    tensor->name = change[1];
    if (tensor->source == BZ_FROM_INPUT) main->inputs.at[tensor->index].name = tensor->name;
    if (tensor->source == BZ_FROM_WEIGHT) main->weights.at[tensor->index].name = tensor->name;
    const bz_names made = tensor->source == BZ_FROM_LAYER ? main->layers.at[tensor->index]->outputs : (bz_names){0};
    for (int i = 0; i < made.count; i++) replace_name(&made.at[i], change);
    for (int i = 0; i < main->outputs.count; i++) replace_name(&main->outputs.at[i].name, change);
    for (int i = 0; tensor->read && i < main->layers.count; i++) {
        bz_each_use(main->layers.at[i], replace_name, change);
        /* A subgraph's own tensor of that name goes along, so that its readers still find it. */
        each_body(main->layers.at[i], visit_definitions, &(visitor){replace_name, change});
    }
}
