/* The CPU's kernels against the plain evaluator: seeded graphs of odd shapes, on each instruction set that is present,
 * with one thread and with three. Every buffer ends at a page that may not be touched. */
#include "cpu/cpu.h"
#include "graph/build.h"
#include "graph/evaluate.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { MOST_PORTS = 12 };

typedef struct {
    bz_arena *arena;
    bz_graph *g;
    int seed;
    uint64_t random;
    bz_array inputs[MOST_PORTS];
    bool each_element; /* judged against its own size, not the whole output's */
} trial;

typedef struct {
    bz_value (*build)(trial *t);
    int trials;
    const char *tactic; /* must turn up in some plan */
    int seed, sightings;
} family;

static int64_t between(trial *t, int64_t low, int64_t high) {
    t->random = t->random * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((t->random >> 33) % (uint64_t)(high - low + 1));
}

static bool one_in(trial *t, int n) { return between(t, 1, n) == 1; }
#define ONE_OF(t, ...) ((const int64_t[]){__VA_ARGS__}[between(t, 0, BZ_COUNT(((int64_t[]){__VA_ARGS__})) - 1)])

typedef struct {
    char *start;
    size_t size;
} mapping;

static void unmap(void *object) { munmap(((mapping *)object)->start, ((mapping *)object)->size); }

/* Full of NaN. */
static void *fenced(bz_arena *arena, int64_t bytes) {
    size_t page = (size_t)getpagesize(), size = (size_t)bz_round_up(bytes, (int64_t)page);
    mapping *m = BZ_NEW(arena, mapping, 1);
    *m = (mapping){mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size + 2 * page};
    bz_arena_defer(arena, unmap, m);
    assert_int_equal(mprotect(m->start + page, size, PROT_READ | PROT_WRITE), 0);
    return (char *)memset(m->start + page, 0xff, size) + size - bytes;
}

static bz_array noise(trial *t, const bz_shape *shape) {
    int64_t count = bz_shape_count(shape);
    float *data = fenced(t->arena, count * 4);
    for (int64_t i = 0; i < count; i++) data[i] = (float)between(t, -10000, 10000) / 10000;
    return (bz_array){BZ_F32, *shape, data};
}

static bz_value given(trial *t, bz_array array) {
    t->inputs[t->g->inputs.count] = array;
    return bz_input(t->g, array.type, &array.shape);
}

static bz_value weights(trial *t, const bz_shape *shape) {
    bz_array array = noise(t, shape);
    return bz_constant(t->g, &array);
}

/* An input of this shape; at times a slice of a larger one, or a transpose. */
static bz_value input(trial *t, const bz_shape *shape) {
    bz_shape stored = *shape;
    int64_t axis = between(t, 0, shape->rank - 1), other = between(t, 0, shape->rank - 1);
    if (one_in(t, 2)) return given(t, noise(t, shape));
    if (one_in(t, 2)) {
        int64_t step = ONE_OF(t, 1, 1, 2, -1), span = stored.dims[axis] *= step == 2 ? 2 : 1;
        stored.dims[axis] += 3;
        return bz_slice_axis(t->g, given(t, noise(t, &stored)), axis, step < 0 ? span : 2, shape->dims[axis], step);
    }
    int64_t order[BZ_MAX_RANK];
    for (int i = 0; i < shape->rank; i++) {
        order[i] = i == axis ? other : i == other ? axis : i;
        stored.dims[i] = shape->dims[order[i]];
    }
    return bz_permute(t->g, given(t, noise(t, &stored)), order);
}

static bz_shape any_shape(trial *t, int rank) {
    bz_shape shape;
    do {
        shape = (bz_shape){rank};
        for (int i = 0; i < rank; i++) shape.dims[i] = ONE_OF(t, 1, 2, 3, 5, 8, 17, 32, 67, 300, 1100);
    } while (bz_shape_count(&shape) > 40000);
    return shape;
}

/* Some of the maps that follow a heavy operator, and at times a concat for the result to land in. */
static bz_value epilogue(trial *t, bz_value y) {
    bz_graph *g = t->g;
    const bz_shape shape = y->shape;
    if (one_in(t, 2)) y = bz_add(g, y, weights(t, BZ_SHAPE(shape.dims[shape.rank - 1])));
    if (one_in(t, 3)) y = bz_add(g, input(t, &shape), y);
    switch (between(t, 0, 6)) {
    case 0: y = bz_clamp(g, y, -0.5, 6); break;
    case 1: y = bz_mul(g, y, bz_unary(g, BZ_FN_SIGMOID, y)); break;
    case 2: y = bz_add(g, bz_binary(g, BZ_FN_MAXIMUM, y, bz_scalar_like(g, y, 0)), input(t, &shape)); break;
    case 3: y = bz_cast(g, y, BZ_F64); break;
    default: break;
    }
    if (!one_in(t, 3)) return y;
    return bz_concat(g, (bz_value[]){bz_cast(g, input(t, &shape), y->type), y}, 2, between(t, 0, shape.rank - 1));
}

