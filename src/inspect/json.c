#include "inspect/json.h"

#include "base/json.h"

#include <stdlib.h>

typedef struct {
    bz_status (*fill)(bz_json *j, const void *argument);
    const void *argument;
    char **out;
} writing;

static void release(void *value) { json_decref(value); }

/* NULL without memory. json_dumps() may leave a key out instead. */
static char *dump(const json_t *root) {
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(9), size = json_dumpb(root, NULL, 0, flags);
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (text && json_dumpb(root, text, size, flags) == size) return text;
    free(text);
    return NULL;
}

bz_json bz_json_start(bz_arena *arena) {
    const bz_json j = {arena, json_object()};
    bz_arena_defer(arena, release, j.root);
    return j;
}

static bz_status write_report(bz_arena *arena, void *argument) {
    const writing *w = argument;
    bz_json j = bz_json_start(arena);
    BZ_TRY(w->fill(&j, w->argument));
    if (!j.failed) *w->out = dump(j.root);
    return *w->out ? BZ_OK : bz_error(BZ_OUT_OF_MEMORY, "out of host memory while writing a report");
}

bz_status bz_json_write(bz_status (*fill)(bz_json *, const void *), const void *argument, char **out) {
    *out = NULL;
    return bz_with_arena(write_report, &(writing){fill, argument, out});
}

bz_status bz_json_read(bz_arena *arena, const char *report, json_t **out) {
    const json_t *parsed;
    BZ_TRY_IN(bz_json_parse(arena, (bz_bytes){report, strlen(report)}, BZ_INVALID_ARGUMENT, &parsed),
              "reading the report as JSON");
    bz_arena_defer(arena, release, *out = json_deep_copy(parsed));
    return *out ? BZ_OK : bz_error(BZ_OUT_OF_MEMORY, "out of host memory while reading a report");
}

#define PACK(value, format)                                    \
    va_list arguments;                                         \
    va_start(arguments, format);                               \
    json_t *value = json_vpack_ex(NULL, 0, format, arguments); \
    va_end(arguments)

static json_t *attached(bz_json *j, int code, json_t *value) {
    j->failed |= code != 0;
    return code ? NULL : value;
}

json_t *bz_json_add(bz_json *j, json_t *array, const char *format, ...) {
    PACK(value, format);
    return attached(j, json_array_append_new(array, value), value);
}

json_t *bz_json_set(bz_json *j, json_t *object, const char *key, const char *format, ...) {
    PACK(value, format);
    return attached(j, json_object_set_new(object, key, value), value);
}

void bz_json_merge(bz_json *j, json_t *object, const char *format, ...) {
    PACK(value, format);
    j->failed |= json_object_update_new(object, value) != 0;
}

const char *bz_json_text(bz_json *j, const char *text) {
    return text ? bz_repair_utf8(bz_format(j->arena, "%s", text)) : NULL;
}

void bz_json_shape(bz_json *j, json_t *object, const char *key, const bz_shape *shape) {
    json_t *sizes = bz_json_set(j, object, key, shape->rank < 0 ? "n" : "[]");
    for (int i = 0; i < shape->rank; i++)
        bz_json_add(j, sizes, "I", (json_int_t)(bz_dim_is_fixed(shape->dims[i]) ? shape->dims[i] : -1));
}

void bz_json_ints(bz_json *j, json_t *object, const char *key, bz_ints numbers) {
    json_t *list = bz_json_set(j, object, key, "[]");
    for (int i = 0; i < numbers.count; i++) bz_json_add(j, list, "i", numbers.at[i]);
}

json_t *bz_json_tensor(bz_json *j, json_t *array, const bz_tensor_info *tensor, const char *format) {
    json_t *entry = bz_json_add(j, array, "{ss ss? ss*}", "name", bz_json_text(j, tensor->name), "dtype",
                                bz_type_name(tensor->type), "format", format);
    bz_json_shape(j, entry, "shape", &tensor->shape);
    return entry;
}

void bz_json_ports(bz_json *j, const char *key, const bz_tensor_infos *tensors) {
    json_t *list = bz_json_set(j, j->root, key, "[]");
    for (int i = 0; i < tensors->count; i++) bz_json_tensor(j, list, &tensors->at[i], "linear");
}

void bz_json_device(bz_json *j, json_t *object, const bz_engine *e) {
    bz_json_merge(j, object, "{ss ss ss ss}", "device", bz_device_kind_name(e->options.device), "device_name",
                  bz_json_text(j, e->device ? e->device->name : e->target), "target", bz_json_text(j, e->target),
                  "precision", bz_precision_name(e->options.precision));
    if (e->options.calibration && e->options.calibration->timing_only) bz_json_set(j, object, "timing_only", "b", true);
}
