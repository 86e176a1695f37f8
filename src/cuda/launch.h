/* What the words of a CUDA launch mean: a bz_cuda_geometry, then `map_count` bz_cuda_map, then plain words.
 *
 * Every kernel is `extern "C" __global__ void kernel(const __grid_constant__ Args args)`, where Args holds the encoded
 * tensor maps (128 bytes each, aligned to 64) and then the plain words (at least one). Every kernel calls
 * wait_for_inputs() before it touches any buffer but the constants, so on sm_90 and later each dependency between
 * launches is a programmatic one. */
#ifndef BZ_CUDA_LAUNCH_H
#define BZ_CUDA_LAUNCH_H

#include <stdint.h>

enum { BZ_CUDA_MAP_RANK = 5, BZ_CUDA_MAX_MAPS = 8 };

/* A launch whose grid is empty is left out. Cluster dimensions are compiled into the kernel. */
typedef struct {
    int64_t grid[3], threads, shared_bytes, map_count;
} bz_cuda_geometry;

/* A tensor for TMA, innermost axis first. Elements outside it read as zero. Those of four bytes are floats, and
 * are rounded to tf32 on the way: tensor cores would cut them down, which shrinks every sum. */
typedef struct {
    int64_t address, element_bytes, rank;
    int64_t sizes[BZ_CUDA_MAP_RANK];
    int64_t strides[BZ_CUDA_MAP_RANK]; /* in bytes; strides[0] is unused */
    int64_t steps[BZ_CUDA_MAP_RANK];   /* the driver's elementStrides */
    int64_t box[BZ_CUDA_MAP_RANK];     /* for im2col: channels, then pixels */
    int64_t swizzle;                   /* 0, 32, 64 or 128 bytes */
    int64_t im2col, lower[3], upper[3];
} bz_cuda_map;

#define BZ_CUDA_WORDS(type) ((int)(sizeof(type) / sizeof(int64_t)))

#endif
