/* Our declarations of the driver against the toolkit's, where one is installed. */
#include "cuda/driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#if __has_include("/usr/local/cuda/include/cuda.h")
/* Spelled before cuda.h's macros rename the functions. */
#define OUR_SYMBOL(name, suffix, ...) #name #suffix,
static const char *const our_symbols[] = {BZ_CUDA_DRIVER_FUNCTIONS(OUR_SYMBOL)};

#include "/usr/local/cuda/include/cuda.h"

#define SAME(name) _Static_assert((int)BZ_##name == (int)name, #name)
SAME(CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_ERROR_NO_DEVICE);
SAME(CUDA_ERROR_INVALID_IMAGE);
SAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
SAME(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
SAME(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
SAME(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
SAME(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME(CU_MEMHOSTALLOC_PORTABLE);
SAME(CU_MEMHOSTALLOC_DEVICEMAP);
SAME(CU_STREAM_NON_BLOCKING);
SAME(CU_STREAM_CAPTURE_STATUS_NONE);
SAME(CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(CU_EVENT_DISABLE_TIMING);
SAME(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
SAME(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
SAME(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
SAME(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
SAME(CU_TENSOR_MAP_DATA_TYPE_UINT8);
SAME(CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
SAME(CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
SAME(CU_TENSOR_MAP_DATA_TYPE_FLOAT64);
SAME(CU_TENSOR_MAP_INTERLEAVE_NONE);
SAME(CU_TENSOR_MAP_SWIZZLE_NONE);
SAME(CU_TENSOR_MAP_SWIZZLE_32B);
SAME(CU_TENSOR_MAP_SWIZZLE_64B);
SAME(CU_TENSOR_MAP_SWIZZLE_128B);
SAME(CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
SAME(CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
SAME(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #theirs)
#define SAME_PLACE(ours, member, theirs, field) \
    _Static_assert(offsetof(ours, member) == offsetof(theirs, field), #field)
SAME_SIZE(void *, CUdeviceptr);
SAME_SIZE(int, CUdevice);
SAME_SIZE(bz_cu_tensor_map, CUtensorMap);
SAME_SIZE(bz_cu_launch_attribute, CUlaunchAttribute);
SAME_PLACE(bz_cu_launch_attribute, value.flag, CUlaunchAttribute, value.programmaticStreamSerializationAllowed);
SAME_SIZE(bz_cu_launch_config, CUlaunchConfig);
SAME_PLACE(bz_cu_launch_config, extent.block, CUlaunchConfig, blockDimX);
SAME_PLACE(bz_cu_launch_config, extent.shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(bz_cu_launch_config, stream, CUlaunchConfig, hStream);
SAME_PLACE(bz_cu_launch_config, attributes, CUlaunchConfig, attrs);
SAME_PLACE(bz_cu_launch_config, attribute_count, CUlaunchConfig, numAttrs);
SAME_SIZE(bz_cu_kernel_node, CUDA_KERNEL_NODE_PARAMS_v2);
SAME_PLACE(bz_cu_kernel_node, extent.grid, CUDA_KERNEL_NODE_PARAMS_v2, gridDimX);
SAME_PLACE(bz_cu_kernel_node, extent.shared_bytes, CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes);
SAME_PLACE(bz_cu_kernel_node, parameters, CUDA_KERNEL_NODE_PARAMS_v2, kernelParams);
SAME_PLACE(bz_cu_kernel_node, context, CUDA_KERNEL_NODE_PARAMS_v2, ctx);
SAME_SIZE(bz_cu_edge, CUgraphEdgeData);
SAME_PLACE(bz_cu_edge, from_port, CUgraphEdgeData, from_port);
SAME_PLACE(bz_cu_edge, type, CUgraphEdgeData, type);

#define QUOTE(name) #name
#define THEIR_SYMBOL(name, ...) QUOTE(name),
static const char *const their_symbols[] = {BZ_CUDA_DRIVER_FUNCTIONS(THEIR_SYMBOL)};
#endif

static void symbols_are_the_versions_that_cuda_13_picks(void **state) {
    (void)state;
#if defined(CUDA_VERSION) && CUDA_VERSION / 1000 == 13
    for (size_t i = 0; i < sizeof our_symbols / sizeof *our_symbols; i++)
        if (strcmp(our_symbols[i], "cuEventElapsedTime") != 0) /* drivers before 570 lack its second version */
            assert_string_equal(our_symbols[i], their_symbols[i]);
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(symbols_are_the_versions_that_cuda_13_picks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
