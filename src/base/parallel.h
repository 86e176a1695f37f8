/* Independent jobs on all cores. */
#ifndef BZ_BASE_PARALLEL_H
#define BZ_BASE_PARALLEL_H

#include "base/arena.h"

/* Calls work(argument, i) for each i below `count`, on any thread and under bz_protect(). After a failure, or when
 * `monitor` (which may be NULL) cancels `phase`, no further job starts; that status and its text are returned. */
bz_status bz_parallel(int count, bz_status (*work)(void *argument, int index), void *argument,
                      const bz_monitor *monitor, const char *phase);
/* The same on at most `threads` threads. */
bz_status bz_parallel_on(int threads, int count, bz_status (*work)(void *argument, int index), void *argument,
                         const bz_monitor *monitor, const char *phase);

#endif
