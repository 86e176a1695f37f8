/* A context's life, and its cache of what follows from shapes. */
#include "engine/context.h"

static bool on_host(const bz_context *c) { return c->engine->options.device == BZ_DEVICE_CPU; }

static bz_status allocate_host(void *argument) {
    bz_slot *slot = argument;
    slot->host.memory = bz_arena_alloc(&slot->host_arena, (size_t)slot->host.capacity, 1);
    return BZ_OK;
}

bz_status bz_context_fetch(bz_context *c, int tensor, const bz_array *array, void *stream, void **host) {
    bz_slot *slot = &c->slots[tensor];
    const int64_t bytes = bz_array_bytes(array);
    *host = array->data;
    if (on_host(c) && bytes) return BZ_OK;
    if (!slot->host.memory || bytes > slot->host.capacity) {
        bz_arena_release(&slot->host_arena);
        slot->host = (bz_block){.capacity = bz_block_grown(&slot->host, bytes)};
        BZ_TRY(bz_protect(allocate_host, slot));
    }
    *host = slot->host.memory;
    return bytes ? c->backend->copy(c->device, stream, BZ_TO_HOST, *host, array->data, bytes) : BZ_OK;
}

typedef struct {
    bz_context *context;
    void *stream;
    bz_run_inputs inputs;
    bz_variant *variant;
    bz_setup *setup;
} preparation;

static bz_status fetch_input(void *argument, int input, void **data) {
    const preparation *p = argument;
    bz_context *c = p->context;
    *data = NULL;
    if (!c->tensors[input].data && bz_array_bytes(&c->tensors[input])) return BZ_OK;
    BZ_TRY(bz_context_fetch(c, input, &c->tensors[input], p->stream, data));
    return c->backend->synchronise(c->device, p->stream);
}

static void release_setup(bz_context *c, bz_setup *setup) {
    bz_execute_forget(c, setup);
    bz_script_forget(c, setup);
    bz_variant_release(setup->variant);
    bz_arena_release(&setup->arena);
}

static bz_status create_setup(void *argument) {
    preparation *p = argument;
    bz_context *c = p->context;
    const bz_plan *plan = p->variant->plan;
    bz_arena arena = {0};
    bz_setup *s = p->setup = BZ_NEW(&arena, bz_setup, 1);
    *s = (bz_setup){.arena = arena, .variant = p->variant};
    s->tensors = bz_arena_copy(&s->arena, c->tensors, (size_t)c->tensor_count * sizeof *c->tensors);
    s->values = BZ_NEW(&s->arena, int64_t, plan->program.count);
    s->offsets = BZ_NEW(&s->arena, int64_t, plan->buffers.count);
    for (int i = 0; i < BZ_MAX_BINDINGS; i++) s->bindings[i].addresses = BZ_NEW(&s->arena, void *, c->tensor_count + 1);
    bool fits;
    BZ_TRY(bz_variant_fits(s->variant, c->tensors, s->values, &fits));
    s->arena_bytes = bz_plan_offsets(plan, s->values, s->offsets);
    s->buffers = BZ_NEW(&s->arena, void *, plan->buffers.count);
    return bz_setup_shape_outputs(c, s, plan->script.statements.count ? bz_script_prepare(c, s) : NULL);
}

bz_status bz_setup_shape_outputs(const bz_context *c, bz_setup *s, const bool *late) {
    const bz_engine *e = c->engine;
    for (int i = 0; i < e->outputs.count; i++) {
        const bz_plan_port *port = &s->variant->plan->outputs.at[i];
        bz_array *output = &s->tensors[e->inputs.count + i];
        *output = (bz_array){bz_output_type(e->outputs.at[i].type, port), {port->shape.rank}};
        for (int axis = 0; axis < port->shape.rank; axis++) {
            const bz_dim dim = port->shape.dims[axis];
            output->shape.dims[axis] =
                late && !bz_dim_is_fixed(dim) && late[(uint32_t)dim] ? -1 : bz_dim_value(s->values, dim);
        }
        if (!late && bz_array_bytes(output) < 0)
            return bz_error(BZ_INVALID_ARGUMENT, "with these inputs, output '%s' would have the impossible shape %s",
                            e->outputs.at[i].name, bz_shape_format(&output->shape).chars);
    }
    return BZ_OK;
}

static void drop_oldest_setup(bz_context *c) {
    bz_setup **oldest = NULL;
    int count = 0;
    for (bz_setup **link = &c->setups; *link; link = &(*link)->next, count++)
        if (*link != c->ran) oldest = link;
    if (count < BZ_MAX_SETUPS || !oldest) return;
    bz_setup *setup = *oldest;
    *oldest = setup->next;
    const bz_setup *twin = c->setups;
    while (twin && twin->variant != setup->variant) twin = twin->next;
    if (!twin) bz_context_settle(c); /* the variant may be unloaded */
    release_setup(c, setup);
}

static bz_status add_setup(preparation *p) {
    bz_context *c = p->context;
    const bz_engine *e = c->engine;
    for (int i = 0; i < e->inputs.count; i++)
        if (c->tensors[i].shape.rank < 0)
            return bz_error(BZ_INVALID_ARGUMENT, "input '%s' has not been given", e->inputs.at[i].name);
    BZ_TRY(bz_engine_variant(c->engine, &p->inputs, &p->variant));
    const bz_status status = bz_protect(create_setup, p);
    if (!status) drop_oldest_setup(c);
    else if (p->setup) release_setup(c, p->setup);
    else bz_variant_release(p->variant);
    return status;
}

