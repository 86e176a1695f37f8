#include "graph/flow.h"
#include "graph/build.h"

bz_value bz_flow_load(bz_graph *g, bz_flow *flow, int variable, bz_type type, const bz_shape *shape) {
    BZ_PUSH(g->arena, flow->loads, variable);
    return bz_input(g, type, shape);
}

bool bz_script_defines(bz_graph *g, const bz_script *script, int first, bz_dim d) {
    for (int i = script->symbols.count - 1; i >= first && !bz_dim_is_fixed(d); i--)
        if (bz_dim_uses(g->dims, d, script->symbols.at[i])) return true;
    return false;
}

bz_dim bz_value_bytes(bz_graph *g, bz_value v) {
    return g->status ? 0 : bz_dim_mul(g->dims, bz_element_count(g, v), bz_type_size(v->type));
}

typedef struct {
    bool reads_tensors;
    int seen_in;   /* the statement whose block has `here`, plus one */
    bz_value here; /* what stands for the node there */
    int home;      /* the statement that last computed it, as `made`; it is at hand before statement `until` */
    int64_t until;
    bz_value made, load;
} placement;

typedef struct {
    bz_graph *g;
    placement *placements; /* by node id */
    bz_block_results *blocks;
    int statement;
} splitter;

/* Views, and what follows from shapes alone, are cheaper to compute again than to keep. */
static bool is_worth_keeping(const splitter *s, bz_value v) {
    return s->placements[v->id].reads_tensors && v->op != BZ_OP_INPUT && !bz_op_is_view(v->op);
}

static void add_result(splitter *s, int statement, bz_value v, int variable) {
    BZ_PUSH(s->g->arena, s->blocks[statement].values, v);
    BZ_PUSH(s->g->arena, s->blocks[statement].variables, variable);
}

static bz_value load_from_home(splitter *s, placement *p) {
    bz_flow *flow = s->g->flow;
    if (!p->load) {
        add_result(s, p->home, p->made, flow->script.variable_count);
        p->load = bz_flow_load(s->g, flow, flow->script.variable_count++, p->made->type, &p->made->shape);
    }
    return p->load;
}

static bz_value compute_here(splitter *s, bz_value v) {
    bz_value *in = BZ_NEW(s->g->arena, bz_value, v->in_count);
    for (int k = 0; k < v->in_count; k++) in[k] = s->placements[v->in[k]->id].here;
    s->g->origin = v->origin;
    const bz_value made = bz_rebuild(s->g, v, in);
    placement *p = &s->placements[v->id];
    if (is_worth_keeping(s, v))
        *p = (placement){true, .home = s->statement, s->g->flow->script.statements.at[s->statement].x, made};
    return made;
}

/* `root` as the current block has it. */
static bz_value place(splitter *s, bz_value root) {
    bz_values stack = {0};
    BZ_PUSH(s->g->arena, stack, root);
    while (stack.count) {
        const int depth = stack.count;
        const bz_value v = stack.at[depth - 1];
        placement *p = &s->placements[v->id];
        if (p->seen_in <= s->statement) {
            const bool as_it_is = !p->reads_tensors || v->op == BZ_OP_INPUT, at_hand = s->statement < p->until;
            for (int k = 0; k < v->in_count && !as_it_is && !at_hand; k++)
                if (s->placements[v->in[k]->id].seen_in <= s->statement) BZ_PUSH(s->g->arena, stack, v->in[k]);
            if (stack.count > depth) continue;
            const bz_value here = as_it_is ? v : at_hand ? load_from_home(s, p) : compute_here(s, v);
            p->here = here;
            p->seen_in = s->statement + 1;
        }
        stack.count--;
    }
    return s->placements[root->id].here;
}

bz_block_results *bz_flow_split(bz_graph *g) {
    const bz_flow *flow = g->flow;
    const int last = flow->script.statements.count - 1;
    splitter s = {g, BZ_NEW(g->arena, placement, g->node_count), BZ_NEW(g->arena, bz_block_results, last + 1)};
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    for (int i = 0; i < order.count; i++) {
        const bz_value v = order.at[i];
        bool *reads = &s.placements[v->id].reads_tensors;
        *reads = v->op == BZ_OP_INPUT;
        for (int k = 0; k < v->in_count; k++) *reads |= s.placements[v->in[k]->id].reads_tensors;
    }
    for (; s.statement < last; s.statement++) {
        const bz_statement *block = &flow->script.statements.at[s.statement];
        for (int64_t i = block->a; block->action == BZ_DO_BLOCK && i < block->a + block->b; i++) {
            const bz_value v = place(&s, g->outputs.at[flow->output_count + i]);
            if (flow->stores.at[i] != BZ_NO_VARIABLE) add_result(&s, s.statement, v, flow->stores.at[i]);
        }
    }
    for (int i = 0; i < flow->output_count; i++) {
        const bz_value v = place(&s, g->outputs.at[i]);
        BZ_PUSH(g->arena, s.blocks[last].values, v);
    }
    return s.blocks;
}
