#include "inspect/watch.h"

#include "graph/strided.h"

typedef struct {
    bz_context *c;
    bz_arena *arena;
    const bz_setup *setup; /* a run that changes its course starts over with another */
    bz_ints *completed;    /* by step: the plan's tensors */
    bz_sightings seen;
    bz_table positions; /* in `seen`, by name */
    int step;
} watcher;

/* The entry for the name, which is new if there was none. */
static bz_sighting *sighting_of(watcher *w, const char *name) {
    const int *known = bz_table_find(&w->positions, name, strlen(name));
    if (known) return &w->seen.at[*known];
    bz_table_put(w->arena, &w->positions, name, strlen(name), bz_arena_copy(w->arena, &w->seen.count, sizeof(int)));
    BZ_PUSH(w->arena, w->seen, (bz_sighting){bz_format(w->arena, "%s", name), .step = -1});
    return &w->seen.at[w->seen.count - 1];
}

static bz_status fetch(const watcher *w, const bz_place *place, bz_arena *scratch, bz_array *out) {
    const bz_context *c = w->c;
    const int64_t *values = w->setup->values, size = bz_type_size(place->type);
    bz_strided from = {place->type, place->shape};
    int64_t low = 0, high = size;
    for (int i = 0; i < from.shape.rank; i++) {
        from.shape.dims[i] = bz_dim_value(values, place->shape.dims[i]);
        from.strides[i] = bz_dim_value(values, place->strides[i]) * size;
        *(from.strides[i] < 0 ? &low : &high) += (from.shape.dims[i] - 1) * from.strides[i];
    }
    const int64_t count = bz_shape_count(&from.shape);
    *out = (bz_array){from.type, from.shape, bz_arena_alloc(w->arena, (size_t)count, (size_t)size)};
    if (!count) return BZ_OK;
    char *span = BZ_NEW(scratch, char, high - low);
    const char *first =
        (char *)bz_buffer_address(c, w->setup, place->buffer) + bz_dim_value(values, place->offset) * size;
    BZ_TRY(c->backend->copy(c->device, c->stream, BZ_TO_HOST, span, first + low, high - low));
    BZ_TRY(c->backend->synchronise(c->device, c->stream));
    from.data = span - low;
    const bz_strided to = bz_strided_dense(out);
    bz_strided_copy(&from, &to);
    return BZ_OK;
}

bz_status bz_watch_fetch(bz_context *c, const bz_setup *setup, const bz_place *place, bz_arena *arena, bz_array *out) {
    return fetch(&(watcher){c, arena, setup}, place, arena, out);
}

static bz_status look(bz_arena *scratch, void *argument) {
    watcher *w = argument;
    const bz_plan *plan = w->setup->variant->plan;
    if (!w->completed) {
        w->completed = BZ_NEW(w->arena, bz_ints, plan->steps.count);
        for (int i = 0; i < plan->tensors.count; i++)
            if (plan->tensors.at[i].layer >= 0 && plan->tensors.at[i].step >= 0)
                BZ_PUSH(w->arena, w->completed[plan->tensors.at[i].step], i);
    }
    for (int i = 0; i < w->completed[w->step].count; i++) {
        const bz_plan_tensor *tensor = &plan->tensors.at[w->completed[w->step].at[i]];
        bz_sighting *sighting = sighting_of(w, tensor->name);
        if (sighting->step < 0) BZ_TRY(fetch(w, &tensor->place, scratch, &sighting->array));
        if (sighting->step < 0) sighting->step = w->step;
    }
    return BZ_OK;
}

static bz_status after_step(void *argument, const bz_setup *setup, int step) {
    watcher *w = argument;
    if (w->setup != setup) *w = (watcher){w->c, w->arena, setup};
    w->step = step;
    return bz_with_arena(look, w);
}

bz_status bz_watch(bz_context *c, const bz_array *inputs, bz_arena *arena, bz_sightings *out) {
    const bz_tensor_infos ports = c->engine->outputs;
    bz_array *outputs = BZ_NEW(arena, bz_array, ports.count);
    watcher w = {c, arena};
    c->watch.after_step = after_step, c->watch.argument = &w;
    const bz_status status = bz_context_run(c, inputs, outputs);
    c->watch.after_step = NULL;
    BZ_TRY(status);
    /* Twice, because a GPU launches the first run directly and later ones as a graph. */
    for (int run = 0; run < 2; run++) BZ_TRY(bz_context_run(c, inputs, outputs));
    for (int i = 0; i < ports.count; i++) {
        outputs[i].data = bz_arena_copy(arena, outputs[i].data, (size_t)bz_array_bytes(&outputs[i]));
        sighting_of(&w, ports.at[i].name)->array = outputs[i];
    }
    *out = w.seen;
    return BZ_OK;
}
