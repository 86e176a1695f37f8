/* Paddle's convolutions, poolings, norms, resampling and recurrent layers. */
#include "formats/paddle/paddle.h"

#include <string.h>

/* Binds `pads` or `auto_pad`. `paddings` has one size for each axis, or pairs of before and after. */
static void bind_padding(bz_composer *c) {
    const int rank = bz_paddle_rank(c, "x") - 2;
    const bz_reals given = bz_paddle_reals(c, "paddings");
    const int step = given.count == rank ? 1 : 2;
    if (bz_paddle_is(c, "padding_algorithm", "SAME")) bz_compose(c, "auto_pad = 'SAME_UPPER'; dilations = _");
    if (bz_paddle_is(c, "padding_algorithm", "SAME") || bz_paddle_is(c, "padding_algorithm", "VALID")) return;
    if (!bz_compose_check(c, rank > 0 && given.count == step * rank, BZ_INVALID_MODEL, "'paddings' has %d values",
                          given.count))
        return;
    double pads[2 * BZ_MAX_RANK];
    for (int i = 0; i < rank; i++) pads[i] = given.at[step * i], pads[rank + i] = given.at[step * i + step - 1];
    bz_bind(c, "pads", bz_term_cast(c, bz_term_reals(c, pads, 2 * rank), BZ_I64));
}

#define WINDOW "strides=strides, pads=pads?, auto_pad=auto_pad?"

static void windowed(bz_composer *c, const bz_paddle_op *op) {
    bind_padding(c);
    bz_compose(c, "%s", op->row->recipe);
}

/* "SAME" takes off what it would add to a convolution of the same input, which is not ONNX's rule. */
static void crop_same(bz_composer *c, const bz_paddle_op *op) {
    bz_compose(c,
               "dilations = _; %s; n = Shape(x, start=2);"
               "total = Max((n - 1) / strides * strides + Shape(filter, start=2) - n, [0]);"
               "Slice(y, total / 2, Shape(y, start=2) - (total + 1) / 2, axes)",
               op->row->recipe);
}

/* A size that is asked for adds to the far side, as `output_padding` does. */
static void transposed_convolution(bz_composer *c, const bz_paddle_op *op) {
    const bool sized = bz_paddle_has(c, "output_size");
    if (!bz_paddle_has(c, "output_padding")) bz_compose(c, "output_padding = _");
    if (sized) {
        const bz_reals strides = bz_paddle_reals(c, "strides");
        double *most = BZ_NEW(c->scratch, double, strides.count);
        for (int i = 0; i < strides.count; i++) most[i] = strides.at[i] - 1;
        bz_bind(c, "output_padding", bz_term_cast(c, bz_term_reals(c, most, strides.count), BZ_I64));
    }
    bz_bind(c, "axes", bz_paddle_count(c, 2, bz_paddle_rank(c, "x")));
    if (bz_paddle_is(c, "padding_algorithm", "SAME")) crop_same(c, op);
    else windowed(c, op);
    if (sized) bz_compose(c, "sizes = [output_size]; Slice(y, sizes * 0, sizes, axes)");
}

/* Pools the last axis through a mask of each window's positions, and turns the spatial axes round by one. */
static void adaptive_pool(bz_composer *c, bz_reals sizes, bool average) {
    bz_bind(c, "others", bz_paddle_count(c, 2, 1 + sizes.count));
    bz_compose(c, "x");
    for (int i = sizes.count - 1; i >= 0; i--) {
        bz_compose(c,
                   "m = int(%a); n = int(size(y, -1)); at = Unsqueeze(Range(0, n, 1), [1]); window = Range(0, m, 1);"
                   "inside = And(GreaterOrEqual(at, window * n / m), Less(at * m, (window + 1) * n))",
                   sizes.at[i]);
        if (average) bz_compose(c, "share = CastLike(inside, x); MatMul(y, share / ReduceSum(share, [0]))");
        else bz_compose(c, "ReduceMax(Where(inside, Unsqueeze(y, [-1]), -inf), [-2], keepdims=0)");
        bz_compose(c, "Transpose(y, perm=[0, 1, %d, others])", 1 + sizes.count);
    }
}

