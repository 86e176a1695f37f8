/* A CUDA device, or a target that stands for one. */
#ifndef BZ_CUDA_DEVICE_H
#define BZ_CUDA_DEVICE_H

#include "plan/backend.h"

typedef struct {
    bz_device base;
    int sm;              /* compute capability, as 90 */
    int multiprocessors; /* a typical count where the device is absent */
    int shared_bytes;    /* the most that one block may have */
    void *context;       /* a CUcontext */
} bz_cuda_device;

#endif
