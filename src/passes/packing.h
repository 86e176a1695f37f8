/* Matrices that a model stores in 8 bits or fewer and multiplies with floats. Back ends keep them packed. */
#ifndef BZ_PASSES_PACKING_H
#define BZ_PASSES_PACKING_H

#include "graph/graph.h"

/* w[k, n] = code * scales[n, k / block] + offsets[n, k / block]. All three are constants. */
typedef struct {
    int bits;       /* of a code: 4 or 8 */
    int64_t block;  /* divides the depth, and fills whole words */
    bz_value words; /* u32 [columns, depth * bits / 32], the first code in the low bits */
    bz_value scales, offsets;
} bz_packed;

/* Whether `product` is a MATMUL with such a matrix. */
bool bz_match_packed(bz_graph *g, bz_value product, bz_packed *out);
/* For a back end without a kernel of its own. Up to `few_rows`, such a product becomes a sum over maps that decode the
 * words. With more, those maps fill a matrix when it is needed. */
bz_status bz_unpack_in_runs(bz_graph *g, int few_rows);

#endif
