/* A library of plugins in TensorRT's spelling, one of each generation. Each gives `times` copies of its input's last
 * axis, multiplied by 1, 2, ... nvcc compiles it for a GPU, and anything else for the CPU. */
#include <NvInferPlugin.h>

#include <cassert>

using namespace nvinfer1;

namespace {

#ifdef __CUDACC__
__global__
#endif
    void
    repeat(const float *x, float *y, int rows, int columns, int times) {
    for (int i = 0; i < rows * times * columns; i++)
        y[i] = x[i / (times * columns) * columns + i % columns] * static_cast<float>(i / columns % times + 1);
}

int launch(const Dims &sizes, int batch, int times, const void *x, void *y, cudaStream_t stream) {
    const int columns = static_cast<int>(sizes.d[sizes.nbDims - 1]);
    for (int i = 0; i < sizes.nbDims - 1; i++) batch *= static_cast<int>(sizes.d[i]);
#ifdef __CUDACC__
    repeat<<<1, 1, 0, stream>>>(static_cast<const float *>(x), static_cast<float *>(y), batch, columns, times);
#else
    static_cast<void>(stream), repeat(static_cast<const float *>(x), static_cast<float *>(y), batch, columns, times);
#endif
    return 0;
}

DimsExprs widen(DimsExprs sizes, int times, IExprBuilder &builder) {
    const IDimensionExpr *&last = sizes.d[sizes.nbDims - 1];
    last = builder.operation(DimensionOperation::kPROD, *last, *builder.constant(times));
    return sizes;
}

bool isPlain(const PluginTensorDesc &tensor) {
    return tensor.type == DataType::kFLOAT && tensor.format == TensorFormat::kLINEAR;
}

struct State {
    int times;
    Dims item; /* which only configuring gives */
};

template <typename Base, typename Self> class Second : public Base {
  public:
    State state = {};
    bool initialised = false;

    const char *getPluginType() const noexcept override { return Self::name(); }
    const char *getPluginVersion() const noexcept override { return "1"; }
    const char *getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(const char *) noexcept override {}
    int getNbOutputs() const noexcept override { return 1; }
    DataType getOutputDataType(int, const DataType *types, int) const noexcept override { return types[0]; }
    int initialize() noexcept override { return initialised = true, 0; }
    void terminate() noexcept override { initialised = false; }
    size_t getSerializationSize() const noexcept override { return sizeof state; }
    void serialize(void *buffer) const noexcept override { std::memcpy(buffer, &state, sizeof state); }
    Base *clone() const noexcept override { return new Self(static_cast<const Self &>(*this)); }
    void destroy() noexcept override { assert(!initialised), delete this; }
};

struct Dynamic : Second<IPluginV2DynamicExt, Dynamic> {
    static const char *name() { return "RepeatDynamic"; }
    DimsExprs getOutputDimensions(int, const DimsExprs *inputs, int, IExprBuilder &builder) noexcept override {
        return widen(inputs[0], state.times, builder);
    }
    bool supportsFormatCombination(int at, const PluginTensorDesc *all, int, int) noexcept override {
        return isPlain(all[at]);
    }
    void configurePlugin(const DynamicPluginTensorDesc *in, int, const DynamicPluginTensorDesc *,
                         int) noexcept override {
        state.item = in[0].desc.dims;
    }
    size_t getWorkspaceSize(const PluginTensorDesc *, int, const PluginTensorDesc *, int) const noexcept override {
        return 64;
    }
    int enqueue(const PluginTensorDesc *, const PluginTensorDesc *, const void *const *in, void *const *out,
                void *workspace, cudaStream_t stream) noexcept override {
        return !initialised || !workspace || launch(state.item, 1, state.times, in[0], out[0], stream);
    }
};

struct Batched : Second<IPluginV2IOExt, Batched> {
    static const char *name() { return "RepeatBatched"; }
    Dims getOutputDimensions(int, const Dims *inputs, int) noexcept override {
        Dims sizes = inputs[0];
        sizes.d[sizes.nbDims - 1] *= state.times;
        return sizes;
    }
    bool supportsFormatCombination(int at, const PluginTensorDesc *all, int, int) const noexcept override {
        return isPlain(all[at]);
    }
    void configurePlugin(const PluginTensorDesc *in, int, const PluginTensorDesc *, int) noexcept override {
        state.item = in[0].dims;
    }
    size_t getWorkspaceSize(int) const noexcept override { return 0; }
    int enqueue(int batch, const void *const *in, void *const *out, void *, cudaStream_t stream) noexcept override {
        return !initialised || launch(state.item, batch, state.times, in[0], out[0], stream);
    }
};

struct Third : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
    State state = {};
    PluginField field;
    PluginFieldCollection fields = {};

