/* The instructions of fused maps. Common ones have vector loops; the plain evaluator runs the rest. */
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/maths.h"
#include "graph/evaluate.h"

INLINE vec damping(vec x) {
    vec root = square_root(choose(x == -INFINITY, -x, x));
    return 1 / (root * square_root(root));
}

/* X(function, expression) */
#define FLOAT_FUNCTIONS(X)                 \
    X(ADD, a + b)                          \
    X(SUB, a - b)                          \
    X(MUL, (a * b))                        \
    X(DIV, a / b)                          \
    X(POW, vector_pow(a, b))               \
    X(MINIMUM, minimum(a, b))              \
    X(MAXIMUM, maximum(a, b))              \
    X(NEG, -a)                             \
    X(ABS, magnitude(a))                   \
    X(FLOOR, vector_floor(a))              \
    X(CEIL, -vector_floor(-a))             \
    X(ROUND, vector_round(a))              \
    X(SQRT, square_root(a))                \
    X(EXP, vector_exp(a))                  \
    X(LOG, vector_log(a))                  \
    X(EXPM1, vector_expm1(a))              \
    X(LOG1P, vector_log1p(a))              \
    X(SIN, vector_sine(a, 0))              \
    X(COS, vector_sine(a, 1))              \
    X(TANH, vector_tanh(a))                \
    X(ERF, vector_erf(a))                  \
    X(SIGMOID, sigmoid_times(a, splat(1))) \
    X(GELU, vector_gelu(a))                \
    X(SELECTION, choose(a < b, c, d))      \
    X(MULTIPLY_ADD, rounded(a *b) + c)     \
    X(DAMPING, damping(a))                 \
    X(RAMP, ramp(a, k))                    \
    X(GATED_RAMP, ramp(a, k) * b)          \
    X(GATED_SIGMOID, sigmoid_times(a, b))

/* Loops that the compiler vectorises: X(function, types of the result, the first operand and the others, expression).
 */
#define COMPARISONS(X, type)           \
    X(EQUAL, BOOL, type, type, a == b) \
    X(LESS, BOOL, type, type, a < b)   \
    X(LESS_EQUAL, BOOL, type, type, a <= b)
#define MIXED_FUNCTIONS(X)                   \
    COMPARISONS(X, F32)                      \
    COMPARISONS(X, I64)                      \
    X(AND, BOOL, BOOL, BOOL, (a & b))        \
    X(OR, BOOL, BOOL, BOOL, a | b)           \
    X(XOR, BOOL, BOOL, BOOL, a ^ b)          \
    X(ADD, I32, I32, I32, a + b)             \
    X(SUB, I32, I32, I32, a - b)             \
    X(MINIMUM, I64, I64, I64, a < b ? a : b) \
    X(MAXIMUM, I64, I64, I64, a > b ? a : b) \
    X(WHERE, F32, BOOL, F32, a ? b : c)      \
    X(WHERE, I64, BOOL, I64, a ? b : c)      \
    X(CAST, F32, BOOL, BOOL, a)              \
    X(CAST, F32, I32, I32, a)                \
    X(CAST, F32, U16, U16, a)                \
    X(CAST, F32, I16, I16, a)                \
    X(CAST, U16, F32, F32, (int32_t)a)       \
    X(CAST, I16, F32, F32, (int32_t)a)       \
    X(CAST, I32, U8, U8, a)                  \
    X(CAST, I32, I8, I8, a)                  \
    X(CAST, U8, F32, F32, (int32_t)a)        \
    X(CAST, I8, F32, F32, (int32_t)a)        \
    X(CAST, I32, F32, F32, (int32_t)a)       \
    X(CAST, I64, F32, F32, (int32_t)a)

typedef uint8_t C_BOOL, C_U8;
typedef int8_t C_I8;
typedef uint16_t C_U16;
typedef int16_t C_I16;
typedef int32_t C_I32;
typedef int64_t C_I64;
typedef float C_F32;

/* `r` has the result and then the operands. A loop may decline, and leave its block to the evaluator. */
typedef bool loop(const block *r, int64_t rows, int64_t columns, const double *constants);
#define ROW(type, k) ((C_##type *)r[k].at + row * r[k].down)

typedef vec function(vec a, vec b, vec c, vec d, const vec *k);

INLINE vec apply(function *f, const float *const *in, int64_t i, int64_t lanes, const vec *k) {
    return f(load_some(in[0] + i, lanes), load_some(in[1] + i, lanes), load_some(in[2] + i, lanes),
             load_some(in[3] + i, lanes), k);
}

INLINE void float_loop(const block *given, int64_t rows, int64_t columns, const double *constants, function *f) {
    const block r[] = {given[0], given[1], given[2], given[3], given[4]};
    vec k[BZ_CPU_RAMP_STAGES];
    UNROLL for (int i = 0; i < BZ_CPU_RAMP_STAGES; i++) k[i] = splat((float)constants[i]);
    for (int64_t row = 0; row < rows; row++) {
        float *to = ROW(F32, 0);
        const float *in[] = {ROW(F32, 1), ROW(F32, 2), ROW(F32, 3), ROW(F32, 4)};
        int64_t i = 0;
        for (; i + AT_ONCE * LANES <= columns; i += AT_ONCE * LANES) {
            vec y[AT_ONCE];
            UNROLL for (int j = 0; j < AT_ONCE; j++) y[j] = apply(f, in, i + j * LANES, LANES, k);
            UNROLL for (int j = 0; j < AT_ONCE; j++) store(to + i + j * LANES, y[j]);
        }
        for (; i < columns; i += LANES) store_some(to + i, apply(f, in, i, columns - i, k), columns - i);
    }
}

