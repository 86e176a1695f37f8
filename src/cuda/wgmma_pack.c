/* Lays weights out as the wgmma kernel wants them in shared memory, so that plain bulk copies load them. */
#include "cuda/wgmma.h"
#include "graph/build.h"
#include "graph/fold.h"

#include <string.h>

enum { WIDEST_TILE = 256, CHUNK = 16 };

typedef struct {
    const bz_graph *g;
    bz_cuda_product problem;
    bz_value weights; /* in the operands' type */
    int row_bytes, lanes;
    int64_t bytes;
    bz_place place;
} packing;

typedef struct {
    const packing *packing;
    char *out;
} pack_call;

/* wgmma gives thread q of a quad the columns 8 j + 2 q and 8 j + 2 q + 1, for each j. */
static int column_of(int channel, int lanes) {
    const int within = channel % (4 * lanes), q = within / lanes, lane = within % lanes;
    return channel - within + lane / 2 * 8 + 2 * q + lane % 2;
}

/* Tensor cores drop the low 13 bits, so half a step added first makes that a rounding. */
static void round_to_tf32(uint32_t *bits, int64_t count) {
    for (int64_t i = 0; i < count; i++) bits[i] += ~bits[i] & 0x7f800000 ? 0x1000 : 0;
}

static bz_status pack(bz_arena *arena, void *argument) {
    const pack_call *call = argument;
    const packing *k = call->packing;
    const bz_cuda_product *problem = &k->problem;
    const int64_t depth_bytes = k->weights->shape.dims[2] * bz_type_size(k->weights->type);
    const int packed_columns = bz_wgmma_packed_columns(problem, k->lanes),
              per_group = problem->columns / problem->groups;
    char *dense = BZ_NEW(arena, char, (int64_t)problem->columns * problem->taps * depth_bytes);
    BZ_TRY(bz_fold_into(k->g, k->weights, dense));
    if (k->weights->type == BZ_F32) round_to_tf32((uint32_t *)dense, bz_shape_count(&k->weights->shape));
    memset(call->out, 0, (size_t)k->bytes);
    for (int channel = 0; channel < problem->columns; channel++) {
        const int column = column_of(channel, k->lanes);
        const int swizzle = (column * k->row_bytes >> 7 & (k->row_bytes / CHUNK - 1)) * CHUNK;
        const int64_t start = channel % problem->group_columns / per_group * depth_bytes;
        for (int tap = 0; tap < problem->taps; tap++)
            for (int64_t at = start, size; at < start + depth_bytes; at += size, dense += size) {
                const int64_t row = (at / k->row_bytes * problem->taps + tap) * packed_columns + column;
                size = BZ_MIN(CHUNK - at % CHUNK, start + depth_bytes - at);
                memcpy(call->out + row * k->row_bytes + (at % k->row_bytes ^ swizzle), dense, (size_t)size);
            }
    }
    return BZ_OK;
}

static bz_status fill(const void *argument, void *out) { return bz_with_arena(pack, &(pack_call){argument, out}); }

bz_place bz_wgmma_pack(bz_cuda_search *s, const bz_cuda_product *problem, int row_bytes, int lanes) {
    bz_planner *p = s->p;
    const int key[] = {problem->weights->id, problem->weight_type, problem->groups, row_bytes, lanes};
    packing *k = bz_table_find(s->memo, key, sizeof key);
    if (k) return k->place;
    const bz_type type = problem->weight_type;
    const int64_t blocks = bz_ceil_div((int64_t)problem->group_depth * bz_type_size(type), row_bytes);
    const int64_t bytes = (blocks * problem->taps * bz_wgmma_packed_columns(problem, lanes) + WIDEST_TILE) * row_bytes;
    k = BZ_NEW(p->arena, packing, 1);
    *k = (packing){p->g, *problem, bz_stored_as(p->g, problem->weights, type), row_bytes, lanes, bytes};
    k->place = (bz_place){.buffer = bz_constant_buffer(p, bytes, fill, k), .type = type};
    bz_table_put(p->arena, s->memo, key, sizeof key, k);
    return k->place;
}
