/* Changes of element type, and tests for special values. */
#include "lower/casts.h"

#include <math.h>

enum { F32_MANTISSA = 23, F32_BIAS = 127, F64_MANTISSA = 52, F64_BIAS = 1023 };

/* A float of 8 bits or fewer. Codes are given without their sign. */
typedef struct {
    bz_type type;
    int mantissa, least_exponent;
    int largest, overflow, nan;
    bool negative_zero;
} small_float;

static const small_float small_floats[] = {
    {BZ_F8E4M3FN, 3, -6, 0x7e, 0x7f, 0x7f, true}, {BZ_F8E4M3FNUZ, 3, -7, 0x7f, 0x80, 0x80, false},
    {BZ_F8E5M2, 2, -14, 0x7b, 0x7c, 0x7e, true},  {BZ_F8E5M2FNUZ, 2, -15, 0x7f, 0x80, 0x80, false},
    {BZ_F4E2M1, 1, 0, 0x7, 0x7, 0x8, true},
};

static bz_value decode_float(bz_graph *g, bz_value bits, bz_type type) {
    if (type == BZ_F8E4M3FN) return bz_unary(g, BZ_FN_FROM_E4M3, bz_cast(g, bits, BZ_F32));
    int count = 1 << bz_type_of(type)->bits;
    float *numbers = BZ_NEW(g->arena, float, count);
    for (int i = 0; i < count; i++) numbers[i] = (float)bz_array_real(&(bz_array){type, {0}, &(uint8_t){i}}, 0);
    return bz_take(g, bz_constant(g, &(bz_array){BZ_F32, {1, {count}}, numbers}), bits, 0);
}

bz_value bz_decode_input(bz_graph *g, const bz_lowering *n, int input) {
    const bz_type_info *info = bz_type_of(n->in_type[input]);
    if (info->compute) return n->in[input];
    bz_value bits = info->bits < 8 ? bz_with(g, BZ_FN_AND, n->in[input], (1 << info->bits) - 1) : n->in[input];
    if (info->kind == BZ_KIND_FLOAT) return decode_float(g, bits, n->in_type[input]);
    if (info->kind == BZ_KIND_UNSIGNED) return bits;
    int sign = 1 << (info->bits - 1);
    return bz_with(g, BZ_FN_SUB, bz_with(g, BZ_FN_XOR, bz_cast(g, bits, BZ_I8), sign), sign);
}

static bz_value f32_bits(bz_graph *g, bz_value x) { return bz_bitcast(g, x, BZ_U32); }

/* Clears an integer's lowest `count` bits, and sets the next one if any of them was set. A later rounding to fewer bits
 * then goes as it would have for `x`. */
static bz_value sticky(bz_graph *g, bz_value x, int count) {
    bz_value low = bz_integer(g, x->type, (INT64_C(1) << count) - 1);
    bz_value carried = bz_add(g, bz_binary(g, BZ_FN_AND, x, low), low);
    return bz_binary(g, BZ_FN_AND, bz_binary(g, BZ_FN_OR, x, carried), bz_not(g, low));
}

/* As f64 or f32, from which rounding to a small float gives what rounding `x` would. */
static bz_value f64_to_round(bz_graph *g, bz_value x) {
    bz_value nearest = bz_cast(g, x, BZ_F64);
    if (x->type != BZ_I64 && x->type != BZ_U64) return nearest;
    bz_value exact = bz_with(g, BZ_FN_LESS, bz_unary(g, BZ_FN_ABS, nearest), 0x1p53);
    return bz_where(g, exact, nearest, bz_cast(g, sticky(g, x, 63 - F64_MANTISSA), BZ_F64));
}

static bz_value f32_to_round(bz_graph *g, bz_value x) {
    if (x->type == BZ_F64) /* integers that f32 would round overflow anyway */
        x = bz_bitcast(g, sticky(g, bz_bitcast(g, x, BZ_U64), F64_MANTISSA - F32_MANTISSA), BZ_F64);
    return bz_cast(g, x, BZ_F32);
}

/* Codes count up through the binades, so a code is its binade's first plus |x| in units of that binade's spacing. */
static bz_value encode_float(bz_graph *g, bz_value x, const small_float *format, bool saturate) {
    int least = F32_BIAS + format->least_exponent;
    bz_value size = bz_with(g, BZ_FN_MINIMUM, bz_unary(g, BZ_FN_ABS, x), 0x1p20);
    bz_value exponent =
        bz_with(g, BZ_FN_MAXIMUM, bz_with(g, BZ_FN_SHIFT_RIGHT, f32_bits(g, size), F32_MANTISSA), least);
    bz_value spacing = bz_with(g, BZ_FN_SHIFT_LEFT, bz_with(g, BZ_FN_SUB, exponent, format->mantissa), F32_MANTISSA);
    bz_value units = bz_unary(g, BZ_FN_ROUND, bz_div(g, size, bz_bitcast(g, spacing, BZ_F32)));
    bz_value binade = bz_with(g, BZ_FN_SHIFT_LEFT, bz_with(g, BZ_FN_SUB, exponent, least), format->mantissa);
    bz_value code = bz_add(g, binade, bz_cast(g, units, BZ_U32));
    code = bz_with(g, BZ_FN_MINIMUM, code, saturate ? format->largest : format->overflow);
    code = bz_keep(g, bz_equal(g, x, x), code, format->nan);
    bz_value sign = bz_with(g, BZ_FN_SHIFT_RIGHT, f32_bits(g, x), 31);
    sign = bz_with(g, BZ_FN_SHIFT_LEFT, sign, bz_type_of(format->type)->bits - 1);
    return bz_binary(g, BZ_FN_OR, code, format->negative_zero ? sign : bz_keep(g, bz_above(g, code, 0), sign, 0));
}

