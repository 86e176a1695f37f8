/* Paddle's operators on single elements, its reductions and its products. */
#include "formats/paddle/paddle.h"

#include <math.h>
#include <string.h>

/* In a .pdmodel, `axis` lines the smaller operand up with the other. */
static void align_operands(bz_composer *c) {
    const int axis = bz_paddle_has(c, "axis") ? bz_paddle_int(c, "axis") : -1;
    if (axis < 0) return;
    const int x = bz_paddle_rank(c, "x"), y = bz_paddle_rank(c, "y"), small = BZ_MIN(x, y), end = BZ_MAX(x, y) - axis;
    if (small >= end) return;
    const char *name = x < y ? "x" : "y";
    bz_bind(c, "axes", bz_paddle_count(c, small, end));
    bz_compose(c, "%s = Unsqueeze(%s, axes)", name, name);
}

/* Some have a recipe for reals, and after a '|' one for integers or truths. */
static void by_type(bz_composer *c, const bz_paddle_op *op) {
    const char *recipe = op->row->recipe, *other = strchr(recipe, '|');
    if (other && !bz_type_is_float(c->type)) bz_compose(c, "%s", other + 1);
    else bz_compose(c, "%.*s", (int)strcspn(recipe, "|"), recipe);
}

static void binary(bz_composer *c, const bz_paddle_op *op) {
    const bz_type result = op->results.at[0]->type;
    bz_term *x = bz_paddle_term(c, "x"), *y = bz_paddle_term(c, "y");
    if (x->type && y->type && x->type != y->type) {
        if (result && result != BZ_BOOL) c->type = result;
        bz_bind(c, "x", bz_term_cast(c, x, c->type));
        bz_bind(c, "y", bz_term_cast(c, y, c->type));
    }
    align_operands(c);
    by_type(c, op);
}

static void bitwise(bz_composer *c, const bz_paddle_op *op) {
    bz_compose(c, "%s%s", c->type == BZ_BOOL ? "" : "Bitwise", op->row->recipe);
}

static bool is_number(bz_composer *c, const char *name, double number) {
    return bz_paddle_term(c, name)->data && bz_paddle_real(c, name) == number;
}

static void scale(bz_composer *c, BZ_ANY_OP) {
    const bool after = bz_paddle_int(c, "bias_after_scale"), shifts = !is_number(c, "bias", 0);
    bz_compose(c, shifts && !after ? "x + real(bias)" : "x");
    if (!is_number(c, "scale", 1)) bz_compose(c, "y * real(scale)");
    if (shifts && after) bz_compose(c, "y + real(bias)");
}

static void hard_swish(bz_composer *c, const bz_paddle_op *op) {
    const bool usual = is_number(c, "threshold", 6) && is_number(c, "scale", 6) && is_number(c, "offset", 3);
    bz_compose(c, "%s", usual ? "HardSwish(x)" : op->row->recipe);
}

static void swish(bz_composer *c, const bz_paddle_op *op) {
    bz_compose(c, "%s", is_number(c, "beta", 1) ? "x * Sigmoid(x)" : op->row->recipe);
}

static void gelu(bz_composer *c, const bz_paddle_op *op) {
    bz_compose(c, "%s", bz_paddle_int(c, "approximate") ? op->row->recipe : "Gelu(x)");
}

static void dropout(bz_composer *c, BZ_ANY_OP) {
    bz_paddle_check_choice(c, "mode", "upscale_in_train downgrade_in_infer downscale_in_infer");
    if (bz_paddle_is(c, "mode", "upscale_in_train")) bz_compose(c, "x");
    else bz_compose(c, "x * %a", 1 - bz_paddle_real(c, "p"));
}

static void cast(bz_composer *c, const bz_paddle_op *op) {
    bz_compose_check(c, op->results.at[0]->type, BZ_UNSUPPORTED, "its type is not supported");
    bz_bind(c, "y", bz_term_cast(c, bz_paddle_term(c, "x"), c->type));
}

