/* Recognises softmax(scale q k' + bias) v. For finite q, k and v the result differs only by rounding. */
#include "passes/rules.h"

enum { MOST_STEPS = 8 };

/* The way from the softmax up to the product of queries and keys. Step i is reached through operand i. */
typedef struct {
    int count, operands[MOST_STEPS];
    bz_value steps[MOST_STEPS], product;
} score_path;

/* Whether `v` only regroups the leading axes, or changes the float type. */
static bool is_relabelling(bz_value v) {
    if (bz_is_map(v, BZ_FN_CAST)) return bz_type_is_float(v->type) && bz_type_is_float(v->in[0]->type);
    if (v->op != BZ_OP_RESHAPE) return false;
    const bz_shape *a = &v->shape, *b = &v->in[0]->shape;
    return a->rank >= 2 && b->rank >= 2 && a->dims[a->rank - 1] == b->dims[b->rank - 1] &&
           a->dims[a->rank - 2] == b->dims[b->rank - 2];
}

/* A moderate positive constant that is the same for all keys. */
static bool is_row_scale(bz_graph *g, bz_value v) {
    v = bz_unbroadcast(v);
    double number;
    if (bz_fold_uniform(g, v, &number)) return number > 1e-6 && number < 1e6;
    const bz_array *scales = v->constant && bz_last_size(v) == 1 ? bz_fold(g, v) : NULL;
    for (int64_t i = 0; scales && i < bz_shape_count(&v->shape); i++)
        if (!(bz_array_real(scales, i) > 1e-3 && bz_array_real(scales, i) < 1e3)) return false;
    return scales;
}

/* Whether the scores may reach `v` through this operand. */
static bool passes_scores(bz_graph *g, bz_value v, int operand) {
    double number;
    if (is_relabelling(v) || bz_is_map(v, BZ_FN_ADD)) return true;
    if (bz_is_map(v, BZ_FN_WHERE))
        return operand && bz_fold_uniform(g, v->in[3 - operand], &number) && number <= BZ_MASKED;
    const bool scales = bz_is_map(v, BZ_FN_MUL) || bz_is_map(v, BZ_FN_DIV);
    return scales && !operand && is_row_scale(g, v->in[1]);
}

static bool find_scores(bz_rewriter *r, bz_value v, score_path *path) {
    if (v->constant || bz_use_count(r, v) != 1) return false;
    if (v->op == BZ_OP_MATMUL) {
        path->product = v;
        return v->in[1]->shape.rank == v->shape.rank && !v->in[1]->constant;
    }
    for (int i = 0; i < v->in_count && path->count < MOST_STEPS; i++) {
        if (!passes_scores(r->g, v, i)) continue;
        path->steps[path->count] = v;
        path->operands[path->count++] = i;
        if (find_scores(r, v->in[i], path)) return true;
        path->count--;
    }
    return false;
}

/* The scores' shape as batch, heads, queries and keys: the model's own, if it has one of rank 4 anywhere. */
static bz_shape frame_of(bz_graph *g, const score_path *path, bz_value q) {
    for (int i = 0; i < path->count; i++)
        if (path->steps[i]->shape.rank == 4) return path->steps[i]->shape;
    const bz_shape *scores = &path->product->shape;
    const bz_shape *batch = scores->rank < 4 && q->op == BZ_OP_RESHAPE && is_relabelling(q) ? &q->in[0]->shape : scores;
    const int first = batch->rank >= 4;
    return *BZ_SHAPE(first ? batch->dims[0] : 1, bz_dim_product(g->dims, batch->dims + first, batch->rank - 2 - first),
                     scores->dims[scores->rank - 2], scores->dims[scores->rank - 1]);
}

static bz_value framed(bz_graph *g, bz_value x, const bz_shape *frame) {
    return bz_reshape(g, x,
                      BZ_SHAPE(frame->dims[0], frame->dims[1], x->shape.dims[x->shape.rank - 2], bz_last_size(x)));
}

/* What the path adds to the scaled product, or NULL. Its scales multiply *scale, or *q if they differ by row. */
static bz_value bias_of(bz_graph *g, const score_path *path, const bz_shape *frame, double *scale, bz_value *q) {
    const bz_type type = bz_type_of(path->product->type)->compute;
    bz_value bias = NULL;
    for (int i = path->count - 1; i >= 0; i--) {
        const bz_value step = path->steps[i];
        if (is_relabelling(step)) continue;
        const int operand = path->operands[i], other = step->is.fn == BZ_FN_WHERE ? 3 - operand : 1 - operand;
        const bz_value term = bz_cast(g, framed(g, step->in[other], frame), type);
        double factor;
        if (step->is.fn == BZ_FN_ADD) bias = bias ? bz_add(g, bias, term) : term;
        else if (step->is.fn == BZ_FN_WHERE) {
            bz_value in[3] = {framed(g, step->in[0], frame), term, term};
            in[operand] = bias ? bias : bz_real(g, type, 0);
            bias = bz_where(g, in[0], in[1], in[2]);
        } else {
            if (bz_fold_uniform(g, step->in[1], &factor)) *scale *= step->is.fn == BZ_FN_DIV ? 1 / factor : factor;
            else *q = bz_binary(g, (bz_fn)step->is.fn, *q, bz_cast(g, bz_slice_axis(g, term, 3, 0, 1, 1), (*q)->type));
            if (bias) bias = bz_binary(g, (bz_fn)step->is.fn, bias, term);
        }
    }
    return bias;
}

