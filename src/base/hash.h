/* Checksums, cache keys, and a hash map in an arena. */
#ifndef BZ_BASE_HASH_H
#define BZ_BASE_HASH_H

#include "base/arena.h"

typedef struct {
    const void *data;
    size_t size;
} bz_bytes;

typedef struct {
    uint64_t low, high;
} bz_hash;

/* 128-bit XXH3. Chain calls by passing the previous result as `so_far`; start from (bz_hash){0}. */
bz_hash bz_hash_bytes(bz_hash so_far, const void *data, size_t size);
bz_hash bz_hash_text(bz_hash so_far, const char *text);
/* Plain XXH3-128 of the parts, joined. */
bz_hash bz_checksum(const bz_bytes *parts, int count);
static inline bool bz_hash_equal(bz_hash a, bz_hash b) { return a.low == b.low && a.high == b.high; }

/* Maps byte strings to pointers. All zero is empty. */
typedef struct {
    struct bz_table_entry *entries;
    size_t count, capacity;
} bz_table;

/* The key's value, or NULL. */
void *bz_table_find(const bz_table *table, const void *key, size_t size);
/* Sets or replaces the key's value. The key is copied. */
void bz_table_put(bz_arena *a, bz_table *table, const void *key, size_t size, const void *value);

#endif
