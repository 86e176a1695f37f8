/* Winograd's convolution: when it pays, and the transform of its weights.
 *
 * Along an axis, n points give n - size + 1 results for n multiplications. Rounding errors grow quickly with n, so a
 * window of 3 gets 6 points at most, and a larger one 8. */
#include "cpu/emit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FEWEST_CHANNELS = 8, MOST = BZ_CPU_MOST_POINTS };

/* The cost model, in cycles of a core that does two vector multiply-adds in each. */
static const double memory_bytes_per_cycle = 5, transform_cycles = 3, tile_cycles = 250, required_gain = 1.1;
static const double model_error = 1.4; /* a way that it rates this much worse than the best is not timed */

/* Without points it is the direct convolution. */
typedef struct {
    double cycles;
    int64_t down, across;
} candidate;

/* g[i][k] weighs tap k at point i: the point's k-th power over the product of its distances to the other points. */
static void weight_transform(int points, int64_t taps, float g[MOST][MOST]) {
    double at[MOST] = {0};
    for (int i = 1; i < points - 1; i++) at[i] = (i % 2 ? 1 : -1) * bz_cpu_winograd_point(points, (i - 1) / 2);
    for (int i = 0; i < points - 1; i++) {
        double distances = 1;
        for (int j = 0; j < points - 1; j++) distances *= i == j ? 1 : at[i] - at[j];
        for (int k = 0; k < taps; k++) g[i][k] = (float)(pow(at[i], k) / distances);
    }
    for (int k = 0; k < taps; k++) g[points - 1][k] = k == taps - 1;
}

static void combine(float *restrict to, const float *restrict from, int64_t step, const float *weights, int64_t taps,
                    int64_t count) {
    memset(to, 0, (size_t)count * sizeof *to);
    for (int64_t k = 0; k < taps; k++)
#pragma omp simd
        for (int64_t i = 0; i < count; i++) to[i] += weights[k] * from[k * step + i];
}

/* Takes a panel at a time: lays out each tap of it as a position will be, and then combines whole panels. */
static bool pack(const bz_cpu_weights *how, const float *w, float *out) {
    float down[MOST][MOST], across[MOST][MOST];
    weight_transform((int)how->points_down, how->taps_down, down);
    weight_transform((int)how->points_across, how->taps_across, across);
    int64_t taps = how->taps_down * how->taps_across, depth = how->depth;
    int64_t matrix = bz_round_up(how->columns, how->isa->lanes) * depth;
    float *panels = malloc((size_t)((taps + how->taps_across) * how->isa->panel * depth) * sizeof *panels);
    for (int64_t first = 0, width; first < how->columns && panels; first += width) {
        float *to = out + bz_cpu_panel_offset(how->isa, how->columns, depth, first, &width);
        int64_t size = width * depth, line_size = how->taps_across * size;
        float *line = panels + taps * size;
        for (int64_t k = 0; k < taps * depth; k++)
            for (int64_t j = 0; j < width; j++)
                panels[k * width + j] = first + j < how->columns ? w[(first + j) * taps * depth + k] : 0;
        for (int64_t i = 0; i < how->points_down; i++) {
            combine(line, panels, line_size, down[i], how->taps_down, line_size);
            for (int64_t j = 0; j < how->points_across; j++, to += matrix)
                combine(to, line, size, across[j], how->taps_across, size);
        }
    }
    bool packed = panels;
    free(panels);
    return packed;
}

/* Of levels, which become whole numbers again at four times their size. */
static bool pack_shorts(const bz_cpu_weights *how, const float *w, float *out) {
    const int64_t columns = bz_round_up(how->columns, how->isa->lanes),
                  positions = how->points_down * how->points_across;
    const int64_t steps = bz_cpu_level_steps(BZ_CPU_SHORTS, how->depth);
    float *floats = malloc((size_t)(positions * columns * how->depth) * sizeof *floats);
    const bool packed = floats && pack(how, w, floats);
    int16_t *to = memset(out, 0, (size_t)(positions * columns * steps) * sizeof *out);
    const float *from = floats;
    for (int64_t position = 0; position < positions && packed; position++)
        for (int64_t first = 0, width; first < columns; first += width, to += 2 * steps * width) {
            width = BZ_MIN(how->isa->panel, columns - first);
            for (int64_t k = 0; k < how->depth; k++)
                for (int64_t j = 0; j < width; j++) to[(k / 2 * width + j) * 2 + k % 2] = (int16_t)(4 * *from++);
        }
    free(floats);
    return packed;
}

static bool has_points(const bz_cpu_winograd *a, const bz_cpu_axis *axis, int64_t points) {
    if (a->levels) return axis->size == 3 && points == 4;
    if (axis->size == 1) return points == 1;
    return points >= 4 && points % 2 == 0 && points > axis->size && points <= (axis->size <= 3 ? 6 : MOST);
}

/* Arithmetic and the stream of weights overlap, though not perfectly. */
static double product_cycles(const bz_cpu_emitter *e, double rows, double weights, double weight_bytes) {
    double arithmetic = rows * weights / (2 * e->isa->lanes), memory = weights * weight_bytes / memory_bytes_per_cycle;
    return fmax(arithmetic, memory) + 0.3 * fmin(arithmetic, memory);
}

