/* The reports on time: of whole runs, and of steps. */
#include "inspect/report.h"
#include "inspect/steps.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>

enum { WARM_RUNS = 3, USUAL_US = 1000000, LEAST_RUNS = 10, MOST_RUNS = 1000, MOST_AT_ONCE = 1024, ROUND = 5 };

typedef BZ_LIST(double) times;

/* One context's part in a measurement. */
typedef struct {
    bz_context *c;
    bz_timing timing;
    const bz_array *inputs;
    bz_array *outputs;
    double usual_us; /* of a warm run */
    bz_arena arena;
    times us;
    double seconds; /* that measuring has taken */
    pthread_t thread;
    bz_status status;
    char error[512];
} runner;

static bz_status run_once(void *argument) {
    const runner *r = argument;
    return r->timing.copies ? bz_context_run(r->c, r->inputs, r->outputs) : bz_execute(r->c, r->c->stream);
}

static bz_status time_runs(runner *r, int count, double *us) {
    BZ_TRY(r->c->backend->time(r->c->device, r->c->stream, run_once, r, count, us));
    return bz_context_wait(r->c, r->c->stream);
}

/* Also settles the number of runs, if the timing leaves it open. */
static bz_status warm_up(runner *r) {
    const double end = omp_get_wtime() + r->timing.warm_up_seconds;
    double us[WARM_RUNS];
    do BZ_TRY(time_runs(r, WARM_RUNS, us));
    while (omp_get_wtime() < end);
    r->usual_us = fmax(us[WARM_RUNS - 1], 1);
    if (!r->timing.iterations && !r->timing.seconds)
        r->timing.iterations = (int)fmax(LEAST_RUNS, fmin(MOST_RUNS, USUAL_US / r->usual_us));
    return BZ_OK;
}

static bz_status measure(void *argument) {
    runner *r = argument;
    const double end = omp_get_wtime() + r->timing.seconds;
    for (;;) {
        /* Half of the time that is left, as other contexts may slow this one down. */
        const double to_end = ceil((end - omp_get_wtime()) * 1e6 / r->usual_us / 2 / r->timing.contexts);
        const int count = (int)fmin(fmax(fmax(r->timing.iterations, 1) - r->us.count, to_end), MOST_AT_ONCE);
        if (count <= 0) return BZ_OK;
        for (int i = 0; i < count; i++) BZ_PUSH(&r->arena, r->us, 0);
        BZ_TRY(time_runs(r, count, r->us.at + r->us.count - count));
    }
}

static void *measure_in_thread(void *argument) {
    runner *r = argument;
    if ((r->status = bz_protect(measure, r))) snprintf(r->error, sizeof r->error, "%s", bz_error_text());
    return NULL;
}

/* The first runner has the calling thread. */
static bz_status measure_all(runner *runners, int count) {
    const double start = omp_get_wtime();
    int started = 1;
    while (started < count && !pthread_create(&runners[started].thread, NULL, measure_in_thread, &runners[started]))
        started++;
    bz_status status = started < count ? bz_error(BZ_OUT_OF_MEMORY, "cannot start a thread for context %d", started)
                                       : bz_protect(measure, runners);
    for (int i = 1; i < started; i++) {
        pthread_join(runners[i].thread, NULL);
        if (!status && runners[i].status) status = bz_error(runners[i].status, "context %d: %s", i, runners[i].error);
    }
    runners->seconds += omp_get_wtime() - start;
    return status;
}

static double percentile(times sorted, int percent) {
    return sorted.at[bz_ceil_div((int64_t)sorted.count * percent, 100) - 1];
}

/* Sorts them. */
static double median(times us) {
    const double lower = bz_median(us.at, us.count);
    return (lower + us.at[us.count / 2]) / 2;
}

static void add_whole_runs(bz_json *j, const runner *runners, int count) {
    const double seconds = fmax(runners->seconds, 1e-9);
    times us = {0};
    double sum = 0;
    for (const runner *r = runners; r < runners + count; r++)
        for (int i = 0; i < r->us.count; i++) BZ_PUSH(j->arena, us, r->us.at[i]), sum += r->us.at[i];
    const double middle = median(us);
    const bz_context *c = runners->c;
    const bz_shape *first = c->engine->inputs.count ? &c->tensors[0].shape : &(bz_shape){0};
    bz_json_device(j, j->root, c->engine);
    bz_json_merge(j, j->root, "{si si sb sI sf sf}", "iterations", us.count, "contexts", count, "copies",
                  runners->timing.copies, "batch", (json_int_t)(first->rank > 0 ? first->dims[0] : 1), "seconds",
                  seconds, "runs_per_s", us.count / seconds);
    bz_json_merge(j, j->root, "{sf sf sf sf sf sf sf}", "min_us", us.at[0], "median_us", middle, "mean_us",
                  sum / us.count, "p90_us", percentile(us, 90), "p95_us", percentile(us, 95), "p99_us",
                  percentile(us, 99), "max_us", percentile(us, 100));
}

static void release_times(void *argument) { bz_arena_release(&((runner *)argument)->arena); }
static void release_context(void *argument) { bz_context_release(((runner *)argument)->c); }

typedef struct {
    bz_engine *engine;
    const bz_array *inputs;
    const bz_timing *timing;
} bench;

