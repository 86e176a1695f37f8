/* A context's own buffers by name, its batch, and the memory that it works in. */
#include "api/api.h"
#include "braze/runtime.h"
#include "engine/context.h"

#include <inttypes.h>

const bz_engine *bz_context_engine(const bz_context *context) { return context ? context->engine : NULL; }

bz_status bz_context_set_stream(bz_context *context, void *stream) {
    BZ_REQUIRE(context != NULL);
    context->stream = stream;
    return BZ_OK;
}

static bz_status find(const bz_tensor_infos *tensors, const char *what, const char *name, int *out) {
    *out = bz_find_tensor(tensors, name);
    return *out >= 0 ? BZ_OK : bz_error(BZ_INVALID_ARGUMENT, "the engine has no %s '%s'", what, name);
}

/* The most bytes that the profiles allow the input, or 0 if they do not bound it. */
static int64_t most_bytes(const bz_engine *e, int input) {
    int64_t most = 0;
    for (int p = 0; p < e->profile_count && bz_engine_range(e, p, input); p++) {
        const int64_t bytes = bz_array_bytes(&(bz_array){e->inputs.at[input].type, bz_engine_range(e, p, input)->max});
        most = BZ_MAX(most, bytes);
    }
    return most;
}

/* An input that has outgrown the context's buffer has to be given again. */
static void reshape(bz_context *c, int input, bz_shape shape) {
    bz_array *tensor = &c->tensors[input];
    const bz_block *own = &c->slots[input].own;
    tensor->shape = shape;
    if (tensor->data == own->memory && bz_array_bytes(tensor) > own->capacity) tensor->data = NULL;
}

static bool has_batch(const bz_context *c, int input) {
    const bz_shape *declared = &c->engine->inputs.at[input].shape;
    return declared->rank > 0 && declared->dims[0] < 0;
}

bz_status bz_context_set_batch(bz_context *context, int64_t batch) {
    BZ_REQUIRE(context && batch > 0);
    const bz_engine *e = context->engine;
    const int64_t most = bz_engine_most_batch(e);
    if (most >= 0 && batch > most)
        return bz_error(BZ_INVALID_ARGUMENT, "the batch %" PRId64 " is over the engine's maximum, %" PRId64, batch,
                        most);
    for (int i = 0; i < e->inputs.count; i++) {
        if (!has_batch(context, i)) continue;
        bz_shape shape = context->tensors[i].shape.rank > 0 ? context->tensors[i].shape : e->inputs.at[i].shape;
        shape.dims[0] = batch;
        if (bz_shape_count(&shape) >= 0) reshape(context, i, shape);
    }
    if (bz_context_batch(context) == batch) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "the batch cannot be set: the engine's is fixed, or other sizes are unknown");
}

int64_t bz_context_batch(const bz_context *context) {
    if (!context) return -1;
    if (!context->engine->inputs.count) return 1;
    const bz_shape *shape = &context->tensors[bz_engine_batch_input(context->engine)].shape;
    return shape->rank < 0 ? -1 : shape->rank ? shape->dims[0] : 1;
}

bz_status bz_context_set_shape(bz_context *context, const char *input, const bz_shape *shape) {
    BZ_REQUIRE(context && input && shape);
    int index;
    BZ_TRY(find(&context->engine->inputs, "input", input, &index));
    BZ_REQUIRE(bz_array_count(&(bz_array){BZ_U8, *shape}) >= 0);
    reshape(context, index, *shape);
    return BZ_OK;
}

static bz_status input_buffer(bz_context *c, int index, bz_array *out) {
    const char *name = c->engine->inputs.at[index].name;
    bz_array *tensor = &c->tensors[index];
    if (tensor->shape.rank < 0) return bz_error(BZ_INVALID_ARGUMENT, "the shape of input '%s' has not been set", name);
    const int64_t bytes = bz_array_bytes(tensor), most = most_bytes(c->engine, index);
    tensor->data = NULL;
    BZ_TRY_IN(bz_block_reserve(c, &c->slots[index].own, BZ_MAX(bytes, most), c->stream), "input '%s'", name);
    tensor->data = c->slots[index].own.memory;
    *out = *tensor;
    return BZ_OK;
}

