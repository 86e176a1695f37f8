/* What a convolution or product takes into its weights, bias and padding. Each rule takes a node off the way to it or
 * from it. Scales and biases are rounded in another order, so types narrower than f32, and results that get quantised,
 * are left alone. */
#include "passes/rules.h"

static bool rounds(bz_value v) {
    return bz_is_map(v, BZ_FN_FLOOR) || bz_is_map(v, BZ_FN_CEIL) || bz_is_map(v, BZ_FN_ROUND) ||
           (bz_is_map(v, BZ_FN_CAST) && !bz_type_is_float(v->type));
}

const bz_table *bz_find_rounded_weights(bz_graph *g) {
    const bz_values order = bz_graph_order(g, g->outputs.at, g->outputs.count, false);
    bool *rounded = BZ_NEW(g->arena, bool, g->node_count);
    bz_table *weights = BZ_NEW(g->arena, bz_table, 1);
    for (int i = order.count - 1; i >= 0; i--) {
        const bz_value v = order.at[i];
        if (!rounded[v->id] && !rounds(v)) continue;
        if (bz_has_weights(v)) bz_table_put(g->arena, weights, &v->in[1]->id, sizeof v->id, v);
        for (int k = 0; k < v->in_count && v->op < BZ_OP_SCATTER; k++) rounded[v->in[k]->id] = true;
    }
    return weights;
}

static bool may_round_anew(const bz_rewriter *r, bz_value product) {
    return bz_has_weights(product) && !bz_product_levels(product) &&
           !bz_table_find(r->context, &product->in[1]->id, sizeof product->id);
}

/* Whether `v` joins a value that nothing else reads with a constant for each channel. */
static bool is_channel_map(const bz_rewriter *r, bz_value v) {
    return v->in_count == 2 && (v->type == BZ_F32 || v->type == BZ_F64) && bz_channel_constant(v->in[1]) &&
           bz_use_count(r, v->in[0]) == 1;
}

static bool is_biased(const bz_rewriter *r, bz_value v) {
    return bz_is_map(v, BZ_FN_ADD) && is_channel_map(r, v) && may_round_anew(r, v->in[0]);
}

/* (x w + b) s -> x (w s) + b s */
static bz_value fold_scale(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    const bz_fn fn = (bz_fn)v->is.fn;
    if ((fn != BZ_FN_MUL && fn != BZ_FN_DIV) || !is_channel_map(r, v)) return NULL;
    const bz_value scaled = v->in[0], product = is_biased(r, scaled) ? scaled->in[0] : scaled;
    if (!may_round_anew(r, product)) return NULL;
    const bz_value scale = bz_channel_constant(v->in[1]);
    const bz_value beside_weights =
        product->op == BZ_OP_CONV ? bz_move_axis(g, scale, -1, 0) : bz_reshape(g, scale, BZ_SHAPE(bz_last_size(scale)));
    const bz_value result =
        bz_rebuild(g, product, (bz_value[]){product->in[0], bz_binary(g, fn, product->in[1], beside_weights)});
    return product == scaled ? result : bz_add(g, result, bz_binary(g, fn, scaled->in[1], scale));
}

/* (x w + a) + b -> x w + (a + b) */
static bz_value merge_biases(bz_rewriter *r, bz_value v) {
    if (v->is.fn != BZ_FN_ADD || !is_channel_map(r, v) || !is_biased(r, v->in[0])) return NULL;
    return bz_add(r->g, v->in[0]->in[0], bz_add(r->g, v->in[0]->in[1], v->in[1]));
}

/* (norm(x) s + b) w -> norm(x) (s w) + b w, a map at a time, which leaves the product next to the norm. */
static bz_value fold_norm_affine(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    const bz_value map = v->in[0], w = v->in[1];
    bz_value source = map;
    while ((bz_is_map(source, BZ_FN_ADD) || bz_is_map(source, BZ_FN_MUL)) && bz_channel_constant(source->in[1]))
        source = source->in[0];
    if (source == map || source->op != BZ_OP_NORM || v->type != BZ_F32 || !may_round_anew(r, v)) return NULL;
    if (bz_has_quantised_matrix(g, v, &(bz_quantised){0})) return NULL;
    const bz_value given = bz_channel_constant(map->in[1]);
    const bz_value vector =
        bz_broadcast(g, bz_reshape(g, given, BZ_SHAPE(bz_last_size(given))), BZ_SHAPE(bz_last_size(map)));
    if (map->is.fn == BZ_FN_ADD) return bz_add(g, bz_matmul(g, map->in[0], w), bz_matmul(g, vector, w));
    return bz_matmul(g, map->in[0], bz_mul(g, w, bz_unsqueeze(g, vector, 1)));
}

static bz_value fold_padding(bz_rewriter *r, bz_value v) {
    const bz_value pad = v->in[0];
    if (pad->op != BZ_OP_PAD || !bz_is_number(r->g, pad->in[1], 0)) return NULL;
    const bz_value x = pad->in[0];
    if (x->shape.dims[0] != pad->shape.dims[0] || bz_last_size(x) != bz_last_size(pad)) return NULL;
    bz_node draft = *v;
    draft.in = (bz_value[]){x, v->in[1]};
    for (int i = 0; i < v->is.window.rank; i++) {
        draft.is.window.before[i] = bz_dim_add(r->g->dims, v->is.window.before[i], pad->is.before[i + 1]);
        if (!bz_dim_is_fixed(draft.is.window.before[i])) return NULL; /* the fast kernels compile it in */
    }
    return bz_build(r->g, &draft);
}

/* A quantised table stays in bytes: gather((cast(q) + shift) scale) -> (cast(gather(q)) + shift) scale */
static bz_value gather_bytes(bz_rewriter *r, bz_value v) {
    bz_graph *g = r->g;
    bz_quantised table;
    double shift = 0, scale = 1;
    if (!v->in[0]->constant || !bz_match_quantised(g, v->in[0], &table) || !bz_is_map(table.levels, BZ_FN_CAST) ||
        (table.shift && !bz_fold_uniform(g, table.shift, &shift)) ||
        (table.scale && !bz_fold_uniform(g, table.scale, &scale)))
        return NULL;
    bz_value *in = bz_arena_copy(g->arena, v->in, (size_t)v->in_count * sizeof(bz_value));
    in[0] = table.levels->in[0];
    const bz_value centred = bz_add(g, bz_cast(g, bz_rebuild_as(g, v, in), BZ_F32), bz_real(g, BZ_F32, shift));
    return bz_cast(g, bz_mul(g, centred, bz_real(g, BZ_F32, scale)), v->type);
}

const bz_rule bz_weight_rules[] = {
    {"fold-scale", BZ_OP_MAP, fold_scale},
    {"merge-biases", BZ_OP_MAP, merge_biases},
    {"fold-padding", BZ_OP_CONV, fold_padding},
    {"gather-bytes", BZ_OP_GATHER, gather_bytes},
    {0},
};
const bz_rule bz_norm_rules[] = {
    {"rows-before-norm", BZ_OP_MATMUL, bz_move_rows_before_norm},
    {"fold-norm-affine", BZ_OP_MATMUL, fold_norm_affine},
    {0},
};
