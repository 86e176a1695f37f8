/* The Graph: immutable nodes over a few core operators, each with one result, a type and a symbolic shape.
 *
 * Values are row-major in their shape: a layout is a PERMUTE that passes move around. Equal nodes are one node.
 * Constant expressions stay unevaluated until their data is asked for (graph/fold.h), so weights are never held in
 * several forms at once. */
#ifndef BZ_GRAPH_GRAPH_H
#define BZ_GRAPH_GRAPH_H

#include "base/hash.h"
#include "graph/dim.h"
#include "graph/scalar.h"
#include "graph/type.h"

enum { BZ_MAX_SPATIAL = 3 };

typedef enum {
    BZ_OP_POISON, /* what builders return after a failure */
    /* Sources. */
    BZ_OP_INPUT,    /* input number `index` */
    BZ_OP_CONSTANT, /* `data`, dense */
    BZ_OP_DIM,      /* `dim` as an i64 scalar */
    BZ_OP_IOTA,     /* 0, 1, 2... as an i64 vector */
    /* `fn` of operands that all have the result's shape. */
    BZ_OP_MAP,
    /* Views. */
    BZ_OP_RESHAPE,
    BZ_OP_PERMUTE,   /* result axis i is the operand's axis permute[i] */
    BZ_OP_BROADCAST, /* same rank; axes of size 1 grow */
    BZ_OP_SLICE,     /* result[i] = x[start + i * step] on every axis; a step may be negative */
    /* Other moves. */
    BZ_OP_PAD,    /* (x, scalar): `before` >= 0 scalars ahead of x on each axis, and behind it up to the shape */
    BZ_OP_CONCAT, /* along `axis` */
    BZ_OP_GATHER, /* (x, indices...): see bz_indexing; the indices have the result's shape */
    /* Operators that combine elements. Floats are combined in their compute type. */
    BZ_OP_SCATTER,    /* (x, updates, indices...): x, with updates put where a gather of their shape would read. In
                       * row-major order each replaces its element (`fn` is CAST) or joins it by `fn` */
    BZ_OP_REDUCE,     /* `fn` (ADD, MUL, MINIMUM, MAXIMUM) over `axes`, which keep size 1 */
    BZ_OP_CUMULATIVE, /* running `fn` (ADD, MUL) along `axis`, each element included */
    BZ_OP_POOL,      /* `fn` (ADD, MAXIMUM) over each window of x[batch, spatial..., channels]; padding takes no part */
    BZ_OP_SORT,      /* the i64 positions of the first elements in order along `axis`, as many as the shape says;
                      * stable, NaN greatest */
    BZ_OP_NMS,       /* (boxes[batch, n, 4] as low y, low x, high y, high x; order[batch, classes, n] i64, best box
                      * first, negative where none is left; IoU limit, an f32 scalar; most boxes kept a class, an i64
                      * scalar): a bool for each entry of `order`, true if greedy suppression keeps it */
    BZ_OP_SOFTMAX,   /* over `axes`, which are adjacent */
    BZ_OP_NORM,      /* (x - mean) / sqrt(variance + epsilon) over `axes`; unless `centred`, the mean is taken as 0 */
    BZ_OP_MATMUL,    /* (a[..., m, k], b[..., k, n]) with equal leading sizes, or (a[..., k], b[k, n]) */
    BZ_OP_CONV,      /* (x[batch, spatial..., c], w[k, window..., c / groups]) -> [batch, spatial..., k] */
    BZ_OP_ATTENTION, /* (q[b, h, m, d], k[b, g, n, d], v[b, g, n, e], optionally bias[b, h, m, n]):
                      * softmax(scale * q k' + bias) v, where h / g adjacent heads share a k and v */
    BZ_OP_COUNT
} bz_op;

/* How a window moves over the spatial axes. Output position i starts at input position i * stride - before. */
typedef struct {
    int64_t rank;
    bz_dim size[BZ_MAX_SPATIAL], stride[BZ_MAX_SPATIAL], dilation[BZ_MAX_SPATIAL], before[BZ_MAX_SPATIAL];
} bz_window;

