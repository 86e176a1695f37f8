#include "cpu/threads.h"

#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static bool read_line(const char *folder, const char *name, char *line, int size) {
    char path[1024];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return false;
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool read = fgets(line, size, file);
    fclose(file);
    return read;
}

/* The processors that one cgroup's quota amounts to, in either version of the interface. */
static int64_t folder_quota(const char *folder) {
    char line[64], *rest;
    if (!read_line(folder, "cpu.max", line, sizeof line) && !read_line(folder, "cpu.cfs_quota_us", line, sizeof line))
        return BZ_CPU_MAX_THREADS;
    int64_t quota = strtoll(line, &rest, 10), period = strtoll(rest, NULL, 10);
    if (!period && read_line(folder, "cpu.cfs_period_us", line, sizeof line)) period = strtoll(line, NULL, 10);
    return quota > 0 && period > 0 ? bz_ceil_div(quota, period) : BZ_CPU_MAX_THREADS;
}

/* The tightest quota from the process's own cgroup up to the root. */
static int64_t cgroup_quota(void) {
    char line[512], folder[600] = "/sys/fs/cgroup";
    size_t root = strlen(folder);
    if (read_line("/proc/self", "cgroup", line, sizeof line) && !strncmp(line, "0::", 3))
        snprintf(folder + root, sizeof folder - root, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
    int64_t least = folder_quota("/sys/fs/cgroup/cpu");
    for (; strlen(folder) >= root; *strrchr(folder, '/') = 0) {
        int64_t quota = folder_quota(folder);
        least = BZ_MIN(least, quota);
    }
    return least;
}

int bz_cpu_thread_count(void) {
    int64_t quota = cgroup_quota(), allowed = BZ_MIN(omp_get_num_procs(), omp_get_max_threads());
    return (int)BZ_MIN(quota, allowed);
}

/* One OpenMP region spans a whole run. Its first thread leads, and waits only for tasks that have been taken: a helper
 * that the system has set aside holds nothing up, as it would at a barrier. */
typedef struct {
    _Alignas(64) _Atomic int64_t value;
} counter;

typedef struct {
    const bz_cpu_run *run;
    counter open;                       /* the latest shared call, counted from 1; past the last when the run is over */
    counter ended;                      /* tasks, of all shared calls */
    counter claims[BZ_CPU_MAX_THREADS]; /* a call in the high half, and how many tasks of this range it has had taken */
} team;

enum { SPINS = 5000, YIELDS = 8000, NAP_NANOSECONDS = 50000 };

/* Spins, then yields, then naps. */
static int64_t await(const counter *c, int64_t least) {
    for (int tries = 0;; tries += tries < YIELDS) {
        int64_t value = atomic_load_explicit(&c->value, memory_order_acquire);
        if (value >= least) return value;
        if (tries == YIELDS) nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
        else if (tries >= SPINS) sched_yield();
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

/* The next of a range's `count` tasks in call `number`, or -1. */
static int64_t claim(counter *c, int64_t number, int64_t count) {
    int64_t first = number << 32, seen = atomic_load_explicit(&c->value, memory_order_relaxed), next;
    do {
        next = BZ_MAX(seen, first);
        if (next >= first + count) return -1;
    } while (!atomic_compare_exchange_weak(&c->value, &seen, next + 1));
    return next - first;
}

/* Each thread starts on a range of its own, so that consecutive calls find their data in the same core's cache, and
 * then helps with the others. */
static void take_tasks(team *t, int64_t number, int self) {
    const bz_cpu_call *call = &t->run->calls[number - 1];
    int64_t threads = t->run->threads, taken = 0;
    for (int64_t i = 0; i < threads; i++) {
        int64_t owner = (self + i) % threads, first = bz_ceil_div(call->work.tasks * owner, threads);
        int64_t count = bz_ceil_div(call->work.tasks * (owner + 1), threads) - first;
        for (int64_t task; (task = claim(&t->claims[owner], number, count)) >= 0; taken++)
            call->kernel->run(call->arguments, first + task, t->run->scratch + self * t->run->scratch_bytes);
    }
    if (taken) atomic_fetch_add_explicit(&t->ended.value, taken, memory_order_release);
}

static void lead(team *t) {
    const bz_cpu_run *run = t->run;
    int64_t shared_tasks = 0;
    for (int number = 1; number <= run->count; number++) {
        const bz_cpu_call *call = &run->calls[number - 1];
        double start = run->seconds ? omp_get_wtime() : 0;
        if (call->shared) {
            atomic_store_explicit(&t->open.value, number, memory_order_release);
            take_tasks(t, number, 0);
            await(&t->ended, shared_tasks += call->work.tasks);
        } else {
            for (int64_t task = 0; task < call->work.tasks; task++)
                call->kernel->run(call->arguments, task, run->scratch);
        }
        if (run->seconds) run->seconds[call->step * run->stride] += omp_get_wtime() - start;
    }
    atomic_store_explicit(&t->open.value, run->count + 1, memory_order_release);
}

static void help(team *t, int self) {
    for (int64_t number = 0; (number = await(&t->open, number + 1)) <= t->run->count;) take_tasks(t, number, self);
}

void bz_cpu_run_calls(const bz_cpu_run *run) {
    team t;
    memset(&t, 0, offsetof(team, claims) + (size_t)run->threads * sizeof(counter));
    t.run = run;
    if (run->threads == 1) return lead(&t);
#pragma omp parallel num_threads(run->threads)
    if (omp_get_thread_num()) help(&t, omp_get_thread_num());
    else lead(&t);
}
