#include "cli/cli.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name, *operands, *help;
    int bit;
    cli_command *run;
} commands[] = {
    {"build", "MODEL -o ENGINE", "build an engine from an ONNX, Caffe or Paddle model", CLI_BUILD, cli_build},
    {"run", "SOURCE", "run an engine or a model once", CLI_RUN, cli_run},
    {"bench", "SOURCE", "time whole runs", CLI_BENCH, cli_bench},
    {"profile", "SOURCE", "time each step", CLI_PROFILE, cli_profile},
    {"inspect", "SOURCE", "show an engine's steps or a model's layers", CLI_INSPECT, cli_inspect},
    {"compare", "SOURCE", "find the first layer that departs from a reference", CLI_COMPARE, cli_compare},
    {"check", "CASE_DIR...", "compare models' results with the expected ones", CLI_CHECK, cli_check},
    {"convert", "MODEL -o ONNX", "write a model as ONNX", CLI_CONVERT, cli_convert},
    {"plugins", "[LIBRARY]...", "list the plugins and their fields", CLI_PLUGINS, cli_plugins},
    {"serve", "SOURCE...", "answer HTTP requests, on Ray; NAME=SOURCE names one", CLI_SERVE, cli_serve},
};

static cli_status print_overview(void) {
    cli_print("braze builds neural networks into engines that are tuned for one GPU or CPU, and runs them.\n\nUsage:");
    for (const struct command *c = commands; c < commands + CLI_COUNT(commands); c++)
        cli_print("  braze %-24s %s", cli_format("%s %s", c->name, c->operands), c->help);
    cli_print("  braze %-24s %s", "trtexec --FLAG...", "stand in for TensorRT's trtexec");
    cli_print("  braze --version\n\nSOURCE is an engine or a model. `braze COMMAND --help` lists a command's options.");
    return CLI_OK;
}

static cli_status print_help(const struct command *c) {
    cli_print("Usage: braze %s %s [OPTION]...\n%c%s.\n", c->name, c->operands, toupper(*c->help), c->help + 1);
    cli_print_options(c->bit);
    return CLI_OK;
}

static cli_status check_operands(const struct command *c, const cli_arguments *a) {
    const char *usage = cli_format("usage: braze %s %s [OPTION]...", c->name, c->operands);
    if (a->operands.count > 1 && !strstr(c->operands, "..."))
        return cli_fail(CLI_MISUSED, "'%s' is one operand too many; %s", a->operands.at[1], usage);
    const bool lacks_file = c->bit & (CLI_BUILD | CLI_CONVERT) && !a->destination;
    if (lacks_file && a->outputs.count)
        return cli_fail(CLI_MISUSED, "--output names a tensor, and -o the file to write; %s", usage);
    return lacks_file || (!a->operands.count && *c->operands != '[') ? cli_fail(CLI_MISUSED, "%s", usage) : CLI_OK;
}

static cli_status run_command(const struct command *c, int argc, char **argv, json_t *result) {
    cli_arguments a;
    CLI_TRY(cli_parse(c->bit, argc, argv, &a));
    if (a.help) return print_help(c);
    CLI_TRY(check_operands(c, &a));
    const char *targets[] = {a.destination, a.save_ranges, a.html, a.trace};
    CLI_TRY(cli_declare_targets(a.operands.at[0], (cli_words){targets, CLI_COUNT(targets)}));
    const bz_severity usual = c->bit == CLI_CHECK ? BZ_LOG_WARNING : BZ_LOG_INFO;
    a.options.monitor = cli_start_terminal(a.verbose ? BZ_LOG_VERBOSE : usual, a.json);
    CLI_TRY(cli_load_plugins(a.plugins));
    return c->run(&a, result);
}

/* `name` may be NULL. */
static const struct command *find_command(const char *name) {
    for (const struct command *c = commands; name && c < commands + CLI_COUNT(commands); c++)
        if (!strcmp(name, c->name)) return c;
    return NULL;
}

static cli_status dispatch(int argc, char **argv, json_t *result) {
    if (argc < 2) return cli_fail(CLI_MISUSED, "a command is needed");
    if (find_command(argv[1])) return run_command(find_command(argv[1]), argc - 1, argv + 1, result);
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        return find_command(argv[2]) ? print_help(find_command(argv[2])) : print_overview();
    if (strcmp(argv[1], "--version") != 0) return cli_fail(CLI_MISUSED, "unknown command '%s'", argv[1]);
    cli_print("braze %s", bz_version());
    return CLI_OK;
}

int main(int argc, char **argv) {
    const int skipped = !strcmp(program_invocation_short_name, "trtexec") ? 0 : 1;
    if (!skipped || (argc > 1 && !strcmp(argv[1], "trtexec"))) {
        const cli_status status = cli_trtexec(argc - skipped, argv + skipped);
        cli_release_to(NULL);
        return (int)status;
    }
    bool json = false; /* looked for first, so that wrong usage is reported as JSON too */
    for (int i = 1; i < argc; i++) json |= !strcmp(argv[i], "--json");
    json_t *result = json_object();
    cli_status status = dispatch(argc, argv, result);
    if (status) json_object_set_new(result, "error", json_string(cli_utf8(cli_error())));
    if (json && json_object_size(result)) {
        json_dumpf(result, stdout, JSON_REAL_PRECISION(9));
        putchar('\n');
    }
    if (!status && (fflush(stdout) || ferror(stdout)))
        status = cli_fail(CLI_FAILED, "cannot write to standard output: %s", strerror(errno));
    const char *command = argc > 1 && find_command(argv[1]) ? cli_format(" %s", argv[1]) : "";
    if (status == CLI_MISUSED) cli_log(BZ_LOG_ERROR, "%s (see braze%s --help)", cli_error(), command);
    else if (status) cli_log(BZ_LOG_ERROR, "%s", cli_error());
    json_decref(result);
    cli_release_to(NULL);
    return (int)status;
}
