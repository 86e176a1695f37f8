/* Picks among tactics by timing them. */
#ifndef BZ_CPU_TUNE_H
#define BZ_CPU_TUNE_H

#include "plan/planner.h"

/* The ways to do some work, each a list of steps; the cost model's favourite first. */
typedef BZ_LIST(bz_steps) bz_cpu_ways;

/* Adds one way of each choice to p->steps: the one that the earlier plan took, else the one that the cache has, else
 * the fastest at the symbols' hints. It is the first where there is too little or too much work to time, or no effort.
 */
bz_status bz_cpu_tune(bz_planner *p, const bz_cpu_ways *choices, int count);

#endif
