/* RNN, GRU and LSTM. The products with the input are made for all steps at once, ahead of the loop, and both
 * directions share the loop. */
#include "lower/formula.h"
#include "lower/loop.h"
#include "lower/quantized.h"

#include <math.h>
#include <strings.h>

enum { X, W, R, B, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES, W_SCALE /* only DynamicQuantizeLSTM has it */ };
enum { RNN, GRU, LSTM, MOST_ACTIVATIONS = 3 };

typedef struct {
    const char *name;
    int parameters; /* alpha, then beta */
    float defaults[2];
} activation_kind;

static const activation_kind activation_kinds[] = {
    {"Sigmoid"},
    {"Tanh"},
    {"Relu"},
    {"Softsign"},
    {"Softplus"},
    {"LeakyRelu", 1, {0.01f}},
    {"Elu", 1, {1}},
    {"ThresholdedRelu", 1, {1}},
    {"Affine", 2, {1, 0}},
    {"ScaledTanh", 2, {1, 1}},
    {"HardSigmoid", 2, {0.2f, 0.5f}},
};

typedef struct {
    const activation_kind *kind;
    float parameters[2];
} activation;

typedef struct {
    bool backwards;
    activation activations[MOST_ACTIVATIONS];
    bz_value from_input; /* [steps, batch, gates * hidden] */
    bz_value weights;    /* [hidden, gates * hidden] */
    bz_value bias;       /* for the product with those, where it cannot be added to from_input; or NULL */
    bz_value peepholes;  /* [3 * hidden], or NULL */
} direction;

typedef struct {
    bz_graph *g;
    bz_lowering *n;
    bz_dim steps, batch, hidden;
    float clip;
    int direction_count;
    direction directions[2];
    bz_value lengths; /* [batch, 1], or NULL */
} recurrence;

static bz_value activate(const recurrence *r, const direction *d, int which, bz_value x) {
    bz_graph *g = r->g;
    const activation *a = &d->activations[which];
    const float alpha = a->parameters[0], beta = a->parameters[1];
    if (!strcasecmp(a->kind->name, "Affine")) return bz_plus(g, bz_times(g, x, alpha), beta);
    if (!strcasecmp(a->kind->name, "ScaledTanh"))
        return bz_times(g, bz_unary(g, BZ_FN_TANH, bz_times(g, x, beta)), alpha);
    bz_attribute attributes[] = {{"alpha", NULL, BZ_ATTRIBUTE_FLOATS, true, 1, .floats = &alpha},
                                 {"beta", NULL, BZ_ATTRIBUTE_FLOATS, true, 1, .floats = &beta}};
    return bz_lower_inner(g, r->n, &(bz_layer){"", a->kind->name, "", .attributes = {attributes, a->kind->parameters}},
                          &x, 1);
}

static bz_value gate(const recurrence *r, const direction *d, int which, bz_value x) {
    return activate(r, d, which, isinf(r->clip) ? x : bz_clamp(r->g, x, -r->clip, r->clip));
}

/* The part of the last axis that belongs to `count` gates from `first`. */
static bz_value part(const recurrence *r, bz_value x, int first, int count) {
    bz_dims *p = r->g->dims;
    return bz_slice_axis(r->g, x, -1, bz_dim_mul(p, r->hidden, first), bz_dim_mul(p, r->hidden, count), 1);
}

static bz_value project(const recurrence *r, bz_value x, bz_value weights) {
    return bz_matmul(r->g, r->n->in[W_SCALE] ? bz_dynamically_quantized(r->g, x) : x, weights);
}

/* A cell turns state[0], the hidden state, and for an LSTM state[1], into those of the next step. */
static void rnn_cell(const recurrence *r, const direction *d, bz_value x, bz_value *state) {
    state[0] = gate(r, d, 0, bz_add(r->g, bz_matmul(r->g, state[0], d->weights), x));
}

