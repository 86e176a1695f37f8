// Attention in one pass over the keys, with a running softmax, on 16-bit tensor cores.
//
// The SHARING heads that have the same keys and values make ROWS rows, query by query, and a block takes BM of those.
// Keys and values pass through a ring of STAGES stages. Warps divide the rows, WM each, and also the keys of a stage,
// WN each: that gives short rows of work enough threads, and their sums are merged at the end.
// On Hopper keys and values may be MAPPED for TMA, and four warps may work as a WARPGROUP: the tiles' swizzle suits
// both. For wgmma, a head of over 64 elements lies in several panels, one after another.
#define BINARY false
#include "softmax.cuh"
#include "tiles.cuh"
#if MAPPED
#define SPLIT 1
#include "warpgroup.cuh"
#endif

#define ROWS (SHARING * QUERIES)
#define BM (WARPS_M * WM)
#define BN (WARPS_N * WN)
#define BLOCKS (WM / 16)
#define KEY_PANELS CEIL_DIV(KEY_SIZE, 8 * KEY_CHUNKS)
#define VALUE_PANELS CEIL_DIV(VALUE_SIZE, 8 * VALUE_CHUNKS)
#define Q_BYTES (KEY_PANELS * BM * KEY_CHUNKS * 16)
#define K_BYTES (KEY_PANELS * BN * KEY_CHUNKS * 16)
#define STAGE_BYTES (K_BYTES + VALUE_PANELS * BN * VALUE_CHUNKS * 16)
#define PITCH PITCH_OF(16 * VALUE_STEPS)

typedef struct {
    idx batch, group, row;
} Tile;

typedef struct {
    idx head, query;
} Row;

// Rows past the end repeat the last one.
INLINE Row row_at(const Args &args, const Tile t, u32 down) {
    const idx row = ROWS % BM == 0 ? t.row + down : min(t.row + (idx)down, (idx)ROWS - 1);
    __builtin_assume(row >= 0);
    return {t.group * SHARING + row % SHARING, row / SHARING};
}

// This thread's chunk of a row of `size` elements, which zeros fill up to a multiple of 16.
INLINE void copy_part(u32 tile, u32 chunks, u32 down, const OPERAND *row, int size, bool exists) {
    const idx first = OWN_CHUNK(chunks) * CHUNK;
    if (first < CEIL_DIV(size, 16) * 16)
        copy_chunk(own_chunk_below(chunks, tile, own_chunk_at(chunks), down), row + first, exists, first, size);
}

INLINE void copy_rows(const Args &args, u32 tile, u32 chunks, const OPERAND *rows, idx stride, int size, idx first) {
    const idx key = first + OWN_ROW(chunks);
    const OPERAND *own = rows + key * stride;
    EACH_ROW (BN, chunks) copy_part(tile, chunks, down, own + down * stride, size, KEYS % BN == 0 || key + down < KEYS);
}

INLINE u32 stage_at(u32 memory, idx step) { return memory + Q_BYTES + (u32)step % STAGES * STAGE_BYTES; }
// Of a stage's keys (0) or values (1).
INLINE u32 stage_barrier(u32 memory, idx step, int which) {
    return memory + BARRIERS_AT + ((u32)step % STAGES * 2 + which) * 8;
}

// By one thread if MAPPED, else by all.
INLINE void copy_stage(const Args &args, const Tile t, u32 memory, idx step) {
    const u32 stage = stage_at(memory, step);
#if MAPPED
    UNROLLED (which, 2) {
        const u32 barrier = stage_barrier(memory, step, which);
        barrier_expect(barrier, which ? STAGE_BYTES - K_BYTES : K_BYTES);
        UNROLLED (panel, which ? VALUE_PANELS : KEY_PANELS)
            tma_load_4d(stage + which * K_BYTES + panel * BN * 128, which ? V : K, barrier, 64 * panel, step * BN,
                        t.group, t.batch);
    }
#else
    copy_rows(args, stage, KEY_CHUNKS, K + (t.batch * K_STRIDE_0 + t.group * K_STRIDE_1), K_STRIDE_2, KEY_SIZE,
              step * BN);
    copy_rows(args, stage + K_BYTES, VALUE_CHUNKS, V + (t.batch * V_STRIDE_0 + t.group * V_STRIDE_1), V_STRIDE_2,
              VALUE_SIZE, step * BN);
#endif
}

