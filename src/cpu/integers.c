/* Integer operators whose values are provably small run in f32, which holds them exactly and has the fast kernels. */
#include "cpu/emit.h"
#include "graph/fold.h"

#include <math.h>

#define EXACT 0x1p24
enum { LOOKAHEAD = 10, MOST_PIECES = 64 };

typedef struct {
    double low, high;
} interval;

static const interval unknown = {-INFINITY, INFINITY};

static interval range_of_type(bz_type type) {
    const bz_type_info *info = bz_type_of(type);

    double values = ldexp(1, info->kind == BZ_KIND_BOOL ? 1 : info->bits);
    return info->kind == BZ_KIND_SIGNED ? (interval){-values / 2, values / 2 - 1} : (interval){0, values - 1};
}

static interval range_of(bz_graph *g, bz_value v, int depth);

static interval range_of_operator(bz_graph *g, bz_value v, int depth) {
    double number;
    if (bz_cpu_levels(v)) return range_of_type(v->levels);
    if (v->op == BZ_OP_DIM)
        return (interval){(double)bz_dim_low(g->dims, v->is.dim), (double)bz_dim_high(g->dims, v->is.dim)};
    if (v->op == BZ_OP_IOTA) return (interval){0, (double)bz_dim_high(g->dims, v->shape.dims[0])};
    if (v->op == BZ_OP_CONSTANT)
        return bz_fold_uniform(g, v, &number) && number == rint(number) ? (interval){number, number} : unknown;
    if (bz_op_is_view(v->op) || bz_is_map(v, BZ_FN_CAST)) return range_of(g, v->in[0], depth);
    if (!bz_is_map(v, BZ_FN_WHERE) && !bz_is_map(v, BZ_FN_SUB) && !bz_is_map(v, BZ_FN_ADD)) return unknown;
    interval a = range_of(g, v->in[v->in_count - 2], depth), b = range_of(g, v->in[v->in_count - 1], depth);
    if (v->is.fn == BZ_FN_WHERE) return (interval){fmin(a.low, b.low), fmax(a.high, b.high)};
    return v->is.fn == BZ_FN_ADD ? (interval){a.low + b.low, a.high + b.high}
                                 : (interval){a.low - b.high, a.high - b.low};
}

/* Finite only for whole numbers. What may have wrapped has the range of its type. */
static interval range_of(bz_graph *g, bz_value v, int depth) {
    interval all = range_of_type(v->type), some = depth ? range_of_operator(g, v, depth - 1) : unknown;
    if (bz_type_is_float(v->type))
        return v->type == BZ_F32 && some.low >= -EXACT && some.high <= EXACT ? some : unknown;
    return some.low >= all.low && some.high <= all.high ? some : all;
}

static double largest(bz_graph *g, bz_value v) {
    interval range = range_of(g, v, LOOKAHEAD);
    return fmax(-range.low, range.high);
}

bool bz_cpu_holds_integers(bz_graph *g, bz_value v) { return largest(g, v) <= EXACT; }

bool bz_cpu_fits_bytes(bz_graph *g, bz_value v, bz_type type) {
    if (v->type != BZ_F32 || (type != BZ_I8 && type != BZ_U8)) return false;
    const interval some = range_of(g, v, LOOKAHEAD), all = range_of_type(type);
    return some.low >= all.low && some.high <= all.high;
}

/* A choice is made after the conversion, so that the wide integers are never stored. */
static bz_value as_float(bz_graph *g, bz_value v) {
    if (!bz_is_map(v, BZ_FN_WHERE)) return bz_cast(g, v, BZ_F32);
    bz_value choices[2];
    for (int i = 0; i < 2; i++) {
        bz_value choice = v->in[i + 1];
        choices[i] = bz_cast(g, choice->op == BZ_OP_BROADCAST ? choice->in[0] : choice, BZ_F32);
    }
    return bz_where(g, v->in[0], choices[0], choices[1]);
}

/* Cuts the summed channels into pieces whose sums are exact. */
static bz_value multiply(bz_graph *g, bz_value v) {
    bz_value x = v->in[0], w = v->in[1], total = NULL;
    int axis = w->shape.rank - (v->op == BZ_OP_CONV ? 1 : 2);
    bz_dim depth = w->shape.dims[axis],
           taps = v->op == BZ_OP_CONV ? bz_dim_product(g->dims, w->shape.dims + 1, axis - 1) : 1;
    double most = EXACT / (fmax(largest(g, x), 1) * fmax(largest(g, w), 1) * (double)bz_dim_high(g->dims, taps));
    int64_t size = (int64_t)most;
    if (size < 1 || depth > (v->op == BZ_OP_CONV && v->is.groups > 1 ? 1 : MOST_PIECES) * size) return NULL;
    x = as_float(g, x), w = as_float(g, w);
    if (depth <= size) return bz_cast(g, bz_cpu_with_operands(g, v, (bz_value[]){x, w}), v->type);
    for (int64_t first = 0; first < depth; first += size) {
        int64_t count = BZ_MIN(size, depth - first);
        bz_value in[] = {bz_slice_axis(g, x, -1, first, count, 1), bz_slice_axis(g, w, axis, first, count, 1)};
        bz_value part = bz_cast(g, bz_cpu_with_operands(g, v, in), v->type);
        total = total ? bz_add(g, total, part) : part;
    }
    return total;
}

bz_value bz_cpu_integers_as_floats(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    if (bz_type_is_float(v->type)) return NULL;
    if (v->op == BZ_OP_CONV || v->op == BZ_OP_MATMUL) return multiply(g, v);
    /* Of no elements, the extreme of floats is an infinity and not the integer type's limit. */
    bool selects = v->op == BZ_OP_REDUCE && (v->is.fn == BZ_FN_MINIMUM || v->is.fn == BZ_FN_MAXIMUM);
    if (!selects || bz_dim_low(g->dims, bz_element_count(g, v->in[0])) < 1 || !bz_cpu_holds_integers(g, v->in[0]))
        return NULL;
    return bz_cast(g, bz_reduce(g, (bz_fn)v->is.fn, as_float(g, v->in[0]), v->is.axes), v->type);
}