static void gru_cell(const recurrence *r, const direction *d, bz_value x, bz_value *state) {
    bz_graph *g = r->g;
    const bool reset_last = bz_attribute_int(g, r->n, "linear_before_reset", 0);
    const bz_value h = state[0];
    bz_value own = bz_matmul(g, h, reset_last ? d->weights : part(r, d->weights, 0, 2));
    if (d->bias) own = bz_add(g, own, d->bias);
    const bz_value update = gate(r, d, 0, bz_add(g, part(r, own, 0, 1), part(r, x, 0, 1)));
    const bz_value reset = gate(r, d, 0, bz_add(g, part(r, own, 1, 1), part(r, x, 1, 1)));
    own = reset_last ? bz_mul(g, reset, part(r, own, 2, 1))
                     : bz_matmul(g, bz_mul(g, reset, h), part(r, d->weights, 2, 1));
    const bz_value candidate = gate(r, d, 1, bz_add(g, own, part(r, x, 2, 1)));
    state[0] = bz_add(g, candidate, bz_mul(g, update, bz_sub(g, h, candidate)));
}

static bz_value lstm_gate(const recurrence *r, const direction *d, bz_value sums, int which, bz_value cell) {
    const bz_value sum = part(r, sums, which, 1);
    return gate(r, d, 0, d->peepholes ? bz_add(r->g, sum, bz_mul(r->g, part(r, d->peepholes, which, 1), cell)) : sum);
}

static void lstm_cell(const recurrence *r, const direction *d, bz_value x, bz_value *state) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    bz_graph *g = r->g;
    const bz_value sums = bz_add(g, project(r, state[0], d->weights), x);
    const bz_value input = lstm_gate(r, d, sums, INPUT, state[1]);
    const bz_value forget = bz_attribute_int(g, r->n, "input_forget", 0) ? bz_sub(g, bz_scalar_like(g, input, 1), input)
                                                                         : lstm_gate(r, d, sums, FORGET, state[1]);
    state[1] = bz_add(g, bz_mul(g, forget, state[1]), bz_mul(g, input, gate(r, d, 1, part(r, sums, CANDIDATE, 1))));
    state[0] = bz_mul(g, lstm_gate(r, d, sums, OUTPUT, state[1]), activate(r, d, 2, state[1]));
}

static const struct {
    int gates, states, activation_count;
    const char *activations[MOST_ACTIVATIONS];
    void (*run)(const recurrence *r, const direction *d, bz_value x, bz_value *state);
} cells[] = {
    [RNN] = {1, 1, 1, {"Tanh"}, rnn_cell},
    [GRU] = {3, 1, 2, {"Sigmoid", "Tanh"}, gru_cell},
    [LSTM] = {4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell},
};

/* Each function that has an alpha or a beta takes the next of that list. */
static void read_activations(recurrence *r) {
    bz_graph *g = r->g;
    const int each = cells[r->n->type->variant].activation_count, count = each * r->direction_count;
    const bz_attribute *names = bz_attribute_find(r->n, "activations");
    const bz_attribute *lists[] = {bz_attribute_find(r->n, "activation_alpha"),
                                   bz_attribute_find(r->n, "activation_beta")};
    bz_expect(g, !names || (names->kind == BZ_ATTRIBUTE_STRINGS && names->count >= count),
              "'activations' must name %d functions", count);
    int taken[2] = {0};
    for (int i = 0; i < count && !g->status; i++) {
        const char *name = names ? names->strings[i] : cells[r->n->type->variant].activations[i % each];
        activation *a = &r->directions[i / each].activations[i % each];
        for (int k = 0; k < BZ_COUNT(activation_kinds); k++)
            if (!strcasecmp(name, activation_kinds[k].name)) a->kind = &activation_kinds[k];
        if (!bz_expect(g, a->kind, "activation '%s' is unknown", name)) return;
        for (int k = 0; k < a->kind->parameters; k++) {
            const bool given = lists[k] && lists[k]->kind == BZ_ATTRIBUTE_FLOATS && taken[k] < lists[k]->count;
            a->parameters[k] = given ? lists[k]->floats[taken[k]++] : a->kind->defaults[k];
        }
    }
}

