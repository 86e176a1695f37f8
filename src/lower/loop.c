#include "lower/loop.h"
#include "lower/formula.h"

/* Unrolling saves the host's work in every iteration, and costs build time. */
enum { SHORT_TRIPS = 128, SHORT_LAYERS = 4096, MOST_UNROLLED_TRIPS = 1024, USUAL_TRIPS = 16 };

static bz_iteration take_step(bz_graph *g, const bz_loop *loop, bz_dim index, const bz_item *const *state) {
    bz_iteration it = {index, bz_integer(g, BZ_BOOL, 1),
                       bz_arena_copy(g->arena, state, (size_t)loop->state_count * sizeof(void *)),
                       BZ_NEW(g->arena, bz_value, loop->row_count)};
    bz_session *session = loop->n->scope->session;
    const bz_dim turn = bz_take_turn(session, index);
    if (!g->status) loop->step(g, loop, &it);
    session->turn = turn;
    return it;
}

/* NULL, with the graph sound, if there is no iteration to give the rows a shape, or if going on depends on data and
 * `insist` is false. */
static bz_value *unroll(bz_graph *g, bz_loop *loop, int64_t trips, bool insist) {
    bz_iteration it = {.go = loop->go, loop->state};
    bz_values *rows = BZ_NEW(g->arena, bz_values, loop->row_count);
    int64_t done = 0;
    for (; done < trips && !g->status; done++) {
        if (it.go && !it.go->constant && !insist) return NULL;
        if (it.go && !bz_need_int(g, loop->n, it.go)) break;
        if (done == MOST_UNROLLED_TRIPS)
            bz_fail(g, BZ_UNSUPPORTED, "the loop must be unrolled, but has over %d iterations", MOST_UNROLLED_TRIPS);
        it = take_step(g, loop, done, it.state);
        for (int k = 0; k < loop->row_count && !g->status; k++) BZ_PUSH(g->arena, rows[k], it.rows[k]);
    }
    if (g->status || (!done && loop->row_count)) return NULL;
    loop->state = it.state;
    bz_value *stacks = BZ_NEW(g->arena, bz_value, loop->row_count);
    for (int k = 0; k < loop->row_count; k++) stacks[k] = bz_stack(g, rows[k], 0);
    return stacks;
}

/* A run-time loop. */
typedef struct {
    bz_graph *g;
    bz_loop *loop;
    int *changing;       /* for each state, a bit for each axis whose size changes */
    bz_shape *growth;    /* and by how much the first iteration changes it */
    int64_t tuned_index; /* the iteration that all hints describe, so that sizes that are equal look it */
    bz_mark start;
    bz_dim done, go;       /* symbols: the iterations so far, and whether to go on */
    const bz_item **state; /* as a step sees it */
    int *variables;        /* that hold it */
} looping;

/* A variable that each iteration appends to, along the first axis. */
typedef struct {
    int variable;
    bz_dim length, bytes; /* symbols, for what it holds so far */
    bz_value piece;
    bool is_row; /* each piece has length 1 */
} pile;
typedef BZ_LIST(pile) piles;

static bz_dim going_on(bz_graph *g, bz_value go) { return go ? *bz_read_dims(g, go, 0, 1, 1) : 1; }

static void enter_state(looping *l, int i) {
    bz_graph *g = l->g;
    const bz_item *first = l->loop->state[i];
    if (first->kind != BZ_ITEM_TENSOR) {
        if (first->kind != BZ_ITEM_SEQUENCE) bz_fail(g, BZ_UNSUPPORTED, "a loop can carry only tensors and lists");
        l->state[i] = bz_arena_copy(g->arena, &(bz_item){BZ_ITEM_GROWING, first->type, .axis = i}, sizeof(bz_item));
        return;
    }
    bz_shape shape = first->value->shape;
    bz_store(g, first->value, l->variables[i] = bz_new_variable(g));
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!(l->changing[i] >> axis & 1)) continue;
        const int64_t hint = bz_dim_hint(g->dims, shape.dims[axis]) + l->tuned_index * l->growth[i].dims[axis];
        shape.dims[axis] = bz_new_symbol(g, "carried", 0, hint, INT64_MAX);
    }
    l->state[i] = bz_tensor_item(g, bz_flow_load(g, g->flow, l->variables[i], first->value->type, &shape), first->type);
}

