#include "cuda/compile.h"

#include "base/parallel.h"
#include "cuda/driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_KIND "cubins"

typedef struct {
    bz_arena arena;
    const char *source, *log;
    bz_hash key;
    bz_bytes *cubin;
} job;

typedef struct {
    BZ_LIST(const char *) options, headers, header_names;
    BZ_LIST(job *) jobs;
    const char *keep; /* the folder that gets sources and cubins, or NULL */
} batch;

const char *bz_cuda_file_text(const char *name) { return bz_embedded_text(bz_cuda_files, name); }

bz_hash bz_cuda_source_hash(bz_hash so_far, const char *source) {
    bz_hash hash = bz_hash_text(so_far, source);
    for (const bz_embedded_file *file = bz_cuda_files; file->name; file++)
        if (strstr(file->name, ".cuh") || strstr(source, file->name)) hash = bz_hash_text(hash, file->text);
    return hash;
}

/* Fills in the options and headers, and returns the hash of all that decides a cubin besides its source. */
static bz_hash configure(bz_arena *arena, const char *target, batch *b) {
    int version[2] = {0};
    bz_cu.nvrtcVersion(&version[0], &version[1]);
    BZ_PUSH(arena, b->options, bz_format(arena, "-arch=%s%s", target, strcmp(target, "sm_90") ? "" : "a"));
    BZ_PUSH(arena, b->options, "-default-device");
    BZ_PUSH(arena, b->options, "-diag-suppress=177,550"); /* unused functions and variables */
    BZ_PUSH(arena, b->options, "-Xptxas=-warn-spills");
    /* NVRTC parses under a global lock, which bounds the kernels a second; this halves its built-in header. */
    BZ_PUSH(arena, b->options, "-minimal");
    /* It would lift the stack's limit for the whole process, and for any child started meanwhile. */
    BZ_PUSH(arena, b->options, "-modify-stack-limit=false");
    /* From 12.9 it would start the driver, and write each result to a locked cache of its own. */
    if (version[0] * 100 + version[1] >= 1209) BZ_PUSH(arena, b->options, "-no-cache");
    for (const bz_embedded_file *file = bz_cuda_files; file->name; file++) {
        BZ_PUSH(arena, b->headers, file->text);
        BZ_PUSH(arena, b->header_names, file->name);
    }
    bz_hash hash = bz_hash_bytes((bz_hash){0}, version, sizeof version);
    for (int i = 0; i < b->options.count; i++) hash = bz_hash_text(hash, b->options.at[i]);
    return hash;
}

static const char *job_name(job *j) { return bz_format(&j->arena, "%016" PRIx64, j->key.low); }

static bz_status keep(const batch *b, job *j, const char *suffix, bz_bytes contents) {
    if (!b->keep) return BZ_OK;
    bz_folder_create(b->keep);
    return bz_file_write(bz_format(&j->arena, "%s/%s.%s", b->keep, job_name(j), suffix), &contents, 1);
}

static bz_status keep_source(const batch *b, job *j) {
    return keep(b, j, "cu", (bz_bytes){j->source, strlen(j->source)});
}

static void destroy_program(void *program) { bz_cu.nvrtcDestroyProgram(&program); }

static bz_status failure(const batch *b, job *j, int code) {
    const char *log = j->log ? j->log : "";
    switch (code) {
    case BZ_NVRTC_ERROR_OUT_OF_MEMORY: return bz_error(BZ_OUT_OF_MEMORY, "out of host memory in NVRTC");
    case BZ_NVRTC_ERROR_INVALID_OPTION:
        return bz_error(BZ_UNSUPPORTED, "NVRTC refuses %s; a later CUDA may know that GPU:\n%s", b->options.at[0], log);
    case BZ_NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
        return bz_error(BZ_DEVICE_ERROR, "NVRTC needs the libnvrtc-builtins of its own version beside it:\n%s", log);
    default:
        return bz_error(BZ_INTERNAL_ERROR, "NVRTC error %d on kernel %s (BRAZE_KEEP_KERNELS=DIR saves its text):\n%s",
                        code, job_name(j), log);
    }
}

static bz_status run_nvrtc(bz_arena *scratch, const batch *b, job *j) {
    void *program = NULL;
    int code = bz_cu.nvrtcCreateProgram(&program, j->source, bz_format(scratch, "%s.cu", job_name(j)), b->headers.count,
                                        b->headers.at, b->header_names.at);
    if (code) return failure(b, j, code);
    bz_arena_defer(scratch, destroy_program, program);
    code = bz_cu.nvrtcCompileProgram(program, b->options.count, b->options.at);

    size_t size = 0;
    bz_cu.nvrtcGetProgramLogSize(program, &size);
    char *log = BZ_NEW(&j->arena, char, size + 1);
    bz_cu.nvrtcGetProgramLog(program, log);
    j->log = log;

    if (!code) code = bz_cu.nvrtcGetCUBINSize(program, &size);
    char *cubin = code ? NULL : BZ_NEW(&j->arena, char, size);
    if (!code) code = bz_cu.nvrtcGetCUBIN(program, cubin);
    if (code) return failure(b, j, code);
    *j->cubin = (bz_bytes){cubin, size};
    bz_cache_put(CACHE_KIND, j->key, *j->cubin);
    return keep(b, j, "cubin", *j->cubin);
}

typedef struct {
    const batch *batch;
    job *job;
} task;

static bz_status run_task(bz_arena *scratch, void *argument) {
    const task *t = argument;
    return run_nvrtc(scratch, t->batch, t->job);
}

static bz_status compile_one(void *argument, int index) {
    const batch *b = argument;
    return bz_with_arena(run_task, &(task){b, b->jobs.at[index]});
}

static void release_job(void *object) { bz_arena_release(&((job *)object)->arena); }

bz_status bz_cuda_compile(bz_arena *arena, const char *target, const bz_bytes *sources, int count,
                          const bz_monitor *monitor, bz_bytes *cubins) {
    if (!count) return BZ_OK;
    BZ_TRY(bz_cuda_load_nvrtc());
    const char *folder = getenv("BRAZE_KEEP_KERNELS");
    batch b = {.keep = folder && *folder ? folder : NULL};
    const bz_hash common = configure(arena, target, &b);
    for (int i = 0; i < count; i++) {
        job *j = BZ_NEW(arena, job, 1);
        *j = (job){.source = sources[i].data, .key = bz_cuda_source_hash(common, sources[i].data), .cubin = &cubins[i]};
        bz_arena_defer(arena, release_job, j);
        BZ_TRY(keep_source(&b, j));
        if (bz_cache_get(arena, CACHE_KIND, j->key, j->cubin)) BZ_TRY(keep(&b, j, "cubin", *j->cubin));
        else BZ_PUSH(arena, b.jobs, j);
    }
    bz_log(monitor, BZ_LOG_VERBOSE, "compiling %d kernels for %s; %d more are cached", b.jobs.count, target,
           count - b.jobs.count);
    BZ_TRY(bz_parallel(b.jobs.count, compile_one, &b, monitor, "compiling kernels"));
    for (int i = 0; i < b.jobs.count; i++)
        if (*b.jobs.at[i]->log)
            bz_log(monitor, BZ_LOG_VERBOSE, "kernel %s: %s", job_name(b.jobs.at[i]), b.jobs.at[i]->log);
    return BZ_OK;
}
