// Convolution and matrix product for any GPU from sm_80 on: BATCHES products of ROWS x COLUMNS, a tile for each block.
// A convolution's rows are output pixels and its batches are its groups.
//
// The depth is TAPS runs of DEPTH elements, each run filled up with zeros to whole chunks. It passes through a ring of
// STAGES stages, CHUNKS chunks at a time. A's rows are contiguous along it; so are B's columns, unless B_ACROSS.
// Warps divide the tile's rows, its columns and each stage's depth. With SPLIT > 1 blocks divide the depth too, and
// leave their sums to gemm_finish.cu.
#include "tiles.cuh"

#define WM (BM / WARPS_M)
#define WN (BN / WARPS_N)
#define WARP_CHUNKS (CHUNKS / WARPS_K)
#define ACROSS_CHUNKS (BN / CHUNK)
#define A_BYTES (BM * CHUNKS * 16)
#define STAGE_BYTES ((BM + BN) * CHUNKS * 16)
#define TAP_CHUNKS CEIL_DIV(DEPTH, CHUNK)
#define STEPS CEIL_DIV(TAPS *TAP_CHUNKS, CHUNKS)
#define PITCH PITCH_OF(BN)

// The first row, column and chunk of depth of a block or, within its tile, of a warp.
typedef struct {
    idx batch, row, column, chunk;
} Corner;

// ---- Loading. Rows and columns past the end repeat the last one, as their sums are never stored.
typedef struct {
    idx offset, z, y, x; // of the window's first tap
} Pixel;

INLINE Pixel pixel_at(const Args &args, idx batch, idx row) {
#if CONV
    const idx x = row % OUT_X * STRIDE_X - BEFORE_X, y = row / OUT_X % OUT_Y * STRIDE_Y - BEFORE_Y;
    const idx z = row / OUT_X / OUT_Y % OUT_Z * STRIDE_Z - BEFORE_Z, image = row / OUT_X / OUT_Y / OUT_Z;
    return {image * A_STRIDE_0 + z * A_STRIDE_1 + y * A_STRIDE_2 + x * A_STRIDE_3 + batch * DEPTH, z, y, x};
#else
    return {A_BATCH_AT(batch) + A_ROW_AT(row)};
#endif
}

// What a thread copies in one step.
typedef struct {
    idx tap, element;
    int bytes;
} Piece;

INLINE Piece piece_at(const Args &args, idx step) {
    const idx chunk = step * CHUNKS + threadIdx.x % CHUNKS;
    __builtin_assume(chunk >= 0);
    const idx tap = TAPS == 1 ? 0 : chunk / TAP_CHUNKS, element = (chunk - tap * TAP_CHUNKS) * CHUNK;
    if (DEPTH % CHUNK == 0 && TAPS * TAP_CHUNKS % CHUNKS == 0) return {tap, element, 16};
    return {tap, element, tap < TAPS ? bytes_within(element, DEPTH) : 0};
}

INLINE void copy_a(const Args &args, u32 stage, const Pixel *pixels, idx step) {
    const Piece piece = piece_at(args, step);
#if CONV
    const idx x = piece.tap % SIZE_X * DILATION_X, y = piece.tap / SIZE_X % SIZE_Y * DILATION_Y;
    const idx z = SIZE_Z == 1 ? 0 : piece.tap / SIZE_X / SIZE_Y * DILATION_Z;
    const idx offset = z * A_STRIDE_1 + y * A_STRIDE_2 + x * A_STRIDE_3 + piece.element;
#define WITHIN(axis, at) (!PADS_##axis || ((at) >= 0 && (at) < IN_##axis))
#define INSIDE(p) (WITHIN(Z, p.z + z) && WITHIN(Y, p.y + y) && WITHIN(X, p.x + x))
#else
    const idx offset = piece.element;
#define INSIDE(p) true
#endif
    EACH_ROW (BM, CHUNKS) {
        copy_async(stage + chunk_at(CHUNKS, row, threadIdx.x % CHUNKS), A + (pixels[i].offset + offset),
                   INSIDE(pixels[i]) ? piece.bytes : 0);
    }
}

