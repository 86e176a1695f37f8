/* Layers that convert to and from quantised numbers, and that multiply them. */
#include "lower/quantized.h"

#include "lower/casts.h"
#include "lower/compose.h"
#include "lower/lower.h"
#include "lower/window.h"

#include <string.h>

/* A scale or zero point that holds for all of x, for each position of an axis, or for each block along it. */
static bz_value spread(bz_graph *g, const bz_lowering *n, bz_value parameter, bz_value x) {
    const bz_dim count = bz_element_count(g, parameter);
    bz_require_equal(g, count, bz_element_count(g, n->in[1]), "the scale and the zero point differ in shape");
    if (parameter->shape.rank < 2 && bz_decide_equal(g, count, 1)) return bz_scalar(g, parameter);
    const int rank = x->shape.rank, axis = bz_axis(g, bz_attribute_int(g, n, "axis", 1), rank);
    const bz_dim size = x->shape.dims[axis];
    if (!bz_attribute_int(g, n, "block_size", 0)) {
        bz_expect_rank(g, parameter, 0, 1, "without 'block_size', a scale or zero point");
        bz_require_equal(g, count, size, "a scale or zero point does not fit axis %d", axis);
        return bz_along(g, parameter, rank, axis);
    }
    const int64_t block = bz_attribute_positive(g, n, "block_size", 0);
    bz_shape blocks = x->shape;
    blocks.dims[axis] = bz_dim_ceil_div(g->dims, size, block);
    bz_expect_shape(g, parameter, &blocks, "a scale or zero point for blocks");
    return bz_slice_axis(g, bz_repeat(g, parameter, axis, block), axis, 0, size, 1);
}

static void expect_levels(bz_graph *g, bz_type type) {
    const bz_type_info *info = bz_type_of(type);
    bz_expect(g, info->kind == BZ_KIND_FLOAT ? info->bits <= 8 : type != BZ_BOOL, "%s is no quantised type",
              info->name);
}

/* An operand and its zero point, which may be left out. */
static void expect_quantized(bz_graph *g, const bz_lowering *n, int input, int zero) {
    expect_levels(g, n->in_type[input]);
    bz_expect(g, !n->in[zero] || n->in_type[zero] == n->in_type[input], "a zero point must have its operand's type, %s",
              bz_type_of(n->in_type[input])->name);
}

/* Signed bytes whose zero point is -128 are unsigned levels without one, and the other way round with 128. */
static bz_value to_bytes(bz_graph *g, bz_value x, bz_value zero, bool is_signed) {
    double number = 0;
    const bool known = !zero || bz_fold_uniform(g, zero, &number), swaps = number == (is_signed ? -128 : 128);
    if (!known || (number && !swaps)) x = bz_add(g, bz_unary(g, BZ_FN_ROUND, x), bz_cast(g, zero, BZ_F32));
    return bz_plus(g, bz_unary(g, is_signed != swaps ? BZ_FN_TO_I8 : BZ_FN_TO_U8, x), swaps ? number : 0);
}

/* round(x) + zero, saturated to an integer type; `zero` may be NULL. */
static bz_value to_levels(bz_graph *g, bz_value x, bz_value zero, bz_type type) {
    x = bz_type_of(type)->bits > 16 ? bz_cast(g, x, BZ_F64) : bz_widen(g, x);
    if (x->type == BZ_F32 && (type == BZ_I8 || type == BZ_U8)) return to_bytes(g, x, zero, type == BZ_I8);
    x = bz_unary(g, BZ_FN_ROUND, x);
    return bz_saturate(g, zero ? bz_add(g, x, bz_cast(g, zero, x->type)) : x, type);
}

