/* TensorRT's C++ API over braze: networks and the builder. See docs/from-tensorrt.md. */
#ifndef BRAZE_NV_INFER_H
#define BRAZE_NV_INFER_H

#include "NvInferLayers.h"
#include "NvInferRuntime.h"

namespace nvonnxparser {
class IParser;
}

namespace nvinfer1 {

/* clang-format off */
enum class BuilderFlag : int32_t {
    kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32, kSPARSE_WEIGHTS, kSAFETY_SCOPE,
    kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO, kREJECT_EMPTY_ALGORITHMS,
    kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8, kERROR_ON_TIMING_CACHE_MISS, kBF16, kDISABLE_COMPILATION_CACHE,
    kSTRIP_PLAN, kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4
};
/* clang-format on */
enum class MemoryPoolType : int32_t { kWORKSPACE };
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED };
using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;

/* It owns its tensors and layers. Weights are copied when a layer is added. */
class INetworkDefinition : public detail::Owned {
  public:
    INetworkDefinition(detail::Log log, bool implicitBatch, bz_network *empty)
        : d_{log, implicitBatch, {empty, bz_network_destroy}, {}, true} {}

    bool hasImplicitBatchDimension() const { return d_.hidden; }
    int32_t getNbInputs() const { return bz_network_input_count(d_.get()); }
    int32_t getNbOutputs() const { return bz_network_output_count(d_.get()); }
    int32_t getNbLayers() const { return bz_network_layer_count(d_.get()); }
    ITensor *getOutput(int32_t index) const { return d_.tensor(bz_network_output_name(d_.get(), index)); }
    ITensor *getInput(int32_t index) const {
        bz_tensor_info input;
        return d_.log.ok(bz_network_input(d_.get(), index, &input)) ? d_.tensor(input.name) : nullptr;
    }
    ILayer *getLayer(int32_t index) const {
        if (index < 0 || index >= getNbLayers()) return nullptr;
        if (!layers_[index]) layers_[index].reset(new ILayer(d_, index));
        return layers_[index].get();
    }
    void markOutput(ITensor &tensor) { d_.edit(bz_network_mark_output(d_.get(), tensor.getName())); }
    void unmarkOutput(ITensor &tensor) { d_.edit(bz_network_unmark_output(d_.get(), tensor.getName())); }
    ITensor *addInput(const char *name, DataType type, const Dims &sizes) {
        const bz_shape shape = detail::shape(sizes, d_.hidden);
        return d_.edit(bz_network_add_input(d_.get(), name, detail::type(type), &shape)) ? d_.tensor(name) : nullptr;
    }

