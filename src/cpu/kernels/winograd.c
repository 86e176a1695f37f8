/* Winograd's convolution. A task transforms its tiles of x, multiplies them by the weights of each position, and
 * transforms the products back, a strip of columns at a time so that they stay in cache. Of a volume, the planes under
 * a window count as further channels. */
#include "cpu/kernels/kernels.h"

enum {
    MOST = BZ_CPU_MOST_POINTS,
    PAIRS = MOST / 2 - 1,
    SPAN = 64,      /* channels transformed at a time, and columns in a strip */
    SKEW = 16,      /* floats between positions, which keep them out of each other's cache sets */
    FEW_TILES = 12, /* a task's, if the weights stay in cache; more if they must be fetched again */
};

typedef struct {
    const float **table;
    uint64_t *left_out; /* for each tile, bit i * MOST + j for a pixel that is not finite */
    float *zeros, *halfway, *inputs, *products, *results;
    int64_t depth, padded_channels, input_step, product_step; /* the steps are from one position to the next */
    void *map;
} workspace;

static int64_t results_down(const bz_cpu_winograd *a) {
    return a->points_down - a->windows.axes[BZ_CPU_HEIGHT].size + 1;
}
static int64_t results_across(const bz_cpu_winograd *a) {
    return a->points_across - a->windows.axes[BZ_CPU_WIDTH].size + 1;
}

static int64_t depth_of(const bz_cpu_winograd *a) { return a->windows.axes[BZ_CPU_DEPTH].size * a->windows.channels; }

/* Floats from one line of a local result to the next. It holds a strip of the tiles that lie side by side. */
static int64_t local_line(const bz_cpu_winograd *a) { return a->task_tiles * results_across(a) * SPAN; }

static workspace lay_out(const bz_cpu_winograd *a, pile *p) {
    int64_t positions = a->points_down * a->points_across;
    const int64_t channels = a->windows.channels;
    workspace w = {.depth = a->levels ? bz_cpu_level_steps(BZ_CPU_SHORTS, channels) : depth_of(a)};
    /* The last plane's channels are stored in whole vectors too. */
    w.padded_channels = bz_round_up(a->levels ? w.depth : w.depth - channels + bz_round_up(channels, LANES), LANES);
    w.input_step = a->task_tiles * w.padded_channels + SKEW;
    w.product_step = a->task_tiles * SPAN + SKEW;
    w.table = take(p, a->task_tiles, sizeof *w.table);
    w.left_out = take(p, a->task_tiles, sizeof *w.left_out);
    w.zeros = take(p, w.padded_channels, sizeof(float));
    w.halfway = take(p, positions * SPAN, sizeof(float));
    w.inputs = take(p, positions * w.input_step, sizeof(float));
    w.products = take(p, positions * w.product_step, sizeof(float));
    w.results = take(p, a->output.to ? 0 : results_down(a) * local_line(a), sizeof(float));
    w.map = take(p, 0, 1);
    return w;
}

static int64_t tile_count(const bz_cpu_winograd *a) {
    return a->windows.batch * a->windows.axes[BZ_CPU_DEPTH].out * a->tiles_down * a->tiles_across;
}

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_winograd *a = arguments;
    a->tiles_down = bz_ceil_div(a->windows.axes[BZ_CPU_HEIGHT].out, results_down(a));
    a->tiles_across = bz_ceil_div(a->windows.axes[BZ_CPU_WIDTH].out, results_across(a));
    int64_t tiles = tile_count(a), weights = a->points_down * a->points_across * depth_of(a) * a->columns;
    int64_t blocks = bz_ceil_div(tiles, weights <= BZ_CPU_CACHED_WEIGHTS ? FEW_TILES : BZ_CPU_MOST_TILES);
    if (tiles >= FEW_TILES * threads) blocks = bz_round_up(blocks, threads);
    a->task_tiles = BZ_MAX(bz_ceil_div(tiles, BZ_MAX(blocks, 1)), 1);
    if (blocks > 4 * threads) a->task_tiles = bz_round_up(a->task_tiles, TILE_ROWS);
    blocks = bz_ceil_div(tiles, a->task_tiles);
    a->task_columns = bz_round_up(bz_ceil_div(a->columns, bz_ceil_div(threads, BZ_MAX(blocks, 1))), PANEL);
    if (!a->output.to) a->output.to_down = SPAN;
    pile p = {0};
    lay_out(a, &p);
    return (bz_cpu_work){blocks * bz_ceil_div(a->columns, a->task_columns),
                         p.used + bz_prepare_epilogue(&a->output.rest, SPAN), (double)tiles * (double)weights / LANES};
}

