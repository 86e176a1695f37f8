/* The plugins that come with TensorRT, written with ONNX's operators or core ones. */
#include "lower/compose.h"
#include "lower/formula.h"
#include "lower/plugins.h"

/* A field of floats or a tensor, as a vector of the input's type. */
static bz_value vector_field(bz_graph *g, const bz_lowering *n, const char *name) {
    const bz_attribute *a = bz_attribute_find(n, name);
    if (!a || !a->count || (a->kind != BZ_ATTRIBUTE_FLOATS && a->kind != BZ_ATTRIBUTE_ARRAYS))
        return bz_fail(g, BZ_INVALID_MODEL, "field '%s' is required, as floats or a tensor", name);
    const bz_array array =
        a->kind == BZ_ATTRIBUTE_ARRAYS ? *a->arrays : (bz_array){BZ_F32, {1, {a->count}}, (void *)a->floats};
    return bz_narrow(g, n, bz_flatten(g, bz_array_item(g, &array)->value));
}

static void instance_norm(bz_graph *g, bz_lowering *n) {
    bz_value y = as_operator(g, n, "InstanceNormalization",
                             LIST(bz_value, n->in[0], vector_field(g, n, "scales"), vector_field(g, n, "bias")),
                             LIST(bz_attribute, REAL("epsilon", bz_attribute_float(g, n, "epsilon", 1e-5f))));
    n->out[0] = !bz_attribute_int(g, n, "relu", 0)
                    ? y
                    : as_operator(g, n, "LeakyRelu", &y, 1,
                                  LIST(bz_attribute, REAL("alpha", bz_attribute_float(g, n, "alpha", 0))));
}

static void group_norm(bz_graph *g, bz_lowering *n) {
    n->out[0] = as_operator(g, n, "GroupNormalization",
                            LIST(bz_value, n->in[0], bz_flatten(g, n->in[1]), bz_flatten(g, n->in[2])),
                            LIST(bz_attribute, REAL("epsilon", bz_attribute_float(g, n, "eps", 1e-5f)),
                                 INT("num_groups", bz_attribute_positive(g, n, "num_groups", 1))));
}

static void roi_align(bz_graph *g, bz_lowering *n) {
    const bool half_pixel = bz_attribute_int(g, n, "coordinate_transformation_mode", 1);
    n->out[0] = as_operator(
        g, n, "RoiAlign", n->in, 3,
        LIST(bz_attribute, TEXT("coordinate_transformation_mode", half_pixel ? "half_pixel" : "output_half_pixel"),
             TEXT("mode", bz_attribute_int(g, n, "mode", 1) ? "avg" : "max"),
             INT("output_height", bz_attribute_int(g, n, "output_height", 1)),
             INT("output_width", bz_attribute_int(g, n, "output_width", 1)),
             INT("sampling_ratio", bz_attribute_int(g, n, "sampling_ratio", 0)),
             REAL("spatial_scale", bz_attribute_float(g, n, "spatial_scale", 1))));
}

/* A field for the two axes, given twice over as ONNX's pads are. */
static const int64_t *pair_field(bz_graph *g, const bz_lowering *n, const char *name, int64_t otherwise) {
    const bz_numbers given = bz_attribute_ints(g, n, name);
    const bool usable =
        given.at && bz_expect(g, given.count == 1 || given.count == 2, "'%s' must have 2 entries", name);
    int64_t *values = BZ_NEW(g->arena, int64_t, 4);
    for (int i = 0; i < 4; i++) values[i] = usable ? given.at[i % given.count] : otherwise;
    return values;
}

static void deform_conv(bz_graph *g, bz_lowering *n) {
    n->out[0] = as_operator(g, n, "DeformConv", LIST(bz_value, n->in[0], n->in[3], n->in[1], n->in[4], n->in[2]),
                            LIST(bz_attribute, INTS("strides", 2, pair_field(g, n, "stride", 1)),
                                 INTS("pads", 4, pair_field(g, n, "padding", 0)),
                                 INTS("dilations", 2, pair_field(g, n, "dilation", 1)),
                                 INT("group", bz_attribute_int(g, n, "group", 1)),
                                 INT("offset_group", bz_attribute_int(g, n, "deformable_group", 1))));
}