    /* clang-format off */
    IConvolutionLayer *addConvolutionNd(ITensor &x, int64_t maps, const Dims &size, Weights kernel, Weights bias) {
        return add<IConvolutionLayer>("Convolution", {&x, kernel, bias}, "num_output_maps", maps, "kernel_size_nd", size);
    }
    IDeconvolutionLayer *addDeconvolutionNd(ITensor &x, int64_t maps, const Dims &size, Weights kernel, Weights bias) {
        return add<IDeconvolutionLayer>("Deconvolution", {&x, kernel, bias}, "num_output_maps", maps,
                                        "kernel_size_nd", size);
    }
    IPoolingLayer *addPoolingNd(ITensor &x, PoolingType type, const Dims &size) {
        return add<IPoolingLayer>("Pooling", {&x}, "type", type, "window_size_nd", size);
    }
    IPaddingLayer *addPaddingNd(ITensor &x, const Dims &pre, const Dims &post) {
        return add<IPaddingLayer>("Padding", {&x}, "pre_padding_nd", pre, "post_padding_nd", post);
    }
    IConvolutionLayer *addConvolution(ITensor &x, int32_t maps, DimsHW size, Weights kernel, Weights bias) {
        return addConvolutionNd(x, maps, size, kernel, bias);
    }
    IDeconvolutionLayer *addDeconvolution(ITensor &x, int32_t maps, DimsHW size, Weights kernel, Weights bias) {
        return addDeconvolutionNd(x, maps, size, kernel, bias);
    }
    IPoolingLayer *addPooling(ITensor &x, PoolingType type, DimsHW size) { return addPoolingNd(x, type, size); }
    IPaddingLayer *addPadding(ITensor &x, DimsHW pre, DimsHW post) { return addPaddingNd(x, pre, post); }
    IFullyConnectedLayer *addFullyConnected(ITensor &x, int32_t count, Weights kernel, Weights bias) {
        return add<IFullyConnectedLayer>("FullyConnected", {&x, kernel, bias}, "num_output_channels", count);
    }
    IActivationLayer *addActivation(ITensor &x, ActivationType type) {
        return add<IActivationLayer>("Activation", {&x}, "type", type);
    }
    IElementWiseLayer *addElementWise(ITensor &a, ITensor &b, ElementWiseOperation op) {
        return add<IElementWiseLayer>("ElementWise", {&a, &b}, "op", op);
    }
    IUnaryLayer *addUnary(ITensor &x, UnaryOperation op) { return add<IUnaryLayer>("Unary", {&x}, "op", op); }
    IScaleLayer *addScaleNd(ITensor &x, ScaleMode mode, Weights shift, Weights scale, Weights power, int32_t axis) {
        return add<IScaleLayer>("Scale", {&x, shift, scale, power}, "mode", mode, "channel_axis", axis);
    }
    IScaleLayer *addScale(ITensor &x, ScaleMode mode, Weights shift, Weights scale, Weights power) {
        return addScaleNd(x, mode, shift, scale, power, -1);
    }
    IConstantLayer *addConstant(const Dims &sizes, Weights weights) {
        return add<IConstantLayer>("Constant", {Operand(weights, sizes)});
    }
    IConcatenationLayer *addConcatenation(ITensor *const *inputs, int32_t count) {
        return add<IConcatenationLayer>("Concatenation", std::vector<Operand>(inputs, inputs + std::max(count, 0)));
    }
    IMatrixMultiplyLayer *addMatrixMultiply(ITensor &a, MatrixOperation op0, ITensor &b, MatrixOperation op1) {
        return add<IMatrixMultiplyLayer>("MatrixMultiply", {&a, &b}, "op0", op0, "op1", op1);
    }
    IReduceLayer *addReduce(ITensor &x, ReduceOperation op, uint32_t axes, bool keepDimensions) {
        return add<IReduceLayer>("Reduce", {&x}, "op", op, "axes", axes, "keep_dims", keepDimensions);
    }
    ITopKLayer *addTopK(ITensor &x, TopKOperation op, int32_t k, uint32_t axes) {
        return add<ITopKLayer>("TopK", {&x}, "op", op, "k", k, "axes", axes);
    }
    ILRNLayer *addLRN(ITensor &x, int64_t window, float alpha, float beta, float k) {
        return add<ILRNLayer>("LRN", {&x}, "window_size", window, "alpha", alpha, "beta", beta, "k", k);
    }
    INormalizationLayer *addNormalization(ITensor &x, ITensor &scale, ITensor &bias, uint32_t axes) {
        return add<INormalizationLayer>("Normalization", {&x, &scale, &bias}, "axes", axes);
    }
    ISliceLayer *addSlice(ITensor &x, const Dims &start, const Dims &size, const Dims &stride) {
        return add<ISliceLayer>("Slice", {&x}, "start", start, "shape", size, "stride", stride);
    }
    IGatherLayer *addGather(ITensor &x, ITensor &indices, int32_t axis) {
        return add<IGatherLayer>("Gather", {&x, &indices}, "axis", axis);
    }
    ISelectLayer *addSelect(ITensor &condition, ITensor &a, ITensor &b) {
        return add<ISelectLayer>("Select", {&condition, &a, &b});
    }
    IParametricReLULayer *addParametricReLU(ITensor &x, ITensor &slopes) {
        return add<IParametricReLULayer>("ParametricReLU", {&x, &slopes});
    }
    IShapeLayer *addShape(ITensor &x) {
        return add<IShapeLayer>("Shape", {&x}, "to", NV_TENSORRT_MAJOR < 10 ? BZ_I32 : BZ_I64);
    }
    ICastLayer *addCast(ITensor &x, DataType to) { return add<ICastLayer>("Cast", {&x}, "to", detail::type(to)); }
    IIdentityLayer *addIdentity(ITensor &x) { return add<IIdentityLayer>("Identity", {&x}); }
    IResizeLayer *addResize(ITensor &x) { return add<IResizeLayer>("Resize", {&x}); }
    IShuffleLayer *addShuffle(ITensor &x) { return add<IShuffleLayer>("Shuffle", {&x}); }
    ISoftMaxLayer *addSoftMax(ITensor &x) { return add<ISoftMaxLayer>("Softmax", {&x}); }
    /* clang-format on */

