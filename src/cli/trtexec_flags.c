#include "braze/tensorrt.h"
#include "cli/trtexec.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char honoured[] =
    "onnx deploy model output loadEngine saveEngine minShapes optShapes maxShapes profile shapes useProfile batch "
    "maxBatch fp16 bf16 noTF32 memPoolSize workspace builderOptimizationLevel staticPlugins dynamicPlugins plugins "
    "device skipInference buildOnly loadInputs warmUp iterations duration noDataTransfers avgRuns percentile "
    "dumpOutput dumpProfile dumpLayerInfo exportTimes exportProfile exportLayerInfo exportOutput verbose help";
/* Ignoring these cannot change results. */
static const char ignored[] =
    "explicitBatch stronglyTyped avgTiming minTiming maxTactics timingCacheFile noBuilderCache profilingVerbosity "
    "nvtxMode tacticSources preview heuristic refit versionCompatible vc hardwareCompatibilityLevel maxAuxStreams "
    "tilingOptimizationLevel directIO allowGPUFallback nativeInstanceNorm useCudaGraph noCudaGraph useSpinWait "
    "noSpinWait includeDataTransfers separateProfileRun allocationStrategy exposeDMA threads";
/* These fail, unless the value is `harmless`. */
static const struct {
    const char *names, *harmless, *reason;
} refused[] = {
    {"int8 fp8 int4 best calib calibProfile", "", "braze has FP32, TF32, FP16 and BF16, and no INT8, FP8 or INT4"},
    {"layerPrecisions layerOutputTypes precisionConstraints", "none", "an engine has one precision"},
    {"inputIOFormats outputIOFormats", "chw", "inputs and outputs are dense, and keep the model's types"},
    {"useDLACore layerDeviceTypes", "-1", "braze runs nothing on a DLA"},
    {"sparsity", "disable enable", "braze does not change weights"},
    {"infStreams streams", "1", "use `braze bench --contexts N`"},
    {"sleepTime idleTime", "0", "runs are timed back to back"},
    {"stripWeights stripAllWeights allowWeightStreaming weightStreamingBudget", "", "an engine holds all its weights"},
    {"uff uffInput uffNHWC", "", "braze does not read UFF"},
};

static bool is_among(const char *word, size_t length, const char *names) {
    for (const char *at = names; *at; at += strcspn(at, " "), at += *at == ' ')
        if (strcspn(at, " ") == length && !strncmp(at, word, length)) return true;
    return false;
}

/* The argument's value, if it is one of these flags. */
static const char *match(const char *argument, const char *names) {
    if (!strcmp(argument, "-v") || !strcmp(argument, "-h")) argument = argument[1] == 'v' ? "--verbose" : "--help";
    const size_t end = strcspn(argument, "=");
    if (strncmp(argument, "--", 2) != 0 || !is_among(argument + 2, end - 2, names)) return NULL;
    return argument + end + (argument[end] == '=');
}

static cli_status check_flag(const char *argument) {
    for (int i = 0; i < CLI_COUNT(refused); i++) {
        const char *value = match(argument, refused[i].names);
        if (value && is_among(value, strlen(value), refused[i].harmless)) return CLI_OK;
        if (value) return cli_fail(CLI_FAILED, "%s is not supported: %s", argument, refused[i].reason);
    }
    if (match(argument, honoured) || match(argument, ignored)) return CLI_OK;
    return cli_fail(CLI_FAILED, "Unknown option: %s", argument);
}

cli_status trtexec_check_flags(cli_words flags) {
    for (int i = 0; i < flags.count; i++) CLI_TRY(check_flag(flags.at[i]));
    return CLI_OK;
}

void trtexec_print_flags(void) {
    cli_print("Usage: braze trtexec --NAME[=VALUE]...\n\nThese mean what they do to TensorRT's trtexec:\n%s\n",
              honoured);
    cli_print("These are accepted, and do nothing:\n%s", ignored);
}

