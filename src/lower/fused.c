/* Products with an activation, as ONNX Runtime's optimiser saves them. */
#include "lower/compose.h"
#include "lower/formula.h"

#include <string.h>

static const char *const activations[] = {
    "Identity", "Clip",    "Elu",      "HardSigmoid", "HardSwish", "LeakyRelu",       "Relu",
    "Selu",     "Sigmoid", "Softplus", "Softsign",    "Tanh",      "ThresholdedRelu", NULL};

static const char *activation_of(bz_graph *g, const bz_lowering *n) {
    return activations[bz_attribute_choice(g, n, "activation", activations)];
}

static bz_value product_of(bz_graph *g, const bz_lowering *n, const char *type) {
    return as_operator(g, n, type, n->in, 3, n->layer->attributes.at, n->layer->attributes.count);
}

static void fused_conv(bz_graph *g, bz_lowering *n) {
    const char *activation = activation_of(g, n);
    const bool clips = !strcmp(activation, "Clip");
    const int count = clips || !strcmp(activation, "HardSigmoid") ? 2 : !strcmp(activation, "LeakyRelu");
    const bz_attribute *given = bz_attribute_find(n, "activation_params");
    if (count && !bz_expect(g, given && given->kind == BZ_ATTRIBUTE_FLOATS && given->count == count,
                            "'activation_params' must hold %d floats for %s", count, activation))
        return;
    bz_attribute parameters[] = {REAL(clips ? "min" : "alpha", count ? given->floats[0] : 0),
                                 REAL(clips ? "max" : "beta", count > 1 ? given->floats[1] : 0)};
    bz_value y = product_of(g, n, "Conv");
    if (n->in[3]) y = bz_add(g, y, bz_broadcast(g, n->in[3], &y->shape));
    n->out[0] = as_operator(g, n, activation, &y, 1, parameters, count);
}

static void fused_gemm(bz_graph *g, bz_lowering *n) {
    static const char *const names[] = {"activation_alpha", "activation_beta", "activation_gamma"};
    bz_attribute parameters[BZ_COUNT(names)];
    int count = 0;
    for (int i = 0; i < BZ_COUNT(names); i++) {
        const bz_attribute *given = bz_attribute_find(n, names[i]);
        if (given) parameters[count] = *given, parameters[count++].name = strchr(names[i], '_') + 1;
    }
    const bz_value y = product_of(g, n, "Gemm");
    n->out[0] = as_operator(g, n, activation_of(g, n), &y, 1, parameters, count);
}

const bz_layer_type bz_fused_layers[] = {
    {"FusedConv", 1, {2, 4}, fused_conv, .domain = BZ_MICROSOFT, .floats = true},
    {"FusedGemm", 1, {2, 3}, fused_gemm, .domain = BZ_MICROSOFT, .floats = true},
    {0},
};
