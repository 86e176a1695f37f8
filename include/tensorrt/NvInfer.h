/* TensorRT's C++ API over braze: the builder. See docs/from-tensorrt.md. */
#ifndef BRAZE_NV_INFER_H
#define BRAZE_NV_INFER_H

#include "NvInferNetwork.h"
#include "NvInferRuntime.h"

#include <cstdlib>

namespace nvinfer1 {

/* clang-format off */
enum class BuilderFlag : int32_t {
    kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32, kSPARSE_WEIGHTS, kSAFETY_SCOPE,
    kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO, kREJECT_EMPTY_ALGORITHMS,
    kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8, kERROR_ON_TIMING_CACHE_MISS, kBF16, kDISABLE_COMPILATION_CACHE,
    kSTRIP_PLAN, kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL, kSTRICT_NANS, kMONITOR_MEMORY, kFP4,
    kEDITABLE_TIMING_CACHE, kSTRICT_TYPES, kENABLE_TACTIC_HEURISTIC
};
enum class MemoryPoolType : int32_t {
    kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM, kTACTIC_DRAM, kTACTIC_SHARED_MEMORY
};
enum class PreviewFeature : int32_t {
    kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10, kFASTER_DYNAMIC_SHAPES_0805,
    kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805
};
/* clang-format on */
enum class CalibrationAlgoType : int32_t {
    kLEGACY_CALIBRATION,
    kENTROPY_CALIBRATION,
    kENTROPY_CALIBRATION_2,
    kMINMAX_CALIBRATION
};
enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY };
enum class RuntimePlatform : int32_t { kSAME_AS_BUILD };
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
enum class TilingOptimizationLevel : int32_t { kNONE, kFAST, kMODERATE, kFULL };
using BuilderFlags = uint32_t;
using TacticSources = uint32_t;

class IOptimizationProfile {
  public:
    bool setDimensions(const char *input, OptProfileSelector select, const Dims &sizes) {
        const auto entry = ranges_->insert({input, {nullptr, {-1, {}}, {-1, {}}, {-1, {}}}}).first;
        entry->second.input = entry->first.c_str();
        const_cast<bz_shape &>(bz::bound(entry->second, select)) = bz::shape(sizes);
        return true;
    }
    Dims getDimensions(const char *input, OptProfileSelector select) const {
        return ranges_->count(input) ? bz::dims(bz::bound(ranges_->at(input), select), 0) : Dims{-1, {}};
    }
    /* An engine takes any values, so these bound nothing. */
    bool setShapeValues(const char *, OptProfileSelector, const int32_t *, int32_t) { return true; }
    bool setShapeValuesV2(const char *, OptProfileSelector, const int64_t *, int32_t) { return true; }
    bool isValid() const {
        return std::all_of(ranges_->begin(), ranges_->end(), [](const Ranges::value_type &entry) {
            const bz_shape_range &range = entry.second;
            return range.min.rank >= 0 && range.min.rank == range.opt.rank && range.opt.rank == range.max.rank;
        });
    }

  private:
    friend class IBuilder;
    using Ranges = std::map<std::string, bz_shape_range>;
    std::shared_ptr<Ranges> ranges_ = std::make_shared<Ranges>(); /* shared with the configurations that have it */

    void appendTo(std::vector<bz_shape_range> &list) const {
        for (const auto &entry : *ranges_) list.push_back(entry.second);
    }
};

/* It holds nothing: braze keeps its timings in its own cache on disk. */
class ITimingCache : public bz::Owned {
  public:
    IHostMemory *serialize() const { return new IHostMemory(std::calloc(1, 1), 1); }
    bool combine(const ITimingCache &, bool) { return true; }
    bool reset() { return true; }
};

class IProgressMonitor {
  public:
    virtual ~IProgressMonitor() = default;
    virtual void phaseStart(const char *phase, const char *parent, int32_t steps) = 0;
    virtual bool stepComplete(const char *phase, int32_t step) = 0;
    virtual void phaseFinish(const char *phase) = 0;
};

class IInt8Calibrator {
  public:
    virtual ~IInt8Calibrator() = default;
    virtual CalibrationAlgoType getAlgorithm() = 0;
    virtual int32_t getBatchSize() const = 0;
    virtual bool getBatch(void *bindings[], const char *names[], int32_t count) = 0;
    virtual const void *readCalibrationCache(size_t &size) = 0;
    virtual void writeCalibrationCache(const void *cache, size_t size) = 0;
};

