/* The ends of the graph, and the attempts at lowering what lies between. */
#include "lower/scope.h"

#include <inttypes.h>
#include <string.h>

enum { EXTRA_LAYERS = 1 << 18 };
#define LARGEST_TENSOR (INT64_C(1) << 40) /* bytes */

/* A size to tune for when nobody gave one: a single sample, of a usual length or picture size. */
static int64_t usual_size(int axis, int rank) {
    return axis == 0 && rank > 1 ? 1 : rank > 4 ? 32 : rank == 4 && axis == 1 ? 3 : rank == 4 ? 256 : 128;
}

/* The symbol for one axis. Axes of one name share it, unless they are asked to differ. */
static bz_dim input_size(bz_graph *g, bz_table *named, const bz_port *port, const bz_input_request *request, int axis) {
    const bool asked = request->low.rank >= 0;
    const int rank = asked ? request->low.rank : port->shape.rank < 0 ? request->hint.rank : port->shape.rank;
    const bool declared = port->shape.rank == rank, hinted = request->hint.rank == rank;
    if (!asked && declared && port->shape.dims[axis] >= 0) return port->shape.dims[axis];
    const int64_t low = asked ? request->low.dims[axis] : 0, high = asked ? request->high.dims[axis] : INT64_MAX;
    if (low == high) return low;
    const int64_t hint = hinted ? request->hint.dims[axis] : BZ_MAX(low, BZ_MIN(high, usual_size(axis, rank)));
    const char *name = declared ? port->dim_names[axis] : NULL;
    if (name && !strpbrk(name, "?*") && strcmp(name, "None") && strcmp(name, "-1")) {
        const bz_dim *twin = bz_table_find(named, name, strlen(name));
        if (twin && bz_dim_low(g->dims, *twin) == low && (!hinted || bz_dim_hint(g->dims, *twin) == hint) &&
            (!asked || bz_dim_high(g->dims, *twin) == high))
            return *twin;
        const bz_dim symbol = bz_dim_symbol(g->dims, name, low, hint, high);
        if (!twin) bz_table_put(g->arena, named, name, strlen(name), bz_arena_copy(g->arena, &symbol, sizeof symbol));
        return symbol;
    }
    return bz_dim_symbol(g->dims, bz_format(g->arena, "%s[%d]", port->name, axis), low, hint, high);
}

static bz_status check_size(bz_graph *g, bz_type type, const bz_shape *shape) {
    bz_shape least = *shape;
    for (int i = 0; i < shape->rank; i++) least.dims[i] = BZ_MAX(bz_dim_low(g->dims, shape->dims[i]), 0);
    const int64_t count = bz_shape_count(&least);
    if (count >= 0 && count <= LARGEST_TENSOR / bz_type_size(type)) return BZ_OK;
    return bz_error(BZ_UNSUPPORTED, "its shape %s is too large: the limit for a tensor is 1 TiB",
                    bz_shape_text(g->dims, shape));
}

static bz_status input_shape(bz_graph *g, bz_table *named, const bz_port *port, const bz_input_request *request,
                             bz_shape *out) {
    if (port->sequence || port->optional)
        return bz_error(BZ_UNSUPPORTED, "a sequence or optional cannot be a model's input");
    if (!port->type) return bz_error(BZ_INVALID_MODEL, "it has no element type");
    const bz_shape *given = request->low.rank >= 0  ? &request->low
                            : port->shape.rank >= 0 ? &port->shape
                                                    : &request->hint;
    if (given->rank < 0) return bz_error(BZ_INVALID_ARGUMENT, "the model does not declare its rank; give it a shape");
    *out = (bz_shape){given->rank};
    for (int i = 0; i < out->rank; i++) {
        if (given->dims[i] > LARGEST_TENSOR)
            return bz_error(BZ_UNSUPPORTED, "its size %" PRId64 " is too large", given->dims[i]);
        out->dims[i] = input_size(g, named, port, request, i);
    }
    return check_size(g, port->type, out);
}

