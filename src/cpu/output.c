/* Dividing an epilogue between a kernel's registers and its map. */
#include "cpu/emit.h"
#include "graph/fold.h"

#include <math.h>

bool bz_cpu_as_matrix(bz_cpu_emitter *e, const bz_place *place, bz_place *out) {
    int last = place->shape.rank - 1;
    bz_dim rows = bz_dim_product(e->dims, place->shape.dims, last), columns = place->shape.dims[last];
    return bz_place_reshape(e->dims, place, BZ_SHAPE(rows, columns), out) && (columns == 1 || out->strides[1] == 1);
}

static bool absorb_sum(bz_cpu_emitter *e, bz_cpu_output *o, bz_value term) {
    bz_place place, matrix;
    if (o->low > -INFINITY || o->high < INFINITY) return false;
    if (!bz_cpu_find_place(e, term, &place) || !bz_cpu_as_matrix(e, &place, &matrix)) return false;
    if (!o->bias && !o->addend && (matrix.strides[0] == 0 || matrix.shape.dims[0] == 1)) {
        o->bias = bz_cpu_reads(e, &matrix);
        return true;
    }
    if (o->addend) return false;
    o->addend = bz_cpu_reads(e, &matrix);
    o->addend_down = matrix.strides[0];
    return true;
}

/* Whether the kernel can also apply `map` to `known`. It raises to the lower bound before it cuts to the upper. */
static bool absorb(bz_cpu_emitter *e, bz_cpu_output *o, bz_value map, bz_value known) {
    if (map->in_count != 2) return false;
    bz_value other = map->in[map->in[0] == known];
    if (map->is.fn == BZ_FN_ADD) return absorb_sum(e, o, other);
    double bound;
    if (!bz_fold_uniform(e->p->g, other, &bound) || isnan(bound)) return false;
    if (map->is.fn == BZ_FN_MINIMUM) o->high = fmin(o->high, bound);
    else if (map->is.fn == BZ_FN_MAXIMUM) o->low = fmax(o->low, bound), o->high = fmax(o->high, bound);
    else return false;
    return true;
}

void bz_cpu_launch_with_output(bz_cpu_emitter *e, const bz_cpu_producer *kernel, const void *arguments) {
    bz_place matrix, place = e->group->to;
    const bz_shape *shape = &e->anchor->shape;
    if (place.type != BZ_F32 || !bz_cpu_as_matrix(e, &place, &matrix))
        place = kernel->local ? bz_cpu_local_place(e->dims, shape) : bz_scratch_place(e->p, BZ_F32, shape);
    bz_cpu_as_matrix(e, &place, &matrix);
    bz_cpu_output o = {bz_cpu_writes(e, &matrix), .to_down = matrix.strides[0], .low = -INFINITY, .high = INFINITY};
    bz_value known = e->anchor, map;
    while ((map = bz_cpu_sole_reader(e, known)) && absorb(e, &o, map, known)) known = map;
    bz_cpu_launch(e, kernel->name, arguments, kernel->size - sizeof o);
    bz_cpu_append(e, &o, offsetof(bz_cpu_output, rest));
    bz_cpu_append_map(e, known, &place);
}
