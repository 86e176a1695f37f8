/* Makes one chosen allocation fail, in a program that is linked with --wrap=calloc. */
#ifndef BZ_TESTS_SCARCITY_H
#define BZ_TESTS_SCARCITY_H

#include <stdatomic.h>
#include <stddef.h>

/* The linker sends calloc(), which is where arenas get their memory, through here. */
static atomic_long allocations, failing_allocation = -1;
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size) {
    return allocations++ == failing_allocation ? NULL : __real_calloc(count, size);
}

#endif
