/* What the kernels of one instruction set share. */
#ifndef BZ_CPU_KERNELS_KERNELS_H
#define BZ_CPU_KERNELS_KERNELS_H

#include "cpu/kernels/vector.h"
#include "cpu/launch.h"

#define KERNELS(X) X(evaluate) X(map) X(gather)
#define DECLARE_KERNEL(name) extern const bz_cpu_kernel ISA(bz_cpu_kernel_##name);
KERNELS(DECLARE_KERNEL)
#define KERNEL(name, prepare, run) const bz_cpu_kernel ISA(bz_cpu_kernel_##name) = {#name, prepare, run}

#define bz_copy_block ISA(bz_copy_block)
#define bz_simplify_axes ISA(bz_simplify_axes)
#define bz_find_loop ISA(bz_find_loop)
#define bz_run_instruction ISA(bz_run_instruction)
#define bz_prepare_epilogue ISA(bz_prepare_epilogue)
#define bz_run_map ISA(bz_run_map)

typedef struct {
    int64_t first, count;
} range;

/* Piece number `index` of `total` items cut into pieces of `size`. */
static inline range piece(int64_t total, int64_t size, int64_t index) {
    return (range){index * size, BZ_MIN(size, total - index * size)};
}

/* A size for pieces that is a multiple of `grain` and gives every thread a few. */
static inline int64_t share(int64_t total, int64_t grain, int threads) {
    return bz_round_up(bz_ceil_div(BZ_MAX(total, 1), threads == 1 ? 1 : 4 * threads), grain);
}

static inline int64_t count_of(const int64_t *dims, int64_t rank) {
    int64_t count = 1;
    for (int64_t i = 0; i < rank; i++) count *= dims[i];
    return count;
}

/* Where element number `index` of the first `rank` axes is. */
static inline int64_t offset_of(int64_t index, const int64_t *dims, const int64_t *strides, int64_t rank) {
    int64_t offset = 0;
    for (int64_t i = rank - 1; i > 0; index /= dims[i--]) offset += index % dims[i] * strides[i];
    return rank ? offset + index * strides[0] : 0;
}

static inline void report_fault(const bz_cpu_fault *fault, bz_fault_kind kind) {
    __atomic_store_n(fault->word, (uint32_t)fault->step | kind, __ATOMIC_RELAXED);
}

/* A matrix in memory, and the strides from one row and one column to the next. */
typedef struct {
    void *at;
    int64_t down, across;
} block;

void bz_copy_block(block to, block from, int64_t rows, int64_t columns, int64_t element_size);
/* Drops axes of size 1 and merges those that all tensors cross evenly, leaving at least two. With `keep_rows` the
 * last axis stays apart and the others keep their order; otherwise they are sorted as the first tensor lies. */
void bz_simplify_axes(bz_cpu_shape *shape, bz_cpu_tensor *tensors, int64_t count, bool keep_rows);

/* The value for an instruction's `loop`. */
int64_t bz_find_loop(const bz_cpu_instruction *instruction);
/* Every register that it names has contiguous rows. */
void bz_run_instruction(const bz_cpu_instruction *instruction, const block *registers, int64_t rows, int64_t columns);

/* Binds a map that a kernel will run on parts of its result, and returns the scratch bytes that this takes. */
int64_t bz_prepare_epilogue(bz_cpu_map *map);
/* Runs a map, if it has any tensors, on some of its elements. Columns are the last axis, and rows all the others. */
void bz_run_map(const bz_cpu_map *map, range rows, range columns, void *scratch);

#endif
