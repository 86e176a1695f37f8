/* Scans, sorts, scatters and suppression on the GPU against the plain evaluator. Values are small whole numbers, so
 * ties are many and every result must be exact. `test_cuda_tactics N` runs N seeds of each. */
#include "cuda/device.h"
#include "cuda/driver.h"
#include "gpu.h"
#include "graph/build.h"
#include "graph/evaluate.h"

#include <math.h>

enum { MOST_INPUTS = 8 };

typedef struct {
    bz_arena *arena;
    bz_graph *g;
    int seed;
    uint64_t random;
    bz_array inputs[MOST_INPUTS];
    bz_dim symbol; /* stands for one size in every other trial */
    int64_t symbol_value;
} trial;

typedef struct {
    bz_value (*build)(trial *t);
    int seed;
} family;

static int seed_count = 8;

static int64_t between(trial *t, int64_t low, int64_t high) {
    t->random = t->random * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((t->random >> 33) % (uint64_t)(high - low + 1));
}

#define PICK(index, ...) ((const int64_t[]){__VA_ARGS__}[(index) % BZ_COUNT(((int64_t[]){__VA_ARGS__}))])
#define ONE_OF(t, ...) PICK(between(t, 0, 1 << 20), __VA_ARGS__)

/* A symbol is tuned for another size than it turns out to have. */
static bz_dim flexible(trial *t, int64_t size) {
    if (between(t, 0, 1)) return size;
    const int64_t hint = ONE_OF(t, size / 3 + 1, 2 * size + 1);
    t->symbol_value = size;
    return t->symbol = bz_dim_symbol(t->g->dims, "n", 0, hint, ONE_OF(t, 3 * size + 1, INT64_MAX));
}

static bz_type any_type(trial *t) {
    return (bz_type)ONE_OF(t, BZ_F32, BZ_F32, BZ_F64, BZ_F16, BZ_BF16, BZ_I8, BZ_U16, BZ_I32, BZ_I64, BZ_U64);
}

/* An input of numbers in [low, high]; with `special`, a few are NaN, infinite or minus zero. */
static bz_value input(trial *t, bz_type type, const bz_shape *shape, int64_t low, int64_t high, bool special) {
    bz_array *array = &t->inputs[t->g->inputs.count];
    *array = (bz_array){type, *shape};
    for (int i = 0; i < shape->rank; i++)
        if (!bz_dim_is_fixed(shape->dims[i])) array->shape.dims[i] = t->symbol_value;
    const int64_t count = bz_shape_count(&array->shape);
    double *values = BZ_NEW(t->arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        const int64_t odd = special && bz_type_is_float(type) ? between(t, 0, 99) : 99;
        values[i] = odd < 5 ? (double[]){NAN, -NAN, INFINITY, -INFINITY, -0.0}[odd] : (double)between(t, low, high);
        if (bz_type_of(type)->kind == BZ_KIND_UNSIGNED) values[i] = fabs(values[i]);
    }
    array->data = bz_arena_alloc(t->arena, (size_t)count, (size_t)bz_type_size(type));
    bz_convert(BZ_F64, values, type, array->data, count);
    return bz_input(t->g, type, shape);
}

static bz_value cumulative(trial *t) {
    const int64_t length = PICK(t->seed, 5, 1027, 30001, 40, 1, 9000, 300000);
    const int64_t inner = length == 40 ? 1100 : length < 2000 ? ONE_OF(t, 1, 3) : 1;
    const bool product = t->seed % 3 == 1;
    const bz_shape shape = {3, {2, flexible(t, length), inner}};
    bz_value x = input(t, any_type(t), &shape, product ? 0 : -3, product ? 1 : 3, false);
    if (product) x = bz_sub(t->g, bz_add(t->g, x, x), bz_scalar_like(t->g, x, 1));
    return bz_cumulative(t->g, product ? BZ_FN_MUL : BZ_FN_ADD, x, 1);
}

