/* Resize and Upsample, one axis at a time: each output is a weighted sum of a few neighbours. Positions are computed in
 * f32, as other runtimes do, so that nearest neighbours tie the same way. */
#include "lower/formula.h"

#include <math.h>

typedef enum { NEAREST, LINEAR, CUBIC } filter;
typedef enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, SHIFTED } transform;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, CEIL_IF_SHRINKING } rounding;
enum { MODERN, LEGACY };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct {
    filter filter;
    transform transform;
    rounding rounding;
    bool antialias, exclude_outside;
    bool keeps_aspect; /* so a length may have been rounded up */
    bool fractional;   /* from opset 19, corners align with the length before it is rounded down */
    float cubic_a, outside;
} method;

typedef struct {
    int axis;
    bz_dim from, to;
    bz_value scale;       /* an f32 scalar */
    bz_value over, under; /* if sizes were given, the two whose ratio it is */
    bz_value start, end;  /* the region of interest, for CROP */
} stretch;

static bz_value real(bz_graph *g, bz_dim size) { return bz_dim_as(g, size, BZ_F32); }

/* Halves must stay halves where they decide between two neighbours. */
static bz_value unscaled(bz_graph *g, const method *m, const stretch *s, bz_value at) {
    const bool ties = m->filter == NEAREST && m->rounding <= PREFER_CEIL;
    return ties && s->over ? bz_div(g, bz_mul(g, at, s->under), s->over) : bz_div(g, at, s->scale);
}

/* Where in the input each output lies. */
static bz_value source_positions(bz_graph *g, const method *m, const stretch *s) {
    bz_value at = bz_cast(g, bz_iota(g, s->to), BZ_F32), from = real(g, s->from), to = real(g, s->to);
    bz_value several = bz_above(g, to, 1), last = bz_plus(g, from, -1), length = bz_mul(g, from, s->scale);
    bz_value centre = unscaled(g, m, s, bz_plus(g, at, 0.5)), half_pixel = bz_plus(g, centre, -0.5);
    switch (m->transform) {
    case HALF_PIXEL: return half_pixel;
    case SYMMETRIC:
        return bz_add(g, unscaled(g, m, s, bz_sub(g, bz_plus(g, at, 0.5), bz_times(g, to, 0.5))),
                      bz_times(g, last, 0.5));
    case PYTORCH: return bz_keep(g, several, half_pixel, 0);
    case ALIGN_CORNERS:
        return bz_keep(g, several, bz_div(g, bz_mul(g, at, last), bz_plus(g, m->fractional ? length : to, -1)), 0);
    case ASYMMETRIC: return unscaled(g, m, s, at);
    case SHIFTED: return centre;
    case CROP: break;
    }
    bz_value span = bz_sub(g, s->end, s->start);
    bz_value offset = bz_div(g, bz_mul(g, bz_mul(g, at, span), last), bz_plus(g, to, -1));
    offset = bz_where(g, several, offset, bz_times(g, bz_mul(g, span, last), 0.5));
    return bz_add(g, bz_mul(g, s->start, last), offset);
}

static bz_value take_clamped(bz_graph *g, bz_value x, bz_value at, const stretch *s) {
    return bz_take(g, x, bz_clamp_inside(g, bz_cast(g, at, BZ_I64), s->from), s->axis);
}

static bz_value rounded(bz_graph *g, bz_value at, rounding mode, bz_value scale) {
    if (mode == CEIL_IF_SHRINKING)
        return bz_where(g, bz_with(g, BZ_FN_LESS, scale, 1), bz_unary(g, BZ_FN_CEIL, at), bz_unary(g, BZ_FN_FLOOR, at));
    at = bz_plus(g, at, mode == PREFER_FLOOR ? -0.5 : mode == PREFER_CEIL ? 0.5 : 0);
    return bz_unary(g, mode == PREFER_FLOOR || mode == CEIL ? BZ_FN_CEIL : BZ_FN_FLOOR, at);
}

static bz_value filter_weights(bz_graph *g, const method *m, bz_value distance) {
    if (m->filter == CUBIC) return bz_cubic_weight(g, distance, m->cubic_a);
    return bz_with(g, BZ_FN_MAXIMUM, bz_sub(g, bz_scalar_like(g, distance, 1), distance), 0);
}

