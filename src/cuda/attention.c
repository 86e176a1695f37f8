/* Fused attention: picks tile shapes for kernels/attention.cu, and writes the kernel for each. */
#include "cuda/attention.h"

#include "cuda/wgmma.h"
#include "passes/rules.h"

#include <math.h>

enum { WIDEST_HEAD = 256, MOST_STAGES = 4, REGISTER_FILE = 65536, LANES = 8, PADDING = 8 };
enum { STAGE_STATE = 20 }; /* bytes: two barriers and a count */

typedef bz_attention_problem problem;

typedef struct {
    int warps_m, warps_n, warp_rows, warp_keys;
    bool warpgroups;
    int stages, per_sm, shared_bytes;
    double cost;
} tiling;

/* From those for many rows, which share each key among them, to those for few, which divide the keys; then
 * those for wgmma. */
static const tiling shapes[] = {
    {4, 1, 32, 64},        {7, 1, 32, 64},       {8, 1, 16, 64},        {7, 1, 16, 64},        {4, 1, 16, 64},
    {4, 1, 16, 32},        {4, 2, 16, 64},       {2, 2, 16, 64},        {2, 2, 16, 112},       {2, 4, 16, 48},
    {2, 4, 16, 32},        {2, 4, 16, 64},       {1, 4, 16, 32},        {1, 4, 16, 64},        {1, 8, 16, 16},
    {1, 8, 16, 32},        {1, 4, 16, 16},       {4, 1, 16, 64, true},  {4, 1, 16, 112, true}, {4, 1, 16, 128, true},
    {8, 1, 16, 64, true},  {8, 1, 16, 80, true}, {8, 1, 16, 112, true}, {8, 1, 16, 208, true}, {4, 1, 16, 208, true},
    {8, 1, 16, 128, true}, {4, 2, 16, 64, true}, {4, 2, 16, 112, true}, {4, 4, 16, 64, true}};

static const char *const names[] = {"Q", "K", "V"};

bool bz_cuda_fuses_attention(const bz_planner *p, bz_value attention) {
    return bz_type_size(bz_cuda_operand_type(p, attention, 0)) == 2 && attention->in[0]->shape.dims[3] <= WIDEST_HEAD &&
           attention->shape.dims[3] <= WIDEST_HEAD;
}

/* In a row of a tile, or for wgmma of a panel. */
static int chunks_for(int size, bool warpgroups) {
    return BZ_MAX(bz_power_of_two_from(bz_ceil_div(size, 8), warpgroups ? 8 : WIDEST_HEAD / 8), 2);
}

static int row_bytes(int size, const tiling *t) {
    return (int)bz_round_up(2 * (int64_t)size, 16 * (int64_t)chunks_for(size, t->warpgroups));
}

static int threads_of(const tiling *t) { return 32 * t->warps_m * t->warps_n; }

static bz_dim block_count(bz_dims *dims, const problem *q, const tiling *t) {
    const bz_dim counts[] = {q->batch, q->groups, bz_dim_ceil_div(dims, q->rows, (int64_t)t->warps_m * t->warp_rows)};
    return bz_dim_product(dims, counts, BZ_COUNT(counts));
}

/* Sets the rest of the tiling; per_sm is 0 if it does not fit. Costs are in cycles. */
static void assess(const bz_cuda_search *s, const problem *q, tiling *t) {
    const double L2_BYTES_PER_CYCLE = 40, LOAD_LATENCY = 900;
    bz_dims *dims = s->p->g->dims;
    const int rows = t->warps_m * t->warp_rows, keys = t->warps_n * t->warp_keys, limit = s->device->shared_bytes;
    const int width = (int)bz_round_up(q->value_size, 16), both = (int)bz_round_up(q->key_size, 16) + width;
    const int query_bytes = rows * row_bytes(q->key_size, t);
    const int stage = keys * (row_bytes(q->key_size, t) + row_bytes(q->value_size, t));
    const int registers = (int)bz_round_up(t->warp_rows * (width + t->warp_keys) / 32 + (t->warpgroups ? 40 : 64), 8);
    const int by_registers = registers > 256 ? 0 : REGISTER_FILE / threads_of(t) / registers;
    const double on_sm = fmax(ceil((double)bz_dim_hint(dims, block_count(dims, q, t)) / s->device->multiprocessors), 1);
    const int room = limit / (int)fmax(fmin(on_sm, by_registers), 2) - 1024 - query_bytes;
    const int64_t most_steps = (BZ_MAX(bz_dim_high(dims, q->keys), 1) - 1) / keys + 1;
    t->stages =
        (int)BZ_MIN(BZ_MAX(BZ_MIN(room / stage, MOST_STAGES), query_bytes + 2 * stage <= limit ? 2 : 1), most_steps);
    t->shared_bytes = BZ_MAX(query_bytes + t->stages * stage, t->warps_n * rows * (width + PADDING) * 4);
    t->per_sm = BZ_MIN(by_registers, (limit + 1024) / (t->shared_bytes + 1024 + STAGE_STATE * MOST_STAGES));

    if (t->warpgroups && !q->mapped) t->per_sm = 0;

    const double length = (double)bz_dim_hint(dims, q->keys), steps = ceil(length / keys);
    const double together = fmax(fmin(on_sm, t->per_sm), 1), warps = together * threads_of(t) / 32;
    /* A score costs products, a softmax and reads of shared memory; few warps cannot overlap them. */
    const double each = t->warpgroups ? both / 4096.0 + 0.07 : both / 2048.0 + 0.07 + both / 100.0 / t->warp_rows;
    const double work = rows * steps * keys * each * (1 + 4 / warps);
    const double loads = (query_bytes + length * stage / keys) / L2_BYTES_PER_CYCLE;
    const double waits = (LOAD_LATENCY * ceil(steps / t->stages) + 150 * steps) / together;
    t->cost = on_sm * (fmax(work, loads) + 0.3 * fmin(work, loads) + waits + 0.1 * t->warps_n * rows * width);
}

