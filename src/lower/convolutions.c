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
 * p that is an ordinary convolution with every s-th tap, flipped. So one convolution computes all the phases that have
 * as many taps, as channels, and a depth-to-space interleaves them. Filling up the shorter ones with zeros would waste
 * work, and let a NaN leave its window. */
typedef struct {
    bz_value x; /* [batch, spatial..., c] */
    int64_t groups;
    bz_window given;
    bz_dim skipped[BZ_MAX_SPATIAL], after[BZ_MAX_SPATIAL]; /* values of q left out at the start, and added at the end */
} transposed;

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
        const int64_t most_extra = BZ_MAX(stride, w->at.dilation[i]) - 1;
        if (extra[i] > most_extra)
            bz_fail(g, BZ_INVALID_MODEL, "attribute 'output_padding' must be less than the stride or the dilation");
        const bz_dim full = bz_dim_add(p, bz_dim_add(p, scaled, bz_window_span(g, &w->at, i)), extra[i] - stride);
        if (asked.count) bz_share_padding(g, w, i, bz_dim_sub(p, full, asked.at[asked.count - rank + i]));
        else if (w->auto_pad >= BZ_PAD_SAME_UPPER) bz_share_padding(g, w, i, bz_dim_sub(p, full, scaled));
        sizes[i] = asked.count ? asked.at[asked.count - rank + i]
                               : bz_dim_sub(p, full, bz_dim_add(p, w->at.before[i], w->after[i]));
        if (asked.count)
            bz_require_at_most(g, sizes[i], bz_dim_add(p, full, most_extra - extra[i]),
                               "attribute 'output_shape' is larger than the input and the window allow");
        bz_require_at_most(g, 0, sizes[i], "the padding is larger than the result");
    }
}

/* Does an axis's striding ahead, by putting zeros after each pixel. */
static void spread_pixels(bz_graph *g, transposed *t, int spatial) {
    const int axis = 1 + spatial;
    bz_shape shape = t->x->shape;
    bz_dim *stride = &t->given.stride[spatial];
    shape.dims[axis] = bz_dim_mul(g->dims, shape.dims[axis], *stride);
    t->x = bz_reshape(g, bz_pad_axis(g, bz_unsqueeze(g, t->x, axis + 1), axis + 1, 0, *stride - 1), &shape);
    *stride = 1;
}

/* w[c, m, window...] as [groups, phases..., m, taps..., c / groups]. Taps past the window's end are zeros. */
static bz_value phase_weights(bz_graph *g, const transposed *t, bz_value w) {
    bz_dims *p = g->dims;
    const int rank = (int)t->given.rank;
    bz_shape split = {3 + 2 * rank, {t->groups, bz_dim_div(p, w->shape.dims[0], t->groups), w->shape.dims[1]}};
    int64_t order[BZ_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        const bz_dim size = t->given.size[i], stride = t->given.stride[i], taps = bz_dim_ceil_div(p, size, stride);
        w = bz_pad_axis(g, w, 2 + i, 0, bz_dim_sub(p, bz_dim_mul(p, taps, stride), size));
        split.dims[order[2 + rank + i] = 3 + 2 * i] = taps;
        split.dims[order[1 + i] = 4 + 2 * i] = stride;
    }
    order[1 + rank] = 2;
    order[2 + 2 * rank] = 1;
    return bz_permute(g, bz_reshape(g, w, &split), order);
}

/* With weights like those of phase_weights() whose taps are all real: y[batch, spatial..., groups, phases..., m]. */
static bz_value convolve_phases(bz_graph *g, const transposed *t, bz_value w) {
    bz_dims *p = g->dims;
    const int rank = (int)t->given.rank;
    bz_window window = t->given;
    bz_shape merged = {2 + rank, {bz_dim_product(p, w->shape.dims, 2 + rank)}};
    for (int i = 0; i < rank; i++) {
        const bz_dim taps = merged.dims[1 + i] = window.size[i] = w->shape.dims[2 + rank + i];
        w = bz_slice_axis(g, w, 2 + rank + i, bz_dim_sub(p, taps, 1), taps, -1);
        window.stride[i] = 1;
        window.before[i] = bz_dim_sub(p, bz_dim_sub(p, bz_window_span(g, &window, i), 1), t->skipped[i]);
    }
    merged.dims[1 + rank] = w->shape.dims[2 + 2 * rank];
    const bz_value y = bz_conv(g, t->x, bz_reshape(g, w, &merged), &window, t->after, t->groups);
    bz_shape split = y->shape;
    split.rank = 3 + 2 * rank;
    for (int i = 0; i < 2 + rank; i++) split.dims[1 + rank + i] = w->shape.dims[i];
    return bz_reshape(g, y, &split);
}

