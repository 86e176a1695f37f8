/* The convolution and matrix product for every GPU: what gemm.c asks of its cost model. */
#ifndef BZ_CUDA_GEMM_H
#define BZ_CUDA_GEMM_H

#include "cuda/tactic.h"

/* `batches` products of rows x columns. Depth is counted in the 16-byte chunks of kernels/tiles.cuh. */
typedef struct {
    bz_dim batches, rows, columns, chunks;
    int element_bytes;
    bool scalar; /* true FP32, without tensor cores */
} bz_gemm_size;

typedef struct {
    int rows, columns, chunks; /* of a stage */
    int warps_m, warps_n, warps_k;
    int stages, split, per_sm, shared_bytes;
    double cost;
} bz_gemm_tiling;

static inline int bz_gemm_threads(const bz_gemm_tiling *t) { return 32 * t->warps_m * t->warps_n * t->warps_k; }
bz_dim bz_gemm_tile_count(bz_dims *dims, const bz_gemm_size *size, const bz_gemm_tiling *t);
/* Up to `most` tilings, and at least one; the likeliest first. */
int bz_gemm_tilings(const bz_cuda_search *s, const bz_gemm_size *size, int most, bz_gemm_tiling *out);

#endif
