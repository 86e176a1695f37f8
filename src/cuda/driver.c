#include "cuda/driver.h"

#include "base/util.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct bz_cuda_functions bz_cu;

typedef struct {
    const char *name;
    void *pointer; /* the member of bz_cu */
} symbol;

#define SYMBOL(name, suffix, ...) {#name #suffix, &bz_cu.name},
static const symbol driver_symbols[] = {BZ_CUDA_DRIVER_FUNCTIONS(SYMBOL){0}};
static const symbol nvrtc_symbols[] = {BZ_NVRTC_FUNCTIONS(SYMBOL){0}};

typedef struct {
    const char *what, *variable, *needed;
    void *(*search)(void);
    const symbol *symbols;
    bz_status (*finish)(void); /* may be NULL */
    bool loaded;
} library;

static void *open_library(const char *path) { return dlopen(path, RTLD_LAZY | RTLD_LOCAL); }

static void *search_driver(void) { return open_library("libcuda.so.1"); }

static void *open_nvrtc_in(const char *root, const char *folder, int major) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", root, folder, major);
    return open_library(path);
}

/* A driver cannot load the code of a later major version, so its own is preferred. */
static void *search_nvrtc(void) {
    const char *const roots[] = {getenv("CUDA_HOME"), "/usr/local/cuda"};
    void *handle = NULL;
    int driver = 0;
    if (bz_cu.cuDriverGetVersion) bz_cu.cuDriverGetVersion(&driver);
    for (int k = 0; k < 2 && !handle; k++) {
        const int major = driver / 1000 == 12 ? 12 + k : 13 - k;
        handle = open_nvrtc_in("", "", major);
        for (int i = 0; i < BZ_COUNT(roots) && !handle; i++) {
            if (roots[i]) handle = open_nvrtc_in(roots[i], "/lib64/", major);
            if (roots[i] && !handle) handle = open_nvrtc_in(roots[i], "/lib/", major);
        }
    }
    return handle;
}

static bz_status finish_nvrtc(void) {
    Dl_info nvrtc;
    int major = 0, minor = 0;
    bz_cu.nvrtcVersion(&major, &minor);
    if (major < 12 || (major == 12 && minor < 4))
        return bz_error(BZ_DEVICE_ERROR, "NVRTC is version %d.%d; install CUDA 12.4 or later", major, minor);
    if (!dladdr((void *)bz_cu.nvrtcVersion, &nvrtc)) return BZ_OK;
    /* It opens this library by its bare name, which fails outside the loader's path unless it is loaded already. */
    const char *slash = strrchr(nvrtc.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", slash ? (int)(slash + 1 - nvrtc.dli_fname) : 0,
             nvrtc.dli_fname, major, minor);
    open_library(path);
    return BZ_OK;
}

static bz_status resolve(const library *lib) {
    const char *path = getenv(lib->variable);
    void *handle = path && *path ? open_library(path) : lib->search();
    if (!handle)
        return bz_error(BZ_DEVICE_ERROR, "cannot load %s (%s); install %s or later, or set %s to the library's path",
                        lib->what, dlerror(), lib->needed, lib->variable);
    for (const symbol *s = lib->symbols; s->name; s++) {
        void *address = dlsym(handle, s->name);
        if (!address)
            return bz_error(BZ_DEVICE_ERROR, "%s lacks %s; install %s or later", lib->what, s->name, lib->needed);
        memcpy(s->pointer, &address, sizeof address);
    }
    return lib->finish ? lib->finish() : BZ_OK;
}

static bz_status load(library *lib) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const bz_status status = lib->loaded ? BZ_OK : resolve(lib);
    lib->loaded = !status;
    pthread_mutex_unlock(&lock);
    return status;
}

bz_status bz_cuda_load_driver(void) {
    static library driver = {"the NVIDIA driver", "BRAZE_CUDA_DRIVER", "driver 545", search_driver, driver_symbols};
    return load(&driver);
}

bz_status bz_cuda_load_nvrtc(void) {
    static library nvrtc = {
        "NVRTC, the CUDA compiler", "BRAZE_NVRTC", "CUDA 12.4", search_nvrtc, nvrtc_symbols, finish_nvrtc};
    return load(&nvrtc);
}

bz_status bz_cuda_status(int code, const char *call) {
    if (!code) return BZ_OK;
    const char *text = NULL;
    bz_cu.cuGetErrorString(code, &text);
    if (code == BZ_CUDA_ERROR_INVALID_IMAGE || code == BZ_CUDA_ERROR_NO_BINARY_FOR_GPU)
        text = "the driver cannot load this code; update it, or build with an NVRTC of its own CUDA version";
    return bz_error(code == BZ_CUDA_ERROR_OUT_OF_MEMORY ? BZ_OUT_OF_MEMORY : BZ_DEVICE_ERROR,
                    "%s failed: %s (CUDA error %d)", call, text ? text : "unknown error", code);
}
