/* Assembles a kernel: constants, generated loads and stores, and a file of cuda/kernels/.
 *
 * The file sees types.cuh, ptx.cuh and common.cuh, the type Args, and `idx`, a signed integer wide enough for every
 * index. What is defined here may read `args`, so the file's own functions take `const Args &args`. */
#ifndef BZ_CUDA_KERNEL_H
#define BZ_CUDA_KERNEL_H

#include "cuda/launch.h"
#include "plan/planner.h"

/* A norm whose result is never stored: its readers take x * scale + shift. bz_planner.backend_state is a bz_table of
 * these, by the norm's id. */
typedef struct {
    bz_place x, scale, shift;
} bz_cuda_unstored_norm;

/* The groups straight after a kernel's own that its store computes too. Each reads the result at its own index, or if
 * the result's last axis is `parts` times as long as theirs, at the same place in each part. */
typedef struct {
    int count, parts;
    int idle_parts;  /* that the kernel holds besides */
    unsigned unread; /* bit i: nothing later reads the result of the kernel's group + i, so it is not stored */
} bz_cuda_followers;

typedef struct {
    bz_planner *p;
    const bz_group *group;
    bz_cuda_followers followers;
    bool strays; /* a follower reads the results before it elsewhere, so the kernel is of no use */
    bz_text text;
    bz_dim grid[3];
    int threads, shared_bytes;
    bool backwards; /* see BLOCK_INDEX in common.cuh */
    bool wide;      /* idx has 64 bits */
    bz_words words, maps;
    /* Of the code generated so far: accesses that move whole vectors, and those that go lane by lane. */
    int vector_accesses, scattered_accesses;
    bool returns_result;  /* finish() also leaves the result in `anchor` */
    bool guards_overflow; /* report_overflow() has something to do */
    int fetched_words;    /* registers that a Fetched holds */
} bz_cuda_kernel;

bz_cuda_kernel bz_cuda_kernel_begin(bz_planner *p, const bz_group *group);
/* The launch, whose kernel is the text so far followed by `file`. */
bz_launch bz_cuda_kernel_end(bz_cuda_kernel *k, const char *file);

/* The C type that holds an element in memory (f16 and bf16 are u16, E4M3 is u8), and the one that it is computed in. */
const char *bz_cuda_stored_type(bz_type type);
const char *bz_cuda_compute_type(bz_type type);
/* "f16", "bf16", "f32", "i64": the suffix of the helpers for a type. */
const char *bz_cuda_type_tag(bz_type type);

/* Expressions: a word of the arguments, a dim (a literal if it is fixed), and a place's typed address. */
const char *bz_cuda_word_text(bz_cuda_kernel *k, bz_word word);
const char *bz_cuda_dim_text(bz_cuda_kernel *k, bz_dim dim);
const char *bz_cuda_address_text(bz_cuda_kernel *k, const bz_place *place, bool writes);
/* A statement that sets the fault word. */
const char *bz_cuda_fault_text(bz_cuda_kernel *k, bz_fault_kind kind);
/* Makes idx wide enough to count to `extent`. */
void bz_cuda_count_to(bz_cuda_kernel *k, bz_dim extent);

/* Macros. A fixed dim can be used in #if. A place NAME comes with NAME_STRIDE_0, NAME_STRIDE_1 and so on, each an
 * idx, so that their multiples do not overflow. */
void bz_cuda_define(bz_cuda_kernel *k, const char *name, bz_dim value);
typedef struct {
    const char *name;
    bz_dim value;
} bz_cuda_constant;
/* Several at once: BZ_CUDA_DEFINE(k, {"ROWS", rows}, {"COLUMNS", columns}). */
#define BZ_CUDA_DEFINE(k, ...) bz_cuda_define_each(k, (const bz_cuda_constant[]){__VA_ARGS__, {0}})
void bz_cuda_define_each(bz_cuda_kernel *k, const bz_cuda_constant *constants);
void bz_cuda_define_text(bz_cuda_kernel *k, const char *name, const char *text);
void bz_cuda_define_place(bz_cuda_kernel *k, const char *name, const bz_place *place, bool writes);
/* Whether TMA can read a place that has aligned rows, and a map of its last `rank` axes whose box is one swizzled row.
 */
