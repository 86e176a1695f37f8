/* Strided tensors: simplifying their axes, and copying blocks of them. */
#include "cpu/kernels/kernels.h"

#include <stdlib.h>

void bz_move_tensor_axis(bz_cpu_shape *shape, bz_cpu_tensor *tensors, int64_t count, int64_t from, int64_t to) {
    for (int64_t t = -1; t < count && from != to; t++) {
        int64_t *values = t < 0 ? shape->dims : tensors[t].strides, moved = values[from], step = to > from ? 1 : -1;
        for (int64_t i = from; i != to; i += step) values[i] = values[i + step];
        values[to] = moved;
    }
}

static bool merges_with_next(const bz_cpu_shape *shape, const bz_cpu_tensor *tensors, int64_t count, int64_t axis) {
    for (int64_t t = 0; t < count; t++)
        if (tensors[t].strides[axis] != tensors[t].strides[axis + 1] * shape->dims[axis + 1]) return false;
    return true;
}

static void drop_axis(bz_cpu_shape *shape, bz_cpu_tensor *tensors, int64_t count, int64_t axis) {
    bz_move_tensor_axis(shape, tensors, count, axis, --shape->rank);
}

void bz_simplify_axes(bz_cpu_shape *shape, bz_cpu_tensor *tensors, int64_t count, bool keep_rows) {
    const int64_t *order = tensors[0].strides;
    for (int64_t i = shape->rank - 1 - keep_rows; i >= 0; i--)
        if (shape->dims[i] == 1) drop_axis(shape, tensors, count, i);
    for (int64_t i = 1; i < shape->rank && !keep_rows; i++) {
        int64_t to = i;
        while (to && llabs(order[to - 1]) < llabs(order[i])) to--;
        bz_move_tensor_axis(shape, tensors, count, i, to);
    }
    for (int64_t i = shape->rank - 2 - keep_rows; i >= 0; i--) {
        if (!merges_with_next(shape, tensors, count, i)) continue;
        shape->dims[i + 1] *= shape->dims[i];
        drop_axis(shape, tensors, count, i);
    }
    while (shape->rank < 2) {
        shape->dims[shape->rank] = 1;
        for (int64_t t = 0; t < count; t++) tensors[t].strides[shape->rank] = 0;
        bz_move_tensor_axis(shape, tensors, count, shape->rank++, 0);
    }
    if (keep_rows) return;
    /* Blocks span the last two axes. The second is best the one that a transposed operand is contiguous along, or else
     * long enough to make a block worth starting. */
    int64_t last = shape->rank - 1, best = last - 1;
    for (int64_t i = 0; i < last; i++)
        if (shape->dims[best] * shape->dims[last] < 256 && shape->dims[i] > shape->dims[best]) best = i;
    for (int64_t t = 1; t < count; t++)
        for (int64_t i = 0; i < last && llabs(tensors[t].strides[last]) > 1; i++)
            if (tensors[t].strides[i] == 1 && shape->dims[i] >= LANES) best = i;
    bz_move_tensor_axis(shape, tensors, count, best, last - 1);
}

INLINE void copy_elements(block to, block from, int64_t rows, int64_t columns, int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *out = (char *)to.at + row * to.down * size;
        const char *in = (const char *)from.at + row * from.down * size;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < columns; i++)
            memcpy(out + i * to.across * size, in + i * from.across * size, (size_t)size);
    }
}

/* Contiguous rows of a vector's bytes or more. The C library's memcpy takes a string instruction for long ones, which
 * on some cores is ten times slower where the two addresses nearly agree in their low bits. */
static void copy_bytes(block to, block from, int64_t rows, int64_t bytes, int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *out = (char *)to.at + row * to.down * size;
        const char *in = (const char *)from.at + row * from.down * size;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < bytes - VECTOR_BYTES; i += VECTOR_BYTES)
            store(out + i, load(in + i));
        store(out + bytes - VECTOR_BYTES, load(in + bytes - VECTOR_BYTES));
    }
}

/* Rows of 4-byte elements that are each one value. */
static void fill_rows(block to, block from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        float *out = (float *)to.at + row * to.down;
        vec same = splat_bits((const float *)from.at + row * from.down);
        for (int64_t i = 0; i < columns - LANES; i += LANES) store(out + i, same);
        store_some(out + BZ_MAX(columns - LANES, 0), same, columns);
    }
}

/* Contiguous rows of 4-byte elements that do not fill a vector. */
static void copy_short_rows(block to, block from, int64_t rows, int columns) {
    for (int64_t row = 0; row < rows; row++)
        store_part((float *)to.at + row * to.down, load_part((float *)from.at + row * from.down, columns), columns);
}

/* Every other float of rows that fill a vector. */
static void copy_alternate(block to, block from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t next = 0; next < columns; next += LANES) {
            int64_t i = BZ_MIN(next, columns - LANES);
            const float *in = (const float *)from.at + row * from.down + 2 * i;
            store((float *)to.at + row * to.down + i, even_lanes(load(in), load(in + LANES - 1)));
        }
}

/* The last square of each direction overlaps the one before it. */
INLINE void copy_square(block to, block from, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    row = BZ_MIN(row, rows - LANES), column = BZ_MIN(column, columns - LANES);
    const float *in = (const float *)from.at + row + column * from.across;
    float *out = (float *)to.at + row * to.down + column;
    vec square[LANES];
    UNROLL for (int k = 0; k < LANES; k++, in = opaque((float *)in + from.across)) square[k] = load(in);
    transpose(square);
    UNROLL for (int k = 0; k < LANES; k++, out = opaque(out + to.down)) store(out, square[k]);
}

/* Lines that lie far apart share few cache sets, so the side that has them is finished a few lines at a time. */
static void copy_transposed(block to, block from, int64_t rows, int64_t columns) {
    if (from.across > to.down)
        for (int64_t j = 0; j < columns; j += LANES)
            for (int64_t i = 0; i < rows; i += LANES) copy_square(to, from, i, rows, j, columns);
    else
        for (int64_t i = 0; i < rows; i += LANES)
            for (int64_t j = 0; j < columns; j += LANES) copy_square(to, from, i, rows, j, columns);
}

static block transposed(block b) { return (block){b.at, b.across, b.down}; }

void bz_copy_block(block to, block from, int64_t rows, int64_t columns, int64_t size) {
    if (rows <= 0 || columns <= 0) return;
    if (to.across != 1 && to.down == 1) return bz_copy_block(transposed(to), transposed(from), columns, rows, size);
    if (to.across == 1 && from.across == 1 && columns * size >= VECTOR_BYTES)
        return copy_bytes(to, from, rows, columns * size, size);
    if (size == 4 && to.across == 1 && columns >= 4) {
        if (from.across == 1) return copy_short_rows(to, from, rows, (int)columns);
        if (from.across == 0) return fill_rows(to, from, rows, columns);
        if (from.across == 2 && columns >= LANES) return copy_alternate(to, from, rows, columns);
        if (from.down == 1 && rows >= LANES && columns >= LANES) return copy_transposed(to, from, rows, columns);
    }
    if (columns < 8 && rows > columns) {
        int64_t shorter = columns;
        to = transposed(to), from = transposed(from), columns = rows, rows = shorter;
    }
    switch (size) {
    case 1: copy_elements(to, from, rows, columns, 1); break;
    case 2: copy_elements(to, from, rows, columns, 2); break;
    case 4: copy_elements(to, from, rows, columns, 4); break;
    default: copy_elements(to, from, rows, columns, 8);
    }
}
