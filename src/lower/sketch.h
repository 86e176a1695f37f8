/* The types and shapes of a network's tensors, while it is being edited. */
#ifndef BZ_LOWER_SKETCH_H
#define BZ_LOWER_SKETCH_H

#include "network/edit.h"

/* Lowers the layers that the tensor needs and that no earlier call has. A size that may vary is -1. Needs no
 * bz_protect(). */
bz_status bz_sketch_tensor(bz_network *network, const bz_named *tensor, bz_type *type, bz_shape *shape);

#endif
