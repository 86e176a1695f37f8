/* The release of TensorRT that programs see. */
#ifndef BRAZE_NV_INFER_VERSION_H
#define BRAZE_NV_INFER_VERSION_H

#ifndef NV_TENSORRT_MAJOR
#define NV_TENSORRT_MAJOR 10
#endif
#if NV_TENSORRT_MAJOR == 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_VERSION 101600
#elif NV_TENSORRT_MAJOR == 8
#define NV_TENSORRT_MINOR 6
#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_VERSION 8601
#else
#error "NV_TENSORRT_MAJOR must be 8 or 10"
#endif
#define NV_TENSORRT_BUILD 0

#endif
