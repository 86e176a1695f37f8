/* Raises the precision of the layers that hurt most, until the outputs are within the budget.
 *
 * Errors of different layers add up roughly as squares. So runs of layers are tried alone at the low precision, and the
 * worst run is halved until it is one layer, which is raised. Only a trial of the whole engine ends the search. */
#include "calibrate/calibrator.h"

#include <math.h>

#define OVERFLOWED 1e3 /* the error of a run that fails or gives no numbers, and the most of any other */
#define SAFE_IN_F16 32752.0f
enum { MOST_HALVINGS = 24, SEARCH_BATCHES = 4 };

typedef struct {
    double error, norm; /* sums of squares */
} tally;

/* An output of another shape is wholly wrong. */
static void add_difference(tally *t, const bz_array *got, const bz_array *expected) {
    const bool comparable = bz_same_shape(&got->shape, &expected->shape), real = bz_type_is_float(expected->type);
    for (int64_t i = 0, count = bz_shape_count(&expected->shape); i < count; i++) {
        const double y = bz_array_real(expected, i), x = comparable ? bz_array_real(got, i) : real ? 0 : NAN;
        if (!real) t->error += x != y, t->norm++;
        else if (isfinite(y)) t->error += (x - y) * (x - y), t->norm += y * y;
    }
}

/* The worst float output's relative error; if there is none, the share of wrong elements. */
static double worst_error(const bz_engine *e, const tally *tallies) {
    double worst[2] = {0, -1};
    for (int i = 0; i < e->outputs.count; i++) {
        const bool real = bz_type_is_real(e->outputs.at[i].type);
        const double ratio = tallies[i].error ? tallies[i].error / tallies[i].norm : 0;
        worst[real] = fmax(worst[real], fmin(real ? sqrt(ratio) : ratio, OVERFLOWED));
    }
    return worst[worst[true] >= 0];
}

/* Some layers that have one precision: an 8-bit product, or a step. */
typedef struct {
    bz_origin layers;
    const char *reason; /* NULL unless it is raised */
} unit;

typedef struct {
    int first, count;
    double square; /* of the error when these units alone are low */
} run;

typedef struct {
    const bz_calibrator *c;
    bz_precision low, high;
    BZ_LIST(unit) units;
    BZ_LIST(run) runs; /* of the units that are still low */
    int halvings;
} search;

typedef struct {
    search *s;
    const run *alone; /* or NULL for all the units that are not raised */
    bool lists_units;
    double error;
} trial;

static void pin_layers(bz_arena *arena, const search *s, bz_origin layers, const char *reason, bz_pins *pins) {
    for (int i = 0; i < layers.count; i++) {
        const char *title = bz_layer_title(arena, s->c->e->network->layers.at[layers.layers[i]]);
        BZ_PUSH(arena, *pins,
                (bz_pin){bz_format(arena, "%s", title), s->high, reason ? bz_format(arena, "%s", reason) : NULL});
    }
}

/* The engine's pins, and those of the units that are raised or lie outside `alone`. */
static void add_pins(bz_arena *arena, const search *s, const run *alone, bz_options *options) {
    bz_pins pins = {0};
    for (int i = 0; i < options->pin_count; i++) BZ_PUSH(arena, pins, options->pins[i]);
    for (int i = 0; i < s->units.count; i++)
        if (alone ? i < alone->first || i >= alone->first + alone->count : s->units.at[i].reason != NULL)
            pin_layers(arena, s, s->units.at[i].layers, s->units.at[i].reason, &pins);
    options->pins = pins.at, options->pin_count = pins.count;
}

/* What the user has pinned stays as it is. */
static void add_unit(search *s, bz_origin layers, const bz_layer_bits *pins, bool *listed) {
    bz_ints fresh = {0};
    for (const int *layer = layers.layers; layer < layers.layers + layers.count; layer++) {
        if (pins[*layer] == (bz_has_8_bits(s->c->e->options.precision) ? BZ_BITS_8 : BZ_BITS_16)) return;
        if (!listed[*layer] && pins[*layer] != BZ_BITS_32) BZ_PUSH(s->c->arena, fresh, *layer);
        listed[*layer] = true;
    }
    if (fresh.count) BZ_PUSH(s->c->arena, s->units, (unit){{fresh.count, fresh.at}});
}

