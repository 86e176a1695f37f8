/* TensorRT's C++ API over braze: engines and execution contexts. */
#ifndef BRAZE_NV_INFER_RUNTIME_H
#define BRAZE_NV_INFER_RUNTIME_H

#include "NvInferRuntimeCommon.h"

#include "../braze/runtime.h"

#include <atomic>

namespace nvinfer1 {

enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };
enum class LayerInformationFormat : int32_t { kONELINE, kJSON };
enum class TempfileControlFlag : int32_t { kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES };
using TempfileControlFlags = uint32_t;
enum class WeightsRole : int32_t { kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY };

class IHostMemory : public bz::Owned {
  public:
    explicit IHostMemory(void *bytes = nullptr, size_t count = 0) : bytes_(bytes, bz_free), size_(count) {}
    virtual void *data() const { return bytes_.get(); }
    virtual size_t size() const { return size_; }
    virtual DataType type() const { return DataType::kINT8; }

  private:
    std::shared_ptr<void> bytes_;
    size_t size_;
};

class IProfiler {
  public:
    virtual ~IProfiler() = default;
    virtual void reportLayerTime(const char *layerName, float ms) = 0;
};

class IOutputAllocator {
  public:
    virtual ~IOutputAllocator() = default;
    virtual void *reallocateOutput(const char *, void *, uint64_t, uint64_t) { return nullptr; }
    virtual void *reallocateOutputAsync(const char *name, void *memory, uint64_t size, uint64_t alignment,
                                        cudaStream_t) {
        return reallocateOutput(name, memory, size, alignment);
    }
    virtual void notifyShape(const char *name, const Dims &sizes) = 0;
};

class IStreamReader {
  public:
    virtual ~IStreamReader() = default;
    virtual int64_t read(void *destination, int64_t size) = 0;
};

class IExecutionContext;

class IEngineInspector : public bz::Logging {
  public:
    IEngineInspector(std::shared_ptr<bz_engine> engine, bz::Log log) : Logging(log), engine_(std::move(engine)) {}
    BZ_REMEMBERED(ExecutionContext, const IExecutionContext *, nullptr);
    /* The text is valid until the next call. */
    const char *getEngineInformation(LayerInformationFormat format) const {
        char *text;
        log_.ok(bz_tensorrt_inspect(engine_.get(), format == LayerInformationFormat::kJSON, &text));
        text_.reset(text, bz_free);
        return text;
    }
    const char *getLayerInformation(int32_t index, LayerInformationFormat format) const {
        if (static_cast<size_t>(index) < layers(format).size()) return layers(format)[index].c_str();
        return log_.fail("the engine has no layer " + std::to_string(index)), nullptr;
    }

  private:
    friend class ICudaEngine;
    std::shared_ptr<bz_engine> engine_;
    mutable std::shared_ptr<char> text_;
    mutable std::vector<std::string> layers_[2];

    const std::vector<std::string> &layers(LayerInformationFormat format) const {
        const bool asJson = format == LayerInformationFormat::kJSON;
        char *text = nullptr;
        if (layers_[asJson].empty()) log_.ok(bz_tensorrt_inspect_layers(engine_.get(), asJson, &text));
        for (const char *at = text, *end; at && (end = std::strchr(at, '\n')); at = end + 1)
            layers_[asJson].emplace_back(at, end);
        bz_free(text);
        return layers_[asJson];
    }
};

/* A binding's index is its position among the inputs and then the outputs. Each profile has such a run of indices. */
class ICudaEngine : public bz::Logging {
  public:
    ICudaEngine(std::shared_ptr<bz_engine> engine, bz::Log log) : Logging(log), engine_(std::move(engine)) {
        for (int profile = 0; profile < getNbOptimizationProfiles(); profile++)
            for (int i = 0; i < getNbIOTensors(); i++)
                names_.push_back(info(i).name + (profile ? " [profile " + std::to_string(profile) + "]" : ""));
    }

