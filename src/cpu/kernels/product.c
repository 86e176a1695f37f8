/* Convolutions and matrix products. A task lists where the segments of its rows are, and multiplies them in place. */
#include "cpu/kernels/kernels.h"

enum {
    CACHED_WEIGHTS = 48 << 10, /* floats that stay in the second-level cache from one task to the next */
    FEW_ROWS = 48,             /* a task's, if the weights do; more if they must be fetched again */
    MANY_ROWS = 204,
    TASK_COLUMNS = 256,
    MOST_POINTERS = 16 << 10,
};

typedef struct {
    const float **table;
    float *zeros, *patches, *panel;
    void *map;
} workspace;

static workspace lay_out(const bz_cpu_product *a, pile *p) {
    workspace w;
    w.table = take(p, a->segments * a->task_rows, sizeof *w.table);
    w.zeros = take(p, a->depth, sizeof(float));
    w.patches = take(p, a->joined ? a->segments * a->task_rows * a->depth : 0, sizeof(float));
    w.panel = take(p, MULTIPLY_SCRATCH, sizeof(float));
    w.map = take(p, 0, 1);
    return w;
}

static int64_t task_count(const bz_cpu_product *a) {
    return count_of(a->batches.dims, a->batches.rank) * a->groups * bz_ceil_div(a->rows, a->task_rows) *
           bz_ceil_div(a->columns, a->task_columns);
}

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_product *a = arguments;
    a->rows = a->windows.batch, a->segments = 1, a->depth = a->windows.channels;
    for (int i = 0; i < BZ_MAX_SPATIAL; i++) {
        a->rows *= a->windows.axes[i].out;
        *(a->joined && i == BZ_CPU_WIDTH ? &a->depth : &a->segments) *= a->windows.axes[i].size;
    }
    int64_t weights = a->segments * a->depth * a->columns;
    bool cached = weights <= CACHED_WEIGHTS && a->packing != BZ_CPU_STRIDED;
    int64_t most_rows = cached ? FEW_ROWS * BZ_MAX(1, 32 / BZ_MAX(a->columns, 8)) : MANY_ROWS;
    a->task_rows = even_size(a->rows, BZ_MIN(most_rows, MOST_POINTERS / BZ_MAX(a->segments, 1)), TILE_ROWS);
    a->task_columns = even_size(a->columns, cached ? 4 * TASK_COLUMNS : TASK_COLUMNS, PANEL);
    while (threads > 1 && task_count(a) < 4 * threads && (a->task_columns > PANEL || a->task_rows > TILE_ROWS)) {
        if (a->task_columns > PANEL && (2 * a->task_columns >= a->task_rows || a->task_rows <= TILE_ROWS))
            a->task_columns = bz_round_up(a->task_columns / 2, PANEL);
        else a->task_rows = bz_round_up(a->task_rows / 2, TILE_ROWS);
    }
    pile p = {0};
    lay_out(a, &p);
    int64_t matrices = count_of(a->batches.dims, a->batches.rank) * a->groups;
    return (bz_cpu_work){task_count(a), p.used + bz_prepare_epilogue(&a->output.rest),
                         (double)(matrices * (a->rows + 2)) * (double)(weights + 4 * a->columns) / (2 * LANES)};
}

/* The joined taps from `position` on along a line of x, with zeros where they pass its ends. */
static const float *patch(const bz_cpu_product *a, workspace *w, const float *line, int64_t position) {
    int64_t channels = a->windows.channels, in = a->windows.axes[BZ_CPU_WIDTH].in;
    int64_t first = BZ_MAX(-position * channels, 0), end = BZ_MIN((in - position) * channels, a->depth);
    if (first >= end) return w->zeros;
    float *to = memset(w->patches, 0, (size_t)a->depth * sizeof *to);
    memcpy(to + first, line + position * channels + first, (size_t)(end - first) * sizeof *to);
    w->patches += a->depth;
    return to;
}

