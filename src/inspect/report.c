#include "inspect/report.h"

#include "lower/lower.h"

#include <jansson.h>

typedef struct {
    const bz_network *network;
    const bz_engine *engine;
    bz_context *context;
    int runs;
    char **json;
    bz_arena *arena;
    bool failed; /* Jansson ran out of memory */
} report;

static void release_json(void *value) { json_decref(value); }

/* The report's arena owns each value, so they are added with "O" and never given away. */
static json_t *own(report *r, json_t *value) {
    r->failed |= !value;
    bz_arena_defer(r->arena, release_json, value);
    return value;
}

static void append(report *r, json_t *array, json_t *value) {
    r->failed |= json_array_append(array, own(r, value)) != 0;
}
static void set(report *r, json_t *object, const char *key, json_t *value) {
    r->failed |= json_object_set(object, key, own(r, value)) != 0;
}

static const char *text(report *r, const char *name) { return bz_repair_utf8(bz_format(r->arena, "%s", name)); }

static bz_status finish(report *r, const json_t *root) {
    if (!r->failed) *r->json = json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(6));
    return *r->json ? BZ_OK : bz_error(BZ_OUT_OF_MEMORY, "out of host memory while writing a report");
}

static json_t *shape_json(report *r, const bz_shape *shape) {
    if (shape->rank < 0) return json_null();
    json_t *dims = own(r, json_array());
    for (int i = 0; i < shape->rank; i++) append(r, dims, json_integer(shape->dims[i]));
    return dims;
}

static json_t *tensors_json(report *r, const bz_tensor_infos *tensors) {
    json_t *list = own(r, json_array());
    for (int i = 0; i < tensors->count; i++) {
        const bz_tensor_info *t = &tensors->at[i];
        append(r, list,
               json_pack("{ss ss? sO ss}", "name", text(r, t->name), "dtype", bz_type_name(t->type), "shape",
                         shape_json(r, &t->shape), "format", "linear"));
    }
    return list;
}

static bz_status describe_network(bz_arena *arena, void *argument) {
    report *r = argument;
    r->arena = arena;
    const bz_network *network = r->network;
    const bz_body *main = &network->main;
    json_t *root = own(r, json_object()), *layers = own(r, json_array());
    bool *supported = BZ_NEW(arena, bool, network->layers.count);
    bz_find_supported(arena, network, supported);
    for (int i = 0; i < main->layers.count; i++) {
        const bz_layer *layer = main->layers.at[i];
        append(r, layers,
               json_pack("{si ss ss sb}", "index", i, "name", text(r, layer->name), "type", text(r, layer->type),
                         "supported", supported[layer->index]));
    }
    const bz_tensor_infos inputs = bz_describe_ports(arena, main->inputs.at, main->inputs.count);
    const bz_tensor_infos outputs = bz_describe_ports(arena, main->outputs.at, main->outputs.count);
    set(r, root, "inputs", json_incref(tensors_json(r, &inputs)));
    set(r, root, "outputs", json_incref(tensors_json(r, &outputs)));
    set(r, root, "layers", json_incref(layers));
    return finish(r, root);
}

bz_status bz_report_network(const bz_network *network, char **json) {
    return bz_with_arena(describe_network, &(report){.network = network, .json = json});
}

static json_t *steps_json(report *r, const bz_variant *v) {
    json_t *list = own(r, json_array());
    for (int i = 0; v && i < v->plan->steps.count; i++) {
        const bz_step *step = &v->plan->steps.at[i];
        const int count = step->origin.count;
        json_t *layers = own(r, json_array());
        for (int j = 0; j < count; j++) append(r, layers, json_string(text(r, v->layers.at[step->origin.layers[j]])));
        const char *first = count ? text(r, v->layers.at[step->origin.layers[0]]) : bz_format(r->arena, "step %d", i);
        append(r, list,
               json_pack("{ss sO ss ss si}", "name",
                         count > 1 ? bz_format(r->arena, "%s +%d", first, count - 1) : first, "layers", layers,
                         "tactic", step->tactic, "precision", step->precision, "launches", step->launches.count));
    }
    return list;
}

