/* Those of TensorRT's layers that need an explicit batch. Their conventions are those of tensorrt.c. */
#include "lower/tensorrt.h"

static bool is_explicit(bz_graph *g, const bz_lowering *n) {
    if (hidden_axes(g, n)) bz_fail(g, BZ_UNSUPPORTED, "the layer needs an explicit batch");
    return !g->status;
}

/* The layer is ONNX's operator of its name, with the same attributes. */
static void same(bz_graph *g, bz_lowering *n) {
    const bz_attribute_list *attributes = &n->layer->attributes;
    if (is_explicit(g, n))
        n->out[0] = as_operator(g, n, n->type->name, n->in, n->in_count, attributes->at, attributes->count);
}

/* The same for one that gives sizes or positions, in the type "to". */
static void integers(bz_graph *g, bz_lowering *n) {
    same(g, n);
    if (!g->status) n->out[0] = bz_cast(g, n->out[0], bz_attribute_type(g, n, "to", (bz_type)n->type->variant));
}

static void gather(bz_graph *g, bz_lowering *n) {
    enum { DEFAULT, ELEMENT, ND, MODES };
    static const char *const types[] = {"Gather", "GatherElements", "GatherND"};
    const int mode = choice(g, n, "mode", MODES, DEFAULT);
    int64_t shared = bz_attribute_int(g, n, "num_elementwise_dims", 0), axis = bz_attribute_int(g, n, "axis", 0);
    bz_value indices = n->in[1];
    if (!is_explicit(g, n)) return;
    const bool batched = mode == DEFAULT && shared;
    if (batched && shared != axis) bz_fail(g, BZ_UNSUPPORTED, "'num_elementwise_dims' must be 0, or the axis");
    if (batched) indices = bz_unsqueeze(g, indices, indices->shape.rank);
    n->out[0] = as_operator(g, n, types[batched ? ND : mode], LIST(bz_value, n->in[0], bz_cast(g, indices, BZ_I64)),
                            LIST(bz_attribute, INT("axis", axis), INT("batch_dims", shared)));
}

static void scatter(bz_graph *g, bz_lowering *n) {
    if (!is_explicit(g, n)) return;
    n->out[0] = as_operator(g, n, choice(g, n, "mode", 2, 0) ? "ScatterND" : "ScatterElements",
                            LIST(bz_value, n->in[0], bz_cast(g, n->in[1], BZ_I64), n->in[2]),
                            LIST(bz_attribute, INT("axis", bz_attribute_int(g, n, "axis", 0))));
}

/* The inputs are the indices, the two values and the depth. */
static void one_hot(bz_graph *g, bz_lowering *n) {
    if (!is_explicit(g, n)) return;
    n->out[0] = as_operator(g, n, "OneHot", LIST(bz_value, n->in[0], n->in[2], n->in[1]),
                            LIST(bz_attribute, INT("axis", bz_attribute_int(g, n, "axis", -1))));
}

static void cumulative(bz_graph *g, bz_lowering *n) {
    const bz_attribute_list *attributes = &n->layer->attributes;
    if (is_explicit(g, n) && !choice(g, n, "op", 1, 0))
        n->out[0] = as_operator(g, n, "CumSum", n->in, 2, attributes->at, attributes->count);
}

static void reverse_sequence(bz_graph *g, bz_lowering *n) {
    if (!is_explicit(g, n)) return;
    n->out[0] = as_operator(g, n, "ReverseSequence", LIST(bz_value, n->in[0], bz_cast(g, n->in[1], BZ_I64)),
                            LIST(bz_attribute, INT("batch_axis", bz_attribute_int(g, n, "batch_axis", 1)),
                                 INT("time_axis", bz_attribute_int(g, n, "sequence_axis", 0))));
}

static void grid_sample(bz_graph *g, bz_lowering *n) {
    enum { FILL = 3 };
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    static const char *const paddings[] = {NULL, NULL, "border", "zeros", "reflection"};
    const char *padding = paddings[choice(g, n, "sample_mode", BZ_COUNT(paddings), FILL)];
    if (!is_explicit(g, n) || !bz_expect(g, padding, "'sample_mode' must be CLAMP, FILL or REFLECT")) return;
    n->out[0] = as_operator(g, n, "GridSample", n->in, 2,
                            LIST(bz_attribute, TEXT("mode", modes[choice(g, n, "interpolation_mode", 3, 1)]),
                                 TEXT("padding_mode", padding),
                                 INT("align_corners", bz_attribute_int(g, n, "align_corners", 0))));
}

/* As in TensorRT, a zero point must hold zeros, which may have any type. */
static void quantize(bz_graph *g, bz_lowering *n) {
    const bz_array *zeros = n->in[2] && n->in[2]->constant ? bz_need_data(g, n, n->in[2]) : NULL;
    bool symmetric = zeros || !n->in[2];
    for (int64_t i = 0; zeros && i < bz_shape_count(&zeros->shape); i++) symmetric &= bz_array_real(zeros, i) == 0;
    bz_expect(g, symmetric, "the zero point must be a constant of zeros");
    bz_expect(g, bz_element_count(g, n->in[1]) == 1 || bz_attribute_find(n, "axis"), "several scales need an 'axis'");
    if (is_explicit(g, n)) bz_lower_as(g, n, "", bz_format(g->arena, "%sLinear", n->type->name), n->in, 2);
}

