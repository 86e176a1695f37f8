/* Joins a pool or depthwise convolution with the convolutions around it, where what passes between them would not stay
 * in cache. They become the stages of one bz_cpu_chain. */
#include "cpu/emit.h"

enum { SHORTEST_LINE = 24 }; /* pixels; fewer make poor tiles of a product */

static bool has_small_weights(bz_value v) {
    return v->op == BZ_OP_CONV && v->in[1]->constant && bz_shape_count(&v->in[1]->shape) <= BZ_CPU_CACHED_WEIGHTS;
}

static bool is_core(bz_value v) { return v->op == BZ_OP_POOL || (has_small_weights(v) && bz_cpu_is_depthwise(v)); }
static bool is_product(bz_value v) { return has_small_weights(v) && v->is.groups == 1 && !bz_cpu_multiplies_levels(v); }
static bool can_follow(bz_value v) { return is_product(v) && bz_is_pointwise(v); }
static bool can_feed(bz_value v) { return can_follow(v) || (is_product(v) && bz_cpu_is_stem(v)); }

/* Whether group number `i` is of the first kind, and only makes a large input for the next, which is of the second. */
static bool is_link(const bz_planner *p, int i, bool (*first)(bz_value), bool (*second)(bz_value)) {
    if (i + 1 >= p->groups.count || p->options.shows_operands) return false;
    const bz_group *from = &p->groups.at[i], *to = from + 1;
    if (!from->anchor || !to->anchor || from->readers != 1 || !to->anchor->in_count ||
        to->anchor->in[0] != from->result)
        return false;
    if (from->anchor->type != BZ_F32 || from->to.type != BZ_F32 || !first(from->anchor) || !second(to->anchor))
        return false;
    const bz_shape *shape = &from->result->shape;
    return shape->rank == 4 && to->operands[0].buffer == from->to.buffer &&
           bz_dim_hint(p->g->dims, shape->dims[2]) >= SHORTEST_LINE &&
           bz_dim_hint(p->g->dims, bz_element_count(p->g, from->result)) > BZ_CPU_CACHED_TENSOR;
}

/* The step of one stage, as if it ran alone on local tensors. */
static bz_step stage_step(bz_planner *p, int i, bool fed, bool followed, bz_table *packed) {
    bz_dims *dims = p->g->dims;
    bz_group group = p->groups.at[i];
    bz_dim local = 0;
    if (fed) {
        group.operands = bz_arena_copy(p->arena, group.operands, (size_t)group.anchor->in_count * sizeof(bz_place));
        group.operands[0] = bz_cpu_local_place(dims, &group.operands[0].shape);
        local = bz_element_count(p->g, group.anchor->in[0]);
    }
    if (followed) {
        group.to = bz_cpu_local_place(dims, &group.to.shape);
        local = bz_dim_add(dims, local, bz_element_count(p->g, group.result));
    }
    group.bytes = bz_dim_sub(dims, group.bytes, bz_dim_mul(dims, local, sizeof(float)));
    return *bz_cpu_ways_for(p, &group, packed).at->at;
}

static void attach(bz_planner *p, bz_step *chain, bool feeds, const bz_step *stage) {
    const bz_words words = stage->launches.at->words;
    bz_cpu_point_at_end(chain->launches.at, feeds ? offsetof(bz_cpu_chain, feeder) : offsetof(bz_cpu_chain, follower));
    for (int i = 0; i < words.count; i++) BZ_PUSH(p->arena, chain->launches.at->words, words.at[i]);
    chain->tactic = bz_format(p->arena, "%s + %s", (feeds ? stage : chain)->tactic, (feeds ? chain : stage)->tactic);
    chain->origin = bz_origin_union(p->arena, chain->origin, stage->origin);
    chain->flops = bz_dim_add(p->g->dims, chain->flops, stage->flops);
    chain->bytes = bz_dim_add(p->g->dims, chain->bytes, stage->bytes);
}

bz_cpu_ways bz_cpu_next_ways(bz_planner *p, int *next, bz_table *packed) {
    const bool fed = is_link(p, *next, can_feed, is_core);
    const int first = *next, core = first + fed;
    const bool followed = is_link(p, core, is_core, can_follow);
    *next = core + 1 + followed;
    if (!fed && !followed) return bz_cpu_ways_for(p, &p->groups.at[core], packed);
    const bool favoured =
        p->groups.at[core].anchor->op == BZ_OP_CONV; /* a pool seldom repays its feeder's short tasks */
    bz_steps *ways = BZ_NEW(p->arena, bz_steps, 2), *joined = ways + !favoured, *apart = ways + favoured;
    BZ_PUSH(p->arena, *joined, stage_step(p, core, fed, followed, packed));
    for (int i = first; i < *next; i++) {
        BZ_PUSH(p->arena, *apart, stage_step(p, i, false, false, packed));
        if (i == core) continue;
        const bz_step stage = stage_step(p, i, i > core, i < core, packed);
        attach(p, joined->at, i < core, &stage);
    }
    return (bz_cpu_ways){ways, 2, 2};
}
