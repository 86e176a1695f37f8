/* The CPU's kernels against the plain evaluator: seeded graphs of odd shapes, on each instruction set that is present,
 * with one thread and with three. Every buffer ends at a page that may not be touched. */
#include "cpu/cpu.h"
#include "cpu/threads.h"
#include "trials.h"

#include <sched.h>

typedef struct {
    bz_value (*build)(trial *t);
    int trials;
    const char *tactic; /* must turn up in some plan */
    int seed, sightings;
} family;

static bz_value winograd(trial *t) {
    int64_t channels = ONE_OF(t, 16, 29, 72);
    return convolve(t, 1, channels, channels > 64 ? 19 : ONE_OF(t, 24, 67), true);
}

static bz_value narrow_groups(trial *t) {
    const int64_t width = ONE_OF(t, 2, 4);
    return convolve(t, ONE_OF(t, 2, 3, 8, 19), width, width, one_in(t, 2));
}

static bz_value several_filters(trial *t) {
    return convolve(t, ONE_OF(t, 4, 9, 21), 1, ONE_OF(t, 2, 3, 9), one_in(t, 2));
}

static bz_value few_filters(trial *t) { return convolve(t, 1, ONE_OF(t, 16, 43), between(t, 1, 7), false); }

/* Along its first axis the window may have any stride and dilation. */
static bz_value volume(trial *t) {
    const int64_t channels = ONE_OF(t, 16, 21), planes = between(t, 1, 3), margin = between(t, 0, planes - 1);
    bz_value x = input(t, BZ_SHAPE(2, varying(t, between(t, 5, 6)), between(t, 3, 9), between(t, 7, 13), channels));
    bz_value w = weights(t, BZ_SHAPE(ONE_OF(t, 24, 35), planes, ONE_OF(t, 1, 3, 3), 3, channels));
    const bz_window window = {
        3, {planes, w->shape.dims[2], 3}, {between(t, 1, 2), 1, 1}, {between(t, 1, 2), 1, 1}, {margin, 0, 1}};
    return epilogue(t, bz_conv(t->g, x, bz_div(t->g, w, bz_scalar_like(t->g, w, 12)), &window, window.before, 1));
}

static bz_value matmul(trial *t) {
    int64_t m = ONE_OF(t, 1, 2, 7, 8, 17, 230), k = ONE_OF(t, 1, 6, 33, m > 99 ? 9 : 301, m > 99 ? 20 : 600);
    int64_t n = ONE_OF(t, 1, 3, 16, 45, k > 99 ? 70 : 290), batch = between(t, 1, 3);
    const bz_shape b = one_in(t, 2) ? *BZ_SHAPE(k, n) : *BZ_SHAPE(ONE_OF(t, 1, 2), batch, k, n);
    bz_value x = input(t, BZ_SHAPE(2, batch, m, k));
    return epilogue(t, bz_matmul(t->g, x, one_in(t, 2) ? weights(t, &b) : input(t, &b)));
}

static bz_value attention(trial *t) {
    int64_t batch = between(t, 1, 2), shared = between(t, 1, 2), heads = shared * between(t, 1, 2);
    int64_t m = ONE_OF(t, 1, 5, 61), n = m + ONE_OF(t, 0, 7, 270), d = ONE_OF(t, 3, 16), e = ONE_OF(t, 5, 32);
    bz_value q = input(t, BZ_SHAPE(batch, heads, m, d)), k = input(t, BZ_SHAPE(batch, shared, n, d));
    bz_value v = input(t, BZ_SHAPE(batch, shared, n, e));
    bz_value bias = one_in(t, 3) ? NULL : input(t, one_in(t, 2) ? BZ_SHAPE(batch, 1, 1, n) : BZ_SHAPE(m, n));
    return epilogue(t, bz_attention(t->g, q, k, v, bias, 1.5, one_in(t, 2), n - m - ONE_OF(t, 0, 0, 1, 40)));
}

