/* Packing constant weights, which happens only once the plan is finished. */
#include "cpu/emit.h"
#include "graph/fold.h"

#include <stdlib.h>

typedef struct {
    const bz_graph *g;
    bz_value w;
    bz_cpu_packer *pack;
    bz_cpu_weights how;
} packing;

static bz_status fill(const void *argument, void *out) {
    const packing *p = argument;
    float *folded = malloc((size_t)bz_shape_count(&p->w->shape) * sizeof *folded + 1);
    bz_status status = folded ? bz_fold_into(p->g, p->w, folded) : BZ_OK;
    if (!status && !(folded && p->pack(&p->how, folded, out))) status = bz_error(BZ_OUT_OF_MEMORY, "packing weights");
    free(folded);
    return status;
}

/* Layers that share weights, such as the steps of an unrolled loop, share the packed form too. */
void *bz_cpu_pack(bz_cpu_emitter *e, bz_value w, bz_cpu_packer *pack, const bz_cpu_weights *how, int64_t floats) {
    const packing key = {e->p->g, w, pack, *how};
    bz_place *place = bz_table_find(e->packed, &key, sizeof key);
    if (!place) {
        int buffer = bz_constant_buffer(e->p, bz_dim_mul(e->dims, floats, sizeof(float)), fill,
                                        bz_arena_copy(e->p->arena, &key, sizeof key));
        place = bz_arena_copy(e->p->arena, &(bz_place){buffer, BZ_F32}, sizeof *place);
        bz_table_put(e->p->arena, e->packed, &key, sizeof key, place);
    }
    return bz_cpu_reads(e, place);
}

int64_t bz_cpu_panel_offset(const bz_cpu_isa *isa, int64_t columns, int64_t depth, int64_t column, int64_t *down) {
    int64_t first = column - column % isa->panel;
    *down = BZ_MIN(isa->panel, bz_round_up(columns - first, isa->lanes));
    return first * depth + column - first;
}
