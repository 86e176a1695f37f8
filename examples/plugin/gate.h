/* The Gate plugin cuts the last axis into halves a and b, and gives a * sigmoid(beta * a) * b. */
#ifndef GATE_H
#define GATE_H

#include <braze/plugin.h>

typedef struct {
    const float *x;
    float *y;
    int64_t count, width; /* of y, and of its rows */
    float beta;
} gate_job;

/* The plugin has no `create`, so its instance is its fields. */
static inline gate_job gate_job_of(void *instance, const bz_plugin_call *call) {
    const bz_shape *shape = &call->outputs[0].shape;
    gate_job job = {(const float *)call->inputs[0].data, (float *)call->outputs[0].data, 1,
                    shape->dims[shape->rank - 1], *(const float *)((const bz_plugin_field *)instance)[0].data};
    for (int axis = 0; axis < shape->rank; axis++) job.count *= shape->dims[axis];
    return job;
}

#ifdef __cplusplus
extern "C" {
#endif
const char *gate_run_cuda(void *instance, const bz_plugin_call *call);
#ifdef __cplusplus
}
#endif

#endif
