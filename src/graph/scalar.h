/* The scalar functions of BZ_OP_MAP. The CPU compiles this table; the GPU gets it as text.
 *
 * A row is X(NAME, operand count, result, expression for floats, expression for integers and bool), with 0 where the
 * function takes no such type. The operands a, b and c have the compute type T, except that WHERE's a is a bool.
 * Maths functions are type-generic; integer arithmetic wraps; a result is converted to its type as by assignment. */
#ifndef BZ_GRAPH_SCALAR_H
#define BZ_GRAPH_SCALAR_H

#include "braze/types.h"
#include "graph/e4m3.h"

/* clang-format off */
#define BZ_SCALAR_FUNCTIONS(X) \
    X(ADD, 2, SAME, a + b, a + b) \
    X(SUB, 2, SAME, a - b, a - b) \
    X(MUL, 2, SAME, a * b, a * b) \
    X(DIV, 2, SAME, a / b, b == 0 ? 0 : b < 0 && b + 1 == 0 ? 0 - a : a / b) \
    X(REM, 2, SAME, fmod(a, b), b == 0 || (b < 0 && b + 1 == 0) ? 0 : a % b) \
    X(POW, 2, SAME, pow(a, b), 0) \
    X(MINIMUM, 2, SAME, a < b || a != a ? a : b, a < b ? a : b) \
    X(MAXIMUM, 2, SAME, a > b || a != a ? a : b, a > b ? a : b) \
    X(EQUAL, 2, BOOL, a == b, a == b) \
    X(LESS, 2, BOOL, a < b, a < b) \
    X(LESS_EQUAL, 2, BOOL, a <= b, a <= b) \
    X(AND, 2, SAME, 0, a & b) \
    X(OR, 2, SAME, 0, a | b) \
    X(XOR, 2, SAME, 0, a ^ b) \
    X(SHIFT_LEFT, 2, SAME, 0, (unsigned long long)b < 8 * sizeof(T) ? (T)((unsigned long long)a << b) : 0) \
    X(SHIFT_RIGHT, 2, SAME, 0, (unsigned long long)b < 8 * sizeof(T) ? a >> b : 0) \
    X(WHERE, 3, SAME, a ? b : c, a ? b : c) \
    X(NEG, 1, SAME, -a, 0 - a) \
    X(ABS, 1, SAME, fabs(a), a < 0 ? 0 - a : a) \
    X(FLOOR, 1, SAME, floor(a), a) \
    X(CEIL, 1, SAME, ceil(a), a) \
    X(ROUND, 1, SAME, rint(a), a) \
    X(SQRT, 1, SAME, sqrt(a), 0) \
    X(EXP, 1, SAME, exp(a), 0) \
    X(EXPM1, 1, SAME, expm1(a), 0) \
    X(LOG, 1, SAME, log(a), 0) \
    X(LOG1P, 1, SAME, log1p(a), 0) \
    X(SIN, 1, SAME, sin(a), 0) \
    X(COS, 1, SAME, cos(a), 0) \
    X(TAN, 1, SAME, tan(a), 0) \
    X(ASIN, 1, SAME, asin(a), 0) \
    X(ACOS, 1, SAME, acos(a), 0) \
    X(ATAN, 1, SAME, atan(a), 0) \
    X(SINH, 1, SAME, sinh(a), 0) \
    X(COSH, 1, SAME, cosh(a), 0) \
    X(TANH, 1, SAME, tanh(a), 0) \
    X(ASINH, 1, SAME, asinh(a), 0) \
    X(ACOSH, 1, SAME, acosh(a), 0) \
    X(ATANH, 1, SAME, atanh(a), 0) \
    X(ERF, 1, SAME, erf(a), 0) \
    X(SIGMOID, 1, SAME, 1 / (1 + exp(-a)), 0) \
    X(GELU, 1, SAME, a / 2 * (1 + erf(a * (T)0.70710678118654752)), 0) \
    X(TO_I8, 1, SAME, a != a ? 0 : rint(a < -128 ? -128 : a > 127 ? 127 : a), 0) \
    X(TO_U8, 1, SAME, a > 0 ? rint(a > 255 ? 255 : a) : 0, 0) \
    X(TO_E4M3, 1, SAME, bz_to_e4m3((float)a), 0) \
    X(E4M3_BITS, 1, SAME, bz_e4m3_bits((float)a), 0) \
    X(FROM_E4M3, 1, SAME, bz_from_e4m3((int)a), 0) \
    X(KEEP, 1, SAME, a, a) \
    X(CAST, 1, GIVEN, a, a) \
    X(BITCAST, 1, GIVEN, a, a)
/* clang-format on */

/* CAST to a float rounds once, to nearest even; from a float to an integer it truncates, saturates at 64 bits, wraps to
 * the type's width and turns NaN into 0; to bool it tests for non-zero. BITCAST keeps the bits of a type as wide.
 * TO_I8, TO_U8 and TO_E4M3 give the nearest number that the type holds, ties to even. The first two turn NaN into 0.
 * E4M3_BITS gives that number's byte, from 0 to 255, and FROM_E4M3 is its inverse. All five are for f32.
 * KEEP changes nothing, but never counts as constant: what follows from it is computed in each run. */
typedef enum {
#define X(name, ...) BZ_FN_##name,
    BZ_SCALAR_FUNCTIONS(X)
#undef X
        BZ_FN_COUNT
} bz_fn;

typedef enum { BZ_RESULT_SAME, BZ_RESULT_BOOL, BZ_RESULT_GIVEN } bz_fn_result;

typedef struct {
    const char *name;
    int operands;
    bz_fn_result result;
    const char *real, *integer; /* the expressions; "0" where there is none */
} bz_fn_info;
extern const bz_fn_info bz_fns[BZ_FN_COUNT];
/* Writes the element of `type` that a reduction by `fn` (ADD, MUL, MINIMUM, MAXIMUM) starts from. */
void bz_fn_identity(bz_fn fn, bz_type type, void *out);

#endif