    int32_t getNbBindings() const { return getNbIOTensors() * getNbOptimizationProfiles(); }
    int32_t getBindingIndex(const char *name) const {
        const auto found = name ? std::find(names_.begin(), names_.end(), name) : names_.end();
        return found == names_.end() ? -1 : static_cast<int32_t>(found - names_.begin());
    }
    const char *getBindingName(int32_t index) const { return info(index).name ? names_[index].c_str() : nullptr; }
    bool bindingIsInput(int32_t index) const { return position(index) >= 0 && position(index) < inputs(); }
    Dims getBindingDimensions(int32_t index) const { return bz::dims(info(index).shape, hidden()); }
    DataType getBindingDataType(int32_t index) const { return log_.dataType(info(index)); }
    Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector select) const {
        bz_shape_range range;
        if (!log_.ok(bz_tensorrt_profile(engine_.get(), profile, position(index), &range))) return Dims{-1, {}};
        return bz::dims(bz::bound(range, select), hidden());
    }
    int32_t getBindingBytesPerComponent(int32_t index) const {
        const bz_array element = {info(index).type, {0, {}}, nullptr};
        return static_cast<int32_t>(bz_array_bytes(&element));
    }
    TensorFormat getBindingFormat(int32_t) const { return TensorFormat::kLINEAR; }
    const char *getBindingFormatDesc(int32_t) const { return "Row major linear"; }
    int32_t getBindingVectorizedDim(int32_t) const { return -1; }
    int32_t getBindingComponentsPerElement(int32_t) const { return 1; }
    TensorLocation getLocation(int32_t) const { return TensorLocation::kDEVICE; }
    bool isShapeBinding(int32_t) const { return false; }
    bool isExecutionBinding(int32_t) const { return true; }

    int32_t getNbIOTensors() const { return inputs() + bz_engine_output_count(engine_.get()); }
    const char *getIOTensorName(int32_t index) const { return getBindingName(index); }
    Dims getTensorShape(const char *name) const { return getBindingDimensions(find(name)); }
    DataType getTensorDataType(const char *name) const { return getBindingDataType(find(name)); }
    TensorIOMode getTensorIOMode(const char *name) const {
        const int index = getBindingIndex(name);
        return index < 0 ? TensorIOMode::kNONE : bindingIsInput(index) ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
    }
    Dims getProfileShape(const char *name, int32_t profile, OptProfileSelector select) const {
        return getProfileDimensions(find(name), profile, select);
    }
    int32_t getTensorBytesPerComponent(const char *name, int32_t = 0) const {
        return getBindingBytesPerComponent(find(name));
    }
    TensorFormat getTensorFormat(const char *, int32_t = 0) const { return TensorFormat::kLINEAR; }
    const char *getTensorFormatDesc(const char *, int32_t = 0) const { return getBindingFormatDesc(0); }
    int32_t getTensorVectorizedDim(const char *, int32_t = 0) const { return -1; }
    int32_t getTensorComponentsPerElement(const char *, int32_t = 0) const { return 1; }
    TensorLocation getTensorLocation(const char *) const { return TensorLocation::kDEVICE; }
    bool isShapeInferenceIO(const char *) const { return false; }

    const char *getName() const { return "Unnamed Network 0"; }
    bool isRefittable() const { return true; }
    bool hasImplicitBatchDimension() const { return hidden(); }
    int32_t getMaxBatchSize() const { return hidden() ? static_cast<int32_t>(built().max_batch) : 1; }
    int32_t getNbOptimizationProfiles() const { return bz_tensorrt_profile_count(engine_.get()); }
    int32_t getNbAuxStreams() const { return 0; }
    int32_t getNbLayers() const {
        if (!layerCount_) layerCount_ = static_cast<int32_t>(IEngineInspector(engine_, log_).layers({}).size());
        return layerCount_;
    }
    EngineCapability getEngineCapability() const { return EngineCapability::kSTANDARD; }
    ProfilingVerbosity getProfilingVerbosity() const { return ProfilingVerbosity::kDETAILED; }
    int64_t getStreamableWeightsSize() const { return 0; }
    int64_t getDeviceMemorySizeV2() const { return std::max<int64_t>(bz_engine_memory_size(engine_.get()), 0); }
    size_t getDeviceMemorySize() const { return static_cast<size_t>(getDeviceMemorySizeV2()); }

    IHostMemory *serialize() const {
        void *bytes;
        size_t size;
        return log_.ok(bz_engine_serialise(engine_.get(), &bytes, &size)) ? new IHostMemory(bytes, size) : nullptr;
    }
    IEngineInspector *createEngineInspector() const { return new IEngineInspector(engine_, log_); }
    inline IExecutionContext *createExecutionContext(ExecutionContextAllocationStrategy strategy = {}) const;
    IExecutionContext *createExecutionContextWithoutDeviceMemory() const {
        return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
    }

  private:
    friend class IExecutionContext;
    friend class IRefitter;
    std::shared_ptr<bz_engine> engine_;
    std::vector<std::string> names_;
    mutable std::atomic<int32_t> layerCount_{0};

    const bz_options &built() const { return *bz_engine_options(engine_.get()); }
    int inputs() const { return bz_engine_input_count(engine_.get()); }
    int hidden() const { return NV_TENSORRT_MAJOR < 10 && built().max_batch > 0; }
    int position(int index) const { return index >= 0 && index < getNbBindings() ? index % getNbIOTensors() : -1; }
    int find(const char *name) const {
        const int index = position(getBindingIndex(name));
        if (index < 0) log_.fail(std::string("the engine has no tensor '") + (name ? name : "") + "'");
        return index;
    }
    bz_tensor_info info(int index) const {
        bz_tensor_info tensor = {nullptr, BZ_NO_TYPE, {-1, {}}};
        if (position(index) < 0) log_.fail("the engine has no binding " + std::to_string(index));
        else if (bindingIsInput(index)) bz_engine_input(engine_.get(), position(index), &tensor);
        else bz_engine_output(engine_.get(), position(index) - inputs(), &tensor);
        return tensor;
    }
};

