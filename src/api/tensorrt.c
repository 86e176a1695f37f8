/* Building with TensorRT's flags and calibrators, for the Python, C++ and command-line fronts. */
#include "braze/tensorrt.h"
#include "api/api.h"
#include "cuda/driver.h"
#include "engine/engine.h"

#include <stdlib.h>

typedef struct {
    bz_network *network;
    const bz_tensorrt_config *config;
    bz_options options;
    bz_calibration calibration;
    bz_engine **out;

    /* For a calibrator. */
    bz_engine *reader; /* has only a device, to copy from */
    bz_array *batch;
    void **addresses;
} building;

static bool quantises_itself(const bz_network *network) {
    for (int i = 0; i < network->layers.count; i++) {
        const char *type = network->layers.at[i]->type;
        if (strstr(type, "uantizeLinear") || !strncmp(type, "QLinear", 7) ||
            bz_is_among(type, "MatMulNBits Quantize Dequantize"))
            return true;
    }
    return false;
}

static bz_status choose_precision(building *b) {
    const uint32_t flags = b->config->flags, low = quantises_itself(b->network) ? 0 : flags;
    if (flags & BZ_TENSORRT_STRIP_PLAN) return bz_error(BZ_UNSUPPORTED, "braze does not build engines without weights");
    if (low & (BZ_TENSORRT_INT4 | BZ_TENSORRT_FP4))
        return bz_error(BZ_UNSUPPORTED, "INT4 and FP4 need a model whose weights are quantised already");
    b->options.precision = low & BZ_TENSORRT_INT8     ? BZ_PRECISION_INT8
                           : low & BZ_TENSORRT_FP8    ? BZ_PRECISION_FP8
                           : flags & BZ_TENSORRT_FP16 ? BZ_PRECISION_FP16
                           : flags & BZ_TENSORRT_BF16 ? BZ_PRECISION_BF16
                           : flags & BZ_TENSORRT_TF32 ? BZ_PRECISION_TF32
                                                      : BZ_PRECISION_FP32;
    return BZ_OK;
}

static void choose_pins(bz_arena *arena, building *b) {
    const bz_precision own = b->options.precision, wide = bz_float_precision(own);
    bz_pin *pins = BZ_NEW(arena, bz_pin, b->config->pin_count);
    b->options.pins = pins, b->options.pin_count = 0;
    for (const bz_tensorrt_pin *pin = b->config->pins; pin < b->config->pins + b->config->pin_count; pin++) {
        const bool is_8_bit = pin->type == BZ_I8 || pin->type == BZ_F8E4M3FN;
        const bool is_wide = pin->type == (wide == BZ_PRECISION_BF16 ? BZ_BF16 : BZ_F16);
        if (own != BZ_PRECISION_FP32 && (is_8_bit || bz_type_is_real(pin->type)))
            pins[b->options.pin_count++] = (bz_pin){pin->layers, is_8_bit ? own : is_wide ? wide : BZ_PRECISION_FP32};
    }
}

static const bz_shape *tuned_shape(const bz_shape_range *ranges, int count, const char *input) {
    for (int i = 0; i < count; i++)
        if (!strcmp(ranges[i].input, input)) return &ranges[i].opt;
    return NULL;
}

static bz_status next_sample(void *user, bz_array *inputs, bool *found) {
    const building *b = user;
    bz_device *device = b->reader->device;
    const int count = b->network->main.inputs.count;
    memset(b->addresses, 0, (size_t)count * sizeof *b->addresses);
    BZ_TRY(b->config->calibrator->next_batch(b->config->calibrator->user, b->addresses, found));
    for (int i = 0; *found && i < count; i++) {
        const int64_t bytes = bz_array_bytes(&b->batch[i]);
        inputs[i] = b->batch[i];
        void *address = b->addresses[i];
        if (!address || b->config->calibrator->on_host) inputs[i].data = address; /* calibration refuses NULL */
        else if (bytes) BZ_TRY(device->backend->copy(device, NULL, BZ_TO_HOST, inputs[i].data, address, bytes));
    }
    return device->backend->synchronise(device, NULL);
}

static void release_reader(void *argument) { bz_engine_release(((building *)argument)->reader); }