static bz_status describe_bench(bz_json *j, const void *argument) {
    const bench *b = argument;
    runner *runners = BZ_NEW(j->arena, runner, b->timing->contexts);
    for (runner *r = runners; r < runners + b->timing->contexts; r++) {
        *r = (runner){NULL, *b->timing, b->inputs, BZ_NEW(j->arena, bz_array, b->engine->outputs.count)};
        if (r > runners) r->timing.iterations = runners->timing.iterations, r->timing.warm_up_seconds = 0;
        bz_arena_defer(j->arena, release_times, r);
        bz_arena_defer(j->arena, release_context, r);
        BZ_TRY(bz_context_open(b->engine, true, &r->c));
        BZ_TRY(bz_context_run(r->c, r->inputs, r->outputs));
        BZ_TRY(warm_up(r));
    }
    BZ_TRY(measure_all(runners, b->timing->contexts));
    add_whole_runs(j, runners, b->timing->contexts);
    return BZ_OK;
}

bz_status bz_report_bench(bz_engine *e, const bz_array *inputs, const bz_timing *timing, char **out) {
    return bz_json_write(describe_bench, &(bench){e, inputs, timing}, out);
}

typedef struct {
    bz_context *c;
    int runs;
    bz_profiler *profiler;
    void *user;
} profile;

static bz_status start_profile(const profile *p, runner *r) {
    *r = (runner){p->c, BZ_TIMING_INIT, .usual_us = 1};
    r->timing.iterations = p->runs;
    return p->runs ? BZ_OK : warm_up(r);
}

/* A CPU's speed drifts with the machine's load, so steps and whole runs are timed in turns. On a GPU, whose profile is
 * costly to set up, there is one turn. */
static bz_status time_in_turns(bz_arena *arena, runner *r, double **us) {
    const int runs = r->timing.iterations, at_once = r->c->backend->concurrent ? runs : BZ_MAX(ROUND, runs / MOST_RUNS);
    const bz_variant *v = NULL;
    times *turns = NULL;
    while (r->us.count < runs) {
        const int count = BZ_MIN(at_once, runs - r->us.count);
        BZ_TRY(bz_execute_profile(r->c, arena, count, us));
        if (!v) turns = BZ_NEW(arena, times, (v = r->c->ran->variant)->plan->steps.count);
        r->timing.iterations = r->us.count + count;
        for (int i = 0; v == r->c->ran->variant && i < v->plan->steps.count; i++) BZ_PUSH(arena, turns[i], (*us)[i]);
        BZ_TRY(measure_all(r, 1));
        if (v != r->c->ran->variant)
            return bz_error(BZ_UNSUPPORTED, "the run changed its course while it was profiled");
    }
    for (int i = 0; v && i < v->plan->steps.count; i++) (*us)[i] = median(turns[i]);
    return BZ_OK;
}

static double peak_flops(const bz_limits *limits, const char *precision) {
    static const struct {
        const char *precision;
        double of_half; /* its rate on tensor cores, against that of 16-bit floats */
    } rates[] = {{"tf32", 0.5}, {"fp16", 1}, {"bf16", 1}, {"int8", 2}, {"fp8", 2}};
    for (int i = 0; i < BZ_COUNT(rates) && limits->half_flops; i++)
        if (!strcmp(precision, rates[i].precision)) return limits->half_flops * rates[i].of_half;
    return limits->single_flops;
}

static double ratio(double a, double b) { return b > 0 ? a / b : 0; }

static void add_step_times(bz_json *j, const bz_context *c, const double *us) {
    const bz_setup *setup = c->ran;
    const bz_steps steps = setup->variant->plan->steps;
    const bz_limits limits = c->backend->limits(c->device);
    json_t *entries = bz_json_variant(j, setup->variant, setup->values);
    double total = 0;
    for (int i = 0; i < steps.count; i++) total += us[i];
    for (int i = 0; i < steps.count; i++) {
        const double flops = ratio((double)bz_dim_value(setup->values, steps.at[i].flops), us[i] * 1e-6);
        const double bytes = ratio((double)bz_dim_value(setup->values, steps.at[i].bytes), us[i] * 1e-6);
        bz_json_merge(j, json_array_get(entries, (size_t)i), "{sf sf sf sf sf sf}", "us", us[i], "share",
                      ratio(us[i], total), "gflop_per_s", flops / 1e9, "gb_per_s", bytes / 1e9, "of_peak_flops",
                      ratio(flops, peak_flops(&limits, steps.at[i].precision)), "of_peak_bandwidth",
                      ratio(bytes, limits.bytes));
    }
    bz_json_merge(j, j->root, "{sf sf sf}", "total_us", total, "peak_gflop_per_s",
                  peak_flops(&limits, bz_precision_name(c->engine->options.precision)) / 1e9, "peak_gb_per_s",
                  limits.bytes / 1e9);
}

static bz_status describe_profile(bz_json *j, const void *argument) {
    runner *r = BZ_NEW(j->arena, runner, 1);
    double *us = NULL;
    bz_arena_defer(j->arena, release_times, r);
    BZ_TRY(start_profile(argument, r));
    BZ_TRY(time_in_turns(j->arena, r, &us));
    add_whole_runs(j, r, 1);
    add_step_times(j, r->c, us);
    return BZ_OK;
}

bz_status bz_report_profile(bz_context *c, int runs, char **out) {
    return bz_json_write(describe_profile, &(profile){c, runs}, out);
}

static bz_status call_profiler(bz_arena *arena, void *argument) {
    const profile *p = argument;
    double *us;
    runner r;
    BZ_TRY(start_profile(p, &r));
    BZ_TRY(bz_execute_profile(p->c, arena, r.timing.iterations, &us));
    const bz_steps steps = p->c->ran->variant->plan->steps;
    for (int i = 0; i < steps.count; i++) p->profiler(p->user, steps.at[i].name, us[i] / 1e3);
    return BZ_OK;
}

bz_status bz_report_steps(bz_context *c, int runs, bz_profiler *profiler, void *user) {
    return bz_with_arena(call_profiler, &(profile){c, runs, profiler, user});
}
