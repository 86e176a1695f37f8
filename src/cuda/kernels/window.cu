// Pooling and depthwise convolution. A thread takes LANES channels of TILE_Y x TILE_X outputs, and reads each input
// under them once. With SLIDING 0 the window is too large to unroll, and the tile is one output.
#define REACH_X ((TILE_X - 1) * STRIDE_X + (SIZE_X - 1) * DILATION_X + 1)
#define REACH_Y ((TILE_Y - 1) * STRIDE_Y + (SIZE_Y - 1) * DILATION_Y + 1)

INLINE void load_or_pad(const Args &args, idx n, idx z, idx y, idx x, idx c, VALUE *v) {
    const bool inside = (!PADS_Y || (y >= 0 && y < IN_Y)) && (!PADS_X || (x >= 0 && x < IN_X));
    if (inside) load(args, n, z, y, x, c, v);
    else
        EACH_LANE (LANES) v[l] = IDENTITY;
}

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    idx rest = (idx)blockIdx.x * THREADS + threadIdx.x;
    __builtin_assume(rest >= 0);
#define TAKE(name, extent, step)                             \
    const idx name = rest % CEIL_DIV(extent, step) * (step); \
    rest /= CEIL_DIV(extent, step)
    TAKE(c, CHANNELS, LANES);
    TAKE(x, OUT_X, TILE_X);
    TAKE(y, OUT_Y, TILE_Y);
    TAKE(z, OUT_Z, 1);
    const idx n = rest, left = x * STRIDE_X - BEFORE_X, top = y * STRIDE_Y - BEFORE_Y;
    if (n >= BATCH) return wait_for_inputs();

    VALUE sums[TILE_Y][TILE_X][LANES];
    UNROLLED (i, TILE_Y)
        UNROLLED (j, TILE_X)
            EACH_LANE (LANES) sums[i][j][l] = IDENTITY;
#if WEIGHTED && SLIDING
    VALUE weights[SIZE_Y][SIZE_X][LANES];
    if (!CONSTANT_WEIGHTS) wait_for_inputs();
    UNROLLED (r, SIZE_Y)
        UNROLLED (s, SIZE_X) load_weight(args, r * SIZE_X + s, c, weights[r][s]);
#endif
    wait_for_inputs();
    Fetched fetched;
    if (TILE_X * TILE_Y == 1) fetch(args, n, z, y, x, c, &fetched);

#if SLIDING
    UNROLLED (dy, REACH_Y) {
        VALUE line[REACH_X][LANES];
        UNROLLED (dx, REACH_X) load_or_pad(args, n, 0, top + dy, left + dx, c, line[dx]);
        UNROLLED (j, TILE_X)
            EACH_LANE (LANES) {
#if !WEIGHTED // rows of the window are shared by the outputs above one another
                VALUE across = line[j * STRIDE_X][l];
                UNROLLED_FOR (int s = 1; s < SIZE_X; s++)
                    across = combine(across, line[j * STRIDE_X + s * DILATION_X][l]);
#endif
                UNROLLED (i, TILE_Y) {
                    const int offset = dy - i * STRIDE_Y, r = offset / DILATION_Y;
                    if (offset < 0 || offset % DILATION_Y || r >= SIZE_Y) continue;
#if WEIGHTED
                    UNROLLED (s, SIZE_X) sums[i][j][l] += weights[r][s][l] * line[j * STRIDE_X + s * DILATION_X][l];
#else
                    sums[i][j][l] = combine(sums[i][j][l], across);
#endif
                }
            }
    }
#else
    for (idx t = 0; t < SIZE_Z; t++) {
        const idx depth = z * STRIDE_Z - BEFORE_Z + t * DILATION_Z;
        for (idx r = 0; r < SIZE_Y && depth >= 0 && depth < IN_Z; r++)
            FOR_IN_FOURS (idx s = 0; s < SIZE_X; s++) {
                VALUE v[LANES];
                load_or_pad(args, n, depth, top + r * DILATION_Y, left + s * DILATION_X, c, v);
#if WEIGHTED
                VALUE weight[LANES];
                load_weight(args, (t * SIZE_Y + r) * SIZE_X + s, c, weight);
                EACH_LANE (LANES) v[l] *= weight[l];
#endif
                EACH_LANE (LANES) sums[0][0][l] = combine(sums[0][0][l], v[l]);
            }
    }
#endif

    u32 peak = 0;
    UNROLLED (i, TILE_Y)
        UNROLLED (j, TILE_X) {
            if ((OUT_Y % TILE_Y && y + i >= OUT_Y) || (OUT_X % TILE_X && x + j >= OUT_X)) continue;
            if (TILE_X * TILE_Y > 1) fetch(args, n, z, y + i, x + j, c, &fetched);
            finish(args, n, z, y + i, x + j, c, &fetched, sums[i][j], &peak);
        }
    report_overflow(args, peak);
}
