/* Caffe's layers with windows or weights. */
#include "formats/caffe/caffe.h"

#include <string.h>

enum { MOST_SPATIAL = 3 };

typedef struct {
    int rank;
    int64_t kernel[MOST_SPATIAL], stride[MOST_SPATIAL], pad[MOST_SPATIAL], dilation[MOST_SPATIAL];
} window;

/* One value serves all axes; STEM_h and STEM_w may give two apart. */
static void read_sizes(const bz_caffe_layer *l, const char *name, const char *stem, int least, int otherwise,
                       int64_t *out) {
    const int rank = l->shape.rank - 2;
    const bz_ints given = bz_entry_ints(l->param, name);
    bz_entry_check(l->param, given.count <= 1 || given.count == rank, "'%s' has %d values for %d axes", name,
                   given.count, rank);
    for (int i = 0; i < rank; i++) {
        int size = given.count ? given.at[i % given.count] : otherwise;
        if (rank == 2) size = bz_entry_int(l->param, bz_format(l->c->scratch, "%s_%c", stem, "hw"[i]), size);
        out[i] = bz_entry_check(l->param, size >= least, "'%s' is missing or below %d", name, least) ? size : 1;
    }
}

/* Binds `kernel`, `strides`, `pads` and `dilations`. */
static bool read_window(bz_composer *c, const bz_caffe_layer *l, window *w) {
    if (!bz_caffe_expect_rank(l, 3, 2 + MOST_SPATIAL)) return false;
    w->rank = l->shape.rank - 2;
    read_sizes(l, "kernel_size", "kernel", 1, 0, w->kernel);
    read_sizes(l, "stride", "stride", 1, 1, w->stride);
    read_sizes(l, "pad", "pad", 0, 0, w->pad);
    read_sizes(l, "dilation", "dilation", 1, 1, w->dilation);
    bz_bind(c, "kernel", bz_term_ints(c, w->kernel, w->rank));
    bz_bind(c, "strides", bz_term_ints(c, w->stride, w->rank));
    bz_bind(c, "pads", bz_term_ints(c, w->pad, w->rank));
    bz_bind(c, "dilations", bz_term_ints(c, w->dilation, w->rank));
    bz_compose(c, "pads = [pads, pads]");
    return !c->status;
}

typedef enum { ROUND_DOWN, ROUND_UP, TRANSPOSED } sliding;

static void slide(bz_shape *shape, const window *w, sliding how) {
    for (int i = 0; i < w->rank; i++) {
        const int64_t size = shape->dims[2 + i], stride = w->stride[i], pad = w->pad[i];
        const int64_t span = w->dilation[i] * (w->kernel[i] - 1) + 1;
        const int64_t room = size + 2 * pad - span + (how == ROUND_UP ? stride - 1 : 0);
        int64_t count = room < 0 ? -1 : room / stride + 1;
        if (how == ROUND_UP && (count - 1) * stride >= size + pad) count--;
        shape->dims[2 + i] = size < 0 ? -1 : how == TRANSPOSED ? stride * (size - 1) + span - 2 * pad : count;
    }
}

static void bind_bias(bz_composer *c, bz_caffe_layer *l, int64_t count) {
    if (bz_entry_bool(l->param, "bias_term", true))
        bz_bind(c, "b", bz_caffe_blob(l, (bz_shape){1, {count}}, "bias_filler", BZ_LIKE_OFFSETS));
}

/* Several bottoms share the weights. */
static void convolution(bz_composer *c, bz_caffe_layer *l) {
    const bool transposed = !strcmp(l->type->name, "Deconvolution"), depthwise = strstr(l->type->name, "Depthwise");
    window w;
    if (!read_window(c, l, &w)) return;
    const int maps = bz_entry_positive(l->param, "num_output", 0);
    const int64_t channels = l->shape.dims[1];
    const int group = bz_entry_positive(l->param, "group", depthwise ? maps : 1);
    bz_entry_check(l->param, bz_caffe_axis(l, "axis", 1) == 1, "only axis 1 can hold the channels");
    bz_entry_check(l->param, maps % group == 0 && (channels < 0 || channels % group == 0),
                   "%d groups do not divide the channels", group);
    bz_shape shape = {l->shape.rank, {maps, channels < 0 ? -1 : channels / group}};
    int64_t fan_in = BZ_MAX(channels / group, 1);
    if (transposed) shape = (bz_shape){shape.rank, {channels, maps / group}};
    for (int i = 0; i < w.rank; i++) {
        shape.dims[2 + i] = w.kernel[i];
        fan_in *= transposed ? bz_ceil_div(w.kernel[i], w.stride[i]) : w.kernel[i];
    }
    bz_bind(c, "w", bz_caffe_blob(l, shape, "weight_filler", fan_in));
    bind_bias(c, l, maps);
    bz_terms tops = {0};
    for (int i = 0; i < l->bottoms.count; i++) {
        bz_bind(c, "x", l->bottoms.at[i]);
        BZ_PUSH(c->scratch, tops,
                bz_compose(
                    c, "%s(x, w, b?, kernel_shape=kernel, strides=strides, pads=pads, dilations=dilations, group=%d)",
                    transposed ? "ConvTranspose" : "Conv", group));
    }
    bz_bind_list(c, "y", tops);
    l->shape.dims[1] = maps;
    slide(&l->shape, &w, transposed ? TRANSPOSED : ROUND_DOWN);
}

