/* Makes one chosen allocation fail, in a program that is linked with --wrap for each of these functions. */
#ifndef BZ_TESTS_SCARCITY_H
#define BZ_TESTS_SCARCITY_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

static atomic_long allocations, failing_allocation = -1;
static bool malloc_is_spared;

static bool allocation_fails(void) {
    if (allocations++ != failing_allocation) return false;
    errno = ENOMEM;
    return true;
}

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size) { return allocation_fails() ? NULL : __real_calloc(count, size); }
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size) { return !malloc_is_spared && allocation_fails() ? NULL : __real_malloc(size); }
int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return allocation_fails() ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

#endif
