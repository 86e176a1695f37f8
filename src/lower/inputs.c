#include "lower/inputs.h"

#include <inttypes.h>
#include <string.h>

#define LARGEST_TENSOR (INT64_C(1) << 40) /* bytes */

bz_status bz_check_size(bz_dims *dims, bz_type type, const bz_shape *shape) {
    bz_shape least = *shape;
    for (int i = 0; i < shape->rank; i++) least.dims[i] = BZ_MAX(bz_dim_low(dims, shape->dims[i]), 0);
    const int64_t count = bz_shape_count(&least);
    if (count >= 0 && count <= LARGEST_TENSOR / bz_type_size(type)) return BZ_OK;
    return bz_error(BZ_UNSUPPORTED, "its shape %s is too large: the limit for a tensor is 1 TiB",
                    bz_shape_text(dims, shape));
}

/* A size to tune for when nobody gave one. */
static int64_t guessed_size(bz_session *s, int axis, int rank) {
    static const struct {
        int64_t batch, length, picture, volume;
    } guesses[BZ_GUESSES] = {
        {1, 128, 256, 32}, {1, 512, 224, 64}, {2, 128, 256, 32}, {1, 16000, 640, 96}, {32, 128, 32, 32}};
    s->guessed = true;
    if (s->symbols.count < s->settled.count) return s->settled.at[s->symbols.count];
    if (rank > 1 && axis == 0) return guesses[s->guess].batch;
    if (rank == 4) return axis == 1 ? 3 : guesses[s->guess].picture;
    return rank < 4 ? guesses[s->guess].length : guesses[s->guess].volume;
}

/* Some exporters give every unknown size the same meaningless name. */
static bool is_real_name(const char *name) {
    return name && !strpbrk(name, "?*") && strcmp(name, "None") && strcmp(name, "-1");
}

/* Axes of one name share a symbol, unless they are asked to differ. */
static bz_dim input_size(bz_session *s, bz_table *named, int index, int rank, int axis) {
    bz_arena *arena = s->catalogue.arena;
    const bz_port *port = &s->catalogue.network->main.inputs.at[index];
    const bz_input_request *request = &s->requests[index];
    const bool asked = request->low.rank >= 0, declared = port->shape.rank == rank, hinted = request->hint.rank == rank;
    if (!asked && declared && port->shape.dims[axis] >= 0) return port->shape.dims[axis];
    const int64_t low = asked ? request->low.dims[axis] : 0, high = asked ? request->high.dims[axis] : INT64_MAX;
    if (low == high) return low;
    const int64_t hint = hinted ? request->hint.dims[axis] : guessed_size(s, axis, rank);
    const bool has_name = declared && is_real_name(port->dim_names[axis]);
    const char *name = has_name ? port->dim_names[axis] : bz_format(arena, "%s[%d]", port->name, axis);
    const bz_dim *twin = has_name ? bz_table_find(named, name, strlen(name)) : NULL;
    if (twin && bz_dim_low(s->dims, *twin) == low && bz_dim_high(s->dims, *twin) == high &&
        (!hinted || bz_dim_hint(s->dims, *twin) == hint))
        return *twin;
    const bz_dim symbol = bz_dim_symbol(s->dims, name, low, hint, high);
    BZ_PUSH(arena, s->symbols, (bz_input_symbol){symbol, symbol});
    if (has_name && !twin) bz_table_put(arena, named, name, strlen(name), bz_arena_copy(arena, &symbol, sizeof symbol));
    return symbol;
}

static bz_status shape_input(bz_session *s, bz_table *named, int index) {
    const bz_port *port = &s->catalogue.network->main.inputs.at[index];
    const bz_input_request *request = &s->requests[index];
    if (port->sequence || port->optional)
        return bz_error(BZ_UNSUPPORTED, "a sequence or optional cannot be a model's input");
    if (!port->type) return bz_error(BZ_INVALID_MODEL, "it has no element type");
    const bz_shape *given = request->low.rank >= 0  ? &request->low
                            : port->shape.rank >= 0 ? &port->shape
                                                    : &request->hint;
    if (given->rank < 0) return bz_error(BZ_INVALID_ARGUMENT, "the model does not declare its rank; give it a shape");
    bz_shape *shape = &s->shapes[index];
    for (; shape->rank < given->rank; shape->rank++) {
        if (given->dims[shape->rank] > LARGEST_TENSOR)
            return bz_error(BZ_UNSUPPORTED, "its size %" PRId64 " is too large", given->dims[shape->rank]);
        shape->dims[shape->rank] = input_size(s, named, index, given->rank, shape->rank);
    }
    return bz_check_size(s->dims, port->type, shape);
}

