/* Buffers by name, batches, the caller's memory, refitting and named engines. */
#include "braze/runtime.h"
#include "by_hand.h"

#include <pthread.h>

/* y = softmax(equal scores) * scale * x, for rows of 2: the factor is scale / 2. */
static bz_network *small_network(float scale) {
    bz_network *n = network_on(17, SHAPE(1, 2));
    OK(bz_network_add_fully_connected(n, "fc", "x", FLOATS(SHAPE(2, 2), 1, 1, 1, 1), NULL));
    OK(bz_network_add_softmax(n, "half", "fc", 1));
    OK(bz_network_add_weight(n, "scale", FLOATS(SHAPE(1), scale)));
    OK(bz_network_add_elementwise(n, "factor", "half", "scale", "Mul"));
    OK(bz_network_add_elementwise(n, "y", "factor", "x", "Mul"));
    OK(bz_network_mark_output(n, "y"));
    return n;
}

/* Doubles batches of up to 3. */
static bz_engine *doubler(bz_options options) {
    bz_network *n = small_network(4);
    bz_engine *engine;
    options.max_batch = 3;
    OK(bz_engine_build(n, &options, &engine));
    bz_network_destroy(n);
    return engine;
}

static void expect_factor(bz_context *c, int batch, float factor) {
    float x[] = {1, 2, 3, 4, 5, 6}, y[6];
    OK(bz_context_set_batch(c, batch));
    OK(bz_context_set_input(c, "x", x, (size_t)batch * 2 * sizeof *x, BZ_MEMORY_HOST));
    OK(bz_context_enqueue(c, bz_context_stream(c)));
    OK(bz_context_get_output(c, "y", y, sizeof y, BZ_MEMORY_HOST));
    for (int i = 0; i < 2 * batch; i++) assert_float_equal(y[i], factor * x[i], 1e-5);
}

static bz_engine *reloaded(bz_engine *engine) {
    void *bytes;
    size_t size;
    OK(bz_engine_serialise(engine, &bytes, &size));
    bz_engine_destroy(engine);
    OK(bz_engine_load(bytes, size, NULL, &engine));
    bz_free(bytes);
    return engine;
}

static void each_context_has_its_batch_and_its_buffers(void **state) {
    (void)state;
    bz_engine *engine = reloaded(doubler(test_options()));
    bz_context *a, *b;
    OK(bz_context_create(engine, &a));
    OK(bz_context_create(engine, &b));
    assert_int_equal(bz_engine_options(bz_context_engine(a))->max_batch, 3);
    bz_array first, later, y;
    expect_factor(a, 1, 2);
    OK(bz_context_buffer(a, "x", &first));
    assert_true(bz_context_batch(a) == 1 && bz_context_batch(b) == 3);
    expect_factor(a, 3, 2);
    OK(bz_context_buffer(a, "x", &later));
    assert_ptr_equal(first.data, later.data);

    float result[6];
    void *own = bz_context_stream(b);
    OK(bz_context_set_stream(b, bz_context_stream(a)));
    assert_ptr_equal(bz_context_stream(b), bz_context_stream(a));
    OK(bz_context_buffer(a, "y", &y));
    OK(bz_context_set_input(b, "x", y.data, (size_t)bz_array_bytes(&y), BZ_MEMORY_DEVICE));
    OK(bz_context_enqueue(b, bz_context_stream(b)));
    OK(bz_context_get_output(b, "y", later.data, sizeof result, BZ_MEMORY_DEVICE));
    OK(bz_context_enqueue(a, bz_context_stream(a)));
    OK(bz_context_get_output(a, "y", result, sizeof result, BZ_MEMORY_HOST));
    assert_float_equal(result[5], 48, 1e-4);
    OK(bz_context_set_stream(b, own));

    REFUSED(bz_context_set_batch(a, 4), BZ_INVALID_ARGUMENT, "the batch 4 is over the engine's maximum, 3");
    REFUSED(bz_context_set_input(a, "x", result, 8, BZ_MEMORY_HOST), BZ_INVALID_ARGUMENT, "24 bytes, but 8 were given");
    REFUSED(bz_context_get_output(a, "y", result, 20, BZ_MEMORY_HOST), BZ_INVALID_ARGUMENT, "room for 20");
    REFUSED(bz_context_buffer(a, "z", &y), BZ_INVALID_ARGUMENT, "no input or output 'z'");
    OK(bz_context_set_shape(a, "x", &SHAPE(1000, 2)));
    REFUSED(bz_context_enqueue(a, NULL), BZ_INVALID_ARGUMENT, "1x2 to 3x2");
    bz_engine_destroy(engine);
    bz_context_destroy(a);
    bz_context_destroy(b);
}