/* Notes the axes on which the step changes the state's size; true if there are new ones. */
static bool learn_sizes(looping *l, const bz_iteration *it) {
    bool learned = false;
    for (int i = 0; i < l->loop->state_count && !l->g->status; i++) {
        const bz_item *before = l->state[i], *after = it->state[i];
        const bz_value old = before->value, new = after->value;
        if (before->kind != after->kind || before->axis != after->axis ||
            (old && (old->type != new->type || old->shape.rank != new->shape.rank)))
            return bz_fail(l->g, BZ_UNSUPPORTED, "an iteration changes the kind, type or rank of carried value %d", i),
                   false;
        for (int axis = 0; old && axis < old->shape.rank; axis++) {
            if (old->shape.dims[axis] == new->shape.dims[axis] || l->changing[i] >> axis & 1) continue;
            l->changing[i] |= 1 << axis;
            l->growth[i].dims[axis] =
                bz_dim_hint(l->g->dims, bz_dim_sub(l->g->dims, new->shape.dims[axis], old->shape.dims[axis]));
            learned = true;
        }
    }
    return learned;
}

/* Sets the changing sizes to those of `from`, all at once. */
static void set_sizes(looping *l, const bz_item *const *from) {
    bz_graph *g = l->g;
    bz_dim_list moves = {0};
    for (int i = 0; i < l->loop->state_count; i++)
        for (int axis = 0; l->changing[i] >> axis; axis++) {
            if (!(l->changing[i] >> axis & 1)) continue;
            BZ_PUSH(g->arena, moves, l->state[i]->value->shape.dims[axis]);
            BZ_PUSH(g->arena, moves, bz_new_symbol(g, "next", 0, 0, INT64_MAX));
            bz_say_set(g, moves.at[moves.count - 1], from[i]->value->shape.dims[axis]);
        }
    for (int i = 0; i < moves.count; i += 2) bz_say_set(g, moves.at[i], moves.at[i + 1]);
}

static void add_pile(looping *l, piles *list, bz_value piece, bool is_row) {
    bz_graph *g = l->g;
    if (is_row) piece = bz_unsqueeze(g, piece, 0);
    const int64_t hint = bz_dim_hint(g->dims, bz_dim_mul(g->dims, l->done, piece->shape.dims[0]));
    const bz_dim row = bz_dim_product(g->dims, piece->shape.dims + 1, piece->shape.rank - 1);
    const int64_t bytes =
        bz_dim_hint(g->dims, bz_dim_mul(g->dims, bz_dim_mul(g->dims, row, hint), bz_type_size(piece->type)));
    BZ_PUSH(g->arena, *list,
            (pile){bz_new_variable(g), bz_new_symbol(g, "length", 0, hint, INT64_MAX),
                   bz_new_symbol(g, "bytes", 0, bytes, INT64_MAX), piece, is_row});
    bz_store(g, piece, bz_new_variable(g)); /* the variable after the pile's */
}

static void append_to(bz_graph *g, const pile *to) {
    bz_dims *p = g->dims;
    const bz_shape *shape = &to->piece->shape;
    const bz_dim bytes = bz_value_bytes(g, to->piece), row = bz_dim_product(p, shape->dims + 1, shape->rank - 1);
    bz_require_equal(g, bz_dim_mul(p, to->length, bz_dim_mul(p, row, bz_type_size(to->piece->type))), to->bytes,
                     "the iterations' results differ in shape");
    bz_say(g, (bz_statement){BZ_DO_APPEND, to->variable, to->variable + 1, to->bytes, bytes});
    bz_say_set(g, to->bytes, bz_dim_add(p, to->bytes, bytes));
    bz_say_set(g, to->length, bz_dim_add(p, to->length, shape->dims[0]));
}

static bz_value load_pile(bz_graph *g, const pile *from, bz_dim iterations) {
    bz_shape shape = from->piece->shape;
    shape.dims[0] = from->is_row ? iterations : from->length;
    return bz_flow_load(g, g->flow, from->variable, from->piece->type, &shape);
}

/* The axis on which what a step appends to a list may differ in size from step to step, or BZ_STACKED. */
static int ragged_axis(const looping *l, bz_value element) {
    for (int axis = 0; axis < element->shape.rank; axis++)
        if (bz_script_defines(l->g, &l->g->flow->script, l->start.symbols, element->shape.dims[axis])) return axis;
    return BZ_STACKED;
}

