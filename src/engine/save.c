/* Writes engine files. The source lies first, as it is the larger part and is known before the plans are. */
#include "base/parallel.h"
#include "engine/layout.h"
#include "engine/messages.h"

struct bz_saving {
    const bz_engine *engine;
    bz_arena *arena;
    header *head;
    bz_parts parts; /* the file so far, from its header on */
    struct {
        int first, count;
    } * spans;   /* for each section, the parts that it consists of */
    int written; /* of the parts */
    const char *path;
    bz_draft *draft; /* NULL for a device or a pipe */
    bz_task *task;
};

static void append(bz_saving *s, const bz_bytes *parts, int count) {
    static const char zeros[ALIGNMENT];
    for (int i = 0; i < count; i++) {
        BZ_PUSH(s->arena, s->parts, parts[i]);
        s->head->file_size += parts[i].size;
    }
    const size_t padding = -s->head->file_size % ALIGNMENT;
    BZ_PUSH(s->arena, s->parts, (bz_bytes){zeros, padding});
    s->head->file_size += padding;
}

static void add_section(bz_saving *s, int number, const bz_bytes *parts, int count) {
    s->head->table[number].offset = s->head->file_size;
    for (int i = 0; i < count; i++) s->head->table[number].size += parts[i].size;
    s->spans[number].first = s->parts.count, s->spans[number].count = count;
    append(s, parts, count);
}

/* Variants with the same constants share their bytes. */
static void add_constants(bz_saving *s, int variant) {
    const bz_bytes own = s->engine->variants.at[variant]->plan->constants;
    for (int i = 0; i < variant; i++) {
        const bz_bytes earlier = s->engine->variants.at[i]->plan->constants;
        if (earlier.size != own.size || memcmp(earlier.data, own.data, own.size) != 0) continue;
        s->head->table[FIRST_CONSTANTS + variant] = s->head->table[FIRST_CONSTANTS + i];
        s->spans[FIRST_CONSTANTS + variant] = s->spans[FIRST_CONSTANTS + i];
        return;
    }
    add_section(s, FIRST_CONSTANTS + variant, &own, 1);
}

static void sum_section(const bz_saving *s, int number) {
    s->head->table[number].checksum = bz_checksum(s->parts.at + s->spans[number].first, s->spans[number].count);
}

/* The table has room for as many variants as the options could lead to. */
static bz_saving *begin(const bz_engine *e, bz_arena *arena, bz_bytes model, bz_parts weights) {
    const int most_variants = BZ_MAX(BZ_VARIANTS_PER_PROFILE * BZ_MAX(e->options.shape_count, 1), e->variants.count);
    const size_t most_sections = FIRST_CONSTANTS + (size_t)most_variants;
    const size_t header_size = sizeof(header) + most_sections * sizeof(table_entry);
    bz_saving *s = BZ_NEW(arena, bz_saving, 1);
    *s = (bz_saving){e, arena, bz_arena_alloc(arena, header_size, 1),
                     .spans = bz_arena_alloc(arena, most_sections, sizeof *s->spans)};
    append(s, &(bz_bytes){s->head, header_size}, 1);
    add_section(s, MODEL, &model, 1);
    add_section(s, MODEL_WEIGHTS, weights.at, weights.count);
    return s;
}

static bz_status begin_with_source(const bz_engine *e, bz_arena *arena, bz_saving **out) {
    bz_bytes model;
    bz_parts weights = {0};
    BZ_TRY(bz_engine_source(e, arena, &model, &weights));
    *out = begin(e, arena, model, weights);
    return BZ_OK;
}

/* A draft gets the bytes before they are summed, which the disk's time then hides. */
static bz_status flush(bz_saving *s) {
    const int first = s->written;
    s->written = s->parts.count;
    return s->draft ? bz_draft_append(s->draft, s->parts.at + first, s->parts.count - first) : BZ_OK;
}

static bz_status write_source(void *saving) {
    BZ_TRY(flush(saving));
    sum_section(saving, MODEL);
    sum_section(saving, MODEL_WEIGHTS);
    return BZ_OK;
}

static bz_status write_rest(bz_saving *s) {
    const bz_engine *e = s->engine;
    header *h = s->head;
    add_section(s, OPTIONS, (bz_bytes[]){bz_options_pack(s->arena, &e->options, &e->findings)}, 1);
    add_section(s, MAKER, (bz_bytes[]){bz_maker_pack(s->arena, e)}, 1);
    add_section(s, PLANS, (bz_bytes[]){bz_plans_pack(s->arena, e)}, 1);
    for (int i = 0; i < e->variants.count; i++) add_constants(s, i);
    BZ_TRY(flush(s));
    memcpy(h->magic, MAGIC, sizeof h->magic);
    h->version = FORMAT_VERSION;
    h->section_count = (uint32_t)(FIRST_CONSTANTS + e->variants.count);
    for (int i = 0; i < (int)h->section_count; i++)
        if (i != MODEL && i != MODEL_WEIGHTS) sum_section(s, i);
    h->checksum = header_checksum(h);
    return BZ_OK;
}

/* Without a draft, nothing can fail. */
static bz_parts write_to_memory(bz_saving *s) {
    write_source(s);
    write_rest(s);
    return s->parts;
}

bz_parts bz_engine_write_plans(const bz_engine *e, bz_arena *arena) {
    return write_to_memory(begin(e, arena, (bz_bytes){"", 0}, (bz_parts){0}));
}

bz_status bz_engine_write(const bz_engine *e, bz_arena *arena, bz_parts *out) {
    bz_saving *s;
    BZ_TRY(begin_with_source(e, arena, &s));
    *out = write_to_memory(s);
    return BZ_OK;
}

size_t bz_engine_file_size(bz_parts parts) { return ((const header *)parts.at[0].data)->file_size; }

bz_bytes bz_engine_join(bz_parts parts, void *to) {
    void *end = to;
    for (int i = 0; i < parts.count; i++)
        if (parts.at[i].size) end = mempcpy(end, parts.at[i].data, parts.at[i].size);
    return (bz_bytes){to, bz_engine_file_size(parts)};
}

bz_status bz_saving_start(const bz_engine *e, bz_arena *arena, const char *path, bz_saving **out) {
    if (e->network) BZ_TRY(bz_spare_source(e->network, path));
    BZ_TRY(begin_with_source(e, arena, out));
    bz_saving *s = *out;
    s->path = path;
    if (!bz_is_stream(path)) BZ_TRY(bz_draft_start(arena, path, &s->draft));
    s->task = bz_task_start(arena, write_source, s);
    return BZ_OK;
}

bz_status bz_saving_wait(bz_saving *s) { return bz_task_wait(s->task); }

bz_status bz_saving_finish(bz_saving *s) {
    BZ_TRY(bz_saving_wait(s));
    BZ_TRY(write_rest(s));
    return s->draft ? bz_draft_publish(s->draft, s->parts.at[0]) : bz_file_write(s->path, s->parts.at, s->parts.count);
}
