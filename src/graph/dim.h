/* Symbolic integers: tensor sizes, shape arithmetic, offsets and kernel indices. */
#ifndef BZ_GRAPH_DIM_H
#define BZ_GRAPH_DIM_H

#include "base/arena.h"

/* A number, or a handle to an expression in a bz_dims pool. Handles lie in a reserved range far above any size, so
 * `d == 1` and `d <= 1024` mean what they say and are false for an expression. Expressions are kept as canonical
 * polynomials over symbols, floor divisions, minima and maxima, so `a == b` proves equality. Any other arithmetic goes
 * through the functions below. The entries of a bz_shape in a Graph are dims. */
typedef int64_t bz_dim;
#define BZ_DIM_TAG INT64_C(0x7d1e5a3c)
static inline bool bz_dim_is_fixed(bz_dim d) { return d >> 32 != BZ_DIM_TAG; }

/* An integer from outside as a dim. One that looks like a handle becomes the largest number below the handles. */
static inline bz_dim bz_dim_number(int64_t n) { return bz_dim_is_fixed(n) ? n : (BZ_DIM_TAG << 32) - 1; }

typedef struct bz_dims bz_dims;
bz_dims *bz_dims_create(bz_arena *arena);

/* A new unknown in [low, high], which is INT64_MAX if unbounded. `hint` is the value to tune for. */
bz_dim bz_dim_symbol(bz_dims *p, const char *name, int64_t low, int64_t hint, int64_t high);
/* A new unknown in [0, extent); `extent` may be symbolic. */
bz_dim bz_dim_index(bz_dims *p, const char *name, bz_dim extent);

/* Numbers saturate at the ends of int64_t. Division rounds down, and by zero gives zero; but simplifications and
 * bounds take it that a symbolic divisor is not zero. */
bz_dim bz_dim_add(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_sub(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_mul(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_div(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_ceil_div(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_mod(bz_dims *p, bz_dim a, bz_dim b); /* a - b * floor(a / b), so quotient and rest recombine */
bz_dim bz_dim_min(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_max(bz_dims *p, bz_dim a, bz_dim b);
bz_dim bz_dim_product(bz_dims *p, const bz_dim *dims, int count);

int64_t bz_dim_low(const bz_dims *p, bz_dim d);
int64_t bz_dim_high(const bz_dims *p, bz_dim d);
int64_t bz_dim_hint(const bz_dims *p, bz_dim d);
/* Whether `d` is a multiple of `factor` for all values of its symbols. */
bool bz_dim_divisible(bz_dims *p, bz_dim d, bz_dim factor);
bool bz_dim_uses(const bz_dims *p, bz_dim d, bz_dim symbol);
bz_dim bz_dim_substitute(bz_dims *p, bz_dim d, bz_dim symbol, bz_dim value);

typedef BZ_LIST(bz_dim) bz_dim_list;
/* Appends the symbols of `d` that `symbols` lacks. */
void bz_dim_symbols(bz_dims *p, bz_dim d, bz_dim_list *symbols);

/* `d` as a parenthesised C expression. It calls min(), max() and, where the numerator may be negative or the divisor
 * below one, floor_div(). `name` spells a symbol of the type `idx`, and sums that may pass 32 bits are computed in 64.
 * If it is NULL, symbols go by their own names, and an expression too long for people to read is "(...)". */
const char *bz_dim_text(bz_dims *p, bz_dim d, const char *(*name)(void *context, bz_dim symbol), void *context);
/* About how many symbols that text spells out, which may be exponential in the work that made `d`. */
int64_t bz_dim_length(const bz_dims *p, bz_dim d);
/* "1x3xheightx224", or "scalar", for messages. */
const char *bz_shape_text(bz_dims *p, const bz_shape *shape);

/* Dims compiled for run time, without their pool: instruction i computes values[i] from earlier values. A dim of a
 * program is a number, or a handle whose low half indexes the values. */
typedef enum { BZ_DIM_SYMBOL, BZ_DIM_ADD, BZ_DIM_MUL, BZ_DIM_DIV, BZ_DIM_MIN, BZ_DIM_MAX } bz_dim_op;
typedef struct {
    int64_t op;  /* a bz_dim_op */
    bz_dim a, b; /* operands; a symbol's bounds */
} bz_dim_instruction;
typedef BZ_LIST(bz_dim_instruction) bz_dim_program;

/* Adds what `d` needs to the program, once, and returns it as a dim of the program. A pool serves one program. */
bz_dim bz_dim_compile(bz_dims *p, bz_dim d, bz_arena *arena, bz_dim_program *program);
/* Computes every value but the symbols', which the caller has set. */
void bz_dim_run(const bz_dim_program *program, int64_t *values);
static inline int64_t bz_dim_value(const int64_t *values, bz_dim d) {
    return bz_dim_is_fixed(d) ? d : values[(uint32_t)d];
}
/* Values for bz_dim_value() that serve the pool's own dims. Symbols that are not listed take their hints. */
const int64_t *bz_dims_values(const bz_dims *p, bz_arena *arena, const bz_dim *symbols, const int64_t *values,
                              int count);

#endif
