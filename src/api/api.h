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

static inline bool bz_has_rank(const bz_shape *shape) { return shape->rank >= 0 && shape->rank <= BZ_MAX_RANK; }

static inline bz_status bz_check_ranges(const bz_shape_range *shapes, int shape_count) {
    BZ_REQUIRE(shape_count == 0 || (shape_count > 0 && shapes));
    for (int i = 0; i < shape_count; i++) {
        const bz_shape_range *range = &shapes[i];
        BZ_REQUIRE(range->input && bz_has_rank(&range->min) && bz_has_rank(&range->opt) && bz_has_rank(&range->max));
    }
    return BZ_OK;
}

#endif
