/* Layers that convert to and from quantised numbers, and that multiply them. */
#include "lower/casts.h"
#include "lower/window.h"

/* A scale or zero point that holds for all of x, for each position of an axis, or for each block along it. */
static bz_value spread(bz_graph *g, const bz_lowering *n, bz_value parameter, bz_value x) {
    if (bz_decide_equal(g, bz_element_count(g, parameter), 1)) return bz_scalar(g, parameter);
    int rank = x->shape.rank, axis = bz_axis(g, bz_attribute_int(g, n, "axis", 1), rank);
    bz_dim size = x->shape.dims[axis];
    if (bz_attribute_int(g, n, "block_size", 0)) {
        int64_t block = bz_attribute_positive(g, n, "block_size", 0);
        bz_expect_rank(g, parameter, rank, rank, "a scale or zero point for blocks");
        bz_require_equal(g, parameter->shape.dims[axis], bz_dim_ceil_div(g->dims, size, block),
                         "a scale or zero point must have an entry for each block");
        return bz_slice_axis(g, bz_repeat(g, parameter, axis, block), axis, 0, size, 1);
    }
    bz_require_equal(g, bz_element_count(g, parameter), size, "a scale or zero point does not fit axis %d", axis);
    return bz_along(g, parameter, rank, axis);
}

/* round(x) + zero, saturated to an integer type; `zero` may be NULL. */
static bz_value to_levels(bz_graph *g, bz_value x, bz_value zero, bz_type type) {
    x = bz_unary(g, BZ_FN_ROUND, bz_type_of(type)->bits > 16 ? bz_cast(g, x, BZ_F64) : bz_widen(g, x));
    return bz_saturate(g, zero ? bz_add(g, x, bz_cast(g, zero, x->type)) : x, type);
}

static void quantize(bz_graph *g, bz_lowering *n) {
    bz_type type = n->in[2] ? n->in_type[2] : bz_attribute_type(g, n, "output_dtype", BZ_U8);
    bz_value scale = bz_decode_input(g, n, 1);
    bz_type precision = bz_attribute_type(g, n, "precision", bz_type_is_float(scale->type) ? scale->type : BZ_F32);
    bz_value x = bz_cast(g, n->in[0], precision);
    bz_value zero = n->in[2] ? spread(g, n, bz_decode_input(g, n, 2), x) : NULL;
    x = bz_div(g, x, spread(g, n, bz_cast(g, scale, precision), x));
    if (!bz_type_is_float(type)) x = to_levels(g, x, zero, type);
    else if (zero) x = bz_add(g, bz_cast(g, x, BZ_F32), bz_cast(g, zero, BZ_F32));
    bz_encode_output(g, n, x, type);
}

static void dequantize(bz_graph *g, bz_lowering *n) {
    bz_value scale = bz_decode_input(g, n, 1), x = bz_cast(g, bz_decode_input(g, n, 0), BZ_F32);
    if (n->in[2]) x = bz_sub(g, x, spread(g, n, bz_cast(g, bz_decode_input(g, n, 2), BZ_F32), x));
    x = bz_mul(g, x, spread(g, n, bz_cast(g, scale, BZ_F32), x));
    bz_encode_output(g, n, x, bz_attribute_type(g, n, "output_dtype", scale->type));
}

static void dynamic_quantize(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_cast(g, n->in[0], BZ_F32);
    int64_t all = bz_axes_between(0, x->shape.rank);
    bz_value low = bz_with(g, BZ_FN_MINIMUM, bz_scalar(g, bz_reduce(g, BZ_FN_MINIMUM, x, all)), 0);
    bz_value high = bz_with(g, BZ_FN_MAXIMUM, bz_scalar(g, bz_reduce(g, BZ_FN_MAXIMUM, x, all)), 0);
    bz_value scale = bz_with(g, BZ_FN_DIV, bz_keep(g, bz_less(g, low, high), bz_sub(g, high, low), 1), UINT8_MAX);
    bz_value zero = to_levels(g, bz_unary(g, BZ_FN_NEG, bz_div(g, low, scale)), NULL, BZ_U8);
    n->out[0] = bz_cast(g, to_levels(g, bz_div(g, x, scale), zero, BZ_U8), BZ_U8);
    n->out[1] = scale;
    n->out[2] = bz_cast(g, zero, BZ_U8);
}

/* A product's scale or zero point. If it is a vector, it runs along `axis` of a tensor of this rank. */
static bz_value on_axis(bz_graph *g, const bz_lowering *n, int input, bz_type type, int rank, int axis) {
    bz_value v = bz_cast(g, bz_decode_input(g, n, input), type);
    if (bz_element_count(g, v) == 1) return bz_scalar(g, v);
    return v->shape.rank == 1 ? bz_along(g, v, rank, bz_axis(g, axis, rank)) : v;
}

/* An operand less its zero point, which may be left out. */
static bz_value centred(bz_graph *g, const bz_lowering *n, int input, int zero, bz_type type, int axis) {
    bz_value x = bz_cast(g, bz_decode_input(g, n, input), type);
    return n->in[zero] ? bz_sub(g, x, on_axis(g, n, zero, type, x->shape.rank, axis)) : x;
}

