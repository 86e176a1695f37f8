/* ONNX's tensors: typed lists, raw bytes, external files and sparse ones. */
#include "formats/onnx_tensor.h"
#include "formats/diagnose.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's raw data is used in place");

const bz_onnx_kind bz_onnx_kinds[] = {
    [BZ_ATTRIBUTE_INTS] = {2, 7},   [BZ_ATTRIBUTE_FLOATS] = {1, 6},  [BZ_ATTRIBUTE_STRINGS] = {3, 8},
    [BZ_ATTRIBUTE_ARRAYS] = {4, 9}, [BZ_ATTRIBUTE_BODIES] = {5, 10}, [BZ_ATTRIBUTE_TYPES] = {13, 14},
};

bz_status bz_onnx_element_type(int64_t number, bz_type *out) {
    enum { STRING = 8, COMPLEX64 = 14, COMPLEX128 = 15, FLOAT6_E2M3 = 27, FLOAT6_E3M2 = 28 };
    if (number == STRING) return bz_error(BZ_UNSUPPORTED, "strings are not supported");
    if (number == COMPLEX64 || number == COMPLEX128)
        return bz_error(BZ_UNSUPPORTED, "complex numbers are not supported");
    if (number == FLOAT6_E2M3 || number == FLOAT6_E3M2)
        return bz_error(BZ_UNSUPPORTED, "6-bit floats are not supported");
    if (number <= 0 || number > UINT8_MAX || !bz_type_of((bz_type)number))
        return bz_error(BZ_INVALID_MODEL, "element type %" PRId64 " is unknown", number);
    *out = (bz_type)number;
    return BZ_OK;
}

static bz_status read_shape(const int64_t *dims, size_t rank, bz_shape *out) {
    if (rank > BZ_MAX_RANK) return bz_error(BZ_UNSUPPORTED, "rank %zu exceeds the limit of %d", rank, BZ_MAX_RANK);
    bz_shape occupied = *out = (bz_shape){(int)rank};
    for (size_t i = 0; i < rank; i++) {
        if (dims[i] < 0) return bz_error(BZ_INVALID_MODEL, "its size %" PRId64 " is negative", dims[i]);
        out->dims[i] = dims[i];
        occupied.dims[i] = BZ_MAX(dims[i], 1);
    }
    return bz_shape_count(&occupied) < 0 ? bz_error(BZ_INVALID_MODEL, "the product of its sizes is too large") : BZ_OK;
}

static int elements_per_byte(bz_type type) {
    return type != BZ_BOOL && bz_type_of(type)->bits < 8 ? 8 / bz_type_of(type)->bits : 1;
}

static size_t raw_size(const bz_array *array) {
    return (size_t)(bz_ceil_div(bz_shape_count(&array->shape), elements_per_byte(array->type)) *
                    bz_type_size(array->type));
}

bz_bytes bz_onnx_raw(bz_arena *arena, const bz_array *array) {
    const int per_byte = elements_per_byte(array->type), bits = 8 / per_byte;
    if (per_byte == 1) return (bz_bytes){array->data, raw_size(array)};
    const uint8_t *from = array->data;
    uint8_t *packed = BZ_NEW(arena, uint8_t, raw_size(array));
    for (int64_t i = 0, count = bz_shape_count(&array->shape); i < count; i++)
        packed[i / per_byte] |= (uint8_t)((from[i] & ((1 << bits) - 1)) << (i % per_byte * bits));
    return (bz_bytes){packed, raw_size(array)};
}

static bz_status from_raw(bz_arena *arena, bz_bytes raw, bz_array *out) {
    if (raw.size != raw_size(out))
        return bz_error(BZ_INVALID_MODEL, "its data has %zu bytes, but its shape and type need %zu", raw.size,
                        raw_size(out));
    const int per_byte = elements_per_byte(out->type), bits = 8 / per_byte;
    if (per_byte == 1 && out->type != BZ_BOOL) {
        const bool usable = raw.size && (uintptr_t)raw.data % (size_t)bz_type_size(out->type) == 0;
        out->data = usable ? (void *)raw.data : bz_arena_copy(arena, raw.data, raw.size);
        return BZ_OK;
    }
    const int64_t count = bz_shape_count(&out->shape);
    const uint8_t *from = raw.data;
    uint8_t *to = out->data = BZ_NEW(arena, uint8_t, count);
    for (int64_t i = 0; i < count; i++)
        to[i] = out->type == BZ_BOOL ? from[i] != 0 : from[i / per_byte] >> (i % per_byte * bits) & ((1 << bits) - 1);
    return BZ_OK;
}

/* The low `size` bytes of each item. */
static bz_bytes narrowed(bz_arena *arena, const void *items, size_t count, size_t item_size, size_t size) {
    if (size >= item_size) return (bz_bytes){items, count * item_size};
    char *out = bz_arena_alloc(arena, count, size);
    for (size_t i = 0; i < count; i++) memcpy(out + i * size, (const char *)items + i * item_size, size);
    return (bz_bytes){out, count * size};
}

static bz_bytes typed_list(bz_arena *arena, const BzOnnx__Tensor *t, bz_type type) {
    const size_t size = (size_t)bz_type_size(type);
    switch (type) {
    case BZ_F32: return narrowed(arena, t->floats, t->n_floats, sizeof *t->floats, size);
    case BZ_F64: return narrowed(arena, t->doubles, t->n_doubles, sizeof *t->doubles, size);
    case BZ_I64: return narrowed(arena, t->int64s, t->n_int64s, sizeof *t->int64s, size);
    case BZ_U32:
    case BZ_U64: return narrowed(arena, t->uint64s, t->n_uint64s, sizeof *t->uint64s, size);
    default: return narrowed(arena, t->int32s, t->n_int32s, sizeof *t->int32s, size);
    }
}

