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
#define A_BYTES (BM * CHUNKS * 16)
#define STAGE_BYTES ((BM + BN) * CHUNKS * 16)
#define TAP_CHUNKS CEIL_DIV(DEPTH, CHUNK)
#define ALL_CHUNKS (TAPS * TAP_CHUNKS)
#define STEPS CEIL_DIV(ALL_CHUNKS, CHUNKS)
#define BK (CHUNKS * CHUNK)
#define PITCH PITCH_OF(BN)

// The first row, column and chunk of depth of a block or, within its tile, of a warp.
typedef struct {
    idx batch, row, column, chunk;
} Corner;

// ---- Loading. Rows past the end repeat the last one, as their sums are never stored.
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

// What a thread needs for its copies.
typedef struct {
    Pixel pixels[ROWS_OF_THREAD(BM, CHUNKS)];
    idx b, column; // the offset and the column of its first chunk of B
    u32 a_at, b_at;
} Loader;

// Its chunk in one step.
typedef struct {
    idx tap, element;
    bool exists;
} Piece;

INLINE Piece piece_at(const Args &args, idx step) {
    // Where a tap fills whole stages, all threads are at the same one.
    const bool whole = TAP_CHUNKS % CHUNKS == 0;
    const idx chunk = step * CHUNKS + (whole ? 0 : OWN_CHUNK(CHUNKS));
    __builtin_assume(chunk >= 0);
    const idx tap = TAPS == 1 ? 0 : chunk / TAP_CHUNKS;
    const idx element = (chunk - tap * TAP_CHUNKS + (whole ? OWN_CHUNK(CHUNKS) : 0)) * CHUNK;
    __builtin_assume(element < DEPTH || (TAPS == 1 && !whole));
    return {tap, element, ALL_CHUNKS % CHUNKS == 0 || tap < TAPS};
}

INLINE void copy_a(const Args &args, const Loader &own, u32 stage, idx step) {
    const Piece piece = piece_at(args, step);
#if CONV
    const idx x = piece.tap % SIZE_X * DILATION_X, y = piece.tap / SIZE_X % SIZE_Y * DILATION_Y;
    const idx z = SIZE_Z == 1 ? 0 : piece.tap / SIZE_X / SIZE_Y * DILATION_Z;
    const OPERAND *from = A + (z * A_STRIDE_1 + y * A_STRIDE_2 + x * A_STRIDE_3 + piece.element);
#define WITHIN(axis, at) (!PADS_##axis || (sizeof(idx) == 4 ? (u32)(at) < (u32)IN_##axis : (u64)(at) < (u64)IN_##axis))
#define INSIDE(p) (WITHIN(Z, p.z + z) & WITHIN(Y, p.y + y) & WITHIN(X, p.x + x))
#else
    const OPERAND *from = A + piece.element;
#define INSIDE(p) true
#endif
    EACH_ROW (BM, CHUNKS)
        copy_chunk(own_chunk_below(CHUNKS, stage, own.a_at, down), from + own.pixels[i].offset,
                   piece.exists & INSIDE(own.pixels[i]), piece.element, DEPTH);
}

// Scalar products read B a row of depth at a time, so only tensor cores need those rows swizzled.
#define B_IS_PLAIN (SCALAR && B_ACROSS)
#define B_CHUNKS (B_ACROSS ? BN / CHUNK : CHUNKS)

INLINE void aim_at_b(const Args &args, const Corner tile, Loader *own) {
    own->column = tile.column + (B_ACROSS ? OWN_CHUNK(B_CHUNKS) * CHUNK : OWN_ROW(CHUNKS));
    __builtin_assume(COLUMNS % BN != 0 || !B_ACROSS || own->column < COLUMNS);
    own->b =
        B_BATCH_AT(tile.batch) + (B_ACROSS ? (idx)OWN_ROW(B_CHUNKS) * B_STRIDE + own->column : own->column * B_STRIDE);
    own->b_at = B_IS_PLAIN ? kept(16 * threadIdx.x) : kept(own_chunk_at(B_CHUNKS));
}