    static const char *name() { return "RepeatThird"; }
    IPluginCapability *getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild *>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime *>(this);
        return static_cast<IPluginV3OneCore *>(this);
    }
    IPluginV3 *clone() noexcept override { return new Third(*this); }
    IPluginV3 *attachToContext(IPluginResourceContext *) noexcept override { return clone(); }
    const char *getPluginName() const noexcept override { return name(); }
    const char *getPluginVersion() const noexcept override { return "1"; }
    const char *getPluginNamespace() const noexcept override { return ""; }
    int getNbOutputs() const noexcept override { return 1; }
    int getOutputDataTypes(DataType *out, int, const DataType *in, int) const noexcept override {
        return *out = *in, 0;
    }
    int getOutputShapes(const DimsExprs *in, int, const DimsExprs *, int, DimsExprs *out, int,
                        IExprBuilder &builder) noexcept override {
        return *out = widen(*in, state.times, builder), 0;
    }
    bool supportsFormatCombination(int at, const DynamicPluginTensorDesc *all, int, int) noexcept override {
        return isPlain(all[at].desc);
    }
    int configurePlugin(const DynamicPluginTensorDesc *, int, const DynamicPluginTensorDesc *, int) noexcept override {
        return 0;
    }
    int onShapeChange(const PluginTensorDesc *in, int, const PluginTensorDesc *, int) noexcept override {
        return state.item = in->dims, 0;
    }
    int enqueue(const PluginTensorDesc *, const PluginTensorDesc *, const void *const *in, void *const *out, void *,
                cudaStream_t stream) noexcept override {
        return launch(state.item, 1, state.times, in[0], out[0], stream);
    }
    const PluginFieldCollection *getFieldsToSerialize() noexcept override {
        field = {"times", &state.times, PluginFieldType::kINT32, 1};
        return &(fields = {1, &field});
    }
};

template <typename Base, typename Plugin> struct Creator : Base {
    const PluginField field = {"times", nullptr, PluginFieldType::kINT32, 1};
    const PluginFieldCollection fields = {1, &field};

    const char *getPluginName() const noexcept override { return Plugin::name(); }
    const char *getPluginVersion() const noexcept override { return "1"; }
    const char *getPluginNamespace() const noexcept override { return ""; }
    const PluginFieldCollection *getFieldNames() noexcept override { return &fields; }
    static Plugin *make(const PluginFieldCollection *given) {
        if (given->nbFields != 1 || given->fields[0].type != PluginFieldType::kINT32) return nullptr;
        Plugin *plugin = new Plugin;
        plugin->state.times = *static_cast<const int *>(given->fields[0].data);
        return plugin;
    }
};

template <typename Plugin> struct SecondCreator : Creator<IPluginCreator, Plugin> {
    void setPluginNamespace(const char *) noexcept override {}
    IPluginV2 *createPlugin(const char *, const PluginFieldCollection *given) noexcept override {
        return this->make(given);
    }
    IPluginV2 *deserializePlugin(const char *, const void *data, size_t size) noexcept override {
        Plugin *plugin = new Plugin;
        std::memcpy(&plugin->state, data, size);
        return plugin;
    }
};

struct ThirdCreator : Creator<IPluginCreatorV3One, Third> {
    IPluginV3 *createPlugin(const char *, const PluginFieldCollection *given, TensorRTPhase) noexcept override {
        return make(given);
    }
};

using DynamicCreator = SecondCreator<Dynamic>;
using BatchedCreator = SecondCreator<Batched>;

} // namespace

REGISTER_TENSORRT_PLUGIN(DynamicCreator);
REGISTER_TENSORRT_PLUGIN(BatchedCreator);
REGISTER_TENSORRT_PLUGIN(ThirdCreator);
