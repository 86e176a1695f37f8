/* Makes 8-bit products of float ones, from the ranges of the model's tensors.
 *
 * A value is quantised where it is computed, and moves (views, concats, pads, gathers, max pools) then work on its
 * levels. So values that moves connect form a family with one scale and one type. */
#include "graph/provenance.h"
#include "passes/rules.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define LARGEST_E4M3 448.0
enum { LEAST_CHANNELS = 16, LEAST_DEPTH = 32, FEW_ROWS = 32, FEW_WEIGHTS = 1 << 22 };

typedef struct note {
    int uses;
    const char *name; /* one of the tensors that it holds */
    bool has_range;
    bool covered;         /* it has a range, or is moved from values that have */
    bool never_negative;  /* whatever the inputs */
    bool chosen;          /* a product that becomes 8-bit */
    bool wanted;          /* as levels */
    bool leads_to_levels; /* it is wanted, or one short chain of maps leads from it to what is */
    bool exact;           /* some reader needs it as it was */
    struct note *family;  /* another member, or NULL for the one whose fields below stand for all */
    float range;
    bool is_signed, convolved;
    bz_value now, levels;
} note;

typedef struct {
    bz_graph *g;
    bz_quantisation *q;
    bz_arena *arena;
    bz_values order;
    note *notes; /* by id */
} quantiser;

static note *note_of(const quantiser *z, bz_value v) { return &z->notes[v->id]; }

static note *family_of(note *n) {
    while (n->family) n = n->family = n->family->family ? n->family->family : n->family;
    return n;
}

/* The live value that has the same elements. */
static bz_value holder_of(bz_value v) {
    while (bz_replacement_of(v) || (!v->constant && (v->op == BZ_OP_PERMUTE || v->op == BZ_OP_RESHAPE)))
        v = bz_replacement_of(v) ? bz_replacement_of(v) : v->in[0];
    return v;
}

static bool is_candidate(bz_value v) {
    return !v->constant && bz_has_weights(v) && bz_type_of(v->type)->compute == BZ_F32 && v->origin.count;
}

static void read_label(const quantiser *z, const bz_label *label) {
    const float *range = bz_table_find(&z->q->ranges, label->name, strlen(label->name));
    note *n = note_of(z, holder_of(label->value));
    n->name = label->name;
    if (range) n->has_range = true, n->range = fmaxf(n->range, *range);
}

/* An operand that no tensor of the Network holds is named after its reader. So is any norm without its gain, which
 * shows later builds that they may fold gains as this one did. */
static const char *operand_name(const quantiser *z, int layer, bz_table *taken) {
    const char *name = NULL;
    for (int k = 0; !name || bz_table_find(taken, name, strlen(name)); k++)
        name = bz_format(z->g->arena, "%s" BZ_OPERAND_INFIX "%d", z->q->titles[layer], k);
    bz_table_put(z->arena, taken, name, strlen(name), taken);
    return name;
}

/* For calibration each operand gets a label of its own, as a plan may hold a tensor only in that arrangement. */
static void read_ranges(const quantiser *z) {
    bz_graph *g = z->g;
    bz_table taken = {0};
    for (int i = 0; i < g->labels.count; i++)
        if (g->labels.at[i].name) read_label(z, &g->labels.at[i]);
    for (const bz_value *v = z->order.at; v < z->order.at + z->order.count; v++) {
        const bz_value x = is_candidate(*v) ? holder_of((*v)->in[0]) : NULL;
        if (!x) continue;
        bz_label label = {note_of(z, x)->name, (*v)->origin.layers[0], (*v)->type, (*v)->in[0]};
        if (!label.name || x->op == BZ_OP_NORM) label.name = operand_name(z, label.layer, &taken);
        read_label(z, &label);
        if (z->q->names) BZ_PUSH(g->arena, g->labels, label);
    }
}