/* Whether f32 holds every partial sum of a product of 8-bit levels with b[..., k, n]. */
static bool sums_fit_f32(bz_graph *g, bz_value b, int k_axis) {
    if (b->shape.dims[k_axis] <= (1 << 24) / (UINT8_MAX * UINT8_MAX)) return true;
    bz_value sums = bz_reduce(g, BZ_FN_ADD, bz_unary(g, BZ_FN_ABS, b), 1 << k_axis);
    const bz_array *most = bz_fold(g, bz_reduce(g, BZ_FN_MAXIMUM, sums, bz_axes_between(0, b->shape.rank)));
    return most && bz_array_real(most, 0) * UINT8_MAX <= 1 << 24;
}

/* The exact i32 product of levels held in f32, whose kernels are the fast ones. Long sums are halved until they fit. */
static bz_value product_of_levels(bz_graph *g, bz_value a, bz_value b, int k_axis) {
    if (g->status || sums_fit_f32(g, b, k_axis)) return bz_cast(g, bz_matmul(g, a, b), BZ_I32);
    int64_t half = b->shape.dims[k_axis] / 2, rest = b->shape.dims[k_axis] - half;
    bz_value first =
        product_of_levels(g, bz_slice_axis(g, a, -1, 0, half, 1), bz_slice_axis(g, b, k_axis, 0, half, 1), k_axis);
    return bz_add(g, first,
                  product_of_levels(g, bz_slice_axis(g, a, -1, half, rest, 1),
                                    bz_slice_axis(g, b, k_axis, half, rest, 1), k_axis));
}

static void matmul_integer(bz_graph *g, bz_lowering *n) {
    enum { LONGEST_IN_F32 = 1 << 15 };
    for (int i = 0; i < 4; i++)
        bz_expect(g, !n->in[i] || n->in[i]->type == n->in[i % 2]->type, "a zero point must have its operand's type");
    bz_expect(g, bz_type_size(n->in[0]->type) == 1 && bz_type_size(n->in[1]->type) == 1,
              "the operands must have 8 bits");
    bz_value a = centred(g, n, 0, 2, BZ_F32, -2), b = centred(g, n, 1, 3, BZ_F32, -1);
    int k_axis = BZ_MAX(b->shape.rank - 2, 0);
    bz_dim k = b->shape.dims[k_axis];
    if (k <= LONGEST_IN_F32 && k == a->shape.dims[bz_axis(g, -1, a->shape.rank)])
        n->out[0] = product_of_levels(g, a, b, k_axis);
    else n->out[0] = bz_matmul(g, bz_cast(g, a, BZ_I32), bz_cast(g, b, BZ_I32));
}

static void conv_integer(bz_graph *g, bz_lowering *n) {
    n->out[0] = bz_layer_conv(g, n, centred(g, n, 0, 2, BZ_I32, 1), centred(g, n, 1, 3, BZ_I32, 0));
}

/* The inputs of QLinearConv and QLinearMatMul. They sum in f32, in which they are rescaled anyway: that is exact up to
 * 2^24, and beyond it the rounding is far finer than a level of the result. */
enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

/* The axes are those of `sums` along which the scales of x and w may run. */
static void requantize(bz_graph *g, bz_lowering *n, bz_value sums, int x_axis, int w_axis) {
    int rank = sums->shape.rank;
    bz_value scale =
        bz_mul(g, on_axis(g, n, X_SCALE, BZ_F32, rank, x_axis), on_axis(g, n, W_SCALE, BZ_F32, rank, w_axis));
    bz_value y = bz_mul(g, sums, bz_div(g, scale, on_axis(g, n, Y_SCALE, BZ_F32, rank, x_axis)));
    bz_value zero = on_axis(g, n, Y_ZERO, BZ_F32, rank, x_axis);
    bz_type type = n->in_type[Y_ZERO];
    bz_encode_output(g, n, bz_type_is_float(type) ? bz_add(g, y, zero) : to_levels(g, y, zero, type), type);
}

static void qlinear_matmul(bz_graph *g, bz_lowering *n) {
    requantize(g, n, bz_matmul(g, centred(g, n, X, X_ZERO, BZ_F32, -2), centred(g, n, W, W_ZERO, BZ_F32, -1)), -2, -1);
}

/* Rounding removes what a fast convolution algorithm adds to the whole sums. */
static void qlinear_conv(bz_graph *g, bz_lowering *n) {
    bz_value sums = bz_layer_conv(g, n, centred(g, n, X, X_ZERO, BZ_F32, 1), centred(g, n, W, W_ZERO, BZ_F32, 0));
    sums = bz_unary(g, BZ_FN_ROUND, sums);
    if (n->in[BIAS]) sums = bz_add(g, sums, on_axis(g, n, BIAS, BZ_F32, sums->shape.rank, 1));
    requantize(g, n, sums, 1, 1);
}

const bz_layer_type bz_quantized_layers[] = {
    {"ConvInteger", 10, {2, 4}, conv_integer, .limits = "more than 3 spatial axes"},
    {"DequantizeLinear", 10, {2, 3}, dequantize, .bits = true},
    {"DynamicQuantizeLinear", 11, {1, 1}, dynamic_quantize},
    {"MatMulInteger", 10, {2, 4}, matmul_integer},
    {"QLinearConv", 10, {8, 9}, qlinear_conv, .limits = "more than 3 spatial axes"},
    {"QLinearMatMul", 10, {8, 8}, qlinear_matmul, .bits = true},
    {"QuantizeLinear", 10, {2, 3}, quantize, .bits = true},
    {"DequantizeLinear", 1, {2, 3}, dequantize, .domain = BZ_MICROSOFT, .bits = true},
    {"QuantizeLinear", 1, {2, 3}, quantize, .domain = BZ_MICROSOFT, .bits = true},
    {0},
};
