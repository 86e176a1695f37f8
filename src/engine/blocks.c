/* A context's blocks of device memory. With $BRAZE_POISON they lie between guard bytes, and what a run should write
 * before it reads is filled with NaN first. */
#include "engine/context.h"

#include <inttypes.h>
#include <stdlib.h>

enum { GUARD_BYTES = 4096, POISON = 0xff };

static int64_t guard_bytes(const bz_context *c) { return c->poison ? GUARD_BYTES : 0; }

bz_status bz_guards_open(bz_context *c) {
    const char *wanted = getenv("BRAZE_POISON");
    if (!wanted || !*wanted) return BZ_OK;
    char pattern[GUARD_BYTES];
    memset(pattern, POISON, sizeof pattern);
    BZ_TRY(c->backend->allocate(c->device, GUARD_BYTES, &c->poison));
    BZ_TRY(c->backend->copy(c->device, c->own_stream, BZ_TO_DEVICE, c->poison, pattern, GUARD_BYTES));
    return c->backend->synchronise(c->device, c->own_stream);
}

/* By copies on the device, which a caller's CUDA graph can capture. */
static bz_status fill(bz_context *c, char *start, int64_t bytes, void *stream) {
    for (int64_t done = 0, part; done < bytes; done += part) {
        part = BZ_MIN(bytes - done, BZ_MAX(done, GUARD_BYTES));
        BZ_TRY(c->backend->copy(c->device, stream, BZ_ON_DEVICE, start + done, done ? start : c->poison, part));
    }
    return BZ_OK;
}

bz_status bz_block_poison(bz_context *c, const bz_block *block, void *stream) {
    return c->poison && block->memory ? fill(c, block->memory, block->capacity, stream) : BZ_OK;
}

int64_t bz_block_grown(const bz_block *block, int64_t bytes) {
    return bz_round_up(BZ_MAX(bytes, block->capacity + block->capacity / 2 + 1), BZ_BUFFER_ALIGNMENT);
}

void bz_context_mark(bz_context *c, void *stream) {
    if (c->backend->mark && stream != c->own_stream) c->backend->mark(c->device, stream, &c->marker);
}

void bz_context_settle(bz_context *c) {
    if (!c->backend->mark || !c->has_stream) return;
    c->backend->await(c->device, &c->marker);
    c->backend->mark(c->device, c->own_stream, &c->marker);
    c->backend->await(c->device, &c->marker);
}

static bool is_owned(const bz_block *block) { return block->memory && !block->lent; }

void bz_block_free(bz_context *c, bz_block *block) {
    if (is_owned(block)) c->backend->release(c->device, (char *)block->memory - guard_bytes(c));
    *block = (bz_block){0};
}

void bz_block_release(bz_context *c, bz_block *block) {
    if (is_owned(block)) bz_context_settle(c);
    bz_block_free(c, block);
}

bz_status bz_block_reserve(bz_context *c, bz_block *block, int64_t bytes, void *stream) {
    if ((block->memory || block->lent) && bytes <= block->capacity) return BZ_OK;
    if (block->lent)
        return bz_error(BZ_INVALID_ARGUMENT, "%" PRId64 " bytes are needed, but %" PRId64 " were given", bytes,
                        block->capacity);
    int64_t capacity = c->poison ? bytes : bz_block_grown(block, bytes);
    if (block->memory) BZ_TRY(c->backend->synchronise(c->device, stream));
    bz_block_release(c, block);
    void *memory = NULL;
    /* Room to grow is no reason to fail. */
    if (c->backend->allocate(c->device, capacity + 2 * guard_bytes(c), &memory)) {
        if (!c->poison) capacity = bz_block_grown(block, bytes);
        BZ_TRY(c->backend->allocate(c->device, capacity + 2 * guard_bytes(c), &memory));
    }
    *block = (bz_block){(char *)memory + guard_bytes(c), capacity};
    if (!c->poison) return BZ_OK;
    BZ_TRY(fill(c, memory, capacity + 2 * guard_bytes(c), c->own_stream));
    return c->backend->synchronise(c->device, c->own_stream);
}

static bz_status check_block(bz_context *c, const bz_block *block, const char *what) {
    for (int after = 0; after < 2 && is_owned(block); after++) {
        unsigned char guard[GUARD_BYTES];
        const char *from = (char *)block->memory + (after ? block->capacity : -GUARD_BYTES);
        BZ_TRY(c->backend->copy(c->device, c->own_stream, BZ_TO_HOST, guard, from, GUARD_BYTES));
        BZ_TRY(c->backend->synchronise(c->device, c->own_stream));
        if (guard[0] != POISON || memcmp(guard, guard + 1, GUARD_BYTES - 1) != 0)
            return bz_error(BZ_INTERNAL_ERROR, "the guard bytes %s %s were overwritten", after ? "after" : "before",
                            what);
    }
    return BZ_OK;
}

bz_status bz_guards_check(bz_context *c) {
    if (!c->poison) return BZ_OK;
    for (int i = 0; i < c->tensor_count; i++) BZ_TRY(check_block(c, &c->slots[i].own, "an input or output"));
    for (int i = 0; i < c->variables.count; i++) BZ_TRY(check_block(c, &c->variables.at[i], "a variable"));
    BZ_TRY(check_block(c, &c->plugin_workspace, "the plugins' workspace"));
    return check_block(c, &c->workspace, "the working memory");
}
