/* Decides which stored f32 values are kept in fewer bits.
 *
 * A value with levels is kept in their type, which loses nothing, unless it would only be converted again.
 *
 * Operands that a tactic wants narrow are kept so. So is what follows from narrow values by moves, pools, norms and
 * maps that keep their magnitude: a bias, an activation, a residual sum. A square, an exponential, or a sum with a huge
 * mask or with a wide value stays wide, as does a sum with a coordinate or other offset that would take up the digits.
 * Magnitudes are judged by intervals, taking a narrow value to lie within USUAL. */
#include "graph/fold.h"
#include "plan/phases.h"

#include <math.h>

#define USUAL 1000.0
#define NORMED 32.0
#define LARGEST_OFFSET 32.0
enum { MOST_CONSTANT_ELEMENTS = 1 << 22 };

typedef struct {
    double low, high;
    bool from_narrow;
    double offset; /* how much of its magnitude may come from terms that are not narrow */
} interval;

typedef struct {
    bool levels_reader, narrow_reader, wide_reader, pinned, output; /* directly, or through moves */
    bool quantised; /* which needs no more digits than a narrow reader does */
    bool divisor;   /* of a quotient that may be of ordinary size however large this is */
    interval range;
} usage;

static const interval UNKNOWN = {-INFINITY, INFINITY, false};

static bool moves(bz_value user, int operand) {
    if (bz_op_is_view(user->op) || user->op == BZ_OP_CONCAT) return true;
    return operand == 0 && (user->op == BZ_OP_PAD || user->op == BZ_OP_GATHER ||
                            (user->op == BZ_OP_POOL && user->is.fn == BZ_FN_MAXIMUM));
}

/* Whether the node rounds to levels, or scales for one that does. */
static bool quantises(bz_value v, const usage *u) {
    if (v->op != BZ_OP_MAP) return false;
    return v->levels || (u->quantised && v->in_count == 2 && bz_view_source(v->in[1])->constant);
}

static void note_readers(const bz_planner *p, bz_value user, usage *usages) {
    usage *own = &usages[user->id];
    own->output |= bz_note_of(p, user)->outputs > 0;
    own->pinned |= bz_is_wide(p, user);
    for (int k = 0; k < user->in_count && !user->constant; k++) {
        usage *u = &usages[user->in[k]->id];
        u->pinned |= moves(user, k) ? own->pinned : bz_is_wide(p, user);
        const bool carries = moves(user, k) || bz_is_map(user, BZ_FN_ADD);
        u->divisor |= carries ? own->divisor : bz_is_map(user, BZ_FN_DIV) && k == 1;
        const bz_type asked = bz_operand_need_of(p, user, k).type;
        if (asked) *(asked == p->narrow ? &u->narrow_reader : &u->levels_reader) = true;
        else if (quantises(user, own)) u->quantised = u->wide_reader = true;
        else if (!moves(user, k)) u->wide_reader = true;
        else {
            u->levels_reader |= own->levels_reader, u->narrow_reader |= own->narrow_reader;
            u->wide_reader |= own->wide_reader, u->output |= own->output;
        }
    }
}

static interval constant_range(bz_planner *p, bz_value v) {
    while (v->op == BZ_OP_BROADCAST || v->op == BZ_OP_RESHAPE || v->op == BZ_OP_PERMUTE) v = v->in[0];
    const int64_t count = bz_shape_count(&v->shape);
    const bz_array *data = count <= MOST_CONSTANT_ELEMENTS ? bz_fold(p->g, v) : NULL;
    if (!data) return UNKNOWN;
    interval range = {INFINITY, -INFINITY, false};
    for (int64_t i = 0; i < count; i++) {
        const double x = bz_array_real(data, i);
        range.low = fmin(range.low, x), range.high = fmax(range.high, x);
    }
    return range;
}

static interval operand_range(bz_planner *p, bz_value v, const usage *usages) {
    return v->constant ? constant_range(p, v) : usages[v->id].range;
}

static interval join(interval a, interval b) {
    return (interval){fmin(a.low, b.low), fmax(a.high, b.high), a.from_narrow || b.from_narrow,
                      fmax(a.offset, b.offset)};
}

static double magnitude(interval x) { return fmax(fabs(x.low), fabs(x.high)); }

static interval map_bounds(bz_fn fn, interval a, interval b) {
    const bool narrow = a.from_narrow || b.from_narrow;
    switch (fn) {
    case BZ_FN_ADD: return (interval){a.low + b.low, a.high + b.high, narrow};
    case BZ_FN_SUB: return (interval){a.low - b.high, a.high - b.low, narrow};
    case BZ_FN_MUL: return (interval){-magnitude(a) * magnitude(b), magnitude(a) * magnitude(b), narrow};
    case BZ_FN_DIV: return b.low > 0 ? (interval){-magnitude(a) / b.low, magnitude(a) / b.low, narrow} : UNKNOWN;
    case BZ_FN_MINIMUM: return (interval){fmin(a.low, b.low), fmin(a.high, b.high), narrow};
    case BZ_FN_MAXIMUM: return (interval){fmax(a.low, b.low), fmax(a.high, b.high), narrow};
    case BZ_FN_WHERE: return join(a, b);
    case BZ_FN_NEG:
    case BZ_FN_ABS:
    case BZ_FN_GELU: return (interval){-magnitude(a), magnitude(a), narrow};
    case BZ_FN_SIGMOID:
    case BZ_FN_TANH:
    case BZ_FN_ERF: return (interval){-1, 1, narrow};
    default: return UNKNOWN;
    }
}

