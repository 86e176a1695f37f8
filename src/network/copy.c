#include "network/copy.h"

typedef struct {
    bz_network *to, *from;
    bool share;
    int depth;
} copier;

static bz_status copy_body(copier *c, const bz_body *from, bz_body *out);

bz_array bz_array_copy(bz_arena *arena, bz_array array) {
    array.data = bz_arena_copy(arena, array.data, (size_t)(bz_shape_count(&array.shape) * bz_type_size(array.type)));
    return array;
}

static const char *copy_text(const copier *c, const char *text) {
    return text && !c->share ? bz_format(&c->to->arena, "%s", text) : text;
}

static bz_names copy_names(const copier *c, const char *const *names, int count) {
    bz_names copy = {0};
    for (int i = 0; i < count; i++) BZ_PUSH(&c->to->arena, copy, copy_text(c, names[i]));
    return copy;
}

static bz_ports copy_ports(const copier *c, const bz_port *ports, int count) {
    bz_ports copy = {0};
    for (int i = 0; i < count; i++) {
        bz_port port = ports[i];
        port.name = copy_text(c, port.name);
        for (int axis = 0; axis < port.shape.rank; axis++) port.dim_names[axis] = copy_text(c, port.dim_names[axis]);
        BZ_PUSH(&c->to->arena, copy, port);
    }
    return copy;
}

static bz_status copy_bodies(copier *c, const bz_attribute *from, bz_body *bodies) {
    if (c->depth++ == BZ_MAX_NESTING)
        return bz_error(BZ_UNSUPPORTED, "subgraphs are nested more than %d deep", BZ_MAX_NESTING);
    for (int i = 0; i < from->count; i++) BZ_TRY(copy_body(c, &from->bodies[i], &bodies[i]));
    c->depth--;
    return BZ_OK;
}

static bz_status copy_attribute(copier *c, const bz_attribute *from, bz_attribute *out) {
    bz_arena *arena = &c->to->arena;
    const size_t count = (size_t)from->count;
    *out = *from;
    out->name = copy_text(c, from->name);
    out->refers_to = copy_text(c, from->refers_to);
    if (c->share && from->kind != BZ_ATTRIBUTE_BODIES) return BZ_OK; /* only bodies are edited in place */
    switch (from->kind) {
    case BZ_ATTRIBUTE_INTS: out->ints = bz_arena_copy(arena, from->ints, count * sizeof *from->ints); break;
    case BZ_ATTRIBUTE_FLOATS: out->floats = bz_arena_copy(arena, from->floats, count * sizeof *from->floats); break;
    case BZ_ATTRIBUTE_STRINGS: out->strings = copy_names(c, from->strings, from->count).at; break;
    case BZ_ATTRIBUTE_TYPES: out->types = copy_ports(c, from->types, from->count).at; break;
    case BZ_ATTRIBUTE_BODIES: return copy_bodies(c, from, (bz_body *)(out->bodies = BZ_NEW(arena, bz_body, count)));
    case BZ_ATTRIBUTE_ARRAYS:
        out->arrays = BZ_NEW(arena, bz_array, count);
        for (size_t i = 0; i < count; i++) ((bz_array *)out->arrays)[i] = bz_array_copy(arena, from->arrays[i]);
    }
    return BZ_OK;
}

bz_status bz_attribute_copy(bz_network *to, const bz_attribute *from, bz_attribute *out) {
    return copy_attribute(&(copier){to}, from, out);
}

static bz_status copy_attributes(copier *c, const bz_attribute_list *from, bz_attribute_list *out) {
    *out = (bz_attribute_list){BZ_NEW(&c->to->arena, bz_attribute, from->count), from->count, from->count};
    for (int i = 0; i < from->count; i++) BZ_TRY(copy_attribute(c, &from->at[i], &out->at[i]));
    return BZ_OK;
}

static bz_status copy_body(copier *c, const bz_body *from, bz_body *out) {
    bz_arena *arena = &c->to->arena;
    out->inputs = copy_ports(c, from->inputs.at, from->inputs.count);
    out->outputs = copy_ports(c, from->outputs.at, from->outputs.count);
    for (int i = 0; i < from->weights.count; i++) {
        const bz_weight *weight = &from->weights.at[i];
        const bz_array array = c->share && !weight->borrowed ? weight->array : bz_array_copy(arena, weight->array);
        BZ_PUSH(arena, out->weights, (bz_weight){copy_text(c, weight->name), array});
    }
    for (int i = 0; i < from->layers.count; i++) {
        const bz_layer *layer = from->layers.at[i];
        bz_layer *copy = bz_body_add_layer(c->to, out, copy_text(c, layer->name), copy_text(c, layer->type),
                                           copy_text(c, layer->domain));
        copy->inputs = copy_names(c, layer->inputs.at, layer->inputs.count);
        copy->outputs = copy_names(c, layer->outputs.at, layer->outputs.count);
        BZ_TRY(copy_attributes(c, &layer->attributes, &copy->attributes));
    }
    return BZ_OK;
}

static bz_opsets copy_opsets(const copier *c, const bz_opsets *from) {
    bz_opsets copy = {0};
    for (int i = 0; i < from->count; i++)
        BZ_PUSH(&c->to->arena, copy, (bz_opset){copy_text(c, from->at[i].domain), from->at[i].version});
    return copy;
}

static void let_go(void *network) { bz_network_release(network); }

static bz_status copy_network(bz_network *to, void *argument) {
    copier *c = argument;
    bz_network *from = c->from;
    c->to = to;
    if (c->share) {
        from->sharers++;
        bz_arena_defer(&to->arena, let_go, from);
    }
    to->opsets = copy_opsets(c, &from->opsets);
    to->model_files = copy_names(c, from->model_files.at, from->model_files.count);
    to->weight_files = copy_names(c, from->weight_files.at, from->weight_files.count);
    for (int i = 0; i < from->metadata.count; i++) {
        const bz_property pair = from->metadata.at[i];
        BZ_PUSH(&to->arena, to->metadata, (bz_property){copy_text(c, pair.key), copy_text(c, pair.value)});
    }
    BZ_TRY(copy_body(c, &from->main, &to->main));
    for (int i = 0; i < from->functions.count; i++) {
        const bz_function *f = &from->functions.at[i];
        bz_function copy = {copy_text(c, f->name), copy_text(c, f->domain), .opsets = copy_opsets(c, &f->opsets),
                            .parameters = copy_names(c, f->parameters.at, f->parameters.count)};
        BZ_TRY(copy_attributes(c, &f->defaults, &copy.defaults));
        BZ_TRY(copy_body(c, &f->body, &copy.body));
        BZ_PUSH(&to->arena, to->functions, copy);
    }
    return BZ_OK;
}

bz_status bz_network_copy(bz_network *from, bool share, bz_network **out) {
    return bz_network_make(copy_network, &(copier){.from = from, .share = share}, out);
}
