/* What a plan can tell about itself: each group's layers and work, and where the model's tensors lie. */
#include "graph/provenance.h"
#include "plan/phases.h"

#include <stdlib.h>
#include <string.h>

bz_values bz_members_of(bz_planner *p, const bz_group *group) {
    bz_values members = {0};
    if (!bz_is_stored(p, group, group->result)) BZ_PUSH(p->arena, members, group->result);
    for (int i = 0; i < members.count; i++)
        for (int k = 0; k < members.at[i]->in_count; k++) {
            bz_value operand = members.at[i]->in[k];
            bool skip = operand->constant || bz_is_stored(p, group, operand);
            for (int j = 0; j < members.count && !skip; j++) skip = members.at[j] == operand;
            if (!skip) BZ_PUSH(p->arena, members, operand);
        }
    return members;
}

static bz_dim lesser(const bz_dims *dims, bz_dim a, bz_dim b) {
    return bz_dim_hint(dims, a) <= bz_dim_hint(dims, b) ? a : b;
}

/* A value in memory that a group reads. */
typedef struct {
    bz_value value;
    bz_dim count; /* of the elements wanted, which may overlap */
    bz_type type; /* as stored */
} reading;
typedef BZ_LIST(reading) readings;

/* Notes that `most` elements of `v` are wanted, unless the group computes it. */
static void note_read(bz_planner *p, const bz_group *group, bz_value v, bz_dim most, bz_type asked, readings *list) {
    for (; bz_op_is_view(v->op) && !bz_is_stored(p, group, v); v = v->in[0])
        most = lesser(p->g->dims, most, bz_element_count(p->g, v));
    if (!bz_is_stored(p, group, v)) return;
    int at = 0;
    while (at < list->count && list->at[at].value != v) at++;
    if (!asked && !v->constant) asked = bz_note_of(p, v)->kept_as;
    if (at == list->count) BZ_PUSH(p->arena, *list, (reading){v, 0, asked && v->type == BZ_F32 ? asked : v->type});
    list->at[at].count = bz_dim_add(p->g->dims, list->at[at].count, most);
}

static bz_dim bytes_moved(bz_planner *p, const bz_group *group, bz_values members) {
    bz_dims *dims = p->g->dims;
    const bz_dim written = bz_element_count(p->g, group->result);
    readings list = {0};
    note_read(p, group, group->result, written, BZ_NO_TYPE, &list);
    for (const bz_value *v = members.at; v < members.at + members.count; v++)
        for (int k = 0; k < (*v)->in_count && !bz_op_is_view((*v)->op); k++)
            note_read(p, group, (*v)->in[k], bz_element_count(p->g, (*v)->op == BZ_OP_GATHER ? *v : (*v)->in[k]),
                      bz_operand_need_of(p, *v, k).type, &list);
    bz_dim bytes = bz_dim_mul(dims, written, bz_type_size(group->to.type));
    for (const reading *r = list.at; r < list.at + list.count; r++) {
        const bz_dim count = lesser(dims, r->count, bz_element_count(p->g, r->value));
        bytes = bz_dim_add(dims, bytes, bz_dim_mul(dims, count, bz_type_size(r->type)));
    }
    return bytes;
}

void bz_account_for(bz_planner *p, bz_group *group) {
    const bz_values members = bz_members_of(p, group);
    bz_work work = {0};
    for (int i = 0; i < members.count; i++) {
        group->origin = bz_origin_union(p->arena, group->origin, members.at[i]->origin);
        bz_work_add(p->g, &work, members.at[i]);
    }
    group->flops = bz_work_flops(work);
    group->bytes = bytes_moved(p, group, members);
}

/* A tensor is in memory if what replaced it is a stored value, or views of one. */
static bool locate(bz_planner *p, bz_value v, bz_values *views, bz_place *out) {
    views->count = 0;
    while (!v->constant && !bz_is_stored(p, NULL, v)) {
        if (bz_replacement_of(v)) {
            v = bz_replacement_of(v);
            continue;
        }
        if (!bz_op_is_view(v->op)) return false;
        BZ_PUSH(p->arena, *views, v);
        v = v->in[0];
    }
    if (v->constant) return false;
    *out = bz_note_of(p, v)->home;
    while (views->count)
        if (!bz_place_view(p->g->dims, views->at[--views->count], out)) return false;
    return true;
}