namespace bz {

template <CalibrationAlgoType algorithm> class Calibrator : public IInt8Calibrator {
  public:
    CalibrationAlgoType getAlgorithm() override { return algorithm; }
};

} // namespace bz

class IInt8EntropyCalibrator : public bz::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION> {};
class IInt8EntropyCalibrator2 : public bz::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION_2> {};
class IInt8MinMaxCalibrator : public bz::Calibrator<CalibrationAlgoType::kMINMAX_CALIBRATION> {};
/* braze takes its own percentile, and calls none of these. */
class IInt8LegacyCalibrator : public bz::Calibrator<CalibrationAlgoType::kLEGACY_CALIBRATION> {
  public:
    virtual double getQuantile() const = 0;
    virtual double getRegressionCutoff() const = 0;
    virtual const void *readHistogramCache(size_t &size) = 0;
    virtual void writeHistogramCache(const void *cache, size_t size) = 0;
};

class IBuilderConfig : public bz::Owned {
  public:
    void setFlags(BuilderFlags flags) { flags_ = flags; }
    BuilderFlags getFlags() const { return flags_; }
    void setFlag(BuilderFlag flag) { flags_ |= bz::bit(flag); }
    void clearFlag(BuilderFlag flag) { flags_ &= ~bz::bit(flag); }
    bool getFlag(BuilderFlag flag) const { return flags_ & bz::bit(flag); }
    void setMemoryPoolLimit(MemoryPoolType pool, size_t bytes) { limits_[pool] = std::min<size_t>(bytes, INT64_MAX); }
    size_t getMemoryPoolLimit(MemoryPoolType pool) const { return limits_.count(pool) ? limits_.at(pool) : INT64_MAX; }
    void setMaxWorkspaceSize(size_t bytes) { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes); }
    size_t getMaxWorkspaceSize() const { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
    void setBuilderOptimizationLevel(int32_t level) { level_ = level; }
    int32_t getBuilderOptimizationLevel() const { return level_; }
    void setProgressMonitor(IProgressMonitor *monitor) { monitor_ = monitor; }
    IProgressMonitor *getProgressMonitor() const { return monitor_; }
    int32_t getNbOptimizationProfiles() const { return static_cast<int32_t>(profiles_.size()); }
    int32_t addOptimizationProfile(const IOptimizationProfile *profile) {
        profiles_.push_back(*profile);
        return getNbOptimizationProfiles() - 1;
    }

    void setInt8Calibrator(IInt8Calibrator *calibrator) { calibrator_ = calibrator; }
    IInt8Calibrator *getInt8Calibrator() const { return calibrator_; }
    bool setCalibrationProfile(const IOptimizationProfile *profile) { return calibrationProfile_ = *profile, true; }
    const IOptimizationProfile *getCalibrationProfile() const { return &calibrationProfile_; }
    void setQuantizationFlag(QuantizationFlag) {}

    /* The build refuses anything but the GPU. */
    void setDefaultDeviceType(DeviceType type) { device_ = type; }
    DeviceType getDefaultDeviceType() const { return device_; }
    void setDeviceType(const ILayer *, DeviceType type) { device_ = std::max(device_, type); }
    DeviceType getDeviceType(const ILayer *) const { return device_; }
    bool canRunOnDLA(const ILayer *) const { return false; }

    BZ_REMEMBERED(ProfileStream, cudaStream_t, nullptr);
    BZ_REMEMBERED(ProfilingVerbosity, ProfilingVerbosity, {});
    BZ_REMEMBERED(AvgTimingIterations, int32_t, 1);
    BZ_REMEMBERED(MinTimingIterations, int32_t, 1);
    BZ_REMEMBERED(MaxAuxStreams, int32_t, -1);
    BZ_REMEMBERED(MaxNbTactics, int32_t, -1);
    BZ_REMEMBERED(DLACore, int32_t, -1);
    BZ_REMEMBERED(TacticSources, TacticSources, 0);
    BZ_REMEMBERED(EngineCapability, EngineCapability, {});
    BZ_REMEMBERED(HardwareCompatibilityLevel, HardwareCompatibilityLevel, {});
    BZ_REMEMBERED(TilingOptimizationLevel, TilingOptimizationLevel, {});
    BZ_REMEMBERED(L2LimitForTiling, int64_t, -1);
    void setPreviewFeature(PreviewFeature feature, bool enable) { previews_[feature] = enable; }
    bool getPreviewFeature(PreviewFeature feature) const { return previews_.count(feature) && previews_.at(feature); }
    ITimingCache *createTimingCache(const void *, size_t) const { return new ITimingCache; }
    bool setTimingCache(const ITimingCache &cache, bool) { return cache_ = &cache, true; }
    const ITimingCache *getTimingCache() const { return cache_; }

  private:
    friend class IBuilder;
    BuilderFlags flags_ = BZ_TENSORRT_TF32;
    int level_ = 3;
    DeviceType device_ = DeviceType::kGPU;
    IProgressMonitor *monitor_ = nullptr;
    IInt8Calibrator *calibrator_ = nullptr;
    IOptimizationProfile calibrationProfile_;
    const ITimingCache *cache_ = nullptr;
    std::map<MemoryPoolType, size_t> limits_;
    std::map<PreviewFeature, bool> previews_;
    std::vector<IOptimizationProfile> profiles_;
};

