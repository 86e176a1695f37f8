// What NVRTC gives kernel text without any #include, for the host's C++ compiler.
extern "C" {
#include "machine.h"
}

#define __global__
#define __device__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("emu_shared")))
#define __builtin_assume(condition) ((condition) ? (void)0 : emu_fail("an assumption is false: %s", #condition))

// These stand between `void` and the kernel's name: each ends that declaration, defines an array and starts another.
#define EMU_ATTRIBUTE(name, ...)       \
    name##_follows();                  \
    const int name[3] = {__VA_ARGS__}; \
    extern "C" void
#define __launch_bounds__(...) EMU_ATTRIBUTE(emu_launch_bounds, __VA_ARGS__)
#define __cluster_dims__(...) EMU_ATTRIBUTE(emu_cluster_sizes, __VA_ARGS__)
extern __attribute__((weak)) const int emu_launch_bounds[3], emu_cluster_sizes[3];
extern __attribute__((weak, visibility("hidden"))) char __start_emu_shared[], __stop_emu_shared[];

// The compiler's driver appends EMU_EXPORT(kernel) to the text.
template <class Arguments> Arguments emu_arguments_of(void (*)(Arguments));
#define EMU_EXPORT(name)                                                                   \
    typedef decltype(emu_arguments_of(name)) emu_arguments;                                \
    static void emu_run(const void *p) { name(*(const emu_arguments *)p); }                \
    extern "C" __attribute__((visibility("default"))) const emu_kernel_info emu_kernel = { \
        emu_run, sizeof(emu_arguments), __start_emu_shared, __stop_emu_shared, emu_launch_bounds, emu_cluster_sizes};

#define threadIdx (emu_here->thread)
#define blockIdx (emu_here->block)
#define blockDim emu_block_size
#define gridDim emu_grid_size
typedef unsigned long size_t;

#define EMU_VECTORS(name, T)                                   \
    struct alignas(2 * sizeof(T)) name##2 {                    \
        T x, y;                                                \
    };                                                         \
    struct alignas(4 * sizeof(T)) name##4 {                    \
        T x, y, z, w;                                          \
    };                                                         \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(float, float)
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(uchar, unsigned char)

// ---- Numbers.
template <class To, class From> inline To emu_bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}
inline unsigned __float_as_uint(float x) { return emu_bits<unsigned>(x); }
inline int __float_as_int(float x) { return emu_bits<int>(x); }
inline float __uint_as_float(unsigned x) { return emu_bits<float>(x); }
inline float __int_as_float(int x) { return emu_bits<float>(x); }
inline long long __double_as_longlong(double x) { return emu_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emu_bits<double>(x); }

#define EMU_UNARY(name)                                              \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline float name(float x) { return __builtin_##name##f(x); }    \
    inline double name(double x) { return __builtin_##name(x); }
#define EMU_BINARY(name)                                                         \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
EMU_UNARY(fabs); EMU_UNARY(floor); EMU_UNARY(ceil); EMU_UNARY(trunc); EMU_UNARY(rint); EMU_UNARY(round); EMU_UNARY(sqrt);
EMU_UNARY(exp); EMU_UNARY(exp2); EMU_UNARY(expm1); EMU_UNARY(log); EMU_UNARY(log2); EMU_UNARY(log1p); EMU_UNARY(erf);
EMU_UNARY(sin); EMU_UNARY(cos); EMU_UNARY(tan); EMU_UNARY(asin); EMU_UNARY(acos); EMU_UNARY(atan);
EMU_UNARY(sinh); EMU_UNARY(cosh); EMU_UNARY(tanh); EMU_UNARY(asinh); EMU_UNARY(acosh); EMU_UNARY(atanh);
EMU_BINARY(fmod); EMU_BINARY(pow); EMU_BINARY(fmin); EMU_BINARY(fmax); EMU_BINARY(copysign);
// clang-format on
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite
#define fmaf __builtin_fmaf
#define memcpy __builtin_memcpy
#define __expf expf
#define __logf logf
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) {
    volatile float product = x * y;
    return product;
}
inline float __frcp_rn(float x) { return 1 / x; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (((unsigned long)high << 32 | low) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return result;
}
template <class A, class B> inline auto min(A a, B b) -> decltype(a + b) { return a < b || b != b ? a : b; }
template <class A, class B> inline auto max(A a, B b) -> decltype(a + b) { return a > b || b != b ? a : b; }
template <class T> inline T abs(T x) { return x < 0 ? -x : x; }

// ---- Memory. One thread runs at a time, so everything is atomic and in order.
template <class T> inline T __ldg(const T *p) { return *p; }
#define __ldcg __ldg
#define __ldcs __ldg
template <class T> inline void __stcg(T *p, T value) { *p = value; }
#define __stcs __stcg
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
#define EMU_ATOMIC(name, result)                                 \
    template <class T, class V> inline T name(T *p, V operand) { \
        const T old = *p, value = operand;                       \
        *p = result;                                             \
        return old;                                              \
    }
EMU_ATOMIC(atomicAdd, old + value)
EMU_ATOMIC(atomicMin, min(old, value))
EMU_ATOMIC(atomicMax, max(old, value))
EMU_ATOMIC(atomicOr, old | value)
EMU_ATOMIC(atomicAnd, old &value)
EMU_ATOMIC(atomicExch, value)
EMU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
template <class T, class U, class V> inline T atomicCAS(T *p, U expected, V value) {
    return *p == (T)expected ? atomicExch(p, value) : *p;
}

// ---- Threads.
#define __trap() emu_fail("trap at %s:%d", __FILE__, __LINE__)
inline void __syncthreads() { emu_named_barrier(0, 0, true); }
inline void __syncwarp(unsigned mask = ~0u) { emu_ballot(mask, false); }
inline unsigned __ballot_sync(unsigned mask, bool vote) { return emu_ballot(mask, vote); }
inline bool __any_sync(unsigned mask, bool vote) { return emu_ballot(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return !emu_ballot(mask, !vote); }
// `source` counts within a segment of `width` lanes; outside it a lane reads itself.
#define EMU_SHUFFLE(name, source)                                                                      \
    template <class T> inline auto name(unsigned mask, T value, int by, int width = 32) {              \
        const int lane = threadIdx.x % 32, own = lane % width, from = source;                          \
        const int picked = from >= 0 && from < width ? lane - own + from : lane;                       \
        return emu_bits<decltype(+value)>(emu_shuffle(mask, emu_bits<unsigned long>(+value), picked)); \
    }
EMU_SHUFFLE(__shfl_sync, by &(width - 1))
EMU_SHUFFLE(__shfl_xor_sync, own ^ by)
EMU_SHUFFLE(__shfl_up_sync, own - by)
EMU_SHUFFLE(__shfl_down_sync, own + by)
