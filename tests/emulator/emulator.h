/* The emulated GPU, as its parts see each other. One launch runs at a time, a cluster at a time, and within that one
 * thread at a time: a thread runs until it must wait, and a warp until none of its threads can go on. */
#ifndef EMU_EMULATOR_H
#define EMU_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "device/machine.h"

#define EMU_API __attribute__((visibility("default")))
#define EMU_REQUIRE(condition, ...) ((condition) ? (void)0 : emu_fail(__VA_ARGS__))

enum {
    EMU_LANES = 32,
    EMU_MAX_WARPS = 32, /* of a block */
    EMU_MAX_CLUSTER = 16,
    EMU_NAMED_BARRIERS = 16,
    EMU_MAP_RANK = 5,
    EMU_POISON = 0xff, /* as a byte of any float, NaN */
};

/* What cuTensorMapEncode* leave in a tensor map's 128 bytes. */
typedef struct {
    char *address;
    uint64_t sizes[EMU_MAP_RANK], strides[EMU_MAP_RANK - 1];
    uint16_t box[EMU_MAP_RANK]; /* for im2col: channels, then pixels */
    int16_t lower[3], upper[3];
    uint8_t steps[EMU_MAP_RANK], element_bytes, rank, swizzle;
    bool im2col, rounds; /* to tf32 */
    uint32_t tag;
} emu_map;
enum { EMU_MAP_TAG = 0x70616d74 };

/* Asynchronous work that has been issued and has yet to take effect. */
typedef struct emu_task {
    void (*finish)(const struct emu_task *task);
    int group;
    struct emu_thread *thread;
    union {
        struct {
            char *to;
            char data[16];
        } copy;
        struct {
            unsigned shared, barrier;
            int bytes, at[EMU_MAP_RANK], offsets[3];
            const char *from;
            emu_map map;
        } bulk;
        struct {
            emu_types types;
            int columns;
            bool transposed, from_registers, accumulate;
            float *d;
            unsigned a[4];
            uint64_t a_descriptor, b_descriptor;
        } product;
    };
} emu_task;

typedef struct {
    emu_task *tasks;
    int first, end, capacity, groups;
} emu_queue;

typedef struct emu_warp emu_warp;
/* Does a warp-wide operation for `lanes` once all have arrived, and says whether they may go on. */
typedef bool (*emu_operation)(emu_warp *warp, uint32_t lanes);

typedef struct emu_thread {
    emu_position position;
    emu_warp *warp;
    void *stack; /* saved while it waits; NULL before it starts */
    const char *waits_for;
    unsigned polled;    /* the mbarrier that it waits for, if any */
    uint32_t mask;      /* of the warp-wide operation that it is in */
    emu_operation step; /* that operation */
    void *operands;
    emu_queue queues[EMU_QUEUE_COUNT];
} emu_thread;

/* A barrier between warps. */
typedef struct {
    int arrived, expected;
    uint32_t waiting; /* a bit for each warp of the block */
} emu_gate;

struct emu_warp {
    struct emu_block *block;
    uint32_t live, ready, arrived, polling; /* a bit for each lane */
    int cluster_phase;                      /* how often it has arrived at the cluster's barrier */
    int registers;
    emu_thread threads[EMU_LANES];
};

typedef struct emu_block {
    const emu_kernel_info *kernel; /* each block of a cluster has its own copy of the static variables */
    char *shared;
    int live_warps;
    emu_gate named[EMU_NAMED_BARRIERS], warpgroups[EMU_MAX_WARPS / 4], cluster;
    emu_warp warps[EMU_MAX_WARPS];
} emu_block;

typedef struct {
    const emu_kernel_info *copies[EMU_MAX_CLUSTER];
    emu_dim3 grid, block, cluster;
    int shared_bytes;
    const void *arguments;
} emu_launch;

typedef struct {
    const emu_launch *launch;
    int block_count, warp_count; /* of a cluster, and of a block */
    int cluster_phase;
    emu_queue loads; /* bulk loads, which finish only when no thread can run */
    emu_block blocks[EMU_MAX_CLUSTER];
} emu_cluster;
extern emu_cluster emu;

static inline emu_thread *emu_self(void) { return (emu_thread *)emu_here; }
static inline int emu_lane(const emu_thread *thread) { return (int)(thread - thread->warp->threads); }
#define EMU_EACH_BIT(bit, mask) \
    for (uint32_t rest_ = (mask), bit; rest_ && (bit = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

/* threads.c. Runs a launch to its end; on failure gives the message. Not thread-safe. */
const char *emu_run(const emu_launch *launch);
/* Runs other threads until something marks this one ready again. */
void emu_sleep(const char *waits_for);
emu_task *emu_push(emu_queue *queue, void (*finish)(const emu_task *task));
/* The oldest task, if it belongs to none of the last `pending` groups. */
const emu_task *emu_pop(emu_queue *queue, int pending);

/* sync.c. Waits for the lanes of `mask`; the last to arrive does the operation. */
void emu_together(const char *name, uint32_t mask, emu_operation step, void *operands);
/* From within an operation: holds the warp until `expected` warps have arrived, and is true for the last of them. */
bool emu_gate_pass(emu_gate *gate, emu_warp *warp, int expected);
/* Lets go whatever waited only for the thread that just ended. */
void emu_thread_ended(emu_thread *thread);
const char *emu_barrier_text(unsigned barrier);

/* memory.c. Poisoned memory that ends at a guard page, give or take `alignment`; NULL if there is none left. */
void *emu_allocate(size_t bytes, size_t alignment);
bool emu_free(void *memory);
bool emu_is_allocated(const void *memory, size_t bytes);
/* The bytes at a shared address, which must be inside a live block's memory and so aligned. */
char *emu_shared(unsigned address, int bytes, int alignment);
emu_block *emu_block_of(unsigned address);
/* Static shared memory, with the padding that aligns the dynamic part. */
int emu_static_shared_bytes(const emu_kernel_info *kernel);
/* Where the 16 bytes at `address` really lie; `span` is 32, 64 or 128 bytes, or 0. */
static inline unsigned emu_swizzle(unsigned address, int span) {
    return span ? address ^ (address >> 3 & (span - 16)) : address;
}

#endif
