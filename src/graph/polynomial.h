/* The inside of a bz_dims pool: atoms, and polynomials over them. */
#ifndef BZ_GRAPH_POLYNOMIAL_H
#define BZ_GRAPH_POLYNOMIAL_H

#include "base/hash.h"
#include "graph/dim.h"

/* A sum or product that passes these limits, or overflows a factor, stays unexpanded as an atom. */
enum { BZ_MAX_DEGREE = 7, BZ_MAX_TERMS = 40 };

/* factor * atoms[0] * atoms[1]..., with the atoms' numbers descending and unused entries zero. */
typedef struct {
    int64_t factor;
    int32_t degree, atoms[BZ_MAX_DEGREE];
} bz_term;

/* Terms descend by degree, then by atoms, so a constant comes last. Once `overflowed`, the terms mean nothing. */
typedef struct {
    int count;
    bool overflowed;
    bz_term terms[BZ_MAX_TERMS];
} bz_polynomial;

/* An atom (`op` of a and b) or a polynomial. It refers only to entries with lower numbers. */
typedef struct {
    bz_dim_op op;
    bz_dim a, b; /* a symbol has in `a` its extent, if that is symbolic */
    const char *name;
    int term_count; /* 0 for an atom */
    const bz_term *terms;
    int64_t low, hint, high;
    uint64_t symbols; /* bit (number % 64) is set for each symbol that it or an extent in it depends on */
    int64_t length;   /* how many atoms its text spells out */
    int64_t visit;
    bz_dim result;   /* of the walk under way */
    bz_dim compiled; /* or 0 */
} bz_dim_entry;

struct bz_dims {
    bz_arena *arena;
    BZ_LIST(bz_dim_entry *) entries;
    bz_table known;
    bz_ints walk;
    int64_t visits;
    int division_depth;
};

static inline bz_dim bz_dim_handle(int number) { return BZ_DIM_TAG << 32 | number; }
static inline bz_dim_entry *bz_entry_of(const bz_dims *p, bz_dim d) { return p->entries.at[(uint32_t)d]; }

/* `op` of two numbers. */
int64_t bz_dim_compute(bz_dim_op op, int64_t a, int64_t b);
bz_dim bz_dim_apply(bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b);

static inline bz_term bz_term_number(int64_t factor) { return (bz_term){.factor = factor}; }
/* Whether `divisor` divides `term`; then *quotient is set. */
bool bz_term_divide(const bz_term *term, const bz_term *divisor, bz_term *quotient);
/* The greatest common divisor, with a positive factor. */
bz_term bz_term_common(const bz_term *a, const bz_term *b);

void bz_polynomial_clear(bz_polynomial *x);
void bz_polynomial_of(const bz_dims *p, bz_dim d, bz_polynomial *out);
void bz_polynomial_add_term(bz_polynomial *sum, const bz_term *term);
/* sum += x * by, and sum += sign * x * y. */
void bz_polynomial_add_scaled(bz_polynomial *sum, const bz_polynomial *x, bz_term by);
void bz_polynomial_add_product(bz_polynomial *sum, int sign, const bz_polynomial *x, const bz_polynomial *y);
/* Moves multiples of `divisor`, which is not zero, out of `rest`: the old rest is quotient * divisor + rest. */
void bz_polynomial_divide(bz_polynomial *rest, const bz_polynomial *divisor, bz_polynomial *quotient);

/* Bounds, of which INT64_MIN and INT64_MAX stand for none. */
typedef struct {
    int64_t low, high;
} bz_interval;
bz_interval bz_polynomial_bounds(const bz_dims *p, const bz_polynomial *x);
bz_interval bz_atom_bounds(const bz_dims *p, bz_dim_op op, bz_dim a, bz_dim b);

#endif
