// REDUCE, SOFTMAX and NORM over ROWS rows of LENGTH elements. TEAM threads share a row, SIDE threads apart.
// If ALONG, a thread's lanes are adjacent elements of a row; else they are adjacent rows.
#define WIDTH (ALONG ? 1 : LANES) // rows that a thread works on
#define STRIDE (ALONG ? LANES : 1)
#define SPAN (TEAM * SIDE) // threads from a team's first to past its last

// Leaves every thread of the team with the combined values. `round` picks one of two exchange areas.
#define DEFINE_ACROSS_TEAM(name, fn)                                                                             \
    INLINE void name(VALUE *x, int round) {                                                                      \
        UNROLLED_FOR (int step = SIDE; step < SPAN && step < 32; step *= 2)                                      \
            EACH_LANE (WIDTH) x[l] = fn(x[l], (VALUE)__shfl_xor_sync(~0u, x[l], step));                          \
        if (SPAN <= 32) return;                                                                                  \
        __shared__ VALUE shares[2][WIDTH][SPAN > 32 ? THREADS / 32 * SIDE : 1];                                  \
        const int side = threadIdx.x % SIDE, first = threadIdx.x / SPAN * (SPAN / 32) * SIDE + side;             \
        if (threadIdx.x % 32 < SIDE)                                                                             \
            EACH_LANE (WIDTH) shares[round][l][threadIdx.x / 32 * SIDE + side] = x[l];                           \
        __syncthreads();                                                                                         \
        EACH_LANE (WIDTH) {                                                                                      \
            x[l] = shares[round][l][first];                                                                      \
            for (int warp = 1; warp < SPAN / 32; warp++) x[l] = fn(x[l], shares[round][l][first + warp * SIDE]); \
        }                                                                                                        \
    }
DEFINE_ACROSS_TEAM(combine_team, combine)
DEFINE_ACROSS_TEAM(add_team, add)

// Runs the statement for each element `x` of this thread, with `r` the lane of its row. A short row is HELD in
// registers.
#if HELD
#define EACH_VECTOR    \
    UNROLLED (n, HELD) \
        for (idx at = start + n * TEAM * STRIDE, once = 1; once && at < length; once = 0)
#define RELOAD
#else
#define EACH_VECTOR FOR_IN_FOURS (idx at = start, n = 0; at < length; at += TEAM * STRIDE)
#define RELOAD load(args, row, at, held[0])
#endif
#define EACH_ELEMENT(statement)                                              \
    EACH_VECTOR {                                                            \
        RELOAD;                                                              \
        EACH_LANE (LANES) {                                                  \
            const int r = ALONG ? 0 : l;                                     \
            const VALUE x = held[n][l];                                      \
            if (!ALONG || LENGTH % LANES == 0 || at + l < length) statement; \
        }                                                                    \
    }

INLINE VALUE exponential(VALUE x) { return ROUGH ? fast_exp2((f32)x * 1.44269504f) : exp((REAL)x); }

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx row = (((idx)BLOCK_INDEX * (THREADS / SPAN) + threadIdx.x / SPAN) * SIDE + threadIdx.x % SIDE) * WIDTH;
    const idx start = threadIdx.x / SIDE % TEAM * STRIDE, length = row < ROWS ? LENGTH : 0;
    VALUE held[HELD ? HELD : 1][LANES], first[WIDTH], second[WIDTH];
    u32 peak = 0;
    EACH_LANE (WIDTH) first[l] = IDENTITY, second[l] = 0;
    wait_for_inputs();
#if HELD
    EACH_VECTOR load(args, row, at, held[n]);
#endif
#if HELD && !REDUCE
    Fetched fetched[HELD];
    EACH_VECTOR fetch(args, row, at, &fetched[n]);
#endif

#if !NORM || CENTRED
    EACH_ELEMENT(first[r] = combine(first[r], x))
    combine_team(first, 0);
#endif
#if REDUCE
    if (row < ROWS && start == 0) store(args, row, 0, first, &peak);
#else
#if NORM
#define SHIFTED(x) (x - first[r])
    EACH_LANE (WIDTH) first[l] /= LENGTH;
    EACH_ELEMENT(second[r] += SHIFTED(x) * SHIFTED(x))
    add_team(second, 1);
    EACH_LANE (WIDTH) second[l] = 1 / sqrt(second[l] / LENGTH + EPSILON);
#else
#define SHIFTED(x) exponential(x - first[r])
    EACH_ELEMENT(second[r] += SHIFTED(x))
    add_team(second, 1);
    EACH_LANE (WIDTH) second[l] = 1 / second[l];
#endif
    EACH_VECTOR {
        RELOAD;
        VALUE result[LANES];
        EACH_LANE (LANES) {
            const int r = ALONG ? 0 : l;
            result[l] = SHIFTED(held[n][l]) * second[r];
        }
#if HELD
        finish(args, row, at, &fetched[n], result, &peak);
#else
        store(args, row, at, result, &peak);
#endif
    }
#endif
    report_overflow(args, peak);
}