class IExecutionContext : public bz::Logging {
  public:
    IExecutionContext(const ICudaEngine &engine, bz_context *context)
        : Logging(engine.log_), engine_(engine.engine_, engine.log_), context_(context, bz_context_destroy),
          bindings_(engine.getNbIOTensors()), allocators_(bindings_.size()) {
        bz_tensorrt_clear_bindings(core(), bindings_.data());
        setBatch(engine_.getMaxBatchSize());
    }

    BZ_REMEMBERED(Name, const char *, "");
    BZ_REMEMBERED(DebugSync, bool, false);
    BZ_REMEMBERED(NvtxVerbosity, ProfilingVerbosity, ProfilingVerbosity::kNONE);
    BZ_REMEMBERED(PersistentCacheLimit, size_t, 0);
    void setAuxStreams(cudaStream_t *, int32_t) {}
    const ICudaEngine &getEngine() const { return engine_; }
    void setProfiler(IProfiler *profiler) { profiler_ = profiler; }
    IProfiler *getProfiler() const { return profiler_; }
    void setEnqueueEmitsProfile(bool emits) { emits_ = emits; }
    bool getEnqueueEmitsProfile() const { return emits_; }

    /* It bounds the shapes, and chooses among the bindings. A run uses whichever profile suits its shapes best. */
    bool setOptimizationProfile(int32_t profile) {
        if (profile < 0 || profile >= engine_.getNbOptimizationProfiles())
            return log_.fail("the engine has no profile " + std::to_string(profile));
        return profile_ = profile, true;
    }
    bool setOptimizationProfileAsync(int32_t profile, cudaStream_t) { return setOptimizationProfile(profile); }
    int32_t getOptimizationProfile() const { return profile_; }

    void setDeviceMemoryV2(void *memory, int64_t size) {
        log_.ok(bz_context_set_memory(context_.get(), memory, static_cast<size_t>(size)));
    }
    void setDeviceMemory(void *memory) { setDeviceMemoryV2(memory, engine_.getDeviceMemorySizeV2()); }
    size_t updateDeviceMemorySizeForShapes() { return engine_.getDeviceMemorySize(); }

