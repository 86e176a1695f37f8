/* TensorRT's C++ API over braze: engines and execution contexts. */
#ifndef BRAZE_NV_INFER_RUNTIME_H
#define BRAZE_NV_INFER_RUNTIME_H

#include "NvInferRuntimeCommon.h"

#include "../braze/inspect.h"
#include "../braze/runtime.h"

#include <memory>
#include <vector>

namespace nvinfer1 {

class IHostMemory : public detail::Owned {
  public:
    IHostMemory(void *bytes, size_t count) : bytes_(bytes, bz_free), size_(count) {}
    void *data() const noexcept { return bytes_.get(); }
    size_t size() const noexcept { return size_; }
    DataType type() const noexcept { return DataType::kINT8; }

  private:
    std::shared_ptr<void> bytes_;
    size_t size_;
};

class IProfiler {
  public:
    virtual ~IProfiler() = default;
    virtual void reportLayerTime(const char *layerName, float ms) = 0;
};

class IExecutionContext;

/* A binding's index is its position among the inputs and then the outputs. */
class ICudaEngine : public detail::Owned {
  public:
    ICudaEngine(std::shared_ptr<bz_engine> engine, detail::Log log) : engine_(std::move(engine)), log_(log) {}

    int32_t getNbBindings() const { return inputs() + bz_engine_output_count(engine_.get()); }
    int32_t getBindingIndex(const char *name) const {
        const int input = bz_engine_find_input(engine_.get(), name),
                  output = bz_engine_find_output(engine_.get(), name);
        return input >= 0 || output < 0 ? input : inputs() + output;
    }
    const char *getBindingName(int32_t index) const { return info(index).name; }
    bool bindingIsInput(int32_t index) const { return index >= 0 && index < inputs(); }
    Dims getBindingDimensions(int32_t index) const { return detail::dims(info(index).shape, hidden()); }
    DataType getBindingDataType(int32_t index) const { return log_.dataType(info(index)); }
    Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector select) const {
        const bz_tensor_info tensor = info(index);
        bz_shape shape = tensor.shape;
        int seen = 0;
        for (const bz_shape_range *r = built().shapes; tensor.name && r < built().shapes + built().shape_count; r++)
            if (std::string(r->input) == tensor.name && (!seen++ || seen == profile + 1))
                shape = select == OptProfileSelector::kMIN   ? r->min
                        : select == OptProfileSelector::kOPT ? r->opt
                                                             : r->max;
        return detail::dims(shape, hidden());
    }

    int32_t getNbIOTensors() const { return getNbBindings(); }
    const char *getIOTensorName(int32_t index) const { return getBindingName(index); }
    Dims getTensorShape(const char *name) const { return getBindingDimensions(getBindingIndex(name)); }
    DataType getTensorDataType(const char *name) const { return getBindingDataType(getBindingIndex(name)); }
    TensorFormat getTensorFormat(const char *) const { return TensorFormat::kLINEAR; }
    TensorIOMode getTensorIOMode(const char *name) const {
        const int index = getBindingIndex(name);
        return index < 0 ? TensorIOMode::kNONE : index < inputs() ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
    }
    Dims getProfileShape(const char *name, int32_t profile, OptProfileSelector select) const {
        return getProfileDimensions(getBindingIndex(name), profile, select);
    }

    bool hasImplicitBatchDimension() const { return hidden(); }
    int32_t getMaxBatchSize() const { return hidden() ? static_cast<int32_t>(built().max_batch) : 1; }
    int64_t getDeviceMemorySizeV2() const { return std::max<int64_t>(bz_engine_memory_size(engine_.get()), 0); }
    size_t getDeviceMemorySize() const { return static_cast<size_t>(getDeviceMemorySizeV2()); }

    IHostMemory *serialize() const {
        void *bytes;
        size_t size;
        return log_.ok(bz_engine_serialise(engine_.get(), &bytes, &size)) ? new IHostMemory(bytes, size) : nullptr;
    }
    inline IExecutionContext *createExecutionContext();

  private:
    friend class IExecutionContext;
    std::shared_ptr<bz_engine> engine_;
    detail::Log log_;

    const bz_options &built() const { return *bz_engine_options(engine_.get()); }
    int inputs() const { return bz_engine_input_count(engine_.get()); }
    int hidden() const { return NV_TENSORRT_MAJOR < 10 && built().max_batch > 0; }
    bz_tensor_info info(int index) const {
        bz_tensor_info tensor = {nullptr, BZ_NO_TYPE, {-1, {}}};
        log_.ok(index < inputs() ? bz_engine_input(engine_.get(), index, &tensor)
                                 : bz_engine_output(engine_.get(), index - inputs(), &tensor));
        return tensor;
    }
};

class IExecutionContext : public detail::Owned {
  public:
    IExecutionContext(const ICudaEngine &engine, bz_context *context)
        : engine_(engine.engine_, engine.log_), log_(engine.log_), context_(context, bz_context_destroy) {
        for (int i = 0; i < engine_.getNbBindings(); i++)
            tensors_.push_back(bz_array{engine_.info(i).type, engine_.info(i).shape, nullptr});
        setBatch(engine_.getMaxBatchSize());
    }

