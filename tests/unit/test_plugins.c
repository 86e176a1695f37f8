/* Plugins that the program registers itself. Their GPU functions only copy, which the emulator can do too. */
#include "braze/plugin.h"
#include "braze/runtime.h"
#include "by_hand.h"
#include "scarcity.h"

#include <limits.h>

/* Repeats its input `times` times along the first axis, by way of its workspace. The second output is the first row. */
typedef struct {
    int times;
    const char *complaint;
} repeat;

static int live_instances, made_instances;

static const char *create(void *user, const bz_plugin_field *fields, void **instance) {
    if (!fields[0].data) return "'times' is required";
    repeat *r = *instance = __real_malloc(sizeof *r); /* only braze runs out of memory */
    *r = (repeat){*(const int8_t *)fields[0].data, fields[1].data};
    ++*(int *)user, made_instances++;
    return NULL;
}

static void destroy(void *instance) { free(instance), live_instances--; }

static const char *infer(void *instance, bz_plugin_shapes *s) {
    const repeat *r = instance;
    if (s->input_count != 1 || s->output_count > 2) return "wrong operands";
    for (int i = 0; i < s->output_count; i++) s->outputs[i] = s->inputs[0];
    int64_t *rows = &s->outputs[0].shape.dims[0];
    *rows = r->times == 100 ? *rows + 1000 : s->compute(s, BZ_SIZE_MUL, *rows, r->times);
    if (s->output_count > 1) s->outputs[1].shape.dims[0] = s->compute(s, BZ_SIZE_LESS, 0, s->inputs[0].shape.dims[0]);
    return NULL;
}

static size_t workspace_size(void *instance, const bz_plugin_call *call) {
    (void)instance;
    return (size_t)bz_array_bytes(call->inputs);
}

typedef int copy_function(void *to, const void *from, size_t bytes, void *stream);

static const char *run(const repeat *r, const bz_plugin_call *call, copy_function *copy) {
    const size_t bytes = (size_t)bz_array_bytes(call->inputs);
    if (r->complaint || !bytes) return r->complaint;
    int failed = copy(call->workspace, call->inputs[0].data, bytes, call->stream);
    for (int i = 0; i < r->times; i++)
        failed |= copy((char *)call->outputs[0].data + (size_t)i * bytes, call->workspace, bytes, call->stream);
    if (call->output_count > 1)
        failed |= copy(call->outputs[1].data, call->workspace, (size_t)bz_array_bytes(&call->outputs[1]), call->stream);
    return failed ? "a copy failed" : NULL;
}

static int copy_on_host(void *to, const void *from, size_t bytes, void *stream) {
    (void)stream;
    return !memcpy(to, from, bytes);
}

static const char *run_cpu(void *instance, const bz_plugin_call *call) { return run(instance, call, copy_on_host); }
static const char *run_cuda(void *instance, const bz_plugin_call *call) {
    return run(instance, call, driver_function("cuMemcpyDtoDAsync_v2"));
}

static const bz_plugin_field fields[] = {{"times", BZ_I8, 1}, {"complaint", BZ_PLUGIN_TEXT}};
/* It has an operator's name on purpose. */
static const bz_plugin_creator tile = {
    BZ_PLUGIN_INTERFACE, "Tile",  "7",     "tests", fields, 2, &live_instances, create, destroy, infer,
    workspace_size,      run_cpu, run_cuda};

#define TIMES(n)                                \
    {                                           \
        "times", BZ_FIELD_INT, &(int64_t) { n } \
    }

/* y = Tile(-x) */
static bz_network *tiling(const bz_plugin_creator *creator, const bz_field *given, int count) {
    bz_network *n = network_on(17, SHAPE(-1, 2));
    OK(bz_network_add_activation(n, "negative", "x", "Neg", 0));
    OK(bz_network_add_plugin(n, creator, &(bz_layer_info){NULL, "mine", NAMES("negative"), 1, NAMES("y"), 1}, given,
                             count));
    OK(bz_network_mark_output(n, "y"));
    return n;
}

static int leaves_nothing(void **state) {
    (void)state;
    bz_plugin_unregister(&tile);
    return live_instances;
}

