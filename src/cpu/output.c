/* Dividing an epilogue between a kernel's registers and its map. */
#include "cpu/emit.h"
#include "graph/fold.h"

#include <math.h>

bool bz_cpu_as_matrix(bz_cpu_emitter *e, const bz_place *place, bz_place *out) {
    int last = place->shape.rank - 1;
    bz_dim rows = bz_dim_product(e->dims, place->shape.dims, last), columns = place->shape.dims[last];
    return bz_place_reshape(e->dims, place, BZ_SHAPE(rows, columns), out) && (columns == 1 || out->strides[1] == 1);
}

/* The place of floats that the epilogue reads, as a matrix. */
static bool find_matrix(bz_cpu_emitter *e, bz_value v, bz_place *out) {
    bz_place place;
    return bz_cpu_find_place(e, v, &place) && place.type == BZ_F32 && bz_cpu_as_matrix(e, &place, out);
}

/* The address of the one row that `v` repeats, or NULL. With `spread`, a row is made of a lone number. */
static const float *find_row(bz_cpu_emitter *e, bz_value v, bool spread) {
    bz_graph *g = e->p->g;
    const bz_dim columns = v->shape.dims[v->shape.rank - 1];
    bz_place row;
    double number;
    if (spread && bz_dim_is_fixed(columns) && bz_fold_uniform(g, v, &number))
        row = bz_constant_place(e->p, bz_broadcast(g, bz_real(g, BZ_F32, number), BZ_SHAPE(columns)));
    else if (!find_matrix(e, v, &row) || (row.strides[0] != 0 && row.shape.dims[0] != 1)) return NULL;
    return bz_cpu_reads(e, &row);
}

static bool absorb_sum(bz_cpu_emitter *e, bz_cpu_output *o, bz_value term, bz_place *addend) {
    if (o->addend) return false;
    const float **row = o->scale ? &o->shift : &o->bias;
    if (!*row && (*row = find_row(e, term, o->scale))) return true;
    if (!find_matrix(e, term, addend)) return false;
    o->addend = bz_cpu_reads(e, addend);
    o->addend_down = addend->strides[0];
    return true;
}

/* Whether the kernel can also apply `map` to `known`. It raises to the lower bound before it cuts to the upper. */
static bool absorb(bz_cpu_emitter *e, const bz_cpu_producer *kernel, bz_cpu_output *o, bz_value map, bz_value known,
                   bz_place *addend) {
    if (map->in_count != 2) return false;
    bz_value other = map->in[map->in[0] == known];
    const bool clamped = o->low > -INFINITY || o->high < INFINITY;
    if (map->is.fn == BZ_FN_ADD) return !clamped && absorb_sum(e, o, other, addend);
    if (map->is.fn == BZ_FN_MUL)
        return kernel->scales && !clamped && !o->scale && !o->addend && (o->scale = find_row(e, other, true));
    double bound;
    if (!bz_fold_uniform(e->p->g, other, &bound) || isnan(bound)) return false;
    if (map->is.fn == BZ_FN_MINIMUM) o->high = fmin(o->high, bound);
    else if (map->is.fn == BZ_FN_MAXIMUM) o->low = fmax(o->low, bound), o->high = fmax(o->high, bound);
    else return false;
    return true;
}

void bz_cpu_launch_with_output(bz_cpu_emitter *e, const bz_cpu_producer *kernel, const void *arguments) {
    bz_place matrix, addend, place = e->group->to;
    if (place.type != BZ_F32 || !bz_cpu_as_matrix(e, &place, &matrix))
        place = bz_cpu_local_place(e->dims, &e->anchor->shape);
    bz_cpu_as_matrix(e, &place, &matrix);
    bz_cpu_output o = {bz_cpu_writes(e, &matrix), .to_down = matrix.strides[0], .low = -INFINITY, .high = INFINITY};
    bz_value known = e->anchor, map;
    while ((map = bz_cpu_sole_reader(e, known)) && absorb(e, kernel, &o, map, known, &addend)) known = map;
    if (kernel->in_place && o.to && o.addend && addend.offset == matrix.offset && o.addend_down == o.to_down)
        e->step.spent = addend.buffer, e->step.heir = matrix.buffer;
    bz_cpu_launch(e, kernel->name, arguments, kernel->size - sizeof o);
    bz_cpu_append(e, &o, offsetof(bz_cpu_output, rest));
    bz_cpu_append_map(e, known, &place);
}