    bool setBindingDimensions(int32_t index, const Dims &sizes) {
        const bz_shape shape = bz::shape(sizes, engine_.hidden(), engine_.getMaxBatchSize());
        if (!log_.ok(bz_tensorrt_check_shape(core(), profile_, engine_.position(index), &shape))) return false;
        return bindings_[engine_.position(index)].array.shape = shape, true;
    }
    Dims getBindingDimensions(int32_t index) const {
        bz_shape shape = {-1, {}};
        log_.ok(bz_tensorrt_shape(context_.get(), bindings_.data(), engine_.position(index), &shape));
        return bz::dims(shape, engine_.hidden());
    }
    Dims getStrides(int32_t index) const {
        Dims strides = getBindingDimensions(index);
        DimType step = 1;
        for (int i = strides.nbDims; i-- > 0; step *= strides.d[i]) std::swap(step, strides.d[i]);
        return strides;
    }
    /* The number of inputs without a shape, the first of which are named. */
    int32_t inferShapes(int32_t capacity, const char **names) const {
        int count = 0;
        for (int i = 0; i < engine_.inputs(); i++)
            if (bz_array_count(&bindings_[i].array) < 0 && count++ < capacity) *names++ = engine_.getBindingName(i);
        return count;
    }
    bool allInputDimensionsSpecified() const { return !inferShapes(0, nullptr); }
    bool allInputShapesSpecified() const { return true; }
    bool setInputShape(const char *name, const Dims &sizes) { return setBindingDimensions(engine_.find(name), sizes); }
    Dims getTensorShape(const char *name) const { return getBindingDimensions(engine_.find(name)); }
    Dims getTensorStrides(const char *name) const { return getStrides(engine_.find(name)); }
    int64_t getMaxOutputSize(const char *name) const {
        const bz_array output = {bz::type(engine_.getTensorDataType(name)), bz::shape(getTensorShape(name)), nullptr};
        const int64_t bytes = bz_array_bytes(&output);
        return bytes < 0 ? -1 : (bytes + bz::ALIGNMENT - 1) / bz::ALIGNMENT * bz::ALIGNMENT;
    }

    bool setTensorAddress(const char *name, void *data) {
        const int index = engine_.find(name);
        return index >= 0 && (bindings_[index].array.data = data, true);
    }
    bool setInputTensorAddress(const char *name, const void *data) {
        return setTensorAddress(name, const_cast<void *>(data));
    }
    bool setOutputTensorAddress(const char *name, void *data) { return setTensorAddress(name, data); }
    void *getOutputTensorAddress(const char *name) const {
        const int index = engine_.find(name);
        return index < 0 ? nullptr : bindings_[index].array.data;
    }
    const void *getTensorAddress(const char *name) const { return getOutputTensorAddress(name); }
    bool setOutputAllocator(const char *name, IOutputAllocator *allocator) {
        const int index = engine_.find(name);
        if (index < engine_.inputs()) return log_.fail("only an output can have an allocator");
        bindings_[index].placement = allocator ? BZ_TENSORRT_ALLOCATED : BZ_TENSORRT_GIVEN;
        return allocators_[index] = allocator, true;
    }
    IOutputAllocator *getOutputAllocator(const char *name) const {
        const int index = engine_.find(name);
        return index < 0 ? nullptr : allocators_[index];
    }
    /* It is recorded when the whole run has ended. */
    bool setInputConsumedEvent(cudaEvent_t event) { return consumed_ = event, true; }
    cudaEvent_t getInputConsumedEvent() const { return consumed_; }

    bool enqueueV3(cudaStream_t stream) {
        stream_ = stream;
        return log_.ok(bz_tensorrt_enqueue(context_.get(), bindings_.data(), allocate, this, stream)) &&
               (!profiler_ || !emits_ || reportToProfiler()) && record(consumed_);
    }
    bool enqueueV2(void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) {
        for (size_t i = 0; i < bindings_.size(); i++)
            bindings_[i].array.data = bindings[profile_ * bindings_.size() + i];
        return enqueueV3(stream) && record(inputConsumed ? *inputConsumed : nullptr);
    }
    bool executeV2(void *const *bindings) { return enqueueV2(bindings, nullptr, nullptr) && wait(); }
    bool enqueue(int32_t batchSize, void *const *bindings, cudaStream_t stream, cudaEvent_t *inputConsumed) {
        return setBatch(batchSize) && enqueueV2(bindings, stream, inputConsumed);
    }
    bool execute(int32_t batchSize, void *const *bindings) { return setBatch(batchSize) && executeV2(bindings); }

