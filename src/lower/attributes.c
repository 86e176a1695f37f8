/* A layer's attributes, checked for their kind. */
#include "lower/layer.h"
#include "lower/schemas.h"

#include <string.h>

const bz_attribute *bz_attribute_find(const bz_lowering *n, const char *name) {
    return bz_attribute_named(&n->layer->attributes, name);
}

static const bz_attribute *of_kind(bz_graph *g, const bz_lowering *n, const char *name, bz_attribute_kind kind,
                                   bool one, const char *expected) {
    const bz_attribute *a = bz_attribute_find(n, name);
    if (!a || (a->kind == kind && (!one || a->count == 1))) return a;
    bz_fail(g, BZ_INVALID_MODEL, "attribute '%s' must be %s", name, expected);
    return NULL;
}

/* ONNX gives these a meaning only for 0 and 1, and runtimes disagree about the rest. */
static bool is_switch(const char *name) {
    static const char *const names[] = {"align_corners",     "allowzero",        "antialias",
                                        "ceil_mode",         "center_point_box", "count_include_pad",
                                        "exclude_outside",   "exclusive",        "fmod",
                                        "interleaved",       "is_causal",        "keepdims",
                                        "largest",           "layout",           "noop_with_empty_axes",
                                        "onesided",          "reverse",          "saturate",
                                        "select_last_index", "sorted",           "storage_order",
                                        "training_mode",     "unidirectional"};
    for (int i = 0; i < BZ_COUNT(names); i++)
        if (!strcmp(name, names[i])) return true;
    return false;
}

int64_t bz_attribute_int(bz_graph *g, const bz_lowering *n, const char *name, int64_t otherwise) {
    const bz_attribute *a = of_kind(g, n, name, BZ_ATTRIBUTE_INTS, true, "an integer");
    if (a && (uint64_t)a->ints[0] > 1 && is_switch(name) && bz_has_schemas(n->layer->domain))
        bz_fail(g, BZ_INVALID_MODEL, "attribute '%s' must be 0 or 1", name);
    return a ? bz_number_dim(a->ints[0]) : otherwise;
}

float bz_attribute_float(bz_graph *g, const bz_lowering *n, const char *name, float otherwise) {
    const bz_attribute *a = of_kind(g, n, name, BZ_ATTRIBUTE_FLOATS, true, "a float");
    return a ? a->floats[0] : otherwise;
}

const char *bz_attribute_string(bz_graph *g, const bz_lowering *n, const char *name, const char *otherwise) {
    const bz_attribute *a = of_kind(g, n, name, BZ_ATTRIBUTE_STRINGS, true, "a string");
    return a ? a->strings[0] : otherwise;
}

const bz_body *bz_attribute_body(bz_graph *g, const bz_lowering *n, const char *name) {
    const bz_attribute *a = of_kind(g, n, name, BZ_ATTRIBUTE_BODIES, true, "a graph");
    if (!a) bz_fail(g, BZ_INVALID_MODEL, "attribute '%s' is missing", name);
    return a ? a->bodies : NULL;
}

int bz_attribute_choice(bz_graph *g, const bz_lowering *n, const char *name, const char *const *choices) {
    const char *text = bz_attribute_string(g, n, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (!strcmp(text, choices[i])) return i;
    bz_fail(g, BZ_UNSUPPORTED, "attribute '%s' has the unknown value '%s'", name, text);
    return 0;
}

bz_numbers bz_attribute_ints(bz_graph *g, const bz_lowering *n, const char *name) {
    const bz_attribute *a = of_kind(g, n, name, BZ_ATTRIBUTE_INTS, false, "a list of integers");
    if (!a) return (bz_numbers){0};
    bz_dim *numbers = BZ_NEW(g->arena, bz_dim, a->count);
    for (int i = 0; i < a->count; i++) numbers[i] = bz_number_dim(a->ints[i]);
    return (bz_numbers){a->count, numbers};
}