  private:
    friend class IBuilder;
    friend class nvonnxparser::IParser;
    mutable detail::Definition d_;
    mutable std::map<int, std::unique_ptr<ILayer>> layers_;

    /* A tensor, or weights, which may be empty. */
    struct Operand {
        ITensor *tensor = nullptr;
        bz_array array = {};
        Operand(ITensor *given) : tensor(given) {}
        Operand(Weights weights) : Operand(weights, detail::dims({weights.count})) {}
        Operand(Weights weights, const Dims &sizes)
            : array{detail::type(weights.type), detail::shape(sizes), const_cast<void *>(weights.values)} {
            if (bz_array_count(&array) != weights.count) array.type = BZ_NO_TYPE; /* which the library refuses */
        }
    };

    static void set(ILayer &) {}
    template <typename T, typename... Rest> static void set(ILayer &layer, const char *name, T value, Rest... rest) {
        layer.set(name, value);
        set(layer, rest...);
    }

    bool addLayer(const std::string &kind, const std::vector<Operand> &operands) {
        const std::string name = "(Unnamed Layer* " + std::to_string(getNbLayers()) + ") [" + kind + "]";
        std::vector<std::string> names(operands.size());
        std::vector<const char *> inputs;
        for (size_t i = 0; i < operands.size(); i++) {
            const Operand &x = operands[i];
            const bool weights = !x.tensor && bz_array_count(&x.array);
            names[i] = x.tensor ? x.tensor->getName() : weights ? name + "." + std::to_string(i) : "";
            if (weights && !d_.edit(bz_network_add_weight(d_.get(), names[i].c_str(), &x.array))) return false;
            inputs.push_back(names[i].c_str());
        }
        const std::string first = name + "_output", second = first + "_2";
        const char *const outputs[] = {first.c_str(), second.c_str()};
        const bz_layer_info layer = {
            kind.c_str(), name.c_str(),           inputs.data(),     static_cast<int>(inputs.size()),
            outputs,      kind == "TopK" ? 2 : 1, BZ_TENSORRT_DOMAIN};
        return d_.edit(bz_network_add_layer(d_.get(), &layer, nullptr, 0));
    }

    /* `settings` are attributes' names and values, in turn. */
    template <typename Layer, typename... Settings>
    Layer *add(const char *kind, const std::vector<Operand> &operands, Settings... settings) {
        if (!addLayer(kind, operands)) return nullptr;
        Layer *layer = new Layer(d_, getNbLayers() - 1);
        layers_[getNbLayers() - 1].reset(layer);
        set(*layer, "implicit_batch", d_.hidden, settings...);
        return layer;
    }
};

class IOptimizationProfile {
  public:
    bool setDimensions(const char *input, OptProfileSelector select, const Dims &sizes) {
        bz_shape_range &range = (*ranges_)[input];
        range.input = ranges_->find(input)->first.c_str();
        (select == OptProfileSelector::kMIN   ? range.min
         : select == OptProfileSelector::kOPT ? range.opt
                                              : range.max) = detail::shape(sizes);
        return true;
    }

  private:
    friend class IBuilder;
    using Ranges = std::map<std::string, bz_shape_range>;
    std::shared_ptr<Ranges> ranges_ = std::make_shared<Ranges>(); /* shared with the configurations that have it */
};