/* The zeros that a back end has padded a convolution's weights with. No NaN may pass through them. */
typedef struct {
    int64_t all_zeros; /* count as such */
    /* Or else each patch of the last two axes is folded into channels, as [c, y, x], and they lie outside the original
     * window, which starts `lead` pixels in. */
    int64_t patch[2], lead[2], size[2];
} bz_padded_weights;

/* For each axis of x, its coordinate: that of result axis from[axis] if this is >= 0, else the element of the i64 index
 * tensor number -1 - from[axis]. A negative index counts from the end; one out of range is a BZ_RUN_ERROR. */
typedef struct {
    int64_t from[BZ_MAX_RANK];
} bz_indexing;

/* Every field is eight bytes, so attributes compare as bytes and travel as launch arguments. Unused ones are zero. */
typedef struct {
    int64_t fn;   /* a bz_fn */
    int64_t axis; /* CONCAT, CUMULATIVE, SORT */
    int64_t axes; /* REDUCE, SOFTMAX, NORM: bit i stands for axis i */
    union {       /* the largest first, so that an initialiser which names none of them clears them all */
        struct {
            bz_dim start[BZ_MAX_RANK];
            int64_t step[BZ_MAX_RANK];
        } slice;
        int64_t index;
        const void *data;
        bz_dim dim;
        int64_t permute[BZ_MAX_RANK];
        bz_dim before[BZ_MAX_RANK];
        bz_indexing indexing;
        struct { /* POOL, CONV */
            bz_window window;
            int64_t groups;
            bz_padded_weights padding;
        };
        int64_t descending;
        struct {
            double epsilon;
            int64_t centred;
        } norm;
        struct {
            double scale;
            int64_t causal; /* query i sees the keys up to i + shift */
            bz_dim shift;
        } attention;
    };
} bz_attributes;

/* The Network layers that a node came from, ascending. */
typedef struct {
    int count;
    const int *layers;
} bz_origin;

typedef struct bz_node {
    bz_op op;
    int id; /* counts up from 0 within a Graph; operands have lower ids */
    bz_type type;
    bz_shape shape;
    int in_count;
    const struct bz_node *const *in;
    bz_attributes is;
    bool constant; /* no input and no symbol reaches it, and it is small enough to fold */
    bz_origin origin;
    int depth;      /* the most products, convolutions and attentions on any path from a source to it */
    bz_type levels; /* of an f32 value: BZ_I8, BZ_U8 or BZ_F8E4M3FN if that holds each element exactly, else none */
} bz_node;
typedef const bz_node *bz_value;
typedef BZ_LIST(bz_value) bz_values;

/* A condition on symbols: `value` lies in [low, high], or outside if `outside`. When it does not hold, shapes are in
 * error if there is a `failure` to report; otherwise they need another variant. */
typedef struct {
    bz_dim value;
    int64_t low, high;
    bool outside;
    const char *failure;
} bz_guard;
static inline bool bz_guard_holds(const bz_guard *guard, int64_t value) {
    return (value >= guard->low && value <= guard->high) != guard->outside;
}

/* A tensor of the Network, and the value that it was lowered to. */
typedef struct {
    const char *name; /* NULL inside a function, branch or loop */
    int layer;        /* that computes it; -1 for an input or weight */
    bz_type type;     /* as the Network has it */
    bz_value value;
} bz_label;

typedef struct {
    bz_arena *arena;
    bz_dims *dims;
    bz_values inputs, outputs; /* in the Network's order */
    BZ_LIST(bz_guard) guards;
    BZ_LIST(bz_label) labels;
    bz_origin origin;  /* given to the nodes built now */
    const char *place; /* starts the failure texts of the guards and nodes made now: "layer 'conv1' (Conv)" */
    bz_status status;  /* the first failure; bz_error_text() has its cause */
    int node_count;
    struct bz_flow *flow; /* NULL unless the host takes part in a run: see graph/flow.h */
    struct bz_graph_private *private_state;
} bz_graph;

