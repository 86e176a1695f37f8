/* Says what a file is when it is not what was expected. */
#ifndef BZ_FORMATS_DIAGNOSE_H
#define BZ_FORMATS_DIAGNOSE_H

#include "base/file.h"

/* Sets an error saying why the bytes are not `expected`, such as "an ONNX model". */
bz_status bz_diagnose(bz_status status, bz_bytes file, const char *expected);
/* For a file that may hold any bytes: fails if a pointer, a web page or an engine has taken its place. */
bz_status bz_refuse_stand_in(bz_bytes file, const char *expected);

/* The first character that is neither blank nor of a byte-order mark; NULL if the file does not start as text. */
const char *bz_text_start(bz_bytes file);
bool bz_contains(bz_bytes file, const char *word);
/* By its first bytes. */
bool bz_is_paddle_program(bz_bytes file);

#endif
