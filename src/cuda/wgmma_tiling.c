/* Lists the tilings of the wgmma kernel that fit the chip, and ranks them by a cost model. Costs are in cycles. */
#include "cuda/wgmma.h"

#include <math.h>

enum { SM_SHARED_BYTES = 228 << 10, BLOCK_RESERVE = 1024, BARRIER_BYTES = 1024, MOST_STAGES = 24 };

typedef struct {
    const bz_cuda_search *s;
    const bz_cuda_product *problem;
    bz_dims *dims;
    BZ_LIST(bz_wgmma_tiling) found;
} survey;

bz_dim bz_wgmma_tile_count(bz_dims *dims, const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    const bz_dim across = bz_ceil_div(problem->columns, t->columns);
    if (t->mode != BZ_WGMMA_PATCH) return bz_dim_mul(dims, across, bz_dim_ceil_div(dims, problem->rows, t->rows));
    const bz_dim counts[] = {across, problem->pixels.shape.dims[0], problem->window.out[0],
                             bz_dim_ceil_div(dims, problem->window.out[1], bz_wgmma_tile_y(t)),
                             bz_dim_ceil_div(dims, problem->window.out[2], t->tile_x)};
    return bz_dim_product(dims, counts, BZ_COUNT(counts));
}

/* Each quarter of an SM has 512 registers a lane for the warps that it holds. */
static bool fit_registers(const bz_cuda_product *problem, bz_wgmma_tiling *t) {
    const int consumers = t->teams * t->warpgroups,
              needed = t->blocks * t->columns / 2 + bz_wgmma_extra_registers(problem, t) + 36;
    t->registers = BZ_MIN(512 / (int)bz_ceil_div((4 * (int64_t)consumers + 2) * t->per_sm, 4) / 8 * 8, 248);
    if (t->columns / 2 + 32 > t->registers) return false; /* one instruction must fit the count at entry */
    t->moves_registers = t->per_sm == 1 && consumers > 1 && needed + 24 > t->registers;
    if (t->moves_registers) t->registers = bz_wgmma_raised_registers(consumers);
    return needed <= t->registers;
}

/* Shares out shared memory: all the weights stay if they fit, else both rings reach about equally far ahead. */
static bool fit_stages(bz_wgmma_tiling *t, int64_t tiles_each) {
    const int overread =
        BZ_MAX(64 * t->warpgroups * t->blocks * t->row_bytes - t->a_bytes - t->columns * t->row_bytes, 0);
    const int room = SM_SHARED_BYTES / t->per_sm - BLOCK_RESERVE - BARRIER_BYTES - t->sums_bytes - overread;
    const int a_pitch = (int)bz_round_up(t->a_bytes, 1024), b_bytes = t->step_taps * t->columns * t->row_bytes;
    const int steps = (int)bz_ceil_div(t->steps, t->split);
    const bool straddles = t->split > 1 && t->steps_per_a > 1;
    t->a_loads = BZ_MIN((int)bz_ceil_div(steps, t->steps_per_a) + straddles, t->steps / t->steps_per_a);
    const int a_most = (int)BZ_MIN(t->a_loads * tiles_each, MOST_STAGES),
              a_least = BZ_MIN(a_most, t->steps_per_a > 1 ? 2 : 3);
    t->resident = steps <= MOST_STAGES && steps * b_bytes + a_least * a_pitch <= room;
    if (t->resident) t->b_stages = steps;
    else if (t->steps_per_a == 1) t->b_stages = room / (a_pitch + b_bytes);
    else t->b_stages = (room - a_least * a_pitch) / b_bytes;
    if (!t->resident) t->b_stages = BZ_MIN(t->b_stages, MOST_STAGES);
    t->a_stages = BZ_MIN((room - t->b_stages * b_bytes) / a_pitch, BZ_MAX(a_most, t->persistent ? 2 : 1));
    return t->a_stages >= a_least && t->a_stages >= (t->persistent ? 2 : 1) && (t->resident || t->b_stages >= 3);
}

/* The time of things that overlap, but not wholly. */
static double beside(double a, double b) { return pow(pow(a, 1.5) + pow(b, 1.5), 1 / 1.5); }

