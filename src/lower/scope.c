/* Lowers bodies layer by layer, and inlines calls of functions. */
#include "lower/scope.h"

#include "lower/schemas.h"

#include <string.h>

enum { PADDED_OPERANDS = 18 };

bz_type bz_held_type(bz_type type) { return bz_type_of(type)->compute ? type : BZ_U8; }

const bz_item *bz_tensor_item(bz_graph *g, bz_value value, bz_type type) {
    return bz_arena_copy(g->arena, &(bz_item){BZ_ITEM_TENSOR, type ? type : value->type, value}, sizeof(bz_item));
}

const bz_item *bz_array_item(bz_graph *g, const bz_array *array) {
    const bz_array held = {bz_held_type(array->type), array->shape, array->data};
    return bz_tensor_item(g, bz_constant(g, &held), array->type);
}

void bz_item_values(bz_graph *g, const bz_item *item, bz_values *out) {
    if (item->value) BZ_PUSH(g->arena, *out, item->value);
    for (int k = 0; k < item->elements.count; k++) BZ_PUSH(g->arena, *out, item->elements.at[k]);
}

static const bz_item left_out;

const bz_item *bz_scope_find(const bz_scope *scope, const char *name) {
    for (; scope && *name; scope = scope->outer) {
        const bz_item *item = bz_table_find(&scope->items, name, strlen(name));
        if (item) return item == &left_out ? NULL : item;
    }
    return NULL;
}

bz_values bz_captured_values(bz_graph *g, const bz_lowering *n, const bz_body *body) {
    const bz_schedule *schedule = bz_schedule_of(&n->scope->session->catalogue.schedules, body);
    bz_values values = {0};
    for (int i = 0; schedule && i < schedule->captures.count; i++) {
        const bz_item *item = bz_scope_find(n->scope, schedule->captures.at[i].name);
        if (item) bz_item_values(g, item, &values);
    }
    return values;
}

/* `layer` is -1 for an input or weight. */
static void define(bz_scope *scope, int layer, const char *name, const bz_item *item) {
    bz_graph *g = scope->session->g;
    bz_table_put(g->arena, &scope->items, name, strlen(name), item ? item : &left_out);
    if (*name && item && item->kind == BZ_ITEM_TENSOR && (layer >= 0 || !scope->depth))
        BZ_PUSH(g->arena, g->labels, (bz_label){scope->depth ? NULL : name, layer, item->type, item->value});
}

static const bz_item **lower_in(bz_scope *scope, const bz_body *body, const bz_item *const *inputs) {
    bz_graph *g = scope->session->g;
    if (scope->depth > 2 * BZ_MAX_NESTING) bz_fail(g, BZ_UNSUPPORTED, "functions are recursive or nested too deep");
    else if (!bz_schedule_of(&scope->session->catalogue.schedules, body))
        bz_fail(g, BZ_UNSUPPORTED, "a subgraph cannot be a function's default attribute");
    else bz_lower_layers(scope, body, inputs);
    const bz_item **outputs = BZ_NEW(g->arena, const bz_item *, body->outputs.count);
    for (int i = 0; i < body->outputs.count && !g->status; i++)
        if (!(outputs[i] = bz_scope_find(scope, body->outputs.at[i].name)))
            bz_fail(g, BZ_INVALID_MODEL, "output '%s' has no value", body->outputs.at[i].name);
    return g->status ? NULL : outputs;
}

const bz_item **bz_lower_body(bz_graph *g, const bz_lowering *n, const bz_body *body, const bz_item *const *inputs) {
    const bz_scope *outer = n->scope;
    bz_scope inner = {outer->session, outer, .function = outer->function, outer->call, outer->depth + 1};
    return g->status ? NULL : lower_in(&inner, body, inputs);
}

bz_dim bz_take_turn(bz_session *session, bz_dim number) {
    enum { SPREAD = 1000003 };
    bz_dims *p = session->dims;
    const bz_dim outer = session->turn;
    session->turn = bz_dim_add(p, bz_dim_mod(p, bz_dim_mul(p, outer, SPREAD), INT32_MAX), bz_dim_add(p, number, 1));
    return outer;
}

static void call_function(bz_graph *g, bz_lowering *n, const bz_function *function) {
    const bz_body *body = &function->body;
    if (n->in_count > body->inputs.count || n->out_count > body->outputs.count) {
        bz_fail(g, BZ_INVALID_MODEL, "the function has only %d inputs and %d outputs", body->inputs.count,
                body->outputs.count);
        return;
    }
    const bz_item **inputs = BZ_NEW(g->arena, const bz_item *, body->inputs.count);
    for (int i = 0; i < n->in_count; i++) inputs[i] = n->in_items[i];
    bz_scope inner = {n->scope->session, .function = function, n->layer, n->scope->depth + 1};
    const bz_dim turn = bz_take_turn(inner.session, n->layer->index);
    n->out_items = lower_in(&inner, body, inputs);
    inner.session->turn = turn;
}

