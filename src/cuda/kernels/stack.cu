// Up to three layers on one tile of TILE_Y x TILE_X pixels, with nothing between them leaving the block:
//   ENTRY   a convolution of few channels, over the tile and its halo (MID_Y x MID_X)
//   WINDOW  a depthwise convolution or a pooling
//   EXIT    a 1x1 convolution, which needs a WINDOW
// The channels in the middle pass through in CHUNKS chunks of CH. PARTS blocks share out the chunks of a tile; with an
// EXIT they are a cluster, and exchange its sums. Several blocks on an SM hide each other's phases.
#include "warpgroup.cuh"

#define MID_Y ((TILE_Y - 1) * STRIDE_Y + (SIZE_Y - 1) * DILATION_Y + 1)
#define MID_X ((TILE_X - 1) * STRIDE_X + (SIZE_X - 1) * DILATION_X + 1)
#define PATCH_Y ((MID_Y - 1) * ENTRY_STRIDE_Y + (ENTRY_SIZE_Y - 1) * ENTRY_DILATION_Y + 1)
#define PATCH_X ((MID_X - 1) * ENTRY_STRIDE_X + (ENTRY_SIZE_X - 1) * ENTRY_DILATION_X + 1)
#define PATCH_PITCH (2 * DEPTH + 16) // bytes; the padding spreads 8 rows over the banks
#define EXIT_PITCH (2 * CH + 16)
#define PLANES (CH / 32) // the middle is kept as planes of 32 channels
#define ENTRY_TAPS (ENTRY_SIZE_Y * ENTRY_SIZE_X)
#define ENTRY_TILES (CEIL_DIV(2 * DEPTH, ENTRY_ROW_BYTES) * ENTRY_TAPS)
#define ENTRY_LANES (CH == 16 ? 4 : 8)
#if ENTRY
#define ENTRY_BYTES (ENTRY_TILES * CH * ENTRY_ROW_BYTES)
#else
#define ENTRY_BYTES 0
#endif
#define EXIT_BYTES (EXIT ? BN * CH * 2 : 0)
#define N_TILES CEIL_DIV(COLUMNS, BN)
#define WINDOW_LANES 2
#define VALUE f32

typedef struct {
    int column, n, y, x;
} Tile;

INLINE bool row_in_tile(const Args &args, const Tile t, u32 block, u32 group, u32 row, idx *out) {
    const u32 at = block * 64 + group * 8 + row;
    const int y = t.y + at / TILE_X, x = t.x + at % TILE_X;
    *out = ((idx)t.n * OUT_Y + y) * OUT_X + x;
    return (TILE_Y * TILE_X % 64 == 0 || at < TILE_Y * TILE_X) && (OUT_Y % TILE_Y == 0 || y < OUT_Y) &&
           (OUT_X % TILE_X == 0 || x < OUT_X);
}

typedef const char *Corner;
INLINE void read_pixel(const Args &args, Corner at, int dy, int dx, VALUE *v) {
    const u32 pair = *(const u32 *)(at + (dy * MID_X + dx) * 64);
    EACH_LANE (2) v[l] = OPERAND_IN(&pair, l);
}

#if WINDOW
#define SLID_Y SIZE_Y
#define SLID_X SIZE_X
#include "slide.cuh"
#endif
#if EXIT
#include "sums.cuh"
#endif

INLINE bool within(int at, int size) { return (u32)at < (u32)size; }

// Fills a patch of `width` x `height` pixels from (top, left), with `chunks` times 8 channels of X from `channel` on.
// PLACE(pixel, chunk) gives the offset of each piece.
#define COPY_PATCH(height, width, chunks, channel, channels, in_y, in_x, padding, PLACE)                 \
    UNROLLED (i, CEIL_DIV(height * width * (chunks), THREADS)) {                                         \
        const u32 item = i * THREADS + threadIdx.x, pixel = item / (chunks), piece = item % (chunks);    \
        const int y = top + pixel / (width), x = left + pixel % (width), c = channel + 8 * piece;        \
        const bool inside = within(y, in_y) && within(x, in_x) && c < channels;                          \
        if (pixel >= height * width) break;                                                              \
        if (padding && !inside) *(uint4 *)(to + PLACE) = make_uint4(padding, padding, padding, padding); \
        else                                                                                             \
            copy_async(shared_address(to) + PLACE,                                                       \
                       X + (inside ? (idx)t.n * X_STRIDE_0 + y * X_STRIDE_2 + x * X_STRIDE_3 + c : 0),   \
                       inside ? 16 : 0);                                                                 \
    }