/* Applies to d[0], d[2], d[4]... the coefficients of the product of (t - p^2) over all pairs of points but `skipped`.
 * They are constants once the loops are unrolled. */
INLINE vec apply_roots(const vec *d, int points, int skipped) {
    float c[PAIRS + 1] = {1};
    int degree = 0;
    UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
        if (pair == skipped) continue;
        float p = bz_cpu_winograd_point(points, pair);
        UNROLL for (int k = PAIRS; k >= 0; k--) c[k] = (k ? c[k - 1] : 0) - p * p * c[k];
        degree++;
    }
    vec y = d[2 * degree];
    UNROLL for (int k = 0; k < PAIRS; k++) if (k < degree) y += c[k] * d[2 * k];
    return y;
}

/* One line of a tile, for `count` channels. */
INLINE void transform_input(const float *const *from, int64_t offset, float *to, int64_t step, int64_t count,
                            int points) {
    for (int64_t c = 0; c < count; c += LANES, to += LANES) {
        vec d[MOST];
        if (count - c >= LANES) UNROLL for (int i = 0; i < points; i++) d[i] = load(from[i] + offset + c);
        else UNROLL for (int i = 0; i < points; i++) d[i] = load_part(from[i] + offset + c, (int)(count - c));
        store(to, points == 1 ? d[0] : apply_roots(d, points, -1));
        UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
            vec even = apply_roots(d + 2, points, pair), odd = apply_roots(d + 1, points, pair);
            store(to + (2 * pair + 1) * step, even + bz_cpu_winograd_point(points, pair) * odd);
            store(to + (2 * pair + 2) * step, even - bz_cpu_winograd_point(points, pair) * odd);
        }
        if (points > 1) store(to + (points - 1) * step, apply_roots(d + 1, points, -1));
    }
}

/* Delivers the first `wanted` of a line's `results` as rows of the sink, or if not `final` only stores them. */
INLINE void transform_output(const float *from, int64_t step, sink s, int64_t results, int64_t wanted, int64_t count,
                             bool final, int points) {
    for (int64_t c = 0; c < count; c += LANES, from += LANES) {
        vec parts[2][PAIRS];
        float powers[PAIRS];
        UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
            vec plus = load(from + (2 * pair + 1) * step), minus = load(from + (2 * pair + 2) * step);
            parts[0][pair] = plus + minus, parts[1][pair] = plus - minus, powers[pair] = 1;
        }
        UNROLL for (int i = 0; i < BZ_MAX(points - 1, 1); i++) {
            if (i == wanted) break;
            vec y = i == 0 ? load(from) : i == results - 1 ? load(from + (points - 1) * step) : splat(0);
            UNROLL for (int pair = 0; pair < points / 2 - 1; pair++) {
                y += powers[pair] * parts[i % 2][pair];
                powers[pair] *= bz_cpu_winograd_point(points, pair);
            }
            if (final) deliver_one(&s, i, c, y, count - c);
            else store(s.to + i * s.to_down + c, y);
        }
    }
}

/* Runs the statement with `points` as a constant. */
#define WITH_POINTS(count, ...)                 \
    switch (count) {                            \
        POINTS_CASE(case 1, 1, __VA_ARGS__)     \
        POINTS_CASE(case 4, 4, __VA_ARGS__)     \
        POINTS_CASE(case 6, 6, __VA_ARGS__)     \
        POINTS_CASE(default, MOST, __VA_ARGS__) \
    }
