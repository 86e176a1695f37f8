/* What the fronts for TensorRT's programs share. See docs/from-tensorrt.md. */
#ifndef BRAZE_TENSORRT_H
#define BRAZE_TENSORRT_H

#include "inspect.h"
#include "network.h"
#include "precision.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Building ---- */

/* The bits of TensorRT 10's builder flags that matter to results. */
enum {
    BZ_TENSORRT_FP16 = 1 << 0,
    BZ_TENSORRT_INT8 = 1 << 1,
    BZ_TENSORRT_TF32 = 1 << 6,
    BZ_TENSORRT_FP8 = 1 << 15,
    BZ_TENSORRT_BF16 = 1 << 17,
    BZ_TENSORRT_STRIP_PLAN = 1 << 19,
    BZ_TENSORRT_INT4 = 1 << 22,
    BZ_TENSORRT_FP4 = 1 << 26,
};

/* A layer's precision. One that the flags do not allow is ignored if that can only make results more exact. */
typedef struct {
    const char *layers; /* as in bz_pin */
    bz_type type;
} bz_tensorrt_pin;

typedef struct {
    /* Sets an address on the device for each input, unless it leaves *found false. */
    bz_status (*next_batch)(void *user, void **addresses, bool *found);
    void (*write_cache)(void *user, const char *text);
    void *user;
    int algorithm; /* the number in TensorRT's CalibrationAlgoType */
    int batch;     /* the first size of an input that has no range and leaves it open */
    /* The calibration profile. A batch has its `opt` shapes, else those of the first profile. */
    const bz_shape_range *shapes;
    int shape_count;
    bool on_host; /* the addresses are the host's instead */
} bz_tensorrt_calibrator;

typedef struct {
    uint32_t flags;
    int level; /* of optimisation, 0 to 5 */
    const bz_tensorrt_pin *pins;
    int pin_count;

    /* These serve the flags INT8 and FP8, unless the network quantises by itself. A cache replaces the calibrator. */
    const bz_tensor_range *ranges;
    int range_count;
    const void *cache;
    size_t cache_size;
    const bz_tensorrt_calibrator *calibrator;
    bool timing_only; /* without any of them, ranges are made up */
} bz_tensorrt_config;

/* bz_engine_build() with the precision, effort, pins and calibration that follow from the configuration. A flag that
 * braze cannot honour is refused, unless ignoring it cannot change results. */
BZ_API bz_status bz_tensorrt_build(bz_network *network, const bz_tensorrt_config *config, const bz_options *options,
                                   bz_engine **out);
/* Sets the device: $BRAZE_TENSORRT_DEVICE if that is "cpu" or "cuda", and on a GPU that of the current CUDA context. */
BZ_API bz_status bz_tensorrt_choose_device(bz_options *options);

/* ---- Networks ---- */

/* The domain of layers that are TensorRT's, such as "Convolution" and "Shuffle". */
#define BZ_TENSORRT_DOMAIN "tensorrt"

/* The last field of a plugin that was written for TensorRT, which holds what it has serialised. */
#define BZ_TENSORRT_PLUGIN_STATE "tensorrt_state"

/* Reads the bytes, else the file. With both, weights are looked for beside the file if it has those bytes. */
BZ_API bz_status bz_tensorrt_parse(const void *bytes, size_t size, const char *path, bz_network **out);
/* Gives a network without outputs. Without a `model`, weights are random. */
BZ_API bz_status bz_tensorrt_parse_caffe(const char *deploy, const char *model, bool implicit_batch, bz_network **out);
/* Fails if the outputs need a layer that is neither an operator nor a plugin, as a parser of TensorRT's does. */
BZ_API bz_status bz_tensorrt_check_operators(const bz_network *network);
/* Gives inputs and outputs the types that a parser of that release does: FP32 for FP64, and before release 10, INT32
 * for INT64. */
BZ_API bz_status bz_tensorrt_narrow_ports(bz_network *network, int release);
/* Whether that is the name of an operator or a plugin. */
BZ_API bool bz_tensorrt_has_operator(const char *type);
/* Adds a layer without attributes, and names it and its outputs as TensorRT does. `kind` is a layer of
 * BZ_TENSORRT_DOMAIN or, with a count of `plugin_outputs`, a plugin. An operand is a tensor's name, or else weights,
 * which are left out if they are empty and not the first. */
