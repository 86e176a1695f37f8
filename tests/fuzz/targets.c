/* libFuzzer's targets, one for each reader. --target=NAME chooses; see docs/testing.md. */
#include "base/file.h"
#include "engine/engine.h"
#include "formats/onnx_tensor.h"
#include "mutate.h"

#include "../unit/scarcity.h"

#include <assert.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

/* A valid model may ask for any memory and time. Here large blocks are refused, and a run is cancelled at a tick. */
enum { MOST_BLOCK_BYTES = 2 << 20, MOST_INPUT_BYTES = 1 << 16, TICK_US = 200000, MOST_TICKS = 150 };

static bz_context *_Atomic running;
static atomic_int ticks;

/* Counts processor time, which a busy machine does not stretch. */
static void tick(int signal) {
    (void)signal;
    bz_context_cancel(running);
    if (++ticks > MOST_TICKS) abort();
}

static bool succeeded(bz_status status) {
    assert(status != BZ_INTERNAL_ERROR && (!status || *bz_last_error()));
    return !status;
}

static bz_options cpu_options(void) {
    bz_options options = BZ_OPTIONS_INIT;
    options.device = BZ_DEVICE_CPU;
    options.threads = 1;
    return options;
}

static bool make_input(bz_arena *arena, const bz_engine *engine, int index, int open_size, bz_array *out) {
    static const double values[] = {1, 0, 2, 1, -1, 3, 0.5, 1e10, -7, 0, 100};
    *out = (bz_array){engine->inputs.at[index].type, engine->inputs.at[index].shape};
    if (out->shape.rank < 0) out->shape = (bz_shape){2, {-1, -1}};
    for (int i = 0; i < out->shape.rank; i++)
        if (out->shape.dims[i] < 0) out->shape.dims[i] = open_size;
    const int64_t bytes = bz_array_bytes(out), count = bz_array_count(out);
    if (bytes < 0 || bytes > MOST_INPUT_BYTES) return false;
    double *from = BZ_NEW(arena, double, count);
    for (int64_t i = 0; i < count; i++) from[i] = values[(i + index) % (open_size == 1 ? 2 : BZ_COUNT(values))];
    out->data = BZ_NEW(arena, char, bytes);
    return succeeded(bz_array_convert(&(bz_array){BZ_F64, out->shape, from}, out));
}

static bz_status run_with_shapes(bz_arena *arena, void *engine) {
    static const int open_sizes[] = {1, 3, 0};
    const int input_count = bz_engine_input_count(engine), output_count = bz_engine_output_count(engine);
    bz_array *inputs = BZ_NEW(arena, bz_array, input_count), *outputs = BZ_NEW(arena, bz_array, output_count);
    for (int k = 0; k < BZ_COUNT(open_sizes); k++) {
        for (int i = 0; i < input_count; i++)
            if (!make_input(arena, engine, i, open_sizes[k], &inputs[i])) return BZ_OK;
        if (!succeeded(bz_context_run(running, inputs, outputs))) continue;
        for (int i = 0; i < output_count; i++) bz_array_element(&outputs[i], bz_array_count(&outputs[i]) - 1);
    }
    return BZ_OK;
}

static void run(bz_engine *engine) {
    bz_context *context;
    if (!succeeded(bz_context_create(engine, &context))) return;
    running = context;
    bz_with_arena(run_with_shapes, engine);
    running = NULL;
    bz_context_destroy(context);
}

/* The engine that runs is one that was saved and loaded. */
static void build_and_run(bz_bytes model, const bz_parse_options *parsing) {
    const bz_options options = cpu_options();
    bz_network *network;
    bz_engine *built = NULL, *loaded = NULL;
    void *file = NULL;
    size_t size;
    char *report = NULL;
    if (!succeeded(bz_network_parse_with(model.data, model.size, parsing, &network))) return;
    succeeded(bz_network_inspect(network, NULL, &report));
    if (succeeded(bz_engine_build(network, &options, &built)) && succeeded(bz_engine_serialise(built, &file, &size))) {
        const bz_status status = bz_engine_load(file, size, &options, &loaded);
        assert(!status || status == BZ_OUT_OF_MEMORY);
        if (loaded) run(loaded);
    }
    bz_free(report), bz_free(file);
    bz_engine_destroy(built), bz_engine_destroy(loaded);
    bz_network_destroy(network);
}

static void fuzz_onnx(bz_arena *arena, bz_bytes input) {
    (void)arena;
    build_and_run(input, NULL);
}

static void fuzz_prototxt(bz_arena *arena, bz_bytes input) {
    (void)arena;
    build_and_run(input, &(bz_parse_options){sizeof(bz_parse_options), .random_weights = true});
}

static bz_bytes fenced(bz_arena *arena, bz_bytes part) {
    return (bz_bytes){bz_arena_copy(arena, part.data, part.size), part.size};
}

/* The input is a message: field 1 is the model, and field 2 its weights. */
static void fuzz_pair(bz_arena *arena, bz_bytes input) {
    const bz_bytes weights = fenced(arena, field_of(input, 2));
    build_and_run(fenced(arena, field_of(input, 1)),
                  &(bz_parse_options){sizeof(bz_parse_options), NULL, weights.data, weights.size});
}

static void fuzz_tensor(bz_arena *arena, bz_bytes input) {
    const char *name;
    bz_array array;
    if (!succeeded(bz_tensor_read(arena, input, &name, &array))) return;
    assert(bz_array_bytes(&array) >= 0);
    bz_hash_text(bz_checksum(&(bz_bytes){array.data, (size_t)bz_array_bytes(&array)}, 1), name);
}

