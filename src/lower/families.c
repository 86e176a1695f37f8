/* The list of the families of layers. */
#include "lower/layer.h"

/* clang-format off */
#define FAMILIES(X) \
    X(activation) \
    X(arithmetic) \
    X(attention) \
    X(branch) \
    X(cast) \
    X(constant) \
    X(convolution) \
    X(einsum) \
    X(fused) \
    X(indexing) \
    X(linear_attention) \
    X(loop) \
    X(ngram) \
    X(norm) \
    X(pooling) \
    X(product) \
    X(quantized) \
    X(random) \
    X(recurrent) \
    X(reduction) \
    X(resize) \
    X(sampling) \
    X(selection) \
    X(sequence) \
    X(shape) \
    X(signal) \
    X(slice) \
    X(tensorrt) \
    X(tensorrt_explicit)
/* clang-format on */

#define DECLARE(family) extern const bz_layer_type bz_##family##_layers[];
FAMILIES(DECLARE)

#define ENTRY(family) bz_##family##_layers,
const bz_layer_type *const bz_layer_families[] = {FAMILIES(ENTRY) NULL};
