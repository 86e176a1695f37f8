/* The GPU's kernels against the plain evaluator, on the GPU or else in the emulator. The tuner compares every way that
 * it times with a plain one, so a warning fails a trial. $BRAZE_TRIALS multiplies their number and times more ways, and
 * an argument picks families by a pattern. */
#include "gpu.h"
#include "trials.h"

#include <float.h>

typedef struct {
    bz_value (*build)(trial *t);
    int trials;
    bool portable; /* keeps off Hopper's own kernels */
    bool narrow;   /* takes 16-bit operands only */
    bool crowded;  /* has two multiprocessors, if emulated */
    bool exact;
    int seed;
} family;

#define IN_TURN(index, ...) ((const int64_t[]){__VA_ARGS__}[(index) % BZ_COUNT(((int64_t[]){__VA_ARGS__}))])

static bz_value grouped(trial *t) {
    return convolve(t, ONE_OF(t, 2, 4, 6, 16), ONE_OF(t, 1, 2, 4, 8, 12), ONE_OF(t, 2, 4, 9, 32), false);
}

static bz_value wide_conv(trial *t) {
    return convolve(t, 1, ONE_OF(t, 16, 24, 64, 136), ONE_OF(t, 16, 40, 64, 130), one_in(t, 2));
}

static bz_value matmul(trial *t) {
    const bz_dim m = varying(t, ONE_OF(t, 1, 7, 64, 150)), batch = varying(t, between(t, 1, 3));
    bz_dim k = ONE_OF(t, 1, 6, 33, 64, 301, 1024), n = ONE_OF(t, 1, 3, 16, 45, 136);
    const bool constant = one_in(t, 2);
    if (!constant) k = varying(t, k), n = varying(t, n);
    const bz_shape b =
        one_in(t, 2) || (constant && t->symbolic) ? *BZ_SHAPE(k, n) : *BZ_SHAPE(ONE_OF(t, 1, 2), batch, k, n);
    const bz_shape *a = BZ_SHAPE(2, batch, m, k);
    bz_value x = !constant && !t->symbolic && one_in(t, 4) ? weights(t, a) : input(t, a);
    return epilogue(t, bz_matmul(t->g, x, constant ? weights(t, &b) : input(t, &b)));
}

/* A layer between 8-bit tensors, whose input was pooled or whose result is. Powers of two and whole numbers keep every
 * sum exact, so that no rounding can go either way. */
static bz_value quantised(trial *t) {
    bz_graph *g = t->g;
    const bz_fn to = (bz_fn)IN_TURN(t->seed, BZ_FN_TO_U8, BZ_FN_TO_E4M3, BZ_FN_TO_I8, BZ_FN_TO_U8, BZ_FN_TO_I8);
    const bool fp8 = to == BZ_FN_TO_E4M3;
    const int64_t groups = ONE_OF(t, 1, 1, 1, 4, 20), depth = groups == 20 ? 1 : ONE_OF(t, 5, 16, 40, 136);
    const int64_t filters = groups == 20 ? 1 : ONE_OF(t, 7, 24, 64, 128);
    geometry m = any_geometry(t, groups * depth, one_in(t, 2));
    bz_shape shape = {m.x.rank, {groups * filters}};
    for (int i = 0; i < m.window.rank; i++) shape.dims[i + 1] = m.window.size[i];
    shape.dims[shape.rank - 1] = depth;
#define LEVELS(fn, v, most) bz_unary(g, fn, bz_unary(g, BZ_FN_ROUND, bz_mul(g, v, bz_real(g, BZ_F32, most))))
    bz_value x = LEVELS(to, input(t, &m.x), fp8 ? 2 : 300), y;
    const bz_fn weights_to = fp8 ? to : one_in(t, 4) ? BZ_FN_TO_U8 : BZ_FN_TO_I8;
    if (groups > 1 || !one_in(t, 3))
        y = bz_conv(g, x, LEVELS(weights_to, weights(t, &shape), 2), &m.window, m.after, groups);
    else y = bz_matmul(g, x, LEVELS(weights_to, weights(t, BZ_SHAPE(depth, filters)), 2));
    bz_value scale = LEVELS(BZ_FN_TO_I8, weights(t, BZ_SHAPE(groups * filters)), 3);
    y = bz_mul(g, y, bz_mul(g, scale, bz_real(g, BZ_F32, 1.0 / 32)));
    if (one_in(t, 4) && t->seed % 4 < 2) return y;
    y = bz_unary(g, to, y);
    const bz_window pairs = {m.window.rank, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}};
    return bz_add(g, y, bz_pool(g, BZ_FN_MAXIMUM, y, &pairs, (bz_dim[]){1, 1, 1}));
}

