/* States a convolution or matrix product as a problem for kernels/gemm.cu, and writes the kernel for a tiling. */
#include "cuda/gemm.h"

#include "cuda/padded.h"
#include "cuda/tactics.h"
#include "graph/build.h"

enum { FINISH_THREADS = 128, LEAST_GROUP_COLUMNS = 16 };

typedef struct {
    bz_gemm_size size;
    bz_dim taps, depth; /* of one tap */
    bz_place a;         /* [image, z, y, x, channel], or as the matrix product has it */
    /* [batch..., column, tap, depth] if the depth is contiguous; else [batch..., tap and depth, column] */
    bz_place b;
    bool across, constant_b, merged;
    int lanes;
    int slots; /* the followers' parts, filled up to a power of two */
} problem;

static int chunk_of(const problem *q) { return BZ_CUDA_ROW_ALIGNMENT / q->size.element_bytes; }

/* How many groups to treat as one, so that each starts on a chunk and has columns enough to fill a tile. */
static int64_t groups_to_merge(const problem *q, int64_t groups, int64_t columns) {
    int64_t merged = 1;
    while (merged < groups && (groups % merged || merged * q->depth % chunk_of(q))) merged++;
    while (merged * columns < LEAST_GROUP_COLUMNS * (1 + q->size.scalar) && groups % (2 * merged) == 0) merged *= 2;
    return merged;
}

/* w[group, column, tap, depth] for groups `merged` times as wide: zero except where a column meets its own channels. */
static bz_value merge_weights(bz_graph *g, bz_value w, int64_t merged) {
    if (merged == 1) return w;
    const bz_dim *n = w->shape.dims;
    const bz_shape *apart = BZ_SHAPE(n[0] / merged, merged, n[1], n[2], merged, n[3]);
    bz_value own = bz_binary(g, BZ_FN_EQUAL, bz_coordinate(g, apart, 1), bz_coordinate(g, apart, 4));
    w = bz_reshape(g, w, BZ_SHAPE(n[0] / merged, merged, n[1], n[2], 1, n[3]));
    w = bz_where(g, own, w, bz_scalar_like(g, w, 0));
    return bz_reshape(g, w, BZ_SHAPE(n[0] / merged, merged * n[1], n[2], merged * n[3]));
}

/* Constant w[batch, column, tap, depth], laid out as the inner product likes it. */
static bool pack_weights(bz_cuda_search *s, bz_value w, problem *q) {
    bz_graph *g = s->p->g;
    if (q->slots > 1) {
        if (q->size.batches != 1 || (s->group->anchor->op == BZ_OP_CONV && s->group->anchor->is.groups > 1))
            return false;
        w = bz_squeeze(g, w, 0);
        if (!bz_cuda_interleave(s, q->slots, &w)) return false;
        q->size.columns = w->shape.dims[0], q->lanes = q->slots * bz_cuda_part_lanes(s);
        w = bz_unsqueeze(g, w, 0);
    }
    const bz_dim *n = w->shape.dims, depth = bz_round_up(n[3], chunk_of(q));
    q->across = q->size.scalar, q->constant_b = true;
    if (q->across)
        w = bz_move_axis(g, bz_reshape(g, bz_pad_axis(g, w, 3, 0, depth - n[3]), BZ_SHAPE(n[0], n[1], n[2] * depth)), 1,
                         2);
    q->b = bz_cuda_constant_rows(s, w, 1);
    return true;
}

static bool state_conv(bz_cuda_search *s, problem *q) {
    bz_graph *g = s->p->g;
    bz_value conv = s->group->anchor, w = conv->in[1];
    const bz_cuda_window window = bz_cuda_window_of(conv);
    const bz_place x = bz_cuda_operand_rows(s, 0);
    const int last = conv->shape.rank - 1;
    const int64_t groups = conv->is.groups;
    q->size.batches = groups;
    q->size.rows = bz_dim_product(g->dims, conv->shape.dims, last);
    q->size.columns = bz_dim_div(g->dims, conv->shape.dims[last], groups);
    q->taps = bz_dim_product(g->dims, window.size, 3), q->depth = w->shape.dims[last];
    const bz_shape *pixels = BZ_SHAPE(x.shape.dims[0], window.in[0], window.in[1], window.in[2], x.shape.dims[last]);
    const bz_shape *weights = BZ_SHAPE(groups, q->size.columns, q->taps, q->depth);
    if (!bz_place_reshape(g->dims, &x, pixels, &q->a)) return false;
    if (!w->constant)
        return (groups == 1 || bz_dim_divisible(g->dims, q->depth, chunk_of(q))) &&
               bz_place_reshape(g->dims, &s->group->operands[1], weights, &q->b) &&
               bz_place_has_rows(g->dims, &q->b, 3, BZ_CUDA_ROW_ALIGNMENT);
    const int64_t merged = groups_to_merge(q, groups, q->size.columns);
    q->size.batches /= merged, q->size.columns *= merged, q->depth *= merged, q->merged = merged > 1;
    return pack_weights(s, merge_weights(g, bz_reshape(g, w, weights), merged), q);
}

