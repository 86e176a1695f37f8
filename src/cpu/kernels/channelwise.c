/* Pooling and depthwise convolution. Vectors run along the channels, and neighbouring windows that have the same taps
 * are summed together. */
#include "cpu/kernels/kernels.h"

#include <math.h>

enum { PIXELS = 4, VECTORS = 2, LONE_VECTORS = 4, SLIDING_PIXELS = 8, WIDEST_SLIDE = 7 };

/* Offsets from a window's origin in x, and into the weights. */
typedef struct {
    int64_t x, weight;
} tap;

/* Windows that lie side by side and have the same taps. */
typedef struct {
    const float *x, *weights;
    const tap *taps, *end;
    int64_t origin, step, across, channels; /* `step` is to the next window, `across` to the next column */
    sink sink;
} windows;

static int64_t line_count(const bz_cpu_channelwise *a) {
    return a->windows.batch * a->windows.axes[BZ_CPU_DEPTH].out * a->windows.axes[BZ_CPU_HEIGHT].out;
}

static int64_t tap_count(const bz_cpu_channelwise *a) {
    int64_t count = 1;
    for (int i = 0; i < BZ_MAX_SPATIAL; i++) count *= BZ_MIN(a->windows.axes[i].size, a->windows.axes[i].in + 1);
    return count;
}

static bz_cpu_work prepare(void *arguments, int threads) {
    bz_cpu_channelwise *a = arguments;
    int64_t lines = line_count(a),
            vectors = a->windows.axes[BZ_CPU_WIDTH].out * bz_ceil_div(a->windows.channels, LANES);
    a->task_rows = share(lines, 1, threads);
    pile p = {0};
    take(&p, tap_count(a), sizeof(tap));
    return (bz_cpu_work){vectors ? bz_ceil_div(lines, a->task_rows) : 0, p.used + bz_prepare_epilogue(&a->output.rest),
                         (double)(lines * vectors) * (double)(tap_count(a) + 4)};
}

INLINE vec identity_of(bz_fn fn) { return splat(fn == BZ_FN_MAXIMUM ? -INFINITY : 0); }
INLINE vec join(bz_fn fn, vec total, vec x) { return fn == BZ_FN_MAXIMUM ? maximum(total, x) : total + x; }

/* `rows` windows by `vectors` of channels; `lanes` is less than LANES only for a lone last vector. */
INLINE void combine(const windows *w, int64_t pixel, int64_t channel, int rows, int vectors, int64_t lanes, bz_fn fn) {
    vec sums[PIXELS * VECTORS];
    EACH_SUM sums[ij] = identity_of(fn);
    int64_t origin = w->origin + pixel * w->step + channel;
    for (const tap *t = w->taps; t < w->end; t++) {
        const float *x = w->x + (origin + t->x);
        EACH_SUM {
            vec value = load_some(x + i * w->step + j * LANES, lanes);
            if (fn == BZ_FN_MUL) value *= load_some(w->weights + t->weight + channel + j * LANES, lanes);
            sums[ij] = join(fn, sums[ij], value);
        }
    }
    if (w->sink.bias) EACH_SUM sums[ij] += bias_at(&w->sink, channel + j * LANES, lanes);
    deliver(&w->sink, pixel, channel, sums, rows, vectors, lanes);
}

INLINE void combine_channels(const windows *w, int64_t pixel, int pixels, int vectors, bz_fn fn) {
    int64_t c = 0;
    for (; c + vectors * LANES <= w->channels; c += vectors * LANES) combine(w, pixel, c, pixels, vectors, LANES, fn);
    for (; c + LANES <= w->channels; c += LANES) combine(w, pixel, c, pixels, 1, LANES, fn);
    if (c < w->channels) combine(w, pixel, c, pixels, 1, w->channels % LANES, fn);
}

INLINE void combine_windows(windows w, int64_t count, bz_fn fn) {
    int64_t pixel = 0;
    for (; pixel + PIXELS <= count; pixel += PIXELS) combine_channels(&w, pixel, PIXELS, VECTORS, fn);
    for (; pixel < count; pixel++) combine_channels(&w, pixel, 1, LONE_VECTORS, fn);
}

/* Sliding windows are `size` taps wide and share their loads. w->taps are the starts of their lines, and bit k of
 * `inside` says whether x has the k-th column under them. */
typedef struct {
    bz_fn fn;
    int size, stride;
} slide_form;

