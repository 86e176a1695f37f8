/* TensorRT's C++ API over braze: the interfaces that plugins implement. */
#ifndef BRAZE_NV_INFER_RUNTIME_PLUGIN_H
#define BRAZE_NV_INFER_RUNTIME_PLUGIN_H

#include "NvInferRuntimeBase.h"

#include "../braze/plugin.h"

#include <deque>

struct cudnnContext;
struct cublasContext;

namespace nvinfer1 {

/* clang-format off */
enum class PluginFieldType : int32_t {
    kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR, kDIMS, kUNKNOWN, kBF16, kINT64, kFP8, kINT4, kFP4
};
/* clang-format on */
enum class DimensionOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV };
enum class PluginCapabilityType : int32_t { kCORE, kBUILD, kRUNTIME };
enum class TensorRTPhase : int32_t { kBUILD, kRUNTIME };
using PluginFormat = TensorFormat;

struct PluginField {
    const AsciiChar *name;
    const void *data;
    PluginFieldType type;
    int32_t length;
    PluginField(const AsciiChar *name_ = nullptr, const void *data_ = nullptr,
                PluginFieldType type_ = PluginFieldType::kUNKNOWN, int32_t length_ = 0)
        : name(name_), data(data_), type(type_), length(length_) {}
};

struct PluginFieldCollection {
    int32_t nbFields;
    const PluginField *fields;
};

struct PluginTensorDesc {
    Dims dims;
    DataType type;
    TensorFormat format;
    float scale;
};

struct DynamicPluginTensorDesc {
    PluginTensorDesc desc;
    Dims min, max, opt;
};

struct InterfaceInfo {
    const char *kind;
    int32_t major, minor;
};

class IDimensionExpr {
  public:
    IDimensionExpr(int64_t code, bool constant) : code_(code), constant_(constant) {}
    bool isConstant() const { return constant_; }
    DimType getConstantValue() const { return constant_ ? static_cast<DimType>(code_) : INT32_MIN; }
    bool isSizeTensor() const { return false; }

  private:
    friend class IExprBuilder;
    int64_t code_;
    bool constant_;
};

struct DimsExprs {
    int32_t nbDims;
    const IDimensionExpr *d[Dims::MAX_DIMS];
};

class IExprBuilder {
  public:
    explicit IExprBuilder(bz_plugin_shapes *shapes) : shapes_(shapes) {}
    const IDimensionExpr *constant(int64_t value) {
        made_.emplace_back(value, shapes_->is_number(value));
        return &made_.back();
    }
    const IDimensionExpr *operation(DimensionOperation op, const IDimensionExpr &a, const IDimensionExpr &b) {
        static const bz_size_operation operations[] = {BZ_SIZE_ADD,  BZ_SIZE_MUL,       BZ_SIZE_MAX,
                                                       BZ_SIZE_MIN,  BZ_SIZE_SUB,       BZ_SIZE_EQUAL,
                                                       BZ_SIZE_LESS, BZ_SIZE_FLOOR_DIV, BZ_SIZE_CEIL_DIV};
        return constant(shapes_->compute(shapes_, operations[static_cast<int>(op)], a.code_, b.code_));
    }

    /* These two are braze's own. A shape that is incomplete has the rank -1. */
    DimsExprs expressions(const bz_shape &shape) {
        DimsExprs sizes = {std::min<int>(shape.rank, Dims::MAX_DIMS), {}};
        for (int i = 0; i < sizes.nbDims; i++) sizes.d[i] = constant(shape.dims[i]);
        return sizes;
    }
    static bz_shape shape(const DimsExprs &sizes) {
        bz_shape result = {sizes.nbDims <= Dims::MAX_DIMS ? sizes.nbDims : -1, {}};
        for (int i = 0; i < result.rank; i++)
            if (sizes.d[i]) result.dims[i] = sizes.d[i]->code_;
            else result.rank = -1;
        return result;
    }

  private:
    bz_plugin_shapes *shapes_;
    std::deque<IDimensionExpr> made_;
};

