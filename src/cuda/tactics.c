/* The table of tactics, and what they ask of the planner. */
#include "cuda/tactics.h"

#include "cuda/tactic.h"

/* A group gets the ways of the first row that offers any. POISON stands for a group without an anchor. */
static const struct {
    bz_op op;
    void (*offer)(bz_cuda_search *s);
} tactics[] = {
    {BZ_OP_POISON, bz_cuda_offer_pointwise},      {BZ_OP_REDUCE, bz_cuda_offer_rows},
    {BZ_OP_SOFTMAX, bz_cuda_offer_rows},          {BZ_OP_NORM, bz_cuda_offer_rows},
    {BZ_OP_CUMULATIVE, bz_cuda_offer_cumulative}, {BZ_OP_SORT, bz_cuda_offer_sort},
    {BZ_OP_SCATTER, bz_cuda_offer_scatter},       {BZ_OP_NMS, bz_cuda_offer_nms},
    {BZ_OP_POOL, bz_cuda_offer_window},           {BZ_OP_CONV, bz_cuda_offer_window},
    {BZ_OP_CONV, bz_cuda_offer_product},          {BZ_OP_MATMUL, bz_cuda_offer_product},
    {BZ_OP_ATTENTION, bz_cuda_offer_attention},   {BZ_OP_CONV, bz_cuda_offer_plain_product},
    {BZ_OP_MATMUL, bz_cuda_offer_plain_product},
};

bool bz_cuda_is_light(const bz_planner *p, bz_value node) {
    return node->op == BZ_OP_CONCAT ? bz_cuda_pointwise_joins(p, node) : node->op <= BZ_OP_GATHER;
}

/* Tensor cores read 8-bit operands only along their depth, as constant weights can always be laid out. */
static bool takes_levels(const bz_planner *p, bz_value anchor) {
    enum { OLDEST_WITH_E4M3 = 89 };
    if (!bz_product_levels(anchor) || !anchor->in[1]->constant) return false;
    return anchor->in[0]->levels != BZ_F8E4M3FN || ((const bz_cuda_device *)p->device)->sm >= OLDEST_WITH_E4M3;
}

bz_type bz_cuda_operand_type(const bz_planner *p, bz_value anchor, int operand) {
    if (takes_levels(p, anchor)) return anchor->in[operand]->levels;
    return anchor->type == BZ_F32 && p->narrow && !bz_is_wide(p, anchor) ? p->narrow : anchor->type;
}

bool bz_cuda_rounds_to_tf32(const bz_cuda_search *s) {
    return s->p->options.precision == BZ_PRECISION_TF32 && !bz_is_wide(s->p, s->group->anchor);
}

bz_operand_need bz_cuda_operand(const bz_planner *p, bz_value node, int operand) {
    const bool single = bz_type_of(node->type)->compute == BZ_F32;
    const bz_type type = takes_levels(p, node) ? node->in[operand]->levels
                         : bz_is_wide(p, node) ? BZ_NO_TYPE
                                               : p->narrow;
    switch (node->op) {
    case BZ_OP_CONV:
        return (bz_operand_need){single && !bz_is_channelwise(node) ? BZ_OPERAND_ROWS : BZ_OPERAND_INLINE, type};
    case BZ_OP_MATMUL:
        return (bz_operand_need){!single ? BZ_OPERAND_INLINE : operand ? BZ_OPERAND_MATRIX : BZ_OPERAND_ROWS, type};
    case BZ_OP_ATTENTION:
        return (bz_operand_need){operand < 3 ? BZ_OPERAND_ROWS : BZ_OPERAND_INLINE, operand < 3 ? type : BZ_NO_TYPE};
    default: return (bz_operand_need){BZ_OPERAND_INLINE};
    }
}

/* The kernel for a product of two tensors would scatter a transposed result an element at a time. */
bz_result_form bz_cuda_result(const bz_planner *p, bz_value anchor) {
    const bool large = bz_cuda_pays_for_launch(p, anchor);
    return anchor->op == BZ_OP_MATMUL && !anchor->in[1]->constant && large ? BZ_RESULT_ROWS : BZ_RESULT_STRIDED;
}

