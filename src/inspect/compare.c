/* The report that compares an engine's tensors with a reference's. */
#include "engine/file.h"
#include "graph/evaluate.h"
#include "inspect/json.h"
#include "inspect/report.h"
#include "inspect/watch.h"
#include "lower/lower.h"

#include <math.h>

typedef struct {
    bz_context *c;
    const bz_array *inputs;
    const bz_reference *reference;
    bz_json *j;
    bz_network *network;
    bz_sightings seen;
    bz_names names;     /* of those seen */
    bz_array *expected; /* for each seen; its type is BZ_NO_TYPE if the reference lacks it */
    bz_table makers;    /* the layers, by the names of their outputs */
    bz_table compared;  /* by name */
} comparison;

/* With the inputs as constants, branches and loops are decided while lowering. */
static bz_status evaluate_plainly(comparison *m) {
    bz_arena *arena = m->j->arena;
    const int count = m->network->main.inputs.count;
    bz_input_request *requests = BZ_NEW(arena, bz_input_request, count);
    bz_array *inputs = bz_arena_copy(arena, m->inputs, (size_t)count * sizeof *inputs);
    for (int i = 0; i < count; i++)
        requests[i] = (bz_input_request){inputs[i].shape, inputs[i].shape, inputs[i].shape, inputs[i].data, true};
    bz_graph *g;
    BZ_TRY(bz_lower(arena, m->network, requests, m->names, &g));
    if (g->flow)
        return bz_error(BZ_UNSUPPORTED, "plugins and some control flow need an engine; compare with one for the CPU");
    for (int i = 0; i < count; i++) inputs[i].type = g->inputs.at[i]->type;
    bz_json_set(m->j, m->j->root, "reference", "s", "plain");
    return bz_graph_evaluate(g, inputs, arena, m->expected);
}

static void release_engine(void *engine) { bz_engine_release(engine); }
static void release_context(void *context) { bz_context_release(context); }

/* The reference has each of the tensors as an output. That changes its fusion, and leaves the engine's alone. */
static bz_status run_other_engine(comparison *m) {
    const bz_tensor_infos ports = m->c->engine->inputs;
    bz_shape_range *ranges = BZ_NEW(m->j->arena, bz_shape_range, ports.count);
    for (int i = 0; i < ports.count; i++)
        ranges[i] = (bz_shape_range){ports.at[i].name, m->inputs[i].shape, m->inputs[i].shape, m->inputs[i].shape};
    bz_options options = *m->reference->options;
    options.shapes = ranges, options.shape_count = ports.count;
    options.outputs = m->names.at, options.output_count = m->names.count;
    bz_engine *e;
    bz_context *c;
    BZ_TRY(bz_engine_build(m->network, &options, &e));
    bz_arena_defer(m->j->arena, release_engine, e);
    BZ_TRY(bz_context_create(e, &c));
    bz_arena_defer(m->j->arena, release_context, c);
    bz_json_set(m->j, m->j->root, "reference", "s++", bz_device_kind_name(e->options.device), ",",
                bz_precision_name(e->options.precision));
    return bz_context_run(c, m->inputs, m->expected);
}

static bz_status take_known_values(comparison *m) {
    bz_table known = {0};
    bool any = false;
    for (const bz_tensor *t = m->reference->tensors; t < m->reference->tensors + m->reference->tensor_count; t++)
        bz_table_put(m->j->arena, &known, t->name, strlen(t->name), &t->array);
    for (int i = 0; i < m->names.count; i++) {
        const bz_array *array = bz_table_find(&known, m->names.at[i], strlen(m->names.at[i]));
        if (array) m->expected[i] = *array, any = true;
    }
    bz_json_set(m->j, m->j->root, "reference", "s", "saved");
    return any ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "it has none of the tensors that the engine keeps in memory");
}

static double capped(double x) { return x < 1e300 ? x : 1e300; }

/* Adds the figures to the entry, and says whether they are within the tolerance. */
static bool measure(bz_json *j, json_t *entry, const bz_array *got, const bz_array *expected, double tolerance) {
    if (!bz_same_shape(&got->shape, &expected->shape)) {
        bz_json_shape(j, entry, "expected_shape", &expected->shape);
        return false;
    }
    double error = 0, got_norm = 0, norm = 0, product = 0, worst = 0;
    json_int_t unlike = 0;
    for (int64_t i = 0, count = bz_shape_count(&got->shape); i < count; i++) {
        const double x = bz_array_real(got, i), y = bz_array_real(expected, i);
        if (!isfinite(x) || !isfinite(y)) {
            unlike += x != y && !(isnan(x) && isnan(y));
            continue;
        }
        error += (x - y) * (x - y), got_norm += x * x, norm += y * y, product += x * y;
        worst = fmax(worst, fabs(x - y));
    }
    const double relative = error ? capped(sqrt(error / norm)) : 0, cosine = product / sqrt(got_norm) / sqrt(norm);
    bz_json_merge(j, entry, "{sf sf sf sI}", "relative_error", relative, "max_error", capped(worst), "cosine",
                  isfinite(cosine) ? cosine : (double)!error, "unlike_nonfinite", unlike);
    return relative <= tolerance && !unlike;
}

static const bz_layer *maker_of(const comparison *m, const char *name) {
    return *name ? bz_table_find(&m->makers, name, strlen(name)) : NULL;
}

