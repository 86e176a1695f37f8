/* For tests of the optimiser. */
#ifndef BZ_TESTS_OPTIMISED_H
#define BZ_TESTS_OPTIMISED_H

#include "graphs.h"
#include "passes/passes.h"

static void expose(trial *t, bz_value v) { BZ_PUSH(t->arena, t->g->outputs, v); }
static bz_value relu(bz_graph *g, bz_value x) { return bz_clamp(g, x, 0, INFINITY); }
static bz_value times(bz_graph *g, bz_value x, double factor) { return bz_mul(g, x, bz_scalar_like(g, x, factor)); }

/* Of a channels-first tensor, as lowering writes it, with a bias. An odd window keeps the sizes. */
static bz_value conv_layer(trial *t, bz_value x, int64_t filters, int64_t size, int64_t stride) {
    bz_graph *g = t->g;
    bz_window window = {x->shape.rank - 2};
    bz_shape kernel = {x->shape.rank, {filters}};
    int64_t depth = kernel.dims[kernel.rank - 1] = x->shape.dims[1];
    for (int i = 0; i < window.rank; i++) {
        depth *= kernel.dims[i + 1] = size;
        window.stride[i] = stride, window.dilation[i] = 1, window.before[i] = size / 2;
    }
    const bz_value w = times(g, weights(t, &kernel), 1.5 / sqrt((double)depth));
    const bz_value y = bz_conv(g, bz_move_axis(g, x, 1, -1), w, &window, window.before, 1);
    return bz_move_axis(g, bz_add(g, y, weights(t, BZ_SHAPE(filters))), -1, 1);
}

/* Optimises the graph, checks that its outputs stay the same, and returns what they were. */
static bz_array *optimise(trial *t, double tolerance) {
    bz_graph *g = t->g;
    bz_array *expected = BZ_NEW(t->arena, bz_array, g->outputs.count),
             *got = BZ_NEW(t->arena, bz_array, g->outputs.count);
    assert_ok(t, bz_graph_verify(g) || bz_graph_evaluate(g, t->inputs, t->arena, expected));
    assert_ok(t, bz_optimise(g) || bz_graph_evaluate(g, t->inputs, t->arena, got));
    for (int i = 0; i < g->outputs.count; i++) {
        assert_true(bz_shape_equal(&got[i].shape, &expected[i].shape));
        compare(t, &expected[i], got[i].data, tolerance, "the evaluator");
    }
    return expected;
}

#endif
