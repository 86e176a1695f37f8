// The plugin's CUDA kernel.
#include "gate.h"

#include <cuda_runtime.h>

enum { THREADS = 256 };

static __global__ void gate_kernel(gate_job job) {
    const int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (i >= job.count) return;
    const float *a = job.x + i + i / job.width * job.width;
    job.y[i] = *a / (1 + expf(-job.beta * *a)) * a[job.width];
}

const char *gate_run_cuda(void *instance, const bz_plugin_call *call) {
    const gate_job job = gate_job_of(instance, call);
    if (!job.count) return NULL;
    gate_kernel<<<(unsigned)((job.count + THREADS - 1) / THREADS), THREADS, 0, (cudaStream_t)call->stream>>>(job);
    const cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : NULL;
}
