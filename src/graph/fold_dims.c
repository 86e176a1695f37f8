/* Interprets a model's shape arithmetic over dims. */
#include "graph/evaluate.h"
#include "graph/fold.h"
#include "graph/node.h"
#include "graph/strided.h"

#include <math.h>

enum { MOST_CONSTANTS = 1 << 20, MOST_ELEMENTS = 1024, FINEST = 1 << 10 };

/* A value's elements as fractions, which only floats need. `at` is NULL if they are not known. With a denominator that
 * is no power of two, the real floats are rounded, but to the same side of any integer. */
typedef struct bz_fractions {
    const bz_dim *at;
    int64_t denominator;
} fractions;

static const fractions unknown = {0};

static bool is_exact(int64_t denominator) { return !(denominator & (denominator - 1)); }
static fractions known(bz_value v) { return *bz_record_of(v)->interpreted; }

static bool is_interpretable(bz_value v) {
    if (bz_record_of(v)->interpreted || v->constant || !bz_shape_is_fixed(&v->shape)) return false;
    return v->op >= BZ_OP_DIM && v->op <= BZ_OP_REDUCE && bz_shape_count(&v->shape) <= MOST_ELEMENTS;
}

static fractions constant(bz_graph *g, bz_value v, int64_t most) {
    const int64_t count = bz_shape_count(&v->shape);
    const bz_array *array = count <= most ? bz_fold(g, v) : NULL;
    if (!array) return unknown;
    const bool real = bz_type_is_float(v->type);
    int64_t denominator = 1;
    for (int64_t i = 0; real && i < count; i++) {
        const double value = bz_array_real(array, i);
        while (denominator <= FINEST && value * (double)denominator != floor(value * (double)denominator))
            denominator *= 2;
        if (denominator > FINEST || fabs(value) > 0x1p40) return unknown;
    }
    bz_dim *at = BZ_NEW(g->arena, bz_dim, count);
    for (int64_t i = 0; i < count; i++) {
        at[i] = real ? (int64_t)(bz_array_real(array, i) * (double)denominator) : bz_array_integer(array, i);
        if (!bz_dim_is_fixed(at[i]) || (v->type == BZ_U64 && at[i] < 0)) return unknown;
    }
    return (fractions){at, denominator};
}

static bz_dim absolute(bz_dims *p, bz_dim a) { return bz_dim_max(p, a, bz_dim_sub(p, 0, a)); }
static bz_dim is_positive(bz_dims *p, bz_dim a) { return bz_dim_min(p, bz_dim_max(p, a, 0), 1); }

/* Rounds towards zero; `b` is not negative. */
static bz_dim truncated(bz_dims *p, bz_dim a, bz_dim b) {
    return bz_dim_sub(p, bz_dim_div(p, bz_dim_max(p, a, 0), b),
                      bz_dim_div(p, bz_dim_max(p, bz_dim_sub(p, 0, a), 0), b));
}

static bool integer_division(bz_dims *p, bz_fn fn, bz_dim a, bz_dim b, bz_dim *out) {
    const int sign = bz_dim_low(p, b) >= 0 ? 1 : -1;
    if (b == 0 || (sign < 0 && bz_dim_high(p, b) > 0)) return false;
    *out = bz_dim_mul(p, truncated(p, a, bz_dim_mul(p, b, sign)), sign);
    if (fn == BZ_FN_REM) *out = bz_dim_sub(p, a, bz_dim_mul(p, *out, b));
    return true;
}

/* One element of a map or reduction whose operands, but for a condition, have the denominator `unit`. */
static bool apply(bz_dims *p, bz_value node, const bz_dim *x, int64_t unit, bz_dim *out) {
    const bz_dim a = x[0], b = x[1];
    const bool real = bz_type_is_float(node->type), boolean = node->type == BZ_BOOL;
    switch (node->is.fn) {
    case BZ_FN_ADD: *out = bz_dim_add(p, a, b); return true;
    case BZ_FN_SUB: *out = bz_dim_sub(p, a, b); return true;
    case BZ_FN_MUL: *out = bz_dim_mul(p, a, b); return true;
    case BZ_FN_DIV:
    case BZ_FN_REM: return !real && integer_division(p, (bz_fn)node->is.fn, a, b, out);
    case BZ_FN_MINIMUM: *out = bz_dim_min(p, a, b); return true;
    case BZ_FN_MAXIMUM: *out = bz_dim_max(p, a, b); return true;
    case BZ_FN_EQUAL: *out = bz_dim_sub(p, 1, is_positive(p, absolute(p, bz_dim_sub(p, a, b)))); return true;
    case BZ_FN_LESS: *out = is_positive(p, bz_dim_sub(p, b, a)); return true;
    case BZ_FN_LESS_EQUAL: *out = bz_dim_sub(p, 1, is_positive(p, bz_dim_sub(p, a, b))); return true;
    case BZ_FN_AND: *out = bz_dim_min(p, a, b); return boolean;
    case BZ_FN_OR: *out = bz_dim_max(p, a, b); return boolean;
    case BZ_FN_XOR: *out = absolute(p, bz_dim_sub(p, a, b)); return boolean;
    case BZ_FN_WHERE: *out = a == 1 ? b : bz_dim_add(p, x[2], bz_dim_mul(p, a, bz_dim_sub(p, b, x[2]))); return true;
    case BZ_FN_NEG: *out = bz_dim_sub(p, 0, a); return true;
    case BZ_FN_ABS: *out = absolute(p, a); return true;
    case BZ_FN_FLOOR: *out = bz_dim_div(p, a, unit); return true;
    case BZ_FN_CEIL: *out = bz_dim_ceil_div(p, a, unit); return true;
    case BZ_FN_ROUND: *out = a; return unit == 1;
    case BZ_FN_CAST: *out = real ? a : boolean ? is_positive(p, absolute(p, a)) : truncated(p, a, unit); return true;
    default: return false;
    }
}

