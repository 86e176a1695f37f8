/* Tactics for convolutions, matrix products and attention. */
#include "cpu/emit.h"
#include "passes/packing.h"

#include <string.h>

enum {
    STAGED_CHANNELS = 16, /* fewer than this make too short a segment */
    STAGED_TAPS = 4096,   /* bounds the box that a task copies */
    DOT_OVERHEAD = 6,     /* vector operations that end a dot product */
};

static void launch_product(bz_cpu_emitter *e, const bz_cpu_product *a) {
    const bool levels = bz_cpu_step_levels(a->packing);
    const bz_cpu_producer kernel = {"product", sizeof *a, .scales = levels, .in_place = !levels};
    bz_cpu_launch_with_output(e, &kernel, a);
}

static bool pack_panels(const bz_cpu_weights *how, const float *w, float *out) {
    int64_t size = bz_round_up(how->columns, how->isa->lanes) * how->depth;
    memset(out, 0, (size_t)(how->groups * size) * sizeof *out);
    for (int64_t group = 0; group < how->groups; group++, out += size)
        for (int64_t column = 0, down; column < how->columns; column++) {
            float *to = out + bz_cpu_panel_offset(how->isa, how->columns, how->depth, column, &down);
            for (int64_t k = 0; k < how->depth; k++) to[k * down] = *w++;
        }
    return true;
}

/* The floats' worth of memory that a group's levels take. */
static int64_t level_words(const bz_cpu_weights *how) {
    const int64_t bytes = bz_cpu_level_steps(how->packing, how->depth) * bz_cpu_step_levels(how->packing);
    return bz_round_up(how->columns, how->isa->lanes) * (1 + bytes / 4);
}

static bool pack_levels(const bz_cpu_weights *how, const float *w, float *out) {
    const int64_t size = level_words(how), steps = bz_cpu_level_steps(how->packing, how->depth);
    const int count = bz_cpu_step_levels(how->packing);
    memset(out, 0, (size_t)(how->groups * size) * sizeof *out);
    for (int64_t group = 0; group < how->groups; group++, out += size)
        for (int64_t column = 0, down; column < how->columns; column++) {
            uint8_t *to = (uint8_t *)(out + bz_round_up(how->columns, how->isa->lanes));
            to += bz_cpu_panel_offset(how->isa, how->columns, steps, column, &down) * count;
            int32_t start = 0;
            for (int64_t k = 0; k < how->depth; to += down * count)
                for (int i = 0; i < count && k < how->depth; i++, k++) {
                    const int32_t level = (int32_t)*w++;
                    to[i] = (uint8_t)level, start -= level * (int32_t)how->x_offset;
                }
            memcpy(out + column, &start, sizeof start);
        }
    return true;
}

double bz_cpu_largest_sum(bz_value v) {
    bz_value w = v->in[1];
    const int64_t depth = bz_shape_count(&w->shape) / w->shape.dims[v->op == BZ_OP_MATMUL];
    return (double)depth * UINT8_MAX * (w->levels == BZ_I8 ? -INT8_MIN : UINT8_MAX);
}

bool bz_cpu_multiplies_levels(bz_value v) {
    return bz_product_levels(v) && bz_cpu_levels(v->in[0]) && v->in[1]->constant &&
           (v->op == BZ_OP_CONV || v->in[1]->shape.rank == 2) && bz_cpu_largest_sum(v) <= INT32_MAX;
}

static void use_levels(bz_cpu_emitter *e, bz_cpu_product *a, bz_value w, int64_t depth) {
    a->signed_x = e->anchor->in[0]->levels == BZ_I8, a->signed_b = w->levels == BZ_I8;
    const bool quads = e->isa->quads && a->signed_b;
    a->packing = quads ? BZ_CPU_QUADS : BZ_CPU_PAIRS;
    const bz_cpu_weights how = {a->groups,     a->columns, depth,
                                .isa = e->isa, a->packing, quads && a->signed_x ? -INT8_MIN : 0};
    a->b_group = level_words(&how);
    a->b = bz_cpu_pack(e, w, pack_levels, &how, a->groups * a->b_group);
    e->step.tactic = quads ? "quads" : "pairs";
}