static bz_status list_units(bz_arena *scratch, search *s, const bz_variant *v) {
    bz_quantisation q;
    BZ_TRY(bz_engine_quantisation(scratch, s->c->e, &q));
    bool *listed = BZ_NEW(scratch, bool, v->layers.count);
    const bool products = bz_has_8_bits(s->low);
    for (int i = 0; i < (products ? v->quantised.count : v->plan->steps.count); i++)
        add_unit(s, products ? v->quantised.at[i] : v->plan->steps.at[i].origin, q.pins, listed);
    return BZ_OK;
}

/* For a trial in FP16 of an engine that will have 8 bits. */
static void without_8_bits(bz_arena *arena, bz_options *options) {
    bz_pin *pins = bz_arena_copy(arena, options->pins, (size_t)options->pin_count * sizeof *pins);
    for (int i = 0; i < options->pin_count; i++) pins[i].precision = bz_float_precision(pins[i].precision);
    options->pins = pins;
}

static bz_status run_trial(bz_arena *scratch, void *argument) {
    trial *t = argument;
    const bz_calibrator *c = t->s->c;
    bz_options options = bz_trial_options(c->e);
    add_pins(scratch, t->s, t->alone, &options);
    if (!bz_has_8_bits(options.precision = t->s->low)) without_8_bits(scratch, &options);
    bz_context *context;
    BZ_TRY(bz_trial_open(scratch, c->e, &options, false, &context));
    const bz_engine *e = context->engine;
    tally *tallies = BZ_NEW(scratch, tally, e->outputs.count);
    bz_array *outputs = BZ_NEW(scratch, bz_array, e->outputs.count);
    const int count = c->batches.list.count, stride = t->alone ? (int)bz_ceil_div(count, SEARCH_BATCHES) : 1;
    bz_status status = BZ_OK;
    for (int k = 0; k < count && !status; k += stride) {
        BZ_TRY(bz_progress(&options.monitor, "checking the error", k, count));
        status = bz_context_run(context, c->batches.list.at[k], outputs);
        for (int i = 0; i < e->outputs.count && !status; i++)
            add_difference(&tallies[i], &outputs[i], &c->expected[k][i]);
    }
    if (status != BZ_RUN_ERROR) BZ_TRY(status);
    t->error = status ? OVERFLOWED : worst_error(e, tallies);
    return t->lists_units && context->setups ? list_units(scratch, t->s, context->setups->variant) : BZ_OK;
}

static bz_status try_out(trial t, double *error) {
    const bz_status status = bz_with_arena(run_trial, &t);
    const int first = t.alone ? t.alone->first : 0, count = t.alone ? t.alone->count : t.s->units.count;
    if (!status)
        bz_log(&t.s->c->e->options.monitor, BZ_LOG_VERBOSE, "trial of %s in parts %d to %d%s: error %.2g",
               bz_precision_name(t.s->low), first + 1, first + count, t.alone ? " alone" : " but those raised",
               t.error);
    *error = t.error;
    return status;
}

static bz_status add_run(search *s, int first, int count) {
    run r = {first, count};
    double error;
    BZ_TRY(try_out((trial){s, &r}, &error));
    r.square = error * error;
    BZ_PUSH(s->c->arena, s->runs, r);
    return BZ_OK;
}

/* Halves the worst run, or raises it. Once there have been halvings enough, the worst is that with the most per unit.
 */
static bz_status refine(search *s, double *gain) {
    const bool halves = s->halvings < MOST_HALVINGS;
    run *worst = s->runs.at;
    for (run *r = s->runs.at; r < s->runs.at + s->runs.count; r++)
        if (halves ? r->square > worst->square : r->square / r->count > worst->square / worst->count) worst = r;
    const run r = *worst;
    *worst = s->runs.at[--s->runs.count];
    if (halves && r.count > 1) {
        s->halvings++;
        BZ_TRY(add_run(s, r.first, r.count / 2));
        BZ_TRY(add_run(s, r.first + r.count / 2, r.count - r.count / 2));
        /* Some errors take both halves, as where one writes what the other reads; they share the blame. */
        run *both = &s->runs.at[s->runs.count - 2];
        if (both[0].square + both[1].square < r.square / 4) both[0].square = both[1].square = r.square / 2;
        return BZ_OK;
    }
    const char *name = bz_precision_name(s->low), *who = r.count > 1 ? "its run of layers" : "it";
    const char *reason =
        sqrt(r.square) >= OVERFLOWED
            ? bz_format(s->c->arena, "in %s, %s overflows", name, who)
            : bz_format(s->c->arena, "in %s, %s accounts for an error of %.2g", name, who, sqrt(r.square));
    for (int i = r.first; i < r.first + r.count; i++) s->units.at[i].reason = reason;
    *gain += r.square;
    return BZ_OK;
}

