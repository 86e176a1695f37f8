#include "cuda/race.h"

#include <math.h>
#include <omp.h>
#include <string.h>

enum {
    CHAIN_US = 300, /* how long a chain of copies should take, to hide the cost of launching its graph */
    MAX_COPIES = 32,
    LONG_US = 5000, /* a way that takes this long is timed well enough by one run */
    HEAT_RUNS = 3,
    FINAL_RUNS = 7,
    FINALISTS = 4,
};
static const double WARM_UP_SECONDS = 0.03, FINAL_MARGIN = 1.08;

typedef struct {
    const char *name;
    bz_cuda_calls calls;
    bz_cuda_replay replay; /* of its chain, if it has been timed as one */
    double error, us;      /* `us` is infinite for a way that is passed over */
    bool finalist;
} runner;

typedef struct {
    bz_planner *p;
    bz_cuda_rig *rig;
    bz_cuda_choice *choice;
    int number;
    bool warm_up;
    bz_arena *arena;
    void *stream;
    bz_cuda_sample expected;
    runner *runners;
    int copies;
} race;

static const char *way_name(bz_arena *arena, const bz_cuda_way *way) {
    bz_text text = {arena};
    for (int i = 0; i < way->count; i++) bz_append(&text, "%s%s", i ? " + " : "", way->at[i].tactic);
    return text.chars ? text.chars : "nothing";
}

static double tolerance(const bz_cuda_way *way, bz_type result) {
    bool narrow = bz_type_is_float(result) && bz_type_size(result) <= 2;
    for (int i = 0; i < way->count; i++) {
        const char *precision = way->at[i].precision;
        narrow |= strstr(precision, "16") || !strcmp(precision, "tf32") || !strcmp(precision, "fp8");
    }
    return narrow ? 1e-2 : 1e-4;
}

/* Noise may lie outside the domain of an epilogue, so what the plain way leaves NaN or infinite says nothing. */
static double relative_error(const bz_cuda_sample *got, const bz_cuda_sample *expected) {
    double difference = 0, norm = 0;
    for (int i = 0; i < expected->count; i++) {
        const double e = expected->values[i], d = got->values[i] - e;
        if (isfinite(e)) difference += d * d, norm += e * e;
    }
    return difference == 0 ? 0 : sqrt(difference / norm);
}

/* Behind a step or a pole, the few elements that land next to it swamp the L2 error of a way that is right. */
static bool mostly_agrees(const bz_cuda_sample *got, const bz_cuda_sample *expected, double tolerance) {
    int outliers = 0;
    for (int i = 0; i < expected->count; i++) {
        const double e = expected->values[i];
        outliers += isfinite(e) && !(fabs(got->values[i] - e) <= 10 * tolerance * fabs(e));
    }
    return outliers <= bz_ceil_div(expected->count, 20);
}

typedef struct {
    const race *race;
    const bz_cuda_calls *calls;
} direct_run;

static bz_status launch_directly(void *argument) {
    const direct_run *run = argument;
    return bz_cuda_launch(run->race->p->device, run->race->stream, run->calls->at, run->calls->count);
}

static bz_status run_way(race *r, const bz_cuda_way *way, bz_cuda_calls *calls, bz_cuda_sample *sample) {
    BZ_TRY(bz_cuda_rig_bind(r->rig, r->arena, way, calls));
    return bz_cuda_rig_run(r->rig, r->arena, calls, sample);
}

/* Checks the way, and gives it the time of one launch, latency included. */
static bz_status qualify(race *r, const bz_cuda_way *way, runner *w) {
    const bz_monitor *monitor = r->p->options.monitor;
    *w = (runner){way_name(r->arena, way), .us = INFINITY, .error = NAN};
    bz_cuda_sample sample;
    if (run_way(r, way, &w->calls, &sample)) {
        /* A fault ruins the context for good; a refusal leaves it working. */
        const char *cause = bz_format(r->arena, "%s", bz_error_text());
        BZ_TRY(bz_cuda_synchronise(r->p->device, r->stream));
        bz_log(monitor, BZ_LOG_WARNING, "passing over tactic '%s', which cannot be launched: %s", w->name, cause);
        return BZ_OK;
    }
    w->error = relative_error(&sample, &r->expected);
    const double allowed = tolerance(way, r->choice->result.type);
    if (w->error <= allowed || (r->choice->sensitive && mostly_agrees(&sample, &r->expected, allowed))) {
        double us[2]; /* the host can stall one launch for milliseconds */
        BZ_TRY(bz_cuda_time(r->p->device, r->stream, launch_directly, &(direct_run){r, &w->calls}, BZ_COUNT(us), us));
        w->us = fmin(us[0], us[1]);
        return BZ_OK;
    }
    bz_log(monitor, BZ_LOG_WARNING, "passing over tactic '%s', whose result is off by %.1e", w->name, w->error);
    return BZ_OK;
}

