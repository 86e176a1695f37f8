/* TensorRT's C++ API over braze: the registry of plugins, which is braze's own seen both ways. */
#ifndef BRAZE_NV_INFER_RUNTIME_COMMON_H
#define BRAZE_NV_INFER_RUNTIME_COMMON_H

#include "BrazePluginRunners.h"

#include <mutex>

namespace nvinfer1 {
namespace bz {

/* One of TensorRT's creators as one of braze's. Its last field holds what a plugin has serialised. */
class Adapter {
  public:
    bz_plugin_creator creator;
    IPluginCreatorInterface &source;

    Adapter(IPluginCreatorInterface &given, const char *space) : creator(), source(given), space_(space) {
        const PluginFieldCollection *declared = source.getFieldNames();
        for (int i = 0; declared && i < declared->nbFields; i++) {
            const PluginField &field = declared->fields[i];
            const bz_type type = fieldType(field.type) ? fieldType(field.type) : BZ_U8;
            if (field.name) fields_.push_back({field.name, type, std::max(field.length, 0), nullptr});
        }
        fields_.push_back({BZ_TENSORRT_PLUGIN_STATE, BZ_U8, 0, nullptr});
        creator.interface = BZ_PLUGIN_INTERFACE, creator.user = this, creator.takes_any_values = true;
        creator.name = source.getPluginName(), creator.version = source.getPluginVersion();
        creator.name_space = space_.c_str();
        creator.fields = fields_.data(), creator.field_count = static_cast<int>(fields_.size());
        creator.create = create;
        creator.destroy = [](void *self) { delete static_cast<Runner *>(self); };
        creator.infer = [](void *self, bz_plugin_shapes *shapes) { return static_cast<Runner *>(self)->infer(shapes); };
        creator.workspace_size = [](void *self, const bz_plugin_call *call) {
            return static_cast<Runner *>(self)->workspace(*call);
        };
        creator.run_cpu = creator.run_cuda = [](void *self, const bz_plugin_call *call) {
            return static_cast<Runner *>(self)->run(*call);
        };
    }

    /* NULL if the creator is not an adapter's. */
    static Adapter *of(const bz_plugin_creator *found) {
        const bool adapted = found && found->field_count &&
                             !std::strcmp(found->fields[found->field_count - 1].name, BZ_TENSORRT_PLUGIN_STATE);
        return adapted ? static_cast<Adapter *>(found->user) : nullptr;
    }

  private:
    std::string space_;
    std::vector<bz_plugin_field> fields_;

    Runner *make(const std::vector<PluginField> &fields) const {
        const PluginFieldCollection all = {static_cast<int32_t>(fields.size()), fields.data()};
        if (IPluginCreator *old = dynamic_cast<IPluginCreator *>(&source))
            return runnerOf(old->createPlugin(creator.name, &all));
        return runnerOf(
            static_cast<IPluginCreatorV3One &>(source).createPlugin(creator.name, &all, TensorRTPhase::kBUILD));
    }

    Runner *restore(const bz_plugin_field &state) const {
        const size_t size = static_cast<size_t>(state.size);
        if (IPluginCreator *old = dynamic_cast<IPluginCreator *>(&source))
            return runnerOf(old->deserializePlugin(creator.name, state.data, size));
        return make(RunnerV3::restore(static_cast<const char *>(state.data), size));
    }

    /* As with TensorRT's parser, integers have 32 bits, unless the creator declares 64. */
    Runner *makeFrom(const bz_plugin_field *given) const {
        std::deque<std::vector<int32_t>> narrowed;
        std::vector<PluginField> fields;
        for (size_t i = 0; i + 1 < fields_.size(); i++) {
            const bz_plugin_field &field = given[i];
            if (!field.data) continue;
            fields.emplace_back(field.name, field.data, fieldType(field.type), static_cast<int32_t>(field.size));
            if (field.type != BZ_I64 || fields_[i].type == BZ_I64) continue;
            const int64_t *values = static_cast<const int64_t *>(field.data);
            narrowed.emplace_back(values, values + field.size);
            fields.back().data = narrowed.back().data(), fields.back().type = PluginFieldType::kINT32;
        }
        return make(fields);
    }

