/* A convolution of few channels, a depthwise convolution or pooling, and a 1x1 convolution, or some of them, as one
 * kernel. kernels/stack.cu has the terms. */
#ifndef BZ_CUDA_STACK_H
#define BZ_CUDA_STACK_H

#include "cuda/fusion.h"
#include "cuda/wgmma.h"

typedef struct {
    const bz_group *input, *entry, *window,
        *exit; /* NULL where absent; `input` is a pointwise group ahead of the entry */
    bz_cuda_product entry_product, exit_product;
    bz_cuda_window geometry; /* the window's; without one, 1x1 over the entry's result */
    bz_place pixels;         /* what the first layer reads, unless there is an `input` */
    bz_dim batch;
    int channels; /* in the middle */
    int depth;    /* the entry's input channels, padded to a multiple of 16 */
    int entry_row_bytes;
} bz_stack;

typedef struct {
    bz_cuda_rank rank;
    int tile_y, tile_x, sub_y, sub_x;
    int warpgroups, chunk, parts;
    /* What follows from those. */
    int exit_warpgroups, exit_blocks, columns, lanes; /* the exit's share of the warpgroups, and their sums */
    int stages, stage_bytes, plane_bytes;
    int patch_at, mid_at, exit_at, sums_at, barriers_at;
    int per_sm;
} bz_stack_tiling;

bz_dim bz_stack_block_count(bz_dims *dims, const bz_stack *stack, const bz_stack_tiling *t);
/* Up to `most` tilings that the cost model likes, the best first; *count is their number. */
const bz_stack_tiling *bz_stack_tilings(const bz_cuda_search *s, const bz_stack *stack, int most, int *count);

#endif
