/* The report on an engine. */
#include "inspect/report.h"
#include "inspect/steps.h"

#include <math.h>

static void add_profiles(bz_json *j, const bz_engine *e) {
    json_t *profiles = bz_json_set(j, j->root, "profiles", "[]");
    for (int p = 0; (e->options.shape_count || e->options.max_batch) && p < e->profile_count; p++) {
        json_t *ranges = bz_json_add(j, profiles, "[]");
        for (int i = 0; i < e->inputs.count; i++) {
            const bz_shape_range *range = bz_engine_range(e, p, i);
            if (!range) continue;
            json_t *entry = bz_json_add(j, ranges, "{ss}", "name", bz_json_text(j, range->input));
            bz_json_shape(j, entry, "min", &range->min);
            bz_json_shape(j, entry, "opt", &range->opt);
            bz_json_shape(j, entry, "max", &range->max);
        }
    }
}

static void add_precision(bz_json *j, const bz_engine *e) {
    const bz_calibration *c = e->options.calibration;
    json_t *pins = bz_json_set(j, j->root, "pins", "[]");
    for (const bz_pin *pin = e->options.pins; pin < e->options.pins + e->options.pin_count; pin++)
        bz_json_add(j, pins, "{ss ss ss?}", "layers", bz_json_text(j, pin->layers), "precision",
                    bz_precision_name(pin->precision), "reason", bz_json_text(j, pin->reason));
    if (!c) return;
    json_t *entry =
        bz_json_set(j, j->root, "calibration", "{ss si si}", "method", bz_calibration_method_name(c->method), "ranges",
                    c->range_count, "samples", e->findings.sample_count);
    if (e->findings.sample_count) bz_json_set(j, entry, "error", "f", e->findings.error);
    if (e->findings.sample_count && isfinite(c->max_error)) bz_json_set(j, entry, "max_error", "f", c->max_error);
}

/* The program's values at the shapes that the variant's profile is tuned for; NULL if those do not settle them. */
static const int64_t *tuned_values(bz_arena *arena, const bz_engine *e, const bz_variant *v) {
    bz_array *inputs = BZ_NEW(arena, bz_array, e->inputs.count);
    for (int i = 0; i < e->inputs.count; i++) {
        const bz_shape_range *range = bz_engine_range(e, v->profile, i);
        inputs[i].shape = range ? range->opt : e->inputs.at[i].shape;
    }
    int64_t *values = BZ_NEW(arena, int64_t, v->plan->program.count);
    bool fits = false;
    return v->plan->script.symbols.count || bz_variant_fits(v, inputs, values, &fits) || !fits ? NULL : values;
}

static bz_status describe(bz_json *j, const void *engine) {
    const bz_engine *e = engine;
    const bz_variant *first = e->variants.count ? e->variants.at[0] : NULL;
    bz_json_device(j, j->root, e);
    bz_json_ports(j, "inputs", &e->inputs);
    bz_json_ports(j, "outputs", &e->outputs);
    add_profiles(j, e);
    add_precision(j, e);
    bz_json_variant(j, first, first ? tuned_values(j->arena, e, first) : NULL);
    json_t *variants = bz_json_set(j, j->root, "variants", "[]");
    json_int_t weights = 0;
    for (int i = 0; i < e->variants.count; i++) {
        const bz_variant *v = e->variants.at[i];
        const json_int_t bytes = bz_variant_most_bytes(j->arena, v);
        weights += (json_int_t)v->plan->constants.size;
        json_t *entry = bz_json_add(j, variants, "{si sI}", "profile", v->profile, "device_memory_bytes", bytes);
        bz_json_steps(j, entry, v, tuned_values(j->arena, e, v));
    }
    bz_json_merge(j, j->root, "{si sI sI sI sI}", "effort", e->options.effort, "workspace_bytes",
                  (json_int_t)(e->options.workspace == INT64_MAX ? -1 : e->options.workspace), "device_memory_bytes",
                  (json_int_t)bz_engine_most_bytes(j->arena, e), "weight_bytes", weights, "max_batch",
                  (json_int_t)bz_engine_most_batch(e));
    return BZ_OK;
}

bz_status bz_report_engine(const bz_engine *e, char **out) { return bz_json_write(describe, e, out); }
