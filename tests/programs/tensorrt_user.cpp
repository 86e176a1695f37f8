/* A program in TensorRT's spelling, of release 8 or 10. It runs the ONNX model that it is given, then a network that it
 * makes by hand, and prints their outputs. It needs an engine on the CPU. */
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

static std::vector<float> wave(int count) {
    std::vector<float> values;
    for (int i = 0; i < count; i++) values.push_back(std::sin(static_cast<float>(i)));
    return values;
}

/* Ends the builder, the network and the configuration. */
static ICudaEngine *finish(IBuilder *builder, INetworkDefinition *network, IBuilderConfig *config) {
    config->setFlag(BuilderFlag::kINT8);
    CHECK(!builder->buildSerializedNetwork(*network, *config) && logger.errors-- == 1);
    config->clearFlag(BuilderFlag::kINT8);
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
    CHECK(engine);
    std::vector<float> x = wave(inputCount), y(outputCount);
    IExecutionContext *context = engine->createExecutionContext();
    delete engine;
    profiler.reports = 0;
    context->setProfiler(&profiler);
#if NV_TENSORRT_MAJOR < 10
    void *bindings[] = {x.data(), y.data()};
    CHECK(context->getEngine().getBindingIndex("y") == 1);
    if (context->getEngine().hasImplicitBatchDimension())
        CHECK(context->enqueue(shape.d[0], bindings, nullptr, nullptr));
    else CHECK(context->setBindingDimensions(0, shape) && context->enqueueV2(bindings, nullptr, nullptr));
#else
    CHECK(context->setInputShape("x", shape) && context->getTensorShape("y").d[0] == shape.d[0]);
    CHECK(context->setTensorAddress("x", x.data()) && context->setTensorAddress("y", y.data()));
    CHECK(context->enqueueV3(nullptr));
#endif
    CHECK(profiler.reports > 0);
    for (float value : y) std::printf("%.9g ", value);
    std::puts("");
    delete context;
}

static ICudaEngine *parse(const char *path) {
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
    return finish(builder, network, config);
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

int main(int argc, char **argv) {
    CHECK(argc == 2 && initLibNvInferPlugins(&logger, ""));
    run(parse(argv[1]), Dims2(3, 16), 3 * 16, 3 * 32);
    run(define(), Dims4(3, 2, 4, 4), 3 * 32, 3 * 5);
    return logger.errors;
}
