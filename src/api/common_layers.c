/* The common layers, each in one call. */
#include "api/edit.h"

enum { MOST_SPATIAL = 3, MOST_FIELDS = 6, ONE_AXIS_SOFTMAX_OPSET = 13 };

typedef struct {
    const char *type, *name, *input;
    const bz_array *weight, *bias;
    bz_field fields[MOST_FIELDS];
    int field_count, axis;
    int64_t strides[MOST_SPATIAL], dilations[MOST_SPATIAL], pads[2 * MOST_SPATIAL];
    const char *before; /* the type of a layer that the input passes first, or NULL */
} draft;

static bz_status add(bz_network *network, const char *type, const char *name, const char *const *inputs, int count,
                     const bz_field *fields, int field_count) {
    BZ_REQUIRE(name && *name);
    return bz_network_add_layer(network, &(bz_layer_info){type, name, inputs, count, &name, 1}, fields, field_count);
}

static void give(draft *d, bz_field field) { d->fields[d->field_count++] = field; }

static bz_status give_sliding(draft *d, const bz_sliding *sliding, int rank) {
    if (rank < 1 || rank > MOST_SPATIAL)
        return bz_error(BZ_INVALID_ARGUMENT, "layer '%s': a window has 1 to 3 axes, not %d", d->name, rank);
    const bz_sliding s = sliding ? *sliding : (bz_sliding){0};
    bool dilated = false;
    for (int i = 0; i < rank; i++) {
        d->strides[i] = s.stride[i] ? s.stride[i] : 1;
        d->dilations[i] = s.dilation[i] ? s.dilation[i] : 1;
        d->pads[i] = s.pad_before[i];
        d->pads[rank + i] = s.pad_after[i];
        dilated |= d->dilations[i] != 1;
    }
    give(d, (bz_field){"strides", BZ_FIELD_INTS, d->strides, rank});
    give(d, (bz_field){"pads", BZ_FIELD_INTS, d->pads, 2 * rank});
    if (dilated) give(d, (bz_field){"dilations", BZ_FIELD_INTS, d->dilations, rank}); /* older poolings lack it */
    return BZ_OK;
}

static const char *name_within(bz_network *network, const char *name, const char *part) {
    return bz_format(&network->arena, "%s.%s", name, part);
}

/* Checks everything first, so that a refusal leaves no weights behind. */
static bz_status add_weighted(bz_network *network, const bz_edit *e) {
    const draft *d = e->detail;
    const char *inputs[] = {d->input, name_within(network, d->name, "weight"), name_within(network, d->name, "bias")};
    const bz_array *arrays[] = {NULL, d->weight, d->bias};
    const int count = d->bias ? 3 : 2;
    BZ_TRY(bz_named_need(network, d->input, &(bz_named *){NULL}));
    BZ_TRY(bz_check_new_name(network, d->name));
    for (int i = 1; i < count; i++) {
        BZ_TRY(bz_check_new_name(network, inputs[i]));
        BZ_TRY(bz_check_weight(inputs[i], arrays[i]));
    }
    for (int i = 1; i < count; i++) BZ_TRY(bz_network_add_weight(network, inputs[i], arrays[i]));
    if (d->before) {
        inputs[0] = bz_fresh_name(network, name_within(network, d->name, "input"));
        BZ_TRY(add(network, d->before, inputs[0], &d->input, 1, NULL, 0));
    }
    return add(network, d->type, d->name, inputs, count, d->fields, d->field_count);
}

bz_status bz_network_add_convolution(bz_network *network, const char *name, const char *input, const bz_array *weight,
                                     const bz_array *bias, const bz_sliding *sliding, int groups) {
    BZ_REQUIRE(network && name && input && weight && groups > 0);
    draft d = {"Conv", name, input, weight, bias};
    BZ_TRY(give_sliding(&d, sliding, weight->shape.rank - 2));
    give(&d, (bz_field){"group", BZ_FIELD_INT, &(int64_t){groups}});
    return bz_apply_edit((bz_edit){network, add_weighted, .detail = &d});
}