#define POINTS_CASE(label, value, ...) \
    label : {                          \
        const int points = value;      \
        __VA_ARGS__;                   \
        break;                         \
    }

/* Where a tile's results start. */
typedef struct {
    int64_t plane, y, x; /* planes are counted through all images */
} corner;

static corner corner_of(const bz_cpu_winograd *a, int64_t tile) {
    int64_t line = tile / a->tiles_across;
    return (corner){line / a->tiles_down, line % a->tiles_down * results_down(a),
                    tile % a->tiles_across * results_across(a)};
}

/* The plane of x under one tap of a tile's window, which has elements of this size; or NULL. */
INLINE const char *plane_at(const bz_cpu_winograd *a, corner at, int64_t tap, int size) {
    const bz_cpu_axis *deep = &a->windows.axes[BZ_CPU_DEPTH];
    const int64_t z = start_of(deep, at.plane % deep->out) + tap * deep->dilation;
    if ((uint64_t)z >= (uint64_t)deep->in) return NULL;
    return (const char *)a->windows.x + (at.plane / deep->out * a->windows.batch_step + z * deep->step) * size;
}

/* The pixel at a point of a tile, or zeros. */
INLINE const void *pixel_at(const bz_cpu_winograd *a, const workspace *w, const char *plane, corner at, int64_t i,
                            int64_t j, int size) {
    const bz_cpu_axis *high = &a->windows.axes[BZ_CPU_HEIGHT], *wide = high + 1;
    const int64_t y = at.y - high->before + i, x = at.x - wide->before + j;
    if (!plane || (uint64_t)y >= (uint64_t)high->in || (uint64_t)x >= (uint64_t)wide->in) return w->zeros;
    return plane + (y * high->step + x * wide->step) * size;
}

/* transform_input() of four points, in integers. */
INLINE void transform_shorts(shorts *d, int step) {
    const shorts a = d[0], b = d[step], c = d[2 * step], e = d[3 * step];
    d[0] = c - a, d[step] = c + b, d[2 * step] = c - b, d[3 * step] = e - b;
}

/* The last vector overlaps the one before it. */
INLINE void transform_levels(const bz_cpu_winograd *a, const workspace *w, corner at, float *to, bool is_signed) {
    const uint8_t *pixels[16];
    const int64_t channels = a->windows.channels, step = w->input_step;
    const char *plane = plane_at(a, at, 0, 1);
    UNROLL for (int i = 0; i < 16; i++) pixels[i] = pixel_at(a, w, plane, at, i / 4, i % 4, 1);
    for (int64_t next = 0; next < channels; next += 2 * LANES) {
        const int64_t c = BZ_MIN(next, channels - 2 * LANES);
        shorts d[16];
        UNROLL for (int i = 0; i < 16; i++) d[i] = (shorts)load_pairs(pixels[i] + c, is_signed);
        UNROLL for (int i = 0; i < 4; i++) transform_shorts(d + i, 4);
        UNROLL for (int i = 0; i < 4; i++) transform_shorts(d + 4 * i, 1);
        UNROLL for (int i = 0; i < 16; i++) store((int16_t *)(to + i * step) + c, (vec)d[i]);
    }
}

INLINE bool is_finite(const float *x, int64_t count) {
    vec zeros = splat(0);
    for (int64_t c = 0; c < count; c += LANES) zeros += 0 * load_some(x + c, count - c);
    return all_of(zeros == 0);
}

/* With `left_out`, pixels that are not finite count as zeros, and are added to it. */
static void transform_plane(const bz_cpu_winograd *a, const workspace *w, const char *plane, corner at, float *to,
                            uint64_t *left_out) {
    const int64_t down = a->points_down, across = a->points_across, step = w->input_step;
    const float *pixels[MOST][MOST], *halfway[MOST];
    for (int64_t j = 0; j < across; j++) {
        halfway[j] = w->halfway + j * SPAN;
        for (int64_t i = 0; i < down; i++) pixels[j][i] = pixel_at(a, w, plane, at, i, j, sizeof(float));
        for (int64_t i = 0; left_out && i < down; i++)
            if (!is_finite(pixels[j][i], a->windows.channels))
                pixels[j][i] = w->zeros, *left_out |= UINT64_C(1) << (i * MOST + j);
    }
    for (int64_t c = 0; c < a->windows.channels; c += SPAN) {
        int64_t count = BZ_MIN(SPAN, a->windows.channels - c), padded = bz_round_up(count, LANES);
        WITH_POINTS(down, for (int64_t j = 0; j < across; j++)
                              transform_input(pixels[j], c, w->halfway + j * SPAN, across * SPAN, count, points))
        WITH_POINTS(across, for (int64_t i = 0; i < down; i++) transform_input(
                                halfway, i * points * SPAN, to + i * points * step + c, step, padded, points))
    }
}

