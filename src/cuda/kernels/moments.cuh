// For wgmma.cu: the norm of the rows of a matrix of 16-bit elements, taken from its tiles as they pass.
//
// A warp multiplies its 16 rows by ones for their sums, and by themselves for their squares, which lie on the diagonal.
// Where other kernels read the normalised rows too, they are NORMALISED, and the tiles across share out writing them.
typedef struct {
    float sums[BLOCKS][4], squares[BLOCKS][2][4];
    u32 raw[BLOCKS][2][4];
} Moments;

#define EACH_HALF()      \
    UNROLLED (i, BLOCKS) \
        UNROLLED (half, 2)

INLINE void add_moments(u32 tile, u32 warp, Moments *m) {
    const u32 lane = threadIdx.x % 32, ones[2] = {PACK(1, 1), PACK(1, 1)};
    UNROLLED (i, BLOCKS)
        UNROLLED (k, 4) {
            const u32 row = (warp / 4 * BLOCKS + i) * 64 + warp % 4 * 16 + lane % 16;
            u32 a[4];
            load_matrices(a, tile + row * 128 + ((2 * k + lane / 16) ^ lane % 8) * 16);
            MMA(m->sums[i], a, ones);
            UNROLLED (half, 2) {
                const u32 b[2] = {a[half], a[half + 2]};
                MMA(m->squares[i][half], a, b);
            }
        }
}

#ifdef NORMALISED
#define OWNS_ROW(row) row_in_tile(args, t, warp / 4 * BLOCKS + i, warp % 4 * 2 + half, threadIdx.x % 32 / 4, &row)
INLINE int first_raw_column(const Tile t) { return t.column / BN * 32 + threadIdx.x % 4 * 8; }
INLINE void fetch_raw(const Args &args, const Tile t, u32 warp, int column, Moments *m) {
    idx row;
    EACH_HALF()
    if (OWNS_ROW(row) && column < GROUP_DEPTH) load_words(m->raw[i][half], X + row * X_STRIDE_2 + column, 4, 16, false);
}
#endif

INLINE void begin_moments(const Args &args, const Tile t, u32 warp, Moments *m) {
    *m = {};
#ifdef NORMALISED
    fetch_raw(args, t, warp, first_raw_column(t), m);
#endif
}

INLINE void normalise(const Args &args, const Tile t, u32 warp, Moments *m, float sums[BLOCKS][BN / 2]) {
    const u32 row_in_group = threadIdx.x % 32 / 4;
    float mean[BLOCKS][2], scale[BLOCKS][2];
    EACH_HALF() {
        const float *own = m->squares[i][half] + 2 * half;
        const float squares = __shfl_sync(~0u, row_in_group % 2 ? own[1] : own[0], 4 * row_in_group + row_in_group / 2);
        mean[i][half] = CENTRED ? m->sums[i][2 * half] * (1.0f / GROUP_DEPTH) : 0;
        scale[i][half] = rsqrtf(fmaxf(squares * (1.0f / GROUP_DEPTH) - mean[i][half] * mean[i][half], 0) + EPSILON);
        UNROLLED (j, BN / 8)
            EACH_LANE (2) sums[i][4 * j + 2 * half + l] *= scale[i][half];
    }
#ifdef NORMALISED
    ROLLED_FOR (int column = first_raw_column(t); column < GROUP_DEPTH;) {
        EACH_HALF() {
            u32 *raw = m->raw[i][half];
            idx row;
            EACH_LANE (4)
                raw[l] = PACK((OPERAND_IN(raw, 2 * l) - mean[i][half]) * scale[i][half],
                              (OPERAND_IN(raw, 2 * l + 1) - mean[i][half]) * scale[i][half]);
            if (OWNS_ROW(row)) store_words(NORMALISED + row * NORMALISED_STRIDE_0 + column, raw, 4, 16);
        }
        fetch_raw(args, t, warp, column += N_TILES * 32, m);
    }
#endif
}
