/* Reading JSON. */
#ifndef BZ_BASE_JSON_H
#define BZ_BASE_JSON_H

#include "base/hash.h"

#include <jansson.h>

/* Bad syntax gives the status `malformed`. The value lies in the arena, so it may not be changed or released. */
bz_status bz_json_parse(bz_arena *arena, bz_bytes text, bz_status malformed, const json_t **out);

#endif
