/* Finds each operator's row, binds its operands, and writes its results. */
#include "formats/paddle/paddle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The next word before one of `marks`, which moves past it; NULL at the end. */
static const char *next_word(bz_composer *c, const char **at, const char *marks) {
    *at += strspn(*at, marks);
    const int length = (int)strcspn(*at, marks);
    *at += length;
    return length ? bz_format(c->scratch, "%.*s", length, *at - length) : NULL;
}

void bz_paddle_add_attribute(bz_composer *c, bz_paddle_op *op, const char *name, bz_terms value) {
    static const char bookkeeping[] = " op_callstack op_device op_namescope op_role op_role_var with_quant_attr "
                                      "struct_name stop_gradient place persistable ";
    if (value.count && !strstr(bookkeeping, bz_format(c->scratch, " %s ", name)))
        BZ_PUSH(c->scratch, op->attributes, (bz_paddle_attribute){name, value});
}

/* Questions about bound names. */

static bool is_filled(bz_terms terms) {
    return terms.count && (!terms.at[0]->data || bz_shape_count(&terms.at[0]->shape));
}

bool bz_paddle_has(const bz_composer *c, const char *name) { return is_filled(bz_named(c, name)); }

bz_term *bz_paddle_term(bz_composer *c, const char *name) { return bz_compose(c, "asked_ = %s", name); }

int bz_paddle_rank(bz_composer *c, const char *name) {
    const int rank = bz_paddle_term(c, name)->shape.rank;
    return bz_compose_check(c, rank >= 0, BZ_INVALID_MODEL, "the rank of '%s' is not declared", name) ? rank : 0;
}

bz_reals bz_paddle_reals(bz_composer *c, const char *name) {
    const bz_terms terms = bz_named(c, name);
    BZ_LIST(double) values = {0};
    for (int i = 0; i < terms.count; i++) {
        const bz_array array = bz_term_array(terms.at[i]);
        if (!bz_compose_check(c, array.data, BZ_UNSUPPORTED, "'%s' must be a constant", name)) break;
        for (int64_t k = 0; k < bz_shape_count(&array.shape); k++)
            BZ_PUSH(c->scratch, values, bz_array_real(&array, k));
    }
    return (bz_reals){values.count, values.at};
}

double bz_paddle_real(bz_composer *c, const char *name) {
    const bz_reals values = bz_paddle_reals(c, name);
    return bz_compose_check(c, values.count, BZ_INVALID_MODEL, "'%s' is missing", name) ? values.at[0] : 0;
}

int bz_paddle_int(bz_composer *c, const char *name) {
    return (int)fmax(fmin(bz_paddle_real(c, name), INT32_MAX), -INT32_MAX);
}

int bz_paddle_axis(bz_composer *c, const char *name) {
    const int axis = bz_paddle_int(c, name), rank = BZ_MAX(bz_paddle_rank(c, "x"), 1);
    if (!bz_compose_check(c, axis >= -rank && axis < rank, BZ_INVALID_MODEL, "'%s' is %d, but there are %d axes", name,
                          axis, rank))
        return 0;
    return axis < 0 ? axis + rank : axis;
}

bool bz_paddle_is(const bz_composer *c, const char *name, const char *text) {
    const bz_terms terms = bz_named(c, name);
    return terms.count && terms.at[0]->text && !strcmp(terms.at[0]->text, text);
}

void bz_paddle_check_choice(bz_composer *c, const char *name, const char *choices) {
    const char *at = choices;
    bool known = !bz_named(c, name).count;
    for (const char *word; !known && (word = next_word(c, &at, " "));) known = bz_paddle_is(c, name, word);
    bz_compose_check(c, known, BZ_INVALID_MODEL, "'%s' must be one of %s", name, choices);
}

bz_term *bz_paddle_count(bz_composer *c, int first, int end) {
    bz_term *t = bz_term_zeros(c, BZ_I64, (bz_shape){1, {BZ_MAX(end - first, 0)}});
    for (int i = first; i < end && !c->status; i++) ((int64_t *)t->data)[i - first] = i;
    return t;
}

