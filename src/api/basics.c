/* The library itself, and the names of its options. */
#include "api/api.h"
#include "base/util.h"
#include "cuda/backend.h"

#include <stdlib.h>

const char *bz_version(void) { return BZ_VERSION; }
const char *bz_last_error(void) { return bz_error_text(); }
void bz_free(void *memory) { free(memory); }

int bz_gpu_count(void) {
    int count;
    return bz_cuda_count_gpus(&count) ? 0 : count;
}

const char *bz_precision_name(bz_precision precision) {
    static const char *const names[] = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};
    return (unsigned)precision < (unsigned)BZ_COUNT(names) ? names[precision] : NULL;
}

const char *bz_calibration_method_name(bz_calibration_method method) {
    static const char *const names[] = {"percentile", "minmax", "entropy"};
    return (unsigned)method < (unsigned)BZ_COUNT(names) ? names[method] : NULL;
}