/* Every tie and limit of the 8-bit types, both ways. */
static bz_value levels(trial *t) {
    const bz_fn to = (bz_fn)IN_TURN(t->seed, BZ_FN_TO_E4M3, BZ_FN_TO_I8, BZ_FN_TO_U8, BZ_FN_E4M3_BITS);
    bz_array x = noise(t, BZ_SHAPE(1 << 16));
    for (uint32_t i = 0; i < 1 << 16; i++) ((uint32_t *)x.data)[i] = i << 16 | (i >= 0x8000 && i % 3 == 0);
    ((float *)x.data)[0xffff] = 0; /* the sign of a NaN may be lost */
    for (int i = 0xff80; i < 0xffff; i++) ((float *)x.data)[i] = (float)(i - 0xff80) + 128.5f;
    bz_value y = bz_unary(t->g, to, given(t, x));
    return to == BZ_FN_E4M3_BITS ? bz_unary(t->g, BZ_FN_FROM_E4M3, y) : y;
}

static bz_value attention_of(trial *t, int64_t groups, int64_t queries, int64_t d, int64_t e, bool biases_by_query) {
    const int64_t heads = groups * ONE_OF(t, 1, 1, 3);
    const bz_dim batch = varying(t, between(t, 1, 2)), m = varying(t, queries);
    const bz_dim n = varying(t, queries + ONE_OF(t, 0, 0, 7, 64, 300));
    bz_value q = input(t, BZ_SHAPE(batch, heads, m, d)), k = input(t, BZ_SHAPE(batch, groups, n, d));
    bz_value v = input(t, BZ_SHAPE(batch, groups, n, e)), bias = NULL;
    if (!one_in(t, 3)) bias = input(t, biases_by_query ? BZ_SHAPE(heads, m, n) : BZ_SHAPE(batch, 1, 1, n));
    if (bias && one_in(t, 2)) /* a mask, which hides every key of some rows */
        bias = bz_where(t->g, bz_binary(t->g, BZ_FN_LESS, bias, bz_scalar_like(t->g, bias, 0.5)),
                        bz_scalar_like(t->g, bias, -FLT_MAX), bias);
    return epilogue(t,
                    bz_attention(t->g, q, k, v, bias, 4 / sqrt((double)d), one_in(t, 2), bz_dim_sub(t->g->dims, n, m)));
}

static bz_value attention(trial *t) {
    const int64_t groups = between(t, 1, 2), queries = ONE_OF(t, 1, 5, 64, 197);
    const int64_t d = ONE_OF(t, 3, 16, 40, 64, 64, 128, 256), e = one_in(t, 3) ? ONE_OF(t, 5, 32, 80) : d;
    return attention_of(t, groups, queries, d, e, one_in(t, 2));
}

/* For the persistent kernel, if the GPU is crowded. */
static bz_value long_attention(trial *t) {
    const int64_t d = IN_TURN(t->seed, 64, 24, 80, 16, 128, 40, 256), queries = ONE_OF(t, 65, 128, 197, 300);
    const int64_t e = d > 32 && one_in(t, 3) ? ONE_OF(t, 37, 72) : d;
    return attention_of(t, between(t, 2, 3), queries, d, e, false);
}

/* Like varying(), but at times without a bound. */
static bz_dim flexible(trial *t, int64_t size) {
    if (!t->symbolic || one_in(t, 2)) return varying(t, size);
    BZ_PUSH(t->arena, t->bindings, (binding){bz_dim_symbol(t->g->dims, "length", 0, 2 * size, INT64_MAX), size});
    return t->bindings.at[t->bindings.count - 1].symbol;
}

static bz_type any_type(trial *t) {
    return (bz_type)ONE_OF(t, BZ_F32, BZ_F32, BZ_F64, BZ_F16, BZ_BF16, BZ_I8, BZ_U16, BZ_I32, BZ_I64, BZ_U64);
}

/* An input of whole numbers in [low, high], so that ties are many and results exact. With `special`, a few are NaN,
 * infinite or minus zero. */
static bz_value whole(trial *t, bz_type type, const bz_shape *shape, int64_t low, int64_t high, bool special) {
    bz_array array = noise(t, shape);
    const int64_t count = bz_shape_count(&array.shape);
    float *values = array.data;
    for (int64_t i = 0; i < count; i++) {
        const int64_t odd = special && bz_type_is_float(type) ? between(t, 0, 99) : 99;
        values[i] = odd < 5 ? (float[]){NAN, -NAN, INFINITY, -INFINITY, -0.0f}[odd] : (float)between(t, low, high);
        if (bz_type_of(type)->kind == BZ_KIND_UNSIGNED) values[i] = fabsf(values[i]);
    }
    array = (bz_array){type, array.shape, BZ_NEW(t->arena, int64_t, count)};
    bz_convert(BZ_F32, values, type, array.data, count);
    t->inputs[t->g->inputs.count] = array;
    return bz_input(t->g, type, shape);
}