// How many warps are done with each stage.
INLINE u32 *stage_counts(char *memory) { return (u32 *)(memory + BARRIERS_AT + 16 * STAGES); }

// With TMA, the last warp to leave a stage fills it again. Warps can then drift apart, so that the softmax of one hides
// behind the products of another.
INLINE void refill_stage(const Args &args, const Tile t, char *memory, idx step) {
#if MAPPED
    __syncwarp();
    if (elect_one() && arrives_last(stage_counts(memory) + (u32)step % STAGES, THREADS / 32))
        copy_stage(args, t, shared_address(memory), step);
    __syncwarp();
#else
    __syncthreads();
    copy_stage(args, t, shared_address(memory), step);
#endif
}

INLINE void await_mapped(u32 memory, idx step, int which) {
#if MAPPED
    barrier_wait(stage_barrier(memory, step, which), (u32)step / STAGES & 1);
#endif
}

#define EACH_HELD_ROW()  \
    UNROLLED (i, BLOCKS) \
        UNROLLED (half, 2)
#define OWN_HELD_ROW (warp_row() + 16 * i + HELD_ROW)
typedef float Scores[BLOCKS][WN / 2];

typedef struct {
    float sums[BLOCKS][8 * VALUE_STEPS];
    Softmax softmax[BLOCKS];
} State;

INLINE u32 warp_row(void) { return threadIdx.x / 32 % WARPS_M * WM; }
INLINE u32 warp_share(void) { return threadIdx.x / 32 / WARPS_M % WARPS_N; }

// A warp works on the keys from `first`. At an `edge` some are past the end, or masked. Those are computed all
// the same: branches around them cost more, as they keep loads and products from overlapping.
INLINE void load_biases(const Args &args, const Tile t, idx first, bool edge, Scores biases) {
#ifdef PACKED_BIAS
    const float *head =
        PACKED_BIAS + (t.batch % BIAS_BATCHES * PACKED_BIAS_STRIDE_0 + t.group % BIAS_HEADS * PACKED_BIAS_STRIDE_1);
    UNROLLED (i, BLOCKS) {
        const idx block = min((t.row + (idx)warp_row()) / 16 + i, (idx)(QUERIES - 1) / 16);
        const float *own = head + (block * PACKED_BIAS_STRIDE_2 + first * 16 + threadIdx.x % 32 * 4);
        UNROLLED (j, WN / 8) {
            u32 bits[4] = {};
            if (!edge || first + 8 * j < KEYS) load_words(bits, own + 128 * j, 4, 16, true);
            EACH_LANE (4) biases[i][4 * j + l] = f32_in(bits, l);
        }
    }
#elif BIASED
    EACH_HELD_ROW () {
        const Row row = row_at(args, t, OWN_HELD_ROW);
        UNROLLED (j, WN / 8)
            UNROLLED_FOR (int l = 0; l < 2; l += BIAS_LANES) {
                const idx key = first + 8 * j + (idx)(threadIdx.x % 4 * 2) + l;
                if (!edge || key < KEYS) load_bias(args, t.batch, row.head, row.query, key, biases[i] + HELD);
            }
    }
#endif
}

INLINE void score(u32 queries, u32 keys, Scores scores) {
#if WARPGROUP
    const u32 left = descriptor_start(queries + warp_row() / 64 * 64 * KEY_CHUNKS * 16);
    const u32 right = descriptor_start(keys + warp_share() * WN * KEY_CHUNKS * 16);
    wgmma_fence();
    UNROLLED (k, KEY_STEPS)
        key_product(scores[0], descriptor(left + k / 4 * BM * 8 + k % 4 * 2, KEY_CHUNKS * 16, 8),
                    descriptor(right + k / 4 * BN * 8 + k % 4 * 2, KEY_CHUNKS * 16, 8), k);
    wgmma_commit();
    wgmma_wait(0);
    UNROLLED (j, WN / 2) pin(&scores[0][j]);
#else
    UNROLLED (k, KEY_STEPS) {
        u32 a[BLOCKS][4], b[4];
        UNROLLED (i, BLOCKS)
            load_matrices(a[i], moved(KEY_CHUNKS, queries + left_at(KEY_CHUNKS, warp_row(), 0), 16 * i, 2 * k));
        UNROLLED (j, WN / 8) {
            if (j % 2 == 0)
                load_matrices(b, moved(KEY_CHUNKS, keys + right_at(KEY_CHUNKS, warp_share() * WN, 0), 8 * j, 2 * k));
            UNROLLED (i, BLOCKS) mma(scores[i] + 4 * j, a[i], b + j % 2 * 2);
        }
    }
#endif
}

