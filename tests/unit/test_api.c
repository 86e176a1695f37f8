/* The public API, on the CPU and on a GPU or its emulator. Networks are made by hand. */
#include "by_hand.h"
#include "engine/context.h"
#include "gpu.h"
#include "scarcity.h"

enum { TABLE = 300, THREADS = 8, BUILDERS = 2, PIXELS = 64, CLASSES = 10 };
static const char digits[] = "examples/digits/digits.onnx";

static float squares[TABLE];

/* y = TYPE(squares, i), where i is a vector of integers. */
static bz_status fill_network(bz_network *n, void *type) {
    bz_arena *a = &n->arena;
    BZ_PUSH(a, n->opsets, (bz_opset){"", 17});
    BZ_PUSH(a, n->main.inputs, (bz_port){"i", BZ_I64, {1, {-1}}});
    BZ_PUSH(a, n->main.outputs, (bz_port){"y", BZ_F32, {-1}});
    BZ_PUSH(a, n->main.weights, (bz_weight){"squares", {BZ_F32, {1, {TABLE}}, squares}});
    bz_layer *layer = bz_body_add_layer(n, &n->main, "only", type, "");
    BZ_PUSH(a, layer->inputs, "squares");
    BZ_PUSH(a, layer->inputs, "i");
    BZ_PUSH(a, layer->outputs, "y");
    return BZ_OK;
}

static bz_options options_for(void **state) {
    bz_options options = BZ_OPTIONS_INIT;
    options.device = *state ? BZ_DEVICE_CUDA : BZ_DEVICE_CPU;
    options.threads = 1;
    if (*state) skip_without_gpu();
    return options;
}

/* The context outlives its network and engine. */
static bz_context *context_for(const char *type, bz_options options) {
    bz_network *network;
    bz_engine *engine;
    bz_context *context;
    OK(bz_network_make(fill_network, (void *)type, &network));
    OK(bz_engine_build(network, &options, &engine));
    bz_network_destroy(network);
    OK(bz_context_create(engine, &context));
    bz_engine_destroy(engine);
    return context;
}

static bool gathers(bz_context *context, int count, int start) {
    int64_t indices[TABLE];
    for (int i = 0; i < count; i++) indices[i] = (start + 7 * i) % TABLE;
    bz_array y;
    bool right = !bz_context_run(context, &(bz_array){BZ_I64, {1, {count}}, indices}, &y) && y.shape.dims[0] == count;
    for (int i = 0; right && i < count; i++) right = bz_array_element(&y, i) == (double)(indices[i] * indices[i]);
    return right;
}

/* Through a Reshape, whose shape input decides the output's. */
static bool reshapes(bz_context *context, int64_t rows, int64_t columns) {
    bz_array y;
    return !bz_context_run(context, &(bz_array){BZ_I64, {1, {3}}, (int64_t[]){rows, columns, -1}}, &y) &&
           y.shape.rank == 3 && y.shape.dims[0] == rows && y.shape.dims[1] == columns &&
           bz_array_element(&y, 17) == 17 * 17;
}

static void an_earlier_releases_options_get_the_later_defaults(void **state) {
    (void)state;
    bz_options options = {.size = offsetof(bz_options, effort), BZ_DEVICE_CPU, .effort = -1, .workspace = -1};
    bz_parse_options parsing = {.size = offsetof(bz_parse_options, random_weights), .random_weights = true};
    bz_network *network;
    bz_engine *engine;
    OK(bz_network_parse_file_with(digits, &parsing, &network));
    OK(bz_engine_build(network, &options, &engine));
    assert_int_equal(bz_engine_options(engine)->effort, 2);
    bz_engine_destroy(engine);
    bz_network_destroy(network);
}

