/* Making and writing networks, and editing their tensors. */
#include "api/edit.h"

#include "formats/onnx.h"
#include "lower/catalogue.h"
#include "lower/sketch.h"
#include "network/copy.h"

#include <string.h>

static bz_status open_and_apply(void *argument) {
    const bz_edit *e = argument;
    BZ_TRY(bz_editor_open(e->network));
    return e->apply ? e->apply(e->network, e) : BZ_OK;
}

bz_status bz_apply_edit(bz_edit edit) { return bz_protect(open_and_apply, &edit); }

static bz_status find_tensor(bz_network *network, const char *name, bz_named **out) {
    BZ_TRY(bz_apply_edit((bz_edit){network}));
    return bz_named_need(network, name, out);
}

static bz_status import_opset(bz_network *network, void *opset) {
    BZ_PUSH(&network->arena, network->opsets, (bz_opset){"", *(int *)opset});
    return BZ_OK;
}

bz_status bz_network_create(int opset, bz_network **out) {
    BZ_REQUIRE_OUT(out);
    if (opset < 1 || opset > BZ_NEWEST_OPSET)
        return bz_error(BZ_UNSUPPORTED, "opset %d is not supported; opsets 1 to %d are", opset, BZ_NEWEST_OPSET);
    return bz_network_make(import_opset, &opset, out);
}

int bz_network_opset(const bz_network *network) { return network ? (int)bz_opset_version(&network->opsets, "") : 0; }

bz_status bz_network_borrow_weights(bz_network *network, bool borrow) {
    BZ_REQUIRE(network != NULL);
    BZ_TRY(bz_apply_edit((bz_edit){network}));
    network->editor->borrows = borrow;
    return BZ_OK;
}

bz_status bz_network_check_target(const bz_network *network, const char *path) {
    BZ_REQUIRE(network && path);
    return bz_spare_source(network, path);
}

/* Other runtimes want the outputs' types, which a copy gets so that later edits may still change them. */
bz_status bz_network_write(bz_network *network, const char *path) {
    BZ_REQUIRE(network && path);
    bz_network *copy;
    BZ_TRY(bz_network_copy(network, true, &copy));
    for (int i = 0; i < copy->main.outputs.count; i++) {
        bz_port *port = &copy->main.outputs.at[i];
        bz_tensor_info info;
        if (!port->type && !bz_network_tensor(network, port->name, &info))
            *port = (bz_port){port->name, info.type, info.shape};
    }
    const bz_status status = bz_onnx_write_file(copy, path);
    bz_network_release(copy);
    return status;
}

static bz_status check_declaration(const char *name, bz_type type, const bz_shape *shape) {
    bool sound = bz_type_of(type) && shape->rank >= -1 && shape->rank <= BZ_MAX_RANK;
    for (int i = 0; sound && i < shape->rank; i++) sound = shape->dims[i] >= -1;
    return sound ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "input '%s' has an invalid type, rank or size", name);
}

bz_status bz_check_weight(const char *name, const bz_array *array) {
    const int64_t bytes = bz_array_bytes(array);
    if (bytes == 0 || (bytes > 0 && array->data)) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "'%s' has an invalid type or shape, or no elements", name);
}

static bz_status add_input(bz_network *network, const bz_edit *e) {
    bz_ports *inputs = &network->main.inputs;
    BZ_TRY(bz_check_new_name(network, e->name));
    bz_port port = *(const bz_port *)e->detail;
    port.name = bz_format(&network->arena, "%s", e->name);
    BZ_PUSH(&network->arena, *inputs, port);
    bz_named_add(network, (bz_named){port.name, BZ_FROM_INPUT, inputs->count - 1});
    return BZ_OK;
}

bz_status bz_network_add_input(bz_network *network, const char *name, bz_type type, const bz_shape *shape) {
    BZ_REQUIRE(network && name && shape);
    BZ_TRY(check_declaration(name, type, shape));
    return bz_apply_edit((bz_edit){network, add_input, name, &(bz_port){name, type, *shape}});
}

bz_status bz_network_set_input(bz_network *network, const char *name, bz_type type, const bz_shape *shape) {
    BZ_REQUIRE(network && name && shape);
    BZ_TRY(check_declaration(name, type, shape));
    bz_named *tensor;
    BZ_TRY(find_tensor(network, name, &tensor));
    if (tensor->source != BZ_FROM_INPUT) return bz_error(BZ_INVALID_ARGUMENT, "tensor '%s' is not an input", name);
    network->main.inputs.at[tensor->index] = (bz_port){tensor->name, type, *shape};
    bz_forget_sketch(network->editor);
    return BZ_OK;
}