/* An input, or else an attribute, which is an integer where a float might not hold it. */
static bz_value fill_parameter(bz_graph *g, const bz_lowering *n, int input, const char *name, float otherwise) {
    const bz_attribute *a = bz_attribute_find(n, name);
    if (n->in[input]) return n->in[input];
    return a && a->kind == BZ_ATTRIBUTE_INTS && a->count == 1
               ? bz_integer(g, BZ_I64, a->ints[0])
               : bz_real(g, BZ_F32, bz_attribute_float(g, n, name, otherwise));
}

/* The inputs, all optional, stand for "shape", "alpha" and "beta". For a ramp, beta has a slope for each axis. */
static void fill(bz_graph *g, bz_lowering *n) {
    enum { LINSPACE, UNIFORM, NORMAL, OPS };
    const int op = choice(g, n, "operation", OPS, LINSPACE);
    const bz_type type = bz_attribute_type(g, n, "to", BZ_F32), wide = bz_type_is_float(type) ? BZ_F32 : BZ_I64;
    const bz_shape shape = bz_shape_from(g, n->in[0] ? bz_need_dims(g, n, n->in[0]) : bz_attribute_ints(g, n, "shape"));
    bz_value alpha = bz_scalar(g, fill_parameter(g, n, 1, "alpha", 0)), beta = fill_parameter(g, n, 2, "beta", 1);
    if (!is_explicit(g, n)) return;
    alpha = bz_cast(g, alpha, wide), beta = bz_flatten(g, bz_cast(g, beta, wide));
    bz_value y = bz_broadcast(g, alpha, &shape);
    for (int i = 0; op == LINSPACE && i < shape.rank; i++)
        y = bz_add(g, y, bz_mul(g, bz_cast(g, bz_coordinate(g, &shape, i), wide), bz_pick(g, beta, 0, i)));
    if (op != LINSPACE) {
        bz_value noise = as_operator(g, n, op == NORMAL ? "RandomNormalLike" : "RandomUniformLike", &y, 1, NULL, 0);
        beta = bz_scalar(g, beta);
        y = bz_add(g, y, bz_mul(g, noise, op == NORMAL ? beta : bz_sub(g, beta, alpha)));
    }
    n->out[0] = bz_cast(g, y, type);
}

/* Rows in the order of their keys, with ties as they were. */
static bz_value sort_rows(bz_graph *g, bz_value rows, bz_value keys, bool descending) {
    return g->status ? rows : bz_take(g, rows, bz_sort(g, keys, 0, rows->shape.dims[0], descending), 0);
}

/* Gives rows of image, class and box, by image and then by score; and their number. */
static void nms(bz_graph *g, bz_lowering *n) {
    if (n->in[0]->shape.rank == 4) bz_fail(g, BZ_UNSUPPORTED, "the classes must share their boxes");
    if (!is_explicit(g, n) || !bz_expect_rank(g, n->in[1], 3, 3, "the scores")) return;
    bz_value scores = bz_move_axis(g, n->in[1], 2, 1), zero = bz_real(g, BZ_F32, 0);
    bz_value rows = as_operator(g, n, "NonMaxSuppression",
                                LIST(bz_value, n->in[0], scores, bz_cast(g, n->in[2], BZ_I64),
                                     n->in[3] ? n->in[3] : zero, n->in[4] ? n->in[4] : zero),
                                LIST(bz_attribute, INT("center_point_box", choice(g, n, "bounding_box_format", 2, 0))));
    rows = sort_rows(g, rows, as_operator(g, n, "GatherND", LIST(bz_value, scores, rows), NULL, 0), true);
    rows = sort_rows(g, rows, bz_pick(g, rows, 1, 0), false);
    if (g->status) return;
    n->out[0] = bz_cast(g, rows, BZ_I32);
    n->out[1] = bz_dim_as(g, rows->shape.dims[0], BZ_I32);
}

const bz_layer_type bz_tensorrt_explicit_layers[] = {
    ROW("Cumulative", 2, 2, cumulative),
    ROW("Dequantize", 2, 3, quantize, .bits = true),
    ROW("Einsum", 1, -1, same),
    ROW("Fill", 0, 3, fill),
    ROW("Gather", 2, 2, gather),
    ROW("GridSample", 2, 2, grid_sample),
    ROW("NMS", 3, 5, nms, .limits = "classes share their boxes"),
    ROW("NonZero", 1, 1, integers, .variant = BZ_I32),
    ROW("OneHot", 3, 3, one_hot),
    ROW("Quantize", 2, 3, quantize, .bits = true),
    ROW("ReverseSequence", 2, 2, reverse_sequence),
    ROW("Scatter", 3, 3, scatter),
    ROW("Shape", 1, 1, integers, .variant = BZ_I64),
    ROW("Squeeze", 2, 2, same),
    ROW("Unsqueeze", 2, 2, same),
    {0},
};
