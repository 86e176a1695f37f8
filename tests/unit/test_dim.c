/* Symbolic integers: the simplifications that kernels rely on, and random expressions against plain arithmetic. */
#include "graphs.h"

#define ADD(a, b) bz_dim_add(p, a, b)
#define SUB(a, b) bz_dim_sub(p, a, b)
#define MUL(a, b) bz_dim_mul(p, a, b)
#define DIV(a, b) bz_dim_div(p, a, b)
#define MOD(a, b) bz_dim_mod(p, a, b)

static bz_dim any_size(bz_dims *p, const char *name) { return bz_dim_symbol(p, name, 0, 7, INT64_MAX); }

static void numbers_saturate_and_round_down(trial *t) {
    bz_dims *p = t->g->dims;
    assert_int_equal(ADD(INT64_MAX, 1), INT64_MAX);
    assert_int_equal(MUL(INT64_MAX, -2), INT64_MIN);
    assert_int_equal(DIV(-7, 2), -4);
    assert_int_equal(DIV(7, 0), 0);
    assert_int_equal(DIV(INT64_MIN, -1), INT64_MAX);
    assert_int_equal(MOD(-7, 3), 2);
    assert_int_equal(bz_dim_ceil_div(p, INT64_MAX, 2), INT64_C(1) << 62);
    assert_true(bz_dim_is_fixed(MUL(BZ_DIM_TAG, INT64_C(1) << 32)));
}

static void equal_sizes_are_one_dim(trial *t) {
    bz_dims *p = t->g->dims;
    const bz_dim h = any_size(p, "h"), w = any_size(p, "w");
    assert_int_equal(MUL(ADD(h, w), SUB(h, w)), SUB(MUL(h, h), MUL(w, w)));
    assert_int_equal(ADD(DIV(SUB(h, 1), 2), 1), DIV(ADD(h, 1), 2));
    assert_int_equal(bz_dim_ceil_div(p, bz_dim_ceil_div(p, h, 2), 4), bz_dim_ceil_div(p, h, 8));
    assert_int_equal(DIV(MUL(MUL(h, w), 12), MUL(w, 4)), MUL(h, 3));
    assert_int_equal(DIV(MUL(h, ADD(w, 2)), ADD(w, 2)), h);
    assert_int_equal(bz_dim_min(p, h, INT64_MAX), h);
    assert_int_equal(bz_dim_max(p, DIV(h, 2), h), h);
    assert_int_equal(bz_dim_min(p, bz_dim_min(p, h, w), h), bz_dim_min(p, w, h));
    assert_true(bz_dim_divisible(p, MUL(ADD(h, 3), 16), 8));
    assert_false(bz_dim_divisible(p, ADD(MUL(h, 16), 4), 8));
}

static void indices_simplify(trial *t) {
    bz_dims *p = t->g->dims;
    const bz_dim h = any_size(p, "h"), w = any_size(p, "w"), i = bz_dim_index(p, "i", MUL(h, w));
    const bz_dim x = bz_dim_index(p, "x", w), y = bz_dim_index(p, "y", h), lane = bz_dim_index(p, "lane", 8);
    assert_int_equal(DIV(ADD(MUL(y, w), x), w), y);
    assert_int_equal(MOD(ADD(MUL(y, w), x), w), x);
    assert_int_equal(DIV(ADD(MUL(y, w), x), MUL(h, w)), 0);
    assert_int_equal(DIV(ADD(MUL(i, w), x), MUL(h, w)), DIV(i, h));
    assert_int_equal(DIV(ADD(MUL(i, 8), lane), 64), DIV(i, 8));
    assert_int_equal(DIV(ADD(MUL(i, 8), MOD(x, 8)), 64), DIV(i, 8));
    assert_int_equal(DIV(DIV(i, 4), w), DIV(i, MUL(w, 4)));
    assert_int_equal(MOD(DIV(i, w), h), DIV(i, w));
    assert_int_equal(ADD(MUL(DIV(i, w), w), MOD(i, w)), i);
    assert_int_equal(DIV(MOD(i, w), w), 0);
    const bz_dim far = any_size(p, "far");
    assert_int_equal(DIV(DIV(MOD(far, MUL(h, w)), w), h), 0);
    assert_int_equal(bz_dim_low(p, MOD(DIV(far, 4), 6)), 0);
    assert_int_equal(bz_dim_high(p, MOD(DIV(far, 4), 6)), 5);
    assert_int_equal(bz_dim_high(p, MOD(ADD(MUL(i, 8), lane), 64)), 63);
}