static void quantize(bz_graph *g, bz_lowering *n) {
    bz_type type = n->in[2] ? n->in_type[2] : bz_attribute_type(g, n, "output_dtype", BZ_U8);
    expect_levels(g, type);
    bz_expect(g, !bz_attribute_int(g, n, "output_dtype", 0) || bz_attribute_int(g, n, "output_dtype", 0) == type,
              "'output_dtype' is not the zero point's type");
    bz_value scale = bz_decode_input(g, n, 1);
    bz_type precision = bz_attribute_type(g, n, "precision", bz_type_is_float(scale->type) ? scale->type : BZ_F32);
    bz_expect(g, bz_type_is_float(precision), "'precision' must be a type of floats");
    bz_value x = bz_cast(g, n->in[0], precision);
    bz_value zero = n->in[2] ? spread(g, n, bz_decode_input(g, n, 2), x) : NULL;
    x = bz_div(g, x, spread(g, n, bz_cast(g, scale, precision), x));
    if (!bz_type_is_float(type)) x = to_levels(g, x, zero, type);
    else if (zero) x = bz_add(g, bz_cast(g, x, BZ_F32), bz_cast(g, zero, BZ_F32));
    bz_encode_output(g, n, x, type);
}

static void dequantize(bz_graph *g, bz_lowering *n) {
    bz_value scale = bz_decode_input(g, n, 1), x = bz_cast(g, bz_decode_input(g, n, 0), BZ_F32);
    expect_quantized(g, n, 0, 2);
    bz_expect_float(g, scale, "the scale");
    if (n->in[2]) x = bz_sub(g, x, spread(g, n, bz_cast(g, bz_decode_input(g, n, 2), BZ_F32), x));
    x = bz_mul(g, x, spread(g, n, bz_cast(g, scale, BZ_F32), x));
    bz_encode_output(g, n, x, bz_attribute_type(g, n, "output_dtype", scale->type));
}

typedef struct {
    bz_value levels, scale, zero; /* all f32 */
} dynamic_levels;

static dynamic_levels quantize_by_extremes(bz_graph *g, bz_value x) {
    x = bz_cast(g, x, BZ_F32);
    int64_t all = bz_axes_between(0, x->shape.rank);
    bz_value low = bz_with(g, BZ_FN_MINIMUM, bz_scalar(g, bz_reduce(g, BZ_FN_MINIMUM, x, all)), 0);
    bz_value high = bz_with(g, BZ_FN_MAXIMUM, bz_scalar(g, bz_reduce(g, BZ_FN_MAXIMUM, x, all)), 0);
    bz_value scale = bz_with(g, BZ_FN_DIV, bz_keep(g, bz_less(g, low, high), bz_sub(g, high, low), 1), UINT8_MAX);
    bz_value zero = to_levels(g, bz_unary(g, BZ_FN_NEG, bz_div(g, low, scale)), NULL, BZ_U8);
    return (dynamic_levels){to_levels(g, bz_div(g, x, scale), zero, BZ_U8), scale, zero};
}

bz_value bz_dynamically_quantized(bz_graph *g, bz_value x) {
    const dynamic_levels q = quantize_by_extremes(g, x);
    return bz_mul(g, bz_sub(g, q.levels, q.zero), q.scale);
}

static void dynamic_quantize(bz_graph *g, bz_lowering *n) {
    const dynamic_levels x = quantize_by_extremes(g, n->in[0]);
    n->out[0] = bz_cast(g, x.levels, BZ_U8);
    n->out[1] = x.scale;
    n->out[2] = bz_cast(g, x.zero, BZ_U8);
}

enum { ROWS = -2, COLUMNS = -1, WHOLE = BZ_MAX_RANK }; /* what a scale or zero point is for, beside other axes */

/* A scale, zero point or bias for x, in f32: one number, or one for each position of `axis`. For rows or columns, each
 * matrix of a batch may have its own. */
static bz_value on_axis(bz_graph *g, const bz_lowering *n, int input, bz_value x, int axis) {
    bz_value v = bz_cast(g, bz_decode_input(g, n, input), BZ_F32);
    const char *name = bz_format(g->arena, "input %d", input);
    if (bz_element_count(g, v) == 1) return bz_scalar(g, v);
    if (!bz_expect(g, axis != WHOLE, "%s must be a single number", name)) return v;
    const int rank = x->shape.rank, at = bz_axis(g, axis, rank);
    if (v->shape.rank == 1 || axis >= 0) {
        bz_expect_shape(g, v, BZ_SHAPE(x->shape.dims[at]), name);
        return bz_along(g, v, rank, at);
    }
    bz_require_equal(g, v->shape.dims[v->shape.rank + (axis == ROWS ? COLUMNS : ROWS)], 1,
                     "%s must hold one number for each %s", name, axis == ROWS ? "row" : "column");
    bz_broadcast(g, v, &x->shape); /* only as a check */
    return v;
}

