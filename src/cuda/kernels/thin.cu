// A product of few rows, which is bound by latency: a block takes 8 * HALVES rows by BN columns, and its warps share
// the depth in pieces of 64 bytes, HELD pieces a round. Operands go from memory straight to the registers of mma.sync;
// any order of the depth will do, as both have the same. The first round's weights load while earlier kernels still
// run. If NORMALISES, the rows' scale is applied to the sums, as in wgmma.cu. Such rows may be WIDE, in f32.
#define CHUNK (16 / (int)sizeof(OPERAND))
#define ROUND (HELD * WARPS * 4 * CHUNK)
#define BLOCKS (BN / 8)
#define UNITS (BN / LANES) // in a row

// The first of this thread's chunk in the `i`-th piece of the round at `start`.
#define ELEMENT (int)(start + ((i * WARPS + threadIdx.x / 32) * 4 + threadIdx.x % 4) * CHUNK)

// A piece of 8 columns is 512 adjacent bytes, so memory streams even when the warps drift apart.
INLINE void load_weights(const Args &args, u32 b[HELD][BLOCKS][4], int start) {
    UNROLLED (i, HELD)
        UNROLLED (j, BLOCKS) {
            const idx column = blockIdx.x * BN + 8 * j, piece = (u32)start / (4 * CHUNK) + i * WARPS + threadIdx.x / 32;
            EACH_LANE (4) b[i][j][l] = 0;
            if ((COLUMNS % BN == 0 || column < COLUMNS) && (DEPTH % ROUND == 0 || piece < PIECES))
                load_words(b[i][j], (const uint4 *)WEIGHTS + (column / 8 * PIECES + piece) * 32 + threadIdx.x % 32, 4,
                           16, true);
        }
}

typedef struct {
    ACCUMULATOR sums[2][BLOCKS][4]; // two sets, which halves the chain of instructions
    float moments[HALVES][2], divisor[HALVES], centre[HALVES];
} Share;
typedef u32 Rows[HELD][2][WIDE ? 8 : 4];

INLINE float across_row(float x) {
    UNROLLED (step, 2) x += __shfl_xor_sync(~0u, x, 1 + step);
    return x;
}

#if NORMALISES
// Rounding would drown a WIDE row that lies far from zero, so the mean of its first round is taken off. The weights'
// columns sum to zero, so any shift of a whole row leaves the product as it is.
INLINE void centre(Rows x, int half, int start, Share *s) {
    __shared__ float totals[HALVES][8][WARPS + 1];
    float *row = totals[half][threadIdx.x % 32 / 4], total = 0;
    if (start == 0) {
        UNROLLED (i, HELD)
            EACH_LANE (CHUNK) total += f32_in(x[i][half], l);
        total = across_row(total);
        if (threadIdx.x % 4 == 0) row[threadIdx.x / 32] = total;
        __syncthreads();
        UNROLLED (warp, WARPS) s->centre[half] += row[warp] * (1.0f / (DEPTH < ROUND ? DEPTH : ROUND));
    }
    UNROLLED (i, HELD)
        EACH_LANE (CHUNK)
            if (ELEMENT < DEPTH) x[i][half][l] = f32_to_bits(f32_in(x[i][half], l) - s->centre[half]);
}

// WIDE rows are divided by the length of what the warp has seen of them, which keeps them within OPERAND's range.
INLINE void measure(Rows x, int half, Share *s) {
    UNROLLED (i, HELD)
        EACH_LANE (CHUNK) {
            const float v = WIDE ? f32_in(x[i][half], l) : OPERAND_IN(x[i][half], l);
            s->moments[half][0] += v, s->moments[half][1] += v * v;
        }
    if (!WIDE) return;
    const float squares = across_row(s->moments[half][1]) + 1e-30f, scale = rsqrtf(squares);
    UNROLLED (i, HELD)
        EACH_LANE (4) x[i][half][l] = PACK(f32_in(x[i][half], 2 * l) * scale, f32_in(x[i][half], 2 * l + 1) * scale);
    UNROLLED (j, DEPTH > ROUND ? BLOCKS : 0)
        EACH_LANE (4) s->sums[l / 2][j][2 * half + l % 2] *= s->divisor[half] * scale;
    s->divisor[half] = squares * scale;
}
#endif

