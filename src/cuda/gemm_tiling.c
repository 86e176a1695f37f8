/* The tile shapes of kernels/gemm.cu, and a cost model, in cycles, to rank them. */
#include "cuda/gemm.h"

#include <math.h>

/* Rows, columns, chunks; warps along each. Small tiles divide the depth among warps, so as to keep wide warp tiles. */
static const bz_gemm_tiling scalar_shapes[] = {{128, 128, 4, 2, 2, 1}, {128, 64, 4, 4, 1, 1},
                                               {64, 128, 4, 2, 2, 1},  {64, 64, 8, 2, 1, 2},
                                               {64, 64, 16, 2, 1, 4},  {128, 32, 4, 4, 1, 1},
                                               {32, 64, 16, 1, 1, 8},  {32, 64, 8, 1, 1, 4},
                                               {64, 32, 16, 2, 1, 4},  {64, 32, 8, 2, 1, 2},
                                               {32, 32, 16, 1, 1, 8},  {16, 32, 16, 1, 1, 8},
                                               {4, 32, 16, 1, 1, 8},   {0}};
static const bz_gemm_tiling tensor_shapes[] = {{128, 128, 8, 2, 2, 1}, {128, 128, 4, 2, 2, 1}, {128, 64, 8, 2, 2, 1},
                                               {64, 128, 8, 2, 2, 1},  {128, 64, 4, 4, 1, 1},  {128, 32, 4, 4, 1, 1},
                                               {128, 16, 4, 4, 1, 1},  {64, 64, 8, 2, 2, 1},   {64, 64, 16, 2, 2, 2},
                                               {64, 32, 8, 2, 1, 2},   {64, 32, 16, 2, 1, 4},  {32, 64, 16, 1, 2, 4},
                                               {32, 32, 16, 1, 1, 8},  {32, 32, 8, 1, 1, 4},   {64, 16, 8, 2, 1, 2},
                                               {16, 32, 16, 1, 1, 8},  {16, 16, 16, 1, 1, 4},  {0}};

enum { MOST_STAGES = 8, MOST_SPLIT = 32, REGISTER_FILE = 65536, PADDING = 8 };

typedef struct {
    const bz_cuda_search *s;
    const bz_gemm_size *size;
    int64_t tiles, steps; /* at the hints */
} trial;

bz_dim bz_gemm_tile_count(bz_dims *dims, const bz_gemm_size *size, const bz_gemm_tiling *t) {
    const bz_dim counts[] = {size->batches, bz_dim_ceil_div(dims, size->rows, t->rows),
                             bz_dim_ceil_div(dims, size->columns, t->columns)};
    return bz_dim_product(dims, counts, BZ_COUNT(counts));
}

/* Many blocks hide latency from each other; few need a deep ring, which leaves room for the next kernel to start. */
static void fit(const trial *v, bz_gemm_tiling *t) {
    const bz_cuda_device *device = v->s->device;
    const int threads = bz_gemm_threads(t), sums = t->rows * t->columns * t->warps_k / threads;
    const int stage = (t->rows + t->columns) * t->chunks * 16,
              staged = t->warps_k * t->rows * (t->columns + PADDING) * 4;
    const int by_registers = REGISTER_FILE / threads / (sums > 64 ? 256 : sums > 32 ? 168 : 128);
    const int64_t on_sm = bz_ceil_div(v->tiles * t->split, device->multiprocessors);
    const int room = device->shared_bytes / (int)BZ_MAX(BZ_MIN(on_sm, by_registers), 2) - 1024;
    t->stages = BZ_MAX(BZ_MIN(room / stage, v->size->scalar && on_sm > 1 ? 4 : MOST_STAGES), 3);
    t->stages = (int)BZ_MIN(t->stages, bz_ceil_div(v->steps, t->split) + 1);
    t->shared_bytes = BZ_MAX(t->stages * stage, staged);
    t->per_sm = BZ_MIN(by_registers, (device->shared_bytes + 1024) / (t->shared_bytes + 1024));
}

