/* Whole files in and out, and the on-disk cache. */
#ifndef BZ_BASE_FILE_H
#define BZ_BASE_FILE_H

#include "base/hash.h"

/* The file's contents, read-only and valid until `owner` is released. Errors name the path and the cause. */
bz_status bz_file_map(bz_arena *owner, const char *path, bz_bytes *out);
/* The same for a file that goes with the file `model`. With links resolved, it must lie under the folder of `model`, or
 * under that of the file which `model` links to, as in a download cache. */
bz_status bz_file_map_beside(bz_arena *owner, const char *model, const char *path, bz_bytes *out);
/* `name` in the first of those two folders, unless only the second has it. */
const char *bz_path_beside(bz_arena *arena, const char *model, const char *name);
/* "cannot ACTION 'PATH'", with the cause that errno gives. */
bz_status bz_io_error(const char *action, const char *path);
bool bz_folder_create(const char *path); /* with its parents; errno has the cause of a failure */
bool bz_same_file(const char *a, const char *b);

/* The file is on the disk before it takes the name `path`, which so is always the old file or the new one. A stream (a
 * device or a pipe) is written to instead. */
bz_status bz_file_write(const char *path, const bz_bytes *parts, int count);
bool bz_is_stream(const char *path);
/* For a file that a crash may damage: it does not wait for the disk. */
bool bz_file_replace(const char *path, const bz_bytes *parts, int count);

/* bz_file_write() in stages, but not to a stream. A draft that is not published vanishes with `owner`. */
typedef struct bz_draft bz_draft;
bz_status bz_draft_start(bz_arena *owner, const char *path, bz_draft **out);
bz_status bz_draft_append(bz_draft *d, const bz_bytes *parts, int count);
/* Writes `head` over the draft's first bytes, and gives it its name. */
bz_status bz_draft_publish(bz_draft *d, bz_bytes head);

/* A file that the build has put into the library. Tables of them end with zeros. */
typedef struct {
    const char *name, *text;
} bz_embedded_file;
/* The text of the file of that name, which must exist. */
const char *bz_embedded_text(const bz_embedded_file *table, const char *name);

/* The cache lies in $BRAZE_CACHE_DIR, else $XDG_CACHE_HOME/braze, else ~/.cache/braze. It is optional: a missing or
 * damaged entry is a miss, and a failed write is ignored. Safe between threads and processes. Past
 * $BRAZE_CACHE_MIB (4096; 0 turns it off) the least recently used entries go. */
bool bz_cache_get(bz_arena *owner, const char *kind, bz_hash key, bz_bytes *out);
void bz_cache_put(const char *kind, bz_hash key, bz_bytes value);
/* Waits until no other user of the cache holds the lock `name`, and holds it until `owner` is released. */
void bz_cache_lock(bz_arena *owner, const char *name);

#endif
