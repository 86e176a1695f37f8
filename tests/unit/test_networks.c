/* Networks by hand. */
#include "by_hand.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

static void expect_shape(bz_network *network, const char *name, const char *shape) {
    bz_tensor_info info;
    OK(bz_network_tensor(network, name, &info));
    assert_string_equal(bz_shape_format(&info.shape).chars, shape);
}

static void shapes_are_known_as_layers_are_added(void **state) {
    (void)state;
    static float zeros[8 * 3 * 3 * 3];
    bz_network *n = network_on(17, SHAPE(-1, 3, 9, 9));
    OK(bz_network_add_convolution(n, "conv", "x", &(bz_array){BZ_F32, SHAPE(8, 3, 3, 3), zeros}, NULL,
                                  &(bz_sliding){.stride = {2, 1}, .pad_before = {1, 0}, .pad_after = {1, 2}}, 1));
    expect_shape(n, "conv", "?x8x5x9");
    OK(bz_network_add_pooling(n, "pool", "conv", BZ_POOL_MAX, &SHAPE(2, 3), &(bz_sliding){.stride = {2, 3}}));
    expect_shape(n, "pool", "?x8x2x3");
    OK(bz_network_add_fully_connected(n, "fc", "pool", &(bz_array){BZ_F32, SHAPE(4, 48), zeros}, NULL));
    expect_shape(n, "fc", "?x4");
    expect_shape(n, "fc.weight", "4x48");

    OK(bz_network_set_attribute(n, 0, &(bz_field){"strides", BZ_FIELD_INTS, (int64_t[]){1, 1}, 2}));
    expect_shape(n, "pool", "?x8x4x3");
    REFUSED(bz_network_tensor(n, "fc", &(bz_tensor_info){0}), BZ_INVALID_MODEL, "layer 'fc' (Gemm)");
    OK(bz_network_set_input(n, "x", BZ_F32, &SHAPE(2, 3, 5, 9)));
    expect_shape(n, "fc", "2x4");
    bz_network_destroy(n);
}

static void a_long_chain_is_named_and_measured_in_linear_time(void **state) {
    (void)state;
    bz_network *n = network_on(17, SHAPE(2));
    char name[16] = "x";
    for (int i = 0; i < 20000; i++) {
        bz_layer_info info;
        OK(bz_network_add_layer(n, &(bz_layer_info){"Sin", NULL, NAMES(name), 1, NULL, 1}, NULL, 0));
        OK(bz_network_layer(n, i, &info));
        expect_shape(n, info.outputs[0], "2");
        snprintf(name, sizeof name, "t%d", i);
        OK(bz_network_rename_tensor(n, info.outputs[0], name));
    }
    bz_network_destroy(n);
}

static void an_inception_block_is_one_convolution(void **state) {
    (void)state;
    enum { C = 16, K = 16, PIXELS = 25 };
    static float x[C][PIXELS], w[3][K][C], b[3][K], y[3][K][PIXELS];
    for (int i = 0; i < C * PIXELS; i++) x[i / PIXELS][i % PIXELS] = sinf((float)i);
    bz_network *n = network_on(17, SHAPE(1, C, 5, 5));
    const char *convolutions[] = {"a", "b", "c"}, *activations[] = {"a+", "b+", "c+"};
    for (int i = 0; i < 3; i++) {
        for (int k = 0; k < K; k++) {
            b[i][k] = cosf((float)(i + k));
            for (int c = 0; c < C; c++) w[i][k][c] = cosf((float)(i * 977 + k * 31 + c)) / 4;
            for (int p = 0; p < PIXELS; p++) {
                float sum = b[i][k];
                for (int c = 0; c < C; c++) sum += w[i][k][c] * x[c][p];
                y[i][k][p] = fmaxf(sum, 0);
            }
        }
        OK(bz_network_add_convolution(n, convolutions[i], "x", &(bz_array){BZ_F32, SHAPE(K, C, 1, 1), w[i]},
                                      &(bz_array){BZ_F32, SHAPE(K), b[i]}, NULL, 1));
        OK(bz_network_add_activation(n, activations[i], convolutions[i], "Relu", 0));
    }
    OK(bz_network_add_concat(n, "y", activations, 3, 1));
    OK(bz_network_mark_output(n, "y"));
    bz_engine *engine = engine_of(n);
    char *json;
    OK(bz_engine_inspect(engine, &json));
    if (!strstr(json, "\"a\",\"a+\",\"b\",\"b+\",\"c\",\"c+\"")) fail_msg("%s", json);
    expect_run(engine, &(bz_array){BZ_F32, SHAPE(1, C, 5, 5), x}, &(bz_array){BZ_F32, SHAPE(1, 3 * K, 5, 5), y});
    bz_free(json);
    bz_engine_destroy(engine);
    bz_network_destroy(n);
}

