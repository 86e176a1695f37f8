/* The CUDA driver and NVRTC, loaded at run time. These declarations stand in for cuda.h and nvrtc.h, so that braze
 * builds without a toolkit; tests/unit/test_cuda_driver.c compares them with the real ones. */
#ifndef BZ_CUDA_DRIVER_H
#define BZ_CUDA_DRIVER_H

#include "base/status.h"

/* Every handle and device address is a `void *` here, and every enumeration an `int`. */
enum {
    BZ_CUDA_ERROR_OUT_OF_MEMORY = 2,
    BZ_CUDA_ERROR_NO_DEVICE = 100,
    BZ_CUDA_ERROR_INVALID_IMAGE = 200,
    BZ_CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
    BZ_NVRTC_ERROR_OUT_OF_MEMORY = 1,
    BZ_NVRTC_ERROR_INVALID_OPTION = 5,
    BZ_NVRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
    BZ_CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13,
    BZ_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    BZ_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36,
    BZ_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37,
    BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    BZ_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    BZ_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    BZ_CU_MEMHOSTALLOC_PORTABLE = 1,
    BZ_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    BZ_CU_STREAM_NON_BLOCKING = 1,
    BZ_CU_STREAM_CAPTURE_STATUS_NONE = 0,
    BZ_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    BZ_CU_EVENT_DISABLE_TIMING = 2,
    BZ_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    BZ_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    BZ_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    BZ_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
    BZ_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
    BZ_CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
    BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT16 = 6,
    BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8,
    BZ_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11,
    BZ_CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
    BZ_CU_TENSOR_MAP_SWIZZLE_NONE = 0,
    BZ_CU_TENSOR_MAP_SWIZZLE_32B = 1,
    BZ_CU_TENSOR_MAP_SWIZZLE_64B = 2,
    BZ_CU_TENSOR_MAP_SWIZZLE_128B = 3,
    BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3,
    BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
};

typedef struct { /* CUtensorMap; must lie at a multiple of 64 bytes */
    uint64_t opaque[16];
} bz_cu_tensor_map;

typedef struct { /* CUlaunchAttribute */
    int id;
    union {
        int flag;
        uint64_t whole[8];
    } value;
} bz_cu_launch_attribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
} bz_cu_extent;

typedef struct { /* CUlaunchConfig */
    bz_cu_extent extent;
    void *stream;
    bz_cu_launch_attribute *attributes;
    unsigned attribute_count;
} bz_cu_launch_config;

typedef struct { /* CUDA_KERNEL_NODE_PARAMS_v2 */
    void *function;
    bz_cu_extent extent;
    void **parameters, **extra;
    void *kernel, *context;
} bz_cu_kernel_node;

typedef struct { /* CUgraphEdgeData */
    unsigned char from_port, to_port, type, reserved[5];
} bz_cu_edge;

