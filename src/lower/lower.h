/* Network to Graph. */
#ifndef BZ_LOWER_LOWER_H
#define BZ_LOWER_LOWER_H

#include "graph/graph.h"
#include "network/network.h"

/* What is known of one input. */
typedef struct {
    /* Its sizes range from `low` to `high` (INT64_MAX if unbounded), and are tuned for `hint`. With low.rank -1 the
     * Network's declaration holds, and `hint` may still be given. */
    bz_shape low, hint, high;
    const void *data; /* its elements, in the shape `hint`; or NULL */
    bool needs_data;  /* set by bz_lower(): the graph is valid only for these elements, or failed for lack of them */
} bz_input_request;

/* Builds the graph, which borrows the network's weights. `requests` has an entry for each input, and each size of an
 * input in the graph is a number or a bare symbol. `outputs`, if not empty, names the tensors that replace the
 * network's outputs. BZ_INVALID_ARGUMENT means that it takes more knowledge of the inputs. Call under bz_protect(). */
bz_status bz_lower(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                   bz_graph **out);
/* The same for an engine, whose random layers draw what bz_lower()'s do only in its first run. It is tuned for the
 * values that a run gave the symbols of an earlier graph's script (BZ_UNSET where it gave none). */
bz_status bz_lower_observed(bz_arena *arena, const bz_network *network, bz_input_request *requests, bz_names outputs,
                            bz_dim_list observed, bz_graph **out);
/* Lowers every layer that can be, for the graph's labels. Sets refusals[layer->index] to the reason for each that
 * fails; the layers that need its results are passed over. NULL if nothing can be lowered. */
bz_graph *bz_lower_survey(bz_arena *arena, const bz_network *network, bz_input_request *requests,
                          const char **refusals);
/* Sets supported[layer->index] for each of the network's layers: whether its operator is known. Call under
 * bz_protect(). */
void bz_find_supported(bz_arena *arena, const bz_network *network, bool *supported);
/* Whether any layer quantises, dequantises or multiplies quantised values. */
bool bz_has_quantised_layers(const bz_network *network);

#endif
