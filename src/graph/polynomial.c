#include "graph/polynomial.h"

#include <stdlib.h>
#include <string.h>

static int compare_atoms(const bz_term *a, const bz_term *b) {
    if (a->degree != b->degree) return a->degree - b->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->atoms[i] != b->atoms[i]) return a->atoms[i] - b->atoms[i];
    return 0;
}

static bool multiply(const bz_term *a, const bz_term *b, bz_term *out) {
    *out = (bz_term){.degree = a->degree + b->degree};
    if (out->degree > BZ_MAX_DEGREE || __builtin_mul_overflow(a->factor, b->factor, &out->factor)) return false;
    for (int i = 0, j = 0, n = 0; n < out->degree; n++)
        out->atoms[n] = j == b->degree || (i < a->degree && a->atoms[i] > b->atoms[j]) ? a->atoms[i++] : b->atoms[j++];
    return true;
}

bool bz_term_divide(const bz_term *term, const bz_term *divisor, bz_term *quotient) {
    if (term->factor % divisor->factor) return false;
    bz_term result = bz_term_number(term->factor / divisor->factor);
    int matched = 0;
    for (int i = 0; i < term->degree; i++) {
        if (matched < divisor->degree && term->atoms[i] == divisor->atoms[matched]) matched++;
        else result.atoms[result.degree++] = term->atoms[i];
    }
    if (matched == divisor->degree) *quotient = result;
    return matched == divisor->degree;
}

bz_term bz_term_common(const bz_term *a, const bz_term *b) {
    bz_term common = bz_term_number(llabs(a->factor));
    for (int64_t other = llabs(b->factor); other;) {
        const int64_t rest = common.factor % other;
        common.factor = other;
        other = rest;
    }
    for (int i = 0, j = 0; i < a->degree && j < b->degree;) {
        const int x = a->atoms[i], y = b->atoms[j];
        if (x == y) common.atoms[common.degree++] = x;
        i += x >= y;
        j += y >= x;
    }
    return common;
}

void bz_polynomial_clear(bz_polynomial *x) {
    x->count = 0;
    x->overflowed = false;
}

void bz_polynomial_of(const bz_dims *p, bz_dim d, bz_polynomial *out) {
    bz_polynomial_clear(out);
    const bz_dim_entry *e = bz_dim_is_fixed(d) ? NULL : bz_entry_of(p, d);
    if (!e) bz_polynomial_add_term(out, &(bz_term){.factor = d});
    else if (!e->term_count) bz_polynomial_add_term(out, &(bz_term){1, 1, {(int32_t)d}});
    else memcpy(out->terms, e->terms, (size_t)(out->count = e->term_count) * sizeof(bz_term));
}

void bz_polynomial_add_term(bz_polynomial *sum, const bz_term *term) {
    if (!term->factor || sum->overflowed) return;
    int i = 0;
    while (i < sum->count && compare_atoms(&sum->terms[i], term) > 0) i++;
    bz_term *at = &sum->terms[i];
    const bool present = i < sum->count && !compare_atoms(at, term);
    int64_t factor;
    /* A factor must have a negative, and must not look like a handle. */
    sum->overflowed = __builtin_add_overflow(present ? at->factor : 0, term->factor, &factor) || factor == INT64_MIN ||
                      !bz_dim_is_fixed(llabs(factor)) || (!present && sum->count == BZ_MAX_TERMS);
    if (sum->overflowed) return;
    if (!present) {
        memmove(at + 1, at, (size_t)(sum->count++ - i) * sizeof *at);
        *at = *term;
    } else if (factor) at->factor = factor;
    else memmove(at, at + 1, (size_t)(--sum->count - i) * sizeof *at);
}

void bz_polynomial_add_scaled(bz_polynomial *sum, const bz_polynomial *x, bz_term by) {
    sum->overflowed |= x->overflowed;
    for (int i = 0; i < x->count && !sum->overflowed; i++) {
        bz_term product;
        if (multiply(&x->terms[i], &by, &product)) bz_polynomial_add_term(sum, &product);
        else sum->overflowed = true;
    }
}

void bz_polynomial_add_product(bz_polynomial *sum, int sign, const bz_polynomial *x, const bz_polynomial *y) {
    sum->overflowed |= x->overflowed || y->overflowed;
    for (int i = 0; i < y->count; i++) {
        bz_term by = y->terms[i];
        by.factor *= sign;
        bz_polynomial_add_scaled(sum, x, by);
    }
}

void bz_polynomial_divide(bz_polynomial *rest, const bz_polynomial *divisor, bz_polynomial *quotient) {
    bz_polynomial_clear(quotient);
    /* Each step cancels term i and changes only later ones. */
    for (int i = 0; i < rest->count && !rest->overflowed;) {
        bz_term part;
        if (bz_term_divide(&rest->terms[i], &divisor->terms[0], &part)) {
            bz_polynomial_add_term(quotient, &part);
            part.factor = -part.factor;
            bz_polynomial_add_scaled(rest, divisor, part);
            rest->overflowed |= quotient->overflowed;
        } else i++;
    }
}
