/* Seeded graphs of mixed operators, with shared and exposed intermediates and symbolic sizes. The optimised graph, and
 * its plans, must give what the evaluator makes of the graph as it was built. */
#include "cpu/cpu.h"
#include "gpu.h"
#include "optimised.h"

enum { MOST_ELEMENTS = 6000, MOST_RANK = 6 };
static const double TOLERANCE = 1e-4;

typedef struct {
    trial *t;
    bz_graph *g;
    bz_values pool;
} grower;

static int any_axis(grower *w, bz_value x) { return (int)between(w->t, 0, x->shape.rank - 1); }

/* An earlier value whose sizes are x's, or 1 where `broadcasts`, on all axes but `free_axis`. */
static bz_value partner(grower *w, bz_value x, int free_axis, bool broadcasts) {
    for (int tries = 0; tries < 20; tries++) {
        const bz_value y = w->pool.at[between(w->t, 0, w->pool.count - 1)];
        bool fits = y->shape.rank == x->shape.rank && y != x;
        for (int i = 0; fits && i < x->shape.rank; i++)
            fits = i == free_axis || y->shape.dims[i] == x->shape.dims[i] || (broadcasts && y->shape.dims[i] == 1);
        if (fits) return y;
    }
    return bz_unary(w->g, BZ_FN_TANH, x);
}

static bz_value grow_unary(grower *w, bz_value x) {
    if (one_in(w->t, 2)) return relu(w->g, x);
    if (one_in(w->t, 3)) return bz_mul(w->g, x, bz_unary(w->g, BZ_FN_SIGMOID, x));
    return bz_unary(w->g, (bz_fn)ONE_OF(w->t, BZ_FN_NEG, BZ_FN_TANH, BZ_FN_GELU), x);
}

static bz_value grow_binary(grower *w, bz_value x) {
    bz_shape shape = x->shape;
    const int axis = any_axis(w, x);
    for (int i = 0; i < shape.rank; i++)
        if (!bz_dim_is_fixed(shape.dims[i]) || (i != axis && !one_in(w->t, 6))) shape.dims[i] = 1;
    const bz_value y = one_in(w->t, 2) ? weights(w->t, &shape) : partner(w, x, -1, true);
    const bz_fn fn = (bz_fn)ONE_OF(w->t, BZ_FN_ADD, BZ_FN_ADD, BZ_FN_SUB, BZ_FN_MUL, BZ_FN_MUL, BZ_FN_MAXIMUM);
    if (y->constant && one_in(w->t, 8))
        return bz_where(w->g, bz_cast(w->g, relu(w->g, y), BZ_BOOL), x, partner(w, x, -1, true));
    return one_in(w->t, 2) ? bz_binary(w->g, fn, x, y) : bz_binary(w->g, fn, y, x);
}

static bz_value grow_permute(grower *w, bz_value x) {
    const int from = any_axis(w, x);
    return bz_move_axis(w->g, x, from, any_axis(w, x));
}

/* Merges two axes, splits one, or both. */
static bz_value grow_reshape(grower *w, bz_value x) {
    const int merged = one_in(w->t, 2) ? any_axis(w, x) : 0, split = one_in(w->t, 2) ? any_axis(w, x) : -1;
    const int64_t factor = ONE_OF(w->t, 1, 2, 2, 3, 4);
    bz_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        if (!i || i != merged) shape.dims[shape.rank++] = 1;
        bz_dim *size = &shape.dims[shape.rank - 1];
        *size = bz_dim_mul(w->g->dims, *size, x->shape.dims[i]);
        if (i != split || !bz_dim_divisible(w->g->dims, *size, factor)) continue;
        const bool outer = one_in(w->t, 2);
        size[outer] = bz_dim_div(w->g->dims, *size, factor);
        size[!outer] = factor;
        shape.rank++;
    }
    return bz_reshape(w->g, x, &shape);
}

static bz_value grow_repeat(grower *w, bz_value x) {
    const int axis = any_axis(w, x);
    const bz_value spread = bz_unsqueeze(w->g, x, axis + between(w->t, 0, 1));
    bz_shape repeated = spread->shape, shape = x->shape;
    repeated.dims[axis + (repeated.dims[axis] != 1)] = 2;
    shape.dims[axis] = bz_dim_mul(w->g->dims, shape.dims[axis], 2);
    return bz_reshape(w->g, bz_broadcast(w->g, spread, &repeated), &shape);
}

