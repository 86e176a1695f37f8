/* Not for programs: drives each generation of TensorRT's plugins through the calls of braze/plugin.h. */
#ifndef BRAZE_PLUGIN_RUNNERS_H
#define BRAZE_PLUGIN_RUNNERS_H

#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {
namespace bz {

using Bytes = std::vector<char>;

/* BZ_NO_TYPE for those that braze lacks. */
inline bz_type fieldType(PluginFieldType of) {
    static const bz_type types[] = {BZ_F16,         BZ_F32,     BZ_F64,     BZ_I8,   BZ_I16, BZ_I32,
                                    BZ_PLUGIN_TEXT, BZ_NO_TYPE, BZ_NO_TYPE, BZ_BF16, BZ_I64};
    return of >= PluginFieldType::kFLOAT16 && of <= PluginFieldType::kINT64 ? types[static_cast<int>(of)] : BZ_NO_TYPE;
}

inline PluginFieldType fieldType(bz_type of) {
    for (int i = 0; i <= static_cast<int>(PluginFieldType::kINT64); i++)
        if (fieldType(static_cast<PluginFieldType>(i)) == of) return static_cast<PluginFieldType>(i);
    return PluginFieldType::kUNKNOWN;
}

inline size_t fieldBytes(const PluginField &field) {
    static const size_t sizes[] = {2, 4, 8, 1, 2, 4, 1, sizeof(Dims), 1, 2, 8, 1, 1, 1};
    return field.data ? sizes[static_cast<int>(field.type)] * static_cast<size_t>(field.length) : 0;
}

/* Arithmetic on plain sizes, of which -1 is unknown. */
inline int64_t computePlainly(bz_plugin_shapes *, bz_size_operation operation, int64_t a, int64_t b) {
    const int64_t results[] = {a + b,          a - b,          a * b,  b ? a / b : -1, b ? (a + b - 1) / b : -1,
                               std::min(a, b), std::max(a, b), a == b, a < b};
    return a == -1 || b == -1 ? -1 : results[operation];
}

/* Owns a plugin. Methods that return a string return NULL, or the cause of a failure. */
class Runner {
  public:
    virtual ~Runner() = default;
    virtual int outputCount() const = 0;
    virtual Bytes save() = 0;

    const char *infer(bz_plugin_shapes *shapes) {
        if (shapes->output_count != outputCount()) return "the layer has another number of outputs than the plugin";
        types_.clear();
        for (int i = 0; i < shapes->input_count; i++) types_.push_back(dataType(shapes->inputs[i].type));
        for (DataType given : types_)
            if (!type(given)) return "an input is left out, or has a type that TensorRT's API lacks";
        if (const char *cause = inferOutputs(shapes)) return cause;
        describe(*shapes);
        for (int i = 0; i < inputs_ + outputCount(); i++)
            if (!supports(i)) return "it does not take the types of the layer's tensors in the linear format";
        return nullptr;
    }

    /* Takes the plugin through the calls of a build, for inputs with sizes of -1 where they are unknown. */
    const char *configure(const bz_array *inputs, int count) {
        std::vector<bz_array> outputs(outputCount());
        bz_plugin_shapes shapes = {count,          outputCount(),  inputs,
                                   outputs.data(), computePlainly, [](int64_t size) { return size != -1; }};
        const char *cause = infer(&shapes);
        return cause ? cause : configureDescribed() ? nullptr : "configuring it failed";
    }

    size_t workspace(const bz_plugin_call &call) { return prepare(call) ? 0 : workspaceBytes(); }

    const char *run(const bz_plugin_call &call) {
        if (const char *cause = prepare(call)) return cause;
        for (int i = 0; i < inputs_ + call.output_count; i++)
            addresses_[i] = (i < inputs_ ? call.inputs[i] : call.outputs[i - inputs_]).data;
        return enqueue(call.workspace, static_cast<cudaStream_t>(call.stream)) ? "enqueue() failed" : nullptr;
    }

  protected:
    int inputs_ = 0;
    std::vector<DataType> types_;         /* of the inputs */
    std::vector<PluginTensorDesc> descs_; /* these have the inputs, and then the outputs */
    std::vector<DynamicPluginTensorDesc> ranges_;
    std::vector<void *> addresses_;

