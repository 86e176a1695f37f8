// For wgmma.cu: the norm of the rows of a matrix of 16-bit elements, taken from its tiles as they pass.
// A quad of threads shares the two rows that its sums are in; `moments` has their sums and sums of squares.

// Order within a row does not matter, so the swizzle does not either.
INLINE void add_moments(const char *tile, u32 warp, float2 moments[BLOCKS][2]) {
    const u32 lane = threadIdx.x % 32;
    UNROLLED (i, BLOCKS)
        UNROLLED (half, 2)
            UNROLLED (piece, 2) {
                const u32 row = (warp / 4 * BLOCKS + i) * 64 + warp % 4 * 16 + half * 8 + lane / 4;
                u32 bits[4];
                load_words(bits, tile + row * 128 + (lane % 8 ^ 4 * piece) * 16, 4, 16, false);
                EACH_LANE (8) {
                    const float x = OPERAND_IN(bits, l);
                    moments[i][half].x += x, moments[i][half].y += x * x;
                }
            }
}

// Scales the sums. Where other kernels read the normalised rows too, the tiles across share out writing them.
INLINE void normalise(const Args &args, const Tile t, u32 warp, float2 moments[BLOCKS][2], float sums[BLOCKS][BN / 2]) {
    float mean[BLOCKS][2], scale[BLOCKS][2];
    UNROLLED (i, BLOCKS)
        UNROLLED (half, 2) {
            float2 m = moments[i][half];
            EACH_LANE (2) m.x += __shfl_xor_sync(~0u, m.x, 1 + l), m.y += __shfl_xor_sync(~0u, m.y, 1 + l);
            mean[i][half] = CENTRED ? m.x * (1.0f / GROUP_DEPTH) : 0;
            scale[i][half] = rsqrtf(fmaxf(m.y * (1.0f / GROUP_DEPTH) - mean[i][half] * mean[i][half], 0) + EPSILON);
            UNROLLED (j, BN / 8)
                EACH_LANE (2) sums[i][4 * j + 2 * half + l] *= scale[i][half];
        }
#ifdef NORMALISED
    ROLLED_FOR (int column = t.column / BN * 32 + threadIdx.x % 4 * 8; column < GROUP_DEPTH; column += N_TILES * 32) {
        u32 bits[BLOCKS][2][4] = {};
        idx row;
#define EACH_OWN_ROW()     \
    UNROLLED (i, BLOCKS)   \
        UNROLLED (half, 2) \
            if (row_in_tile(args, t, warp / 4 * BLOCKS + i, warp % 4 * 2 + half, threadIdx.x % 32 / 4, &row))
        EACH_OWN_ROW () load_words(bits[i][half], X + row * X_STRIDE_2 + column, 4, 16, false);
        EACH_OWN_ROW () {
            u32 *own = bits[i][half];
            EACH_LANE (4)
                own[l] = PACK((OPERAND_IN(own, 2 * l) - mean[i][half]) * scale[i][half],
                              (OPERAND_IN(own, 2 * l + 1) - mean[i][half]) * scale[i][half]);
            store_words(NORMALISED + row * NORMALISED_STRIDE_0 + column, own, 4, 16);
        }
    }
#endif
}
