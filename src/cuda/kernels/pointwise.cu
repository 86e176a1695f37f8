// A group without an anchor, over ROWS x COLUMNS elements. A thread takes LANES columns of one row. With SIDE 1 its
// neighbour takes the next columns; with SIDE 32 the next row, which suits a group that transposes.
KERNEL(THREADS, 1) kernel(const __grid_constant__ Args args) {
    release_next_kernel();
    const idx thread = (idx)BLOCK_INDEX * THREADS + threadIdx.x, vectors = CEIL_DIV(COLUMNS, LANES);
    __builtin_assume(thread >= 0);
    const idx row = thread / SIDE / vectors * SIDE + thread % SIDE, column = thread / SIDE % vectors * LANES;
    u32 peak = 0;
    wait_for_inputs();
    if (row < ROWS) store(args, row, column, 0, &peak);
    report_overflow(args, peak);
}
