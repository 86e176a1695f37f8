/* Reductions, running totals, softmax and norms. A line is a run of vectors: either the pieces of one contiguous row,
 * whose lanes are combined at the end, or a strided column of them, where each lane is a problem of its own. */
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/maths.h"

enum {
    CHAINS = 4,            /* independent partial results */
    CASCADE = 256,         /* vectors after which those join the total, which bounds a long sum's error */
    EPILOGUE_BLOCK = 2048, /* elements that are left to gather for the epilogue */
};

typedef struct {
    const float *x;
    float *to;
    int64_t vectors, step, lanes; /* `lanes` of each of these vectors count */
    int rest;                     /* a row's further elements */
    bool is_row;
} line;

INLINE line row_line(const float *x, float *to, int64_t count) {
    return (line){x, to, count / LANES, LANES, LANES, (int)(count % LANES), true};
}

INLINE vec shifted(vec x, vec by) { return x - by; }
INLINE vec squared(vec x, vec centre) { return (x - centre) * (x - centre); }
INLINE vec exponential(vec x, vec peak) { return exp_coarse_ends(x - peak); }

/* Combines term(x, parameter) over the line. With `keep`, the terms are stored too. */
INLINE vec fold(const line *l, vec (*term)(vec, vec), vec parameter, bool keep, vec (*combine)(vec, vec),
                float identity) {
    vec total = splat(identity);
    for (int64_t first = 0; first < l->vectors; first += CASCADE) {
        vec chains[CHAINS] = {splat(identity), splat(identity), splat(identity), splat(identity)};
        int64_t end = BZ_MIN(first + CASCADE, l->vectors);
        int64_t i = first;
        for (; i + CHAINS <= end && l->lanes == LANES; i += CHAINS) {
            vec values[CHAINS];
            UNROLL for (int k = 0; k < CHAINS; k++) values[k] = term(load(l->x + (i + k) * l->step), parameter);
            UNROLL for (int k = 0; k < CHAINS; k++) chains[k] = combine(chains[k], values[k]);
            UNROLL for (int k = 0; k < CHAINS; k++) if (keep) store(l->to + (i + k) * l->step, values[k]);
        }
        for (; i < end; i++) {
            vec value = term(load_some(l->x + i * l->step, l->lanes), parameter);
            if (keep) store_some(l->to + i * l->step, value, l->lanes);
            chains[0] = combine(chains[0], value);
        }
        total = combine(total, combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])));
    }
    if (l->rest) {
        vec value = term(load_part(l->x + l->vectors * LANES, l->rest), parameter);
        if (keep) store_part(l->to + l->vectors * LANES, value, l->rest);
        total = combine(total, choose(lane_numbers() < l->rest, value, splat(identity)));
    }
    return l->is_row ? fold_lanes(total, combine) : total;
}

INLINE void rescale(const line *l, const float *from, vec centre, vec scale) {
    int64_t end = l->vectors * l->step;
    for (int64_t i = 0; i < end; i += l->step)
        store_some(l->to + i, (load_some(from + i, l->lanes) - centre) * scale, l->lanes);
    if (l->rest) store_part(l->to + end, (load_part(from + end, l->rest) - centre) * scale, l->rest);
}

INLINE vec total_of(const line *l, vec (*combine)(vec, vec), float identity) {
    return fold(l, shifted, splat(0), false, combine, identity);
}

/* The peak may pass over a NaN, which still reaches the sum. */
INLINE void softmax(const line *l) {
    vec peak = total_of(l, at_least, -INFINITY);
    rescale(l, l->to, splat(0), 1 / fold(l, exponential, peak, true, sum, 0));
}

INLINE void norm(const bz_cpu_lines *a, const line *l) {
    vec mean = a->centred ? total_of(l, sum, 0) / (float)a->count : splat(0);
    vec variance = fold(l, squared, mean, false, sum, 0) / (float)a->count;
    rescale(l, l->x, mean, 1 / square_root(variance + (float)a->epsilon));
}

INLINE vec reduce(const line *l, int64_t fn) {
    switch (fn) {
    case BZ_FN_ADD: return total_of(l, sum, 0);
    case BZ_FN_MUL: return total_of(l, product, 1);
    case BZ_FN_MINIMUM: return total_of(l, minimum, INFINITY);
    default: return total_of(l, maximum, -INFINITY);
    }
}

/* A row is walked one element at a time. */
static void accumulate(line l, int64_t count, int64_t fn) {
    if (l.is_row) l.step = 1;
    vec total = splat(fn == BZ_FN_MUL ? 1 : -0.F);
    for (int64_t i = 0; i < count * l.step; i += l.step) {
        vec x = l.is_row ? splat(l.x[i]) : load_some(l.x + i, l.lanes);
        total = fn == BZ_FN_MUL ? total * x : total + x;
        if (l.is_row) l.to[i] = total[0];
        else store_some(l.to + i, total, l.lanes);
    }
}

INLINE void run_line(const bz_cpu_lines *a, const line *l) {
    if (a->op == BZ_OP_SOFTMAX) softmax(l);
    else if (a->op == BZ_OP_CUMULATIVE) accumulate(*l, a->count, a->fn);
    else if (a->op == BZ_OP_NORM) norm(a, l);
    else store_some(l->to, reduce(l, a->fn), l->is_row ? 1 : l->lanes);
}

static int64_t line_count(const bz_cpu_lines *a) { return a->outer * bz_ceil_div(a->inner, LANES); }

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_lines *a = arguments;
    int64_t lines = a->count || a->op == BZ_OP_REDUCE ? line_count(a) : 0;
    int64_t vectors = a->inner == 1 ? a->count / LANES + 8 : a->count;
    a->task_lines = share(lines, 1, threads);
    return (bz_cpu_work){bz_ceil_div(lines, a->task_lines), bz_prepare_epilogue(&a->rest, 0),
                         (double)lines * (double)vectors * (a->op == BZ_OP_REDUCE ? 1.5 : 8)};
}

static void run_rows(const bz_cpu_lines *a, range lines, void *scratch) {
    int64_t results = a->op == BZ_OP_REDUCE ? 1 : a->count, end = lines.first + lines.count;
    for (int64_t i = lines.first, finished = i; i < end;) {
        line l = row_line(a->x + i * a->count, a->to + i * results, a->count);
        run_line(a, &l);
        if ((++i - finished) * a->count < EPILOGUE_BLOCK && i < end) continue;
        if (!a->rest.tensors) continue;
        int64_t columns = a->rest.shape.dims[a->rest.shape.rank - 1], rows = a->count / columns;
        bz_run_map(&a->rest, (range){finished * rows, (i - finished) * rows}, (range){0, columns}, NULL, scratch);
        finished = i;
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_lines *a = arguments;
    range lines = piece(line_count(a), a->task_lines, task);
    if (a->inner == 1) return run_rows(a, lines, scratch);
    int64_t across = bz_ceil_div(a->inner, LANES), results = a->op == BZ_OP_REDUCE ? 1 : a->count;
    for (int64_t i = lines.first; i < lines.first + lines.count; i++) {
        int64_t outer = i / across, column = i % across * LANES;
        line l = {a->x + outer * a->count * a->inner + column, a->to + outer * results * a->inner + column, a->count,
                  a->inner, BZ_MIN(LANES, a->inner - column)};
        run_line(a, &l);
    }
}

KERNEL(lines, prepare, run);
