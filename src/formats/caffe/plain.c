/* Caffe's layers without weights. */
#include "formats/caffe/caffe.h"

#include <math.h>
#include <string.h>

static void relu(bz_composer *c, bz_caffe_layer *l) {
    const double slope = bz_entry_real(l->param, "negative_slope", 0);
    if (slope == 0) bz_compose(c, "Relu(x)");
    else bz_compose(c, "LeakyRelu(x, alpha=%a)", slope);
}

static void elu(bz_composer *c, bz_caffe_layer *l) {
    bz_compose(c, "Elu(x, alpha=%a)", bz_entry_real(l->param, "alpha", 1));
}

static void swish(bz_composer *c, bz_caffe_layer *l) {
    bz_compose(c, "x * Sigmoid(x * %a)", bz_entry_real(l->param, "beta", 1));
}

static void clip(bz_composer *c, bz_caffe_layer *l) {
    bz_compose(c, "Clip(x, %a, %a)", bz_entry_real(l->param, "min", -INFINITY),
               bz_entry_real(l->param, "max", INFINITY));
}

static void threshold(bz_composer *c, bz_caffe_layer *l) {
    bz_compose(c, "Cast(Greater(x, %a), to=1)", bz_entry_real(l->param, "threshold", 0));
}

/* Faster R-CNN's fork can leave the scaling to inference. */
static void dropout(bz_composer *c, bz_caffe_layer *l) {
    const double ratio = bz_entry_real(l->param, "dropout_ratio", 0.5);
    if (bz_entry_bool(l->param, "scale_train", true)) bz_compose(c, "x");
    else bz_compose(c, "x * %a", 1 - ratio);
}

/* Leaves shift + scale * x in `y`. */
static void affine(bz_composer *c, const bz_caffe_layer *l) {
    const double scale = bz_entry_real(l->param, "scale", 1), shift = bz_entry_real(l->param, "shift", 0);
    bz_compose(c, "x");
    if (scale != 1) bz_compose(c, "y * %a", scale);
    if (shift != 0) bz_compose(c, "y + %a", shift);
}

static void power(bz_composer *c, bz_caffe_layer *l) {
    const double exponent = bz_entry_real(l->param, "power", 1);
    affine(c, l);
    if (exponent != 1) bz_compose(c, "Pow(y, %a)", exponent);
}

static void exp_or_log(bz_composer *c, bz_caffe_layer *l) {
    const double base = bz_entry_real(l->param, "base", -1), factor = base == -1 ? 1 : log(base);
    bz_entry_check(l->param, base == -1 || base > 0, "'base' must be positive, or -1 for e");
    affine(c, l);
    if (!strcmp(l->type->name, "Exp")) bz_compose(c, "Exp(y * %a)", factor);
    else bz_compose(c, "Log(y) / %a", factor);
}

static void eltwise(bz_composer *c, bz_caffe_layer *l) {
    static const char *const operators[] = {"Mul", "Add", "Max"};
    const int operation = bz_entry_choice(l->param, "operation", "PROD SUM MAX", 1);
    const bz_reals factors = bz_entry_reals(l->param, "coeff");
    bz_entry_check(l->param, !factors.count || (operation == 1 && factors.count == l->bottoms.count),
                   "only a sum takes 'coeff', and one for each bottom");
    for (int i = 0; i < l->bottoms.count && !c->status; i++) {
        bz_bind(c, "x", l->bottoms.at[i]);
        if (factors.count && factors.at[i] != 1) bz_compose(c, "x = x * %a", factors.at[i]);
        if (i) bz_compose(c, "%s(y, x)", operators[operation]);
        else bz_compose(c, "x");
    }
}

static void axpy(bz_composer *c, bz_caffe_layer *l) {
    l->shape = l->bottoms.at[1]->shape;
    bz_compose(c, "Reshape(x, [0, 0, 1, 1]) * x1 + x2");
}

