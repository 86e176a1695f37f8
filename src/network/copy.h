/* Copies of a network and of its parts. Call under bz_protect(). */
#ifndef BZ_NETWORK_COPY_H
#define BZ_NETWORK_COPY_H

#include "network/network.h"

/* The array with its elements in the arena. */
bz_array bz_array_copy(bz_arena *arena, bz_array array);
/* Copies all that the attribute holds into the network, which gains the layers of its bodies. */
bz_status bz_attribute_copy(bz_network *to, const bz_attribute *from, bz_attribute *out);
/* A network that edits of `from` do not reach. With `share` it holds `from`, and uses the elements that `from` owns in
 * place. Needs no bz_protect(). */
bz_status bz_network_copy(bz_network *from, bool share, bz_network **out);

#endif
