/* Making a network layer by layer, and editing one that was parsed. See docs/networks.md.
 *
 * The vocabulary is ONNX's. Tensors go by their names, which are unique; layers go by their index, in the order of
 * adding. A call that takes a network which is not const needs it to itself. A call that is refused changes nothing.
 * Engines that were built earlier do not see edits. Strings that a network gives last as long as it does. */
#ifndef BRAZE_NETWORK_H
#define BRAZE_NETWORK_H

#include "braze.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An empty network, whose layers mean what they do in that ONNX opset. */
BZ_API bz_status bz_network_create(int opset, bz_network **out);
BZ_API int bz_network_opset(const bz_network *network);
/* Whether weights that are added from now on are borrowed, not copied. They must then last until the network is
 * destroyed, and are read by each build. An engine never borrows them. */
BZ_API bz_status bz_network_borrow_weights(bz_network *network, bool borrow);
/* Writes the network as an ONNX model. */
BZ_API bz_status bz_network_write(bz_network *network, const char *path);
/* Fails if the network's model or weights were read from the file at `path`, so that it should not be written. */
BZ_API bz_status bz_network_check_target(const bz_network *network, const char *path);

/* ---- Tensors ---- */

/* A size that may vary is -1. */
BZ_API bz_status bz_network_add_input(bz_network *network, const char *name, bz_type type, const bz_shape *shape);
/* Declares an existing input anew. */
BZ_API bz_status bz_network_set_input(bz_network *network, const char *name, bz_type type, const bz_shape *shape);
BZ_API bz_status bz_network_add_weight(bz_network *network, const char *name, const bz_array *array);
/* In a network that will be a layer's subgraph: declares a tensor that the network around it has. */
BZ_API bz_status bz_network_add_capture(bz_network *network, const char *name);

BZ_API bool bz_network_has_tensor(bz_network *network, const char *name);
/* Infers the tensor's type and shape. This is where a mistake in a layer before it shows, or else in the build. */
BZ_API bz_status bz_network_tensor(bz_network *network, const char *name, bz_tensor_info *out);
BZ_API bz_status bz_network_rename_tensor(bz_network *network, const char *name, const char *new_name);

/* Outputs are in the order of marking. */
BZ_API bz_status bz_network_mark_output(bz_network *network, const char *name);
BZ_API bz_status bz_network_mark_layer_output(bz_network *network, int layer, int index);
BZ_API bz_status bz_network_unmark_output(bz_network *network, const char *name);
BZ_API int bz_network_output_count(const bz_network *network);
/* NULL if there is no such output. */
BZ_API const char *bz_network_output_name(const bz_network *network, int index);

/* ---- Any layer ---- */

typedef enum {
    BZ_FIELD_INT,     /* `values` points to one int64_t */
    BZ_FIELD_INTS,    /* to `count` of them */
    BZ_FIELD_FLOAT,   /* to one float */
    BZ_FIELD_FLOATS,  /* to `count` of them */
    BZ_FIELD_STRING,  /* is a C string */
    BZ_FIELD_STRINGS, /* points to `count` C strings */
    BZ_FIELD_ARRAY,   /* points to a bz_array */
    BZ_FIELD_GRAPH,   /* is a bz_network, of the same opset */
} bz_field_kind;

/* An attribute of a layer. Its values are always copied. */
typedef struct {
    const char *name;
    bz_field_kind kind;
    const void *values;
    int count;
} bz_field;

typedef struct {
    const char *type;          /* "Conv", or a plugin's name */
    const char *name;          /* NULL: that of its first output */
    const char *const *inputs; /* existing tensors; "" where an optional one is left out */
    int input_count;
    const char *const *outputs; /* new tensors, or "" likewise; NULL to have names made up */
    int output_count;
    const char *domain; /* NULL is ONNX's own */
} bz_layer_info;

/* The new layer is the last. */
BZ_API bz_status bz_network_add_layer(bz_network *network, const bz_layer_info *layer, const bz_field *attributes,
                                      int attribute_count);
BZ_API int bz_network_layer_count(const bz_network *network);
/* The lists are valid until the next edit. */
BZ_API bz_status bz_network_layer(const bz_network *network, int index, bz_layer_info *out);
/* The index of the first layer of that name, or -1. */
BZ_API int bz_network_find_layer(const bz_network *network, const char *name);
BZ_API bz_status bz_network_rename_layer(bz_network *network, int layer, const char *name);
/* Adds or replaces an attribute. */
BZ_API bz_status bz_network_set_attribute(bz_network *network, int layer, const bz_field *attribute);
/* Has the layer read another tensor, or none (""). `index` may be that of one input more than it has. */
BZ_API bz_status bz_network_set_layer_input(bz_network *network, int layer, int index, const char *tensor);

/* ---- Common layers ----
 * `name` is that of the layer and of its output. Weights are named NAME.weight and NAME.bias; `bias` may be NULL. */

/* An entry for each spatial axis. A stride or dilation of 0 means 1, so all zero, or NULL, is a plain window. */
typedef struct {
    int64_t stride[3], dilation[3], pad_before[3], pad_after[3];
} bz_sliding;

typedef enum {
    BZ_POOL_MAX,
    BZ_POOL_AVERAGE,        /* of the elements inside the input */
    BZ_POOL_AVERAGE_PADDED, /* in which padding counts as zeros */
} bz_pooling;

/* `input` is [batch, channels, spatial...], and `weight` is [outputs, channels / groups, window...]. */
BZ_API bz_status bz_network_add_convolution(bz_network *network, const char *name, const char *input,
                                            const bz_array *weight, const bz_array *bias, const bz_sliding *sliding,
                                            int groups);
/* Flattens all axes but the first. `weight` is [outputs, inputs]. */
BZ_API bz_status bz_network_add_fully_connected(bz_network *network, const char *name, const char *input,
                                                const bz_array *weight, const bz_array *bias);
/* With `window` NULL, over all spatial axes. */
BZ_API bz_status bz_network_add_pooling(bz_network *network, const char *name, const char *input, bz_pooling kind,
                                        const bz_shape *window, const bz_sliding *sliding);
/* `type` is an operator of one input, such as "Relu". Unless `alpha` is 0, it becomes the attribute of that name. */
BZ_API bz_status bz_network_add_activation(bz_network *network, const char *name, const char *input, const char *type,
                                           float alpha);
/* `type` is an operator of two inputs, such as "Add". */
BZ_API bz_status bz_network_add_elementwise(bz_network *network, const char *name, const char *a, const char *b,
                                            const char *type);
BZ_API bz_status bz_network_add_concat(bz_network *network, const char *name, const char *const *inputs, int count,
                                       int axis);
/* Over that axis alone, in any opset. */
BZ_API bz_status bz_network_add_softmax(bz_network *network, const char *name, const char *input, int axis);

#ifdef __cplusplus
}
#endif

#endif
