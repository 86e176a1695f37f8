/* ONNX to Network. The unpacked messages stay in the network's arena, so names and weights are used in place. */
#include "formats/diagnose.h"
#include "formats/onnx_tensor.h"

#include <string.h>

typedef struct {
    const char *path;
    bz_bytes model;
    bz_network *network;
    bz_arena *arena;
    bz_onnx_store store;
    int depth;
} reader;

static bz_status read_graph(reader *r, const BzOnnx__Graph *graph, bz_body *out);

static bz_bytes bytes_of(ProtobufCBinaryData data) { return (bz_bytes){data.data, data.len}; }
static const char *domain_of(const char *domain) { return strcmp(domain, "ai.onnx") ? domain : ""; }
static bz_names names_of(char **names, size_t count) {
    return (bz_names){(const char **)names, (int)count, (int)count};
}

/* Each overload of a function is an operator of its own. */
static const char *operator_name(reader *r, const char *name, const char *overload) {
    return *overload ? bz_format(r->arena, "%s.%s", name, overload) : name;
}

static bz_status read_declared_shape(const BzOnnx__Shape *shape, bz_port *out) {
    if (shape->n_sizes > BZ_MAX_RANK)
        return bz_error(BZ_UNSUPPORTED, "rank %zu exceeds the limit of %d", shape->n_sizes, BZ_MAX_RANK);
    out->shape.rank = (int)shape->n_sizes;
    for (int i = 0; i < out->shape.rank; i++) {
        const BzOnnx__Size *size = shape->sizes[i];
        out->shape.dims[i] = size->has_value && size->value >= 0 ? size->value : -1;
        if (out->shape.dims[i] < 0 && size->name && *size->name) out->dim_names[i] = size->name;
    }
    return BZ_OK;
}

static bz_status unwrap(reader *r, const BzOnnx__Container *container, const BzOnnx__Type **type) {
    *type = bz_message_unpack(r->arena, &bz_onnx__type__descriptor, bytes_of(container->element));
    return *type ? BZ_OK : bz_error(BZ_INVALID_MODEL, "its type is damaged");
}

static bz_status read_type(reader *r, const BzOnnx__Type *type, bz_port *out) {
    out->shape.rank = -1;
    if (!type) return BZ_OK;
    if ((out->optional = type->maybe)) BZ_TRY(unwrap(r, type->maybe, &type));
    if ((out->sequence = type->sequence)) BZ_TRY(unwrap(r, type->sequence, &type));
    if (type->has_map || type->has_sparse || type->sequence || type->maybe)
        return bz_error(BZ_UNSUPPORTED, "maps, sparse values and nested sequences are not supported");
    if (!type->tensor) return BZ_OK;
    if (type->tensor->element) BZ_TRY(bz_onnx_element_type(type->tensor->element, &out->type));
    return type->tensor->shape ? read_declared_shape(type->tensor->shape, out) : BZ_OK;
}

static bz_status read_nested(reader *r, ProtobufCBinaryData bytes, bz_body *out) {
    if (r->depth == BZ_MAX_NESTING)
        return bz_error(BZ_UNSUPPORTED, "subgraphs are nested more than %d deep", BZ_MAX_NESTING);
    const BzOnnx__Graph *graph = bz_message_unpack(r->arena, &bz_onnx__graph__descriptor, bytes_of(bytes));
    if (!graph) return bz_error(BZ_INVALID_MODEL, "a subgraph is damaged");
    r->depth++;
    const bz_status status = read_graph(r, graph, out);
    r->depth--;
    return status;
}

/* The oldest files do not state the kind; the field that is present tells. */
static bz_status read_kind(const BzOnnx__Attribute *a, bz_attribute *out) {
    const bool has_single[] = {a->has_integer, a->has_real, a->has_text, a->tensor || a->sparse, a->has_graph, a->type};
    const size_t listed[] = {a->n_integers, a->n_reals, a->n_texts, a->n_tensors, a->n_graphs, a->n_types};
    const bool stated = a->kind && !a->sparse;
    for (int kind = 0; kind < BZ_COUNT(listed); kind++) {
        out->kind = (bz_attribute_kind)kind;
        out->single = stated ? a->kind == bz_onnx_kinds[kind].single : has_single[kind];
        out->count = a->refers_to ? 0 : out->single ? 1 : (int)listed[kind];
        if (out->single || (stated ? a->kind == bz_onnx_kinds[kind].list : listed[kind] > 0)) return BZ_OK;
    }
    return a->refers_to ? BZ_OK : bz_error(BZ_UNSUPPORTED, "its kind (%d) is not supported", a->kind);
}

