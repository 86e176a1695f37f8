/* matmul(windows(norm(x)), w) -> matmul(norm(windows(x)), w), where the rows are rolled or cut into windows. The norm's
 * kernel can then do the moving. Exact; no moves are left between the two. */
#include "passes/rules.h"

enum { MOST_MOVES = 16, MOST_MAPS = 3 };

typedef struct {
    bz_rewriter *r;
    bz_value source; /* that all the moves start from */
    int moves, reads;
} windows;

/* Whether `v` moves whole rows. */
static bool moves_rows(bz_value v) {
    const int last = v->shape.rank - 1;
    if (v->constant || !v->in_count || !v->in[0]->shape.rank || bz_last_size(v->in[0]) != bz_last_size(v)) return false;
    return v->op == BZ_OP_RESHAPE || (v->op == BZ_OP_PERMUTE && v->is.permute[last] == last) ||
           (v->op == BZ_OP_SLICE && v->is.slice.step[last] == 1) || (v->op == BZ_OP_CONCAT && v->is.axis != last);
}

static bool find_source(windows *w, bz_value v) {
    if (!moves_rows(v)) {
        if (!w->reads++) w->source = v;
        return w->source == v;
    }
    if (++w->moves > MOST_MOVES || bz_use_count(w->r, v) != 1) return false;
    for (int i = 0; i < v->in_count; i++)
        if (!find_source(w, v->in[i])) return false;
    return true;
}

/* The moves that lead to `v`, done on `x`. */
static bz_value moved(const windows *w, bz_value v, bz_value x) {
    if (v == w->source) return x;
    bz_value *in = BZ_NEW(w->r->g->arena, bz_value, v->in_count);
    for (int i = 0; i < v->in_count; i++) in[i] = moved(w, v->in[i], x);
    return bz_rebuild(w->r->g, v, in);
}

/* `v`, which is a norm of rows with maps by channel after it, on the rows of `top`; or NULL. */
static bz_value norm_of_windows(const windows *w, bz_value top, bz_value v, int maps) {
    bz_graph *g = w->r->g;
    if (v->op == BZ_OP_NORM) {
        if (v->is.axes != INT64_C(1) << (v->shape.rank - 1)) return NULL;
        bz_node draft = *v;
        draft.in = (bz_value[]){moved(w, top, v->in[0])};
        draft.shape = top->shape, draft.is.axes = INT64_C(1) << (top->shape.rank - 1);
        return bz_build(g, &draft);
    }
    const bz_value constant = bz_is_map(v, BZ_FN_ADD) || bz_is_map(v, BZ_FN_MUL) ? bz_channel_constant(v->in[1]) : NULL;
    if (!constant || maps == MOST_MAPS || bz_use_count(w->r, v->in[0]) != 1) return NULL;
    const bz_value rows = norm_of_windows(w, top, v->in[0], maps + 1);
    return rows ? bz_binary(g, (bz_fn)v->is.fn, rows, bz_reshape(g, constant, BZ_SHAPE(bz_last_size(constant)))) : NULL;
}

bz_value bz_move_rows_before_norm(bz_rewriter *r, bz_value v) {
    const bz_value top = v->in[0];
    windows w = {r};
    if (top->op != BZ_OP_RESHAPE || top->in[0]->op != BZ_OP_PERMUTE || !find_source(&w, top)) return NULL;
    if (!w.moves || bz_use_count(r, w.source) != w.reads ||
        bz_element_count(r->g, top) != bz_element_count(r->g, w.source))
        return NULL;
    const bz_value rows = norm_of_windows(&w, top, w.source, 0);
    return rows ? bz_rebuild(r->g, v, (bz_value[]){rows, v->in[1]}) : NULL;
}
