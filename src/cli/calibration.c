/* The options about calibration that name files. */
#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_folder(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

/* A file is a sample of one input; a folder has a file for each. Anything else gives no paths. */
static cli_words sample_files(const char *path, int input_count) {
    cli_words files = {CLI_NEW(const char *, input_count + 1)};
    struct stat status;
    if (!is_folder(path) && (cli_is_tensor_file(path) || cli_is_image(path))) files.at[files.count++] = path;
    for (int k = 0; is_folder(path) && k < input_count; k++) {
        const char *tensor = cli_format("%s/input_%d.pb", path, k);
        files.at[files.count++] = stat(tensor, &status) ? cli_format("%s/input_%d.npy", path, k) : tensor;
    }
    return files;
}

/* Keeps only the inputs, as a decoded photograph can be a hundred times their size. */
static cli_status read_sample(const cli_arguments *a, cli_session *s) {
    const void *mark = cli_mark();
    CLI_TRY(cli_read_inputs(a, s));
    for (bz_array *x = s->inputs; x < s->inputs + s->input_count; x++) {
        const size_t bytes = (size_t)bz_array_bytes(x);
        void *copy = malloc(bytes + 1);
        x->data = copy && bytes ? memcpy(copy, x->data, bytes) : copy;
    }
    cli_release_to(mark);
    for (int i = 0; i < s->input_count; i++) cli_own(s->inputs[i].data, free);
    return CLI_OK;
}

/* Images are fitted to the shapes in `options`. */
static cli_status read_samples(const cli_arguments *a, const bz_options *options, const cli_session *s,
                               bz_calibration *out) {
    cli_words names;
    CLI_TRY(cli_list_folder(a->calibrate, &names));
    bz_array *samples = CLI_NEW(bz_array, (size_t)names.count * s->input_count);
    out->samples = samples;
    for (int i = 0; i < names.count; i++) {
        const char *path = cli_format("%s/%s", a->calibrate, names.at[i]);
        cli_arguments one = *a;
        cli_session reader = *s;
        one.options = *options;
        if (!(one.inputs = sample_files(path, s->input_count)).count) continue;
        reader.inputs = samples + (size_t)out->sample_count++ * s->input_count;
        if (read_sample(&one, &reader)) return cli_fail(CLI_FAILED, "sample '%s': %s", path, cli_error());
    }
    if (out->sample_count) return CLI_OK;
    return cli_fail(CLI_FAILED, "'%s' has no samples: .npy files, images, or folders of input_K.npy", a->calibrate);
}

cli_status cli_read_cache(const char *path, bz_calibration *out) {
    char *bytes;
    CLI_TRY(cli_read_file(path, &bytes, &out->cache_size));
    out->cache = bytes;
    return out->cache_size ? CLI_OK : cli_fail(CLI_FAILED, "the calibration cache '%s' is empty", path);
}

static cli_status write_cache(const char *path, const bz_engine *engine) {
    char *text;
    CLI_CALL(bz_engine_calibration_cache(engine, &text));
    return cli_write_text(path, text);
}

cli_status cli_build_calibrated(const cli_arguments *a, bz_options options, cli_session *s) {
    bz_calibration calibration = a->calibration;
    if (a->calibrate) CLI_TRY(read_samples(a, &options, s, &calibration));
    if (a->ranges) CLI_TRY(cli_read_cache(a->ranges, &calibration));
    if (a->calibrate || a->ranges || calibration.timing_only) options.calibration = &calibration;
    CLI_TRY(cli_build_engine(&options, s));
    return a->save_ranges ? write_cache(a->save_ranges, s->engine) : CLI_OK;
}