/* The graph and its nodes live in `arena`. */
bz_graph *bz_graph_create(bz_arena *arena);
/* Records a failure unless there is one, and returns poison. Builders given poison return poison. */
bz_value bz_fail(bz_graph *g, bz_status status, const char *format, ...) BZ_PRINTF(3);
const char *bz_op_name(bz_op op);
static inline bool bz_op_is_view(bz_op op) { return op >= BZ_OP_RESHAPE && op <= BZ_OP_SLICE; }
static inline bool bz_is_map(bz_value v, bz_fn fn) { return v->op == BZ_OP_MAP && v->is.fn == fn; }
static inline bool bz_axes_are_adjacent(int64_t axes) { return axes && !((axes + (axes & -axes)) & axes); }
/* Whether `v` is a concat of two slices, as a roll is. */
static inline bool bz_joins_two_slices(bz_value v) {
    return v->op == BZ_OP_CONCAT && v->in_count == 2 && v->in[0]->op == BZ_OP_SLICE && v->in[1]->op == BZ_OP_SLICE;
}
/* Whether `v` is a convolution that has a filter of its own for each channel; and whether those are several. */
bool bz_is_channelwise(bz_value v);
static inline bool bz_is_depthwise(bz_value v) { return bz_is_channelwise(v) && v->is.groups > 1; }
/* Whether each pixel of a convolution's result depends only on the same pixel of its input. */
bool bz_is_pointwise(bz_value conv);
/* Whether `v` is a convolution or matrix product whose operands both have integer levels, or both E4M3. Depthwise
 * kernels hold their weights as floats, so those may also be cast from i16, which has room for a zero point. */
bool bz_product_levels(bz_value v);
bz_dim bz_element_count(bz_graph *g, bz_value v);
/* The product of the sizes on `axes`, a mask. */
bz_dim bz_extent(bz_dims *dims, const bz_shape *shape, int64_t axes);
/* The value under any views of it. */
bz_value bz_view_source(bz_value v);
bool bz_shape_equal(const bz_shape *a, const bz_shape *b);
bool bz_shape_is_fixed(const bz_shape *shape);
/* Points `dims`, which has room for BZ_MAX_RANK, at the attributes that may be symbolic, and returns their number. */
int bz_attribute_dims(bz_op op, bz_attributes *is, bz_dim **dims);
/* An origin of several hundred layers grows no further, which keeps long chains linear. */
bz_origin bz_origin_union(bz_arena *arena, bz_origin a, bz_origin b);

/* The nodes that `roots` need, operands first. With `into_constants` false, constant nodes are listed but not entered.
 */
bz_values bz_graph_order(bz_graph *g, const bz_value *roots, int count, bool into_constants);
/* Checks each live node against its operator's contract; a breach is a BZ_INTERNAL_ERROR. */
bz_status bz_graph_verify(bz_graph *g);
/* One line for each live node. */
const char *bz_graph_text(bz_graph *g);

void bz_guard_add(bz_graph *g, bz_guard guard);
/* Later conditions no longer take the guard for granted. */
void bz_guard_forget(bz_graph *g, bz_guard guard);
/* Whether the guards hold at the symbols' hints. If not, sizes there may be negative or disagree. */
bool bz_hints_are_valid(const bz_graph *g);
/* Whether the bounds, or a guard on just this, say so. */
bool bz_known_equal(bz_graph *g, bz_dim a, bz_dim b);
/* Conditions that the bounds don't settle become guards. A decision follows the symbols' hints. */
bool bz_decide_equal(bz_graph *g, bz_dim a, bz_dim b);
bool bz_decide_less(bz_graph *g, bz_dim a, bz_dim b);
/* Returns the simpler of the two. If they can never be equal, the graph fails with BZ_INVALID_MODEL and the text. */
bz_dim bz_require_equal(bz_graph *g, bz_dim a, bz_dim b, const char *format, ...) BZ_PRINTF(4);
void bz_require_at_most(bz_graph *g, bz_dim a, bz_dim b, const char *format, ...) BZ_PRINTF(4);

#endif