static bz_value cumulative(trial *t) {
    const int64_t length = IN_TURN(t->seed, 5, 1027, 30001, 40, 1, 9000, 300000);
    const int64_t inner = length == 40 ? 1100 : length < 2000 ? ONE_OF(t, 1, 3) : 1;
    const bool product = t->seed % 3 == 1;
    const bz_shape shape = {3, {2, flexible(t, length), inner}};
    bz_value x = whole(t, any_type(t), &shape, product ? 0 : -3, product ? 1 : 3, false);
    if (product) x = bz_sub(t->g, bz_add(t->g, x, x), bz_scalar_like(t->g, x, 1));
    return bz_cumulative(t->g, product ? BZ_FN_MUL : BZ_FN_ADD, x, 1);
}

static bz_value sort(trial *t) {
    const int64_t length = IN_TURN(t->seed, 7, 300, 5000, 70001, 1, 2048, 33, 4097);
    const bz_shape shape = {3, {length < 40 ? 50 : length < 9000 ? 2 : 1, flexible(t, length), length < 999 ? 3 : 1}};
    const bz_dim count = bz_dim_min(t->g->dims, shape.dims[1], ONE_OF(t, 1, 50, 2500, length));
    return bz_sort(t->g, whole(t, any_type(t), &shape, -120, 120, true), 1, count, between(t, 0, 1));
}

/* Along one axis with indices that are full or repeated, or of whole slices by two indices. */
static bz_value scatter(trial *t) {
    const bz_fn fn = (bz_fn)ONE_OF(t, BZ_FN_CAST, BZ_FN_CAST, BZ_FN_ADD, BZ_FN_MINIMUM, BZ_FN_MAXIMUM);
    const bz_dim length = flexible(t, IN_TURN(t->seed / 2, 3, 200, 2500, 60));
    const bz_type type = any_type(t);
    bz_value x = whole(t, type, BZ_SHAPE(3, 41, 5), -9, 9, false);
    if (t->seed % 2) {
        bz_value updates = whole(t, type, BZ_SHAPE(2, length, 4), -3, 3, false);
        bz_value indices = whole(t, BZ_I64, BZ_SHAPE(ONE_OF(t, 1, 2), length, ONE_OF(t, 1, 4)), -41, 40, false);
        return bz_scatter(t->g, fn, x, updates, &(bz_indexing){{0, -1, 2}}, &indices);
    }
    bz_value updates = whole(t, type, BZ_SHAPE(length, 2, 5), -3, 3, false);
    bz_value first = whole(t, BZ_I32, BZ_SHAPE(length, 1, 1), -3, 2, false);
    bz_value second = whole(t, BZ_I64, BZ_SHAPE(length, 2, 1), -41, 40, false);
    return bz_scatter(t->g, fn, x, updates, &(bz_indexing){{-1, -2, 2}}, (bz_value[]){first, second});
}

static bz_value nms(trial *t) {
    bz_graph *g = t->g;
    const bz_dim n = flexible(t, IN_TURN(t->seed, 6, 700, 256, 1100));
    bz_value corners = whole(t, BZ_F32, BZ_SHAPE(2, n, 2), 0, ONE_OF(t, 9, 80), false);
    bz_value sizes = whole(t, BZ_F32, BZ_SHAPE(2, n, 2), 0, 20, false);
    bz_value boxes = bz_concat(g, (bz_value[]){corners, bz_add(g, corners, sizes)}, 2, 2);
    bz_value order = whole(t, BZ_I64, BZ_SHAPE(2, 2, n), 0, t->inputs[0].shape.dims[1] - 1, false);
    bz_value left = whole(t, BZ_I64, BZ_SHAPE(2, 2, 1), 0, 1500, false);
    order = bz_where(g, bz_binary(g, BZ_FN_LESS, bz_iota(g, n), left), order, bz_integer(g, BZ_I64, -1));
    return bz_nms(g, boxes, order, bz_real(g, BZ_F32, t->seed % 3 * 0.25),
                  bz_integer(g, BZ_I64, ONE_OF(t, 3, 90, 999)));
}

