/* Sequences and optionals, which exist only while lowering. */
#include "lower/formula.h"
#include "lower/scope.h"

enum { LONGEST_SEQUENCE = 1 << 14 };

bz_value bz_stack(bz_graph *g, bz_values parts, int64_t axis) {
    if (!parts.count) return bz_fail(g, BZ_INVALID_MODEL, "there are no tensors to join");
    bz_value *raised = BZ_NEW(g->arena, bz_value, parts.count);
    for (int i = 0; i < parts.count; i++) raised[i] = bz_unsqueeze(g, parts.at[i], axis);
    return bz_concat(g, raised, parts.count, axis);
}

static bz_item *new_item(bz_graph *g, bz_lowering *n, int output, bz_item item) {
    bz_item *kept = bz_arena_copy(g->arena, &item, sizeof item);
    n->out_items[output] = kept;
    return kept;
}

static bz_value tensor_input(bz_graph *g, const bz_lowering *n, int i) {
    const bz_item *item = n->in_items[i];
    if (!item || item->kind == BZ_ITEM_TENSOR) return n->in[i];
    return bz_fail(g, BZ_INVALID_MODEL, "input %d must be a tensor", i);
}

/* Whether the item's elements are known one by one; if not, the graph fails, perhaps to be lowered again. */
static bool is_listed(bz_graph *g, const bz_lowering *n, const bz_item *item) {
    if (item->kind == BZ_ITEM_JOINED) bz_make_static(g, n, item->maker);
    if (item->kind == BZ_ITEM_GROWING) bz_fail(g, BZ_UNSUPPORTED, "a run-time loop can only append to a list");
    return bz_expect(g, item->kind == BZ_ITEM_SEQUENCE, "expected a sequence");
}

/* A position that may count from the end, as 0 to count - 1 + slack. */
static int position_in(bz_graph *g, bz_lowering *n, bz_value given, int count, int slack) {
    const int64_t at = given ? bz_need_int(g, n, given) : count - 1 + slack;
    bz_expect(g, at >= -count && at < count + slack, "position %lld is outside a sequence of %d", (long long)at, count);
    return g->status ? 0 : (int)(at < 0 ? at + count : at);
}

static void empty(bz_graph *g, bz_lowering *n) {
    new_item(g, n, 0, (bz_item){BZ_ITEM_SEQUENCE, bz_attribute_type(g, n, "dtype", BZ_F32)});
}

static void construct(bz_graph *g, bz_lowering *n) {
    for (int i = 0; i < n->in_count; i++)
        bz_expect(g, n->in[i] && n->in_type[i] == n->in_type[0], "the inputs must be tensors of one type");
    new_item(g, n, 0, (bz_item){BZ_ITEM_SEQUENCE, n->in_type[0], .elements = {n->in, n->in_count}});
}

/* The first input, with `removed` elements at a position replaced by `added` if that is not NULL. */
static void splice(bz_graph *g, bz_lowering *n, int at, int removed, bz_value added) {
    const bz_values old = n->in_items[0]->elements;
    if (!bz_expect(g, old.count < LONGEST_SEQUENCE, "a sequence has over %d elements", LONGEST_SEQUENCE)) return;
    bz_item *item = new_item(g, n, 0, *n->in_items[0]);
    item->elements = (bz_values){BZ_NEW(g->arena, bz_value, old.count + 1)};
    for (int i = 0; i <= old.count; i++) {
        if (i == at && added) item->elements.at[item->elements.count++] = added;
        if (i < old.count && (i < at || i >= at + removed)) item->elements.at[item->elements.count++] = old.at[i];
    }
    if (added) item->type = n->in_type[1];
}

static void insert(bz_graph *g, bz_lowering *n) {
    const bz_item *list = n->in_items[0];
    const bz_value element = tensor_input(g, n, 1), position = tensor_input(g, n, 2);
    if ((list->kind == BZ_ITEM_GROWING && !position) || is_listed(g, n, list))
        splice(g, n, position_in(g, n, position, list->elements.count, 1), 0, element);
}

static void erase(bz_graph *g, bz_lowering *n) {
    const bz_item *list = n->in_items[0];
    if (is_listed(g, n, list)) splice(g, n, position_in(g, n, tensor_input(g, n, 1), list->elements.count, 0), 1, NULL);
}