static void softmax(bz_composer *c, bz_caffe_layer *l) {
    bz_compose(c, "Softmax(x, axis=%d)", bz_caffe_axis(l, "axis", 1));
}

static void response_norm(bz_composer *c, bz_caffe_layer *l) {
    const int size = bz_entry_positive(l->param, "local_size", 5), pad = size / 2;
    const double alpha = bz_entry_real(l->param, "alpha", 1), beta = bz_entry_real(l->param, "beta", 0.75),
                 k = bz_entry_real(l->param, "k", 1);
    bz_entry_check(l->param, size % 2, "'local_size' must be odd");
    if (!bz_entry_choice(l->param, "norm_region", "ACROSS_CHANNELS WITHIN_CHANNEL", 0))
        bz_compose(c, "LRN(x, size=%d, alpha=%a, beta=%a, bias=%a)", size, alpha, beta, k);
    else
        bz_compose(
            c,
            "side = %d; pad = %d;"
            "mean = AveragePool(x * x, kernel_shape=[side, side], pads=[pad, pad, pad, pad], count_include_pad=1);"
            "x * Pow(mean * %a + 1.0, %a)",
            size, pad, alpha, -beta);
}

static void mean_variance_norm(bz_composer *c, bz_caffe_layer *l) {
    const double epsilon = bz_entry_real(l->param, "eps", 1e-9);
    bz_compose(c, "rows = Flatten(x, axis=%d); rows - ReduceMean(rows, [1])",
               bz_entry_bool(l->param, "across_channels", false) ? 1 : 2);
    if (bz_entry_bool(l->param, "normalize_variance", true))
        bz_compose(c, "y / (Sqrt(ReduceMean(y * y, [1])) + %a)", epsilon);
    bz_compose(c, "Reshape(y, Shape(x))");
}

static void reduction(bz_composer *c, bz_caffe_layer *l) {
    static const char *const operators[] = {NULL, "ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceMean"};
    const int axis = bz_caffe_axis(l, "axis", 0);
    bz_compose(c, "%s(x, Range(%d, %d, 1), keepdims=0) * %a",
               operators[bz_entry_choice(l->param, "operation", "- SUM ASUM SUMSQ MEAN", 1)], axis, l->shape.rank,
               bz_entry_real(l->param, "coeff", 1));
    l->shape.rank = axis;
}

/* Of equal values Caffe takes the last first, so they are sorted backwards. */
static void arg_max(bz_composer *c, bz_caffe_layer *l) {
    const bool values = bz_entry_bool(l->param, "out_max_val", false), has_axis = bz_entry_has(l->param, "axis");
    const int k = bz_entry_positive(l->param, "top_k", 1), axis = has_axis ? bz_caffe_axis(l, "axis", 0) : 1;
    if (!has_axis) bz_compose(c, "x = Flatten(x)");
    if (k == 1) bz_compose(c, "best = ReduceMax(x, [%d]); at = ArgMax(x, axis=%d, select_last_index=1)", axis, axis);
    else
        bz_compose(
            c,
            "last = size(x, %d) - 1; best, at = TopK(Gather(x, Range(int(last), -1, -1), axis=%d), [%d], axis=%d);"
            "at = last - at",
            axis, axis, k, axis);
    if (has_axis) {
        bz_compose(c, values ? "best" : "Cast(at, to=1)");
        l->shape.dims[axis] = k;
        return;
    }
    bz_shape shape = {BZ_MAX(l->shape.rank, 3), {0, 1 + values, k}};
    for (int i = 3; i < shape.rank; i++) shape.dims[i] = 1;
    bz_bind(c, "shape", bz_term_ints(c, shape.dims, shape.rank));
    bz_compose(c, "Reshape(Concat(Cast(at, to=1)%s, axis=1), shape)", values ? ", best" : "");
    shape.dims[0] = l->shape.dims[0];
    l->shape = shape;
}

