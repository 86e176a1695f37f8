/* From a source on the command line to a context with inputs. */
#include "cli/cli.h"

#include <braze/network.h>
#include <string.h>
#include <sys/stat.h>

static cli_words targets;

cli_status cli_declare_targets(const char *path, cli_words files) {
    struct stat source, target;
    targets = files;
    if (!path || stat(path, &source)) return CLI_OK;
    for (int i = 0; i < targets.count; i++)
        if (targets.at[i] && !stat(targets.at[i], &target) && target.st_dev == source.st_dev &&
            target.st_ino == source.st_ino)
            return cli_fail(CLI_MISUSED, "'%s' would replace its own model or engine", targets.at[i]);
    return CLI_OK;
}

static void destroy_network(void *network) { bz_network_destroy(network); }
static void destroy_engine(void *engine) { bz_engine_destroy(engine); }
static void destroy_context(void *context) { bz_context_destroy(context); }

static cli_status list_inputs(cli_session *s) {
    s->input_count = s->network ? bz_network_input_count(s->network) : bz_engine_input_count(s->engine);
    s->ports = CLI_NEW(bz_tensor_info, s->input_count);
    s->inputs = CLI_NEW(bz_array, s->input_count);
    for (int i = 0; i < s->input_count; i++) {
        CLI_CALL(s->network ? bz_network_input(s->network, i, &s->ports[i])
                            : bz_engine_input(s->engine, i, &s->ports[i]));
        if (!s->ports[i].type) return cli_fail(CLI_FAILED, "input '%s' has no element type", s->ports[i].name);
    }
    return CLI_OK;
}

cli_status cli_adopt_model(bz_network *network, cli_session *s) {
    s->network = cli_own(network, destroy_network);
    for (int i = 0; i < targets.count; i++)
        if (targets.at[i]) CLI_CALL(bz_network_check_target(network, targets.at[i]));
    return list_inputs(s);
}

cli_status cli_open_model(const char *path, const bz_parse_options *options, cli_session *s) {
    bz_network *network;
    CLI_CALL(bz_network_parse_file_with(path, options, &network));
    return cli_adopt_model(network, s);
}

cli_status cli_open_model_to_build(const cli_arguments *a, cli_session *s) {
    bz_parse_options parsing = a->parsing;
    parsing.start_driver = a->options.device != BZ_DEVICE_CPU;
    return cli_open_model(a->operands.at[0], &parsing, s);
}

cli_status cli_open_engine(const char *path, const bz_options *options, cli_session *s) {
    CLI_CALL(bz_engine_load_file(path, options, &s->engine));
    cli_own(s->engine, destroy_engine);
    return list_inputs(s);
}

cli_status cli_build_engine(const bz_options *options, cli_session *s) {
    CLI_CALL(s->engine_path ? bz_engine_build_and_save(s->network, s->engine_path, options, &s->engine)
                            : bz_engine_build(s->network, options, &s->engine));
    cli_own(s->engine, destroy_engine);
    return CLI_OK;
}

void cli_add_device(const bz_engine *engine, json_t *result) {
    const bz_options *options = bz_engine_options(engine);
    json_object_update_new(result, json_pack("{ss ss ss}", "device", options->device == BZ_DEVICE_CUDA ? "cuda" : "cpu",
                                             "device_name", cli_utf8(bz_engine_device_name(engine)), "precision",
                                             bz_precision_name(options->precision)));
}

cli_status cli_create_context(cli_session *s) {
    CLI_CALL(bz_context_create(s->engine, &s->context));
    cli_own(s->context, destroy_context);
    s->output_count = bz_engine_output_count(s->engine);
    s->outputs = CLI_NEW(bz_array, s->output_count);
    return CLI_OK;
}

static bool allows(const bz_shape *declared, const bz_shape *shape) {
    if (declared->rank >= 0 && declared->rank != shape->rank) return false;
    for (int axis = 0; axis < declared->rank; axis++)
        if (declared->dims[axis] >= 0 && declared->dims[axis] != shape->dims[axis]) return false;
    return true;
}

/* A model is built for exactly the shapes that it will run, where the user gave no others. The sizes that a
 * prototxt declares are only an example. */
static cli_status build_for_inputs(const cli_arguments *a, cli_session *s) {
    bz_options options = a->options;
    bz_shape_range *ranges = CLI_NEW(bz_shape_range, options.shape_count + s->input_count);
    options.shapes = memcpy(ranges, a->options.shapes, (size_t)options.shape_count * sizeof *ranges);
    for (int i = 0; i < s->input_count; i++) {
        const bz_tensor_info *port = &s->ports[i];
        const bz_shape shape = s->inputs[i].shape;
        if (cli_find_range(&a->options, port->name)) continue;
        if (!allows(&port->shape, &shape) && bz_network_format(s->network) != BZ_FORMAT_CAFFE)
            return cli_fail(CLI_FAILED, "input '%s' has the shape %s, but the model takes %s; --shape overrides that",
                            port->name, bz_shape_format(&shape).chars, bz_shape_format(&port->shape).chars);
        ranges[options.shape_count++] = (bz_shape_range){port->name, shape, shape, shape};
    }
    return cli_build_calibrated(a, options, s);
}

/* Then the build chooses sizes that suit the model, and values are generated for those. */
static bool leaves_sizes_open(const cli_arguments *a, const cli_session *s) {
    for (int i = 0; i < s->input_count && !a->inputs.count; i++)
        for (int axis = 0; axis < s->ports[i].shape.rank; axis++)
            if (s->ports[i].shape.dims[axis] < 0 && !cli_find_range(&a->options, s->ports[i].name)) return true;
    return false;
}

cli_status cli_prepare_session(const cli_arguments *a, cli_session *s) {
    const char *path = a->operands.at[0];
    const bool built = bz_is_engine_file(path);
    if (built && a->build_option)
        return cli_fail(CLI_MISUSED, "--%s is for building, and '%s' is an engine already", a->build_option, path);
    CLI_TRY(built ? cli_open_engine(path, &a->options, s) : cli_open_model_to_build(a, s));
    if (!built && leaves_sizes_open(a, s)) CLI_TRY(cli_build_calibrated(a, a->options, s));
    CLI_TRY(cli_read_inputs(a, s));
    return s->engine ? CLI_OK : build_for_inputs(a, s);
}

cli_status cli_start_session(const cli_arguments *a, cli_session *s) {
    CLI_TRY(cli_prepare_session(a, s));
    return cli_create_context(s);
}
