/* A CUDA device, or a target that stands for one. */
#ifndef BZ_CUDA_DEVICE_H
#define BZ_CUDA_DEVICE_H

#include "plan/backend.h"

typedef struct {
    bz_device base;
    int sm;                /* compute capability, as 90 */
    int multiprocessors;   /* a typical count where the device is absent */
    int shared_bytes;      /* the most that one block may have */
    void *_Atomic context; /* a CUcontext */
    int handle;            /* a CUdevice */
    bool primary;          /* the context is the primary one, which the device retains when first entered */
    bool programmatic;     /* a launch may start before those it depends on have ended */
    bool chained;          /* branches do not run side by side */
    char name[256], target[16];
} bz_cuda_device;

/* Evaluates the bz_status `call` in the device's context, and leaves the caller's as it was. It may not unwind. */
#define BZ_CUDA_INSIDE(device, call) (bz_cuda_enter(device) ? BZ_DEVICE_ERROR : bz_cuda_leave(call))
bz_status bz_cuda_enter(const bz_device *device);
bz_status bz_cuda_leave(bz_status status);

/* These are as bz_backend describes them. */
bz_status bz_cuda_open(const bz_device_request *request, bz_device **out);
void bz_cuda_close(bz_device *device);
bz_status bz_cuda_allocate(bz_device *device, int64_t bytes, void **out);
void bz_cuda_release(bz_device *device, void *memory);
bz_status bz_cuda_allocate_fault(bz_device *device, uint32_t **out);
void bz_cuda_release_fault(bz_device *device, uint32_t *word);
bz_status bz_cuda_create_stream(bz_device *device, void **out);
void bz_cuda_destroy_stream(bz_device *device, void *stream);
bz_status bz_cuda_copy(bz_device *device, void *stream, bz_copy_kind kind, void *to, const void *from, int64_t bytes);
bz_status bz_cuda_synchronise(bz_device *device, void *stream);
void bz_cuda_mark(bz_device *device, void *stream, void **marker);
void bz_cuda_await(bz_device *device, void **marker);
bz_status bz_cuda_time(bz_device *device, void *stream, bz_status (*run)(void *argument), void *argument, int count,
                       double *us);

/* The median of `count` timed runs, or of BZ_CUDA_MAX_RUNS if that is fewer. */
enum { BZ_CUDA_MAX_RUNS = 255 };
bz_status bz_cuda_median(bz_device *device, void *stream, bz_status (*run)(void *argument), void *argument, int count,
                         double *us);

/* An object of the driver's that is destroyed, in the device's context, when `owner` is released. The result points
 * to a NULL handle, for the call that creates it to fill in. cuMemFree stands for bz_cuda_release(). */
void **bz_cuda_owned(bz_arena *owner, const bz_device *device, int (*destroy)(void *handle));

#endif
