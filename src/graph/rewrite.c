/* A sweep rebuilds the nodes in order and offers each to the rules, keeping use counts current as it goes. What a rule
 * builds beneath its result is offered in the next sweep. */
#include "graph/rewrite.h"

#include "graph/node.h"
#include "graph/provenance.h"

/* Every sweep leaves a valid graph, so stopping early costs only speed. */
enum { MOST_SWEEPS = 48, MOST_TURNS = 16, MOST_GROWTH = 12, SPARE_NODES = 50000 };

struct bz_rewrite_private {
    const bz_rule *rules;
    int rule_count;
    bz_arena *scratch; /* the sweep's */
    bz_ints uses;      /* by node id */
    bz_values pending, born, dead;
    bool changed;
};
typedef struct bz_rewrite_private state;

int bz_use_count(const bz_rewriter *r, bz_value v) {
    return v->id < r->private_state->uses.count ? r->private_state->uses.at[v->id] : 0;
}

static int *uses_of(state *s, bz_value v) {
    while (s->uses.count <= v->id) BZ_PUSH(s->scratch, s->uses, 0);
    return &s->uses.at[v->id];
}

/* Changes a use count. Nodes that come alive or die by that are listed, and their operands' counts follow. */
static void add_uses(state *s, bz_value v, int change) {
    const int sign = change > 0 ? 1 : -1;
    bz_values *turned = change > 0 ? &s->born : &s->dead;
    BZ_PUSH(s->scratch, s->pending, v);
    for (; s->pending.count; change = sign) {
        v = s->pending.at[--s->pending.count];
        int *uses = uses_of(s, v);
        const bool was_live = *uses > 0;
        *uses = BZ_MAX(*uses + change, 0);
        if (v->constant || was_live == (*uses > 0)) continue;
        BZ_PUSH(s->scratch, *turned, v);
        for (int i = 0; i < v->in_count; i++) BZ_PUSH(s->scratch, s->pending, v->in[i]);
    }
}

static void add_origin(bz_graph *g, bz_value v, bz_origin origin) {
    if (v->op != BZ_OP_INPUT && !v->constant)
        bz_record_of(v)->node.origin = bz_origin_union(g->arena, v->origin, origin);
}

/* Moves inherit from moves and the rest from the rest, or a view that sinks through the graph would gather it all. */
static void inherit_origins(bz_graph *g, const state *s, bz_value old, bz_value replacement) {
    bz_origin lost[2] = {0};
    bool heir[2] = {0};
    for (int i = 0; i < s->dead.count; i++) {
        const bool moves = bz_only_moves(s->dead.at[i]);
        lost[moves] = bz_origin_union(g->arena, lost[moves], s->dead.at[i]->origin);
    }
    for (int i = 0; i < s->born.count; i++) heir[bz_only_moves(s->born.at[i])] = true;
    if (!heir[true] && !bz_only_moves(old)) lost[false] = bz_origin_union(g->arena, lost[false], lost[true]);
    for (int i = 0; i < s->born.count; i++) {
        bz_value v = s->born.at[i];
        const bool moves = bz_only_moves(v);
        /* A convolution stays in one step, although a map that prepares its operand may join the step before. */
        if (old->op == BZ_OP_CONV && v->op == BZ_OP_MAP && v != replacement) continue;
        add_origin(g, v, moves || lost[false].count ? lost[moves] : old->origin);
    }
    if (!heir[false]) add_origin(g, bz_view_source(replacement), lost[false]);
}

/* Hands the uses of `old`, whose own are counted on the operands `in`, to `replacement`. */
static void replace(bz_rewriter *r, bz_value old, const bz_value *in, bz_value replacement) {
    state *s = r->private_state;
    const int uses = BZ_MAX(bz_use_count(r, old), 1);
    s->born.count = s->dead.count = 0;
    add_uses(s, replacement, uses);
    *uses_of(s, old) = 0;
    BZ_PUSH(s->scratch, s->dead, old);
    for (int i = 0; i < old->in_count; i++) add_uses(s, in[i], -1);
    inherit_origins(r->g, s, old, replacement);
    bz_note_replacement(old, replacement);
    for (int i = 0; i < s->born.count; i++) bz_record_of(s->born.at[i])->replacement = NULL;
}

static bz_value apply_rules(bz_rewriter *r, bz_value node) {
    state *s = r->private_state;
    for (const bz_rule *rule = s->rules; rule < s->rules + s->rule_count && !node->constant; rule++) {
        const bz_value result = rule->op == node->op ? rule->apply(r, node) : NULL;
        if (r->g->status == BZ_INTERNAL_ERROR) bz_error_wrap(r->g->status, "in rule %s", rule->name);
        if (r->g->status) break;
        if (!result || result == node) continue;
        if (result->type != node->type || !bz_shape_equal(&result->shape, &node->shape))
            return bz_fail(r->g, BZ_INTERNAL_ERROR, "rule %s changed a type or shape", rule->name);
        replace(r, node, node->in, result);
        s->changed = true;
        return result;
    }
    return node;
}

static bool varies(bz_value v) { return !v->constant; }

static bz_status sweep(bz_arena *scratch, void *argument) {
    bz_rewriter *r = argument;
    bz_graph *g = r->g;
    state *s = r->private_state;
    *s = (state){s->rules, s->rule_count, scratch};
    const bz_values order = bz_order_nodes(scratch, g->outputs.at, g->outputs.count, varies).nodes;
    for (int i = 0; i < g->outputs.count; i++) add_uses(s, g->outputs.at[i], 1);
    bz_value *now = BZ_NEW(scratch, bz_value, g->node_count);
    for (int i = 0; i < order.count; i++) {
        const bz_value old = now[order.at[i]->id] = order.at[i];
        if (old->constant) continue;
        bz_value *in = BZ_NEW(scratch, bz_value, old->in_count);
        for (int k = 0; k < old->in_count; k++) in[k] = now[old->in[k]->id];
        const char *place = g->place = bz_record_of(old)->place;
        bz_value node = bz_rebuild(g, old, in), before = NULL;
        if (node != old) replace(r, old, in, node);
        for (int turn = 0; turn < MOST_TURNS && node != before && !g->status; turn++)
            node = apply_rules(r, before = node);
        g->place = NULL;
        if (g->status) return place ? bz_error_wrap(g->status, "%s", place) : g->status;
        now[old->id] = node;
    }
    for (int i = 0; i < g->outputs.count; i++) g->outputs.at[i] = now[g->outputs.at[i]->id];
    return BZ_OK;
}

bz_status bz_rewrite(bz_graph *g, const bz_rule *rules, int count, void *context) {
    BZ_TRY(g->status);
    state s = {rules, count, .changed = true};
    bz_rewriter r = {g, context, &s};
    g->origin = (bz_origin){0};
    g->place = NULL;
    const int64_t most_nodes = (int64_t)g->node_count * MOST_GROWTH + SPARE_NODES;
    for (int i = 0; i < MOST_SWEEPS && s.changed && g->node_count < most_nodes; i++) BZ_TRY(bz_with_arena(sweep, &r));
    return BZ_OK;
}
