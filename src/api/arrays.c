/* Types, arrays and tensor files. */
#include "api/api.h"
#include "formats/onnx.h"

#include <math.h>

const char *bz_type_name(bz_type type) { return bz_type_of(type) ? bz_type_of(type)->name : NULL; }
bool bz_type_is_real(bz_type type) { return bz_type_of(type) && bz_type_is_float(type); }

int64_t bz_array_count(const bz_array *array) {
    if (!array || !bz_type_of(array->type) || array->shape.rank < 0 || array->shape.rank > BZ_MAX_RANK) return -1;
    return bz_shape_count(&array->shape);
}

int64_t bz_array_bytes(const bz_array *array) {
    const int64_t count = bz_array_count(array);
    return count < 0 ? -1 : count * bz_type_size(array->type);
}

double bz_array_element(const bz_array *array, int64_t index) {
    return index >= 0 && index < bz_array_count(array) && array->data ? bz_array_real(array, index) : NAN;
}

bz_status bz_array_convert(const bz_array *from, const bz_array *to) {
    const int64_t count = bz_array_count(from);
    BZ_REQUIRE(count >= 0 && count == bz_array_count(to));
    BZ_REQUIRE(!count || (from->data && to->data));
    if (!bz_type_of(from->type)->compute || !bz_type_of(to->type)->compute)
        return bz_error(BZ_UNSUPPORTED, "cannot convert %s to %s", bz_type_name(from->type), bz_type_name(to->type));
    if (count) bz_convert(from->type, from->data, to->type, to->data, count);
    return BZ_OK;
}

typedef struct {
    bz_tensor tensor;
    bz_arena arena; /* holds all of this */
} owned_tensor;

typedef struct {
    const char *path;
    owned_tensor *result;
} tensor_job;

static bz_status load_tensor(void *argument) {
    tensor_job *job = argument;
    bz_arena arena = {0};
    owned_tensor *t = job->result = BZ_NEW(&arena, owned_tensor, 1);
    t->arena = arena;
    bz_bytes file;
    BZ_TRY(bz_file_map(&t->arena, job->path, &file));
    BZ_TRY_IN(bz_tensor_read(&t->arena, file, &t->tensor.name, &t->tensor.array), "'%s'", job->path);
    return BZ_OK;
}

bz_status bz_tensor_load(const char *path, bz_tensor **out) {
    BZ_REQUIRE_OUT(out);
    BZ_REQUIRE(path != NULL);
    tensor_job job = {path};
    const bz_status status = bz_protect(load_tensor, &job);
    if (status) bz_tensor_destroy((bz_tensor *)job.result);
    else *out = &job.result->tensor;
    return status;
}

void bz_tensor_destroy(bz_tensor *tensor) {
    if (tensor) bz_arena_release(&((owned_tensor *)tensor)->arena);
}

bz_status bz_array_save(const bz_array *array, const char *path) {
    BZ_REQUIRE(path != NULL && bz_array_count(array) >= 0);
    BZ_REQUIRE(array->data || !bz_array_count(array));
    return bz_npy_write(path, array);
}
