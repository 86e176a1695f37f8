// Hopper's convolution and matrix product: rows are output pixels, columns are output channels.
//
// One warp loads pixels by TMA into ring A, another loads packed weights into ring B, and warpgroups multiply. The
// depth is cut into STEPS; a step takes one stage of B, and STEPS_PER_A steps share a stage of A. How A is read is
// MODE:
//   MATRIX  a tile of a matrix for each step
//   IM2COL  the pixels under one filter tap for each step
//   PATCH   a patch with its halo, once for all taps, which are shifted views of it; 64 rows are 8 x 8 pixels
// Each output plane of a VOLUME counts as an image, and reads a patch from each plane under the filter.
// A block works through tiles gridDim.x apart. With two TEAMS they take turns, so that one's epilogue hides behind the
// other's products. With SPLIT > 1, a cluster shares the steps of a single tile and exchanges the sums.
// If PAIRED, two blocks take adjacent tiles of the same rows, and each loads half of the rows for both.
// If NORMALISES, the rows are to be normalised first. Their mean drops out, as the weights' columns sum to zero, and
// their scale is applied to the sums.
#include "warpgroup.cuh"

#define MATRIX 0
#define IM2COL 1
#define PATCH 2

#define TEAM_THREADS (128 * WARPGROUPS)
#define CONSUMERS (TEAMS * TEAM_THREADS)
#define TAP_BYTES (BN * ROW_BYTES)
#define B_BYTES (STEP_TAPS * TAP_BYTES)
#define N_TILES CEIL_DIV(COLUMNS, BN)

typedef struct {
    u32 a, b, a_full, a_empty, b_full, b_empty, gathered;
} Shared;

// Where a tile starts: at a row, and for the windowed modes at that row's pixel.
typedef struct {
    idx row;
    int column, n, y, x;
} Tile;

INLINE Tile tile_at(const Args &args, u32 number) {
    const u32 m = (BACKWARDS ? TILES - 1 - number : number) / N_TILES;
    Tile t = {(idx)m * TILE_ROWS, (int)(number % N_TILES * BN), 0, 0, 0};
#if MODE == IM2COL
    t.x = (u32)t.row % OUT_X, t.y = (u32)t.row / OUT_X % OUT_Y, t.n = (u32)t.row / OUT_X / OUT_Y;
#elif MODE == PATCH
    const u32 across = CEIL_DIV(OUT_X, TILE_X), down = CEIL_DIV(OUT_Y, TILE_Y);
    t.x = m % across * TILE_X, t.y = m / across % down * TILE_Y, t.n = m / across / down;
#endif
    return t;
}

// The result's row for row `row` of the `group`-th 8 in a block of 64, if there is one.
INLINE bool row_in_tile(const Args &args, const Tile t, u32 block, u32 group, u32 row, idx *out) {
#if MODE == PATCH
    const int y = t.y + block / (TILE_X / 8) * 8 + group, x = t.x + block % (TILE_X / 8) * 8 + row;
    *out = ((idx)t.n * OUT_Y + y) * OUT_X + x;
    return (OUT_Y % TILE_Y == 0 || y < OUT_Y) && (OUT_X % TILE_X == 0 || x < OUT_X);
#else
    *out = t.row + block * 64 + group * 8 + row;
    return (TILE_ROWS == 64 * WARPGROUPS * BLOCKS || block * 64 + group * 8 + row < TILE_ROWS) &&
           (ROWS % TILE_ROWS == 0 || *out < ROWS);
#endif
}

#include "sums.cuh"
#if NORMALISES
#include "moments.cuh"
#else
typedef char Moments;
#endif

#define EACH_TILE(first, stride)                                                                                    \
    for (u32 turn = first, number = blockIdx.x / SPLIT + turn * gridDim.x; PERSISTENT ? number < TILES : turn == 0; \
         turn += stride, number += stride * gridDim.x)

