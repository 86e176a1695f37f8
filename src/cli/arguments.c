/* The options: one table gives their parsing and their help. */
#include "cli/cli.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Reads digits, and moves past them. */
static bool take_number(const char **text, int64_t *out) {
    if (!isdigit((unsigned char)**text)) return false;
    char *end;
    errno = 0;
    *out = strtoll(*text, &end, 10);
    *text = end;
    return !errno;
}

static bool take(const char **text, const char *word) {
    if (strncmp(*text, word, strlen(word)) != 0) return false;
    *text += strlen(word);
    return true;
}

static bool parse_int(const char *text, int low, int high, int *out) {
    int64_t number;
    if (!take_number(&text, &number) || *text || number < low || number > high) return false;
    *out = (int)number;
    return true;
}

static bool parse_amount(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return end != text && !*end && *out >= 0 && isfinite(*out);
}

bool cli_take_shape(const char **text, bz_shape *shape) {
    *shape = (bz_shape){0};
    if (take(text, "scalar")) return true;
    do {
        if (shape->rank == BZ_MAX_RANK || !take_number(text, &shape->dims[shape->rank++])) return false;
    } while (take(text, "x"));
    return true;
}

static bool parse_shape(cli_arguments *a, const char *text) {
    const char *sizes = strrchr(text, '=');
    if (!sizes) return false;
    bz_shape_range *range = &a->shapes[a->options.shape_count++];
    range->input = cli_format("%.*s", (int)(sizes - text), text);
    sizes++;
    if (!cli_take_shape(&sizes, &range->min)) return false;
    range->opt = range->max = range->min;
    if (!*sizes) return true;
    a->build_option = "shape NAME=MIN:OPT:MAX";
    return take(&sizes, ":") && cli_take_shape(&sizes, &range->opt) && take(&sizes, ":") &&
           cli_take_shape(&sizes, &range->max) && !*sizes;
}

bool cli_parse_device(cli_arguments *a, const char *text) {
    if ((a->dla = take(&text, "dla"))) return true;
    a->options.device = take(&text, "cuda") ? BZ_DEVICE_CUDA : BZ_DEVICE_CPU;
    if (a->options.device == BZ_DEVICE_CPU) return !strcmp(text, "cpu");
    return !*text || (take(&text, ":") && parse_int(text, 0, INT_MAX, &a->options.device_index));
}

static bool find_precision(const char *text, bz_precision *out) {
    for (*out = 0; bz_precision_name(*out); ++*out)
        if (!strcmp(text, bz_precision_name(*out))) return true;
    return false;
}

bool cli_parse_precision(cli_arguments *a, const char *text) { return find_precision(text, &a->options.precision); }

static bool parse_pin(cli_arguments *a, const char *text) {
    const char *precision = strrchr(text, '=');
    if (!precision) return false;
    bz_pin *pin = &a->pins[a->options.pin_count++];
    pin->layers = cli_format("%.*s", (int)(precision - text), text);
    return find_precision(precision + 1, &pin->precision);
}

static bool parse_method(cli_arguments *a, const char *text) {
    bz_calibration *c = &a->calibration;
    if (take(&text, "percentile:")) {
        c->method = BZ_CALIBRATION_PERCENTILE;
        return parse_amount(text, &c->percentile) && c->percentile > 0 && c->percentile <= 100;
    }
    for (c->method = 0; bz_calibration_method_name(c->method); c->method++)
        if (!strcmp(text, bz_calibration_method_name(c->method))) return true;
    return false;
}

static bool parse_max_error(cli_arguments *a, const char *text) {
    a->calibration.max_error = INFINITY;
    return !strcmp(text, "none") || parse_amount(text, &a->calibration.max_error);
}

