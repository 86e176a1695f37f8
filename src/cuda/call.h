/* Launches in the form that the driver takes, and CUDA graphs of them. All of this needs bz_protect(). */
#ifndef BZ_CUDA_CALL_H
#define BZ_CUDA_CALL_H

#include "cuda/device.h"
#include "cuda/driver.h"

typedef struct {
    void *function;
    bz_cu_extent extent;
    void *arguments;
    const char *tactic; /* for messages */
    const char *name;   /* for NVTX, or NULL */
    bz_ints after;      /* the earlier calls that it depends on */
} bz_cuda_call;
typedef BZ_LIST(bz_cuda_call) bz_cuda_calls;

/* The kernel of a cubin, loaded until `owner` is released. */
bz_status bz_cuda_function(bz_arena *owner, bz_device *device, bz_bytes cubin, void **out);
/* Appends the call that a launch's words describe (launch.h), with nothing in `after`, unless its grid is empty. */
bz_status bz_cuda_add_call(bz_arena *arena, bz_device *device, void *function, const char *tactic, const int64_t *words,
                           int count, bz_cuda_calls *calls);
/* Launches the calls one after another. Needs no bz_protect(). */
bz_status bz_cuda_launch(bz_device *device, void *stream, const bz_cuda_call *calls, int count);

/* A graph that is ready to launch, and where to. */
typedef struct {
    bz_device *device;
    void *stream, *executable;
} bz_cuda_replay;

/* Sets replay->executable, which lasts until `owner` is released. With `chained`, each call follows the one before it,
 * whatever its `after` says. */
bz_status bz_cuda_instantiate(bz_arena *owner, const bz_cuda_call *calls, int count, bool chained,
                              bz_cuda_replay *replay);
/* Launches the bz_cuda_replay. Needs no bz_protect(). */
bz_status bz_cuda_run_replay(void *replay);

#endif
