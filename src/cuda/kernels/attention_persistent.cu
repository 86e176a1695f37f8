// Hopper's attention for many queries. A block works through tiles of BM queries of one head, WN keys at a step.
//
// One warp loads queries, keys and values by TMA, into a ring each; a head of over 64 elements lies in several panels.
// Another brings in the bias, which must be the same for all queries. Warpgroups take 64 queries each. They
// multiply one step's weights by its values during the softmax of the next, even if that belongs to the next tile.
#define SPLIT 1
#define BINARY BIASED
#include "softmax.cuh"
#include "warpgroup.cuh"

#define BM (64 * WARPGROUPS)
#define CONSUMERS (128 * WARPGROUPS)
#define KEY_PANELS CEIL_DIV(KEY_SIZE, 64)
#define VALUE_PANELS CEIL_DIV(VALUE_SIZE, 64)
#define Q_BYTES (KEY_PANELS * BM * ROW_BYTES)
#define K_BYTES (KEY_PANELS * WN * ROW_BYTES)
#define V_BYTES (VALUE_PANELS * WN * ROW_BYTES)
#define K_AT (Q_STAGES * Q_BYTES)
#define V_AT (K_AT + STAGES * K_BYTES)
#define BIASES_AT (V_AT + STAGES * V_BYTES)
#define ROW_TILES ((u32)CEIL_DIV(QUERIES, BM))
#define ALL_HEADS ((u32)(BATCH * HEADS))

// Biases share the values' EMPTY barriers.
enum { Q_FULL, Q_EMPTY, K_FULL, K_EMPTY, V_FULL, V_EMPTY, BIASES_FULL };
INLINE u32 barrier_of(u32 base, int kind, u32 stage) { return base + BARRIERS_AT + 8 * (kind * STAGES + stage); }

typedef struct {
    int batch, head, query;
    int keys; // that any of its queries sees, and at least 1
} Tile;

