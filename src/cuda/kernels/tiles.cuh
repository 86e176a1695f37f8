// Tiles in shared memory for cp.async and ldmatrix: rows of 16-byte chunks, a power of two of them, swizzled so that
// the same chunk of 8 adjacent rows falls in 8 different banks. Needs THREADS, and OPERAND, the stored type.
#define CHUNK (16 / (int)sizeof(OPERAND)) // elements

INLINE u32 twist(u32 chunks, u32 row) { return chunks >= 8 ? row % 8 : row / (8 / chunks) % chunks; }
INLINE u32 chunk_at(u32 chunks, u32 row, u32 chunk) { return (row * chunks + (chunk ^ twist(chunks, row))) * 16; }
// The address of the chunk `down` rows and `across` chunks from the one `at`, for a few instructions less. Neither sum
// may carry within a row or within 8 rows, and the tile must be aligned to its rows.
INLINE u32 moved(u32 chunks, u32 at, u32 down, u32 across) {
    return (at ^ (across ^ twist(chunks, down)) * 16) + down * chunks * 16;
}
// The same for an offset in `memory`, with the rows added to the pointer, where they become an immediate.
INLINE const char *moved_pointer(u32 chunks, const char *memory, u32 at, u32 down, u32 across) {
    return memory + moved(chunks, at, 0, across ^ twist(chunks, down)) + down * chunks * 16;
}
// Makes the compiler hold `x` in a register, where it would rather compute it again in each turn of a loop.
INLINE u32 kept(u32 x) { return __shfl_xor_sync(~0u, x, 0); }

// A thread copies chunk OWN_CHUNK of the rows OWN_ROW + down, of which `down` is the `i`-th.
#define OWN_CHUNK(chunks) (threadIdx.x % (chunks))
#define OWN_ROW(chunks) (threadIdx.x / (chunks))
#define ROWS_OF_THREAD(rows, chunks) CEIL_DIV((rows) * (chunks), THREADS)
#define EACH_ROW(rows, chunks)                                                         \
    UNROLLED_FOR (int i = 0, down = 0; down < (rows); i++, down += THREADS / (chunks)) \
        if (down + THREADS / (chunks) <= (rows) || OWN_ROW(chunks) + down < (rows))
INLINE u32 own_chunk_at(u32 chunks) { return chunk_at(chunks, OWN_ROW(chunks), OWN_CHUNK(chunks)); }
INLINE u32 own_chunk_below(u32 chunks, u32 tile, u32 own, u32 down) {
    const u32 step = THREADS / chunks;
    if (step % 8 == 0 || !(step & (step - 1))) return moved(chunks, tile + own, down, 0);
    return tile + chunk_at(chunks, OWN_ROW(chunks) + down, OWN_CHUNK(chunks));
}

// Copies the chunk that starts at element `first` of a row of `length`. Zeros follow the row, or replace it if not
// `valid`.
INLINE void copy_chunk(u32 to, const OPERAND *from, bool valid, idx first, idx length) {
    if (length % CHUNK == 0) copy_async_if(to, from, valid & (first < length));
    else copy_async(to, from, valid ? min(max(length - first, (idx)0), (idx)CHUNK) * sizeof(OPERAND) : 0);
}

// Where a lane points ldmatrix, for 16 rows of a tile and two chunks of them: to get a left operand of mma.sync, or
// two right operands whose columns are those rows. For two whose depth is the rows, use the first, transposed.
INLINE u32 left_at(u32 chunks, u32 row, u32 chunk) {
    return chunk_at(chunks, row + threadIdx.x % 16, chunk + threadIdx.x / 16 % 2);
}
INLINE u32 right_at(u32 chunks, u32 row, u32 chunk) {
    return chunk_at(chunks, row + threadIdx.x / 16 % 2 * 8 + threadIdx.x % 8, chunk + threadIdx.x / 8 % 2);
}

// Results leave through rows of floats, so that a thread can take adjacent columns. The padding spreads the banks.
#define PITCH_OF(columns) ((columns) + 8)
INLINE void stage_fragment(float *corner, int pitch, const float *sums) {
    float *own = corner + threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
    *(float2 *)own = make_float2(sums[0], sums[1]);
    *(float2 *)(own + 8 * pitch) = make_float2(sums[2], sums[3]);
}
