/* Pooling, and convolution that is depthwise or in narrow groups. Vectors run along the channels, and neighbouring
 * windows that have the same taps are summed together. */
#include "cpu/kernels/kernels.h"

#include <math.h>

enum { PIXELS = 4, VECTORS = 2, LONE_VECTORS = 4, SLIDING_PIXELS = 8, WIDEST_SLIDE = 7, GROUP_SUMS = 12 };

/* Windows that lie side by side and have the same taps. */
typedef struct {
    const float *x, *weights;
    const tap_offsets *taps, *end;
    int64_t origin, step, across, channels; /* `step` is to the next window, `across` to the next column */
    sink sink;
} windows;

INLINE vec identity_of(bz_fn fn) { return splat(fn == BZ_FN_MAXIMUM ? -INFINITY : 0); }
INLINE vec join(bz_fn fn, vec total, vec x) { return fn == BZ_FN_MAXIMUM ? maximum(total, x) : total + x; }

/* `rows` windows by `vectors` of channels; `lanes` is less than LANES only for a lone last vector. */
INLINE void combine(const windows *w, int64_t pixel, int64_t channel, int rows, int vectors, int64_t lanes, bz_fn fn) {
    vec sums[PIXELS * VECTORS];
    EACH_SUM sums[ij] = identity_of(fn);
    int64_t origin = w->origin + pixel * w->step + channel;
    for (const tap_offsets *t = w->taps; t < w->end; t++) {
        const float *x = w->x + (origin + t->x);
        EACH_SUM {
            vec value = load_some(x + i * w->step + j * LANES, lanes);
            if (fn == BZ_FN_MUL) value *= load_some(w->weights + t->weight + channel + j * LANES, lanes);
            sums[ij] = join(fn, sums[ij], value);
        }
    }
    if (w->sink.bias) EACH_SUM sums[ij] += bias_at(&w->sink, channel + j * LANES, lanes);
    if (fn == BZ_FN_MUL) scale_sums(&w->sink, channel, sums, rows, vectors, lanes);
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

/* `rows` windows by a vector of channels, in groups of `vectors`. A channel's terms for each filter of its group are
 * summed in its own lane, and move to the filter's lane only at the end. */
INLINE void mix(const windows *w, int64_t pixel, int64_t channel, int rows, int vectors, int64_t lanes) {
    vec sums[GROUP_SUMS];
    EACH_SUM sums[ij] = splat(0);
    for (const tap_offsets *t = w->taps; t < w->end; t++) {
        const float *x = w->x + (w->origin + pixel * w->step + channel + t->x), *weights = w->weights + t->weight;
        EACH_SUM sums[ij] += load_some(x + i * w->step, lanes) * load_some(weights + j * w->channels + channel, lanes);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        const vec *terms = sums + i * vectors;
        vec total = terms[0] + PARTNERS(terms[1], 1);
        if (vectors > 2) total += PARTNERS(terms[2], 2) + PARTNERS(terms[3], 3);
        sums[i] = total + bias_at(&w->sink, channel, lanes);
    }
    scale_sums(&w->sink, channel, sums, rows, 1, lanes);
    deliver(&w->sink, pixel, channel, sums, rows, 1, lanes);
}

INLINE void mix_channels(const windows *w, int64_t pixel, int pixels, int width) {
    int64_t c = 0;
    for (; c + LANES <= w->channels; c += LANES) mix(w, pixel, c, pixels, width, LANES);
    if (c < w->channels) mix(w, pixel, c, pixels, width, w->channels % LANES);
}

INLINE void mix_windows(windows w, int64_t count, int width) {
    const int pixels = GROUP_SUMS / width;
    int64_t pixel = 0;
    for (; pixel + pixels <= count; pixel += pixels) mix_channels(&w, pixel, pixels, width);
    for (; pixel < count; pixel++) mix_channels(&w, pixel, 1, width);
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
    for (const tap_offsets *t = w->taps; t < w->end; t++) {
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
    for (const tap_offsets *t = w->taps; t < w->end; t++)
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
        if (f.fn == BZ_FN_MUL) scale_sums(&w->sink, c, sums, rows, 1, LANES);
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

static slider *slider_for(const bz_cpu_chain *a) {
    const bz_cpu_axis *axis = &a->windows.axes[BZ_CPU_WIDTH];
    if (a->width > 1 || a->windows.channels < LANES || axis->out / axis->dilation < PIXELS) return NULL;
    if (axis->dilation > 1 && axis->stride > 1) return NULL;
#define MATCH_SLIDE(name, taps, by) \
    if (a->fn == BZ_FN_##name && axis->size == (taps) && axis->stride == (by)) return slide_##name##_##taps##_##by;
    SLIDES(MATCH_SLIDE)
    return NULL;
}

/* With a dilation of d, every d-th window slides over every d-th column. */
static void slide_dilated(slider *sliding, const windows *line, const bz_cpu_axis *axis) {
    const int64_t d = axis->dilation;
    for (int64_t first = 0; first < d; first++) {
        const int64_t start = first - axis->before, before = start < 0 ? bz_ceil_div(-start, d) : -(start / d);
        const bz_cpu_axis part = {.in = bz_ceil_div(BZ_MAX(axis->in - start - before * d, 0), d),
                                  .out = bz_ceil_div(axis->out - first, d),
                                  .before = before};
        windows w = *line;
        w.origin += first * w.step, w.sink = sink_from(w.sink, first, 0);
        w.step *= d, w.across *= d, w.sink.to_down *= d, w.sink.addend_down *= d;
        sliding(&w, &part);
    }
}

/* Offsets are from the first line that is held of the window's plane. */
static tap_offsets *list_taps(const bz_cpu_chain *a, int64_t plane, int64_t line, range x, tap_offsets *to) {
    const bz_cpu_axis *deep = a->windows.axes, *high = deep + 1, *wide = deep + 2;
    range d = taps_inside(deep, start_of(deep, plane)), h = taps_inside(high, start_of(high, line));
    for (int64_t i = d.first; i < d.first + d.count; i++)
        for (int64_t j = h.first; j < h.first + h.count; j++) {
            int64_t y = start_of(high, line) + j * high->dilation;
            int64_t start = i * deep->dilation * deep->step + (y < a->held_lines ? y : y % a->held_lines) * high->step;
            for (int64_t k = x.first; k < x.first + x.count; k++)
                *to++ = (tap_offsets){start + k * wide->dilation * wide->step,
                                      ((i * high->size + j) * wide->size + k) * a->width * a->windows.channels};
        }
    return to;
}

void bz_combine_line(const bz_cpu_chain *a, const float *image, int64_t line, const sink *s, tap_offsets *taps) {
    const bz_cpu_axis *deep = a->windows.axes, *high = deep + 1, *wide = deep + 2;
    int64_t plane = line / high->out % deep->out;
    int64_t room = wide->in + wide->before - span_of(wide) + 1;
    int64_t inside_end = BZ_MIN(bz_ceil_div(BZ_MAX(room, 0), wide->stride), wide->out);
    windows w = {image,
                 a->weights,
                 taps,
                 .step = wide->stride * wide->step,
                 .across = wide->step,
                 .channels = a->windows.channels};
    slider *sliding = slider_for(a);
    for (int64_t x = 0, count; x < wide->out; x += count) {
        count = x * wide->stride >= wide->before && x < inside_end ? inside_end - x : 1;
        w.end =
            list_taps(a, plane, line % high->out, sliding ? (range){0, 1} : taps_inside(wide, start_of(wide, x)), taps);
        w.origin = start_of(deep, plane) * deep->step + start_of(wide, x) * wide->step;
        w.sink = sink_from(*s, x, 0);
        if (sliding) return wide->dilation > 1 ? slide_dilated(sliding, &w, wide) : sliding(&w, wide);
        if (a->width == 2) mix_windows(w, count, 2);
        else if (a->width == BZ_CPU_WIDEST_GROUP) mix_windows(w, count, BZ_CPU_WIDEST_GROUP);
        else if (a->fn == BZ_FN_MUL) combine_windows(w, count, BZ_FN_MUL);
        else if (a->fn == BZ_FN_ADD) combine_windows(w, count, BZ_FN_ADD);
        else combine_windows(w, count, BZ_FN_MAXIMUM);
    }
}
