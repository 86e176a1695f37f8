/* Running engines. */
#include "engine/context.h"
#include "api/api.h"

#include <inttypes.h>

bz_status bz_context_create(bz_engine *engine, bz_context **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(engine != NULL);
    bz_context *context = NULL;
    const bz_status status = bz_context_open(engine, true, &context);
    if (status) bz_context_release(context);
    else *out = context;
    return status;
}

void bz_context_destroy(bz_context *context) { bz_context_release(context); }

void *bz_context_stream(const bz_context *context) { return context ? context->stream : NULL; }

static bz_status check_input(const bz_context *c, int index, const bz_array *input) {
    BZ_TRY(bz_check_index("input", index, c->engine->inputs.count));
    const bz_tensor_info *info = &c->engine->inputs.at[index];
    if (input->type != info->type)
        return bz_error(BZ_INVALID_ARGUMENT, "input '%s' has the type %s, but the engine takes %s", info->name,
                        bz_type_name(input->type) ? bz_type_name(input->type) : "(invalid)", bz_type_name(info->type));
    if (bz_array_count(input) < 0)
        return bz_error(BZ_INVALID_ARGUMENT, "input '%s' has the impossible shape %s", info->name,
                        bz_shape_format(&input->shape).chars);
    return BZ_OK;
}

/* An output's place among the context's tensors. */
static bz_status output_number(const bz_context *c, int index, int *out) {
    *out = c->engine->inputs.count + index;
    return bz_check_index("output", index, c->engine->outputs.count);
}

bz_status bz_context_bind_input(bz_context *context, int index, const bz_array *input) {
    BZ_REQUIRE(context && input);
    BZ_TRY(check_input(context, index, input));
    context->tensors[index] = *input;
    return BZ_OK;
}

bz_status bz_context_bind_output(bz_context *context, int index, void *address, size_t capacity) {
    BZ_REQUIRE(context != NULL);
    int tensor;
    BZ_TRY(output_number(context, index, &tensor));
    context->tensors[tensor].data = address;
    context->slots[tensor].capacity = (int64_t)BZ_MIN(capacity, (size_t)INT64_MAX);
    return BZ_OK;
}

static bz_status copy(bz_context *c, void *stream, bz_copy_kind kind, void *to, const void *from, int64_t bytes) {
    if (!bytes) return BZ_OK;
    BZ_TRY(c->backend->copy(c->device, stream, kind, to, from, bytes));
    bz_context_mark(c, stream);
    return BZ_OK;
}

bz_status bz_context_write_input(bz_context *context, int index, const bz_array *input, bz_memory from, void *stream) {
    BZ_REQUIRE(context && input);
    BZ_TRY(check_input(context, index, input));
    const int64_t bytes = bz_array_bytes(input);
    BZ_REQUIRE(input->data || !bytes);
    bz_block *own = &context->slots[index].own;
    context->tensors[index].data = NULL;
    BZ_TRY_IN(bz_block_reserve(context, own, bytes, stream), "input '%s'", context->engine->inputs.at[index].name);
    context->tensors[index] = (bz_array){input->type, input->shape, own->memory};
    const bz_copy_kind kind = from == BZ_MEMORY_HOST ? BZ_TO_DEVICE : BZ_ON_DEVICE;
    return copy(context, stream, kind, own->memory, input->data, bytes);
}

bz_status bz_context_output(bz_context *context, int index, bz_array *out) {
    BZ_REQUIRE(context && out);
    int tensor;
    BZ_TRY(output_number(context, index, &tensor));
    BZ_TRY(bz_context_prepare(context, context->stream));
    const bz_block *own = &context->slots[tensor].own;
    *out = context->setups->tensors[tensor];
    out->data = context->tensors[tensor].data;
    if (!out->data && own->capacity >= bz_array_bytes(out)) out->data = own->memory;
    return BZ_OK;
}

bz_status bz_context_knows_shapes(bz_context *context, bool *out) {
    BZ_REQUIRE(context && out);
    BZ_TRY(bz_context_prepare(context, context->stream));
    *out = !context->setups->variant->plan->script.symbols.count;
    return BZ_OK;
}

