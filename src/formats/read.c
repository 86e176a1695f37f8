/* Tells the formats apart, finds weights, and applies the options that all formats share. */
#include "formats/read.h"
#include "formats/diagnose.h"
#include "formats/onnx.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    bz_source source;
    const struct format *format; /* NULL for ONNX */
    bz_arena *scratch;
    bz_network *network;
} reading;

/* Other text speaks of layers too, but does not open a brace after the word. */
static bool is_prototxt(bz_bytes file) {
    const char *at = bz_text_start(file), *end = (const char *)file.data + file.size;
    if (!at || (*at != '#' && !isalpha(*at))) return false;
    while ((at = memmem(at, (size_t)(end - at), "layer", strlen("layer")))) {
        at += strlen("layer");
        while (at < end && (isspace((unsigned char)*at) || *at == 's' || *at == ':' || *at == '[')) at++;
        if (at < end && (*at == '{' || *at == '<')) return true;
    }
    return false;
}

static bool is_pir(bz_bytes file) {
    const char *text = bz_text_start(file);
    return text && *text == '{' && bz_contains(file, "\"base_code\"");
}

static const struct format {
    bz_model_format format;
    bool (*matches)(bz_bytes file);
    void (*read)(bz_composer *c, const bz_source *source, bz_terms *outputs);
} formats[] = {
    {BZ_FORMAT_PADDLE, bz_is_paddle_program, bz_paddle_read_program},
    {BZ_FORMAT_PADDLE, is_pir, bz_paddle_read_pir},
    {BZ_FORMAT_CAFFE, is_prototxt, bz_caffe_read},
};

const char *bz_source_sibling(bz_composer *c, const bz_source *source, const char *name) {
    return source->path ? bz_path_beside(c->scratch, source->path, name) : NULL;
}

static const char *weights_path(bz_composer *c, const bz_source *source, const char *extension) {
    if (source->options->weights_path || !source->path) return source->options->weights_path;
    const char *name = basename(source->path), *dot = strrchr(name, '.');
    if (!strcmp(name, "__model__")) return bz_source_sibling(c, source, "__params__");
    const int length = (int)(dot ? (size_t)(dot - name) : strlen(name));
    return bz_source_sibling(c, source, bz_format(c->scratch, "%.*s%s", length, name, extension));
}

bool bz_source_has_weights(bz_composer *c, const bz_source *source, const char *extension) {
    const char *path = weights_path(c, source, extension);
    return source->options->weights || source->options->weights_path || (path && !access(path, F_OK));
}

bz_bytes bz_source_map(bz_composer *c, const bz_source *source, const char *path) {
    bz_bytes file = {0};
    c->status = path == source->options->weights_path ? bz_file_map(c->scratch, path, &file)
                                                      : bz_file_map_beside(c->scratch, source->path, path, &file);
    bz_network_note_file(c->network, &c->network->weight_files, path);
    return c->status ? (bz_bytes){0} : file;
}

bz_bytes bz_source_weights(bz_composer *c, const bz_source *source, const char *extension) {
    if (source->options->weights) return (bz_bytes){source->options->weights, source->options->weights_size};
    const char *path = weights_path(c, source, extension);
    bz_compose_check(c, path, BZ_INVALID_ARGUMENT, "the model needs weights, and none were given");
    if (bz_compose_check(c, bz_source_has_weights(c, source, extension), BZ_IO_ERROR,
                         "the weights '%s' are missing; name another file, or ask for random weights", path))
        return bz_source_map(c, source, path);
    return (bz_bytes){0};
}

bz_shape bz_source_shape(const bz_source *source, const char *input, bz_shape declared) {
    const bz_parse_options *o = source->options;
    bool given = false;
    for (const bz_shape_range *r = o->shapes; r && r < o->shapes + o->shape_count; r++) {
        if (strcmp(r->input, input) != 0) continue;
        if (!given) declared = r->min;
        given = true;
        for (int i = 0; i < declared.rank; i++)
            if (declared.dims[i] != r->min.dims[i] || declared.dims[i] != r->max.dims[i]) declared.dims[i] = -1;
    }
    return declared;
}

bz_term *bz_random_weights(bz_composer *c, const char *name, bz_shape shape, double low, double high) {
    for (int i = 0; i < shape.rank; i++)
        bz_compose_check(c, shape.dims[i] >= 0, BZ_INVALID_ARGUMENT,
                         "the size of its random weights is not known; fix the sizes of the inputs");
    bz_term *t = bz_term_zeros(c, BZ_F32, shape);
    uint64_t state = bz_hash_text((bz_hash){0}, name).low;
    for (int64_t i = 0, count = bz_shape_count(&t->shape); i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ((float *)t->data)[i] = (float)(low + (high - low) * (double)(state >> 40) * 0x1p-24);
    }
    return t;
}