static bz_status read_element(reader *r, const BzOnnx__Attribute *a, int i, bz_attribute *out) {
    switch (out->kind) {
    case BZ_ATTRIBUTE_STRINGS: {
        const ProtobufCBinaryData text = out->single ? a->text : a->texts[i];
        ((const char **)out->strings)[i] =
            bz_format(r->arena, "%.*s", (int)text.len, text.len ? (char *)text.data : "");
        return BZ_OK;
    }
    case BZ_ATTRIBUTE_ARRAYS: {
        const BzOnnx__Tensor *tensor = out->single ? a->tensor : a->tensors[i];
        if (a->sparse) return bz_onnx_sparse(&r->store, a->sparse, (bz_array *)&out->arrays[i]);
        if (!tensor) return bz_error(BZ_INVALID_MODEL, "its tensor is missing");
        return bz_onnx_tensor(&r->store, tensor, (bz_array *)&out->arrays[i]);
    }
    case BZ_ATTRIBUTE_BODIES: return read_nested(r, out->single ? a->graph : a->graphs[i], (bz_body *)&out->bodies[i]);
    default: return read_type(r, out->single ? a->type : a->types[i], (bz_port *)&out->types[i]);
    }
}

static bz_status read_attribute(reader *r, const BzOnnx__Attribute *a, bz_attribute *out) {
    *out = (bz_attribute){strcmp(a->name, "sparse_value") ? a->name : "value", a->refers_to};
    BZ_TRY(read_kind(a, out));
    switch (out->kind) {
    case BZ_ATTRIBUTE_INTS: out->ints = out->single ? &a->integer : a->integers; return BZ_OK;
    case BZ_ATTRIBUTE_FLOATS: out->floats = out->single ? &a->real : a->reals; return BZ_OK;
    case BZ_ATTRIBUTE_STRINGS: out->strings = BZ_NEW(r->arena, const char *, out->count); break;
    case BZ_ATTRIBUTE_ARRAYS: out->arrays = BZ_NEW(r->arena, bz_array, out->count); break;
    case BZ_ATTRIBUTE_BODIES: out->bodies = BZ_NEW(r->arena, bz_body, out->count); break;
    case BZ_ATTRIBUTE_TYPES: out->types = BZ_NEW(r->arena, bz_port, out->count); break;
    }
    for (int i = 0; i < out->count; i++) BZ_TRY(read_element(r, a, i, out));
    return BZ_OK;
}

static bz_status read_attributes(reader *r, BzOnnx__Attribute **attributes, size_t count, bz_attribute_list *out) {
    for (size_t i = 0; i < count; i++) {
        bz_attribute attribute;
        const bz_status status = read_attribute(r, attributes[i], &attribute);
        if (status && attribute.kind == BZ_ATTRIBUTE_BODIES) return status;
        BZ_TRY_IN(status, "attribute '%s'", attributes[i]->name);
        BZ_PUSH(r->arena, *out, attribute);
    }
    return BZ_OK;
}

static bz_status read_nodes(reader *r, BzOnnx__Node **nodes, size_t count, bz_body *out) {
    for (size_t i = 0; i < count; i++) {
        const BzOnnx__Node *node = nodes[i];
        const char *name = *node->name || !node->n_outputs ? node->name : node->outputs[0];
        bz_layer *layer = bz_body_add_layer(r->network, out, name, operator_name(r, node->type, node->overload),
                                            domain_of(node->domain));
        layer->inputs = names_of(node->inputs, node->n_inputs);
        layer->outputs = names_of(node->outputs, node->n_outputs);
        const bz_status status = read_attributes(r, node->attributes, node->n_attributes, &layer->attributes);
        if (status) return r->depth ? status : bz_error_wrap(status, "layer '%s' (%s)", name, layer->type);
    }
    return BZ_OK;
}

static bz_status read_ports(reader *r, BzOnnx__Port **ports, size_t count, const bz_table *skip, bz_ports *out) {
    for (size_t i = 0; i < count; i++) {
        bz_port port = {ports[i]->name};
        if (bz_table_find(skip, port.name, strlen(port.name))) continue;
        BZ_TRY_IN(read_type(r, ports[i]->type, &port), "tensor '%s'", port.name);
        BZ_PUSH(r->arena, *out, port);
    }
    return BZ_OK;
}

