#include "engine/messages.h"

#include "base/message.h"
#include "engine.pb-c.h"

/* A message with its defaults, in the arena. */
#define NEW_MESSAGE(arena, name) bz_message_create(arena, &bz__engine__##name##__descriptor)
/* Sets a repeated field to pack(arena, &item) of each item. */
#define PACK_ALL(arena, message, field, items, item_count, pack)                                    \
    do {                                                                                            \
        (message)->n_##field = (size_t)(item_count);                                                \
        (message)->field = BZ_NEW(arena, __typeof__(*(message)->field), item_count);                \
        for (int i_ = 0; i_ < (item_count); i_++) (message)->field[i_] = pack(arena, &(items)[i_]); \
    } while (0)
#define PACK_LIST(arena, message, field, list, pack) PACK_ALL(arena, message, field, (list).at, (list).count, pack)
/* Appends unpack(arena, item) to the list for each item of a repeated field. */
#define UNPACK_LIST(arena, message, field, list, unpack) \
    for (size_t i_ = 0; i_ < (message)->n_##field; i_++) BZ_PUSH(arena, list, unpack(arena, (message)->field[i_]))
/* A list of plain structs as bytes, and back. */
#define LIST_BYTES(list) ((ProtobufCBinaryData){(size_t)(list).count * sizeof *(list).at, (uint8_t *)(list).at})
#define BYTES_LIST(type, bytes) \
    { (type *)(bytes).data, (int)((bytes).len / sizeof(type)) }

static bz_status malformed(const char *what) {
    return bz_error(BZ_INVALID_ENGINE, "the engine's %s are malformed", what);
}

static Bz__Engine__Shape *pack_shape(bz_arena *a, const bz_shape *shape) {
    Bz__Engine__Shape *m = NEW_MESSAGE(a, shape);
    m->rank = shape->rank;
    m->n_dims = (size_t)BZ_MAX(shape->rank, 0);
    m->dims = (int64_t *)shape->dims;
    return m;
}

static bz_shape unpack_shape(const Bz__Engine__Shape *m) {
    bz_shape shape = {m->rank < 0 ? -1 : (int)BZ_MIN(m->n_dims, BZ_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = m->dims[i];
    return shape;
}

static Bz__Engine__Range *pack_range(bz_arena *a, const bz_shape_range *range) {
    Bz__Engine__Range *m = NEW_MESSAGE(a, range);
    m->input = (char *)range->input;
    m->min = pack_shape(a, &range->min);
    m->opt = pack_shape(a, &range->opt);
    m->max = pack_shape(a, &range->max);
    return m;
}

static Bz__Engine__Pin *pack_pin(bz_arena *a, const bz_pin *pin) {
    Bz__Engine__Pin *m = NEW_MESSAGE(a, pin);
    m->layers = (char *)pin->layers;
    m->precision = (int32_t)pin->precision;
    m->reason = (char *)pin->reason;
    return m;
}

static void pack_calibration(bz_arena *a, const bz_calibration *c, const bz_findings *findings,
                             Bz__Engine__Options *out) {
    Bz__Engine__Calibration *m = out->calibration = NEW_MESSAGE(a, calibration);
    m->method = (int32_t)c->method;
    m->percentile = c->percentile;
    m->max_error = c->max_error;
    m->timing_only = c->timing_only;
    m->n_tensors = m->n_limits = (size_t)c->range_count;
    m->tensors = BZ_NEW(a, char *, c->range_count);
    m->limits = BZ_NEW(a, float, c->range_count);
    for (int i = 0; i < c->range_count; i++)
        m->tensors[i] = (char *)c->ranges[i].tensor, m->limits[i] = c->ranges[i].limit;
    out->findings = NEW_MESSAGE(a, findings);
    out->findings->request = (ProtobufCBinaryData){sizeof findings->request, (uint8_t *)&findings->request};
    out->findings->sample_count = findings->sample_count;
    out->findings->error = findings->error;
}

static bz_status unpack_precision(bz_arena *a, const Bz__Engine__Options *m, bz_options *out, bz_findings *findings) {
    bz_pin *pins = BZ_NEW(a, bz_pin, m->n_pins);
    for (size_t i = 0; i < m->n_pins; i++) {
        pins[i] = (bz_pin){m->pins[i]->layers, (bz_precision)m->pins[i]->precision, m->pins[i]->reason};
        if (!bz_precision_name(pins[i].precision)) return malformed("pins");
    }
    out->pins = pins, out->pin_count = (int)m->n_pins, out->calibration = NULL;
    const Bz__Engine__Calibration *c = m->calibration;
    if (!c) return BZ_OK;
    if (c->n_tensors != c->n_limits || !bz_calibration_method_name((bz_calibration_method)c->method) || !m->findings ||
        m->findings->request.len != sizeof findings->request)
        return malformed("ranges");
    bz_tensor_range *ranges = BZ_NEW(a, bz_tensor_range, c->n_tensors);
    for (size_t i = 0; i < c->n_tensors; i++) ranges[i] = (bz_tensor_range){c->tensors[i], c->limits[i]};
    const bz_calibration calibration = {sizeof calibration,
                                        .method = (bz_calibration_method)c->method,
                                        .percentile = c->percentile,
                                        .max_error = c->max_error,
                                        .ranges = ranges,
                                        .range_count = (int)c->n_tensors,
                                        .timing_only = c->timing_only};
    out->calibration = bz_arena_copy(a, &calibration, sizeof calibration);
    *findings = (bz_findings){.sample_count = m->findings->sample_count, .error = m->findings->error};
    memcpy(&findings->request, m->findings->request.data, sizeof findings->request);
    return BZ_OK;
}

bz_bytes bz_options_pack(bz_arena *arena, const bz_options *options, const bz_findings *findings) {
    Bz__Engine__Options *m = NEW_MESSAGE(arena, options);
    m->precision = (int32_t)options->precision;
    m->effort = options->effort;
    m->workspace = options->workspace;
    PACK_ALL(arena, m, shapes, options->shapes, options->shape_count, pack_range);
    m->n_outputs = (size_t)options->output_count;
    m->outputs = (char **)options->outputs;
    m->has_max_batch = (m->max_batch = options->max_batch) != 0;
    PACK_ALL(arena, m, pins, options->pins, options->pin_count, pack_pin);
    if (options->calibration) pack_calibration(arena, options->calibration, findings, m);
    return bz_message_pack(arena, &m->base);
}

bz_status bz_options_unpack(bz_arena *arena, bz_bytes bytes, bz_options *options, bz_findings *findings) {
    const Bz__Engine__Options *m = bz_message_unpack(arena, &bz__engine__options__descriptor, bytes);
    if (!m) return malformed("options");
    if (m->base.n_unknown_fields || !bz_precision_name((bz_precision)m->precision))
        return bz_error(BZ_UNSUPPORTED, "the engine was built with options that braze " BZ_VERSION " does not have");
    bz_shape_range *ranges = BZ_NEW(arena, bz_shape_range, m->n_shapes);
    for (size_t i = 0; i < m->n_shapes; i++) {
        const Bz__Engine__Range *r = m->shapes[i];
        ranges[i] = (bz_shape_range){r->input, unpack_shape(r->min), unpack_shape(r->opt), unpack_shape(r->max)};
    }
    options->precision = (bz_precision)m->precision;
    options->effort = m->effort;
    options->workspace = m->workspace;
    options->max_batch = m->max_batch;
    options->shapes = ranges;
    options->shape_count = (int)m->n_shapes;
    options->outputs = (const char *const *)m->outputs;
    options->output_count = (int)m->n_outputs;
    return unpack_precision(arena, m, options, findings);
}

bz_bytes bz_maker_pack(bz_arena *arena, const bz_engine *e) {
    Bz__Engine__Maker *m = NEW_MESSAGE(arena, maker);
    m->device = (char *)bz_device_kind_name(e->options.device);
    m->target = (char *)e->target;
    m->version = BZ_VERSION;
    m->build = (char *)bz_build_id;
    return bz_message_pack(arena, &m->base);
}

bz_status bz_maker_unpack(bz_arena *arena, bz_bytes bytes, bz_maker *out) {
    const Bz__Engine__Maker *m = bz_message_unpack(arena, &bz__engine__maker__descriptor, bytes);
    if (!m) return malformed("origins");
    const bool cuda = !strcmp(m->device, bz_device_kind_name(BZ_DEVICE_CUDA));
    *out = (bz_maker){cuda ? BZ_DEVICE_CUDA : BZ_DEVICE_CPU, m->target, m->version, m->build};
    return BZ_OK;
}

static Bz__Engine__Port *pack_port(bz_arena *a, const bz_plan_port *port) {
    Bz__Engine__Port *m = NEW_MESSAGE(a, port);
    m->type = (int32_t)port->type;
    m->shape = pack_shape(a, &port->shape);
    m->tuned = pack_shape(a, &port->tuned);
    return m;
}

static bz_plan_port unpack_port(bz_arena *a, const Bz__Engine__Port *m) {
    (void)a;
    return (bz_plan_port){(bz_type)m->type, unpack_shape(m->shape), unpack_shape(m->tuned)};
}

static Bz__Engine__Port *pack_tensor(bz_arena *a, const bz_tensor_info *tensor) {
    bz_plan_port *port = BZ_NEW(a, bz_plan_port, 1);
    *port = (bz_plan_port){tensor->type, tensor->shape};
    Bz__Engine__Port *m = pack_port(a, port);
    m->name = (char *)tensor->name;
    return m;
}

static bz_tensor_info unpack_tensor(bz_arena *a, const Bz__Engine__Port *m) {
    const bz_plan_port port = unpack_port(a, m);
    return (bz_tensor_info){m->name ? m->name : "", port.type, port.shape};
}

static Bz__Engine__Guard *pack_guard(bz_arena *a, const bz_guard *guard) {
    Bz__Engine__Guard *m = NEW_MESSAGE(a, guard);
    m->value = guard->value;
    m->low = guard->low;
    m->high = guard->high;
    m->outside = guard->outside;
    m->failure = (char *)guard->failure;
    return m;
}

static bz_guard unpack_guard(bz_arena *a, const Bz__Engine__Guard *m) {
    (void)a;
    return (bz_guard){m->value, m->low, m->high, m->outside, m->failure};
}

static Bz__Engine__Buffer *pack_buffer(bz_arena *a, const bz_buffer *buffer) {
    Bz__Engine__Buffer *m = NEW_MESSAGE(a, buffer);
    m->kind = (int32_t)buffer->kind;
    m->index = buffer->index;
    m->bytes = buffer->bytes;
    m->n_below = (size_t)buffer->below.count;
    m->below = buffer->below.at;
    return m;
}

static bz_buffer unpack_buffer(bz_arena *a, const Bz__Engine__Buffer *m) {
    (void)a;
    return (bz_buffer){(bz_buffer_kind)m->kind, m->index, m->bytes, {m->below, (int)m->n_below}};
}

static ProtobufCBinaryData pack_kernel(bz_arena *a, const bz_bytes *kernel) {
    (void)a;
    return (ProtobufCBinaryData){kernel->size, (uint8_t *)kernel->data};
}

static bz_bytes unpack_kernel(bz_arena *a, ProtobufCBinaryData m) {
    char *bytes = bz_arena_alloc(a, m.len + 1, 1); /* a kernel may be text, which then ends in a NUL */
    return (bz_bytes){m.len ? memcpy(bytes, m.data, m.len) : bytes, m.len};
}

static Bz__Engine__Launch *pack_launch(bz_arena *a, const bz_launch *launch) {
    Bz__Engine__Launch *m = NEW_MESSAGE(a, launch);
    m->kernel = launch->kernel;
    m->words = LIST_BYTES(launch->words);
    return m;
}

static bz_launch unpack_launch(bz_arena *a, const Bz__Engine__Launch *m) {
    (void)a;
    return (bz_launch){m->kernel, BYTES_LIST(bz_word, m->words)};
}

static Bz__Engine__Step *pack_step(bz_arena *a, const bz_step *step) {
    Bz__Engine__Step *m = NEW_MESSAGE(a, step);
    m->name = (char *)step->name;
    m->tactic = (char *)step->tactic;
    m->precision = (char *)step->precision;
    m->n_origin = (size_t)step->origin.count;
    m->origin = (int32_t *)step->origin.layers;
    PACK_LIST(a, m, launches, step->launches, pack_launch);
    m->n_after = (size_t)step->after.count;
    m->after = step->after.at;
    m->flops = step->flops;
    m->bytes = step->bytes;
    return m;
}

static bz_step unpack_step(bz_arena *a, const Bz__Engine__Step *m) {
    bz_step step = {.name = m->name,
                    .tactic = m->tactic,
                    .precision = m->precision,
                    .origin = {(int)m->n_origin, m->origin},
                    .after = {m->after, (int)m->n_after},
                    .flops = m->flops,
                    .bytes = m->bytes};
    UNPACK_LIST(a, m, launches, step.launches, unpack_launch);
    return step;
}

static Bz__Engine__Operand *pack_operand(bz_arena *a, const bz_call_operand *operand) {
    Bz__Engine__Operand *m = NEW_MESSAGE(a, operand);
    m->variable = operand->variable;
    m->type = (int32_t)operand->type;
    m->shape = pack_shape(a, &operand->shape);
    return m;
}

static bz_call_operand unpack_operand(bz_arena *a, const Bz__Engine__Operand *m) {
    (void)a;
    return (bz_call_operand){m->variable, (bz_type)m->type, unpack_shape(m->shape)};
}

static Bz__Engine__Call *pack_call(bz_arena *a, const bz_call *call) {
    Bz__Engine__Call *m = NEW_MESSAGE(a, call);
    m->recipe = pack_kernel(a, &call->recipe);
    m->layer = call->layer;
    m->input_count = call->input_count;
    PACK_LIST(a, m, operands, call->operands, pack_operand);
    m->step = call->step;
    return m;
}

static bz_call unpack_call(bz_arena *a, const Bz__Engine__Call *m) {
    bz_call call = {{m->recipe.data, m->recipe.len}, m->layer, m->input_count, .step = m->step};
    UNPACK_LIST(a, m, operands, call.operands, unpack_operand);
    return call;
}

static Bz__Engine__Tensor *pack_located(bz_arena *a, const bz_plan_tensor *tensor) {
    Bz__Engine__Tensor *m = NEW_MESSAGE(a, tensor);
    m->name = (char *)tensor->name;
    m->format = (char *)tensor->format;
    m->layer = tensor->layer;
    m->step = tensor->step;
    m->buffer = tensor->place.buffer;
    m->type = (int32_t)tensor->place.type;
    m->shape = pack_shape(a, &tensor->place.shape);
    m->offset = tensor->place.offset;
    m->n_strides = m->shape->n_dims;
    m->strides = (int64_t *)tensor->place.strides;
    return m;
}

static bz_plan_tensor unpack_located(bz_arena *a, const Bz__Engine__Tensor *m) {
    (void)a;
    bz_place place = {m->buffer, (bz_type)m->type, unpack_shape(m->shape), m->offset};
    for (size_t i = 0; i < BZ_MIN(m->n_strides, BZ_MAX_RANK); i++) place.strides[i] = m->strides[i];
    return (bz_plan_tensor){m->name, m->format, m->layer, m->step, place};
}

static Bz__Engine__Variant *pack_variant(bz_arena *a, bz_variant *const *variant) {
    const bz_variant *v = *variant;
    const bz_plan *plan = v->plan;
    Bz__Engine__Variant *m = NEW_MESSAGE(a, variant);
    m->profile = v->profile;
    m->n_layers = (size_t)v->layers.count;
    m->layers = (char **)v->layers.at;
    m->n_layer_types = m->n_layers;
    m->layer_types = (char **)v->layer_types.at;
    m->n_folded = (size_t)plan->folded.count;
    m->folded = plan->folded.at;
    PACK_LIST(a, m, tensors, plan->tensors, pack_located);
    m->program = LIST_BYTES(plan->program);
    PACK_LIST(a, m, inputs, plan->inputs, pack_port);
    PACK_LIST(a, m, outputs, plan->outputs, pack_port);
    PACK_LIST(a, m, guards, plan->guards, pack_guard);
    PACK_LIST(a, m, buffers, plan->buffers, pack_buffer);
    m->n_arena_order = (size_t)plan->arena_order.count;
    m->arena_order = plan->arena_order.at;
    PACK_LIST(a, m, kernels, plan->kernels, pack_kernel);
    PACK_LIST(a, m, steps, plan->steps, pack_step);
    m->statements = LIST_BYTES(plan->script.statements);
    PACK_LIST(a, m, checks, plan->script.checks, pack_guard);
    m->symbols = LIST_BYTES(plan->script.symbols);
    PACK_LIST(a, m, calls, plan->script.calls, pack_call);
    m->variable_count = plan->script.variable_count;
    return m;
}

static void unpack_variant(bz_engine *e, const Bz__Engine__Variant *m) {
    bz_arena *a = &e->arena;
    BZ_PUSH(a, e->variants, bz_variant_create());
    bz_variant *v = e->variants.at[e->variants.count - 1];
    v->profile = m->profile;
    v->layers = (bz_names){(const char **)m->layers, (int)m->n_layers};
    v->layer_types = (bz_names){(const char **)m->layer_types, (int)m->n_layer_types};
    v->pinned = BZ_NEW(a, bz_array, m->n_inputs);
    bz_plan *plan = v->plan = BZ_NEW(a, bz_plan, 1);
    *plan = (bz_plan){.target = e->target,
                      .program = BYTES_LIST(bz_dim_instruction, m->program),
                      .arena_order = {m->arena_order, (int)m->n_arena_order},
                      .folded = {m->folded, (int)m->n_folded}};
    UNPACK_LIST(a, m, tensors, plan->tensors, unpack_located);
    UNPACK_LIST(a, m, inputs, plan->inputs, unpack_port);
    UNPACK_LIST(a, m, outputs, plan->outputs, unpack_port);
    UNPACK_LIST(a, m, guards, plan->guards, unpack_guard);
    UNPACK_LIST(a, m, buffers, plan->buffers, unpack_buffer);
    UNPACK_LIST(a, m, kernels, plan->kernels, unpack_kernel);
    UNPACK_LIST(a, m, steps, plan->steps, unpack_step);
    plan->script = (bz_script){BYTES_LIST(bz_statement, m->statements), .symbols = BYTES_LIST(bz_dim, m->symbols),
                               m->variable_count};
    UNPACK_LIST(a, m, checks, plan->script.checks, unpack_guard);
    UNPACK_LIST(a, m, calls, plan->script.calls, unpack_call);
}

bz_bytes bz_plans_pack(bz_arena *arena, const bz_engine *e) {
    Bz__Engine__Plans *m = NEW_MESSAGE(arena, plans);
    PACK_LIST(arena, m, inputs, e->inputs, pack_tensor);
    PACK_LIST(arena, m, outputs, e->outputs, pack_tensor);
    PACK_LIST(arena, m, variants, e->variants, pack_variant);
    return bz_message_pack(arena, &m->base);
}

bz_status bz_plans_unpack(bz_engine *e, bz_bytes bytes) {
    const Bz__Engine__Plans *m = bz_message_unpack(&e->arena, &bz__engine__plans__descriptor, bytes);
    if (!m) return malformed("plans");
    UNPACK_LIST(&e->arena, m, inputs, e->inputs, unpack_tensor);
    UNPACK_LIST(&e->arena, m, outputs, e->outputs, unpack_tensor);
    for (size_t i = 0; i < m->n_variants; i++) {
        if (m->variants[i]->n_inputs != m->n_inputs || m->variants[i]->n_outputs != m->n_outputs)
            return malformed("plans");
        unpack_variant(e, m->variants[i]);
    }
    return BZ_OK;
}