static void softmax_takes_one_axis_in_every_opset(void **state) {
    (void)state;
    for (int opset = 9; opset <= 13; opset += 4) {
        bz_network *n = network_on(opset, SHAPE(1, 2, 2));
        OK(bz_network_add_softmax(n, "y", "x", 1));
        OK(bz_network_mark_output(n, "y"));
        expect_network(n, FLOATS(SHAPE(1, 2, 2), 0, 5, logf(3), 5), FLOATS(SHAPE(1, 2, 2), 0.25f, 0.5f, 0.75f, 0.5f));
    }
}

static void averages_count_padding_when_asked(void **state) {
    (void)state;
    bz_network *n = network_on(17, SHAPE(1, 1, 2));
    const bz_sliding padded = {.pad_before = {1}};
    OK(bz_network_add_activation(n, "leaky", "x", "LeakyRelu", 0.5f));
    OK(bz_network_add_pooling(n, "inside", "leaky", BZ_POOL_AVERAGE, &SHAPE(2), &padded));
    OK(bz_network_add_pooling(n, "padded", "leaky", BZ_POOL_AVERAGE_PADDED, &SHAPE(2), &padded));
    OK(bz_network_add_pooling(n, "all", "leaky", BZ_POOL_MAX, NULL, NULL));
    OK(bz_network_add_concat(n, "y", NAMES("inside", "padded", "all"), 3, -1));
    OK(bz_network_mark_layer_output(n, bz_network_find_layer(n, "y"), 0));
    expect_network(n, FLOATS(SHAPE(1, 1, 2), -8, 6), FLOATS(SHAPE(1, 1, 5), -4, 1, -2, 1, 6));
}

static void engines_see_neither_later_edits_nor_borrowed_memory(void **state) {
    (void)state;
    float copied = 2, borrowed = 10;
    bz_network *n = network_on(17, SHAPE(1));
    OK(bz_network_add_weight(n, "copied", &(bz_array){BZ_F32, {0}, &copied}));
    OK(bz_network_borrow_weights(n, true));
    OK(bz_network_add_weight(n, "borrowed", &(bz_array){BZ_F32, {0}, &borrowed}));
    OK(bz_network_add_elementwise(n, "product", "x", "copied", "Mul"));
    OK(bz_network_add_elementwise(n, "y", "product", "borrowed", "Add"));
    OK(bz_network_mark_output(n, "y"));
    copied = 3, borrowed = 20;
    bz_engine *engine = engine_of(n), *loaded;
    borrowed = 30;
    OK(bz_network_set_layer_input(n, 1, 0, "x"));
    OK(bz_network_rename_tensor(n, "x", "renamed"));
    expect_network(n, FLOATS(SHAPE(1), 1), FLOATS(SHAPE(1), 31));

    void *bytes;
    size_t size;
    OK(bz_engine_serialise(engine, &bytes, &size));
    OK(bz_engine_load(bytes, size, NULL, &loaded));
    assert_int_equal(bz_engine_find_input(loaded, "x"), 0);
    expect_run(loaded, FLOATS(SHAPE(1), 1), FLOATS(SHAPE(1), 22));
    bz_free(bytes);
    bz_engine_destroy(loaded);
    bz_engine_destroy(engine);
}

static bz_network *branch(const char *type) {
    bz_network *n;
    OK(bz_network_create(17, &n));
    OK(bz_network_add_capture(n, "x"));
    OK(bz_network_add_activation(n, "result", "x", type, 0));
    OK(bz_network_mark_output(n, "result"));
    return n;
}

