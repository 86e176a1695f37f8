#include "graph/type.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

static const bz_type_info types[] = {
    [BZ_BOOL] = {"bool", BZ_KIND_BOOL, 1, 8, BZ_BOOL},
    [BZ_I8] = {"int8", BZ_KIND_SIGNED, 1, 8, BZ_I8},
    [BZ_I16] = {"int16", BZ_KIND_SIGNED, 2, 16, BZ_I16},
    [BZ_I32] = {"int32", BZ_KIND_SIGNED, 4, 32, BZ_I32},
    [BZ_I64] = {"int64", BZ_KIND_SIGNED, 8, 64, BZ_I64},
    [BZ_U8] = {"uint8", BZ_KIND_UNSIGNED, 1, 8, BZ_U8},
    [BZ_U16] = {"uint16", BZ_KIND_UNSIGNED, 2, 16, BZ_U16},
    [BZ_U32] = {"uint32", BZ_KIND_UNSIGNED, 4, 32, BZ_U32},
    [BZ_U64] = {"uint64", BZ_KIND_UNSIGNED, 8, 64, BZ_U64},
    [BZ_F16] = {"float16", BZ_KIND_FLOAT, 2, 16, BZ_F32},
    [BZ_BF16] = {"bfloat16", BZ_KIND_FLOAT, 2, 16, BZ_F32},
    [BZ_F32] = {"float32", BZ_KIND_FLOAT, 4, 32, BZ_F32},
    [BZ_F64] = {"float64", BZ_KIND_FLOAT, 8, 64, BZ_F64},
    [BZ_F8E4M3FN] = {"float8_e4m3fn", BZ_KIND_FLOAT, 1, 8},
    [BZ_F8E4M3FNUZ] = {"float8_e4m3fnuz", BZ_KIND_FLOAT, 1, 8},
    [BZ_F8E5M2] = {"float8_e5m2", BZ_KIND_FLOAT, 1, 8},
    [BZ_F8E5M2FNUZ] = {"float8_e5m2fnuz", BZ_KIND_FLOAT, 1, 8},
    [BZ_F8E8M0] = {"float8_e8m0fnu", BZ_KIND_FLOAT, 1, 8},
    [BZ_F4E2M1] = {"float4_e2m1fn", BZ_KIND_FLOAT, 1, 4},
    [BZ_I4] = {"int4", BZ_KIND_SIGNED, 1, 4},
    [BZ_U4] = {"uint4", BZ_KIND_UNSIGNED, 1, 4},
    [BZ_I2] = {"int2", BZ_KIND_SIGNED, 1, 2},
    [BZ_U2] = {"uint2", BZ_KIND_UNSIGNED, 1, 2},
};

const bz_type_info *bz_type_of(bz_type type) {
    return (unsigned)type < BZ_COUNT(types) && types[type].name ? &types[type] : NULL;
}

int64_t bz_shape_count(const bz_shape *shape) {
    int64_t count = 1;
    bool empty = false, huge = false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0) return -1;
        empty |= shape->dims[i] == 0;
        huge |= __builtin_mul_overflow(count, shape->dims[i], &count) || count > INT64_C(1) << 56;
    }
    return empty ? 0 : huge ? -1 : count;
}

/* The floats below 32 bits, by what their special codes are. */
typedef enum { IEEE, NAN_AT_TOP, NAN_AT_MINUS_ZERO, ALL_FINITE } specials;
static const struct {
    int mantissa, bias;
    specials specials;
} formats[] = {
    [BZ_F16] = {10, 15, IEEE},
    [BZ_BF16] = {7, 127, IEEE},
    [BZ_F8E5M2] = {2, 15, IEEE},
    [BZ_F8E4M3FN] = {3, 7, NAN_AT_TOP},
    [BZ_F8E4M3FNUZ] = {3, 8, NAN_AT_MINUS_ZERO},
    [BZ_F8E5M2FNUZ] = {2, 16, NAN_AT_MINUS_ZERO},
    [BZ_F4E2M1] = {1, 1, ALL_FINITE},
};