/* Each function over many magnitudes and the special values. GELU's formula cancels, so it is judged as a whole. */
static bz_value functions(trial *t) {
    static const bz_fn fns[] = {BZ_FN_EXP,   BZ_FN_LOG,   BZ_FN_TANH,  BZ_FN_ERF,  BZ_FN_SIGMOID, BZ_FN_SQRT,
                                BZ_FN_CEIL,  BZ_FN_FLOOR, BZ_FN_ROUND, BZ_FN_GELU, BZ_FN_MINIMUM, BZ_FN_MAXIMUM,
                                BZ_FN_EXPM1, BZ_FN_LOG1P, BZ_FN_SIN,   BZ_FN_COS};
    static const float special[] = {NAN, 0, 0.5f, -1.5f, 2.5f, 88.6f, -1e30f, 1e-40f, INFINITY, 1e30f, -INFINITY};
    bz_fn fn = fns[t->seed % BZ_COUNT(fns)];
    bz_array array = noise(t, BZ_SHAPE(20001));
    float *values = array.data;
    t->each_element = fn != BZ_FN_GELU;
    for (int i = 0; i < 20001; i++) values[i] = ldexpf(values[i], i % 16 - (t->each_element ? 8 : 12));
    memcpy(values, special, t->each_element ? sizeof special : 5 * sizeof(float));
    bz_value x = given(t, array);
    if (bz_fns[fn].operands == 1) return bz_unary(t->g, fn, x);
    return bz_binary(t->g, fn, x, bz_slice_axis(t->g, x, 0, 20000, 20001, -1));
}

/* Every pair of special values, and then bases of all magnitudes, or near 1, with exponents that reach past the range
 * of floats. */
static bz_value powers(trial *t) {
    static const float special[] = {0, 1e-45f,         1e-40f,  0.5f,  0.75f,    1,  2,
                                    3, 0x1.fffffep23f, 0x1p24f, 3e38f, INFINITY, NAN};
    const int count = 2 * BZ_COUNT(special);
    bz_array bases = noise(t, BZ_SHAPE(5001)), exponents = noise(t, &bases.shape);
    float *x = bases.data, *y = exponents.data;
    for (int i = 0; i < 5001; i++) {
        x[i] = one_in(t, 2) ? ldexpf(x[i], (int)between(t, -140, 127)) : 1 + ldexpf(x[i], (int)between(t, -22, 0));
        y[i] *= 160 / log2f(fabsf(x[i]));
        if (one_in(t, 2)) y[i] = rintf(y[i]);
    }
    for (int i = 0; i < count * count; i++) {
        x[i] = special[i % count / 2] * (i % 2 ? -1.f : 1.f);
        y[i] = special[i / count / 2] * (i / count % 2 ? -1.f : 1.f);
    }
    t->each_element = true;
    bz_value base = given(t, bases), exponent = t->seed < 2 ? bz_scalar_like(t->g, base, -0.75) : given(t, exponents);
    bz_value power = bz_binary(t->g, BZ_FN_POW, base, exponent);
    return t->seed % 2 ? bz_binary(t->g, BZ_FN_DIV, bz_scalar_like(t->g, base, 1), power) : power; /* signs of zeros */
}

/* Powers that floats hold are exact, which their last bits as integers show. */
static bz_value whole_powers(trial *t) {
    bz_array bases = noise(t, BZ_SHAPE(999)), exponents = noise(t, &bases.shape);
    float *x = bases.data, *y = exponents.data;
    for (int i = 0; i < 999; i++) {
        y[i] = (float)between(t, 1, 8);
        x[i] = rintf(x[i] * (exp2f(24 / y[i]) - 1));
    }
    t->each_element = true;
    bz_value base = given(t, bases);
    return bz_cast(t->g, bz_binary(t->g, BZ_FN_POW, base, given(t, exponents)), BZ_U8);
}

