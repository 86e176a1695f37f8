/* If. */
#include "lower/formula.h"
#include "lower/scope.h"

typedef struct {
    const bz_item **results; /* NULL if it cannot be lowered */
    bz_values tensors;       /* those of the results, in order */
} branch;

/* Lowers a branch whose tensors go to the variables. One that fails becomes a failure at run time. */
static branch lower_branch(bz_graph *g, bz_lowering *n, const bz_body *body, bz_ints *variables) {
    const bz_mark start = bz_region_open(g);
    branch b = {bz_lower_body(g, n, body, NULL)};
    for (int i = 0; b.results && i < n->out_count; i++) bz_item_values(g, b.results[i], &b.tensors);
    for (int i = 0; i < b.tensors.count; i++) {
        if (i == variables->count) BZ_PUSH(g->arena, *variables, bz_new_variable(g));
        bz_store(g, b.tensors.at[i], variables->at[i]);
    }
    /* A loop around it may get past what is unsupported here, by being unrolled. */
    const bool for_good = !start.depth || g->status != BZ_UNSUPPORTED;
    if (!b.results && for_good && bz_retreat(g, n, start))
        bz_say_failure(g, bz_format(g->arena, "%s: %s", g->place, bz_error_text()));
    bz_region_close(g, start);
    return b;
}

/* BZ_NO_TYPE stands for one that is not known. */
static void expect_one_type(bz_graph *g, int output, bz_type then, bz_type otherwise) {
    if (then && otherwise)
        bz_expect(g, then == otherwise, "output %d is %s in one branch and %s in the other", output,
                  bz_type_of(then)->name, bz_type_of(otherwise)->name);
}

static bz_type element_type(const bz_item *item) {
    return item->value || item->elements.count ? item->type : BZ_NO_TYPE;
}

/* Whether one graph can follow both: their results differ at most in sizes. */
static bool can_merge(const branch *a, const branch *b, int count) {
    for (int i = 0; i < count; i++) {
        const bz_item *x = a->results[i], *y = b->results[i];
        if (x->kind != y->kind || x->kind >= BZ_ITEM_JOINED || x->elements.count != y->elements.count) return false;
    }
    for (int i = 0; i < a->tensors.count; i++)
        if (a->tensors.at[i]->type != b->tensors.at[i]->type ||
            a->tensors.at[i]->shape.rank != b->tensors.at[i]->shape.rank)
            return false;
    return true;
}

/* The loads of the merged tensors. A size in which the branches differ is a symbol. */
static bz_value *merged_tensors(bz_graph *g, const branch *a, const branch *b, bz_ints variables) {
    bz_dims *p = g->dims;
    bz_value *loads = BZ_NEW(g->arena, bz_value, a->tensors.count);
    bz_table symbols = {0};
    for (int i = 0; i < a->tensors.count; i++) {
        bz_shape shape = a->tensors.at[i]->shape;
        for (int axis = 0; axis < shape.rank; axis++) {
            const bz_dim pair[] = {shape.dims[axis], b->tensors.at[i]->shape.dims[axis]};
            const bz_dim *known = pair[0] == pair[1] ? pair : bz_table_find(&symbols, pair, sizeof pair);
            const bz_dim least = bz_dim_min(p, pair[0], pair[1]), most = bz_dim_max(p, pair[0], pair[1]);
            shape.dims[axis] = known ? *known
                                     : bz_new_symbol(g, "either", BZ_MAX(bz_dim_low(p, least), 0), bz_dim_hint(p, most),
                                                     bz_dim_high(p, most));
            bz_table_put(g->arena, &symbols, pair, sizeof pair,
                         bz_arena_copy(g->arena, &shape.dims[axis], sizeof(bz_dim)));
        }
        loads[i] = bz_flow_load(g, g->flow, variables.at[i], a->tensors.at[i]->type, &shape);
    }
    return loads;
}

static void set_sizes(bz_graph *g, const bz_value *loads, const branch *taken) {
    for (int i = 0; i < taken->tensors.count; i++)
        for (int axis = 0; axis < loads[i]->shape.rank; axis++)
            if (loads[i]->shape.dims[axis] != taken->tensors.at[i]->shape.dims[axis])
                bz_say_set(g, loads[i]->shape.dims[axis], taken->tensors.at[i]->shape.dims[axis]);
}

/* Leaves the choice to run time; false, with nothing written, if that cannot be done. */
static bool choose_at_run_time(bz_graph *g, bz_lowering *n, const bz_body *const *bodies) {
    const bz_mark start = bz_script_mark(g);
    for (int i = 0; i < 2; i++) bz_hold(g, bz_captured_values(g, n, bodies[i]));
    const int to_else = bz_say_jump(g, *bz_read_dims(g, n->in[0], 0, 1, 1));
    bz_ints variables = {0};
    const branch then = lower_branch(g, n, bodies[1], &variables);
    const int to_then_sizes = bz_say_jump(g, 0);
    bz_land(g, to_else);
    const branch otherwise = lower_branch(g, n, bodies[0], &variables);
    for (int i = 0; then.results && otherwise.results && i < n->out_count; i++)
        expect_one_type(g, i, element_type(then.results[i]), element_type(otherwise.results[i]));
    const branch *a = then.results ? &then : &otherwise, *b = otherwise.results ? &otherwise : &then;
    if (g->status || !a->results || !can_merge(a, b, n->out_count)) return bz_script_rewind(g, start), false;
    bz_value *loads = merged_tensors(g, a, b, variables);
    set_sizes(g, loads, &otherwise);
    const int to_end = bz_say_jump(g, 0);
    bz_land(g, to_then_sizes);
    set_sizes(g, loads, &then);
    bz_land(g, to_end);
    for (int i = 0; i < n->out_count; i++) {
        bz_item *item = bz_arena_copy(g->arena, a->results[i], sizeof *item);
        if (item->value) item->value = *loads++;
        item->elements = (bz_values){loads, item->elements.count};
        loads += item->elements.count;
        n->out_items[i] = item;
    }
    return true;
}

static void lower_if(bz_graph *g, bz_lowering *n) {
    const bz_body *bodies[] = {bz_attribute_body(g, n, "else_branch"), bz_attribute_body(g, n, "then_branch")};
    for (int i = 0; i < 2 && !g->status; i++)
        bz_expect(g, !bodies[i]->inputs.count && bodies[i]->outputs.count == n->out_count,
                  "each branch must have no inputs and %d outputs", n->out_count);
    for (int i = 0; i < n->out_count && !g->status; i++)
        expect_one_type(g, i, bodies[1]->outputs.at[i].type, bodies[0]->outputs.at[i].type);
    const bz_value condition = n->in[0] = bz_cast(g, bz_scalar(g, n->in[0]), BZ_BOOL);
    if (g->status) return;
    const bz_dim *known = bz_fold_dims(g, condition);
    const bool from_shapes = condition->constant || (known && !bz_script_defines(g, &g->flow->script, 0, *known));
    if (!from_shapes && choose_at_run_time(g, n, bodies)) return;
    n->scope->session->steered |= from_shapes && !condition->constant;
    const bool taken = bz_need_int(g, n, condition);
    const bz_item **results = bz_lower_body(g, n, bodies[taken], NULL);
    for (int i = 0; results && i < n->out_count; i++) n->out_items[i] = results[i];
}

const bz_layer_type bz_branch_layers[] = {
    {"If", 1, {1, 1}, lower_if},
    {0},
};
