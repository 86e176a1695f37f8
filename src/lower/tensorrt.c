/* The layers that TensorRT's programs add by hand, for the Python and C++ fronts. Attributes have the names and numbers
 * of TensorRT's Python API, and weights are flat inputs. With "implicit_batch", they do not count the first axis. */
#include "lower/tensorrt.h"

#include "lower/window.h"

#include <string.h>

static bz_value plainly(bz_graph *g, const bz_lowering *n, const char *type) {
    return as_operator(g, n, type, n->in, n->in_count, NULL, 0);
}

static int channel_axis(bz_graph *g, const bz_lowering *n) {
    return BZ_MAX(n->in[0]->shape.rank - 3, hidden_axes(g, n));
}

/* An attribute that is an axis, by default that of the channels. */
static int given_axis(bz_graph *g, const bz_lowering *n, const char *name) {
    const int hidden = hidden_axes(g, n);
    const int64_t axis = BZ_MIN(bz_attribute_int(g, n, name, channel_axis(g, n) - hidden), BZ_MAX_RANK);
    bz_expect(g, axis >= 0, "'%s' may not be negative", name);
    return bz_axis(g, axis + hidden, n->in[0]->shape.rank);
}

static int64_t given_axes(bz_graph *g, const bz_lowering *n, bool single) {
    const int hidden = hidden_axes(g, n), rank = n->in[0]->shape.rank;
    const int64_t mask = bz_attribute_int(g, n, "axes", 1 << (channel_axis(g, n) - hidden));
    const bool sound = mask > 0 && mask < (1 << rank) >> hidden && !(single && mask & (mask - 1));
    return bz_expect(g, sound, "'axes' must select %s", single ? "one axis" : "existing axes") ? mask << hidden : 1;
}

/* A list with an entry for each axis, from an input or else an attribute, and `first` for a hidden one. */
static bz_numbers per_axis(bz_graph *g, bz_lowering *n, int input, const char *name, bz_dim first) {
    const bz_numbers given = n->in[input] ? bz_need_dims(g, n, n->in[input]) : bz_attribute_ints(g, n, name);
    if (!given.at || !hidden_axes(g, n)) return given;
    bz_dim *all = BZ_NEW(g->arena, bz_dim, given.count + 1);
    all[0] = first;
    memcpy(all + 1, given.at, (size_t)given.count * sizeof *all);
    return (bz_numbers){given.count + 1, all};
}

static bz_value weights(bz_graph *g, const bz_lowering *n, int input, const bz_shape *shape) {
    return n->in[input] ? bz_narrow(g, n, shape ? bz_reshape(g, n->in[input], shape) : bz_flatten(g, n->in[input]))
                        : NULL;
}

/* x with one axis before its last `kept`, whether it had more there or none. */
static bz_value fold_batch(bz_graph *g, bz_value x, int kept) {
    if (!bz_expect_rank(g, x, kept, BZ_MAX_RANK, "the input")) return x;
    if (x->shape.rank == kept) return bz_unsqueeze(g, x, 0);
    while (x->shape.rank > kept + 1 && !g->status) x = bz_merge_axes(g, x, 0);
    return x;
}

static bz_value unfold_batch(bz_graph *g, const bz_lowering *n, bz_value y) {
    if (g->status) return y;
    bz_shape shape = n->in[0]->shape;
    for (int i = 1; i < y->shape.rank; i++) shape.dims[shape.rank - i] = y->shape.dims[y->shape.rank - i];
    return bz_reshape(g, y, &shape);
}

/* ---- Windows ---- */

typedef struct {
    int rank;
    int64_t size[BZ_MAX_SPATIAL], stride[BZ_MAX_SPATIAL], dilation[BZ_MAX_SPATIAL], pads[2 * BZ_MAX_SPATIAL];
    const char *auto_pad;
    bool rounds_up;
    bz_value x;
} window;

#define WINDOW(w)                                                                        \
    INTS("kernel_shape", (w).rank, (w).size), INTS("strides", (w).rank, (w).stride),     \
        INTS("dilations", (w).rank, (w).dilation), INTS("pads", 2 * (w).rank, (w).pads), \
        TEXT("auto_pad", (w).auto_pad)