/* Binds `axes`, unless all are reduced, and `x` in the working type. */
static void bind_reduced(bz_composer *c) {
    const bool all = !bz_paddle_has(c, "axis") || bz_paddle_int(c, "all") || !bz_paddle_rank(c, "x");
    bz_bind_list(c, "axes", (bz_terms){0});
    if (!all) bz_compose(c, "axes = [axis]");
    bz_bind(c, "x", bz_term_cast(c, bz_paddle_term(c, "x"), c->type == BZ_BOOL ? BZ_I32 : c->type));
}

static void reduce(bz_composer *c, const bz_paddle_op *op) {
    bind_reduced(c);
    bz_compose(c, "%s(x, axes?, keepdims=keepdim)", op->row->recipe);
    /* The greatest of no elements is negative. */
    if (c->type == BZ_BOOL) bz_compose(c, "Greater(y, CastLike(0, y))")->type = BZ_BOOL;
}

/* Every number but 0 is true. The result is declared with the operand's type, but holds truths. */
static void reduce_truths(bz_composer *c, const bz_paddle_op *op) {
    c->type = BZ_BOOL;
    bz_bind(c, "x", bz_term_cast(c, bz_paddle_term(c, "x"), BZ_BOOL));
    reduce(c, op);
}

static void p_norm(bz_composer *c, BZ_ANY_OP) {
    const double p = bz_paddle_real(c, "porder");
    bind_reduced(c);
    if (p == 1 || p == 2) bz_compose(c, "ReduceL%d(x, axes?, keepdims=keepdim)", (int)p);
    else if (isinf(p)) bz_compose(c, "Reduce%s(Abs(x), axes?, keepdims=keepdim)", p > 0 ? "Max" : "Min");
    else if (p == 0) bz_compose(c, "ReduceSum(Abs(Sign(x)), axes?, keepdims=keepdim)");
    else bz_compose(c, "Pow(ReduceSum(Pow(Abs(x), %a), axes?, keepdims=keepdim), %a)", p, 1 / p);
}

static void along_axis_or_flat(bz_composer *c, const bz_paddle_op *op) {
    if (bz_paddle_int(c, "flatten")) bz_compose(c, "x = Reshape(x, [-1]); axis = 0");
    bz_compose(c, "%s", op->row->recipe);
    if (op->results.at[0]->type == BZ_I32) bz_compose(c, "Cast(y, to=6)");
}

/* Over all axes, `keepdims` keeps them all. */
static void extreme(bz_composer *c, const bz_paddle_op *op) {
    const int kept = bz_paddle_int(c, "flatten") && bz_paddle_int(c, "keepdims") ? op->results.at[0]->shape.rank : 0;
    along_axis_or_flat(c, op);
    if (kept > 1) bz_compose(c, "Reshape(y, Expand(1, [%d]))", kept);
}

static void transpose_operand(bz_composer *c, const char *name, const char *flag) {
    const int rank = bz_paddle_int(c, flag) ? bz_paddle_rank(c, name) : 0;
    if (rank < 2) return;
    bz_bind(c, "leading", bz_paddle_count(c, 0, rank - 2));
    bz_compose(c, "%s = Transpose(%s, perm=[leading, %d, %d])", name, name, rank - 1, rank - 2);
}

static void matmul(bz_composer *c, BZ_ANY_OP) {
    transpose_operand(c, "x", "transpose_x");
    transpose_operand(c, "y", "transpose_y");
    bz_compose(c, "MatMul(x, y)");
    if (!is_number(c, "alpha", 1)) bz_compose(c, "y * real(alpha)");
    if (bz_paddle_has(c, "bias")) bz_compose(c, "y + bias");
}

/* PaddleSlim's operators simulate integers in floats. Their `scale` is the largest magnitude; it is found from `x`
 * where it is left out. A recipe finds the nearest whole number of steps as `whole`. */
