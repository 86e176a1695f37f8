/* The operators that combine elements, computed on dense copies in 64 bits. */
#include "graph/strided.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A cell holds f64 for floats, u64 for u64, and i64 for the rest. */
typedef union {
    double real;
    int64_t integer;
    uint64_t natural;
} cell;

typedef struct {
    const bz_shape *shape;
    cell *at;
} cells;

typedef struct {
    bz_op op;
    const bz_attributes *is;
    const bz_strided *operands, *result;
    int count;
    bz_arena *arena;
    bz_type wide; /* of the first operand's cells */
    cells in[4], out;
} job;

static bz_type wide_type(bz_type type) { return bz_type_is_float(type) ? BZ_F64 : type == BZ_U64 ? BZ_U64 : BZ_I64; }

static int64_t product(const bz_shape *shape, int64_t from, int64_t to) {
    int64_t count = 1;
    for (int64_t i = from; i < to; i++) count *= shape->dims[i];
    return count;
}

static int64_t size_of(const cells *x) { return bz_shape_count(x->shape); }

/* NaN is greatest. */
static bool is_less(bz_type wide, cell a, cell b) {
    if (wide == BZ_F64) return a.real < b.real || (isnan(b.real) && !isnan(a.real));
    return wide == BZ_U64 ? a.natural < b.natural : a.integer < b.integer;
}

static inline cell join(int64_t fn, bz_type wide, cell a, cell b) {
    if (fn == BZ_FN_ADD) return wide == BZ_F64 ? (cell){a.real + b.real} : (cell){.natural = a.natural + b.natural};
    if (fn == BZ_FN_MUL) return wide == BZ_F64 ? (cell){a.real * b.real} : (cell){.natural = a.natural * b.natural};
    if (wide == BZ_F64 && (isnan(a.real) || isnan(b.real))) return (cell){NAN};
    return is_less(wide, a, b) == (fn == BZ_FN_MINIMUM) ? a : b;
}

static void fill_with_identity(const job *j, int64_t fn, const cells *x) {
    _Alignas(8) char narrow[8];
    cell identity;
    bz_fn_identity((bz_fn)fn, j->result->type, narrow);
    bz_convert(j->result->type, narrow, j->wide, &identity, 1);
    for (int64_t i = size_of(x); i--;) x->at[i] = identity;
}

static bz_strided strided_cells(const job *j, const cells *x) {
    return bz_strided_dense(&(bz_array){j->wide, *x->shape, x->at});
}

/* Starts a walk through `x` and, beside each element, the one of `totals` that it is reduced to. */
static void walk_with_totals(const job *j, bz_rows *rows, bz_strided x, const cells *totals) {
    const bz_strided small = strided_cells(j, totals);
    bz_rows_start(rows, (bz_strided[]){x, bz_strided_view(BZ_OP_BROADCAST, NULL, &small, &x.shape)}, 2);
}

static cell *walked(const bz_rows *rows, int array, int64_t i) {
    return (cell *)(rows->at[array] + i * rows->step[array]);
}

static cell join_all(int64_t fn, bz_type wide, cell total, const cell *x, int64_t count) {
    if (fn == BZ_FN_ADD && wide == BZ_F64)
        for (int64_t i = 0; i < count; i++) total.real += x[i].real;
    else
        for (int64_t i = 0; i < count; i++) total = join(fn, wide, total, x[i]);
    return total;
}

/* Widens a block at a time, as `x` may be a whole weight. */
static void reduce(const job *j, int64_t fn, bz_strided x, const cells *totals) {
    enum { BLOCK = 256 };
    fill_with_identity(j, fn, totals);
    if (!bz_shape_count(&x.shape)) return;
    const int size = bz_type_size(x.type);
    const bz_type wide = j->wide;
    bz_rows rows;
    walk_with_totals(j, &rows, x, totals);
    do {
        for (int64_t first = 0; first < rows.length; first += BLOCK) {
            const int64_t count = BZ_MIN(BLOCK, rows.length - first), step = rows.step[1] / (int64_t)sizeof(cell);
            cell gathered[BLOCK], block[BLOCK], *total = walked(&rows, 1, first);
            bz_copy_row(rows.at[0] + first * rows.step[0], rows.step[0], (char *)gathered, size, size, count);
            bz_convert(x.type, gathered, wide, block, count);
            if (step)
                for (int64_t i = 0; i < count; i++) total[i * step] = join(fn, wide, total[i * step], block[i]);
            else *total = join_all(fn, wide, *total, block, count);
        }
    } while (bz_rows_next(&rows));
}

