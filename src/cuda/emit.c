/* Gathers the ways to run each group and each fusion, has them timed, and keeps the winners' steps. */
#include "cuda/fusion.h"
#include "cuda/tactics.h"

/* Tensors this large leave little room in L2 for the next one. */
enum { LARGE_BYTES = 8 << 20 };

typedef struct {
    bz_cuda_search search;
    bz_cuda_members members;
} fusion;

typedef struct {
    bz_planner *p;
    bz_cuda_search *searches; /* by group */
    bz_cuda_choice *choices;  /* the groups', then the fusions' */
    fusion *fusions;          /* by their last group */
    int choice_count;
    bz_cuda_links links;
    bz_table memo;
} emitter;

static int number_of(const emitter *e, const bz_group *group) { return (int)(group - e->p->groups.at); }

const bz_group *bz_cuda_producer(bz_planner *p, const bz_cuda_links *links, const bz_group *group) {
    if (!group->anchor) return NULL;
    bz_place place = group->operands[0];
    if (!place.type && !bz_find_place(p, group, group->anchor->in[0], &place)) return NULL;
    const bz_group *writer = place.buffer < links->buffer_count ? links->writers[place.buffer] : NULL;
    return writer && writer->result == group->anchor->in[0] ? writer : NULL;
}

const bz_group *bz_cuda_sole_producer(bz_planner *p, const bz_cuda_links *links, const bz_group *group) {
    const bz_group *writer = bz_cuda_producer(p, links, group);
    return writer && writer->readers == 1 && links->operand_uses[writer->to.buffer] <= 1 ? writer : NULL;
}

static void note_reader(emitter *e, const bz_group *group, bz_value v, bool is_map) {
    bz_cuda_readers *readers = &e->links.readers[v->id];
    readers->last = number_of(e, group), readers->others += !is_map;
    if (is_map && !readers->first_by_map) readers->first_by_map = readers->last;
}

static void link_groups(emitter *e) {
    bz_planner *p = e->p;
    e->links =
        (bz_cuda_links){BZ_TABLE(p, const bz_group *, p->buffers.count), BZ_TABLE(p, bz_cuda_readers, p->g->node_count),
                        BZ_TABLE(p, int, p->buffers.count), p->buffers.count, e->searches};
    for (const bz_group *group = p->groups.at; group < p->groups.at + p->groups.count; group++) {
        e->links.writers[group->to.buffer] = group;
        const bz_values members = bz_members_of(p, group);
        if (group->copies) note_reader(e, group, group->result, false);
        for (const bz_value *v = members.at; v && v < members.at + members.count; v++)
            for (int k = 0; k < (*v)->in_count; k++) note_reader(e, group, (*v)->in[k], (*v)->op == BZ_OP_MAP);
        for (int k = 0; group->anchor && k < group->anchor->in_count; k++)
            e->links.operand_uses[group->operands[k].buffer]++;
    }
}

/* A group with a large input goes through it in the opposite direction from the group that wrote it last. */
static bool goes_backwards(const emitter *e, const bz_group *group, bool *written_backwards) {
    bz_planner *p = e->p;
    bz_value v = group->anchor ? group->anchor->in[0] : group->result;
    bz_place from = group->anchor ? group->operands[0] : (bz_place){0};
    while (!from.type && !v->constant && !bz_find_place(p, group, v, &from) && v->in_count)
        v = v->in[0], from.type = BZ_NO_TYPE;
    const int whole = from.type ? bz_whole_buffer(p, from.buffer) : 0;
    const bool backwards = p->buffers.at[whole].kind == BZ_BUFFER_ARENA &&
                           bz_dim_hint(p->g->dims, p->buffers.at[whole].bytes) >= LARGE_BYTES &&
                           !written_backwards[whole];
    return written_backwards[bz_whole_buffer(p, group->to.buffer)] = backwards;
}

/* Whether a small error in the operands stays small. */
static bool is_smooth(bz_value map) {
    switch (map->is.fn) {
    case BZ_FN_ADD:
    case BZ_FN_SUB:
    case BZ_FN_MUL:
    case BZ_FN_MINIMUM:
    case BZ_FN_MAXIMUM:
    case BZ_FN_WHERE:
    case BZ_FN_NEG:
    case BZ_FN_ABS:
    case BZ_FN_TANH:
    case BZ_FN_ERF:
    case BZ_FN_SIGMOID:
    case BZ_FN_GELU: return true;
    case BZ_FN_DIV: return map->in[1]->constant;
    default: return map->is.fn == BZ_FN_CAST && bz_type_is_float(map->type);
    }
}

