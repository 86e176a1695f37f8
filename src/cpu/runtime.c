/* Running a plan on the CPU. Launches run one after another, before enqueue returns. */
#include "cpu/cpu.h"
#include "cpu/device.h"
#include "cpu/emit.h"
#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { PARALLEL_CYCLES = 16000 }; /* less work than this is over before a second thread would pay */

/* Heads a block of scratch memory. A run borrows one from the program, so that bound steps hold none. */
typedef struct scratch {
    _Alignas(BZ_BUFFER_ALIGNMENT) struct scratch *next;
    int64_t bytes;
} scratch;

struct bz_program {
    const bz_plan *plan;
    int threads;
    pthread_mutex_t lock;
    scratch *spare;
    const bz_cpu_kernel *kernels[];
};

struct bz_bound {
    bz_program *program;
    int steps;
    bz_cpu_run run;
    bz_cpu_call calls[]; /* their arguments follow */
};

static void close_device(bz_device *device) { free(device); }

static bz_status allocate(bz_device *device, int64_t bytes, void **out) {
    (void)device;
    size_t alignment = bytes >= BZ_HUGE_PAGE ? BZ_HUGE_PAGE : BZ_BUFFER_ALIGNMENT;
    if (posix_memalign(out, alignment, (size_t)bz_round_up(bytes + 1, BZ_BUFFER_ALIGNMENT)))
        return bz_error(BZ_OUT_OF_MEMORY, "out of memory: cannot allocate %lld bytes", (long long)bytes);
    bz_prefer_huge_pages(*out, (size_t)bytes);
    return BZ_OK;
}

static void release(bz_device *device, void *memory) {
    (void)device;
    free(memory);
}

static bz_status allocate_fault(bz_device *device, uint32_t **out) {
    BZ_TRY(allocate(device, sizeof **out, (void **)out));
    **out = 0;
    return BZ_OK;
}

static void release_fault(bz_device *device, uint32_t *word) { release(device, word); }

static bz_status create_stream(bz_device *device, void **out) {
    (void)device;
    *out = NULL;
    return BZ_OK;
}

static void destroy_stream(bz_device *device, void *stream) { (void)device, (void)stream; }

static bz_status synchronise(bz_device *device, void *stream) {
    (void)device, (void)stream;
    return BZ_OK;
}

static bz_status copy(bz_device *device, void *stream, bz_copy_kind kind, void *to, const void *from, int64_t bytes) {
    (void)device, (void)stream, (void)kind;
    if (bytes && to != from) memcpy(to, from, (size_t)bytes);
    return BZ_OK;
}

static const bz_cpu_kernel *find_kernel(const bz_cpu_isa *isa, bz_bytes name) {
    const bz_cpu_kernel *const *kernel = isa->kernels;
    while (*kernel && (strlen((*kernel)->name) != name.size || memcmp((*kernel)->name, name.data, name.size))) kernel++;
    return *kernel;
}

