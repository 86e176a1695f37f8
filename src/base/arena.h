/* Memory that lives and dies together, and the lists and texts that grow in it.
 *
 * An arena never returns NULL. When memory runs out it unwinds to the innermost bz_protect() of the thread, which
 * returns BZ_OUT_OF_MEMORY. So whatever protected code acquires (another arena, a mapping, a device handle) must be
 * reachable by the caller of bz_protect(), or be handed to bz_arena_defer(). A worker thread needs its own
 * bz_protect() and its own arena. */
#ifndef BZ_BASE_ARENA_H
#define BZ_BASE_ARENA_H

#include "base/status.h"
#include "base/util.h"

#include <stdarg.h>

/* All zero is a valid, empty arena. */
typedef struct {
    struct bz_chunk *chunks;
    struct bz_cleanup *cleanups;
    size_t capacity; /* of all chunks */
} bz_arena;

bz_status bz_protect(bz_status (*work)(void *argument), void *argument);
/* bz_protect() with an arena that is released when `work` ends. */
bz_status bz_with_arena(bz_status (*work)(bz_arena *arena, void *argument), void *argument);

enum { BZ_HUGE_PAGE = 2 << 20 };
/* Asks that the huge pages which lie wholly within a block be mapped as such: one fault then does the work of 512. */
void bz_prefer_huge_pages(void *block, size_t bytes);

/* Zeroed memory. Blocks of 256 bytes or more are aligned to 64 bytes, the others to 16. */
void *bz_arena_alloc(bz_arena *a, size_t count, size_t size) __attribute__((returns_nonnull));
void *bz_arena_copy(bz_arena *a, const void *data, size_t size) __attribute__((returns_nonnull));
/* bz_arena_alloc() for a table of which little may be used: a large one costs only the pages that are touched. */
void *bz_arena_sparse(bz_arena *a, size_t count, size_t size) __attribute__((returns_nonnull));
/* Calls release(object) when the arena is released, latest first; at once if memory has run out. */
void bz_arena_defer(bz_arena *a, void (*release)(void *object), void *object);
/* An arena that may be released early, and is at the latest with `parent`. */
bz_arena *bz_arena_within(bz_arena *parent) __attribute__((returns_nonnull));
/* Frees everything; the arena is empty and usable again. */
void bz_arena_release(bz_arena *a);
char *bz_format(bz_arena *a, const char *format, ...) BZ_PRINTF(2) __attribute__((returns_nonnull));
char *bz_vformat(bz_arena *a, const char *format, va_list arguments) __attribute__((returns_nonnull));

#define BZ_NEW(arena, type, count) ((type *)bz_arena_alloc(arena, (size_t)(count), sizeof(type)))

/* A growing array; all zero is empty. Pushing may move the items. */
#define BZ_LIST(type)        \
    struct {                 \
        type *at;            \
        int count, capacity; \
    }
/* Appends an item. The item's expression may not push to the same list. */
#define BZ_PUSH(arena, list, ...)                                                                                 \
    ((list).at = bz_arena_grow(arena, (list).at, (list).count, &(list).capacity, sizeof(__typeof__(*(list).at))), \
     (list).at[(list).count] = (__VA_ARGS__), (void)(list).count++)
void *bz_arena_grow(bz_arena *a, void *items, int count, int *capacity, size_t size) __attribute__((returns_nonnull));

typedef BZ_LIST(int) bz_ints;

/* A growing string. `chars` is NULL until something is appended, and ends in a NUL after that. */
typedef struct {
    bz_arena *arena;
    char *chars;
    size_t size, capacity;
} bz_text;
void bz_append(bz_text *text, const char *format, ...) BZ_PRINTF(2);

#endif