static void text_divides_plainly_only_where_it_may(trial *t) {
    bz_dims *p = t->g->dims;
    const bz_dim h = any_size(p, "h"), w = any_size(p, "w");
    assert_string_equal(bz_dim_text(p, SUB(MUL(DIV(h, 2), 3), w), NULL, NULL), "(3 * (h / 2) - w)");
    assert_string_equal(bz_dim_text(p, DIV(SUB(w, h), 2), NULL, NULL), "floor_div((w - h), 2)");
    assert_string_equal(bz_dim_text(p, DIV(h, w), NULL, NULL), "floor_div(h, w)");
    assert_string_equal(bz_shape_text(p, BZ_SHAPE(1, 3, h, 224)), "1x3xhx224");
}

static const char *named_i(void *context, bz_dim symbol) { return (void)context, (void)symbol, "i"; }

static void code_keeps_large_terms_from_overflowing(trial *t) {
    bz_dims *p = t->g->dims;
    const bz_dim few = bz_dim_index(p, "i", 300), many = bz_dim_index(p, "i", 30000);
#define TRANSPOSED(i) ADD(MUL(bz_dim_mod(p, i, 3), 100000), DIV(i, 3))
    assert_string_equal(bz_dim_text(p, TRANSPOSED(few), named_i, NULL), "(-299999 * (i / 3) + 100000 * i)");
    assert_string_equal(bz_dim_text(p, TRANSPOSED(many), named_i, NULL), "(idx)(-299999ll * (i / 3) + 100000ll * i)");
    assert_int_equal(DIV(TRANSPOSED(many), 16), ADD(MUL(bz_dim_mod(p, many, 3), 6250), DIV(many, 48)));
}

/* Expanded, the first has 2^2000 terms; spelled out, the second has as many atoms. */
static void long_expressions_stay_small(trial *t) {
    bz_dims *p = t->g->dims;
    bz_dim product = 1, chain = any_size(p, "n");
    for (int i = 0; i < 2000; i++) {
        const bz_dim factor = bz_dim_symbol(p, "f", 0, i < 5, 9);
        product = MUL(product, ADD(factor, 1));
        chain = bz_dim_min(p, ADD(chain, factor), MUL(chain, 2));
    }
    assert_int_equal(bz_dim_hint(p, product), 32);
    assert_int_equal(bz_dim_hint(p, chain), 12);
    assert_string_equal(bz_dim_text(p, chain, NULL, NULL), "(...)");
}

enum { SYMBOLS = 6, EXPRESSIONS = 40, POINTS = 12 };

/* A dim, and what it must come to at each point. */
typedef struct {
    bz_dim dim;
    int64_t at[POINTS];
} sample;

static sample number(int64_t n) {
    sample s = {n};
    for (int k = 0; k < POINTS; k++) s.at[k] = n;
    return s;
}

