/* Vectors of 8-bit levels, and their exact products. */
#ifndef BZ_CPU_KERNELS_BYTES_H
#define BZ_CPU_KERNELS_BYTES_H

#include "cpu/kernels/vector.h"

#if defined(__SSE2__) && !defined(INTRINSIC)
#include <emmintrin.h>
#endif

#if defined(BZ_ISA_avx512)
#define EXTEND(from, to, is_signed, x) \
    ((is_signed) ? _mm512_cvtepi##from##_epi##to(x) : _mm512_cvtepu##from##_epi##to(x))
#define LOAD_QUARTER(from) _mm_loadu_si128(from)
#define LOAD_HALF(from) _mm256_loadu_si256(from)
#define QUAD_PREFIX ""
#elif defined(BZ_ISA_avx2)
#define EXTEND(from, to, is_signed, x) \
    ((is_signed) ? _mm256_cvtepi##from##_epi##to(x) : _mm256_cvtepu##from##_epi##to(x))
#define LOAD_QUARTER(from) _mm_loadl_epi64(from)
#define LOAD_HALF(from) _mm_loadu_si128(from)
#define QUAD_PREFIX "%{vex%} "
#endif

typedef uint8_t byte_vec __attribute__((vector_size(LANES)));
typedef uint16_t half_vec __attribute__((vector_size(2 * LANES)));
typedef int16_t shorts __attribute__((vector_size(sizeof(vec))));

/* LANES bytes, as floats. */
INLINE vec load_levels(const void *from, bool is_signed) {
#ifdef INTRINSIC
    ivec x = (ivec)EXTEND(8, 32, is_signed, LOAD_QUARTER(from));
#else
    byte_vec levels;
    memcpy(&levels, from, LANES);
    ivec x = __builtin_convertvector(__builtin_convertvector(levels, half_vec), ivec);
    if (is_signed) x = x << 24 >> 24;
#endif
    return __builtin_convertvector(x, vec);
}

/* GCC vectorises conversions only between neighbouring widths. */
INLINE byte_vec low_bytes(ivec x) {
#if defined(BZ_ISA_avx512)
    return (byte_vec)_mm512_cvtepi32_epi8((__m512i)x);
#else
    return __builtin_convertvector(__builtin_convertvector(x, half_vec), byte_vec);
#endif
}

INLINE vec without_nan(vec x) { return (vec)((ivec)x & (x == x)); }

/* Stores the nearest bytes to one or four vectors that are within their range. NaN gives 0. The bits in `flip` are
 * inverted. */
INLINE void store_levels(char *to, const vec *x, int vectors, bool is_signed, uint8_t flip) {
#if defined(BZ_ISA_avx2)
    __m256i words[4];
    UNROLL for (int j = 0; j < 4; j++) words[j] =
        _mm256_cvtps_epi32(is_signed ? without_nan(x[j % vectors]) : x[j % vectors]);
    const __m256i low = _mm256_packs_epi32(words[0], words[1]), high = _mm256_packs_epi32(words[2], words[3]);
    const __m256i bytes =
        _mm256_permutevar8x32_epi32(is_signed ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high),
                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)) ^
        _mm256_set1_epi8((char)flip);
    if (vectors == 1) _mm_storel_epi64((void *)to, _mm256_castsi256_si128(bytes));
    else store(to, (vec)bytes);
#else
    (void)is_signed;
    UNROLL for (int j = 0; j < vectors; j++) {
        const byte_vec lowest = low_bytes((ivec)(without_nan(x[j]) + ROUNDER)) ^ flip;
        memcpy(to + j * LANES, &lowest, LANES);
    }
#endif
}

/* Twice LANES bytes, widened to 16 bits. */
INLINE vec load_pairs(const void *from, bool is_signed) {
#ifdef INTRINSIC
    return (vec)EXTEND(8, 16, is_signed, LOAD_HALF(from));
#else
    typedef uint8_t levels __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    shorts x = __builtin_convertvector(*(const levels *)from, shorts);
    return (vec)(is_signed ? x << 8 >> 8 : x);
#endif
}

/* These add to each i32 lane of `total` the products of that lane's two i16, or of its four u8 in `a` and i8 in `b`.
 * The instruction for bytes that processors without VNNI have saturates, so it is not used. */
INLINE vec add_pairs(vec total, vec a, vec b) {
#if defined(INTRINSIC)
    vec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(total), "=&v"(products) : "v"(a), "v"(b));
    return total;
#elif defined(__SSE2__)
    return (vec)((ivec)total + (ivec)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
    ivec x = (ivec)a, y = (ivec)b;
    return (vec)((ivec)total + (x << 16 >> 16) * (y << 16 >> 16) + (x >> 16) * (y >> 16));
#endif
}

#ifdef QUAD_PREFIX
INLINE vec add_quads(vec total, vec a, vec b) {
    __asm__ volatile(QUAD_PREFIX "vpdpbusd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
    return total;
}
#endif

#endif
