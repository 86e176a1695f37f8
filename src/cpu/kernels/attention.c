/* Attention. A task takes some queries of one head, whose scores never leave the cache. */
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/maths.h"

enum { MOST_SCORES = 48 << 10, FEWEST_ROWS = 24 };

typedef struct {
    const float **table;
    float *scores, *bias, *panel;
    vec *notes;   /* for each query its peak score, and then the sum of its weights */
    int64_t down; /* from one query's scores to the next's */
} workspace;

static workspace lay_out(const bz_cpu_attention *a, pile *p) {
    workspace w = {.down = bz_round_up(a->keys, 16) | 16}; /* an odd count of cache lines spreads over all sets */
    w.table = take(p, a->task_rows, sizeof *w.table);
    w.scores = take(p, a->task_rows * w.down, sizeof(float));
    w.bias = take(p, w.down, sizeof(float));
    w.notes = take(p, a->task_rows, sizeof(vec));
    w.panel = take(p, MULTIPLY_SCRATCH, sizeof(float));
    return w;
}

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_attention *a = arguments;
    int64_t heads = a->columns ? a->batch * a->heads : 0, rows = MOST_SCORES / BZ_MAX(a->keys, 1);
    if (a->causal) rows = BZ_MIN(rows, a->queries / 4); /* blocks skip the keys that none of their queries sees */
    if (threads > 1) rows = BZ_MIN(rows, heads * a->queries / (4 * threads));
    a->task_rows = even_size(a->queries, BZ_MAX(rows, FEWEST_ROWS), TILE_ROWS);
    pile p = {0};
    lay_out(a, &p);
    return (bz_cpu_work){heads * bz_ceil_div(a->queries, a->task_rows), p.used,
                         (double)(heads * (a->queries + 2)) * (double)(a->keys * (a->depth + a->columns + 16)) /
                             (2 * LANES)};
}

static float *row_of(const bz_cpu_tensor *t, int64_t batch, int64_t head, int64_t row) {
    return (float *)t->at + batch * t->strides[0] + head * t->strides[1] + row * t->strides[2];
}

/* A query that sees none is still given a key, to be masked. */
static int64_t key_count(const bz_cpu_attention *a, int64_t last_query) {
    return a->causal ? BZ_MIN(BZ_MAX(last_query + a->shift + 1, 1), a->keys) : a->keys;
}

/* Scales a query's scores, adds the bias, masks those from `visible` to the end of the last vector, and gives their
 * peak. */
static vec adjust(const bz_cpu_attention *a, const workspace *w, float *scores, int64_t visible, int64_t keys,
                  float *bias) {
    if (bias && a->bias.strides[3] != 1) {
        bz_copy_block((block){w->bias, 0, 1}, (block){bias, 0, a->bias.strides[3]}, 1, visible, sizeof *bias);
        bias = w->bias;
    }
    const vec scale = splat((float)a->scale), masked = splat(-INFINITY);
    vec peak = masked;
    int64_t j = 0;
    for (; j + LANES <= visible; j += LANES) {
        vec score = load(scores + j) * scale + (bias ? load(bias + j) : splat(0));
        store(scores + j, score);
        peak = at_least(peak, score);
    }
    for (; j < keys; j += LANES) {
        int count = (int)BZ_MAX(visible - j, 0);
        vec score = load(scores + j) * scale + (bias && count ? load_part(bias + j, count) : splat(0));
        score = choose(lane_numbers() < count, score, masked);
        store(scores + j, score);
        peak = at_least(peak, score);
    }
    return fold_lanes(peak, at_least);
}

/* Turns scores into weights that are not yet normalised, and gives their sum. */
static vec exponentiate(float *scores, int64_t keys, vec peak) {
    vec total = splat(0);
    int64_t j = 0;
    for (; j + (AT_ONCE - 1) * LANES < keys; j += AT_ONCE * LANES) {
        vec weights[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) weights[i] = exp_coarse_ends(load(scores + j + i * LANES) - peak);
        UNROLL for (int i = 0; i < AT_ONCE; i++) store(scores + j + i * LANES, weights[i]), total += weights[i];
    }
    for (; j < keys; j += LANES) {
        vec weight = exp_coarse_ends(load(scores + j) - peak);
        store(scores + j, weight), total += weight;
    }
    return fold_lanes(total, sum);
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_attention *a = arguments;
    workspace w = lay_out(a, &(pile){scratch});
    int64_t blocks = bz_ceil_div(a->queries, a->task_rows), batch = task / blocks / a->heads;
    int64_t head = task / blocks % a->heads, shared = head / (a->heads / a->shared_heads);
    range rows = piece(a->queries, a->task_rows, task % blocks);
    int64_t keys = key_count(a, rows.first + rows.count - 1);

    for (int64_t i = 0; i < rows.count; i++) w.table[i] = row_of(&a->q, batch, head, rows.first + i);
    factors f = {w.table,
                 rows.count,
                 0,
                 1,
                 a->depth,
                 {row_of(&a->k, batch, shared, 0), 1, a->k.strides[2]},
                 .sink = plain_sink(w.scores, w.down)};
    bz_multiply(&f, (range){0, keys}, w.panel);

    /* Each stage goes over all rows, so that the processor can overlap their chains. */
    for (int64_t i = 0, query = rows.first; i < rows.count; i++, query++)
        w.notes[i] = adjust(a, &w, w.scores + i * w.down, a->causal ? BZ_MIN(query + a->shift + 1, keys) : keys, keys,
                            a->bias.at ? row_of(&a->bias, batch, head, query) : NULL);
    for (int64_t i = 0; i < rows.count; i++) {
        w.notes[i] = exponentiate(w.scores + i * w.down, keys, w.notes[i]);
        w.table[i] = w.scores + i * w.down;
    }

    f.depth = keys;
    f.b = (block){row_of(&a->v, batch, shared, 0), a->v.strides[2], 1};
    f.sink = plain_sink(row_of(&a->to, batch, head, rows.first), a->to.strides[2]);
    bz_multiply(&f, (range){0, a->columns}, w.panel);
    for (int64_t i = 0, columns = a->columns; i < rows.count && keys; i++) {
        float *to = f.sink.to + i * f.sink.to_down;
        vec scale = 1 / w.notes[i];
        for (int64_t j = 0; j < columns; j += LANES)
            store_some(to + j, load_some(to + j, columns - j) * scale, columns - j);
    }
}

KERNEL(attention, prepare, run);
