/* braze run. */
#include "cli/cli.h"

enum { SHOWN_ELEMENTS = 6 };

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
    if (a->save) CLI_TRY(cli_create_folder(a->save));
    json_t *outputs = cli_own_json(json_array());
    for (int i = 0; i < s.output_count; i++) CLI_TRY(report_output(a, &s, i, outputs));
    const bool classifies = a->image.labels || (s.has_image && s.output_count == 1);
    if (classifies) CLI_TRY(cli_report_classes(&s.outputs[0], a->image.labels, result));
    cli_add_device(s.engine, result);
    json_object_set(result, "outputs", outputs);
    return CLI_OK;
}
