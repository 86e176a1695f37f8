// What the kernels that use wgmma share. SPLIT blocks make a cluster, or two if PAIRED.
#define PART ((int)(blockIdx.x % SPLIT))
#if SPLIT > 1
#define CLUSTER __cluster_dims__(SPLIT, 1, 1)
#elif PAIRED
#define CLUSTER __cluster_dims__(2, 1, 1)
#else
#define CLUSTER
#endif

// The warpgroups start with equal shares of 512 registers a lane, in eights. Producers keep what consumers leave.
#define BLOCK_REGISTERS(warpgroups) (512 / (warpgroups) / 8 * 8 * (warpgroups))
#define PRODUCER_REGISTERS (BLOCK_REGISTERS(CONSUMERS / 128 + 1) - CONSUMERS / 128 * CONSUMER_REGISTERS)

// Fails instead of hanging the GPU, so it may not wait for anything that waits for an earlier kernel.
INLINE void barrier_wait(u32 barrier, int parity) {
    for (u32 tries = 0; !barrier_passed(barrier, parity); tries++)
        if (tries > 1u << 22) fail_kernel();
}

// A position in a ring of stages. Its phase flips with each lap.
typedef struct {
    u32 stage, phase;
} Ring;

INLINE Ring ring_at(u32 count, u32 stages) { return Ring{count % stages, count / stages & 1}; }
INLINE void advance(Ring *r, u32 stages, bool wraps) {
    if (++r->stage == stages && wraps) r->stage = 0, r->phase ^= 1;
}

INLINE void init_ring(u32 full, u32 empty, int stages, int emptiers) {
    UNROLLED (i, stages) {
        barrier_init(full + 8 * i, 1);
        if (emptiers) barrier_init(empty + 8 * i, emptiers);
    }
}

// A swizzled operand with rows of `row_bytes`, whose groups of 8 rows lie `pitch` rows apart. `at` comes from
// descriptor_start(), and counts in 16 bytes.
INLINE u64 descriptor(u32 at, int row_bytes, int pitch) {
    const u64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    return at | (u64)(pitch * row_bytes / 16) << 32 | swizzle << 62;
}
// A transposed operand that is wider than a row has its next columns `panel_bytes` on.
INLINE u32 descriptor_start(u32 address, int panel_bytes = 16) {
    return (address & 0x3ffff) / 16 | panel_bytes / 16 << 16;
}

// With weights packed for `lanes`: the first channel of a thread's `vector`-th run in a row, and which of its sums is
// lane `l` of that run in its upper (0) or lower (1) row.
INLINE int unit_column(int vector, int lanes) { return (vector * 4 + threadIdx.x % 4) * lanes; }
INLINE int unit_sum(int vector, int half, int l, int lanes) {
    return (vector * lanes + l / 2 * 2) * 2 + half * 2 + l % 2;
}
