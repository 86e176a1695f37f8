#include "lower/formula.h"

#include "formats/onnx.h"

#include <math.h>

bool bz_expect(bz_graph *g, bool holds, const char *format, ...) {
    if (!holds && !g->status) {
        va_list arguments;
        va_start(arguments, format);
        const char *text = bz_vformat(g->arena, format, arguments);
        va_end(arguments);
        bz_fail(g, BZ_INVALID_MODEL, "%s", text);
    }
    return !g->status;
}

bool bz_expect_rank(bz_graph *g, bz_value x, int least, int most, const char *what) {
    int rank = x->shape.rank;
    const char *bound = least == most ? "" : rank < least ? "at least " : "at most ";
    return bz_expect(g, rank >= least && rank <= most, "%s must have rank %s%d, not %d", what, bound,
                     rank < least ? least : most, rank);
}

bool bz_expect_shape(bz_graph *g, bz_value x, const bz_shape *shape, const char *what) {
    if (!bz_expect_rank(g, x, shape->rank, shape->rank, what)) return false;
    for (int i = 0; i < shape->rank; i++)
        if (x->shape.dims[i] != shape->dims[i])
            bz_require_equal(g, x->shape.dims[i], shape->dims[i], "%s must have the shape %s, not %s", what,
                             bz_shape_text(g->dims, shape), bz_shape_text(g->dims, &x->shape));
    return !g->status;
}

bool bz_expect_float(bz_graph *g, bz_value x, const char *what) {
    return !g->status &&
           bz_expect(g, bz_type_is_float(x->type), "%s must hold floats, not %s", what, bz_type_of(x->type)->name);
}

bz_dim bz_share_of(bz_graph *g, bz_dim size, bz_dim parts, const char *what) {
    if (bz_dim_is_fixed(size) && bz_dim_is_fixed(parts)) /* other sizes are checked by the reshape that follows */
        bz_expect(g, parts > 0 ? size % parts == 0 : !size, "%s, %lld, is not divisible by %lld", what, (long long)size,
                  (long long)parts);
    return bz_dim_div(g->dims, size, parts);
}

bool bz_expect_count(bz_graph *g, bz_numbers list, int count, const char *what) {
    return bz_expect(g, list.count == count, "%s must have %d entries, not %d", what, count, list.count);
}

bool bz_is_known_outside(bz_graph *g, bz_value x, double least, double most) {
    double number;
    return x && bz_fold_uniform(g, x, &number) && !(number >= least && number <= most);
}

bz_value bz_indices_from(bz_graph *g, bz_value x) {
    bz_expect(g, !bz_type_is_float(x->type) && x->type != BZ_BOOL, "indices must be integers, not %s",
              bz_type_of(x->type)->name);
    return bz_cast(g, x, BZ_I64);
}

bool bz_rank_fits(bz_graph *g, int64_t rank) {
    if (rank > BZ_MAX_RANK)
        bz_fail(g, BZ_UNSUPPORTED, "rank %lld is over the limit of %d", (long long)rank, BZ_MAX_RANK);
    return !g->status;
}

static bool is_an_input(bz_graph *g, const bz_lowering *n, int input, const char *attribute) {
    bz_expect(g, !n->in[input] || !bz_attribute_find(n, attribute), "'%s' is both an attribute and an input",
              attribute);
    return n->in[input];
}

bz_numbers bz_given_ints(bz_graph *g, bz_lowering *n, int input, const char *attribute) {
    return is_an_input(g, n, input, attribute) ? bz_need_ints(g, n, n->in[input]) : bz_attribute_ints(g, n, attribute);
}

bz_numbers bz_given_dims(bz_graph *g, bz_lowering *n, int input, const char *attribute) {
    return is_an_input(g, n, input, attribute) ? bz_need_dims(g, n, n->in[input]) : bz_attribute_ints(g, n, attribute);
}

static bz_dim only_entry(bz_graph *g, bz_numbers list) {
    return bz_expect(g, list.count == 1, "expected a single number, not %d", list.count) ? list.at[0] : 0;
}

int64_t bz_need_int(bz_graph *g, bz_lowering *n, bz_value v) { return only_entry(g, bz_need_ints(g, n, v)); }