    /* Runs again on the same inputs, step by step. */
    bool reportToProfiler() const {
        const auto report = [](void *profiler, const char *name, double ms) {
            static_cast<IProfiler *>(profiler)->reportLayerTime(name, static_cast<float>(ms));
        };
        return (profiler_ || log_.fail("the context has no profiler")) && wait() &&
               log_.ok(bz_tensorrt_time_layers(context_.get(), 1, report, profiler_));
    }

  private:
    ICudaEngine engine_;
    std::shared_ptr<bz_context> context_;
    std::vector<bz_tensorrt_binding> bindings_;
    std::vector<IOutputAllocator *> allocators_;
    IProfiler *profiler_ = nullptr;
    bool emits_ = true;
    int profile_ = 0;
    cudaStream_t stream_ = nullptr; /* of the latest run */
    cudaEvent_t consumed_ = nullptr;

    const bz_engine *core() const { return engine_.engine_.get(); }
    bool setBatch(int batch) {
        return log_.ok(bz_tensorrt_set_batch(core(), bindings_.data(), engine_.hidden(), batch));
    }
    bool wait() const { return log_.ok(bz_context_wait(context_.get(), stream_)); }
    bool record(cudaEvent_t event) { return !event || log_.ok(bz_tensorrt_record(context_.get(), event, stream_)); }

    static void *allocate(void *user, int index, const bz_array *output) {
        IExecutionContext &self = *static_cast<IExecutionContext *>(user);
        const char *name = self.engine_.getBindingName(index);
        void *&memory = self.bindings_[index].array.data;
        const uint64_t size = static_cast<uint64_t>(bz_array_bytes(output));
        memory = self.allocators_[index]->reallocateOutputAsync(name, memory, size, bz::ALIGNMENT, self.stream_);
        self.allocators_[index]->notifyShape(name, bz::dims(output->shape, self.engine_.hidden()));
        return memory;
    }
};

IExecutionContext *ICudaEngine::createExecutionContext(ExecutionContextAllocationStrategy strategy) const {
    if (built().device == BZ_DEVICE_CPU)
        log_.logger->log(ILogger::Severity::kWARNING, "braze runs this engine on the CPU, so it takes host pointers");
    bz_context *context;
    const bz_status status = strategy == ExecutionContextAllocationStrategy::kUSER_MANAGED
                                 ? bz_context_create_in(engine_.get(), nullptr, 0, &context)
                                 : bz_context_create(engine_.get(), &context);
    return log_.ok(status) ? new IExecutionContext(*this, context) : nullptr;
}

/* An engine keeps its weights, so any of them may be replaced alone. New ones are borrowed until the refit. */
class IRefitter : public bz::Logging {
  public:
    IRefitter(ICudaEngine &engine, ILogger &logger) : Logging({&logger, nullptr, nullptr}), engine_(engine.engine_) {
        const bz_tensor *all;
        int count = 0;
        log_.ok(bz_engine_weights(engine_.get(), &all, &count));
        for (int i = 0; i < count; i++) weights_[all[i].name] = {all[i].array.type, all[i].array.shape, nullptr};
        log_.ok(bz_tensorrt_roles(engine_.get(), nullptr, 0, &count));
        std::vector<bz_tensorrt_role> roles(count);
        bz_tensorrt_roles(engine_.get(), roles.data(), count, &count);
        for (const bz_tensorrt_role &use : roles) roles_[{use.layer, static_cast<WeightsRole>(use.role)}] = use.weights;
    }