bool bz_cuda_can_map(bz_dims *dims, const bz_place *place);
bz_cuda_map bz_cuda_map_of(bz_dims *dims, const bz_place *place, int rank, int row_bytes);
/* NAME is a `const TensorMap *` for reading `place`; the address and element size in `map` are ignored. */
void bz_cuda_define_map(bz_cuda_kernel *k, const char *name, const bz_place *place, const bz_cuda_map *map);
/* `T name(T a, T b)` for a scalar function of two operands, and NAME_IDENTITY's value for ADD, MUL, MINIMUM, MAXIMUM.
 */
void bz_cuda_define_function(bz_cuda_kernel *k, const char *name, bz_fn fn, bz_type type);
const char *bz_cuda_identity_text(bz_fn fn, bz_type type);
/* A scalar function of the variables a, b and c, of type T. `rough` allows errors that a 16-bit store would hide. */
const char *bz_cuda_function_text(bz_fn fn, bz_type type, bool rough);

/* Defines NEXT_WEIGHTS and NEXT_WEIGHT_BYTES, for the kernel to prefetch. They stand as these two words, and the size
 * is not positive, until the steps are known. */
void bz_cuda_define_next_weights(bz_cuda_kernel *k);
enum { BZ_CUDA_NEXT_WEIGHTS = -1, BZ_CUDA_NEXT_WEIGHT_BYTES = -2 };

/* The coordinates by which a kernel addresses a value. Each stands for a set of axes (bit i is axis i), flattened; an
 * empty set makes a coordinate that is always 0. One call moves `lanes` elements (1, 2, 4, 8 or 16) that are adjacent
 * on coordinate `vector`, from a multiple of `lanes`. Coordinates must be in range, except that the last lanes may lie
 * past the end: those load as zero and are not stored. Accesses are as wide as alignment allows. */
typedef struct {
    int count;
    int64_t axes[6];
    int vector, lanes;
} bz_cuda_space;
#define BZ_AXES_BELOW(axis) ((INT64_C(1) << (axis)) - 1)
/* The coordinates (line, position), where lines run along `axis` of `v`. */
static inline bz_cuda_space bz_cuda_line_space(bz_value v, int64_t axis, int lanes) {
    return (bz_cuda_space){2, {BZ_AXES_BELOW(v->shape.rank) & ~(INT64_C(1) << axis), INT64_C(1) << axis}, 1, lanes};
}

/* Defines `void name(args, coordinates..., T *out)`, which gives an operand of the anchor in its compute type. */
void bz_cuda_define_load(bz_cuda_kernel *k, const char *name, int operand, const bz_cuda_space *space);
/* False if such a function would ignore its coordinate on this axis. */
bool bz_cuda_varies_along(bz_planner *p, const bz_group *group, int operand, int axis);
/* As bz_cuda_define_load(), for any value that is constant, stored or light. */
void bz_cuda_define_value(bz_cuda_kernel *k, const char *name, bz_value v, const bz_cuda_space *space);

/* Defines the way from the anchor's result (ignored, and may be 0, if there is no anchor) to the group's place:
 *
 *     void fetch(args, coordinates..., Fetched *f)       starts the epilogue's loads, so call it early
 *     void fetch_constants(...), fetch_tensors(...)      its two halves; the first need not wait for inputs
 *     void finish(args, coordinates..., const Fetched *f, const T *anchor, u32 *peak)
 *     void store(args, coordinates..., const T *anchor, u32 *peak)       both at once
 *     void report_overflow(args, u32 peak)               once a thread, at the end; `peak` starts as 0
 *
 * With followers in several parts, `anchor` holds the space's lanes for each part in turn, and the vector coordinate
 * counts the elements of all parts. Constants are fetched too if `fetch_constants`: that costs registers, and saves
 * their latency. */
void bz_cuda_define_store(bz_cuda_kernel *k, const bz_cuda_space *space, bool fetch_constants);
/* Whether the epilogue reads only constants that are the same all along the axes before the last. */
bool bz_cuda_is_by_channel(bz_planner *p, const bz_group *group);
/* For such an epilogue of another group than the kernel's, whose result stays in the kernel; call it first:
 *
 *     void PREFIX_fetch(args, idx channel, PREFIX_Fetched *f)
 *     void PREFIX_apply(args, idx channel, const PREFIX_Fetched *f, T *values)       in place
 *     u32 PREFIX_watch(u32 pair, u32 *peak)                the overflow guard, if the results need it */
void bz_cuda_define_epilogue(bz_cuda_kernel *k, const char *prefix, const bz_group *group, int lanes);

#endif
