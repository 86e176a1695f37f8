/* Layers that no operator defines, and that a plugin may. */
#ifndef BZ_LOWER_PLUGINS_H
#define BZ_LOWER_PLUGINS_H

#include "lower/layer.h"
#include "plugin/registry.h"

#define BZ_PLUGIN_DOMAIN "braze.plugin" /* in which no operator has a name */

/* One of TensorRT's plugins, which is lowered like an operator. */
typedef struct {
    bz_plugin_creator creator; /* without functions */
    bz_layer_type row;
} bz_standard_plugin;
/* It ends with an entry of zeros. */
extern const bz_standard_plugin bz_standard_plugins[];
/* NULL if there is none. */
const bz_standard_plugin *bz_find_standard_plugin(bz_plugin_id id);

/* By its type, and its attributes "plugin_version" and "plugin_namespace". */
bz_plugin_id bz_plugin_wanted(const bz_layer *layer);
/* The row that lowers the layer as a plugin, or NULL. */
const bz_layer_type *bz_plugin_row(const bz_layer *layer);

/* detections.c */
void bz_lower_efficient_nms(bz_graph *g, bz_lowering *n);
void bz_lower_batched_nms(bz_graph *g, bz_lowering *n); /* its row's `variant` is the rank of the counts */

#endif
