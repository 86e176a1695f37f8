/* The edges of a CUDA graph. */
#ifndef BZ_CUDA_ORDER_H
#define BZ_CUDA_ORDER_H

#include "cuda/call.h"

/* Sets each call's `after` from those of the `count` steps from `first`. Step first + i made the calls from ends[i - 1]
 * (or 0) up to ends[i]; one that made none still orders its neighbours. Most edges that others imply are left out. */
void bz_cuda_order(bz_arena *arena, const bz_step *steps, int first, int count, const int *ends, bz_cuda_call *calls);

#endif
