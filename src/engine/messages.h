/* An engine's parts as the messages of engine.proto. Results live in the arena given, or the engine's. */
#ifndef BZ_ENGINE_MESSAGES_H
#define BZ_ENGINE_MESSAGES_H

#include "engine/engine.h"

/* What made an engine's plans, and for what. */
typedef struct {
    bz_device_kind device;
    const char *target, *version, *build;
} bz_maker;

/* Only the options that say how to build, without samples or a cache. The findings go with a calibration. */
bz_bytes bz_options_pack(bz_arena *arena, const bz_options *options, const bz_findings *findings);
bz_status bz_options_unpack(bz_arena *arena, bz_bytes bytes, bz_options *options, bz_findings *findings);

bz_bytes bz_maker_pack(bz_arena *arena, const bz_engine *e);
bz_status bz_maker_unpack(bz_arena *arena, bz_bytes bytes, bz_maker *out);

/* The inputs, outputs and variants, but not their constants. */
bz_bytes bz_plans_pack(bz_arena *arena, const bz_engine *e);
bz_status bz_plans_unpack(bz_engine *e, bz_bytes bytes);

#endif