bz_cuda_kernel bz_attention_begin(bz_cuda_search *s, const problem *q, int warp_keys, int step_keys, int bias_lanes) {
    bz_value anchor = s->group->anchor;
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    BZ_CUDA_DEFINE(&k, {"WN", warp_keys}, {"ONE_STEP", bz_dim_high(s->p->g->dims, q->keys) <= step_keys},
                   {"SHARING", q->sharing}, {"QUERIES", q->queries}, {"KEYS", q->keys}, {"KEY_SIZE", q->key_size},
                   {"VALUE_SIZE", q->value_size}, {"BIASED", q->biased}, {"BIAS_LANES", bias_lanes},
                   {"CAUSAL", anchor->is.attention.causal}, {"SHIFT", anchor->is.attention.shift});
    bz_append(&k.text, "#define SCALE ((f32)%a)\n", anchor->is.attention.scale);
    bz_cuda_define_operand_type(&k, q->type, q->type);
    if (q->biased && !q->packed_bias.type)
        bz_cuda_define_load(&k, "load_bias", 3, &(bz_cuda_space){4, {1, 2, 4, 8}, 3, bias_lanes});
    bz_cuda_define_store(&k, &(bz_cuda_space){4, {1, 2, 4, 8}, 3, LANES}, false);
    return k;
}

void bz_attention_define_map(bz_cuda_kernel *k, const problem *q, int operand, int row_bytes, int rows) {
    bz_cuda_map map = bz_cuda_map_of(k->p->g->dims, &q->places[operand], 4, row_bytes);
    map.box[1] = rows;
    bz_cuda_define_map(k, names[operand], &q->places[operand], &map);
}

void bz_attention_define_products(bz_cuda_kernel *k, const problem *q, int keys) {
    bz_wgmma_define_product(k, "key_product", keys, q->type, q->type, 0);
    bz_wgmma_define_product(k, "value_product", (int)bz_round_up(q->value_size, 16), q->type, q->type,
                            BZ_WGMMA_FROM_REGISTERS | BZ_WGMMA_TRANSPOSED);
}

static void offer_tiling(bz_cuda_search *s, const problem *q, const tiling *t) {
    bz_dims *dims = s->p->g->dims;
    bz_cuda_kernel k =
        bz_attention_begin(s, q, t->warp_keys, t->warps_n * t->warp_keys, bz_dim_divisible(dims, q->keys, 2) ? 2 : 1);
    const int key_chunks = chunks_for(q->key_size, t->warpgroups),
              value_chunks = chunks_for(q->value_size, t->warpgroups);
    const bool mapped = q->mapped && BZ_MAX(key_chunks, value_chunks) <= 8;
    k.threads = threads_of(t), k.shared_bytes = t->shared_bytes + (mapped ? STAGE_STATE * t->stages : 0),
    k.grid[0] = block_count(dims, q, t);
    BZ_CUDA_DEFINE(&k, {"THREADS", k.threads}, {"BLOCKS_PER_SM", t->per_sm}, {"WARPS_M", t->warps_m},
                   {"WARPS_N", t->warps_n}, {"WM", t->warp_rows}, {"STAGES", t->stages}, {"LANES", LANES},
                   {"GROUPS", q->groups}, {"KEY_CHUNKS", key_chunks}, {"VALUE_CHUNKS", value_chunks},
                   {"MAPPED", mapped}, {"BARRIERS_AT", t->shared_bytes}, {"WARPGROUP", t->warpgroups});
    if (q->packed_bias.type) {
        bz_cuda_define_place(&k, "PACKED_BIAS", &q->packed_bias, false);
        BZ_CUDA_DEFINE(&k, {"BIAS_BATCHES", q->packed_bias.shape.dims[0]},
                       {"BIAS_HEADS", q->packed_bias.shape.dims[1]});
    }
    if (t->warpgroups) bz_attention_define_products(&k, q, t->warp_keys);
    for (int i = 0; i < 3; i++) {
        if (i && mapped) bz_attention_define_map(&k, q, i, 16 * key_chunks, t->warps_n * t->warp_keys);
        else bz_cuda_define_rows(&k, names[i], q->places[i]);
    }
    bz_cuda_offer(s, &k, "attention.cu", "attention/%s %dx%d warps %dx%d stages %d", t->warpgroups ? "wgmma" : "mma",
                  t->warps_m * t->warp_rows, t->warps_n * t->warp_keys, t->warps_m, t->warps_n, t->stages);
}