static double offset_of(interval term) { return term.from_narrow ? term.offset : magnitude(term); }

static interval map_range(bz_planner *p, bz_value v, const usage *usages) {
    const int first = v->is.fn == BZ_FN_WHERE;
    const interval a = operand_range(p, v->in[first], usages);
    const interval b = v->in_count > 1 ? operand_range(p, v->in[first + 1], usages) : a;
    interval range = map_bounds((bz_fn)v->is.fn, a, b);
    const bool sum = v->is.fn == BZ_FN_ADD || v->is.fn == BZ_FN_SUB;
    range.offset = fmin(sum ? fmax(offset_of(a), offset_of(b)) : fmax(a.offset, b.offset), magnitude(range));
    return range;
}

static bool takes_narrow(const bz_planner *p, bz_value v) {
    return bz_note_of(p, v)->is_anchor && v->in_count > 0 && bz_operand_need_of(p, v, 0).type;
}

/* Levels and their sums say nothing of a tensor's magnitude until they have been scaled. A sum's factor of 1 or more is
 * no scale, but a zero point. */
static bool dequantises(bz_planner *p, bz_value v) {
    if (!bz_is_map(v, BZ_FN_MUL) || !bz_view_source(v->in[1])->constant) return false;
    return v->in[0]->levels ||
           (bz_product_levels(v->in[0]) && magnitude(constant_range(p, bz_view_source(v->in[1]))) < 1);
}

static interval range_of(bz_planner *p, bz_value v, const usage *usages) {
    if (v->type != BZ_F32 || v->in_count == 0) return UNKNOWN;
    if (bz_product_levels(v)) return UNKNOWN;
    if (takes_narrow(p, v) || dequantises(p, v)) return (interval){-USUAL, USUAL, true};
    if (v->op == BZ_OP_MAP) return map_range(p, v, usages);
    if (v->op == BZ_OP_NORM && usages[v->in[0]->id].range.from_narrow) return (interval){-NORMED, NORMED, true};
    if (!moves(v, 0) && v->op != BZ_OP_POOL) return UNKNOWN;
    interval range = operand_range(p, v->in[0], usages);
    for (int i = 0; !moves(v, 0) && i < v->is.window.rank; i++)
        range.low *= (double)v->is.window.size[i], range.high *= (double)v->is.window.size[i];
    for (int k = 1; k < v->in_count && v->op != BZ_OP_GATHER; k++)
        range = join(range, operand_range(p, v->in[k], usages));
    return range;
}

static bool should_narrow(const bz_planner *p, bz_value v, const usage *u) {
    bz_value anchor = bz_note_of(p, v)->anchor;
    if (u->narrow_reader && !u->wide_reader && !u->output) return true;
    if (u->quantised && anchor && anchor->op == BZ_OP_NORM && !u->output) return true;
    if (u->narrow_reader && anchor && (anchor->op == BZ_OP_NORM || anchor->op == BZ_OP_POOL || takes_narrow(p, anchor)))
        return true;
    if (u->divisor && !u->narrow_reader) return false;
    /* Much smaller values would lose their digits among the subnormals. */
    const bool fits = magnitude(u->range) <= BZ_LARGEST_F16 && magnitude(u->range) >= 1;
    return u->range.from_narrow && fits && u->range.offset <= LARGEST_OFFSET && (u->narrow_reader || !u->output);
}

static bz_type choose_type(const bz_planner *p, bz_value v, const usage *u) {
    const bz_backend *backend = p->private_state->backend;
    const bz_note *note = bz_note_of(p, v);
    if (!note->stored || v->type != BZ_F32 || bz_is_source(v)) return BZ_NO_TYPE;
    if (note->anchor && backend->result(p, note->anchor) == BZ_RESULT_DENSE) return BZ_NO_TYPE;
    const bool storable = v->levels == BZ_F8E4M3FN ? backend->stores_e4m3 : backend->stores_levels;
    if (v->levels && storable && (u->levels_reader || !(u->narrow_reader || u->output))) return v->levels;
    return p->narrow && !u->pinned && should_narrow(p, v, u) ? p->narrow : BZ_NO_TYPE;
}

void bz_plan_narrow(bz_planner *p) {
    const struct bz_planner_private *s = p->private_state;
    usage *usages = BZ_TABLE(p, usage, s->note_count);
    for (int i = s->order.count - 1; i >= 0; i--) note_readers(p, s->order.at[i], usages);
    for (int i = 0; i < s->order.count; i++) {
        bz_value v = s->order.at[i];
        bz_note *note = bz_note_of(p, v);
        usage *u = &usages[v->id];
        if (v->constant) continue;
        if (p->narrow) u->range = range_of(p, v, usages);
        note->kept_as = choose_type(p, v, u);
        if (note->kept_as) u->range = (interval){fmax(u->range.low, -USUAL), fmin(u->range.high, USUAL), true};
    }
    /* What is free to choose follows a wide concat, so as to be written straight into it. */
    for (int i = s->order.count - 1; i >= 0; i--) {
        bz_value v = s->order.at[i];
        for (int k = 0; k < v->in_count && bz_note_of(p, v)->assembled && !bz_note_of(p, v)->kept_as; k++) {
            const usage *u = &usages[v->in[k]->id];
            if (!u->narrow_reader && !u->levels_reader) bz_note_of(p, v->in[k])->kept_as = BZ_NO_TYPE;
        }
    }
}
