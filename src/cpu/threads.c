#include "cpu/threads.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* Each thread starts on a range of its own, so that consecutive launches find their data in the same core's cache, and
 * then helps the others with theirs. */
void bz_cpu_run_tasks(const bz_cpu_kernel *kernel, const void *arguments, const bz_cpu_work *work, int threads,
                      char *scratch) {
    if (threads == 1) {
        for (int64_t task = 0; task < work->tasks; task++) kernel->run(arguments, task, scratch);
        return;
    }
    struct {
        _Alignas(64) _Atomic int64_t next;
        int64_t end;
    } ranges[BZ_CPU_MAX_THREADS];
    for (int i = 0; i < threads; i++) {
        atomic_init(&ranges[i].next, work->tasks * i / threads);
        ranges[i].end = work->tasks * (i + 1) / threads;
    }
#pragma omp parallel num_threads(threads)
    for (int i = 0, self = omp_get_thread_num(); i < threads; i++) {
        int owner = (self + i) % threads;
        while (atomic_load_explicit(&ranges[owner].next, memory_order_relaxed) < ranges[owner].end) {
            int64_t task = atomic_fetch_add_explicit(&ranges[owner].next, 1, memory_order_relaxed);
            if (task < ranges[owner].end) kernel->run(arguments, task, scratch + self * work->scratch);
        }
    }
}
