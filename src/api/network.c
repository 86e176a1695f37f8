#include "api/api.h"
#include "engine/file.h"
#include "inspect/report.h"

static bz_status refuse_engine(void) { return bz_error(BZ_INVALID_MODEL, "this is a braze engine, not a model"); }

bz_status bz_network_parse_file(const char *path, bz_network **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(path != NULL);
    if (bz_is_engine_file(path)) return bz_error_wrap(refuse_engine(), "'%s'", path);
    return bz_onnx_read_file(path, out);
}

bz_status bz_network_parse(const void *bytes, size_t size, bz_network **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(bytes != NULL);
    const bz_bytes model = {bytes, size};
    return bz_has_engine_magic(model) ? refuse_engine() : bz_onnx_read(model, (bz_bytes){0}, out);
}

void bz_network_destroy(bz_network *network) { bz_network_release(network); }

int bz_network_input_count(const bz_network *network) { return network ? network->main.inputs.count : 0; }

bz_status bz_network_input(const bz_network *network, int index, bz_tensor_info *out) {
    BZ_REQUIRE(network && out);
    BZ_TRY(bz_check_index("input", index, network->main.inputs.count));
    const bz_port *port = &network->main.inputs.at[index];
    *out = (bz_tensor_info){port->name, port->type, port->shape};
    return BZ_OK;
}

bz_status bz_network_inspect(const bz_network *network, char **json) {
    BZ_REQUIRE_OUT(json);
    BZ_REQUIRE(network != NULL);
    return bz_report_network(network, json);
}
