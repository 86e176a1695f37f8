/* States a convolution or matrix product as a problem, and asks the kernels that can take it for their ways. */
#include "cuda/wgmma.h"
#include "graph/build.h"

/* TMA's limits on an im2col window. */
enum { MOST_STRIDE = 8, MOST_CORNER = 127, MOST_VOLUME_CORNER = 15 };

static bool state_pixels(bz_dims *dims, const bz_place *x, bool conv, bz_cuda_product *problem) {
    const int rank = x->shape.rank;
    const bz_dim channels = x->shape.dims[rank - 1];
    if (problem->is_matrix && bz_place_reshape(dims, x, BZ_SHAPE(1, 1, problem->rows, channels), &problem->pixels))
        return true;
    problem->is_matrix = false;
    if (rank < 3 || rank > 5 || (rank == 5 && !conv)) return false;
    return bz_place_reshape(dims, x, rank == 3 ? BZ_SHAPE(x->shape.dims[0], 1, x->shape.dims[1], channels) : &x->shape,
                            &problem->pixels);
}

bz_dim bz_cuda_upper_corner(bz_dims *dims, const bz_cuda_window *w, int axis) {
    const bz_dim last = bz_dim_mul(dims, bz_dim_sub(dims, w->out[axis], 1), w->stride[axis]);
    return bz_dim_sub(dims, bz_dim_sub(dims, last, w->before[axis]), bz_dim_sub(dims, w->in[axis], 1));
}

/* Padding may follow the input's size, so this can become a guard. */
static bool is_near(bz_graph *g, bz_dim corner, int most) {
    return bz_decide_less(g, bz_dim_max(g->dims, corner, bz_dim_sub(g->dims, 0, corner)), most + 1);
}

static bool state_window(bz_graph *g, bz_value anchor, bz_cuda_product *problem) {
    const bz_cuda_window *w = &problem->window;
    const int corner = anchor->is.window.rank == 3 ? MOST_VOLUME_CORNER : MOST_CORNER, reach = 2 * corner + 1;
    problem->window = bz_cuda_window_of(anchor);
    problem->is_matrix = true;
    for (int axis = 0; axis < 3; axis++) {
        if (w->size[axis] > reach || w->dilation[axis] > reach || w->stride[axis] > MOST_STRIDE) return false;
        if ((w->size[axis] - 1) * w->dilation[axis] > reach || !is_near(g, w->before[axis], corner) ||
            !is_near(g, bz_cuda_upper_corner(g->dims, w, axis), corner))
            return false;
        problem->is_matrix &=
            w->size[axis] == 1 && w->stride[axis] == 1 && w->before[axis] == 0 && w->in[axis] == w->out[axis];
    }
    problem->taps = (int)(w->size[0] * w->size[1] * w->size[2]);
    return true;
}

static bool merge_groups(bz_cuda_product *problem, int groups) {
    const int columns = problem->columns / groups, depth = (int)problem->weights->shape.dims[2];
    const int grain = bz_type_size(problem->weight_type) == 1 ? 16 : 8;
    for (int least = 32; least >= 8; least /= 2)
        for (int merged = 1; merged <= groups && (merged == 1 || merged * columns <= 256); merged++) {
            if (groups % merged || (merged < groups && (merged * columns % least || merged * depth % grain))) continue;
            problem->group_columns = merged * columns, problem->group_depth = merged * depth;
            return true;
        }
    return false;
}

bz_cuda_space bz_cuda_result_space(bz_value anchor, int lanes) {
    const int64_t last = INT64_C(1) << (anchor->shape.rank - 1);
    return (bz_cuda_space){2, {last - 1, last}, 1, lanes};
}

static int fetch_bytes(const bz_cuda_search *s, const bz_group *group, bool with_constants) {
    const bz_cuda_space space = bz_cuda_result_space(group->anchor, 8);
    bz_cuda_kernel trial = bz_cuda_begin(s);
    trial.group = group;
    bz_cuda_define_store(&trial, &space, with_constants);
    return trial.fetched_words * 4 / space.lanes / trial.followers.parts;
}