static void split(bz_composer *c, bz_caffe_layer *l) {
    bz_terms tops = {0};
    while (tops.count < l->top_count) BZ_PUSH(c->scratch, tops, l->bottoms.at[0]);
    bz_bind_list(c, "y", tops);
}

static void concat(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", bz_entry_int(l->param, "concat_dim", 1));
    int64_t *total = &l->shape.dims[axis];
    for (int i = 1; i < l->bottoms.count; i++) {
        const int64_t size = l->bottoms.at[i]->shape.dims[axis];
        *total = *total < 0 || size < 0 ? -1 : *total + size;
    }
    bz_compose(c, "Concat(bottoms, axis=%d)", axis);
}

static void slice(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", bz_entry_int(l->param, "slice_dim", 1)), count = l->top_count;
    const bz_ints points = bz_entry_ints(l->param, "slice_point");
    const int64_t size = l->shape.dims[axis];
    if (!bz_entry_check(l->param, count && (!points.count || points.count == count - 1),
                        "there must be one 'slice_point' fewer than tops"))
        return;
    int64_t *sizes = BZ_NEW(c->scratch, int64_t, count), last = 0;
    for (int i = 0; i < points.count; last = points.at[i++]) {
        bz_entry_check(l->param, points.at[i] > last, "the slice points must rise");
        sizes[i] = points.at[i] - last;
    }
    sizes[count - 1] = size - last;
    bz_bind(c, "sizes", bz_term_ints(c, sizes, points.count));
    if (points.count) bz_compose(c, "[sizes, size(x, %d) - %d]", axis, (int)last);
    else bz_compose(c, "Expand(size(x, %d) / %d, [%d])", axis, count, count);
    const bz_terms tops = bz_term_outputs(c, bz_compose(c, "Split(x, y, axis=%d)", axis), count);
    for (int i = 0; i < tops.count; i++) {
        tops.at[i]->shape = l->shape;
        tops.at[i]->shape.dims[axis] = points.count ? sizes[i] : size / count;
    }
    bz_bind_list(c, "y", tops);
}

/* Replaces the axes from `first` to before `end` by `sizes`, in which 0 keeps a size and -1 takes what is left. */
static void replace_axes(bz_composer *c, bz_caffe_layer *l, int first, int end, bz_shape sizes) {
    const bz_shape from = l->shape;
    if (!bz_entry_check(l->param,
                        first >= 0 && first <= end && end <= from.rank &&
                            from.rank - (end - first) + sizes.rank <= BZ_MAX_RANK,
                        "its axes are out of range"))
        return;
    bz_shape asked = {first};
    for (int i = 0; i < sizes.rank; i++) asked.dims[asked.rank++] = sizes.dims[i];
    bz_bind(c, "shape", bz_term_ints(c, asked.dims, asked.rank));
    if (end < from.rank) bz_compose(c, "shape = [shape, Shape(x, start=%d)]", end);
    bz_compose(c, "Reshape(x, shape)");

    int free_axis = -1;
    l->shape.rank = 0;
    for (int i = 0; i < asked.rank; i++) {
        if (asked.dims[i] < 0) free_axis = i;
        l->shape.dims[l->shape.rank++] = asked.dims[i] < 0 ? 1 : asked.dims[i] ? asked.dims[i] : from.dims[i];
    }
    /* Leading axes that are kept play no part, so their sizes may be unknown. */
    int kept = 0;
    while (kept < BZ_MIN(asked.rank, end) && !asked.dims[kept]) kept++;
    const int64_t known = bz_caffe_count(l, kept, asked.rank),
                  total = bz_caffe_count(&(bz_caffe_layer){.shape = from}, kept, end);
    if (free_axis >= 0) l->shape.dims[free_axis] = known > 0 && total > 0 ? total / known : -1;
    for (int i = end; i < from.rank; i++) l->shape.dims[l->shape.rank++] = from.dims[i];
}