static bz_status add_weight(bz_network *network, const bz_edit *e) {
    BZ_TRY(bz_check_new_name(network, e->name));
    bz_weight weight = {bz_format(&network->arena, "%s", e->name), *(const bz_array *)e->detail,
                        network->editor->borrows};
    if (!weight.borrowed) weight.array = bz_array_copy(&network->arena, weight.array);
    BZ_PUSH(&network->arena, network->main.weights, weight);
    bz_named_add(network, (bz_named){weight.name, BZ_FROM_WEIGHT, network->main.weights.count - 1});
    return BZ_OK;
}

bz_status bz_network_add_weight(bz_network *network, const char *name, const bz_array *array) {
    BZ_REQUIRE(network && name && array);
    BZ_TRY(bz_check_weight(name, array));
    return bz_apply_edit((bz_edit){network, add_weight, name, array});
}

static bz_status add_capture(bz_network *network, const bz_edit *e) {
    BZ_TRY(bz_check_new_name(network, e->name));
    bz_named_add(network, (bz_named){bz_format(&network->arena, "%s", e->name), BZ_FROM_OUTSIDE});
    return BZ_OK;
}

bz_status bz_network_add_capture(bz_network *network, const char *name) {
    BZ_REQUIRE(network && name);
    return bz_apply_edit((bz_edit){network, add_capture, name});
}

bool bz_network_has_tensor(bz_network *network, const char *name) {
    return network && name && !bz_apply_edit((bz_edit){network}) && bz_named_find(network, name);
}

bz_status bz_network_tensor(bz_network *network, const char *name, bz_tensor_info *out) {
    BZ_REQUIRE(network && name && out);
    bz_named *tensor;
    BZ_TRY(find_tensor(network, name, &tensor));
    if (tensor->source == BZ_FROM_INPUT) return bz_network_input(network, tensor->index, out);
    out->name = tensor->name;
    if (tensor->source != BZ_FROM_WEIGHT) return bz_sketch_tensor(network, tensor, &out->type, &out->shape);
    const bz_array *array = &network->main.weights.at[tensor->index].array;
    *out = (bz_tensor_info){tensor->name, array->type, array->shape};
    return BZ_OK;
}

static bz_status rename_tensor(bz_network *network, const bz_edit *e) {
    bz_named *tensor;
    BZ_TRY(bz_named_need(network, e->name, &tensor));
    if (!strcmp(e->name, e->detail)) return BZ_OK;
    BZ_TRY(bz_check_new_name(network, e->detail));
    bz_named_rename(network, tensor, e->detail);
    return BZ_OK;
}

bz_status bz_network_rename_tensor(bz_network *network, const char *name, const char *new_name) {
    BZ_REQUIRE(network && name && new_name);
    return bz_apply_edit((bz_edit){network, rename_tensor, name, new_name});
}

static int find_output(const bz_network *network, const char *name) {
    for (int i = 0; i < network->main.outputs.count; i++)
        if (!strcmp(network->main.outputs.at[i].name, name)) return i;
    return -1;
}

static bz_status mark_output(bz_network *network, const bz_edit *e) {
    bz_named *tensor;
    BZ_TRY(bz_named_need(network, e->name, &tensor));
    if (find_output(network, e->name) >= 0) return bz_error(BZ_INVALID_ARGUMENT, "'%s' is an output already", e->name);
    BZ_PUSH(&network->arena, network->main.outputs, (bz_port){tensor->name, .shape.rank = -1});
    return BZ_OK;
}

bz_status bz_network_mark_output(bz_network *network, const char *name) {
    BZ_REQUIRE(network && name);
    return bz_apply_edit((bz_edit){network, mark_output, name});
}

bz_status bz_network_mark_layer_output(bz_network *network, int layer, int index) {
    bz_layer_info info;
    BZ_TRY(bz_network_layer(network, layer, &info));
    BZ_TRY_IN(bz_check_index("output", index, info.output_count), "layer '%s'", info.name);
    return bz_network_mark_output(network, info.outputs[index]);
}

bz_status bz_network_unmark_output(bz_network *network, const char *name) {
    BZ_REQUIRE(network && name);
    bz_ports *outputs = &network->main.outputs;
    const int at = find_output(network, name);
    if (at < 0) return bz_error(BZ_INVALID_ARGUMENT, "'%s' is not an output", name);
    memmove(outputs->at + at, outputs->at + at + 1, (size_t)(--outputs->count - at) * sizeof *outputs->at);
    return BZ_OK;
}

int bz_network_output_count(const bz_network *network) { return network ? network->main.outputs.count : 0; }

const char *bz_network_output_name(const bz_network *network, int index) {
    return index >= 0 && index < bz_network_output_count(network) ? network->main.outputs.at[index].name : NULL;
}
