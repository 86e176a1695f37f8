/* Writing a layer with ONNX's operators. */
#ifndef BZ_LOWER_COMPOSE_H
#define BZ_LOWER_COMPOSE_H

#include "lower/scope.h"

#define LIST(type, ...) (type[]){__VA_ARGS__}, (int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define INTS(name, count, at) \
    { name, NULL, BZ_ATTRIBUTE_INTS, false, count, .ints = (at) }
#define INT(name, value)                                                     \
    {                                                                        \
        name, NULL, BZ_ATTRIBUTE_INTS, true, 1, .ints = &(int64_t) { value } \
    }
#define REAL(name, value)                                                      \
    {                                                                          \
        name, NULL, BZ_ATTRIBUTE_FLOATS, true, 1, .floats = &(float) { value } \
    }
#define TEXT(name, value)                                                               \
    {                                                                                   \
        name, NULL, BZ_ATTRIBUTE_STRINGS, true, 1, .strings = &(const char *) { value } \
    }

static inline bz_value as_operator(bz_graph *g, const bz_lowering *n, const char *type, const bz_value *in,
                                   int in_count, bz_attribute *attributes, int attribute_count) {
    const bz_layer layer = {n->layer->name, type, "", n->layer->index, .attributes = {attributes, attribute_count}};
    return bz_lower_inner(g, n, &layer, in, in_count);
}

#endif
