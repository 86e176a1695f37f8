// What generated code and all kernels share.
#define UNROLLED_FOR(...) _Pragma("unroll") for (__VA_ARGS__)
#define ROLLED_FOR(...) _Pragma("unroll 1") for (__VA_ARGS__)
#define FOR_IN_FOURS(...) _Pragma("unroll 4") for (__VA_ARGS__)
#define UNROLLED(i, count) UNROLLED_FOR (int i = 0; i < (count); i++)
#define EACH_LANE(count) UNROLLED (l, count)
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define INFINITE __uint_as_float(0x7f800000u)
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
// Going BACKWARDS, a kernel starts with what the one before it wrote last, which is still in L2.
#define BLOCK_INDEX (BACKWARDS ? gridDim.x - 1 - blockIdx.x : blockIdx.x)

#define FLOOR_DIV(T) \
    INLINE T floor_div(T a, idx b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
FLOOR_DIV(i32)
FLOOR_DIV(i64)

// The first fault of a run is its cause, so later ones leave it.
INLINE void report_fault(u32 *word, u32 fault) {
    if (*(volatile u32 *)word == 0) *(volatile u32 *)word = fault;
}

#if __CUDA_ARCH__ == 900
// The next product's blocks may find no room beside these, so a thread of each brings a share of its weights into L2.
INLINE void prefetch_share(i64 weights, int bytes) {
    const int piece = 4096;
    ROLLED_FOR (i64 at = (i64)blockIdx.x * piece; at < bytes; at += (i64)gridDim.x * piece)
        bulk_prefetch((const char *)weights + at, min(piece, bytes - (int)at));
}
#else
INLINE void prefetch_share(i64, int) {}
#endif

// ---- Conversions.
INLINE f32 bf16_to_float(u16 bits) { return __uint_as_float((u32)bits << 16); }
INLINE f32 f16_from_bits(u16 bits) { return f16_to_float(bits); }
INLINE f32 bf16_from_bits(u16 bits) { return bf16_to_float(bits); }
INLINE f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
INLINE f64 f64_from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
INLINE u16 f16_to_bits(f32 x) { return (u16)pack_f16(x, 0); }
INLINE u16 bf16_to_bits(f32 x) { return (u16)(__float_as_uint(x) >> 16); }
INLINE u32 f32_to_bits(f32 x) { return __float_as_uint(x); }
INLINE u64 f64_to_bits(f64 x) { return (u64)__double_as_longlong(x); }

#ifndef HAS_E4M3 // Its codes are those of an f16 a 256th as large, less the low 7 bits.
INLINE f32 e4m3_to_float(u8 bits) {
    return f16_to_float((bits & 0x80) << 8 | (bits % 128 == 127 ? 0x7fff : bits % 128 << 7)) * 256;
}
INLINE u32 e4m3_code(f32 x) {
    const f32 size = fminf(fabsf(x), 448), big = __uint_as_float((f32_to_bits(fmaxf(size, 0x1p-6f)) >> 23) + 20 << 23);
    return (x != x ? 0x7f : pack_f16((size + big - big) / 256, 0) >> 7) | f32_to_bits(x) >> 31 << 7;
}
INLINE u32 pack_e4m3(f32 a, f32 b, f32 c, f32 d) {
    return e4m3_code(a) | e4m3_code(b) << 8 | e4m3_code(c) << 16 | e4m3_code(d) << 24;
}
#endif

INLINE i64 truncate(f64 x) {
    return x != x ? 0 : x >= 0x1p63 ? (i64)(~0ull >> 1) : x <= -0x1p63 ? (i64)(1ull << 63) : (i64)x;
}
INLINE u64 truncate_unsigned(f64 x) { return x != x ? 0 : x >= 0x1p64 ? ~0ull : (u64)x; }
// A float from which a second rounding gives what one rounding of `x` would.
INLINE f32 round_to_odd(f64 x) {
    const f32 nearest = (f32)x;
    if (nearest == x || x != x) return nearest;
    return __uint_as_float((__float_as_uint(nearest) - (fabs((f64)nearest) > fabs(x))) | 1);
}

// ---- Vectors, as words. `bytes` is the alignment to rely on: 4, 8 or 16.
INLINE void load_words(u32 *to, const void *from, int words, int bytes, bool constant) {
    UNROLLED_FOR (int i = 0; i < words; i += bytes / 4) {
        const u32 *p = (const u32 *)from + i;
        if (bytes == 16) {
            const uint4 v = constant ? __ldg((const uint4 *)p) : *(const uint4 *)p;
            to[i] = v.x, to[i + 1] = v.y, to[i + 2] = v.z, to[i + 3] = v.w;
        } else if (bytes == 8) {
            const uint2 v = constant ? __ldg((const uint2 *)p) : *(const uint2 *)p;
            to[i] = v.x, to[i + 1] = v.y;
        } else to[i] = constant ? __ldg(p) : *p;
    }
}
INLINE void store_words(void *to, const u32 *from, int words, int bytes) {
    UNROLLED_FOR (int i = 0; i < words; i += bytes / 4) {
        u32 *p = (u32 *)to + i;
        if (bytes == 16) *(uint4 *)p = make_uint4(from[i], from[i + 1], from[i + 2], from[i + 3]);
        else if (bytes == 8) *(uint2 *)p = make_uint2(from[i], from[i + 1]);
        else *p = from[i];
    }
}
INLINE f32 f32_in(const u32 *words, int lane) { return __uint_as_float(words[lane]); }
INLINE f32 f16_in(const u32 *words, int lane) { return f16_to_float((u16)(words[lane / 2] >> lane % 2 * 16)); }
INLINE f32 bf16_in(const u32 *words, int lane) { return bf16_to_float((u16)(words[lane / 2] >> lane % 2 * 16)); }
// A byte as the last digits of a float, which takes quicker instructions than a conversion.
INLINE f32 u8_in(const u32 *words, int lane) {
    return __uint_as_float(__byte_perm(words[lane / 4], 0x4b000000, 0x7440 + lane % 4)) - 0x1p23f;
}
INLINE f32 i8_in(const u32 *words, int lane) {
    return __uint_as_float(__byte_perm(words[lane / 4] ^ 0x80808080, 0x4b000000, 0x7440 + lane % 4)) - (0x1p23f + 128);
}
INLINE f32 e4m3_in(const u32 *words, int lane) { return e4m3_to_float((u8)(words[lane / 4] >> lane % 4 * 8)); }

// ---- The overflow guard: `peak` holds the greatest magnitudes among the f16 pairs that a thread has stored.
INLINE u32 watch(u32 pair, u32 *peak) {
    *peak = max_magnitude_f16x2(*peak, pair);
    return pair;
}
INLINE bool holds_infinity(u32 peak) { return (peak & 0xffff) == 0x7c00 || peak >> 16 == 0x7c00; }

// ---- Activations to within the rounding of a 16-bit result, at one special-function instruction each.
INLINE f32 rough_sigmoid(f32 x) { return 0.5f * fast_tanh(0.5f * x) + 0.5f; }
// The polynomial is fitted to atanh(erf(x / sqrt 2)) / x; GELU's error from it stays under 3e-5.
INLINE f32 rough_gelu(f32 x) {
    const f32 square = fminf(x * x, 50.0f), half = 0.5f * x;
    return half * fast_tanh(x * ((-3.5151679e-4f * square + 3.7005646e-2f) * square + 0.79750788f)) + half;
}
