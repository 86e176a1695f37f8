/* What the processor could do at most. Nothing states this, so it is measured, in about a tenth of a second. */
#include "cpu/device.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { TRIES = 4, SQUARINGS = 1 << 21, MULTIPLY_CYCLES = 3, BLOCK = 1 << 20, BLOCKS = 128 };

static double cycles_per_second(void) {
    const double start = omp_get_wtime();
    uint64_t x = 3;
    for (int i = 0; i < SQUARINGS; i++) {
        x *= x;
        __asm__ volatile("" : "+r"(x));
    }
    return (double)SQUARINGS * MULTIPLY_CYCLES / (omp_get_wtime() - start);
}

/* Of copying one half of the memory to the other. */
static double bytes_per_second(char *memory, int threads) {
    const double start = omp_get_wtime();
#pragma omp parallel for num_threads(threads)
    for (size_t i = 0; i < BLOCKS / 2; i++) memcpy(memory + i * BLOCK, memory + (BLOCKS / 2 + i) * BLOCK, BLOCK);
    return (double)BLOCKS * BLOCK / (omp_get_wtime() - start);
}

bz_limits bz_cpu_limits(bz_device *device) {
    const bz_cpu_device *cpu = (bz_cpu_device *)device;
    /* Two vector multiply-adds a cycle; without that instruction, a multiplication and an addition. */
    const int per_cycle = cpu->isa->lanes * (cpu->isa->lanes > 4 ? 4 : 2);
    bz_limits limits = {0};
    char *memory = malloc((size_t)BLOCKS * BLOCK);
    if (memory) memset(memory, 1, (size_t)BLOCKS * BLOCK);
    for (int i = 0; i < TRIES; i++) {
        limits.single_flops = fmax(limits.single_flops, cycles_per_second() * per_cycle * cpu->threads);
        if (memory) limits.bytes = fmax(limits.bytes, bytes_per_second(memory, cpu->threads));
    }
    free(memory);
    return limits;
}
