/* For a framework that embeds braze: buffers by name, batches, shared working memory, refitting and named engines. See
 * docs/embedding.md. */
#ifndef BRAZE_RUNTIME_H
#define BRAZE_RUNTIME_H

#include "braze.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- A context's own buffers, by name ----
 * These work on the context's stream. Start a run with bz_context_enqueue(context, bz_context_stream(context)). */

/* Its options tell the device. It lasts as long as the context. */
BZ_API const bz_engine *bz_context_engine(const bz_context *context);
/* Makes the caller's stream the context's. To go back, pass what bz_context_stream() gave at first. */
BZ_API bz_status bz_context_set_stream(bz_context *context, void *stream);

/* Sets the first size of each input whose first size may vary, and of which the other sizes are known. */
BZ_API bz_status bz_context_set_batch(bz_context *context, int64_t batch);
/* That of the first such input, else the first size of the first input; -1 if it has not been set. A context starts
 * with the engine's `max_batch`, if it has one. */
BZ_API int64_t bz_context_batch(const bz_context *context);
BZ_API bz_status bz_context_set_shape(bz_context *context, const char *input, const bz_shape *shape);

/* Binds an input or output to the context's own buffer, and gives its type, shape and device address. Where the
 * engine's profiles bound an input, its address is the same for all shapes. A size that only a run can tell is as for
 * bz_context_output(), and before that run the address is NULL. */
BZ_API bz_status bz_context_buffer(bz_context *context, const char *name, bz_array *out);
/* Copies to the input's buffer. `size` must be that of its current shape, in bytes. A copy from the host is waited
 * for, so that `data` can be reused at once. */
BZ_API bz_status bz_context_set_input(bz_context *context, const char *name, const void *data, size_t size,
                                      bz_memory from);
/* Copies an output of the latest run, which must fit in `capacity` bytes. A copy to the host waits for the run. */
BZ_API bz_status bz_context_get_output(bz_context *context, const char *name, void *to, size_t capacity,
                                       bz_memory where);

/* ---- Working memory of the caller's ----
 * It holds nothing from one run to the next, so contexts whose runs never overlap may share it. */

/* What a context needs within the engine's profiles; -1 if some size has no bound. */
BZ_API int64_t bz_engine_memory_size(const bz_engine *engine);
/* A context that allocates no working memory. `memory` is on the device and aligned to 256 bytes; it may be NULL
 * until bz_context_set_memory(). A run that needs more than `size` is refused. */
BZ_API bz_status bz_context_create_in(bz_engine *engine, void *memory, size_t size, bz_context **out);
BZ_API bz_status bz_context_set_memory(bz_context *context, void *memory, size_t size);

/* ---- Refitting ----
 * New weights in the same engine, with the tactics that it has: nothing is timed. Its contexts use them from their next
 * run. No other thread may use the engine or its contexts meanwhile, and their runs must have ended. After a failure
 * the engine is as it was. */

/* The weights of the engine's network. What *out points to is valid until the next refit. */
BZ_API bz_status bz_engine_weights(bz_engine *engine, const bz_tensor **out, int *count);
/* Each replaces the weight of its name, and has its type and shape. */
BZ_API bz_status bz_engine_refit(bz_engine *engine, const bz_tensor *weights, int count);
/* Takes all weights, those in attributes too, from a network with the same inputs, outputs, layers and shapes. */
BZ_API bz_status bz_engine_refit_from(bz_engine *engine, bz_network *network);

/* ---- Named engines ----
 * Any threads may use a registry at the same time. */

typedef struct bz_engine_registry bz_engine_registry;

BZ_API bz_status bz_engine_registry_create(bz_engine_registry **out);
BZ_API void bz_engine_registry_destroy(bz_engine_registry *registry);
/* The registry takes a share of the engine, and the caller still destroys its own. A name that is taken is refused. */
BZ_API bz_status bz_engine_registry_add(bz_engine_registry *registry, const char *name, bz_engine *engine);
BZ_API bool bz_engine_registry_has(bz_engine_registry *registry, const char *name);
/* Gives a share, which the caller destroys. It stays valid if the name is removed. */
BZ_API bz_status bz_engine_registry_get(bz_engine_registry *registry, const char *name, bz_engine **out);
BZ_API bz_status bz_engine_registry_remove(bz_engine_registry *registry, const char *name);
BZ_API void bz_engine_registry_clear(bz_engine_registry *registry);

#ifdef __cplusplus
}
#endif

#endif
