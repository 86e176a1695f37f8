/* Images in, and a classifier's answer out. */
#include "cli/cli.h"

#include <math.h>
#include <stb/stb_image_resize.h>
#include <stdlib.h>
#include <string.h>

enum { TOP_CLASSES = 5, MAX_SIDE = 16384 };

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

/* Scales the middle of `from`, or all of it if `crop` is 0, to the size of `to`. */
static bool resize(const cli_picture *from, double crop, cli_picture *to) {
    int width = from->width, height = from->height;
    if (crop > 0) {
        const double scale = crop * fmin((double)width / to->width, (double)height / to->height);
        width = (int)fmax(1, round(to->width * scale));
        height = (int)fmax(1, round(to->height * scale));
    }
    const int stride = from->width * from->channels;
    const unsigned char *corner = from->pixels + (ptrdiff_t)((from->height - height) / 2) * stride +
                                  (ptrdiff_t)((from->width - width) / 2) * from->channels;
    to->pixels = CLI_NEW(unsigned char, (size_t)to->width *(size_t)to->height *(size_t)to->channels);
    return stbir_resize_uint8_generic(corner, width, height, stride, to->pixels, to->width, to->height, 0, to->channels,
                                      STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                                      STBIR_COLORSPACE_LINEAR, NULL);
}

static const char *normalisation(const cli_image_options *o, bz_type type, int channels) {
    return o->normalise ? o->normalise : !bz_type_is_real(type) ? "raw" : channels == 3 ? "imagenet" : "unit";
}

/* Writes channel `channel` of the picture to every `step`-th number of `to`. */
static void write_channel(const cli_picture *p, const cli_image_options *o, const char *kind, int channel, float *to,
                          int64_t step) {
    static const float imagenet[4][2] = {{0.485F, 0.229F}, {0.456F, 0.224F}, {0.406F, 0.225F}, {0, 1}};
    const int source = o->bgr && p->channels >= 3 && channel < 3 ? 2 - channel : channel;
    const float *usual = imagenet[strcmp(kind, "imagenet") != 0 ? 3 : source];
    const float full = strcmp(kind, "raw") != 0 ? 255 : 1;
    const float mean = o->mean_count ? o->mean[source % o->mean_count] : usual[0];
    const float deviation = o->deviation_count ? o->deviation[source % o->deviation_count] : usual[1];
    for (int64_t i = 0; i < (int64_t)p->width * p->height; i++)
        to[i * step] = ((float)p->pixels[i * p->channels + source] / full - mean) / deviation;
}

cli_status cli_load_image(const char *path, const cli_image_options *options, const bz_tensor_info *port,
                          bz_array *out) {
    bz_array values = {BZ_F32, port->shape};
    const int rank = values.shape.rank;
    int64_t *dims = values.shape.dims + (rank == 4);
    const bool planar = is_channel_count(dims[0]) && !(dims[0] == 4 && is_channel_count(dims[2]));
    int64_t *height = &dims[planar], *width = height + 1;
    if ((rank != 3 && rank != 4) || (!planar && !is_channel_count(dims[2])) || !*height || !*width ||
        *height > MAX_SIDE || *width > MAX_SIDE)
        return cli_fail(CLI_FAILED, "input '%s' has the shape %s, which is not that of an image", port->name,
                        bz_shape_format(&port->shape).chars);
    cli_picture file;
    CLI_TRY(cli_read_picture(path, (int)dims[planar ? 0 : 2], &file));
    if (*height < 0) *height = file.height;
    if (*width < 0) *width = file.width;
    if (values.shape.dims[0] < 0) values.shape.dims[0] = 1;
    cli_picture fitted = {(int)*width, (int)*height, file.channels};
    const int64_t count = bz_array_count(&values), plane = *height * *width;
    if (count < 0 || !resize(&file, options->crop, &fitted))
        return cli_fail(CLI_FAILED, "cannot resize the image '%s'", path);

    const char *kind = normalisation(options, port->type, file.channels);
    float *numbers = values.data = CLI_NEW(float, count);
    for (int64_t start = 0; start < count; start += plane * file.channels) /* each item of a batch is the image */
        for (int c = 0; c < file.channels; c++)
            write_channel(&fitted, options, kind, c, numbers + start + (planar ? c * plane : c),
                          planar ? 1 : file.channels);
    cli_log(BZ_LOG_INFO, "input '%s': an image of %dx%d as %s, with --normalise %s", port->name, file.width,
            file.height, bz_shape_format(&values.shape).chars, kind);
    *out = (bz_array){port->type, values.shape, CLI_NEW(double, count)};
    CLI_CALL(bz_array_convert(&values, out));
    return CLI_OK;
}

static cli_status read_labels(const char *path, int64_t count, const char **labels) {
    char *line;
    size_t size;
    CLI_TRY(cli_read_file(path, &line, &size));
    if (!size || strlen(line) < size)
        return cli_fail(CLI_FAILED, "'%s' is %s", path, size ? "not UTF-8 text" : "empty");
    if (!strncmp(line, "\uFEFF", 3)) line += 3; /* a byte-order mark */
    int64_t found = 0;
    for (size_t length; line[strspn(line, "\r\n")]; found++, line += length + (line[length] != 0)) {
        length = strcspn(line, "\r\n");
        if (found < count) labels[found] = cli_utf8(cli_format("%.*s", (int)length, line));
        length += !strncmp(line + length, "\r\n", 2);
    }
    if (found != count)
        cli_log(BZ_LOG_WARNING, "'%s' has %lld labels for %lld classes", path, (long long)found, (long long)count);
    return CLI_OK;
}

/* The first item's scores, through a softmax unless they are probabilities already. NULL unless all are finite. */
static double *probabilities(const bz_array *output, int64_t classes) {
    double *p = CLI_NEW(double, classes), sum = 0, least = INFINITY, most = -INFINITY;
    for (int64_t i = 0; i < classes; i++) {
        sum += p[i] = bz_array_element(output, i);
        least = fmin(least, p[i]);
        most = fmax(most, p[i]);
    }
    if (!isfinite(sum)) return NULL;
    if (least >= 0 && fabs(sum - 1) < 1e-2) return p;
    sum = 0;
    for (int64_t i = 0; i < classes; i++) sum += p[i] = exp(p[i] - most);
    for (int64_t i = 0; i < classes; i++) p[i] /= sum;
    return p;
}

cli_status cli_report_classes(const bz_array *output, const char *labels_path, json_t *result) {
    const bz_shape *shape = &output->shape;
    if (!bz_type_is_real(output->type) || !shape->rank || !bz_array_count(output)) return CLI_OK;
    const int64_t classes = shape->dims[shape->rank > 1];
    if (classes < 2 || bz_array_count(output) != classes * (shape->rank > 1 ? shape->dims[0] : 1)) return CLI_OK;
    const char **labels = CLI_NEW(const char *, classes);
    if (labels_path) CLI_TRY(read_labels(labels_path, classes, labels));
    double *p = probabilities(output, classes);
    if (!p) return CLI_OK;
    json_t *top = json_array();
    for (int place = 0; place < TOP_CLASSES && place < classes; place++) {
        json_int_t best = 0;
        for (int64_t i = 1; i < classes; i++) best = p[i] > p[best] ? i : best;
        cli_print("  %6.2f%%  class %lld%s%s", 100 * p[best], best, labels[best] ? "  " : "",
                  labels[best] ? labels[best] : "");
        json_array_append_new(top,
                              json_pack("{sI sf ss*}", "class", best, "probability", p[best], "label", labels[best]));
        p[best] = -1;
    }
    json_object_set_new(result, "top", top);
    return CLI_OK;
}