/* One of the two pixels around a coordinate that runs from 0 to 1 over `size` pixels. One outside has no weight. */
typedef struct {
    bz_value at, weight;
} neighbour;

static neighbour neighbour_of(bz_graph *g, bz_value coordinate, bz_value size, int which) {
    bz_value extent = bz_cast(g, size, coordinate->type), position = bz_plus(g, bz_mul(g, coordinate, extent), -0.5);
    bz_value pixel = bz_plus(g, bz_unary(g, BZ_FN_FLOOR, position), which);
    bz_value inside = bz_both(g, bz_above(g, pixel, -1), bz_less(g, pixel, extent));
    bz_value weight = bz_plus(g, bz_times(g, bz_unary(g, BZ_FN_ABS, bz_sub(g, position, pixel)), -1), 1);
    return (neighbour){bz_cast(g, bz_keep(g, inside, pixel, 0), BZ_I64), bz_keep(g, inside, weight, 0)};
}

/* Samples have the shape [batch, queries, heads, levels, points, depth]. The levels' sizes are data like any other. */
static void deformable_attention(bz_graph *g, bz_lowering *n) {
    enum { RANK = 6, LEVEL = 3, POINT, DEPTH };
    bz_value value = n->in[0], locations = bz_widen(g, n->in[3]);
    bz_expect_rank(g, value, 4, 4, "the values");
    bz_expect_rank(g, n->in[1], 2, 2, "the spatial shapes");
    bz_expect_rank(g, locations, RANK, RANK, "the sampling locations");
    if (!bz_expect_float(g, value, "the values") || !bz_expect_float(g, locations, "the sampling locations")) return;
    bz_shape samples = locations->shape;
    bz_require_equal(g, samples.dims[DEPTH], 2, "a sampling location must have 2 coordinates");
    bz_require_equal(g, samples.dims[0], value->shape.dims[0], "the values and the locations differ in batch size");
    bz_require_equal(g, samples.dims[2], value->shape.dims[2], "the values and the locations differ in heads");
    samples.dims[DEPTH] = value->shape.dims[3];
    bz_value sizes = bz_cast(g, n->in[1], BZ_I64), start = bz_along(g, bz_cast(g, n->in[2], BZ_I64), RANK, LEVEL);
    bz_value height = bz_along(g, bz_pick(g, sizes, 1, 0), RANK, LEVEL),
             width = bz_along(g, bz_pick(g, sizes, 1, 1), RANK, LEVEL);
    bz_value attention = bz_unsqueeze(g, bz_cast(g, n->in[4], locations->type), -1), sum = NULL;
    for (int corner = 0; corner < 4; corner++) {
        const neighbour row = neighbour_of(g, bz_slice_axis(g, locations, DEPTH, 1, 1, 1), height, corner / 2);
        const neighbour column = neighbour_of(g, bz_slice_axis(g, locations, DEPTH, 0, 1, 1), width, corner % 2);
        bz_value at = bz_add(g, start, bz_add(g, bz_mul(g, row.at, width), column.at));
        bz_value pixels = bz_gather(g, value, &(bz_indexing){{0, -1, 2, DEPTH}}, &at, &samples);
        bz_value term =
            bz_mul(g, bz_cast(g, pixels, locations->type), bz_mul(g, attention, bz_mul(g, row.weight, column.weight)));
        sum = sum ? bz_add(g, sum, term) : term;
    }
    const int64_t summed = bz_axes_between(LEVEL, DEPTH);
    n->out[0] = bz_narrow(g, n, bz_drop_axes(g, bz_reduce(g, BZ_FN_ADD, sum, summed), summed));
}

static const bz_plugin_field efficient_nms_fields[] = {{"score_threshold", BZ_F32, 1},  {"iou_threshold", BZ_F32, 1},
                                                       {"max_output_boxes", BZ_I32, 1}, {"background_class", BZ_I32, 1},
                                                       {"score_activation", BZ_I32, 1}, {"class_agnostic", BZ_I32, 1},
                                                       {"box_coding", BZ_I32, 1}};