INLINE void copy_b(const Args &args, const Loader &own, u32 stage, idx step) {
#if B_ACROSS
    const idx first = step * BK;
    const OPERAND *from = (const OPERAND *)B + (own.b + first * B_STRIDE);
    EACH_ROW (BK, B_CHUNKS)
        copy_chunk(A_BYTES + (B_IS_PLAIN ? stage + own.b_at + 16 * THREADS * i
                                         : own_chunk_below(B_CHUNKS, stage, own.b_at, down)),
                   from + down * B_STRIDE, B_ROWS % BK == 0 || first + (idx)OWN_ROW(B_CHUNKS) + down < B_ROWS,
                   own.column, COLUMNS);
#else
    const Piece piece = piece_at(args, step);
    const OPERAND *from = (const OPERAND *)B + (own.b + piece.tap * B_TAP_STRIDE + piece.element);
    EACH_ROW (BN, CHUNKS)
        copy_chunk(A_BYTES + own_chunk_below(CHUNKS, stage, own.a_at, down), from + down * B_STRIDE,
                   piece.exists & (COLUMNS % BN == 0 || own.column + down < COLUMNS), piece.element, DEPTH);
#endif
}

// ---- The two inner products. Each has first_reads(), a thread's places in a stage; multiply(); and stage_sums().
typedef struct {
    u32 a, b;
} Reads;

#if SCALAR
// A warp is 4 x 8 threads. Lanes pair up on both operands, which halves the cost of a 16-byte read.
#define TM (WM / 4)
#define TN (WN / 8)
typedef float Sums[TM][TN];
INLINE u32 lane_row(void) { return threadIdx.x / 2 % 2 + threadIdx.x / 16 % 2 * 2; }
INLINE u32 lane_column(void) { return (threadIdx.x % 2 + threadIdx.x / 4 % 4 * 2) * (B_ACROSS ? 4 : 1); }
INLINE int column_offset(int j) { return B_ACROSS ? j / 4 * 32 + j % 4 : 8 * j; }

INLINE Reads first_reads(const Corner warp) {
    const u32 column = warp.column + lane_column();
    return {chunk_at(CHUNKS, warp.row + lane_row(), warp.chunk),
            B_ACROSS ? (warp.chunk * CHUNK * BN + column) * 4 : chunk_at(CHUNKS, column, warp.chunk)};
}

INLINE void multiply(const char *memory, const Reads at, Sums sums) {
    UNROLLED (c, WARP_CHUNKS) {
        u32 a[4], b[4 * TN];
        UNROLLED (j, TN) {
            const char *from = B_ACROSS ? memory + at.b + ((4 * c + 4 * j / TN) * BN + column_offset(4 * j % TN)) * 4
                                        : moved_pointer(CHUNKS, memory, at.b, column_offset(j), c);
            load_words(b + 4 * j, from + A_BYTES, 4, 16, false);
        }
        UNROLLED (i, TM) {
            load_words(a, moved_pointer(CHUNKS, memory, at.a, 4 * i, c), 4, 16, false);
            UNROLLED (k, 4)
                UNROLLED (j, TN)
                    sums[i][j] = fmaf(f32_in(a, k), f32_in(b, B_ACROSS ? k * TN + j : 4 * j + k), sums[i][j]);
        }
    }
}

INLINE void stage_sums(float *corner, const Sums sums) {
    UNROLLED (i, TM)
        UNROLLED (j, TN) corner[(lane_row() + 4 * i) * PITCH + lane_column() + column_offset(j)] = sums[i][j];
}
#else
typedef ACCUMULATOR Sums[WM / 16][WN / 8 * 4];

// Tensor cores cut a float down to tf32, which would shrink every sum; half a step added first makes that a rounding.
INLINE void round_fragment(u32 *bits) {
    if (sizeof(OPERAND) == 4)
        EACH_LANE (4) bits[l] = __float_as_uint(fmaf(__uint_as_float(bits[l] & 0xff800000), 0x1p-11f, f32_in(bits, l)));
}

#define GATHERS_B (B_ACROSS && sizeof(OPERAND) == 4) // ldmatrix cannot transpose floats

INLINE Reads first_reads(const Corner warp) {
    const u32 depth = warp.chunk * CHUNK, chunk = warp.column / CHUNK, lane = threadIdx.x % 32;
    return {left_at(CHUNKS, warp.row, warp.chunk),
            GATHERS_B ? chunk_at(B_CHUNKS, depth + lane % 4, chunk + lane / 16) + lane / 4 % 4 * 4
            : B_ACROSS ? left_at(B_CHUNKS, depth, chunk)
                       : right_at(CHUNKS, warp.column, warp.chunk)};
}

