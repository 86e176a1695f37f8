#include "cuda/device.h"

#include "cuda/backend.h"
#include "cuda/driver.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_SM = 80, PROGRAMMATIC_SM = 90 };

/* What building for an absent GPU assumes: a common chip of each kind. */
static const struct {
    int sm, multiprocessors, shared_kib;
} stand_ins[] = {{80, 108, 163},  {86, 84, 99},    {87, 16, 163},  {89, 128, 99},  {90, 132, 227},
                 {100, 148, 227}, {103, 148, 227}, {110, 20, 227}, {120, 170, 99}, {121, 48, 99}};

static void set_target(bz_cuda_device *d, int sm) {
    d->sm = sm;
    snprintf(d->target, sizeof d->target, "sm_%d", sm);
}

static bz_status stand_in(const char *arch, bz_cuda_device *d) {
    char known[BZ_COUNT(stand_ins) * sizeof d->target] = "";
    for (int i = 0, length = 0; i < BZ_COUNT(stand_ins); i++) {
        set_target(d, stand_ins[i].sm);
        d->multiprocessors = stand_ins[i].multiprocessors;
        d->shared_bytes = stand_ins[i].shared_kib << 10;
        snprintf(d->name, sizeof d->name, "%s (no such GPU here)", d->target);
        if (!strcmp(arch, d->target)) return BZ_OK;
        length += snprintf(known + length, sizeof known - (size_t)length, " %s", d->target);
    }
    return bz_error(BZ_INVALID_ARGUMENT, "unknown GPU architecture '%s'; the known ones are%s", arch, known);
}

bz_status bz_cuda_count_gpus(int *out) {
    *out = 0;
    BZ_TRY(bz_cuda_load_driver());
    const int code = bz_cu.cuInit(0);
    if (code == BZ_CUDA_ERROR_NO_DEVICE) return BZ_OK;
    BZ_TRY_IN(bz_cuda_status(code, "cuInit"), "the NVIDIA driver does not start");
    return BZ_CU(cuDeviceGetCount, out);
}