static bz_layer_bits pin_of(const quantiser *z, bz_value v) {
    bz_layer_bits bits = BZ_BITS_FREE;
    for (int i = 0; i < v->origin.count; i++) bits = BZ_MAX(bits, z->q->pins[v->origin.layers[i]]);
    return bits;
}

/* Thin, depthwise and tiny products are bound by other things than their multiplications. */
static bool pays(bz_graph *g, bz_value v) {
    const int64_t weights = bz_shape_count(&v->in[1]->shape), columns = bz_last_size(v);
    const int64_t rows = bz_dim_hint(g->dims, bz_element_count(g, v)) / columns;
    if (bz_last_size(v->in[0]) < LEAST_CHANNELS || columns < LEAST_CHANNELS || weights / columns < LEAST_DEPTH)
        return false;
    if (v->op == BZ_OP_CONV && v->is.groups != 1) return false;
    const bool has_pixels = v->op == BZ_OP_CONV && rows > bz_dim_hint(g->dims, v->shape.dims[0]);
    return has_pixels || rows > FEW_ROWS || weights >= FEW_WEIGHTS;
}

static bool follows_chosen(const quantiser *z, bz_value v) {
    const bz_value product = bz_product_before(v);
    return product && note_of(z, product)->chosen;
}

/* How many of its first operands the node would take as levels, to give levels itself. */
static int moved_operands(const quantiser *z, bz_value v) {
    if (v->constant || !v->in_count) return 0;
    const bz_value x = v->in[0];
    if (v->op == BZ_OP_CONCAT) return v->in_count;
    if (x->constant) return 0;
    if (v->op == BZ_OP_PAD) return bz_is_number(z->g, v->in[1], 0);
    /* What is computed in floats only to be pooled is cheaper to quantise afterwards. */
    if (bz_is_max_pool(v)) return x->op != BZ_OP_MAP || note_of(z, x)->uses > 1 || follows_chosen(z, x);
    if (v->op != BZ_OP_SLICE && v->op != BZ_OP_GATHER) return bz_op_is_view(v->op);
    return bz_dim_hint(z->g->dims, bz_element_count(z->g, v)) >= bz_dim_hint(z->g->dims, bz_element_count(z->g, x)) / 4;
}

static bool is_never_negative(const quantiser *z, bz_value v) {
    double number;
    if (bz_is_known(v)) return bz_fold_uniform(z->g, v, &number) && number >= 0;
    const int operands = v->op == BZ_OP_GATHER || v->op == BZ_OP_POOL || v->op == BZ_OP_REDUCE ? 1 : v->in_count;
    int known = 0;
    for (int k = 0; k < operands; k++) known += note_of(z, v->in[k])->never_negative;
    if (v->op != BZ_OP_MAP)
        return operands && known == operands && (v->op <= BZ_OP_GATHER || v->op == BZ_OP_POOL || v->op == BZ_OP_REDUCE);
    switch (v->is.fn) {
    case BZ_FN_ABS:
    case BZ_FN_SIGMOID: return true;
    case BZ_FN_MAXIMUM: return known > 0;
    case BZ_FN_CAST: return bz_type_is_float(v->type) && known;
    case BZ_FN_ADD:
    case BZ_FN_MUL:
    case BZ_FN_DIV:
    case BZ_FN_MINIMUM: return known == operands;
    default: return false;
    }
}

static void choose_products(const quantiser *z) {
    for (int i = 0; i < z->order.count; i++) {
        const bz_value v = z->order.at[i];
        note *n = note_of(z, v);
        const int moved = moved_operands(z, v);
        int covered = 0;
        for (int k = 0; k < moved; k++) covered += note_of(z, v->in[k])->covered;
        n->covered = n->has_range || z->q->guesses || (moved && covered == moved);
        n->never_negative = is_never_negative(z, v);
        if (!is_candidate(v) || !(pin_of(z, v) ? pin_of(z, v) == BZ_BITS_8 : pays(z->g, v))) continue;
        if (bz_has_quantised_matrix(z->g, v, &(bz_quantised){0})) continue; /* the model's own levels stand */
        n->chosen = note_of(z, v->in[0])->covered;
        if (n->chosen) BZ_PUSH(z->g->arena, z->q->products, v->origin);
        else BZ_PUSH(z->g->arena, z->q->lacking, v->origin);
    }
}

