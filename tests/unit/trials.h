/* Seeded graphs of odd shapes, and how to run their plans against the plain evaluator; for the back ends' tests. */
#ifndef BZ_TESTS_TRIALS_H
#define BZ_TESTS_TRIALS_H

#include "graph/build.h"
#include "graph/evaluate.h"
#include "plan/backend.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { MOST_PORTS = 12 };

typedef struct {
    bz_dim symbol;
    int64_t value;
} binding;

typedef struct {
    bz_arena *arena;
    bz_graph *g;
    int seed;
    uint64_t random;
    bz_array inputs[MOST_PORTS];
    bool each_element; /* judged against its own size, not the whole output's */
    bool symbolic;     /* varying() gives symbols */
    BZ_LIST(binding) bindings;
    double least_scale; /* that an output is judged against, where it may cancel to nothing */
} trial;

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

/* The size, or in a symbolic trial a symbol for it that is tuned for another. */
static bz_dim varying(trial *t, int64_t size) {
    if (!t->symbolic) return size;
    const binding b = {bz_dim_symbol(t->g->dims, "size", 1, between(t, 3, 2 * size + 1), 4 * size + 9), size};
    BZ_PUSH(t->arena, t->bindings, b);
    return b.symbol;
}

static bz_array noise(trial *t, const bz_shape *given_shape) {
    bz_shape actual = *given_shape, *shape = &actual;
    for (int i = 0; i < shape->rank; i++)
        for (int k = 0; k < t->bindings.count; k++)
            if (shape->dims[i] == t->bindings.at[k].symbol) shape->dims[i] = t->bindings.at[k].value;
    int64_t count = bz_shape_count(shape);
    float *data = fenced(t->arena, count * 4);
    for (int64_t i = 0; i < count; i++) data[i] = (float)between(t, -10000, 10000) / 10000;
    return (bz_array){BZ_F32, *shape, data};
}

static bz_value given(trial *t, bz_array array) {
    t->inputs[t->g->inputs.count] = array;
    return bz_input(t->g, array.type, &array.shape);
}

static bz_value noisy_input(trial *t, const bz_shape *shape) {
    t->inputs[t->g->inputs.count] = noise(t, shape);
    return bz_input(t->g, BZ_F32, shape);
}

static bz_value weights(trial *t, const bz_shape *shape) {
    bz_array array = noise(t, shape);
    return bz_constant(t->g, &array);
}

/* An input of this shape; at times a slice of a larger one, or a transpose. */
static bz_value input(trial *t, const bz_shape *shape) {
    bz_shape stored = *shape;
    int64_t axis = between(t, 0, shape->rank - 1), other = between(t, 0, shape->rank - 1);
    if (one_in(t, 2)) return noisy_input(t, shape);
    if (one_in(t, 2) && bz_dim_is_fixed(stored.dims[axis])) {
        int64_t step = ONE_OF(t, 1, 1, 2, -1), span = stored.dims[axis] *= step == 2 ? 2 : 1;
        stored.dims[axis] += 3;
        return bz_slice_axis(t->g, noisy_input(t, &stored), axis, step < 0 ? span : 2, shape->dims[axis], step);
    }
    int64_t order[BZ_MAX_RANK];
    for (int i = 0; i < shape->rank; i++) {
        order[i] = i == axis ? other : i == other ? axis : i;
        stored.dims[i] = shape->dims[order[i]];
    }
    return bz_permute(t->g, noisy_input(t, &stored), order);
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
    if (one_in(t, 2) && bz_dim_is_fixed(shape.dims[shape.rank - 1]))
        y = bz_add(g, y, weights(t, BZ_SHAPE(shape.dims[shape.rank - 1])));
    if (t->symbolic) return y;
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
    geometry m = {{rank}, .x = {rank + 2, {varying(t, between(t, 1, 2))}}};
    m.x.dims[rank + 1] = channels;
    for (int i = 0; i < rank; i++) {
        bz_window *w = &m.window;
        w->size[i] = rank == 3 ? between(t, 1, 3) : ONE_OF(t, 1, 2, 3, 3, 3, 4, 5, 7);
        w->stride[i] = dense ? 1 : ONE_OF(t, 1, 1, 2, 3);
        w->dilation[i] = dense ? 1 : ONE_OF(t, 1, 1, 1, 2);
        w->before[i] = between(t, 0, w->size[i] - 1);
        m.after[i] = between(t, 0, w->size[i] - 1);
        m.x.dims[i + 1] = (w->size[i] - 1) * w->dilation[i] + between(t, 1, rank == 1 ? 90 : rank == 2 ? 14 : 4);
        if (w->size[i] <= 3 && w->dilation[i] == 1) m.x.dims[i + 1] = varying(t, m.x.dims[i + 1]);
    }
    return m;
}

