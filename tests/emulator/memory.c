/* Device memory, and the 32-bit addresses of shared memory. */
#include "emulator.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, GUARD = 1 << 20 };
/* As on the GPU, an address has its block's rank in the top byte, and the first kilobyte is not the kernel's. */
enum { RANK_SHIFT = 24, OFFSET_MASK = (1 << RANK_SHIFT) - 1, RESERVED = 1024, DYNAMIC_ALIGNMENT = 1024 };

typedef struct allocation {
    struct allocation *next;
    char *mapping, *start;
    size_t mapped, bytes;
} allocation;
static allocation *allocations;

static size_t round_up(size_t n, size_t grain) { return (n + grain - 1) / grain * grain; }

void *emu_allocate(size_t bytes, size_t alignment) {
    const size_t usable = round_up(bytes, PAGE), padded = round_up(bytes, alignment), mapped = usable + 2 * GUARD;
    char *mapping = mmap(NULL, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    allocation *a = mprotect(mapping + GUARD, usable, PROT_READ | PROT_WRITE) ? NULL : malloc(sizeof *a);
    if (!a) return munmap(mapping, mapped), NULL;
    memset(mapping + GUARD, EMU_POISON, usable);
    *a = (allocation){allocations, mapping, mapping + GUARD + usable - padded, mapped, bytes};
    allocations = a;
    return a->start;
}

bool emu_free(void *memory) {
    for (allocation **link = &allocations, *a; (a = *link); link = &a->next) {
        if (a->start != memory) continue;
        *link = a->next;
        munmap(a->mapping, a->mapped);
        free(a);
        return true;
    }
    return false;
}

bool emu_is_allocated(const void *memory, size_t bytes) {
    for (const allocation *a = allocations; a; a = a->next)
        if (bytes <= a->bytes && (uintptr_t)memory - (uintptr_t)a->start <= a->bytes - bytes) return true;
    return false;
}

int emu_static_shared_bytes(const emu_kernel_info *kernel) {
    return (int)round_up(kernel->shared_end - kernel->shared_start, DYNAMIC_ALIGNMENT);
}

unsigned emu_shared_address(const void *pointer) {
    const emu_block *block = emu_self()->warp->block;
    const emu_kernel_info *kernel = block->kernel;
    const uintptr_t in_dynamic = (uintptr_t)pointer - (uintptr_t)block->shared;
    const uintptr_t in_static = (uintptr_t)pointer - (uintptr_t)kernel->shared_start;
    const unsigned first = (unsigned)emu_here->rank << RANK_SHIFT | RESERVED;
    if (in_dynamic <= (size_t)emu.launch->shared_bytes) return first + emu_static_shared_bytes(kernel) + in_dynamic;
    EMU_REQUIRE(in_static < (size_t)(kernel->shared_end - kernel->shared_start), "%p is not in shared memory", pointer);
    return first + in_static;
}

unsigned emu_in_block(unsigned address, int rank) {
    EMU_REQUIRE(rank >= 0 && rank < emu.block_count, "the cluster has no block %d", rank);
    return (unsigned)rank << RANK_SHIFT | (address & OFFSET_MASK);
}

emu_block *emu_block_of(unsigned address) {
    const int rank = (int)(address >> RANK_SHIFT);
    EMU_REQUIRE(rank < emu.block_count, "0x%x is no shared address", address);
    EMU_REQUIRE(emu.blocks[rank].live_warps, "reaches the shared memory of block %d of the cluster, which has ended",
                rank);
    return &emu.blocks[rank];
}

char *emu_shared(unsigned address, int bytes, int alignment) {
    const emu_block *block = emu_block_of(address);
    const emu_kernel_info *kernel = block->kernel;
    const int in_static = (int)(address & OFFSET_MASK) - RESERVED;
    const int in_dynamic = in_static - emu_static_shared_bytes(kernel);
    EMU_REQUIRE(!(address & (alignment - 1)), "shared address 0x%x is not aligned to %d bytes", address, alignment);
    if (in_dynamic >= 0 && in_dynamic + bytes <= emu.launch->shared_bytes) return block->shared + in_dynamic;
    EMU_REQUIRE(in_static >= 0 && in_static + bytes <= kernel->shared_end - kernel->shared_start,
                "%d bytes at offset %d are outside the %d of dynamic shared memory", bytes, in_dynamic,
                emu.launch->shared_bytes);
    return kernel->shared_start + in_static;
}
