/* A place to try ways on the device: real constants, noise in every other buffer, and sizes at the symbols' hints. */
#ifndef BZ_CUDA_RIG_H
#define BZ_CUDA_RIG_H

#include "cuda/call.h"
#include "cuda/tune.h"

typedef struct bz_cuda_rig bz_cuda_rig;

typedef BZ_LIST(const bz_launch *) bz_cuda_launches;
/* These append the launches of one way, and of all a choice's ways, the plain one among them. */
void bz_cuda_way_launches(bz_arena *arena, const bz_cuda_way *way, bz_cuda_launches *launches);
void bz_cuda_choice_launches(bz_arena *arena, const bz_cuda_choice *choice, bz_cuda_launches *launches);

/* Makes room for any one of the choices, whose kernels hold cubins, and uploads the constants of all. `sampler` is the
 * cubin of sample.cu. The rig lasts until `owner` is released. */
bz_status bz_cuda_rig_create(bz_arena *owner, bz_planner *p, bz_cuda_choice *const *choices, int count,
                             bz_bytes sampler, bz_cuda_rig **out);
void *bz_cuda_rig_stream(const bz_cuda_rig *rig);
/* Gives the choice's buffers their memory and noise. What follows is about this choice, and lives in `arena`. */
bz_status bz_cuda_rig_mount(bz_cuda_rig *rig, bz_arena *arena, const bz_cuda_choice *choice);
bz_status bz_cuda_rig_bind(bz_cuda_rig *rig, bz_arena *arena, const bz_cuda_way *way, bz_cuda_calls *out);

/* The same elements of the result each time; all of them if it is small. */
typedef struct {
    int count;
    double *values;
} bz_cuda_sample;

/* Poisons the result, makes the calls, waits for them and samples the result. */
bz_status bz_cuda_rig_run(bz_cuda_rig *rig, bz_arena *arena, const bz_cuda_calls *calls, bz_cuda_sample *out);

#endif