static bool state_matmul(bz_cuda_search *s, problem *q) {
    bz_graph *g = s->p->g;
    bz_value b = s->group->anchor->in[1];
    const bz_shape *result = &s->group->anchor->shape;
    const int leading = b->shape.rank - 2;
    q->size.batches = bz_dim_product(g->dims, result->dims, leading);
    q->size.rows = bz_dim_product(g->dims, result->dims + leading, result->rank - 1 - leading);
    q->size.columns = b->shape.dims[leading + 1];
    q->taps = 1, q->depth = b->shape.dims[leading];
    q->a = bz_cuda_operand_rows(s, 0);
    if (b->constant)
        return pack_weights(
            s, bz_reshape(g, bz_move_axis(g, b, -2, -1), BZ_SHAPE(q->size.batches, q->size.columns, 1, q->depth)), q);
    q->b = s->group->operands[1];
    q->across = bz_place_has_rows(g->dims, &q->b, leading + 1, BZ_CUDA_ROW_ALIGNMENT);
    if (q->across) return true;
    if (b->shape.rank == BZ_MAX_RANK) return false;
    q->b.shape.rank++;
    const bz_dim sizes[] = {q->size.columns, 1, q->depth}, strides[] = {q->b.strides[leading + 1], 0, 1};
    for (int i = 0; i < 3; i++) q->b.shape.dims[leading + i] = sizes[i], q->b.strides[leading + i] = strides[i];
    return true;
}

static bool state_problem(bz_cuda_search *s, problem *q) {
    bz_dims *dims = s->p->g->dims;
    const bool conv = s->group->anchor->op == BZ_OP_CONV;
    const bz_type type = bz_cuda_operand_type(s->p, s->group->anchor, 0);
    if (bz_type_of(s->group->anchor->type)->compute != BZ_F32) return false;
    *q =
        (problem){.size = {.element_bytes = bz_type_size(type), .scalar = type == BZ_F32 && !bz_cuda_rounds_to_tf32(s)},
                  .lanes = bz_type_size(s->group->to.type) <= 2 ? 8 : 4,
                  .slots = bz_power_of_two_from(s->followers.parts, 4)};
    if (q->slots > 1 && !s->group->anchor->in[1]->constant) return false;
    if (!(conv ? state_conv(s, q) : state_matmul(s, q))) return false;
    q->size.chunks = bz_dim_mul(dims, q->taps, bz_dim_ceil_div(dims, q->depth, chunk_of(q)));
    /* A thread's lanes must not run on into the next group. */
    while (conv && q->size.batches > 1 && !bz_dim_divisible(dims, q->size.columns, q->lanes)) q->lanes /= 2;
    return !s->p->g->status;
}

/* NAME(i) is the offset in `place` of element i of the axes from `first` to before `end`. */
static void define_offset(bz_cuda_kernel *k, const char *name, const bz_place *place, int first, int end) {
    bz_dims *dims = k->p->g->dims;
    const bz_dim *sizes = place->shape.dims;
    bz_append(&k->text, "#define %s(i) (0", name);
    for (int outer = end - 1, inner = outer; outer >= first; inner = --outer) {
        if (sizes[inner] == 1) continue;
        bz_dim run = sizes[inner];
        while (outer > first &&
               (sizes[outer - 1] == 1 || place->strides[outer - 1] == bz_dim_mul(dims, run, place->strides[inner])))
            run = bz_dim_mul(dims, run, sizes[--outer]);
        bz_append(&k->text, " + (i) / %s",
                  bz_cuda_dim_text(k, bz_dim_product(dims, sizes + inner + 1, end - inner - 1)));
        if (outer > first) bz_append(&k->text, " %% %s", bz_cuda_dim_text(k, run));
        bz_append(&k->text, " * %s", bz_cuda_dim_text(k, place->strides[inner]));
    }
    bz_append(&k->text, ")\n");
}

static void define_operands(bz_cuda_kernel *k, const problem *q) {
    bz_value anchor = k->group->anchor;
    bz_cuda_define_operand_type(k, q->a.type, q->b.type);
    bz_cuda_define_rows(k, "A", q->a);
    if (anchor->op == BZ_OP_CONV) {
        const bz_cuda_window window = bz_cuda_window_of(anchor);
        bz_cuda_define_window(k, "", &window);
        for (int axis = 0; axis < 3; axis++)
            bz_cuda_define(k, (const char *[]){"PADS_Z", "PADS_Y", "PADS_X"}[axis],
                           bz_cuda_meets_padding(k->p->g->dims, &window, axis, 1));
    } else {
        const int leading = anchor->in[1]->shape.rank - 2;
        define_offset(k, "A_BATCH_AT", &q->a, 0, leading);
        define_offset(k, "A_ROW_AT", &q->a, leading, q->a.shape.rank - 1);
    }
    const int matrix = q->b.shape.rank - (q->across ? 2 : 3);
    bz_cuda_define_rows(k, "B", q->b);
    define_offset(k, "B_BATCH_AT", &q->b, 0, matrix);
    bz_append(&k->text, "#define B_STRIDE B_STRIDE_%d\n#define B_TAP_STRIDE B_STRIDE_%d\n", matrix, matrix + 1);
    if (q->across) bz_cuda_define(k, "B_ROWS", q->b.shape.dims[matrix]);
}

