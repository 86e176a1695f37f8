/* Gathers. Where the indices are the same all along a row, the row is copied whole; where they are the same for many
 * rows, they are checked and turned into offsets once. */
#include "cpu/kernels/kernels.h"

enum { BATCH = 8192 }; /* offsets worked out at a time; each batch may fetch all of x anew */
enum { TOGETHER = 4 }; /* rows picked from at a time */

typedef struct {
    int64_t offsets[BATCH];
    vec columns[BATCH]; /* of LANES rows of x */
} workspace;

static bool same_along(const bz_cpu_gather *a, int64_t axis) {
    for (int64_t t = 2; t < a->tensor_count; t++)
        if (a->tensors[t].strides[axis]) return false;
    return true;
}

static bool has_whole_rows(const bz_cpu_gather *a) { return same_along(a, a->shape.rank - 1); }

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_gather *a = arguments;
    bz_simplify_axes(&a->shape, a->tensors, a->tensor_count, false);
    for (int64_t down = a->shape.rank - 2, i = down; i >= 0 && !has_whole_rows(a); i--)
        if (same_along(a, i) && (!same_along(a, down) || a->shape.dims[down] < 8))
            bz_move_tensor_axis(&a->shape, a->tensors, a->tensor_count, i, down);
    int64_t rows = count_of(a->shape.dims, a->shape.rank - 1), count = rows * a->shape.dims[a->shape.rank - 1];
    a->task_rows = share(rows, has_whole_rows(a) || rows < LANES * threads ? 1 : LANES, threads);
    return (bz_cpu_work){count ? bz_ceil_div(rows, a->task_rows) : 0, sizeof(workspace),
                         (double)count * (has_whole_rows(a) ? .3 : 3)};
}

static char *row_of(const bz_cpu_gather *a, int64_t tensor, int64_t row) {
    const bz_cpu_tensor *t = &a->tensors[tensor];
    return t->at + offset_of(row, a->shape.dims, t->strides, a->shape.rank - 1) * t->size;
}

/* Counts a negative index from the end; false if it is out of range. */
INLINE bool resolve(int64_t *at, int64_t size) {
    if (__builtin_expect((uint64_t)*at < (uint64_t)size, 1)) return true;
    if (*at >= 0) return false;
    return (*at += size) >= 0;
}

/* The offsets in x of some elements of a row, counted along `axis`; false if an index is out of range. */
static bool find_offsets(const bz_cpu_gather *a, int64_t row, int64_t axis, range along, int64_t *offsets) {
    for (int64_t i = 0; i < along.count; i++) offsets[i] = (along.first + i) * a->tensors[1].strides[axis];
    for (const bz_cpu_index *index = a->indices; index < a->indices + a->index_count; index++) {
        const int64_t step = a->tensors[index->tensor].strides[axis], size = index->size, stride = index->stride;
        const int64_t *values = (int64_t *)row_of(a, index->tensor, row) + along.first * step;
        for (int64_t i = 0; i < along.count; i++) {
            int64_t at = values[i * step];
            if (!resolve(&at, size)) return false;
            offsets[i] += at * stride;
        }
    }
    return true;
}

INLINE void pick(char *to, int64_t step, const char *x, const int64_t *offsets, int64_t count, int64_t size) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
        memcpy(to + i * step * size, x + offsets[i] * size, (size_t)size);
}

/* The consecutive offsets around the middle, such as padding by reflection has, if they are worth a copy of their own.
 */
static range middle_run(const int64_t *offsets, int64_t count) {
    int64_t first = count / 2, end = first + 1;
    while (first && offsets[first - 1] + 1 == offsets[first]) first--;
    while (end < count && offsets[end - 1] + 1 == offsets[end]) end++;
    return end - first >= LANES ? (range){first, end - first} : (range){count, 0};
}

/* Contiguous rows of 4-byte elements, which share the loads of their offsets. */
static void pick_together(char *to, int64_t down, const char *x, int64_t x_down, const int64_t *offsets,
                          int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t offset = offsets[i];
        UNROLL for (int row = 0; row < TOGETHER; row++)
            memcpy(to + (row * down + i) * 4, x + (row * x_down + offset) * 4, 4);
    }
}

/* Where such rows take most of a stretch of x, it is transposed, so that one load serves LANES of them. Returns how
 * many rows that has done. */
static int64_t pick_columns(block to, block x, int64_t rows, const int64_t *offsets, int64_t count, workspace *w) {
    if (rows < LANES || count < LANES) return 0;
    int64_t low = offsets[0], high = low, row = 0;
    for (int64_t i = 0; i < count; i++) low = BZ_MIN(low, offsets[i]), high = BZ_MAX(high, offsets[i]);
    for (; row + LANES <= rows && high - low < BZ_MIN(2 * count, BATCH); row += LANES) {
        bz_copy_block((block){w->columns, LANES, 1}, (block){(float *)x.at + row * x.down + low, 1, x.down},
                      high - low + 1, LANES, 4);
        for (int64_t next = 0; next < count; next += LANES) {
            const int64_t i = BZ_MIN(next, count - LANES);
            vec square[LANES];
            UNROLL for (int k = 0; k < LANES; k++) square[k] = w->columns[offsets[i + k] - low];
            transpose(square);
            UNROLL for (int k = 0; k < LANES; k++) store((float *)to.at + (row + k) * to.down + i, square[k]);
        }
    }
    return row;
}

