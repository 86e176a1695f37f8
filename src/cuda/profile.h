/* Where a GPU's time goes, and what it could do at most. */
#ifndef BZ_CUDA_PROFILE_H
#define BZ_CUDA_PROFILE_H

#include "cuda/call.h"

/* Gives each of `count` steps its share of a run, in microseconds. Step i made the calls up to ends[i], whose `after`
 * is set. Needs no bz_protect(). */
bz_status bz_cuda_profile(bz_device *device, void *stream, const bz_cuda_call *calls, const int *ends, int count,
                          int runs, double *us);
bz_limits bz_cuda_limits(bz_device *device);

/* An NVTX range, by which Nsight names the launches and graph nodes made inside it. Without a tool attached, or
 * without a name, these do nothing. */
void bz_cuda_range_begin(const char *name);
void bz_cuda_range_end(const char *name);

#endif