static bz_status open_calibrator(bz_arena *arena, building *b) {
    enum { LEGACY, ENTROPY, ENTROPY_2, MINMAX };
    const bz_tensorrt_calibrator *c = b->config->calibrator;
    const bz_ports ports = b->network->main.inputs;
    BZ_REQUIRE(c->next_batch != NULL);
    BZ_TRY(bz_check_ranges(c->shapes, c->shape_count));
    b->batch = BZ_NEW(arena, bz_array, ports.count), b->addresses = BZ_NEW(arena, void *, ports.count);
    for (int i = 0; i < ports.count; i++) {
        const bz_shape *shape = tuned_shape(c->shapes, c->shape_count, ports.at[i].name);
        if (!shape) shape = tuned_shape(b->options.shapes, b->options.shape_count, ports.at[i].name);
        bz_array *x = &b->batch[i];
        *x = (bz_array){ports.at[i].type, shape ? *shape : ports.at[i].shape};
        if (x->shape.rank > 0 && x->shape.dims[0] < 0) x->shape.dims[0] = c->batch;
        if (bz_array_bytes(x) < 0)
            return bz_error(BZ_INVALID_ARGUMENT, "calibrating needs a profile that gives the shape of '%s'",
                            ports.at[i].name);
        x->data = bz_arena_alloc(arena, (size_t)bz_array_bytes(x), 1);
    }
    b->calibration.next_sample = next_sample, b->calibration.user = b;
    b->calibration.method = c->algorithm == MINMAX   ? BZ_CALIBRATION_MINMAX
                            : c->algorithm == LEGACY ? BZ_CALIBRATION_PERCENTILE
                                                     : BZ_CALIBRATION_ENTROPY;
    bz_options device = BZ_OPTIONS_INIT;
    device.device = b->options.device, device.device_index = b->options.device_index, device.threads = 1;
    bz_arena_defer(arena, release_reader, b);
    bz_engine_create(&device, &b->reader);
    return bz_engine_open_device(b->reader);
}

/* Where planning waits for the first run, the builder has not noticed. */
static bool lacks_ranges(const bz_engine *e) {
    return !e->options.calibration->timing_only && !e->options.calibration->range_count && !e->findings.sample_count;
}

static bz_status build(bz_arena *arena, void *argument) {
    building *b = argument;
    const bz_tensorrt_config *config = b->config;
    bz_calibration *c = &b->calibration;
    BZ_TRY(choose_precision(b));
    choose_pins(arena, b);
    const bool needs_ranges = bz_has_8_bits(b->options.precision);
    const bool calibrates = needs_ranges && config->calibrator && !config->cache_size;
    c->ranges = config->ranges, c->range_count = config->range_count;
    c->cache = config->cache, c->cache_size = config->cache_size;
    c->timing_only = config->timing_only && !calibrates && !c->range_count && !c->cache_size;
    b->options.calibration = needs_ranges ? c : NULL;
    if (calibrates) BZ_TRY(open_calibrator(arena, b));
    BZ_TRY(bz_engine_build(b->network, &b->options, b->out));
    if (needs_ranges && lacks_ranges(*b->out)) {
        bz_engine_destroy(*b->out), *b->out = NULL;
        return bz_error(BZ_INVALID_ARGUMENT, "%s needs samples from a calibrator, dynamic ranges, or a quantised model",
                        bz_precision_name(b->options.precision));
    }
    char *text = NULL;
    if (calibrates && config->calibrator->write_cache && !bz_engine_calibration_cache(*b->out, &text))
        config->calibrator->write_cache(config->calibrator->user, text);
    free(text);
    return BZ_OK;
}

bz_status bz_tensorrt_build(bz_network *network, const bz_tensorrt_config *config, const bz_options *options,
                            bz_engine **out) {
    static const int efforts[] = {0, 1, 1, 2, 3, 3};
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(network && config && options);
    BZ_REQUIRE(config->level >= 0 && config->level < BZ_COUNT(efforts));
    BZ_REQUIRE(config->pin_count == 0 || (config->pin_count > 0 && config->pins));
    building b = {network, config, {0}, BZ_CALIBRATION_INIT, out};
    bz_calibration own;
    BZ_TRY(bz_adopt_options(options, &b.options, &own));
    b.options.effort = efforts[config->level];
    return bz_with_arena(build, &b);
}

bz_status bz_tensorrt_choose_device(bz_options *options) {
    BZ_REQUIRE(options != NULL);
    const char *name = getenv("BRAZE_TENSORRT_DEVICE");
    if (name && *name && strcmp(name, "cpu") != 0 && strcmp(name, "cuda") != 0)
        return bz_error(BZ_INVALID_ARGUMENT, "BRAZE_TENSORRT_DEVICE is '%s', but must be cpu or cuda", name);
    options->device = !name || !*name ? BZ_DEVICE_DEFAULT : !strcmp(name, "cpu") ? BZ_DEVICE_CPU : BZ_DEVICE_CUDA;
    if (options->device == BZ_DEVICE_CPU || bz_cuda_load_driver() || bz_cu.cuCtxGetDevice(&options->device_index))
        options->device_index = 0;
    return BZ_OK;
}
