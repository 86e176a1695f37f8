/* Picks among tactics by timing them. */
#ifndef BZ_CUDA_TUNE_H
#define BZ_CUDA_TUNE_H

#include "plan/planner.h"

/* One way to do some work: steps that run in order. */
typedef BZ_LIST(bz_step) bz_cuda_way;

typedef struct {
    BZ_LIST(bz_cuda_way) ways; /* at least one; the cost model's favourite first */
    bz_cuda_way plain;         /* slow and simple, to compare the others with; may be empty */
    bz_place result;           /* what they all write */
    bool timed;                /* even a single way */
    bool sensitive;            /* rounding errors can change single elements outright */
    bool dispensable;          /* if no way is right, `us` is infinite instead of the tuning failing */
    int chosen;
    double us; /* of the chosen way; 0 if it was not timed */
} bz_cuda_choice;

/* Sets each `chosen`: from the cache, else by timing at the symbols' hints, else (no device, effort 0, nothing to
 * compare) the first. Afterwards the p->kernels that chosen ways launch hold cubins. A way whose result departs from
 * the plain one is passed over with a warning, and it is an error if all do. */
bz_status bz_cuda_tune(bz_planner *p, bz_cuda_choice *choices, int count);

#endif