/* The sum over the taps of at[output, tap] and weights[output, tap]. A few are written out, so that they fuse. */
static bz_value weighted_sum(bz_graph *g, bz_value x, bz_value at, bz_value weights, const stretch *s) {
    bz_dim taps = weights->shape.dims[1];
    weights = bz_cast(g, weights, x->type);
    if (taps > 4) {
        for (int i = s->axis + 1; i < x->shape.rank; i++) weights = bz_unsqueeze(g, weights, -1);
        bz_value terms = bz_mul(g, take_clamped(g, x, at, s), weights);
        return bz_squeeze(g, bz_reduce(g, BZ_FN_ADD, terms, 2 << s->axis), s->axis + 1);
    }
    bz_value sum = NULL;
    for (int i = 0; i == 0 || i < taps; i++) {
        bz_value weight = bz_along(g, bz_pick(g, weights, 1, i), x->shape.rank, s->axis);
        bz_value term = bz_mul(g, take_clamped(g, x, bz_pick(g, at, 1, i), s), weight);
        sum = sum ? bz_add(g, sum, term) : term;
    }
    return sum;
}

static bz_dim most_reduction(bz_dims *p, const method *m, const stretch *s) {
    const bz_dim halves = bz_dim_sub(p, bz_dim_mul(p, s->to, 2), m->keeps_aspect);
    return bz_dim_max(p, bz_dim_ceil_div(p, bz_dim_mul(p, s->from, 2), bz_dim_max(p, halves, 1)), 1);
}

/* Antialiasing widens the filter by the factor of reduction. */
static bz_value interpolate(bz_graph *g, const method *m, bz_value x, bz_value position, const stretch *s) {
    bz_dim reach = m->filter == CUBIC ? 2 : 1;
    if (m->antialias) reach = bz_dim_mul(g->dims, reach, most_reduction(g->dims, m, s));
    bz_value steps =
        bz_sub(g, bz_iota(g, bz_dim_mul(g->dims, reach, 2)), bz_dim_scalar(g, bz_dim_sub(g->dims, reach, 1)));
    position = bz_unsqueeze(g, position, 1);
    bz_value at = bz_add(g, bz_unary(g, BZ_FN_FLOOR, position), bz_cast(g, steps, BZ_F32));
    bz_value distance = bz_unary(g, BZ_FN_ABS, bz_sub(g, at, position));
    if (m->antialias) distance = bz_mul(g, distance, bz_with(g, BZ_FN_MINIMUM, s->scale, 1));
    bz_value weights = filter_weights(g, m, distance);
    if (m->exclude_outside) weights = bz_keep(g, bz_is_inside(g, at, s->from), weights, 0);
    if (m->antialias || m->exclude_outside) weights = bz_div(g, weights, bz_reduce(g, BZ_FN_ADD, weights, 2));
    return weighted_sum(g, x, at, weights, s);
}

/* The whole number of times that nearest neighbours repeat each element, or 0. */
static int64_t repetitions(bz_graph *g, const method *m, const stretch *s) {
    bool centred = m->transform <= PYTORCH && m->rounding <= PREFER_CEIL;
    bool floored = m->transform == ASYMMETRIC && (m->rounding == FLOOR || m->rounding == CEIL_IF_SHRINKING);
    if (m->filter != NEAREST || !(centred || floored)) return 0;
    double scale;
    if (!bz_fold_uniform(g, s->scale, &scale) || !(scale <= INT32_MAX) || scale != rint(scale)) return 0;
    return bz_dim_mul(g->dims, s->from, (int64_t)scale) == s->to ? (int64_t)scale : 0;
}

static bool changes_nothing(bz_graph *g, const method *m, const stretch *s) {
    double scale, start, end;
    if (s->from != s->to || !bz_fold_uniform(g, s->scale, &scale) || scale != 1) return false;
    if (m->transform != CROP) return true;
    return bz_fold_uniform(g, s->start, &start) && bz_fold_uniform(g, s->end, &end) && start == 0 && end == 1;
}