INLINE void weigh_blocks(const Args &args, const Tile t, idx first, bool edge, const Scores biases, Scores scores,
                         State *state) {
    UNROLLED (i, BLOCKS) {
        float fading[2];
        add_biases(biases[i], scores[i]);
        UNROLLED (half, edge ? 2 : 0) hide_keys(args, row_at(args, t, OWN_HELD_ROW).query, half, first, scores[i]);
        weigh(scores[i], &state->softmax[i], fading);
        fade(fading, state->sums[i]);
    }
}

INLINE void add_values(u32 values, const Scores weights, State *state) {
#if WARPGROUP
    const u32 right = descriptor_start(values + warp_share() * WN * VALUE_CHUNKS * 16, BN * 128);
    u32 a[WN / 16][4];
    UNROLLED (j, WN / 16) pack_weights(weights[0] + 8 * j, a[j]);
    UNROLLED (j, 8 * VALUE_STEPS) pin(&state->sums[0][j]);
    wgmma_fence();
    UNROLLED (j, WN / 16)
        value_product(state->sums[0], a[j], descriptor(right + 16 * j * VALUE_CHUNKS, VALUE_CHUNKS * 16, 8), true);
    wgmma_commit();
    wgmma_wait(0);
    UNROLLED (j, 8 * VALUE_STEPS) pin(&state->sums[0][j]);
#else
    UNROLLED (j, WN / 16) {
        u32 a[BLOCKS][4], b[4];
        UNROLLED (i, BLOCKS) pack_weights(weights[i] + 8 * j, a[i]);
        UNROLLED (e, 2 * VALUE_STEPS) {
            if (e % 2 == 0)
                load_matrices_transposed(
                    b, moved(VALUE_CHUNKS, values + left_at(VALUE_CHUNKS, warp_share() * WN, 0), 16 * j, e));
            UNROLLED (i, BLOCKS) mma(state->sums[i] + 4 * e, a[i], b + e % 2 * 2);
        }
    }
#endif
}

// One stage, of the `keys` that the block needs.
INLINE void attend(const Args &args, const Tile t, char *shared, idx step, idx keys, bool edge, State *state) {
    const u32 memory = shared_address(shared), stage = stage_at(memory, step);
    const idx first = step * BN + warp_share() * WN;
    const bool early = BLOCKS * WN <= 64; // there are registers to hold the biases while the keys arrive
    Scores scores = {}, biases = {};
    if (early) load_biases(args, t, first, edge, biases);
    if (!MAPPED || step == 0) {
        copy_wait(STAGES - 1);
#if WARPGROUP
        publish_shared();
#endif
        __syncthreads();
    }
    await_mapped(memory, step, 0);
    if ((ROWS % BM == 0 || t.row + warp_row() / (WARPGROUP ? 64 : 1) * (WARPGROUP ? 64 : 1) < ROWS) &&
        (!edge || first < keys)) {
        score(memory, stage, scores);
        if (!early) load_biases(args, t, first, edge, biases);
        if (!WARPGROUP || ROWS % 64 == 0 || t.row + warp_row() < ROWS)
            weigh_blocks(args, t, first, edge, biases, scores, state);
        await_mapped(memory, step, 1);
        add_values(stage + K_BYTES, scores, state);
    }
    if (STAGES * BN < KEYS && (step + STAGES) * BN < keys) refill_stage(args, t, shared, step + STAGES);
    copy_commit();
}

// Each warp leaves its rows' sums, and in their padding the greatest score and the total weight.
INLINE void stage_state(float *staged, const State *state) {
    staged += warp_share() * BM * PITCH;
    UNROLLED (i, BLOCKS)
        UNROLLED (j, 2 * VALUE_STEPS)
            stage_fragment(staged + (warp_row() + 16 * i) * PITCH + 8 * j, PITCH, state->sums[i] + 4 * j);
    EACH_HELD_ROW () {
        const float2 facts = make_float2(state->softmax[i].greatest[half], row_total(&state->softmax[i], half));
        if (threadIdx.x % 4 == 0) *(float2 *)(staged + OWN_HELD_ROW * PITCH + 16 * VALUE_STEPS) = facts;
    }
}

