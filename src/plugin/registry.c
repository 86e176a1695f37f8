/* A library is recognised by a symbol that it exports, instead of calling us from a constructor. So it need not link to
 * braze, may be loaded before braze is, and reaches a static program as well. */
#include "plugin/registry.h"

#include "graph/type.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef const bz_plugin_creator *const *creator_list(void);

typedef struct entry {
    struct entry *next;
    const bz_plugin_creator *creator;
} entry;

typedef struct known_library {
    const struct known_library *next;
    creator_list *list;
} known_library;

/* Never held while calling the dynamic loader, whose constructors may register creators under its own lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries;
static const known_library *_Atomic libraries; /* only grows, and is read without the lock */
static atomic_ullong loads_seen;

bz_plugin_title bz_title_of(bz_plugin_id id) {
    bz_plugin_title title;
    snprintf(title.chars, sizeof title.chars, "'%.128s' version %.32s%s%.128s%s", id.name, id.version,
             *id.name_space ? " in namespace '" : "", id.name_space, *id.name_space ? "'" : "");
    return title;
}

static entry **link_to(bz_plugin_id id) {
    entry **link = &entries;
    while (*link && !bz_has_id((*link)->creator, id)) link = &(*link)->next;
    return link;
}

static bz_status check_creator(const bz_plugin_creator *c) {
    if (c->interface != BZ_PLUGIN_INTERFACE)
        return bz_error(BZ_UNSUPPORTED, "a plugin has interface %d, but braze " BZ_VERSION " has %d", c->interface,
                        BZ_PLUGIN_INTERFACE);
    if (!c->name || !c->version || !c->name_space)
        return bz_error(BZ_INVALID_ARGUMENT, "a plugin needs a name, a version and a namespace, which may be empty");
    bool sound = c->infer && (c->run_cpu || c->run_cuda) && c->field_count >= 0 && (c->fields || !c->field_count);
    for (int i = 0; sound && i < c->field_count; i++) {
        const bz_plugin_field *f = &c->fields[i];
        sound = f->name && f->size >= 0 &&
                (f->type == BZ_PLUGIN_TEXT || (bz_type_of(f->type) && bz_type_of(f->type)->compute));
    }
    if (sound) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "plugin %s needs `infer`, a function to run, and fields with names and types",
                    bz_title_of(bz_id_of(c)).chars);
}

bz_status bz_registry_add(const bz_plugin_creator *creator) {
    BZ_TRY(check_creator(creator));
    pthread_mutex_lock(&lock);
    entry **link = link_to(bz_id_of(creator));
    if (!*link && (*link = calloc(1, sizeof **link))) (*link)->creator = creator;
    const bz_plugin_creator *holder = *link ? (*link)->creator : NULL;
    pthread_mutex_unlock(&lock);
    if (holder == creator) return BZ_OK;
    if (!holder) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    return bz_error(BZ_INVALID_ARGUMENT, "another plugin %s is registered already",
                    bz_title_of(bz_id_of(creator)).chars);
}

bool bz_registry_remove(const bz_plugin_creator *creator) {
    pthread_mutex_lock(&lock);
    entry **link = &entries;
    while (*link && (*link)->creator != creator) link = &(*link)->next;
    entry *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&lock);
    const bool removed = found;
    free(found);
    return removed;
}

/* Closes the library unless it has creators. */
static creator_list *creators_of(void *library) {
    creator_list *list = library ? (creator_list *)dlsym(library, "bz_plugin_creators") : NULL;
    if (library && !list) dlclose(library);
    return list;
}

static bool is_known(creator_list *list) {
    const known_library *known = libraries;
    while (known && known->list != list) known = known->next;
    return known;
}

/* Remembers the library, so that a creator of its that is unregistered does not come back by itself. */
static bz_status add_library(creator_list *list) {
    for (const bz_plugin_creator *const *creator = list(); *creator; creator++) BZ_TRY(bz_registry_add(*creator));
    pthread_mutex_lock(&lock);
    known_library *known = is_known(list) ? NULL : calloc(1, sizeof *known);
    if (known) *known = (known_library){libraries, list}, libraries = known;
    pthread_mutex_unlock(&lock);
    return BZ_OK;
}

static bz_status load(bz_arena *scratch, void *argument) {
    const char *path = argument;
    const bool is_here = !strchr(path, '/') && !access(path, F_OK);
    void *library = dlopen(is_here ? bz_format(scratch, "./%s", path) : path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return bz_error(BZ_IO_ERROR, "cannot load the plugin library: %s", dlerror());
    creator_list *list = creators_of(library);
    if (!list)
        return bz_error(BZ_INVALID_ARGUMENT,
                        "'%s' is not a braze plugin library: it lacks BZ_PLUGIN_LIBRARY(). "
                        "TensorRT's plugins must be compiled again",
                        path);
    BZ_TRY_IN(add_library(list), "'%s'", path);
    return BZ_OK;
}

bz_status bz_registry_load(const char *path) { return bz_with_arena(load, (void *)path); }

typedef struct {
    unsigned long long loads;
    FILE *names; /* not in an arena, which may not unwind through the loader */
} census;

static int note_library(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    census *c = argument;
    c->loads = info->dlpi_adds;
    if (c->names) fwrite(info->dlpi_name, 1, strlen(info->dlpi_name) + 1, c->names);
    return !c->names;
}

/* A library that is at fault is passed over here; bz_registry_load() tells why. */
static void discover(void) {
    census c = {0};
    dl_iterate_phdr(note_library, &c);
    char *names = NULL;
    size_t size = 0;
    if (c.loads == loads_seen || !(c.names = open_memstream(&names, &size))) return;
    dl_iterate_phdr(note_library, &c);
    const bool complete = !fclose(c.names) && names;
    for (const char *name = names; complete && name < names + size; name += strlen(name) + 1) {
        creator_list *list = creators_of(dlopen(*name ? name : NULL, RTLD_LAZY | RTLD_NOLOAD));
        if (list && !is_known(list)) add_library(list);
    }
    free(names);
    if (complete) loads_seen = c.loads;
}

const bz_plugin_creator *bz_registry_find(bz_plugin_id id) {
    discover();
    pthread_mutex_lock(&lock);
    const entry *found = *link_to(id);
    const bz_plugin_creator *creator = found ? found->creator : NULL;
    pthread_mutex_unlock(&lock);
    return creator;
}

const bz_plugin_creator *bz_registry_at(int *index) {
    discover();
    pthread_mutex_lock(&lock);
    const entry *e = entries;
    for (; e && *index; --*index) e = e->next;
    const bz_plugin_creator *creator = e ? e->creator : NULL;
    pthread_mutex_unlock(&lock);
    return creator;
}
