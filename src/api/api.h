/* Checks of the public functions' arguments. */
#ifndef BZ_API_API_H
#define BZ_API_API_H

#include "base/status.h"
#include "braze/precision.h"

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

/* options.c. Each of these structs starts with its size, so that a caller of an earlier release gets the defaults of
 * the fields that it does not know. */
/* Copies what `given`, which may be NULL, has over the `size` bytes of the defaults. */
bz_status bz_adopt(void *defaults, size_t size, const void *given, const char *initialiser);
#define BZ_ADOPT(to, given, initialiser) \
    bz_adopt((*(to) = (__typeof__(*(to)))initialiser, to), sizeof *(to), given, #initialiser)
/* These also check the fields. out->calibration is `calibration` or NULL. */
bz_status bz_adopt_options(const bz_options *given, bz_options *out, bz_calibration *calibration);
bz_status bz_adopt_parse_options(const bz_parse_options *given, bz_parse_options *out);
bz_status bz_check_ranges(const bz_shape_range *shapes, int shape_count);

#endif