static const bz_dim *scaled(bz_graph *g, bz_value v, int64_t factor) {
    if (factor == 1) return known(v).at;
    const int64_t count = bz_shape_count(&v->shape);
    bz_dim *at = BZ_NEW(g->arena, bz_dim, count);
    for (int64_t i = 0; i < count; i++) at[i] = bz_dim_mul(g->dims, known(v).at[i], factor);
    return at;
}

/* Floats divided by constants, over the least common multiple of those. */
static fractions real_division(bz_graph *g, bz_value v, const bz_array *in) {
    const int64_t count = bz_shape_count(&v->shape), *a = in[0].data, *b = in[1].data;
    int64_t denominator = 1;
    for (int64_t i = 0; i < count; i++) {
        if (b[i] < 1 || b[i] > FINEST * FINEST) return unknown;
        int64_t multiple = b[i];
        while (multiple % denominator && multiple <= FINEST * FINEST) multiple += b[i];
        if ((denominator = multiple) > FINEST * FINEST) return unknown;
    }
    bz_dim *at = BZ_NEW(g->arena, bz_dim, count);
    for (int64_t i = 0; i < count; i++) at[i] = bz_dim_mul(g->dims, a[i], denominator / b[i]);
    return (fractions){at, denominator};
}

static fractions map(bz_graph *g, bz_value v, const bz_array *in, int64_t unit) {
    const bool real = bz_type_is_float(v->type), rounds = v->is.fn == BZ_FN_FLOOR || v->is.fn == BZ_FN_CEIL;
    if (!is_exact(unit) && !rounds && (v->is.fn != BZ_FN_CAST || real)) return unknown;
    if (real && v->is.fn == BZ_FN_DIV) return real_division(g, v, in);
    const int64_t count = bz_shape_count(&v->shape);
    bz_dim *at = BZ_NEW(g->arena, bz_dim, count), x[3] = {0};
    for (int64_t i = 0; i < count; i++) {
        for (int k = 0; k < v->in_count; k++) x[k] = ((const bz_dim *)in[k].data)[i];
        if (!apply(g->dims, v, x, unit, &at[i])) return unknown;
    }
    if (real && v->is.fn == BZ_FN_MUL) { /* take the common denominator back out of one factor */
        const int64_t denominator = known(v->in[0]).denominator * known(v->in[1]).denominator;
        for (int64_t i = 0; i < count; i++) at[i] = bz_dim_div(g->dims, at[i], unit * unit / denominator);
        unit = denominator;
    }
    return unit > FINEST * FINEST ? unknown : (fractions){at, real && !rounds ? unit : 1};
}

static fractions reduce(bz_graph *g, bz_value v, const bz_array *x) {
    const int64_t count = bz_shape_count(&v->shape);
    bz_dim *at = BZ_NEW(g->arena, bz_dim, count);
    bool *started = BZ_NEW(g->arena, bool, count);
    const bz_strided totals = bz_strided_dense(&(bz_array){BZ_I64, v->shape, at});
    bz_rows rows;
    bz_rows_start(&rows,
                  (bz_strided[]){bz_strided_dense(x), bz_strided_view(BZ_OP_BROADCAST, NULL, &totals, &x->shape)}, 2);
    do {
        for (int64_t i = 0; i < rows.length; i++) {
            bz_dim *total = (bz_dim *)(rows.at[1] + i * rows.step[1]);
            const bz_dim operands[3] = {*total, *(const bz_dim *)(rows.at[0] + i * rows.step[0])};
            if (started[total - at]) apply(g->dims, v, operands, 1, total);
            else *total = operands[1];
            started[total - at] = true;
        }
    } while (bz_rows_next(&rows));
    return (fractions){at, 1};
}