static bz_status make_chain(race *r, runner *w) {
    const int count = w->calls.count * r->copies;
    bz_cuda_call *chain = BZ_NEW(r->arena, bz_cuda_call, count);
    for (int i = 0; i < count; i++) chain[i] = w->calls.at[i % w->calls.count];
    w->replay = (bz_cuda_replay){r->p->device, r->stream};
    BZ_TRY(bz_cuda_instantiate(r->arena, chain, count, true, &w->replay));
    for (const double end = omp_get_wtime() + WARM_UP_SECONDS; r->warm_up; r->warm_up = omp_get_wtime() < end) {
        BZ_TRY(bz_cuda_run_replay(&w->replay));
        BZ_TRY(bz_cuda_synchronise(r->p->device, r->stream));
    }
    return BZ_OK;
}

/* The untimed run uploads the graph, and keeps the GPU busy while the host queues the timed ones. */
static bz_status time_chain(race *r, runner *w, int runs) {
    if (!w->replay.executable) BZ_TRY(make_chain(r, w));
    BZ_TRY(bz_cuda_run_replay(&w->replay));
    BZ_TRY(bz_cuda_median(r->p->device, r->stream, bz_cuda_run_replay, &w->replay, runs, &w->us));
    w->us /= r->copies;
    return BZ_OK;
}

/* The fastest way that is or is not a finalist, or NULL. */
static runner *fastest(const race *r, bool finalist) {
    runner *best = NULL;
    for (runner *w = r->runners; w < r->runners + r->choice->ways.count; w++)
        if (w->finalist == finalist && isfinite(w->us) && (!best || w->us < best->us)) best = w;
    return best;
}

/* All chains of a choice are equally long, so that their ways bear the same share of a graph's launch. */
static bz_status run_heats(race *r, double shortest_us) {
    r->copies = (int)fmin(MAX_COPIES, ceil(CHAIN_US / fmax(shortest_us, 1)));
    for (runner *w = r->runners; w < r->runners + r->choice->ways.count; w++)
        if (w->calls.count && w->us < LONG_US && w->us < 4 * shortest_us + 100)
            BZ_TRY_IN(time_chain(r, w, HEAT_RUNS), "tactic '%s'", w->name);
    return BZ_OK;
}

static bz_status run_final(race *r) {
    const double limit = fastest(r, false)->us * FINAL_MARGIN;
    int count = 0;
    for (runner *w; count < FINALISTS && (w = fastest(r, false)) && w->us <= limit; count++) w->finalist = true;
    for (runner *w = r->runners; count > 1 && w < r->runners + r->choice->ways.count; w++)
        if (w->finalist && w->replay.executable) BZ_TRY_IN(time_chain(r, w, FINAL_RUNS), "tactic '%s'", w->name);
    r->choice->chosen = (int)(fastest(r, true) - r->runners), r->choice->us = fastest(r, true)->us;
    return BZ_OK;
}

static bz_status run_race(bz_arena *arena, void *argument) {
    race *r = argument;
    const bz_cuda_choice *choice = r->choice;
    r->arena = arena;
    r->runners = BZ_NEW(arena, runner, choice->ways.count);
    BZ_TRY(bz_cuda_rig_mount(r->rig, arena, choice));
    bz_cuda_calls plain;
    if (choice->plain.count)
        BZ_TRY_IN(run_way(r, &choice->plain, &plain, &r->expected), "tactic '%s'", way_name(arena, &choice->plain));
    for (int i = 0; i < choice->ways.count; i++)
        BZ_TRY_IN(qualify(r, &choice->ways.at[i], &r->runners[i]), "tactic '%s'", r->runners[i].name);
    if (!fastest(r, false) && choice->dispensable) {
        r->choice->us = INFINITY;
        return BZ_OK;
    }
    if (!fastest(r, false))
        return bz_error(BZ_INTERNAL_ERROR, "none of %d tactics runs and agrees with the plain one; '%s' is off by %.1e",
                        choice->ways.count, r->runners[0].name, r->runners[0].error);
    BZ_TRY(run_heats(r, fastest(r, false)->us));
    BZ_TRY(run_final(r));
    for (int i = 0; i < choice->ways.count; i++)
        bz_log(r->p->options.monitor, BZ_LOG_VERBOSE, "choice %d way %d: %s: %.2f us, error %.1e%s", r->number, i,
               r->runners[i].name, r->runners[i].us, r->runners[i].error, i == choice->chosen ? ", chosen" : "");
    return BZ_OK;
}

bz_status bz_cuda_race(bz_planner *p, bz_cuda_rig *rig, bz_cuda_choice *choice, int number, bool warm_up) {
    return bz_with_arena(run_race, &(race){p, rig, choice, number, warm_up, .stream = bz_cuda_rig_stream(rig)});
}