static bool parse_workspace(cli_arguments *a, const char *text) {
    static const char prefixes[] = "KMGT";
    char *unit;
    double bytes = strtod(text, &unit);
    if (unit == text) return false;
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) bytes *= pow(strcmp(++unit, "B") != 0 ? 1024 : 1000, (double)(prefix - prefixes + 1));
    if (!(bytes >= 0 && bytes < 0x1p62)) return false;
    a->options.workspace = (int64_t)bytes;
    return !*unit || !strcmp(unit, "B") || (prefix && !strcmp(unit, "iB"));
}

static bool parse_channels(const char *text, float *values, int *count) {
    *count = 0;
    do {
        char *end;
        if (*count == 4) return false;
        values[*count] = strtof(text, &end);
        if (end == text || !isfinite(values[(*count)++])) return false;
        text = end;
    } while (take(&text, ","));
    return !*text;
}

static bool parse_resize(cli_arguments *a, const char *text) {
    a->image.crop = take(&text, "crop") ? 1 : 0;
    if (!a->image.crop) return !strcmp(text, "stretch");
    if (!take(&text, ":")) return !*text;
    char *end;
    a->image.crop = strtod(text, &end);
    return !*end && a->image.crop > 0 && a->image.crop <= 1;
}

static bool parse_normalise(cli_arguments *a, const char *text) {
    a->image.normalise = text;
    return !strcmp(text, "imagenet") || !strcmp(text, "unit") || !strcmp(text, "raw");
}

static bool parse_mean(cli_arguments *a, const char *text) {
    return parse_channels(text, a->image.mean, &a->image.mean_count);
}
static bool parse_std(cli_arguments *a, const char *text) {
    bool sound = parse_channels(text, a->image.deviation, &a->image.deviation_count);
    for (int i = 0; i < a->image.deviation_count; i++) sound &= a->image.deviation[i] != 0;
    return sound;
}
static bool parse_effort(cli_arguments *a, const char *text) { return parse_int(text, 0, 3, &a->options.effort); }
static bool parse_threads(cli_arguments *a, const char *text) { return parse_int(text, 1, 4096, &a->options.threads); }
static bool parse_iterations(cli_arguments *a, const char *text) {
    return parse_int(text, 1, 100000000, &a->timing.iterations);
}
static bool parse_contexts(cli_arguments *a, const char *text) { return parse_int(text, 1, 1024, &a->timing.contexts); }
static bool parse_duration(cli_arguments *a, const char *text) { return parse_amount(text, &a->timing.seconds); }
static bool parse_warm_up(cli_arguments *a, const char *text) { return parse_amount(text, &a->timing.warm_up_seconds); }
static bool parse_tolerance(cli_arguments *a, const char *text) { return parse_amount(text, &a->tolerance); }
static bool parse_input(cli_arguments *a, const char *text) { return (a->inputs.at[a->inputs.count++] = text); }
static bool parse_output(cli_arguments *a, const char *text) { return (a->outputs.at[a->outputs.count++] = text); }
static bool parse_plugin(cli_arguments *a, const char *text) { return (a->plugins.at[a->plugins.count++] = text); }

enum {
    TIMES = CLI_BENCH | CLI_PROFILE,
    RUNS = CLI_RUN | TIMES | CLI_COMPARE,
    BUILDS = CLI_BUILD | RUNS | CLI_CHECK,
    PARSES = CLI_BUILD | RUNS | CLI_INSPECT | CLI_CONVERT,
    ALL = BUILDS | CLI_INSPECT | CLI_CONVERT,
    SPELLING_WIDTH = 23,
    FIRST_CODE = 256, /* getopt_long()'s code for an option is this plus its row */
};

#define FIELD(name) .field = offsetof(cli_arguments, name)