/* Operands. */

static bz_terms read_variables(bz_composer *c, bz_paddle_variables variables) {
    bz_terms terms = {0};
    for (int i = 0; i < variables.count; i++) {
        bz_term *t = bz_variable_get(c, variables.at[i]->name);
        if (bz_compose_check(c, t, BZ_INVALID_MODEL, "it reads '%s', which is not computed before it",
                             variables.at[i]->name))
            BZ_PUSH(c->scratch, terms, t);
    }
    return terms;
}

static bz_paddle_variables find_slot(const bz_paddle_slots *slots, const char *name) {
    for (int i = 0; i < slots->count; i++)
        if (slots->at[i].name && !strcasecmp(slots->at[i].name, name)) return slots->at[i].variables;
    return (bz_paddle_variables){0};
}

/* A .json computes in the declared types, even where a value has another: see actual_type(). */
static bz_terms read_operand(bz_composer *c, const bz_paddle_op *op, bz_paddle_variables variables) {
    const bz_terms terms = read_variables(c, variables);
    for (const bz_paddle_type *moves = bz_paddle_tensors; moves->names; moves++)
        if (op->row == moves) return terms;
    for (int i = 0; i < terms.count && !c->status; i++)
        if (!terms.at[i]->data && !terms.at[i]->sequence && variables.at[i]->type)
            terms.at[i] = bz_term_cast(c, terms.at[i], variables.at[i]->type);
    return terms;
}

/* `position` is -1 for what is never an operand of a .json. */
static void bind_operand(bz_composer *c, const bz_paddle_op *op, const char *word, int position) {
    const char *aliases = next_word(c, &word, "="), *at = aliases, *name = next_word(c, &at, "|"), *alias;
    bz_terms found = {0};
    if (op->from_json && position >= 0 && position < op->inputs.count)
        found = read_operand(c, op, op->inputs.at[position].variables);
    for (at = aliases; !found.count && (alias = next_word(c, &at, "|"));)
        found = read_variables(c, find_slot(&op->inputs, alias));
    const bool is_tensor = found.count;
    for (at = aliases; !is_tensor && !is_filled(found) && (alias = next_word(c, &at, "|"));)
        if (bz_named(c, alias).count) found = bz_named(c, alias);
    if (found.count) bz_bind_list(c, name, found);
    else if (*word) bz_compose(c, "%s%s", name, word);
}

static void bind_operands(bz_composer *c, const bz_paddle_op *op) {
    for (int i = 0; i < op->attributes.count; i++)
        bz_bind_list(c, op->attributes.at[i].name, op->attributes.at[i].value);
    const char *at = op->row->operands;
    int position = 0;
    for (const char *word; (word = next_word(c, &at, " "));) {
        if (*word == '/') position = -1;
        else bind_operand(c, op, word, position < 0 ? -1 : position++);
    }
    at = op->row->operands;
    const char *first = next_word(c, &at, " |=/");
    const bz_terms typed = first ? bz_named(c, first) : (bz_terms){0};
    if (!op->row->makes && typed.count && typed.at[0]->type) c->type = typed.at[0]->type;
}

/* Results. */

static void list_results(bz_composer *c, bz_paddle_op *op) {
    const bool in_order = op->from_json || !op->row;
    const char *at = in_order || !op->row->outputs ? "Out" : op->row->outputs, *name = NULL;
    for (int i = 0; in_order ? i < op->outputs.count : (name = next_word(c, &at, " ")) != NULL; i++) {
        const bz_paddle_variables slot = in_order ? op->outputs.at[i].variables : find_slot(&op->outputs, name);
        for (int k = 0; k < slot.count; k++) BZ_PUSH(c->scratch, op->results, slot.at[k]);
        if (!slot.count && op->row) BZ_PUSH(c->scratch, op->results, NULL);
    }
}

bz_term *bz_paddle_write(bz_composer *c, const bz_paddle_variable *v, bz_term *value) {
    bz_term *t = bz_variable_set(c, v->name, value);
    if (t->data) return t;
    t->type = v->type;
    t->shape = v->shape;
    t->sequence = v->is_array;
    return t;
}

