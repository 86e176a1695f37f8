/* Types, builders, guards and folding. The evaluator's operators are judged by the ONNX conformance tests. */
#include "graph/fold.h"
#include "graphs.h"

#define INTEGERS(g, ...) bz_dim_vector(g, (const bz_dim[]){__VA_ARGS__}, BZ_COUNT(((const bz_dim[]){__VA_ARGS__})))

static bz_value tensor(bz_graph *g, const bz_shape *shape) { return bz_input(g, BZ_F32, shape); }

/* Clears the failure, so that the graph can be used again. */
static void assert_refused(bz_graph *g, bz_value v, const char *cause) {
    assert_int_equal(v->op, BZ_OP_POISON);
    assert_int_equal(bz_add(g, v, v)->op, BZ_OP_POISON);
    if (!strstr(bz_error_text(), cause)) fail_msg("'%s' lacks '%s'", bz_error_text(), cause);
    g->status = BZ_OK;
}

static double rounded(bz_type type, double value) {
    _Alignas(8) char element[8];
    bz_convert(BZ_F64, &value, type, element, 1);
    return bz_array_real(&(bz_array){type, .data = element}, 0);
}

static void conversions_round_once_and_saturate(trial *t) {
    (void)t;
    assert_true(rounded(BZ_F16, 2049) == 2048 && rounded(BZ_F16, 2051) == 2052);
    assert_true(rounded(BZ_F16, 2049 + 0x1p-30) == 2050); /* through f32 it would be a tie */
    assert_true(rounded(BZ_F16, 65519) == 65504 && rounded(BZ_F16, 65520) == INFINITY);
    assert_true(rounded(BZ_F16, 0x1p-25) == 0 && rounded(BZ_F16, 0x1.8p-24) == 0x1p-23);
    assert_true(rounded(BZ_BF16, 257) == 256 && rounded(BZ_BF16, -259) == -260 && isnan(rounded(BZ_BF16, NAN)));
    assert_true(rounded(BZ_I64, 1e30) == 0x1p63 && rounded(BZ_I32, NAN) == 0 && rounded(BZ_U8, -1.9) == 255);
    assert_true(rounded(BZ_BOOL, 0.1) == 1);
    assert_true(bz_array_real(&(bz_array){BZ_F8E4M3FN, .data = (uint8_t[]){0x7e}}, 0) == 448);
    assert_true(bz_array_real(&(bz_array){BZ_F4E2M1, .data = (uint8_t[]){0x0f}}, 0) == -6);
    assert_int_equal(bz_array_integer(&(bz_array){BZ_I4, .data = (uint8_t[]){0x08}}, 0), -8);
}

/* The vector paths from and to f32 against the plain ones from and to f64. */
static void quick_conversions_agree(trial *t) {
    enum { COUNT = 4099 };
    const bz_type type = t->seed ? BZ_F16 : BZ_BF16;
    float *singles = noise(t, BZ_SHAPE(COUNT)).data;
    double *doubles = BZ_NEW(t->arena, double, COUNT);
    uint16_t *quick = BZ_NEW(t->arena, uint16_t, COUNT), *plain = BZ_NEW(t->arena, uint16_t, COUNT);
    for (int i = 0; i < COUNT; i++) doubles[i] = singles[i] = ldexpf(singles[i], i % 50 - 30);
    bz_convert(BZ_F32, singles, type, quick, COUNT);
    bz_convert(BZ_F64, doubles, type, plain, COUNT);
    assert_memory_equal(quick, plain, COUNT * sizeof *quick);
    bz_convert(type, quick, BZ_F32, singles, COUNT);
    bz_convert(type, quick, BZ_F64, doubles, COUNT);
    for (int i = 0; i < COUNT; i++) assert_true(singles[i] == doubles[i]);
}

static void equal_nodes_are_one_and_unite_origins(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = tensor(g, BZ_SHAPE(2, 3, 4));
    g->origin = (bz_origin){1, (int[]){5}};
    const bz_value sum = bz_add(g, x, bz_real(g, BZ_F32, 1));
    g->origin = (bz_origin){1, (int[]){2}};
    assert_ptr_equal(bz_add(g, x, bz_real(g, BZ_F32, 1)), sum);
    assert_int_equal(sum->origin.count, 2);
    assert_memory_equal(sum->origin.layers, ((int[]){2, 5}), 2 * sizeof(int));
    assert_ptr_equal(bz_move_axis(g, bz_move_axis(g, x, 0, -1), -1, 0), x);
    assert_ptr_equal(bz_reshape(g, bz_reshape(g, x, BZ_SHAPE(24)), &x->shape), x);
    assert_ptr_equal(bz_slice_axis(g, bz_slice_axis(g, x, 2, 3, 4, -1), 2, 3, 4, -1), x);
    const bz_value negated = bz_unary(g, BZ_FN_NEG, bz_broadcast(g, x, BZ_SHAPE(9, 2, 3, 4)));
    assert_int_equal(negated->op, BZ_OP_BROADCAST);
}

