/* The API of braze/inspect.h. What the reports say is tested through the command line. */
#include "gpu.h"
#include "scarcity.h"

#include <braze/inspect.h>
#include <jansson.h>
#include <string.h>

static const bz_array image = {BZ_F32, {4, {1, 1, 8, 8}}, (float[64]){1, 0.5f}};

typedef struct {
    bz_network *network;
    bz_engine *engine;
    bz_context *context;
} digits;

static int open_digits(void **state) {
    static digits d;
    bz_options options = BZ_OPTIONS_INIT;
    options.device = BZ_DEVICE_CPU, options.threads = 1;
    *state = &d;
    return bz_network_parse_file("examples/digits/digits.onnx", &d.network) ||
           bz_engine_build(d.network, &options, &d.engine) || bz_context_create(d.engine, &d.context) ||
           bz_context_run(d.context, &image, &(bz_array){0});
}

static int close_digits(void **state) {
    const digits *d = *state;
    bz_context_destroy(d->context), bz_engine_destroy(d->engine), bz_network_destroy(d->network);
    return 0;
}

static void take_first_step(void *steps, const char *name, double milliseconds) {
    assert_string_equal(name, json_string_value(json_object_get(json_array_get(steps, 0), "name")));
    assert_true(milliseconds > 0);
    json_array_remove(steps, 0);
}

static void the_profiler_hears_of_each_step_in_order(void **state) {
    const digits *d = *state;
    char *text;
    assert_int_equal(bz_engine_inspect(d->engine, &text), BZ_OK);
    json_t *report = json_loads(text, 0, NULL), *steps = json_object_get(report, "steps");
    assert_true(json_array_size(steps) > 1);
    assert_int_equal(bz_context_profile_steps(d->context, 3, take_first_step, steps), BZ_OK);
    assert_int_equal(json_array_size(steps), 0);
    json_decref(report), bz_free(text);
}

static void wrong_arguments_are_refused(void **state) {
    const digits *d = *state;
    char *text;
    const bz_reference hollow = {sizeof hollow, .tensors = &(bz_tensor){"y", {BZ_F32}}, 1};
    const bz_status statuses[] = {
        bz_engine_bench(d->engine, &image, &(bz_timing){0}, &text),
        bz_engine_bench(d->engine, &image, &(bz_timing){sizeof(bz_timing), .contexts = 0}, &text),
        bz_engine_bench(d->engine, NULL, NULL, &text),
        bz_context_compare(d->context, NULL, NULL, &text),
        bz_context_compare(d->context, &image, &hollow, &text),
        bz_context_profile_steps(d->context, 1, NULL, NULL),
        bz_report_html("<p>", "", &text),
        bz_report_html("{}", "", &text),
        bz_report_trace("{\"steps\": []}", &text),
    };
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++) assert_int_equal(statuses[i], BZ_INVALID_ARGUMENT);
    assert_null(text);
}

static bz_status make_reports(const digits *d) {
    char *texts[5] = {0};
    bz_status status = bz_network_inspect(d->network, NULL, &texts[0]);
    if (!status) status = bz_engine_inspect(d->engine, &texts[1]);
    if (!status) status = bz_report_html(texts[1], "digits", &texts[2]);
    if (!status)
        status = bz_engine_bench(d->engine, &image, &(bz_timing){sizeof(bz_timing), 2, .contexts = 1}, &texts[3]);
    if (!status) status = bz_context_compare(d->context, &image, NULL, &texts[4]);
    if (!status) assert_non_null(strstr(texts[4], "\"first_departure\":null"));
    for (int i = 0; i < 5; i++) bz_free(texts[i]);
    return status;
}

static void running_out_of_memory_is_an_error(void **state) {
    allocations = 0;
    assert_int_equal(make_reports(*state), BZ_OK);
    int failures = 0;
    for (long failing = 0, count = allocations; failing < count; failing += 1 + count / 100) {
        allocations = 0;
        failing_allocation = failing;
        const bz_status status = make_reports(*state);
        failing_allocation = -1;
        if (status && status != BZ_OUT_OF_MEMORY) fail_msg("%s", bz_last_error());
        failures += status != BZ_OK;
    }
    assert_true(failures > 10);
    assert_int_equal(make_reports(*state), BZ_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_profiler_hears_of_each_step_in_order),
        cmocka_unit_test(wrong_arguments_are_refused),
        cmocka_unit_test(running_out_of_memory_is_an_error),
    };
    return cmocka_run_group_tests(tests, open_digits, close_digits);
}
