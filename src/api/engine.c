/* Saving an engine, and asking about it. */
#include "api/api.h"
#include "calibrate/calibrate.h"
#include "engine/file.h"

#include <stdlib.h>

void bz_engine_destroy(bz_engine *engine) { bz_engine_release(engine); }

typedef struct {
    const bz_engine *engine;
    const char *path;
    void **bytes;
    size_t *size;
} destination;

static bz_status save(bz_arena *scratch, void *argument) {
    const destination *to = argument;
    bz_saving *saving;
    BZ_TRY(bz_saving_start(to->engine, scratch, to->path, &saving));
    return bz_saving_finish(saving);
}

bz_status bz_engine_save(const bz_engine *engine, const char *path) {
    BZ_REQUIRE(engine && path);
    return bz_with_arena(save, &(destination){engine, path});
}

static bz_status serialise(bz_arena *scratch, void *argument) {
    const destination *to = argument;
    bz_parts parts;
    BZ_TRY(bz_engine_write(to->engine, scratch, &parts));
    const size_t size = bz_engine_file_size(parts);
    *to->bytes = malloc(size);
    if (!*to->bytes) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory: cannot allocate %zu bytes", size);
    *to->size = bz_engine_join(parts, *to->bytes).size;
    return BZ_OK;
}

bz_status bz_engine_serialise(const bz_engine *engine, void **bytes, size_t *size) {
    BZ_REQUIRE_OUT(bytes);
    BZ_REQUIRE(engine && size);
    return bz_with_arena(serialise, &(destination){engine, NULL, bytes, size});
}

bz_status bz_engine_calibration_cache(const bz_engine *engine, char **text) {
    BZ_REQUIRE_OUT(text);
    BZ_REQUIRE(engine != NULL);
    const bz_calibration *c = engine->options.calibration;
    if (!c || !c->range_count) return bz_error(BZ_INVALID_ARGUMENT, "the engine has no ranges to write a cache from");
    return bz_calibration_cache_write(c, text);
}

const bz_options *bz_engine_options(const bz_engine *engine) { return engine ? &engine->options : NULL; }

const char *bz_engine_device_name(const bz_engine *engine) {
    return !engine ? NULL : engine->device ? engine->device->name : engine->target;
}

int bz_engine_input_count(const bz_engine *engine) { return engine ? engine->inputs.count : 0; }
int bz_engine_output_count(const bz_engine *engine) { return engine ? engine->outputs.count : 0; }

bz_status bz_engine_input(const bz_engine *engine, int index, bz_tensor_info *out) {
    BZ_REQUIRE(engine && out);
    BZ_TRY(bz_check_index("input", index, engine->inputs.count));
    *out = engine->inputs.at[index];
    return BZ_OK;
}

bz_status bz_engine_tuned_shape(const bz_engine *engine, int input, bz_shape *out) {
    BZ_REQUIRE(engine && out);
    BZ_TRY(bz_check_index("input", input, engine->inputs.count));
    const bz_variant *first = engine->variants.count ? engine->variants.at[0] : NULL;
    *out = first && !first->profile ? first->plan->inputs.at[input].tuned : engine->inputs.at[input].shape;
    return BZ_OK;
}

bz_status bz_engine_output(const bz_engine *engine, int index, bz_tensor_info *out) {
    BZ_REQUIRE(engine && out);
    BZ_TRY(bz_check_index("output", index, engine->outputs.count));
    *out = engine->outputs.at[index];
    return BZ_OK;
}

int bz_engine_find_input(const bz_engine *engine, const char *name) {
    return engine && name ? bz_find_tensor(&engine->inputs, name) : -1;
}

int bz_engine_find_output(const bz_engine *engine, const char *name) {
    return engine && name ? bz_find_tensor(&engine->outputs, name) : -1;
}
