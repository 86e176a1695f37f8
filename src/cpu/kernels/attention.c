/* Attention. A task takes some queries of one head, whose scores never leave the cache. */
#include "cpu/kernels/kernels.h"

enum { MOST_SCORES = 48 << 10, FEWEST_ROWS = 24 };

typedef struct {
    const float **table;
    float *scores, *bias, *panel;
    int64_t down; /* from one query's scores to the next's */
} workspace;

static workspace lay_out(const bz_cpu_attention *a, pile *p) {
    workspace w = {.down = bz_round_up(a->keys, 16) | 16}; /* an odd count of cache lines spreads over all sets */
    w.table = take(p, a->task_rows, sizeof *w.table);
    w.scores = take(p, a->task_rows * w.down, sizeof(float));
    w.bias = take(p, w.down, sizeof(float));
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

/* A query that sees none is given one, whose weight is NaN, as for any row that is all masked. */
static int64_t visible_keys(const bz_cpu_attention *a, int64_t query) {
    return a->causal ? BZ_MIN(BZ_MAX(query + a->shift + 1, 1), a->keys) : a->keys;
}

/* Turns `count` scores into weights. */
static void weigh(const bz_cpu_attention *a, const workspace *w, float *scores, int64_t count, float *bias) {
    if (bias && a->bias.strides[3] != 1) {
        bz_copy_block((block){w->bias, 0, 1}, (block){bias, 0, a->bias.strides[3]}, 1, count, sizeof *bias);
        bias = w->bias;
    }
    float scale = (float)a->scale;
    for (int64_t j = 0; j < count; j += LANES)
        store(scores + j, load(scores + j) * scale + (bias ? load_some(bias + j, count - j) : splat(0)));
    bz_softmax_row(scores, count);
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_attention *a = arguments;
    workspace w = lay_out(a, &(pile){scratch});
    int64_t blocks = bz_ceil_div(a->queries, a->task_rows), batch = task / blocks / a->heads;
    int64_t head = task / blocks % a->heads, shared = head / (a->heads / a->shared_heads);
    range rows = piece(a->queries, a->task_rows, task % blocks);
    int64_t keys = visible_keys(a, rows.first + rows.count - 1);

    for (int64_t i = 0; i < rows.count; i++) w.table[i] = row_of(&a->q, batch, head, rows.first + i);
    factors f = {w.table,
                 rows.count,
                 0,
                 1,
                 a->depth,
                 {row_of(&a->k, batch, shared, 0), 1, a->k.strides[2]},
                 .sink = plain_sink(w.scores, w.down)};
    bz_multiply(&f, (range){0, keys}, w.panel);

    for (int64_t i = 0; i < rows.count; i++) {
        float *scores = w.scores + i * w.down;
        int64_t visible = visible_keys(a, rows.first + i);
        if (a->causal && rows.first + i + a->shift < 0) scores[0] = __builtin_nanf("");
        weigh(a, &w, scores, visible, a->bias.at ? row_of(&a->bias, batch, head, rows.first + i) : NULL);
        memset(scores + visible, 0, (size_t)(keys - visible) * sizeof *scores);
        w.table[i] = scores;
    }

    f.depth = keys;
    f.b = (block){row_of(&a->v, batch, shared, 0), a->v.strides[2], 1};
    f.sink = plain_sink(row_of(&a->to, batch, head, rows.first), a->to.strides[2]);
    bz_multiply(&f, (range){0, a->columns}, w.panel);
}

KERNEL(attention, prepare, run);