/* An option without `parse` sets `field`: a string if it has a value, else a bool. */
static const struct cli_option {
    const char *name, *value;
    int commands;
    const char *help;
    bool (*parse)(cli_arguments *a, const char *text);
    size_t field;
    bool shapes_engine, passed_on;
    char letter;
} table[] = {
    {"to", "FILE", CLI_BUILD | CLI_CONVERT, "the file to write", FIELD(destination), .letter = 'o'},
    {"device", "cpu|cuda[:N]", BUILDS | CLI_INSPECT | CLI_SERVE,
     "default: an engine's own kind; for a model or a service, the GPU if there is one", cli_parse_device},
    {"arch", "sm_90", CLI_BUILD, "build for this GPU without having one", FIELD(options.arch)},
    {"precision", "fp32|tf32|fp16|bf16|int8|fp8", BUILDS | CLI_SERVE, "the lowest precision allowed; default fp32",
     cli_parse_precision, .shapes_engine = true},
    {"pin", "LAYERS=PRECISION", BUILDS, "hold a layer, or those of a pattern such as 'head.*', at this; repeatable",
     parse_pin, .shapes_engine = true},
    {"calibrate", "DIR", BUILDS,
     "samples for 8-bit ranges and the error budget: .npy files, images, folders of input_K.npy", FIELD(calibrate),
     .shapes_engine = true},
    {"method", "percentile[:P]|minmax|entropy", BUILDS, "how samples give int8 its ranges; default percentile:99.999",
     parse_method, .shapes_engine = true},
    {"max-error", "X|none", BUILDS, "the most relative error over the samples; default by the precision",
     parse_max_error, .shapes_engine = true},
    {"ranges", "FILE", BUILDS, "take 8-bit ranges from this TensorRT calibration cache", FIELD(ranges),
     .shapes_engine = true},
    {"save-ranges", "FILE", CLI_BUILD, "write the ranges as such a cache", FIELD(save_ranges)},
    {"timing-only", NULL, CLI_BUILD | TIMES, "make up 8-bit ranges: the speed is true and the results are not",
     FIELD(calibration.timing_only), .shapes_engine = true},
    {"shape", "NAME=SHAPE|NAME=MIN:OPT:MAX", PARSES | CLI_SERVE,
     "fix or bound an input, as 1x3x224x224; repeat a NAME for more profiles", parse_shape},
    {"output", "NAME", CLI_BUILD | RUNS | CLI_CONVERT,
     "make this tensor an output, in place of the model's; repeatable", parse_output, .shapes_engine = true},
    {"weights", "FILE", PARSES, "a Caffe or Paddle model's weights; default the file beside it",
     FIELD(parsing.weights_path), .shapes_engine = true},
    {"random-weights", NULL, PARSES, "make up a Caffe or Paddle model's weights, for timing",
     FIELD(parsing.random_weights), .shapes_engine = true},
    {"effort", "0..3", BUILDS | CLI_SERVE, "how many tactics to time; default 2", parse_effort, .shapes_engine = true},
    {"workspace", "SIZE", BUILDS, "cap a tactic's scratch memory, as 1GiB", parse_workspace, .shapes_engine = true},
    {"threads", "N", BUILDS | CLI_SERVE, "CPU threads; default all", parse_threads},
    {"plugin", "LIBRARY", ALL | CLI_PLUGINS | CLI_SERVE, "load this library of plugins; repeatable", parse_plugin},
    {"input", "[NAME=]FILE", RUNS, "a .npy file, an ONNX .pb tensor or an image; default generated values",
     parse_input},
    {"save", "DIR", CLI_RUN, "write the outputs as DIR/output_K.npy", FIELD(save)},
    {"iterations", "N", TIMES, "runs to time; default about a second's worth", parse_iterations},
    {"duration", "SECONDS", CLI_BENCH, "time runs for at least this long", parse_duration},
    {"warm-up", "SECONDS", CLI_BENCH, "run for this long before timing; default 0.2", parse_warm_up},
    {"contexts", "N", CLI_BENCH, "run this many contexts at once; default 1", parse_contexts},
    {"copies", NULL, CLI_BENCH, "include copying the inputs in and the outputs back", FIELD(timing.copies)},
    {"html", "FILE", CLI_INSPECT | CLI_PROFILE, "write the report as one page for a browser", FIELD(html)},
    {"trace", "FILE", CLI_PROFILE, "write a trace that Perfetto opens", FIELD(trace)},
    {"against", "plain|DEVICE[,PRECISION]|PRECISION|DIR", CLI_COMPARE,
     "the reference; default plain, the model without optimisation", FIELD(against)},
    {"tolerance", "ERROR", CLI_COMPARE, "the relative L2 error allowed; default by precision", parse_tolerance},
    {"resize", "crop[:SHARE]|stretch", BUILDS, "fit an image by keeping its centre (the default) or all of it",
     parse_resize},
    {"normalise", "imagenet|unit|raw", BUILDS, "pixels as ImageNet's (the default for colour), 0 to 1, or 0 to 255",
     parse_normalise},
    {"mean", "R,G,B", BUILDS, "subtract these from the pixels", parse_mean},
    {"std", "R,G,B", BUILDS, "then divide by these, of which none is 0", parse_std},
    {"bgr", NULL, BUILDS, "put blue first", FIELD(image.bgr)},
    {"labels", "FILE", CLI_RUN, "names of a classifier's classes, one a line", FIELD(image.labels)},
    {"host", "ADDRESS", CLI_SERVE, "where to listen; default 127.0.0.1, which only this machine reaches",
     .passed_on = true},
    {"port", "N", CLI_SERVE, "default 8000; 0 for any that is free", .passed_on = true},
    {"address", "HOST:PORT", CLI_SERVE, "join this Ray cluster; default start a Ray on this machine",
     .passed_on = true},
    {"replicas", "N", CLI_SERVE, "default one for each GPU or, without GPUs, for each node", .passed_on = true},
    {"max-batch", "ROWS", CLI_SERVE, "the most that requests may have together; default 32", .passed_on = true},
    {"max-delay-ms", "MS", CLI_SERVE, "how long a request may wait for others; default 1", .passed_on = true},
    {"max-request-mib", "MIB", CLI_SERVE, "larger requests get 413; default 64", .passed_on = true},
    {"max-pending", "N", CLI_SERVE, "further requests get 503; default 256", .passed_on = true},
    {"max-pending-mib", "MIB", CLI_SERVE, "the same for the bytes that they hold; default 1024", .passed_on = true},
    {"timeout", "SECONDS", CLI_SERVE, "for a body to arrive, and for its answer; default 60", .passed_on = true},
    {"json", NULL, ALL | CLI_PLUGINS, "print one JSON object", FIELD(json)},
    {"verbose", NULL, ALL | CLI_PLUGINS | CLI_SERVE, "log more", FIELD(verbose), .letter = 'v'},
    {"help", NULL, ALL | CLI_PLUGINS | CLI_SERVE, "print this", FIELD(help), .letter = 'h'},
};

