/* Operands for the kernels that include kernels/tiles.cuh. */
#include "cuda/tactic.h"
#include "cuda/tactics.h"
#include "graph/build.h"

bz_place bz_cuda_constant_rows(bz_cuda_search *s, bz_value v, int operand) {
    bz_graph *g = s->p->g;
    const bz_type type = bz_cuda_operand_type(s->p, s->group->anchor, operand);
    const bz_dim length = v->shape.dims[v->shape.rank - 1];
    const bz_dim missing = bz_round_up(length, BZ_CUDA_ROW_ALIGNMENT / bz_type_size(type)) - length;
    bz_place place = bz_constant_place(s->p, bz_pad_axis(g, bz_stored_as(g, v, type), -1, 0, missing));
    place.type = type, place.shape = v->shape;
    return place;
}

bz_place bz_cuda_operand_rows(bz_cuda_search *s, int operand) {
    bz_value v = s->group->anchor->in[operand];
    return v->constant ? bz_cuda_constant_rows(s, v, operand) : s->group->operands[operand];
}

void bz_cuda_define_rows(bz_cuda_kernel *k, const char *name, bz_place place) {
    for (int i = 0; i < place.shape.rank; i++)
        if (place.shape.dims[i] == 1) place.strides[i] = 0;
    bz_cuda_define_place(k, name, &place, false);
}

void bz_cuda_define_operand_type(bz_cuda_kernel *k, bz_type type, bz_type other) {
    const char *tag = bz_cuda_product_tag(type);
    bz_append(&k->text, "#define OPERAND %s\n#define ACCUMULATOR %s\nDEFINE_MMA(%s, %s)\n", bz_cuda_stored_type(type),
              bz_type_is_float(type) ? "f32" : "i32", tag, bz_cuda_product_tag(other));
    bz_append(&k->text, "#define PACK pack_%s\n#define OPERAND_IN %s_in\n#define WATCH(pair, peak) %s\n", tag, tag,
              type == BZ_F16 ? "watch(pair, peak)" : "(pair)");
}