BZ_API bz_status bz_tensorrt_add_layer(bz_network *network, const char *kind, const bz_tensor *operands, int count,
                                       int plugin_outputs);
/* Has a layer read such an operand. Empty weights take the place of other weights, but not of a tensor. */
BZ_API bz_status bz_tensorrt_set_operand(bz_network *network, int layer, int index, const bz_tensor *operand);
/* Sets an attribute, and drops the input that stood for it, such as a Shuffle's second for "reshape_dims". */
BZ_API bz_status bz_tensorrt_set_attribute(bz_network *network, int layer, const bz_field *attribute);
/* The number in TensorRT's LayerType that suits a layer's type best. */
BZ_API int bz_tensorrt_layer_type(const char *type);
/* The number of a standard plugin's outputs; 1 for any other. */
BZ_API int bz_tensorrt_plugin_outputs(const char *name);
/* Changes a tensor's type by adding a cast. The layers that read it so far keep the earlier type. */
BZ_API bz_status bz_tensorrt_set_type(bz_network *network, const char *tensor, bz_type type);

/* ---- Engines ---- */

/* At least 1. */
BZ_API int bz_tensorrt_profile_count(const bz_engine *engine);
/* An input without a range has its declared shape three times. */
BZ_API bz_status bz_tensorrt_profile(const bz_engine *engine, int profile, int input, bz_shape_range *out);
/* Fails unless the shape is within that range. */
BZ_API bz_status bz_tensorrt_check_shape(const bz_engine *engine, int profile, int input, const bz_shape *shape);

/* What TensorRT's inspector says, as JSON or plainly: of the engine, or of its layers, in a line for each. These are
 * the steps, each named after the network's layers, joined by " + ". */
BZ_API bz_status bz_tensorrt_inspect(const bz_engine *engine, bool as_json, char **text);
BZ_API bz_status bz_tensorrt_inspect_layers(const bz_engine *engine, bool as_json, char **text);

typedef struct {
    const char *layer, *weights; /* names, which are valid until the next refit */
    int role;                    /* the number in TensorRT's WeightsRole */
} bz_tensorrt_role;

/* Counts the weights that have a role in a layer, and lists as many as `out` has room for. */
BZ_API bz_status bz_tensorrt_roles(bz_engine *engine, bz_tensorrt_role *out, int capacity, int *count);

/* ---- Contexts ---- */

typedef enum {
    BZ_TENSORRT_GIVEN,     /* at `array.data`, which is trusted to have room */
    BZ_TENSORRT_ALLOCATED, /* an output, by the program's allocator */
    BZ_TENSORRT_INTERNAL,  /* an output that stays in the context's own buffer */
} bz_tensorrt_placement;

/* There is one for each input and then each output. Only an input needs a type and a shape. */
typedef struct {
    bz_array array;
    bz_tensorrt_placement placement;
} bz_tensorrt_binding;

/* Gives device memory for the output at that place among the bindings, or NULL. */
typedef void *bz_tensorrt_allocate(void *user, int binding, const bz_array *output);

/* Sets the bindings to the engine's types and shapes, without addresses. */
BZ_API void bz_tensorrt_clear_bindings(const bz_engine *engine, bz_tensorrt_binding *bindings);
/* Sets the implicit batch. Without one, the batch must be 1 or the first input's. */
BZ_API bz_status bz_tensorrt_set_batch(const bz_engine *engine, bz_tensorrt_binding *bindings, bool implicit,
                                       int batch);
/* A binding's shape. An output's is the engine's until all inputs have theirs. */
BZ_API bz_status bz_tensorrt_shape(bz_context *context, const bz_tensorrt_binding *bindings, int index, bz_shape *out);
/* Starts a run. It is waited for only if the data decides a size for `allocate`. */
BZ_API bz_status bz_tensorrt_enqueue(bz_context *context, const bz_tensorrt_binding *bindings,
                                     bz_tensorrt_allocate *allocate, void *user, void *stream);
/* bz_context_profile_steps() with the inspector's names. */
BZ_API bz_status bz_tensorrt_time_layers(bz_context *context, int count, bz_profiler *profiler, void *user);
/* Records a CUevent on the stream. On the CPU it does nothing. */
BZ_API bz_status bz_tensorrt_record(const bz_context *context, void *event, void *stream);

#ifdef __cplusplus
}
#endif

#endif
