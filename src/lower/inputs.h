/* The graph's inputs, and what attempts at lowering teach about their sizes. */
#ifndef BZ_LOWER_INPUTS_H
#define BZ_LOWER_INPUTS_H

#include "lower/scope.h"

enum { BZ_GUESSES = 5 }; /* at the sizes that nobody gave */

/* Gives each input its shape, in a pool of dims that all attempts share. */
bz_status bz_shape_inputs(bz_session *s);
/* The inputs as the layers see them: with the sizes and elements that the graph is specialised to. */
const bz_item **bz_lower_inputs(bz_session *s);
/* Specialises later attempts to the symbol's hint. */
void bz_fix_symbol(bz_session *s, bz_dim symbol);
/* Replaces, for later attempts, each symbol that the finished graph's guards equate with something else. */
void bz_merge_symbols(bz_session *s);
/* For each symbol, the size to tune for, after what has been learned. */
bz_dim_list bz_settled_sizes(const bz_session *s);
/* Refuses a tensor that no device could hold. */
bz_status bz_check_size(bz_dims *dims, bz_type type, const bz_shape *shape);

#endif
