/* Bounds of dims. Interval arithmetic alone forgets that i and i / 8 move together, so the newest atom of a polynomial
 * is replaced by what bounds it in terms of older ones, again and again, and what is related cancels. */
#include "graph/polynomial.h"

enum { STEPS = 48 }; /* replacements tried for one bound */

typedef struct {
    const bz_dims *p;
    int steps;
} search;

static bool is_infinite(int64_t n) { return n == INT64_MAX || n <= -INT64_MAX; }

static int64_t times(int64_t a, int64_t b) {
    if (a && b && (is_infinite(a) || is_infinite(b))) return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return bz_dim_compute(BZ_DIM_MUL, a, b);
}

static int64_t over(int64_t a, int64_t b) { return is_infinite(a) ? a : bz_dim_compute(BZ_DIM_DIV, a, b); }

static bz_interval corners(int64_t (*f)(int64_t, int64_t), bz_interval a, bz_interval b) {
    const int64_t w = f(a.low, b.low), x = f(a.low, b.high), y = f(a.high, b.low), z = f(a.high, b.high);
    return (bz_interval){BZ_MIN(BZ_MIN(w, x), BZ_MIN(y, z)), BZ_MAX(BZ_MAX(w, x), BZ_MAX(y, z))};
}

static bz_interval sum(bz_interval a, bz_interval b) {
    return (bz_interval){BZ_MIN(a.low, b.low) == INT64_MIN ? INT64_MIN : bz_dim_compute(BZ_DIM_ADD, a.low, b.low),
                         BZ_MAX(a.high, b.high) == INT64_MAX ? INT64_MAX : bz_dim_compute(BZ_DIM_ADD, a.high, b.high)};
}

static bz_interval interval_of(const bz_dims *p, bz_dim d) {
    return (bz_interval){bz_dim_low(p, d), bz_dim_high(p, d)};
}

bz_interval bz_atom_bounds(const bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b) {
    const bz_interval x = interval_of(p, a), y = interval_of(p, b);
    if (op == BZ_DIM_ADD) return sum(x, y);
    if (op == BZ_DIM_MUL) return corners(times, x, y);
    if (op != BZ_DIM_DIV) return (bz_interval){bz_dim_compute(op, x.low, y.low), bz_dim_compute(op, x.high, y.high)};
    if (y.low < 0) return corners(times, x, (bz_interval){-1, 1});
    const bz_interval q = corners(over, x, (bz_interval){BZ_MAX(y.low, 1), BZ_MAX(y.high, 1)});
    return y.low ? q : (bz_interval){BZ_MIN(q.low, 0), BZ_MAX(q.high, 0)};
}

static bz_interval plain_bounds(const bz_dims *p, const bz_polynomial *x) {
    if (x->overflowed) return (bz_interval){INT64_MIN, INT64_MAX};
    bz_interval total = {0, 0};
    for (const bz_term *t = x->terms; t < x->terms + x->count; t++) {
        bz_interval product = {t->factor, t->factor};
        for (int i = 0; i < t->degree; i++)
            product = corners(times, product, interval_of(p, bz_dim_handle(t->atoms[i])));
        total = sum(total, product);
    }
    return total;
}

static uint64_t symbols_of(const bz_dims *p, const bz_polynomial *x) {
    uint64_t symbols = 0;
    for (const bz_term *t = x->terms; t < x->terms + x->count; t++)
        for (int i = 0; i < t->degree; i++) symbols |= p->entries.at[t->atoms[i]]->symbols;
    return symbols;
}

static int64_t upper(search *s, const bz_polynomial *x);

/* The upper bound of slope * (value + offset) + rest. */
static int64_t upper_at(search *s, const bz_polynomial *slope, const bz_polynomial *rest, bz_dim value, int offset) {
    bz_polynomial x = *rest, at;
    bz_polynomial_of(s->p, value, &at);
    bz_polynomial_add_term(&at, &(bz_term){.factor = offset});
    bz_polynomial_add_product(&x, 1, slope, &at);
    return upper(s, &x);
}

/* The upper bound of slope * (a / b) + rest. The whole is scaled until b divides the slope; then b * (a / b) is
 * replaced by a or by a - b + 1. */