/* Few channels in planes, as an image has them, with lines both shorter and longer than a task. */
static bz_value stem(trial *t) {
    int64_t channels = between(t, 1, 4), size = ONE_OF(t, 2, 3, 5), stride = between(t, 1, 3),
            width = ONE_OF(t, 9, 70, 1500);
    bz_value x = input(t, BZ_SHAPE(between(t, 1, 2), channels, width > 99 ? 5 : 41, width));
    bz_value w = weights(t, BZ_SHAPE(ONE_OF(t, 1, 6, 24), size, size, channels));
    bz_window window = {2, {size, size}, {stride, stride}, {1, 1}, {between(t, 0, 6), between(t, 0, 6)}};
    return epilogue(t, bz_conv(t->g, bz_move_axis(t->g, x, 1, -1), w, &window, BZ_AXES(between(t, 0, 6), 1), 1));
}

/* Most taps fall on padding. */
static bz_value sparse_conv(trial *t) {
    int64_t channels = ONE_OF(t, 5, 300), gap = between(t, 3, 12);
    bz_value x = input(t, BZ_SHAPE(1, 9, 11, channels));
    bz_window window = {2, {3, 3}, {1, 1}, {gap, gap}, {gap, gap}};
    return bz_conv(t->g, x, weights(t, BZ_SHAPE(20, 3, 3, channels)), &window, BZ_AXES(gap, gap), 1);
}

/* Chains of the maps that fuse into one instruction, and of their near misses. They must round as the parts do. */
static bz_value ramps(trial *t) {
    bz_graph *g = t->g;
    bz_array array = noise(t, BZ_SHAPE(3, 67));
    *(float *)array.data = NAN;
    bz_value x = given(t, array), y = x, earlier = x;
    t->each_element = true;
    for (int64_t steps = between(t, 1, 7); steps--;) {
        bz_value other = one_in(t, 4) ? earlier : bz_scalar_like(g, x, (double)between(t, -9, 9) / 7);
        if (one_in(t, 4)) earlier = y;
        bz_fn fn = (bz_fn)ONE_OF(t, BZ_FN_MUL, BZ_FN_ADD, BZ_FN_SUB, BZ_FN_MAXIMUM, BZ_FN_MINIMUM, BZ_FN_LESS);
        bz_value next = one_in(t, 3) ? bz_binary(g, fn, other, y) : bz_binary(g, fn, y, other);
        y = fn == BZ_FN_LESS ? bz_where(g, next, x, y) : next;
    }
    return y;
}

/* To integers and back, with values that fit and values that wrap or saturate. */
static bz_value casts(trial *t) {
    bz_value x = input(t, BZ_SHAPE(5, 33));
    x = bz_mul(t->g, x, bz_scalar_like(t->g, x, ldexp(1, (int)ONE_OF(t, 7, 20, 33, 70))));
    t->each_element = true;
    x = bz_cast(t->g, x, (bz_type)ONE_OF(t, BZ_U8, BZ_I8, BZ_I32, BZ_I64, BZ_F16));
    return one_in(t, 2) ? x : bz_cast(t->g, x, one_in(t, 2) ? BZ_F32 : BZ_I32);
}

/* Indices that are clamped at run time, as sampling has them, and that many rows share. */
static bz_value clamped_indices(trial *t) {
    bz_graph *g = t->g;
    int64_t size = between(t, 1, 40);
    bz_value at = input(t, BZ_SHAPE(ONE_OF(t, 3, 37, 1100)));
    at = bz_cast(g, bz_mul(g, at, bz_scalar_like(g, at, 50)), BZ_I64);
    at = bz_binary(g, BZ_FN_MAXIMUM, at, bz_integer(g, BZ_I64, -size));
    at = bz_binary(g, BZ_FN_MINIMUM, at, bz_integer(g, BZ_I64, size - 1));
    return bz_take(g, input(t, BZ_SHAPE(between(t, 1, 40), size)), at, 1);
}