static void define_epilogue(bz_cuda_kernel *k, const problem *q) {
    const int64_t last = INT64_C(1) << (k->group->anchor->shape.rank - 1);
    k->followers.idle_parts = q->slots - k->followers.parts;
    bz_cuda_define_store(k, &(bz_cuda_space){2, {last - 1, last}, 1, q->lanes / q->slots}, true);
    if (q->merged || bz_cuda_is_padded(k->group->anchor)) bz_cuda_define_mending(k);
}

static bz_place shares_place(bz_cuda_search *s, const problem *q, int split) {
    bz_dims *dims = s->p->g->dims;
    const bz_shape *result = &s->group->anchor->shape;
    const bz_dim width = q->slots > 1 ? q->size.columns : result->dims[result->rank - 1];
    const bz_dim columns = bz_dim_mul(dims, bz_dim_ceil_div(dims, width, q->lanes), q->lanes);
    return bz_scratch_place(s->p, BZ_F32,
                            BZ_SHAPE(split, bz_dim_product(dims, result->dims, result->rank - 1), columns));
}

static bz_launch finish_shares(bz_cuda_search *s, const problem *q, const bz_place *shares) {
    bz_dims *dims = s->p->g->dims;
    bz_cuda_kernel k = bz_cuda_begin(s);
    const bz_dim *n = shares->shape.dims;
    k.threads = FINISH_THREADS;
    k.grid[0] = bz_dim_ceil_div(dims, bz_dim_mul(dims, n[1], n[2]), (int64_t)q->lanes * k.threads);
    BZ_CUDA_DEFINE(&k, {"THREADS", k.threads}, {"LANES", q->lanes}, {"SPLIT", n[0]}, {"ROWS", n[1]}, {"COLUMNS", n[2]});
    bz_cuda_define_place(&k, "SHARES", shares, false);
    define_epilogue(&k, q);
    s->strays |= k.strays;
    return bz_cuda_kernel_end(&k, "gemm_finish.cu");
}

static void offer_tiling(bz_cuda_search *s, const problem *q, const bz_gemm_tiling *t) {
    bz_cuda_kernel k = bz_cuda_begin(s);
    k.threads = bz_gemm_threads(t), k.shared_bytes = t->shared_bytes;
    k.grid[0] = bz_gemm_tile_count(s->p->g->dims, &q->size, t), k.grid[1] = t->split;
    const bool small = t->rows * t->columns <= 16 * k.threads; /* so there are registers to spare */
    BZ_CUDA_DEFINE(&k, {"THREADS", k.threads}, {"BLOCKS_PER_SM", t->per_sm}, {"BM", t->rows}, {"BN", t->columns},
                   {"CHUNKS", t->chunks}, {"WARPS_M", t->warps_m}, {"WARPS_N", t->warps_n}, {"WARPS_K", t->warps_k},
                   {"STAGES", t->stages}, {"SPLIT", t->split}, {"LANES", q->lanes}, {"FETCH_EARLY", small},
                   {"CONV", s->group->anchor->op == BZ_OP_CONV}, {"SCALAR", q->size.scalar}, {"B_ACROSS", q->across},
                   {"CONSTANT_B", q->constant_b}, {"BATCHES", q->size.batches}, {"ROWS", q->size.rows},
                   {"COLUMNS", q->size.columns}, {"TAPS", q->taps}, {"DEPTH", q->depth});
    define_operands(&k, q);
    const bz_place shares = t->split > 1 ? shares_place(s, q, t->split) : (bz_place){0};
    if (t->split > 1) bz_cuda_define_place(&k, "SHARES", &shares, true);
    else define_epilogue(&k, q);
    bz_step *step = bz_cuda_offer(s, &k, "gemm.cu", "%s %dx%dx%d warps %dx%dx%d split %d stages %d",
                                  q->size.scalar ? "ffma" : "mma", t->rows, t->columns, t->chunks * chunk_of(q),
                                  t->warps_m, t->warps_n, t->warps_k, t->split, t->stages);
    if (t->split > 1) BZ_PUSH(s->p->arena, step->launches, finish_shares(s, q, &shares));
}

void bz_cuda_offer_gemm(bz_cuda_search *s) {
    enum { USUAL_WAYS = 5 };
    problem q;
    bz_gemm_tiling tilings[3 * USUAL_WAYS];
    if (!state_problem(s, &q)) return;
    const int count = bz_gemm_tilings(s, &q.size, bz_cuda_ways_wanted(s, USUAL_WAYS), tilings);
    for (int i = 0; i < count; i++) offer_tiling(s, &q, &tilings[i]);
}