#define X(fn, expression)                                                                           \
    INLINE vec vector_##fn(vec a, vec b, vec c, vec d, const vec *k) {                              \
        return (void)b, (void)c, (void)d, (void)k, expression;                                      \
    }                                                                                               \
    static bool loop_##fn(const block *r, int64_t rows, int64_t columns, const double *constants) { \
        float_loop(r, rows, columns, constants, vector_##fn);                                       \
        return true;                                                                                \
    }
FLOAT_FUNCTIONS(X)
#undef X

/* Floats that all fit 32 bits. The evaluator has the rules for the others. */
static bool fits_integers(const block *r, int64_t rows, int64_t columns) {
    ivec fits = lane_numbers() >= 0;
    for (int64_t row = 0; row < rows; row++) {
        const float *x = ROW(F32, 1);
        int64_t i = 0;
        _Pragma("GCC unroll 4") for (; i < columns - LANES + 1; i += LANES) fits &= magnitude(load(x + i)) < 0x1p31f;
        if (i < columns) fits &= magnitude(load_some(x + i, columns - i)) < 0x1p31f;
    }
    return all_of(fits);
}

#define X(fn, result, first, others, expression)                                                                \
    static bool loop_##fn##_##result##_##others(const block *r, int64_t rows, int64_t columns,                  \
                                                const double *constants) {                                      \
        (void)constants;                                                                                        \
        if (BZ_FN_##fn == BZ_FN_CAST && BZ_##first == BZ_F32 && !fits_integers(r, rows, columns)) return false; \
        for (int64_t row = 0; row < rows; row++) {                                                              \
            C_##result *to = ROW(result, 0);                                                                    \
            const C_##first *x = ROW(first, 1);                                                                 \
            const C_##others *y = ROW(others, 2), *z = ROW(others, 3);                                          \
            _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) {                                         \
                const C_##first a = x[i];                                                                       \
                __attribute__((unused)) const C_##others b = y[i], c = z[i];                                    \
                to[i] = (C_##result)(expression);                                                               \
            }                                                                                                   \
        }                                                                                                       \
        return true;                                                                                            \
    }
MIXED_FUNCTIONS(X)
#undef X

#define X(type)                                                                                            \
    static bool loop_from_##type(const block *r, int64_t rows, int64_t columns, const double *constants) { \
        (void)constants;                                                                                   \
        for (int64_t row = 0; row < rows; row++) {                                                         \
            float *to = ROW(F32, 0);                                                                       \
            const C_##type *x = ROW(type, 1);                                                              \
            int64_t i = 0;                                                                                 \
            _Pragma("GCC unroll 4") for (; i < columns - LANES + 1; i += LANES)                            \
                store(to + i, load_levels(x + i, BZ_##type == BZ_I8));                                     \
            for (; i < columns; i++) to[i] = x[i];                                                         \
        }                                                                                                  \
        return true;                                                                                       \
    }
X(U8)
X(I8)
#undef X

static const struct {
    int fn;
    bz_type type, operand_type;
    loop *run;
} loops[] = {
#define FLOAT_ENTRY(fn, ...) {BZ_FN_##fn, BZ_F32, BZ_F32, loop_##fn},
#define MIXED_ENTRY(fn, result, first, others, ...) \
    {BZ_FN_##fn, BZ_##result, BZ_##others, loop_##fn##_##result##_##others},
    FLOAT_FUNCTIONS(FLOAT_ENTRY) MIXED_FUNCTIONS(MIXED_ENTRY){BZ_FN_CAST, BZ_F32, BZ_U8, loop_from_U8},
    {BZ_FN_CAST, BZ_F32, BZ_I8, loop_from_I8}};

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

/* A cast needs none of the evaluator's setting up, which takes longer than converting a block. */
static void convert_rows(bz_type to, bz_type from, const block *r, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        bz_convert(from, (char *)r[1].at + row * r[1].down * bz_type_size(from), to,
                   (char *)r[0].at + row * r[0].down * bz_type_size(to), columns);
}

void bz_run_instruction(const bz_cpu_instruction *instruction, const block *registers, int64_t rows, int64_t columns) {
    const int64_t *in = instruction->in;
    const block r[] = {registers[instruction->to], registers[in[0]], registers[in[1]], registers[in[2]],
                       registers[in[3]]};
    bool dense = true;
    UNROLL for (int k = 0; k < BZ_COUNT(r); k++) dense &= r[k].down == columns;
    if (dense) columns *= rows, rows = 1;
    if (instruction->fn == BZ_FN_REQUANTISE) return bz_requantise(instruction, r, rows, columns);
    if (instruction->loop >= 0 && loops[instruction->loop].run(r, rows, columns, instruction->ramp)) return;
    if (instruction->fn == BZ_FN_CAST)
        convert_rows((bz_type)instruction->type, (bz_type)instruction->operand_type, r, rows, columns);
    else evaluate_rows(instruction, r, rows, columns);
}