/* A convolution of each channel by itself, with a kernel for each position in the window. */
static void image_to_columns(bz_composer *c, bz_caffe_layer *l) {
    window w;
    if (!read_window(c, l, &w)) return;
    bz_compose(c, BZ_COLUMNS_RECIPE);
    for (int i = 0; i < w.rank; i++) l->shape.dims[1] *= w.kernel[i];
    slide(&l->shape, &w, ROUND_DOWN);
}

static void global_pooling(bz_composer *c, bz_caffe_layer *l, bool average) {
    window w = {0};
    if (!bz_caffe_expect_rank(l, 3, 2 + MOST_SPATIAL)) return;
    read_sizes(l, "pad", "pad", 0, 0, w.pad);
    read_sizes(l, "stride", "stride", 1, 1, w.stride);
    for (int i = 0; i < l->shape.rank - 2; i++) {
        bz_entry_check(l->param, !w.pad[i] && w.stride[i] == 1, "global pooling takes no padding or stride");
        l->shape.dims[2 + i] = 1;
    }
    bz_compose(c, average ? "GlobalAveragePool(x)" : "GlobalMaxPool(x)");
}

static void pooling(bz_composer *c, bz_caffe_layer *l) {
    const bool average = bz_entry_choice(l->param, "pool", "MAX AVE", 0);
    const bool rounds_up =
        bz_entry_bool(l->param, "ceil_mode", !bz_entry_choice(l->param, "round_mode", "CEIL FLOOR", 0));
    window w;
    if (bz_entry_bool(l->param, "global_pooling", false)) {
        global_pooling(c, l, average);
    } else if (read_window(c, l, &w)) {
        for (int i = 0; i < w.rank; i++) bz_entry_check(l->param, w.dilation[i] == 1, "pooling takes no 'dilation'");
        bz_compose(c, "%s kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=%d)",
                   average ? "AveragePool(x, count_include_pad=1," : "MaxPool(x,", rounds_up);
        slide(&l->shape, &w, rounds_up ? ROUND_UP : ROUND_DOWN);
    }
}

static void inner_product(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", 1), count = bz_entry_positive(l->param, "num_output", 0);
    const bool transposed = bz_entry_bool(l->param, "transpose", false);
    /* The build checks stored weights, as the input's size may be given only then. */
    const int64_t depth = l->weights->source->options->random_weights ? bz_caffe_count(l, axis, l->shape.rank) : -1;
    const bz_shape shape = {2, {transposed ? depth : count, transposed ? count : depth}};
    bz_bind(c, "w", bz_caffe_blob(l, shape, "weight_filler", BZ_MAX(depth, 1)));
    bind_bias(c, l, count);
    bz_compose(c, "Gemm(Flatten(x, axis=%d), w, b?, transB=%d)", axis, !transposed);
    if (axis != 1) bz_compose(c, "Reshape(y, [Shape(x, end=%d), %d])", axis, count);
    l->shape.rank = axis + 1;
    l->shape.dims[axis] = count;
}

static void embed(bz_composer *c, bz_caffe_layer *l) {
    const int count = bz_entry_positive(l->param, "num_output", 0), rows = bz_entry_positive(l->param, "input_dim", 0);
    if (!bz_caffe_expect_rank(l, 0, BZ_MAX_RANK - 1)) return;
    bz_bind(c, "w", bz_caffe_blob(l, (bz_shape){2, {rows, count}}, "weight_filler", 1));
    bind_bias(c, l, count);
    bz_compose(c, "Gather(w, Cast(x, to=7))%s", l->blob_count > 1 ? " + b" : "");
    l->shape.dims[l->shape.rank++] = count;
}

/* The stored sums are to be divided by the third blob. */
static void batch_norm(bz_composer *c, bz_caffe_layer *l) {
    if (!bz_caffe_expect_rank(l, 2, BZ_MAX_RANK)) return;
    const bz_term *mean = bz_caffe_blob(l, (bz_shape){1, {l->shape.dims[1]}}, "", BZ_LIKE_OFFSETS);
    const bz_term *variance = bz_caffe_blob(l, mean->shape, "", BZ_LIKE_FACTORS);
    const float factor = *(const float *)bz_caffe_blob(l, (bz_shape){1, {1}}, "", BZ_LIKE_FACTORS)->data;
    const double epsilon = bz_entry_real(l->param, "eps", 1e-5);
    if (!bz_entry_bool(l->param, "use_global_stats", true)) {
        bz_compose(c,
                   "planes = Reshape(x, [0, 0, -1]); centred = planes - ReduceMean(planes, [0, 2]);"
                   "Reshape(centred / Sqrt(ReduceMean(centred * centred, [0, 2]) + %a), Shape(x))",
                   epsilon);
        return;
    }
    static const char *const names[] = {"ones", "zeros", "mean", "variance"};
    for (int k = 0; k < BZ_COUNT(names) && !c->status; k++) {
        const float *sums = (k == 2 ? mean : variance)->data;
        float *values = (float *)bz_bind(c, names[k], bz_term_zeros(c, BZ_F32, mean->shape))->data;
        for (int64_t i = 0; i < mean->shape.dims[0] && !c->status; i++)
            values[i] = k < 2 || factor == 0 ? (float)!k : sums[i] / factor;
    }
    bz_compose(c, "BatchNormalization(x, ones, zeros, mean, variance, epsilon=%a)", epsilon);
}

