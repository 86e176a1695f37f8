/* braze inspect. */
#include "cli/report.h"

#include <string.h>

static const char *bytes_at(const json_t *object, const char *key) {
    return cli_bytes_text((int64_t)cli_number_at(object, key));
}

static const char *count_cell(const json_t *count, const json_t *row) {
    (void)row;
    return cli_count_text(json_number_value(count));
}

static const char *layout_text(const json_t *tensors) {
    const json_t *first = json_array_get(tensors, 0);
    return first ? cli_format("%s %s", cli_text_at(first, "dtype"), cli_text_at(first, "format")) : "-";
}

static const char *layouts_cell(const json_t *inputs, const json_t *step) {
    const char *from = layout_text(inputs), *to = layout_text(json_object_get(step, "outputs"));
    return strcmp(from, to) ? cli_format("%s -> %s", from, to) : to;
}

static const char *shapes_cell(const json_t *tensors, const json_t *row) {
    (void)row;
    const char *text = "";
    for (size_t i = 0; i < json_array_size(tensors); i++)
        text = cli_format("%s%s%s", text, i ? ", " : "", cli_shape_at(json_array_get(tensors, i), "shape"));
    return text;
}

static const char *verdict_cell(const json_t *verdict, const json_t *row) {
    (void)row;
    return json_is_true(verdict) ? "yes" : "no";
}

static const char *reasons_cell(const json_t *rule, const json_t *layer) {
    const char *dla = rule ? cli_format("no: %s", cli_text(rule)) : "yes";
    return json_object_get(layer, "refusal") ? cli_format("%s (braze: %s)", dla, cli_text_at(layer, "refusal")) : dla;
}

static void print_ports(const json_t *report) {
    for (int output = 0; output < 2; output++) {
        cli_print("%s", "");
        cli_print_table(json_object_get(report, output ? "outputs" : "inputs"),
                        (cli_column[]){{output ? "output" : " input"},
                                       {"name", "name"},
                                       {"type", "dtype"},
                                       {"shape", "shape", .text = cli_shape_cell},
                                       {"format", "format"},
                                       {0}});
    }
}

static void print_fate(const json_t *layers, const char *fate, const char *description) {
    json_t *names = cli_own_json(json_array()), *layer;
    size_t i;
    json_array_foreach(layers, i, layer) {
        if (!strcmp(cli_text_at(layer, "fate"), fate)) json_array_append(names, json_object_get(layer, "name"));
    }
    const bool listed = json_array_size(names) && strcmp(fate, "step") != 0;
    cli_print("%zu of %zu layers %s%s%s", json_array_size(names), json_array_size(layers), description,
              listed ? ": " : "", listed ? cli_names_text(names) : "");
}

static void print_engine(const json_t *report) {
    const double batch = cli_number_at(report, "max_batch");
    cli_print("%s engine for %s (%s), built with effort %.0f; workspace %s", cli_text_at(report, "precision"),
              cli_text_at(report, "device"), cli_text_at(report, "target"), cli_number_at(report, "effort"),
              bytes_at(report, "workspace_bytes"));
    cli_print("device memory %s for each context; weights %s; maximum batch %s",
              bytes_at(report, "device_memory_bytes"), bytes_at(report, "weight_bytes"),
              batch < 0 ? "not bounded" : cli_format("%.0f", batch));
    print_ports(report);
    json_t *ranges, *r, *variant;
    size_t p, i;
    json_array_foreach(json_object_get(report, "profiles"), p, ranges) {
        cli_print("\nprofile %zu:", p);
        json_array_foreach(ranges, i, r) {
            cli_print("  %s=%s:%s:%s", cli_text_at(r, "name"), cli_shape_at(r, "min"), cli_shape_at(r, "opt"),
                      cli_shape_at(r, "max"));
        }
    }
    json_array_foreach(json_object_get(report, "variants"), i, variant) {
        cli_print("\nvariant %zu, of profile %.0f:", i, cli_number_at(variant, "profile"));
        cli_print_table(json_object_get(variant, "steps"), (cli_column[]){{"step"},
                                                                          {"tactic", "tactic"},
                                                                          {"precision", "precision"},
                                                                          {"layouts", "inputs", .text = layouts_cell},
                                                                          {"layers", "layers", .text = cli_names_cell},
                                                                          {0}});
        if (i) continue;
        print_fate(json_object_get(report, "layers"), "step", "are in steps");
        print_fate(json_object_get(report, "layers"), "constant", "are folded into constants");
        print_fate(json_object_get(report, "layers"), "removed", "need no work");
    }
    if (!i) cli_print("\nno steps yet: they depend on the inputs");
}

static void print_model(const json_t *report) {
    static const cli_column columns[] = {{"index"},
                                         {"type", "type"},
                                         {"name", "name"},
                                         {"input shapes", "inputs", .text = shapes_cell},
                                         {"output shapes", "outputs", .text = shapes_cell},
                                         {"bytes", "output_bytes", 1, .text = count_cell},
                                         {"FLOPs", "flops", 1, .text = count_cell},
                                         {"supported", "supported", .text = verdict_cell},
                                         {"DLA", "dla_rule", .text = reasons_cell},
                                         {0}};
    const json_t *totals = json_object_get(report, "totals"), *run;
    cli_print_table(json_object_get(report, "layers"), columns);
    print_ports(report);
    cli_print("\n%.0f layers, of which braze supports %.0f and a DLA could run %.0f", cli_number_at(totals, "layers"),
              cli_number_at(totals, "supported"), cli_number_at(totals, "dla_compatible"));
    cli_print("FLOPs %s; layers' outputs %s; weights %s", cli_count_text(cli_number_at(totals, "flops")),
              bytes_at(totals, "output_bytes"), bytes_at(totals, "weight_bytes"));
    size_t i;
    json_array_foreach(json_object_get(report, "dla_runs"), i, run) {
        cli_print("DLA run %zu: layers %.0f to %.0f", i, cli_number_at(run, "first"), cli_number_at(run, "last"));
    }
}

/* A model's layers can be shown without its weights. */
static cli_status open_topology(const char *path, bz_parse_options options, cli_session *s) {
    bz_network *network;
    const bz_status status = bz_network_parse_file_with(path, &options, &network);
    if (!status) return cli_adopt_model(network, s);
    if (status != BZ_IO_ERROR || options.weights_path) return cli_fail(CLI_FAILED, "%s", bz_last_error());
    options.random_weights = true;
    CLI_TRY(cli_open_model(path, &options, s));
    cli_log(BZ_LOG_WARNING, "the model's weights are missing");
    return CLI_OK;
}

cli_status cli_inspect(const cli_arguments *a, json_t *result) {
    const char *path = a->operands.at[0];
    const bool built = bz_is_engine_file(path);
    const char *option = a->options.shape_count ? "shape" : a->build_option;
    if (built && option)
        return cli_fail(CLI_MISUSED, "--%s is for inspecting a model, and '%s' is an engine", option, path);
    bz_options options = a->options;
    if (options.device == BZ_DEVICE_DEFAULT) options.device = BZ_DEVICE_NONE;
    cli_session s = {0};
    CLI_TRY(built ? cli_open_engine(path, &options, &s) : open_topology(path, a->parsing, &s));
    char *report;
    CLI_CALL(built ? bz_engine_inspect(s.engine, &report) : bz_network_inspect(s.network, &options, &report));
    CLI_TRY(cli_take_report(a, report, result));
    if (!a->json) (built ? print_engine : print_model)(result);
    return CLI_OK;
}