/* The same for any such weights: from this axis on, it parts the phases that have a last tap from those that lack it.
 */
static bz_value convolve_apart(bz_graph *g, const transposed *t, bz_value w, int spatial) {
    const int rank = (int)t->given.rank, phases = 1 + spatial, taps = 2 + rank + spatial, joined = 2 + rank + spatial;
    if (g->status || spatial == rank) return convolve_phases(g, t, w);
    const bz_dim stride = t->given.stride[spatial], longer = t->given.size[spatial] % stride;
    if (!longer) return convolve_apart(g, t, w, spatial + 1);
    const bz_dim fewer = t->given.size[spatial] / stride;
    const bz_value y = convolve_apart(g, t, bz_slice_axis(g, w, phases, 0, longer, 1), spatial + 1);
    if (!fewer) return bz_pad_axis(g, y, joined, 0, stride - longer);
    w = bz_slice_axis(g, bz_slice_axis(g, w, phases, longer, stride - longer, 1), taps, 0, fewer, 1);
    return bz_concat(g, (bz_value[]){y, convolve_apart(g, t, w, spatial + 1)}, 2, joined);
}

/* y[batch, spatial..., groups, phases..., m] as [batch, spatial * phases..., groups * m]. */
static bz_value interleave_phases(bz_graph *g, bz_value y, int rank) {
    const bz_dim *sizes = y->shape.dims;
    bz_shape merged = {2 + rank, {sizes[0]}};
    int64_t order[BZ_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        merged.dims[1 + i] =
            bz_dim_mul(g->dims, sizes[order[1 + 2 * i] = 1 + i], sizes[order[2 + 2 * i] = 2 + rank + i]);
    merged.dims[1 + rank] =
        bz_dim_mul(g->dims, sizes[order[1 + 2 * rank] = 1 + rank], sizes[order[2 + 2 * rank] = 2 + 2 * rank]);
    return bz_reshape(g, bz_permute(g, y, order), &merged);
}

static void conv_transpose(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    const bz_value x = n->in[0], w = n->in[1];
    bz_layer_window given;
    if (!bz_read_window(g, n, x, w, &given)) return;
    require_channels(g, x, w->shape.dims[0]);
    bz_dim sizes[BZ_MAX_SPATIAL] = {0}, start[BZ_MAX_SPATIAL] = {0};
    transposed_sizes(g, n, &given, sizes);
    transposed t = {bz_move_axis(g, x, 1, -1), read_groups(g, n, w), given.at};
    const int rank = (int)given.at.rank;
    for (int i = 0; i < rank && !g->status; i++) {
        if (t.given.stride[i] > 1 && t.given.dilation[i] > 1) spread_pixels(g, &t, i);
        const bz_dim stride = t.given.stride[i], cut = t.given.before[i];
        if (stride > 1) t.given.size[i] = bz_need_size(g, n, t.given.size[i]);
        /* Rows of the full result that are cut off are not computed, as far as less padding can see to that. */
        const bz_dim fewest = bz_dim_max(p, bz_dim_div(p, bz_window_span(g, &t.given, i), stride), 1);
        const bz_dim end = bz_dim_ceil_div(p, bz_dim_add(p, cut, sizes[i]), stride);
        t.skipped[i] = bz_dim_min(p, bz_dim_div(p, cut, stride), bz_dim_sub(p, fewest, 1));
        t.after[i] = bz_dim_max(p, bz_dim_sub(p, end, t.x->shape.dims[1 + i]), 0);
        start[i] = bz_dim_sub(p, cut, bz_dim_mul(p, t.skipped[i], stride));
    }
    if (g->status) return;
    bz_value y = interleave_phases(g, convolve_apart(g, &t, phase_weights(g, &t, w), 0), rank);
    for (int i = 0; i < rank; i++) y = bz_slice_axis(g, y, 1 + i, start[i], sizes[i], 1);
    n->out[0] = bz_finish_conv(g, y, n->in[2]);
}

const bz_layer_type bz_convolution_layers[] = {
    {"CausalConvWithState", 27, {2, 4}, causal_conv},
    {"Conv", 1, {2, 3}, conv, .limits = "more than 3 spatial axes"},
    {"ConvTranspose", 1, {2, 3}, conv_transpose, .limits = "more than 3 spatial axes"},
    {0},
};
