#include "cli/trtexec.h"
#include "braze/tensorrt.h"

#include <stdlib.h>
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
    bz_parse_options parsing = BZ_PARSE_OPTIONS_INIT;
    parsing.weights_path = trtexec_value(flags, "model");
    parsing.random_weights = trtexec_value(flags, "deploy") && !parsing.weights_path;
    const double start = cli_now_us();
    CLI_TRY(cli_open_model(model, &parsing, s));
    trtexec_log('I', "Finished parsing network model. Parse time: %g", (cli_now_us() - start) / 1e6);
    CLI_TRY(trtexec_build(flags, options, s));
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
    CLI_CALL(bz_tensorrt_inspect(s->engine, true, &text));
    const json_t *report = cli_own_json(json_loads(cli_own(text, bz_free), 0, NULL));
    const json_t *layers = json_object_get(report, "Layers");
    for (size_t i = 0; i < json_array_size(layers) && trtexec_value(flags, "dumpLayerInfo"); i++)
        trtexec_log('I', "%s", (char *)cli_own(json_dumps(json_array_get(layers, i), 0), bz_free));
    return trtexec_export(flags, "exportLayerInfo", report);
}

static const char *flag_or(cli_words flags, const char *names, const char *otherwise) {
    const char *value = trtexec_value(flags, names);
    return value ? value : otherwise;
}

/* Tools read each section up to a line without a colon. */
static cli_status report_options(cli_words flags, const cli_session *s) {
    const bz_options *built = bz_engine_options(s->engine);
    char *text;
    CLI_CALL(bz_engine_inspect(s->engine, &text));
    const json_t *report = cli_own_json(json_loads(cli_own(text, bz_free), 0, NULL));
    const char *target = json_string_value(json_object_get(report, "target"));
    const long sm = target && !strncmp(target, "sm_", 3) ? strtol(target + 3, NULL, 10) : 0;
    trtexec_log('I', "=== Model Options ===");
    trtexec_log('I', "Format: %s", trtexec_value(flags, "onnx") ? "ONNX" : s->network ? "Caffe" : "*");
    trtexec_log('I', "Model: %s", flag_or(flags, "onnx deploy", ""));
    trtexec_log('I', "=== Build Options ===");
    trtexec_log('I', "Precision: %s", bz_precision_name(built->precision));
    trtexec_log('I', "Save engine: %s", flag_or(flags, "saveEngine", ""));
    trtexec_log('I', "Load engine: %s", flag_or(flags, "loadEngine", ""));
    trtexec_log('I', "=== Inference Options ===");
    trtexec_log('I', "Batch: %s", flag_or(flags, "batch", built->max_batch ? "1" : "Explicit"));
    trtexec_log('I', "Iterations: %s", flag_or(flags, "iterations", "10"));
    trtexec_log('I', "Duration: %ss (+ %sms warm up)", flag_or(flags, "duration", "3"),
                flag_or(flags, "warmUp", "200"));
    trtexec_log('I', "Inference Streams: %s", flag_or(flags, "infStreams streams", "1"));
    trtexec_log('I', "Data transfers: %s", trtexec_value(flags, "noDataTransfers") ? "Disabled" : "Enabled");
    trtexec_log('I', "=== Device Information ===");
    trtexec_log('I', "Selected Device: %s", bz_engine_device_name(s->engine));
    if (sm) trtexec_log('I', "Compute Capability: %ld.%ld", sm / 10, sm % 10);
    trtexec_log('I', "%s", "");
    return CLI_OK;
}

static cli_status report_profiles(const cli_session *s) {
    for (int profile = 0; profile < bz_tensorrt_profile_count(s->engine); profile++)
        for (int i = 0; i < s->input_count; i++) {
            bz_shape_range range;
            CLI_CALL(bz_tensorrt_profile(s->engine, profile, i, &range));
            trtexec_log('I', "Model input %s (profile %d): min=%s, opt=%s, max=%s", range.input, profile,
                        bz_shape_format(&range.min).chars, bz_shape_format(&range.opt).chars,
                        bz_shape_format(&range.max).chars);
        }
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
    if (engine && trtexec_value(flags, "saveEngine"))
        return cli_fail(CLI_FAILED, "--saveEngine does not go with --loadEngine");
    const cli_words targets =
        trtexec_values(flags, "saveEngine exportTimes exportProfile exportLayerInfo exportOutput");
    CLI_TRY(cli_declare_targets(engine ? engine : trtexec_value(flags, "onnx deploy"), targets));
    CLI_TRY(engine ? load(engine, &options, &s) : build(flags, options, &s));
    CLI_TRY(report_options(flags, &s));
    if (trtexec_value(flags, "dumpOptimizationProfile")) CLI_TRY(report_profiles(&s));
    CLI_TRY(report_layers(flags, &s));
    if (trtexec_value(flags, "skipInference buildOnly")) return CLI_OK;
    CLI_TRY(trtexec_inputs(flags, &s));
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