static const bz_plugin_field batched_nms_fields[] = {
    {"shareLocation", BZ_I32, 1}, {"backgroundLabelId", BZ_I32, 1}, {"numClasses", BZ_I32, 1},
    {"topK", BZ_I32, 1},          {"keepTopK", BZ_I32, 1},          {"scoreThreshold", BZ_F32, 1},
    {"iouThreshold", BZ_F32, 1},  {"isNormalized", BZ_I32, 1},      {"clipBoxes", BZ_I32, 1},
    {"scoreBits", BZ_I32, 1},     {"caffeSemantics", BZ_I32, 1}};
static const bz_plugin_field deform_conv_fields[] = {{"stride", BZ_I32, 2},
                                                     {"padding", BZ_I32, 2},
                                                     {"dilation", BZ_I32, 2},
                                                     {"group", BZ_I32, 1},
                                                     {"deformable_group", BZ_I32, 1}};
static const bz_plugin_field instance_norm_fields[] = {
    {"epsilon", BZ_F32, 1}, {"scales", BZ_F32}, {"bias", BZ_F32}, {"relu", BZ_I32, 1}, {"alpha", BZ_F32, 1}};
static const bz_plugin_field group_norm_fields[] = {{"eps", BZ_F32, 1}, {"num_groups", BZ_I32, 1}};
static const bz_plugin_field roi_align_fields[] = {{"coordinate_transformation_mode", BZ_I32, 1},
                                                   {"mode", BZ_I32, 1},
                                                   {"output_height", BZ_I32, 1},
                                                   {"output_width", BZ_I32, 1},
                                                   {"sampling_ratio", BZ_I32, 1},
                                                   {"spatial_scale", BZ_F32, 1}};

#define FIELDS(list) list, BZ_COUNT(list)
#define NO_FIELDS NULL, 0
#define PLUGIN(name, version, fields, ...)                                          \
    {                                                                               \
        {BZ_PLUGIN_INTERFACE, name, #version, "", fields}, { name, 1, __VA_ARGS__ } \
    }

const bz_standard_plugin bz_standard_plugins[] = {
    PLUGIN("BatchedNMSDynamic_TRT", 1, FIELDS(batched_nms_fields), {2, 2}, bz_lower_batched_nms, .variant = 2),
    PLUGIN("BatchedNMS_TRT", 1, FIELDS(batched_nms_fields), {2, 2}, bz_lower_batched_nms, .variant = 1),
    PLUGIN("EfficientNMS_TRT", 1, FIELDS(efficient_nms_fields), {2, 3}, bz_lower_efficient_nms),
    PLUGIN("GroupNormalizationPlugin", 1, FIELDS(group_norm_fields), {3, 3}, group_norm),
    PLUGIN("InstanceNormalization_TRT", 1, FIELDS(instance_norm_fields), {1, 1}, instance_norm),
    PLUGIN("InstanceNormalization_TRT", 2, FIELDS(instance_norm_fields), {1, 1}, instance_norm),
    PLUGIN("InstanceNormalization_TRT", 3, FIELDS(instance_norm_fields), {1, 1}, instance_norm),
    PLUGIN("ModulatedDeformConv2d", 1, FIELDS(deform_conv_fields), {4, 5}, deform_conv),
    PLUGIN("ModulatedDeformConv2d", 2, FIELDS(deform_conv_fields), {4, 5}, deform_conv),
    PLUGIN("MultiscaleDeformableAttnPlugin_TRT", 1, NO_FIELDS, {5, 5}, deformable_attention),
    PLUGIN("MultiscaleDeformableAttnPlugin_TRT", 2, NO_FIELDS, {5, 5}, deformable_attention),
    PLUGIN("ROIAlign_TRT", 1, FIELDS(roi_align_fields), {3, 3}, roi_align),
    PLUGIN("ROIAlign_TRT", 2, FIELDS(roi_align_fields), {3, 3}, roi_align),
    {{0}},
};