static void reshape(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_entry_int(l->param, "axis", 0), count = bz_entry_int(l->param, "num_axes", -1);
    const int first = axis < 0 ? l->shape.rank + axis + 1 : axis;
    const bz_entry *shape = bz_entry_message(l->param, "shape");
    const bz_shape sizes = bz_caffe_shape(shape, "dim");
    bz_entry_check_read(shape, "");
    replace_axes(c, l, first, count == -1 ? l->shape.rank : first + count, sizes);
}

static void flatten(bz_composer *c, bz_caffe_layer *l) {
    replace_axes(c, l, bz_caffe_axis(l, "axis", 1), bz_caffe_axis(l, "end_axis", -1) + 1, (bz_shape){1, {-1}});
}

static void permute(bz_composer *c, bz_caffe_layer *l) {
    const bz_shape from = l->shape;
    bz_shape order = bz_caffe_shape(l->param, "order");
    int listed = 0;
    for (int i = 0; i < order.rank; i++) {
        const int64_t axis = order.dims[i];
        if (!bz_entry_check(l->param, axis >= 0 && axis < from.rank && !(listed >> axis & 1),
                            "'order' is no permutation"))
            return;
        listed |= 1 << axis;
    }
    for (int axis = 0; axis < from.rank; axis++)
        if (!(listed >> axis & 1)) order.dims[order.rank++] = axis;
    for (int i = 0; i < from.rank; i++) l->shape.dims[i] = from.dims[order.dims[i]];
    bz_bind(c, "order", bz_term_ints(c, order.dims, order.rank));
    bz_compose(c, "Transpose(x, perm=order)");
}

static void crop(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", 2), count = l->shape.rank - axis;
    const bz_ints offsets = bz_entry_ints(l->param, "offset");
    const bz_shape *like = &l->bottoms.at[1]->shape;
    bz_entry_check(l->field, like->rank == l->shape.rank, "its bottoms differ in rank");
    bz_entry_check(l->param, offsets.count <= 1 || offsets.count == count, "there are %d offsets for %d axes",
                   offsets.count, count);
    int64_t starts[BZ_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        if (offsets.count) starts[i] = offsets.at[i % offsets.count];
        bz_entry_check(l->param, starts[i] >= 0, "an offset is negative");
        l->shape.dims[axis + i] = like->dims[axis + i];
    }
    bz_bind(c, "starts", bz_term_ints(c, starts, count));
    /* Slice stops at the edge, so the Reshape refuses a window that passes it. */
    bz_compose(c,
               "sizes = Shape(x1, start=%d); Slice(x, starts, starts + sizes, Range(%d, %d, 1));"
               "Reshape(y, [Shape(x, end=%d), sizes])",
               axis, axis, l->shape.rank, axis);
}

static void tile(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", 1), tiles = bz_entry_positive(l->param, "tiles", 0);
    int64_t repeats[BZ_MAX_RANK];
    for (int i = 0; i < l->shape.rank; i++) repeats[i] = i == axis ? tiles : 1;
    bz_bind(c, "repeats", bz_term_ints(c, repeats, l->shape.rank));
    bz_compose(c, "Tile(x, repeats)");
    l->shape.dims[axis] *= tiles;
}

static void shuffle_channel(bz_composer *c, bz_caffe_layer *l) {
    bz_compose(c, "groups = %d; " BZ_SHUFFLE_RECIPE, bz_entry_positive(l->param, "group", 1));
}

static void upsample(bz_composer *c, bz_caffe_layer *l) {
    const int scale = bz_entry_positive(l->param, "scale", 2);
    if (!bz_caffe_expect_rank(l, 4, 4)) return;
    bz_compose(c,
               "Resize(x, _, floats(1, 1, %d, %d), coordinate_transformation_mode='asymmetric', nearest_mode='floor')",
               scale, scale);
    for (int i = 2; i < 4; i++) l->shape.dims[i] *= scale;
}