/* The input as the layers see it: with the sizes or elements that the graph is specialised to. */
static bz_status lower_input(bz_session *s, bz_table *named, int index, const bz_item **out) {
    bz_graph *g = s->g;
    const bz_port *port = &s->catalogue.network->main.inputs.at[index];
    const bz_input_request *request = &s->requests[index];
    bz_shape shape;
    BZ_TRY(input_shape(g, named, port, request, &shape));
    const bz_value input = bz_input(g, bz_held_type(port->type), &shape);
    const bool known = request->needs_data && request->data;
    for (int i = 0; i < shape.rank; i++) {
        const int64_t hint = bz_dim_hint(g->dims, shape.dims[i]);
        if ((known || s->lessons[index].fixed[i]) && bz_decide_equal(g, shape.dims[i], hint)) shape.dims[i] = hint;
    }
    if (known) {
        const size_t bytes = (size_t)(bz_shape_count(&shape) * bz_type_size(port->type));
        *out = bz_array_item(g, &(bz_array){port->type, shape, bz_arena_copy(g->arena, request->data, bytes)});
    } else {
        *out = bz_tensor_item(g, bz_reshape(g, input, &shape), port->type);
    }
    return g->status;
}

static bz_status lower_output(bz_graph *g, const bz_port *port, const bz_item *item) {
    if (!item || item->kind != BZ_ITEM_TENSOR)
        return bz_error(BZ_UNSUPPORTED, "only a tensor, not a sequence or an empty optional, can be a model's output");
    bz_value value = item->value;
    if (port->type && port->type != item->type) {
        if (bz_held_type(port->type) != port->type || value->type != item->type)
            return bz_error(BZ_INVALID_MODEL, "it is declared as %s but computed as %s", bz_type_of(port->type)->name,
                            bz_type_of(item->type)->name);
        value = bz_cast(g, value, port->type);
    }
    BZ_PUSH(g->arena, g->outputs, value);
    return g->status ? g->status : check_size(g, value->type, &value->shape);
}

static bz_status attempt(bz_session *s, const bz_ports *outputs) {
    const bz_network *network = s->catalogue.network;
    const bz_ports *ports = &network->main.inputs;
    bz_graph *g = s->g = bz_graph_create(s->catalogue.arena);
    s->again = false;
    s->budget = EXTRA_LAYERS + 4 * ((int64_t)network->layers.count + network->main.weights.count);
    const bz_item **inputs = BZ_NEW(g->arena, const bz_item *, ports->count);
    bz_table named = {0};
    for (int i = 0; i < ports->count; i++)
        BZ_TRY_IN(lower_input(s, &named, i, &inputs[i]), "input '%s'", ports->at[i].name);
    bz_scope scope = {s};
    bz_lower_layers(&scope, &network->main, inputs);
    BZ_TRY(g->status);
    for (int i = 0; i < outputs->count; i++)
        BZ_TRY_IN(lower_output(g, &outputs->at[i], bz_scope_find(&scope, outputs->at[i].name)), "output '%s'",
                  outputs->at[i].name);
    return BZ_OK;
}

bz_status bz_lower(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                   bz_graph **out) {
    *out = NULL;
    bz_ports ports = outputs.count ? (bz_ports){0} : network->main.outputs;
    for (int i = 0; i < outputs.count; i++) BZ_PUSH(arena, ports, (bz_port){outputs.at[i]});
    if (!ports.count) return bz_error(BZ_INVALID_MODEL, "the model has no outputs");
    bz_session s = {bz_catalogue_of(arena, network), requests,
                    BZ_NEW(arena, bz_input_lesson, network->main.inputs.count)};
    BZ_TRY(bz_catalogue_check(&s.catalogue, &ports));
    bz_status status;
    do status = attempt(&s, &ports);
    while (s.again); /* each lesson is learned once */
    if (!status) *out = s.g;
    return status;
}
