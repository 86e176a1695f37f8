/* Loop and Scan. */
#include "lower/formula.h"
#include "lower/loop.h"

static bz_value tensor_in(bz_graph *g, const bz_item *item, const char *what) {
    if (item && item->kind == BZ_ITEM_TENSOR) return item->value;
    return bz_fail(g, BZ_INVALID_MODEL, "%s must be a tensor", what);
}

/* Takes the next state, then the rows, from a body's results. */
static void take_results(bz_graph *g, const bz_loop *loop, const bz_item *const *results, bz_iteration *it) {
    for (int i = 0; i < loop->state_count; i++) it->state[i] = results[i];
    for (int k = 0; k < loop->row_count; k++) {
        it->rows[k] = tensor_in(g, results[loop->state_count + k], "a scan output");
        loop->n->out_type[loop->state_count + k] = results[loop->state_count + k]->type;
    }
}

/* Checks the body against the loop's state, `more_in` other inputs and `more_out` outputs ahead of the layer's. */
static bool set_body(bz_graph *g, bz_loop *loop, int more_in, int more_out) {
    const bz_body *body = loop->body = bz_attribute_body(g, loop->n, "body");
    const int outputs = loop->n->out_count;
    if (g->status) return false;
    loop->row_count = outputs - loop->state_count;
    loop->step_size = body->layers.count + 1;
    loop->invariants = bz_captured_values(g, loop->n, body);
    for (int i = 0; i < loop->state_count; i++) bz_expect(g, loop->state[i], "carried value %d is missing", i);
    bz_expect(g, loop->row_count >= 0, "there are %d carried values, but only %d outputs", loop->state_count, outputs);
    bz_expect(g, body->inputs.count == loop->state_count + more_in && body->outputs.count >= outputs + more_out,
              "the body must have %d inputs and %d outputs", loop->state_count + more_in, outputs + more_out);
    return !g->status;
}

static void loop_step(bz_graph *g, const bz_loop *loop, bz_iteration *it) {
    const bz_item **inputs = BZ_NEW(g->arena, const bz_item *, 2 + loop->state_count);
    inputs[0] = bz_tensor_item(g, bz_dim_scalar(g, it->index), BZ_I64);
    inputs[1] = bz_tensor_item(g, it->go, BZ_BOOL);
    for (int i = 0; i < loop->state_count; i++) inputs[2 + i] = it->state[i];
    const bz_item **results = bz_lower_body(g, loop->n, loop->body, inputs);
    if (!results) return;
    it->go = bz_cast(g, bz_scalar(g, tensor_in(g, results[0], "the condition")), BZ_BOOL);
    take_results(g, loop, results + 1, it);
}

static void lower_loop(bz_graph *g, bz_lowering *n) {
    bz_loop loop = {n, INT64_MAX, .state_count = BZ_MAX(n->in_count - 2, 0), .state = n->in_items + 2, loop_step};
    if (!set_body(g, &loop, 2, 1)) return;
    if (n->in_items[0]) {
        const bz_value trips = tensor_in(g, n->in_items[0], "the trip count");
        loop.trips = bz_is_static(n) ? bz_need_int(g, n, trips) : bz_need_dim(g, n, trips);
    }
    if (n->in_items[1]) loop.go = bz_cast(g, bz_scalar(g, tensor_in(g, n->in_items[1], "the condition")), BZ_BOOL);
    const bz_value *stacks = bz_lower_loop(g, &loop);
    for (int i = 0; stacks && i < loop.state_count; i++) n->out_items[i] = loop.state[i];
    for (int k = 0; stacks && k < loop.row_count; k++) n->out[loop.state_count + k] = stacks[k];
}

typedef struct {
    int count;
    const bz_item **scanned; /* with the scanned axis first, and in the order of the iterations */
} scan_inputs;

static void scan_step(bz_graph *g, const bz_loop *loop, bz_iteration *it) {
    const scan_inputs *scan = loop->context;
    const bz_item **inputs = BZ_NEW(g->arena, const bz_item *, loop->state_count + scan->count);
    for (int i = 0; i < loop->state_count; i++) inputs[i] = it->state[i];
    for (int k = 0; k < scan->count; k++)
        inputs[loop->state_count + k] =
            bz_tensor_item(g, bz_pick(g, scan->scanned[k]->value, 0, it->index), scan->scanned[k]->type);
    const bz_item **results = bz_lower_body(g, loop->n, loop->body, inputs);
    if (results) take_results(g, loop, results, it);
}

