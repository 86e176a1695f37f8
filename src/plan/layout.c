/* Gives each stored value its place, and lists the groups.
 *
 * Places are handed out from the outputs backwards, so that a producer writes straight into the output, concat or
 * rearranged operand that it ends up in. What cannot be arranged that way is copied by a group of its own. */
#include "plan/phases.h"

typedef struct {
    bz_planner *p;
    bz_dims *dims;
    const bz_backend *backend;
    bz_table direct;  /* the slots that their producers write into, by slot_key */
    bz_table staged;  /* copies made for operands, by value and need */
    bz_origin reader; /* of the node whose groups are being listed; it answers for narrowing an input */
} layout;

/* An operand of a concat, or with `owner` -1 a graph output. */
typedef struct {
    int owner, position;
} slot_key;

static bz_type stored_type(const bz_planner *p, bz_value v) {
    const bz_type type = bz_note_of(p, v)->kept_as;
    return type ? type : v->type;
}

static bz_place new_place(layout *l, bz_type type, const bz_shape *shape, bool aligned_rows) {
    bz_dim bytes;
    bz_place place = bz_place_rows(l->dims, type, shape, aligned_rows ? l->backend->row_alignment : 1, &bytes);
    place.buffer = bz_scratch_buffer(l->p, bytes);
    return place;
}

static bz_place port_place(layout *l, bz_buffer_kind kind, int index, bz_value v) {
    bz_dim bytes;
    bz_place place = bz_place_rows(l->dims, v->type, &v->shape, 1, &bytes);
    place.buffer = bz_add_buffer(l->p, kind, index, bytes);
    return place;
}

static bz_place as_part(layout *l, bz_place place) {
    place.buffer = bz_add_buffer(l->p, BZ_BUFFER_PART, place.buffer, 0);
    return place;
}

static bool has_rows(const layout *l, const bz_place *place, int from_end) {
    return bz_place_has_rows(l->dims, place, place->shape.rank - from_end, l->backend->row_alignment);
}

static bool has_form(const layout *l, const bz_place *place, bz_operand_form form) {
    if (form == BZ_OPERAND_DENSE) return bz_place_is_dense(l->dims, place);
    return form <= BZ_OPERAND_STRIDED || has_rows(l, place, 1) || (form == BZ_OPERAND_MATRIX && has_rows(l, place, 2));
}

static bool is_rows(bz_operand_form form) { return form == BZ_OPERAND_ROWS || form == BZ_OPERAND_MATRIX; }

static bz_result_form result_form(const layout *l, bz_value v) {
    const bz_note *note = bz_note_of(l->p, v);
    if (note->anchor) return l->backend->result(l->p, note->anchor);
    return l->backend->views_inline || note->assembled ? BZ_RESULT_STRIDED : BZ_RESULT_ROWS;
}

static bool can_write(const layout *l, bz_value v, const bz_place *place) {
    const int last = place->shape.rank - 1;
    switch (result_form(l, v)) {
    case BZ_RESULT_DENSE: return bz_place_is_dense(l->dims, place);
    case BZ_RESULT_ROWS: return last < 0 || place->strides[last] == 1 || place->shape.dims[last] == 1;
    default: return true;
    }
}

static bz_value stored_base(const bz_planner *p, bz_value v) {
    while (!bz_is_source(v) && !bz_note_of(p, v)->stored) v = v->in[0];
    return v;
}

/* Where the stored value under `v` must lie for `v` to lie at *place. */
static bool unview(layout *l, bz_value v, bz_place *place) {
    for (bz_value base = stored_base(l->p, v); v != base; v = v->in[0])
        if (!bz_place_unview(l->dims, v, place)) return false;
    return !bz_is_source(v);
}

/* Moves the stored value under `v` so that `v` lies at `place`. */
static bool place_under(layout *l, bz_value v, bz_place place, bool for_reader) {
    bz_value base = stored_base(l->p, v);
    bz_note *note = bz_note_of(l->p, base);
    if (!unview(l, v, &place) || note->placed || stored_type(l->p, base) != place.type || !can_write(l, base, &place))
        return false;
    if (note->wants_rows && !has_rows(l, &place, 1) && !(for_reader && note->users.count == 1)) return false;
    note->home = as_part(l, place), note->placed = true;
    return true;
}

/* A value that cannot lie in the slot is copied there as soon as it exists, where one kernel may write both. */
static void offer_slot(layout *l, slot_key slot, bz_value v, bz_place place) {
    if (!place_under(l, v, place, false)) {
        if (!l->backend->views_inline || !unview(l, v, &place)) return;
        BZ_PUSH(l->p->arena, bz_note_of(l->p, stored_base(l->p, v))->copies, as_part(l, place));
    }
    bz_table_put(l->p->arena, &l->direct, &slot, sizeof slot, v);
}