static void a_plugin_runs_between_layers_at_any_size(void **state) {
    (void)state;
    bz_network *n = network_on(17, SHAPE(-1, 2));
    OK(bz_network_add_activation(n, "negative", "x", "Neg", 0));
    OK(bz_network_add_plugin(n, &tile, &(bz_layer_info){NULL, "mine", NAMES("negative"), 1, NAMES("all", "first"), 2},
                             &(bz_field)TIMES(2), 1));
    OK(bz_network_add_concat(n, "y", NAMES("all", "first", "negative"), 3, 0));
    OK(bz_network_mark_output(n, "y"));
    bz_tensor_info info;
    OK(bz_network_tensor(n, "all", &info));
    assert_string_equal(bz_shape_format(&info.shape).chars, "?x2");
    bz_engine *engine = engine_of(n);
    bz_network_destroy(n);

    bz_context *c;
    bz_array y;
    made_instances = 0;
    OK(bz_context_create(engine, &c));
    for (int round = 0; round < 3; round++) {
        OK(bz_context_run(c, FLOATS(SHAPE(2, 2), 1, 2, 3, 4), &y));
        expect_array(&y, FLOATS(SHAPE(7, 2), -1, -2, -3, -4, -1, -2, -3, -4, -1, -2, -1, -2, -3, -4));
        OK(bz_context_run(c, FLOATS(SHAPE(1, 2), 5, 6), &y));
        expect_array(&y, FLOATS(SHAPE(4, 2), -5, -6, -5, -6, -5, -6, -5, -6));
    }
    assert_int_equal(made_instances, 1);
    char *json;
    OK(bz_context_profile(c, 3, &json));
    assert_non_null(strstr(json, "\"name\":\"mine\",\"tactic\":\"plugin/Tile\""));
    bz_free(json);
    OK(bz_context_run(c, &(bz_array){BZ_F32, SHAPE(0, 2)}, &y));
    assert_int_equal(y.shape.dims[0], 0);
    bz_context_destroy(c);
    bz_engine_destroy(engine);
}

static void a_plugin_runs_in_a_loop(void **state) {
    (void)state;
    bz_network *n = network_on(17, SHAPE(1, 2)), *body;
    OK(bz_network_add_input(n, "trips", BZ_I64, &(bz_shape){0}));
    OK(bz_network_create(17, &body));
    OK(bz_network_add_input(body, "trip", BZ_I64, &(bz_shape){0}));
    OK(bz_network_add_input(body, "go", BZ_BOOL, &(bz_shape){0}));
    OK(bz_network_add_input(body, "state", BZ_F32, &SHAPE(1, 2)));
    OK(bz_network_add_plugin(body, &tile, &(bz_layer_info){.inputs = NAMES("state"), 1, NAMES("copy"), 1},
                             &(bz_field)TIMES(1), 1));
    OK(bz_network_add_elementwise(body, "next", "copy", "state", "Add"));
    OK(bz_network_mark_output(body, "go"));
    OK(bz_network_mark_output(body, "next"));
    OK(bz_network_add_layer(n, &(bz_layer_info){"Loop", NULL, NAMES("trips", "", "x"), 3, NAMES("y"), 1},
                            &(bz_field){"body", BZ_FIELD_GRAPH, body}, 1));
    bz_network_destroy(body);
    OK(bz_network_mark_output(n, "y"));
    expect_network(n, (bz_array[]){*FLOATS(SHAPE(1, 2), 1, 3), {BZ_I64, {0}, &(int64_t){5}}},
                   FLOATS(SHAPE(1, 2), 32, 96));
}

static void an_engine_keeps_a_plugins_identity_and_fields(void **state) {
    (void)state;
    bz_network *n = tiling(&tile, &(bz_field)TIMES(3), 1);
    bz_engine *engine = engine_of(n);
    void *bytes;
    size_t size;
    OK(bz_engine_serialise(engine, &bytes, &size));
    bz_engine_destroy(engine);
    OK(bz_plugin_unregister(&tile));
    bz_options options = test_options();
    REFUSED(bz_engine_build(n, &options, &engine), BZ_UNSUPPORTED, "no plugin 'Tile' version 7 in namespace 'tests'");
    REFUSED(bz_engine_load(bytes, size, NULL, &engine), BZ_UNSUPPORTED,
            "layer 'mine': plugin 'Tile' version 7 in namespace 'tests' is not loaded");
    options.device = BZ_DEVICE_NONE;
    OK(bz_engine_load(bytes, size, &options, &engine));
    bz_engine_destroy(engine);
    OK(bz_plugin_register(&tile));
    OK(bz_engine_load(bytes, size, NULL, &engine));
    expect_run(engine, FLOATS(SHAPE(1, 2), 1, 2), FLOATS(SHAPE(3, 2), -1, -2, -1, -2, -1, -2));
    bz_engine_destroy(engine);
    bz_network_destroy(n);
    bz_free(bytes);
}

static void expect_no_build(const bz_plugin_creator *creator, bz_field field, bz_status status, const char *cause) {
    bz_network *n = tiling(creator, &field, 1);
    const bz_options options = test_options();
    REFUSED(bz_engine_build(n, &options, &(bz_engine *){NULL}), status, cause);
    assert_non_null(strstr(bz_last_error(), "layer 'mine'"));
    bz_network_destroy(n);
}

