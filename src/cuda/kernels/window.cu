// Pooling and depthwise convolution. A thread takes WINDOW_LANES channels of SUB_Y x SUB_X outputs. A window that is
// too large to unroll WHOLE is slid a row or a tap at a time, over one row of outputs.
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

#include "slide.cuh"

INLINE void slide_pieces(const Args &args, const Corner corner, WindowSums sums) {
    UNROLLED (j, SUB_X)
        EACH_LANE (WINDOW_LANES) sums[0][j][l] = IDENTITY;
    for (idx t = 0, z = corner.z; t < SIZE_Z; t++, z += DILATION_Z)
        ROLLED_FOR (idx r = 0; r < SIZE_Y && z >= 0 && z < IN_Z; r++)
            FOR_IN_FOURS (idx s = 0; s < SIZE_X; s += SLID_X) {
                const Corner at = {corner.n, z, corner.y + r * DILATION_Y, corner.x + s * DILATION_X, corner.c};
                WindowWeights weights;
                WindowSums piece;
                load_window_weights(args, (t * SIZE_Y + r) * SIZE_X + s, corner.c, weights);
                slide(args, at, weights, piece);
                UNROLLED (j, SUB_X)
                    EACH_LANE (WINDOW_LANES) sums[0][j][l] = combine(sums[0][j][l], piece[0][j][l]);
            }
}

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
#if WHOLE
    WindowWeights weights;
    if (!CONSTANT_WEIGHTS) wait_for_inputs();
    load_window_weights(args, 0, c, weights);
#endif
    wait_for_inputs();
    if (n >= BATCH) return;

    Fetched fetched;
    VALUE sums[SUB_Y][SUB_X][WINDOW_LANES];
    if (SUB_X * SUB_Y == 1 || BY_CHANNEL) fetch(args, n, z, y, x, c, &fetched);
#if WHOLE
    slide(args, corner, weights, sums);
#else
    slide_pieces(args, corner, sums);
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