    const ICudaEngine &getEngine() const { return engine_; }
    void setProfiler(IProfiler *profiler) { profiler_ = profiler; }
    IProfiler *getProfiler() const { return profiler_; }
    /* A run uses whichever profile suits its shapes best. */
    bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) { return profile >= 0; }
    bool setOptimizationProfile(int32_t profile) { return profile >= 0; }

    bool setBindingDimensions(int32_t index, const Dims &sizes) {
        if (!engine_.bindingIsInput(index)) return log_.fail("a shape was set for a tensor that is no input");
        tensors_[index].shape = detail::shape(sizes, engine_.hidden(), engine_.getMaxBatchSize());
        return log_.ok(bz_context_bind_input(context_.get(), index, &tensors_[index]));
    }
    Dims getBindingDimensions(int32_t index) const {
        if (engine_.bindingIsInput(index)) return detail::dims(tensors_[index].shape, engine_.hidden());
        if (!allInputDimensionsSpecified()) return engine_.getBindingDimensions(index);
        bz_array output;
        const bool known =
            bindInputs() && log_.ok(bz_context_output(context_.get(), index - engine_.inputs(), &output));
        return known ? detail::dims(output.shape, engine_.hidden()) : Dims{-1, {}};
    }
    bool allInputDimensionsSpecified() const {
        return std::all_of(tensors_.begin(), tensors_.begin() + engine_.inputs(),
                           [](const bz_array &input) { return bz_array_count(&input) >= 0; });
    }
    bool setInputShape(const char *name, const Dims &sizes) {
        return setBindingDimensions(engine_.getBindingIndex(name), sizes);
    }
    Dims getTensorShape(const char *name) const { return getBindingDimensions(engine_.getBindingIndex(name)); }

    bool setTensorAddress(const char *name, void *data) {
        const int index = engine_.getBindingIndex(name);
        if (index < 0) return log_.fail(std::string("the engine has no tensor '") + (name ? name : "") + "'");
        tensors_[index].data = data;
        return true;
    }
    bool setInputTensorAddress(const char *name, const void *data) {
        return setTensorAddress(name, const_cast<void *>(data));
    }
    bool setOutputTensorAddress(const char *name, void *data) { return setTensorAddress(name, data); }

    bool enqueueV3(cudaStream_t stream) {
        bz_context *context = context_.get();
        if (!bindInputs() || !bindOutputs() || !log_.ok(bz_context_set_stream(context, stream))) return false;
        const auto report = [](void *profiler, const char *name, double ms) {
            static_cast<IProfiler *>(profiler)->reportLayerTime(name, static_cast<float>(ms));
        };
        return log_.ok(bz_context_enqueue(context, stream)) &&
               (!profiler_ || log_.ok(bz_context_profile_steps(context, 1, report, profiler_)));
    }
    bool enqueueV2(void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) {
        if (inputConsumed) return log_.fail("braze does not signal when inputs are consumed");
        for (size_t i = 0; i < tensors_.size(); i++) tensors_[i].data = bindings[i];
        return enqueueV3(stream);
    }
    bool executeV2(void *const *bindings) {
        return enqueueV2(bindings, nullptr, nullptr) && log_.ok(bz_context_wait(context_.get(), nullptr));
    }
    bool enqueue(int32_t batchSize, void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) {
        setBatch(batchSize);
        return enqueueV2(bindings, stream, inputConsumed);
    }
    bool execute(int32_t batchSize, void *const *bindings) {
        setBatch(batchSize);
        return executeV2(bindings);
    }

  private:
    ICudaEngine engine_;
    detail::Log log_;
    std::shared_ptr<bz_context> context_;
    std::vector<bz_array> tensors_;
    IProfiler *profiler_ = nullptr;

    void setBatch(int batch) {
        for (int i = 0; engine_.hidden() && i < engine_.inputs(); i++) tensors_[i].shape.dims[0] = batch;
    }
    bool bindInputs() const {
        for (int i = 0; i < engine_.inputs(); i++)
            if (!log_.ok(bz_context_bind_input(context_.get(), i, &tensors_[i]))) return false;
        return true;
    }
    bool bindOutputs() const {
        for (int i = engine_.inputs(); i < engine_.getNbBindings(); i++) {
            if (!tensors_[i].data)
                return log_.fail(std::string("output '") + engine_.getBindingName(i) + "' has no address");
            bz_context_bind_output(context_.get(), i - engine_.inputs(), tensors_[i].data, SIZE_MAX);
        }
        return true;
    }
};

IExecutionContext *ICudaEngine::createExecutionContext() {
    if (built().device == BZ_DEVICE_CPU)
        log_.logger->log(ILogger::Severity::kWARNING, "braze runs this engine on the CPU, so it takes host pointers");
    bz_context *context;
    return log_.ok(bz_context_create(engine_.get(), &context)) ? new IExecutionContext(*this, context) : nullptr;
}

class IRuntime : public detail::Owned {
  public:
    explicit IRuntime(ILogger &logger) : log_{&logger} {}
    int32_t getNbDLACores() const { return 0; }
    ICudaEngine *deserializeCudaEngine(const void *blob, size_t size, std::nullptr_t /* plugin factory */ = nullptr) {
        bz_options options = BZ_OPTIONS_INIT;
        bz_engine *engine;
        if (!log_.start(&options) || !log_.ok(bz_engine_load(blob, size, &options, &engine))) return nullptr;
        return new ICudaEngine({engine, bz_engine_destroy}, log_);
    }

  private:
    detail::Log log_;
};

inline IRuntime *createInferRuntime(ILogger &logger) { return new IRuntime(logger); }

} // namespace nvinfer1

#endif
