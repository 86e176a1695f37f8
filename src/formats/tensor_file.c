/* Tensors in files of their own: NumPy's .npy and ONNX's .pb. */
#include "formats/diagnose.h"
#include "formats/onnx_tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char npy_magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof npy_magic - 1, NPY_ALIGNMENT = 64 };

/* NumPy's letter for a type; 0 where it has no such type. */
static char type_letter(bz_type type) {
    static const char letters[] = {
        [BZ_KIND_BOOL] = 'b', [BZ_KIND_SIGNED] = 'i', [BZ_KIND_UNSIGNED] = 'u', [BZ_KIND_FLOAT] = 'f'};
    const bz_type_info *info = bz_type_of(type);
    return info && info->compute && type != BZ_BF16 ? letters[info->kind] : 0;
}

/* What follows `key` and its colon in the header's dictionary; "" if it is absent. */
static const char *header_value(const char *header, const char *key) {
    const char *at = strstr(header, key), *colon = at ? strchr(at, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static bz_status parse_type(const char *text, bz_type *type, bool *big_endian) {
    char order = 0, letter = 0, size = 0, end = 0;
    if (sscanf(text, "%*1['\"]%c%c%c%c", &order, &letter, &size, &end) == 4 && end == text[0])
        for (*type = BZ_F32; *type <= BZ_BF16; ++*type) /* which is the only type that is saved as two raw bytes */
            if ((*type == BZ_BF16 ? 'V' : type_letter(*type)) == letter && bz_type_size(*type) == size - '0')
                return *big_endian = order == '>', BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "the array's type %.*s is not a supported number type",
                    (int)strcspn(text, ","), text);
}

static bz_status parse_shape(const char *text, bz_shape *shape) {
    *shape = (bz_shape){0};
    const char *at = text + (*text == '(');
    while (*text == '(' && *(at += strspn(at, " ,L")) != ')' && shape->rank < BZ_MAX_RANK) {
        char *end;
        shape->dims[shape->rank++] = strtoll(at, &end, 10);
        at = end;
    }
    if (*text == '(' && *at == ')' && bz_shape_count(shape) >= 0) return BZ_OK;
    return bz_error(BZ_INVALID_ARGUMENT, "the array's shape is malformed, too large, or has more than %d axes",
                    BZ_MAX_RANK);
}

static void copy_elements(const char *from, bool fortran, bool big_endian, const bz_array *out) {
    const int64_t count = bz_shape_count(&out->shape), size = bz_type_size(out->type);
    char *to = out->data;
    if (!fortran) memcpy(to, from, (size_t)(count * size));
    for (int64_t i = 0; fortran && i < count; i++) {
        int64_t source = 0, rest = i;
        for (int axis = out->shape.rank - 1; axis >= 0; rest /= out->shape.dims[axis--])
            source = source * out->shape.dims[axis] + rest % out->shape.dims[axis];
        memcpy(to + i * size, from + source * size, (size_t)size);
    }
    for (int64_t i = 0; big_endian && i < count; i++)
        for (char *low = to + i * size, *high = low + size - 1; low < high; low++, high--) {
            const char kept = *low;
            *low = *high;
            *high = kept;
        }
    for (int64_t i = 0; out->type == BZ_BOOL && i < count; i++) to[i] = to[i] != 0;
}

static bz_status read_npy(bz_arena *arena, bz_bytes file, bz_array *out) {
    const char *bytes = file.data;
    const size_t length_bytes = file.size > MAGIC_BYTES && bytes[MAGIC_BYTES] == 1 ? 2 : 4;
    const size_t start = MAGIC_BYTES + 2 + length_bytes;
    size_t length = 0;
    if (file.size >= start) memcpy(&length, bytes + start - length_bytes, length_bytes);
    if (file.size < start + length) return bz_error(BZ_INVALID_ARGUMENT, "the .npy file is truncated in its header");
    const char *header = memcpy(BZ_NEW(arena, char, length + 1), bytes + start, length);
    if (length && header[length - 1] == '\r')
        return bz_error(BZ_INVALID_ARGUMENT, "the .npy file is damaged: its line feeds were converted, as for text");
    bool big_endian = false;
    BZ_TRY(parse_type(header_value(header, "descr"), &out->type, &big_endian));
    BZ_TRY(parse_shape(header_value(header, "shape"), &out->shape));
    const size_t needed = (size_t)(bz_shape_count(&out->shape) * bz_type_size(out->type));
    if (file.size - start - length < needed)
        return bz_error(BZ_INVALID_ARGUMENT, "the .npy file is truncated: it has %zu of %zu data bytes",
                        file.size - start - length, needed);
    out->data = BZ_NEW(arena, char, needed);
    copy_elements(bytes + start + length, *header_value(header, "fortran_order") == 'T', big_endian, out);
    return BZ_OK;
}

typedef struct {
    bz_arena *arena;
    bz_bytes file;
    const char **name;
    bz_array *out;
} read_request;

static bz_status read_tensor_file(void *argument) {
    const read_request *r = argument;
    *r->name = "";
    if (r->file.size >= MAGIC_BYTES && !memcmp(r->file.data, npy_magic, MAGIC_BYTES))
        return read_npy(r->arena, r->file, r->out);
    const BzOnnx__Tensor *tensor = bz_message_unpack(r->arena, &bz_onnx__tensor__descriptor, r->file);
    if (!tensor || !tensor->has_type) return bz_diagnose(BZ_INVALID_ARGUMENT, r->file, "a .npy or ONNX tensor file");
    *r->name = tensor->name;
    return bz_onnx_tensor(&(bz_onnx_store){r->arena}, tensor, r->out);
}

bz_status bz_tensor_read(bz_arena *arena, bz_bytes file, const char **name, bz_array *out) {
    return bz_protect(read_tensor_file, &(read_request){arena, file, name, out});
}

typedef struct {
    const char *path;
    const bz_array *array;
} write_request;

static bz_status write_npy(bz_arena *arena, void *argument) {
    enum { PREFIX_BYTES = MAGIC_BYTES + 4 };
    const write_request *r = argument;
    const bz_array *array = r->array;
    const int size = bz_type_size(array->type);
    const char letter = type_letter(array->type);
    bz_text header = {arena};
    /* Types that NumPy lacks are saved as it saves those of ml_dtypes: as bytes without meaning. */
    bz_append(&header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (", size > 1 ? '<' : '|',
              letter ? letter : 'V', size);
    for (int i = 0; i < array->shape.rank; i++) bz_append(&header, "%" PRId64 ", ", array->shape.dims[i]);
    bz_append(&header, ")}%*s\n", (int)(-(PREFIX_BYTES + header.size + 3) % NPY_ALIGNMENT), "");
    const uint8_t version_and_length[] = {1, 0, (uint8_t)header.size, (uint8_t)(header.size >> 8)};
    const bz_bytes parts[] = {{npy_magic, MAGIC_BYTES},
                              {version_and_length, sizeof version_and_length},
                              {header.chars, header.size},
                              {array->data, (size_t)(bz_shape_count(&array->shape) * size)}};
    return bz_file_write(r->path, parts, BZ_COUNT(parts));
}

bz_status bz_npy_write(const char *path, const bz_array *array) {
    return bz_with_arena(write_npy, &(write_request){path, array});
}
