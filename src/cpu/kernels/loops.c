/* The instructions of fused maps. Common ones have vector loops; the plain evaluator runs the rest. */
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/maths.h"
#include "graph/evaluate.h"

enum { AT_ONCE = 4 }; /* vectors in flight */

INLINE vec ramp(vec x, const vec *k) {
    return at_most(at_least(rounded(x * k[BZ_CPU_SCALE]) + k[BZ_CPU_SHIFT], k[BZ_CPU_LOW]), k[BZ_CPU_HIGH]);
}

/* The low bits of what CAST gives: floats from 2^31 on are multiples of 256, until they saturate. */
static inline int32_t low_byte(float x) { return (fabsf(x) < 0x1p31f ? (int32_t)x : 0) | -(x >= 0x1p63f); }

/* X(function, operand count, expression) */
#define FLOAT_FUNCTIONS(X)           \
    X(ADD, 2, a + b)                 \
    X(SUB, 2, a - b)                 \
    X(MUL, 2, (a * b))               \
    X(DIV, 2, a / b)                 \
    X(MINIMUM, 2, minimum(a, b))     \
    X(MAXIMUM, 2, maximum(a, b))     \
    X(NEG, 1, -a)                    \
    X(ABS, 1, magnitude(a))          \
    X(FLOOR, 1, vector_floor(a))     \
    X(CEIL, 1, -vector_floor(-a))    \
    X(ROUND, 1, vector_round(a))     \
    X(SQRT, 1, square_root(a))       \
    X(EXP, 1, vector_exp(a))         \
    X(LOG, 1, vector_log(a))         \
    X(TANH, 1, vector_tanh(a))       \
    X(ERF, 1, vector_erf(a))         \
    X(SIGMOID, 1, vector_sigmoid(a)) \
    X(GELU, 1, vector_gelu(a))       \
    X(RAMP, 1, ramp(a, k))           \
    X(GATED_RAMP, 2, ramp(a, k) * b) \
    X(GATED_SIGMOID, 2, vector_sigmoid(a) * b)

/* Loops that the compiler vectorises: X(function, C type and type of the result, C type of the first operand, C type
 * and type of the last, expression). */
#define MIXED_FUNCTIONS(X)                                                            \
    X(EQUAL, uint8_t, BOOL, float, float, F32, a[i] == b[i])                          \
    X(LESS, uint8_t, BOOL, float, float, F32, a[i] < b[i])                            \
    X(LESS_EQUAL, uint8_t, BOOL, float, float, F32, a[i] <= b[i])                     \
    X(WHERE, int32_t, F32, uint8_t, int32_t, F32, (b[i] & -!!a[i]) | (c[i] & -!a[i])) \
    X(CAST, float, F32, uint8_t, uint8_t, BOOL, a[i])                                 \
    X(CAST, float, F32, uint8_t, uint8_t, U8, a[i])                                   \
    X(CAST, float, F32, int8_t, int8_t, I8, a[i])                                     \
    X(CAST, float, F32, int32_t, int32_t, I32, a[i])                                  \
    X(CAST, uint8_t, U8, float, float, F32, low_byte(a[i]))                           \
    X(CAST, int8_t, I8, float, float, F32, low_byte(a[i]))

/* `r` has the result and then the operands. */
typedef void loop(const block *r, int64_t rows, int64_t columns, const double *constants);

INLINE void float_loop(const block *r, int64_t rows, int64_t columns, const double *constants, int operands,
                       vec (*f)(vec, vec, const vec *)) {
    float *to = r[0].at;
    const float *a = r[1].at, *b = r[operands].at;
    int64_t to_down = r[0].down, a_down = r[1].down, b_down = r[operands].down;
    vec k[BZ_CPU_RAMP_STAGES];
    UNROLL for (int i = 0; i < BZ_CPU_RAMP_STAGES; i++) k[i] = splat((float)constants[i]);
    int rest = (int)(columns % LANES);
    for (; rows--; to += to_down, a += a_down, b += b_down) {
        int64_t i = 0;
        for (; i + AT_ONCE * LANES <= columns; i += AT_ONCE * LANES) {
            vec y[AT_ONCE];
            UNROLL for (int j = 0; j < AT_ONCE; j++) y[j] = f(load(a + i + j * LANES), load(b + i + j * LANES), k);
            UNROLL for (int j = 0; j < AT_ONCE; j++) store(to + i + j * LANES, y[j]);
        }
        for (; i + LANES <= columns; i += LANES) store(to + i, f(load(a + i), load(b + i), k));
        if (rest) store_part(to + i, f(load_part(a + i, rest), load_part(b + i, rest), k), rest);
    }
}

