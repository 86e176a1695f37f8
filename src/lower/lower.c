/* Lowers a network, again and again while that teaches something about its inputs. */
#include "lower/inputs.h"

#include <string.h>

enum { EXTRA_LAYERS = 1 << 18, MOST_MERGES = 3 };

static bz_status lower_output(bz_graph *g, const bz_port *port, const bz_item *item) {
    if (!item || item->kind != BZ_ITEM_TENSOR)
        return bz_error(BZ_UNSUPPORTED, "only a tensor, not a sequence or an empty optional, can be a model's output");
    bz_value value = item->value;
    if (port->type && port->type != item->type) {
        const bool truncates = bz_type_is_float(item->type) && !bz_type_is_float(port->type);
        if (truncates || bz_held_type(port->type) != port->type || value->type != item->type)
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

static bz_status lower_session(bz_session *s, const bz_ports *outputs) {
    s->is_static = BZ_NEW(s->catalogue.arena, bool, s->catalogue.network->layers.count);
    BZ_TRY(bz_shape_inputs(s));
    bz_status status;
    int merges = 0;
    do {
        status = attempt(s, outputs);
        if (!status && merges++ < MOST_MERGES) bz_merge_symbols(s);
    } while (s->again); /* each lesson is learned once */
    return status;
}

/* Lowers with one guess, and once more if the model dictates other sizes, such as a number of channels. */
static bz_status try_guess(const bz_session *blank, int guess, const bz_ports *outputs, bz_session *s) {
    *s = *blank, s->guess = guess;
    BZ_TRY(lower_session(s, outputs));
    if (!s->guessed || bz_hints_are_valid(s->g)) return BZ_OK;
    bz_session settled = *blank;
    settled.settled = bz_settled_sizes(s);
    if (!lower_session(&settled, outputs)) *s = settled;
    return BZ_OK;
}

/* Takes the first guess that the model accepts, else the first that can be lowered. */
static bz_status lower_guessing(const bz_session *blank, const bz_ports *outputs, bz_graph **out) {
    bz_session s;
    const bz_status status = try_guess(blank, 0, outputs, &s);
    if (!status) *out = s.g;
    if (!s.guessed || (status ? status != BZ_INVALID_MODEL : bz_hints_are_valid(s.g))) return status;
    const char *cause = bz_format(blank->catalogue.arena, "%s", bz_error_text());
    const bool steered = s.steered;
    for (int guess = 1; guess < BZ_GUESSES && !(*out && bz_hints_are_valid(*out)); guess++)
        if (!try_guess(blank, guess, outputs, &s) && (!*out || bz_hints_are_valid(s.g))) *out = s.g;
    if (*out) return BZ_OK;
    if (!steered) return bz_error(status, "%s", cause);
    return bz_error(BZ_INVALID_ARGUMENT, "the model takes none of the usual input sizes: %s", cause);
}

static bz_status lower(bz_session blank, bz_names outputs, bz_graph **out) {
    *out = NULL;
    bz_ports ports = outputs.count ? (bz_ports){0} : blank.catalogue.network->main.outputs;
    for (int i = 0; i < outputs.count; i++) BZ_PUSH(blank.catalogue.arena, ports, (bz_port){outputs.at[i]});
    if (!ports.count) return bz_error(BZ_INVALID_MODEL, "the model has no outputs");
    BZ_TRY(bz_catalogue_check(&blank.catalogue, &ports));
    return lower_guessing(&blank, &ports, out);
}

bz_status bz_lower_observed(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                            bz_dim_list observed, bz_graph **out) {
    return lower((bz_session){bz_catalogue_of(arena, network), requests, observed}, outputs, out);
}

bz_status bz_lower(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                   bz_graph **out) {
    return lower((bz_session){bz_catalogue_of(arena, network), requests, .runs_once = true}, outputs, out);
}

/* Gives the number of refusals, or -1 if nothing can be lowered. */
static int survey(bz_session *s) {
    const bz_network *network = s->catalogue.network;
    s->is_static = BZ_NEW(s->catalogue.arena, bool, network->layers.count);
    s->refusals = BZ_NEW(s->catalogue.arena, const char *, network->layers.count);
    if (bz_shape_inputs(s)) return -1;
    do {
        memset(s->refusals, 0, (size_t)network->layers.count * sizeof *s->refusals);
        bz_lower_layers(&(bz_scope){s}, &network->main, bz_begin_attempt(s));
    } while (s->again);
    int count = 0;
    for (int i = 0; i < network->layers.count; i++) count += s->refusals[i] != NULL;
    return count;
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
    bz_session blank = {bz_catalogue_of(arena, network), requests};
    if (bz_schedule_body(arena, &blank.catalogue.schedules, main, &all)) return NULL;
    bz_catalogue_check(&blank.catalogue, &all); /* schedules the functions; what it objects to is met again below */
    bz_session best = blank;
    int fewest = survey(&best);
    /* Where guessed sizes steer the model, a refusal may be the guess's fault. */
    for (int guess = 1; guess < BZ_GUESSES && fewest > 0 && best.guessed && best.steered; guess++) {
        bz_session s = blank;
        s.guess = guess;
        const int count = survey(&s);
        if (count >= 0 && count < fewest) best = s, fewest = count;
    }
    memcpy(refusals, best.refusals, (size_t)network->layers.count * sizeof *refusals);
    return best.g;
}
