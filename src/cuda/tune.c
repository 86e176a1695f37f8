#include "cuda/tune.h"

#include "cuda/compile.h"
#include "cuda/race.h"

#include <math.h>
#include <string.h>

#define CACHE_KIND "tactics"

typedef struct {
    bz_planner *p;
    bz_cuda_choice *choices;
    int count;
    bz_arena *arena;
    bz_hash *keys;                    /* by choice */
    bz_cuda_choice **leaders;         /* by choice: the first that is the same work */
    BZ_LIST(bz_cuda_choice *) racing; /* the leaders that need timing */
    bz_table earlier;                 /* the steps of the plan to repeat */
} tuning;

/* A cache entry. */
typedef struct {
    int64_t chosen;
    double us;
} verdict;

/* Where the buffers lie is left out, so repeated layers are one piece of work. */
static bz_hash hash_way(const tuning *t, bz_hash hash, const bz_cuda_way *way) {
    bz_cuda_launches launches = {0};
    bz_cuda_way_launches(t->arena, way, &launches);
    hash = bz_hash_bytes(hash, &launches.count, sizeof launches.count);
    for (int i = 0; i < launches.count; i++) {
        const bz_words words = launches.at[i]->words;
        int64_t *values = BZ_NEW(t->arena, int64_t, words.count);
        for (int k = 0; k < words.count; k++) {
            if (words.at[k].kind == BZ_WORD_BITS) values[k] = words.at[k].value;
            if (words.at[k].kind == BZ_WORD_DIM) values[k] = bz_dim_hint(t->p->g->dims, words.at[k].value);
        }
        hash = bz_cuda_source_hash(hash, t->p->sources.at[launches.at[i]->kernel].data);
        hash = bz_hash_bytes(hash, values, (size_t)words.count * sizeof *values);
    }
    return hash;
}

static bool recall(const tuning *t, bz_cuda_choice *choice) {
    const bz_device *device = t->p->device;
    const bz_hash key = bz_hash_text(t->keys[choice - t->choices], device->present ? device->name : device->target);
    bz_bytes entry;
    verdict found = {-1};
    if (bz_cache_get(t->arena, CACHE_KIND, key, &entry) && entry.size == sizeof found)
        memcpy(&found, entry.data, sizeof found);
    if (found.chosen < 0 || found.chosen >= choice->ways.count) return false;
    choice->chosen = (int)found.chosen, choice->us = found.us;
    return true;
}

/* Also under the bare target, for builds without the GPU. */
static void remember(const tuning *t, const bz_cuda_choice *choice) {
    const char *const names[] = {t->p->device->name, t->p->device->target};
    for (int i = 0; i < BZ_COUNT(names); i++)
        bz_cache_put(CACHE_KIND, bz_hash_text(t->keys[choice - t->choices], names[i]),
                     (bz_bytes){&(verdict){choice->chosen, choice->us}, sizeof(verdict)});
}

static bz_hash step_key(const bz_step *step) {
    return bz_hash_bytes(bz_hash_text((bz_hash){0}, step->tactic), step->origin.layers,
                         (size_t)step->origin.count * sizeof(int));
}

static bool was_taken(const tuning *t, const bz_cuda_way *way) {
    for (int i = 0; i < way->count; i++)
        if (!bz_table_find(&t->earlier, (bz_hash[]){step_key(&way->at[i])}, sizeof(bz_hash))) return false;
    return true;
}

/* Chooses as the earlier plan did. Between ways of one name, the cache decides if it can. */
static void repeat(const tuning *t, bz_cuda_choice *choice) {
    bool found = was_taken(t, &choice->ways.at[choice->chosen]);
    for (int k = 0; k < choice->ways.count && !found; k++)
        if ((found = was_taken(t, &choice->ways.at[k]))) choice->chosen = k;
    choice->us = choice->dispensable && !found ? INFINITY : 0;
}

static void find_leaders(tuning *t) {
    const bz_planner *p = t->p;
    bz_table seen = {0};
    for (int i = 0; i < t->count; i++) {
        bz_cuda_choice *choice = t->leaders[i] = &t->choices[i];
        choice->chosen = 0;
        if (choice->ways.count < 2 && !choice->timed) continue;
        for (int k = 0; k < choice->ways.count; k++) t->keys[i] = hash_way(t, t->keys[i], &choice->ways.at[k]);
        bz_cuda_choice *earlier = bz_table_find(&seen, &t->keys[i], sizeof(bz_hash));
        if (earlier) {
            t->leaders[i] = earlier;
            continue;
        }
        bz_table_put(t->arena, &seen, &t->keys[i], sizeof(bz_hash), choice);
        const bool known = recall(t, choice);
        if (p->options.earlier) repeat(t, choice);
        else if (!known && p->device->present && p->options.effort > 0) BZ_PUSH(t->arena, t->racing, choice);
    }
}