/* Moving dims is moving int64 elements. A symbolic index counts as out of range. */
static fractions move(bz_graph *g, bz_value v, const bz_array *in, int64_t unit) {
    bz_attributes is = v->is;
    bz_dim *dims[BZ_MAX_RANK];
    for (int i = bz_attribute_dims(v->op, &is, dims); i--;)
        if (!bz_dim_is_fixed(*dims[i])) return unknown;
    if (v->op == BZ_OP_SCATTER && is.fn != BZ_FN_CAST) return unknown;
    const bz_array out = {BZ_I64, v->shape, BZ_NEW(g->arena, bz_dim, bz_shape_count(&v->shape))};
    return bz_evaluate(v->op, &is, in, v->in_count, &out) ? unknown : (fractions){out.data, unit};
}

static fractions interpret(bz_graph *g, bz_value v) {
    if (v->op == BZ_OP_DIM) return (fractions){&v->is.dim, 1};
    int64_t unit = 1;
    for (int k = 0; k < v->in_count; k++)
        if (!v->in[k]->constant && !known(v->in[k]).at) return unknown;
    for (int k = 0; k < v->in_count; k++) {
        if (!bz_record_of(v->in[k])->interpreted) {
            const fractions x = constant(g, v->in[k], MOST_ELEMENTS);
            if (!x.at) return unknown;
            bz_record_of(v->in[k])->interpreted = bz_arena_copy(g->arena, &x, sizeof x);
        }
        unit = BZ_MAX(unit, known(v->in[k]).denominator);
    }
    bz_array *in = BZ_NEW(g->arena, bz_array, v->in_count);
    for (int k = 0; k < v->in_count; k++) {
        const bz_value x = v->in[k];
        const int64_t factor = bz_type_is_float(x->type) ? unit / known(x).denominator : 1;
        if (unit % known(x).denominator) return unknown;
        in[k] = (bz_array){BZ_I64, x->shape, (void *)scaled(g, x, factor)};
    }
    if (v->op == BZ_OP_REDUCE) return unit == 1 ? reduce(g, v, in) : unknown;
    return v->op == BZ_OP_MAP ? map(g, v, in, unit) : move(g, v, in, unit);
}

/* Whether the type holds every numerator exactly. */
static bool fits(bz_graph *g, bz_value v, const bz_dim *at, bool may_guard) {
    const bz_type_info *info = bz_type_of(v->type);
    if (v->type == BZ_I64) return true;
    int digits = info->kind == BZ_KIND_BOOL ? 1 : BZ_MIN(info->bits - (info->kind == BZ_KIND_SIGNED), 62);
    if (info->kind == BZ_KIND_FLOAT)
        digits = v->type == BZ_F64 ? 53 : v->type == BZ_F32 ? 24 : v->type == BZ_F16 ? 11 : 8;
    const int64_t limit = INT64_C(1) << digits,
                  least = info->kind == BZ_KIND_SIGNED || info->kind == BZ_KIND_FLOAT ? -limit : 0;
    for (int64_t i = bz_shape_count(&v->shape); i--;) {
        if (bz_dim_low(g->dims, at[i]) >= least && bz_dim_high(g->dims, at[i]) < limit) continue;
        if (!may_guard || bz_decide_less(g, at[i], least) || !bz_decide_less(g, at[i], limit)) return false;
    }
    return true;
}

static const bz_dim *fold_dims(bz_graph *g, bz_value v, bool may_guard) {
    if (g->status || bz_type_is_float(v->type)) return NULL;
    if (bz_record_of(v)->interpreted) return known(v).at;
    if (v->constant) {
        const fractions x = constant(g, v, MOST_CONSTANTS);
        if (x.at) bz_record_of(v)->interpreted = bz_arena_copy(g->arena, &x, sizeof x);
        return x.at;
    }
    const bz_values order = bz_order_nodes(g->arena, &v, 1, is_interpretable).nodes;
    for (int i = 0; i < order.count; i++) {
        const bz_value node = order.at[i];
        if (node->constant || bz_record_of(node)->interpreted) continue;
        const fractions x = is_interpretable(node) ? interpret(g, node) : unknown;
        bz_record_of(node)->interpreted =
            x.at && fits(g, node, x.at, may_guard) ? bz_arena_copy(g->arena, &x, sizeof x) : &unknown;
    }
    return g->status ? NULL : known(v).at;
}

const bz_dim *bz_fold_dims(bz_graph *g, bz_value v) { return fold_dims(g, v, true); }
const bz_dim *bz_fold_dims_unguarded(bz_graph *g, bz_value v) { return fold_dims(g, v, false); }