/* Mostly consecutive indices. */
static bz_value reflection(trial *t) {
    bz_shape shape = any_shape(t, 3);
    int64_t axis = between(t, 1, 2), size = shape.dims[axis], margin = between(t, 0, BZ_MIN(size - 1, 3));
    int64_t *values = BZ_NEW(t->arena, int64_t, size + 2 * margin);
    for (int64_t i = -margin; i < size + margin; i++) values[i + margin] = i < 0 ? -i : i < size ? i : 2 * size - 2 - i;
    bz_value indices = bz_constant(t->g, &(bz_array){BZ_I64, {1, {size + 2 * margin}}, values});
    return epilogue(t, bz_take(t->g, input(t, &shape), indices, axis));
}

static bz_value some_rows(trial *t, bz_value x, int64_t axis, int64_t count) {
    int64_t *values = BZ_NEW(t->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) values[i] = between(t, t->seed % 8 ? 0 : -1, x->shape.dims[axis] - 1);
    return bz_take(t->g, x, bz_constant(t->g, &(bz_array){BZ_I64, {1, {count}}, values}), axis);
}

/* Gathers that a map or an epilogue does as it reads. */
static bz_value looked_up(trial *t) {
    bz_graph *g = t->g;
    const int64_t axis = between(t, 1, 2), count = ONE_OF(t, 2, 9, 70), channels = ONE_OF(t, 16, 21, 1100);
    bz_value x = input(t, BZ_SHAPE(varying(t, 2), between(t, 1, 5), between(t, 1, 5), channels));
    if (one_in(t, 2)) x = bz_unary(g, BZ_FN_TANH, x);
    bz_value y = some_rows(t, x, axis, count);
    if (one_in(t, 4)) return y;
    y = bz_add(g, y, bz_mul(g, some_rows(t, x, axis, count), y));
    if (one_in(t, 2)) return epilogue(t, y);
    bz_shape narrow = y->shape;
    narrow.dims[3] = 5;
    return bz_add(g, bz_matmul(g, input(t, &narrow), weights(t, BZ_SHAPE(5, channels))), y);
}

/* Windows of the sizes that slide, on lines long enough for whole groups of them. */
static bz_value sliding(trial *t) {
    int64_t channels = ONE_OF(t, 16, 21), size = ONE_OF(t, 3, 3, 5, 7), stride = between(t, 1, 2),
            margin = between(t, 0, size - 1);
    const int64_t gap = ONE_OF(t, 1, 1, 2, 3), side = between(t, 0, (size - 1) * gap);
    bz_value x = input(t, BZ_SHAPE(1, 7, between(t, 7 * gap, 45), channels));
    bz_window window = {2, {size, size}, {stride, stride}, {1, gap}, {margin, side}};
    if (one_in(t, 2))
        return epilogue(t, bz_pool(t->g, one_in(t, 3) ? BZ_FN_ADD : BZ_FN_MAXIMUM, x, &window, window.before));
    bz_value y = bz_conv(t->g, x, weights(t, BZ_SHAPE(channels, size, size, 1)), &window, window.before, channels);
    return one_in(t, 2) ? y : bz_add(t->g, y, input(t, &y->shape));
}

static bz_value pointwise(trial *t, bz_value x, int64_t filters) {
    bz_value w = weights(t, BZ_SHAPE(filters, 1, 1, x->shape.dims[3]));
    return bz_conv(t->g, x, w, &(bz_window){2, {1, 1}, {1, 1}, {1, 1}}, BZ_AXES(0), 1);
}

static bz_value activation(trial *t, bz_value x) {
    x = bz_add(t->g, x, weights(t, BZ_SHAPE(x->shape.dims[3])));
    return one_in(t, 2) ? bz_clamp(t->g, x, 0, 6) : bz_mul(t->g, x, bz_unary(t->g, BZ_FN_SIGMOID, x));
}

