#include "base/file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAPPED_FROM = 64 << 10 }; /* smaller files are read, because a process may have only so many mappings */

bz_status bz_io_error(const char *action, const char *path) {
    return bz_error(errno == ENOMEM ? BZ_OUT_OF_MEMORY : BZ_IO_ERROR, "cannot %s '%s': %s", action, path,
                    strerror(errno));
}

static void unmap(void *object) {
    const bz_bytes *mapping = object;
    if (mapping->data) munmap((void *)mapping->data, mapping->size);
}

static bool read_all(int fd, char *to, size_t size) {
    while (size) {
        const ssize_t got = read(fd, to, size);
        if (got == 0) errno = ENODATA;
        if (got <= 0 && errno != EINTR) return false;
        if (got > 0) to += got, size -= (size_t)got;
    }
    return true;
}

bz_status bz_file_map(bz_arena *owner, const char *path, bz_bytes *out) {
    struct stat info;
    if (stat(path, &info)) return bz_io_error("open", path);
    if (!S_ISREG(info.st_mode))
        return bz_error(BZ_IO_ERROR, "cannot read '%s': it is %s", path,
                        S_ISDIR(info.st_mode) ? "a directory" : "not a regular file");
    /* Allocate before opening: running out of memory unwinds past this function. */
    const size_t room = info.st_size < MAPPED_FROM ? (size_t)info.st_size : 0;
    char *copy = bz_arena_alloc(owner, room, 1);
    bz_bytes *mapping = BZ_NEW(owner, bz_bytes, 1);
    bz_arena_defer(owner, unmap, mapping);

    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return bz_io_error("open", path);
    bool ok = !fstat(fd, &info); /* another file may have taken the name meanwhile */
    const size_t size = (size_t)info.st_size;
    if (ok && size <= room) {
        ok = read_all(fd, copy, size);
        *out = (bz_bytes){copy, size};
    } else if (ok) {
        const void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
        if ((ok = data != MAP_FAILED)) *out = *mapping = (bz_bytes){data, size};
    }
    const bz_status status = ok ? BZ_OK : bz_io_error("read", path);
    close(fd);
    return status;
}

/* Whether the resolved path `file` is under the folder that holds `neighbour`. */
static bool is_under_folder_of(const char *file, const char *neighbour) {
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", neighbour);
    if (!realpath(dirname(copy), folder)) return false;
    const size_t length = strlen(folder);
    return !strncmp(file, folder, length) && (length == 1 || file[length] == '/');
}

bz_status bz_file_map_beside(bz_arena *owner, const char *model, const char *path, bz_bytes *out) {
    char file[PATH_MAX], linked[PATH_MAX];
    if (!realpath(path, file)) return bz_io_error("open", path);
    if (!is_under_folder_of(file, model) && !(realpath(model, linked) && is_under_folder_of(file, linked)))
        return bz_error(BZ_INVALID_MODEL, "'%s' links to '%s', outside the model's folder; move or copy it there", path,
                        file);
    return bz_file_map(owner, file, out);
}

bool bz_folder_create(const char *path) {
    char prefix[PATH_MAX];
    const size_t length = strlen(path);
    for (size_t i = 1; i < length && i < sizeof prefix; i++) {
        if (path[i] != '/') continue;
        snprintf(prefix, sizeof prefix, "%.*s", (int)i, path);
        mkdir(prefix, 0777);
    }
    return !mkdir(path, 0777) || errno == EEXIST;
}

bool bz_same_file(const char *a, const char *b) {
    struct stat x, y;
    return !stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static const char *beside(bz_arena *arena, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return bz_format(arena, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

const char *bz_path_beside(bz_arena *arena, const char *model, const char *name) {
    char linked[PATH_MAX];
    const char *near = beside(arena, model, name), *far = realpath(model, linked) ? beside(arena, linked, name) : near;
    return access(near, F_OK) && !access(far, F_OK) ? far : near;
}

const char *bz_embedded_text(const bz_embedded_file *table, const char *name) {
    while (table->name && strcmp(table->name, name) != 0) table++;
    assert(table->name);
    return table->text;
}
