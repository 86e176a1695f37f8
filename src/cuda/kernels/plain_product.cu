// Any convolution or matrix product, a thread for each element: the tactic of last resort, and the others' yardstick.
KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    wait_for_inputs();
    idx rest = (idx)blockIdx.x * THREADS + threadIdx.x;
    if (rest >= COUNT) return;
    const idx element = rest, column = rest % COLUMNS;
    rest /= COLUMNS;
    VALUE sum = 0, a[LANES], b[LANES];
#if CONV
    const idx x = rest % OUT_X, y = rest / OUT_X % OUT_Y, z = rest / OUT_X / OUT_Y % OUT_Z,
              n = rest / OUT_X / OUT_Y / OUT_Z;
    for (idx tap = 0; tap < SIZE_Z * SIZE_Y * SIZE_X; tap++) {
        const idx in_x = x * STRIDE_X - BEFORE_X + tap % SIZE_X * DILATION_X;
        const idx in_y = y * STRIDE_Y - BEFORE_Y + tap / SIZE_X % SIZE_Y * DILATION_Y;
        const idx in_z = z * STRIDE_Z - BEFORE_Z + tap / SIZE_X / SIZE_Y * DILATION_Z;
        if (in_x < 0 || in_x >= IN_X || in_y < 0 || in_y >= IN_Y || in_z < 0 || in_z >= IN_Z) continue;
        for (idx k = 0; k < DEPTH; k += LANES) {
            load_a(args, n, in_z, in_y, in_x, column / (COLUMNS / GROUPS) * DEPTH + k, a);
            load_b(args, column, tap, k, b);
            EACH_LANE (LANES) sum += a[l] * b[l];
        }
    }
#else
    for (idx k = 0; k < DEPTH; k += LANES) {
        load_a(args, rest, k, a);
        load_b(args, BATCHED ? rest / ROWS : 0, k, column, b);
        EACH_LANE (LANES) sum += a[l] * b[l];
    }
#endif
    u32 peak = 0;
    store(args, element, &sum, &peak);
    report_overflow(args, peak);
}
