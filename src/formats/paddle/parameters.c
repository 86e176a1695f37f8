/* A .pdiparams: the parameters' records, in the order of their names. */
#include "base/message.h"
#include "formats/diagnose.h"
#include "formats/paddle/paddle.h"
#include "paddle.pb-c.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char extension[] = ".pdiparams";
#define MISMATCH "the weights do not match the topology: "

bz_type bz_paddle_element_type(int number, const char *name) {
    static const struct {
        int number;
        const char *name;
        bz_type type;
    } types[] = {{0, "t_bool", BZ_BOOL}, {1, "t_i16", BZ_I16},   {2, "t_i32", BZ_I32}, {3, "t_i64", BZ_I64},
                 {4, "t_f16", BZ_F16},   {5, "t_f32", BZ_F32},   {6, "t_f64", BZ_F64}, {20, "t_ui8", BZ_U8},
                 {21, "t_i8", BZ_I8},    {22, "t_bf16", BZ_BF16}};
    for (int i = 0; i < BZ_COUNT(types); i++)
        if (types[i].number == number || !strcmp(types[i].name, name)) return types[i].type;
    return BZ_NO_TYPE;
}

/* The next bytes of the file; NULL if it has too few. */
static const void *take(bz_composer *c, bz_bytes *file, uint64_t size, const char *name) {
    if (!bz_compose_check(c, size <= file->size, BZ_INVALID_MODEL,
                          "the weights are truncated or do not match the topology: they end inside '%s'", name))
        return NULL;
    *file = (bz_bytes){(const char *)file->data + size, file->size - size};
    return (const char *)file->data - size;
}

static uint64_t take_number(bz_composer *c, bz_bytes *file, size_t size, const char *name) {
    const void *bytes = take(c, file, size, name);
    uint64_t number = 0;
    if (bytes) memcpy(&number, bytes, size);
    return number;
}

static bz_term *read_record(bz_composer *c, bz_bytes *file, const bz_paddle_variable *v) {
    take(c, file, 4, v->name); /* a version */
    for (uint64_t levels = take_number(c, file, 8, v->name); levels && !c->status; levels--)
        take(c, file, take_number(c, file, 8, v->name), v->name);
    take(c, file, 4, v->name);
    const size_t size = take_number(c, file, 4, v->name);
    const bz_bytes header = {take(c, file, size, v->name), size};
    const BzPaddle__Tensor *tensor =
        c->status ? NULL : bz_message_unpack(c->scratch, &bz_paddle__tensor__descriptor, header);
    const bz_type type = tensor && tensor->has_element ? bz_paddle_element_type(tensor->element, "") : BZ_NO_TYPE;
    if (!bz_compose_check(c, type && tensor->n_dims <= BZ_MAX_RANK, BZ_INVALID_MODEL, "the weights of '%s' are damaged",
                          v->name))
        return NULL;
    bz_shape shape = {(int)tensor->n_dims};
    bool same = shape.rank == v->shape.rank;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = tensor->dims[i];
        same &= v->shape.dims[i] < 0 || v->shape.dims[i] == shape.dims[i];
    }
    const int64_t count = bz_shape_count(&shape);
    const bool is_scratch = type == BZ_U8 || !count; /* such as a recurrent layer's dropout state */
    if (!bz_compose_check(c, count >= 0 && (same || is_scratch), BZ_INVALID_MODEL,
                          MISMATCH "'%s' has the shape %s instead of %s", v->name, bz_shape_format(&shape).chars,
                          bz_shape_format(&v->shape).chars))
        return NULL;
    const size_t bytes = (size_t)(count * bz_type_size(type));
    const void *data = take(c, file, bytes, v->name);
    bz_term *t = bz_term_create(c, type, shape);
    if (!data) return NULL;
    t->data = bz_arena_copy(&c->network->arena, data, bytes);
    return v->type ? bz_term_cast(c, t, v->type) : t;
}

/* A vector may be a variance, so it is positive. */
static bz_term *random_parameter(bz_composer *c, const bz_paddle_variable *v) {
    const bz_shape *shape = &v->shape;
    if (!bz_compose_check(c, v->type && shape->rank >= 0, BZ_UNSUPPORTED, "the type of '%s' is not supported", v->name))
        return NULL;
    if (!bz_type_is_float(v->type))
        return bz_term_zeros(c, v->type, bz_shape_count(shape) < 0 ? (bz_shape){0} : *shape);
    const int64_t fan_in = shape->rank == 2 ? shape->dims[0] : bz_shape_count(shape) / BZ_MAX(shape->dims[0], 1);
    bz_term *t = shape->rank < 2 ? bz_random_weights(c, v->name, *shape, 0.25, 0.5)
                                 : bz_random_kernel(c, v->name, *shape, fan_in);
    return bz_term_cast(c, t, v->type);
}

/* The oldest models have a file for each parameter. NULL if there is none. */
static const char *own_file(bz_composer *c, const bz_source *source, const char *name) {
    const char *path = strchr(name, '/') ? NULL : bz_source_sibling(c, source, name);
    return path && !access(path, F_OK) ? path : NULL;
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(const bz_paddle_variable *const *)a)->name, (*(const bz_paddle_variable *const *)b)->name);
}

void bz_paddle_read_parameters(bz_composer *c, const bz_source *source, bz_paddle_variables parameters) {
    if (!parameters.count) return;
    qsort(parameters.at, (size_t)parameters.count, sizeof(const bz_paddle_variable *), by_name);
    const bool random = source->options->random_weights;
    const bool apart = !bz_source_has_weights(c, source, extension) && own_file(c, source, parameters.at[0]->name);
    bz_bytes file = random || apart ? (bz_bytes){0} : bz_source_weights(c, source, extension);
    if (!random && !apart && !c->status && (file.size < 4 || memcmp(file.data, "\0\0\0", 4) != 0))
        c->status = bz_error_wrap(bz_diagnose(BZ_INVALID_MODEL, file, "a .pdiparams file"), "the weights");
    for (int i = 0; i < parameters.count && !c->status; i++) {
        const bz_paddle_variable *v = parameters.at[i];
        if (bz_variable_get(c, v->name)) continue;
        const char *path = apart && !random ? own_file(c, source, v->name) : NULL;
        if (path) file = bz_source_map(c, source, path);
        bz_term *t = random ? random_parameter(c, v) : read_record(c, &file, v);
        if (t) bz_variable_set(c, v->name, t);
    }
    bz_compose_check(c, !file.size, BZ_INVALID_MODEL, MISMATCH "%zu bytes are left after the last parameter",
                     file.size);
}