/* For one seed in four, a window that is too large to unroll. */
static void enlarge(trial *t, geometry *m) {
    for (int i = 0; i < m->window.rank && m->window.rank < 3 && t->seed % 4 == 1; i++) {
        const int64_t more = m->window.rank == 1 ? between(t, 13, 30) : 7;
        m->window.size[i] += more;
        m->x.dims[i + 1] = bz_dim_hint(t->g->dims, m->x.dims[i + 1]) + more * m->window.dilation[i];
    }
}

static bz_value convolve(trial *t, int64_t groups, int64_t channels, int64_t filters, bool dense) {
    geometry m = any_geometry(t, groups * channels, dense);
    if (channels * filters == 1) enlarge(t, &m);
    bz_shape w = {m.x.rank, {groups * filters}};
    for (int i = 0; i < m.window.rank; i++) w.dims[i + 1] = m.window.size[i];
    w.dims[w.rank - 1] = channels;
    bz_value x = input(t, &m.x), kernel = one_in(t, 6) ? input(t, &w) : weights(t, &w);
    /* Errors are judged by the greatest result, so an epilogue that clips must not hide how large the sums were. */
    const double depth = (double)bz_dim_product(t->g->dims, w.dims + 1, w.rank - 1);
    if (kernel->constant) kernel = bz_div(t->g, kernel, bz_scalar_like(t->g, kernel, sqrt(depth)));
    return epilogue(t, bz_conv(t->g, x, kernel, &m.window, m.after, groups));
}

static bz_value conv(trial *t) {
    int64_t groups = ONE_OF(t, 1, 1, 1, 3), channels = ONE_OF(t, 1, 3, 4, 13, 33);
    return convolve(t, groups, channels, ONE_OF(t, 1, 2, 7, 16, 21, groups > 1 ? 5 : 70), false);
}

static bz_value depthwise(trial *t) { return convolve(t, ONE_OF(t, 2, 8, 19, 48, 85), 1, 1, one_in(t, 2)); }