static int64_t upper_with_quotient(search *s, const bz_polynomial *slope, const bz_polynomial *rest,
                                   const bz_dim_entry *e, bool rising) {
    bz_polynomial b, scale, left = *slope, share, end, x;
    bz_polynomial_of(s->p, e->b, &b);
    bz_polynomial_of(s->p, 1, &scale);
    bz_polynomial_divide(&left, &b, &share);
    if (left.count || left.overflowed) {
        scale = b;
        share = *slope;
        bz_term common = b.terms[0];
        for (int i = 0; i < slope->count; i++) common = bz_term_common(&common, &slope->terms[i]);
        bool reduces = b.count == 1;
        for (int i = 0; i < common.degree; i++) reduces &= s->p->entries.at[common.atoms[i]]->low >= 0;
        for (int i = 0; reduces && i < share.count; i++) bz_term_divide(&share.terms[i], &common, &share.terms[i]);
        if (reduces) bz_term_divide(&scale.terms[0], &common, &scale.terms[0]);
    }
    bz_polynomial_of(s->p, e->a, &end);
    if (!rising) {
        bz_polynomial_add_scaled(&end, &b, bz_term_number(-1));
        bz_polynomial_add_term(&end, &(bz_term){.factor = 1});
    }
    bz_polynomial_clear(&x);
    bz_polynomial_add_product(&x, 1, &share, &end);
    bz_polynomial_add_product(&x, 1, rest, &scale);
    const int64_t scaled = upper(s, &x);
    if (!scale.terms[0].degree) return over(scaled, scale.terms[0].factor);
    if (scaled <= 0) return scaled ? -1 : 0;
    bz_polynomial_add_scaled(&x, &scale, bz_term_number(-1));
    return upper(s, &x) < 0 ? 0 : scaled;
}

/* The upper bound of slope * atom + rest, which grows with the atom if `rising` and else falls. */
static int64_t upper_without(search *s, const bz_polynomial *slope, const bz_polynomial *rest, const bz_dim_entry *e,
                             bool rising) {
    const bool related = e->symbols & symbols_of(s->p, rest);
    if (related && e->op == BZ_DIM_SYMBOL && e->a && rising) return upper_at(s, slope, rest, e->a, -1);
    if (related && e->op == BZ_DIM_DIV && bz_dim_low(s->p, e->b) >= 0)
        return upper_with_quotient(s, slope, rest, e, rising);
    if (related && (e->op == BZ_DIM_MIN || e->op == BZ_DIM_MAX)) {
        const int64_t a = upper_at(s, slope, rest, e->a, 0), b = upper_at(s, slope, rest, e->b, 0);
        return (e->op == BZ_DIM_MIN) == rising ? BZ_MIN(a, b) : BZ_MAX(a, b);
    }
    const int64_t end = rising ? e->high : e->low;
    return is_infinite(end) ? INT64_MAX : upper_at(s, slope, rest, bz_dim_number(end), 0);
}

static int64_t upper(search *s, const bz_polynomial *x) {
    const int64_t plain = plain_bounds(s->p, x).high;
    if (x->overflowed || x->count < 2 || !x->terms[1].degree || s->steps-- <= 0) return plain;
    int newest = 0;
    for (int i = 0; i < x->count; i++) newest = BZ_MAX(newest, x->terms[i].atoms[0]);
    bz_polynomial atom, slope, rest = *x;
    bz_polynomial_of(s->p, bz_dim_handle(newest), &atom);
    bz_polynomial_divide(&rest, &atom, &slope);
    const bz_interval sign = plain_bounds(s->p, &slope);
    if (sign.low < 0 && sign.high > 0) return plain;
    const int64_t sharper = upper_without(s, &slope, &rest, s->p->entries.at[newest], sign.low >= 0);
    return BZ_MIN(plain, sharper);
}

bz_interval bz_polynomial_bounds(const bz_dims *p, const bz_polynomial *x) {
    bz_polynomial negated;
    bz_polynomial_clear(&negated);
    bz_polynomial_add_scaled(&negated, x, bz_term_number(-1));
    return (bz_interval){times(upper(&(search){p, STEPS}, &negated), -1), upper(&(search){p, STEPS}, x)};
}