// Two right operands, b and b + 2.
INLINE void load_b(u32 *b, const char *memory, u32 at, u32 column, u32 chunk) {
    const u32 tile = shared_address(memory) + A_BYTES;
    if (GATHERS_B)
        EACH_LANE (4)
            b[l] = *(const u32 *)(A_BYTES + moved_pointer(B_CHUNKS, memory, at, (chunk + l % 2) * CHUNK,
                                                          column / CHUNK + l / 2 * 2));
    else if (B_ACROSS) load_matrices_transposed(b, tile + moved(B_CHUNKS, at, chunk * CHUNK, column / CHUNK));
    else load_matrices(b, tile + moved(CHUNKS, at, column, chunk));
    round_fragment(b);
}

INLINE void multiply(const char *memory, const Reads at, Sums sums) {
    UNROLLED_FOR (int c = 0; c < WARP_CHUNKS; c += 2) {
        u32 a[WM / 16][4], b[WN / 16][4];
        UNROLLED (i, WM / 16)
            load_matrices(a[i], shared_address(memory) + moved(CHUNKS, at.a, 16 * i, c)), round_fragment(a[i]);
        UNROLLED (j, WN / 16) load_b(b[j], memory, at.b, 16 * j, c);
        UNROLLED (j, WN / 8)
            UNROLLED (i, WM / 16) mma(sums[i] + 4 * j, a[i], b[j / 2] + j % 2 * 2);
    }
}

INLINE void stage_sums(float *corner, const Sums sums) {
    UNROLLED (i, WM / 16)
        UNROLLED (j, WN / 8) {
            float fragment[4];
            EACH_LANE (4) fragment[l] = (float)sums[i][4 * j + l];
            stage_fragment(corner + 16 * i * PITCH + 8 * j, PITCH, fragment);
        }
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
#ifdef MENDING
        mend(args, u.row, u.column, sums);
#endif
        finish(args, u.row, u.column, &fetched[i], sums, peak);
    }
}

KERNEL(THREADS, BLOCKS_PER_SM) kernel(const __grid_constant__ Args args) {
    DYNAMIC_SHARED(memory);
    release_next_kernel();
    const u32 ring = shared_address(memory), w = threadIdx.x / 32;
    const u32 wide = CEIL_DIV(COLUMNS, BN), high = CEIL_DIV(ROWS, BM);
    const Corner tile = {BATCHES == 1 ? 0 : (idx)(blockIdx.x / wide / high), (idx)(blockIdx.x / wide % high) * BM,
                         (idx)(blockIdx.x % wide) * BN};
    const Corner warp = {0, (idx)(w / WARPS_N % WARPS_M * WM), (idx)(w % WARPS_N * WN),
                         (idx)(w / WARPS_N / WARPS_M % WARPS_K * WARP_CHUNKS)};
    const idx share = CEIL_DIV(STEPS, SPLIT), first = SPLIT > 1 ? blockIdx.y * share : 0;
    const idx steps = STEPS % SPLIT == 0 ? share : min(share, STEPS - first);

    Loader own;
    own.a_at = kept(own_chunk_at(CHUNKS));
    aim_at_b(args, tile, &own);
    // Weights don't depend on the previous kernel, so they load while it still runs.
    if (CONSTANT_B)
        ROLLED_FOR (int s = 0; s < STAGES - 1 && s < steps; s++) copy_b(args, own, ring + s * STAGE_BYTES, first + s);
    EACH_ROW (BM, CHUNKS) {
        const idx row = tile.row + OWN_ROW(CHUNKS) + down;
        __builtin_assume(row >= 0 && ROWS > 0);
        own.pixels[i] = pixel_at(args, tile.batch, ROWS % BM == 0 ? row : min(row, (idx)ROWS - 1));
    }
    const Reads reads = {kept(first_reads(warp).a), kept(first_reads(warp).b)};
    wait_for_inputs();
    ROLLED_FOR (int s = 0; s < STAGES - 1; s++) {
        if (s < steps) copy_a(args, own, ring + s * STAGE_BYTES, first + s);
        if (s < steps && !CONSTANT_B) copy_b(args, own, ring + s * STAGE_BYTES, first + s);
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
            copy_a(args, own, ring + writing, first + step + STAGES - 1);
            copy_b(args, own, ring + writing, first + step + STAGES - 1);
        }
        copy_commit();
        multiply(memory, {reads.a + reading, reads.b + reading}, sums);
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
