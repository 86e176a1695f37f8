/* Runs nodes through the evaluator: constant expressions, and whole graphs. */
#include "graph/fold.h"

#include "graph/node.h"
#include "graph/strided.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A node's value while it is needed. Views that only change strides share their operand's memory. */
typedef struct slot {
    bz_strided array;
    struct slot *owner; /* whose `memory` holds the data */
    void *memory;       /* from malloc(), or NULL */
    int readers;        /* reads to come of this slot; for an owner also its live views */
} slot;

typedef struct {
    const bz_graph *g;
    const bz_value *roots;
    int root_count;
    const bz_array *results; /* for each root, where it goes */
    const bz_array *inputs;
    const int64_t *values; /* of the dims */
    bz_ordering order;
    slot *slots;
} execution;

static bz_shape actual_shape(const int64_t *values, bz_value v) {
    bz_shape shape = v->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = bz_dim_value(values, shape.dims[i]);
    return shape;
}

/* An allocation that the system grants may still be more than it can back. */
static bz_status checked_bytes(const bz_array *array, size_t *out) {
    const int64_t count = bz_shape_count(&array->shape), bytes = count * bz_type_size(array->type);
    *out = (size_t)bytes;
    if (count < 0) return bz_error(BZ_INVALID_ARGUMENT, "a tensor's size is negative or too large");
    if (bytes <= INT32_MAX || bytes <= (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2) return BZ_OK;
    return bz_error(BZ_OUT_OF_MEMORY, "a tensor of %" PRId64 " %s elements is too large to compute in host memory",
                    count, bz_type_of(array->type)->name);
}

static slot *slot_of(const execution *e, bz_value v) { return &e->slots[bz_position_of(&e->order, v)]; }
static bool is_unfolded(bz_value v) { return !bz_record_of(v)->folded; }

static void finish_read(slot *s) {
    if (--s->readers) return;
    if (s->owner != s) finish_read(s->owner);
    free(s->memory);
    s->memory = NULL;
}

static void free_slots(void *argument) {
    const execution *e = argument;
    for (int i = 0; i < e->order.nodes.count; i++) free(e->slots[i].memory);
}

/* Computes `v`, into `target` if that is not NULL and the node needs memory. */
static bz_status compute(const execution *e, bz_value v, bz_strided *in, void *target) {
    slot *s = slot_of(e, v);
    bz_array out = {v->type, actual_shape(e->values, v), target};
    bz_attributes is = v->is;
    bz_dim *dims[BZ_MAX_RANK];
    for (int i = bz_attribute_dims(v->op, &is, dims); i--;) *dims[i] = bz_dim_value(e->values, *dims[i]);
    for (int i = 0; i < v->in_count; i++) in[i] = slot_of(e, v->in[i])->array;
    /* A permutation is copied tile by tile, which is quicker than any reader could stride through it. */
    if (v->op == BZ_OP_BROADCAST || v->op == BZ_OP_SLICE || (v->op == BZ_OP_RESHAPE && bz_strided_is_dense(in))) {
        s->array = bz_strided_view(v->op, &is, in, &out.shape);
        s->owner = slot_of(e, v->in[0])->owner;
        s->owner->readers++;
        return BZ_OK;
    }
    size_t bytes;
    BZ_TRY(checked_bytes(&out, &bytes));
    if (!target && !(out.data = s->memory = malloc(bytes + 1)))
        return bz_error(BZ_OUT_OF_MEMORY, "out of host memory: cannot allocate %zu bytes", bytes);
    if (!target) bz_prefer_huge_pages(out.data, bytes);
    s->array = bz_strided_dense(&out);
    const bz_status status = bz_evaluate_strided(v->op, &is, in, v->in_count, &out);
    const char *place = bz_record_of(v)->place; /* whoever set the graph's own adds that */
    return status && place && place != e->g->place ? bz_error_wrap(status, "%s", place) : status;
}

static const void *existing_data(const execution *e, bz_value v) {
    if (!is_unfolded(v)) return bz_record_of(v)->folded->data;
    return v->op == BZ_OP_CONSTANT             ? v->is.data
           : v->op == BZ_OP_INPUT && e->inputs ? e->inputs[v->is.index].data
                                               : NULL;
}

static bz_status execute(bz_arena *arena, void *argument) {
    execution *e = argument;
    e->order = bz_order_nodes(arena, e->roots, e->root_count, is_unfolded);
    const bz_values nodes = e->order.nodes;
    e->slots = BZ_NEW(arena, slot, nodes.count);
    bz_arena_defer(arena, free_slots, e);
    int most_operands = 0;
    for (int i = 0; i < e->root_count; i++) slot_of(e, e->roots[i])->readers++;
    for (int i = 0; i < nodes.count; i++) {
        e->slots[i].owner = &e->slots[i];
        most_operands = BZ_MAX(most_operands, nodes.at[i]->in_count);
        for (int k = 0; is_unfolded(nodes.at[i]) && k < nodes.at[i]->in_count; k++)
            slot_of(e, nodes.at[i]->in[k])->readers++;
    }
    bz_strided *in = BZ_NEW(arena, bz_strided, most_operands + 1);
    for (int i = 0; i < nodes.count; i++) {
        const bz_value v = nodes.at[i];
        const void *data = existing_data(e, v);
        if (data) e->slots[i].array = bz_strided_dense(&(bz_array){v->type, actual_shape(e->values, v), (void *)data});
        else BZ_TRY(compute(e, v, in, v == e->roots[0] ? e->results[0].data : NULL));
        for (int k = 0; !data && k < v->in_count; k++) finish_read(slot_of(e, v->in[k]));
    }
    for (int i = 0; i < e->root_count; i++) {
        const bz_strided *from = &slot_of(e, e->roots[i])->array, to = bz_strided_dense(&e->results[i]);
        if (from->data != to.data) bz_strided_copy(from, &to);
    }
    return BZ_OK;
}

bz_status bz_fold_into(const bz_graph *g, bz_value v, void *out) {
    if (!v->constant) return bz_error(BZ_INTERNAL_ERROR, "node %d is not constant", v->id);
    while (v->op == BZ_OP_RESHAPE) v = v->in[0];
    const bz_status status = bz_with_arena(execute, &(execution){g, &v, 1, &(bz_array){v->type, v->shape, out}});
    return status == BZ_RUN_ERROR ? BZ_INVALID_MODEL : status; /* the data at fault is the model's */
}

const bz_array *bz_fold(bz_graph *g, bz_value v) {
    if (g->status || !v->constant) return NULL;
    if (bz_record_of(v)->folded) return bz_record_of(v)->folded;
    bz_array *array = bz_arena_copy(g->arena, &(bz_array){v->type, v->shape}, sizeof *array);
    const bz_value source = v->op == BZ_OP_RESHAPE ? v->in[0] : v;
    size_t bytes;
    if (source->op == BZ_OP_CONSTANT) array->data = (void *)source->is.data;
    else if (!(g->status = checked_bytes(array, &bytes)))
        g->status = bz_fold_into(g, v, array->data = bz_arena_alloc(g->arena, bytes, 1));
    return g->status ? NULL : (bz_record_of(v)->folded = array);
}

bool bz_fold_uniform(bz_graph *g, bz_value v, double *value) {
    if (g->status) return false;
    while (!(v->constant && bz_shape_count(&v->shape) == 1)) {
        if (!bz_op_is_view(v->op)) return false;
        v = v->in[0];
    }
    const bz_array *array = bz_fold(g, v);
    if (array) *value = bz_array_real(array, 0);
    return array;
}

static bz_status bind_symbols(bz_graph *g, const bz_array *inputs, bz_arena *arena, const int64_t **out) {
    bz_dim_list symbols = {0}, sizes = {0};
    for (int k = 0; k < g->inputs.count; k++)
        for (int i = 0; i < g->inputs.at[k]->shape.rank; i++) {
            if (bz_dim_is_fixed(g->inputs.at[k]->shape.dims[i])) continue;
            BZ_PUSH(arena, symbols, g->inputs.at[k]->shape.dims[i]);
            BZ_PUSH(arena, sizes, inputs[k].shape.dims[i]);
        }
    *out = bz_dims_values(g->dims, arena, symbols.at, sizes.at, symbols.count);
    for (int k = 0; k < g->inputs.count; k++) {
        const bz_value input = g->inputs.at[k];
        const bz_shape shape = actual_shape(*out, input);
        if (inputs[k].type != input->type || !bz_shape_equal(&shape, &inputs[k].shape))
            return bz_error(BZ_INVALID_ARGUMENT, "input %d must be %s %s", k, bz_type_of(input->type)->name,
                            bz_shape_text(g->dims, &input->shape));
    }
    for (int i = 0; i < g->guards.count; i++) {
        const bz_guard *guard = &g->guards.at[i];
        const int64_t value = bz_dim_value(*out, guard->value);
        if (!bz_guard_holds(guard, value))
            return bz_error(BZ_INVALID_ARGUMENT, "%s",
                            guard->failure ? guard->failure : "the graph was built for other shapes");
    }
    return BZ_OK;
}

bz_status bz_graph_evaluate(bz_graph *g, const bz_array *inputs, bz_arena *arena, bz_array *outputs) {
    BZ_TRY(g->status);
    bz_array *given = bz_arena_copy(arena, inputs, (size_t)g->inputs.count * sizeof *inputs);
    for (int i = 0; i < g->inputs.count; i++)
        if (!given[i].data && bz_shape_count(&given[i].shape) == 0) given[i].data = given;
    execution e = {g, g->outputs.at, g->outputs.count, outputs, given};
    BZ_TRY(bind_symbols(g, inputs, arena, &e.values));
    for (int i = 0; i < g->outputs.count; i++) {
        size_t bytes;
        outputs[i] = (bz_array){g->outputs.at[i]->type, actual_shape(e.values, g->outputs.at[i])};
        BZ_TRY(checked_bytes(&outputs[i], &bytes));
        outputs[i].data = bz_arena_alloc(arena, bytes, 1);
    }
    return bz_with_arena(execute, &e);
}