namespace bz {

/* Tells a monitor of the progress of the build on this thread. The library's `user` is taken by the logger. */
class Phases {
  public:
    explicit Phases(IProgressMonitor *monitor) : monitor_(monitor), outer_(current()) { current() = this; }
    ~Phases() { finish(), current() = outer_; }
    static bool report(void *, const char *phase, int64_t done, int64_t total) {
        return !current() || !current()->monitor_ || current()->advance(phase, done, total);
    }

  private:
    IProgressMonitor *monitor_;
    Phases *outer_;
    std::string phase_;
    int64_t done_ = 0, total_ = 0;

    static Phases *&current() {
        static thread_local Phases *phases;
        return phases;
    }
    void finish() {
        if (!phase_.empty()) monitor_->phaseFinish(phase_.c_str());
    }
    bool advance(const char *phase, int64_t done, int64_t total) {
        if (phase_ != phase || total != total_ || done < done_) {
            finish();
            phase_ = phase, done_ = 0, total_ = total;
            monitor_->phaseStart(phase, nullptr, static_cast<int32_t>(total));
        }
        while (done_ < done)
            if (!monitor_->stepComplete(phase, static_cast<int32_t>(done_++))) return false;
        return true;
    }
};

/* A program's calibrator as the library calls it. */
class Batches : public bz_tensorrt_calibrator {
  public:
    Batches(IInt8Calibrator &source, const INetworkDefinition &network, const std::vector<bz_shape_range> &profile)
        : bz_tensorrt_calibrator{next,
                                 write,
                                 this,
                                 static_cast<int>(source.getAlgorithm()),
                                 source.getBatchSize(),
                                 profile.data(),
                                 static_cast<int>(profile.size()),
                                 false},
          source_(source) {
        for (int i = 0; i < network.getNbInputs(); i++) names_.push_back(network.getInput(i)->getName());
    }

  private:
    IInt8Calibrator &source_;
    std::vector<const char *> names_;

    static bz_status next(void *self, void **addresses, bool *found) {
        Batches &b = *static_cast<Batches *>(self);
        *found = b.source_.getBatch(addresses, b.names_.data(), static_cast<int32_t>(b.names_.size()));
        return BZ_OK;
    }
    static void write(void *self, const char *text) {
        static_cast<Batches *>(self)->source_.writeCalibrationCache(text, std::strlen(text));
    }
};

} // namespace bz

class IBuilder : public bz::Logging {
  public:
    explicit IBuilder(ILogger &logger) : Logging({&logger, nullptr, nullptr}) {}
    BZ_REMEMBERED(MaxThreads, int32_t, 1);
    bool platformHasFastFp16() const { return true; }
    bool platformHasTf32() const { return true; }
    bool platformHasFastInt8() const { return true; }
    int32_t getNbDLACores() const { return 0; }
    int32_t getMaxDLABatchSize() const { return 0; }
    void setMaxBatchSize(int32_t batch) { maxBatch_ = batch; }
    int32_t getMaxBatchSize() const { return maxBatch_; }
    void setGpuAllocator(IGpuAllocator *allocator) { log_.allocator = allocator; }
    IPluginRegistry &getPluginRegistry() { return *::getPluginRegistry(); }

