/* Activation functions. */
#include "lower/formula.h"

#include <math.h>

enum { EXACT, TANH_APPROXIMATION };

static void relu(bz_graph *g, bz_lowering *n) { n->out[0] = bz_with(g, BZ_FN_MAXIMUM, n->in[0], 0); }

static bz_value clip_at(bz_graph *g, bz_lowering *n, bz_fn fn, bz_value x, int input, const char *attribute) {
    if (n->in[input]) return bz_binary(g, fn, x, bz_scalar(g, n->in[input]));
    return bz_attribute_find(n, attribute) ? bz_with(g, fn, x, bz_attribute_float(g, n, attribute, 0)) : x;
}

static void clip(bz_graph *g, bz_lowering *n) {
    n->out[0] = clip_at(g, n, BZ_FN_MINIMUM, clip_at(g, n, BZ_FN_MAXIMUM, n->in[0], 1, "min"), 2, "max");
}

static bz_value below_zero(bz_graph *g, bz_value x, bz_value instead) {
    return bz_where(g, bz_with(g, BZ_FN_LESS, x, 0), instead, x);
}

static void leaky_relu(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    n->out[0] = bz_narrow(g, n, below_zero(g, x, bz_times(g, x, bz_attribute_float(g, n, "alpha", 0.01f))));
}

static void prelu(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], slope = n->in[1];
    bool per_channel = n->opset < 7 && slope->shape.rank == 1 && x->shape.rank > 1;
    if (per_channel) slope = bz_along(g, slope, x->shape.rank, 1);
    n->out[0] = below_zero(g, x, bz_mul(g, x, slope));
    bz_expect_shape(g, n->out[0], &x->shape, "the slope must broadcast to the input: their product");
}

static bz_value exponential_unit(bz_graph *g, bz_value x, bz_value exponent, float alpha) {
    return below_zero(g, x, bz_times(g, bz_unary(g, BZ_FN_EXPM1, exponent), alpha));
}

static void elu(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    n->out[0] = bz_narrow(g, n, exponential_unit(g, x, x, bz_attribute_float(g, n, "alpha", 1)));
}

static void celu(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    float alpha = bz_attribute_float(g, n, "alpha", 1);
    n->out[0] = bz_narrow(g, n, exponential_unit(g, x, bz_with(g, BZ_FN_DIV, x, alpha), alpha));
}

static void selu(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    bz_value y = exponential_unit(g, x, x, bz_attribute_float(g, n, "alpha", 1.67326324f));
    n->out[0] = bz_narrow(g, n, bz_times(g, y, bz_attribute_float(g, n, "gamma", 1.05070099f)));
}

static bz_value ramp(bz_graph *g, bz_value x, double slope, double offset) {
    return bz_clamp(g, bz_plus(g, bz_times(g, x, slope), offset), 0, 1);
}

static void hard_sigmoid(bz_graph *g, bz_lowering *n) {
    float alpha = bz_attribute_float(g, n, "alpha", 0.2f), beta = bz_attribute_float(g, n, "beta", 0.5f);
    n->out[0] = bz_narrow(g, n, ramp(g, bz_widen(g, n->in[0]), alpha, beta));
}

static void hard_swish(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    n->out[0] = bz_narrow(g, n, bz_mul(g, x, ramp(g, x, 1.0 / 6, 0.5)));
}

/* SwiGLU multiplies it by a second input. */
static void swish(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    float alpha = bz_attribute_float(g, n, "alpha", n->type->domain ? 1.702f : 1);
    bz_value y = bz_mul(g, x, bz_unary(g, BZ_FN_SIGMOID, bz_times(g, x, alpha)));
    n->out[0] = bz_narrow(g, n, n->in[1] ? bz_mul(g, y, bz_widen(g, n->in[1])) : y);
}

/* log(1 + exp(x)), without overflow. */
static bz_value soft_ramp(bz_graph *g, bz_value x) {
    bz_value small = bz_unary(g, BZ_FN_EXP, bz_unary(g, BZ_FN_NEG, bz_unary(g, BZ_FN_ABS, x)));
    return bz_add(g, bz_with(g, BZ_FN_MAXIMUM, x, 0), bz_unary(g, BZ_FN_LOG1P, small));
}

