/* Runs a plan that has a script: the host sets symbols and jumps, and enqueues the blocks of steps in between. Only a
 * READ waits for the device. */
#include "engine/context.h"

#include <time.h>

typedef struct {
    bz_context *c;
    bz_setup *setup;
    const bz_plan *plan;
    void *stream;
    bool stale;        /* a symbol has changed since the program ran */
    bool drawn;        /* the run's number is in its variable */
    int64_t polled_ms; /* when the first iteration ended, or the latest poll; else 0 */
} runner;

/* A block's steps, bound to the words that they last had. */
struct bz_block_binding {
    int64_t *words;
    bz_bound *bound;
    double *us; /* while profiling: the times of its steps */
};

const bool *bz_script_prepare(bz_context *c, bz_setup *setup) {
    const bz_plan *plan = setup->variant->plan;
    const bz_script *script = &plan->script;
    while (c->variables.count < script->variable_count) BZ_PUSH(&c->arena, c->variables, (bz_block){0});
    setup->observed = BZ_NEW(&setup->arena, int64_t, plan->program.count);
    setup->hints = BZ_NEW(&setup->arena, int64_t, script->symbols.count);
    setup->words = BZ_NEW(&setup->arena, int64_t, bz_word_count(plan, 0, plan->steps.count));
    setup->blocks = BZ_NEW(&setup->arena, struct bz_block_binding, script->statements.count);
    for (int i = 0; i < script->statements.count; i++) {
        const bz_statement *s = &script->statements.at[i];
        if (s->action != BZ_DO_BLOCK) continue;
        setup->blocks[i].words = BZ_NEW(&setup->arena, int64_t, bz_word_count(plan, (int)s->a, (int)s->b));
        setup->blocks[i].us = BZ_NEW(&setup->arena, double, s->b);
    }
    bool *late = BZ_NEW(&setup->arena, bool, plan->program.count);
    for (int i = 0; i < script->symbols.count; i++) late[(uint32_t)script->symbols.at[i]] = true;
    for (int i = 0; i < plan->program.count; i++) {
        const bz_dim_instruction *at = &plan->program.at[i];
        if (at->op != BZ_DIM_SYMBOL)
            late[i] = (!bz_dim_is_fixed(at->a) && late[(uint32_t)at->a]) ||
                      (!bz_dim_is_fixed(at->b) && late[(uint32_t)at->b]);
    }
    return late;
}

void bz_script_forget(bz_context *c, bz_setup *setup) {
    for (int i = 0; setup->blocks && i < setup->variant->plan->script.statements.count; i++)
        if (setup->blocks[i].bound) c->backend->unbind(setup->blocks[i].bound);
}

static void refresh(runner *r) {
    if (r->stale) bz_dim_run(&r->plan->program, r->setup->values);
    r->stale = false;
}

static int64_t value_of(runner *r, bz_dim d) {
    if (!bz_dim_is_fixed(d) && r->plan->program.at[(uint32_t)d].op != BZ_DIM_SYMBOL) refresh(r);
    return bz_dim_value(r->setup->values, d);
}

static void set_symbol(runner *r, bz_dim symbol, int64_t value) {
    const uint32_t at = (uint32_t)symbol;
    value = BZ_MIN(BZ_MAX(value, r->plan->program.at[at].a), r->plan->program.at[at].b);
    r->stale |= r->setup->values[at] != value;
    r->setup->values[at] = r->setup->observed[at] = value;
}

static bz_status read_symbol(runner *r, const bz_statement *s) {
    bz_context *c = r->c;
    BZ_TRY(c->backend->copy(c->device, r->stream, BZ_TO_HOST, &c->reading, c->variables.at[s->a].memory,
                            sizeof c->reading));
    BZ_TRY(c->backend->synchronise(c->device, r->stream));
    set_symbol(r, s->x, c->reading);
    return bz_execute_status(c);
}

/* A run that is watched is being compared with a reference's first. */
static bz_status draw(runner *r, bz_block *variable) {
    bz_context *c = r->c;
    if (r->drawn) return BZ_OK;
    if (!c->has_drawn) c->run_number = c->watch.after_step ? 0 : c->engine->draws++;
    r->drawn = c->has_drawn = true;
    BZ_TRY(bz_block_reserve(c, variable, sizeof c->run_number, r->stream));
    return c->backend->copy(c->device, r->stream, BZ_TO_DEVICE, variable->memory, &c->run_number, sizeof c->run_number);
}

static bz_status append(runner *r, const bz_statement *s) {
    bz_context *c = r->c;
    bz_block *pile = &c->variables.at[s->a];
    const int64_t offset = value_of(r, s->x), bytes = value_of(r, s->y);
    if (offset + bytes > pile->capacity) {
        bz_block larger = {0};
        BZ_TRY_IN(bz_block_reserve(c, &larger, 2 * (offset + bytes), r->stream), "the results of a loop");
        bz_block old = *pile;
        *pile = larger;
        bz_status status =
            offset ? c->backend->copy(c->device, r->stream, BZ_ON_DEVICE, larger.memory, old.memory, offset) : BZ_OK;
        if (!status) status = c->backend->synchronise(c->device, r->stream);
        bz_block_release(c, &old);
        BZ_TRY(status);
    }
    if (!bytes) return BZ_OK;
    return c->backend->copy(c->device, r->stream, BZ_ON_DEVICE, (char *)pile->memory + offset,
                            c->variables.at[s->b].memory, bytes);
}

