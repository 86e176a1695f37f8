/* The arguments of the CPU's kernels: what tactics and kernels agree on.
 *
 * A launch's words are one of these structs, so every field is eight bytes. While planning, sizes are dims and pointers
 * are stand-ins (cpu/emit.h); binding turns both into the real thing. Strides count elements.
 *
 * A tensor whose address is NULL is *local*: floats that never exist as a whole, as each task keeps the rows that it is
 * working on in its scratch memory. */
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
    bool quads;                          /* it sums four products of bytes in one instruction */
} bz_cpu_isa;

typedef struct {
    char *at;
    int64_t size; /* of an element */
    int64_t strides[BZ_MAX_RANK];
    int64_t indexed, index_stride; /* in a map, the next tensor may have i64 indices into these floats */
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

/* Instructions beyond the scalar functions. A ramp is min(max(a * scale + shift, low), high), rounded as those four
 * maps would. A gated function of a is multiplied by b. A selection is a < b ? c : d. A multiply-add is a * b + c,
 * rounded twice. Damping is pow(a, -0.75), which nearly every LRN takes. A requantisation is the nearest of its
 * `levels` to a ramp of the sum of its terms; its result and its operands may each be floats or bytes. Bytes of the
 * other sign than its levels hold them moved by 128. */
enum {
    BZ_FN_RAMP = BZ_FN_COUNT,
    BZ_FN_GATED_RAMP,
    BZ_FN_GATED_SIGMOID,
    BZ_FN_SELECTION,
    BZ_FN_DAMPING,
    BZ_FN_MULTIPLY_ADD,
    BZ_FN_REQUANTISE
};
enum { BZ_CPU_SCALE, BZ_CPU_SHIFT, BZ_CPU_LOW, BZ_CPU_HIGH, BZ_CPU_RAMP_STAGES };

/* An operand of this type, times `scale`, plus `shift`. Without a type there is no such operand. */
typedef struct {
    int64_t type;
    double scale, shift;
} bz_cpu_term;

typedef struct {
    int64_t fn, type, operand_type; /* the latter is that of the last operand */
    int64_t to, in[4];              /* registers */
    double ramp[BZ_CPU_RAMP_STAGES];
    int64_t levels, rounds; /* a requantisation may round the sum before a ramp that only adds a zero point */
    bz_cpu_term terms[2];
    int64_t loop; /* bound */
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

/* Where a kernel puts its rows of floats, and the part of the epilogue that it applies in registers. Those that are not
 * NULL come in this order: `bias`, `scale` and `shift` by column; `addend` by element. Then it clamps.
 * `rest` does whatever else there is. */
typedef struct {
    float *to;
    const float *bias, *scale, *shift, *addend;
    int64_t to_down, addend_down;
    double low, high;
    bz_cpu_map rest;
} bz_cpu_output;

/* Windows over x[batch, depth, height, width, channels]: floats with contiguous channels, unless a kernel says more. */
typedef struct {
    int64_t in, out, step; /* sizes of x and of the result, and x's stride */
    int64_t size, stride, dilation, before;
} bz_cpu_axis;
enum { BZ_CPU_DEPTH, BZ_CPU_HEIGHT, BZ_CPU_WIDTH };
typedef struct {
    const void *x;
    int64_t batch, batch_step, channels;
    bz_cpu_axis axes[BZ_MAX_SPATIAL];
} bz_cpu_windows;

/* How the second operand of a product, b[depth, columns], is laid out. */
typedef enum {
    BZ_CPU_STRIDED, /* the kernel packs it as it goes */
    BZ_CPU_COLUMNS, /* as [columns, depth], for dot products */
    BZ_CPU_PANELS,  /* in panels of columns, each [depth, width]; the last one's width is rounded up to a vector */
    /* Levels. Panels hold this many bytes of depth in place of a float, and follow a row of i32 that the sums start
     * from. Pairs are widened to 16 bits. Quads are signed, and multiply unsigned bytes: signed x has 128 added. */
    BZ_CPU_PAIRS,
    BZ_CPU_QUADS,
    BZ_CPU_SHORTS, /* pairs that are wide already, with no such row; the sums are left as i32 */
} bz_cpu_packing;

/* How many levels a step of depth has, or 0 for floats; and the steps that panels have for this many. */
static inline int bz_cpu_step_levels(int64_t packing) {
    return packing == BZ_CPU_QUADS ? 4 : packing > BZ_CPU_PANELS ? 2 : 0;
}
enum { BZ_CPU_STEP_GRAIN = 4 };
static inline int64_t bz_cpu_level_steps(int64_t packing, int64_t levels) {
    return bz_round_up(bz_ceil_div(levels, bz_cpu_step_levels(packing)), BZ_CPU_STEP_GRAIN);
}

enum { BZ_CPU_CACHED_WEIGHTS = 48 << 10 }; /* floats that stay in the second-level cache from one task to the next */
enum { BZ_CPU_CACHED_TENSOR = 100 << 10 }; /* and those that stay there from one launch to the next */

/* A convolution or a batch of matrix products. Each window is a row of the first operand, with a segment for each tap.
 * Where those would be short, a task first copies the box of x that it reads, padding included: it is `staged`.
 * Levels are always copied, each window to one segment. */
typedef struct {
    bz_cpu_windows windows; /* `channels` are a group's */
    int64_t staged, channel_step, groups, columns;
    const float *b;
    int64_t packing, b_down, b_across, b_group;
    int64_t signed_x, signed_b; /* of levels */
    bz_cpu_shape batches;
    int64_t x_strides[BZ_MAX_RANK], b_strides[BZ_MAX_RANK];       /* over `batches` */
    int64_t rows, span, segments, depth, task_rows, task_columns; /* bound; no task crosses a multiple of `span` */
    bz_cpu_output output;
} bz_cpu_product;

/* x[rows, depth] times weights of `bits` bits, as passes/packing.h has them. Each two vectors of columns have, for one
 * block of depth after another, their scales, their offsets and their words. */
typedef struct {
    const float *x, *weights;
    int64_t rows, x_down, depth, columns, bits, block;
    int64_t task_rows; /* bound */
    bz_cpu_output output;
} bz_cpu_packed;

/* A convolution by Winograd's method. Along an axis of n points they are 0, (n - 2) / 2 pairs +p and -p, and infinity;
 * an axis of one point is not transformed. Each position has a matrix of weights in panels.
 * Levels take 4 x 4 points, whose transforms are exact in integers once the weights are multiplied by four. */
enum { BZ_CPU_MOST_POINTS = 8, BZ_CPU_MOST_TILES = 36 /* in a task */ };
static inline float bz_cpu_winograd_point(int points, int pair) {
    return points == 4 ? 1 : points == 6 ? (pair ? 1.5f : 0.625f) : pair == 0 ? 0.5f : (float)pair;
}
typedef struct {
    bz_cpu_windows windows;
    const float *weights;
    int64_t columns, points_down, points_across;
    int64_t levels;                                             /* the type of x, if it is not floats */
    int64_t tiles_down, tiles_across, task_tiles, task_columns; /* bound */
    bz_cpu_output output;
} bz_cpu_winograd;

/* Pooling by `fn`, or if that is MUL a convolution in groups of `width` channels and filters, one line after another.
 * The width is 1, 2 or 4, and weights[tap, k, c] takes channel c to filter c ^ k.
 * Other stages may lie behind it in memory, that many bytes from its start. If x is local, its lines come from `copy`,
 * a bz_cpu_map, or from `feeder`, a bz_cpu_product. `follower` is a pointwise product that takes the lines of the
 * result. */
enum { BZ_CPU_WIDEST_GROUP = 4 };
typedef struct {
    bz_cpu_windows windows;
    const float *weights;
    int64_t fn, width;
    int64_t copy, feeder, follower;
    int64_t task_rows, held_lines; /* bound; line y of x is number y % held_lines of those in memory */
    bz_cpu_output output;
} bz_cpu_chain;

/* A reduction, running total, softmax or norm over the middle axis of dense x[outer, count, inner]. */
typedef struct {
    const float *x;
    float *to;
    int64_t op, fn, centred, outer, count, inner;
    double epsilon;
    int64_t task_lines; /* bound */
    bz_cpu_map rest;    /* only where lines are rows of the result */
} bz_cpu_lines;

/* See BZ_OP_SORT; along the middle axis of dense x[outer, count, inner], which is shorter than 2^32. */
typedef struct {
    const float *x;
    int64_t *to;
    int64_t descending, outer, count, inner, kept;
    int64_t task_lines; /* bound */
} bz_cpu_sort;

/* See BZ_OP_ATTENTION. All but the bias, whose address is NULL if there is none, have contiguous rows. */
typedef struct {
    bz_cpu_tensor to, q, k, v, bias;
    int64_t batch, heads, shared_heads, queries, keys, depth, columns, causal, shift;
    double scale;
    int64_t task_rows; /* bound */
} bz_cpu_attention;

#endif