    static const char *create(void *user, const bz_plugin_field *fields, void **instance) {
        const Adapter &self = *static_cast<Adapter *>(user);
        const bz_plugin_field &state = fields[self.fields_.size() - 1];
        *instance = state.data ? self.restore(state) : self.makeFrom(fields);
        return *instance ? nullptr : "its creator made no plugin";
    }
};

/* One of braze's plugins, of which a program can only make a layer: the values of its fields. */
class NativePlugin final : public IPluginV2 {
  public:
    struct Value {
        std::string name;
        PluginFieldType type;
        int count;
        Bytes bytes;
    };
    std::vector<Value> values;

    NativePlugin(const bz_plugin_creator &creator, const PluginFieldCollection *all) : creator_(creator) {
        for (int i = 0; all && i < all->nbFields; i++) {
            const PluginField &field = all->fields[i];
            const char *data = static_cast<const char *>(field.data);
            if (data) values.push_back({field.name, field.type, field.length, Bytes(data, data + fieldBytes(field))});
        }
    }
    const AsciiChar *getPluginType() const override { return creator_.name; }
    const AsciiChar *getPluginVersion() const override { return creator_.version; }
    const AsciiChar *getPluginNamespace() const override { return creator_.name_space; }
    int32_t getNbOutputs() const override { return bz_tensorrt_plugin_outputs(creator_.name); }
    IPluginV2 *clone() const override { return new NativePlugin(*this); }
    void destroy() override { delete this; }

    void setPluginNamespace(const AsciiChar *) override {}
    Dims getOutputDimensions(int32_t, const Dims *, int32_t) override { return Dims{-1, {}}; }
    bool supportsFormat(DataType, PluginFormat format) const override { return format == TensorFormat::kLINEAR; }
    void configureWithFormat(const Dims *, int32_t, const Dims *, int32_t, DataType, PluginFormat, int32_t) override {}
    int32_t initialize() override { return 0; }
    void terminate() override {}
    size_t getWorkspaceSize(int32_t) const override { return 0; }
    size_t getSerializationSize() const override { return 0; }
    void serialize(void *) const override {}

  private:
    const bz_plugin_creator &creator_;
};

class NativeCreator final : public IPluginCreator {
  public:
    explicit NativeCreator(const bz_plugin_creator &creator) : creator_(creator) {
        for (const bz_plugin_field *field = creator.fields; field < creator.fields + creator.field_count; field++)
            fields_.emplace_back(field->name, field->data, fieldType(field->type), static_cast<int32_t>(field->size));
        all_ = {creator.field_count, fields_.data()};
    }
    const AsciiChar *getPluginName() const override { return creator_.name; }
    const AsciiChar *getPluginVersion() const override { return creator_.version; }
    const AsciiChar *getPluginNamespace() const override { return creator_.name_space; }
    const PluginFieldCollection *getFieldNames() override { return &all_; }
    void setPluginNamespace(const AsciiChar *) override {}
    IPluginV2 *createPlugin(const AsciiChar *, const PluginFieldCollection *fields) override {
        return new NativePlugin(creator_, fields);
    }
    IPluginV2 *deserializePlugin(const AsciiChar *, const void *, size_t) override { return nullptr; }

  private:
    const bz_plugin_creator &creator_;
    std::vector<PluginField> fields_;
    PluginFieldCollection all_;
};

/* The creators that this program or library has registered, and then NULL. */
__attribute__((visibility("hidden"))) inline std::vector<const bz_plugin_creator *> &ownCreators() {
    static auto *creators = new std::vector<const bz_plugin_creator *>(1);
    return *creators;
}

} // namespace bz

class IPluginRegistry {
  public:
    using PluginLibraryHandle = void *;

