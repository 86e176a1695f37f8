/* What a compiled kernel and the emulator know of each other. It includes nothing, and is read as C and as C++. */
#ifndef EMU_DEVICE_MACHINE_H
#define EMU_DEVICE_MACHINE_H

typedef struct {
    unsigned x, y, z;
} emu_dim3;

typedef struct {
    emu_dim3 thread, block;
    char *shared; /* the block's dynamic shared memory */
    int rank;     /* of the block in its cluster */
} emu_position;

/* Each kernel exports one of these as `emu_kernel`. */
typedef struct {
    void (*run)(const void *arguments); /* one thread */
    unsigned long argument_bytes;
    char *shared_start, *shared_end;          /* the static __shared__ variables */
    const int *launch_bounds, *cluster_sizes; /* null where not declared */
} emu_kernel_info;

typedef enum { EMU_f16, EMU_bf16, EMU_tf32, EMU_e4m3, EMU_i8, EMU_u8 } emu_type;
typedef struct {
    emu_type a, b;
} emu_types;

#pragma GCC visibility push(default)
extern emu_position *emu_here; /* of the running thread */
extern emu_dim3 emu_grid_size, emu_block_size;
extern bool emu_inputs_awaited;

/* Ends the launch with a message that names the running thread. */
__attribute__((noreturn, format(printf, 1, 2))) void emu_fail(const char *format, ...);
unsigned emu_shared_address(const void *pointer);
unsigned emu_in_block(unsigned address, int rank);

unsigned long long emu_shuffle(unsigned mask, unsigned long long value, int lane);
unsigned emu_ballot(unsigned mask, bool vote);
/* With `threads` 0, for all those of the block that have not ended. */
void emu_named_barrier(int name, int threads, bool wait);
void emu_cluster_arrive(void);
void emu_cluster_wait(void);
void emu_set_registers(int count);

void emu_barrier_init(unsigned barrier, int count);
void emu_barrier_update(unsigned barrier, int arrivals, int bytes);
bool emu_barrier_passed(unsigned barrier, int parity);

void emu_copy_async(unsigned to, const void *from, int bytes);
void emu_store_remote(unsigned to, const void *from, int bytes, unsigned barrier);
/* `blocks` is a multicast mask, or 0. `offsets` is null unless the load is im2col. */
void emu_bulk_load(unsigned to, const void *from, int bytes, unsigned barrier);
void emu_tma_load(unsigned to, const void *map, unsigned barrier, int blocks, int rank, const int *at,
                  const int *offsets);

/* Each thread has these queues of work that takes effect only when it is waited for. */
typedef enum { EMU_COPIES, EMU_PRODUCTS, EMU_QUEUE_COUNT } emu_queue_kind;
void emu_commit(emu_queue_kind kind);
void emu_wait(emu_queue_kind kind, int pending);

void emu_load_matrices(unsigned *registers, unsigned row, int count, bool transposed);
void emu_mma(emu_types types, void *d, const unsigned *a, const unsigned *b);
/* `a` is null if `a_descriptor` stands for it. */
void emu_wgmma(emu_types types, int columns, bool transposed, void *d, const unsigned *a,
               unsigned long long a_descriptor, unsigned long long b_descriptor, bool accumulate);
void emu_wgmma_wait(int pending);
#pragma GCC visibility pop

#endif