typedef struct {
    bz_window window;
    bz_dim after[BZ_MAX_SPATIAL];
    bz_shape x;
} geometry;

static geometry any_geometry(trial *t, int64_t channels, bool dense) {
    int rank = (int)ONE_OF(t, 1, 2, 2, 2, dense ? 2 : 3);
    geometry m = {{rank}, .x = {rank + 2, {between(t, 1, 2)}}};
    m.x.dims[rank + 1] = channels;
    for (int i = 0; i < rank; i++) {
        bz_window *w = &m.window;
        w->size[i] = rank == 3 ? between(t, 1, 3) : ONE_OF(t, 1, 2, 3, 3, 3, 4, 5, 7);
        w->stride[i] = dense ? 1 : ONE_OF(t, 1, 1, 2, 3);
        w->dilation[i] = dense ? 1 : ONE_OF(t, 1, 1, 1, 2);
        w->before[i] = between(t, 0, w->size[i] - 1);
        m.after[i] = between(t, 0, w->size[i] - 1);
        m.x.dims[i + 1] = (w->size[i] - 1) * w->dilation[i] + between(t, 1, rank == 1 ? 90 : rank == 2 ? 14 : 4);
    }
    return m;
}

static bz_value convolve(trial *t, int64_t groups, int64_t channels, int64_t filters, bool dense) {
    geometry m = any_geometry(t, groups * channels, dense);
    bz_shape w = {m.x.rank, {groups * filters}};
    for (int i = 0; i < m.window.rank; i++) w.dims[i + 1] = m.window.size[i];
    w.dims[w.rank - 1] = channels;
    bz_value x = input(t, &m.x), kernel = one_in(t, 6) ? input(t, &w) : weights(t, &w);
    return epilogue(t, bz_conv(t->g, x, kernel, &m.window, m.after, groups));
}

static bz_value conv(trial *t) {
    int64_t groups = ONE_OF(t, 1, 1, 1, 3), channels = ONE_OF(t, 1, 3, 4, 13, 33);
    return convolve(t, groups, channels, ONE_OF(t, 1, 2, 7, 16, 21, groups > 1 ? 5 : 70), false);
}

static bz_value winograd(trial *t) {
    int64_t channels = ONE_OF(t, 16, 29, 72);
    return convolve(t, 1, channels, channels > 64 ? 19 : ONE_OF(t, 24, 67), true);
}

static bz_value depthwise(trial *t) { return convolve(t, ONE_OF(t, 2, 8, 19, 48, 85), 1, 1, one_in(t, 2)); }