/* DeepLab's: to the size of a second bottom, to a given size, or by factors that count the gaps between pixels. */
static void interpolate(bz_composer *c, bz_caffe_layer *l) {
    const int zoom = bz_entry_positive(l->param, "zoom_factor", 1),
              shrink = bz_entry_positive(l->param, "shrink_factor", 1);
    const int given[] = {bz_entry_int(l->param, "height", 0), bz_entry_int(l->param, "width", 0)};
    bz_entry_check(l->param, !bz_entry_int(l->param, "pad_beg", 0) && !bz_entry_int(l->param, "pad_end", 0),
                   "padding is not supported");
    bz_entry_check(l->param, given[0] >= 0 && given[1] >= 0 && !given[0] == !given[1],
                   "'height' and 'width' must both be positive, or both be left out");
    if (!bz_caffe_expect_rank(l, 4, 4)) return;
    if (l->bottoms.count > 1) bz_compose(c, "Shape(x1, start=2)");
    else if (given[0]) bz_compose(c, "[%d, %d]", given[0], given[1]);
    else bz_compose(c, "(Shape(x, start=2) - 1) / %d * %d + 1", shrink, zoom);
    bz_compose(c,
               "Resize(x, _, _, [Shape(x, end=2), y], mode='linear', coordinate_transformation_mode='align_corners')");
    for (int i = 2; i < 4; i++) {
        int64_t *size = &l->shape.dims[i];
        if (l->bottoms.count > 1) *size = l->bottoms.at[1]->shape.dims[i];
        else *size = given[0] ? given[i - 2] : *size < 0 ? -1 : (*size - 1) / shrink * zoom + 1;
    }
}

const bz_caffe_type bz_caffe_plain_layers[] = {
    {"ReLU", {1, 1}, "relu", relu},
    {"ReLU6", {1, 1}, .recipe = "Clip(x, 0.0, 6.0)"},
    {"ELU", {1, 1}, "elu", elu},
    {"Swish", {1, 1}, "swish", swish},
    {"Clip", {1, 1}, "clip", clip},
    {"Threshold", {1, 1}, "threshold", threshold},
    {"Sigmoid", {1, 1}, .recipe = "Sigmoid(x)"},
    {"TanH", {1, 1}, .recipe = "Tanh(x)"},
    {"AbsVal", {1, 1}, .recipe = "Abs(x)"},
    {"BNLL", {1, 1}, .recipe = "Softplus(x)"},
    {"Power", {1, 1}, "power", power},
    {"Exp", {1, 1}, "exp", exp_or_log},
    {"Log", {1, 1}, "log", exp_or_log},
    {"Eltwise", {2, -1}, "eltwise", eltwise},
    {"Axpy", {3, 3}, NULL, axpy},
    {"Softmax", {1, 1}, "softmax", softmax},
    {"LRN", {1, 1}, "lrn", response_norm},
    {"MVN", {1, 1}, "mvn", mean_variance_norm},
    {"Reduction", {1, 1}, "reduction", reduction},
    {"ArgMax", {1, 1}, "argmax", arg_max},
    {"Dropout", {1, 1}, "dropout", dropout},
    {"Split", {1, 1}, NULL, split},
    {"Concat", {1, -1}, "concat", concat},
    {"Slice", {1, 1}, "slice", slice},
    {"Reshape", {1, 1}, "reshape", reshape},
    {"Flatten", {1, 1}, "flatten", flatten},
    {"Permute", {1, 1}, "permute", permute},
    {"Crop", {2, 2}, "crop", crop},
    {"Tile", {1, 1}, "tile", tile},
    {"ShuffleChannel", {1, 1}, "shuffle_channel", shuffle_channel},
    {"Upsample", {1, 1}, "upsample", upsample},
    {"Interp", {1, 2}, "interp", interpolate},
    {0},
};
