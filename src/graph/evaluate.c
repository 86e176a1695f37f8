/* The evaluator's entry, and the operators that move elements. */
#include "graph/strided.h"

#include <inttypes.h>

/* The one element of `scalar`, all over `shape`. */
static bz_strided repeated(const bz_strided *scalar, const bz_shape *shape) {
    return (bz_strided){scalar->type, *shape, .data = scalar->data};
}

static void pad(const bz_dim *before, const bz_strided *in, bz_strided rest) {
    for (int axis = 0; axis < rest.shape.rank; axis++) {
        const int64_t end = before[axis] + in->shape.dims[axis];
        bz_strided ahead = rest, behind = rest;
        ahead.shape.dims[axis] = before[axis];
        behind.shape.dims[axis] -= end;
        behind.data += end * rest.strides[axis];
        const bz_strided fills[] = {repeated(&in[1], &ahead.shape), repeated(&in[1], &behind.shape)};
        bz_strided_copy(&fills[0], &ahead);
        bz_strided_copy(&fills[1], &behind);
        rest.shape.dims[axis] = in->shape.dims[axis];
        rest.data += before[axis] * rest.strides[axis];
    }
    bz_strided_copy(in, &rest);
}

static void concat(int64_t axis, const bz_strided *in, int count, bz_strided part) {
    for (int k = 0; k < count; k++) {
        part.shape = in[k].shape;
        bz_strided_copy(&in[k], &part);
        part.data += part.shape.dims[axis] * part.strides[axis];
    }
}

/* The byte offset in `x` that the indices give for element `i` of their rows, which follow two other arrays'. */
static bz_status indexed_offset(const bz_indexing *indexing, const bz_strided *x, const bz_rows *rows, int64_t i,
                                int64_t *offset) {
    *offset = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (indexing->from[axis] >= 0) continue;
        const int64_t k = 1 - indexing->from[axis], size = x->shape.dims[axis];
        const int64_t index = *(const int64_t *)(rows->at[k] + i * rows->step[k]);
        if (index < -size || index >= size)
            return bz_error(BZ_RUN_ERROR, "index %" PRId64 " is out of range for axis %d of size %" PRId64, index, axis,
                            size);
        *offset += (index < 0 ? index + size : index) * x->strides[axis];
    }
    return BZ_OK;
}

static void join_element(bz_fn fn, bz_type type, char *element, char *update) {
    const bz_strided operands[] = {{type, .data = element}, {type, .data = update}};
    bz_evaluate_map(fn, operands, &operands[0]);
}

/* Moves the elements of `list` from (GATHER) or to (SCATTER) where the indices point in `x`. */
static bz_status move_indexed(bz_op op, const bz_attributes *is, const bz_strided *x, const bz_strided *list,
                              const bz_strided *indices, int count) {
    if (bz_shape_count(&list->shape) == 0) return BZ_OK;
    bz_strided arrays[BZ_MAX_WALKED] = {*list, repeated(x, &list->shape)};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (is->indexing.from[axis] >= 0) arrays[1].strides[is->indexing.from[axis]] += x->strides[axis];
    for (int k = 0; k < count; k++) arrays[2 + k] = indices[k];
    bz_rows rows;
    bz_rows_start(&rows, arrays, 2 + count);
    const bool joins = op == BZ_OP_SCATTER && is->fn != BZ_FN_CAST;
    int64_t run = joins ? 1 : rows.length; /* elements that share their indices */
    for (int k = 0; k < count; k++)
        if (rows.step[2 + k]) run = 1;
    const int size = bz_type_size(x->type);
    do {
        for (int64_t i = 0, offset; i < rows.length; i += run) {
            BZ_TRY(indexed_offset(&is->indexing, x, &rows, i, &offset));
            char *listed = rows.at[0] + i * rows.step[0], *indexed = rows.at[1] + i * rows.step[1] + offset;
            if (joins) join_element((bz_fn)is->fn, x->type, indexed, listed);
            else if (op == BZ_OP_SCATTER) bz_copy_row(listed, rows.step[0], indexed, rows.step[1], size, run);
            else bz_copy_row(indexed, rows.step[1], listed, rows.step[0], size, run);
        }
    } while (bz_rows_next(&rows));
    return BZ_OK;
}

bz_status bz_evaluate_strided(bz_op op, const bz_attributes *is, const bz_strided *in, int count, const bz_array *out) {
    const int64_t elements = bz_shape_count(&out->shape);
    if (elements == 0) return BZ_OK;
    const bz_strided to = bz_strided_dense(out);
    switch (op) {
    case BZ_OP_POISON:
    case BZ_OP_INPUT: return bz_error(BZ_INTERNAL_ERROR, "%s cannot be evaluated", bz_op_name(op));
    case BZ_OP_CONSTANT: bz_convert(out->type, is->data, out->type, out->data, elements); break;
    case BZ_OP_DIM: *(int64_t *)out->data = is->dim; break;
    case BZ_OP_IOTA:
        for (int64_t i = 0; i < elements; i++) ((int64_t *)out->data)[i] = i;
        break;
    case BZ_OP_MAP: bz_evaluate_map((bz_fn)is->fn, in, &to); break;
    case BZ_OP_RESHAPE: {
        const bz_strided unshaped = bz_strided_view(op, is, &to, &in->shape);
        bz_strided_copy(in, &unshaped);
        break;
    }
    case BZ_OP_PERMUTE:
    case BZ_OP_BROADCAST:
    case BZ_OP_SLICE: {
        const bz_strided view = bz_strided_view(op, is, in, &out->shape);
        bz_strided_copy(&view, &to);
        break;
    }
    case BZ_OP_PAD: pad(is->before, in, to); break;
    case BZ_OP_CONCAT: concat(is->axis, in, count, to); break;
    case BZ_OP_GATHER: return move_indexed(op, is, in, &to, in + 1, count - 1);
    case BZ_OP_SCATTER: bz_strided_copy(in, &to); return move_indexed(op, is, &to, &in[1], in + 2, count - 2);
    default: return bz_evaluate_combining(op, is, in, count, &to);
    }
    return BZ_OK;
}

bz_status bz_evaluate(bz_op op, const bz_attributes *is, const bz_array *in, int in_count, const bz_array *out) {
    if (op == BZ_OP_CONCAT) { /* the one operator with any number of operands */
        bz_strided rest = bz_strided_dense(out);
        for (int k = 0; k < in_count && bz_shape_count(&out->shape); k++) {
            const bz_strided part = bz_strided_dense(&in[k]);
            concat(is->axis, &part, 1, rest);
            rest.data += part.shape.dims[is->axis] * rest.strides[is->axis];
        }
        return BZ_OK;
    }
    if (in_count > BZ_MAX_WALKED) return bz_error(BZ_INTERNAL_ERROR, "%s has %d operands", bz_op_name(op), in_count);
    bz_strided operands[BZ_MAX_WALKED];
    for (int k = 0; k < in_count; k++) operands[k] = bz_strided_dense(&in[k]);
    return bz_evaluate_strided(op, is, operands, in_count, out);
}