/* After how many elements a constant repeats, as far as the way that it is made shows. */
static int64_t period_of(bz_value v, int depth) {
    enum { DEEPEST = 6 };
    int64_t period = bz_shape_count(&v->shape);
    if (depth < DEEPEST && v->op == BZ_OP_RESHAPE) return period_of(v->in[0], depth + 1);
    for (int i = 0; v->op == BZ_OP_BROADCAST && i < v->shape.rank && v->in[0]->shape.dims[i] == 1; i++)
        period /= v->shape.dims[i];
    if (depth == DEEPEST || v->op != BZ_OP_MAP) return period;
    int64_t common = 1;
    for (int i = 0; i < v->in_count; i++) {
        const int64_t own = period_of(v->in[i], depth + 1);
        common = own % common == 0 ? own : common % own == 0 ? common : period;
    }
    return common;
}

/* A constant bias by query and key, as [batch, head, 16 queries, 8 keys, what a warp holds of those]. The batch is
 * only as long as it takes to repeat, as the masks of shifted windows do. */
static bz_place pack_bias(const bz_cuda_search *s, const problem *q) {
    bz_graph *g = s->p->g;
    bz_value bias = bz_unbroadcast(s->group->anchor->in[3]);
    const bz_dim *n = bias->shape.dims;
    if (!bias->constant || q->sharing != 1 || n[2] < 16 || n[3] < 2) return (bz_place){0};
    const int64_t each = n[1] * n[2] * n[3], period = period_of(bias, 0), batch = period % each ? n[0] : period / each;
    const int64_t down = bz_ceil_div(n[2], 16), across = bz_ceil_div(n[3], 8);
    bias = bz_cast(g, bz_slice_axis(g, bias, 0, 0, batch, 1), BZ_F32);
    bias = bz_pad_axis(g, bz_pad_axis(g, bias, 2, 0, 16 * down - n[2]), 3, 0, 8 * across - n[3]);
    bias = bz_permute(g, bz_reshape(g, bias, BZ_SHAPE(batch * n[1] * down, 2, 8, across, 4, 2)),
                      BZ_AXES(0, 3, 2, 4, 1, 5));
    return bz_constant_place(s->p, bz_reshape(g, bias, BZ_SHAPE(batch, n[1], down, across, 128)));
}

void bz_cuda_offer_attention(bz_cuda_search *s) {
    enum { USUAL_WAYS = 10, PERSISTENT_WAYS = 4 };
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const bz_dim *queries = anchor->in[0]->shape.dims, *values = anchor->in[2]->shape.dims;
    problem q = {queries[0],
                 values[1],
                 bz_dim_div(dims, queries[1], values[1]),
                 queries[2],
                 values[2],
                 .key_size = (int)queries[3],
                 .value_size = (int)values[3],
                 .type = bz_cuda_operand_type(s->p, anchor, 0),
                 .biased = anchor->in_count > 3};
    q.rows = bz_dim_mul(dims, q.sharing, q.queries);
    for (int i = 0; i < 3; i++) q.places[i] = bz_cuda_operand_rows(s, i);
    q.mapped = bz_wgmma_is_available(s) && chunks_for(q.key_size, true) == chunks_for(q.value_size, true) &&
               bz_cuda_can_map(dims, &q.places[1]) && bz_cuda_can_map(dims, &q.places[2]);
    if (q.mapped)
        bz_attention_offer_persistent(s, &q, 16 * chunks_for(q.key_size, true),
                                      bz_cuda_ways_wanted(s, PERSISTENT_WAYS));
    if (q.biased) q.packed_bias = pack_bias(s, &q); /* which only the other kernel reads */
    tiling tilings[BZ_COUNT(shapes)];
    for (int i = 0; i < BZ_COUNT(shapes); i++) tilings[i] = shapes[i], assess(s, &q, &tilings[i]);
    while (s->choice->ways.count < bz_cuda_ways_wanted(s, USUAL_WAYS)) {
        tiling *best = NULL;
        for (tiling *t = tilings; t < tilings + BZ_COUNT(tilings); t++)
            if (t->per_sm && (!best || t->cost < best->cost)) best = t;
        if (!best) break;
        offer_tiling(s, &q, best);
        best->per_sm = 0;
    }
    if (s->choice->ways.count < 2) return;
    /* The yardstick is the simplest tiling. */
    tiling simple = {1, 1, 16, 16};
    q.mapped = false;
    assess(s, &q, &simple);
    offer_tiling(s, &q, &simple);
    s->choice->plain = s->choice->ways.at[--s->choice->ways.count];
}