static void wrong_arguments_are_refused(void **state) {
    bz_engine *engine = (bz_engine *)&engine;
    REFUSED(bz_engine_build(NULL, NULL, &engine), BZ_INVALID_ARGUMENT, "bz_engine_build");
    assert_null(engine);
    REFUSED(bz_engine_load_file(digits, &(bz_options){0}, &engine), BZ_INVALID_ARGUMENT, "BZ_OPTIONS_INIT");
    REFUSED(bz_engine_load_file(digits, NULL, &engine), BZ_INVALID_ENGINE,
            "not a braze engine: the file is an ONNX model");
    REFUSED(bz_engine_load_or_build(digits, digits, NULL, &engine), BZ_INVALID_ARGUMENT, "its own model");
    bz_engine_destroy(NULL), bz_context_destroy(NULL), bz_network_destroy(NULL), bz_tensor_destroy(NULL);

    bz_context *c = context_for("Gather", options_for(state));
    bz_array y;
    float room;
    assert_int_equal(bz_engine_find_output(c->engine, "y"), 0);
    assert_int_equal(bz_engine_find_input(c->engine, "y"), -1);
    REFUSED(bz_context_enqueue(c, NULL), BZ_INVALID_ARGUMENT, "'i' has not been given");
    REFUSED(bz_context_read_output(c, 0, &room, sizeof room, BZ_MEMORY_HOST, NULL), BZ_INVALID_ARGUMENT,
            "not been computed");
    REFUSED(bz_context_output(c, 1, &y), BZ_INVALID_ARGUMENT, "no output 1");
    REFUSED(bz_context_run(c, &(bz_array){BZ_F32, {1, {1}}, &room}, &y), BZ_INVALID_ARGUMENT, "float32");
    REFUSED(bz_context_bind_input(c, 0, &(bz_array){BZ_I64, {1, {-3}}}), BZ_INVALID_ARGUMENT, "impossible");
    OK(bz_context_bind_input(c, 0, &(bz_array){BZ_I64, {1, {5}}}));
    OK(bz_context_output(c, 0, &y));
    assert_string_equal(bz_shape_format(&y.shape).chars, "5");
    REFUSED(bz_context_enqueue(c, NULL), BZ_INVALID_ARGUMENT, "'i' has not been given");
    assert_true(gathers(c, 2, 0));
    REFUSED(bz_context_read_output(c, 0, &room, sizeof room, BZ_MEMORY_HOST, NULL), BZ_INVALID_ARGUMENT, "room for 4");
    bz_context_destroy(c);
}

static void enqueue_uses_the_callers_addresses(void **state) {
    bz_context *c = context_for("Gather", options_for(state));
    void *memory, *stream;
    OK(c->backend->allocate(c->device, 1024, &memory));
    OK(c->backend->create_stream(c->device, &stream));
    /* More addresses than a context remembers, half of them too poorly aligned for launches. */
    for (int64_t round = 0; round < 6 * BZ_MAX_BINDINGS; round++) {
        char *in = (char *)memory + round / 2 * 8, *out = in + 512;
        const int64_t indices[] = {round, 3};
        float y[2];
        OK(c->backend->copy(c->device, stream, BZ_TO_DEVICE, in, indices, sizeof indices));
        OK(bz_context_bind_input(c, 0, &(bz_array){BZ_I64, {1, {2}}, in}));
        OK(bz_context_bind_output(c, 0, out, sizeof y));
        const long before = allocations;
        OK(bz_context_enqueue(c, stream));
        if (round % 2 && !*state) assert_int_equal(allocations, before);
        OK(c->backend->copy(c->device, stream, BZ_TO_HOST, y, out, sizeof y));
        OK(bz_context_wait(c, stream));
        assert_true(y[0] == (float)(round * round) && y[1] == 9);
    }
    OK(bz_context_bind_output(c, 0, memory, 7));
    REFUSED(bz_context_enqueue(c, stream), BZ_INVALID_ARGUMENT, "has 8 bytes, but its buffer holds 7");
    c->backend->destroy_stream(c->device, stream);
    c->backend->release(c->device, memory);
    bz_context_destroy(c);
}

static void a_fault_is_reported_once(void **state) {
    bz_context *c = context_for("Gather", options_for(state));
    void *stream = bz_context_stream(c);
    OK(bz_context_write_input(c, 0, &(bz_array){BZ_I64, {1, {1}}, (int64_t[]){TABLE}}, BZ_MEMORY_HOST, stream));
    OK(bz_context_enqueue(c, stream));
    REFUSED(bz_context_wait(c, stream), BZ_RUN_ERROR, "layer 'only': an index is out of range");
    OK(bz_context_status(c));
    OK(bz_context_enqueue(c, stream));
    OK(c->backend->synchronise(c->device, stream));
    REFUSED(bz_context_enqueue(c, stream), BZ_RUN_ERROR, "'only'");
    assert_true(gathers(c, 3, 1));
    bz_context_destroy(c);
}