/* An operand less its zero point, which may be left out. */
static bz_value centred(bz_graph *g, const bz_lowering *n, int input, int zero, int axis) {
    expect_quantized(g, n, input, zero);
    bz_value x = bz_cast(g, bz_decode_input(g, n, input), BZ_F32);
    return n->in[zero] ? bz_sub(g, x, on_axis(g, n, zero, x, axis)) : x;
}

/* An integer product of centred operands. The sum runs over an axis of each, and for a convolution over the window. */
typedef struct {
    const bz_lowering *n;
    bool convolves;
    int x_axis, w_axis;
} integer_product;

enum { EXACT_IN_F32 = 1 << 24, SHORT_SUM = EXACT_IN_F32 / (UINT8_MAX * UINT8_MAX), LONGEST_IN_F32 = 1 << 15 };

static int64_t summed_axes(const integer_product *p, bz_value w) {
    return p->convolves ? bz_axes_between(1, w->shape.rank) : 1 << p->w_axis;
}

static bz_dim sum_length(bz_graph *g, const integer_product *p, bz_value w) {
    return bz_dim_product(g->dims, w->shape.dims + p->w_axis, p->convolves ? w->shape.rank - 1 : 1);
}

/* Whether f32 holds every partial sum, with weights up to `sizes` in magnitude. */
static bool sums_fit_f32(bz_graph *g, const integer_product *p, bz_value sizes) {
    if (sum_length(g, p, sizes) <= SHORT_SUM) return true;
    bz_value sums = bz_reduce(g, BZ_FN_ADD, sizes, summed_axes(p, sizes));
    const bz_array *most = bz_fold(g, bz_reduce(g, BZ_FN_MAXIMUM, sums, bz_axes_between(0, sizes->shape.rank)));
    return most && bz_array_real(most, 0) * UINT8_MAX <= EXACT_IN_F32;
}

static bz_value multiplied(bz_graph *g, const integer_product *p, bz_value x, bz_value w) {
    return p->convolves ? bz_layer_conv(g, p->n, x, w) : bz_matmul(g, x, w);
}

/* The exact i32 product of levels held in f32, whose kernels are the fast ones. Long sums are halved until they fit. */
static bz_value product_of_levels(bz_graph *g, const integer_product *p, bz_value x, bz_value w, bz_value sizes) {
    if (g->status || sums_fit_f32(g, p, sizes)) return bz_cast(g, multiplied(g, p, x, w), BZ_I32);
    const int64_t ends[] = {0, w->shape.dims[p->w_axis] / 2, w->shape.dims[p->w_axis]};
    bz_value halves[2];
    for (int i = 0; i < 2; i++) {
        const int64_t first = ends[i], count = ends[i + 1] - first;
        halves[i] = product_of_levels(g, p, bz_slice_axis(g, x, p->x_axis, first, count, 1),
                                      bz_slice_axis(g, w, p->w_axis, first, count, 1),
                                      bz_slice_axis(g, sizes, p->w_axis, first, count, 1));
    }
    return bz_add(g, halves[0], halves[1]);
}

