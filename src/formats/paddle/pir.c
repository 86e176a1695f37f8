/* A .json: Paddle 3's PIR. Its values become variables, and its lists of tensors slots. */
#include "base/json.h"
#include "formats/paddle/paddle.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    bz_composer *c;
    bz_table values; /* bz_paddle_variables, by id */
    bz_paddle_variables parameters;
    int op_count, depth;
} reader;

#define EACH(item, array)                                                \
    for (size_t i = 0; i < json_array_size(array) && !r->c->status; i++) \
        for (const json_t *item = json_array_get(array, i); item; item = NULL)

static const json_t *at(const json_t *object, const char *key) { return json_object_get(object, key); }
static const char *text_of(const json_t *value) { return json_is_string(value) ? json_string_value(value) : ""; }

/* "1.conv2d" without its dialect. */
static const char *kind_of(const json_t *object) {
    const char *kind = text_of(at(object, "#")), *dot = strchr(kind, '.');
    return dot ? dot + 1 : kind;
}

static void add_variable(reader *r, const json_t *type, const char *name, bz_paddle_variables *out) {
    const json_t *parts = at(type, "D"), *dims = json_array_get(parts, 1);
    bz_paddle_variable *v = BZ_NEW(r->c->scratch, bz_paddle_variable, 1);
    *v = (bz_paddle_variable){name, .shape.rank = -1};
    BZ_PUSH(r->c->scratch, *out, v);
    v->type = bz_paddle_element_type(-1, kind_of(json_array_get(parts, 0)));
    v->is_array = !strcmp(kind_of(type), "t_dense_tensor_array");
    if (strcmp(kind_of(type), "t_dtensor") != 0) return;
    if (json_array_size(dims) <= BZ_MAX_RANK) v->shape.rank = (int)json_array_size(dims);
    for (int i = 0; i < v->shape.rank; i++)
        v->shape.dims[i] = BZ_MAX(json_integer_value(json_array_get(dims, (size_t)i)), -1);
}

/* A result has its id under "%", and a block's argument under "#". */
static json_int_t id_of(const json_t *value) { return json_integer_value(at(value, at(value, "%") ? "%" : "#")); }

static void define(reader *r, const json_t *value, bz_paddle_variables variables) {
    const json_int_t id = id_of(value);
    if (id)
        bz_table_put(r->c->scratch, &r->values, &id, sizeof id,
                     bz_arena_copy(r->c->scratch, &variables, sizeof variables));
}

static bz_paddle_slot declare(reader *r, const json_t *value, const char *name) {
    const json_t *type = at(value, "TT");
    bz_paddle_slot slot = {0};
    if (strcmp(kind_of(type), "t_vec") != 0) add_variable(r, type, name, &slot.variables);
    else EACH(element, at(type, "D"))
    add_variable(r, element, bz_format(r->c->scratch, "%s.%zu", name, i), &slot.variables);
    define(r, value, slot.variables);
    return slot;
}

static bz_paddle_slots read_operands(reader *r, const json_t *op) {
    bz_paddle_slots slots = {0};
    EACH(value, at(op, "I")) {
        const json_int_t id = id_of(value);
        const bz_paddle_variables *found = bz_table_find(&r->values, &id, sizeof id);
        bz_compose_check(r->c, found || !id, BZ_INVALID_MODEL,
                         "operator %s reads the value %lld, which nothing defines", kind_of(op), id);
        BZ_PUSH(r->c->scratch, slots, (bz_paddle_slot){NULL, found ? *found : (bz_paddle_variables){0}});
    }
    return slots;
}

static bz_paddle_variables joined(reader *r, bz_paddle_slots slots) {
    enum { LONGEST = 1 << 16 };
    bz_paddle_variables all = {0};
    for (int i = 0; i < slots.count; i++) {
        const bz_paddle_variables part = slots.at[i].variables;
        if (!bz_compose_check(r->c, all.count + part.count <= LONGEST, BZ_UNSUPPORTED, "a list has over %d tensors",
                              LONGEST))
            break;
        for (int k = 0; k < part.count; k++) BZ_PUSH(r->c->scratch, all, part.at[k]);
    }
    return all;
}

