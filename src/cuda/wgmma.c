/* Writes the wgmma kernel for a tiling. */
#include "cuda/wgmma.h"

#include "cuda/padded.h"
#include "graph/build.h"

#include <stdlib.h>
#include <string.h>

bool bz_wgmma_is_available(const bz_cuda_search *s) { return s->device->sm == 90 && !getenv("BRAZE_CUDA_PORTABLE"); }

static void define_pixels(bz_cuda_kernel *k, const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    bz_dims *dims = k->p->g->dims;
    const bz_place *x = &problem->pixels;
    const bz_cuda_window *w = &problem->window;
    bz_cuda_map map = bz_cuda_map_of(dims, x, t->mode == BZ_WGMMA_MATRIX ? 2 : x->shape.rank, t->row_bytes);
    map.im2col = t->mode == BZ_WGMMA_IM2COL, map.box[1] = t->paired ? t->rows / 2 : t->rows;
    for (int i = 0; i < map.rank - 2; i++) {
        const int axis = 2 - i;
        if (t->mode == BZ_WGMMA_PATCH) {
            map.box[1 + i] = axis ? bz_wgmma_patch(problem, t, axis) : 1;
            continue;
        }
        map.steps[1 + i] = w->stride[axis];
        map.lower[i] = bz_dim_sub(dims, 0, w->before[axis]);
        map.upper[i] = bz_cuda_upper_corner(dims, w, axis);
    }
    bz_cuda_define_map(k, "PIXELS", x, &map);
}

/* Stored weights are read 4 * lanes columns at a time, which TMA puts in the order of packed ones. */
static void define_weights(bz_cuda_search *s, bz_cuda_kernel *k, const bz_cuda_product *problem,
                           const bz_wgmma_tiling *t) {
    bz_dims *dims = s->p->g->dims;
    bz_place w = problem->stored.type ? problem->stored : bz_wgmma_pack(s, problem, t->row_bytes, t->lanes);
    if (!problem->stored.type) return bz_cuda_define_place(k, "WEIGHTS", &w, false);
    const bz_dim pitch = w.strides[0];
    const bz_dim strides[] = {bz_dim_mul(dims, pitch, 2), bz_dim_mul(dims, pitch, t->lanes), pitch, 1};
    w.shape = *BZ_SHAPE(t->lanes / 2, problem->columns / t->lanes, 2, problem->group_depth);
    memcpy(w.strides, strides, sizeof strides);
    bz_cuda_map map = bz_cuda_map_of(dims, &w, 4, t->row_bytes);
    map.box[1] = 2, map.box[2] = 4, map.box[3] = t->lanes / 2;
    bz_cuda_define_map(k, "STORED_WEIGHTS", &w, &map);
}

void bz_wgmma_define_product(bz_cuda_kernel *k, const char *name, int columns, bz_type a, bz_type b, int flags) {
    const bool from_registers = flags & BZ_WGMMA_FROM_REGISTERS;
    const int sums = columns / 2, b_at = sums + (from_registers ? 4 : 1);
    bz_append(&k->text, "DEFINE_WGMMA%s(%s, %d, %s, %s, %d, \"%%0", from_registers ? "_FROM_REGISTERS" : "", name,
              columns, bz_cuda_product_tag(a), bz_cuda_product_tag(b), !!(flags & BZ_WGMMA_TRANSPOSED));
    for (int i = 1; i <= b_at + 1; i++) bz_append(&k->text, i == sums || i >= b_at ? "\", \"%%%d" : ",%%%d", i);
    bz_append(&k->text, "\"");
    for (int i = 0; i < sums; i++) bz_append(&k->text, ", \"+%c\"(d[%d])", bz_type_is_float(a) ? 'f' : 'r', i);
    bz_append(&k->text, ")\n");
}

void bz_wgmma_define_epilogue(bz_cuda_kernel *k, const bz_cuda_product *problem, int sums, int lanes, int spare,
                              bool cold) {
    /* A thread's two rows share their constants. */
    const bool constants = cold && sums * (problem->fetch_bytes + BZ_MAX(problem->constant_bytes / 2, 2)) / 4 <= spare;
    const bz_cuda_space space = bz_cuda_result_space(k->group->anchor, lanes / k->followers.parts);
    bz_cuda_define_store(k, &space, constants);
    const int units = sums / lanes;
    bz_cuda_define(k, "AHEAD",
                   constants || !k->fetched_words ? units : BZ_MAX(BZ_MIN(spare / k->fetched_words, units), 1));
}

/* As a merged group does, and one whose depth ends within a row. */
static bool reads_other_groups(const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    return problem->groups > 1 && (problem->group_columns > problem->columns / problem->groups ||
                                   problem->group_depth * bz_type_size(problem->pixels.type) % t->row_bytes);
}

