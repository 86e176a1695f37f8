#include "base/arena.h"

#include <assert.h>
#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef BZ_WITH_ASAN
#include <sanitizer/asan_interface.h>
enum { CHUNK_BYTES = 0 }; /* a block an allocation, so that the sanitizer sees each one's bounds */
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
enum { CHUNK_BYTES = 64 << 10 };
#endif
enum {
    WIDE_ALIGNMENT = 64,
    WIDE_FROM = 256,
    MAPPED_FROM = 256 << 10,
    LARGE_ARENA = 32 << 20,
    LARGE_CHUNK_BYTES = 32 << 20
};

struct bz_chunk {
    struct bz_chunk *next;
    size_t used, capacity;
    char data[];
};

struct bz_cleanup {
    struct bz_cleanup *next;
    void (*release)(void *);
    void *object;
};

static _Thread_local jmp_buf *rescue;

bz_status bz_protect(bz_status (*work)(void *), void *argument) {
    jmp_buf here, *const outer = rescue;
    volatile bz_status status = BZ_OUT_OF_MEMORY;
    rescue = &here;
    if (!setjmp(here)) status = work(argument);
    rescue = outer;
    return status;
}

typedef struct {
    bz_arena arena;
    bz_status (*work)(bz_arena *, void *);
    void *argument;
} arena_call;

static bz_status call_with_arena(void *argument) {
    arena_call *call = argument;
    return call->work(&call->arena, call->argument);
}

bz_status bz_with_arena(bz_status (*work)(bz_arena *, void *), void *argument) {
    arena_call call = {.work = work, .argument = argument};
    const bz_status status = bz_protect(call_with_arena, &call);
    bz_arena_release(&call.arena);
    return status;
}

static _Noreturn void out_of_memory(size_t count, size_t size) {
    assert(rescue && "arenas are used under bz_protect()");
    bz_error(BZ_OUT_OF_MEMORY, "out of host memory: cannot allocate %.0f bytes", (double)count * (double)size);
    longjmp(*rescue, 1);
}

void bz_prefer_huge_pages(void *block, size_t bytes) {
    const size_t lead = -(uintptr_t)block % BZ_HUGE_PAGE;
    if (bytes >= lead + BZ_HUGE_PAGE)
        madvise((char *)block + lead, (bytes - lead) / BZ_HUGE_PAGE * BZ_HUGE_PAGE, MADV_HUGEPAGE);
}

static void *carve(struct bz_chunk *chunk, size_t bytes, size_t alignment) {
    const size_t start = chunk->used + (-(uintptr_t)(chunk->data + chunk->used) & (alignment - 1));
    if (start + bytes > chunk->capacity) return NULL;
    chunk->used = start + bytes;
    return chunk->data + start;
}

static void *try_alloc(bz_arena *a, size_t bytes) {
    const size_t alignment = bytes < WIDE_FROM ? 16 : WIDE_ALIGNMENT;
    void *memory = CHUNK_BYTES > 0 && a->chunks ? carve(a->chunks, bytes, alignment) : NULL;
    if (memory) return memory;
    /* Once an arena is large, its large blocks share chunks, so that few of their pages need be small ones. */
    const size_t usual = CHUNK_BYTES > 0 && a->capacity > LARGE_ARENA ? LARGE_CHUNK_BYTES : CHUNK_BYTES;
    const size_t capacity = BZ_MAX(bytes + alignment, usual);
    struct bz_chunk *chunk = calloc(1, sizeof *chunk + capacity);
    if (!chunk) return NULL;
    a->capacity += capacity;
    bz_prefer_huge_pages(chunk->data, capacity);
    /* A block with a chunk to itself goes second, so that the first chunk keeps filling. */
    struct bz_chunk **link = a->chunks && capacity > usual ? &a->chunks->next : &a->chunks;
    *chunk = (struct bz_chunk){.next = *link, .capacity = capacity};
    *link = chunk;
    memory = carve(chunk, bytes, alignment);
    ASAN_POISON_MEMORY_REGION(chunk->data + chunk->used, capacity - chunk->used);
    return memory;
}