/* Leaves the pins in the engine's options. */
static bz_status raise_units(search *s, double budget, double *error) {
    if (s->units.count) BZ_PUSH(s->c->arena, s->runs, (run){0, s->units.count, *error * *error});
    while (*error > budget && s->runs.count) {
        /* At most half at a time, as the rest of an error may come from elsewhere. */
        const double share = fmin(1 - budget * budget / (*error * *error), 0.5);
        double gain = 0, left;
        do {
            BZ_TRY(refine(s, &gain));
            left = 0;
            for (int i = 0; i < s->runs.count; i++) left += s->runs.at[i].square;
        } while (s->runs.count && gain < share * (gain + left));
        BZ_TRY(try_out((trial){s}, error));
    }
    add_pins(&s->c->e->arena, s, NULL, &s->c->e->options);
    return BZ_OK;
}

static const char *too_large(const bz_calibrator *c, bz_names tensors) {
    for (const char **name = tensors.at; name < tensors.at + tensors.count; name++) {
        const float *peak = bz_table_find(&c->peaks, *name, strlen(*name));
        if (peak && *peak > SAFE_IN_F16)
            return bz_format(c->arena, "'%s' reaches %.3g, too much for fp16", *name, *peak);
    }
    return NULL;
}

/* The samples have shown which layers read or write what FP16 cannot hold, which saves searching for them. */
static void raise_overflows(const bz_calibrator *c) {
    search s = {c, BZ_PRECISION_FP16, BZ_PRECISION_FP32};
    for (int i = 0; i < c->e->network->layers.count; i++) {
        const bz_layer *layer = c->e->network->layers.at[i];
        const char *reason = too_large(c, layer->outputs);
        if (reason || (reason = too_large(c, layer->inputs)))
            BZ_PUSH(c->arena, s.units, (unit){{1, &layer->index}, reason});
    }
    add_pins(&c->e->arena, &s, NULL, &c->e->options);
}

static bz_status fit_floats(const bz_calibrator *c, double budget, double *error) {
    search s = {c, bz_float_precision(c->e->options.precision), BZ_PRECISION_FP32};
    BZ_TRY(try_out((trial){&s, .lists_units = true}, error));
    if (*error >= OVERFLOWED && s.low == BZ_PRECISION_FP16) {
        raise_overflows(c);
        s.units.count = 0;
        BZ_TRY(try_out((trial){&s, .lists_units = true}, error));
    }
    return raise_units(&s, budget, error);
}

/* FP16 may use up half of the budget. */
static bz_status fit_8_bits(const bz_calibrator *c, double budget, double *error) {
    search s = {c, c->e->options.precision, BZ_PRECISION_FP16};
    BZ_TRY(try_out((trial){&s, .lists_units = true}, error));
    if (*error > budget && bz_trial_options(c->e).device != BZ_DEVICE_CPU) {
        BZ_TRY(fit_floats(c, budget / 2, error));
        s.units.count = 0;
        BZ_TRY(try_out((trial){&s, .lists_units = true}, error));
    }
    return raise_units(&s, budget, error);
}

static double usual_budget(bz_precision precision) {
    return bz_has_8_bits(precision) ? 0.1 : precision == BZ_PRECISION_BF16 ? 0.04 : 0.005;
}

bz_status bz_meet_budget(const bz_calibrator *c) {
    bz_engine *e = c->e;
    bz_calibration *calibration = (bz_calibration *)e->options.calibration; /* the engine's own copy */
    if (calibration->max_error < 0) calibration->max_error = usual_budget(e->options.precision);
    const double budget = fmin(calibration->max_error, nextafter(OVERFLOWED, 0));
    BZ_TRY((bz_has_8_bits(e->options.precision) ? fit_8_bits : fit_floats)(c, budget, &e->findings.error));
    if (e->findings.error <= budget) return BZ_OK;
    return bz_error(
        BZ_UNSUPPORTED,
        "the error over the samples cannot be brought within %g: with every layer raised that is not pinned, %s",
        calibration->max_error,
        e->findings.error < OVERFLOWED ? bz_format(c->arena, "it is %.2g", e->findings.error) : "a run overflows");
}
