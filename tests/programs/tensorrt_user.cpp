/* A program in TensorRT's spelling, of release 8 or 10. It runs the ONNX model that it is given, the same with its
 * weights negated and in INT8, a network that it makes by hand, and one of plugins; and prints their outputs, a line
 * for each. nvcc compiles it for a GPU, and anything else for the CPU. It is linked to tensorrt_plugins.cpp. */
#include <NvInfer.h>
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

using namespace nvinfer1;

#define CHECK(condition) ((condition) ? (void)0 : (std::fprintf(stderr, "failed: %s\n", #condition), std::exit(1)))

static struct : ILogger {
    int errors = 0;
    void log(Severity severity, const char *message) noexcept override {
        if (severity <= Severity::kERROR) errors++, std::fprintf(stderr, "%s\n", message);
    }
} logger;

static struct : IProfiler {
    int reports = 0;
    void reportLayerTime(const char *, float ms) noexcept override { reports += ms >= 0; }
} profiler;

static struct : IProgressMonitor {
    int open = 0, steps = 0;
    void phaseStart(const char *, const char *, int) noexcept override { open++; }
    bool stepComplete(const char *, int) noexcept override { return ++steps; }
    void phaseFinish(const char *) noexcept override { open--; }
} monitor;

/* Memory that both the host and the engine reach. It is never freed. */
static float *share(const std::vector<float> &values) {
    void *memory;
#ifdef __CUDACC__
    CHECK(!cudaMallocManaged(&memory, values.size() * sizeof(float)));
#else
    memory = std::malloc(values.size() * sizeof(float));
#endif
    return static_cast<float *>(std::memcpy(memory, values.data(), values.size() * sizeof(float)));
}

struct Allocator : IOutputAllocator {
    float *memory = nullptr;
    void *reallocateOutput(const char *, void *, uint64_t size, uint64_t) noexcept override {
        return memory = share(std::vector<float>(size / sizeof(float)));
    }
    void notifyShape(const char *, const Dims &) noexcept override {}
};

static std::vector<float> wave(int count) {
    std::vector<float> values;
    for (int i = 0; i < count; i++) values.push_back(std::sin(static_cast<float>(i)));
    return values;
}

/* Ends the builder, the network and the configuration. */
static ICudaEngine *finish(IBuilder *builder, INetworkDefinition *network, IBuilderConfig *config) {
    config->setFlag(BuilderFlag::kSTRIP_PLAN);
    CHECK(!builder->buildSerializedNetwork(*network, *config) && logger.errors-- == 1);
    config->clearFlag(BuilderFlag::kSTRIP_PLAN), config->clearFlag(BuilderFlag::kTF32);
    config->setBuilderOptimizationLevel(0), config->setProgressMonitor(&monitor);
#if NV_TENSORRT_MAJOR < 10
    config->setMaxWorkspaceSize(1 << 20);
    ICudaEngine *built = builder->buildEngineWithConfig(*network, *config);
    builder->destroy(), network->destroy(), config->destroy();
    CHECK(built);
    IHostMemory *plan = built->serialize();
    built->destroy();
    IRuntime *runtime = createInferRuntime(logger);
    ICudaEngine *engine = runtime->deserializeCudaEngine(plan->data(), plan->size(), nullptr);
    plan->destroy(), runtime->destroy();
    return engine;
#else
    config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1 << 20);
    const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
    delete builder, delete network, delete config;
    CHECK(plan);
    return std::unique_ptr<IRuntime>(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size());
#endif
}

static void run(ICudaEngine *engine, const Dims &shape, int inputCount, int outputCount) {
    CHECK(engine && !monitor.open && monitor.steps);
    float *x = share(wave(inputCount));
    const std::unique_ptr<IEngineInspector> inspector(engine->createEngineInspector());
    CHECK(std::strstr(inspector->getEngineInformation(LayerInformationFormat::kJSON), "\"Bindings\": [\"x\", \"y\"]"));
    IExecutionContext *context = engine->createExecutionContext();
    delete engine;
    profiler.reports = 0;
    context->setProfiler(&profiler);
#if NV_TENSORRT_MAJOR < 10
    float *y = share(std::vector<float>(outputCount));
    void *bindings[] = {x, y};
    CHECK(context->getEngine().getBindingIndex("y") == 1);
    if (context->getEngine().hasImplicitBatchDimension())
        CHECK(context->enqueue(shape.d[0], bindings, nullptr, nullptr));
    else CHECK(context->setBindingDimensions(0, shape) && context->enqueueV2(bindings, nullptr, nullptr));
#else
    Allocator allocator;
    CHECK(context->setInputShape("x", shape) && context->getTensorShape("y").d[0] == shape.d[0]);
    CHECK(context->getTensorStrides("x").d[0] == inputCount / shape.d[0]);
    CHECK(context->setTensorAddress("x", x) && context->setOutputAllocator("y", &allocator));
    CHECK(context->enqueueV3(nullptr));
    const float *y = allocator.memory;
#endif
    CHECK(profiler.reports == context->getEngine().getNbLayers());
    for (int i = 0; i < outputCount; i++) std::printf("%.9g ", y[i]);
    std::puts("");
    delete context;
}