/* Each generation of plugins hides the overloads of those before it. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
#ifdef __NVCC__
#pragma nv_diag_suppress 611, 997
#endif

class IPluginV2 {
  public:
    virtual ~IPluginV2() = default;
    virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
    virtual const AsciiChar *getPluginType() const = 0;
    virtual const AsciiChar *getPluginVersion() const = 0;
    virtual const AsciiChar *getPluginNamespace() const = 0;
    virtual void setPluginNamespace(const AsciiChar *name) = 0;
    virtual int32_t getNbOutputs() const = 0;
    virtual Dims getOutputDimensions(int32_t index, const Dims *inputs, int32_t count) = 0;
    virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
    virtual void configureWithFormat(const Dims *inputs, int32_t inputCount, const Dims *outputs, int32_t outputCount,
                                     DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
    virtual int32_t initialize() = 0;
    virtual void terminate() = 0;
    virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
    /* A plugin has one of these two: release 8's, or release 7's. */
    virtual int32_t enqueue(int32_t batch, const void *const *inputs, void *const *outputs, void *workspace,
                            cudaStream_t stream) {
        return enqueue(batch, inputs, const_cast<void **>(outputs), workspace, stream);
    }
    virtual int32_t enqueue(int32_t, const void *const *, void **, void *, cudaStream_t) { return -1; }
    virtual size_t getSerializationSize() const = 0;
    virtual void serialize(void *buffer) const = 0;
    virtual IPluginV2 *clone() const = 0;
    virtual void destroy() = 0;
};

class IPluginV2Ext : public IPluginV2 {
  public:
    virtual DataType getOutputDataType(int32_t index, const DataType *inputTypes, int32_t count) const = 0;
    virtual bool isOutputBroadcastAcrossBatch(int32_t, const bool *, int32_t) const { return false; }
    virtual bool canBroadcastInputAcrossBatch(int32_t) const { return false; }
    virtual void configurePlugin(const Dims *inputs, int32_t inputCount, const Dims *outputs, int32_t outputCount,
                                 const DataType *inputTypes, const DataType *outputTypes, const bool *inputIsBroadcast,
                                 const bool *outputIsBroadcast, PluginFormat format, int32_t maxBatchSize) = 0;
    virtual void attachToContext(cudnnContext *, cublasContext *, IGpuAllocator *) {}
    virtual void detachFromContext() {}
    IPluginV2Ext *clone() const override = 0;

  protected:
    void configureWithFormat(const Dims *, int32_t, const Dims *, int32_t, DataType, PluginFormat, int32_t) override {}
};

namespace bz {

/* Those that describe their tensors one by one. */
class DescribingPlugin : public IPluginV2Ext {
    bool supportsFormat(DataType, PluginFormat) const override { return false; }
    void configurePlugin(const Dims *, int32_t, const Dims *, int32_t, const DataType *, const DataType *, const bool *,
                         const bool *, PluginFormat, int32_t) override {}
};

} // namespace bz

class IPluginV2IOExt : public bz::DescribingPlugin {
  public:
    virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc *tensors, int32_t inputCount,
                                           int32_t outputCount) const = 0;
    virtual void configurePlugin(const PluginTensorDesc *inputs, int32_t inputCount, const PluginTensorDesc *outputs,
                                 int32_t outputCount) = 0;
};

class IPluginV2DynamicExt : public bz::DescribingPlugin {
  public:
    IPluginV2DynamicExt *clone() const override = 0;
    virtual DimsExprs getOutputDimensions(int32_t index, const DimsExprs *inputs, int32_t count,
                                          IExprBuilder &builder) = 0;
    virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc *tensors, int32_t inputCount,
                                           int32_t outputCount) = 0;
    virtual void configurePlugin(const DynamicPluginTensorDesc *inputs, int32_t inputCount,
                                 const DynamicPluginTensorDesc *outputs, int32_t outputCount) = 0;
    virtual size_t getWorkspaceSize(const PluginTensorDesc *inputs, int32_t inputCount, const PluginTensorDesc *outputs,
                                    int32_t outputCount) const = 0;
    virtual int32_t enqueue(const PluginTensorDesc *inputDescs, const PluginTensorDesc *outputDescs,
                            const void *const *inputs, void *const *outputs, void *workspace, cudaStream_t stream) = 0;

  private:
    Dims getOutputDimensions(int32_t, const Dims *, int32_t) override { return Dims{-1, {}}; }
    size_t getWorkspaceSize(int32_t) const override { return 0; }
};

