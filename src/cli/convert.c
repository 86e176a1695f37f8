/* braze convert. */
#include "cli/cli.h"

#include <braze/network.h>

cli_status cli_convert(const cli_arguments *a, json_t *result) {
    cli_session s = {0};
    CLI_TRY(cli_check_target(a, "ONNX file"));
    CLI_TRY(cli_open_model(a->operands.at[0], &a->parsing, &s));
    while (a->outputs.count && bz_network_output_count(s.network))
        CLI_CALL(bz_network_unmark_output(s.network, bz_network_output_name(s.network, 0)));
    for (int i = 0; i < a->outputs.count; i++) CLI_CALL(bz_network_mark_output(s.network, a->outputs.at[i]));
    CLI_CALL(bz_network_write(s.network, a->engine_path));
    cli_print("wrote %s", a->engine_path);
    json_object_update_new(
        result, json_pack("{ss si}", "file", cli_utf8(a->engine_path), "layers", bz_network_layer_count(s.network)));
    return CLI_OK;
}
