/* Makes one chosen allocation fail, or all large ones, in a program that is linked with --wrap for each of these
 * functions. */
#ifndef BZ_TESTS_SCARCITY_H
#define BZ_TESTS_SCARCITY_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static atomic_long allocations, failing_allocation = -1;
static size_t largest_allocation = SIZE_MAX;

static bool allocation_fails(size_t size) {
    if (allocations++ != failing_allocation && size <= largest_allocation) return false;
    errno = ENOMEM;
    return true;
}

void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size) {
    return allocation_fails(count * size) ? NULL : __real_calloc(count, size);
}
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size) { return allocation_fails(size) ? NULL : __real_malloc(size); }
int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return allocation_fails(size) ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

#endif
