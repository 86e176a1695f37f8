/* braze's C API: parse a model, build an engine, save and load it, and run it. See docs/c-api.md.
 *
 * No call aborts, exits or prints. Arguments are borrowed for the call unless it says otherwise. What a call creates
 * belongs to the caller, and is NULL after a failure. Destroy functions accept NULL and may be called in any order.
 * Networks and engines may be shared between threads; a context serves one thread at a time. */
#ifndef BRAZE_BRAZE_H
#define BRAZE_BRAZE_H

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bz_network bz_network;
typedef struct bz_engine bz_engine;
typedef struct bz_context bz_context;

BZ_API const char *bz_version(void);
/* The cause of this thread's latest failure. */
BZ_API const char *bz_last_error(void);
/* Frees the bytes of bz_engine_serialise() and the text of a report. */
BZ_API void bz_free(void *memory);

/* ---- Options ---- */

typedef enum {
    BZ_DEVICE_DEFAULT, /* to build, the GPU if there is one; to load, the engine's own kind */
    BZ_DEVICE_CPU,
    BZ_DEVICE_CUDA,
    BZ_DEVICE_NONE, /* to load an engine only to inspect it */
} bz_device_kind;

/* Fixes or bounds an input, overriding what the model declares. The engine is tuned for `opt`. An input's n-th range
 * belongs to profile n; in profiles beyond its last range it keeps its first. */
typedef struct {
    const char *input;
    bz_shape min, opt, max;
} bz_shape_range;

/* Start from BZ_OPTIONS_INIT. NULL stands for the same. */
typedef struct {
    size_t size; /* of this struct as the caller knows it, which lets later releases add fields */

    /* Where the engine runs. */
    bz_device_kind device;
    int device_index;
    const char *arch;   /* "sm_90": builds for that GPU, present or not */
    int threads;        /* of the CPU; 0 for all that the process may use */
    bz_monitor monitor; /* the engine keeps `log` and `user` for its whole life */

    /* How it is built. These are saved in the engine, and loading ignores them. */
    bz_precision precision;
    int effort;        /* 0 trusts the cost model; 1 to 3 time more and more tactics */
    int64_t workspace; /* the most scratch bytes that one tactic may take */
    const bz_shape_range *shapes;
    int shape_count;
    const char *const *outputs; /* tensors that replace the model's outputs */
    int output_count;
    int64_t max_batch; /* if not 0, the first size of each input without a range is 1 to this, and is tuned for this */

    bz_allocator allocator; /* all NULL for the driver's own; not saved, and kept for the engine's whole life */

    /* See precision.h. The engine saves the pins, and the ranges that calibration ends with. */
    const struct bz_pin *pins;
    int pin_count;
    const struct bz_calibration *calibration;
} bz_options;

#define BZ_OPTIONS_INIT                                                                                               \
    {                                                                                                                 \
        sizeof(bz_options), BZ_DEVICE_DEFAULT, 0, NULL, 0, {NULL, NULL, NULL}, BZ_PRECISION_FP32, 2, INT64_MAX, NULL, \
            0, NULL, 0, 0, {NULL, NULL, NULL}, NULL, 0, NULL                                                          \
    }

/* "fp16"; NULL for a number that is no precision. */
BZ_API const char *bz_precision_name(bz_precision precision);

/* How many GPUs the NVIDIA driver finds; 0 without one. The first call starts the driver, which takes tenths of a
 * second; see `start_driver` in bz_parse_options. */
BZ_API int bz_gpu_count(void);

/* ---- Networks ---- */

/* An input or output. A rank or size that may vary is -1. The name lasts as long as what it was asked of. */
typedef struct {
    const char *name;
    bz_type type;
    bz_shape shape;
} bz_tensor_info;

/* Start from BZ_PARSE_OPTIONS_INIT. NULL stands for the same. */
typedef struct {
    size_t size; /* as in bz_options */

    /* At most one source of a Caffe or Paddle model's weights. With none, they are looked for beside its file. */
    const char *weights_path;
    const void *weights; /* the bytes of such a file */
    size_t weights_size;
    bool random_weights; /* for timing; they are the same each time */

    /* These replace the shapes that the model declares; a size that has a range is left open. A build can do that too,
     * so they matter for a network that is written out, and for random weights whose shapes follow the inputs'. */
    const bz_shape_range *shapes;
    int shape_count;

    bool start_driver; /* on another thread meanwhile, which saves a build for the GPU that time */
} bz_parse_options;

#define BZ_PARSE_OPTIONS_INIT \
    { sizeof(bz_parse_options), NULL, NULL, 0, false, NULL, 0, false }

/* Reads an ONNX, Caffe or Paddle model, told apart by content; see docs/caffe-and-paddle.md. Its files must not change
 * in place while the network, or an engine built from it, exists. */