/* Stores all that the step made, in one block. */
static piles store_results(looping *l, const bz_iteration *it, int *next) {
    bz_graph *g = l->g;
    piles list = {0};
    for (int k = 0; k < l->loop->row_count; k++) add_pile(l, &list, it->rows[k], true);
    for (int i = 0; i < l->loop->state_count; i++) {
        const bz_item *item = it->state[i];
        next[i] = item->value == l->state[i]->value ? BZ_NO_VARIABLE : bz_new_variable(g);
        if (next[i] != BZ_NO_VARIABLE) bz_store(g, item->value, next[i]);
        if (item->elements.count > 1) bz_fail(g, BZ_UNSUPPORTED, "an iteration may append only once to a list");
        if (item->elements.count != 1) continue;
        const int axis = ragged_axis(l, item->elements.at[0]);
        add_pile(l, &list, axis == BZ_STACKED ? item->elements.at[0] : bz_move_axis(g, item->elements.at[0], axis, 0),
                 axis == BZ_STACKED);
    }
    return list;
}

/* A list's first elements, followed by those of the pile. */
static const bz_item *grown_list(looping *l, const bz_item *first, int axis, bz_value piled, bz_dim iterations) {
    bz_graph *g = l->g;
    bz_values parts = {0};
    for (int k = 0; k < first->elements.count; k++)
        BZ_PUSH(g->arena, parts,
                axis == BZ_STACKED ? bz_unsqueeze(g, first->elements.at[k], 0) : first->elements.at[k]);
    BZ_PUSH(g->arena, parts, bz_move_axis(g, piled, 0, BZ_MAX(axis, 0)));
    const bz_item list = {BZ_ITEM_JOINED,
                          first->type,
                          bz_concat(g, parts.at, parts.count, BZ_MAX(axis, 0)),
                          .axis = axis,
                          bz_dim_add(g->dims, iterations, first->elements.count),
                          l->loop->n->layer->index};
    return bz_arena_copy(g->arena, &list, sizeof list);
}

static bz_value *leave(looping *l, const bz_iteration *it, piles list, bz_dim iterations) {
    bz_graph *g = l->g;
    bz_loop *loop = l->loop;
    bz_value *stacks = BZ_NEW(g->arena, bz_value, loop->row_count);
    for (int k = 0; k < loop->row_count; k++) stacks[k] = load_pile(g, list.at++, iterations);
    for (int i = 0; i < loop->state_count; i++) {
        const bz_values appended = it->state[i]->elements;
        if (l->state[i]->kind == BZ_ITEM_TENSOR) continue;
        l->state[i] = !appended.count ? loop->state[i]
                                      : grown_list(l, loop->state[i], ragged_axis(l, appended.at[0]),
                                                   load_pile(g, list.at++, iterations), iterations);
    }
    if (!g->status) loop->state = l->state;
    return g->status ? NULL : stacks;
}

/* The script of a loop is:
 *
 *             store the first state; jump to set_up
 *     test:   jump to end unless there is more to do
 *             the step; append to the piles; swap in the next state; jump to test
 *     set_up: empty the piles, which are known only now; jump to test
 *     end:
 *
 * Returns NULL, with the graph sound, if it has to be written again with more changing sizes. */