bz_status bz_network_add_fully_connected(bz_network *network, const char *name, const char *input,
                                         const bz_array *weight, const bz_array *bias) {
    BZ_REQUIRE(network && name && input && weight);
    draft d = {"Gemm", name, input, weight, bias, .before = "Flatten"};
    give(&d, (bz_field){"transB", BZ_FIELD_INT, &(int64_t){1}});
    return bz_apply_edit((bz_edit){network, add_weighted, .detail = &d});
}

bz_status bz_network_add_pooling(bz_network *network, const char *name, const char *input, bz_pooling kind,
                                 const bz_shape *window, const bz_sliding *sliding) {
    BZ_REQUIRE(name && (unsigned)kind <= BZ_POOL_AVERAGE_PADDED);
    const bool most = kind == BZ_POOL_MAX;
    if (!window) return add(network, most ? "GlobalMaxPool" : "GlobalAveragePool", name, &input, 1, NULL, 0);
    static const int64_t yes = 1;
    draft d = {.name = name};
    BZ_TRY(give_sliding(&d, sliding, window->rank));
    give(&d, (bz_field){"kernel_shape", BZ_FIELD_INTS, window->dims, window->rank});
    if (kind == BZ_POOL_AVERAGE_PADDED) give(&d, (bz_field){"count_include_pad", BZ_FIELD_INT, &yes});
    return add(network, most ? "MaxPool" : "AveragePool", name, &input, 1, d.fields, d.field_count);
}

bz_status bz_network_add_activation(bz_network *network, const char *name, const char *input, const char *type,
                                    float alpha) {
    return add(network, type, name, &input, 1, &(bz_field){"alpha", BZ_FIELD_FLOAT, &alpha}, alpha != 0);
}

bz_status bz_network_add_elementwise(bz_network *network, const char *name, const char *a, const char *b,
                                     const char *type) {
    return add(network, type, name, (const char *[]){a, b}, 2, NULL, 0);
}

bz_status bz_network_add_concat(bz_network *network, const char *name, const char *const *inputs, int count, int axis) {
    return add(network, "Concat", name, inputs, count, &(bz_field){"axis", BZ_FIELD_INT, &(int64_t){axis}}, 1);
}

static bz_status add_softmax(bz_network *network, const char *name, const char *input, int64_t axis) {
    return add(network, "Softmax", name, &input, 1, &(bz_field){"axis", BZ_FIELD_INT, &axis}, 1);
}

/* Older opsets normalise over all axes from the given one, so it trades places with the last. */
static bz_status add_old_softmax(bz_network *network, const bz_edit *e) {
    const draft *d = e->detail;
    bz_tensor_info input;
    BZ_TRY(bz_check_new_name(network, e->name));
    BZ_TRY(bz_network_tensor(network, d->input, &input));
    const int rank = input.shape.rank, last = rank - 1;
    const int axis = d->axis < 0 ? d->axis + rank : d->axis;
    BZ_TRY_IN(bz_check_index("axis", axis, rank), "tensor '%s'", d->input);
    if (axis == last) return add_softmax(network, e->name, d->input, last);
    int64_t order[BZ_MAX_RANK];
    for (int i = 0; i < rank; i++) order[i] = i == axis ? last : i == last ? axis : i;
    const bz_field swap = {"perm", BZ_FIELD_INTS, order, rank};
    const char *before = bz_fresh_name(network, name_within(network, e->name, "input"));
    const char *after = bz_fresh_name(network, name_within(network, e->name, "output"));
    BZ_TRY(add(network, "Transpose", before, &d->input, 1, &swap, 1));
    BZ_TRY(add_softmax(network, after, before, last));
    return add(network, "Transpose", e->name, &after, 1, &swap, 1);
}

bz_status bz_network_add_softmax(bz_network *network, const char *name, const char *input, int axis) {
    BZ_REQUIRE(network && name && input);
    if (bz_network_opset(network) >= ONE_AXIS_SOFTMAX_OPSET) return add_softmax(network, name, input, axis);
    return bz_apply_edit((bz_edit){network, add_old_softmax, name, &(draft){.input = input, .axis = axis}});
}
