/* Which attributes and types ONNX's own operators have. */
#ifndef BZ_LOWER_SCHEMAS_H
#define BZ_LOWER_SCHEMAS_H

#include "network/network.h"

/* The names that any opset gives the operator, with spaces between; NULL if it is not ONNX's. */
const char *bz_schema_attributes(const char *type);
/* Refuses a repeated attribute, and one that is not among `names`: ignoring it would compute something else. */
bz_status bz_schema_check(const bz_layer *layer, const char *names);
/* False for a first input that ONNX forbids, and on which the operator could mean several things. */
bool bz_schema_takes(const char *type, bz_type first);

#endif
