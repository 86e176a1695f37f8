/* Matrix products and determinants. */
#include "lower/formula.h"

#include <math.h>

static void matmul(bz_graph *g, bz_lowering *n) { n->out[0] = bz_matmul(g, n->in[0], n->in[1]); }

static bz_value transposed_if(bz_graph *g, const bz_lowering *n, bz_value x, const char *attribute) {
    return x->shape.rank > 1 && bz_attribute_int(g, n, attribute, 0) ? bz_move_axis(g, x, -1, -2) : x;
}

static bz_value scaled_by(bz_graph *g, const bz_lowering *n, bz_value x, const char *attribute) {
    float factor = bz_attribute_float(g, n, attribute, 1);
    if (!bz_type_is_float(n->in[0]->type) && factor != rintf(factor))
        return bz_fail(g, BZ_UNSUPPORTED, "with integer operands, '%s' must be whole", attribute);
    return bz_times(g, bz_widen(g, x), factor);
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

/* Gaussian elimination with row pivoting; each step leaves a matrix one row and column smaller. */
static void determinant(bz_graph *g, bz_lowering *n) {
    enum { LARGEST = 512 };
    bz_value a = bz_widen(g, n->in[0]), product = bz_scalar_like(g, a, 1);
    if (!bz_expect_rank(g, a, 2, BZ_MAX_RANK, "the input")) return;
    int rows = a->shape.rank - 2, columns = rows + 1;
    bz_shape batch = a->shape;
    bz_dim side = bz_require_equal(g, batch.dims[rows], batch.dims[columns], "the matrices must be square");
    int64_t size = bz_need_size(g, n, side);
    if (size > LARGEST) bz_fail(g, BZ_UNSUPPORTED, "matrices may have at most %d rows", LARGEST);
    while (size-- > 0 && !g->status) {
        bz_value top = bz_slice_axis(g, a, rows, 0, 1, 1), column = bz_slice_axis(g, a, columns, 0, 1, 1);
        bz_value best = bz_sort(g, bz_unary(g, BZ_FN_ABS, column), rows, 1, true);
        bz_value row = bz_take_along(g, a, bz_broadcast(g, best, &top->shape), rows);
        bz_value pivot = bz_slice_axis(g, row, columns, 0, 1, 1);
        product = bz_mul(g, product, bz_where(g, bz_above(g, best, 0), bz_unary(g, BZ_FN_NEG, pivot), pivot));
        a = bz_where(g, bz_equal(g, bz_coordinate(g, &a->shape, rows), best), top, a);
        bz_value factor =
            bz_div(g, bz_slice_axis(g, a, columns, 0, 1, 1), bz_keep(g, bz_cast(g, pivot, BZ_BOOL), pivot, 1));
        a = bz_sub(g, a, bz_mul(g, factor, row));
        a = bz_slice_axis(g, bz_slice_axis(g, a, rows, 1, size, 1), columns, 1, size, 1);
    }
    batch.dims[rows] = batch.dims[columns] = 1;
    n->out[0] = bz_narrow(g, n, bz_drop_axes(g, bz_broadcast(g, product, &batch), 3 << rows));
}

const bz_layer_type bz_product_layers[] = {
    {"Det", 11, {1, 1}, determinant, .limits = "more than 512 rows", .floats = true},
    {"Gemm", 1, {2, 3}, gemm},
    {"MatMul", 1, {2, 2}, matmul},
    {"FusedMatMul", 1, {2, 2}, fused_matmul, .domain = BZ_MICROSOFT},
    {0},
};
