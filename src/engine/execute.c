/* The executor: gives a setup's buffers their addresses, binds its steps and enqueues them. */
#include "engine/context.h"

#include <inttypes.h>

static const bz_tensor_info *tensor_info(const bz_context *c, int tensor) {
    const bz_engine *e = c->engine;
    return tensor < e->inputs.count ? &e->inputs.at[tensor] : &e->outputs.at[tensor - e->inputs.count];
}

/* Launches use the caller's memory where it is aligned for them, and otherwise the context's own. */
static bz_status place_tensor(bz_context *c, const bz_setup *setup, int tensor, void *stream) {
    const bool is_input = tensor < c->engine->inputs.count;
    const char *name = tensor_info(c, tensor)->name;
    const int64_t bytes = bz_array_bytes(&setup->tensors[tensor]);
    void *given = c->addresses[tensor] = c->tensors[tensor].data;
    bz_slot *slot = &c->slots[tensor];
    if (is_input && !given && bytes) return bz_error(BZ_INVALID_ARGUMENT, "input '%s' has not been given", name);
    if (!is_input && given && bytes > slot->capacity)
        return bz_error(BZ_INVALID_ARGUMENT, "output '%s' has %" PRId64 " bytes, but its buffer holds %" PRId64, name,
                        bytes, slot->capacity);
    if (given && (uintptr_t)given % BZ_PORT_ALIGNMENT == 0) return BZ_OK;
    BZ_TRY_IN(bz_block_reserve(c, &slot->own, bytes, stream), "%s '%s'", is_input ? "input" : "output", name);
    c->addresses[tensor] = slot->own.memory;
    return BZ_OK;
}

bz_status bz_execute_place(bz_context *c, const bz_setup *setup, bool inputs, void *stream) {
    const int first_output = c->engine->inputs.count;
    for (int i = inputs ? 0 : first_output; i < (inputs ? first_output : c->tensor_count); i++)
        BZ_TRY(place_tensor(c, setup, i, stream));
    return BZ_OK;
}

/* Moves the inputs, or the outputs, whose launches could not use the caller's memory. */
static bz_status copy_misplaced(bz_context *c, const bz_setup *setup, bool inputs, void *stream) {
    const int first_output = c->engine->inputs.count;
    for (int i = inputs ? 0 : first_output; i < (inputs ? first_output : c->tensor_count); i++) {
        void *given = c->tensors[i].data, *used = c->addresses[i];
        const int64_t bytes = given && given != used ? bz_array_bytes(&setup->tensors[i]) : 0;
        if (bytes)
            BZ_TRY(
                c->backend->copy(c->device, stream, BZ_ON_DEVICE, inputs ? used : given, inputs ? given : used, bytes));
    }
    return BZ_OK;
}

void *bz_buffer_address(const bz_context *c, const bz_setup *setup, int number) {
    const bz_buffer *buffers = setup->variant->plan->buffers.at;
    while (buffers[number].kind == BZ_BUFFER_PART) number = (int)buffers[number].index;
    const int64_t index = buffers[number].index;
    switch (buffers[number].kind) {
    case BZ_BUFFER_INPUT: return c->addresses[index];
    case BZ_BUFFER_OUTPUT: return c->addresses[c->engine->inputs.count + index];
    case BZ_BUFFER_CONSTANT: return (char *)setup->variant->constants + index;
    case BZ_BUFFER_ARENA: return (char *)c->workspace.memory + setup->offsets[number];
    case BZ_BUFFER_VARIABLE: return c->variables.at[index].memory;
    default: return c->fault;
    }
}

int bz_execute_words(const bz_context *c, const bz_setup *setup, int first, int count, int64_t *words) {
    int done = 0;
    for (int s = first; s < first + count; s++) {
        const bz_step *step = &setup->variant->plan->steps.at[s];
        for (int i = 0; i < step->launches.count; i++)
            for (int w = 0; w < step->launches.at[i].words.count; w++) {
                const bz_word word = step->launches.at[i].words.at[w];
                if (bz_word_is_address(word)) setup->buffers[word.buffer] = bz_buffer_address(c, setup, word.buffer);
                words[done++] = bz_word_value(word, s, setup->values, setup->buffers);
            }
    }
    return done;
}

typedef struct {
    const bz_context *context;
    const bz_setup *setup;
    int first, count;
    bz_bound *bound;
} binder;

static bz_status bind_steps(bz_arena *scratch, void *argument) {
    binder *b = argument;
    const bz_variant *v = b->setup->variant;
    int64_t *words = BZ_NEW(scratch, int64_t, bz_word_count(v->plan, b->first, b->count));
    bz_execute_words(b->context, b->setup, b->first, b->count, words);
    return b->context->backend->bind(v->program, b->first, b->count, words, &b->bound);
}

bz_status bz_execute_watched(bz_context *c, const bz_setup *setup, int first, int count, void *stream) {
    for (int step = first; step < first + count; step++) {
        binder b = {c, setup, step, 1};
        BZ_TRY(bz_with_arena(bind_steps, &b));
        const bz_status status = c->backend->enqueue(b.bound, stream);
        c->backend->unbind(b.bound);
        BZ_TRY(status);
        BZ_TRY(c->watch.after_step(c->watch.argument, setup, step));
    }
    return BZ_OK;
}

