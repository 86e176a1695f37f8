/* The `braze` program. It uses only the public API. */
#ifndef BZ_CLI_CLI_H
#define BZ_CLI_CLI_H

#include <braze/inspect.h>
#include <braze/precision.h>
#include <jansson.h>

#define CLI_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define CLI_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* The exit status, which most functions return. After a failure cli_error() has the message. */
typedef enum { CLI_OK, CLI_FAILED, CLI_MISUSED } cli_status;

#define CLI_TRY(call)                \
    do {                             \
        cli_status status_ = (call); \
        if (status_) return status_; \
    } while (0)
/* The same for a call to the library. */
#define CLI_CALL(call)                                                \
    do {                                                              \
        if (call) return cli_fail(CLI_FAILED, "%s", bz_last_error()); \
    } while (0)

typedef struct {
    const char **at;
    int count;
} cli_words;

typedef struct {
    const char *normalise; /* or NULL, to go by the number of channels */
    float mean[4], deviation[4];
    int mean_count, deviation_count;
    double crop; /* the share of the shorter side that is kept; 0 to stretch the whole image */
    bool bgr;
    const char *labels;
} cli_image_options;

typedef struct {
    cli_words operands, inputs, outputs, plugins;
    cli_words passed_on; /* the names and values, in turn, of the options that `serve` leaves to Python */
    bz_options options;
    bz_parse_options parsing;
    bz_shape_range *shapes;
    bz_pin *pins;
    bz_calibration calibration;
    const char *calibrate, *ranges, *save_ranges;
    const char *build_option; /* one that was given and means nothing to a built engine */
    const char *destination, *save;
    const char *html, *trace, *against;
    double tolerance; /* negative if not given */
    bz_timing timing;
    bool dla;
    cli_image_options image;
    bool json, verbose, help;
} cli_arguments;

/* A command prints its text with cli_print(), and fills in `result` for --json. */
typedef cli_status cli_command(const cli_arguments *a, json_t *result);
cli_command cli_build, cli_run, cli_bench, cli_profile, cli_inspect, cli_compare, cli_plugins, cli_check, cli_convert,
    cli_serve;

/* arguments.c. `command` is one of these bits. */
enum {
    CLI_BUILD = 1,
    CLI_RUN = 2,
    CLI_BENCH = 4,
    CLI_PROFILE = 8,
    CLI_INSPECT = 16,
    CLI_CHECK = 32,
    CLI_CONVERT = 64,
    CLI_COMPARE = 128,
    CLI_PLUGINS = 256,
    CLI_SERVE = 512
};
cli_status cli_parse(int command, int argc, char **argv, cli_arguments *out);
void cli_print_options(int command);
/* Reads "1x3x8" or "scalar", and moves *text past it. */
bool cli_take_shape(const char **text, bz_shape *shape);
bool cli_parse_device(cli_arguments *a, const char *text);
bool cli_parse_precision(cli_arguments *a, const char *text);

/* support.c */
cli_status cli_fail(cli_status status, const char *format, ...) CLI_PRINTF(2);
const char *cli_error(void);
/* What is owned is released, latest first, by cli_release_to() of an earlier cli_mark(). These end the program if
 * memory runs out. */
void *cli_own(void *object, void (*release)(void *object));
void *cli_allocate(size_t count, size_t size);
char *cli_format(const char *format, ...) CLI_PRINTF(1);
const void *cli_mark(void);
void cli_release_to(const void *mark);
#define CLI_NEW(type, count) ((type *)cli_allocate((size_t)(count), sizeof(type)))
json_t *cli_own_json(json_t *value);
double cli_now_us(void);
const char *cli_bytes_text(int64_t bytes);
/* A copy that JSON can hold. */
const char *cli_utf8(const char *text);
json_t *cli_shape_json(const bz_shape *shape);

