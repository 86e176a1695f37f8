/* Which tactic runs each group. Maps and look-ups of rows are light; any other node is an anchor. */
#include "cpu/emit.h"

#include "cpu/device.h"

typedef struct {
    bz_op op;
    bool (*accepts)(bz_value node); /* NULL for every node */
    bz_operand_form forms[4];       /* the last goes for any further operands */
    bz_result_form result;
    const char *name;
    void (*emit)(bz_cpu_emitter *e);
} tactic;

static void emit_evaluate(bz_cpu_emitter *e) {
    bz_value v = e->anchor;
    bz_cpu_evaluate a = {v->op, v->in_count + 1, v->is, bz_cpu_fault_of(e)};
    bz_cpu_launch(e, "evaluate", &a, sizeof a);
    for (int i = -1; i < v->in_count; i++) {
        bz_place place = i < 0 ? e->group->to : bz_cpu_operand_place(e, i);
        bz_cpu_array array = {i < 0 ? bz_cpu_writes(e, &place) : bz_cpu_reads(e, &place), place.type,
                              bz_cpu_shape_of(&place.shape)};
        bz_cpu_append(e, &array, sizeof array);
    }
}

static bool is_f32(bz_value v) { return v->type == BZ_F32 && v->in[0]->type == BZ_F32; }

/* Whether it is as well to read the first operand, an input, as it lies. */
static bool reads_image(bz_value v) { return v->is.window.rank == 2 && bz_view_source(v->in[0])->op == BZ_OP_INPUT; }
static bool pools_image(bz_value v) { return is_f32(v) && reads_image(v); }
static bool filters_image(bz_value v) { return bz_cpu_is_depthwise(v) && reads_image(v); }

static bool sorts_floats(bz_value v) { return v->in[0]->type == BZ_F32; }

static bool has_lines(bz_value v) { return is_f32(v) && bz_cpu_first_axes(v) == v->is.axes; }

