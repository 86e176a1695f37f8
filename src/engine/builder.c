/* From a Network to variants: lower, optimise, plan. */
#include "engine/file.h"
#include "lower/lower.h"

static bz_status check_range(const bz_shape_range *r) {
    bool sound = r->min.rank == r->opt.rank && r->opt.rank == r->max.rank && bz_shape_count(&r->max) >= 0;
    for (int i = 0; sound && i < r->opt.rank; i++)
        sound = r->min.dims[i] >= 0 && r->min.dims[i] <= r->opt.dims[i] && r->opt.dims[i] <= r->max.dims[i];
    if (sound) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT,
                    "input '%s': the shapes %s:%s:%s must have one rank, min <= opt <= max, and under 2^56 elements",
                    r->input, bz_shape_format(&r->min).chars, bz_shape_format(&r->opt).chars,
                    bz_shape_format(&r->max).chars);
}

static bz_status no_such_input(bz_engine *e, const char *name) {
    bz_text names = {.arena = &e->arena};
    for (int i = 0; i < e->inputs.count; i++) bz_append(&names, "%s'%s'", i ? ", " : "", e->inputs.at[i].name);
    return bz_error(BZ_INVALID_ARGUMENT, "a shape is given for '%s', but the model's inputs are: %s", name,
                    names.chars ? names.chars : "none");
}

/* Gives an input without a range the one that the maximum batch stands for. */
static bz_status bound_batch(bz_engine *e, int input) {
    const bz_tensor_info *info = &e->inputs.at[input];
    if (e->ranges[input] || !info->shape.rank) return BZ_OK;
    bz_shape_range *range = BZ_NEW(&e->arena, bz_shape_range, 1);
    *range = (bz_shape_range){info->name, info->shape, info->shape, info->shape};
    range->min.dims[0] = 1;
    range->opt.dims[0] = range->max.dims[0] = e->options.max_batch;
    if (info->shape.rank < 0 || bz_shape_count(&range->min) < 0)
        return bz_error(BZ_INVALID_ARGUMENT,
                        "input '%s' is %s: a maximum batch needs its other sizes, or a range for it", info->name,
                        bz_shape_format(&info->shape).chars);
    e->ranges[input] = range;
    return check_range(range);
}

bz_status bz_engine_index_profiles(bz_engine *e) {
    const int inputs = e->inputs.count;
    int *seen = BZ_NEW(&e->arena, int, inputs);
    e->ranges = BZ_NEW(&e->arena, const bz_shape_range *, (e->options.shape_count + 1) * (size_t)inputs);
    e->profile_count = 1;
    for (int i = 0; i < e->options.shape_count; i++) {
        const bz_shape_range *range = &e->options.shapes[i];
        const int input = bz_find_tensor(&e->inputs, range->input);
        if (input < 0) return no_such_input(e, range->input);
        BZ_TRY(check_range(range));
        e->ranges[seen[input]++ * inputs + input] = range;
        e->profile_count = BZ_MAX(e->profile_count, seen[input]);
    }
    for (int i = 0; e->options.max_batch && i < inputs; i++) BZ_TRY(bound_batch(e, i));
    for (int i = inputs; i < e->profile_count * inputs; i++)
        if (!e->ranges[i]) e->ranges[i] = e->ranges[i % inputs];
    return BZ_OK;
}

typedef struct {
    bz_engine *engine;
    const bz_monitor *monitor;
    int profile;
    const bz_array *inputs; /* or NULL */
    bz_dim_list observed;
    bool exact, needs_run;
    bz_variant *variant;
} variant_job;

static bool is_open(const bz_shape *shape) { return shape->rank < 0 || bz_shape_count(shape) < 0; }

static bz_input_request request_for(const variant_job *job, int input) {
    const bz_shape_range *range = bz_engine_range(job->engine, job->profile, input);
    bz_input_request r = {.low.rank = -1, .hint.rank = -1, .high.rank = -1};
    if (range) r = (bz_input_request){range->min, range->opt, range->max};
    if (!job->inputs) return r;
    r.hint = job->inputs[input].shape;
    r.data = job->inputs[input].data;
    if (job->exact) r.low = r.high = r.hint;
    return r;
}

static void record_dependencies(const variant_job *job, const bz_input_request *requests) {
    const bz_engine *e = job->engine;
    bz_variant *v = job->variant;
    v->profile = job->profile;
    v->pinned = BZ_NEW(&v->arena, bz_array, e->inputs.count);
    for (int i = 0; job->inputs && i < e->inputs.count; i++) {
        const bz_array *input = &job->inputs[i];
        if (!requests[i].needs_data) continue;
        v->pinned[i] = *input;
        v->pinned[i].data = bz_arena_copy(&v->arena, input->data, (size_t)bz_array_bytes(input));
    }
}

