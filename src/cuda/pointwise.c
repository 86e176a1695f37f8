/* Groups without an anchor. */
#include "cuda/tactic.h"

enum { THREADS = 128, WARP = 32 };

/* Such a part gains nothing from an order of its own. */
static bool only_reads(bz_value part) { return part->op == BZ_OP_SLICE || bz_joins_two_slices(part); }

/* Computed parts of a large concat get kernels of their own, each in the order that suits it, unless they are whole
 * vectors of the same rows. */
bool bz_cuda_pointwise_joins(const bz_planner *p, bz_value concat) {
    enum { MOST_INLINE_PARTS = 16 };
    const int64_t axis = concat->is.axis;
    bool computed = false, vectors = axis == concat->shape.rank - 1;
    if (vectors && concat->shape.dims[axis] == 2) return true; /* each kernel would write every other element */
    for (int i = 0; i < concat->in_count; i++) {
        computed |= !only_reads(concat->in[i]);
        vectors &= bz_dim_divisible(p->g->dims, concat->in[i]->shape.dims[axis], 8);
    }
    return concat->in_count <= MOST_INLINE_PARTS && (!computed || vectors || !bz_cuda_pays_for_launch(p, concat));
}

/* `axes` are the columns, along which lanes lie. */
static bz_cuda_kernel write_kernel(bz_cuda_search *s, int64_t axes, int lanes, int side) {
    bz_dims *dims = s->p->g->dims;
    const bz_shape *shape = &s->group->result->shape;
    const bz_cuda_space space = {2, {BZ_AXES_BELOW(shape->rank) & ~axes, axes}, 1, lanes};
    const bz_dim rows = bz_extent(dims, shape, space.axes[0]), columns = bz_extent(dims, shape, axes);
    const bz_dim threads = bz_dim_mul(dims, bz_dim_mul(dims, bz_dim_ceil_div(dims, rows, side), side),
                                      bz_dim_ceil_div(dims, columns, lanes));
    bz_cuda_kernel k = bz_cuda_kernel_begin(s->p, s->group);
    k.threads = bz_dim_hint(dims, threads) > 1 << 17 ? 2 * THREADS : THREADS;
    k.grid[0] = bz_dim_ceil_div(dims, threads, k.threads);
    bz_cuda_count_to(&k, threads);
    bz_cuda_define(&k, "THREADS", k.threads);
    bz_cuda_define(&k, "ROWS", rows);
    bz_cuda_define(&k, "COLUMNS", columns);
    bz_cuda_define(&k, "LANES", lanes);
    bz_cuda_define(&k, "SIDE", side);
    bz_cuda_define_store(&k, &space, false);
    return k;
}

/* Adds ways that lay the lanes along a single axis, where some tensor is contiguous on it. */
static void offer_transposing(bz_cuda_search *s, int most) {
    const bz_shape *shape = &s->group->result->shape;
    for (int axis = shape->rank - 1; axis >= 0 && s->choice->ways.count < most; axis--) {
        const int64_t size = bz_dim_hint(s->p->g->dims, shape->dims[axis]);
        const int lanes = size % 16 == 0 ? 16 : size > 4 ? 8 : 4;
        if (size < 2) continue;
        bz_cuda_kernel k = write_kernel(s, INT64_C(1) << axis, lanes, WARP);
        if (k.vector_accesses || axis == shape->rank - 1)
            bz_cuda_offer(s, &k, "pointwise.cu", "pointwise/across %d", axis);
    }
}

void bz_cuda_offer_pointwise(bz_cuda_search *s) {
    const bz_group *group = s->group;
    const int64_t count = bz_dim_hint(s->p->g->dims, bz_element_count(s->p->g, group->result));
    const int64_t all = BZ_AXES_BELOW(group->result->shape.rank);
    const bool large = count >= 1 << 13;
    bz_cuda_kernel k = write_kernel(s, all, !large ? 1 : bz_type_size(group->to.type) <= 2 ? 8 : 4, 1);
    const int most = bz_cuda_ways_wanted(s, 4);
    bz_cuda_offer(s, &k, "pointwise.cu", "pointwise");
    if (!k.scattered_accesses) return;
    offer_transposing(s, most);
    if (s->choice->ways.count >= most) return;
    k = write_kernel(s, all, 1, 1);
    bz_cuda_offer(s, &k, "pointwise.cu", "pointwise/scalar");
}
