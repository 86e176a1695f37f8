/* Rewrites that suit the GPU's kernels. */
#include "base/parallel.h"
#include "cuda/padded.h"
#include "cuda/tactics.h"
#include "graph/fold.h"
#include "graph/rewrite.h"
#include "passes/packing.h"

#include <float.h>
#include <math.h>

/* A 1x1 convolution to one channel is a weighted sum, which needs no staging for tensor cores. Leaves no convolution.
 */
static bz_value sum_single_channel(bz_rewriter *r, bz_value conv) {
    bz_graph *g = r->g;
    bz_value x = conv->in[0], w = conv->in[1];
    const int last = conv->shape.rank - 1;
    if (bz_element_count(g, w) != x->shape.dims[last] || conv->shape.dims[last] != 1 || conv->type != BZ_F32)
        return NULL;
    for (int i = 0; i < conv->is.window.rank; i++)
        if (conv->is.window.stride[i] != 1 || conv->is.window.before[i] != 0 ||
            conv->shape.dims[1 + i] != x->shape.dims[1 + i])
            return NULL;
    return bz_reduce(g, BZ_FN_ADD, bz_mul(g, x, w), INT64_C(1) << last);
}

/* concat(tail of y, rest) as a slice of concat(y, rest), so that merged siblings write straight into it. The first part
 * stops being a slice, so it ends. */
static bz_value widen_concat(bz_rewriter *r, bz_value concat) {
    bz_graph *g = r->g;
    const int axis = (int)concat->is.axis;
    bz_value tail = concat->in[0];
    if (tail->op != BZ_OP_SLICE || axis != concat->shape.rank - 1 || tail->is.slice.step[axis] != 1) return NULL;
    bz_value whole = tail->in[0], source = whole;
    const bz_dim start = tail->is.slice.start[axis];
    while (source->op == BZ_OP_MAP) source = source->in[0];
    if (source->op != BZ_OP_CONV ||
        bz_slice_axis(g, whole, axis, start, bz_dim_sub(g->dims, whole->shape.dims[axis], start), 1) != tail)
        return NULL;
    bz_value *parts = bz_arena_copy(g->arena, concat->in, (size_t)concat->in_count * sizeof(bz_value));
    parts[0] = whole;
    return bz_slice_axis(g, bz_concat(g, parts, concat->in_count, axis), axis, start, concat->shape.dims[axis], 1);
}

static int last_axis_in(const bz_shape *shape, int64_t axes) {
    int last = shape->rank - 1;
    while (last > 0 && (!(axes >> last & 1) || shape->dims[last] == 1)) last--;
    return last;
}

/* Whether a block for each line would leave most of the GPU idle for long. */
static bool has_few_long_lines(const bz_rewriter *r, bz_value v) {
    enum { LONG_COLUMN = 1500, LONG_ROW = 16384, COLUMNS_A_BLOCK = 32 };
    bz_dims *dims = r->g->dims;
    const bz_planner *p = r->context;
    const bz_shape *shape = &v->in[0]->shape;
    const bool rows = last_axis_in(shape, v->is.axes) == last_axis_in(shape, -1);
    const int64_t length = bz_dim_hint(dims, bz_extent(dims, shape, v->is.axes));
    const int64_t blocks = bz_dim_hint(dims, bz_extent(dims, shape, ~v->is.axes)) / (rows ? 1 : COLUMNS_A_BLOCK);
    return length >= (rows ? LONG_ROW : LONG_COLUMN) && blocks < ((const bz_cuda_device *)p->device)->multiprocessors;
}

/* Such a norm or softmax becomes reductions, which can be split. */
static bz_value expand_long_lines(bz_rewriter *r, bz_value v) {
    return has_few_long_lines(r, v) ? bz_expand(r->g, v) : NULL;
}

