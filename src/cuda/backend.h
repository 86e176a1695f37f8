#ifndef BZ_CUDA_BACKEND_H
#define BZ_CUDA_BACKEND_H

#include "plan/backend.h"

extern const bz_backend bz_cuda_backend;
/* Starts the driver. */
bz_status bz_cuda_count_gpus(int *out);

#endif