/* MatMulInteger, and with `variant` ConvInteger. */
static void multiply_integers(bz_graph *g, bz_lowering *n) {
    const bool convolves = n->type->variant;
    bz_expect(g, bz_type_size(n->in[0]->type) == 1 && bz_type_size(n->in[1]->type) == 1,
              "the operands must have 8 bits");
    const int w_zero_axis = convolves ? 0 : COLUMNS;
    bz_value x = centred(g, n, 0, 2, convolves ? 1 : ROWS), w = centred(g, n, 1, 3, w_zero_axis);
    const integer_product p = {n, convolves, bz_axis(g, convolves ? 1 : -1, x->shape.rank),
                               bz_axis(g, convolves ? 1 : BZ_MAX(w->shape.rank - 2, 0), w->shape.rank)};
    if (g->status) return;
    /* The passes multiply signed weights that still hold their zero point, and correct for that afterwards. */
    bz_value sizes = bz_unary(g, BZ_FN_ABS, w),
             zero = n->in[3] ? on_axis(g, n, 3, w, w_zero_axis) : bz_real(g, BZ_F32, 0);
    sizes = bz_add(g, sizes, bz_unary(g, BZ_FN_ABS, bz_plus(g, zero, n->in[1]->type == BZ_U8 ? INT8_MIN : 0)));
    const bz_dim length = sum_length(g, &p, w), depth = w->shape.dims[p.w_axis];
    const bool halves = length <= LONGEST_IN_F32 && depth == x->shape.dims[p.x_axis] && length <= depth * SHORT_SUM;
    /* A fast convolution of what is not levels would not be exact. */
    if ((halves || sums_fit_f32(g, &p, sizes)) && (!convolves || !n->in[2] || bz_element_count(g, n->in[2]) == 1))
        n->out[0] = product_of_levels(g, &p, x, w, sizes);
    else n->out[0] = multiplied(g, &p, bz_cast(g, x, BZ_I32), bz_cast(g, w, BZ_I32));
}

/* The inputs of QLinearConv and QLinearMatMul. They sum in f32, in which they are rescaled anyway: that is exact up to
 * 2^24, and beyond it the rounding is far finer than a level of the result. */
enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

/* The axes are those of `sums` along which the scales of x and w may run. */
static void requantize(bz_graph *g, bz_lowering *n, bz_value sums, int x_axis, int w_axis) {
    bz_type type = n->in_type[Y_ZERO];
    expect_levels(g, type);
    bz_value scale = bz_mul(g, on_axis(g, n, X_SCALE, sums, x_axis), on_axis(g, n, W_SCALE, sums, w_axis));
    bz_value y = bz_mul(g, sums, bz_div(g, scale, on_axis(g, n, Y_SCALE, sums, x_axis)));
    bz_value zero = on_axis(g, n, Y_ZERO, sums, x_axis);
    bz_encode_output(g, n, bz_type_is_float(type) ? bz_add(g, y, zero) : to_levels(g, y, zero, type), type);
}

static void qlinear_matmul(bz_graph *g, bz_lowering *n) {
    requantize(g, n, bz_matmul(g, centred(g, n, X, X_ZERO, ROWS), centred(g, n, W, W_ZERO, COLUMNS)), ROWS, COLUMNS);
}

static void qlinear_conv(bz_graph *g, bz_lowering *n) {
    bz_value sums = bz_layer_conv(g, n, centred(g, n, X, X_ZERO, WHOLE), centred(g, n, W, W_ZERO, 0));
    if (n->in[BIAS]) sums = bz_add(g, sums, on_axis(g, n, BIAS, sums, 1));
    requantize(g, n, sums, WHOLE, 1);
}

/* ONNX Runtime's operators, which mean: dequantise, compute in floats, and quantise if there is a scale for that. */

static bz_value dequantized(bz_graph *g, const bz_lowering *n, int input, int scale, int zero, int axis) {
    if (!bz_expect(g, n->in[input] && n->in[scale], "input %d and its scale may not be left out", input))
        return bz_real(g, BZ_F32, 0);
    bz_value x = centred(g, n, input, zero, axis);
    return bz_mul(g, x, on_axis(g, n, scale, x, axis));
}

/* The zero point follows the scale. Without one, the type is that of input `like`. */
static void set_quantized(bz_graph *g, bz_lowering *n, bz_value y, int scale, int like) {
    const bz_type type = n->in_type[n->in[scale + 1] ? scale + 1 : like];
    if (!bz_expect(g, n->in[scale] && (type == BZ_I8 || type == BZ_U8), "the result needs a scale, and 8 bits")) return;
    y = bz_div(g, y, bz_scalar(g, bz_cast(g, n->in[scale], BZ_F32)));
    bz_encode_output(g, n, to_levels(g, y, n->in[scale + 1] ? bz_scalar(g, n->in[scale + 1]) : NULL, type), type);
}