static bz_value pool(trial *t) {
    geometry m = any_geometry(t, ONE_OF(t, 1, 3, 16, 37, 85), false);
    enlarge(t, &m);
    bz_value x = input(t, &m.x);
    return epilogue(t, bz_pool(t->g, one_in(t, 2) ? BZ_FN_ADD : BZ_FN_MAXIMUM, x, &m.window, m.after));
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

static void *device_buffer(const trial *t, bz_device *device, int64_t bytes, const void *contents) {
    if (!strcmp(device->backend->name, "cpu")) return contents ? (void *)contents : fenced(t->arena, bytes);
    void *memory;
    assert_int_equal(device->backend->allocate(device, BZ_MAX(bytes, 1), &memory), BZ_OK);
    if (contents) assert_int_equal(device->backend->copy(device, NULL, BZ_TO_DEVICE, memory, contents, bytes), BZ_OK);
    return memory;
}

static int64_t *symbol_values(const trial *t, const bz_plan *plan) {
    int64_t *values = BZ_NEW(t->arena, int64_t, plan->program.count);
    for (int i = 0; i < plan->inputs.count; i++)
        for (int axis = 0; axis < t->inputs[i].shape.rank; axis++) {
            const bz_dim size = plan->inputs.at[i].shape.dims[axis];
            if (!bz_dim_is_fixed(size)) values[(uint32_t)size] = t->inputs[i].shape.dims[axis];
        }
    bz_dim_run(&plan->program, values);
    return values;
}

/* Each buffer is an allocation of its own. */
static void **run_for_outputs(const trial *t, bz_device *device, const bz_plan *plan) {
    const bz_backend *backend = device->backend;
    const int64_t *values = symbol_values(t, plan);
    bz_program *program;
    bz_bound *bound;
    void *constants, **outputs = BZ_NEW(t->arena, void *, plan->outputs.count),
                     **addresses = BZ_NEW(t->arena, void *, plan->buffers.count);
    assert_int_equal(backend->load(device, plan, &program, &constants), BZ_OK);
    for (int i = 0; i < plan->buffers.count; i++) {
        const bz_buffer *b = &plan->buffers.at[i];
        if (b->kind == BZ_BUFFER_CONSTANT) addresses[i] = (char *)constants + b->index;
        else if (b->kind == BZ_BUFFER_PART) addresses[i] = addresses[b->index];
        else
            addresses[i] = device_buffer(t, device, bz_dim_value(values, b->bytes),
                                         b->kind == BZ_BUFFER_INPUT ? t->inputs[b->index].data : NULL);
    }
    BZ_LIST(int64_t) words = {0};
    for (int s = 0; s < plan->steps.count; s++)
        for (int i = 0; i < plan->steps.at[s].launches.count; i++) {
            const bz_words *given_words = &plan->steps.at[s].launches.at[i].words;
            for (int k = 0; k < given_words->count; k++)
                BZ_PUSH(t->arena, words, bz_word_value(given_words->at[k], s, values, addresses));
        }
    if (backend->bind(program, 0, plan->steps.count, words.at, &bound) || backend->enqueue(bound, NULL) ||
        backend->synchronise(device, NULL))
        fail_msg("seed %d: %s", t->seed, bz_error_text());
    for (int i = 0; i < plan->buffers.count; i++) {
        const bz_buffer *b = &plan->buffers.at[i];
        const int64_t bytes = bz_dim_value(values, b->bytes);
        if (b->kind == BZ_BUFFER_OUTPUT)
            assert_int_equal(backend->copy(device, NULL, BZ_TO_HOST, outputs[b->index] = BZ_NEW(t->arena, char, bytes),
                                           addresses[i], bytes),
                             BZ_OK);
        if (strcmp(backend->name, "cpu") != 0 && b->kind != BZ_BUFFER_CONSTANT && b->kind != BZ_BUFFER_PART)
            backend->release(device, addresses[i]);
    }
    backend->unbind(bound);
    backend->unload(program);
    return outputs;
}

static void *run_plan(const trial *t, bz_device *device, const bz_plan *plan) {
    return run_for_outputs(t, device, plan)[0];
}

static void compare(const trial *t, const bz_array *expected, void *data, double tolerance, const char *device) {
    const bz_array got = {expected->type, expected->shape, data};
    int64_t count = bz_shape_count(&got.shape);
    double largest = t->least_scale;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(bz_array_real(expected, i))) largest = fmax(largest, fabs(bz_array_real(expected, i)));
    for (int64_t i = 0; i < count; i++) {
        double want = bz_array_real(expected, i), have = bz_array_real(&got, i);
        double allowed = t->each_element ? 1e-6 * fabs(want) + 2e-38 : tolerance * largest;
        if (have == want || (isnan(have) && isnan(want)) || (isfinite(want) && fabs(have - want) <= allowed)) continue;
        fail_msg("seed %d on %s: element %lld is %.9g, not %.9g\n%s", t->seed, device, (long long)i, have, want,
                 bz_graph_text(t->g));
    }
}

static trial begin_trial(bz_arena *arena, int seed) {
    return (trial){arena, bz_graph_create(arena), seed, (uint64_t)seed * 0x9e3779b97f4a7c15U};
}

/* Builds the trial's graph, and gives the evaluator's result. */
static bz_status expect(trial *t, bz_value (*build)(trial *t), bz_array *expected) {
    bz_value result = build(t);
    BZ_TRY(t->g->status);
    BZ_PUSH(t->arena, t->g->outputs, result);
    return bz_graph_evaluate(t->g, t->inputs, t->arena, expected);
}

#endif
