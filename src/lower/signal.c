/* Fourier transforms, as products with matrices of twiddle factors; their windows and mel filters.
 * A signal is [rows, samples, 1 or 2]: real, or real and imaginary. */
#include "lower/formula.h"

#include <math.h>

enum { LONGEST_IN_F64 = 32, LONGEST_DIRECT = 1024, LARGEST_PRIME = 4096 };
enum { FORWARD = -1, INVERSE = 1 };
enum { HANN, HAMMING, BLACKMAN };

static bz_value f64(bz_graph *g, bz_value x) { return bz_cast(g, x, BZ_F64); }

/* [a, components, b, 2]: multiplies a sample by exp(sign 2 pi i a b / length). Angles are reduced as integers. */
static bz_value rotations(bz_graph *g, bz_dim a, bz_dim components, bz_dim b, bz_dim length, int sign) {
    const bz_shape *shape = BZ_SHAPE(a, components, b, 2);
    bz_value turns = bz_mul(g, bz_coordinate(g, shape, 0), bz_coordinate(g, shape, 2));
    turns = f64(g, bz_binary(g, BZ_FN_REM, turns, bz_dim_scalar(g, length)));
    bz_value angle = bz_times(g, bz_div(g, turns, bz_dim_as(g, length, BZ_F64)), sign * 2 * M_PI);
    bz_value shift = f64(g, bz_sub(g, bz_coordinate(g, shape, 3), bz_coordinate(g, shape, 1)));
    return bz_where(g, bz_cast(g, shift, BZ_BOOL), bz_mul(g, bz_unary(g, BZ_FN_SIN, angle), shift),
                    bz_unary(g, BZ_FN_COS, angle));
}

/* Short transforms cost little in f64, where terms that cancel leave no residue. */
static bz_value transform_directly(bz_graph *g, bz_value x, bz_dim length, bz_dim bins, int sign) {
    bz_type type = length <= LONGEST_IN_F64 ? BZ_F64 : x->type;
    bz_value matrix = bz_cast(g, rotations(g, x->shape.dims[1], x->shape.dims[2], bins, length, sign), type);
    bz_value y =
        bz_matmul(g, bz_merge_axes(g, bz_cast(g, x, type), 1), bz_merge_axes(g, bz_merge_axes(g, matrix, 2), 0));
    return bz_cast(g, bz_split_axis(g, y, 1, bins, 2), x->type);
}

static int64_t middle_factor(int64_t number) {
    int64_t factor = (int64_t)sqrt((double)number);
    while (number % factor) factor--;
    return factor;
}

/* The first `bins` frequencies of x, which is taken to go on with zeros up to `length`. A long transform is one of
 * columns, a rotation, and one of rows (Cooley and Tukey). */
static bz_value transform(bz_graph *g, bz_lowering *n, bz_value x, bz_dim length, bz_dim bins, int sign) {
    if (g->status || !bz_decide_less(g, LONGEST_DIRECT, length)) return transform_directly(g, x, length, bins, sign);
    length = bz_need_size(g, n, length);
    if (!bz_expect(g, length <= INT32_MAX, "the transform is too long")) return x;
    int64_t a = middle_factor(length), b = length / a;
    if (a == 1 && b > LARGEST_PRIME)
        return bz_fail(g, BZ_UNSUPPORTED, "the length has the prime factor %lld, over the limit of %d", (long long)b,
                       LARGEST_PRIME);
    if (a == 1) return transform_directly(g, x, length, bins, sign);
    bz_dim rows = x->shape.dims[0];
    x = bz_split_axis(g, bz_pad_axis(g, x, 1, 0, bz_dim_sub(g->dims, length, x->shape.dims[1])), 1, a, b);
    x = transform(g, n, bz_merge_axes(g, bz_move_axis(g, x, 2, 1), 0), a, a, sign);
    bz_value twiddles = bz_cast(g, bz_move_axis(g, rotations(g, b, 2, a, length, sign), 2, 1), x->type);
    x = bz_reduce(g, BZ_FN_ADD, bz_mul(g, bz_reshape(g, x, BZ_SHAPE(rows, b, a, 2, 1)), twiddles), 1 << 3);
    x = transform(g, n, bz_merge_axes(g, bz_move_axis(g, bz_squeeze(g, x, 3), 2, 1), 0), b, b, sign);
    x = bz_merge_axes(g, bz_move_axis(g, bz_split_axis(g, x, 0, rows, a), 2, 1), 1);
    return bz_slice_axis(g, x, 1, 0, bins, 1);
}

