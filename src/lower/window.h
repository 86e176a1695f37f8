/* What convolutions and poolings share. Layers are channels-first; the core operators are channels-last. */
#ifndef BZ_LOWER_WINDOW_H
#define BZ_LOWER_WINDOW_H

#include "lower/layer.h"

typedef enum { BZ_PAD_GIVEN, BZ_PAD_VALID, BZ_PAD_SAME_UPPER, BZ_PAD_SAME_LOWER } bz_auto_pad;

typedef struct {
    bz_window at;
    bz_dim after[BZ_MAX_SPATIAL];
    bz_auto_pad auto_pad;
} bz_layer_window;

/* The layer's strides, dilations and explicit pads for x[batch, channels, spatial...]. The size is that of the weights
 * `w`, or the attribute kernel_shape if `w` is NULL. False if the graph failed. */
bool bz_read_window(bz_graph *g, const bz_lowering *n, bz_value x, bz_value w, bz_layer_window *out);
/* `count` numbers from `least` up, or `otherwise` for each if the attribute is absent. */
void bz_read_window_list(bz_graph *g, const bz_lowering *n, const char *name, int count, int64_t least,
                         int64_t otherwise, bz_dim *out);
/* How many input positions a window spans on a spatial axis. */
bz_dim bz_window_span(bz_graph *g, const bz_window *window, int axis);
/* Shares `total` padding, if positive, between the two ends of an axis. */
void bz_share_padding(bz_graph *g, bz_layer_window *w, int axis, bz_dim total);
/* Works out the padding that auto_pad asks for, for a window that slides over `x`. */
void bz_pad_to_same(bz_graph *g, bz_layer_window *w, bz_value x);

/* The layer's convolution of channels-first x and w, without a bias. */
bz_value bz_layer_conv(bz_graph *g, const bz_lowering *n, bz_value x, bz_value w);
/* Adds the layer's bias, if it has one, to a channels-last result, and puts the channels back in second place. */
bz_value bz_finish_conv(bz_graph *g, bz_value y, bz_value bias);

#endif
