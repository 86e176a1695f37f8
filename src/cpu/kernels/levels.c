/* Into and out of 8-bit levels: requantisation, and the first operand of their products. */
#include "cpu/kernels/kernels.h"

enum { RUN = 4 }; /* vectors at a time, which make one of bytes */

typedef struct {
    int64_t types[3], sizes[3]; /* the result's and the terms' */
    int64_t levels;
    uint8_t flip;
    bool weighted, rounds, scaled; /* the terms are; the ramp does more than clamp */
    vec scales[2], shifts[2], ramp[BZ_CPU_RAMP_STAGES];
} requantiser;

#define EACH_VECTOR UNROLL for (int j = 0; j < vectors; j++)

INLINE void load_term(const requantiser *q, int k, const char *from, vec *x, int vectors) {
    int64_t type = q->types[k + 1];
    if (type == BZ_F32) EACH_VECTOR x[j] = load(from + j * VECTOR_BYTES);
    else if (type == BZ_U8) EACH_VECTOR x[j] = load_levels(from + j * LANES, false);
    else EACH_VECTOR x[j] = load_levels(from + j * LANES, true);
    if (q->weighted) EACH_VECTOR x[j] = rounded(x[j] * q->scales[k]) + q->shifts[k];
}

/* Moves `at`, the result and the terms, past the vectors that it does. */
INLINE void requantise(const requantiser *q, char **at, int vectors) {
    vec y[RUN], other[RUN];
    load_term(q, 0, at[1], y, vectors);
    if (q->types[2]) {
        load_term(q, 1, at[2], other, vectors);
        EACH_VECTOR y[j] += other[j];
    }
    if (q->rounds) EACH_VECTOR y[j] = y[j] + ROUNDER - ROUNDER; /* what is too large for this saturates anyway */
    if (q->scaled) EACH_VECTOR y[j] = ramp(y[j], q->ramp);
    else EACH_VECTOR y[j] = at_most(at_least(y[j], q->ramp[BZ_CPU_LOW]), q->ramp[BZ_CPU_HIGH]);
    if (q->types[0] == BZ_F32) EACH_VECTOR store(at[0] + j * VECTOR_BYTES, without_nan(y[j]) + ROUNDER - ROUNDER);
    else if (q->levels == BZ_U8) store_levels(at[0], y, vectors, false, q->flip);
    else store_levels(at[0], y, vectors, true, q->flip);
    UNROLL for (int k = 0; k < 3; k++) at[k] += vectors * LANES * q->sizes[k];
}

static requantiser requantiser_for(const bz_cpu_instruction *i) {
    requantiser q = {{i->type, i->terms[0].type, i->terms[1].type},
                     .levels = i->levels,
                     .flip = i->type == i->levels ? 0 : 0x80,
                     .weighted = i->terms[1].type || i->terms[0].scale != 1 || i->terms[0].shift != 0,
                     .rounds = i->rounds,
                     .scaled = i->ramp[BZ_CPU_SCALE] != 1 || i->ramp[BZ_CPU_SHIFT] != 0};
    for (int k = 0; k < 3; k++) q.sizes[k] = q.types[k] == BZ_F32 ? sizeof(float) : q.types[k] != BZ_NO_TYPE;
    for (int k = 0; k < 2; k++)
        q.scales[k] = splat((float)i->terms[k].scale), q.shifts[k] = splat((float)i->terms[k].shift);
    for (int k = 0; k < BZ_CPU_RAMP_STAGES; k++) q.ramp[k] = splat((float)i->ramp[k]);
    const vec lowest = splat(i->levels == BZ_I8 ? INT8_MIN : 0);
    for (int k = BZ_CPU_LOW; k <= BZ_CPU_HIGH; k++)
        q.ramp[k] = at_most(at_least(q.ramp[k], lowest), lowest + UINT8_MAX);
    return q;
}

void bz_requantise(const bz_cpu_instruction *instruction, const block *r, int64_t rows, int64_t columns) {
    const requantiser q = requantiser_for(instruction);
    for (int64_t row = 0; row < rows; row++) {
        char *at[3];
        UNROLL for (int k = 0; k < 3; k++) at[k] = (char *)r[k].at + row * r[k].down * q.sizes[k];
        int64_t rest = columns;
        for (; rest >= RUN * LANES; rest -= RUN * LANES) requantise(&q, at, RUN);
        for (; rest >= LANES; rest -= LANES) requantise(&q, at, 1);
        if (!rest) continue;
        char tails[3][VECTOR_BYTES] = {0};
        UNROLL for (int k = 1; k < 3; k++) memcpy(tails[k], at[k], (size_t)(rest * q.sizes[k]));
        requantise(&q, (char *[]){tails[0], tails[1], tails[2]}, 1);
        memcpy(at[0], tails[0], (size_t)(rest * q.sizes[0]));
    }
}