static bool read_window(bz_graph *g, const bz_lowering *n, const char *size, window *w) {
    static const char *const modes[] = {"NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER"};
    const int mode = choice(g, n, "padding_mode", BZ_COUNT(modes), 0);
    *w = (window){bz_attribute_ints(g, n, size).count, .auto_pad = modes[mode], .rounds_up = mode == 1};
    if (!bz_expect(g, w->rank >= 1 && w->rank <= BZ_MAX_SPATIAL, "'%s' must have 1 to 3 entries", size)) return false;
    bz_read_window_list(g, n, size, w->rank, 1, 0, w->size);
    bz_read_window_list(g, n, "stride_nd", w->rank, 1, 1, w->stride);
    bz_read_window_list(g, n, "dilation_nd", w->rank, 1, 1, w->dilation);
    bz_read_window_list(g, n, "pre_padding", w->rank, 0, 0, w->pads);
    bz_read_window_list(g, n, "post_padding", w->rank, 0, 0, w->pads + w->rank);
    w->x = fold_batch(g, n->in[0], w->rank + 1);
    return !g->status;
}

static void convolution(bz_graph *g, bz_lowering *n) {
    const bool transposed = n->type->variant;
    const int64_t maps = bz_attribute_positive(g, n, "num_output_maps", 0);
    const int64_t groups = bz_attribute_positive(g, n, "num_groups", 1);
    window w;
    if (!read_window(g, n, "kernel_size_nd", &w)) return;
    const bz_dim channels = bz_need_size(g, n, w.x->shape.dims[1]);
    bz_shape shape = {w.rank + 2, {transposed ? channels : maps, (transposed ? maps : channels) / groups}};
    memcpy(shape.dims + 2, w.size, (size_t)w.rank * sizeof *w.size);
    for (int i = 0; i < w.rank && w.rounds_up && !transposed; i++) w.pads[w.rank + i] += w.stride[i] - 1;
    bz_value y = as_operator(g, n, transposed ? "ConvTranspose" : "Conv",
                             LIST(bz_value, w.x, weights(g, n, 1, &shape), weights(g, n, 2, NULL)),
                             LIST(bz_attribute, WINDOW(w), INT("group", groups)));
    n->out[0] = unfold_batch(g, n, y);
}

static void pooling(bz_graph *g, bz_lowering *n) {
    enum { MAX, AVERAGE, BLEND, KINDS };
    const int kind = choice(g, n, "type", KINDS, MAX);
    window w;
    if (!read_window(g, n, "window_size_nd", &w)) return;
    bz_attribute attributes[] = {
        WINDOW(w), INT("ceil_mode", w.rounds_up),
        INT("count_include_pad", !bz_attribute_int(g, n, "average_count_excludes_padding", 1))};
    bz_value y =
        as_operator(g, n, kind == AVERAGE ? "AveragePool" : "MaxPool", &w.x, 1, attributes, BZ_COUNT(attributes));
    if (kind == BLEND) {
        const float blend = bz_attribute_float(g, n, "blend_factor", 0);
        bz_value mean = as_operator(g, n, "AveragePool", &w.x, 1, attributes, BZ_COUNT(attributes));
        y = bz_add(g, bz_times(g, y, 1 - blend), bz_times(g, mean, blend));
    }
    for (int i = 0; i < w.rank && w.rounds_up && !g->status;
         i++) { /* ONNX leaves such a window out; TensorRT does not */
        const bz_dim reach = bz_dim_add(g->dims, w.x->shape.dims[2 + i], w.pads[i] + w.pads[w.rank + i] - w.size[i]);
        bz_require_at_most(g, reach, bz_dim_mul(g->dims, bz_dim_sub(g->dims, y->shape.dims[2 + i], 1), w.stride[i]),
                           "rounding up adds a window with nothing but padding");
    }
    n->out[0] = unfold_batch(g, n, y);
}

static void fully_connected(bz_graph *g, bz_lowering *n) {
    const int64_t count = bz_attribute_positive(g, n, "num_output_channels", 0);
    bz_value x = fold_batch(g, n->in[0], 3);
    if (g->status) return;
    x = bz_merge_axes(g, bz_merge_axes(g, x, 1), 1);
    bz_value matrix = weights(g, n, 1, BZ_SHAPE(count, bz_need_size(g, n, x->shape.dims[1])));
    bz_value y = as_operator(g, n, "Gemm", LIST(bz_value, x, matrix, weights(g, n, 2, NULL)),
                             LIST(bz_attribute, INT("transB", 1)));
    n->out[0] = unfold_batch(g, n, bz_unsqueeze(g, bz_unsqueeze(g, y, 2), 3));
}

/* ---- Element by element ---- */