INLINE void multiply(const Args &args, const u32 b[HELD][BLOCKS][4], int start, Share *s) {
    Rows x = {};
    UNROLLED (i, HELD)
        UNROLLED (half, HALVES) {
            const idx row = blockIdx.y * 16 + 8 * half + threadIdx.x % 32 / 4;
            if (row < ROWS && (DEPTH % ROUND == 0 || ELEMENT < DEPTH))
                load_words(x[i][half], A + (row * A_STRIDE_2 + ELEMENT), WIDE ? 8 : 4, 16, false);
        }
#if NORMALISES
    UNROLLED (half, WIDE && CENTRED ? HALVES : 0) centre(x, half, start, s);
    UNROLLED (half, HALVES) measure(x, half, s);
#endif
    UNROLLED (i, HELD)
        UNROLLED (k, 2) {
            const u32 a[4] = {x[i][0][2 * k], x[i][1][2 * k], x[i][0][2 * k + 1], x[i][1][2 * k + 1]};
            UNROLLED (j, BLOCKS) mma(s->sums[k][j], a, b[i][j] + 2 * k);
        }
}

// A warp's rows in shared memory hold its sums, and then the two moments.
INLINE void stage_share(float staged[8 * HALVES][BN + 2], Share *s) {
    const int row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    UNROLLED (half, HALVES)
        EACH_LANE (2) {
            UNROLLED (j, BLOCKS)
                staged[8 * half + row][8 * j + 2 * quarter + l] =
                    (float)(s->sums[0][j][2 * half + l] + s->sums[1][j][2 * half + l]) * (WIDE ? s->divisor[half] : 1);
            if (!NORMALISES) continue;
            const float moment = across_row(s->moments[half][l]);
            if (quarter == 0) staged[8 * half + row][BN + l] = moment;
        }
}

KERNEL(32 * WARPS, 1) kernel(const __grid_constant__ Args args) {
    __shared__ __align__(8) float staged[WARPS][8 * HALVES][BN + 2];
    release_next_kernel();
    const int down = threadIdx.x / UNITS, across = threadIdx.x % UNITS * LANES;
    const idx row = blockIdx.y * 16 + down, column = blockIdx.x * BN + across;
    const bool finishes = down < 8 * HALVES && row < ROWS && column < COLUMNS;
    u32 b[HELD][BLOCKS][4], peak = 0;
    Fetched fetched;
    Share share = {};
    load_weights(args, b, 0);
    if (finishes) fetch_constants(args, row, column, &fetched);
    if (threadIdx.x == 32 * WARPS - 1 && blockIdx.y == 0) prefetch_share(NEXT_WEIGHTS, NEXT_WEIGHT_BYTES);
    wait_for_inputs();
    if (finishes) fetch_tensors(args, row, column, &fetched);
    multiply(args, b, 0, &share);
    ROLLED_FOR (int start = ROUND; start < DEPTH; start += ROUND)
        load_weights(args, b, start), multiply(args, b, start, &share);
    stage_share(staged[threadIdx.x / 32], &share);
    __syncthreads();
    if (!finishes) return;

    float v[LANES + 2] = {};
    UNROLLED (warp, WARPS)
        EACH_LANE (LANES + 2 * NORMALISES) v[l] += staged[warp][down][l < LANES ? across + l : BN + l - LANES];
#if NORMALISES
    const float mean = CENTRED ? v[LANES] * (1.0f / DEPTH) : 0;
    EACH_LANE (LANES) v[l] *= rsqrtf(fabs(v[LANES + 1] * (1.0f / DEPTH) - mean * mean) + EPSILON);
#endif
    finish(args, row, column, &fetched, v, &peak);
    report_overflow(args, peak);
}