static void bad_operands_name_their_fault(trial *t) {
    bz_graph *g = t->g;
    const bz_value x = tensor(g, BZ_SHAPE(1, 4, 3)), n = bz_input(g, BZ_I32, BZ_SHAPE(3));
    const bz_window window = {1, {5}, {1}, {1}};
    assert_refused(g, bz_add(g, x, n), "float32 and int32");
    assert_refused(g, bz_add(g, x, tensor(g, BZ_SHAPE(2))), "1x4x3 and 2 do not broadcast");
    assert_refused(g, bz_unary(g, BZ_FN_SQRT, n), "does not take int32");
    assert_refused(g, bz_reshape(g, x, BZ_SHAPE(5)), "cannot reshape 1x4x3 to 5");
    assert_refused(g, bz_reshape(g, x, BZ_SHAPE(-3, -4)), "negative size");
    assert_refused(g, bz_permute(g, x, BZ_AXES(0, 1, 1)), "repeats axis 1");
    assert_refused(g, bz_slice_axis(g, x, 1, 2, 2, 2), "outside axis 1");
    assert_refused(g, bz_concat(g, (bz_value[]){x, x}, 2, 3), "axis 3 is out of range");
    assert_refused(g, bz_matmul(g, x, x), "inner sizes");
    assert_refused(g, bz_pool(g, BZ_FN_ADD, x, &window, BZ_AXES(0)), "more than the padded input");
    assert_refused(g, bz_conv(g, x, tensor(g, BZ_SHAPE(2, 1, 2)), &window, BZ_AXES(0), 1), "has 3 channels");
    assert_refused(g, bz_broadcast(g, n, BZ_SHAPE(INT64_C(1) << 40, INT64_C(1) << 40, 3)), "too large");
}

static void empty_operands_give_constants(trial *t) {
    bz_graph *g = t->g;
    const bz_value none = tensor(g, BZ_SHAPE(2, 0));
    double value;
    assert_true(bz_unary(g, BZ_FN_EXP, none)->constant);
    assert_true(bz_fold_uniform(g, bz_reduce(g, BZ_FN_MAXIMUM, none, 2), &value) && value == -INFINITY);
    assert_true(bz_fold_uniform(g, bz_reduce(g, BZ_FN_MINIMUM, bz_cast(g, none, BZ_I8), 2), &value) && value == 127);
    assert_true(bz_fold_uniform(g, bz_matmul(g, none, tensor(g, BZ_SHAPE(0, 3))), &value) && value == 0);
}

static void open_conditions_become_guards(trial *t) {
    bz_graph *g = t->g;
    const bz_dim n = bz_dim_symbol(g->dims, "n", 1, 4, 9), m = bz_dim_symbol(g->dims, "m", 1, 4, 9);
    assert_true(bz_decide_less(g, n, 10) && !bz_decide_equal(g, n, 0));
    assert_int_equal(g->guards.count, 0);
    g->place = "layer 'product'";
    BZ_PUSH(g->arena, g->outputs, bz_matmul(g, tensor(g, BZ_SHAPE(n)), tensor(g, BZ_SHAPE(m))));
    assert_true(bz_decide_equal(g, m, n));
    assert_int_equal(g->guards.count, 1);
    float a[] = {1, 2, 3};
    bz_array inputs[] = {{BZ_F32, {1, {3}}, a}, {BZ_F32, {1, {3}}, a}}, output;
    assert_ok(t, bz_graph_evaluate(g, inputs, t->arena, &output));
    assert_true(bz_array_real(&output, 0) == 14);
    inputs[1].shape.dims[0] = 2;
    assert_int_equal(bz_graph_evaluate(g, inputs, t->arena, &output), BZ_INVALID_ARGUMENT);
    assert_non_null(strstr(bz_error_text(), "layer 'product': the inner sizes"));
}

static void folding_transposes_in_tiles(trial *t) {
    const int64_t rows = ONE_OF(t, 1, 33, 70), columns = ONE_OF(t, 5, 64, 99);
    const bz_value numbers =
        bz_reshape(t->g, bz_cast(t->g, bz_iota(t->g, 2 * rows * columns), BZ_I16), BZ_SHAPE(2, rows, columns));
    const bz_array *folded = bz_fold(t->g, bz_permute(t->g, numbers, BZ_AXES(2, 0, 1)));
    for (int64_t i = 0; i < 2 * rows * columns; i++)
        assert_int_equal(bz_array_integer(folded, i), i % (2 * rows) * columns + i / (2 * rows));
}

static void folding_refuses_what_it_cannot_do(trial *t) {
    bz_graph *g = t->g;
    const bz_value giant = bz_broadcast(g, bz_real(g, BZ_F32, 1), BZ_SHAPE(INT64_C(1) << 50));
    assert_null(bz_fold(g, giant));
    assert_non_null(strstr(bz_error_text(), "too large"));
    g->status = BZ_OK;
    assert_null(bz_fold(g, bz_take(g, INTEGERS(g, 1, 2), INTEGERS(g, 2), 0)));
    assert_int_equal(g->status, BZ_INVALID_MODEL);
    assert_non_null(strstr(bz_error_text(), "index 2 is out of range"));
}

