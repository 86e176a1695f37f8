/* ONNX in and out. None of these needs bz_protect(). */
#ifndef BZ_FORMATS_ONNX_H
#define BZ_FORMATS_ONNX_H

#include "base/file.h"
#include "network/network.h"

/* The caller releases *out with bz_arena_release(&(*out)->arena). External data is looked for beside the file. */
bz_status bz_onnx_read_file(const char *path, bz_network **out);
/* `model` is borrowed for this call. `weights`, if not empty, is the one external data file that bz_onnx_write()
 * made, and is borrowed for the network's life. */
bz_status bz_onnx_read(bz_bytes model, bz_bytes weights, bz_network **out);

typedef BZ_LIST(bz_bytes) bz_parts;
/* Serialises the network into `arena`. With `weights` given, large tensors are external data: the parts appended there,
 * joined, which borrow from the network and so cost no memory. */
bz_status bz_onnx_write(const bz_network *network, bz_arena *arena, bz_bytes *model, bz_parts *weights);
/* A network too large for one protobuf message gets its weights in `path`.data. */
bz_status bz_onnx_write_file(const bz_network *network, const char *path);

/* A serialised TensorProto, or a .npy file (which has no name: ""). Results live in `arena`. */
bz_status bz_tensor_read(bz_arena *arena, bz_bytes file, const char **name, bz_array *out);
bz_status bz_npy_write(const char *path, const bz_array *array);

/* The type that ONNX gives this number. */
bz_status bz_onnx_element_type(int64_t number, bz_type *out);

#endif
