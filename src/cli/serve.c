/* `braze serve` becomes a Python process, in which braze.ray._command gets the options as JSON. */
#include "cli/cli.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADVICE "serving needs Python with the package braze and Ray: pip install 'braze[ray]'"

/* Nothing is imported from the current folder. The first argument is where a checkout has the package. */
static const char program[] =
    "import os, sys\n"
    "sys.path[:] = [os.path.abspath(folder) for folder in [sys.argv.pop(1), *sys.path] if folder]\n"
    "try:\n"
    "    from braze.ray._command import main\n"
    "    sys.exit(main(sys.argv[1:]))\n"
    "except ImportError as error:\n"
    "    sys.exit(f\"braze: error: {error} in {sys.executable}; " ADVICE "\")\n";

/* The path of `name` from this program's folder, or `otherwise` if there is no such file. */
static const char *beside_program(const char *name, const char *otherwise) {
    char *self = realpath("/proc/self/exe", NULL);
    const char *path = self ? cli_format("%s/%s", dirname(self), name) : "";
    free(self);
    return access(path, F_OK) ? otherwise : path;
}

static const char *job_text(const cli_arguments *a) {
    static const char *const devices[] = {[BZ_DEVICE_CPU] = "cpu", [BZ_DEVICE_CUDA] = "cuda"};
    const bz_options *o = &a->options;
    json_t *settings = json_object(), *shapes = json_array(), *plugins = json_array();
    for (int i = 0; i < a->passed_on.count; i += 2)
        json_object_set_new(settings, a->passed_on.at[i], json_string(cli_utf8(a->passed_on.at[i + 1])));
    for (const bz_shape_range *r = o->shapes; r < o->shapes + o->shape_count; r++)
        json_array_append_new(shapes, json_pack("[s[ooo]]", cli_utf8(r->input), cli_shape_json(&r->min),
                                                cli_shape_json(&r->opt), cli_shape_json(&r->max)));
    for (int i = 0; i < a->plugins.count; i++) json_array_append_new(plugins, json_string(cli_utf8(a->plugins.at[i])));
    const json_t *job = cli_own_json(json_pack(
        "{so so so ss? si ss si ss? sb}", "settings", settings, "shapes", shapes, "plugins", plugins, "device",
        devices[o->device], "threads", o->threads, "precision", bz_precision_name(o->precision), "effort", o->effort,
        "build_option", o->shape_count ? "shape" : a->build_option, "verbose", a->verbose));
    return cli_own(json_dumps(job, JSON_ENSURE_ASCII), free);
}

cli_status cli_serve(const cli_arguments *a, json_t *result) {
    (void)result;
    if (a->options.device_index)
        return cli_fail(CLI_MISUSED, "serve uses every GPU; choose among them with CUDA_VISIBLE_DEVICES");
    const char *python = getenv("BRAZE_PYTHON");
    if (!python || !*python)
        python = beside_program("python3", "python3"); /* a wheel's program lies beside its Python */
    const char *package = beside_program("../python/braze", NULL);
    const char *head[] = {python, "-c", program, package ? cli_format("%s/..", package) : "", job_text(a)};
    const char **words = CLI_NEW(const char *, CLI_COUNT(head) + a->operands.count + 1);
    memcpy(words, head, sizeof head);
    for (int i = 0; i < a->operands.count; i++) words[CLI_COUNT(head) + i] = a->operands.at[i];
    execvp(python, (char *const *)words);
    return cli_fail(CLI_FAILED, "cannot run '%s': %s; " ADVICE, python, strerror(errno));
}