cli_words trtexec_values(cli_words flags, const char *names) {
    cli_words values = {CLI_NEW(const char *, flags.count + 1)};
    for (int i = 0; i < flags.count; i++) values.count += (values.at[values.count] = match(flags.at[i], names)) != NULL;
    return values;
}

const char *trtexec_value(cli_words flags, const char *names) {
    const cli_words values = trtexec_values(flags, names);
    return values.count ? values.at[values.count - 1] : NULL;
}

cli_status trtexec_number(cli_words flags, const char *names, double least, double *out) {
    const char *text = trtexec_value(flags, names);
    char *end;
    if (!text) return CLI_OK;
    *out = strtod(text, &end);
    if (end > text && !*end && *out >= least && *out <= INT32_MAX) return CLI_OK;
    return cli_fail(CLI_FAILED, "--%s needs a number of at least %g, not '%s'", names, least, text);
}

cli_words trtexec_split(const char *text, char separator) {
    char *rest = cli_format("%s", text);
    cli_words words = {CLI_NEW(const char *, strlen(text) + 1)};
    while (rest && *text) words.at[words.count++] = strsep(&rest, (char[]){separator, 0});
    return words;
}

/* The pattern may be in single quotes, and hold one star. */
static bool name_matches(const char *pattern, size_t length, const char *name) {
    if (length >= 2 && pattern[0] == '\'' && pattern[length - 1] == '\'') pattern++, length -= 2;
    const char *star = memchr(pattern, '*', length);
    const size_t head = star ? (size_t)(star - pattern) : length, tail = star ? length - head - 1 : 0,
                 size = strlen(name);
    return (star ? size >= head + tail : size == head) && !strncmp(name, pattern, head) &&
           !strncmp(name + size - tail, pattern + length - tail, tail);
}

cli_status trtexec_by_input(cli_words flags, const char *name, const cli_session *s, const char ***out) {
    const char *list = trtexec_value(flags, name);
    const cli_words entries = trtexec_split(list ? list : "", ',');
    *out = CLI_NEW(const char *, s->input_count);
    for (int i = 0; i < entries.count; i++) {
        const char *entry = entries.at[i], *colon = strrchr(entry, ':');
        int found = 0;
        for (int p = 0; colon && p < s->input_count; p++)
            if (name_matches(entry, (size_t)(colon - entry), s->ports[p].name)) (*out)[p] = colon + 1, found++;
        if (!found) return cli_fail(CLI_FAILED, "--%s has '%s', which names no input", name, entry);
    }
    return CLI_OK;
}

cli_status trtexec_shape(const char *text, bz_shape *out) {
    *out = (bz_shape){0};
    const char *rest = text;
    if (!*text || (cli_take_shape(&rest, out) && !*rest)) return CLI_OK;
    return cli_fail(CLI_FAILED, "'%s' is not a shape such as 1x3x224x224", text);
}

/* `opt` stands in for a bound that is missing, and a bound for it. */
static cli_status read_range(const char *min, const char *opt, const char *max, bz_shape_range *range) {
    opt = opt ? opt : min ? min : max;
    CLI_TRY(trtexec_shape(min ? min : opt, &range->min));
    CLI_TRY(trtexec_shape(max ? max : opt, &range->max));
    return trtexec_shape(opt, &range->opt);
}

static bool assume_ones(const bz_tensor_info *port, bz_shape_range *range) {
    bz_shape shape = port->shape;
    bool dynamic = false;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0) shape.dims[axis] = 1, dynamic = true;
    if (dynamic)
        trtexec_log('W',
                    "Dynamic dimensions required for input: %s, but no shapes were provided. Automatically overriding "
                    "shape to: %s",
                    port->name, bz_shape_format(&shape).chars);
    range->min = range->opt = range->max = shape;
    return dynamic;
}

