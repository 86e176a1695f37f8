#include "lower/catalogue.h"
#include "lower/lower.h"
#include "lower/plugins.h"
#include "lower/schemas.h"

#include <inttypes.h>
#include <string.h>

/* What is known of one operator name. */
typedef struct {
    BZ_LIST(const bz_layer_type *) rows;
    const bz_function *function;
    const char *attributes; /* of its schema, once a layer has asked */
    int refused;            /* how many layers use it in vain */
    const bz_layer *first_refused;
} entry;

typedef struct {
    bz_catalogue *c;
    BZ_LIST(const entry *) refused;
    BZ_LIST(const bz_function *) called;
} survey;

static bz_hash key_of(const char *domain, const char *name) {
    return bz_hash_text(bz_hash_text((bz_hash){0}, domain), name);
}

static entry *entry_for(bz_catalogue *c, const char *domain, const char *name) {
    const bz_hash key = key_of(domain, name);
    entry *e = bz_table_find(&c->operators, &key, sizeof key);
    if (!e) bz_table_put(c->arena, &c->operators, &key, sizeof key, e = BZ_NEW(c->arena, entry, 1));
    return e;
}

bz_catalogue bz_catalogue_of(bz_arena *arena, const bz_network *network) {
    bz_catalogue c = {arena, network};
    for (const bz_layer_type *const *family = bz_layer_families; *family; family++)
        for (const bz_layer_type *row = *family; row->name; row++) {
            entry *e = entry_for(&c, row->domain ? row->domain : "", row->name);
            BZ_PUSH(arena, e->rows, row);
        }
    for (int i = 0; i < network->functions.count; i++) {
        const bz_function *function = &network->functions.at[i];
        entry_for(&c, function->domain, function->name)->function = function;
    }
    return c;
}

bz_operator bz_find_operator(const bz_catalogue *c, const bz_function *within, const bz_layer *layer) {
    bz_operator found = {.opset = within ? bz_opset_version(&within->opsets, layer->domain) : 0};
    if (!found.opset) found.opset = bz_opset_version(&c->network->opsets, layer->domain);
    if (!found.opset && *layer->domain) found.opset = 1;
    const bz_hash key = key_of(layer->domain, layer->type);
    const entry *e = bz_table_find(&c->operators, &key, sizeof key);
    if (e) found.function = e->function;
    for (int i = 0; e && !found.function && i < e->rows.count; i++)
        if (e->rows.at[i]->since <= found.opset && (!found.row || e->rows.at[i]->since > found.row->since))
            found.row = e->rows.at[i];
    if (!found.row && !found.function) found.is_plugin = (found.row = bz_plugin_row(layer));
    return found;
}

void bz_find_supported(bz_arena *arena, const bz_network *network, bool *supported) {
    const bz_catalogue c = bz_catalogue_of(arena, network);
    for (int i = 0; i < network->layers.count; i++) {
        const bz_operator op = bz_find_operator(&c, NULL, network->layers.at[i]);
        supported[i] = op.row || op.function;
    }
}

/* Schedules a body that has none around it. */
static bz_status schedule_whole(bz_catalogue *c, const bz_body *body, const bz_ports *outputs) {
    BZ_TRY(bz_schedule_body(c->arena, &c->schedules, body, outputs));
    const bz_uses *missing = &bz_schedule_of(&c->schedules, body)->captures;
    if (!missing->count) return BZ_OK;
    const bz_use use = missing->at[0];
    if (!use.reader) return bz_error(BZ_INVALID_MODEL, "output '%s' is not a tensor of the model", use.name);
    return bz_error(BZ_INVALID_MODEL, "layer '%s' (%s) reads tensor '%s', which nothing defines", use.reader->name,
                    use.reader->type, use.name);
}

static bz_status check_attributes(bz_catalogue *c, const bz_layer *layer) {
    entry *e = entry_for(c, layer->domain, layer->type);
    if (!e->attributes) e->attributes = bz_schema_attributes(layer);
    return e->attributes ? bz_schema_check(layer, e->attributes) : BZ_OK;
}

static bz_status survey_body(survey *s, const bz_function *within, const bz_body *body);

static bz_status survey_layer(survey *s, const bz_function *within, const bz_layer *layer) {
    bz_catalogue *c = s->c;
    const bz_operator op = bz_find_operator(c, within, layer);
    if (!*layer->domain && (op.opset < 1 || op.opset > BZ_NEWEST_OPSET))
        return bz_error(BZ_UNSUPPORTED, "the model uses ONNX opset %" PRId64 "; opsets 1 to %d are supported", op.opset,
                        BZ_NEWEST_OPSET);
    if (op.row && !op.is_plugin) BZ_TRY_IN(check_attributes(c, layer), "layer '%s' (%s)", layer->name, layer->type);
    if (op.function && !bz_schedule_of(&c->schedules, &op.function->body)) {
        BZ_TRY_IN(schedule_whole(c, &op.function->body, &op.function->body.outputs), "function '%s'", layer->type);
        BZ_PUSH(c->arena, s->called, op.function);
    }
    entry *e = op.row || op.function ? NULL : entry_for(c, layer->domain, layer->type);
    if (e && !e->refused++) {
        e->first_refused = layer;
        BZ_PUSH(c->arena, s->refused, e);
    }
    for (int i = 0; i < layer->attributes.count; i++) {
        const bz_attribute *a = &layer->attributes.at[i];
        for (int k = 0; a->kind == BZ_ATTRIBUTE_BODIES && k < a->count; k++)
            BZ_TRY(survey_body(s, within, &a->bodies[k]));
    }
    return BZ_OK;
}

static bz_status survey_body(survey *s, const bz_function *within, const bz_body *body) {
    const bz_schedule *schedule = bz_schedule_of(&s->c->schedules, body);
    for (int i = 0; i < schedule->layers.count; i++) BZ_TRY(survey_layer(s, within, schedule->layers.at[i]));
    return BZ_OK;
}

bz_status bz_catalogue_check(bz_catalogue *c, const bz_ports *outputs) {
    enum { MOST_LAYERS = 1 << 19 };
    if (c->network->layers.count > MOST_LAYERS)
        return bz_error(BZ_UNSUPPORTED, "the model has %d layers, and the limit is %d", c->network->layers.count,
                        MOST_LAYERS);
    survey s = {c};
    BZ_TRY(schedule_whole(c, &c->network->main, outputs));
    BZ_TRY(survey_body(&s, NULL, &c->network->main));
    for (int i = 0; i < s.called.count; i++) BZ_TRY(survey_body(&s, s.called.at[i], &s.called.at[i]->body));
    if (!s.refused.count) return BZ_OK;
    bz_text list = {c->arena}, plugins = {c->arena};
    for (int i = 0; i < s.refused.count; i++) {
        const entry *e = s.refused.at[i];
        const bz_layer *layer = e->first_refused;
        bz_append(&list, "%s%s%s%s%s (%d layer%s '%s')", i ? "; " : "", layer->domain, *layer->domain ? "." : "",
                  layer->type, e->rows.count ? " at this opset" : "", e->refused, e->refused > 1 ? "s, such as" : ",",
                  layer->name);
        bz_append(&plugins, "%s%s", i ? " or " : "", bz_title_of(bz_plugin_wanted(layer)).chars);
    }
    return bz_error(BZ_UNSUPPORTED, "unsupported operator%s: %s; and no plugin %s is loaded",
                    s.refused.count > 1 ? "s" : "", list.chars, plugins.chars);
}