static void activation(bz_graph *g, bz_lowering *n) {
    enum { SOFTPLUS = 7, CLIP, SCALED_TANH = 10, GELU_TANH = 13 };
    static const struct {
        const char *type;
        float alpha, beta;
    } kinds[] = {{"Relu"},       {"Sigmoid"},
                 {"Tanh"},       {"LeakyRelu", 0.01f},
                 {"Elu", 1},     {"Selu", 1.67326324f, 1.05070099f},
                 {"Softsign"},   {"Softplus", 1, 1},
                 {"Clip"},       {"HardSigmoid", 0.2f, 0.5f},
                 {"Tanh", 1, 1}, {"ThresholdedRelu", 1},
                 {"Gelu"},       {"Gelu"}};
    const int kind = choice(g, n, "type", BZ_COUNT(kinds), 0);
    const float alpha = bz_attribute_float(g, n, "alpha", kinds[kind].alpha);
    const float beta = bz_attribute_float(g, n, "beta", kinds[kind].beta);
    const bool scaled = kind == SOFTPLUS || kind == SCALED_TANH;
    bz_value x = scaled ? bz_times(g, n->in[0], beta) : n->in[0];
    bz_value y = kind == CLIP
                     ? bz_clamp(g, x, alpha, beta)
                     : as_operator(g, n, kinds[kind].type, &x, 1,
                                   LIST(bz_attribute, REAL("alpha", alpha), REAL("beta", beta), REAL("gamma", beta),
                                        TEXT("approximate", kind == GELU_TANH ? "tanh" : "none")));
    n->out[0] = scaled ? bz_times(g, y, alpha) : y;
}

static void element_wise(bz_graph *g, bz_lowering *n) {
    enum { FLOOR_DIV = 7 };
    static const char *const types[] = {"Add", "Mul", "Max", "Min", "Sub",   "Div",     "Pow",
                                        "Div", "And", "Or",  "Xor", "Equal", "Greater", "Less"};
    const int op = choice(g, n, "op", BZ_COUNT(types), 0);
    bz_value a = n->in[0], b = n->in[1];
    if (!bz_expect(g, a->shape.rank == b->shape.rank, "the inputs must have the same rank")) return;
    const bool real = bz_type_is_float(a->type);
    if (real && bz_type_is_float(b->type) && a->type != b->type) a = bz_widen(g, a), b = bz_widen(g, b);
    if (op == FLOOR_DIV && !real) a = bz_sub(g, a, bz_modulo(g, a, b));
    bz_value y = as_operator(g, n, types[op], LIST(bz_value, a, b), NULL, 0);
    n->out[0] = op == FLOOR_DIV && real ? bz_unary(g, BZ_FN_FLOOR, y) : y;
}

static void unary(bz_graph *g, bz_lowering *n) {
    static const char *const types[] = {
        "Exp",  "Log",   "Sqrt",  "Reciprocal", "Abs",  "Neg",   "Sin", "Cos", "Tan",  "Sinh",  "Cosh",  "Asin", "Acos",
        "Atan", "Asinh", "Acosh", "Atanh",      "Ceil", "Floor", "Erf", "Not", "Sign", "Round", "IsInf", "IsNaN"};
    n->out[0] = plainly(g, n, types[choice(g, n, "op", BZ_COUNT(types), 0)]);
}

/* The inputs after the first are the shift, the scale and the power. */
static void scale(bz_graph *g, bz_lowering *n) {
    enum { UNIFORM, CHANNEL, ELEMENTWISE, MODES };
    const int mode = choice(g, n, "mode", MODES, UNIFORM),
              axis = mode == UNIFORM ? 0 : given_axis(g, n, "channel_axis");
    bz_value y = n->in[0];
    bz_shape shape = y->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] =
            mode == UNIFORM || i < axis || (mode == CHANNEL && i > axis) ? 1 : bz_need_size(g, n, shape.dims[i]);
    if (n->in[2]) y = bz_mul(g, y, weights(g, n, 2, &shape));
    if (n->in[1]) y = bz_add(g, y, weights(g, n, 1, &shape));
    const bz_array *powers = n->in[3] && n->in[3]->constant ? bz_need_data(g, n, n->in[3]) : NULL;
    bool linear = powers || !n->in[3]; /* programs often pass ones, which would keep the layer from being folded */
    for (int64_t i = 0; powers && i < bz_shape_count(&powers->shape); i++) linear &= bz_array_real(powers, i) == 1;
    n->out[0] = linear ? y : as_operator(g, n, "Pow", LIST(bz_value, y, weights(g, n, 3, &shape)), NULL, 0);
}