BZ_API bz_status bz_network_parse_file(const char *path, bz_network **out);
BZ_API bz_status bz_network_parse(const void *bytes, size_t size, bz_network **out);
BZ_API bz_status bz_network_parse_file_with(const char *path, const bz_parse_options *options, bz_network **out);
BZ_API bz_status bz_network_parse_with(const void *bytes, size_t size, const bz_parse_options *options,
                                       bz_network **out);
BZ_API void bz_network_destroy(bz_network *network);
BZ_API bz_model_format bz_network_format(const bz_network *network);
BZ_API int bz_network_input_count(const bz_network *network);
BZ_API bz_status bz_network_input(const bz_network *network, int index, bz_tensor_info *out);
/* Its inputs, outputs and layers, as the JSON of `braze inspect`. Of the options, only the shapes count. */
BZ_API bz_status bz_network_inspect(const bz_network *network, const bz_options *options, char **json);

/* ---- Engines ---- */

BZ_API bz_status bz_engine_build(bz_network *network, const bz_options *options, bz_engine **out);
/* `path` is always the earlier file or the whole new one. */
BZ_API bz_status bz_engine_save(const bz_engine *engine, const char *path);
/* Quicker than one after the other, as much of the file is written during the build. */
BZ_API bz_status bz_engine_build_and_save(bz_network *network, const char *path, const bz_options *options,
                                          bz_engine **out);
BZ_API bz_status bz_engine_serialise(const bz_engine *engine, void **bytes, size_t *size);
/* An engine holds machine code: load only what you would run as a program. One that was made for another device or by
 * another build of braze is planned again, with a log line. On a GPU it belongs to the CUDA context that is current,
 * else to the primary one. The file is mapped: replace it by renaming, as bz_engine_save() does, never in place. */
BZ_API bz_status bz_engine_load_file(const char *path, const bz_options *options, bz_engine **out);
BZ_API bz_status bz_engine_load(const void *bytes, size_t size, const bz_options *options, bz_engine **out);
/* Loads `engine_path` if it is sound and was built from this model with these options, for this device and by this
 * build of braze. Otherwise builds the engine and saves it there. Processes may do this at the same time. */
BZ_API bz_status bz_engine_load_or_build(const char *model_path, const char *engine_path, const bz_options *options,
                                         bz_engine **out);
/* The same for a network that is parsed or made already. */
BZ_API bz_status bz_engine_load_or_build_network(bz_network *network, const char *engine_path,
                                                 const bz_options *options, bz_engine **out);
/* Whether the file can be read and starts as an engine does. */
BZ_API bool bz_is_engine_file(const char *path);
BZ_API void bz_engine_destroy(bz_engine *engine);

/* The options it was built with and the device it is on. They last as long as the engine. */
BZ_API const bz_options *bz_engine_options(const bz_engine *engine);
BZ_API const char *bz_engine_device_name(const bz_engine *engine);
BZ_API int bz_engine_input_count(const bz_engine *engine);
BZ_API int bz_engine_output_count(const bz_engine *engine);
BZ_API bz_status bz_engine_input(const bz_engine *engine, int index, bz_tensor_info *out);
BZ_API bz_status bz_engine_output(const bz_engine *engine, int index, bz_tensor_info *out);
/* The input's shape that the first profile is tuned for. Where planning waits for the first run, that of
 * bz_engine_input(). */
BZ_API bz_status bz_engine_tuned_shape(const bz_engine *engine, int input, bz_shape *out);
/* The tensor's index, or -1. */
BZ_API int bz_engine_find_input(const bz_engine *engine, const char *name);
BZ_API int bz_engine_find_output(const bz_engine *engine, const char *name);
/* What the builder did, as the JSON of `braze inspect`. */
BZ_API bz_status bz_engine_inspect(const bz_engine *engine, char **json);

/* ---- Contexts ---- */

BZ_API bz_status bz_context_create(bz_engine *engine, bz_context **out);
/* Waits for the context's latest work, on whichever stream. Replays of a caller's CUDA graph must have ended. */
BZ_API void bz_context_destroy(bz_context *context);

/* Runs on host memory and waits. The arrays have an entry for each input and output. The outputs' elements belong to
 * the context, until its next run. Addresses that were bound before are forgotten. */
BZ_API bz_status bz_context_run(bz_context *context, const bz_array *inputs, bz_array *outputs);

/* The calls below are asynchronous. `stream` is a CUstream or cudaStream_t, and NULL is CUDA's default stream. On the
 * CPU, streams are ignored, device memory is host memory, and work has ended when the call returns. */
typedef enum { BZ_MEMORY_HOST, BZ_MEMORY_DEVICE } bz_memory;

