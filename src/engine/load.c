/* Reads engine files, and plans again where their plans do not fit. */
#include "engine/layout.h"
#include "engine/messages.h"
#include "formats/diagnose.h"

#include <inttypes.h>

static bz_section section_at(const header *h, uint32_t number) {
    const table_entry *entry = &h->table[number];
    return (bz_section){{(const char *)h + entry->offset, entry->size}, entry->checksum};
}

static bz_status verify(bz_section section, uint32_t number) {
    static const char *const names[] = {"options", "model", "weights", "origins", "plans", "constants"};
    if (bz_hash_equal(bz_checksum(&section.bytes, 1), section.checksum)) return BZ_OK;
    return bz_error(BZ_INVALID_ENGINE, "the engine is damaged: the checksum of its %s is wrong",
                    names[BZ_MIN(number, FIRST_CONSTANTS)]);
}

static bz_status read_section(const header *h, uint32_t number, bz_bytes *out) {
    *out = section_at(h, number).bytes;
    return verify(section_at(h, number), number);
}

static bz_status verify_source(const bz_engine *e) {
    BZ_TRY(verify(e->model, MODEL));
    return verify(e->model_weights, MODEL_WEIGHTS);
}

bz_status bz_engine_source(const bz_engine *e, bz_arena *arena, bz_bytes *model, bz_parts *weights) {
    if (!e->model.bytes.data) return bz_onnx_write(e->network, arena, model, weights);
    *model = e->model.bytes;
    BZ_PUSH(arena, *weights, e->model_weights.bytes);
    return verify_source(e);
}

bool bz_has_engine_magic(bz_bytes file) {
    return file.size >= strlen(MAGIC) && !memcmp(file.data, MAGIC, strlen(MAGIC));
}

bz_bytes bz_engine_copy_file(bz_arena *arena, bz_bytes file) {
    char *room = bz_arena_alloc(arena, file.size + ALIGNMENT, 1);
    return (bz_bytes){memcpy(room + -(uintptr_t)room % ALIGNMENT, file.data, file.size), file.size};
}

static bz_status check_header(bz_bytes file) {
    const header *h = file.data;
    if (!bz_has_engine_magic(file)) return bz_diagnose(BZ_INVALID_ENGINE, file, "a braze engine");
    if (file.size >= sizeof *h && h->version != FORMAT_VERSION)
        return bz_error(BZ_INVALID_ENGINE, "the engine has format %" PRIu32 ", but braze %s reads format %d",
                        h->version, BZ_VERSION, FORMAT_VERSION);
    if (file.size < sizeof *h || h->section_count > (file.size - sizeof *h) / sizeof *h->table)
        return bz_error(BZ_INVALID_ENGINE, "the engine is truncated or damaged: it ends inside its header");
    bool sound = h->section_count >= FIRST_CONSTANTS && bz_hash_equal(h->checksum, header_checksum(h));
    for (uint32_t i = 0; sound && i < h->section_count; i++) {
        const table_entry *s = &h->table[i];
        sound = s->offset % ALIGNMENT == 0 && s->offset <= h->file_size && s->size <= h->file_size - s->offset;
    }
    if (!sound) return bz_error(BZ_INVALID_ENGINE, "the engine is damaged: its header is wrong");
    if (file.size == h->file_size) return BZ_OK;
    return bz_error(BZ_INVALID_ENGINE, "the engine is %s: it has %zu bytes instead of %" PRIu64,
                    file.size < h->file_size ? "truncated" : "damaged", file.size, h->file_size);
}

static bz_status read_maker(bz_arena *arena, const header *h, bz_maker *out) {
    bz_bytes bytes;
    BZ_TRY(read_section(h, MAKER, &bytes));
    return bz_maker_unpack(arena, bytes, out);
}

/* Fails with the reason if the plans are not for this code on this device. */
static bz_status check_maker(const bz_engine *e, const bz_maker *maker) {
    if (maker->device != e->options.device || strcmp(maker->target, e->target) != 0)
        return bz_error(BZ_INVALID_ENGINE, "the engine was planned for %s (%s), not %s (%s)",
                        bz_device_kind_name(maker->device), maker->target, bz_device_kind_name(e->options.device),
                        e->target);
    if (strcmp(maker->build, bz_build_id) != 0)
        return bz_error(BZ_INVALID_ENGINE, "the engine was planned by another build of braze (%s, %.12s)",
                        maker->version, maker->build);
    return BZ_OK;
}

static bz_status read_plans(bz_engine *e, const header *h) {
    bz_bytes bytes;
    BZ_TRY(read_section(h, PLANS, &bytes));
    BZ_TRY(bz_plans_unpack(e, bytes));
    if (h->section_count != (uint32_t)(FIRST_CONSTANTS + e->variants.count))
        return bz_error(BZ_INVALID_ENGINE, "the engine's plans and constants do not match");
    for (int i = 0; i < e->variants.count; i++)
        BZ_TRY(read_section(h, (uint32_t)(FIRST_CONSTANTS + i), &e->variants.at[i]->plan->constants));
    for (int i = 0; e->device && i < e->variants.count; i++)
        BZ_TRY(bz_variant_check_plugins(&e->arena, e, e->variants.at[i]));
    return bz_engine_index_profiles(e);
}

static bz_status choose_device(bz_engine *e, const bz_maker *maker) {
    const bz_device_kind asked = e->options.device;
    if (e->device) return BZ_OK;
    if (asked == BZ_DEVICE_CPU || asked == BZ_DEVICE_CUDA) return bz_engine_open_device(e);
    e->options.device = maker->device;
    if (asked == BZ_DEVICE_NONE) {
        e->target = maker->target;
        if (!check_maker(e, maker)) return BZ_OK;
        if (maker->device == BZ_DEVICE_CUDA) e->options.arch = maker->target; /* to plan again without a GPU */
    }
    BZ_TRY_IN(bz_engine_open_device(e), "the engine is for %s, and no other device was asked for",
              bz_device_kind_name(maker->device));
    return BZ_OK;
}