bz_dim bz_need_dim(bz_graph *g, bz_lowering *n, bz_value v) { return only_entry(g, bz_need_dims(g, n, v)); }

int64_t bz_need_size(bz_graph *g, bz_lowering *n, bz_dim size) {
    return bz_dim_is_fixed(size) ? size : bz_need_int(g, n, bz_dim_scalar(g, size));
}

int64_t bz_attribute_positive(bz_graph *g, const bz_lowering *n, const char *name, int64_t otherwise) {
    int64_t value = bz_attribute_int(g, n, name, otherwise);
    return bz_expect(g, value > 0 && value <= INT32_MAX, "attribute '%s' must be positive and fit 32 bits", name)
               ? value
               : 1;
}

bz_shape bz_shape_from(bz_graph *g, bz_numbers sizes) {
    bz_shape shape = {0};
    if (!bz_rank_fits(g, sizes.count)) return shape;
    for (int i = 0; i < sizes.count; i++) {
        bz_require_at_most(g, 0, sizes.at[i], "size %d of the shape is negative", i);
        shape.dims[shape.rank++] = g->status ? 0 : sizes.at[i];
    }
    return shape;
}

bz_numbers bz_axes_from(bz_graph *g, bz_numbers axes, int rank) {
    int count = axes.at ? axes.count : rank, seen = 0;
    bz_dim *at = BZ_NEW(g->arena, bz_dim, BZ_MAX_RANK);
    for (int i = 0; i < count; i++) {
        int axis = bz_axis(g, axes.at ? axes.at[i] : i, rank);
        if (!bz_expect(g, !(seen >> axis & 1), "axis %d is named twice", axis)) return (bz_numbers){0, at};
        seen |= 1 << axis;
        at[i] = axis;
    }
    return (bz_numbers){count, at};
}

int64_t bz_axes_mask(bz_numbers axes) {
    int64_t mask = 0;
    for (int i = 0; i < axes.count; i++) mask |= 1 << axes.at[i];
    return mask;
}

bz_type bz_attribute_type(bz_graph *g, const bz_lowering *n, const char *name, bz_type otherwise) {
    int64_t number = bz_attribute_int(g, n, name, BZ_NO_TYPE);
    if (number == BZ_NO_TYPE) number = otherwise;
    bz_type type;
    if (!bz_expect(g, number, "attribute '%s' is missing", name)) return BZ_F32;
    if (!bz_onnx_element_type(number, &type)) return type;
    bz_fail(g, BZ_UNSUPPORTED, "%s", bz_format(g->arena, "%s", bz_error_text()));
    return BZ_F32;
}

bz_value bz_widen(bz_graph *g, bz_value x) { return g->status ? x : bz_cast(g, x, bz_type_of(x->type)->compute); }

bz_value bz_is_inside(bz_graph *g, bz_value position, bz_dim size) {
    bz_value last = bz_dim_as(g, bz_dim_sub(g->dims, size, 1), position->type);
    return bz_both(g, bz_binary(g, BZ_FN_LESS_EQUAL, bz_scalar_like(g, position, 0), position),
                   bz_binary(g, BZ_FN_LESS_EQUAL, position, last));
}

bz_value bz_clamp_inside(bz_graph *g, bz_value position, bz_dim size) {
    bz_value last = bz_dim_as(g, bz_dim_sub(g->dims, size, 1), position->type);
    return bz_binary(g, BZ_FN_MINIMUM, bz_with(g, BZ_FN_MAXIMUM, position, 0), last);
}

bz_value bz_from_front(bz_graph *g, bz_value indices, bz_dim size) {
    indices = bz_indices_from(g, indices);
    return bz_where(g, bz_with(g, BZ_FN_LESS, indices, 0), bz_dim_scalar(g, size), indices);
}

bz_value bz_reflect(bz_graph *g, bz_value position, bz_dim size, bool repeat_ends) {
    bz_value period = bz_dim_scalar(g, bz_dim_mul(g->dims, bz_dim_sub(g->dims, size, !repeat_ends), 2));
    position = bz_modulo(g, position, period);
    return bz_binary(g, BZ_FN_MINIMUM, position, bz_sub(g, bz_plus(g, period, -repeat_ends), position));
}