/* Also Cast, and Constant, whose input is a weight. "to" is a bz_type. */
static void identity(bz_graph *g, bz_lowering *n) {
    n->out[0] = bz_cast(g, n->in[0], bz_attribute_type(g, n, "to", n->in[0]->type));
    if (n->type->variant && hidden_axes(g, n)) n->out[0] = bz_unsqueeze(g, n->out[0], 0);
}

static void select_elements(bz_graph *g, bz_lowering *n) { n->out[0] = plainly(g, n, "Where"); }
static void parametric_relu(bz_graph *g, bz_lowering *n) { n->out[0] = plainly(g, n, "PRelu"); }

/* ---- Along axes ---- */

static void softmax(bz_graph *g, bz_lowering *n) {
    n->out[0] = as_operator(g, n, "Softmax", n->in, 1,
                            LIST(bz_attribute, INT("axis", __builtin_ctzll((uint64_t)given_axes(g, n, true)))));
}

static void reduce(bz_graph *g, bz_lowering *n) {
    static const char *const types[] = {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"};
    const int64_t mask = given_axes(g, n, false);
    bz_dim axes[BZ_MAX_RANK];
    int count = 0;
    for (int i = 0; i < BZ_MAX_RANK; i++)
        if (mask >> i & 1) axes[count++] = i;
    n->out[0] = as_operator(g, n, types[choice(g, n, "op", BZ_COUNT(types), 0)],
                            LIST(bz_value, n->in[0], bz_dim_vector(g, axes, count)),
                            LIST(bz_attribute, INT("keepdims", bz_attribute_int(g, n, "keep_dims", 0))));
}

static void top_k(bz_graph *g, bz_lowering *n) {
    const int axis = __builtin_ctzll((uint64_t)given_axes(g, n, true));
    const bz_dim k = n->in[1] ? bz_need_dim(g, n, n->in[1]) : bz_attribute_positive(g, n, "k", 0);
    if (g->status) return;
    bz_require_at_most(g, k, n->in[0]->shape.dims[axis], "k is over the axis's size");
    bz_value order = bz_sort(g, n->in[0], axis, k, choice(g, n, "op", 2, 0) == 0);
    n->out[0] = bz_take_along(g, n->in[0], order, axis);
    n->out[1] = bz_cast(g, order, BZ_I32);
}

static void normalization(bz_graph *g, bz_lowering *n) {
    const int64_t axes = given_axes(g, n, false), groups = bz_attribute_positive(g, n, "num_groups", 1);
    const float epsilon = bz_attribute_float(g, n, "epsilon", 1e-5f);
    bz_value x = n->in[0], gain = bz_narrow(g, n, n->in[1]), shift = bz_narrow(g, n, n->in[2]);
    if (!bz_expect_float(g, x, "the input")) return;
    if (groups == 1) {
        n->out[0] = bz_add(g, bz_mul(g, bz_norm(g, x, axes, epsilon, true), gain), shift);
        return;
    }
    if (!bz_expect_rank(g, x, 2, BZ_MAX_RANK, "the input")) return;
    bz_expect(g, axes == bz_axes_between(2, x->shape.rank), "with groups, 'axes' must be those after the channels");
    bz_value factors[] = {bz_flatten(g, gain), bz_flatten(g, shift)}; /* for each group, or each channel */
    for (int i = 0; i < 2 && !g->status; i++)
        if (factors[i]->shape.dims[0] == groups)
            factors[i] = bz_repeat(g, factors[i], 0, bz_need_size(g, n, x->shape.dims[1]) / groups);
    n->out[0] = as_operator(g, n, "GroupNormalization", LIST(bz_value, x, factors[0], factors[1]),
                            LIST(bz_attribute, INT("num_groups", groups), REAL("epsilon", epsilon)));
}

static void lrn(bz_graph *g, bz_lowering *n) {
    bz_value y = as_operator(g, n, "LRN", LIST(bz_value, fold_batch(g, n->in[0], 3)),
                             LIST(bz_attribute, INT("size", bz_attribute_positive(g, n, "window_size", 0)),
                                  REAL("alpha", bz_attribute_float(g, n, "alpha", 0)),
                                  REAL("beta", bz_attribute_float(g, n, "beta", 0)),
                                  REAL("bias", bz_attribute_float(g, n, "k", 1))));
    n->out[0] = unfold_batch(g, n, y);
}

static void matrix_multiply(bz_graph *g, bz_lowering *n) {
    enum { NONE, TRANSPOSE, VECTOR, OPS };
    const int ops[] = {choice(g, n, "op0", OPS, NONE), choice(g, n, "op1", OPS, NONE)};
    bz_value in[2];
    for (int i = 0; i < 2; i++)
        in[i] = ops[i] == TRANSPOSE ? bz_move_axis(g, n->in[i], -1, -2)
                : ops[i] == VECTOR  ? bz_unsqueeze(g, n->in[i], n->in[i]->shape.rank - 1 + i)
                                    : n->in[i];
    bz_value y = as_operator(g, n, "MatMul", in, 2, NULL, 0);
    if (ops[0] == VECTOR) y = bz_squeeze(g, y, -2);
    n->out[0] = ops[1] == VECTOR ? bz_squeeze(g, y, -1) : y;
}

/* ---- Moves ---- */

static void concatenation(bz_graph *g, bz_lowering *n) {
    n->out[0] =
        as_operator(g, n, "Concat", n->in, n->in_count, LIST(bz_attribute, INT("axis", given_axis(g, n, "axis"))));
}

/* Entries past the rank are ignored, as a Permutation always has eight. */
static bz_value transpose(bz_graph *g, const bz_lowering *n, bz_value x, const char *name) {
    const bz_numbers given = bz_attribute_ints(g, n, name);
    const int hidden = hidden_axes(g, n), rank = x->shape.rank;
    int64_t order[BZ_MAX_RANK] = {0};
    for (int i = hidden; i < rank; i++) order[i] = i - hidden < given.count ? given.at[i - hidden] + hidden : i;
    return g->status ? x : as_operator(g, n, "Transpose", &x, 1, LIST(bz_attribute, INTS("perm", rank, order)));
}

static void shuffle(bz_graph *g, bz_lowering *n) {
    bz_value y = transpose(g, n, n->in[0], "first_transpose");
    const bz_numbers sizes = per_axis(g, n, 1, "reshape_dims", y->shape.dims[0]);
    if (bz_attribute_find(n, "reshape_dims") || n->in[1])
        y = as_operator(g, n, "Reshape", LIST(bz_value, y, bz_dim_vector(g, sizes.at, sizes.count)),
                        LIST(bz_attribute, INT("allowzero", !bz_attribute_int(g, n, "zero_is_placeholder", 1))));
    n->out[0] = transpose(g, n, y, "second_transpose");
}

static void slice(bz_graph *g, bz_lowering *n) {
    enum { STRICT, WRAP, CLAMP, FILL, REFLECT, MODES };
    const int mode = choice(g, n, "mode", MODES, STRICT);
    bz_value y = n->in[0];
    const bz_shape whole = y->shape;
    const bz_numbers start = per_axis(g, n, 1, "start", 0), stride = per_axis(g, n, 3, "stride", 1);
    const bz_shape shape = bz_shape_from(g, per_axis(g, n, 2, "shape", whole.dims[0]));
    const bz_numbers axes =
        bz_axes_from(g, n->in[5] ? bz_need_ints(g, n, n->in[5]) : bz_attribute_ints(g, n, "axes"), whole.rank);
    const bool complete = start.count == axes.count && stride.count == axes.count && shape.rank == axes.count;
    if (!bz_expect(g, complete, "'start', 'shape' and 'stride' must have an entry for each axis")) return;
    bz_value fill = n->in[4] ? bz_narrow(g, n, bz_scalar(g, n->in[4])) : bz_scalar_like(g, y, 0);
    for (int i = 0; i < axes.count && !g->status; i++) {
        const int axis = (int)axes.at[i];
        const bz_dim size = whole.dims[axis];
        const int64_t step = bz_need_size(g, n, stride.at[i]);
        if (mode == STRICT && step) {
            y = bz_slice_axis(g, y, axis, start.at[i], shape.dims[i], step);
            continue;
        }
        bz_value at =
            bz_add(g, bz_mul(g, bz_iota(g, shape.dims[i]), bz_dim_scalar(g, step)), bz_dim_scalar(g, start.at[i]));
        y = bz_take(g, y,
                    mode == WRAP      ? bz_modulo(g, at, bz_dim_scalar(g, size))
                    : mode == REFLECT ? bz_reflect(g, at, size, false)
                    : mode == STRICT  ? at
                                      : bz_clamp_inside(g, at, size),
                    axis);
        if (mode == FILL) y = bz_where(g, bz_along(g, bz_is_inside(g, at, size), whole.rank, axis), y, fill);
    }
    n->out[0] = y;
}

static void padding(bz_graph *g, bz_lowering *n) {
    const bz_numbers pre = bz_attribute_ints(g, n, "pre_padding_nd"), post = bz_attribute_ints(g, n, "post_padding_nd");
    if (!bz_expect_count(g, pre, 2, "'pre_padding_nd'") || !bz_expect_count(g, post, 2, "'post_padding_nd'")) return;
    bz_value pads = bz_dim_vector(g, LIST(bz_dim, pre.at[0], pre.at[1], post.at[0], post.at[1]));
    n->out[0] =
        as_operator(g, n, "Pad", LIST(bz_value, n->in[0], pads, NULL, bz_dim_vector(g, LIST(bz_dim, -2, -1))), NULL, 0);
}

static void resize(bz_graph *g, bz_lowering *n) {
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    static const char *const transforms[] = {"align_corners", "asymmetric", "half_pixel"};
    static const char *const roundings[] = {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"};
    const int hidden = hidden_axes(g, n), transform = choice(g, n, "coordinate_transformation", 3, 1);
    const bool from_corner = transform == 2 && choice(g, n, "selector_for_single_pixel", 2, 0);
    const bz_numbers given = per_axis(g, n, 1, "shape", n->in[0]->shape.dims[0]);
    const bz_attribute *factors = bz_attribute_find(n, "scales");
    bz_shape sizes = given.count ? bz_shape_from(g, given) : n->in[0]->shape;
    const bool scalable = factors && factors->kind == BZ_ATTRIBUTE_FLOATS && factors->count + hidden == sizes.rank;
    if (!bz_expect(g, given.count || scalable, "'shape' or 'scales' must have an entry for each axis")) return;
    for (int i = hidden; !given.count && factors && i < sizes.rank; i++) { /* coordinates follow the sizes */
        const double factor = factors->floats[i - hidden];
        if (!bz_expect(g, factor > 0 && factor <= INT16_MAX, "a scale is out of range")) return;
        sizes.dims[i] = factor == (int)factor ? bz_dim_mul(g->dims, sizes.dims[i], (int)factor)
                                              : (int64_t)(factor * (double)bz_need_size(g, n, sizes.dims[i]));
    }
    n->out[0] = as_operator(
        g, n, "Resize", LIST(bz_value, n->in[0], NULL, NULL, bz_dim_vector(g, sizes.dims, sizes.rank)),
        LIST(bz_attribute, TEXT("mode", modes[choice(g, n, "resize_mode", BZ_COUNT(modes), 0)]),
             TEXT("coordinate_transformation_mode", from_corner ? "pytorch_half_pixel" : transforms[transform]),
             TEXT("nearest_mode", roundings[choice(g, n, "nearest_rounding", BZ_COUNT(roundings), 2)]),
             REAL("cubic_coeff_a", bz_attribute_float(g, n, "cubic_coeff", -0.75f)),
             INT("exclude_outside", bz_attribute_int(g, n, "exclude_outside", 0))));
}

const bz_layer_type bz_tensorrt_layers[] = {
    ROW("Activation", 1, 1, activation),
    ROW("Cast", 1, 1, identity),
    ROW("Concatenation", 1, -1, concatenation),
    ROW("Constant", 1, 1, identity, .variant = true),
    ROW("Convolution", 2, 3, convolution),
    ROW("Deconvolution", 2, 3, convolution, .variant = true),
    ROW("ElementWise", 2, 2, element_wise),
    ROW("FullyConnected", 2, 3, fully_connected),
    ROW("Identity", 1, 1, identity),
    ROW("LRN", 1, 1, lrn),
    ROW("MatrixMultiply", 2, 2, matrix_multiply),
    ROW("Normalization", 3, 3, normalization),
    ROW("Padding", 1, 1, padding),
    ROW("ParametricReLU", 2, 2, parametric_relu),
    ROW("Pooling", 1, 1, pooling),
    ROW("Reduce", 1, 1, reduce),
    ROW("Resize", 1, 2, resize),
    ROW("Scale", 1, 4, scale),
    ROW("Select", 3, 3, select_elements),
    ROW("Shuffle", 1, 2, shuffle),
    ROW("Slice", 1, 6, slice),
    ROW("Softmax", 1, 1, softmax),
    ROW("TopK", 1, 2, top_k),
    ROW("Unary", 1, 1, unary),
    {0},
};
