/* What a network or an engine holds and where the time goes, as JSON text that the caller frees. Needs no bz_protect().
 */
#ifndef BZ_INSPECT_REPORT_H
#define BZ_INSPECT_REPORT_H

#include "engine/context.h"

bz_status bz_report_network(const bz_network *network, char **json);
bz_status bz_report_engine(const bz_engine *e, char **json);
bz_status bz_report_profile(bz_context *c, int runs, char **json);

#endif