    virtual const char *inferOutputs(bz_plugin_shapes *shapes) = 0;
    virtual bool supports(int position) = 0;
    virtual bool configureDescribed() = 0;
    /* After configuring, before the first run with those shapes. */
    virtual bool start() = 0;
    virtual size_t workspaceBytes() = 0;
    virtual int enqueue(void *scratch, cudaStream_t stream) = 0;

    std::vector<DimsExprs> inputExpressions(IExprBuilder &builder, const bz_plugin_shapes *shapes) const {
        std::vector<DimsExprs> sizes;
        for (int i = 0; i < shapes->input_count; i++) sizes.push_back(builder.expressions(shapes->inputs[i].shape));
        return sizes;
    }

  private:
    bool prepared_ = false;

    void describe(const bz_plugin_shapes &shapes) {
        inputs_ = shapes.input_count;
        descs_.clear(), ranges_.clear();
        for (int i = 0; i < inputs_ + shapes.output_count; i++) {
            bz_array tensor = i < inputs_ ? shapes.inputs[i] : shapes.outputs[i - inputs_];
            for (int axis = 0; axis < tensor.shape.rank; axis++)
                if (!shapes.is_number(tensor.shape.dims[axis])) tensor.shape.dims[axis] = -1;
            const Dims sizes = dims(tensor.shape, 0);
            descs_.push_back({sizes, dataType(tensor.type), TensorFormat::kLINEAR, 1});
            ranges_.push_back({descs_.back(), sizes, sizes, sizes});
        }
        addresses_.resize(descs_.size());
    }

    const char *prepare(const bz_plugin_call &call) {
        for (int i = 0; prepared_ && i < inputs_; i++) {
            const bz_shape &now = call.inputs[i].shape;
            prepared_ =
                now.rank == descs_[i].dims.nbDims && std::equal(now.dims, now.dims + now.rank, descs_[i].dims.d);
        }
        if (prepared_) return nullptr;
        if (const char *cause = configure(call.inputs, call.input_count)) return cause;
        return (prepared_ = start()) ? nullptr : "initialising it failed";
    }
};

template <typename Plugin> class RunnerV2 : public Runner {
  public:
    explicit RunnerV2(Plugin *owned) : plugin_(owned), extended_(dynamic_cast<IPluginV2Ext *>(owned)) {}
    ~RunnerV2() override { stop(), plugin_->destroy(); }
    int outputCount() const override { return plugin_->getNbOutputs(); }
    Bytes save() override {
        Bytes bytes(plugin_->getSerializationSize() + 1);
        plugin_->serialize(bytes.data());
        bytes.pop_back();
        return bytes;
    }

  protected:
    Plugin *plugin_;
    IPluginV2Ext *extended_; /* NULL for the first generation */

    bz_type outputType(int index) const {
        const int count = static_cast<int>(types_.size());
        return type(extended_ ? extended_->getOutputDataType(index, types_.data(), count)
                    : count   ? types_[0]
                              : DataType::kFLOAT);
    }
    bool start() override {
        if (!started_ && (started_ = !plugin_->initialize()) && extended_)
            extended_->attachToContext(nullptr, nullptr, nullptr);
        return started_;
    }
    void stop() {
        if (started_ && extended_) extended_->detachFromContext();
        if (started_) plugin_->terminate();
        started_ = false;
    }

  private:
    bool started_ = false;
};

/* These plugins take the first axis as the batch, and do not see it. */
class BatchRunner : public RunnerV2<IPluginV2> {
  public:
    explicit BatchRunner(IPluginV2 *owned) : RunnerV2(owned), described_(dynamic_cast<IPluginV2IOExt *>(owned)) {}

  private:
    IPluginV2IOExt *described_;
    int mostBatch_ = 0; /* that it is configured for */

    int batch() const { return std::max<int>(static_cast<int>(descs_[0].dims.d[0]), 1); }
    std::vector<PluginTensorDesc> items() const {
        std::vector<PluginTensorDesc> all = descs_;
        for (PluginTensorDesc &item : all) item.dims = dims(item.dims.d + 1, item.dims.nbDims - 1);
        return all;
    }

