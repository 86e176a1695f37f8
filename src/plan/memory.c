/* Orders steps by the buffers that they touch, and packs the arena so that steps that may overlap share no bytes. */
#include "plan/phases.h"

#include <stdlib.h>
#include <string.h>

/* Beyond this, steps run one after another: their ancestry would take quadratic room. */
enum { MOST_CONCURRENT_STEPS = 2048, SET_WORDS = MOST_CONCURRENT_STEPS / 64 };

typedef struct {
    uint64_t bits[SET_WORDS];
} step_set;

static bool is_concurrent(const bz_planner *p) {
    return p->private_state->backend->concurrent && p->steps.count <= MOST_CONCURRENT_STEPS;
}

static void add_once(bz_arena *arena, bz_ints *list, int step) {
    if (!list->count || list->at[list->count - 1] != step) BZ_PUSH(arena, *list, step);
}

typedef struct {
    bz_ints readers, writers, part_writers;
} history;

static void mark_all(step_set *set, bz_ints steps) {
    for (int i = 0; i < steps.count; i++) set->bits[steps.at[i] / 64] |= UINT64_C(1) << steps.at[i] % 64;
}

static bool holds(const step_set *set, int step) { return set->bits[step / 64] >> step % 64 & 1; }

void bz_plan_order(bz_planner *p) {
    history *histories = BZ_TABLE(p, history, p->buffers.count);
    for (int s = 0; s < p->steps.count; s++) {
        bz_step *step = &p->steps.at[s];
        step->after = (bz_ints){0};
        if (!is_concurrent(p)) {
            if (s) BZ_PUSH(p->arena, step->after, s - 1);
            continue;
        }
        const bz_words addresses = bz_step_addresses(p->arena, step);
        step_set needed = {0};
        for (int i = 0; i < addresses.count; i++) {
            history *own = &histories[addresses.at[i].buffer];
            const bool writes = addresses.at[i].kind == BZ_WORD_WRITE;
            mark_all(&needed, own->part_writers);
            for (int b = addresses.at[i].buffer; b >= 0; b = bz_parent_buffer(&p->buffers.at[b])) {
                mark_all(&needed, histories[b].writers);
                if (writes) mark_all(&needed, histories[b].readers), add_once(p->arena, &histories[b].part_writers, s);
            }
            add_once(p->arena, writes ? &own->writers : &own->readers, s);
        }
        for (int earlier = 0; earlier < s; earlier++)
            if (holds(&needed, earlier)) BZ_PUSH(p->arena, step->after, earlier);
    }
}

typedef struct {
    int buffer;
    bz_ints users;
    step_set *ended; /* the steps that end before any user starts; NULL if steps run in order */
    int64_t bytes, offset;
} tenant;

static void inherit(step_set *sets, int step, int parent) {
    mark_all(&sets[step], (bz_ints){&parent, 1});
    for (int w = 0; w < SET_WORDS; w++) sets[step].bits[w] |= sets[parent].bits[w];
}

/* Also makes each step wait for all those `window` or more before it. */
static step_set *ancestry(bz_planner *p, int window) {
    step_set *sets = BZ_NEW(p->arena, step_set, p->steps.count);
    for (int s = 0; s < p->steps.count; s++) {
        bz_ints *after = &p->steps.at[s].after;
        for (int i = 0; i < after->count; i++) inherit(sets, s, after->at[i]);
        for (int earlier = s - window; earlier >= 0; earlier--)
            if (!holds(&sets[s], earlier)) inherit(sets, s, earlier), BZ_PUSH(p->arena, *after, earlier);
    }
    return sets;
}

/* Whether step `s` is the last to use its spent buffer, uses it only once, and is the first to use the heir. */
static bool can_overwrite(bz_planner *p, const tenant *tenants, int s) {
    const bz_step *step = &p->steps.at[s];
    if (!step->heir || is_concurrent(p)) return false;
    const bz_buffer *spent = &p->buffers.at[step->spent], *heir = &p->buffers.at[step->heir];
    if (spent->kind != BZ_BUFFER_ARENA || heir->kind != BZ_BUFFER_ARENA || spent->bytes != heir->bytes) return false;
    const bz_words addresses = bz_step_addresses(p->arena, step);
    const bz_ints users = tenants[step->spent].users;
    int uses = 0;
    for (int i = 0; i < addresses.count; i++) uses += bz_whole_buffer(p, addresses.at[i].buffer) == step->spent;
    return uses == 1 && users.at[users.count - 1] == s && tenants[step->heir].users.at[0] == s;
}

