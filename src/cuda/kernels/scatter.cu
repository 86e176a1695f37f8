// A thread for each of the result's COUNT elements looks for the updates that land on it, and applies them in order. So
// nothing is written twice and duplicates give the same bits in every run. Only one line of LENGTH updates can land on
// an element; see scatter.c.
#ifdef SORTED
#include "entry.cuh"
#endif

KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx element = (idx)blockIdx.x * THREADS + threadIdx.x;
    wait_for_inputs();
    if (element >= COUNT) return;
    idx line, index_line, target;
    VALUE value, update;
    load_data(args, element, &value);
    if (locate(args, element, &line, &index_line, &target)) {
#ifdef SORTED
        const Entry *entries = (const Entry *)SORTED + index_line * LENGTH, first = {0, (KEY)target};
        // Of updates that replace, only the last matters.
        const idx start = REPLACES ? max(count_preceding(entries, LENGTH, Entry{0, first.key + 1}) - 1, (idx)0)
                                   : count_preceding(entries, LENGTH, first);
        for (idx i = start; i < LENGTH && entries[i].key == first.key; i++) {
            const idx at = (idx)entries[i].position;
#else
        for (idx at = 0; at < LENGTH; at++) {
            TARGET own;
            load(args, index_line, at, &own);
            if (own != (TARGET)target) continue;
#endif
            load_update(args, line, at, &update);
            value = combine(value, update);
        }
    }
    u32 peak = 0;
    store(args, element, &value, &peak);
    report_overflow(args, peak);
}