static void quantise(bz_composer *c, const bz_paddle_op *op) {
    const int axis = bz_paddle_int(c, "quant_axis"), rank = bz_paddle_rank(c, "x");
    bz_bind(c, "x", bz_term_cast(c, bz_paddle_term(c, "x"), c->type));
    bz_bind(c, "leading", bz_paddle_count(c, 0, axis < rank ? axis : 0));
    bz_bind(c, "trailing", bz_paddle_count(c, axis < rank ? BZ_MAX(axis + 1, 0) : 0, rank));
    if (!bz_paddle_has(c, "scale")) bz_compose(c, "scale = ReduceMax(Abs(x), [leading, trailing])");
    else if (axis >= 0) bz_compose(c, "scale = Reshape(scale, [-1, Expand(1, Shape(trailing))])");
    const double most = ldexp(1, BZ_MIN(bz_paddle_int(c, "bit_length"), 32)) / 2 - 1;
    bz_compose_check(c, !bz_paddle_has(c, "qmax") || bz_paddle_real(c, "qmax") == most, BZ_UNSUPPORTED,
                     "its 'qmax' is not that of an integer of 'bit_length' bits");
    bz_compose(c, "most = %a; step = Max(scale, 1e-30) / most", most);
    if (bz_paddle_int(c, "only_observer")) {
        bz_compose(c, "x");
        return;
    }
    if (bz_paddle_has(c, "ties_away"))
        bz_compose(c, bz_paddle_int(c, "ties_away") ? "Clip(x / step, Neg(most), most);" BZ_ROUND_AWAY "; whole = y"
                                                    : "whole = Clip(Round(x / step), Neg(most) - 1.0, most)");
    bz_compose(c, "%s", op->row->recipe);
}

#define QUANTISER(names, operands, recipe, slots) \
    { names, operands " bit_length=8 only_observer=0", recipe, quantise, slots, .makes = true }
#define FAKE_QUANTISER(names, operands) \
    QUANTISER(names, operands " / quant_axis=-1 ties_away|round_type=1", "whole * step", "Out")
/* Binds `rest`, the exact remainder of reals, and `opposed`, whether its sign is not the divisor's. */
#define REST "rest = Mod(x, y, fmod=1); opposed = Less(Sign(rest) * y, 0.0);"
#define BINARY(names, recipe) \
    { names, "x y", recipe, binary }
#define REDUCED "x axis|dim / keepdim|keep_dim=0 all|reduce_all=0"
#define REDUCTION(names, operator) \
    { names, REDUCED, operator, reduce, .makes = true, .reduces = true }
#define EXTREME(names, operator)                                                                           \
    {                                                                                                      \
        names, "x axis / keepdims=0 flatten=0", operator"(x, axis=int(axis), keepdims=keepdims)", extreme, \
            .reduces = true                                                                                \
    }