static bz_dim only_dim(bz_graph *g, bz_value v) {
    const bz_dim *dims = bz_fold_dims(g, v);
    assert_non_null(dims);
    return dims[0];
}

static void shape_arithmetic_folds_to_dims(trial *t) {
    bz_graph *g = t->g;
    bz_dims *p = g->dims;
    const bz_dim h = bz_dim_symbol(p, "h", 1, 8, 4096);
    const bz_value shape = INTEGERS(g, 3, h, -1), size = bz_take(g, shape, bz_integer(g, BZ_I64, -2), 0);
    const bz_value real = bz_cast(g, size, BZ_F32),
                   unknown = bz_binary(g, BZ_FN_EQUAL, shape, bz_integer(g, BZ_I64, -1));
    assert_int_equal(only_dim(g, bz_reduce(g, BZ_FN_MUL, shape, 1)), bz_dim_mul(p, h, -3));
    assert_memory_equal(bz_fold_dims(g, bz_where(g, unknown, bz_integer(g, BZ_I64, 1), shape)), BZ_AXES(3, h, 1),
                        3 * sizeof h);
    assert_int_equal(only_dim(g, bz_cast(g, bz_mul(g, real, bz_scalar_like(g, real, 1.5)), BZ_I64)),
                     bz_dim_div(p, bz_dim_mul(p, h, 3), 2));
    const bz_value sevenths = bz_div(g, real, bz_scalar_like(g, real, 7));
    assert_int_equal(only_dim(g, bz_cast(g, bz_unary(g, BZ_FN_CEIL, sevenths), BZ_I32)), bz_dim_ceil_div(p, h, 7));
    const bz_dim negative_half = only_dim(g, bz_div(g, size, bz_integer(g, BZ_I64, -2)));
    assert_int_equal(bz_dim_substitute(p, negative_half, h, 5), -2);
    assert_int_equal(g->guards.count, 0);
    /* These round, or are data. */
    assert_null(bz_fold_dims(g, bz_cast(g, bz_mul(g, real, bz_scalar_like(g, real, 0.1)), BZ_I64)));
    assert_null(bz_fold_dims(g, bz_cast(g, bz_mul(g, sevenths, bz_scalar_like(g, real, 7)), BZ_I64)));
    assert_null(bz_fold_dims(g, bz_add(g, size, bz_input(g, BZ_I64, &size->shape))));
    assert_null(bz_fold_dims(g, bz_integer(g, BZ_I64, h)));
    assert_int_equal(only_dim(g, bz_cast(g, size, BZ_I8)), h);
    assert_int_equal(g->guards.count, 1);
}

static void verifier_finds_a_breach(trial *t) {
    bz_graph *g = t->g;
    bz_node draft = *bz_reduce(g, BZ_FN_ADD, tensor(g, BZ_SHAPE(2, 3)), 1);
    draft.is.axes = 2;
    BZ_PUSH(g->arena, g->outputs, bz_build(g, &draft));
    assert_int_equal(bz_graph_verify(g), BZ_INTERNAL_ERROR);
    assert_non_null(strstr(bz_error_text(), "reduce.ADD"));
}

/* A symbolic or fixed softmax, norm or attention against its expansion. */
static void expansions_agree(trial *t) {
    bz_graph *g = t->g;
    t->symbolic = one_in(t, 2);
    const bz_dim m = varying(t, 3), n = varying(t, 5);
    bz_value v = noisy_input(t, BZ_SHAPE(2, 4, m, 6));
    const bz_value keys = noisy_input(t, BZ_SHAPE(2, 2, n, 6)),
                   bias = one_in(t, 2) ? noisy_input(t, BZ_SHAPE(m, n)) : NULL;
    if (t->seed % 3 == 0) v = bz_softmax(g, v, ONE_OF(t, 2, 6, 8));
    else if (t->seed % 3 == 1) v = bz_norm(g, v, between(t, 1, 15), 0.01, one_in(t, 2));
    else v = bz_attention(g, v, keys, bz_unary(g, BZ_FN_SIN, keys), bias, 0.7, one_in(t, 2), bz_dim_sub(g->dims, n, m));
    BZ_PUSH(g->arena, g->outputs, v);
    BZ_PUSH(g->arena, g->outputs, bz_expand(g, v));
    bz_array outputs[2];
    assert_ok(t, bz_graph_verify(g) || bz_graph_evaluate(g, t->inputs, t->arena, outputs));
    compare(t, &outputs[0], outputs[1].data, 1e-6, "the evaluator");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONCE(conversions_round_once_and_saturate),
        SEEDED(quick_conversions_agree, 2),
        ONCE(equal_nodes_are_one_and_unite_origins),
        ONCE(bad_operands_name_their_fault),
        ONCE(empty_operands_give_constants),
        ONCE(open_conditions_become_guards),
        SEEDED(folding_transposes_in_tiles, 12),
        ONCE(folding_refuses_what_it_cannot_do),
        ONCE(shape_arithmetic_folds_to_dims),
        ONCE(verifier_finds_a_breach),
        SEEDED(expansions_agree, 60),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