static double tile_count(const bz_cpu_emitter *e, const bz_cpu_axis *axis, int64_t points) {
    return ceil((double)bz_dim_hint(e->dims, axis->out) / (double)(points - axis->size + 1));
}

static int cheapest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->cycles != b->cycles ? (a->cycles > b->cycles) - (a->cycles < b->cycles)
                                  : (int)((a->down - b->down) * MOST + a->across - b->across);
}

static void choose_points(bz_cpu_emitter *e, bz_cpu_winograd *a) {
    const bz_cpu_axis *down = &a->windows.axes[BZ_CPU_HEIGHT], *across = &a->windows.axes[BZ_CPU_WIDTH];
    int64_t lanes = e->isa->lanes, columns = bz_round_up(a->columns, lanes);
    const bz_cpu_axis *deep = &a->windows.axes[BZ_CPU_DEPTH];
    const int64_t depth = deep->size * a->windows.channels;
    double batch = (double)bz_dim_hint(e->dims, a->windows.batch) * (double)bz_dim_hint(e->dims, deep->out);
    double matrix = (double)(depth * columns), vectors = (double)bz_ceil_div(depth + columns, lanes);
    double pixels = batch * tile_count(e, down, down->size) * tile_count(e, across, across->size);
    candidate all[MOST * MOST] = {
        {product_cycles(e, pixels, matrix * (double)(down->size * across->size), a->levels ? 1 : sizeof(float)) /
         required_gain}};
    int count = 1;
    for (int64_t i = 1; i <= MOST; i++)
        for (int64_t j = 1; j <= MOST; j++) {
            if (!has_points(a, down, i) || !has_points(a, across, j) || i * j == 1) continue;
            double tiles = batch * tile_count(e, down, i) * tile_count(e, across, j), positions = (double)(i * j);
            double scratch = fmin(tiles, BZ_CPU_MOST_TILES) * positions * (double)(depth + columns) * sizeof(float);
            if (scratch > (double)e->p->options.workspace) continue;
            double cycles = product_cycles(e, tiles, positions * matrix, a->levels ? 2 : sizeof(float)) +
                            tiles * (positions * vectors * transform_cycles + tile_cycles);
            all[count++] = (candidate){cycles, i, j};
        }
    qsort(all, (size_t)count, sizeof *all, cheapest_first);
    a->points_down = all[e->way].down, a->points_across = all[e->way].across;
    const bz_plan_options *o = &e->p->options;
    e->has_next =
        e->way + 1 < count && (o->earlier || e->way <= o->effort) && all[e->way + 1].cycles < model_error * all->cycles;
}

/* Quads are faster as they are. Four times a sum must fit i32. */
static bool suits_levels(const bz_cpu_emitter *e) {
    bz_value w = e->anchor->in[1];
    return !(e->isa->quads && w->levels == BZ_I8) && w->shape.dims[w->shape.rank - 1] >= 2 * e->isa->lanes &&
           4 * bz_cpu_largest_sum(e->anchor) <= INT32_MAX;
}

bool bz_cpu_try_winograd(bz_cpu_emitter *e) {
    bz_value v = e->anchor, w = v->in[1];
    if (!w->constant || v->is.groups != 1) return false;
    const bool volume = v->is.window.rank > 2;
    const bool levels = bz_cpu_multiplies_levels(v);
    if (levels ? volume || !suits_levels(e) : bz_product_levels(v) || bz_cpu_holds_integers(e->p->g, v->in[0]))
        return false; /* quantised sums must stay exact */
    for (int i = volume; i < v->is.window.rank; i++)
        if (v->is.window.stride[i] != 1 || v->is.window.dilation[i] != 1) return false;
    const bz_place x = bz_cpu_operand_place(e, 0);
    bz_cpu_winograd a = {bz_cpu_windows_of(e, &x), .columns = w->shape.dims[0], .levels = levels ? x.type : BZ_NO_TYPE};
    int64_t channels = a.windows.channels = w->shape.dims[w->shape.rank - 1];
    if (channels >= FEWEST_CHANNELS && a.columns >= FEWEST_CHANNELS) choose_points(e, &a);
    if (!a.points_down) return false;
    if (volume) w = bz_move_axis(e->p->g, w, 1, 3), channels *= a.windows.axes[BZ_CPU_DEPTH].size;
    bz_cpu_weights how = {1,
                          a.columns,
                          channels,
                          a.windows.axes[BZ_CPU_HEIGHT].size,
                          a.windows.axes[BZ_CPU_WIDTH].size,
                          a.points_down,
                          a.points_across,
                          e->isa};
    const int64_t depth = levels ? bz_cpu_level_steps(BZ_CPU_SHORTS, channels) : channels;
    a.weights = bz_cpu_pack(e, w, levels ? pack_shorts : pack, &how,
                            a.points_down * a.points_across * depth * bz_round_up(a.columns, e->isa->lanes));
    e->step.tactic = bz_format(e->p->arena, "winograd %dx%d", (int)a.points_down, (int)a.points_across);
    bz_cpu_launch_with_output(e, &(bz_cpu_producer){"winograd", sizeof a, .scales = levels, .in_place = true}, &a);
    return true;
}