static void transform_tile(const bz_cpu_winograd *a, const workspace *w, corner at, float *to, uint64_t *left_out) {
    if (a->levels == BZ_I8) return transform_levels(a, w, at, to, true);
    if (a->levels) return transform_levels(a, w, at, to, false);
    for (int64_t tap = 0; tap < a->windows.axes[BZ_CPU_DEPTH].size; tap++)
        transform_plane(a, w, plane_at(a, at, tap, sizeof(float)), at, to + tap * a->windows.channels, left_out);
}

/* Whether a transformed tile had a NaN or an infinity, which would reach all its results. Each pixel is a term of one
 * of the four corners. */
static bool is_spoiled(const bz_cpu_winograd *a, const workspace *w, const float *tile) {
    const int64_t right = (a->points_across - 1) * w->input_step,
                  bottom = (a->points_down - 1) * a->points_across * w->input_step;
    return !a->levels && !(is_finite(tile, w->depth) && is_finite(tile + right, w->depth) &&
                           is_finite(tile + bottom, w->depth) && is_finite(tile + bottom + right, w->depth));
}

static int64_t row_of(const bz_cpu_winograd *a, corner at) {
    return (at.plane * a->windows.axes[BZ_CPU_HEIGHT].out + at.y) * a->windows.axes[BZ_CPU_WIDTH].out + at.x;
}

/* Where a tile's results go: `line` has the sink of each of its lines. Some of them and their pixels may be too many.
 */
typedef struct {
    const sink *line;
    int64_t first, lines, pixels, columns; /* `first` is the sinks' row for the tile's first pixel */
} target;

static void restore_levels(const workspace *w, const float *from, target to) {
    for (int64_t c = 0; c < to.columns; c += LANES) {
        ivec half[2][4];
        UNROLL for (int j = 0; j < 4; j++) {
            ivec m[4];
            UNROLL for (int i = 0; i < 4; i++) m[i] = (ivec)load(from + (4 * i + j) * w->product_step + c);
            half[0][j] = m[0] + m[1] + m[2], half[1][j] = m[1] - m[2] + m[3];
        }
        UNROLL for (int i = 0; i < 2; i++) UNROLL for (int j = 0; j < 2; j++) {
            if (i >= to.lines || j >= to.pixels) continue;
            const ivec *m = half[i], fourfold = j ? m[1] - m[2] + m[3] : m[0] + m[1] + m[2];
            vec y = __builtin_convertvector(fourfold >> 2, vec) + bias_at(to.line, c, to.columns - c);
            scale_sums(to.line, c, &y, 1, 1, to.columns - c);
            deliver(to.line + i, to.first + j, c, &y, 1, 1, to.columns - c);
        }
    }
}

static void restore_tile(const bz_cpu_winograd *a, const workspace *w, const float *from, target to) {
    if (a->levels) return restore_levels(w, from, to);
    const int64_t across = a->points_across, step = w->product_step, high = results_down(a), wide = results_across(a);
    WITH_POINTS(a->points_down, for (int64_t j = 0; j < across; j++) transform_output(
                                    from + j * step, across * step, plain_sink(w->halfway + j * SPAN, across * SPAN),
                                    high, to.lines, to.columns, false, points))
    WITH_POINTS(across, for (int64_t i = 0; i < to.lines; i++)
                            transform_output(w->halfway + i * points * SPAN, SPAN, sink_from(to.line[i], to.first, 0),
                                             wide, to.pixels, to.columns, true, points))
}

