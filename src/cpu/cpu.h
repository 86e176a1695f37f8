#ifndef BZ_CPU_CPU_H
#define BZ_CPU_CPU_H

#include "plan/backend.h"

extern const bz_backend bz_cpu_backend;

#endif
