/* Writing a report. Values are attached to the report as soon as they are made, so nothing leaks if an arena unwinds,
 * and a lack of memory in Jansson is noticed once, at the end. */
#ifndef BZ_INSPECT_JSON_H
#define BZ_INSPECT_JSON_H

#include "engine/engine.h"

#include <jansson.h>

typedef struct {
    bz_arena *arena;
    json_t *root; /* an object */
    bool failed;
} bz_json;
/* An empty object, which goes with the arena. */
bz_json bz_json_start(bz_arena *arena);

/* Calls `fill` under bz_protect(), and gives the text of what it wrote, which the caller frees. */
bz_status bz_json_write(bz_status (*fill)(bz_json *j, const void *argument), const void *argument, char **out);
/* Parses a report into a value that lives in the arena. */
bz_status bz_json_read(bz_arena *arena, const char *report, json_t **out);

/* These take a format of json_pack(), and return the new value, which `array` or `object` owns. */
json_t *bz_json_add(bz_json *j, json_t *array, const char *format, ...);
json_t *bz_json_set(bz_json *j, json_t *object, const char *key, const char *format, ...);
/* Sets the keys of an object's format. */
void bz_json_merge(bz_json *j, json_t *object, const char *format, ...);

/* A copy that is valid UTF-8; NULL for NULL. */
const char *bz_json_text(bz_json *j, const char *text);
void bz_json_shape(bz_json *j, json_t *object, const char *key, const bz_shape *shape);
void bz_json_ints(bz_json *j, json_t *object, const char *key, bz_ints numbers);
json_t *bz_json_tensor(bz_json *j, json_t *array, const bz_tensor_info *tensor, const char *format);
void bz_json_ports(bz_json *j, const char *key, const bz_tensor_infos *tensors);
void bz_json_device(bz_json *j, json_t *object, const bz_engine *e);

#endif
