/* braze plugins, and --plugin. */
#include "cli/cli.h"

#include <braze/plugin.h>

cli_status cli_load_plugins(cli_words libraries) {
    for (int i = 0; i < libraries.count; i++) CLI_CALL(bz_plugin_load(libraries.at[i]));
    return CLI_OK;
}

static json_t *describe_field(const bz_plugin_field *field) {
    const char *type = field->type == BZ_PLUGIN_TEXT ? "text" : bz_type_name(field->type);
    const char *size = !field->size ? "[]" : field->size == 1 ? "" : cli_format("[%lld]", (long long)field->size);
    cli_print("    %-32s %s%s", field->name, type, field->type == BZ_PLUGIN_TEXT ? "" : size);
    return json_pack("{ss ss sI}", "name", cli_utf8(field->name), "type", type, "size", (json_int_t)field->size);
}

cli_status cli_plugins(const cli_arguments *a, json_t *result) {
    CLI_TRY(cli_load_plugins(a->operands));
    json_t *plugins = cli_own_json(json_array());
    const bz_plugin_creator *c;
    for (int i = 0; (c = bz_plugin_at(i)); i++) {
        const bool cpu = c->run_cpu || !c->infer, cuda = c->run_cuda || !c->infer;
        cli_print("%s%s%s, version %s (%s)", c->name_space, *c->name_space ? "::" : "", c->name, c->version,
                  cpu && cuda ? "cpu, cuda"
                  : cpu       ? "cpu"
                              : "cuda");
        json_t *fields = json_array();
        for (int k = 0; k < c->field_count; k++) json_array_append_new(fields, describe_field(&c->fields[k]));
        json_array_append_new(plugins, json_pack("{ss ss ss sb sb so}", "name", cli_utf8(c->name), "version",
                                                 cli_utf8(c->version), "namespace", cli_utf8(c->name_space), "cpu", cpu,
                                                 "cuda", cuda, "fields", fields));
    }
    json_object_set(result, "plugins", plugins);
    return CLI_OK;
}
