/* Engines as TensorRT's programs see them: profiles, the inspector and the roles of weights. */
#include "api/edit.h"
#include "braze/runtime.h"
#include "braze/tensorrt.h"
#include "inspect/json.h"

#include <stdlib.h>

int bz_tensorrt_profile_count(const bz_engine *engine) { return engine ? BZ_MAX(engine->profile_count, 1) : 1; }

bz_status bz_tensorrt_profile(const bz_engine *engine, int profile, int input, bz_shape_range *out) {
    BZ_REQUIRE(engine && out);
    bz_tensor_info info;
    BZ_TRY(bz_check_index("profile", profile, bz_tensorrt_profile_count(engine)));
    BZ_TRY(bz_engine_input(engine, input, &info));
    const bz_shape_range *range = bz_engine_range(engine, profile, input);
    *out = range ? *range : (bz_shape_range){info.name, info.shape, info.shape, info.shape};
    return BZ_OK;
}

bz_status bz_tensorrt_check_shape(const bz_engine *engine, int profile, int input, const bz_shape *shape) {
    BZ_REQUIRE(shape && bz_has_rank(shape));
    bz_shape_range range;
    BZ_TRY(bz_tensorrt_profile(engine, profile, input, &range));
    bool inside = range.min.rank < 0 || range.min.rank == shape->rank;
    for (int i = 0; inside && i < range.min.rank; i++)
        inside = shape->dims[i] >= BZ_MAX(range.min.dims[i], 0) &&
                 (range.max.dims[i] < 0 || shape->dims[i] <= range.max.dims[i]);
    if (inside) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "the shape %s of '%s' is not within %s to %s", bz_shape_format(shape).chars,
                    range.input, bz_shape_format(&range.min).chars, bz_shape_format(&range.max).chars);
}

/* ---- The inspector ---- */

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* Tools look these texts up in a table. */
static const char *format_text(const json_t *tensor) {
    static const char *const texts[][3] = {{"float32", "Row major linear FP32", "Channel major FP32 format"},
                                           {"float16", "Row major linear FP16 format", "Channel major FP16 format"},
                                           {"bfloat16", "Row major linear BFloat16 format", "BFloat16"},
                                           {"int8", "Row major Int8 format", "Channel major Int8 format"},
                                           {"float8_e4m3fn", "Row major linear FP8 format", "FP8"},
                                           {"uint8", "Row major linear UInt8 format", "UInt8"},
                                           {"int32", "Row major linear Int32", "Int32"},
                                           {"int64", "Row major linear Int64 format", "Int64"},
                                           {"bool", "Row major linear BOOL", "Bool"}};
    for (int i = 0; i < BZ_COUNT(texts); i++)
        if (!strcmp(text_at(tensor, "dtype"), texts[i][0]))
            return texts[i][strcmp(text_at(tensor, "format"), "linear") ? 2 : 1];
    return text_at(tensor, "dtype");
}

static void add_tensors(bz_json *j, json_t *layer, const char *key, const json_t *tensors) {
    json_t *list = bz_json_set(j, layer, key, "[]");
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *t = json_array_get(tensors, i);
        bz_json_add(j, list, "{ss ss sO ss}", "Name", text_at(t, "name"), "Location", "Device", "Dimensions",
                    json_object_get(t, "shape"), "Format/Datatype", format_text(t));
    }
}

static void add_layer(bz_json *j, json_t *layers, const json_t *step) {
    const json_t *origins = json_object_get(step, "layers");
    const char *tactic = text_at(step, "tactic");
    bz_text name = {j->arena}, metadata = {j->arena};
    for (size_t i = 0; i < json_array_size(origins); i++) {
        const char *origin = json_string_value(json_array_get(origins, i));
        bz_append(&name, "%s%s", i ? " + " : "", origin);
        bz_append(&metadata, "%s[ONNX Layer: %s]", i ? "\x1e" : "", origin);
    }
    json_t *layer = bz_json_add(j, layers, "{ss ss% ss si ss}", "Name", name.chars ? name.chars : text_at(step, "name"),
                                "LayerType", tactic, strcspn(tactic, "/"), "TacticName", tactic, "StreamId", 0,
                                "Metadata", metadata.chars ? metadata.chars : "");
    add_tensors(j, layer, "Inputs", json_object_get(step, "inputs"));
    add_tensors(j, layer, "Outputs", json_object_get(step, "outputs"));
}

typedef struct {
    const bz_engine *engine;
    bool as_json, whole;
    char **text;
} inspection;

static bz_status translate(bz_json *j, const bz_engine *engine) {
    char *text;
    json_t *report;
    BZ_TRY(bz_engine_inspect(engine, &text));
    bz_arena_defer(j->arena, free, text);
    BZ_TRY(bz_json_read(j->arena, text, &report));
    const json_t *steps = json_object_get(report, "steps");
    json_t *layers = bz_json_set(j, j->root, "Layers", "[]"), *bindings = bz_json_set(j, j->root, "Bindings", "[]");
    for (size_t i = 0; i < json_array_size(steps); i++) add_layer(j, layers, json_array_get(steps, i));
    for (int side = 0; side < 2; side++) {
        const json_t *ports = json_object_get(report, side ? "outputs" : "inputs");
        for (size_t i = 0; i < json_array_size(ports); i++)
            bz_json_add(j, bindings, "s", text_at(json_array_get(ports, i), "name"));
    }
    return BZ_OK;
}