/* Its batches have the profile's usual shape. */
struct Calibrator : IInt8MinMaxCalibrator {
    int batches = 0;
    std::string cache;
    int getBatchSize() const noexcept override { return 1; }
    bool getBatch(void *bindings[], const char *names[], int count) noexcept override {
        CHECK(count == 1 && !std::strcmp(names[0], "x"));
        return bindings[0] = share(wave(2 * 16)), batches++ < 2;
    }
    const void *readCalibrationCache(size_t &size) noexcept override { return size = cache.size(), cache.data(); }
    void writeCalibrationCache(const void *bytes, size_t size) noexcept override {
        cache.assign(static_cast<const char *>(bytes), size);
    }
};

static ICudaEngine *parse(const char *path, Calibrator *calibrator = nullptr) {
    IBuilder *builder = createInferBuilder(logger);
    auto *network =
        builder->createNetworkV2(1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
    const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
    CHECK(!parser->parse("?", 1) && parser->getNbErrors() == 1 && logger.errors-- == 1);
    CHECK(parser->parseFromFile(path, static_cast<int>(ILogger::Severity::kWARNING)));
    IBuilderConfig *config = builder->createBuilderConfig();
    IOptimizationProfile *profile = builder->createOptimizationProfile();
    profile->setDimensions(network->getInput(0)->getName(), OptProfileSelector::kMIN, Dims2(1, 16));
    profile->setDimensions("x", OptProfileSelector::kOPT, Dims2(2, 16));
    profile->setDimensions("x", OptProfileSelector::kMAX, Dims2(4, 16));
    config->addOptimizationProfile(profile);
    if (calibrator) {
        config->setFlag(BuilderFlag::kINT8), config->setInt8Calibrator(calibrator);
        network->getLayer(0)->setPrecision(DataType::kINT8);
    }
    return finish(builder, network, config);
}

/* The model's weights are a wave. */
static ICudaEngine *negate(ICudaEngine *engine) {
    const std::unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
    std::vector<float> values = wave(16 * 32);
    for (float &value : values) value = -value;
    CHECK(!refitter->setNamedWeights("w", {DataType::kFLOAT, values.data(), 3}) && logger.errors-- == 1);
    CHECK(refitter->setNamedWeights("w", {DataType::kFLOAT, values.data(), 16 * 32}) && refitter->refitCudaEngine());
    return engine;
}

static ICudaEngine *define() {
    const std::vector<float> values = wave(120);
    const auto first = [&](int count) { return Weights{DataType::kFLOAT, values.data(), count}; };
    IBuilder *builder = createInferBuilder(logger);
    builder->setMaxBatchSize(4);
    INetworkDefinition *network = builder->createNetworkV2(0);
    const Dims shape = network->hasImplicitBatchDimension() ? Dims(Dims3{2, 4, 4}) : Dims4{-1, 2, 4, 4};
    ITensor *x = network->addInput("x", DataType::kFLOAT, shape);
    IConvolutionLayer *convolution = network->addConvolutionNd(*x, 3, DimsHW{3, 3}, first(54), first(0));
    convolution->setPaddingNd(DimsHW{1, 1});
    CHECK(convolution->getType() == LayerType::kCONVOLUTION && convolution->getKernelWeights().count == 54);
    CHECK(convolution->getStride().w() == 1 && convolution->getPadding().h() == 1 && convolution->getNbGroups() == 1);
    ILayer *scale = network->addScale(*convolution->getOutput(0), ScaleMode::kCHANNEL, first(3), first(0), first(0));
    IActivationLayer *leaky = network->addActivation(*scale->getOutput(0), ActivationType::kLEAKY_RELU);
    leaky->setAlpha(0.25);
    IPoolingLayer *pooling = network->addPoolingNd(*leaky->getOutput(0), PoolingType::kMAX, DimsHW{2, 2});
    pooling->setStrideNd(DimsHW{2, 2});
    ITensor *const twice[] = {pooling->getOutput(0), pooling->getOutput(0)};
    ITensor *both = network->addConcatenation(twice, 2)->getOutput(0);
    CHECK(both->getDimensions().d[shape.nbDims - 3] == 6);
    ITensor *y =
        network->addSoftMax(*network->addFullyConnected(*both, 5, first(120), first(5))->getOutput(0))->getOutput(0);
    y->setName("y");
    network->markOutput(*y);
    return finish(builder, network, builder->createBuilderConfig());
}

static void checkSettings() {
    const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
    const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(1));
    const auto constant = [&](DataType type, const void *value) {
        return network->addConstant(Dims{1, {1}}, {type, value, 1})->getOutput(0);
    };
    const int32_t six = 6;
    ITensor *x = network->addInput("x", DataType::kFLOAT, Dims2{2, 3});
    CHECK(!x->setDynamicRange(9, 8) && !x->dynamicRangeIsSet());
    IShuffleLayer *shuffle = network->addShuffle(*x);
    shuffle->setInput(1, *constant(DataType::kINT32, &six));
    CHECK(shuffle->getOutput(0)->getDimensions().nbDims == 1);
    shuffle->setReshapeDimensions(Dims2{3, 2});
    CHECK(shuffle->getOutput(0)->getDimensions().d[0] == 3);
    IFillLayer *fill = network->addFill(Dims{1, {2}}, FillOperation::kLINSPACE, DataType::kINT32);
    fill->setAlpha((1 << 24) + 1);
    CHECK(fill->getAlpha() == (1 << 24) + 1);

    const float scale = 1;
    const int8_t zero = -100;
    IQuantizeLayer *quantize = network->addQuantize(*x, *constant(DataType::kFLOAT, &scale));
    quantize->setInput(2, *constant(DataType::kINT8, &zero));
    network->markOutput(*quantize->getOutput(0));
    const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
    CHECK(!builder->buildSerializedNetwork(*network, *config) && logger.errors-- == 1);
}

