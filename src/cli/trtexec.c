#include "cli/trtexec.h"
#include "braze/tensorrt.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define BANNER "&&&& %s TensorRT.trtexec [TensorRT v101600] [b0] #%s"

static void log_message(void *verbose, bz_severity severity, const char *message) {
    if (verbose || severity < BZ_LOG_VERBOSE) trtexec_log("EWIV"[severity], "[TRT] %s", message);
}

static double file_mib(const char *path) {
    struct stat file;
    return stat(path, &file) ? 0 : (double)file.st_size / (1 << 20);
}

static cli_status build(cli_words flags, bz_options options, cli_session *s) {
    const char *model = trtexec_value(flags, "onnx deploy"), *target = trtexec_value(flags, "saveEngine");
    if (!model) return cli_fail(CLI_FAILED, "Model missing or format not recognized");
    cli_arguments a = {.operands = {&model, 1}, .engine_path = target, .parsing = BZ_PARSE_OPTIONS_INIT};
    a.parsing.weights_path = trtexec_value(flags, "model");
    a.parsing.random_weights = trtexec_value(flags, "deploy") && !a.parsing.weights_path;
    if (target) CLI_TRY(cli_check_target(&a, "engine"));
    const double start = cli_now_us();
    CLI_TRY(cli_open_model(model, &a.parsing, s));
    trtexec_log('I', "Finished parsing network model. Parse time: %g", (cli_now_us() - start) / 1e6);
    CLI_TRY(trtexec_build_options(flags, s, &options));
    CLI_TRY(cli_build_engine(&options, s));
    trtexec_log('I', "Engine built in %g sec.", (cli_now_us() - start) / 1e6);
    if (!target) return CLI_OK;
    CLI_CALL(bz_engine_save(s->engine, target));
    trtexec_log('I', "Created engine with size: %g MiB", file_mib(target));
    return CLI_OK;
}

static cli_status load(const char *path, const bz_options *options, cli_session *s) {
    const double start = cli_now_us();
    CLI_TRY(cli_open_engine(path, options, s));
    trtexec_log('I', "Loaded engine with size: %g MiB", file_mib(path));
    trtexec_log('I', "Engine deserialized in %g sec.", (cli_now_us() - start) / 1e6);
    return CLI_OK;
}

static cli_status report_layers(cli_words flags, const cli_session *s) {
    if (!trtexec_value(flags, "dumpLayerInfo exportLayerInfo")) return CLI_OK;
    char *text;
    CLI_CALL(bz_tensorrt_inspect(s->engine, &text));
    const json_t *report = cli_own_json(json_loads(cli_own(text, bz_free), 0, NULL));
    const json_t *layers = json_object_get(report, "Layers");
    for (size_t i = 0; i < json_array_size(layers) && trtexec_value(flags, "dumpLayerInfo"); i++)
        trtexec_log('I', "%s", (char *)cli_own(json_dumps(json_array_get(layers, i), 0), bz_free));
    return trtexec_export(flags, "exportLayerInfo", report);
}

static cli_status read_raw(const char *path, const char *name, const bz_array *input) {
    FILE *file = fopen(path, "rb");
    if (!file) return cli_fail(CLI_FAILED, "cannot open '%s'", path);
    const size_t size = (size_t)bz_array_bytes(input);
    const bool exact = fread(input->data, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    if (exact) return CLI_OK;
    return cli_fail(CLI_FAILED, "Unexpected file size for input file: %s; '%s' has %zu bytes", path, name, size);
}

/* The shape that the input is tuned for in a profile, else in its first; else as it is declared. */
static bz_shape tuned_shape(const bz_options *built, const bz_tensor_info *port, int profile) {
    bz_shape shape = port->shape;
    for (int i = 0, seen = 0; i < built->shape_count; i++)
        if (!strcmp(built->shapes[i].input, port->name) && (!seen++ || seen == profile + 1))
            shape = built->shapes[i].opt;
    return shape;
}

static cli_status make_inputs(cli_words flags, cli_session *s) {
    const bz_options *built = bz_engine_options(s->engine);
    const char **shapes, **files;
    double batch = 1, profile = 0;
    CLI_TRY(trtexec_number(flags, "batch", 1, &batch));
    CLI_TRY(trtexec_number(flags, "useProfile", 0, &profile));
    CLI_TRY(trtexec_by_input(flags, "shapes", s, &shapes));
    CLI_TRY(trtexec_by_input(flags, "loadInputs", s, &files));
    bz_shape_range *ranges = CLI_NEW(bz_shape_range, s->input_count);
    for (int i = 0; i < s->input_count; i++) {
        ranges[i] = (bz_shape_range){s->ports[i].name, .opt = tuned_shape(built, &s->ports[i], (int)profile)};
        if (built->max_batch) ranges[i].opt.dims[0] = (int64_t)batch;
        if (shapes[i]) CLI_TRY(trtexec_shape(shapes[i], &ranges[i].opt));
    }
    CLI_TRY(cli_read_inputs(&(cli_arguments){.options = {.shapes = ranges, .shape_count = s->input_count}}, s));
    for (int i = 0; i < s->input_count; i++)
        if (files[i]) CLI_TRY(read_raw(files[i], s->ports[i].name, &s->inputs[i]));
    return CLI_OK;
}

static cli_status run(cli_words flags) {
    CLI_TRY(trtexec_check_flags(flags));
    bz_options options = BZ_OPTIONS_INIT;
    double device = 0;
    CLI_CALL(bz_tensorrt_choose_device(&options));
    CLI_TRY(trtexec_number(flags, "device", 0, &device));
    if ((options.device_index = (int)device)) options.device = BZ_DEVICE_CUDA;
    options.monitor = cli_start_terminal(BZ_LOG_WARNING, false);
    options.monitor.log = log_message, options.monitor.user = (void *)trtexec_value(flags, "verbose");
    CLI_TRY(cli_load_plugins(trtexec_values(flags, "staticPlugins dynamicPlugins plugins")));

    cli_session s = {0};
    const char *engine = trtexec_value(flags, "loadEngine");
    CLI_TRY(engine ? load(engine, &options, &s) : build(flags, options, &s));
    trtexec_log('I', "=== Device Information ===");
    trtexec_log('I', "Selected Device: %s", bz_engine_device_name(s.engine));
    CLI_TRY(report_layers(flags, &s));
    if (trtexec_value(flags, "skipInference buildOnly")) return CLI_OK;
    CLI_TRY(make_inputs(flags, &s));
    CLI_TRY(cli_create_context(&s));
    CLI_CALL(bz_context_run(s.context, s.inputs, s.outputs));
    CLI_TRY(trtexec_time(flags, &s));
    CLI_TRY(trtexec_outputs(flags, &s));
    return trtexec_profile(flags, &s);
}

cli_status cli_trtexec(int argc, char **argv) {
    const cli_words flags = {(const char **)argv + 1, argc - 1};
    if (trtexec_value(flags, "help")) {
        trtexec_print_flags();
        return CLI_OK;
    }
    const char *command = "";
    for (int i = 0; i < argc; i++) command = cli_format("%s %s", command, argv[i]);
    cli_print(BANNER, "RUNNING", command);
    trtexec_log('I', "This is braze %s, not TensorRT.", bz_version());
    const cli_status status = run(flags);
    if (status) trtexec_log('E', "%s", cli_error());
    cli_print(BANNER, status ? "FAILED" : "PASSED", command);
    return status ? CLI_FAILED : CLI_OK;
}
