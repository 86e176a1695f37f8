/* NVIDIA's published rules for the DLA of Jetson Orin, in ONNX's terms. Each check returns the rule that is broken, or
 * NULL. The layer has been lowered, so its operands and attributes are sound. */
#include "graph/fold.h"
#include "inspect/survey.h"

#include <math.h>
#include <string.h>

enum { MOST_BATCH = 4096, MOST_SIZE = 8192, MOST_SOFTMAX = 1024 };

typedef struct {
    const bz_survey *survey;
    const bz_layer *layer;
    const bz_shape *x, *y; /* of the first input and output */
} subject;

static bz_value input(const subject *s, int position) {
    const bz_label *label = bz_survey_tensor(s->survey, s->layer->inputs, position);
    return label ? label->value : NULL;
}

static const bz_attribute *attribute(const subject *s, const char *name, bz_attribute_kind kind, int index) {
    const bz_attribute *a = bz_attribute_named(&s->layer->attributes, name);
    return a && a->kind == kind && index < a->count ? a : NULL;
}

static int64_t integer(const subject *s, const char *name, int index, int64_t otherwise) {
    const bz_attribute *a = attribute(s, name, BZ_ATTRIBUTE_INTS, index);
    return a ? a->ints[index] : otherwise;
}

static const char *string(const subject *s, const char *name, const char *otherwise) {
    const bz_attribute *a = attribute(s, name, BZ_ATTRIBUTE_STRINGS, 0);
    return a ? a->strings[0] : otherwise;
}

/* An element of a small constant input; `otherwise` if there is none, and NaN if the input is not constant. */
static double element(const subject *s, int position, int index, double otherwise) {
    bz_value v = input(s, position);
    if (!v || index >= bz_shape_count(&v->shape)) return otherwise;
    const bz_array *data = bz_fold(s->survey->g, v);
    return data ? bz_array_real(data, index) : NAN;
}

static bool has_constant_parameters(const subject *s) {
    for (int i = 1; i < s->layer->inputs.count; i++)
        if (input(s, i) && !input(s, i)->constant) return false;
    return true;
}

/* The larger of the paddings at the two ends of a spatial axis. */
static int64_t padding(const subject *s, int axis, int64_t kernel) {
    if (strncmp(string(s, "auto_pad", ""), "SAME", 4) != 0)
        return BZ_MAX(integer(s, "pads", axis, 0), integer(s, "pads", axis + 2, 0));
    const int64_t reach = (s->y->dims[2 + axis] - 1) * integer(s, "strides", axis, 1) +
                          (kernel - 1) * integer(s, "dilations", axis, 1) + 1;
    return (BZ_MAX(reach - s->x->dims[2 + axis], 0) + 1) / 2;
}

static const char *parameters(const subject *s) {
    return has_constant_parameters(s) ? NULL : "weights and parameters must be constant";
}

static const char *convolution(const subject *s) {
    if (s->x->rank != 4) return "a convolution must be 2-D";
    for (int axis = 0; axis < 2; axis++) {
        const int64_t kernel = input(s, 1)->shape.dims[2 + axis];
        if (kernel > 32) return "a convolution's kernel must be 1 to 32";
        if (integer(s, "strides", axis, 1) > 8) return "a convolution's stride must be 1 to 8";
        if (integer(s, "dilations", axis, 1) > 32) return "a convolution's dilation must be 1 to 32";
        if (padding(s, axis, kernel) >= kernel) return "a convolution's padding must be less than its kernel";
    }
    return parameters(s);
}

static bool suits_deconvolution(int64_t a, int64_t b) {
    const int64_t larger = BZ_MAX(a, b);
    return larger <= 32 || (BZ_MIN(a, b) == 1 && larger <= 128 && larger % 32 == 0);
}

static const char *deconvolution(const subject *s) {
    if (s->x->rank != 4) return "a deconvolution must be 2-D";
    const bz_dim *kernel = input(s, 1)->shape.dims + 2;
    if (!suits_deconvolution(kernel[0], kernel[1]) ||
        !suits_deconvolution(integer(s, "strides", 0, 1), integer(s, "strides", 1, 1)))
        return "a deconvolution's kernel and stride must be 1 to 32, or 1 by 64, 96 or 128";
    if (integer(s, "group", 0, 1) != 1) return "a deconvolution must have one group";
    for (int axis = 0; axis < 2; axis++) {
        if (integer(s, "dilations", axis, 1) != 1) return "a deconvolution must have no dilation";
        if (s->y->dims[2 + axis] != (s->x->dims[2 + axis] - 1) * integer(s, "strides", axis, 1) + kernel[axis])
            return "a deconvolution must have no padding";
    }
    return parameters(s);
}