/* x, if `v` is x with zeros for its NaNs, as exporters guard against rows that are masked whole; else NULL. */
static bz_value nan_guarded(bz_graph *g, bz_value v) {
    if (!bz_is_map(v, BZ_FN_WHERE)) return NULL;
    const bool negated = bz_is_map(v->in[0], BZ_FN_XOR) && bz_is_number(g, v->in[0]->in[1], 1);
    const bz_value test = negated ? v->in[0]->in[0] : v->in[0], x = v->in[1 + negated];
    return bz_is_map(test, BZ_FN_EQUAL) && test->in[0] == x && test->in[1] == x &&
                   bz_is_number(g, v->in[2 - negated], 0)
               ? x
               : NULL;
}

/* The softmax over the last axis that only `weights` comes from, or NULL. */
static bz_value find_softmax(bz_rewriter *r, bz_value weights, bool *guarded) {
    int uses = 1;
    for (int i = 0; i < MOST_STEPS && bz_use_count(r, weights) == uses; i++) {
        if (weights->op == BZ_OP_SOFTMAX) return weights->is.axes == 1 << (weights->shape.rank - 1) ? weights : NULL;
        const bz_value unguarded = nan_guarded(r->g, weights);
        if (!unguarded && !is_relabelling(weights)) break;
        *guarded |= unguarded != NULL;
        uses = unguarded ? 3 : 1;
        weights = unguarded ? unguarded : weights->in[0];
    }
    return NULL;
}

static bz_value attention(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    if (v->in[1]->constant || v->in[1]->shape.rank != v->shape.rank) return NULL;
    bool guarded = false;
    const bz_value softmax = find_softmax(r, v->in[0], &guarded);
    score_path path = {0};
    if (!softmax || !find_scores(r, softmax->in[0], &path) || path.product->type != v->type) return NULL;
    double scale = 1;
    bz_value q = bz_unscaled(g, path.product->in[0], &scale);
    const bz_value k = bz_move_axis(g, bz_unscaled(g, path.product->in[1], &scale), -1, -2);
    const bz_shape frame = frame_of(g, &path, q);
    q = framed(g, q, &frame);
    const bz_value bias = bias_of(g, &path, &frame, &scale, &q);
    if (!(scale > 0)) return NULL;
    bz_value y = bz_attention(g, q, framed(g, k, &frame), framed(g, v->in[1], &frame), bias, scale, false, 0);
    if (guarded) y = bz_where(g, bz_binary(g, BZ_FN_EQUAL, y, y), y, bz_scalar_like(g, y, 0));
    return bz_reshape(g, y, &v->shape);
}

/* Keys or values whose heads are each repeated several times in a row, without the repeats; else NULL. */
static bz_value distinct_heads(bz_graph *g, bz_value x) {
    const bz_value reshape = x->op == BZ_OP_PERMUTE ? x->in[0] : x;
    const int64_t heads = x == reshape ? 1 : x->is.permute[1];
    if (reshape->op != BZ_OP_RESHAPE || reshape->in[0]->op != BZ_OP_BROADCAST) return NULL;
    const bz_value repeated = reshape->in[0], source = repeated->in[0];
    int grown = -1;
    for (int i = 0; i < source->shape.rank; i++) {
        if (source->shape.dims[i] == repeated->shape.dims[i]) continue;
        if (grown >= 0) return NULL;
        grown = i;
    }
    bz_shape shape = reshape->shape;
    const bz_dim repeats = repeated->shape.dims[grown];
    if (bz_dim_product(g->dims, shape.dims, (int)heads + 1) !=
            bz_dim_product(g->dims, repeated->shape.dims, grown + 1) ||
        !bz_dim_is_fixed(repeats) || !bz_dim_divisible(g->dims, shape.dims[heads], repeats))
        return NULL;
    shape.dims[heads] = bz_dim_div(g->dims, shape.dims[heads], repeats);
    const bz_value distinct = bz_reshape(g, source, &shape);
    return x == reshape ? distinct : bz_permute(g, distinct, x->is.permute);
}

static bz_value grouped_heads(bz_rewriter *r, bz_value v) {
    const bz_value keys = distinct_heads(r->g, v->in[1]), values = distinct_heads(r->g, v->in[2]);
    if (!keys || !values || keys->shape.dims[1] != values->shape.dims[1]) return NULL;
    bz_node draft = *v;
    draft.in = (bz_value[]){v->in[0], keys, values, v->in[v->in_count - 1]};
    return bz_build(r->g, &draft);
}

const bz_rule bz_attention_rules[] = {
    {"attention", BZ_OP_MATMUL, attention},
    {"causal-mask", BZ_OP_ATTENTION, bz_find_causal_mask},
    {"grouped-heads", BZ_OP_ATTENTION, grouped_heads},
    {0},
};