#if ENTRY
INLINE void fill_patch(const Args &args, const Tile t, char *to, u32 *peak) {
    const int top = (t.y * STRIDE_Y - BEFORE_Y) * ENTRY_STRIDE_Y - ENTRY_BEFORE_Y;
    const int left = (t.x * STRIDE_X - BEFORE_X) * ENTRY_STRIDE_X - ENTRY_BEFORE_X;
#ifdef X
    COPY_PATCH(PATCH_Y, PATCH_X, DEPTH / 8, 0, ENTRY_CHANNELS, ENTRY_IN_Y, ENTRY_IN_X, 0,
               pixel * PATCH_PITCH + 16 * piece)
#else // the input is an expression of at most 16 channels
    const int rounds = CEIL_DIV(PATCH_Y * PATCH_X, THREADS);
    float v[rounds][16] = {};
    UNROLLED (i, rounds) {
        const u32 pixel = i * THREADS + threadIdx.x;
        const int y = top + pixel / PATCH_X, x = left + pixel % PATCH_X;
        if (pixel < PATCH_Y * PATCH_X && within(y, ENTRY_IN_Y) && within(x, ENTRY_IN_X))
            load_input(args, t.n, 0, y, x, 0, v[i]);
    }
    UNROLLED (i, rounds) {
        const u32 pixel = i * THREADS + threadIdx.x;
        u32 bits[8];
        EACH_LANE (8) bits[l] = WATCH(PACK(v[i][2 * l], v[i][2 * l + 1]), peak);
        if (pixel < PATCH_Y * PATCH_X) store_words(to + pixel * PATCH_PITCH, bits, 8, 16);
    }
#endif
}

#ifdef FOLDED_Y
// Clears the elements of a fragment that are no terms. It starts at this channel.
INLINE void keep_terms(u32 *a, int tap_y, int tap_x, u32 first) {
    if (is_term(tap_y, tap_x, 0) && is_term(tap_y, tap_x, FOLDED_Y * FOLDED_X - 1)) return;
    UNROLLED (i, 4) {
        const u32 channel = first + i / 2 * 8 + threadIdx.x % 4 * 2;
        a[i] &= (is_term(tap_y, tap_x, channel) ? 0xffff : 0) | (is_term(tap_y, tap_x, channel + 1) ? 0xffff0000 : 0);
    }
}
#endif

// `row` is the pixel of the middle whose address this lane gives to ldmatrix.
INLINE void multiply_entry(u32 patch, u32 weights, u32 row, float *sums) {
    const int steps = ENTRY_TAPS * DEPTH / 16, batch = 8;
    const u32 at = min(row, (u32)(MID_Y * MID_X - 1));
    const u32 pixel = patch + (at / MID_X * ENTRY_STRIDE_Y * PATCH_X + at % MID_X * ENTRY_STRIDE_X) * PATCH_PITCH +
                      threadIdx.x % 32 / 16 * 16;
    UNROLLED (round, CEIL_DIV(steps, batch)) {
        u32 a[batch][4];
        UNROLLED (i, min(batch, steps - round * batch)) {
            const int tap = (round * batch + i) % ENTRY_TAPS, byte = (round * batch + i) / ENTRY_TAPS * 32;
            load_matrices(
                a[i], pixel +
                          (tap / ENTRY_SIZE_X * ENTRY_DILATION_Y * PATCH_X + tap % ENTRY_SIZE_X * ENTRY_DILATION_X) *
                              PATCH_PITCH +
                          byte);
#ifdef FOLDED_Y
            keep_terms(a[i], tap / ENTRY_SIZE_X, tap % ENTRY_SIZE_X, byte / 2);
#endif
        }
        wgmma_fence();
        UNROLLED (i, min(batch, steps - round * batch)) {
            const int tap = (round * batch + i) % ENTRY_TAPS, byte = (round * batch + i) / ENTRY_TAPS * 32;
            const int offset =
                (byte / ENTRY_ROW_BYTES * ENTRY_TAPS + tap) * CH * ENTRY_ROW_BYTES + byte % ENTRY_ROW_BYTES;
            entry_product(sums, a[i], descriptor(descriptor_start(weights) + offset / 16, ENTRY_ROW_BYTES, 8),
                          round || i);
        }
        wgmma_commit();
        wgmma_wait(0);
    }
    UNROLLED (i, CH / 2) pin(&sums[i]);
}

