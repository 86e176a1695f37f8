/* The vector type that the kernels are written over, and all that differs between instruction sets. */
#ifndef BZ_CPU_KERNELS_VECTOR_H
#define BZ_CPU_KERNELS_VECTOR_H

/* By default GCC allocates registers loop by loop, and spills sums in the innermost; and it leaves the long chains of
 * independent polynomials one after another, further apart than the processor looks. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC optimize("ira-region=one", "schedule-insns", "sched-pressure")
#endif

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* ISA() gives an external name its suffix. A product's tile is PANEL_VECTORS wide. */
#if defined(BZ_ISA_avx512)
#include <immintrin.h>
#define ISA(name) name##_avx512
#define ISA_NAME "avx512"
#define INTRINSIC(name) _mm512_##name##_ps
#define LANES 16
#define PANEL_VECTORS 4
#elif defined(BZ_ISA_avx2)
#include <immintrin.h>
#define ISA(name) name##_avx2
#define ISA_NAME "avx2"
#define INTRINSIC(name) _mm256_##name##_ps
#define LANES 8
#define PANEL_VECTORS 2
#else
#define ISA(name) name##_portable
#define ISA_NAME "portable"
#define LANES 4
#ifdef __aarch64__
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
#endif

/* For functions that are specialised by constant arguments, and the loops over those. */
#define INLINE static inline __attribute__((always_inline))
#if defined(BZ_WITH_ASAN)
#define UNROLL /* with a check at each access, unrolled tiles take minutes to compile */
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed" /* a loop has no known length until it is inlined */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES))); /* also a comparison's mask */
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
enum { VECTOR_BYTES = sizeof(vec) };