static void join(note *a, note *b) {
    a = family_of(a), b = family_of(b);
    if (a == b) return;
    b->family = a;
    a->range = fmaxf(a->range, b->range);
    a->is_signed |= b->is_signed, a->convolved |= b->convolved;
}

/* Of a residual sum that ends in levels, the term that another convolution leaves for it; else NULL. */
static bz_value shortcut_of(const quantiser *z, bz_value sum) {
    if (!bz_is_map(sum, BZ_FN_ADD) || !note_of(z, sum)->leads_to_levels || !follows_chosen(z, sum)) return NULL;
    const bz_value term = sum->in[sum->in[1]->depth <= sum->in[0]->depth];
    const bool fits = follows_chosen(z, term) && bz_product_before(term)->op == BZ_OP_CONV &&
                      bz_product_before(term) != bz_product_before(sum);
    return fits && note_of(z, term)->covered && note_of(z, term)->uses == 1 ? term : NULL;
}

static void want(const quantiser *z, bz_value v, bool convolved) {
    note *n = note_of(z, v);
    n->wanted = n->leads_to_levels = true;
    family_of(n)->is_signed |= !n->never_negative;
    family_of(n)->convolved |= convolved;
}

static void pass_wishes_on(const quantiser *z, bz_value v) {
    note *n = note_of(z, v);
    const int moved = moved_operands(z, v);
    const bz_value shortcut = shortcut_of(z, v);
    if (n->chosen) want(z, v->in[0], v->op == BZ_OP_CONV);
    if (shortcut) want(z, shortcut, true);
    for (int k = 0; k < moved && n->wanted; k++) want(z, v->in[k], false), join(n, note_of(z, v->in[k]));
    const bool needs_exact = moved ? n->exact : !n->chosen && (v->op >= BZ_OP_SOFTMAX || pin_of(z, v) > BZ_BITS_8);
    for (int k = 0; k < v->in_count; k++) {
        note *operand = note_of(z, v->in[k]);
        operand->exact |= needs_exact;
        operand->leads_to_levels |= n->leads_to_levels && v->op == BZ_OP_MAP && !n->exact && operand->uses == 1;
    }
}

static bz_type type_of(const quantiser *z, const note *family) {
    return z->q->type == BZ_I8 && !family->is_signed ? BZ_U8 : z->q->type;
}

/* E4M3 has the same precision at any magnitude. So its scale is a power of two that leaves room for twice the range,
 * or 1, which saves a multiplication, if that keeps well clear of the subnormals too. */
static double scale_of(const quantiser *z, const note *family) {
    /* Guesses differ, as true ranges do, lest scales cancel and flatter the speed. */
    const double guess = z->q->guesses ? 8 + (double)((family - z->notes) % 509) / 64 : 1;
    const double range = family->range >= FLT_EPSILON * FLT_EPSILON ? family->range : guess;
    if (z->q->type == BZ_I8) return range / (family->is_signed ? INT8_MAX : UINT8_MAX);
    return range >= 2 && range <= LARGEST_E4M3 / 2 ? 1 : exp2(ceil(log2(2 * range / LARGEST_E4M3)));
}

static bz_value times(bz_graph *g, bz_value x, double factor) { return bz_mul(g, x, bz_real(g, BZ_F32, factor)); }

