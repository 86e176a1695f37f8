/* TensorRT's C++ API over braze: an interface that programs implement for their own use. braze never calls it. */
#ifndef BRAZE_NV_ONNX_CONFIG_H
#define BRAZE_NV_ONNX_CONFIG_H

#include "NvInfer.h"

namespace nvonnxparser {

class IOnnxConfig {
  public:
    using Verbosity = int32_t;
    virtual ~IOnnxConfig() = default;
    virtual void destroy() { delete this; }
    virtual void addVerbosity() = 0;
    virtual void reduceVerbosity() = 0;

#define BZ_PROPERTY(Name, Type)       \
    virtual void set##Name(Type) = 0; \
    virtual Type get##Name() const = 0
    BZ_PROPERTY(ModelDtype, nvinfer1::DataType);
    BZ_PROPERTY(ModelFileName, const char *);
    BZ_PROPERTY(TextFileName, const char *);
    BZ_PROPERTY(FullTextFileName, const char *);
    BZ_PROPERTY(VerbosityLevel, Verbosity);
    BZ_PROPERTY(PrintLayerInfo, bool);
#undef BZ_PROPERTY
};

} // namespace nvonnxparser

#endif
