/* Seeing inside, beyond the reports of braze.h: timing, finding the layer that went wrong, and pages for people.
 *
 * A report is JSON text, the same that the command line prints, and is released with bz_free(). See docs/inspecting.md.
 */
#ifndef BRAZE_INSPECT_H
#define BRAZE_INSPECT_H

#include "braze.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Start from BZ_TIMING_INIT. NULL stands for the same. Runs go on until both `iterations` and `seconds` are reached; if
 * both are 0, for about a second, from 10 to 1,000 times. */
typedef struct {
    size_t size;    /* of this struct as the caller knows it */
    int iterations; /* of each context */
    double seconds, warm_up_seconds;
    int contexts; /* that run at once, each with its own thread and stream */
    bool copies;  /* each run also copies the inputs to the device and the outputs back */
} bz_timing;

#define BZ_TIMING_INIT \
    { sizeof(bz_timing), 0, 0, 0.2, 1, false }

/* Times whole runs on these host inputs. */
BZ_API bz_status bz_engine_bench(bz_engine *engine, const bz_array *inputs, const bz_timing *timing, char **report);

/* The times of bz_context_profile(), handed to `profiler` a step at a time, in order. A step is named after its layers.
 */
typedef void bz_profiler(void *user, const char *name, double milliseconds);
BZ_API bz_status bz_context_profile_steps(bz_context *context, int count, bz_profiler *profiler, void *user);

/* What to compare with. Start from BZ_REFERENCE_INIT, which is the engine's own model, computed on the host without
 * any optimisation. NULL stands for the same. */
typedef struct {
    size_t size;               /* of this struct as the caller knows it */
    const bz_options *options; /* instead: the model, built with these options for the inputs' shapes */
    const bz_tensor *tensors;  /* instead: known values, named as the model's tensors are */
    int tensor_count;
    double tolerance; /* of the relative L2 error; negative for the usual one of the precision */
} bz_reference;

#define BZ_REFERENCE_INIT \
    { sizeof(bz_reference), NULL, NULL, 0, -1 }

/* Runs the engine as it was built on these host inputs, and compares each of the model's tensors that it keeps in
 * memory. A departure is no failure: the report names it. Addresses that were bound before are forgotten. */
BZ_API bz_status bz_context_compare(bz_context *context, const bz_array *inputs, const bz_reference *reference,
                                    char **report);

/* One self-contained page from a report of bz_network_inspect(), bz_engine_inspect() or bz_context_profile(). */
BZ_API bz_status bz_report_html(const char *report, const char *title, char **html);
/* A trace that Perfetto opens, from a report of bz_context_profile(). */
BZ_API bz_status bz_report_trace(const char *report, char **trace);

#ifdef __cplusplus
}
#endif

#endif
