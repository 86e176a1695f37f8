/* What the kernels of one instruction set share. */
#ifndef BZ_CPU_KERNELS_KERNELS_H
#define BZ_CPU_KERNELS_KERNELS_H

#include "cpu/kernels/bytes.h"
#include "cpu/launch.h"

#define KERNELS(X) X(evaluate) X(map) X(gather) X(product) X(packed) X(winograd) X(chain) X(lines) X(sort) X(attention)
#define DECLARE_KERNEL(name) extern const bz_cpu_kernel ISA(bz_cpu_kernel_##name);
KERNELS(DECLARE_KERNEL)
#define KERNEL(name, prepare, run) const bz_cpu_kernel ISA(bz_cpu_kernel_##name) = {#name, prepare, run}

#define bz_copy_block ISA(bz_copy_block)
#define bz_simplify_axes ISA(bz_simplify_axes)
#define bz_move_tensor_axis ISA(bz_move_tensor_axis)
#define bz_find_loop ISA(bz_find_loop)
#define bz_run_instruction ISA(bz_run_instruction)
#define bz_prepare_epilogue ISA(bz_prepare_epilogue)
#define bz_run_map ISA(bz_run_map)
#define bz_multiply ISA(bz_multiply)
#define bz_prepare_stage ISA(bz_prepare_stage)
#define bz_run_stage ISA(bz_run_stage)
#define bz_requantise ISA(bz_requantise)
#define bz_copy_windows ISA(bz_copy_windows)
#define bz_combine_line ISA(bz_combine_line)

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

/* The size, a multiple of `grain` and about `most` at most, that cuts `total` into the fewest pieces, evenly. */
static inline int64_t even_size(int64_t total, int64_t most, int64_t grain) {
    return total ? bz_round_up(bz_ceil_div(total, bz_ceil_div(total, BZ_MAX(most, 1))), grain) : grain;
}

/* Hands out scratch memory. From a NULL start it only counts. */
typedef struct {
    char *start;
    int64_t used;
} pile;