/* Lines a term up with the bottom from `axis` on. */
static bz_term *aligned(bz_caffe_layer *l, bz_term *t, int axis) {
    bz_shape shape = t->shape;
    if (!bz_entry_check(l->field, axis + shape.rank <= l->shape.rank, "its operand has too many axes")) return t;
    while (shape.rank < l->shape.rank - axis) shape.dims[shape.rank++] = 1;
    if (t->data) return bz_term_reshape(l->c, t, shape);
    for (int i = 0; i < t->shape.rank; i++) shape.dims[i] = 0; /* to Reshape, the size that it has */
    return bz_term_reshape(l->c, t, shape);
}

/* A second bottom, or else a blob that covers `num_axes` axes. */
static bz_term *scale_operand(bz_caffe_layer *l, int axis, int64_t like) {
    const int asked = bz_entry_int(l->param, "num_axes", 1), rest = l->shape.rank - axis;
    if (l->bottoms.count > 1) return l->bottoms.at[1];
    bz_shape shape = {0};
    if (bz_entry_check(l->param, asked >= -1 && asked <= rest, "'num_axes' is out of range"))
        for (; shape.rank < (asked < 0 ? rest : asked); shape.rank++)
            shape.dims[shape.rank] = l->shape.dims[axis + shape.rank];
    return bz_caffe_blob(l, shape, "filler", like);
}

static void scale(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", 1);
    bz_term *factors = scale_operand(l, axis, BZ_LIKE_FACTORS);
    bz_bind(c, "w", aligned(l, factors, axis));
    const bool has_bias = bz_entry_bool(l->param, "bias_term", false);
    if (has_bias) bz_bind(c, "b", aligned(l, bz_caffe_blob(l, factors->shape, "bias_filler", BZ_LIKE_OFFSETS), axis));
    bz_compose(c, has_bias ? "x * w + b" : "x * w");
}

static void bias(bz_composer *c, bz_caffe_layer *l) {
    const int axis = bz_caffe_axis(l, "axis", 1);
    bz_bind(c, "b", aligned(l, scale_operand(l, axis, BZ_LIKE_OFFSETS), axis));
    bz_compose(c, "x + b");
}

static void bind_channel_blob(bz_composer *c, bz_caffe_layer *l, bool shared, const char *filler, int64_t like) {
    if (!bz_caffe_expect_rank(l, 2, BZ_MAX_RANK)) return;
    const bz_shape shape = {1, {bz_entry_bool(l->param, "channel_shared", shared) ? 1 : l->shape.dims[1]}};
    bz_bind(c, "w", aligned(l, bz_caffe_blob(l, shape, filler, like), 1));
}

static void parametric_relu(bz_composer *c, bz_caffe_layer *l) {
    bind_channel_blob(c, l, false, "filler", BZ_LIKE_OFFSETS);
    bz_compose(c, "PRelu(x, w)");
}

static void normalize(bz_composer *c, bz_caffe_layer *l) {
    const bool whole = bz_entry_bool(l->param, "across_spatial", true);
    bind_channel_blob(c, l, true, "scale_filler", BZ_LIKE_FACTORS);
    bz_compose(c, "x / Sqrt(ReduceSum(x * x, Range(1, %d, 1)) + %a) * w", whole ? l->shape.rank : 2,
               bz_entry_real(l->param, "eps", 1e-10));
}

const bz_caffe_type bz_caffe_weighted_layers[] = {
    {"Convolution", {1, -1}, "convolution", convolution},
    {"ConvolutionDepthwise", {1, -1}, "convolution", convolution},
    {"DepthwiseConvolution", {1, -1}, "convolution", convolution},
    {"Deconvolution", {1, -1}, "convolution", convolution},
    {"Im2col", {1, 1}, "convolution", image_to_columns},
    {"Pooling", {1, 1}, "pooling", pooling},
    {"InnerProduct", {1, 1}, "inner_product", inner_product},
    {"Embed", {1, 1}, "embed", embed},
    {"BatchNorm", {1, 1}, "batch_norm", batch_norm},
    {"Scale", {1, 2}, "scale", scale},
    {"Bias", {1, 2}, "bias", bias},
    {"PReLU", {1, 1}, "prelu", parametric_relu},
    {"Normalize", {1, 1}, "norm", normalize},
    {0},
};