bz_value bz_unravel(bz_graph *g, bz_value position, const bz_dim *sizes, int rank, int axis) {
    bz_value stride = bz_dim_scalar(g, bz_dim_product(g->dims, sizes + axis + 1, rank - axis - 1));
    return bz_binary(g, BZ_FN_REM, bz_div(g, position, stride), bz_dim_scalar(g, sizes[axis]));
}

bz_value bz_saturate(bz_graph *g, bz_value x, bz_type type) {
    const bz_type_info *info = bz_type_of(type);
    double levels = ldexp(1, info->bits), low = info->kind == BZ_KIND_SIGNED ? -levels / 2 : 0;
    return bz_clamp(g, x, low, low + levels - 1);
}

bz_value bz_modulo(bz_graph *g, bz_value a, bz_value b) {
    bz_value rest = bz_binary(g, BZ_FN_REM, a, b);
    bz_value wrong_sign = bz_where(g, bz_above(g, b, 0), bz_with(g, BZ_FN_LESS, rest, 0), bz_above(g, rest, 0));
    return bz_where(g, wrong_sign, bz_add(g, rest, b), rest);
}

bz_value bz_scalar(bz_graph *g, bz_value x) {
    if (bz_element_count(g, x) != 1)
        bz_require_equal(g, bz_element_count(g, x), 1, "expected a single number, not the shape %s",
                         bz_shape_text(g->dims, &x->shape));
    return bz_reshape(g, x, &(bz_shape){0});
}

bz_value bz_flatten(bz_graph *g, bz_value x) { return bz_along(g, x, 1, 0); }

bz_value bz_along(bz_graph *g, bz_value x, int rank, int axis) {
    bz_shape shape = {rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? bz_element_count(g, x) : 1;
    return bz_reshape(g, x, &shape);
}

bz_value bz_drop_axes(bz_graph *g, bz_value x, int64_t axes) {
    bz_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (!(axes >> i & 1)) shape.dims[shape.rank++] = x->shape.dims[i];
    return bz_reshape(g, x, &shape);
}

bz_value bz_pick(bz_graph *g, bz_value x, int64_t axis, bz_dim position) {
    return bz_squeeze(g, bz_slice_axis(g, x, axis, position, 1, 1), axis);
}

bz_value bz_reverse(bz_graph *g, bz_value x, int axis) {
    bz_dim size = x->shape.dims[axis];
    return bz_slice_axis(g, x, axis, bz_dim_sub(g->dims, size, 1), size, -1);
}

bz_value bz_split_axis(bz_graph *g, bz_value x, int axis, bz_dim outer, bz_dim inner) {
    bz_shape shape = bz_unsqueeze(g, x, axis)->shape;
    if (g->status) return x;
    shape.dims[axis] = outer;
    shape.dims[axis + 1] = inner;
    return bz_reshape(g, x, &shape);
}

bz_value bz_merge_axes(bz_graph *g, bz_value x, int axis) {
    bz_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (i == axis + 1) shape.dims[axis] = bz_dim_mul(g->dims, shape.dims[axis], x->shape.dims[i]);
        else shape.dims[shape.rank++] = x->shape.dims[i];
    return bz_reshape(g, x, &shape);
}

bz_value bz_put_along(bz_graph *g, bz_fn fn, bz_value x, bz_value updates, bz_value indices, int axis) {
    bz_indexing indexing = {0};
    for (int i = 0; i < x->shape.rank; i++) indexing.from[i] = i == axis ? -1 : i;
    return bz_scatter(g, fn, x, updates, &indexing, &indices);
}

bz_value bz_cubic_weight(bz_graph *g, bz_value distance, double a) {
    bz_value d = distance, past_one = bz_plus(g, d, -1), past_two = bz_plus(g, d, -2);
    bz_value near = bz_plus(g, bz_mul(g, bz_plus(g, bz_times(g, d, a + 2), -(a + 3)), bz_mul(g, d, d)), 1);
    bz_value far = bz_times(g, bz_mul(g, past_one, bz_mul(g, past_two, past_two)), a);
    return bz_where(g, bz_with(g, BZ_FN_LESS, d, 1), near, bz_keep(g, bz_with(g, BZ_FN_LESS, d, 2), far, 0));
}
