#include "cpu/kernels/kernels.h"

#define ENTRY(name) &ISA(bz_cpu_kernel_##name),
static const bz_cpu_kernel *const kernels[] = {KERNELS(ENTRY) NULL};

const bz_cpu_isa ISA(bz_cpu_isa) = {ISA_NAME, LANES, PANEL, kernels};
#ifdef QUAD_PREFIX
const bz_cpu_isa ISA(bz_cpu_isa_vnni) = {ISA_NAME "_vnni", LANES, PANEL, kernels, .quads = true};
#endif