#define FORMS(first, second, others, result) \
    {BZ_OPERAND_##first, BZ_OPERAND_##second, BZ_OPERAND_##second, BZ_OPERAND_##others}, BZ_RESULT_##result

static const tactic plain = {BZ_OP_COUNT, NULL, FORMS(DENSE, DENSE, DENSE, DENSE), "plain", emit_evaluate};
static const tactic tactics[] = {
    {BZ_OP_GATHER, NULL, FORMS(STRIDED, STRIDED, STRIDED, ROWS), "strided", bz_cpu_emit_gather},
    {BZ_OP_PAD, NULL, FORMS(STRIDED, STRIDED, STRIDED, ROWS), "copies", bz_cpu_emit_pad},
    {BZ_OP_POOL, pools_image, FORMS(STRIDED, ROWS, ROWS, STRIDED), "channelwise", bz_cpu_emit_pool},
    {BZ_OP_POOL, is_f32, FORMS(ROWS, ROWS, ROWS, STRIDED), "channelwise", bz_cpu_emit_pool},
    {BZ_OP_CONV, filters_image, FORMS(STRIDED, STRIDED, ROWS, STRIDED), "depthwise", bz_cpu_emit_depthwise},
    {BZ_OP_CONV, bz_cpu_is_depthwise, FORMS(ROWS, STRIDED, ROWS, STRIDED), "depthwise", bz_cpu_emit_depthwise},
    {BZ_OP_CONV, bz_cpu_is_stem, FORMS(STRIDED, DENSE, ROWS, ROWS), "stem", bz_cpu_emit_conv},
    {BZ_OP_CONV, is_f32, FORMS(ROWS, DENSE, ROWS, ROWS), "tiles", bz_cpu_emit_conv},
    {BZ_OP_MATMUL, is_f32, FORMS(ROWS, STRIDED, ROWS, ROWS), "tiles", bz_cpu_emit_matmul},
    {BZ_OP_ATTENTION, is_f32, FORMS(ROWS, ROWS, STRIDED, ROWS), "blocks", bz_cpu_emit_attention},
    {BZ_OP_SORT, sorts_floats, FORMS(DENSE, DENSE, DENSE, DENSE), "heap", bz_cpu_emit_sort},
    {BZ_OP_CUMULATIVE, is_f32, FORMS(DENSE, DENSE, DENSE, ROWS), "lines", bz_cpu_emit_lines},
    {BZ_OP_REDUCE, has_lines, FORMS(DENSE, DENSE, DENSE, ROWS), "lines", bz_cpu_emit_lines},
    {BZ_OP_SOFTMAX, has_lines, FORMS(DENSE, DENSE, DENSE, ROWS), "lines", bz_cpu_emit_lines},
    {BZ_OP_NORM, has_lines, FORMS(DENSE, DENSE, DENSE, ROWS), "lines", bz_cpu_emit_lines},
};

static const tactic *tactic_for(bz_value anchor) {
    for (const tactic *t = tactics; t < tactics + BZ_COUNT(tactics); t++)
        if (t->op == anchor->op && (!t->accepts || t->accepts(anchor))) return t;
    return &plain;
}

bool bz_cpu_is_light(const bz_planner *p, bz_value node) {
    return node->op == BZ_OP_MAP || bz_cpu_looks_up_rows(p->g, node);
}

/* Whether the anchor's tactic takes its first operand as bytes. */
static bool reads_levels(bz_value v) {
    if (!v->in_count || !bz_cpu_levels(v->in[0])) return false;
    if (v->op == BZ_OP_POOL || (v->op == BZ_OP_CONV && bz_cpu_is_depthwise(v))) return v->is.window.rank <= 2;
    return v->op == BZ_OP_GATHER || v->op == BZ_OP_PAD || bz_cpu_multiplies_levels(v);
}

bz_operand_need bz_cpu_operand(const bz_planner *p, bz_value node, int operand) {
    if (bz_cpu_looks_up_rows(p->g, node)) return (bz_operand_need){BZ_OPERAND_STRIDED};
    if (node->op == BZ_OP_MAP)
        return (bz_operand_need){bz_op_is_view(node->in[operand]->op) ? BZ_OPERAND_STRIDED : BZ_OPERAND_INLINE};
    return (bz_operand_need){tactic_for(node)->forms[BZ_MIN(operand, 3)],
                             operand == 0 && reads_levels(node) ? node->in[0]->levels : BZ_NO_TYPE};
}

bz_result_form bz_cpu_result(const bz_planner *p, bz_value anchor) {
    (void)p;
    return tactic_for(anchor)->result;
}

bz_place bz_cpu_operand_place(bz_cpu_emitter *e, int operand) {
    bz_value v = e->anchor->in[operand];
    if (!v->constant) return e->group->operands[operand];
    bz_place place;
    const bz_operand_need need = bz_cpu_operand(e->p, e->anchor, operand);
    const bz_operand_form form = need.form;
    if (need.type) return bz_constant_place(e->p, bz_cast(e->p->g, v, need.type));
    bool fits = form != BZ_OPERAND_DENSE && bz_find_place(e->p, e->group, v, &place) &&
                (form == BZ_OPERAND_STRIDED || bz_place_has_rows(e->dims, &place, v->shape.rank - 1, 1));
    return fits ? place : bz_constant_place(e->p, v);
}

bz_place bz_cpu_anchor_place(bz_cpu_emitter *e, bz_type type, bool usable) {
    return usable && e->group->to.type == type ? e->group->to : bz_scratch_place(e->p, type, &e->anchor->shape);
}

static void emit_group(bz_cpu_emitter *e) {
    if (e->anchor) {
        const tactic *t = tactic_for(e->anchor);
        e->step.tactic = t->name;
        t->emit(e);
        e->step.tactic = bz_format(e->p->arena, "%s/%s", bz_op_name(e->anchor->op), e->step.tactic);
        return;
    }
    bz_place from;
    if (bz_cpu_find_place(e, e->group->result, &from)) {
        e->step.tactic = "copy";
        bz_cpu_launch_copy(e, &e->group->to, &from);
    } else {
        bz_cpu_launch_map(e, NULL, NULL);
    }
}

static const char *precision_of(const bz_group *group) {
    bz_value v = group->anchor ? group->anchor : group->result;
    const bool exact = v->op != BZ_OP_CONV || bz_product_levels(v);
    if (group->anchor ? reads_levels(v) && exact : group->to.type != v->type && v->levels) return "int8";
    const bz_type type = v->type, compute = bz_type_of(type)->compute;
    return compute == BZ_F32 ? "fp32" : compute == BZ_F64 ? "fp64" : bz_type_of(type)->name;
}

bz_cpu_ways bz_cpu_ways_for(bz_planner *p, const bz_group *group, bz_table *packed) {
    const bz_cpu_isa *isa = ((bz_cpu_device *)p->device)->isa;
    bz_cpu_ways ways = {0};
    for (bool more = true; more;) {
        bz_cpu_emitter e = {p, p->g->dims, isa, group, group->anchor, .packed = packed, .way = ways.count};
        e.step = bz_step_for(p, group, "map", precision_of(group));
        emit_group(&e);
        BZ_PUSH(p->arena, ways, (bz_steps){bz_arena_copy(p->arena, &e.step, sizeof e.step), 1, 1});
        more = e.has_next;
    }
    return ways;
}

bz_status bz_cpu_emit(bz_planner *p) {
    bz_table packed = {0};
    bz_cpu_ways *choices = BZ_NEW(p->arena, bz_cpu_ways, p->groups.count);
    int count = 0;
    for (int next = 0; next < p->groups.count && !p->g->status;) choices[count++] = bz_cpu_next_ways(p, &next, &packed);
    return p->g->status ? p->g->status : bz_cpu_tune(p, choices, count);
}
