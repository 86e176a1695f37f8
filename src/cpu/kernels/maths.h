/* Elementary functions of vectors, to within a few units in the last place. NaN gives NaN. */
#ifndef BZ_CPU_KERNELS_MATHS_H
#define BZ_CPU_KERNELS_MATHS_H

#include "base/util.h"
#include "cpu/kernels/vector.h"

#include <float.h>
#include <math.h>

enum { AT_ONCE = 4 }; /* vectors to have in flight, as each is one long chain */

INLINE vec horner(vec x, const float *coefficients, int count) {
    vec y = splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) y = y * x + coefficients[i];
    return y;
}
/* Coefficients from the highest power down. */
#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, BZ_COUNT(((const float[]){__VA_ARGS__})))

enum { BIAS = 127 }; /* of a float's exponent */
typedef uint32_t bits __attribute__((vector_size(sizeof(vec))));

/* Splits exp(x) into the result times a power of two, whose biased exponent is in the low bits of *exponent. The
 * polynomial is a minimax fit of expm1(r) / r. */
INLINE vec exp_parts(vec x, bits *exponent) {
    vec shifted = x * 1.44269504f + (ROUNDER + BIAS), n = shifted - (ROUNDER + BIAS);
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    *exponent = (bits)shifted;
    return POLYNOMIAL(r, 0.00829029547f, 0.0418981309f, 0.166676377f, 0.499991481f, 0.999999706f, 1);
}

INLINE vec vector_exp(vec x) {
    bits exponent;
    vec y = exp_parts(at_most(at_least(x, splat(-105)), splat(90)), &exponent);
    bits both = exponent + BIAS; /* in two factors, which each stay in range */
    return y * (vec)(both >> 1 << 23) * (vec)((both - (both >> 1)) << 23);
}

/* For x <= 89: zero below -87.7 and infinite above 88.4, which is quicker and avoids slow subnormal numbers. */
INLINE vec exp_coarse_ends(vec x) {
    bits exponent;
    vec y = exp_parts(at_least(x, splat(-88)), &exponent);
    return y * (vec)(exponent << 23);
}

INLINE vec sigmoid_times(vec x, vec factor) { return factor / (1 + exp_coarse_ends(at_most(-x, splat(89)))); }

/* A minimax fraction, which passes 1 just before the argument is cut off. */
INLINE vec vector_tanh(vec x) {
    x = at_most(at_least(x, splat(-10)), splat(10));
    vec t = x * x, above = POLYNOMIAL(t, 1.33838945e-8f, 2.06355433e-5f, 0.00349744117f, 0.133826736f, 1);
    vec below = POLYNOMIAL(t, 7.79008872e-7f, 0.000328849f, 0.0258842987f, 0.467159948f, 1);
    return at_most(at_least(x * above / below, splat(-1)), splat(1));
}

/* Near zero the difference would cancel, and the Taylor series takes over; so too for erf. */
INLINE vec vector_expm1(vec x) {
    vec series = x * POLYNOMIAL(x, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1);
    return choose(magnitude(x) < 0.4f, series, vector_exp(x) - 1);
}

/* For t >= 0, from a minimax fit of log(erfc(t)) / t that keeps falling beyond its range. */
INLINE vec erfc_positive(vec t) {
    return exp_coarse_ends(t * POLYNOMIAL(t, -1.52062558e-5f, 0.000179909287f, -0.000635437476f, -0.00114322575f,
                                          0.0200701895f, -0.103118452f, -0.636561077f, -1.12838242f));
}

INLINE vec vector_erf(vec x) {
    vec t = magnitude(x);
    vec series = t * 1.12837917f * POLYNOMIAL(t * t, 1.f / 216, -1.f / 42, 1.f / 10, -1.f / 3, 1);
    return with_sign_of(x, choose(t < 0.3f, series, 1 - erfc_positive(t)));
}

INLINE vec vector_gelu(vec x) {
    vec tail = 0.5f * erfc_positive(magnitude(x) * 0.707106781f);
    return x * choose(x < 0, tail, 1 - tail);
}

/* Splits a positive x into the result, which is near 1, times two to the *exponent. */
INLINE vec log_parts(vec x, vec *exponent) {
    ivec tiny = x < FLT_MIN, raw = (ivec)choose(tiny, x * 0x1p24f, x);
    ivec n = (ivec)((bits)raw - (bits)splat(0.707106781f)) >> 23;
    *exponent = __builtin_convertvector(n - (tiny & 24), vec);
    return (vec)((bits)raw - ((bits)n << 23));
}

