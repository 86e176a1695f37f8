#include "passes/packing.h"

#include "passes/rules.h"

enum { LEAST_BLOCK = 8, LEAST_WEIGHTS = 1 << 12, DEEPEST = 12 };

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static int64_t run_length(bz_graph *g, bz_value v, int axis, int depth);

static int64_t reshaped_run_length(bz_graph *g, bz_value v, int axis, int depth) {
    const bz_value x = v->in[0];
    bz_axis_runs runs;
    int run = 0;
    if (!bz_match_axes(g, &x->shape, &v->shape, &runs)) return 1;
    while (runs.to[run + 1] <= axis) run++;
    int64_t length = 1, whole = 1;
    for (int i = runs.from[run + 1] - 1; i >= runs.from[run] && length == whole; i--)
        length *= run_length(g, x, i, depth), whole *= x->shape.dims[i];
    const bz_dim run_size =
        bz_dim_product(g->dims, x->shape.dims + runs.from[run], runs.from[run + 1] - runs.from[run]);
    return run_size == v->shape.dims[axis] ? length : 1;
}

/* The constant is the same within each block of this length along the axis, as far as its making shows. */
static int64_t run_length(bz_graph *g, bz_value v, int axis, int depth) {
    const int64_t size = v->shape.dims[axis];
    int64_t length = size;
    if (size == 1 || !v->in_count || ++depth > DEEPEST) return 1;
    switch (v->op) {
    case BZ_OP_BROADCAST: return v->in[0]->shape.dims[axis] == 1 ? size : run_length(g, v->in[0], axis, depth);
    case BZ_OP_PERMUTE: return run_length(g, v->in[0], (int)v->is.permute[axis], depth);
    case BZ_OP_RESHAPE: return reshaped_run_length(g, v, axis, depth);
    case BZ_OP_SLICE:
        if (v->is.slice.step[axis] != 1) return 1;
        length = common_divisor(size, v->is.slice.start[axis]);
        /* fall through */
    case BZ_OP_CONCAT:
    case BZ_OP_MAP:
        for (int k = 0; k < v->in_count; k++) length = common_divisor(length, run_length(g, v->in[k], axis, depth));
        return length;
    default: return 1;
    }
}

/* Each block's first element, as [columns, blocks]. It ends in a map, as the planner would store what a view shows. */
static bz_value by_block(bz_graph *g, bz_value v, int64_t block) {
    v = bz_slice_axis(g, bz_move_axis(g, v, 0, 1), 1, 0, v->shape.dims[0] / block, block);
    return bz_mul(g, v, bz_scalar_like(g, v, 1));
}

/* Wrapping takes the least level off every code at once. */
static bz_value words_of(bz_graph *g, bz_value levels, int least, int bits) {
    const int count = 32 / bits;
    bz_value words = bz_integer(g, BZ_U32, -least * (int64_t)(UINT32_MAX / ((1 << bits) - 1)));
    for (int i = 0; i < count; i++) {
        const bz_value code = bz_cast(g, bz_slice_axis(g, levels, 1, i, levels->shape.dims[1] / count, count), BZ_U32);
        words = bz_add(g, words, bz_mul(g, code, bz_integer(g, BZ_U32, INT64_C(1) << i * bits)));
    }
    return words;
}

static void find_extremes(const bz_array *bytes, int *low, int *high) {
    const uint8_t *at = bytes->data, flip = bytes->type == BZ_I8 ? 0x80 : 0;
    uint8_t least = UINT8_MAX, most = 0;
    for (int64_t i = 0, count = bz_shape_count(&bytes->shape); i < count; i++) {
        const uint8_t x = at[i] ^ flip;
        least = BZ_MIN(least, x), most = BZ_MAX(most, x);
    }
    *low = least - flip, *high = most - flip;
}

/* The bytes that levels were cast from, so that large matrices are never floats. */
static bz_value as_bytes(bz_graph *g, bz_value levels) {
    if (bz_is_map(levels, BZ_FN_CAST)) return levels->in[0];
    if (!bz_op_is_view(levels->op)) return bz_cast(g, levels, levels->levels);
    return bz_rebuild_as(g, levels, (bz_value[]){as_bytes(g, levels->in[0])});
}

bool bz_has_quantised_matrix(bz_graph *g, bz_value product, bz_quantised *w) {
    return product->op == BZ_OP_MATMUL && bz_has_weights(product) && !bz_product_levels(product) &&
           bz_shape_count(&product->in[1]->shape) >= LEAST_WEIGHTS && bz_match_quantised(g, product->in[1], w) &&
           bz_is_byte(w->levels->levels) && w->scale;
}