static const char *pooling(const subject *s) {
    if (s->x->rank != 4) return "pooling must be 2-D";
    if (bz_survey_tensor(s->survey, s->layer->outputs, 1)) return "pooling gives no indices";
    for (int axis = 0; axis < 2; axis++) {
        const int64_t window = integer(s, "kernel_shape", axis, 1);
        if (window > 8) return "a pooling window must be 1 to 8";
        if (integer(s, "strides", axis, 1) > 16) return "a pooling stride must be 1 to 16";
        if (integer(s, "dilations", axis, 1) != 1) return "pooling must have no dilation";
        if (padding(s, axis, window) > 7) return "a pooling's padding must be 0 to 7";
    }
    return NULL;
}

static const char *clip(const subject *s) {
    const bz_attribute *min = attribute(s, "min", BZ_ATTRIBUTE_FLOATS, 0),
                       *max = attribute(s, "max", BZ_ATTRIBUTE_FLOATS, 0);
    const double low = min ? min->floats[0] : element(s, 1, 0, -INFINITY);
    const double high = max ? max->floats[0] : element(s, 2, 0, INFINITY);
    const bool relu = low == 0 && (high == INFINITY || (high >= 1 && high <= 127));
    return relu ? NULL : "a clipped ReLU must go from 0 to a constant bound of 1 to 127";
}

/* A constant operand makes it a scale, which may also be the same for the whole batch. */
static const char *elementwise(const subject *s) {
    for (int i = 0; i < s->layer->inputs.count; i++) {
        bz_value v = input(s, i);
        const int missing = s->y->rank - v->shape.rank, channel = BZ_MAX(s->y->rank - 3, 0);
        bool whole = true, flat = true;
        for (int axis = 0; axis < s->y->rank; axis++) {
            const int64_t size = axis < missing ? 1 : v->shape.dims[axis - missing];
            if (axis >= channel) whole &= size == s->y->dims[axis];
            if (axis > channel) flat &= size == 1;
            if (axis < channel && !v->constant && size != s->y->dims[axis]) return "the batch may not be broadcast";
        }
        if (!whole && !flat && !(v->constant && s->y->rank < 4))
            return "a broadcast operand must be NCHW, NC11 or N111";
    }
    return NULL;
}

static const char *comparison(const subject *s) {
    return input(s, 0)->type == BZ_I8 ? elementwise(s) : "comparisons run in INT8 only";
}

static const char *cast(const subject *s) {
    return input(s, 0)->type == BZ_BOOL ? NULL : "only the result of a comparison can be cast";
}

static const char *lrn(const subject *s) {
    const int64_t size = integer(s, "size", 0, 0);
    return size >= 3 && size <= 9 && size % 2 ? NULL : "an LRN's window must be 3, 5, 7 or 9";
}

static int axis_of(const subject *s, int64_t otherwise) {
    const int64_t axis = integer(s, "axis", 0, otherwise);
    return (int)(axis < 0 ? axis + s->x->rank : axis);
}

static const char *concatenation(const subject *s) {
    if (s->layer->inputs.count < 2) return "a concatenation needs two or more inputs";
    return axis_of(s, 1) == BZ_MAX(s->x->rank - 3, 1) ? NULL : "a concatenation must be along the channel axis";
}