/* Layers whose results are large enough to be passed on a line at a time; at times planned for other sizes. */
static bz_value chains(trial *t) {
    int64_t channels = ONE_OF(t, 32, 37), size = ONE_OF(t, 2, 3, 3, 5), stride = ONE_OF(t, 1, 1, 2, 3);
    int64_t gap = ONE_OF(t, 1, 1, 2), margin = between(t, 0, size - 1), width = ONE_OF(t, 26, 61, 330);
    t->symbolic = one_in(t, 4);
    bz_value x = noisy_input(t, BZ_SHAPE(2, 12 + 1600 / width, varying(t, width), 3));
    if (one_in(t, 2)) x = pointwise(t, x, channels);
    else
        x = bz_conv(t->g, x, weights(t, BZ_SHAPE(channels, 2, 2, 3)), &(bz_window){2, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
                    BZ_AXES(0), 1);
    x = activation(t, x);
    bz_window window = {2, {size, BZ_MIN(size, 3)}, {stride, stride}, {gap, 1}, {margin, 1}};
    if (one_in(t, 3)) x = bz_pool(t->g, BZ_FN_MAXIMUM, x, &window, window.before);
    else
        x = bz_conv(t->g, x, weights(t, BZ_SHAPE(channels, size, window.size[1], 1)), &window, window.before, channels);
    return epilogue(t, pointwise(t, activation(t, x), ONE_OF(t, 1, 5)));
}

/* From planes to planes. */
static bz_value planar_pool(trial *t) {
    geometry m = any_geometry(t, ONE_OF(t, 3, 16, 37), false);
    bz_shape planes = {m.x.rank, {m.x.dims[0], m.x.dims[m.x.rank - 1]}};
    for (int i = 2; i < planes.rank; i++) planes.dims[i] = m.x.dims[i - 1];
    bz_value x = bz_move_axis(t->g, noisy_input(t, &planes), 1, -1);
    return bz_move_axis(t->g, bz_pool(t->g, one_in(t, 2) ? BZ_FN_ADD : BZ_FN_MAXIMUM, x, &m.window, m.after), -1, 1);
}

/* With ties, zeros of both signs and NaN. */
static bz_value sort(trial *t) {
    bz_shape shape = any_shape(t, (int)between(t, 1, 3));
    bz_array array = noise(t, &shape);
    for (float *x = array.data, *end = x + bz_shape_count(&shape); x < end; x++)
        *x = one_in(t, 40) ? NAN : rintf(*x * 9);
    int64_t axis = between(t, 0, shape.rank - 1), size = shape.dims[axis];
    return bz_sort(t->g, given(t, array), axis, one_in(t, 3) ? size : between(t, 1, BZ_MIN(size, 9)), one_in(t, 2));
}

static bz_value cumulative(trial *t) {
    bz_shape shape = any_shape(t, (int)between(t, 1, 3));
    bz_value x = input(t, &shape);
    return bz_cumulative(t->g, one_in(t, 2) ? BZ_FN_ADD : BZ_FN_MUL, x, between(t, 0, shape.rank - 1));
}

/* Bytes from 128 to 254, less a zero point. */
static bz_value levels(trial *t, bz_value x) {
    bz_graph *g = t->g;
    x = bz_add(g, bz_mul(g, x, bz_scalar_like(g, x, 63)), bz_scalar_like(g, x, 191));
    return bz_sub(g, bz_cast(g, bz_cast(g, x, BZ_U8), BZ_I32), bz_integer(g, BZ_I32, between(t, 0, 3)));
}

/* Sums that pass 2^24 must be right in their last bits. */
static bz_value integers(trial *t) {
    int64_t depth = ONE_OF(t, 5, 100, 1000);
    bz_value x = levels(t, input(t, BZ_SHAPE(1, 6, 6, depth))), y;
    switch (between(t, 0, 2)) {
    case 0: y = bz_matmul(t->g, x, levels(t, weights(t, BZ_SHAPE(depth, 9)))); break;
    case 1: y = bz_reduce(t->g, BZ_FN_MAXIMUM, x, between(t, 1, 15)); break;
    default:
        y = bz_conv(t->g, x, levels(t, weights(t, BZ_SHAPE(16, 3, 3, depth))), &(bz_window){2, {3, 3}, {1, 1}, {1, 1}},
                    BZ_AXES(0), 1);
    }
    return bz_cast(t->g, y, BZ_U8);
}

static bz_value times(trial *t, bz_value x, double factor) { return bz_mul(t->g, x, bz_scalar_like(t->g, x, factor)); }
static bz_value plus(trial *t, bz_value x, double term) { return bz_add(t->g, x, bz_scalar_like(t->g, x, term)); }
static bz_value any_levels(trial *t, bz_value x) { return bz_unary(t->g, one_in(t, 2) ? BZ_FN_TO_I8 : BZ_FN_TO_U8, x); }

/* Many are at the ends of their range, where sums of two products would saturate 16 bits. */
static bz_value quantised(trial *t, bz_value x) { return any_levels(t, times(t, x, 400)); }

/* Sums of this many products are scaled to the range of bytes, and take some of the maps that follow in a network. */
static bz_value requantised(trial *t, bz_value y, int64_t depth) {
    bz_graph *g = t->g;
    const bz_shape shape = y->shape, *channels = BZ_SHAPE(shape.dims[shape.rank - 1]);
    t->each_element = true;
    if (one_in(t, 6)) return bz_cast(g, bz_cast(g, y, BZ_I32), BZ_U8); /* the lowest bits */
    if (one_in(t, 5)) y = bz_add(g, y, quantised(t, weights(t, channels)));
    y = one_in(t, 3) ? times(t, y, 0.01 / (double)depth)
                     : bz_mul(g, y, times(t, weights(t, channels), 0.02 / (double)depth));
    if (!one_in(t, 4)) y = one_in(t, 4) ? plus(t, y, 3) : bz_add(g, y, times(t, weights(t, channels), 20));
    if (one_in(t, 4)) y = times(t, plus(t, any_levels(t, y), -9), 0.75);
    if (one_in(t, 2))
        y = bz_add(g, y,
                   one_in(t, 4) ? input(t, &shape)
                                : times(t, bz_cast(g, bz_cast(g, quantised(t, input(t, &shape)), BZ_U8), BZ_F32), 0.5));
    if (one_in(t, 3)) y = bz_clamp(g, y, -7.5, 100.25);
    if (one_in(t, 5)) return y;
    y = any_levels(t, one_in(t, 3) ? plus(t, bz_unary(g, BZ_FN_ROUND, times(t, y, 0.5)), 3) : y);
    if (one_in(t, 4))
        return y->levels == BZ_I8 ? bz_cast(g, plus(t, y, 128), BZ_U8) : bz_cast(g, plus(t, y, -128), BZ_I8);
    return one_in(t, 2) ? bz_cast(g, y, y->levels) : y;
}

static bz_value level_conv(trial *t) {
    int64_t groups = ONE_OF(t, 1, 1, 1, 3, 19), channels = groups > 3 ? 1 : ONE_OF(t, 1, 3, 13, 32, 70);
    geometry m = any_geometry(t, groups * channels, false);
    bz_shape w = {m.x.rank, {groups * (groups > 3 ? 1 : ONE_OF(t, 1, 7, 16, 21, channels > 13 ? 9 : 70))}};
    for (int i = 0; i < m.window.rank; i++) w.dims[i + 1] = m.window.size[i];
    w.dims[w.rank - 1] = channels;
    bz_value x = quantised(t, input(t, &m.x)), kernel = quantised(t, weights(t, &w));
    return requantised(t, bz_conv(t->g, x, kernel, &m.window, m.after, groups), bz_shape_count(&w) / w.dims[0]);
}

static bz_value level_winograd(trial *t) {
    const int64_t channels = ONE_OF(t, 32, 37, 90, 1100), side = channels > 99 ? 3 : 15,
                  filters = channels > 99 ? 24 : ONE_OF(t, 35, 70);
    const bz_window window = {2, {3, 3}, {1, 1}, {1, 1}, {between(t, 0, 2), 1}};
    bz_value x =
        quantised(t, input(t, BZ_SHAPE(between(t, 1, 2), between(t, 3, side), between(t, 3, 2 * side), channels)));
    bz_value kernel = quantised(t, weights(t, BZ_SHAPE(filters, 3, 3, channels)));
    return requantised(t, bz_conv(t->g, x, kernel, &window, BZ_AXES(1, 1), 1), 9 * channels);
}

/* Some bytes are read straight from an input, which ends at a fence. */
static bz_value level_matmul(trial *t) {
    int64_t m = ONE_OF(t, 1, 2, 7, 17, 230), k = ONE_OF(t, 1, 6, 33, m > 99 ? 9 : 1100, m > 99 ? 20 : 2500);
    int64_t n = ONE_OF(t, 1, 3, 16, 45, k > 99 ? 70 : 290);
    bz_array bytes = noise(t, BZ_SHAPE(m, k));
    bytes.type = one_in(t, 2) ? BZ_I8 : BZ_U8, bytes.data = (char *)bytes.data + 3 * m * k;
    bz_value x = one_in(t, 2) ? bz_cast(t->g, given(t, bytes), BZ_F32) : quantised(t, input(t, &bytes.shape));
    return requantised(t, bz_matmul(t->g, x, quantised(t, weights(t, BZ_SHAPE(k, n)))), k);
}

/* Bytes go through what only moves them, and are then read as floats. NaN becomes 0. */
static bz_value level_moves(trial *t) {
    bz_graph *g = t->g;
    const bz_array array = noise(t, BZ_SHAPE(2, 5, between(t, 3, 20), ONE_OF(t, 3, 16, 37)));
    *(float *)array.data = NAN;
    bz_value x = quantised(t, given(t, array));
    const bz_window window = {2, {3, 3}, {1, 2}, {1, 1}, {1, 1}};
    for (int64_t steps = between(t, 1, 4); steps--;) {
        bz_value pooled = bz_pool(g, BZ_FN_MAXIMUM, x, &(bz_window){2, {2, 2}, {1, 1}, {1, 1}}, BZ_AXES(1, 1));
        switch (between(t, 0, 4)) {
        case 0: x = bz_pool(g, BZ_FN_MAXIMUM, x, &window, window.before); break;
        case 1: x = bz_concat(g, (bz_value[]){x, pooled}, 2, between(t, 1, 3)); break;
        case 2: x = bz_pad_axis(g, x, between(t, 1, 3), 1, 2); break;
        case 3: x = bz_take(g, x, bz_dim_vector(g, BZ_AXES(-1, 0, -1), 3), between(t, 1, 3)); break;
        default: x = any_levels(t, plus(t, bz_add(g, times(t, x, 0.5), times(t, plus(t, pooled, -3), 0.25)), 1));
        }
    }
    t->each_element = true;
    return one_in(t, 2) ? bz_pool(g, BZ_FN_ADD, x, &window, window.before) : times(t, x, 3);
}

static bz_status run_trial(bz_arena *arena, void *argument) {
    static const char *const targets[] = {"portable", "avx2", "avx2_vnni", "avx512", "avx512_vnni"};
    family *f = argument;
    trial t = begin_trial(arena, f->seed);
    bz_array expected;
    BZ_TRY(expect(&t, f->build, &expected));
    for (int i = 0; i < BZ_COUNT(targets); i++) {
        if (i && t.symbolic) { /* a graph's symbols go into one plan only */
            t = begin_trial(arena, f->seed);
            bz_value result = f->build(&t);
            BZ_PUSH(arena, t.g->outputs, result);
        }
        bz_device *device;
        if (bz_cpu_backend.open(&(bz_device_request){.arch = targets[i], .threads = one_in(&t, 3) ? 3 : 1}, &device))
            continue;
        bz_plan *plan;
        BZ_TRY(bz_plan_build(arena, t.g, device, &(bz_plan_options){.workspace = 1 << 30}, &plan));
        for (int s = 0; s < plan->steps.count; s++) f->sightings += strstr(plan->steps.at[s].tactic, f->tactic) != NULL;
        if (device->present) compare(&t, &expected, run_plan(&t, device, plan), 2e-5, device->name);
        bz_cpu_backend.close(device);
    }
    return BZ_OK;
}

static void run_family(void **state) {
    family *f = *state;
    for (f->seed = 0; f->seed < f->trials; f->seed++)
        if (bz_with_arena(run_trial, f)) fail_msg("seed %d: %s", f->seed, bz_error_text());
    assert_true(f->sightings > 0);
}

static void unknown_instruction_set_is_refused(void **state) {
    (void)state;
    bz_device *device;
    assert_int_equal(bz_cpu_backend.open(&(bz_device_request){.arch = "mmx"}, &device), BZ_INVALID_ARGUMENT);
    assert_non_null(strstr(bz_error_text(), "mmx"));
}

static void threads_follow_the_affinity(void **state) {
    (void)state;
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all) | sched_setaffinity(0, sizeof one, &one), 0);
    int count = bz_cpu_thread_count();
    sched_setaffinity(0, sizeof all, &all);
    assert_int_equal(count, 1);
}

