/* Decides which values go through memory. The others are computed inside the one group that reads them. */
#include "plan/phases.h"

#include <stdlib.h>

/* Bounds on one group, which keep kernels small and recursion shallow. */
enum { MOST_EPILOGUE_MAPS = 40, MOST_NODES = 96, MOST_FREE_NODES = 32, MOST_VIEWS = 24, LONGEST_VIEW = 256 };

static bz_value under_views(bz_value v) {
    while (bz_op_is_view(v->op) && !v->constant) v = v->in[0];
    return v;
}

bz_operand_need bz_operand_need_of(const bz_planner *p, bz_value user, int operand) {
    const bz_backend *backend = p->private_state->backend;
    if (bz_op_is_view(user->op)) return (bz_operand_need){BZ_OPERAND_INLINE};
    if (bz_note_of(p, user)->assembled) return (bz_operand_need){BZ_OPERAND_STRIDED};
    return backend->operand(p, user, operand);
}

/* A concat is assembled in place when that saves a copy: when a part is written out anyway. */
static bool follows_anchor(const bz_planner *p, bz_value concat, const bool *after_anchor) {
    for (int i = 0; i < concat->in_count; i++) {
        bz_value part = concat->in[i];
        while ((part->op == BZ_OP_PERMUTE || part->op == BZ_OP_RESHAPE) && !part->constant) part = part->in[0];
        if (after_anchor[part->id] || bz_note_of(p, part)->assembled) return true;
    }
    return false;
}

static void classify(bz_planner *p) {
    const struct bz_planner_private *s = p->private_state;
    bool *after_anchor = BZ_TABLE(p, bool, s->note_count);
    for (int i = 0; i < s->order.count; i++) {
        bz_value v = s->order.at[i];
        bz_note *note = bz_note_of(p, v);
        if (bz_is_source(v)) continue;
        for (int k = 0; k < v->in_count; k++) {
            BZ_PUSH(p->arena, bz_note_of(p, v->in[k])->users, v);
            after_anchor[v->id] |= v->op == BZ_OP_MAP && after_anchor[v->in[k]->id];
        }
        if (bz_op_is_view(v->op)) continue;
        const bool light = s->backend->is_light(p, v);
        if (v->op == BZ_OP_CONCAT) note->assembled = note->stored = !light || follows_anchor(p, v, after_anchor);
        else if (!light) note->is_anchor = after_anchor[v->id] = true;
    }
    for (int i = 0; i < p->g->outputs.count; i++) bz_note_of(p, p->g->outputs.at[i])->outputs++;
}

/* The earliest reader of the members that is not one itself. */
static bz_value next_reader(const bz_planner *p, const bz_value *members, int count) {
    bz_value next = NULL;
    for (int i = 0; i < count; i++) {
        const bz_values users = bz_note_of(p, members[i])->users;
        for (int k = 0; k < users.count; k++)
            if (users.at[k]->id > members[count - 1]->id && (!next || users.at[k]->id < next->id)) next = users.at[k];
    }
    return next;
}

static bool is_read_by_maps(const bz_planner *p, bz_value v) {
    const bz_note *note = bz_note_of(p, v);
    bool maps = !note->outputs;
    for (int i = 0; i < note->users.count; i++) maps &= note->users.at[i]->op == BZ_OP_MAP;
    return maps;
}

/* Levels take less room than what scaling makes of them, so that is left to the maps that read it. */
static int end_at_levels(const bz_planner *p, const bz_value *members, int count) {
    int last = count - 1;
    if (!p->private_state->backend->stores_levels || !is_read_by_maps(p, members[last])) return count;
    while (last && !members[last]->levels && members[last]->in_count == 2 &&
           members[last]->in[0] == members[last - 1] && bz_view_source(members[last]->in[1])->constant)
        last--;
    return members[last]->levels ? last + 1 : count;
}

/* Takes the longest run of maps after the anchor in which only the last is read from outside. */
static void claim_epilogue(bz_planner *p, bz_value anchor) {
    bz_value members[MOST_EPILOGUE_MAPS + 1] = {anchor};
    int count = 1, closed = 1, open = bz_note_of(p, anchor)->users.count + bz_note_of(p, anchor)->outputs;
    while (count <= MOST_EPILOGUE_MAPS && p->private_state->backend->result(p, anchor) != BZ_RESULT_DENSE) {
        bz_value map = next_reader(p, members, count);
        if (!map || map->op != BZ_OP_MAP || bz_note_of(p, map)->anchor || bz_note_of(p, map)->is_anchor) break;
        for (int k = 0; k < map->in_count; k++)
            for (int i = 0; i < count; i++) open -= map->in[k] == members[i];
        members[count++] = map;
        if (open == 0) closed = count;
        open += bz_note_of(p, map)->users.count + bz_note_of(p, map)->outputs;
    }
    closed = end_at_levels(p, members, closed);
    for (int i = 0; i < closed; i++) bz_note_of(p, members[i])->anchor = anchor;
    bz_note_of(p, members[closed - 1])->stored = true;
}

typedef struct {
    bz_value anchor;
    int depth;
} ranked_anchor;

static int deepest_first(const void *left, const void *right) {
    const ranked_anchor *a = left, *b = right;
    return a->depth != b->depth ? b->depth - a->depth : b->anchor->id - a->anchor->id;
}

