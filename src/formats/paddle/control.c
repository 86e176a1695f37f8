/* Branches, loops and the arrays that loops fill. A subgraph passes out the variables that its block writes. */
#include "formats/paddle/paddle.h"

#include <string.h>

typedef struct {
    bz_paddle_variables all;
    bz_table seen;
} variable_set;

static void add_variables(bz_composer *c, const bz_paddle_slots *slots, variable_set *set) {
    for (int i = 0; i < slots->count; i++)
        for (int k = 0; k < slots->at[i].variables.count; k++) {
            const bz_paddle_variable *v = slots->at[i].variables.at[k];
            if (!v->type || bz_table_find(&set->seen, v->name, strlen(v->name))) continue;
            bz_table_put(c->scratch, &set->seen, v->name, strlen(v->name), v);
            BZ_PUSH(c->scratch, set->all, v);
        }
}

static void add_written(bz_composer *c, const bz_paddle_op *op, variable_set *set) {
    for (int b = 0; b < BZ_COUNT(op->blocks); b++)
        for (int i = 0; i < op->blocks[b].count; i++) {
            add_variables(c, &op->blocks[b].at[i]->outputs, set);
            add_written(c, op->blocks[b].at[i], set);
        }
}

/* What the operator's blocks write, and of that what lives on after it. */
typedef struct {
    bz_paddle_variables written, lasting;
    bz_terms before; /* of each that is written; NULL if it has no value yet */
} effects;

static effects effects_of(bz_composer *c, const bz_paddle_op *op, bool new_ones_last) {
    variable_set written = {0}, declared = {0};
    add_written(c, op, &written);
    if (new_ones_last) add_variables(c, &op->outputs, &declared);
    effects e = {written.all};
    for (int i = 0; i < e.written.count; i++) {
        const bz_paddle_variable *v = e.written.at[i];
        BZ_PUSH(c->scratch, e.before, bz_variable_get(c, v->name));
        if (e.before.at[i] || bz_table_find(&declared.seen, v->name, strlen(v->name)))
            BZ_PUSH(c->scratch, e.lasting, v);
    }
    return e;
}

/* A variable that only the other branch writes is never read after this one, so any value will do. */
static void add_values(bz_composer *c, bz_paddle_variables variables, bz_terms *out) {
    for (int i = 0; i < variables.count; i++) {
        const bz_paddle_variable *v = variables.at[i];
        bz_shape shape = {BZ_MAX(v->shape.rank, 0)};
        for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = 1;
        bz_term *t = bz_variable_get(c, v->name);
        BZ_PUSH(c->scratch, *out, t ? t : bz_term_zeros(c, v->type, shape));
    }
}

static bz_body *enter(bz_composer *c) {
    bz_body *outer = c->body;
    c->body = BZ_NEW(&c->network->arena, bz_body, 1);
    return outer;
}

/* Returns the subgraph, with the variables as they were before it. */
static bz_term *leave(bz_composer *c, bz_body *outer, const effects *e, bz_terms inputs, bz_terms outputs) {
    bz_term *graph = bz_term_create(c, BZ_NO_TYPE, (bz_shape){0});
    graph->body = c->body;
    bz_compose_ports(c, c->body, inputs, outputs);
    c->body = outer;
    for (int i = 0; i < e->written.count; i++) bz_variable_restore(c, e->written.at[i]->name, e->before.at[i]);
    return graph;
}

static void write_lasting(bz_composer *c, const effects *e, const bz_term *layer) {
    const bz_terms values = bz_term_outputs(c, layer, e->lasting.count);
    for (int i = 0; i < e->lasting.count && !c->status; i++) bz_paddle_write(c, e->lasting.at[i], values.at[i]);
    bz_bind_list(c, "y", (bz_terms){0});
}

static void branch(bz_composer *c, const bz_paddle_op *op) {
    bz_term *condition = bz_paddle_term(c, "condition"), *graphs[2];
    const effects e = effects_of(c, op, true);
    for (int i = 0; i < 2; i++) {
        bz_body *outer = enter(c);
        bz_terms outputs = {0};
        bz_paddle_translate_block(c, op->blocks[i]);
        bz_compose_layer(c, op->name, BZ_BOOL);
        add_values(c, e.lasting, &outputs);
        graphs[i] = leave(c, outer, &e, (bz_terms){0}, outputs);
    }
    bz_bind(c, "condition", condition);
    bz_bind(c, "then", graphs[0]);
    bz_bind(c, "else", graphs[1]);
    write_lasting(c, &e, bz_compose(c, "If(real(condition), then_branch=then, else_branch=else)"));
}