    const char *inferOutputs(bz_plugin_shapes *shapes) override {
        std::vector<Dims> sizes;
        for (const bz_array *x = shapes->inputs; x < shapes->inputs + shapes->input_count; x++)
            if (x->shape.rank > 0 && std::all_of(x->shape.dims + 1, x->shape.dims + x->shape.rank, shapes->is_number))
                sizes.push_back(dims(x->shape, 1));
        if (sizes.empty() || sizes.size() < types_.size()) return "it needs inputs with a batch, and other sizes fixed";
        for (int i = 0; i < shapes->output_count; i++) {
            const Dims item = plugin_->getOutputDimensions(i, sizes.data(), shapes->input_count);
            shapes->outputs[i] = {outputType(i), shape(item, 1, shapes->inputs->shape.dims[0]), nullptr};
        }
        return nullptr;
    }
    bool supports(int position) override {
        if (described_) return described_->supportsFormatCombination(position, items().data(), inputs_, outputCount());
        return position || plugin_->supportsFormat(types_[0], TensorFormat::kLINEAR);
    }
    bool configureDescribed() override {
        const std::vector<PluginTensorDesc> all = items();
        const int outputs = outputCount();
        const std::unique_ptr<bool[]> broadcast(new bool[all.size()]());
        std::vector<Dims> sizes;
        std::vector<DataType> types;
        for (const PluginTensorDesc &item : all) sizes.push_back(item.dims), types.push_back(item.type);
        if (batch() <= mostBatch_) return true;
        stop();
        mostBatch_ = batch();
        if (described_) described_->configurePlugin(all.data(), inputs_, all.data() + inputs_, outputs);
        else if (extended_)
            extended_->configurePlugin(sizes.data(), inputs_, sizes.data() + inputs_, outputs, types.data(),
                                       types.data() + inputs_, broadcast.get(), broadcast.get(), TensorFormat::kLINEAR,
                                       mostBatch_);
        else
            plugin_->configureWithFormat(sizes.data(), inputs_, sizes.data() + inputs_, outputs, types[0],
                                         TensorFormat::kLINEAR, mostBatch_);
        return true;
    }
    size_t workspaceBytes() override { return plugin_->getWorkspaceSize(mostBatch_); }
    int enqueue(void *scratch, cudaStream_t stream) override {
        void *const *outputs = addresses_.data() + inputs_;
        return plugin_->enqueue(batch(), addresses_.data(), outputs, scratch, stream);
    }
};

class DynamicRunner : public RunnerV2<IPluginV2DynamicExt> {
  public:
    using RunnerV2::RunnerV2;

  private:
    const char *inferOutputs(bz_plugin_shapes *shapes) override {
        IExprBuilder builder(shapes);
        const std::vector<DimsExprs> sizes = inputExpressions(builder, shapes);
        for (int i = 0; i < shapes->output_count; i++) {
            const DimsExprs output = plugin_->getOutputDimensions(i, sizes.data(), shapes->input_count, builder);
            shapes->outputs[i] = {outputType(i), IExprBuilder::shape(output), nullptr};
        }
        return nullptr;
    }
    bool supports(int position) override {
        return plugin_->supportsFormatCombination(position, descs_.data(), inputs_, outputCount());
    }
    bool configureDescribed() override {
        plugin_->configurePlugin(ranges_.data(), inputs_, ranges_.data() + inputs_, outputCount());
        return true;
    }
    size_t workspaceBytes() override {
        return plugin_->getWorkspaceSize(descs_.data(), inputs_, descs_.data() + inputs_, outputCount());
    }
    int enqueue(void *scratch, cudaStream_t stream) override {
        return plugin_->enqueue(descs_.data(), descs_.data() + inputs_, addresses_.data(), addresses_.data() + inputs_,
                                scratch, stream);
    }
};

/* It keeps a plugin of the build phase, which has all the capabilities, and runs the one that this attaches. */
class RunnerV3 : public Runner {
  public:
    explicit RunnerV3(IPluginV3 *owned) : plugin_(owned) {}
    int outputCount() const override { return build()->getNbOutputs(); }