/* Sets b to the constant w[groups, columns, segments * depth]. With few columns, vectors are better spent on depth. */
static void use_weights(bz_cpu_emitter *e, bz_cpu_product *a, bz_value w, int64_t segments, int64_t depth) {
    int64_t lanes = e->isa->lanes, total = segments * depth;
    if (bz_cpu_multiplies_levels(e->anchor)) return use_levels(e, a, w, total);
    if (a->columns < lanes && a->columns * (segments * bz_ceil_div(depth, lanes) + DOT_OVERHEAD) < total) {
        bz_place place = bz_constant_place(e->p, w);
        a->b = bz_cpu_reads(e, &place);
        a->packing = BZ_CPU_COLUMNS;
        a->b_across = total;
        a->b_group = a->columns * total;
        e->step.tactic = "dots";
        return;
    }
    a->packing = BZ_CPU_PANELS;
    a->b_group = bz_round_up(a->columns, lanes) * total;
    bz_cpu_weights how = {a->groups, a->columns, total, .isa = e->isa};
    a->b = bz_cpu_pack(e, w, pack_panels, &how, a->groups * a->b_group);
}

/* The rows of a matrix, which run along `axis` of the place, as windows. */
static bz_cpu_windows line_of(const void *x, const bz_place *place, int axis) {
    bz_cpu_windows windows = {
        x, 1, 0, place->shape.dims[axis + 1], {BZ_CPU_POINT_AXIS, BZ_CPU_POINT_AXIS, BZ_CPU_POINT_AXIS}};
    bz_cpu_axis *width = &windows.axes[BZ_CPU_WIDTH];
    width->in = width->out = place->shape.dims[axis];
    width->step = place->strides[axis];
    return windows;
}

bool bz_cpu_is_staged(bz_value conv) {
    if (bz_cpu_multiplies_levels(conv)) return false;
    const bz_window *window = &conv->is.window;
    int64_t taps = 1;
    for (int i = 0; i < window->rank; i++) {
        if (window->size[i] > STAGED_TAPS || window->dilation[i] != 1 || window->stride[i] > window->size[i] + 1)
            return false;
        taps *= window->size[i];
    }
    return taps > 1 && taps <= STAGED_TAPS && conv->in[1]->shape.dims[window->rank + 1] < STAGED_CHANNELS;
}

bool bz_cpu_is_stem(bz_value conv) {
    return conv->type == BZ_F32 && bz_cpu_is_staged(conv) && conv->in[0]->shape.dims[conv->shape.rank - 1] <= 4;
}

void bz_cpu_emit_conv(bz_cpu_emitter *e) {
    bz_value w = e->anchor->in[1];
    bz_place x = bz_cpu_operand_place(e, 0);
    int last = x.shape.rank - 1;
    bz_cpu_product a = {bz_cpu_windows_of(e, &x), bz_cpu_is_staged(e->anchor),
                        x.shape.dims[last] == 1 ? 1 : x.strides[last], e->anchor->is.groups};
    if (a.channel_step == 1 && e->group->to.buffer != BZ_CPU_LOCAL && bz_cpu_try_winograd(e)) return;
    bz_place pixels; /* evenly spaced ones are one long line to a pointwise convolution */
    if (bz_is_pointwise(e->anchor) && bz_cpu_as_matrix(e, &x, &pixels)) a.windows = line_of(a.windows.x, &pixels, 0);
    bz_dim channels = a.windows.channels = w->shape.dims[last];
    bz_dim taps = bz_dim_product(e->dims, w->shape.dims + 1, last - 1);
    a.columns = bz_dim_div(e->dims, w->shape.dims[0], a.groups);
    if (w->constant) {
        int64_t joined = a.staged ? a.windows.axes[BZ_CPU_WIDTH].size : 1;
        use_weights(e, &a, w, taps / joined, channels * joined);
    } else {
        a.b = bz_cpu_reads(e, &e->group->operands[1]);
        a.b_down = 1;
        a.b_across = bz_dim_mul(e->dims, taps, channels);
        a.b_group = bz_dim_mul(e->dims, a.b_across, a.columns);
    }
    launch_product(e, &a);
}

/* Rows that are not evenly spaced are copied first. */
static bz_place all_rows(bz_cpu_emitter *e, const bz_place *x) {
    bz_place matrix;
    if (bz_cpu_as_matrix(e, x, &matrix)) return matrix;
    bz_place dense = bz_scratch_place(e->p, x->type, &x->shape);
    bz_cpu_launch_copy(e, &dense, x);
    bz_cpu_as_matrix(e, &dense, &matrix);
    return matrix;
}

