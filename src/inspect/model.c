/* The report on a network. */
#include "graph/provenance.h"
#include "inspect/json.h"
#include "inspect/report.h"
#include "inspect/survey.h"
#include "lower/lower.h"

typedef struct {
    bool constant; /* all its results are */
    const char *dla_rule;
    bz_work work;
    bz_ints sources; /* positions of the layers that it reads */
} finding;

typedef struct {
    const bz_network *network;
    const bz_engine *shapes;
    bz_json *j;
    bz_survey survey;
    /* By layer index. */
    bool *supported;
    const char **refusals;
    finding *findings;
} surveyor;

const bz_label *bz_survey_tensor(const bz_survey *s, bz_names names, int position) {
    return position < names.count ? bz_table_find(&s->labels, names.at[position], strlen(names.at[position])) : NULL;
}

static void lower(surveyor *s) {
    bz_arena *arena = s->j->arena;
    bz_input_request *requests = BZ_NEW(arena, bz_input_request, s->shapes->inputs.count);
    for (int i = 0; i < s->shapes->inputs.count; i++) {
        const bz_shape_range *r = bz_engine_range(s->shapes, 0, i);
        requests[i] = r ? (bz_input_request){r->min, r->opt, r->max} : (bz_input_request){{-1}, {-1}, {-1}};
    }
    bz_graph *g = s->survey.g = bz_lower_survey(arena, s->network, requests, s->refusals);
    if (!g) return;
    bz_values roots = {0};
    for (const bz_label *label = g->labels.at; label < g->labels.at + g->labels.count; label++) {
        BZ_PUSH(arena, roots, label->value);
        if (label->name) bz_table_put(arena, &s->survey.labels, label->name, strlen(label->name), label);
    }
    const bz_values order = bz_graph_order(g, roots.at, roots.count, false);
    for (const bz_value *v = order.at; v < order.at + order.count; v++)
        for (int k = 0; k < (*v)->origin.count && !(*v)->constant; k++)
            bz_work_add(g, &s->findings[(*v)->origin.layers[k]].work, *v);
}

static void link_layers(const surveyor *s) {
    const bz_body *main = &s->network->main;
    bz_table makers = {0};
    for (bz_layer **at = main->layers.at; at < main->layers.at + main->layers.count; at++)
        for (int k = 0; k < (*at)->outputs.count; k++)
            bz_table_put(s->j->arena, &makers, (*at)->outputs.at[k], strlen((*at)->outputs.at[k]), at);
    for (int i = 0; i < main->layers.count; i++) {
        const bz_layer *layer = main->layers.at[i];
        for (int k = 0; k < layer->inputs.count; k++) {
            bz_layer **maker = bz_table_find(&makers, layer->inputs.at[k], strlen(layer->inputs.at[k]));
            if (maker && *layer->inputs.at[k])
                BZ_PUSH(s->j->arena, s->findings[layer->index].sources, (int)(maker - main->layers.at));
        }
    }
}

static finding *finding_at(const surveyor *s, int position) {
    return &s->findings[s->network->main.layers.at[position]->index];
}

/* A constant goes where its readers go. */
static void judge_for_dla(const surveyor *s) {
    const bz_body *main = &s->network->main;
    for (int i = 0; i < main->layers.count; i++) {
        const bz_label *result = bz_survey_tensor(&s->survey, main->layers.at[i]->outputs, 0);
        finding *f = finding_at(s, i);
        f->constant = result && result->value->constant;
        f->dla_rule = f->constant ? NULL : bz_dla_objection(&s->survey, main->layers.at[i]);
    }
    for (int i = main->layers.count - 1; i >= 0; i--)
        for (int k = 0; finding_at(s, i)->dla_rule && k < finding_at(s, i)->sources.count; k++) {
            finding *source = finding_at(s, finding_at(s, i)->sources.at[k]);
            if (source->constant) source->dla_rule = "a constant must fold into a supported layer";
        }
}

static int64_t sum_of(int64_t a, int64_t b) {
    return a < 0 || b < 0 || !bz_dim_is_fixed(b) || a > INT64_MAX - b ? -1 : a + b;
}

static bz_tensor_info info_of(const surveyor *s, bz_tensor_info declared) {
    const bz_label *label = bz_survey_tensor(&s->survey, (bz_names){&declared.name, 1}, 0);
    return label ? (bz_tensor_info){declared.name, label->type, label->value->shape} : declared;
}

