#include "lower/script.h"
#include "lower/formula.h"

#include <limits.h>

enum { UNTIL_THE_END = INT_MAX };

void bz_script_begin(bz_graph *g, bz_dim_list observed) {
    g->flow = &BZ_NEW(g->arena, bz_writer, 1)->flow;
    g->flow->input_count = g->inputs.count;
    bz_writer_of(g)->observed = observed;
}

static int push(bz_graph *g, bz_statement statement) {
    BZ_PUSH(g->arena, g->flow->script.statements, statement);
    return g->flow->script.statements.count - 1;
}

static void push_check(bz_graph *g, bz_guard guard) {
    push(g, (bz_statement){BZ_DO_CHECK, g->flow->script.checks.count});
    BZ_PUSH(g->arena, g->flow->script.checks, guard);
}

/* A guard is tested when the inputs are set, unless it needs a later symbol or is an error of a region alone. */
static void settle(bz_graph *g) {
    bz_writer *w = bz_writer_of(g);
    for (int i = w->flow.guard_count; i < g->guards.count; i++) {
        const bz_guard guard = g->guards.at[i];
        if ((guard.failure && w->depth) || bz_script_defines(g, &w->flow.script, 0, guard.value)) push_check(g, guard);
        else g->guards.at[w->flow.guard_count++] = guard;
    }
    g->guards.count = w->flow.guard_count;
    if (w->stores_made < w->stored.count)
        push(g, (bz_statement){BZ_DO_BLOCK, w->stores_made, w->stored.count - w->stores_made, UNTIL_THE_END});
    w->stores_made = w->stored.count;
}

void bz_script_end(bz_graph *g) {
    bz_writer *w = bz_writer_of(g);
    settle(g);
    if (!w->flow.script.statements.count) {
        g->inputs.count = w->flow.input_count;
        g->flow = NULL;
        return;
    }
    push(g, (bz_statement){BZ_DO_BLOCK});
    w->flow.output_count = g->outputs.count;
    for (int i = 0; i < w->stored.count; i++) BZ_PUSH(g->arena, g->outputs, w->stored.at[i]);
}

int bz_say(bz_graph *g, bz_statement statement) {
    settle(g);
    return push(g, statement);
}

void bz_say_set(bz_graph *g, bz_dim symbol, bz_dim value) { bz_say(g, (bz_statement){BZ_DO_SET, .x = symbol, value}); }

int bz_say_jump(bz_graph *g, bz_dim unless) { return bz_say(g, (bz_statement){BZ_DO_JUMP, .x = unless}); }

void bz_land(bz_graph *g, int jump) {
    settle(g);
    g->flow->script.statements.at[jump].a = g->flow->script.statements.count;
}

void bz_say_failure(bz_graph *g, const char *text) {
    settle(g);
    push_check(g, (bz_guard){0, 1, 1, .failure = text});
}

int bz_new_variable(bz_graph *g) { return g->flow->script.variable_count++; }

bz_dim bz_new_symbol(bz_graph *g, const char *name, int64_t low, int64_t hint, int64_t high) {
    const bz_dim_list observed = bz_writer_of(g)->observed;
    const int number = g->flow->script.symbols.count;
    if (number < observed.count && observed.at[number] != BZ_UNSET) hint = observed.at[number];

    const bz_dim symbol =
        bz_dim_symbol(g->dims, bz_format(g->arena, "%s%d", name, number), low, hint, BZ_MAX(high, low + 1));
    BZ_PUSH(g->arena, g->flow->script.symbols, symbol);
    return symbol;
}

void bz_store(bz_graph *g, bz_value v, int variable) {
    BZ_PUSH(g->arena, bz_writer_of(g)->stored, v);
    BZ_PUSH(g->arena, g->flow->stores, variable);
}

void bz_hold(bz_graph *g, bz_values values) {
    for (int i = 0; i < values.count; i++)
        if (!values.at[i]->constant) bz_store(g, values.at[i], BZ_NO_VARIABLE);
}

