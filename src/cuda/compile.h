/* Kernel text to machine code, through NVRTC and the cache. */
#ifndef BZ_CUDA_COMPILE_H
#define BZ_CUDA_COMPILE_H

#include "base/file.h"

/* The files of cuda/kernels/, which kernel text may #include by name. */
extern const bz_embedded_file bz_cuda_files[];

/* The text of the file of that name, which must exist. */
const char *bz_cuda_file_text(const char *name);
/* A hash of a source, the files that it names and the .cuh files, which alone may be included by other files. */
bz_hash bz_cuda_source_hash(bz_hash so_far, const char *source);

/* Compiles the NUL-terminated sources in parallel for `target` ("sm_90"), into cubins that live in `arena`. */
bz_status bz_cuda_compile(bz_arena *arena, const char *target, const bz_bytes *sources, int count,
                          const bz_monitor *monitor, bz_bytes *cubins);

#endif
