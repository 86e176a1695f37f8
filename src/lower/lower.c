/* Lowers a network, again and again while that teaches something about its inputs. */
#include "lower/inputs.h"

#include <string.h>

enum { EXTRA_LAYERS = 1 << 18, MOST_MERGES = 3 };

static bz_status lower_output(bz_graph *g, const bz_port *port, const bz_item *item) {
    if (!item || item->kind != BZ_ITEM_TENSOR)
        return bz_error(BZ_UNSUPPORTED, "only a tensor, not a sequence or an empty optional, can be a model's output");
    bz_value value = item->value;
    if (port->type && port->type != item->type) {
        if (bz_held_type(port->type) != port->type || value->type != item->type)
            return bz_error(BZ_INVALID_MODEL, "it is declared as %s but computed as %s", bz_type_of(port->type)->name,
                            bz_type_of(item->type)->name);
        value = bz_cast(g, value, port->type);
    }
    BZ_PUSH(g->arena, g->outputs, value);
    return g->status ? g->status : bz_check_size(g->dims, value->type, &value->shape);
}

const bz_item **bz_begin_attempt(bz_session *s) {
    const bz_network *network = s->catalogue.network;
    bz_graph *g = s->g = bz_graph_create(s->catalogue.arena);
    g->dims = s->dims;
    s->again = false;
    s->budget = EXTRA_LAYERS + 4 * ((int64_t)network->layers.count + network->main.weights.count);
    const bz_item **inputs = bz_lower_inputs(s);
    bz_script_begin(g, s->observed);
    return inputs;
}

static bz_status attempt(bz_session *s, const bz_ports *outputs) {
    const bz_item **inputs = bz_begin_attempt(s);
    bz_graph *g = s->g;
    bz_scope scope = {s};
    bz_lower_layers(&scope, &s->catalogue.network->main, inputs);
    BZ_TRY(g->status);
    for (int i = 0; i < outputs->count; i++)
        BZ_TRY_IN(lower_output(g, &outputs->at[i], bz_scope_find(&scope, outputs->at[i].name)), "output '%s'",
                  outputs->at[i].name);
    bz_script_end(g);
    return BZ_OK;
}

bz_status bz_lower_observed(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                            bz_dim_list observed, bz_graph **out) {
    *out = NULL;
    bz_ports ports = outputs.count ? (bz_ports){0} : network->main.outputs;
    for (int i = 0; i < outputs.count; i++) BZ_PUSH(arena, ports, (bz_port){outputs.at[i]});
    if (!ports.count) return bz_error(BZ_INVALID_MODEL, "the model has no outputs");
    bz_session s = {bz_catalogue_of(arena, network), requests, observed,
                    .is_static = BZ_NEW(arena, bool, network->layers.count)};
    BZ_TRY(bz_catalogue_check(&s.catalogue, &ports));
    BZ_TRY(bz_shape_inputs(&s));
    bz_status status;
    int merges = 0;
    do {
        status = attempt(&s, &ports);
        if (!status && merges++ < MOST_MERGES) bz_merge_symbols(&s);
    } while (s.again); /* each lesson is learned once */
    if (!status) *out = s.g;
    return status;
}

bz_status bz_lower(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                   bz_graph **out) {
    return bz_lower_observed(arena, network, requests, outputs, (bz_dim_list){0}, out);
}

bz_graph *bz_lower_survey(bz_arena *arena, const bz_network *network, bz_input_request *requests,
                          const char **refusals) {
    const bz_body *main = &network->main;
    bz_ports all = {0};
    for (int i = 0; i < main->layers.count; i++) {
        const bz_names outputs = main->layers.at[i]->outputs;
        for (int k = 0; k < outputs.count; k++)
            if (*outputs.at[k]) BZ_PUSH(arena, all, (bz_port){outputs.at[k]});
    }
    bz_session s = {bz_catalogue_of(arena, network), requests, .refusals = refusals,
                    .is_static = BZ_NEW(arena, bool, network->layers.count)};
    if (bz_schedule_body(arena, &s.catalogue.schedules, main, &all) || bz_shape_inputs(&s)) return NULL;
    bz_catalogue_check(&s.catalogue, &all); /* schedules the functions; what it objects to is met again below */
    do {
        memset(refusals, 0, (size_t)network->layers.count * sizeof *refusals);
        bz_lower_layers(&(bz_scope){&s}, main, bz_begin_attempt(&s));
    } while (s.again);
    return s.g;
}
