/* A pool or depthwise convolution, with the stages before and after it. A task goes down its lines of the result, and
 * makes each line of a local input when a window first needs it, so what passes between the stages stays in cache. */
#include "cpu/kernels/kernels.h"

enum { LINES_PER_OVERLAP = 12 }; /* tasks are this many times longer than what they share, where threads allow */

typedef struct {
    tap_offsets *taps;
    float *held, *result;
    void *stages;
} workspace;

static void *stage_at(const bz_cpu_chain *a, int64_t bytes) { return (char *)a + bytes; }
static bool is_fed(const bz_cpu_chain *a) { return a->copy || a->feeder; }

static int64_t image_lines(const bz_cpu_chain *a) {
    return a->windows.axes[BZ_CPU_DEPTH].out * a->windows.axes[BZ_CPU_HEIGHT].out;
}

static int64_t tap_count(const bz_cpu_chain *a) {
    int64_t count = 1;
    for (int i = 0; i < BZ_MAX_SPATIAL; i++) count *= BZ_MIN(a->windows.axes[i].size, a->windows.axes[i].in + 1);
    return count;
}

static workspace lay_out(const bz_cpu_chain *a, pile *p) {
    const bz_cpu_axis *high = &a->windows.axes[BZ_CPU_HEIGHT], *wide = high + 1;
    workspace w;
    w.taps = take(p, tap_count(a), sizeof *w.taps);
    w.held = take(p, is_fed(a) ? a->held_lines * wide->in * a->windows.channels : 0, sizeof(float));
    w.result = take(p, a->output.to ? 0 : wide->out * a->windows.channels, sizeof(float));
    w.stages = take(p, 0, 1);
    return w;
}

/* The stages take turns with one scratch. */
static void add_stage(bz_cpu_work *work, bz_cpu_work stage) {
    work->scratch = BZ_MAX(work->scratch, stage.scratch);
    work->cycles += stage.cycles;
}

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_chain *a = arguments;
    const bz_cpu_axis *high = &a->windows.axes[BZ_CPU_HEIGHT], *wide = high + 1;
    int64_t channels = a->windows.channels, lines = a->windows.batch * image_lines(a);
    int64_t vectors = wide->out * bz_ceil_div(channels, LANES), overlap = is_fed(a) ? span_of(high) - high->stride : 0;
    a->held_lines = is_fed(a) ? BZ_MIN(span_of(high), high->in) : high->in;
    a->task_rows = share(lines, 1, threads);
    if (a->task_rows * high->stride < LINES_PER_OVERLAP * overlap)
        a->task_rows = bz_ceil_div(BZ_MAX(lines, 1), threads);
    bz_cpu_work work = {vectors ? bz_ceil_div(lines, a->task_rows) : 0, bz_prepare_epilogue(&a->output.rest, channels),
                        (double)(lines * vectors) * (double)(tap_count(a) * a->width + 4)};
    if (a->copy) add_stage(&work, (bz_cpu_work){.scratch = bz_prepare_epilogue(stage_at(a, a->copy), channels)});
    if (a->feeder) add_stage(&work, bz_prepare_stage(stage_at(a, a->feeder)));
    if (a->follower) add_stage(&work, bz_prepare_stage(stage_at(a, a->follower)));
    pile p = {0};
    lay_out(a, &p);
    work.scratch += p.used;
    return work;
}

/* Makes the lines of x that this line of the result reads. *made counts lines through all images, up to the latest. */
static void feed(const bz_cpu_chain *a, const workspace *w, int64_t line, int64_t *made) {
    const bz_cpu_axis *high = &a->windows.axes[BZ_CPU_HEIGHT], *wide = high + 1;
    int64_t above = line / high->out * high->in, top = start_of(high, line % high->out);
    for (int64_t y = BZ_MAX(BZ_MAX(top, 0), *made - above); y < BZ_MIN(top + span_of(high), high->in); y++) {
        float *to = w->held + y % a->held_lines * wide->in * a->windows.channels;
        range rows = {(above + y) * wide->in, wide->in};
        if (a->copy) bz_run_map(stage_at(a, a->copy), rows, (range){0, a->windows.channels}, to, w->stages);
        else bz_run_stage(stage_at(a, a->feeder), rows, NULL, to, w->stages);
        *made = above + y + 1;
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_chain *a = arguments;
    workspace w = lay_out(a, &(pile){scratch});
    int64_t width = a->windows.axes[BZ_CPU_WIDTH].out, made = 0;
    range lines = piece(a->windows.batch * image_lines(a), a->task_rows, task);
    for (int64_t line = lines.first; line < lines.first + lines.count; line++) {
        range rows = {line * width, width};
        const float *image = w.held;
        if (is_fed(a)) feed(a, &w, line, &made);
        else image = (const float *)a->windows.x + line / image_lines(a) * a->windows.batch_step;
        sink s = sink_of(&a->output, rows.first, 0, w.result);
        bz_combine_line(a, image, line, &s, w.taps);
        bz_run_map(&a->output.rest, rows, (range){0, a->windows.channels}, w.result, w.stages);
        if (a->follower) bz_run_stage(stage_at(a, a->follower), rows, w.result, NULL, w.stages);
    }
}

KERNEL(chain, prepare, run);
