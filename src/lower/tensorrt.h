/* What the two families of TensorRT's layers share. */
#ifndef BZ_LOWER_TENSORRT_H
#define BZ_LOWER_TENSORRT_H

#include "braze/tensorrt.h"
#include "lower/compose.h"
#include "lower/formula.h"

#define ROW(name, least, most, ...) \
    { name, 1, {least, most}, __VA_ARGS__, .domain = BZ_TENSORRT_DOMAIN }

static inline int hidden_axes(bz_graph *g, const bz_lowering *n) {
    return bz_attribute_int(g, n, "implicit_batch", 0) != 0;
}

/* An attribute that is a member of an enumeration. */
static inline int choice(bz_graph *g, const bz_lowering *n, const char *name, int count, int otherwise) {
    const int64_t value = bz_attribute_int(g, n, name, otherwise);
    return bz_expect(g, value >= 0 && value < count, "'%s' has an unknown value", name) ? (int)value : 0;
}

#endif