static void contexts_share_the_callers_memory(void **state) {
    (void)state;
    bz_engine *engine = doubler(test_options());
    const int64_t size = bz_engine_memory_size(engine);
    assert_true(size > 0);
    /* Another engine's input is device memory on either back end. */
    bz_network *n = network_on(17, SHAPE(size));
    OK(bz_network_add_activation(n, "y", "x", "Relu", 0));
    OK(bz_network_mark_output(n, "y"));
    bz_engine *lender = engine_of(n);
    bz_context *owner, *a, *b;
    bz_array memory;
    OK(bz_context_create(lender, &owner));
    OK(bz_context_buffer(owner, "x", &memory));

    OK(bz_context_create_in(engine, memory.data, (size_t)size, &a));
    OK(bz_context_create_in(engine, NULL, 0, &b));
    OK(bz_context_buffer(b, "x", &(bz_array){0}));
    REFUSED(bz_context_enqueue(b, NULL), BZ_INVALID_ARGUMENT, "bytes are needed, but 0 were given");
    OK(bz_context_set_memory(b, memory.data, (size_t)size));
    for (int batch = 1; batch <= 3; batch++) expect_factor(a, batch, 2), expect_factor(b, 4 - batch, 2);
    bz_context_destroy(a);
    bz_context_destroy(b);
    bz_context_destroy(owner);
    bz_engine_destroy(engine);
    bz_engine_destroy(lender);
    bz_network_destroy(n);
}

/* Another context writes the first one's output, and is told of more room than there is. */
static void poison_shows_a_stray_write(void **state) {
    (void)state;
    bz_engine *engine = doubler(test_options());
    bz_context *guarded, *stray;
    OK(bz_context_create(engine, &stray));
    const bool was_set = getenv("BRAZE_POISON");
    setenv("BRAZE_POISON", "1", 0);
    OK(bz_context_create(engine, &guarded));
    if (!was_set) unsetenv("BRAZE_POISON");
    expect_factor(guarded, 2, 2);
    bz_array y;
    OK(bz_context_buffer(guarded, "y", &y));
    OK(bz_context_bind_output(stray, 0, y.data, 6 * sizeof(float)));
    expect_factor(stray, 3, 2);
    REFUSED(bz_context_wait(guarded, NULL), BZ_INTERNAL_ERROR, "guard bytes after an input or output");
    bz_context_destroy(guarded);
    bz_context_destroy(stray);
    bz_engine_destroy(engine);
}

typedef struct {
    int live, left;
} ledger;

static void *allocate(void *user, size_t bytes) {
    int (*take)(void **, size_t) = driver_function("cuMemAlloc_v2");
    ledger *l = user;
    void *memory;
    if (l->left-- <= 0 || take(&memory, bytes)) return NULL;
    l->live++;
    return memory;
}

static void release(void *user, void *memory) {
    int (*give)(void *) = driver_function("cuMemFree_v2");
    ((ledger *)user)->live -= !give(memory);
}

static void the_callers_allocator_gets_everything_back(void **state) {
    (void)state;
    bz_options options = test_options();
    if (options.device != BZ_DEVICE_CUDA || getenv("BRAZE_POISON")) skip();
    ledger l = {0, 1};
    options.allocator = (bz_allocator){allocate, release, &l};
    bz_engine *engine = doubler(options);
    bz_context *c;
    REFUSED(bz_context_create(engine, &c), BZ_OUT_OF_MEMORY, "working memory");
    l.left = 100;
    OK(bz_context_create(engine, &c));
    expect_factor(c, 2, 2);
    assert_int_equal(l.live, 4); /* constants, working memory, input and output */
    bz_engine_destroy(engine);
    bz_context_destroy(c);
    assert_int_equal(l.live, 0);

    void *current = &l;
    int (*get_current)(void **) = driver_function("cuCtxGetCurrent");
    assert_true(!get_current(&current) && !current);
}

