/* Quantisation for the layers of other families. */
#ifndef BZ_LOWER_QUANTIZED_H
#define BZ_LOWER_QUANTIZED_H

#include "lower/layer.h"

/* What is left of x, as f32, after DynamicQuantizeLinear and DequantizeLinear. */
bz_value bz_dynamically_quantized(bz_graph *g, bz_value x);

#endif