INLINE void run_entry(const Args &args, const Tile t, u32 warp, int channel, u32 patch, u32 weights, char *mid,
                      u32 *peak) {
    const int vectors = CH / 4 / ENTRY_LANES;
    const u32 lane = threadIdx.x % 32;
#if WINDOW
    entry_Fetched fetched[vectors];
    UNROLLED (v, vectors)
        entry_fetch(args, min(channel + unit_column(v, ENTRY_LANES), CHANNELS - ENTRY_LANES), &fetched[v]);
#endif
    ROLLED_FOR (u32 block = warp / 4; block < CEIL_DIV(MID_Y * MID_X, 64); block += THREADS / 128) {
        float sums[CH / 2];
        multiply_entry(patch, weights, block * 64 + warp % 4 * 16 + lane % 16, sums);
        UNROLLED (half, 2)
            UNROLLED (v, vectors) {
                const int c = channel + unit_column(v, ENTRY_LANES);
                float values[ENTRY_LANES];
                EACH_LANE (ENTRY_LANES) values[l] = sums[unit_sum(v, half, l, ENTRY_LANES)];
#if WINDOW
                const u32 at = block * 64 + warp % 4 * 16 + half * 8 + lane / 4;
                const bool inside = within(t.y * STRIDE_Y - BEFORE_Y + at / MID_X, IN_Y) &&
                                    within(t.x * STRIDE_X - BEFORE_X + at % MID_X, IN_X) &&
                                    (CHANNELS % CH == 0 || c < CHANNELS);
                u32 bits[4];
                entry_apply(args, min(c, CHANNELS - 8), &fetched[v], values);
                EACH_LANE (4) bits[l] = entry_watch(inside ? PACK(values[2 * l], values[2 * l + 1]) : 0, peak);
                if (PADDING_BITS && !inside)
                    EACH_LANE (4) bits[l] = PADDING_BITS;
                if (at < MID_Y * MID_X) store_words(mid + v * PLANE_BYTES + at * 64 + lane % 4 * 16, bits, 4, 16);
#else
                idx row;
                if (row_in_tile(args, t, block, warp % 4 * 2 + half, lane / 4, &row) && c < CHANNELS)
                    store(args, row, c, values, peak);
#endif
            }
    }
}
#else
INLINE void fill_middle(const Args &args, const Tile t, int channel, char *to) {
    const int top = t.y * STRIDE_Y - BEFORE_Y, left = t.x * STRIDE_X - BEFORE_X;
    COPY_PATCH(MID_Y, MID_X, CH / 8, channel, CHANNELS, IN_Y, IN_X, PADDING_BITS,
               piece / 4 * PLANE_BYTES + pixel * 64 + piece % 4 * 16)
    copy_commit();
}
#endif

#if WINDOW
#if !EXIT // its epilogue is the last one, and depends on the channel alone
typedef Fetched window_Fetched;
INLINE void window_fetch(const Args &args, idx channel, Fetched *f) { fetch(args, 0, channel, f); }
#endif

