/* A variant in a report. `values` are those of its plan's program; with NULL, what depends on them is -1. */
#ifndef BZ_INSPECT_STEPS_H
#define BZ_INSPECT_STEPS_H

#include "inspect/json.h"

/* Sets `steps` in the object, and returns that list. */
json_t *bz_json_steps(bz_json *j, json_t *object, const bz_variant *v, const int64_t *values);
/* Sets the report's `steps`, `layers` and `buffers`, and returns the first. `v` may be NULL. */
json_t *bz_json_variant(bz_json *j, const bz_variant *v, const int64_t *values);

#endif