static void pick_rows(block to, block x, int64_t rows, const int64_t *offsets, int64_t count, int64_t size,
                      workspace *w) {
    int64_t i = size == 4 && to.across == 1 ? pick_columns(to, x, rows, offsets, count, w) : 0;
    for (; size == 4 && to.across == 1 && i + TOGETHER <= rows; i += TOGETHER)
        pick_together((char *)to.at + i * to.down * 4, to.down, (char *)x.at + i * x.down * 4, x.down, offsets, count);
    for (; i < rows && count; i++) {
        char *out = (char *)to.at + i * to.down * size, *in = (char *)x.at + i * x.down * size;
        if (size == 4 && to.across == 1) pick(out, 1, in, offsets, count, 4);
        else if (size == 8) pick(out, to.across, in, offsets, count, 8);
        else pick(out, to.across, in, offsets, count, size);
    }
}

/* Whether rows have indices of their own into a line of x, and they, the line and the 4-byte results are contiguous. */
static bool looks_up(const bz_cpu_gather *a) {
    const int64_t last = a->shape.rank - 1;
    const bz_cpu_tensor *t = a->tensors;
    return a->index_count == 1 && a->indices->stride == 1 && t->size == 4 && t->strides[last] == 1 &&
           !t[1].strides[last] && t[a->indices->tensor].strides[last] == 1;
}

/* One such row, in one pass. */
static bool look_up(const bz_cpu_gather *a, int64_t row) {
    const int64_t *values = (int64_t *)row_of(a, a->indices->tensor, row);
    const int64_t size = a->indices->size, count = a->shape.dims[a->shape.rank - 1];
    char *to = row_of(a, 0, row), *x = row_of(a, 1, row);
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {
        int64_t at = values[i];
        if (!resolve(&at, size)) return false;
        memcpy(to + 4 * i, x + 4 * at, 4);
    }
    return true;
}

/* Rows that differ only in the axis before the last, and have the same indices. */
static bool gather_elements(const bz_cpu_gather *a, range rows, workspace *w) {
    if (rows.count == 1 && looks_up(a)) return look_up(a, rows.first);
    int64_t last = a->shape.rank - 1, size = a->tensors->size, step = a->tensors->strides[last], *offsets = w->offsets;
    for (int64_t first = 0; first < a->shape.dims[last]; first += BATCH) {
        range along = piece(a->shape.dims[last], BATCH, first / BATCH);
        if (!find_offsets(a, rows.first, last, along, offsets)) return false;
        char *to = row_of(a, 0, rows.first) + first * step * size, *x = row_of(a, 1, rows.first);
        int64_t down = a->tensors[0].strides[last - 1], x_down = a->tensors[1].strides[last - 1];
        range run = middle_run(offsets, along.count);
        int64_t end = run.first + run.count;
        pick_rows((block){to, down, step}, (block){x, x_down}, rows.count, offsets, run.first, size, w);
        if (!run.count) continue;
        bz_copy_block((block){to + run.first * step * size, down, step},
                      (block){x + offsets[run.first] * size, x_down, 1}, rows.count, run.count, size);
        pick_rows((block){to + end * step * size, down, step}, (block){x, x_down}, rows.count, offsets + end,
                  along.count - end, size, w);
    }
    return true;
}

/* Up to BATCH rows that differ only in the axis before the last. */
static bool gather_rows(const bz_cpu_gather *a, range rows, workspace *w) {
    int64_t last = a->shape.rank - 1, size = a->tensors->size, *offsets = w->offsets;
    if (!find_offsets(a, rows.first, last - 1, (range){0, rows.count}, offsets)) return false;
    char *to = row_of(a, 0, rows.first), *x = row_of(a, 1, rows.first);
    const int64_t down = a->tensors[0].strides[last - 1];
    for (int64_t i = 0, end; i < rows.count; i = end) { /* evenly spaced rows are one block */
        int64_t gap = i + 1 < rows.count ? offsets[i + 1] - offsets[i] : 0;
        for (end = i + 1; end < rows.count && offsets[end] - offsets[end - 1] == gap;) end++;
        bz_copy_block((block){to + i * down * size, down, a->tensors[0].strides[last]},
                      (block){x + offsets[i] * size, gap, a->tensors[1].strides[last]}, end - i, a->shape.dims[last],
                      size);
    }
    return true;
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_gather *a = arguments;
    range rows = piece(count_of(a->shape.dims, a->shape.rank - 1), a->task_rows, task);
    int64_t height = a->shape.dims[a->shape.rank - 2];
    bool whole = has_whole_rows(a);
    for (int64_t row = rows.first, end = row + rows.count, count; row < end; row += count) {
        count = whole || same_along(a, a->shape.rank - 2) ? BZ_MIN(BZ_MIN(end - row, height - row % height), BATCH) : 1;
        if (!(whole ? gather_rows : gather_elements)(a, (range){row, count}, scratch))
            return report_fault(&a->fault, BZ_FAULT_INDEX);
    }
}

KERNEL(gather, prepare, run);