static bz_value sort(trial *t) {
    const int64_t length = PICK(t->seed, 7, 300, 5000, 70001, 1, 2048, 33, 4097);
    const bz_shape shape = {3, {length < 40 ? 50 : length < 9000 ? 2 : 1, flexible(t, length), length < 999 ? 3 : 1}};
    const bz_dim count = bz_dim_min(t->g->dims, shape.dims[1], ONE_OF(t, 1, 50, 2500, length));
    return bz_sort(t->g, input(t, any_type(t), &shape, -120, 120, true), 1, count, between(t, 0, 1));
}

/* Along one axis with indices that are full or repeated, or of whole slices by two indices. */
static bz_value scatter(trial *t) {
    const bz_fn fn = (bz_fn)ONE_OF(t, BZ_FN_CAST, BZ_FN_CAST, BZ_FN_ADD, BZ_FN_MINIMUM, BZ_FN_MAXIMUM);
    const bz_dim length = flexible(t, PICK(t->seed / 2, 3, 200, 2500, 60));
    const bz_type type = any_type(t);
    bz_value x = input(t, type, BZ_SHAPE(3, 41, 5), -9, 9, false);
    if (t->seed % 2) {
        bz_value updates = input(t, type, BZ_SHAPE(2, length, 4), -3, 3, false);
        bz_value indices = input(t, BZ_I64, BZ_SHAPE(ONE_OF(t, 1, 2), length, ONE_OF(t, 1, 4)), -41, 40, false);
        return bz_scatter(t->g, fn, x, updates, &(bz_indexing){{0, -1, 2}}, &indices);
    }
    bz_value updates = input(t, type, BZ_SHAPE(length, 2, 5), -3, 3, false);
    bz_value first = input(t, BZ_I32, BZ_SHAPE(length, 1, 1), -3, 2, false);
    bz_value second = input(t, BZ_I64, BZ_SHAPE(length, 2, 1), -41, 40, false);
    return bz_scatter(t->g, fn, x, updates, &(bz_indexing){{-1, -2, 2}}, (bz_value[]){first, second});
}

static bz_value nms(trial *t) {
    bz_graph *g = t->g;
    const bz_dim n = flexible(t, PICK(t->seed, 6, 700, 256, 1100));
    bz_value corners = input(t, BZ_F32, BZ_SHAPE(2, n, 2), 0, ONE_OF(t, 9, 80), false);
    bz_value sizes = input(t, BZ_F32, BZ_SHAPE(2, n, 2), 0, 20, false);
    bz_value boxes = bz_concat(g, (bz_value[]){corners, bz_add(g, corners, sizes)}, 2, 2);
    bz_value order = input(t, BZ_I64, BZ_SHAPE(2, 2, n), 0, t->inputs[0].shape.dims[1] - 1, false);
    bz_value left = input(t, BZ_I64, BZ_SHAPE(2, 2, 1), 0, 1500, false);
    order = bz_where(g, bz_binary(g, BZ_FN_LESS, bz_iota(g, n), left), order, bz_integer(g, BZ_I64, -1));
    return bz_nms(g, boxes, order, bz_real(g, BZ_F32, t->seed % 3 * 0.25),
                  bz_integer(g, BZ_I64, ONE_OF(t, 3, 90, 999)));
}

static void *device_memory(const trial *t, bz_device *device, const void *data, int64_t bytes) {
    void **memory = bz_cuda_owned(t->arena, device, bz_cu.cuMemFree);
    assert_int_equal(bz_cuda_allocate(device, bytes, memory), BZ_OK);
    if (data) assert_int_equal(bz_cuda_copy(device, NULL, BZ_TO_DEVICE, *memory, data, bytes), BZ_OK);
    return *memory;
}

static int64_t *symbol_values(const trial *t, const bz_plan *plan) {
    int64_t *values = BZ_NEW(t->arena, int64_t, plan->program.count);
    for (int i = 0; i < plan->program.count; i++) values[i] = t->symbol_value;
    bz_dim_run(&plan->program, values);
    return values;
}

static bool guards_hold(const bz_plan *plan, const int64_t *values) {
    for (const bz_guard *guard = plan->guards.at; guard < plan->guards.at + plan->guards.count; guard++) {
        const int64_t value = bz_dim_value(values, guard->value);
        if ((value >= guard->low && value <= guard->high) == guard->outside) return false;
    }
    return true;
}