/* The constants are fitted to 5,800 timings on an H100, to within 7%. TMA's rate is in rows more than in bytes. */
static double cost_of(const survey *v, const bz_wgmma_tiling *t, int64_t tiles) {
    const double START = 1640, LOAD_LATENCY = 570, BYTES_PER_CYCLE = 89, TILE = 200;
    const bz_cuda_product *problem = v->problem;
    const double sms = v->s->device->multiprocessors, usable = t->split > 2 ? sms * 10 / 11 : sms; /* by clusters */
    const double steps = ceil((double)t->steps / t->split), a_loads = ceil(steps / t->steps_per_a);
    const double on_sm = ceil((double)tiles * t->split / usable), together = fmax(fmin(on_sm, t->per_sm), 1);
    const double elements = 64.0 * t->warpgroups * t->blocks * t->columns, own = elements / t->split;
    const double moved = bz_type_size(v->s->group->to.type) + problem->fetch_bytes;

    /* An instruction takes the longer of its arithmetic and of reading its operands from shared memory. */
    const double step =
        t->step_taps * t->k_steps * t->warpgroups * t->blocks * fmax(t->columns / 2.0, 16 + t->columns / 4.0);
    const double products = steps * fmax(step, (step / t->warpgroups + 25) / together);
    const double b_bytes = (double)t->step_taps * t->columns * t->row_bytes;
    const double pixels = a_loads * t->a_bytes * (t->row_bytes < 128 ? 1 + 111.0 / t->row_bytes : 1) *
                          (t->mode == BZ_WGMMA_IM2COL ? 1.08 : 1);
    const double loads = (pixels + (t->resident ? 0 : steps * b_bytes) + 0.56 * own * moved) / BYTES_PER_CYCLE;
    const double stalls = LOAD_LATENCY * fmax(a_loads / t->a_stages, t->resident ? 0 : steps / t->b_stages) / together;
    const double main_loop = beside(beside(products, loads), stalls), epilogue = own * (t->lanes < 8 ? 0.1 : 0.048);
    const double busy = t->teams * together > 1
                            ? on_sm * beside(main_loop, epilogue + TILE / t->teams / together) + epilogue
                            : on_sm * (main_loop + epilogue + TILE);
    const double exchange = t->split > 1 ? 360 + 124 * t->split + 0.132 * on_sm * elements : 0;
    const double traffic =
        (double)bz_dim_hint(v->dims, problem->rows) *
        (problem->columns * moved + (double)problem->group_depth * bz_type_size(problem->pixels.type) *
                                        (double)(problem->window.stride[1] * problem->window.stride[2]));
    return START + exchange + beside(busy, traffic / sms / (traffic > 30e6 ? 17 : 27)) +
           fmin(steps, t->b_stages) * b_bytes / 4260;
}

static void consider(survey *v, bz_wgmma_tiling t) {
    const int64_t tiles = bz_dim_hint(v->dims, bz_wgmma_tile_count(v->dims, v->problem, &t));
    const int64_t across = bz_ceil_div(v->problem->columns, t.columns);
    const int64_t slots = (int64_t)v->s->device->multiprocessors * t.per_sm;
    t.persistent = t.split == 1 && tiles > slots;
    if (t.split > t.steps || (t.split > 1 && (tiles * t.split > slots || t.teams > 1 || v->problem->measures))) return;
    if ((t.teams > 1 && tiles <= slots) || (t.per_sm > 2 && tiles <= slots / t.per_sm * (t.per_sm - 1))) return;
    t.sums_bytes = bz_wgmma_share_bytes(t.warpgroups * t.blocks, t.columns, t.lanes, t.split);
    t.grid = t.persistent ? slots : BZ_MAX(tiles, 1);
    if (!fit_registers(v->problem, &t) || !fit_stages(&t, t.persistent ? MOST_STAGES : 1)) return;
    /* A block can keep its weights only if all its tiles are in one column. */
    if (t.persistent && t.resident && slots % across <= slots / 8 && across <= slots) t.grid = slots / across * across;
    else if (t.persistent && t.resident) t.resident = false;
    if (!t.resident && t.b_stages < 2) return;
    t.rank = (bz_cuda_rank){cost_of(v, &t, tiles),
                            {t.mode + t.row_bytes, t.columns, t.split, t.per_sm, t.teams, t.warpgroups * t.blocks}};
    BZ_PUSH(v->s->p->arena, v->found, t);
}

static void vary_occupancy(survey *v, bz_wgmma_tiling t) {
    static const int splits[] = {1, 2, 3, 4, 6, 8};
    for (t.per_sm = 1; t.per_sm <= 4; t.per_sm++)
        for (int i = 0; i < BZ_COUNT(splits); i++) t.split = splits[i], consider(v, t);
}