/* One direction's share of an input, which must have this shape; NULL if the input is left out. */
static bz_value share(const recurrence *r, int input, int index, const bz_shape *shape) {
    static const char *const names[] = {[W] = "W", "R", "B", [FIRST_H] = "initial_h", "initial_c", "P"};
    bz_graph *g = r->g;
    bz_value v = r->n->in[input];
    if (!v || !bz_expect_rank(g, v, shape->rank + 1, shape->rank + 1, names[input])) return v;
    if ((input == FIRST_H || input == FIRST_C) && bz_attribute_int(g, r->n, "layout", 0)) v = bz_move_axis(g, v, 0, 1);
    for (int axis = 0; axis <= shape->rank; axis++)
        bz_require_equal(g, v->shape.dims[axis], axis ? shape->dims[axis - 1] : r->direction_count,
                         "axis %d of %s has the wrong size", axis, names[input]);
    return bz_widen(g, bz_reshape(g, bz_pick(g, v, 0, index), shape));
}

static void prepare_direction(recurrence *r, int index, bz_value x) {
    bz_graph *g = r->g;
    direction *d = &r->directions[index];
    const int variant = r->n->type->variant, gates = cells[variant].gates;
    const bz_dim width = bz_dim_mul(g->dims, r->hidden, gates);
    d->from_input = project(r, x, bz_move_axis(g, share(r, W, index, BZ_SHAPE(width, x->shape.dims[2])), 0, 1));
    d->weights = bz_move_axis(g, share(r, R, index, BZ_SHAPE(width, r->hidden)), 0, 1);
    d->peepholes = share(r, PEEPHOLES, index, BZ_SHAPE(bz_dim_mul(g->dims, r->hidden, 3)));
    const bz_value biases = share(r, B, index, BZ_SHAPE(bz_dim_mul(g->dims, width, 2)));
    if (!biases) return;
    const bz_value first = part(r, biases, 0, gates), second = part(r, biases, gates, gates);
    if (variant == GRU && bz_attribute_int(g, r->n, "linear_before_reset", 0)) d->bias = second;
    d->from_input = bz_add(g, d->from_input, d->bias ? first : bz_add(g, first, second));
}

/* Each length is looked up among those from 0 to the number of steps, so any other is an index out of range. */
static bz_value checked_lengths(const recurrence *r, bz_value lengths) {
    bz_graph *g = r->g;
    const bz_dim count = bz_dim_add(g->dims, r->steps, 1);
    return bz_take(g, bz_iota(g, count), bz_from_front(g, bz_reshape(g, lengths, BZ_SHAPE(r->batch, 1)), count), 0);
}

/* Past a sample's length, its state stands still and its output is zero. */
static void step(bz_graph *g, const bz_loop *loop, bz_iteration *it) {
    const recurrence *r = loop->context;
    const int variant = r->n->type->variant, states = cells[variant].states;
    for (int i = 0; i < r->direction_count; i++) {
        const direction *d = &r->directions[i];
        const bz_dim time = d->backwards ? bz_dim_sub(g->dims, bz_dim_sub(g->dims, r->steps, 1), it->index) : it->index;
        const bz_item **old = it->state + i * states;
        bz_value state[] = {old[0]->value, old[states - 1]->value}, active = NULL;
        cells[variant].run(r, d, bz_pick(g, d->from_input, 0, time), state);
        if (r->lengths) active = bz_less(g, bz_dim_scalar(g, time), r->lengths);
        if (loop->row_count) it->rows[i] = active ? bz_keep(g, active, state[0], 0) : state[0];
        for (int k = 0; k < states; k++)
            old[k] = bz_tensor_item(g, active ? bz_where(g, active, state[k], old[k]->value) : state[k], BZ_NO_TYPE);
    }
}

