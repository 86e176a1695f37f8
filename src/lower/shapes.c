/* Layers that read shapes, change them, or make a tensor from one. */
#include "lower/formula.h"

enum { TO_DEPTH, TO_SPACE };

static int clamp_to_rank(int64_t axis, int rank) {
    if (axis < 0) axis += rank;
    return (int)BZ_MIN(BZ_MAX(axis, 0), rank);
}

static void shape_of(bz_graph *g, bz_lowering *n) {
    const bz_shape *shape = &n->in[0]->shape;
    int start = clamp_to_rank(bz_attribute_int(g, n, "start", 0), shape->rank);
    int end = clamp_to_rank(bz_attribute_int(g, n, "end", shape->rank), shape->rank);
    n->out[0] = bz_dim_vector(g, shape->dims + start, BZ_MAX(end - start, 0));
    n->out_type[0] = BZ_I64;
}

static void size_of(bz_graph *g, bz_lowering *n) {
    n->out[0] = bz_dim_scalar(g, bz_element_count(g, n->in[0]));
    n->out_type[0] = BZ_I64;
}

static void reshape(bz_graph *g, bz_lowering *n) {
    const bz_shape *old = &n->in[0]->shape;
    bz_numbers sizes = bz_given_dims(g, n, 1, "shape");
    if (!bz_expect(g, sizes.at, "the shape is missing") || !bz_rank_fits(g, sizes.count)) return;
    bool zero_copies = !bz_attribute_int(g, n, "allowzero", 0);
    bz_shape shape = {sizes.count};
    int inferred = -1;
    for (int i = 0; i < shape.rank; i++) {
        bz_dim size = sizes.at[i];
        if (zero_copies && i < old->rank && size != old->dims[i] && bz_decide_equal(g, size, 0)) size = old->dims[i];
        if (bz_decide_less(g, size, 0)) {
            bz_require_equal(g, size, -1, "size %d of the shape is below -1", i);
            bz_expect(g, inferred < 0, "the shape has more than one -1");
            inferred = i;
            size = 1;
        }
        shape.dims[i] = size;
    }
    if (inferred >= 0)
        shape.dims[inferred] =
            bz_share_of(g, bz_element_count(g, n->in[0]), bz_dim_product(g->dims, shape.dims, shape.rank),
                        "cannot reshape: the number of elements");
    n->out[0] = bz_reshape(g, n->in[0], &shape);
}

static void flatten(bz_graph *g, bz_lowering *n) {
    const bz_shape *shape = &n->in[0]->shape;
    int64_t given = bz_attribute_int(g, n, "axis", 1);
    int axis = given == shape->rank ? shape->rank : bz_axis(g, given, shape->rank);
    bz_dim rows = bz_dim_product(g->dims, shape->dims, axis);
    n->out[0] =
        bz_reshape(g, n->in[0], BZ_SHAPE(rows, bz_dim_product(g->dims, shape->dims + axis, shape->rank - axis)));
}

static void squeeze(bz_graph *g, bz_lowering *n) {
    const bz_shape *shape = &n->in[0]->shape;
    bz_numbers given = bz_given_ints(g, n, 1, "axes");
    int64_t axes = given.count ? bz_axes_mask(bz_axes_from(g, given, shape->rank)) : 0;
    for (int i = 0; i < shape->rank; i++)
        if (axes >> i & 1) bz_require_equal(g, shape->dims[i], 1, "axis %d must have size 1", i);
        else if (!given.count && bz_decide_equal(g, shape->dims[i], 1)) axes |= 1 << i;
    n->out[0] = bz_drop_axes(g, n->in[0], axes);
}

static void unsqueeze(bz_graph *g, bz_lowering *n) {
    const bz_shape *old = &n->in[0]->shape;
    bz_numbers given = bz_given_ints(g, n, 1, "axes");
    if (!bz_expect(g, given.at, "the axes are missing") || !bz_rank_fits(g, (int64_t)old->rank + given.count)) return;
    bz_shape shape = {old->rank + given.count};
    int64_t axes = bz_axes_mask(bz_axes_from(g, given, shape.rank));
    for (int i = 0, next = 0; i < shape.rank; i++) shape.dims[i] = axes >> i & 1 ? 1 : old->dims[next++];
    n->out[0] = bz_reshape(g, n->in[0], &shape);
}

