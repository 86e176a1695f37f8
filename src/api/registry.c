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

struct bz_engine_registry {
    pthread_mutex_t lock;
    entry *entries;
};

/* The link to the name's entry, or the NULL one at the end. */
static entry **link_to(bz_engine_registry *registry, const char *name) {
    entry **link = &registry->entries;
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

bz_status bz_engine_registry_create(bz_engine_registry **out) {
    BZ_REQUIRE_OUT(out);
    if (!(*out = calloc(1, sizeof **out))) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    **out = (bz_engine_registry){PTHREAD_MUTEX_INITIALIZER};
    return BZ_OK;
}

void bz_engine_registry_destroy(bz_engine_registry *registry) {
    if (!registry) return;
    bz_engine_registry_clear(registry);
    pthread_mutex_destroy(&registry->lock);
    free(registry);
}

bz_status bz_engine_registry_add(bz_engine_registry *registry, const char *name, bz_engine *engine) {
    BZ_REQUIRE(registry && name && engine);
    const size_t size = strlen(name) + 1;
    entry *e = calloc(1, sizeof *e + size);
    if (!e) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    memcpy(e->name, name, size);
    (e->engine = engine)->sharers++;
    pthread_mutex_lock(&registry->lock);
    entry **link = link_to(registry, name);
    const bool taken = *link;
    if (!taken) *link = e;
    pthread_mutex_unlock(&registry->lock);
    if (!taken) return BZ_OK;
    release_entry(e);
    return bz_error(BZ_INVALID_ARGUMENT, "there is an engine named '%s' already", name);
}

bool bz_engine_registry_has(bz_engine_registry *registry, const char *name) {
    if (!registry || !name) return false;
    pthread_mutex_lock(&registry->lock);
    const bool found = *link_to(registry, name);
    pthread_mutex_unlock(&registry->lock);
    return found;
}

bz_status bz_engine_registry_get(bz_engine_registry *registry, const char *name, bz_engine **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(registry && name);
    pthread_mutex_lock(&registry->lock);
    const entry *e = *link_to(registry, name);
    if (e) (*out = e->engine)->sharers++;
    pthread_mutex_unlock(&registry->lock);
    return *out ? BZ_OK : no_such_engine(name);
}

bz_status bz_engine_registry_remove(bz_engine_registry *registry, const char *name) {
    BZ_REQUIRE(registry && name);
    pthread_mutex_lock(&registry->lock);
    entry **link = link_to(registry, name), *e = *link;
    if (e) *link = e->next;
    pthread_mutex_unlock(&registry->lock);
    if (!e) return no_such_engine(name);
    release_entry(e);
    return BZ_OK;
}

void bz_engine_registry_clear(bz_engine_registry *registry) {
    if (!registry) return;
    pthread_mutex_lock(&registry->lock);
    entry *e = registry->entries;
    registry->entries = NULL;
    pthread_mutex_unlock(&registry->lock);
    for (entry *next; e; e = next) {
        next = e->next;
        release_entry(e);
    }
}