static void emit_packed(bz_cpu_emitter *e, const bz_place *x, const bz_packed *w) {
    bz_graph *g = e->p->g;
    const int64_t columns = w->scales->shape.dims[0], blocks = w->scales->shape.dims[1],
                  pair = 2 * (int64_t)e->isa->lanes;
    bz_value parts[] = {bz_bitcast(g, w->scales, BZ_U32), bz_bitcast(g, w->offsets, BZ_U32), w->words};
    for (int i = 0; i < BZ_COUNT(parts); i++) {
        const bz_value whole = bz_pad_axis(g, parts[i], 0, 0, bz_round_up(columns, pair) - columns);
        parts[i] =
            bz_reshape(g, whole, BZ_SHAPE(bz_ceil_div(columns, pair), pair, blocks, parts[i]->shape.dims[1] / blocks));
    }
    const bz_place weights = bz_constant_place(e->p, bz_move_axis(g, bz_concat(g, parts, BZ_COUNT(parts), 3), 1, 3));
    const bz_cpu_packed a = {bz_cpu_reads(e, x),
                             bz_cpu_reads(e, &weights),
                             x->shape.dims[0],
                             x->strides[0],
                             blocks * w->block,
                             columns,
                             w->bits,
                             w->block};
    bz_cpu_launch_with_output(e, &(bz_cpu_producer){"packed", sizeof a}, &a);
    e->step.tactic = w->bits == 4 ? "packed int4" : "packed int8";
}

void bz_cpu_emit_matmul(bz_cpu_emitter *e) {
    bz_value w = e->anchor->in[1];
    int batch_rank = w->shape.rank - 2;
    bz_place x = bz_cpu_operand_place(e, 0);
    if (!batch_rank) x = all_rows(e, &x);
    bz_packed packed;
    if (bz_match_packed(e->p->g, e->anchor, &packed)) return emit_packed(e, &x, &packed);
    bz_dim depth = w->shape.dims[batch_rank];
    bz_cpu_product a = {line_of(bz_cpu_reads(e, &x), &x, batch_rank), .groups = 1,
                        .columns = w->shape.dims[batch_rank + 1], .batches = bz_cpu_shape_of(&w->shape)};
    a.batches.rank = batch_rank;

    if (w->constant && !batch_rank) {
        use_weights(e, &a, bz_move_axis(e->p->g, w, 1, 0), 1, depth);
    } else {
        bz_place b = bz_cpu_operand_place(e, 1);
        a.b = bz_cpu_reads(e, &b);
        a.b_down = b.strides[batch_rank];
        a.b_across = b.strides[batch_rank + 1];
        memcpy(a.x_strides, x.strides, (size_t)batch_rank * sizeof(bz_dim));
        memcpy(a.b_strides, b.strides, (size_t)batch_rank * sizeof(bz_dim));
    }
    launch_product(e, &a);
}

void bz_cpu_emit_attention(bz_cpu_emitter *e) {
    bz_value v = e->anchor;
    const bz_dim *q = v->in[0]->shape.dims, *values = v->in[2]->shape.dims;
    bz_place to = bz_cpu_anchor_place(e, BZ_F32, true);
    bz_cpu_attention a = {bz_cpu_tensor_at(bz_cpu_writes(e, &to), &to),
                          .batch = q[0],
                          .heads = q[1],
                          .shared_heads = values[1],
                          .queries = q[2],
                          .keys = values[2],
                          .depth = q[3],
                          .columns = values[3],
                          .causal = v->is.attention.causal,
                          .shift = v->is.attention.shift,
                          .scale = v->is.attention.scale};
    bz_cpu_tensor *operands[] = {&a.q, &a.k, &a.v, &a.bias};
    for (int i = 0; i < v->in_count; i++) {
        bz_place place = bz_cpu_operand_place(e, i);
        *operands[i] = bz_cpu_tensor_at(bz_cpu_reads(e, &place), &place);
    }
    bz_cpu_launch(e, "attention", &a, sizeof a);
    bz_cpu_launch_map(e, v, &to);
}