// Scalar products read a row of depth at a time, so only tensor cores need B's rows swizzled.
INLINE u32 across_at(u32 depth, u32 chunk) {
    return SCALAR ? (depth * ACROSS_CHUNKS + chunk) * 16 : chunk_at(ACROSS_CHUNKS, depth, chunk);
}

INLINE void copy_b(const Args &args, u32 stage, const Corner tile, idx step) {
    const OPERAND *matrix = B + B_BATCH_AT(tile.batch);
#if B_ACROSS
    const idx chunk = threadIdx.x % ACROSS_CHUNKS, column = tile.column + chunk * CHUNK;
    const int bytes = COLUMNS % BN == 0 ? 16 : bytes_within(column, COLUMNS);
    EACH_ROW (CHUNKS *CHUNK, ACROSS_CHUNKS) {
        const idx depth = step * CHUNKS * CHUNK + row;
        copy_async(stage + A_BYTES + across_at(row, chunk), matrix + (depth * B_STRIDE + column),
                   B_ROWS % (CHUNKS * CHUNK) == 0 || depth < B_ROWS ? bytes : 0);
    }
#else
    const Piece piece = piece_at(args, step);
    EACH_ROW (BN, CHUNKS) {
        const idx column = COLUMNS % BN == 0 ? tile.column + row : min(tile.column + (idx)row, (idx)COLUMNS - 1);
        copy_async(stage + A_BYTES + chunk_at(CHUNKS, row, threadIdx.x % CHUNKS),
                   matrix + (column * B_STRIDE + piece.tap * B_TAP_STRIDE + piece.element), piece.bytes);
    }
#endif
}

// ---- The two inner products. Each has multiply(), for one stage, and stage_sums().
#if SCALAR
// A warp is 4 x 8 threads. Lanes pair up on both operands, which halves the cost of a 16-byte read.
#define TM (WM / 4)
#define TN (WN / 8)
typedef float Sums[TM][TN];
INLINE u32 own_row(int i) { return threadIdx.x / 2 % 2 + threadIdx.x / 16 % 2 * 2 + 4 * i; }
INLINE u32 own_column(int j) {
    const u32 lane = threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2;
    return B_ACROSS ? j / 4 * 32 + lane * 4 + j % 4 : j * 8 + lane;
}

INLINE void multiply(const char *stage, const Corner warp, Sums sums) {
    UNROLLED (c, WARP_CHUNKS) {
        const u32 chunk = warp.chunk + c;
        u32 a[4], b[4 * TN];
        UNROLLED (j, TN) {
            const u32 at = B_ACROSS
                               ? across_at(4 * chunk + j / (TN / 4), (warp.column + own_column(j % (TN / 4) * 4)) / 4)
                               : chunk_at(CHUNKS, warp.column + own_column(j), chunk);
            load_words(b + 4 * j, stage + A_BYTES + at, 4, 16, false);
        }
        UNROLLED (i, TM) {
            load_words(a, stage + chunk_at(CHUNKS, warp.row + own_row(i), chunk), 4, 16, false);
            UNROLLED (k, 4)
                UNROLLED (j, TN)
                    sums[i][j] = fmaf(f32_in(a, k), f32_in(b, B_ACROSS ? k * TN + j : 4 * j + k), sums[i][j]);
        }
    }
}

INLINE void stage_sums(float *corner, const Sums sums) {
    UNROLLED (i, TM)
        UNROLLED (j, TN) corner[own_row(i) * PITCH + own_column(j)] = sums[i][j];
}
#else
typedef float Sums[WM / 16][WN / 8 * 4];

