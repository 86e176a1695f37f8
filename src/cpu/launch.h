/* The arguments of the CPU's kernels: what tactics and kernels agree on.
 *
 * A launch's words are one of these structs, so every field is eight bytes. While planning, sizes are dims and pointers
 * are stand-ins (cpu/emit.h); binding turns both into the real thing. Strides count elements. */
#ifndef BZ_CPU_LAUNCH_H
#define BZ_CPU_LAUNCH_H

#include "plan/plan.h"

/* How a launch divides. Its tasks may run in any order, on any threads. */
typedef struct {
    int64_t tasks;
    int64_t scratch; /* bytes that a task needs to itself */
    double cycles;   /* a rough total, which decides whether threads are worth waking */
} bz_cpu_work;

typedef struct {
    const char *name;
    /* Called once, when binding; fills in the fields that are marked as bound. */
    bz_cpu_work (*prepare)(void *arguments, int threads);
    void (*run)(const void *arguments, int64_t task, void *scratch);
} bz_cpu_kernel;

/* The kernels as compiled for one instruction set. */
typedef struct {
    const char *name;
    int lanes;                           /* floats in a vector */
    int panel;                           /* columns in a full panel of packed weights */
    const bz_cpu_kernel *const *kernels; /* ends in NULL */
} bz_cpu_isa;

typedef struct {
    char *at;
    int64_t size; /* of an element */
    int64_t strides[BZ_MAX_RANK];
} bz_cpu_tensor;

typedef struct {
    int64_t rank, dims[BZ_MAX_RANK];
} bz_cpu_shape;

typedef struct {
    uint32_t *word;
    int64_t step; /* BZ_FAULT(step, 0) */
} bz_cpu_fault;

/* The plain evaluator, on dense arrays. The result comes first. */
typedef struct {
    void *data;
    int64_t type;
    bz_cpu_shape shape;
} bz_cpu_array;
typedef struct {
    int64_t op, count;
    bz_attributes is;
    bz_cpu_fault fault;
    bz_cpu_array arrays[];
} bz_cpu_evaluate;

/* A fused map is a program that runs over one block of elements after another. Its tensors follow it in memory, and its
 * instructions follow those. Tensor 0 is the result; register i is a block of tensor i, and higher registers are
 * temporaries. Without instructions it copies tensor 1. As an epilogue it is the last field of the arguments. */
typedef struct {
    int64_t tensors, instructions, registers;
    bz_cpu_shape shape;
    int64_t block_rows, block_columns, register_bytes, task_rows, task_columns; /* bound */
} bz_cpu_map;

typedef struct {
    int64_t fn, type, operand_type; /* the latter is that of the last operand */
    int64_t to, in[3];              /* registers */
    int64_t loop;                   /* bound */
} bz_cpu_instruction;

/* Tensor 0 is the result, tensor 1 is x with the strides of the axes that the result runs along, and the rest index. */
typedef struct {
    int64_t size, stride; /* of the axis of x that is indexed */
    int64_t tensor;
} bz_cpu_index;
typedef struct {
    bz_cpu_shape shape;
    bz_cpu_fault fault;
    int64_t index_count, tensor_count;
    bz_cpu_index indices[BZ_MAX_RANK];
    int64_t task_rows; /* bound */
    bz_cpu_tensor tensors[];
} bz_cpu_gather;

#endif
