/* The engine file, which docs/engine-format.md specifies. Call under bz_protect(). */
#ifndef BZ_ENGINE_FILE_H
#define BZ_ENGINE_FILE_H

#include "engine/engine.h"
#include "formats/onnx.h"

bool bz_has_engine_magic(bz_bytes file);
/* The file as parts to join, which live in `arena` or borrow from the engine. */
bz_status bz_engine_write(const bz_engine *e, bz_arena *arena, bz_parts *out);
/* A copy, aligned as bz_engine_read() needs it. */
bz_bytes bz_engine_copy_file(bz_arena *arena, bz_bytes file);
/* Fills in a new engine from a file that lasts as long as it does. Opens the device, unless it is open or none is asked
 * for, and plans again if the file's plans are not for it. */
bz_status bz_engine_read(bz_engine *e, bz_bytes file);
/* Fails with the reason unless the whole file is sound and is what building `e`, with its network, options and open
 * device, would give. */
bz_status bz_engine_file_is_current(const bz_engine *e, bz_bytes file);
/* Parses the source into e->network, unless there is one. */
bz_status bz_engine_need_network(bz_engine *e);

#endif
