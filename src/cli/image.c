/* From an image file to an input. */
#include "cli/cli.h"

#include <math.h>
#include <string.h>

enum { MAX_SIDE = 16384 };

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

static bool suits(int numbers, int channels) { return numbers <= 1 || numbers == channels; }

/* Makes item `index` of a list of `to_count` from a list of `count`, whose items are `size` bytes at every `step`. The
 * filter is Pillow's bilinear one: a triangle that widens when shrinking. stb_image_resize aborts with that filter. */
static void resample(const unsigned char *from, int count, ptrdiff_t step, int size, int index, int to_count,
                     unsigned char *to) {
    const double scale = (double)count / to_count, reach = fmax(scale, 1), centre = (index + 0.5) * scale - 0.5;
    const int first = (int)fmax(ceil(centre - reach), 0), last = (int)fmin(centre + reach, count - 1);
    double total = 0;
    for (int i = first; i <= last; i++) total += reach - fabs(i - centre);
    for (int k = 0; k < size; k++) {
        double sum = 0;
        for (int i = first; i <= last; i++) sum += (reach - fabs(i - centre)) * from[i * step + k];
        to[k] = (unsigned char)(sum / total + 0.5);
    }
}

/* Scales the middle of `from`, or all of it if `crop` is 0, to the size of `to`. */
static void resize(const cli_picture *from, double crop, cli_picture *to) {
    int width = from->width, height = from->height;
    if (crop > 0) {
        const double scale = crop * fmin((double)width / to->width, (double)height / to->height);
        width = (int)fmax(1, round(to->width * scale));
        height = (int)fmax(1, round(to->height * scale));
    }
    const int channels = from->channels, stride = from->width * channels;
    const unsigned char *corner = from->pixels + (ptrdiff_t)((from->height - height) / 2) * stride +
                                  (ptrdiff_t)((from->width - width) / 2) * channels;
    unsigned char *row = CLI_NEW(unsigned char, stride);
    unsigned char *pixel = to->pixels = cli_allocate((size_t)to->width * (size_t)to->height, (size_t)channels);
    for (int y = 0; y < to->height; y++) {
        resample(corner, height, stride, width * channels, y, to->height, row);
        for (int x = 0; x < to->width; x++, pixel += channels)
            resample(row, width, channels, channels, x, to->width, pixel);
    }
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
    const int channels = (int)dims[planar ? 0 : 2];
    if (!suits(options->mean_count, channels) || !suits(options->deviation_count, channels))
        return cli_fail(CLI_MISUSED, "--mean and --std take one number, or one for each channel: input '%s' has %d",
                        port->name, channels);
    cli_picture file;
    CLI_TRY(cli_read_picture(path, channels, &file));
    if (*height < 0) *height = file.height;
    if (*width < 0) *width = file.width;
    if (values.shape.dims[0] < 0) values.shape.dims[0] = 1;
    cli_picture fitted = {(int)*width, (int)*height, file.channels};
    const int64_t count = bz_array_count(&values), plane = *height * *width;
    if (count < 0) return cli_fail(CLI_FAILED, "cannot resize the image '%s'", path);
    resize(&file, options->crop, &fitted);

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
