#include "api/api.h"
#include "engine/file.h"
#include "formats/read.h"

static bz_status refuse_engine(void) { return bz_error(BZ_INVALID_MODEL, "this is a braze engine, not a model"); }

static bz_status parse(const char *path, bz_bytes model, const bz_parse_options *options, bz_network **out) {
    const bz_parse_options *o = options ? options : &(bz_parse_options)BZ_PARSE_OPTIONS_INIT;
    if (o->size != sizeof *o) return bz_error(BZ_INVALID_ARGUMENT, "the options are not from BZ_PARSE_OPTIONS_INIT");
    if ((o->weights_path != NULL) + (o->weights != NULL) + o->random_weights > 1)
        return bz_error(BZ_INVALID_ARGUMENT, "the weights can come from only one of a file, memory and random numbers");
    BZ_TRY(bz_check_ranges(o->shapes, o->shape_count));
    return bz_model_read(path, model, o, out);
}

bz_status bz_network_parse_file_with(const char *path, const bz_parse_options *options, bz_network **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(path != NULL);
    if (bz_is_engine_file(path)) return bz_error_wrap(refuse_engine(), "'%s'", path);
    return parse(path, (bz_bytes){0}, options, out);
}

bz_status bz_network_parse_with(const void *bytes, size_t size, const bz_parse_options *options, bz_network **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(bytes != NULL);
    const bz_bytes model = {bytes, size};
    return bz_has_engine_magic(model) ? refuse_engine() : parse(NULL, model, options, out);
}

bz_status bz_network_parse_file(const char *path, bz_network **out) {
    return bz_network_parse_file_with(path, NULL, out);
}

bz_status bz_network_parse(const void *bytes, size_t size, bz_network **out) {
    return bz_network_parse_with(bytes, size, NULL, out);
}

bz_model_format bz_network_format(const bz_network *network) { return network ? network->format : BZ_FORMAT_ONNX; }

void bz_network_destroy(bz_network *network) { bz_network_release(network); }

int bz_network_input_count(const bz_network *network) { return network ? network->main.inputs.count : 0; }

bz_status bz_network_input(const bz_network *network, int index, bz_tensor_info *out) {
    BZ_REQUIRE(network && out);
    BZ_TRY(bz_check_index("input", index, network->main.inputs.count));
    const bz_port *port = &network->main.inputs.at[index];
    *out = (bz_tensor_info){port->name, port->type, port->shape};
    return BZ_OK;
}