static void transpose(bz_graph *g, bz_lowering *n) {
    int rank = n->in[0]->shape.rank;
    bz_numbers given = bz_attribute_ints(g, n, "perm"), axes = bz_axes_from(g, given, rank);
    if (!bz_expect_count(g, axes, rank, "'perm'")) return;
    int64_t order[BZ_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        order[i] = given.at ? given.at[i] : rank - 1 - i;
        if (!bz_expect(g, order[i] >= 0, "'perm' may have no negative entry")) return;
    }
    n->out[0] = bz_permute(g, n->in[0], order);
}

static void expand(bz_graph *g, bz_lowering *n) {
    bz_shape shape = bz_shape_from(g, bz_need_dims(g, n, n->in[1]));
    shape = bz_common_shape(g, &n->in[0]->shape, &shape);
    n->out[0] = bz_broadcast(g, n->in[0], &shape);
}

static void tile(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    bz_numbers given = bz_need_dims(g, n, n->in[1]);
    bz_expect_count(g, given, x->shape.rank, "'repeats'");
    bz_shape repeats = bz_shape_from(g, given);
    for (int i = 0; i < repeats.rank; i++)
        if (repeats.dims[i] != 1) x = bz_merge_axes(g, bz_repeat(g, bz_unsqueeze(g, x, i), i, repeats.dims[i]), i);
    n->out[0] = x;
}

static void move_blocks(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0];
    int64_t block = bz_attribute_positive(g, n, "blocksize", 0);
    if (!bz_expect_rank(g, x, 4, 4, "the input")) return;
    bz_dims *p = g->dims;
    bz_dim batch = x->shape.dims[0], c = x->shape.dims[1], h = x->shape.dims[2], w = x->shape.dims[3];
    bool channels_first = bz_attribute_choice(g, n, "mode", BZ_CHOICES("DCR", "CRD"));
    if (n->type->variant == TO_DEPTH) {
        h = bz_share_of(g, h, block, "the height"), w = bz_share_of(g, w, block, "the width");
        x = bz_reshape(g, x, BZ_SHAPE(batch, c, h, block, w, block));
        x = bz_permute(g, x, channels_first ? BZ_AXES(0, 1, 3, 5, 2, 4) : BZ_AXES(0, 3, 5, 1, 2, 4));
        n->out[0] = bz_merge_axes(g, bz_merge_axes(g, x, 1), 1);
        return;
    }
    c = bz_share_of(g, c, block * block, "the number of channels");
    x = bz_reshape(g, x,
                   channels_first ? BZ_SHAPE(batch, c, block, block, h, w) : BZ_SHAPE(batch, block, block, c, h, w));
    x = bz_permute(g, x, channels_first ? BZ_AXES(0, 1, 4, 2, 5, 3) : BZ_AXES(0, 3, 4, 1, 5, 2));
    n->out[0] = bz_reshape(g, x, BZ_SHAPE(batch, c, bz_dim_mul(p, h, block), bz_dim_mul(p, w, block)));
}

static void constant_of_shape(bz_graph *g, bz_lowering *n) {
    const bz_attribute *given = bz_attribute_find(n, "value");
    bz_value value = bz_real(g, BZ_F32, 0);
    if (given && bz_expect(g, given->kind == BZ_ATTRIBUTE_ARRAYS && given->count == 1, "'value' must be a tensor")) {
        bz_array array = given->arrays[0];
        n->out_type[0] = array.type;
        if (!bz_type_of(array.type)->compute) array.type = BZ_U8;
        value = bz_scalar(g, bz_constant(g, &array));
    }
    bz_shape shape = bz_shape_from(g, bz_need_dims(g, n, n->in[0]));
    n->out[0] = bz_broadcast(g, value, &shape);
}

