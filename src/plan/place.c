/* The arithmetic of strided places. */
#include "plan/phases.h"

bz_place bz_place_rows(bz_dims *dims, bz_type type, const bz_shape *shape, int row_bytes, bz_dim *bytes) {
    const int grain = BZ_MAX(row_bytes / bz_type_size(type), 1);
    bz_place place = {.type = type, .shape = *shape};
    bz_dim stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        place.strides[axis] = stride;
        stride = bz_dim_mul(dims, stride, shape->dims[axis]);
        if (axis == shape->rank - 1) stride = bz_dim_mul(dims, bz_dim_ceil_div(dims, stride, grain), grain);
    }
    *bytes = bz_dim_mul(dims, stride, bz_type_size(type));
    return place;
}

bool bz_place_is_dense(bz_dims *dims, const bz_place *place) {
    bz_dim stride = 1;
    for (int axis = place->shape.rank - 1; axis >= 0; axis--) {
        if (place->shape.dims[axis] != 1 && place->strides[axis] != stride) return false;
        stride = bz_dim_mul(dims, stride, place->shape.dims[axis]);
    }
    return true;
}

bool bz_place_has_rows(bz_dims *dims, const bz_place *place, int axis, int bytes) {
    const int grain = BZ_MAX(bytes / bz_type_size(place->type), 1);
    for (int i = 0; i < place->shape.rank; i++) {
        if (place->shape.dims[i] == 1) continue;
        if (i == axis ? place->strides[i] != 1 : !bz_dim_divisible(dims, place->strides[i], grain)) return false;
    }
    return bz_dim_divisible(dims, place->offset, grain);
}

/* Works from the innermost axis: each run of old axes that is evenly strided must be covered by whole new axes. */
bool bz_place_reshape(bz_dims *dims, const bz_place *place, const bz_shape *shape, bz_place *out) {
    bz_place result = {.buffer = place->buffer, .type = place->type, .shape = *shape, .offset = place->offset};
    const bz_dim *sizes = place->shape.dims;
    int old = place->shape.rank - 1, axis = shape->rank - 1;
    bz_dim stride = 1;
    while (old >= 0) {
        if (sizes[old] == 1) {
            old--;
            continue;
        }
        const bz_dim base = place->strides[old];
        bz_dim run = 1, covered = 1;
        for (; old >= 0 && (sizes[old] == 1 || place->strides[old] == bz_dim_mul(dims, base, run)); old--)
            run = bz_dim_mul(dims, run, sizes[old]);
        const bool last_run = bz_dim_product(dims, sizes, old + 1) == 1;
        for (; axis >= 0 && (last_run || covered != run); axis--) {
            result.strides[axis] = bz_dim_mul(dims, base, covered);
            covered = bz_dim_mul(dims, covered, shape->dims[axis]);
        }
        if (covered != run && !last_run) return false;
        stride = bz_dim_mul(dims, base, run);
    }
    for (; axis >= 0; axis--) result.strides[axis] = stride;
    *out = result;
    return true;
}

bool bz_place_view(bz_dims *dims, bz_value view, bz_place *place) {
    if (view->op == BZ_OP_RESHAPE) return bz_place_reshape(dims, place, &view->shape, place);
    const bz_place from = *place;
    place->shape = view->shape;
    for (int i = 0; i < view->shape.rank; i++) {
        if (view->op == BZ_OP_PERMUTE) place->strides[i] = from.strides[view->is.permute[i]];
        if (view->op == BZ_OP_BROADCAST && from.shape.dims[i] != view->shape.dims[i]) place->strides[i] = 0;
        if (view->op != BZ_OP_SLICE) continue;
        place->offset = bz_dim_add(dims, place->offset, bz_dim_mul(dims, view->is.slice.start[i], from.strides[i]));
        place->strides[i] = bz_dim_mul(dims, from.strides[i], view->is.slice.step[i]);
    }
    return true;
}

bool bz_place_unview(bz_dims *dims, bz_value view, bz_place *place) {
    if (view->op == BZ_OP_RESHAPE) return bz_place_reshape(dims, place, &view->in[0]->shape, place);
    if (view->op != BZ_OP_PERMUTE) return false;
    const bz_place from = *place;
    place->shape = view->in[0]->shape;
    for (int i = 0; i < view->shape.rank; i++) place->strides[view->is.permute[i]] = from.strides[i];
    return true;
}