/* log(m) is the series of 2 atanh((m - 1) / (m + 1)). */
INLINE vec vector_log(vec x) {
    vec n, m = log_parts(x, &n), s = (m - 1) / (m + 1);
    vec y = s * POLYNOMIAL(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2);
    y += n * 0.693147181f;
    return choose(x > 0, choose(x < INFINITY, y, x), choose(x == 0, splat(-INFINITY), splat(NAN)));
}

/* The logarithm of the rounded sum, corrected for what the rounding lost. */
INLINE vec vector_log1p(vec x) {
    vec u = 1 + x;
    return vector_log(u) + choose(magnitude(x) < 1, (x - (u - 1)) / u, splat(0));
}

/* sin(x + quarters * pi / 2). Taking off multiples of pi / 2, in pieces that multiply exactly, works for moderate x. */
INLINE vec vector_sine(vec x, int quarters) {
    if (!all_of(magnitude(x) < 6000)) {
        for (int i = 0; i < LANES; i++) x[i] = quarters ? cosf(x[i]) : sinf(x[i]);
        return x;
    }
    vec shifted = x * 0.636619772f + ROUNDER, n = shifted - ROUNDER;
    vec r = x - n * 0x1.92p0f - n * 0x1.fb4p-12f - n * 0x1.444p-24f - n * 0x1.68c234p-39f, t = r * r;
    vec sine = r * POLYNOMIAL(t, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1);
    vec cosine = POLYNOMIAL(t, 1.f / 40320, -1.f / 720, 1.f / 24, -1.f / 2, 1);
    ivec quadrant = (ivec)shifted + quarters;
    return (vec)((ivec)choose((quadrant & 1) == 0, sine, cosine) ^ (((quadrant & 2) != 0) & INT32_MIN));
}

INLINE vec vector_round(vec x) {
    vec t = magnitude(x);
    return with_sign_of(x, choose(t < 0x1p23f, t + 0x1p23f - 0x1p23f, t));
}

INLINE vec vector_floor(vec x) {
    vec nearest = vector_round(x);
    return choose(nearest > x, nearest - 1, nearest);
}

typedef double doubles __attribute__((vector_size(2 * sizeof(vec))));
typedef uint64_t wide_bits __attribute__((vector_size(sizeof(doubles))));
#define WIDEN(x) __builtin_convertvector(x, doubles)

/* exp(y log(x)) for x >= 0. It is worked out in doubles, so that a power that a float can hold comes out exactly. */
INLINE vec power_of_positive(vec x, vec y) {
    const double ln2 = 0.6931471805599453, rounder = 0x1.8p52 + DBL_MAX_EXP - 1;
    vec n;
    doubles m = WIDEN(log_parts(x, &n)), s = (m - 1) / (m + 1), t = s * s;
    n = choose(x == 0, splat(-INFINITY), choose(x < INFINITY, n, x));
    doubles series = 1 + t * (1. / 3 + t * (1. / 5 + t * (1. / 7 + t * (1. / 9 + t * (1. / 11)))));
    doubles exponent = WIDEN(y) * (WIDEN(n) + s * (2 / ln2) * series), shifted = exponent + rounder;
    doubles r = (exponent - (shifted - rounder)) * ln2,
            tail = 1. / 120 + r * (1. / 720 + r * (1. / 5040 + r * (1. / 40320)));
    doubles power =
        (1 + r * (1 + r * (1. / 2 + r * (1. / 6 + r * (1. / 24 + r * tail))))) * (doubles)((wide_bits)shifted << 52);
    vec rough = __builtin_convertvector(exponent, vec);
    return choose(magnitude(rough) < 200, __builtin_convertvector(power, vec), at_least(rough * INFINITY, splat(0)));
}

/* With the special cases of C's pow. */
INLINE vec vector_pow(vec x, vec y) {
    vec power = choose((y == 0) | (magnitude(x) == 1), splat(1), power_of_positive(magnitude(x), y));
    ivec whole = vector_round(y) == y, odd = whole & (vector_round(y / 2) != y / 2);
    return choose(~whole & (x < 0) & (x > -INFINITY), splat(NAN), with_sign_of((vec)((ivec)x & odd), power));
}

#endif