static bool are_alike(bz_values elements) {
    for (int i = 1; i < elements.count; i++) {
        const bz_shape *first = &elements.at[0]->shape, *other = &elements.at[i]->shape;
        if (first->rank != other->rank) return false;
        for (int axis = 0; axis < first->rank; axis++)
            if (first->dims[axis] != other->dims[axis]) return false;
    }
    return elements.count > 0;
}

static void element_at(bz_graph *g, bz_lowering *n) {
    const bz_item *list = n->in_items[0];
    const bz_value position = bz_scalar(g, tensor_input(g, n, 1));
    n->out_type[0] = list->type;
    if (list->kind == BZ_ITEM_JOINED && list->axis == BZ_STACKED) {
        n->out[0] = bz_take(g, list->value, position, 0);
    } else if (!is_listed(g, n, list)) {
        return;
    } else if (!position->constant && are_alike(list->elements)) {
        n->out[0] = bz_take(g, bz_stack(g, list->elements, 0), position, 0);
    } else {
        const int at = position_in(g, n, position, list->elements.count, 0);
        if (!g->status) n->out[0] = list->elements.at[at];
    }
}

static void length(bz_graph *g, bz_lowering *n) {
    const bz_item *list = n->in_items[0];
    if (list->kind == BZ_ITEM_JOINED) n->out[0] = bz_dim_scalar(g, list->length);
    else if (is_listed(g, n, list)) n->out[0] = bz_dim_scalar(g, list->elements.count);
}

static void concatenate(bz_graph *g, bz_lowering *n) {
    const bz_item *list = n->in_items[0];
    const bool new_axis = bz_attribute_int(g, n, "new_axis", 0);
    const int64_t axis = bz_attribute_int(g, n, "axis", 0);
    n->out_type[0] = list->type;
    if (list->kind == BZ_ITEM_JOINED && list->axis == BZ_STACKED) {
        const int at = bz_axis(g, axis, list->value->shape.rank - !new_axis);
        n->out[0] = bz_move_axis(g, list->value, 0, at);
        if (!new_axis && !g->status) n->out[0] = bz_merge_axes(g, n->out[0], at);
    } else if (list->kind == BZ_ITEM_JOINED && !new_axis && bz_axis(g, axis, list->value->shape.rank) == list->axis) {
        n->out[0] = list->value;
    } else if (is_listed(g, n, list) && bz_expect(g, list->elements.count, "the sequence is empty")) {
        n->out[0] =
            new_axis ? bz_stack(g, list->elements, axis) : bz_concat(g, list->elements.at, list->elements.count, axis);
    }
}

static void split(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    const bz_value x = n->in[0], given = n->in[1];
    const int axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), x->shape.rank);
    const bz_dim total = x->shape.dims[axis];
    double each = 0;
    const bool is_list = given && given->shape.rank,
               all_ones = is_list && bz_fold_uniform(g, given, &each) && each == 1;
    if (all_ones)
        bz_require_equal(g, bz_element_count(g, given), total, "the parts must add up to the size of axis %d", axis);
    const bool listed = is_list && !all_ones;
    const int64_t even = given && !is_list ? bz_need_int(g, n, given) : 1;
    /* PyTorch's unbind gives a size of 1 and still expects the axis to go, as it does in ONNX Runtime. */
    const bool drops = !is_list && even == 1 && !bz_attribute_int(g, n, "keepdims", 1);
    if (!listed && even == 1 && !bz_dim_is_fixed(total) && !bz_is_static(n)) {
        const bz_value stack = bz_move_axis(g, drops ? x : bz_unsqueeze(g, x, axis + 1), axis, 0);
        new_item(g, n, 0, (bz_item){BZ_ITEM_JOINED, n->in_type[0], stack, .axis = BZ_STACKED, total, n->layer->index});
        return;
    }
    const bz_numbers sizes = listed ? bz_need_dims(g, n, given) : (bz_numbers){0};
    if (!bz_expect(g, even > 0, "the parts must have a positive size")) return;
    const int64_t count = listed ? sizes.count : bz_need_size(g, n, bz_dim_ceil_div(p, total, even));
    bz_expect(g, count <= LONGEST_SEQUENCE, "a sequence has over %d elements", LONGEST_SEQUENCE);
    bz_item *item = new_item(g, n, 0, (bz_item){BZ_ITEM_SEQUENCE, n->in_type[0]});
    bz_dim start = 0;
    for (int i = 0; i < count && !g->status; i++) {
        const bz_dim size = listed ? sizes.at[i] : i < count - 1 || even == 1 ? even : bz_dim_sub(p, total, start);
        bz_require_at_most(g, 0, size, "part %d has a negative size", i);
        BZ_PUSH(g->arena, item->elements,
                drops ? bz_pick(g, x, axis, start) : bz_slice_axis(g, x, axis, start, size, 1));
        start = bz_dim_add(p, start, size);
    }
    bz_require_equal(g, start, total, "the parts must add up to the size of axis %d", axis);
}

