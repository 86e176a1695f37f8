/* Independent jobs on all cores, or beside the caller. */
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

/* Calls work(argument) under bz_protect() on a thread of its own, or at once if there can be none. `owner` waits for it
 * when it is released. */
typedef struct bz_task bz_task;
bz_task *bz_task_start(bz_arena *owner, bz_status (*work)(void *argument), void *argument);
/* Gives the work's status and text, each time that it is asked. */
bz_status bz_task_wait(bz_task *task);

#endif