static double cost_of(const trial *v, const bz_gemm_tiling *t) {
    const double L2_BYTES_PER_CYCLE = 32, LOAD_LATENCY = 900, SECOND_LAUNCH = 3000;
    const double on_sm = ceil((double)v->tiles * t->split / v->s->device->multiprocessors);
    const double together = fmin(on_sm, t->per_sm), warps = together * bz_gemm_threads(t) / 32;
    const double elements = t->rows * t->columns, edges = t->rows * t->warps_n + t->columns * t->warps_m;
    /* One step of one block: its arithmetic, its reads of shared memory and its loads. */
    const double products = elements * t->chunks / (v->size->scalar ? 32 : 256) * (1 + 1.2 / warps);
    const double reads = edges * t->chunks / (v->size->scalar ? 3 : 8);
    const double loads = (t->rows + t->columns) * t->chunks * 16 / L2_BYTES_PER_CYCLE;
    const double step = fmax(fmax(products, reads), loads) + 0.15 * (reads + loads) + 60 / together;
    const double main_loop = ceil((double)v->steps / t->split) * fmax(step, LOAD_LATENCY / (t->stages - 1) / together);
    const double ends = LOAD_LATENCY / together + elements * (0.12 + 0.06 * t->warps_k);
    return on_sm * (main_loop + ends) + (t->split > 1 ? SECOND_LAUNCH + on_sm * elements * 8 / L2_BYTES_PER_CYCLE : 0);
}

/* The shape with its best split. Every block of a split has some steps, and their sums fit the workspace. */
static bz_gemm_tiling best_split(const bz_cuda_search *s, const bz_gemm_size *size, bz_gemm_tiling t, int most) {
    bz_dims *dims = s->p->g->dims;
    const trial v = {s, size, BZ_MAX(bz_dim_hint(dims, bz_gemm_tile_count(dims, size, &t)), 1),
                     BZ_MAX(bz_ceil_div(bz_dim_hint(dims, size->chunks), t.chunks), 1)};
    const double share_bytes = 4.0 * t.rows * t.columns * (double)bz_dim_high(dims, bz_gemm_tile_count(dims, size, &t));
    const bool splits = bz_dim_is_fixed(size->chunks) && v.tiles < 4 * (int64_t)s->device->multiprocessors;
    bz_gemm_tiling best = {.cost = INFINITY};
    for (t.split = 1; t.split <= (splits ? most : 1); t.split++) {
        if (t.split > 1 && share_bytes * t.split > fmin((double)s->p->options.workspace, 1 << 26)) break;
        if ((t.split - 1) * bz_ceil_div(v.steps, t.split) >= v.steps) continue;
        fit(&v, &t);
        t.cost = t.per_sm ? cost_of(&v, &t) : INFINITY;
        if (t.cost < best.cost) best = t;
    }
    return best;
}

static int rank_shapes(const bz_cuda_search *s, const bz_gemm_size *size, int most_split, int most,
                       bz_gemm_tiling *out) {
    int count = 0;
    for (const bz_gemm_tiling *shape = size->scalar ? scalar_shapes : tensor_shapes; shape->rows; shape++) {
        const bz_gemm_tiling t = best_split(s, size, *shape, most_split);
        if (!t.per_sm) continue;
        int at = count < most ? count++ : most;
        for (; at > 0 && out[at - 1].cost > t.cost; at--)
            if (at < most) out[at] = out[at - 1];
        if (at < most) out[at] = t;
    }
    return count;
}

/* What a second launch costs is hard to foresee, so a way without one is always timed. */
int bz_gemm_tilings(const bz_cuda_search *s, const bz_gemm_size *size, int most, bz_gemm_tiling *out) {
    const int count = rank_shapes(s, size, MOST_SPLIT, most, out);
    bool all_split = count > 1;
    for (int i = 0; i < count; i++) all_split &= out[i].split > 1;
    if (all_split) rank_shapes(s, size, 1, 1, &out[count - 1]);
    return count;
}