/* X(name, suffix of the exported symbol, parameters...). All return 0 or an error code. */
#define BZ_CUDA_DRIVER_FUNCTIONS(X)                                                                                    \
    X(cuInit, , unsigned flags)                                                                                        \
    X(cuDriverGetVersion, , int *version)                                                                              \
    X(cuGetErrorString, , int code, const char **text)                                                                 \
    X(cuDeviceGetCount, , int *count)                                                                                  \
    X(cuDeviceGet, , int *device, int index)                                                                           \
    X(cuDeviceGetName, , char *name, int size, int device)                                                             \
    X(cuDeviceGetAttribute, , int *value, int attribute, int device)                                                   \
    X(cuDevicePrimaryCtxRetain, , void **context, int device)                                                          \
    X(cuDevicePrimaryCtxRelease, _v2, int device)                                                                      \
    X(cuCtxGetCurrent, , void **context)                                                                               \
    X(cuCtxGetDevice, , int *device)                                                                                   \
    X(cuCtxPushCurrent, _v2, void *context)                                                                            \
    X(cuCtxPopCurrent, _v2, void **context)                                                                            \
    X(cuThreadExchangeStreamCaptureMode, , int *mode)                                                                  \
    X(cuMemAlloc, _v2, void **memory, size_t bytes)                                                                    \
    X(cuMemFree, _v2, void *memory)                                                                                    \
    X(cuMemHostAlloc, , void **memory, size_t bytes, unsigned flags)                                                   \
    X(cuMemFreeHost, , void *memory)                                                                                   \
    X(cuMemcpyHtoDAsync, _v2, void *to, const void *from, size_t bytes, void *stream)                                  \
    X(cuMemcpyDtoHAsync, _v2, void *to, const void *from, size_t bytes, void *stream)                                  \
    X(cuMemcpyDtoDAsync, _v2, void *to, const void *from, size_t bytes, void *stream)                                  \
    X(cuStreamCreate, , void **stream, unsigned flags)                                                                 \
    X(cuStreamDestroy, _v2, void *stream)                                                                              \
    X(cuStreamSynchronize, , void *stream)                                                                             \
    X(cuStreamIsCapturing, , void *stream, int *status)                                                                \
    X(cuEventCreate, , void **event, unsigned flags)                                                                   \
    X(cuEventDestroy, _v2, void *event)                                                                                \
    X(cuEventRecord, , void *event, void *stream)                                                                      \
    X(cuEventSynchronize, , void *event)                                                                               \
    X(cuEventElapsedTime, , float *ms, void *start, void *end)                                                         \
    X(cuModuleLoadData, , void **module, const void *image)                                                            \
    X(cuModuleUnload, , void *module)                                                                                  \
    X(cuModuleGetFunction, , void **function, void *module, const char *name)                                          \
    X(cuFuncGetAttribute, , int *value, int attribute, void *function)                                                 \
    X(cuFuncSetAttribute, , void *function, int attribute, int value)                                                  \
    X(cuLaunchKernelEx, , const bz_cu_launch_config *config, void *function, void **parameters, void **extra)          \
    X(cuGraphCreate, , void **graph, unsigned flags)                                                                   \
    X(cuGraphDestroy, , void *graph)                                                                                   \
    X(cuGraphAddKernelNode, _v2, void **node, void *graph, void *const *after, size_t count,                           \
      const bz_cu_kernel_node *kernel)                                                                                 \
    X(cuGraphAddDependencies, _v2, void *graph, void *const *from, void *const *to, const bz_cu_edge *edges,           \
      size_t count)                                                                                                    \
    X(cuGraphInstantiateWithFlags, , void **executable, void *graph, unsigned long long flags)                         \
    X(cuGraphLaunch, , void *executable, void *stream)                                                                 \
    X(cuGraphExecDestroy, , void *executable)                                                                          \
    X(cuTensorMapEncodeTiled, , bz_cu_tensor_map *map, int type, uint32_t rank, void *address, const uint64_t *sizes,  \
      const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion, \
      int fill)                                                                                                        \
    X(cuTensorMapEncodeIm2col, , bz_cu_tensor_map *map, int type, uint32_t rank, void *address, const uint64_t *sizes, \
      const uint64_t *strides, const int *lower, const int *upper, uint32_t channels, uint32_t pixels,                 \
      const uint32_t *steps, int interleave, int swizzle, int promotion, int fill)

#define BZ_NVRTC_FUNCTIONS(X)                                                                       \
    X(nvrtcVersion, , int *major, int *minor)                                                       \
    X(nvrtcCreateProgram, , void **program, const char *source, const char *name, int header_count, \
      const char *const *headers, const char *const *header_names)                                  \
    X(nvrtcDestroyProgram, , void **program)                                                        \
    X(nvrtcCompileProgram, , void *program, int option_count, const char *const *options)           \
    X(nvrtcGetProgramLogSize, , void *program, size_t *size)                                        \
    X(nvrtcGetProgramLog, , void *program, char *log)                                               \
    X(nvrtcGetCUBINSize, , void *program, size_t *size)                                             \
    X(nvrtcGetCUBIN, , void *program, char *cubin)

#define BZ_CUDA_POINTER(name, suffix, ...) int (*name)(__VA_ARGS__);
extern struct bz_cuda_functions {
    BZ_CUDA_DRIVER_FUNCTIONS(BZ_CUDA_POINTER)
    BZ_NVRTC_FUNCTIONS(BZ_CUDA_POINTER)
} bz_cu;

/* Each fills its part of bz_cu, once in a process. $BRAZE_CUDA_DRIVER and $BRAZE_NVRTC name the libraries outright. */
bz_status bz_cuda_load_driver(void);
bz_status bz_cuda_load_nvrtc(void);

/* Turns a driver's code into a status and a text. */
bz_status bz_cuda_status(int code, const char *call);
#define BZ_CU(name, ...) bz_cuda_status(bz_cu.name(__VA_ARGS__), #name)

#endif
