// Pooling and depthwise convolution. A thread takes WINDOW_LANES channels of SUB_Y x SUB_X outputs. With SLIDING 0 the
// window is too large to unroll, and it takes one output.
typedef struct {
    idx n, z, y, x, c;
} Corner;

// Where the input is in memory as X, only the load itself is conditional, so that all of a thread's are in flight at
// once.
INLINE void read_pixel(const Args &args, const Corner at, idx dy, idx dx, VALUE *v) {
    const idx y = at.y + dy, x = at.x + dx;
    const bool inside = (!PADS_Y || (y >= 0 && y < IN_Y)) && (!PADS_X || (x >= 0 && x < IN_X));
#ifdef X
    const int bytes = WINDOW_LANES * sizeof *X;
    const idx corner = at.n * X_STRIDE_0 + at.z * X_STRIDE_1 + at.y * X_STRIDE_2 + at.x * X_STRIDE_3 + at.c;
    u32 bits[bytes / 4];
    EACH_LANE (bytes / 4) bits[l] = PADDING_BITS;
    if (inside) load_words(bits, X + corner + (dy * X_STRIDE_2 + dx * X_STRIDE_3), bytes / 4, min(bytes, 16), false);
    EACH_LANE (WINDOW_LANES) v[l] = X_IN(bits, l);
#else
    EACH_LANE (WINDOW_LANES) v[l] = IDENTITY;
    if (inside) load(args, at.n, at.z, y, x, at.c, v);
#endif
}

#if SLIDING
#include "slide.cuh"
#else
INLINE void sum_window(const Args &args, Corner at, VALUE *sums) {
    EACH_LANE (WINDOW_LANES) sums[l] = IDENTITY;
    for (idx t = 0; t < SIZE_Z; t++, at.z += DILATION_Z)
        for (idx r = 0; r < SIZE_Y && at.z >= 0 && at.z < IN_Z; r++)
            FOR_IN_FOURS (idx s = 0; s < SIZE_X; s++) {
                VALUE v[WINDOW_LANES];
                read_pixel(args, at, r * DILATION_Y, s * DILATION_X, v);
#if WEIGHTED
                VALUE weight[WINDOW_LANES];
                load_weight(args, (t * SIZE_Y + r) * SIZE_X + s, at.c, weight);
                EACH_LANE (WINDOW_LANES) v[l] *= weight[l];
#endif
                EACH_LANE (WINDOW_LANES) sums[l] = combine(sums[l], v[l]);
            }
}
#endif

// Takes the next coordinate off `rest`.
INLINE idx take(idx *rest, idx extent, int step) {
    const idx at = *rest % CEIL_DIV(extent, step) * step;
    *rest /= CEIL_DIV(extent, step);
    return at;
}

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    idx n = (idx)BLOCK_INDEX * THREADS + threadIdx.x;
    __builtin_assume(n >= 0);
    const idx c = take(&n, CHANNELS, WINDOW_LANES), x = take(&n, OUT_X, SUB_X), y = take(&n, OUT_Y, SUB_Y),
              z = take(&n, OUT_Z, 1);
    const Corner corner = {n, z * STRIDE_Z - BEFORE_Z, y * STRIDE_Y - BEFORE_Y, x * STRIDE_X - BEFORE_X, c};
#if SLIDING
    WindowWeights weights;
    if (!CONSTANT_WEIGHTS) wait_for_inputs();
    load_window_weights(args, c, weights);
#endif
    wait_for_inputs();
    if (n >= BATCH) return;

    Fetched fetched;
    VALUE sums[SUB_Y][SUB_X][WINDOW_LANES];
    if (SUB_X * SUB_Y == 1 || BY_CHANNEL) fetch(args, n, z, y, x, c, &fetched);
#if SLIDING
    slide(args, corner, weights, sums);
#else
    sum_window(args, corner, sums[0][0]);
#endif
    u32 peak = 0;
    UNROLLED (i, SUB_Y)
        UNROLLED (j, SUB_X) {
            if ((OUT_Y % SUB_Y && y + i >= OUT_Y) || (OUT_X % SUB_X && x + j >= OUT_X)) continue;
            if (SUB_X * SUB_Y > 1 && !BY_CHANNEL) fetch(args, n, z, y + i, x + j, c, &fetched);
            finish(args, n, z, y + i, x + j, c, &fetched, sums[i][j], &peak);
        }
    report_overflow(args, peak);
}
