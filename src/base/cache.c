/* The on-disk cache: a file an entry, named KIND-KEY.bzc, which is a checksum of key and value, and then the value. */
#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { HEADER_BYTES = 256, DEFAULT_MIB = 4096, FOLDER_BYTES = PATH_MAX - 128, ABANDONED_SECONDS = 3600 };

typedef union {
    bz_hash checksum;
    char padding[HEADER_BYTES]; /* keeps a mapped value aligned */
} header;

typedef struct {
    const char *name;
    int64_t bytes, used;
} entry;

static int64_t capacity(void) {
    const char *mib = getenv("BRAZE_CACHE_MIB");
    const int64_t given = mib && *mib ? strtoll(mib, NULL, 10) : DEFAULT_MIB;
    return BZ_MIN(BZ_MAX(given, 0), INT32_MAX) << 20;
}

static bool locate(const char *kind, bz_hash key, char folder[FOLDER_BYTES], char path[PATH_MAX]) {
    static const char *const homes[][2] = {
        {"BRAZE_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/braze"}, {"HOME", "/.cache/braze"}};
    for (int i = 0; i < BZ_COUNT(homes); i++) {
        const char *home = getenv(homes[i][0]);
        if (!home || !*home) continue;
        return capacity() && snprintf(folder, FOLDER_BYTES, "%s%s", home, homes[i][1]) < FOLDER_BYTES &&
               snprintf(path, PATH_MAX, "%s/%s-%016" PRIx64 "%016" PRIx64 ".bzc", folder, kind, key.high, key.low) <
                   PATH_MAX;
    }
    return false;
}

bool bz_cache_get(bz_arena *owner, const char *kind, bz_hash key, bz_bytes *out) {
    char folder[FOLDER_BYTES], path[PATH_MAX];
    bz_bytes file;
    if (!locate(kind, key, folder, path) || access(path, R_OK) || bz_file_map(owner, path, &file)) return false;
    if (file.size < sizeof(header)) return false;
    const header *head = file.data;
    const bz_bytes value = {head + 1, file.size - sizeof *head};
    if (!bz_hash_equal(head->checksum, bz_hash_bytes(key, value.data, value.size))) return false;
    utimensat(AT_FDCWD, path, NULL, 0);
    *out = value;
    return true;
}

static int latest_first(const void *a, const void *b) {
    const entry *x = a, *y = b;
    return (x->used < y->used) - (x->used > y->used);
}

static void close_folder(void *folder) { closedir(folder); }

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* Removes the least recently used entries beyond the capacity, and what killed writers left behind. */
static bz_status trim(bz_arena *arena, void *path) {
    DIR *folder = opendir(path);
    if (!folder) return BZ_OK;
    bz_arena_defer(arena, close_folder, folder);
    BZ_LIST(entry) entries = {0};
    for (const struct dirent *e; (e = readdir(folder));) {
        struct stat info;
        if (fstatat(dirfd(folder), e->d_name, &info, 0)) continue;
        const int64_t used = info.st_mtim.tv_sec * 1000000 + info.st_mtim.tv_nsec / 1000;
        if (ends_with(e->d_name, ".bzc"))
            BZ_PUSH(arena, entries, (entry){bz_format(arena, "%s", e->d_name), info.st_size, used});
        else if (strstr(e->d_name, ".braze-") == e->d_name && ends_with(e->d_name, ".tmp") &&
                 info.st_mtime + ABANDONED_SECONDS < time(NULL))
            unlinkat(dirfd(folder), e->d_name, 0);
    }
    if (entries.count) qsort(entries.at, (size_t)entries.count, sizeof *entries.at, latest_first);
    int64_t room = capacity();
    for (int i = 0; i < entries.count; i++)
        if ((room -= entries.at[i].bytes) < 0) unlinkat(dirfd(folder), entries.at[i].name, 0);
    return BZ_OK;
}

void bz_cache_put(const char *kind, bz_hash key, bz_bytes value) {
    static atomic_llong until_trim; /* bytes; so a process trims at its first write, and then now and again */
    char folder[FOLDER_BYTES], path[PATH_MAX];
    const int64_t bytes = (int64_t)(value.size + sizeof(header));
    if (!locate(kind, key, folder, path) || bytes > capacity() || !bz_folder_create(folder)) return;
    header head = {.padding = {0}};
    head.checksum = bz_hash_bytes(key, value.data, value.size);
    if (!bz_file_replace(path, (bz_bytes[]){{&head, sizeof head}, value}, 2)) return;
    if (atomic_fetch_sub(&until_trim, bytes) > bytes) return;
    until_trim = capacity() / 32;
    bz_with_arena(trim, folder);
}

static void close_descriptor(void *descriptor) { close(*(int *)descriptor); }

void bz_cache_lock(bz_arena *owner, const char *name) {
    char folder[FOLDER_BYTES], path[PATH_MAX];
    if (!locate(name, (bz_hash){0}, folder, path) || !bz_folder_create(folder)) return;
    int *descriptor = BZ_NEW(owner, int, 1);
    *descriptor = open(bz_format(owner, "%s/%s.lock", folder, name), O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0) return;
    bz_arena_defer(owner, close_descriptor, descriptor);
    flock(*descriptor, LOCK_EX);
}