static const char *precision_of(const bz_cuda_search *s) {
    const bz_group *group = s->group;
    const bool product = group->anchor && group->anchor->op >= BZ_OP_MATMUL && group->anchor->op <= BZ_OP_ATTENTION;
    const bz_type type = product ? bz_cuda_operand_type(s->p, group->anchor, 0) : group->to.type;
    if (product && type == BZ_F32 && bz_cuda_rounds_to_tf32(s)) return "tf32";
    static const char *const names[] = {
        [BZ_F32] = "fp32", [BZ_U8] = "int8", [BZ_F16] = "fp16", [BZ_BF16] = "bf16", [BZ_F8E4M3FN] = "fp8"};
    return type < BZ_COUNT(names) && names[type] ? names[type] : bz_type_of(type)->name;
}

bz_step *bz_cuda_offer(bz_cuda_search *s, bz_cuda_kernel *k, const char *file, const char *tactic, ...) {
    va_list arguments;
    va_start(arguments, tactic);
    bz_step step = bz_step_for(s->p, s->group, bz_vformat(s->p->arena, tactic, arguments), precision_of(s));
    va_end(arguments);
    k->backwards = s->backwards, s->strays |= k->strays;
    BZ_PUSH(s->p->arena, step.launches, bz_cuda_kernel_end(k, file));
    bz_cuda_way way = {0};
    BZ_PUSH(s->p->arena, way, step);
    BZ_PUSH(s->p->arena, s->choice->ways, way);
    return way.at;
}

int bz_cuda_ways_wanted(const bz_cuda_search *s, int usual) {
    const int wanted[] = {1, (usual + 2) / 3, usual, 3 * usual};
    return wanted[s->p->options.effort];
}

/* The plain product becomes the yardstick where there are several ways to time. It knows nothing of a bridged norm,
 * whose ways are held against each other. */
static void add_yardstick(bz_cuda_search *s) {
    bz_value anchor = s->group->anchor;
    if (s->choice->ways.count < 2 || !anchor || (anchor->op != BZ_OP_CONV && anchor->op != BZ_OP_MATMUL)) return;
    if (!s->norm) bz_cuda_offer_plain_product(s);
    s->choice->plain = s->choice->ways.at[s->norm ? 0 : --s->choice->ways.count];
}

bz_status bz_cuda_offer_group(bz_cuda_search *s) {
    const bz_op op = s->group->anchor ? s->group->anchor->op : BZ_OP_POISON;
    for (int t = 0; t < BZ_COUNT(tactics) && !s->choice->ways.count; t++)
        if (tactics[t].op == op) tactics[t].offer(s);
    BZ_TRY(s->p->g->status);
    if (!s->choice->ways.count) return bz_error(BZ_UNSUPPORTED, "the GPU has no kernel for this %s", bz_op_name(op));
    add_yardstick(s);
    return BZ_OK;
}

static double likeness(const bz_cuda_rank *a, const bz_cuda_rank *b) {
    double share = 0.07;
    for (int i = 0; i < BZ_COUNT(a->traits); i++) share /= a->traits[i] == b->traits[i] ? 1 : 2;
    return share;
}

int bz_cuda_shortlist(void *candidates, int count, size_t size, int most) {
#define RANK(i) ((bz_cuda_rank *)((char *)candidates + (size_t)(i)*size))
    for (int taken = 0; taken < most && taken < count; taken++) {
        int best = taken;
        for (int i = taken + 1; i < count; i++) best = RANK(i)->cost < RANK(best)->cost ? i : best;
        for (char *a = (char *)RANK(taken), *b = (char *)RANK(best), *end = a + size; a < end; a++, b++) {
            const char kept = *a;
            *a = *b, *b = kept;
        }
        for (int i = taken + 1; i < count; i++) RANK(i)->cost *= 1 + likeness(RANK(taken), RANK(i));
    }
#undef RANK
    return BZ_MIN(most, count);
}