static void append_line(bz_text *text, const json_t *layer) {
    static const char *const sides[] = {"Inputs", "Outputs"};
    const size_t start = text->size;
    bz_append(text, "Name: %s, LayerType: %s", text_at(layer, "Name"), text_at(layer, "LayerType"));
    for (int i = 0; i < BZ_COUNT(sides); i++) {
        const json_t *tensors = json_object_get(layer, sides[i]);
        bz_append(text, ", %s: [", sides[i]);
        for (size_t k = 0; k < json_array_size(tensors); k++) {
            const json_t *tensor = json_array_get(tensors, k), *sizes = json_object_get(tensor, "Dimensions");
            bz_append(text, "%s{ Name: %s, Dimensions: [", k ? ", " : "", text_at(tensor, "Name"));
            for (size_t axis = 0; axis < json_array_size(sizes); axis++)
                bz_append(text, "%s%lld", axis ? "," : "", json_integer_value(json_array_get(sizes, axis)));
            bz_append(text, "], Format/Datatype: %s }", text_at(tensor, "Format/Datatype"));
        }
        bz_append(text, "]");
    }
    bz_append(text, ", TacticName: %s", text_at(layer, "TacticName"));
    for (char *at = text->chars + start; (at = strchr(at, '\n'));) *at = ' '; /* in a name */
    bz_append(text, "\n");
}

static bool append_json(bz_text *text, const json_t *value) {
    const size_t size = json_dumpb(value, NULL, 0, 0);
    char *chars = bz_arena_alloc(text->arena, size + 1, 1);
    const bool written = size && json_dumpb(value, chars, size, 0) == size;
    bz_append(text, "%s\n", chars);
    return written;
}

static bool append_report(bz_text *text, const json_t *report, const inspection *q) {
    const json_t *layers = json_object_get(report, "Layers"), *bindings = json_object_get(report, "Bindings");
    if (q->whole && q->as_json) return append_json(text, report);
    bz_append(text, "%s", q->whole ? "Layers:\n" : "");
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (!q->as_json) append_line(text, json_array_get(layers, i));
        else if (!append_json(text, json_array_get(layers, i))) return false;
    if (q->whole) bz_append(text, "\nBindings:\n");
    for (size_t i = 0; q->whole && i < json_array_size(bindings); i++)
        bz_append(text, "%s\n", json_string_value(json_array_get(bindings, i)));
    return true;
}

static bz_status inspect(bz_arena *arena, void *argument) {
    const inspection *q = argument;
    bz_json j = bz_json_start(arena);
    bz_text text = {arena};
    BZ_TRY(translate(&j, q->engine));
    *q->text = !j.failed && append_report(&text, j.root, q) ? strdup(text.chars) : NULL;
    return *q->text ? BZ_OK : bz_error(BZ_OUT_OF_MEMORY, "out of host memory while writing a report");
}

bz_status bz_tensorrt_inspect(const bz_engine *engine, bool as_json, char **text) {
    BZ_REQUIRE_OUT(text);
    return bz_with_arena(inspect, &(inspection){engine, as_json, true, text});
}

bz_status bz_tensorrt_inspect_layers(const bz_engine *engine, bool as_json, char **text) {
    BZ_REQUIRE_OUT(text);
    return bz_with_arena(inspect, &(inspection){engine, as_json, false, text});
}

/* ---- Refitting ---- */

/* -1 if the layer's input has none. */
static int role_of(const bz_layer *layer, int input) {
    enum { KERNEL, BIAS, SHIFT, SCALE, CONSTANT };
    static const struct {
        const char *like;
        int roles[3];
    } kinds[] = {{"Conv", {-1, KERNEL, BIAS}},  {"ConvTranspose", {-1, KERNEL, BIAS}},
                 {"Gemm", {-1, KERNEL, BIAS}},  {"FullyConnected", {-1, KERNEL, BIAS}},
                 {"Scale", {-1, SHIFT, SCALE}}, {"Constant", {CONSTANT, -1, -1}}};
    if (!strcmp(layer->type, "BatchNormalization")) return -1;
    for (int i = 0; i < BZ_COUNT(kinds) && input < BZ_COUNT(kinds->roles); i++)
        if (bz_tensorrt_layer_type(layer->type) == bz_tensorrt_layer_type(kinds[i].like)) return kinds[i].roles[input];
    return -1;
}

static int list_roles(bz_network *network, bz_tensorrt_role *out, int capacity) {
    int count = 0;
    for (int i = 0; i < network->main.layers.count; i++) {
        const bz_layer *layer = network->main.layers.at[i];
        for (int k = 0; k < layer->inputs.count; k++) {
            const bz_named *tensor = bz_named_find(network, layer->inputs.at[k]);
            const int role = tensor && tensor->source == BZ_FROM_WEIGHT ? role_of(layer, k) : -1;
            if (role >= 0 && count++ < capacity) *out++ = (bz_tensorrt_role){layer->name, layer->inputs.at[k], role};
        }
    }
    return count;
}

bz_status bz_tensorrt_roles(bz_engine *engine, bz_tensorrt_role *out, int capacity, int *count) {
    BZ_REQUIRE(count && (out || capacity <= 0));
    BZ_TRY(bz_engine_weights(engine, &(const bz_tensor *){NULL}, count)); /* which reads the network */
    pthread_mutex_lock(&engine->lock);
    const bz_status status = bz_apply_edit((bz_edit){engine->network});
    *count = status ? 0 : list_roles(engine->network, out, capacity);
    pthread_mutex_unlock(&engine->lock);
    return status;
}
