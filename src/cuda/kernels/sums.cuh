// From the sums that WARPGROUPS warpgroups hold, BLOCKS times 64 rows by BN columns each, to the epilogue.
//
// Weights are packed so that the columns that a thread holds are LANES adjacent channels: results need no transposing.
// Such LANES sums are a unit. With SPLIT > 1 the blocks of a cluster hold shares of the same sums, and the units are
// dealt out among them to finish. The includer defines Tile, with its first `column`, and row_in_tile().
#define VECTORS (BN / 4 / LANES)     // of a thread, in one row
#define UNITS (BLOCKS * 2 * VECTORS) // of a thread, in a tile
// Units go down a column first, so that its constants are soon done with.
#define BLOCK_OF(unit) ((unit) / 2 % BLOCKS)
#define VECTOR_OF(unit) ((unit) / 2 / BLOCKS)
#define PIECE (LANES % 4 ? 2 : 4)
#define UNIT_BYTES (32 * LANES * 4) // of a warp

typedef struct {
    idx row;
    int column, owner, slot;
    bool wanted;
} Unit;

INLINE Unit unit_at(const Args &args, const Tile t, u32 warp, int unit) {
    const u32 lane = threadIdx.x % 32, block = warp / 4 * BLOCKS + BLOCK_OF(unit), number = warp * UNITS + unit;
    Unit u = {0, t.column + unit_column(VECTOR_OF(unit), LANES), (int)(number % SPLIT), (int)(number / SPLIT), false};
    u.wanted = row_in_tile(args, t, block, warp % 4 * 2 + unit % 2, lane / 4, &u.row) &&
               (COLUMNS % BN == 0 || u.column < COLUMNS) && (SPLIT == 1 || u.owner == PART);
    return u;
}

#define SUM(unit, l) sums[BLOCK_OF(unit)][unit_sum(VECTOR_OF(unit), (unit) % 2, l, LANES)]

// Where the owner keeps a unit's sums from its `other`-th neighbour: a PIECE for each thread, and so on.
INLINE u32 share_offset(const Unit u, int other, int l) {
    return (u.slot * (SPLIT - 1) + other) * UNIT_BYTES + (l * 32 + threadIdx.x % 32 * PIECE) * 4;
}

// One thread calls this before the cluster's barrier.
INLINE void expect_shares(u32 gathered) {
    barrier_init(gathered, 1);
    barrier_expect(gathered, CEIL_DIV(4 * WARPGROUPS * UNITS - PART, SPLIT) * (SPLIT - 1) * UNIT_BYTES);
}

INLINE void fetch_units(const Args &args, const Tile t, u32 warp, int first, int count, Fetched *fetched) {
    UNROLLED (i, count) {
        const Unit u = unit_at(args, t, warp, first + i);
        if (first + i < UNITS && u.wanted) fetch(args, u.row, u.column, &fetched[first + i]);
    }
}

// Of a row's `pairs` of moments. Those of 8 rows lie together, as a warp writes and reads them.
INLINE idx moments_at(idx row, int pair, int pairs) { return (row & ~7) * pairs + 8 * pair + (row & 7); }

#ifdef MOMENTS_OUT
// For the norm that follows: the sum, and the sum of squares, of each 32 results in a row. The whole warp calls this.
INLINE void leave_moments(const Args &args, const Unit u, const float *v) {
    const bool second = threadIdx.x % 2;
    float sum = 0, squares = 0;
    EACH_LANE (LANES) sum += v[l], squares += v[l] * v[l];
    float own = (second ? squares : sum) + __shfl_xor_sync(~0u, second ? sum : squares, 1);
    own += __shfl_xor_sync(~0u, own, 2);
    if (u.wanted && threadIdx.x % 4 < 2) MOMENTS_OUT[2 * moments_at(u.row, u.column / 32, COLUMNS / 32) + second] = own;
}
#endif

// The first AHEAD units have been fetched. `shares` is shared memory for the exchange, and `gathered` its barrier.
INLINE void finish_units(const Args &args, const Tile t, u32 warp, const float sums[BLOCKS][BN / 2], Fetched *fetched,
                         const char *shares, u32 gathered, u32 *peak) {
    UNROLLED (i, SPLIT > 1 ? UNITS : 0) {
        const Unit u = unit_at(args, t, warp, i);
        if (u.owner == PART) continue;
        const u32 to = in_block(shared_address(shares), u.owner), barrier = in_block(gathered, u.owner);
        float v[LANES];
        EACH_LANE (LANES) v[l] = SUM(i, l);
        UNROLLED_FOR (int l = 0; l < LANES; l += PIECE)
            store_remote(to + share_offset(u, PART - (PART > u.owner), l), v + l, PIECE, barrier);
    }
    if (SPLIT > 1) barrier_wait(gathered, 0);
    float total = 0;
    UNROLLED (i, UNITS) {
        // At the end of the body, its test would merge with the loop's, and the loop would not be unrolled.
        if (i) fetch_units(args, t, warp, AHEAD + i - 1, 1, fetched);
        const Unit u = unit_at(args, t, warp, i);
        float v[LANES];
        EACH_LANE (LANES) v[l] = SUM(i, l);
        if (u.wanted) {
            UNROLLED (other, SPLIT - 1)
                UNROLLED_FOR (int first = 0; first < LANES; first += PIECE) {
                    u32 bits[PIECE];
                    load_words(bits, shares + share_offset(u, other, first), PIECE, 4 * PIECE, false);
                    EACH_LANE (PIECE) v[first + l] += f32_in(bits, l);
                }
#ifdef MENDING
            total += total_of(v);
#endif
            finish(args, u.row, u.column, &fetched[i], v, peak);
        }
#ifdef MOMENTS_OUT
        if (SPLIT == 1 || u.owner == PART) leave_moments(args, u, v);
#endif
    }
#ifdef MENDING // in the loop above, this would be written out for each unit
    ROLLED_FOR (int i = 0; i < UNITS && total != total; i++) {
        const Unit u = unit_at(args, t, warp, i);
        float v[LANES] = {};
        if (u.wanted) sum_again(args, u.row, u.column, v), store(args, u.row, u.column, v, peak);
    }
#endif
}
