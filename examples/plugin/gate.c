/* The plugin's creator, shapes and CPU kernel. */
#include "gate.h"

#include <math.h>

static const char *infer(void *instance, bz_plugin_shapes *shapes) {
    (void)instance;
    if (shapes->input_count != 1 || shapes->output_count != 1) return "it has one input and one output";
    const bz_array *x = &shapes->inputs[0];
    if (x->type != BZ_F32 || x->shape.rank < 1) return "the input must be float32, with at least one axis";
    const int last = x->shape.rank - 1;
    shapes->outputs[0] = *x;
    shapes->outputs[0].shape.dims[last] = shapes->compute(shapes, BZ_SIZE_FLOOR_DIV, x->shape.dims[last], 2);
    return NULL;
}

/* Sizes may vary from run to run, so only a call can check them. */
static const char *check(const bz_plugin_call *call) {
    const bz_shape *shape = &call->inputs[0].shape;
    return shape->dims[shape->rank - 1] % 2 ? "the last axis must have an even size" : NULL;
}

static const char *run_cpu(void *instance, const bz_plugin_call *call) {
    if (check(call)) return check(call);
    const gate_job job = gate_job_of(instance, call);
    for (int64_t i = 0; i < job.count; i++) {
        const float *a = job.x + i + i / job.width * job.width;
        job.y[i] = *a / (1 + expf(-job.beta * *a)) * a[job.width];
    }
    return NULL;
}

#ifdef WITH_CUDA
static const char *run_cuda(void *instance, const bz_plugin_call *call) {
    return check(call) ? check(call) : gate_run_cuda(instance, call);
}
#endif

static const float usual_beta = 1;
static const bz_plugin_field fields[] = {{"beta", BZ_F32, 1, &usual_beta}};

static const bz_plugin_creator gate = {
    .interface = BZ_PLUGIN_INTERFACE,
    .name = "Gate",
    .version = "1",
    .name_space = "",
    .fields = fields,
    .field_count = 1,
    .infer = infer,
    .run_cpu = run_cpu,
#ifdef WITH_CUDA
    .run_cuda = run_cuda,
#endif
};

BZ_PLUGIN_LIBRARY(&gate)