void cli_print_options(int command) {
    for (const struct cli_option *o = table; o < table + CLI_COUNT(table); o++) {
        if (!(o->commands & command)) continue;
        const char *spelling = cli_format("%s--%s%s%s", o->letter ? cli_format("-%c, ", o->letter) : "", o->name,
                                          o->value ? " " : "", o->value ? o->value : "");
        const bool fits = strlen(spelling) <= SPELLING_WIDTH;
        if (!fits) cli_print("  %s", spelling);
        cli_print("  %-*s %s", SPELLING_WIDTH, fits ? spelling : "", o->help);
    }
}

static cli_status apply(const struct cli_option *o, const char *value, cli_arguments *a) {
    if (o->shapes_engine) a->build_option = o->name;
    if (o->passed_on) {
        a->passed_on.at[a->passed_on.count++] = o->name;
        a->passed_on.at[a->passed_on.count++] = value;
        return CLI_OK;
    }
    if (o->parse)
        return o->parse(a, value) ? CLI_OK : cli_fail(CLI_MISUSED, "--%s takes %s, not '%s'", o->name, o->value, value);
    void *field = (char *)a + o->field;
    if (o->value) *(const char **)field = value;
    else *(bool *)field = true;
    return CLI_OK;
}

static const struct cli_option *find_option(int code) {
    for (int i = 0; i < CLI_COUNT(table); i++)
        if (code == FIRST_CODE + i || code == table[i].letter) return &table[i];
    return NULL;
}