/* Picks one of the results of two conditional blocks. */
static void select_input(bz_composer *c, BZ_ANY_OP) {
    static const char *const names[] = {"else", "then"};
    const bz_terms values = bz_named(c, "x");
    if (!bz_compose_check(c, values.count == 2, BZ_UNSUPPORTED, "it must choose between two values")) return;
    for (int i = 0; i < 2; i++) {
        bz_body *outer = enter(c);
        bz_bind(c, names[i], leave(c, outer, &(effects){0}, (bz_terms){0}, (bz_terms){values.at + i, 1}));
    }
    bz_compose(c, "If(Cast(int(mask), to=9), then_branch=then, else_branch=else)");
}

static void loop(bz_composer *c, const bz_paddle_op *op) {
    const effects e = effects_of(c, op, false);
    const char *condition = bz_paddle_term(c, "condition")->name;
    bz_terms first = {0}, inputs = {0}, outputs = {0};
    BZ_PUSH(c->scratch, first, NULL);
    c->type = BZ_BOOL;
    BZ_PUSH(c->scratch, first, bz_compose(c, "real(condition)"));
    add_values(c, e.lasting, &first);

    bz_body *outer = enter(c);
    BZ_PUSH(c->scratch, inputs, bz_term_create(c, BZ_I64, (bz_shape){0}));
    BZ_PUSH(c->scratch, inputs, bz_term_create(c, BZ_BOOL, (bz_shape){0}));
    for (int i = 0; i < e.lasting.count; i++)
        BZ_PUSH(c->scratch, inputs, bz_paddle_write(c, e.lasting.at[i], bz_term_create(c, BZ_NO_TYPE, (bz_shape){-1})));
    bz_paddle_translate_block(c, op->blocks[0]);
    if (c->status) return;
    bz_compose_layer(c, op->name, BZ_BOOL);
    bz_bind(c, "condition", bz_variable_get(c, condition));
    BZ_PUSH(c->scratch, outputs, bz_compose(c, "real(condition)"));
    add_values(c, e.lasting, &outputs);
    bz_term *graph = leave(c, outer, &e, inputs, outputs);

    const bz_term *layer = bz_term_layer(c, "", "Loop", first);
    bz_term_attribute(c, layer, "body", (bz_terms){&graph, 1});
    write_lasting(c, &e, layer);
}

static void create_array(bz_composer *c, BZ_ANY_OP) { bz_compose(c, "SequenceEmpty(dtype=%d)", c->type); }

static void array_length(bz_composer *c, BZ_ANY_OP) {
    bz_compose(c, "[SequenceLength(array)]")->length_of = bz_paddle_term(c, "array");
}

/* In a .pdmodel the array is only an output. */
static void array_write(bz_composer *c, const bz_paddle_op *op) {
    const bz_term *array = op->from_json ? bz_paddle_term(c, "array") : bz_variable_get(c, op->results.at[0]->name);
    if (!bz_compose_check(c, array && bz_paddle_term(c, "i")->length_of == array, BZ_UNSUPPORTED,
                          "an array can only be written at its end"))
        return;
    bz_bind(c, "array", (bz_term *)array);
    bz_compose(c, "SequenceInsert(array, x)");
}

const bz_paddle_type bz_paddle_control[] = {
    {"if conditional_block", "condition|Cond", .translate = branch, .has_blocks = true},
    {"select_input", "x mask", .translate = select_input},
    {"while", "condition", .translate = loop, .has_blocks = true},
    {"create_array", "", .translate = create_array},
    {"array_length lod_array_length", "array|X", .translate = array_length},
    {"array_write write_to_array", "array x i", .translate = array_write},
    {"array_read read_from_array", "array|X i", "SequenceAt(array, int(i))"},
    {"array_to_tensor tensor_array_to_tensor", "x / use_stack=0",
     "ConcatFromSequence(x, axis=axis, new_axis=use_stack)"},
    {0},
};