static void pool(bz_composer *c, BZ_ANY_OP) {
    const bool average = bz_paddle_is(c, "pooling_type", "avg"), adaptive = bz_paddle_int(c, "adaptive");
    const bz_reals sizes = bz_paddle_reals(c, "kernel");
    bz_paddle_check_choice(c, "pooling_type", "max avg");
    bool to_one = adaptive;
    for (int i = 0; i < sizes.count; i++) to_one &= sizes.at[i] == 1;
    if (to_one || bz_paddle_int(c, "global_pooling"))
        bz_compose(c, average ? "GlobalAveragePool(x)" : "GlobalMaxPool(x)");
    else if (adaptive) adaptive_pool(c, sizes, average);
    else {
        bind_padding(c);
        if (average) bz_compose(c, "with_padding = %d", !bz_paddle_int(c, "exclusive"));
        bz_compose(c, "%s(x, kernel_shape=[kernel], " WINDOW ", ceil_mode=ceil_mode, count_include_pad=with_padding?)",
                   average ? "AveragePool" : "MaxPool");
    }
}

/* Binds a scale of ones and a bias of zeros where they are left out. */
static void with_affine(bz_composer *c, const bz_paddle_op *op) {
    if (!bz_paddle_has(c, "scale")) bz_compose(c, "scale = Expand(1.0, size(x, 1))");
    if (!bz_paddle_has(c, "bias")) bz_compose(c, "bias = Expand(0.0, size(x, 1))");
    bz_compose(c, "%s", op->row->recipe);
}

/* With `trainable_statistics` it goes by the batch's own, even in inference. */
static void batch_norm(bz_composer *c, const bz_paddle_op *op) {
    if (bz_paddle_int(c, "trainable_statistics") && !bz_paddle_int(c, "use_global_stats"))
        bz_compose(c, "planes = Reshape(x, [0, 0, -1]); centred = planes - ReduceMean(planes, [0, 2]);"
                      "mean = ReduceMean(planes, [0, 2], keepdims=0);"
                      "variance = ReduceMean(centred * centred, [0, 2], keepdims=0)");
    with_affine(c, op);
}

static void layer_norm(bz_composer *c, BZ_ANY_OP) {
    const int axis = bz_paddle_axis(c, "begin_norm_axis");
    const bool is_last = axis == bz_paddle_rank(c, "x") - 1;
    if (!bz_paddle_has(c, "scale")) bz_compose(c, "scale = Expand(1.0, Shape(x, start=%d))", axis);
    else if (!is_last) bz_compose(c, "scale = Reshape(scale, Shape(x, start=%d))", axis);
    if (bz_paddle_has(c, "bias") && !is_last) bz_compose(c, "bias = Reshape(bias, Shape(x, start=%d))", axis);
    bz_compose(c, "LayerNormalization(x, scale, bias?, axis=%d, epsilon=epsilon)", axis);
}

