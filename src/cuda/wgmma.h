/* Hopper's convolution and matrix product with weights; kernels/wgmma.cu describes the kernel. */
#ifndef BZ_CUDA_WGMMA_H
#define BZ_CUDA_WGMMA_H

#include "cuda/product.h"

typedef enum { BZ_WGMMA_MATRIX, BZ_WGMMA_IM2COL, BZ_WGMMA_PATCH } bz_wgmma_mode;

bool bz_wgmma_is_available(const bz_cuda_search *s);

typedef struct {
    bz_cuda_rank rank;
    bz_wgmma_mode mode;
    int teams, warpgroups, blocks; /* a warpgroup has `blocks` times 64 rows */
    int columns, row_bytes;        /* of a tile; of a step's depth */
    int tile_x, step_taps;         /* PATCH: the tile's width in pixels, and the taps of a step */
    int split, per_sm;
    bool paired;
    /* What follows from those. */
    int lanes, steps, steps_per_a;
    int rows;    /* of a tile, unless PATCH: fewer than the warpgroups have, where that evens the tiles out */
    int k_steps; /* instructions along a row */
    int a_loads; /* the most for one block's share of a tile */
    int a_bytes, a_stages, b_stages, sums_bytes;
    bool persistent, resident;
    int registers;        /* of a consumer thread */
    bool moves_registers; /* from the producers, with setmaxnreg */
    int64_t grid;         /* the most blocks or clusters */
} bz_wgmma_tiling;

static inline int bz_wgmma_tile_y(const bz_wgmma_tiling *t) { return 64 * t->warpgroups * t->blocks / t->tile_x; }
/* The extent of a tile's patch on window axis 1 (y) or 2 (x). */
static inline int bz_wgmma_patch(const bz_cuda_product *problem, const bz_wgmma_tiling *t, int axis) {
    return bz_cuda_reach(&problem->window, axis, axis == 1 ? bz_wgmma_tile_y(t) : t->tile_x);
}
/* A team that waits its turn has the time to reduce a norm's moments to a scale for each row. */
static inline bool bz_wgmma_scales_first(const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    return !problem->measures && t->teams > 1;
}
/* What a norm needs, and a unit's constants beyond the usual. */
static inline int bz_wgmma_extra_registers(const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    const int constants = BZ_MIN(BZ_MAX(t->lanes * problem->constant_bytes / 4 - 16, 0), 16);
    if (!problem->norm) return constants;
    if (bz_wgmma_scales_first(problem, t)) return constants + t->blocks * 2;
    return constants + t->blocks * 12 + (problem->measures ? 0 : 12);
}
/* What each thread of two to four consumer warpgroups has, once the producers' warpgroup has given up its own. */
static inline int bz_wgmma_raised_registers(int consumers) { return consumers == 2 ? 240 : consumers == 3 ? 160 : 112; }
bz_dim bz_wgmma_tile_count(bz_dims *dims, const bz_cuda_product *problem, const bz_wgmma_tiling *t);

/* Up to `most` tilings that the cost model likes, the best first; *count is their number. */
const bz_wgmma_tiling *bz_wgmma_tilings(const bz_cuda_search *s, const bz_cuda_product *problem, int most, int *count);
/* The widest swizzled row that pads a depth little. */
int bz_wgmma_row_bytes(int depth_bytes);
/* How many adjacent channels a thread finishes at once. */
int bz_wgmma_lanes(int columns, bz_type stored);
/* The shared memory in which a block of a cluster takes in its neighbours' sums (kernels/sums.cuh). */
int bz_wgmma_share_bytes(int row_blocks, int columns, int lanes, int split);

/* Offers the tilings that the cost model likes. */
void bz_wgmma_offer(bz_cuda_search *s, const bz_cuda_product *problem);

/* Defines `name(sums, a, b, accumulate)`; see DEFINE_WGMMA in kernels/ptx.cuh. */
enum { BZ_WGMMA_FROM_REGISTERS = 1, BZ_WGMMA_TRANSPOSED = 2 };
void bz_wgmma_define_product(bz_cuda_kernel *k, const char *name, int columns, bz_type a, bz_type b, int flags);
/* Defines the store and AHEAD for kernels/sums.cuh, given a thread's sums and the registers that it can spare.
 * Constants are fetched ahead too if they are `cold` and there is room. */
void bz_wgmma_define_epilogue(bz_cuda_kernel *k, const bz_cuda_product *problem, int sums, int lanes, int spare,
                              bool cold);

/* Weights as [depth block, tap, column, row_bytes], swizzled as in shared memory, with the columns in the order that
 * gives a thread `lanes` adjacent channels. There are bz_wgmma_packed_columns() columns, and room to read a tile past
 * the last. */
bz_place bz_wgmma_pack(bz_cuda_search *s, const bz_cuda_product *problem, int row_bytes, int lanes);
static inline int bz_wgmma_packed_columns(const bz_cuda_product *problem, int lanes) {
    return (int)bz_round_up(problem->columns, 4 * (int64_t)lanes);
}

#endif
