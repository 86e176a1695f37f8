/* The C++ front for fronts.py, which has the tensors and the clock. */
#include <NvInfer.h>

#include <cstdio>

using namespace nvinfer1;

static struct : ILogger {
    void log(Severity severity, const char *message) noexcept override {
        if (severity <= Severity::kERROR) std::fprintf(stderr, "%s\n", message);
    }
} logger;

extern "C" IExecutionContext *open_context(const void *plan, size_t size, void *const *addresses) {
    const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
    const std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan, size));
    IExecutionContext *context = engine->createExecutionContext();
    for (int i = 0; i < engine->getNbIOTensors(); i++)
        context->setTensorAddress(engine->getIOTensorName(i), addresses[i]);
    return context;
}

extern "C" int enqueue(IExecutionContext *context) { return context->enqueueV3(nullptr); }
