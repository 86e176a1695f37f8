/* Convolutions whose groups are too narrow for a product's tiles. Their vectors run across the groups. */
#include "cpu/emit.h"
#include "passes/rules.h"

#include <string.h>

enum {
    WIDE_GROUP = 8, /* filters, which fill a tile */
    FEW_TAPS = 4,   /* leave a tile too little to sum, however wide */
};

static bool has_groups_of_floats(bz_value v) {
    return v->op == BZ_OP_CONV && v->type == BZ_F32 && v->is.groups > 1 && v->in[1]->constant && !bz_product_levels(v);
}

static int64_t group_channels(bz_value conv) { return conv->in[1]->shape.dims[conv->shape.rank - 1]; }
static int64_t group_filters(bz_value conv) { return conv->in[1]->shape.dims[0] / conv->is.groups; }

bool bz_cpu_is_depthwise(bz_value conv) {
    if (conv->type == BZ_F32 && bz_is_depthwise(conv)) return true;
    return has_groups_of_floats(conv) && group_filters(conv) == group_channels(conv) &&
           (group_channels(conv) == 2 || group_channels(conv) == BZ_CPU_WIDEST_GROUP);
}

/* The channels are repeated once for each filter. The result has all first filters first, which is the order that the
 * phases of a transposed convolution are wanted in. */
static bz_value repeat_channels(bz_rewriter *r, bz_value conv) {
    bz_graph *g = r->g;
    if (!has_groups_of_floats(conv) || group_channels(conv) != 1 || group_filters(conv) < 2) return NULL;
    const bz_value x = conv->in[0], w = conv->in[1];
    const int last = conv->shape.rank - 1;
    const int64_t groups = conv->is.groups, filters = group_filters(conv);
    const int64_t taps = bz_shape_count(&w->shape) / w->shape.dims[0];
    bool strided = false;
    for (int i = 0; i < conv->is.window.rank; i++) strided |= conv->is.window.stride[i] > 1;
    if (filters > groups || (filters >= WIDE_GROUP && (strided || taps > FEW_TAPS))) return NULL;

    *(bool *)r->context = true;
    bz_shape apart = x->shape, joined = x->shape, result = conv->shape;
    apart.dims[last] = result.dims[last] = filters, apart.dims[apart.rank++] = result.dims[result.rank++] = groups;
    joined.dims[last] = filters * groups;
    bz_dim after[BZ_MAX_SPATIAL];
    bz_window_after(g, conv, after);
    const bz_value repeated = bz_reshape(g, bz_broadcast(g, bz_unsqueeze(g, x, last), &apart), &joined);
    const bz_value sorted = bz_move_axis(g, bz_reshape(g, w, BZ_SHAPE(groups, filters, taps)), 1, 0);
    const bz_value y =
        bz_conv(g, repeated, bz_reshape(g, sorted, &w->shape), &conv->is.window, after, filters * groups);
    return bz_reshape(g, bz_move_axis(g, bz_reshape(g, y, &result), -1, last), &conv->shape);
}

/* Phases that are convolved apart are joined in that order too, so that each stays a row of channels. */
static bz_value join_rows(bz_rewriter *r, bz_value concat) {
    bz_graph *g = r->g;
    const bz_value first = concat->in[0];
    if (first->op != BZ_OP_RESHAPE || !bz_cpu_is_depthwise(first->in[0])) return NULL;
    const bz_shape *image = &first->in[0]->shape;
    const int last = image->rank - 1;
    if (concat->is.axis <= last || memcmp(first->shape.dims, image->dims, (size_t)image->rank * sizeof(bz_dim)) != 0)
        return NULL;

    *(bool *)r->context = true;
    bz_value *parts = BZ_NEW(g->arena, bz_value, concat->in_count);
    for (int i = 0; i < concat->in_count; i++) parts[i] = bz_move_axis(g, concat->in[i], last, -1);
    return bz_move_axis(g, bz_concat(g, parts, concat->in_count, concat->is.axis - 1), -1, last);
}

bz_status bz_cpu_prepare_groups(bz_graph *g) {
    static const bz_rule rules[] = {
        {"repeat-channels", BZ_OP_CONV, repeat_channels},
        {"join-rows", BZ_OP_CONCAT, join_rows},
    };
    bool reordered = false;
    BZ_TRY(bz_rewrite(g, rules, BZ_COUNT(rules), &reordered));
    return reordered ? bz_sink_views(g) : BZ_OK;
}

static bool pack_partners(const bz_cpu_weights *how, const float *w, float *out) {
    const int64_t width = how->columns, channels = how->groups * width;
    for (int64_t tap = 0; tap < how->depth; tap += width)
        for (int64_t k = 0; k < width; k++)
            for (int64_t c = 0; c < channels; c++) *out++ = w[(c ^ k) * how->depth + tap + c % width];
    return true;
}

/* As bz_cpu_chain has them. Only groups of one channel come with weights that are not constant. */
static const float *depthwise_weights(bz_cpu_emitter *e) {
    bz_value w = e->anchor->in[1];
    if (w->constant) {
        const int64_t count = bz_shape_count(&w->shape);
        const bz_cpu_weights how = {e->anchor->is.groups, group_filters(e->anchor), count / w->shape.dims[0]};
        return bz_cpu_pack(e, w, pack_partners, &how, count);
    }
    bz_place dense = bz_scratch_place(e->p, w->type, &w->shape), moved = dense;
    for (int i = 0; i < w->shape.rank; i++)
        moved.strides[i] = i ? bz_dim_mul(e->dims, dense.strides[i], w->shape.dims[0]) : 1;
    bz_cpu_launch_copy(e, &moved, &e->group->operands[1]);
    return bz_cpu_reads(e, &moved);
}

void bz_cpu_emit_depthwise(bz_cpu_emitter *e) {
    bz_cpu_launch_chain(e, BZ_FN_MUL, depthwise_weights(e), group_channels(e->anchor));
}
