#include "lower/window.h"

#include <inttypes.h>

void bz_read_window_list(bz_graph *g, const bz_lowering *n, const char *name, int count, int64_t least,
                         int64_t otherwise, bz_dim *out) {
    const bz_numbers given = bz_attribute_ints(g, n, name);
    if (given.count && given.count != count)
        bz_fail(g, BZ_INVALID_MODEL, "attribute '%s' has %d entries instead of %d", name, given.count, count);
    if (!given.count && otherwise < least) bz_fail(g, BZ_INVALID_MODEL, "attribute '%s' is missing", name);
    for (int i = 0; i < count; i++) {
        out[i] = given.count == count ? given.at[i] : otherwise;
        if (out[i] < least || out[i] > INT32_MAX)
            bz_fail(g, BZ_INVALID_MODEL, "attribute '%s' has the entry %" PRId64 ", which is out of range", name,
                    out[i]);
    }
}

bool bz_read_window(bz_graph *g, const bz_lowering *n, bz_value x, bz_value w, bz_layer_window *out) {
    const int rank = x->shape.rank - 2;
    if (rank < 1 || rank > BZ_MAX_SPATIAL)
        bz_fail(g, rank < 1 ? BZ_INVALID_MODEL : BZ_UNSUPPORTED,
                "the input must have a batch, channels and 1 to %d spatial axes, but its shape is %s", BZ_MAX_SPATIAL,
                bz_shape_text(g->dims, &x->shape));
    if (w && w->shape.rank != x->shape.rank)
        bz_fail(g, BZ_INVALID_MODEL, "the weights have rank %d and the input rank %d", w->shape.rank, x->shape.rank);
    if (g->status) return false;
    static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    const bool blank = !*bz_attribute_string(g, n, "auto_pad", "");
    *out = (bz_layer_window){{rank}, .auto_pad = blank ? BZ_PAD_GIVEN : bz_attribute_choice(g, n, "auto_pad", modes)};
    bz_dim pads[2 * BZ_MAX_SPATIAL] = {0};
    if (out->auto_pad < BZ_PAD_SAME_UPPER) bz_read_window_list(g, n, "pads", 2 * rank, 0, 0, pads);
    bz_read_window_list(g, n, "kernel_shape", rank, !w, 0, out->at.size);
    bz_read_window_list(g, n, "strides", rank, 1, 1, out->at.stride);
    bz_read_window_list(g, n, "dilations", rank, 1, 1, out->at.dilation);
    for (int i = 0; i < rank; i++) {
        if (w && out->at.size[i])
            bz_require_equal(g, out->at.size[i], w->shape.dims[2 + i], "kernel_shape differs from the weights' shape");
        if (w) out->at.size[i] = w->shape.dims[2 + i];
        if (!out->at.size[i]) bz_fail(g, BZ_INVALID_MODEL, "the kernel is empty");
        if (out->auto_pad != BZ_PAD_GIVEN && (pads[i] || pads[rank + i]))
            bz_fail(g, BZ_INVALID_MODEL, "attribute 'pads' contradicts an 'auto_pad' of VALID");
        out->at.before[i] = pads[i];
        out->after[i] = pads[rank + i];
    }
    return !g->status;
}

bz_dim bz_window_span(bz_graph *g, const bz_window *window, int axis) {
    bz_dims *p = g->dims;
    return bz_dim_add(p, bz_dim_mul(p, bz_dim_sub(p, window->size[axis], 1), window->dilation[axis]), 1);
}

void bz_share_padding(bz_graph *g, bz_layer_window *w, int axis, bz_dim total) {
    total = bz_dim_max(g->dims, total, 0);
    const bz_dim less = bz_dim_div(g->dims, total, 2), more = bz_dim_sub(g->dims, total, less);
    w->at.before[axis] = w->auto_pad == BZ_PAD_SAME_UPPER ? less : more;
    w->after[axis] = w->auto_pad == BZ_PAD_SAME_UPPER ? more : less;
}

void bz_pad_to_same(bz_graph *g, bz_layer_window *w, bz_value x) {
    bz_dims *p = g->dims;
    for (int i = 0; i < w->at.rank && w->auto_pad >= BZ_PAD_SAME_UPPER; i++) {
        const bz_dim size = x->shape.dims[2 + i], stride = w->at.stride[i], span = bz_window_span(g, &w->at, i);
        const bz_dim last_start = bz_dim_mul(p, bz_dim_sub(p, bz_dim_ceil_div(p, size, stride), 1), stride);
        bz_share_padding(g, w, i, bz_dim_sub(p, bz_dim_add(p, last_start, span), size));
    }
}
