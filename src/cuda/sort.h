/* Stable sorting of lines, for SORT and for the tactics that build on it. */
#ifndef BZ_CUDA_SORT_H
#define BZ_CUDA_SORT_H

#include "cuda/tactic.h"

typedef struct {
    bz_dim lines, length, count; /* the first `count` of each line are wanted */
    bz_type type;
    bool descending;
    /* Defines `void load(args, line, position, T *out)`. */
    void (*define_load)(bz_cuda_kernel *k, const void *argument);
    const void *argument;
    /* If not NULL, is set to scratch memory that gets the entries (kernels/entry.cuh), and nothing is stored. */
    bz_place *sorted;
} bz_cuda_sorting;

/* Offers a step that sorts, to which more launches may be added. */
bz_step *bz_cuda_offer_sorting(bz_cuda_search *s, const bz_cuda_sorting *sorting, const char *tactic);
/* Defines KEY as the sorting's entries have it. */
void bz_cuda_define_key(bz_cuda_kernel *k, const bz_cuda_sorting *sorting);

#endif
