/* Random layers. Each number is a hash of the seed, the run's number and the element's position. */
#include "lower/formula.h"
#include "lower/scope.h"

#include <math.h>
#include <string.h>

enum { UNIFORM, NORMAL };

static bz_value u64(bz_graph *g, uint64_t number) { return bz_constant(g, &(bz_array){BZ_U64, {0}, &number}); }

static bz_value fold_down(bz_graph *g, bz_value x, int shift) {
    return bz_binary(g, BZ_FN_XOR, x, bz_with(g, BZ_FN_SHIFT_RIGHT, x, shift));
}

/* The finaliser of SplitMix64. */
static bz_value mix(bz_graph *g, bz_value x) {
    x = bz_mul(g, fold_down(g, x, 30), u64(g, 0xbf58476d1ce4e5b9));
    return fold_down(g, bz_mul(g, fold_down(g, x, 27), u64(g, 0x94d049bb133111eb)), 31);
}

/* f32 numbers in [0, 1). Streams are independent, as are runs, iterations, calls, and layers without a seed. */
static bz_value uniform(bz_graph *g, const bz_lowering *n, const bz_shape *shape, uint64_t stream) {
    float seed = n->layer->index + 0.5f;
    const bz_attribute *given = bz_attribute_find(n, "seed");
    if (given)
        seed =
            given->kind == BZ_ATTRIBUTE_INTS ? bz_attribute_int(g, n, "seed", 0) : bz_attribute_float(g, n, "seed", 0);
    uint32_t bits;
    memcpy(&bits, &seed, sizeof bits);
    bz_value counter = bz_cast(g, bz_iota(g, bz_dim_product(g->dims, shape->dims, shape->rank)), BZ_U64);
    bz_value state =
        bz_add(g, bz_mul(g, counter, u64(g, 0x9e3779b97f4a7c15)), mix(g, u64(g, (stream + 1) << 32 | bits)));
    const bz_session *session = n->scope->session;
    const bz_value run = session->runs_once ? u64(g, 0) : mix(g, bz_run_number(g));
    state = bz_add(g, state, mix(g, bz_add(g, run, bz_dim_as(g, session->turn, BZ_U64))));
    bz_value top = bz_with(g, BZ_FN_SHIFT_RIGHT, mix(g, state), 40);
    return bz_reshape(g, bz_times(g, bz_cast(g, top, BZ_F32), 0x1p-24), shape);
}

/* The transform of Box and Muller. */
static bz_value normal(bz_graph *g, const bz_lowering *n, const bz_shape *shape) {
    bz_value logarithm = bz_unary(g, BZ_FN_LOG1P, bz_unary(g, BZ_FN_NEG, uniform(g, n, shape, 0)));
    bz_value angle = bz_times(g, uniform(g, n, shape, 1), 2 * M_PI);
    return bz_mul(g, bz_unary(g, BZ_FN_SQRT, bz_times(g, logarithm, -2)), bz_unary(g, BZ_FN_COS, angle));
}

static void random_tensor(bz_graph *g, bz_lowering *n) {
    bz_expect(g, n->in[0] || bz_attribute_find(n, "shape"), "attribute 'shape' is missing");
    bz_shape shape = n->in[0] ? n->in[0]->shape : bz_shape_from(g, bz_attribute_ints(g, n, "shape"));
    bool is_normal = n->type->variant == NORMAL;
    double offset = bz_attribute_float(g, n, is_normal ? "mean" : "low", 0);
    double scale = is_normal ? bz_attribute_float(g, n, "scale", 1) : bz_attribute_float(g, n, "high", 1) - offset;
    bz_value y = bz_plus(g, bz_times(g, is_normal ? normal(g, n, &shape) : uniform(g, n, &shape, 0), scale), offset);
    n->out[0] = bz_cast(g, y, bz_attribute_type(g, n, "dtype", n->in[0] ? n->in_type[0] : BZ_F32));
}

static void bernoulli(bz_graph *g, bz_lowering *n) {
    bz_value drawn = bz_less(g, uniform(g, n, &n->in[0]->shape, 0), bz_cast(g, n->in[0], BZ_F32));
    n->out[0] = bz_cast(g, drawn, bz_attribute_type(g, n, "dtype", n->in_type[0]));
}

/* A sample is the number of classes whose cumulative probability lies below a uniform draw. */
static void multinomial(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_cast(g, n->in[0], BZ_F32);
    if (!bz_expect_rank(g, x, 2, 2, "the input")) return;
    bz_value limits = bz_unsqueeze(g, bz_cumulative(g, BZ_FN_ADD, bz_softmax(g, x, 2), 1), 1);
    bz_value draws = uniform(g, n, BZ_SHAPE(x->shape.dims[0], bz_attribute_positive(g, n, "sample_size", 1), 1), 0);
    draws = bz_mul(g, draws, bz_reduce(g, BZ_FN_MAXIMUM, limits, 4));
    bz_value passed =
        bz_cast(g, bz_binary(g, BZ_FN_LESS_EQUAL, limits, draws), bz_attribute_type(g, n, "dtype", BZ_I32));
    n->out[0] = bz_squeeze(g, bz_reduce(g, BZ_FN_ADD, passed, 4), 2);
}

static void dropout(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], kept = bz_broadcast(g, bz_integer(g, BZ_BOOL, 1), &x->shape);
    double known;
    if (n->in[2] && !(bz_fold_uniform(g, n->in[2], &known) && known == 0)) {
        bz_expect(g, !bz_is_known_outside(g, n->in[1], 0, nextafter(1, 0)),
                  "the ratio must be at least 0 and less than 1");
        bz_value ratio = n->in[1] ? bz_cast(g, bz_scalar(g, n->in[1]), BZ_F32) : bz_real(g, BZ_F32, 0.5);
        ratio = bz_keep(g, bz_scalar(g, n->in[2]), ratio, 0);
        kept = bz_binary(g, BZ_FN_LESS_EQUAL, ratio, uniform(g, n, &x->shape, 0));
        x = bz_widen(g, x);
        x = bz_keep(g, kept, bz_div(g, x, bz_cast(g, bz_sub(g, bz_real(g, BZ_F32, 1), ratio), x->type)), 0);
    }
    n->out[0] = bz_narrow(g, n, x);
    n->out[1] = n->opset < 10 ? bz_narrow(g, n, kept) : kept;
}

const bz_layer_type bz_random_layers[] = {
    {"Bernoulli", 15, {1, 1}, bernoulli},
    {"Dropout", 1, {1, 3}, dropout},
    {"Multinomial", 7, {1, 1}, multinomial},
    {"RandomNormal", 1, {0, 0}, random_tensor, .variant = NORMAL},
    {"RandomNormalLike", 1, {1, 1}, random_tensor, .variant = NORMAL},
    {"RandomUniform", 1, {0, 0}, random_tensor, .variant = UNIFORM},
    {"RandomUniformLike", 1, {1, 1}, random_tensor, .variant = UNIFORM},
    {0},
};