/* Puts the binding for c->addresses first in the setup's, in place of the least recently used one if it is new. */
static bz_status bind(bz_context *c, bz_setup *setup) {
    const size_t key_size = (size_t)(c->tensor_count + 1) * sizeof *c->addresses;
    bz_binding *bindings = setup->bindings;
    int at = 0;
    while (at < BZ_MAX_BINDINGS && !(bindings[at].bound && !memcmp(bindings[at].addresses, c->addresses, key_size)))
        at++;
    if (at == BZ_MAX_BINDINGS) {
        binder b = {c, setup, 0, setup->variant->plan->steps.count};
        BZ_TRY(bz_with_arena(bind_steps, &b));
        if (bindings[--at].bound) c->backend->unbind(bindings[at].bound);
        bindings[at].bound = b.bound;
        memcpy(bindings[at].addresses, c->addresses, key_size);
    }
    const bz_binding found = bindings[at];
    memmove(bindings + 1, bindings, (size_t)at * sizeof *bindings);
    bindings[0] = found;
    return BZ_OK;
}

void bz_execute_forget(bz_context *c, bz_setup *setup) {
    for (int i = 0; i < BZ_MAX_BINDINGS; i++)
        if (setup->bindings[i].bound) c->backend->unbind(setup->bindings[i].bound);
}

static bz_status run_steps(bz_context *c, bz_setup *setup, void *stream) {
    BZ_TRY(bz_execute_place(c, setup, false, stream));
    BZ_TRY_IN(bz_block_reserve(c, &c->workspace, setup->arena_bytes, stream), "the engine's working memory");
    c->addresses[c->tensor_count] = c->workspace.memory;
    for (int i = c->engine->inputs.count; c->poison && i < c->tensor_count; i++)
        if (c->addresses[i] == c->slots[i].own.memory) BZ_TRY(bz_block_poison(c, &c->slots[i].own, stream));
    BZ_TRY(bz_block_poison(c, &c->workspace, stream));
    if (c->watch.after_step) return bz_execute_watched(c, setup, 0, setup->variant->plan->steps.count, stream);
    BZ_TRY(bind(c, setup));
    return c->backend->enqueue(setup->bindings[0].bound, stream);
}

static bz_status run_variant(bz_context *c, void *stream, bool *done) {
    BZ_TRY(bz_context_prepare(c, stream));
    bz_setup *setup = c->ran = c->setups;
    BZ_TRY(bz_execute_place(c, setup, true, stream));
    BZ_TRY(copy_misplaced(c, setup, true, stream));
    *done = true;
    BZ_TRY(setup->blocks ? bz_script_run(c, stream, done) : run_steps(c, setup, stream));
    return *done ? copy_misplaced(c, setup, false, stream) : BZ_OK;
}

bz_status bz_execute(bz_context *c, void *stream) {
    BZ_TRY(bz_execute_status(c));
    atomic_store_explicit(&c->cancelled, false, memory_order_relaxed);
    c->has_drawn = false;
    bz_status status = BZ_OK;
    for (bool done = false; !done && !status;) status = run_variant(c, stream, &done);
    bz_context_mark(c, stream);
    for (int i = 0; i < c->detour.tried_count; i++) bz_variant_release(c->detour.tried[i]);
    c->detour = (bz_detour){0};
    if (status) c->ran = NULL; /* its outputs may have been reallocated */
    return status;
}

bz_status bz_execute_status(bz_context *c) {
    volatile uint32_t *word = c->fault;
    const uint32_t fault = *word, number = fault / BZ_FAULT(1, 0);
    if (!fault) return BZ_OK;
    *word = 0;
    const char *cause =
        fault == BZ_FAULT(number, BZ_FAULT_OVERFLOW)
            ? "a value overflows the reduced precision, or came in infinite; build the engine in fp32 or bf16"
            : "an index is out of range";
    const bz_variant *v = c->ran ? c->ran->variant : NULL;
    bz_origin origin = {0}; /* a step without layers prepares an operand of a later one */
    for (uint32_t i = number; v && !origin.count && i < (uint32_t)v->plan->steps.count; i++)
        origin = v->plan->steps.at[i].origin;
    if (!origin.count) return bz_error(BZ_RUN_ERROR, "step %" PRIu32 ": %s", number, cause);
    /* A step may hold many layers, any of which can be the one at fault. */
    enum { MOST_NAMES = 16 };
    bz_error(BZ_RUN_ERROR, "layer%s '%s'", origin.count > 1 ? "s" : "", v->layers.at[origin.layers[0]]);
    for (int i = 1; i < BZ_MIN(origin.count, MOST_NAMES); i++)
        bz_error(BZ_RUN_ERROR, "%s, '%.200s'", bz_error_text(), v->layers.at[origin.layers[i]]);
    return bz_error(BZ_RUN_ERROR, "%s%s: %s", bz_error_text(), origin.count > MOST_NAMES ? ", ..." : "", cause);
}

bz_status bz_execute_profile(bz_context *c, bz_arena *arena, int runs, double **us) {
    BZ_TRY(bz_execute(c, c->stream));
    *us = BZ_NEW(arena, double, c->ran->variant->plan->steps.count);
    c->profile.runs = runs, c->profile.us = *us;
    const bz_status status = c->ran->blocks ? bz_execute(c, c->stream)
                                            : c->backend->profile(c->ran->bindings[0].bound, c->stream, runs, *us);
    c->profile.us = NULL;
    BZ_TRY(status);
    BZ_TRY(c->backend->synchronise(c->device, c->stream));
    return bz_execute_status(c);
}