bz_status bz_shape_inputs(bz_session *s) {
    const bz_ports *ports = &s->catalogue.network->main.inputs;
    s->dims = bz_dims_create(s->catalogue.arena);
    s->shapes = BZ_NEW(s->catalogue.arena, bz_shape, ports->count);
    bz_table named = {0};
    for (int i = 0; i < ports->count; i++) BZ_TRY_IN(shape_input(s, &named, i), "input '%s'", ports->at[i].name);
    return BZ_OK;
}

static bz_dim as_learned(const bz_session *s, bz_dim d) {
    for (int i = 0; i < s->symbols.count && !bz_dim_is_fixed(d); i++)
        if (s->symbols.at[i].value != s->symbols.at[i].symbol)
            d = bz_dim_substitute(s->dims, d, s->symbols.at[i].symbol, s->symbols.at[i].value);
    return d;
}

/* Values never use a symbol that has itself been replaced. */
static void learn(bz_session *s, bz_dim symbol, bz_dim value) {
    for (int i = 0; i < s->symbols.count; i++)
        s->symbols.at[i].value = bz_dim_substitute(s->dims, s->symbols.at[i].value, symbol, value);
    s->again = true;
}

void bz_fix_symbol(bz_session *s, bz_dim symbol) {
    const int64_t hint = bz_dim_hint(s->dims, symbol);
    if (as_learned(s, symbol) != symbol) return;
    BZ_PUSH(s->catalogue.arena, s->guards, (bz_guard){symbol, hint, hint});
    learn(s, symbol, hint);
}

/* Solves `difference` = 0 for the latest symbol that it can be solved for as a size. */
static void solve(bz_session *s, bz_dim difference) {
    bz_dims *p = s->dims;
    for (int i = s->symbols.count - 1; i >= 0 && !bz_dim_is_fixed(difference); i--)
        for (int sign = -1; sign <= 1; sign += 2) {
            const bz_dim symbol = s->symbols.at[i].symbol;
            const bz_dim value = bz_dim_add(p, symbol, bz_dim_mul(p, difference, sign));
            if (bz_dim_uses(p, value, symbol) || bz_dim_low(p, value) < 0) continue;
            learn(s, symbol, value);
            return;
        }
}

void bz_merge_symbols(bz_session *s) {
    s->guards.count = 0;
    for (int i = 0; i < s->g->guards.count; i++) {
        const bz_guard guard = s->g->guards.at[i];
        BZ_PUSH(s->catalogue.arena, s->guards, guard);
        if (guard.low == guard.high && !guard.outside)
            solve(s, bz_dim_sub(s->dims, as_learned(s, guard.value), guard.low));
    }
}

bz_dim_list bz_settled_sizes(const bz_session *s) {
    bz_dim_list sizes = {0};
    for (int i = 0; i < s->symbols.count; i++)
        BZ_PUSH(s->catalogue.arena, sizes, bz_dim_hint(s->dims, s->symbols.at[i].value));
    return sizes;
}

static const bz_item *lower_input(bz_session *s, int index) {
    bz_graph *g = s->g;
    const bz_type type = s->catalogue.network->main.inputs.at[index].type;
    const bz_input_request *request = &s->requests[index];
    const bool known = request->needs_data && request->data;
    bz_shape shape = s->shapes[index];
    const bz_value input = bz_input(g, bz_held_type(type), &shape);
    for (int i = 0; i < shape.rank; i++) {
        const int64_t hint = bz_dim_hint(g->dims, shape.dims[i]);
        if (known) bz_decide_equal(g, shape.dims[i], hint);
        shape.dims[i] = known ? hint : as_learned(s, shape.dims[i]);
    }
    if (!known) return bz_tensor_item(g, bz_reshape(g, input, &shape), type);
    const size_t bytes = (size_t)(bz_shape_count(&shape) * bz_type_size(type));
    return bz_array_item(g, &(bz_array){type, shape, bz_arena_copy(g->arena, request->data, bytes)});
}

const bz_item **bz_lower_inputs(bz_session *s) {
    const int count = s->catalogue.network->main.inputs.count;
    const bz_item **inputs = BZ_NEW(s->g->arena, const bz_item *, count);
    for (int i = 0; i < s->guards.count; i++) bz_guard_add(s->g, s->guards.at[i]);
    for (int i = 0; i < count; i++) inputs[i] = lower_input(s, i);
    return inputs;
}
