/* What an engine costs the host, through the C API.
 *
 *     overheads ENGINE            loading, a warm enqueue, and a run from host memory to host memory
 *     overheads ENGINE AXIS       also changing shapes, by varying that axis of every input within its profile
 *
 * Enqueue's figures mean something only on a GPU, as on the CPU they include the work. */
#include <braze/braze.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { RUNS = 101, SHAPES = 7, MOST_PORTS = 64 };

typedef struct {
    bz_engine *engine;
    bz_context *context;
    bz_array inputs[MOST_PORTS], outputs[MOST_PORTS];
    int input_count;
} subject;

static void check(bz_status status) {
    if (status == BZ_OK) return;
    fprintf(stderr, "error: %s\n", bz_last_error());
    exit(1);
}

static double now_us(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e6 + (double)t.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *us, int count) {
    qsort(us, (size_t)count, sizeof *us, ascending);
    return us[count / 2];
}

/* Zeros, in the tuning shape of the first profile. */
static void load(const char *path, subject *s) {
    check(bz_engine_load_file(path, NULL, &s->engine));
    check(bz_context_create(s->engine, &s->context));
    s->input_count = bz_engine_input_count(s->engine);
    if (s->input_count > MOST_PORTS || bz_engine_output_count(s->engine) > MOST_PORTS) exit(2);
    const bz_options *options = bz_engine_options(s->engine);
    for (int i = 0; i < s->input_count; i++) {
        bz_tensor_info info;
        check(bz_engine_input(s->engine, i, &info));
        for (int k = options->shape_count - 1; k >= 0; k--)
            if (bz_engine_find_input(s->engine, options->shapes[k].input) == i) info.shape = options->shapes[k].opt;
        s->inputs[i] = (bz_array){info.type, info.shape, NULL};
        s->inputs[i].data = calloc((size_t)bz_array_bytes(&s->inputs[i]) + 1, 1);
    }
    check(bz_context_run(s->context, s->inputs, s->outputs));
}

static void unload(subject *s) {
    for (int i = 0; i < s->input_count; i++) free(s->inputs[i].data);
    bz_context_destroy(s->context);
    bz_engine_destroy(s->engine);
}

/* The host's time to enqueue a run whose inputs are shorter by `less` on `axis`; the copies are not counted. */
static double enqueue_us(subject *s, int axis, int less) {
    void *stream = bz_context_stream(s->context);
    for (int i = 0; i < s->input_count; i++) {
        bz_array input = s->inputs[i];
        input.shape.dims[axis] -= less;
        check(bz_context_write_input(s->context, i, &input, BZ_MEMORY_HOST, stream));
    }
    const double start = now_us();
    check(bz_context_enqueue(s->context, stream));
    const double end = now_us();
    check(bz_context_wait(s->context, stream));
    return end - start;
}

static void time_shapes(subject *s, int axis) {
    double us[RUNS];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < SHAPES; i++) us[i] = enqueue_us(s, axis, 1 + i);
        printf("enqueue, %s time with a shape: %.1f us\n", round ? "second" : "first", median(us, SHAPES));
    }
    for (int i = 0; i < RUNS; i++) us[i] = enqueue_us(s, axis, 1 + i % SHAPES);
    printf("enqueue, returning to a shape: %.1f us\n", median(us, RUNS));
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) return fprintf(stderr, "usage: %s ENGINE [AXIS]\n", argv[0]), 2;
    subject first, s;
    double us[RUNS], start = now_us();
    load(argv[1], &first);
    printf("load and answer: %.3f s\n", (now_us() - start) / 1e6);
    start = now_us();
    load(argv[1], &s);
    printf("again, the device having started: %.3f s\n", (now_us() - start) / 1e6);
    for (int i = 0; i < RUNS; i++) {
        start = now_us();
        check(bz_context_run(s.context, s.inputs, s.outputs));
        us[i] = now_us() - start;
    }
    printf("host to host: %.1f us\n", median(us, RUNS));
    for (int i = 0; i < RUNS; i++) us[i] = enqueue_us(&s, 0, 0);
    printf("warm enqueue: %.1f us\n", median(us, RUNS));
    check(bz_context_time(s.context, RUNS, us));
    printf("on the device: %.1f us\n", median(us, RUNS));
    if (argc == 3) time_shapes(&s, (int)(strtoul(argv[2], NULL, 10) % BZ_MAX_RANK));
    unload(&s), unload(&first);
    return 0;
}
