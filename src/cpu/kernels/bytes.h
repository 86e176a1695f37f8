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

/* LANES bytes. */
INLINE ivec load_bytes(const void *from, bool is_signed) {
#ifdef INTRINSIC
    return (ivec)EXTEND(8, 32, is_signed, LOAD_QUARTER(from));
#else
    ivec x = {0};
    UNROLL for (int i = 0; i < LANES; i++) x[i] = is_signed ? ((const int8_t *)from)[i] : ((const uint8_t *)from)[i];
    return x;
#endif
}

/* Each lane's lowest. */
INLINE void store_bytes(void *to, ivec x) {
#if defined(BZ_ISA_avx2)
    __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
#else
    typedef uint8_t bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    *(bytes *)to = __builtin_convertvector(x, bytes);
#endif
}

/* Twice LANES bytes, widened to 16 bits. */
INLINE vec load_pairs(const void *from, bool is_signed) {
#ifdef INTRINSIC
    return (vec)EXTEND(8, 16, is_signed, LOAD_HALF(from));
#else
    typedef uint8_t bytes __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    typedef int16_t pairs __attribute__((vector_size(sizeof(vec))));
    pairs x = __builtin_convertvector(*(const bytes *)from, pairs);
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
