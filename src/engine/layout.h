/* The header and the sections of an engine file, for its reader and its writer. */
#ifndef BZ_ENGINE_LAYOUT_H
#define BZ_ENGINE_LAYOUT_H

#include "engine/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the header and the table are read as they lie");

#define MAGIC "\211BRAZE\r\n"
enum { FORMAT_VERSION = 1, ALIGNMENT = BZ_BUFFER_ALIGNMENT };
/* The sections, in the table's order. Each variant has one of constants. */
enum { OPTIONS, MODEL, MODEL_WEIGHTS, MAKER, PLANS, FIRST_CONSTANTS };

typedef struct {
    uint64_t offset, size;
    bz_hash checksum;
} table_entry;

typedef struct {
    char magic[sizeof MAGIC - 1];
    uint32_t version, section_count;
    bz_hash checksum; /* of what follows, to the table's end */
    uint64_t file_size;
    table_entry table[];
} header;

static inline bz_hash header_checksum(const header *h) {
    return bz_checksum(&(bz_bytes){&h->file_size, sizeof h->file_size + h->section_count * sizeof *h->table}, 1);
}

/* The network as ONNX, and its external data. They live in `arena` or borrow from the engine. */
bz_status bz_engine_source(const bz_engine *e, bz_arena *arena, bz_bytes *model, bz_parts *weights);
/* A file whose source is empty. */
bz_parts bz_engine_write_plans(const bz_engine *e, bz_arena *arena);

#endif
