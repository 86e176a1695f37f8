/* Convolutions and matrix products. A task lists where the segments of its rows are, and multiplies them in place. */
#include "cpu/kernels/kernels.h"

enum {
    FEW_ROWS = 48, /* a task's, if the weights stay in cache; more if they must be fetched again */
    MANY_ROWS = 204,
    SMALL_BLOCK = 12 << 10, /* floats that a task of short rows reads and writes */
    TASK_COLUMNS = 256,
    MOST_POINTERS = 16 << 10,
    MOST_LEVEL_STEPS = 64 << 10, /* in the windows that a task copies, beyond FEW_ROWS of them */
};

/* The part of x that a staged task reads: sizes and steps along depth, height, width and channels. */
enum { CHANNELS = BZ_MAX_SPATIAL };
typedef struct {
    int64_t sizes[BZ_MAX_SPATIAL + 1], steps[BZ_MAX_SPATIAL + 1];
} box;

typedef struct {
    const float **table;
    float *zeros, *staged, *panel, *result;
    int32_t *places;
    void *map;
} workspace;

/* The box keeps x's channels in planes if they are, so that it is filled by plain copies. */
static box box_for(const bz_cpu_product *a, int64_t rows) {
    const bz_cpu_axis *axes = a->windows.axes;
    int64_t width = BZ_MAX(axes[BZ_CPU_WIDTH].out, 1), counts[] = {1, bz_ceil_div(rows, width), BZ_MIN(rows, width)};
    bool planar = a->channel_step != 1 && a->packing != BZ_CPU_COLUMNS;
    box b = {.sizes[CHANNELS] = a->windows.channels};
    int64_t step = planar ? 1 : a->windows.channels;
    for (int i = BZ_CPU_WIDTH; i >= 0; step *= b.sizes[i--]) {
        b.sizes[i] = (counts[i] - 1) * axes[i].stride + axes[i].size;
        b.steps[i] = step;
    }
    b.steps[CHANNELS] = planar ? step : 1;
    return b;
}

static bool has_levels(const bz_cpu_product *a) { return bz_cpu_step_levels(a->packing); }

/* Floats from one copied window of levels to the next: an odd count of cache lines, with room for a vector too many. */
static int64_t window_step(const bz_cpu_product *a) { return bz_round_up(a->depth + LANES, 16) | 16; }

static workspace lay_out(const bz_cpu_product *a, pile *p) {
    workspace w;
    w.table = take(p, a->segments * a->task_rows, sizeof *w.table);
    w.zeros = take(p, a->depth, sizeof(float));
    w.places = take(p, a->staged ? a->depth : 0, sizeof *w.places);
    int64_t copied = has_levels(a) ? a->task_rows * window_step(a) : 0;
    w.staged = take(p, a->staged ? count_of(box_for(a, a->task_rows).sizes, CHANNELS + 1) : copied, sizeof(float));
    w.panel = take(p, MULTIPLY_SCRATCH, sizeof(float));
    w.result = take(p, a->output.to ? 0 : a->task_rows * a->output.to_down, sizeof(float));
    w.map = take(p, 0, 1);
    return w;
}

static int64_t strip_count(const bz_cpu_product *a) { return a->rows / a->span * bz_ceil_div(a->span, a->task_rows); }

static int64_t task_count(const bz_cpu_product *a) {
    return count_of(a->batches.dims, a->batches.rank) * a->groups * strip_count(a) *
           bz_ceil_div(a->columns, a->task_columns);
}

/* A staged task has a part of one line, or whole lines of one plane. */
static void cut_rows(bz_cpu_product *a, int64_t most) {
    int64_t width = a->windows.axes[BZ_CPU_WIDTH].out, height = a->windows.axes[BZ_CPU_HEIGHT].out;
    a->span = !a->staged ? a->rows : width > most ? width : width * height;
    a->task_rows = even_size(a->span, most, a->staged && width <= most ? width : TILE_ROWS);
}

