/* Calibration, and precision layer by layer. Both are parts of bz_options; see docs/precision.md. */
#ifndef BRAZE_PRECISION_H
#define BRAZE_PRECISION_H

#include "braze.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Holds layers at FP32, at FP16 in an 8-bit engine, or at the engine's own precision even where that would not pay. Of
 * several pins that match a layer, the last counts. One that matches none is an error. */
typedef struct bz_pin {
    const char *layers; /* a layer's name, else a pattern as in a shell: "head.*" */
    bz_precision precision;
    const char *reason; /* for reports; may be NULL */
} bz_pin;

/* The magnitude that a tensor's greatest 8-bit level stands for; TensorRT's "dynamic range". */
typedef struct {
    const char *tensor;
    float limit;
} bz_tensor_range;

/* How samples give an INT8 tensor its range. FP8 always takes the greatest magnitude. */
typedef enum {
    BZ_CALIBRATION_PERCENTILE, /* what `percentile` percent of the non-zero magnitudes stay within */
    BZ_CALIBRATION_MINMAX,     /* the greatest magnitude */
    BZ_CALIBRATION_ENTROPY,    /* the range that loses the least information */
} bz_calibration_method;

/* Start from BZ_CALIBRATION_INIT. */
typedef struct bz_calibration {
    size_t size; /* as in bz_options */

    /* Samples, on the host. Each has an array for each of the model's inputs. Along their first axis they are cut or
     * joined to a batch that the engine takes. */
    const bz_array *samples;
    int sample_count;
    /* Gives further samples until it leaves *found false. The arrays are copied before its next call. A status other
     * than BZ_OK ends the build with that status. */
    bz_status (*next_sample)(void *user, bz_array *inputs, bool *found);
    void *user;

    bz_calibration_method method;
    double percentile;
    /* The most that an output may differ from FP32 over the samples, as a relative L2 error. Layers are raised to a
     * higher precision until that holds. Negative for the usual budget of the precision; INFINITY for none. */
    double max_error;

    /* Ranges that are known already. They override those of the cache, which override those of the samples. */
    const bz_tensor_range *ranges;
    int range_count;
    const void *cache; /* the bytes of a TensorRT calibration cache */
    size_t cache_size;

    /* Makes up the ranges that are missing. The engine then has its true speed, and results that mean nothing. */
    bool timing_only;
} bz_calibration;

#define BZ_CALIBRATION_INIT \
    { sizeof(bz_calibration), NULL, 0, NULL, NULL, BZ_CALIBRATION_PERCENTILE, 99.999, -1, NULL, 0, NULL, 0, false }

/* "percentile", "minmax", "entropy"; NULL for a number that is no method. */
BZ_API const char *bz_calibration_method_name(bz_calibration_method method);

/* The engine's ranges as the text of a TensorRT calibration cache, to be released with bz_free(). bz_engine_options()
 * has them too, along with the pins that the builder added. */
BZ_API bz_status bz_engine_calibration_cache(const bz_engine *engine, char **text);

#ifdef __cplusplus
}
#endif

#endif
