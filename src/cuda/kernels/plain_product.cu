// Any convolution or matrix product, a thread for each element: the tactic of last resort, and the others' yardstick.
#if CONV
#include "plain_conv.cuh"
#else
INLINE VALUE plain_sum(const Args &args, idx row, idx column) {
    VALUE sum = 0, a[LANES], b[LANES];
    for (idx k = 0; k < DEPTH; k += LANES) {
        load_a(args, row, k, a);
        load_b(args, BATCHED ? row / ROWS : 0, k, column, b);
        EACH_LANE (LANES) sum += a[l] * b[l];
    }
    return sum;
}
#endif

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    wait_for_inputs();
    const idx element = (idx)blockIdx.x * THREADS + threadIdx.x;
    if (element >= COUNT) return;
    VALUE sum = plain_sum(args, element / COLUMNS, element % COLUMNS);
    u32 peak = 0;
    store(args, element, &sum, &peak);
    report_overflow(args, peak);
}