// ---- Producers.
INLINE void load_pixels(const Args &args, const Shared s, int first_step, int end_step) {
    Ring r = {0, 1}; // a fresh barrier counts as having ended phase 1
    EACH_TILE (0, 1) {
        const Tile t = tile_at(args, number);
        const u32 first = first_step / STEPS_PER_A;
        int channel = GROUPED ? t.column / GROUP_COLUMNS * GROUP_DEPTH : 0;
#if MODE == MATRIX
        channel += first * BK;
#else
        // The taps that have a load of their own, and the first tap's position.
        const int across = MODE == IM2COL ? SIZE_X : 1, down = MODE == IM2COL ? SIZE_Y : 1;
        const int n = (u32)t.n / OUT_Z, z = (u32)t.n % OUT_Z * STRIDE_Z - BEFORE_Z, y = t.y * STRIDE_Y - BEFORE_Y,
                  x = t.x * STRIDE_X - BEFORE_X;
        int dx = first % across, dy = first / across % down, dz = first / (across * down) % SIZE_Z;
        channel += first / (across * down * SIZE_Z) * BK;
#endif
        if (turn == 0) wait_for_inputs();
        ROLLED_FOR (int step = first * STEPS_PER_A; step < end_step; step += STEPS_PER_A) {
            const u32 to = s.a + r.stage * A_PITCH, full = s.a_full + 8 * r.stage;
            if (A_WRAPS) barrier_wait(s.a_empty + 8 * r.stage, r.phase);
            barrier_expect(full, A_BYTES);
#if MODE != MATRIX
            if (MODE == PATCH && VOLUME) tma_load_5d(to, PIXELS, full, channel, x, y, z + dz * DILATION_Z, n);
            else if (MODE == PATCH) tma_load_4d(to, PIXELS, full, channel, x, y, n);
            else if (VOLUME)
                tma_load_im2col_5d(to, PIXELS, full, channel, x, y, z, n, dx * DILATION_X, dy * DILATION_Y,
                                   dz * DILATION_Z);
            else tma_load_im2col(to, PIXELS, full, channel, x, y, n, dx * DILATION_X, dy * DILATION_Y);
            if (++dx == across) dx = 0, dy++;
            if (dy == down) dy = 0, dz++;
            if (dz == SIZE_Z) dz = 0, channel += BK;
#elif PAIRED
            const int half = blockIdx.x % 2 * (TILE_ROWS / 2);
            tma_multicast_2d(to + half * ROW_BYTES, PIXELS, full, channel, t.row + half, 3);
            channel += BK;
#else
            tma_load_2d(to, PIXELS, full, channel, t.row);
            channel += BK;
#endif
            advance(&r, A_STAGES, A_WRAPS);
        }
    }
    // The block must outlive the other's last arrivals.
    UNROLLED (i, PAIRED ? A_STAGES : 0) barrier_wait(s.a_empty + 8 * r.stage, r.phase), advance(&r, A_STAGES, true);
}

#ifdef STORED_WEIGHTS // An earlier kernel writes them, as a plain matrix.
INLINE void anticipate_weights(const Args &, int, int, int) {}
INLINE void copy_weights(const Args &args, u32 to, u32 full, int step, int column) {
    UNROLLED (i, BN / 4 / LANES)
        tma_load_4d(to + i * 4 * LANES * ROW_BYTES, STORED_WEIGHTS, full, step * BK, 0, column / LANES + 4 * i, 0);
}
#else
INLINE const char *weights_at(const Args &args, int tap, int column) {
    return (const char *)WEIGHTS + ((i64)tap * PACKED_COLUMNS + column) * ROW_BYTES;
}
INLINE void anticipate_weights(const Args &args, int step, int end_step, int column) {
    ROLLED_FOR (int tap = step * STEP_TAPS; tap < end_step * STEP_TAPS; tap++)
        bulk_prefetch(weights_at(args, tap, column), TAP_BYTES);
}
INLINE void copy_weights(const Args &args, u32 to, u32 full, int step, int column) {
    const int parts = PACKED_COLUMNS == BN ? 1 : STEP_TAPS;
    UNROLLED (i, parts)
        bulk_load(to + i * TAP_BYTES, weights_at(args, step * STEP_TAPS + i, column), B_BYTES / parts, full);
}
#endif

