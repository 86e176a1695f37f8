/* Sharing a launch's tasks among threads. */
#ifndef BZ_CPU_THREADS_H
#define BZ_CPU_THREADS_H

#include "cpu/launch.h"

enum { BZ_CPU_MAX_THREADS = 256 };

/* How many threads the process's affinity, its cgroup's quota and OMP_NUM_THREADS allow. */
int bz_cpu_thread_count(void);
/* Runs all of the tasks. `scratch` has work->scratch bytes for each thread. */
void bz_cpu_run_tasks(const bz_cpu_kernel *kernel, const void *arguments, const bz_cpu_work *work, int threads,
                      char *scratch);

#endif