/* Reduces `source` over the job's axes, and replaces each element of `x` by `update` of it and its total. */
static void update_by_totals(const job *j, bz_fn fn, const cells *source, const cells *x,
                             double (*update)(const job *j, double x, double total, double count)) {
    bz_shape shape = *x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (j->is->axes >> i & 1) shape.dims[i] = 1;
    const cells totals = {&shape, BZ_NEW(j->arena, cell, bz_shape_count(&shape))};
    const double count = (double)size_of(x) / (double)size_of(&totals);
    reduce(j, fn, strided_cells(j, source), &totals);
    bz_rows rows;
    walk_with_totals(j, &rows, strided_cells(j, x), &totals);
    do {
        for (int64_t i = 0; i < rows.length; i++)
            walked(&rows, 0, i)->real = update(j, walked(&rows, 0, i)->real, walked(&rows, 1, i)->real, count);
    } while (bz_rows_next(&rows));
}

static double centre(const job *j, double x, double total, double count) {
    return j->op == BZ_OP_SOFTMAX ? exp(x - total) : x - total / count;
}

static double rescale(const job *j, double x, double total, double count) {
    return x / (j->op == BZ_OP_SOFTMAX ? total : sqrt(total / count + j->is->norm.epsilon));
}

/* SOFTMAX and NORM. */
static void normalise(const job *j) {
    const bool softmax = j->op == BZ_OP_SOFTMAX;
    const cells *x = &j->in[0];
    if (softmax || j->is->norm.centred) update_by_totals(j, softmax ? BZ_FN_MAXIMUM : BZ_FN_ADD, x, x, centre);
    for (int64_t i = size_of(x); i--;) {
        j->out.at[i] = x->at[i];
        if (!softmax) x->at[i].real *= x->at[i].real;
    }
    update_by_totals(j, BZ_FN_ADD, x, &j->out, rescale);
}

static void cumulative(const job *j) {
    const bz_shape *shape = j->out.shape;
    const int64_t inner = product(shape, j->is->axis + 1, shape->rank), block = inner * shape->dims[j->is->axis];
    for (int64_t i = 0, count = size_of(&j->out); i < count; i++)
        j->out.at[i] =
            i % block < inner ? j->in[0].at[i] : join(j->is->fn, j->wide, j->out.at[i - inner], j->in[0].at[i]);
}

typedef struct {
    cell key;
    int64_t position;
} sort_entry;

static int compare_entries(const void *left, const void *right, void *context) {
    const job *j = context;
    const sort_entry *a = left, *b = right;
    const int order = is_less(j->wide, b->key, a->key) - is_less(j->wide, a->key, b->key);
    return order ? (j->is->descending ? -order : order) : (a->position > b->position) - (a->position < b->position);
}

static void sort(job *j) {
    const bz_shape *shape = j->in[0].shape;
    const int64_t axis = j->is->axis, size = shape->dims[axis], kept = j->out.shape->dims[axis];
    const int64_t inner = product(shape, axis + 1, shape->rank), lines = product(shape, 0, axis) * inner;
    sort_entry *entries = BZ_NEW(j->arena, sort_entry, size);
    for (int64_t line = 0; line < lines; line++) {
        const int64_t outer = line / inner, lane = line % inner;
        for (int64_t i = 0; i < size; i++) entries[i] = (sort_entry){j->in[0].at[(outer * size + i) * inner + lane], i};
        qsort_r(entries, (size_t)size, sizeof *entries, compare_entries, j);
        for (int64_t i = 0; i < kept; i++) j->out.at[(outer * kept + i) * inner + lane].integer = entries[i].position;
    }
}

/* In single precision, as ties with the limit are decided there. */
static bool overlaps(const cell *first, const cell *second, float limit) {
    float a[4], b[4];
    for (int i = 0; i < 4; i++) a[i] = (float)first[i].real, b[i] = (float)second[i].real;
    const float height = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), width = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
    const float both = height * width, either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both;
    return height > 0 && width > 0 && either > 0 && both / either > limit;
}