/* The layer, with the attributes that refer to those of the function around it filled in or dropped. */
static bz_layer with_references_resolved(const bz_scope *scope, const bz_layer *layer) {
    bz_layer resolved = *layer;
    if (!scope->function) return resolved;
    resolved.attributes = (bz_attribute_list){0};
    for (int i = 0; i < layer->attributes.count; i++) {
        const bz_attribute *own = &layer->attributes.at[i];
        const bz_attribute *source =
            own->refers_to ? bz_attribute_named(&scope->call->attributes, own->refers_to) : own;
        if (!source) source = bz_attribute_named(&scope->function->defaults, own->refers_to);
        if (!source) continue;
        BZ_PUSH(scope->session->g->arena, resolved.attributes, *source);
        resolved.attributes.at[resolved.attributes.count - 1].name = own->name;
    }
    return resolved;
}

static void check_inputs(bz_graph *g, const bz_lowering *n) {
    const int least = n->type->inputs[0], most = n->type->inputs[1];
    if (n->in_count < least || (most >= 0 && n->in_count > most)) {
        const int wanted = n->in_count < least ? least : most;
        bz_fail(g, BZ_INVALID_MODEL, "expected %s%d input%s, got %d",
                least == most         ? ""
                : n->in_count < least ? "at least "
                                      : "at most ",
                wanted, wanted == 1 ? "" : "s", n->in_count);
    }
    for (int i = 0; i < n->in_count; i++) {
        const bz_item *item = n->in_items[i];
        if (!item && i < least) bz_fail(g, BZ_INVALID_MODEL, "input %d may not be left out", i);
        if (item && item->kind != BZ_ITEM_TENSOR && !n->type->containers)
            bz_fail(g, BZ_INVALID_MODEL, "input '%s' is not a tensor", n->layer->inputs.at[i]);
        else if (item && !n->type->containers && !n->type->bits && bz_held_type(item->type) != item->type)
            bz_fail(g, BZ_INVALID_MODEL, "it does not take %s", bz_type_of(item->type)->name);
        else if (item && !i && !n->type->domain && !bz_schema_takes(n->type->name, item->type))
            bz_fail(g, BZ_INVALID_MODEL, "it does not take %s", bz_type_of(item->type)->name);
        else if (item && !i && n->type->floats && !bz_type_is_float(item->type))
            bz_fail(g, BZ_INVALID_MODEL, "it takes floats, not %s", bz_type_of(item->type)->name);
    }
}

static void apply_row(bz_graph *g, bz_lowering *n) {
    const int ins = BZ_MAX(n->in_count, PADDED_OPERANDS), outs = BZ_MAX(n->out_count, PADDED_OPERANDS);
    n->in = BZ_NEW(g->arena, bz_value, ins);
    n->in_type = BZ_NEW(g->arena, bz_type, ins);
    n->out = BZ_NEW(g->arena, bz_value, outs);
    n->out_type = BZ_NEW(g->arena, bz_type, outs);
    n->out_items = BZ_NEW(g->arena, const bz_item *, outs);
    for (int i = 0; i < n->in_count; i++) {
        if (!n->in_items[i]) continue;
        n->in[i] = n->in_items[i]->value;
        n->in_type[i] = n->in_items[i]->type;
    }
    check_inputs(g, n);
    if (!g->status) n->type->lower(g, n);
    for (int i = 0; i < n->out_count && !g->status; i++) {
        if (!n->out[i]) continue;
        const bool keeps_bits = !n->out_type[i] && n->out[i]->type == BZ_U8 && n->in[0] && n->in[0]->type == BZ_U8;
        n->out_items[i] = bz_tensor_item(g, n->out[i], keeps_bits ? n->in_type[0] : n->out_type[i]);
    }
}

/* Fails the graph if there is no row. */
static bz_operator newest_operator(bz_graph *g, const bz_lowering *n, const bz_layer *layer) {
    const bz_function newest = {.opsets = {&(bz_opset){"", BZ_NEWEST_OPSET}, 1}};
    const bz_operator op = bz_find_operator(&n->scope->session->catalogue, &newest, layer);
    if (!op.row) bz_fail(g, BZ_UNSUPPORTED, "%s is not supported here", layer->type);
    return op;
}

