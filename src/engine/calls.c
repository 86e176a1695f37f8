/* Calls of plugins, between a script's blocks. */
#include "engine/context.h"
#include "plugin/instance.h"

enum { MOST_TIMED = 31 };

typedef const char *run_function(void *instance, const bz_plugin_call *call);

static run_function *function_for(const bz_engine *e, const bz_plugin_creator *creator) {
    return e->options.device == BZ_DEVICE_CUDA ? creator->run_cuda : creator->run_cpu;
}

static bz_status check_device(const bz_engine *e, const bz_plugin_creator *creator) {
    const char *lack = e->options.device == BZ_DEVICE_CUDA ? "it has no GPU function" : "it has no CPU function";
    return bz_plugin_outcome(creator, BZ_UNSUPPORTED, function_for(e, creator) ? NULL : lack);
}

bz_status bz_variant_check_plugins(bz_arena *scratch, const bz_engine *e, const bz_variant *v) {
    for (int i = 0; i < v->plan->script.calls.count; i++) {
        const bz_call *call = &v->plan->script.calls.at[i];
        const bz_plugin_creator *creator = NULL;
        BZ_TRY_IN(bz_recipe_creator(scratch, call->recipe, &creator), "layer '%s'", v->layers.at[call->layer]);
        BZ_TRY_IN(check_device(e, creator), "layer '%s'", v->layers.at[call->layer]);
    }
    return BZ_OK;
}

/* A call of one setup. */
struct bz_call_site {
    const bz_instance *instance; /* NULL until the first run */
    bz_array *tensors;
};

typedef struct {
    bz_context *c;
    bz_setup *setup;
    int number;
    const bz_instance *instance;
    bz_plugin_call arguments;
} calling;

/* A layer's setups share one instance. */
static bz_status prepare_site(void *argument) {
    calling *k = argument;
    bz_context *c = k->c;
    bz_setup *setup = k->setup;
    const bz_script *script = &setup->variant->plan->script;
    const bz_call *call = &script->calls.at[k->number];
    if (!setup->sites) setup->sites = BZ_NEW(&setup->arena, struct bz_call_site, script->calls.count);
    const bz_hash key = bz_hash_bytes((bz_hash){(uint64_t)call->layer}, call->recipe.data, call->recipe.size);
    const bz_instance *instance = bz_table_find(&c->instances, &key, sizeof key);
    if (!instance) {
        BZ_TRY(bz_instance_create(&c->plugin_arena, call->recipe, &instance));
        bz_table_put(&c->plugin_arena, &c->instances, &key, sizeof key, instance);
    }
    BZ_TRY(check_device(c->engine, instance->creator));
    setup->sites[k->number] = (struct bz_call_site){instance, BZ_NEW(&setup->arena, bz_array, call->operands.count)};
    return BZ_OK;
}

static bz_status place_operands(calling *k, const bz_call *call, bz_array *tensors) {
    for (int i = 0; i < call->operands.count; i++) {
        const bz_call_operand *operand = &call->operands.at[i];
        if (!operand->type) continue;
        bz_block *variable = &k->c->variables.at[operand->variable];
        tensors[i] = (bz_array){operand->type, operand->shape};
        for (int axis = 0; axis < operand->shape.rank; axis++)
            tensors[i].shape.dims[axis] = bz_dim_value(k->setup->values, operand->shape.dims[axis]);
        const int64_t bytes = bz_array_bytes(&tensors[i]);
        if (bytes < 0)
            return bz_error(BZ_INVALID_ARGUMENT, "the shape %s is impossible",
                            bz_shape_format(&tensors[i].shape).chars);
        BZ_TRY(bz_block_reserve(k->c, variable, bytes, k->arguments.stream));
        tensors[i].data = variable->memory;
    }
    k->arguments.input_count = call->input_count;
    k->arguments.output_count = call->operands.count - call->input_count;
    k->arguments.inputs = tensors;
    k->arguments.outputs = tensors + call->input_count;
    return BZ_OK;
}

static bz_status give_workspace(calling *k) {
    const bz_plugin_creator *creator = k->instance->creator;
    const size_t bytes = creator->workspace_size ? creator->workspace_size(k->instance->state, &k->arguments) : 0;
    if (!bytes) return BZ_OK;
    BZ_TRY_IN(
        bz_block_reserve(k->c, &k->c->plugin_workspace, (int64_t)BZ_MIN(bytes, (size_t)1 << 56), k->arguments.stream),
        "its workspace");
    k->arguments.workspace = k->c->plugin_workspace.memory;
    return BZ_OK;
}

static bz_status run(void *argument) {
    const calling *k = argument;
    const bz_plugin_creator *creator = k->instance->creator;
    return bz_plugin_outcome(creator, BZ_RUN_ERROR,
                             function_for(k->c->engine, creator)(k->instance->state, &k->arguments));
}

static bz_status add_median_time(calling *k, double *total) {
    bz_context *c = k->c;
    const int count = BZ_MIN(c->profile.runs, MOST_TIMED);
    double us[MOST_TIMED];
    BZ_TRY(c->backend->time(c->device, k->arguments.stream, run, k, count, us));
    *total += bz_median(us, count);
    return BZ_OK;
}

static bz_status call_inside(void *argument) {
    calling *k = argument;
    const bz_call *call = &k->setup->variant->plan->script.calls.at[k->number];
    if (!k->setup->sites || !k->setup->sites[k->number].instance) BZ_TRY(bz_protect(prepare_site, k));
    const struct bz_call_site *site = &k->setup->sites[k->number];
    k->instance = site->instance;
    BZ_TRY(place_operands(k, call, site->tensors));
    BZ_TRY(give_workspace(k));
    return k->c->profile.us ? add_median_time(k, &k->c->profile.us[call->step]) : run(k);
}

static bz_status inside(bz_context *c, bz_status (*work)(void *), void *argument) {
    return c->backend->inside ? c->backend->inside(c->device, work, argument) : work(argument);
}

bz_status bz_call_run(bz_context *c, bz_setup *setup, int number, void *stream) {
    const bz_variant *v = setup->variant;
    calling k = {c, setup, number, .arguments.stream = stream};
    BZ_TRY_IN(inside(c, call_inside, &k), "layer '%s'", v->layers.at[v->plan->script.calls.at[number].layer]);
    return BZ_OK;
}

static bz_status release_arena(void *arena) {
    bz_arena_release(arena);
    return BZ_OK;
}

void bz_calls_release(bz_context *c) {
    if (c->plugin_arena.chunks) inside(c, release_arena, &c->plugin_arena);
    bz_arena_release(&c->plugin_arena); /* if the device could not be entered */
    bz_block_free(c, &c->plugin_workspace);
}