    IBuilderConfig *createBuilderConfig() { return new IBuilderConfig; }
    IOptimizationProfile *createOptimizationProfile() {
        profiles_.emplace_back();
        return &profiles_.back();
    }
    INetworkDefinition *createNetwork() { return createNetworkV2(0); }
    INetworkDefinition *createNetworkV2(NetworkDefinitionCreationFlags flags) {
        enum { OPSET = 23 };
        bz_network *empty;
        return log_.ok(bz_network_create(OPSET, &empty)) ? new INetworkDefinition(log_, flags, empty) : nullptr;
    }

    bool isNetworkSupported(const INetworkDefinition &network, const IBuilderConfig &config) const {
        const bz::Definition &d = network.definition();
        if (!d.sound) return log_.fail("the network cannot be built after the errors above");
        if (config.device_ != DeviceType::kGPU || config.getEngineCapability() != EngineCapability::kSTANDARD)
            return log_.fail("braze builds neither DLA nor safety engines");
        return log_.ok(bz_tensorrt_check_operators(d.get()));
    }
    ICudaEngine *buildEngineWithConfig(INetworkDefinition &network, IBuilderConfig &config) {
        if (!isNetworkSupported(network, config)) return nullptr;
        std::vector<bz_shape_range> ranges;
        for (const IOptimizationProfile &profile : config.profiles_) profile.appendTo(ranges);
        const bz::Phases phases(config.monitor_);
        bz_options options = BZ_OPTIONS_INIT;
        options.shapes = ranges.data(), options.shape_count = static_cast<int>(ranges.size());
        options.workspace = static_cast<int64_t>(config.getMaxWorkspaceSize());
        options.max_batch = network.hasImplicitBatchDimension() ? maxBatch_ : 0;
        options.monitor.progress = bz::Phases::report;
        bz_engine *engine = nullptr;
        const bool built = log_.start(&options) && log_.ok(build(network, config, options, &engine));
        return built ? new ICudaEngine({engine, bz_engine_destroy}, log_) : nullptr;
    }
    IHostMemory *buildSerializedNetwork(INetworkDefinition &network, IBuilderConfig &config) {
        const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
        return engine ? engine->serialize() : nullptr;
    }

    /* Up to release 7, the builder was its own configuration. */
    void setMaxWorkspaceSize(size_t bytes) { own_.setMaxWorkspaceSize(bytes); }
    void setFp16Mode(bool on) { on ? own_.setFlag(BuilderFlag::kFP16) : own_.clearFlag(BuilderFlag::kFP16); }
    void setInt8Mode(bool on) { on ? own_.setFlag(BuilderFlag::kINT8) : own_.clearFlag(BuilderFlag::kINT8); }
    void setInt8Calibrator(IInt8Calibrator *calibrator) { own_.setInt8Calibrator(calibrator); }
    bool getFp16Mode() const { return own_.getFlag(BuilderFlag::kFP16); }
    bool getInt8Mode() const { return own_.getFlag(BuilderFlag::kINT8); }
    void setStrictTypeConstraints(bool) {}
    ICudaEngine *buildCudaEngine(INetworkDefinition &network) { return buildEngineWithConfig(network, own_); }

  private:
    int maxBatch_ = 1;
    IBuilderConfig own_;
    std::deque<IOptimizationProfile> profiles_;

    static bz_status build(INetworkDefinition &network, const IBuilderConfig &config, const bz_options &options,
                           bz_engine **out) {
        const std::vector<bz_tensorrt_pin> pins = network.pins();
        const std::vector<bz_tensor_range> ranges = network.ranges();
        std::vector<bz_shape_range> profile;
        std::unique_ptr<bz::Batches> batches;
        bz_tensorrt_config all = {};
        all.flags = config.flags_, all.level = config.level_;
        all.pins = pins.data(), all.pin_count = static_cast<int>(pins.size());
        all.ranges = ranges.data(), all.range_count = static_cast<int>(ranges.size());
        if (config.calibrator_ && all.flags & (BZ_TENSORRT_INT8 | BZ_TENSORRT_FP8)) {
            config.calibrationProfile_.appendTo(profile);
            batches.reset(new bz::Batches(*config.calibrator_, network, profile));
            all.calibrator = batches.get();
            if (!(all.cache = config.calibrator_->readCalibrationCache(all.cache_size))) all.cache_size = 0;
        }
        return bz_tensorrt_build(network.definition().get(), &all, &options, out);
    }
};

inline IBuilder *createInferBuilder(ILogger &logger) { return new IBuilder(logger); }

} // namespace nvinfer1

#endif
