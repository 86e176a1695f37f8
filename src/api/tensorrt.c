/* TensorRT's builder options, for the Python, C++ and command-line fronts. */
#include "braze/tensorrt.h"
#include "api/api.h"
#include "base/util.h"
#include "cuda/driver.h"

#include <stdlib.h>
#include <string.h>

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