static void fail_on_warning(void *user, bz_severity severity, const char *message) {
    const trial *t = user;
    if (severity <= BZ_LOG_WARNING) fail_msg("seed %d: %s\n%s", t->seed, message, bz_graph_text(t->g));
}

static bz_status run_trial(bz_arena *arena, void *argument) {
    /* Of the largest element. */
    static const double tolerances[] = {
        [BZ_PRECISION_FP32] = 2e-5, [BZ_PRECISION_TF32] = 3e-3, [BZ_PRECISION_FP16] = 4e-3, [BZ_PRECISION_BF16] = 3e-2};
    const family *f = argument;
    const bz_precision precision = f->narrow ? BZ_PRECISION_FP16 + f->seed % 2 : f->seed % BZ_COUNT(tolerances);
    trial t = begin_trial(arena, f->seed);
    t.symbolic = f->seed % 3 == 2;
    bz_array expected;
    BZ_TRY(expect(&t, f->build, &expected));
    /* With few multiprocessors, small graphs get the tiles of large ones. */
    setenv("BRAZE_EMULATOR_MULTIPROCESSORS", f->crowded ? "2" : one_in(&t, 2) ? "132" : one_in(&t, 2) ? "8" : "1", 1);
    setenv("BRAZE_EMULATOR_SM",
           f->portable ? (const char *[]){"80", "86", "89", "90", "100", "120"}[between(&t, 0, 5)] : "90", 1);
    if (f->portable) setenv("BRAZE_CUDA_PORTABLE", "1", 1);
    else unsetenv("BRAZE_CUDA_PORTABLE");
    bz_device *device;
    bz_plan *plan;
    BZ_TRY(open_gpu(arena, &device));
    const bz_plan_options options = {precision, 1 << 30, getenv("BRAZE_TRIALS") ? 3 : 1,
                                     &(bz_monitor){fail_on_warning, .user = &t}};
    BZ_TRY(bz_plan_build(arena, t.g, device, &options, &plan));
    compare(&t, &expected, run_plan(&t, device, plan), f->exact ? 0 : tolerances[precision], device->name);
    return BZ_OK;
}

static void run_family(void **state) {
    family *f = *state;
    skip_without_gpu();
    const char *factor = getenv("BRAZE_TRIALS");
    for (f->seed = 0; f->seed < f->trials * (factor ? strtol(factor, NULL, 10) : 1); f->seed++)
        if (bz_with_arena(run_trial, f)) fail_msg("seed %d: %s", f->seed, bz_error_text());
}

int main(int count, char **arguments) {
    emulate_missing_gpu(arguments[0]);
    setenv("BRAZE_CACHE_MIB", "0", 1);
    if (count > 1) cmocka_set_test_filter(arguments[1]);
    const struct CMUnitTest tests[] = {
        {"maps", run_family, .initial_state = &(family){maps, 8}},
        {"moves", run_family, .initial_state = &(family){moves, 6}},
        {"lines", run_family, .initial_state = &(family){lines, 8}},
        {"pool", run_family, .initial_state = &(family){pool, 6}},
        {"depthwise", run_family, .initial_state = &(family){depthwise, 6}},
        {"hopper conv", run_family, .initial_state = &(family){wide_conv, 4, .narrow = true}},
        {"hopper grouped", run_family, .initial_state = &(family){grouped, 3, .narrow = true}},
        {"hopper matmul", run_family, .initial_state = &(family){matmul, 4, .narrow = true}},
        {"portable conv", run_family, .initial_state = &(family){conv, 4, .portable = true}},
        {"portable wide", run_family, .initial_state = &(family){wide_conv, 4, .portable = true}},
        {"portable grouped", run_family, .initial_state = &(family){grouped, 4, .portable = true}},
        {"portable matmul", run_family, .initial_state = &(family){matmul, 8, .portable = true}},
        {"hopper quantised", run_family, .initial_state = &(family){quantised, 8, .exact = true}},
        {"portable quantised", run_family, .initial_state = &(family){quantised, 5, .portable = true, .exact = true}},
        {"levels", run_family, .initial_state = &(family){levels, 4, .exact = true}},
        {"attention", run_family, .initial_state = &(family){attention, 6, .narrow = true}},
        {"long attention", run_family, .initial_state = &(family){long_attention, 4, .narrow = true, .crowded = true}},
        {"cumulative", run_family, .initial_state = &(family){cumulative, 7, .exact = true}},
        {"sort", run_family, .initial_state = &(family){sort, 8, .exact = true}},
        {"scatter", run_family, .initial_state = &(family){scatter, 8, .exact = true}},
        {"nms", run_family, .initial_state = &(family){nms, 4, .exact = true}},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
