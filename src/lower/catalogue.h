/* The operators that a network may use: the families' rows and its own functions. */
#ifndef BZ_LOWER_CATALOGUE_H
#define BZ_LOWER_CATALOGUE_H

#include "lower/layer.h"
#include "lower/schedule.h"

enum { BZ_NEWEST_OPSET = 28 };

typedef struct {
    bz_arena *arena;
    const bz_network *network;
    bz_table operators, schedules;
} bz_catalogue;

/* At most one of `row` and `function` is set. */
typedef struct {
    const bz_layer_type *row;
    const bz_function *function;
    int64_t opset;
    bool is_plugin;
} bz_operator;

bz_catalogue bz_catalogue_of(bz_arena *arena, const bz_network *network);
/* `within` is the function that holds the layer, or NULL. */
bz_operator bz_find_operator(const bz_catalogue *c, const bz_function *within, const bz_layer *layer);
/* Schedules every body that `outputs` need, and checks that all their tensors, operators and attributes exist. */
bz_status bz_catalogue_check(bz_catalogue *c, const bz_ports *outputs);

#endif