    /* An adapter is never freed, as contexts may outlast its registration. */
    bool registerCreator(IPluginCreatorInterface &creator, const AsciiChar *space) {
        std::unique_ptr<bz::Adapter> adapter(new bz::Adapter(creator, space ? space : ""));
        if (bz_plugin_register(&adapter->creator)) return false;
        if (IPluginCreator *old = dynamic_cast<IPluginCreator *>(&creator))
            old->setPluginNamespace(adapter->creator.name_space);
        const std::lock_guard<std::mutex> locked(lock_);
        adapters_.push_back(std::move(adapter));
        return true;
    }
    bool deregisterCreator(const IPluginCreatorInterface &creator) {
        for (int i = 0; const bz_plugin_creator *found = bz_plugin_at(i); i++)
            if (bz::Adapter::of(found) && &bz::Adapter::of(found)->source == &creator)
                return !bz_plugin_unregister(found);
        return false;
    }

    IPluginCreatorInterface *getCreator(const AsciiChar *name, const AsciiChar *version, const AsciiChar *space = "") {
        return view(bz_plugin_find(name, version, space));
    }
    IPluginCreator *getPluginCreator(const AsciiChar *name, const AsciiChar *version, const AsciiChar *space = "") {
        return dynamic_cast<IPluginCreator *>(getCreator(name, version, space));
    }
    /* A list is valid until this thread asks for the next. */
    IPluginCreatorInterface *const *getAllCreators(int32_t *count) { return list<IPluginCreatorInterface>(count); }
    IPluginCreator *const *getPluginCreatorList(int32_t *count) { return list<IPluginCreator>(count); }
    PluginLibraryHandle loadLibrary(const AsciiChar *path) { return bz_plugin_load(path) ? nullptr : this; }

  private:
    std::mutex lock_;
    std::vector<std::unique_ptr<bz::Adapter>> adapters_;
    std::map<const bz_plugin_creator *, std::unique_ptr<bz::NativeCreator>> natives_;

    IPluginCreatorInterface *view(const bz_plugin_creator *found) {
        if (!found || bz::Adapter::of(found)) return found ? &bz::Adapter::of(found)->source : nullptr;
        const std::lock_guard<std::mutex> locked(lock_);
        if (!natives_[found]) natives_[found].reset(new bz::NativeCreator(*found));
        return natives_[found].get();
    }
    template <typename Creator> Creator *const *list(int32_t *count) {
        static thread_local std::vector<Creator *> all;
        all.clear();
        for (int i = 0; const bz_plugin_creator *found = bz_plugin_at(i); i++)
            if (Creator *creator = dynamic_cast<Creator *>(view(found))) all.push_back(creator);
        *count = static_cast<int32_t>(all.size());
        return all.data();
    }
};

} // namespace nvinfer1

inline nvinfer1::IPluginRegistry *getPluginRegistry() noexcept {
    static auto *registry = new nvinfer1::IPluginRegistry;
    return registry;
}

/* As with BZ_PLUGIN_LIBRARY(), by which the `braze` command finds a library's plugins. */
extern "C" BZ_API inline const bz_plugin_creator *const *bz_plugin_creators(void) {
    return nvinfer1::bz::ownCreators().data();
}

namespace nvinfer1 {

template <typename Creator> class __attribute__((visibility("hidden"))) PluginRegistrar {
  public:
    /* A plugin that nvcc compiled is not given host pointers. */
    explicit PluginRegistrar(bool onlyCuda = false) : exported_(bz_plugin_creators) {
        const bool registered = getPluginRegistry()->registerCreator(creator_, "");
        bz::Adapter *adapter =
            bz::Adapter::of(bz_plugin_find(creator_.getPluginName(), creator_.getPluginVersion(), ""));
        if (adapter && onlyCuda) adapter->creator.run_cpu = nullptr;
        if (adapter && registered) bz::ownCreators().insert(bz::ownCreators().end() - 1, &adapter->creator);
    }

  private:
    Creator creator_{};
    decltype(&bz_plugin_creators) exported_; /* so that it is emitted */
};

} // namespace nvinfer1

#ifdef __CUDACC__
#define REGISTER_TENSORRT_PLUGIN(Creator) \
    static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator { true }
#else
#define REGISTER_TENSORRT_PLUGIN(Creator) \
    static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator { false }
#endif

#endif