/* A buffer that is written over another prolongs the tenancy of the first in their line, which hosts[] then names. */
static void join_heirs(bz_planner *p, tenant *tenants, int *hosts) {
    for (int s = 0; s < p->steps.count; s++) {
        const int spent = p->steps.at[s].spent, heir = p->steps.at[s].heir;
        if (!can_overwrite(p, tenants, s)) continue;
        hosts[heir] = hosts[spent] ? hosts[spent] : spent;
        const bz_ints users = tenants[heir].users;
        for (int i = 0; i < users.count; i++) add_once(p->arena, &tenants[hosts[heir]].users, users.at[i]);
    }
}

static int find_tenants(bz_planner *p, tenant *tenants, int *hosts) {
    for (int s = 0; s < p->steps.count; s++) {
        const bz_words addresses = bz_step_addresses(p->arena, &p->steps.at[s]);
        for (int i = 0; i < addresses.count; i++)
            add_once(p->arena, &tenants[bz_whole_buffer(p, addresses.at[i].buffer)].users, s);
    }
    join_heirs(p, tenants, hosts);
    int count = 0;
    for (int b = p->private_state->first_buffer; b < p->buffers.count; b++) {
        tenant t = {.buffer = b, .users = tenants[b].users};
        if (p->buffers.at[b].kind != BZ_BUFFER_ARENA || !t.users.count || hosts[b]) continue;
        t.bytes = bz_dim_hint(p->g->dims, p->buffers.at[b].bytes);
        t.bytes = bz_round_up(BZ_MIN(BZ_MAX(t.bytes, 1), INT64_C(1) << 44), BZ_BUFFER_ALIGNMENT);
        tenants[count++] = t;
    }
    return count;
}

static void note_ended(bz_planner *p, tenant *tenants, int count, int window) {
    const step_set *ancestors = ancestry(p, window);
    for (tenant *t = tenants; t < tenants + count; t++) {
        t->ended = bz_arena_copy(p->arena, &ancestors[t->users.at[0]], sizeof *ancestors);
        for (int i = 1; i < t->users.count; i++)
            for (int w = 0; w < SET_WORDS; w++) t->ended->bits[w] &= ancestors[t->users.at[i]].bits[w];
    }
}

static bool ends_before(const tenant *a, const tenant *b) {
    if (a->users.at[a->users.count - 1] >= b->users.at[0]) return false;
    for (int i = 0; b->ended && i < a->users.count; i++)
        if (!holds(b->ended, a->users.at[i])) return false;
    return true;
}

static int largest_first(const void *left, const void *right) {
    const tenant *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->buffer - b->buffer;
}

static int earliest_first(const void *left, const void *right) {
    const tenant *a = left, *b = right;
    return a->users.at[0] != b->users.at[0] ? a->users.at[0] - b->users.at[0] : a->buffer - b->buffer;
}

static int lowest_first(const void *left, const void *right) {
    const tenant *a = left, *b = right;
    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset) : a->buffer - b->buffer;
}

/* Puts each tenant in turn into the lowest gap, and returns the arena's size. With `p`, notes who lies below whom. */
static int64_t pack(bz_planner *p, tenant *tenants, int count, tenant *rivals) {
    int64_t size = 0;
    for (tenant *t = tenants; t < tenants + count; t++) {
        int rival_count = 0;
        for (const tenant *other = tenants; other < t; other++)
            if (!ends_before(t, other) && !ends_before(other, t)) rivals[rival_count++] = *other;
        qsort(rivals, (size_t)rival_count, sizeof *rivals, lowest_first);
        t->offset = 0;
        for (int j = 0; j < rival_count && rivals[j].offset < t->offset + t->bytes; j++)
            t->offset = BZ_MAX(t->offset, rivals[j].offset + rivals[j].bytes);
        for (int j = 0; p && j < rival_count; j++) {
            const bool under = rivals[j].offset < t->offset;
            BZ_PUSH(p->arena, p->buffers.at[under ? t->buffer : rivals[j].buffer].below,
                    under ? rivals[j].buffer : t->buffer);
        }
        size = BZ_MAX(size, t->offset + t->bytes);
    }
    return size;
}

static int64_t most_alive(bz_planner *p, const tenant *tenants, int count) {
    int64_t *changes = BZ_NEW(p->arena, int64_t, p->steps.count + 1), alive = 0, most = 0;
    for (const tenant *t = tenants; t < tenants + count; t++)
        changes[t->users.at[0]] += t->bytes, changes[t->users.at[t->users.count - 1] + 1] -= t->bytes;
    for (int s = 0; s < p->steps.count; s++) alive += changes[s], most = BZ_MAX(most, alive);
    return most;
}

/* What the arena should stay within: a quarter more than is ever alive. */
static int64_t budget_of(bz_planner *p, const tenant *tenants, int count) {
    enum { SMALL_BYTES = 1 << 17 };
    const int64_t alive = most_alive(p, tenants, count);
    return alive + BZ_MAX(alive / 4, SMALL_BYTES);
}