static bz_value *write_loop(looping *l) {
    bz_graph *g = l->g;
    bz_dims *p = g->dims;
    const bz_loop *loop = l->loop;
    const bz_dim trips = bz_dim_max(p, loop->trips, 0);
    const bool limited = trips != INT64_MAX;
    const int64_t hint = limited ? BZ_MIN(bz_dim_hint(p, trips), MOST_UNROLLED_TRIPS) : USUAL_TRIPS;
    l->tuned_index = BZ_MIN(BZ_MAX(hint / 2, 2), BZ_MAX(bz_dim_high(p, trips) - 1, 0));
    l->state = BZ_NEW(g->arena, const bz_item *, loop->state_count);
    bz_hold(g, loop->invariants);
    for (int i = 0; i < loop->state_count; i++) enter_state(l, i);
    const bz_dim first_go = going_on(g, loop->go);

    bz_say_set(g, l->go = bz_new_symbol(g, "go", 0, 1, 1), first_go);
    bz_say_set(g, l->done = bz_new_symbol(g, "trips", 0, hint, bz_dim_high(p, trips)), 0);
    if (!g->status) set_sizes(l, loop->state);
    const int set_up = bz_say_jump(g, 0);
    const bz_dim left = limited ? bz_dim_min(p, bz_dim_sub(p, trips, l->done), 1) : 1;
    const int test = bz_say_jump(g, bz_dim_mul(p, left, l->go));

    const bz_mark body = bz_region_open(g);
    const bz_dim index = bz_new_symbol(g, "index", 0, l->tuned_index, bz_dim_high(p, trips) - 1);
    bz_say_set(g, index, l->done);
    /* Every iteration passes this. It tells the planner that the hints describe none. */
    if (l->tuned_index >= hint) bz_require_at_most(g, bz_dim_add(p, index, 1), trips, "the sequence is empty");
    const bz_iteration it = take_step(g, loop, index, l->state);
    if (learn_sizes(l, &it) || g->status) return NULL;
    int *next = BZ_NEW(g->arena, int, loop->state_count);
    const piles list = store_results(l, &it, next);
    const bz_dim go = going_on(g, it.go);
    if (g->status) return NULL;
    for (int k = 0; k < list.count; k++) append_to(g, &list.at[k]);
    for (int i = 0; i < loop->state_count; i++)
        if (next[i] != BZ_NO_VARIABLE) bz_say(g, (bz_statement){BZ_DO_SWAP, l->variables[i], next[i]});
    bz_say_set(g, l->go, go);
    set_sizes(l, it.state);
    bz_say_set(g, l->done, bz_dim_add(p, index, 1));
    bz_region_close(g, body);
    bz_say(g, (bz_statement){BZ_DO_JUMP, test});

    bz_land(g, set_up);
    for (int k = 0; k < list.count; k++) bz_say_set(g, list.at[k].length, 0), bz_say_set(g, list.at[k].bytes, 0);
    bz_say(g, (bz_statement){BZ_DO_JUMP, test});
    bz_land(g, test);
    return leave(l, &it, list, first_go == 1 && go == 1 && limited ? trips : l->done);
}

/* Whether the loop just written assumes something of a size that may differ from one iteration to the next. */
static bool makes_assumptions(const looping *l) {
    const bz_script *script = &l->g->flow->script;
    for (int i = l->start.checks; i < script->checks.count; i++)
        if (!script->checks.at[i].failure &&
            bz_script_defines(l->g, script, l->start.symbols, script->checks.at[i].value))
            return true;
    return false;
}

static bz_value *repeat(looping *l) {
    bz_value *stacks = NULL;
    while (!stacks && !l->g->status) {
        bz_script_rewind(l->g, l->start);
        stacks = write_loop(l);
    }
    return stacks;
}

bz_value *bz_lower_loop(bz_graph *g, bz_loop *loop) {
    if (g->status) return NULL;
    const bz_item **first = loop->state;
    looping l = {g,
                 loop,
                 BZ_NEW(g->arena, int, loop->state_count),
                 BZ_NEW(g->arena, bz_shape, loop->state_count),
                 .start = bz_script_mark(g),
                 .variables = BZ_NEW(g->arena, int, loop->state_count)};
    bz_value *stacks = NULL;
    if (bz_is_static(loop->n)) stacks = unroll(g, loop, bz_need_size(g, loop->n, loop->trips), true);
    else if (loop->trips <= SHORT_TRIPS && BZ_MAX(loop->trips, 0) * loop->step_size <= SHORT_LAYERS)
        stacks = unroll(g, loop, loop->trips, false);
    if (stacks || g->status) return stacks;
    stacks = repeat(&l);
    const bool could_unroll = !bz_is_static(loop->n) && loop->trips != INT64_MAX;
    if (could_unroll && g->status && bz_retreat(g, loop->n, l.start)) bz_make_static(g, loop->n, loop->n->layer->index);
    if (stacks && loop->trips <= MOST_UNROLLED_TRIPS && makes_assumptions(&l)) {
        loop->state = first;
        bz_script_rewind(g, l.start);
        if (!(stacks = unroll(g, loop, loop->trips, false)) && !g->status) stacks = repeat(&l);
    }
    return stacks;
}
