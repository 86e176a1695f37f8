/* Builds MODEL into ENGINE the first time, and only loads ENGINE after that. Then runs it on zeros.
 *
 *     cc load_or_build.c $(pkg-config --cflags --libs braze) -o load_or_build */
#include <braze/braze.h>
#include <stdio.h>
#include <stdlib.h>

static void print_log(void *user, bz_severity severity, const char *message) {
    (void)user;
    if (severity <= BZ_LOG_INFO) fprintf(stderr, "%s\n", message);
}

static void check(bz_status status) {
    if (status == BZ_OK) return;
    fprintf(stderr, "error: %s\n", bz_last_error());
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL ENGINE\n", argv[0]);
        return 2;
    }
    bz_options options = BZ_OPTIONS_INIT;
    options.precision = BZ_PRECISION_FP16;
    options.workspace = 1 << 30;
    options.monitor.log = print_log;
    bz_engine *engine;
    check(bz_engine_load_or_build(argv[1], argv[2], &options, &engine));

    const int input_count = bz_engine_input_count(engine), output_count = bz_engine_output_count(engine);
    bz_array inputs[input_count + 1], outputs[output_count + 1];
    bz_tensor_info info;
    for (int i = 0; i < input_count; i++) {
        check(bz_engine_input(engine, i, &info));
        for (int axis = 0; axis < info.shape.rank; axis++)
            if (info.shape.dims[axis] < 0) info.shape.dims[axis] = 1;
        inputs[i] = (bz_array){info.type, info.shape, NULL};
        inputs[i].data = calloc((size_t)bz_array_bytes(&inputs[i]) + 1, 1);
    }

    bz_context *context;
    check(bz_context_create(engine, &context));
    check(bz_context_run(context, inputs, outputs));
    for (int i = 0; i < output_count; i++) {
        check(bz_engine_output(engine, i, &info));
        printf("%s: %s, starting with %g\n", info.name, bz_shape_format(&outputs[i].shape).chars,
               bz_array_element(&outputs[i], 0));
    }

    for (int i = 0; i < input_count; i++) free(inputs[i].data);
    bz_context_destroy(context);
    bz_engine_destroy(engine);
    return 0;
}