#define X(fn, operands, expression)                                                                 \
    INLINE vec vector_##fn(vec a, vec b, const vec *k) { return (void)b, (void)k, expression; }     \
    static void loop_##fn(const block *r, int64_t rows, int64_t columns, const double *constants) { \
        float_loop(r, rows, columns, constants, operands, vector_##fn);                             \
    }
FLOAT_FUNCTIONS(X)
#undef X

#define ROW(type, k) ((type *)r[k].at + row * r[k].down)
#define X(fn, to_c, to_type, first_c, last_c, last_type, expression)                               \
    static void loop_##fn##_##to_type##_##last_type(const block *r, int64_t rows, int64_t columns, \
                                                    const double *constants) {                     \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            to_c *to = ROW(to_c, 0);                                                               \
            const first_c *a = ROW(first_c, 1);                                                    \
            const last_c *b = ROW(last_c, 2), *c = ROW(last_c, 3);                                 \
            (void)b, (void)c, (void)constants;                                                     \
            _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) to[i] = (to_c)(expression);  \
        }                                                                                          \
    }
MIXED_FUNCTIONS(X)
#undef X

static const struct {
    int fn;
    bz_type type, operand_type;
    loop *run;
} loops[] = {
#define X(fn, ...) {BZ_FN_##fn, BZ_F32, BZ_F32, loop_##fn},
    FLOAT_FUNCTIONS(X)
#undef X
#define X(fn, to_c, to_type, first_c, last_c, last_type, ...) \
    {BZ_FN_##fn, BZ_##to_type, BZ_##last_type, loop_##fn##_##to_type##_##last_type},
        MIXED_FUNCTIONS(X)
#undef X
};

int64_t bz_find_loop(const bz_cpu_instruction *instruction) {
    for (int i = 0; i < BZ_COUNT(loops); i++)
        if (loops[i].fn == instruction->fn && loops[i].type == instruction->type &&
            loops[i].operand_type == instruction->operand_type)
            return i;
    return -1;
}

static void evaluate_rows(const bz_cpu_instruction *instruction, const block *r, int64_t rows, int64_t columns) {
    int operands = bz_fns[instruction->fn].operands;
    bz_attributes is = {.fn = instruction->fn};
    bz_array arrays[4];
    for (int64_t row = 0; row < rows; row++) {
        for (int k = 0; k <= operands; k++) {
            bz_type type = (bz_type)(k ? instruction->operand_type : instruction->type);
            if (k == 1 && is.fn == BZ_FN_WHERE) type = BZ_BOOL;
            arrays[k] = (bz_array){type, {1, {columns}}, (char *)r[k].at + row * r[k].down * bz_type_size(type)};
        }
        bz_evaluate(BZ_OP_MAP, &is, arrays + 1, operands, arrays);
    }
}

void bz_run_instruction(const bz_cpu_instruction *instruction, const block *registers, int64_t rows, int64_t columns) {
    const int64_t *in = instruction->in;
    const block r[] = {registers[instruction->to], registers[in[0]], registers[in[1]], registers[in[2]]};
    if (r[0].down == columns && r[1].down == columns && r[2].down == columns && r[3].down == columns)
        columns *= rows, rows = 1;
    if (instruction->loop < 0) evaluate_rows(instruction, r, rows, columns);
    else loops[instruction->loop].run(r, rows, columns, instruction->ramp);
}