static bz_status suppress(const job *j) {
    const int64_t classes = j->out.shape->dims[1], n = j->out.shape->dims[2], lists = size_of(&j->out) / n;
    int64_t *kept = BZ_NEW(j->arena, int64_t, n);
    for (int64_t list = 0; list < lists; list++) {
        const cell *boxes = j->in[0].at + list / classes * n * 4;
        for (int64_t i = 0, count = 0; i < n && count < j->in[3].at->integer; i++) {
            const int64_t box = j->in[1].at[list * n + i].integer;
            if (box >= n) return bz_error(BZ_RUN_ERROR, "box %" PRId64 " is out of range", box);
            bool keeps = box >= 0;
            for (int64_t k = 0; keeps && k < count; k++)
                keeps = !overlaps(boxes + 4 * box, boxes + 4 * kept[k], (float)j->in[2].at->real);
            if (keeps) kept[count++] = box;
            j->out.at[list * n + i].integer = keeps;
        }
    }
    return BZ_OK;
}

/* sum += a . b, and sum[i] += factor * x[i]. */
static void add_dot(bz_type wide, cell *sum, const cell *a, const cell *b, int64_t count) {
    if (wide != BZ_F64) {
        for (int64_t i = 0; i < count; i++) sum->natural += a[i].natural * b[i].natural;
        return;
    }
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < count; i++) total += a[i].real * b[i].real;
    sum->real += total;
}

static void add_multiple(bz_type wide, cell *sum, cell factor, const cell *x, int64_t count) {
    if (wide != BZ_F64) {
        for (int64_t i = 0; i < count; i++) sum[i].natural += factor.natural * x[i].natural;
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++) sum[i].real += factor.real * x[i].real;
}

/* Widens a row of the second operand at a time, as that may be a whole weight. */
static void matmul(const job *j) {
    const bz_strided *b = &j->operands[1];
    const int last = b->shape.rank - 1;
    const int64_t k = b->shape.dims[last - 1], n = b->shape.dims[last], lines = product(&b->shape, 0, last);
    const int64_t per_matrix = size_of(&j->out) / n / product(&b->shape, 0, last - 1);
    const cells line = {&(bz_shape){1, {n}}, BZ_NEW(j->arena, cell, n)};
    const bz_strided to = strided_cells(j, &line);
    for (int64_t i = 0; i < lines; i++) {
        bz_strided from = {b->type, *line.shape, {b->strides[last]}, b->data};
        for (int64_t axis = last - 1, rest = i; axis >= 0; rest /= b->shape.dims[axis--])
            from.data += rest % b->shape.dims[axis] * b->strides[axis];
        bz_evaluate_map(BZ_FN_CAST, &from, &to);
        for (int64_t row = i / k * per_matrix, end = row + per_matrix; row < end; row++)
            add_multiple(j->wide, j->out.at + row * n, j->in[0].at[row * k + i % k], line.at, n);
    }
}

/* Joins one input pixel into an output pixel; `tap` numbers its place in the window, of `taps`. */
static void join_pixel(const job *j, const cell *x, int64_t tap, int64_t taps, cell *out) {
    const int64_t last = j->is->window.rank + 1, filters = j->out.shape->dims[last];
    if (j->op == BZ_OP_POOL) {
        for (int64_t c = 0; c < filters; c++) out[c] = join(j->is->fn, j->wide, out[c], x[c]);
        return;
    }
    const int64_t depth = j->in[1].shape->dims[last], per_group = filters / j->is->groups;
    for (int64_t group = 0, k = 0; group < j->is->groups; group++)
        for (; k < (group + 1) * per_group; k++)
            add_dot(j->wide, &out[k], x + group * depth, j->in[1].at + (k * taps + tap) * depth, depth);
}

/* Goes through the taps that lie inside the input on spatial `axis` and those after it. */
static void join_window(const job *j, const int64_t *position, int axis, int64_t pixel, int64_t tap, int64_t taps,
                        cell *out) {
    const bz_window *w = &j->is->window;
    const int64_t size = j->in[0].shape->dims[1 + axis];
    if (axis == w->rank) {
        join_pixel(j, j->in[0].at + pixel * size, tap, taps, out);
        return;
    }
    const int64_t start = position[axis] * w->stride[axis] - w->before[axis], step = w->dilation[axis];
    for (int64_t t = start < 0 ? bz_ceil_div(-start, step) : 0; t < w->size[axis] && start + t * step < size; t++)
        join_window(j, position, axis + 1, pixel * size + start + t * step, tap * w->size[axis] + t,
                    taps * w->size[axis], out);
}