static bz_status output_buffer(bz_context *c, int index, bz_array *out) {
    bz_block *own = &c->slots[c->engine->inputs.count + index].own;
    BZ_TRY(bz_context_bind_output(c, index, NULL, 0));
    BZ_TRY(bz_context_output(c, index, out));
    const int64_t bytes = bz_array_bytes(out);
    if (bytes > own->capacity) c->ran = NULL; /* its output is about to be freed */
    if (bytes >= 0)
        BZ_TRY_IN(bz_block_reserve(c, own, bytes, c->stream), "output '%s'", c->engine->outputs.at[index].name);
    out->data = bytes >= 0 ? own->memory : NULL;
    return BZ_OK;
}

bz_status bz_context_buffer(bz_context *context, const char *name, bz_array *out) {
    BZ_REQUIRE(context && name && out);
    int index = bz_find_tensor(&context->engine->inputs, name);
    if (index >= 0) return input_buffer(context, index, out);
    BZ_TRY(find(&context->engine->outputs, "input or output", name, &index));
    return output_buffer(context, index, out);
}

bz_status bz_context_set_input(bz_context *context, const char *name, const void *data, size_t size, bz_memory from) {
    BZ_REQUIRE(context && name);
    int index;
    bz_array input;
    BZ_TRY(find(&context->engine->inputs, "input", name, &index));
    input = context->tensors[index];
    if (input.shape.rank >= 0 && (size_t)bz_array_bytes(&input) != size)
        return bz_error(BZ_INVALID_ARGUMENT, "input '%s' (%s %s) has %" PRId64 " bytes, but %zu were given", name,
                        bz_type_name(input.type), bz_shape_format(&input.shape).chars, bz_array_bytes(&input), size);
    BZ_TRY(input_buffer(context, index, &input));
    if (input.data == data) return BZ_OK;
    input.data = (void *)data;
    BZ_TRY(bz_context_write_input(context, index, &input, from, context->stream));
    return from == BZ_MEMORY_HOST ? context->backend->synchronise(context->device, context->stream) : BZ_OK;
}

bz_status bz_context_get_output(bz_context *context, const char *name, void *to, size_t capacity, bz_memory where) {
    BZ_REQUIRE(context && name);
    int index;
    BZ_TRY(find(&context->engine->outputs, "output", name, &index));
    BZ_TRY(bz_context_read_output(context, index, to, capacity, where, context->stream));
    return where == BZ_MEMORY_HOST ? bz_context_wait(context, context->stream) : BZ_OK;
}

typedef struct {
    const bz_engine *engine;
    int64_t bytes;
} measurement;

static bz_status measure(bz_arena *scratch, void *argument) {
    measurement *m = argument;
    m->bytes = bz_engine_most_bytes(scratch, m->engine);
    return BZ_OK;
}

int64_t bz_engine_memory_size(const bz_engine *engine) {
    measurement m = {engine, -1};
    if (engine) bz_with_arena(measure, &m);
    return m.bytes;
}

bz_status bz_context_set_memory(bz_context *context, void *memory, size_t size) {
    BZ_REQUIRE(context && (memory || !size) && size <= INT64_MAX && (uintptr_t)memory % BZ_BUFFER_ALIGNMENT == 0);
    bz_block_release(context, &context->workspace);
    context->workspace = (bz_block){memory, (int64_t)size, .lent = true};
    return BZ_OK;
}

bz_status bz_context_create_in(bz_engine *engine, void *memory, size_t size, bz_context **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(engine != NULL);
    bz_context *context = NULL;
    bz_status status = bz_context_open(engine, false, &context);
    if (!status) status = bz_context_set_memory(context, memory, size);
    if (status) bz_context_release(context);
    else *out = context;
    return status;
}