static void shapes_seen_are_bounded(void **state) {
    bz_context *c = context_for("Gather", options_for(state));
    for (int count = 0; count < BZ_MAX_SETUPS + 20; count++) assert_true(gathers(c, count, count));
    int setups = 0;
    for (const bz_setup *s = c->setups; s; s = s->next) setups++;
    assert_int_equal(setups, BZ_MAX_SETUPS);
    assert_true(gathers(c, 1, 5));
    bz_context_destroy(c);
}

static void *reshape_in_many_ways(void *engine) {
    bz_context *c;
    bool right = !bz_context_create(engine, &c);
    for (int round = 0; round < 2; round++)
        for (int rows = 1; rows <= 30; rows++)
            for (int columns = 1; columns <= 5; columns++)
                if (TABLE % (rows * columns) == 0) right = right && reshapes(c, rows, columns);
    bz_context_destroy(c);
    return right ? engine : NULL;
}

static void threads_share_late_variants(void **state) {
    bz_context *first = context_for("Reshape", options_for(state));
    assert_true(reshapes(first, 300, 1));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, reshape_in_many_ways, first->engine), 0);
    for (int i = 0; i < THREADS; i++) {
        void *right;
        pthread_join(threads[i], &right);
        assert_non_null(right);
    }
    assert_in_range(first->engine->late_count, 0, BZ_MAX_LATE_VARIANTS);
    assert_true(reshapes(first, 300, 1)); /* its variant has left the engine, but not the context */
    bz_context_destroy(first);
}

static void serialising_a_loaded_engine_gives_the_same_bytes(void **state) {
    const bz_options options = options_for(state);
    bz_context *built = context_for("Gather", options), *loaded;
    void *first, *second;
    size_t first_size, second_size;
    bz_engine *engine;
    OK(bz_engine_serialise(built->engine, &first, &first_size));
    OK(bz_engine_load(first, first_size, NULL, &engine));
    OK(bz_engine_serialise(engine, &second, &second_size));
    assert_int_equal(first_size, second_size);
    assert_memory_equal(first, second, first_size);
    bz_free(first), bz_free(second);
    assert_int_equal(bz_engine_options(engine)->device, options.device);
    OK(bz_context_create(engine, &loaded));
    assert_true(gathers(loaded, 9, 2));
    bz_context_destroy(built), bz_context_destroy(loaded), bz_engine_destroy(engine);
}

static bool count_down(void *user, const char *phase, int64_t done, int64_t total) {
    assert_true(*phase && done >= 0 && done <= total);
    return (*(int *)user)-- > 0;
}

static void a_build_can_be_cancelled_at_any_point(void **state) {
    bz_options options = options_for(state);
    bz_network *network;
    bz_engine *engine = NULL;
    OK(bz_network_parse_file(digits, &network));
    int patience = 0;
    for (; !engine; patience++) {
        options.monitor = (bz_monitor){.progress = count_down, .user = &(int){patience}};
        const bz_status status = bz_engine_build(network, &options, &engine);
        assert_int_equal(status, *(int *)options.monitor.user < 0 ? BZ_CANCELLED : BZ_OK);
        assert_true(patience < 1000);
    }
    assert_true(patience > 1);
    bz_engine_destroy(engine), bz_network_destroy(network);
}

static bz_status classify(bz_engine *engine, float scores[CLASSES]) {
    float image[PIXELS];
    for (int i = 0; i < PIXELS; i++) image[i] = (float)(i % 5) / 4;
    bz_context *context;
    bz_array out;
    bz_status status = bz_context_create(engine, &context);
    if (!status) status = bz_context_run(context, &(bz_array){BZ_F32, {4, {1, 1, 8, 8}}, image}, &out);
    if (!status) memcpy(scores, out.data, CLASSES * sizeof *scores);
    bz_context_destroy(context);
    return status;
}

