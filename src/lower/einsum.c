/* Einsum, as diagonals, sums and matrix products of the operands from left to right. */
#include "lower/formula.h"

#include <ctype.h>
#include <string.h>

/* Labels are the letters in ASCII order, then the axes of the ellipsis, aligned at the right. A set is a mask. */
enum { LETTERS = 52, LABELS = LETTERS + BZ_MAX_RANK };
typedef uint64_t label_set;
_Static_assert(LABELS <= 64, "a label_set has a bit for each label");

typedef struct {
    bz_value x;
    int count, labels[BZ_MAX_RANK];
} term;

static label_set only(int label) { return (label_set)1 << label; }

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->count; i++) set |= only(t->labels[i]);
    return set;
}

static int axis_of(const term *t, int label) {
    for (int i = 0; i < t->count; i++)
        if (t->labels[i] == label) return i;
    return -1;
}

static void add_label(bz_graph *g, term *t, int label) {
    if (bz_rank_fits(g, t->count + 1)) t->labels[t->count++] = label;
}

static void add_labels(bz_graph *g, term *t, const term *from, label_set chosen) {
    for (int i = 0; i < from->count; i++)
        if (chosen & only(from->labels[i])) add_label(g, t, from->labels[i]);
}

static void add_ellipsis(bz_graph *g, term *t, int rank) {
    for (int label = LABELS - rank; label < LABELS; label++) add_label(g, t, label);
}

static term parse_term(bz_graph *g, const char *text, size_t length, int ellipsis_rank) {
    term t = {0};
    for (size_t i = 0; i < length && !g->status; i++) {
        char c = text[i];
        if (c >= 'A' && c <= 'Z') add_label(g, &t, c - 'A');
        else if (c >= 'a' && c <= 'z') add_label(g, &t, c - 'a' + LETTERS / 2);
        else if (bz_expect(g, !strncmp(text + i, "...", 3), "the equation is malformed")) {
            add_ellipsis(g, &t, ellipsis_rank);
            i += 2;
        }
    }
    return t;
}

static const char *without_spaces(bz_graph *g, const char *text) {
    char *copy = BZ_NEW(g->arena, char, strlen(text) + 1), *end = copy;
    for (; *text; text++)
        if (!isspace((unsigned char)*text)) *end++ = *text;
    return copy;
}

/* Fills in a term for each input, and returns the output's. */
static term parse_equation(bz_graph *g, const bz_lowering *n, term *terms) {
    const char *text = without_spaces(g, bz_attribute_string(g, n, "equation", "?"));
    int uses[LABELS] = {0}, widest = 0;
    for (int i = 0; i < n->in_count && bz_expect(g, n->in[i], "input %d is missing", i); i++) {
        if (i && !bz_expect(g, *text++ == ',', "the equation has too few operands")) break;
        size_t length = strcspn(text, ",-");
        int rank = n->in[i]->shape.rank, spare = BZ_MAX(rank - parse_term(g, text, length, 0).count, 0);
        terms[i] = parse_term(g, text, length, spare);
        terms[i].x = n->in[i];
        bz_expect(g, terms[i].count == rank, "input %d has rank %d, unlike in the equation", i, rank);
        for (int j = 0; j < terms[i].count; j++) uses[terms[i].labels[j]]++;
        widest = BZ_MAX(widest, spare);
        text += length;
    }
    term result = {0};
    if (g->status) return result;
    if (!strncmp(text, "->", 2)) result = parse_term(g, text + 2, strlen(text + 2), widest);
    else if (bz_expect(g, !*text, "the equation has too many operands")) {
        add_ellipsis(g, &result, widest);
        for (int label = 0; label < LETTERS; label++)
            if (uses[label] == 1) add_label(g, &result, label);
    }
    for (int i = 0; i < result.count; i++)
        bz_expect(g, uses[result.labels[i]] && axis_of(&result, result.labels[i]) == i,
                  "an output label is repeated, or belongs to no input");
    return result;
}

static bz_shape shape_of(const term *t, const bz_dim *sizes) {
    bz_shape shape = {t->count};
    for (int i = 0; i < t->count; i++) shape.dims[i] = sizes[t->labels[i]];
    return shape;
}

/* The term without the axes that broadcast, and with one axis for each label. */
static term simplified(bz_graph *g, const term *t, const bz_dim *sizes) {
    term simple = {0};
    bz_indexing diagonal = {0};
    int64_t dropped = 0;
    int rank = 0;
    for (int i = 0; i < t->count; i++) {
        int label = t->labels[i];
        if (t->x->shape.dims[i] != sizes[label] && bz_decide_equal(g, t->x->shape.dims[i], 1)) {
            dropped |= 1 << i;
            continue;
        }
        if (axis_of(&simple, label) < 0) add_label(g, &simple, label);
        diagonal.from[rank++] = axis_of(&simple, label);
    }
    bz_shape shape = shape_of(&simple, sizes);
    simple.x = bz_drop_axes(g, t->x, dropped);
    if (rank > simple.count) simple.x = bz_gather(g, simple.x, &diagonal, NULL, &shape);
    return simple;
}

