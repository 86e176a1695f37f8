// One pass of finding the first COUNT of LENGTH entries, in each of LINES lines. After a pass a line is a series of
// sorted runs, each of which stands for SPAN_AFTER entries and keeps the first COUNT of them. The first pass sorts RUNS
// runs in shared memory; a later one merges its RUNS runs FAN at a time. The pass that leaves one run is the last.
#include "entry.cuh"

#define KEPT(span) min((i64)COUNT, (i64)(span))

INLINE void put(const Args &args, idx line, idx run, idx rank, Entry entry, u32 *peak) {
    if (rank >= COUNT) return;
#if MORE_PASSES
    if (LENGTH > SPAN_AFTER) {
        ((Entry *)TO)[line * PITCH + run * (idx)KEPT(SPAN_AFTER) + rank] = entry;
        return;
    }
#endif
#ifdef SORTED
    ((Entry *)SORTED)[line * COUNT + rank] = entry;
#else
    const i64 position = (i64)entry.position;
    store(args, line, rank, &position, peak);
#endif
}

#ifndef FROM // ---- A bitonic network over the 2 * THREADS entries of a block, which may be several runs.
#define TILE (2 * THREADS)
#define SIGN ((KEY)1 << (8 * sizeof(KEY) - 1))

// Keys order as their values do, with both zeros equal and NaN greatest.
INLINE KEY key_of(VALUE x) {
#ifdef FLOAT_BITS
    const KEY bits = (KEY)FLOAT_BITS(x == 0 ? 0 : x) << 8 * (sizeof(KEY) - sizeof(VALUE));
    const KEY key = x != x ? ~(KEY)0 : bits & SIGN ? ~bits : bits | SIGN;
#else
    const KEY key = (KEY)x ^ (SIGNED ? SIGN : 0);
#endif
    return DESCENDING ? ~key : key;
}

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    __shared__ Entry entries[TILE];
    release_next_kernel();
    wait_for_inputs();
    const idx first_run = (idx)blockIdx.x * (TILE / SPAN_AFTER);
    for (int i = threadIdx.x; i < TILE; i += THREADS) {
        const idx run = first_run + i / SPAN_AFTER, line = run / RUNS, at = run % RUNS * SPAN_AFTER + i % SPAN_AFTER;
        Entry entry = {~(KEY)0, ~(KEY)0};
        if (line < LINES && at < LENGTH) {
            VALUE x;
            load(args, line, at, &x);
            entry.position = (KEY)at, entry.key = key_of(x);
        }
        entries[i] = entry;
    }
    __syncthreads();
    for (int size = 2; size <= SPAN_AFTER; size *= 2)
        for (int step = size / 2; step > 0; step /= 2) {
            if (step >= 32) __syncthreads(); // in shorter steps a warp keeps to its own 64 entries
            else __syncwarp();
            const int i = 2 * threadIdx.x - (threadIdx.x & (step - 1));
            const Entry low = entries[i], high = entries[i + step];
            if (precedes(high, low) == (size == SPAN_AFTER || !(i & size))) entries[i] = high, entries[i + step] = low;
        }
    __syncthreads();
    u32 peak = 0;
    for (int i = threadIdx.x; i < TILE; i += THREADS) {
        const idx run = first_run + i / SPAN_AFTER;
        if (entries[i].position != ~(KEY)0) put(args, run / RUNS, run % RUNS, i % SPAN_AFTER, entries[i], &peak);
    }
#ifndef SORTED
    report_overflow(args, peak);
#endif
}
#else // ---- An entry's new rank is the sum of its ranks in the runs that merge; TEAM threads share the searches.
#define SPAN (SPAN_AFTER / FAN)
#define RUN_LENGTH(run) (idx) min(KEPT(SPAN), (i64)(LENGTH - (run)*SPAN))

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx slot = (idx)blockIdx.x * (THREADS / TEAM) + threadIdx.x / TEAM, kept = (idx)KEPT(SPAN);
    const idx line = slot / kept / RUNS, run = slot / kept % RUNS, at = slot % kept, first = run / FAN * FAN;
    const bool exists = line < LINES && at < RUN_LENGTH(run);
    Entry entry = {0, 0};
    idx rank = 0;
    wait_for_inputs();
    if (exists) {
        const Entry *runs = (const Entry *)FROM + line * PITCH;
        entry = runs[run * kept + at];
        for (idx other = first + threadIdx.x % TEAM; other < first + FAN && other < RUNS; other += TEAM)
            rank += other == run ? at : count_preceding(runs + other * kept, RUN_LENGTH(other), entry);
    }
    UNROLLED_FOR (int step = 1; step < TEAM; step *= 2) rank += __shfl_xor_sync(~0u, rank, step);
    u32 peak = 0;
    if (exists && threadIdx.x % TEAM == 0) put(args, line, run / FAN, rank, entry, &peak);
#ifndef SORTED
    report_overflow(args, peak);
#endif
}
#endif