static const char *resize(const subject *s) {
    const char *mode = string(s, "mode", "nearest"), *rounding = string(s, "nearest_mode", "round_prefer_floor");
    const bool nearest = !strcmp(mode, "nearest"), old = s->layer->inputs.count < 3;
    const char *coordinates = string(s, "coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
    if (s->x->rank != 4 || input(s, 3) || parameters(s)) return "a resize must have four constant scales, and no sizes";
    for (int axis = 0; axis < 4; axis++) {
        const int64_t most = axis < 2 ? 1 : nearest ? 32 : 4, from = BZ_MAX(s->x->dims[axis], 1);
        if (s->y->dims[axis] % from || s->y->dims[axis] > most * from)
            return "a resize must scale height and width by integers: 1 to 32 if nearest, 1 to 4 if linear";
    }
    const bool centred = !strcmp(coordinates, "half_pixel"), floors = old || !strcmp(rounding, "floor");
    if (nearest ? centred ? !strncmp(rounding, "round", 5) : floors && !strcmp(coordinates, "asymmetric")
                : centred && !strcmp(mode, "linear"))
        return NULL;
    return "a resize must be nearest (asymmetric with floor, or half-pixel with rounding) or linear (half-pixel)";
}

static const char *keeps_batch(const subject *s) {
    if (s->x->rank != 4 || s->y->rank != 4) return "the input and output must be 4-D";
    return s->x->dims[0] == s->y->dims[0] && !integer(s, "perm", 0, 0) ? parameters(s)
                                                                       : "the batch axis must stay as it is";
}

static const char *transpose(const subject *s) {
    return attribute(s, "perm", BZ_ATTRIBUTE_INTS, 0) ? keeps_batch(s) : "the batch axis must stay as it is";
}

static const char *slice(const subject *s) {
    for (int i = 0; i < s->x->rank && !keeps_batch(s); i++)
        if (element(s, 4, i, 1) != 1) return "a slice's strides must be 1";
    return keeps_batch(s);
}

static const char *softmax(const subject *s) {
    const int axis = axis_of(s, -1);
    if (s->x->rank > 1 && axis < BZ_MAX(s->x->rank - 3, 1)) return "a softmax may not be over the batch";
    const int64_t length = s->x->dims[axis], batch = s->x->rank > 1 ? s->x->dims[0] : 1;
    if (length <= MOST_SOFTMAX || bz_shape_count(s->x) == batch * length) return NULL;
    return "a softmax may be over 1024 elements, or 8192 if the other axes but the batch are 1";
}

static const struct {
    const char *types; /* each between spaces */
    const char *(*check)(const subject *s);
} rules[] = {
    {" Conv ", convolution},
    {" ConvTranspose ", deconvolution},
    {" Gemm MatMul PRelu BatchNormalization ", parameters},
    {" MaxPool AveragePool ", pooling},
    {" Relu LeakyRelu Sigmoid Tanh Abs Sin Cos Atanh Identity Dropout ", NULL},
    {" Clip ", clip},
    {" Add Sum Sub Mul Div Pow Max Min ", elementwise},
    {" Equal Greater Less ", comparison},
    {" Cast ", cast},
    {" LRN ", lrn},
    {" Concat ", concatenation},
    {" Resize Upsample ", resize},
    {" Slice ", slice},
    {" Softmax ", softmax},
    {" Reshape Flatten Squeeze Unsqueeze Split GlobalMaxPool ReduceMax ", keeps_batch},
    {" Transpose ", transpose},
};

static const char *general_objection(const bz_survey *s, bz_names tensors) {
    for (int i = 0; i < tensors.count; i++) {
        const bz_label *label = bz_survey_tensor(s, tensors, i);
        if (!label && *tensors.at[i]) return "shapes must be known and static";
        if (!label || label->value->constant) continue;
        const bz_shape *shape = &label->value->shape;
        if (!bz_shape_is_fixed(shape)) return "shapes must be known and static";
        if (label->type != BZ_F32 && label->type != BZ_F16 && label->type != BZ_I8 && label->type != BZ_BOOL)
            return "tensors must be FP16 or INT8";
        bz_shape batch = *shape;
        batch.rank = BZ_MAX(shape->rank - 3, shape->rank > 1);
        if (bz_shape_count(&batch) > MOST_BATCH) return "the batch must be at most 4096";
        for (int axis = batch.rank; axis < shape->rank; axis++)
            if (shape->dims[axis] > MOST_SIZE) return "each size but the batch must be at most 8192";
    }
    return NULL;
}

const char *bz_dla_objection(const bz_survey *s, const bz_layer *layer) {
    const char *word = bz_format(s->arena, " %s ", layer->type);
    int row = *layer->domain ? BZ_COUNT(rules) : 0;
    while (row < BZ_COUNT(rules) && !strstr(rules[row].types, word)) row++;
    if (row == BZ_COUNT(rules)) return "the DLA has no such layer";
    const char *objection = general_objection(s, layer->inputs);
    if (!objection) objection = general_objection(s, layer->outputs);
    const bz_label *x = bz_survey_tensor(s, layer->inputs, 0), *y = bz_survey_tensor(s, layer->outputs, 0);
    if (objection || !x || !y) return objection ? objection : "shapes must be known and static";
    return rules[row].check ? rules[row].check(&(subject){s, layer, &x->value->shape, &y->value->shape}) : NULL;
}
