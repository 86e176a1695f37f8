// A running combine() along each of LINES lines of LENGTH elements.
#if SERIAL // ---- A thread for each line.
KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx line = (idx)blockIdx.x * THREADS + threadIdx.x, length = line < LINES ? LENGTH : 0;
    VALUE total = IDENTITY;
    u32 peak = 0;
    wait_for_inputs();
    for (idx first = 0; first < length; first += LANES) {
        VALUE x[LANES];
        EACH_LANE (LANES)
            if (first + l < length) load(args, line, first + l, &x[l]);
        EACH_LANE (LANES)
            if (first + l < length) {
                total = combine(total, x[l]);
                store(args, line, first + l, &total, &peak);
            }
    }
    report_overflow(args, peak);
}
#else // ---- A block for each of a line's SEGMENTS, at most THREADS. Where there are several, a launch with TOTALLING
      // first leaves their totals in TOTALS.

// Returns *carry combined with the `x` of all earlier threads, and combines the whole block's into *carry.
INLINE VALUE scan_block(VALUE x, VALUE *carry) {
    __shared__ VALUE warp_totals[THREADS / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    UNROLLED_FOR (int step = 1; step < 32; step *= 2) {
        const VALUE earlier = (VALUE)__shfl_up_sync(~0u, x, step);
        if (lane >= step) x = combine(earlier, x);
    }
    const VALUE previous = (VALUE)__shfl_up_sync(~0u, x, 1);
    __syncthreads();
    if (lane == 31) warp_totals[warp] = x;
    __syncthreads();
    VALUE before = *carry;
    UNROLLED (w, THREADS / 32) {
        if (w == warp) before = *carry;
        *carry = combine(*carry, warp_totals[w]);
    }
    return lane ? combine(before, previous) : before;
}

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx line = blockIdx.x / SEGMENTS, segment = blockIdx.x % SEGMENTS;
    const idx end = min((idx)LENGTH, (idx)((segment + 1) * SEGMENT));
    VALUE carry = IDENTITY;
    u32 peak = 0;
    wait_for_inputs();
#if SEGMENTED && !TOTALLING
    scan_block(threadIdx.x < segment ? TOTALS[line * SEGMENTS + threadIdx.x] : (VALUE)IDENTITY, &carry);
#endif
    for (idx first = segment * SEGMENT; first < end; first += THREADS * LANES) {
        const idx at = first + threadIdx.x * LANES;
        VALUE x[LANES], own = IDENTITY;
        if (at < end) load(args, line, at, x);
        EACH_LANE (LANES) x[l] = own = at + l < end ? combine(own, x[l]) : own;
        const VALUE before = scan_block(own, &carry);
#if !TOTALLING
        EACH_LANE (LANES) x[l] = combine(before, x[l]);
        if (at < end) store(args, line, at, x, &peak);
#endif
    }
#if TOTALLING
    if (threadIdx.x == 0) TOTALS[blockIdx.x] = carry;
#else
    report_overflow(args, peak);
#endif
}
#endif