#define EACH_COLUMN UNROLL for (int column = 0; column < (rows - 1) * f.stride + f.size; column++)

INLINE void slide_products(const windows *w, int64_t origin, int64_t c, uint32_t inside, vec *sums, int rows,
                           slide_form f) {
    UNROLL for (int i = 0; i < rows; i++) sums[i] = bias_at(&w->sink, c, LANES);
    for (const tap *t = w->taps; t < w->end; t++) {
        vec weights[WIDEST_SLIDE];
        UNROLL for (int k = 0; k < f.size; k++) weights[k] = load(w->weights + t->weight + k * w->channels + c);
        int64_t at = origin + t->x + c;
        EACH_COLUMN {
            if (column) at += w->across;
            if (!(inside >> column & 1)) continue;
            vec value = load(w->x + at);
            UNROLL for (int i = 0; i < rows; i++) {
                int k = column - i * f.stride;
                if (k >= 0 && k < f.size) sums[i] = add_product(sums[i], value, weights[k]);
            }
        }
    }
}

/* Pools each column first, and then the columns. */
INLINE void slide_pool(const windows *w, int64_t origin, int64_t c, uint32_t inside, vec *sums, int rows,
                       slide_form f) {
    vec columns[2 * SLIDING_PIXELS + WIDEST_SLIDE];
    EACH_COLUMN columns[column] = identity_of(f.fn);
    for (const tap *t = w->taps; t < w->end; t++)
        EACH_COLUMN if (inside >> column & 1) columns[column] =
            join(f.fn, columns[column], load(w->x + (origin + t->x + c + column * w->across)));
    UNROLL for (int i = 0; i < rows; i++) {
        sums[i] = columns[i * f.stride];
        UNROLL for (int k = 1; k < f.size; k++) sums[i] = join(f.fn, sums[i], columns[i * f.stride + k]);
        if (w->sink.bias) sums[i] += bias_at(&w->sink, c, LANES);
    }
}

/* The last vector overlaps the one before it. */
INLINE void slide(const windows *w, int64_t pixel, uint32_t inside, int rows, slide_form f) {
    for (int64_t next = 0; next < w->channels; next += LANES) {
        int64_t c = BZ_MIN(next, w->channels - LANES), origin = w->origin + pixel * w->step;
        vec sums[SLIDING_PIXELS];
        if (f.fn == BZ_FN_MUL) slide_products(w, origin, c, inside, sums, rows, f);
        else slide_pool(w, origin, c, inside, sums, rows, f);
        deliver(&w->sink, pixel, c, sums, rows, 1, LANES);
    }
}

/* The last group of a line overlaps the one before it. */
INLINE void slide_groups(const windows *w, const bz_cpu_axis *axis, int64_t first, int64_t end, int rows,
                         slide_form f) {
    const int span = (rows - 1) * f.stride + f.size;
    for (int64_t next = first; next < end; next += rows) {
        int64_t pixel = BZ_MIN(next, end - rows), start = pixel * f.stride - axis->before;
        int64_t low = BZ_MIN(BZ_MAX(-start, 0), span), high = BZ_MIN(BZ_MAX(axis->in - start, low), span);
        if (high - low == span) slide(w, pixel, UINT32_MAX, rows, f);
        else slide(w, pixel, (1U << high) - (1U << low), rows, f);
    }
}

/* Long groups, and short ones for the rest; and for all of a strided pool, whose columns would not fit the registers.
 */
INLINE void slide_line(windows w, const bz_cpu_axis *axis, slide_form f) {
    int64_t rest = axis->out % SLIDING_PIXELS, whole = axis->out - rest;
    if (rest > PIXELS && whole) whole = axis->out;
    if (f.fn != BZ_FN_MUL && f.stride > 1) whole = 0;
    slide_groups(&w, axis, 0, whole, SLIDING_PIXELS, f);
    slide_groups(&w, axis, whole, axis->out, PIXELS, f);
}

/* X(function, size, stride) */
#define SLIDES(X) \
    X(MUL, 3, 1)  \
    X(MUL, 3, 2) X(MUL, 5, 1) X(MUL, 5, 2) X(MUL, 7, 1) X(MAXIMUM, 3, 1) X(MAXIMUM, 3, 2) X(MAXIMUM, 5, 1) X(ADD, 3, 1)