/* What a product makes of the bytes of x. */
typedef struct {
    bool pairs, is_signed;
} conversion;

/* Writes whole vectors, and reads them too where they end by `limit`. */
INLINE void convert(conversion c, char *to, const uint8_t *from, int64_t count, const uint8_t *limit) {
    const int step = c.pairs ? VECTOR_BYTES / 2 : VECTOR_BYTES;
    for (int64_t i = 0; i < count; i += step, to += VECTOR_BYTES) {
        uint8_t tail[VECTOR_BYTES];
        const uint8_t *bytes = from + i;
        if (__builtin_expect(limit - bytes < step, 0))
            bytes = memcpy(memset(tail, 0, sizeof tail), bytes, (size_t)(limit - bytes));
        if (c.pairs) store(to, load_pairs(bytes, c.is_signed));
        else store(to, (vec)((ivec)load(bytes) ^ (c.is_signed ? (int32_t)0x80808080 : 0)));
    }
}

INLINE void pad(conversion c, char *to, int64_t bytes) {
    if (bytes > 0) memset(to, !c.pairs && c.is_signed ? 0x80 : 0, (size_t)bytes);
}

/* One line of each of `count` windows side by side, from a line of x, or from padding if that is NULL. */
INLINE void copy_line(conversion c, const bz_cpu_windows *w, const uint8_t *line, int64_t start, int64_t count,
                      block to) {
    const bz_cpu_axis wide = w->axes[BZ_CPU_WIDTH];
    const int64_t channels = w->channels, tap_bytes = channels * (c.pairs ? 2 : 1), gap = wide.dilation * wide.step;
    const uint8_t *limit = line ? line + BZ_MAX((wide.in - 1) * wide.step, 0) + channels : NULL;
    const int64_t last_whole = line && (gap == channels || wide.size == 1) ? wide.in - span_of(&wide) : -1;
    for (char *out = to.at; count--; start += wide.stride, out += to.down) {
        if (start >= 0 && start <= last_whole) {
            convert(c, out, line + start * wide.step, wide.size * channels, limit);
            continue;
        }
        range taps = taps_inside(&wide, start);
        if (!line || taps.count <= 0) taps = (range){wide.size, 0};
        pad(c, out, taps.first * tap_bytes);
        int64_t end = taps.first + taps.count, together = gap == channels ? taps.count : 1;
        for (int64_t k = taps.first; k < end; k += together)
            convert(c, out + k * tap_bytes, line + (start * wide.step + k * gap), together * channels, limit);
        pad(c, out + end * tap_bytes, (wide.size - end) * tap_bytes);
    }
}

INLINE void copy_windows(conversion c, const bz_cpu_windows *w, const uint8_t *x, range rows, block to) {
    const bz_cpu_axis *deep = w->axes, *high = deep + 1, *wide = deep + 2;
    for (int64_t done = 0, count; done < rows.count; done += count) {
        int64_t start[BZ_MAX_SPATIAL];
        const uint8_t *image = x + locate(w, rows.first + done, start);
        char *out = (char *)to.at + done * to.down;
        count = BZ_MIN(rows.count - done, wide->out - (rows.first + done) % wide->out);
        for (int64_t i = 0; i < deep->size; i++)
            for (int64_t j = 0, offset; j < high->size; j++, out += wide->size * w->channels * (c.pairs ? 2 : 1))
                copy_line(c, w, find_line(w, start, i, j, &offset) ? image + offset : NULL, start[BZ_CPU_WIDTH], count,
                          (block){out, to.down});
    }
}

void bz_copy_windows(const bz_cpu_product *a, const uint8_t *x, range rows, block to) {
    if (a->packing == BZ_CPU_QUADS) copy_windows((conversion){false, a->signed_x}, &a->windows, x, rows, to);
    else if (a->signed_x) copy_windows((conversion){true, true}, &a->windows, x, rows, to);
    else copy_windows((conversion){true, false}, &a->windows, x, rows, to);
}