static void cut_tasks(bz_cpu_product *a, int threads) {
    bool cached = a->segments * a->depth * a->columns <= BZ_CPU_CACHED_WEIGHTS && a->packing != BZ_CPU_STRIDED;
    int64_t rows = cached ? BZ_MAX(FEW_ROWS, SMALL_BLOCK / (a->columns + (a->staged ? 0 : a->depth) + 8)) : MANY_ROWS;
    if (has_levels(a)) rows = BZ_MIN(BZ_MAX(rows, 2 * FEW_ROWS), FEW_ROWS + MOST_LEVEL_STEPS / window_step(a));
    cut_rows(a, rows = BZ_MIN(BZ_MIN(rows, a->rows), MOST_POINTERS / a->segments + 1));
    a->task_columns = even_size(a->columns, cached ? 4 * TASK_COLUMNS : TASK_COLUMNS, PANEL);
    while (threads > 1 && task_count(a) < 4 * threads && (a->task_columns > PANEL || rows > TILE_ROWS)) {
        if (a->task_columns > PANEL && (2 * a->task_columns >= rows || rows <= TILE_ROWS))
            a->task_columns = bz_round_up(a->task_columns / 2, PANEL);
        else cut_rows(a, rows = bz_ceil_div(rows, 2));
    }
}

static bz_cpu_work prepare_tasks(bz_cpu_product *a, int threads, bool whole_rows) {
    a->rows = a->windows.batch, a->segments = 1, a->depth = a->windows.channels;
    for (int i = 0; i < BZ_MAX_SPATIAL; i++) {
        bool joined = a->staged && (i == BZ_CPU_WIDTH || a->packing != BZ_CPU_COLUMNS);
        a->rows *= a->windows.axes[i].out;
        *(joined ? &a->depth : &a->segments) *= a->windows.axes[i].size;
    }
    if (has_levels(a)) a->depth = bz_cpu_level_steps(a->packing, a->segments * a->depth), a->segments = 1;
    int64_t results = count_of(a->batches.dims, a->batches.rank) * a->groups * a->rows * a->columns;
    if (!results) return (bz_cpu_work){0};
    cut_tasks(a, threads);
    if (whole_rows) a->task_columns = a->columns;
    if (!a->output.to) a->output.to_down = BZ_MIN(a->task_columns, a->columns);
    pile p = {0};
    lay_out(a, &p);
    double reuse = 1 + 2.0 / (double)a->rows; /* fetching a weight costs about two rows */
    return (bz_cpu_work){task_count(a), p.used + bz_prepare_epilogue(&a->output.rest, a->output.to_down),
                         (double)results * reuse * (double)(a->segments * a->depth + 4) / (2 * LANES)};
}

static bz_cpu_work prepare(void *arguments, int threads) { return prepare_tasks(arguments, threads, false); }
bz_cpu_work bz_prepare_stage(bz_cpu_product *a) { return prepare_tasks(a, 1, true); }

static void fill_box(const bz_cpu_product *a, const box *b, const float *from, const int64_t *start, float *to) {
    int64_t counts[BZ_MAX_SPATIAL], channels = a->windows.channels;
    const bz_cpu_axis *axes = a->windows.axes;
    for (int i = 0; i < BZ_MAX_SPATIAL; i++)
        counts[i] = BZ_MIN(start[i] + b->sizes[i], axes[i].in) - BZ_MAX(start[i], 0);
    if (memcmp(counts, b->sizes, sizeof counts) != 0)
        memset(to, 0, (size_t)count_of(b->sizes, CHANNELS + 1) * sizeof *to);
    for (int i = 0; i < BZ_MAX_SPATIAL; i++) {
        if (counts[i] <= 0) return;
        from += BZ_MAX(start[i], 0) * axes[i].step;
        to += BZ_MAX(-start[i], 0) * b->steps[i];
    }
    int64_t height = counts[BZ_CPU_HEIGHT], width = counts[BZ_CPU_WIDTH], down = axes[BZ_CPU_HEIGHT].step;
    int64_t across = axes[BZ_CPU_WIDTH].step, to_down = b->steps[BZ_CPU_HEIGHT];
    for (int64_t z = 0; z < counts[BZ_CPU_DEPTH]; z++, from += axes->step, to += b->steps[BZ_CPU_DEPTH]) {
        float *x = (float *)from;
        if (b->steps[BZ_CPU_WIDTH] == 1)
            for (int64_t c = 0; c < channels; c++)
                bz_copy_block((block){to + c * b->steps[CHANNELS], to_down, 1},
                              (block){x + c * a->channel_step, down, across}, height, width, 4);
        else if (a->channel_step == 1 && across == channels)
            bz_copy_block((block){to, to_down, 1}, (block){x, down, 1}, height, width * channels, 4);
        else
            for (int64_t y = 0; y < height; y++)
                bz_copy_block((block){to + y * to_down, channels, 1}, (block){x + y * down, across, a->channel_step},
                              width, channels, 4);
    }
}

