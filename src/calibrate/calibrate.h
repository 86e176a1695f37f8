/* Turns samples into ranges and pins, before an engine is planned. Call these under bz_protect(). */
#ifndef BZ_CALIBRATE_CALIBRATE_H
#define BZ_CALIBRATE_CALIBRATE_H

#include "engine/engine.h"

/* Each has an array for each input. */
typedef struct {
    bz_arena *arena;
    BZ_LIST(bz_array *) list;
} bz_samples;

/* Collects the caller's samples, adds the cache to the engine's ranges, and sets e->findings.request. The engine has
 * its network. */
bz_status bz_calibration_gather(bz_engine *e, const bz_calibration *given, bz_samples *out);
/* Adds ranges and pins to the engine's options, and fills in its findings. The engine has its device. */
bz_status bz_calibrate(bz_engine *e, const bz_samples *samples);
/* Needs no bz_protect(). The caller frees *text. */
bz_status bz_calibration_cache_write(const bz_calibration *c, char **text);

#endif
