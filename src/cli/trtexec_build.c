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

/* Each entry is [TYPE:]FORMAT[+FORMAT]..., and one alone is for all. */
static cli_status set_formats(cli_words flags, bool inputs, const cli_session *s) {
    static const char *const names[] = {"fp32", "fp16", "bf16", "int32", "int64", "int8", "uint8", "bool"};
    static const bz_type types[] = {BZ_F32, BZ_F16, BZ_BF16, BZ_I32, BZ_I64, BZ_I8, BZ_U8, BZ_BOOL};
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
        int type = 0;
        while (type < CLI_COUNT(names) && strcmp(parts.at[0], names[type]) != 0) type++;
        if (type == CLI_COUNT(names)) return cli_fail(CLI_FAILED, "--%s has the unknown type '%s'", flag, parts.at[0]);
        const char *tensor = inputs ? s->ports[i].name : bz_network_output_name(s->network, i);
        CLI_CALL(bz_tensorrt_set_type(s->network, tensor, types[type]));
        if (inputs) s->ports[i].type = types[type];
    }
    return CLI_OK;
}

cli_status trtexec_build_options(cli_words flags, const cli_session *s, bz_options *options) {
    CLI_TRY(set_formats(flags, true, s));
    CLI_TRY(set_formats(flags, false, s));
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
