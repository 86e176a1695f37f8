/* Conv, CausalConvWithState and ConvTranspose. */
#include "lower/compose.h"
#include "lower/formula.h"
#include "lower/window.h"

#include <inttypes.h>

static int64_t read_groups(bz_graph *g, const bz_lowering *n, bz_value w) {
    const int64_t groups = bz_attribute_int(g, n, "group", 1);
    if (groups >= 1 && (!bz_dim_is_fixed(w->shape.dims[0]) || w->shape.dims[0] % groups == 0)) return groups;
    bz_fail(g, BZ_INVALID_MODEL, "weights of shape %s cannot be split into %" PRId64 " groups",
            bz_shape_text(g->dims, &w->shape), groups);
    return 1;
}

static void require_channels(bz_graph *g, bz_value x, bz_dim channels) {
    bz_require_equal(g, x->shape.dims[1], channels, "the input has %s channels, but the weights are for %s",
                     bz_shape_text(g->dims, BZ_SHAPE(x->shape.dims[1])), bz_shape_text(g->dims, BZ_SHAPE(channels)));
}

bz_value bz_finish_conv(bz_graph *g, bz_value y, bz_value bias) {
    if (g->status) return y;
    const bz_dim channels = y->shape.dims[y->shape.rank - 1];
    if (bias) {
        bz_require_equal(g, bz_element_count(g, bias), channels, "the bias does not have one entry for each channel");
        y = bz_add(g, y, bz_reshape(g, bias, BZ_SHAPE(channels)));
    }
    return bz_move_axis(g, y, -1, 1);
}

static bz_value convolve(bz_graph *g, const bz_lowering *n, bz_value x, bz_value w, bz_value bias) {
    bz_layer_window window;
    if (!bz_read_window(g, n, x, w, &window)) return x;
    const int64_t groups = read_groups(g, n, w);
    require_channels(g, x, bz_dim_mul(g->dims, w->shape.dims[1], groups));
    bz_pad_to_same(g, &window, x);
    return bz_finish_conv(
        g, bz_conv(g, bz_move_axis(g, x, 1, -1), bz_move_axis(g, w, 1, -1), &window.at, window.after, groups), bias);
}

bz_value bz_layer_conv(bz_graph *g, const bz_lowering *n, bz_value x, bz_value w) { return convolve(g, n, x, w, NULL); }

static void conv(bz_graph *g, bz_lowering *n) { n->out[0] = convolve(g, n, n->in[0], n->in[1], n->in[2]); }

/* A depthwise convolution over [batch, channels, positions] that continues from the positions in the state. */
static void causal_conv(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], w = n->in[1], state = n->in[3];
    if (!bz_expect_rank(g, x, 3, 3, "the input") || !bz_expect_rank(g, w, 3, 3, "the weights")) return;
    const bz_dim length = x->shape.dims[2], kept = bz_dim_sub(g->dims, w->shape.dims[2], 1);
    require_channels(g, x, w->shape.dims[0]);
    x = state ? bz_concat(g, (bz_value[]){state, x}, 2, 2) : bz_pad_axis(g, x, 2, kept, 0);
    bz_require_equal(g, x->shape.dims[2], bz_dim_add(g->dims, kept, length),
                     "the state must be one shorter than the kernel");
    const int64_t channels = bz_need_size(g, n, w->shape.dims[0]);
    bz_value y = as_operator(g, n, "Conv", (bz_value[]){x, w, n->in[2]}, 3, LIST(bz_attribute, INT("group", channels)));
    const bool gated = bz_attribute_choice(g, n, "activation", BZ_CHOICES("none", "silu", "swish"));
    n->out[0] = gated ? as_operator(g, n, "Swish", &y, 1, NULL, 0) : y;
    n->out[1] = bz_slice_axis(g, x, 2, length, kept, 1);
}

/* A transposed convolution with stride s computes y[q * s + p] = sum over t of x[q - t] * w[t * s + p]. For each phase
 * p that is an ordinary convolution with every s-th tap, flipped. So one convolution computes all the phases as
 * channels, and a depth-to-space interleaves them. */

