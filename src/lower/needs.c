/* Operands that decide shapes. One that is not known while building is read at run time where a symbol will do.
 * Otherwise the graph is specialised to the inputs behind it: that is noted as a lesson, and lowering starts again. */
#include "lower/formula.h"
#include "lower/inputs.h"

enum { SMALL = 4096, LONGEST_LIST = 1 << 20, MOST_READ = 64, USUAL_SIZE = 64 }; /* elements */
#define LARGEST_READ (INT64_C(1) << 60)

/* What a value depends on. */
typedef struct {
    bz_values inputs;
    bz_dim_list symbols;
    bool on_data;  /* a large tensor, or something that only a run defines */
    bool on_lists; /* an input of several elements, as many as the value has */
} sources;

static sources sources_of(bz_graph *g, bz_value v) {
    const bz_values cone = bz_graph_order(g, &v, 1, false);
    sources s = {0};
    for (int i = 0; i < cone.count; i++) {
        const bz_value node = cone.at[i];
        if (node->constant) continue;
        for (int axis = 0; axis < node->shape.rank; axis++) {
            bz_dim_symbols(g->dims, node->shape.dims[axis], &s.symbols);
            if (node->op == BZ_OP_SLICE) bz_dim_symbols(g->dims, node->is.slice.start[axis], &s.symbols);
        }
        if (node->op == BZ_OP_DIM) bz_dim_symbols(g->dims, node->is.dim, &s.symbols);
        if (node->op != BZ_OP_INPUT) continue;
        const bz_dim count = bz_element_count(g, node);
        s.on_data |= node->is.index >= g->flow->input_count || bz_dim_hint(g->dims, count) > SMALL;
        s.on_lists |= count != 1 && count == bz_element_count(g, v);
        BZ_PUSH(g->arena, s.inputs, node);
    }
    for (int i = 0; i < s.symbols.count; i++) s.on_data |= bz_script_defines(g, &g->flow->script, 0, s.symbols.at[i]);
    return s;
}

/* Whether the sources look like settings, such as a shape, rather than like the data that the model works on. */
static bool are_settings(const sources *s) {
    for (int i = 0; i < s->inputs.count; i++) {
        const bz_value input = s->inputs.at[i];
        if (input->shape.rank > 1 ||
            (bz_type_is_float(input->type) && input->shape.rank && input->shape.dims[0] > BZ_MAX_RANK))
            return false;
    }
    return !s->on_data;
}

static void specialise(bz_graph *g, bz_session *session, const sources *s) {
    if (s->on_data) {
        bz_fail(g, BZ_UNSUPPORTED, "an operand that must be known when building depends on run-time data");
        return;
    }
    for (int i = 0; i < s->symbols.count; i++) bz_fix_symbol(session, s->symbols.at[i]);
    for (int i = 0; i < s->inputs.count; i++) {
        const int64_t index = s->inputs.at[i]->is.index;
        bz_input_request *request = &session->requests[index];
        session->again |= !request->needs_data;
        request->needs_data = true;
        if (!request->data)
            bz_fail(g, BZ_INVALID_ARGUMENT, "it cannot be built until the values of input '%s' are known",
                    session->catalogue.network->main.inputs.at[index].name);
    }
    bz_fail(g, BZ_UNSUPPORTED, "an operand that must be known when building is not");
}

const bz_array *bz_need_data(bz_graph *g, bz_lowering *n, bz_value v) {
    if (!v || g->status) return NULL;
    if (v->constant) return bz_fold(g, v);
    const bz_dim count = bz_element_count(g, v);
    const bz_dim *dims = bz_fold_dims(g, v);
    if (!dims) {
        const sources s = sources_of(g, v);
        const bool readable = count <= MOST_READ && !bz_type_is_float(v->type);
        if (!readable || are_settings(&s)) return specialise(g, n->scope->session, &s), NULL;
        dims = v->type == BZ_BOOL ? bz_read_dims(g, v, 0, 1, 1) : bz_read_dims(g, v, -LARGEST_READ, 1, LARGEST_READ);
    }
    int64_t *numbers = BZ_NEW(g->arena, int64_t, count);
    for (int i = 0; i < count && !g->status; i++)
        bz_decide_equal(g, dims[i], numbers[i] = bz_dim_hint(g->dims, dims[i]));
    return bz_fold(g, bz_cast(g, bz_constant(g, &(bz_array){BZ_I64, v->shape, numbers}), v->type));
}

static bool is_list(bz_graph *g, bz_value v) {
    return v && !g->status &&
           bz_expect(g, !bz_type_is_float(v->type), "expected an operand of integers, got %s",
                     bz_type_of(v->type)->name) &&
           (bz_element_count(g, v) == 1 || bz_expect_rank(g, v, 0, 1, "a list of sizes or axes")) &&
           bz_expect(g, bz_dim_hint(g->dims, bz_element_count(g, v)) <= LONGEST_LIST,
                     "an operand has too many elements to be a list of sizes or axes");
}

bz_numbers bz_need_ints(bz_graph *g, bz_lowering *n, bz_value v) {
    const bz_array *array = is_list(g, v) ? bz_need_data(g, n, v) : NULL;
    if (!array) return (bz_numbers){0};
    const int count = (int)bz_shape_count(&array->shape);
    bz_dim *numbers = BZ_NEW(g->arena, bz_dim, count);
    for (int i = 0; i < count; i++) numbers[i] = bz_number_dim(bz_array_integer(array, i));
    return (bz_numbers){count, numbers};
}

/* A whole shape given as an input is worth a variant. A lone number, such as a position, may differ in every run. */
bz_numbers bz_need_dims(bz_graph *g, bz_lowering *n, bz_value v) {
    if (!is_list(g, v) || v->constant) return bz_need_ints(g, n, v);
    const bz_dim count = bz_element_count(g, v);
    const bz_dim *dims = bz_fold_dims(g, v);
    if (!dims) {
        const sources s = sources_of(g, v);
        if (count > MOST_READ || (s.on_lists && are_settings(&s))) return bz_need_ints(g, n, v);
        dims = bz_read_dims(g, v, -LARGEST_READ, USUAL_SIZE, LARGEST_READ);
    }
    return g->status ? (bz_numbers){0} : (bz_numbers){(int)count, dims};
}

bz_dim bz_size_from_data(bz_graph *g, bz_value count, bz_dim most) {
    const int64_t room = bz_dim_hint(g->dims, most), hint = BZ_MIN(BZ_MAX(room / 8, USUAL_SIZE), SMALL);
    const bz_dim size = *bz_read_dims(g, count, 0, BZ_MIN(hint, BZ_MAX(room, 2)), bz_dim_high(g->dims, most));
    if (bz_dim_is_fixed(size)) return bz_dim_min(g->dims, BZ_MAX(size, 0), most);
    bz_require_at_most(g, size, most, "a size computed from the data is too large");
    return size;
}

bool bz_retreat(bz_graph *g, const bz_lowering *n, bz_mark mark) {
    const bz_session *session = n->scope->session;
    if (session->again || session->budget < 0 || (g->status != BZ_INVALID_MODEL && g->status != BZ_UNSUPPORTED))
        return false;
    g->status = BZ_OK;
    bz_script_rewind(g, mark);
    return true;
}

void bz_make_static(bz_graph *g, const bz_lowering *n, int layer) {
    bz_session *session = n->scope->session;
    session->again |= !session->is_static[layer];
    session->is_static[layer] = true;
    bz_fail(g, BZ_UNSUPPORTED, "the length of a sequence is not known when building");
}
