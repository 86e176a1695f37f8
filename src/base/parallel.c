#include "base/parallel.h"

#include <limits.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>

typedef struct {
    bz_status (*work)(void *, int);
    void *argument;
    int index;
} job;

static bz_status run_job(void *argument) {
    const job *j = argument;
    return j->work(j->argument, j->index);
}

bz_status bz_parallel_on(int threads, int count, bz_status (*work)(void *, int), void *argument,
                         const bz_monitor *monitor, const char *phase) {
    atomic_int next = 0, done = 0, failure = BZ_OK;
    char text[8192];
#pragma omp parallel num_threads(BZ_MIN(threads, omp_get_max_threads())) if (count > 1)
    for (int i; !failure && (i = next++) < count; done++) {
        bz_status status = omp_get_thread_num() == 0 ? bz_progress(monitor, phase, done, count) : BZ_OK;
        if (!status) status = bz_protect(run_job, &(job){work, argument, i});
        if (status && atomic_compare_exchange_strong(&failure, &(int){BZ_OK}, (int)status))
            snprintf(text, sizeof text, "%s", bz_error_text());
    }
    if (failure) return bz_error((bz_status)failure, "%s", text);
    return count ? bz_progress(monitor, phase, count, count) : BZ_OK;
}

bz_status bz_parallel(int count, bz_status (*work)(void *, int), void *argument, const bz_monitor *monitor,
                      const char *phase) {
    return bz_parallel_on(INT_MAX, count, work, argument, monitor, phase);
}
