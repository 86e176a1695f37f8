/* What is known of a network's layers without building it. */
#ifndef BZ_INSPECT_SURVEY_H
#define BZ_INSPECT_SURVEY_H

#include "graph/graph.h"
#include "network/network.h"

typedef struct {
    bz_arena *arena;
    bz_graph *g;     /* NULL if no shape is known */
    bz_table labels; /* by name */
} bz_survey;

/* NULL if the tensor is left out, or nothing is known of it. */
const bz_label *bz_survey_tensor(const bz_survey *s, bz_names names, int position);

/* The rule that keeps the layer off NVIDIA's Deep Learning Accelerator, or NULL if none does. */
const char *bz_dla_objection(const bz_survey *s, const bz_layer *layer);

#endif