    int32_t getMissingWeights(int32_t, const char **) { return 0; }
    int32_t getMissing(int32_t, const char **, WeightsRole *) { return 0; }
    int32_t getAllWeights(int32_t capacity, const char **names) {
        for (const auto &entry : weights_)
            if (capacity-- > 0) *names++ = entry.first.c_str();
        return static_cast<int32_t>(weights_.size());
    }
    int32_t getAll(int32_t capacity, const char **layers, WeightsRole *roles) {
        for (const auto &entry : roles_)
            if (capacity-- > 0) *layers++ = entry.first.first.c_str(), *roles++ = entry.first.second;
        return static_cast<int32_t>(roles_.size());
    }
    Weights getWeightsPrototype(const char *name) const {
        const auto found = weights_.find(name);
        if (found == weights_.end()) return {DataType::kFLOAT, nullptr, -1};
        return {bz::dataType(found->second.type), nullptr, bz_array_count(&found->second)};
    }

    bool setNamedWeights(const char *name, Weights given, TensorLocation location = TensorLocation::kHOST) {
        const Weights own = getWeightsPrototype(name);
        if (location != TensorLocation::kHOST) return log_.fail("braze refits only from host memory");
        if (own.count < 0 || own.count != given.count || own.type != given.type)
            return log_.fail(std::string("the engine has no weights '") + name + "' of that type and size");
        return weights_[name].data = const_cast<void *>(given.values), true;
    }
    bool setWeights(const char *layer, WeightsRole role, Weights given) {
        const auto found = roles_.find({layer, role});
        if (found == roles_.end()) return log_.fail(std::string("no layer '") + layer + "' has weights in that role");
        return setNamedWeights(found->second.c_str(), given);
    }

    bool refitCudaEngine() {
        std::vector<bz_tensor> changed;
        for (auto &entry : weights_)
            if (entry.second.data) changed.push_back({entry.first.c_str(), entry.second}), entry.second.data = nullptr;
        return changed.empty() || log_.ok(bz_engine_refit(core(), changed.data(), static_cast<int>(changed.size())));
    }
    bool refitCudaEngineAsync(cudaStream_t) { return refitCudaEngine(); }
    bz_engine *core() const { return engine_.get(); }

  private:
    std::shared_ptr<bz_engine> engine_;
    std::map<std::string, bz_array> weights_; /* with `data` where they are to change */
    std::map<std::pair<std::string, WeightsRole>, std::string> roles_;
};

class IPluginFactory;

class IRuntime : public bz::Logging {
  public:
    explicit IRuntime(ILogger &logger) : Logging({&logger, nullptr, nullptr}) {}
    BZ_REMEMBERED(DLACore, int32_t, -1);
    BZ_REMEMBERED(MaxThreads, int32_t, 1);
    BZ_REMEMBERED(EngineHostCodeAllowed, bool, false);
    BZ_REMEMBERED(TempfileControlFlags, TempfileControlFlags, 0);
    int32_t getNbDLACores() const { return 0; }
    void setGpuAllocator(IGpuAllocator *allocator) { log_.allocator = allocator; }
    IPluginRegistry &getPluginRegistry() { return *::getPluginRegistry(); }

    ICudaEngine *deserializeCudaEngine(const void *blob, size_t size, IPluginFactory * = nullptr) {
        bz_options options = BZ_OPTIONS_INIT;
        bz_engine *engine;
        if (!log_.start(&options) || !log_.ok(bz_engine_load(blob, size, &options, &engine))) return nullptr;
        return new ICudaEngine({engine, bz_engine_destroy}, log_);
    }
    ICudaEngine *deserializeCudaEngine(IStreamReader &reader) {
        bz::Bytes all, part(1 << 20);
        for (int64_t size; (size = reader.read(part.data(), static_cast<int64_t>(part.size()))) > 0;)
            all.insert(all.end(), part.begin(), part.begin() + size);
        return deserializeCudaEngine(all.data(), all.size());
    }
};

inline IRuntime *createInferRuntime(ILogger &logger) { return new IRuntime(logger); }
inline IRefitter *createInferRefitter(ICudaEngine &engine, ILogger &logger) { return new IRefitter(engine, logger); }

} // namespace nvinfer1

#endif