bz_value bz_lower_inner(bz_graph *g, const bz_lowering *n, const bz_layer *layer, const bz_value *in, int count) {
    const bz_operator op = newest_operator(g, n, layer);
    if (!op.row) return in[0];
    bz_lowering inner = {layer, op.row, op.opset, count, 1, .scope = n->scope};
    inner.in_items = BZ_NEW(g->arena, const bz_item *, count);
    for (int i = 0; i < count; i++) inner.in_items[i] = in[i] ? bz_tensor_item(g, in[i], BZ_NO_TYPE) : NULL;
    apply_row(g, &inner);
    return g->status ? in[0] : inner.out[0];
}

void bz_lower_as(bz_graph *g, const bz_lowering *n, const char *domain, const char *type, const bz_value *in,
                 int count) {
    bz_lowering other = *n;
    other.type = newest_operator(g, n, &(bz_layer){"", type, domain}).row;
    other.in = memcpy(BZ_NEW(g->arena, bz_value, PADDED_OPERANDS), in, (size_t)count * sizeof *in);
    if (other.type && !g->status) other.type->lower(g, &other);
}

static void lower_layer(bz_graph *g, bz_scope *scope, const bz_layer *given) {
    const bz_layer layer = with_references_resolved(scope, given);
    const bz_operator op = bz_find_operator(&scope->session->catalogue, scope->function, &layer);
    bz_lowering n = {&layer, op.row, op.opset, layer.inputs.count, layer.outputs.count, .scope = scope};
    n.in_items = BZ_NEW(g->arena, const bz_item *, BZ_MAX(n.in_count, PADDED_OPERANDS));
    for (int i = 0; i < n.in_count; i++) n.in_items[i] = bz_scope_find(scope, layer.inputs.at[i]);
    if (op.function) call_function(g, &n, op.function);
    else if (op.row) apply_row(g, &n);
    else bz_fail(g, BZ_UNSUPPORTED, "the operator is not supported at this opset");
    for (int i = 0; i < n.out_count && !g->status; i++) {
        const char *name = layer.outputs.at[i];
        if (*name && !n.out_items[i]) bz_fail(g, BZ_UNSUPPORTED, "output %d ('%s') is not supported", i, name);
        define(scope, layer.index, name, n.out_items[i]);
    }
}

/* Passes over a layer whose inputs are unknown, and notes a failure instead of ending with it. */
static void survey_layer(bz_graph *g, bz_scope *scope, const bz_layer *layer) {
    for (int i = 0; i < layer->inputs.count; i++)
        if (*layer->inputs.at[i] && !bz_scope_find(scope, layer->inputs.at[i])) return;
    const bz_mark mark = bz_script_mark(g);
    lower_layer(g, scope, layer);
    if (g->status && bz_retreat(g, &(bz_lowering){.scope = scope}, mark))
        scope->session->refusals[layer->index] = bz_format(g->arena, "%s", bz_error_text());
}

void bz_lower_layers(bz_scope *scope, const bz_body *body, const bz_item *const *inputs) {
    bz_session *session = scope->session;
    bz_graph *g = session->g;
    const bz_schedule *schedule = bz_schedule_of(&session->catalogue.schedules, body);
    if ((session->budget -= 1 + schedule->layers.count + body->weights.count) < 0)
        bz_fail(g, BZ_UNSUPPORTED, "functions and unrolled loops expand to too many layers");
    for (int i = 0; i < body->inputs.count; i++) define(scope, -1, body->inputs.at[i].name, inputs[i]);
    for (int i = 0; i < body->weights.count; i++)
        define(scope, -1, body->weights.at[i].name, bz_array_item(g, &body->weights.at[i].array));
    const bz_origin origin = g->origin;
    const char *place = g->place;
    for (int i = 0; i < schedule->layers.count && !g->status; i++) {
        const bz_layer *layer = schedule->layers.at[i];
        const char *here = g->place = bz_format(g->arena, "layer '%.200s' (%s)", layer->name, layer->type);
        g->origin = bz_origin_union(g->arena, origin, (bz_origin){1, &layer->index});
        (session->refusals && !scope->depth ? survey_layer : lower_layer)(g, scope, layer);
        /* The innermost layer and the outermost few, so that a deep cause stays readable. */
        if (g->status && (scope->depth < 3 || strncmp(bz_error_text(), here, strlen("layer '"))))
            bz_error_wrap(g->status, "%s", here);
    }
    g->origin = origin;
    g->place = place;
}
