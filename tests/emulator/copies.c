/* Asynchronous copies. A load poisons its target when it is issued, and fills it as late as it may. */
#include "emulator.h"

#include <string.h>

enum { CHUNK = 16, TMA_ALIGNMENT = 128 };

static void finish_copy(const emu_task *task) { memcpy(task->copy.to, task->copy.data, CHUNK); }

void emu_copy_async(unsigned to, const void *from, int bytes) {
    EMU_REQUIRE(bytes >= 0 && bytes <= CHUNK && (uintptr_t)from % CHUNK == 0, "cp.async cannot read %d bytes at %p",
                bytes, from);
    emu_task *task = emu_push(&emu_self()->queues[EMU_COPIES], finish_copy);
    task->copy.to = memset(emu_shared(to, CHUNK, CHUNK), EMU_POISON, CHUNK);
    memset(task->copy.data, 0, CHUNK);
    if (bytes) memcpy(task->copy.data, from, bytes);
}

static void require_same_block(unsigned to, unsigned barrier) {
    EMU_REQUIRE(emu_block_of(to) == emu_block_of(barrier), "a copy's target and mbarrier are in different blocks");
}

void emu_store_remote(unsigned to, const void *from, int bytes, unsigned barrier) {
    require_same_block(to, barrier);
    memcpy(emu_shared(to, bytes, bytes), from, bytes);
    emu_barrier_update(barrier, 0, -bytes);
}

static void issue_load(const emu_task *load, int blocks) {
    require_same_block(load->bulk.shared, load->bulk.barrier);
    EMU_EACH_BIT (rank, blocks ? blocks : 1 << (emu_block_of(load->bulk.shared) - emu.blocks)) {
        emu_task *task = emu_push(&emu.loads, load->finish);
        task->bulk = load->bulk;
        task->bulk.shared = emu_in_block(load->bulk.shared, (int)rank);
        task->bulk.barrier = emu_in_block(load->bulk.barrier, (int)rank);
        memset(emu_shared(task->bulk.shared, task->bulk.bytes, CHUNK), EMU_POISON, task->bulk.bytes);
        emu_barrier_update(task->bulk.barrier, 0, 0); /* it must exist by now */
    }
}

static void finish_bulk_load(const emu_task *task) {
    memcpy(emu_shared(task->bulk.shared, task->bulk.bytes, CHUNK), task->bulk.from, task->bulk.bytes);
    emu_barrier_update(task->bulk.barrier, 0, -task->bulk.bytes);
}

void emu_bulk_load(unsigned to, const void *from, int bytes, unsigned barrier) {
    EMU_REQUIRE(bytes > 0 && ((uintptr_t)from | bytes) % CHUNK == 0, "a bulk copy of %d bytes at %p is misaligned",
                bytes, from);
    issue_load(&(emu_task){finish_bulk_load, .bulk = {to, barrier, bytes, .from = from}}, 0);
}

/* A box is rows of box[0] elements: pixels for im2col, else the positions on the outer axes. */
static int row_count(const emu_map *map) {
    if (map->im2col) return map->box[1];
    int rows = 1;
    for (int axis = 1; axis < map->rank; axis++) rows *= (map->box[axis] + map->steps[axis] - 1) / map->steps[axis];
    return rows;
}

static int64_t pixel_end(const emu_map *map, int axis) { return (int64_t)map->sizes[axis] + map->upper[axis - 1]; }

static void next_row(const emu_map *map, const int *start, int *at) {
    for (int axis = 1; axis < map->rank; axis++) {
        at[axis] += map->steps[axis];
        if (axis == map->rank - 1) return;
        if (at[axis] < (map->im2col ? pixel_end(map, axis) : start[axis] + map->box[axis])) return;
        at[axis] = map->im2col ? map->lower[axis - 1] : start[axis];
    }
}

/* NULL if the row lies outside the tensor. */
static char *row_address(const emu_map *map, const int *at, const int *offsets) {
    char *row = map->address;
    for (int axis = 1; axis < map->rank; axis++) {
        const int64_t i = at[axis] + (axis < map->rank - 1 ? offsets[axis - 1] : 0);
        if ((uint64_t)i >= map->sizes[axis]) return NULL;
        row += i * map->strides[axis - 1];
    }
    return row;
}