static void set_outputs(const recurrence *r, const bz_loop *loop, bz_value *stacks, bool batch_first) {
    bz_graph *g = r->g;
    const int states = cells[r->n->type->variant].states;
    for (int i = 0; i < loop->row_count; i++)
        if (r->directions[i].backwards) stacks[i] = bz_reverse(g, stacks[i], 0);
    if (loop->row_count) {
        const bz_value y = bz_stack(g, (bz_values){stacks, r->direction_count}, 1);
        r->n->out[0] = bz_narrow(g, r->n, batch_first ? bz_move_axis(g, y, 2, 0) : y);
    }
    for (int k = 0; k < states; k++) {
        bz_value last[] = {loop->state[k]->value, loop->state[loop->state_count - states + k]->value};
        r->n->out[1 + k] = bz_narrow(g, r->n, bz_stack(g, (bz_values){last, r->direction_count}, batch_first));
    }
}

static void recurrent(bz_graph *g, bz_lowering *n) {
    enum { FORWARD, REVERSE, BOTH, LAYERS_IN_A_CELL = 16 };
    const int way = bz_attribute_choice(g, n, "direction", BZ_CHOICES("forward", "reverse", "bidirectional"));
    const bool batch_first = bz_attribute_int(g, n, "layout", 0);
    if (!bz_expect_rank(g, n->in[X], 3, 3, "X") || !bz_expect_rank(g, n->in[R], 3, 3, "R") ||
        !bz_expect_float(g, n->in[X], "X"))
        return;
    const bz_value x = bz_widen(g, bz_move_axis(g, n->in[X], batch_first, 0));
    recurrence r = {g,
                    n,
                    x->shape.dims[0],
                    x->shape.dims[1],
                    n->in[R]->shape.dims[2],
                    bz_attribute_float(g, n, "clip", INFINITY),
                    1 + (way == BOTH),
                    {{way == REVERSE}, {true}}};
    r.hidden = bz_require_equal(g, r.hidden, bz_attribute_int(g, n, "hidden_size", r.hidden),
                                "hidden_size differs from that of R");
    bz_expect(g, r.clip > 0, "'clip' must be positive");
    read_activations(&r);
    if (n->in[LENGTHS]) r.lengths = checked_lengths(&r, n->in[LENGTHS]);
    const bz_item *state[4];
    const bool wants_rows = n->out_count && *n->layer->outputs.at[0];
    bz_loop loop = {n,     r.steps, NULL, LAYERS_IN_A_CELL * r.direction_count, 0, wants_rows ? r.direction_count : 0,
                    state, step,    &r};
    const bz_shape state_shape = {2, {r.batch, r.hidden}};
    for (int i = 0; i < r.direction_count && !g->status; i++) {
        prepare_direction(&r, i, x);
        const direction *d = &r.directions[i];
        const bz_value invariants[] = {d->from_input, d->weights, d->bias, d->peepholes, r.lengths};
        for (int k = 0; k < BZ_COUNT(invariants); k++)
            if (invariants[k]) BZ_PUSH(g->arena, loop.invariants, invariants[k]);
        for (int k = 0; k < cells[n->type->variant].states; k++) {
            const bz_value first = share(&r, FIRST_H + k, i, &state_shape);
            state[loop.state_count++] =
                bz_tensor_item(g, first ? first : bz_broadcast(g, bz_scalar_like(g, x, 0), &state_shape), BZ_NO_TYPE);
        }
    }
    bz_value *stacks = bz_lower_loop(g, &loop);
    if (stacks) set_outputs(&r, &loop, stacks, batch_first);
}

const bz_layer_type bz_recurrent_layers[] = {
    {"RNN", 1, {3, 6}, recurrent, .variant = RNN},
    {"GRU", 1, {3, 6}, recurrent, .variant = GRU},
    {"LSTM", 1, {3, 8}, recurrent, .variant = LSTM},
    {0},
};
