#include "base/hash.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

struct bz_table_entry {
    const void *key, *value;
    size_t size;
    uint64_t hash;
};

bz_hash bz_hash_bytes(bz_hash so_far, const void *data, size_t size) {
    const XXH128_hash_t part = XXH3_128bits(data, size);
    const uint64_t both[] = {so_far.low, so_far.high, part.low64, part.high64};
    const XXH128_hash_t whole = XXH3_128bits(both, sizeof both);
    return (bz_hash){whole.low64, whole.high64};
}

bz_hash bz_hash_text(bz_hash so_far, const char *text) { return bz_hash_bytes(so_far, text, strlen(text)); }

bz_hash bz_checksum(const bz_bytes *parts, int count) {
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (int i = 0; i < count; i++) XXH3_128bits_update(&state, parts[i].data, parts[i].size);
    const XXH128_hash_t sum = XXH3_128bits_digest(&state);
    return (bz_hash){sum.low64, sum.high64};
}

static struct bz_table_entry *slot(const bz_table *table, const void *key, size_t size, uint64_t hash) {
    for (size_t i = hash;; i++) {
        struct bz_table_entry *e = &table->entries[i & (table->capacity - 1)];
        if (!e->key || (e->hash == hash && e->size == size && (!size || !memcmp(e->key, key, size)))) return e;
    }
}

void *bz_table_find(const bz_table *table, const void *key, size_t size) {
    return table->count ? (void *)slot(table, key, size, XXH3_64bits(key, size))->value : NULL;
}

void bz_table_put(bz_arena *a, bz_table *table, const void *key, size_t size, const void *value) {
    if (table->count * 2 >= table->capacity) {
        const size_t capacity = table->capacity ? table->capacity * 2 : 16;
        const bz_table larger = {BZ_NEW(a, struct bz_table_entry, capacity), table->count, capacity};
        for (size_t i = 0; i < table->capacity; i++) {
            const struct bz_table_entry *e = &table->entries[i];
            if (e->key) *slot(&larger, e->key, e->size, e->hash) = *e;
        }
        *table = larger;
    }
    const uint64_t hash = XXH3_64bits(key, size);
    struct bz_table_entry *e = slot(table, key, size, hash);
    if (!e->key) {
        *e = (struct bz_table_entry){.key = bz_arena_copy(a, key, size), .size = size, .hash = hash};
        table->count++;
    }
    e->value = value;
}