/* Paddle declares a few results with the wrong type, and repeats the mistake in each operator that passes one on as
 * `x`. A translation that knows better gives its result a type. */
static bz_type actual_type(bz_composer *c, const bz_paddle_op *op, const bz_term *result, bz_type declared) {
    if (result->type) return result->type;
    const bz_terms x = bz_named(c, "x");
    if (!op->row || op->row->makes || !x.count || x.at[0]->type != c->type) return declared;
    for (int i = 0; i < op->inputs.count; i++) {
        const bz_paddle_variables slot = op->inputs.at[i].variables;
        if (slot.count && slot.at[0]->type == declared && bz_variable_get(c, slot.at[0]->name) == x.at[0])
            return c->type;
    }
    return declared;
}

static void write_results(bz_composer *c, const bz_paddle_op *op) {
    const bz_terms values = bz_named(c, "y");
    for (int i = 0; i < BZ_MIN(values.count, op->results.count) && !c->status; i++) {
        const bz_paddle_variable *v = op->results.at[i];
        bz_term *t = values.at[i];
        if (!v || !t || !bz_compose_check(c, !t->text, BZ_INVALID_MODEL, "its result is a text")) continue;
        if (op->row && op->row->reduces && v->shape.rank == 1 && v->shape.dims[0] == 1)
            t = bz_term_reshape(c, t, (bz_shape){1, {-1}});
        bz_paddle_variable actual = *v;
        actual.type = actual_type(c, op, t, v->type);
        bz_paddle_write(c, &actual, t);
    }
}

/* Operators. */

