/* Conversions to and from the types that a Graph holds as bits in a u8. */
#ifndef BZ_LOWER_CASTS_H
#define BZ_LOWER_CASTS_H

#include "lower/formula.h"

/* The numbers in a layer's input: floats held as bits become f32, and such integers i8 or u8. */
bz_value bz_decode_input(bz_graph *g, const bz_lowering *n, int input);
/* Sets the layer's first output to x as `type`, following the attributes 'saturate' and 'round_mode'. */
void bz_encode_output(bz_graph *g, bz_lowering *n, bz_value x, bz_type type);

#endif