static void unload(bz_program *program) {
    if (!program) return;
    for (scratch *block = program->spare, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    pthread_mutex_destroy(&program->lock);
    free(program);
}

static bz_status load(bz_device *device, const bz_plan *plan, bz_program **out, void **constants) {
    const bz_cpu_device *cpu = (bz_cpu_device *)device;
    if (!device->present) return bz_error(BZ_DEVICE_ERROR, "this CPU lacks %s", device->target);
    bz_program *program = malloc(sizeof *program + (size_t)plan->kernels.count * sizeof(bz_cpu_kernel *));
    if (!program) return bz_error(BZ_OUT_OF_MEMORY, "loading a plan");
    *program = (bz_program){plan, cpu->threads, PTHREAD_MUTEX_INITIALIZER};
    for (int i = 0; i < plan->kernels.count; i++) {
        if ((program->kernels[i] = find_kernel(cpu->isa, plan->kernels.at[i]))) continue;
        unload(program);
        return bz_error(BZ_INVALID_ENGINE, "the plan's kernel %d does not exist", i);
    }
    *out = program;
    *constants = (void *)plan->constants.data;
    return BZ_OK;
}

static void prepare_call(bz_cpu_call *c, const int64_t *words, size_t bytes, int threads) {
    c->work = c->kernel->prepare(memcpy(c->arguments, words, bytes), threads);
    c->shared = threads > 1 && c->work.tasks > 1 && c->work.tasks <= BZ_CPU_MAX_SHARED_TASKS &&
                c->work.cycles >= PARALLEL_CYCLES;
    if (threads > 1 && !c->shared) c->work = c->kernel->prepare(memcpy(c->arguments, words, bytes), 1);
}

static bz_status bind(bz_program *program, int first, int count, const int64_t *words, bz_bound **out) {
    const bz_step *steps = program->plan->steps.at + first;
    size_t calls = 0, word_count = 0;
    for (int s = 0; s < count; s++)
        for (int i = 0; i < steps[s].launches.count; i++, calls++) word_count += steps[s].launches.at[i].words.count;
    bz_bound *bound = malloc(sizeof *bound + calls * sizeof(bz_cpu_call) + word_count * sizeof *words);
    if (!bound) return bz_error(BZ_OUT_OF_MEMORY, "binding a plan");
    *bound = (bz_bound){program, count, {bound->calls, .threads = 1}};
    bz_cpu_run *run = &bound->run;
    int64_t *arguments = (int64_t *)(bound->calls + calls);
    for (int s = 0; s < count; s++)
        for (int i = 0; i < steps[s].launches.count; i++) {
            const bz_launch *launch = &steps[s].launches.at[i];
            bz_cpu_call *c = &bound->calls[run->count++];
            *c = (bz_cpu_call){program->kernels[launch->kernel], arguments, .step = s};
            prepare_call(c, words, launch->words.count * sizeof *words, program->threads);
            run->scratch_bytes = BZ_MAX(run->scratch_bytes, bz_round_up(c->work.scratch, BZ_BUFFER_ALIGNMENT));
            if (c->shared) run->threads = program->threads;
            arguments += launch->words.count;
            words += launch->words.count;
        }
    *out = bound;
    return BZ_OK;
}

static void unbind(bz_bound *bound) { free(bound); }

static bz_status borrow_scratch(bz_program *program, int64_t bytes, scratch **out) {
    pthread_mutex_lock(&program->lock);
    if ((*out = program->spare)) program->spare = (*out)->next;
    pthread_mutex_unlock(&program->lock);
    if (*out && (*out)->bytes >= bytes) return BZ_OK;
    free(*out);
    BZ_TRY(allocate(NULL, (int64_t)sizeof(scratch) + bytes, (void **)out));
    (*out)->bytes = bytes;
    return BZ_OK;
}

static void return_scratch(bz_program *program, scratch *block) {
    pthread_mutex_lock(&program->lock);
    block->next = program->spare;
    program->spare = block;
    pthread_mutex_unlock(&program->lock);
}

static bz_status run_calls(const bz_bound *bound, double *seconds, int stride) {
    bz_cpu_run run = bound->run;
    scratch *block;
    BZ_TRY(borrow_scratch(bound->program, run.scratch_bytes * run.threads, &block));
    run.scratch = (char *)(block + 1), run.seconds = seconds, run.stride = stride;
    bz_cpu_run_calls(&run);
    return_scratch(bound->program, block);
    return BZ_OK;
}

static bz_status enqueue(bz_bound *bound, void *stream) {
    (void)stream;
    return run_calls(bound, NULL, 0);
}

static bz_status time_runs(bz_device *device, void *stream, bz_status (*run)(void *), void *argument, int count,
                           double *us) {
    (void)device, (void)stream;
    for (int i = 0; i < count; i++) {
        double start = omp_get_wtime();
        BZ_TRY(run(argument));
        us[i] = (omp_get_wtime() - start) * 1e6;
    }
    return BZ_OK;
}

static bz_status profile(bz_bound *bound, void *stream, int runs, double *us) {
    (void)stream;
    double *times = calloc((size_t)bound->steps * (size_t)runs + 1, sizeof *times);
    if (!times) return bz_error(BZ_OUT_OF_MEMORY, "profiling");
    bz_status status = BZ_OK;
    for (int run = 0; run < runs && !status; run++) status = run_calls(bound, times + run, runs);
    for (int64_t step = 0; step < bound->steps; step++) us[step] = bz_median(times + step * runs, runs) * 1e6;
    free(times);
    return status;
}

const bz_backend bz_cpu_backend = {
    .name = "cpu",
    .open = bz_cpu_open,
    .close = close_device,
    .row_alignment = 1,
    .stores_levels = true,
    .prepare = bz_cpu_prepare,
    .is_light = bz_cpu_is_light,
    .operand = bz_cpu_operand,
    .result = bz_cpu_result,
    .emit = bz_cpu_emit,
    .allocate = allocate,
    .release = release,
    .allocate_fault = allocate_fault,
    .release_fault = release_fault,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .copy = copy,
    .synchronise = synchronise,
    .load = load,
    .unload = unload,
    .bind = bind,
    .unbind = unbind,
    .enqueue = enqueue,
    .time = time_runs,
    .profile = profile,
    .limits = bz_cpu_limits,
};