static const bz_paddle_type *find_row(const char *name) {
    const bz_paddle_type *const tables[] = {bz_paddle_arithmetic, bz_paddle_tensors, bz_paddle_layers,
                                            bz_paddle_detection, bz_paddle_control};
    const size_t length = strlen(name);
    for (int i = 0; i < BZ_COUNT(tables) && length; i++)
        for (const bz_paddle_type *row = tables[i]; row->names; row++)
            for (const char *at = row->names; (at = strstr(at, name)); at++)
                if ((at == row->names || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return row;
    return NULL;
}

static void translate_unknown(bz_composer *c, const bz_paddle_op *op) {
    bz_terms inputs = {0};
    for (int i = 0; i < op->inputs.count; i++) {
        const bz_terms slot = read_variables(c, op->inputs.at[i].variables);
        for (int k = 0; k < slot.count; k++) BZ_PUSH(c->scratch, inputs, slot.at[k]);
        if (!slot.count && op->from_json) BZ_PUSH(c->scratch, inputs, NULL);
    }
    const bz_term *y = bz_term_layer(c, "paddle", op->type, inputs);
    for (int i = 0; i < op->attributes.count; i++)
        bz_term_attribute(c, y, op->attributes.at[i].name, op->attributes.at[i].value);
    bz_bind_list(c, "y", bz_term_outputs(c, y, op->results.count));
}

bool bz_paddle_has_channels_last(const bz_composer *c) {
    static const char *const formats[] = {"NHWC", "NDHWC", "NLC", "NWC"};
    for (int i = 0; i < BZ_COUNT(formats); i++)
        if (bz_paddle_is(c, "data_format", formats[i]) || bz_paddle_is(c, "data_layout", formats[i])) return true;
    return false;
}

static void translate_known(bz_composer *c, const bz_paddle_op *op) {
    bind_operands(c, op);
    const int rank = op->row->spatial && bz_paddle_has_channels_last(c) ? bz_paddle_rank(c, "x") : 0;
    if (rank > 2) {
        bz_bind(c, "axes_", bz_paddle_count(c, 1, rank - 1));
        bz_term *x = bz_compose(c, "x = Transpose(x, perm=[0, %d, axes_])", rank - 1);
        x->type = c->type;
        x->shape.rank = rank;
        for (int i = 0; i < rank; i++) x->shape.dims[i] = -1;
    }
    if (c->status) return;
    if (op->row->translate) op->row->translate(c, op);
    else bz_compose(c, "%s", op->row->recipe);
    if (rank > 2) {
        bz_bind(c, "axes_", bz_paddle_count(c, 2, rank));
        bz_compose(c, "Transpose(y, perm=[0, axes_, 1])");
    }
}

void bz_paddle_translate_block(bz_composer *c, bz_paddle_block block) {
    for (int i = 0; i < block.count && !c->status; i++) {
        bz_paddle_op *op = block.at[i];
        op->row = op->from_json ? NULL : find_row(bz_format(c->scratch, "-%s", op->type));
        if (!op->row) op->row = find_row(op->type);
        list_results(c, op);
        const bz_paddle_variable *first = op->results.count ? op->results.at[0] : NULL;
        bz_compose_layer(c, op->name, first ? first->type : BZ_F32);
        if (!op->row) translate_unknown(c, op);
        else if (bz_compose_check(c, first || op->row->has_blocks, BZ_INVALID_MODEL, "it has no result"))
            translate_known(c, op);
        write_results(c, op);
        if (c->status) bz_error_wrap(c->status, "operator '%s' (%s)", op->name, op->type);
    }
}

/* Inputs and outputs. */

typedef struct {
    int64_t column;
    const bz_paddle_op *op;
} port;
typedef BZ_LIST(port) ports;

static int by_column(const void *a, const void *b) {
    const int64_t first = ((const port *)a)->column, second = ((const port *)b)->column;
    return (first > second) - (first < second);
}

static void add_port(bz_composer *c, const bz_paddle_op *op, const bz_paddle_slots *slots, ports *out) {
    port p = {out->count, op};
    for (int i = 0; i < op->attributes.count; i++) {
        const bz_array value = bz_term_array(op->attributes.at[i].value.at[0]);
        if (!strcmp(op->attributes.at[i].name, "col") && value.data && !value.shape.rank)
            p.column = bz_array_integer(&value, 0);
    }
    if (bz_compose_check(c, slots->count && slots->at[0].variables.count, BZ_INVALID_MODEL,
                         "a %s operator has no variable", op->type))
        BZ_PUSH(c->scratch, *out, p);
}

void bz_paddle_translate(bz_composer *c, const bz_source *source, bz_paddle_variables parameters, bz_paddle_block main,
                         bz_terms *outputs) {
    ports feeds = {0}, fetches = {0};
    bz_paddle_block rest = {0};
    for (int i = 0; i < main.count; i++) {
        bz_paddle_op *op = main.at[i];
        if (!strcmp(op->type, "feed") || !strcmp(op->type, "data")) add_port(c, op, &op->outputs, &feeds);
        else if (!strcmp(op->type, "fetch")) add_port(c, op, &op->inputs, &fetches);
        else BZ_PUSH(c->scratch, rest, op);
    }
    if (!bz_compose_check(c, fetches.count, BZ_INVALID_MODEL,
                          "the program fetches nothing, so it is not an inference model"))
        return;
    if (feeds.count) qsort(feeds.at, (size_t)feeds.count, sizeof(port), by_column);
    qsort(fetches.at, (size_t)fetches.count, sizeof(port), by_column);
    for (int i = 0; i < feeds.count; i++) {
        const bz_paddle_variable *v = feeds.at[i].op->outputs.at[0].variables.at[0];
        bz_variable_input(c, v->name, v->type, bz_source_shape(source, v->name, v->shape));
    }
    bz_paddle_read_parameters(c, source, parameters);
    bz_paddle_translate_block(c, rest);
    for (int i = 0; i < fetches.count && !c->status; i++) {
        const bz_paddle_op *op = fetches.at[i].op;
        bz_compose_layer(c, op->name, BZ_NO_TYPE);
        const bz_terms value = read_variables(c, op->inputs.at[0].variables);
        if (c->status) bz_error_wrap(c->status, "output %d", i);
        else BZ_PUSH(c->scratch, *outputs, op->from_json ? bz_variable_set(c, op->name, value.at[0]) : value.at[0]);
    }
}
