#include "braze/tensorrt.h"
#include "cli/trtexec.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BURST = 16, MOST_QUERIES = 1 << 20, MOST_STREAMS = 64, PROFILED_RUNS = 50 };
enum { LATENCY, ENQUEUE, H2D, COMPUTE, D2H, MEASURES };

typedef struct {
    double *ms[MEASURES];
    int count;
    double total_ms;
} trace;

/* One context's part in a measurement. It runs on a thread of its own, so it calls only the library. */
typedef struct {
    cli_session s;
    bool copies;
    double queries, ms; /* to reach */
    trace t;
    pthread_t thread;
    char error[512];
} stream;

void trtexec_log(char level, const char *format, ...) {
    char stamp[32], text[4096];
    strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    cli_print("[%s] [%c] %s", stamp, level, text);
}

cli_status trtexec_export(cli_words flags, const char *name, const json_t *content) {
    const char *path = trtexec_value(flags, name);
    if (!path || !json_dump_file(content, path, JSON_INDENT(1) | JSON_REAL_PRECISION(9))) return CLI_OK;
    return cli_fail(CLI_FAILED, "cannot write '%s'", path);
}

#define TRY(call)                         \
    do {                                  \
        const bz_status status_ = (call); \
        if (status_) return status_;      \
    } while (0)

static bz_status copy(const cli_session *s, bool inputs, double *ms) {
    void *queue = bz_context_stream(s->context);
    const double start = cli_now_us();
    for (int i = 0; inputs && i < s->input_count; i++)
        TRY(bz_context_write_input(s->context, i, &s->inputs[i], BZ_MEMORY_HOST, queue));
    for (int i = 0; !inputs && i < s->output_count; i++)
        TRY(bz_context_read_output(s->context, i, s->outputs[i].data, (size_t)bz_array_bytes(&s->outputs[i]),
                                   BZ_MEMORY_HOST, queue));
    TRY(bz_context_wait(s->context, queue));
    *ms = (cli_now_us() - start) / 1e3;
    return BZ_OK;
}

/* Runs go back to back, as those of `braze bench` do. One more, before them, gives the time to enqueue. */
static bz_status add_burst(const cli_session *s, bool copies, int count, trace *t) {
    double us[BURST];
    const double start = cli_now_us();
    TRY(bz_context_enqueue(s->context, bz_context_stream(s->context)));
    const double enqueue_ms = (cli_now_us() - start) / 1e3;
    TRY(bz_context_time(s->context, count, us));
    for (int i = 0; i < count; i++) {
        const int at = t->count++;
        if (copies) TRY(copy(s, true, &t->ms[H2D][at]));
        if (copies) TRY(copy(s, false, &t->ms[D2H][at]));
        t->ms[ENQUEUE][at] = enqueue_ms;
        t->ms[COMPUTE][at] = us[i] / 1e3;
        t->total_ms += t->ms[LATENCY][at] = t->ms[H2D][at] + t->ms[COMPUTE][at] + t->ms[D2H][at];
    }
    return BZ_OK;
}

static void *measure(void *argument) {
    stream *r = argument;
    trace *t = &r->t;
    t->count = 0, t->total_ms = 0;
    while (!*r->error && (t->count < r->queries || t->total_ms < r->ms) && t->count < MOST_QUERIES - BURST) {
        const double for_time = t->total_ms > 0 ? (r->ms - t->total_ms) * t->count / t->total_ms : 1;
        if (add_burst(&r->s, r->copies, (int)ceil(fmin(BURST, fmax(r->queries - t->count, for_time))), t))
            snprintf(r->error, sizeof r->error, "%s", bz_last_error());
    }
    return NULL;
}

/* The streams' queries one after another, with the wall time of the slowest. */
static cli_status measure_all(stream *streams, int count, double queries, double ms, trace *all) {
    int started = 1;
    for (int i = 0; i < count; i++) streams[i].queries = queries, streams[i].ms = ms;
    while (started < count && !pthread_create(&streams[started].thread, NULL, measure, &streams[started])) started++;
    measure(streams);
    for (int i = 1; i < started; i++) pthread_join(streams[i].thread, NULL);
    if (started < count) return cli_fail(CLI_FAILED, "cannot start a thread for stream %d", started);
    *all = (trace){0};
    for (int m = 0; m < MEASURES; m++) all->ms[m] = CLI_NEW(double, (size_t)count *MOST_QUERIES);
    for (const stream *r = streams; r < streams + count; r++) {
        if (*r->error) return cli_fail(CLI_FAILED, "%s", r->error);
        for (int m = 0; m < MEASURES; m++)
            memcpy(all->ms[m] + all->count, r->t.ms[m], (size_t)r->t.count * sizeof(double));
        all->count += r->t.count, all->total_ms = fmax(all->total_ms, r->t.total_ms);
    }
    return CLI_OK;
}

static double mean(const double *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i];
    return sum / count;
}