static term summed_except(bz_graph *g, const term *t, label_set kept) {
    term sum = {0};
    int64_t axes = 0;
    add_labels(g, &sum, t, kept);
    for (int i = 0; i < t->count; i++) axes |= (int64_t)(axis_of(&sum, t->labels[i]) < 0) << i;
    sum.x = bz_drop_axes(g, bz_reduce(g, BZ_FN_ADD, t->x, axes), axes);
    return sum;
}

/* The term's value with its axes in the order of `like`, which may have further labels. */
static bz_value ordered(bz_graph *g, const term *t, const term *like) {
    int64_t order[BZ_MAX_RANK] = {0};
    for (int i = 0, count = 0; i < like->count; i++)
        if (axis_of(t, like->labels[i]) >= 0) order[count++] = axis_of(t, like->labels[i]);
    return bz_permute(g, t->x, order);
}

/* The term as a stack of matrices. `leader` orders the labels that both operands have. */
static bz_value as_matrices(bz_graph *g, const term *t, const term *leader, const label_set groups[3],
                            const bz_dim *sizes) {
    term order = {0};
    bz_shape shape = {0};
    for (int i = 0; i < 3; i++) {
        int first = order.count;
        add_labels(g, &order, groups[i] & labels_of(leader) ? leader : t, groups[i]);
        bz_shape all = shape_of(&order, sizes);
        if (i == 0) shape = all;
        else if (bz_rank_fits(g, shape.rank + 1))
            shape.dims[shape.rank++] = bz_dim_product(g->dims, all.dims + first, all.rank - first);
    }
    return bz_reshape(g, ordered(g, t, &order), &shape);
}

static term contract(bz_graph *g, term a, term b, label_set needed, const bz_dim *sizes) {
    a = summed_except(g, &a, needed | labels_of(&b));
    b = summed_except(g, &b, needed | labels_of(&a));
    label_set shared = labels_of(&a) & labels_of(&b), batch = shared & needed, inner = shared & ~needed;
    label_set rows = labels_of(&a) & ~shared, columns = labels_of(&b) & ~shared;
    bz_value left = as_matrices(g, &a, &a, (label_set[]){batch, rows, inner}, sizes);
    bz_value right = as_matrices(g, &b, &a, (label_set[]){batch, inner, columns}, sizes);
    term product = {0};
    add_labels(g, &product, &a, batch);
    add_labels(g, &product, &a, rows);
    add_labels(g, &product, &b, columns);
    bz_shape shape = shape_of(&product, sizes);
    product.x = bz_reshape(g, inner ? bz_matmul(g, left, right) : bz_mul(g, left, right), &shape);
    return product;
}

static void einsum(bz_graph *g, bz_lowering *n) {
    term *terms = BZ_NEW(g->arena, term, n->in_count), result = parse_equation(g, n, terms);
    if (g->status) return;
    bz_dim sizes[LABELS];
    for (int label = 0; label < LABELS; label++) sizes[label] = 1;
    label_set *needed_after = BZ_NEW(g->arena, label_set, n->in_count), needed = labels_of(&result);
    for (int i = n->in_count - 1; i >= 0; i--) {
        needed_after[i] = needed;
        needed |= labels_of(&terms[i]);
        for (int j = 0; j < terms[i].count; j++) {
            const bz_dim *own = terms[i].x->shape.dims;
            bz_require_equal(g, own[axis_of(&terms[i], terms[i].labels[j])], own[j],
                             "the axes of a diagonal differ in size");
            bz_dim *size = &sizes[terms[i].labels[j]];
            *size = bz_common_shape(g, BZ_SHAPE(*size), BZ_SHAPE(own[j])).dims[0];
        }
    }
    term total = simplified(g, &terms[0], sizes);
    for (int i = 1; i < n->in_count && !g->status; i++)
        total = contract(g, total, simplified(g, &terms[i], sizes), needed_after[i], sizes);
    total = summed_except(g, &total, labels_of(&result));
    bz_shape shape = shape_of(&result, sizes);
    n->out[0] = bz_reshape(g, ordered(g, &total, &result), &shape);
}

const bz_layer_type bz_einsum_layers[] = {
    {"Einsum", 12, {1, -1}, einsum},
    {0},
};
