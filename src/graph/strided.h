/* The evaluator's inside. Its operands have strides, so that views need not be copied before they are read. */
#ifndef BZ_GRAPH_STRIDED_H
#define BZ_GRAPH_STRIDED_H

#include "graph/evaluate.h"

typedef struct {
    bz_type type;
    bz_shape shape;
    int64_t strides[BZ_MAX_RANK]; /* in bytes */
    char *data;
} bz_strided;

bz_strided bz_strided_dense(const bz_array *array);
bool bz_strided_is_dense(const bz_strided *x);
/* What a PERMUTE, BROADCAST or SLICE of this shape shows of `x`; or a RESHAPE, if `x` is dense. */
bz_strided bz_strided_view(bz_op op, const bz_attributes *is, const bz_strided *x, const bz_shape *shape);
void bz_strided_copy(const bz_strided *from, const bz_strided *to);
/* Copies `count` elements of `size` bytes. */
void bz_copy_row(const char *from, int64_t from_step, char *to, int64_t to_step, int size, int64_t count);

/* Goes through arrays of one shape together, in row-major order, a row at a time. Axes are merged where all allow. */
enum { BZ_MAX_WALKED = BZ_MAX_RANK + 2 };
typedef struct {
    int64_t length;              /* of a row */
    char *at[BZ_MAX_WALKED];     /* each array's row */
    int64_t step[BZ_MAX_WALKED]; /* in bytes, along the row */
    int count, rank;             /* of arrays, and of axes outside the row */
    int64_t sizes[BZ_MAX_RANK], position[BZ_MAX_RANK], strides[BZ_MAX_RANK][BZ_MAX_WALKED];
} bz_rows;
/* Starts at the first row of arrays[0]'s shape, which has elements. */
void bz_rows_start(bz_rows *rows, const bz_strided *arrays, int count);
bool bz_rows_next(bz_rows *rows);

/* bz_evaluate() and its parts. `out` is dense; it has elements where a part is called. */
bz_status bz_evaluate_strided(bz_op op, const bz_attributes *is, const bz_strided *in, int count, const bz_array *out);
void bz_evaluate_map(bz_fn fn, const bz_strided *in, const bz_strided *out);
bz_status bz_evaluate_combining(bz_op op, const bz_attributes *is, const bz_strided *in, int count,
                                const bz_strided *out);

#endif
