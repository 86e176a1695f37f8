#include "lower/sketch.h"

#include "lower/inputs.h"

/* One graph, which grows by a part of the network at a time. */
typedef struct bz_sketch {
    bz_network view; /* the network, with that part as its main body */
    bz_session session;
    int input_count, layer_room;
} bz_sketch;

typedef struct {
    bz_network *network;
    const bz_named *goal;
    bz_type *type;
    bz_shape *shape;
    bz_arena *arena;
    bz_sketch *sketch;

    /* The part that is being collected. */
    bz_table seen; /* tensors and layers, by address */
    BZ_LIST(const bz_named *) tensors;
    BZ_LIST(const bz_item *) known; /* its inputs */
} query;

static const bz_item *item_of(const query *q, const bz_named *tensor) {
    return bz_table_find(&q->network->editor->sketched, &tensor, sizeof(void *));
}

static void remember(query *q, const bz_scope *scope, const char *name) {
    const bz_named *tensor = bz_named_find(q->network, name);
    const bz_item *item = bz_scope_find(scope, name);
    if (tensor) bz_table_put(q->arena, &q->network->editor->sketched, &tensor, sizeof(void *), item);
}

static void start_graph(query *q) {
    bz_session *s = &q->sketch->session;
    bz_table *sketched = &q->network->editor->sketched;
    const bz_body *main = &q->network->main;
    q->sketch->view = *q->network;
    *sketched = (bz_table){0};
    const bz_item **inputs = bz_begin_attempt(s);
    for (int i = 0; i < main->inputs.count; i++) {
        const bz_named *input = bz_named_find(q->network, main->inputs.at[i].name);
        bz_table_put(q->arena, sketched, &input, sizeof(void *), inputs[i]);
    }
}

static bz_status start_sketch(query *q) {
    const int input_count = q->network->main.inputs.count;
    bz_sketch *sketch = q->sketch = q->network->editor->sketch = BZ_NEW(q->arena, bz_sketch, 1);
    *sketch = (bz_sketch){*q->network, .input_count = input_count, .layer_room = 2 * q->network->layers.count + 64};
    bz_session *s = &sketch->session;
    s->catalogue = bz_catalogue_of(q->arena, &sketch->view);
    s->is_static = BZ_NEW(q->arena, bool, sketch->layer_room);
    s->requests = BZ_NEW(q->arena, bz_input_request, input_count);
    for (int i = 0; i < input_count; i++) s->requests[i] = (bz_input_request){{-1}, {-1}, {-1}};
    BZ_TRY(bz_shape_inputs(s));
    start_graph(q);
    return BZ_OK;
}

static bool is_new(query *q, const void *address) {
    if (!address || bz_table_find(&q->seen, &address, sizeof address)) return false;
    bz_table_put(q->arena, &q->seen, &address, sizeof address, address);
    return true;
}

static void want(const char **name, void *argument) {
    query *q = argument;
    const bz_named *tensor = bz_named_find(q->network, *name);
    if (is_new(q, tensor)) BZ_PUSH(q->arena, q->tensors, tensor);
}

/* The layers and weights between what is known and the goal. */
static bz_body collect_part(query *q) {
    const bz_body *main = &q->network->main;
    bz_body part = {0};
    q->seen = (bz_table){0};
    q->tensors.count = q->known.count = 0;
    want(&(const char *){q->goal->name}, q);
    for (int i = 0; i < q->tensors.count; i++) {
        const bz_named *tensor = q->tensors.at[i];
        if (item_of(q, tensor)) {
            BZ_PUSH(q->arena, part.inputs, (bz_port){tensor->name});
            BZ_PUSH(q->arena, q->known, item_of(q, tensor));
        } else if (tensor->source == BZ_FROM_WEIGHT) {
            BZ_PUSH(q->arena, part.weights, main->weights.at[tensor->index]);
        } else if (tensor->source == BZ_FROM_LAYER && is_new(q, main->layers.at[tensor->index])) {
            BZ_PUSH(q->arena, part.layers, main->layers.at[tensor->index]);
            bz_each_use(main->layers.at[tensor->index], want, q);
        }
    }
    BZ_PUSH(q->arena, part.outputs, (bz_port){q->goal->name});
    return part;
}

static bz_status lower_part(query *q) {
    bz_session *s = &q->sketch->session;
    bz_network *view = &q->sketch->view;
    *view = *q->network;
    view->main = collect_part(q);
    BZ_TRY(bz_catalogue_check(&s->catalogue, &view->main.outputs));
    /* The part takes the schedule along, because lowering looks up the real inputs in the main body. */
    const bz_body part = view->main, *address = &part;
    bz_table *schedules = &s->catalogue.schedules;
    bz_table_put(q->arena, schedules, &address, sizeof(void *), bz_schedule_of(schedules, &view->main));
    view->main = q->network->main;
    bz_scope scope = {s};
    bz_lower_layers(&scope, &part, q->known.at);
    BZ_TRY(s->g->status);
    for (int i = 0; i < part.weights.count; i++) remember(q, &scope, part.weights.at[i].name);
    for (int i = 0; i < part.layers.count; i++)
        for (int k = 0; k < part.layers.at[i]->outputs.count; k++)
            remember(q, &scope, part.layers.at[i]->outputs.at[k]);
    return BZ_OK;
}

static bz_status answer(void *argument) {
    query *q = argument;
    if (!q->sketch) BZ_TRY(start_sketch(q));
    bz_session *s = &q->sketch->session;
    bz_status status = item_of(q, q->goal) ? BZ_OK : lower_part(q);
    while (s->again) {
        start_graph(q);
        status = lower_part(q);
    }
    BZ_TRY(status);
    const bz_item *item = item_of(q, q->goal);
    if (!item || item->kind != BZ_ITEM_TENSOR) return bz_error(BZ_UNSUPPORTED, "'%s' is not a tensor", q->goal->name);
    *q->type = item->type;
    *q->shape = item->value->shape;
    /* Once the graph is specialised to some input size, a number may hold for that size alone. */
    for (int i = 0; i < q->shape->rank; i++)
        if (!bz_dim_is_fixed(q->shape->dims[i]) || s->guards.count) q->shape->dims[i] = -1;
    return BZ_OK;
}

bz_status bz_sketch_tensor(bz_network *network, const bz_named *tensor, bz_type *type, bz_shape *shape) {
    bz_editor *editor = network->editor;
    const bz_sketch *sketch = editor->sketch;
    if (sketch && (sketch->input_count != network->main.inputs.count || sketch->layer_room < network->layers.count))
        bz_forget_sketch(editor);
    const bz_status status =
        bz_protect(answer, &(query){network, tensor, type, shape, &editor->sketch_arena, editor->sketch});
    if (status) bz_forget_sketch(editor);
    return status;
}
