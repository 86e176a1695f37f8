/* Runs the recipes that compose.h describes. Their text is ours, so a mistake in it is a bug; what names are bound to
 * comes from the model, and is checked. */
#include "formats/compose.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    bz_composer *c;
    const char *at;
} parser;

static const char name_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

static void sum(parser *p, bz_terms *out);

static bool take(parser *p, char mark) {
    p->at += strspn(p->at, " ");
    return *p->at == mark && p->at++;
}

static const char *take_name(parser *p) {
    p->at += strspn(p->at, " ");
    const int length = (int)strspn(p->at, name_characters);
    p->at += length;
    return bz_format(p->c->scratch, "%.*s", length, p->at - length);
}

static bz_term *unknown(bz_composer *c) { return bz_term_create(c, BZ_NO_TYPE, (bz_shape){-1}); }

static bz_term *concatenate(bz_composer *c, bz_terms parts, bz_type type) {
    bz_terms vectors = {0};
    int64_t count = 0; /* -1 once a part is not constant */
    for (int i = 0; i < parts.count; i++) {
        if (!parts.at[i]) continue;
        bz_term *t = bz_term_cast(c, parts.at[i], type);
        const int64_t size = t->data ? bz_shape_count(&t->shape) : -1;
        count = count < 0 || size < 0 ? -1 : count + size;
        BZ_PUSH(c->scratch, vectors, t->shape.rank == 1 ? t : bz_term_reshape(c, t, (bz_shape){1, {size}}));
    }
    if (vectors.count == 1) return vectors.at[0];
    if (count < 0) {
        bz_bind_list(c, "parts_", vectors);
        return bz_compose(c, "parts_ = Concat(parts_, axis=0)");
    }
    bz_term *whole = bz_term_zeros(c, type, (bz_shape){1, {count}});
    char *to = (char *)whole->data;
    for (int i = 0; i < vectors.count && !c->status; i++)
        to = mempcpy(to, vectors.at[i]->data, (size_t)(vectors.at[i]->shape.dims[0] * bz_type_size(type)));
    return whole;
}

static bz_term *builtin(bz_composer *c, const char *name, bz_terms operands) {
    if (!strcmp(name, "floats")) return concatenate(c, operands, BZ_F32);
    if (!bz_compose_check(c, operands.count == 1 + !strcmp(name, "size"), BZ_INVALID_MODEL,
                          "a list stands where one value belongs"))
        return unknown(c);
    if (!strcmp(name, "size")) {
        const int axis = (int)*(const int64_t *)operands.at[1]->data;
        bz_bind(c, "size_", operands.at[0]);
        bz_term *size = axis == -1 ? bz_compose(c, "size_ = Shape(size_, start=-1)")
                                   : bz_compose(c, "size_ = Shape(size_, start=%d, end=%d)", axis, axis + 1);
        size->type = BZ_I64;
        size->shape = (bz_shape){1, {1}};
        return size;
    }
    assert(!strcmp(name, "int") || !strcmp(name, "real"));
    bz_term *t = bz_term_cast(c, operands.at[0], *name == 'i' ? BZ_I64 : c->type);
    return t->shape.rank ? bz_term_reshape(c, t, (bz_shape){0}) : t;
}

/* Whether names and an equals sign come next. */
static bool assignment_follows(const parser *p, bool several) {
    const char *at = p->at + strspn(p->at, " ");
    do {
        at += strspn(at, name_characters);
        at += strspn(at, several ? ", " : " ");
    } while (several && isalpha((unsigned char)*at));
    return *at == '=';
}

static bz_terms operands_until(parser *p, char end) {
    bz_terms operands = {0};
    while (!assignment_follows(p, false) && !take(p, end)) {
        sum(p, &operands);
        take(p, ',');
    }
    return operands;
}