/* One element of `v`. Looking into concats keeps the known entries of a shape known. */
static bz_value element_of(bz_graph *g, bz_value v, int64_t position) {
    while (v->op == BZ_OP_RESHAPE || (v->op == BZ_OP_CONCAT && v->shape.rank == 1)) {
        int part = 0;
        while (v->op == BZ_OP_CONCAT && position >= v->in[part]->shape.dims[0])
            position -= v->in[part++]->shape.dims[0];
        v = v->in[part];
    }
    return bz_cast(g, bz_pick(g, bz_flatten(g, v), 0, position), BZ_I64);
}

static bool is_known(bz_graph *g, bz_value element, int64_t low, int64_t high, bz_dim *out) {
    const bz_writer *w = bz_writer_of(g);
    const bz_dim *folded = bz_fold_dims(g, element);
    bool known = folded;
    if (folded) *out = *folded;
    for (int i = w->readings.count - 1; i >= 0 && !known; i--) {
        *out = w->readings.at[i].symbol;
        known = w->readings.at[i].value == element && bz_dim_low(g->dims, *out) <= low &&
                bz_dim_high(g->dims, *out) >= high;
    }
    return known;
}

const bz_dim *bz_read_dims(bz_graph *g, bz_value v, int64_t low, int64_t hint, int64_t high) {
    const bz_dim *whole = g->status ? NULL : bz_fold_dims(g, v);
    if (whole) return whole;
    const int count = g->status ? 0 : (int)bz_element_count(g, v);
    bz_dim *dims = BZ_NEW(g->arena, bz_dim, count + 1);
    BZ_LIST(bz_statement) reads = {0};
    for (int i = 0; i < count && !g->status; i++) {
        const bz_value element = element_of(g, v, i);
        if (is_known(g, element, low, high, &dims[i])) continue;
        dims[i] = bz_new_symbol(g, "read", low, hint, high);
        BZ_PUSH(g->arena, reads, (bz_statement){BZ_DO_READ, bz_new_variable(g), .x = dims[i]});
        BZ_PUSH(g->arena, bz_writer_of(g)->readings, (bz_reading){element, dims[i]});
        bz_store(g, element, (int)reads.at[reads.count - 1].a);
    }
    for (int i = 0; i < reads.count; i++) bz_say(g, reads.at[i]);
    return dims;
}

bz_value bz_run_number(bz_graph *g) {
    bz_writer *w = bz_writer_of(g);
    if (!w->run_number) {
        w->run_variable = bz_new_variable(g);
        w->run_number = bz_flow_load(g, g->flow, w->run_variable, BZ_U64, &(bz_shape){0});
    }
    bz_say(g, (bz_statement){BZ_DO_DRAW, w->run_variable}); /* each time, since the last may have been in a branch */
    return w->run_number;
}

bz_mark bz_script_mark(bz_graph *g) {
    settle(g);
    const bz_writer *w = bz_writer_of(g);
    const bz_script *script = &w->flow.script;
    return (bz_mark){script->statements.count, script->checks.count, script->symbols.count,
                     w->stored.count,          w->readings.count,    w->depth,
                     script->calls.count};
}

/* Forgets what was checked or read since the mark. */
static void leave_to(bz_graph *g, bz_mark mark) {
    settle(g);
    for (int i = mark.checks; i < g->flow->script.checks.count; i++) bz_guard_forget(g, g->flow->script.checks.at[i]);
    bz_writer_of(g)->readings.count = mark.readings;
    bz_writer_of(g)->depth = mark.depth;
}

void bz_script_rewind(bz_graph *g, bz_mark mark) {
    leave_to(g, mark);
    bz_writer *w = bz_writer_of(g);
    w->flow.script.statements.count = mark.statements;
    w->flow.script.checks.count = mark.checks;
    w->flow.script.calls.count = mark.calls;
    w->flow.script.symbols.count = mark.symbols;
    w->flow.stores.count = w->stored.count = w->stores_made = mark.stores;
}

bz_mark bz_region_open(bz_graph *g) {
    const bz_mark start = bz_script_mark(g);
    bz_writer_of(g)->depth++;
    return start;
}

void bz_region_close(bz_graph *g, bz_mark start) {
    leave_to(g, start);
    const int end = g->flow->script.statements.count;
    for (int i = start.statements; i < end; i++) {
        bz_statement *statement = &g->flow->script.statements.at[i];
        if (statement->action == BZ_DO_BLOCK && statement->x == UNTIL_THE_END) statement->x = end;
    }
}
