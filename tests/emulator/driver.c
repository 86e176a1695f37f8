/* The driver's device, contexts, memory, streams and events. Everything is done at once, so streams are only names. */
#include "api.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { MAX_CONTEXT_DEPTH = 16, ALLOCATION_ALIGNMENT = 256 };

double emu_clock;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char primary_context, broken[4096];
static _Thread_local char error_text[sizeof broken + 64];
static _Thread_local void *contexts[MAX_CONTEXT_DEPTH];
static _Thread_local int context_depth, capture_mode;
static struct {
    void *stream; /* NULL if none is being captured */
    bool spoiled;
} capture;

int emu_error(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error_text, sizeof error_text, format, arguments);
    va_end(arguments);
    return code;
}

int cuGetErrorString(int code, const char **text) { return *text = error_text, 0; }

int emu_enter(void) {
    pthread_mutex_lock(&lock);
    if (!context_depth) return emu_error(EMU_INVALID_CONTEXT, "no context is current");
    return broken[0] ? emu_error(EMU_LAUNCH_FAILED, "%s", broken) : 0;
}

void emu_leave(const int *entered) { pthread_mutex_unlock(&lock); }

int emu_break_device(const char *why) {
    snprintf(broken, sizeof broken, "%s", why);
    return emu_error(EMU_LAUNCH_FAILED, "%s", why);
}

char *emu_temporary_name(char *path) {
    const char *folder = getenv("TMPDIR");
    snprintf(path, PATH_MAX, "%s/braze-emulator-XXXXXX", folder ? folder : "/tmp");
    return path;
}

static int setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text && *text ? (int)strtol(text, NULL, 10) : usual;
}

int emu_sm(void) { return setting("BRAZE_EMULATOR_SM", 90); }

int emu_shared_limit(void) {
    const int sm = emu_sm();
    return (sm >= 90 && sm < 120 ? 227 : sm == 80 || sm == 87 ? 163 : 99) << 10;
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }

int cuDeviceGet(int *device, int index) {
    EMU_CHECK(index == 0, "there is no device %d", index);
    return *device = 0, 0;
}

int cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, size, "Emulated NVIDIA %s", emu_sm() == 90 ? "H100" : "GPU"), 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = setting("BRAZE_EMULATOR_MULTIPROCESSORS", 132), 0;
    case BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = emu_sm() / 10, 0;
    case BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = emu_sm() % 10, 0;
    case BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = emu_shared_limit(), 0;
    case BZ_CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return *value = 1980000, 0;
    case BZ_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return *value = 2619000, 0;
    case BZ_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return *value = 5120, 0;
    default: return emu_error(EMU_INVALID_VALUE, "device attribute %d is not emulated", attribute);
    }
}

int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &primary_context, 0; }

/* As releasing the last reference does, this recovers from a failed launch. */
int cuDevicePrimaryCtxRelease_v2(int device) {
    pthread_mutex_lock(&lock);
    broken[0] = 0;
    return pthread_mutex_unlock(&lock);
}

int cuCtxGetCurrent(void **context) { return *context = context_depth ? contexts[context_depth - 1] : NULL, 0; }

int cuCtxGetDevice(int *device) {
    EMU_ENTER();
    return *device = 0, 0;
}

int cuCtxPushCurrent_v2(void *context) {
    EMU_CHECK(context == &primary_context && context_depth < MAX_CONTEXT_DEPTH, "cannot push context %p", context);
    return contexts[context_depth++] = context, 0;
}

int cuCtxPopCurrent_v2(void **context) {
    EMU_CHECK(context_depth, "no context is current");
    context_depth--;
    if (context) *context = contexts[context_depth];
    return 0;
}

/* A capture records nothing. It only tells whether a call would have spoiled it, in the global mode. */
EMU_API int cuStreamBeginCapture_v2(void *stream, int mode);
EMU_API int cuStreamEndCapture(void *stream, void **graph);

int cuStreamBeginCapture_v2(void *stream, int mode) { return capture.stream = stream, capture.spoiled = false, 0; }

int cuStreamEndCapture(void *stream, void **graph) {
    capture.stream = NULL;
    EMU_CHECK(!capture.spoiled, "an earlier call spoiled the capture");
    return cuGraphCreate(graph, 0);
}

int cuStreamIsCapturing(void *stream, int *status) { return *status = stream && stream == capture.stream, 0; }

int cuThreadExchangeStreamCaptureMode(int *mode) {
    const int former = capture_mode;
    return capture_mode = *mode, *mode = former, 0;
}

/* For a call that allocates, frees or waits: for `stream`, if that is not NULL. */
static bool spoils_capture(const void *stream) {
    if (!capture.stream || (capture_mode == BZ_CU_STREAM_CAPTURE_MODE_RELAXED && stream != capture.stream))
        return false;
    return capture.spoiled = true;
}
#define CHECK_CAPTURE(stream) EMU_CHECK(!spoils_capture(stream), "%s is not permitted during a capture", __func__)

int cuMemAlloc_v2(void **memory, size_t bytes) {
    EMU_ENTER();
    CHECK_CAPTURE(NULL);
    EMU_CHECK(bytes, "an allocation is empty");
    *memory = emu_allocate(bytes, ALLOCATION_ALIGNMENT);
    return *memory ? 0 : emu_error(BZ_CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
}

int cuMemFree_v2(void *memory) {
    EMU_ENTER();
    CHECK_CAPTURE(NULL);
    EMU_CHECK(!memory || emu_free(memory), "%p is not an allocation", memory);
    return 0;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) { return cuMemAlloc_v2(memory, bytes); }
int cuMemFreeHost(void *memory) { return cuMemFree_v2(memory); }

static int copy(void *to, bool to_device, const void *from, bool from_device, size_t bytes) {
    EMU_ENTER();
    if (!bytes) return 0;
    EMU_CHECK(!to_device || emu_is_allocated(to, bytes), "the %zu bytes at %p are not allocated", bytes, to);
    EMU_CHECK(!from_device || emu_is_allocated(from, bytes), "the %zu bytes at %p are not allocated", bytes, from);
    return memmove(to, from, bytes), 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return copy(to, true, from, false, bytes);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return copy(to, false, from, true, bytes);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return copy(to, true, from, true, bytes);
}

/* An event is the clock's reading. */
int cuEventCreate(void **event, unsigned flags) {
    EMU_ENTER();
    *event = calloc(1, sizeof(double));
    return *event ? 0 : emu_error(BZ_CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
}

int cuEventDestroy_v2(void *event) { return free(event), 0; }

int cuEventRecord(void *event, void *stream) {
    EMU_ENTER();
    return *(double *)event = emu_clock += 1e-3, 0;
}

int cuEventElapsedTime(float *ms, void *start, void *end) {
    EMU_CHECK(*(double *)start && *(double *)end, "an event was never recorded");
    return *ms = (float)(*(double *)end - *(double *)start), 0;
}

int cuStreamCreate(void **stream, unsigned flags) { return cuEventCreate(stream, flags); }
int cuStreamDestroy_v2(void *stream) { return cuEventDestroy_v2(stream); }

/* Work ends before the call that starts it returns. */
int cuStreamSynchronize(void *stream) {
    EMU_ENTER();
    CHECK_CAPTURE(stream);
    return 0;
}

int cuEventSynchronize(void *event) { return cuStreamSynchronize(NULL); }
