/* The 8-bit float with 4 bits of exponent and 3 of mantissa, without branches or calls, so that loops vectorise. */
#ifndef BZ_GRAPH_E4M3_H
#define BZ_GRAPH_E4M3_H

#include <stdint.h>

enum { BZ_E4M3_LARGEST = 448, BZ_E4M3_NAN = 0x7f, BZ_E4M3_DROPPED_BITS = 20, BZ_E4M3_CODE_OFFSET = (127 - 7) << 3 };

typedef union {
    float real;
    uint32_t bits;
} bz_f32_bits;

/* Saturates, and keeps NaN. Adding a power of two whose last place is the spacing there does the rounding. */
static inline float bz_to_e4m3(float x) {
    const bz_f32_bits size = {__builtin_fabsf(x) > BZ_E4M3_LARGEST ? BZ_E4M3_LARGEST : __builtin_fabsf(x)};
    bz_f32_bits binade = {size.real > 0x1p-6f ? size.real : 0x1p-6f};
    binade.bits = (binade.bits & 0x7f800000) + (BZ_E4M3_DROPPED_BITS << 23);
    return __builtin_copysignf(size.real + binade.real - binade.real, x);
}

static inline int bz_e4m3_bits(float x) {
    const bz_f32_bits given = {x}, size = {__builtin_fabsf(bz_to_e4m3(x))};
    const int code = x != x                ? BZ_E4M3_NAN
                     : size.real < 0x1p-6f ? (int)(size.real * 0x1p9f)
                                           : (int)(size.bits >> BZ_E4M3_DROPPED_BITS) - BZ_E4M3_CODE_OFFSET;
    return code | (int)(given.bits >> 31 << 7);
}

static inline float bz_from_e4m3(int bits) {
    const int code = bits & 0x7f;
    const bz_f32_bits normal = {.bits = (uint32_t)(code + BZ_E4M3_CODE_OFFSET) << BZ_E4M3_DROPPED_BITS};
    const float size = code == BZ_E4M3_NAN ? __builtin_nanf("") : code < 8 ? (float)code * 0x1p-9f : normal.real;
    return bits & 0x80 ? -size : size;
}

#endif
