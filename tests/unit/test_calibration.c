/* Calibration through the C API. */
#include "engine/engine.h"
#include "scarcity.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

enum { ROWS = 40, WIDTH = 32, SAMPLES = 3 };

static float matrix[WIDTH * WIDTH], samples[SAMPLES][ROWS * WIDTH];

static bz_status fill_network(bz_network *n, void *unused) {
    bz_arena *a = &n->arena;
    (void)unused;
    BZ_PUSH(a, n->opsets, (bz_opset){"", 17});
    BZ_PUSH(a, n->main.inputs, (bz_port){"x", BZ_F32, {2, {ROWS, WIDTH}}});
    BZ_PUSH(a, n->main.outputs, (bz_port){"y", BZ_F32, {-1}});
    BZ_PUSH(a, n->main.weights, (bz_weight){"w", {BZ_F32, {2, {WIDTH, WIDTH}}, matrix}});
    bz_layer *layer = bz_body_add_layer(n, &n->main, "only", "MatMul", "");
    BZ_PUSH(a, layer->inputs, "x");
    BZ_PUSH(a, layer->inputs, "w");
    BZ_PUSH(a, layer->outputs, "y");
    return BZ_OK;
}

/* Hands out samples from one buffer, as a loader would, and notes whether an engine was built. */
typedef struct {
    int next, count;
    bz_status end;
    bool built;
    float buffer[ROWS * WIDTH];
} source;

static bz_status next_sample(void *user, bz_array *inputs, bool *found) {
    source *s = user;
    if (!(*found = s->next < s->count)) return s->end;
    inputs[0] = (bz_array){BZ_F32, {2, {ROWS, WIDTH}}, memcpy(s->buffer, samples[s->next++], sizeof s->buffer)};
    return BZ_OK;
}

static void note_building(void *user, bz_severity severity, const char *message) {
    (void)severity;
    ((source *)user)->built |= !strncmp(message, "building '", 10);
}

/* Gives the range of the input. */
static bz_status calibrate(source *s, double max_error, const char *path, float *limit) {
    bz_calibration calibration = BZ_CALIBRATION_INIT;
    calibration.next_sample = next_sample, calibration.user = s;
    calibration.method = BZ_CALIBRATION_MINMAX, calibration.max_error = max_error;
    bz_options options = BZ_OPTIONS_INIT;
    options.device = BZ_DEVICE_CPU, options.threads = 1, options.effort = 0;
    options.precision = BZ_PRECISION_INT8, options.calibration = &calibration;
    options.monitor = (bz_monitor){note_building, NULL, s};
    bz_network *network;
    bz_engine *engine = NULL;
    BZ_TRY(bz_network_make(fill_network, NULL, &network));
    const bz_status status = path ? bz_engine_load_or_build_network(network, path, &options, &engine)
                                  : bz_engine_build(network, &options, &engine);
    const bz_calibration *found = status ? NULL : bz_engine_options(engine)->calibration;
    for (int i = 0; found && i < found->range_count; i++)
        if (!strcmp(found->ranges[i].tensor, "x")) *limit = found->ranges[i].limit;
    bz_engine_destroy(engine);
    bz_network_destroy(network);
    return status;
}

static void a_saved_engine_is_current_for_the_same_samples(void **state) {
    char path[] = "/tmp/braze-calibration-XXXXXX";
    (void)state;
    close(mkstemp(path));
    const int counts[] = {SAMPLES, SAMPLES, 1, 1};
    for (int i = 0; i < BZ_COUNT(counts); i++) {
        source s = {.count = counts[i]};
        float limit = 0;
        assert_int_equal(calibrate(&s, -1, path, &limit), BZ_OK);
        assert_int_equal(s.built, i % 2 == 0);
        assert_float_equal(limit, counts[i] == 1 ? 2 : 3, 1e-3);
    }
    unlink(path);
}

static void the_status_of_the_source_ends_the_build(void **state) {
    (void)state;
    assert_int_equal(calibrate(&(source){.count = 1, .end = BZ_IO_ERROR}, -1, NULL, NULL), BZ_IO_ERROR);
    assert_int_equal(calibrate(&(source){0}, -1, NULL, NULL), BZ_INVALID_ARGUMENT);
    assert_int_equal(calibrate(&(source){.count = 1}, NAN, NULL, NULL), BZ_INVALID_ARGUMENT);
}

/* The budget makes it search. Under AddressSanitizer this finds leaks too. */
static void running_out_of_memory_is_an_error(void **state) {
    (void)state;
    float limit;
    allocations = 0;
    assert_int_equal(calibrate(&(source){.count = 2}, 1e-4, NULL, &limit), BZ_OK);
    for (long failing = 0, count = allocations; failing < count; failing++) {
        allocations = 0;
        failing_allocation = failing;
        const bz_status status = calibrate(&(source){.count = 2}, 1e-4, NULL, &limit);
        failing_allocation = -1;
        if (status && status != BZ_OUT_OF_MEMORY) fail_msg("%s", bz_last_error());
    }
}

int main(void) {
    static const float peaks[SAMPLES] = {2, 3, 1};
    for (int i = 0; i < BZ_COUNT(matrix); i++) matrix[i] = sinf((float)(i * i));
    for (int k = 0; k < SAMPLES; k++)
        for (int i = 0; i < ROWS * WIDTH; i++) samples[k][i] = peaks[k] * cosf((float)(i * i));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_saved_engine_is_current_for_the_same_samples),
        cmocka_unit_test(the_status_of_the_source_ends_the_build),
        cmocka_unit_test(running_out_of_memory_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