/* The cache holds new plans as an engine file without a source. */
static void cache_plans(const bz_engine *e, bz_arena *scratch, bz_hash key) {
    const bz_parts parts = bz_engine_write_plans(e, scratch);
    bz_cache_put("plans", key, bz_engine_join(parts, bz_arena_alloc(scratch, bz_engine_file_size(parts), 1)));
}

typedef struct {
    bz_engine *engine;
    const header *head;
} misfit;

/* Of the processes that load one engine on one kind of device, the first plans, and the others wait for its plans. */
static bz_status plan_again(bz_arena *scratch, void *argument) {
    bz_engine *e = ((misfit *)argument)->engine;
    const char *reason = bz_format(scratch, "%s", bz_error_text());
    const char *maker = bz_format(scratch, "%s %s %s", bz_build_id, e->target, e->device->name);
    const bz_hash key = bz_hash_text(((misfit *)argument)->head->checksum, maker);
    BZ_TRY(verify_source(e));
    bz_bytes cached;
    bool found = bz_cache_get(&e->arena, "plans", key, &cached);
    if (!found) {
        bz_cache_lock(scratch, "plans");
        found = bz_cache_get(&e->arena, "plans", key, &cached);
    }
    bz_log(&e->options.monitor, BZ_LOG_WARNING, "%s; %s", reason,
           found ? "taking its rebuilt plans from the cache" : "rebuilding it from its source");
    if (found) return read_plans(e, cached.data);
    BZ_TRY(bz_engine_need_network(e));
    BZ_TRY(bz_engine_plan(e));
    cache_plans(e, scratch, key);
    return BZ_OK;
}

bz_status bz_engine_read(bz_engine *e, bz_bytes file) {
    if ((uintptr_t)file.data % ALIGNMENT) file = bz_engine_copy_file(&e->arena, file);
    BZ_TRY(check_header(file));
    const header *h = file.data;
    e->model = section_at(h, MODEL);
    e->model_weights = section_at(h, MODEL_WEIGHTS);
    bz_bytes options;
    BZ_TRY(read_section(h, OPTIONS, &options));
    BZ_TRY(bz_options_unpack(&e->arena, options, &e->options, &e->findings));
    bz_maker maker;
    BZ_TRY(read_maker(&e->arena, h, &maker));
    BZ_TRY(choose_device(e, &maker));
    return check_maker(e, &maker) ? bz_with_arena(plan_again, &(misfit){e, h}) : read_plans(e, h);
}

typedef struct {
    const bz_engine *engine;
    const header *head;
} comparison;

/* Calibration changes the options, so there it is what they started from that counts. */
static bool has_same_options(bz_arena *scratch, const bz_engine *e, const header *h) {
    const bz_bytes own = bz_options_pack(scratch, &e->options, &e->findings);
    if (!e->options.calibration) return bz_hash_equal(h->table[OPTIONS].checksum, bz_checksum(&own, 1));
    bz_options saved;
    bz_findings findings = {0};
    return !bz_options_unpack(scratch, section_at(h, OPTIONS).bytes, &saved, &findings) &&
           bz_hash_equal(findings.request, e->findings.request);
}

static bz_status compare(bz_arena *scratch, void *argument) {
    const bz_engine *e = ((comparison *)argument)->engine;
    const header *h = ((comparison *)argument)->head;
    bz_maker maker;
    BZ_TRY(read_maker(scratch, h, &maker));
    BZ_TRY(check_maker(e, &maker));
    if (!has_same_options(scratch, e, h)) return bz_error(BZ_INVALID_ENGINE, "the engine was built with other options");
    bz_bytes model;
    bz_parts weights = {0};
    BZ_TRY(bz_engine_source(e, scratch, &model, &weights));
    if (!bz_hash_equal(h->table[MODEL].checksum, bz_checksum(&model, 1)) ||
        !bz_hash_equal(h->table[MODEL_WEIGHTS].checksum, bz_checksum(weights.at, weights.count)))
        return bz_error(BZ_INVALID_ENGINE, "the engine was built from another model");
    for (uint32_t i = 0; i < h->section_count; i++) BZ_TRY(verify(section_at(h, i), i));
    return BZ_OK;
}

bz_status bz_engine_file_is_current(const bz_engine *e, bz_bytes file) {
    BZ_TRY(check_header(file));
    return bz_with_arena(compare, &(comparison){e, file.data});
}

/* Later plans come from the source, and get the buffers of the ports that the file describes. */
static bool has_ports_of(const bz_engine *e, const bz_body *main) {
    bool same = e->inputs.count == main->inputs.count && e->outputs.count == bz_outputs_wanted(e, main);
    for (int i = 0; same && i < e->inputs.count; i++) same = e->inputs.at[i].type == main->inputs.at[i].type;
    return same;
}

bz_status bz_engine_need_network(bz_engine *e) {
    if (e->network) return BZ_OK;
    BZ_TRY(verify_source(e));
    bz_network *network = NULL;
    BZ_TRY_IN(bz_onnx_read(e->model.bytes, e->model_weights.bytes, &network), "the engine's source");
    if (e->outputs.count + e->inputs.count && !has_ports_of(e, &network->main)) {
        bz_network_release(network);
        return bz_error(BZ_INVALID_ENGINE, "the engine's plans and source differ in their inputs or outputs");
    }
    e->network = network;
    return BZ_OK;
}
