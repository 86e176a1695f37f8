/* TensorRT's C++ API over braze: the network definition. */
#ifndef BRAZE_NV_INFER_NETWORK_H
#define BRAZE_NV_INFER_NETWORK_H

#include "NvInferLayers.h"

namespace nvinfer1 {

enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED, kEXPLICIT_PRECISION = 1 };
using NetworkDefinitionCreationFlags = uint32_t;

/* It owns its tensors and layers. Weights are copied when a layer is added. */
class INetworkDefinition : public bz::Owned {
  public:
    INetworkDefinition(bz::Log log, NetworkDefinitionCreationFlags flags, bz_network *empty)
        : d_{log, NV_TENSORRT_MAJOR < 10 && !(flags & 1), {empty, bz_network_destroy}, {}, true}, flags_(flags) {}

    const char *getName() const { return name_.c_str(); }
    void setName(const char *name) { name_ = name; }
    NetworkDefinitionCreationFlags getFlags() const { return flags_; }
    bool getFlag(NetworkDefinitionCreationFlag flag) const { return flags_ & bz::bit(flag); }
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
    void markOutput(ITensor &tensor) {
        if (!tensor.isNetworkOutput()) d_.edit(bz_network_mark_output(d_.get(), tensor.getName()));
    }
    void unmarkOutput(ITensor &tensor) { d_.edit(bz_network_unmark_output(d_.get(), tensor.getName())); }
    ITensor *addInput(const char *name, DataType type, const Dims &sizes) {
        const bz_shape shape = bz::shape(sizes, d_.hidden);
        return d_.edit(bz_network_add_input(d_.get(), name, bz::type(type), &shape)) ? d_.tensor(name) : nullptr;
    }
    bool setWeightsName(Weights weights, const char *name) {
        std::vector<ITensor *> uses;
        for (const auto &layer : layers_)
            for (const auto &kept : layer.second->weights_)
                if (kept.second.count && kept.second.values == weights.values)
                    uses.push_back(layer.second->getInput(kept.first));
        if (uses.size() != 1) return d_.log.fail("the weights must be those of one layer");
        uses[0]->setName(name);
        return d_.sound;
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
        return add<IScaleLayer>("Scale", {&x, shift, scale, power}, "mode", mode);
    }
    IConstantLayer *addConstant(const Dims &sizes, Weights weights) {
        return add<IConstantLayer>("Constant", {bz::Operand(weights, sizes)});
    }
    IConcatenationLayer *addConcatenation(ITensor *const *inputs, int32_t count) {
        return add<IConcatenationLayer>("Concatenation", Operands(inputs, inputs + std::max(count, 0)));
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
    ICastLayer *addCast(ITensor &x, DataType to) { return add<ICastLayer>("Cast", {&x}, "to", bz::type(to)); }
    IIdentityLayer *addIdentity(ITensor &x) { return add<IIdentityLayer>("Identity", {&x}); }
    IResizeLayer *addResize(ITensor &x) { return add<IResizeLayer>("Resize", {&x}); }
    IShuffleLayer *addShuffle(ITensor &x) { return add<IShuffleLayer>("Shuffle", {&x}); }
    ISoftMaxLayer *addSoftMax(ITensor &x) { return add<ISoftMaxLayer>("Softmax", {&x}); }
    IGatherLayer *addGatherV2(ITensor &x, ITensor &indices, GatherMode mode) {
        return add<IGatherLayer>("Gather", {&x, &indices}, "mode", mode);
    }
    IScatterLayer *addScatter(ITensor &x, ITensor &indices, ITensor &updates, ScatterMode mode) {
        return add<IScatterLayer>("Scatter", {&x, &indices, &updates}, "mode", mode);
    }
    IOneHotLayer *addOneHot(ITensor &indices, ITensor &values, ITensor &depth, int32_t axis) {
        return add<IOneHotLayer>("OneHot", {&indices, &values, &depth}, "axis", axis);
    }
    ICumulativeLayer *addCumulative(ITensor &x, ITensor &axis, CumulativeOperation op, bool exclusive, bool reverse) {
        return add<ICumulativeLayer>("Cumulative", {&x, &axis}, "op", op, "exclusive", exclusive, "reverse", reverse);
    }
    IEinsumLayer *addEinsum(ITensor *const *inputs, int32_t count, const char *equation) {
        return add<IEinsumLayer>("Einsum", Operands(inputs, inputs + std::max(count, 0)), "equation", equation);
    }
    IFillLayer *addFill(const Dims &sizes, FillOperation op, DataType to = DataType::kFLOAT) {
        return add<IFillLayer>("Fill", {}, "shape", sizes, "operation", op, "to", bz::type(to));
    }
    IQuantizeLayer *addQuantize(ITensor &x, ITensor &scale, DataType to = DataType::kINT8) {
        return add<IQuantizeLayer>("Quantize", {&x, &scale}, "output_dtype", bz::type(to));
    }
    IDequantizeLayer *addDequantize(ITensor &x, ITensor &scale, DataType to = DataType::kFLOAT) {
        return add<IDequantizeLayer>("Dequantize", {&x, &scale}, "output_dtype", bz::type(to));
    }
    IReverseSequenceLayer *addReverseSequence(ITensor &x, ITensor &lengths) {
        return add<IReverseSequenceLayer>("ReverseSequence", {&x, &lengths});
    }
    INMSLayer *addNMS(ITensor &boxes, ITensor &scores, ITensor &most) {
        return add<INMSLayer>("NMS", {&boxes, &scores, &most});
    }
    IGridSampleLayer *addGridSample(ITensor &x, ITensor &grid) { return add<IGridSampleLayer>("GridSample", {&x, &grid}); }
    INonZeroLayer *addNonZero(ITensor &x) { return add<INonZeroLayer>("NonZero", {&x}); }
    ISqueezeLayer *addSqueeze(ITensor &x, ITensor &axes) { return add<ISqueezeLayer>("Squeeze", {&x, &axes}); }
    IUnsqueezeLayer *addUnsqueeze(ITensor &x, ITensor &axes) { return add<IUnsqueezeLayer>("Unsqueeze", {&x, &axes}); }
    /* clang-format on */

    /* The network keeps what the plugin serialises, from which its creator makes those that run. */
    IPluginV2Layer *addPluginV2(ITensor *const *inputs, int32_t count, IPluginV2 &plugin) {
        const Identity identity = {plugin.getPluginType(), plugin.getPluginVersion(), plugin.getPluginNamespace()};
        const bz::NativePlugin *native = dynamic_cast<bz::NativePlugin *>(&plugin);
        if (!native) return addForeign<IPluginV2Layer>(inputs, count, identity, bz::runnerOf(plugin.clone()));
        IPluginV2Layer *layer = addPlugin<IPluginV2Layer>(inputs, count, identity, plugin.getNbOutputs());
        for (size_t i = 0; layer && i < native->values.size(); i++) putField(*layer, native->values[i]);
        return layer;
    }
    IPluginV3Layer *addPluginV3(ITensor *const *inputs, int32_t count, ITensor *const *, int32_t shapeInputCount,
                                IPluginV3 &plugin) {
        const auto *core = static_cast<IPluginV3OneCore *>(plugin.getCapabilityInterface(PluginCapabilityType::kCORE));
        const Identity identity = {core->getPluginName(), core->getPluginVersion(), core->getPluginNamespace()};
        if (shapeInputCount) return d_.refuse("a plugin's shape inputs"), nullptr;
        return addForeign<IPluginV3Layer>(inputs, count, identity, bz::runnerOf(plugin.clone()));
    }

    /* For braze's builder and parsers. */
    bz::Definition &definition() const { return d_; }
    std::vector<bz_tensorrt_pin> pins() const {
        std::vector<bz_tensorrt_pin> all;
        for (const auto &entry : layers_) {
            const ILayer &layer = *entry.second;
            if (const bz_type type = layer.precision_ ? layer.precision_ : layer.outputPrecision_)
                all.push_back({layer.getName(), type});
        }
        return all;
    }
    std::vector<bz_tensor_range> ranges() const {
        std::vector<bz_tensor_range> all;
        for (const auto &entry : d_.tensors)
            if (entry.second->dynamicRangeIsSet())
                all.push_back({entry.first.c_str(), entry.second->getDynamicRangeMax()});
        return all;
    }

  private:
    using Operands = std::vector<bz::Operand>;
    struct Identity {
        const char *name, *version, *space;
    };
    mutable bz::Definition d_;
    mutable std::map<int, std::unique_ptr<ILayer>> layers_;
    NetworkDefinitionCreationFlags flags_;
    std::string name_ = "Unnamed Network 0";

    static void set(ILayer &) {}
    template <typename T, typename... Rest> static void set(ILayer &layer, const char *name, T value, Rest... rest) {
        layer.set(name, value);
        set(layer, rest...);
    }

    template <typename Layer> Layer *addBare(const char *kind, const Operands &operands, int pluginOutputs) {
        const std::vector<bz_tensor> plain(operands.begin(), operands.end());
        const int count = static_cast<int>(plain.size());
        if (!d_.edit(bz_tensorrt_add_layer(d_.get(), kind, plain.data(), count, pluginOutputs))) return nullptr;
        Layer *layer = new Layer(d_, getNbLayers() - 1);
        layers_[getNbLayers() - 1].reset(layer);
        layer->added_ = true;
        for (int i = 0; i < count; i++) layer->keep(i, operands[i]);
        return layer;
    }

    /* `settings` are attributes' names and values, in turn. */
    template <typename Layer, typename... Settings>
    Layer *add(const char *kind, const Operands &operands, Settings... settings) {
        Layer *layer = addBare<Layer>(kind, operands, 0);
        if (layer && d_.hidden) set(*layer, "implicit_batch", 1);
        if (layer) set(*layer, settings...);
        return layer;
    }

    template <typename Layer> Layer *addPlugin(ITensor *const *inputs, int count, Identity id, int outputs) {
        Layer *layer = addBare<Layer>(id.name, Operands(inputs, inputs + std::max(count, 0)), std::max(outputs, 1));
        if (layer) set(*layer, "plugin_version", id.version, "plugin_namespace", id.space ? id.space : "");
        return layer;
    }

    template <typename Layer> Layer *addForeign(ITensor *const *inputs, int count, Identity id, bz::Runner *clone) {
        const std::unique_ptr<bz::Runner> runner(clone);
        std::vector<bz_array> described;
        bz_tensor_info input;
        for (int i = 0; i < count; i++)
            if (d_.edit(bz_network_tensor(d_.get(), bz::Operand(inputs[i]).name, &input)))
                described.push_back({input.type, input.shape, nullptr});
            else return nullptr;
        const char *cause = !bz::Adapter::of(bz_plugin_find(id.name, id.version, id.space)) ? "no creator is registered"
                            : runner ? runner->configure(described.data(), count)
                                     : "clone() failed";
        if (cause) return d_.sound = d_.log.fail(std::string("plugin '") + id.name + "': " + cause), nullptr;
        bz::Bytes state = runner->save();
        const bz_array bytes = {BZ_U8, {1, {static_cast<int64_t>(state.size())}}, state.data()};
        Layer *layer = addPlugin<Layer>(inputs, count, id, runner->outputCount());
        if (layer) layer->put({BZ_TENSORRT_PLUGIN_STATE, BZ_FIELD_ARRAY, &bytes, 1});
        return layer;
    }

    void putField(ILayer &layer, const bz::NativePlugin::Value &value) {
        const char *name = value.name.c_str();
        const bz_array given = {bz::fieldType(value.type), {1, {value.count}}, const_cast<char *>(value.bytes.data())};
        if (given.type == BZ_PLUGIN_TEXT)
            return layer.set(name, std::string(value.bytes.begin(), value.bytes.end()).c_str());
        std::vector<int64_t> room(value.count);
        const bool real = bz_type_is_real(given.type);
        const bz_array converted = {real ? BZ_F32 : BZ_I64, given.shape, room.data()};
        if (d_.edit(bz_array_convert(&given, &converted)))
            layer.put({name, real ? BZ_FIELD_FLOATS : BZ_FIELD_INTS, room.data(), value.count});
    }
};

} // namespace nvinfer1

#endif
