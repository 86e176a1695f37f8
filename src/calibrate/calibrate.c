/* The course of a calibration: ranges, the error budget, and a race against FP16. */
#include "calibrate/calibrator.h"
#include "network/copy.h"

#include <math.h>

enum { MOST_RUNS = 50, TURN_US = 200000 };

bz_options bz_trial_options(const bz_engine *e) {
    bz_options options = e->options;
    options.monitor.log = NULL;
    options.effort = 0;
    if (!e->device->present) options.device = BZ_DEVICE_CPU, options.arch = NULL;
    return options;
}

typedef struct {
    bz_engine *engine;
    bz_context *context;
} trial;

static void release_trial(void *argument) {
    const trial *t = argument;
    bz_context_release(t->context);
    bz_engine_release(t->engine);
}

bz_status bz_trial_open(bz_arena *owner, const bz_engine *e, const bz_options *options, bool is_probe,
                        bz_context **out) {
    trial *t = BZ_NEW(owner, trial, 1);
    bz_arena_defer(owner, release_trial, t);
    bz_engine_create(options, &t->engine);
    t->engine->findings = e->findings, t->engine->is_probe = is_probe;
    BZ_TRY(bz_network_copy(e->network, true, &t->engine->network));
    BZ_TRY(bz_engine_open_device(t->engine));
    BZ_TRY(bz_engine_plan(t->engine));
    BZ_TRY(bz_context_open(t->engine, true, &t->context));
    *out = t->context;
    return BZ_OK;
}

/* Lowers *us to the best time on zeros in the shapes that the engine is tuned for, unless the model refuses those. */
static void time_runs(bz_arena *scratch, bz_context *context, double *us) {
    const bz_engine *e = context->engine;
    double times[MOST_RUNS];
    for (int i = 0; i < e->inputs.count; i++) {
        bz_array zeros = {e->inputs.at[i].type, e->variants.at[0]->plan->inputs.at[i].tuned};
        if (bz_array_bytes(&zeros) < 0) return;
        zeros.data = bz_arena_alloc(scratch, (size_t)bz_array_bytes(&zeros), 1);
        if (bz_context_write_input(context, i, &zeros, BZ_MEMORY_HOST, context->stream)) return;
    }
    for (int count = 1, round = 0; round < 2; round++) {
        if (bz_context_time(context, count, times)) return;
        for (int i = 0; i < count; i++)
            if (!*us || times[i] < *us) *us = times[i];
        if (!(count = (int)fmin(MOST_RUNS, TURN_US / *us))) return;
    }
}

/* Both are built as the engine will be, so the cache keeps what their tactics' timing finds. */
static bz_status race(bz_arena *scratch, void *engine) {
    bz_engine *e = engine;
    bz_options options[2] = {bz_trial_options(e)};
    bz_pins pins = {0};
    BZ_PUSH(&e->arena, pins, (bz_pin){"*", BZ_PRECISION_FP16});
    for (int i = 0; i < e->options.pin_count; i++) {
        if (bz_has_8_bits(e->options.pins[i].precision)) return BZ_OK;
        BZ_PUSH(&e->arena, pins, e->options.pins[i]);
    }
    options[0].effort = e->options.effort;
    options[1] = options[0];
    options[1].pins = pins.at, options[1].pin_count = pins.count;
    bz_context *contexts[2];
    BZ_TRY(bz_trial_open(scratch, e, &options[0], false, &contexts[0]));
    const bz_variants variants = contexts[0]->engine->variants;
    if (!variants.count || !variants.at[0]->quantised.count) return BZ_OK;
    BZ_TRY(bz_trial_open(scratch, e, &options[1], false, &contexts[1]));
    double us[2] = {0};
    for (int turn = 0; turn < 4; turn++) time_runs(scratch, contexts[turn % 2], &us[turn % 2]);
    if (!us[0] || !us[1]) return BZ_OK;
    const char *name = bz_precision_name(e->options.precision);
    pins.at[0].reason = bz_format(&e->arena, "a run takes %.0f us with %s and %.0f us without", us[0], name, us[1]);
    if (us[1] < us[0]) e->options.pins = pins.at, e->options.pin_count = pins.count;
    else bz_log(&e->options.monitor, BZ_LOG_INFO, "%s", pins.at[0].reason);
    return BZ_OK;
}

static void report(const bz_engine *e, const bz_options *given) {
    const bz_options *o = &e->options;
    for (const bz_pin *pin = o->pins; pin < o->pins + o->pin_count && o->pin_count > given->pin_count; pin++)
        if (pin->reason)
            bz_log(&o->monitor, BZ_LOG_INFO, "'%s' stays in %s: %s", pin->layers, bz_precision_name(pin->precision),
                   pin->reason);
    if (!e->findings.sample_count) return;
    bz_log(&o->monitor, BZ_LOG_INFO, "the error over %d sample%s is %.2g, within the budget of %g",
           e->findings.sample_count, e->findings.sample_count == 1 ? "" : "s", e->findings.error,
           o->calibration->max_error);
    if (bz_trial_options(e).device == BZ_DEVICE_CPU && (o->device != BZ_DEVICE_CPU || !bz_has_8_bits(o->precision)))
        bz_log(&o->monitor, BZ_LOG_WARNING,
               "the samples ran on the CPU, which computes in fp32 where a GPU would use %s",
               bz_precision_name(bz_float_precision(o->precision)));
}

typedef struct {
    bz_engine *e;
    const bz_samples *samples;
} job;

/* Ranges from blank samples would meet any budget on those samples, and clip all real data. */
static bool are_blank(const bz_samples *samples, int input_count) {
    for (int k = 0; k < samples->list.count; k++)
        for (const bz_array *x = samples->list.at[k]; x < samples->list.at[k] + input_count; x++)
            for (int64_t i = 0; i < bz_array_count(x); i++)
                if (isnormal(bz_array_real(x, i))) return false;
    return samples->list.count && input_count;
}

static bz_status calibrate(bz_arena *arena, void *argument) {
    const job *j = argument;
    bz_engine *e = j->e;
    const bz_options given = e->options;
    bz_calibrator c = {e, arena};
    bz_quantisation unused; /* bad pins fail before the long work */
    BZ_TRY(bz_engine_quantisation(arena, e, &unused));
    if (bz_has_8_bits(given.precision) && are_blank(j->samples, e->network->main.inputs.count))
        return bz_error(BZ_INVALID_ARGUMENT, "the calibration samples hold nothing but zeros, NaN or infinities");
    if ((e->findings.sample_count = j->samples->list.count)) {
        BZ_TRY(bz_measure_ranges(&c, j->samples));
        BZ_TRY(bz_meet_budget(&c));
    }
    const int pin_count = e->options.pin_count;
    if (bz_has_8_bits(given.precision) && given.effort && e->device->present && !given.calibration->timing_only)
        BZ_TRY(bz_with_arena(race, e));
    if (e->findings.sample_count && e->options.pin_count > pin_count) BZ_TRY(bz_meet_budget(&c));
    report(e, &given);
    return BZ_OK;
}

bz_status bz_calibrate(bz_engine *e, const bz_samples *samples) {
    if (e->options.precision != BZ_PRECISION_FP32) return bz_with_arena(calibrate, &(job){e, samples});
    if (samples->list.count)
        bz_log(&e->options.monitor, BZ_LOG_WARNING, "the samples are not used, as the precision is fp32");
    return BZ_OK;
}
