// For wgmma.cu: the norm of the rows of a matrix of 16-bit elements, applied to the sums of its product.
//
// The rows' sums and sums of squares come in MOMENTS_IN, a pair for each 32 elements, from the kernel that wrote them.
// Without that they are measured here. Where later kernels need the normalised rows too, the first block
// across leaves each row's scale and shift in FACTORS.
#define EACH_HALF()      \
    UNROLLED (i, BLOCKS) \
        UNROLLED (half, 2)
#define OWNS_ROW(row) row_in_tile(args, t, warp / 4 * BLOCKS + i, warp % 4 * 2 + half, threadIdx.x % 32 / 4, &row)

#ifdef MOMENTS_IN
#define PAIRS (GROUP_DEPTH / 32)
#define OWN_PAIRS CEIL_DIV(PAIRS, 4)
#define HELD (BLOCKS * OWN_PAIRS <= 8 ? OWN_PAIRS : 1) // unsummed, so that their loads hide behind the products

typedef struct {
    float2 pairs[BLOCKS][2][HELD];
} Moments;

INLINE void begin_moments(const Args &args, const Tile t, u32 warp, Moments *m) {
    EACH_HALF() {
        idx row;
        const bool wanted = OWNS_ROW(row);
        UNROLLED (k, OWN_PAIRS) {
            const int at = 4 * k + threadIdx.x % 4;
            float2 pair = {0, 0}, *held = &m->pairs[i][half][k % HELD];
            if (wanted && at < PAIRS) pair = ((const float2 *)MOMENTS_IN)[moments_at(row, at, PAIRS)];
            *held = k < HELD ? pair : make_float2(held->x + pair.x, held->y + pair.y);
        }
    }
}

INLINE void add_moments(u32 tile, u32 warp, Moments *m) {}

INLINE float2 moments_of(const Moments *m, int block, int half) {
    float2 all = {0, 0};
    UNROLLED (k, HELD) all.x += m->pairs[block][half][k].x, all.y += m->pairs[block][half][k].y;
    EACH_LANE (2) all.x += __shfl_xor_sync(~0u, all.x, 1 + l), all.y += __shfl_xor_sync(~0u, all.y, 1 + l);
    return all;
}
#else
// A warp multiplies its 16 rows by ones for their sums, and by themselves for their squares, which lie on the diagonal.
typedef struct {
    float sums[BLOCKS][4], squares[BLOCKS][2][4];
} Moments;

INLINE void begin_moments(const Args &args, const Tile t, u32 warp, Moments *m) { *m = {}; }

INLINE void add_moments(u32 tile, u32 warp, Moments *m) {
    const u32 lane = threadIdx.x % 32, ones[2] = {PACK(1, 1), PACK(1, 1)};
    UNROLLED (i, BLOCKS)
        UNROLLED (k, 4) {
            const u32 row = (warp / 4 * BLOCKS + i) * 64 + warp % 4 * 16 + lane % 16;
            u32 a[4];
            load_matrices(a, tile + row * 128 + ((2 * k + lane / 16) ^ lane % 8) * 16);
            mma(m->sums[i], a, ones);
            UNROLLED (half, 2) {
                const u32 b[2] = {a[half], a[half + 2]};
                mma(m->squares[i][half], a, b);
            }
        }
}

INLINE float2 moments_of(const Moments *m, int block, int half) {
    const u32 row = threadIdx.x % 32 / 4;
    const float *own = m->squares[block][half] + 2 * half;
    return make_float2(m->sums[block][2 * half], __shfl_sync(~0u, row % 2 ? own[1] : own[0], 4 * row + row / 2));
}
#endif

INLINE void find_scales(const Args &args, const Tile t, u32 warp, const Moments *m, float scales[BLOCKS][2]) {
    EACH_HALF() {
        const float2 moments = moments_of(m, i, half);
        const float mean = CENTRED ? moments.x * (1.0f / GROUP_DEPTH) : 0;
        const float scale = scales[i][half] = rsqrtf(fabs(moments.y * (1.0f / GROUP_DEPTH) - mean * mean) + EPSILON);
#ifdef FACTORS
        idx row;
        if (t.column == 0 && PART == 0 && threadIdx.x % 4 == 0 && OWNS_ROW(row))
            ((float2 *)FACTORS)[row] = make_float2(scale, -mean * scale);
#endif
    }
}

INLINE void normalise(const float scales[BLOCKS][2], float sums[BLOCKS][BN / 2]) {
    EACH_HALF() {
        UNROLLED (j, BN / 8)
            EACH_LANE (2) sums[i][4 * j + 2 * half + l] *= scales[i][half];
    }
}
