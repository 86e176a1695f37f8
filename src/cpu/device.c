#include "cpu/device.h"

#include "cpu/cpu.h"
#include "cpu/threads.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const bz_cpu_isa bz_cpu_isa_portable, bz_cpu_isa_avx2, bz_cpu_isa_avx512, bz_cpu_isa_vnni_avx2,
    bz_cpu_isa_vnni_avx512;

enum { AVX_VNNI_BIT = 4 }; /* in EAX of CPUID's leaf 7.1 */

typedef struct {
    const bz_cpu_isa *isa;
    bool present;
} target;

/* The target of this name, or the best that is present if `name` is NULL. */
static target find_target(const char *name) {
#ifdef __x86_64__
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 =
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
#endif
    const target targets[] = {
#ifdef __x86_64__
        {&bz_cpu_isa_vnni_avx512, avx512 && __builtin_cpu_supports("avx512vnni")},
        {&bz_cpu_isa_avx512, avx512},
        {&bz_cpu_isa_vnni_avx2, avx2 && features >> AVX_VNNI_BIT & 1},
        {&bz_cpu_isa_avx2, avx2},
#endif
        {&bz_cpu_isa_portable, true},
    };
    for (int i = 0; i < BZ_COUNT(targets); i++)
        if (name ? !strcmp(name, targets[i].isa->name) : targets[i].present) return targets[i];
    return (target){0};
}

bz_status bz_cpu_open(const bz_device_request *request, bz_device **out) {
    const char *name = request->arch ? request->arch : getenv("BRAZE_CPU_ISA");
    target chosen = find_target(name && *name ? name : NULL);
    if (!chosen.isa) return bz_error(BZ_INVALID_ARGUMENT, "'%s' is no CPU instruction set that this build has", name);
    if (!chosen.present && !request->arch) return bz_error(BZ_DEVICE_ERROR, "this CPU lacks %s", name);
    if (request->threads < 0 || request->threads > BZ_CPU_MAX_THREADS)
        return bz_error(BZ_INVALID_ARGUMENT, "the thread count is %d, and may be up to %d", request->threads,
                        BZ_CPU_MAX_THREADS);
    bz_cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return bz_error(BZ_OUT_OF_MEMORY, "opening the CPU");
    cpu->device = (bz_device){&bz_cpu_backend, cpu->name, chosen.isa->name, chosen.present};
    cpu->isa = chosen.isa;
    cpu->threads = request->threads ? request->threads : bz_cpu_thread_count();
    snprintf(cpu->name, sizeof cpu->name, "%s, %d thread%s", cpu->isa->name, cpu->threads, cpu->threads > 1 ? "s" : "");
    *out = &cpu->device;
    return BZ_OK;
}
