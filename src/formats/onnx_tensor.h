/* What the ONNX reader, the writer and tensor files share. Call these under bz_protect(). */
#ifndef BZ_FORMATS_ONNX_TENSOR_H
#define BZ_FORMATS_ONNX_TENSOR_H

#include "base/message.h"
#include "formats/onnx.h"
#include "onnx.pb-c.h"

/* ONNX's numbers for an attribute of each bz_attribute_kind. */
typedef struct {
    int single, list;
} bz_onnx_kind;
extern const bz_onnx_kind bz_onnx_kinds[BZ_ATTRIBUTE_TYPES + 1];

/* Where tensors' elements come from, and go. */
typedef struct {
    bz_arena *arena;
    const char *path;    /* the model's; NULL if it did not come from a file */
    bz_bytes weights;    /* if not empty, stands for every external file */
    bz_table files;      /* those mapped so far */
    bz_network *network; /* which notes them, if there is a path */
} bz_onnx_store;

/* The array may borrow from the message. Errors name the tensor. */
bz_status bz_onnx_tensor(bz_onnx_store *store, const BzOnnx__Tensor *tensor, bz_array *out);
bz_status bz_onnx_sparse(bz_onnx_store *store, const BzOnnx__Sparse *sparse, bz_array *out);
/* The elements as ONNX stores them. */
bz_bytes bz_onnx_raw(bz_arena *arena, const bz_array *array);

#endif
