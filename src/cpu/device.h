/* The CPU as a device. */
#ifndef BZ_CPU_DEVICE_H
#define BZ_CPU_DEVICE_H

#include "cpu/launch.h"
#include "plan/backend.h"

typedef struct {
    bz_device device;
    const bz_cpu_isa *isa;
    int threads;
    char name[64];
} bz_cpu_device;

/* The target is the request's, else the one that BRAZE_CPU_ISA names, else the best that the processor has. */
bz_status bz_cpu_open(const bz_device_request *request, bz_device **out);
bz_limits bz_cpu_limits(bz_device *device);

#endif