static void subgraphs_survive_writing_parsing_and_renaming(void **state) {
    (void)state;
    bz_network *n = network_on(17, SHAPE(2)), *yes = branch("Relu"), *no = branch("Neg");
    OK(bz_network_add_input(n, "flag", BZ_BOOL, &(bz_shape){0}));
    const bz_field branches[] = {{"then_branch", BZ_FIELD_GRAPH, yes}, {"else_branch", BZ_FIELD_GRAPH, no}};
    OK(bz_network_add_layer(n, &(bz_layer_info){"If", "choice", NAMES("flag"), 1, NAMES("y"), 1}, branches, 2));
    bz_network_destroy(yes);
    bz_network_destroy(no);
    OK(bz_network_mark_output(n, "y"));
    char path[] = "/tmp/braze-network-XXXXXX";
    close(mkstemp(path));
    OK(bz_network_write(n, path));
    bz_network_destroy(n);
    OK(bz_network_parse_file(path, &n));
    unlink(path);

    REFUSED(bz_network_rename_tensor(n, "x", "result"), BZ_INVALID_ARGUMENT, "has a tensor 'result' already");
    OK(bz_network_rename_tensor(n, "x", "data"));
    assert_true(bz_network_has_tensor(n, "data") && !bz_network_has_tensor(n, "x"));
    OK(bz_network_add_elementwise(n, "z", "y", "data", "Mul"));
    expect_shape(n, "z", "2");
    OK(bz_network_unmark_output(n, "y"));
    OK(bz_network_mark_output(n, "z"));
    const bz_array inputs[] = {*FLOATS(SHAPE(2), -2, 3), {BZ_BOOL, {0}, &(bool){false}}};
    expect_network(n, inputs, FLOATS(SHAPE(2), -4, -9));
}

static void mistakes_are_named_and_change_nothing(void **state) {
    (void)state;
    bz_network *n = network_on(17, SHAPE(1, 2, 3, 3));
    const bz_array *w = FLOATS(SHAPE(1, 3, 1, 1), 1, 2, 3);
    REFUSED(bz_network_add_input(n, "x", BZ_F32, &SHAPE(1)), BZ_INVALID_ARGUMENT, "has a tensor 'x' already");
    REFUSED(bz_network_add_convolution(n, "x", "x", w, NULL, NULL, 1), BZ_INVALID_ARGUMENT, "'x' already");
    REFUSED(bz_network_add_convolution(n, "c", "nothing", w, NULL, NULL, 1), BZ_INVALID_ARGUMENT,
            "no tensor 'nothing'");
    REFUSED(bz_network_add_convolution(n, "c", "x", w, &(bz_array){BZ_F32, SHAPE(1)}, NULL, 1), BZ_INVALID_ARGUMENT,
            "'c.bias'");
    REFUSED(bz_network_add_layer(n, &(bz_layer_info){"Split", NULL, NAMES("x"), 1, NAMES("p", "p"), 2}, NULL, 0),
            BZ_INVALID_ARGUMENT, "two outputs are named 'p'");
    assert_false(bz_network_layer_count(n) || bz_network_has_tensor(n, "c.weight") || bz_network_has_tensor(n, "p"));

    OK(bz_network_add_convolution(n, "c", "x", w, NULL, NULL, 1));
    REFUSED(bz_network_mark_layer_output(n, 0, 1), BZ_INVALID_ARGUMENT, "there is no output 1");
    OK(bz_network_mark_output(n, "c"));
    REFUSED(bz_network_mark_output(n, "c"), BZ_INVALID_ARGUMENT, "an output already");
    const bz_options options = test_options();
    REFUSED(bz_engine_build(n, &options, &(bz_engine *){NULL}), BZ_INVALID_MODEL, "layer 'c' (Conv)");
    OK(bz_network_set_layer_input(n, 0, 0, "c"));
    REFUSED(bz_network_tensor(n, "c", &(bz_tensor_info){0}), BZ_INVALID_MODEL, "cycle");
    bz_network_destroy(n);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_are_known_as_layers_are_added),
        cmocka_unit_test(a_long_chain_is_named_and_measured_in_linear_time),
        cmocka_unit_test(an_inception_block_is_one_convolution),
        cmocka_unit_test(softmax_takes_one_axis_in_every_opset),
        cmocka_unit_test(averages_count_padding_when_asked),
        cmocka_unit_test(engines_see_neither_later_edits_nor_borrowed_memory),
        cmocka_unit_test(subgraphs_survive_writing_parsing_and_renaming),
        cmocka_unit_test(mistakes_are_named_and_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
