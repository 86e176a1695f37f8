/* How threads wait for each other: in a warp, at named barriers, across a cluster, and at barriers in memory. */
#include "emulator.h"

#include <stdio.h>

enum { REGISTER_FILE = 65536, MAX_BARRIER_COUNT = (1 << 20) - 1 };

/* Does the operation that `thread` is in, if all its lanes have arrived. */
static void try_operation(const emu_thread *thread) {
    emu_warp *warp = thread->warp;
    const uint32_t lanes = thread->mask & warp->live;
    if ((warp->arrived & lanes) != lanes) return;
    EMU_EACH_BIT (lane, lanes) {
        if (warp->threads[lane].mask != thread->mask) return; /* it is in another operation first */
        EMU_REQUIRE(warp->threads[lane].step == thread->step, "the warp diverges: lane %u is at %s, lane %d at %s",
                    lane, warp->threads[lane].waits_for, emu_lane(thread), thread->waits_for);
    }
    warp->arrived &= ~lanes;
    if (thread->step(warp, lanes)) warp->ready |= lanes;
}

void emu_together(const char *name, uint32_t mask, emu_operation step, void *operands) {
    emu_thread *self = emu_self();
    EMU_REQUIRE(mask >> emu_lane(self) & 1, "is not in its own mask %08x for %s", mask, name);
    self->mask = mask, self->step = step, self->operands = operands, self->waits_for = name;
    self->warp->arrived |= 1u << emu_lane(self);
    try_operation(self);
    emu_sleep(name);
}

typedef struct {
    uint64_t value, result;
    int source;
} exchange;

static bool shuffle(emu_warp *warp, uint32_t lanes) {
    EMU_EACH_BIT (lane, lanes) {
        exchange *own = warp->threads[lane].operands;
        own->result = lanes >> own->source & 1 ? ((exchange *)warp->threads[own->source].operands)->value : ~0ull;
    }
    return true;
}

unsigned long long emu_shuffle(unsigned mask, unsigned long long value, int lane) {
    exchange own = {value, .source = lane};
    emu_together("a shuffle", mask, shuffle, &own);
    return own.result;
}

static bool ballot(emu_warp *warp, uint32_t lanes) {
    uint32_t votes = 0;
    EMU_EACH_BIT (lane, lanes) votes |= *(uint32_t *)warp->threads[lane].operands << lane;
    EMU_EACH_BIT (lane, lanes) *(uint32_t *)warp->threads[lane].operands = votes;
    return true;
}

unsigned emu_ballot(unsigned mask, bool vote) {
    uint32_t own = vote;
    emu_together("a vote or __syncwarp", mask, ballot, &own);
    return own;
}

static void open_gate(emu_gate *gate, emu_block *block) {
    EMU_EACH_BIT (w, gate->waiting) block->warps[w].ready = block->warps[w].live;
    *gate = (emu_gate){0};
}

/* A gate that expects 0 warps expects all the live ones. */
static bool open_gate_if_full(emu_gate *gate, emu_block *block) {
    if (gate->arrived < (gate->expected ? gate->expected : block->live_warps)) return false;
    open_gate(gate, block);
    return true;
}

static bool arrive(emu_gate *gate, emu_warp *warp, int expected) {
    EMU_REQUIRE(!gate->arrived || gate->expected == expected, "warps disagree on a barrier's thread count");
    gate->expected = expected, gate->arrived++;
    return open_gate_if_full(gate, warp->block);
}

bool emu_gate_pass(emu_gate *gate, emu_warp *warp, int expected) {
    gate->waiting |= 1u << (warp - warp->block->warps);
    return arrive(gate, warp, expected);
}

typedef struct {
    int name, warps;
    bool wait;
} named_use;

static bool reach_named(emu_warp *warp, uint32_t lanes) {
    const named_use *use = warp->threads[__builtin_ctz(lanes)].operands;
    emu_gate *gate = &warp->block->named[use->name];
    if (use->wait) return emu_gate_pass(gate, warp, use->warps);
    arrive(gate, warp, use->warps);
    return true;
}

void emu_named_barrier(int name, int threads, bool wait) {
    EMU_REQUIRE(name >= 0 && name < EMU_NAMED_BARRIERS && threads % EMU_LANES == 0,
                "there is no barrier %d for %d threads", name, threads);
    emu_together(name ? "a named barrier" : "__syncthreads", ~0u, reach_named,
                 &(named_use){name, threads / EMU_LANES, wait});
}

static void open_cluster_if_full(void) {
    for (emu_block *block = emu.blocks; block < emu.blocks + emu.block_count; block++)
        for (emu_warp *warp = block->warps; warp < block->warps + emu.warp_count; warp++)
            if (warp->live && warp->cluster_phase == emu.cluster_phase) return;
    emu.cluster_phase++;
    for (emu_block *block = emu.blocks; block < emu.blocks + emu.block_count; block++)
        open_gate(&block->cluster, block);
}

