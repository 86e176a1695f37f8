#include "cli/trtexec.h"

#include <stdlib.h>
#include <string.h>

static const char honoured[] =
    "onnx deploy model output loadEngine saveEngine minShapes optShapes maxShapes profile shapes useProfile batch "
    "maxBatch fp16 bf16 int8 fp8 int4 best noTF32 calib layerPrecisions layerOutputTypes "
    "inputIOFormats outputIOFormats memPoolSize workspace builderOptimizationLevel "
    "staticPlugins dynamicPlugins plugins device skipInference buildOnly loadInputs warmUp iterations duration "
    "infStreams streams noDataTransfers avgRuns percentile dumpOutput dumpRawBindingsToFile dumpProfile dumpLayerInfo "
    "dumpOptimizationProfile exportTimes exportProfile exportLayerInfo exportOutput loadRefOutputs accuracyThreshold "
    "accuracyAlgorithm atol rtol verbose help";
/* Ignoring these cannot change results. */
static const char ignored[] =
    "precisionConstraints calibProfile "
    "explicitBatch explicitPrecision stronglyTyped avgTiming minTiming maxTactics timingCacheFile noBuilderCache "
    "noCompilationCache profilingVerbosity nvtxMode tacticSources preview heuristic refit versionCompatible vc "
    "excludeLeanRuntime useRuntime hardwareCompatibilityLevel maxAuxStreams tilingOptimizationLevel l2LimitForTiling "
    "monitorMemory directIO allowGPUFallback nativeInstanceNorm pluginInstanceNorm allowWeightStreaming "
    "weightStreamingBudget markDebug tempdir tempfileControls useCudaGraph noCudaGraph useSpinWait noSpinWait "
    "includeDataTransfers separateProfileRun allocationStrategy exposeDMA useManagedMemory persistentCacheRatio "
    "threads";
/* These fail, unless the value is `harmless`. */
static const struct {
    const char *names, *harmless, *reason;
} refused[] = {
    {"useDLACore layerDeviceTypes", "-1", "braze runs nothing on a DLA"},
    {"sparsity", "disable enable", "braze does not change weights"},
    {"sleepTime idleTime", "0", "runs are timed back to back"},
    {"stripWeights stripAllWeights weightless refitFromOnnx", "", "an engine holds all its weights"},
    {"setPluginsToSerialize", "", "an engine holds no plugin's code; load the library with --staticPlugins"},
    {"refPair", "0", "give one set of inputs and outputs at a time"},
    {"uff uffInput uffNHWC", "", "braze does not read UFF"},
};

bool trtexec_is_among(const char *word, size_t length, const char *names) {
    for (const char *at = names; *at; at += strcspn(at, " "), at += *at == ' ')
        if (strcspn(at, " ") == length && !strncmp(at, word, length)) return true;
    return false;
}

/* The argument's value, if it is one of these flags. */
static const char *match(const char *argument, const char *names) {
    if (!strcmp(argument, "-v") || !strcmp(argument, "-h")) argument = argument[1] == 'v' ? "--verbose" : "--help";
    const size_t end = strcspn(argument, "=");
    if (strncmp(argument, "--", 2) != 0 || !trtexec_is_among(argument + 2, end - 2, names)) return NULL;
    return argument + end + (argument[end] == '=');
}

static cli_status check_flag(const char *argument) {
    for (int i = 0; i < CLI_COUNT(refused); i++) {
        const char *value = match(argument, refused[i].names);
        if (value && trtexec_is_among(value, strlen(value), refused[i].harmless)) return CLI_OK;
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

cli_status trtexec_by_tensor(cli_words flags, const char *name, const bz_tensor_info *tensors, int count,
                             const char ***out) {
    const char *list = trtexec_value(flags, name);
    const cli_words entries = trtexec_split(list ? list : "", ',');
    *out = CLI_NEW(const char *, count);
    for (int i = 0; i < entries.count; i++) {
        const char *entry = entries.at[i], *colon = strrchr(entry, ':');
        int found = 0;
        for (int p = 0; colon && p < count; p++)
            if (name_matches(entry, (size_t)(colon - entry), tensors[p].name)) (*out)[p] = colon + 1, found++;
        if (!found) return cli_fail(CLI_FAILED, "--%s has '%s', which names no tensor that it is for", name, entry);
    }
    return CLI_OK;
}

cli_status trtexec_shape(const char *text, bz_shape *out) {
    *out = (bz_shape){0};
    const char *rest = text;
    if (!*text || (cli_take_shape(&rest, out) && !*rest)) return CLI_OK;
    return cli_fail(CLI_FAILED, "'%s' is not a shape such as 1x3x224x224", text);
}