static bz_value grow_slice(grower *w, bz_value x) {
    const int axis = any_axis(w, x);
    const bz_dim size = x->shape.dims[axis], half = bz_dim_ceil_div(w->g->dims, size, 2);
    switch (between(w->t, 0, 3)) {
    case 0: return bz_slice_axis(w->g, x, axis, bz_dim_sub(w->g->dims, size, 1), size, -1);
    case 1: return bz_slice_axis(w->g, x, axis, 0, half, 2);
    default: break;
    }
    const bz_dim rest = bz_dim_sub(w->g->dims, size, half);
    const bz_value front = bz_slice_axis(w->g, x, axis, 0, half, 1);
    BZ_PUSH(w->t->arena, w->pool, front);
    if (bz_dim_low(w->g->dims, rest) < 1) return x;
    const bz_value back = bz_slice_axis(w->g, x, axis, half, rest, 1), parts[] = {relu(w->g, back), front, back, front};
    return one_in(w->t, 2) ? back : bz_concat(w->g, parts + between(w->t, 0, 1), 3, axis);
}

static bz_value grow_pad(grower *w, bz_value x) {
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    before[any_axis(w, x)] = 1;
    after[any_axis(w, x)] = 2;
    return bz_pad(w->g, x, before, after, bz_scalar_like(w->g, x, one_in(w->t, 3)));
}

static bz_value grow_concat(grower *w, bz_value x) {
    const int axis = any_axis(w, x), count = (int)between(w->t, 2, 3);
    bz_value parts[3];
    for (int i = 0; i < count; i++) parts[i] = partner(w, x, axis, false);
    parts[between(w->t, 0, count - 1)] = x;
    return bz_concat(w->g, parts, count, axis);
}

static bz_value grow_take(grower *w, bz_value x) {
    const int axis = any_axis(w, x), count = (int)between(w->t, 1, 3);
    const int64_t size = bz_dim_low(w->g->dims, x->shape.dims[axis]);
    bz_dim at[3];
    for (int i = 0; i < count; i++) at[i] = between(w->t, -size, size - 1);
    const bz_value indices = bz_dim_vector(w->g, at, count);
    return size < 1 ? x
                    : bz_take(w->g, x, count == 1 && x->shape.rank > 1 ? bz_squeeze(w->g, indices, 0) : indices, axis);
}

static bz_value grow_lines(grower *w, bz_value x) {
    const int axis = any_axis(w, x);
    const int64_t axes = 1 << axis | 1 << any_axis(w, x);
    switch (between(w->t, 0, 4)) {
    case 0: return bz_softmax(w->g, x, bz_axes_are_adjacent(axes) ? axes : 1 << axis);
    case 1: return bz_norm(w->g, x, axes, 0.25, one_in(w->t, 2));
    case 2: return times(w->g, bz_cumulative(w->g, BZ_FN_ADD, x, axis), 0.125);
    case 3: return times(w->g, bz_reduce(w->g, BZ_FN_ADD, x, axes), 0.125);
    default: return bz_reduce(w->g, BZ_FN_MAXIMUM, x, axes);
    }
}

/* One, or two siblings that may well be read together. */
static bz_value grow_convs(grower *w, bz_value x) {
    if (x->shape.rank < 3 || x->shape.rank > 4 || x->shape.dims[1] > 64) return x;
    const int64_t size = ONE_OF(w->t, 1, 3), stride = ONE_OF(w->t, 1, 1, 2);
    if (one_in(w->t, 5)) x = grow_pad(w, x);
    bz_value y = conv_layer(w->t, x, ONE_OF(w->t, 1, 3, 8, 8, x->shape.dims[1]), size, stride);
    bz_shape channels = {y->shape.rank - 1, {y->shape.dims[1], 1, 1}};
    while (one_in(w->t, 3)) y = (one_in(w->t, 2) ? bz_add : bz_mul)(w->g, y, weights(w->t, &channels));
    if (one_in(w->t, 2)) return y;
    y = grow_slice(w, relu(w->g, y));
    BZ_PUSH(w->t->arena, w->pool, y);
    return grow_concat(w, relu(w->g, conv_layer(w->t, x, 8, size, stride)));
}