/* For dot products a window has a segment on each of its lines; otherwise it is one, with a place for each element. */
static void stage(const bz_cpu_product *a, const workspace *w, const float *x, range rows) {
    const bz_cpu_axis *high = &a->windows.axes[BZ_CPU_HEIGHT], *wide = high + 1;
    int64_t start[BZ_MAX_SPATIAL], width = BZ_MIN(wide->out, rows.count), lines = a->windows.axes->size * high->size;
    box b = box_for(a, rows.count);
    fill_box(a, &b, x + locate(&a->windows, rows.first, start), start, w->staged);
    const float **entry = w->table;
    int32_t *place = w->places;
    int64_t down = high->stride * b.steps[BZ_CPU_HEIGHT], across = wide->stride * b.steps[BZ_CPU_WIDTH];
    for (int64_t line = 0; line < lines; line++) {
        int64_t offset = line / high->size * b.steps[BZ_CPU_DEPTH] + line % high->size * b.steps[BZ_CPU_HEIGHT];
        for (int64_t y = 0; y * width < rows.count && line < a->segments; y++)
            for (int64_t i = 0; i < width; i++) *entry++ = w->staged + offset + y * down + i * across;
        for (int64_t tap = 0; tap < wide->size && a->packing != BZ_CPU_COLUMNS; tap++)
            for (int64_t c = 0; c < a->windows.channels; c++)
                *place++ = (int32_t)(offset + tap * b.steps[BZ_CPU_WIDTH] + c * b.steps[CHANNELS]);
    }
}

/* Lists the segments of `count` windows side by side, for one line of x, or for padding if `line` is NULL. */
static void list_line(const bz_cpu_axis *axis, const float *line, const float *zeros, int64_t start, int64_t count,
                      const float **to, int64_t rows) {
    int64_t stride = axis->stride, step = axis->step, end = line ? axis->in : 0;
    for (int64_t tap = 0; tap < axis->size; tap++, to += rows)
        for (int64_t i = 0, at = start + tap * axis->dilation; i < count; i++, at += stride)
            to[i] = (uint64_t)at < (uint64_t)end ? line + at * step : zeros;
}

static void list_segments(const bz_cpu_product *a, const workspace *w, const float *x, range rows) {
    const bz_cpu_axis *deep = &a->windows.axes[BZ_CPU_DEPTH], *high = deep + 1, *wide = deep + 2;
    memset(w->zeros, 0, (size_t)a->depth * sizeof(float));
    for (int64_t done = 0, count; done < rows.count; done += count) {
        int64_t start[BZ_MAX_SPATIAL];
        const float *image = x + locate(&a->windows, rows.first + done, start), **to = w->table + done;
        count = BZ_MIN(rows.count - done, wide->out - (rows.first + done) % wide->out);
        for (int64_t i = 0; i < deep->size; i++)
            for (int64_t j = 0, offset; j < high->size; j++, to += wide->size * rows.count)
                list_line(wide, find_line(&a->windows, start, i, j, &offset) ? image + offset : NULL, w->zeros,
                          start[BZ_CPU_WIDTH], count, to, rows.count);
    }
}

static void copy_levels(const bz_cpu_product *a, const workspace *w, const uint8_t *x, range rows) {
    for (int64_t i = 0; i < rows.count; i++) w->table[i] = w->staged + i * window_step(a);
    bz_copy_windows(a, x, rows, (block){w->staged, window_step(a) * (int64_t)sizeof(float)});
}

