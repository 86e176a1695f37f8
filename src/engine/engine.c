/* An engine's life, and its device. */
#include "cpu/cpu.h"
#include "cuda/backend.h"
#include "engine/messages.h"

#include <string.h>

void bz_engine_create(const bz_options *options, bz_engine **out) {
    bz_arena arena = {0};
    bz_engine *e = *out = BZ_NEW(&arena, bz_engine, 1);
    *e = (bz_engine){.arena = arena, .options = *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (options->arch) e->options.arch = bz_format(&e->arena, "%s", options->arch);
    /* There and back again is a deep copy. */
    bz_options_unpack(&e->arena, bz_options_pack(&e->arena, options, &e->findings), &e->options, &e->findings);
}

void bz_engine_release(bz_engine *e) {
    if (!e || e->sharers-- > 0) return;
    for (int i = 0; i < e->variants.count; i++) bz_variant_release(e->variants.at[i]);
    for (int i = 0; i < e->late_count; i++) bz_variant_release(e->late[i]);
    if (e->device) e->device->backend->close(e->device);
    bz_network_release(e->network);
    pthread_mutex_destroy(&e->lock);
    bz_arena_release(&e->arena);
}

const char *bz_device_kind_name(bz_device_kind kind) { return kind == BZ_DEVICE_CUDA ? "cuda" : "cpu"; }

static bz_status open_as(bz_engine *e, bz_device_kind kind) {
    const bz_backend *backend = kind == BZ_DEVICE_CUDA ? &bz_cuda_backend : &bz_cpu_backend;
    const bz_device_request request = {e->options.device_index, e->options.arch, e->options.threads};
    bz_device *device = NULL;
    BZ_TRY(backend->open(&request, &device));
    device->allocator = e->options.allocator;
    e->device = device;
    e->target = device->target;
    e->options.device = kind;
    bz_log(&e->options.monitor, BZ_LOG_INFO, "device: %s (%s)", backend->name, device->name);
    return BZ_OK;
}

bz_status bz_engine_open_device(bz_engine *e) {
    if (e->options.calibration && e->options.calibration->timing_only)
        bz_log(&e->options.monitor, BZ_LOG_WARNING,
               "the engine is only for timing: its ranges are made up, and so are its results");
    if (e->options.device == BZ_DEVICE_NONE) return bz_error(BZ_INVALID_ARGUMENT, "building needs a device");
    if (e->options.device != BZ_DEVICE_DEFAULT) return open_as(e, e->options.device);
    const bz_status status = open_as(e, BZ_DEVICE_CUDA);
    if (status != BZ_DEVICE_ERROR || e->options.arch || e->options.device_index) return status;
    bz_log(&e->options.monitor, BZ_LOG_VERBOSE, "no GPU: %s", bz_error_text());
    return open_as(e, BZ_DEVICE_CPU);
}

bz_tensor_infos bz_describe_ports(bz_arena *arena, const bz_port *ports, int count) {
    bz_tensor_infos infos = {0};
    for (int i = 0; i < count; i++)
        BZ_PUSH(arena, infos, (bz_tensor_info){bz_format(arena, "%s", ports[i].name), ports[i].type, ports[i].shape});
    return infos;
}

int bz_find_tensor(const bz_tensor_infos *tensors, const char *name) {
    for (int i = 0; i < tensors->count; i++)
        if (!strcmp(tensors->at[i].name, name)) return i;
    return -1;
}

int bz_engine_batch_input(const bz_engine *e) {
    for (int i = 0; i < e->inputs.count; i++)
        if (e->inputs.at[i].shape.rank > 0 && e->inputs.at[i].shape.dims[0] < 0) return i;
    return 0;
}

int64_t bz_engine_most_batch(const bz_engine *e) {
    const int input = bz_engine_batch_input(e);
    if (!e->inputs.count || !e->inputs.at[input].shape.rank) return 1;
    const bz_shape *declared = &e->inputs.at[input].shape;
    if (!bz_engine_range(e, 0, input)) return declared->rank < 0 ? -1 : declared->dims[0];
    int64_t most = 0;
    for (int p = 0; p < e->profile_count; p++) most = BZ_MAX(most, bz_engine_range(e, p, input)->max.dims[0]);
    return most;
}

int64_t bz_engine_most_bytes(bz_arena *scratch, const bz_engine *e) {
    int64_t most = e->variants.count ? 0 : -1;
    for (int i = 0; i < e->variants.count && most >= 0; i++) {
        const int64_t bytes = bz_variant_most_bytes(scratch, e->variants.at[i]);
        most = bytes < 0 ? -1 : BZ_MAX(most, bytes);
    }
    return most;
}