// Half a warp takes the 32 channels of a plane, for SUB_Y x SUB_X outputs at a time.
INLINE int window_channel(int channel) { return channel + threadIdx.x % (CH / 2) * 2; }

INLINE void run_window(const Args &args, const Tile t, int channel, const WindowWeights weights,
                       const window_Fetched *fetched, const char *mid, char *out, u32 *peak) {
    const int c = window_channel(channel), across = TILE_X / SUB_X;
    ROLLED_FOR (u32 item = threadIdx.x / (CH / 2); item < TILE_Y / SUB_Y * across; item += THREADS / (CH / 2)) {
        const u32 y = item / across * SUB_Y, x = item % across * SUB_X;
        WindowSums sums;
        slide(args,
              mid + threadIdx.x / 16 % PLANES * PLANE_BYTES + (y * STRIDE_Y * MID_X + x * STRIDE_X) * 64 +
                  threadIdx.x % 16 * 4,
              weights, sums);
        UNROLLED (i, SUB_Y)
            UNROLLED (j, SUB_X) {
                const int out_y = t.y + y + i, out_x = t.x + x + j;
                const bool real = (CHANNELS % CH == 0 || c < CHANNELS) && (OUT_Y % TILE_Y == 0 || out_y < OUT_Y) &&
                                  (OUT_X % TILE_X == 0 || out_x < OUT_X);
#if EXIT
                window_apply(args, min(c, CHANNELS - 2), fetched, sums[i][j]);
                *(u32 *)(out + ((y + i) * TILE_X + x + j) * EXIT_PITCH + threadIdx.x % (CH / 2) * 4) =
                    window_watch(real ? PACK(sums[i][j][0], sums[i][j][1]) : 0, peak);
#else
                if (real) finish(args, ((idx)t.n * OUT_Y + out_y) * OUT_X + out_x, c, fetched, sums[i][j], peak);
#endif
            }
    }
}
#endif

#if EXIT
INLINE void run_exit(u32 warp, u32 tile, u32 weights, bool first, float sums[BLOCKS][BN / 2]) {
    u32 a[BLOCKS][CH / 16][4];
    UNROLLED (i, BLOCKS) {
        const u32 row =
            min((warp / 4 * BLOCKS + i) * 64 + warp % 4 * 16 + threadIdx.x % 16, (u32)(TILE_Y * TILE_X - 1));
        UNROLLED (k, CH / 16) load_matrices(a[i][k], tile + row * EXIT_PITCH + 32 * k + threadIdx.x % 32 / 16 * 16);
    }
    wgmma_fence();
    UNROLLED (k, CH / 16)
        UNROLLED (i, BLOCKS)
            exit_product(sums[i], a[i][k], descriptor(descriptor_start(weights) + 2 * k, 2 * CH, 8), k || !first);
    wgmma_commit();
    wgmma_wait(0);
    UNROLLED (i, BLOCKS)
        UNROLLED (j, BN / 2) pin(&sums[i][j]);
}
#endif

// A stage holds one chunk's weights: the entry's, then the exit's.
INLINE void load_weights(const Args &args, const Tile t, int chunk, u32 to, u32 full) {
    barrier_expect(full, ENTRY_BYTES + EXIT_BYTES);
#if ENTRY
    ROLLED_FOR (int i = 0; i < ENTRY_TILES; i++)
        bulk_load(to + i * CH * ENTRY_ROW_BYTES,
                  (const char *)ENTRY_WEIGHTS + (i * ENTRY_PACKED + chunk * CH) * ENTRY_ROW_BYTES, CH * ENTRY_ROW_BYTES,
                  full);
#endif
#if EXIT
    bulk_load(to + ENTRY_BYTES, (const char *)EXIT_WEIGHTS + ((i64)chunk * EXIT_PACKED + t.column) * CH * 2, EXIT_BYTES,
              full);
#endif
}

