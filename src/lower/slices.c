/* Layers that join, cut and pad tensors. */
#include "lower/formula.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

static void concat(bz_graph *g, bz_lowering *n) {
    for (int i = 0; i < n->in_count; i++)
        if (!bz_expect(g, n->in[i], "input %d is missing", i)) return;
    bz_expect(g, n->opset < 4 || bz_attribute_find(n, "axis"), "attribute 'axis' is missing");
    n->out[0] = bz_concat(g, n->in, n->in_count, bz_attribute_int(g, n, "axis", 1));
}

static void split(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    int axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), x->shape.rank), parts = n->out_count;
    bz_numbers sizes = bz_given_dims(g, n, 1, "split");
    if (sizes.count) bz_expect_count(g, sizes, parts, "'split'");
    if (!bz_expect(g, bz_attribute_int(g, n, "num_outputs", parts) == parts, "'num_outputs' must be %d", parts)) return;
    bz_dim total = x->shape.dims[axis], even = bz_dim_ceil_div(g->dims, total, parts), start = 0;
    for (int i = 0; i < parts; i++) {
        bz_dim size = sizes.count ? sizes.at[i] : even;
        if (!sizes.count && n->opset >= 18) size = bz_dim_min(g->dims, even, bz_dim_sub(g->dims, total, start));
        bz_require_at_most(g, 0, size, "part %d has a negative size", i);
        n->out[i] = bz_slice_axis(g, x, axis, start, size, 1);
        start = bz_dim_add(g->dims, start, size);
    }
    bz_require_equal(g, start, total, "the parts must add up to the size of axis %d", axis);
}

/* A slice's start or end, counted from the front and brought into [low, size + slack]. */
static bz_dim slice_bound(bz_graph *g, bz_dim bound, bz_dim size, int low, int slack) {
    const int64_t beyond_any_size = INT64_C(1) << 56;
    bz_dim high = bz_dim_add(g->dims, size, slack);
    if (bz_dim_is_fixed(bound) && bound >= beyond_any_size) return high;
    if (bound <= -beyond_any_size) return bz_dim_min(g->dims, low, high);
    if (bz_decide_less(g, bound, 0)) bound = bz_dim_max(g->dims, bz_dim_add(g->dims, bound, size), low);
    return bz_dim_min(g->dims, bound, high);
}

static bz_value slice_between(bz_graph *g, bz_value x, int axis, bz_dim start, bz_dim end, int64_t step) {
    bz_dims *p = g->dims;
    bz_dim size = x->shape.dims[axis];
    int back = step < 0 ? -1 : 0;
    step = BZ_MIN(BZ_MAX(step, -(INT64_C(1) << 56)), INT64_C(1) << 56);
    start = slice_bound(g, start, size, 0, back);
    end = slice_bound(g, end, size, back, back);
    bz_dim span = bz_dim_max(p, back ? bz_dim_sub(p, start, end) : bz_dim_sub(p, end, start), 0);
    bz_dim count = bz_dim_ceil_div(p, span, back ? -step : step);
    return bz_slice_axis(g, x, axis, start, count, count == 1 ? 1 : step);
}

static void slice(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    bz_numbers starts = bz_given_dims(g, n, 1, "starts"), ends = bz_given_dims(g, n, 2, "ends");
    bz_numbers given = bz_given_ints(g, n, 3, "axes"), steps = bz_need_ints(g, n, n->in[4]);
    bz_numbers axes = bz_axes_from(g, given, x->shape.rank);
    if (!given.at) axes.count = BZ_MIN(axes.count, starts.count);
    bz_expect(g, starts.at && ends.at, "'starts' or 'ends' is missing");
    bz_expect_count(g, starts, axes.count, "'starts'");
    bz_expect_count(g, ends, axes.count, "'ends'");
    if (steps.at) bz_expect_count(g, steps, axes.count, "'steps'");
    for (int i = 0; i < axes.count && !g->status; i++) {
        int64_t step = steps.at ? steps.at[i] : 1;
        if (bz_expect(g, step != 0, "a step is zero"))
            x = slice_between(g, x, axes.at[i], starts.at[i], ends.at[i], step);
    }
    n->out[0] = x;
}

