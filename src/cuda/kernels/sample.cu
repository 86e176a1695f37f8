// Moves chosen elements of a result to a dense array, and leaves in their place bits that are NaN as any float.
#include "types.cuh"

#include "ptx.cuh"

struct Args {
    u8 *result, *samples;
    const i64 *offsets;
    i64 count, element_bytes;
};

extern "C" __global__ void kernel(const __grid_constant__ Args args) {
    const i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    wait_for_inputs();
    if (i >= args.count) return;
    u8 *element = args.result + args.offsets[i] * args.element_bytes;
    for (int k = 0; k < args.element_bytes; k++) {
        args.samples[i * args.element_bytes + k] = element[k];
        element[k] = 0xff;
    }
}
