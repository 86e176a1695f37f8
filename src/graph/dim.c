/* The pool of dims, and arithmetic that keeps them canonical. */
#include "graph/polynomial.h"

enum { MAX_DIVISION_DEPTH = 12 };

bz_dims *bz_dims_create(bz_arena *arena) {
    bz_dims *p = BZ_NEW(arena, bz_dims, 1);
    p->arena = arena;
    return p;
}

int64_t bz_dim_compute(bz_dim_op op, int64_t a, int64_t b) {
    int64_t result;
    switch (op) {
    case BZ_DIM_ADD: return !__builtin_add_overflow(a, b, &result) ? result : a < 0 ? INT64_MIN : INT64_MAX;
    case BZ_DIM_MUL:
        return !__builtin_mul_overflow(a, b, &result) ? result : (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
    case BZ_DIM_DIV:
        if (b == 0 || b == -1) return bz_dim_compute(BZ_DIM_MUL, a, b);
        return a / b - (a % b && (a < 0) != (b < 0));
    case BZ_DIM_MIN: return BZ_MIN(a, b);
    default: return BZ_MAX(a, b);
    }
}

int64_t bz_dim_low(const bz_dims *p, bz_dim d) { return bz_dim_is_fixed(d) ? d : bz_entry_of(p, d)->low; }
int64_t bz_dim_high(const bz_dims *p, bz_dim d) { return bz_dim_is_fixed(d) ? d : bz_entry_of(p, d)->high; }
int64_t bz_dim_hint(const bz_dims *p, bz_dim d) { return bz_dim_is_fixed(d) ? d : bz_entry_of(p, d)->hint; }

static void depend_on(const bz_dims *p, bz_dim_entry *e, bz_dim d) {
    if (bz_dim_is_fixed(d)) return;
    e->symbols |= bz_entry_of(p, d)->symbols;
    e->length = bz_dim_compute(BZ_DIM_ADD, e->length, bz_entry_of(p, d)->length);
}

static bz_dim add_entry(bz_dims *p, bz_dim_entry e, bz_interval bounds) {
    e.low = bz_dim_number(bounds.low);
    e.high = bz_dim_is_fixed(bounds.high) ? bounds.high : INT64_MAX;
    e.hint = bz_dim_number(e.hint);
    bz_dim_entry *kept = bz_arena_copy(p->arena, &e, sizeof e);
    kept->result = bz_dim_handle(p->entries.count);
    BZ_PUSH(p->arena, p->entries, kept);
    return kept->result;
}

/* The number that `d` is bound to be, if there is one. */
static bz_dim settled(const bz_dims *p, bz_dim d) {
    return bz_dim_low(p, d) == bz_dim_high(p, d) ? bz_dim_low(p, d) : d;
}

static bz_dim remember(bz_dims *p, const void *key, size_t size, bz_dim d) {
    d = settled(p, d);
    bz_table_put(p->arena, &p->known, key, size, bz_arena_copy(p->arena, &d, sizeof d));
    return d;
}

bz_dim bz_dim_symbol(bz_dims *p, const char *name, int64_t low, int64_t hint, int64_t high) {
    const bz_dim_entry e = {.op = BZ_DIM_SYMBOL,
                            .name = bz_format(p->arena, "%s", name ? name : "?"),
                            .hint = BZ_MAX(low, BZ_MIN(hint, high)),
                            .symbols = UINT64_C(1) << p->entries.count % 64,
                            .length = 1};
    return add_entry(p, e, (bz_interval){low, high});
}

bz_dim bz_dim_index(bz_dims *p, const char *name, bz_dim extent) {
    const int64_t most = bz_dim_high(p, extent);
    const bz_dim index = bz_dim_symbol(p, name, 0, 0, most == INT64_MAX ? most : BZ_MAX(most, 1) - 1);
    if (!bz_dim_is_fixed(extent)) {
        bz_entry_of(p, index)->a = extent;
        bz_entry_of(p, index)->symbols |= bz_entry_of(p, extent)->symbols;
    }
    return index;
}

static bz_dim atom(bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b) {
    if (op != BZ_DIM_DIV && a < b) return atom(p, op, b, a);
    const int64_t key[] = {op, a, b}; /* no list of terms has this size */
    const bz_dim *known = bz_table_find(&p->known, key, sizeof key);
    if (known) return *known;
    bz_dim_entry e = {op, a, b, .hint = bz_dim_compute(op, bz_dim_hint(p, a), bz_dim_hint(p, b)), .length = 1};
    depend_on(p, &e, a);
    depend_on(p, &e, b);
    return remember(p, key, sizeof key, add_entry(p, e, bz_atom_bounds(p, op, a, b)));
}

static bz_dim intern(bz_dims *p, const bz_polynomial *x) {
    const bz_term *first = x->terms;
    if (!x->count || !first->degree) return x->count ? first->factor : 0;
    if (x->count == 1 && first->degree == 1 && first->factor == 1) return settled(p, bz_dim_handle(first->atoms[0]));
    const size_t size = (size_t)x->count * sizeof *first;
    const bz_dim *known = bz_table_find(&p->known, first, size);
    if (known) return *known;
    bz_dim_entry e = {.op = BZ_DIM_ADD, .term_count = x->count, .terms = bz_arena_copy(p->arena, first, size)};
    for (const bz_term *t = first; t < first + x->count; t++) {
        int64_t hint = t->factor;
        for (int i = 0; i < t->degree; i++) {
            depend_on(p, &e, bz_dim_handle(t->atoms[i]));
            hint = bz_dim_compute(BZ_DIM_MUL, hint, p->entries.at[t->atoms[i]]->hint);
        }
        e.hint = bz_dim_compute(BZ_DIM_ADD, e.hint, hint);
    }
    return remember(p, first, size, add_entry(p, e, bz_polynomial_bounds(p, x)));
}

static bz_dim intern_term(bz_dims *p, const bz_term *term) { return intern(p, &(bz_polynomial){1, false, {*term}}); }

static bz_dim sum_or_product(bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b) {
    bz_polynomial x, y, result;
    bz_polynomial_of(p, a, &x);
    bz_polynomial_of(p, b, &y);
    bz_polynomial_of(p, op == BZ_DIM_ADD ? a : 0, &result);
    if (op == BZ_DIM_ADD) bz_polynomial_add_scaled(&result, &y, bz_term_number(1));
    else bz_polynomial_add_product(&result, 1, &x, &y);
    return result.overflowed ? atom(p, op, a, b) : intern(p, &result);
}

static bz_interval difference_bounds(const bz_dims *p, bz_dim a, bz_dim b) {
    bz_polynomial x, y;
    bz_polynomial_of(p, a, &x);
    bz_polynomial_of(p, b, &y);
    bz_polynomial_add_scaled(&x, &y, bz_term_number(-1));
    return bz_polynomial_bounds(p, &x);
}

static bz_dim extreme(bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b) {
    const bz_interval excess = difference_bounds(p, a, b);
    if (a == b || excess.high <= 0 || bz_dim_high(p, a) <= bz_dim_low(p, b)) return op == BZ_DIM_MIN ? a : b;
    if (excess.low >= 0 || bz_dim_low(p, a) >= bz_dim_high(p, b)) return op == BZ_DIM_MIN ? b : a;
    return atom(p, op, a, b);
}

/* Whether the bounds leave a / b only one value. Here and below, b is positive. */
static bool bounded_quotient(const bz_dims *p, bz_dim a, bz_dim b, bz_dim *out) {
    const int64_t low = bz_dim_low(p, a), high = bz_dim_high(p, a), least = BZ_MAX(bz_dim_low(p, b), 1);
    *out = bz_dim_compute(BZ_DIM_DIV, low, least);
    if (bz_dim_is_fixed(b)) return low > INT64_MIN && high < INT64_MAX && *out == bz_dim_compute(BZ_DIM_DIV, high, b);
    if (high < 0) return *out == -1;
    *out = 0;
    return low >= 0 && (high < least || difference_bounds(p, a, b).high < 0);
}

static int variable_terms(const bz_dims *p, bz_dim d) {
    bz_polynomial x;
    bz_polynomial_of(p, d, &x);
    return x.count - (x.count && !x.terms[x.count - 1].degree);
}

/* (g * u + v) / (g * c) is (u + v / g) / c, which is simpler if v / g adds no term to u. */
static bool quotient_by_factor(bz_dims *p, const bz_polynomial *a, const bz_term *b, bz_dim *out) {
    for (int i = 0; i < a->count && a->terms[i].degree; i++) {
        const bz_polynomial common = {1, false, {bz_term_common(&a->terms[i], b)}};
        const bz_dim g = intern(p, &common);
        bz_term c;
        if (g == 1 || bz_dim_low(p, g) < 0 || !bz_term_divide(b, common.terms, &c)) continue;
        bz_polynomial u, v = *a;
        bz_polynomial_divide(&v, &common, &u);
        if (v.overflowed) continue;
        const bz_dim whole = intern(p, &u), sum = bz_dim_add(p, whole, bz_dim_div(p, intern(p, &v), g));
        if (variable_terms(p, sum) > variable_terms(p, whole)) continue;
        *out = bz_dim_div(p, sum, intern_term(p, &c));
        return true;
    }
    return false;
}

/* (x / c + k) / b is (x + k * c) / (c * b). */
static bool nested_quotient(bz_dims *p, const bz_polynomial *a, bz_dim b, bz_dim *out) {
    if (a->terms[0].degree != 1 || a->terms[0].factor != 1 || (a->count > 1 && a->terms[1].degree)) return false;
    const bz_dim_entry *inner = p->entries.at[a->terms[0].atoms[0]];
    if (inner->op != BZ_DIM_DIV || bz_dim_low(p, inner->b) < 0) return false;
    const bz_dim both = bz_dim_mul(p, inner->b, b), k = a->count > 1 ? a->terms[1].factor : 0;
    if (bz_dim_low(p, both) > INT32_MAX || k > INT32_MAX || k < -INT32_MAX) return false;
    *out = bz_dim_div(p, bz_dim_add(p, inner->a, bz_dim_mul(p, k, inner->b)), both);
    return true;
}

/* Leaves the constant term of `rest` in [0, divisor), so that equal quotients are spelled alike; and so any factor that
 * is far larger, or nested quotients would multiply theirs. */
static void reduce_factors(bz_polynomial *rest, int64_t divisor, bz_polynomial *quotient) {
    enum { FAR_LARGER = 16 };
    const bz_polynomial given = *rest;
    for (const bz_term *t = given.terms; !given.overflowed && t < given.terms + given.count; t++) {
        bz_term whole = *t;
        whole.factor = bz_dim_compute(BZ_DIM_DIV, t->factor, divisor);
        if (t->degree && whole.factor <= FAR_LARGER && whole.factor >= -FAR_LARGER) continue;
        bz_polynomial_add_term(quotient, &whole);
        bz_polynomial_add_scaled(rest, &(bz_polynomial){1, false, {whole}}, bz_term_number(-divisor));
    }
}

static bz_dim simplified_quotient(bz_dims *p, bz_dim a, bz_dim b) {
    const bool positive = bz_dim_low(p, b) >= 0;
    bz_dim part = 0;
    if (positive && bounded_quotient(p, a, b, &part)) return part;
    bz_polynomial rest, divisor, whole;
    bz_polynomial_of(p, a, &rest);
    bz_polynomial_of(p, b, &divisor);
    if (divisor.overflowed) return atom(p, BZ_DIM_DIV, a, b);
    bz_polynomial_divide(&rest, &divisor, &whole);
    if (bz_dim_is_fixed(b)) reduce_factors(&rest, b, &whole);
    if (rest.overflowed || whole.overflowed) return atom(p, BZ_DIM_DIV, a, b);
    const bz_dim left = intern(p, &rest);
    if (left == 0) return intern(p, &whole);
    const bool found = positive && (bounded_quotient(p, left, b, &part) || nested_quotient(p, &rest, b, &part) ||
                                    (divisor.count == 1 && quotient_by_factor(p, &rest, divisor.terms, &part)));
    if (!found && divisor.count > 1 && bz_dim_low(p, left) < 0) return atom(p, BZ_DIM_DIV, a, b);
    return bz_dim_add(p, intern(p, &whole), found ? part : atom(p, BZ_DIM_DIV, left, b));
}

static bz_dim quotient(bz_dims *p, bz_dim a, bz_dim b) {
    if (a == 0 || b == 0) return 0;
    if (b == 1) return a;
    if (b == INT64_MIN || p->division_depth == MAX_DIVISION_DEPTH) return atom(p, BZ_DIM_DIV, a, b);
    if (b < 0) return bz_dim_div(p, bz_dim_mul(p, a, -1), bz_dim_number(-b));
    p->division_depth++;
    const bz_dim result = simplified_quotient(p, a, b);
    p->division_depth--;
    return result;
}

bz_dim bz_dim_apply(bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b) {
    if (bz_dim_is_fixed(a) && bz_dim_is_fixed(b)) return bz_dim_number(bz_dim_compute(op, a, b));
    if (op == BZ_DIM_DIV) return quotient(p, a, b);
    return op == BZ_DIM_ADD || op == BZ_DIM_MUL ? sum_or_product(p, op, a, b) : extreme(p, op, a, b);
}

bz_dim bz_dim_add(bz_dims *p, bz_dim a, bz_dim b) { return bz_dim_apply(p, BZ_DIM_ADD, a, b); }
bz_dim bz_dim_mul(bz_dims *p, bz_dim a, bz_dim b) { return bz_dim_apply(p, BZ_DIM_MUL, a, b); }
bz_dim bz_dim_div(bz_dims *p, bz_dim a, bz_dim b) { return bz_dim_apply(p, BZ_DIM_DIV, a, b); }
bz_dim bz_dim_min(bz_dims *p, bz_dim a, bz_dim b) { return bz_dim_apply(p, BZ_DIM_MIN, a, b); }
bz_dim bz_dim_max(bz_dims *p, bz_dim a, bz_dim b) { return bz_dim_apply(p, BZ_DIM_MAX, a, b); }
bz_dim bz_dim_sub(bz_dims *p, bz_dim a, bz_dim b) { return a == b ? 0 : bz_dim_add(p, a, bz_dim_mul(p, b, -1)); }
bz_dim bz_dim_mod(bz_dims *p, bz_dim a, bz_dim b) { return bz_dim_sub(p, a, bz_dim_mul(p, b, bz_dim_div(p, a, b))); }

bz_dim bz_dim_ceil_div(bz_dims *p, bz_dim a, bz_dim b) {
    const bool numbers = bz_dim_is_fixed(a) && bz_dim_is_fixed(b); /* for which a + b - 1 might saturate */
    if (numbers || bz_dim_low(p, b) < 0) return bz_dim_mul(p, bz_dim_div(p, bz_dim_mul(p, a, -1), b), -1);
    return b == 0 ? 0 : bz_dim_add(p, bz_dim_div(p, bz_dim_sub(p, a, 1), b), 1);
}

bz_dim bz_dim_product(bz_dims *p, const bz_dim *dims, int count) {
    bz_dim product = 1;
    for (int i = 0; i < count; i++) product = bz_dim_mul(p, product, dims[i]);
    return product;
}

bool bz_dim_divisible(bz_dims *p, bz_dim d, bz_dim factor) { return bz_dim_mod(p, d, factor) == 0; }