/* Adding this leaves a float's nearest integer in the low bits of the sum. */
#define ROUNDER 0x1.8p23f

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const void *from) { return *(const unaligned_vec *)from; }
INLINE void store(void *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec choose(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
INLINE vec magnitude(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE vec with_sign_of(vec sign, vec positive) { return (vec)((ivec)positive | ((ivec)sign & INT32_MIN)); }

/* Of four bytes that may be integers, which arithmetic on floats could alter. */
INLINE vec splat_bits(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return (vec)((ivec){0} + word);
}

INLINE ivec lane_numbers(void) {
    ivec numbers = {0};
    UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

/* A NaN in `x` stays; one in `bound` is ignored. */
#ifdef INTRINSIC
INLINE vec at_least(vec x, vec bound) { return INTRINSIC(max)(bound, x); }
INLINE vec at_most(vec x, vec bound) { return INTRINSIC(min)(bound, x); }
INLINE vec square_root(vec x) { return INTRINSIC(sqrt)(x); }
#else
INLINE vec at_least(vec x, vec bound) { return choose(bound > x, bound, x); }
INLINE vec at_most(vec x, vec bound) { return choose(bound < x, bound, x); }
INLINE vec square_root(vec x) {
    UNROLL for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}
#endif

/* total + a * b in total's own register. Left to choose the form of the instruction, GCC spills a full tile of sums. */
INLINE vec add_product(vec total, vec a, vec b) {
#ifdef INTRINSIC
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
    return total;
#else
    return total + a * b;
#endif
}

/* Keeps a product from being fused with the sum that follows. */
INLINE vec rounded(vec x) {
#ifdef __x86_64__
    __asm__("" : "+v"(x));
#else
    __asm__("" : "+m"(x));
#endif
    return x;
}

/* NaN if either is: a mask's bits spell one. */
INLINE vec maximum(vec a, vec b) { return (vec)((ivec)at_least(a, b) | (b != b)); }
INLINE vec minimum(vec a, vec b) { return (vec)((ivec)at_most(a, b) | (b != b)); }

/* The first `count` lanes, for 0 < count < LANES; the others load as zero, and their memory is not touched. */
INLINE vec load_part(const float *from, int count) {
#if defined(BZ_ISA_avx512)
    return _mm512_maskz_loadu_ps((__mmask16)((1 << count) - 1), from);
#elif defined(BZ_ISA_avx2)
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < count));
#else
    vec x = {0};
    UNROLL for (int i = 0; i < LANES - 1; i++) x[i] = i < count ? from[i] : 0;
    return x;
#endif
}

INLINE void store_part(float *to, vec x, int count) {
#if defined(BZ_ISA_avx512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1 << count) - 1), x);
#elif defined(BZ_ISA_avx2)
    if (count == 4) _mm_storeu_ps(to, _mm256_castps256_ps128(x)); /* masked stores are slow on AMD's cores */
    else _mm256_maskstore_ps(to, (__m256i)(lane_numbers() < count), x);
#else
    UNROLL for (int i = 0; i < LANES - 1; i++) if (i < count) to[i] = x[i];
#endif
}

/* The same for any positive count, of which at most LANES move. */
INLINE vec load_some(const float *from, int64_t count) {
    return count >= LANES ? load(from) : load_part(from, (int)count);
}

INLINE void store_some(float *to, vec x, int64_t count) {
    if (count >= LANES) store(to, x);
    else store_part(to, x, (int)count);
}

INLINE bool all_of(ivec mask) {
#if defined(BZ_ISA_avx512)
    return _mm512_movepi32_mask((__m512i)mask) == 0xffff;
#elif defined(BZ_ISA_avx2)
    return _mm256_movemask_ps((vec)mask) == 0xff;
#else
    int32_t all = -1;
    UNROLL for (int i = 0; i < LANES; i++) all &= mask[i];
    return all;
#endif
}

/* Shuffles, as lists of f(lane, distance). */
#if LANES == 4
#define EACH_LANE(f, d) f(0, d), f(1, d), f(2, d), f(3, d)
#define EACH_DISTANCE(f) f(1) f(2)
#elif LANES == 8
#define EACH_LANE(f, d) f(0, d), f(1, d), f(2, d), f(3, d), f(4, d), f(5, d), f(6, d), f(7, d)
#define EACH_DISTANCE(f) f(1) f(2) f(4)
#else
#define EACH_LANE(f, d)                                                                                           \
    f(0, d), f(1, d), f(2, d), f(3, d), f(4, d), f(5, d), f(6, d), f(7, d), f(8, d), f(9, d), f(10, d), f(11, d), \
        f(12, d), f(13, d), f(14, d), f(15, d)
#define EACH_DISTANCE(f) f(1) f(2) f(4) f(8)
#endif
#define EVEN(lane, d) (2 * (lane) + (2 * (lane) >= LANES))
#define PARTNER(lane, d) ((lane) ^ (d))
/* Within each four lanes these interleave the two vectors, by ones or by twos; further apart they exchange blocks. */
#define LOW_HALF(lane, d) \
    ((d) == 1 ? ((lane) & ~3) + (lane) / 2 % 2 + (lane) % 2 * LANES : (lane) & (d) ? (lane) - (d) + LANES : (lane))
#define HIGH_HALF(lane, d) (LOW_HALF(lane, d) + ((d) == 1 ? 2 : (d)))

/* Each lane gets that whose number differs by the bits of the constant `d`. */
#define PARTNERS(x, d) __builtin_shufflevector(x, x, EACH_LANE (PARTNER, d))

/* Combines all lanes; every lane gets the result. */
INLINE vec fold_lanes(vec x, vec (*combine)(vec, vec)) {
#define STEP(d) x = combine(x, PARTNERS(x, d));
    EACH_DISTANCE(STEP)
#undef STEP
    return x;
}

/* Every other lane of two vectors that overlap by one. */
INLINE vec even_lanes(vec a, vec b) { return __builtin_shufflevector(a, b, EACH_LANE (EVEN, 0)); }

INLINE vec sum(vec a, vec b) { return a + b; }
INLINE vec product(vec a, vec b) { return a * b; }

INLINE void transpose(vec rows[LANES]) {
#define STEP(d)                                                                  \
    UNROLL for (int i = 0; i < LANES; i++) {                                     \
        if (i & (d)) continue;                                                   \
        vec a = rows[i], b = rows[i | (d)];                                      \
        rows[i] = __builtin_shufflevector(a, b, EACH_LANE (LOW_HALF, d));        \
        rows[i | (d)] = __builtin_shufflevector(a, b, EACH_LANE (HIGH_HALF, d)); \
    }
    EACH_DISTANCE(STEP)
#undef STEP
    UNROLL for (int i = 1; i < LANES; i += 4) { /* interleaving has crossed the middle two of each four */
        vec second = rows[i];
        rows[i] = rows[i + 1], rows[i + 1] = second;
    }
}

#endif
