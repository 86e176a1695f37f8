/* An event between two kernels would keep them from overlapping, so graphs of ever longer prefixes of the calls are
 * timed instead. See docs/inspecting.md. */
#include "cuda/profile.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

enum { MOST_PREFIXES = 512, LEAST_RUNS = 5, BUDGET_US = 3000000 };
#define LEAST_CALL_US 0.3 /* no kernel adds less; a smaller difference is noise */

typedef struct {
    bz_device *device;
    void *stream;
    const bz_cuda_call *calls;
    const int *ends;
    int count, runs;
    double *us;
    /* The prefix being timed. */
    int length;
    bool chained;
    double total;
} profiler;

static bz_status time_graph(bz_arena *arena, void *argument) {
    profiler *p = argument;
    bz_cuda_replay replay = {p->device, p->stream};
    BZ_TRY(bz_cuda_instantiate(arena, p->calls, p->length, p->chained, &replay));
    BZ_TRY(bz_cuda_run_replay(&replay));
    return bz_cuda_median(p->device, p->stream, bz_cuda_run_replay, &replay, p->runs, &p->total);
}

static int calls_before(const profiler *p, int step) { return step ? p->ends[step - 1] : 0; }

/* Sets p->total to the time of the first `steps` steps. */
static bz_status time_prefix(profiler *p, int steps, bool chained) {
    p->length = calls_before(p, steps), p->chained = chained, p->total = 0;
    return p->length ? bz_with_arena(time_graph, p) : BZ_OK;
}

/* The time up to the end of a step. */
typedef struct {
    int steps;
    double us;
} milestone;
typedef BZ_LIST(milestone) milestones;

/* Where time seems to stand still or go back, an earlier measurement was high or this one is low. The steps on both
 * sides of the earlier one then share a time. */
static void add_milestone(bz_arena *arena, const profiler *p, milestones *list, int steps) {
    for (; list->count > 1; list->count--) {
        const milestone *last = &list->at[list->count - 1];
        if (p->total - last->us >= LEAST_CALL_US * (calls_before(p, steps) - calls_before(p, last->steps))) break;
    }
    BZ_PUSH(arena, *list, (milestone){steps, p->total});
}

/* Divides the time between milestones among the steps there, in proportion to p->us. */
static void apportion(const profiler *p, milestones list) {
    for (const milestone *m = list.at; m + 1 < list.at + list.count; m++) {
        double sum = 0;
        for (int i = m->steps; i < m[1].steps; i++) sum += p->us[i];
        for (int i = m->steps; i < m[1].steps && sum > 0; i++) p->us[i] *= (m[1].us - m->us) / sum;
    }
}

/* Times the prefixes that `cuts` allows, by their number of steps, and the whole. */
static bz_status share_out(bz_arena *arena, profiler *p, const bool *cuts, bool chained) {
    const int stride = (int)bz_ceil_div(p->count, MOST_PREFIXES);
    milestones list = {0};
    BZ_PUSH(arena, list, (milestone){0});
    for (int steps = 1, last = 0; steps <= p->count; steps++) {
        const bool due = steps - last >= stride && calls_before(p, steps) > calls_before(p, last);
        if (steps < p->count && !(due && (!cuts || cuts[steps]))) continue;
        BZ_TRY(time_prefix(p, last = steps, chained));
        add_milestone(arena, p, &list, steps);
    }
    apportion(p, list);
    return BZ_OK;
}

/* Marks the steps that wait for all those before them. Returns whether any call does not. */
static bool find_joins(bz_arena *arena, const profiler *p, bool *joins) {
    bool *awaited = BZ_NEW(arena, bool, calls_before(p, p->count)), branches = false;
    for (int step = 0, loose = 0; step < p->count; step++)
        for (int call = calls_before(p, step); call < p->ends[step]; call++, loose++) {
            const bz_ints after = p->calls[call].after;
            for (int k = 0; k < after.count; k++) loose -= !awaited[after.at[k]], awaited[after.at[k]] = true;
            joins[step] |= !loose && call == calls_before(p, step);
            branches |= loose > 0;
        }
    return branches;
}

static bz_status profile(bz_arena *arena, void *argument) {
    profiler *p = argument;
    const int asked = p->runs;
    p->runs = BZ_MIN(asked, LEAST_RUNS);
    BZ_TRY(time_prefix(p, p->count, true));
    const double affordable = BUDGET_US / (1 + p->total * BZ_MIN(p->count, MOST_PREFIXES) / 2);
    p->runs = (int)BZ_MIN(asked, BZ_MAX(affordable, LEAST_RUNS));
    for (int i = 0; i < p->count; i++) p->us[i] = p->ends[i] - calls_before(p, i);
    BZ_TRY(share_out(arena, p, NULL, true));
    bool *joins = BZ_NEW(arena, bool, p->count);
    const bool branches = find_joins(arena, p, joins) && !((const bz_cuda_device *)p->device)->chained;
    return branches ? share_out(arena, p, joins, false) : BZ_OK;
}

bz_status bz_cuda_profile(bz_device *device, void *stream, const bz_cuda_call *calls, const int *ends, int count,
                          int runs, double *us) {
    return bz_with_arena(profile, &(profiler){device, stream, calls, ends, count, runs, us});
}

static double attribute(const bz_cuda_device *d, int which) {
    int value = 0;
    return bz_cu.cuDeviceGetAttribute(&value, which, d->handle) ? 0 : value;
}

bz_limits bz_cuda_limits(bz_device *device) {
    /* The operations of one multiprocessor in a cycle, from this compute capability on; without sparsity. */
    static const struct {
        int sm, single, half;
    } rates[] = {{120, 256, 1024}, {100, 256, 8192}, {90, 256, 4096}, {89, 256, 1024},
                 {87, 256, 2048},  {86, 256, 1024},  {0, 128, 2048}};
    const bz_cuda_device *d = (const bz_cuda_device *)device;
    int row = 0;
    while (rates[row].sm > d->sm) row++;
    const double cycles = attribute(d, BZ_CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * 1e3 * d->multiprocessors;
    const double transfers = attribute(d, BZ_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * 1e3 * 2;
    return (bz_limits){transfers * attribute(d, BZ_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
                       cycles * rates[row].single, cycles * rates[row].half};
}

static int (*push_range)(const char *name), (*pop_range)(void);

/* A tool that listens names itself in this variable. */
static void load_nvtx(void) {
    static const char *const names[] = {"libnvtx3interop.so.1", "libnvToolsExt.so.1"};
    void *library = NULL;
    for (int i = 0; i < BZ_COUNT(names) && !library && getenv("NVTX_INJECTION64_PATH"); i++)
        library = dlopen(names[i], RTLD_NOW);
    if (library && (*(void **)&pop_range = dlsym(library, "nvtxRangePop")))
        *(void **)&push_range = dlsym(library, "nvtxRangePushA");
}

void bz_cuda_range_begin(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_nvtx);
    if (name && push_range) push_range(name);
}

void bz_cuda_range_end(const char *name) {
    if (name && push_range) pop_range();
}
