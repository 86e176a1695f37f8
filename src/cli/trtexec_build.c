/* From trtexec's flags to an engine. */
#include "braze/tensorrt.h"
#include "cli/trtexec.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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
    CLI_TRY(trtexec_by_tensor(own, "minShapes", s->ports, s->input_count, &min));
    CLI_TRY(trtexec_by_tensor(own, "optShapes", s->ports, s->input_count, &opt));
    CLI_TRY(trtexec_by_tensor(own, "maxShapes", s->ports, s->input_count, &max));
    CLI_TRY(trtexec_by_tensor(all, "shapes", s->ports, s->input_count, &run));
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
        if (i < flags.count && !(trtexec_value((cli_words){flags.at + i, 1}, "profile") && seen++)) continue;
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
            !trtexec_is_among(pool, length, "workspace dlaSRAM dlaLocalDRAM dlaGlobalDRAM tacticSharedMem"))
            return cli_fail(CLI_FAILED, "'%s' is not a pool and a size, such as workspace:512M", pool);
        const char *unit = strchr(units, pool[strlen(pool) - 1]);
        if (trtexec_is_among(pool, length, "workspace"))
            options->workspace = (int64_t)fmin(ldexp(size, 10 * (unit ? (int)(unit - units) % 4 : 2)), 0x1p62);
    }
    return CLI_OK;
}

static cli_status read_type(const char *flag, const char *text, bz_type *out) {
    static const char *const names[] = {"fp32", "fp16", "bf16", "fp8", "int32", "int64", "int8", "uint8", "bool"};
    static const bz_type types[] = {BZ_F32, BZ_F16, BZ_BF16, BZ_F8E4M3FN, BZ_I32, BZ_I64, BZ_I8, BZ_U8, BZ_BOOL};
    for (int i = 0; i < CLI_COUNT(names); i++)
        if (trtexec_is_among(text, strcspn(text, "+"), names[i])) return *out = types[i], CLI_OK;
    return cli_fail(CLI_FAILED, "--%s has the unknown type '%s'", flag, text);
}

/* A name as a pattern in which only a star is special. */
static const char *layer_pattern(const char *name, size_t length) {
    if (length >= 2 && name[0] == '\'' && name[length - 1] == '\'') name++, length -= 2;
    char *pattern = CLI_NEW(char, 2 * length + 1), *end = pattern;
    for (size_t i = 0; i < length; *end++ = name[i++])
        if (strchr("[?\\", name[i])) *end++ = '\\';
    return pattern;
}

/* A layer computes in the type of its outputs, unless it has a precision of its own. */
static cli_status read_pins(cli_words flags, bz_tensorrt_config *config) {
    const char *types = trtexec_value(flags, "layerOutputTypes"), *precisions = trtexec_value(flags, "layerPrecisions");
    const cli_words entries = trtexec_split(cli_format("%s,%s", types ? types : "", precisions ? precisions : ""), ',');
    bz_tensorrt_pin *pins = CLI_NEW(bz_tensorrt_pin, entries.count);
    config->pins = pins;
    for (int i = 0; i < entries.count; i++) {
        const char *entry = entries.at[i], *colon = strrchr(entry, ':');
        if (!*entry) continue;
        if (!colon) return cli_fail(CLI_FAILED, "'%s' is not a layer and a type, such as head*:fp32", entry);
        pins[config->pin_count].layers = layer_pattern(entry, (size_t)(colon - entry));
        CLI_TRY(read_type("layerPrecisions", colon + 1, &pins[config->pin_count++].type));
    }
    return CLI_OK;
}

static cli_status read_config(cli_words flags, bz_tensorrt_config *config) {
    static const struct {
        const char *names;
        uint32_t bit;
    } switches[] = {{"fp16 best", BZ_TENSORRT_FP16}, {"bf16", BZ_TENSORRT_BF16}, {"int8 best", BZ_TENSORRT_INT8},
                    {"fp8", BZ_TENSORRT_FP8},        {"int4", BZ_TENSORRT_INT4}, {"noTF32", BZ_TENSORRT_TF32}};
    double level = 3;
    CLI_TRY(trtexec_number(flags, "builderOptimizationLevel", 0, &level));
    *config = (bz_tensorrt_config){BZ_TENSORRT_TF32, (int)level, .timing_only = true};
    for (int i = 0; i < CLI_COUNT(switches); i++)
        if (trtexec_value(flags, switches[i].names)) config->flags ^= switches[i].bit;
    bz_calibration calibration = BZ_CALIBRATION_INIT;
    if (trtexec_value(flags, "calib")) CLI_TRY(cli_read_cache(trtexec_value(flags, "calib"), &calibration));
    config->cache = calibration.cache, config->cache_size = calibration.cache_size;
    return read_pins(flags, config);
}

/* Each entry is [TYPE:]FORMAT[+FORMAT]..., and one alone is for all. */
static cli_status set_formats(cli_words flags, bool inputs, const cli_session *s) {
    const char *flag = inputs ? "inputIOFormats" : "outputIOFormats", *list = trtexec_value(flags, flag);
    const cli_words entries = trtexec_split(list ? list : "", ',');
    const int count = inputs ? s->input_count : bz_network_output_count(s->network);
    if (entries.count > 1 && entries.count != count)
        return cli_fail(CLI_FAILED, "--%s needs one entry, or %d", flag, count);
    for (int i = 0; i < count && entries.count; i++) {
        const cli_words parts = trtexec_split(entries.at[i % entries.count], ':');
        if (!parts.count || !strstr(cli_format("+%s+", parts.at[parts.count - 1]), "+chw+"))
            return cli_fail(CLI_FAILED, "--%s=%s is not supported: inputs and outputs have the format chw", flag, list);
        if (parts.count == 1) continue;
        bz_type type = BZ_NO_TYPE;
        CLI_TRY(read_type(flag, parts.at[0], &type));
        const char *tensor = inputs ? s->ports[i].name : bz_network_output_name(s->network, i);
        CLI_CALL(bz_tensorrt_set_type(s->network, tensor, type));
        if (inputs) s->ports[i].type = type;
    }
    return CLI_OK;
}

static void destroy_engine(void *engine) { bz_engine_destroy(engine); }

cli_status trtexec_build(cli_words flags, bz_options options, cli_session *s) {
    bz_tensorrt_config config;
    double batch = trtexec_value(flags, "deploy") ? 1 : 0, most = 0;
    CLI_TRY(read_config(flags, &config));
    CLI_TRY(set_formats(flags, true, s));
    CLI_TRY(set_formats(flags, false, s));
    CLI_TRY(trtexec_number(flags, "batch", 1, &batch));
    CLI_TRY(trtexec_number(flags, "maxBatch", 1, &most));
    const cli_words outputs = trtexec_values(flags, "output");
    options.outputs = outputs.at, options.output_count = outputs.count;
    options.max_batch = (int64_t)fmax(batch, most);
    CLI_TRY(read_workspace(flags, &options));
    CLI_TRY(read_profiles(flags, s, &options));
    CLI_CALL(bz_tensorrt_build(s->network, &config, &options, &s->engine));
    cli_own(s->engine, destroy_engine);
    return CLI_OK;
}
