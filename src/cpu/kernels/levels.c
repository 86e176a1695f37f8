/* Into and out of 8-bit levels: requantisation, and the first operand of their products. */
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/maths.h"

enum { RUN = AT_ONCE * LANES };

typedef struct {
    int64_t types[3]; /* the result's and the terms' */
    vec scales[2], shifts[2], ramp[BZ_CPU_RAMP_STAGES];
} requantiser;

INLINE void load_term(const requantiser *q, int k, const char *from, vec *x) {
    int64_t type = q->types[k + 1];
#define EACH_VECTOR UNROLL for (int j = 0; j < AT_ONCE; j++)
    if (type == BZ_F32) EACH_VECTOR x[j] = load(from + j * VECTOR_BYTES);
    else if (type == BZ_U8) EACH_VECTOR x[j] = __builtin_convertvector(load_bytes(from + j * LANES, false), vec);
    else EACH_VECTOR x[j] = __builtin_convertvector(load_bytes(from + j * LANES, true), vec);
    if (q->types[2]) EACH_VECTOR x[j] = rounded(x[j] * q->scales[k]) + q->shifts[k];
}

/* RUN elements. */
INLINE void requantise(const requantiser *q, char *to, const char *a, const char *b) {
    vec y[AT_ONCE], other[AT_ONCE];
    load_term(q, 0, a, y);
    if (q->types[2]) {
        load_term(q, 1, b, other);
        EACH_VECTOR y[j] += other[j];
    }
    EACH_VECTOR y[j] = ramp(y[j], q->ramp);
    EACH_VECTOR y[j] = (vec)((ivec)y[j] & (y[j] == y[j])) + ROUNDER;
    if (q->types[0] == BZ_F32) EACH_VECTOR store(to + j * VECTOR_BYTES, y[j] - ROUNDER);
    else EACH_VECTOR store_bytes(to + j * LANES, (ivec)y[j]);
}

static requantiser requantiser_for(const bz_cpu_instruction *i) {
    requantiser q = {{i->type, i->terms[0].type, i->terms[1].type}};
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
    int64_t sizes[3], steps[3];
    UNROLL for (int k = 0; k < 3; k++) sizes[k] = q.types[k] == BZ_F32 ? 4 : q.types[k] != BZ_NO_TYPE,
                                       steps[k] = RUN * sizes[k];
    for (int64_t row = 0; row < rows; row++) {
        char *at[3], tails[3][RUN * sizeof(float)];
        UNROLL for (int k = 0; k < 3; k++) at[k] = (char *)r[k].at + row * r[k].down * sizes[k];
        for (int64_t runs = columns / RUN; runs--; at[0] += steps[0], at[1] += steps[1], at[2] += steps[2])
            requantise(&q, at[0], at[1], at[2]);
        int64_t rest = columns % RUN;
        if (!rest) continue;
        memset(tails, 0, sizeof tails);
        for (int k = 1; k < 3; k++) memcpy(tails[k], at[k], (size_t)(rest * sizes[k]));
        requantise(&q, tails[0], tails[1], tails[2]);
        memcpy(at[0], tails[0], (size_t)(rest * sizes[0]));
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
        else store(to, (vec)((bits)load(bytes) ^ (c.is_signed ? 0x80808080 : 0)));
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
    for (char *out = to.at; count--; start += wide.stride, out += to.down) {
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