static bool state_product(bz_cuda_search *s, const bz_group *group, bz_cuda_product *problem) {
    bz_graph *g = s->p->g;
    bz_value anchor = group->anchor, w = anchor->in[1];
    const bool conv = anchor->op == BZ_OP_CONV;
    const bz_place *x = &group->operands[0];
    const bool tf32 = x->type == BZ_F32 && bz_cuda_rounds_to_tf32(s);
    if (!x->type || !(bz_type_size(x->type) <= 2 || tf32) || !bz_shape_is_fixed(&w->shape) ||
        (!conv && w->shape.rank != 2))
        return false;
    if (bz_shape_count(&w->shape) > INT32_MAX / 4) return false;
    *problem = (bz_cuda_product){.is_matrix = true,
                                 .weight_type = bz_cuda_operand_type(s->p, anchor, 1),
                                 .taps = 1,
                                 .columns = (int)anchor->shape.dims[anchor->shape.rank - 1],
                                 .rows = bz_dim_product(g->dims, anchor->shape.dims, anchor->shape.rank - 1)};
    if (!bz_decide_less(g, problem->rows, INT32_MAX / 2) || (conv && !state_window(g, anchor, problem))) return false;
    if (!state_pixels(g->dims, x, conv, problem)) return false;
    const bz_dim *sizes = problem->pixels.shape.dims;
    if (!conv) problem->window = bz_cuda_pointwise_window(sizes[1], sizes[2]);
    if (!bz_cuda_can_map(g->dims, &problem->pixels)) return false;
    if (!conv) w = bz_permute(g, w, BZ_AXES(1, 0));
    problem->weights = bz_reshape(g, w, BZ_SHAPE(problem->columns, problem->taps, w->shape.dims[w->shape.rank - 1]));
    problem->fetch_bytes = fetch_bytes(s, group, false);
    problem->constant_bytes = fetch_bytes(s, group, true) - problem->fetch_bytes;
    problem->groups = conv ? (int)anchor->is.groups : 1;
    return merge_groups(problem, problem->groups);
}

bool bz_cuda_state_product(bz_cuda_search *s, const bz_group *group, bz_cuda_product *problem) {
    return group->anchor->in[1]->constant && state_product(s, group, problem);
}

/* The same for a pointwise convolution whose 16-bit filters an earlier step has stored, as unpacking does. */
static bool state_stored_product(bz_cuda_search *s, bz_cuda_product *problem) {
    bz_dims *dims = s->p->g->dims;
    const bz_place *w = &s->group->operands[1];
    return s->group->anchor->op == BZ_OP_CONV && s->followers.parts < 2 && state_product(s, s->group, problem) &&
           problem->is_matrix && problem->groups == 1 && bz_type_size(w->type) == 2 &&
           problem->columns * bz_type_size(s->group->to.type) % 16 == 0 && problem->columns % 4 == 0 &&
           bz_place_reshape(dims, w, BZ_SHAPE(problem->columns, problem->group_depth), &problem->stored) &&
           bz_cuda_can_map(dims, &problem->stored);
}

static bool interleave_parts(bz_cuda_search *s, bz_cuda_product *problem) {
    if (s->followers.parts < 2) return true;
    if (problem->groups > 1 || !bz_cuda_interleave(s, s->followers.parts, &problem->weights)) return false;
    problem->lanes = s->followers.parts * bz_cuda_part_lanes(s);
    return true;
}

void bz_cuda_offer_product(bz_cuda_search *s) {
    bz_cuda_product problem;
    const bool constant = s->group->anchor->in[1]->constant;
    const bool stated = (constant ? state_product(s, s->group, &problem) : state_stored_product(s, &problem)) &&
                        (!s->norm || bz_cuda_take_norm(s, s->norm, &problem)) && interleave_parts(s, &problem);
    if (stated && constant && bz_cuda_is_thin(s, &problem)) bz_cuda_offer_thin(s, &problem);
    if (stated && bz_wgmma_is_available(s) && problem.pixels.type == s->group->operands[0].type)
        bz_wgmma_offer(s, &problem);
    else if (!s->norm) bz_cuda_offer_gemm(s);
}
