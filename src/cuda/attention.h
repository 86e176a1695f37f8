/* What the two attention kernels' tactics share. */
#ifndef BZ_CUDA_ATTENTION_H
#define BZ_CUDA_ATTENTION_H

#include "cuda/tactic.h"

typedef struct {
    bz_dim batch, groups, sharing, queries, keys, rows; /* `sharing` heads make a group, which has `rows` queries */
    int key_size, value_size;
    bz_type type;
    bool biased;
    bool mapped;                     /* TMA can load the keys and values, in rows of one width */
    bz_place places[3], packed_bias; /* the latter may have no type */
} bz_attention_problem;

/* A kernel with its store, and with what kernels/softmax.cuh needs. */
bz_cuda_kernel bz_attention_begin(bz_cuda_search *s, const bz_attention_problem *q, int warp_keys, int step_keys,
                                  int bias_lanes);
/* Defines Q, K or V as a tensor map whose box has `rows` rows. */
void bz_attention_define_map(bz_cuda_kernel *k, const bz_attention_problem *q, int operand, int row_bytes, int rows);
/* Defines key_product() and value_product(), for wgmma. */
void bz_attention_define_products(bz_cuda_kernel *k, const bz_attention_problem *q, int keys);
/* Offers up to `most` tilings of kernels/attention_persistent.cu, if that suits the problem, which must be `mapped`. */
void bz_attention_offer_persistent(bz_cuda_search *s, const bz_attention_problem *q, int row_bytes, int most);

#endif
