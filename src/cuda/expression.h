/* Writes the statements that compute a light value at an index.
 *
 * Indices are dims over the function's coordinates and `lane`. A term that depends on the lane is an array, filled by
 * an unrolled loop over `l`; the others are computed once. Where lanes take different ways (a gather by lane, the edge
 * of a pad), the code stands inside such a loop and `l` is an ordinary variable. */
#ifndef BZ_CUDA_EXPRESSION_H
#define BZ_CUDA_EXPRESSION_H

#include "cuda/kernel.h"

typedef struct {
    const char *text;
    bool varies; /* by lane */
} bz_term;

typedef struct {
    bz_dim at[BZ_MAX_RANK];
} bz_index;

typedef struct {
    bz_value value;
    bz_index index;
    bz_term term;
} bz_known_term;

typedef struct {
    bz_dim symbol;
    const char *name;
    bool used;
} bz_local_symbol;

typedef struct {
    bz_cuda_kernel *k;
    bz_dims *dims;
    bz_text body;
    int lanes;
    bz_dim lane;
    bool in_lane_loop;
    bool rough;       /* see bz_cuda_function_text() */
    bz_text *fetches; /* if not NULL, two texts that take the loads that need only the coordinates: of tensors, of
                         constants */
    bool fetch_constants;
    const bz_group
        *leader; /* if not NULL, the groups from this one up to the kernel's have left their results in `known` */
    int depth, names;
    BZ_LIST(bz_known_term) known;
    BZ_LIST(bz_local_symbol) symbols;
    bool has_long_index;
} bz_writer;

/* Declares `name` as an index in [0, extent) with this value. */
bz_dim bz_write_index(bz_writer *w, const char *value, bz_dim extent);
const char *bz_index_text(bz_writer *w, bz_dim index);
bz_term bz_write_value(bz_writer *w, bz_value v, const bz_index *index);
/* `of` is the type of the value that lies at the place. */
bz_term bz_write_load(bz_writer *w, bz_type of, const bz_place *place, const bz_index *index);
/* A term of the compute type of `type`, rounded to `type`. */
bz_term bz_write_rounded(bz_writer *w, bz_type type, bz_term term);
/* Whether storing `v` in this type needs the overflow guard. */
bool bz_can_overflow(bz_graph *g, bz_value v, bz_type stored);
/* Rounds `term`, of `v`, to the place's type, and saturates to 8 bits. An overflow shows in *peak. */
void bz_write_store(bz_writer *w, bz_value v, const bz_place *place, const bz_index *index, bz_term term);
/* A statement for each lane. */
void bz_write_each_lane(bz_writer *w, const char *statement);

#endif