/* POOL and CONV. */
static void slide(const job *j) {
    const int64_t rank = j->is->window.rank, *size = j->out.shape->dims, pixels = product(j->out.shape, 0, rank + 1);
    if (j->op == BZ_OP_POOL) fill_with_identity(j, j->is->fn, &j->out);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        int64_t position[BZ_MAX_SPATIAL] = {0}, image = pixel;
        for (int64_t i = rank; i > 0; image /= size[i--]) position[i - 1] = image % size[i];
        join_window(j, position, 0, image, 0, 1, j->out.at + pixel * size[rank + 1]);
    }
}

static void attention(const job *j) {
    const int64_t *q = j->in[0].shape->dims, *v = j->in[2].shape->dims, m = q[2], d = q[3], n = v[2], e = v[3];
    cell *scores = BZ_NEW(j->arena, cell, n);
    for (int64_t row = 0; n && row < q[0] * q[1] * m; row++) {
        const int64_t first_key = row / m / (q[1] / v[1]) * n;
        double top = -INFINITY, total = 0;
        for (int64_t i = 0; i < n; i++) {
            cell score = {0};
            add_dot(BZ_F64, &score, j->in[0].at + row * d, j->in[1].at + (first_key + i) * d, d);
            scores[i].real = score.real * j->is->attention.scale + (j->count > 3 ? j->in[3].at[row * n + i].real : 0);
            if (j->is->attention.causal && i > row % m + j->is->attention.shift) scores[i].real = -INFINITY;
            top = fmax(top, scores[i].real);
        }
        for (int64_t i = 0; i < n; i++) total += scores[i].real = exp(scores[i].real - top);
        for (int64_t i = 0; i < n; i++)
            add_multiple(BZ_F64, j->out.at + row * e, (cell){scores[i].real / total}, j->in[2].at + (first_key + i) * e,
                         e);
    }
}

static cells new_cells(bz_arena *arena, const bz_shape *shape) {
    return (cells){shape, BZ_NEW(arena, cell, bz_shape_count(shape))};
}

static bz_status run(bz_arena *arena, void *argument) {
    job *j = argument;
    j->arena = arena;
    const int widened = j->op == BZ_OP_REDUCE ? 0 : j->op == BZ_OP_MATMUL ? 1 : j->count;
    for (int k = 0; k < widened; k++) {
        const bz_strided *x = &j->operands[k];
        j->in[k] = new_cells(arena, &x->shape);
        const bz_strided copy = bz_strided_dense(&(bz_array){wide_type(x->type), x->shape, j->in[k].at});
        if (size_of(&j->in[k])) bz_evaluate_map(BZ_FN_CAST, x, &copy);
    }
    j->out = new_cells(arena, &j->result->shape);
    switch (j->op) {
    case BZ_OP_REDUCE: reduce(j, j->is->fn, *j->operands, &j->out); break;
    case BZ_OP_CUMULATIVE: cumulative(j); break;
    case BZ_OP_SORT: sort(j); break;
    case BZ_OP_NMS: BZ_TRY(suppress(j)); break;
    case BZ_OP_SOFTMAX:
    case BZ_OP_NORM: normalise(j); break;
    case BZ_OP_MATMUL: matmul(j); break;
    case BZ_OP_POOL:
    case BZ_OP_CONV: slide(j); break;
    case BZ_OP_ATTENTION: attention(j); break;
    default: return bz_error(BZ_INTERNAL_ERROR, "operator %d cannot be evaluated", j->op);
    }
    bz_convert(wide_type(j->result->type), j->out.at, j->result->type, j->result->data, size_of(&j->out));
    return BZ_OK;
}

bz_status bz_evaluate_combining(bz_op op, const bz_attributes *is, const bz_strided *in, int count,
                                const bz_strided *out) {
    return bz_with_arena(run, &(job){op, is, in, out, count, .wide = wide_type(in->type)});
}