/* Binds `per_channel`, the shape that lines a vector up with the channels. */
static void by_channel(bz_composer *c, const bz_paddle_op *op) {
    const int64_t sizes[BZ_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    bz_bind(c, "per_channel", bz_term_ints(c, sizes, BZ_MAX(bz_paddle_rank(c, "x") - 1, 1)));
    with_affine(c, op);
}

static void parametric_relu(bz_composer *c, const bz_paddle_op *op) {
    bz_paddle_check_choice(c, "mode", "all channel element");
    if (bz_paddle_is(c, "mode", "element")) bz_compose(c, "PRelu(x, alpha)");
    else if (bz_paddle_has_channels_last(c)) bz_compose(c, "PRelu(x, Reshape(alpha, [-1]))");
    else by_channel(c, op);
}

static void response_norm(bz_composer *c, BZ_ANY_OP) {
    bz_compose(c, "LRN(x, size=n, bias=k, beta=beta, alpha=%a)", bz_paddle_real(c, "alpha") * bz_paddle_real(c, "n"));
}

/* Binds `sizes` or `scales`. With `by_sizes`, a factor only decides the sizes, and positions follow from those. */
static void bind_resized(bz_composer *c, int rank, bool by_sizes) {
    static const char *const fixed[] = {"out_w", "out_h, out_w", "out_d, out_h, out_w"};
    const bool has_scale =
        bz_paddle_has(c, "factor") && (!bz_paddle_term(c, "factor")->data || bz_paddle_real(c, "factor") > 0);
    if (bz_paddle_has(c, "size_tensor")) bz_compose(c, "[size_tensor]");
    else if (bz_paddle_has(c, "out_size")) bz_compose(c, "[out_size]");
    else if (!has_scale) bz_compose(c, "[%s]", fixed[rank - 1]);
    else if (by_sizes) bz_compose(c, "[floats(Shape(x, start=2)) * floats(factor)]");
    else {
        bz_compose(c, "scales = floats(1, 1, Expand(floats(factor), [%d]))", rank);
        return;
    }
    bz_compose(c, "sizes = [Shape(x, end=2), y]");
}

static void interpolate(bz_composer *c, const bz_paddle_op *op) {
    const char *mode = op->row->recipe;
    const int rank = bz_paddle_rank(c, "x") - 2;
    const bool aligned = bz_paddle_int(c, "align_corners");
    const bool from_corner = *mode == 'n' || (*mode == 'l' && bz_paddle_int(c, "align_mode"));
    const bool first_version = !op->from_json && !strstr(op->type, "_v2");
    /* An axis that shrinks to one element keeps its first. Paddle 3 does so only for images. */
    const bool keeps_first = *mode == 'l' && (!op->from_json || rank == 2);
    if (!bz_compose_check(c, rank >= 1 && rank <= 3, BZ_INVALID_MODEL, "it needs 1 to 3 spatial axes")) return;
    bind_resized(c, rank, aligned || first_version);
    bz_compose(c, "Resize(x, _, scales?, sizes?, mode='%s', coordinate_transformation_mode='%s', nearest_mode='%s')",
               mode,
               aligned       ? "align_corners"
               : from_corner ? "asymmetric"
               : keeps_first ? "pytorch_half_pixel"
                             : "half_pixel",
               aligned ? "round_prefer_ceil" : "floor");
}

/* Moves each point of `grid` to the centre of its nearest pixel. Unlike ONNX, Paddle reflects before it rounds, and in
 * a .pdmodel halves go away from zero. */
static void snap_grid(bz_composer *c, const bz_paddle_op *op) {
    const int aligned = !!bz_paddle_int(c, "align_corners");
    bz_compose(c, "n = Slice(Shape(x), [-1], [1], [0], [-1]); span = CastLike(n - %d, grid); (grid + 1.0) * span * 0.5",
               aligned);
    if (bz_paddle_is(c, "padding_mode", "reflection"))
        bz_compose(c, "period = Max(span, 1.0) * 2.0; Mod(Abs(y), period, fmod=1); Min(y, period - y);"
                      "padding_mode = 'border'");
    bz_compose(c, "y - %a; %s", aligned ? 0 : 0.5, op->from_json ? "Round(y)" : BZ_ROUND_AWAY);
    bz_compose(c, "grid = (y * 2.0 + 1.0) / CastLike(n, grid) - 1.0; align_corners = 0");
}

static void grid_sample(bz_composer *c, const bz_paddle_op *op) {
    bz_paddle_check_choice(c, "mode", "bilinear nearest");
    if (bz_paddle_is(c, "mode", "nearest") && (!op->from_json || bz_paddle_is(c, "padding_mode", "reflection")))
        snap_grid(c, op);
    bz_compose(c, "GridSample(x, grid, mode='%s', padding_mode=padding_mode?, align_corners=align_corners)",
               bz_paddle_is(c, "mode", "nearest") ? "nearest" : "linear");
}

/* Binds `name` to one kind of weights of a layer's directions, stacked and with ONNX's order of gates. */
static void bind_gates(bz_composer *c, const char *name, bz_term *const *first, int directions) {
    bz_terms stacked = {0};
    for (int i = 0; i < directions; i++) {
        bz_bind(c, "part", first[2 * i]);
        BZ_PUSH(c->scratch, stacked,
                bz_compose(c, "part = Reshape(Gather(Reshape(part, [Shape(gates), -1]), gates), [1, Shape(part)])"));
    }
    bz_bind_list(c, "part", stacked);
    bz_compose(c, "%s = Concat(part, axis=0)", name);
}

/* The weights are those of the input and the state for each layer and direction, and then the biases likewise. */
static void recurrent(bz_composer *c, BZ_ANY_OP) {
    const bool lstm = bz_paddle_is(c, "mode", "LSTM"), gru = bz_paddle_is(c, "mode", "GRU");
    const int directions = bz_paddle_int(c, "is_bidirec") ? 2 : 1, layers = bz_paddle_int(c, "num_layers");
    const bz_terms weights = bz_named(c, "weights"), states = bz_named(c, "states");
    bz_paddle_check_choice(c, "mode", "LSTM GRU RNN_TANH RNN_RELU");
    if (!bz_compose_check(c,
                          layers > 0 && weights.count == (int64_t)4 * directions * layers && states.count == 1 + lstm,
                          BZ_INVALID_MODEL, "it has %d weights and %d states", weights.count, states.count))
        return;
    bz_bind(c, "h0", states.at[0]);
    bz_bind(c, "c0", states.at[lstm]);
    bz_compose(c, "x; gates = [%s]", lstm ? "0, 3, 1, 2" : gru ? "1, 0, 2" : "0");
    if (bz_paddle_has(c, "lengths")) bz_compose(c, "lengths = Cast(lengths, to=6)");
    if (bz_paddle_is(c, "mode", "RNN_RELU")) bz_compose(c, "functions = 'Relu', 'Relu'");
    for (int i = 0; i < layers; i++) {
        static const char *const names[] = {"w", "r", "bw", "br"};
        for (int k = 0; k < 4; k++)
            bind_gates(c, names[k], weights.at + 2 * directions * i + k % 2 + k / 2 * weights.count / 2, directions);
        bz_compose(c,
                   "from = [%d]; to = [%d];"
                   "all, h%s = %s(y, w, r, Concat(bw, br, axis=1), lengths?, Slice(h0, from, to), %s"
                   "              hidden_size=hidden_size, direction='%s', activations=functions?);"
                   "Reshape(Transpose(all, perm=[0, 2, 1, 3]), [0, 0, -1]); hs = hs!, h; cs = cs!, %s",
                   directions * i, directions * (i + 1), lstm ? ", c" : "",
                   lstm  ? "LSTM"
                   : gru ? "GRU"
                         : "RNN",
                   lstm  ? "Slice(c0, from, to),"
                   : gru ? "linear_before_reset=1,"
                         : "",
                   directions == 2 ? "bidirectional" : "forward", lstm ? "c" : "h");
    }
    bz_compose(c, "y, _, Concat(hs, axis=0), Concat(cs, axis=0)");
}

#define RESIZE(names, mode)                                                                                   \
    {                                                                                                         \
        names, "x out_size|OutSize size_tensor|SizeTensor factor|scale / align_corners=1 align_mode=1", mode, \
            interpolate, .spatial = true                                                                      \
    }

const bz_paddle_type bz_paddle_layers[] = {
    {"conv2d depthwise_conv2d conv3d", "x|Input filter / bias groups=1",
     "Conv(x, filter, bias?, " WINDOW ", dilations=dilations?, group=groups)", windowed, "Output", .spatial = true},
    {"conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", "x|Input filter output_size / bias groups=1",
     "ConvTranspose(x, filter, bias?, " WINDOW ", dilations=dilations?, group=groups, output_padding=output_padding)",
     transposed_convolution, "Output", .spatial = true},
    {"deformable_conv deformable_conv_v1", "x|Input offset filter mask",
     "DeformConv(x, filter, offset, _, mask?, " WINDOW
     ", dilations=dilations, group=groups, offset_group=deformable_groups)",
     windowed, "Output"},
    {"unfold", "x / kernel|kernel_sizes pads|paddings", BZ_COLUMNS_RECIPE "; Reshape(y, [0, 0, -1])", .outputs = "Y"},
    {"pool2d pool3d", "x kernel|kernel_size|ksize / adaptive=0 global_pooling=0 exclusive=1 ceil_mode=0",
     .translate = pool, .spatial = true},
    {"max_pool2d_with_index", "x / kernel|kernel_size|ksize adaptive=0 global_pooling=0 ceil_mode=0",
     .translate = pool},

    {"batch_norm sync_batch_norm", "x mean variance scale bias / trainable_statistics=0 use_global_stats=0",
     "BatchNormalization(x, scale, bias, mean, variance, epsilon=epsilon)", batch_norm, "Y", .spatial = true},
    {"instance_norm", "x scale bias", "InstanceNormalization(x, scale, bias, epsilon=epsilon)", with_affine, "Y"},
    {"group_norm", "x scale bias",
     "InstanceNormalization(Reshape(x, [0, groups, -1]), Expand(1.0, [groups]), Expand(0.0, [groups]), "
     "epsilon=epsilon);"
     "Reshape(y, Shape(x)) * Reshape(scale, per_channel) + Reshape(bias, per_channel)",
     by_channel, "Y", .spatial = true},
    {"layer_norm", "x scale bias", .translate = layer_norm, .outputs = "Y"},
    {"affine_channel", "x scale bias", "x * Reshape(scale, per_channel) + Reshape(bias, per_channel)", by_channel,
     .spatial = true},
    {"prelu", "x alpha", "PRelu(x, Reshape(alpha, per_channel))", parametric_relu},
    {"lrn", "x", .translate = response_norm, .spatial = true},

    RESIZE("nearest_interp nearest_interp_v2", "nearest"),
    RESIZE("linear_interp linear_interp_v2 bilinear_interp bilinear_interp_v2 trilinear_interp trilinear_interp_v2",
           "linear"),
    RESIZE("bicubic_interp bicubic_interp_v2", "cubic"),
    {"grid_sample grid_sampler", "x grid / align_corners=1", .translate = grid_sample, .outputs = "Output"},
    {"affine_grid", "theta shape|OutputShape|output_shape / align_corners=1",
     "AffineGrid(theta, [shape], align_corners=align_corners)", .outputs = "Output"},
    {"pixel_unshuffle", "x / r|downscale_factor",
     "Reshape(x, [0, 0, size(x, 2) / r, r, size(x, 3) / r, r]); y = Transpose(y, perm=[0, 1, 3, 5, 2, 4]);"
     "Reshape(y, [0, size(x, 1) * r * r, Shape(y, start=4)])",
     .spatial = true},
    {"pixel_shuffle", "x", "DepthToSpace(x, blocksize=upscale_factor, mode='CRD')", .spatial = true},
    {"channel_shuffle shuffle_channel", "x / groups|group", BZ_SHUFFLE_RECIPE, .spatial = true},

    {"rnn", "x|Input states|PreState weights|WeightList lengths|SequenceLength", .translate = recurrent,
     .outputs = "Out DropoutState State"},
    {0},
};
