/* The first positions in order along an axis. Each line keeps its best keys in a heap, which most elements never enter.
 */
#include "cpu/kernels/kernels.h"

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_sort *a = arguments;
    int64_t lines = a->kept ? a->outer * a->inner : 0;
    a->task_lines = share(lines, 1, threads);
    return (bz_cpu_work){bz_ceil_div(lines, a->task_lines), a->kept * (int64_t)sizeof(uint64_t),
                         (double)lines * (double)(4 * a->count + 100 * a->kept)};
}

/* Orders as the floats do, with the zeros equal and NaN greatest, and then by position. */
static inline uint64_t key_of(float x, uint32_t reversal, int64_t position) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint32_t order = x != x ? UINT32_MAX : bits < 0 ? 0U - (uint32_t)bits : (uint32_t)bits + (1U << 31);
    return (uint64_t)(order ^ reversal) << 32 | (uint64_t)position;
}

/* Puts `key` in place of heap[at], in a heap that has its greatest on top. */
static void sift(uint64_t *heap, int64_t size, int64_t at, uint64_t key) {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] < key) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

static void sort_line(const bz_cpu_sort *a, const float *x, int64_t *to, uint64_t *heap) {
    const int64_t kept = a->kept, count = a->count, step = a->inner;
    const uint32_t reversal = a->descending ? UINT32_MAX : 0;
    for (int64_t i = kept - 1; i >= 0; i--) sift(heap, kept, i, key_of(x[i * step], reversal, i));
    const float sign = a->descending ? -1 : 1;
    float worst = sign * x[(uint32_t)heap[0] * step];
    for (int64_t i = kept; i < count; i++) {
        if (sign * x[i * step] >= worst) continue;
        uint64_t key = key_of(x[i * step], reversal, i);
        if (key < heap[0]) sift(heap, kept, 0, key);
        worst = sign * x[(uint32_t)heap[0] * step];
    }
    for (int64_t i = kept - 1; i >= 0; i--) {
        to[i * step] = (uint32_t)heap[0];
        sift(heap, i, 0, heap[i]);
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_sort *a = arguments;
    range lines = piece(a->outer * a->inner, a->task_lines, task);
    for (int64_t i = lines.first; i < lines.first + lines.count; i++) {
        int64_t outer = i / a->inner * a->inner, column = i % a->inner;
        sort_line(a, a->x + outer * a->count + column, a->to + outer * a->kept + column, scratch);
    }
}

KERNEL(sort, prepare, run);