KERNEL(THREADS, BLOCKS_PER_SM) CLUSTER kernel(const __grid_constant__ Args args) {
    DYNAMIC_SHARED(memory);
    const u32 base = shared_address(memory), full = base + BARRIERS_AT, gathered = full + 8 * STAGES;
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), across = CEIL_DIV(OUT_X, TILE_X),
              down = CEIL_DIV(OUT_Y, TILE_Y);
    const u32 part = blockIdx.x % PARTS, number = BLOCK_INDEX / PARTS, m = number / N_TILES;
    const Tile t = {(int)(number % N_TILES * BN), (int)(m / across / down), (int)(m / across % down * TILE_Y),
                    (int)(m % across * TILE_X)};
    const int first = part * CHUNKS / PARTS, count = (part + 1) * CHUNKS / PARTS - first;
    u32 peak = 0;

    release_next_kernel();
    if (warp == 0 && elect_one()) {
        UNROLLED (i, STAGES) barrier_init(full + 8 * i, 1);
#if SPLIT > 1
        expect_shares(gathered);
#endif
        publish_barriers();
        ROLLED_FOR (int i = 0; i < STAGES && i < count; i++)
            load_weights(args, t, first + i, base + i * STAGE_BYTES, full + 8 * i);
    }
    __syncwarp();
    if (SPLIT > 1) cluster_arrive(), cluster_wait();
#if WINDOW
    WindowWeights weights;
    window_Fetched window_fetched;
#define LOAD_WINDOW(channel)                                                           \
    load_window_weights(args, 0, min(window_channel(channel), CHANNELS - 2), weights); \
    window_fetch(args, min(window_channel(channel), CHANNELS - 2), &window_fetched)
    LOAD_WINDOW(first * CH);
#endif
    wait_for_inputs();
#if ENTRY
    fill_patch(args, t, memory + PATCH_AT, &peak);
    copy_commit();
#else
    fill_middle(args, t, first * CH, memory + MID_AT);
#endif
#if EXIT
    float sums[BLOCKS][BN / 2];
    Fetched fetched[UNITS];
    if (warp < 4 * WARPGROUPS) fetch_units(args, t, warp, 0, AHEAD, fetched);
#endif
#if ENTRY
    copy_wait(0);
    __syncthreads();
#endif

    ROLLED_FOR (int i = 0; i < count; i++) {
        const int channel = (first + i) * CH;
        const u32 stage = (u32)i % STAGES, stage_at = base + stage * STAGE_BYTES;
        char *mid = memory + MID_AT + (ENTRY ? 0 : i % 2 * PLANES * PLANE_BYTES);
#if ENTRY
        barrier_wait(full + 8 * stage, (u32)i / STAGES & 1);
        run_entry(args, t, warp, channel, base + PATCH_AT, stage_at, mid, &peak);
#else
        copy_wait(0);
#endif
        __syncthreads(); // also, everybody is done with the chunk before
        if (STAGES < CEIL_DIV(CHUNKS, PARTS) && i > 0 && i - 1 + STAGES < count && warp == 0 && elect_one())
            load_weights(args, t, first + i - 1 + STAGES, base + (i - 1) % STAGES * STAGE_BYTES,
                         full + 8 * ((i - 1) % STAGES));
#if !ENTRY
        if (i + 1 < count) fill_middle(args, t, channel + CH, memory + MID_AT + (i + 1) % 2 * PLANES * PLANE_BYTES);
#endif
#if WINDOW
        run_window(args, t, channel, weights, &window_fetched, mid, memory + EXIT_AT, &peak);
        if (i + 1 < count) {
            LOAD_WINDOW(channel + CH);
        }
        __syncthreads();
#endif
#if EXIT
        if (!ENTRY) barrier_wait(full + 8 * stage, (u32)i / STAGES & 1);
        if (warp < 4 * WARPGROUPS) run_exit(warp, base + EXIT_AT, stage_at + ENTRY_BYTES, i == 0, sums);
#endif
    }
#if EXIT
    if (warp < 4 * WARPGROUPS) finish_units(args, t, warp, sums, fetched, memory + SUMS_AT, gathered, &peak);
#endif
    report_overflow(args, peak);
}
