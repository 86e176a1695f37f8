/* Tactics: the ways in which the GPU can run a group. */
#ifndef BZ_CUDA_TACTIC_H
#define BZ_CUDA_TACTIC_H

#include "cuda/device.h"
#include "cuda/kernel.h"
#include "cuda/tune.h"

typedef struct {
    bz_planner *p;
    const bz_cuda_device *device;
    const bz_group *group;
    bz_cuda_choice *choice;
    bz_table *memo; /* for what tactics share across groups, such as packed weights */
    bool backwards; /* see BLOCK_INDEX in common.cuh */
    /* Set by bz_cuda_bridge_norm(): where a product leaves its rows' moments; and the norm that a product applies, with
     * where it finds them, and where it leaves each row's scale and shift if the norm has other readers. */
    bz_place moments_out, moments_in, factors;
    const bz_group *norm;
    bz_cuda_followers followers; /* set by bz_cuda_fuse_followers() */
    bool strays;                 /* one of the kernels offered does */
} bz_cuda_search;

/* A kernel for the search's group and its followers. */
static inline bz_cuda_kernel bz_cuda_begin(const bz_cuda_search *s) {
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    if (s->followers.count) k.followers = s->followers;
    return k;
}

/* Where followers read several parts of a product's result, a thread holds the same few channels of each. */
static inline int bz_cuda_part_lanes(const bz_cuda_search *s) { return s->followers.parts == 2 ? 4 : 2; }
/* Orders weights[column, tap, depth] for that, if they divide so. Zeros fill the parts up to `slots`. */
bool bz_cuda_interleave(bz_cuda_search *s, int slots, bz_value *weights);

/* Adds a way of one step, which is the kernel ended by `file`. `tactic` is a format. Returns the step. */
bz_step *bz_cuda_offer(bz_cuda_search *s, bz_cuda_kernel *k, const char *file, const char *tactic, ...) BZ_PRINTF(4);
/* How many ways are worth timing for a group, given how many a usual effort times. At least 1. */
int bz_cuda_ways_wanted(const bz_cuda_search *s, int usual);
/* What the products of this anchor take an operand as: its levels, the narrow type, or its own. */
bz_type bz_cuda_operand_type(const bz_planner *p, bz_value anchor, int operand);
bool bz_cuda_rounds_to_tf32(const bz_cuda_search *s); /* the operands of its anchor, if they are f32 */

/* A POOL or CONV with three spatial axes (z, y, x), the missing ones of size 1. */
typedef struct {
    bz_dim in[3], out[3], size[3], stride[3], dilation[3], before[3];
} bz_cuda_window;
bz_cuda_window bz_cuda_window_of(bz_value anchor);
bz_cuda_window bz_cuda_pointwise_window(bz_dim height, bz_dim width);
/* Defines IN_X, OUT_X, SIZE_X, STRIDE_X, DILATION_X and BEFORE_X, and the same for Y and Z, after `prefix`. */
void bz_cuda_define_window(bz_cuda_kernel *k, const char *prefix, const bz_cuda_window *window);
/* Whether the window of a tile of outputs can reach past the input on this axis. */
bool bz_cuda_meets_padding(bz_dims *dims, const bz_cuda_window *w, int axis, int tile);
/* How many inputs lie under `outputs` outputs on an axis whose size, stride and dilation are fixed. */
static inline int bz_cuda_reach(const bz_cuda_window *w, int axis, int outputs) {
    return (int)((outputs - 1) * w->stride[axis] + (w->size[axis] - 1) * w->dilation[axis] + 1);
}
/* Whether slide.cuh can unroll the window. */
bool bz_cuda_can_slide(const bz_cuda_window *w);
/* Defines how a pooling or depthwise convolution combines: WEIGHTED, load_weight(tap, channel), combine(), IDENTITY,
 * and that as a word of the `stored` type, PADDING_BITS. */
void bz_cuda_define_combining(bz_cuda_kernel *k, bz_value anchor, bz_type stored, int lanes);
/* The anchor's input as [batch, z, y, x, channel], if it is in memory as floats, and aligned for `lanes` channels. */
bool bz_cuda_find_pixels(bz_planner *p, const bz_group *group, int lanes, bz_place *out);
/* The coordinates (batch, z, y, x, channel) of its input or result. */
bz_cuda_space bz_cuda_window_space(bz_value anchor, int lanes);

/* A constant that stands for an operand, or an operand that is ROWS or constant, in its type and with aligned rows. */
bz_place bz_cuda_constant_rows(bz_cuda_search *s, bz_value v, int operand);
bz_place bz_cuda_operand_rows(bz_cuda_search *s, int operand);
/* As bz_cuda_define_place(), with strides that keep even the rows outside the place aligned. */
void bz_cuda_define_rows(bz_cuda_kernel *k, const char *name, bz_place place);
/* Defines OPERAND, the stored type; mma(), the warp-wide product with `other`; ACCUMULATOR, its sums' type; and for
 * 16-bit types PACK, OPERAND_IN, and WATCH, the overflow guard. */
void bz_cuda_define_operand_type(bz_cuda_kernel *k, bz_type type, bz_type other);
/* What ptx.cuh calls a type of operand. */
static inline const char *bz_cuda_product_tag(bz_type type) { return type == BZ_F32 ? "tf32" : bz_cuda_type_tag(type); }
/* For a convolution that is padded or has merged groups, once LANES is defined: MENDING and mend(); see
 * kernels/plain_conv.cuh. */
void bz_cuda_define_mending(bz_cuda_kernel *k);
/* Whether `v` has enough elements to pay for another launch. */
static inline bool bz_cuda_pays_for_launch(const bz_planner *p, bz_value v) {
    return bz_dim_hint(p->g->dims, bz_element_count(p->g, v)) >= 1 << 18;
}
/* Whether a concat is better picked an element at a time than written by a pointwise kernel for each part. */
bool bz_cuda_pointwise_joins(const bz_planner *p, bz_value concat);
/* Whether bz_cuda_offer_attention() takes the node; any other must be expanded. */
bool bz_cuda_fuses_attention(const bz_planner *p, bz_value attention);

/* The head of a candidate for bz_cuda_shortlist(). */
typedef struct {
    double cost;
    int traits[6];
} bz_cuda_rank;
/* Moves up to `most` of the candidates, each `size` bytes, to the front, the cheapest first, and returns their number.
 * Timing near-twins teaches little, so one counts as dearer for the traits that it shares with those taken. */
int bz_cuda_shortlist(void *candidates, int count, size_t size, int most);

/* Offers the ways of the first tactic that takes the group. */
bz_status bz_cuda_offer_group(bz_cuda_search *s);

/* Each offers its ways for the group, or none. */
void bz_cuda_offer_pointwise(bz_cuda_search *s);
void bz_cuda_offer_rows(bz_cuda_search *s);
void bz_cuda_offer_window(bz_cuda_search *s);
void bz_cuda_offer_product(bz_cuda_search *s);
void bz_cuda_offer_gemm(bz_cuda_search *s);
void bz_cuda_offer_attention(bz_cuda_search *s);
void bz_cuda_offer_plain_product(bz_cuda_search *s);
void bz_cuda_offer_cumulative(bz_cuda_search *s);
void bz_cuda_offer_sort(bz_cuda_search *s);
void bz_cuda_offer_scatter(bz_cuda_search *s);
void bz_cuda_offer_nms(bz_cuda_search *s);

#endif
