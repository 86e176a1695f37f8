// Every special instruction that kernels use, a thin function each. No other kernel file holds `asm`, so the tests'
// emulator replaces just this one. Shared memory goes by 32-bit address, from shared_address().
#define INLINE static __device__ __forceinline__
#define DYNAMIC_SHARED(name) extern __shared__ __align__(1024) char name[]

INLINE u32 shared_address(const void *p) { return (u32)__cvta_generic_to_shared(p); }

// ---- Numbers.
INLINE float f16_to_float(u16 bits) {
    float f;
    asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(bits));
    return f;
}
INLINE u32 pack_f16(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
INLINE u32 pack_bf16(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
// Four numbers as bytes, the first lowest: rounded to nearest even, and saturated.
#define PACK_LEVELS(type, ptx)                                                                         \
    INLINE u32 pack_##type(float a, float b, float c, float d) {                                       \
        u32 word;                                                                                      \
        asm("{ .reg .s32 a, b, c, d; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; "                   \
            "cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat." ptx ".s32.b32 %0, d, c, 0; " \
            "cvt.pack.sat." ptx ".s32.b32 %0, b, a, %0; }"                                             \
            : "=r"(word)                                                                               \
            : "f"(a), "f"(b), "f"(c), "f"(d));                                                         \
        return word;                                                                                   \
    }
PACK_LEVELS(i8, "s8")
PACK_LEVELS(u8, "u8")
#if __CUDA_ARCH__ >= 890
#define HAS_E4M3
INLINE u32 pack_e4m3(float a, float b, float c, float d) {
    u32 word;
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; "
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return word;
}
INLINE float e4m3_to_float(u8 bits) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)bits));
    return f16_to_float((u16)pair);
}
#endif
// The maxima and minima keep NaN.
INLINE float max_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
INLINE float min_nan(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
// The greater of `peak` and |pair| in each half; this one ignores NaN.
INLINE u32 max_magnitude_f16x2(u32 peak, u32 pair) {
    asm("{ .reg .b32 t; abs.f16x2 t, %1; max.f16x2 %0, %0, t; }" : "+r"(peak) : "r"(pair));
    return peak;
}
INLINE float fast_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
INLINE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// ---- Order between kernels, and between the threads of a block.
INLINE void release_next_kernel(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
INLINE void wait_for_inputs(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
// Named barriers 1 to 15, each for `threads` threads.
INLINE void sync_named(int name, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory"); }
INLINE void arrive_named(int name, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
// Ends the kernel with an error. A `trap` would make the compiler ignore raise_registers().
INLINE void fail_kernel(void) { asm volatile("st.global.u32 [%0], 0;" ::"l"(0ull)); }
// Keeps the compiler from moving the work that makes or uses `x` across this point.
INLINE void pin(float *x) { asm volatile("" : "+f"(*x)::"memory"); }
INLINE void pin(int *x) { asm volatile("" : "+r"(*x)::"memory"); }

// ---- sm_80: asynchronous copies and warp-wide products.
// Writes 16 bytes: `bytes` that it copies, then zeros.
INLINE void copy_async(u32 to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
// Copies 16 bytes if `valid`, else writes zeros; cheaper than the above.
INLINE void copy_async_if(u32 to, const void *from, bool valid) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(to),
                 "l"(from), "r"((u32)valid)
                 : "memory");
}
INLINE void copy_commit(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define copy_wait(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

INLINE void load_matrices(u32 *r, u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}
INLINE void load_matrices_transposed(u32 *r, u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}
// What products take from their operands' type: its name in PTX, the depth of one instruction, the sums' type in PTX,
// in C and as a constraint, and what a wgmma ends with.
#define TYPE_f16(X) X(".f16", "k16", ".f32", f32, "+f", SCALED_AND_TRANSPOSED)
#define TYPE_bf16(X) X(".bf16", "k16", ".f32", f32, "+f", SCALED_AND_TRANSPOSED)
#define TYPE_tf32(X) X(".tf32", "k8", ".f32", f32, "+f", SCALED)
#define TYPE_e4m3(X) X(".e4m3", "k32", ".f32", f32, "+f", SCALED)
#define TYPE_i8(X) X(".s8", "k32", ".s32", i32, "+r", PLAIN)
#define TYPE_u8(X) X(".u8", "k32", ".s32", i32, "+r", PLAIN)
#define PTX_NAME(name, ...) name
#define PTX_DEPTH(name, depth, ...) depth
#define PTX_SUMS(name, depth, sums, ...) sums
#define SUM_TYPE(name, depth, sums, type, ...) type
#define CONSTRAINT(name, depth, sums, type, constraint, ending) constraint
#define ENDING(name, depth, sums, type, constraint, ending) ENDS_##ending
#define ENDS_SCALED_AND_TRANSPOSED(flags) ", 1, 1" flags
#define ENDS_SCALED(flags) ", 1, 1"
#define ENDS_PLAIN(flags)
#define PTX_TYPES(a, b) TYPE_##a(PTX_SUMS) TYPE_##a(PTX_NAME) TYPE_##b(PTX_NAME)

// Defines `mma(d, a, b)`: d += a * b over 16 rows, 8 columns and 32 bytes of depth.
#define DEFINE_MMA(a_type, b_type)                                                                               \
    INLINE void mma(TYPE_##a_type(SUM_TYPE) * d, const u32 *a, const u32 *b) {                                   \
        asm("mma.sync.aligned.m16n8" TYPE_##a_type(PTX_DEPTH) ".row.col" PTX_TYPES(a_type, b_type)               \
                TYPE_##a_type(PTX_SUMS) " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                 \
            : TYPE_##a_type(CONSTRAINT)(d[0]), TYPE_##a_type(CONSTRAINT)(d[1]), TYPE_##a_type(CONSTRAINT)(d[2]), \
              TYPE_##a_type(CONSTRAINT)(d[3])                                                                    \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                                 \
    }

#if __CUDA_ARCH__ == 900 // ---- Hopper: barriers in memory, clusters, TMA and warpgroup-wide products.
INLINE void barrier_init(u32 barrier, int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count));
}
INLINE void publish_barriers(void) { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
INLINE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// `barrier` comes from in_block().
INLINE void barrier_arrive_remote(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// Arrives, and makes the phase wait for `bytes` more.
INLINE void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Whether the phase of this parity has ended; may sleep a while first. Other blocks signal only about shared memory,
// so the scope stays the block: that of the cluster adds nothing but an invalidation of L1.
INLINE bool barrier_passed(u32 barrier, int parity) {
    u32 passed;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(passed)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return passed;
}

// Counts to `count` in shared memory, and then starts again. What earlier arrivals did is done.
INLINE bool arrives_last(u32 *counter, u32 count) {
    u32 before;
    asm volatile("atom.acq_rel.cta.shared.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "r"(shared_address(counter)), "r"(count - 1)
                 : "memory");
    return before == count - 1;
}

// True in one thread of the warp. The compiler knows that, and issues TMA without a loop over threads.
INLINE bool elect_one(void) {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}
INLINE void cluster_arrive(void) { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
INLINE void cluster_wait(void) { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
// The same shared address in another block of the cluster.
INLINE u32 in_block(u32 address, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}
// Stores 2 or 4 floats and counts their bytes into `barrier`; both addresses come from in_block().
#define REMOTE_STORE "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
INLINE void store_remote(u32 to, const float *v, int count, u32 barrier) {
    if (count == 2)
        asm volatile(REMOTE_STORE ".v2.f32 [%0], {%2,%3}, [%1];" ::"r"(to), "r"(barrier), "f"(v[0]), "f"(v[1])
                     : "memory");
    else
        asm volatile(REMOTE_STORE ".v4.f32 [%0], {%2,%3,%4,%5}, [%1];" ::"r"(to), "r"(barrier), "f"(v[0]), "f"(v[1]),
                     "f"(v[2]), "f"(v[3])
                     : "memory");
}

#define TMA_LOAD(rank, mode) \
    "cp.async.bulk.tensor." #rank "d.shared::cluster.global" mode ".mbarrier::complete_tx::bytes"
INLINE void prefetch_map(const TensorMap *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }
INLINE void tma_load_2d(u32 to, const TensorMap *map, u32 barrier, int x, int y) {
    asm volatile(TMA_LOAD(2, "") " [%0], [%1, {%3,%4}], [%2];" ::"r"(to), "l"(map), "r"(barrier), "r"(x), "r"(y)
                 : "memory");
}
// To this address and barrier in each block of the cluster whose bit is set.
INLINE void tma_multicast_2d(u32 to, const TensorMap *map, u32 barrier, int x, int y, int blocks) {
    asm volatile(TMA_LOAD(2, "") ".multicast::cluster [%0], [%1, {%3,%4}], [%2], %5;" ::"r"(to), "l"(map), "r"(barrier),
                 "r"(x), "r"(y), "h"((u16)blocks)
                 : "memory");
}
INLINE void tma_load_4d(u32 to, const TensorMap *map, u32 barrier, int x, int y, int z, int w) {
    asm volatile(TMA_LOAD(4, "") " [%0], [%1, {%3,%4,%5,%6}], [%2];" ::"r"(to), "l"(map), "r"(barrier), "r"(x), "r"(y),
                 "r"(z), "r"(w)
                 : "memory");
}
INLINE void tma_load_im2col(u32 to, const TensorMap *map, u32 barrier, int c, int x, int y, int n, int dx, int dy) {
    asm volatile(TMA_LOAD(4, ".im2col") " [%0], [%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(to), "l"(map), "r"(barrier),
                 "r"(c), "r"(x), "r"(y), "r"(n), "h"((u16)dx), "h"((u16)dy)
                 : "memory");
}
INLINE void tma_load_5d(u32 to, const TensorMap *map, u32 barrier, int c, int x, int y, int z, int n) {
    asm volatile(TMA_LOAD(5, "") " [%0], [%1, {%3,%4,%5,%6,%7}], [%2];" ::"r"(to), "l"(map), "r"(barrier), "r"(c),
                 "r"(x), "r"(y), "r"(z), "r"(n)
                 : "memory");
}
INLINE void tma_load_im2col_5d(u32 to, const TensorMap *map, u32 barrier, int c, int x, int y, int z, int n, int dx,
                               int dy, int dz) {
    asm volatile(TMA_LOAD(5, ".im2col") " [%0], [%1, {%3,%4,%5,%6,%7}], [%2], {%8,%9,%10};" ::"r"(to), "l"(map),
                 "r"(barrier), "r"(c), "r"(x), "r"(y), "r"(z), "r"(n), "h"((u16)dx), "h"((u16)dy), "h"((u16)dz)
                 : "memory");
}
// Plain bytes, a multiple of 16.
INLINE void bulk_load(u32 to, const void *from, int bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}
INLINE void bulk_prefetch(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
// Makes this thread's stores to shared memory visible to TMA and wgmma.
INLINE void publish_shared(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#define raise_registers(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count))
#define lower_registers(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count))
INLINE void wgmma_fence(void) { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit(void) { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
#define wgmma_wait(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// These define `name(d, a, b, accumulate)`: d[n / 2] (+)= a * b over 64 rows, n columns and 32 bytes of depth. b is a
// descriptor, of a tile whose columns are contiguous if `transposed` is 1; a is a descriptor, or four registers. The
// host spells out the operand numbers, and "+f"(d[0]), "+f"(d[1]) and so on.
#define WGMMA(n, a_type, b_type, transposes, sums, a_at, b_at, flag_at)                                            \
    "{ .reg .pred p; setp.ne.b32 p, " flag_at ", 0; wgmma.mma_async.sync.aligned.m64n" #n TYPE_##a_type(PTX_DEPTH) \
        PTX_TYPES(a_type, b_type) " {" sums "}, " a_at ", " b_at ", p" TYPE_##a_type(ENDING)(transposes) "; }"
#define DEFINE_WGMMA(name, n, a_type, b_type, transposed, sums, a_at, b_at, flag_at, ...)     \
    INLINE void name(TYPE_##a_type(SUM_TYPE) * d, u64 a, u64 b, bool accumulate) {            \
        asm volatile(WGMMA(n, a_type, b_type, ", 0, " #transposed, sums, a_at, b_at, flag_at) \
                     : __VA_ARGS__                                                            \
                     : "l"(a), "l"(b), "r"((int)accumulate));                                 \
    }
#define DEFINE_WGMMA_FROM_REGISTERS(name, n, a_type, b_type, transposed, sums, a_at, b_at, flag_at, ...) \
    INLINE void name(TYPE_##a_type(SUM_TYPE) * d, const u32 *a, u64 b, bool accumulate) {                \
        asm volatile(WGMMA(n, a_type, b_type, ", " #transposed, sums, "{" a_at "}", b_at, flag_at)       \
                     : __VA_ARGS__                                                                       \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)accumulate));        \
    }
#endif