bool bz_match_packed(bz_graph *g, bz_value product, bz_packed *out) {
    bz_quantised w;
    int low, high;
    if (!bz_has_quantised_matrix(g, product, &w)) return false;
    const bz_value shift = w.shift ? w.shift : bz_broadcast(g, bz_real(g, BZ_F32, 0), &w.levels->shape);
    const int64_t block = common_divisor(run_length(g, w.scale, 0, 0), run_length(g, shift, 0, 0));
    const bz_value levels = as_bytes(g, bz_move_axis(g, w.levels, 0, 1)), scales = by_block(g, w.scale, block);
    if (block % LEAST_BLOCK || !bz_fold(g, levels) || !bz_fold(g, scales)) return false;
    find_extremes(bz_fold(g, levels), &low, &high);
    const int bits = high - low < 16 ? 4 : 8;
    *out = (bz_packed){bits, block, words_of(g, levels, low, bits), scales,
                       bz_mul(g, bz_add(g, by_block(g, shift, block), bz_real(g, BZ_F32, low)), scales)};
    return !g->status;
}

/* How far each code of a word lies from its low end. */
static bz_value code_shifts(bz_graph *g, int bits) {
    const bz_value positions = bz_cast(g, bz_unary(g, BZ_FN_KEEP, bz_iota(g, 32 / bits)), BZ_U32);
    return bz_mul(g, positions, bz_integer(g, BZ_U32, bits));
}

/* As [columns, blocks, words, codes]. */
static bz_value decoded(bz_graph *g, const bz_packed *w) {
    const int64_t columns = w->scales->shape.dims[0], blocks = w->scales->shape.dims[1];
    const bz_value words = bz_reshape(g, w->words, BZ_SHAPE(columns, blocks, w->block * w->bits / 32, 1));
    const bz_value shifted = bz_binary(g, BZ_FN_SHIFT_RIGHT, words, code_shifts(g, w->bits));
    const bz_value codes = bz_binary(g, BZ_FN_AND, shifted, bz_integer(g, BZ_U32, (1 << w->bits) - 1));
    const bz_shape *each_block = BZ_SHAPE(columns, blocks, 1, 1);
    return bz_add(g, bz_mul(g, bz_cast(g, codes, BZ_F32), bz_reshape(g, w->scales, each_block)),
                  bz_reshape(g, w->offsets, each_block));
}

/* No MATMUL is left, so it ends. A graph with a script takes no further guards. */
static bz_value unpack(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    const int few = *(const int *)r->context;
    bz_packed packed;
    if (!bz_match_packed(g, v, &packed)) return NULL;
    const bz_value x = v->in[0], w = decoded(g, &packed);
    const bz_dim rows = bz_dim_product(g->dims, x->shape.dims, x->shape.rank - 1), *sizes = w->shape.dims;
    if (g->flow ? bz_dim_high(g->dims, rows) > few : !bz_decide_less(g, rows, few + 1)) {
        /* As a convolution's filters, the matrix is stored in the order of its words. */
        const bz_value filters = bz_reshape(g, bz_cast(g, w, v->type), BZ_SHAPE(sizes[0], 1, bz_last_size(x)));
        const bz_value line = bz_reshape(g, x, BZ_SHAPE(1, rows, bz_last_size(x)));
        const bz_window point = {1, .stride = {1}, .dilation = {1}};
        return bz_reshape(g, bz_conv(g, line, filters, &point, &(bz_dim){0}, 1), &v->shape);
    }
    const bz_value terms =
        bz_mul(g, w, bz_reshape(g, bz_cast(g, x, BZ_F32), BZ_SHAPE(rows, 1, sizes[1], sizes[2], sizes[3])));
    return bz_reshape(g, bz_cast(g, bz_reduce(g, BZ_FN_ADD, terms, 7 << 2), v->type), &v->shape);
}

bz_status bz_unpack_in_runs(bz_graph *g, int few_rows) {
    bool any = false;
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    for (int i = 0; i < order.count && !any; i++) any = bz_has_quantised_matrix(g, order.at[i], &(bz_quantised){0});
    if (!any) return g->status;
    /* What all the products share is in use beforehand, or it would be put down to the first one's layers. */
    for (int bits = 4; bits <= 8; bits += 4) BZ_PUSH(g->arena, g->outputs, code_shifts(g, bits));
    BZ_TRY(bz_rewrite(g, &(bz_rule){"unpack", BZ_OP_MATMUL, unpack}, 1, &few_rows));
    BZ_TRY(bz_sink_views(g));
    g->outputs.count -= 2;
    return BZ_OK;
}