/* Lists the segments along the width for a run of windows on one line of x, or on padding if `line` is NULL. */
static const float **list_line(const bz_cpu_product *a, workspace *w, const float *line, range run, const float **to,
                               int64_t rows) {
    const bz_cpu_axis axis = a->windows.axes[BZ_CPU_WIDTH];
    int64_t last = line ? axis.in - (a->joined ? axis.size : 1) : -1;
    for (int64_t tap = 0; tap < (a->joined ? 1 : axis.size); tap++, to += rows) {
        int64_t at = run.first * axis.stride - axis.before + tap * axis.dilation;
        for (int64_t i = 0; i < run.count; i++, at += axis.stride)
            to[i] = at >= 0 && at <= last ? line + at * axis.step
                    : line && a->joined   ? patch(a, w, line, at)
                                          : w->zeros;
    }
    return to;
}

static void list_segments(const bz_cpu_product *a, workspace *w, const float *x, range rows) {
    const bz_cpu_axis *deep = &a->windows.axes[BZ_CPU_DEPTH], *high = deep + 1, *wide = deep + 2;
    if (a->rows == a->windows.batch && a->segments == 1 && wide->size == 1 && !deep->before && !high->before &&
        !wide->before) {
        for (int64_t i = 0; i < rows.count; i++) w->table[i] = x + (rows.first + i) * a->windows.batch_step;
        return;
    }
    memset(w->zeros, 0, (size_t)a->depth * sizeof(float));
    for (int64_t done = 0; done < rows.count;) {
        int64_t line = (rows.first + done) / wide->out, plane = line / high->out;
        range run = {(rows.first + done) % wide->out};
        run.count = BZ_MIN(rows.count - done, wide->out - run.first);
        const float *image = x + plane / deep->out * a->windows.batch_step, **to = w->table + done;
        int64_t z = plane % deep->out * deep->stride - deep->before,
                top = line % high->out * high->stride - high->before;
        for (int64_t i = 0; i < deep->size; i++, z += deep->dilation)
            for (int64_t j = 0, y = top; j < high->size; j++, y += high->dilation) {
                bool inside = z >= 0 && z < deep->in && y >= 0 && y < high->in;
                to = list_line(a, w, inside ? image + z * deep->step + y * high->step : NULL, run, to, rows.count);
            }
        done += run.count;
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_product *a = arguments;
    workspace w = lay_out(a, &(pile){scratch});
    int64_t across = bz_ceil_div(a->columns, a->task_columns), down = bz_ceil_div(a->rows, a->task_rows);
    int64_t group = task / across % a->groups, strip = task / across / a->groups, batch = strip / down;
    range columns = piece(a->columns, a->task_columns, task % across),
          rows = piece(a->rows, a->task_rows, strip % down);
    const bz_cpu_shape *batches = &a->batches;
    const float *x = a->windows.x + offset_of(batch, batches->dims, a->x_strides, batches->rank);
    const float *b = a->b + offset_of(batch, batches->dims, a->b_strides, batches->rank) + group * a->b_group;
    list_segments(a, &w, x + group * a->windows.channels, rows);
    range to_rows = {batch * a->rows + rows.first, rows.count};
    range to_columns = {group * a->columns + columns.first, columns.count};
    factors f = {w.table,
                 rows.count,
                 0,
                 a->segments,
                 a->depth,
                 {(float *)b, a->b_down, a->b_across},
                 (bz_cpu_packing)a->packing,
                 .sink = sink_from(sink_of(&a->output), to_rows.first, to_columns.first)};
    if (across > 1 && a->packing == BZ_CPU_PANELS)
        f.next = b + (task + 1) % across * a->task_columns * a->segments * a->depth;
    bz_multiply(&f, columns, w.panel);
    bz_run_map(&a->output.rest, to_rows, to_columns, w.map);
}

KERNEL(product, prepare, run);
