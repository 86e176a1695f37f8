/* The CUDA back end's table, and the running of plans. */
#include "cuda/backend.h"

#include "cuda/order.h"
#include "cuda/profile.h"
#include "cuda/tactics.h"

#include <stdatomic.h>

enum { EAGER_BINDINGS = 64 };

/* Both lie in their own arenas. */
struct bz_program {
    bz_arena arena;
    bz_device *device;
    const bz_plan *plan;
    void **functions;
    atomic_int bindings; /* made so far, up to EAGER_BINDINGS */
};

struct bz_bound {
    bz_arena arena;
    const bz_program *program;
    int first, count;
    bz_cuda_calls calls;
    int *ends; /* the number of calls up to the end of each step */
    bool wants_graph;
    bz_cuda_replay replay;
};

typedef struct {
    bz_program program;
    void *constants;
    bz_program *out;
} loading;

static bz_status load_program(void *argument) {
    loading *l = argument;
    bz_program *p = &l->program;
    const bz_bytes constants = p->plan->constants;
    void **stream = bz_cuda_owned(&p->arena, p->device, bz_cu.cuStreamDestroy);
    BZ_TRY(bz_cuda_create_stream(p->device, stream));
    p->functions = BZ_NEW(&p->arena, void *, p->plan->kernels.count);
    for (int i = 0; i < p->plan->kernels.count; i++)
        BZ_TRY_IN(bz_cuda_function(&p->arena, p->device, p->plan->kernels.at[i], &p->functions[i]), "kernel %d", i);
    void **memory = bz_cuda_owned(&p->arena, p->device, bz_cu.cuMemFree);
    BZ_TRY(bz_cuda_allocate(p->device, (int64_t)constants.size, memory));
    BZ_TRY(bz_cuda_copy(p->device, *stream, BZ_TO_DEVICE, *memory, constants.data, (int64_t)constants.size));
    BZ_TRY(bz_cuda_synchronise(p->device, *stream));
    l->constants = *memory;
    l->out = BZ_NEW(&p->arena, bz_program, 1);
    *l->out = *p;
    return BZ_OK;
}

static bz_status load(bz_device *device, const bz_plan *plan, bz_program **out, void **constants) {
    loading l = {{.device = device, .plan = plan}};
    const bz_status status = bz_protect(load_program, &l);
    if (status) bz_arena_release(&l.program.arena);
    *out = l.out;
    *constants = l.constants;
    return status;
}

static void unload(bz_program *program) {
    if (program) bz_arena_release(&program->arena);
}

typedef struct {
    bz_bound bound;
    const int64_t *words;
    bz_bound *out;
} binding;

static bz_status bind_steps(void *argument) {
    binding *request = argument;
    bz_bound *b = &request->bound;
    const bz_program *p = b->program;
    const int64_t *words = request->words;
    b->ends = BZ_NEW(&b->arena, int, b->count);
    for (int i = 0; i < b->count; i++) {
        const bz_step *step = &p->plan->steps.at[b->first + i];
        for (int k = 0; k < step->launches.count; k++) {
            const bz_launch *launch = &step->launches.at[k];
            BZ_TRY_IN(bz_cuda_add_call(&b->arena, p->device, p->functions[launch->kernel], step->tactic, words,
                                       launch->words.count, &b->calls),
                      "step %d", b->first + i);
            words += launch->words.count;
        }
        b->ends[i] = b->calls.count;
        for (int k = i ? b->ends[i - 1] : 0; k < b->ends[i]; k++) b->calls.at[k].name = step->name;
    }
    request->out = BZ_NEW(&b->arena, bz_bound, 1);
    *request->out = *b;
    return BZ_OK;
}

static bz_status bind(bz_program *program, int first, int count, const int64_t *words, bz_bound **out) {
    binding request = {{.program = program, .first = first, .count = count, .replay.device = program->device}, words};
    request.bound.wants_graph = program->bindings < EAGER_BINDINGS;
    program->bindings += request.bound.wants_graph;
    const bz_status status = bz_protect(bind_steps, &request);
    if (status) bz_arena_release(&request.bound.arena);
    *out = request.out;
    return status;
}

/* The driver keeps a graph that is in flight until it has ended. */
static void unbind(bz_bound *bound) {
    if (bound) bz_arena_release(&bound->arena);
}

static bz_status make_graph(void *argument) {
    bz_bound *b = argument;
    const bz_cuda_device *device = (bz_cuda_device *)b->program->device;
    bz_cuda_order(&b->arena, b->program->plan->steps.at, b->first, b->count, b->ends, b->calls.at);
    return bz_cuda_instantiate(&b->arena, b->calls.at, b->calls.count, device->chained, &b->replay);
}

/* A graph costs about two direct runs' launches to make. The first bindings get one at once, so that returning to them
 * is quick. Once they are many, shapes or addresses may never return, and a binding gets one when it runs again. */
static bz_status enqueue(bz_bound *b, void *stream) {
    bz_device *device = b->program->device;
    int capture = BZ_CU_STREAM_CAPTURE_STATUS_NONE;
    const bool direct = !b->wants_graph || b->calls.count < 2;
    b->wants_graph = true;
    if (!direct) BZ_TRY(BZ_CUDA_INSIDE(device, BZ_CU(cuStreamIsCapturing, stream, &capture)));
    if (direct || capture != BZ_CU_STREAM_CAPTURE_STATUS_NONE)
        return bz_cuda_launch(device, stream, b->calls.at, b->calls.count);
    if (!b->replay.executable) BZ_TRY(bz_protect(make_graph, b));
    b->replay.stream = stream;
    return bz_cuda_run_replay(&b->replay);
}

static bz_status profile(bz_bound *b, void *stream, int runs, double *us) {
    if (b->calls.count && !b->replay.executable) BZ_TRY(bz_protect(make_graph, b));
    return bz_cuda_profile(b->program->device, stream, b->calls.at, b->ends, b->count, runs, us);
}

static bz_status inside(bz_device *device, bz_status (*work)(void *), void *argument) {
    return BZ_CUDA_INSIDE(device, work(argument));
}

const bz_backend bz_cuda_backend = {
    .name = "cuda",
    .open = bz_cuda_open,
    .close = bz_cuda_close,
    .row_alignment = BZ_CUDA_ROW_ALIGNMENT,
    .concurrent = true,
    .views_inline = true,
    .stores_levels = true,
    .stores_e4m3 = true,
    .prepare = bz_cuda_prepare,
    .is_light = bz_cuda_is_light,
    .operand = bz_cuda_operand,
    .result = bz_cuda_result,
    .emit = bz_cuda_emit,
    .allocate = bz_cuda_allocate,
    .release = bz_cuda_release,
    .allocate_fault = bz_cuda_allocate_fault,
    .release_fault = bz_cuda_release_fault,
    .create_stream = bz_cuda_create_stream,
    .destroy_stream = bz_cuda_destroy_stream,
    .copy = bz_cuda_copy,
    .synchronise = bz_cuda_synchronise,
    .mark = bz_cuda_mark,
    .await = bz_cuda_await,
    .inside = inside,
    .load = load,
    .unload = unload,
    .bind = bind,
    .unbind = unbind,
    .enqueue = enqueue,
    .time = bz_cuda_time,
    .profile = profile,
    .limits = bz_cuda_limits,
};