/* Of a list that is absent, or has `count` entries. */
static int64_t entry(bz_graph *g, const bz_lowering *n, const char *attribute, int position, int count) {
    const bz_numbers list = bz_attribute_ints(g, n, attribute);
    return list.count &&
                   bz_expect(g, list.count == count, "'%s' must have %d entries, not %d", attribute, count, list.count)
               ? list.at[position]
               : 0;
}

static bool is_reversed(bz_graph *g, const bz_lowering *n, const char *attribute, int position, int count) {
    const int64_t direction = entry(g, n, attribute, position, count);
    return bz_expect(g, direction == 0 || direction == 1, "an entry of '%s' must be 0 or 1", attribute) && direction;
}

/* Scans `count` inputs, states first, into the layer's outputs. */
static void scan_items(bz_graph *g, bz_lowering *n, const bz_item **inputs, int count) {
    const int64_t scanned = bz_attribute_positive(g, n, "num_scan_inputs", 0);
    if (!bz_expect(g, scanned <= count, "'num_scan_inputs' is more than the inputs")) return;
    scan_inputs scan = {(int)scanned, BZ_NEW(g->arena, const bz_item *, scanned)};
    bz_loop loop = {n, .state_count = count - scan.count, .state = inputs, scan_step, &scan};
    if (!set_body(g, &loop, scan.count, 0)) return;
    for (int k = 0; k < scan.count; k++) {
        const bz_item *input = inputs[loop.state_count + k];
        bz_value x =
            bz_move_axis(g, tensor_in(g, input, "a scan input"), entry(g, n, "scan_input_axes", k, scan.count), 0);
        if (is_reversed(g, n, n->opset < 9 ? "directions" : "scan_input_directions", k, scan.count))
            x = bz_reverse(g, x, 0);
        if (g->status) return;
        loop.trips = k ? bz_require_equal(g, loop.trips, x->shape.dims[0], "the scan inputs differ in length")
                       : x->shape.dims[0];
        scan.scanned[k] = bz_tensor_item(g, x, input->type);
        BZ_PUSH(g->arena, loop.invariants, x);
    }
    const bz_value *stacks = bz_lower_loop(g, &loop);
    for (int i = 0; stacks && i < loop.state_count; i++) {
        n->out[i] = tensor_in(g, loop.state[i], "a state");
        n->out_type[i] = loop.state[i]->type;
    }
    for (int k = 0; stacks && k < loop.row_count; k++) {
        const bz_value y =
            is_reversed(g, n, "scan_output_directions", k, loop.row_count) ? bz_reverse(g, stacks[k], 0) : stacks[k];
        n->out[loop.state_count + k] = bz_move_axis(g, y, 0, entry(g, n, "scan_output_axes", k, loop.row_count));
    }
}

static void scan(bz_graph *g, bz_lowering *n) { scan_items(g, n, n->in_items, n->in_count); }

/* The first Scan took a batch, and scanned each sample on its own. */
static void scan_batch(bz_graph *g, bz_lowering *n) {
    const int count = n->in_count - 1;
    if (n->in[0]) bz_fail(g, BZ_UNSUPPORTED, "sequence_lens is not supported");
    for (int i = 1; i <= count; i++) bz_expect(g, n->in[i] && n->in[i]->shape.rank, "input %d has no batch axis", i);
    if (!bz_expect(g, count > 0, "there is nothing to scan")) return;
    const int64_t batch = bz_need_size(g, n, n->in[1]->shape.dims[0]);
    bz_values *results = BZ_NEW(g->arena, bz_values, n->out_count);
    for (int64_t sample = 0; sample < batch && !g->status; sample++) {
        const bz_item **inputs = BZ_NEW(g->arena, const bz_item *, count);
        for (int i = 0; i < count; i++)
            inputs[i] = bz_tensor_item(g, bz_pick(g, n->in[1 + i], 0, sample), n->in_type[1 + i]);
        scan_items(g, n, inputs, count);
        for (int k = 0; k < n->out_count; k++) BZ_PUSH(g->arena, results[k], n->out[k]);
    }
    for (int k = 0; k < n->out_count && !g->status; k++) n->out[k] = bz_stack(g, results[k], 0);
}

const bz_layer_type bz_loop_layers[] = {
    {"Loop", 1, {0, -1}, lower_loop, .containers = true},
    {"Scan", 8, {0, -1}, scan_batch, .limits = "sequence_lens, in opset 8"},
    {"Scan", 9, {1, -1}, scan},
    {0},
};
