/* The inputs that trtexec runs on, and what it does with the outputs. */
#include "braze/tensorrt.h"
#include "cli/trtexec.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static cli_status read_raw(const char *path, const char *name, const bz_array *array) {
    FILE *file = fopen(path, "rb");
    if (!file) return cli_fail(CLI_FAILED, "cannot open '%s'", path);
    const size_t size = (size_t)bz_array_bytes(array);
    const bool exact = fread(array->data, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    if (exact) return CLI_OK;
    return cli_fail(CLI_FAILED, "Unexpected file size for input file: %s; '%s' has %zu bytes", path, name, size);
}

cli_status trtexec_inputs(cli_words flags, cli_session *s) {
    const char **shapes, **files;
    double batch = 1, profile = 0;
    CLI_TRY(trtexec_number(flags, "batch", 1, &batch));
    CLI_TRY(trtexec_number(flags, "useProfile", 0, &profile));
    CLI_TRY(trtexec_by_tensor(flags, "shapes", s->ports, s->input_count, &shapes));
    CLI_TRY(trtexec_by_tensor(flags, "loadInputs", s->ports, s->input_count, &files));
    bz_shape_range *ranges = CLI_NEW(bz_shape_range, s->input_count);
    for (int i = 0; i < s->input_count; i++) {
        CLI_CALL(bz_tensorrt_profile(s->engine, (int)profile, i, &ranges[i]));
        if (bz_engine_options(s->engine)->max_batch) ranges[i].opt.dims[0] = (int64_t)batch;
        if (shapes[i]) CLI_TRY(trtexec_shape(shapes[i], &ranges[i].opt));
        ranges[i].min = ranges[i].max = ranges[i].opt;
    }
    CLI_TRY(cli_read_inputs(&(cli_arguments){.options = {.shapes = ranges, .shape_count = s->input_count}}, s));
    for (int i = 0; i < s->input_count; i++)
        if (files[i]) CLI_TRY(read_raw(files[i], s->ports[i].name, &s->inputs[i]));
    return CLI_OK;
}

static cli_status report_outputs(cli_words flags, const cli_session *s, const bz_tensor_info *infos) {
    const bool shown = trtexec_value(flags, "dumpOutput");
    if (!shown && !trtexec_value(flags, "exportOutput")) return CLI_OK;
    json_t *records = cli_own_json(json_array());
    if (shown) trtexec_log('I', "Output Tensors:");
    for (int i = 0; i < s->output_count; i++) {
        const bz_array *output = &s->outputs[i];
        const bz_shape_string shape = bz_shape_format(&output->shape);
        if (shown) trtexec_log('I', "%s: (%s)", infos[i].name, shape.chars);
        json_t *values = json_array();
        for (int64_t k = 0; k < bz_array_count(output); k++) {
            const double x = bz_array_element(output, k);
            const bool whole = !bz_type_is_real(output->type) && fabs(x) < 0x1p63;
            json_array_append_new(values, whole         ? json_integer((json_int_t)x)
                                          : isfinite(x) ? json_real(x)
                                                        : json_null());
            if (shown) printf(whole ? "%.0f%c" : "%g%c", x, k + 1 < bz_array_count(output) ? ' ' : '\n');
        }
        json_array_append_new(records, json_pack("{ss ss so}", "name", cli_utf8(infos[i].name), "dimensions",
                                                 shape.chars, "values", values));
    }
    return trtexec_export(flags, "exportOutput", records);
}

