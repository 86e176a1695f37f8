// Tiles in shared memory for cp.async and ldmatrix: rows of 16-byte chunks, a power of two of them, swizzled so that
// the same chunk of 8 adjacent rows falls in 8 different banks. Needs THREADS, and OPERAND, the stored type.
#define CHUNK (16 / (int)sizeof(OPERAND)) // elements

INLINE u32 chunk_at(u32 chunks, u32 row, u32 chunk) {
    const u32 twist = chunks >= 8 ? row % 8 : row / (8 / chunks) % chunks;
    return (row * chunks + (chunk ^ twist)) * 16;
}

// The chunks that a thread copies are all in column threadIdx.x % chunks; `row` is that of its `i`-th.
#define ROWS_OF_THREAD(rows, chunks) CEIL_DIV((rows) * (chunks), THREADS)
#define EACH_ROW(rows, chunks)                                                               \
    UNROLLED_FOR (u32 i = 0, row = threadIdx.x / (chunks); i < ROWS_OF_THREAD(rows, chunks); \
                  i++, row += THREADS / (chunks))                                            \
        if ((rows) * (chunks) % THREADS == 0 || row < (rows))

// How many bytes of the chunk that starts at element `first` lie within a row of `length`.
INLINE int bytes_within(idx first, idx length) {
    if (first >= length) return 0;
    return length % CHUNK == 0 || first + CHUNK <= length ? 16 : length % CHUNK * sizeof(OPERAND);
}

// Fragments for mma.sync, from 16 rows of a tile and two chunks of them.
INLINE void load_left(u32 *a, u32 tile, u32 chunks, u32 row, u32 chunk) {
    load_matrices(a, tile + chunk_at(chunks, row + threadIdx.x % 16, chunk + threadIdx.x / 16 % 2));
}
// Two right operands, b and b + 2. The tile's rows are their 16 columns, or if `transposed` their depth.
INLINE void load_right(u32 *b, u32 tile, u32 chunks, u32 row, u32 chunk, bool transposed) {
    const u32 lane = threadIdx.x % 32;
    if (transposed) load_matrices_transposed(b, tile + chunk_at(chunks, row + lane % 16, chunk + lane / 16));
    else load_matrices(b, tile + chunk_at(chunks, row + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
}

// Results leave through rows of floats, so that a thread can take adjacent columns. The padding spreads the banks.
#define PITCH_OF(columns) ((columns) + 8)
INLINE void stage_fragment(float *corner, int pitch, const float *sums) {
    float *own = corner + threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
    *(float2 *)own = make_float2(sums[0], sums[1]);
    *(float2 *)(own + 8 * pitch) = make_float2(sums[2], sums[3]);
}