/* Moves those that end above the budget to the front. */
static void promote(tenant *tenants, int count, tenant *spare, int64_t budget) {
    tenant *next = spare;
    for (int over = 1; over >= 0; over--)
        for (const tenant *t = tenants; t < tenants + count; t++)
            if ((t->offset + t->bytes > budget) == over) *next++ = *t;
    memcpy(tenants, spare, (size_t)count * sizeof *tenants);
}

/* Puts the largest first, unless their gaps break the budget and another order keeps it. Returns the arena's size. */
static int64_t find_order(tenant *tenants, int count, tenant *spare, int64_t budget) {
    enum { TRIES_EACH = 4 };
    int (*const orders[])(const void *, const void *) = {largest_first, earliest_first};
    for (int k = 0; k < BZ_COUNT(orders); k++) {
        qsort(tenants, (size_t)count, sizeof *tenants, orders[k]);
        for (int i = 0; i < TRIES_EACH; i++) {
            const int64_t size = pack(NULL, tenants, count, spare);
            if (size <= budget) return size;
            promote(tenants, count, spare, budget);
        }
    }
    qsort(tenants, (size_t)count, sizeof *tenants, largest_first);
    return pack(NULL, tenants, count, spare);
}

/* Branches that run side by side take more memory. Past the limit, steps may run less and less far ahead of each
 * other. */
static void limit_concurrency(bz_planner *p, tenant *tenants, int count, tenant *rivals, int64_t limit) {
    int window = p->steps.count;
    do note_ended(p, tenants, count, window);
    while (pack(NULL, tenants, count, rivals) > limit && (window = window * 2 / 3));
}

/* For plans too long for pack(), whose time is quadratic. Tenants within a factor of two in size take turns on a shelf.
 * An empty buffer lies on those of each shelf, and under those of the next. */
static bz_ints shelve(bz_planner *p, tenant *tenants, int count) {
    bz_ints vacant[64] = {0}, *shelves = BZ_NEW(p->arena, bz_ints, count), order = {0};
    bz_ints *leaving = BZ_NEW(p->arena, bz_ints, p->steps.count); /* tenants, by their last step */
    int shelf_count = 0;
    qsort(tenants, (size_t)count, sizeof *tenants, earliest_first);
    for (int i = 0, step = 0; i < count; i++) {
        tenant *t = &tenants[i];
        for (; step < t->users.at[0]; step++)
            for (int k = 0; k < leaving[step].count; k++) {
                const tenant *left = &tenants[leaving[step].at[k]];
                BZ_PUSH(p->arena, vacant[__builtin_clzll((uint64_t)left->bytes)], (int)left->offset);
            }
        bz_ints *fitting = &vacant[__builtin_clzll((uint64_t)t->bytes)];
        t->offset = fitting->count ? fitting->at[--fitting->count] : shelf_count++;
        BZ_PUSH(p->arena, shelves[t->offset], t->buffer);
        BZ_PUSH(p->arena, leaving[t->users.at[t->users.count - 1]], i);
    }
    for (int s = 0; s < shelf_count; s++) {
        const int board = bz_scratch_buffer(p, 0);
        if (s) p->buffers.at[board].below = shelves[s - 1];
        BZ_PUSH(p->arena, order, board);
        for (int k = 0; k < shelves[s].count; k++) {
            BZ_PUSH(p->arena, p->buffers.at[shelves[s].at[k]].below, board);
            BZ_PUSH(p->arena, order, shelves[s].at[k]);
        }
    }
    return order;
}

/* Packs at the tuning sizes. Only who lies below whom is kept, which stays right at any size. */
static bz_ints stack(bz_planner *p, tenant *tenants, int count) {
    tenant *rivals = BZ_TABLE(p, tenant, p->buffers.count);
    const int64_t budget = budget_of(p, tenants, count), in_order = find_order(tenants, count, rivals, budget);
    if (is_concurrent(p)) limit_concurrency(p, tenants, count, rivals, BZ_MAX(budget, in_order));
    pack(p, tenants, count, rivals);
    qsort(tenants, (size_t)count, sizeof *tenants, lowest_first);
    bz_ints order = {0};
    for (int i = 0; i < count; i++) BZ_PUSH(p->arena, order, tenants[i].buffer);
    return order;
}

bz_ints bz_plan_allocate(bz_planner *p) {
    tenant *tenants = BZ_TABLE(p, tenant, p->buffers.count);
    int *hosts = BZ_TABLE(p, int, p->buffers.count);
    const int count = find_tenants(p, tenants, hosts);
    bz_ints order = (p->steps.count > MOST_CONCURRENT_STEPS ? shelve : stack)(p, tenants, count);
    for (int s = 0; s < p->steps.count; s++) {
        const int heir = p->steps.at[s].heir;
        if (!hosts[heir]) continue;
        p->buffers.at[heir].below = p->buffers.at[hosts[heir]].below;
        BZ_PUSH(p->arena, order, heir);
        hosts[heir] = 0;
    }
    return order;
}
