/* A convolution or matrix product with weights, as the wgmma, stack and thin kernels take it. */
#ifndef BZ_CUDA_PRODUCT_H
#define BZ_CUDA_PRODUCT_H

#include "cuda/tactic.h"

typedef struct {
    bz_place pixels;       /* [batch, z if it is a volume, y, x, channels]; a matrix is one row of pixels */
    bz_cuda_window window; /* sizes, strides and dilations are fixed */
    bool is_matrix;
    bz_value weights; /* [columns, taps, depth of one group] */
    bz_place stored;  /* unless they are constant: where they lie, as [columns, depth] */
    bz_type weight_type;
    bz_dim rows;
    int columns, taps, groups;
    /* Groups are merged into ones large enough for a tile, whose weights are block-diagonal. */
    int group_columns, group_depth;
    int lanes;            /* if not 0, the only number of them that the order of the columns allows */
    int fetch_bytes;      /* that the epilogue reads from tensors for each element */
    int constant_bytes;   /* the same from constants */
    const bz_group *norm; /* if not NULL, `pixels` is its input, and the kernel does its work too */
    bool measures;        /* it takes the norm's moments itself */
} bz_cuda_product;

/* Whether the group is such a product for the tensor cores, with constant weights and a window that TMA can follow. */
bool bz_cuda_state_product(bz_cuda_search *s, const bz_group *group, bz_cuda_product *problem);
/* The last position of the filter's first tap, less that of the last pixel. */
bz_dim bz_cuda_upper_corner(bz_dims *dims, const bz_cuda_window *w, int axis);
/* The coordinates (pixel, channel). */
bz_cuda_space bz_cuda_result_space(bz_value anchor, int lanes);

/* Makes the problem that of the product after the norm, if a kernel can do both. */
bool bz_cuda_take_norm(bz_cuda_search *s, const bz_group *norm, bz_cuda_product *problem);
/* Defines CENTRED and EPSILON, and the places that kernels/moments.cuh needs. */
void bz_cuda_define_norm(const bz_cuda_search *s, bz_cuda_kernel *k, const bz_cuda_product *problem);

/* Whether it has so few rows that the thin kernel is worth timing, which then offers its ways. */
bool bz_cuda_is_thin(const bz_cuda_search *s, const bz_cuda_product *problem);
void bz_cuda_offer_thin(bz_cuda_search *s, const bz_cuda_product *problem);

#endif
