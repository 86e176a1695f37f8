/* Small helpers. The macros evaluate their arguments more than once. */
#ifndef BZ_BASE_UTIL_H
#define BZ_BASE_UTIL_H

#include <stdbool.h>
#include <stdint.h>

#define BZ_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define BZ_MIN(a, b) ((a) < (b) ? (a) : (b))
#define BZ_MAX(a, b) ((a) > (b) ? (a) : (b))

/* For a >= 0 and b > 0. */
static inline int64_t bz_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t bz_round_up(int64_t a, int64_t b) { return bz_ceil_div(a, b) * b; }
/* The least power of two that is at least `n`, or `most`, which is one. */
static inline int bz_power_of_two_from(int64_t n, int most) {
    int power = 1;
    while (power < n && power < most) power *= 2;
    return power;
}
/* Sorts them, and gives the lower one of two in the middle. */
double bz_median(double *values, int count);
/* `words` has spaces between them, and may be NULL. */
bool bz_is_among(const char *word, const char *words);

#endif