static bool reach_cluster(emu_warp *warp, __attribute__((unused)) uint32_t lanes) {
    EMU_REQUIRE(warp->cluster_phase++ == emu.cluster_phase, "arrives twice at the cluster's barrier");
    open_cluster_if_full();
    return true;
}

static bool leave_cluster(emu_warp *warp, __attribute__((unused)) uint32_t lanes) {
    EMU_REQUIRE(warp->cluster_phase, "waits at the cluster's barrier without arriving");
    if (warp->cluster_phase == emu.cluster_phase) return true;
    warp->block->cluster.waiting |= 1u << (warp - warp->block->warps);
    return false;
}

void emu_cluster_arrive(void) { emu_together("cluster_arrive", ~0u, reach_cluster, NULL); }
void emu_cluster_wait(void) { emu_together("the cluster's barrier", ~0u, leave_cluster, NULL); }

void emu_set_registers(int count) {
    EMU_REQUIRE(count >= 24 && count <= 256 && count % 8 == 0, "a thread cannot have %d registers", count);
    EMU_REQUIRE(emu_self()->warp->block->kernel->launch_bounds, "setmaxnreg needs __launch_bounds__");
    emu_self()->warp->registers = count;
}

/* Warps can only take the registers that others of the block gave up; asking for more hangs a GPU. */
static void check_registers(const emu_block *block) {
    const int *bounds = block->kernel->launch_bounds;
    if (!bounds) return;
    const int at_launch = REGISTER_FILE / bounds[0] / (bounds[1] ? bounds[1] : 1) / 8 * 8;
    int taken = 0;
    for (int w = 0; w < emu.warp_count; w++)
        if (block->warps[w].registers) taken += block->warps[w].registers - at_launch;
    EMU_REQUIRE(taken <= 0, "setmaxnreg asks for more registers than the block's %d a thread", at_launch);
}

void emu_thread_ended(emu_thread *thread) {
    emu_warp *warp = thread->warp;
    warp->live &= ~(1u << emu_lane(thread));
    EMU_EACH_BIT (lane, warp->arrived) {
        if (warp->arrived >> lane & 1) try_operation(&warp->threads[lane]);
    }
    if (warp->live) return;
    if (!--warp->block->live_warps) check_registers(warp->block);
    open_gate_if_full(&warp->block->named[0], warp->block);
    open_cluster_if_full();
}

/* An mbarrier's eight bytes. */
typedef struct {
    uint64_t expected : 20, pending : 20, phase : 1, tag : 2;
    int64_t bytes : 21;
} mbarrier;
enum { BARRIER_TAG = 1 }; /* neither poison nor zero */

static mbarrier *barrier_at(unsigned address) {
    mbarrier *barrier = (mbarrier *)emu_shared(address, sizeof *barrier, sizeof *barrier);
    EMU_REQUIRE(barrier->tag == BARRIER_TAG, "the mbarrier at 0x%x is not initialised, or was overwritten", address);
    return barrier;
}

void emu_barrier_init(unsigned address, int count) {
    EMU_REQUIRE(count > 0 && count <= MAX_BARRIER_COUNT, "an mbarrier cannot count %d arrivals", count);
    *(mbarrier *)emu_shared(address, sizeof(mbarrier), sizeof(mbarrier)) = (mbarrier){count, count, .tag = BARRIER_TAG};
}

void emu_barrier_update(unsigned address, int arrivals, int bytes) {
    mbarrier *barrier = barrier_at(address);
    EMU_REQUIRE(barrier->pending >= arrivals, "arrives once too often at an mbarrier%s", emu_barrier_text(address));
    barrier->pending -= arrivals, barrier->bytes += bytes;
    if (barrier->pending || barrier->bytes) return;
    barrier->pending = barrier->expected, barrier->phase ^= 1;
    emu_block *block = emu_block_of(address);
    for (emu_warp *warp = block->warps; warp < block->warps + emu.warp_count; warp++) {
        EMU_EACH_BIT (lane, warp->polling) {
            if (warp->threads[lane].polled == address) warp->ready |= 1u << lane, warp->polling ^= 1u << lane;
        }
    }
}

bool emu_barrier_passed(unsigned address, int parity) {
    emu_thread *self = emu_self();
    EMU_REQUIRE(parity == 0 || parity == 1, "an mbarrier's parity cannot be %d", parity);
    EMU_REQUIRE(emu_block_of(address) == self->warp->block, "waits for another block's mbarrier");
    if (barrier_at(address)->phase == parity) {
        self->polled = address, self->warp->polling |= 1u << emu_lane(self);
        emu_sleep("an mbarrier");
        self->polled = 0;
    }
    return barrier_at(address)->phase != parity;
}

const char *emu_barrier_text(unsigned address) {
    static char text[128];
    const mbarrier *barrier = barrier_at(address);
    snprintf(text, sizeof text, " at 0x%x (in phase %d, %d of %d arrivals and %d bytes to come)", address,
             (int)barrier->phase, (int)barrier->pending, (int)barrier->expected, (int)barrier->bytes);
    return text;
}