static ICudaEngine *chainPlugins() {
    IBuilder *builder = createInferBuilder(logger);
    builder->setMaxBatchSize(4);
    INetworkDefinition *network = builder->createNetworkV2(0);
    const Dims shape = network->hasImplicitBatchDimension() ? Dims(Dims2{2, 3}) : Dims3{-1, 2, 3};
    ITensor *x = network->addInput("x", DataType::kFLOAT, shape);
    const int times = 2;
    const PluginField field("times", &times, PluginFieldType::kINT32, 1);
    const PluginFieldCollection fields = {1, &field};
    for (const char *name : {"RepeatDynamic", "RepeatBatched"}) {
        IPluginV2 *plugin = getPluginRegistry()->getPluginCreator(name, "1")->createPlugin("layer", &fields);
        x = network->addPluginV2(&x, 1, *plugin)->getOutput(0);
        plugin->destroy();
    }
    auto *creator = static_cast<IPluginCreatorV3One *>(getPluginRegistry()->getCreator("RepeatThird", "1"));
    const std::unique_ptr<IPluginV3> third(creator->createPlugin("layer", &fields, TensorRTPhase::kBUILD));
    x = network->addPluginV3(&x, 1, nullptr, 0, *third)->getOutput(0);

    const float gain[] = {1, 2}, bias[] = {0, 1};
    const PluginField norm[] = {{"scales", gain, PluginFieldType::kFLOAT32, 2},
                                {"bias", bias, PluginFieldType::kFLOAT32, 2}};
    const PluginFieldCollection normFields = {2, norm};
    IPluginV2 *standard =
        getPluginRegistry()->getPluginCreator("InstanceNormalization_TRT", "1")->createPlugin("", &normFields);
    x = network->addPluginV2(&x, 1, *standard)->getOutput(0);
    standard->destroy();
    CHECK(x->getDimensions().d[shape.nbDims - 1] == 24);
    x->setName("y");
    network->markOutput(*x);
    return finish(builder, network, builder->createBuilderConfig());
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && initLibNvInferPlugins(&logger, ""));
    run(parse(argv[1]), Dims2(3, 16), 3 * 16, 3 * 32);
    run(negate(parse(argv[1])), Dims2(3, 16), 3 * 16, 3 * 32);
    Calibrator calibrator;
    delete parse(argv[1], &calibrator);
    run(parse(argv[1], &calibrator), Dims2(3, 16), 3 * 16, 3 * 32);
    CHECK(calibrator.batches == 3 && calibrator.cache.find("\nx: ") != std::string::npos);
    run(define(), Dims4(3, 2, 4, 4), 3 * 32, 3 * 5);
    run(chainPlugins(), Dims3(3, 2, 3), 3 * 6, 3 * 48);
    checkSettings();
    return logger.errors;
}