static bz_value pool(trial *t) {
    geometry m = any_geometry(t, ONE_OF(t, 1, 3, 16, 37, 85), false);
    bz_value x = input(t, &m.x);
    return epilogue(t, bz_pool(t->g, one_in(t, 2) ? BZ_FN_ADD : BZ_FN_MAXIMUM, x, &m.window, m.after));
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

static bz_value lines(trial *t) {
    bz_shape shape = any_shape(t, (int)between(t, 1, 4));
    bz_value x = input(t, &shape);
    int64_t axes = between(t, 1, (1 << shape.rank) - 1);
    switch (between(t, 0, 3)) {
    case 0: return epilogue(t, bz_softmax(t->g, bz_mul(t->g, x, bz_scalar_like(t->g, x, 30)), axes & -axes));
    case 1: return epilogue(t, bz_norm(t->g, x, axes, 0.01, one_in(t, 2)));
    case 2: return epilogue(t, bz_reduce(t->g, BZ_FN_ADD, bz_unary(t->g, BZ_FN_ABS, x), axes));
    default: return epilogue(t, bz_reduce(t->g, one_in(t, 2) ? BZ_FN_MINIMUM : BZ_FN_MAXIMUM, x, axes));
    }
}

static bz_value maps(trial *t) {
    bz_graph *g = t->g;
    bz_shape shape = any_shape(t, (int)between(t, 1, 5)), part = shape;
    for (int i = 0; i < shape.rank; i++) part.dims[i] = one_in(t, 2) ? 1 : part.dims[i];
    bz_value x = input(t, &shape), y = input(t, &part);
    if (one_in(t, 5)) return x;
    bz_type type = (bz_type)ONE_OF(t, BZ_F32, BZ_F32, BZ_F64, BZ_I8, BZ_I16, BZ_I32, BZ_I64);
    x = bz_cast(g, bz_mul(g, x, bz_scalar_like(g, x, 50)), type);
    y = bz_cast(g, bz_mul(g, y, bz_scalar_like(g, y, 50)), type);
    bz_value chosen = bz_where(g, bz_binary(g, BZ_FN_LESS, x, y), bz_sub(g, x, y), bz_binary(g, BZ_FN_MINIMUM, x, y));
    return one_in(t, 2) ? chosen : bz_cast(g, chosen, BZ_F32);
}

static bz_value moves(trial *t) {
    bz_shape shape = any_shape(t, (int)between(t, 1, 3));
    bz_value x = input(t, &shape);
    int64_t axis = between(t, 0, shape.rank - 1), size = shape.dims[axis];
    if (one_in(t, 3)) {
        bz_dim before[] = {between(t, 0, 2), 0, 1}, after[] = {1, between(t, 0, 9), 0};
        return epilogue(t, bz_pad(t->g, x, before, after, bz_scalar_like(t->g, x, 7)));
    }
    bool along = one_in(t, 2);
    bz_array indices = {BZ_I64, along ? shape : *BZ_SHAPE(2, 3)};
    int64_t count = bz_shape_count(&indices.shape), *values = indices.data = fenced(t->arena, count * 8);
    for (int64_t i = 0; i < count; i++) values[i] = between(t, -size, size - 1);
    return epilogue(t, (along ? bz_take_along : bz_take)(t->g, x, given(t, indices), axis));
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

static void *address_of(const trial *t, const bz_buffer *buffer, void **addresses, char *constants) {
    if (buffer->kind == BZ_BUFFER_INPUT) return t->inputs[buffer->index].data;
    if (buffer->kind == BZ_BUFFER_CONSTANT) return constants + buffer->index;
    return buffer->kind == BZ_BUFFER_PART ? addresses[buffer->index] : fenced(t->arena, buffer->bytes);
}

/* Gives the plan's only output. */
static void *run_plan(const trial *t, bz_device *device, const bz_plan *plan) {
    bz_program *program;
    bz_bound *bound;
    void *constants, *output = NULL, **addresses = BZ_NEW(t->arena, void *, plan->buffers.count);
    assert_int_equal(bz_cpu_backend.load(device, plan, &program, &constants), BZ_OK);
    for (int i = 0; i < plan->buffers.count; i++) {
        addresses[i] = address_of(t, &plan->buffers.at[i], addresses, constants);
        if (plan->buffers.at[i].kind == BZ_BUFFER_OUTPUT) output = addresses[i];
    }
    BZ_LIST(int64_t) words = {0};
    for (int s = 0; s < plan->steps.count; s++)
        for (int i = 0; i < plan->steps.at[s].launches.count; i++) {
            const bz_words *given_words = &plan->steps.at[s].launches.at[i].words;
            for (int k = 0; k < given_words->count; k++)
                BZ_PUSH(t->arena, words, bz_word_value(given_words->at[k], s, NULL, addresses));
        }
    assert_int_equal(bz_cpu_backend.bind(program, 0, plan->steps.count, words.at, &bound), BZ_OK);
    assert_int_equal(bz_cpu_backend.enqueue(bound, NULL), BZ_OK);
    bz_cpu_backend.unbind(bound);
    bz_cpu_backend.unload(program);
    return output;
}

static void compare(const trial *t, const bz_array *expected, void *data, const char *device) {
    const bz_array got = {expected->type, expected->shape, data};
    int64_t count = bz_shape_count(&got.shape);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(bz_array_real(expected, i))) largest = fmax(largest, fabs(bz_array_real(expected, i)));
    for (int64_t i = 0; i < count; i++) {
        double want = bz_array_real(expected, i), have = bz_array_real(&got, i);
        double allowed = t->each_element ? 1e-6 * fabs(want) + 2e-38 : 2e-5 * largest;
        if (have == want || (isnan(have) && isnan(want)) || (isfinite(want) && fabs(have - want) <= allowed)) continue;
        fail_msg("seed %d on %s: element %lld is %.9g, not %.9g\n%s", t->seed, device, (long long)i, have, want,
                 bz_graph_text(t->g));
    }
}

static bz_status run_trial(bz_arena *arena, void *argument) {
    static const char *const targets[] = {"portable", "avx2", "avx512"};
    family *f = argument;
    trial t = {arena, bz_graph_create(arena), f->seed, (uint64_t)f->seed * 0x9e3779b97f4a7c15U};
    bz_value result = f->build(&t);
    BZ_TRY(t.g->status);
    BZ_PUSH(arena, t.g->outputs, result);
    bz_array expected;
    BZ_TRY(bz_graph_evaluate(t.g, t.inputs, arena, &expected));
    for (int i = 0; i < BZ_COUNT(targets); i++) {
        bz_device *device;
        if (bz_cpu_backend.open(&(bz_device_request){.arch = targets[i], .threads = one_in(&t, 3) ? 3 : 1}, &device))
            continue;
        bz_plan *plan;
        BZ_TRY(bz_plan_build(arena, t.g, device, &(bz_plan_options){.workspace = 1 << 30}, &plan));
        for (int s = 0; s < plan->steps.count; s++) f->sightings += strstr(plan->steps.at[s].tactic, f->tactic) != NULL;
        if (device->present) compare(&t, &expected, run_plan(&t, device, plan), device->name);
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
