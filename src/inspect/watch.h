/* The values of a model's tensors, as an engine computes them. */
#ifndef BZ_INSPECT_WATCH_H
#define BZ_INSPECT_WATCH_H

#include "engine/context.h"

typedef struct {
    const char *name;
    bz_array array; /* on the host, in the type that it is stored in */
    int step;       /* that completes it, or -1 */
} bz_sighting;
typedef BZ_LIST(bz_sighting) bz_sightings;

/* Lists the tensors that the engine keeps in memory, in the order in which they are completed, for these host inputs.
 * They are read between the steps of the engine's own plan. The outputs are those of an ordinary run, whose steps may
 * overlap. Call under bz_protect(). */
bz_status bz_watch(bz_context *c, const bz_array *inputs, bz_arena *arena, bz_sightings *out);
/* For a function in c->watch: a dense copy on the host of what a place holds now. */
bz_status bz_watch_fetch(bz_context *c, const bz_setup *setup, const bz_place *place, bz_arena *arena, bz_array *out);

#endif
