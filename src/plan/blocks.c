/* Plans a graph with control flow: each block on its own, into one list of steps. */
#include "graph/flow.h"
#include "plan/phases.h"

typedef struct {
    bz_planner *p;
    bz_script script; /* the plan's, with the graph's dims */
    bz_steps steps;
    bz_ints arena_order;
    int first_common, end_common; /* the checks of what passes assumed, for any block */
} linker;

/* Takes the guards made since lowering. Those with a failure repeat what is checked already, perhaps in a region alone.
 * Assumptions about what a run defines become checks. */
static void settle_guards(bz_graph *g) {
    bz_flow *flow = g->flow;
    for (int i = flow->guard_count; i < g->guards.count; i++) {
        const bz_guard guard = g->guards.at[i];
        if (guard.failure) continue;
        if (!bz_script_defines(g, &flow->script, 0, guard.value)) {
            g->guards.at[flow->guard_count++] = guard;
            continue;
        }
        BZ_PUSH(g->arena, flow->script.checks, guard);
        bz_guard_forget(g, guard);
    }
    g->guards.count = flow->guard_count;
}

static void say_checks(linker *l, int first, int end) {
    for (int i = first; i < end; i++) BZ_PUSH(l->p->arena, l->script.statements, (bz_statement){BZ_DO_CHECK, i});
}

/* The block was planned with its loads as inputs and its stores as outputs. */
static void turn_ports_into_variables(bz_planner *p, bz_ints stores) {
    const bz_flow *flow = p->g->flow;
    const int first_buffer = p->private_state->first_buffer;
    for (bz_buffer *b = p->buffers.at + first_buffer; b < p->buffers.at + p->buffers.count; b++) {
        const bool load = b->kind == BZ_BUFFER_INPUT && b->index >= flow->input_count;
        if (!load && !(b->kind == BZ_BUFFER_OUTPUT && stores.count)) continue;
        b->index = load ? flow->loads.at[b->index - flow->input_count] : stores.at[b->index];
        b->kind = BZ_BUFFER_VARIABLE;
    }
}

static bz_status add_block(linker *l, bz_block_results results) {
    bz_planner *p = l->p;
    const int first_step = l->steps.count;
    if (!results.values.count) return BZ_OK;
    for (int i = 0; i < results.variables.count; i++)
        BZ_PUSH(
            p->arena, l->script.statements,
            (bz_statement){BZ_DO_RESERVE, results.variables.at[i], .x = bz_value_bytes(p->g, results.values.at[i])});
    p->g->outputs = results.values;
    p->groups.count = p->steps.count = 0;
    p->private_state->kernels = (bz_table){0}; /* a back end may have turned those of earlier blocks into binaries */
    bz_ints order;
    BZ_TRY(bz_plan_steps(p, &order));
    turn_ports_into_variables(p, results.variables);
    const int first_check = p->g->flow->script.checks.count;
    settle_guards(p->g);
    say_checks(l, l->first_common, l->end_common);
    say_checks(l, first_check, p->g->flow->script.checks.count);
    BZ_PUSH(p->arena, l->script.statements,
            (bz_statement){BZ_DO_BLOCK, first_step, p->steps.count, l->arena_order.count, order.count});
    for (int i = 0; i < order.count; i++) BZ_PUSH(p->arena, l->arena_order, order.at[i]);
    for (int i = 0; i < p->steps.count; i++) {
        for (int k = 0; k < p->steps.at[i].after.count; k++) p->steps.at[i].after.at[k] += first_step;
        BZ_PUSH(p->arena, l->steps, p->steps.at[i]);
    }
    return BZ_OK;
}

static void add_call_step(linker *l, bz_call *call) {
    bz_planner *p = l->p;
    bz_step step = {bz_format(p->arena, "plugin/%s", call->name), "own", {1, &call->layer}};
    call->step = l->steps.count;
    BZ_PUSH(p->arena, l->steps, step);
}

/* Later blocks may reach outside their buffers at sizes that fail a check, so their tactics cannot be timed. */
static void check_hints(bz_planner *p, const bz_guard *check) {
    if (!p->options.effort || bz_dim_is_fixed(check->value) ||
        bz_guard_holds(check, bz_dim_hint(p->g->dims, check->value)))
        return;
    bz_log(p->options.monitor, BZ_LOG_VERBOSE, "later tactics are not timed, as the sizes to tune for fail a check: %s",
           check->failure ? check->failure : "an assumption");
    p->options.effort = 0;
}

bz_status bz_plan_blocks(bz_planner *p, bz_ints *arena_order) {
    bz_graph *g = p->g;
    const bz_block_results *blocks = bz_flow_split(g);
    const bz_script *script = &g->flow->script;
    linker l = {p, .first_common = script->checks.count};
    settle_guards(g);
    l.end_common = script->checks.count;
    int *moved = BZ_NEW(p->arena, int, script->statements.count);
    for (int i = 0; i < script->statements.count; i++) {
        moved[i] = l.script.statements.count;
        if (script->statements.at[i].action == BZ_DO_CHECK)
            check_hints(p, &script->checks.at[script->statements.at[i].a]);
        if (script->statements.at[i].action == BZ_DO_CALL)
            add_call_step(&l, &script->calls.at[script->statements.at[i].a]);
        if (script->statements.at[i].action == BZ_DO_BLOCK) BZ_TRY(add_block(&l, blocks[i]));
        else BZ_PUSH(p->arena, l.script.statements, script->statements.at[i]);
    }
    for (bz_statement *s = l.script.statements.at; s < l.script.statements.at + l.script.statements.count; s++)
        if (s->action == BZ_DO_JUMP) s->a = moved[s->a];
    g->flow->script.statements = l.script.statements;
    g->inputs.count = g->flow->input_count;
    p->steps = l.steps;
    *arena_order = l.arena_order;
    return BZ_OK;
}
