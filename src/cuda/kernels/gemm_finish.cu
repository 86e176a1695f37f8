// Adds up the SPLIT shares that gemm.cu left of a ROWS x COLUMNS result, and applies the epilogue.
KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx thread = (idx)blockIdx.x * THREADS + threadIdx.x, vectors = CEIL_DIV(COLUMNS, LANES);
    __builtin_assume(thread >= 0);
    const idx row = thread / vectors, column = thread % vectors * LANES;
    wait_for_inputs();
    if (row >= ROWS) return;
    Fetched fetched;
    fetch(args, row, column, &fetched);
    u32 bits[SPLIT][LANES], peak = 0;
    UNROLLED (i, SPLIT)
        load_words(bits[i], SHARES + (i * SHARES_STRIDE_0 + row * SHARES_STRIDE_1 + column), LANES, min(4 * LANES, 16),
                   false);
    float sums[LANES];
    UNROLLED (i, SPLIT)
        EACH_LANE (LANES) sums[l] = i ? sums[l] + f32_in(bits[i], l) : f32_in(bits[i], l);
#ifdef MENDING
    mend(args, row, column, sums);
#endif
    finish(args, row, column, &fetched, sums, &peak);
    report_overflow(args, peak);
}