class IBuilderConfig : public detail::Owned {
  public:
    void setFlags(BuilderFlags flags) { flags_ = flags; }
    BuilderFlags getFlags() const { return flags_; }
    void setFlag(BuilderFlag flag) { flags_ |= bit(flag); }
    void clearFlag(BuilderFlag flag) { flags_ &= ~bit(flag); }
    bool getFlag(BuilderFlag flag) const { return flags_ & bit(flag); }
    void setMaxWorkspaceSize(size_t bytes) { workspace_ = std::min<size_t>(bytes, INT64_MAX); }
    size_t getMaxWorkspaceSize() const { return workspace_; }
    void setMemoryPoolLimit(MemoryPoolType, size_t bytes) { setMaxWorkspaceSize(bytes); }
    size_t getMemoryPoolLimit(MemoryPoolType) const { return workspace_; }
    void setBuilderOptimizationLevel(int32_t level) { level_ = level; }
    int32_t addOptimizationProfile(const IOptimizationProfile *profile) {
        profiles_.push_back(*profile);
        return static_cast<int32_t>(profiles_.size()) - 1;
    }
    /* These cannot change results. */
    void setProfileStream(cudaStream_t) {}
    void setProfilingVerbosity(ProfilingVerbosity) {}
    void setAvgTimingIterations(int32_t) {}

  private:
    friend class IBuilder;
    BuilderFlags flags_ = BZ_TENSORRT_TF32;
    size_t workspace_ = INT64_MAX;
    int level_ = 3;
    std::vector<IOptimizationProfile> profiles_;

    static BuilderFlags bit(BuilderFlag flag) { return 1U << static_cast<int>(flag); }
};

class IBuilder : public detail::Owned {
  public:
    explicit IBuilder(ILogger &logger) : log_{&logger} {}
    bool platformHasFastFp16() const { return true; }
    bool platformHasTf32() const { return true; }
    bool platformHasFastInt8() const { return false; }
    int32_t getNbDLACores() const { return 0; }
    void setMaxBatchSize(int32_t batch) { maxBatch_ = batch; }
    int32_t getMaxBatchSize() const { return maxBatch_; }

    IBuilderConfig *createBuilderConfig() { return new IBuilderConfig; }
    IOptimizationProfile *createOptimizationProfile() {
        profiles_.emplace_back(new IOptimizationProfile);
        return profiles_.back().get();
    }
    INetworkDefinition *createNetwork() { return createNetworkV2(0); }
    INetworkDefinition *createNetworkV2(NetworkDefinitionCreationFlags flags) {
        enum { OPSET = 21 };
        bz_network *empty;
        if (!log_.ok(bz_network_create(OPSET, &empty))) return nullptr;
        return new INetworkDefinition(log_, NV_TENSORRT_MAJOR < 10 && !(flags & 1), empty);
    }

    ICudaEngine *buildEngineWithConfig(INetworkDefinition &network, IBuilderConfig &config) {
        std::vector<bz_shape_range> ranges;
        for (const IOptimizationProfile &profile : config.profiles_)
            for (const auto &entry : *profile.ranges_) ranges.push_back(entry.second);
        bz_options options = BZ_OPTIONS_INIT;
        options.shapes = ranges.data(), options.shape_count = static_cast<int>(ranges.size());
        options.workspace = static_cast<int64_t>(config.workspace_);
        options.max_batch = network.d_.hidden ? maxBatch_ : 0;
        bz_engine *engine = nullptr;
        const bool built = (network.d_.sound || log_.fail("the network cannot be built after the errors above")) &&
                           log_.start(&options) &&
                           log_.ok(bz_tensorrt_configure(config.flags_, config.level_, &options)) &&
                           log_.ok(bz_engine_build(network.d_.get(), &options, &engine));
        return built ? new ICudaEngine({engine, bz_engine_destroy}, log_) : nullptr;
    }
    IHostMemory *buildSerializedNetwork(INetworkDefinition &network, IBuilderConfig &config) {
        const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
        return engine ? engine->serialize() : nullptr;
    }

  private:
    detail::Log log_;
    int maxBatch_ = 1;
    std::vector<std::unique_ptr<IOptimizationProfile>> profiles_;
};

inline IBuilder *createInferBuilder(ILogger &logger) { return new IBuilder(logger); }

} // namespace nvinfer1

#endif