static bool has_sensitive_epilogue(bz_planner *p, const bz_group *group) {
    bz_values maps = {0};
    if (group->result->op == BZ_OP_MAP && !group->copies) BZ_PUSH(p->arena, maps, group->result);
    for (int i = 0; i < maps.count; i++) {
        if (!is_smooth(maps.at[i])) return true;
        for (int k = 0; k < maps.at[i]->in_count; k++) {
            bz_value v = maps.at[i]->in[k];
            bool skip = v->op != BZ_OP_MAP || v->constant || bz_is_stored(p, group, v);
            for (int j = 0; j < maps.count && !skip; j++) skip = maps.at[j] == v;
            if (!skip) BZ_PUSH(p->arena, maps, v);
        }
    }
    return false;
}

static void begin_searches(emitter *e) {
    bz_planner *p = e->p;
    bool *written_backwards = BZ_TABLE(p, bool, p->buffers.count);
    for (int i = 0; i < p->groups.count; i++) {
        e->searches[i] = (bz_cuda_search){p, (const bz_cuda_device *)p->device, &p->groups.at[i], .memo = &e->memo};
        e->searches[i].backwards = goes_backwards(e, &p->groups.at[i], written_backwards);
    }
}

/* A bridged norm's search loses its group. The products around it take no part in fusions. */
static void bridge_norms(emitter *e) {
    bz_planner *p = e->p;
    bz_cuda_searches *readers = BZ_NEW(p->arena, bz_cuda_searches, p->groups.count);
    for (int i = 0; i < p->groups.count; i++) {
        const bz_group *producer = bz_cuda_producer(p, &e->links, &p->groups.at[i]);
        if (producer) BZ_PUSH(p->arena, readers[number_of(e, producer)], &e->searches[i]);
    }
    for (int i = 0; i < p->groups.count; i++) {
        const bz_group *norm = &p->groups.at[i], *before = bz_cuda_producer(p, &e->links, norm);
        if (!bz_cuda_bridge_norm(&e->links, before ? &e->searches[number_of(e, before)] : NULL, norm, readers[i]))
            continue;
        e->searches[i].group = e->links.writers[norm->to.buffer] = NULL;
        if (readers[i].at[0]->moments_in.type) e->links.writers[before->to.buffer] = NULL;
        for (int k = 0; k < readers[i].count; k++) e->links.writers[readers[i].at[k]->group->to.buffer] = NULL;
    }
}

static bz_status offer_groups(emitter *e) {
    for (bz_cuda_search *s = e->searches; s < e->searches + e->p->groups.count; s++) {
        if (!s->group) continue;
        s->choice = &e->choices[e->choice_count++];
        s->choice->result = s->group->to;
        s->choice->sensitive = has_sensitive_epilogue(e->p, s->group);
        BZ_TRY(bz_cuda_offer_group(s));
    }
    return BZ_OK;
}

/* What a member adds to a fusion's traffic, in which its result is neither written nor read. */
static bz_dim bytes_beside_result(bz_planner *p, const bz_group *member) {
    const bz_dim count = bz_element_count(p->g, member->result);
    return bz_dim_sub(p->g->dims, member->bytes,
                      bz_dim_mul(p->g->dims, count, INT64_C(2) * bz_type_size(member->to.type)));
}

/* The members' first ways are the fusion's yardstick, and its steps answer for their layers and arithmetic. */
static void adopt_members(emitter *e, fusion *f) {
    bz_planner *p = e->p;
    bz_cuda_choice *choice = f->search.choice;
    choice->timed = choice->dispensable = true;
    for (int i = f->members.count - 1; i >= -1; i--) {
        const bz_group *member = i < 0 ? f->search.group : f->members.at[i];
        bz_cuda_choice *own = e->searches[number_of(e, member)].choice;
        const bz_step *step = own->ways.at[0].at;
        own->timed = true;
        choice->sensitive |= own->sensitive;
        e->links.writers[member->to.buffer] = NULL;
        BZ_PUSH(p->arena, choice->plain, *step);
        for (int w = 0; w < choice->ways.count && i >= 0; w++) {
            bz_step *fused = choice->ways.at[w].at;
            fused->origin = bz_origin_union(p->arena, fused->origin, step->origin);
            fused->flops = bz_dim_add(p->g->dims, fused->flops, step->flops);
            fused->bytes = bz_dim_add(p->g->dims, fused->bytes, bytes_beside_result(p, member));
        }
    }
}

