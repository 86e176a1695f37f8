/* Checks and times the ways of one choice. */
#ifndef BZ_CUDA_RACE_H
#define BZ_CUDA_RACE_H

#include "cuda/rig.h"

/* Sets choice->chosen to the fastest way that is right. `number` names the choice in the log. With `warm_up`, the GPU
 * is first kept busy for a moment, so that its clocks are up. */
bz_status bz_cuda_race(bz_planner *p, bz_cuda_rig *rig, bz_cuda_choice *choice, int number, bool warm_up);

#endif