/* The result of a random operation, or `a` if that would divide by zero or grow large. */
static sample combined(trial *t, sample a, sample b) {
    static bz_dim (*const operations[])(bz_dims *, bz_dim, bz_dim) = {
        bz_dim_add, bz_dim_sub, bz_dim_mul, bz_dim_min, bz_dim_max, bz_dim_div, bz_dim_mod, bz_dim_ceil_div};
    const int64_t op = ONE_OF(t, 0, 0, 0, 1, 2, 2, 2, 3, 4, 5, 5, 5, 6, 6, 7);
    sample c;
    for (int k = 0; k < POINTS; k++) {
        const double x = (double)a.at[k], y = (double)b.at[k];
        const double value = (double[]){
            x + y, x - y, x * y, fmin(x, y), fmax(x, y), floor(x / y), x - y * floor(x / y), ceil(x / y)}[op];
        if (!(fabs(value) < 1e6)) return a;
        c.at[k] = (int64_t)value;
    }
    c.dim = operations[op](t->g->dims, a.dim, b.dim);
    return c;
}

static void draw_symbols(trial *t, sample *s) {
    bz_dims *p = t->g->dims;
    s[0].dim = any_size(p, "h"), s[1].dim = bz_dim_symbol(p, "w", 1, 3, 12), s[2].dim = bz_dim_symbol(p, "d", -9, 0, 9);
    s[3].dim = bz_dim_index(p, "i", MUL(s[0].dim, s[1].dim));
    s[4].dim = bz_dim_index(p, "x", s[1].dim), s[5].dim = bz_dim_index(p, "lane", 8);
    for (int k = 0; k < POINTS; k++) {
        s[0].at[k] = between(t, 1, one_in(t, 2) ? 3 : 40), s[1].at[k] = between(t, 1, 12),
        s[2].at[k] = between(t, -9, 9);
        const int64_t last = s[0].at[k] * s[1].at[k] - 1;
        s[3].at[k] = one_in(t, 3) ? last : between(t, 0, last);
        s[4].at[k] = between(t, 0, s[1].at[k] - 1), s[5].at[k] = between(t, 0, 7);
    }
}

static void random_expressions_keep_their_values(trial *t) {
    bz_dims *p = t->g->dims;
    sample s[EXPRESSIONS];
    draw_symbols(t, s);
    for (int i = SYMBOLS; i < EXPRESSIONS; i++) {
        const sample a = s[between(t, 0, i - 1)];
        s[i] = combined(t, a,
                        one_in(t, 2) ? number(ONE_OF(t, -3, -1, 1, 2, 3, 4, 8, 64))
                                     : s[between(t, 0, one_in(t, 2) ? 1 : i - 1)]);
    }
    bz_dim_program program = {0};
    bz_dim compiled[EXPRESSIONS];
    for (int i = 0; i < EXPRESSIONS; i++) compiled[i] = bz_dim_compile(p, s[i].dim, t->arena, &program);
    int64_t *values = BZ_NEW(t->arena, int64_t, program.count);
    for (int k = 0; k < POINTS; k++) {
        for (int i = 0; i < SYMBOLS; i++) values[(uint32_t)compiled[i]] = s[i].at[k];
        bz_dim_run(&program, values);
        for (const sample *e = s; e < s + EXPRESSIONS; e++) {
            bz_dim substituted = e->dim;
            for (int i = 0; i < SYMBOLS && k == 0; i++)
                substituted = bz_dim_substitute(p, substituted, s[i].dim, s[i].at[0]);
            if (bz_dim_value(values, compiled[e - s]) != e->at[k] || (k == 0 && substituted != e->at[0]) ||
                e->at[k] < bz_dim_low(p, e->dim) || e->at[k] > bz_dim_high(p, e->dim))
                fail_msg("seed %d: %s should be %lld", t->seed, bz_dim_text(p, e->dim, NULL, NULL),
                         (long long)e->at[k]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONCE(numbers_saturate_and_round_down),
        ONCE(equal_sizes_are_one_dim),
        ONCE(indices_simplify),
        ONCE(text_divides_plainly_only_where_it_may),
        ONCE(code_keeps_large_terms_from_overflowing),
        ONCE(long_expressions_stay_small),
        SEEDED(random_expressions_keep_their_values, 3000),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