/* Whether the place has its axes in this order, outermost first, perhaps with gaps. */
static bool has_order(const bz_dims *dims, const bz_place *place, const int *axes) {
    int64_t outer = INT64_MAX;
    for (int i = 0; i < place->shape.rank; i++) {
        const int64_t stride = llabs(bz_dim_hint(dims, place->strides[axes[i]]));
        if (place->shape.dims[axes[i]] == 1 || !stride) continue;
        if (stride > outer) return false;
        outer = stride;
    }
    return true;
}

static const char *format_of(const bz_dims *dims, const bz_place *place) {
    const int rank = place->shape.rank;
    int linear[BZ_MAX_RANK], channels_last[BZ_MAX_RANK];
    for (int i = 0; i < rank; i++) linear[i] = i, channels_last[i] = !i ? 0 : i + 1 < rank ? i + 1 : 1;
    if (has_order(dims, place, linear)) return "linear";
    return has_order(dims, place, channels_last) ? "channels_last" : "permuted";
}

/* Notes each label at all the nodes that locate() may pass. */
static void index_labels(bz_planner *p, bz_table *index) {
    for (int i = 0; i < p->g->labels.count; i++)
        for (bz_value v = p->g->labels.at[i].value; p->g->labels.at[i].name && v && !v->constant;) {
            bz_ints *numbers = bz_table_find(index, &v->id, sizeof v->id);
            if (!numbers) bz_table_put(p->arena, index, &v->id, sizeof v->id, numbers = BZ_NEW(p->arena, bz_ints, 1));
            BZ_PUSH(p->arena, *numbers, i);
            v = bz_replacement_of(v) ? bz_replacement_of(v) : bz_op_is_view(v->op) ? v->in[0] : NULL;
        }
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* In order, with repeats. A block of a large graph must not go through all the labels. */
static bz_ints labels_at_hand(bz_planner *p) {
    struct bz_planner_private *s = p->private_state;
    if (!s->labels.count) index_labels(p, &s->labels);
    bz_ints all = {0};
    for (const bz_value *v = s->order.at; v < s->order.at + s->order.count; v++) {
        const bz_ints *numbers = bz_table_find(&s->labels, &(*v)->id, sizeof(*v)->id);
        for (int i = 0; numbers && i < numbers->count; i++) BZ_PUSH(p->tables, all, numbers->at[i]);
    }
    if (all.count) qsort(all.at, (size_t)all.count, sizeof *all.at, ascending);
    return all;
}

void bz_plan_locate(bz_planner *p) {
    struct bz_planner_private *s = p->private_state;
    bool *named = BZ_TABLE(p, bool, p->buffers.count);
    bz_values views = {0};
    const bz_ints numbers = labels_at_hand(p);
    for (int i = 0; i < numbers.count; i++) {
        const bz_label *label = &p->g->labels.at[numbers.at[i]];
        bz_place place;
        if ((i && numbers.at[i] == numbers.at[i - 1]) || !locate(p, label->value, &views, &place)) continue;
        named[place.buffer] = true;
        BZ_PUSH(p->arena, s->tensors,
                (bz_plan_tensor){label->name, format_of(p->g->dims, &place), label->layer, -1, place});
    }
    for (const bz_group *group = p->groups.at; group < p->groups.at + p->groups.count; group++)
        if (!named[group->to.buffer])
            BZ_PUSH(p->arena, s->tensors, (bz_plan_tensor){"", format_of(p->g->dims, &group->to), -1, -1, group->to});
}

int *bz_last_writers(bz_planner *p) {
    int *writers = BZ_NEW(p->arena, int, p->buffers.count);
    memset(writers, -1, (size_t)p->buffers.count * sizeof *writers);
    for (int s = 0; s < p->steps.count; s++) {
        const bz_words addresses = bz_step_addresses(p->arena, &p->steps.at[s]);
        for (const bz_word *word = addresses.at; word < addresses.at + addresses.count; word++)
            for (int b = word->buffer; word->kind == BZ_WORD_WRITE && b >= 0; b = bz_parent_buffer(&p->buffers.at[b]))
                writers[b] = s;
    }
    return writers;
}