static bz_value resample(bz_graph *g, const method *m, bz_value x, const stretch *stretches, int count) {
    bz_value inside = NULL;
    /* Outer axes move whole rows, which is cheapest; so they are interpolated while the tensor is largest. */
    const bool backwards =
        m->filter != NEAREST && count && !g->status &&
        bz_dim_hint(g->dims, stretches[count - 1].to) > bz_dim_hint(g->dims, stretches[count - 1].from);
    for (int i = 0; i < count && !g->status; i++) {
        const stretch *s = &stretches[backwards ? count - 1 - i : i];
        if (changes_nothing(g, m, s)) continue;
        int64_t times = repetitions(g, m, s);
        bz_value at = source_positions(g, m, s);
        if (times) x = bz_repeat(g, x, s->axis, times);
        else if (m->filter == NEAREST) x = take_clamped(g, x, rounded(g, at, m->rounding, s->scale), s);
        else x = interpolate(g, m, x, at, s);
        if (m->transform != CROP) continue;
        bz_value here = bz_along(g, bz_is_inside(g, at, s->from), x->shape.rank, s->axis);
        inside = inside ? bz_both(g, inside, here) : here;
    }
    return inside ? bz_keep(g, inside, x, m->outside) : x;
}

static void stretch_by_scales(bz_graph *g, bz_lowering *n, const bz_array *scales, stretch *stretches, int count) {
    if (!scales || !bz_expect(g, bz_shape_count(&scales->shape) == count, "'scales' must have %d entries", count))
        return;
    for (int i = 0; i < count; i++) {
        float scale = (float)bz_array_real(scales, i);
        if (!bz_expect(g, scale > 0 && scale < 0x1p31f, "scale %g is out of range", scale)) return;
        stretches[i].scale = bz_real(g, BZ_F32, scale);
        stretches[i].to = bz_need_dim(g, n, bz_cast(g, bz_times(g, real(g, stretches[i].from), scale), BZ_I64));
    }
}

static bz_value ratio(bz_graph *g, bz_dim to, bz_dim from) {
    bz_dim whole = to == from ? 1 : bz_dim_div(g->dims, to, from);
    if (bz_dim_is_fixed(whole) && bz_dim_mul(g->dims, whole, from) == to) return real(g, whole);
    return bz_div(g, real(g, to), real(g, from));
}

static int aspect_policy(bz_graph *g, const bz_lowering *n) {
    return bz_attribute_choice(g, n, "keep_aspect_ratio_policy", BZ_CHOICES("stretch", "not_larger", "not_smaller"));
}

static void stretch_to_sizes(bz_graph *g, bz_lowering *n, stretch *stretches, int count) {
    const int policy = aspect_policy(g, n);
    bz_numbers given = bz_need_dims(g, n, n->in[3]);
    bz_expect_count(g, given, count, "'sizes'");
    bz_shape sizes = bz_shape_from(g, given);
    stretch common = {0};
    for (int i = 0; i < sizes.rank; i++) {
        stretch *s = &stretches[i];
        s->to = sizes.dims[i];
        s->scale = ratio(g, s->to, s->from);
        s->over = real(g, s->to), s->under = real(g, s->from);
        if (!i) common = *s;
        bz_value wins = policy == NOT_LARGER ? bz_less(g, s->scale, common.scale) : bz_less(g, common.scale, s->scale);
        common.scale = bz_where(g, wins, s->scale, common.scale);
        common.over = bz_where(g, wins, s->over, common.over), common.under = bz_where(g, wins, s->under, common.under);
    }
    for (stretch *s = stretches; s < stretches + sizes.rank && policy != STRETCH; s++) {
        s->scale = common.scale, s->over = common.over, s->under = common.under;
        bz_value length = bz_div(g, bz_mul(g, s->over, real(g, s->from)), s->under);
        s->to = bz_need_dim(g, n, bz_cast(g, bz_plus(g, length, 0.5), BZ_I64));
    }
}

static bool is_given(bz_graph *g, bz_value v) { return v && bz_element_count(g, v) != 0; }