/* The place of each part of an assembled concat, in turn; `place` carries over from one call to the next. */
static bz_place next_part(const layout *l, bz_value concat, int part, bz_place *place) {
    const int64_t axis = concat->is.axis;
    if (part == 0) *place = bz_note_of(l->p, concat)->home;
    else
        place->offset =
            bz_dim_add(l->dims, place->offset, bz_dim_mul(l->dims, place->shape.dims[axis], place->strides[axis]));
    place->shape = concat->in[part]->shape;
    return *place;
}

/* For the readers' sake, or so that a product with long rows stores whole vectors, where any reader can follow. */
static bool pads_rows(const layout *l, bz_value v) {
    enum { LONG_ROW = 32 };
    const bz_note *note = bz_note_of(l->p, v);
    const bool product = note->anchor && (note->anchor->op == BZ_OP_CONV || note->anchor->op == BZ_OP_MATMUL);
    const bool stores_vectors =
        product && l->backend->views_inline && bz_dim_hint(l->dims, v->shape.dims[v->shape.rank - 1]) > LONG_ROW;
    return (note->wants_rows || stores_vectors) && result_form(l, v) != BZ_RESULT_DENSE;
}

/* Whether `v` would have this form if the value under it were laid out in the usual way. */
static bool usually_has_form(const layout *l, bz_value v, bz_value base, bz_operand_form form) {
    bz_values views = {0};
    for (; v != base; v = v->in[0]) BZ_PUSH(l->p->arena, views, v);
    bz_dim bytes;
    bz_place place = bz_place_rows(l->dims, stored_type(l->p, base), &base->shape,
                                   pads_rows(l, base) ? l->backend->row_alignment : 1, &bytes);
    for (int i = views.count - 1; i >= 0; i--)
        if (!bz_place_view(l->dims, views.at[i], &place)) return false;
    return has_form(l, &place, form);
}

static void arrange_operands(layout *l, bz_value anchor) {
    for (int k = 0; k < anchor->in_count; k++) {
        const bz_operand_form form = bz_operand_need_of(l->p, anchor, k).form;
        if (form == BZ_OPERAND_INLINE) continue;
        bz_value v = anchor->in[k], base = stored_base(l->p, v);
        if (bz_is_source(base) || bz_note_of(l->p, base)->placed || usually_has_form(l, v, base, form)) continue;
        place_under(l, v, new_place(l, stored_type(l->p, base), &v->shape, is_rows(form)), true);
    }
}

static void note_row_readers(layout *l, bz_value user) {
    for (int k = 0; k < user->in_count && !user->constant; k++) {
        bz_note *note = bz_note_of(l->p, user->in[k]);
        if (bz_note_of(l->p, user)->assembled) continue;
        const bz_operand_need need = bz_operand_need_of(l->p, user, k);
        note->wants_rows |= is_rows(need.form) || (need.type && note->kept_as);
        if (bz_op_is_view(user->op) && !bz_note_of(l->p, user)->stored)
            note->wants_rows |= bz_note_of(l->p, user)->wants_rows;
    }
}

static void place_backwards(layout *l, bz_value v) {
    bz_note *note = bz_note_of(l->p, v);
    if (note->stored && !note->placed) {
        note->home = v->op == BZ_OP_INPUT ? port_place(l, BZ_BUFFER_INPUT, (int)v->is.index, v)
                                          : new_place(l, stored_type(l->p, v), &v->shape, pads_rows(l, v));
        note->placed = true;
    }
    bz_place part;
    for (int k = 0; k < v->in_count && note->assembled; k++)
        offer_slot(l, (slot_key){v->id, k}, v->in[k], next_part(l, v, k, &part));
    if (note->is_anchor) arrange_operands(l, v);
}

/* A bad index is reported in the name of the step that meets it, so only one step may. */
static bool can_fault(bz_planner *p, bz_value v) {
    const bz_values members = bz_members_of(p, &(bz_group){.result = v});
    for (int i = 0; i < members.count; i++)
        if (members.at[i]->op == BZ_OP_GATHER) return true;
    return false;
}

/* Small steps take as long as their launches. If the last thing that a small expression waits for is another one, it
 * computes that too, and the two run side by side. Nothing else that it reads follows from that value, so no result
 * mixes the two roundings of it. */
static bz_value worth_recomputing(layout *l, const bz_group *group) {
    enum { SMALL = 1 << 18, MOST_MEMBERS = 32, MOST_PARTS = 4 };
    bz_planner *p = l->p;
    const int64_t count = bz_dim_hint(l->dims, bz_element_count(p->g, group->result));
    if (group->anchor || !l->backend->concurrent || !l->backend->views_inline || count > SMALL) return NULL;
    const bz_values members = bz_members_of(p, group);
    bz_value latest = members.count ? NULL : group->result;
    for (int i = 0; i < members.count; i++)
        for (int k = 0; k < members.at[i]->in_count; k++) {
            bz_value v = members.at[i]->in[k];
            if (!v->constant && bz_is_stored(p, group, v) && (!latest || v->id > latest->id)) latest = v;
        }
    if (!latest || bz_is_source(latest) || members.count > MOST_MEMBERS || latest->in_count > MOST_PARTS) return NULL;
    const bz_note *note = bz_note_of(p, latest);
    const bool shared = note->assembled || note->users.count + note->outputs > 1;
    if (note->anchor || !shared || can_fault(p, latest)) return NULL;
    return count <= bz_dim_hint(l->dims, bz_element_count(p->g, latest)) ? latest : NULL;
}

