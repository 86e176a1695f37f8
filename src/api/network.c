/* Reading models. */
#include "api/api.h"
#include "base/parallel.h"
#include "engine/file.h"
#include "formats/read.h"

static bz_status refuse_engine(void) { return bz_error(BZ_INVALID_MODEL, "this is a braze engine, not a model"); }

typedef struct {
    const char *path;
    bz_bytes model;
    bz_network **out;
    bz_parse_options options;
} reading;

static bz_status start_driver(void *unused) {
    (void)unused;
    bz_gpu_count();
    return BZ_OK;
}

static bz_status read_model(bz_arena *scratch, void *argument) {
    const reading *r = argument;
    if (r->options.start_driver) bz_task_start(scratch, start_driver, NULL);
    return bz_model_read(r->path, r->model, &r->options, r->out);
}

static bz_status parse(const char *path, bz_bytes model, const bz_parse_options *options, bz_network **out) {
    reading r = {path, model, out};
    BZ_TRY(bz_adopt_parse_options(options, &r.options));
    return bz_with_arena(read_model, &r);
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