static double decode(bz_type type, int code) {
    if (type == BZ_F8E8M0) return code == 255 ? NAN : ldexp(1, code - 127);
    const int sign = 1 << (types[type].bits - 1), one = 1 << formats[type].mantissa, magnitude = code & (sign - 1);
    const int exponent = magnitude / one, fraction = magnitude % one;
    double value =
        ldexp(exponent ? one + fraction : fraction, BZ_MAX(exponent, 1) - formats[type].bias - formats[type].mantissa);
    if (formats[type].specials == IEEE && magnitude >= sign - one) value = fraction ? NAN : INFINITY;
    if (formats[type].specials == NAN_AT_TOP && magnitude == sign - 1) value = NAN;
    if (formats[type].specials == NAN_AT_MINUS_ZERO && code == sign) value = NAN;
    return code & sign ? -value : value;
}

/* To f16 or bf16, rounding once. */
static uint16_t encode(bz_type type, double value) {
    const int mantissa = formats[type].mantissa, bias = formats[type].bias;
    const int sign = signbit(value) ? 0x8000 : 0, infinity = 0x8000 - (1 << mantissa);
    if (!isfinite(value)) return (uint16_t)(isnan(value) ? 0x7fff : sign | infinity);
    const int exponent = value == 0 ? 1 - bias : BZ_MAX(ilogb(value), 1 - bias);
    const int code = ((exponent + bias - 1) << mantissa) + (int)rint(ldexp(fabs(value), mantissa - exponent));
    return (uint16_t)(sign | BZ_MIN(code, infinity));
}

static int64_t truncated(double value) {
    return isnan(value) ? 0 : value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static uint64_t truncated_unsigned(double value) {
    return value >= 0x1p64 ? UINT64_MAX : value > 0 ? (uint64_t)value : 0;
}

/* The bits that a double would round off become one sticky bit, so that rounding the result gives what rounding the
 * integer would. */
#define STICKY(x) (fabs((double)(x)) < 0x1p53 ? (x) : ((x) | (((x)&2047) + 2047)) & ~2047)

/* Any element fits the member of its kind; bools count as signed. */
typedef union {
    double real;
    int64_t integer;
    uint64_t natural;
} wide;

#define INTEGER_TYPES(X) \
    X(BZ_I8, int8_t)     \
    X(BZ_I16, int16_t) X(BZ_I32, int32_t) X(BZ_I64, int64_t) X(BZ_U8, uint8_t) X(BZ_U16, uint16_t) X(BZ_U32, uint32_t)
#define EACH(statement)                        \
    for (int i = 0; i < count; i++) statement; \
    break

static void widen(bz_type type, const void *from, wide *to, int count) {
    switch (type) {
#define X(name, T) \
    case name: EACH(to[i].integer = (int64_t)((const T *)from)[i]);
        INTEGER_TYPES(X)
#undef X
    case BZ_U64: EACH(to[i].natural = ((const uint64_t *)from)[i]);
    case BZ_BOOL: EACH(to[i].integer = ((const uint8_t *)from)[i] != 0);
    case BZ_F32: EACH(to[i].real = ((const float *)from)[i]);
    case BZ_F64: EACH(to[i].real = ((const double *)from)[i]);
    default: EACH(to[i].real = decode(type, ((const uint16_t *)from)[i]));
    }
}

#define NARROW(name, member, as_integer, as_natural, for_half)                               \
    static void name(const wide *from, bz_type type, void *to, int count) {                  \
        switch (type) {                                                                      \
        case BZ_BOOL: EACH(((bool *)to)[i] = from[i].member != 0);                           \
        case BZ_I8:                                                                          \
        case BZ_U8: EACH(((uint8_t *)to)[i] = (uint8_t)as_integer(from[i].member));          \
        case BZ_I16:                                                                         \
        case BZ_U16: EACH(((uint16_t *)to)[i] = (uint16_t)as_integer(from[i].member));       \
        case BZ_I32:                                                                         \
        case BZ_U32: EACH(((uint32_t *)to)[i] = (uint32_t)as_integer(from[i].member));       \
        case BZ_I64: EACH(((int64_t *)to)[i] = as_integer(from[i].member));                  \
        case BZ_U64: EACH(((uint64_t *)to)[i] = as_natural(from[i].member));                 \
        case BZ_F32: EACH(((float *)to)[i] = (float)from[i].member);                         \
        case BZ_F64: EACH(((double *)to)[i] = (double)from[i].member);                       \
        default: EACH(((uint16_t *)to)[i] = encode(type, (double)for_half(from[i].member))); \
        }                                                                                    \
    }
NARROW(narrow_reals, real, truncated, truncated_unsigned, (double))
NARROW(narrow_integers, integer, (int64_t), (uint64_t), STICKY)
NARROW(narrow_naturals, natural, (int64_t), (uint64_t), STICKY)

#ifdef __x86_64__
__attribute__((target("avx,f16c"))) static void convert_f16c(bool narrows, const void *from, void *to, int64_t count) {
    int64_t i = 0;
    if (narrows) {
        const float *in = from;
        uint16_t *out = to;
        for (; i + 8 <= count; i += 8) _mm_storeu_si128((void *)(out + i), _mm256_cvtps_ph(_mm256_loadu_ps(in + i), 0));
        for (; i < count; i++) out[i] = (uint16_t)_mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(in[i]), 0), 0);
    } else {
        const uint16_t *in = from;
        float *out = to;
        for (; i + 8 <= count; i += 8)
            _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
        for (; i < count; i++) out[i] = _cvtsh_ss(in[i]);
    }
}
#endif

