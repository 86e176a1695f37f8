/* TensorRT's C++ API over braze: the standard plugins, which models may always use. */
#ifndef BRAZE_NV_INFER_PLUGIN_H
#define BRAZE_NV_INFER_PLUGIN_H

#include "NvInfer.h"

inline bool initLibNvInferPlugins(void * /* logger */, const char * /* namespace */) { return true; }

#endif
