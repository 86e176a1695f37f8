/* Which layers of a body are needed, and in what order. */
#ifndef BZ_LOWER_SCHEDULE_H
#define BZ_LOWER_SCHEDULE_H

#include "base/hash.h"
#include "network/network.h"

typedef struct {
    const char *name;
    const bz_layer *reader; /* NULL for an output of the body */
} bz_use;
typedef BZ_LIST(bz_use) bz_uses;

typedef struct {
    BZ_LIST(const bz_layer *) layers; /* each after those it reads, and otherwise as the body has them */
    bz_uses captures;                 /* the tensors that it takes from the bodies around it */
} bz_schedule;

/* Schedules the body for these outputs, and the bodies nested in it for theirs. All are recorded in `known`. */
bz_status bz_schedule_body(bz_arena *arena, bz_table *known, const bz_body *body, const bz_ports *outputs);
const bz_schedule *bz_schedule_of(const bz_table *known, const bz_body *body);

#endif
