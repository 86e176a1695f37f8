#include "graph/scalar.h"

#include "graph/type.h"

#include <math.h>

const bz_fn_info bz_fns[BZ_FN_COUNT] = {
#define X(name, operands, result, real, integer) {#name, operands, BZ_RESULT_##result, #real, #integer},
    BZ_SCALAR_FUNCTIONS(X)
#undef X
};

void bz_fn_identity(bz_fn fn, bz_type type, void *out) {
    const bz_type_info *info = bz_type_of(type);
    const bool extreme = fn == BZ_FN_MINIMUM || fn == BZ_FN_MAXIMUM;
    if (!extreme || info->kind == BZ_KIND_FLOAT) {
        const double value = !extreme ? (double)(fn == BZ_FN_MUL) : fn == BZ_FN_MINIMUM ? INFINITY : -INFINITY;
        bz_convert(BZ_F64, &value, type, out, 1);
        return;
    }
    const uint64_t least = info->kind == BZ_KIND_SIGNED ? UINT64_C(1) << (info->bits - 1) : 0;
    const uint64_t bits = fn == BZ_FN_MAXIMUM ? least : ~least;
    bz_convert(BZ_U64, &bits, type, out, 1);
}