static void softplus(bz_graph *g, bz_lowering *n) { n->out[0] = bz_narrow(g, n, soft_ramp(g, bz_widen(g, n->in[0]))); }

static void mish(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    n->out[0] = bz_narrow(g, n, bz_mul(g, x, bz_unary(g, BZ_FN_TANH, soft_ramp(g, x))));
}

static void softsign(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    n->out[0] = bz_narrow(g, n, bz_div(g, x, bz_plus(g, bz_unary(g, BZ_FN_ABS, x), 1)));
}

static void thresholded_relu(bz_graph *g, bz_lowering *n) {
    bz_value above = bz_above(g, bz_widen(g, n->in[0]), bz_attribute_float(g, n, "alpha", 1));
    n->out[0] = bz_keep(g, above, n->in[0], 0);
}

static void shrink(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_type_is_float(n->in[0]->type) ? bz_widen(g, n->in[0]) : bz_cast(g, n->in[0], BZ_F64);
    float limit = bz_attribute_float(g, n, "lambd", 0.5f), bias = bz_attribute_float(g, n, "bias", 0);
    bz_value high = bz_keep(g, bz_above(g, x, limit), bz_plus(g, x, -bias), 0);
    n->out[0] = bz_narrow(g, n, bz_where(g, bz_with(g, BZ_FN_LESS, x, -limit), bz_plus(g, x, bias), high));
}

/* The approximation's (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel. */
static void gelu(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    if (n->in[1]) x = bz_add(g, x, bz_widen(g, n->in[1]));
    if (n->type->variant == EXACT && !bz_attribute_choice(g, n, "approximate", BZ_CHOICES("none", "tanh"))) {
        n->out[0] = bz_narrow(g, n, bz_unary(g, BZ_FN_GELU, x));
        return;
    }
    double scale = 2 * sqrt(2 / M_PI);
    bz_value twice_u = bz_mul(g, x, bz_plus(g, bz_times(g, bz_mul(g, x, x), 0.044715 * scale), scale));
    n->out[0] = bz_narrow(g, n, bz_mul(g, x, bz_unary(g, BZ_FN_SIGMOID, twice_u)));
}

const bz_layer_type bz_activation_layers[] = {
    {"Celu", 12, {1, 1}, celu, .floats = true},
    {"Clip", 1, {1, 3}, clip},
    {"Elu", 1, {1, 1}, elu, .floats = true},
    {"Gelu", 20, {1, 1}, gelu, .floats = true},
    {"HardSigmoid", 1, {1, 1}, hard_sigmoid, .floats = true},
    {"HardSwish", 14, {1, 1}, hard_swish, .floats = true},
    {"LeakyRelu", 1, {1, 1}, leaky_relu, .floats = true},
    {"Mish", 18, {1, 1}, mish, .floats = true},
    {"PRelu", 1, {2, 2}, prelu},
    {"Relu", 1, {1, 1}, relu},
    {"Selu", 1, {1, 1}, selu, .floats = true},
    {"Shrink", 9, {1, 1}, shrink},
    {"Softplus", 1, {1, 1}, softplus, .floats = true},
    {"Softsign", 1, {1, 1}, softsign, .floats = true},
    {"SwiGLU", 28, {2, 2}, swish, .floats = true},
    {"Swish", 24, {1, 1}, swish, .floats = true},
    {"ThresholdedRelu", 1, {1, 1}, thresholded_relu, .floats = true},
    {"BiasGelu", 1, {2, 2}, gelu, .domain = BZ_MICROSOFT},
    {"FastGelu", 1, {1, 2}, gelu, .variant = TANH_APPROXIMATION, .domain = BZ_MICROSOFT},
    {"Gelu", 1, {1, 1}, gelu, .domain = BZ_MICROSOFT},
    {"QuickGelu", 1, {1, 1}, swish, .domain = BZ_MICROSOFT},
    {0},
};