/* An output of the latest run, on the device. */
static bz_array result(const bz_context *c, int tensor) {
    return (bz_array){c->ran->tensors[tensor].type, c->ran->tensors[tensor].shape, c->addresses[tensor]};
}

bz_status bz_context_read_output(bz_context *context, int index, void *to, size_t capacity, bz_memory where,
                                 void *stream) {
    BZ_REQUIRE(context && (to || !capacity));
    int tensor;
    BZ_TRY(output_number(context, index, &tensor));
    const char *name = context->engine->outputs.at[index].name;
    if (!context->ran) return bz_error(BZ_INVALID_ARGUMENT, "output '%s' has not been computed", name);
    const bz_array output = result(context, tensor);
    const int64_t bytes = bz_array_bytes(&output);
    if ((size_t)bytes > capacity)
        return bz_error(BZ_INVALID_ARGUMENT, "output '%s' has %" PRId64 " bytes, but there is room for %zu", name,
                        bytes, capacity);
    const bz_copy_kind kind = where == BZ_MEMORY_HOST ? BZ_TO_HOST : BZ_ON_DEVICE;
    return copy(context, stream, kind, to, output.data, bytes);
}

bz_status bz_context_enqueue(bz_context *context, void *stream) {
    BZ_REQUIRE(context != NULL);
    return bz_execute(context, stream);
}

bz_status bz_context_try_enqueue(bz_context *context, const bz_array *tensors, void *stream, bool *started) {
    BZ_REQUIRE(context && tensors && started);
    const int input_count = context->engine->inputs.count;
    *started = false;
    for (int i = 0; i < input_count; i++) BZ_TRY(bz_context_bind_input(context, i, &tensors[i]));
    BZ_TRY(bz_context_prepare(context, stream));
    if (context->setups->variant->plan->script.symbols.count) return BZ_OK;
    for (int i = input_count; i < context->tensor_count; i++) {
        const bz_array *wanted = &context->setups->tensors[i];
        if (tensors[i].type != wanted->type || !bz_same_shape(&tensors[i].shape, &wanted->shape)) return BZ_OK;
        BZ_TRY(bz_context_bind_output(context, i - input_count, tensors[i].data, SIZE_MAX));
    }
    *started = true;
    return bz_execute(context, stream);
}

bz_status bz_context_status(bz_context *context) {
    BZ_REQUIRE(context != NULL);
    return bz_execute_status(context);
}

bz_status bz_context_wait(bz_context *context, void *stream) {
    BZ_REQUIRE(context != NULL);
    BZ_TRY(context->backend->synchronise(context->device, stream));
    BZ_TRY(bz_guards_check(context));
    return bz_execute_status(context);
}

void bz_context_cancel(bz_context *context) {
    if (context) context->cancelled = true;
}

void bz_context_set_poll(bz_context *context, bz_poll *poll, void *user) {
    if (context) context->poll = poll, context->poll_user = user;
}

bz_status bz_context_run(bz_context *context, const bz_array *inputs, bz_array *outputs) {
    BZ_REQUIRE(context && outputs);
    const int input_count = context->engine->inputs.count;
    BZ_REQUIRE(inputs || !input_count);
    /* Copied on the CPU too: an input may be the last run's output, and later calls may read it again. */
    for (int i = 0; i < input_count; i++)
        BZ_TRY(bz_context_write_input(context, i, &inputs[i], BZ_MEMORY_HOST, context->stream));
    for (int i = input_count; i < context->tensor_count; i++) context->tensors[i].data = NULL;
    BZ_TRY(bz_execute(context, context->stream));
    for (int i = input_count; i < context->tensor_count; i++) {
        const bz_array on_device = outputs[i - input_count] = result(context, i);
        BZ_TRY(bz_context_fetch(context, i, &on_device, context->stream, &outputs[i - input_count].data));
    }
    return bz_context_wait(context, context->stream);
}

static bz_status run_once(void *argument) {
    bz_context *context = argument;
    return bz_execute(context, context->stream);
}

bz_status bz_context_time(bz_context *context, int count, double *us) {
    BZ_REQUIRE(context && us && count > 0);
    BZ_TRY(context->backend->time(context->device, context->stream, run_once, context, count, us));
    return bz_context_wait(context, context->stream);
}
