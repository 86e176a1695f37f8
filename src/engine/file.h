/* The engine file, which docs/engine-format.md specifies. Call under bz_protect(). */
#ifndef BZ_ENGINE_FILE_H
#define BZ_ENGINE_FILE_H

#include "engine/engine.h"
#include "formats/onnx.h"

/* save.c */
/* The file as parts to join, which live in `arena` or borrow from the engine. */
bz_status bz_engine_write(const bz_engine *e, bz_arena *arena, bz_parts *out);
/* The size of such a file; and the file itself, in that many bytes at `to`. */
size_t bz_engine_file_size(bz_parts parts);
bz_bytes bz_engine_join(bz_parts parts, void *to);
/* Saves in two stages. The first writes the source on another thread, while the caller may plan the engine.
 * Releasing `arena` ends it, and leaves `path` as it was unless the second has succeeded. */
typedef struct bz_saving bz_saving;
bz_status bz_saving_start(const bz_engine *e, bz_arena *arena, const char *path, bz_saving **out);
bz_status bz_saving_wait(bz_saving *s); /* for the first stage */
bz_status bz_saving_finish(bz_saving *s);

/* load.c */
bool bz_has_engine_magic(bz_bytes file);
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
