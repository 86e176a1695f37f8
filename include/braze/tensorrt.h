/* What the fronts for TensorRT's programs share. See docs/from-tensorrt.md. */
#ifndef BRAZE_TENSORRT_H
#define BRAZE_TENSORRT_H

#include "braze.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The domain of layers that are TensorRT's, such as "Convolution" and "Shuffle". */
#define BZ_TENSORRT_DOMAIN "tensorrt"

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

/* Sets the precision and the effort from builder flags and an optimisation level of 0 to 5. A flag that braze cannot
 * honour is refused, unless ignoring it cannot change results. */
BZ_API bz_status bz_tensorrt_configure(uint32_t flags, int level, bz_options *options);
/* Sets the device: $BRAZE_TENSORRT_DEVICE if that is "cpu" or "cuda", and on a GPU that of the current CUDA context. */
BZ_API bz_status bz_tensorrt_choose_device(bz_options *options);
/* Fails if the outputs need a layer that is neither an operator nor a plugin, as a parser of TensorRT's does. */
BZ_API bz_status bz_tensorrt_check_operators(const bz_network *network);
/* The engine's steps as the JSON of TensorRT's inspector. Their names are those of bz_context_profile(). */
BZ_API bz_status bz_tensorrt_inspect(const bz_engine *engine, char **json);

#ifdef __cplusplus
}
#endif

#endif