/* Fills an axis up to a multiple of `parts`, with numbers that leave the result as it is. */
static bz_value pad_for_reduction(bz_graph *g, bz_fn fn, bz_value x, int axis, int64_t parts) {
    const double neutral = fn == BZ_FN_MAXIMUM ? -INFINITY : fn == BZ_FN_MINIMUM ? INFINITY : (double)(fn == BZ_FN_MUL);
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    const bz_dim size = x->shape.dims[axis];
    after[axis] = bz_dim_sub(g->dims, bz_dim_mul(g->dims, bz_dim_ceil_div(g->dims, size, parts), parts), size);
    return bz_pad(g, x, before, after, bz_scalar_like(g, x, neutral));
}

/* Such a reduction goes in two stages. The order of summing changes. Both stages are shorter, so it ends. */
static bz_value split_reduction(bz_rewriter *r, bz_value reduce) {
    bz_graph *g = r->g;
    const bz_fn fn = (bz_fn)reduce->is.fn;
    bz_value x = reduce->in[0];
    if (!has_few_long_lines(r, reduce) || bz_type_of(x->type)->compute != x->type) return NULL;
    const int64_t length = bz_dim_hint(g->dims, bz_extent(g->dims, &x->shape, reduce->is.axes));
    /* The first stage takes the innermost axis that is long enough to be worth it, and leaves enough for the second. */
    for (int i = x->shape.rank - 1; i >= 0; i--) {
        const int64_t axis = reduce->is.axes & INT64_C(1) << i, size = bz_dim_hint(g->dims, x->shape.dims[i]);
        if (axis && size >= 16 && length / size >= 16)
            return bz_reduce(g, fn, bz_reduce(g, fn, x, axis), reduce->is.axes & ~axis);
    }
    const int inner = last_axis_in(&x->shape, reduce->is.axes);
    const int64_t axis = INT64_C(1) << inner, size = bz_dim_hint(g->dims, x->shape.dims[inner]);
    if (x->shape.rank == BZ_MAX_RANK || size < 256) return NULL;
    const int64_t most = (int64_t)sqrt((double)size);
    int64_t parts = most;
    while (!bz_dim_divisible(g->dims, x->shape.dims[inner], parts)) parts--;
    if (8 * parts < most && bz_type_is_float(x->type)) x = pad_for_reduction(g, fn, x, inner, parts = most);
    if (parts < 4) return NULL;
    bz_shape cut = bz_unsqueeze(g, x, inner)->shape;
    cut.dims[inner] = parts, cut.dims[inner + 1] = bz_dim_div(g->dims, x->shape.dims[inner], parts);
    return bz_reduce(g, fn, bz_squeeze(g, bz_reduce(g, fn, bz_reshape(g, x, &cut), 2 * axis), inner + 1),
                     reduce->is.axes);
}

typedef struct {
    const bz_graph *g;
    bz_value constant;
    float peak;
} measurement;

static bz_status measure_peak(bz_arena *scratch, void *argument) {
    measurement *m = argument;
    const int64_t count = bz_shape_count(&m->constant->shape);
    const float *data = m->constant->is.data;
    if (m->constant->op != BZ_OP_CONSTANT) {
        float *folded = BZ_NEW(scratch, float, count);
        BZ_TRY(bz_fold_into(m->g, m->constant, folded));
        data = folded;
    }
    float peak = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < count; i++) peak = BZ_MAX(fabsf(data[i]), peak);
    m->peak = peak;
    return BZ_OK;
}

/* The weights that a product could have rescaled, or NULL. */
static bz_value float_weights(bz_value product) {
    if (product->op != BZ_OP_CONV && product->op != BZ_OP_MATMUL) return NULL;
    const bz_value w = product->in[product->op == BZ_OP_CONV || product->in[1]->constant];
    return w->constant && w->type == BZ_F32 && !bz_product_levels(product) ? w : NULL;
}

static bz_status measure_one(void *measurements, int index) {
    return bz_with_arena(measure_peak, (measurement *)measurements + index);
}

