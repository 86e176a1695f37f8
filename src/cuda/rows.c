/* REDUCE, SOFTMAX and NORM: a team of threads for each row. */
#include "cuda/tactic.h"

enum { MOST_HELD = 48, BUSY_THREADS = 1 << 16 };

typedef struct {
    bz_dim rows, length;
    bool along; /* rows are contiguous */
    int lanes, side;
} row_problem;

static int64_t vectors_in_row(bz_dims *dims, const row_problem *r, bool bound) {
    const int64_t length = bound ? BZ_MIN(bz_dim_high(dims, r->length), INT32_MAX) : bz_dim_hint(dims, r->length);
    return bz_ceil_div(length, r->along ? r->lanes : 1);
}

/* Returns whether some access goes lane by lane. */
static bool offer_team(bz_cuda_search *s, const row_problem *r, int team) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const bz_fn fn = anchor->op == BZ_OP_REDUCE ? (bz_fn)anchor->is.fn
                     : anchor->op == BZ_OP_NORM ? BZ_FN_ADD
                                                : BZ_FN_MAXIMUM;
    const int64_t held = bz_ceil_div(vectors_in_row(dims, r, true), team);
    bz_cuda_space space = {
        2, {BZ_AXES_BELOW(anchor->shape.rank) & ~anchor->is.axes, anchor->is.axes}, r->along, r->lanes};
    bz_cuda_kernel k = bz_cuda_begin(s);
    k.threads = BZ_MAX(team * r->side, 128);
    k.grid[0] = bz_dim_ceil_div(dims, r->rows, k.threads / team * (r->along ? 1 : r->lanes));
    bz_cuda_define(&k, "THREADS", k.threads);
    bz_cuda_define(&k, "ROWS", r->rows);
    bz_cuda_define(&k, "LENGTH", r->length);
    bz_cuda_define(&k, "ALONG", r->along);
    bz_cuda_define(&k, "LANES", r->lanes);
    bz_cuda_define(&k, "SIDE", r->side);
    bz_cuda_define(&k, "TEAM", team);
    bz_cuda_define(&k, "HELD",
                   held * r->lanes <= (anchor->op == BZ_OP_REDUCE ? 2 : 1) * MOST_HELD && held <= 16 ? held : 0);
    bz_cuda_define(&k, "REDUCE", anchor->op == BZ_OP_REDUCE);
    bz_cuda_define(&k, "NORM", anchor->op == BZ_OP_NORM);
    bz_cuda_define(&k, "CENTRED", anchor->op == BZ_OP_NORM && anchor->is.norm.centred);
    bz_cuda_define(&k, "ROUGH", s->p->narrow && anchor->type == BZ_F32 && !bz_is_wide(s->p, anchor));
    bz_cuda_define_text(&k, "EPSILON",
                        bz_format(s->p->arena, "(VALUE)%a", anchor->op == BZ_OP_NORM ? anchor->is.norm.epsilon : 0));
    bz_cuda_define_text(&k, "VALUE", bz_cuda_compute_type(anchor->type));
    bz_cuda_define_text(&k, "REAL", anchor->type == BZ_F64 ? "f64" : "f32");
    bz_cuda_define_text(&k, "IDENTITY", bz_cuda_identity_text(fn, anchor->type));
    bz_cuda_define_function(&k, "combine", fn, anchor->type);
    bz_cuda_define_function(&k, "add", BZ_FN_ADD, anchor->type);
    bz_cuda_define_load(&k, "load", 0, &space);
    if (anchor->op == BZ_OP_REDUCE && r->along) space.lanes = 1;
    bz_cuda_define_store(&k, &space, held <= 2);
    bz_cuda_offer(s, &k, "rows.cu", "%s/%s team %d", bz_op_name(anchor->op), r->along ? "rows" : "columns", team);
    return k.scattered_accesses;
}

/* The extent of the last run of adjacent axes among `axes`, which is likely to be contiguous. */
static bz_dim innermost_run(bz_dims *dims, const bz_shape *shape, int64_t axes) {
    bz_dim run = 1;
    for (int i = shape->rank - 1; i >= 0 && (run == 1 || axes >> i & 1 || shape->dims[i] == 1); i--)
        if (axes >> i & 1) run = bz_dim_mul(dims, run, shape->dims[i]);
    return run;
}

static bool offer_teams(bz_cuda_search *s, bool along) {
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const bz_shape *shape = &anchor->in[0]->shape;
    row_problem r = {bz_extent(dims, shape, ~anchor->is.axes), bz_extent(dims, shape, anchor->is.axes), along,
                     s->p->narrow && bz_type_size(anchor->type) <= 4 ? 8 : 4, 1};
    const bz_dim inner = innermost_run(dims, shape, along ? anchor->is.axes : ~anchor->is.axes);
    while (r.lanes > 1 && !bz_dim_divisible(dims, inner, r.lanes)) r.lanes /= 2;
    if (!r.along) r.side = bz_power_of_two_from(bz_dim_hint(dims, inner) / r.lanes, r.lanes > 2 ? 4 : 16);

    /* The fewest threads that keep a row in registers, and more where rows are too few to fill the GPU. */
    const int most_team = 512 / r.side;
    const int64_t vectors = vectors_in_row(dims, &r, false), rows = bz_dim_hint(dims, r.rows) / (r.along ? 1 : r.lanes);
    const int widest = bz_power_of_two_from(vectors, most_team);
    int team = bz_power_of_two_from(bz_ceil_div(vectors * r.lanes, 32), most_team);
    if (r.along) team = BZ_MAX(team, BZ_MIN(widest, 4) / (vectors <= 2 ? 2 : 1));
    while (team < widest && rows * team < BUSY_THREADS / 8) team *= 2;
    const bool scattered = offer_team(s, &r, team);
    if (bz_cuda_ways_wanted(s, 3) < 3 || rows * vectors < 1 << 10) return scattered;
    if (team < widest) offer_team(s, &r, team * 2);
    if (team > 1) offer_team(s, &r, team / 2);
    return scattered;
}

/* Where a tensor is transposed on its way in or out, the other direction may serve better. */
void bz_cuda_offer_rows(bz_cuda_search *s) {
    enum { MANY_ROWS = 64 };
    bz_dims *dims = s->p->g->dims;
    bz_value anchor = s->group->anchor;
    const bz_shape *shape = &anchor->in[0]->shape;
    int last = shape->rank - 1;
    while (last > 0 && shape->dims[last] == 1) last--;
    const bool along = last < 0 || anchor->is.axes >> last & 1;
    if (offer_teams(s, along) && s->p->options.effort &&
        bz_dim_hint(dims, bz_extent(dims, shape, ~anchor->is.axes)) >= MANY_ROWS)
        offer_teams(s, !along);
}
