/* TensorRT's C++ API over braze: the standard plugins, which models may always use. */
#ifndef BRAZE_NV_INFER_PLUGIN_H
#define BRAZE_NV_INFER_PLUGIN_H

#include "NvInfer.h"

namespace nvinfer1 {
namespace plugin {} // namespace plugin
} // namespace nvinfer1

inline bool initLibNvInferPlugins(void * /* logger */, const char * /* namespace */) { return true; }

#endif
