/* A Plan: what one kind of device does to run one Graph. It is plain data, the same for every back end, and is what an
 * engine file stores. Its dims are those of its `program`. */
#ifndef BZ_PLAN_PLAN_H
#define BZ_PLAN_PLAN_H

#include "base/file.h"
#include "graph/flow.h"

enum {
    BZ_BUFFER_ALIGNMENT = 256, /* of arena and constant buffers; a vector may be read that ends within this grain */
    BZ_PORT_ALIGNMENT = 16,    /* of the inputs and outputs that launches are given */
};

typedef enum {
    BZ_BUFFER_INPUT,    /* input number `index`, dense */
    BZ_BUFFER_OUTPUT,   /* output number `index`, dense */
    BZ_BUFFER_CONSTANT, /* `index` bytes into the plan's constants */
    BZ_BUFFER_ARENA,    /* in the context's arena, above all the buffers that `below` lists */
    BZ_BUFFER_PART,     /* has the address of buffer `index`, but touches only some of its elements */
    BZ_BUFFER_FAULT,    /* the context's fault word */
    BZ_BUFFER_VARIABLE, /* variable number `index` of the script, dense */
} bz_buffer_kind;

typedef struct {
    bz_buffer_kind kind;
    int64_t index;
    bz_dim bytes;
    bz_ints below;
} bz_buffer;

/* The buffer that this is a part of, or -1. */
static inline int bz_parent_buffer(const bz_buffer *buffer) {
    return buffer->kind == BZ_BUFFER_PART ? (int)buffer->index : -1;
}

/* Where a value lies: element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ... elements. */
typedef struct {
    int buffer;
    bz_type type; /* as stored: the value's own, the narrow type, or its levels */
    bz_shape shape;
    bz_dim offset, strides[BZ_MAX_RANK];
} bz_place;

/* A tensor that goes through memory. One of the model's has the model's shape, whatever its layout. */
typedef struct {
    const char *name;   /* "" if it is none of the model's */
    const char *format; /* the order of its axes, for people */
    int layer;          /* that computes it, or -1 */
    int step;           /* that completes it; -1 if it lies in an input */
    bz_place place;
} bz_plan_tensor;
typedef BZ_LIST(bz_plan_tensor) bz_plan_tensors;

/* A launch that meets bad data stores BZ_FAULT(step number, kind) in the 32-bit fault word, which stays set. */
typedef enum { BZ_FAULT_INDEX = 1, BZ_FAULT_OVERFLOW = 2 } bz_fault_kind;
#define BZ_FAULT(step, kind) ((uint32_t)(step) << 4 | (kind))

typedef enum {
    BZ_WORD_DIM,   /* the dim's value */
    BZ_WORD_BITS,  /* `value` as it is */
    BZ_WORD_READ,  /* the buffer's address plus `value` bytes */
    BZ_WORD_WRITE, /* the same, for a buffer that the launch writes, and may read */
    BZ_WORD_STEP,  /* BZ_FAULT(this step's number, 0) */
} bz_word_kind;

/* One 64-bit argument of a launch. */
typedef struct {
    int32_t kind; /* a bz_word_kind */
    int32_t buffer;
    bz_dim value;
} bz_word;
typedef BZ_LIST(bz_word) bz_words;
static inline bool bz_word_is_address(bz_word word) { return word.kind == BZ_WORD_READ || word.kind == BZ_WORD_WRITE; }

/* Only the back end knows what a kernel's bytes and a launch's words mean. */
typedef struct {
    int kernel; /* in bz_plan.kernels */
    bz_words words;
} bz_launch;

typedef struct {
    const char *tactic, *precision; /* for people: "conv/wgmma 128x64", "fp16" */
    bz_origin origin;
    BZ_LIST(bz_launch) launches; /* run in order */
    bz_ints after;               /* the earlier steps that must end first; it may run beside the others */
    bz_dim flops, bytes;         /* the least work that it does */
    const char *name;            /* after its layers; set by the engine */
    int spent, heir; /* while planning, if not 0: a buffer that it reads, and one that it may write over that */
} bz_step;
typedef BZ_LIST(bz_step) bz_steps;

typedef struct {
    bz_type type;
    bz_shape shape; /* an input's sizes are numbers or bare symbols, which setting its shape defines */
    bz_shape tuned; /* at the symbols' hints */
} bz_plan_port;

typedef struct {
    const char *target; /* see bz_device.target */
    bz_dim_program program;
    BZ_LIST(bz_plan_port) inputs, outputs;
    BZ_LIST(bz_guard) guards;
    BZ_LIST(bz_buffer) buffers;
    bz_ints arena_order; /* the arena's buffers, each after those below it */
    BZ_LIST(bz_bytes) kernels;
    bz_steps steps;
    bz_script script; /* what the host does; without statements, it just runs all the steps */
    bz_bytes constants;
    bz_plan_tensors tensors;
    bz_ints folded; /* layers with a constant result */
} bz_plan;

/* Gives each arena buffer its byte offset for these values of the program, and returns the arena's size. */
int64_t bz_plan_offsets(const bz_plan *plan, const int64_t *values, int64_t *offsets);
/* The same for `count` entries of arena_order from `first`, which are those of one block. */
int64_t bz_block_offsets(const bz_plan *plan, int first, int count, const int64_t *values, int64_t *offsets);
/* How many words the launches of `count` steps from `first` have. */
int bz_word_count(const bz_plan *plan, int first, int count);
/* The words of the step that are addresses. */
bz_words bz_step_addresses(bz_arena *arena, const bz_step *step);
/* A word of step number `step`, given each buffer's address. */
int64_t bz_word_value(bz_word word, int step, const int64_t *values, void *const *addresses);

#endif
