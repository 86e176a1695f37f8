/* Network to ONNX. The messages borrow the network's names and weights until they are packed. */
#include "formats/onnx_tensor.h"

#include <limits.h>
#include <string.h>

enum { EXTERNAL_FROM = 1024, EXTERNAL_ALIGNMENT = 64 };

typedef struct {
    const bz_network *network;
    bz_arena *arena;
    bz_bytes *model;
    bz_parts *weights;    /* or NULL */
    const char *location; /* of the external data */
    size_t offset;        /* where it ends */
} writer;

static BzOnnx__Graph *write_graph(writer *w, const bz_body *body);

#define MESSAGE(w, name) bz_message_create((w)->arena, &bz_onnx__##name##__descriptor)
#define SET(m, field, value) ((m)->has_##field = 1, (m)->field = (value))
/* Sizes a repeated field, and heads a loop over its items. */
#define EACH(w, m, field, count)                                                                        \
    (m)->field = bz_arena_alloc((w)->arena, (m)->n_##field = (count), sizeof(__typeof__(*(m)->field))); \
    for (size_t i = 0; i < (m)->n_##field; i++)

static ProtobufCBinaryData pack(writer *w, const ProtobufCMessage *m) {
    const bz_bytes bytes = bz_message_pack(w->arena, m);
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static BzOnnx__Pair *write_pair(writer *w, const char *key, const char *value) {
    BzOnnx__Pair *pair = MESSAGE(w, pair);
    pair->key = (char *)key;
    pair->value = (char *)value;
    return pair;
}

static void write_external(writer *w, bz_bytes raw, BzOnnx__Tensor *t) {
    static const char zeros[EXTERNAL_ALIGNMENT];
    const size_t gap = -w->offset % EXTERNAL_ALIGNMENT;
    if (gap) BZ_PUSH(w->arena, *w->weights, (bz_bytes){zeros, gap});
    BZ_PUSH(w->arena, *w->weights, raw);
    const bz_property pairs[] = {{"location", w->location},
                                 {"offset", bz_format(w->arena, "%zu", w->offset + gap)},
                                 {"length", bz_format(w->arena, "%zu", raw.size)}};
    w->offset += gap + raw.size;
    SET(t, is_external, 1);
    EACH(w, t, external, BZ_COUNT(pairs)) t->external[i] = write_pair(w, pairs[i].key, pairs[i].value);
}

static BzOnnx__Tensor *write_tensor(writer *w, const char *name, const bz_array *array) {
    BzOnnx__Tensor *t = MESSAGE(w, tensor);
    t->name = (char *)name;
    SET(t, type, (int)array->type);
    EACH(w, t, dims, array->shape.rank) t->dims[i] = array->shape.dims[i];
    const bz_bytes raw = bz_onnx_raw(w->arena, array);
    if (w->weights && raw.size >= EXTERNAL_FROM) write_external(w, raw, t);
    else if (raw.size) SET(t, raw, ((ProtobufCBinaryData){raw.size, (uint8_t *)raw.data}));
    return t;
}

static BzOnnx__Type *contain(writer *w, const BzOnnx__Type *element, bool sequence) {
    BzOnnx__Container *container = MESSAGE(w, container);
    SET(container, element, pack(w, &element->base));
    BzOnnx__Type *type = MESSAGE(w, type);
    *(sequence ? &type->sequence : &type->maybe) = container;
    return type;
}

static BzOnnx__Type *write_type(writer *w, const bz_port *port) {
    if (!port->type) return NULL;
    BzOnnx__Type *type = MESSAGE(w, type);
    type->tensor = MESSAGE(w, tensor_type);
    SET(type->tensor, element, (int)port->type);
    if (port->shape.rank >= 0) {
        BzOnnx__Shape *shape = type->tensor->shape = MESSAGE(w, shape);
        EACH(w, shape, sizes, port->shape.rank) {
            shape->sizes[i] = MESSAGE(w, size);
            if (port->shape.dims[i] >= 0) SET(shape->sizes[i], value, port->shape.dims[i]);
            else shape->sizes[i]->name = (char *)port->dim_names[i];
        }
    }
    if (port->sequence) type = contain(w, type, true);
    return port->optional ? contain(w, type, false) : type;
}

static BzOnnx__Port *write_port(writer *w, const bz_port *port) {
    BzOnnx__Port *p = MESSAGE(w, port);
    p->name = (char *)port->name;
    p->type = write_type(w, port);
    return p;
}

static void write_list(writer *w, const bz_attribute *from, BzOnnx__Attribute *a) {
    const size_t count = from->refers_to ? 0 : (size_t)from->count;
    switch (from->kind) {
    case BZ_ATTRIBUTE_INTS: EACH(w, a, integers, count) a->integers[i] = from->ints[i]; break;
    case BZ_ATTRIBUTE_FLOATS: EACH(w, a, reals, count) a->reals[i] = from->floats[i]; break;
    case BZ_ATTRIBUTE_ARRAYS: EACH(w, a, tensors, count) a->tensors[i] = write_tensor(w, "", &from->arrays[i]); break;
    case BZ_ATTRIBUTE_TYPES: EACH(w, a, types, count) a->types[i] = write_type(w, &from->types[i]); break;
    case BZ_ATTRIBUTE_STRINGS:
        EACH(w, a, texts, count)
        a->texts[i] = (ProtobufCBinaryData){strlen(from->strings[i]), (uint8_t *)from->strings[i]};
        break;
    case BZ_ATTRIBUTE_BODIES:
        EACH(w, a, graphs, count) a->graphs[i] = pack(w, &write_graph(w, &from->bodies[i])->base);
        break;
    }
}

static BzOnnx__Attribute *write_attribute(writer *w, const bz_attribute *from) {
    BzOnnx__Attribute *a = MESSAGE(w, attribute), list = *a;
    write_list(w, from, from->single ? &list : a);
    if (list.n_integers) SET(a, integer, list.integers[0]);
    if (list.n_reals) SET(a, real, list.reals[0]);
    if (list.n_texts) SET(a, text, list.texts[0]);
    if (list.n_graphs) SET(a, graph, list.graphs[0]);
    if (list.n_tensors) a->tensor = list.tensors[0];
    if (list.n_types) a->type = list.types[0];
    a->name = (char *)from->name;
    a->refers_to = (char *)from->refers_to;
    SET(a, kind, from->single ? bz_onnx_kinds[from->kind].single : bz_onnx_kinds[from->kind].list);
    return a;
}

static BzOnnx__Node *write_node(writer *w, const bz_layer *layer) {
    BzOnnx__Node *node = MESSAGE(w, node);
    node->name = (char *)layer->name;
    node->type = (char *)layer->type;
    node->domain = (char *)layer->domain;
    EACH(w, node, inputs, layer->inputs.count) node->inputs[i] = (char *)layer->inputs.at[i];
    EACH(w, node, outputs, layer->outputs.count) node->outputs[i] = (char *)layer->outputs.at[i];
    EACH(w, node, attributes, layer->attributes.count)
    node->attributes[i] = write_attribute(w, &layer->attributes.at[i]);
    return node;
}

static BzOnnx__Graph *write_graph(writer *w, const bz_body *body) {
    BzOnnx__Graph *graph = MESSAGE(w, graph);
    graph->name = "graph";
    EACH(w, graph, inputs, body->inputs.count) graph->inputs[i] = write_port(w, &body->inputs.at[i]);
    EACH(w, graph, outputs, body->outputs.count) graph->outputs[i] = write_port(w, &body->outputs.at[i]);
    EACH(w, graph, nodes, body->layers.count) graph->nodes[i] = write_node(w, body->layers.at[i]);
    EACH(w, graph, weights, body->weights.count)
    graph->weights[i] = write_tensor(w, body->weights.at[i].name, &body->weights.at[i].array);
    return graph;
}

static BzOnnx__Opset *write_opset(writer *w, bz_opset from) {
    BzOnnx__Opset *opset = MESSAGE(w, opset);
    opset->domain = (char *)from.domain;
    SET(opset, version, from.version);
    return opset;
}

static BzOnnx__Function *write_function(writer *w, const bz_function *from) {
    BzOnnx__Function *f = MESSAGE(w, function);
    f->name = (char *)from->name;
    f->domain = (char *)from->domain;
    EACH(w, f, inputs, from->body.inputs.count) f->inputs[i] = (char *)from->body.inputs.at[i].name;
    EACH(w, f, outputs, from->body.outputs.count) f->outputs[i] = (char *)from->body.outputs.at[i].name;
    EACH(w, f, parameters, from->parameters.count) f->parameters[i] = (char *)from->parameters.at[i];
    EACH(w, f, defaults, from->defaults.count) f->defaults[i] = write_attribute(w, &from->defaults.at[i]);
    EACH(w, f, nodes, from->body.layers.count) f->nodes[i] = write_node(w, from->body.layers.at[i]);
    EACH(w, f, opsets, from->opsets.count) f->opsets[i] = write_opset(w, from->opsets.at[i]);
    return f;
}

/* The oldest file version that has the opset's types, so that older runtimes open the file. */
static int64_t ir_version(const bz_network *network) {
    const int64_t opset = bz_opset_version(&network->opsets, "");
    return opset >= 28                               ? 14
           : opset >= 25                             ? 13
           : opset >= 23                             ? opset - 12
           : opset >= 21                             ? 10
           : opset >= 19 || network->functions.count ? 9
                                                     : 8;
}

static bz_status write_model(void *argument) {
    writer *w = argument;
    const bz_network *network = w->network;
    BzOnnx__Model *model = MESSAGE(w, model);
    SET(model, ir_version, ir_version(network));
    model->producer = "braze";
    model->graph = write_graph(w, &network->main);
    EACH(w, model, opsets, network->opsets.count) model->opsets[i] = write_opset(w, network->opsets.at[i]);
    EACH(w, model, functions, network->functions.count)
    model->functions[i] = write_function(w, &network->functions.at[i]);
    EACH(w, model, metadata, network->metadata.count)
    model->metadata[i] = write_pair(w, network->metadata.at[i].key, network->metadata.at[i].value);
    if (protobuf_c_message_get_packed_size(&model->base) > INT_MAX)
        return bz_error(BZ_UNSUPPORTED, "the model is larger than the 2 GiB that one ONNX file holds");
    *w->model = bz_message_pack(w->arena, &model->base);
    return BZ_OK;
}

bz_status bz_onnx_write(const bz_network *network, bz_arena *arena, bz_bytes *model, bz_parts *weights) {
    return bz_protect(write_model, &(writer){network, arena, model, weights, "weights"});
}

typedef struct {
    const bz_network *network;
    const char *path;
} file_request;

static bz_status write_files(bz_arena *arena, void *argument) {
    const file_request *request = argument;
    bz_bytes model;
    bz_parts weights = {0};
    BZ_TRY(bz_spare_files(&request->network->weight_files, request->path));
    if (write_model(&(writer){request->network, arena, &model}) == BZ_UNSUPPORTED) {
        const char *path = bz_format(arena, "%s.data", request->path);
        BZ_TRY(write_model(&(writer){request->network, arena, &model, &weights, basename(path)}));
        BZ_TRY(bz_file_write(path, weights.at, weights.count));
    }
    return bz_file_write(request->path, &model, 1);
}

bz_status bz_onnx_write_file(const bz_network *network, const char *path) {
    return bz_with_arena(write_files, &(file_request){network, path});
}