/* A network with many kinds of layer would take long to compile, so long lists of ways lose their last quarter. */
static void thin_out(const tuning *t) {
    enum { MANY_WAYS = 400, USUAL_EFFORT = 2 };
    int ways = 0;
    for (int i = 0; i < t->racing.count; i++) ways += t->racing.at[i]->ways.count;
    if (ways <= MANY_WAYS || t->p->options.effort != USUAL_EFFORT) return;
    for (int i = 0; i < t->racing.count; i++) t->racing.at[i]->ways.count -= t->racing.at[i]->ways.count / 8 * 2;
}

static void follow_leaders(const tuning *t) {
    for (int i = 0; i < t->count; i++)
        t->choices[i].chosen = t->leaders[i]->chosen, t->choices[i].us = t->leaders[i]->us;
}

/* Compiles, as one batch, the kernels of the ways chosen so far and of all that will race, except those that an
 * earlier block has had compiled. */
static bz_status compile(const tuning *t, bz_bytes *sampler) {
    bz_planner *p = t->p;
    bz_cuda_launches launches = {0};
    for (int i = 0; i < t->racing.count; i++) bz_cuda_choice_launches(t->arena, t->racing.at[i], &launches);
    for (int i = 0; i < t->count; i++)
        bz_cuda_way_launches(t->arena, &t->choices[i].ways.at[t->choices[i].chosen], &launches);

    bool *listed = BZ_NEW(t->arena, bool, p->kernels.count);
    BZ_LIST(bz_bytes) sources = {0};
    bz_ints kernels = {0};
    for (int i = 0; i < launches.count; i++) {
        const int kernel = launches.at[i]->kernel;
        if (listed[kernel] || p->kernels.at[kernel].data != p->sources.at[kernel].data) continue;
        listed[kernel] = true;
        BZ_PUSH(t->arena, kernels, kernel);
        BZ_PUSH(t->arena, sources, p->kernels.at[kernel]);
    }
    const char *text = bz_cuda_file_text("sample.cu");
    if (t->racing.count) BZ_PUSH(t->arena, sources, (bz_bytes){text, strlen(text) + 1});
    bz_bytes *cubins = BZ_NEW(t->arena, bz_bytes, kernels.count + 1);
    BZ_TRY(bz_cuda_compile(p->arena, p->device->target, sources.at, sources.count, p->options.monitor, cubins));
    for (int i = 0; i < kernels.count; i++) p->kernels.at[kernels.at[i]] = cubins[i];
    *sampler = cubins[kernels.count];
    return BZ_OK;
}

static bz_status run_races(const tuning *t, bz_bytes sampler) {
    const bz_monitor *monitor = t->p->options.monitor;
    bz_cuda_rig *rig;
    bz_cache_lock(t->arena, "timing"); /* builders that share a GPU would spoil each other's times */
    BZ_TRY(bz_cuda_rig_create(t->arena, t->p, t->racing.at, t->racing.count, sampler, &rig));
    for (int i = 0; i < t->racing.count; i++) {
        bz_cuda_choice *choice = t->racing.at[i];
        BZ_TRY(bz_cuda_race(t->p, rig, choice, (int)(choice - t->choices), i == 0));
        remember(t, choice);
        BZ_TRY(bz_progress(monitor, "timing tactics", i + 1, t->racing.count));
    }
    return BZ_OK;
}

static bz_status tune(bz_arena *arena, void *argument) {
    tuning *t = argument;
    t->arena = arena;
    t->keys = BZ_NEW(arena, bz_hash, t->count);
    t->leaders = BZ_NEW(arena, bz_cuda_choice *, t->count);
    const bz_plan *earlier = t->p->options.earlier;
    for (int i = 0; earlier && i < earlier->steps.count; i++)
        bz_table_put(arena, &t->earlier, (bz_hash[]){step_key(&earlier->steps.at[i])}, sizeof(bz_hash), earlier);
    find_leaders(t);
    thin_out(t);
    follow_leaders(t);
    bz_bytes sampler;
    BZ_TRY(compile(t, &sampler));
    if (t->racing.count) BZ_TRY(run_races(t, sampler));
    follow_leaders(t);
    return BZ_OK;
}

bz_status bz_cuda_tune(bz_planner *p, bz_cuda_choice *choices, int count) {
    return bz_with_arena(tune, &(tuning){p, choices, count});
}
