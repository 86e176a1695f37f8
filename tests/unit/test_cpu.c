/* The CPU's kernels against the plain evaluator: seeded graphs of odd shapes, on each instruction set that is present,
 * with one thread and with three. Every buffer ends at a page that may not be touched. */
#include "cpu/cpu.h"
#include "trials.h"

typedef struct {
    bz_value (*build)(trial *t);
    int trials;
    const char *tactic; /* must turn up in some plan */
    int seed, sightings;
} family;

static bz_value winograd(trial *t) {
    int64_t channels = ONE_OF(t, 16, 29, 72);
    return convolve(t, 1, channels, channels > 64 ? 19 : ONE_OF(t, 24, 67), true);
}

static bz_value matmul(trial *t) {
    int64_t m = ONE_OF(t, 1, 2, 7, 8, 17, 230), k = ONE_OF(t, 1, 6, 33, m > 99 ? 9 : 301, m > 99 ? 20 : 600);
    int64_t n = ONE_OF(t, 1, 3, 16, 45, k > 99 ? 70 : 290), batch = between(t, 1, 3);
    const bz_shape b = one_in(t, 2) ? *BZ_SHAPE(k, n) : *BZ_SHAPE(ONE_OF(t, 1, 2), batch, k, n);
    bz_value x = input(t, BZ_SHAPE(2, batch, m, k));
    return epilogue(t, bz_matmul(t->g, x, one_in(t, 2) ? weights(t, &b) : input(t, &b)));
}

static bz_value attention(trial *t) {
    int64_t batch = between(t, 1, 2), shared = between(t, 1, 2), heads = shared * between(t, 1, 2);
    int64_t m = ONE_OF(t, 1, 5, 61), n = m + ONE_OF(t, 0, 7, 270), d = ONE_OF(t, 3, 16), e = ONE_OF(t, 5, 32);
    bz_value q = input(t, BZ_SHAPE(batch, heads, m, d)), k = input(t, BZ_SHAPE(batch, shared, n, d));
    bz_value v = input(t, BZ_SHAPE(batch, shared, n, e));
    bz_value bias = one_in(t, 3) ? NULL : input(t, one_in(t, 2) ? BZ_SHAPE(batch, 1, 1, n) : BZ_SHAPE(m, n));
    return epilogue(t, bz_attention(t->g, q, k, v, bias, 1.5, one_in(t, 2), n - m - ONE_OF(t, 0, 0, 1, 40)));
}

/* Each function over many magnitudes and the special values. GELU's formula cancels, so it is judged as a whole. */
static bz_value functions(trial *t) {
    static const bz_fn fns[] = {BZ_FN_EXP,  BZ_FN_LOG,   BZ_FN_TANH,  BZ_FN_ERF,  BZ_FN_SIGMOID, BZ_FN_SQRT,
                                BZ_FN_CEIL, BZ_FN_FLOOR, BZ_FN_ROUND, BZ_FN_GELU, BZ_FN_MINIMUM, BZ_FN_MAXIMUM};
    static const float special[] = {NAN, 0, 0.5f, -1.5f, 2.5f, 88.6f, -1e30f, 1e-40f, INFINITY, 1e30f, -INFINITY};
    bz_fn fn = fns[t->seed % BZ_COUNT(fns)];
    bz_array array = noise(t, BZ_SHAPE(20001));
    float *values = array.data;
    t->each_element = fn != BZ_FN_GELU;
    for (int i = 0; i < 20001; i++) values[i] = ldexpf(values[i], i % 16 - (t->each_element ? 8 : 12));
    memcpy(values, special, t->each_element ? sizeof special : 5 * sizeof(float));
    bz_value x = given(t, array);
    if (bz_fns[fn].operands == 1) return bz_unary(t->g, fn, x);
    return bz_binary(t->g, fn, x, bz_slice_axis(t->g, x, 0, 20000, 20001, -1));
}

static bz_status run_trial(bz_arena *arena, void *argument) {
    static const char *const targets[] = {"portable", "avx2", "avx512"};
    family *f = argument;
    trial t = begin_trial(arena, f->seed);
    bz_array expected;
    BZ_TRY(expect(&t, f->build, &expected));
    for (int i = 0; i < BZ_COUNT(targets); i++) {
        bz_device *device;
        if (bz_cpu_backend.open(&(bz_device_request){.arch = targets[i], .threads = one_in(&t, 3) ? 3 : 1}, &device))
            continue;
        bz_plan *plan;
        BZ_TRY(bz_plan_build(arena, t.g, device, &(bz_plan_options){.workspace = 1 << 30}, &plan));
        for (int s = 0; s < plan->steps.count; s++) f->sightings += strstr(plan->steps.at[s].tactic, f->tactic) != NULL;
        if (device->present) compare(&t, &expected, run_plan(&t, device, plan), 2e-5, device->name);
        bz_cpu_backend.close(device);
    }
    return BZ_OK;
}

static void run_family(void **state) {
    family *f = *state;
    for (f->seed = 0; f->seed < f->trials; f->seed++)
        if (bz_with_arena(run_trial, f)) fail_msg("seed %d: %s", f->seed, bz_error_text());
    assert_true(f->sightings > 0);
}

static void unknown_instruction_set_is_refused(void **state) {
    (void)state;
    bz_device *device;
    assert_int_equal(bz_cpu_backend.open(&(bz_device_request){.arch = "mmx"}, &device), BZ_INVALID_ARGUMENT);
    assert_non_null(strstr(bz_error_text(), "mmx"));
}

#define FAMILY(build, trials, tactic)                                            \
    {                                                                            \
#build, run_family, .initial_state = &(family) { build, trials, tactic } \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        FAMILY(maps, 200, "map"),
        FAMILY(functions, 12, "map"),
        FAMILY(moves, 100, "strided"),
        FAMILY(lines, 150, "lines"),
        FAMILY(pool, 80, "channelwise"),
        FAMILY(depthwise, 80, "depthwise"),
        FAMILY(conv, 150, "dots"),
        FAMILY(winograd, 60, "winograd"),
        FAMILY(matmul, 120, "tiles"),
        FAMILY(attention, 40, "blocks"),
        cmocka_unit_test(unknown_instruction_set_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
