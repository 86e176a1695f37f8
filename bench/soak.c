/* Whether memory stays flat while shapes keep changing, and a repeated run repeats its result bit for bit.
 *
 *     soak MODEL cpu|cuda RUNS
 *
 * The model has one input and one output, and two open sizes. There are far more shapes than a context remembers. */
#include <braze/braze.h>
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 24, SHAPES = SIDE * SIDE, FAVOURITES = 48, REPORTS = 10, ELEMENTS = 1 << 20 };

static void check(bz_status status) {
    if (status == BZ_OK) return;
    fprintf(stderr, "error: %s\n", bz_last_error());
    exit(1);
}

/* The driver's own allocations count too. */
static size_t host_bytes(void) {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Of the whole GPU, so with other processes'. 0 without one. */
static size_t gpu_bytes(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), *context;
    if (!driver) return 0;
    size_t vacant = 0, total = 0;
    ((int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0);
    ((int (*)(void *))dlsym(driver, "cuCtxSetCurrent"))(context);
    ((int (*)(size_t *, size_t *))dlsym(driver, "cuMemGetInfo_v2"))(&vacant, &total);
    return total - vacant;
}

/* Returns a hash of the output. */
static uint64_t run(bz_context *context, bz_array input, int shape) {
    for (int axis = 0; axis < input.shape.rank; axis++)
        if (input.shape.dims[axis] < 0) input.shape.dims[axis] = 1 + shape % SIDE, shape /= SIDE;
    bz_array output;
    check(bz_context_run(context, &input, &output));
    uint64_t hash = 1;
    for (int64_t i = 0, bytes = bz_array_bytes(&output); i < bytes; i++) hash = hash * 31 + ((uint8_t *)output.data)[i];
    return hash;
}

int main(int count, char **arguments) {
    if (count != 4) return fprintf(stderr, "usage: soak MODEL cpu|cuda RUNS\n"), 2;
    bz_options options = BZ_OPTIONS_INIT;
    options.device = strcmp(arguments[2], "cuda") ? BZ_DEVICE_CPU : BZ_DEVICE_CUDA;
    options.threads = 1, options.effort = 0;
    bz_network *network;
    bz_engine *engine;
    bz_context *context;
    bz_tensor_info info;
    check(bz_network_parse_file(arguments[1], &network));
    check(bz_engine_build(network, &options, &engine));
    check(bz_context_create(engine, &context));
    check(bz_engine_input(engine, 0, &info));

    static float values[ELEMENTS];
    static uint64_t hashes[SHAPES];
    for (int i = 0; i < ELEMENTS; i++) values[i] = (float)(i % 17) / 8 - 1;
    const bz_array input = {BZ_F32, info.shape, values};
    for (int shape = SHAPES - 1; shape >= 0; shape--) hashes[shape] = run(context, input, shape);
    const long runs = strtol(arguments[3], NULL, 10) / REPORTS;
    printf("runs host_bytes gpu_bytes\n");
    for (int report = 1; report <= REPORTS; report++) {
        for (long i = 0; i < runs; i++) {
            const int shape = (int)(random() % (i % 8 ? FAVOURITES : SHAPES));
            if (run(context, input, shape) != hashes[shape]) return fprintf(stderr, "a result has changed\n"), 1;
        }
        printf("%ld %zu %zu\n", report * runs, host_bytes(), gpu_bytes());
        fflush(stdout);
    }
    bz_context_destroy(context);
    bz_engine_destroy(engine);
    bz_network_destroy(network);
    return 0;
}