/* Runs the plan twice, the second time as a graph. Every buffer is an allocation of its own. */
static bz_status run_plan(const trial *t, bz_device *device, const bz_plan *plan, const int64_t *values, void *out) {
    bz_program *program;
    bz_bound *bound;
    void *constants, **addresses = BZ_NEW(t->arena, void *, plan->buffers.count);
    int output = 0;
    BZ_TRY(bz_cuda_backend.load(device, plan, &program, &constants));
    for (int i = 0; i < plan->buffers.count; i++) {
        const bz_buffer *b = &plan->buffers.at[i];
        const void *data = b->kind == BZ_BUFFER_INPUT ? t->inputs[b->index].data : NULL;
        addresses[i] = b->kind == BZ_BUFFER_CONSTANT ? (char *)constants + b->index
                       : b->kind == BZ_BUFFER_PART   ? addresses[b->index]
                                                     : device_memory(t, device, data, bz_dim_value(values, b->bytes));
        if (b->kind == BZ_BUFFER_OUTPUT) output = i;
    }
    BZ_LIST(int64_t) words = {0};
    for (int s = 0; s < plan->steps.count; s++)
        for (int i = 0; i < plan->steps.at[s].launches.count; i++) {
            const bz_words own = plan->steps.at[s].launches.at[i].words;
            for (int k = 0; k < own.count; k++)
                BZ_PUSH(t->arena, words, bz_word_value(own.at[k], s, values, addresses));
        }
    BZ_TRY(bz_cuda_backend.bind(program, 0, plan->steps.count, words.at, &bound));
    for (int run = 0; run < 2; run++) BZ_TRY(bz_cuda_backend.enqueue(bound, NULL));
    const int64_t bytes = bz_dim_value(values, plan->buffers.at[output].bytes);
    BZ_TRY(bz_cuda_copy(device, NULL, BZ_TO_HOST, out, addresses[output], bytes));
    bz_cuda_backend.unbind(bound);
    bz_cuda_backend.unload(program);
    return BZ_OK;
}

static bz_status run_trial(bz_arena *arena, void *argument) {
    const family *f = argument;
    trial t = {arena, bz_graph_create(arena), f->seed, (uint64_t)f->seed * 0x9e3779b97f4a7c15U};
    bz_value result = f->build(&t);
    BZ_TRY(t.g->status);
    BZ_PUSH(arena, t.g->outputs, result);
    bz_array expected;
    bz_device *device;
    bz_plan *plan;
    BZ_TRY(bz_graph_evaluate(t.g, t.inputs, arena, &expected));
    BZ_TRY(open_gpu(arena, &device));
    BZ_TRY(bz_plan_build(arena, t.g, device, &(bz_plan_options){.workspace = 1 << 30}, &plan));
    const int64_t *values = symbol_values(&t, plan), count = bz_shape_count(&expected.shape);
    if (!guards_hold(plan, values)) return BZ_OK; /* an engine would build another variant */
    const bz_array got = {expected.type, expected.shape, BZ_NEW(arena, int64_t, count)};
    BZ_TRY(run_plan(&t, device, plan, values, got.data));
    for (int64_t i = 0; i < count; i++)
        if (bz_array_real(&got, i) != bz_array_real(&expected, i))
            return bz_error(BZ_RUN_ERROR, "element %lld is %g, not %g\n%s", (long long)i, bz_array_real(&got, i),
                            bz_array_real(&expected, i), bz_graph_text(t.g));
    return BZ_OK;
}

static void run_family(void **state) {
    family *f = *state;
    skip_without_gpu();
    for (f->seed = 0; f->seed < seed_count; f->seed++)
        if (bz_with_arena(run_trial, f)) fail_msg("seed %d: %s", f->seed, bz_error_text());
}

int main(int count, char **arguments) {
    if (count > 1) seed_count = (int)strtol(arguments[1], NULL, 10);
    emulate_missing_gpu(arguments[0]);
    const struct CMUnitTest tests[] = {{"cumulative", run_family, .initial_state = &(family){cumulative}},
                                       {"sort", run_family, .initial_state = &(family){sort}},
                                       {"scatter", run_family, .initial_state = &(family){scatter}},
                                       {"nms", run_family, .initial_state = &(family){nms}}};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
