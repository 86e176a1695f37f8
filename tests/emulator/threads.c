/* GPU threads as fibers. A fiber runs one thread after another, and another fiber is taken only when a thread must
 * wait, so kernels without barriers never switch. */
#include "emulator.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { STACK_BYTES = 128 << 10, MAX_THREADS = EMU_MAX_CLUSTER * EMU_MAX_WARPS * EMU_LANES, SAVED_REGISTERS = 6 };

emu_cluster emu;
emu_position *emu_here;
emu_dim3 emu_grid_size, emu_block_size;
bool emu_inputs_awaited;

static char *stacks;
static int free_stacks[MAX_THREADS], free_count, fresh_stacks;
static void *host_stack;
static bool backwards; /* every other cluster takes its warps in reverse, so that a race shows either way */
static char failure[4096];

/* Saves the callee-saved registers on this stack, and resumes from those on `to`. */
__attribute__((naked)) static void switch_stack(__attribute__((unused)) void **from, __attribute__((unused)) void *to) {
    __asm__("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
            "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

static _Noreturn void abandon_fiber(void *to) {
    void *unused;
    switch_stack(&unused, to);
    abort();
}

#define REPORT(...) snprintf(failure + strlen(failure), sizeof failure - strlen(failure), __VA_ARGS__)

static void report_position(const emu_position *at) {
    REPORT("block (%u, %u, %u), thread %u: ", at->block.x, at->block.y, at->block.z,
           at->thread.x + emu_block_size.x * (at->thread.y + emu_block_size.y * at->thread.z));
}

void emu_fail(const char *format, ...) {
    failure[0] = 0;
    report_position(emu_here);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure + strlen(failure), sizeof failure - strlen(failure), format, arguments);
    va_end(arguments);
    abandon_fiber(host_stack);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    if (number == SIGFPE) emu_fail("an integer is divided by zero");
    emu_fail("stray access at %p", info->si_addr);
}

/* Kernels are compiled with -fsanitize=alignment,bounds, whose checks end up here. */
typedef struct {
    const char *file;
    unsigned line;
} source_place;

EMU_API void __ubsan_handle_type_mismatch_v1_abort(const source_place *place, void *pointer) {
    emu_fail("misaligned access at %p in %s:%u", pointer, place->file, place->line);
}

EMU_API void __ubsan_handle_out_of_bounds_abort(const source_place *place, uintptr_t index) {
    emu_fail("index %d is outside its array in %s:%u", (int)index, place->file, place->line);
}

emu_task *emu_push(emu_queue *queue, void (*finish)(const emu_task *task)) {
    if (queue->end == queue->capacity) {
        queue->end -= queue->first;
        if (queue->first) memmove(queue->tasks, queue->tasks + queue->first, queue->end * sizeof(emu_task));
        queue->first = 0;
        if (2 * queue->end >= queue->capacity)
            queue->tasks = realloc(queue->tasks, (queue->capacity = 2 * queue->capacity + 8) * sizeof(emu_task));
        EMU_REQUIRE(queue->tasks, "the host is out of memory");
    }
    emu_task *task = &queue->tasks[queue->end++];
    task->finish = finish, task->group = queue->groups, task->thread = emu_self();
    return task;
}

const emu_task *emu_pop(emu_queue *queue, int pending) {
    const bool due = queue->first < queue->end && queue->tasks[queue->first].group < queue->groups - pending;
    return due ? &queue->tasks[queue->first++] : NULL;
}

void emu_commit(emu_queue_kind kind) { emu_self()->queues[kind].groups++; }

void emu_wait(emu_queue_kind kind, int pending) {
    for (const emu_task *task; (task = emu_pop(&emu_self()->queues[kind], pending));) task->finish(task);
}

static emu_warp *warp_number(int i) { return &emu.blocks[i / emu.warp_count].warps[i % emu.warp_count]; }

static emu_warp *ready_warp(const emu_warp *last) {
    const int count = emu.block_count * emu.warp_count;
    const int start = (int)((last->block - emu.blocks) * emu.warp_count + (last - last->block->warps));
    for (int i = 1; i <= count; i++) {
        emu_warp *warp = warp_number((start + (backwards ? count - i : i)) % count);
        if (warp->ready) return warp;
    }
    return NULL;
}

static void report_deadlock(void) {
    for (int i = 0; i < emu.block_count * emu.warp_count; i++) {
        const emu_thread *shown = NULL;
        EMU_EACH_BIT (lane, warp_number(i)->live) {
            emu_thread *thread = &warp_number(i)->threads[lane];
            if (shown && shown->waits_for == thread->waits_for) continue;
            shown = thread, emu_here = &thread->position;
            REPORT("%s\n  ", failure[0] ? "" : "deadlock:");
            report_position(emu_here);
            REPORT("waits for %s%s", thread->waits_for, thread->polled ? emu_barrier_text(thread->polled) : "");
        }
    }
}

/* Makes the next thread the running one. With none left, goes back to the host. */
static emu_thread *take_thread(emu_warp *last) {
    emu_warp *warp = last;
    while (!warp->ready && !(warp = ready_warp(last))) {
        const emu_task *load = emu_pop(&emu.loads, -1);
        if (!load) report_deadlock(), abandon_fiber(host_stack);
        emu_here = &load->thread->position;
        load->finish(load);
        warp = last;
    }
    emu_thread *thread = &warp->threads[__builtin_ctz(warp->ready)];
    warp->ready &= warp->ready - 1;
    emu_here = &thread->position;
    return thread;
}

static void end_thread(emu_thread *thread) {
    static const char *const unfinished[] = {[EMU_PRODUCTS] = "a wgmma"};
    for (int kind = 0; kind < EMU_QUEUE_COUNT; kind++) {
        emu_queue *queue = &thread->queues[kind];
        EMU_REQUIRE(queue->first == queue->end || !unfinished[kind], "ends without waiting for %s", unfinished[kind]);
        queue->first = queue->end = 0;
    }
    emu_thread_ended(thread);
}

static _Noreturn void run_fiber(void) {
    emu_thread *thread = emu_self();
    const int stack = (int)(((char *)__builtin_frame_address(0) - stacks) / STACK_BYTES);
    while (!thread->stack) {
        thread->warp->block->kernel->run(emu.launch->arguments);
        end_thread(thread);
        thread = take_thread(thread->warp);
    }
    free_stacks[free_count++] = stack;
    abandon_fiber(thread->stack);
}

static void *new_fiber(void) {
    const size_t stack = free_count ? free_stacks[--free_count] : fresh_stacks++;
    /* The tops are staggered so that they fall in different cache sets. */
    void **top = (void **)(stacks + (stack + 1) * STACK_BYTES - stack % 64 * 320);
    top[-1] = NULL, top[-2] = (void *)run_fiber;
    return top - 2 - SAVED_REGISTERS;
}

void emu_sleep(const char *waits_for) {
    emu_thread *self = emu_self();
    self->waits_for = waits_for;
    emu_thread *next = take_thread(self->warp);
    if (next != self) switch_stack(&self->stack, next->stack ? next->stack : new_fiber());
}

static unsigned volume(emu_dim3 size) { return size.x * size.y * size.z; }

static emu_dim3 unravel(uint64_t i, emu_dim3 size) {
    return (emu_dim3){i % size.x, i / size.x % size.y, i / size.x / size.y};
}

static void prepare_block(int rank) {
    emu_block *block = &emu.blocks[rank];
    block->kernel = emu.launch->copies[rank];
    block->shared = emu_allocate(emu.launch->shared_bytes, 16);
    for (unsigned i = 0; i < volume(emu_block_size); i++) {
        emu_warp *warp = &block->warps[i / EMU_LANES];
        emu_thread *thread = &warp->threads[i % EMU_LANES];
        warp->block = block, thread->warp = warp, thread->polled = 0;
        thread->position = (emu_position){unravel(i, emu_block_size), .shared = block->shared, .rank = rank};
        for (emu_queue *queue = thread->queues; queue < thread->queues + EMU_QUEUE_COUNT; queue++)
            queue->first = queue->end = queue->groups = 0;
    }
}

static void start_block(emu_block *block, emu_dim3 index) {
    const emu_kernel_info *kernel = block->kernel;
    if (kernel->shared_start) memset(kernel->shared_start, EMU_POISON, kernel->shared_end - kernel->shared_start);
    memset(block->shared, EMU_POISON, emu.launch->shared_bytes);
    memset(block->named, 0, offsetof(emu_block, warps) - offsetof(emu_block, named));
    block->live_warps = emu.warp_count;
    for (int w = 0; w < emu.warp_count; w++) {
        emu_warp *warp = &block->warps[w];
        const unsigned rest = volume(emu_block_size) - w * EMU_LANES;
        warp->live = warp->ready = rest < EMU_LANES ? (1u << rest) - 1 : ~0u;
        warp->arrived = warp->polling = warp->cluster_phase = warp->registers = 0;
        EMU_EACH_BIT (lane, warp->live) warp->threads[lane].position.block = index, warp->threads[lane].stack = NULL;
    }
}

static void run_cluster(emu_dim3 index) {
    const emu_dim3 size = emu.launch->cluster;
    for (int rank = 0; rank < emu.block_count; rank++) {
        const emu_dim3 in = unravel(rank, size);
        start_block(&emu.blocks[rank],
                    (emu_dim3){index.x * size.x + in.x, index.y * size.y + in.y, index.z * size.z + in.z});
    }
    emu.cluster_phase = emu.loads.first = emu.loads.end = free_count = fresh_stacks = 0;
    take_thread(warp_number(backwards ? emu.block_count * emu.warp_count - 1 : 0));
    switch_stack(&host_stack, new_fiber());
}

const char *emu_run(const emu_launch *launch) {
    if (!stacks)
        stacks = mmap(NULL, (size_t)MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stacks == MAP_FAILED) return "the host has no room for the threads' stacks";
    emu.launch = launch, emu_grid_size = launch->grid, emu_block_size = launch->block;
    emu.block_count = (int)volume(launch->cluster);
    emu.warp_count = (int)(volume(launch->block) + EMU_LANES - 1) / EMU_LANES;
    emu_inputs_awaited = false, failure[0] = 0;
    for (int rank = 0; rank < emu.block_count; rank++) prepare_block(rank);

    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER}, segv, fpe;
    sigaction(SIGSEGV, &action, &segv), sigaction(SIGFPE, &action, &fpe);
    const emu_dim3 grid = launch->grid, size = launch->cluster;
    const emu_dim3 clusters = {grid.x / size.x, grid.y / size.y, grid.z / size.z};
    for (uint64_t i = 0; i < (uint64_t)clusters.x * clusters.y * clusters.z && !failure[0]; i++)
        backwards = i % 2, run_cluster(unravel(i, clusters));
    sigaction(SIGSEGV, &segv, NULL), sigaction(SIGFPE, &fpe, NULL);

    for (int rank = 0; rank < emu.block_count; rank++) emu_free(emu.blocks[rank].shared);
    return failure[0] ? failure : emu_inputs_awaited ? NULL : "no thread called wait_for_inputs()";
}
