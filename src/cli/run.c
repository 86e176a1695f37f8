/* braze build and run. */
#include "cli/cli.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum { SHOWN_ELEMENTS = 6 };

double cli_now_us(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e6 + (double)t.tv_nsec / 1e3;
}

void cli_add_device(const bz_engine *engine, json_t *result) {
    const bz_options *options = bz_engine_options(engine);
    json_object_update_new(result, json_pack("{ss ss ss}", "device", options->device == BZ_DEVICE_CUDA ? "cuda" : "cpu",
                                             "device_name", cli_utf8(bz_engine_device_name(engine)), "precision",
                                             bz_precision_name(options->precision)));
}

static bool same_file(const char *a, const char *b) {
    struct stat first, second;
    return a && !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

cli_status cli_check_target(const cli_arguments *a, const char *what) {
    if (!same_file(a->operands.at[0], a->engine_path) && !same_file(a->parsing.weights_path, a->engine_path))
        return CLI_OK;
    return cli_fail(CLI_MISUSED, "the %s '%s' would replace its own model", what, a->engine_path);
}

cli_status cli_build(const cli_arguments *a, json_t *result) {
    const double start = cli_now_us();
    struct stat engine;
    CLI_TRY(cli_check_target(a, "engine"));
    cli_session s = {a->engine_path};
    CLI_TRY(cli_open_model_to_build(a, &s));
    CLI_TRY(cli_build_calibrated(a, a->options, &s));
    const json_int_t bytes = stat(a->engine_path, &engine) ? -1 : engine.st_size;
    const double seconds = (cli_now_us() - start) / 1e6;
    cli_print("built %s (%s) in %.2f s", a->engine_path, cli_bytes_text(bytes), seconds);
    json_object_update_new(
        result, json_pack("{ss sI sf}", "engine", cli_utf8(a->engine_path), "bytes", bytes, "seconds", seconds));
    cli_add_device(s.engine, result);
    return CLI_OK;
}

static cli_status create_folder(const char *path) {
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        mkdir(cli_format("%.*s", (int)(slash - path), path), 0777);
    if (!mkdir(path, 0777) || errno == EEXIST) return CLI_OK;
    return cli_fail(CLI_FAILED, "cannot create '%s': %s", path, strerror(errno));
}

static const char *first_elements(const bz_array *array) {
    const char *text = "";
    for (int64_t i = 0; i < bz_array_count(array); i++) {
        if (i == SHOWN_ELEMENTS) return cli_format("%s ...", text);
        text = cli_format(bz_type_is_real(array->type) ? "%s %g" : "%s %.0f", text, bz_array_element(array, i));
    }
    return text;
}

static cli_status report_output(const cli_arguments *a, const cli_session *s, int index, json_t *list) {
    const bz_array *output = &s->outputs[index];
    bz_tensor_info info;
    CLI_CALL(bz_engine_output(s->engine, index, &info));
    const char *file = a->save ? cli_format("%s/output_%d.npy", a->save, index) : NULL;
    if (file) CLI_CALL(bz_array_save(output, file));
    cli_print("%s: %s %s [%s ]%s%s", info.name, bz_type_name(output->type), bz_shape_format(&output->shape).chars,
              first_elements(output), file ? " -> " : "", file ? file : "");
    json_array_append_new(list,
                          json_pack("{ss ss so ss*}", "name", cli_utf8(info.name), "dtype", bz_type_name(output->type),
                                    "shape", cli_shape_json(&output->shape), "file", file ? cli_utf8(file) : NULL));
    return CLI_OK;
}

cli_status cli_run(const cli_arguments *a, json_t *result) {
    cli_session s = {0};
    CLI_TRY(cli_start_session(a, &s));
    CLI_CALL(bz_context_run(s.context, s.inputs, s.outputs));
    if (a->save) CLI_TRY(create_folder(a->save));
    json_t *outputs = cli_own_json(json_array());
    for (int i = 0; i < s.output_count; i++) CLI_TRY(report_output(a, &s, i, outputs));
    if (s.has_image && s.output_count) CLI_TRY(cli_report_classes(&s.outputs[0], a->image.labels, result));
    cli_add_device(s.engine, result);
    json_object_set(result, "outputs", outputs);
    return CLI_OK;
}
