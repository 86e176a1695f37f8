/* Element types, and dense arrays of them on the host. */
#ifndef BZ_GRAPH_TYPE_H
#define BZ_GRAPH_TYPE_H

#include "base/arena.h"

#define BZ_LARGEST_F16 65504.0

typedef enum { BZ_KIND_BOOL, BZ_KIND_SIGNED, BZ_KIND_UNSIGNED, BZ_KIND_FLOAT } bz_type_kind;

typedef struct {
    const char *name; /* NumPy's spelling, or ml_dtypes' */
    bz_type_kind kind;
    int size; /* bytes in memory */
    int bits;
    /* What arithmetic on it is done in: f32 for f16 and bf16, else itself. BZ_NO_TYPE for the 8-bit floats and all
     * narrower types: a Graph holds their bits as u8, and lowering converts them with maps. */
    bz_type compute;
} bz_type_info;

/* NULL for a number that is no bz_type. */
const bz_type_info *bz_type_of(bz_type type);
static inline int bz_type_size(bz_type type) { return bz_type_of(type)->size; }
static inline bool bz_type_is_float(bz_type type) { return bz_type_of(type)->kind == BZ_KIND_FLOAT; }
static inline bool bz_type_is_half(bz_type type) { return type == BZ_F16 || type == BZ_BF16; }

/* Of a shape without symbols; -1 if a size is negative or the product passes 2^56. */
int64_t bz_shape_count(const bz_shape *shape);
/* One element of any type, converted. */
double bz_array_real(const bz_array *array, int64_t index);
int64_t bz_array_integer(const bz_array *array, int64_t index);
/* Converts as BZ_FN_CAST does, between any types that have a compute type. */
void bz_convert(bz_type from_type, const void *from, bz_type to_type, void *to, int64_t count);

#endif
