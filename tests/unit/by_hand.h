/* What the tests of the public API share to make small networks and run them. */
#ifndef BZ_TESTS_BY_HAND_H
#define BZ_TESTS_BY_HAND_H

#include "braze/network.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define OK(call)                                              \
    do {                                                      \
        if (call) fail_msg("%s: %s", #call, bz_last_error()); \
    } while (0)
#define REFUSED(call, status, text)                                          \
    do {                                                                     \
        assert_int_equal(call, status);                                      \
        if (!strstr(bz_last_error(), text)) fail_msg("%s", bz_last_error()); \
    } while (0)
#define SHAPE(...) ((bz_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define FLOATS(shape, ...) (&(bz_array){BZ_F32, shape, (float[]){__VA_ARGS__}})
#define NAMES(...) ((const char *[]){__VA_ARGS__})

/* The CPU, unless the environment has BRAZE_TEST_DEVICE=cuda. */
static inline bz_options test_options(void) {
    const char *device = getenv("BRAZE_TEST_DEVICE");
    bz_options options = BZ_OPTIONS_INIT;
    options.device = device && !strcmp(device, "cuda") ? BZ_DEVICE_CUDA : BZ_DEVICE_CPU;
    options.effort = 0;
    return options;
}

static inline void *driver_function(const char *name) {
    const char *path = getenv("BRAZE_CUDA_DRIVER");
    return dlsym(dlopen(path ? path : "libcuda.so.1", RTLD_NOW), name);
}

/* With one input, "x". */
static inline bz_network *network_on(int opset, bz_shape shape) {
    bz_network *network;
    OK(bz_network_create(opset, &network));
    OK(bz_network_add_input(network, "x", BZ_F32, &shape));
    return network;
}

static inline bz_engine *engine_of(bz_network *network) {
    const bz_options options = test_options();
    bz_engine *engine;
    OK(bz_engine_build(network, &options, &engine));
    return engine;
}

static inline void expect_array(const bz_array *got, const bz_array *expected) {
    assert_string_equal(bz_shape_format(&got->shape).chars, bz_shape_format(&expected->shape).chars);
    for (int64_t i = 0; i < bz_array_count(got); i++)
        assert_float_equal(bz_array_element(got, i), bz_array_element(expected, i), 1e-5);
}

/* For an engine with one output. */
static inline void expect_run(bz_engine *engine, const bz_array *inputs, const bz_array *expected) {
    bz_context *context;
    bz_array output;
    OK(bz_context_create(engine, &context));
    OK(bz_context_run(context, inputs, &output));
    expect_array(&output, expected);
    bz_context_destroy(context);
}

/* Builds, destroys the network, and runs. */
static inline void expect_network(bz_network *network, const bz_array *inputs, const bz_array *expected) {
    bz_engine *engine = engine_of(network);
    bz_network_destroy(network);
    expect_run(engine, inputs, expected);
    bz_engine_destroy(engine);
}

#endif