#pragma GCC diagnostic pop

class IPluginCapability {
  public:
    virtual ~IPluginCapability() = default;
};

class IPluginV3 {
  public:
    virtual ~IPluginV3() = default;
    virtual IPluginCapability *getCapabilityInterface(PluginCapabilityType type) = 0;
    virtual IPluginV3 *clone() = 0;
};

class IPluginV3OneCore : public IPluginCapability {
  public:
    virtual const AsciiChar *getPluginName() const = 0;
    virtual const AsciiChar *getPluginVersion() const = 0;
    virtual const AsciiChar *getPluginNamespace() const = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
  public:
    virtual int32_t getNbOutputs() const = 0;
    virtual int32_t getOutputDataTypes(DataType *outputs, int32_t outputCount, const DataType *inputs,
                                       int32_t inputCount) const = 0;
    virtual int32_t getOutputShapes(const DimsExprs *inputs, int32_t inputCount, const DimsExprs *shapeInputs,
                                    int32_t shapeInputCount, DimsExprs *outputs, int32_t outputCount,
                                    IExprBuilder &builder) = 0;
    virtual bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc *tensors, int32_t inputCount,
                                           int32_t outputCount) = 0;
    virtual int32_t configurePlugin(const DynamicPluginTensorDesc *inputs, int32_t inputCount,
                                    const DynamicPluginTensorDesc *outputs, int32_t outputCount) = 0;
    virtual size_t getWorkspaceSize(const DynamicPluginTensorDesc *, int32_t, const DynamicPluginTensorDesc *,
                                    int32_t) const {
        return 0;
    }
    virtual int32_t getNbTactics() { return 0; }
    virtual int32_t getValidTactics(int32_t *, int32_t) { return 0; }
    virtual int32_t getFormatCombinationLimit() { return 100; }
    virtual const char *getTimingCacheID() { return nullptr; }
    virtual const char *getMetadataString() { return nullptr; }
};

class IPluginResourceContext {
  public:
    IGpuAllocator *getGpuAllocator() const { return nullptr; }
    IErrorRecorder *getErrorRecorder() const { return nullptr; }
};

class IPluginV3OneRuntime : public IPluginCapability {
  public:
    virtual int32_t setTactic(int32_t) { return 0; }
    virtual int32_t onShapeChange(const PluginTensorDesc *inputs, int32_t inputCount, const PluginTensorDesc *outputs,
                                  int32_t outputCount) = 0;
    virtual int32_t enqueue(const PluginTensorDesc *inputDescs, const PluginTensorDesc *outputDescs,
                            const void *const *inputs, void *const *outputs, void *workspace, cudaStream_t stream) = 0;
    virtual IPluginV3 *attachToContext(IPluginResourceContext *context) = 0;
    virtual const PluginFieldCollection *getFieldsToSerialize() = 0;
};

class IPluginCreatorInterface {
  public:
    virtual ~IPluginCreatorInterface() = default;
    virtual InterfaceInfo getInterfaceInfo() const = 0;
    virtual const AsciiChar *getPluginName() const = 0;
    virtual const AsciiChar *getPluginVersion() const = 0;
    virtual const AsciiChar *getPluginNamespace() const = 0;
    virtual const PluginFieldCollection *getFieldNames() = 0;
};

class IPluginCreator : public IPluginCreatorInterface {
  public:
    InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V1", 1, 0}; }
    virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
    virtual void setPluginNamespace(const AsciiChar *name) = 0;
    virtual IPluginV2 *createPlugin(const AsciiChar *name, const PluginFieldCollection *fields) = 0;
    virtual IPluginV2 *deserializePlugin(const AsciiChar *name, const void *data, size_t size) = 0;
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
  public:
    InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V3ONE", 1, 0}; }
    virtual IPluginV3 *createPlugin(const AsciiChar *name, const PluginFieldCollection *fields,
                                    TensorRTPhase phase) = 0;
};

class ILoggerFinder {
  public:
    virtual ~ILoggerFinder() = default;
    virtual ILogger *findLogger() = 0;
};

} // namespace nvinfer1

#endif
