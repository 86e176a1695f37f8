/* Engines by name. */
#include "api/api.h"
#include "braze/runtime.h"
#include "engine/engine.h"

#include <stdlib.h>

typedef struct entry {
    struct entry *next;
    bz_engine *engine;
    char name[];
} entry;

struct bz_engine_set {
    pthread_mutex_t lock;
    entry *entries;
};

/* The link to the name's entry, or the NULL one at the end. */
static entry **link_to(bz_engine_set *set, const char *name) {
    entry **link = &set->entries;
    while (*link && strcmp((*link)->name, name) != 0) link = &(*link)->next;
    return link;
}

/* Outside the lock, because an engine's end waits for its device. */
static void release_entry(entry *e) {
    bz_engine_release(e->engine);
    free(e);
}

static bz_status no_such_engine(const char *name) {
    return bz_error(BZ_INVALID_ARGUMENT, "there is no engine named '%s'", name);
}

bz_status bz_engine_set_create(bz_engine_set **out) {
    BZ_REQUIRE_OUT(out);
    if (!(*out = calloc(1, sizeof **out))) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    **out = (bz_engine_set){PTHREAD_MUTEX_INITIALIZER};
    return BZ_OK;
}

void bz_engine_set_destroy(bz_engine_set *set) {
    if (!set) return;
    bz_engine_set_clear(set);
    pthread_mutex_destroy(&set->lock);
    free(set);
}

bz_status bz_engine_set_add(bz_engine_set *set, const char *name, bz_engine *engine) {
    BZ_REQUIRE(set && name && engine);
    const size_t size = strlen(name) + 1;
    entry *e = calloc(1, sizeof *e + size);
    if (!e) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    memcpy(e->name, name, size);
    (e->engine = engine)->sharers++;
    pthread_mutex_lock(&set->lock);
    entry **link = link_to(set, name);
    const bool taken = *link;
    if (!taken) *link = e;
    pthread_mutex_unlock(&set->lock);
    if (!taken) return BZ_OK;
    release_entry(e);
    return bz_error(BZ_INVALID_ARGUMENT, "there is an engine named '%s' already", name);
}

bool bz_engine_set_has(bz_engine_set *set, const char *name) {
    if (!set || !name) return false;
    pthread_mutex_lock(&set->lock);
    const bool found = *link_to(set, name);
    pthread_mutex_unlock(&set->lock);
    return found;
}

bz_status bz_engine_set_get(bz_engine_set *set, const char *name, bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(set && name);
    pthread_mutex_lock(&set->lock);
    const entry *e = *link_to(set, name);
    if (e) (*out = e->engine)->sharers++;
    pthread_mutex_unlock(&set->lock);
    return *out ? BZ_OK : no_such_engine(name);
}

bz_status bz_engine_set_remove(bz_engine_set *set, const char *name) {
    BZ_REQUIRE(set && name);
    pthread_mutex_lock(&set->lock);
    entry **link = link_to(set, name), *e = *link;
    if (e) *link = e->next;
    pthread_mutex_unlock(&set->lock);
    if (!e) return no_such_engine(name);
    release_entry(e);
    return BZ_OK;
}

void bz_engine_set_clear(bz_engine_set *set) {
    if (!set) return;
    pthread_mutex_lock(&set->lock);
    entry *e = set->entries;
    set->entries = NULL;
    pthread_mutex_unlock(&set->lock);
    for (entry *next; e; e = next) {
        next = e->next;
        release_entry(e);
    }
}
