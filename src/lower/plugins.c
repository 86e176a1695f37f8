/* A registered plugin's layer becomes a call in the host's script, with its tensors in variables. */
#include "lower/plugins.h"

#include "lower/formula.h"
#include "lower/inputs.h"
#include "plugin/instance.h"

enum { LARGEST_SHOWN = 1024 }; /* elements of a constant input */

static const char *text_attribute(const bz_layer *layer, const char *name, const char *otherwise) {
    const bz_attribute *a = bz_attribute_named(&layer->attributes, name);
    return a && a->kind == BZ_ATTRIBUTE_STRINGS && a->count ? a->strings[0] : otherwise;
}

bz_plugin_id bz_plugin_wanted(const bz_layer *layer) {
    return (bz_plugin_id){layer->type, text_attribute(layer, "plugin_version", "1"),
                          text_attribute(layer, "plugin_namespace", "")};
}

static bz_plugin_field field_of(bz_graph *g, const bz_attribute *a) {
    if (a->kind == BZ_ATTRIBUTE_INTS) return (bz_plugin_field){a->name, BZ_I64, a->count, a->ints};
    if (a->kind == BZ_ATTRIBUTE_FLOATS) return (bz_plugin_field){a->name, BZ_F32, a->count, a->floats};
    if (a->kind == BZ_ATTRIBUTE_STRINGS && a->count == 1)
        return (bz_plugin_field){a->name, BZ_PLUGIN_TEXT, (int64_t)strlen(a->strings[0]), a->strings[0]};
    if (a->kind == BZ_ATTRIBUTE_ARRAYS && a->count == 1)
        return (bz_plugin_field){a->name, a->arrays->type, bz_shape_count(&a->arrays->shape), a->arrays->data};
    bz_fail(g, BZ_INVALID_MODEL, "field '%s' must be numbers, one string or one tensor", a->name);
    return (bz_plugin_field){a->name, BZ_U8};
}

/* Attributes that the creator does not declare are dropped. */
static bz_bytes recipe_for(bz_graph *g, const bz_layer *layer) {
    const bz_plugin_id id = bz_plugin_wanted(layer);
    const bz_plugin_creator *creator = bz_registry_find(id);
    BZ_LIST(bz_plugin_field) fields = {0};
    for (int i = 0; creator && i < creator->field_count; i++) {
        const bz_attribute *a = bz_attribute_named(&layer->attributes, creator->fields[i].name);
        if (a) BZ_PUSH(g->arena, fields, field_of(g, a));
    }
    return bz_recipe_pack(g->arena, id, fields.at, fields.count);
}

typedef struct {
    bz_plugin_shapes shapes;
    bz_graph *g;
    bz_bytes recipe;
    bz_dim_list issued; /* the sizes that the plugin may know */

    /* The operation under way. */
    bz_size_operation operation;
    bz_dim a, b, result;
} inference;

/* Plain arithmetic on a size that varies gives one that we never issued. */
static bool is_issued(const inference *f, bz_dim size) {
    bool found = bz_dim_is_fixed(size);
    for (int i = 0; i < f->issued.count && !found; i++) found = f->issued.at[i] == size;
    return bz_expect(f->g, found, "the plugin must use `compute` on sizes that vary");
}

static bz_dim is_less(bz_dims *p, bz_dim a, bz_dim b) {
    return bz_dim_min(p, bz_dim_max(p, bz_dim_sub(p, b, a), 0), 1);
}
static bz_dim is_equal(bz_dims *p, bz_dim a, bz_dim b) {
    return bz_dim_sub(p, 1, bz_dim_add(p, is_less(p, a, b), is_less(p, b, a)));
}

static bz_status operate(void *argument) {
    static bz_dim (*const operations[])(bz_dims *, bz_dim, bz_dim) = {
        bz_dim_add, bz_dim_sub, bz_dim_mul, bz_dim_div, bz_dim_ceil_div, bz_dim_min, bz_dim_max, is_equal, is_less};
    inference *f = argument;
    bz_expect(f->g, (unsigned)f->operation < BZ_COUNT(operations), "the plugin asks for an unknown operation on sizes");
    if (!is_issued(f, f->a) || !is_issued(f, f->b)) return f->g->status;
    f->result = operations[f->operation](f->g->dims, f->a, f->b);
    BZ_PUSH(f->g->arena, f->issued, f->result);
    return BZ_OK;
}

