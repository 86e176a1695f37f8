/* The rules that the Python, C++ and command-line fronts for TensorRT share. */
#include "braze/tensorrt.h"
#include "api/api.h"
#include "cuda/driver.h"
#include "inspect/json.h"
#include "lower/catalogue.h"

#include <stdlib.h>

bz_status bz_tensorrt_configure(uint32_t flags, int level, bz_options *options) {
    static const struct {
        uint32_t flag;
        const char *name;
    } refused[] = {{BZ_TENSORRT_INT8, "INT8"},
                   {BZ_TENSORRT_FP8, "FP8"},
                   {BZ_TENSORRT_INT4, "INT4"},
                   {BZ_TENSORRT_FP4, "FP4"},
                   {BZ_TENSORRT_STRIP_PLAN, "engines without weights"}};
    static const int efforts[] = {0, 1, 1, 2, 3, 3};
    BZ_REQUIRE(options && level >= 0 && level < BZ_COUNT(efforts));
    for (int i = 0; i < BZ_COUNT(refused); i++)
        if (flags & refused[i].flag)
            return bz_error(BZ_UNSUPPORTED, "braze does not build %s; it has FP32, TF32, FP16 and BF16",
                            refused[i].name);
    options->effort = efforts[level];
    options->precision = flags & BZ_TENSORRT_FP16   ? BZ_PRECISION_FP16
                         : flags & BZ_TENSORRT_BF16 ? BZ_PRECISION_BF16
                         : flags & BZ_TENSORRT_TF32 ? BZ_PRECISION_TF32
                                                    : BZ_PRECISION_FP32;
    return BZ_OK;
}

bz_status bz_tensorrt_choose_device(bz_options *options) {
    BZ_REQUIRE(options != NULL);
    const char *name = getenv("BRAZE_TENSORRT_DEVICE");
    if (name && *name && strcmp(name, "cpu") != 0 && strcmp(name, "cuda") != 0)
        return bz_error(BZ_INVALID_ARGUMENT, "BRAZE_TENSORRT_DEVICE is '%s', but must be cpu or cuda", name);
    options->device = !name || !*name ? BZ_DEVICE_DEFAULT : !strcmp(name, "cpu") ? BZ_DEVICE_CPU : BZ_DEVICE_CUDA;
    if (options->device == BZ_DEVICE_CPU || bz_cuda_load_driver() || bz_cu.cuCtxGetDevice(&options->device_index))
        options->device_index = 0;
    return BZ_OK;
}

static bz_status check_operators(bz_arena *scratch, void *network) {
    bz_catalogue catalogue = bz_catalogue_of(scratch, network);
    return bz_catalogue_check(&catalogue, &catalogue.network->main.outputs);
}

bz_status bz_tensorrt_check_operators(const bz_network *network) {
    BZ_REQUIRE(network != NULL);
    return bz_with_arena(check_operators, (void *)network);
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* Tools look these texts up in a table. */
static const char *format_text(const json_t *tensor) {
    static const char *const texts[][3] = {{"float32", "Row major linear FP32", "Channel major FP32 format"},
                                           {"float16", "Row major linear FP16 format", "Channel major FP16 format"},
                                           {"bfloat16", "Row major linear BFloat16 format", "BFloat16"},
                                           {"int8", "Row major Int8 format", "Channel major Int8 format"},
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
    bz_text metadata = {j->arena};
    for (size_t i = 0; i < json_array_size(origins); i++)
        bz_append(&metadata, "%s[ONNX Layer: %s]", i ? "\x1e" : "", json_string_value(json_array_get(origins, i)));
    json_t *layer = bz_json_add(j, layers, "{ss ss% ss si ss}", "Name", text_at(step, "name"), "LayerType", tactic,
                                strcspn(tactic, "/"), "TacticName", tactic, "StreamId", 0, "Metadata",
                                metadata.chars ? metadata.chars : "");
    add_tensors(j, layer, "Inputs", json_object_get(step, "inputs"));
    add_tensors(j, layer, "Outputs", json_object_get(step, "outputs"));
}

static bz_status translate(bz_json *j, const void *text) {
    json_t *report;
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

bz_status bz_tensorrt_inspect(const bz_engine *engine, char **json) {
    BZ_REQUIRE_OUT(json);
    char *report;
    BZ_TRY(bz_engine_inspect(engine, &report));
    const bz_status status = bz_json_write(translate, report, json);
    bz_free(report);
    return status;
}