void *bz_arena_alloc(bz_arena *a, size_t count, size_t size) {
    void *memory = size && count > SIZE_MAX / 4 / size ? NULL : try_alloc(a, count * size);
    if (!memory) out_of_memory(count, size);
    return memory;
}

void *bz_arena_copy(bz_arena *a, const void *data, size_t size) {
    void *copy = bz_arena_alloc(a, size, 1);
    return size ? memcpy(copy, data, size) : copy;
}

typedef struct {
    void *start;
    size_t bytes;
} mapping;

static void unmap(void *object) {
    const mapping *m = object;
    if (m->start != MAP_FAILED) munmap(m->start, m->bytes);
}

void *bz_arena_sparse(bz_arena *a, size_t count, size_t size) {
    if (count > SIZE_MAX / size || count * size < MAPPED_FROM) return bz_arena_alloc(a, count, size);
    mapping *m = bz_arena_copy(a, &(mapping){MAP_FAILED, count * size}, sizeof *m);
    bz_arena_defer(a, unmap, m);
    m->start = mmap(NULL, m->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (m->start == MAP_FAILED) out_of_memory(count, size);
    madvise(m->start, m->bytes, MADV_NOHUGEPAGE);
    return m->start;
}

void bz_arena_defer(bz_arena *a, void (*release)(void *), void *object) {
    struct bz_cleanup *cleanup = try_alloc(a, sizeof *cleanup);
    if (!cleanup) {
        release(object);
        out_of_memory(1, sizeof *cleanup);
    }
    *cleanup = (struct bz_cleanup){a->cleanups, release, object};
    a->cleanups = cleanup;
}

void bz_arena_release(bz_arena *a) {
    const bz_arena old = *a; /* `a` may itself lie in one of the chunks */
    for (struct bz_cleanup *c = old.cleanups; c; c = c->next) c->release(c->object);
    *a = (bz_arena){0};
    for (struct bz_chunk *c = old.chunks, *next; c; c = next) {
        next = c->next;
        free(c);
    }
}

static void release_child(void *arena) { bz_arena_release(arena); }

bz_arena *bz_arena_within(bz_arena *parent) {
    bz_arena *child = BZ_NEW(parent, bz_arena, 1);
    bz_arena_defer(parent, release_child, child);
    return child;
}

void *bz_arena_grow(bz_arena *a, void *items, int count, int *capacity, size_t size) {
    if (items && count < *capacity) return items;
    if (count > INT_MAX / 4) out_of_memory((size_t)count * 2, size);
    const int larger = count * 2 + 4;
    void *moved = bz_arena_alloc(a, (size_t)larger, size);
    *capacity = larger;
    return items ? memcpy(moved, items, (size_t)count * size) : moved;
}

/* A short piece is printed only once. */
static void append(bz_text *text, const char *format, va_list arguments) {
    char small[256];
    va_list again;
    va_copy(again, arguments);
    const size_t added = (size_t)vsnprintf(small, sizeof small, format, again), size = text->size + added;
    va_end(again);
    if (size >= text->capacity || !text->chars) {
        const size_t capacity = size + text->size + 1;
        char *chars = bz_arena_alloc(text->arena, capacity, 1);
        text->chars = text->chars ? memcpy(chars, text->chars, text->size) : chars;
        text->capacity = capacity;
    }
    if (added < sizeof small) memcpy(text->chars + text->size, small, added + 1);
    else vsnprintf(text->chars + text->size, added + 1, format, arguments);
    text->size = size;
}

void bz_append(bz_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(text, format, arguments);
    va_end(arguments);
}

char *bz_vformat(bz_arena *a, const char *format, va_list arguments) {
    bz_text text = {.arena = a};
    append(&text, format, arguments);
    return text.chars;
}

char *bz_format(bz_arena *a, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = bz_vformat(a, format, arguments);
    va_end(arguments);
    return text;
}