static void offer_tiling(bz_cuda_search *s, const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    bz_dims *dims = s->p->g->dims;
    bz_cuda_kernel k = bz_cuda_begin(s);
    const bz_dim tiles = bz_wgmma_tile_count(dims, problem, t);
    const int consumers = t->teams * t->warpgroups, a_pitch = (int)bz_round_up(t->a_bytes, 1024);
    const int b_at = t->a_stages * a_pitch, sums_at = b_at + t->b_stages * t->step_taps * t->columns * t->row_bytes;
    k.threads = 128 * consumers + (t->moves_registers ? 128 : 64);
    /* wgmma reads whole blocks of 64 rows, even past a short tile in the last stage. */
    const int read = b_at - a_pitch + 64 * t->warpgroups * t->blocks * t->row_bytes;
    k.shared_bytes = BZ_MAX(sums_at + t->sums_bytes + 16 * (t->a_stages + t->b_stages) + 8, read);
    k.grid[0] = t->persistent ? bz_dim_min(dims, tiles, t->grid) : bz_dim_mul(dims, tiles, t->split);
    BZ_CUDA_DEFINE(
        &k, {"NORMALISES", !!problem->norm}, {"SCALES_FIRST", bz_wgmma_scales_first(problem, t)}, {"MODE", t->mode},
        {"VOLUME", problem->pixels.shape.rank == 5}, {"THREADS", k.threads}, {"BLOCKS_PER_SM", t->per_sm},
        {"TEAMS", t->teams}, {"WARPGROUPS", t->warpgroups}, {"BLOCKS", t->blocks}, {"BN", t->columns},
        {"BK", t->row_bytes / bz_type_size(problem->pixels.type)}, {"ROW_BYTES", t->row_bytes}, {"TILE_ROWS", t->rows},
        {"K_STEPS", t->k_steps}, {"LANES", t->lanes}, {"SPLIT", t->split}, {"STEPS", t->steps},
        {"STEPS_PER_A", t->steps_per_a}, {"STEP_TAPS", t->step_taps}, {"TILE_X", t->tile_x},
        {"TILE_Y", bz_wgmma_tile_y(t)}, {"PATCH_X", bz_wgmma_patch(problem, t, 2)}, {"A_BYTES", t->a_bytes},
        {"A_PITCH", a_pitch}, {"A_STAGES", t->a_stages}, {"PAIRED", t->paired},
        {"A_WRAPS", t->persistent || t->paired || t->a_loads > t->a_stages}, {"B_STAGES", t->b_stages},
        {"RESIDENT", t->resident}, {"PERSISTENT", t->persistent}, {"B_AT", b_at}, {"SUMS_AT", sums_at},
        {"BARRIERS_AT", sums_at + t->sums_bytes}, {"CONSUMER_REGISTERS", t->moves_registers ? t->registers : 0},
        {"ROWS", problem->rows}, {"COLUMNS", problem->columns}, {"TILES", tiles},
        {"PACKED_COLUMNS", bz_wgmma_packed_columns(problem, t->lanes)},
        {"GROUPED", problem->group_columns != problem->columns}, {"GROUP_COLUMNS", problem->group_columns},
        {"GROUP_DEPTH", problem->group_depth});
    if (t->mode != BZ_WGMMA_MATRIX) bz_cuda_define_window(&k, "", &problem->window);
    define_weights(s, &k, problem, t);
    bz_cuda_define_next_weights(&k);
    define_pixels(&k, problem, t);
    bz_cuda_define_operand_type(&k, problem->pixels.type, problem->weight_type);
    bz_wgmma_define_product(&k, "product", t->columns, problem->pixels.type, problem->weight_type, 0);
    if (s->moments_out.type) bz_cuda_define_place(&k, "MOMENTS_OUT", &s->moments_out, true), k.returns_result = true;
    const int sums = t->blocks * t->columns / 2;
    bz_wgmma_define_epilogue(&k, problem, sums, t->lanes,
                             t->registers - sums - 40 - bz_wgmma_extra_registers(problem, t),
                             !t->persistent || sums <= 32);
    if (reads_other_groups(problem, t) || bz_cuda_is_padded(s->group->anchor)) bz_cuda_define_mending(&k);
    if (problem->norm) bz_cuda_define_norm(s, &k, problem);
    bz_step *step =
        bz_cuda_offer(s, &k, "wgmma.cu", "wgmma/%s %dx%dx%d crew %dx%dx%d split %d stages %d+%d%s occupancy %d",
                      problem->norm ? "norm+matrix" : (const char *[]){"matrix", "im2col", "patch"}[t->mode],
                      64 * t->warpgroups * t->blocks, t->columns, t->row_bytes / bz_type_size(problem->pixels.type),
                      t->teams, t->warpgroups, t->blocks, t->split, t->a_stages, t->b_stages,
                      t->resident ? " resident"
                      : t->paired ? " paired"
                                  : "",
                      t->per_sm);
    if (problem->norm) step->origin = bz_origin_union(s->p->arena, step->origin, problem->norm->origin);
}

static bool can_pair(const bz_cuda_product *problem, const bz_wgmma_tiling *t) {
    return t->mode == BZ_WGMMA_MATRIX && t->split == 1 && t->per_sm == 1 && !t->resident && problem->groups == 1 &&
           bz_ceil_div(problem->columns, t->columns) % 2 == 0 && t->grid % 2 == 0 && t->rows % 16 == 0 &&
           t->rows >= 128;
}

/* Large products are also tried in pairs of blocks, which read less from L2. A network has few kinds of heavy matrix
 * product, and spends its time in them, so those get more ways. */
void bz_wgmma_offer(bz_cuda_search *s, const bz_cuda_product *problem) {
    enum { USUAL_WAYS = 8, HEAVY_WAYS = 18, HEAVY_FLOPS = 2000000000 };
    const bool heavy =
        s->group->anchor->op == BZ_OP_MATMUL && bz_dim_hint(s->p->g->dims, s->group->flops) >= HEAVY_FLOPS;
    int count;
    const bz_wgmma_tiling *tilings =
        bz_wgmma_tilings(s, problem, bz_cuda_ways_wanted(s, heavy ? HEAVY_WAYS : USUAL_WAYS), &count);
    for (int i = 0; i < count; i++) offer_tiling(s, problem, &tilings[i]);
    for (int i = 0; i < count && count > 1; i++) {
        bz_wgmma_tiling twin = tilings[i];
        twin.paired = can_pair(problem, &twin);
        if (twin.paired) offer_tiling(s, problem, &twin);
    }
}