static bz_status find_gpu(int index, bz_cuda_device *d) {
    int count, major = 0, minor = 0;
    BZ_TRY(bz_cuda_count_gpus(&count));
    if (!count) return bz_error(BZ_DEVICE_ERROR, "the NVIDIA driver finds no GPU");
    if (index < 0 || index >= count)
        return bz_error(BZ_DEVICE_ERROR, "there is no GPU %d: the NVIDIA driver finds %d", index, count);
    BZ_TRY(BZ_CU(cuDeviceGet, &d->handle, index));
    BZ_TRY(BZ_CU(cuDeviceGetName, d->name, sizeof d->name - 1, d->handle));
    const struct {
        int *value, attribute;
    } queries[] = {{&major, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
                   {&minor, BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
                   {&d->multiprocessors, BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
                   {&d->shared_bytes, BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN}};
    for (int i = 0; i < BZ_COUNT(queries); i++)
        BZ_TRY(BZ_CU(cuDeviceGetAttribute, queries[i].value, queries[i].attribute, d->handle));
    set_target(d, major * 10 + minor);
    if (d->sm < OLDEST_SM)
        return bz_error(BZ_DEVICE_ERROR, "GPU %d (%s) is %s, and braze needs sm_%d or later", index, d->name, d->target,
                        OLDEST_SM);
    return BZ_OK;
}

static bz_status pick_context(bz_cuda_device *d) {
    int owner = -1;
    void *current;
    BZ_TRY(BZ_CU(cuCtxGetCurrent, &current));
    d->primary = !current || bz_cu.cuCtxGetDevice(&owner) || owner != d->handle;
    if (!d->primary) d->context = current;
    return BZ_OK;
}

/* Starting and ending a context takes tenths of a second, and a build that times nothing needs none. */
static bz_status need_context(bz_cuda_device *d) {
    if (d->context) return BZ_OK;
    void *primary, *none = NULL;
    BZ_TRY(BZ_CU(cuDevicePrimaryCtxRetain, &primary, d->handle));
    if (!atomic_compare_exchange_strong(&d->context, &none, primary)) bz_cu.cuDevicePrimaryCtxRelease(d->handle);
    return BZ_OK;
}

static bz_status describe(const bz_device_request *request, bz_cuda_device *d) {
    const bz_status found = find_gpu(request->index, d);
    d->base = (bz_device){.backend = &bz_cuda_backend, .name = d->name, .target = d->target};
    if (request->arch && (found || strcmp(request->arch, d->target) != 0)) return stand_in(request->arch, d);
    BZ_TRY(found);
    const char *order = getenv("BRAZE_CUDA_ORDER");
    d->chained = order && strstr(order, "chain");
    d->programmatic = d->sm >= PROGRAMMATIC_SM && !(order && strstr(order, "plain"));
    d->base.present = true;
    return pick_context(d);
}

bz_status bz_cuda_open(const bz_device_request *request, bz_device **out) {
    *out = NULL;
    bz_cuda_device *d = calloc(1, sizeof *d);
    if (!d) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    const bz_status status = describe(request, d);
    if (status) free(d);
    else *out = &d->base;
    return status;
}

void bz_cuda_close(bz_device *device) {
    bz_cuda_device *d = (bz_cuda_device *)device;
    if (d && d->primary && d->context) bz_cu.cuDevicePrimaryCtxRelease(d->handle);
    free(d);
}

/* While any stream of the process is being captured, CUDA takes an allocation or a wait for a mistake and spoils that
 * capture, unless the thread's mode is relaxed. Ours are never meant to be replayed. */
static _Thread_local int depth, callers_mode;

static int push(const bz_device *device) {
    const int code = bz_cu.cuCtxPushCurrent(((const bz_cuda_device *)device)->context);
    if (code || depth++) return code;
    callers_mode = BZ_CU_STREAM_CAPTURE_MODE_RELAXED;
    bz_cu.cuThreadExchangeStreamCaptureMode(&callers_mode);
    return 0;
}

bz_status bz_cuda_enter(const bz_device *device) {
    if (!device->present) return bz_error(BZ_DEVICE_ERROR, "there is no %s GPU here to run on", device->target);
    BZ_TRY(need_context((bz_cuda_device *)device));
    return bz_cuda_status(push(device), "cuCtxPushCurrent");
}

bz_status bz_cuda_leave(bz_status status) {
    void *context;
    if (!--depth) bz_cu.cuThreadExchangeStreamCaptureMode(&callers_mode);
    bz_cu.cuCtxPopCurrent(&context);
    return status;
}

/* Leaves the error text alone, because it also cleans up after failures. */
static void destroy_handle(const bz_device *device, int (*destroy)(void *), void *handle) {
    if (!handle || push(device)) return;
    destroy(handle);
    bz_cuda_leave(BZ_OK);
}

typedef struct {
    const bz_device *device;
    int (*destroy)(void *);
    void *handle;
} owned_handle;

static void release_owned(void *object) {
    const owned_handle *owned = object;
    if (owned->destroy == bz_cu.cuMemFree) bz_cuda_release((bz_device *)owned->device, owned->handle);
    else destroy_handle(owned->device, owned->destroy, owned->handle);
}

void **bz_cuda_owned(bz_arena *owner, const bz_device *device, int (*destroy)(void *)) {
    owned_handle *owned = BZ_NEW(owner, owned_handle, 1);
    *owned = (owned_handle){device, destroy};
    bz_arena_defer(owner, release_owned, owned);
    return &owned->handle;
}

static bz_status allocate(const bz_allocator *allocator, size_t size, void **out) {
    if (!allocator->allocate) return BZ_CU(cuMemAlloc, out, size);
    void *memory = allocator->allocate(allocator->user, size);
    if ((uintptr_t)memory % BZ_BUFFER_ALIGNMENT == 0) return (*out = memory) ? BZ_OK : BZ_OUT_OF_MEMORY;
    allocator->release(allocator->user, memory);
    return bz_error(BZ_INVALID_ARGUMENT, "the allocator's addresses must be multiples of %d", BZ_BUFFER_ALIGNMENT);
}

bz_status bz_cuda_allocate(bz_device *device, int64_t bytes, void **out) {
    const size_t size = (size_t)bz_round_up(BZ_MAX(bytes, 1), BZ_BUFFER_ALIGNMENT);
    *out = NULL;
    const bz_status status = BZ_CUDA_INSIDE(device, allocate(&device->allocator, size, out));
    if (status != BZ_OUT_OF_MEMORY) return status;
    return bz_error(status, "out of memory on %s: cannot allocate %" PRId64 " bytes", device->name, bytes);
}

void bz_cuda_release(bz_device *device, void *memory) {
    const bz_allocator *allocator = &device->allocator;
    if (!allocator->release) {
        destroy_handle(device, bz_cu.cuMemFree, memory);
    } else if (memory && !push(device)) {
        allocator->release(allocator->user, memory);
        bz_cuda_leave(BZ_OK);
    }
}

/* Addresses are unified on every supported GPU, so kernels reach mapped host memory by the host's pointer. */
bz_status bz_cuda_allocate_fault(bz_device *device, uint32_t **out) {
    const unsigned flags = BZ_CU_MEMHOSTALLOC_PORTABLE | BZ_CU_MEMHOSTALLOC_DEVICEMAP;
    void *word = NULL;
    BZ_TRY(BZ_CUDA_INSIDE(device, BZ_CU(cuMemHostAlloc, &word, sizeof **out, flags)));
    *out = word;
    **out = 0;
    return BZ_OK;
}

void bz_cuda_release_fault(bz_device *device, uint32_t *word) { destroy_handle(device, bz_cu.cuMemFreeHost, word); }

bz_status bz_cuda_create_stream(bz_device *device, void **out) {
    return BZ_CUDA_INSIDE(device, BZ_CU(cuStreamCreate, out, BZ_CU_STREAM_NON_BLOCKING));
}

void bz_cuda_destroy_stream(bz_device *device, void *stream) { destroy_handle(device, bz_cu.cuStreamDestroy, stream); }

/* The driver is done with pageable host memory on return, but not with pinned memory, which only callers bring. */
bz_status bz_cuda_copy(bz_device *device, void *stream, bz_copy_kind kind, void *to, const void *from, int64_t bytes) {
    int (*const copies[])(void *, const void *, size_t, void *) = {[BZ_TO_DEVICE] = bz_cu.cuMemcpyHtoDAsync,
                                                                   [BZ_TO_HOST] = bz_cu.cuMemcpyDtoHAsync,
                                                                   [BZ_ON_DEVICE] = bz_cu.cuMemcpyDtoDAsync};
    if (!bytes) return BZ_OK;
    return BZ_CUDA_INSIDE(device, bz_cuda_status(copies[kind](to, from, (size_t)bytes, stream), "cuMemcpyAsync"));
}

bz_status bz_cuda_synchronise(bz_device *device, void *stream) {
    return BZ_CUDA_INSIDE(device, BZ_CU(cuStreamSynchronize, stream));
}

void bz_cuda_mark(bz_device *device, void *stream, void **marker) {
    int capture;
    if (push(device)) return;
    if (!bz_cu.cuStreamIsCapturing(stream, &capture) && capture == BZ_CU_STREAM_CAPTURE_STATUS_NONE) {
        if (!*marker) bz_cu.cuEventCreate(marker, BZ_CU_EVENT_DISABLE_TIMING);
        if (!*marker || bz_cu.cuEventRecord(*marker, stream)) bz_cu.cuStreamSynchronize(stream);
    }
    bz_cuda_leave(BZ_OK);
}

void bz_cuda_await(bz_device *device, void **marker) {
    destroy_handle(device, bz_cu.cuEventSynchronize, *marker);
    destroy_handle(device, bz_cu.cuEventDestroy, *marker);
    *marker = NULL;
}

static bz_status time_runs(void **marks, void *stream, bz_status (*run)(void *), void *argument, int count,
                           double *us) {
    for (int i = 0; i <= count; i++)
        if (!marks[i]) BZ_TRY(BZ_CU(cuEventCreate, &marks[i], 0));
    for (int i = 0; i <= count; i++) {
        if (i) BZ_TRY(run(argument));
        BZ_TRY(BZ_CU(cuEventRecord, marks[i], stream));
    }
    BZ_TRY(BZ_CU(cuStreamSynchronize, stream));
    for (int i = 0; i < count; i++) {
        float ms = 0;
        BZ_TRY(BZ_CU(cuEventElapsedTime, &ms, marks[i], marks[i + 1]));
        us[i] = ms * 1e3;
    }
    return BZ_OK;
}

bz_status bz_cuda_time(bz_device *device, void *stream, bz_status (*run)(void *), void *argument, int count,
                       double *us) {
    enum { ROUND = 1024 };
    void *marks[ROUND + 1] = {0};
    BZ_TRY(bz_cuda_enter(device));
    bz_status status = BZ_OK;
    for (int done = 0; done < count && !status; done += BZ_MIN(count - done, ROUND))
        status = time_runs(marks, stream, run, argument, BZ_MIN(count - done, ROUND), us + done);
    for (int i = 0; i <= ROUND && marks[i]; i++) bz_cu.cuEventDestroy(marks[i]);
    return bz_cuda_leave(status);
}

bz_status bz_cuda_median(bz_device *device, void *stream, bz_status (*run)(void *), void *argument, int count,
                         double *us) {
    double times[BZ_CUDA_MAX_RUNS];
    count = BZ_MAX(1, BZ_MIN(count, BZ_CUDA_MAX_RUNS));
    BZ_TRY(bz_cuda_time(device, stream, run, argument, count, times));
    *us = bz_median(times, count);
    return BZ_OK;
}