static bz_status read_graph(reader *r, const BzOnnx__Graph *graph, bz_body *out) {
    bz_table weights = {0};
    for (size_t i = 0; i < graph->n_weights + graph->n_sparse_weights; i++) {
        const BzOnnx__Sparse *sparse = i < graph->n_weights ? NULL : graph->sparse_weights[i - graph->n_weights];
        bz_weight weight = {0};
        BZ_TRY(sparse ? bz_onnx_sparse(&r->store, sparse, &weight.array)
                      : bz_onnx_tensor(&r->store, graph->weights[i], &weight.array));
        weight.name = sparse ? sparse->values->name : graph->weights[i]->name;
        BZ_PUSH(r->arena, out->weights, weight);
        bz_table_put(r->arena, &weights, weight.name, strlen(weight.name), weight.name);
    }
    BZ_TRY(read_ports(r, graph->inputs, graph->n_inputs, &weights, &out->inputs));
    BZ_TRY(read_ports(r, graph->outputs, graph->n_outputs, &(bz_table){0}, &out->outputs));
    return read_nodes(r, graph->nodes, graph->n_nodes, out);
}

static void read_opsets(reader *r, BzOnnx__Opset **opsets, size_t count, bz_opsets *out) {
    for (size_t i = 0; i < count; i++)
        BZ_PUSH(r->arena, *out, (bz_opset){domain_of(opsets[i]->domain), opsets[i]->version});
}

static void read_untyped_ports(reader *r, char **names, size_t count, bz_ports *out) {
    for (size_t i = 0; i < count; i++) BZ_PUSH(r->arena, *out, (bz_port){names[i], .shape.rank = -1});
}

static bz_status read_function(reader *r, const BzOnnx__Function *f) {
    bz_function function = {operator_name(r, f->name, f->overload), domain_of(f->domain),
                            .parameters = names_of(f->parameters, f->n_parameters)};
    read_untyped_ports(r, f->inputs, f->n_inputs, &function.body.inputs);
    read_untyped_ports(r, f->outputs, f->n_outputs, &function.body.outputs);
    read_opsets(r, f->opsets, f->n_opsets, &function.opsets);
    BZ_TRY(read_attributes(r, f->defaults, f->n_defaults, &function.defaults));
    BZ_TRY(read_nodes(r, f->nodes, f->n_nodes, &function.body));
    BZ_PUSH(r->arena, r->network->functions, function);
    return BZ_OK;
}

static bz_status read_model(bz_network *network, void *argument) {
    enum { FIRST_IR_WITH_OPSETS = 3 };
    reader *r = argument;
    r->network = network;
    r->arena = r->store.arena = &network->arena, r->store.network = network;
    const BzOnnx__Model *model = bz_message_unpack(r->arena, &bz_onnx__model__descriptor, r->model);
    if (!model || !model->graph) return bz_diagnose(BZ_INVALID_MODEL, r->model, "an ONNX model");
    read_opsets(r, model->opsets, model->n_opsets, &network->opsets);
    if (!model->n_opsets && model->ir_version >= FIRST_IR_WITH_OPSETS)
        return bz_error(BZ_INVALID_MODEL, "the model names no opset; the file may be truncated");
    if (!model->n_opsets) BZ_PUSH(r->arena, network->opsets, (bz_opset){"", 1});
    for (size_t i = 0; i < model->n_metadata; i++)
        BZ_PUSH(r->arena, network->metadata, (bz_property){model->metadata[i]->key, model->metadata[i]->value});
    BZ_TRY(read_graph(r, model->graph, &network->main));
    for (size_t i = 0; i < model->n_functions; i++)
        BZ_TRY_IN(read_function(r, model->functions[i]), "function '%s'", model->functions[i]->name);
    return BZ_OK;
}

bz_status bz_onnx_read(bz_bytes model, bz_bytes weights, bz_network **out) {
    return bz_network_make(read_model, &(reader){.model = model, .store.weights = weights}, out);
}

static bz_status read_file(bz_arena *scratch, void *argument) {
    reader *r = argument;
    r->store.path = r->path;
    BZ_TRY(bz_file_map(scratch, r->path, &r->model));
    BZ_TRY_IN(bz_network_make(read_model, r, &r->network), "%s", r->path);
    return BZ_OK;
}

bz_status bz_onnx_read_file(const char *path, bz_network **out) {
    reader r = {.path = path};
    const bz_status status = bz_with_arena(read_file, &r);
    *out = r.network;
    return status;
}