/* Some rows and columns of one group of one matrix of the batch. */
typedef struct {
    int64_t batch, group;
    range rows, columns;
} part;

/* What follows these rows of x, if they are adjacent and too many for the cache. The processor would not fetch it in
 * time, as a tile reads several rows of one page at once. */
static const float *coming_rows(const bz_cpu_product *a, const workspace *w, range rows) {
    const bz_cpu_axis *wide = &a->windows.axes[BZ_CPU_WIDTH];
    const bool adjacent = wide->in == a->rows && wide->out == a->rows && wide->step == a->depth && a->segments == 1;
    if (!a->windows.x || a->staged || has_levels(a) || !adjacent || a->rows * a->depth <= BZ_CPU_CACHED_TENSOR)
        return NULL;
    return rows.first + rows.count < a->rows ? w->table[0] + rows.count * a->depth : NULL;
}

/* `next` is the first column of the part that is likely to follow, or -1. */
static void multiply_part(const bz_cpu_product *a, const workspace *w, const void *start, part p, int64_t next) {
    const bz_cpu_shape *batches = &a->batches;
    int64_t offset = offset_of(p.batch, batches->dims, a->x_strides, batches->rank) +
                     p.group * a->windows.channels * a->channel_step;
    const float *b = a->b + offset_of(p.batch, batches->dims, a->b_strides, batches->rank) + p.group * a->b_group;
    const int32_t *starts = has_levels(a) ? (const int32_t *)b : NULL;
    if (has_levels(a)) copy_levels(a, w, (const uint8_t *)start + offset, p.rows), b += bz_round_up(a->columns, LANES);
    else (a->staged ? stage : list_segments)(a, w, (const float *)start + offset, p.rows);
    range to_rows = {p.batch * a->rows + p.rows.first, p.rows.count};
    range to_columns = {p.group * a->columns + p.columns.first, p.columns.count};
    factors f = {w->table,
                 p.rows.count,
                 0,
                 a->segments,
                 a->depth,
                 {(float *)b, a->b_down, a->b_across},
                 (bz_cpu_packing)a->packing,
                 .padding = w->zeros,
                 .sink = sink_of(&a->output, to_rows.first, to_columns.first, w->result),
                 .starts = starts,
                 .signed_b = a->signed_b,
                 .distant = a->output.to && a->rows * a->output.to_down > BZ_CPU_CACHED_TENSOR,
                 .coming = next <= 0 ? coming_rows(a, w, p.rows) : NULL};
    if (a->staged && a->packing != BZ_CPU_COLUMNS) f.places = w->places;
    if (next >= 0 && a->packing >= BZ_CPU_PANELS) f.next = packed_at(&f, next * a->segments * a->depth);
    bz_multiply(&f, p.columns, w->panel);
    bz_run_map(&a->output.rest, to_rows, to_columns, w->result, w->map);
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_product *a = arguments;
    workspace w = lay_out(a, &(pile){scratch});
    int64_t across = bz_ceil_div(a->columns, a->task_columns), down = strip_count(a);
    int64_t strip = task / across / a->groups, in_span = bz_ceil_div(a->span, a->task_rows);
    part p = {strip / down, task / across % a->groups, piece(a->span, a->task_rows, strip % in_span),
              piece(a->columns, a->task_columns, task % across)};
    p.rows.first += strip % down / in_span * a->span;
    multiply_part(a, &w, a->windows.x, p, across > 1 ? (task + 1) % across * a->task_columns : -1);
}

void bz_run_stage(const bz_cpu_product *a, range line, const float *x, float *to, void *scratch) {
    workspace w = lay_out(a, &(pile){scratch});
    int64_t size = BZ_MIN(even_size(line.count, a->task_rows, TILE_ROWS), a->task_rows);
    for (int64_t i = 0; i * size < line.count; i++) {
        part p = {.rows = piece(line.count, size, i), .columns = {0, a->columns}};
        if (to) w.result = to + p.rows.first * a->columns;
        p.rows.first += line.first;
        multiply_part(a, &w, x ? x - line.first * a->windows.channels : a->windows.x, p, -1);
    }
}

KERNEL(product, prepare, run);
