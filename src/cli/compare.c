/* braze compare. */
#include "cli/report.h"

#include <string.h>

/* "cpu", "fp32" or "cuda,tf32". The reference is in FP32 and on the engine's device unless the text says otherwise. */
static bool parse_configuration(const char *text, cli_arguments *reference) {
    reference->options.precision = BZ_PRECISION_FP32;
    for (char *rest = cli_format("%s", text), *word; (word = strsep(&rest, ","));) {
        const bool is_device = !strncmp(word, "c", 1);
        if (!(is_device ? cli_parse_device : cli_parse_precision)(reference, word)) return false;
    }
    return true;
}

/* A file stands for the tensor named inside it, else for output K if it is output_K, else for its namesake. */
static const char *name_for(const cli_session *s, const char *inside, const char *stem) {
    bz_tensor_info output;
    for (int i = 0; i < s->output_count && !*inside; i++)
        if (!strcmp(stem, cli_format("output_%d", i)) && !bz_engine_output(s->engine, i, &output)) return output.name;
    return *inside ? inside : stem;
}

static cli_status load_folder(const cli_session *s, const char *folder, bz_reference *reference) {
    cli_words names;
    if (cli_list_folder(folder, &names))
        return cli_fail(CLI_MISUSED, "--against takes plain, a device, a precision or a folder; %s", cli_error());
    bz_tensor *tensors = CLI_NEW(bz_tensor, names.count);
    reference->tensors = tensors;
    for (const char **name = names.at; name < names.at + names.count; name++) {
        const bz_tensor *file;
        if (!cli_is_tensor_file(*name)) continue;
        CLI_TRY(cli_load_tensor(cli_format("%s/%s", folder, *name), &file));
        const char *stem = cli_format("%.*s", (int)(cli_extension(*name) - *name), *name);
        tensors[reference->tensor_count++] = (bz_tensor){name_for(s, file->name, stem), file->array};
    }
    return reference->tensor_count ? CLI_OK : cli_fail(CLI_FAILED, "'%s' holds no .npy or .pb file", folder);
}

static const char *error_cell(const json_t *error, const json_t *row) {
    (void)row;
    return error ? cli_format("%.2e", json_number_value(error)) : "-";
}

static const char *verdict_cell(const json_t *agrees, const json_t *row) {
    if (json_object_get(row, "expected_shape"))
        return cli_format("DEPARTS: not %s", cli_shape_at(row, "expected_shape"));
    if (cli_number_at(row, "unlike_nonfinite")) return "DEPARTS: NaN or infinity";
    return json_is_true(agrees) ? "ok" : "DEPARTS";
}

static cli_status print_comparison(const json_t *report) {
    static const cli_column columns[] = {{"step", "step", 1},
                                         {"relative", "relative_error", 1, .text = error_cell},
                                         {"largest", "max_error", 1, .text = error_cell},
                                         {"cosine", "cosine", 1, 6},
                                         {"verdict", "agrees", .text = verdict_cell},
                                         {"stored as", "dtype"},
                                         {"shape", "shape", .text = cli_shape_cell},
                                         {"type", "type"},
                                         {"layer", "layer"},
                                         {0}};
    const json_t *tensors = json_object_get(report, "tensors"), *first = json_object_get(report, "first_departure");
    cli_print_table(tensors, columns);
    cli_print("\ncompared %zu tensors of %s,%s with %s, allowing a relative error of %g", json_array_size(tensors),
              cli_text_at(report, "device"), cli_text_at(report, "precision"), cli_text_at(report, "reference"),
              cli_number_at(report, "tolerance"));
    if (json_is_null(first)) {
        cli_print("all agree");
        return CLI_OK;
    }
    return cli_fail(CLI_FAILED, "the first to depart is tensor '%s' of layer '%s' (%s); the cause lies in: %s",
                    cli_text_at(first, "name"), cli_text_at(first, "layer"), cli_text_at(first, "type"),
                    cli_names_text(json_object_get(first, "suspects")));
}

cli_status cli_compare(const cli_arguments *a, json_t *result) {
    cli_session s = {0};
    CLI_TRY(cli_start_session(a, &s));
    bz_reference reference = BZ_REFERENCE_INIT;
    cli_arguments other = *a;
    other.options.device = bz_engine_options(s.engine)->device;
    reference.tolerance = a->tolerance;
    if (a->against && strcmp(a->against, "plain") != 0) {
        if (parse_configuration(a->against, &other)) reference.options = &other.options;
        else CLI_TRY(load_folder(&s, a->against, &reference));
    }
    char *report;
    CLI_CALL(bz_context_compare(s.context, s.inputs, &reference, &report));
    CLI_TRY(cli_take_report(a, report, result));
    return print_comparison(result);
}
