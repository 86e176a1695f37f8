/* Terms, the layers between them, and their names. */
#include "formats/compose.h"

#include <string.h>

enum { OPSET = 20 };

/* A layer, or a body's ports, whose tensors have no names yet. */
typedef struct bz_layer_draft {
    bz_layer *layer;
    bz_body *body;
    bz_terms inputs, outputs;
    bool is_result; /* it has the source layer's own name */
} draft;

bz_composer bz_compose_start(bz_network *network, bz_arena *scratch) {
    BZ_PUSH(&network->arena, network->opsets, (bz_opset){"", OPSET});
    return (bz_composer){network, scratch, .body = &network->main, .source = "", .type = BZ_F32};
}

void bz_compose_layer(bz_composer *c, const char *name, bz_type type) {
    c->source = name;
    c->type = type ? type : BZ_F32;
    c->bound = (bz_table){0};
}

bool bz_compose_check(bz_composer *c, bool holds, bz_status status, const char *format, ...) {
    if (holds || c->status) return !c->status;
    va_list arguments;
    va_start(arguments, format);
    c->status = bz_error(status, "%s", bz_vformat(c->scratch, format, arguments));
    va_end(arguments);
    return false;
}

/* Terms. */

bz_term *bz_term_create(bz_composer *c, bz_type type, bz_shape shape) {
    bz_term *t = BZ_NEW(c->scratch, bz_term, 1);
    *t = (bz_term){type, shape, .name = c->source};
    BZ_PUSH(c->scratch, c->terms, t);
    return t;
}

bz_term *bz_term_zeros(bz_composer *c, bz_type type, bz_shape shape) {
    const int64_t count = bz_shape_count(&shape);
    if (!bz_compose_check(c, count >= 0 && count <= INT32_MAX, BZ_UNSUPPORTED, "a constant has over 2^31 elements"))
        shape = (bz_shape){0};
    bz_term *t = bz_term_create(c, type, shape);
    t->data = bz_arena_alloc(&c->network->arena, (size_t)bz_shape_count(&shape) + 1, (size_t)bz_type_size(type));
    return t;
}

static bz_term *numbers(bz_composer *c, bz_type type, const void *values, int count) {
    bz_term *t = bz_term_zeros(c, type, (bz_shape){count >= 0, {count}});
    if (count) memcpy((void *)t->data, values, (size_t)(bz_shape_count(&t->shape) * bz_type_size(type)));
    t->adapts = type == BZ_F64;
    return t;
}

bz_term *bz_term_ints(bz_composer *c, const int64_t *values, int count) { return numbers(c, BZ_I64, values, count); }
bz_term *bz_term_reals(bz_composer *c, const double *values, int count) { return numbers(c, BZ_F64, values, count); }

bz_term *bz_term_text(bz_composer *c, const char *text) {
    bz_term *t = bz_term_create(c, BZ_NO_TYPE, (bz_shape){0});
    t->text = text;
    return t;
}

static bz_terms list_of(bz_composer *c, bz_term *first, bz_term *second) {
    return (bz_terms){bz_arena_copy(c->scratch, (bz_term *[]){first, second}, 2 * sizeof(bz_term *)), second ? 2 : 1,
                      2};
}

static bz_term *identity(bz_composer *c, bz_term *t) {
    bz_term *y = bz_term_layer(c, "", "Identity", list_of(c, t, NULL));
    y->type = t->type;
    y->shape = t->shape;
    y->sequence = t->sequence;
    return y;
}

bz_term *bz_term_reshape(bz_composer *c, bz_term *t, bz_shape shape) {
    if (!t->data) {
        bz_term *y = bz_term_layer(c, "", "Reshape", list_of(c, t, bz_term_ints(c, shape.dims, shape.rank)));
        y->type = t->type;
        y->shape = shape;
        return y;
    }
    if (!bz_compose_check(c, bz_shape_count(&shape) == bz_shape_count(&t->shape), BZ_INVALID_MODEL,
                          "a constant has the wrong number of elements"))
        return t;
    bz_term *y = bz_term_create(c, t->type, shape);
    y->data = t->data;
    y->adapts = t->adapts;
    y->name = t->name;
    return y;
}

bz_term *bz_term_cast(bz_composer *c, bz_term *t, bz_type type) {
    if (t->type == type) return t;
    if (t->data) {
        bz_term *y = bz_term_zeros(c, type, t->shape);
        if (!c->status) bz_convert(t->type, t->data, type, (void *)y->data, bz_shape_count(&t->shape));
        return y;
    }
    bz_term *y = bz_term_layer(c, "", "Cast", list_of(c, t, NULL));
    bz_term_attribute(c, y, "to", list_of(c, bz_term_ints(c, &(int64_t){type}, -1), NULL));
    y->type = type;
    y->shape = t->shape;
    return y;
}

