/* Sharing a launch's tasks among threads. */
#ifndef BZ_CPU_THREADS_H
#define BZ_CPU_THREADS_H

#include "cpu/launch.h"

enum { BZ_CPU_MAX_THREADS = 256, BZ_CPU_MAX_SHARED_TASKS = INT32_MAX };

/* How many threads the process's affinity, its cgroup's quota and OMP_NUM_THREADS allow. */
int bz_cpu_thread_count(void);

/* A launch that is bound. */
typedef struct {
    const bz_cpu_kernel *kernel;
    void *arguments;
    bz_cpu_work work;
    bool shared; /* among threads */
    int step;
} bz_cpu_call;

typedef struct {
    const bz_cpu_call *calls;
    int count, threads;
    char *scratch; /* `scratch_bytes` for each thread */
    int64_t scratch_bytes;
    double *seconds; /* unless NULL, each call's time is added to seconds[step * stride] */
    int64_t stride;
} bz_cpu_run;

/* Runs the calls one after another. */
void bz_cpu_run_calls(const bz_cpu_run *run);

#endif