/* The conversions that whole models go through. */
static bool convert_quickly(bz_type from_type, const void *from, bz_type to_type, void *to, int64_t count) {
    typedef uint32_t float_bits __attribute__((may_alias));
    if (from_type != BZ_F32 && to_type != BZ_F32) return false;
    if (to_type == BZ_F64) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) ((double *)to)[i] = ((const float *)from)[i];
        return true;
    }
    if (from_type == BZ_BF16) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) ((float_bits *)to)[i] = (uint32_t)((const uint16_t *)from)[i] << 16;
        return true;
    }
    if (to_type == BZ_BF16) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            const uint32_t bits = ((const float_bits *)from)[i], rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
            ((uint16_t *)to)[i] = (uint16_t)((bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : rounded);
        }
        return true;
    }
#ifdef __x86_64__
    if ((from_type == BZ_F16 || to_type == BZ_F16) && __builtin_cpu_supports("avx2")) { /* which implies F16C */
        convert_f16c(to_type == BZ_F16, from, to, count);
        return true;
    }
#endif
    return false;
}

void bz_convert(bz_type from_type, const void *from, bz_type to_type, void *to, int64_t count) {
    enum { BLOCK = 256 };
    if (count && from_type == to_type) memmove(to, from, (size_t)count * (size_t)types[to_type].size);
    if (from_type == to_type || convert_quickly(from_type, from, to_type, to, count)) return;
    void (*narrow)(const wide *, bz_type, void *, int) = bz_type_is_float(from_type) ? narrow_reals
                                                         : from_type == BZ_U64       ? narrow_naturals
                                                                                     : narrow_integers;
    for (int64_t done = 0; done < count; done += BLOCK) {
        wide block[BLOCK];
        const int part = (int)BZ_MIN(count - done, BLOCK);
        widen(from_type, (const char *)from + done * types[from_type].size, block, part);
        narrow(block, to_type, (char *)to + done * types[to_type].size, part);
    }
}

/* One element as `type`, which is f64 or i64. */
static wide element(const bz_array *array, int64_t index, bz_type type) {
    const bz_type_info *info = &types[array->type];
    const uint8_t *at = (const uint8_t *)array->data + index * info->size;
    wide result;
    if (info->compute) {
        bz_convert(array->type, at, type, &result, 1);
        return result;
    }
    const int code = *at & ((1 << info->bits) - 1), sign = info->kind == BZ_KIND_SIGNED ? 1 << (info->bits - 1) : 0;
    const double value = info->kind == BZ_KIND_FLOAT ? decode(array->type, code) : (code ^ sign) - sign;
    bz_convert(BZ_F64, &value, type, &result, 1);
    return result;
}

double bz_array_real(const bz_array *array, int64_t index) { return element(array, index, BZ_F64).real; }
int64_t bz_array_integer(const bz_array *array, int64_t index) { return element(array, index, BZ_I64).integer; }