/* The operator whose name follows "QLinear", with the layer's attributes. */
static bz_value in_floats(bz_graph *g, const bz_lowering *n, const bz_value *in, int count) {
    const bz_attribute_list attributes = n->layer->attributes;
    return as_operator(g, n, n->type->name + strlen("QLinear"), in, count, attributes.at, attributes.count);
}

/* `variant` operands, each with its scale and zero point. */
static void qlinear(bz_graph *g, bz_lowering *n) {
    const int count = n->type->variant;
    const bool channels_last = bz_attribute_int(g, n, "channels_last", 0);
    bz_value in[2];
    for (int i = 0; i < count; i++) in[i] = dequantized(g, n, 3 * i, 3 * i + 1, 3 * i + 2, WHOLE);
    if (channels_last) in[0] = bz_move_axis(g, in[0], -1, 1);
    bz_value y = in_floats(g, n, in, count);
    set_quantized(g, n, channels_last ? bz_move_axis(g, y, 1, -1) : y, 3 * count, 0);
}

/* Before opset 13, a softmax takes all the axes from `axis` on. */
static void qlinear_softmax(bz_graph *g, bz_lowering *n) {
    bz_value x = dequantized(g, n, 0, 1, 2, WHOLE);
    const int axis = bz_axis(g, bz_attribute_int(g, n, "axis", -1), x->shape.rank);
    const int end = bz_attribute_int(g, n, "opset", 13) < 13 ? x->shape.rank : axis + 1;
    set_quantized(g, n, bz_softmax(g, x, bz_axes_between(axis, end)), 3, 0);
}

static void qlinear_concat(bz_graph *g, bz_lowering *n) {
    const int count = (n->in_count - 2) / 3;
    if (!bz_expect(g, n->in_count % 3 == 2, "each part must have a scale and a zero point")) return;
    bz_value *parts = BZ_NEW(g->arena, bz_value, count);
    for (int i = 0; i < count; i++) parts[i] = dequantized(g, n, 3 * i + 2, 3 * i + 3, 3 * i + 4, WHOLE);
    set_quantized(g, n, in_floats(g, n, parts, count), 0, 2);
}

static void qlinear_where(bz_graph *g, bz_lowering *n) {
    set_quantized(g, n, bz_where(g, n->in[0], dequantized(g, n, 1, 2, 3, WHOLE), dequantized(g, n, 4, 5, 6, WHOLE)), 7,
                  1);
}

static void qgemm(bz_graph *g, bz_lowering *n) {
    enum { GEMM_BIAS = 6, GEMM_SCALE };
    const bool flips_x = bz_attribute_int(g, n, "transA", 0), flips_w = bz_attribute_int(g, n, "transB", 0);
    bz_value x = centred(g, n, X, X_ZERO, WHOLE), w = centred(g, n, W, W_ZERO, !flips_w);
    if (!bz_expect_rank(g, x, 2, 2, "A") || !bz_expect_rank(g, w, 2, 2, "B")) return;
    bz_value y = bz_matmul(g, flips_x ? bz_move_axis(g, x, 0, 1) : x, flips_w ? bz_move_axis(g, w, 0, 1) : w);
    if (n->in[GEMM_BIAS]) y = bz_add(g, y, bz_cast(g, n->in[GEMM_BIAS], BZ_F32));
    bz_value scale = bz_mul(g, on_axis(g, n, X_SCALE, y, WHOLE), on_axis(g, n, W_SCALE, y, COLUMNS));
    n->out[0] = bz_mul(g, y, bz_times(g, scale, bz_attribute_float(g, n, "alpha", 1)));
    if (n->in[GEMM_SCALE]) set_quantized(g, n, n->out[0], GEMM_SCALE, X);
}

static void set_biased(bz_graph *g, bz_lowering *n, bz_value y, int bias, bz_type type) {
    n->out[0] = bz_cast(g, n->in[bias] ? bz_add(g, y, bz_cast(g, n->in[bias], y->type)) : y, type);
}