static bz_term *call(parser *p, const char *name) {
    const bz_terms operands = operands_until(p, ')');
    if (islower((unsigned char)*name)) return builtin(p->c, name, operands);
    bz_term *y = bz_term_layer(p->c, "", name, operands);
    for (bool more = p->at[-1] != ')'; more; more = !take(p, ')')) {
        const char *attribute = take_name(p);
        bz_terms value = {0};
        take(p, '=');
        sum(p, &value);
        if (value.at[0]) bz_term_attribute(p->c, y, attribute, value);
        take(p, ',');
    }
    return y;
}

static bz_term *number(parser *p) {
    char *real_end, *integer_end;
    const double real = strtod(p->at, &real_end);
    const int64_t integer = strtoll(p->at, &integer_end, 10);
    if (real_end == p->at || isalnum((unsigned char)*real_end) || *real_end == '_') return NULL;
    p->at = real_end;
    return integer_end == real_end ? bz_term_ints(p->c, &integer, -1) : bz_term_reals(p->c, &real, -1);
}

static void operand(parser *p, bz_terms *out) {
    bz_composer *c = p->c;
    bz_term *t = number(p);
    if (!t && take(p, '(')) {
        sum(p, out);
        take(p, ')');
        return;
    }
    if (!t && take(p, '[')) t = concatenate(c, operands_until(p, ']'), BZ_I64);
    if (!t && take(p, '\'')) {
        t = bz_term_text(c, take_name(p));
        take(p, '\'');
    }
    const char *name = t ? "_" : take_name(p);
    assert(*name);
    if (!t && take(p, '(')) t = call(p, name);
    const bz_terms named = t ? (bz_terms){0} : bz_named(c, name);
    if (!t && take(p, '!') && !named.count) return;
    if (!t && !take(p, '?') && !named.count && strcmp(name, "_") != 0) {
        bz_compose_check(c, false, BZ_INVALID_MODEL, "'%s' is missing", name);
        t = unknown(c);
    }
    if (!named.count) BZ_PUSH(c->scratch, *out, t);
    for (int i = 0; i < named.count; i++) BZ_PUSH(c->scratch, *out, named.at[i]);
}

/* Operands with either of two signs between them. */
static void chain(parser *p, void (*part)(parser *, bz_terms *), const char *signs, const char *first,
                  const char *second, bz_terms *out) {
    bz_terms terms = {0};
    part(p, &terms);
    while (take(p, signs[0]) || take(p, signs[1])) {
        const char *type = p->at[-1] == signs[0] ? first : second;
        part(p, &terms);
        terms.at[0] = bz_term_layer(p->c, "", type, terms);
        terms.count = 1;
    }
    for (int i = 0; i < terms.count; i++) BZ_PUSH(p->c->scratch, *out, terms.at[i]);
}

static void product(parser *p, bz_terms *out) { chain(p, operand, "*/", "Mul", "Div", out); }
static void sum(parser *p, bz_terms *out) { chain(p, product, "+-", "Add", "Sub", out); }

static bz_term *statement(parser *p) {
    bz_composer *c = p->c;
    bz_names names = {0};
    if (assignment_follows(p, true)) do
            BZ_PUSH(c->scratch, names, take_name(p));
        while (take(p, ',') || !take(p, '='));
    bz_terms values = {0};
    do sum(p, &values);
    while (take(p, ','));
    if (names.count <= 1) bz_bind_list(c, names.count ? names.at[0] : "y", values);
    else values = bz_term_outputs(c, values.at[0], names.count);
    for (int i = 0; names.count > 1 && i < names.count; i++) bz_bind(c, names.at[i], values.at[i]);
    return values.at[0];
}

bz_term *bz_compose(bz_composer *c, const char *format, ...) {
    if (c->status) return unknown(c);
    va_list arguments;
    va_start(arguments, format);
    parser p = {c, bz_vformat(c->scratch, format, arguments)};
    va_end(arguments);
    bz_term *last;
    do last = statement(&p);
    while (take(&p, ';'));
    assert(!*p.at);
    return last;
}