static void find_sizes(bz_graph *g, bz_lowering *n, stretch *stretches, int count) {
    const bz_attribute *listed = bz_attribute_find(n, "scales");
    bz_value scales = n->in[n->type->variant == LEGACY ? 1 : 2];
    float planar[] = {1, 1, bz_attribute_float(g, n, "height_scale", 0), bz_attribute_float(g, n, "width_scale", 0)};
    bz_expect(g, !is_given(g, scales) || !is_given(g, n->in[3]), "both scales and sizes are given");
    if (n->opset < 7) stretch_by_scales(g, n, &(bz_array){BZ_F32, {1, {4}}, planar}, stretches, count);
    else if (listed && listed->kind == BZ_ATTRIBUTE_FLOATS)
        stretch_by_scales(g, n, &(bz_array){BZ_F32, {1, {listed->count}}, (void *)listed->floats}, stretches, count);
    else if (is_given(g, n->in[3])) stretch_to_sizes(g, n, stretches, count);
    else if (bz_expect(g, is_given(g, scales), "neither scales nor sizes are given"))
        stretch_by_scales(g, n, bz_need_data(g, n, scales), stretches, count);
}

static method read_method(bz_graph *g, const bz_lowering *n) {
    int mode = bz_attribute_choice(g, n, "mode", BZ_CHOICES("nearest", "linear", "cubic", "bilinear"));
    method m = {mode > CUBIC ? LINEAR : mode, ASYMMETRIC, CEIL_IF_SHRINKING};
    bz_expect(g, n->type->variant != LEGACY || mode != CUBIC, "the mode 'cubic' needs Resize of opset 11 or later");
    if (n->type->variant == LEGACY) return m;
    m.transform =
        bz_attribute_choice(g, n, "coordinate_transformation_mode",
                            BZ_CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"));
    m.rounding = bz_attribute_choice(g, n, "nearest_mode",
                                     BZ_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    m.fractional = n->opset >= 19 && !is_given(g, n->in[3]);
    m.keeps_aspect = is_given(g, n->in[3]) && aspect_policy(g, n) != STRETCH;
    m.antialias = bz_attribute_int(g, n, "antialias", 0);
    m.exclude_outside = bz_attribute_int(g, n, "exclude_outside", 0);
    m.cubic_a = bz_attribute_float(g, n, "cubic_coeff_a", -0.75f);
    m.outside = bz_attribute_float(g, n, "extrapolation_value", 0);
    return m;
}

static void resize(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    method m = read_method(g, n);
    bz_numbers axes = bz_axes_from(g, bz_attribute_ints(g, n, "axes"), x->shape.rank);
    if (!bz_expect(g, m.transform != CROP || n->in[1], "'roi' is missing")) return;
    stretch stretches[BZ_MAX_RANK];
    for (int i = 0; i < axes.count; i++) {
        stretches[i] = (stretch){(int)axes.at[i], x->shape.dims[axes.at[i]]};
        if (m.transform != CROP) continue;
        bz_value region = bz_reshape(g, bz_cast(g, n->in[1], BZ_F32), BZ_SHAPE(2 * (int64_t)axes.count));
        stretches[i].start = bz_pick(g, region, 0, i);
        stretches[i].end = bz_pick(g, region, 0, axes.count + i);
    }
    find_sizes(g, n, stretches, axes.count);
    bool levels = m.filter != NEAREST && !bz_type_is_float(x->type);
    x = resample(g, &m,
                 levels                ? bz_cast(g, x, BZ_F32)
                 : m.filter == NEAREST ? x
                                       : bz_widen(g, x),
                 stretches, axes.count);
    if (levels && (m.antialias || m.filter == CUBIC)) x = bz_saturate(g, bz_unary(g, BZ_FN_ROUND, x), n->in[0]->type);
    n->out[0] = bz_narrow(g, n, x);
}

const bz_layer_type bz_resize_layers[] = {
    {"Resize", 10, {2, 2}, resize, .variant = LEGACY},
    {"Resize", 11, {1, 4}, resize, .variant = MODERN},
    {"Upsample", 1, {1, 2}, resize, .variant = LEGACY},
    {0},
};
