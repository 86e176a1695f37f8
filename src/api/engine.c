/* Building, saving and loading engines, and asking about them. */
#include "api/api.h"
#include "base/parallel.h"
#include "calibrate/calibrate.h"
#include "engine/file.h"
#include "inspect/report.h"
#include "network/copy.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct creation {
    bz_status (*fill)(bz_engine *e, struct creation *how);
    bz_network *network;
    const char *model_path, *engine_path;
    bz_bytes bytes;
    bz_options options;
    bz_engine *engine;
    bz_arena scratch; /* goes before the engine does, as a save that is under way reads its weights */
} creation;

static bz_status check_options(const bz_options *o) {
    BZ_REQUIRE((unsigned)o->device <= BZ_DEVICE_NONE && o->device_index >= 0 && o->threads >= 0);
    BZ_REQUIRE(bz_precision_name(o->precision) != NULL);
    BZ_REQUIRE(o->effort >= 0 && o->effort <= 3 && o->workspace >= 0);
    BZ_REQUIRE(o->max_batch >= 0 && !o->allocator.allocate == !o->allocator.release);
    BZ_REQUIRE(o->output_count == 0 || (o->output_count > 0 && o->outputs));
    for (int i = 0; i < o->output_count; i++) BZ_REQUIRE(o->outputs[i] != NULL);
    BZ_REQUIRE(o->pin_count == 0 || (o->pin_count > 0 && o->pins));
    for (int i = 0; i < o->pin_count; i++) BZ_REQUIRE(o->pins[i].layers && bz_precision_name(o->pins[i].precision));
    BZ_TRY(bz_check_ranges(o->shapes, o->shape_count));
    return BZ_OK;
}

static bz_status check_calibration(const bz_calibration *c) {
    if (c->size != sizeof *c) return bz_error(BZ_INVALID_ARGUMENT, "the calibration is not from BZ_CALIBRATION_INIT");
    BZ_REQUIRE(c->sample_count == 0 || (c->sample_count > 0 && c->samples));
    BZ_REQUIRE(bz_calibration_method_name(c->method) && c->percentile > 0 && c->percentile <= 100);
    BZ_REQUIRE(!isnan(c->max_error) && (c->cache || !c->cache_size));
    BZ_REQUIRE(c->range_count == 0 || (c->range_count > 0 && c->ranges));
    for (int i = 0; i < c->range_count; i++)
        BZ_REQUIRE(c->ranges[i].tensor && isfinite(c->ranges[i].limit) && c->ranges[i].limit >= 0);
    return BZ_OK;
}

static bz_status create_and_fill(void *argument) {
    creation *how = argument;
    bz_engine_create(&how->options, &how->engine);
    return how->fill(how->engine, how);
}

static bz_status create(creation how, const bz_options *options, bz_engine **out) {
    how.options = (bz_options)BZ_OPTIONS_INIT;
    if (options && (options->size < offsetof(bz_options, precision) || options->size > sizeof *options))
        return bz_error(BZ_INVALID_ARGUMENT, "the options are not from BZ_OPTIONS_INIT of this or an earlier release");
    if (options) memcpy(&how.options, options, options->size);
    how.options.size = sizeof how.options;
    BZ_TRY(check_options(&how.options));
    if (how.options.calibration) BZ_TRY(check_calibration(how.options.calibration));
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

static bz_status start_driver(void *unused) {
    (void)unused;
    bz_gpu_count();
    return BZ_OK;
}

static bz_status prepare(bz_engine *e, creation *how, bz_samples *samples) {
    *samples = (bz_samples){bz_arena_within(&e->arena)};
    const bool may_need_driver = how->model_path && e->options.device != BZ_DEVICE_CPU;
    bz_task *driver = may_need_driver ? bz_task_start(&how->scratch, start_driver, NULL) : NULL;
    BZ_TRY(how->network ? bz_network_copy(how->network, true, &e->network)
                        : bz_network_parse_file(how->model_path, &e->network));
    if (driver) bz_task_wait(driver);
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
    if (bz_same_file(model_path, engine_path))
        return bz_error(BZ_INVALID_ARGUMENT, "the engine '%s' would replace its own model", engine_path);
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
    size_t size = 0;
    for (int i = 0; i < parts.count; i++) size += parts.at[i].size;
    char *end = *to->bytes = malloc(BZ_MAX(size, 1));
    if (!end) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory: cannot allocate %zu bytes", size);
    for (int i = 0; i < parts.count; i++)
        if (parts.at[i].size) end = mempcpy(end, parts.at[i].data, parts.at[i].size);
    *to->size = size;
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
