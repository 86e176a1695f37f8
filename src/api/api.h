/* Checks of the public functions' arguments. */
#ifndef BZ_API_API_H
#define BZ_API_API_H

#include "base/status.h"
#include "braze/braze.h"

#define BZ_REQUIRE(condition)                                                                               \
    do {                                                                                                    \
        if (!(condition))                                                                                   \
            return bz_error(BZ_INVALID_ARGUMENT, "%s: the arguments must meet `%s`", __func__, #condition); \
    } while (0)

/* Requires a place for a result, and empties it. */
#define BZ_REQUIRE_OUT(out)        \
    do {                           \
        BZ_REQUIRE((out) != NULL); \
        *(out) = NULL;             \
    } while (0)

static inline bz_status bz_check_index(const char *what, int index, int count) {
    if (index >= 0 && index < count) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "there is no %s %d: there are %d", what, index, count);
}

#endif