/* The sizes of the result; sets how much the window's `before` cuts from the start of the full result. */
static void transposed_sizes(bz_graph *g, const bz_lowering *n, bz_layer_window *w, bz_dim *sizes) {
    bz_dims *p = g->dims;
    const int rank = (int)w->at.rank;
    bz_dim extra[BZ_MAX_SPATIAL];
    bz_read_window_list(g, n, "output_padding", rank, 0, 0, extra);
    const bz_numbers asked = bz_attribute_ints(g, n, "output_shape");
    if (asked.count && asked.count != rank && asked.count != rank + 2)
        bz_fail(g, BZ_INVALID_MODEL, "attribute 'output_shape' has %d entries instead of %d", asked.count, rank);
    for (int i = 0; i < rank && !g->status; i++) {
        const bz_dim stride = w->at.stride[i], scaled = bz_dim_mul(p, n->in[0]->shape.dims[2 + i], stride);
        if (extra[i] >= BZ_MAX(stride, w->at.dilation[i]))
            bz_fail(g, BZ_INVALID_MODEL, "attribute 'output_padding' must be less than the stride or the dilation");
        const bz_dim full = bz_dim_add(p, bz_dim_add(p, scaled, bz_window_span(g, &w->at, i)), extra[i] - stride);
        if (asked.count) bz_share_padding(g, w, i, bz_dim_sub(p, full, asked.at[asked.count - rank + i]));
        else if (w->auto_pad >= BZ_PAD_SAME_UPPER) bz_share_padding(g, w, i, bz_dim_sub(p, full, scaled));
        sizes[i] = asked.count ? asked.at[asked.count - rank + i]
                               : bz_dim_sub(p, full, bz_dim_add(p, w->at.before[i], w->after[i]));
        bz_require_at_most(g, 0, sizes[i], "the padding is larger than the result");
    }
}

/* Puts `dilation` - 1 zeros between the taps on an axis. */
static bz_value spread_taps(bz_graph *g, bz_value w, const bz_window *window, int spatial) {
    const int axis = 2 + spatial;
    bz_shape shape = w->shape;
    shape.dims[axis] = bz_dim_mul(g->dims, window->size[spatial], window->dilation[spatial]);
    w = bz_pad_axis(g, bz_unsqueeze(g, w, axis + 1), axis + 1, 0, window->dilation[spatial] - 1);
    return bz_slice_axis(g, bz_reshape(g, w, &shape), axis, 0, bz_window_span(g, window, spatial), 1);
}

/* w[c, m, taps...] as weights [groups * phases... * m, taps / stride..., c / groups]; sets the window they slide in. */
static bz_value phase_weights(bz_graph *g, bz_value w, int64_t groups, const bz_window *window, bz_window *out) {
    bz_dims *p = g->dims;
    const int rank = (int)(out->rank = window->rank);
    bz_shape split = {3 + 2 * rank, {groups, bz_dim_div(p, w->shape.dims[0], groups), w->shape.dims[1]}};
    bz_shape merged = {2 + rank, {bz_dim_mul(p, groups, w->shape.dims[1])}};
    int64_t order[BZ_MAX_RANK] = {0};
    for (int i = 0; i < rank && !g->status; i++) {
        const bz_dim stride = window->stride[i];
        out->stride[i] = 1;
        out->dilation[i] = stride == 1 ? window->dilation[i] : 1;
        if (stride > 1 && window->dilation[i] > 1) w = spread_taps(g, w, window, i);
        const bz_dim taps = out->size[i] = bz_dim_ceil_div(p, w->shape.dims[2 + i], stride);
        w = bz_pad_axis(g, w, 2 + i, 0, bz_dim_sub(p, bz_dim_mul(p, taps, stride), w->shape.dims[2 + i]));
        merged.dims[0] = bz_dim_mul(p, merged.dims[0], split.dims[4 + 2 * i] = stride);
        merged.dims[1 + i] = split.dims[3 + 2 * i] = taps;
        order[1 + i] = 4 + 2 * i;
        order[2 + rank + i] = 3 + 2 * i;
    }
    order[1 + rank] = 2;
    order[2 + 2 * rank] = 1;
    merged.dims[1 + rank] = split.dims[1];
    w = bz_reshape(g, w, &split);
    for (int i = 0; i < rank; i++) w = bz_slice_axis(g, w, 3 + 2 * i, bz_dim_sub(p, out->size[i], 1), out->size[i], -1);
    return bz_reshape(g, bz_permute(g, w, order), &merged);
}