static bz_status from_model_to_answer(const bz_options *options, float scores[CLASSES]) {
    bz_network *network = NULL;
    bz_engine *built = NULL, *loaded = NULL;
    void *bytes = NULL;
    char *report = NULL;
    size_t size;
    bz_status status = bz_network_parse_file(digits, &network);
    if (!status) status = bz_engine_build(network, options, &built);
    if (!status) status = bz_engine_serialise(built, &bytes, &size);
    if (!status) status = bz_engine_load(bytes, size, options, &loaded);
    if (!status) status = bz_engine_inspect(loaded, &report);
    if (!status) status = classify(loaded, scores);
    bz_engine_destroy(loaded), bz_engine_destroy(built), bz_network_destroy(network);
    bz_free(bytes), bz_free(report);
    return status;
}

typedef struct {
    pthread_t thread;
    const bz_options *options;
    bz_engine *engine; /* NULL to build one in each round */
    const float *expected;
    int wrong_rounds;
} worker;

static void *work(void *argument) {
    worker *w = argument;
    for (int round = 0; round < (w->engine ? 200 : 10); round++) {
        float scores[CLASSES];
        bool wrong = w->engine ? classify(w->engine, scores) : from_model_to_answer(w->options, scores);
        for (int i = 0; i < CLASSES && !wrong; i++) wrong = scores[i] != w->expected[i];
        w->wrong_rounds += wrong;
    }
    return NULL;
}

static void threads_run_while_others_build(void **state) {
    bz_options options = options_for(state);
    options.threads = 2;
    bz_network *network;
    bz_engine *engine;
    float expected[CLASSES];
    OK(bz_network_parse_file(digits, &network));
    OK(bz_engine_build(network, &options, &engine));
    OK(classify(engine, expected));
    worker workers[BUILDERS + THREADS];
    for (int i = 0; i < BZ_COUNT(workers); i++) {
        workers[i] = (worker){.options = &options, .engine = i < BUILDERS ? NULL : engine, .expected = expected};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < BZ_COUNT(workers); i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < BZ_COUNT(workers); i++) assert_int_equal(workers[i].wrong_rounds, 0);
    bz_engine_destroy(engine), bz_network_destroy(network);
}

/* Under AddressSanitizer this finds leaks too. */
static void running_out_of_memory_is_an_error(void **state) {
    const bz_options options = options_for(state);
    float expected[CLASSES], scores[CLASSES];
    OK(from_model_to_answer(&options, expected));
    allocations = 0;
    OK(from_model_to_answer(&options, scores));
    const long count = allocations;
    int failures = 0;
    for (long failing = 0; failing < count; failing++) {
        allocations = 0;
        failing_allocation = failing;
        const bz_status status = from_model_to_answer(&options, scores);
        failing_allocation = -1;
        if (status && status != BZ_OUT_OF_MEMORY) fail_msg("%s", bz_last_error());
        if (!status) assert_memory_equal(scores, expected, sizeof scores);
        failures += status != BZ_OK;
    }
    assert_true(failures > 10);
}

#define ON_BOTH(test) \
    cmocka_unit_test(test), { #test " (cuda)", test, .initial_state = "cuda" }

int main(int count, char **arguments) {
    (void)count;
    emulate_missing_gpu(arguments[0]);
    for (int i = 0; i < TABLE; i++) squares[i] = (float)(i * i);
    const struct CMUnitTest tests[] = {
        ON_BOTH(wrong_arguments_are_refused),
        ON_BOTH(enqueue_uses_the_callers_addresses),
        ON_BOTH(a_fault_is_reported_once),
        ON_BOTH(shapes_seen_are_bounded),
        ON_BOTH(serialising_a_loaded_engine_gives_the_same_bytes),
        cmocka_unit_test(an_earlier_releases_options_get_the_later_defaults),
        cmocka_unit_test(threads_share_late_variants),
        cmocka_unit_test(threads_run_while_others_build),
        cmocka_unit_test(a_build_can_be_cancelled_at_any_point),
        cmocka_unit_test(running_out_of_memory_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