static bz_dim half_spectrum(bz_graph *g, bz_dim length) {
    return bz_dim_add(g->dims, bz_dim_div(g->dims, length, 2), 1);
}

/* Transforms along the last axis but one. From half a spectrum, each bin that has a mirror image counts twice. */
static bz_value fourier(bz_graph *g, bz_lowering *n, bz_value x, bz_dim length, int sign, bool one_sided) {
    bz_shape shape = x->shape;
    int axis = shape.rank - 2;
    bz_require_at_most(g, 1, length, "the length of the transform must be positive");
    if (g->status) return x;
    bz_dim components = shape.dims[axis + 1];
    bz_require_at_most(g, 1, components, "the last axis is empty");
    bz_require_at_most(g, components, 2, "the last axis must have size 1 (real) or 2 (complex)");
    bool to_real = one_sided && sign == INVERSE;
    bz_dim used = bz_dim_min(g->dims, shape.dims[axis], to_real ? half_spectrum(g, length) : length);
    x = bz_slice_axis(g, x, axis, 0, used, 1);
    x = bz_reshape(g, x, BZ_SHAPE(bz_dim_product(g->dims, shape.dims, axis), used, components));
    if (to_real) {
        bz_value twice_bin = bz_times(g, bz_coordinate(g, &x->shape, 1), 2);
        bz_value mirrored = bz_both(g, bz_above(g, twice_bin, 0), bz_less(g, twice_bin, bz_dim_scalar(g, length)));
        x = bz_where(g, mirrored, bz_add(g, x, x), x);
    }
    shape.dims[axis] = one_sided && !to_real ? half_spectrum(g, length) : length;
    shape.dims[axis + 1] = to_real ? 1 : 2;
    x = bz_slice_axis(g, transform(g, n, x, length, shape.dims[axis], sign), 2, 0, shape.dims[axis + 1], 1);
    return bz_reshape(g, sign == INVERSE ? bz_div(g, x, bz_dim_as(g, length, x->type)) : x, &shape);
}

static void dft(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]);
    int64_t given = n->in[2] ? bz_need_int(g, n, n->in[2]) : bz_attribute_int(g, n, "axis", n->opset < 20 ? 1 : -2);
    int axis = bz_axis(g, given, x->shape.rank);
    bz_expect(g, axis < x->shape.rank - 1, "the last axis holds components and cannot be transformed");
    bz_expect_float(g, x, "the input");
    bool inverse = bz_attribute_int(g, n, "inverse", 0), one_sided = bz_attribute_int(g, n, "onesided", 0);
    bz_dim length = x->shape.dims[axis];
    if (n->in[1]) length = bz_need_dim(g, n, n->in[1]);
    else if (inverse && one_sided) length = bz_dim_mul(g->dims, bz_dim_sub(g->dims, length, 1), 2);
    x = fourier(g, n, bz_move_axis(g, x, axis, -2), length, inverse ? INVERSE : FORWARD, one_sided);
    n->out[0] = bz_narrow(g, n, bz_move_axis(g, x, -2, axis));
}

static void stft(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]), window = n->in[2];
    if (x->shape.rank == 2) x = bz_unsqueeze(g, x, 2);
    if (!bz_expect_rank(g, x, 3, 3, "the signal") || !bz_expect_float(g, x, "the signal")) return;
    bz_dim samples = x->shape.dims[1], step = bz_need_dim(g, n, n->in[1]);
    bz_dim length = window ? bz_element_count(g, window) : samples;
    if (n->in[3]) length = bz_need_dim(g, n, n->in[3]);
    if (window) bz_expect_shape(g, window, BZ_SHAPE(length), "the window");
    bz_require_at_most(g, 1, step, "the step must be positive");
    bz_require_at_most(g, 1, length, "the length of a frame must be positive");
    bz_require_at_most(g, length, samples, "a frame is longer than the signal");
    bz_dim frames = bz_dim_add(g->dims, bz_dim_div(g->dims, bz_dim_sub(g->dims, samples, length), step), 1);
    bz_value starts = bz_mul(g, bz_unsqueeze(g, bz_iota(g, frames), 1), bz_dim_scalar(g, step));
    x = bz_take(g, x, bz_add(g, starts, bz_iota(g, length)), 1);
    if (window) x = bz_mul(g, x, bz_along(g, bz_widen(g, window), 2, 0));
    n->out[0] = bz_narrow(g, n, fourier(g, n, x, length, FORWARD, bz_attribute_int(g, n, "onesided", 1)));
}

