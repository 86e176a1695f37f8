/* Whole files in and out, and the on-disk cache. */
#ifndef BZ_BASE_FILE_H
#define BZ_BASE_FILE_H

#include "base/hash.h"

typedef struct {
    const void *data;
    size_t size;
} bz_bytes;

/* The file's contents, read-only and valid until `owner` is released. Errors name the path and the cause. */
bz_status bz_file_map(bz_arena *owner, const char *path, bz_bytes *out);
/* Writes the parts beside `path` and renames the result, so `path` is always the old file or the new one. */
bz_status bz_file_write(const char *path, const bz_bytes *parts, int count);

/* The cache lies in $BRAZE_CACHE_DIR, else $XDG_CACHE_HOME/braze, else ~/.cache/braze. It is optional: a missing or
 * damaged entry is a miss, and a failed write is ignored. Safe between threads and processes. */
bool bz_cache_get(bz_arena *owner, const char *kind, bz_hash key, bz_bytes *out);
void bz_cache_put(const char *kind, bz_hash key, bz_bytes value);

#endif
