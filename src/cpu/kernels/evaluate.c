/* The kernel of last resort. */
#include "graph/evaluate.h"
#include "cpu/kernels/kernels.h"

static bz_cpu_work prepare(void *arguments, int threads) {
    (void)threads;
    const bz_cpu_evaluate *a = arguments;
    const bz_cpu_shape *result = &a->arrays[0].shape;
    return (bz_cpu_work){count_of(result->dims, result->rank) > 0, a->count * (int64_t)sizeof(bz_array)};
}

static void run(const void *arguments, int64_t task, void *scratch) {
    (void)task;
    const bz_cpu_evaluate *a = arguments;
    bz_array *arrays = scratch;
    for (int64_t i = 0; i < a->count; i++) {
        const bz_cpu_array *given = &a->arrays[i];
        arrays[i] = (bz_array){(bz_type)given->type, {(int)given->shape.rank}, given->data};
        memcpy(arrays[i].shape.dims, given->shape.dims, sizeof given->shape.dims);
    }
    if (bz_evaluate((bz_op)a->op, &a->is, arrays + 1, (int)a->count - 1, arrays))
        report_fault(&a->fault, BZ_FAULT_INDEX);
}

KERNEL(evaluate, prepare, run);
