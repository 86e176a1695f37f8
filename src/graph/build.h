/* Builders check their operands, infer type and shape, and drop what does nothing (a reshape to the same shape, a
 * permute of a permute). An axis may be negative, counting from the end. A result without elements, or one that reads
 * only such operands, comes back as a broadcast constant. Bad operands fail the graph with a message for users. */
#ifndef BZ_GRAPH_BUILD_H
#define BZ_GRAPH_BUILD_H

#include "graph/graph.h"

#define BZ_SHAPE(...) (&(bz_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define BZ_AXES(...) ((const int64_t[BZ_MAX_RANK]){__VA_ARGS__})

/* The node with these operands in place of its own. They have the same shapes and types as before. */
bz_value bz_rebuild(bz_graph *g, bz_value node, const bz_value *in);
/* The node with the draft's operator, type, shape, operands and attributes, which are taken on trust. */
bz_value bz_build(bz_graph *g, const bz_node *draft);
/* `axis` as 0 to rank - 1; fails the graph and gives 0 if it is out of range. */
int bz_axis(bz_graph *g, int64_t axis, int rank);

/* Sources. */
bz_value bz_input(bz_graph *g, bz_type type, const bz_shape *shape); /* appended to g->inputs */
bz_value bz_constant(bz_graph *g, const bz_array *array); /* data over 256 bytes is borrowed for the graph's life */
bz_value bz_real(bz_graph *g, bz_type type, double value);
bz_value bz_integer(bz_graph *g, bz_type type, int64_t value);
bz_value bz_scalar_like(bz_graph *g, bz_value x, double value);
bz_value bz_dim_scalar(bz_graph *g, bz_dim dim);
bz_value bz_dim_vector(bz_graph *g, const bz_dim *dims, int count);
bz_value bz_iota(bz_graph *g, bz_dim count);
/* Each element's coordinate on `axis`, in a shape of this rank that is 1 on the other axes. */
bz_value bz_coordinate(bz_graph *g, const bz_shape *shape, int64_t axis);

/* Maps. Operands have one type and broadcast as in NumPy. Along axes that all of them only repeat, the result is a
 * broadcast of a smaller map. */
bz_value bz_map(bz_graph *g, bz_fn fn, bz_type type, const bz_value *in); /* takes the types on trust */
bz_value bz_unary(bz_graph *g, bz_fn fn, bz_value a);
bz_value bz_binary(bz_graph *g, bz_fn fn, bz_value a, bz_value b);
bz_value bz_where(bz_graph *g, bz_value condition, bz_value a, bz_value b);
bz_value bz_cast(bz_graph *g, bz_value x, bz_type type);
static inline bz_value bz_dim_as(bz_graph *g, bz_dim dim, bz_type type) {
    return bz_cast(g, bz_dim_scalar(g, dim), type);
}
bz_value bz_bitcast(bz_graph *g, bz_value x, bz_type type);
/* `x` as a place of this type has it: a cast, or for E4M3 its bytes as u8. */
bz_value bz_stored_as(bz_graph *g, bz_value x, bz_type type);
bz_value bz_not(bz_graph *g, bz_value x); /* logical for bool, else bitwise */
bz_value bz_clamp(bz_graph *g, bz_value x, double low, double high);
static inline bz_value bz_add(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_ADD, a, b); }
static inline bz_value bz_sub(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_SUB, a, b); }
static inline bz_value bz_mul(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_MUL, a, b); }
static inline bz_value bz_div(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_FN_DIV, a, b); }
/* The shape that both broadcast to. */
bz_shape bz_common_shape(bz_graph *g, const bz_shape *a, const bz_shape *b);

/* Views and moves. */
bz_value bz_reshape(bz_graph *g, bz_value x, const bz_shape *shape);
bz_value bz_unsqueeze(bz_graph *g, bz_value x, int64_t axis);
bz_value bz_squeeze(bz_graph *g, bz_value x, int64_t axis);
bz_value bz_permute(bz_graph *g, bz_value x, const int64_t *axes);
bz_value bz_move_axis(bz_graph *g, bz_value x, int64_t from, int64_t to);
bz_value bz_broadcast(bz_graph *g, bz_value x, const bz_shape *shape); /* adds leading axes as needed */
bz_value bz_repeat(bz_graph *g, bz_value x, int axis, bz_dim times);   /* each element, as NumPy's repeat does */
bz_value bz_slice(bz_graph *g, bz_value x, const bz_dim *start, const int64_t *step, const bz_shape *shape);
/* For a slice that is known to lie within `x`: adds no guards. */
bz_value bz_slice_within(bz_graph *g, bz_value x, const bz_dim *start, const int64_t *step, const bz_shape *shape);
bz_value bz_slice_axis(bz_graph *g, bz_value x, int64_t axis, bz_dim start, bz_dim count, int64_t step);
bz_value bz_pad(bz_graph *g, bz_value x, const bz_dim *before, const bz_dim *after, bz_value scalar);
bz_value bz_pad_axis(bz_graph *g, bz_value x, int64_t axis, bz_dim before, bz_dim after); /* with zeros */
bz_value bz_concat(bz_graph *g, const bz_value *parts, int count, int64_t axis);
/* The indices, of any integer type, are broadcast to `shape`, or to the shape of `updates`. */
bz_value bz_gather(bz_graph *g, bz_value x, const bz_indexing *indexing, const bz_value *indices,
                   const bz_shape *shape);
bz_value bz_scatter(bz_graph *g, bz_fn fn, bz_value x, bz_value updates, const bz_indexing *indexing,
                    const bz_value *indices);
bz_value bz_take(bz_graph *g, bz_value x, bz_value indices, int64_t axis);       /* NumPy's take */
bz_value bz_take_along(bz_graph *g, bz_value x, bz_value indices, int64_t axis); /* ONNX's GatherElements */

/* Operators that combine elements; see bz_op. `after` is the padding behind each spatial axis; windows that would
 * pass it are left out. A convolution takes its window's size from `w`. */
bz_value bz_reduce(bz_graph *g, bz_fn fn, bz_value x, int64_t axes);
bz_value bz_mean(bz_graph *g, bz_value x, int64_t axes);
bz_value bz_cumulative(bz_graph *g, bz_fn fn, bz_value x, int64_t axis);
bz_value bz_pool(bz_graph *g, bz_fn fn, bz_value x, const bz_window *window, const bz_dim *after);
bz_value bz_sort(bz_graph *g, bz_value x, int64_t axis, bz_dim count, bool descending);
bz_value bz_nms(bz_graph *g, bz_value boxes, bz_value order, bz_value iou_limit, bz_value most);
bz_value bz_softmax(bz_graph *g, bz_value x, int64_t axes);
bz_value bz_norm(bz_graph *g, bz_value x, int64_t axes, double epsilon, bool centred);
bz_value bz_matmul(bz_graph *g, bz_value a, bz_value b); /* NumPy's matmul */
bz_value bz_conv(bz_graph *g, bz_value x, bz_value w, const bz_window *window, const bz_dim *after, int64_t groups);
/* `bias` may be NULL, and is broadcast. */
bz_value bz_attention(bz_graph *g, bz_value q, bz_value k, bz_value v, bz_value bias, double scale, bool causal,
                      bz_dim shift);
/* The `after` that gives a POOL or CONV node its shape. */
void bz_window_after(bz_graph *g, bz_value node, bz_dim *after);
/* A SOFTMAX, NORM or ATTENTION node written with simpler operators. */
bz_value bz_expand(bz_graph *g, bz_value node);

#endif