/* The file is NAME.SIDE.SIZES.TYPE.raw in the current folder, whatever characters the name has. */
static cli_status write_raw(const char *name, const char *side, const bz_array *array) {
    static const char *const types[] = {[BZ_F32] = "FP32", [BZ_F16] = "FP16",  [BZ_BF16] = "BF16", [BZ_I8] = "INT8",
                                        [BZ_U8] = "UINT8", [BZ_I32] = "INT32", [BZ_I64] = "INT64", [BZ_BOOL] = "BOOL"};
    const char *type = (int)array->type < CLI_COUNT(types) && types[array->type] ? types[array->type] : NULL;
    char *path = cli_format("%s.%s", name, side);
    for (int i = 0; i < array->shape.rank; i++) path = cli_format("%s.%lld", path, (long long)array->shape.dims[i]);
    path = cli_format("%s.%s.raw", path, type ? type : bz_type_name(array->type));
    for (char *at = path; (at = strpbrk(at, "/\\:")); at++) *at = '_';
    return cli_write_file(path, array->data, (size_t)bz_array_bytes(array));
}

enum { L0, L1, L2, L_INF, COSINE, LOSSES };

static void find_losses(const bz_array *got, const bz_array *wanted, double atol, double rtol, double *losses) {
    const int64_t count = bz_array_count(got);
    double product = 0, got_squares = 0, wanted_squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double x = bz_array_element(got, i), y = bz_array_element(wanted, i), error = x == y ? 0 : fabs(x - y);
        losses[L0] += !(error <= atol + rtol * fabs(y)) / (double)count;
        losses[L1] += error / (double)count, losses[L2] += error * error / (double)count;
        if (error > losses[L_INF] || isnan(error)) losses[L_INF] = error;
        product += x * y, got_squares += x * x, wanted_squares += y * y;
    }
    losses[COSINE] = losses[L_INF] == 0 ? 0 : 1 - product / sqrt(got_squares * wanted_squares);
}

static cli_status check_accuracy(cli_words flags, const cli_session *s, const bz_tensor_info *infos) {
    static const char *const names[] = {"l0", "l1", "l2", "lInf", "cos"};
    const char *algorithm = trtexec_value(flags, "accuracyAlgorithm"), **files;
    double atol = 1e-5, rtol = 1e-5, threshold = 0;
    int kind = L0;
    while (algorithm && kind < LOSSES && strcmp(algorithm, names[kind]) != 0) kind++;
    if (kind == LOSSES) return cli_fail(CLI_FAILED, "--accuracyAlgorithm must be l0, l1, l2, lInf or cos");
    CLI_TRY(trtexec_number(flags, "atol", 0, &atol));
    CLI_TRY(trtexec_number(flags, "rtol", 0, &rtol));
    CLI_TRY(trtexec_number(flags, "accuracyThreshold", 0, &threshold));
    CLI_TRY(trtexec_by_tensor(flags, "loadRefOutputs", infos, s->output_count, &files));
    for (int i = 0; i < s->output_count; i++) {
        if (!files[i]) continue;
        bz_array wanted = s->outputs[i];
        double losses[LOSSES] = {0};
        wanted.data = CLI_NEW(char, bz_array_bytes(&wanted) + 1);
        CLI_TRY(read_raw(files[i], infos[i].name, &wanted));
        find_losses(&s->outputs[i], &wanted, atol, rtol, losses);
        trtexec_log('I', "Accuracy of %s: %s loss = %g", infos[i].name, names[kind], losses[kind]);
        if (!(losses[kind] <= threshold))
            return cli_fail(CLI_FAILED, "the loss of '%s' is over --accuracyThreshold=%g", infos[i].name, threshold);
    }
    return CLI_OK;
}

cli_status trtexec_outputs(cli_words flags, const cli_session *s) {
    bz_tensor_info *infos = CLI_NEW(bz_tensor_info, s->output_count);
    for (int i = 0; i < s->output_count; i++) CLI_CALL(bz_engine_output(s->engine, i, &infos[i]));
    CLI_TRY(report_outputs(flags, s, infos));
    if (trtexec_value(flags, "dumpRawBindingsToFile")) {
        for (int i = 0; i < s->input_count; i++) CLI_TRY(write_raw(s->ports[i].name, "input", &s->inputs[i]));
        for (int i = 0; i < s->output_count; i++) CLI_TRY(write_raw(infos[i].name, "output", &s->outputs[i]));
    }
    return check_accuracy(flags, s, infos);
}
