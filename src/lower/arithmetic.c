/* Element-wise arithmetic, comparisons and logic. */
#include "lower/formula.h"

enum { SWAPPED = 1 };

static void unary(bz_graph *g, bz_lowering *n) { n->out[0] = bz_unary(g, n->type->fn, n->in[0]); }

/* Before opset 7, an attribute says at which axis of the first operand the second one begins. */
static bz_value second_operand(bz_graph *g, bz_lowering *n) {
    bz_value b = n->in[1];
    if (!bz_attribute_find(n, "axis") || !bz_expect(g, n->opset < 7, "attribute 'axis' ended with opset 6")) return b;
    int rank = n->in[0]->shape.rank, axis = bz_axis(g, bz_attribute_int(g, n, "axis", 0), rank);
    while (!g->status && axis + b->shape.rank < rank) b = bz_unsqueeze(g, b, -1);
    return b;
}

static void binary(bz_graph *g, bz_lowering *n) {
    bz_value a = n->in[0], b = second_operand(g, n);
    n->out[0] = n->type->variant == SWAPPED ? bz_binary(g, n->type->fn, b, a) : bz_binary(g, n->type->fn, a, b);
}

static bz_value combine_all(bz_graph *g, bz_lowering *n) {
    bool rounds_often = n->type->fn == BZ_FN_ADD && n->in_count > 2;
    bz_value y = NULL;
    for (int i = 0; i < n->in_count && bz_expect(g, n->in[i], "input %d is missing", i); i++) {
        bz_value x = rounds_often ? bz_widen(g, n->in[i]) : n->in[i];
        y = y ? bz_binary(g, n->type->fn, y, x) : x;
    }
    return y;
}

static void variadic(bz_graph *g, bz_lowering *n) { n->out[0] = bz_narrow(g, n, combine_all(g, n)); }

static void mean(bz_graph *g, bz_lowering *n) {
    n->out[0] = bz_narrow(g, n, bz_with(g, BZ_FN_DIV, combine_all(g, n), n->in_count));
}

/* By repeated squaring, which is exact where f64 is not. Exponents outside 0 to 63 leave 0, 1 or -1, or overflow. */
static bz_value integer_power(bz_graph *g, bz_value base, bz_value exponent, bz_value rounded) {
    bz_value y = bz_scalar_like(g, base, 1);
    for (int bit = 1; bit < 64; bit *= 2, base = bz_mul(g, base, base))
        y = bz_where(g, bz_cast(g, bz_with(g, BZ_FN_AND, exponent, bit), BZ_BOOL), bz_mul(g, y, base), y);
    return bz_where(g, bz_is_inside(g, exponent, 64), y, rounded);
}

static void power(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_widen(g, n->in[0]), exponent = second_operand(g, n), y;
    bool real = bz_type_is_float(n->in[0]->type);
    double known;
    if (bz_fold_uniform(g, exponent, &known) && (known == 2 || known == 3)) {
        bz_shape shape = bz_common_shape(g, &x->shape, &exponent->shape);
        y = bz_mul(g, x, x);
        y = bz_broadcast(g, known == 3 ? bz_mul(g, y, x) : y, &shape);
    } else {
        bz_type type = real ? x->type : BZ_F64;
        y = bz_binary(g, BZ_FN_POW, bz_cast(g, x, type), bz_cast(g, exponent, type));
        if (!real && !bz_type_is_float(n->in[1]->type)) y = integer_power(g, x, exponent, bz_narrow(g, n, y));
    }
    n->out[0] = bz_narrow(g, n, y);
}

static void mod(bz_graph *g, bz_lowering *n) {
    bz_value b = n->in[1];
    bool truncated = bz_attribute_int(g, n, "fmod", 0);
    bz_value y = truncated ? bz_binary(g, BZ_FN_REM, n->in[0], b) : bz_modulo(g, n->in[0], b);
    if (!truncated && bz_type_is_float(y->type)) { /* even a zero has the divisor's sign */
        y = bz_unary(g, BZ_FN_ABS, y);
        y = bz_where(g, bz_above(g, b, 0), y, bz_unary(g, BZ_FN_NEG, y));
    }
    n->out[0] = y;
}

/* A shift by a negative amount, or by the whole width, leaves only what is shifted in. */
static void bit_shift(bz_graph *g, bz_lowering *n) {
    bz_expect(g, bz_attribute_find(n, "direction"), "attribute 'direction' is missing");
    bool right = bz_attribute_choice(g, n, "direction", BZ_CHOICES("LEFT", "RIGHT"));
    bz_value amount = n->in[1];
    const bz_type_info *type = bz_type_of(amount->type);
    if (right && type->kind == BZ_KIND_SIGNED)
        amount = bz_keep(g, bz_is_inside(g, amount, type->bits), amount, type->bits - 1);
    n->out[0] = bz_binary(g, right ? BZ_FN_SHIFT_RIGHT : BZ_FN_SHIFT_LEFT, n->in[0], amount);
}

