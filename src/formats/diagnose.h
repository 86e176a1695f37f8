/* Says what a file is when it is not what was expected. */
#ifndef BZ_FORMATS_DIAGNOSE_H
#define BZ_FORMATS_DIAGNOSE_H

#include "base/file.h"

/* Sets an error saying why the bytes are not `expected`, a protobuf message such as "an ONNX model". */
bz_status bz_diagnose(bz_status status, bz_bytes file, const char *expected);

#endif
