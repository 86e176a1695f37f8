/* braze inspect and profile: the library's reports as tables. */
#include "cli/cli.h"

#include <math.h>
#include <string.h>

enum { LAYERS_WIDTH = 100 };

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "?";
}

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}
static const char *bytes_at(const json_t *object, const char *key) {
    return cli_bytes_text((int64_t)number_at(object, key));
}

static bz_shape_string shape_at(const json_t *object, const char *key) {
    const json_t *sizes = json_object_get(object, key);
    bz_shape shape = {json_is_array(sizes) ? (int)json_array_size(sizes) : -1};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    return bz_shape_format(&shape);
}

static int column_width(const json_t *rows, const char *key) {
    double width = (double)strlen(key);
    for (size_t i = 0; i < json_array_size(rows); i++)
        width = fmax(width, (double)strlen(text_at(json_array_get(rows, i), key)));
    return (int)fmin(width, LAYERS_WIDTH);
}

static const char *layers_text(const json_t *step) {
    const json_t *layers = json_object_get(step, "layers");
    const char *text = "";
    for (size_t i = 0; i < json_array_size(layers); i++) {
        if (strlen(text) > LAYERS_WIDTH) return cli_format("%s and %zu more", text, json_array_size(layers) - i);
        text = cli_format("%s%s%s", text, i ? ", " : "", json_string_value(json_array_get(layers, i)));
    }
    return text;
}

/* With a `total_us`, the steps have times. */
static void print_steps(const json_t *steps, const json_t *total_us) {
    const int width = column_width(steps, "tactic");
    cli_print("step  %s%-*s  precision  layers", total_us ? "       us   share   GFLOP/s     GB/s  " : "", width,
              "tactic");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const double us = number_at(step, "us");
        const char *times = !total_us ? ""
                                      : cli_format("%9.1f  %5.1f%%  %8.1f  %7.1f  ", us,
                                                   us ? 100 * us / json_number_value(total_us) : 0,
                                                   number_at(step, "gflop_per_s"), number_at(step, "gb_per_s"));
        cli_print("%4zu  %s%-*s  %-9s  %s", i, times, width, text_at(step, "tactic"), text_at(step, "precision"),
                  layers_text(step));
    }
}

static void print_tensors(const json_t *report, const char *key) {
    const json_t *tensors = json_object_get(report, key);
    const int width = column_width(tensors, "name");
    cli_print("%s:", key);
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const json_t *t = json_array_get(tensors, i);
        cli_print("  %-*s  %s %s", width, text_at(t, "name"), text_at(t, "dtype"), shape_at(t, "shape").chars);
    }
}

static void print_engine(const json_t *report) {
    cli_print("%s engine for %s (%s); weights %s, working memory %s", text_at(report, "precision"),
              text_at(report, "device"), text_at(report, "target"), bytes_at(report, "weight_bytes"),
              bytes_at(report, "device_memory_bytes"));
    print_tensors(report, "inputs");
    print_tensors(report, "outputs");
    const json_t *profiles = json_object_get(report, "profiles"), *variants = json_object_get(report, "variants");
    for (size_t p = 0; p < json_array_size(profiles); p++) {
        const json_t *ranges = json_array_get(profiles, p);
        cli_print("profile %zu:", p);
        for (size_t i = 0; i < json_array_size(ranges); i++) {
            const json_t *r = json_array_get(ranges, i);
            cli_print("  %s=%s:%s:%s", text_at(r, "name"), shape_at(r, "min").chars, shape_at(r, "opt").chars,
                      shape_at(r, "max").chars);
        }
    }
    if (!json_array_size(variants)) cli_print("\nno steps yet: they depend on the inputs");
    for (size_t i = 0; i < json_array_size(variants); i++) {
        const json_t *variant = json_array_get(variants, i);
        cli_print("\nvariant %zu, of profile %.0f:", i, number_at(variant, "profile"));
        print_steps(json_object_get(variant, "steps"), NULL);
    }
}

static void print_model(const json_t *report) {
    print_tensors(report, "inputs");
    print_tensors(report, "outputs");
    const json_t *layers = json_object_get(report, "layers");
    const int width = column_width(layers, "type");
    cli_print("\nindex  %-*s  name", width, "type");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        cli_print("%5zu  %-*s  %s%s", i, width, text_at(layer, "type"), text_at(layer, "name"),
                  json_is_true(json_object_get(layer, "supported")) ? "" : "  (not supported)");
    }
}

static cli_status take_report(char *json, json_t *result) {
    json_error_t error;
    json_t *report = json_loads(cli_own(json, bz_free), 0, &error);
    return json_object_update_new(result, report) ? cli_fail(CLI_FAILED, "cannot read the report: %s", error.text)
                                                  : CLI_OK;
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
    bz_options options = a->options;
    if (options.device == BZ_DEVICE_DEFAULT) options.device = BZ_DEVICE_NONE;
    cli_session s = {0};
    CLI_TRY(built ? cli_open_engine(path, &options, &s) : open_topology(path, a->parsing, &s));
    char *json;
    CLI_CALL(built ? bz_engine_inspect(s.engine, &json) : bz_network_inspect(s.network, &json));
    CLI_TRY(take_report(json, result));
    (built ? print_engine : print_model)(result);
    return CLI_OK;
}

cli_status cli_profile(const cli_arguments *a, json_t *result) {
    cli_session s = {0};
    int iterations;
    CLI_TRY(cli_warm_up(a, &s, &iterations));
    char *json;
    CLI_CALL(bz_context_profile(s.context, iterations, &json));
    CLI_TRY(take_report(json, result));
    print_steps(json_object_get(result, "steps"), json_object_get(result, "total_us"));
    cli_print("the steps add up to %.1f us", number_at(result, "total_us"));
    return cli_time(&s, iterations, result);
}