static void refitting_reaches_contexts_and_files(void **state) {
    (void)state;
    bz_engine *engine = reloaded(doubler(test_options()));
    bz_context *c;
    OK(bz_context_create(engine, &c));
    expect_factor(c, 2, 2);
    OK(bz_engine_refit(engine, &(bz_tensor){"scale", *FLOATS(SHAPE(1), 6)}, 1));
    expect_factor(c, 2, 3);
    const bz_tensor *weights;
    int count;
    OK(bz_engine_weights(engine, &weights, &count));
    assert_true(count == 2 && !strcmp(weights[1].name, "scale") && bz_array_element(&weights[1].array, 0) == 6);

    REFUSED(bz_engine_refit(engine, &(bz_tensor){"scale", *FLOATS(SHAPE(2), 1, 1)}, 1), BZ_INVALID_ARGUMENT,
            "weight 'scale' is float32 1 in the engine, not float32 2");
    REFUSED(bz_engine_refit(engine, &(bz_tensor){"x", *FLOATS(SHAPE(1), 1)}, 1), BZ_INVALID_ARGUMENT, "no weight 'x'");
    bz_network *n = small_network(10);
    OK(bz_network_set_input(n, "x", BZ_F32, &SHAPE(1, 5)));
    REFUSED(bz_engine_refit_from(engine, n), BZ_INVALID_MODEL, "layer 'fc'");
    expect_factor(c, 3, 3);

    OK(bz_network_set_input(n, "x", BZ_F32, &SHAPE(1, 2)));
    OK(bz_engine_refit_from(engine, n));
    OK(bz_network_add_activation(n, "more", "y", "Relu", 0));
    REFUSED(bz_engine_refit_from(engine, n), BZ_INVALID_ARGUMENT, "has 6 layers");
    bz_network_destroy(n);
    expect_factor(c, 1, 5);
    bz_context_destroy(c);
    engine = reloaded(engine);
    expect_run(engine, FLOATS(SHAPE(1, 2), 1, 2), FLOATS(SHAPE(1, 2), 5, 10));
    bz_engine_destroy(engine);
}

static void count_timings(void *user, bz_severity severity, const char *message) {
    (void)severity;
    *(int *)user += strstr(message, " us") != NULL;
}

static void refitting_keeps_the_tactics_without_a_cache(void **state) {
    (void)state;
    bz_options options = test_options();
    if (options.device != BZ_DEVICE_CUDA) skip();
    static float w[64 * 64];
    int timings = 0;
    options.effort = 1, options.precision = BZ_PRECISION_FP16,
    options.monitor = (bz_monitor){count_timings, NULL, &timings};
    bz_network *n = network_on(17, SHAPE(96, 64));
    const bz_array weight = {BZ_F32, SHAPE(64, 64), w};
    w[1] = 1;
    OK(bz_network_add_fully_connected(n, "y", "x", &weight, NULL));
    OK(bz_network_mark_output(n, "y"));
    setenv("BRAZE_CACHE_MIB", "0", 1);
    bz_engine *engine;
    char *before, *after;
    OK(bz_engine_build(n, &options, &engine));
    OK(bz_engine_inspect(engine, &before));
    assert_true(timings > 0);
    timings = 0, w[2] = 1;
    OK(bz_engine_refit(engine, &(bz_tensor){"y.weight", weight}, 1));
    OK(bz_engine_inspect(engine, &after));
    unsetenv("BRAZE_CACHE_MIB");
    assert_int_equal(timings, 0);
    assert_string_equal(before, after);
    bz_free(before);
    bz_free(after);
    bz_engine_destroy(engine);
    bz_network_destroy(n);
}

/* Returns non-NULL if a share that it got did not work. */
static void *churn(void *registry) {
    bz_engine *engine;
    for (int i = 0; i < 2000; i++) {
        if (bz_engine_registry_get(registry, "kept", &engine) || bz_engine_input_count(engine) != 1) return registry;
        if (!bz_engine_registry_add(registry, "contended", engine) && bz_engine_registry_remove(registry, "contended"))
            return registry;
        bz_engine_destroy(engine);
    }
    return NULL;
}

static void named_engines_outlive_their_names(void **state) {
    (void)state;
    bz_engine *engine = doubler(test_options());
    bz_engine_registry *registry;
    OK(bz_engine_registry_create(&registry));
    OK(bz_engine_registry_add(registry, "kept", engine));
    REFUSED(bz_engine_registry_add(registry, "kept", engine), BZ_INVALID_ARGUMENT, "an engine named 'kept' already");
    bz_engine_destroy(engine);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) assert_int_equal(pthread_create(&threads[i], NULL, churn, registry), 0);
    for (int i = 0; i < 4; i++) {
        void *failed;
        assert_true(!pthread_join(threads[i], &failed) && !failed);
    }
    assert_true(bz_engine_registry_has(registry, "kept") && !bz_engine_registry_has(registry, "contended"));
    OK(bz_engine_registry_get(registry, "kept", &engine));
    bz_engine_registry_clear(registry);
    REFUSED(bz_engine_registry_remove(registry, "kept"), BZ_INVALID_ARGUMENT, "no engine named 'kept'");
    bz_engine_registry_destroy(registry);
    expect_run(engine, FLOATS(SHAPE(1, 2), 1, 2), FLOATS(SHAPE(1, 2), 2, 4));
    bz_engine_destroy(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_context_has_its_batch_and_its_buffers),
        cmocka_unit_test(contexts_share_the_callers_memory),
        cmocka_unit_test(poison_shows_a_stray_write),
        cmocka_unit_test(the_callers_allocator_gets_everything_back),
        cmocka_unit_test(refitting_reaches_contexts_and_files),
        cmocka_unit_test(refitting_keeps_the_tactics_without_a_cache),
        cmocka_unit_test(named_engines_outlive_their_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