/* Puts NaN in the results whose windows hold a pixel that was left out. */
static void mark_results(const bz_cpu_winograd *a, uint64_t left_out, target to) {
    uint64_t window = 0;
    for (int64_t i = 0; i < a->windows.axes[BZ_CPU_HEIGHT].size; i++)
        window |= ((UINT64_C(1) << a->windows.axes[BZ_CPU_WIDTH].size) - 1) << i * MOST;
    for (int64_t i = 0; i < to.lines; i++)
        for (int64_t j = 0; j < to.pixels; j++)
            for (int64_t c = 0; c < to.columns && left_out >> (i * MOST + j) & window; c++)
                sink_from(to.line[i], to.first + j, c).to[0] = __builtin_nanf("");
}

/* Tiles that lie side by side make runs of pixels, which is what the rest of the epilogue takes. */
static void restore_tiles(const bz_cpu_winograd *a, const workspace *w, range tiles, range columns) {
    int64_t height = a->windows.axes[BZ_CPU_HEIGHT].out, width = a->windows.axes[BZ_CPU_WIDTH].out;
    for (int64_t t = 0; t < tiles.count;) {
        const corner start = corner_of(a, tiles.first + t);
        const int64_t row = row_of(a, start), room = width - start.x;
        sink lines[MOST];
        target to = {lines, 0, BZ_MIN(results_down(a), height - start.y), .columns = columns.count};
        for (int64_t i = 0; i < to.lines; i++)
            lines[i] = sink_of(&a->output, row + i * width, columns.first,
                               w->results + (a->output.to ? 0 : i * local_line(a)));
        for (; t < tiles.count && to.first < room; t++, to.first += to.pixels) {
            to.pixels = BZ_MIN(results_across(a), room - to.first);
            restore_tile(a, w, w->products + t * SPAN, to);
            if (w->left_out[t]) mark_results(a, w->left_out[t], to);
        }
        for (int64_t i = 0; i < to.lines; i++)
            bz_run_map(&a->output.rest, (range){row + i * width, to.first}, columns, lines[i].to, w->map);
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_winograd *a = arguments;
    workspace w = lay_out(a, &(pile){scratch});
    int64_t across = bz_ceil_div(a->columns, a->task_columns), positions = a->points_down * a->points_across;
    int64_t matrix = w.depth * bz_round_up(a->columns, LANES);
    range tiles = piece(tile_count(a), a->task_tiles, task / across),
          columns = piece(a->columns, a->task_columns, task % across);
    memset(w.zeros, 0, (size_t)w.padded_channels * sizeof(float));
    for (int64_t t = 0; t < tiles.count; t++) {
        const corner at = corner_of(a, tiles.first + t);
        float *tile = w.inputs + t * w.padded_channels;
        w.table[t] = tile, w.left_out[t] = 0;
        transform_tile(a, &w, at, tile, NULL);
        if (is_spoiled(a, &w, tile)) transform_tile(a, &w, at, tile, &w.left_out[t]);
    }
    factors f = {w.table, tiles.count, .segments = 1, .depth = w.depth,
                 .packing = a->levels ? BZ_CPU_SHORTS : BZ_CPU_PANELS};
    for (int64_t first = columns.first, end = first + columns.count; first < end; first += SPAN) {
        range strip = {first, BZ_MIN(SPAN, end - first)};
        for (int64_t position = 0; position < positions; position++) {
            f.offset = position * w.input_step;
            f.b.at = (float *)a->weights + position * matrix;
            f.next = position + 1 < positions ? a->weights + (position + 1) * matrix + first * w.depth
                                              : a->weights + (first + SPAN < end ? first + SPAN : 0) * w.depth;
            f.sink = plain_sink(w.products + position * w.product_step, SPAN);
            bz_multiply(&f, (range){first, bz_round_up(strip.count, LANES)}, NULL);
        }
        restore_tiles(a, &w, tiles, strip);
    }
}

KERNEL(winograd, prepare, run);