const char *bz_layer_title(bz_arena *arena, const bz_layer *layer) {
    return *layer->name ? layer->name : bz_format(arena, "%s_%d", layer->type, layer->index);
}

static void record_names(const bz_network *network, bz_variant *v) {
    for (int i = 0; i < network->layers.count; i++) {
        BZ_PUSH(&v->arena, v->layers, bz_layer_title(&v->arena, network->layers.at[i]));
        BZ_PUSH(&v->arena, v->layer_types, network->layers.at[i]->type);
    }
    for (int i = 0; i < v->plan->steps.count; i++) {
        bz_step *step = &v->plan->steps.at[i];
        const int count = step->origin.count;
        step->name = count ? v->layers.at[step->origin.layers[0]] : bz_format(&v->arena, "reformat %d", i);
        if (count > 1) step->name = bz_format(&v->arena, "%s +%d", step->name, count - 1);
    }
}

static void record_quantised(const bz_quantisation *q, bz_variant *v) {
    for (int i = 0; i < q->products.count; i++) {
        const bz_origin o = q->products.at[i];
        BZ_PUSH(&v->arena, v->quantised,
                (bz_origin){o.count, bz_arena_copy(&v->arena, o.layers, (size_t)o.count * sizeof(int))});
    }
}

static bz_status build_variant(bz_arena *scratch, void *argument) {
    variant_job *job = argument;
    bz_engine *e = job->engine;
    const bz_options *o = &e->options;
    BZ_TRY(bz_engine_need_network(e));
    bz_input_request *requests = BZ_NEW(scratch, bz_input_request, e->inputs.count);
    for (int i = 0; i < e->inputs.count; i++) requests[i] = request_for(job, i);

    BZ_TRY(bz_progress(job->monitor, "lowering", 0, 1));
    bz_graph *g = NULL;
    const bz_names outputs = {(const char **)o->outputs, o->output_count};
    const bz_status lowered = bz_lower_observed(scratch, e->network, requests, outputs, job->observed, &g);
    for (int i = 0; lowered && i < e->inputs.count; i++)
        job->needs_run |=
            (requests[i].needs_data && !requests[i].data) ||
            (lowered == BZ_INVALID_ARGUMENT && is_open(&e->inputs.at[i].shape) && requests[i].hint.rank < 0);
    BZ_TRY(lowered);

    BZ_TRY(bz_progress(job->monitor, "optimising", 0, 1));
    bz_quantisation quantisation;
    BZ_TRY(bz_engine_quantisation(scratch, e, &quantisation));
    BZ_TRY(bz_optimise_as(g, &quantisation));
    BZ_TRY(bz_engine_check_quantisation(e, &quantisation));

    BZ_TRY(bz_progress(job->monitor, "planning", 0, 1));
    bz_variant *v = job->variant = bz_variant_create();
    bz_plan_options plan_options = {bz_float_precision(o->precision),
                                    o->workspace,
                                    o->effort,
                                    job->monitor,
                                    .wide = bz_wide_layers(scratch, e, &quantisation),
                                    .shows_operands = e->is_probe};
    if (!bz_hints_are_valid(g)) {
        bz_log(job->monitor, BZ_LOG_INFO, "tactics are not timed, as the model does not take the shapes to tune for");
        plan_options.effort = 0;
    }
    if (e->earlier.count) plan_options.earlier = e->earlier.at[BZ_MIN(e->variants.count, e->earlier.count) - 1]->plan;
    BZ_TRY(bz_plan_build(&v->arena, g, e->device, &plan_options, &v->plan));
    record_dependencies(job, requests);
    record_names(e->network, v);
    record_quantised(&quantisation, v);
    BZ_TRY(bz_variant_check_plugins(scratch, e, v));
    bz_log(job->monitor, BZ_LOG_VERBOSE, "profile %d: %d layers became %d steps, with %zu bytes of constants",
           job->profile, v->layers.count, v->plan->steps.count, v->plan->constants.size);
    return bz_progress(job->monitor, "planning", 1, 1);
}

bz_status bz_variant_build(bz_engine *e, const bz_monitor *monitor, int profile, const bz_array *inputs,
                           bz_dim_list observed, bool exact, bool *needs_run, bz_variant **out) {
    variant_job job = {e, monitor, profile, inputs, observed, exact};
    const bz_status status = bz_with_arena(build_variant, &job);
    if (status) bz_variant_release(job.variant);
    *out = status ? NULL : job.variant;
    *needs_run = job.needs_run;
    return status;
}