static cli_status refuse_option(int code, const char *word) {
    const struct cli_option *o = optopt ? find_option(optopt) : NULL;
    if (o) return cli_fail(CLI_MISUSED, "%s %s", word, code == ':' ? "needs a value" : "may not have a value");
    return cli_fail(CLI_MISUSED, "unknown option %s", optopt ? cli_format("-%c", optopt) : word);
}

static bool prepares_images(const cli_image_options *o) {
    return o->normalise || o->mean_count || o->deviation_count || o->bgr || o->crop != 1;
}

static cli_status check_together(int command, const cli_arguments *a) {
    if (a->dla)
        return cli_fail(CLI_FAILED,
                        "braze runs nothing on a DLA; `braze inspect MODEL` says which layers one could run");
    if (a->options.arch && a->options.device == BZ_DEVICE_CPU)
        return cli_fail(CLI_MISUSED, "--arch names a GPU, and so does not go with --device cpu");
    if (a->parsing.weights_path && a->parsing.random_weights)
        return cli_fail(CLI_MISUSED, "--weights does not go with --random-weights");
    if (a->calibration.max_error >= 0 && !a->calibrate)
        return cli_fail(CLI_MISUSED, "--max-error needs the samples of --calibrate");
    if (prepares_images(&a->image) && !a->calibrate && !(command & RUNS))
        return cli_fail(CLI_MISUSED, "the options for images prepare those of --calibrate; no engine holds them");
    return CLI_OK;
}

cli_status cli_parse(int command, int argc, char **argv, cli_arguments *out) {
    *out = (cli_arguments){.inputs.at = CLI_NEW(const char *, argc),
                           .outputs.at = CLI_NEW(const char *, argc),
                           .plugins.at = CLI_NEW(const char *, argc),
                           .passed_on.at = CLI_NEW(const char *, 2 * argc),
                           .options = BZ_OPTIONS_INIT,
                           .parsing = BZ_PARSE_OPTIONS_INIT,
                           .shapes = CLI_NEW(bz_shape_range, argc),
                           .pins = CLI_NEW(bz_pin, argc),
                           .calibration = BZ_CALIBRATION_INIT,
                           .tolerance = -1,
                           .timing = BZ_TIMING_INIT,
                           .image.crop = 1};
    struct option known[CLI_COUNT(table) + 1] = {0};
    for (int i = 0; i < CLI_COUNT(table); i++)
        known[i] =
            (struct option){table[i].name, table[i].value ? required_argument : no_argument, NULL, FIRST_CODE + i};
    for (int code; (code = getopt_long(argc, argv, ":o:vh", known, NULL)) != -1;) {
        const struct cli_option *o = find_option(code);
        if (!o) return refuse_option(code, argv[optind - 1]);
        if (!(o->commands & command)) return cli_fail(CLI_MISUSED, "%s does not take --%s", argv[0], o->name);
        CLI_TRY(apply(o, optarg, out));
    }
    CLI_TRY(check_together(command, out));
    out->operands = (cli_words){(const char **)argv + optind, argc - optind};
    out->options.shapes = out->shapes;
    out->options.pins = out->pins;
    out->parsing.shapes = out->shapes;
    if (out->parsing.random_weights || !(command & BUILDS)) out->parsing.shape_count = out->options.shape_count;
    out->options.outputs = out->outputs.at;
    out->options.output_count = out->outputs.count;
    return CLI_OK;
}