static cli_status add_profile(cli_words own, cli_words all, const cli_session *s, bz_options *options) {
    const char **min, **opt, **max, **run;
    CLI_TRY(trtexec_by_input(own, "minShapes", s, &min));
    CLI_TRY(trtexec_by_input(own, "optShapes", s, &opt));
    CLI_TRY(trtexec_by_input(own, "maxShapes", s, &max));
    CLI_TRY(trtexec_by_input(all, "shapes", s, &run));
    for (int i = 0; i < s->input_count; i++) {
        bz_shape_range *range = (bz_shape_range *)&options->shapes[options->shape_count];
        const bool bounded = min[i] || opt[i] || max[i];
        range->input = s->ports[i].name;
        if (bounded || run[i]) CLI_TRY(read_range(min[i], bounded ? opt[i] : run[i], max[i], range));
        options->shape_count += bounded || run[i] || (!options->max_batch && assume_ones(&s->ports[i], range));
    }
    return CLI_OK;
}

/* Each --profile but the first ends the flags of a profile. */
static cli_status read_profiles(cli_words flags, const cli_session *s, bz_options *options) {
    options->shapes = CLI_NEW(bz_shape_range, (size_t)(flags.count + 1) * (size_t)s->input_count);
    for (int first = 0, seen = 0, i = 0; i <= flags.count; i++) {
        if (i < flags.count && !(match(flags.at[i], "profile") && seen++)) continue;
        CLI_TRY(add_profile((cli_words){flags.at + first, i - first}, flags, s, options));
        first = i;
    }
    return CLI_OK;
}

/* Only a size's last character is its unit, and without one it is in MiB. */
static cli_status read_workspace(cli_words flags, bz_options *options) {
    const char *list = trtexec_value(flags, "memPoolSize"), *old = trtexec_value(flags, "workspace"),
               *units = "BKMGbkmg";
    const cli_words pools = trtexec_split(list ? list : old ? cli_format("workspace:%s", old) : "", ',');
    for (int i = 0; i < pools.count; i++) {
        const char *pool = pools.at[i];
        const size_t length = strcspn(pool, ":");
        char *end = NULL;
        const double size = pool[length] ? strtod(pool + length + 1, &end) : -1;
        if (!(size >= 0) || end == pool + length + 1 ||
            !is_among(pool, length, "workspace dlaSRAM dlaLocalDRAM dlaGlobalDRAM tacticSharedMem"))
            return cli_fail(CLI_FAILED, "'%s' is not a pool and a size, such as workspace:512M", pool);
        const char *unit = strchr(units, pool[strlen(pool) - 1]);
        if (is_among(pool, length, "workspace"))
            options->workspace = (int64_t)fmin(ldexp(size, 10 * (unit ? (int)(unit - units) % 4 : 2)), 0x1p62);
    }
    return CLI_OK;
}

cli_status trtexec_build_options(cli_words flags, const cli_session *s, bz_options *options) {
    double level = 3, batch = trtexec_value(flags, "deploy") ? 1 : 0, most = 0;
    CLI_TRY(trtexec_number(flags, "builderOptimizationLevel", 0, &level));
    CLI_TRY(trtexec_number(flags, "batch", 1, &batch));
    CLI_TRY(trtexec_number(flags, "maxBatch", 1, &most));
    const uint32_t bits = (trtexec_value(flags, "fp16") ? BZ_TENSORRT_FP16 : 0) |
                          (trtexec_value(flags, "bf16") ? BZ_TENSORRT_BF16 : 0) |
                          (trtexec_value(flags, "noTF32") ? 0 : BZ_TENSORRT_TF32);
    CLI_CALL(bz_tensorrt_configure(bits, (int)level, options));
    const cli_words outputs = trtexec_values(flags, "output");
    options->outputs = outputs.at, options->output_count = outputs.count;
    options->max_batch = (int64_t)fmax(batch, most);
    CLI_TRY(read_workspace(flags, options));
    return read_profiles(flags, s, options);
}
