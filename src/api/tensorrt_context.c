/* Runs as TensorRT's programs start them: on a list of addresses. */
#include "api/api.h"
#include "braze/runtime.h"
#include "braze/tensorrt.h"
#include "cuda/driver.h"
#include "engine/context.h"

void bz_tensorrt_clear_bindings(const bz_engine *engine, bz_tensorrt_binding *bindings) {
    const int inputs = bz_engine_input_count(engine);
    bz_tensor_info info;
    for (int i = 0; bindings && i < inputs + bz_engine_output_count(engine); i++)
        if (!(i < inputs ? bz_engine_input(engine, i, &info) : bz_engine_output(engine, i - inputs, &info)))
            bindings[i] = (bz_tensorrt_binding){{info.type, info.shape}};
}

bz_status bz_tensorrt_set_batch(const bz_engine *engine, bz_tensorrt_binding *bindings, bool implicit, int batch) {
    BZ_REQUIRE(engine && bindings && batch > 0);
    const int inputs = bz_engine_input_count(engine);
    for (int i = 0; implicit && i < inputs; i++) bindings[i].array.shape.dims[0] = batch;
    if (batch == 1 || !inputs || bindings->array.shape.dims[0] == batch) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT,
                    "the batch is %d, but the first input is %s. An implicit batch needs the API of release 8: "
                    "BRAZE_TENSORRT_API=8 in Python, -DNV_TENSORRT_MAJOR=8 in C++",
                    batch, bz_shape_format(&bindings->array.shape).chars);
}

static bz_status bind_inputs(bz_context *context, const bz_tensorrt_binding *bindings) {
    const int inputs = bz_engine_input_count(bz_context_engine(context));
    for (int i = 0; i < inputs; i++) BZ_TRY(bz_context_bind_input(context, i, &bindings[i].array));
    return BZ_OK;
}

bz_status bz_tensorrt_shape(bz_context *context, const bz_tensorrt_binding *bindings, int index, bz_shape *out) {
    BZ_REQUIRE(context && bindings && out);
    const bz_engine *engine = bz_context_engine(context);
    const int inputs = bz_engine_input_count(engine);
    BZ_TRY(bz_check_index("binding", index, inputs + bz_engine_output_count(engine)));
    bz_array tensor = bindings[index].array;
    bool derived = index >= inputs;
    for (int i = 0; i < inputs; i++) derived &= bz_array_count(&bindings[i].array) >= 0;
    if (derived) BZ_TRY(bind_inputs(context, bindings));
    if (derived) BZ_TRY(bz_context_output(context, index - inputs, &tensor));
    *out = tensor.shape;
    return BZ_OK;
}

typedef struct {
    bz_context *context;
    const bz_tensorrt_binding *outputs;
    int inputs;
    bz_tensorrt_allocate *allocate;
    void *user;
} run;

/* Only an empty output may have none. */
static bz_status find_address(const run *r, int index, void **out) {
    const bool allocated = r->outputs[index].placement == BZ_TENSORRT_ALLOCATED && r->allocate;
    *out = r->outputs[index].array.data;
    if (*out && !allocated) return BZ_OK;
    bz_array output;
    bz_tensor_info info;
    BZ_TRY(bz_context_output(r->context, index, &output));
    if (allocated) *out = r->allocate(r->user, r->inputs + index, &output);
    if (*out || !bz_array_count(&output)) return BZ_OK;
    BZ_TRY(bz_engine_output(bz_context_engine(r->context), index, &info));
    return bz_error(BZ_INVALID_ARGUMENT, "output '%s' %s", info.name,
                    allocated ? "got no memory from its allocator" : "has neither an address nor an allocator");
}

static bz_status enqueue(bz_context *context, const bz_tensorrt_binding *bindings, bz_tensorrt_allocate *allocate,
                         void *user, void *stream) {
    const bz_engine *engine = bz_context_engine(context);
    const int inputs = bz_engine_input_count(engine), count = bz_engine_output_count(engine);
    const run r = {context, bindings + inputs, inputs, allocate, user};
    bool known = true;
    BZ_TRY(bind_inputs(context, bindings));
    for (int i = 0; i < count; i++) {
        const bz_tensorrt_placement placement = r.outputs[i].placement;
        void *address = NULL;
        if (placement == BZ_TENSORRT_ALLOCATED) BZ_TRY(bz_context_knows_shapes(context, &known));
        if (placement == BZ_TENSORRT_GIVEN || (placement == BZ_TENSORRT_ALLOCATED && known))
            BZ_TRY(find_address(&r, i, &address));
        BZ_TRY(bz_context_bind_output(context, i, address, SIZE_MAX));
    }
    BZ_TRY(bz_context_enqueue(context, stream));
    for (int i = 0; i < count && !known; i++) {
        void *address;
        if (r.outputs[i].placement != BZ_TENSORRT_ALLOCATED) continue;
        BZ_TRY(find_address(&r, i, &address));
        BZ_TRY(bz_context_read_output(context, i, address, address ? SIZE_MAX : 0, BZ_MEMORY_DEVICE, stream));
    }
    return BZ_OK;
}

/* The context does not keep the stream, which programs often destroy first. */
bz_status bz_tensorrt_enqueue(bz_context *context, const bz_tensorrt_binding *bindings, bz_tensorrt_allocate *allocate,
                              void *user, void *stream) {
    BZ_REQUIRE(context && bindings);
    void *own = bz_context_stream(context);
    bz_context_set_stream(context, stream);
    const bz_status status = enqueue(context, bindings, allocate, user, stream);
    bz_context_set_stream(context, own);
    return status;
}

typedef struct {
    bz_context *context;
    int count;
    bz_profiler *profiler;
    void *user;
    bz_arena *arena;
    int step;
} timing;

static void report_layer(void *argument, const char *name, double milliseconds) {
    timing *t = argument;
    const bz_variant *v = t->context->ran->variant;
    const bz_origin origin = v->plan->steps.at[t->step++].origin;
    bz_text joined = {t->arena};
    for (int i = 0; i < origin.count; i++) bz_append(&joined, "%s%s", i ? " + " : "", v->layers.at[origin.layers[i]]);
    t->profiler(t->user, joined.chars ? joined.chars : name, milliseconds);
}

static bz_status time_layers(bz_arena *arena, void *argument) {
    timing *t = argument;
    t->arena = arena;
    return bz_context_profile_steps(t->context, t->count, report_layer, t);
}

bz_status bz_tensorrt_time_layers(bz_context *context, int count, bz_profiler *profiler, void *user) {
    BZ_REQUIRE(profiler != NULL);
    return bz_with_arena(time_layers, &(timing){context, count, profiler, user});
}

bz_status bz_tensorrt_record(const bz_context *context, void *event, void *stream) {
    BZ_REQUIRE(context != NULL);
    if (bz_engine_options(bz_context_engine(context))->device != BZ_DEVICE_CUDA) return BZ_OK;
    return bz_cu.cuEventRecord(event, stream) ? bz_error(BZ_DEVICE_ERROR, "cannot record the event") : BZ_OK;
}