static void invert(bz_graph *g, bz_lowering *n) { n->out[0] = bz_not(g, n->in[0]); }

static void reciprocal(bz_graph *g, bz_lowering *n) { n->out[0] = bz_div(g, bz_scalar_like(g, n->in[0], 1), n->in[0]); }

static void sign(bz_graph *g, bz_lowering *n) {
    bz_value x = n->in[0], one = bz_scalar_like(g, x, 1);
    bz_value others = bz_where(g, bz_with(g, BZ_FN_LESS, x, 0), bz_unary(g, BZ_FN_NEG, one), x);
    n->out[0] = bz_where(g, bz_above(g, x, 0), one, others);
}

static void where(bz_graph *g, bz_lowering *n) { n->out[0] = bz_where(g, n->in[0], n->in[1], n->in[2]); }

const bz_layer_type bz_arithmetic_layers[] = {
    {"Abs", 1, {1, 1}, unary, BZ_FN_ABS},
    {"Acos", 7, {1, 1}, unary, BZ_FN_ACOS},
    {"Acosh", 9, {1, 1}, unary, BZ_FN_ACOSH},
    {"Add", 1, {2, 2}, binary, BZ_FN_ADD},
    {"And", 1, {2, 2}, binary, BZ_FN_AND},
    {"Asin", 7, {1, 1}, unary, BZ_FN_ASIN},
    {"Asinh", 9, {1, 1}, unary, BZ_FN_ASINH},
    {"Atan", 7, {1, 1}, unary, BZ_FN_ATAN},
    {"Atanh", 9, {1, 1}, unary, BZ_FN_ATANH},
    {"BitShift", 11, {2, 2}, bit_shift},
    {"BitwiseAnd", 18, {2, 2}, binary, BZ_FN_AND},
    {"BitwiseNot", 18, {1, 1}, invert},
    {"BitwiseOr", 18, {2, 2}, binary, BZ_FN_OR},
    {"BitwiseXor", 18, {2, 2}, binary, BZ_FN_XOR},
    {"Ceil", 1, {1, 1}, unary, BZ_FN_CEIL},
    {"Cos", 7, {1, 1}, unary, BZ_FN_COS},
    {"Cosh", 9, {1, 1}, unary, BZ_FN_COSH},
    {"Div", 1, {2, 2}, binary, BZ_FN_DIV},
    {"Equal", 1, {2, 2}, binary, BZ_FN_EQUAL},
    {"Erf", 9, {1, 1}, unary, BZ_FN_ERF},
    {"Exp", 1, {1, 1}, unary, BZ_FN_EXP},
    {"Floor", 1, {1, 1}, unary, BZ_FN_FLOOR},
    {"Greater", 1, {2, 2}, binary, BZ_FN_LESS, SWAPPED},
    {"GreaterOrEqual", 12, {2, 2}, binary, BZ_FN_LESS_EQUAL, SWAPPED},
    {"Less", 1, {2, 2}, binary, BZ_FN_LESS},
    {"LessOrEqual", 12, {2, 2}, binary, BZ_FN_LESS_EQUAL},
    {"Log", 1, {1, 1}, unary, BZ_FN_LOG},
    {"Max", 1, {1, -1}, variadic, BZ_FN_MAXIMUM},
    {"Mean", 1, {1, -1}, mean, BZ_FN_ADD, .floats = true},
    {"Min", 1, {1, -1}, variadic, BZ_FN_MINIMUM},
    {"Mod", 10, {2, 2}, mod},
    {"Mul", 1, {2, 2}, binary, BZ_FN_MUL},
    {"Neg", 1, {1, 1}, unary, BZ_FN_NEG},
    {"Not", 1, {1, 1}, invert},
    {"Or", 1, {2, 2}, binary, BZ_FN_OR},
    {"Pow", 1, {2, 2}, power},
    {"Reciprocal", 1, {1, 1}, reciprocal, .floats = true},
    {"Round", 11, {1, 1}, unary, BZ_FN_ROUND},
    {"Sigmoid", 1, {1, 1}, unary, BZ_FN_SIGMOID},
    {"Sign", 9, {1, 1}, sign},
    {"Sin", 7, {1, 1}, unary, BZ_FN_SIN},
    {"Sinh", 9, {1, 1}, unary, BZ_FN_SINH},
    {"Sqrt", 1, {1, 1}, unary, BZ_FN_SQRT},
    {"Sub", 1, {2, 2}, binary, BZ_FN_SUB},
    {"Sum", 1, {1, -1}, variadic, BZ_FN_ADD},
    {"Tan", 7, {1, 1}, unary, BZ_FN_TAN},
    {"Tanh", 1, {1, 1}, unary, BZ_FN_TANH},
    {"Where", 9, {3, 3}, where},
    {"Xor", 1, {2, 2}, binary, BZ_FN_XOR},
    {0},
};
