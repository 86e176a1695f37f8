/* The ways to get an engine: building, loading, or both. */
#include "api/api.h"
#include "calibrate/calibrate.h"
#include "engine/file.h"
#include "inspect/report.h"
#include "network/copy.h"

#include <unistd.h>

typedef struct creation {
    bz_status (*fill)(bz_engine *e, struct creation *how);
    bz_network *network;
    const char *model_path, *engine_path;
    bz_bytes bytes;
    bz_options options;
    bz_calibration calibration;
    bz_engine *engine;
    bz_arena scratch; /* goes before the engine does, as a save that is under way reads its weights */
} creation;

static bz_status create_and_fill(void *argument) {
    creation *how = argument;
    bz_engine_create(&how->options, &how->engine);
    return how->fill(how->engine, how);
}

static bz_status create(creation how, const bz_options *options, bz_engine **out) {
    BZ_TRY(bz_adopt_options(options, &how.options, &how.calibration));
    const bz_status status = bz_protect(create_and_fill, &how);
    bz_arena_release(&how.scratch);
    if (status) {
        bz_engine_release(how.engine);
        return status;
    }
    how.engine->options.monitor.progress = NULL;
    *out = how.engine;
    return BZ_OK;
}

static bz_status prepare(bz_engine *e, creation *how, bz_samples *samples) {
    *samples = (bz_samples){bz_arena_within(&e->arena)};
    bz_parse_options parsing = BZ_PARSE_OPTIONS_INIT;
    parsing.start_driver = e->options.device != BZ_DEVICE_CPU;
    BZ_TRY(how->network ? bz_network_copy(how->network, true, &e->network)
                        : bz_network_parse_file_with(how->model_path, &parsing, &e->network));
    BZ_TRY(bz_engine_open_device(e));
    return how->options.calibration ? bz_calibration_gather(e, how->options.calibration, samples) : BZ_OK;
}

/* Also saves the engine, if it has a path. */
static bz_status finish_build(bz_engine *e, creation *how, const bz_samples *samples) {
    bz_saving *saving = NULL;
    if (how->engine_path) BZ_TRY(bz_saving_start(e, &how->scratch, how->engine_path, &saving));
    if (saving && e->options.device == BZ_DEVICE_CPU) BZ_TRY(bz_saving_wait(saving)); /* it would upset the timing */
    if (e->options.calibration) BZ_TRY(bz_calibrate(e, samples));
    bz_arena_release(samples->arena);
    BZ_TRY(bz_engine_plan(e));
    return saving ? bz_saving_finish(saving) : BZ_OK;
}

static bz_status build(bz_engine *e, creation *how) {
    bz_samples samples;
    BZ_TRY(prepare(e, how, &samples));
    return finish_build(e, how, &samples);
}

bz_status bz_engine_build(bz_network *network, const bz_options *options, bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(network != NULL);
    return create((creation){build, .network = network}, options, out);
}

bz_status bz_engine_build_and_save(bz_network *network, const char *path, const bz_options *options, bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(network && path);
    return create((creation){build, network, .engine_path = path}, options, out);
}

static bz_status load_file(bz_engine *e, creation *how) {
    bz_bytes file;
    BZ_TRY(bz_file_map(&e->arena, how->engine_path, &file));
    BZ_TRY_IN(bz_engine_read(e, file), "'%s'", how->engine_path);
    return BZ_OK;
}

bz_status bz_engine_load_file(const char *path, const bz_options *options, bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(path != NULL);
    return create((creation){load_file, .engine_path = path}, options, out);
}

static bz_status load_bytes(bz_engine *e, creation *how) {
    return bz_engine_read(e, bz_engine_copy_file(&e->arena, how->bytes));
}

bz_status bz_engine_load(const void *bytes, size_t size, const bz_options *options, bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(bytes != NULL && size <= PTRDIFF_MAX);
    return create((creation){load_bytes, .bytes = {bytes, size}}, options, out);
}

static bz_status load_or_build(bz_engine *e, creation *how) {
    const bz_monitor *monitor = &e->options.monitor;
    bz_samples samples;
    BZ_TRY(prepare(e, how, &samples));
    bz_arena *mapping = bz_arena_within(&e->arena);
    bz_bytes file;
    if (!bz_file_map(mapping, how->engine_path, &file) && !bz_engine_file_is_current(e, file)) {
        bz_log(monitor, BZ_LOG_INFO, "loading '%s'", how->engine_path);
        bz_network_release(e->network);
        e->network = NULL;
        bz_arena_release(samples.arena);
        return bz_engine_read(e, file);
    }
    bz_log(monitor, BZ_LOG_INFO, "building '%s': %s", how->engine_path,
           access(how->engine_path, F_OK) ? "there is no such file yet" : bz_error_text());
    bz_arena_release(mapping);
    return finish_build(e, how, &samples);
}

bz_status bz_engine_load_or_build(const char *model_path, const char *engine_path, const bz_options *options,
                                  bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(model_path && engine_path);
    return create((creation){load_or_build, .model_path = model_path, .engine_path = engine_path}, options, out);
}

bz_status bz_engine_load_or_build_network(bz_network *network, const char *engine_path, const bz_options *options,
                                          bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(network && engine_path);
    return create((creation){load_or_build, network, .engine_path = engine_path}, options, out);
}

static bz_status check_magic(bz_arena *scratch, void *path) {
    bz_bytes file;
    BZ_TRY(bz_file_map(scratch, path, &file));
    return bz_has_engine_magic(file) ? BZ_OK : BZ_INVALID_ENGINE;
}

bool bz_is_engine_file(const char *path) { return path && !bz_with_arena(check_magic, (void *)path); }

static bz_status index_shapes(bz_engine *e, creation *how) {
    e->inputs = bz_describe_ports(&e->arena, how->network->main.inputs.at, how->network->main.inputs.count);
    return bz_engine_index_profiles(e);
}

bz_status bz_network_inspect(const bz_network *network, const bz_options *options, char **json) {
    BZ_REQUIRE_OUT(json);
    BZ_REQUIRE(network != NULL);
    bz_engine *shapes;
    BZ_TRY(create((creation){index_shapes, .network = (bz_network *)network}, options, &shapes));
    const bz_status status = bz_report_network(network, shapes, json);
    bz_engine_release(shapes);
    return status;
}