/* The weights get a scale for each channel. */
static bz_value product_of_levels(const quantiser *z, bz_value v) {
    bz_graph *g = z->g;
    note *x = note_of(z, v->in[0]);
    const bz_value w = bz_cast(g, v->in[1], BZ_F32);
    const bz_value peaks = bz_reduce(g, BZ_FN_MAXIMUM, bz_unary(g, BZ_FN_ABS, w), bz_summed_axes(v));
    const bz_value scales =
        times(g, bz_clamp(g, peaks, 0x1p-80, INFINITY), 1 / (z->q->type == BZ_I8 ? INT8_MAX : LARGEST_E4M3));
    const bz_array *folded = bz_fold(g, scales); /* once, for the weights and the epilogue */
    if (!folded) return v;
    const bz_value in[] = {x->levels, bz_to_levels(g, bz_div(g, w, scales), z->q->type)};
    const bz_value by_channel = times(g, bz_by_channel(g, v, scales), scale_of(z, family_of(x)));
    return bz_cast(g, bz_mul(g, bz_rebuild_as(g, v, in), by_channel), v->type);
}

static bz_value moved_levels(const quantiser *z, bz_value v, int moved) {
    bz_value *in = BZ_NEW(z->arena, bz_value, v->in_count);
    for (int k = 0; k < v->in_count; k++) in[k] = k < moved ? note_of(z, v->in[k])->levels : note_of(z, v->in[k])->now;
    if (v->op == BZ_OP_PAD) in[1] = bz_real(z->g, BZ_F32, 0);
    return bz_rebuild_as(z->g, v, in);
}

/* Around convolutions a value has one form, so its other readers take the levels too. The residual stream of a
 * transformer stays as it is. */
static void rebuild(const quantiser *z, bz_value v) {
    bz_graph *g = z->g;
    note *n = note_of(z, v);
    bz_value *in = BZ_NEW(z->arena, bz_value, v->in_count);
    for (int k = 0; k < v->in_count && !v->constant; k++) in[k] = note_of(z, v->in[k])->now;
    g->origin = v->origin;
    n->now = v->constant ? v : n->chosen ? product_of_levels(z, v) : bz_rebuild(g, v, in);
    if (n->wanted) {
        const note *family = family_of(n);
        const double scale = scale_of(z, family);
        const int moved = moved_operands(z, v);
        if (v->op != BZ_OP_MAP && !moved) g->origin = (bz_origin){0}; /* so that a layer stays in one step */
        n->levels = moved ? moved_levels(z, v, moved)
                          : bz_to_levels(g, times(g, bz_cast(g, n->now, BZ_F32), 1 / scale), type_of(z, family));
        g->origin = (bz_origin){0};
        if (family->convolved && !n->exact && !v->constant) n->now = bz_cast(g, times(g, n->levels, scale), v->type);
    }
    if (n->now != v) bz_note_replacement(v, n->now);
}

static bz_status quantise(bz_arena *arena, void *argument) {
    quantiser *z = argument;
    bz_graph *g = z->g;
    z->arena = arena;
    z->order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    z->notes = BZ_NEW(arena, note, g->node_count);
    read_ranges(z);
    if (!z->q->type) return BZ_OK;
    for (const bz_value *v = z->order.at; v < z->order.at + z->order.count; v++)
        for (int k = 0; k < (*v)->in_count && !(*v)->constant; k++) note_of(z, (*v)->in[k])->uses++;
    for (int i = 0; i < g->outputs.count; i++) note_of(z, g->outputs.at[i])->exact = true;
    choose_products(z);
    for (int i = z->order.count - 1; i >= 0; i--)
        if (!z->order.at[i]->constant) pass_wishes_on(z, z->order.at[i]);
    for (int i = 0; i < z->order.count && !g->status; i++) rebuild(z, z->order.at[i]);
    for (int i = 0; i < g->outputs.count && !g->status; i++) g->outputs.at[i] = note_of(z, g->outputs.at[i])->now;
    g->origin = (bz_origin){0};
    return g->status;
}

bz_status bz_quantise(bz_graph *g, bz_quantisation *q) { return bz_with_arena(quantise, &(quantiser){g, q}); }