/* The start of an engine file, as docs/engine-format.md gives it. */
typedef struct {
    uint32_t magic_and_format[3], count;
    bz_hash checksum;
    uint64_t size;
    struct section {
        uint64_t offset, size;
        bz_hash checksum;
    } table[];
} engine_header;
enum { MAKER = 3, SECTION_ALIGNMENT = 256 };

static bool has_sections(const engine_header *h, size_t size) {
    if (size < sizeof *h || h->count <= MAKER || h->count > (size - sizeof *h) / sizeof *h->table) return false;
    for (const struct section *s = h->table; s < h->table + h->count; s++)
        if (s->offset < sizeof *h + h->count * sizeof *s || s->offset > size || s->size > size - s->offset)
            return false;
    return true;
}

static void load(bz_bytes file, bool may_run) {
    const bz_options options = cpu_options();
    bz_engine *engine;
    if (succeeded(bz_engine_load(file.data, file.size, &options, &engine)) && may_run) run(engine);
    bz_engine_destroy(engine);
}

/* Loads the file as it is, where only the checksums stand between damage and a run. Then with checksums that fit: as
 * the work of this build, whose plans are read but, being code, not run; and as another's, which is planned again. */
static void fuzz_engine(bz_arena *arena, bz_bytes input) {
    load(input, true);
    char *file = bz_arena_copy(arena, input.data, input.size);
    engine_header *h = (engine_header *)file;
    const size_t id_size = strlen(bz_build_id);
    if (!has_sections(h, input.size) || h->table[MAKER].size < id_size) return;
    char *id = memcpy(file + h->table[MAKER].offset + h->table[MAKER].size - id_size, bz_build_id, id_size);
    for (int foreign = 0; foreign < 2; foreign++, *id = '?') {
        for (struct section *s = h->table; s < h->table + h->count; s++)
            s->checksum = bz_checksum(&(bz_bytes){file + s->offset, s->size}, 1);
        h->checksum = bz_checksum(&(bz_bytes){&h->size, sizeof h->size + h->count * sizeof *h->table}, 1);
        load((bz_bytes){file, input.size}, foreign);
    }
}

/* Mostly changes one section, which may grow into its padding. */
static size_t mutate_engine(uint8_t *data, size_t size, size_t room) {
    engine_header *h = (engine_header *)data;
    if (!has_sections(h, size) || random() % 8 == 0) return LLVMFuzzerMutate(data, size, room);
    struct section *s = &h->table[random() % h->count];
    const size_t padded = BZ_MIN(s->size + -s->size % SECTION_ALIGNMENT, size - s->offset);
    if (s->size) s->size = mutate_message(data + s->offset, s->size, padded);
    return size;
}

/* Field 1 is stored, and field 2 damages its entry: its first two bytes give a place, the next two cut the file if they
 * are not 0, and the rest are written at the place. A look-up must then miss, or give what was stored. */
static void fuzz_cache(bz_arena *arena, bz_bytes input) {
    const bz_bytes value = field_of(input, 1), damage = field_of(input, 2);
    const bz_hash key = {1};
    bz_bytes found;
    bz_cache_put("fuzz", key, value);
    glob_t entries;
    uint16_t where[2] = {0};
    if (glob(bz_format(arena, "%s/fuzz-*", getenv("BRAZE_CACHE_DIR")), 0, NULL, &entries)) abort();
    if (damage.size >= sizeof where) {
        memcpy(where, damage.data, sizeof where);
        FILE *entry = fopen(entries.gl_pathv[0], "r+");
        fseek(entry, where[0], SEEK_SET);
        fwrite((const char *)damage.data + sizeof where, 1, damage.size - sizeof where, entry);
        if (fclose(entry) || (where[1] && truncate(entries.gl_pathv[0], where[1] - 1))) abort();
    }
    globfree(&entries);
    const bool hit = bz_cache_get(arena, "fuzz", key, &found);
    assert(hit ? found.size == value.size && !memcmp(found.data, value.data, value.size) : damage.size >= sizeof where);
}

static const struct target {
    const char *option;
    void (*test)(bz_arena *arena, bz_bytes input);
    mutation *mutate;
} targets[] = {
    {"--target=onnx", fuzz_onnx, mutate_message},       {"--target=prototxt", fuzz_prototxt, mutate_message},
    {"--target=caffemodel", fuzz_pair, mutate_message}, {"--target=paddle", fuzz_pair, mutate_message},
    {"--target=tensor", fuzz_tensor, mutate_message},   {"--target=engine", fuzz_engine, mutate_engine},
    {"--target=cache", fuzz_cache, mutate_message},
};
static const struct target *target;

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    for (int i = 1; i < *count; i++)
        for (int k = 0; k < BZ_COUNT(targets); k++)
            if (!strcmp((*arguments)[i], targets[k].option)) target = &targets[k];
    assert(target && "--target=NAME is missing");
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    return setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, TICK_US}, {0, TICK_US}}, NULL);
}

static bz_status test(bz_arena *arena, void *input) {
    target->test(arena, *(bz_bytes *)input);
    return BZ_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ticks = 0;
    largest_allocation = MOST_BLOCK_BYTES;
    bz_with_arena(test, &(bz_bytes){data, size});
    ticks = 0;
    largest_allocation = SIZE_MAX;
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    srandom(seed);
    return target->mutate(data, size, room);
}