    /* Each field is a Header, its name and its data, all padded to 8 bytes. */
    Bytes save() override {
        Bytes bytes;
        const PluginFieldCollection *all = runtime(plugin_)->getFieldsToSerialize();
        for (int i = 0; all && i < all->nbFields; i++) {
            const PluginField &field = all->fields[i];
            const Header header = {field.type, field.length, std::strlen(field.name) + 1, fieldBytes(field)};
            append(bytes, &header, sizeof header), append(bytes, field.name, header.nameSize);
            append(bytes, field.data, header.dataSize);
        }
        return bytes;
    }
    /* They point into `bytes`. A field that is malformed ends the list. */
    static std::vector<PluginField> restore(const char *bytes, size_t size) {
        std::vector<PluginField> fields;
        Header header;
        for (size_t at = 0; at + sizeof header <= size; at += padded(header.dataSize)) {
            std::memcpy(&header, bytes + at, sizeof header);
            const size_t name = at + sizeof header;
            at = name + padded(header.nameSize);
            if (header.nameSize > size || at > size || header.dataSize > size - at || bytes[name + header.nameSize - 1])
                break;
            fields.emplace_back(bytes + name, header.dataSize ? bytes + at : nullptr, header.type, header.length);
        }
        return fields;
    }

  private:
    struct Header {
        PluginFieldType type;
        int32_t length;
        uint64_t nameSize, dataSize;
    };
    IPluginResourceContext resources_;
    std::unique_ptr<IPluginV3> plugin_, attached_;

    static size_t padded(size_t size) { return (size + 7) / 8 * 8; }
    static void append(Bytes &bytes, const void *data, size_t size) {
        bytes.insert(bytes.end(), static_cast<const char *>(data), static_cast<const char *>(data) + size);
        bytes.resize(padded(bytes.size()));
    }
    IPluginV3OneBuild *build() const {
        return static_cast<IPluginV3OneBuild *>(plugin_->getCapabilityInterface(PluginCapabilityType::kBUILD));
    }
    static IPluginV3OneRuntime *runtime(const std::unique_ptr<IPluginV3> &of) {
        return static_cast<IPluginV3OneRuntime *>(of->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
    }

    const char *inferOutputs(bz_plugin_shapes *shapes) override {
        IExprBuilder builder(shapes);
        const int in = shapes->input_count, out = shapes->output_count;
        std::vector<DimsExprs> sizes(out);
        std::vector<DataType> types(out);
        if (build()->getOutputDataTypes(types.data(), out, types_.data(), in) ||
            build()->getOutputShapes(inputExpressions(builder, shapes).data(), in, nullptr, 0, sizes.data(), out,
                                     builder))
            return "it gives no types or shapes for its outputs";
        for (int i = 0; i < out; i++) shapes->outputs[i] = {type(types[i]), IExprBuilder::shape(sizes[i]), nullptr};
        return nullptr;
    }
    bool supports(int position) override {
        return build()->supportsFormatCombination(position, ranges_.data(), inputs_, outputCount());
    }
    bool configureDescribed() override {
        return !build()->configurePlugin(ranges_.data(), inputs_, ranges_.data() + inputs_, outputCount());
    }
    /* Of several tactics, it takes the first. */
    bool start() override {
        std::vector<int32_t> tactics(std::max(build()->getNbTactics(), 0));
        if (!tactics.empty() && build()->getValidTactics(tactics.data(), static_cast<int>(tactics.size())))
            return false;
        if (!attached_) attached_.reset(runtime(plugin_)->attachToContext(&resources_));
        return attached_ && !runtime(attached_)->setTactic(tactics.empty() ? 0 : tactics[0]) &&
               !runtime(attached_)->onShapeChange(descs_.data(), inputs_, descs_.data() + inputs_, outputCount());
    }
    size_t workspaceBytes() override {
        return build()->getWorkspaceSize(ranges_.data(), inputs_, ranges_.data() + inputs_, outputCount());
    }
    int enqueue(void *scratch, cudaStream_t stream) override {
        return runtime(attached_)->enqueue(descs_.data(), descs_.data() + inputs_, addresses_.data(),
                                           addresses_.data() + inputs_, scratch, stream);
    }
};

/* NULL for NULL. */
inline Runner *runnerOf(IPluginV3 *owned) { return owned ? new RunnerV3(owned) : nullptr; }
inline Runner *runnerOf(IPluginV2 *owned) {
    if (IPluginV2DynamicExt *dynamic = dynamic_cast<IPluginV2DynamicExt *>(owned)) return new DynamicRunner(dynamic);
    return owned ? new BatchRunner(owned) : nullptr;
}

} // namespace bz
} // namespace nvinfer1

#endif