static bz_status add_variant(bz_engine *e, int profile, const bz_array *inputs, bool *needs_run) {
    BZ_PUSH(&e->arena, e->variants, NULL); /* first, so that no variant is lost if memory runs out */
    const bz_status status = bz_variant_build(e, &e->options.monitor, profile, inputs, (bz_dim_list){0}, false,
                                              needs_run, &e->variants.at[e->variants.count - 1]);
    if (status) e->variants.count--;
    return status;
}

/* A guard may cut off the ends of a profile, as where a size of 1 broadcasts. This plans for one end, unless it is
 * covered or the model does not allow it. */
static bz_status cover_end(bz_engine *e, int profile, bool upper) {
    bz_array *inputs = BZ_NEW(&e->arena, bz_array, e->inputs.count);
    for (int i = 0; i < e->inputs.count; i++) {
        const bz_shape_range *range = bz_engine_range(e, profile, i);
        inputs[i].shape = !range ? e->inputs.at[i].shape : upper ? range->max : range->min;
        if (is_open(&inputs[i].shape)) return BZ_OK;
    }
    for (int i = 0; i < e->variants.count; i++) {
        const bz_variant *v = e->variants.at[i];
        bool fits = false;
        if (v->profile != profile) continue;
        if (bz_variant_fits(v, inputs, BZ_NEW(&e->arena, int64_t, v->plan->program.count), &fits) || fits) return BZ_OK;
    }
    bool needs_run;
    const bz_status status = add_variant(e, profile, inputs, &needs_run);
    return needs_run || status == BZ_INVALID_MODEL || status == BZ_UNSUPPORTED ? BZ_OK : status;
}

static bz_status plan_profile(bz_engine *e, int profile) {
    bool needs_run;
    const bz_status status = add_variant(e, profile, NULL, &needs_run);
    if (needs_run) {
        BZ_TRY(bz_with_arena(bz_engine_check_unplanned, e));
        bz_log(&e->options.monitor, BZ_LOG_INFO, "planning waits for the first run: %s", bz_error_text());
        return BZ_OK;
    }
    BZ_TRY(status);
    BZ_TRY(cover_end(e, profile, false));
    return cover_end(e, profile, true);
}

/* Keeps in `known` what `other` agrees with. */
static void keep_common(bz_shape *known, const bz_shape *other) {
    if (known->rank != other->rank) *known = (bz_shape){.rank = -1};
    for (int i = 0; i < known->rank; i++)
        if (known->dims[i] != other->dims[i] || !bz_dim_is_fixed(other->dims[i])) known->dims[i] = -1;
}

static void describe_input(bz_engine *e, int input) {
    bz_shape *shape = &e->inputs.at[input].shape;
    if (!bz_engine_range(e, 0, input)) return;
    *shape = bz_engine_range(e, 0, input)->min;
    for (int p = 0; p < e->profile_count; p++) {
        keep_common(shape, &bz_engine_range(e, p, input)->min);
        keep_common(shape, &bz_engine_range(e, p, input)->max);
    }
}

static bz_tensor_info describe_output(bz_engine *e, int output) {
    const bz_port *declared = e->options.output_count ? NULL : &e->network->main.outputs.at[output];
    bz_tensor_info info = {declared ? bz_format(&e->arena, "%s", declared->name) : e->options.outputs[output],
                           declared ? declared->type : BZ_NO_TYPE,
                           {.rank = -1}};
    for (int i = 0; i < e->variants.count; i++) {
        const bz_plan_port *port = &e->variants.at[i]->plan->outputs.at[output];
        if (!i) info.shape = port->shape;
        keep_common(&info.shape, &port->shape);
        info.type = bz_output_type(info.type, port);
    }
    return info;
}

bz_status bz_engine_plan(bz_engine *e) {
    const bz_body *main = &e->network->main;
    e->inputs = bz_describe_ports(&e->arena, main->inputs.at, main->inputs.count);
    BZ_TRY(bz_engine_index_profiles(e));
    for (int p = 0; p < e->profile_count; p++) BZ_TRY(plan_profile(e, p));
    for (int i = 0; i < e->inputs.count; i++) describe_input(e, i);
    for (int i = 0; i < bz_outputs_wanted(e, main); i++) BZ_PUSH(&e->arena, e->outputs, describe_output(e, i));
    return BZ_OK;
}
