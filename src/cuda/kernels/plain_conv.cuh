// One element of a convolution, summed term by term.
INLINE PLAIN_VALUE plain_sum(const Args &args, idx pixel, idx column) {
    const idx x = pixel % PLAIN_OUT_X, y = pixel / PLAIN_OUT_X % PLAIN_OUT_Y, plane = pixel / PLAIN_OUT_X / PLAIN_OUT_Y;
    PLAIN_VALUE sum = 0, a[PLAIN_LANES], b[PLAIN_LANES];
    ROLLED_FOR (idx tap = 0; tap < PLAIN_SIZE_Z * PLAIN_SIZE_Y * PLAIN_SIZE_X; tap++) {
        const idx dx = tap % PLAIN_SIZE_X, dy = tap / PLAIN_SIZE_X % PLAIN_SIZE_Y,
                  dz = tap / PLAIN_SIZE_X / PLAIN_SIZE_Y;
        const idx in_x = x * PLAIN_STRIDE_X - PLAIN_BEFORE_X + dx * PLAIN_DILATION_X;
        const idx in_y = y * PLAIN_STRIDE_Y - PLAIN_BEFORE_Y + dy * PLAIN_DILATION_Y;
        const idx in_z = plane % PLAIN_OUT_Z * PLAIN_STRIDE_Z - PLAIN_BEFORE_Z + dz * PLAIN_DILATION_Z;
        if (in_x < 0 || in_x >= PLAIN_IN_X || in_y < 0 || in_y >= PLAIN_IN_Y || in_z < 0 || in_z >= PLAIN_IN_Z)
            continue;
        ROLLED_FOR (idx k = 0; k < PLAIN_DEPTH; k += PLAIN_LANES) {
            load_pixel(args, plane / PLAIN_OUT_Z, in_z, in_y, in_x,
                       column / (PLAIN_COLUMNS / PLAIN_GROUPS) * PLAIN_DEPTH + k, a);
            load_filter(args, column, tap, k, b);
#ifdef FOLDED_Y
            EACH_LANE (PLAIN_LANES) a[l] = is_term(dy, dx, k + l) ? a[l] : 0;
#elif defined ZEROS_ARE_PADDING
            EACH_LANE (PLAIN_LANES) a[l] = b[l] ? a[l] : 0;
#endif
            EACH_LANE (PLAIN_LANES) sum += a[l] * b[l];
        }
    }
    return sum;
}

#ifdef MENDING
// Merged groups and padded windows have weights of zero, through which a NaN or an infinity makes the neighbours' sums
// NaN. Sums whose total is NaN are therefore taken again.
INLINE float total_of(const float *sums) {
    float total = 0;
    EACH_LANE (LANES) total += sums[l];
    return total;
}

INLINE void sum_again(const Args &args, idx pixel, idx column, float *sums) {
    ROLLED_FOR (int i = 0; i < LANES && column + i < PLAIN_COLUMNS; i++) {
        const float sum = plain_sum(args, pixel, column + i);
        EACH_LANE (LANES) sums[l] = l == i ? sum : sums[l];
    }
}

INLINE void mend(const Args &args, idx pixel, idx column, float *sums) {
    if (total_of(sums) != total_of(sums)) sum_again(args, pixel, column, sums);
}
#endif
