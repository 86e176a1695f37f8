/* Convolutions whose weights are padded with zeros; see bz_padded_weights. */
#ifndef BZ_CUDA_PADDED_H
#define BZ_CUDA_PADDED_H

#include "cuda/tactic.h"
#include "graph/rewrite.h"

/* A strided convolution of few channels wastes the tensor cores' depth. With each stride x stride patch folded into one
 * pixel it has more channels, fewer taps and stride 1. Exact, and the result has stride 1, so it ends. */
bz_value bz_cuda_fold_stem(bz_rewriter *r, bz_value conv);
/* Two concatenated convolutions, of which the second lacks the first tap on an axis, become one: the phases of a
 * transposed convolution. Exact, and leaves one fewer. */
bz_value bz_cuda_join_phases(bz_rewriter *r, bz_value concat);

static inline bool bz_cuda_is_padded(bz_value v) {
    return v->op == BZ_OP_CONV && (v->is.padding.all_zeros || v->is.padding.size[0]);
}
/* Tells the kernel which weights are padding: ZEROS_ARE_PADDING, or is_term() of kernels/folded.cuh. */
void bz_cuda_define_padding(bz_cuda_kernel *k, bz_value conv);

#endif