static void add_group(layout *l, bz_group group) {
    if (bz_element_count(l->p->g, group.result) == 0) return;
    bz_account_for(l->p, &group);
    group.recomputed = worth_recomputing(l, &group);
    if (!group.origin.count && group.to.type != group.result->type) group.origin = l->reader;
    BZ_PUSH(l->p->arena, l->p->groups, group);
}

static void add_copy(layout *l, bz_value v, bz_place to) {
    add_group(l, (bz_group){.result = v, .copies = true, .to = to, .readers = 1});
}

/* The place of a stored value or a view of one. A reshape that strides cannot express gets a dense copy to look at. */
static bz_place strided_place(layout *l, bz_value v) {
    bz_place place;
    if (bz_find_place(l->p, NULL, v, &place)) return place;
    place = strided_place(l, v->in[0]);
    if (bz_place_view(l->dims, v, &place)) return place;
    place = new_place(l, place.type, &v->in[0]->shape, false);
    add_copy(l, v->in[0], place);
    bz_place_view(l->dims, v, &place);
    bz_note *note = bz_note_of(l->p, v);
    note->home = place, note->stored = note->placed = true;
    return place;
}

static void copy_value(layout *l, bz_value v, bz_place to) {
    if (!l->backend->views_inline) strided_place(l, v);
    add_copy(l, v, to);
}

static bz_place operand_place(layout *l, bz_value v, bz_operand_need need) {
    const bz_type type = need.type && v->type == BZ_F32 ? need.type : v->type;
    bz_place place;
    if (!l->backend->views_inline) strided_place(l, v);
    if (bz_find_place(l->p, NULL, v, &place) && place.type == type && has_form(l, &place, need.form)) return place;
    const int key[] = {v->id, type, is_rows(need.form)};
    const bz_place *known = bz_table_find(&l->staged, key, sizeof key);
    if (known) return *known;
    place = new_place(l, type, &v->shape, is_rows(need.form));
    add_copy(l, v, place);
    bz_table_put(l->p->arena, &l->staged, key, sizeof key, bz_arena_copy(l->p->arena, &place, sizeof place));
    return place;
}

static void fill_slot(layout *l, slot_key slot, bz_value v, bz_place place) {
    if (!bz_table_find(&l->direct, &slot, sizeof slot)) copy_value(l, v, as_part(l, place));
}

static void list_groups(layout *l, bz_value v) {
    bz_planner *p = l->p;
    bz_note *note = bz_note_of(p, v);
    if (bz_is_source(v)) return;
    l->reader = v->origin;
    if (note->is_anchor) note->operands = BZ_NEW(p->arena, bz_place, v->in_count);
    bz_place part;
    for (int k = 0; k < v->in_count; k++) {
        const bz_operand_need need = bz_operand_need_of(p, v, k);
        if (note->assembled) fill_slot(l, (slot_key){v->id, k}, v->in[k], next_part(l, v, k, &part));
        else if (need.form == BZ_OPERAND_INLINE || v->in[k]->constant) continue;
        else if (note->is_anchor) note->operands[k] = operand_place(l, v->in[k], need);
        else strided_place(l, v->in[k]);
    }
    if (note->stored && !note->assembled)
        add_group(l, (bz_group){.result = v,
                                .anchor = note->anchor,
                                .to = note->home,
                                .operands = note->anchor ? bz_note_of(p, note->anchor)->operands : NULL,
                                .readers = note->users.count + note->outputs});
    for (int i = 0; i < note->copies.count; i++) add_copy(l, v, note->copies.at[i]);
}

void bz_plan_lay_out(bz_planner *p) {
    layout l = {.p = p, .dims = p->g->dims, .backend = p->private_state->backend};
    const bz_values order = p->private_state->order, outputs = p->g->outputs;
    bz_place *ports = BZ_NEW(p->arena, bz_place, outputs.count);
    for (int i = order.count - 1; i >= 0; i--) note_row_readers(&l, order.at[i]);
    for (int i = 0; i < outputs.count; i++) {
        ports[i] = port_place(&l, BZ_BUFFER_OUTPUT, i, outputs.at[i]);
        offer_slot(&l, (slot_key){-1, i}, outputs.at[i], ports[i]);
    }
    for (int i = order.count - 1; i >= 0; i--) place_backwards(&l, order.at[i]);
    for (int i = 0; i < order.count; i++) list_groups(&l, order.at[i]);
    for (int i = 0; i < outputs.count; i++) fill_slot(&l, (slot_key){-1, i}, outputs.at[i], ports[i]);
}