/* Returns their bytes, or -1. */
static int64_t add_tensors(const surveyor *s, json_t *entry, const char *key, bz_names names) {
    json_t *list = bz_json_set(s->j, entry, key, "[]");
    int64_t bytes = 0;
    for (int i = 0; i < names.count; i++) {
        if (!*names.at[i]) continue;
        const bz_tensor_info info = info_of(s, (bz_tensor_info){names.at[i], .shape.rank = -1});
        const bool known = info.type && bz_shape_is_fixed(&info.shape);
        bz_json_tensor(s->j, list, &info, NULL);
        bytes = sum_of(bytes, known ? bz_shape_count(&info.shape) * bz_type_size(info.type) : -1);
    }
    return bytes;
}

static void add_ports(const surveyor *s, const char *key, bz_ports ports) {
    const bz_tensor_infos infos = bz_describe_ports(s->j->arena, ports.at, ports.count);
    for (int i = 0; i < infos.count; i++) infos.at[i] = info_of(s, infos.at[i]);
    bz_json_ports(s->j, key, &infos);
}

static void add_layers(const surveyor *s) {
    bz_json *j = s->j;
    const bz_body *main = &s->network->main;
    json_t *layers = bz_json_set(j, j->root, "layers", "[]");
    int64_t total_flops = 0, total_bytes = 0, weight_bytes = 0;
    int supported = 0, compatible = 0;
    for (int i = 0; i < main->layers.count; i++) {
        const bz_layer *layer = main->layers.at[i];
        const finding *f = finding_at(s, i);
        const char *refusal = s->supported[layer->index] ? s->refusals[layer->index] : "the operator is unknown";
        const int64_t flops = sum_of(bz_survey_tensor(&s->survey, layer->outputs, 0) ? 0 : -1, bz_work_flops(f->work));
        json_t *entry =
            bz_json_add(j, layers, "{si ss ss}", "index", i, "name", bz_json_text(j, bz_layer_title(j->arena, layer)),
                        "type", bz_json_text(j, layer->type));
        add_tensors(s, entry, "inputs", layer->inputs);
        const int64_t bytes = add_tensors(s, entry, "outputs", layer->outputs);
        bz_json_merge(j, entry, "{sI sI sb sb ss* sb ss*}", "output_bytes", (json_int_t)bytes, "flops",
                      (json_int_t)flops, "constant", f->constant, "supported", !refusal, "refusal",
                      bz_json_text(j, refusal), "dla_compatible", !f->dla_rule, "dla_rule", f->dla_rule);
        bz_json_ints(j, entry, "sources", f->sources);
        total_flops = sum_of(total_flops, flops), total_bytes = sum_of(total_bytes, bytes);
        supported += !refusal, compatible += !f->dla_rule;
    }
    for (int i = 0; i < main->weights.count; i++) weight_bytes += bz_array_bytes(&main->weights.at[i].array);
    bz_json_set(j, j->root, "totals", "{si si si sI sI sI}", "layers", main->layers.count, "supported", supported,
                "dla_compatible", compatible, "flops", (json_int_t)total_flops, "output_bytes", (json_int_t)total_bytes,
                "weight_bytes", (json_int_t)weight_bytes);
}

/* Constants neither start a run nor end one. */
static void add_dla_runs(const surveyor *s) {
    json_t *runs = bz_json_set(s->j, s->j->root, "dla_runs", "[]"), *run = NULL;
    for (int i = 0; i < s->network->main.layers.count; i++) {
        if (finding_at(s, i)->constant) continue;
        if (finding_at(s, i)->dla_rule) run = NULL;
        else if (run) bz_json_set(s->j, run, "last", "i", i);
        else run = bz_json_add(s->j, runs, "{si si}", "first", i, "last", i);
    }
}

static bz_status describe(bz_json *j, const void *argument) {
    surveyor s = *(const surveyor *)argument;
    const int count = s.network->layers.count;
    s.j = j, s.survey.arena = j->arena;
    s.supported = BZ_NEW(j->arena, bool, count);
    s.refusals = BZ_NEW(j->arena, const char *, count);
    s.findings = BZ_NEW(j->arena, finding, count);
    bz_find_supported(j->arena, s.network, s.supported);
    lower(&s);
    link_layers(&s);
    judge_for_dla(&s);
    add_ports(&s, "inputs", s.network->main.inputs);
    add_ports(&s, "outputs", s.network->main.outputs);
    add_layers(&s);
    add_dla_runs(&s);
    return BZ_OK;
}

bz_status bz_report_network(const bz_network *network, const bz_engine *shapes, char **out) {
    return bz_json_write(describe, &(surveyor){network, shapes}, out);
}