// Packed weights don't depend on the previous kernel, so they load while it still runs; those that don't fit the ring
// yet go as far as L2. RESIDENT ones are loaded once.
INLINE void load_weights(const Args &args, const Shared s, int first_step, int end_step) {
    Ring r = {0, 1};
    u32 loads = 0;
#ifdef STORED_WEIGHTS
    prefetch_map(STORED_WEIGHTS);
    wait_for_inputs();
#endif
    EACH_TILE (0, 1) {
        const int column = number % N_TILES * BN;
        ROLLED_FOR (int step = first_step; step < end_step; step++) {
            const u32 to = s.b + r.stage * B_BYTES, full = s.b_full + 8 * r.stage;
            if (!RESIDENT && step == first_step + B_STAGES && number < N_TILES)
                anticipate_weights(args, step, end_step, column);
            if (!RESIDENT && loads++ == B_STAGES) wait_for_inputs(); // which may outlast barrier_wait()'s patience
            if (!RESIDENT) barrier_wait(s.b_empty + 8 * r.stage, r.phase);
            barrier_expect(full, B_BYTES);
            copy_weights(args, to, full, step, column);
            advance(&r, B_STAGES, !RESIDENT);
        }
        if (RESIDENT) break;
    }
    prefetch_share(NEXT_WEIGHTS, NEXT_WEIGHT_BYTES);
}

// ---- Consumers.
// Rows of a stage of A: from its start to a block of 64 rows, and from there to a tap's view of them.
#if MODE == PATCH
#define GROUP_PITCH PATCH_X
INLINE int block_row(u32 block) { return block / (TILE_X / 8) * 8 * PATCH_X + block % (TILE_X / 8) * 8; }
INLINE int tap_row(u32 tap) { return tap / SIZE_X * DILATION_Y * PATCH_X + tap % SIZE_X * DILATION_X; }
INLINE int step_row(u32 step) { return STEP_TAPS == SIZE_X ? step * tap_row(SIZE_X) : tap_row(step * STEP_TAPS); }
#else
#define GROUP_PITCH 8
INLINE int block_row(u32 block) { return 64 * block; }
INLINE int tap_row(u32) { return 0; }
INLINE int step_row(u32) { return 0; }
#endif

INLINE void release_pixels(const Shared s, u32 stage) {
    const u32 lane = threadIdx.x % 32;
    if (PAIRED && lane < 2) barrier_arrive_remote(in_block(s.a_empty + 8 * stage, lane));
    if (!PAIRED && lane == 0) barrier_arrive(s.a_empty + 8 * stage);
}

INLINE void multiply(const Shared s, float results[BLOCKS][BN / 2], Moments *moments, u32 warp, u32 turn,
                     int first_step, int end_step, bool hands_over) {
    ACCUMULATOR sums[BLOCKS][BN / 2];
    const bool signals = threadIdx.x % 32 == 0;
    Ring a = ring_at(turn * (STEPS / STEPS_PER_A), A_STAGES), b = ring_at(RESIDENT ? 0 : turn * STEPS, B_STAGES);
    u32 a_used = 0, b_used = 0, starts[BLOCKS], within = (u32)first_step % STEPS_PER_A;
    UNROLLED (i, BLOCKS) starts[i] = descriptor_start(s.a + block_row(warp / 4 * BLOCKS + i) * ROW_BYTES);
    ROLLED_FOR (int step = first_step; step < end_step; step++) {
        const bool first = step == first_step, new_a = STEPS_PER_A == 1 || within == 0 || first;
        const u32 pixels = a.stage * (A_PITCH / 16) + step_row(within) * (ROW_BYTES / 16);
        const u32 weights = descriptor_start(s.b) + b.stage * (B_BYTES / 16);
        if (!RESIDENT || turn < TEAMS) barrier_wait(s.b_full + 8 * b.stage, b.phase);
        if (new_a) barrier_wait(s.a_full + 8 * a.stage, a.phase);
        wgmma_fence();
        UNROLLED (tap, STEP_TAPS)
            UNROLLED (k, K_STEPS)
                UNROLLED (i, BLOCKS)
                    product(sums[i],
                            descriptor(starts[i] + pixels + tap_row(tap) * (ROW_BYTES / 16) + 2 * k, ROW_BYTES,
                                       GROUP_PITCH),
                            descriptor(weights + tap * (TAP_BYTES / 16) + 2 * k, ROW_BYTES, 8), tap || k || !first);
        wgmma_commit();
#if NORMALISES
        add_moments(s.a + a.stage * A_PITCH, warp, moments);
#endif
        if (A_WRAPS || !RESIDENT) wgmma_wait(1); // the step before has ended, so its stages are free
        if (A_WRAPS && new_a && !first) release_pixels(s, a_used);
        if (!RESIDENT && !first && signals) barrier_arrive(s.b_empty + 8 * b_used);
        a_used = a.stage, b_used = b.stage;
        advance(&b, B_STAGES, !RESIDENT);
        if (STEPS_PER_A == 1 || ++within == STEPS_PER_A) within = 0, advance(&a, A_STAGES, A_WRAPS);
    }
    if (hands_over) arrive_named(1 + (turn + 1) % 2, CONSUMERS);
    wgmma_wait(0);
    if (PERSISTENT || PAIRED) release_pixels(s, a_used);
    if (PERSISTENT && signals && !RESIDENT) barrier_arrive(s.b_empty + 8 * b_used);
    UNROLLED (i, BLOCKS)
        UNROLLED (j, BN / 2) pin(&sums[i][j]), results[i][j] = (float)sums[i][j];
}

