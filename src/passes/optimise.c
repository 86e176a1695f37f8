#include "graph/provenance.h"
#include "passes/rules.h"

/* Applies the rules of the lists, of which the last is NULL, together. */
static bz_status apply(bz_graph *g, const bz_table *context, const bz_rule *const *lists) {
    BZ_LIST(bz_rule) rules = {0};
    for (; *lists; lists++)
        for (const bz_rule *rule = *lists; rule->name; rule++) BZ_PUSH(g->arena, rules, *rule);
    return bz_rewrite(g, rules.at, rules.count, (void *)context);
}
#define APPLY(g, context, ...) apply(g, context, (const bz_rule *const[]){__VA_ARGS__, NULL})

bz_status bz_optimise(bz_graph *g) { return bz_optimise_as(g, &(bz_quantisation){0}); }

bz_status bz_sink_views(bz_graph *g) {
    BZ_TRY(APPLY(g, NULL, bz_sinking_rules));
    return APPLY(g, NULL, bz_settling_rules);
}

static bool has_levels(bz_value v) { return v->levels; }
static bool is_quantised(bz_value v) {
    return bz_quantises(v) || bz_is_map(v, BZ_FN_FROM_E4M3) || bz_product_levels(v);
}

static bz_status simplify_levels(bz_graph *g) {
    return APPLY(g, NULL, bz_level_rules, bz_level_product_rules, bz_epilogue_rules, bz_identity_rules, bz_move_rules,
                 bz_sinking_rules);
}

bz_status bz_optimise_as(bz_graph *g, bz_quantisation *q) {
    bz_trim_origins(g);
    /* Patterns are looked for while they are still as the exporter wrote them. */
    BZ_TRY(APPLY(g, NULL, bz_identity_rules, bz_move_rules, bz_formula_rules, bz_attention_rules));
    BZ_TRY(APPLY(g, bz_find_rounded_weights(g), bz_identity_rules, bz_move_rules, bz_sinking_rules, bz_weight_rules,
                 bz_attention_rules, q->keeps_gains ? NULL : bz_norm_rules));
    /* Bytes that are only cast, as an image's are, do not make a model a quantised one. */
    if (bz_any_node(g, is_quantised)) BZ_TRY(simplify_levels(g));
    else if (bz_any_node(g, has_levels)) BZ_TRY(APPLY(g, NULL, bz_level_product_rules));
    q->has_own = bz_any_node(g, bz_product_levels);
    /* What is cropped is no longer one of the model's own tensors, which may be all that have ranges. */
    if (!q->keeps_gains) BZ_TRY(bz_crop_to_slices(g));
    if (!q->has_own && (q->type || q->names)) BZ_TRY(bz_quantise(g, q));
    if (q->products.count) BZ_TRY(simplify_levels(g));
    if (q->keeps_gains) BZ_TRY(bz_crop_to_slices(g));
    BZ_TRY(bz_merge_siblings(g));
    BZ_TRY(APPLY(g, NULL, bz_move_rules, bz_settling_rules));
    return bz_graph_verify(g);
}
