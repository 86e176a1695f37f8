/* braze build and convert. */
#include "cli/cli.h"

#include <braze/network.h>
#include <sys/stat.h>

cli_status cli_build(const cli_arguments *a, json_t *result) {
    const double start = cli_now_us();
    struct stat engine;
    cli_session s = {a->save_ranges ? NULL : a->destination}; /* the engine is replaced last */
    CLI_TRY(cli_open_model_to_build(a, &s));
    CLI_TRY(cli_build_calibrated(a, a->options, &s));
    if (!s.engine_path) CLI_CALL(bz_engine_save(s.engine, a->destination));
    const json_int_t bytes = stat(a->destination, &engine) ? -1 : engine.st_size;
    const double seconds = (cli_now_us() - start) / 1e6;
    cli_print("built %s (%s) in %.2f s", a->destination, cli_bytes_text(bytes), seconds);
    json_object_update_new(
        result, json_pack("{ss sI sf}", "engine", cli_utf8(a->destination), "bytes", bytes, "seconds", seconds));
    cli_add_device(s.engine, result);
    return CLI_OK;
}

cli_status cli_convert(const cli_arguments *a, json_t *result) {
    cli_session s = {0};
    CLI_TRY(cli_open_model(a->operands.at[0], &a->parsing, &s));
    while (a->outputs.count && bz_network_output_count(s.network))
        CLI_CALL(bz_network_unmark_output(s.network, bz_network_output_name(s.network, 0)));
    for (int i = 0; i < a->outputs.count; i++) CLI_CALL(bz_network_mark_output(s.network, a->outputs.at[i]));
    CLI_CALL(bz_network_write(s.network, a->destination));
    cli_print("wrote %s", a->destination);
    json_object_update_new(
        result, json_pack("{ss si}", "file", cli_utf8(a->destination), "layers", bz_network_layer_count(s.network)));
    return CLI_OK;
}