INLINE void consume(const Args &args, const Shared s, const char *memory, u32 warp, int team, int first_step,
                    int end_step) {
    u32 peak = 0;
    wait_for_inputs();
    EACH_TILE (team, TEAMS) {
        const Tile t = tile_at(args, number);
        Fetched fetched[UNITS];
        float sums[BLOCKS][BN / 2];
        Moments moments;
#if NORMALISES
        float scales[BLOCKS][2];
        begin_moments(args, t, warp, &moments);
        if (SCALES_FIRST) find_scales(args, t, warp, &moments, scales);
#endif

        fetch_units(args, t, warp, 0, AHEAD, fetched);
        if (TEAMS > 1 && turn > 0) sync_named(1 + team, CONSUMERS);
        multiply(s, sums, &moments, warp, turn, first_step, end_step, TEAMS > 1 && number + gridDim.x < TILES);
#if NORMALISES
        if (!SCALES_FIRST) find_scales(args, t, warp, &moments, scales);
        normalise(scales, sums);
#endif
        finish_units(args, t, warp, sums, fetched, memory + SUMS_AT, s.gathered, &peak);
    }
    report_overflow(args, peak);
}

KERNEL(THREADS, BLOCKS_PER_SM) CLUSTER kernel(const __grid_constant__ Args args) {
    DYNAMIC_SHARED(memory);
    const u32 base = shared_address(memory), barriers = base + BARRIERS_AT;
    const Shared s = {base,
                      base + B_AT,
                      barriers,
                      barriers + 8 * A_STAGES,
                      barriers + 16 * A_STAGES,
                      barriers + 16 * A_STAGES + 8 * B_STAGES,
                      barriers + 16 * (A_STAGES + B_STAGES)};
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const int first_step = PART * STEPS / SPLIT, end_step = (PART + 1) * STEPS / SPLIT;

    release_next_kernel();
    if (warp == CONSUMERS / 32 && elect_one()) {
        prefetch_map(PIXELS);
        init_ring(s.a_full, s.a_empty, A_STAGES, A_WRAPS ? (PAIRED ? 8 : 4) * WARPGROUPS : 0);
    } else if (warp == CONSUMERS / 32 + 1 && elect_one()) {
        init_ring(s.b_full, s.b_empty, B_STAGES, RESIDENT ? 0 : 4 * WARPGROUPS);
    } else if (SPLIT > 1 && warp == 0 && elect_one()) {
        expect_shares(s.gathered);
    }
    publish_barriers();
    __syncthreads();
    if (SPLIT > 1 || PAIRED) cluster_arrive();
    if (PAIRED || (SPLIT > 1 && warp < CONSUMERS / 32)) cluster_wait(); // the other blocks' barriers are ready too

    if (warp >= CONSUMERS / 32) {
#if CONSUMER_REGISTERS
        lower_registers(PRODUCER_REGISTERS);
#endif
        if (warp == CONSUMERS / 32 && elect_one()) load_pixels(args, s, first_step, end_step);
        else if (warp == CONSUMERS / 32 + 1 && elect_one()) load_weights(args, s, first_step, end_step);
    } else {
#if CONSUMER_REGISTERS
        raise_registers(CONSUMER_REGISTERS);
#endif
        consume(args, s, memory, TEAMS > 1 ? warp % (4 * WARPGROUPS) : warp, TEAMS > 1 ? warp / (4 * WARPGROUPS) : 0,
                first_step, end_step);
    }
}
