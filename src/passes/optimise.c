#include "graph/provenance.h"
#include "passes/passes.h"
#include "passes/rules.h"

/* Applies the rules of the lists, of which the last is NULL, together. */
static bz_status apply(bz_graph *g, const bz_table *context, const bz_rule *const *lists) {
    BZ_LIST(bz_rule) rules = {0};
    for (; *lists; lists++)
        for (const bz_rule *rule = *lists; rule->name; rule++) BZ_PUSH(g->arena, rules, *rule);
    return bz_rewrite(g, rules.at, rules.count, (void *)context);
}
#define APPLY(g, context, ...) apply(g, context, (const bz_rule *const[]){__VA_ARGS__, NULL})

bz_status bz_optimise(bz_graph *g) {
    bz_trim_origins(g);
    /* Patterns are looked for while they are still as the exporter wrote them. */
    BZ_TRY(APPLY(g, NULL, bz_identity_rules, bz_move_rules, bz_formula_rules, bz_attention_rules));
    BZ_TRY(APPLY(g, bz_find_rounded_weights(g), bz_identity_rules, bz_move_rules, bz_sinking_rules, bz_weight_rules,
                 bz_attention_rules));
    BZ_TRY(bz_merge_siblings(g));
    BZ_TRY(APPLY(g, NULL, bz_move_rules, bz_settling_rules));
    return bz_graph_verify(g);
}