/* Protected, so that nothing unwinds through the plugin. */
static int64_t compute(bz_plugin_shapes *shapes, bz_size_operation operation, int64_t a, int64_t b) {
    inference *f = (inference *)shapes;
    f->operation = operation, f->a = a, f->b = b, f->result = 0;
    f->g->status = bz_protect(operate, f);
    return f->result;
}

static bool is_number(int64_t size) { return bz_dim_is_fixed(size); }

static bz_status infer(bz_arena *scratch, void *argument) {
    inference *f = argument;
    const bz_instance *instance;
    BZ_TRY(bz_instance_create(scratch, f->recipe, &instance));
    const char *cause = instance->creator->infer(instance->state, &f->shapes);
    BZ_TRY(f->g->status);
    return bz_plugin_outcome(instance->creator, BZ_INVALID_MODEL, cause);
}

static bz_array shown(inference *f, bz_value v) {
    if (!v) return (bz_array){BZ_NO_TYPE};
    for (int i = 0; i < v->shape.rank; i++) BZ_PUSH(f->g->arena, f->issued, v->shape.dims[i]);
    const bz_array *folded = v->constant && bz_element_count(f->g, v) <= LARGEST_SHOWN ? bz_fold(f->g, v) : NULL;
    return (bz_array){v->type, v->shape, folded ? folded->data : NULL};
}

static void check_output(const inference *f, int index) {
    bz_graph *g = f->g;
    const bz_array *output = &f->shapes.outputs[index];
    const bz_type_info *type = bz_type_of(output->type);
    bz_expect(g, type && type->compute && output->shape.rank >= 0 && output->shape.rank <= BZ_MAX_RANK,
              "the plugin gives output %d no usable type and rank", index);
    for (int i = 0; !g->status && i < output->shape.rank && is_issued(f, output->shape.dims[i]); i++)
        bz_require_at_most(g, 0, output->shape.dims[i], "the plugin gives output %d a negative size", index);
    if (!g->status) g->status = bz_check_size(g->dims, output->type, &output->shape);
}

static void call_plugin(bz_graph *g, bz_lowering *n) {
    bz_array *inputs = BZ_NEW(g->arena, bz_array, n->in_count), *outputs = BZ_NEW(g->arena, bz_array, n->out_count);
    inference f = {{n->in_count, n->out_count, inputs, outputs, compute, is_number}, g, recipe_for(g, n->layer)};
    for (int i = 0; i < n->in_count; i++) inputs[i] = shown(&f, n->in[i]);
    if (!g->status) g->status = bz_with_arena(infer, &f);
    for (int i = 0; i < n->out_count; i++) check_output(&f, i);
    if (g->status) return;

    bz_call call = {f.recipe, n->layer->index, n->in_count, .name = n->layer->type};
    for (int i = 0; i < n->in_count + n->out_count; i++) {
        const bz_array *tensor = i < n->in_count ? &inputs[i] : &outputs[i - n->in_count];
        const int variable = bz_new_variable(g);
        BZ_PUSH(g->arena, call.operands, (bz_call_operand){variable, tensor->type, tensor->shape});
        if (i >= n->in_count)
            n->out[i - n->in_count] = bz_flow_load(g, g->flow, variable, tensor->type, &tensor->shape);
        else if (n->in[i]) bz_store(g, n->in[i], variable);
    }
    bz_say(g, (bz_statement){BZ_DO_CALL, g->flow->script.calls.count});
    BZ_PUSH(g->arena, g->flow->script.calls, call);
}

const bz_standard_plugin *bz_find_standard_plugin(bz_plugin_id id) {
    for (const bz_standard_plugin *plugin = bz_standard_plugins; plugin->creator.name; plugin++)
        if (bz_has_id(&plugin->creator, id)) return plugin;
    return NULL;
}

const bz_layer_type *bz_plugin_row(const bz_layer *layer) {
    static const bz_layer_type registered = {"plugin", 1, {0, -1}, call_plugin};
    const bz_plugin_id id = bz_plugin_wanted(layer);
    if (bz_registry_find(id)) return &registered;
    const bz_standard_plugin *standard = bz_find_standard_plugin(id);
    return standard ? &standard->row : NULL;
}