/* Where two branches join, the longer takes the sum, so that the shorter can run beside it. */
static void claim_epilogues(bz_planner *p) {
    const struct bz_planner_private *s = p->private_state;
    int *depths = BZ_TABLE(p, int, s->note_count), count = 0;
    ranked_anchor *anchors = BZ_NEW(p->arena, ranked_anchor, s->order.count);
    for (int i = 0; i < s->order.count; i++) {
        bz_value v = s->order.at[i];
        for (int k = 0; k < v->in_count; k++) depths[v->id] = BZ_MAX(depths[v->id], depths[v->in[k]->id]);
        if (bz_note_of(p, v)->is_anchor) anchors[count++] = (ranked_anchor){v, ++depths[v->id]};
    }
    qsort(anchors, (size_t)count, sizeof *anchors, deepest_first);
    for (int i = 0; i < count; i++) claim_epilogue(p, anchors[i].anchor);
}

/* How a node is reached from the group that would compute it. */
typedef struct {
    bz_value root;  /* that group's result */
    bz_value frame; /* the nearest reader that changes indices; nodes of one frame are read at the same index */
    bool repeated;  /* some element would be computed more than once */
    bool demanded;  /* a reader needs it in memory */
    int views;      /* on the way from the root */
    int size;       /* for a root: the nodes of its group */
    int free_size;  /* nodes of its expression if that reads no tensor, else more than MOST_FREE_NODES */
} reach;

static bool rereads(bz_planner *p, bz_value user, int operand) {
    switch (user->op) {
    case BZ_OP_GATHER:
        return operand == 0 && bz_dim_hint(p->g->dims, bz_element_count(p->g, user)) >
                                   bz_dim_hint(p->g->dims, bz_element_count(p->g, user->in[0]));
    case BZ_OP_BROADCAST:
    case BZ_OP_POOL:
    case BZ_OP_SORT:
    case BZ_OP_NMS:
    case BZ_OP_MATMUL:
    case BZ_OP_CONV:
    case BZ_OP_ATTENTION: return true;
    default: return false;
    }
}

static void reach_operands(bz_planner *p, bz_value user, reach *reaches) {
    const reach *from = &reaches[user->id];
    bz_value frame = user->op == BZ_OP_MAP ? from->frame : user;
    for (int k = 0; k < user->in_count; k++) {
        reach *r = &reaches[user->in[k]->id];
        r->demanded |= bz_operand_need_of(p, user, k).form != BZ_OPERAND_INLINE;
        r->demanded |=
            bz_op_is_view(user->op) && !bz_op_is_view(user->in[k]->op) && !p->private_state->backend->views_inline;
        r->repeated |= from->repeated || rereads(p, user, k) || (r->frame && r->frame != frame);
        r->root = from->root, r->frame = frame, r->views = BZ_MAX(r->views, from->views + bz_op_is_view(user->op));
    }
}

static void choose_stored(bz_planner *p) {
    const struct bz_planner_private *s = p->private_state;
    reach *reaches = BZ_TABLE(p, reach, s->note_count);
    for (int i = 0; i < s->order.count; i++) {
        bz_value v = s->order.at[i];
        int size = v->op == BZ_OP_INPUT || bz_note_of(p, v)->stored || bz_note_of(p, v)->anchor ? MOST_NODES : 1;
        for (int k = 0; k < v->in_count && !v->constant; k++)
            size = BZ_MIN(size + reaches[v->in[k]->id].free_size, MOST_NODES);
        reaches[v->id].free_size = size;
    }
    for (int i = s->order.count - 1; i >= 0; i--) {
        bz_value v = s->order.at[i];
        bz_note *note = bz_note_of(p, v);
        reach *r = &reaches[v->id];
        if (bz_is_source(v)) continue;
        if (!note->anchor) {
            note->stored |= r->demanded || note->outputs || (r->views > MOST_VIEWS && !bz_op_is_view(v->op));
            if (!note->stored && !bz_op_is_view(v->op) && r->free_size > MOST_FREE_NODES)
                note->stored = r->repeated || ++reaches[r->root->id].size > MOST_NODES;
        }
        if (note->stored) r->root = r->frame = v, r->repeated = false, r->views = 0;
        reach_operands(p, v, reaches);
    }
    /* A view of what is in memory anyway needs no place of its own. */
    for (int i = 0; i < s->order.count; i++) {
        bz_value v = s->order.at[i], base = under_views(v);
        if (base != v && (bz_is_source(base) || bz_note_of(p, base)->stored)) bz_note_of(p, v)->stored = false;
        if (v->op == BZ_OP_INPUT) bz_note_of(p, v)->stored = true;
    }
}

bz_status bz_plan_check_views(bz_planner *p) {
    const struct bz_planner_private *s = p->private_state;
    int *run = BZ_TABLE(p, int, s->note_count);
    for (const bz_value *v = s->order.at; v < s->order.at + s->order.count; v++)
        if (bz_op_is_view((*v)->op) && (run[(*v)->id] = run[(*v)->in[0]->id] + 1) > LONGEST_VIEW)
            return bz_error(BZ_UNSUPPORTED, "over %d reshapes, transposes and slices follow each other", LONGEST_VIEW);
    return BZ_OK;
}

void bz_plan_group(bz_planner *p) {
    classify(p);
    claim_epilogues(p);
    choose_stored(p);
}
