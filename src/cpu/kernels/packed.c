/* Products with packed weights. For a few rows the codes are decoded in registers; for more, a task decodes its columns
 * into panels of floats. */
#include "cpu/kernels/kernels.h"

enum { FEW_ROWS = 3, MOST_ROWS = 204, TASK_COLUMNS = 64, PAIR = 2 * LANES };

typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

typedef struct {
    const float **table;
    float *panels, *scratch, *result;
    void *map;
} workspace;

static workspace lay_out(const bz_cpu_packed *a, pile *p) {
    workspace w;
    w.table = take(p, a->task_rows, sizeof *w.table);
    w.panels = take(p, a->rows > FEW_ROWS ? a->depth * TASK_COLUMNS : 0, sizeof(float));
    w.scratch = take(p, MULTIPLY_SCRATCH, sizeof(float));
    w.result = take(p, a->output.to ? 0 : a->task_rows * TASK_COLUMNS, sizeof(float));
    w.map = take(p, 0, 1);
    return w;
}

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_packed *a = arguments;
    (void)threads;
    if (!a->rows) return (bz_cpu_work){0};
    a->task_rows = even_size(a->rows, MOST_ROWS, TILE_ROWS);
    if (!a->output.to) a->output.to_down = TASK_COLUMNS;
    pile p = {0};
    lay_out(a, &p);
    return (bz_cpu_work){bz_ceil_div(a->rows, a->task_rows) * bz_ceil_div(a->columns, TASK_COLUMNS),
                         p.used + bz_prepare_epilogue(&a->output.rest, a->output.to_down),
                         (double)(a->rows + 4) * (double)a->columns * (double)a->depth / (2 * LANES)};
}

/* Decodes a pair of vectors of columns, from the top down. The weights go to the sums of `rows` rows; without any, to
 * `panel`, whose rows are `down` apart. */
INLINE void decode(const bz_cpu_packed *a, int64_t column, int bits, int rows, vec *sums, float *panel, int64_t down) {
    const int count = 32 / bits, vectors = 2;
    const float *from = a->weights + column * (a->depth / count + 2 * (a->depth / a->block));
    for (int64_t k = 0; k < a->depth;) {
        const float *scales = from;
        from += 2 * PAIR;
        for (const int64_t end = k + a->block; k < end; k += count, from += PAIR)
            UNROLL for (int code = 0; code < count; code++) {
                vec w[2];
                UNROLL for (int j = 0; j < vectors; j++) {
                    const uvec codes = (uvec)load(from + j * LANES) >> code * bits & ((1u << bits) - 1);
                    w[j] = __builtin_convertvector((ivec)codes, vec) * load(scales + j * LANES) +
                           load(scales + PAIR + j * LANES);
                    if (!rows) store(panel + (k + code) * down + j * LANES, w[j]);
                }
                EACH_SUM {
                    vec *sum = &sums[code % 2 * rows * vectors + ij];
                    *sum += w[j] * splat(a->x[i * a->x_down + k + code]);
                }
            }
    }
}

/* Even and odd codes have sums of their own, as each would wait for its last result. */
INLINE void multiply_few(const bz_cpu_packed *a, const workspace *w, range columns, int bits, int rows) {
    const sink s = sink_of(&a->output, 0, columns.first, w->result);
    for (int64_t done = 0; done < columns.count; done += PAIR) {
        vec sums[4 * FEW_ROWS] = {0};
        decode(a, columns.first + done, bits, rows, sums, NULL, 0);
        for (int64_t j = 0, column = done; j < 2 && column < columns.count; j++, column += LANES)
            for (int64_t i = 0; i < rows; i++)
                deliver_one(&s, i, column, sums[2 * i + j] + sums[2 * (rows + i) + j], columns.count - column);
    }
}

INLINE void multiply_many(const bz_cpu_packed *a, const workspace *w, range rows, range columns, int bits) {
    for (int64_t j = 0; j < columns.count; j += PAIR)
        decode(a, columns.first + j, bits, 0, NULL, w->panels + j, TASK_COLUMNS);
    for (int64_t i = 0; i < rows.count; i++) w->table[i] = a->x + (rows.first + i) * a->x_down;
    const factors f = {w->table,
                       rows.count,
                       0,
                       1,
                       a->depth,
                       {w->panels, TASK_COLUMNS, 1},
                       BZ_CPU_STRIDED,
                       .sink = sink_of(&a->output, rows.first, columns.first, w->result)};
    bz_multiply(&f, (range){0, columns.count}, w->scratch);
}

INLINE void multiply(const bz_cpu_packed *a, const workspace *w, range rows, range columns, int bits) {
    switch (a->rows) {
    case 1: multiply_few(a, w, columns, bits, 1); break;
    case 2: multiply_few(a, w, columns, bits, 2); break;
    case FEW_ROWS: multiply_few(a, w, columns, bits, FEW_ROWS); break;
    default: multiply_many(a, w, rows, columns, bits);
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_packed *a = arguments;
    const workspace w = lay_out(a, &(pile){scratch});
    const int64_t across = bz_ceil_div(a->columns, TASK_COLUMNS);
    const range rows = piece(a->rows, a->task_rows, task / across),
                columns = piece(a->columns, TASK_COLUMNS, task % across);
    if (a->bits == 4) multiply(a, &w, rows, columns, 4);
    else multiply(a, &w, rows, columns, 8);
    bz_run_map(&a->output.rest, rows, columns, w.result, w.map);
}

KERNEL(packed, prepare, run);