/* The stream that bz_context_run() uses. */
BZ_API void *bz_context_stream(const bz_context *context);
/* Later runs read the input at the device address `input->data`, which may be NULL while only shapes are asked for. */
BZ_API bz_status bz_context_bind_input(bz_context *context, int index, const bz_array *input);
/* Later runs write the output to `address`, which has room for `capacity` bytes and overlaps no other tensor. With
 * NULL, as at first, they write to a buffer of the context's. */
BZ_API bz_status bz_context_bind_output(bz_context *context, int index, void *address, size_t capacity);
/* Copies the input to a buffer of the context's, and binds that. Device memory and pinned host memory are read only
 * when the stream gets there. */
BZ_API bz_status bz_context_write_input(bz_context *context, int index, const bz_array *input, bz_memory from,
                                        void *stream);
/* The output's type and shape for the inputs as they are bound, and its device address: NULL if it is a buffer of the
 * context's that the next run will allocate. Inputs whose values decide shapes are read now. A size that only a run can
 * tell is that of the latest run with these input shapes, or -1. */
BZ_API bz_status bz_context_output(bz_context *context, int index, bz_array *out);
/* Whether the shapes of bz_context_output() are certain. If not, the data decides: ask again after the run. */
BZ_API bz_status bz_context_knows_shapes(bz_context *context, bool *out);
/* Copies an output of the latest run. */
BZ_API bz_status bz_context_read_output(bz_context *context, int index, void *to, size_t capacity, bz_memory where,
                                        void *stream);
/* Starts a run. With shapes and addresses that the context has seen lately, it allocates nothing. */
BZ_API bz_status bz_context_enqueue(bz_context *context, void *stream);
/* Binds an array on the device to each input and then each output, and starts a run; but only if the outputs are
 * certain to have those types and shapes. For callers to whom each call is dear. */
BZ_API bz_status bz_context_try_enqueue(bz_context *context, const bz_array *tensors, void *stream, bool *started);
/* Bad data (an index out of range, an overflow of FP16) is a BZ_RUN_ERROR that names the layer. It is reported once, by
 * whichever comes first of bz_context_status(), which does not wait, bz_context_wait() and the next run. */
BZ_API bz_status bz_context_status(bz_context *context);
BZ_API bz_status bz_context_wait(bz_context *context, void *stream);
/* Makes the call that is running a loop of the model return BZ_CANCELLED after the present iteration. Without one it
 * does nothing. Any thread or signal handler may call it while the context exists, which stays usable. */
BZ_API void bz_context_cancel(bz_context *context);
/* Has `poll` called on the running thread, about ten times a second in a loop of the model, and between the steps of
 * building a variant. False cancels the run. It may not use the engine or its contexts. NULL ends the calls. */
typedef bool bz_poll(void *user);
BZ_API void bz_context_set_poll(bz_context *context, bz_poll *poll, void *user);

/* Runs `count` times back to back on the bound inputs, and gives each run's device time in microseconds. */
BZ_API bz_status bz_context_time(bz_context *context, int count, double *us);
/* Each step's median time over `count` runs on the bound inputs, as the JSON of `braze profile`. A `count` of 0 stands
 * for about a second's worth. Other runs carry no instrumentation. */
BZ_API bz_status bz_context_profile(bz_context *context, int count, char **json);

/* ---- Arrays and tensor files ---- */

/* NumPy's spelling; NULL for a number that is no type. */
BZ_API const char *bz_type_name(bz_type type);
BZ_API bool bz_type_is_real(bz_type type);
/* -1 if the type or shape is invalid. */
BZ_API int64_t bz_array_count(const bz_array *array);
BZ_API int64_t bz_array_bytes(const bz_array *array);
/* One element of a host array; NaN if there is none. */
BZ_API double bz_array_element(const bz_array *array, int64_t index);
/* Fills to->data with the elements of `from`, converted as ONNX's Cast does. Both are on the host. */
BZ_API bz_status bz_array_convert(const bz_array *from, const bz_array *to);

typedef struct {
    const char *name; /* "" if the file has none */
    bz_array array;
} bz_tensor;

/* Reads a .npy file or an ONNX TensorProto. */
BZ_API bz_status bz_tensor_load(const char *path, bz_tensor **out);
BZ_API void bz_tensor_destroy(bz_tensor *tensor);
/* Writes a .npy file. */
BZ_API bz_status bz_array_save(const bz_array *array, const char *path);

typedef struct {
    char chars[BZ_MAX_RANK * 21 + 1];
} bz_shape_string;
/* "1x3x?x224", "scalar" or "any". */
BZ_API bz_shape_string bz_shape_format(const bz_shape *shape);
/* A model's names, and so messages, may hold any bytes. This turns those that are not UTF-8 into '?'. */
BZ_API char *bz_repair_utf8(char *text);

#ifdef __cplusplus
}
#endif

#endif
