/* Norms that run inside the products around them; see kernels/moments.cuh and thin.cu. */
#include "cuda/fusion.h"
#include "cuda/padded.h"
#include "cuda/wgmma.h"
#include "graph/build.h"

enum { MOMENT_COLUMNS = 32, WIDEST_BRIDGED = 4096, WIDEST_MEASURED = 512, MOST_UNSTORED = 1 << 20 };

static bool state_product(bz_cuda_search *s, bz_cuda_product *problem) {
    bz_value anchor = s->group->anchor;
    return anchor && (anchor->op == BZ_OP_MATMUL || (anchor->op == BZ_OP_CONV && !bz_is_channelwise(anchor))) &&
           bz_cuda_state_product(s, s->group, problem) && problem->groups == 1 && bz_type_size(s->group->to.type) > 1;
}

bool bz_cuda_take_norm(bz_cuda_search *s, const bz_group *norm, bz_cuda_product *problem) {
    bz_graph *g = s->p->g;
    bz_value anchor = norm->anchor;
    bz_place x;
    if (anchor != norm->result || anchor->op != BZ_OP_NORM) return false;
    const int last = anchor->shape.rank - 1;
    if (anchor->is.axes != INT64_C(1) << last || !problem->is_matrix || problem->group_depth % 8) return false;
    problem->norm = norm, problem->measures = !s->moments_in.type;
    if (bz_type_size(problem->pixels.type) != 2 || !bz_find_place(s->p, norm, anchor->in[0], &x)) return false;
    if ((x.type != problem->pixels.type && !(x.type == BZ_F32 && bz_cuda_is_thin(s, problem))) ||
        !bz_place_has_rows(g->dims, &x, last, 16) ||
        !bz_place_reshape(g->dims, &x, &problem->pixels.shape, &problem->pixels) ||
        !bz_cuda_can_map(g->dims, &problem->pixels))
        return false;
    if (anchor->is.norm.centred) {
        bz_value w = bz_cast(g, problem->weights, BZ_F32);
        problem->weights =
            bz_sub(g, w, bz_div(g, bz_reduce(g, BZ_FN_ADD, w, 1 << 2), bz_real(g, BZ_F32, problem->group_depth)));
    }
    return true;
}

void bz_cuda_define_norm(const bz_cuda_search *s, bz_cuda_kernel *k, const bz_cuda_product *problem) {
    const bz_group *norm = problem->norm;
    bz_cuda_define(k, "CENTRED", norm->anchor->is.norm.centred);
    bz_cuda_define_text(k, "EPSILON", bz_format(k->p->arena, "(f32)%a", norm->anchor->is.norm.epsilon));
    if (!problem->measures) bz_cuda_define_place(k, "MOMENTS_IN", &s->moments_in, false);
    if (s->factors.type) bz_cuda_define_place(k, "FACTORS", &s->factors, true);
}

/* Measuring takes the tensor cores' time, which only a shallow product has to spare. */
void bz_cuda_fuse_norm(bz_cuda_search *s, const bz_cuda_links *links, bz_cuda_members *members) {
    const bz_group *norm = bz_cuda_producer(s->p, links, s->group);
    bz_cuda_product problem;
    if (!norm || !norm->anchor || norm->readers > 1 || !bz_wgmma_is_available(s) || !state_product(s, &problem) ||
        problem.group_depth > WIDEST_MEASURED || !bz_cuda_take_norm(s, norm, &problem))
        return;
    BZ_PUSH(s->p->arena, *members, norm);
    bz_wgmma_offer(s, &problem);
}

static bool leave_moments(bz_cuda_search *before) {
    bz_cuda_product first;
    if (!before->group || before->moments_out.type || !bz_wgmma_is_available(before) || !state_product(before, &first))
        return false;
    if (before->norm && !before->moments_in.type) return false; /* it is thin */
    if (bz_cuda_is_padded(before->group->anchor)) return false; /* its sums may yet be mended */
    if (first.columns % MOMENT_COLUMNS || first.columns > WIDEST_BRIDGED) return false;
    const bz_dim eights = bz_dim_ceil_div(before->p->g->dims, first.rows, 8);
    before->moments_out = bz_scratch_place(before->p, BZ_F32, BZ_SHAPE(eights, first.columns / MOMENT_COLUMNS, 8, 2));
    return true;
}

/* Whether all that reads the norm, but for the products, is maps of later groups. For many rows, that holds the
 * products up for longer than the norm's own kernel takes. */
static bool can_stay_unstored(const bz_cuda_links *links, const bz_group *norm, bz_cuda_searches after) {
    const bz_planner *p = after.at[0]->p;
    const bz_cuda_readers *readers = &links->readers[norm->result->id];
    if (bz_dim_hint(p->g->dims, bz_element_count(p->g, norm->result)) > MOST_UNSTORED) return false;
    return p->buffers.at[norm->to.buffer].kind == BZ_BUFFER_ARENA && readers->others == after.count &&
           readers->first_by_map > after.at[0]->group - p->groups.at &&
           bz_type_of(norm->result->type)->compute == BZ_F32;
}

static void leave_factors(const bz_group *norm, bz_cuda_search *after) {
    bz_planner *p = after->p;
    bz_shape pairs = norm->result->shape;
    bz_cuda_unstored_norm *unstored = BZ_NEW(p->arena, bz_cuda_unstored_norm, 1);
    pairs.dims[pairs.rank - 1] = 2;
    unstored->scale = after->factors = bz_scratch_place(p, BZ_F32, &pairs);
    unstored->scale.shape = norm->result->shape, unstored->scale.strides[pairs.rank - 1] = 0;
    unstored->shift = unstored->scale, unstored->shift.offset = 1;
    bz_find_place(p, norm, norm->anchor->in[0], &unstored->x);
    bz_table_put(p->arena, p->backend_state, &norm->result->id, sizeof norm->result->id, unstored);
}

bool bz_cuda_bridge_norm(const bz_cuda_links *links, bz_cuda_search *before, const bz_group *norm,
                         bz_cuda_searches after) {
    const bool shared = norm->readers > after.count;
    bool thin = !shared, wide = false;
    if (!after.count || !norm->anchor || (shared && !can_stay_unstored(links, norm, after))) return false;
    for (int i = 0; i < after.count; i++) {
        bz_cuda_product product;
        if (!state_product(after.at[i], &product) || !bz_cuda_take_norm(after.at[i], norm, &product)) return false;
        thin &= bz_cuda_is_thin(after.at[i], &product), wide |= product.pixels.type == BZ_F32;
    }
    if (!thin && (wide || !before || !leave_moments(before))) return false;
    if (shared) leave_factors(norm, after.at[0]);
    for (int i = 0; i < after.count; i++) {
        after.at[i]->norm = norm;
        if (!thin) after.at[i]->moments_in = before->moments_out;
    }
    return true;
}
