/* Operands that must be known while building. If one is not, the graph is specialised to the inputs behind it: that is
 * noted as a lesson, and lowering starts again. */
#include "lower/scope.h"

enum { SMALL_INPUT = 4096, LONGEST_LIST = 1 << 20 }; /* elements */

static void fix_symbols(bz_session *s, bz_dim d) {
    const bz_graph *g = s->g;
    for (int i = 0; i < g->inputs.count && !bz_dim_is_fixed(d); i++)
        for (int axis = 0; axis < g->inputs.at[i]->shape.rank; axis++) {
            const bz_dim size = g->inputs.at[i]->shape.dims[axis];
            if (bz_dim_is_fixed(size) || s->lessons[i].fixed[axis] || !bz_dim_uses(g->dims, d, size)) continue;
            s->again = s->lessons[i].fixed[axis] = true;
        }
}

static void specialise(bz_graph *g, bz_session *s, bz_value v) {
    const bz_values cone = bz_graph_order(g, &v, 1, false);
    const bz_port *ports = s->catalogue.network->main.inputs.at;
    const char *missing = NULL;
    for (int i = 0; i < cone.count; i++) {
        const bz_value node = cone.at[i];
        if (node->op == BZ_OP_INPUT && bz_dim_hint(g->dims, bz_element_count(g, node)) > SMALL_INPUT) {
            bz_fail(g, BZ_UNSUPPORTED, "an operand that must be known when building depends on the data of input '%s'",
                    ports[node->is.index].name);
            return;
        }
    }
    for (int i = 0; i < cone.count; i++) {
        const bz_value node = cone.at[i];
        for (int axis = 0; axis < node->shape.rank; axis++) fix_symbols(s, node->shape.dims[axis]);
        if (node->op == BZ_OP_DIM) fix_symbols(s, node->is.dim);
        for (int axis = 0; node->op == BZ_OP_SLICE && axis < node->shape.rank; axis++)
            fix_symbols(s, node->is.slice.start[axis]);
        if (node->op != BZ_OP_INPUT) continue;
        bz_input_request *request = &s->requests[node->is.index];
        s->again |= !request->needs_data;
        request->needs_data = true;
        if (!request->data) missing = ports[node->is.index].name;
    }
    if (missing)
        bz_fail(g, BZ_INVALID_ARGUMENT, "it cannot be built until the values of input '%s' are known", missing);
    else bz_fail(g, BZ_UNSUPPORTED, "an operand that must be known when building depends on run-time data");
}

const bz_array *bz_need_data(bz_graph *g, bz_lowering *n, bz_value v) {
    if (!v || g->status) return NULL;
    if (v->constant) return bz_fold(g, v);
    const bz_dim count = bz_element_count(g, v);
    const bz_dim *dims = bz_fold_dims(g, v);
    if (!dims) return specialise(g, n->scope->session, v), NULL;
    int64_t *numbers = BZ_NEW(g->arena, int64_t, count);
    for (int i = 0; i < count; i++) bz_decide_equal(g, dims[i], numbers[i] = bz_dim_hint(g->dims, dims[i]));
    return bz_fold(g, bz_cast(g, bz_constant(g, &(bz_array){BZ_I64, v->shape, numbers}), v->type));
}

static bool is_list(bz_graph *g, bz_value v) {
    if (!v || g->status) return false;
    if (bz_type_is_float(v->type))
        bz_fail(g, BZ_INVALID_MODEL, "expected an operand of integers, got %s", bz_type_of(v->type)->name);
    else if (bz_dim_hint(g->dims, bz_element_count(g, v)) > LONGEST_LIST)
        bz_fail(g, BZ_INVALID_MODEL, "an operand of shape %s is too large to give sizes or axes",
                bz_shape_text(g->dims, &v->shape));
    return !g->status;
}

bz_numbers bz_need_ints(bz_graph *g, bz_lowering *n, bz_value v) {
    const bz_array *array = is_list(g, v) ? bz_need_data(g, n, v) : NULL;
    if (!array) return (bz_numbers){0};
    const int count = (int)bz_shape_count(&array->shape);
    bz_dim *numbers = BZ_NEW(g->arena, bz_dim, count);
    for (int i = 0; i < count; i++) numbers[i] = bz_number_dim(bz_array_integer(array, i));
    return (bz_numbers){count, numbers};
}

bz_numbers bz_need_dims(bz_graph *g, bz_lowering *n, bz_value v) {
    const bz_dim *dims = is_list(g, v) && !v->constant ? bz_fold_dims(g, v) : NULL;
    return dims ? (bz_numbers){(int)bz_element_count(g, v), dims} : bz_need_ints(g, n, v);
}

bz_dim bz_size_from_data(bz_graph *g, bz_value count, bz_dim most) {
    const bz_dim *dims = g->status ? NULL : bz_fold_dims(g, count);
    if (dims) return bz_dim_min(g->dims, dims[0], most);
    bz_fail(g, BZ_UNSUPPORTED, "the size of its result depends on run-time data");
    return 0;
}