/* Marks, by id, the constants that f16 would turn partly into infinities, or wholly into subnormals. */
static bz_status find_misfits(bz_graph *g, bz_table *out) {
    enum { THREADS = 4 }; /* few, as each may hold a weight in several forms */
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    BZ_LIST(measurement) all = {0};
    bz_table listed = {0};
    for (int i = 0; i < order.count; i++) {
        bz_value w = order.at[i]->constant ? NULL : float_weights(order.at[i]);
        if (!w || (w = bz_view_source(w), bz_table_find(&listed, &w->id, sizeof w->id))) continue;
        bz_table_put(g->arena, &listed, &w->id, sizeof w->id, w);
        BZ_PUSH(g->arena, all, (measurement){g, w});
    }
    BZ_TRY(bz_parallel_on(THREADS, all.count, measure_one, all.at, NULL, NULL));
    for (const measurement *m = all.at; m < all.at + all.count; m++)
        if ((m->peak > 0x1p15f && m->peak <= FLT_MAX) || (m->peak < 0x1p-13f && m->peak > 0))
            bz_table_put(g->arena, out, &m->constant->id, sizeof m->constant->id, m->constant);
    return BZ_OK;
}

/* x w -> (x (w / s)) s, where s is each channel's greatest weight. That leaves weights of up to 1, so it ends. */
static bz_value rescale_weights(bz_rewriter *r, bz_value product) {
    bz_graph *g = r->g;
    const int k = product->in[1]->constant;
    bz_value in[] = {product->in[0], product->in[1]}, w = in[k];
    const bool conv = product->op == BZ_OP_CONV;
    if (!float_weights(product) || !bz_table_find(r->context, &bz_view_source(w)->id, sizeof w->id)) return NULL;
    const int64_t depth = conv ? BZ_AXES_BELOW(w->shape.rank) - 1 : INT64_C(1) << (w->shape.rank - 1 - k);
    bz_value scale = bz_clamp(g, bz_reduce(g, BZ_FN_MAXIMUM, bz_unary(g, BZ_FN_ABS, w), depth), FLT_MIN, FLT_MAX);
    in[k] = bz_div(g, w, scale);
    return bz_mul(g, bz_rebuild(g, product, in), conv ? bz_move_axis(g, scale, 0, -1) : scale);
}

static bz_value expand_attention(bz_rewriter *r, bz_value attention) {
    return bz_cuda_fuses_attention(r->context, attention) ? NULL : bz_expand(r->g, attention);
}

bz_status bz_cuda_prepare(bz_planner *p) {
    enum { DECODED_ROWS = 4 }; /* beyond which packed weights are worth unpacking for the tensor cores */
    static const bz_rule rules[] = {
        {"fold-stem", BZ_OP_CONV, bz_cuda_fold_stem},
        {"sum-single-channel", BZ_OP_CONV, sum_single_channel},
        {"widen-concat", BZ_OP_CONCAT, widen_concat},
        {"expand-long-norm", BZ_OP_NORM, expand_long_lines},
        {"expand-long-softmax", BZ_OP_SOFTMAX, expand_long_lines},
        {"split-reduction", BZ_OP_REDUCE, split_reduction},
        {"expand-attention", BZ_OP_ATTENTION, expand_attention},
    };
    static const bz_rule f16_rules[] = {
        {"rescale-filters", BZ_OP_CONV, rescale_weights},
        {"rescale-matrix", BZ_OP_MATMUL, rescale_weights},
    };
    const bz_precision precision = p->options.precision;
    p->narrow = precision == BZ_PRECISION_FP16 ? BZ_F16 : precision == BZ_PRECISION_BF16 ? BZ_BF16 : BZ_NO_TYPE;
    BZ_TRY(bz_unpack_in_runs(p->g, DECODED_ROWS));
    BZ_TRY(bz_rewrite(p->g, &(bz_rule){"join-phases", BZ_OP_CONCAT, bz_cuda_join_phases}, 1, NULL));
    bz_table misfits = {0};
    if (p->narrow == BZ_F16) BZ_TRY(find_misfits(p->g, &misfits));
    if (misfits.count) BZ_TRY(bz_rewrite(p->g, f16_rules, BZ_COUNT(f16_rules), &misfits));
    return bz_rewrite(p->g, rules, BZ_COUNT(rules), p);
}
