/* The reports of include/braze/inspect.h, as text that the caller frees. None of these needs bz_protect(). */
#ifndef BZ_INSPECT_REPORT_H
#define BZ_INSPECT_REPORT_H

#include "braze/inspect.h"
#include "engine/context.h"

/* `shapes` is an engine without plans, which holds the inputs' ranges. */
bz_status bz_report_network(const bz_network *network, const bz_engine *shapes, char **out);
bz_status bz_report_engine(const bz_engine *e, char **out);
bz_status bz_report_bench(bz_engine *e, const bz_array *inputs, const bz_timing *timing, char **out);
bz_status bz_report_profile(bz_context *c, int runs, char **out);
bz_status bz_report_steps(bz_context *c, int runs, bz_profiler *profiler, void *user);
bz_status bz_report_comparison(bz_context *c, const bz_array *inputs, const bz_reference *reference, char **out);
bz_status bz_render_page(const char *report, const char *title, char **out);
bz_status bz_render_trace(const char *report, char **out);

#endif