/* y[batch, spatial..., groups * phases... * m] as [batch, spatial * phases..., groups * m]. */
static bz_value interleave_phases(bz_graph *g, bz_value y, int64_t groups, bz_dim m, const bz_window *window) {
    const int rank = (int)window->rank;
    bz_shape split = y->shape, merged = y->shape;
    int64_t order[BZ_MAX_RANK] = {0};
    split.rank = 3 + 2 * rank;
    for (int i = 0; i < rank; i++) {
        merged.dims[1 + i] = bz_dim_mul(g->dims, y->shape.dims[1 + i], split.dims[2 + rank + i] = window->stride[i]);
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 2 + rank + i;
    }
    split.dims[order[1 + 2 * rank] = 1 + rank] = groups;
    split.dims[order[2 + 2 * rank] = 2 + 2 * rank] = m;
    merged.dims[1 + rank] = bz_dim_mul(g->dims, groups, m);
    return bz_reshape(g, bz_permute(g, bz_reshape(g, y, &split), order), &merged);
}

static void conv_transpose(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    const bz_value x = n->in[0], w = n->in[1];
    bz_layer_window given;
    if (!bz_read_window(g, n, x, w, &given)) return;
    const int64_t groups = read_groups(g, n, w);
    require_channels(g, x, w->shape.dims[0]);
    bz_dim sizes[BZ_MAX_SPATIAL] = {0}, after[BZ_MAX_SPATIAL] = {0}, start[BZ_MAX_SPATIAL] = {0};
    transposed_sizes(g, n, &given, sizes);
    bz_window window = {0};
    const bz_value weights = phase_weights(g, w, groups, &given.at, &window);
    if (g->status) return;
    for (int i = 0; i < window.rank; i++) {
        /* Rows of the full result that are cut off are not computed, as far as less padding can see to that. */
        const bz_dim stride = given.at.stride[i], cut = given.at.before[i];
        const bz_dim overhang = bz_dim_sub(p, bz_window_span(g, &window, i), 1);
        const bz_dim skipped = bz_dim_min(p, bz_dim_div(p, cut, stride), overhang);
        const bz_dim end = bz_dim_ceil_div(p, bz_dim_add(p, cut, sizes[i]), stride);
        window.before[i] = bz_dim_sub(p, overhang, skipped);
        after[i] = bz_dim_max(p, bz_dim_sub(p, end, x->shape.dims[2 + i]), 0);
        start[i] = bz_dim_sub(p, cut, bz_dim_mul(p, skipped, stride));
    }
    bz_value y = bz_conv(g, bz_move_axis(g, x, 1, -1), weights, &window, after, groups);
    y = interleave_phases(g, y, groups, w->shape.dims[1], &given.at);
    for (int i = 0; i < window.rank; i++) y = bz_slice_axis(g, y, 1 + i, start[i], sizes[i], 1);
    n->out[0] = bz_finish_conv(g, y, n->in[2]);
}

const bz_layer_type bz_convolution_layers[] = {
    {"CausalConvWithState", 27, {2, 4}, causal_conv},
    {"Conv", 1, {2, 3}, conv, .limits = "more than 3 spatial axes"},
    {"ConvTranspose", 1, {2, 3}, conv_transpose, .limits = "more than 3 spatial axes"},
    {0},
};