static void dynamic_quantize_matmul(bz_graph *g, bz_lowering *n) {
    const bz_value x = bz_dynamically_quantized(g, n->in[0]);
    set_biased(g, n, bz_matmul(g, x, dequantized(g, n, 1, 2, 3, COLUMNS)), 4, n->in[0]->type);
}

static void matmul_integer_to_float(bz_graph *g, bz_lowering *n) {
    set_biased(g, n, bz_matmul(g, dequantized(g, n, 0, 2, 4, ROWS), dequantized(g, n, 1, 3, 5, COLUMNS)), 6,
               n->in[2]->type);
}

static void qattention(bz_graph *g, bz_lowering *n) {
    enum { INPUT, WEIGHTS, OFFSETS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    const bz_type type = n->in[OFFSETS]->type;
    const bz_value x = bz_cast(g, dequantized(g, n, INPUT, INPUT_SCALE, INPUT_ZERO, WHOLE), type);
    const bz_value w = bz_cast(g, dequantized(g, n, WEIGHTS, WEIGHT_SCALE, WEIGHT_ZERO, COLUMNS), type);
    bz_lower_as(g, n, BZ_MICROSOFT, "Attention", LIST(bz_value, x, w, n->in[OFFSETS], n->in[MASK], n->in[PAST]));
}

/* The three tables, the gain and the bias are quantised. */
static void qembed_layer_normalization(bz_graph *g, bz_lowering *n) {
    enum { FIRST = 2, COUNT = 5, MASK = 7, SCALES, ZEROS = SCALES + COUNT };
    bz_value in[] = {n->in[0], n->in[1], [MASK] = n->in[MASK]};
    for (int i = 0; i < COUNT; i++)
        if (n->in[FIRST + i]) in[FIRST + i] = dequantized(g, n, FIRST + i, SCALES + i, ZEROS + i, WHOLE);
    bz_lower_as(g, n, BZ_MICROSOFT, "EmbedLayerNormalization", in, BZ_COUNT(in));
}

/* W and R are transposed, with a scale and a zero point for each direction, or for each column of each. */
static void dynamic_quantize_lstm(bz_graph *g, bz_lowering *n) {
    enum { SCALES = 8, COUNT = 12 };
    bz_value in[COUNT];
    memcpy(in, n->in, sizeof in);
    for (int i = 1; i <= 2; i++) {
        const bz_value *given = n->in + SCALES + 2 * (i - 1);
        bz_value parameters[2];
        if (!bz_expect(g, given[0] && given[1], "W and R each need a scale and a zero point") ||
            !bz_expect_rank(g, in[i], 3, 3, "W or R"))
            return;
        for (int k = 0; k < 2; k++) {
            const bz_value p = bz_cast(g, given[k], BZ_F32);
            parameters[k] = p->shape.rank == 2 ? bz_unsqueeze(g, p, 1) : bz_along(g, p, 3, 0);
        }
        in[i] = bz_move_axis(g, bz_mul(g, bz_sub(g, bz_cast(g, in[i], BZ_F32), parameters[1]), parameters[0]), 1, 2);
    }
    bz_lower_as(g, n, "", "LSTM", in, COUNT);
}

/* The first `count` numbers of `bits` bits in each of the rows of bytes, low bits first, as f32. */
static bz_value unpacked(bz_graph *g, bz_value bytes, int64_t bits, bz_dim rows, int64_t count) {
    const int64_t per_byte = 8 / bits, width = bz_ceil_div(count, per_byte);
    bz_expect(g, bytes->type == BZ_U8, "packed numbers must be uint8");
    bz_value x = bz_reshape(g, bytes, BZ_SHAPE(rows, width, 1)), parts[4];
    for (int i = 0; i < per_byte; i++)
        parts[i] = bz_with(g, BZ_FN_AND, bz_with(g, BZ_FN_SHIFT_RIGHT, x, (double)(i * bits)), (1 << bits) - 1);
    x = bz_merge_axes(g, bz_concat(g, parts, (int)per_byte, 2), 1);
    return bz_cast(g, bz_slice_axis(g, x, 1, 0, count, 1), BZ_F32);
}

static void matmul_nbits(bz_graph *g, bz_lowering *n) {
    enum { WEIGHTS = 1, SCALES, ZEROS, GROUPS, NBITS_BIAS };
    const int64_t depth = bz_attribute_positive(g, n, "K", 0), columns = bz_attribute_positive(g, n, "N", 0);
    const int64_t bits = bz_attribute_positive(g, n, "bits", 4), block = bz_attribute_positive(g, n, "block_size", 0);
    const int64_t blocks = bz_ceil_div(depth, block);
    if ((bits != 2 && bits != 4 && bits != 8) || n->in[GROUPS])
        bz_fail(g, BZ_UNSUPPORTED, "only 2, 4 or 8 bits without g_idx are supported");
    if (bz_attribute_int(g, n, "weight_prepacked", 0))
        bz_fail(g, BZ_UNSUPPORTED, "'weight_prepacked' is not supported");
    if (g->status) return;
    bz_value zero = n->in[ZEROS] ? n->in[ZEROS] : bz_real(g, BZ_F32, 1 << (bits - 1));
    if (!bz_type_is_float(zero->type)) zero = unpacked(g, zero, bits, columns, blocks);
    if (n->in[ZEROS]) zero = bz_reshape(g, bz_cast(g, zero, BZ_F32), BZ_SHAPE(columns, blocks, 1));
    bz_value w =
        bz_reshape(g, unpacked(g, n->in[WEIGHTS], bits, columns, blocks * block), BZ_SHAPE(columns, blocks, block));
    w = bz_mul(g, bz_sub(g, w, zero), bz_reshape(g, bz_cast(g, n->in[SCALES], BZ_F32), BZ_SHAPE(columns, blocks, 1)));
    w = bz_move_axis(g, bz_slice_axis(g, bz_merge_axes(g, w, 1), 1, 0, depth, 1), 0, 1);
    set_biased(g, n, bz_matmul(g, n->in[0], bz_cast(g, w, n->in[0]->type)), NBITS_BIAS, n->in[0]->type);
}

/* Only the rows that are looked up are dequantised. Bytes hold several numbers each, as in MatMulNBits. */
static void gather_block_quantized(bz_graph *g, bz_lowering *n) {
    enum { TABLE, INDICES, SCALES, ZEROS };
    const bool packed = n->in_type[TABLE] == BZ_U8;
    const int64_t bits = bz_attribute_positive(g, n, "bits", 4), block = bz_attribute_positive(g, n, "block_size", 128);
    if (n->in[TABLE]->shape.rank != 2 || !bz_shape_is_fixed(&n->in[TABLE]->shape) || 8 % bits || bits == 1 ||
        bz_attribute_int(g, n, "gather_axis", 0) % 2 || !(bz_attribute_int(g, n, "quantize_axis", 1) % 2))
        bz_fail(g, BZ_UNSUPPORTED, "only rows of a matrix, of 2, 4 or 8 bits in blocks along them, are supported");
    if (g->status) return;
    const int64_t width = n->in[TABLE]->shape.dims[1] * (packed ? 8 / bits : 1), blocks = bz_ceil_div(width, block);
    const bz_value indices = bz_flatten(g, n->in[INDICES]);
    bz_value rows[] = {[ZEROS] = bz_real(g, BZ_F32, packed ? 1 << (bits - 1) : 0)};
    for (int i = TABLE; i <= ZEROS; i++) {
        if (i == INDICES || !n->in[i]) continue;
        bz_value v = bz_take(g, bz_decode_input(g, n, i), indices, 0);
        if (packed && i != SCALES) v = unpacked(g, v, bits, indices->shape.dims[0], i ? blocks : width);
        rows[i] = bz_cast(g, v, BZ_F32);
        if (i && bz_expect_rank(g, v, 2, 2, "a scale or zero point"))
            rows[i] = bz_slice_axis(g, bz_repeat(g, rows[i], 1, block), 1, 0, width, 1);
    }
    if (g->status) return;
    bz_shape shape = bz_unsqueeze(g, n->in[INDICES], -1)->shape;
    if (!g->status) shape.dims[shape.rank - 1] = width;
    const bz_value y = bz_reshape(g, bz_mul(g, bz_sub(g, rows[TABLE], rows[ZEROS]), rows[SCALES]), &shape);
    bz_encode_output(g, n, y, n->in_type[SCALES]);
}

const bz_layer_type bz_quantized_layers[] = {
    {"ConvInteger", 10, {2, 4}, multiply_integers, .variant = true, .limits = "more than 3 spatial axes"},
    {"DequantizeLinear", 10, {2, 3}, dequantize, .bits = true},
    {"DynamicQuantizeLinear", 11, {1, 1}, dynamic_quantize, .floats = true},
    {"MatMulInteger", 10, {2, 4}, multiply_integers},
    {"QLinearConv", 10, {8, 9}, qlinear_conv, .limits = "more than 3 spatial axes"},
    {"QLinearMatMul", 10, {8, 8}, qlinear_matmul, .bits = true},
    {"QuantizeLinear", 10, {2, 3}, quantize, .bits = true},
    {"DequantizeLinear", 1, {2, 3}, dequantize, .domain = BZ_MICROSOFT, .bits = true},
    {"DynamicQuantizeLSTM", 1, {3, 12}, dynamic_quantize_lstm, .domain = BZ_MICROSOFT},
    {"DynamicQuantizeMatMul", 1, {3, 5}, dynamic_quantize_matmul, .domain = BZ_MICROSOFT},
    {"GatherBlockQuantized",
     1,
     {3, 4},
     gather_block_quantized,
     .domain = BZ_MICROSOFT,
     .limits = "other than rows of a matrix, with blocks along them",
     .bits = true},
    {"MatMulIntegerToFloat", 1, {4, 7}, matmul_integer_to_float, .domain = BZ_MICROSOFT},
    {"MatMulNBits",
     1,
     {3, 6},
     matmul_nbits,
     .domain = BZ_MICROSOFT,
     .limits = "g_idx; prepacked weights; other than 2, 4 or 8 bits"},
    {"QAttention", 1, {5, 9}, qattention, .domain = BZ_MICROSOFT, .limits = "as for Attention"},
    {"QEmbedLayerNormalization", 1, {1, 18}, qembed_layer_normalization, .domain = BZ_MICROSOFT},
    {"QGemm", 1, {6, 9}, qgemm, .domain = BZ_MICROSOFT},
    {"QLinearAdd", 1, {2, 8}, qlinear, .variant = 2, .domain = BZ_MICROSOFT},
    {"QLinearAveragePool", 1, {2, 5}, qlinear, .variant = 1, .domain = BZ_MICROSOFT},
    {"QLinearConcat", 1, {5, -1}, qlinear_concat, .domain = BZ_MICROSOFT},
    {"QLinearGlobalAveragePool", 1, {2, 5}, qlinear, .variant = 1, .domain = BZ_MICROSOFT},
    {"QLinearLeakyRelu", 1, {2, 5}, qlinear, .variant = 1, .domain = BZ_MICROSOFT},
    {"QLinearMul", 1, {2, 8}, qlinear, .variant = 2, .domain = BZ_MICROSOFT},
    {"QLinearSigmoid", 1, {2, 5}, qlinear, .variant = 1, .domain = BZ_MICROSOFT},
    {"QLinearSoftmax", 1, {2, 5}, qlinear_softmax, .domain = BZ_MICROSOFT},
    {"QLinearWhere", 1, {9, 9}, qlinear_where, .domain = BZ_MICROSOFT},
    {"QuantizeLinear", 1, {2, 3}, quantize, .domain = BZ_MICROSOFT, .bits = true},
    {0},
};

bool bz_has_quantised_layers(const bz_network *network) {
    for (int i = 0; i < network->layers.count; i++)
        for (const bz_layer_type *row = bz_quantized_layers; row->name; row++)
            if (!strcmp(network->layers.at[i]->type, row->name)) return true;
    return false;
}