INLINE void merge(const Args &args, const float *row, u32 column, float *out) {
    float2 facts[WARPS_N];
    float greatest = -INFINITE, total = 0;
    UNROLLED (w, WARPS_N) {
        facts[w] = *(const float2 *)(row + w * BM * PITCH + 16 * VALUE_STEPS);
        greatest = fmaxf(greatest, facts[w].x);
    }
    UNROLLED (w, WARPS_N) {
        const float fading = WARPS_N == 1 ? 1 : weight(facts[w].x, greatest);
        u32 bits[LANES];
        load_words(bits, row + w * BM * PITCH + column, LANES, 16, false);
        EACH_LANE (LANES) out[l] = w ? fmaf(f32_in(bits, l), fading, out[l]) : f32_in(bits, l) * fading;
        total += facts[w].y * fading;
    }
    EACH_LANE (LANES) out[l] *= share_of(args, total);
}

KERNEL(THREADS, BLOCKS_PER_SM) kernel(const __grid_constant__ Args args) {
    DYNAMIC_SHARED(memory);
    release_next_kernel();
    const u32 base = shared_address(memory), tiles = CEIL_DIV(ROWS, BM);
    // Later rows see more keys when causal, so they start first.
    const Tile t = {(idx)(BLOCK_INDEX / tiles / GROUPS), (idx)(BLOCK_INDEX / tiles % GROUPS),
                    (idx)(tiles - 1 - BLOCK_INDEX % tiles) * BM};
    idx keys = KEYS, unmasked = KEYS; // that any row sees, and that all rows see
    if (CAUSAL) {
        keys = min(keys, row_at(args, t, BM - 1).query + 1 + SHIFT);
        unmasked = min(keys, row_at(args, t, 0).query + 1 + SHIFT);
    }

#if MAPPED
    if (threadIdx.x < 32 && elect_one()) {
        prefetch_map(K), prefetch_map(V);
        UNROLLED (i, 2 * STAGES) barrier_init(base + BARRIERS_AT + 8 * i, 1);
        UNROLLED (i, STAGES) stage_counts(memory)[i] = 0;
        publish_barriers();
    }
    __syncwarp();
#endif
    wait_for_inputs();
    EACH_ROW (BM, KEY_CHUNKS) {
        const Row row = row_at(args, t, OWN_ROW(KEY_CHUNKS) + down);
        const OPERAND *query = Q + (t.batch * Q_STRIDE_0 + row.head * Q_STRIDE_1 + row.query * Q_STRIDE_2);
        UNROLLED (panel, KEY_PANELS)
            copy_part(base + panel * BM * 128, KEY_CHUNKS, down, query + 64 * panel, KEY_SIZE - 64 * panel, true);
    }
    ROLLED_FOR (int s = 0; s < STAGES; s++) {
#if MAPPED
        if (s * BN < keys && threadIdx.x < 32 && elect_one()) copy_stage(args, t, base, s);
        __syncwarp();
#else
        if (s * BN < keys) copy_stage(args, t, base, s);
#endif
        copy_commit();
    }
    State state = {};
    UNROLLED (i, BLOCKS) state.softmax[i] = empty_softmax();
    const idx whole_steps = ONE_STEP && (CAUSAL || KEYS % BN) ? 0 : max(unmasked, (idx)0) / BN;
    ROLLED_FOR (idx step = 0; step < whole_steps; step++) attend(args, t, memory, step, keys, false, &state);
    ROLLED_FOR (idx step = whole_steps; step * BN < keys; step++) attend(args, t, memory, step, keys, true, &state);

    copy_wait(0);
    __syncthreads();
    stage_state((float *)memory, &state);
    __syncthreads();
    const u32 vectors = CEIL_DIV(VALUE_SIZE, LANES);
    u32 peak = 0;
    FOR_IN_FOURS (u32 unit = threadIdx.x; unit < BM * vectors; unit += THREADS) {
        const u32 down = unit / vectors, column = unit % vectors * LANES;
        if (ROWS % BM != 0 && t.row + down >= ROWS) break;
        const Row row = row_at(args, t, down);
        float out[LANES];
        merge(args, (const float *)memory + down * PITCH, column, out);
        store(args, t.batch, row.head, row.query, column, out, &peak);
    }
    report_overflow(args, peak);
}
