/* Ways are timed on zeros, in turns. Each run finds its weights at another place in a pool as large as all the plan's
 * weights, so they come from as far away as they will in a real run. */
#include "cpu/tune.h"

#include "cpu/cpu.h"

#include <math.h>
#include <string.h>
#include <time.h>

#define CACHE_KIND "cpu-tactics"
#define FEWEST_FLOPS 1e7
#define MOST_FLOPS 2e10
#define REQUIRED_GAIN 1.05    /* over the favourite, so that noise changes nothing */
#define SECONDS_A_CHOICE 0.02 /* for each unit of effort, beyond the fewest rounds */
enum { FEWEST_ROUNDS = 2, MOST_ROUNDS = 7, MOST_POOL = 128 << 20, MOST_TENSORS = 512 << 20 };

typedef struct {
    char *start;
    int64_t size, used;
} pool;

typedef struct {
    bz_planner *p;
    const bz_cpu_ways *choices;
    int count;
    bz_arena *arena;
    bz_table verdicts; /* of this plan, by key */
    pool weights, tensors;
    bz_plan plan; /* just the kernels, and the steps being timed */
    bz_program *program;
} tuning;

static int64_t hint(const tuning *t, bz_dim d) { return bz_dim_hint(t->p->g->dims, d); }

/* A way's words, with each address as an offset in its pool. */
typedef struct {
    BZ_LIST(int64_t) values;
    BZ_LIST(pool *) pools;    /* NULL for a word that is no address */
    int64_t weights, tensors; /* bytes of each pool */
} layout;

static void add_word(tuning *t, layout *l, bz_table *offsets, bz_word word) {
    int64_t value = word.kind == BZ_WORD_BITS ? word.value : hint(t, word.value);
    pool *from = NULL;
    if (bz_word_is_address(word)) {
        const int whole = bz_whole_buffer(t->p, word.buffer);
        const bz_buffer *buffer = &t->p->buffers.at[whole];
        from = buffer->kind == BZ_BUFFER_CONSTANT ? &t->weights : &t->tensors;
        int64_t *used = from == &t->weights ? &l->weights : &l->tensors,
                *offset = bz_table_find(offsets, &whole, sizeof whole);
        if (!offset) {
            bz_table_put(t->arena, offsets, &whole, sizeof whole, offset = bz_arena_copy(t->arena, used, sizeof *used));
            *used += bz_round_up(BZ_MIN(hint(t, buffer->bytes), MOST_TENSORS) + 1, BZ_BUFFER_ALIGNMENT);
        }
        value += *offset;
    }
    BZ_PUSH(t->arena, l->values, value);
    BZ_PUSH(t->arena, l->pools, from);
}

static layout lay_out(tuning *t, const bz_steps *way) {
    layout l = {0};
    bz_table offsets = {0};
    for (const bz_step *step = way->at; step < way->at + way->count; step++)
        for (const bz_launch *launch = step->launches.at; launch < step->launches.at + step->launches.count; launch++)
            for (int i = 0; i < launch->words.count; i++) add_word(t, &l, &offsets, launch->words.at[i]);
    return l;
}

static bool is_worth_timing(tuning *t, const bz_cpu_ways *ways) {
    double flops = 0;
    for (int i = 0; i < ways->at->count; i++) flops += (double)hint(t, ways->at->at[i].flops);
    bool worth = ways->count > 1 && flops >= FEWEST_FLOPS && flops <= MOST_FLOPS;
    for (int k = 0; k < ways->count && worth; k++) {
        const layout l = lay_out(t, &ways->at[k]);
        worth = l.weights <= MOST_POOL && l.tensors <= MOST_TENSORS;
    }
    return worth;
}

static void unload(void *program) { bz_cpu_backend.unload(program); }
static void release(void *memory) { bz_cpu_backend.release(NULL, memory); }

static bz_status fill_pool(tuning *t, pool *p) {
    BZ_TRY(bz_cpu_backend.allocate(t->p->device, p->size, (void **)&p->start));
    bz_arena_defer(t->arena, release, memset(p->start, 0, (size_t)p->size));
    return BZ_OK;
}

static bz_status set_up(tuning *t) {
    int64_t all_weights = 0;
    for (const bz_cpu_ways *ways = t->choices; ways < t->choices + t->count; ways++) {
        all_weights += lay_out(t, ways->at).weights;
        for (int k = is_worth_timing(t, ways) ? ways->count : 0; k--;) {
            const layout l = lay_out(t, &ways->at[k]);
            t->weights.size = BZ_MAX(t->weights.size, l.weights), t->tensors.size = BZ_MAX(t->tensors.size, l.tensors);
        }
    }
    t->weights.size = BZ_MAX(t->weights.size, BZ_MIN(all_weights, MOST_POOL));
    BZ_TRY(fill_pool(t, &t->weights));
    BZ_TRY(fill_pool(t, &t->tensors));
    t->plan.kernels.at = t->p->kernels.at, t->plan.kernels.count = t->p->kernels.count;
    void *constants;
    BZ_TRY(bz_cpu_backend.load(t->p->device, &t->plan, &t->program, &constants));
    bz_arena_defer(t->arena, unload, t->program);
    return BZ_OK;
}

