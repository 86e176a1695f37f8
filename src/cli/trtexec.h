/* `braze trtexec`: TensorRT's command, with the lines and files that scripts read. See docs/from-tensorrt.md. */
#ifndef BZ_CLI_TRTEXEC_H
#define BZ_CLI_TRTEXEC_H

#include "cli/cli.h"

/* trtexec_flags.c. Flags are looked up among the arguments when they are needed. */
cli_status trtexec_check_flags(cli_words flags);
void trtexec_print_flags(void);
/* The values, in order, of the flags whose name is among the space-separated `names`. A switch's is "". */
cli_words trtexec_values(cli_words flags, const char *names);
/* The last of them, or NULL. */
const char *trtexec_value(cli_words flags, const char *names);
/* Leaves *out as it is if the flag is absent. */
cli_status trtexec_number(cli_words flags, const char *names, double least, double *out);
cli_words trtexec_split(const char *text, char separator);
bool trtexec_is_among(const char *word, size_t length, const char *names);
/* From a flag's list of NAME:VALUE, that of each tensor, or NULL. */
cli_status trtexec_by_tensor(cli_words flags, const char *name, const bz_tensor_info *tensors, int count,
                             const char ***out);
cli_status trtexec_shape(const char *text, bz_shape *out);

/* trtexec_build.c */
cli_status trtexec_build(cli_words flags, bz_options options, cli_session *s);

/* trtexec_tensors.c. The second needs a context that has run. */
cli_status trtexec_inputs(cli_words flags, cli_session *s);
cli_status trtexec_outputs(cli_words flags, const cli_session *s);

/* trtexec_report.c. `level` is one of "VIWE". */
void trtexec_log(char level, const char *format, ...) CLI_PRINTF(2);
/* Writes the file that the flag names, if it is given. */
cli_status trtexec_export(cli_words flags, const char *name, const json_t *content);
/* These need a context that has run. */
cli_status trtexec_time(cli_words flags, const cli_session *s);
cli_status trtexec_profile(cli_words flags, const cli_session *s);

#endif