// Tensor cores cut a float down to tf32, which would shrink every sum; half a step added first makes that a rounding.
INLINE void round_fragment(u32 *bits) {
    if (sizeof(OPERAND) == 4)
        EACH_LANE (4) bits[l] = __float_as_uint(fmaf(__uint_as_float(bits[l] & 0xff800000), 0x1p-11f, f32_in(bits, l)));
}

INLINE void load_b(u32 *b, const char *tile, u32 column, u32 chunk) {
    if (!B_ACROSS) load_right(b, shared_address(tile), CHUNKS, column, chunk, false);
    else if (sizeof(OPERAND) == 2)
        load_right(b, shared_address(tile), ACROSS_CHUNKS, chunk * CHUNK, column / CHUNK, true);
    else
        EACH_LANE (4) { // ldmatrix cannot transpose floats
            const u32 own = column + l / 2 * 8 + threadIdx.x % 32 / 4;
            b[l] = *(const u32 *)(tile + across_at((chunk + l % 2) * 4 + threadIdx.x % 4, own / 4) + own % 4 * 4);
        }
    round_fragment(b);
}

INLINE void multiply(const char *stage, const Corner warp, Sums sums) {
    UNROLLED_FOR (int c = 0; c < WARP_CHUNKS; c += 2) {
        u32 a[WM / 16][4], b[WN / 16][4];
        UNROLLED (i, WM / 16)
            load_left(a[i], shared_address(stage), CHUNKS, warp.row + 16 * i, warp.chunk + c), round_fragment(a[i]);
        UNROLLED (j, WN / 16) load_b(b[j], stage + A_BYTES, warp.column + 16 * j, warp.chunk + c);
        UNROLLED (j, WN / 8)
            UNROLLED (i, WM / 16) MMA(sums[i] + 4 * j, a[i], b[j / 2] + j % 2 * 2);
    }
}

INLINE void stage_sums(float *corner, const Sums sums) {
    UNROLLED (i, WM / 16)
        UNROLLED (j, WN / 8) stage_fragment(corner + 16 * i * PITCH + 8 * j, PITCH, sums[i] + 4 * j);
}
#endif

// ---- The epilogue. In each pass a thread takes LANES columns of one row; loads run AHEAD passes at a time.
#define PASSES ROWS_OF_THREAD(BM, BN / LANES)
#define AHEAD (PASSES < 4 ? PASSES : 4)

typedef struct {
    idx row, column; // in the result
    u32 staged;
    bool wanted;
} Unit;

INLINE Unit unit_at(const Args &args, const Corner tile, int pass) {
    const u32 down = threadIdx.x / (BN / LANES) + pass * (THREADS / (BN / LANES));
    const u32 across = threadIdx.x % (BN / LANES) * LANES;
    const idx row = tile.row + down, column = tile.column + across;
    return {CONV ? row : tile.batch * ROWS + row, CONV ? tile.batch * COLUMNS + column : column, down * PITCH + across,
            down < BM && (ROWS % BM == 0 || row < ROWS) && (COLUMNS % BN == 0 || column < COLUMNS)};
}

#if SPLIT > 1
typedef char Fetched;
INLINE void fetch(const Args &, idx, idx, Fetched *) {}
INLINE void report_overflow(const Args &, u32) {}
INLINE void finish(const Args &args, idx row, idx column, const Fetched *, const float *sums, u32 *) {
    u32 bits[LANES];
    EACH_LANE (LANES) bits[l] = __float_as_uint(sums[l]);
    store_words(SHARES + ((idx)blockIdx.y * SHARES_STRIDE_0 + row * SHARES_STRIDE_1 + column), bits, LANES,
                min(4 * LANES, 16));
}
#endif

INLINE void fetch_passes(const Args &args, const Corner tile, int first, Fetched *fetched) {
    UNROLLED (i, AHEAD) {
        const Unit u = unit_at(args, tile, first + i);
        if (u.wanted) fetch(args, u.row, u.column, &fetched[i]);
    }
}