static void cosine_window(bz_graph *g, bz_lowering *n) {
    static const double terms[][3] = {
        [HANN] = {0.5, -0.5}, [HAMMING] = {25.0 / 46, -21.0 / 46}, [BLACKMAN] = {0.42, -0.5, 0.08}};
    const double *weight = terms[n->type->variant];
    bz_dim size = bz_need_dim(g, n, n->in[0]),
           period = bz_dim_sub(g->dims, size, !bz_attribute_int(g, n, "periodic", 1));
    bz_require_at_most(g, 0, size, "the size is negative");
    bz_value turns = bz_div(g, f64(g, bz_iota(g, size)), bz_dim_as(g, period, BZ_F64)),
             y = bz_real(g, BZ_F64, weight[0]);
    for (int i = 1; i < 3; i++)
        y = bz_add(g, y, bz_times(g, bz_unary(g, BZ_FN_COS, bz_times(g, turns, 2 * M_PI * i)), weight[i]));
    n->out[0] = bz_cast(g, y, bz_attribute_type(g, n, "output_datatype", BZ_F32));
}

/* The mel scale, up to a constant factor. */
static bz_value to_mel(bz_graph *g, bz_value hertz) {
    return bz_unary(g, BZ_FN_LOG1P, bz_with(g, BZ_FN_DIV, f64(g, bz_scalar(g, hertz)), 700));
}

static void mel_weight_matrix(bz_graph *g, bz_lowering *n) {
    bz_dim filters = bz_need_dim(g, n, n->in[0]), length = bz_need_dim(g, n, n->in[1]);
    bz_require_at_most(g, 0, bz_dim_min(g->dims, filters, length), "'num_mel_bins' or 'dft_length' is negative");
    bz_dim points = bz_dim_add(g->dims, filters, 2);
    bz_value low = to_mel(g, n->in[3]),
             step = bz_div(g, bz_sub(g, to_mel(g, n->in[4]), low), bz_dim_as(g, points, BZ_F64));
    bz_value hertz =
        bz_times(g, bz_unary(g, BZ_FN_EXPM1, bz_add(g, bz_mul(g, f64(g, bz_iota(g, points)), step), low)), 700);
    bz_value edges = bz_mul(g, hertz, bz_plus(g, bz_dim_as(g, length, BZ_F64), 1));
    edges = bz_unary(g, BZ_FN_FLOOR, bz_div(g, edges, f64(g, bz_scalar(g, n->in[2]))));
    bz_value bin = bz_unsqueeze(g, f64(g, bz_iota(g, half_spectrum(g, length))), 1);
    bz_value peak = bz_slice_axis(g, edges, 0, 1, filters, 1);
    bz_value foot = bz_where(g, bz_less(g, bin, peak), bz_slice_axis(g, edges, 0, 0, filters, 1),
                             bz_slice_axis(g, edges, 0, 2, filters, 1));
    bz_value y = bz_with(g, BZ_FN_MAXIMUM, bz_div(g, bz_sub(g, bin, foot), bz_sub(g, peak, foot)), 0);
    y = bz_where(g, bz_equal(g, peak, foot), f64(g, bz_equal(g, bin, peak)), y);
    n->out[0] = bz_cast(g, y, bz_attribute_type(g, n, "output_datatype", BZ_F32));
}

#define PRIME_LIMIT "a length with a prime factor over 4,096"

const bz_layer_type bz_signal_layers[] = {
    {"BlackmanWindow", 17, {1, 1}, cosine_window, .variant = BLACKMAN},
    {"DFT", 17, {1, 3}, dft, .limits = PRIME_LIMIT},
    {"HammingWindow", 17, {1, 1}, cosine_window, .variant = HAMMING},
    {"HannWindow", 17, {1, 1}, cosine_window, .variant = HANN},
    {"MelWeightMatrix", 17, {5, 5}, mel_weight_matrix},
    {"STFT", 17, {2, 4}, stft, .limits = PRIME_LIMIT},
    {0},
};