static int ascending(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void summarise(const char *title, double *ms, int n, cli_words percents) {
    qsort(ms, (size_t)n, sizeof *ms, ascending);
    const char *rest = "";
    for (int i = 0; i < percents.count; i++) {
        const double percent = fmin(fmax(strtod(percents.at[i], NULL), 0), 100);
        rest = cli_format("%s, percentile(%g%%) = %g ms", rest, percent,
                          ms[(int)fmax(n - 1 - trunc((1 - percent / 100) * n), 0)]);
    }
    trtexec_log('I', "%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms%s", title, ms[0], ms[n - 1],
                mean(ms, n), (ms[n / 2] + ms[(n - 1) / 2]) / 2, rest);
}

/* The measured times, laid end to end. */
static json_t *timeline(const trace *t) {
    json_t *queries = cli_own_json(json_array());
    double start = 0;
    for (int i = 0; i < t->count; start += t->ms[LATENCY][i++]) {
        const double computing = start + t->ms[H2D][i], computed = computing + t->ms[COMPUTE][i];
        json_array_append_new(queries,
                              json_pack("{sf sf sf sf sf sf sf sf sf sf sf sf}", "startEnqMs", computing, "endEnqMs",
                                        computing + t->ms[ENQUEUE][i], "startH2dMs", start, "endH2dMs", computing,
                                        "startComputeMs", computing, "endComputeMs", computed, "startD2hMs", computed,
                                        "endD2hMs", computed + t->ms[D2H][i], "h2dMs", t->ms[H2D][i], "computeMs",
                                        t->ms[COMPUTE][i], "d2hMs", t->ms[D2H][i], "latencyMs", t->ms[LATENCY][i]));
    }
    return queries;
}

static void print_trace(trace *t, int group, const char *percents) {
    static const char *const titles[] = {"Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"};
    trtexec_log('I', "Timing trace has %d queries over %g s", t->count, t->total_ms / 1e3);
    trtexec_log('I', "=== Trace details ===");
    trtexec_log('I', "Trace averages of %d runs:", group);
    for (int i = 0; group <= t->count - i; i += group)
        trtexec_log('I', "Average on %d runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)", group,
                    mean(t->ms[COMPUTE] + i, group), mean(t->ms[LATENCY] + i, group), mean(t->ms[ENQUEUE] + i, group));
    trtexec_log('I', "=== Performance summary ===");
    trtexec_log('I', "Throughput: %g qps", t->count / t->total_ms * 1e3);
    for (int i = 0; i < MEASURES; i++) summarise(titles[i], t->ms[i], t->count, trtexec_split(percents, ','));
    trtexec_log('I', "Total Host Walltime: %g s", t->total_ms / 1e3);
    trtexec_log('I', "Total GPU Compute Time: %g s", mean(t->ms[COMPUTE], t->count) * t->count / 1e3);
}

cli_status trtexec_time(cli_words flags, const cli_session *s) {
    double warm_up_ms = 200, iterations = 10, seconds = 3, group = 10, count = 1;
    CLI_TRY(trtexec_number(flags, "warmUp", 0, &warm_up_ms));
    CLI_TRY(trtexec_number(flags, "iterations", 1, &iterations));
    CLI_TRY(trtexec_number(flags, "duration", 0, &seconds));
    CLI_TRY(trtexec_number(flags, "avgRuns", 1, &group));
    CLI_TRY(trtexec_number(flags, "infStreams streams", 1, &count));
    if (count > MOST_STREAMS) return cli_fail(CLI_FAILED, "there may be at most %d streams", MOST_STREAMS);
    const char *percents = trtexec_value(flags, "percentile");
    stream *streams = CLI_NEW(stream, count);
    for (stream *r = streams; r < streams + (int)count; r++) {
        *r = (stream){*s, !trtexec_value(flags, "noDataTransfers")};
        for (int i = 0; i < MEASURES; i++) r->t.ms[i] = CLI_NEW(double, MOST_QUERIES);
        if (r > streams) CLI_TRY(cli_create_context(&r->s));
        if (r > streams) CLI_CALL(bz_context_run(r->s.context, r->s.inputs, r->s.outputs));
    }
    trace t;
    CLI_TRY(measure_all(streams, (int)count, 0, warm_up_ms, &t));
    trtexec_log('I', "Warmup completed %d queries over %g ms", t.count, t.total_ms);
    CLI_TRY(measure_all(streams, (int)count, iterations, seconds * 1e3, &t));
    if (trtexec_value(flags, "exportTimes")) CLI_TRY(trtexec_export(flags, "exportTimes", timeline(&t)));
    print_trace(&t, (int)group, percents ? percents : "90,95,99");
    return CLI_OK;
}

/* Tools count a record's keys, and there must be these five. A step's median stands for its average too. */
static void add_step(void *records, const char *name, double ms) {
    json_array_append_new(records, json_pack("{ss sf sf sf sf}", "name", cli_utf8(name), "timeMs", ms * PROFILED_RUNS,
                                             "averageMs", ms, "medianMs", ms, "percentage", 0.0));
}

static double median_ms(const json_t *record) { return json_number_value(json_object_get(record, "medianMs")); }

static void print_step(const char *name, double ms, double total) {
    trtexec_log('I', "%12.2f %12.4f %12.4f %10.1f   %s", ms * PROFILED_RUNS, ms, ms, 100 * ms / total, name);
}

cli_status trtexec_profile(cli_words flags, const cli_session *s) {
    const bool shown = trtexec_value(flags, "dumpProfile");
    if (!shown && !trtexec_value(flags, "exportProfile")) return CLI_OK;
    json_t *records = cli_own_json(json_pack("[{si}]", "count", PROFILED_RUNS));
    CLI_CALL(bz_tensorrt_time_layers(s->context, PROFILED_RUNS, add_step, records));
    double total = 1e-12;
    for (size_t i = 1; i < json_array_size(records); i++) total += median_ms(json_array_get(records, i));
    if (shown) trtexec_log('I', "=== Profile (%d iterations ) ===", PROFILED_RUNS);
    if (shown) trtexec_log('I', "%12s %12s %12s %10s   Layer", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
    for (size_t i = 1; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        json_real_set(json_object_get(record, "percentage"), 100 * median_ms(record) / total);
        if (shown) print_step(json_string_value(json_object_get(record, "name")), median_ms(record), total);
    }
    if (shown) print_step("Total", total, total);
    return trtexec_export(flags, "exportProfile", records);
}