static json_t *profiles_json(report *r) {
    const bz_engine *e = r->engine;
    json_t *profiles = own(r, json_array());
    for (int p = 0; (e->options.shape_count || e->options.max_batch) && p < e->profile_count; p++) {
        json_t *ranges = own(r, json_array());
        for (int i = 0; i < e->inputs.count; i++) {
            const bz_shape_range *range = bz_engine_range(e, p, i);
            if (!range) continue;
            append(r, ranges,
                   json_pack("{ss sO sO sO}", "name", text(r, range->input), "min", shape_json(r, &range->min), "opt",
                             shape_json(r, &range->opt), "max", shape_json(r, &range->max)));
        }
        append(r, profiles, json_incref(ranges));
    }
    return profiles;
}

static json_t *device_json(report *r) {
    const bz_engine *e = r->engine;
    return own(r, json_pack("{ss ss ss}", "device", bz_device_kind_name(e->options.device), "target",
                            text(r, e->target), "precision", bz_precision_name(e->options.precision)));
}

static bz_status describe_engine(bz_arena *arena, void *argument) {
    report *r = argument;
    r->arena = arena;
    const bz_engine *e = r->engine;
    json_t *root = device_json(r), *variants = own(r, json_array());
    json_int_t weights = 0;
    for (int i = 0; i < e->variants.count; i++) {
        const bz_variant *v = e->variants.at[i];
        const json_int_t bytes = bz_variant_most_bytes(arena, v);
        weights += (json_int_t)v->plan->constants.size;
        append(r, variants,
               json_pack("{si sI sO}", "profile", v->profile, "device_memory_bytes", bytes, "steps", steps_json(r, v)));
    }
    set(r, root, "effort", json_integer(e->options.effort));
    set(r, root, "workspace_bytes", json_integer(e->options.workspace == INT64_MAX ? -1 : e->options.workspace));
    set(r, root, "device_memory_bytes", json_integer(bz_engine_most_bytes(arena, e)));
    set(r, root, "weight_bytes", json_integer(weights));
    set(r, root, "max_batch", json_integer(bz_engine_most_batch(e)));
    set(r, root, "inputs", json_incref(tensors_json(r, &e->inputs)));
    set(r, root, "outputs", json_incref(tensors_json(r, &e->outputs)));
    set(r, root, "profiles", json_incref(profiles_json(r)));
    set(r, root, "steps", json_incref(steps_json(r, e->variants.count ? e->variants.at[0] : NULL)));
    set(r, root, "variants", json_incref(variants));
    return finish(r, root);
}

bz_status bz_report_engine(const bz_engine *e, char **json) {
    return bz_with_arena(describe_engine, &(report){.engine = e, .json = json});
}

static bz_status describe_profile(bz_arena *arena, void *argument) {
    report *r = argument;
    r->arena = arena;
    double *us, total = 0;
    BZ_TRY(bz_execute_profile(r->context, arena, r->runs, &us));
    const bz_setup *setup = r->context->ran;
    const bz_plan *plan = setup->variant->plan;
    json_t *root = device_json(r), *steps = steps_json(r, setup->variant);
    for (int i = 0; i < plan->steps.count; i++) {
        json_t *step = json_array_get(steps, (size_t)i);
        const int64_t flops = bz_dim_value(setup->values, plan->steps.at[i].flops);
        const int64_t bytes = bz_dim_value(setup->values, plan->steps.at[i].bytes);
        const double per_ns = us[i] > 0 ? 1e-3 / us[i] : 0;
        set(r, step, "us", json_real(us[i]));
        set(r, step, "flops", json_integer(flops));
        set(r, step, "bytes", json_integer(bytes));
        set(r, step, "gflop_per_s", json_real((double)flops * per_ns));
        set(r, step, "gb_per_s", json_real((double)bytes * per_ns));
        total += us[i];
    }
    set(r, root, "total_us", json_real(total));
    set(r, root, "steps", json_incref(steps));
    return finish(r, root);
}

bz_status bz_report_profile(bz_context *c, int runs, char **json) {
    return bz_with_arena(describe_profile, &(report){.engine = c->engine, .context = c, .runs = runs, .json = json});
}