/* Calls `move` on each chunk of the box, with how many of its bytes are inside the tensor. */
static inline void walk_box(const emu_task *task, void (*move)(char *shared, char *global, int inside)) {
    const emu_map *map = &task->bulk.map;
    const int64_t width = map->box[0] * map->element_bytes, end = (int64_t)map->sizes[0] * map->element_bytes;
    const int64_t first = (int64_t)task->bulk.at[0] * map->element_bytes;
    int at[EMU_MAP_RANK];
    memcpy(at, task->bulk.at, sizeof at);
    for (unsigned shared = task->bulk.shared; shared < task->bulk.shared + task->bulk.bytes;) {
        char *row = row_address(map, at, task->bulk.offsets);
        for (int64_t x = first; x < first + width; x += CHUNK, shared += CHUNK) {
            const int inside = !row || x < 0 || x >= end ? 0 : end - x < CHUNK ? (int)(end - x) : CHUNK;
            move(emu_shared(emu_swizzle(shared, map->swizzle), CHUNK, CHUNK), inside ? row + x : NULL, inside);
        }
        next_row(map, task->bulk.at, at);
    }
}

static void load_chunk(char *shared, char *global, int inside) {
    memset(shared, 0, CHUNK);
    if (inside) memcpy(shared, global, inside);
}

/* Clipping is not relied on within a chunk: what lies beyond the tensor there is spoilt. */
static void load_rounded_chunk(char *shared, char *global, int inside) {
    uint32_t words[CHUNK / 4];
    load_chunk((char *)words, global, inside);
    for (int i = 0; i < CHUNK / 4; i++)
        if (~words[i] & 0x7f800000) words[i] = (words[i] + 0x1000) & ~0x1fffu;
    memcpy(shared, words, CHUNK);
}

static void finish_tma_load(const emu_task *task) {
    if (task->bulk.map.rounds) walk_box(task, load_rounded_chunk);
    else walk_box(task, load_chunk);
    emu_barrier_update(task->bulk.barrier, 0, -task->bulk.bytes);
}

static void describe_box(emu_task *task, const emu_map *map, unsigned shared, int rank, const int *at, bool im2col) {
    EMU_REQUIRE((uintptr_t)map % 64 == 0 && map->tag == EMU_MAP_TAG, "%p is no tensor map", (const void *)map);
    EMU_REQUIRE(map->rank == rank && map->im2col == im2col, "the tensor map's rank or mode is not the instruction's");
    EMU_REQUIRE(at[0] * map->element_bytes % CHUNK == 0, "TMA starts at element %d of a row, off the 16-byte grain",
                at[0]);
    const int width = map->box[0] * map->element_bytes;
    EMU_REQUIRE(!map->swizzle || width == map->swizzle, "rows narrower than their swizzle are not emulated");
    memset(&task->bulk, 0, sizeof task->bulk);
    task->bulk.shared = shared, task->bulk.bytes = width * row_count(map), task->bulk.map = *map;
    memcpy(task->bulk.at, at, rank * sizeof *at);
    emu_shared(shared, task->bulk.bytes, TMA_ALIGNMENT);
}

void emu_tma_load(unsigned to, const void *map, unsigned barrier, int blocks, int rank, const int *at,
                  const int *offsets) {
    static const int offset_limits[] = {[3] = 1 << 16, [4] = 1 << 8, [5] = 1 << 5};
    emu_task load = {finish_tma_load};
    describe_box(&load, map, to, rank, at, offsets);
    load.bulk.barrier = barrier;
    for (int i = 0; offsets && i < rank - 2; i++) {
        EMU_REQUIRE(at[i + 1] >= load.bulk.map.lower[i] && at[i + 1] < pixel_end(map, i + 1),
                    "im2col starts at %d on axis %d, outside the corners", at[i + 1], i + 1);
        EMU_REQUIRE(offsets[i] >= 0 && offsets[i] < offset_limits[rank], "im2col cannot offset by %d", offsets[i]);
        load.bulk.offsets[i] = offsets[i];
    }
    issue_load(&load, blocks);
}