/* The number or string inside an attribute, or an element of one. */
static const json_t *bare(const json_t *value) {
    if (at(value, "VD")) return at(value, "VD");
    const json_t *inner = json_is_object(value) ? at(value, "D") : value;
    return strcmp(kind_of(value), "a_scalar") ? inner : json_array_get(inner, 1);
}

static bz_terms read_value(reader *r, const json_t *attribute) {
    bz_composer *c = r->c;
    const json_t *whole = bare(attribute);
    const int count = json_is_array(whole) ? (int)json_array_size(whole) : 1;
    int64_t *ints = BZ_NEW(c->scratch, int64_t, count);
    double *reals = BZ_NEW(c->scratch, double, count);
    bz_terms terms = {0};
    bool real = false;
    for (int i = 0; i < count; i++) {
        const json_t *element = json_is_array(whole) ? json_array_get(whole, (size_t)i) : attribute,
                     *value = bare(element);
        const bool special = at(element, "VD");
        ints[i] = json_integer_value(value) + json_is_true(value);
        reals[i] = special               ? strtod(text_of(value), NULL)
                   : json_is_real(value) ? json_real_value(value)
                                         : (double)ints[i];
        real |= special || json_is_real(value);
        if (json_is_string(value) && !special) BZ_PUSH(c->scratch, terms, bz_term_text(c, text_of(value)));
    }
    const int length = json_is_array(whole) ? count : -1;
    if (!terms.count)
        BZ_PUSH(c->scratch, terms, real ? bz_term_reals(c, reals, length) : bz_term_ints(c, ints, length));
    return terms;
}

static void add_assignment(reader *r, bz_paddle_block *block, bz_paddle_variables to, bz_paddle_variables from) {
    bz_arena *scratch = r->c->scratch;
    if (!bz_compose_check(r->c, to.count == from.count, BZ_INVALID_MODEL, "%d values are given for %d", from.count,
                          to.count) ||
        !to.count)
        return;
    bz_paddle_op *op = BZ_NEW(scratch, bz_paddle_op, 1);
    *op = (bz_paddle_op){to.at[0]->name, "assign", true};
    BZ_PUSH(scratch, op->inputs, (bz_paddle_slot){NULL, from});
    BZ_PUSH(scratch, op->outputs, (bz_paddle_slot){NULL, to});
    BZ_PUSH(scratch, *block, op);
}

static bz_paddle_block read_block(reader *r, const json_t *block, bz_paddle_variables yielded);

static const json_t *first_block(const json_t *owner, size_t region) {
    return json_array_get(at(json_array_get(at(owner, "regions"), region), "blocks"), 0);
}

/* The condition and the block's arguments are variables that the loop writes again and again. */
static void read_while(reader *r, const json_t *from, bz_paddle_op *op, bz_paddle_block *out) {
    bz_arena *scratch = r->c->scratch;
    const bz_paddle_variables first = joined(r, op->inputs), results = joined(r, op->outputs);
    if (!bz_compose_check(r->c, first.count, BZ_INVALID_MODEL, "a loop has no condition")) return;
    bz_paddle_variable *condition = bz_arena_copy(scratch, first.at[0], sizeof *condition);
    condition->name = bz_format(scratch, "%s.condition", op->name);
    bz_paddle_variables state = {0};
    BZ_PUSH(scratch, state, condition);
    EACH(argument, at(first_block(from, 0), "args")) {
        const bz_paddle_slot slot = declare(r, argument, bz_format(scratch, "%s.argument%zu", op->name, i));
        if (slot.variables.count) BZ_PUSH(scratch, state, slot.variables.at[0]);
    }
    add_assignment(r, out, state, first);
    op->blocks[0] = read_block(r, first_block(from, 0), state);
    op->inputs.at[0].variables = (bz_paddle_variables){state.at, 1};
    op->outputs.count = 0;
    BZ_PUSH(scratch, *out, op);
    add_assignment(r, out, results, (bz_paddle_variables){state.at + 1, state.count - 1});
}

static void read_parameter(reader *r, const json_t *from) {
    const json_t *persistable = json_array_get(at(from, "OA"), 0);
    const bz_paddle_slot slot = declare(r, at(from, "O"), text_of(json_array_get(at(from, "A"), 3)));
    if (slot.variables.count && (!persistable || json_is_true(persistable) || json_integer_value(persistable)))
        BZ_PUSH(r->c->scratch, r->parameters, slot.variables.at[0]);
}

