/* Constant and Identity. */
#include "lower/scope.h"

static void constant(bz_graph *g, bz_lowering *n) {
    const bz_attribute *a = n->layer->attributes.count == 1 ? n->layer->attributes.at : NULL;
    if (a && a->kind == BZ_ATTRIBUTE_ARRAYS && a->count == 1) {
        n->out_items[0] = bz_array_item(g, a->arrays);
    } else if (a && (a->kind == BZ_ATTRIBUTE_INTS || a->kind == BZ_ATTRIBUTE_FLOATS)) {
        const bz_type type = a->kind == BZ_ATTRIBUTE_INTS ? BZ_I64 : BZ_F32;
        n->out[0] = bz_constant(g, &(bz_array){type, {!a->single, {a->single ? 0 : a->count}}, (void *)a->ints});
    } else if (a && a->kind == BZ_ATTRIBUTE_STRINGS) {
        bz_fail(g, BZ_UNSUPPORTED, "strings are not supported");
    } else {
        bz_fail(g, BZ_INVALID_MODEL, "expected one attribute that holds the value");
    }
}

static void identity(bz_graph *g, bz_lowering *n) {
    (void)g;
    n->out_items[0] = n->in_items[0];
}

const bz_layer_type bz_constant_layers[] = {
    {"Constant", 1, {0, 0}, constant, .limits = "strings"},
    {"Identity", 1, {1, 1}, identity, .containers = true},
    {0},
};
