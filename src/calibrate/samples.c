/* The caller's samples, and batches of them. */
#include "calibrate/calibrator.h"
#include "engine/messages.h"

#include <stdlib.h>

static bz_status add_sample(bz_engine *e, const bz_array *given, bool borrows, bz_samples *out) {
    const bz_ports ports = e->network->main.inputs;
    bz_array *inputs = BZ_NEW(out->arena, bz_array, ports.count);
    bz_hash *request = &e->findings.request;
    for (int i = 0; i < ports.count; i++) {
        const int64_t bytes = bz_array_bytes(&given[i]);
        if (given[i].type != ports.at[i].type || bytes < 0 || (bytes && !given[i].data))
            return bz_error(BZ_INVALID_ARGUMENT, "calibration sample %d: input '%s' must be an array of %s",
                            out->list.count, ports.at[i].name, bz_type_name(ports.at[i].type));
        inputs[i] = given[i];
        if (!borrows) inputs[i].data = bz_arena_copy(out->arena, given[i].data, (size_t)bytes);
        *request = bz_hash_bytes(*request, inputs[i].shape.dims, (size_t)inputs[i].shape.rank * sizeof(int64_t));
        *request = bz_hash_bytes(*request, inputs[i].data, (size_t)bytes);
    }
    BZ_PUSH(out->arena, out->list, inputs);
    return BZ_OK;
}

bz_status bz_calibration_gather(bz_engine *e, const bz_calibration *given, bz_samples *out) {
    const int count = e->network->main.inputs.count;
    bz_ranges cached = {0};
    if (given->cache_size)
        BZ_TRY(bz_calibration_cache_read(out->arena, (bz_bytes){given->cache, given->cache_size}, &cached));
    bz_add_ranges(e, cached);
    const bz_bytes options = bz_options_pack(out->arena, &e->options, &e->findings);
    e->findings.request = bz_checksum(&options, 1);
    for (int k = 0; k < given->sample_count; k++) BZ_TRY(add_sample(e, given->samples + (size_t)k * count, true, out));
    bz_array *inputs = BZ_NEW(out->arena, bz_array, count);
    for (bool found = given->next_sample; found;) {
        found = false;
        memset(inputs, 0, (size_t)count * sizeof *inputs);
        const bz_status status = given->next_sample(given->user, inputs, &found);
        if (status) return bz_error(status, "the source of calibration samples failed at sample %d", out->list.count);
        if (found) BZ_TRY(add_sample(e, inputs, false, out));
    }
    return BZ_OK;
}

/* The first size nearest to `size` that the input may have. */
static int64_t nearest_batch(const bz_engine *e, int input, int64_t size) {
    const bz_shape *declared = &e->inputs.at[input].shape;
    if (!bz_engine_range(e, 0, input)) return declared->rank > 0 && declared->dims[0] > 0 ? declared->dims[0] : size;
    int64_t best = -1;
    for (int p = 0; p < e->profile_count; p++) {
        const bz_shape_range *range = bz_engine_range(e, p, input);
        const int64_t allowed = range->min.rank ? BZ_MIN(BZ_MAX(size, range->min.dims[0]), range->max.dims[0]) : size;
        if (best < 0 || llabs(allowed - size) < llabs(best - size)) best = allowed;
    }
    return best;
}

/* Adds the first axis where that is left out. */
static bz_array as_batch(const bz_engine *e, int input, bz_array x) {
    if (x.shape.rank + 1 != e->inputs.at[input].shape.rank) return x;
    memmove(x.shape.dims + 1, x.shape.dims, (size_t)x.shape.rank++ * sizeof *x.shape.dims);
    x.shape.dims[0] = 1;
    return x;
}

static bool same_rows(bz_array a, const bz_array *b) {
    a.shape.dims[0] = b->shape.dims[0];
    return bz_same_shape(&a.shape, &b->shape);
}

/* A row of a sample. */
typedef struct {
    int sample;
    int64_t row;
} cursor;

/* `rows` rows of an input, from the cursor on. Where samples end or change their shape, the rows so far are repeated.
 */
static bz_array take_rows(bz_arena *arena, const bz_engine *e, const bz_samples *samples, int input, int64_t rows,
                          cursor *at) {
    bz_array batch = as_batch(e, input, samples->list.at[at->sample][input]);
    const size_t bytes = (size_t)(bz_array_bytes(&batch) / batch.shape.dims[0]);
    batch.shape.dims[0] = rows;
    char *to = batch.data = bz_arena_alloc(arena, (size_t)rows, bytes);
    int64_t filled = 0;
    for (; filled < rows && at->sample < samples->list.count; filled++) {
        const bz_array x = as_batch(e, input, samples->list.at[at->sample][input]);
        if (!same_rows(x, &batch) || at->row >= x.shape.dims[0]) break;
        memcpy(to + filled * bytes, (const char *)x.data + at->row * bytes, bytes);
        if (++at->row == x.shape.dims[0]) *at = (cursor){at->sample + 1};
    }
    for (int64_t i = filled; i < rows && filled; i++) memcpy(to + i * bytes, to + i % filled * bytes, bytes);
    return batch;
}

bz_samples bz_batch_samples(bz_arena *arena, const bz_engine *e, const bz_samples *samples) {
    bz_samples batches = {arena};
    for (cursor at = {0}; at.sample < samples->list.count;) {
        bz_array *batch = BZ_NEW(arena, bz_array, e->inputs.count);
        cursor next = {at.sample + 1};
        for (int i = 0; i < e->inputs.count; i++) {
            batch[i] = as_batch(e, i, samples->list.at[at.sample][i]);
            const int64_t size = batch[i].shape.rank ? batch[i].shape.dims[0] : 0, rows = nearest_batch(e, i, size);
            if (!size || !rows || at.row >= size || (rows == size && !at.row)) continue;
            next = at;
            batch[i] = take_rows(arena, e, samples, i, rows, &next);
        }
        BZ_PUSH(arena, batches.list, batch);
        at = next;
    }
    return batches;
}