/* The layers between a tensor and the nearest compared ones, last first. */
static void add_suspects(const comparison *m, json_t *entry, const char *name) {
    bz_arena *arena = m->j->arena;
    json_t *list = bz_json_set(m->j, entry, "suspects", "[]");
    bool *listed = BZ_NEW(arena, bool, m->network->layers.count);
    bz_names pending = {0};
    BZ_PUSH(arena, pending, name);
    for (int i = 0; i < pending.count; i++) {
        const bz_layer *layer = maker_of(m, pending.at[i]);
        if (!layer || !layer->inputs.count || listed[layer->index]) continue;
        listed[layer->index] = true;
        bz_json_add(m->j, list, "s", bz_json_text(m->j, bz_layer_title(arena, layer)));
        for (const char **input = layer->inputs.at; input < layer->inputs.at + layer->inputs.count; input++)
            if (!bz_table_find(&m->compared, *input, strlen(*input))) BZ_PUSH(arena, pending, *input);
    }
}

static double usual_tolerance(bz_precision precision) {
    if (bz_has_8_bits(precision)) return 0.3;
    return precision == BZ_PRECISION_FP32 ? 1e-4 : precision <= BZ_PRECISION_FP16 ? 1e-2 : 8e-2;
}

static double tolerance_of(const comparison *m) {
    const bz_reference *r = m->reference;
    if (r->tolerance >= 0) return r->tolerance;
    double usual = usual_tolerance(BZ_MAX(m->c->engine->options.precision, r->options ? r->options->precision : 0));
    for (int i = 0; i < m->seen.count; i++) { /* the model itself may have narrow types */
        const bz_type type = m->seen.at[i].array.type;
        if (bz_type_is_half(type))
            usual = fmax(usual, usual_tolerance(type == BZ_F16 ? BZ_PRECISION_FP16 : BZ_PRECISION_BF16));
    }
    const bz_plan *plan = m->c->ran->variant->plan; /* or quantise by itself */
    for (const bz_step *step = plan->steps.at; step < plan->steps.at + plan->steps.count; step++)
        if (bz_is_among(step->precision, "int8 fp8")) return usual_tolerance(BZ_PRECISION_INT8);
    return usual;
}

static void add_tensors(comparison *m) {
    bz_json *j = m->j;
    const double tolerance = tolerance_of(m);
    bool agrees = true;
    bz_json_merge(j, j->root, "{sf sn}", "tolerance", tolerance, "first_departure");
    json_t *list = bz_json_set(j, j->root, "tensors", "[]");
    for (int i = 0; i < m->seen.count; i++) {
        const bz_sighting *s = &m->seen.at[i];
        const bz_layer *layer = maker_of(m, s->name);
        if (!m->expected[i].type) continue;
        json_t *entry = bz_json_tensor(j, list, &(bz_tensor_info){s->name, s->array.type, s->array.shape}, NULL);
        const bool within = measure(j, entry, &s->array, &m->expected[i], tolerance);
        bz_json_merge(j, entry, "{ss? ss? si ss? sb}", "layer",
                      layer ? bz_json_text(j, bz_layer_title(j->arena, layer)) : NULL, "type",
                      layer ? bz_json_text(j, layer->type) : NULL, "step", s->step, "tactic",
                      s->step < 0 ? NULL : m->c->ran->variant->plan->steps.at[s->step].tactic, "agrees", within);
        if (agrees && !within)
            add_suspects(m, bz_json_set(j, j->root, "first_departure", "o", json_copy(entry)), s->name);
        bz_table_put(j->arena, &m->compared, s->name, strlen(s->name), s);
        agrees &= within;
    }
    bz_json_set(j, j->root, "agrees", "b", agrees);
}

static bz_status parse_source(void *engine) { return bz_engine_need_network(engine); }

static bz_status describe(bz_json *j, const void *argument) {
    comparison m = *(const comparison *)argument;
    bz_engine *e = m.c->engine;
    pthread_mutex_lock(&e->lock);
    const bz_status parsed = bz_protect(parse_source, e);
    pthread_mutex_unlock(&e->lock);
    BZ_TRY(parsed);
    m.j = j, m.network = e->network;
    for (int i = 0; i < m.network->main.layers.count; i++) {
        const bz_layer *layer = m.network->main.layers.at[i];
        for (int k = 0; k < layer->outputs.count; k++)
            bz_table_put(j->arena, &m.makers, layer->outputs.at[k], strlen(layer->outputs.at[k]), layer);
    }
    BZ_TRY(bz_watch(m.c, m.inputs, j->arena, &m.seen));
    for (int i = 0; i < m.seen.count; i++) BZ_PUSH(j->arena, m.names, m.seen.at[i].name);
    m.expected = BZ_NEW(j->arena, bz_array, m.seen.count);
    bz_json_device(j, j->root, e);
    BZ_TRY_IN((m.reference->tensor_count ? take_known_values
               : m.reference->options    ? run_other_engine
                                         : evaluate_plainly)(&m),
              "the reference");
    add_tensors(&m);
    return BZ_OK;
}

bz_status bz_report_comparison(bz_context *c, const bz_array *inputs, const bz_reference *reference, char **out) {
    return bz_json_write(describe, &(comparison){c, inputs, reference}, out);
}