static bz_status run_block(runner *r, const bz_statement *s, struct bz_block_binding *binding) {
    bz_context *c = r->c;
    bz_setup *setup = r->setup;
    const int first = (int)s->a, count = (int)s->b;
    if (!count) return BZ_OK;
    refresh(r);
    const int64_t bytes = bz_block_offsets(r->plan, (int)s->x, (int)s->y, setup->values, setup->offsets);
    BZ_TRY_IN(bz_block_reserve(c, &c->workspace, bytes, r->stream), "the engine's working memory");
    BZ_TRY(bz_block_poison(c, &c->workspace, r->stream));
    if (c->watch.after_step) return bz_execute_watched(c, setup, first, count, r->stream);
    const size_t size = (size_t)bz_execute_words(c, setup, first, count, setup->words) * sizeof *setup->words;
    if (!binding->bound || memcmp(binding->words, setup->words, size) != 0) {
        bz_bound *bound;
        BZ_TRY(c->backend->bind(setup->variant->program, first, count, setup->words, &bound));
        if (binding->bound) c->backend->unbind(binding->bound);
        binding->bound = bound;
        memcpy(binding->words, setup->words, size);
    }
    if (c->profile.us && !c->profile.us[first])
        BZ_TRY(c->backend->profile(binding->bound, r->stream, c->profile.runs, binding->us));
    for (int i = 0; c->profile.us && i < count; i++) c->profile.us[first + i] += binding->us[i];
    return c->backend->enqueue(binding->bound, r->stream);
}

/* An assumption of the variant is wrong: notes what is known, for the choice of the next. */
static bz_status take_detour(const runner *r, bz_detour *detour) {
    const bz_dim_list *symbols = &r->plan->script.symbols;
    if (r->c->profile.us) return bz_error(BZ_UNSUPPORTED, "the run changed its course while it was profiled");
    if (detour->tried_count == BZ_MAX_DETOURS)
        return bz_error(BZ_UNSUPPORTED, "a rank, an axis or a broadcast in the model changes too often with the data");
    (detour->tried[detour->tried_count++] = r->setup->variant)->sharers++;
    detour->observed = (bz_dim_list){r->setup->hints, symbols->count};
    for (int i = 0; i < symbols->count; i++) r->setup->hints[i] = r->setup->observed[(uint32_t)symbols->at[i]];
    return BZ_OK;
}

static bool is_cancelled(runner *r) {
    enum { POLL_MS = 100 };
    const bz_context *c = r->c;
    if (c->cancelled || !c->poll) return c->cancelled;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    const int64_t ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    if (!r->polled_ms) r->polled_ms = ms;
    if (ms - r->polled_ms < POLL_MS) return false;
    r->polled_ms = ms;
    return !c->poll(c->poll_user);
}

/* Leaves *next at the end if the statement is a check that sends the run to another variant. */
static bz_status perform(runner *r, int *next) {
    const bz_script *script = &r->plan->script;
    const int number = (*next)++;
    const bz_statement *s = &script->statements.at[number];
    bz_block *variables = r->c->variables.at;
    switch ((bz_action)s->action) {
    case BZ_DO_BLOCK: return run_block(r, s, &r->setup->blocks[number]);
    case BZ_DO_RESERVE: return bz_block_reserve(r->c, &variables[s->a], value_of(r, s->x), r->stream);
    case BZ_DO_APPEND: return append(r, s);
    case BZ_DO_READ: return read_symbol(r, s);
    case BZ_DO_DRAW: return draw(r, &variables[s->a]);
    case BZ_DO_CALL: refresh(r); return bz_call_run(r->c, r->setup, (int)s->a, r->stream);
    case BZ_DO_SET: set_symbol(r, s->x, value_of(r, s->y)); break;
    case BZ_DO_JUMP:
        if (!value_of(r, s->x)) *next = (int)s->a;
        if (*next <= number && is_cancelled(r)) return bz_error(BZ_CANCELLED, "the run was cancelled");
        break;
    case BZ_DO_SWAP: {
        const bz_block first = variables[s->a];
        variables[s->a] = variables[s->b];
        variables[s->b] = first;
        break;
    }
    case BZ_DO_CHECK: {
        const bz_guard *guard = &script->checks.at[s->a];
        if (bz_guard_holds(guard, value_of(r, guard->value))) break;
        if (guard->failure) return bz_error(BZ_RUN_ERROR, "%s", guard->failure);
        *next = script->statements.count;
    }
    }
    return BZ_OK;
}

bz_status bz_script_run(bz_context *c, void *stream, bool *done) {
    bz_setup *setup = c->setups;
    runner r = {c, setup, setup->variant->plan, stream};
    const bz_script *script = &r.plan->script;
    for (int i = 0; i < script->symbols.count; i++) {
        set_symbol(&r, script->symbols.at[i], 0);
        setup->observed[(uint32_t)script->symbols.at[i]] = BZ_UNSET;
    }
    for (int i = 0; i < script->variable_count; i++) BZ_TRY(bz_block_reserve(c, &c->variables.at[i], 0, stream));
    const int last = script->statements.count - 1;
    int next = 0;
    while (next < last) BZ_TRY(perform(&r, &next));
    if (!(*done = next == last)) return take_detour(&r, &c->detour);
    refresh(&r);
    BZ_TRY(bz_setup_shape_outputs(c, setup, NULL));
    BZ_TRY(bz_execute_place(c, setup, false, stream));
    return perform(&r, &next);
}
