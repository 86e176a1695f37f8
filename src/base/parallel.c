#include "base/parallel.h"

#include <dlfcn.h>
#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

/* OpenMP 5's omp_pause_resource_all(). It is looked up, as another package may have loaded an older libgomp. */
static int (*pause_openmp)(int kind);

static void end_idle_threads(void) {
    enum { SOFT_PAUSE = 1 };
    pause_openmp(SOFT_PAUSE);
}

/* In a child, libgomp would wait for ever for the threads that its parent had. Ended ones start again when needed. */
__attribute__((constructor)) static void prepare_for_forks(void) {
    *(void **)&pause_openmp = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    if (pause_openmp) pthread_atfork(end_idle_threads, NULL, NULL);
}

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
    char text[BZ_ERROR_BYTES];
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

struct bz_task {
    bz_status (*work)(void *);
    void *argument;
    pthread_t thread;
    bool joinable;
    bz_status status;
    char text[BZ_ERROR_BYTES];
};

static void *run_task(void *task) {
    bz_task *t = task;
    if ((t->status = bz_protect(t->work, t->argument))) snprintf(t->text, sizeof t->text, "%s", bz_error_text());
    return NULL;
}

static void join_task(void *task) {
    bz_task *t = task;
    if (t->joinable) pthread_join(t->thread, NULL);
    t->joinable = false;
}

bz_task *bz_task_start(bz_arena *owner, bz_status (*work)(void *), void *argument) {
    bz_task *t = BZ_NEW(owner, bz_task, 1);
    t->work = work, t->argument = argument;
    bz_arena_defer(owner, join_task, t);
    if (!(t->joinable = !pthread_create(&t->thread, NULL, run_task, t))) run_task(t);
    return t;
}

bz_status bz_task_wait(bz_task *t) {
    join_task(t);
    return t->status ? bz_error(t->status, "%s", t->text) : BZ_OK;
}