bz_term *bz_random_kernel(bz_composer *c, const char *name, bz_shape shape, int64_t fan_in) {
    const double most = sqrt(5 / (double)BZ_MAX(fan_in, 1));
    return bz_random_weights(c, name, shape, -most, most);
}

static bz_port *find_port(const bz_ports *ports, const char *name) {
    for (int i = 0; i < ports->count; i++)
        if (!strcmp(ports->at[i].name, name)) return &ports->at[i];
    return NULL;
}

static bz_status apply_shapes(const reading *r) {
    const bz_parse_options *o = r->source.options;
    const bz_body *main = &r->network->main;
    for (int i = 0; i < o->shape_count; i++) {
        bz_port *port = find_port(&main->inputs, o->shapes[i].input);
        if (!port)
            return bz_error(BZ_INVALID_ARGUMENT, "a shape is given for '%s', which is not an input of the model",
                            o->shapes[i].input);
        port->shape = bz_source_shape(&r->source, port->name, port->shape);
    }
    /* Only Caffe's reader works out the outputs' sizes from the inputs'. */
    for (int i = 0; o->shape_count && r->network->format != BZ_FORMAT_CAFFE && i < main->outputs.count; i++)
        for (int axis = 0; axis < main->outputs.at[i].shape.rank; axis++) main->outputs.at[i].shape.dims[axis] = -1;
    return BZ_OK;
}

static bz_status translate(bz_network *network, void *argument) {
    const reading *r = argument;
    bz_composer c = bz_compose_start(network, r->scratch);
    bz_terms outputs = {0};
    network->format = r->format->format;
    r->format->read(&c, &r->source, &outputs);
    return c.status ? c.status : bz_compose_finish(&c, outputs);
}

/* Numbers are read and printed with a point, whatever the caller's locale. */
static bz_status translate_in_plain_locale(reading *r) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return bz_error(BZ_OUT_OF_MEMORY, "out of host memory");
    const locale_t callers = uselocale(plain);
    const bz_status status = bz_network_make(translate, r, &r->network);
    uselocale(callers);
    freelocale(plain);
    return status && r->source.path ? bz_error_wrap(status, "%s", r->source.path) : status;
}

static bz_status refuse_weights(const char *path) {
    static const char *const kinds[][2] = {
        {".caffemodel", ".prototxt"}, {".onnx_data", ".onnx"}, {".pdiparams", ".pdmodel or .json"}};
    const char *extension = path ? strrchr(path, '.') : NULL;
    for (int i = 0; extension && i < BZ_COUNT(kinds); i++)
        if (!strcmp(extension, kinds[i][0]))
            return bz_error(BZ_INVALID_MODEL, "%s holds only weights; the model is its %s", path, kinds[i][1]);
    return BZ_OK;
}

static bz_status read_onnx(reading *r) {
    const bz_source *s = &r->source;
    BZ_TRY(refuse_weights(s->path));
    BZ_TRY(s->path ? bz_onnx_read_file(s->path, &r->network) : bz_onnx_read(s->model, (bz_bytes){0}, &r->network));
    if (s->options->weights || s->options->weights_path || s->options->random_weights)
        return bz_error(BZ_INVALID_ARGUMENT, "an ONNX model holds its own weights, and takes no others");
    return BZ_OK;
}

static bz_status read_any(bz_arena *scratch, void *argument) {
    reading *r = argument;
    r->scratch = scratch;
    if (r->source.path) BZ_TRY(bz_file_map(scratch, r->source.path, &r->source.model));
    for (int i = 0; i < BZ_COUNT(formats) && !r->format; i++)
        if (formats[i].matches(r->source.model)) r->format = &formats[i];
    BZ_TRY(r->format ? translate_in_plain_locale(r) : read_onnx(r));
    if (r->source.path) bz_network_note_file(r->network, &r->network->model_files, r->source.path);
    return apply_shapes(r);
}

bz_status bz_model_read(const char *path, bz_bytes model, const bz_parse_options *options, bz_network **out) {
    reading r = {{path, model, options}};
    const bz_status status = bz_with_arena(read_any, &r);
    if (status && r.network) bz_arena_release(&r.network->arena);
    *out = status ? NULL : r.network;
    return status;
}
