/* Reports. */
#include "api/api.h"
#include "inspect/report.h"

#include <math.h>

enum { MOST_CONTEXTS = 1024 };

bz_status bz_engine_inspect(const bz_engine *engine, char **report) {
    BZ_REQUIRE_OUT(report);
    BZ_REQUIRE(engine != NULL);
    return bz_report_engine(engine, report);
}

bz_status bz_engine_bench(bz_engine *engine, const bz_array *inputs, const bz_timing *timing, char **report) {
    BZ_REQUIRE_OUT(report);
    bz_timing t;
    BZ_TRY(BZ_ADOPT(&t, timing, BZ_TIMING_INIT));
    BZ_REQUIRE(engine && t.iterations >= 0 && t.contexts > 0 && t.contexts <= MOST_CONTEXTS);
    BZ_REQUIRE(t.seconds >= 0 && t.warm_up_seconds >= 0 && isfinite(t.seconds + t.warm_up_seconds));
    return bz_report_bench(engine, inputs, &t, report);
}

bz_status bz_context_profile(bz_context *context, int count, char **report) {
    BZ_REQUIRE_OUT(report);
    BZ_REQUIRE(context && count >= 0);
    return bz_report_profile(context, count, report);
}

bz_status bz_context_profile_steps(bz_context *context, int count, bz_profiler *profiler, void *user) {
    BZ_REQUIRE(context && count >= 0 && profiler);
    return bz_report_steps(context, count, profiler, user);
}

bz_status bz_context_compare(bz_context *context, const bz_array *inputs, const bz_reference *reference,
                             char **report) {
    BZ_REQUIRE_OUT(report);
    bz_reference r;
    bz_options options;
    bz_calibration calibration;
    BZ_TRY(BZ_ADOPT(&r, reference, BZ_REFERENCE_INIT));
    BZ_TRY(bz_adopt_options(r.options, &options, &calibration));
    BZ_REQUIRE(context && isfinite(r.tolerance));
    BZ_REQUIRE(r.tensor_count == 0 || (r.tensor_count > 0 && r.tensors && !r.options));
    for (const bz_tensor *t = r.tensors; t < r.tensors + r.tensor_count; t++)
        BZ_REQUIRE(t->name && (bz_array_count(&t->array) == 0 || (bz_array_count(&t->array) > 0 && t->array.data)));
    if (r.options) r.options = &options;
    return bz_report_comparison(context, inputs, &r, report);
}

bz_status bz_report_html(const char *report, const char *title, char **html) {
    BZ_REQUIRE_OUT(html);
    BZ_REQUIRE(report && title);
    return bz_render_page(report, title, html);
}

bz_status bz_report_trace(const char *report, char **trace) {
    BZ_REQUIRE_OUT(trace);
    BZ_REQUIRE(report != NULL);
    return bz_render_trace(report, trace);
}
