/* Elementary functions of vectors, to within a few units in the last place. NaN gives NaN. */
#ifndef BZ_CPU_KERNELS_MATHS_H
#define BZ_CPU_KERNELS_MATHS_H

#include "base/util.h"
#include "cpu/kernels/vector.h"

#include <float.h>
#include <math.h>

INLINE vec horner(vec x, const float *coefficients, int count) {
    vec y = splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) y = y * x + coefficients[i];
    return y;
}
/* Coefficients from the highest power down. */
#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, BZ_COUNT(((const float[]){__VA_ARGS__})))

/* Adding this leaves a float's nearest integer in the low bits of the sum. */
#define ROUNDER 0x1.8p23f

INLINE vec power_of_two(ivec n) { return (vec)((n + 127) << 23); }

/* Splits exp(x) into the result times 2 to the *power. The polynomial is a minimax fit of expm1(r) / r. */
INLINE vec exp_parts(vec x, ivec *power) {
    vec shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    *power = (ivec)shifted - (ivec)splat(ROUNDER);
    return POLYNOMIAL(r, 0.00829029547f, 0.0418981309f, 0.166676377f, 0.499991481f, 0.999999706f, 1);
}

INLINE vec vector_exp(vec x) {
    ivec n;
    vec y = exp_parts(at_most(at_least(x, splat(-105)), splat(90)), &n);
    return y * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

/* For x <= 89: zero below -87.7 and infinite above 88.4, which is quicker and avoids slow subnormal numbers. */
INLINE vec exp_coarse_ends(vec x) {
    ivec n;
    vec y = exp_parts(at_least(x, splat(-88)), &n);
    return y * power_of_two(n);
}

INLINE vec vector_sigmoid(vec x) { return 1 / (1 + exp_coarse_ends(at_most(-x, splat(89)))); }

/* The closed forms of tanh and erf cancel near zero, where their Taylor series take over. */
INLINE vec vector_tanh(vec x) {
    vec t = magnitude(x), e = exp_coarse_ends(-2 * t);
    vec series = t * POLYNOMIAL(t * t, 62.f / 2835, -17.f / 315, 2.f / 15, -1.f / 3, 1);
    return with_sign_of(x, choose(t < 0.3f, series, (1 - e) / (1 + e)));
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

/* x is m * 2^n with m near 1, and log(m) is the series of 2 atanh((m - 1) / (m + 1)). */
INLINE vec vector_log(vec x) {
    ivec tiny = x < FLT_MIN, bits = (ivec)choose(tiny, x * 0x1p24f, x);
    ivec n = (bits - (ivec)splat(0.707106781f)) >> 23;
    vec m = (vec)(bits - (n << 23)), s = (m - 1) / (m + 1);
    vec y = s * POLYNOMIAL(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2);
    y += __builtin_convertvector(n - (tiny & 24), vec) * 0.693147181f;
    return choose(x > 0, choose(x < INFINITY, y, x), choose(x == 0, splat(-INFINITY), splat(NAN)));
}

INLINE vec vector_round(vec x) {
    vec t = magnitude(x);
    return with_sign_of(x, choose(t < 0x1p23f, t + 0x1p23f - 0x1p23f, t));
}

INLINE vec vector_floor(vec x) {
    vec nearest = vector_round(x);
    return choose(nearest > x, nearest - 1, nearest);
}

#endif