const bz_paddle_type bz_paddle_arithmetic[] = {
    {"assign share_data assign_out memcpy memcpy_d2h memcpy_h2d", "x", "x"},
    {"cast", "x", .translate = cast, .makes = true},
    {"abs", "x", "Abs(x)"},
    {"ceil", "x", "Ceil(x)"},
    {"floor", "x", "Floor(x)"},
    {"round", "x / decimals=0", "unit = Pow(10.0, real(decimals)); Round(x * unit) / unit|x", by_type},
    {"-round", "x", "x;" BZ_ROUND_AWAY},
    {"sign", "x", "Sign(x)"},
    {"exp", "x", "Exp(x)"},
    {"log", "x", "Log(x)"},
    {"log2", "x", "Log(x) * 1.4426950408889634"},
    {"log10", "x", "Log(x) * 0.4342944819032518"},
    /* Neither form cancels near 0, and neither relies on a rounding that a rewrite could remove. */
    {"expm1", "x", "Tanh(x * 0.5) * (Exp(x) + 1.0)"},
    {"log1p", "x", "Where(Less(Abs(x), 0.5), Atanh(x / (x + 2.0)) * 2.0, Log(x + 1.0))"},
    {"sqrt", "x", "Sqrt(x)"},
    {"rsqrt", "x", "Reciprocal(Sqrt(x))"},
    {"square", "x", "x * x"},
    {"reciprocal", "x", "Reciprocal(x)"},
    {"sin", "x", "Sin(x)"},
    {"cos", "x", "Cos(x)"},
    {"tan", "x", "Tan(x)"},
    {"asin", "x", "Asin(x)"},
    {"acos", "x", "Acos(x)"},
    {"atan", "x", "Atan(x)"},
    {"erf", "x", "Erf(x)"},
    {"isnan isnan_v2", "x", "IsNaN(x)"},
    {"isinf isinf_v2", "x", "IsInf(x)|Not(Equal(x, x))", by_type},
    {"isfinite isfinite_v2", "x", "Less(Abs(x), inf)|Equal(x, x)", by_type},
    {"pow", "x factor|FactorTensor|y", "Pow(x, real(factor))"},
    {"increment", "x / value|step", "x + real(value)"},
    {"scale", "x scale|ScaleTensor=1.0 bias=0.0 / bias_after_scale=1", .translate = scale},
    {"clip", "x min max", "Clip(x, real(min), real(max))"},
    {"where", "condition x y", "Where(condition, x, y)"},
    {"masked_fill", "x mask value", "Where(mask, CastLike(value, x), x)"},
    {"lerp", "x y weight", "x + (y - x) * weight"},
    {"dropout", "x seed_tensor p|dropout_prob / mode|dropout_implementation", .translate = dropout},

    {"relu", "x", "Relu(x)"},
    {"relu6", "x / threshold=6.0", "Clip(x, 0.0, real(threshold))"},
    {"leaky_relu", "x / alpha|negative_slope", "LeakyRelu(x, alpha=real(alpha))"},
    {"hardtanh brelu", "x", "Clip(x, real(t_min), real(t_max))"},
    {"elu", "x", "Elu(x, alpha=alpha)"},
    {"celu", "x", "Celu(x, alpha=alpha)"},
    {"selu", "x", "Selu(x, alpha=alpha, gamma=scale)"},
    {"sigmoid", "x", "Sigmoid(x)"},
    {"logsigmoid", "x", "Neg(Softplus(Neg(x)))"},
    {"tanh", "x", "Tanh(x)"},
    {"softsign", "x", "Softsign(x)"},
    {"softplus", "x / beta=1.0 threshold=20.0", "z = x * beta; Where(Greater(z, threshold), x, Softplus(z) / beta)"},
    {"mish", "x", "Mish(x)"},
    {"hardsigmoid hard_sigmoid", "x / slope=0.2 offset=0.5", "HardSigmoid(x, alpha=slope, beta=offset)"},
    {"hardswish hard_swish", "x / threshold=6.0 scale=6.0 offset=3.0", "x * Clip(x + offset, 0.0, threshold) / scale",
     hard_swish},
    {"swish silu", "x / beta=1.0", "x * Sigmoid(x * beta)", swish},
    {"gelu", "x / approximate=0", "Gelu(x, approximate='tanh')", gelu},
    {"softmax", "x / axis=-1", "Softmax(x, axis=axis)"},
    {"log_softmax", "x / axis=-1", "LogSoftmax(x, axis=axis)"},

    BINARY("add elementwise_add", "x + y"),
    BINARY("subtract elementwise_sub", "x - y"),
    BINARY("multiply elementwise_mul", "x * y"),
    BINARY("divide elementwise_div", "x / y"),
    BINARY("floor_divide elementwise_floordiv",
           REST "Where(Equal(y, 0.0), x / y, Round((x - rest) / y) - CastLike(opposed, x))|(x - Mod(x, y)) / y"),
    BINARY("remainder elementwise_mod", REST "Where(opposed, rest + y, rest)|Mod(x, y)"),
    BINARY("elementwise_pow", "Pow(x, y)"),
    BINARY("maximum elementwise_max", "Max(x, y)"),
    BINARY("minimum elementwise_min", "Min(x, y)"),
    BINARY("equal", "Equal(x, y)"),
    BINARY("not_equal", "Not(Equal(x, y))"),
    BINARY("less_than", "Less(x, y)"),
    BINARY("less_equal", "LessOrEqual(x, y)"),
    BINARY("greater_than", "Greater(x, y)"),
    BINARY("greater_equal", "GreaterOrEqual(x, y)"),
    {"logical_and", "x y", "And(Cast(x, to=9), Cast(y, to=9))"},
    {"logical_or", "x y", "Or(Cast(x, to=9), Cast(y, to=9))"},
    {"logical_xor", "x y", "Xor(Cast(x, to=9), Cast(y, to=9))"},
    {"logical_not", "x", "Not(Cast(x, to=9))"},
    {"bitwise_and", "x y", "And(x, y)", bitwise},
    {"bitwise_or", "x y", "Or(x, y)", bitwise},
    {"bitwise_xor", "x y", "Xor(x, y)", bitwise},
    {"bitwise_not", "x", "Not(x)", bitwise},
    {"add_n -sum", "x", "Sum(x)"},

    REDUCTION("sum reduce_sum", "ReduceSum"),
    REDUCTION("mean reduce_mean", "ReduceMean"),
    REDUCTION("prod reduce_prod", "ReduceProd"),
    REDUCTION("max amax reduce_max reduce_amax", "ReduceMax"),
    REDUCTION("min amin reduce_min reduce_amin", "ReduceMin"),
    {"any reduce_any", REDUCED, "ReduceMax", reduce_truths, .makes = true, .reduces = true},
    {"all reduce_all", REDUCED, "ReduceMin", reduce_truths, .makes = true, .reduces = true},
    REDUCTION("logsumexp", "ReduceLogSumExp"),
    EXTREME("argmax arg_max", "ArgMax"),
    EXTREME("argmin arg_min", "ArgMin"),
    {"p_norm", "x / keepdim=0 all|asvector=0", .translate = p_norm, .reduces = true},
    {"norm", "x", "x / Sqrt(ReduceSum(x * x, [axis]) + epsilon)"},
    {"cumsum", "x axis / flatten=0 exclusive=0 reverse=0", "CumSum(x, int(axis), exclusive=exclusive, reverse=reverse)",
     along_axis_or_flat},

    QUANTISER("quantize_linear", "x scale / ties_away|round_type=0", "whole", "Y"),
    QUANTISER("dequantize_linear", "x scale /", "x * step", "Y"),
    FAKE_QUANTISER("fake_quantize_dequantize_moving_average_abs_max", "x scale|InScale"),
    FAKE_QUANTISER("fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", "x"),
    {"moving_average_abs_max_scale", "x", "x"},

    {"matmul matmul_v2 bmm", "x y / transpose_x|trans_x|transpose_X=0 transpose_y|trans_y|transpose_Y=0 alpha=1.0",
     .translate = matmul, .reduces = true},
    {"linear_v2", "x y bias / transpose_x=0 transpose_y|transpose_weight=0 alpha=1.0", .translate = matmul},
    {"mul", "x y / m|x_num_col_dims=1 n|y_num_col_dims=1",
     "Reshape(MatMul(Flatten(x, axis=m), Flatten(y, axis=n)), [Shape(x, end=m), Shape(y, start=n)])"},
    {"dot", "x y", "ReduceSum(x * y, [-1], keepdims=0)", .reduces = true},
    {"einsum", "x|Operands", "Einsum(x, equation=equation)"},
    {0},
};
