/* Picks tilings for kernels/attention_persistent.cu, and writes the kernel for each. */
#include "cuda/attention.h"
#include "cuda/wgmma.h"

#include <math.h>

enum { MOST_WARPGROUPS = 4, MOST_KEYS = 256, MOST_STAGES = 4, BARRIER_BYTES = 7 * 8, OTHER_REGISTERS = 32 };

typedef struct {
    bz_cuda_rank rank;
    int warpgroups, keys, row_bytes;
    bool in_pairs;
    int stages, query_stages, barriers_at;
    bz_dim tiles;
} tiling;

static int padded_bytes(int size, const tiling *t) { return (int)bz_ceil_div(size, 64) * t->row_bytes; }

static bool fit(const bz_cuda_search *s, const bz_attention_problem *q, tiling *t) {
    const int registers = (int)bz_round_up(q->value_size, 16) / 2 + t->keys * 3 / 4 + OTHER_REGISTERS;
    const int room = s->device->shared_bytes - MOST_STAGES * BARRIER_BYTES;
    const int queries = 64 * t->warpgroups * padded_bytes(q->key_size, t);
    const int stage = t->keys * (padded_bytes(q->key_size, t) + padded_bytes(q->value_size, t) + (q->biased ? 4 : 0));
    const bool one_step = bz_dim_high(s->p->g->dims, q->keys) <= t->keys;
    t->query_stages = BZ_MAX(BZ_MIN(room / (queries + stage), one_step ? MOST_STAGES : 2), 1);
    t->stages = BZ_MIN((room - t->query_stages * queries) / stage, MOST_STAGES);
    t->barriers_at = t->query_stages * queries + t->stages * stage;
    return t->stages >= 2 && registers <= bz_wgmma_raised_registers(t->warpgroups);
}

/* In cycles, fitted on an H100. A step takes about as long for four warpgroups as for two. */
static double cost_of(const bz_cuda_search *s, const bz_attention_problem *q, const tiling *t) {
    const double CACHED_BYTES = 24e6;
    bz_dims *dims = s->p->g->dims;
    const double length = (double)bz_dim_hint(dims, q->keys), both = q->key_size + q->value_size;
    const double step = t->keys * fmax(12 + both / 30, both * t->warpgroups / 30) + 250 * t->warpgroups;
    const double ending = 15.0 * q->value_size * t->warpgroups, longest = ceil(length / t->keys) * step + ending;
    const double share = (double)bz_dim_hint(dims, t->tiles) / s->device->multiprocessors;
    if (!s->group->anchor->is.attention.causal) return ceil(share) * longest;
    const double hidden = fmax((double)bz_dim_hint(dims, q->queries) - 64 * t->warpgroups, 0) / 2;
    const double mean = fmin(((length - hidden) / t->keys + 0.5) * step + ending, longest);
    if (t->in_pairs) return 2 * ceil(share / 2) * mean;
    /* Then all heads are under way at once. */
    const double bytes = (double)bz_dim_hint(dims, bz_dim_mul(dims, q->batch, q->groups)) * length * both * 2;
    return fmax((share + 0.3) * mean * (bytes > CACHED_BYTES ? 1.15 : 1), longest);
}

static void offer_tiling(bz_cuda_search *s, const bz_attention_problem *q, const tiling *t) {
    bz_dims *dims = s->p->g->dims;
    bz_cuda_kernel k = bz_attention_begin(s, q, t->keys, t->keys, 1);
    k.threads = 128 * (t->warpgroups + 1), k.shared_bytes = t->barriers_at + t->stages * BARRIER_BYTES;
    k.grid[0] = bz_dim_min(dims, bz_dim_ceil_div(dims, t->tiles, t->in_pairs ? 2 : 1), s->device->multiprocessors);
    BZ_CUDA_DEFINE(&k, {"WARPGROUPS", t->warpgroups}, {"CONSUMER_REGISTERS", bz_wgmma_raised_registers(t->warpgroups)},
                   {"BATCH", q->batch}, {"HEADS", bz_dim_mul(dims, q->groups, q->sharing)}, {"IN_PAIRS", t->in_pairs},
                   {"ROW_BYTES", t->row_bytes}, {"STAGES", t->stages}, {"Q_STAGES", t->query_stages},
                   {"BARRIERS_AT", t->barriers_at});
    bz_attention_define_products(&k, q, t->keys);
    for (int i = 0; i < 3; i++) bz_attention_define_map(&k, q, i, t->row_bytes, i ? t->keys : 64 * t->warpgroups);
    bz_cuda_offer(s, &k, "attention_persistent.cu", "attention/persistent %dx%d%s stages %d+%d", 64 * t->warpgroups,
                  t->keys, t->in_pairs ? " in pairs" : "", t->query_stages, t->stages);
}

/* Where few queries or little work leave the GPU half idle, the other kernel's smaller blocks are quicker. */
static bool suits(const bz_cuda_search *s, const bz_attention_problem *q) {
    enum { LEAST_SCORES_EACH = 12000 };
    bz_dims *dims = s->p->g->dims;
    const bz_dim counts[] = {q->batch, q->groups, q->rows, q->keys};
    return bz_dim_hint(dims, bz_dim_product(dims, counts, BZ_COUNT(counts))) / s->device->multiprocessors >=
               LEAST_SCORES_EACH &&
           bz_dim_hint(dims, q->queries) > 64 && bz_cuda_can_map(dims, &q->places[0]) &&
           !(q->biased && bz_cuda_varies_along(s->p, s->group, 3, 2));
}

void bz_attention_offer_persistent(bz_cuda_search *s, const bz_attention_problem *q, int row_bytes, int most) {
    if (!suits(s, q)) return;
    bz_dims *dims = s->p->g->dims;
    BZ_LIST(tiling) found = {0};
    tiling t = {.row_bytes = row_bytes};
    for (t.warpgroups = 2; t.warpgroups <= MOST_WARPGROUPS; t.warpgroups++) {
        const bz_dim counts[] = {q->batch, q->groups, q->sharing,
                                 bz_dim_ceil_div(dims, q->queries, 64 * (int64_t)t.warpgroups)};
        t.tiles = bz_dim_product(dims, counts, BZ_COUNT(counts));
        for (t.keys = 32; t.keys <= MOST_KEYS && fit(s, q, &t); t.keys += 16)
            for (int pairs = 0; pairs <= s->group->anchor->is.attention.causal; pairs++) {
                t.in_pairs = pairs;
                t.rank = (bz_cuda_rank){cost_of(s, q, &t), {t.warpgroups, pairs}};
                BZ_PUSH(s->p->arena, found, t);
            }
    }
    const int count = bz_cuda_shortlist(found.at, found.count, sizeof t, most);
    for (int i = 0; i < count; i++) offer_tiling(s, q, &found.at[i]);
}