#define DEFINE_SLIDE(fn, size, stride)                                                      \
    static void slide_##fn##_##size##_##stride(const windows *w, const bz_cpu_axis *axis) { \
        slide_line(*w, axis, (slide_form){BZ_FN_##fn, size, stride});                       \
    }
SLIDES(DEFINE_SLIDE)

typedef void slider(const windows *w, const bz_cpu_axis *axis);

static slider *slider_for(const bz_cpu_channelwise *a) {
    const bz_cpu_axis *axis = &a->windows.axes[BZ_CPU_WIDTH];
    if (a->windows.channels < LANES || axis->out < PIXELS || axis->dilation != 1) return NULL;
#define MATCH_SLIDE(name, taps, by) \
    if (a->fn == BZ_FN_##name && axis->size == (taps) && axis->stride == (by)) return slide_##name##_##taps##_##by;
    SLIDES(MATCH_SLIDE)
    return NULL;
}

/* The taps of window number `index` that fall within x. */
static range taps_inside(const bz_cpu_axis *axis, int64_t index) {
    int64_t start = index * axis->stride - axis->before, first = BZ_MAX(-start, 0), end = BZ_MAX(axis->in - start, 0);
    if (axis->dilation > 1) first = bz_ceil_div(first, axis->dilation), end = bz_ceil_div(end, axis->dilation);
    return (range){first, BZ_MIN(end, axis->size) - first};
}

static tap *list_taps(const bz_cpu_windows *w, const int64_t *position, range x, tap *to) {
    const bz_cpu_axis *deep = w->axes, *high = deep + 1, *wide = deep + 2;
    range d = taps_inside(deep, position[0]), h = taps_inside(high, position[1]);
    for (int64_t i = d.first; i < d.first + d.count; i++)
        for (int64_t j = h.first; j < h.first + h.count; j++)
            for (int64_t k = x.first; k < x.first + x.count; k++)
                *to++ = (tap){i * deep->dilation * deep->step + j * high->dilation * high->step +
                                  k * wide->dilation * wide->step,
                              ((i * high->size + j) * wide->size + k) * w->channels};
    return to;
}

static void run_line(const bz_cpu_channelwise *a, int64_t line, tap *taps) {
    const bz_cpu_axis *deep = a->windows.axes, *high = deep + 1, *wide = deep + 2;
    int64_t plane = line / high->out, position[] = {plane % deep->out, line % high->out, 0};
    int64_t room = wide->in + wide->before - (wide->size - 1) * wide->dilation;
    int64_t inside_end = BZ_MIN(bz_ceil_div(BZ_MAX(room, 0), wide->stride), wide->out);
    windows w = {a->windows.x,
                 a->weights,
                 taps,
                 .step = wide->stride * wide->step,
                 .across = wide->step,
                 .channels = a->windows.channels};
    slider *sliding = slider_for(a);
    for (int64_t *x = &position[BZ_CPU_WIDTH], count; *x < wide->out; *x += count) {
        count = *x * wide->stride >= wide->before && *x < inside_end ? inside_end - *x : 1;
        w.end = list_taps(&a->windows, position, sliding ? (range){0, 1} : taps_inside(wide, *x), taps);
        w.origin = plane / deep->out * a->windows.batch_step;
        for (int i = 0; i < BZ_MAX_SPATIAL; i++)
            w.origin += (position[i] * deep[i].stride - deep[i].before) * deep[i].step;
        w.sink = sink_from(sink_of(&a->output), line * wide->out + *x, 0);
        if (sliding) return sliding(&w, wide);
        if (a->fn == BZ_FN_MUL) combine_windows(w, count, BZ_FN_MUL);
        else if (a->fn == BZ_FN_ADD) combine_windows(w, count, BZ_FN_ADD);
        else combine_windows(w, count, BZ_FN_MAXIMUM);
    }
}

static void run(const void *arguments, int64_t task, void *scratch) {
    const bz_cpu_channelwise *a = arguments;
    pile p = {scratch};
    tap *taps = take(&p, tap_count(a), sizeof(tap));
    int64_t width = a->windows.axes[BZ_CPU_WIDTH].out;
    range lines = piece(line_count(a), a->task_rows, task);
    for (int64_t line = lines.first; line < lines.first + lines.count; line++) {
        run_line(a, line, taps);
        bz_run_map(&a->output.rest, (range){line * width, width}, (range){0, a->windows.channels}, take(&p, 0, 1));
    }
}

KERNEL(channelwise, prepare, run);