#define FAMILY(build, trials, tactic)                                                    \
    (struct CMUnitTest) {                                                                \
        .name = #build, run_family, .initial_state = &(family) { build, trials, tactic } \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        FAMILY(maps, 200, "map"),
        FAMILY(functions, 16, "map"),
        FAMILY(powers, 10, "map"),
        FAMILY(whole_powers, 4, "map"),
        FAMILY(ramps, 300, "map"),
        FAMILY(casts, 80, "map"),
        FAMILY(sort, 40, "heap"),
        FAMILY(cumulative, 30, "cumulative/lines"),
        FAMILY(integers, 30, "matmul/tiles"),
        FAMILY(level_conv, 120, "conv/pairs"),
        FAMILY(level_winograd, 30, "winograd"),
        FAMILY(level_matmul, 80, "matmul/pairs"),
        FAMILY(level_moves, 80, "channelwise"),
        FAMILY(stem, 50, "stem"),
        FAMILY(reflection, 40, "strided"),
        FAMILY(clamped_indices, 20, "strided"),
        FAMILY(looked_up, 80, "map"),
        FAMILY(sliding, 160, "depthwise"),
        FAMILY(chains, 24, "conv/tiles + conv/depthwise + "),
        FAMILY(planar_pool, 40, "channelwise"),
        FAMILY(sparse_conv, 10, "tiles"),
        FAMILY(moves, 100, "strided"),
        FAMILY(lines, 150, "lines"),
        FAMILY(pool, 80, "channelwise"),
        FAMILY(depthwise, 80, "depthwise"),
        FAMILY(narrow_groups, 80, "depthwise"),
        FAMILY(several_filters, 60, "depthwise"),
        FAMILY(few_filters, 60, "dots"),
        FAMILY(conv, 150, "dots"),
        FAMILY(winograd, 90, "winograd"),
        FAMILY(volume, 16, "winograd"),
        FAMILY(matmul, 120, "tiles"),
        FAMILY(attention, 40, "blocks"),
        cmocka_unit_test(threads_follow_the_affinity),
        cmocka_unit_test(unknown_instruction_set_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