static bz_value grow_pool(grower *w, bz_value x) {
    if (x->shape.rank != 4) return x;
    const bz_window window = {2, {3, 2}, {between(w->t, 1, 2), 1}, {1, 1}, {1, 0}};
    const bz_fn fn = one_in(w->t, 2) ? BZ_FN_ADD : BZ_FN_MAXIMUM;
    return bz_move_axis(w->g, bz_pool(w->g, fn, bz_move_axis(w->g, x, 1, -1), &window, BZ_AXES(1, 1)), -1, 1);
}

static bz_value grow_product(grower *w, bz_value x) {
    bz_graph *g = w->g;
    const bz_dim depth = x->shape.dims[x->shape.rank - 1];
    if (x->shape.rank < 2) return x;
    if (depth <= 64 && !one_in(w->t, 4))
        return times(g, bz_matmul(g, x, weights(w->t, BZ_SHAPE(depth, ONE_OF(w->t, 3, 8, 8, depth)))), 0.25);
    if (bz_dim_hint(g->dims, x->shape.dims[x->shape.rank - 2]) > 32) return x;
    const bz_value scores =
        times(g, bz_matmul(g, bz_unary(g, BZ_FN_TANH, x), bz_move_axis(g, partner(w, x, -1, false), -1, -2)), 0.25);
    return bz_matmul(g, bz_softmax(g, scores, 1 << (x->shape.rank - 1)), x);
}

static void grow_graph(trial *t) {
    static bz_value (*const steps[])(grower *, bz_value) = {
        grow_unary,   grow_binary,  grow_binary, grow_binary, grow_permute, grow_permute,
        grow_reshape, grow_reshape, grow_repeat, grow_slice,  grow_pad,     grow_concat,
        grow_take,    grow_lines,   grow_convs,  grow_convs,  grow_pool,    grow_product};
    grower w = {t, t->g};
    t->symbolic = one_in(t, 3);
    t->least_scale = 1;
    bz_shape shape = {(int)ONE_OF(t, 2, 3, 4, 4, 4)};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = ONE_OF(t, 1, 2, 3, 4, 6, 8);
        if (i != 1 && one_in(t, 2)) shape.dims[i] = varying(t, shape.dims[i]);
    }
    for (int i = 0; i < 2; i++) BZ_PUSH(t->arena, w.pool, noisy_input(t, &shape));
    for (int64_t left = between(t, 3, 24); left > 0; left--) {
        const bz_value x = w.pool.at[one_in(t, 5) ? between(t, 0, w.pool.count - 1) : w.pool.count - 1];
        const bz_value y = steps[between(t, 0, BZ_COUNT(steps) - 1)](&w, x);
        assert_ok(t, t->g->status);
        if (y->shape.rank <= MOST_RANK && bz_dim_hint(t->g->dims, bz_element_count(t->g, y)) <= MOST_ELEMENTS)
            BZ_PUSH(t->arena, w.pool, y);
    }
    expose(t, w.pool.at[w.pool.count - 1]);
    while (t->g->outputs.count < 4 && !one_in(t, 3)) expose(t, w.pool.at[between(t, 0, w.pool.count - 1)]);
}

static void check_plan(trial *t, const bz_backend *backend) {
    grow_graph(t);
    const bz_array *expected = optimise(t, TOLERANCE);
    bz_device *device;
    bz_plan *plan;
    assert_ok(t, backend->open(&(bz_device_request){.threads = 1}, &device));
    assert_ok(t, bz_plan_build(t->arena, t->g, device, &(bz_plan_options){.workspace = 1 << 30}, &plan));
    void **outputs = run_for_outputs(t, device, plan);
    for (int i = 0; i < plan->outputs.count; i++) compare(t, &expected[i], outputs[i], TOLERANCE, device->name);
    backend->close(device);
}

static void cpu_plans_agree(trial *t) { check_plan(t, &bz_cpu_backend); }

static void gpu_plans_agree(trial *t) {
    skip_without_gpu();
    check_plan(t, &bz_cuda_backend);
}

/* $BRAZE_TRIALS multiplies the number of graphs, and an argument picks tests by a pattern. */
int main(int count, char **arguments) {
    const int factor = getenv("BRAZE_TRIALS") ? (int)strtol(getenv("BRAZE_TRIALS"), NULL, 10) : 1;
    const struct CMUnitTest tests[] = {SEEDED(cpu_plans_agree, 2000 * factor), SEEDED(gpu_plans_agree, 8 * factor)};
    emulate_missing_gpu(arguments[0]);
    if (count > 1) cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