/* files.c */
/* A file or a pipe, whole. The bytes are owned, and a NUL follows them. */
cli_status cli_read_file(const char *path, char **bytes, size_t *size);
cli_status cli_write_file(const char *path, const void *bytes, size_t size);
/* Takes text that the library has allocated. */
cli_status cli_write_text(const char *path, char *text);
cli_status cli_create_folder(const char *path); /* with its parents */
/* Those that are not hidden, in natural order. */
cli_status cli_list_folder(const char *path, cli_words *names);
const char *cli_extension(const char *path); /* with its dot; "" without one */
bool cli_is_tensor_file(const char *path);

/* terminal.c */
/* Sets up the log, the progress bar and Ctrl-C. With `json`, cli_print() prints nothing. */
bz_monitor cli_start_terminal(bz_severity most, bool json);
bool cli_interrupted(void);
/* Each prints a line, in which control characters become '?'. */
void cli_print(const char *format, ...) CLI_PRINTF(1);
void cli_log(bz_severity severity, const char *format, ...) CLI_PRINTF(2);

/* session.c */
typedef struct {
    const char *engine_path; /* where a build saves the engine, or NULL */
    bz_network *network;     /* NULL if the source is an engine */
    bz_engine *engine;
    bz_context *context;
    int input_count, output_count;
    bz_tensor_info *ports; /* the inputs */
    bz_array *inputs, *outputs;
    bool has_image;
} cli_session;

/* All that these create is owned. */
cli_status cli_adopt_model(bz_network *network, cli_session *s);
/* Names the files that the command will write. None may be the source at `path`, or the weights of a model that is
 * opened later. Any of them may be NULL. */
cli_status cli_declare_targets(const char *path, cli_words files);
cli_status cli_open_model(const char *path, const bz_parse_options *options, cli_session *s);
/* Opens the model that the arguments name, while the GPU's driver starts if the build may need it. */
cli_status cli_open_model_to_build(const cli_arguments *a, cli_session *s);
cli_status cli_open_engine(const char *path, const bz_options *options, cli_session *s);
cli_status cli_build_engine(const bz_options *options, cli_session *s);
void cli_add_device(const bz_engine *engine, json_t *result);
/* Makes a context, and room for the outputs. */
cli_status cli_create_context(cli_session *s);
/* All of it, for the source and the inputs that the arguments name: without a context, and with one. */
cli_status cli_prepare_session(const cli_arguments *a, cli_session *s);
cli_status cli_start_session(const cli_arguments *a, cli_session *s);

/* calibration.c. cli_build_engine() with the samples and ranges that the arguments name. */
cli_status cli_build_calibrated(const cli_arguments *a, bz_options options, cli_session *s);
cli_status cli_read_cache(const char *path, bz_calibration *out);

/* plugins.c */
cli_status cli_load_plugins(cli_words libraries);

/* trtexec.c. It has flags of its own, and reports its own failures. */
cli_status cli_trtexec(int argc, char **argv);

/* inputs.c */
cli_status cli_load_tensor(const char *path, const bz_tensor **out);
/* For each of `count` files, the index of the port that it is for: by the names given, else in order. -1 if none is
 * left. */
int *cli_match(const char *const *names, int count, const bz_tensor_info *ports, int port_count);
/* Fills in s->inputs from the files that the arguments name, or with generated values. */
cli_status cli_read_inputs(const cli_arguments *a, cli_session *s);
/* The input's first range among the options, or NULL. */
const bz_shape_range *cli_find_range(const bz_options *options, const char *input);

/* picture.c */
typedef struct {
    int width, height, channels;
    unsigned char *pixels;
} cli_picture;
bool cli_is_image(const char *path);
/* The image as a viewer shows it, in that many channels. */
cli_status cli_read_picture(const char *path, int channels, cli_picture *out);

/* image.c */
/* `port` may have unknown sizes. */
cli_status cli_load_image(const char *path, const cli_image_options *options, const bz_tensor_info *port,
                          bz_array *out);

/* classes.c. Prints the best classes if the output looks like a classifier's, and adds them to `result`. */
cli_status cli_report_classes(const bz_array *output, const char *labels_path, json_t *result);

#endif
