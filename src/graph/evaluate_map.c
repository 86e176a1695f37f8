/* Maps, a block of each row at a time. */
#include "graph/strided.h"

#include <tgmath.h>

enum { BLOCK = 1024 };

typedef void block_function(bz_fn fn, const void *const *in, void *out, int count);

#define CASE(name, expression)                                            \
    case BZ_FN_##name:                                                    \
        _Pragma("omp simd") for (int i = 0; i < count; i++) {             \
            __attribute__((unused)) const T a = x[i], b = y[i], c = z[i]; \
            result[i] = (T)(expression);                                  \
        }                                                                 \
        break;
#define REAL_CASE(name, operands, kind, real, integer) CASE(name, real)
#define INTEGER_CASE(name, operands, kind, real, integer) CASE(name, integer)
#define BLOCK_FUNCTION(name, type, cases)                                     \
    static void name(bz_fn fn, const void *const *in, void *out, int count) { \
        typedef type T;                                                       \
        const T *x = in[0], *y = in[1], *z = in[2];                           \
        T *result = out;                                                      \
        switch (fn) {                                                         \
            BZ_SCALAR_FUNCTIONS(cases)                                        \
        default: break;                                                       \
        }                                                                     \
    }

#pragma GCC diagnostic ignored "-Wtype-limits" /* the expressions serve signed and unsigned types alike */
BLOCK_FUNCTION(map_f32, float, REAL_CASE)
BLOCK_FUNCTION(map_f64, double, REAL_CASE)
BLOCK_FUNCTION(map_i64, int64_t, INTEGER_CASE)
BLOCK_FUNCTION(map_u64, uint64_t, INTEGER_CASE)

typedef struct {
    _Alignas(64) char bytes[BLOCK * 8];
} block;

/* `count` elements as a dense run of `type`: where they are if they are that already, else in `spare`. */
static const void *load(const char *from, int64_t step, bz_type from_type, bz_type type, block *spare, int count) {
    const int size = bz_type_size(from_type);
    block gathered;
    if (step != size) {
        char *to = from_type == type ? spare->bytes : gathered.bytes;
        bz_copy_row(from, step, to, size, size, count);
        if (from_type == type) return spare->bytes;
        from = to;
    } else if (from_type == type) return from;
    bz_convert(from_type, from, type, spare->bytes, count);
    return spare->bytes;
}

/* A shift by the width or more gives zero, which 64-bit arithmetic would not give a narrower signed type. */
static void clear_long_shifts(const int64_t *shifts, int bits, int64_t *results, int count) {
    for (int i = 0; i < count; i++)
        if (shifts[i] >= bits) results[i] = 0;
}

static void map_block(bz_fn fn, const bz_strided *arrays, const bz_rows *rows, int64_t first, int count) {
    const bz_type type = arrays[rows->count - 1].type;
    char *out = rows->at[0] + first * rows->step[0];
    /* Integers wrap, so the narrow ones can be computed in 64 bits. */
    bz_type wide = bz_type_is_float(type) ? bz_type_of(type)->compute : type == BZ_U64 ? BZ_U64 : BZ_I64;
    if (fn == BZ_FN_CAST) wide = type;
    block spare[3], result;
    const void *in[3];
    for (int k = 1; k <= 3; k++)
        in[k - 1] = k >= rows->count ? in[0]
                                     : load(rows->at[k] + first * rows->step[k], rows->step[k], arrays[k].type, wide,
                                            &spare[k - 1], count);
    if (fn == BZ_FN_CAST) {
        bz_convert(type, in[0], arrays[0].type, out, count);
        return;
    }
    block_function *map = wide == BZ_F32 ? map_f32 : wide == BZ_F64 ? map_f64 : wide == BZ_I64 ? map_i64 : map_u64;
    void *to = arrays[0].type == wide ? out : result.bytes;
    map(fn, in, to, count);
    if (fn == BZ_FN_SHIFT_RIGHT) clear_long_shifts(in[1], bz_type_of(type)->bits, to, count);
    if (to != out) bz_convert(wide, to, arrays[0].type, out, count);
}

void bz_evaluate_map(bz_fn fn, const bz_strided *in, const bz_strided *out) {
    if (fn == BZ_FN_BITCAST) {
        bz_strided_copy(in, out);
        return;
    }
    bz_strided arrays[4] = {*out};
    for (int k = 0; k < bz_fns[fn].operands; k++) arrays[1 + k] = in[k];
    bz_rows rows;
    bz_rows_start(&rows, arrays, 1 + bz_fns[fn].operands);
    do {
        for (int64_t first = 0; first < rows.length; first += BLOCK)
            map_block(fn, arrays, &rows, first, (int)BZ_MIN(BLOCK, rows.length - first));
    } while (bz_rows_next(&rows));
}