static bz_dim range_length(bz_graph *g, bz_lowering *n, bz_value start, bz_value limit, bz_value delta) {
    if (bz_type_is_float(n->in[0]->type)) {
        double number;
        bz_expect(g, !bz_fold_uniform(g, delta, &number) || number != 0, "the step is zero");
        bz_value steps = bz_unary(g, BZ_FN_CEIL, bz_div(g, bz_sub(g, limit, start), delta));
        return bz_need_dim(g, n, bz_cast(g, steps, BZ_I64));
    }
    bz_dim step = bz_need_dim(g, n, delta);
    bz_dim backwards = bz_need_dim(g, n, bz_sub(g, bz_cast(g, start, BZ_I64), bz_cast(g, limit, BZ_I64)));
    bz_expect(g, step != 0, "the step is zero");
    return bz_dim_sub(g->dims, 0, bz_dim_div(g->dims, backwards, step));
}

static void range(bz_graph *g, bz_lowering *n) {
    bz_type type = n->in[0]->type;
    bz_expect(g, n->in[1]->type == type && n->in[2]->type == type, "the start, limit and step differ in type");
    if (bz_type_is_half(type)) type = bz_attribute_type(g, n, "stash_type", BZ_F32);
    bz_value in[3];
    for (int i = 0; i < 3; i++) in[i] = bz_scalar(g, type == n->in[0]->type ? n->in[i] : bz_cast(g, n->in[i], type));
    bz_dim count = bz_dim_max(g->dims, range_length(g, n, in[0], in[1], in[2]), 0);
    bz_value steps = bz_mul(g, bz_cast(g, bz_iota(g, count), type), in[2]);
    n->out[0] = bz_narrow(g, n, bz_add(g, steps, in[0]));
}

/* Column minus row, for the matrices on the last two axes. */
static bz_value diagonal_number(bz_graph *g, const bz_shape *shape) {
    return bz_sub(g, bz_coordinate(g, shape, -1), bz_coordinate(g, shape, -2));
}

static void eye_like(bz_graph *g, bz_lowering *n) {
    bz_expect_rank(g, n->in[0], 2, 2, "the input");
    bz_value diagonal = bz_integer(g, BZ_I64, bz_attribute_int(g, n, "k", 0));
    bz_value ones = bz_equal(g, diagonal_number(g, &n->in[0]->shape), diagonal);
    n->out[0] = bz_cast(g, ones, bz_attribute_type(g, n, "dtype", n->in_type[0]));
}

static void trilu(bz_graph *g, bz_lowering *n) {
    bz_expect_rank(g, n->in[0], 2, BZ_MAX_RANK, "the input");
    bz_value k = n->in[1] ? bz_scalar(g, n->in[1]) : bz_integer(g, BZ_I64, 0);
    bz_value diagonal = diagonal_number(g, &n->in[0]->shape);
    bool upper = bz_attribute_int(g, n, "upper", 1);
    n->out[0] = bz_keep(g, bz_binary(g, BZ_FN_LESS_EQUAL, upper ? k : diagonal, upper ? diagonal : k), n->in[0], 0);
}

const bz_layer_type bz_shape_layers[] = {
    {"ConstantOfShape", 9, {1, 1}, constant_of_shape}, {"DepthToSpace", 1, {1, 1}, move_blocks, .variant = TO_SPACE},
    {"Expand", 8, {2, 2}, expand, .bits = true},       {"EyeLike", 9, {1, 1}, eye_like},
    {"Flatten", 1, {1, 1}, flatten, .bits = true},     {"Range", 11, {3, 3}, range},
    {"Reshape", 1, {1, 2}, reshape, .bits = true},     {"Shape", 1, {1, 1}, shape_of, .bits = true},
    {"Size", 1, {1, 1}, size_of, .bits = true},        {"SpaceToDepth", 1, {1, 1}, move_blocks, .variant = TO_DEPTH},
    {"Squeeze", 1, {1, 2}, squeeze, .bits = true},     {"Tile", 6, {2, 2}, tile, .bits = true},
    {"Transpose", 1, {1, 1}, transpose, .bits = true}, {"Trilu", 14, {1, 2}, trilu},
    {"Unsqueeze", 1, {1, 2}, unsqueeze, .bits = true}, {0},
};