/* E8M0 is the exponent field of an f32, but for its least value, which only an f64 holds as a normal number. */
static bz_value encode_exponent(bz_graph *g, const bz_lowering *n, bz_value x, bool saturate) {
    static const double carry[] = {0x1p52 - 1, 0, 0x1p51};
    const int mode = bz_attribute_choice(g, n, "round_mode", BZ_CHOICES("up", "down", "nearest"));
    bz_value size = bz_unary(g, BZ_FN_ABS, f64_to_round(g, x)), clamped = bz_clamp(g, size, 0x1p-127, 0x1p127);
    bz_value bits = bz_plus(g, bz_bitcast(g, clamped, BZ_I64), carry[mode]);
    bz_value code = bz_plus(g, bz_with(g, BZ_FN_DIV, bits, 0x1p52), F32_BIAS - F64_BIAS);
    return bz_keep(g, bz_equal(g, size, saturate ? size : clamped), code, 0xff);
}

static bz_value encode(bz_graph *g, const bz_lowering *n, bz_value x, bz_type type) {
    const bz_type_info *info = bz_type_of(type);
    if (info->kind != BZ_KIND_FLOAT) return bz_with(g, BZ_FN_AND, bz_cast(g, x, BZ_U8), (1 << info->bits) - 1);
    bool saturate = bz_attribute_int(g, n, "saturate", 1);
    if (type == BZ_F8E4M3FN && saturate) return bz_stored_as(g, f32_to_round(g, x), type);
    for (int i = 0; i < BZ_COUNT(small_floats); i++)
        if (small_floats[i].type == type) return encode_float(g, f32_to_round(g, x), &small_floats[i], saturate);
    return encode_exponent(g, n, x, saturate);
}

void bz_encode_output(bz_graph *g, bz_lowering *n, bz_value x, bz_type type) {
    n->out[0] = bz_type_of(type)->compute ? bz_cast(g, x, type) : bz_cast(g, encode(g, n, x, type), BZ_U8);
    n->out_type[0] = type;
}

static void cast(bz_graph *g, bz_lowering *n) {
    bz_type type = n->in[1] ? n->in_type[1] : bz_attribute_type(g, n, "to", BZ_NO_TYPE);
    bz_encode_output(g, n, bz_decode_input(g, n, 0), type);
}

static void bit_cast(bz_graph *g, bz_lowering *n) {
    bz_type type = n->out_type[0] = bz_attribute_type(g, n, "to", BZ_NO_TYPE);
    const bz_type_info *from = bz_type_of(n->in_type[0]), *to = bz_type_of(type);
    bz_expect(g, from->bits == to->bits, "%s and %s differ in width", from->name, to->name);
    n->out[0] = bz_bitcast(g, n->in[0], to->compute ? type : BZ_U8);
}

static void is_nan(bz_graph *g, bz_lowering *n) {
    n->out[0] = bz_is_nan(g, bz_decode_input(g, n, 0));
    n->out_type[0] = BZ_BOOL;
}

static void is_inf(bz_graph *g, bz_lowering *n) {
    bz_value x = bz_decode_input(g, n, 0);
    bz_expect_float(g, x, "the input");
    double high = bz_attribute_int(g, n, "detect_positive", 1) ? INFINITY : NAN;
    double low = bz_attribute_int(g, n, "detect_negative", 1) ? -INFINITY : NAN;
    n->out[0] = bz_either(g, bz_with(g, BZ_FN_EQUAL, x, high), bz_with(g, BZ_FN_EQUAL, x, low));
    n->out_type[0] = BZ_BOOL;
}

const bz_layer_type bz_cast_layers[] = {
    {"BitCast", 26, {1, 1}, bit_cast, .bits = true},
    {"Cast", 6, {1, 1}, cast, .limits = "strings, complex numbers", .bits = true},
    {"CastLike", 15, {2, 2}, cast, .bits = true},
    {"IsInf", 10, {1, 1}, is_inf, .bits = true},
    {"IsNaN", 9, {1, 1}, is_nan, .bits = true},
    {0},
};