// When causal, later queries see more keys. To even out the work, either a block takes a long and a short tile of a
// head IN_PAIRS, or all long tiles come first and the turns go to and fro over the blocks.
INLINE u32 tile_number(u32 turn) {
    if (IN_PAIRS) return (turn / 2 * gridDim.x + blockIdx.x) * 2 + turn % 2;
    return turn * gridDim.x + (CAUSAL && turn % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}
INLINE bool has_turn(const Args &args, u32 turn) { return tile_number(turn) < ALL_HEADS * ROW_TILES; }
INLINE Tile tile_at(const Args &args, u32 turn) {
    const u32 number = tile_number(turn);
    u32 head = number / ROW_TILES, row = number % ROW_TILES;
    if (IN_PAIRS) row = row % 2 ? row / 2 : ROW_TILES - 1 - row / 2;
    else if (CAUSAL) head = number % ALL_HEADS, row = ROW_TILES - 1 - number / ALL_HEADS;
    if (BACKWARDS) head = ALL_HEADS - 1 - head;
    const idx seen = CAUSAL ? min((idx)(row + 1) * BM, (idx)QUERIES) + SHIFT : KEYS;
    return {(int)(head / (u32)HEADS), (int)(head % (u32)HEADS), (int)row * BM, (int)max(min(seen, (idx)KEYS), (idx)1)};
}

#define EACH_TURN() ROLLED_FOR (u32 turn = 0; has_turn(args, turn); turn++)
#define EACH_STEP(t) ROLLED_FOR (int key = 0; key < (t).keys; key += WN)

// ---- Producers.
INLINE void load_rows(u32 base, int kind, const Ring r, u32 to, const TensorMap *map, int panels, int rows, int row,
                      int head, int batch) {
    const u32 full = barrier_of(base, kind, r.stage);
    barrier_wait(barrier_of(base, kind + 1, r.stage), r.phase);
    barrier_expect(full, panels * rows * ROW_BYTES);
    UNROLLED (i, panels)
        tma_load_4d(base + to + (r.stage * panels + i) * rows * ROW_BYTES, map, full, 64 * i, row, head, batch);
}

INLINE void load_operands(const Args &args, u32 base) {
    Ring r = {0, 1}; // a fresh barrier counts as having ended phase 1
    EACH_TURN () {
        const Tile t = tile_at(args, turn);
        const int group = (u32)t.head / SHARING;
        if (turn == 0) wait_for_inputs();
        load_rows(base, Q_FULL, ring_at(turn + Q_STAGES, Q_STAGES), 0, Q, KEY_PANELS, BM, t.query, t.head, t.batch);
        EACH_STEP (t) {
            const int row = KEYS ? key : 1; // the map of an empty tensor claims one row
            load_rows(base, K_FULL, r, K_AT, K, KEY_PANELS, WN, row, group, t.batch);
            load_rows(base, V_FULL, r, V_AT, V, VALUE_PANELS, WN, row, group, t.batch);
            advance(&r, STAGES, true);
        }
    }
}

#if BIASED
// Keys past the end get -infinity. Each 16 lie in the order in which a row's four threads hold them.
INLINE void stage_biases(const Args &args, char *memory) {
    const u32 base = shared_address(memory), lane = threadIdx.x % 32;
    Ring r = {0, 1};
    wait_for_inputs();
    EACH_TURN () {
        const Tile t = tile_at(args, turn);
        EACH_STEP (t) {
            float biases[CEIL_DIV(WN, 32)];
            UNROLLED (i, CEIL_DIV(WN, 32)) {
                biases[i] = -INFINITE;
                if (key + 32 * i + lane < KEYS) load_bias(args, t.batch, t.head, 0, key + 32 * i + lane, biases + i);
            }
            float *own = (float *)(memory + BIASES_AT) + r.stage * WN + (lane & 17 | (lane & 6) * 2 | (lane & 8) / 4);
            barrier_wait(barrier_of(base, V_EMPTY, r.stage), r.phase);
            UNROLLED (i, CEIL_DIV(WN, 32)) // what is finite stays so
                if (32 * i + lane < WN) own[32 * i] = biases[i] * (fabsf(biases[i]) < 2e38f ? LOG2_E : 1);
            barrier_arrive(barrier_of(base, BIASES_FULL, r.stage));
            advance(&r, STAGES, true);
        }
    }
}
#endif

// ---- Consumers.
INLINE void release(u32 base, int kind, u32 stage) {
    if (threadIdx.x % 32 == 0) barrier_arrive(barrier_of(base, kind, stage));
}

INLINE void start_scores(u32 queries, u32 keys, float *scores) {
    const u32 left = descriptor_start(queries), right = descriptor_start(keys);
    UNROLLED (k, KEY_STEPS)
        key_product(scores, descriptor(left + k / 4 * BM * 8 + k % 4 * 2, ROW_BYTES, 8),
                    descriptor(right + k / 4 * WN * 8 + k % 4 * 2, ROW_BYTES, 8), k);
    wgmma_commit();
}

INLINE void start_sums(u32 values, const u32 *weights, bool accumulate, float *sums) {
    const u32 right = descriptor_start(values, WN * ROW_BYTES);
    UNROLLED (j, WN / 16)
        value_product(sums, weights + 4 * j, descriptor(right + j * ROW_BYTES, ROW_BYTES, 8), j || accumulate);
    wgmma_commit();
}

INLINE void read_biases(const float *staged, float *biases) {
    UNROLLED (j, WN / 16) {
        u32 bits[4];
        load_words(bits, staged + 16 * j + threadIdx.x % 4 * 4, 4, 16, false);
        UNROLLED (i, 8) biases[8 * j + i] = f32_in(bits, i / 4 * 2 + i % 2);
    }
}

// Word i of a row's thread j becomes word j of its thread i.
INLINE void transpose_words(u32 *words) {
    UNROLLED_FOR (int bit = 1; bit <= 2; bit++)
        UNROLLED (i, 4) {
            if (i & bit) continue;
            const bool upper = threadIdx.x & bit;
            const u32 got = __shfl_xor_sync(~0u, upper ? words[i] : words[i | bit], bit);
            words[i] = upper ? got : words[i], words[i | bit] = upper ? words[i | bit] : got;
        }
}

// Results are rounded to the operands' type, in which a row's threads trade them for 8 adjacent columns each.
INLINE void finish_tile(const Args &args, const Tile t, u32 warp, const float *totals, const float *sums, u32 *peak) {
    UNROLLED (half, 2) {
        const float share = share_of(args, totals[half]);
        const int query = t.query + 16 * warp + HELD_ROW;
        UNROLLED_FOR (int first = 0; first < VALUE_SIZE; first += 32) {
            u32 words[4] = {};
            UNROLLED (j, min(4, 2 * VALUE_STEPS - first / 8)) {
                const float *pair = sums + first / 2 + 4 * j + 2 * half;
                words[j] = PACK(pair[0] * share, pair[1] * share);
            }
            transpose_words(words);
            float out[8];
            EACH_LANE (8) out[l] = OPERAND_IN(words, l);
            const int column = first + threadIdx.x % 4 * 8;
            if ((QUERIES % BM == 0 || query < QUERIES) && column < VALUE_SIZE)
                store(args, t.batch, t.head, query, column, out, peak);
        }
    }
}

// From a step's scores, once they are there, to its weights and values.
INLINE void weigh_step(const Args &args, const char *memory, const Tile t, u32 warp, int key, const Ring q,
                       const Ring r, float *scores, Softmax *softmax, float *fading) {
    const u32 base = shared_address(memory);
    const int query = t.query + 16 * warp;
    float biases[WN / 2] = {};
    UNROLLED (j, WN / 2) pin(&scores[j]);
    if (key + WN >= t.keys) release(base, Q_EMPTY, q.stage);
    release(base, K_EMPTY, r.stage);
    if (BIASED) {
        barrier_wait(barrier_of(base, BIASES_FULL, r.stage), r.phase);
        read_biases((const float *)(memory + BIASES_AT) + r.stage * WN, biases);
    }
    add_biases(biases, scores);
    if ((!BIASED && (KEYS % WN || !KEYS) && key + WN > KEYS) || (CAUSAL && key + WN > query + SHIFT + 1))
        UNROLLED (half, 2) hide_keys(args, query + HELD_ROW, half, key, scores);
    weigh(scores, softmax, fading);
    // No sum is a signalling NaN. But unless this loop needs it, the compiler moves the softmax behind wgmma_wait().
    const bool never = __any_sync(~0u, f32_to_bits(softmax->total[0] + softmax->total[1]) == 0x7f800001);
    barrier_wait(barrier_of(base, V_FULL, r.stage), r.phase ^ never);
}

INLINE void await_operands(u32 base, int key, const Ring q, const Ring r) {
    if (key == 0) barrier_wait(barrier_of(base, Q_FULL, q.stage), q.phase);
    barrier_wait(barrier_of(base, K_FULL, r.stage), r.phase);
}

// Warpgroups start their products in turn, so that some are always in their softmax.
INLINE void await_turn(u32 warp) { sync_named(1 + warp / 4, 256); }
INLINE void pass_turn(u32 warp) { arrive_named(1 + (warp / 4 + 1) % WARPGROUPS, 256); }

INLINE void consume(const Args &args, const char *memory, u32 warp) {
    const u32 base = shared_address(memory), queries = base + warp / 4 * 64 * ROW_BYTES;
    float scores[WN / 2], sums[8 * VALUE_STEPS], fading[2], totals[2];
    u32 weights[WN / 4], peak = 0, turn = 0;
    Softmax softmax = empty_softmax();
    Ring q = {0, 0}, r = {0, 0};
    Tile t = tile_at(args, 0);
    int key = 0;
    if (warp / 4 == WARPGROUPS - 1) pass_turn(warp);
    wait_for_inputs();
    await_operands(base, 0, q, r);
    wgmma_fence();
    start_scores(queries, base + K_AT, scores);
    wgmma_wait(0);
    weigh_step(args, memory, t, warp, 0, q, r, scores, &softmax, fading);
    ROLLED_FOR (;;) {
        UNROLLED (j, WN / 16) pack_weights(scores + 8 * j, weights + 4 * j);
        const u32 weighed = r.stage;
        const Tile before = t;
        const bool accumulate = !ONE_STEP && key, ends = ONE_STEP || (key += WN) >= t.keys;
        if (ends) {
            UNROLLED (half, 2) totals[half] = row_total(&softmax, half);
            softmax = empty_softmax();
        }
        if (ends && !has_turn(args, turn + 1)) {
            wgmma_fence();
            start_sums(base + V_AT + weighed * V_BYTES, weights, accumulate, sums);
            break;
        }
        if (ends) t = tile_at(args, ++turn), key = 0, advance(&q, Q_STAGES, true);
        advance(&r, STAGES, true);

        await_operands(base, key, q, r);
        await_turn(warp);
        UNROLLED (j, 8 * VALUE_STEPS) pin(&sums[j]);
        wgmma_fence();
        start_scores(queries + q.stage * Q_BYTES, base + K_AT + r.stage * K_BYTES, scores);
        start_sums(base + V_AT + weighed * V_BYTES, weights, accumulate, sums);
        pass_turn(warp);
        wgmma_wait(1);
        weigh_step(args, memory, t, warp, key, q, r, scores, &softmax, fading);
        wgmma_wait(0);
        UNROLLED (j, 8 * VALUE_STEPS) pin(&sums[j]);
        release(base, V_EMPTY, weighed);
        if (ends) finish_tile(args, before, warp, totals, sums, &peak);
        else fade(fading, sums);
    }
    if (warp < 4) await_turn(warp); // no barrier may be left half full
    wgmma_wait(0);
    UNROLLED (j, 8 * VALUE_STEPS) pin(&sums[j]);
    finish_tile(args, t, warp, totals, sums, &peak);
    report_overflow(args, peak);
}

KERNEL(CONSUMERS + 128, 1) kernel(const __grid_constant__ Args args) {
    DYNAMIC_SHARED(memory);
    const u32 base = shared_address(memory), warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    release_next_kernel();
    if (warp == CONSUMERS / 32 && elect_one()) {
        prefetch_map(Q), prefetch_map(K), prefetch_map(V);
        UNROLLED_FOR (int kind = Q_FULL; kind <= V_FULL; kind += 2)
            init_ring(barrier_of(base, kind, 0), barrier_of(base, kind + 1, 0), STAGES, 4 * WARPGROUPS);
        UNROLLED (i, BIASED ? STAGES : 0) barrier_init(barrier_of(base, BIASES_FULL, i), 32);
    }
    publish_barriers();
    __syncthreads();

    if (warp >= CONSUMERS / 32) {
        lower_registers(PRODUCER_REGISTERS);
        if (warp == CONSUMERS / 32 && elect_one()) load_operands(args, base);
#if BIASED
        if (warp == CONSUMERS / 32 + 1) stage_biases(args, memory);
#endif
    } else {
        raise_registers(CONSUMER_REGISTERS);
        consume(args, memory, warp);
    }
}
