/* What walks through a dim's expression: substitution, text and programs. */
#include "graph/polynomial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { READABLE_LENGTH = 64 };

static void visit(bz_dims *p, bz_dim d, bool into_compiled) {
    bz_dim_entry *e = bz_dim_is_fixed(d) ? NULL : bz_entry_of(p, d);
    if (!e || e->visit == p->visits || (e->compiled && !into_compiled)) return;
    e->visit = p->visits;
    BZ_PUSH(p->arena, p->walk, (int32_t)d);
}

static int compare_ints(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* The numbers of the entries that `d` needs, operands first; valid until the next walk. */
static bz_ints walk(bz_dims *p, bz_dim d, bool into_compiled) {
    p->visits++;
    p->walk.count = 0;
    visit(p, d, into_compiled);
    for (int next = 0; next < p->walk.count; next++) {
        const bz_dim_entry *e = p->entries.at[p->walk.at[next]];
        if (e->op == BZ_DIM_SYMBOL) continue;
        visit(p, e->a, into_compiled);
        visit(p, e->b, into_compiled);
        for (int t = 0; t < e->term_count; t++)
            for (int i = 0; i < e->terms[t].degree; i++) visit(p, bz_dim_handle(e->terms[t].atoms[i]), into_compiled);
    }
    if (p->walk.count) qsort(p->walk.at, (size_t)p->walk.count, sizeof(int), compare_ints);
    return p->walk;
}

/* A way to compute with dims: `operand` gives what an earlier entry came to. */
typedef struct {
    bz_dim (*operand)(void *context, bz_dim handle);
    bz_dim (*apply)(void *context, bz_dim_op op, bz_dim a, bz_dim b);
    void *context;
} algebra;

static bz_dim interpret(const bz_dim_entry *e, algebra in) {
    if (!e->term_count)
        return in.apply(in.context, e->op, bz_dim_is_fixed(e->a) ? e->a : in.operand(in.context, e->a),
                        bz_dim_is_fixed(e->b) ? e->b : in.operand(in.context, e->b));
    bz_dim sum = 0;
    for (const bz_term *t = e->terms; t < e->terms + e->term_count; t++) {
        bz_dim product = t->factor;
        for (int i = 0; i < t->degree; i++) {
            const bz_dim atom = in.operand(in.context, bz_dim_handle(t->atoms[i]));
            product = product == 1 ? atom : in.apply(in.context, BZ_DIM_MUL, product, atom);
        }
        sum = sum == 0 ? product : in.apply(in.context, BZ_DIM_ADD, sum, product);
    }
    return sum;
}

bool bz_dim_uses(const bz_dims *p, bz_dim d, bz_dim symbol) {
    if (bz_dim_is_fixed(d) || bz_dim_is_fixed(symbol)) return false;
    walk((bz_dims *)p, d, true); /* changes only the pool's scratch */
    return bz_entry_of(p, symbol)->visit == p->visits;
}

void bz_dim_symbols(bz_dims *p, bz_dim d, bz_dim_list *symbols) {
    const bz_ints order = walk(p, d, true);
    for (int i = 0; i < order.count; i++) {
        const bz_dim symbol = bz_dim_handle(order.at[i]);
        bool wanted = bz_entry_of(p, symbol)->op == BZ_DIM_SYMBOL;
        for (int k = 0; wanted && k < symbols->count; k++) wanted = symbols->at[k] != symbol;
        if (wanted) BZ_PUSH(p->arena, *symbols, symbol);
    }
}

static bz_dim substituted(void *p, bz_dim d) { return bz_entry_of(p, d)->result; }
static bz_dim simplify(void *p, bz_dim_op op, bz_dim a, bz_dim b) { return bz_dim_apply(p, op, a, b); }

bz_dim bz_dim_substitute(bz_dims *p, bz_dim d, bz_dim symbol, bz_dim value) {
    if (!bz_dim_uses(p, d, symbol)) return d;
    for (int i = 0; i < p->walk.count; i++) {
        const bz_dim own = bz_dim_handle(p->walk.at[i]);
        bz_dim_entry *e = bz_entry_of(p, own);
        if (e->op == BZ_DIM_SYMBOL) e->result = own == symbol ? value : own;
        else e->result = interpret(e, (algebra){substituted, simplify, p});
    }
    return substituted(p, d);
}

static bz_dim value_of(void *values, bz_dim d) { return bz_dim_value(values, d); }
static bz_dim compute(void *values, bz_dim_op op, bz_dim a, bz_dim b) {
    (void)values;
    return bz_dim_compute(op, a, b);
}

const int64_t *bz_dims_values(const bz_dims *p, bz_arena *arena, const bz_dim *symbols, const int64_t *values,
                              int count) {
    int64_t *all = BZ_NEW(arena, int64_t, p->entries.count);
    for (int i = 0; i < p->entries.count; i++) all[i] = p->entries.at[i]->hint;
    for (int i = 0; i < count; i++) all[(uint32_t)symbols[i]] = values[i];
    for (int i = 0; i < p->entries.count; i++)
        if (p->entries.at[i]->op != BZ_DIM_SYMBOL)
            all[i] = interpret(p->entries.at[i], (algebra){value_of, compute, all});
    return all;
}

typedef struct {
    bz_dims *p;
    bz_arena *arena;
    bz_dim_program *program;
} compiler;

static bz_dim compiled(void *context, bz_dim d) { return bz_entry_of(((compiler *)context)->p, d)->compiled; }

static bz_dim emit(void *context, bz_dim_op op, bz_dim a, bz_dim b) {
    compiler *c = context;
    BZ_PUSH(c->arena, *c->program, (bz_dim_instruction){op, a, b});
    return bz_dim_handle(c->program->count - 1);
}

bz_dim bz_dim_compile(bz_dims *p, bz_dim d, bz_arena *arena, bz_dim_program *program) {
    if (bz_dim_is_fixed(d)) return d;
    compiler c = {p, arena, program};
    const bz_ints order = walk(p, d, false);
    for (int i = 0; i < order.count; i++) {
        bz_dim_entry *e = p->entries.at[order.at[i]];
        e->compiled =
            e->op == BZ_DIM_SYMBOL ? emit(&c, e->op, e->low, e->high) : interpret(e, (algebra){compiled, emit, &c});
    }
    return compiled(&c, d);
}

void bz_dim_run(const bz_dim_program *program, int64_t *values) {
    for (int i = 0; i < program->count; i++) {
        const bz_dim_instruction *at = &program->at[i];
        if (at->op != BZ_DIM_SYMBOL)
            values[i] = bz_dim_compute((bz_dim_op)at->op, bz_dim_value(values, at->a), bz_dim_value(values, at->b));
    }
}

typedef struct {
    bz_dims *p;
    bz_text text;
    const char *(*name)(void *context, bz_dim symbol);
    void *context;
} writer;

static void write_dim(writer *w, bz_dim d);

/* Whether a term or a partial sum can pass 32 bits, though the offsets that such sums add up to do not. */
static bool needs_64_bits(const bz_dims *p, const bz_dim_entry *e) {
    double total = 0;
    bool cancels = false;
    for (const bz_term *t = e->terms; t < e->terms + e->term_count; t++) {
        double size = fabs((double)t->factor);
        for (int i = 0; i < t->degree; i++) {
            const bz_dim_entry *atom = p->entries.at[t->atoms[i]];
            size *= fmax(-(double)atom->low, (double)atom->high);
            cancels |= t->factor < 0 || atom->low < 0;
        }
        total += size;
    }
    return total > INT32_MAX && (cancels || total < (double)INT64_MAX);
}

static void write_terms(writer *w, const bz_dim_entry *e) {
    const bool wide = w->name && needs_64_bits(w->p, e);
    if (wide && e->low >= INT32_MIN && e->high <= INT32_MAX) bz_append(&w->text, "(idx)");
    for (const bz_term *t = e->terms; t < e->terms + e->term_count; t++) {
        if (t == e->terms) bz_append(&w->text, t->factor < 0 ? "(-" : "(");
        else bz_append(&w->text, t->factor < 0 ? " - " : " + ");
        const bool numbered = llabs(t->factor) != 1 || !t->degree || wide;
        if (numbered) bz_append(&w->text, wide ? "%lldll" : "%lld", llabs(t->factor));
        for (int i = 0; i < t->degree; i++) {
            if (i || numbered) bz_append(&w->text, " * ");
            write_dim(w, bz_dim_handle(t->atoms[i]));
        }
    }
    bz_append(&w->text, ")");
}

static void write_operation(writer *w, const bz_dim_entry *e) {
    static const char *const spellings[][2] = {[BZ_DIM_ADD] = {"", " + "},
                                               [BZ_DIM_MUL] = {"", " * "},
                                               [BZ_DIM_DIV] = {"floor_div", ", "},
                                               [BZ_DIM_MIN] = {"min", ", "},
                                               [BZ_DIM_MAX] = {"max", ", "}};
    const bool plain = e->op == BZ_DIM_DIV && bz_dim_low(w->p, e->a) >= 0 && bz_dim_low(w->p, e->b) > 0;
    const char *cast = w->name && (e->op == BZ_DIM_MIN || e->op == BZ_DIM_MAX) ? "(idx)" : "";
    bz_append(&w->text, "%s(%s", plain ? "" : spellings[e->op][0], cast);
    write_dim(w, e->a);
    bz_append(&w->text, "%s%s", plain ? " / " : spellings[e->op][1], cast);
    write_dim(w, e->b);
    bz_append(&w->text, ")");
}

static void write_dim(writer *w, bz_dim d) {
    const bz_dim_entry *e = bz_dim_is_fixed(d) ? NULL : bz_entry_of(w->p, d);
    if (d == INT64_MIN) bz_append(&w->text, "(-%" PRId64 " - 1)", INT64_MAX);
    else if (!e) bz_append(&w->text, d < 0 ? "(%" PRId64 ")" : "%" PRId64, d);
    else if (!w->name && e->length > READABLE_LENGTH) bz_append(&w->text, "(...)");
    else if (e->op == BZ_DIM_SYMBOL) bz_append(&w->text, "%s", w->name ? w->name(w->context, d) : e->name);
    else if (e->term_count) write_terms(w, e);
    else write_operation(w, e);
}

const char *bz_dim_text(bz_dims *p, bz_dim d, const char *(*name)(void *context, bz_dim symbol), void *context) {
    writer w = {p, {.arena = p->arena}, name, context};
    write_dim(&w, d);
    return w.text.chars;
}

int64_t bz_dim_length(const bz_dims *p, bz_dim d) { return bz_dim_is_fixed(d) ? 0 : bz_entry_of(p, d)->length; }

const char *bz_shape_text(bz_dims *p, const bz_shape *shape) {
    writer w = {p, {.arena = p->arena}};
    for (int i = 0; i < shape->rank; i++) {
        if (i) bz_append(&w.text, "x");
        if (bz_dim_is_fixed(shape->dims[i])) bz_append(&w.text, "%" PRId64, shape->dims[i]);
        else write_dim(&w, shape->dims[i]);
    }
    return shape->rank > 0 ? w.text.chars : "scalar";
}