static void read_op(reader *r, const json_t *from, bz_paddle_block *out) {
    bz_arena *scratch = r->c->scratch;
    const char *kind = kind_of(from);
    const int length = (int)strlen(kind), in_place = length && kind[length - 1] == '_';
    const bool is_port = !strcmp(kind, "data") || !strcmp(kind, "feed") || !strcmp(kind, "fetch");
    bz_paddle_op *op = BZ_NEW(scratch, bz_paddle_op, 1);
    *op = (bz_paddle_op){.type = bz_format(scratch, "%.*s", length - in_place, kind), true, read_operands(r, from)};
    op->name = bz_format(scratch, "%s_%d", op->type, r->op_count++);
    EACH(attribute, at(from, "A")) {
        const char *name = text_of(at(attribute, "N"));
        if (is_port && !strcmp(name, "name")) op->name = text_of(bare(at(attribute, "AT")));
        bz_paddle_add_attribute(r->c, op, name, read_value(r, at(attribute, "AT")));
    }
    EACH(result, at(from, "O"))
    BZ_PUSH(scratch, op->outputs, declare(r, result, i ? bz_format(scratch, "%s.%zu", op->name, i) : op->name));
    if (!strcmp(kind, "while")) {
        read_while(r, from, op, out);
        return;
    }
    for (int i = 0; i < 2 && !strcmp(kind, "if"); i++)
        op->blocks[i] = read_block(r, first_block(from, (size_t)i), joined(r, op->outputs));
    BZ_PUSH(scratch, *out, op);
    if (in_place && op->inputs.count && op->outputs.count && strcmp(kind, "batch_norm_") != 0 &&
        strcmp(kind, "rnn_") != 0)
        add_assignment(r, out, op->inputs.at[!strcmp(kind, "assign_out_") && op->inputs.count > 1].variables,
                       op->outputs.at[0].variables);
}

/* The built-in operators that only pack and unpack lists. Returns false for any other. */
static bool read_packing(reader *r, const json_t *op) {
    const char *kind = text_of(at(op, "#"));
    const bool packs = !strcmp(kind, "0.combine"), picks = !strcmp(kind, "0.slice");
    if (!packs && !picks && strcmp(kind, "0.split") != 0) return false;
    const bz_paddle_variables list = joined(r, read_operands(r, op));
    size_t first = 0;
    EACH(attribute, at(op, "A"))
    if (picks && !strcmp(text_of(at(attribute, "N")), "index"))
        first = (size_t)json_integer_value(bare(at(attribute, "AT")));
    EACH(result, at(op, "O")) {
        if (packs) define(r, result, list);
        else if (first + i < (size_t)list.count) define(r, result, (bz_paddle_variables){list.at + first + i, 1});
    }
    return true;
}

/* `yielded` are the variables that the block's results go to. */
static bz_paddle_block read_block(reader *r, const json_t *from, bz_paddle_variables yielded) {
    bz_paddle_block block = {0};
    bz_compose_check(r->c, r->depth++ <= BZ_MAX_NESTING, BZ_UNSUPPORTED, "blocks are nested more than %d deep",
                     BZ_MAX_NESTING);
    EACH(op, at(from, "ops")) {
        if (!strcmp(kind_of(op), "p")) read_parameter(r, op);
        else if (!strcmp(kind_of(op), "yield")) add_assignment(r, &block, yielded, joined(r, read_operands(r, op)));
        else if (!read_packing(r, op)) read_op(r, op, &block);
    }
    r->depth--;
    return block;
}

void bz_paddle_read_pir(bz_composer *c, const bz_source *source, bz_terms *outputs) {
    const char *text = source->model.data, *start = memchr(text, '{', source->model.size);
    const bz_bytes object = {start, source->model.size - (size_t)(start - text)};
    const json_t *root;
    if ((c->status = bz_json_parse(c->scratch, object, BZ_INVALID_MODEL, &root))) return;
    reader r = {c};
    const bz_paddle_block main = read_block(&r, first_block(at(root, "program"), 0), (bz_paddle_variables){0});
    bz_paddle_translate(c, source, r.parameters, main, outputs);
}