static void failures_name_the_layer_and_the_plugin(void **state) {
    (void)state;
    expect_no_build(&tile, (bz_field){"other", BZ_FIELD_STRING, ""}, BZ_INVALID_MODEL, "'tests': 'times' is required");
    expect_no_build(&tile, (bz_field){"times", BZ_FIELD_FLOAT, &(float){2}}, BZ_INVALID_MODEL,
                    "takes int8, not float32");
    expect_no_build(&tile, (bz_field){"times", BZ_FIELD_INTS, (int64_t[]){1, 2}, 2}, BZ_INVALID_MODEL,
                    "1 values, not 2");
    expect_no_build(&tile, (bz_field)TIMES(300), BZ_INVALID_MODEL, "300 does not fit in int8");
    expect_no_build(&tile, (bz_field)TIMES(100), BZ_INVALID_MODEL, "must use `compute`");

    bz_plugin_creator other = tile;
    REFUSED(bz_plugin_register(&other), BZ_INVALID_ARGUMENT, "is registered already");
    other.interface++;
    REFUSED(bz_plugin_register(&other), BZ_UNSUPPORTED, "a plugin has interface 2");
    other.interface--, other.version = "8";
    *(test_options().device == BZ_DEVICE_CUDA ? &other.run_cuda : &other.run_cpu) = NULL;
    expect_no_build(&other, (bz_field)TIMES(1), BZ_UNSUPPORTED, "PU function");
    OK(bz_plugin_unregister(&other));

    bz_network *n = tiling(&tile, (bz_field[]){TIMES(1), {"complaint", BZ_FIELD_STRING, "not today"}}, 2);
    bz_engine *engine = engine_of(n);
    bz_context *c;
    OK(bz_context_create(engine, &c));
    REFUSED(bz_context_run(c, FLOATS(SHAPE(1, 2), 1, 2), &(bz_array){0}), BZ_RUN_ERROR,
            "layer 'mine': plugin 'Tile' version 7 in namespace 'tests': not today");
    bz_context_destroy(c);
    bz_engine_destroy(engine);
    bz_network_destroy(n);
}

static void a_registered_plugin_replaces_a_standard_one(void **state) {
    (void)state;
    const bz_plugin_creator *standard = bz_plugin_find("ROIAlign_TRT", NULL, NULL);
    assert_true(standard && !standard->infer);
    bz_plugin_creator own = tile;
    own.name = standard->name, own.version = "1", own.name_space = "";
    expect_network(tiling(&own, &(bz_field)TIMES(1), 1), FLOATS(SHAPE(1, 2), 1, 2), FLOATS(SHAPE(1, 2), -1, -2));
    assert_ptr_equal(bz_plugin_at(0), &own);
    for (int i = 0; bz_plugin_at(i); i++) assert_ptr_not_equal(bz_plugin_at(i), standard);
    OK(bz_plugin_unregister(&own));
}

/* From nothing to a result, by way of a refit. */
static bz_status whole_life(bz_network **n, bz_engine **engine, bz_context **c) {
    static float zeros[1 << 15]; /* large enough for an allocation of its own */
    const bz_tensor weight = {"w", {BZ_F32, SHAPE(1 << 14, 2), zeros}};
    const bz_options options = test_options();
    bz_array y;
    bz_status s = bz_network_create(17, n);
    if (!s) s = bz_network_add_input(*n, "x", BZ_F32, &SHAPE(1, 2));
    if (!s) s = bz_network_add_weight(*n, weight.name, &weight.array);
    if (!s) s = bz_network_add_elementwise(*n, "sum", "x", "w", "Add");
    if (!s)
        s = bz_network_add_plugin(*n, &tile, &(bz_layer_info){.inputs = NAMES("sum"), 1, NAMES("y"), 1},
                                  &(bz_field)TIMES(2), 1);
    if (!s) s = bz_network_tensor(*n, "y", &(bz_tensor_info){0});
    if (!s) s = bz_network_mark_output(*n, "y");
    if (!s) s = bz_engine_build(*n, &options, engine);
    if (!s) s = bz_context_create(*engine, c);
    if (!s) s = bz_engine_refit(*engine, &weight, 1);
    if (!s) s = bz_context_run(*c, FLOATS(SHAPE(1, 2), 1, 2), &y);
    if (!s) assert_true(bz_array_element(&y, (1 << 16) - 1) == 2);
    return s;
}

static void running_out_of_memory_leaves_nothing(void **state) {
    (void)state;
    if (test_options().device != BZ_DEVICE_CPU) skip();
    for (long failing = 0, made = 1; failing < made; failing += 1 + failing / 64) {
        bz_network *n = NULL;
        bz_engine *engine = NULL;
        bz_context *c = NULL;
        allocations = 0;
        failing_allocation = failing;
        const bz_status status = whole_life(&n, &engine, &c);
        failing_allocation = -1;
        made = status ? LONG_MAX : allocations;
        if (status && status != BZ_OUT_OF_MEMORY) fail_msg("allocation %ld: %s", failing, bz_last_error());
        bz_network_destroy(n);
        bz_engine_destroy(engine);
        bz_context_destroy(c);
        assert_int_equal(live_instances, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_plugin_runs_between_layers_at_any_size, leaves_nothing),
        cmocka_unit_test_teardown(a_plugin_runs_in_a_loop, leaves_nothing),
        cmocka_unit_test_teardown(an_engine_keeps_a_plugins_identity_and_fields, leaves_nothing),
        cmocka_unit_test_teardown(failures_name_the_layer_and_the_plugin, leaves_nothing),
        cmocka_unit_test_teardown(a_registered_plugin_replaces_a_standard_one, leaves_nothing),
        cmocka_unit_test_teardown(running_out_of_memory_leaves_nothing, leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
