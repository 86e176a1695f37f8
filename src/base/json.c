/* Jansson's parser overlooks some failed allocations, and then aborts. So it is given an arena, which unwinds instead.
 * Its allocator is the whole process's: all other calls go on to the one that it had. */
#include "base/json.h"

#include <pthread.h>

static _Thread_local bz_arena *parsing_into;
static json_malloc_t usual_allocate;
static json_free_t usual_release;

static void *allocate(size_t size) {
    return parsing_into ? bz_arena_alloc(parsing_into, size, 1) : usual_allocate(size);
}

static void release(void *memory) {
    if (!parsing_into) usual_release(memory);
}

static void install(void) {
    json_get_alloc_funcs(&usual_allocate, &usual_release);
    json_set_alloc_funcs(allocate, release);
}

/* Jansson may outlive this library. */
__attribute__((destructor)) static void uninstall(void) {
    json_malloc_t current;
    json_get_alloc_funcs(&current, NULL);
    if (current == allocate) json_set_alloc_funcs(usual_allocate, usual_release);
}

typedef struct {
    bz_bytes text;
    json_error_t *error;
    json_t *root;
} parsing;

static bz_status parse(void *argument) {
    parsing *p = argument;
    p->root = json_loadb(p->text.data, p->text.size, 0, p->error);
    return BZ_OK;
}

bz_status bz_json_parse(bz_arena *arena, bz_bytes text, bz_status malformed, const json_t **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    json_error_t error;
    parsing p = {text, &error};
    parsing_into = arena;
    const bz_status status = bz_protect(parse, &p);
    parsing_into = NULL;
    *out = p.root;
    return status || p.root ? status
                            : bz_error(malformed, "line %d, column %d: %s", error.line, error.column, error.text);
}