static bool stays_inside(const char *path) {
    if (path[0] == '/') return false;
    for (const char *part = path; *part; part += strspn(part, "/\\")) {
        const size_t length = strcspn(part, "/\\");
        if (length == 2 && !strncmp(part, "..", 2)) return false;
        part += length;
    }
    return true;
}

static bz_status external_file(bz_onnx_store *store, const char *location, bz_bytes *out) {
    *out = store->weights;
    if (out->size) return BZ_OK;
    if (!*location) return bz_error(BZ_INVALID_MODEL, "its external data names no file");
    if (!stays_inside(location))
        return bz_error(BZ_INVALID_MODEL, "its external data path '%s' leads outside the model's folder", location);
    if (!store->path)
        return bz_error(BZ_INVALID_ARGUMENT, "its data is in the external file '%s', so read the model from its path",
                        location);
    const bz_bytes *known = bz_table_find(&store->files, location, strlen(location));
    if (known) return *out = *known, BZ_OK;
    const char *path = bz_path_beside(store->arena, store->path, location);
    BZ_TRY_IN(bz_file_map_beside(store->arena, store->path, path, out), "external data");
    BZ_TRY_IN(bz_refuse_stand_in(*out, "external data"), "'%s'", location);
    bz_network_note_file(store->network, &store->network->weight_files, path);
    bz_table_put(store->arena, &store->files, location, strlen(location),
                 bz_arena_copy(store->arena, out, sizeof *out));
    return BZ_OK;
}

static bz_status parse_size(const BzOnnx__Pair *pair, size_t *out) {
    char *end;
    errno = 0;
    const long long value = strtoll(pair->value, &end, 10);
    if (errno || *end || end == pair->value || value < 0)
        return bz_error(BZ_INVALID_MODEL, "its external data has the bad %s '%s'", pair->key, pair->value);
    *out = (size_t)value;
    return BZ_OK;
}

static bz_status external_data(bz_onnx_store *store, const BzOnnx__Tensor *t, size_t length, bz_bytes *out) {
    const char *location = "";
    size_t offset = 0;
    for (size_t i = 0; i < t->n_external; i++) {
        const BzOnnx__Pair *pair = t->external[i];
        if (!strcmp(pair->key, "location")) location = pair->value;
        if (!strcmp(pair->key, "offset")) BZ_TRY(parse_size(pair, &offset));
        if (!strcmp(pair->key, "length")) BZ_TRY(parse_size(pair, &length));
    }
    bz_bytes file;
    BZ_TRY(external_file(store, location, &file));
    if (offset > file.size || length > file.size - offset)
        return bz_error(
            BZ_INVALID_MODEL,
            "its %zu bytes at offset %zu lie past the end of '%s', which has %zu: it is truncated, or another model's",
            length, offset, location, file.size);
    *out = (bz_bytes){length ? (const char *)file.data + offset : NULL, length};
    return BZ_OK;
}

static bz_status read_tensor(bz_onnx_store *store, const BzOnnx__Tensor *t, bz_array *out) {
    BZ_TRY(bz_onnx_element_type(t->type, &out->type));
    BZ_TRY(read_shape(t->dims, t->n_dims, &out->shape));
    bz_bytes raw = {t->raw.data, t->raw.len};
    if (t->is_external) BZ_TRY(external_data(store, t, raw_size(out), &raw));
    else if (!raw.size) raw = typed_list(store->arena, t, out->type);
    return from_raw(store->arena, raw, out);
}

bz_status bz_onnx_tensor(bz_onnx_store *store, const BzOnnx__Tensor *tensor, bz_array *out) {
    BZ_TRY_IN(read_tensor(store, tensor, out), "tensor '%s'", tensor->name);
    return BZ_OK;
}

static bz_status spread(bz_arena *arena, const bz_array *values, const bz_array *indices, bz_array *out) {
    const int64_t count = bz_shape_count(&values->shape), total = bz_shape_count(&out->shape);
    const bz_shape extents = indices->shape.rank == 2 ? out->shape : (bz_shape){1, {total}};
    if (indices->type != BZ_I64 || bz_shape_count(&indices->shape) != count * extents.rank)
        return bz_error(BZ_INVALID_MODEL, "its indices do not match its values");
    const size_t size = (size_t)bz_type_size(out->type = values->type);
    out->data = bz_arena_alloc(arena, (size_t)total, size);
    const int64_t *index = indices->data;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = 0;
        for (int axis = 0; axis < extents.rank; axis++, index++) {
            if (*index < 0 || *index >= extents.dims[axis])
                return bz_error(BZ_INVALID_MODEL, "its index %" PRId64 " is out of range", *index);
            at = at * extents.dims[axis] + *index;
        }
        memcpy((char *)out->data + at * size, (const char *)values->data + i * size, size);
    }
    return BZ_OK;
}

bz_status bz_onnx_sparse(bz_onnx_store *store, const BzOnnx__Sparse *sparse, bz_array *out) {
    if (!sparse->values || !sparse->indices)
        return bz_error(BZ_INVALID_MODEL, "a sparse tensor lacks its values or indices");
    bz_array values, indices;
    BZ_TRY(bz_onnx_tensor(store, sparse->values, &values));
    BZ_TRY(bz_onnx_tensor(store, sparse->indices, &indices));
    bz_status status = read_shape(sparse->dims, sparse->n_dims, &out->shape);
    if (!status) status = spread(store->arena, &values, &indices, out);
    return status ? bz_error_wrap(status, "sparse tensor '%s'", sparse->values->name) : BZ_OK;
}
