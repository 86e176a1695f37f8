// Stands in for src/cuda/kernels/ptx.cuh, function for function; that file says what each one does.
#define INLINE static inline
#define DYNAMIC_SHARED(name) char *const name = emu_here->shared

INLINE u32 shared_address(const void *p) { return emu_shared_address(p); }

// ---- Numbers.
INLINE float f16_to_float(u16 bits) { return emu_bits<_Float16>(bits); }
INLINE u32 emu_to_f16(float x) { return x != x ? 0x7fff : emu_bits<u16>((_Float16)x); }
INLINE u32 emu_to_bf16(float x) {
    const u32 bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
INLINE u32 pack_f16(float low, float high) { return emu_to_f16(low) | emu_to_f16(high) << 16; }
INLINE u32 pack_bf16(float low, float high) { return emu_to_bf16(low) | emu_to_bf16(high) << 16; }
INLINE u32 emu_to_byte(float x, float low) { return x != x ? 0 : (u8)(int)rintf(fminf(fmaxf(x, low), low + 255)); }
INLINE u32 emu_to_bytes(float a, float b, float c, float d, float low) {
    return emu_to_byte(a, low) | emu_to_byte(b, low) << 8 | emu_to_byte(c, low) << 16 | emu_to_byte(d, low) << 24;
}
INLINE u32 pack_i8(float a, float b, float c, float d) { return emu_to_bytes(a, b, c, d, -128); }
INLINE u32 pack_u8(float a, float b, float c, float d) { return emu_to_bytes(a, b, c, d, 0); }
// E4M3 is left to common.cuh, as on the GPUs that lack it.
INLINE float max_nan(float a, float b) { return a > b || a != a ? a : b; }
INLINE float min_nan(float a, float b) { return a < b || a != a ? a : b; }
INLINE u32 max_magnitude_f16x2(u32 peak, u32 pair) {
    return pack_f16(fmaxf(f16_to_float(peak), fabsf(f16_to_float(pair))),
                    fmaxf(f16_to_float(peak >> 16), fabsf(f16_to_float(pair >> 16))));
}
INLINE float fast_tanh(float x) { return tanhf(x); }
INLINE float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
INLINE float fast_reciprocal(float x) { return 1 / x; }

// ---- Order between kernels, and between the threads of a block.
INLINE void release_next_kernel(void) {}
INLINE void wait_for_inputs(void) { emu_inputs_awaited = true; }
INLINE void sync_named(int name, int threads) { emu_named_barrier(name, threads, true); }
INLINE void arrive_named(int name, int threads) { emu_named_barrier(name, threads, false); }
INLINE void fail_kernel(void) { __trap(); }
INLINE void pin(void *) {}

// ---- sm_80: asynchronous copies and warp-wide products.
INLINE void copy_async(u32 to, const void *from, int bytes) { emu_copy_async(to, from, bytes); }
INLINE void copy_async_if(u32 to, const void *from, bool valid) { emu_copy_async(to, from, 16 * valid); }
INLINE void copy_commit(void) { emu_commit(EMU_COPIES); }
#define copy_wait(pending) emu_wait(EMU_COPIES, pending)

INLINE void load_matrices(u32 *r, u32 row) { emu_load_matrices(r, row, 4, false); }
INLINE void load_matrices_transposed(u32 *r, u32 row) { emu_load_matrices(r, row, 4, true); }
#define DEFINE_MMA(a_type, b_type) \
    INLINE void mma(void *d, const u32 *a, const u32 *b) { emu_mma({EMU_##a_type, EMU_##b_type}, d, a, b); }

#if __CUDA_ARCH__ == 900 // ---- Hopper: barriers in memory, clusters, TMA and warpgroup-wide products.
INLINE void barrier_init(u32 barrier, int count) { emu_barrier_init(barrier, count); }
INLINE void publish_barriers(void) {}
INLINE void barrier_arrive(u32 barrier) { emu_barrier_update(barrier, 1, 0); }
INLINE void barrier_arrive_remote(u32 barrier) { emu_barrier_update(barrier, 1, 0); }
INLINE void barrier_expect(u32 barrier, int bytes) { emu_barrier_update(barrier, 1, bytes); }
INLINE bool barrier_passed(u32 barrier, int parity) { return emu_barrier_passed(barrier, parity); }

INLINE bool arrives_last(u32 *counter, u32 count) { return atomicInc(counter, count - 1) == count - 1; }
INLINE bool elect_one(void) { return threadIdx.x % 32 == 0; }
INLINE void cluster_arrive(void) { emu_cluster_arrive(); }
INLINE void cluster_wait(void) { emu_cluster_wait(); }
INLINE u32 in_block(u32 address, int rank) { return emu_in_block(address, rank); }
INLINE void store_remote(u32 to, const float *v, int count, u32 barrier) {
    emu_store_remote(to, v, 4 * count, barrier);
}

INLINE void prefetch_map(const TensorMap *) {}
INLINE void tma_load_2d(u32 to, const TensorMap *map, u32 barrier, int x, int y) {
    const int at[] = {x, y};
    emu_tma_load(to, map, barrier, 0, 2, at, nullptr);
}
INLINE void tma_multicast_2d(u32 to, const TensorMap *map, u32 barrier, int x, int y, int blocks) {
    const int at[] = {x, y};
    emu_tma_load(to, map, barrier, blocks, 2, at, nullptr);
}
INLINE void tma_load_4d(u32 to, const TensorMap *map, u32 barrier, int x, int y, int z, int w) {
    const int at[] = {x, y, z, w};
    emu_tma_load(to, map, barrier, 0, 4, at, nullptr);
}
INLINE void tma_load_im2col(u32 to, const TensorMap *map, u32 barrier, int c, int x, int y, int n, int dx, int dy) {
    const int at[] = {c, x, y, n}, offsets[] = {dx, dy};
    emu_tma_load(to, map, barrier, 0, 4, at, offsets);
}
INLINE void tma_load_5d(u32 to, const TensorMap *map, u32 barrier, int c, int x, int y, int z, int n) {
    const int at[] = {c, x, y, z, n};
    emu_tma_load(to, map, barrier, 0, 5, at, nullptr);
}
INLINE void tma_load_im2col_5d(u32 to, const TensorMap *map, u32 barrier, int c, int x, int y, int z, int n, int dx,
                               int dy, int dz) {
    const int at[] = {c, x, y, z, n}, offsets[] = {dx, dy, dz};
    emu_tma_load(to, map, barrier, 0, 5, at, offsets);
}
INLINE void bulk_load(u32 to, const void *from, int bytes, u32 barrier) { emu_bulk_load(to, from, bytes, barrier); }
INLINE void bulk_prefetch(const void *from, int bytes) {
    if (((u64)from | bytes) % 16) emu_fail("a bulk prefetch is not aligned to 16 bytes");
}
INLINE void publish_shared(void) {}

#define raise_registers(count) emu_set_registers(count)
#define lower_registers(count) emu_set_registers(count)
INLINE void wgmma_fence(void) { __syncwarp(); }
INLINE void wgmma_commit(void) { emu_commit(EMU_PRODUCTS); }
#define wgmma_wait(pending) emu_wgmma_wait(pending)

#define DEFINE_WGMMA(name, n, a_type, b_type, transposed, ...)                                \
    INLINE void name(void *d, u64 a, u64 b, bool accumulate) {                                \
        emu_wgmma({EMU_##a_type, EMU_##b_type}, n, transposed, d, nullptr, a, b, accumulate); \
    }
#define DEFINE_WGMMA_FROM_REGISTERS(name, n, a_type, b_type, transposed, ...)           \
    INLINE void name(void *d, const u32 *a, u64 b, bool accumulate) {                   \
        emu_wgmma({EMU_##a_type, EMU_##b_type}, n, transposed, d, a, 0, b, accumulate); \
    }
#endif
