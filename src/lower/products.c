/* Matrix products. */
#include "lower/formula.h"

static void matmul(bz_graph *g, bz_lowering *n) { n->out[0] = bz_matmul(g, n->in[0], n->in[1]); }

static bz_value transposed_if(bz_graph *g, const bz_lowering *n, bz_value x, const char *attribute) {
    return x->shape.rank > 1 && bz_attribute_int(g, n, attribute, 0) ? bz_move_axis(g, x, -1, -2) : x;
}

static bz_value scaled_by(bz_graph *g, const bz_lowering *n, bz_value x, const char *attribute) {
    return bz_times(g, bz_widen(g, x), bz_attribute_float(g, n, attribute, 1));
}

static void gemm(bz_graph *g, bz_lowering *n) {
    bz_expect_rank(g, n->in[0], 2, 2, "A");
    bz_expect_rank(g, n->in[1], 2, 2, "B");
    bz_value y = bz_matmul(g, transposed_if(g, n, n->in[0], "transA"), transposed_if(g, n, n->in[1], "transB"));
    y = scaled_by(g, n, y, "alpha");
    if (n->in[2] && bz_attribute_float(g, n, "beta", 1) != 0)
        y = bz_add(g, y, bz_broadcast(g, scaled_by(g, n, n->in[2], "beta"), &y->shape));
    n->out[0] = bz_narrow(g, n, y);
}

static bz_value fused_operand(bz_graph *g, const bz_lowering *n, bz_value x, const char *batch, const char *matrix) {
    return transposed_if(g, n, bz_attribute_int(g, n, batch, 0) ? bz_move_axis(g, x, 0, -2) : x, matrix);
}

static void fused_matmul(bz_graph *g, bz_lowering *n) {
    bz_value a = fused_operand(g, n, n->in[0], "transBatchA", "transA");
    bz_value b = fused_operand(g, n, n->in[1], "transBatchB", "transB");
    n->out[0] = bz_narrow(g, n, scaled_by(g, n, bz_matmul(g, a, b), "alpha"));
}

const bz_layer_type bz_product_layers[] = {
    {"Gemm", 1, {2, 3}, gemm},
    {"MatMul", 1, {2, 2}, matmul},
    {"FusedMatMul", 1, {2, 2}, fused_matmul, .domain = BZ_MICROSOFT},
    {0},
};
