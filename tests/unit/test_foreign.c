/* Caffe and Paddle models through the C API. */
#include "by_hand.h"
#include "scarcity.h"

#include <stdio.h>
#include <unistd.h>

static const char prototxt[] = "input: 'x' input_shape { dim: [1, 2] }"
                               "layer { name: 'b' type: 'Bias' bottom: 'x' top: 'y' }";
/* A layer "b" with one blob of the shape [2]. Its eight bytes are left to fill in. */
static const char caffemodel_head[] = "\xa2\x06\x13\x0a\x01\x62\x3a\x0e\x3a\x02\x08\x02\x2a\x08";

#define TENSOR "{\"#\": \"0.t_dtensor\", \"D\": [{\"#\": \"0.t_f32\"}, [1, 2]]}"
#define NAMED(name) "\"A\": [{\"N\": \"name\", \"AT\": {\"#\": \"0.a_str\", \"D\": \"" name "\"}}]"
static const char pir[] =
    "{\"base_code\": {}, \"program\": {\"regions\": [{\"blocks\": [{\"ops\": ["
    "{\"#\": \"p\", \"A\": [0, 1, 1, \"b\"], \"O\": {\"%\": 1, \"TT\": " TENSOR "}},"
    "{\"#\": \"1.data\", " NAMED(
        "x") ", \"O\": [{\"%\": 2, \"TT\": " TENSOR "}]},"
             "{\"#\": \"1.add\", \"I\": [{\"%\": 2}, {\"%\": 1}], \"O\": [{\"%\": 3, \"TT\": " TENSOR "}]},"
             "{\"#\": \"1.fetch\", " NAMED("y") ", \"I\": [{\"%\": 3}]}]}]}]}}";
static const char pdiparams_head[] = "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x06\0\0\0\x08\x05\x10\x01\x10\x02";

/* Both add their two weights to the input. */
static const struct sample {
    bz_model_format format;
    const char *model, *weights_name, *head;
    size_t head_size;
} samples[] = {{BZ_FORMAT_CAFFE, prototxt, "net.caffemodel", caffemodel_head, sizeof caffemodel_head - 1},
               {BZ_FORMAT_PADDLE, pir, "net.pdiparams", pdiparams_head, sizeof pdiparams_head - 1}};

#define EACH_SAMPLE(s) for (const struct sample *s = samples; s < samples + sizeof samples / sizeof *samples; s++)

static bz_parse_options with_weights(const struct sample *s, float weight, char *room) {
    bz_parse_options options = BZ_PARSE_OPTIONS_INIT;
    memcpy(mempcpy(room, s->head, s->head_size), (float[]){weight, -weight}, 2 * sizeof(float));
    options.weights = room;
    options.weights_size = s->head_size + 2 * sizeof(float);
    return options;
}

static void expect_weight(bz_engine *engine, float weight) {
    expect_run(engine, FLOATS(SHAPE(1, 2), 10, 20), FLOATS(SHAPE(1, 2), 10 + weight, 20 - weight));
    bz_engine_destroy(engine);
}

static void models_are_read_from_memory(void **state) {
    (void)state;
    EACH_SAMPLE(s) {
        char room[64];
        bz_parse_options options = with_weights(s, 3, room);
        bz_network *network;
        OK(bz_network_parse_with(s->model, strlen(s->model), &options, &network));
        assert_int_equal(bz_network_format(network), s->format);
        memset(room, 0, sizeof room);
        expect_weight(engine_of(network), 3);
        bz_network_destroy(network);

        REFUSED(bz_network_parse(s->model, strlen(s->model), &network), BZ_INVALID_ARGUMENT, "needs weights");
        options.random_weights = true;
        REFUSED(bz_network_parse_with(s->model, strlen(s->model), &options, &network), BZ_INVALID_ARGUMENT, "only one");
    }
}

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static void count_builds(void *count, bz_severity severity, const char *message) {
    (void)severity;
    *(int *)count += !strncmp(message, "building '", strlen("building '"));
}

static void changed_weights_make_an_engine_stale(void **state) {
    (void)state;
    char folder[] = "/tmp/braze-XXXXXX", room[64];
    assert_int_equal(chdir(mkdtemp(folder)), 0);
    EACH_SAMPLE(s) {
        int builds = 0;
        bz_options options = test_options();
        options.monitor = (bz_monitor){count_builds, NULL, &builds};
        bz_engine *engine;
        write_file("net.model", s->model, strlen(s->model));
        for (int i = 0; i < 4; i++) {
            const int weight = i / 2;
            write_file(s->weights_name, room, with_weights(s, (float)weight, room).weights_size);
            OK(bz_engine_load_or_build("net.model", "net.engine", &options, &engine));
            expect_weight(engine, (float)weight);
            assert_int_equal(builds, weight + 1);
        }
        for (int weight = 1; weight <= 2; weight++) {
            const bz_parse_options parsing = with_weights(s, (float)weight, room);
            bz_network *network;
            OK(bz_network_parse_file_with("net.model", &parsing, &network));
            OK(bz_engine_load_or_build_network(network, "net.engine", &options, &engine));
            bz_network_destroy(network);
            expect_weight(engine, (float)weight);
            assert_int_equal(builds, weight + 1);
        }
        assert_int_equal(remove(s->weights_name) | remove("net.model") | remove("net.engine"), 0);
    }
    assert_int_equal(chdir("/") | rmdir(folder), 0);
}

static void running_out_of_memory_is_an_error(void **state) {
    (void)state;
    EACH_SAMPLE(s) {
        char room[64];
        const bz_parse_options options = with_weights(s, 1, room);
        bz_network *network = NULL;
        for (long spared = 0; !network; spared++) {
            failing_allocation = allocations + spared;
            const bz_status status = bz_network_parse_with(s->model, strlen(s->model), &options, &network);
            assert_int_equal(status, allocations > failing_allocation ? BZ_OUT_OF_MEMORY : BZ_OK);
        }
        failing_allocation = -1;
        bz_network_destroy(network);
    }
}

static void damaged_files_are_refused_or_read(void **state) {
    (void)state;
    EACH_SAMPLE(s) {
        const size_t size = strlen(s->model);
        int refused = 0;
        for (size_t trial = 0; trial < 4 * size; trial++) {
            char room[64], *model = strdup(s->model);
            const bz_parse_options options = with_weights(s, 1, room);
            if (trial % 2) room[trial / 2 % s->head_size] = (char)(trial * 37);
            else model[trial / 4] = model[trial * 7 % size];
            bz_network *network;
            const bz_status status = bz_network_parse_with(model, size, &options, &network);
            assert_true(!status || status == BZ_INVALID_MODEL || status == BZ_UNSUPPORTED);
            refused += status != BZ_OK;
            bz_network_destroy(network);
            free(model);
        }
        assert_true(refused > (int)size);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_are_read_from_memory),
        cmocka_unit_test(changed_weights_make_an_engine_stale),
        cmocka_unit_test(damaged_files_are_refused_or_read),
        cmocka_unit_test(running_out_of_memory_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