static void vary_mode(survey *v, bz_wgmma_tiling t) {
    const bz_cuda_product *problem = v->problem;
    const bz_cuda_window *w = &problem->window;
    const int rows = 64 * t.warpgroups * t.blocks;
    const int depth_bytes = problem->group_depth * bz_type_size(problem->pixels.type),
              depth_blocks = (int)bz_ceil_div(depth_bytes, t.row_bytes);
    const int64_t most = BZ_MAX(BZ_MIN(bz_dim_high(v->dims, problem->rows), INT32_MAX), 1);
    t.rows = bz_dim_is_fixed(problem->rows) || most < rows
                 ? (int)bz_round_up(bz_ceil_div(most, bz_ceil_div(most, rows)), 8)
                 : rows;
    t.k_steps = (int)bz_ceil_div(BZ_MIN(depth_bytes, t.row_bytes), 32);
    t.mode = problem->is_matrix ? BZ_WGMMA_MATRIX : BZ_WGMMA_IM2COL;
    t.tile_x = 8, t.step_taps = t.steps_per_a = 1, t.steps = depth_blocks * problem->taps,
    t.a_bytes = t.rows * t.row_bytes;
    vary_occupancy(v, t);
    const int taps = (int)(w->size[1] * w->size[2]); /* that share a patch */
    if (taps == 1 || w->stride[1] != 1 || w->stride[2] != 1) return;
    t.mode = BZ_WGMMA_PATCH;
    const int tap_bytes = t.columns * t.row_bytes;
    t.step_taps = taps * tap_bytes <= 20 << 10 && taps <= 25              ? taps
                  : w->size[2] * tap_bytes <= 24 << 10 && w->size[2] <= 9 ? (int)w->size[2]
                                                                          : 1;
    t.steps_per_a = taps / t.step_taps, t.steps = depth_blocks * problem->taps / t.step_taps;
    bz_wgmma_tiling best = {0};
    int64_t least = INT64_MAX;
    for (t.tile_x = 8; t.tile_x <= rows / 8; t.tile_x += 8) {
        const int patch_y = bz_wgmma_patch(problem, &t, 1), patch_x = bz_wgmma_patch(problem, &t, 2);
        if (rows / 8 % t.tile_x || patch_x > 256 || patch_y > 256) continue;
        t.a_bytes = patch_x * patch_y * t.row_bytes;
        const int64_t area = bz_dim_hint(v->dims, bz_wgmma_tile_count(v->dims, problem, &t)) *
                             (t.a_bytes + 4 * (int64_t)rows * t.row_bytes);
        if (area < least) least = area, best = t;
    }
    if (best.a_bytes) vary_occupancy(v, best);
}

static void vary_rows(survey *v, bz_wgmma_tiling t) {
    static const struct {
        int teams, warpgroups, blocks;
    } crews[] = {{1, 1, 1}, {1, 2, 1}, {1, 1, 2}, {1, 3, 1}, {1, 2, 2}, {1, 1, 4},
                 {2, 1, 1}, {2, 1, 2}, {2, 2, 1}, {2, 2, 2}, {2, 1, 3}, {2, 1, 4}};
    for (int i = 0; i < BZ_COUNT(crews); i++) {
        t.teams = crews[i].teams, t.warpgroups = crews[i].warpgroups, t.blocks = crews[i].blocks;
        vary_mode(v, t);
    }
}

int bz_wgmma_row_bytes(int depth_bytes) {
    int bytes = 128;
    while (bytes > 32 && bz_round_up(depth_bytes, bytes) * 5 > bz_round_up(depth_bytes, 32) * 6) bytes /= 2;
    return bytes;
}

int bz_wgmma_lanes(int columns, bz_type stored) {
    int lanes = BZ_MAX(16 / bz_type_size(stored), 4);
    while (columns % (4 * lanes)) lanes /= 2;
    return lanes;
}

int bz_wgmma_share_bytes(int row_blocks, int columns, int lanes, int split) {
    return (int)bz_ceil_div(2 * row_blocks * columns / lanes, split) * (split - 1) * 128 * lanes;
}

/* Such a result, as a vocabulary's logits are, is stored piecemeal. With fewer lanes the pieces lie closer together. */
static bool has_odd_rows(const bz_cuda_search *s) {
    const bz_place *to = &s->group->to;
    const int last = to->shape.rank - 1;
    return !s->moments_out.type && to->strides[last] == 1 &&
           !bz_place_has_rows(s->p->g->dims, to, last, 4 * bz_type_size(to->type));
}

const bz_wgmma_tiling *bz_wgmma_tilings(const bz_cuda_search *s, const bz_cuda_product *problem, int most, int *count) {
    static const int widths[] = {8, 16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256};
    survey v = {s, problem, s->p->g->dims};
    const int depth_bytes = problem->group_depth * bz_type_size(problem->pixels.type);
    bz_wgmma_tiling t = {0};
    for (int i = 0;
         i < BZ_COUNT(widths) && (i == 0 || widths[i - 1] < BZ_MAX(problem->group_columns, 4 * problem->lanes)); i++) {
        t.columns = widths[i];
        if (problem->group_columns != problem->columns && problem->group_columns % t.columns) continue;
        if (t.columns % 16 && t.columns < problem->group_columns && problem->group_columns % 16 == 0) continue;
        t.lanes = problem->lanes ? problem->lanes : has_odd_rows(s) ? 2 : bz_wgmma_lanes(t.columns, s->group->to.type);
        if (t.columns % (4 * t.lanes) || (t.lanes < 8 && s->moments_out.type)) continue;
        /* Wider rows waste products on padding, but load faster. */
        t.row_bytes = problem->measures ? 128 : bz_wgmma_row_bytes(depth_bytes);
        do vary_rows(&v, t);
        while (t.row_bytes < depth_bytes && (t.row_bytes *= 2) <= 128);
    }
    *count = bz_cuda_shortlist(v.found.at, v.found.count, sizeof t, most);
    return v.found.at;
}