void bz_bind_list(bz_composer *c, const char *name, bz_terms terms) {
    bz_table_put(c->scratch, &c->bound, name, strlen(name), bz_arena_copy(c->scratch, &terms, sizeof terms));
}

bz_term *bz_bind(bz_composer *c, const char *name, bz_term *term) {
    bz_bind_list(c, name, list_of(c, term, NULL));
    return term;
}

bz_terms bz_named(const bz_composer *c, const char *name) {
    const bz_terms *terms = bz_table_find(&c->bound, name, strlen(name));
    return terms ? *terms : (bz_terms){0};
}

/* Layers. */

static const char *keep(bz_composer *c, const char *text) { return bz_format(&c->network->arena, "%s", text); }

static draft *add_draft(bz_composer *c, bz_terms inputs) {
    draft *d = BZ_NEW(c->scratch, draft, 1);
    BZ_PUSH(c->scratch, c->drafts, d);
    for (int i = 0; i < inputs.count; i++) {
        bz_term *t = inputs.at[i];
        if (t && t->adapts) t = bz_term_cast(c, t, c->type);
        if (t) bz_compose_check(c, !t->text, BZ_INVALID_MODEL, "the text '%s' is no tensor", t->text);
        if (t) t->is_used = true;
        BZ_PUSH(c->scratch, d->inputs, t);
    }
    return d;
}

static bz_terms grow_outputs(bz_composer *c, draft *d, int count) {
    while (d->outputs.count < count) {
        bz_term *t = bz_term_create(c, BZ_NO_TYPE, (bz_shape){-1});
        t->producer = d;
        t->name = d->layer->name;
        t->is_used = true;
        BZ_PUSH(c->scratch, d->outputs, t);
    }
    return d->outputs;
}

bz_term *bz_term_layer(bz_composer *c, const char *domain, const char *type, bz_terms inputs) {
    bz_network *network = c->network;
    while (inputs.count && !inputs.at[inputs.count - 1]) inputs.count--;
    if (!bz_opset_version(&network->opsets, domain)) BZ_PUSH(&network->arena, network->opsets, (bz_opset){domain, 1});
    draft *d = add_draft(c, inputs);
    d->layer =
        bz_body_add_layer(network, c->body, bz_format(c->scratch, "%s/%s", c->source, type), keep(c, type), domain);
    return grow_outputs(c, d, 1).at[0];
}

bz_terms bz_term_outputs(bz_composer *c, const bz_term *output, int count) {
    return output->producer ? grow_outputs(c, output->producer, count) : (bz_terms){0};
}

void bz_term_attribute(bz_composer *c, const bz_term *output, const char *name, bz_terms value) {
    bz_arena *arena = &c->network->arena;
    if (c->status || !value.count) return;
    bz_term *first = value.at[0];
    bz_attribute a = {keep(c, name), .single = value.count == 1 && !first->shape.rank, .count = value.count};
    if (first->body) {
        a.kind = BZ_ATTRIBUTE_BODIES;
        a.bodies = first->body;
    } else if (first->text) {
        const char **strings = BZ_NEW(arena, const char *, value.count);
        for (int i = 0; i < value.count; i++) strings[i] = keep(c, value.at[i]->text ? value.at[i]->text : "");
        a.kind = BZ_ATTRIBUTE_STRINGS;
        a.strings = strings;
    } else if (bz_compose_check(c, first->data, BZ_UNSUPPORTED, "'%s' must be a constant", name)) {
        const bool real = bz_type_is_float(first->type);
        a.kind = real ? BZ_ATTRIBUTE_FLOATS : BZ_ATTRIBUTE_INTS;
        a.count = (int)bz_shape_count(&first->shape);
        if (real) a.floats = bz_term_cast(c, first, BZ_F32)->data;
        else a.ints = bz_term_cast(c, first, BZ_I64)->data;
    }
    BZ_PUSH(arena, output->producer->layer->attributes, a);
}