/* Pads an axis with its own elements. */
static bz_value pad_from_within(bz_graph *g, bz_value x, int axis, bz_dim before, bz_dim after, pad_mode mode) {
    bz_dims *p = g->dims;
    bz_dim size = x->shape.dims[axis];
    bz_value at = bz_sub(g, bz_iota(g, bz_dim_add(p, size, bz_dim_add(p, before, after))), bz_dim_scalar(g, before));
    if (mode == PAD_EDGE) return bz_take(g, x, bz_clamp_inside(g, at, size), axis);
    if (mode == PAD_WRAP) return bz_take(g, x, bz_modulo(g, at, bz_dim_scalar(g, size)), axis);
    return bz_take(g, x, bz_reflect(g, at, size, false), axis);
}

/* A negative amount crops, before anything is added. */
static bz_value pad_or_crop(bz_graph *g, bz_value x, bz_dim *before, bz_dim *after, pad_mode mode, bz_value fill) {
    bz_dims *p = g->dims;
    for (int i = 0; i < x->shape.rank && !g->status; i++) {
        bz_dim front = bz_dim_min(p, before[i], 0), cut = bz_dim_add(p, front, bz_dim_min(p, after[i], 0));
        bz_dim left = bz_dim_add(p, x->shape.dims[i], cut);
        bz_require_at_most(g, 0, left, "the pads remove more than the size of axis %d", i);
        x = bz_slice_axis(g, x, i, bz_dim_sub(p, 0, front), left, 1);
        before[i] = bz_dim_max(p, before[i], 0);
        after[i] = bz_dim_max(p, after[i], 0);
        if (mode != PAD_CONSTANT && (before[i] || after[i])) x = pad_from_within(g, x, i, before[i], after[i], mode);
    }
    return mode == PAD_CONSTANT ? bz_pad(g, x, before, after, fill) : x;
}

static void pad(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    bz_numbers axes = bz_axes_from(g, bz_need_ints(g, n, n->in[3]), x->shape.rank);
    bz_numbers pads = bz_given_dims(g, n, 1, "pads");
    if (!bz_expect_count(g, pads, 2 * axes.count, "'pads'")) return;
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        before[axes.at[i]] = pads.at[i];
        after[axes.at[i]] = pads.at[axes.count + i];
    }
    bool has_fill = n->in[2] && bz_element_count(g, n->in[2]) != 0;
    bz_value fill = has_fill ? bz_scalar(g, n->in[2]) : bz_scalar_like(g, x, bz_attribute_float(g, n, "value", 0));
    pad_mode mode = bz_attribute_choice(g, n, "mode", BZ_CHOICES("constant", "reflect", "edge", "wrap"));
    n->out[0] = pad_or_crop(g, x, before, after, mode, fill);
}

static void center_crop_pad(bz_graph *g, bz_lowering *n) {
    bz_dims *p = g->dims;
    bz_value x = n->in[0];
    bz_numbers axes = bz_axes_from(g, bz_attribute_ints(g, n, "axes"), x->shape.rank);
    bz_numbers sizes = bz_need_dims(g, n, n->in[1]);
    if (!bz_expect_count(g, sizes, axes.count, "'shape'")) return;
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.at[i];
        bz_dim growth = bz_dim_sub(p, sizes.at[i], x->shape.dims[axis]);
        bz_dim cropped = bz_dim_ceil_div(p, bz_dim_min(p, growth, 0), 2);
        before[axis] = bz_dim_add(p, bz_dim_div(p, bz_dim_max(p, growth, 0), 2), cropped);
        after[axis] = bz_dim_sub(p, growth, before[axis]);
    }
    n->out[0] = pad_or_crop(g, x, before, after, PAD_CONSTANT, bz_scalar_like(g, x, 0));
}

const bz_layer_type bz_slice_layers[] = {
    {"CenterCropPad", 18, {2, 2}, center_crop_pad}, {"Concat", 1, {1, -1}, concat, .bits = true},
    {"Pad", 2, {1, 4}, pad, .bits = true},          {"Slice", 1, {1, 5}, slice, .bits = true},
    {"Split", 1, {1, 2}, split, .bits = true},      {0},
};
