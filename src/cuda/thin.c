/* Products of few rows, as in decoding: picks shapes for kernels/thin.cu, and writes the kernel for each. */
#include "cuda/product.h"
#include "graph/build.h"

#include <math.h>

enum { TILE_ROWS = 16, MOST_ROWS = 64, PIECE_BYTES = 64, MOST_HELD_VECTORS = 20, USUAL_WAYS = 4 };

typedef struct {
    bz_cuda_rank rank;
    int columns, warps, halves, held;
} shape;

bool bz_cuda_is_thin(const bz_cuda_search *s, const bz_cuda_product *problem) {
    const bz_dims *dims = s->p->g->dims;
    const int size = bz_type_size(problem->weight_type);
    if (s->moments_in.type || s->moments_out.type) return false;
    return problem->is_matrix && problem->groups == 1 && size <= 2 && problem->group_depth * size % 16 == 0 &&
           bz_dim_hint(dims, problem->rows) <= TILE_ROWS && bz_dim_high(dims, problem->rows) <= MOST_ROWS;
}

static int pieces_of(const bz_cuda_product *problem) {
    return (int)bz_ceil_div((int64_t)problem->group_depth * bz_type_size(problem->weight_type), PIECE_BYTES);
}

/* The 16-byte vectors that a thread holds for one piece. */
static int vectors_of(const bz_cuda_product *problem, const shape *t) {
    return t->columns / 8 + t->halves * (problem->pixels.type == BZ_F32 ? 2 : 1);
}

/* In cycles: each wave of blocks waits for its rounds of loads, and each multiprocessor for its bytes. */
static double cost_of(const bz_cuda_search *s, const bz_cuda_product *problem, const shape *t) {
    const double rows = (double)bz_dim_hint(s->p->g->dims, problem->rows), pieces = pieces_of(problem);
    const double on_sm = ceil((double)problem->columns / t->columns / s->device->multiprocessors);
    const double registers = 4 * t->held * vectors_of(problem, t) + t->columns + 24;
    const double waves = ceil(on_sm * t->warps * registers / 2048), rounds = ceil(pieces / t->warps / t->held);
    return waves * (rounds * (600 + 30 * t->held) + 8 * t->warps) + on_sm * (t->columns + rows) * pieces / 2;
}

/* As [columns / 8, piece, 8 columns, PIECE_BYTES], filled up with zeros. */
static bz_place pack_weights(bz_cuda_search *s, const bz_cuda_product *problem) {
    bz_graph *g = s->p->g;
    const int64_t eights = bz_ceil_div(problem->columns, 8), pieces = pieces_of(problem);
    const int64_t piece = PIECE_BYTES / bz_type_size(problem->weight_type);
    bz_value w =
        bz_pad_axis(g, bz_stored_as(g, problem->weights, problem->weight_type), 0, 0, 8 * eights - problem->columns);
    w = bz_reshape(g, bz_pad_axis(g, w, -1, 0, pieces * piece - problem->group_depth),
                   BZ_SHAPE(eights, 8, pieces, piece));
    return bz_constant_place(s->p, bz_move_axis(g, w, 1, 2));
}

static void offer_shape(bz_cuda_search *s, const bz_cuda_product *problem, const shape *t) {
    bz_graph *g = s->p->g;
    const int lanes = problem->lanes ? problem->lanes : t->columns / 4, depth = problem->group_depth;
    bz_cuda_kernel k = bz_cuda_begin(s);
    k.threads = 32 * t->warps;
    k.grid[0] = bz_ceil_div(problem->columns, t->columns),
    k.grid[1] = bz_dim_ceil_div(g->dims, problem->rows, TILE_ROWS);
    BZ_CUDA_DEFINE(&k, {"WARPS", t->warps}, {"BN", t->columns}, {"HALVES", t->halves}, {"HELD", t->held},
                   {"LANES", lanes}, {"ROWS", problem->rows}, {"COLUMNS", problem->columns}, {"DEPTH", depth},
                   {"PIECES", pieces_of(problem)}, {"NORMALISES", !!problem->norm},
                   {"WIDE", problem->pixels.type == BZ_F32});
    bz_cuda_define_operand_type(&k, s->group->operands[0].type, problem->weight_type);
    bz_cuda_define_rows(&k, "A", problem->pixels);
    bz_cuda_define_rows(&k, "WEIGHTS", pack_weights(s, problem));
    bz_cuda_define_next_weights(&k);
    if (problem->norm) bz_cuda_define_norm(s, &k, problem);
    const bz_cuda_space space = bz_cuda_result_space(s->group->anchor, lanes / k.followers.parts);
    bz_cuda_define_store(&k, &space, true);
    bz_step *step = bz_cuda_offer(s, &k, "thin.cu", "thin%s %d columns, %d warps, %d held",
                                  problem->norm ? "/norm" : "", t->columns, t->warps, t->held);
    if (problem->norm) step->origin = bz_origin_union(s->p->arena, step->origin, problem->norm->origin);
}

void bz_cuda_offer_thin(bz_cuda_search *s, const bz_cuda_product *problem) {
    BZ_LIST(shape) shapes = {0};
    shape t = {.halves = bz_dim_high(s->p->g->dims, problem->rows) > TILE_ROWS / 2 ? 2 : 1};
    for (t.columns = 8; t.columns <= 32; t.columns += 8)
        for (t.warps = 2; t.warps <= 16; t.warps *= 2) {
            if (problem->lanes ? t.columns % problem->lanes : t.columns == 24) continue;
            t.held = (int)BZ_MIN(bz_ceil_div(pieces_of(problem), t.warps), MOST_HELD_VECTORS / vectors_of(problem, &t));
            t.rank = (bz_cuda_rank){cost_of(s, problem, &t), {t.columns, t.columns, t.warps, t.warps}};
            BZ_PUSH(s->p->arena, shapes, t);
        }
    const int count = bz_cuda_shortlist(shapes.at, shapes.count, sizeof t, bz_cuda_ways_wanted(s, USUAL_WAYS));
    for (int i = 0; i < count; i++) offer_shape(s, problem, &shapes.at[i]);
}