static inline void *take(pile *p, int64_t count, size_t size) {
    void *taken = p->start ? p->start + p->used : NULL;
    p->used += bz_round_up(count * (int64_t)size, 64);
    return taken;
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
void bz_move_tensor_axis(bz_cpu_shape *shape, bz_cpu_tensor *tensors, int64_t count, int64_t from, int64_t to);
/* Drops axes of size 1 and merges those that all tensors cross evenly, leaving at least two. With `keep_rows` the
 * last axis stays apart and the others keep their order; otherwise they are sorted as the first tensor lies. */
void bz_simplify_axes(bz_cpu_shape *shape, bz_cpu_tensor *tensors, int64_t count, bool keep_rows);

/* The value for an instruction's `loop`. */
int64_t bz_find_loop(const bz_cpu_instruction *instruction);
/* Every register that it names has contiguous rows. */
void bz_run_instruction(const bz_cpu_instruction *instruction, const block *registers, int64_t rows, int64_t columns);

INLINE vec ramp(vec x, const vec *k) {
    return at_most(at_least(rounded(x * k[BZ_CPU_SCALE]) + k[BZ_CPU_SHIFT], k[BZ_CPU_LOW]), k[BZ_CPU_HIGH]);
}

/* BZ_FN_REQUANTISE; `r` has the result and then the operands. */
void bz_requantise(const bz_cpu_instruction *instruction, const block *r, int64_t rows, int64_t columns);

/* Binds a map that a kernel will run on parts of its result, and returns the scratch bytes that this takes. Local rows
 * will be `local_down` apart. */
int64_t bz_prepare_epilogue(bz_cpu_map *map, int64_t local_down);
/* Runs a map, if it has any tensors, on some of its elements. Columns are the last axis, and rows all the others. The
 * first of these elements of a local tensor is at `local`. */
void bz_run_map(const bz_cpu_map *map, range rows, range columns, float *local, void *scratch);

/* What is done to sums on their way to memory: a bz_cpu_output, from some row and column on. */
typedef struct {
    float *to;
    const float *bias, *scale, *shift, *addend;
    int64_t to_down, addend_down;
    float low, high;
} sink;

static inline sink plain_sink(float *to, int64_t down) {
    return (sink){.to = to, .to_down = down, .low = -__builtin_inff(), .high = __builtin_inff()};
}

static inline sink sink_from(sink s, int64_t row, int64_t column) {
    s.to += row * s.to_down + column;
    if (s.bias) s.bias += column;
    if (s.scale) s.scale += column;
    if (s.shift) s.shift += column;
    if (s.addend) s.addend += row * s.addend_down + column;
    return s;
}

/* If the result is local, the element at this row and column goes to `local`. */
static inline sink sink_of(const bz_cpu_output *o, int64_t row, int64_t column, float *local) {
    return (sink){.to = o->to ? o->to + row * o->to_down + column : local,
                  .bias = o->bias ? o->bias + column : NULL,
                  .scale = o->scale ? o->scale + column : NULL,
                  .shift = o->shift ? o->shift + column : NULL,
                  .addend = o->addend ? o->addend + row * o->addend_down + column : NULL,
                  .to_down = o->to_down,
                  .addend_down = o->addend_down,
                  .low = (float)o->low,
                  .high = (float)o->high};
}

/* For a tile of `rows` by `vectors` sums, in registers. */
#define EACH_SUM UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0, ij = i * vectors; j < vectors; j++, ij++)

/* Keeps the compiler from working out many addresses ahead, for which it has no registers. */
INLINE float *opaque(float *address) {
    __asm__("" : "+r"(address));
    return address;
}

INLINE vec bias_at(const sink *s, int64_t column, int64_t lanes) {
    return s->bias ? load_some(s->bias + column, lanes) : splat(0);
}

/* Applies the scale and the shift, rounding after each. Kernels that are never given them leave this out. */
INLINE void scale_sums(const sink *s, int64_t column, vec *sums, int rows, int vectors, int64_t lanes) {
    if (!s->scale) return;
    UNROLL for (int j = 0; j < vectors; j++, column += LANES) {
        int64_t count = j + 1 < vectors ? LANES : lanes;
        vec scale = load_some(s->scale + column, count),
            shift = s->shift ? load_some(s->shift + column, count) : splat(0);
        UNROLL for (int i = 0; i < rows; i++) sums[i * vectors + j] = rounded(sums[i * vectors + j] * scale) + shift;
    }
}

/* Finishes and stores sums that hold the bias already. Of each row's last vector, up to `lanes` count. */
INLINE void deliver(const sink *s, int64_t row, int64_t column, vec *sums, int rows, int vectors, int64_t lanes) {
    if (s->addend) {
        const float *addend = s->addend + row * s->addend_down + column;
        EACH_SUM sums[ij] += load_some(addend + i * s->addend_down + j * LANES, j + 1 < vectors ? LANES : lanes);
    }
    if (s->low > -__builtin_inff()) EACH_SUM sums[ij] = at_least(sums[ij], splat(s->low));
    if (s->high < __builtin_inff()) EACH_SUM sums[ij] = at_most(sums[ij], splat(s->high));
    int64_t down = s->to_down;
    float *to = s->to + row * down + column;
    if (lanes >= LANES) {
        EACH_SUM {
            store(to + j * LANES, sums[ij]);
            if (j + 1 == vectors) to = opaque(to + down);
        }
    } else {
        /* Where the tile's rows touch, what a whole vector writes too much is overwritten by the next row. */
        bool touching = down == (vectors - 1) * LANES + lanes && 2 * down >= LANES;
        EACH_SUM store_some(to + i * down + j * LANES, sums[ij],
                            j + 1 < vectors || (touching && i + 1 < rows) ? LANES : lanes);
    }
}

INLINE void deliver_one(const sink *s, int64_t row, int64_t column, vec sums, int64_t lanes) {
    sums += bias_at(s, column, lanes);
    deliver(s, row, column, &sums, 1, 1, lanes);
}

enum {
    TILE_ROWS = 6,
    PANEL = PANEL_VECTORS * LANES,
    CHUNK_DEPTH = PANEL > 16 ? 256 : 512, /* of a panel that stays in the nearer caches */
    MULTIPLY_SCRATCH = (CHUNK_DEPTH + 4) * PANEL,
};

/* Row i of the first operand is made of the segments at table[s * rows + i] + offset. If there are
 * `places`, it has one segment, whose elements lie that far from its start. */
typedef struct {
    const float *const *table;
    int64_t rows, offset, segments, depth;
    block b; /* in panels, only `at` counts */
    bz_cpu_packing packing;
    const float *next; /* the packed weights to fetch ahead at the end, or NULL */
    const int32_t *places;
    const float *padding;  /* the segment that is all zeros, if there is one */
    sink sink;             /* from the first of `columns` on */
    const int32_t *starts; /* of sums of levels, by column. Their `depth` is in steps */
    bool signed_b;
    bool distant;        /* the sink is not in the nearer caches */
    const float *coming; /* as many floats as the first operand has, to fetch meanwhile; or NULL */
} factors;

/* The address of an entry of the panels. */
static inline const float *packed_at(const factors *f, int64_t index) {
    return (const float *)f->b.at + (f->packing == BZ_CPU_PAIRS ? index / 2 : index);
}

/* Computes some columns of a product: they start a panel, and end one or the matrix. `scratch` has MULTIPLY_SCRATCH
 * floats. */
void bz_multiply(const factors *f, range columns, float *scratch);

/* A convolution without groups, as a stage of a chain. It is run on one line of its result at a time. `x` and `to` are
 * that line of a local input and of a local result that the next stage reads; otherwise NULL. */
bz_cpu_work bz_prepare_stage(bz_cpu_product *a);
void bz_run_stage(const bz_cpu_product *a, range line, const float *x, float *to, void *scratch);

static inline int64_t span_of(const bz_cpu_axis *axis) { return (axis->size - 1) * axis->dilation + 1; }
static inline int64_t start_of(const bz_cpu_axis *axis, int64_t window) { return window * axis->stride - axis->before; }

/* The taps that fall within x, of the window that begins at `start`. */
static inline range taps_inside(const bz_cpu_axis *axis, int64_t start) {
    int64_t first = BZ_MAX(-start, 0), end = BZ_MAX(axis->in - start, 0);
    if (axis->dilation > 1) first = bz_ceil_div(first, axis->dilation), end = bz_ceil_div(end, axis->dilation);
    return (range){first, BZ_MIN(end, axis->size) - first};
}

/* Where the window of a row starts in its image, perhaps in the padding; returns the image's offset in x. */
static inline int64_t locate(const bz_cpu_windows *w, int64_t row, int64_t *start) {
    for (int i = BZ_CPU_WIDTH; i >= 0; row /= w->axes[i--].out) start[i] = start_of(&w->axes[i], row % w->axes[i].out);
    return row * w->batch_step;
}

/* Whether an image has the line under tap (i, j) of the window at `start`, and its offset there. */
static inline bool find_line(const bz_cpu_windows *w, const int64_t *start, int64_t i, int64_t j, int64_t *offset) {
    const bz_cpu_axis *deep = &w->axes[BZ_CPU_DEPTH], *high = deep + 1;
    int64_t z = start[BZ_CPU_DEPTH] + i * deep->dilation, y = start[BZ_CPU_HEIGHT] + j * high->dilation;
    *offset = z * deep->step + y * high->step;
    return z >= 0 && z < deep->in && y >= 0 && y < high->in;
}

/* Copies each window of levels to a row of `to` as the product's packing has it. A vector more may be written. */
void bz_copy_windows(const bz_cpu_product *a, const uint8_t *x, range rows, block to);

/* Offsets from a window's origin in x, and into the weights. */
typedef struct {
    int64_t x, weight;
} tap_offsets;

/* Computes a line of a chain's pool or depthwise convolution. `image` is the start of that image of x, and `taps` has
 * room for those of a window that can fall within it. */
void bz_combine_line(const bz_cpu_chain *a, const float *image, int64_t line, const sink *s, tap_offsets *taps);

#endif
