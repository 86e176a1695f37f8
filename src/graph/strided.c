#include "graph/strided.h"

#include <string.h>

enum { TILE = 32 };

bz_strided bz_strided_dense(const bz_array *array) {
    bz_strided x = {array->type, array->shape, .data = array->data};
    int64_t stride = bz_type_size(x.type);
    for (int i = x.shape.rank - 1; i >= 0; stride *= x.shape.dims[i--]) x.strides[i] = stride;
    return x;
}

bool bz_strided_is_dense(const bz_strided *x) {
    int64_t stride = bz_type_size(x->type);
    for (int i = x->shape.rank - 1; i >= 0; stride *= x->shape.dims[i--])
        if (x->shape.dims[i] != 1 && x->strides[i] != stride) return false;
    return true;
}

bz_strided bz_strided_view(bz_op op, const bz_attributes *is, const bz_strided *x, const bz_shape *shape) {
    bz_strided view = bz_strided_dense(&(bz_array){x->type, *shape, x->data});
    if (op == BZ_OP_RESHAPE || bz_shape_count(shape) == 0) return view;
    for (int i = 0; i < shape->rank; i++) {
        if (op == BZ_OP_PERMUTE) view.strides[i] = x->strides[is->permute[i]];
        else if (op == BZ_OP_BROADCAST) view.strides[i] = x->shape.dims[i] == 1 ? 0 : x->strides[i];
        else {
            view.data += is->slice.start[i] * x->strides[i];
            view.strides[i] = is->slice.step[i] * x->strides[i];
        }
    }
    return view;
}

void bz_rows_start(bz_rows *rows, const bz_strided *arrays, int count) {
    const bz_shape *shape = &arrays[0].shape;
    int rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t size = shape->dims[axis];
        if (size == 1) continue;
        bool merges = rank > 0;
        for (int k = 0; merges && k < count; k++) merges = rows->strides[rank - 1][k] == arrays[k].strides[axis] * size;
        if (merges) rows->sizes[rank - 1] *= size;
        else rows->sizes[rank++] = size;
        for (int k = 0; k < count; k++) rows->strides[rank - 1][k] = arrays[k].strides[axis];
    }
    rows->count = count;
    rows->rank = BZ_MAX(rank - 1, 0);
    rows->length = rank ? rows->sizes[rank - 1] : 1;
    memset(rows->position, 0, sizeof rows->position);
    for (int k = 0; k < count; k++) {
        rows->at[k] = arrays[k].data;
        rows->step[k] = rank ? rows->strides[rank - 1][k] : bz_type_size(arrays[k].type);
    }
}

bool bz_rows_next(bz_rows *rows) {
    for (int axis = rows->rank - 1; axis >= 0; axis--) {
        const int64_t move = rows->position[axis] + 1 < rows->sizes[axis] ? 1 : -rows->position[axis];
        rows->position[axis] += move;
        for (int k = 0; k < rows->count; k++) rows->at[k] += move * rows->strides[axis][k];
        if (move == 1) return true;
    }
    return false;
}

void bz_copy_row(const char *from, int64_t from_step, char *to, int64_t to_step, int size, int64_t count) {
    if (from_step == size && to_step == size) {
        memcpy(to, from, (size_t)(count * size));
        return;
    }
    if (from_step == 0 && to_step == size && count >= TILE) { /* each copy doubles what is there */
        memcpy(to, from, (size_t)size);
        for (int64_t done = size; done < count * size; done *= 2)
            memcpy(to + done, to, (size_t)BZ_MIN(done, count * size - done));
        return;
    }
#define COPY(bytes)                                                                            \
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, bytes); \
    break
    switch (size) {
    case 1: COPY(1);
    case 2: COPY(2);
    case 4: COPY(4);
    default: COPY(8);
    }
#undef COPY
}

/* A whole tile of 4-byte elements, in squares that fit vector registers. */
static void transpose_tile(const char *from, int64_t from_step, char *to, int64_t to_stride) {
    typedef uint32_t four __attribute__((vector_size(16), aligned(1), may_alias));
    for (int64_t x = 0; x < TILE; x += 4)
        for (int64_t y = 0; y < TILE; y += 4) {
            const char *in = from + x * from_step + y * 4;
            const four a = *(const four *)in, b = *(const four *)(in + from_step),
                       c = *(const four *)(in + 2 * from_step), d = *(const four *)(in + 3 * from_step);
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) *(four *)(to + (y + i) * to_stride + x * 4) = (four){a[i], b[i], c[i], d[i]};
        }
}

/* Copies the current row at each of `height` consecutive source elements, tile by tile. */
static void transpose(const bz_rows *rows, int64_t height, int64_t to_stride, int size) {
    for (int64_t top = 0; top < height; top += TILE)
        for (int64_t left = 0; left < rows->length; left += TILE) {
            const char *from = rows->at[0] + top * size + left * rows->step[0];
            char *to = rows->at[1] + top * to_stride + left * rows->step[1];
            const int64_t high = BZ_MIN(TILE, height - top), wide = BZ_MIN(TILE, rows->length - left);
            if (size == 4 && rows->step[1] == 4 && high == TILE && wide == TILE)
                transpose_tile(from, rows->step[0], to, to_stride);
            else
                for (int64_t y = 0; y < high; y++)
                    bz_copy_row(from + y * size, rows->step[0], to + y * to_stride, rows->step[1], size, wide);
        }
}

void bz_strided_copy(const bz_strided *from, const bz_strided *to) {
    if (bz_shape_count(&from->shape) == 0) return;
    const int size = bz_type_size(from->type);
    bz_rows rows;
    bz_rows_start(&rows, (bz_strided[]){*from, *to}, 2);
    int across = rows.rank - 1; /* the axis on which the source is contiguous, if rows stride far through it */
    while (across >= 0 && (rows.step[0] <= 64 || rows.strides[across][0] != size)) across--;
    if (across < 0) {
        do bz_copy_row(rows.at[0], rows.step[0], rows.at[1], rows.step[1], size, rows.length);
        while (bz_rows_next(&rows));
        return;
    }
    const int64_t height = rows.sizes[across];
    rows.sizes[across] = 1;
    do transpose(&rows, height, rows.strides[across][1], size);
    while (bz_rows_next(&rows));
}
