/* Writes files so that they appear whole or not at all. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FILES "/proc/self/fd"
enum { STRETCH = 8 << 20 };

struct bz_draft {
    const char *path; /* as the caller gave it */
    bool durable;
    int fd;
    off_t size;
    char target[PATH_MAX], temporary[PATH_MAX]; /* the latter is empty while the file has no name */
};

static int folder_length(const char *path) { return strrchr(path, '/') ? (int)(strrchr(path, '/') + 1 - path) : 0; }

/* Gives the file a fresh name beside its target, and creates it if it is not open yet. */
static bool take_name(bz_draft *d) {
    static atomic_uint serial;
    char unnamed[sizeof OPEN_FILES + 16];
    snprintf(unnamed, sizeof unnamed, OPEN_FILES "/%d", d->fd);
    do {
        snprintf(d->temporary, PATH_MAX, "%.*s.braze-%d-%u.tmp", folder_length(d->target), d->target, (int)getpid(),
                 serial++);
        if (d->fd >= 0 ? !linkat(AT_FDCWD, unnamed, AT_FDCWD, d->temporary, AT_SYMLINK_FOLLOW)
                       : (d->fd = open(d->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) >= 0)
            return true;
    } while (errno == EEXIST);
    *d->temporary = 0;
    return false;
}

/* Where the file system allows it, a draft has no name, and so goes away with a process that is killed. */
static bool start(bz_draft *d, const char *path, bool durable) {
    *d = (bz_draft){path, durable, .fd = -1};
    /* A symbolic link stays a link. */
    if (!realpath(path, d->target) && snprintf(d->target, PATH_MAX, "%s", path) >= PATH_MAX)
        return errno = ENAMETOOLONG, false;
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(d->target), d->target);
    if (durable && !access(OPEN_FILES, X_OK)) d->fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (d->fd < 0 && !take_name(d)) return false;
    struct stat old;
    if (stat(d->target, &old)) return true;
    if (S_ISDIR(old.st_mode)) return errno = EISDIR, false;
    fchmod(d->fd, old.st_mode & ACCESSPERMS); /* a private file stays private */
    return true;
}

/* Of a durable file, each stretch starts for the disk while the next is copied, which leaves fsync() little to wait
 * for. */
static bool append(bz_draft *d, const bz_bytes *parts, int count) {
    for (const bz_bytes *part = parts; part < parts + count; part++)
        for (size_t done = 0; done < part->size;) {
            const size_t room = (size_t)(STRETCH - d->size % STRETCH);
            const ssize_t put = write(d->fd, (const char *)part->data + done, BZ_MIN(part->size - done, room));
            if (put < 0 && errno != EINTR) return false;
            if (put > 0) done += (size_t)put, d->size += put;
            if (d->durable && put == (ssize_t)room)
                sync_file_range(d->fd, d->size - STRETCH, STRETCH, SYNC_FILE_RANGE_WRITE);
        }
    return true;
}

static bool finish(bz_draft *d) {
    const int fd = d->fd;
    d->fd = -1;
    return !close(fd);
}

static bool publish(bz_draft *d) {
    if ((d->durable && fsync(d->fd)) || (!*d->temporary && !take_name(d))) return false;
    if (!finish(d) || rename(d->temporary, d->target)) return false;
    *d->temporary = 0;
    return true;
}

static void discard(void *draft) {
    const bz_draft *d = draft;
    if (d->fd >= 0) close(d->fd);
    if (*d->temporary) unlink(d->temporary);
}

static bz_status outcome(const bz_draft *d, bool ok) { return ok ? BZ_OK : bz_io_error("write", d->path); }

bool bz_is_stream(const char *path) {
    struct stat info;
    return !stat(path, &info) && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode);
}

bz_status bz_draft_start(bz_arena *owner, const char *path, bz_draft **out) {
    bz_draft *d = *out = BZ_NEW(owner, bz_draft, 1);
    d->fd = -1;
    bz_arena_defer(owner, discard, d);
    return outcome(d, start(d, path, true));
}

bz_status bz_draft_append(bz_draft *d, const bz_bytes *parts, int count) { return outcome(d, append(d, parts, count)); }

bz_status bz_draft_publish(bz_draft *d, bz_bytes head) {
    return outcome(d, !(d->size = lseek(d->fd, 0, SEEK_SET)) && append(d, &head, 1) && publish(d));
}

bz_status bz_file_write(const char *path, const bz_bytes *parts, int count) {
    bz_draft d = {path};
    const bool ok = !bz_is_stream(path)
                        ? start(&d, path, true) && append(&d, parts, count) && publish(&d)
                        : (d.fd = open(path, O_WRONLY | O_CLOEXEC)) >= 0 && append(&d, parts, count) && finish(&d);
    const bz_status status = outcome(&d, ok);
    discard(&d);
    return status;
}

bool bz_file_replace(const char *path, const bz_bytes *parts, int count) {
    bz_draft d;
    const bool ok = start(&d, path, false) && append(&d, parts, count) && publish(&d);
    discard(&d);
    return ok;
}