void bz_compose_ports(bz_composer *c, bz_body *body, bz_terms inputs, bz_terms outputs) {
    bz_body *outer = c->body;
    bz_terms own = {0};
    c->body = body;
    for (int i = 0; i < outputs.count; i++) {
        /* ONNX wants each output to come from a layer of that very body. */
        bz_term *t = outputs.at[i];
        if (body != &c->network->main || !t->producer) {
            const bz_term *from = t;
            t = identity(c, t);
            if (body == &c->network->main && from->data) bz_variable_set(c, from->name, t);
        }
        BZ_PUSH(c->scratch, own, t);
    }
    c->body = outer;
    draft *d = add_draft(c, inputs);
    d->body = body;
    d->outputs = own;
}

/* Variables. */

bz_term *bz_variable_get(const bz_composer *c, const char *name) {
    return bz_table_find(&c->variables, name, strlen(name));
}

void bz_variable_restore(bz_composer *c, const char *name, bz_term *value) {
    bz_term *latest = bz_variable_get(c, name);
    if (latest && !latest->is_input) latest->keeps_name = false;
    if (value) value->keeps_name = true;
    bz_table_put(c->scratch, &c->variables, name, strlen(name), value);
}

bz_term *bz_variable_set(bz_composer *c, const char *name, bz_term *value) {
    bz_term *t = value->adapts ? bz_term_cast(c, value, c->type) : value;
    if (t->is_variable) t = t->data ? bz_term_reshape(c, t, t->shape) : identity(c, t);
    if (t->producer) {
        t->producer->layer->name = c->source;
        t->producer->is_result = true;
    }
    t->name = name;
    t->is_variable = true;
    bz_variable_restore(c, name, t);
    return t;
}

bz_term *bz_variable_input(bz_composer *c, const char *name, bz_type type, bz_shape shape) {
    bz_compose_check(c, *name, BZ_INVALID_MODEL, "an input has no name");
    bz_compose_check(c, !bz_variable_get(c, name), BZ_INVALID_MODEL, "the name of input '%s' is repeated", name);
    bz_term *t = bz_variable_set(c, name, bz_term_create(c, type, shape));
    t->is_input = t->is_used = true;
    return t;
}

/* Names. */

typedef struct {
    bz_table taken;
    int serial;
} namer;

static const char *unique_name(bz_composer *c, namer *n, const char *wanted) {
    const char *name = wanted;
    while (!*name || bz_table_find(&n->taken, name, strlen(name)))
        name = bz_format(c->scratch, "%s#%d", wanted, ++n->serial);
    bz_table_put(c->scratch, &n->taken, name, strlen(name), name);
    return keep(c, name);
}

/* Those with a claim to their names go first. */
static void assign_names(bz_composer *c) {
    namer tensors = {0}, layers = {0};
    for (int claim = 1; claim >= 0; claim--) {
        for (int i = 0; i < c->terms.count; i++) {
            bz_term *t = c->terms.at[i];
            if (t->is_used && t->keeps_name == claim) t->name = unique_name(c, &tensors, t->name);
        }
        for (int i = 0; i < c->drafts.count; i++) {
            const draft *d = c->drafts.at[i];
            if (d->layer && d->is_result == claim) d->layer->name = unique_name(c, &layers, d->layer->name);
        }
    }
}

static void list_terms(bz_arena *arena, bz_terms terms, bz_names *names, bz_ports *ports) {
    for (int i = 0; i < terms.count; i++) {
        const bz_term *t = terms.at[i];
        if (names) BZ_PUSH(arena, *names, t ? t->name : "");
        else BZ_PUSH(arena, *ports, (bz_port){t->name, t->type, t->shape, .sequence = t->sequence});
    }
}

bz_status bz_compose_finish(bz_composer *c, bz_terms outputs) {
    bz_arena *arena = &c->network->arena;
    bz_terms inputs = {0};
    for (int i = 0; i < c->terms.count; i++)
        if (c->terms.at[i]->is_input) BZ_PUSH(c->scratch, inputs, c->terms.at[i]);
    bz_compose_ports(c, &c->network->main, inputs, outputs);
    BZ_TRY(c->status);
    assign_names(c);
    for (int i = 0; i < c->drafts.count; i++) {
        const draft *d = c->drafts.at[i];
        list_terms(arena, d->inputs, d->layer ? &d->layer->inputs : NULL, d->layer ? NULL : &d->body->inputs);
        list_terms(arena, d->outputs, d->layer ? &d->layer->outputs : NULL, d->layer ? NULL : &d->body->outputs);
    }
    for (int i = 0; i < c->terms.count; i++) {
        const bz_term *t = c->terms.at[i];
        if (t->data && t->is_used) BZ_PUSH(arena, c->network->main.weights, (bz_weight){t->name, bz_term_array(t)});
    }
    return BZ_OK;
}