/* Takes the setup for the inputs out of the list, if there is one. */
static bz_status take_setup(preparation *p) {
    bz_context *c = p->context;
    for (bz_setup **link = &c->setups; *link; link = &(*link)->next) {
        bool fits = !bz_was_tried(&c->detour, (*link)->variant);
        for (int i = 0; fits && i < c->engine->inputs.count; i++)
            fits = bz_same_shape(&(*link)->tensors[i].shape, &c->tensors[i].shape);
        if (fits) BZ_TRY(bz_variant_data_fits((*link)->variant, &p->inputs, &fits));
        if (!fits) continue;
        p->setup = *link;
        *link = p->setup->next;
        break;
    }
    return BZ_OK;
}

static void release_setups(bz_context *c) {
    bz_context_settle(c);
    for (bz_setup *setup = c->setups, *next; setup; setup = next) {
        next = setup->next;
        release_setup(c, setup);
    }
    c->setups = c->ran = NULL;
}

static void log_build(void *context, bz_severity severity, const char *message) {
    bz_log(&((bz_context *)context)->engine->options.monitor, severity, "%s", message);
}

static bool poll_build(void *context, const char *phase, int64_t done, int64_t total) {
    (void)phase, (void)done, (void)total;
    const bz_context *c = context;
    return !c->poll || c->poll(c->poll_user);
}

bz_status bz_context_prepare(bz_context *c, void *stream) {
    if (c->refits != c->engine->refits) release_setups(c);
    c->refits = c->engine->refits;
    preparation p = {c, stream, {c->tensors, fetch_input, &p, &c->detour, {log_build, poll_build, c}}};
    BZ_TRY(take_setup(&p));
    if (!p.setup) BZ_TRY(add_setup(&p));
    p.setup->next = c->setups;
    c->setups = p.setup;
    return BZ_OK;
}

/* Loads the variants of the build, and allocates for their largest shapes, so that no run has to. */
static bz_status load_variants(bz_arena *scratch, void *argument) {
    bz_context *c = argument;
    int64_t bytes = 0;
    for (int i = 0; i < c->engine->variants.count; i++) {
        bz_variant *v = c->engine->variants.at[i];
        BZ_TRY(bz_variant_load(c->engine, v));
        const int64_t most = bz_variant_most_bytes(scratch, v);
        bytes = BZ_MAX(bytes, most);
    }
    if (!c->workspace.lent)
        BZ_TRY_IN(bz_block_reserve(c, &c->workspace, bytes, c->stream), "the engine's working memory");
    return BZ_OK;
}

typedef struct {
    bz_engine *engine;
    bz_context **out;
} creation;

static bz_status create_context(void *argument) {
    bz_engine *e = ((creation *)argument)->engine;
    bz_arena arena = {0};
    bz_context *c = *((creation *)argument)->out = BZ_NEW(&arena, bz_context, 1);
    *c = (bz_context){arena, e, e->device, e->device->backend};
    e->sharers++;
    const int count = e->inputs.count + e->outputs.count;
    c->tensors = BZ_NEW(&c->arena, bz_array, count);
    c->slots = BZ_NEW(&c->arena, bz_slot, count);
    c->addresses = BZ_NEW(&c->arena, void *, count + 1);
    c->tensor_count = count;
    for (int i = 0; i < e->inputs.count; i++) {
        const bz_tensor_info *input = &e->inputs.at[i];
        c->tensors[i] = (bz_array){input->type, input->shape};
        if (e->options.max_batch && input->shape.rank > 0 && input->shape.dims[0] < 0)
            c->tensors[i].shape.dims[0] = e->options.max_batch;
        if (bz_array_count(&c->tensors[i]) < 0) c->tensors[i].shape.rank = -1;
    }
    BZ_TRY(c->backend->create_stream(c->device, &c->own_stream));
    c->stream = c->own_stream;
    c->has_stream = true;
    BZ_TRY(bz_guards_open(c));
    return c->backend->allocate_fault(c->device, &c->fault);
}

bz_status bz_context_open(bz_engine *e, bool with_memory, bz_context **out) {
    if (!e->device || !e->device->present)
        return bz_error(BZ_DEVICE_ERROR, "the engine is for %s (%s), and is on no such device",
                        bz_device_kind_name(e->options.device), e->target);
    BZ_TRY(bz_protect(create_context, &(creation){e, out}));
    (*out)->workspace.lent = !with_memory;
    pthread_mutex_lock(&e->lock);
    const bz_status status = bz_with_arena(load_variants, *out);
    pthread_mutex_unlock(&e->lock);
    return status;
}

void bz_context_release(bz_context *c) {
    if (!c) return;
    release_setups(c); /* which settles the context */
    for (int i = 0; i < c->tensor_count; i++) {
        bz_block_free(c, &c->slots[i].own);
        bz_arena_release(&c->slots[i].host_arena);
    }
    for (int i = 0; i < c->variables.count; i++) bz_block_free(c, &c->variables.at[i]);
    bz_block_free(c, &c->workspace);
    bz_calls_release(c);
    if (c->poison) c->backend->release(c->device, c->poison);
    if (c->fault) c->backend->release_fault(c->device, c->fault);
    if (c->has_stream) c->backend->destroy_stream(c->device, c->own_stream);
    bz_engine_release(c->engine);
    bz_arena_release(&c->arena);
}