/* The calling thread works or spins all through a run, and its own clock leaves out other processes' turns. */
static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Lowers *least to the time of one run. */
static bz_status time_way(tuning *t, const bz_steps *way, double *least) {
    layout l = lay_out(t, way);
    if (t->weights.used + l.weights > t->weights.size) t->weights.used = 0;
    for (int i = 0; i < l.values.count; i++)
        if (l.pools.at[i]) l.values.at[i] += (intptr_t)(l.pools.at[i]->start + l.pools.at[i]->used);
    t->weights.used += l.weights;
    t->plan.steps = *way;
    bz_bound *bound;
    BZ_TRY(bz_cpu_backend.bind(t->program, 0, way->count, l.values.at, &bound));
    const double start = seconds();
    const bz_status status = bz_cpu_backend.enqueue(bound, NULL);
    *least = fmin(*least, seconds() - start);
    bz_cpu_backend.unbind(bound);
    return status;
}

static bz_status race(tuning *t, const bz_cpu_ways *ways, int64_t *winner) {
    if (!t->program) BZ_TRY(set_up(t));
    double *least = BZ_NEW(t->arena, double, ways->count);
    for (int k = 0; k < ways->count; k++) least[k] = INFINITY;
    const double end = seconds() + SECONDS_A_CHOICE * t->p->options.effort;
    for (int round = 0; round < FEWEST_ROUNDS || (round < MOST_ROUNDS && seconds() < end); round++)
        for (int k = 0; k < ways->count; k++) BZ_TRY(time_way(t, &ways->at[k], &least[k]));
    least[0] /= REQUIRED_GAIN;
    for (int k = 0; k < ways->count; k++)
        if (least[k] < least[*winner]) *winner = k;
    return BZ_OK;
}

/* Repeated layers have one key. The device's name has its instruction set and its threads. */
static bz_hash key_of(tuning *t, const bz_cpu_ways *ways) {
    bz_hash key = bz_hash_text((bz_hash){0}, t->p->device->name);
    for (int k = 0; k < ways->count; k++) {
        const layout l = lay_out(t, &ways->at[k]);
        key = bz_hash_text(key, ways->at[k].at->tactic);
        key = bz_hash_bytes(key, l.values.at, (size_t)l.values.count * sizeof *l.values.at);
    }
    return key;
}

static bool was_taken(const bz_plan *earlier, const bz_step *step) {
    for (const bz_step *s = earlier->steps.at; s < earlier->steps.at + earlier->steps.count; s++)
        if (s->origin.count && s->origin.count == step->origin.count && !strcmp(s->tactic, step->tactic) &&
            !memcmp(s->origin.layers, step->origin.layers, (size_t)s->origin.count * sizeof(int)))
            return true;
    return false;
}

static bz_status choose(tuning *t, const bz_cpu_ways *ways, int64_t *chosen) {
    const bz_plan_options *o = &t->p->options;
    if (ways->count == 1) return BZ_OK;
    for (int k = 0; o->earlier && k < ways->count; k++)
        if (was_taken(o->earlier, ways->at[k].at)) *chosen = k;
    if (o->earlier || !o->effort || !is_worth_timing(t, ways)) return BZ_OK;
    const bz_hash key = key_of(t, ways);
    bz_bytes known = {bz_table_find(&t->verdicts, &key, sizeof key), sizeof *chosen};
    if ((known.data || bz_cache_get(t->arena, CACHE_KIND, key, &known)) && known.size == sizeof *chosen) {
        memcpy(chosen, known.data, sizeof *chosen);
        if (*chosen >= 0 && *chosen < ways->count) return BZ_OK;
    }
    *chosen = 0;
    if (!t->p->device->present) return BZ_OK;
    BZ_TRY(bz_progress(o->monitor, "timing tactics", ways - t->choices, t->count));
    BZ_TRY(race(t, ways, chosen));
    bz_table_put(t->arena, &t->verdicts, &key, sizeof key, bz_arena_copy(t->arena, chosen, sizeof *chosen));
    bz_cache_put(CACHE_KIND, key, (bz_bytes){chosen, sizeof *chosen});
    return BZ_OK;
}

static bz_status tune(bz_arena *arena, void *argument) {
    tuning *t = argument;
    t->arena = arena;
    for (const bz_cpu_ways *ways = t->choices; ways < t->choices + t->count; ways++) {
        int64_t chosen = 0;
        BZ_TRY(choose(t, ways, &chosen));
        for (int i = 0; i < ways->at[chosen].count; i++) BZ_PUSH(t->p->arena, t->p->steps, ways->at[chosen].at[i]);
    }
    return BZ_OK;
}

bz_status bz_cpu_tune(bz_planner *p, const bz_cpu_ways *choices, int count) {
    return bz_with_arena(tune, &(tuning){p, choices, count});
}