/* From the last group back, so that each fusion is found by its end. */
static void offer_fusions(emitter *e) {
    static void (*const kinds[])(bz_cuda_search *, const bz_cuda_links *,
                                 bz_cuda_members *) = {bz_cuda_fuse_followers, bz_cuda_fuse_stack, bz_cuda_fuse_norm};
    for (int i = e->p->groups.count - 1; i >= 0; i--) {
        fusion f = {e->searches[i]};
        if (!f.search.group) continue;
        f.search.choice = &e->choices[e->choice_count];
        f.search.choice->result = f.search.group->to;
        if (!e->links.writers[f.search.group->to.buffer]) continue;
        for (int k = 0; k < BZ_COUNT(kinds) && !f.search.choice->ways.count; k++) {
            f.members.count = 0;
            kinds[k](&f.search, &e->links, &f.members);
        }
        if (!f.search.choice->ways.count) continue;
        adopt_members(e, &f);
        e->fusions[i] = f, e->choice_count++;
    }
}

/* Untimed, a fusion is taken to win. Timed alone, separate steps find more in L2 than they will in the network. */
static bool wins(const emitter *e, const fusion *f) {
    double apart = e->searches[number_of(e, f->search.group)].choice->us;
    for (int i = 0; i < f->members.count; i++) apart += e->searches[number_of(e, f->members.at[i])].choice->us;
    return f->search.choice->us <= 1.05 * apart;
}

/* Tells each kernel that prefetches about the largest constant of the next one that does. */
static void link_weights(bz_planner *p, int first_step) {
    enum { MOST_BYTES = 12 << 20 }; /* more would push the tensors in use out of L2 */
    int next = -1;
    for (int s = p->steps.count - 1; s >= first_step; s--) {
        const bz_words words = p->steps.at[s].launches.count ? p->steps.at[s].launches.at[0].words : (bz_words){0};
        int64_t bytes = next < 0 ? 0 : BZ_MIN(p->buffers.at[next].bytes, MOST_BYTES) / 16 * 16;
        int largest = -1;
        bool prefetches = false;
        for (bz_word *word = words.at; word && word < words.at + words.count; word++) {
            const bz_buffer *buffer = &p->buffers.at[word->buffer];
            const bool constant = word->kind == BZ_WORD_READ && buffer->kind == BZ_BUFFER_CONSTANT;
            if (constant && (largest < 0 || buffer->bytes > p->buffers.at[largest].bytes)) largest = word->buffer;
            /* It reads them itself, or its own weights would push them out again. */
            if (constant && (word->buffer == next || buffer->bytes > 2 * MOST_BYTES)) bytes = 0;
            if (word->kind != BZ_WORD_BITS) continue;
            prefetches |= word->value == BZ_CUDA_NEXT_WEIGHTS;
            if (word->value == BZ_CUDA_NEXT_WEIGHT_BYTES) *word = bz_word_dim(bytes);
            else if (word->value == BZ_CUDA_NEXT_WEIGHTS && bytes) *word = (bz_word){BZ_WORD_READ, next, 0};
        }
        if (prefetches) next = largest;
    }
}

bz_status bz_cuda_emit(bz_planner *p) {
    const int count = p->groups.count, first_step = p->steps.count;
    emitter e = {p, BZ_NEW(p->arena, bz_cuda_search, count), BZ_NEW(p->arena, bz_cuda_choice, 2 * count + 1),
                 BZ_NEW(p->arena, fusion, count)};
    p->backend_state = BZ_NEW(p->arena, bz_table, 1);
    link_groups(&e);
    begin_searches(&e);
    bridge_norms(&e);
    BZ_TRY(offer_groups(&e));
    offer_fusions(&e);
    BZ_TRY(p->g->status);
    BZ_TRY(bz_cuda_tune(p, e.choices, e.choice_count));
    for (const fusion *f = e.fusions; f < e.fusions + count; f++) {
        if (!f->members.count || !wins(&e, f)) continue;
        e.searches[f - e.fusions].choice = f->search.choice;
        for (int i = 0; i < f->members.count; i++) e.searches[number_of(&e, f->members.at[i])].choice = NULL;
    }
    for (int i = 0; i < count; i++) {
        const bz_cuda_choice *choice = e.searches[i].choice;
        for (int k = 0; choice && k < choice->ways.at[choice->chosen].count; k++)
            BZ_PUSH(p->arena, p->steps, choice->ways.at[choice->chosen].at[k]);
    }
    link_weights(p, first_step);
    return BZ_OK;
}
