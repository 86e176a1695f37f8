/* Which attributes and types the operators of ONNX and of ONNX Runtime have. */
#ifndef BZ_LOWER_SCHEMAS_H
#define BZ_LOWER_SCHEMAS_H

#include "network/network.h"

/* Whether the domain is one of theirs. */
bool bz_has_schemas(const char *domain);
/* The names that any opset gives the layer's operator, with spaces between; NULL if it is not theirs. */
const char *bz_schema_attributes(const bz_layer *layer);
/* Refuses a repeated attribute, and one that is not among `names`: ignoring it would compute something else. */
bz_status bz_schema_check(const bz_layer *layer, const char *names);
/* False for a first input that ONNX forbids, and on which the operator could mean several things. */
bool bz_schema_takes(const char *type, bz_type first);

#endif