static void map(bz_graph *g, bz_lowering *n) {
    const bz_body *body = bz_attribute_body(g, n, "body");
    if (!body || !is_listed(g, n, n->in_items[0])) return;
    const int count = n->in_items[0]->elements.count;
    bz_expect(g, body->inputs.count == n->in_count && body->outputs.count == n->out_count,
              "the body must have %d inputs and %d outputs", n->in_count, n->out_count);
    for (int i = 1; i < n->in_count && bz_expect(g, n->in_items[i], "input %d is missing", i); i++)
        if (n->in_items[i]->kind != BZ_ITEM_TENSOR && is_listed(g, n, n->in_items[i]))
            bz_expect(g, n->in_items[i]->elements.count == count, "the sequences differ in length");
    bz_item *lists = BZ_NEW(g->arena, bz_item, n->out_count);
    for (int k = 0; k < n->out_count; k++) lists[k].kind = BZ_ITEM_SEQUENCE, n->out_items[k] = &lists[k];
    for (int at = 0; at < count && !g->status; at++) {
        const bz_item **inputs = BZ_NEW(g->arena, const bz_item *, n->in_count);
        for (int i = 0; i < n->in_count; i++)
            inputs[i] = n->in[i] ? n->in_items[i] : bz_tensor_item(g, n->in_items[i]->elements.at[at], n->in_type[i]);
        const bz_item **results = bz_lower_body(g, n, body, inputs);
        for (int k = 0; results && k < n->out_count; k++) {
            if (!bz_expect(g, results[k]->kind == BZ_ITEM_TENSOR, "the body's outputs must be tensors")) return;
            lists[k].type = results[k]->type;
            BZ_PUSH(g->arena, lists[k].elements, results[k]->value);
        }
    }
}

static bool holds_something(const bz_lowering *n) { return n->in_items[0] && n->in_items[0]->kind != BZ_ITEM_NOTHING; }

static void optional(bz_graph *g, bz_lowering *n) {
    new_item(g, n, 0, n->in_items[0] ? *n->in_items[0] : (bz_item){BZ_ITEM_NOTHING});
}

static void has_element(bz_graph *g, bz_lowering *n) { n->out[0] = bz_integer(g, BZ_BOOL, holds_something(n)); }

static void get_element(bz_graph *g, bz_lowering *n) {
    if (bz_expect(g, holds_something(n), "the optional is empty")) n->out_items[0] = n->in_items[0];
}

const bz_layer_type bz_sequence_layers[] = {
    {"SequenceEmpty", 11, {0, 0}, empty},
    {"SequenceConstruct", 11, {1, -1}, construct},
    {"SequenceInsert", 11, {2, 3}, insert, .containers = true},
    {"SequenceErase", 11, {1, 2}, erase, .containers = true},
    {"SequenceAt", 11, {2, 2}, element_at, .containers = true},
    {"SequenceLength", 11, {1, 1}, length, .containers = true},
    {"ConcatFromSequence", 11, {1, 1}, concatenate, .containers = true},
    {"SplitToSequence", 11, {1, 2}, split},
    {"SequenceMap", 17, {1, -1}, map, .containers = true},
    {"Optional", 15, {0, 1}, optional, .containers = true},
    {"OptionalHasElement", 15, {0, 1}, has_element, .containers = true},
    {"OptionalGetElement", 15, {1, 1}, get_element, .containers = true},
    {0},
};