INLINE void finish_passes(const Args &args, const Corner tile, int first, const Fetched *fetched, const float *staged,
                          u32 *peak) {
    UNROLLED (i, AHEAD) {
        const Unit u = unit_at(args, tile, first + i);
        if (!u.wanted) continue;
        float sums[LANES];
        UNROLLED (share, WARPS_K) {
            u32 bits[LANES];
            load_words(bits, staged + share * BM * PITCH + u.staged, LANES, min(4 * LANES, 16), false);
            EACH_LANE (LANES) sums[l] = share ? sums[l] + f32_in(bits, l) : f32_in(bits, l);
        }
        finish(args, u.row, u.column, &fetched[i], sums, peak);
    }
}

KERNEL(THREADS, BLOCKS_PER_SM) kernel(const __grid_constant__ Args args) {
    DYNAMIC_SHARED(memory);
    release_next_kernel();
    const u32 ring = shared_address(memory), w = threadIdx.x / 32;
    const u32 across = CEIL_DIV(COLUMNS, BN), down = CEIL_DIV(ROWS, BM);
    const Corner tile = {BATCHES == 1 ? 0 : (idx)(blockIdx.x / across / down), (idx)(blockIdx.x / across % down) * BM,
                         (idx)(blockIdx.x % across) * BN};
    const Corner warp = {0, (idx)(w / WARPS_N % WARPS_M * WM), (idx)(w % WARPS_N * WN),
                         (idx)(w / WARPS_N / WARPS_M % WARPS_K * WARP_CHUNKS)};
    const idx share = CEIL_DIV(STEPS, SPLIT), first = SPLIT > 1 ? blockIdx.y * share : 0;
    const idx steps = STEPS % SPLIT == 0 ? share : min(share, STEPS - first);

    // Weights don't depend on the previous kernel, so they load while it still runs.
    if (CONSTANT_B)
        ROLLED_FOR (int s = 0; s < STAGES - 1 && s < steps; s++) copy_b(args, ring + s * STAGE_BYTES, tile, first + s);
    Pixel pixels[ROWS_OF_THREAD(BM, CHUNKS)];
    EACH_ROW (BM, CHUNKS) {
        const idx own = ROWS % BM == 0 ? tile.row + row : min(tile.row + (idx)row, (idx)ROWS - 1);
        __builtin_assume(own >= 0);
        pixels[i] = pixel_at(args, tile.batch, own);
    }
    wait_for_inputs();
    ROLLED_FOR (int s = 0; s < STAGES - 1; s++) {
        if (s < steps) copy_a(args, ring + s * STAGE_BYTES, pixels, first + s);
        if (s < steps && !CONSTANT_B) copy_b(args, ring + s * STAGE_BYTES, tile, first + s);
        copy_commit();
    }
    Fetched fetched[AHEAD];
    if (FETCH_EARLY) fetch_passes(args, tile, 0, fetched);

    Sums sums = {};
    u32 reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
    ROLLED_FOR (idx step = 0; step < steps; step++) {
        copy_wait(STAGES - 2);
        __syncthreads();
        if (step + STAGES - 1 < steps) {
            copy_a(args, ring + writing, pixels, first + step + STAGES - 1);
            copy_b(args, ring + writing, tile, first + step + STAGES - 1);
        }
        copy_commit();
        multiply(memory + reading, warp, sums);
        writing = reading, reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
    }

    __syncthreads();
    stage_sums((float *)memory + (warp.chunk / WARP_CHUNKS * BM + warp.row) * PITCH + warp.column, sums);
    __syncthreads();
    u32 peak = 0;
    ROLLED_FOR (int pass = 0; pass < PASSES; pass += AHEAD) {
        if (pass || !FETCH_EARLY) fetch_passes(args, tile, pass, fetched);
        finish_passes(args, tile, pass, fetched, (const float *)memory, &peak);
    }
    report_overflow(args, peak);
}
