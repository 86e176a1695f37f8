/* For tests that need some GPU, real or emulated. */
#ifndef BZ_TESTS_GPU_H
#define BZ_TESTS_GPU_H

#include "cuda/backend.h"

#include <libgen.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

/* Points braze at the emulator that lies beside the test program, if that was built. */
static inline bool emulate_gpu(char *program) {
    char library[4096];
    snprintf(library, sizeof library, "%s/libcuda_emulator.so", dirname(program));
    return !access(library, R_OK) && !setenv("BRAZE_CUDA_DRIVER", library, 1) && !setenv("BRAZE_NVRTC", library, 1);
}

static inline void emulate_missing_gpu(char *program) {
    if (access("/dev/nvidiactl", F_OK)) emulate_gpu(program);
}

static inline void close_gpu(void *device) { bz_cuda_backend.close(device); }

static inline bz_status open_gpu(bz_arena *owner, bz_device **out) {
    BZ_TRY(bz_cuda_backend.open(&(bz_device_request){0}, out));
    bz_arena_defer(owner, close_gpu, *out);
    return BZ_OK;
}

static inline void skip_without_gpu(void) {
    bz_device *device;
    if (bz_cuda_backend.open(&(bz_device_request){0}, &device)) skip();
    close_gpu(device);
}

#endif
